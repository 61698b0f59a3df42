"""Mixins for estimators: equality by `to_dict`, and scikit-learn's parameter protocol."""

import inspect
import json
from functools import cache
from typing import Any, Self

from automata.runtime.errors import AutomataError, format_values, truncate_repr


class ParamsMixin:
    """`get_params` and `set_params` for a class that stores each argument under its name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters.

        Parameters
        ----------
        deep
            Whether to include the parameters of nested estimators, as ``name__parameter``.

        Returns
        -------
        dict
            The value of each parameter, by name.
        """
        params = {name: getattr(self, name) for name in self._get_defaults()}
        nested_params = {
            f"{name}__{key}": value
            for name, model in params.items()
            if deep and hasattr(model, "get_params")
            for key, value in model.get_params().items()
        }
        return params | nested_params

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters, which take effect at the next `fit`.

        Parameters
        ----------
        **params
            The new values. ``name__parameter`` sets a parameter of a nested estimator.

        Returns
        -------
        Self
            This estimator.

        Raises
        ------
        AutomataError
            If a parameter name is unknown.
        """
        valid_params = self.get_params(deep=False)
        for key, value in sorted(params.items(), key=lambda item: "__" in item[0]):
            name, _, nested_key = key.partition("__")
            if name not in valid_params or (
                nested_key and not hasattr(getattr(self, name), "set_params")
            ):
                raise AutomataError(
                    f"{type(self).__name__} has no option {key!r}; "
                    f"it has {format_values(valid_params, 20)}"
                )
            if nested_key:
                getattr(self, name).set_params(**{nested_key: value})
            else:
                setattr(self, name, value)
        return self

    def _format_call(self) -> str:
        """Format the constructor call, omitting arguments that equal their defaults."""
        arguments = [
            f"{name}={truncate_repr(getattr(self, name), 100)}"
            for name, default in self._get_defaults().items()
            if repr(getattr(self, name)) != repr(default)
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @classmethod
    @cache
    def _get_defaults(cls) -> dict[str, Any]:
        return {
            name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()
        }


class DictEqualityMixin:
    """Equality for models of one type, by comparing the JSON of `to_dict`.

    A model that cannot be serialized, such as an unfitted one, equals only itself. Instances are
    unhashable, because fitting changes equality.
    """

    def __eq__(self: Any, other: Any) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        try:
            # In JSON text, 1 differs from True, and NaN equals NaN.
            return self is other or json.dumps(self.to_dict()) == json.dumps(other.to_dict())
        except AutomataError:
            return False

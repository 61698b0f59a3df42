"""A base class with scikit-learn's estimator conventions, which does not import scikit-learn."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from automata.data import Alphabet
from automata.runtime.errors import LimitError, NotFittedError
from automata.runtime.mixins import ParamsMixin
from automata.runtime.pickling import State
from automata.runtime.sklearn_tags import create_sklearn_tags
from automata.stochastic import serialization


def create_untrained_error(estimator: object, timeout: float | None) -> LimitError:
    """Return the error for a timeout that expired before the first training pass was complete."""
    return LimitError(
        f"timeout={timeout} expired before {type(estimator).__name__} completed one training "
        f"pass, so there is no trained model; increase timeout"
    )


class Estimator(ParamsMixin, ABC):
    """The constructor only stores its arguments; `fit` validates them and sets `_fitted`."""

    _fitted: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_fitted":
            # The read options and durations describe the data of the previous fit.
            vars(self).pop("_annotations", None)
        super().__setattr__(name, value)

    def _get_fitted(self) -> Any:
        if self._fitted is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")
        return self._fitted

    def _serialize_params(self) -> dict[str, Any]:
        def to_builtin(value: Any) -> Any:
            if isinstance(value, Iterable) and not isinstance(value, str):
                return list(map(to_builtin, value))
            return value.item() if isinstance(value, np.generic) else value

        params = self.get_params()
        alphabet = params.pop("alphabet", None)
        saved_params = {name: to_builtin(value) for name, value in params.items()}
        if alphabet is not None:
            saved_params["alphabet"] = serialization.symbols_to_json(Alphabet(alphabet))
        return saved_params

    @classmethod
    def _from_saved_params(cls, saved: Any) -> Self:
        params = dict(saved)
        if "alphabet" in params:
            params["alphabet"] = serialization.symbols_from_json(params["alphabet"])
        return cls().set_params(**params)

    @abstractmethod
    def _format_summary(self) -> str:
        """Return a short description of the fitted model, for `repr`."""

    def __repr__(self) -> str:
        call_text = self._format_call()
        return call_text if self._fitted is None else f"<{call_text}: {self._format_summary()}>"

    def _repr_svg_(self) -> Any:
        return None if self._fitted is None else super()._repr_svg_()  # type: ignore[misc]

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        return create_sklearn_tags("density_estimator")

    def _get_state(self) -> State:
        return {
            "parameters": self.get_params(),
            "model": None if self._fitted is None else self._get_fitted_state(),
            # scikit-learn's convention: a public fitted attribute ends in an underscore.
            "attributes": {name: value for name, value in vars(self).items() if name.endswith("_")},
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        estimator = cls() if state["model"] is None else cls._from_fitted_state(state["model"])
        vars(estimator).update(state["attributes"])
        return estimator.set_params(**state["parameters"])

    def _get_fitted_state(self: Any) -> State:
        fields: State = self.to_dict()
        return fields | {"parameters": {}}

    @classmethod
    def _from_fitted_state(cls: Any, state: State) -> Any:
        return cls.from_dict(state)

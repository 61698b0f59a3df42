"""Pickles that name no module, class or attribute of the library.

A registered class is pickled as the call ``automata.restore_object(type_name, state)``. The type
names and the keys of each state are a file format: they never change. A user's subclass is not
registered, so Python's default pickling applies to it.
"""

import copyreg
import dataclasses
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any, Protocol

from automata.runtime.errors import (
    AutomataError,
    InconsistentDataError,
    LimitError,
    NotFittedError,
    truncate_repr,
)

type State = dict[str, Any]


class ClassDecorator(Protocol):
    """A decorator that returns its class unchanged."""

    def __call__[T](self, cls: type[T], /) -> type[T]: ...


_CLASSES: dict[str, type] = {}
_CONSTRUCTORS: dict[type, Callable[[State], Any]] = {}
# The key for the read options and durations of a learned model, in the state of any type.
_ANNOTATIONS_KEY = "data_annotations"
_is_pickling = ContextVar("is_pickling", default=False)


def is_pickling() -> bool:
    """Return whether `to_dict` or `from_dict` runs for a pickle, which needs no JSON encoding."""
    return _is_pickling.get()


def export_array(array: Any) -> Any:
    """Return an array as nested lists for JSON, or unchanged for a pickle."""
    return array if is_pickling() else array.tolist()


@contextmanager
def _disable_json_encoding() -> Iterator[None]:
    token = _is_pickling.set(True)
    try:
        yield
    finally:
        _is_pickling.reset(token)


def restore_object(type_name: str, state: State) -> Any:
    """Construct a pickled object. Every pickle of the library's objects calls this function.

    Parameters
    ----------
    type_name
        The permanent name of the type, such as ``"machines.dfa"``.
    state
        The fields of the object's saved file, with its training or running state.

    Returns
    -------
    object
        The reconstructed object.

    Raises
    ------
    AutomataError
        If this release has no type named `type_name`.
    """
    construct = _CONSTRUCTORS[get_registered_class(type_name)]
    with _disable_json_encoding():
        instance = construct({key: state[key] for key in state if key != _ANNOTATIONS_KEY})
    if _ANNOTATIONS_KEY in state:
        instance._restore_annotations(state[_ANNOTATIONS_KEY])
    return instance


# Pickles refer to the function by its public path, whichever module defines it.
restore_object.__module__ = "automata"


def get_registered_class(type_name: str) -> type:
    """Return the class with a permanent type name, importing its subpackage if necessary."""
    if type_name not in _CLASSES:
        _import_public_names(type_name.partition(".")[0])
    if type_name not in _CLASSES:
        raise AutomataError(
            f"the pickle has the unknown type {truncate_repr(type_name)}; a newer release may have "
            f"written it"
        )
    return _CLASSES[type_name]


def _import_public_names(package_name: str) -> None:
    """Register a subpackage's classes, including those that it imports lazily."""
    with suppress(ModuleNotFoundError):
        package = import_module(f"automata.{package_name}")
        for name in getattr(package, "__all__", ()):
            # A name that needs a missing optional dependency raises.
            with suppress(AutomataError):
                getattr(package, name)


def has_registered_base(cls: type) -> bool:
    """Return whether `cls` is an unregistered subclass of a registered class."""
    return cls not in _CONSTRUCTORS and any(base in _CONSTRUCTORS for base in cls.__mro__)


def select_custom_attributes(cls: type, attributes: State) -> State:
    """Return the public attributes that a user added to an instance of `cls`."""
    # pickle would pass them to `__setstate__`, which expects the class's own state.
    if hasattr(cls, "__setstate__"):
        return {}
    declared = _get_declared_names(cls)
    return {
        name: value
        for name, value in attributes.items()
        if name not in declared and not name.startswith("_")
    }


@cache
def _get_declared_names(cls: type) -> frozenset[str]:
    names = set(dir(cls))
    for base in cls.__mro__:
        names.update(getattr(base, "__static_attributes__", ()))
        names.update(get_annotations(base, format=Format.STRING))
    return frozenset(names)


def _register_class[T](
    cls: type[T], type_name: str, get_state: Callable[[T], State], construct: Callable[[State], T]
) -> type[T]:
    def reduce_instance(instance: T) -> tuple[Any, ...]:
        custom = select_custom_attributes(cls, getattr(instance, "__dict__", {}))
        with _disable_json_encoding():
            state = get_state(instance)
        if annotations := getattr(instance, "__dict__", {}).get("_annotations"):
            state = state | {_ANNOTATIONS_KEY: annotations.to_dict()}
        return restore_object, (type_name, state), custom or None

    _CLASSES[type_name] = cls
    _CONSTRUCTORS[cls] = construct
    copyreg.pickle(cls, reduce_instance)
    return cls


def pickle_as_saved(type_name: str) -> ClassDecorator:
    """Return a decorator that pickles a class through its `to_dict` and `from_dict`.

    In every decorator here, `type_name` begins with the public subpackage that loads the class.
    """

    def register(cls: Any) -> Any:
        return _register_class(cls, type_name, cls.to_dict, cls.from_dict)

    return register


def pickle_as_state(type_name: str) -> ClassDecorator:
    """Return a decorator that pickles a class through its `_get_state` and `_from_state`."""

    def register(cls: Any) -> Any:
        return _register_class(cls, type_name, cls._get_state, cls._from_state)

    return register


def pickle_as_record(type_name: str, keys: str) -> ClassDecorator:
    """Return a decorator that pickles a dataclass or a named tuple through its constructor.

    `keys` has one space-separated key per field, in field order, so a field can be renamed but
    not reordered. A field whose key is not in the pickle gets its default.
    """

    def register(cls: Any) -> Any:
        is_tuple = issubclass(cls, tuple)
        names = cls._fields if is_tuple else [field.name for field in dataclasses.fields(cls)]

        def get_state(record: Any) -> State:
            pairs = zip(keys.split(), names, strict=True)
            return {key: getattr(record, name) for key, name in pairs}

        def construct(state: State) -> Any:
            pairs = zip(keys.split(), names, strict=True)
            return cls(**{name: state[key] for key, name in pairs if key in state})

        return _register_class(cls, type_name, get_state, construct)

    return register


def pickle_as_error(type_name: str) -> ClassDecorator:
    """Return a decorator that pickles an exception's arguments, notes and public attributes."""

    def register(cls: Any) -> Any:
        def get_state(error: Any) -> State:
            return {"args": error.args, "attributes": dict(vars(error))}

        def construct(state: State) -> Any:
            error = cls.__new__(cls)
            error.args = state["args"]
            vars(error).update(state["attributes"])
            return error

        def reduce_error(error: Any) -> Any:
            if type(error) is cls:
                return restore_object, (type_name, get_state(error))
            # The constructor of a subclass may take other parameters than `args`.
            return Exception.__new__, (type(error), *error.args), vars(error)

        # Importing Dask replaces the copyreg entry of every exception by one that calls this.
        cls.__reduce__ = reduce_error
        return _register_class(cls, type_name, get_state, construct)

    return register


pickle_as_error("runtime.automata_error")(AutomataError)
pickle_as_error("runtime.inconsistent_data_error")(InconsistentDataError)
pickle_as_error("runtime.limit_error")(LimitError)
pickle_as_error("runtime.not_fitted_error")(NotFittedError)

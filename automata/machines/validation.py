"""Validation of the alphabets, names and tables that models are constructed from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from automata.data import Alphabet, Symbol
from automata.runtime.errors import AutomataError, format_values, truncate_repr


def check_alphabets(
    actions: Iterable[Symbol], observations: Iterable[Symbol], role: str = "observation"
) -> tuple[Alphabet, Alphabet]:
    """Return the action and observation alphabets. Raise `AutomataError` if one is empty."""
    action_alphabet, observation_alphabet = (
        Alphabet(actions, "action"),
        Alphabet(observations, role),
    )
    if not action_alphabet or not observation_alphabet:
        raise AutomataError(f"a model needs at least one action and {role}")
    action_alphabet.require_disjoint()
    return action_alphabet, observation_alphabet


def check_names(names: Sequence[Symbol] | None, count: int) -> tuple[Symbol, ...] | None:
    """Return `names` as a tuple of `count` distinct symbols, or None if it is None."""
    if names is not None and not len(names) == len(Alphabet(names, "name")) == count:
        raise AutomataError(f"expected {count} distinct names, not {format_values(names)}")
    return None if names is None else tuple(names)


def map_alphabet(alphabet: Alphabet, function: Callable[[Any], Symbol] | None) -> Alphabet:
    """Apply `function` to each symbol. Raise `AutomataError` if it is not injective."""
    if function is None:
        return alphabet
    if not callable(function):
        raise AutomataError(
            f"expected a function of each {alphabet.role}, not {truncate_repr(function)}"
        )
    images = Alphabet(map(function, alphabet), alphabet.role)
    if len(images) < len(alphabet):
        raise AutomataError(
            f"the {alphabet.role}s {format_values(alphabet)} would not stay distinct"
        )
    return images


def require_mapping(value: Any, name: str) -> Mapping[Any, Any]:
    """Return `value`, or raise `AutomataError` if it is not a mapping."""
    if not isinstance(value, Mapping):
        raise AutomataError(f"{name} must be a dict, not {truncate_repr(value)}")
    return value


def check_int_array(values: ArrayLike, name: str) -> Any:
    """Return `values` as an integer array of any shape, or raise `AutomataError`."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise AutomataError(f"the rows of {name} differ in length") from None
    if array.size and array.dtype.kind not in "iu":
        raise AutomataError(f"{name} must be a table of integers")
    return array


def check_int_table(
    values: ArrayLike, shape: tuple[int, ...], min_value: int, bound: int, name: str
) -> Any:
    """Return `values` as an integer array of `shape` with entries in [min_value, bound)."""
    array = check_int_array(values, name)
    if array.size == 0 and 0 in shape:
        return np.zeros(shape, np.int32)
    if array.shape != shape:
        raise AutomataError(f"{name} must have the shape {shape}, not {array.shape}")
    if array.min() < min_value or array.max() >= bound:
        raise AutomataError(f"{name} must lie between {min_value} and {bound - 1}")
    return array


def copy_readonly(values: Any, dtype: type[np.integer]) -> Any:
    """Return a read-only, C-contiguous copy of `values` with the given `dtype`."""
    array = np.array(values, dtype, order="C")
    array.flags.writeable = False
    return array

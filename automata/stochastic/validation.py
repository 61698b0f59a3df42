"""Validation of the arrays and names that define stochastic models."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, truncate_repr

#: The maximum deviation from 1 of a sum of rounded probabilities.
SUM_TOLERANCE = 1e-3
# Up to this size, `argmax` is faster than `max`, although it may copy the array.
_MAX_ARGMAX_SIZE = 4096


def find_maximum(array: np.ndarray) -> Any:
    """Return ``array.max(initial=0)``, which is NaN if any entry is, with less call overhead."""
    is_small = 0 < array.size <= _MAX_ARGMAX_SIZE
    return max(array.item(array.argmax()), 0) if is_small else array.max(initial=0)


def find_minimum(array: np.ndarray) -> Any:
    """Return ``array.min(initial=0)``, which is NaN if any entry is, with less call overhead."""
    is_small = 0 < array.size <= _MAX_ARGMAX_SIZE
    return min(array.item(array.argmin()), 0) if is_small else array.min(initial=0)


def check_real_array(name: str, values: ArrayLike) -> Float64Array:
    """Return `values` as a C-contiguous float64 array, which may share their memory."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            return np.asarray(array, np.float64, order="C")
    except TypeError, ValueError, OverflowError:
        pass
    raise AutomataError(
        f"{name} must be a rectangular array of numbers, not {truncate_repr(values)}"
    )


def check_finite_array(name: str, values: ArrayLike, shape: tuple[int | None, ...]) -> Float64Array:
    """Return a read-only copy of the finite `values`. None in `shape` matches any size but 0."""
    array = check_real_array(name, values).copy()
    has_shape = array.ndim == len(shape) and all(
        size > 0 if expected_size is None else size == expected_size
        for size, expected_size in zip(array.shape, shape, strict=True)
    )
    if not has_shape:
        shape_text = ", ".join("any" if size is None else str(size) for size in shape)
        raise AutomataError(f"{name} must have the shape ({shape_text}), not {array.shape}")
    if not np.isfinite(array).all():
        raise AutomataError(
            f"{_format_first_entry(name, ~np.isfinite(array))} is not a finite number"
        )
    array.flags.writeable = False
    return array


def check_distributions(
    name: str, values: ArrayLike, shape: tuple[int | None, ...]
) -> Float64Array:
    """Return `values` as read-only probabilities, renormalized along the last axis.

    Raises
    ------
    AutomataError
        If the shape is not `shape`, an entry is negative or not finite, or a sum differs from 1 by
        more than `SUM_TOLERANCE`. The message calls the array `name`.
    """
    array = check_finite_array(name, values, shape)
    if array.min() < 0:
        raise AutomataError(
            f"{_format_first_entry(name, array < 0)} is negative, so it is not a probability"
        )
    totals = array.sum(axis=-1, keepdims=True)
    errors = abs(totals - 1)
    if errors.max() > SUM_TOLERANCE:
        is_invalid = errors[..., 0] > SUM_TOLERANCE
        raise AutomataError(
            f"{_format_first_entry(name, is_invalid)} sums to {totals[is_invalid].flat[0]:g}, not "
            f"to 1"
        )
    # A row within 1e-12 of 1 is not rescaled, so that saving and loading changes no value.
    array = array / np.where(errors > 1e-12, totals, 1.0)
    array.flags.writeable = False
    return array


def check_names(role: str, names: Iterable[Symbol] | None, count: int) -> Alphabet:
    """Return `names` as an alphabet of `count` symbols; by default ``range(count)``."""
    alphabet = Alphabet(range(count) if names is None else names, role)
    if len(alphabet) != count:
        raise AutomataError(f"the arrays have {count} {role}s, but {len(alphabet)} are named")
    return alphabet


def _format_first_entry(name: str, is_invalid: ArrayLike) -> str:
    index = np.argwhere(is_invalid)[0].tolist()
    return f"{name}{index or ''}"

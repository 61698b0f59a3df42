"""Validation of real-valued series, and their conversion to the kernels' memory layout."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.series.dtw import MAX_VALUE, is_in_range
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.errors import AutomataError, format_count, truncate_repr
from automata.runtime.validation import require_steps_fit


def check_series(values: Any, name: str = "the series") -> Float64Array:
    """Return `values` as a finite float64 array of shape (steps, channels), or raise."""
    array = _to_2d_array(values, name)
    if not is_in_range(array):
        step, channel = np.argwhere(~(np.abs(array) <= MAX_VALUE))[0]
        location = f"step {step}, channel {channel}" if array.shape[1] > 1 else f"step {step}"
        raise AutomataError(
            f"{name} has {array[step, channel]} at {location}; "
            f"{describe_invalid_value(array[step])}"
        )
    return array


def describe_invalid_value(values: ArrayLike) -> str:
    """Return the error hint for `values` that are missing or too large."""
    if np.isnan(np.asarray(values)).any():
        return "fill in or drop missing values first"
    return f"values must be finite and at most {MAX_VALUE:g} in size"


def _to_2d_array(values: Any, name: str) -> Float64Array:
    try:
        array = values if type(values) is np.ndarray else _fill_masked(values)
        if array.dtype.kind not in "fiubO":
            raise TypeError
        array = np.asarray(array, np.float64, order="C")
    except TypeError, ValueError, OverflowError:
        raise AutomataError(
            f"{name} must hold real numbers, as many at each step, not {truncate_repr(values)}"
        ) from None
    if array.ndim not in (1, 2):
        raise AutomataError(
            f"{name} must have the shape (steps,) or (steps, channels), not {array.shape}"
        )
    if not array.size:
        raise AutomataError(f"{name} is empty")
    return array[:, None] if array.ndim == 1 else array


def _fill_masked(values: Any) -> Any:
    return values.astype(float).filled(np.nan) if hasattr(values, "filled") else np.asarray(values)


def require_same_channels(name: str, count: int, other_name: str, other_count: int) -> None:
    """Raise if the channel counts `count` and `other_count` differ."""
    if count != other_count:
        raise AutomataError(
            f"{name} has {format_count(count, 'channel')}, but {other_name} has {other_count}; "
            f"a series has the shape (steps, channels)"
        )


@dataclass(frozen=True, eq=False)
class SeriesBatch:
    """Concatenated series: series i is ``values[offsets[i]:offsets[i + 1]]``."""

    values: Float64Array
    offsets: Int64Array

    @classmethod
    def from_series(cls, series: Any, name: str = "series") -> Self:
        """Validate a list of series, or an array of shape (series, steps[, channels])."""
        if isinstance(series, cls):
            return series
        if hasattr(series, "columns"):
            # Iterating over a data frame yields its columns or their names.
            series = np.asarray(series)
        if isinstance(series, str | bytes | Mapping) or not np.iterable(series):
            raise AutomataError(f"expected a list of series, not {truncate_repr(series)}")
        if isinstance(series, np.ndarray) and series.ndim in (2, 3) and series.size:
            with suppress(AutomataError):
                values = check_series(series.reshape(series.shape[0] * series.shape[1], -1))
                return cls(values, np.arange(len(series) + 1, dtype=np.int64) * series.shape[1])
        parts = [_to_2d_array(item, f"{name} {index}") for index, item in enumerate(series)]
        if not parts:
            raise AutomataError(f"there must be at least one {name}")
        for index, part in enumerate(parts):
            if part.shape[1] != parts[0].shape[1]:
                require_same_channels(
                    f"{name} {index}", part.shape[1], f"{name} 0", parts[0].shape[1]
                )
        batch = cls.from_validated(parts)
        if not is_in_range(batch.values):
            for index, part in enumerate(parts):
                check_series(part, f"{name} {index}")
        return batch

    @classmethod
    def from_validated(cls, parts: Sequence[Float64Array]) -> Self:
        """Concatenate `parts`, which `check_series` has already validated."""
        offsets = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        require_steps_fit(int(offsets[-1]))
        return cls(np.concatenate(parts), offsets)

    @property
    def lengths(self) -> Int64Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def n_channels(self) -> int:
        return int(self.values.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Float64Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[Float64Array]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    def take(self, indices: Int64Array) -> Self:
        """Return the series at `indices`."""
        return self.from_slices(self.values, self.offsets[indices], self.offsets[indices + 1])

    @classmethod
    def from_slices(cls, values: Float64Array, starts: Int64Array, ends: Int64Array) -> Self:
        """Copy the slices ``values[starts[i]:ends[i]]``."""
        offsets = np.append(0, np.cumsum(ends - starts, dtype=np.int64))
        rows = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
        return cls(values[rows], offsets)

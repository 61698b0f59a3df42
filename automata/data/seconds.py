"""Validation of the timestamps of a data set, and their conversion to seconds."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr


def check_timestamps(timestamps: Any, offsets: Int64Array) -> Float64Array | None:
    """Return flat or per-sequence `timestamps` as one read-only array, with a time per step."""
    if timestamps is None:
        return None
    if hasattr(timestamps, "dtype"):
        timestamps = np.atleast_1d(timestamps)
    elif isinstance(timestamps, Iterable):
        timestamps = list(timestamps)
    if isinstance(timestamps, list | np.ndarray) and any(
        isinstance(item, Iterable) for item in timestamps[:1]
    ):
        rows = list(map(convert_to_seconds, timestamps))
        if list(map(len, rows)) != np.diff(offsets).tolist():
            raise AutomataError("timestamps must have one time for each step of each sequence")
        timestamps = np.concatenate(rows)
    seconds = convert_to_seconds(timestamps)
    if len(seconds) != offsets[-1]:
        raise AutomataError(f"expected {offsets[-1]:,} timestamps, not {len(seconds):,}")
    seconds.flags.writeable = False
    return seconds


def convert_to_seconds(times: Any) -> Float64Array:
    """Return a copy of numbers or datetimes as seconds. A datetime with no zone is in UTC."""
    try:
        array = np.asarray(times)
        if array.dtype == object:
            array = np.array(list(map(_convert_datetime, array)), np.float64)
        if array.dtype.kind == "M":
            array = array - np.datetime64(0, "s")
        if array.dtype.kind == "m":
            array = array / np.timedelta64(1, "s")
        if array.ndim == 1 and array.dtype.kind in "iuf" and not np.isinf(array).any():
            return array.astype(np.float64)
    except TypeError, ValueError, OverflowError:
        pass
    raise AutomataError(
        f"timestamps must be finite numbers of seconds or datetimes, not {truncate_repr(times)}"
    )


def convert_timestamp(timestamp: Any) -> float:
    """Like `convert_to_seconds`, for one value."""
    seconds = _convert_datetime(timestamp)
    if (isinstance(seconds, float) or type(seconds) is int) and abs(seconds) < 2**63:
        return float(seconds)
    return float(convert_to_seconds([timestamp])[0])


def _convert_datetime(value: Any) -> Any:
    if not isinstance(value, datetime):
        return value
    # NaT of pandas is a datetime that differs from itself.
    return None if value != value else value.replace(tzinfo=value.tzinfo or UTC).timestamp()

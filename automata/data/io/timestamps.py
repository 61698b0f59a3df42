"""Conversion of parsed time columns to seconds."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from automata.data.io.columns import take_rows
from automata.data.seconds import convert_to_seconds
from automata.runtime.arrays import Float64Array

DAY_SECONDS = 86_400
NANOSECONDS_PER_SECOND = 10**9

_COUNTER_NAME = re.compile("step|seq|(id|idx|index|no|nr|num|number)$")
_TIME_NAME = re.compile(
    "time|date|epoch|stamp|clock|sec|milli|micro|nano|edat$|^ts?([mun]?s|utc)?$"
)
_UNIT_SUFFIXES = (
    (re.compile("(ns|nanos|nanoseconds?|nsecs?)$"), 10**9),
    (re.compile("(us|micros|microseconds?|usecs?)$"), 10**6),
    (re.compile("(ms|millis|milliseconds?|msecs?)$"), 10**3),
    (re.compile("(min|minutes?)$"), 1 / 60),
    (re.compile("hours?$"), 1 / 3600),
    (re.compile("days$"), 1 / DAY_SECONDS),
)
_UNIT_NAME = re.compile("(s|sec|second|min|minute|hour)$")
# Spreadsheets count days since 1900. These are the years 1990 and 2050.
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 32_874, 54_789
# Unix time in seconds stays below 1e11 until the year 5138, so larger values have a finer unit.
_UNIT_MAGNITUDES = (1e17, 10**9), (1e14, 10**6), (1e11, 10**3)


class SortKeys(NamedTuple):
    """One parse of a time or step column, with a key for each row."""

    keys: Any
    #: The keys in one second, or None for plain numbers, whose unit is not known.
    keys_per_second: float | None
    #: The rows that `keys` belong to, as a mask; None for all rows.
    mask: Any = None

    def take(self, rows: Any) -> SortKeys:
        """Return the keys of `rows`."""
        return self._replace(keys=take_rows(self.keys, rows))


def combine_time_columns(columns: Mapping[str, Sequence[SortKeys]]) -> Float64Array | None:
    """Return each row's time in seconds, or None if no column holds times.

    `columns` has the parses of each column by its normalized name, in order of preference. A time
    of day is added to the column "date".
    """
    dates = _convert_column("date", columns.get("date", ()))
    for name, parses in columns.items():
        if name == "date":
            continue
        has_compact_dates = dates is not None and columns["date"][0].keys_per_second is None
        if (seconds := _convert_column(name, parses, has_compact_dates)) is None:
            continue
        if dates is None or np.nanmax(seconds) > DAY_SECONDS:
            return seconds
        return dates if (dates % DAY_SECONDS).any() else dates + seconds
    return dates


def list_alternative_times(columns: Mapping[str, Sequence[SortKeys]]) -> list[Float64Array]:
    """Return the result of `combine_time_columns` for each parse of each ambiguous column."""
    results = (
        combine_time_columns({**columns, name: [parse]})
        for name, parses in columns.items()
        if len(parses) > 1
        for parse in parses
    )
    return [seconds for seconds in results if seconds is not None]


def may_be_serial_dates(columns: Mapping[str, Sequence[SortKeys]]) -> bool:
    """Return whether a time column has numbers without a unit that may be a spreadsheet's days."""
    return any(
        parse.keys_per_second is None
        and parse.keys.dtype.kind in "if"
        and _MIN_SERIAL_DATE <= parse.keys.min() <= parse.keys.max() <= _MAX_SERIAL_DATE
        for name, parses in columns.items()
        if _TIME_NAME.search(name) and not _UNIT_NAME.search(name)
        for parse in parses
    )


def _convert_column(
    name: str, parses: Sequence[SortKeys], is_compact: bool = False
) -> Float64Array | None:
    """Return the parse with the shortest time span, as 01/02 and 01/03 may be days or months."""
    candidates = [_convert_keys(name, parse, is_compact) for parse in parses]
    valid = [seconds for seconds in candidates if seconds is not None]
    if len(valid) > 1:
        return min(valid, key=_compute_span)
    return valid[0] if valid else None


def _compute_span(seconds: Float64Array) -> float:
    return float(np.nanmax(seconds)) - float(np.nanmin(seconds))


def _convert_keys(name: str, parse: SortKeys, is_compact: bool) -> Float64Array | None:
    keys = parse.keys
    seconds: Any
    if not len(keys):
        return None
    if keys.dtype.kind in "Mm":
        seconds = convert_to_seconds(keys)
    elif parse.keys_per_second is not None:
        seconds = _divide_keys(keys, parse.keys_per_second)
    elif (
        _COUNTER_NAME.search(name)
        or not _TIME_NAME.search(name)
        or (seconds := _convert_numbers(name, keys, is_compact)) is None
    ):
        return None
    if not np.isfinite(seconds).all():
        return None
    if parse.mask is None or parse.mask.all():
        return np.asarray(seconds, np.float64)
    filled = np.full(len(parse.mask), np.nan)
    filled[parse.mask] = seconds
    return filled


def _divide_keys(keys: Any, keys_per_second: float) -> Any:
    if keys.dtype.kind == "i" and keys_per_second == NANOSECONDS_PER_SECOND:
        # Nanoseconds since 1970 are not exact as floats, but whole seconds must stay whole.
        return keys // 1000 / 1e6 if abs(int(keys[0])) > 2**53 else keys / 1e9
    return keys / keys_per_second


def _convert_numbers(name: str, numbers: Any, is_compact: bool) -> Any:
    """Convert plain numbers, by the unit in the column's `name` or else by their magnitude."""
    if is_compact:
        return _convert_compact_times(numbers)
    for suffix, keys_per_second in _UNIT_SUFFIXES:
        if suffix.search(name):
            return _divide_keys(numbers, keys_per_second)
    smallest, largest = float(numbers.min()), float(numbers.max())
    if name == "date" and largest < 1e8:
        return _convert_compact_dates(numbers + 20_000_000.0 if largest < 1e6 else numbers)
    for scale in (10**4, 10**6):
        # YYYYMMDDhhmm and YYYYMMDDhhmmss.
        if 19_700_000 * scale < smallest and largest < 21_000_000 * scale:
            dates = _convert_compact_dates(numbers // scale)
            times = _convert_compact_times(numbers % scale * (10**6 // scale))
            if dates is not None and times is not None:
                return dates + times
    return _divide_keys(numbers, next((unit for low, unit in _UNIT_MAGNITUDES if largest > low), 1))


def _convert_compact_dates(numbers: Any) -> Any:
    """Convert numbers of the form YYYYMMDD, or return None if one is not a date."""
    months, days = numbers // 100 % 100, numbers % 100
    if not ((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31) & (days % 1 == 0)).all():
        return None
    month_starts = ((numbers // 10_000 - 1970) * 12 + months - 1).astype(np.int64).view("M8[M]")
    return (month_starts.astype("M8[D]").astype(np.float64) + days - 1) * DAY_SECONDS


def _convert_compact_times(numbers: Any) -> Any:
    """Convert numbers of the form hhmmss, or return None if one is not a time of day."""
    hours, minutes, seconds = numbers // 10_000, numbers // 100 % 100, numbers % 100
    if not ((hours >= 0) & (hours < 24) & (minutes < 60) & (seconds < 61)).all():
        return None
    return hours * 3600.0 + minutes * 60.0 + seconds

"""Parsing of the timestamps of a raw log, one block of lines at a time."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np

from automata._core.data.sort_keys import parse_iso_timestamps
from automata.data.io.timestamps import (
    DAY_SECONDS,
    NANOSECONDS_PER_SECOND,
    SortKeys,
    combine_time_columns,
)
from automata.data.read_options import DATE_ORDERS
from automata.runtime.arrays import Float64Array

_MAX_LENGTH = 60
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_NUMBER = re.compile(r"\d+(\.\d*)?")
# The seconds are cut out, so that the remaining text repeats and is parsed once.
_SECONDS = re.compile(
    r"(.*?(?:\d:\d\d?:|-\d\d\.\d\d\.|^\d{6,8}[ T_-]\d{4}))(\d\d?)(?:[.,:](\d+))?(?![\d:])(.*)"
)
_COMPACT_DATE = re.compile(r"\W*[A-Z]?(?:\d\d){2,4}[ T_-]\d")
_APACHE_DATE = re.compile(r"(?<=/\d{4}):")
_MINUTE = re.compile(
    r"(?P<date>.*?)(?P<hour>\d\d?)[:.]?(?P<minute>\d\d|(?<=:)\d)[:.]?\0\s*(?P<meridiem>[ap]m)?\s*"
    r"(?P<zone>[a-z]{1,5})?\s*(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
    r"(?:\s*[a-z]{3,5})?\s*(?P<year>\d{4})?"
)
_NO_SECONDS = re.compile(r"(.*?\d:\d\d)(?!\d)(.*)")
_ZONE_HOURS = {
    "cet": 1, "cest": 2, "eet": 2, "eest": 3, "bst": 1, "west": 1, "est": -5, "edt": -4,
    "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
}  # fmt: skip
# A date with no year is parsed in this leap year.
_DEFAULT_YEAR = 1972
_EPOCH = date(1970, 1, 1)
_LEAP_DAY = (date(_DEFAULT_YEAR, 2, 29) - _EPOCH).days * DAY_SECONDS
_YEAR_FIRST = DATE_ORDERS.index("ymd")
# Read with the year last, 17/06/30 and 17/07/01 would be decades apart.
_MAX_EXTRA_SPAN = 20 * 365 * DAY_SECONDS
_INVALID = (np.nan,) * 3


class InvalidTimeError(ValueError):
    """A text is not a time like those before it. The arguments are its index and the text."""


class LogTimeParser:
    """Collects times. A numeric date is read in each order of its fields that fits all dates."""

    def __init__(self, date_order: str | None = None) -> None:
        #: The blocks of each remaining order: year, day or month first. They may be one array.
        self._blocks: dict[int, list[Any]] = {
            index: [] for index, order in enumerate(DATE_ORDERS) if date_order in (None, order)
        }
        self._is_compact = False
        self._is_numeric: bool | None = None
        #: The period after which the times repeat: "day", "year" or None.
        self._period: str | None = None

    def add_block(self, texts: Sequence[str]) -> None:
        """Parse `texts`, or raise `InvalidTimeError`."""
        distinct = dict.fromkeys(texts)
        if self._is_numeric is None:
            self._is_numeric = bool(_NUMBER.fullmatch(texts[0].strip("[] ")))
            self._period = _parse_time(texts[0])[1]
            self._is_compact = bool(_COMPACT_DATE.match(texts[0]))
        if not (self._is_numeric or self._period) and (block := _parse_iso(texts)) is not None:
            for blocks in self._blocks.values():
                blocks.append(block)
            return
        parses = np.array(list(map(self._parse_text, distinct)))
        codes = dict(zip(distinct, range(len(distinct)), strict=True))
        rows = np.fromiter(map(codes.__getitem__, texts), np.int32, len(texts))
        orders = [order for order in self._blocks if not np.isnan(parses[:, order]).any()]
        if not orders:
            index = max(int(np.isnan(parses[rows, order]).argmax()) for order in self._blocks)
            raise InvalidTimeError(index, texts[index])
        self._blocks = {order: self._blocks[order] for order in orders}
        first_block = parses[rows, orders[0]]
        for order in orders:
            is_equal = (parses[:, order] == parses[:, orders[0]]).all()
            self._blocks[order].append(first_block if is_equal else parses[rows, order])

    def _parse_text(self, text: str) -> tuple[float, ...]:
        if self._is_numeric:
            return (float(text),) * 3 if _NUMBER.fullmatch(text := text.strip("[] ")) else _INVALID
        seconds, period = _parse_time(text)
        return seconds if period == self._period else _INVALID

    def get_seconds(self) -> list[Float64Array | None]:
        """Return all times in seconds for each plausible order, that of the shortest span first."""
        keys = {order: tuple(map(id, blocks)) for order, blocks in self._blocks.items()}
        parses = {
            key: _unwrap_times(np.concatenate(blocks), self._period)
            for key, blocks in dict(zip(keys.values(), self._blocks.values(), strict=True)).items()
        }
        spans = {key: float(np.ptp(seconds)) for key, seconds in parses.items()}
        ranked = sorted(spans, key=spans.__getitem__)
        if keys.get(_YEAR_FIRST) != ranked[0]:
            # A day that is read as the year spreads consecutive days over years.
            keys.pop(_YEAR_FIRST, None)
        elif self._is_compact:
            # Dates such as 081109 and 0108 follow ISO 8601, unless the span contradicts that.
            keys = {_YEAR_FIRST: ranked[0]}
        else:
            ranked = [key for key in ranked if spans[key] < spans[ranked[0]] + _MAX_EXTRA_SPAN]
        unit = None if self._is_numeric else 1
        return [
            combine_time_columns({"time": [SortKeys(parses[key], unit)]})
            for key in ranked
            if key in keys.values()
        ]


def _parse_iso(texts: Sequence[str]) -> Float64Array | None:
    if max(map(len, texts)) > _MAX_LENGTH:
        return None
    cells = np.array("\n".join(texts).replace(",", ".").encode(errors="replace").split(b"\n"))
    nanoseconds = parse_iso_timestamps(cells[:, None].view(np.uint8))
    if nanoseconds is None:
        return None
    return combine_time_columns({"time": [SortKeys(nanoseconds, NANOSECONDS_PER_SECOND)]})


def _parse_time(text: str) -> tuple[tuple[float, ...], str | None]:
    """Return the seconds for each order of the date's fields (NaN if invalid), and the period."""
    if len(text) > _MAX_LENGTH:
        return _INVALID, None
    text = text.strip("[] ")
    if "/" in text:
        text = _APACHE_DATE.sub(" ", text)
    if match := _SECONDS.fullmatch(text):
        offset = float(f"{match[2]}.{match[3] or 0}")
        starts, period = _parse_minute(f"{match[1]}\0{match[4]}")
    else:
        offset, match = 0, _NO_SECONDS.fullmatch(text)
        starts, period = _parse_minute(f"{match[1]}\0{match[2]}" if match else f"{text} 0:00\0")
    if offset >= 61:
        return _INVALID, period
    return (starts[0] + offset, starts[1] + offset, starts[2] + offset), period


@lru_cache(maxsize=1024)
def _parse_minute(text: str) -> tuple[tuple[float, ...], str | None]:
    """Like `_parse_time`, for a `text` in which a zero byte replaces the seconds."""
    if (match := _MINUTE.fullmatch(text.lower())) is None:
        return _INVALID, None
    hour, minute = int(match["hour"]), int(match["minute"])
    if hour > 23 or minute > 59:
        return _INVALID, None
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"] == "pm")
    zone_minutes = 60 * _ZONE_HOURS.get(match["zone"], 0)
    if match["sign"]:
        zone_minutes = int(f"{match['sign']}1") * (
            60 * int(match["hours"]) + int(match["minutes"] or 0)
        )
    seconds = 60.0 * (60 * hour + minute - zone_minutes)
    date_text = f"{match['date']} {match['year'] or ''}"
    if not date_text.strip():
        return (seconds,) * 3, "day"
    dates, period = _split_date(date_text)
    return tuple(_count_days(*fields) * DAY_SECONDS + seconds for fields in dates), period


def _split_date(text: str) -> tuple[list[tuple[int, int, int]], str | None]:
    """Return (year, month, day) for each of the three orders, and "year" if there is no year."""
    numbers = re.findall(r"\d+", text)
    months = [word[:3] for word in re.findall("[a-z]+", text) if word[:3] in _MONTHS]
    if not months and len(numbers) == 1 and len(digits := numbers[0]) in (4, 6, 8):
        numbers = list(filter(None, (digits[:-4], digits[-4:-2], digits[-2:])))
    values = list(map(int, numbers))
    if months and len(values) in (1, 2):
        if len(numbers[0]) == 4:
            values.reverse()
        year = values[1] if len(values) == 2 else _DEFAULT_YEAR
        dates = [(year, _MONTHS.index(months[0]) + 1, values[0])] * 3
        return dates, None if len(values) == 2 else "year"
    match values:
        case [first, second]:
            month_first = _DEFAULT_YEAR, first, second
            return [month_first, (_DEFAULT_YEAR, second, first), month_first], "year"
        case [first, second, third] if len(numbers[0]) == 4:
            return [(first, second, third)] * 3, None
        case [first, second, third]:
            return [(first, second, third), (third, second, first), (third, first, second)], None
    return [(0, 0, 0)] * 3, None


def _count_days(year: int, month: int, day: int) -> float:
    try:
        return (date(year + 2000 if year < 100 else year, month, day) - _EPOCH).days
    except ValueError, OverflowError:
        return np.nan


def _unwrap_times(seconds: Float64Array, period: str | None) -> Float64Array:
    """Continue times that have no date, or no year, across midnight or the new year."""
    if period is None:
        return seconds
    length = DAY_SECONDS
    if period == "year":
        has_leap_day = bool(((seconds >= _LEAP_DAY) & (seconds < _LEAP_DAY + DAY_SECONDS)).any())
        length *= 365 + has_leap_day
        if not has_leap_day:
            seconds = seconds - DAY_SECONDS * (seconds > _LEAP_DAY)
    steps = np.diff(seconds, prepend=seconds[0])
    # A step of almost a whole period forwards is a short step backwards over the boundary.
    wraps = (steps < -length / 2).astype(np.int64) - (steps > length * 23 / 24)
    return seconds + length * np.cumsum(wraps)

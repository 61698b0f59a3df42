"""Row ordering: group by episode, then sort by, or validate, a time or step column."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from automata._core.data.column_codes import sort_rows, take_codes
from automata._core.data.sort_keys import parse_iso_timestamps
from automata.data.io.columns import CategoricalColumn, LazyValues, parse_decimals, take_rows
from automata.data.io.schema import TableOptions, normalize_name
from automata.data.io.table import Table
from automata.data.io.timestamps import (
    NANOSECONDS_PER_SECOND,
    SortKeys,
    combine_time_columns,
    list_alternative_times,
    may_be_serial_dates,
)
from automata.data.read_options import format_option
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import pickle_as_error

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = re.compile(r"\.\d{6}(\d{1,3})")
_TIME_OF_DAY = re.compile(r"(\d+):(\d\d)(?::(\d\d))?(?:[.,](\d+))?\s*(?:([ap])m)?", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4})[./-](\d\d?)[./-](\d{1,4})(?:[T, ]+(.+))?")
_MONTH_NAME_PATTERNS = (
    "%d %b %Y %H:%M:%S",
    "%b %d, %Y %H:%M:%S",
    "%d/%b/%Y:%H:%M:%S %z",
    "%d-%b-%Y %H:%M:%S",
    "%b %d, %Y %I:%M:%S %p",
    "%b %d, %Y %I:%M %p",
    "%d %b %Y %H:%M",
    "%b %d, %Y @ %H:%M:%S.%f",
    "%a, %d %b %Y %H:%M:%S %Z",
    "%a %b %d %H:%M:%S %Y",
)
_STEP_NAME = re.compile("step|seq")
_TIMESTAMP_NAME = re.compile(
    "stamp|(start|begin|end|finish|complete|completion|arrival|record|sim)time|timegenerated|edat$"
)
# Below the Unix time of 2001.
_SMALL_NUMBER = re.compile(r"-?\d{0,9}([.,]\d*)?([eE][-+]?\d+)?")


@pickle_as_error("data.order_error")
class _OrderError(AutomataError):
    """A time or step column decreases within an episode."""


class RowOrder(NamedTuple):
    """The index that orders the rows of a table, and their times in that order, if any."""

    rows: Any
    timestamps: Float64Array | None
    #: The other readings of ambiguous times, all of which give the same order.
    alternative_timestamps: list[Float64Array]
    #: Whether `timestamps` may be days, not seconds. It is checked only for splitting by time.
    may_be_days: bool = False


def make_ambiguous_time_error(table: Table, row: Any, consequence: str) -> AutomataError:
    """Return the error for a time on whose reading `consequence` depends."""
    return table.make_row_error(
        row,
        f"the times can be read in two ways, as 01/02 may be 1 February or 2 January, and "
        f"{consequence} here depends on that; give {format_option('date_order')} 'dmy', 'mdy' or "
        f"'ymd', or write ISO dates, and numbers without group marks",
    )


def compute_row_order(table: Table, episodes: Int32Array, options: TableOptions) -> RowOrder:
    """Order the rows of `table`. `episodes` has each row's episode code."""
    if table.timestamps is not None and options.order_by is None and not options.keep_order:
        sorted_rows = _sort_by_time(table.timestamps, episodes)
        for alternative in table.alternative_timestamps:
            is_mismatch = sorted_rows != _sort_by_time(alternative, episodes)
            if is_mismatch.any():
                row = sorted_rows[is_mismatch.argmax()]
                raise make_ambiguous_time_error(table, row, "the order of the events")
        return _take_times(table, table.timestamps, sorted_rows)
    if options.date_order is not None:
        table = replace(table, date_order=options.date_order)
    rows: Any = slice(None)
    if (episodes[1:] < episodes[:-1]).any():
        rows = sort_rows(episodes, int(episodes.max()) + 1)
    if options.order_by is not None:
        rows = np.arange(len(table))[rows]
        parses = {}
        for position in reversed(table.roles.order):
            rows, parses[position] = _sort_by_column(table, position, episodes, rows)
        parses = {
            index: [parse.take(rows) for parse in parses[index]] for index in reversed(parses)
        }
    else:
        grouped = take_rows(episodes, rows)
        parses = _validate_order(table, rows, grouped[1:] == grouped[:-1])
    if table.timestamps is not None:
        return _take_times(table, table.timestamps, rows)
    columns = {normalize_name(table.roles.headers[index]): parses[index] for index in parses}
    timestamps = combine_time_columns(columns)
    if not options.splits_by_time:
        return RowOrder(rows, timestamps, [])
    return RowOrder(rows, timestamps, list_alternative_times(columns), may_be_serial_dates(columns))


def _take_times(table: Table, timestamps: Float64Array, rows: Any) -> RowOrder:
    return RowOrder(rows, timestamps[rows], [times[rows] for times in table.alternative_timestamps])


def _sort_by_time(timestamps: Float64Array, episodes: Int32Array) -> Int32Array:
    """Sort by episode and time. Ties keep the file order, reversed if the newest row is first."""
    rows = np.arange(len(episodes), dtype=np.int32)
    rises, falls = (
        (timestamps[1:] > timestamps[:-1]).sum(),
        (timestamps[1:] < timestamps[:-1]).sum(),
    )
    if falls > 2 * rises:
        rows = rows[::-1]
    if rises and falls:
        rows = rows[np.argsort(timestamps[rows], kind="stable")]
    return take_codes(rows, sort_rows(take_codes(episodes, rows), int(episodes.max()) + 1))


def _validate_order(table: Table, rows: Any, is_same_episode: Any) -> dict[int, list[SortKeys]]:
    """Raise if a time or step column decreases; return the parses of those that do not.

    `is_same_episode` marks pairs of adjacent rows.
    """
    parses = {}
    roles = table.roles
    has_increasing_time = False
    keys = {index: normalize_name(roles.headers[index]) for index in roles.order}
    for index in sorted(roles.order, key=lambda index: keys[index] != "date"):
        is_increase, parses[index] = _require_nondecreasing(table, index, rows, is_same_episode)
        if keys[index] == "date":
            # A separate time of day restarts on each date.
            is_same_episode = is_same_episode & ~is_increase
        elif not _STEP_NAME.search(keys[index]):
            has_increasing_time |= bool(is_increase.any())
    if has_increasing_time or not roles.time_candidates:
        return parses
    # Start and end times may disagree, so one increasing column is sufficient.
    segments = np.append(0, np.cumsum(~is_same_episode))
    errors: list[AutomataError] = []
    for index in roles.time_candidates:
        is_filled = _find_times(table, index)[rows]
        if not is_filled.any():
            continue
        filled_table = (
            replace(table, columns={index: table.columns[index]}).take(rows).take(is_filled)
        )
        try:
            is_same_segment = np.diff(segments[is_filled]) == 0
            is_increase, filled = _require_nondecreasing(
                filled_table, index, slice(None), is_same_segment
            )
            parses[index] = [parse._replace(mask=is_filled) for parse in filled]
            if is_increase.any():
                return {index: parses[index]} | parses
        except _OrderError as error:
            errors.append(error)
        except AutomataError as error:
            if _is_time_column(filled_table, index):
                errors.append(error)
    if errors:
        raise errors[0]
    return parses


def _is_time_column(table: Table, index: int) -> bool:
    """Return whether a column that could not be parsed holds times, by its name or end values."""
    if _TIMESTAMP_NAME.search(normalize_name(table.roles.headers[index])):
        return True
    for row in (0, -1):
        value = table.columns[index].get_value(row)
        with suppress(AutomataError):
            column = CategoricalColumn([value], np.zeros(1, np.int32))
            next(_parse_sort_keys(replace(table, columns={index: column}), index, ""))
            return True
    return False


def _find_times(table: Table, index: int) -> Any:
    """Return the mask of rows that may hold a time in a column of `ColumnRoles.time_candidates`."""
    column = table.columns[index]
    if isinstance(column.values, LazyValues):
        cells = column.values.array
        is_filled = (cells != b"" if cells.dtype.kind == "S" else cells == cells)[column.codes]
    else:
        is_filled = column.compute_mask(lambda value: value is not None)
    if is_filled.any():
        first_value = str(column.get_value(int(is_filled.argmax())))
        # A small number is a time only under a name that cannot mean a duration.
        is_small_number = _SMALL_NUMBER.fullmatch(first_value)
        if is_small_number and not _TIMESTAMP_NAME.search(
            normalize_name(table.roles.headers[index])
        ):
            return np.zeros_like(is_filled)
    return is_filled


def _sort_by_column(
    table: Table, position: int, episodes: Int32Array, rows: Any
) -> tuple[Any, list[SortKeys]]:
    hint = "write numbers or ISO dates, such as 2024-01-31 09:30:00"
    parses = list(_parse_sort_keys(table, position, hint))
    sorted_rows, *alternatives = (
        rows[np.lexsort((parse.keys[rows], episodes[rows]))] for parse in parses
    )
    for alternative in alternatives:
        if len(mismatches := np.flatnonzero(sorted_rows != alternative)):
            index = mismatches[0]
            value = truncate_repr(table.columns[position].get_value(sorted_rows[index]))
            raise table.make_row_error(
                sorted_rows[index],
                f"{value} in the column {table.roles.format_names([position])} can be read in two "
                f"ways, which sort differently; {hint}",
            )
    return sorted_rows, parses


def _require_nondecreasing(
    table: Table, position: int, rows: Any, is_same_episode: Any
) -> tuple[Any, list[SortKeys]]:
    """Raise if the column decreases within an episode.

    Return the mask of strict increases, and the parses that do not decrease, ordered by `rows`.
    """
    column = table.columns[position]
    name = table.roles.format_names([position])
    hint = f"give {format_option('keep_order')} to take the rows as they come"
    if all(value is None for value in column.values):
        return np.zeros_like(is_same_episode), []
    parses = [parse.take(rows) for parse in _parse_sort_keys(table, position, hint)]
    first_decreases = [
        np.flatnonzero(is_same_episode & (parse.keys[1:] < parse.keys[:-1]))[:1] for parse in parses
    ]
    if valid := [
        parse for parse, first in zip(parses, first_decreases, strict=True) if not first.size
    ]:
        return is_same_episode & (valid[0].keys[1:] > valid[0].keys[:-1]), valid
    index = max(int(decrease[0]) for decrease in first_decreases)
    before, after = np.arange(len(table))[rows][index : index + 2]
    error = table.make_row_error(
        after,
        f"the column {name} runs backwards within an episode, from "
        f"{truncate_repr(column.get_value(before))} to {truncate_repr(column.get_value(after))}; "
        f"sort by it with {format_option('order_by')}, or {hint}",
    )
    raise _OrderError(*error.args)


def _parse_sort_keys(table: Table, position: int, hint: str) -> Iterator[SortKeys]:
    """Yield the sort keys of the column at `position`, once per format that parses all of it."""
    column = table.columns[position]
    if isinstance(column.values, LazyValues):
        if (parse := _parse_keys_in_bulk(column.values.array)) is not None:
            yield parse.take(column.codes)
            return
        distinct, codes = np.unique(column.values.array, return_inverse=True)
        column = CategoricalColumn(
            list(map(column.values.decode_item, distinct)), codes.astype(np.int32)[column.codes]
        )
    column = column.drop_unused_values()
    # ISO dates and plain numbers are unambiguous; a localized date or number may have two parses.
    max_parsed_count = 0
    for keys_per_second, parsers in _list_parser_groups(table.date_order):
        has_parsed = False
        for parser in parsers:
            numbers: list[Any] = []
            with suppress(ValueError, TypeError, OverflowError):
                numbers.extend(map(parser, column.values))
            max_parsed_count = max(max_parsed_count, len(numbers))
            if len(numbers) == len(column.values):
                has_parsed = True
                yield _build_row_keys(numbers, keys_per_second).take(column.codes)
        if has_parsed:
            return
    value = column.values[max_parsed_count]
    raise table.make_row_error(
        column.find_first_row(max_parsed_count),
        f"{'an empty cell' if value is None else truncate_repr(value)} in the column "
        f"{table.roles.format_names([position])} is not a number or a time like the others, so "
        f"the order of the rows is unknown; {hint}",
    )


def _parse_keys_in_bulk(cells: Any) -> SortKeys | None:
    """Parse numbers or ISO timestamps in bulk. Return None if some cell needs another parser."""
    if cells.dtype.kind != "S":
        return SortKeys(cells, None)
    if (
        keys := parse_iso_timestamps(np.ascontiguousarray(cells)[:, None].view(np.uint8))
    ) is not None:
        return SortKeys(keys, NANOSECONDS_PER_SECOND)
    if (
        not np.isnan(parse_decimals(cells[:1])).any()
        and not np.isnan(decimals := parse_decimals(cells)).any()
    ):
        return SortKeys(decimals, None)
    for dtype in (np.int64, np.float64):
        try:
            numbers = cells.astype(dtype)
            return None if np.isnan(numbers).any() else SortKeys(numbers, None)
        except OverflowError:
            return None
        except ValueError:
            pass
    return None


def _build_row_keys(numbers: list[Any], keys_per_second: float | None) -> SortKeys:
    keys = np.array(numbers)
    if keys.dtype != object:
        return SortKeys(keys, keys_per_second)
    if keys_per_second:
        # Nanoseconds overflow 64 bits after the year 2262, but microseconds do not.
        return SortKeys((keys // 1000).astype(np.int64), keys_per_second / 1000)
    # Ranks preserve the order but have no unit.
    return SortKeys(np.unique(keys, return_inverse=True)[1], np.nan)


def _parse_number(value: Any) -> int | float:
    # Nanoseconds since 1970 exceed the precision of a float.
    if isinstance(value, int) or (isinstance(value, str) and value.isdecimal()):
        return int(value)
    if (number := float(value)) != number:
        raise ValueError(value)
    return number


def _parse_local_number(value: Any, group_mark: str, decimal_mark: str) -> int | float:
    if not re.fullmatch(
        rf"-?(\d+|\d{{1,3}}([{group_mark}\s']\d{{3}})+)([{decimal_mark}]\d+)?", value
    ):
        raise ValueError(value)
    return _parse_number(re.sub(rf"[{group_mark}\s']", "", value).replace(decimal_mark, "."))


def _parse_timestamp(value: Any) -> int:
    if isinstance(value, timedelta):
        return value // _MICROSECOND * 1000 + int(getattr(value, "nanoseconds", 0))
    text = value.isoformat() if isinstance(value, date) else value
    timestamp = datetime.fromisoformat(str.removesuffix(text, " UTC"))
    if timestamp.tzinfo is not None:
        timestamp = timestamp.astimezone(UTC).replace(tzinfo=None)
    nanoseconds = _NANOSECONDS.search(text)
    return (timestamp - _EPOCH) // _MICROSECOND * 1000 + (
        int(nanoseconds[1].ljust(3, "0")) if nanoseconds else 0
    )


def _parse_time_of_day(value: Any) -> float:
    match = _TIME_OF_DAY.fullmatch(value.isoformat() if isinstance(value, time) else value)
    if match is None:
        raise ValueError(value)
    hours, minutes, seconds, fraction, meridiem = match.groups()
    hour = int(hours) % 12 + 12 * (meridiem.lower() == "p") if meridiem else int(hours)
    return (hour * 60 + int(minutes)) * 60 + float(f"{seconds or 0}.{fraction or 0}")


def _parse_local_timestamp(value: Any, date_order: str) -> float:
    match = _DATE.fullmatch(value)
    if match is None:
        raise ValueError(value)
    first, second, third = map(int, match.groups()[:3])
    if len(match[1]) == 4 or date_order == "ymd":
        year, month, day = first, second, third
    else:
        year, month, day = (third, second, first) if date_order == "dmy" else (third, first, second)
    day_count = (date(year + 2000 if year < 100 else year, month, day) - _EPOCH.date()).days
    return day_count * 86_400 + (_parse_time_of_day(match[4]) if match[4] else 0)


def _parse_with_pattern(value: Any, pattern: str) -> int:
    return _parse_timestamp(datetime.strptime(value, pattern))


def _list_parser_groups(
    date_order: str | None,
) -> list[tuple[float | None, list[Callable[[Any], Any]]]]:
    """Return the keys per second (None for plain numbers), and parsers that may all apply."""
    date_orders = ("dmy", "mdy") if date_order is None else (date_order,)
    return [
        (None, [_parse_number]),
        (NANOSECONDS_PER_SECOND, [_parse_timestamp]),
        (1, [_parse_time_of_day]),
        (
            None,
            [
                partial(_parse_local_number, group_mark=",", decimal_mark="."),
                partial(_parse_local_number, group_mark=".", decimal_mark=","),
            ],
        ),
        (1, [partial(_parse_local_timestamp, date_order=order) for order in date_orders]),
        (
            NANOSECONDS_PER_SECOND,
            [partial(_parse_with_pattern, pattern=pattern) for pattern in _MONTH_NAME_PATTERNS],
        ),
    ]

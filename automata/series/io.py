"""Readers of series collections (one series per row) and recordings (one tick per row)."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from automata._core.data.csv_tokenizer import CsvTokenizer
from automata._core.series.dtw import MAX_VALUE, is_in_range
from automata.data.io.columns import CategoricalColumn, take_rows
from automata.data.io.csv import RULE_LINE, build_table, check_separator, split_cells, tokenize_rows
from automata.data.io.row_order import compute_row_order
from automata.data.io.schema import (
    ORDER_NAME,
    ColumnRoles,
    TableOptions,
    find_column_index,
    normalize_name,
    to_name_list,
)
from automata.data.io.table import HEADER_ROWS, Table
from automata.data.io.table_to_traces import require_contiguous_rows
from automata.data.read_options import Names, format_option
from automata.runtime import limits
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.files import (
    FilePath,
    get_display_name,
    get_extension,
    make_line_error,
    read_head,
    read_text,
    split_lines,
)
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_choice
from automata.series.recordings import Recording, compute_episode_bounds
from automata.series.validation import check_series, describe_invalid_value, require_same_channels

# A comma may be a decimal mark and a space may be padding, so they come last.
_SEPARATORS = "\t;|, "
# Digit group separators that are never a decimal mark: spaces and apostrophes.
_GROUP_MARKS = " \u00a0\u2009\u202f'\u2019"
_MINUS_SIGN = "\u2212"
_NUMBER = re.compile(
    rf"[-+{_MINUS_SIGN}]?(\d{{1,3}}([{_GROUP_MARKS}]\d{{3}})+([.,]\d*)?|\d[\d.,]*|[.,]\d+)"
    r"(e[-+]?\d+)?",
    re.IGNORECASE,
)
_MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_CONVENTIONAL_NAMES = {
    "action": {"action", "actions", "behaviour", "behavior", "command"},
    "reward": {"reward", "rewards"},
}
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_COUNTER_NAMES = {"", "index", "tick", "frame", "sample", "row", "unnamed0"}


@pickle_as_record("series.labelled_series", "series labels")
class LabelledSeries(NamedTuple):
    """Series of the shape (steps, channels), and their labels as text if the file has any."""

    series: list[Float64Array]
    labels: list[str] | None


def read_series(
    path: FilePath, *, labelled: bool = True, encoding: str | None = None
) -> LabelledSeries:
    """Read a collection with one series per line.

    A ``.ts`` file is in the format of sktime and aeon, without time stamps. Any other is a table as
    in the UCR archive: the label, unless not `labelled`, and then the values. Empty or NaN cells at
    the end of a row are padding, unless a ``.ts`` header declares equal lengths or missing values.

    Parameters
    ----------
    path
        The file, which may be gzipped.
    labelled
        Whether the first cell of each table row is a label.
    encoding
        By default UTF-8.

    Returns
    -------
    LabelledSeries
        The ``series``, and their ``labels`` or None.

    Raises
    ------
    AutomataError
        If the file has no series, or a line is malformed.
    """
    head, chunks = _open_text(path, encoding)
    lines = split_lines(chain([head], chunks), path)
    if get_extension(path) == ".ts":
        rows = _parse_ts_rows(lines, path)
    else:
        rows = _parse_table_rows(lines, path, _TableDialect.from_head(head, None, path), labelled)
    series: list[Float64Array] = []
    labels = []
    for line, channels, label in rows:
        try:
            series.append(_parse_series(channels))
            require_same_channels("the series", len(channels), "the first", series[0].shape[1])
        except AutomataError as error:
            raise make_line_error(path, line, str(error)) from None
        if label is not None:
            labels.append(label)
    if not series:
        raise AutomataError(f"{get_display_name(path)} holds no series")
    return LabelledSeries(series, labels or None)


def read_recording(
    path: FilePath,
    *,
    sensors: Names = None,
    ignore: Names = None,
    action: str | None = None,
    reward: str | None = None,
    episode: Names = None,
    order_by: Names = None,
    keep_order: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    allow_missing: bool = False,
) -> Recording:
    """Read a CSV or TSV table with one tick per row, which may be gzipped.

    Parameters
    ----------
    sensors, ignore
        The columns to use, or to leave out. By default all are sensors but the ones below, times
        and row counters. Without a header, the columns are named 1, 2 and so on.
    action, reward, episode
        The column for each role, if its name is not recognised.
    order_by, keep_order, separator, encoding
        As in `read_data`.
    decimal
        ``"."`` or ``","``, if numbers such as 1,234 are ambiguous.
    allow_missing
        Whether a missing sensor cell becomes NaN in `sensors`, which only HMMs accept.

    Returns
    -------
    Recording
        The readings, with the actions, rewards and episodes that the table has.

    Raises
    ------
    AutomataError
        If a sensor cell is missing or not a number, or the role of a column is ambiguous.
    """
    if get_extension(path) in (".ts", ".xlsx", ".xls", ".json", ".jsonl", ".parquet"):
        raise AutomataError(
            f"cannot read {get_display_name(path)}: a stream is CSV or TSV, a tick a row"
        )
    if decimal is not None:
        check_choice("decimal mark", decimal, (".", ","))
    head, chunks = _open_text(path, encoding)
    dialect = _TableDialect.from_head(head, separator, path, decimal)
    options = TableOptions(episode=episode, order_by=order_by, keep_order=keep_order)
    column_options = {"sensors": sensors, "ignore": ignore, "action": action, "reward": reward}
    try:
        roles, rewards = _assign_roles(dialect, options, column_options)
    except AutomataError as error:
        columns = format_values(dialect.headers, 30)
        raise AutomataError(
            f"{get_display_name(path)}: {error}. The columns are {columns}"
        ) from None
    body = chain([head.split("\n", dialect.header_line_count)[-1]], chunks)
    numeric = [*roles.observation, *rewards]
    text_roles, name = replace(roles, observation=[]), get_display_name(path)
    high_cardinality = text_roles.order_only_columns
    tokenizer = tokenize_rows(
        body,
        name,
        dialect.separator,
        dialect.header_line_count + 1,
        text_roles,
        high_cardinality,
        numeric=numeric,
        decimal_mark=decimal or ".",
    )
    table = build_table(tokenizer, name, text_roles, high_cardinality)
    episodes = np.zeros(len(table), np.int32)
    for position in (*roles.action, *roles.episode):
        if len(empty_rows := table.columns[position].find_rows(lambda value: value is None)):
            raise table.make_row_error(
                empty_rows[0], f"the cell in the column {roles.format_names([position])} is empty"
            )
    if roles.episode:
        column = table.columns[roles.episode[0]].normalize_values()
        if len(roles.episode) > 1:
            column = table.zip_columns(roles.episode)
        episodes = column.renumber_by_first_row().codes
    elif not roles.order:
        require_contiguous_rows(table, "fill in or remove the rows if they are missing readings")
    rows = slice(None)
    if roles.episode or roles.order:
        rows = compute_row_order(table, episodes, options).rows
    nullable = roles.observation if allow_missing else ()
    values = take_rows(_parse_columns(table, tokenizer, numeric, decimal, nullable), rows)
    readings = values[:, : len(roles.observation)]
    recording = Recording(
        np.nan_to_num(readings) if allow_missing else readings,
        rewards=values[:, -1] if rewards else None,
        channels=[roles.headers[index] for index in roles.observation]
        if dialect.has_header
        else None,
    )
    if allow_missing:
        recording.sensors = np.ascontiguousarray(readings)
    if roles.action:
        column = table.columns[roles.action[0]].normalize_values().take(rows)
        recording.actions, recording.action_codes = column.encode_values("action", name)
    if roles.episode:
        recording.episode_bounds = compute_episode_bounds(episodes[rows])
    return recording


class _TableDialect(NamedTuple):
    """The dialect of a numeric table, as detected from its first lines."""

    separator: str
    headers: list[str]
    has_header: bool
    #: The number of lines before the data.
    header_line_count: int
    #: The non-empty columns, and the columns that are mostly numeric.
    filled: set[int]
    numeric: set[int]

    @classmethod
    def from_head(
        cls, head: str, specified_separator: str | None, path: FilePath, decimal: str | None = None
    ) -> _TableDialect:
        lines = head.split("\n", HEADER_ROWS)[:HEADER_ROWS]
        text = "\n".join(lines)
        nonblank_lines = list(filter(None, map(str.strip, lines)))
        # A comma can be both the decimal mark and the separator only if numbers are quoted.
        candidates = (
            _SEPARATORS.replace(",", "") if decimal == "," and '"' not in head else _SEPARATORS
        )
        common_separators = (
            candidate
            for candidate in candidates
            if candidate in text
            and 2 * sum(candidate in line for line in nonblank_lines) > len(nonblank_lines)
        )
        separator = (
            next(common_separators, "," if "," in candidates else ";")
            if specified_separator is None
            else check_separator(specified_separator)
        )
        # A cell's type does not depend on its digits, so few distinct patterns remain.
        digit_patterns = lines
        if not separator.isdigit():
            digit_patterns = text.translate(_DIGITS_TO_ZERO).split("\n")
        pattern_counts = Counter(digit_patterns)
        pattern_rows = [_split_line(pattern, separator) for pattern in pattern_counts]
        filled = Counter[int]()
        number_counts = Counter[int]()
        for index, cells in enumerate(zip_longest(*pattern_rows, fillvalue="")):
            cell_counts: dict[str, int] = {}
            for cell, count in zip(cells, pattern_counts.values(), strict=True):
                cell_counts[cell] = cell_counts.get(cell, 0) + count
            for cell, count in cell_counts.items():
                if cell.lower() not in _MISSING:
                    filled[index] += count
                if _NUMBER.fullmatch(cell):
                    number_counts[index] += count
        numeric = {index for index in number_counts if 2 * number_counts[index] >= filled[index]}

        def is_data_row(row: list[str]) -> bool:
            cells = [cell for index, cell in enumerate(row) if index in numeric]
            matches = [_NUMBER.fullmatch(cell) for cell in cells if cell.lower() not in _MISSING]
            return bool(matches) and all(matches)

        rows: list[list[str]] = []
        for line in lines:
            rows.append(_split_line(line, separator))
            if is_data_row(rows[-1]):
                break
        else:
            raise AutomataError(f"{get_display_name(path)} has no row of numbers near its start")
        first_data_row = len(rows) - 1
        width = len(rows[first_data_row])
        index_header = [str(index) for index in range(len(rows[first_data_row]))]
        # The header that pandas writes for unnamed columns, without and with its index.
        if width > 1 and rows[first_data_row] in (index_header, ["", *index_header[:-1]]):
            first_data_row += any(
                "." in cell for line in lines[len(rows) :] for cell in _split_line(line, separator)
            )
        name_counts = [sum(map(bool, row)) for row in rows[:first_data_row]]
        if not name_counts or 2 * max(name_counts) < min(width, len(filled)):
            headers = [str(index + 1) for index in range(width)]
            return cls(separator, headers, False, first_data_row, set(filled), numeric)
        index = max(
            range(first_data_row), key=lambda index: (name_counts[index], index * (width == 1))
        )
        if any(_NUMBER.fullmatch(cell) and not cell.isdigit() for cell in rows[index]):
            raise make_line_error(path, index + 1, "the row is neither a header nor all numbers")
        header_line_count = index + 1 + bool(RULE_LINE.fullmatch(lines[index + 1]))
        return cls(separator, rows[index], True, header_line_count, set(filled), numeric)


def _split_line(line: str, separator: str) -> list[str]:
    return split_cells(line, separator) or _split_long_line(line, separator)


def _split_long_line(line: str, separator: str) -> list[str]:
    if not line.replace(separator, "").strip():
        return []
    return [cell.strip().strip('"') for cell in line.split(separator.replace(" ", "") or None)]


def _open_text(path: FilePath, encoding: str | None) -> tuple[str, Iterator[str]]:
    chunks = read_text(path, limits.MAX_DATA_BYTES, encoding)
    if not (head := read_head(chunks, HEADER_ROWS)).strip():
        raise AutomataError(f"{get_display_name(path)} is empty")
    return head, chunks


def _assign_roles(
    dialect: _TableDialect, options: TableOptions, column_options: dict[str, Any]
) -> tuple[ColumnRoles, list[int]]:
    """Return the roles, with the sensors as the observation, and the column of rewards if any."""
    headers = dialect.headers
    keys = list(map(normalize_name, dialect.headers))
    positions = {
        role: [find_column_index(name, headers) for name in to_name_list(names)]
        for role, names in column_options.items()
    }
    claimed = set(chain(*positions.values()))
    for role, conventional_names in _CONVENTIONAL_NAMES.items():
        unclaimed = [
            index
            for index, key in enumerate(keys)
            if key in conventional_names and index not in claimed
        ]
        if len(positions[role] or unclaimed) > 1:
            raise AutomataError(f"name one {role} column with {format_option(role)}")
        positions[role] = positions[role] or unclaimed
    roles = ColumnRoles(headers, action=positions["action"])
    roles.episode = [
        index
        for index in options.find_columns("episode", headers)
        if options.episode or index not in claimed
    ]
    times = [
        index
        for index, key in enumerate(keys)
        if ORDER_NAME.fullmatch(key) and index not in claimed
    ]
    if options.order_by is not None:
        roles.order = options.find_columns("order_by", headers)
    elif not options.keep_order:
        roles.order = times
    reserved = {*roles.used_columns, *times, *positions["reward"], *positions["ignore"]}
    roles.observation = positions["sensors"] or [
        index
        for index, key in enumerate(keys)
        if index not in reserved
        and key not in _COUNTER_NAMES
        and (dialect.has_header or index in dialect.filled)
    ]
    if not roles.observation:
        raise AutomataError("no column is left for the sensors")
    for index in roles.observation:
        if index not in dialect.numeric and not positions["sensors"]:
            raise AutomataError(
                f"the column {roles.format_names([index])} does not hold numbers; name it with "
                f"{format_option('action')}, {format_option('episode')} or "
                f"{format_option('ignore')}"
            )
    return roles, positions["reward"]


def _parse_columns(
    table: Table,
    tokenizer: CsvTokenizer,
    positions: list[int],
    decimal: str | None,
    nullable: Sequence[int],
) -> Float64Array:
    """Return the numbers of the columns at `positions`; `nullable` ones may have missing cells.

    The `tokenizer` has parsed the plain numbers, and has kept the texts of the other cells.
    """
    values = tokenizer.get_numbers()
    columns = {
        index: column
        for index in range(len(positions))
        if len(column := CategoricalColumn(*tokenizer.get_column(len(table.columns) + index)))
    }
    if not columns:
        return values
    texts = [
        _normalize_numbers(np.array([cell[:99].encode() for cell in column.values]), _GROUP_MARKS)
        for column in columns.values()
    ]
    if decimal is None and any(b"," in cells.tobytes() for cells in texts):
        comma_cells = chain(*(cells[np.strings.find(cells, b",") >= 0] for cells in texts))
        has_points = tokenizer.has_decimal_mark or any(b"." in cells.tobytes() for cells in texts)
        if not has_points and not all(_THOUSANDS.fullmatch(cell.decode()) for cell in comma_cells):
            decimal = ","
    rows = {index: np.flatnonzero(np.isnan(values[:, index])) for index in columns}
    is_missing = np.zeros(values.shape, bool)
    for (index, column), cells in zip(columns.items(), texts, strict=True):
        if positions[index] in nullable:
            is_marker = np.isin(np.strings.lower(cells), [marker.encode() for marker in _MISSING])
        if decimal is not None:
            cells = _normalize_numbers(cells, "." if decimal == "," else ",")
            cells = np.strings.replace(cells, decimal.encode(), b".")
        numbers = _parse_floats(cells)
        values[rows[index], index] = numbers[column.codes]
        if positions[index] in nullable:
            is_missing[rows[index], index] = (is_marker & np.isnan(numbers))[column.codes]
    if (
        not is_in_range(values)
        and (is_invalid := ~((np.abs(values) <= MAX_VALUE) | is_missing)).any()
    ):
        row, index = np.argwhere(is_invalid)[0].tolist()
        text = columns[index].get_value(int(np.searchsorted(rows[index], row)))
        location = (
            f"{truncate_repr(text)} in the column {table.roles.format_names([positions[index]])}"
        )
        if text.lower() in _MISSING or not np.isnan(values[row, index]):
            raise table.make_row_error(
                row, f"{location} is no reading; {describe_invalid_value(values[row, index])}"
            )
        hint = ""
        if "," in text and not decimal:
            hint = f"; give the decimal mark with {format_option('decimal')}"
        raise table.make_row_error(row, f"{location} is not a plain number{hint}")
    return values


def _normalize_numbers(cells: Any, group_marks: str) -> Any:
    """Return UTF-8 cells with ASCII minus signs, and without marks between groups of thousands."""
    content = cells.tobytes()
    if not any(mark.encode() in content for mark in group_marks + _MINUS_SIGN):
        return cells
    grouped = re.compile(rf"^[-+]?[1-9]\d{{0,2}}([{group_marks}])\d{{3}}(\1\d{{3}})*(?!\d|\1)")
    texts = (cell.decode(errors="replace").replace(_MINUS_SIGN, "-") for cell in cells.tolist())
    return np.array(
        [
            grouped.sub(lambda match: match[0].replace(match[1], ""), text).encode()
            for text in texts
        ],
        bytes,
    )


def _parse_floats(cells: Any) -> Float64Array:
    """Parse `cells` as floats, with NaN for those that are not numbers."""
    with suppress(ValueError):
        return np.array(cells, np.float64)
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        with suppress(ValueError):
            values[index] = float(cell)
    return values


def _parse_series(channels: Sequence[list[str]]) -> Float64Array:
    if len({len(cells) for cells in channels}) > 1:
        raise AutomataError(f"the channels differ in length: {format_values(map(len, channels))}")
    values = np.column_stack([_parse_floats(cells) for cells in channels])
    for step, channel in np.argwhere(np.isnan(values)).tolist():
        if (text := channels[channel][step].strip()).lower() not in _MISSING:
            raise AutomataError(f"{truncate_repr(text)} is not a plain number")
    return check_series(values)


def _strip_padding(channels: list[list[str]]) -> list[list[str]]:
    """Remove the trailing steps whose cells are all empty or NaN."""
    while all(cells and cells[-1].strip().lower() in ("", "nan") for cells in channels):
        for cells in channels:
            cells.pop()
    return channels


type _Rows = Iterator[tuple[int, list[list[str]], str | None]]


def _parse_ts_rows(lines: Iterator[tuple[int, str]], path: FilePath) -> _Rows:
    tags: dict[str, list[str]] = {}
    for line, text in lines:
        if not (text := text.strip()) or text[0] in "#%":
            continue
        if "@data" not in tags:
            if text[0] != "@":
                raise make_line_error(path, line, "a series comes before the @data line")
            tag, *words = text.lower().split()
            tags[tag] = words
            if tag == "@timestamps" and words == ["true"]:
                raise make_line_error(
                    path, line, "time stamps are not read; resample the series evenly"
                )
            continue
        parts = text.split(":")
        label = None
        if ["true"] in (tags.get(tag, [])[:1] for tag in ("@classlabel", "@targetlabel")):
            label = parts.pop().strip()
            classes = tags.get("@classlabel", [])[1:]
            if not parts or (classes and label.lower() not in classes):
                raise make_line_error(
                    path, line, f"the line ends in {truncate_repr(label)}, not in a label"
                )
        channels = [part.split(",") for part in parts]
        if tags.get("@equallength") == ["true"]:
            expected = tags.setdefault("@serieslength", [str(len(channels[0]))])
            if expected != [str(len(channels[0]))]:
                raise make_line_error(
                    path,
                    line,
                    f"the series has {len(channels[0]):,} values, but @equalLength is true and the "
                    f"length is {' '.join(expected)}",
                )
        elif tags.get("@missing") != ["true"]:
            channels = _strip_padding(channels)
        yield line, channels, label


def _parse_table_rows(
    lines: Iterator[tuple[int, str]], path: FilePath, dialect: _TableDialect, labelled: bool
) -> _Rows:
    for line, text in lines:
        if line > dialect.header_line_count and (
            cells := _split_long_line(text, dialect.separator)
        ):
            label = cells.pop(0) if labelled else None
            if label is not None and (number := _parse_floats([label])[0]) % 1 > 0:
                raise make_line_error(
                    path, line, f"the row begins with {number}, not a label; give labelled=False"
                )
            yield line, _strip_padding([cells]), label

"""Reader of CSV, TSV and other delimited tables, with separator and header detection."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain

from automata._core.data.csv_tokenizer import CsvTokenizer, RowError
from automata.data.io.columns import CategoricalColumn, LazyValues
from automata.data.io.schema import ColumnRoles, TableOptions
from automata.data.io.table import HEADER_ROWS, Table, find_best_header
from automata.data.read_options import format_option
from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, format_count, truncate_repr
from automata.runtime.validation import require_steps_fit

_SEPARATORS = ",\t;| "
_MAX_HEADER_LENGTH = 100_000
_MAX_TIMESTAMP_LENGTH = 48
_MAX_HEADER_LINES = 30
_ESCAPED_HEADERS = "action", "observation", "symbol"
RULE_LINE = re.compile(r"[ \t,;|:+]*[-=]{3}[-= \t,;|:+]*")

# Text that a spreadsheet would evaluate as a formula, or rewrite as a number, date or time.
_REWRITTEN_TEXT = re.compile(
    r"'*(?:[=+\-@\s].*|[0-9.(][0-9.,:/ %()-]*(?:[eE][+-]?[0-9]+)?|)", re.DOTALL
)
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,10}|-?(?:0|[1-9][0-9]{0,4})\.[0-9]{0,3}[1-9]|[-+.(]")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate or rewrite it."""
    return (
        f"'{text}"
        if _REWRITTEN_TEXT.fullmatch(text) and not _PLAIN_NUMBER.fullmatch(text)
        else text
    )


def unescape_formula(text: str) -> str | None:
    """Invert `escape_formula`. An empty `text` gives None."""
    if text[:1] == "'" and escape_formula(text[1:]) == text:
        return text[1:]
    return text or None


def has_escapes(texts: Collection[str]) -> bool:
    """Return whether the leading apostrophes in the distinct cells `texts` are escapes.

    Apostrophes that `escape_formula` did not write are literal. Such files leave some formula
    unescaped, or use apostrophes as quotes, as in ``'+'``.
    """
    escaped = {text for text in texts if text[:1] == "'" and unescape_formula(text) != text}
    if not escaped or any(
        text and text not in escaped and escape_formula(text) != text for text in texts
    ):
        return False
    quoted = {text for text in escaped if len(text) > 2 and text.endswith("'")}
    return not quoted or bool(escaped - quoted - {"'", "''"})


def read_delimited(head: str, chunks: Iterator[str], source: str, options: TableOptions) -> Table:
    """Read a table whose text is `head`, which contains the header, followed by `chunks`."""
    lines = head.split("\n", HEADER_ROWS)
    separator, header_line_count, headers = _find_header(lines[:HEADER_ROWS], options)
    if (
        header_line_count < len(lines) - 1
        and RULE_LINE.fullmatch(lines[header_line_count])
        and options.header is None
    ):
        header_line_count += 1
    first_line = next(filter(str.strip, lines[header_line_count:HEADER_ROWS]), "")
    roles = options.assign_roles(headers, source, split_cells(first_line, separator))
    body = chain(["\n".join(lines[header_line_count:])], chunks)
    arguments = source, separator, header_line_count + 1, roles, roles.order_only_columns
    if separator == "\t":
        return _read_tab_separated(list(body), arguments)
    return read_rows(body, *arguments)


def _read_tab_separated(
    chunks: list[str], arguments: tuple[str, str, int, ColumnRoles, set[int]]
) -> Table:
    """Read TSV, in which spreadsheets quote cells as in CSV and most other programs never do."""
    literal = None
    if any('"' in chunk for chunk in chunks):
        with suppress(AutomataError):
            literal = read_rows(iter(chunks), *arguments, quoting=False)
    try:
        quoted = read_rows(iter(chunks), *arguments)
    except AutomataError:
        if literal is None:
            raise
        return literal
    if literal is None:
        return quoted
    # If every line is a complete row, no quoted cell spans lines.
    if len(literal) != len(quoted):
        return literal
    # A program that quotes would not write both "a" and a in one column.
    for index in set(quoted.columns) - quoted.roles.order_only_columns:
        if len(set(literal.columns[index].values)) > len(set(quoted.columns[index].values)):
            return literal
    return quoted


def read_rows(
    chunks: Iterator[str],
    source: str,
    separator: str,
    line: int,
    roles: ColumnRoles,
    high_cardinality: set[int],
    quoting: bool = True,
) -> Table:
    """Read the rows of `chunks`, which start at line number `line`.

    The `high_cardinality` columns, such as timestamps, are not deduplicated.
    """
    tokenizer = tokenize_rows(chunks, source, separator, line, roles, high_cardinality, quoting)
    return build_table(tokenizer, source, roles, high_cardinality)


def tokenize_rows(
    chunks: Iterator[str],
    source: str,
    separator: str,
    line: int,
    roles: ColumnRoles,
    high_cardinality: set[int],
    quoting: bool = True,
    numeric: Sequence[int] = (),
    decimal_mark: str = ".",
) -> CsvTokenizer:
    """Return a tokenizer that has collected the columns of `roles` and the `numeric` columns."""
    min_width = max(index for index, header in enumerate(roles.headers) if header) + 1
    tokenizer = CsvTokenizer(
        ord(separator),
        roles.used_columns,
        min_width,
        len(roles.headers),
        line,
        high_cardinality,
        quoting,
        numeric,
        ord(decimal_mark),
    )
    pending = b""
    try:
        for chunk in chain(chunks, ["\n"]):
            pending += chunk.encode(errors="replace")
            pending = pending[tokenizer.feed(pending) :]
            require_steps_fit(tokenizer.n_rows)
            if len(pending) > limits.MAX_LINE_LENGTH:
                raise LimitError(
                    f"{source}, line {tokenizer.line}: the row is over the limit of "
                    f"{limits.MAX_LINE_LENGTH:,} characters; is a quote left open?"
                )
    except RowError as error:
        line, error_type, n_cells = error.args
        cell_message = (
            f"the row has {format_count(n_cells, 'cell')}, but the header has {min_width}"
        )
        if n_cells > min_width:
            cell_message += f"; a cell that holds {separator!r} needs quotes"
        messages = {
            "quote": 'text follows a closing quote; a quote inside a quoted cell is written ""',
            "lines": "the file has too many lines",
            "cells": cell_message,
        }
        raise AutomataError(f"{source}, line {line}: {messages[error_type]}") from None
    if pending:
        raise AutomataError(f"{source}, line {tokenizer.line}: a quote is never closed")
    return tokenizer


def build_table(
    tokenizer: CsvTokenizer, source: str, roles: ColumnRoles, high_cardinality: set[int]
) -> Table:
    """Return the columns of `roles` from the result of `tokenize_rows`."""
    columns = {}
    for index, position in enumerate(roles.used_columns):
        if position in high_cardinality and (
            padded := tokenizer.get_padded_column(index, _MAX_TIMESTAMP_LENGTH)
        ):
            cell_bytes, codes = padded
            columns[position] = CategoricalColumn(LazyValues(cell_bytes, _decode_cell), codes)
            continue
        texts, codes = tokenizer.get_column(index)
        columns[position] = CategoricalColumn([text or None for text in texts], codes)
    # Only a table with the headers that `write_data` writes can contain its escapes.
    escapable = [index for index in columns if roles.headers[index] in _ESCAPED_HEADERS]
    cells = {text for index in escapable for text in columns[index].values if text}
    if "episode" in roles.headers and has_escapes(cells):
        for index in escapable:
            values = [text and unescape_formula(text) for text in columns[index].values]
            columns[index] = CategoricalColumn(values, columns[index].codes)
    return Table(source, roles, columns, tokenizer.get_lines())


def _decode_cell(cell: bytes) -> str | None:
    return unescape_formula(cell.decode(errors="replace").strip())


def _find_header(lines: list[str], options: TableOptions) -> tuple[str, int, list[str]]:
    """Return the separator, the number of lines before the data, and the columns' names."""
    separators = _SEPARATORS if options.separator is None else check_separator(options.separator)
    present_separators = [
        candidate
        for candidate in separators
        if candidate in ", " or any(candidate in line for line in lines)
    ]
    records = [_join_record(lines, index) for index in range(len(lines))]

    @cache
    def split_rows(candidate: str) -> list[list[str]]:
        return [
            split_cells(line, candidate) or split_cells(record, candidate)
            for record, line in zip(records, lines, strict=True)
        ]

    if header_names := options.header_names:
        match_counts = {
            candidate: sum(len(row) == len(header_names) for row in split_rows(candidate))
            for candidate in present_separators or separators
        }
        return max(match_counts, key=match_counts.__getitem__), 0, header_names
    candidates: dict[str, tuple[int, tuple[int, int]]] = {}
    for candidate in present_separators or separators:
        if candidate != " " or len(separators) == 1:
            candidates[candidate] = find_best_header(split_rows(candidate), options)
        elif all(n_roles < 2 for _, (n_roles, _) in candidates.values()):
            # A title line also splits at spaces, so the space has the lowest priority.
            index, (n_roles, width) = find_best_header(split_rows(candidate), options)
            is_delimited = any(character in lines[index] for character in ",;")
            candidates[candidate] = index, (min(n_roles, not is_delimited), min(width, 1))
    separator = max(candidates, key=lambda candidate: candidates[candidate][1])
    index = candidates[separator][0]
    header = split_rows(separator)[index]
    line_count = index + 1
    if not split_cells(lines[index], separator):
        # The header spans several lines.
        line_count += records[index].count("\n")
    return separator, line_count, header


def _join_record(lines: list[str], start: int) -> str:
    """Return the line at `start`, with the following lines that an open quote extends over."""
    quote_count = 0
    for end, line in enumerate(lines[start : start + _MAX_HEADER_LINES], start + 1):
        quote_count += line.count('"')
        if quote_count % 2 == 0:
            return "\n".join(lines[start:end])
    return lines[start]


def check_separator(separator: object) -> str:
    """Return the separator character for the option value `separator`, which may be a name."""
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(separator), str(separator))
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise AutomataError(
            f"{format_option('separator')} takes one ASCII character, not "
            f"{truncate_repr(separator)}"
        )
    return text


def split_cells(line: str, separator: str) -> list[str]:
    """Split one record as the kernel does. Return no cells if `line` is not exactly one record."""
    if len(line) > _MAX_HEADER_LENGTH:
        return []
    if '"' not in line and line.isprintable():
        cells = line.split() if separator == " " else list(map(str.strip, line.split(separator)))
        return cells if any(cells) else []
    width = line.count(separator) + 1
    if separator == " ":
        width += line.count("\t")
    tokenizer = CsvTokenizer(ord(separator), range(width), 0, width, 1)
    try:
        tokenizer.feed(f"{line}\n".encode(errors="replace"))
    except RowError:
        return []
    if tokenizer.n_rows != 1:
        return []
    return [tokenizer.get_column(index)[0][0] for index in range(tokenizer.n_cells)]

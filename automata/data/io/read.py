"""`read_data`: format detection and dispatch for files, data frames and arrays."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from automata.data.datasets import Data
from automata.data.io import abbadingo
from automata.data.io.csv import read_delimited
from automata.data.io.dataframes import is_frame, read_array, read_frame, read_parquet
from automata.data.io.jsonl import read_json_array, read_json_lines
from automata.data.io.schema import MissingColumnError, TableOptions
from automata.data.io.table import HEADER_ROWS
from automata.data.io.table_to_traces import convert_table
from automata.data.io.xes import read_xes
from automata.data.io.xlsx import read_workbook
from automata.data.read_options import ReadOptions, format_option
from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.files import (
    FilePath,
    get_display_name,
    get_extension,
    read_blocks,
    read_head,
    read_text,
    split_lines,
)
from automata.runtime.validation import check_choice
lazy from automata.data.io.log_hint import make_raw_log_error
lazy from automata.data.io.raw_log import read_raw_log

DATA_FORMATS = "csv", "tsv", "jsonl", "xlsx", "parquet", "xes", *abbadingo.WORD_FORMATS

#: The format of each known extension. For other files, it is detected from the first lines.
FORMAT_OF_EXTENSION = {f".{name}": name for name in DATA_FORMATS} | {
    ".tab": "tsv",
    ".ndjson": "jsonl",
    ".xlsm": "xlsx",
}
_MODEL_FILE_MESSAGE = "this is the file of a model, not of data"
SAVED_MODEL_START = re.compile(r'\s*\{\s*"format": "automata"')
_UNSUPPORTED_EXTENSIONS = dict.fromkeys(
    (".xls", ".xlsb", ".ods", ".numbers"), "save it as .xlsx or .csv"
) | {
    ".zip": "unpack it first; only gzip is read directly",
    ".dot": _MODEL_FILE_MESSAGE,
    ".gv": _MODEL_FILE_MESSAGE,
}


def read_data(
    source: Any,
    *,
    format: str | None = None,
    encoding: str | None = None,
    keep_unlabelled: bool = False,
    read_options: ReadOptions | None = None,
    **table: Any,
) -> Data:
    """Read `Traces` or a `Sample` from a file, a data frame or an array.

    Parameters
    ----------
    source
        A path, gzipped or not; ``"-"`` for standard input; a pandas, polars or Arrow frame; or
        a numpy array.
    format
        One of `DATA_FORMATS`. By default it is detected from the extension and the first lines.
    encoding
        By default UTF-8.
    keep_unlabelled
        Keep the unlabelled words of a word file, with the label None, instead of skipping them.
    read_options
        The ``read_options`` of another data set, to read `source` in the same way. The other
        arguments override it.
    episode, action, observation
        The column for each role, if its name is not recognised. Several columns are joined.
    symbol
        The event column of an event log, if its name is not recognised. The result is a `Sample`
        with one word per episode, each labelled True.
    single_trace
        Treat all rows as one episode, regardless of the other columns.
    order_by, keep_order
        Sort each episode by these columns, or keep the row order. Without either option, a time or
        step column must not decrease within an episode.
    direction, request, message
        For requests and responses on separate rows: the column that tells them apart, its value
        on a request, and the column that holds both.
    silence
        The symbol for an empty cell, a missing response or a missing request.
    ignore_case
        Replace symbols that differ only in letter case by the most frequent of them.
    map_actions, map_observations
        A function, a dict or a regular expression that turns payloads into symbols. An expression
        keeps its groups, or else all that it matches. `map_actions` also maps events.
    separator, header, sheet
        The character between cells, the column names of a table that has none, and the sheet of
        a workbook.
    line_pattern
        For a raw log: a regular expression that is searched in each line. Its named groups are the
        columns: ``episode``, ``time``, and ``symbol`` (with an optional ``label``) or ``action``
        and ``observation``. ``origin.unmatched_count`` counts the other lines.
    templates
        Replace each message by its template, in which ids, numbers and names are wildcards.
    where
        Keep only the rows that satisfy a condition, or all of a list: ``"column=regex"`` or
        ``"column!=regex"``. A dict has a literal value, or a list of them, for each column.
    time_window, idle_gap
        Start a new episode at each multiple of this time, or after a longer gap between rows. In
        seconds, as a timedelta, or as text such as ``"5m"``.
    date_order
        ``"dmy"``, ``"mdy"`` or ``"ymd"``, for dates such as 01/02/24. It is required if the order
        of the rows or the boundaries of the episodes depend on it.

    Returns
    -------
    Traces or Sample
        `Traces` for actions with observations; a `Sample` for labelled words or an event log.

    Raises
    ------
    AutomataError
        If the source is malformed or ambiguous. The message names the option that resolves it.
    LimitError
        If the source exceeds a limit in `automata.runtime.limits`.

    Examples
    --------
    >>> read_data(np.array([[1, 0, 5], [2, 1, 6], [1, 1, 7]]))[0]
    [(0, 5), (1, 7)]
    """
    if read_options is None:
        read_options = ReadOptions()
    if not isinstance(read_options, ReadOptions):
        raise AutomataError(
            f"read_options must be ReadOptions, such as data.read_options, not "
            f"{truncate_repr(read_options)}"
        )
    arguments = {"format": format, "encoding": encoding}
    table |= {name: value for name, value in arguments.items() if value is not None}
    read_options = read_options.override(**table)
    data = _read_source(source, TableOptions(**read_options.get_specified()), keep_unlabelled)
    if read_options.mines_templates and data.read_options is not None:
        read_options = replace(read_options, templates=data.read_options.templates)
    data.read_options = read_options
    return data


def _read_source(source: Any, options: TableOptions, keep_unlabelled: bool) -> Data:
    if options.line_pattern is not None:
        if not isinstance(source, str | os.PathLike):
            raise AutomataError(f"line_pattern needs a text file, not {truncate_repr(source)}")
        chunks = read_text(source, limits.MAX_LOG_BYTES, options.encoding)
        return read_raw_log(chunks, get_display_name(source), options)
    if isinstance(source, np.ndarray):
        return convert_table(read_array(source, options), options)
    if is_frame(source):
        return convert_table(read_frame(source, options), options)
    if hasattr(source, "__dlpack__") and hasattr(source, "tolist"):
        return convert_table(read_array(np.array(source.tolist()), options), options)
    if not isinstance(source, str | os.PathLike):
        raise AutomataError(
            f"expected a path, a data frame or a numpy array, not {truncate_repr(source)}; Traces "
            f"and Sample take lists"
        )
    name = get_display_name(source)
    file_format = resolve_format(source, options.format)
    if file_format is None and get_extension(source) in _UNSUPPORTED_EXTENSIONS:
        raise AutomataError(f"cannot read {name}: {_UNSUPPORTED_EXTENSIONS[get_extension(source)]}")
    if file_format in ("xlsx", "parquet"):
        content = b"".join(read_blocks(source, limits.MAX_DATA_BYTES))
        read_table = read_workbook if file_format == "xlsx" else read_parquet
        return convert_table(read_table(content, name, options), options)
    if file_format == "xes":
        return read_xes(read_blocks(source, limits.MAX_DATA_BYTES), name, options)
    chunks = read_text(source, limits.MAX_DATA_BYTES, options.encoding)
    return _read_text(chunks, source, file_format, options, keep_unlabelled)


def resolve_format(path: FilePath, file_format: str | None) -> str | None:
    """Return `file_format` if it is given, else the format of the extension of `path`, or None."""
    if file_format is not None:
        check_choice("format", file_format, DATA_FORMATS)
    return file_format or FORMAT_OF_EXTENSION.get(get_extension(path))


def _read_text(
    chunks: Iterator[str],
    path: FilePath,
    file_format: str | None,
    options: TableOptions,
    keep_unlabelled: bool,
) -> Data:
    name = get_display_name(path)
    head = read_head(chunks, HEADER_ROWS)
    first_character = head.lstrip()[:1]
    if not first_character:
        raise AutomataError(f"{name} is empty")
    if SAVED_MODEL_START.match(head):
        raise AutomataError(f"cannot read {name}: {_MODEL_FILE_MESSAGE}")
    if file_format is None and head.lstrip().startswith("<?xml"):
        raise AutomataError(
            f"{name} is XML; if it is an event log, give {format_option('format')} 'xes'"
        )
    if file_format is None and first_character not in "{[" and options.header is None:
        file_format = abbadingo.detect_format(head.split("\n", HEADER_ROWS)[:HEADER_ROWS])
    text = chain([head], chunks)
    if file_format in (abbadingo.COUNTED, *abbadingo.WORD_FORMATS):
        table_options = [
            name for name in options.get_specified() if name not in ("format", "encoding")
        ]
        if table_options:
            raise AutomataError(
                f"{name} is a file of words, but {format_option(table_options[0])} is for tables"
            )
        return abbadingo.read_words(split_lines(text, path), path, file_format, keep_unlabelled)
    if (
        file_format in (None, "jsonl")
        and head.lstrip(" \t\n[")[:1] == "{"
        and first_character == "["
    ):
        return convert_table(read_json_array("".join(text), name, options), options)
    if file_format == "jsonl" or (file_format is None and first_character == "{"):
        return convert_table(read_json_lines(text, name, options), options)
    try:
        return convert_table(read_delimited(head, chunks, name, options), options)
    except AutomataError as error:
        if file_format is not None or isinstance(error, LimitError):
            raise
        if options.header is None and options.separator is None:
            lines = head.split("\n", HEADER_ROWS)[:HEADER_ROWS]
            if log_error := make_raw_log_error(name, lines, error):
                raise log_error from None
        if isinstance(error, MissingColumnError):
            hint = f"If each line is a word, give {format_option('format')} 'lines'"
            raise AutomataError(f"{error}. {hint}") from None
        raise

"""`write_data`: writers of every data format, selected by extension."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import IO, Any

import numpy as np
lazy import pyarrow.parquet

from automata.data.alphabet import Alphabet
from automata.data.datasets import Data, Traces, require_data
from automata.data.io import abbadingo, xlsx
from automata.data.io.columns import CategoricalColumn
from automata.data.io.csv import escape_formula, has_escapes
from automata.data.io.read import FORMAT_OF_EXTENSION, resolve_format
from automata.data.io.xes import format_xes_lines
from automata.runtime.arrays import Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.files import FilePath, atomic_write, get_extension

_BATCH_SIZE = 1 << 16


def write_data(data: Data, path: FilePath, *, format: str | None = None) -> None:
    """Write `Traces` or a `Sample` in a form that `read_data` restores, with symbols as text.

    ``.csv``, ``.tsv``, ``.xlsx`` and ``.parquet`` hold traces or an event log; ``.jsonl`` and
    ``.xes`` hold any data. ``.txt`` and ``.dat`` are Abbadingo for a sample and FlexFringe for
    traces. The write is atomic: if it fails, an existing file is unchanged.

    Parameters
    ----------
    data
        The traces or labelled words.
    path
        The output file. An additional ``.gz`` extension compresses it.
    format
        Overrides the format of the extension.

    Raises
    ------
    AutomataError
        If the format is unknown, or cannot represent `data` or one of its symbols.
    """
    is_traces = isinstance(require_data(data), Traces)
    if (file_format := get_output_format(path, format)) is None:
        file_format = "flexfringe" if is_traces else "abbadingo"
        abbadingo.require_detectable_format(data, file_format)
    with atomic_write(path) as file:
        write_stream(data, file, file_format)


def get_output_format(path: FilePath, file_format: str | None) -> str | None:
    """Return the output format for `path`, or None if it depends on the type of the data."""
    explicit_format = resolve_format(path, file_format)
    if explicit_format is None and get_extension(path) not in (".txt", ".dat"):
        extensions = format_values([".txt", *FORMAT_OF_EXTENSION], 20)
        raise AutomataError(
            f"cannot write data to {path}: give a format, or end its name in {extensions}"
        )
    return explicit_format


def write_stream(data: Data, file: IO[bytes], file_format: str | None = None) -> None:
    """Write `data` to the binary `file`; by default, traces as CSV and a sample as Abbadingo."""
    file_format = file_format or ("csv" if isinstance(data, Traces) else "abbadingo")
    if not len(data) or (not data.n_steps and file_format in ("xes", "lines")):
        raise AutomataError(
            f"the data has no steps, so its {file_format} file would not be readable"
        )
    has_empty_episode = not np.diff(data.offsets).all()
    if file_format in ("csv", "tsv", "xlsx", "parquet"):
        _validate_table(data, file_format, has_empty_episode)
    if file_format == "xlsx":
        xlsx.write_workbook(_format_workbook_rows(data), data.n_steps + 1, file)
        return
    if file_format == "parquet":
        _write_parquet(data, file)
        return
    if file_format in ("csv", "tsv"):
        lines = _format_delimited(data, "," if file_format == "csv" else "\t")
    elif file_format == "jsonl" and isinstance(data, Traces) and not has_empty_episode:
        delimiters = '{"episode": ', ', "action": ', ', "observation": ', "}\n"
        lines = _format_step_lines(data, json.dumps, delimiters)
    elif file_format == "jsonl":
        lines = (
            _format_json_episodes(data) if isinstance(data, Traces) else _format_json_words(data)
        )
    else:
        lines = (
            format_xes_lines(data)
            if file_format == "xes"
            else abbadingo.format_word_lines(data, file_format)
        )
    file.writelines(map(str.encode, lines))


def _validate_table(data: Data, file_format: str, has_empty_episode: bool) -> None:
    """Reject data that a table with one row per step cannot hold."""
    if not isinstance(data, Traces):
        labels = (
            CategoricalColumn(data.observations, data.observation_codes).drop_unused_values().values
        )
        if any(label is not True for label in labels):
            raise AutomataError(
                f"labelled words are written as .txt, .jsonl or .xes, not as .{file_format}"
            )
    if has_empty_episode:
        episode_number = int(np.diff(data.offsets).argmin()) + 1
        raise AutomataError(
            f"episode {episode_number:,} is empty, so it would have no row in a .{file_format} "
            f"file; write .jsonl"
        )


def _get_columns(data: Data) -> dict[str, CategoricalColumn]:
    """Return the columns after the episode's, by header, with their symbols as text."""

    def build_column(alphabet: Alphabet, codes: Int32Array) -> CategoricalColumn:
        return CategoricalColumn(abbadingo.format_normalized_symbols(alphabet), codes)

    actions = build_column(data.actions, data.action_codes)
    if not isinstance(data, Traces):
        return {"symbol": actions}
    return {
        "action": actions,
        "observation": build_column(data.observations, data.observation_codes),
    }


def _iterate_batches(data: Data, cells: list[Any]) -> Iterator[tuple[Int64Array, list[Any]]]:
    """Yield the episode numbers and cells of each batch of steps. `cells` is indexed by code."""
    codes = (data.action_codes, data.observation_codes)[: len(cells)]
    for start in range(0, data.n_steps, _BATCH_SIZE):
        steps = np.arange(start, min(start + _BATCH_SIZE, data.n_steps))
        episode_numbers = np.searchsorted(data.offsets, steps, side="right")
        yield (
            episode_numbers,
            [texts[column[steps]] for texts, column in zip(cells, codes, strict=True)],
        )


def _format_step_lines(
    data: Data, format_cell: Callable[[str], str], delimiters: Sequence[str]
) -> Iterator[str]:
    """Yield batches of lines, with `delimiters` before, between and after the cells."""
    cells = [
        texts + suffix
        for texts, suffix in zip(_format_cells(data, format_cell), delimiters[2:], strict=True)
    ]
    cells[0] = delimiters[1] + cells[0]
    for episode_numbers, columns in _iterate_batches(data, cells):
        is_first = np.diff(episode_numbers, prepend=0) > 0
        episodes = np.array(
            [f"{delimiters[0]}{episode}" for episode in episode_numbers[is_first].tolist()], object
        )
        yield "".join(np.column_stack([episodes[is_first.cumsum() - 1], *columns]).ravel().tolist())


def _format_delimited(data: Data, separator: str) -> Iterator[str]:
    columns = _get_columns(data)
    texts = {text for column in columns.values() for text in column.drop_unused_values().values}
    escaped_texts = [text for text in texts if escape_formula(text) != text]
    if escaped_texts and not has_escapes(set(map(escape_formula, texts))):
        raise _make_unwritable_error(min(escaped_texts))
    multiline_texts = [text for text in texts if "\n" in text]
    if separator == "\t" and multiline_texts and any("\t" in text for text in texts):
        # With both, each line of a quoted cell could be a complete row of unquoted TSV.
        raise _make_unwritable_error(min(multiline_texts))
    lines = _format_step_lines(
        data, _format_delimited_cell, ("", *[separator] * len(columns), "\n")
    )
    # The first batch is formatted before any output, so that an invalid symbol writes nothing.
    return chain([separator.join(["episode", *columns]) + "\n", next(lines)], lines)


def _format_workbook_rows(data: Data) -> Iterator[tuple[Any, ...]]:
    """Return the header and the cells of each step. An invalid symbol raises immediately."""
    batches = (
        zip(episode_numbers.tolist(), *columns, strict=True)
        for episode_numbers, columns in _iterate_batches(
            data, _format_cells(data, _format_workbook_cell)
        )
    )
    return chain([("episode", *_get_columns(data))], chain.from_iterable(batches))


def _write_parquet(data: Data, file: IO[bytes]) -> None:
    arrays = {"episode": np.repeat(np.arange(1, len(data) + 1), np.diff(data.offsets))}
    for header, column in _get_columns(data).items():
        arrays[header] = pyarrow.array(column.values, pyarrow.large_string()).take(column.codes)
    pyarrow.parquet.write_table(pyarrow.table(arrays), file)


def _format_cells(data: Data, format_cell: Callable[[str], str]) -> list[Any]:
    return [
        np.array(list(map(format_cell, column.values)), object)
        for column in _get_columns(data).values()
    ]


def _format_delimited_cell(text: str) -> str:
    if text != text.rstrip() or "\r" in text or "\0" in text:
        raise _make_unwritable_error(text)
    text = escape_formula(text)
    # A spreadsheet in another locale splits at semicolons, which must not begin a new cell.
    return '"' + text.replace('"', '""') + '"' if any(char in text for char in ',;\t"\n') else text


def _format_workbook_cell(text: str) -> str:
    if not xlsx.fits_cell(text):
        raise _make_unwritable_error(text)
    return text


def _make_unwritable_error(text: str) -> AutomataError:
    return AutomataError(
        f"the symbol {truncate_repr(text)} would not read back from a cell; write .jsonl"
    )


def _format_json_episodes(traces: Traces) -> Iterator[str]:
    """Yield one line per episode, which is the only layout that can hold an empty episode."""
    actions, observations = _format_cells(traces, str)
    for start, end in pairwise(traces.offsets.tolist()):
        record = {
            "actions": actions[traces.action_codes[start:end]].tolist(),
            "observations": observations[traces.observation_codes[start:end]].tolist(),
        }
        yield json.dumps(record) + "\n"


def _format_json_words(data: Data) -> Iterator[str]:
    abbadingo.format_distinct_symbols(data.actions)
    abbadingo.format_normalized_symbols(data.observations)
    for word, label in data:
        json_label = label if isinstance(label, bool) else str(label)
        yield json.dumps({"word": list(map(str, word)), "label": json_label}) + "\n"

"""Conversion of a table's rows to `Traces`, an event log or labelled words."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from operator import eq, is_
from typing import Any
from unicodedata import normalize

import numpy as np

from automata.data.alphabet import Symbol
from automata.data.datasets import Data, Sample, SourceInfo, Traces
from automata.data.io.columns import CategoricalColumn, LazyValues, fold_case, normalize_nfc
from automata.data.io.directions import find_requests
from automata.data.io.episode_splitting import split_episodes
from automata.data.io.row_filter import filter_rows
from automata.data.io.row_order import compute_row_order
from automata.data.io.schema import TableOptions, make_missing_episode_error, normalize_name
from automata.data.io.table import Table
from automata.data.read_options import SymbolMap, compile_pattern, format_option
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
lazy from automata.data.io.templates import assign_templates, mask_column

_WRITTEN_HEADERS = (
    {"episode", "action", "observation"},
    {"actions", "observations"},
    {"concept:name", "observation"},
)
# A column holds payloads, not symbols, if it has enough rows and this fraction of them is distinct.
_MIN_CHECKED_ROWS = 30
_MAX_DISTINCT_FRACTION = 0.9
_MAX_UNCHECKED_EPISODES = 3
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}


def convert_table(table: Table, options: TableOptions) -> Data:
    """Convert `table` to `Traces` or a `Sample`, according to the roles of its columns."""
    if not len(table):
        raise AutomataError(f"{table.source} has a header but no rows")
    if table.roles.word:
        if options.mines_templates or options.splits_by_time:
            raise AutomataError(
                f"{table.source} is a table of words, but templates, time_window and idle_gap are "
                f"for tables with one row per step"
            )
        return _build_sample(filter_rows(table, options)[0], options)
    _validate_no_repeated_header(table)
    first_cell = table.columns[table.roles.step_columns[0]].get_value(0)
    if table.roles.has_list_cells and isinstance(first_cell, tuple):
        return convert_rows(*_expand_lists(filter_rows(table, options)[0], options), options)
    if not (table.roles.episode or options.single_trace or options.splits_by_time):
        require_contiguous_rows(
            table, f"give {format_option('single_trace')} if all rows are one episode"
        )
    table, _ = filter_rows(table, options)
    return convert_rows(table, build_episode_column(table, options), options)


def _expand_lists(table: Table, options: TableOptions) -> tuple[Table, CategoricalColumn]:
    """Return one row per list item, and its episode. By default each list is one episode."""
    episodes = build_episode_column(table, options)
    if not (table.roles.episode or options.single_trace):
        episodes = CategoricalColumn(
            range(1, len(table) + 1), np.arange(len(table), dtype=np.int32)
        )
    positions = table.roles.step_columns
    lists = [list(map(table.columns[index].get_value, range(len(table)))) for index in positions]
    for row, cells in enumerate(zip(*lists, strict=True)):
        if not all(isinstance(cell, tuple) for cell in cells) or len(set(map(len, cells))) > 1:
            raise table.make_row_error(
                row, f"{table.roles.format_names(positions)} must be lists of one length"
            )
    rows = np.repeat(np.arange(len(table)), list(map(len, lists[0])))
    steps = table.take(rows)
    for index, column_lists in zip(positions, lists, strict=True):
        steps.columns[index] = CategoricalColumn.from_objects(
            list(chain.from_iterable(column_lists))
        )
    return steps, episodes.take(rows)


def require_contiguous_rows(table: Table, alternative: str) -> None:
    """Reject empty rows inside a table that has no episode column, unless it is double-spaced."""
    if not len(table) or table.lines[-1] - table.lines[0] == len(table) - 1:
        return
    spacing: Any = np.diff(table.lines)
    if not (spacing > 1).any():
        return
    for column in table.columns.values() if table.unit == "line" else ():
        if not isinstance(column.values, LazyValues):
            counts = [value.count("\n") if isinstance(value, str) else 0 for value in column.values]
            spacing = spacing - np.array(counts)[column.codes[:-1]]
    gaps = np.flatnonzero(spacing > max(spacing.min(), 1))
    if len(gaps):
        raise table.make_row_error(
            gaps[0] + 1,
            f"empty rows cut the table into {len(gaps) + 1:,} blocks, which might be episodes; add "
            f"an episode column, or {alternative}",
        )


def convert_rows(table: Table, episodes: CategoricalColumn, options: TableOptions) -> Data:
    """Return traces or an event log. `episodes` has each row's episode; its values are the ids."""
    order = compute_row_order(table, episodes.codes, options)
    rows, timestamps = order.rows, order.timestamps
    table, episodes = table.take(rows), episodes.take(rows)
    if options.splits_by_time:
        episodes = split_episodes(table, episodes, order, options)
    if options.mines_templates:
        table, options = _apply_templates(table, options)
    build_data = _build_event_log if table.roles.symbol else _build_traces
    data = build_data(table, episodes, timestamps, options)
    data.read_options = options
    return data


def _apply_templates(table: Table, options: TableOptions) -> tuple[Table, TableOptions]:
    """Replace the messages in the step columns by templates, and add those to `options`."""
    columns = {}
    for position in table.roles.step_columns:
        column = table.columns[position].drop_unused_values()
        columns[position] = column if position in table.masked_columns else mask_column(column)
    assigned, templates = assign_templates(
        filter(None, chain.from_iterable(column.values for column in columns.values())),
        options.templates if isinstance(options.templates, tuple) else (),
    )
    for position, column in columns.items():
        values = list(map(assigned.get, column.values))
        columns[position] = CategoricalColumn(values, column.codes).deduplicate_values()
    return replace(table, columns=table.columns | columns), replace(options, templates=templates)


def _build_traces(
    table: Table,
    episodes: CategoricalColumn,
    timestamps: Float64Array | None,
    options: TableOptions,
) -> Traces:
    """Return one step per row, or per request. The rows must be sorted by episode."""
    episode_codes = episodes.codes
    if table.roles.direction:
        actions, observations, start_rows = _pair_messages(table, episode_codes, options)
        episode_codes, lines = episode_codes[start_rows], table.lines[start_rows]
        timestamps = None if timestamps is None else timestamps[start_rows]
    else:
        actions, observations = (
            _build_symbol_column(table, role, options) for role in ("action", "observation")
        )
        lines = table.lines
    inputs, input_codes = actions.encode_values("action", table.source)
    outputs, output_codes = observations.encode_values("observation", table.source)
    offsets = np.searchsorted(episode_codes, np.arange(len(episodes.values) + 1, dtype=np.int32))
    origin = SourceInfo(table.source, episodes.values, lines, filtered_count=table.filtered_count)
    traces = Traces.from_codes(
        inputs, outputs, input_codes, output_codes, offsets, origin, timestamps=timestamps
    )
    # A file that write_data wrote must be readable.
    if options.map_observations is None and set(table.roles.headers) not in _WRITTEN_HEADERS:
        require_varying_observations(traces, table.roles.format_names(table.roles.observation))
    return traces


def require_varying_observations(traces: Traces, column_names: str = "'observation'") -> None:
    """Reject an event log that is read as traces, whose model would have one state."""
    if len(traces.observations) == 1 < len(traces.actions) and traces.n_steps >= _MIN_CHECKED_ROWS:
        source = f"{traces.origin.path}: " if traces.origin else ""
        raise AutomataError(
            f"{source}the observation column {column_names} is "
            f"{truncate_repr(traces.observations[0])} in all {traces.n_steps:,} steps, so any "
            f"model of it has one state. To learn the order of the events, name their column with "
            f"{format_option('symbol')} alone; or name another column with "
            f"{format_option('observation')}. map_observations='.*' (--observation-pattern) keeps "
            f"the column as it is"
        )


def _build_event_log(
    table: Table,
    episodes: CategoricalColumn,
    timestamps: Float64Array | None,
    options: TableOptions,
) -> Sample:
    """Return one word per episode, by default labelled True. The rows must be sorted by episode."""
    symbols, codes = _build_symbol_column(table, "symbol", options).encode_values(
        "action", table.source
    )
    episode_count = len(episodes.values)
    offsets = np.searchsorted(episodes.codes, np.arange(episode_count + 1, dtype=np.int32))
    # An empty episode has no row, so no line is known.
    lines = table.lines[offsets[:-1]] if np.diff(offsets).all() else None
    origin = SourceInfo(
        table.source, episodes.values, lines, table.lines, filtered_count=table.filtered_count
    )
    labels, label_codes = _build_episode_labels(table, episodes, offsets, options)
    return Sample.from_codes(
        symbols, labels, codes, label_codes, offsets, origin, timestamps=timestamps
    )


def _build_episode_labels(
    table: Table, episodes: CategoricalColumn, offsets: Any, options: TableOptions
) -> tuple[list[Symbol], Int32Array]:
    """Return the labels, in which 1 and 0 become bools, and the code of each episode's label."""
    if not table.roles.label:
        return [True], np.zeros(len(episodes.values), np.int32)
    column = table.join_columns(table.roles.label)
    # An empty cell takes the label of another row of its episode, or else the silence symbol.
    is_empty = column.compute_mask(partial(is_, None))
    fallback_codes = np.full(len(episodes.values), len(column.values), np.int32)
    fallback_codes[episodes.codes[~is_empty]] = column.codes[~is_empty]
    filled_codes = np.where(is_empty, fallback_codes[episodes.codes], column.codes)
    column = CategoricalColumn([*column.values, options.silence], filled_codes).drop_unused_values()
    if len(rows := column.find_rows(partial(is_, None))):
        hint = f"give it one with {format_option('silence')}"
        raise table.make_row_error(rows[0], f"the episode has no label; {hint}")
    if {str(value) for value in column.values} <= {"0", "1"}:
        column = CategoricalColumn([str(value) == "1" for value in column.values], column.codes)
    labels, row_codes = column.encode_values("label", table.source)
    codes = row_codes[np.minimum(offsets[:-1], len(row_codes) - 1)]
    if len(rows := np.flatnonzero(row_codes != codes[episodes.codes])):
        names = table.roles.format_names(table.roles.label)
        raise table.make_row_error(rows[0], f"the label in {names} changes within an episode")
    return list(labels), codes


def _build_symbol_column(table: Table, role: str, options: TableOptions) -> CategoricalColumn:
    """Return each row's action, observation or event symbol, after joining and mapping."""
    positions = table.roles.get_positions(role)
    column = table.join_columns(positions).drop_unused_values()
    names = table.roles.format_names(positions)
    # Events are the actions of a Sample, and the observations of a hidden Markov model.
    is_event_observed = role == "symbol" and options.map_actions is None
    mapped_role = "action" if role == "symbol" else role
    is_observation = is_event_observed or role == "observation"
    mapping = options.map_observations if is_observation else options.map_actions
    if (
        mapping is None
        and not options.mines_templates
        and len(table) >= _MIN_CHECKED_ROWS
        and len(column.values) > _MAX_DISTINCT_FRACTION * len(table)
    ):
        raise AutomataError(
            f"{table.source}: the column {names} has {len(column.values):,} distinct values in "
            f"{len(table):,} rows, such as {truncate_repr(column.get_value(0))}, so they are "
            f"payloads and no model would generalise; name another column with "
            f"{format_option(role)}, mask their ids and numbers with {format_option('templates')}, "
            f"or map them to a few symbols with map_{mapped_role}s= "
            f"(--{mapped_role}-pattern). The pattern '.*' keeps them as they are"
        )
    convert_value = _create_converter(mapping)
    symbols = []
    for code, value in enumerate(column.values):
        try:
            if value is not None:
                symbols.append(convert_value(value))
            elif options.silence is not None:
                symbols.append(options.silence)
            else:
                raise AutomataError(
                    f"the cell is empty; if that means no {role}, give it a symbol with "
                    f"{format_option('silence')}"
                )
        except AutomataError as error:
            raise table.make_row_error(
                column.find_first_row(code), f"in the column {names}, {error}"
            ) from error.__cause__
    mapped = CategoricalColumn(symbols, column.codes)
    return mapped.merge_equivalent_values(fold_case if options.ignore_case else normalize_nfc)


def _create_converter(mapping: SymbolMap) -> Callable[[Any], Symbol]:
    if mapping is None:
        return lambda value: value
    if isinstance(mapping, str | re.Pattern):
        return _create_pattern_converter(mapping)
    function = mapping.__getitem__ if isinstance(mapping, Mapping) else mapping
    if not callable(function):
        raise AutomataError(
            f"a mapping is a function, a dict or a pattern, not {truncate_repr(mapping)}"
        )

    def convert_value(value: Any) -> Symbol:
        try:
            hash(symbol := function(value))
        except Exception as error:
            raise AutomataError(
                f"the mapping fails on {truncate_repr(value)}: {error!r}"
            ) from error
        return symbol

    return convert_value


def _create_pattern_converter(pattern: str | re.Pattern[str]) -> Callable[[Any], Symbol]:
    compiled = compile_pattern(pattern, re.DOTALL)

    def convert_value(value: Any) -> Symbol:
        if (match := compiled.search(str(value))) is None:
            raise AutomataError(
                f"{truncate_repr(value)} does not match the pattern {compiled.pattern}"
            )
        return " ".join(filter(None, match.groups())) or match[0]

    return convert_value


def build_episode_column(table: Table, options: TableOptions) -> CategoricalColumn:
    """Return each row's episode, numbered in order of first occurrence."""
    roles = table.roles
    for position in roles.unnamed:
        if len(rows := table.columns[position].find_rows(lambda value: value is not None)):
            reason = f"might be told apart by column {position + 1}, which has no name"
            raise table.make_row_error(rows[0], str(make_missing_episode_error(reason)))
    if not roles.episode:
        return CategoricalColumn([1], np.zeros(len(table), np.int32))
    names = roles.format_names(roles.episode)
    for position in roles.episode:
        table.columns[position] = table.columns[position].strip_values()
        if len(rows := table.columns[position].find_rows(partial(is_, None))):
            raise table.make_row_error(
                rows[0], f"the episode is empty; fill in {names} on every row"
            )
    has_multiple_columns = len(roles.episode) > 1
    episodes = (
        table.zip_columns(roles.episode)
        if has_multiple_columns
        else table.columns[roles.episode[0]].normalize_values()
    )
    is_generic_id = (
        options.episode is None and normalize_name(roles.headers[roles.episode[0]]) == "id"
    )
    if is_generic_id and len(episodes.values) == len(table) > 1:
        reason = f"are not told apart by {names}, which differs on every row"
        raise AutomataError(f"{table.source}: {make_missing_episode_error(reason)}")
    if options.episode is None:
        _validate_episode_ids(table, episodes)
    return episodes.renumber_by_first_row()


def _validate_episode_ids(table: Table, episodes: CategoricalColumn) -> None:
    """Reject an id such as #N/A or 3.0 among numeric ids, which would silently split an episode."""
    with suppress(TypeError):
        if (joined_ids := "".join(episodes.values)).isascii() and joined_ids.isdigit():
            return
    non_numeric_ids = (
        name
        for name in episodes.values
        if isinstance(name, str) and not (name.isascii() and name.isdigit())
    )
    if not _SPREADSHEET_ERRORS.isdisjoint(episodes.values):
        row = episodes.find_rows(_SPREADSHEET_ERRORS.__contains__)[0]
        raise table.make_row_error(
            row,
            f"the episode {truncate_repr(episodes.get_value(row))} is a spreadsheet's error; "
            f"correct it, or name the column with {format_option('episode')} to take it as it is",
        )
    localized_ids = [
        name
        for name in episodes.values
        if isinstance(name, str) and not name.isascii() and name.isdecimal()
    ]
    all_ids = set(episodes.values) if localized_ids else set()
    for name in localized_ids:
        if (ascii_id := "".join(str(int(digit)) for digit in name)) in all_ids:
            raise table.make_row_error(
                episodes.find_rows(partial(eq, name))[0],
                f"the episodes {truncate_repr(name)} and {truncate_repr(ascii_id)} are the same "
                f"number in different digits; correct it, or name the column with "
                f"{format_option('episode')} to keep them apart",
            )
    match list(islice(non_numeric_ids, 2)):
        case [outlier_id] if len(episodes.values) > _MAX_UNCHECKED_EPISODES:
            rows = episodes.find_rows(partial(eq, outlier_id))
            if len(rows) == 1 and len(table) > 2 * (len(episodes.values) - 1):
                raise table.make_row_error(
                    rows[0],
                    f"the episodes are numbered, but this row alone is in "
                    f"{truncate_repr(outlier_id)}; correct it, or name the column with "
                    f"{format_option('episode')} to take it as it is",
                )


def _validate_no_repeated_header(table: Table) -> None:
    roles = table.roles
    rows = None
    for position in {*roles.episode, *roles.step_columns}:
        matches = table.columns[position].find_rows(partial(eq, roles.headers[position]))
        rows = matches if rows is None else np.intersect1d(rows, matches)
        if not rows.size:
            return
    assert rows is not None
    raise table.make_row_error(
        rows[0],
        "the header appears again. If several files were joined, make sure that their episodes "
        "have different names, and remove this row",
    )


def _pair_messages(
    table: Table, episodes: Int32Array, options: TableOptions
) -> tuple[CategoricalColumn, CategoricalColumn, Any]:
    """Pair each request with the responses after it; also return the first row of each step."""
    is_request = find_requests(table, episodes, options)
    starts_step = is_request | np.append(True, episodes[1:] != episodes[:-1])
    start_rows = np.flatnonzero(starts_step)
    step_of_response = (np.cumsum(starts_step) - 1)[~is_request]
    response_offsets = np.searchsorted(step_of_response, np.arange(len(start_rows) + 1))
    counts = np.diff(response_offsets)
    if options.silence is None:
        unpaired_steps = {
            "request has no response": counts == 0,
            "response has no request": ~is_request[start_rows],
        }
        for message, steps in unpaired_steps.items():
            if steps.any():
                hint = (
                    f"if that is right, give the silence a symbol with {format_option('silence')}"
                )
                raise table.make_row_error(start_rows[steps][0], f"this {message}; {hint}")
    requests = _build_symbol_column(table.take(is_request), "action", options)
    responses = _build_symbol_column(table.take(~is_request), "observation", options)
    action_codes = np.full(len(start_rows), len(requests.values), np.int32)
    action_codes[is_request[start_rows]] = requests.codes
    observations = [*responses.values, options.silence]
    observation_codes = np.full(len(start_rows), len(responses.values), np.int32)
    observation_codes[counts == 1] = responses.codes[response_offsets[:-1][counts == 1]]
    joined_responses = CategoricalColumn.from_strings(
        "+".join(str(observations[code]) for code in responses.codes[start:end].tolist())
        for start, end in zip(
            response_offsets[:-1][counts > 1], response_offsets[1:][counts > 1], strict=True
        )
    )
    observation_codes[counts > 1] = joined_responses.codes + len(observations)
    actions = CategoricalColumn([*requests.values, options.silence], action_codes)
    return (
        actions,
        CategoricalColumn([*observations, *joined_responses.values], observation_codes),
        start_rows,
    )


def _build_sample(table: Table, options: TableOptions) -> Sample:
    """Convert word and label columns. Words are split at spaces if any has one, else by letter."""
    words = table.columns[table.roles.word[0]]
    labels = table.columns[table.roles.label[0]]
    if len(rows := labels.find_rows(lambda value: value is None)):
        raise table.make_row_error(rows[0], "the word has no label")
    if len(rows := words.find_rows(lambda word: not isinstance(word, str | tuple | None))):
        row = rows[0]
        raise table.make_row_error(
            row, f"a word is a text or a tuple, not {truncate_repr(words.get_value(row))}"
        )
    key = fold_case if options.ignore_case else normalize_nfc
    labels = labels.merge_equivalent_values(key)
    has_spaces = any(isinstance(word, str) and " " in word for word in words.values)
    texts = {
        word: word.split() if has_spaces else normalize("NFC", word)
        for word in words.values
        if isinstance(word, str)
    }
    symbols = CategoricalColumn.from_strings(chain.from_iterable(texts.values()))
    if (merged_symbols := symbols.merge_equivalent_values(key)) is not symbols:
        canonical_symbols = dict(zip(symbols.values, merged_symbols.values, strict=True))
        texts = {
            word: [canonical_symbols[symbol] for symbol in parts] for word, parts in texts.items()
        }
    split_words = [texts[word] if isinstance(word, str) else word or () for word in words.values]
    sample = Sample(
        (split_words[code], labels.get_value(row)) for row, code in enumerate(words.codes.tolist())
    )
    sample.origin = SourceInfo(table.source, lines=table.lines, filtered_count=table.filtered_count)
    return sample

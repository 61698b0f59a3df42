"""XES event logs, the format of process mining.

Events with an observation are steps of `Traces`. Without one, each trace is a word of activities.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from html import escape

from automata.data.datasets import Data, Sample, Traces
from automata.data.io.abbadingo import format_normalized_symbols
from automata.data.io.columns import CategoricalColumn
from automata.data.io.row_filter import filter_rows
from automata.data.io.schema import TableOptions
from automata.data.io.table import Table
from automata.data.io.table_to_traces import convert_rows
from automata.data.io.xes_parser import NAME_KEY, XesLog
from automata.runtime.errors import AutomataError, truncate_repr

_NAMESPACE = "http://www.xes-standard.org/"
_TIMESTAMP_KEY = "time:timestamp"


def read_xes(blocks: Iterable[bytes], source: str, options: TableOptions) -> Data:
    """Read a log. A word's label is its trace's attribute ``label``, or else True."""
    if options.episode is not None or options.single_trace or options.splits_by_time:
        raise AutomataError(f"{source}: the episodes of an XES log are its traces")
    log = XesLog(blocks, source)
    options = replace(_resolve_keys(log, options), single_trace=True)
    roles = options.assign_roles(log.keys, source)
    if options.order_by is None and not options.keep_order and _TIMESTAMP_KEY in log.keys:
        # The standard defines the event's time, so other dates are only attributes.
        roles.order = []
        roles.time_candidates = [log.keys.index(_TIMESTAMP_KEY)]
    columns = {
        index: log.get_column(log.keys[index], index in roles.order_only_columns)
        for index in roles.used_columns
    }
    table, rows = filter_rows(Table(source, roles, columns, log.event_lines), options)
    data = convert_rows(table, CategoricalColumn(log.trace_names, log.event_traces[rows]), options)
    if isinstance(data, Traces):
        return data
    if None in log.trace_labels and any(label is not None for label in log.trace_labels):
        line = log.trace_lines[log.trace_labels.index(None)]
        raise AutomataError(f"{source}, line {line}: this trace has no label, but others have one")
    observation_values = CategoricalColumn.from_strings(
        True if label is None else label for label in log.trace_labels
    )
    labels, label_codes = observation_values.encode_values("label", source)
    assert data.origin is not None
    origin = replace(data.origin, lines=log.trace_lines)
    codes = data.action_codes, label_codes
    return Sample.from_codes(
        data.actions,
        labels,
        *codes,
        data.offsets,
        origin,
        timestamps=data.timestamps,
        read_options=data.read_options,
    )


def _resolve_keys(log: XesLog, options: TableOptions) -> TableOptions:
    """Return `options` with the keys of the event symbol, or of the action, filled in."""
    if options.symbol is not None:
        return options
    event_keys = _find_classifier(log) or ([NAME_KEY] if NAME_KEY in log.keys else None)
    if set(options.trace_options) - {"action"} or _has_observations(log, options):
        if options.action is None and not options.has_role("action", log.keys):
            return replace(options, action=event_keys)
        return options
    return replace(options, symbol=options.action or event_keys, action=None)


def _has_observations(log: XesLog, options: TableOptions) -> bool:
    # In business logs, an attribute such as "Response" may occur on a few activities.
    keys = [log.keys[index] for index in options.find_columns("observation", log.keys)]
    return any(
        key == "observation"
        or options.silence is not None
        or None not in log.get_column(key).values
        for key in keys
    )


def _find_classifier(log: XesLog) -> list[str]:
    """Return the keys of the first classifier that identifies more than the resource."""
    # Keys with spaces may be written with or without single quotes, so the longest match wins.
    alternatives = "|".join(map(re.escape, sorted(filter(None, log.keys), key=len, reverse=True)))
    pattern = re.compile(rf"'([^']*)'|({alternatives})(?!\S)|\S+")
    for classifier in log.classifiers:
        keys = [match[1] or match[2] for match in pattern.finditer(classifier)]
        keys = [key for key in keys if key and key in log.keys]
        if not all(key.startswith(("org:", "lifecycle:")) or key == "Resource" for key in keys):
            return keys
    return []


def format_xes_lines(data: Data) -> Iterator[str]:
    """Yield the lines of a log with one trace for each episode or word."""
    actions = [
        _format_attribute(NAME_KEY, text) for text in format_normalized_symbols(data.actions)
    ]
    key = "observation" if isinstance(data, Traces) else "label"
    observation_values = [
        f'<boolean key="label" value="{text.lower()}"/>'
        if key == "label" and isinstance(symbol, bool)
        else _format_attribute(key, text)
        for symbol, text in zip(
            data.observations, format_normalized_symbols(data.observations), strict=True
        )
    ]
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f'<log xes.version="1.0" xmlns="{_NAMESPACE}">\n'
    yield f'<extension name="Concept" prefix="concept" uri="{_NAMESPACE}concept.xesext"/>\n'
    for index in range(len(data)):
        label = "" if key == "observation" else observation_values[data.observation_codes[index]]
        yield f"<trace>{_format_attribute(NAME_KEY, str(index + 1))}{label}\n"
        for step in range(data.offsets[index], data.offsets[index + 1]):
            observation = (
                observation_values[data.observation_codes[step]] if key == "observation" else ""
            )
            yield f"  <event>{actions[data.action_codes[step]]}{observation}</event>\n"
        yield "</trace>\n"
    yield "</log>\n"


def _format_attribute(key: str, text: str) -> str:
    if any((char < " " and char not in "\t\n\r") or char in "\ufffe\uffff" for char in text):
        raise AutomataError(f"XML cannot hold the symbol {truncate_repr(text)}; write .jsonl")
    value = escape(text).translate({9: "&#9;", 10: "&#10;", 13: "&#13;"})
    return f'<string key="{key}" value="{value}"/>'

"""Classification of the rows of a message log into requests and responses."""

import shlex

import numpy as np

from automata.data.io.schema import TableOptions, to_name_list
from automata.data.io.table import Table
from automata.data.read_options import format_option
from automata.runtime.arrays import BoolArray, Int32Array
from automata.runtime.errors import AutomataError, format_values

_REQUEST_DIRECTIONS = {"request", "req", "input", "action", "stimulus", "command", "query"}
# These depend on which side recorded the log, so they are only suggested.
_LIKELY_REQUEST_DIRECTIONS = {"c", "client", "c2s", "c->s", "out", "tx", "send", "sent", ">", "->"}
_FIRST_WORD_PATTERN = r"^\S+"


def find_requests(table: Table, episodes: Int32Array, options: TableOptions) -> BoolArray:
    """Return whether each row is a request. The rows must be sorted by episode."""
    column = table.join_columns(table.roles.direction)
    name = table.roles.format_names(table.roles.direction)
    if len(empty_rows := column.find_rows(lambda value: value is None)):
        raise table.make_row_error(empty_rows[0], f"the direction in the column {name} is empty")
    directions = {str(value).casefold(): value for value in column.drop_unused_values().values}
    specified = {str(value).casefold() for value in to_name_list(options.request)}
    requests = (specified or _REQUEST_DIRECTIONS) & directions.keys()
    if not requests or not specified <= requests:
        likely_request = next(
            (key for key in directions if key in _LIKELY_REQUEST_DIRECTIONS), None
        )
        likely_request = likely_request or str(column.get_value(0)).casefold()
        is_request = column.compute_mask(lambda value: str(value).casefold() == likely_request)
        arguments = _suggest_options(table, episodes, is_request, options)
        hint = f"If it is {str(directions[likely_request])!r}, read the file with: " + shlex.join(
            ["--request", str(directions[likely_request]), *arguments]
        )
        if len(directions) != 2:
            hint = (
                f"If the table is an event log, name its event column with "
                f"{format_option('symbol')}"
            )
        raise AutomataError(
            f"{table.source}: the directions in the column {name} are "
            f"{format_values(directions.values())}; say which marks a request with "
            f"{format_option('request')}. {hint}"
        )
    if len(responses := [value for key, value in directions.items() if key not in requests]) > 1:
        raise AutomataError(
            f"{table.source}: besides requests, the column {name} has the directions "
            f"{format_values(responses)}, but only one can mark a response; remove the other rows"
        )
    request_mask: BoolArray = column.compute_mask(lambda value: str(value).casefold() in requests)
    return request_mask


def _suggest_options(
    table: Table, episodes: Int32Array, is_request: BoolArray, options: TableOptions
) -> list[str]:
    """Return the other command-line options that the log needs, so that one error lists all."""
    arguments = []
    is_first = np.append(True, episodes[1:] != episodes[:-1])
    is_unanswered = is_request & np.append((is_request | is_first)[1:], True)
    if options.silence is None and (is_unanswered.any() or (is_first & ~is_request).any()):
        arguments += ["--silence", "none"]
    for role, rows, mapping in (
        ("action", is_request, options.map_actions),
        ("observation", ~is_request, options.map_observations),
    ):
        column = table.join_columns(table.roles.get_positions(role))
        messages = column.take(rows).drop_unused_values().values
        first_words = {tuple(str(message).split()[:1]) for message in messages}
        if mapping is None and len(first_words) < len(set(messages)):
            arguments += [f"--{role}-pattern", _FIRST_WORD_PATTERN]
    return arguments

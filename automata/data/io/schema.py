"""Assignment of roles to the columns of a table, from the options and from conventional names."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

from automata.data.io.flexfringe_columns import find_flexfringe_columns
from automata.data.read_options import ReadOptions, format_option
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_error

_EPISODE_WORDS = "episode", "case", "trace", "run", "session"
_NUMBER_WORDS = "", "id", "no", "nr", "num", "number", "index", "name"
# For each role, sets of conventional names, from the most to the least specific.
_CONVENTIONAL_NAMES: dict[str, list[set[str]]] = {
    "episode": [
        {word + suffix for word in _EPISODE_WORDS for suffix in _NUMBER_WORDS}
        | {"episodes", "caseconceptname"},
        {"id"},
        {"processinstance", "processinstanceid", "sequenceid", "correlationid", "blockid"},
    ],
    "symbol": [
        {"conceptname"},
        {"activity", "activities", "activityname", "activitylabel", "activitytype"},
        {"event", "events", "eventname", "eventtype", "eventlabel", "symbol", "symbols"},
        {"eventid", "eventcode", "activityid", "activitycode"},
        {"eventtemplate", "task", "taskname", "operation", "operationname", "syscall"},
    ],
    "action": [{"action", "actions", "input", "inputs"}, {"request", "stimulus", "command"}],
    "observation": [{"observation", "observations", "obs", "output", "outputs"}, {"response"}],
    "direction": [{"direction", "dir"}],
    "message": [{"message", "msg", "payload"}, {"event", "symbol"}],
    "log_message": [{"message", "msg"}, {"content", "text", "body"}],
    "word": [{"word", "string", "sequence"}],
    "label": [{"label", "class", "accepted"}],
}
ORDER_NAME = re.compile(
    "(event|frame|log|time)?(time|timestamp|datetime|date|t|ts|step|seq)"
    "(|id|idx|index|no|nr|num|number|utc|iso|epoch|relative|s|ms|us|ns|sec|secs|seconds|days)"
    "|(created|logged)at"
)
# Names that mark an event log even beside a column that is named like an action.
_ACTIVITY_NAMES = _CONVENTIONAL_NAMES["symbol"][0] | _CONVENTIONAL_NAMES["symbol"][1]
_TIME_NAME = re.compile("time|(?<!up)(?<!candi)(?<!vali)date|epoch|^when$|edat$|edon$")
_PUNCTUATION = re.compile(r"[\W_]+")
_TIME_ABBREVIATION = re.compile(r"(?<![a-z])ts(?![a-z])", re.IGNORECASE)
# Dates that are attributes of an event, and not the time at which it occurred.
_NON_EVENT_TIME_NAME = re.compile("due|deadline|plan|schedul|birth|expir|estimat|duration|elapsed")
_TIMESTAMP_TEXT = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d(?= )))([T, ]+\d\d?:\d\d|$)"
)


def normalize_name(name: object) -> str:
    """Return `name` in lower case, without spaces and punctuation."""
    text = str(name).casefold()
    return (text if text.isalnum() else _PUNCTUATION.sub("", text)) or str(name).strip()


@dataclass
class ColumnRoles:
    """The positions of the columns that play each role."""

    headers: list[str]
    episode: list[int] = field(default_factory=list)
    action: list[int] = field(default_factory=list)
    observation: list[int] = field(default_factory=list)
    #: The events of an event log, which has no actions and observations.
    symbol: list[int] = field(default_factory=list)
    direction: list[int] = field(default_factory=list)
    word: list[int] = field(default_factory=list)
    label: list[int] = field(default_factory=list)
    #: The sort keys if `ReadOptions.order_by` is given; otherwise, columns that must not decrease.
    order: list[int] = field(default_factory=list)
    #: Other columns that may hold each row's time; checked only if their values are times.
    time_candidates: list[int] = field(default_factory=list)
    #: Unnamed columns. They must be empty, because no episode column was identified.
    unnamed: list[int] = field(default_factory=list)
    #: The column of each of `ReadOptions.conditions`.
    where: list[int] = field(default_factory=list)

    @property
    def used_columns(self) -> list[int]:
        """The positions of all columns that a reader must collect."""
        groups = (columns for role, columns in vars(self).items() if role != "headers")
        return sorted({column for columns in groups for column in columns})

    @property
    def order_only_columns(self) -> set[int]:
        """The columns whose only role is the row order."""
        other_columns = replace(self, order=[], time_candidates=[]).used_columns
        return {*self.order, *self.time_candidates} - set(other_columns)

    @property
    def step_columns(self) -> list[int]:
        """The columns that hold the symbols of a step."""
        return [*self.action, *self.observation, *self.symbol]

    @property
    def has_list_cells(self) -> bool:
        """Whether the names are plural, so that a list in a cell is many steps, not one symbol."""
        keys = [normalize_name(self.headers[column]) for column in self.step_columns]
        if self.symbol:
            return len(keys) == 1 and keys[0] in ("events", "activities", "symbols")
        return len(keys) == 2 and keys[0] in ("actions", "inputs") and keys[1].endswith("s")

    def format_names(self, columns: list[int]) -> str:
        """Format the headers of `columns` for an error message."""
        return format_values(self.headers[column] for column in columns)

    def get_positions(self, role: str) -> list[int]:
        """Return the columns of the role "action", "observation" or "symbol"."""
        return {"action": self.action, "observation": self.observation, "symbol": self.symbol}[role]


class TableOptions(ReadOptions):
    """Read options, with the methods that apply them to the header of a table."""

    @property
    def header_names(self) -> list[str] | None:
        """The names in the `header` option, or None."""
        names = (
            self.header.split(",") if isinstance(self.header, str) else to_name_list(self.header)
        )
        return [str(name).strip() for name in names] or None

    def score_header(self, cells: Sequence[str]) -> int:
        """Return the number of roles that `cells` names. A header names at least two."""
        if len(flexfringe_columns := find_flexfringe_columns(cells)) > 1:
            return len(flexfringe_columns)
        keys = set(map(normalize_name, cells))
        if all(map(keys.isdisjoint, self._names_by_role)):
            return 0
        matches = [keys & names for names in self._names_by_role]
        # One name, such as "event", may match two roles.
        return min(sum(map(bool, matches)), len(set().union(*matches)))

    @cached_property
    def _names_by_role(self) -> list[set[str]]:
        return [
            set(map(normalize_name, self._get_specified_names(role))).union(*conventional_names)
            for role, conventional_names in _CONVENTIONAL_NAMES.items()
            if role != "log_message" or self.mines_templates
        ]

    def has_role(self, role: str, headers: list[str]) -> bool:
        """Return whether one of `headers` has `role`."""
        return bool(self.find_columns(role, headers))

    def assign_roles(
        self, headers: Sequence[str], source: str, first_row: Sequence[Any] = ()
    ) -> ColumnRoles:
        """Assign columns to each role. Raise if a role is missing or ambiguous.

        `first_row` identifies columns of timestamps whose names are not recognised.
        """
        roles = ColumnRoles([header.strip() for header in headers])
        try:
            self._assign_columns(roles, first_row)
        except AutomataError as error:
            columns = format_values(filter(None, roles.headers), 30)
            raise type(error)(f"{source}: {error}. The columns are {columns}") from None
        return roles

    def _assign_columns(self, roles: ColumnRoles, first_row: Sequence[Any]) -> None:
        headers = roles.headers
        keys = list(map(normalize_name, roles.headers))
        flexfringe = {} if self.trace_options else find_flexfringe_columns(headers)
        roles.label = flexfringe.get("label", [])
        if self.symbol is not None:
            roles.symbol = self.find_columns("symbol", headers)
        elif flexfringe:
            _assign_flexfringe_steps(roles, flexfringe)
        elif message := self._find_log_message(headers):
            roles.symbol = message
        else:
            self._assign_steps(roles)
        roles.where = [
            find_column_index(condition.column, headers) for condition in self.conditions
        ]
        if roles.word:
            return
        if not self.single_trace:
            roles.episode = flexfringe.get("episode", []) if self.episode is None else []
            roles.episode = roles.episode or self.find_columns("episode", headers)
        reserved = set(replace(roles, where=[]).used_columns)
        if self.order_by is not None:
            roles.order = self.find_columns("order_by", headers)
        elif not self.keep_order:
            unassigned = [index for index in range(len(headers)) if index not in reserved]
            roles.order = [index for index in unassigned if ORDER_NAME.fullmatch(keys[index])]
            first_values = dict(enumerate(first_row))
            roles.time_candidates = [
                index
                for index in unassigned
                if index not in roles.order
                and _may_hold_time(headers[index], first_values.get(index))
            ]
        assigned = set(roles.used_columns)
        ignored = [index for index, key in enumerate(keys) if key and index not in assigned]
        if roles.action and not roles.observation:
            # An unnamed first column is the index that pandas writes.
            if ignored or set(range(1, len(headers))) - assigned:
                raise _make_missing_column_error("observation")
            roles.symbol, roles.action = roles.action, []
        has_bare_id = self.episode is None and [keys[index] for index in roles.episode] == ["id"]
        if roles.symbol and has_bare_id and ignored and not flexfringe:
            raise make_missing_episode_error(
                f"might be told apart by {roles.format_names(roles.episode + ignored)}"
            )
        if not (roles.episode or self.single_trace or self.splits_by_time):
            reserved.update(roles.order, roles.where)
            roles.unnamed = [index for index in range(len(headers)) if index not in reserved]
            if named_columns := [index for index in roles.unnamed if headers[index]]:
                raise make_missing_episode_error(
                    f"might be told apart by {roles.format_names(named_columns)}"
                )

    def _find_log_message(self, headers: list[str]) -> list[int]:
        """Return the column of free text, if templates are mined and the table has no steps."""
        if (
            not self.mines_templates
            or self.trace_options
            or any(self.has_role(role, headers) for role in ("observation", "direction"))
        ):
            return []
        return self.find_columns("log_message", headers)

    def _assign_steps(self, roles: ColumnRoles) -> None:
        """Assign actions and observations, words and labels, events, or actions alone."""

        def find_role(role: str) -> list[int]:
            return self.find_columns(role, roles.headers)

        roles.action = find_role("action")
        roles.observation = find_role("observation")
        has_both = bool(roles.action and roles.observation)
        if self.direction is not None or self.request is not None or not has_both:
            roles.direction = find_role("direction")
            if not roles.direction and self.request is not None:
                raise AutomataError(
                    f"there is no direction column; name it with {format_option('direction')}"
                )
        if has_both:
            return
        if roles.direction:
            if message := find_role("message") or roles.action or roles.observation:
                roles.action = roles.action or message
                roles.observation = roles.observation or message
                return
            if self.trace_options or not find_role("symbol"):
                raise AutomataError(
                    f"name the column of the messages with {format_option('message')}"
                )
            roles.direction = []
        if not (roles.action or roles.observation):
            words = find_role("word")
            labels = find_role("label")
            if words and labels:
                roles.word = words
                roles.label = labels
                return
        if roles.observation or self.trace_options:
            raise _make_missing_column_error("observation" if roles.action else "action")
        symbol = find_role("symbol")
        if symbol and (
            not roles.action or normalize_name(roles.headers[symbol[0]]) in _ACTIVITY_NAMES
        ):
            roles.symbol = symbol
            roles.action = []
        elif not roles.action:
            raise _make_missing_column_error("action")

    def _get_specified_names(self, role: str) -> list[Any]:
        names_by_role = {
            "episode": self.episode,
            "symbol": self.symbol,
            "action": self.action,
            "observation": self.observation,
            "direction": self.direction,
            "message": self.message,
            "order_by": self.order_by,
        }
        return to_name_list(names_by_role.get(role))

    def find_columns(self, role: str, headers: list[str]) -> list[int]:
        """Return the columns specified for `role`, or else the one with a conventional name."""
        if specified_names := self._get_specified_names(role):
            return [find_column_index(name, headers) for name in specified_names]
        claimed = {
            normalize_name(name)
            for other_role in (*_CONVENTIONAL_NAMES, "order_by")
            for name in self._get_specified_names(other_role)
        }
        for names in _CONVENTIONAL_NAMES.get(role, []):
            matches = [
                index
                for index, header in enumerate(headers)
                if normalize_name(header) in names - claimed
            ]
            if len(matches) > 1:
                raise AutomataError(
                    f"each of {format_values(headers[index] for index in matches)} could be the "
                    f"{role} column; name one, or several to join, with {format_option(role)}"
                )
            if matches:
                return matches
        return []


def _assign_flexfringe_steps(roles: ColumnRoles, columns: dict[str, list[int]]) -> None:
    if "attribute" in columns or {"output", "label"} <= columns.keys():
        names = roles.format_names(columns.get("attribute") or columns["output"])
        raise AutomataError(
            f"FlexFringe's column {names} cannot be represented; to ignore it, name the symbols "
            f"with {format_option('symbol')}"
        )
    if "output" in columns:
        roles.action, roles.observation = columns["symbol"], columns["output"]
    else:
        roles.symbol = columns["symbol"]


def _may_hold_time(header: str, first_value: Any) -> bool:
    key = normalize_name(header)
    if _NON_EVENT_TIME_NAME.search(key):
        return False
    is_text = isinstance(first_value, str)
    if isinstance(first_value, date) or (is_text and _TIMESTAMP_TEXT.match(first_value)):
        return True
    if is_text and first_value and not any(map(str.isdigit, first_value)):
        return "stamp" in key
    is_container = isinstance(first_value, Collection) and not is_text
    return not is_container and bool(_TIME_NAME.search(key) or _TIME_ABBREVIATION.search(header))


@pickle_as_error("data.missing_column_error")
class MissingColumnError(AutomataError):
    """No column of a table was recognised for a required role."""


def _make_missing_column_error(role: str) -> AutomataError:
    return MissingColumnError(
        f"no {role} column is recognised; name it with {format_option(role)}, or give "
        f"{format_option('symbol')} alone for the event column of an event log, or "
        f"{format_option('header')} if the first row is data"
    )


def make_missing_episode_error(reason: str) -> AutomataError:
    """Return the error for a table whose episode boundaries are ambiguous."""
    return AutomataError(
        f"no episode column is recognised, but episodes {reason}; name it with "
        f"{format_option('episode')}, or give {format_option('single_trace')} if all rows are one "
        f"episode"
    )


def to_name_list(names: Any) -> list[Any]:
    """Convert None, one name or a sequence of `names` to a list."""
    if names is None:
        return []
    return list(names) if isinstance(names, list | tuple) else [names]


def find_column_index(name: object, headers: list[str]) -> int:
    """Return the index of `name` in `headers`, matched exactly or else by `normalize_name`."""
    for normalize in (str, normalize_name):
        matches = [
            index for index, header in enumerate(headers) if normalize(header) == normalize(name)
        ]
        if len(matches) > 1:
            raise AutomataError(f"{len(matches)} columns are named {truncate_repr(name)}")
        if matches:
            return matches[0]
    raise AutomataError(f"there is no column {truncate_repr(name)}")

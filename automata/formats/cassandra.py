"""Reader and writer of Anthony Cassandra's ``.pomdp`` file format."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from automata.data import Alphabet, Symbol
from automata.data.serialization import parse_json
from automata.runtime import limits
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import (
    AutomataError,
    LimitError,
    format_values,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.validation import require_model_file_fits, require_table_fits
from automata.stochastic import POMDP, serialization
from automata.stochastic.validation import SUM_TOLERANCE

_ROLES = "states", "actions", "observations"
_PREAMBLE = "discount", "values", *_ROLES, "start", "start include", "start exclude"
#: The axis that each field of a statement indexes. OO is an observation that also depends on the
#: source state.
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "OO": ("actions", "states", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_RESERVED = {*_PREAMBLE, *_AXES, "uniform", "identity", "reset", "reward", "cost"}
_RESERVED |= {"include", "exclude"}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_COUNT = re.compile(r"[0-9]{1,18}")
# In pomdp-solve's grammar, a sign is a token of its own.
_SEPARATE_SIGN = re.compile(r"(?<=(?<!\S)[-+]) (?=[0-9.])")
# The memory of one declared name, and the time of one NumPy call, in table entries.
_ENTRIES_PER_NAME = 32
_ENTRIES_PER_CALL = 4_000
# How many times the statements may overwrite the largest permitted table.
_MAX_TABLE_WRITES = 32
# Names that the format cannot represent are written as indices, and stored in a comment.
_NAMES_COMMENT = re.compile(r"^# the (states|actions|observations) are named (\[.*\])$", re.M)


@dataclass
class _Statement:
    keyword: str
    line: int
    tokens: list[str] = field(default_factory=list)

    def create_error(self, message: str) -> AutomataError:
        return AutomataError(f"line {self.line}: {message}")

    def parse_numbers(self, tokens: list[str], count: int) -> Float64Array:
        if "-" in tokens or "+" in tokens:
            tokens = _SEPARATE_SIGN.sub("", " ".join(tokens)).split()
        values = np.empty(len(tokens))
        for index, token in enumerate(tokens):
            try:
                values[index] = math.nan if "_" in token else float(token)
            except ValueError:
                values[index] = math.nan
            if not math.isfinite(values[index]):
                hint = "; use spaces between numbers and a decimal point" if "," in token else ""
                raise self.create_error(
                    f"{self.keyword} needs a number, not {truncate_repr(token)}{hint}"
                )
        if len(tokens) != count:
            expected = "one number" if count == 1 else f"{count:,} numbers"
            raise self.create_error(
                f"{self.keyword} needs {expected} here, but has {len(tokens):,}"
            )
        return values


def read_pomdp(text: str) -> POMDP:
    """Parse a ``.pomdp`` file. Without observations it is an MDP, whose state is observed."""
    preamble: dict[str, _Statement] = {}
    entries = []
    statements = _parse_statements(text)
    for statement in statements:
        if statement.keyword in _AXES:
            entries.append(statement)
        elif preamble.setdefault(key := statement.keyword.split()[0], statement) is not statement:
            raise statement.create_error(f"{key} was already given on line {preamble[key].line}")
    for key in ("discount", "states", "actions"):
        if key not in preamble:
            raise AutomataError(f"the file has no line that begins with '{key}:'")
    discount = preamble["discount"].parse_numbers(preamble["discount"].tokens, 1)[0]
    if not 0 <= discount <= 1:
        raise preamble["discount"].create_error(
            f"the discount must be from 0 to 1, not {discount:g}"
        )
    values = preamble.get("values", _Statement("values", 0, ["reward"]))
    if values.tokens not in (["reward"], ["cost"]):
        raise values.create_error(
            f"values must be reward or cost, not {format_values(values.tokens)}"
        )
    tables = _Tables(preamble, sum(len(statement.tokens) for statement in statements))
    for statement in entries:
        tables.apply_statement(statement)
    for role, names in _NAMES_COMMENT.findall(text):
        with wrap_field_errors():
            symbols = serialization.symbols_from_json(parse_json(names, f"the names of the {role}"))
        if len(symbols) == len(tables.names[role]):
            tables.names[role] = symbols
    return tables.build_model(discount, -1 if values.tokens == ["cost"] else 1)


def _parse_statements(text: str) -> list[_Statement]:
    tokens = [
        (token, line_number)
        for line_number, line in enumerate(text.split("\n"), 1)
        for token in line.partition("#")[0].replace(":", " : ").split()
    ]
    statements: list[_Statement] = []
    for index, (token, line) in enumerate(tokens):
        # A token before a colon is a keyword, unless it also follows a colon.
        if token != ":" or not index or (index > 1 and tokens[index - 2][0] == ":"):
            if not statements:
                statements.append(_Statement("", line))
            statements[-1].tokens.append(token)
            continue
        previous_tokens = statements[-1].tokens
        if not previous_tokens:
            raise statements[-1].create_error("there is nothing between two colons")
        size = 2 if previous_tokens[-2:] in (["start", "include"], ["start", "exclude"]) else 1
        statement = _Statement(" ".join(previous_tokens[-size:]), line)
        del previous_tokens[-size:]
        if statement.keyword not in _PREAMBLE and statement.keyword not in _AXES:
            raise statement.create_error(
                f"{truncate_repr(statement.keyword)} is not one of "
                f"{', '.join([*_PREAMBLE, *_AXES])}"
            )
        statements.append(statement)
    if statements and statements[0].tokens:
        raise statements[0].create_error(
            f"expected a keyword, not {truncate_repr(statements[0].tokens[0])}"
        )
    return statements[1:]


class _Tables:
    """The arrays that the statements fill. An axis has length 1 until a statement indexes it."""

    def __init__(self, preamble: dict[str, _Statement], token_count: int) -> None:
        self.is_mdp = "observations" not in preamble
        self.max_entries = max(
            limits.MAX_IMPLICIT_POMDP_ENTRIES, limits.MAX_POMDP_ENTRIES_PER_TOKEN * token_count
        )
        self.written_count = 0
        declared = {
            role: _parse_declaration(preamble.get(role, preamble["states"])) for role in _ROLES
        }
        n_states, n_actions, n_observations = map(len, declared.values())
        self._require_fits(n_actions * n_states, max(n_states, n_observations))
        self._require_fits(max(n_actions, n_observations), _ENTRIES_PER_NAME)
        self.names: dict[str, list[Symbol]] = {role: list(declared[role]) for role in _ROLES}
        self.codes = {
            role: {str(name): code for code, name in enumerate(names)}
            for role, names in self.names.items()
        }
        self.start = self._parse_start(preamble.get("start", _Statement("start", 0, ["uniform"])))
        self.arrays = {
            "T": np.zeros((n_actions, n_states, n_states)),
            "OO": np.tile(np.eye(n_states), (n_actions, 1, 1, 1))
            if self.is_mdp
            else np.zeros((n_actions, 1, n_states, n_observations)),
            "R": np.zeros((n_actions, n_states, 1, 1)),
        }
        # The last line that wrote to each row, indexed by the action and the last state axis.
        self.lines = {
            "T": np.zeros((n_actions, n_states), int),
            "OO": np.zeros((n_actions, n_states), int),
        }

    def _require_fits(self, row_count: int, column_count: int) -> None:
        require_table_fits(row_count, column_count)
        if row_count * column_count > self.max_entries:
            raise LimitError(
                f"the declared sizes need {row_count * column_count:,} table entries, over "
                f"the limit of {self.max_entries:,} for a file of this length; build a "
                f"stochastic.POMDP from arrays instead"
            )

    def _add_work(self, entry_count: int) -> None:
        self.written_count += entry_count
        if self.written_count > (max_count := _MAX_TABLE_WRITES * self.max_entries):
            raise LimitError(
                f"the statements write over the limit of {max_count:,} table entries for a file of "
                f"this length"
            )

    def apply_statement(self, statement: _Statement) -> None:
        keyword, tokens = statement.keyword, statement.tokens
        if self.is_mdp and keyword in ("O", "OO"):
            raise statement.create_error("the file has no line that begins with 'observations:'")
        axes = _AXES[keyword][: 3 if self.is_mdp else 4]
        n_fields = tokens.count(":") + 1
        if n_fields > len(axes) or len(tokens) < 2 * n_fields - 1:
            raise statement.create_error(
                f"{keyword} takes from 1 to {len(axes)} names between colons"
            )
        index = [
            self._parse_index(statement, role, token)
            for role, token in zip(axes[:n_fields], tokens[::2], strict=False)
        ]
        shape = tuple(len(self.names[role]) for role in axes[n_fields:])
        values = self._parse_values(statement, tokens[2 * n_fields - 1 :], shape)
        # None marks an axis that `values` spans.
        selectors: list[int | slice | None] = [*index, *[None] * len(shape)]
        if keyword == "O":
            keyword = "OO"
            selectors.insert(1, slice(None))
        elif keyword == "R" and self.is_mdp:
            values = values[..., None]
            selectors.append(slice(None))
        self._write_entries(keyword, selectors, values, statement.line)

    def _write_entries(
        self, key: str, selectors: list[int | slice | None], values: Float64Array, line: int
    ) -> None:
        for axis, (selector, role) in enumerate(zip(selectors, _AXES[key], strict=True)):
            array = self.arrays[key]
            size = len(self.names[role])
            if array.shape[axis] < size and selector != slice(None):
                self._require_fits(array.size, size)
                self.arrays[key] = np.repeat(array, size, axis=axis)
        index = tuple(slice(None) if selector is None else selector for selector in selectors)
        if slice(None) in index:
            self._add_work(self.arrays[key][index].size)
        self.arrays[key][index] = values
        if key in self.lines:
            self.lines[key][index[0], index[-2]] = line

    def _parse_index(self, statement: _Statement, role: str, token: str) -> int | slice:
        if token == "*":
            return slice(None)
        if token in self.codes[role]:
            return self.codes[role][token]
        if _COUNT.fullmatch(token) and int(token) < len(self.names[role]):
            return int(token)
        raise statement.create_error(
            f"{truncate_repr(token)} is not among the {role}: {format_values(self.names[role])}"
        )

    def _parse_values(
        self, statement: _Statement, tokens: list[str], shape: tuple[int, ...]
    ) -> Float64Array:
        if statement.keyword != "R" and shape:
            if tokens == ["uniform"]:
                return np.array(1 / shape[-1])
            if tokens == ["identity"] and len(shape) == 2 and shape[0] == shape[1]:
                return np.eye(shape[0])
            if tokens == ["reset"] and statement.keyword == "T":
                return self.start
        values = statement.parse_numbers(tokens, math.prod(shape))
        if statement.keyword != "R" and values.min() < 0:
            raise statement.create_error(f"the probability {values.min():g} is negative")
        return values.reshape(shape)

    def _parse_start(self, statement: _Statement) -> Float64Array:
        tokens = statement.tokens
        n_states = len(self.names["states"])
        has_names = all(token in self.codes["states"] and not token.isdigit() for token in tokens)
        if statement.keyword != "start" or (has_names and tokens) or len(tokens) == 1 < n_states:
            is_start = np.zeros(n_states, bool)
            for token in ["*"] if tokens == ["uniform"] else tokens:
                is_start[self._parse_index(statement, "states", token)] = True
            is_start ^= statement.keyword == "start exclude"
            if not is_start.any():
                raise statement.create_error("no state is left to start in")
            return is_start / np.count_nonzero(is_start)
        start = np.ones(1) if n_states == 1 else self._parse_values(statement, tokens, (n_states,))
        if abs(start.sum() - 1) > SUM_TOLERANCE:
            raise statement.create_error(
                f"the start probabilities sum to {start.sum():g}, not to 1"
            )
        return start

    def build_model(self, discount: float, sign: int) -> POMDP:
        for key in self.lines:
            self._validate_row_sums(key)
        states, actions, observations = self.names.values()
        transitions, observation_table, rewards = self.arrays.values()
        start = self.start
        emissions = observation_table[:, 0]
        if observation_table.shape[1] > 1:
            self._add_work(len(actions) * len(states) * _ENTRIES_PER_CALL)
            origins, transitions, emissions = _split_by_source(
                transitions, observation_table, self._require_fits
            )
            if rewards.shape[2] > 1:
                self._require_fits(transitions.size, rewards.shape[3])
            rewards = rewards[:, origins][:, :, origins if rewards.shape[2] > 1 else [0]]
            start = np.append(start, np.zeros(len(origins) - len(start)))
            states = _name_state_copies(states, origins)
        names = {"states": states, "actions": actions, "observations": observations}
        return POMDP(transitions, emissions, sign * rewards + 0.0, start, discount, **names)

    def _validate_row_sums(self, key: str) -> None:
        totals = self.arrays[key].sum(axis=-1)
        is_invalid = abs(totals - 1) > SUM_TOLERANCE
        if key == "OO":
            # A transition with probability 0 does not require an observation distribution.
            is_possible = self.arrays["T"] > 0
            is_required = (
                is_possible if totals.shape[1] > 1 else is_possible.any(axis=1, keepdims=True)
            )
            self.arrays[key][is_invalid & ~is_required] = 1 / self.arrays[key].shape[-1]
            is_invalid &= is_required
        if not is_invalid.any():
            return
        indices = np.argwhere(is_invalid)[0].tolist()
        action = truncate_repr(self.names["actions"][indices[0]])
        state = truncate_repr(self.names["states"][indices[-1]])
        row_type = "transitions from" if key == "T" else "observations on entering"
        row = f"the {row_type} the state {state} under the action {action}"
        if not (line := self.lines[key][indices[0], indices[-1]]):
            raise AutomataError(f"no line gives {row}")
        raise AutomataError(f"line {line}: {row} sum to {totals[tuple(indices)]:g}, not to 1")


def _parse_declaration(statement: _Statement) -> Sequence[Symbol]:
    tokens = statement.tokens
    if len(tokens) == 1 and _COUNT.fullmatch(tokens[0]) and int(tokens[0]):
        require_model_file_fits(int(tokens[0]), statement.keyword)
        return range(int(tokens[0]))
    if tokens in ([], ["0"]) or len(set(tokens)) < len(tokens) or {"*", ":"} & set(tokens):
        raise statement.create_error(f"{statement.keyword} needs a count, or distinct names")
    return list(tokens)


def _split_by_source(
    transitions: Float64Array,
    observation_table: Float64Array,
    require_fits: Callable[[int, int], None],
) -> tuple[list[int], Float64Array, Float64Array]:
    """Split states until the observation depends only on the action and the target state.

    Return the original state of each new state, the transitions and the emissions.
    """
    n_actions, n_states, _ = transitions.shape
    origins = list(range(n_states))
    copies = [[state] for state in range(n_states)]
    entries = []
    for action, target in np.ndindex(n_actions, n_states):
        sources = np.flatnonzero(transitions[action, :, target])
        rows, row_codes = np.unique(
            observation_table[action, sources, target], axis=0, return_inverse=True
        )
        while len(copies[target]) < len(rows):
            copies[target].append(len(origins))
            origins.append(target)
        entries += [
            (action, sources[row_codes.ravel() == row_code], copies[target][row_code], row)
            for row_code, row in enumerate(rows)
        ]
    require_fits(n_actions * len(origins), max(len(origins), observation_table.shape[3]))
    split = np.zeros((n_actions, n_states, len(origins)))
    emissions = observation_table[:, 0][:, origins]
    for action, sources, copy, row in entries:
        split[action, sources, copy] = transitions[action, sources, origins[copy]]
        emissions[action, copy] = row
    return origins, split[:, origins], emissions


def _name_state_copies(states: list[Symbol], origins: list[int]) -> list[Symbol]:
    names = dict.fromkeys(states)
    for origin in origins[len(states) :]:
        name = f"{states[origin]}'"
        while name in names:
            name += "'"
        names[name] = None
    return list(names)


def generate_pomdp_lines(model: object) -> Iterator[str]:
    """Yield the lines of a ``.pomdp`` file from which `read_pomdp` restores `model` exactly."""
    if not isinstance(model, POMDP):
        raise AutomataError(
            f".pomdp files hold only a stochastic.POMDP, not {truncate_repr(model)}"
        )
    yield f"discount: {_format_number(model.discount)}\nvalues: reward"
    tokens = []
    for role in _ROLES:
        names: Alphabet = getattr(model, role)
        if all(
            isinstance(name, str) and _NAME.fullmatch(name) and name not in _RESERVED
            for name in names
        ):
            tokens.append(list(map(str, names)))
            yield f"{role}: {' '.join(tokens[-1])}"
            continue
        tokens.append(list(map(str, range(len(names)))))
        if list(map(repr, names)) != tokens[-1]:
            yield f"# the {role} are named {json.dumps(serialization.symbols_to_json(names))}"
        yield f"{role}: {len(names)}"
    states, actions, observations = tokens
    yield f"start: {' '.join(map(_format_number, model.start.tolist()))}"
    # The axes along which the rewards are constant are broadcast views with stride 0.
    rewards = model.step_rewards
    rewards = rewards[
        :, :, : None if rewards.strides[2] else 1, : None if rewards.strides[3] else 1
    ]
    reward_axes = [
        names if size > 1 else ["*"]
        for names, size in zip(tokens[::2], rewards.shape[2:], strict=True)
    ]
    for keyword, array, axes in (
        ("T", model.transitions, [actions, states, states]),
        ("O", model.emissions, [actions, states, observations]),
        ("R", rewards, [actions, states, *reward_axes]),
    ):
        yield ""
        for indices, value in zip(np.argwhere(array).tolist(), array[array != 0], strict=True):
            fields = " : ".join(axis[index] for axis, index in zip(axes, indices, strict=True))
            yield f"{keyword}: {fields} {_format_number(value)}"
    if not rewards.any():
        # pomdp-solve aborts on a file without an R statement.
        yield "R: * : * : * : * 0.0"


def _format_number(value: float) -> str:
    # Some solvers cannot parse scientific notation.
    return np.format_float_positional(value, trim="0")

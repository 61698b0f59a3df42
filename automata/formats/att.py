"""The AT&T text format of OpenFst, HFST and foma.

A file does not state whether its labels are symbols or OpenFst's integer ids, of which 0 is
epsilon, nor whether it is an acceptor. Where that matters, the writer appends a sentinel: an
unreachable state with an ``<eps>`` self-loop, which is final in a Mealy machine. It leaves the
language unchanged, and makes ``fstcompile`` require a symbol table.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from automata.data.io.abbadingo import format_distinct_symbols
from automata.formats.edge_labels import EPSILON, create_label_error, is_epsilon
from automata.machines import DFA, NFA, Machine, Mealy, System, convert
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_choice, require_model_file_fits

_ESCAPES = {"@_SPACE_@": " ", "@_TAB_@": "\t", "@_COLON_@": ":"}
# Epsilons, wildcards and flag diacritics.
_RESERVED_SYMBOL = re.compile(
    r"@0@|<(?:eps|phi|rho|sigma)>|@_(?:EPSILON|IDENTITY|UNKNOWN)_SYMBOL_@|@[PNRDCU]\.[^@]++@"
)
_SENTINEL = re.compile(r"\n([0-9]{1,18})\t\1\t<eps>\t<eps>(\n\1)?\s*\Z")
_INTEGER = re.compile(r"[-+]?[0-9]++")
_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|Infinity")
_ZERO_WEIGHT = re.compile(r"[-+]?0++(?:[.,]0*+)?")

_RESERVED_EPSILONS = "@0@", "<eps>", "@_EPSILON_SYMBOL_@"


class _Arc(NamedTuple):
    line_number: int
    source: int
    target: int
    action: str
    #: None in a line of three columns.
    output: str | None


def read_att(
    text: str, representation: str | None = None, edge_labels: str | None = None
) -> DFA | NFA | Mealy:
    """Parse an acceptor as a DFA or an NFA, or an all-final transducer as a Mealy machine.

    Each line is ``source target input [output]`` or a final state. The first line begins with the
    start state. `edge_labels` is the parameter of `load`.

    Examples
    --------
    >>> read_att("0 1 a a\\n1 0 b b\\n0\\n").classify("abab")
    True
    """
    if representation is not None:
        check_choice("representation of AT&T text", representation, ("dfa", "nfa", "mealy"))
    is_literal = edge_labels == "literal"
    states: dict[int, bool] = {}
    arcs: list[_Arc] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                _read_line(line, line_number, arcs, states)
        except AutomataError as error:
            raise type(error)(f"line {line_number}: {error}") from None
    if (sentinel := _SENTINEL.search(text)) and _is_isolated(arcs, states):
        del states[arcs.pop().source]
        representation = representation or ("mealy" if sentinel[2] else None)
        is_literal = True
    labels = {(arc.action, arc.output) for arc in arcs}
    inputs = {action for action, _ in labels}
    outputs = {output for _, output in labels if output is not None}
    require_model_file_fits(len(states), "states")
    require_model_file_fits(len(inputs), "actions")
    is_acceptor = all(output in (None, action) for action, output in labels)
    if not is_acceptor and any(output is None for _, output in labels):
        # The fourth column of an acceptor is its weight.
        for weight in sorted(outputs):
            _validate_weight(weight)
        is_acceptor = True
        outputs = set()
    may_be_nfa = is_acceptor and representation in (None, "nfa")
    epsilons = {
        label
        for label in (inputs if may_be_nfa else ())
        if label in _RESERVED_EPSILONS
        or (not is_literal and is_epsilon(label, representation == "nfa"))
        or (edge_labels == "openfst" and label == "0")
    }
    if reserved := (inputs | outputs).intersection(_RESERVED_EPSILONS) - epsilons:
        raise AutomataError(
            f"{min(reserved)} is a reserved symbol; only an NFA can have epsilons, so remove them"
        )
    if not is_literal:
        may_have_weights = representation != "mealy"
        _validate_labels(inputs - epsilons, outputs - epsilons, may_have_weights, not epsilons)
    if not is_acceptor and representation in ("dfa", "nfa"):
        raise AutomataError(
            f"the third and fourth columns differ, so this transducer is not "
            f"{'a DFA' if representation == 'dfa' else 'an NFA'}"
        )
    finals = [state for state, is_final in states.items() if is_final]
    rows: dict[int, dict[str, tuple[str, int]]] = {state: {} for state in states}
    conflict = None
    for arc in arcs:
        step = arc.action if is_acceptor or arc.output is None else arc.output, arc.target
        if rows[arc.source].setdefault(arc.action, step) != step:
            conflict = conflict or arc
    if may_be_nfa and (conflict or epsilons or representation == "nfa"):
        target_lists: dict[int, dict[str | None, list[int]]] = {state: {} for state in states}
        for arc in arcs:
            key = None if arc.action in epsilons else arc.action
            target_lists[arc.source].setdefault(key, []).append(arc.target)
        return NFA(target_lists, finals)
    if conflict:
        raise AutomataError(
            f"line {conflict.line_number}: state {conflict.source} has a second edge for "
            f"{truncate_repr(conflict.action)}; determinise the automaton"
        )
    if is_acceptor and representation != "mealy":
        targets = {
            state: {action: step[1] for action, step in row.items()} for state, row in rows.items()
        }
        return DFA(targets, finals)
    if nonfinal_states := states.keys() - finals:
        raise AutomataError(
            f"a transducer is a Mealy machine only if every state is final, and state "
            f"{min(nonfinal_states)} is not"
        )
    return Mealy(rows)


def _is_isolated(arcs: list[_Arc], states: Collection[int]) -> bool:
    """Return whether the last arc's state is not the start, and has no other arc."""
    state = arcs[-1].source
    return state != next(iter(states)) and not any(
        state in (arc.source, arc.target) for arc in arcs[:-1]
    )


def _validate_labels(
    inputs: Collection[str],
    outputs: Collection[str],
    may_have_weights: bool = True,
    may_have_ids: bool = True,
) -> None:
    """Reject a label that could be an epsilon or a weight, rather than a symbol."""
    for labels in inputs, outputs:
        has_integer_ids = may_have_ids and all(map(_INTEGER.fullmatch, labels))
        for label in sorted(labels):
            if has_integer_ids and _ZERO_WEIGHT.fullmatch(label):
                raise create_label_error(
                    label, "is OpenFst's epsilon; read an NFA with edge_labels='openfst'"
                )
            if EPSILON.fullmatch(label):
                raise create_label_error(label, "denotes epsilon, which needs representation='nfa'")
    has_integer_ids = all(map(_INTEGER.fullmatch, [*inputs, *outputs]))
    if may_have_weights and outputs and outputs != inputs and not has_integer_ids:  # noqa: SIM102
        if all(map(_NUMBER.fullmatch, outputs)):
            raise create_label_error(
                max(outputs), "in the fourth column may be the weight of an acceptor"
            )


def _validate_weight(cell: str) -> None:
    if not _ZERO_WEIGHT.fullmatch(cell):
        raise AutomataError(
            f"{truncate_repr(cell)} is in the column of a weight, and only 0 is read"
        )


def _read_line(line: str, line_number: int, arcs: list[_Arc], states: dict[int, bool]) -> None:
    """Append an arc to `arcs`, or record in `states` whether a state is final."""
    # In a tab-separated line, a symbol may contain spaces or be a space.
    cells = re.findall(r"[^\t]+", line) if line.strip().count("\t") > 1 else line.split()
    cells = [cell.strip() or cell for cell in cells]
    if len(cells) > 5:
        raise AutomataError(f"expected at most 5 columns, not {len(cells)}")
    states.setdefault(source := _parse_state(cells[0]), False)
    if len(cells) == 2 and cells[1].lower() in ("infinity", "inf"):
        states[source] = False
        return
    if len(cells) in (2, 5):
        _validate_weight(cells[-1])
    if len(cells) <= 2:
        states[source] = True
        return
    action = _parse_symbol(cells[2])
    target = _parse_state(cells[1])
    output = _parse_symbol(cells[3]) if len(cells) > 3 else None
    states.setdefault(target, False)
    arcs.append(_Arc(line_number, source, target, action, output))


def _parse_state(cell: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", cell):
        raise AutomataError(f"expected the number of a state, not {truncate_repr(cell)}")
    return int(cell)


def _parse_symbol(cell: str) -> str:
    if _RESERVED_SYMBOL.fullmatch(cell) and cell not in _RESERVED_EPSILONS:
        raise AutomataError(
            f"{cell} is a reserved symbol; remove wildcards and flag diacritics first"
        )
    for escape, character in _ESCAPES.items():
        cell = cell.replace(escape, character)
    return cell


def generate_att_lines(model: Machine | NFA) -> Iterator[str]:
    """Yield the lines of an acceptor, or of a system as an all-final transducer."""
    if model.actions.has_character_classes:
        raise AutomataError("the AT&T format has no character classes; pass alphabet to from_regex")
    if isinstance(model, NFA):
        yield from _generate_nfa_lines(model)
        return
    machine = convert(model, "mealy") if isinstance(model, System) else model
    if not isinstance(machine, Mealy | DFA):
        raise AutomataError("the AT&T format has no labels on states; it holds systems and DFAs")
    for action, is_defined in zip(machine.actions, (machine.targets != NONE).any(0), strict=True):
        if not is_defined:
            raise AutomataError(
                f"the AT&T format cannot hold the unused action {truncate_repr(action)}"
            )
    inputs, outputs = (
        list(map(_encode_symbol, format_distinct_symbols(alphabet)))
        for alphabet in (machine.actions, machine.observations)
    )
    is_mealy = isinstance(machine, Mealy)
    labels = set()
    # The first line determines the start state, so final-state lines are interleaved with the arcs.
    rows = zip(machine.targets.tolist(), machine.outputs.tolist(), strict=True)
    for state, (targets, output_codes) in enumerate(rows):
        for action_code, target in enumerate(targets):
            if target != NONE:
                action = inputs[action_code]
                output = outputs[output_codes[action_code]] if is_mealy else action
                labels.add((action, output))
                yield f"{state}\t{target}\t{action}\t{output}"
        if is_mealy or output_codes:
            yield str(state)
    if _needs_sentinel(labels, is_mealy):
        yield f"{machine.size}\t{machine.size}\t<eps>\t<eps>"
        if is_mealy:
            yield str(machine.size)


def _generate_nfa_lines(nfa: NFA) -> Iterator[str]:
    if unused := set(range(len(nfa.actions))).difference(nfa.edges[:, 1].tolist()):
        action = truncate_repr(nfa.actions[min(unused)])
        raise AutomataError(f"the AT&T format cannot hold the unused action {action}")
    inputs = list(map(_encode_symbol, format_distinct_symbols(nfa.actions)))
    labels = [*inputs, "<eps>"]
    rows, starts = nfa.edges.tolist(), nfa.starts.tolist()
    # The source of the first line is the only start, so a new state may have to replace the starts.
    if starts != rows[0][:1]:
        rows[:0] = ([nfa.size, NONE, target] for target in starts or [nfa.size])
    for source, code, target in rows:
        yield f"{source}\t{target}\t{labels[code]}\t{labels[code]}"
    yield from map(str, nfa.accepting.tolist())
    if _needs_sentinel(set(zip(inputs, inputs, strict=True)), is_mealy=False):
        yield f"{nfa.size + 1}\t{nfa.size + 1}\t<eps>\t<eps>"


def _encode_symbol(text: str) -> str:
    cell = text.replace(" ", "@_SPACE_@")
    if (
        not text
        or not text.isprintable()
        or _RESERVED_SYMBOL.fullmatch(cell)
        or _parse_symbol(cell) != text
    ):
        raise AutomataError(
            f"the symbol {truncate_repr(text)} cannot be written in the AT&T format"
        )
    return cell


def _needs_sentinel(labels: set[tuple[str, str]], is_mealy: bool) -> bool:
    inputs, outputs = map(set, zip(*labels, strict=True))
    try:
        _validate_labels(inputs, outputs)
    except AutomataError:
        return True
    # Without a symbol table, OpenFst would read 007 as 7.
    is_renumbered = any(
        all(map(_INTEGER.fullmatch, tape)) and any(label[0] in "+-0" for label in tape)
        for tape in (inputs, outputs)
    )
    return is_renumbered or (is_mealy and all(action == output for action, output in labels))

"""Conversion of an automaton to a regular expression, by state elimination."""

import heapq
from collections import defaultdict
from contextlib import suppress
from math import inf

import numpy as np

from automata._core.machines.subset_construction import ACCEPTING, REJECTING
from automata.data import Alphabet
from automata.data.character_class import get_bounds
from automata.machines.languages.expressions import EMPTY_WORD, Expression, ExpressionBuilder
from automata.machines.languages.nfa_table import EPSILON, DFATable, NFATable, stack_edges
from automata.machines.languages.regex_compiler import compile_regex
from automata.runtime.code_points import unite_bounds
from automata.runtime.errors import AutomataError, LimitError, format_values
from automata.runtime.limits import MAX_CONVERTED_SIZE

_EMPTY_LANGUAGE = r"[^\s\S]"
_START, _END = -1, -2
# Factoring runs two subset constructions per action.
_MAX_FACTORING_WORK = 1_000_000


def write_regex(table: NFATable, max_length: int) -> str:
    """Return the shortest expression from `table`, its minimal DFA, or that of the reversal."""
    actions = table.actions
    texts = ["" if get_bounds(action) else str(action) for action in actions]
    has_tokens = any(len(text) > 1 for text in texts)
    candidates = [table]
    max_states = 4 * len(table.flags) + 64
    with suppress(LimitError):
        candidates.append(NFATable.from_dfa(_minimize_nfa(table, max_states)))
    with suppress(LimitError):
        candidates.append(NFATable.from_dfa(_minimize_nfa(table.reverse(), max_states)).reverse())
    with suppress(LimitError):
        candidates += _factor_stars(table, max_states)
    # A much larger automaton rarely gives a shorter expression.
    min_size = min(len(candidate.flags) for candidate in candidates)
    pattern = None
    distinct = {
        (item.edges.tobytes(), item.starts.tobytes(), item.flags.tobytes()): item
        for item in candidates
    }
    for candidate in sorted(distinct.values(), key=lambda candidate: len(candidate.flags)):
        if pattern is None or len(candidate.flags) <= 8 * min_size + 64:
            with suppress(LimitError, RecursionError):
                graph = _ExpressionGraph(candidate, ExpressionBuilder(" " * has_tokens))
                text = graph.eliminate_states(4 * (max_length if pattern is None else len(pattern)))
                pattern = text if pattern is None else min(pattern, text, key=len)
    if pattern is not None and has_tokens:
        pattern = f"(?x) {pattern}"
    if pattern is None or len(pattern) > max_length:
        raise LimitError(
            f"found no regular expression of at most max_length={max_length:,} characters; its "
            f"length can be exponential in the number of states"
        )
    if not all(map(get_bounds, actions)):
        _require_unambiguous(pattern, table)
    return pattern


def _minimize_nfa(table: NFATable, max_states: int) -> DFATable:
    return table.determinize(max_states).minimize()


def _factor_stars(table: NFATable, max_states: int) -> list[NFATable]:
    """Return an NFA of the form A* core B* for the language L, if A or B is not empty.

    A holds the actions a with aL in L, and B those with Lb in L. The core is L - AL - LB. This
    finds ``.*error.*``, whose DFAs in both directions track partial matches.
    """
    if len(table.edges) * len(table.actions) > _MAX_FACTORING_WORK:
        return []
    negated = table._replace(flags=table.flags * np.uint8(REJECTING))
    accepting = np.array([0, ACCEPTING], np.uint8)

    def create_step(codes: list[int]) -> NFATable:
        edges = stack_edges(0, np.array(codes, np.int32), 1)
        return NFATable(table.actions, edges, np.zeros(1, np.int32), accepting)

    def is_subset(subset: NFATable) -> bool:
        return not subset.unite(negated).determinize(max_states).accepting.any()

    codes = range(len(table.actions))
    prefix = create_step(
        [code for code in codes if is_subset(create_step([code]).concatenate(table))]
    )
    suffix = create_step(
        [code for code in codes if is_subset(table.concatenate(create_step([code])))]
    )
    if not (len(prefix.edges) or len(suffix.edges)):
        return []
    extended = prefix.concatenate(table).unite(table.concatenate(suffix))
    core = table.unite(extended._replace(flags=extended.flags * np.uint8(REJECTING)))
    core = NFATable.from_dfa(_minimize_nfa(core, max_states))
    return [prefix.star().concatenate(core).concatenate(suffix.star())]


def _require_unambiguous(pattern: str, table: NFATable) -> None:
    """Raise if an accepted and a rejected word have the same text."""
    actual = compile_regex(pattern, table.actions, 0, MAX_CONVERTED_SIZE)
    expected = _minimize_nfa(table, MAX_CONVERTED_SIZE)
    if not all(map(np.array_equal, actual[1:], expected[1:], strict=True)):
        raise AutomataError(
            f"an accepted and a rejected word over the actions {format_values(table.actions)} have "
            f"the same concatenated text; add a delimiter with map_symbols('<{{}}>'.format)"
        )


def _create_labels(actions: Alphabet, builder: ExpressionBuilder) -> list[Expression]:
    """Return the expression of each action, followed by that of `EPSILON`."""
    labels = []
    for action in actions:
        if bounds := get_bounds(action) or get_bounds(str(action)):
            labels.append(builder.create_characters(bounds))
        elif text := str(action):
            parts = (builder.create_characters((point, point + 1)) for point in map(ord, text))
            labels.append(Expression("".join(part.text for part in parts), "token"))
        else:
            labels.append(EMPTY_WORD)
    return [*labels, EMPTY_WORD]


class _ExpressionGraph:
    """An automaton from `_START` to `_END` whose edges are labelled by expressions."""

    def __init__(self, table: NFATable, builder: ExpressionBuilder) -> None:
        self._builder = builder
        self._successors: defaultdict[int, dict[int, Expression]] = defaultdict(dict)
        self._predecessors: defaultdict[int, dict[int, Expression]] = defaultdict(dict)
        self._loops: dict[int, Expression] = {}
        self._total_length = 0
        labels = _create_labels(table.actions, builder)
        rows = [
            *([_START, EPSILON, state] for state in table.starts.tolist()),
            *table.edges.tolist(),
            *([state, EPSILON, _END] for state in np.flatnonzero(table.flags).tolist()),
        ]
        parallel_labels = defaultdict(list)
        for source, code, target in rows:
            parallel_labels[source, target].append(labels[code])
        for (source, target), operands in parallel_labels.items():
            if bounds := unite_bounds(label.bounds for label in operands):
                operands = [label for label in operands if not label.bounds]
                operands.append(builder.create_characters(bounds))
            self._add_edge(source, target, builder.unite(operands))

    def eliminate_states(self, max_growth: int) -> str:
        """Return the pattern, or raise `LimitError` if the labels grow by over `max_growth`."""
        max_total_length = self._total_length + max_growth + 1_000
        states = (self._successors.keys() | self._predecessors.keys()) - {_START, _END}
        weights = {state: self._compute_weight(state) for state in states}
        heap = [(weight, -state) for state, weight in weights.items()]
        heapq.heapify(heap)
        while heap:
            weight, negated_state = heapq.heappop(heap)
            if weights.get(state := -negated_state) != weight:
                continue
            del weights[state]
            if self._total_length + weight[0] > max_total_length:
                raise LimitError("the expression is too long")
            for neighbour in self._eliminate_state(state) & weights.keys():
                weights[neighbour] = self._compute_weight(neighbour)
                heapq.heappush(heap, (weights[neighbour], -neighbour))
        result = self._successors[_START].get(_END)
        return _EMPTY_LANGUAGE if result is None else result.text

    def _compute_weight(self, state: int) -> tuple[int, int]:
        """Return the length that elimination adds (Delgado and Morais, 2004), and the length now.

        The second value makes a chain of states merge as a balanced tree, in O(n log n) time.
        """
        incoming, outgoing = self._predecessors[state], self._successors[state]
        in_length, out_length = (
            sum(len(label.text) + 1 for label in edges.values()) for edges in (incoming, outgoing)
        )
        loop_length = len(self._loops.get(state, EMPTY_WORD).text)
        added_length = (
            in_length * (len(outgoing) - 1)
            + out_length * (len(incoming) - 1)
            + loop_length * (len(incoming) * len(outgoing) - 1)
        )
        return added_length, in_length + out_length

    def _eliminate_state(self, state: int) -> set[int]:
        """Replace the paths through `state` by edges, and return its neighbours."""
        incoming, outgoing = self._predecessors.pop(state), self._successors.pop(state)
        loop = self._loops.pop(state, EMPTY_WORD)
        self._total_length -= len(loop.text)
        for source in incoming:
            self._total_length -= len(self._successors[source].pop(state).text) + 1
        for target in outgoing:
            self._total_length -= len(self._predecessors[target].pop(state).text) + 1
        star = self._builder.repeat(loop, 0, inf)
        for source, prefix in incoming.items():
            for target, suffix in outgoing.items():
                self._add_edge(source, target, self._builder.concatenate(prefix, star, suffix))
        return incoming.keys() | outgoing.keys()

    def _add_edge(self, source: int, target: int, label: Expression) -> None:
        edges = self._loops if source == target else self._successors[source]
        if (previous := edges.get(target)) is not None:
            self._total_length -= len(previous.text)
            label = self._builder.unite([previous, label])
        elif source != target:
            self._total_length += 1
        self._total_length += len(label.text)
        edges[target] = label
        if source != target:
            self._predecessors[target][source] = label

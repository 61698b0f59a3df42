"""NFAs and DFAs as plain arrays, and the constructions between them. Nothing here is validated."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from automata._core.machines import hopcroft, regex_tables, subset_construction, transition_table
from automata.data import Alphabet
from automata.data.character_class import create_symbol, get_bounds
from automata.machines.alphabet_checks import unite_alphabets
from automata.machines.vector_system import make_state_limit_error
from automata.runtime.arrays import NONE, BoolArray, Int32Array
from automata.runtime.code_points import unite_bounds
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_TABLE_ENTRIES

#: The code of the empty word on a transition.
EPSILON = NONE


class DFATable(NamedTuple):
    """A total DFA whose start is state 0. `accepting` holds 0 or 1 per state."""

    actions: Alphabet
    targets: Int32Array
    accepting: Int32Array

    def minimize(self) -> Self:
        """Merge equivalent states. A reachable, breadth-first numbering remains so."""
        # The initial blocks are numbered from 0, even if every state accepts.
        initial = self.accepting ^ 1 if self.accepting.item(0) else self.accepting
        blocks = hopcroft.refine_partition(self.targets, initial)
        tables = regex_tables.build_quotient(self.targets, self.accepting, blocks)
        return type(self)(self.actions, *tables)

    def trim_unreachable(self) -> Self:
        """Remove the unreachable states, which a breadth-first numbering puts last."""
        size = len(transition_table.compute_bfs_order(self.targets, 0))
        return type(self)(self.actions, self.targets[:size], self.accepting[:size])

    def merge_characters(self) -> Self:
        """Merge the characters and classes that have equal columns, if there is any class."""
        if not self.actions.has_character_classes:
            return self
        columns = transition_table.factorize_rows(np.ascontiguousarray(self.targets.T)).tolist()
        if columns[-1] == len(columns) - 1:
            return self
        groups: dict[int, list[int]] = {}
        for code, action in enumerate(self.actions):
            groups.setdefault(columns[code] if get_bounds(action) else ~code, []).append(code)
        actions = [
            create_symbol(unite_bounds(get_bounds(self.actions[code]) or () for code in codes))
            if len(codes) > 1
            else self.actions[codes[0]]
            for codes in groups.values()
        ]
        targets = self.targets.take([codes[0] for codes in groups.values()], axis=1)
        return type(self)(Alphabet._from_distinct(actions, "action"), targets, self.accepting)

    def find_live_states(self) -> BoolArray:
        """Return whether each state reaches an accepting state."""
        # The dead states are those equivalent to an added rejecting sink.
        targets = np.pad(self.targets, ((0, 1), (0, 0)), constant_values=len(self.targets))
        blocks = hopcroft.refine_partition(targets, np.pad(self.accepting, (0, 1)))
        is_live: BoolArray = blocks[:-1] != blocks[-1]
        return is_live


class NFATable(NamedTuple):
    """An NFA with one row (source, code or `EPSILON`, target) of `edges` per transition."""

    actions: Alphabet
    edges: Int32Array
    starts: Int32Array
    #: Per state, the flags of `subset_construction`. ACCEPTING is 1.
    flags: NDArray[np.uint8]

    @classmethod
    def from_dfa(cls, table: DFATable) -> Self:
        """Return the NFA with the states of `table`, without the transitions to dead states."""
        sources, codes = np.nonzero(table.find_live_states()[table.targets])
        edges = stack_edges(sources, codes, table.targets[sources, codes])
        return cls(table.actions, edges, np.zeros(1, np.int32), table.accepting.astype(np.uint8))

    def determinize(self, max_size: int) -> DFATable:
        """Return the DFA of the reachable subsets, or raise `LimitError`."""
        limit = max(1, min(max_size, MAX_TABLE_ENTRIES // len(self.actions)))
        max_members = min(MAX_TABLE_ENTRIES, 64 * max(limit, 2**20))
        tables = subset_construction.determinize_nfa(
            self.edges, self.starts, self.flags, len(self.actions), limit, max_members
        )
        if tables is None:
            raise make_state_limit_error(limit, max_size, "states, or too much memory for subsets")
        return DFATable(self.actions, *tables)

    def recode(self, actions: Alphabet) -> Self:
        """Return the same NFA over `actions`, which includes or splits each of its actions."""
        if actions == self.actions:
            return self
        new_codes: list[list[int]] = [[] for _ in self.actions]
        for new_code, code in enumerate(self.actions.lookup(actions).tolist()):
            if code != NONE:
                new_codes[code].append(new_code)
        return self._replace(actions=actions, edges=expand_labels(self.edges, new_codes))

    def unite(self, other: Self) -> Self:
        """Return the disjoint union, in which the states of `other` follow those of this NFA."""
        actions = unite_alphabets(self.actions, other.actions)
        offset = np.int32(len(self.flags))
        other_edges = other.recode(actions).edges + np.array([offset, 0, offset], np.int32)
        return type(self)(
            actions,
            np.vstack([self.recode(actions).edges, other_edges]),
            np.concatenate([self.starts, other.starts + offset]),
            np.concatenate([self.flags, other.flags]),
        )

    def concatenate(self, other: Self) -> Self:
        """Return an NFA of the concatenation."""
        union = self.unite(other)
        linked = union._link_states(np.flatnonzero(self.flags), union.starts[len(self.starts) :])
        linked.flags[: len(self.flags)] = 0
        return linked._replace(starts=self.starts)

    def star(self) -> Self:
        """Return an NFA of the Kleene star."""
        linked = self._link_states(np.flatnonzero(self.flags), self.starts)
        linked.flags[-1] = subset_construction.ACCEPTING
        return linked._replace(starts=np.array([len(self.flags)], np.int32))

    def reverse(self) -> Self:
        """Return an NFA of the reversed words."""
        flags = np.zeros_like(self.flags)
        flags[self.starts] = subset_construction.ACCEPTING
        starts = np.flatnonzero(self.flags).astype(np.int32)
        return type(self)(self.actions, np.ascontiguousarray(self.edges[:, ::-1]), starts, flags)

    def _link_states(self, sources: NDArray[np.integer], targets: Int32Array) -> Self:
        """Add a last state, with epsilon transitions from `sources` and to `targets`."""
        state = len(self.flags)
        links = stack_edges(sources, EPSILON, state), stack_edges(state, EPSILON, targets)
        return self._replace(
            edges=np.vstack([self.edges, *links]), flags=np.pad(self.flags, (0, 1))
        )


def stack_edges(*columns: NDArray[np.integer] | int) -> Int32Array:
    """Return the rows of edges for sources, codes and targets, which are broadcast."""
    return np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, 3).astype(np.int32)


def expand_labels(edges: Int32Array, label_codes: list[list[int]]) -> Int32Array:
    """Replace each edge by one edge per code of its label. Epsilon edges are retained."""
    max_edges = MAX_TABLE_ENTRIES // 3
    if (expanded := regex_tables.expand_labels(edges, label_codes, max_edges)) is None:
        raise LimitError(f"the NFA is over the limit of {max_edges:,} transitions")
    return expanded

"""Exact counts of the words that lead to a set of states, and the word of each rank."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import dijkstra

from automata._core.machines import transition_table
from automata.runtime.arrays import NONE, BoolArray, Int32Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_COUNTING_WORK

#: States in increasing order, and the positive number of words of one length from each.
type Layer = tuple[NDArray[np.intp], NDArray[Any]]
#: The first rank of each transition, and its action, its target and the count from that target.
type _Branches = tuple[list[int], list[tuple[int, int, int]]]

_MAX_CACHED_BRANCHES = 2**16
# The work of one layer apart from its transitions, in the units of MAX_COUNTING_WORK.
_LAYER_WORK = 2_000


class WordIndex:
    """The words from state 0 to a goal state, ranked lexicographically within each length.

    An action of weight w stands for w symbols, so a word is a list of (action, member index).
    `targets` may have NONE entries.
    """

    def __init__(self, targets: Int32Array, is_goal: BoolArray, weights: Sequence[int]) -> None:
        self._targets = targets
        self._weights = np.array(weights, np.int64)
        self._total_weight = sum(weights)
        is_used = (targets != NONE) & (self._weights > 0)
        is_reachable = np.zeros(len(targets), bool)
        is_reachable[transition_table.compute_bfs_order(np.where(is_used, targets, NONE), 0)] = True
        sources, actions = np.nonzero(is_used & is_reachable[:, None])
        # The transitions into state s are those from _offsets[s] to _offsets[s + 1].
        edge_targets = targets[sources, actions]
        order = np.argsort(edge_targets, kind="stable")
        self._sources, self._edge_weights = sources[order], self._weights[actions[order]]
        self._offsets = np.searchsorted(edge_targets[order], np.arange(len(targets) + 1))
        goals = np.flatnonzero(is_goal & is_reachable)
        self._layers: list[Layer] = [(goals, np.ones(len(goals), np.int64))]
        self._branches: dict[tuple[int, int], _Branches] = {}
        #: The work so far, which approximates nanoseconds divided by 20.
        self.work_done = 0

    def iter_counts(self, retain_layers: bool = True) -> Iterator[int]:
        """Yield the number of words of length 0, 1, ..., until no longer word exists.

        Without `retain_layers`, memory is independent of the length, but `get_word` is unavailable.
        """
        layer, length = self._layers[0], 0
        while len(layer[0]):
            yield int(layer[1][0]) if layer[0][0] == 0 else 0
            length += 1
            if length < len(self._layers):
                layer = self._layers[length]
                continue
            layer = self._compute_next_layer(*layer)
            if retain_layers:
                self._layers.append(layer)
            if self.work_done > MAX_COUNTING_WORK:
                raise LimitError(
                    f"counting words of length {length:,} or more in this automaton exceeds "
                    f"MAX_COUNTING_WORK={MAX_COUNTING_WORK:,}"
                )

    def get_word(self, length: int, rank: int) -> list[tuple[int, int]]:
        """Return the word at `rank`, which is below the count that was yielded for `length`."""
        word = []
        state = 0
        for remaining in range(length - 1, -1, -1):
            first_ranks, branches = self._branches.get((remaining, state)) or self._list_branches(
                remaining, state
            )
            index = bisect_right(first_ranks, rank) - 1
            action, state, count = branches[index]
            member, rank = divmod(rank - first_ranks[index], count)
            word.append((action, member))
        return word

    def _compute_next_layer(self, states: NDArray[np.intp], counts: NDArray[Any]) -> Layer:
        n_bits = (int(counts.max()) * self._total_weight).bit_length()
        degrees = self._offsets[states + 1] - self._offsets[states]
        ends = degrees.cumsum()
        edges = (self._offsets[states + 1] - ends).repeat(degrees) + np.arange(ends[-1])
        self.work_done += _LAYER_WORK + len(edges) * (1 if n_bits < 64 else 4 + n_bits // 128)
        # Python integers replace int64 before a sum can overflow.
        terms = counts.astype(np.int64 if n_bits < 64 else object).repeat(degrees)
        terms *= self._edge_weights[edges]
        order = self._sources[edges].argsort(kind="stable")
        sources = self._sources[edges[order]]
        first_indices = np.flatnonzero(np.diff(sources, prepend=NONE))
        return sources[first_indices], np.add.reduceat(terms[order], first_indices)

    def _list_branches(self, remaining: int, state: int) -> _Branches:
        states, counts = self._layers[remaining]
        row = self._targets[state]
        indices = states.searchsorted(row).clip(max=len(states) - 1)
        actions = np.flatnonzero((states[indices] == row) & (self._weights > 0))
        target_counts = counts[indices[actions]].tolist()
        sizes = map(int.__mul__, target_counts, self._weights[actions].tolist(), strict=True)
        if len(self._branches) >= _MAX_CACHED_BRANCHES:
            self._branches.clear()
        branches = self._branches[remaining, state] = (
            [0, *accumulate(sizes)],
            list(zip(actions.tolist(), row[actions].tolist(), target_counts, strict=True)),
        )
        return branches


def compute_distances(targets: Int32Array, is_source: BoolArray, is_backward: bool) -> NDArray[Any]:
    """Return each state's distance from the nearest source, or to it; infinite if there is none."""
    states, actions = np.nonzero(targets != NONE)
    ends = states, targets[states, actions]
    graph = csr_array(
        (np.ones(len(states)), ends[::-1] if is_backward else ends), (len(targets),) * 2
    )
    distances: NDArray[Any] = dijkstra(
        graph, indices=np.flatnonzero(is_source), unweighted=True, min_only=True
    )
    return distances

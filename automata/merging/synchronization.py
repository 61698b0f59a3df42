"""Split a few long traces into many episodes that start in the same state.

State merging needs a frequently visited state, and the start of a long trace is visited once. But a
synchronizing sequence of steps always ends in the same state, regardless of earlier steps. The
continuations of its occurrences form a prefix tree with a high branching factor. Each sequence
finds only a fraction of the visits to its state, so sequences with matching continuations are
pooled.
"""

from collections.abc import Callable

import numpy as np

from automata._core.machines import transition_table
from automata._core.search import synchronization
from automata._core.search.lns import EVIDENCE_PER_BIT
from automata.data import PrefixTree, Traces
from automata.merging.evidence import compute_surprisal
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array

# Traces are long when the tree has this many nodes per leaf.
_MIN_NODES_PER_LEAF = 100
_MIN_OCCURRENCES = 8
# Episodes extend this far past the next occurrence, so that merging detects the return to the
# start.
_OVERLAP_STEPS = 16
# Two sequences are pooled if their continuations match in this many bits, with no conflict.
_MIN_POOLING_BITS = 48
_MAX_POOLING_LOOKAHEAD = 48
# State merging needs a few episodes per state, and the mean episode length estimates the number of
# states. So a pool is sufficient if its size is this multiple of the mean episode length.
_SUFFICIENT_POOL_FACTOR = 8
# The work units per occurrence and step of a comparison.
_COMPARISON_WORK = 4
# The work units per step of a comparison for the overhead of its NumPy calls.
_LEVEL_WORK = 5_000
_MIN_POOL_WORK = 40 * _LEVEL_WORK


def has_long_traces(tree: PrefixTree) -> bool:
    """Return whether `tree` holds traces that are long enough to split."""
    n_leaves = 1 + np.count_nonzero(tree.parents[1:] != np.arange(len(tree) - 1))
    return bool(len(tree) >= _MIN_NODES_PER_LEAF * n_leaves and (tree.outputs[1:] != NONE).all())


class SynchronizingSequences:
    """The synchronizing sequences of a prefix tree of traces, by descending evidence."""

    def __init__(self, tree: PrefixTree, check_cancelled: Callable[[], None] | None) -> None:
        self._tree = tree
        self._check_cancelled = check_cancelled
        self._n_pools = 0
        # In depth-first order each node follows its parent, except where a new branch begins.
        branches = np.flatnonzero(tree.parents != np.arange(len(tree)) - 1)
        separators = np.append(branches, [len(tree)])
        pairs = transition_table.factorize_rows(np.column_stack([tree.incoming, tree.outputs]))
        self._actions: Int32Array = np.insert(tree.incoming + 1, separators, 0)
        self._outputs: Int32Array = np.insert(tree.outputs, separators, NONE)
        self._surprisals = np.insert(compute_surprisal(tree), separators, 0)
        self._positions, groups, self.work_done = synchronization.find_sequences(
            self._actions, np.insert(pairs, separators, 0), _MIN_OCCURRENCES, check_cancelled
        )
        self._groups = groups[np.argsort(-groups[:, 0], kind="stable")]

    def __len__(self) -> int:
        return len(self._groups)

    def get_occurrences(self, rank: int) -> Int64Array:
        """Return the position after each occurrence of the sequence with the index `rank`."""
        _, start, end = self._groups[rank]
        return np.sort(self._positions[start:end]).astype(np.int64) + 1

    def find_large_pool(self, max_work: int) -> Int64Array:
        """Return the largest pool that about `max_work` finds, from the next untried sequences."""
        work_limit = self.work_done + max_work - _MIN_POOL_WORK
        largest = self.get_occurrences(self._n_pools % len(self))
        for _ in range(len(self)):
            is_sufficient = len(largest) ** 2 >= _SUFFICIENT_POOL_FACTOR * len(self._tree)
            if is_sufficient or self.work_done > work_limit:
                break
            largest = max(largest, self.pool_occurrences(self._n_pools % len(self)), key=len)
            self._n_pools += 1
        return largest

    def pool_occurrences(self, rank: int) -> Int64Array:
        """Return the positions after all sequences that appear to end in the state of `rank`."""
        pooled = self.get_occurrences(rank)
        _, starts, ends = self._groups.T
        # One occurrence is enough to reject most sequences.
        positions = self._positions[starts].astype(np.int64) + 1
        ranks = np.flatnonzero(self._compute_evidence(pooled, positions, np.arange(len(self))) >= 0)
        ranks = np.union1d(ranks, [rank])
        starts, ends = starts[ranks], ends[ranks]
        positions = self._positions[_concatenate_ranges(starts, ends)].astype(np.int64) + 1
        ranks = np.repeat(ranks, ends - starts)
        # The second pass compares the pooled sequences with each other, which is a stricter test.
        for _ in range(2):
            evidence = self._compute_evidence(pooled, positions, ranks)
            is_pooled = (evidence >= _MIN_POOLING_BITS * EVIDENCE_PER_BIT)[ranks] | (ranks == rank)
            pooled = positions = positions[is_pooled]
            ranks = ranks[is_pooled]
        return np.sort(pooled)

    def _compute_evidence(
        self, references: Int64Array, positions: Int64Array, ranks: Int64Array
    ) -> Float64Array:
        """Compare the continuations of `positions` with the prefix tree of those of `references`.

        Return, for each rank, the surprisal of the matching outputs, or -inf after a conflict.
        """
        evidence = np.zeros(len(self))
        n_keys = len(self._tree.actions) + 1
        reference_nodes, nodes = np.zeros_like(references), np.zeros_like(positions)
        for _ in range(_MAX_POOLING_LOOKAHEAD):
            is_step = self._actions[references] != 0
            references, reference_nodes = references[is_step], reference_nodes[is_step]
            if not len(references) or not len(positions):
                break
            if self._check_cancelled:
                self._check_cancelled()
            self.work_done += _LEVEL_WORK + _COMPARISON_WORK * (len(references) + len(positions))
            edges, reference_nodes = np.unique(
                reference_nodes * n_keys + self._actions[references], return_inverse=True
            )
            outputs = _find_majority_outputs(reference_nodes, self._outputs[references])
            keys = nodes * n_keys + self._actions[positions]
            nodes = np.minimum(np.searchsorted(edges, keys), len(edges) - 1)
            is_in_tree = edges[nodes] == keys
            evidence += np.bincount(ranks, is_in_tree * self._surprisals[positions], len(self))
            evidence[ranks[is_in_tree & (outputs[nodes] != self._outputs[positions])]] = -np.inf
            is_active = is_in_tree & (evidence >= 0)[ranks]
            positions, nodes, ranks = positions[is_active] + 1, nodes[is_active], ranks[is_active]
            references = references + 1
        return evidence

    def extract_episodes(self, starts: Int64Array) -> Traces:
        """Return the continuation of each of the ascending positions `starts`."""
        separators = np.flatnonzero(self._actions == 0)
        next_separators = separators[np.searchsorted(separators, starts)]
        ends = np.minimum(
            np.append(starts[1:] + _OVERLAP_STEPS, [len(self._actions)]), next_separators
        )
        offsets: Int64Array = np.append(0, np.cumsum(ends - starts))
        steps = _concatenate_ranges(starts, ends)
        codes = self._actions[steps] - 1, self._outputs[steps]
        return Traces.from_codes(self._tree.actions, self._tree.observations, *codes, offsets)


def _find_majority_outputs(nodes: Int64Array, outputs: Int32Array) -> Int32Array:
    """Return the output of more than half of each node's entries, or NONE."""
    counts = np.bincount(nodes)
    medians = outputs[np.lexsort((outputs, nodes))][np.cumsum(counts) - (counts + 1) // 2]
    return np.where(2 * np.bincount(nodes, outputs == medians[nodes]) > counts, medians, NONE)


def _concatenate_ranges(starts: Int64Array, ends: Int64Array) -> Int64Array:
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(ends - np.cumsum(lengths), lengths)

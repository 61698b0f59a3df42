"""Merge evidence: a match of two outputs is weighted by the output's surprisal."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from automata._core.machines import transition_table
from automata._core.search.lns import EVIDENCE_PER_BIT
from automata.data import PrefixTree
from automata.runtime.arrays import NONE, Int32Array

type SurprisalArray = NDArray[np.uint16]


_SURPRISAL_CACHE: WeakKeyDictionary[PrefixTree, SurprisalArray] = WeakKeyDictionary()


def compute_surprisal(tree: PrefixTree) -> SurprisalArray:
    """Return the surprisal of each node's output, in units of 1 / EVIDENCE_PER_BIT bits.

    For traces it is conditioned on the node's action and on the previous step.
    """
    if tree not in _SURPRISAL_CACHE:
        is_sparse = (tree.outputs[1:] == NONE).any()
        _SURPRISAL_CACHE[tree] = (
            _compute_marginal_surprisal(tree)[tree.outputs]
            if is_sparse
            else _compute_conditional_surprisal(tree)
        )
    return _SURPRISAL_CACHE[tree]


def compute_first_order_bits(tree: PrefixTree) -> int:
    """Return the total surprisal of the tree's outputs in bits: their length without a model."""
    surprisals = compute_surprisal(tree)[tree.outputs != NONE]
    return int(surprisals.sum(dtype=np.int64)) // EVIDENCE_PER_BIT


def _compute_conditional_surprisal(tree: PrefixTree) -> SurprisalArray:
    parents = np.maximum(tree.parents, 0)
    steps = np.column_stack([tree.incoming[parents], tree.outputs[parents], tree.incoming])
    contexts = transition_table.factorize_rows(steps)
    pairs = transition_table.factorize_rows(np.column_stack([contexts, tree.outputs]))
    pair_contexts: Int32Array = np.zeros(pairs.max() + 1, np.int32)
    pair_contexts[pairs] = contexts
    return _quantize_surprisal(np.bincount(pairs), np.bincount(contexts)[pair_contexts])[pairs]


def _compute_marginal_surprisal(tree: PrefixTree) -> SurprisalArray:
    """Return the surprisal of each observation or label under its overall frequency."""
    counts = np.bincount(tree.outputs + 1, minlength=len(tree.observations) + 1)[1:]
    return _quantize_surprisal(np.maximum(counts, 1), counts.sum())


def _quantize_surprisal(
    counts: NDArray[np.int64], totals: NDArray[np.int64] | np.int64
) -> SurprisalArray:
    bits = np.log2((totals + 1) / counts)
    return np.array(np.maximum(np.rint(bits * EVIDENCE_PER_BIT), 1), np.uint16)

"""Two constructions of a looping suffix tree equivalent to a system. Neither is minimal."""

import math

import numpy as np

from automata._core.machines import transition_table
from automata._core.machines.vector_updates import PartialMapUpdate, ProductUpdate, Update
from automata.machines.base import System
from automata.machines.diversity import Diversity
from automata.machines.mealy import Mealy
from automata.machines.suffix_tree import LoopingSuffixTree
from automata.machines.vector_system import compute_max_vectors, enumerate_states
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.validation import require_table_fits

# The maximum number of entries compared in the search for a lower bound.
_MAX_CONFLICT_WORK = 500_000_000


def convert_diversity_to_tree(model: Diversity, max_size: int) -> LoopingSuffixTree:
    """Build a tree that ignores observations. A node is a tuple of one test per next action."""
    update = ProductUpdate(model.targets, len(model.actions))
    targets, _, tests = enumerate_states(
        update, model.targets[0], max_size, "nodes", with_vectors=True
    )
    require_table_fits(len(targets), len(model.actions) * len(model.observations))
    return _build_tree(
        model, np.repeat(targets, len(model.observations), axis=1), model.outputs[tests]
    )


def convert_mealy_to_tree(model: Mealy, max_size: int) -> LoopingSuffixTree:
    """Build a tree whose nodes map each state before the suffix to the outputs after the suffix.

    The map is NONE for a state that cannot produce the suffix. A row of outputs is identified by
    the first state that has it. A constant map is a leaf.
    """
    update, root, n_leaves = _create_suffix_update(model)
    targets, _, maps = enumerate_states(
        update, root, max_size + n_leaves, "nodes", with_vectors=True
    )
    leaves = np.flatnonzero((maps[:, :-1] == maps[:, :1]).all(axis=1))
    targets[leaves] = leaves[:, None]
    return _build_tree(model, targets, model.outputs[np.maximum(maps[:, 0], 0)])


def compute_min_tree_size(model: Mealy) -> tuple[int, int]:
    """Return lower bounds on the internal nodes and leaves of any suffix tree for `model`.

    `model` must be minimal and total. Two suffixes conflict, and need separate nodes, if both can
    follow one state and then give different predictions. A suffix whose map has two values cannot
    lead to a leaf. The bound is the size of a greedy clique in the conflict graph of such suffixes.
    """
    update, root, n_leaves = _create_suffix_update(model)
    max_maps = compute_max_vectors(update, math.isqrt(_MAX_CONFLICT_WORK // len(root)))
    maps = update.enumerate_vectors(root, max_maps, with_vectors=True)[2]
    maps = maps[(maps[:, :-1] != maps[:, :1]).any(axis=1)]
    maps = maps[np.argsort((maps == NONE).sum(axis=1), kind="stable")]
    clique_size = 0
    while len(maps):
        is_defined = maps[0] != NONE
        restricted_maps = maps[:, is_defined]
        maps = maps[
            ((restricted_maps != restricted_maps[0]) & (restricted_maps != NONE)).any(axis=1)
        ]
        clique_size += 1
    return clique_size, n_leaves


def _create_suffix_update(model: Mealy) -> tuple[Update, Int32Array, int]:
    """Return the update that extends a suffix, the empty suffix's map, and the number of leaves."""
    row_codes = transition_table.factorize_rows(model.outputs)
    first_indices = np.unique(row_codes, return_index=True)[1]
    root = np.append(first_indices[row_codes], [NONE]).astype(np.int32)
    successors = np.pad(
        model.moves_by_step(model.size), ((0, 0), (0, 1)), constant_values=model.size
    )
    return PartialMapUpdate(successors), root, len(first_indices)


def _build_tree(model: System, edges: Int32Array, end_predictions: Int32Array) -> LoopingSuffixTree:
    """Give each node an end leaf with its predictions. Minimization creates the other leaves."""
    leaves = transition_table.factorize_rows(np.ascontiguousarray(end_predictions))
    predictions = end_predictions[np.unique(leaves, return_index=True)[1]]
    targets = np.column_stack([edges, len(edges) + leaves])
    targets = np.pad(targets, ((0, len(predictions)), (0, 0)), constant_values=NONE)
    outputs = np.pad(predictions, ((len(edges), 0), (0, 0)), constant_values=NONE)
    alphabets = model.actions, model.observations
    return LoopingSuffixTree.from_arrays(*alphabets, targets, outputs).minimize()

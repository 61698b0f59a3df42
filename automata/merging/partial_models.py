"""Construction of partial state machines from a prefix tree."""

import math
from collections.abc import Callable

import numpy as np

from automata._core.machines import transition_table
from automata._core.search.bitset_dfa import MAX_WORD_LENGTH, compute_tree_depth
from automata._core.search.red_blue import RedBlueModel, pack_rows
from automata.data import PrefixTree
from automata.merging.evidence import compute_surprisal
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import LimitError
from automata.runtime.validation import require_table_fits

# A partial model stores one conflict bit per (transition, target), allocated as nodes are added.
_MAX_CONFLICT_BITS = 1 << 31
# Limits on the table entries of the prefix tree acceptor, in total or per node: above the first
# pair its nodes are packed into shared states, and above the second pair LimitError is raised.
_MAX_UNPACKED_ENTRIES = 1 << 20
_MAX_UNPACKED_PER_NODE = 4
_MAX_PACKED_ENTRIES = 1 << 24
_MAX_PACKED_PER_NODE = 24


def compute_max_states(tree: PrefixTree) -> int:
    """Return the maximum number of states of a red-blue model of `tree`."""
    return min(len(tree), compute_max_nodes(len(tree.actions)))


def compute_max_nodes(width: int) -> int:
    """Return the node capacity of a partial model with `width` transitions per node."""
    return math.isqrt(_MAX_CONFLICT_BITS // width)


def create_red_blue_model(
    tree: PrefixTree,
    has_transition_outputs: bool,
    capacity: int,
    check_cancelled: Callable[[], None] | None,
    observation_counts: Int32Array | None = None,
) -> RedBlueModel:
    """Return a red-blue model whose only red state is the root of `tree`.

    With `observation_counts` from `PrefixTree.from_majority_vote`, the model is noise-tolerant.
    """
    arrays = tree.parents, tree.incoming, tree.outputs, compute_surprisal(tree)
    return RedBlueModel(
        *arrays,
        len(tree.actions),
        has_transition_outputs,
        capacity,
        check_cancelled,
        observation_counts,
    )


def supports_bitset_dfa(tree: PrefixTree) -> bool:
    """Return whether the tree is a sparse sample of short binary words, with two labels."""
    is_binary = len(tree.actions) == len(tree.observations) == 2
    if not is_binary or len(tree) >> (MAX_WORD_LENGTH + 1) or (tree.outputs[1:] != NONE).all():
        return False
    return compute_tree_depth(tree.parents) <= MAX_WORD_LENGTH


def build_pta_tables(
    tree: PrefixTree, has_transition_outputs: bool
) -> tuple[Int32Array, Int32Array]:
    """Return the partial tables of the prefix tree acceptor: one transition per edge of `tree`.

    Each node is a separate state, unless that table would be large and nearly empty.

    Raises
    ------
    LimitError
        If the packed table exceeds both `_MAX_PACKED_ENTRIES` and `_MAX_PACKED_PER_NODE`.
    """
    n_actions = len(tree.actions)
    states = np.arange(len(tree), dtype=np.int32)
    if len(tree) * n_actions > max(_MAX_UNPACKED_ENTRIES, _MAX_UNPACKED_PER_NODE * len(tree)):
        states = _pack_nodes(tree, has_transition_outputs)
    n_states = int(states.max()) + 1
    require_table_fits(n_states, n_actions)
    if n_states * n_actions > (limit := max(_MAX_PACKED_ENTRIES, _MAX_PACKED_PER_NODE * len(tree))):
        raise LimitError(
            f"the search ended before it found a model, and the prefix tree needs {n_states:,} "
            f"states of {n_actions:,} actions, which exceeds {limit:,} table entries; raise "
            f"timeout or effort, or map the actions to fewer symbols"
        )
    transitions = states[tree.parents[1:]], tree.incoming[1:]
    targets = np.full((n_states, n_actions), NONE, np.int32)
    targets[transitions] = states[1:]
    outputs = np.full((n_states, n_actions if has_transition_outputs else 1), NONE, np.int32)
    if has_transition_outputs:
        outputs[transitions] = tree.outputs[1:]
    else:
        outputs[states, 0] = tree.outputs
    return targets, outputs


def _pack_nodes(tree: PrefixTree, has_transition_outputs: bool) -> Int32Array:
    """Return a state for each node; nodes share one only if their actions are disjoint."""
    labels = np.zeros_like(tree.outputs) if has_transition_outputs else tree.outputs
    children = 1 + np.argsort(tree.parents[1:], kind="stable")
    parents = tree.parents[children]
    keys = transition_table.factorize_rows(
        np.column_stack([labels[parents], tree.incoming[children]])
    )
    levels = pack_rows(parents, keys, len(tree), len(tree))
    return transition_table.factorize_rows(np.column_stack([labels, levels]))

"""Probabilities for a counted transition table, by interpolated Kneser-Ney smoothing (1995).

A state backs off to the states that the same label mostly enters, and then to all states. The
back-off states come last in `BackoffTransitions`, and no transition leads to them.
"""

import numpy as np

from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.search.description_length import count_pairs
from automata.search.step_tree import StepTree
from automata.stochastic.backoff_transitions import BackoffTransitions

# Subtracted from each count, unless a tiny concentration says that the data is deterministic.
_DISCOUNT = 0.7


def build_smoothed_transitions(
    tree: StepTree, rows: Int32Array, concentration: float
) -> BackoffTransitions:
    """Return the edges of rows of (state, label, target, count), whose states are 0, 1, 2, ..."""
    states, labels, targets, counts = rows.astype(np.int64).T
    labels = tree.edge_labels[labels]
    n_states = int(max(states.max(), targets.max())) + 1
    n_actions = max(1, len(tree.batch.actions))
    n_labels = n_actions * tree.width
    is_step = rows[:, 1] != tree.end_label

    # Each level lists its (state, label) pairs; a back-off pair's weight is its continuation count.
    entered_states, entry_labels, entry_counts = count_pairs(
        targets[is_step], labels[is_step], counts[is_step]
    )
    main_labels = select_max_weight(
        entered_states, entry_labels, entry_counts, n_states, default=n_labels
    )
    contexts = np.unique(main_labels, return_inverse=True)[1]
    keys, pair_indices, n_continuations = np.unique(
        contexts[states] * n_labels + labels, return_inverse=True, return_counts=True
    )
    root = n_states + int(contexts.max()) + 1
    all_labels = np.arange(n_labels)
    levels = [
        (states, labels, targets, counts, counts),
        (
            n_states + keys // n_labels,
            keys % n_labels,
            select_max_weight(pair_indices, targets, counts, len(keys), default=0),
            n_continuations,
            np.zeros_like(keys),
        ),
        (
            np.full(n_labels, root),
            all_labels,
            select_max_weight(labels, targets, counts, n_labels, default=0),
            np.bincount(keys % n_labels, minlength=n_labels) + 1 / tree.width,
            np.zeros_like(all_labels),
        ),
    ]
    states, labels, targets, weights, counts = map(np.concatenate, zip(*levels, strict=True))

    groups = states * n_actions + labels // tree.width
    strengths = np.ones(root + 1)
    strengths[:n_states], strengths[root] = min(8 * concentration, 1.0), 0.0
    discounts = _DISCOUNT * strengths[states]
    priors = np.repeat(_DISCOUNT * strengths, n_actions)
    totals: Float64Array = np.bincount(groups, weights, len(priors)) + priors
    escapes = (np.bincount(groups, discounts, len(priors)) + priors) / totals
    order = np.lexsort((labels, states))
    fallbacks = np.concatenate([n_states + contexts, np.full(root - n_states, root), [NONE]])
    return BackoffTransitions(
        tree.batch.symbols,
        tree.batch.actions,
        tree.has_ends,
        0,
        np.searchsorted(states[order], np.arange(root + 2)),
        labels[order].astype(np.int32),
        targets[order].astype(np.int32),
        ((weights - discounts) / totals[groups])[order],
        escapes.reshape(root + 1, n_actions),
        fallbacks.astype(np.int32),
        counts[order],
    )


def select_max_weight(
    groups: Int64Array, values: Int64Array, weights: Int64Array, n_groups: int, *, default: int
) -> Int64Array:
    """Return the value with the highest weight in each group."""
    order = np.lexsort((weights, groups))
    last = order[np.diff(groups[order], append=n_groups) > 0]
    selected = np.full(n_groups, default, np.int64)
    selected[groups[last]] = values[last]
    return selected

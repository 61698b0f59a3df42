"""Estimation of the groups of actions that belong to independent components.

A group is closed if its observations are a function of the traces projected onto it. An action
that a group depends on shortens a context tree code of the group's observations, whereas an
independent action only dilutes the contexts.
"""

import numpy as np

from automata._core.data import prefix_tree
from automata._core.machines import transition_table
from automata.data import Traces
from automata.machines import System
from automata.machines.product import project_offsets
from automata.machines.to_product import find_action_groups
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget
from automata.search.description_length import count_pairs

_MAX_CONTEXT_DEPTH = 8
# The Dirichlet concentration of each context; below 1, it favours deterministic contexts.
_CONCENTRATION = 0.5
# The statistics use a prefix of the data with this many steps per action.
_STEPS_PER_ACTION = 1_200
# The work limit of one group at effort 1, in steps that are coded or projected.
_MAX_GROUP_WORK = 3_000_000
# An action joins a group if it saves this many bits, and this fraction of the largest saving.
_MIN_SAVED_BITS = 8
_MIN_SAVING_RATIO = 0.5
# A component that shares a larger fraction of its actions is hardly smaller than the whole system.
_MAX_SHARED_FRACTION = 0.5
# An action depends on another if deleting that one changes this many of its observations, as a
# multiple of the number that differ from its most frequent one.
_MIN_CHANGE_RATIO = 0.1
_MAX_SIMULATED_STEPS = 4_000


def estimate_action_groups(traces: Traces, effort: float, budget: Budget) -> list[BoolArray]:
    """Return a mask of actions for each component with state, or [] if there is no product.

    Groups may overlap. An action in no group has a constant observation and no effect.
    """
    coder = _ContextCoder(traces, budget)
    varies = _count_minority_outputs(traces.action_codes, traces.observation_codes, traces) > 0
    depends_on = np.eye(len(varies), dtype=bool)
    is_covered = np.zeros_like(varies)
    for action in np.flatnonzero(varies):
        if is_covered[action]:
            continue
        group = depends_on[action]
        work_limit = coder.work_done + effort * _MAX_GROUP_WORK
        while (added := _select_dependencies(coder, group)).any():
            group |= added | depends_on[added].any(axis=0)
            if group[varies].all() or coder.work_done > work_limit:
                return []
        is_covered |= group
    return _select_product_groups(depends_on, varies)


def has_independent_actions(model: System, traces: Traces) -> bool:
    """Return whether `model` is close to a product of two or more components with state.

    Each action in turn is deleted from `traces`, to find the observations that depend on it.
    """
    n_actions = len(model.actions)
    actions = traces.action_codes[:_MAX_SIMULATED_STEPS]
    offsets = _truncate_offsets(traces.offsets, len(actions))
    outputs = model.run_codes(actions, offsets)
    minority_counts = _count_minority_outputs(actions, outputs, traces)
    depends_on = np.zeros((n_actions, n_actions), bool)
    for action in range(n_actions):
        is_kept = actions != action
        new_outputs = model.run_codes(actions[is_kept], project_offsets(is_kept, offsets))
        changed_actions = actions[is_kept][new_outputs != outputs[is_kept]]
        change_counts = np.bincount(changed_actions, minlength=n_actions)
        depends_on[:, action] = change_counts > _MIN_CHANGE_RATIO * minority_counts
    return bool(_select_product_groups(depends_on, minority_counts > 0))


def _select_product_groups(depends_on: BoolArray, varies: BoolArray) -> list[BoolArray]:
    """Return the groups with a varying action, or [] if they are too few or overlap too much."""
    groups = [group for group in find_action_groups(depends_on) if varies[group].any()]
    if len(groups) < 2:
        return []
    is_shared = np.sum(groups, axis=0) > 1
    return (
        groups if all(is_shared[group].mean() <= _MAX_SHARED_FRACTION for group in groups) else []
    )


def _select_dependencies(coder: _ContextCoder, group: BoolArray) -> BoolArray:
    """Return the mask of the actions to add to `group`, which is empty if `group` is closed."""
    extended_groups = group | np.eye(len(group), dtype=bool)
    savings = np.full(len(group), -np.inf)
    bits = coder.compute_bits(group, group)
    for action in np.flatnonzero(~group):
        savings[action] = bits - coder.compute_bits(group, extended_groups[action])
    is_selected: BoolArray = savings >= max(_MIN_SAVED_BITS, _MIN_SAVING_RATIO * savings.max())
    if not is_selected.any() and (n_conflicts := coder.count_conflicts(group, group)):
        # A conflict proves a missing dependency that is too rare to shorten the code. Prefer an
        # action that resolves some conflict.
        for action in np.flatnonzero(~group):
            if coder.count_conflicts(group, extended_groups[action]) == n_conflicts:
                savings[action] -= bits
        is_selected[savings.argmax()] = True
    return is_selected


class _ContextCoder:
    """Code lengths of the observations of some actions, given a projection of the history."""

    def __init__(self, traces: Traces, budget: Budget) -> None:
        n_actions = len(traces.actions)
        self._budget = budget
        self._actions = traces.action_codes[: _STEPS_PER_ACTION * n_actions]
        self._outputs = traces.observation_codes[: len(self._actions)]
        self._offsets = _truncate_offsets(traces.offsets, len(self._actions))
        self._episodes = np.repeat(np.arange(len(self._offsets) - 1), np.diff(self._offsets))
        #: The code of each step's (action, observation) pair.
        self._steps = _number_pairs(self._actions, self._outputs)
        self._step_probabilities = (
            np.bincount(self._steps)[self._steps] / np.bincount(self._actions)[self._actions]
        )
        self._varies = _count_minority_outputs(self._actions, self._outputs, traces) > 0
        self.work_done = 0

    def compute_bits(self, coded: BoolArray, visible: BoolArray) -> float:
        """Return the bits of the `coded` actions' observations under the best context tree.

        A context is the current action and the preceding steps of the `visible` actions.
        """
        self._budget.check_cancelled()
        indices = np.flatnonzero(visible[self._actions])
        steps, episodes = self._steps[indices], self._episodes[indices]
        positions = np.flatnonzero((coded & self._varies)[self._actions[indices]])
        self.work_done += len(self._actions) // 8
        contexts = transition_table.factorize_rows(self._actions[indices[positions], None])
        parents = np.zeros_like(contexts)
        levels = []
        for depth in range(1, _MAX_CONTEXT_DEPTH + 2):
            if not len(positions):
                break
            self.work_done += len(positions)
            context_bits, is_mixed = _compute_context_bits(
                contexts, steps[positions], self._step_probabilities[indices[positions]]
            )
            context_parents = np.empty(len(context_bits), np.int32)
            context_parents[contexts] = parents
            levels.append((context_bits, is_mixed, context_parents))
            # A context with one observation is a leaf.
            positions, parents = positions[is_mixed[contexts]], contexts[is_mixed[contexts]]
            earlier = np.maximum(positions - depth, 0)
            is_in_episode = (positions >= depth) & (episodes[earlier] == episodes[positions])
            contexts = _number_pairs(parents, np.where(is_in_episode, steps[earlier], NONE))
        child_bits, child_parents = np.zeros(0), np.zeros(0, np.int32)
        for context_bits, is_mixed, context_parents in reversed(levels):
            if len(child_bits):
                split_bits = 1 + np.bincount(child_parents, child_bits, len(context_bits))
                np.minimum(context_bits, split_bits, out=context_bits, where=is_mixed)
            child_bits, child_parents = context_bits, context_parents
        return float(child_bits.sum())

    def count_conflicts(self, coded: BoolArray, visible: BoolArray) -> int:
        """Count the extra observations that `coded` actions have after equal projected words."""
        is_visible = visible[self._actions]
        actions = self._actions[is_visible]
        self.work_done += len(actions)
        offsets = project_offsets(is_visible, self._offsets)
        nodes = prefix_tree.build_tree(actions, offsets, len(visible))[2][coded[actions]]
        pairs = _number_pairs(nodes, self._outputs[is_visible][coded[actions]])
        return int(pairs.max(initial=NONE)) + 1 - int(np.count_nonzero(np.bincount(nodes)))


def _compute_context_bits(
    contexts: Int32Array, symbols: Int32Array, probabilities: Float64Array
) -> tuple[Float64Array, BoolArray]:
    """Return each context's Dirichlet-multinomial bits, and whether it has several symbols.

    `probabilities` holds the base probability of each entry of `symbols`.
    """
    pairs = _number_pairs(contexts, symbols)
    pair_counts, context_counts = np.bincount(pairs), np.bincount(contexts)
    pair_contexts, priors = np.empty(len(pair_counts), np.int32), np.empty(len(pair_counts))
    pair_contexts[pairs], priors[pairs] = contexts, _CONCENTRATION * probabilities
    bits = _compute_log_rising(np.full(len(context_counts), _CONCENTRATION), context_counts)
    bits -= np.bincount(pair_contexts, _compute_log_rising(priors, pair_counts))
    return bits, np.bincount(pair_contexts) > 1


def _compute_log_rising(priors: Float64Array, counts: Int64Array) -> Float64Array:
    """Return the base 2 logarithm of each rising factorial, for positive `counts`."""
    starts = np.cumsum(counts) - counts
    terms = np.repeat(priors - starts, counts) + np.arange(counts.sum())
    sums: Float64Array = np.add.reduceat(np.log2(terms), starts)
    return sums


def _number_pairs(first: Int32Array, second: Int32Array) -> Int32Array:
    return transition_table.factorize_rows(np.column_stack([first, second]))


def _count_minority_outputs(actions: Int32Array, outputs: Int32Array, traces: Traces) -> Int64Array:
    """Count, per action of `traces`, the `outputs` that differ from its most frequent one."""
    pair_actions, _, pair_counts = count_pairs(actions, outputs)
    max_counts = np.zeros(len(traces.actions), np.int64)
    np.maximum.at(max_counts, pair_actions, pair_counts)
    return np.bincount(actions, minlength=len(max_counts)) - max_counts


def _truncate_offsets(offsets: Int64Array, n_steps: int) -> Int64Array:
    return np.append(offsets[offsets < n_steps], n_steps)

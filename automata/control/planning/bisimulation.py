"""Model reduction by approximate bisimulation (Dean, Givan and Leach, 1997), with value bounds."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from automata._core.control.bisimulation import refine_partition
from automata.control.planning.dynamic_programming import Policy
from automata.control.planning.mdp import MDP, require_mdp
from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float

_BOUND_PRECISION = 1e-9
#: The rounding error allowed between sums of the same probabilities in different orders.
_SUM_TOLERANCE = 1e-12


@pickle_as_record("control.reduction", "model blocks lower_bounds upper_bounds policy")
class Reduction(NamedTuple):
    """A reduced MDP, with bounds on the optimal values of the original."""

    #: Each block is named after its first state, and has the mean of its states' parameters.
    model: MDP
    #: The block of each original state.
    blocks: Int32Array
    #: Per original state: bounds on its optimal value.
    lower_bounds: Float64Array
    upper_bounds: Float64Array
    #: A policy of the original MDP that is constant on each block. Its values are at least
    #: `lower_bounds`.
    policy: Policy

    def __repr__(self) -> str:
        max_gap = (self.upper_bounds - self.lower_bounds).max()
        return (
            f"<Reduction: {len(self.blocks):,} states to {self.model.size:,}, with values known "
            f"to within {max_gap:.3g}>"
        )


def merge_states(
    model: MDP,
    tolerance: float = 0.0,
    *,
    labels: Iterable[Symbol] | None = None,
    timeout: float | None = None,
) -> Reduction:
    """Merge the states of an MDP that are bisimilar to within `tolerance`.

    Terminal states are merged only with terminal states.

    Parameters
    ----------
    model
        An MDP with a discount below 1.
    tolerance
        The maximum difference between any two states of a block, for every action, in the reward
        and in the probability of entering each block. With 0, the blocks are the coarsest exact
        bisimulation.
    labels
        One label per state; states with different labels are not merged.
    timeout
        Stop tightening the bounds after this many seconds.

    Returns
    -------
    Reduction
        The reduced model, the blocks, the value bounds and a policy.

    Raises
    ------
    AutomataError
        If the discount is 1, or `labels` does not have one label per state.
    """
    tolerance, n_states = check_float("tolerance", tolerance), require_mdp(model).size
    if model.discount == 1:
        raise AutomataError("merge_states needs a discount below 1 for its bounds to converge")
    if labels is not None and not np.iterable(labels):
        raise AutomataError(f"expected a label for each state, not {truncate_repr(labels)}")
    state_labels = [None] * n_states if labels is None else list(labels)
    if len(state_labels) != n_states:
        raise AutomataError(
            f"expected a label for each of the {n_states:,} states, not {len(state_labels):,}"
        )
    class_codes = 2 * Alphabet(state_labels, "label").encode(state_labels) + model.endings
    features = np.column_stack([class_codes * (2 * tolerance + 1), model.rewards.T])
    blocks = partition_states(features, model.transitions, tolerance)
    sizes, first_indices = np.bincount(blocks), np.unique(blocks, return_index=True)[1]
    membership = sparse.csr_array((np.ones(n_states), (np.arange(n_states), blocks)))
    averaging = membership.T / sizes[:, None]
    reduced = MDP(
        [averaging @ (matrix @ membership) for matrix in model.transitions],
        (averaging @ model.rewards.T).T,
        model.start @ membership,
        model.discount,
        states=[model.states[state] for state in first_indices],
        actions=model.actions,
        endings=[model.states[state] for state in first_indices[model.endings[first_indices]]],
    )
    interval_model = _BoundedParameterMDP(model, blocks, model.moves @ membership)
    with Budget(timeout) as budget:
        (lower, choices), (upper, _) = (
            interval_model.compute_value_bound(sign, budget.check_cancelled) for sign in (-1, 1)
        )
    lower, upper = lower[blocks], upper[blocks]
    policy = Policy(model, lower, choices[blocks], float((upper - lower).max()))
    return Reduction(reduced, blocks, lower, upper, policy)


def partition_states(
    features: Float64Array, transitions: Sequence[Any], tolerance: float
) -> Int32Array:
    """Return each state's block index, with blocks numbered in order of first occurrence.

    Within a block, the range of each column of `features` `[state][feature]` is at most
    `tolerance`, as is that of the probability of entering any block under each matrix `[from][to]`
    of `transitions`.
    """
    incoming = sparse.vstack([sparse.csr_array(matrix).T for matrix in transitions], format="csr")
    blocks = refine_partition(
        np.ascontiguousarray((features - features.min(axis=0)).T),
        incoming.indptr.astype(np.int64),
        incoming.indices.astype(np.int32),
        incoming.data,
        tolerance,
        _SUM_TOLERANCE,
        None,
    )
    first_indices = np.unique(blocks, return_index=True)[1]
    return first_indices.argsort().argsort().astype(np.int32)[blocks]


class _BoundedParameterMDP:
    """The intervals of the rewards and probabilities over each block's states, per action."""

    def __init__(self, model: MDP, blocks: Int32Array, block_transitions: Any) -> None:
        sizes, entries = np.bincount(blocks), block_transitions.tocoo()
        n_blocks = len(sizes)
        self.discount = model.discount
        block_rows = (np.arange(len(model.actions))[:, None] * n_blocks + blocks).ravel()
        _, self.min_rewards, self.max_rewards, _ = _compute_group_ranges(
            block_rows, model.rewards.ravel()
        )
        cells, min_probabilities, max_probabilities, counts = _compute_group_ranges(
            block_rows[entries.row] * n_blocks + entries.col, entries.data
        )
        rows, self.targets = np.divmod(cells, n_blocks)
        self.rows = rows
        self.shape = len(model.actions), n_blocks
        self.min_probabilities = np.where(counts == sizes[rows % n_blocks], min_probabilities, 0)
        self.slack = max_probabilities - self.min_probabilities
        self.unassigned_mass = np.maximum(1 - np.bincount(rows, self.min_probabilities), 0)

    def compute_value_bound(
        self, sign: int, check_cancelled: Callable[[], None]
    ) -> tuple[Float64Array, Int32Array]:
        """Run interval value iteration; return the values and the greedy actions.

        `sign` is -1 for the pessimistic (lower) bound and 1 for the optimistic (upper) bound.
        """
        rewards = self.max_rewards if sign > 0 else self.min_rewards
        horizon = self.discount / (1 - self.discount)
        precision = max(_BOUND_PRECISION, 1e-14 * horizon) * abs(rewards).max() * (1 + horizon)
        values, order, probabilities = np.zeros(self.shape[1]), np.arange(0), self.min_probabilities
        with suppress(Cancelled):
            while True:
                if not np.array_equal(order, order := np.argsort(-sign * values, kind="stable")):
                    probabilities = self._assign_probabilities(order)
                next_values = np.bincount(self.rows, probabilities * values[self.targets])
                action_values = (rewards + self.discount * next_values).reshape(self.shape)
                change, values = action_values.max(axis=0) - values, action_values.max(axis=0)
                if horizon * np.ptp(change) <= precision:
                    break
                check_cancelled()
        # A bound on the total change of all further sweeps.
        residual = horizon * (change.max() if sign > 0 else change.min())
        return values + residual, action_values.argmax(axis=0).astype(np.int32)

    def _assign_probabilities(self, block_order: Any) -> Float64Array:
        """Assign each successor its minimum probability, and the remainder in `block_order`."""
        variable_entries = np.flatnonzero(self.slack > 0)
        ranks = block_order.argsort()[self.targets[variable_entries]]
        variable_entries = variable_entries[
            np.argsort(self.rows[variable_entries] * len(block_order) + ranks)
        ]
        rows, slack = self.rows[variable_entries], self.slack[variable_entries]
        preceding_slack = np.cumsum(slack) - slack
        preceding_slack -= preceding_slack[np.searchsorted(rows, rows)]
        probabilities: Float64Array = self.min_probabilities.copy()
        probabilities[variable_entries] += np.clip(
            self.unassigned_mass[rows] - preceding_slack, 0, slack
        )
        return probabilities


def _compute_group_ranges(
    keys: Any, values: Float64Array
) -> tuple[Any, Float64Array, Float64Array, Any]:
    """Return the unique `keys`, and the minimum, maximum and count of each key's `values`."""
    order = np.argsort(keys, kind="stable")
    unique_keys, offsets, counts = np.unique(keys[order], return_index=True, return_counts=True)
    sorted_values = values[order]
    return (
        unique_keys,
        np.minimum.reduceat(sorted_values, offsets),
        np.maximum.reduceat(sorted_values, offsets),
        counts,
    )

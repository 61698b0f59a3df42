"""Value iteration (Bellman, 1957) and policy iteration (Howard, 1960)."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import linalg
lazy from scipy.sparse.csgraph import dijkstra

from automata._core.control import rollout
from automata._core.control.value_iteration import run_sweeps
from automata.control.planning.mdp import MDP, require_mdp
from automata.control.rollout import Actor, Codebook
from automata.data import Alphabet, Symbol
from automata.draw import Drawable
from automata.machines.validation import check_int_table, require_mapping
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float
from automata.stochastic.validation import check_finite_array
lazy from automata.draw.subgraph import Graph

# Rounding tolerances, relative to the largest absolute value.
_SOLVE_TOLERANCE = 1e-12
_SWEEP_TOLERANCE = 1e-14
_ENTRIES_PER_BATCH = 1 << 22
# Up to this many entries, densifying the whole matrix is faster than selecting sparse rows.
_MAX_DENSE_ENTRIES = 100_000
_MAX_DENSE_STATES = 200
_MAX_KRYLOV_STEPS = 200


@pickle_as_record("control.policy", "model values choices error")
@dataclass(frozen=True, eq=False, repr=False)
class Policy(Actor, DictEqualityMixin, Drawable):
    """A deterministic policy of an MDP, with its state values.

    Attributes
    ----------
    values, choices
        Per state: the optimal expected return, and the code of the selected action.
    error
        A bound on the difference between any value and the optimum, apart from rounding.
    """

    representation: ClassVar[str] = "mdp_policy"

    model: MDP
    values: Float64Array
    choices: Int32Array
    error: float

    @property
    def actions(self) -> Alphabet:  # type: ignore[override]
        return self.model.actions

    def action(self, state: Symbol) -> Symbol:
        """Return the action that the policy selects in `state`."""
        return self.actions[int(self.choices[self.model.states.code(state)])]

    def value(self, state: Symbol | None = None) -> float:
        """Return the value of `state`, or by default that of the start distribution."""
        if state is None and None not in self.model.states:
            return float(self.model.start @ self.values)
        return float(self.values[self.model.states.code(state)])

    def to_networkx(self) -> Graph:
        """Return a graph of the states and the transitions of the selected actions."""
        return self.model.graph_of(_get_policy_rows(self.choices))

    def to_dict(self) -> dict[str, Any]:
        """Return the policy and its model as JSON values."""
        return {
            "model": self.model.to_dict(),
            "values": self.values.tolist(),
            "choices": self.choices.tolist(),
            "error": None if self.error == np.inf else self.error,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors():
            model = MDP.from_dict(dict(require_mapping(fields["model"], "model")))
            shape = (model.size,)
            choices = check_int_table(fields["choices"], shape, 0, len(model.actions), "choices")
            error = np.inf if fields["error"] is None else check_float("error", fields["error"])
            values = check_finite_array("values", fields["values"], shape)
        return cls(model, values, choices.astype(np.int32), error)

    def __repr__(self) -> str:
        return (
            f"<Policy: {self.model.size:,} states, value {self.value():.6g} ± {self.error:.1g} "
            f"at the start>"
        )

    def _create_codebook(self) -> Codebook:
        return Codebook(self.model.states)

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        def select_action(_: int, state: int) -> int:
            return int(self.choices[self.model.states.code(codebook.symbols[state])])

        return rollout.CallbackPolicy(select_action, np.eye(len(self.actions)), 0.0, seed)


def value_iteration(
    model: MDP,
    *,
    precision: float = 1e-6,
    timeout: float | None = None,
    progress: bool | None = None,
) -> Policy:
    """Compute the optimal values of an MDP, and a greedy policy, by value iteration.

    Parameters
    ----------
    model
        An MDP with a discount below 1.
    precision
        The maximum error of any value.
    timeout
        Stop after this many seconds; `Policy.error` then bounds the remaining error.
    progress
        Whether to report progress.

    Returns
    -------
    Policy
        The values, and a policy that is greedy for them.

    Raises
    ------
    AutomataError
        If `model` is not an MDP, or its discount is 1.

    Examples
    --------
    >>> stay, swap = np.eye(2), np.eye(2)[::-1]
    >>> rooms = MDP([stay, swap], [[0, 1], [0, 0]], discount=0.5, actions=["stay", "swap"])
    >>> best = value_iteration(rooms)
    >>> best.values.round(3).tolist(), best.action(0)
    ([1.0, 2.0], 'swap')
    """
    discount, precision = require_mdp(model).discount, check_float("precision", precision)
    if discount == 1:
        raise AutomataError(
            "value iteration need not converge with discount=1; lower the discount, or use "
            "policy_iteration if the model has terminal states (endings)"
        )
    horizon, values = discount / (1 - discount), np.zeros(model.size)
    precision = max(precision, _SWEEP_TOLERANCE * abs(model.rewards).max() * (1 + horizon) ** 2)
    transitions, choices = model.moves, np.zeros(model.size, np.int32)
    csr_arrays = (
        transitions.indptr.astype(np.int64),
        transitions.indices.astype(np.int32),
        transitions.data,
    )
    max_span, n_sweeps = 2 * precision / max(horizon, 1), _ENTRIES_PER_BATCH // transitions.nnz + 1
    with Budget(timeout, progress=progress) as budget, suppress(Cancelled):
        while True:
            changes = run_sweeps(
                *csr_arrays, model.rewards, discount, values, choices, max_span, n_sweeps
            )
            # MacQueen's (1966) bounds: optimum - values lies between `horizon` times the minimum
            # and the maximum change.
            low, high = (horizon * change for change in changes)
            error = (high - low) / 2
            if changes[1] - changes[0] <= max_span:
                break
            budget.check_cancelled()
            budget.report_progress(f"values are within {error:.2g}")
    return Policy(model, np.where(model.endings, 0, values + (low + high) / 2), choices, error)


def policy_iteration(
    model: MDP, *, timeout: float | None = None, progress: bool | None = None
) -> Policy:
    """Compute an optimal policy of an MDP, and its values, by policy iteration.

    Parameters
    ----------
    model
        An MDP. With a discount of 1, the result is optimal among the proper policies: those that
        reach a terminal state with probability 1.
    timeout
        Stop after this many seconds; `Policy.error` then bounds the remaining error.
    progress
        Whether to report progress.

    Returns
    -------
    Policy
        The policy and its values.

    Raises
    ------
    AutomataError
        If `model` is not an MDP; or if its discount is 1, and a state cannot reach a terminal state
        or can enter a cycle of positive reward.
    """
    discount, values = require_mdp(model).discount, np.zeros(model.size)
    choices = _create_proper_policy(model) if discount == 1 else model.rewards.argmax(axis=0)
    with Budget(timeout, progress=progress) as budget, suppress(Cancelled):
        while True:
            values = evaluate_policy(model, choices, values)
            action_values = model.action_values(values, discount)
            gains = action_values.max(axis=0) - action_values.ravel()[_get_policy_rows(choices)]
            improves = gains > 100 * _SOLVE_TOLERANCE * abs(values).max()
            error = float(gains.max() / (1 - discount)) if discount < 1 else 0.0
            if not improves.any():
                break
            error = error if discount < 1 else np.inf
            budget.check_cancelled()
            budget.report_progress(f"{improves.sum():,} states change their action")
            choices = np.where(improves, action_values.argmax(axis=0), choices)
            if discount == 1:
                _require_no_positive_cycle(model, choices)
    return Policy(model, values, choices.astype(np.int32), error)


def evaluate_policy(
    model: MDP, choices: Int32Array | Int64Array, initial_values: Float64Array
) -> Float64Array:
    """Solve the linear system for a policy's values. With discount=1 it must be proper."""
    rows = _get_policy_rows(choices)
    rewards, weights = model.rewards.ravel()[rows], np.where(model.endings, 0, model.discount)
    if model.size <= _MAX_DENSE_STATES:
        is_small = model.rewards.size * model.size <= _MAX_DENSE_ENTRIES
        dense = model.moves.toarray()[rows] if is_small else model.moves[rows].toarray()
        return np.linalg.solve(np.eye(model.size) - weights[:, None] * dense, rewards).astype(float)
    transitions = model.moves[rows]
    transitions.data *= weights.repeat(np.diff(transitions.indptr))
    # BiCGSTAB is fast if the chain mixes quickly; the direct solver, if it has long paths.
    system = sparse.eye_array(model.size, format="csr") - transitions
    with np.errstate(all="ignore"):
        values: Float64Array = linalg.bicgstab(
            system, rewards, initial_values, rtol=1e-14, maxiter=_MAX_KRYLOV_STEPS
        )[0]
        if (
            not abs(system @ values - rewards).max()
            <= _SOLVE_TOLERANCE * abs(values).max()
            < np.inf
        ):
            values = linalg.spsolve(system.tocsc(), rewards)
    return np.where(model.endings, 0, values)


def _get_policy_rows(choices: Int32Array | Int64Array) -> Int64Array:
    return choices.astype(np.int64) * len(choices) + np.arange(len(choices))


def _compute_terminal_distances(model: MDP, rows: Int64Array) -> Float64Array:
    """Return each state's distance to a terminal state, using `rows` of ``model.moves``."""
    if not model.endings.any():
        return np.full(model.size, np.inf)
    entries = model.moves[rows].tocoo()
    coordinates = entries.col.astype(np.int32), (rows[entries.row] % model.size).astype(np.int32)
    reverse_graph = sparse.csr_array((entries.data, coordinates), (model.size, model.size))
    distances: Float64Array = dijkstra(
        reverse_graph, indices=np.flatnonzero(model.endings), unweighted=True, min_only=True
    )
    return distances


def _create_proper_policy(model: MDP) -> Int64Array:
    distances = _compute_terminal_distances(model, np.arange(model.rewards.size))
    if len(unreachable := np.flatnonzero(distances == np.inf)):
        state = truncate_repr(model.states[unreachable[0]])
        raise AutomataError(
            f"with discount=1 the return need not converge: no terminal state is reachable from "
            f"the state {state}; lower the discount, or declare terminal states with endings="
        )
    entries = model.moves.tocoo()
    progress_probabilities = entries.data * (
        distances[entries.col] < distances[entries.row % model.size]
    )
    choices: Int64Array = (
        np.bincount(entries.row, progress_probabilities).reshape(model.rewards.shape).argmax(axis=0)
    )
    return choices


def _require_no_positive_cycle(model: MDP, choices: Int64Array) -> None:
    # Strict improvement makes a proper policy improper only through a cycle of positive reward.
    distances = _compute_terminal_distances(model, _get_policy_rows(choices))
    if len(unreachable := np.flatnonzero(distances == np.inf)):
        state = truncate_repr(model.states[unreachable[0]])
        raise AutomataError(
            f"with discount=1 the return does not converge: the state {state} leads to a cycle of "
            f"positive reward; lower the discount"
        )

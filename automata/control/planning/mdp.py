"""Finite Markov decision processes with sparse transition matrices."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx
lazy from scipy import sparse

from automata.control.episodes import EpisodesLike, check_episodes
from automata.data import Symbol
from automata.draw import Drawable
from automata.machines.validation import check_int_table
from automata.runtime.arrays import BoolArray, Float64Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.limits import MAX_REWARD
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import export_array, pickle_as_saved
from automata.runtime.validation import check_float, require_table_fits
from automata.stochastic import POMDP, serialization
from automata.stochastic.validation import (
    SUM_TOLERANCE,
    check_distributions,
    check_finite_array,
    check_names,
    check_real_array,
)
from automata.worlds.tasks import Task
lazy from automata.draw.subgraph import Graph

# Gymnasium wrappers that leave the dynamics and the rewards of an episode unchanged.
_PASSIVE_WRAPPERS = {
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
    "Wrapper",
}


@pickle_as_saved("control.mdp")
class MDP(DictEqualityMixin, Drawable):
    """A finite Markov decision process.

    Parameters
    ----------
    transitions
        Probabilities `[action][state][next state]`. Each action's matrix may be a SciPy sparse
        array, or one sparse array may hold all the matrices, stacked vertically.
    rewards
        `[action][state]`, or `[action][state][next state]`.
    start
        The start distribution; by default uniform.
    discount
        The discount factor, from 0 to 1.
    states, actions
        Names; by default the integers from 0.
    endings
        The terminal states. Their transition rows and rewards are ignored.

    Attributes
    ----------
    moves
        The transition probabilities, as a sparse array with row ``action * size + state``. A
        terminal state has a self-loop.
    rewards
        `[action][state]`: the expected reward of a step.
    endings
        Per state, whether it is terminal.

    Raises
    ------
    AutomataError
        If a shape is inconsistent, a row is not a distribution, or a reward is out of range.
    """

    representation: ClassVar[str] = "mdp"

    def __init__(
        self,
        transitions: Any,
        rewards: ArrayLike,
        start: ArrayLike | None = None,
        discount: float = 0.95,
        *,
        states: Iterable[Symbol] | None = None,
        actions: Iterable[Symbol] | None = None,
        endings: Iterable[Symbol] = (),
    ) -> None:
        matrix = _stack_transitions(transitions)
        n_states = matrix.shape[1]
        n_actions = matrix.shape[0] // n_states
        self.states = check_names("state", states, n_states)
        self.actions = check_names("action", actions, n_actions)
        self.discount = check_float("discount", discount, max_value=1)
        self.start = check_distributions(
            "start", np.full(n_states, 1 / n_states) if start is None else start, (n_states,)
        )
        self.endings: BoolArray = np.bincount(self.states.encode(endings), minlength=n_states) > 0
        if len(terminal_rows := np.flatnonzero(np.tile(self.endings, n_actions))):
            matrix.data[np.tile(self.endings, n_actions).repeat(np.diff(matrix.indptr))] = 0
            offsets = np.append(0, np.tile(self.endings, n_actions).cumsum())
            matrix += sparse.csr_array(
                (np.ones(len(terminal_rows)), terminal_rows % n_states, offsets), matrix.shape
            )
        self.moves: Any = self._normalize_rows(matrix)
        n_dimensions = 3 if check_real_array("rewards", rewards).ndim == 3 else 2
        reward_table = check_finite_array(
            "rewards", rewards, (n_actions, n_states, n_states)[:n_dimensions]
        )
        if n_dimensions == 3:
            reward_table = (
                self.moves.multiply(reward_table.reshape(-1, n_states))
                .sum(axis=1)
                .reshape(n_actions, n_states)
            )
        if abs(reward_table).max() > MAX_REWARD:
            raise AutomataError(f"rewards must be at most {MAX_REWARD:g} in magnitude")
        self.rewards: Float64Array = np.ascontiguousarray(np.where(self.endings, 0.0, reward_table))

    @classmethod
    def of(cls, source: Any, discount: float | None = None) -> Self:
        """Return the fully observable MDP that underlies a model or an environment.

        Parameters
        ----------
        source
            A `POMDP`, a `Task` or a Gymnasium toy-text environment. A time limit is not part of the
            model.
        discount
            By default a POMDP's own discount, and otherwise 0.95.

        Returns
        -------
        MDP
            A model with the states and actions of `source`.

        Raises
        ------
        AutomataError
            If `source` has no transition table, or has a Gymnasium wrapper that may change actions,
            observations or rewards.
        """
        discount = getattr(source, "discount", 0.95) if discount is None else discount
        if isinstance(source, POMDP | Task):
            rewards, terminal_states = source.rewards, []
            if isinstance(source, Task):
                terminal_states = [source.states[state] for state in np.flatnonzero(source.endings)]
            if rewards.ndim == 4:
                rewards = (rewards * source.emissions[..., None, :, :]).sum(axis=3)
            names: dict[str, Any] = {"states": source.states, "actions": source.actions}
            return cls(
                source.transitions,
                rewards,
                source.start,
                discount,
                endings=terminal_states,
                **names,
            )
        unwrapped = getattr(source, "unwrapped", None)
        if unwrapped is None or not isinstance(getattr(unwrapped, "P", None), dict):
            raise AutomataError(
                f"expected a POMDP, a Task or a Gymnasium environment with a table P, not "
                f"{truncate_repr(source)}; MDP.estimate takes logged episodes"
            )
        _require_table_describes(source)
        n_states, n_actions = len(unwrapped.P), len(unwrapped.P[0])
        rows = [
            unwrapped.P[state][action] for state in range(n_states) for action in range(n_actions)
        ]
        probabilities, targets, step_rewards, terminated = zip(
            *chain.from_iterable(rows), strict=True
        )
        state_action_pairs = np.divmod(
            np.arange(n_states * n_actions).repeat(np.fromiter(map(len, rows), int)), n_actions
        )
        outcomes: Iterable[Any] = map(
            np.fromiter,
            (probabilities, targets, step_rewards, terminated),
            (float, int, float, bool),
            strict=True,
        )
        states, actions, columns = (
            range(n_states),
            range(n_actions),
            (*state_action_pairs, *outcomes),
        )
        return cls._from_outcomes(
            states, actions, unwrapped.initial_state_distrib, discount, *columns
        )

    @classmethod
    def estimate(cls, episodes: EpisodesLike, discount: float = 0.95) -> Self:
        """Estimate an MDP from transition counts, with each observation as a state.

        An action that was never tried in a state is a self-loop with the minimum reward of the log,
        or 0 if all rewards are positive.

        Parameters
        ----------
        episodes
            `Episodes`, or a list that its constructor accepts.
        discount
            The discount factor of the model.

        Returns
        -------
        MDP
            The maximum-likelihood model.

        Raises
        ------
        AutomataError
            If the log has no steps, or a duration other than 1.
        """
        log = check_episodes(episodes)
        arrivals, codes = log.arrivals, log.observation_codes
        if (log.durations[arrivals] != 1).any():
            raise AutomataError("an MDP requires duration=1 for every step of the episodes")
        starts = np.bincount(codes[log.offsets[:-1]], minlength=len(log.observations)) / len(log)
        step_columns = codes[arrivals - 1], log.action_codes[arrivals], np.ones(len(arrivals))
        outcomes = codes[arrivals], log.rewards[arrivals], log.endings[arrivals]
        return cls._from_outcomes(
            log.observations, log.actions, starts, discount, *step_columns, *outcomes
        )

    @classmethod
    def _from_outcomes(
        cls,
        states: Sequence[Symbol],
        actions: Sequence[Symbol],
        start: Float64Array,
        discount: float,
        *columns: Any,
    ) -> Self:
        """Build a model from weighted transitions.

        A state that is terminal on only some visits gets a terminal copy, ``("end", state)``.
        """
        sources, action_codes, weights, targets, rewards, terminated = columns
        is_nonterminal = np.bincount(targets, ~terminated, len(states)) + start > 0
        duplicated_states = np.unique(targets[terminated & is_nonterminal[targets]])
        terminal_copies = len(states) + np.searchsorted(duplicated_states, targets)
        targets = np.where(terminated & is_nonterminal[targets], terminal_copies, targets)
        names = [*states, *(("end", states[state]) for state in duplicated_states)]
        n_states, n_actions = len(names), len(actions)
        require_table_fits(n_states, n_actions)
        rows = action_codes.astype(np.int64) * n_states + sources
        totals = np.bincount(rows, weights, n_actions * n_states)
        untried, probabilities = np.flatnonzero(totals == 0), weights / totals[rows]
        mean_rewards = np.where(
            totals,
            np.bincount(rows, probabilities * rewards, n_actions * n_states),
            min(rewards.min(), 0),
        )
        coordinates = np.append(rows, untried), np.append(targets, untried % n_states)
        transitions = sparse.csr_array(
            (np.append(probabilities, np.ones(len(untried))), coordinates),
            (n_actions * n_states, n_states),
        )
        return cls(
            transitions,
            mean_rewards.reshape(n_actions, n_states),
            np.pad(start, (0, len(duplicated_states))),
            discount,
            states=names,
            actions=actions,
            endings=[names[state] for state in np.unique(targets[terminated])],
        )

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.states)

    @property
    def transitions(self) -> list[Any]:
        """A sparse array `[state][next state]` for each action."""
        return [self.moves[row : row + self.size] for row in range(0, self.rewards.size, self.size)]

    def action_values(self, values: Float64Array, discount: float) -> Float64Array:
        """Return the Q-values `[action][state]`: the reward plus the discounted next `values`."""
        q_values: Float64Array = (self.moves @ (discount * values)).reshape(self.rewards.shape)
        q_values += self.rewards
        return q_values

    def graph_of(self, rows: Int64Array) -> Graph:
        """Return a graph of the states, with an edge per entry in these `rows` of `moves`."""
        graph: Graph = nx.MultiDiGraph()
        if self.start.max() == 1:
            graph.graph["start"] = self.states[self.start.argmax()]
        for state, probability in zip(self.states, self.start.tolist(), strict=True):
            graph.add_node(state, label=str(state), start=probability == 1)
        rows = rows[~self.endings[rows % self.size]]
        entries = self.moves[rows].tocoo()
        for row, target, probability in zip(
            rows[entries.row], entries.col, entries.data, strict=True
        ):
            action, source = self.actions[row // self.size], self.states[row % self.size]
            label = f"{action}" if probability == 1 else f"{action} {probability:.2g}"
            graph.add_edge(source, self.states[target], label=label, chance=float(probability))
        return graph

    def to_networkx(self) -> Graph:
        return self.graph_of(np.arange(self.rewards.size))

    def to_dict(self) -> dict[str, Any]:
        """Return the whole model as JSON values."""
        entries = self.moves.tocoo()
        return {
            "states": serialization.symbols_to_json(self.states),
            "actions": serialization.symbols_to_json(self.actions),
            "discount": self.discount,
            "start": export_array(self.start),
            "endings": np.flatnonzero(self.endings).tolist(),
            "rewards": export_array(self.rewards),
            "rows": export_array(entries.row),
            "next_states": export_array(entries.col),
            "chances": export_array(entries.data),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors():
            states, actions = (
                serialization.symbols_from_json(fields[key]) for key in ("states", "actions")
            )
            n_states, probabilities = (
                len(states),
                check_finite_array("chances", fields["chances"], (None,)),
            )
            rewards = check_finite_array("rewards", fields["rewards"], (len(actions), n_states))
            rows = check_int_table(fields["rows"], probabilities.shape, 0, rewards.size, "rows")
            targets = check_int_table(
                fields["next_states"], probabilities.shape, 0, n_states, "next_states"
            )
            return cls(
                sparse.csr_array((probabilities, (rows, targets)), (rewards.size, n_states)),
                rewards,
                fields["start"],
                fields["discount"],
                states=states,
                actions=actions,
                endings=[states[state] for state in fields["endings"]],
            )

    def __repr__(self) -> str:
        return (
            f"<MDP: {self.size:,} states, {len(self.actions):,} actions, "
            f"discount {self.discount:g}>"
        )

    def _normalize_rows(self, matrix: Any) -> Any:
        def describe_row(row: int) -> str:
            action, state = self.actions[row // self.size], self.states[row % self.size]
            return (
                f"the transition probabilities of the action {truncate_repr(action)} in the state "
                f"{truncate_repr(state)}"
            )

        matrix.eliminate_zeros()
        if len(invalid_entries := np.flatnonzero(~(matrix.data > 0))):
            index = invalid_entries[0]
            row = int(np.searchsorted(matrix.indptr, index, side="right")) - 1
            raise AutomataError(
                f"{describe_row(row)} include {matrix.data[index]}, which is not a probability"
            )
        totals = matrix.sum(axis=1)
        if len(invalid_rows := np.flatnonzero(abs(totals - 1) > SUM_TOLERANCE)):
            row = int(invalid_rows[0])
            raise AutomataError(f"{describe_row(row)} sum to {totals[row]:g}, not to 1")
        matrix.data /= np.where(abs(totals - 1) > 1e-12, totals, 1).repeat(np.diff(matrix.indptr))
        return matrix


def require_mdp(model: object) -> MDP:
    """Return `model`, or raise `AutomataError` if it is not an `MDP`."""
    if not isinstance(model, MDP):
        raise AutomataError(
            f"expected an MDP, not {truncate_repr(model)}; MDP.of converts a POMDP, a Task or a "
            f"Gymnasium environment, and MDP.estimate takes logged episodes"
        )
    return model


def _require_table_describes(environment: Any) -> None:
    """Raise an error if an environment may behave differently from its ``unwrapped.P``."""
    hint = "use MDP.estimate(control.explore(environment, steps)) to model its actual behaviour"
    while environment is not getattr(environment, "unwrapped", environment):
        # The classes that define the interaction; a subclass that only adds methods is passive.
        bases = type(environment).__mro__
        owners = {
            next((base for base in bases if name in vars(base)), object)
            for name in ("step", "reset")
        }
        if not all(
            owner.__module__.startswith("gymnasium.") and owner.__name__ in _PASSIVE_WRAPPERS
            for owner in owners
        ):
            raise AutomataError(
                f"the wrapper {type(environment).__name__} may change actions, observations or "
                f"rewards, which the table P does not reflect; {hint}, or "
                f"MDP.of(environment.unwrapped) to ignore the wrappers"
            )
        environment = environment.env
    if getattr(environment, "fickle_passenger", False):
        raise AutomataError(f"the table P does not reflect fickle_passenger=True; {hint}")


def _stack_transitions(transitions: Any) -> Any:
    if sparse.issparse(transitions):
        shape = transitions.shape
        if len(shape) != 2 or not min(shape) or shape[0] % shape[1]:
            raise AutomataError(
                f"transitions must be stacked square matrices, not of shape {shape}"
            )
        return sparse.csr_array(transitions, dtype=float, copy=True)
    if isinstance(transitions, list | tuple) and any(map(sparse.issparse, transitions)):
        shapes = {np.shape(matrix) for matrix in transitions}
        if len(shapes) == 1 and len(shape := min(shapes)) == 2 and shape[0] == shape[1] > 0:
            return sparse.vstack(list(map(sparse.csr_array, transitions)), "csr", float)
        raise AutomataError(f"transitions must be square matrices of one shape, not {shapes}")
    dense = check_real_array("transitions", transitions)
    if dense.ndim != 3 or dense.shape[1] != dense.shape[2] or not dense.size:
        raise AutomataError(
            f"transitions must be [action][state][next state], not of the shape {dense.shape}"
        )
    n_states, nonzero_indices = dense.shape[1], np.flatnonzero(dense != 0)
    offsets = np.searchsorted(nonzero_indices, np.arange(0, dense.size + 1, n_states))
    return sparse.csr_array(
        (dense.ravel()[nonzero_indices], nonzero_indices % n_states, offsets),
        (dense.size // n_states, n_states),
    )

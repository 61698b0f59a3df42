"""Partially observable Markov decision processes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from automata.data import Symbol
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_float
from automata.stochastic import serialization
from automata.stochastic.base import Signature
from automata.stochastic.batches import Sequences, create_training_batch
from automata.stochastic.emissions import Categorical
from automata.stochastic.hmm import IOHMM
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.latent import LatentStateModel
from automata.stochastic.validation import (
    check_distributions,
    check_finite_array,
    check_names,
    check_real_array,
)


@pickle_as_saved("stochastic.pomdp")
class POMDP(LatentStateModel):
    """A POMDP: each action causes a random transition, and the new state emits an observation.

    Parameters
    ----------
    transitions
        `[action][state][next state]`
    emissions
        `[action][next state][observation]`; or `[next state][observation]`, for every action.
    rewards
        `[action][state]`; or `[action][state][next state][observation]`, where the last two axes
        may have length 1. By default 0.
    start
        [state], before the first action. By default uniform.
    discount
        The discount factor, from 0 to 1.
    states, actions, observations
        The alphabets; by default the integers from 0.

    Attributes
    ----------
    start, transitions, emissions
        Read-only arrays, in the first of the forms above.
    rewards
        `[action][state]`: the expected reward of a step.
    step_rewards
        `[action][state][next state][observation]`, as a broadcast view.

    Examples
    --------
    >>> door = POMDP([np.eye(2)], [[0.85, 0.15], [0.15, 0.85]], actions=["listen"])
    >>> door.update(door.start, "listen", 0).round(2).tolist()
    [0.85, 0.15]
    """

    representation: ClassVar[str] = "stochastic_pomdp"

    def __init__(
        self,
        transitions: ArrayLike,
        emissions: ArrayLike,
        rewards: ArrayLike | None = None,
        start: ArrayLike | None = None,
        discount: float = 0.95,
        *,
        states: Iterable[Symbol] | None = None,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        n_actions, n_states, _ = check_finite_array(
            "transitions", transitions, (None, None, None)
        ).shape
        self.transitions = check_distributions(
            "transitions", transitions, (n_actions, n_states, n_states)
        )
        emission_table = check_real_array("emissions", emissions)
        emission_table = (
            np.tile(emission_table, (n_actions, 1, 1))
            if emission_table.ndim == 2
            else emission_table
        )
        self.emissions = check_distributions(
            "emissions", emission_table, (n_actions, n_states, None)
        )
        self.start = check_distributions(
            "start", np.full(n_states, 1 / n_states) if start is None else start, (n_states,)
        )
        self.discount = check_float("discount", discount, 0, 1)
        self.states = check_names("state", states, n_states)
        self.actions = check_names("action", actions, n_actions)
        self.observations = check_names("observation", observations, self.emissions.shape[2])
        self._reward_table = _check_rewards(
            rewards, (n_actions, n_states, n_states, len(self.observations))
        )

    @classmethod
    def learn(
        cls,
        episodes: Sequences,
        n_states: int | Iterable[int] | str = "auto",
        *,
        discount: float = 0.95,
        **options: Any,
    ) -> Self:
        """Fit an `IOHMM` and return it as a POMDP.

        Parameters
        ----------
        episodes
            `Traces`, or lists of (action, observation) or (action, observation, reward) steps.
            Rewards are estimated by regression on the belief before each step. They do not affect
            the states, unless the observations include them.
        n_states
            As for `IOHMM`.
        discount
            The discount factor of the result.
        **options
            Further parameters of `IOHMM`.
        """
        check_float("discount", discount, 0, 1)
        batch = create_training_batch(episodes, has_actions=True, is_numeric=False)
        iohmm = IOHMM(n_states).set_params(**options).fit(batch)
        rewards = np.zeros(iohmm.transitions_.shape[:2])
        if batch.values is not None:
            steps = iohmm._read_batch(batch)
            beliefs = np.roll(
                iohmm._get_trellis().filter(iohmm._compute_log_table(steps), steps.steps)[0], 1, 0
            )
            beliefs[batch.first_indices] = iohmm.start_
            for action in np.unique(np.asarray(batch.action_codes)):
                is_action = batch.action_codes == action
                previous_beliefs = beliefs[is_action]
                step_rewards = batch.values[is_action, 0]
                # With this ridge term, a state in which the action never occurred gets its mean
                # reward.
                gram_matrix = previous_beliefs.T @ previous_beliefs + 0.01 * np.eye(iohmm.size)
                deviations = np.linalg.solve(
                    gram_matrix, previous_beliefs.T @ (step_rewards - step_rewards.mean())
                )
                rewards[action] = step_rewards.mean() + deviations
        arrays = iohmm.transitions_, iohmm.emissions_, rewards, iohmm.start_
        return cls(*arrays, discount, actions=iohmm.actions_, observations=iohmm.symbols_)

    @property
    def signature(self) -> Signature:
        return Signature(self.observations, self.actions)

    @cached_property
    def _hmm_parameters(self) -> HMMParameters:
        return HMMParameters(
            self.start, self.transitions, Categorical(self.emissions), has_initial_transition=True
        )

    def _get_state_names(self) -> Sequence[Symbol]:
        return self.states

    def _get_node_attributes(self, state: int) -> dict[str, Any]:
        rewards = dict(zip(self.actions, self.rewards[:, state].tolist(), strict=True))
        return super()._get_node_attributes(state) | {"rewards": rewards}

    @cached_property
    def rewards(self) -> Float64Array:
        reward_table = self._reward_table
        if reward_table.shape[3] > 1:
            by_target = np.einsum("ajo,aijo->aij", self.emissions, self.step_rewards)
        else:
            by_target = reward_table[..., 0]
        expected = (
            by_target[..., 0] if by_target.shape[2] == 1 else (self.transitions * by_target).sum(2)
        )
        return check_finite_array("rewards", expected, (None, None))

    @property
    def step_rewards(self) -> Float64Array:
        return np.broadcast_to(
            self._reward_table, (*self.transitions.shape, len(self.observations))
        )

    def update(self, belief: ArrayLike, action: Symbol, observation: Symbol) -> Float64Array:
        """Apply Bayes' rule for one step.

        Parameters
        ----------
        belief
            The state distribution before the step.
        action, observation
            The step.

        Returns
        -------
        belief
            The state distribution after the step.

        Raises
        ------
        AutomataError
            If `observation` has probability 0, or an argument is invalid.
        """
        action_code = self.actions.code(action)
        observation_code = self.observations.code(observation)
        prior = check_distributions("belief", belief, (self.size,))
        weights: Float64Array = (
            prior @ self.transitions[action_code] * self.emissions[action_code, :, observation_code]
        )
        total = float(weights.sum())
        if total == 0:
            raise AutomataError(
                f"the observation {truncate_repr(observation)} is impossible after the action "
                f"{truncate_repr(action)} from this belief"
            )
        return weights / total

    def to_dict(self) -> dict[str, Any]:
        return {
            "states": serialization.symbols_to_json(self.states),
            "actions": serialization.symbols_to_json(self.actions),
            "observations": serialization.symbols_to_json(self.observations),
            "discount": self.discount,
            "start": serialization.array_to_json(self.start),
            "transitions": serialization.array_to_json(self.transitions),
            "emissions": serialization.array_to_json(self.emissions),
            "rewards": serialization.array_to_json(self._reward_table),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        arrays = "transitions", "emissions", "rewards", "start"
        names = "states", "actions", "observations"
        with wrap_field_errors():
            arguments = {name: serialization.array_from_json(fields[name]) for name in arrays}
            arguments |= {name: serialization.symbols_from_json(fields[name]) for name in names}
            return cls(discount=fields["discount"], **arguments)

    def __repr__(self) -> str:
        return f"<POMDP: {self._format_counts()}, discount {self.discount:g}>"


def _check_rewards(rewards: ArrayLike | None, shape: tuple[int, int, int, int]) -> Float64Array:
    """Return `rewards` with four axes. Each of the last two has length 1 if it is constant."""
    reward_table = np.zeros(shape[:2]) if rewards is None else check_real_array("rewards", rewards)
    if reward_table.ndim != 4:
        return check_finite_array("rewards", reward_table, shape[:2])[..., None, None]
    expected_shape = [
        size if reward_table.shape[axis] > 1 or axis < 2 else 1 for axis, size in enumerate(shape)
    ]
    reward_table = check_finite_array("rewards", reward_table, tuple(expected_shape))
    if (reward_table == reward_table[..., :1]).all():
        reward_table = reward_table[..., :1]
    return (
        reward_table[:, :, :1] if (reward_table == reward_table[:, :, :1]).all() else reward_table
    )

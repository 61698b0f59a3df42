"""The action-conditional hidden Markov model, with Q-values, of utile distinction memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from automata.control.episodes import Episodes
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.pickling import export_array, pickle_as_record
from automata.stochastic.trellis import Steps, Trellis
from automata.stochastic.validation import check_distributions, check_finite_array

# Each Baum-Welch count is smoothed with this multiple of the previous probability, and with a
# pseudocount, because a probability of zero would be permanent.
_PRIOR_WEIGHT = 0.1
_PSEUDOCOUNT = 1e-4
_INITIAL_EMISSION_PROBABILITY = 0.9
_VALUE_SWEEPS = 15
# An action counts as untried in a state if the belief summed over its steps is below this.
_MIN_VISIT_WEIGHT = 0.1


@pickle_as_record("control.belief_model", "start transitions emissions values visits")
@dataclass(frozen=True, eq=False)
class UDMModel:
    """Start, transition and emission probabilities, with Q-values. No probability is zero."""

    #: [state]
    start: Float64Array
    #: [action][from][to]
    transitions: Float64Array
    #: [state][observation]
    emissions: Float64Array
    #: [state][action]: the expected discounted return.
    values: Float64Array
    #: [state][action]: the belief-weighted count of the action in the latest data.
    visits: Float64Array

    @classmethod
    def create_empty(cls, n_actions: int) -> Self:
        """Return a model with no states and no observations."""
        table = np.zeros((0, n_actions))
        return cls(np.zeros(0), np.zeros((n_actions, 0, 0)), np.zeros((0, 0)), table, table)

    @classmethod
    def from_posteriors(cls, posteriors: Float64Array, log: Episodes) -> Self:
        """Estimate a model from the state probabilities `posteriors` `[point][state]` of `log`."""
        arrivals, n_actions = log.arrivals, len(log.actions)
        points_by_action = [
            arrivals[log.action_codes[arrivals] == action] for action in range(n_actions)
        ]
        transition_counts = np.stack(
            [posteriors[points - 1].T @ posteriors[points] for points in points_by_action]
        )
        emission_counts = np.zeros((len(log.observations), posteriors.shape[1]))
        np.add.at(emission_counts, log.observation_codes, posteriors)
        counts = posteriors[log.offsets[:-1]].sum(axis=0), transition_counts, emission_counts.T
        start, transitions, emissions = (
            _normalize_rows(count_table + _PSEUDOCOUNT) for count_table in counts
        )
        table = np.zeros((len(start), n_actions))
        return cls(start, transitions, emissions, table, table)

    @classmethod
    def from_dict(cls, saved_fields: dict[str, Any], n_actions: int, n_observations: int) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        start = check_distributions("start", saved_fields["start"], (None,))
        n_states = len(start)
        return cls(
            start,
            check_distributions(
                "transitions", saved_fields["transitions"], (n_actions, n_states, n_states)
            ),
            check_distributions("emissions", saved_fields["emissions"], (n_states, n_observations)),
            check_finite_array("values", saved_fields["values"], (n_states, n_actions)),
            check_finite_array("visits", saved_fields["visits"], (n_states, n_actions)),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the tables as JSON values."""
        return {
            "start": export_array(self.start),
            "transitions": export_array(self.transitions),
            "emissions": export_array(self.emissions),
            "values": export_array(self.values),
            "visits": export_array(self.visits),
        }

    def add_observations(self, n_observations: int) -> Self:
        """Return the model extended to `n_observations`, with a state per new observation."""
        n_states, old_count = self.emissions.shape
        new_count = n_observations - old_count
        if not new_count:
            return self
        new_emissions = (
            _INITIAL_EMISSION_PROBABILITY * np.eye(new_count, n_observations, old_count)
            + (1 - _INITIAL_EMISSION_PROBABILITY) / n_observations
        )
        old_probabilities = np.pad(
            self.emissions, ((0, 0), (0, new_count)), constant_values=_PSEUDOCOUNT / n_observations
        )
        uniform = 1 / (n_states + new_count)
        return type(self)(
            _normalize_rows(np.pad(self.start, (0, new_count), constant_values=uniform)),
            _normalize_rows(
                np.pad(
                    self.transitions,
                    ((0, 0), (0, new_count), (0, new_count)),
                    constant_values=uniform,
                )
            ),
            _normalize_rows(np.vstack([old_probabilities, new_emissions])),
            np.pad(self.values, ((0, new_count), (0, 0))),
            np.pad(self.visits, ((0, new_count), (0, 0))),
        )

    def compute_beliefs(self, log: Episodes) -> Float64Array:
        """Return the filtered beliefs `[point][state]`. Unknown observations are uninformative."""
        unknown_count = len(log.observations) - self.emissions.shape[1]
        likelihoods = np.pad(self.emissions.T, ((0, unknown_count), (0, 0)), constant_values=1)
        return Trellis(self.start, self.transitions).filter(likelihoods, _to_trellis_steps(log))[0]

    def run_baum_welch(
        self, log: Episodes, rounds: int, check_cancelled: Callable[[], None] | None
    ) -> Self:
        """Return the model after `rounds` iterations of Baum-Welch, which ignores rewards."""
        model, steps = self, _to_trellis_steps(log)
        for _ in range(rounds):
            trellis = Trellis(model.start, model.transitions, check=check_cancelled)
            counts = trellis.expect(model.emissions.T, steps)
            model = replace(
                model,
                start=_smooth_counts(counts.start, model.start),
                transitions=_smooth_counts(counts.transitions, model.transitions),
                emissions=_smooth_counts(counts.emissions.T, model.emissions),
            )
        return model

    def compute_targets(
        self, log: Episodes, beliefs: Float64Array, discount: float
    ) -> Float64Array:
        """Return the TD target of each point: its reward plus its belief's discounted value."""
        belief_values: Float64Array = (self.values.T @ beliefs.T).max(axis=0)
        return log.rewards + log.discounts(discount) * belief_values

    def update_values(self, log: Episodes, beliefs: Float64Array, discount: float) -> Self:
        """Return the model with Q-values that are the belief-weighted means of their targets."""
        arrivals = log.arrivals
        points_by_action = [
            arrivals[log.action_codes[arrivals] == action] for action in range(len(log.actions))
        ]
        source_beliefs = [beliefs[points - 1] for points in points_by_action]
        visits = np.stack([weights.sum(axis=0) for weights in source_beliefs], axis=1)
        values, discounts = self.values, log.discounts(discount)
        untried = visits < np.minimum(
            _MIN_VISIT_WEIGHT, visits.max(axis=1, keepdims=True) * _MIN_VISIT_WEIGHT
        )
        margin = _PSEUDOCOUNT * abs(log.rewards).max()
        for _ in range(_VALUE_SWEEPS):
            targets = log.rewards + discounts * (values.T @ beliefs.T).max(axis=0)
            sums = [
                targets[points] @ action_beliefs
                for points, action_beliefs in zip(points_by_action, source_beliefs, strict=True)
            ]
            values = (np.stack(sums, axis=1) + _PSEUDOCOUNT * values) / (visits + _PSEUDOCOUNT)
            # An untried action gets a value just below those of the state's tried actions.
            min_values = np.where(untried, np.inf, values).min(axis=1, keepdims=True)
            values = np.where(untried, min_values - margin, values)
        return replace(self, values=values, visits=visits)

    def split_state(
        self, state: int, fractions: Float64Array, self_loop_fractions: Float64Array
    ) -> Self:
        """Return the model with a clone of `state` that shares its incoming transitions.

        `fractions` is indexed by ``action * size + previous_state``, with the start last.
        `self_loop_fractions` is, per action, the fraction of the clone's own transition probability
        into the two states that stays with the clone.
        """
        n_states = len(self.start)
        order = np.append(np.arange(n_states), state)
        start, transitions = self.start[order], self.transitions[:, order][:, :, order]
        clone_fractions = np.column_stack(
            [fractions[:-1].reshape(-1, n_states), self_loop_fractions]
        )
        transitions[:, :, state] *= 1 - clone_fractions
        transitions[:, :, n_states] *= clone_fractions
        start[[state, n_states]] *= 1 - fractions[-1], fractions[-1]
        tables = self.emissions[order], self.values[order], self.visits[order]
        return type(self)(start, np.ascontiguousarray(transitions), *tables)

    def merge_blocks(self, blocks: Int32Array, occupancy: Float64Array) -> Self:
        """Return the quotient model of `blocks`; each block is the weighted mean of its states."""
        membership = np.eye(blocks.max() + 1)[blocks]
        action_weights = _normalize_rows(membership.T * (self.visits.T[:, None] + _PSEUDOCOUNT))
        return type(self)(
            self.start @ membership,
            action_weights @ self.transitions @ membership,
            _normalize_rows(membership.T * (occupancy + _PSEUDOCOUNT)) @ self.emissions,
            np.einsum("abs,sa->ba", action_weights, self.values),
            membership.T @ self.visits,
        )


def _to_trellis_steps(log: Episodes) -> Steps:
    return Steps(log.offsets, log.observation_codes, np.maximum(log.action_codes, 0))


def _normalize_rows(weights: Float64Array) -> Float64Array:
    fractions: Float64Array = np.ascontiguousarray(weights / weights.sum(axis=-1, keepdims=True))
    return fractions


def _smooth_counts(counts: Float64Array, old_probabilities: Float64Array) -> Float64Array:
    return _normalize_rows(counts + _PRIOR_WEIGHT * old_probabilities + _PSEUDOCOUNT)

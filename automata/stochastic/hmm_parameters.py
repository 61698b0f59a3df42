"""HMM parameters, with the E-step, the M-step, and state splitting and merging."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from automata._core.stochastic.parameter_arrays import estimate_distributions
from automata.runtime.arrays import Float64Array, Int64Array
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.emissions import (
    Emissions,
    FitOptions,
    extrapolate_logs,
    normalize_rows,
)
from automata.stochastic.trellis import Trellis

_MAX_COMPARED_ROWS = 500


class SufficientStatistics(NamedTuple):
    """Expected counts, with the shapes of the start, transition and emission tables."""

    log_likelihood: float
    start: Float64Array
    transitions: Float64Array
    emissions: Float64Array


@dataclass(frozen=True, eq=False)
class HMMParameters:
    """Start `[state]` and transition `[matrix][source][target]` probabilities, and emissions."""

    start: Float64Array
    transitions: Float64Array
    emissions: Emissions
    #: Whether `start` is the distribution before the first step, which then takes a transition too.
    has_initial_transition: bool = False

    @property
    def size(self) -> int:
        return len(self.start)

    @cached_property
    def first_step_probabilities(self) -> Float64Array:
        """The state distribution at the first step, as `[matrix][state]`."""
        return self.start @ self.transitions if self.has_initial_transition else self.start[None]

    def create_trellis(self, options: FitOptions) -> Trellis:
        return Trellis._from_valid_probabilities(
            self.first_step_probabilities, self.transitions, options.n_jobs, options.check_cancelled
        )

    def compute_log_likelihoods(self, batch: SequenceBatch, options: FitOptions) -> Float64Array:
        return self.create_trellis(options).log_totals(
            self.emissions.compute_log_table(batch, options), batch.steps
        )

    def compute_statistics(self, batch: SequenceBatch, options: FitOptions) -> SufficientStatistics:
        """Run the E-step on `batch`."""
        expectations = self.create_trellis(options).expect(
            self.emissions.compute_log_table(batch, options), batch.steps
        )
        start = expectations.start[0]
        transitions = expectations.transitions
        if self.has_initial_transition:
            entry_ratios = expectations.start / np.maximum(self.first_step_probabilities, 1e-300)
            first_step_counts = self.start[:, None] * self.transitions * entry_ratios[:, None]
            start = first_step_counts.sum(axis=(0, 2))
            transitions = transitions + first_step_counts
        return SufficientStatistics(
            float(np.add.reduce(expectations.log_totals)),
            start,
            transitions,
            expectations.emissions,
        )

    def reestimate(
        self, batch: SequenceBatch, statistics: SufficientStatistics, options: FitOptions
    ) -> Self:
        """Return the parameters of the M-step for `statistics`."""
        return type(self)(
            estimate_distributions(statistics.start, self.start, options.smoothing),
            estimate_distributions(statistics.transitions, self.transitions, options.smoothing),
            self.emissions.reestimate(batch, statistics.emissions, options),
            self.has_initial_transition,
        )

    def extrapolate(self, other: Self, step_size: float) -> Self:
        """Return the parameters `step_size` times as far from these as `other` is."""
        return type(self)(
            other.start,
            extrapolate_logs(self.transitions, other.transitions, step_size),
            self.emissions.extrapolate(other.emissions, step_size),
            self.has_initial_transition,
        )

    def take(self, states: Int64Array) -> Self:
        """Return the parameters of `states`, in order. Copies divide their incoming probability."""
        copies = np.bincount(states)[states]
        return type(self)(
            normalize_rows(self.start[states] / copies + 1e-300),
            normalize_rows(self.transitions[:, states][:, :, states] / copies + 1e-300),
            self.emissions.take(states),
            self.has_initial_transition,
        )

    def split(self, states: Int64Array, rng: np.random.Generator) -> Self:
        """Add a copy of each of `states`, and perturb both the original and the copy."""
        origins = np.append(np.arange(self.size), states)
        expanded = self.take(origins)
        is_split = np.isin(origins, states)
        noise = rng.normal(size=expanded.transitions.shape) * (is_split | is_split[:, None])
        # Give every transition some mass, since EM is slow to increase one that is near 0.
        transitions = normalize_rows(
            expanded.transitions * np.exp(0.5 * noise) + 0.01 / expanded.size
        )
        emissions = expanded.emissions.perturb_states(is_split, rng)
        start = normalize_rows(expanded.start + 0.01 / expanded.size)
        return replace(expanded, start=start, transitions=transitions, emissions=emissions)

    def merge_states(
        self,
        batch: SequenceBatch,
        statistics: SufficientStatistics,
        pair: tuple[int, int],
        options: FitOptions,
    ) -> Self:
        """Run an M-step in which the counts of ``pair[1]`` are added to those of ``pair[0]``."""
        retained = np.delete(np.arange(self.size), pair[1])
        merge_matrix = np.eye(self.size)[:, retained]
        merge_matrix[pair[1]] = merge_matrix[pair[0]]
        counts = (
            statistics.start @ merge_matrix,
            merge_matrix.T @ statistics.transitions @ merge_matrix,
        )
        merged_statistics = SufficientStatistics(
            statistics.log_likelihood, *counts, statistics.emissions @ merge_matrix
        )
        return self.take(retained).reestimate(batch, merged_statistics, options)

    def rank_merge_candidates(
        self, batch: SequenceBatch, statistics: SufficientStatistics, options: FitOptions
    ) -> list[tuple[int, int]]:
        """Return the state pairs in order of estimated merge loss, the more frequent state first.

        The loss is 0 if two of these agree: emissions, outgoing transitions and incoming
        transitions.
        """
        counts = statistics.emissions
        if batch.steps.rows is None:
            row_stride = len(counts) // _MAX_COMPARED_ROWS + 1
            counts = counts[::row_stride] * row_stride
        else:
            counts = counts[np.argsort(-counts.sum(axis=1))[:_MAX_COMPARED_ROWS]]
        outgoing = statistics.transitions.swapaxes(1, 2).reshape(-1, self.size)
        incoming = statistics.transitions.reshape(-1, self.size)
        if batch.steps.rows is None:
            # Posteriors also depend on neighbouring steps, so recompute them from the emissions
            # alone.
            log_table = self.emissions.compute_log_table(batch, options)[::row_stride]
            likelihoods = np.exp(log_table - log_table.max(axis=1, keepdims=True))
            counts = normalize_rows(likelihoods * (counts.sum(axis=0) + 1e-9)) * row_stride
        losses = np.sort(list(map(_compute_merge_losses, (counts, outgoing, incoming))), axis=0)[
            :2
        ].sum(axis=0)
        left_states, right_states = np.triu_indices(self.size, 1)
        masses = statistics.emissions.sum(axis=0)
        # The counts overstate the loss most for states that the data hardly distinguishes. So
        # interleave this ranking with one by the loss per step of the less frequent state.
        loss = losses[left_states, right_states]
        min_masses = np.minimum(masses[left_states], masses[right_states])
        ranks = [
            np.argsort(values, kind="stable").argsort()
            for values in (loss, loss / (min_masses + 1))
        ]
        order = np.argsort(np.minimum(*ranks), kind="stable")
        pairs = zip(left_states[order].tolist(), right_states[order].tolist(), strict=True)
        return [
            (left, right) if masses[left] >= masses[right] else (right, left)
            for left, right in pairs
        ]


def _compute_merge_losses(counts: Float64Array) -> Float64Array:
    """Return the log-likelihood loss of pooling each pair of columns of `counts`."""

    def compute_log_likelihood(columns: Any) -> Any:
        totals = columns.sum(axis=0) + 1e-99
        return (columns * np.log(columns + 1e-99)).sum(axis=0) - totals * np.log(totals)

    separate = compute_log_likelihood(counts)
    return np.array(
        [
            log_likelihood + separate - compute_log_likelihood(counts + counts[:, [index]])
            for index, log_likelihood in enumerate(separate)
        ]
    )

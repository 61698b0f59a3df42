"""Poisson emissions of counts, or of vectors of counts that are independent given the state."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_POISSON_COUNT
from automata.runtime.validation import require_table_fits
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.emissions import Emissions, FitOptions
from automata.stochastic.gaussian import Forecast, run_k_means
from automata.stochastic.missing_values import sample_complete_rows
from automata.stochastic.validation import check_finite_array

_SAMPLED_STEPS = 2_000
# The floor of a fitted rate, and the weight of the previous rate, which an unused state keeps.
_MIN_RATE = _MIN_WEIGHT = 1e-10


@dataclass(frozen=True, eq=False)
class Poisson(Emissions):
    """A Poisson distribution for each context, state and dimension."""

    #: [context][state][dimension]
    rates: Float64Array

    @classmethod
    def from_array(cls, rates: ArrayLike, shape: tuple[int, int]) -> Self:
        """Validate `rates` against `shape`, which is (context count, state count)."""
        array = check_finite_array("rates", rates, (*shape, None))
        if not 0 < array.min() <= array.max() <= 2 * MAX_POISSON_COUNT:
            raise AutomataError(f"rates must be positive and at most {2 * MAX_POISSON_COUNT:,}")
        return cls(array)

    @classmethod
    def create_random(
        cls, batch: SequenceBatch, n_contexts: int, n_states: int, rng: np.random.Generator
    ) -> Self:
        """Initialize by k-means on the square roots of counts, whose variance is about 1/4."""
        assert batch.values is not None
        require_table_fits(n_states, batch.n_steps)
        require_table_fits(n_contexts * n_states, batch.values.shape[1])
        roots = np.sqrt(sample_complete_rows(batch.values, _SAMPLED_STEPS, rng) + 0.1)
        centres, _ = run_k_means(roots, n_states, rng)
        return cls(_add_noise(centres**2, 0.2 * rng.normal(size=(n_contexts, *centres.shape))))

    def compute_log_table(self, batch: SequenceBatch, options: FitOptions) -> Float64Array:
        table = np.empty((batch.n_steps, self.rates.shape[1]))
        for context, steps in _iter_context_steps(batch):
            rates = self.rates[context].T
            weights = np.concatenate([np.log(rates), -rates, [[-1.0] * rates.shape[1]]])
            if isinstance(steps, slice):
                np.matmul(batch.count_features, weights, out=table)
            else:
                table[steps] = batch.count_features[steps] @ weights
        return table

    def reestimate(self, batch: SequenceBatch, counts: Float64Array, options: FitOptions) -> Self:
        n_contexts, n_states, n_dimensions = self.rates.shape
        sums = np.zeros((n_contexts, n_states, 2 * n_dimensions))
        for context, steps in _iter_context_steps(batch):
            sums[context] = (counts[steps].T @ batch.count_features[steps])[:, :-1]
        totals, masses = sums[..., :n_dimensions], sums[..., n_dimensions:]
        # `smoothing` is a number of events, so that its effect does not grow with other rates. It
        # comes with the steps in which the pooled rate would produce them, up to the same number.
        pooled_sums = sums.sum(axis=(0, 1)) + 1
        pooled_rates = pooled_sums[:n_dimensions] / pooled_sums[n_dimensions:]
        prior_steps = options.smoothing / np.maximum(pooled_rates, 1)
        rates = (totals + prior_steps * pooled_rates + _MIN_WEIGHT * self.rates) / (
            masses + prior_steps + _MIN_WEIGHT
        )
        return type(self)(rates.clip(_MIN_RATE, float(MAX_POISSON_COUNT)))

    def extrapolate(self, other: Self, step_size: float) -> Self:
        log_ratios = (step_size - 1) * np.log(other.rates / self.rates)
        return type(self)(other.rates * np.exp(np.clip(log_ratios, -2, 2)))

    def take(self, states: Int64Array) -> Self:
        return type(self)(self.rates[:, states])

    def perturb_states(self, states: BoolArray, rng: np.random.Generator) -> Self:
        noise = rng.normal(size=self.rates.shape) * states[:, None]
        return type(self)(_add_noise(self.rates, 0.5 * noise))

    def to_dict(self) -> dict[str, Any]:
        return {"rates": self.rates}

    def sample_values(
        self, contexts: Int32Array, states: Int32Array, rng: np.random.Generator
    ) -> Any:
        """Return a sampled vector of integers for each entry of `contexts` and `states`."""
        require_table_fits(len(states), self.rates.shape[2])
        return rng.poisson(self.rates[contexts, states])

    def compute_forecast(self, context: int, belief: Float64Array) -> Forecast:
        """Return the moments of the mixture over states, weighted by `belief`."""
        mean = belief @ self.rates[context]
        deviations = self.rates[context] - mean
        return Forecast(mean, np.diag(mean) + (deviations.T * belief) @ deviations)


def _add_noise(rates: Float64Array, noise: Float64Array) -> Float64Array:
    """Shift `rates` by about `noise` standard deviations, and keep them positive."""
    shifted: Float64Array = rates * np.exp(noise / np.sqrt(rates + 1))
    return shifted


def _iter_context_steps(batch: SequenceBatch) -> Iterator[tuple[int, slice | Int64Array]]:
    if batch.n_steps:
        yield from enumerate([slice(None)] if batch.contexts is None else batch.steps_by_context)

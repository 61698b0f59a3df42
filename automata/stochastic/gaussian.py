"""Gaussian and Gaussian-mixture emissions of real vectors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.stochastic import gaussians, incomplete_gaussians, parameter_arrays
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError
from automata.runtime.kmeans import select_initial_centers
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import require_table_fits
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.emissions import (
    Emissions,
    FitOptions,
    extrapolate_logs,
    sample_categorical,
)
from automata.stochastic.missing_values import sample_complete_rows
from automata.stochastic.padded_weights import compute_logs
from automata.stochastic.validation import (
    check_distributions,
    check_finite_array,
    check_real_array,
    find_maximum,
)

_SAMPLED_STEPS = 2_000


@pickle_as_record("stochastic.forecast", "mean covariance")
class Forecast(NamedTuple):
    """The mean and the covariance matrix of a future observation."""

    mean: Float64Array
    covariance: Float64Array


@dataclass(frozen=True, eq=False)
class Gaussian(Emissions):
    """Gaussian mixture parameters. The leading axes are `[context][state][component]`."""

    weights: Float64Array
    #: The trailing axis is [dimension].
    means: Float64Array
    #: The trailing axes are [dimension] if diagonal, and [dimension][dimension] if full.
    covariances: Float64Array

    @classmethod
    def from_arrays(
        cls, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, shape: tuple[int, int]
    ) -> Self:
        """Validate the arrays against `shape`, which is (context count, state count)."""
        centres = check_finite_array("means", means, (*shape, None, None))
        is_full = check_real_array("covariances", covariances).ndim == 5
        covariance_array = check_finite_array(
            "covariances", covariances, centres.shape + (centres.shape[3:] if is_full else ())
        )
        if is_full and not np.allclose(covariance_array, covariance_array.swapaxes(3, 4), atol=0):
            raise AutomataError("each covariance matrix must be symmetric")
        gaussian = cls(
            check_distributions("weights", weights, centres.shape[:3]), centres, covariance_array
        )
        try:
            is_positive = (
                gaussian.variances.min() > 1e-290 and np.isfinite(gaussian._cholesky_factors).all()
            )
        except np.linalg.LinAlgError:
            is_positive = np.False_
        if not is_positive:
            raise AutomataError("covariances must be positive definite")
        return gaussian

    @classmethod
    def create_random(
        cls,
        batch: SequenceBatch,
        shape: tuple[int, int, int],
        is_full: bool,
        options: FitOptions,
        rng: np.random.Generator,
    ) -> Self:
        """Initialize by k-means on sampled steps, with each state's components near its centre."""
        assert batch.values is not None
        assert options.variance_floors is not None
        _, n_states, n_components = shape
        n_dimensions = batch.values.shape[1]
        require_table_fits(n_states * n_components, batch.n_steps)
        require_table_fits(int(np.prod(shape)), n_dimensions ** (1 + is_full))
        points = sample_complete_rows(batch.values, _SAMPLED_STEPS, rng)
        scale = np.sqrt(points.var(axis=0) + options.variance_floors)
        centres, labels = run_k_means((points - points.mean(axis=0)) / scale, n_states, rng)
        centres = centres * scale + points.mean(axis=0)
        variances = ((points - centres[labels]) ** 2).mean(axis=0) + options.variance_floors
        offsets = rng.normal(size=(*shape, n_dimensions)) * np.sqrt(variances)
        covariance_array = np.diag(variances) if is_full else variances
        return cls(
            np.full(shape, 1 / n_components),
            centres[:, None] + offsets * (0.5 if n_components > 1 else 0.05),
            np.tile(covariance_array, shape + (1,) * covariance_array.ndim),
        )

    @property
    def is_full(self) -> bool:
        return self.covariances.ndim == 5

    @property
    def variances(self) -> Float64Array:
        return self.covariances.diagonal(0, 3, 4) if self.is_full else self.covariances

    @cached_property
    def _cholesky_factors(self) -> Float64Array:
        factorize: Any = np.linalg.cholesky if self.is_full else np.sqrt
        factors: Float64Array = factorize(self.covariances)
        return factors

    @cached_property
    def _kernel_arrays(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """The means, whitening matrices and peak log densities, in the kernel's layout."""
        spreads: Any = np.linalg.inv(self._cholesky_factors) if self.is_full else self.covariances
        return parameter_arrays.pack_gaussians(self.weights, self.means, spreads)

    def _compute_component_densities(
        self, batch: SequenceBatch, options: FitOptions
    ) -> Float64Array:
        """Return the log densities [step][component][state], including the mixture weights."""
        assert batch.values is not None
        _, n_states, n_components = self.weights.shape
        n_gaussians = n_states * n_components
        incomplete = batch.incomplete_steps
        values = batch.values if incomplete is None else incomplete.filled_values
        log_densities = gaussians.compute_log_densities(
            values, batch.contexts, *self._kernel_arrays, n_gaussians, options.check_cancelled
        )
        if incomplete is not None:
            self._process_incomplete_steps(batch, log_densities, None, options)
            if n_components > 1:
                log_weights = _flatten_gaussians(compute_logs(self.weights))[..., 0]
                contexts = np.repeat(incomplete.contexts, np.diff(incomplete.offsets))
                log_densities[incomplete.steps] += log_weights[contexts]
        return log_densities.reshape(-1, n_components, n_states)

    def _process_incomplete_steps(
        self,
        batch: SequenceBatch,
        table: Float64Array,
        sums: Float64Array | None,
        options: FitOptions,
    ) -> None:
        assert batch.values is not None
        assert batch.incomplete_steps is not None
        _, steps, offsets, contexts = batch.incomplete_steps
        arrays = _flatten_gaussians(self.means), _flatten_gaussians(self.covariances)
        incomplete_gaussians.process_steps(
            batch.values,
            steps,
            offsets,
            contexts,
            *arrays,
            self.is_full,
            table,
            sums,
            options.check_cancelled,
        )

    def _compute_moments(
        self, batch: SequenceBatch, counts: Float64Array, options: FitOptions
    ) -> tuple[Float64Array, Float64Array]:
        """Return the moments about the means, and the weight of each dimension's moments."""
        assert batch.values is not None
        n_contexts, n_states, n_components, n_dimensions = self.means.shape
        means, whiteners, _ = self._kernel_arrays
        values = batch.values
        counts = complete_counts = np.ascontiguousarray(counts)
        if (incomplete := batch.incomplete_steps) is not None:
            values, complete_counts = incomplete.filled_values, counts.copy()
            complete_counts[incomplete.steps] = 0
        sums = gaussians.compute_moments(
            values,
            batch.contexts,
            means,
            complete_counts,
            whiteners.shape[1],
            options.check_cancelled,
        )[..., : n_states * n_components].swapaxes(1, 2)
        if incomplete is not None:
            sums = np.dstack([sums, sums[..., :1].repeat(n_dimensions, axis=2)]).copy()
            self._process_incomplete_steps(batch, counts, sums, options)
        sums = sums.reshape(n_contexts, n_components, n_states, -1).swapaxes(1, 2)
        if incomplete is None:
            return sums, sums[..., :1]
        return sums[..., :-n_dimensions], (
            sums[..., :1] if self.is_full else sums[..., -n_dimensions:]
        )

    def compute_log_table(self, batch: SequenceBatch, options: FitOptions) -> Float64Array:
        log_densities = self._compute_component_densities(batch, options)
        if log_densities.shape[1] == 1:
            return log_densities[:, 0]
        maxima, totals = _exponentiate_in_place(log_densities)
        return maxima + np.log(totals)

    def reestimate(self, batch: SequenceBatch, counts: Float64Array, options: FitOptions) -> Self:
        assert options.variance_floors is not None
        n_components = self.means.shape[2]
        if n_components > 1:
            responsibilities = self._compute_component_densities(batch, options)
            responsibilities *= (counts / _exponentiate_in_place(responsibilities)[1])[:, None]
            counts = responsibilities.reshape(len(counts), -1)
        sums, masses = self._compute_moments(batch, counts, options)
        floors = options.variance_floors
        pooled_axis = 0
        if options.covariance == "tied":
            # As in hmmlearn, a mixture ties the components of each state instead of the states.
            pooled_axis = 1 if n_components == 1 else 2
        elif options.covariance == "spherical" and not self.is_full:
            pooled_axis = 3
            floors = np.full(len(floors), min(floors.tolist()))
        means, covariances = parameter_arrays.estimate_gaussians(
            sums, masses, self.means, self.covariances, floors, options.smoothing, pooled_axis
        )
        weights = self.weights
        if n_components > 1:
            weights = parameter_arrays.estimate_distributions(
                sums[..., 0], weights, options.smoothing
            )
        return type(self)(weights, means, covariances)

    def extrapolate(self, other: Self, step_size: float) -> Self:
        means = self.means + step_size * (other.means - self.means)
        return replace(
            other, weights=extrapolate_logs(self.weights, other.weights, step_size), means=means
        )

    def take(self, states: Int64Array) -> Self:
        return type(self)(*(array[:, states] for array in self.to_dict().values()))

    def perturb_states(self, states: BoolArray, rng: np.random.Generator) -> Self:
        noise = rng.normal(size=self.means.shape) * states[:, None, None]
        return replace(self, means=self.means + 0.5 * noise * np.sqrt(self.variances))

    def to_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "means": self.means, "covariances": self.covariances}

    def count_covariance_parameters(self, covariance: str) -> int:
        """Return the number of free covariance entries, for the estimator's `covariance`."""
        n_contexts, n_states, n_components, n_dimensions = self.means.shape
        entry_count = 1 if covariance == "spherical" else n_dimensions
        if self.is_full:
            entry_count = n_dimensions * (n_dimensions + 1) // 2
        matrix_count = n_states * n_components
        if covariance == "tied":
            matrix_count = 1 if n_components == 1 else n_states
        return int(n_contexts * matrix_count * entry_count)

    def sample_values(
        self, contexts: Int32Array, states: Int32Array, rng: np.random.Generator
    ) -> Float64Array:
        """Return a sampled vector for each entry of `contexts` and `states`."""
        require_table_fits(len(states), self.means.shape[3])
        indices = contexts, states, sample_categorical(self.weights, (contexts, states), rng)
        noise = rng.normal(size=(len(states), self.means.shape[3]))
        values: Float64Array = self.means[indices]
        if not self.is_full:
            return values + noise * self._cholesky_factors[indices]
        for column in range(noise.shape[1]):
            values += self._cholesky_factors[..., column][indices] * noise[:, column, None]
        return values

    def compute_forecast(self, context: int, belief: Float64Array) -> Forecast:
        """Return the moments of the mixture over components and states, weighted by `belief`."""
        mixture_weights = belief[:, None] * self.weights[context]
        mean = np.tensordot(mixture_weights, self.means[context])
        deviations = self.means[context] - mean
        within_covariance = np.tensordot(mixture_weights, self.covariances[context])
        between_covariance = np.einsum("sc,sci,scj->ij", mixture_weights, deviations, deviations)
        return Forecast(
            mean,
            between_covariance
            + (within_covariance if self.is_full else np.diag(within_covariance)),
        )


def compute_variance_floors(values: Float64Array) -> Float64Array:
    """Return a scale-invariant minimum variance per column, from the gaps between its values."""
    floors = []
    has_missing = math.isnan(find_maximum(values))
    for raw_column in values.T:
        column = raw_column[~np.isnan(raw_column)] if has_missing else raw_column
        column = column if len(column) else np.zeros(1)
        sample = np.sort(column[:: len(column) // _SAMPLED_STEPS + 1])
        sample = sample if sample.item(0) < sample.item(-1) else np.sort(column)
        gaps = sample[1:] - sample[:-1]
        gaps.sort()
        gaps = gaps[gaps.searchsorted(0.0, "right") :]
        floor = 0.1 * (_get_median(gaps) if len(gaps) else 0.01 * (abs(column[0]) or 1))
        # The median magnitude can exceed `floor` only if the maximum magnitude does.
        if 1e-12 * max(-sample.item(0), sample.item(-1)) > floor:
            floor = max(floor, 1e-12 * _get_median(np.sort(abs(np.unique(sample)))))
        floors.append(max(floor, 1e-140) ** 2)
    return np.array(floors)


def _get_median(sorted_values: Float64Array) -> float:
    count = len(sorted_values)
    return (sorted_values.item((count - 1) // 2) + sorted_values.item(count // 2)) / 2


def run_k_means(
    points: Float64Array, n_clusters: int, rng: np.random.Generator
) -> tuple[Float64Array, Int64Array]:
    """Return centres and labels from k-means++ (Arthur and Vassilvitskii, 2007) and 5 iterations.

    A cluster may be empty.
    """
    indices = select_initial_centers(points, n_clusters, int(rng.random() * len(points)), rng)
    # With fewer than `n_clusters` distinct points, the remaining centres are uniform samples.
    indices += [int(rng.random() * len(points)) for _ in range(n_clusters - len(indices))]
    centres = points[indices]
    for _ in range(5):
        labels = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        members = labels == np.arange(n_clusters)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
    return centres, labels


def _flatten_gaussians(array: Float64Array) -> Float64Array:
    """Convert `array` [context][state][component][...] to [context][Gaussian][entry]."""
    n_contexts, n_states, n_components = array.shape[:3]
    return array.swapaxes(1, 2).copy().reshape(n_contexts, n_states * n_components, -1)


def _exponentiate_in_place(log_densities: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Replace `log_densities` [step][component][state] by exp(value - maximum), in place.

    Return the maxima and the sums over components.
    """
    components = log_densities.swapaxes(0, 1)
    maxima = components[0].copy()
    for component in components[1:]:
        np.maximum(maxima, component, out=maxima)
    log_densities -= maxima[:, None]
    np.exp(np.maximum(log_densities, -460, out=log_densities), out=log_densities)
    return maxima, sum(components[1:], components[0])

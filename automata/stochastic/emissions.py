"""Emission distributions of hidden states, with one table per context, such as an action."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from automata._core.stochastic import sampling
from automata._core.stochastic.parameter_arrays import compute_symbol_table, estimate_distributions
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.validation import require_table_fits
from automata.stochastic.batches import SequenceBatch


@dataclass(frozen=True)
class FitOptions:
    """The M-step regularization and the kernel options of one fit."""

    smoothing: float = 0.0
    #: The minimum variance in each dimension.
    variance_floors: Float64Array | None = None
    n_jobs: int = 1
    check_cancelled: Callable[[], None] | None = None
    #: The estimator's `covariance`; ``"tied"`` and ``"spherical"`` pool the estimates.
    covariance: str = "diagonal"


class Emissions(ABC):
    """Immutable emission parameters, whose leading axes are `[context][state]`."""

    @abstractmethod
    def compute_log_table(self, batch: SequenceBatch, options: FitOptions) -> Float64Array:
        """Return log-likelihoods `[row][state]`, for the rows of `batch.steps`."""

    @abstractmethod
    def reestimate(self, batch: SequenceBatch, counts: Float64Array, options: FitOptions) -> Self:
        """Return the M-step estimate from `counts`, which has the shape of `compute_log_table`."""

    @abstractmethod
    def extrapolate(self, other: Self, step_size: float) -> Self:
        """Return the parameters `step_size` times as far from these as `other` is."""

    @abstractmethod
    def take(self, states: Int64Array) -> Self:
        """Return the parameters of `states`, which may contain duplicates."""

    @abstractmethod
    def perturb_states(self, states: BoolArray, rng: np.random.Generator) -> Self:
        """Add noise to the states in the mask `states`, to break the symmetry between copies."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the arrays by name."""


@dataclass(frozen=True, eq=False)
class Categorical(Emissions):
    """A categorical distribution over symbols for each context and state."""

    #: [context][state][symbol]
    probabilities: Float64Array

    @classmethod
    def create_random(
        cls, batch: SequenceBatch, n_contexts: int, n_states: int, rng: np.random.Generator
    ) -> Self:
        """Initialize each state to a random perturbation of the symbol frequencies in `batch`."""
        n_symbols = len(batch.symbols)
        require_table_fits(n_contexts * n_states, n_symbols)
        counts = np.bincount(batch.rows, minlength=n_contexts * n_symbols + 1)[:-1] + 0.1
        noise = rng.exponential(size=(n_contexts, n_states, n_symbols)) + 0.01
        return cls(normalize_rows(counts.reshape(n_contexts, 1, -1) * noise))

    @cached_property
    def _log_table(self) -> Float64Array:
        # The last row is for unknown and missing symbols, which are equally likely in every state.
        return compute_symbol_table(self.probabilities)

    def compute_log_table(self, batch: SequenceBatch, options: FitOptions) -> Float64Array:
        return self._log_table

    def reestimate(self, batch: SequenceBatch, counts: Float64Array, options: FitOptions) -> Self:
        n_contexts, n_states, _ = self.probabilities.shape
        by_state = counts[:-1].reshape(n_contexts, -1, n_states).swapaxes(1, 2)
        return type(self)(estimate_distributions(by_state, self.probabilities, options.smoothing))

    def extrapolate(self, other: Self, step_size: float) -> Self:
        return type(self)(extrapolate_logs(self.probabilities, other.probabilities, step_size))

    def take(self, states: Int64Array) -> Self:
        return type(self)(self.probabilities[:, states])

    def perturb_states(self, states: BoolArray, rng: np.random.Generator) -> Self:
        noise = rng.normal(size=self.probabilities.shape) * states[:, None]
        return type(self)(normalize_rows(self.probabilities * np.exp(0.5 * noise)))

    def to_dict(self) -> dict[str, Any]:
        return {"emissions": self.probabilities}


def normalize_rows(weights: Float64Array) -> Float64Array:
    """Return `weights` scaled to a sum of 1 along the last axis."""
    probabilities: Float64Array = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def extrapolate_logs(
    previous: Float64Array, current: Float64Array, step_size: float
) -> Float64Array:
    """Extrapolate from `previous` through `current` in log space, by at most 2 past `current`."""
    ratios = (current / np.maximum(previous, 1e-300)).clip(1e-9, 1e9)
    return normalize_rows(current * np.exp(((step_size - 1) * np.log(ratios)).clip(-2.0, 2.0)))


def sample_categorical(
    distributions: Float64Array, rows: Any, rng: np.random.Generator
) -> Int32Array:
    """Sample from the last axis of `distributions` at `rows`, a tuple of index arrays."""
    cumulative = distributions.cumsum(axis=-1).reshape(-1, distributions.shape[-1])
    flat_rows = np.ravel_multi_index(rows, distributions.shape[:-1]).astype(np.int64)
    return sampling.sample_columns(
        np.ascontiguousarray(cumulative), flat_rows, rng.random(len(flat_rows))
    )


def sample_state_paths(
    starts: Float64Array,
    transitions: Float64Array,
    matrix_indices: Int32Array,
    offsets: Int64Array,
    rng: np.random.Generator,
) -> Int32Array:
    """Sample paths from `starts` `[matrix][state]` and `transitions` `[matrix][source][target]`."""
    cumulative = (
        np.ascontiguousarray(weights.cumsum(axis=-1)) for weights in (starts, transitions)
    )
    return sampling.sample_paths(
        next(cumulative), next(cumulative), matrix_indices, offsets, rng.random(len(matrix_indices))
    )

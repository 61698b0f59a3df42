"""Finite codes for real observations: tile widths, and a quantizer with a grid of bins."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import product
from math import isfinite, prod
from typing import Any, NoReturn

import numpy as np

from automata._core.control.td import TileCoder
from automata.control.episodes import to_symbol
from automata.control.rollout import Codebook, explore
from automata.data import Symbol
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_QUANTIZER_CELLS

#: The number of random steps from which the distribution of observations is estimated.
SAMPLE_STEPS = 2_000
# Environments declare an unbounded dimension as infinite, or as the float32 maximum.
_MAX_DECLARED_RANGE = 1e30


def stack_observations(observations: Sequence[Symbol]) -> Float64Array:
    """Return numbers, or vectors of equal length, as an array `[observation][dimension]`."""
    n_dimensions = len(observations[0]) if isinstance(observations[0], tuple) else 1
    return np.array([_check_vector(n_dimensions, vector) for vector in observations], float)


def estimate_ranges(environment: Any, max_steps: int, seed: int) -> Float64Array:
    """Return each dimension's declared range or, if it is unbounded, that of random steps."""
    space: Any = getattr(environment, "observation_space", None)
    declared: Any = np.inf
    if hasattr(space, "low") and hasattr(space, "high"):
        declared = np.ravel(space.high).astype(float) - np.ravel(space.low)
    if np.all(declared < _MAX_DECLARED_RANGE):
        return np.asarray(declared)
    log = explore(environment, SAMPLE_STEPS, max_steps=max_steps, seed=seed)
    sampled = np.ptp(stack_observations(log.observations), axis=0)
    return np.where(declared < _MAX_DECLARED_RANGE, declared, sampled)


def create_tile_coder(tiles: Sequence[Symbol], n_tilings: int, widths: Float64Array) -> TileCoder:
    """Return a `TileCoder` whose first rows are `tiles`, and that raises `AutomataError`."""
    return TileCoder(tiles, n_tilings, widths, partial(_reject_vector, len(widths)))


def compute_thresholds(vectors: Float64Array, n_bins: int) -> list[list[float]]:
    """Return, per dimension, the thresholds of at most `n_bins` bins of equal frequency."""
    thresholds = []
    for column in vectors.T:
        quantiles = np.quantile(column, np.arange(1, n_bins) / n_bins, method="lower")
        # A threshold belongs to the lower bin, so one at the maximum would separate nothing.
        lower_values = column[column < column.max()]
        clipped = np.minimum(quantiles, lower_values.max()) if len(lower_values) else []
        thresholds.append(np.unique(clipped).tolist())
    return thresholds


class BinCodebook(Codebook):
    """Encodes a real vector as the tuple of its bin indices. Every tuple has a fixed code."""

    def __init__(self, thresholds: Sequence[Sequence[float]]) -> None:
        if prod(len(row) + 1 for row in thresholds) > MAX_QUANTIZER_CELLS:
            raise LimitError(
                f"the bins of {len(thresholds):,} dimensions form more than "
                f"MAX_QUANTIZER_CELLS={MAX_QUANTIZER_CELLS:,} cells; lower n_bins, or wrap the "
                f"environment so that it returns fewer dimensions"
            )
        super().__init__(product(*(range(len(row) + 1) for row in thresholds)))
        self.thresholds = thresholds

    def encode_observation(self, observation: Any) -> int:
        vector = _check_vector(len(self.thresholds), to_symbol(observation))
        return self.codes[tuple(map(bisect_left, self.thresholds, vector, strict=True))]


def _check_vector(n_dimensions: int, observation: Any) -> tuple[float, ...]:
    vector = observation if isinstance(observation, tuple) else (observation,)
    try:
        is_valid = 0 < len(vector) == n_dimensions and all(map(isfinite, vector))
    except TypeError, OverflowError:
        is_valid = False
    if not is_valid:
        _reject_vector(n_dimensions, observation)
    return vector


def _reject_vector(n_dimensions: int, observation: Any) -> NoReturn:
    raise AutomataError(
        f"expected an observation of finite numbers with length {max(n_dimensions, 1):,}, not "
        f"{truncate_repr(observation)}"
    )

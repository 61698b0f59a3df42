"""Trellis weights in the kernels' memory layout: padded, aligned, and scaled or in log space."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.stochastic.forward_backward import SIMD_WIDTH
from automata._core.stochastic.weight_layout import pad_weights, scale_weights
from automata.runtime.arrays import Float64Array

#: The dense stack, and if it is sparse also the `entry_offsets`, `sources` and `packed` arrays of
#: `transition_matrices.pxd`.
type Matrices = tuple[Any, ...]

# Up to this width, unrolled dense code is faster than a sparse index.
UNROLLED_WIDTH = 16
_MAX_SPARSE_DENSITY = 0.3
# Thresholds on the ratio to the largest weight; `forward_backward.pyx` explains them.
_MIN_SAFE_RATIO, _MIN_SCALABLE_RATIO = 1e-50, 1e-90


@dataclass(slots=True)
class PaddedWeights:
    """Start, transition and end weights, padded to a multiple of four states."""

    starts: Float64Array
    matrices: Matrices
    transposed: Matrices
    end: Float64Array

    @classmethod
    def from_logs(
        cls, starts: Float64Array, transitions: Float64Array, end: Float64Array
    ) -> PaddedWeights:
        padded = pad_weights(starts, transitions, end, -np.inf)
        return PaddedWeights(*_index_matrices(*padded, len(end), -np.inf))


@dataclass(slots=True)
class ScaledWeights(PaddedWeights):
    """Weights divided by the maximum of their row or matrix; a shift is the log of that maximum."""

    start_shifts: Float64Array
    matrix_shifts: Float64Array
    end_shift: float
    may_underflow: bool

    @classmethod
    def from_weights(
        cls, starts: Float64Array, transitions: Float64Array, end: Float64Array, *, is_log: bool
    ) -> Self | None:
        """Return the scaled weights, or None if their range is too wide for exact scaling."""
        padded, shifts, min_ratio, min_nonzero_ratio = scale_weights(
            starts, transitions, end, is_log
        )
        may_underflow = min_ratio < _MIN_SAFE_RATIO
        if may_underflow and min_nonzero_ratio < _MIN_SCALABLE_RATIO:
            return None
        return cls(*_index_matrices(*padded, len(end), 0.0), *shifts, may_underflow)


@np.errstate(divide="ignore")
def compute_logs(weights: ArrayLike) -> Float64Array:
    """Return the natural logarithms of `weights`, with -inf for 0 and no warning."""
    logs: Float64Array = np.log(np.asarray(weights))
    return logs


def _index_matrices(
    starts: Float64Array,
    matrices: Float64Array,
    transposed: Float64Array,
    end: Float64Array,
    n_states: int,
    zero_weight: float,
) -> tuple[Float64Array, Matrices, Matrices, Float64Array]:
    """Return the padded arrays, with a sparse index for each stack of matrices that gains by it."""
    if n_states <= UNROLLED_WIDTH or matrices[:, :n_states, :n_states].min() > zero_weight:
        return starts, (matrices,), (transposed,), end
    return (
        starts,
        _pack_matrices(matrices, zero_weight),
        _pack_matrices(transposed, zero_weight),
        end,
    )


def _pack_matrices(dense: Float64Array, zero_weight: float) -> Matrices:
    n_matrices, width, _ = dense.shape
    vectors = dense.reshape(n_matrices, width, -1, SIMD_WIDTH).swapaxes(1, 2)
    is_nonzero = vectors.max(axis=3) > zero_weight
    if not 0 < is_nonzero.mean() <= _MAX_SPARSE_DENSITY:
        return (dense,)
    entry_offsets = np.append(0, is_nonzero.sum(axis=2).cumsum())
    return dense, entry_offsets, is_nonzero.nonzero()[2].astype(np.int32), vectors[is_nonzero]

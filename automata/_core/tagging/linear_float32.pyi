from typing import Protocol

import numpy as np
from numpy.typing import NDArray

PADDING: int

class _CSRMatrix(Protocol):
    @property
    def offsets(self) -> NDArray[np.int64]: ...
    @property
    def features(self) -> NDArray[np.int32]: ...
    @property
    def values(self) -> NDArray[np.float32] | None: ...

def compute_scores(
    matrix: _CSRMatrix, rows: NDArray[np.int64], weights: NDArray[np.float32], n_columns: int
) -> NDArray[np.float64]: ...
def decode_viterbi(
    matrix: _CSRMatrix, offsets: NDArray[np.int64], weights: NDArray[np.float32], n_labels: int
) -> NDArray[np.int32]: ...
def apply_momentum(
    weights: NDArray[np.float32],
    rows: NDArray[np.int64],
    previous: NDArray[np.float32],
    velocity: NDArray[np.float32],
    momentum: float,
) -> None: ...

class AdaGrad:
    @property
    def squared_gradients(self) -> memoryview: ...
    def __init__(
        self, weights: NDArray[np.float32], damping: float, sampling_threshold: float
    ) -> None: ...
    def step(
        self,
        matrix: _CSRMatrix,
        rows: NDArray[np.int64],
        residuals: NDArray[np.float64],
        rate: float,
    ) -> None: ...
    def apply_penalty(self, rate: float, l1: float, l2: float) -> None: ...

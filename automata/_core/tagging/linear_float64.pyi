import numpy as np
from numpy.typing import NDArray

from automata._core.tagging.linear_float32 import _CSRMatrix

def compute_scores(
    matrix: _CSRMatrix, rows: NDArray[np.int64], weights: NDArray[np.float64]
) -> NDArray[np.float64]: ...
def add_gradient(
    matrix: _CSRMatrix,
    rows: NDArray[np.int64],
    residuals: NDArray[np.float64],
    gradient: NDArray[np.float64],
) -> None: ...
def apply_softmax(scores: NDArray[np.float64]) -> NDArray[np.float64]: ...
def factorize_rows(
    matrix: _CSRMatrix, rows: NDArray[np.int64]
) -> tuple[NDArray[np.int32], NDArray[np.int64]]: ...
def add_history_scores(
    scores: NDArray[np.float64],
    offsets: NDArray[np.int64],
    history: NDArray[np.float64],
    reverse: bool,
) -> None: ...
def count_violations(
    codes: NDArray[np.int32], offsets: NDArray[np.int64], is_legal: NDArray[np.bool]
) -> dict[int, int]: ...

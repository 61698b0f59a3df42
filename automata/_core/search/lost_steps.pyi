from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

def compute_bits(
    targets: NDArray[np.int32],
    outputs: NDArray[np.int32],
    actions: NDArray[np.int32],
    observations: NDArray[np.int32],
    offsets: NDArray[np.int64],
    action_probabilities: NDArray[np.float64],
    loss_rate: float,
    error_rate: float,
    n_symbols: int,
    check_cancelled: Callable[[], None] | None,
) -> float: ...

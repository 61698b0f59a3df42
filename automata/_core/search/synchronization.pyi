from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

def find_sequences(
    actions: NDArray[np.int32],
    steps: NDArray[np.int32],
    min_count: int,
    check_cancelled: Callable[[], None] | None,
) -> tuple[NDArray[np.int32], NDArray[np.int32], int]: ...

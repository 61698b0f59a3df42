from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata._core.neural.rnn_forward import CompiledRNN

class IntervalPropagator:
    def __init__(
        self, rnn: CompiledRNN, roundoff: float, slack: float, all_higher_gains: bool
    ) -> None: ...
    def find_boxes(
        self,
        start: NDArray[np.float64],
        initial_label: int,
        targets: NDArray[np.int32],
        outputs: NDArray[np.int32],
        cell_scales: NDArray[np.float64],
        is_cell_state: NDArray[np.uint8],
        history_length: int,
        max_boxes: int,
        check_cancelled: Callable[[], None] | None,
    ) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int32]] | None: ...

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata._core.neural.rnn_forward import CompiledRNN

type _Int32Array = NDArray[np.int32]
type _Float64Array = NDArray[np.float64]
type _CancelCheck = Callable[[], None] | None

class Float32RNN:
    def __init__(self, rnn: CompiledRNN, n_actions: int) -> None: ...
    def run_batch(
        self, states: _Float64Array, actions: _Int32Array, check_cancelled: _CancelCheck
    ) -> tuple[_Float64Array, _Int32Array]: ...
    def unroll_tree(
        self,
        start: _Float64Array,
        parents: _Int32Array,
        actions: _Int32Array,
        check_cancelled: _CancelCheck,
    ) -> tuple[_Float64Array, _Int32Array]: ...

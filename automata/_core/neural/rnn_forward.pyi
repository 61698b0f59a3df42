from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

type _Int32Array = NDArray[np.int32]
type _Float64Array = NDArray[np.float64]
type _AffineMap = tuple[_Float64Array, _Float64Array, _Float64Array]
type _CancelCheck = Callable[[], None] | None

CELLS: tuple[str, ...]

class CompiledRNN:
    step_cost: int
    def __init__(
        self, layers: Sequence[tuple[str, int, float, _AffineMap, _AffineMap]], n_recurrent: int
    ) -> None: ...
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
    def compute_scores(self, states: _Float64Array) -> tuple[_Float64Array, _Int32Array]: ...

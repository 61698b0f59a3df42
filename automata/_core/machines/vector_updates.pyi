import numpy as np
from numpy.typing import NDArray

type _Int32Array = NDArray[np.int32]
type _Int64Array = NDArray[np.int64]
type _BitArray = NDArray[np.uint8]

class Update:
    width: int
    n_actions: int
    cost: int
    def run(
        self, start: _Int32Array, actions: _Int32Array, offsets: _Int64Array
    ) -> tuple[_Int32Array, _Int32Array]: ...
    def enumerate_vectors(
        self, start: _Int32Array, max_vectors: int, with_vectors: bool = False
    ) -> tuple[_Int32Array, _Int32Array, _Int32Array]: ...

class GatherUpdate(Update):
    def __init__(self, sources: _Int32Array, predictions: _Int32Array | None = None) -> None: ...

class PartialMapUpdate(GatherUpdate): ...

class ProductUpdate(Update):
    def __init__(
        self, targets: _Int32Array, width: int, outputs: _Int32Array | None = None
    ) -> None: ...

class GF2Update(Update):
    def __init__(self, updates: _BitArray, readouts: _BitArray, max_output: int) -> None: ...

class RationalUpdate(Update):
    def __init__(
        self,
        offsets: _Int64Array,
        columns: _Int32Array,
        digits: _Int32Array,
        shape: tuple[int, int, int],
        by_output: bool,
    ) -> None: ...

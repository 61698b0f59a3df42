import numpy as np
from numpy.typing import NDArray

type _Int32Array = NDArray[np.int32]
type _Int64Array = NDArray[np.int64]

def trace_transitions(
    targets: _Int32Array, symbols: _Int32Array, offsets: _Int64Array, start: int
) -> _Int32Array: ...
def choose_defined_symbols(
    targets: _Int32Array, draws: _Int32Array, offsets: _Int64Array
) -> _Int32Array: ...
def compute_bfs_order(targets: _Int32Array, start: int) -> _Int32Array: ...
def factorize_rows(rows: _Int32Array) -> _Int32Array: ...
def find_shortest_difference(
    left_targets: _Int32Array,
    left_outputs: _Int32Array,
    right_targets: _Int32Array,
    right_outputs: _Int32Array,
    left_start: int = 0,
    right_start: int = 0,
) -> _Int32Array | None: ...
def count_backward_reads(
    targets: _Int32Array, symbols: _Int32Array, offsets: _Int64Array
) -> _Int64Array: ...

import numpy as np
from numpy.typing import NDArray

from automata._core.machines.vector_updates import Update

type _Int32Array = NDArray[np.int32]
type _Int64Array = NDArray[np.int64]
type _BitArray = NDArray[np.uint8]

def compute_basis(
    update: Update | None, seeds: _Int32Array, features: _BitArray, prime: int, max_rank: int
) -> tuple[_Int32Array, _Int32Array, _Int32Array, int] | None: ...
def find_shortest_difference(
    left: Update,
    right: Update,
    start: _Int32Array,
    actions: _Int32Array,
    outputs: _Int32Array,
    products: _Int64Array,
    n_states: int,
    max_pairs: int,
) -> tuple[bool, _Int32Array | None]: ...
def flag_independent_steps(
    update: Update,
    start: _Int32Array,
    actions: _Int32Array,
    offsets: _Int64Array,
    support: _BitArray,
    extend_support: bool,
) -> NDArray[np.bool_]: ...

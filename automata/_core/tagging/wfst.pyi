import numpy as np
from numpy.typing import NDArray

type _Int32Array = NDArray[np.int32]
type _SortedArcs = tuple[NDArray[np.int64], _Int32Array, _Int32Array, _Int32Array]

def compose_graphs(
    left: _SortedArcs, right: _SortedArcs, starts: _Int32Array, max_arcs: int
) -> tuple[_Int32Array, _Int32Array] | None: ...
def find_coaccessible_nodes(
    sources: _Int32Array, targets: _Int32Array, accepts: NDArray[np.bool_]
) -> NDArray[np.bool_]: ...
def score_paths(
    sources: _Int32Array,
    targets: _Int32Array,
    weights: NDArray[np.float64],
    starts: NDArray[np.uint8],
    accepts: NDArray[np.uint8],
    use_max: bool,
) -> tuple[float, NDArray[np.float64], _Int32Array] | None: ...

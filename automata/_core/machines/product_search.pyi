import numpy as np
from numpy.typing import NDArray

type _Int32Array = NDArray[np.int32]

def find_shortest_path(
    offsets: _Int32Array,
    labels: _Int32Array,
    targets: _Int32Array,
    state_flags: NDArray[np.uint8],
    monitor: _Int32Array,
    monitor_flags: NDArray[np.uint8],
    start: int,
    max_pairs: int,
) -> tuple[_Int32Array | None, int, int]: ...

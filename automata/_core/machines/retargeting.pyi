import numpy as np
from numpy.typing import NDArray

type _Int32Array = NDArray[np.int32]

UNOBSERVED: int

def find_open_targets(
    targets: _Int32Array,
    outputs: _Int32Array,
    labels: _Int32Array | None,
    classes: _Int32Array,
    actions: _Int32Array,
    expected: _Int32Array,
    path: _Int32Array,
    offsets: NDArray[np.int64],
    transitions: NDArray[np.int64],
    max_work: int,
) -> NDArray[np.int8]: ...
def find_open_sources(
    sources: _Int32Array,
    initial: _Int32Array,
    classes: _Int32Array,
    actions: _Int32Array,
    outputs: _Int32Array,
    offsets: NDArray[np.int64],
    support: NDArray[np.int64],
    max_work: int,
) -> NDArray[np.int8]: ...

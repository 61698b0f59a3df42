import numpy as np
from numpy.typing import NDArray

def partition_bounds(
    sets: list[tuple[int, ...]],
) -> tuple[list[tuple[int, ...]], list[list[int]]]: ...
def expand_labels(
    edges: NDArray[np.int32], label_codes: list[list[int]], max_edges: int
) -> NDArray[np.int32] | None: ...
def build_quotient(
    targets: NDArray[np.int32], labels: NDArray[np.int32], blocks: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...

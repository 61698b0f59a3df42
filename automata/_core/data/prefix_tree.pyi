import numpy as np
from numpy.typing import NDArray

def build_tree(
    symbols: NDArray[np.int32], offsets: NDArray[np.int64], n_symbols: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]: ...

import numpy as np
from numpy.typing import NDArray

def refine_partition(
    targets: NDArray[np.int32], initial: NDArray[np.int32]
) -> NDArray[np.int32]: ...

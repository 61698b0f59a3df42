"""Type aliases for the arrays that are passed between Python and the kernels."""

import numpy as np
from numpy.typing import NDArray

type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type Float64Array = NDArray[np.float64]

#: The sentinel for a missing target or output in a table of codes.
NONE = -1

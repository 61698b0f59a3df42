from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def compute_expected_counts(
    weights: NDArray[np.float32],
    labels: Int32Array,
    offsets: Int64Array,
    indices: Int64Array,
    multiplicities: Float64Array,
    beam: float,
    check_cancelled: Callable[[], None] | None,
) -> tuple[Float64Array, float, int]: ...
def filter_steps(
    transitions: Float64Array,
    ends: Float64Array,
    start: Float64Array,
    symbols: Int32Array,
    offsets: Int64Array,
) -> tuple[Float64Array, Float64Array, Float64Array]: ...
def sum_log_rising(prior: float, counts: Float64Array) -> float: ...

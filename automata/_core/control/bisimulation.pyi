from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def refine_partition(
    features: Float64Array,
    offsets: Int64Array,
    sources: Int32Array,
    probabilities: Float64Array,
    tolerance: float,
    rounding: float,
    check_cancelled: Callable[[], None] | None,
) -> Int32Array: ...

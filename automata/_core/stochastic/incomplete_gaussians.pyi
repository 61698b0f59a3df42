from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def process_steps(
    values: Float64Array,
    steps: Int64Array,
    offsets: Int64Array,
    contexts: Int32Array,
    means: Float64Array,
    covariances: Float64Array,
    is_full: bool,
    table: Float64Array,
    sums: Float64Array | None,
    check_cancelled: Callable[[], None] | None,
) -> None: ...

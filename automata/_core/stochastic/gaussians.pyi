from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array

def compute_log_densities(
    values: Float64Array,
    contexts: Int32Array | None,
    means: Float64Array,
    whiteners: Float64Array,
    log_peaks: Float64Array,
    n_gaussians: int,
    check_cancelled: Callable[[], None] | None,
) -> Float64Array: ...
def compute_moments(
    values: Float64Array,
    contexts: Int32Array | None,
    means: Float64Array,
    weights: Float64Array,
    n_entries: int,
    check_cancelled: Callable[[], None] | None,
) -> Float64Array: ...

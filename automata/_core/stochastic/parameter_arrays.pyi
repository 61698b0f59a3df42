from automata.runtime.arrays import Float64Array

def compute_symbol_table(probabilities: Float64Array) -> Float64Array: ...
def estimate_distributions(
    counts: Float64Array, previous: Float64Array, smoothing: float
) -> Float64Array: ...
def pack_gaussians(
    weights: Float64Array, means: Float64Array, spreads: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array]: ...
def estimate_gaussians(
    sums: Float64Array,
    masses: Float64Array,
    means: Float64Array,
    covariances: Float64Array,
    floors: Float64Array,
    smoothing: float,
    pooled_axis: int,
) -> tuple[Float64Array, Float64Array]: ...

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def run_sweeps(
    offsets: Int64Array,
    targets: Int32Array,
    probabilities: Float64Array,
    rewards: Float64Array,
    discount: float,
    values: Float64Array,
    choices: Int32Array,
    max_span: float,
    max_sweeps: int,
) -> tuple[float, float]: ...

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def run_filter(
    operators: Float64Array,
    readouts: Float64Array,
    resets: Float64Array,
    floor: float,
    initial: Float64Array,
    actions: Int32Array,
    observations: Int32Array,
    offsets: Int64Array,
    uniforms: Float64Array | None,
) -> tuple[Float64Array, Float64Array]: ...

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def sample_columns(
    cumulative: Float64Array, rows: Int64Array, uniforms: Float64Array
) -> Int32Array: ...
def sample_paths(
    starts: Float64Array,
    transitions: Float64Array,
    matrix_indices: Int32Array,
    offsets: Int64Array,
    uniforms: Float64Array,
) -> Int32Array: ...

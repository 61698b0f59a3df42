from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def decode_transitions(
    log_transitions: Float64Array,
    log_ends: Float64Array,
    log_start: Float64Array,
    symbols: Int32Array,
    offsets: Int64Array,
) -> Int64Array: ...

from automata.runtime.arrays import Float64Array

def advance_belief(
    log_belief: Float64Array, transitions: Float64Array, log_emissions: Float64Array
) -> tuple[Float64Array, float]: ...

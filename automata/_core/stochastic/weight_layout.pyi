from automata.runtime.arrays import Float64Array

type _PaddedArrays = tuple[Float64Array, Float64Array, Float64Array, Float64Array]

def pad_weights(
    starts: Float64Array, transitions: Float64Array, end: Float64Array, zero_weight: float
) -> _PaddedArrays: ...
def scale_weights(
    starts: Float64Array, transitions: Float64Array, end: Float64Array, is_log: bool
) -> tuple[_PaddedArrays, tuple[Float64Array, Float64Array, float], float, float]: ...

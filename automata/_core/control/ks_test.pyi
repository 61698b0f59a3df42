from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

def find_best_split(
    groups: Int32Array,
    n_groups: int,
    scores: Float64Array,
    offsets: Int64Array,
    min_size: int,
    min_gap: float,
) -> tuple[int, float, int, int, float, float]: ...

from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array

def find_best_paths(
    weights: object,
    emissions: Float64Array,
    steps: object,
    last_wins: bool,
    first: int,
    last: int,
    path: Int32Array,
    scores: Float64Array,
    check_cancelled: Callable[[], None] | None,
) -> None: ...

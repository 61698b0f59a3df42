from collections.abc import Callable, Mapping

from automata.runtime.arrays import Float64Array

SIMD_WIDTH: int

def run_forward_backward(
    weights: object,
    emissions: Float64Array,
    is_log: bool,
    steps: object,
    is_pruned: bool,
    first: int,
    last: int,
    out: Mapping[str, Float64Array],
    check_cancelled: Callable[[], None] | None,
) -> None: ...

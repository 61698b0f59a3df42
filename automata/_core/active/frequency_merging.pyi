from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

class StateMerger:
    is_truncated: bool
    def __init__(
        self,
        tree: Int32Array,
        n_outputs: int,
        log_threshold: float,
        check_cancelled: Callable[[], None] | None,
    ) -> None: ...
    def merge_states(self, max_states: int) -> list[tuple[int, ...]]: ...

def find_rivals(
    tree: Int32Array,
    offsets: Int32Array,
    outputs: Int32Array,
    targets: Int32Array,
    probabilities: Float64Array,
    row_counts: Int64Array,
    n_actions: int,
    min_log_ratio: float,
    check_cancelled: Callable[[], None] | None,
) -> Int32Array: ...

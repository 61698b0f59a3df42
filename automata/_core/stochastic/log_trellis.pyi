from collections.abc import Callable, Mapping

from automata.runtime.arrays import Float64Array, Int32Array

class TrellisWorkspace:
    def __init__(
        self,
        weights: object,
        emissions: Float64Array,
        steps: object,
        is_pruned: bool,
        first: int,
        last: int,
        check_cancelled: Callable[[], None] | None,
    ) -> None: ...
    def run_forward_backward(self, out: Mapping[str, Float64Array]) -> None: ...
    def find_best_paths(self, paths: Int32Array, scores: Float64Array, last_wins: bool) -> None: ...
    def sample_paths(self, paths: Int32Array, uniforms: Float64Array) -> None: ...

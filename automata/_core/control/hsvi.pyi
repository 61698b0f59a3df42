from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

class HSVISearch:
    lower: float
    upper: float
    n_bytes: int
    def __init__(
        self,
        transitions: tuple[Int64Array, Int32Array, Float64Array],
        emissions: tuple[Int64Array, Int32Array, Float64Array],
        rewards: Float64Array,
        start: Float64Array,
        n_observations: int,
        discount: float,
        seed: int,
    ) -> None: ...
    def initialize_bounds(
        self, tolerance: float, check_cancelled: Callable[[], None] | None
    ) -> None: ...
    def run_trials(
        self, precision: float, work: int, check_cancelled: Callable[[], None] | None
    ) -> None: ...
    def export_vectors(self) -> tuple[Float64Array, Int32Array]: ...

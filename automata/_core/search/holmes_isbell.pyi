from collections.abc import Callable

from automata.runtime.arrays import Int32Array

class HolmesIsbellLearner:
    n_nodes: int
    work_done: int
    def __init__(
        self,
        parents: Int32Array,
        incoming: Int32Array,
        outputs: Int32Array,
        n_actions: int,
        n_observations: int,
        check_cancelled: Callable[[], None],
    ) -> None: ...
    def run_slice(self, work: int, max_nodes: int) -> bool | None: ...
    def get_tables(self) -> tuple[Int32Array, Int32Array]: ...

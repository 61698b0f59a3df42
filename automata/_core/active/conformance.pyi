from automata._core.active.query_cache import QueryCache
from automata.runtime.arrays import Int32Array

class TestRunner:
    n_passed: int
    def __init__(
        self,
        cache: QueryCache,
        targets: Int32Array,
        outputs: Int32Array,
        labels: Int32Array | None,
        seed: int,
    ) -> None: ...
    def run_exhaustive(self, middle_length: int, all_suffixes: bool) -> Int32Array | None: ...
    def run_random_wp(self, count: int, length: int) -> Int32Array | None: ...
    def run_random_walks(self, steps: int, length: int) -> Int32Array | None: ...

from collections.abc import Callable

from automata.runtime.arrays import BoolArray, Float64Array, Int64Array

class CandidateSet:
    def __init__(
        self, n_channels: int, penalty: float, min_length: int, max_length: int
    ) -> None: ...

class PELT(CandidateSet):
    def find_ends(
        self,
        values: Float64Array,
        allowed: BoolArray,
        interval_offsets: Int64Array,
        check_cancelled: Callable[[], None] | None,
    ) -> Int64Array: ...

class OnlineDetector(CandidateSet):
    def feed(
        self,
        values: Float64Array,
        is_forced_end: BoolArray,
        check_cancelled: Callable[[], None] | None,
    ) -> list[tuple[int, int]]: ...
    def close(self) -> list[tuple[int, int]]: ...

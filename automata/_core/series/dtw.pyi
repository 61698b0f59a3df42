from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int64Array

LANES: int
MAX_VALUE: float

def is_in_range(values: Float64Array) -> bool: ...
def align_pair(
    query_array: object,
    reference_array: object,
    window: int,
    normalize: bool,
    max_path_cells: int = 0,
) -> tuple[float, Int64Array | None] | None: ...

class Collection:
    def __init__(self, values: Float64Array, offsets: Int64Array) -> None: ...
    def compute_distances(
        self, query: Float64Array, window: int, normalize: bool
    ) -> list[float]: ...

class DTWWorkspace:
    def __init__(
        self,
        queries: Collection,
        references: Collection,
        window: int,
        normalize: bool,
        check_cancelled: Callable[[], None] | None,
    ) -> None: ...
    def fill_matrix(self, matrix: Float64Array, chunk: int, n_chunks: int) -> None: ...
    def find_nearest(
        self, nearest: Int64Array, distances: Float64Array, chunk: int, n_chunks: int
    ) -> None: ...

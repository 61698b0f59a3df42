from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata.runtime.arrays import Int32Array

MAX_SEARCH_DIMENSIONS: int

class BerlekampMassey:
    length: int
    work_done: int
    def __init__(
        self, codes: Int32Array, n_digits: int, max_length: int, check_cancelled: Callable[[], None]
    ) -> None: ...
    def run_slice(self, work: int) -> bool: ...
    def get_coefficients(self) -> NDArray[np.uint8]: ...

class MatrixSearch:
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
    def start_search(self, dimension: int) -> None: ...
    def run_slice(self, work: int) -> bool | None: ...
    def get_images(self) -> tuple[Int32Array, Int32Array]: ...

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata._core.search.partial_model import PartialModel

MAX_WORD_LENGTH: int

def compute_tree_depth(parents: NDArray[np.int32]) -> int: ...

class BitsetDFA(PartialModel):
    def __init__(
        self,
        parents: NDArray[np.int32],
        incoming: NDArray[np.int32],
        outputs: NDArray[np.int32],
        capacity: int,
        check_cancelled: Callable[[], None] | None,
    ) -> None: ...

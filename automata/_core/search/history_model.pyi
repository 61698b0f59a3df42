from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata._core.search.partial_model import PartialModel

class HistoryModel(PartialModel):
    def __init__(
        self,
        parents: NDArray[np.int32],
        incoming: NDArray[np.int32],
        outputs: NDArray[np.int32],
        n_actions: int,
        n_observations: int,
        is_suffix_tree: bool,
        tree_form: bool,
        capacity: int,
        check_cancelled: Callable[[], None] | None,
        max_sparse_array: int | None = None,
    ) -> None: ...

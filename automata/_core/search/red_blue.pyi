from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata._core.search.partial_model import PartialModel

def pack_rows(
    rows: NDArray[np.int32], keys: NDArray[np.int32], n_rows: int, n_keys: int
) -> NDArray[np.int32]: ...

class RedBlueModel(PartialModel):
    def __init__(
        self,
        parents: NDArray[np.int32],
        incoming: NDArray[np.int32],
        outputs: NDArray[np.int32],
        surprisals: NDArray[np.uint16],
        n_actions: int,
        has_transition_outputs: bool,
        capacity: int,
        check_cancelled: Callable[[], None] | None,
        observation_counts: NDArray[np.int32] | None = None,
    ) -> None: ...
    def set_noise_model(self, penalty: int, noise_allowance: int) -> None: ...

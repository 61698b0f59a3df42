from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from automata.runtime.arrays import Int32Array

MAX_STATES: int
MAX_SYMBOLS: int
MAX_LABELS: int
BLOCK_SIZE: int

def compute_class_code_nats(targets: Int32Array) -> float: ...
def anneal_classifier(
    symbols: NDArray[np.uint8],
    block_offsets: Int32Array,
    labels: NDArray[np.uint8],
    n_labels: int,
    initial_targets: Int32Array,
    label_concentration: float,
    table_weight: float,
    temperature: float,
    max_failures: int,
    work: int,
    seed: int,
    check_cancelled: Callable[[], None] | None,
) -> tuple[Int32Array, Int32Array, float, int]: ...

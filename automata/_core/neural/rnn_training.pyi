from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

NOISE_POOL_SIZE: int

class Trainer:
    def __init__(
        self,
        parents: NDArray[np.int32],
        incoming: NDArray[np.int32],
        target_offsets: NDArray[np.int32],
        labels: NDArray[np.int32],
        counts: NDArray[np.float32],
        group_offsets: NDArray[np.int32],
        n_actions: int,
        n_labels: int,
        n_units: int,
        second_order: bool,
        normals: NDArray[np.float32],
        seed: int,
        check_cancelled: Callable[[], None] | None,
    ) -> None: ...
    @property
    def weights(self) -> tuple[NDArray[np.float32], ...]: ...
    @property
    def gradients(self) -> tuple[NDArray[np.float32], ...]: ...
    def compute_loss(self, gain: float, tree: int = 0) -> tuple[float, int]: ...
    def run_epoch(
        self, gain: float, learning_rate: float, noise: float, l1_penalty: float, tree: int = 0
    ) -> float: ...

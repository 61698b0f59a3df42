from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

class InvalidFeatureValue(Exception): ...

class DictIndex:
    def __init__(self, names: list[tuple[str, str | None]]) -> None: ...
    @property
    def names(self) -> list[tuple[str, str | None]]: ...
    def build_matrix(
        self,
        tokens: list[Any],
        offsets: NDArray[np.int64],
        mark_boundaries: bool,
        can_grow: bool,
        selected_keys: Container[str] | None,
    ) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32] | None]: ...

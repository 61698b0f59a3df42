from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

type _CSRArrays = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32] | None]

class TextFunction(IntEnum):
    LOWER = 0
    SHAPE = 1
    PREFIX = 2
    SUFFIX = 3

def compute_word_shape(text: str) -> str: ...

class TextColumnEncoder:
    def __init__(
        self,
        column: int,
        stages: list[tuple[int, int, int]],
        transforms: list[tuple[int, dict[str, int]]],
    ) -> None: ...
    def encode_tokens(
        self, tokens: list[Any], can_grow: bool, codes: NDArray[np.int32], start: int
    ) -> None: ...

class TemplateIndex:
    def __init__(
        self, parts: NDArray[np.int32], part_offsets: NDArray[np.int32], records: NDArray[np.int32]
    ) -> None: ...
    def get_records(self) -> NDArray[np.int32]: ...
    def build_matrix(
        self,
        codes: NDArray[np.int32],
        offsets: NDArray[np.int64],
        mark_boundaries: bool,
        can_grow: bool,
    ) -> _CSRArrays: ...

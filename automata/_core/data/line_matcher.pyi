from collections.abc import Buffer
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

class Opcode(IntEnum):
    GREEDY = 0
    LAZY = 1
    POSSESSIVE = 2
    SPLIT = 3
    JUMP = 4
    SAVE = 5
    AT_START = 6
    AT_END = 7
    AT_BOUNDARY = 8
    ACCEPT = 9

class LineStatus(IntEnum):
    BLANK = 0
    UNMATCHED = 1
    MATCHED = 2
    UNDECIDED = 3

class LineMatcher:
    def __init__(
        self, instructions: list[tuple[int, int, int, int]], sets: ArrayLike, group_count: int
    ) -> None: ...
    def search_lines(
        self, text: Buffer
    ) -> tuple[NDArray[np.int32], NDArray[np.uint8], NDArray[np.int32]]: ...

def decode_spans(text: bytes, spans: NDArray[np.int32]) -> list[str]: ...

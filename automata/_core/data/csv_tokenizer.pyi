from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import NDArray

class RowError(Exception): ...

class CsvTokenizer:
    line: int
    def __init__(
        self,
        separator: int,
        selected: Sequence[int],
        min_width: int,
        width: int,
        line: int,
        high_cardinality: Container[int] = (),
        quoting: bool = True,
        numeric: Sequence[int] = (),
        decimal_mark: int = ...,
    ) -> None: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_cells(self) -> int: ...
    @property
    def has_decimal_mark(self) -> bool: ...
    def feed(self, text: bytes) -> int: ...
    def get_numbers(self) -> NDArray[np.float64]: ...
    def get_lines(self) -> NDArray[np.int32]: ...
    def get_column(self, index: int) -> tuple[list[str], NDArray[np.int32]]: ...
    def get_padded_column(
        self, index: int, max_length: int
    ) -> tuple[NDArray[np.bytes_], NDArray[np.int32]] | None: ...

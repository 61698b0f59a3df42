from collections.abc import Callable
from typing import Any

from automata._core.control.td import TablePolicy
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

SECTION_COUNT: int

class OptionLearner(TablePolicy):
    def __init__(
        self,
        settings: Any,
        table: Float64Array,
        describe_options: Callable[[int], Float64Array],
        sequences: Int32Array,
        offsets: Int64Array,
        rate: float,
        exploration: float,
        seed: int,
    ) -> None: ...

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from automata._core.control.rollout import Policy
from automata.runtime.arrays import Float64Array, Int32Array

class TablePolicy(Policy):
    table: Float64Array

class TileCoder:
    rows: dict[Any, int]
    n_tilings: int
    def __init__(
        self,
        tiles: Iterable[Any],
        n_tilings: int,
        widths: Float64Array,
        reject_observation: Callable[[Any], NoReturn],
    ) -> None: ...
    def encode_observations(self, observations: Sequence[Any]) -> Int32Array: ...

class TDLearner(TablePolicy):
    gain: float
    restart_value: float
    def __init__(
        self,
        settings: Any,
        table: Float64Array,
        rate: float,
        exploration: float,
        temperature: float,
        seed: int,
    ) -> None: ...
    def set_tile_coder(self, tile_coder: TileCoder, symbols: Sequence[Any]) -> None: ...

class SegmentationLearner(TablePolicy):
    def __init__(
        self, settings: Any, table: Float64Array, rate: float, temperature: float, seed: int
    ) -> None: ...

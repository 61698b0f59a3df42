from collections.abc import Callable, Hashable
from typing import Any

from automata.runtime.arrays import Int32Array

class BudgetExhausted(Exception): ...

class SUL:
    n_actions: int
    is_labelled: bool
    last_output_only: bool
    is_stepwise: bool
    is_native: bool
    query_count: int
    step_count: int
    max_queries: int
    max_steps: int
    check_cancelled: Callable[[], None] | None
    def __init__(
        self, actions: tuple[Hashable, ...], intern: Callable[[Any], int], is_labelled: bool
    ) -> None: ...
    def use_table(self, targets: Int32Array, outputs: Int32Array, initial_label: int) -> None: ...
    def use_steps(self, reset: Callable[[], Any], step: Callable[[Any], Any]) -> None: ...
    def announce_steps(self, announce: Callable[[Any], None]) -> None: ...
    def use_function(self, function: Callable[[Any], Any], last_output_only: bool) -> None: ...
    def run(self, word: list[int], needs_reset: bool = True) -> list[int]: ...

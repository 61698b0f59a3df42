from collections.abc import Hashable, Iterable

from automata.runtime.arrays import Int32Array

class Simulator:
    def __init__(
        self,
        action_codes: dict[Hashable, int],
        observations: Iterable[Hashable],
        targets: Int32Array,
        outputs: Int32Array,
    ) -> None: ...
    def step(self, action: Hashable) -> Hashable: ...
    def _run_word(self, word: Iterable[Hashable]) -> list[Hashable] | None: ...
    def _find_end_state(self, word: Iterable[Hashable]) -> int | None: ...

"""The single trace of a system that has no reset."""

from array import array
from collections.abc import Callable

import numpy as np

from automata._core.active.sul import SUL, BudgetExhausted
from automata.active.errors import format_word
from automata.active.sul import GrowingAlphabet
from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Int32Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_CACHED_WORDS, MAX_HOMING_LENGTH


class TraceRecorder:
    """Executes actions on the SUL, and records the action and output code of every step."""

    def __init__(
        self,
        sul: SUL,
        step: Callable[[Symbol], Symbol],
        actions: Alphabet,
        observations: GrowingAlphabet,
        max_states: int,
    ) -> None:
        self.actions = actions
        self.observations = observations
        self.action_codes = array("i")
        self.output_codes = array("i")
        self._sul = sul
        self._max_states = max_states
        sul.use_steps(tuple, step)
        sul.query_count = 1

    def __len__(self) -> int:
        return len(self.action_codes)

    def execute_word(self, word: list[int]) -> list[int]:
        """Execute `word` from the current state, and return its outputs."""
        if len(self.action_codes) > MAX_CACHED_WORDS:
            raise BudgetExhausted("memory")
        try:
            outputs = self._sul.run(word, needs_reset=False)
        except TimeoutError as error:
            raise AutomataError(
                "the system timed out, and with reset=False a query cannot be retried"
            ) from error
        self.action_codes.extend(word)
        self.output_codes.extend(outputs)
        return outputs

    def get_actions(self, start: int = 0, end: int | None = None) -> Int32Array:
        """Return the action codes of the steps from `start` to `end`."""
        return np.array(self.action_codes[start:end], np.int32)

    def get_outputs(self, start: int = 0, end: int | None = None) -> Int32Array:
        """Return the output codes of the steps from `start` to `end`."""
        return np.array(self.output_codes[start:end], np.int32)

    def require_outputs(self, expected: Int32Array) -> None:
        """Raise unless the trace's outputs equal `expected`, those of the oracle's model."""
        mismatches = np.flatnonzero(expected != self.get_outputs())
        if len(mismatches):
            index = int(mismatches[0])
            raise AutomataError(
                f"the oracle is wrong about the system: after "
                f"{format_word(self.actions.decode(self.get_actions(0, index + 1)))} it expects "
                f"{truncate_repr(self.observations[expected[index]])}, but the system output "
                f"{truncate_repr(self.observations[self.output_codes[index]])}"
            )

    def require_homing_fits(self, length: int, min_size: int) -> None:
        """Raise if a homing sequence's `length`, or the implied `min_size`, exceeds its limit."""
        if length > MAX_HOMING_LENGTH or min_size > self._max_states:
            raise LimitError(
                f"no homing sequence of up to {MAX_HOMING_LENGTH:,} actions was found for a model "
                f"of size up to max_states={self._max_states:,}; the system is not "
                f"deterministic, or too large in this representation"
            )

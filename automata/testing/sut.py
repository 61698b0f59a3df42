"""The adapter that maps a model's actions to calls of the system under test."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from automata.active.object_adapter import ObjectAdapter, Step
from automata.data import Symbol
from automata.data.character_class import get_bounds
from automata.machines import Machine, Moore, System
from automata.machines.base import require_machine
from automata.runtime.errors import AutomataError, format_count, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.testing.assertions import Mismatch

_MAX_SHOWN_CALLS = 60


@pickle_as_record("testing.raised", "error")
@dataclass(eq=False)
class Raised:
    """The outcome of a call that raised an exception which is not an observation of the model."""

    error: Exception

    def __repr__(self) -> str:
        return f"raises {self.error!r}"


class SystemUnderTest:
    """An object or function under test, in any of the forms that `assert_conforms` describes."""

    specification_name = "model"

    def __init__(self, model: Machine, system: Any, step: Step | None) -> None:
        self.model = require_machine(model)
        self.is_classifier = isinstance(model, Moore)
        if isinstance(system, System):
            system = system.start()
        elif isinstance(system, Moore):
            system = system.classify
        if self.is_classifier and not callable(system):
            raise AutomataError(f"expected a function of a word, not {truncate_repr(system)}")
        self._system = system
        self._adapter = ObjectAdapter(system, model.actions, step)
        self._uses_strings = all(get_bounds(action) for action in model.actions)

    def reset_target(self) -> Any:
        """Return the object in its initial state, by resetting or constructing it."""
        self._adapter.reset()
        return self._adapter.target

    def execute_action(self, target: Any, action: Symbol) -> Any:
        """Execute `action` on `target`, a result of `reset_target`, and return the outcome."""
        try:
            return self._adapter.execute_action(target, action)
        except Exception as error:
            return self._convert_error(error)

    def find_difference(
        self, word: Sequence[Symbol], expected: Sequence[Symbol]
    ) -> tuple[list[Any], Any] | None:
        """Run `word`; return the expected outputs up to the first wrong output, and that output."""
        target = self.reset_target()
        for length, (action, output) in enumerate(zip(word, expected, strict=True), 1):
            if (actual := self.execute_action(target, action)) != output:
                return list(expected[:length]), actual
        return None

    def compute_key(self, key: Callable[[Any], Hashable]) -> Hashable:
        """Return the state in which the last word left the object, as `key` encodes it."""
        return key(self._adapter.target)

    def classify_word(self, word: Sequence[Any]) -> Any:
        """Return the label that the function under test gives to `word`."""
        try:
            return self._system("".join(word) if self._uses_strings else tuple(word))
        except Exception as error:
            return self._convert_error(error)

    def make_mismatch(
        self, word: Sequence[Symbol], expected: Sequence[Symbol], actual: Any, note: str
    ) -> Mismatch:
        """Return the error for `word`, whose last output `actual` is the first unexpected one."""
        name = self.specification_name
        if self.is_classifier:
            calls = [repr("".join(map(str, word)) if self._uses_strings else tuple(word))]
            lines = [f"the function differs from the model{note}:"]
        else:
            calls = list(map(self._adapter.format_call, word))
            count = format_count(len(word), "call")
            lines = [f"the system differs from the {name} after {count}{note}:"]
        passed_lines = [
            f"  {call} {_format_outcome(output)}"
            for call, output in zip(calls[:-1], expected, strict=False)
        ]
        if len(passed_lines) > _MAX_SHOWN_CALLS:
            passed_lines[_MAX_SHOWN_CALLS // 2 : -_MAX_SHOWN_CALLS // 2] = [
                "  ... (all are in .word)"
            ]
        last_output = expected[-1]
        expected_text = f"{'' if isinstance(last_output, Raised) else 'says '}{last_output!r}"
        lines += passed_lines
        lines.append(f"  {calls[-1]} {_format_outcome(actual)}, but the {name} {expected_text}")
        cause = actual.error if isinstance(actual, Raised) else None
        answers = (
            last_output.error if isinstance(last_output, Raised) else last_output,
            cause or actual,
        )
        error = Mismatch("\n".join(lines), tuple(word), answers)
        error.__cause__ = cause
        return error

    def _convert_error(self, error: Exception) -> Any:
        class_names = (error_type.__name__ for error_type in type(error).__mro__[:-2])
        return next(
            (name for name in class_names if name in self.model.observations), Raised(error)
        )


def _format_outcome(outcome: Any) -> str:
    return repr(outcome) if isinstance(outcome, Raised) else f"-> {outcome!r}"

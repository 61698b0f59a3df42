"""Differential testing: a reference object runs in lockstep with the system under test."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from typing import Any

from automata.active.object_adapter import SETUP_ERRORS, ObjectAdapter, Step, is_factory
from automata.active.sul import resolve_actions
from automata.data import Symbol
from automata.data.alphabet import unwrap_array
from automata.machines import Machine, Mealy
from automata.machines.nfa import determinize_if_nfa
from automata.runtime.errors import AutomataError, truncate_repr
from automata.testing.sut import Raised, SystemUnderTest


class ReferenceSystemUnderTest(SystemUnderTest):
    """A system whose expected outputs come from a reference object, which may be infinite-state.

    `model` has one state and permits every word, so it only drives the generation of tests.
    """

    specification_name = "reference"

    def __init__(
        self, reference: Any, system: Any, actions: Iterable[Symbol] | None, step: Step | None
    ) -> None:
        if actions is None and not hasattr(reference, "actions"):
            raise AutomataError(
                f"expected a model, not {truncate_repr(reference)}; to use it as a reference "
                f"implementation, pass actions"
            )
        alphabet = resolve_actions(reference, actions)
        if reference is system and not is_factory(system):
            raise AutomataError("the reference and the system are the same object")
        super().__init__(Mealy({0: dict.fromkeys(alphabet, (None, 0))}), system, step)
        self._reference = ObjectAdapter(reference, alphabet, step)
        self._reference.reset()
        self._reference.validate_arguments()
        #: The actions for which the reference has raised on every call so far.
        self.always_raising = dict.fromkeys(alphabet)

    def find_difference(
        self, word: Sequence[Symbol], expected: Sequence[Symbol]
    ) -> tuple[list[Any], Any] | None:
        target = self.reset_target()
        self._reference.reset()
        reference = self._reference.target
        outputs = []
        for action in word:
            try:
                output = self._reference.execute_action(reference, action)
                self.always_raising.pop(action, None)
            except SETUP_ERRORS:
                raise
            except Exception as error:
                output = Raised(error)
            actual = self.execute_action(target, action)
            # A later call may mutate a returned container before the failure is reported.
            outputs.append(copy(output) if isinstance(output, list | dict | set) else output)
            if not ((output is reference and actual is target) or _are_equal(output, actual)):
                return outputs, actual
        return None

    def compute_key(self, key: Callable[[Any], Hashable]) -> Hashable:
        return key(self._reference.target), super().compute_key(key)


def create_sut(
    model: Any, system: Any, actions: Iterable[Symbol] | None, step: Step | None
) -> SystemUnderTest:
    """Return the adapter that compares `system` with `model`, a model or a reference object."""
    model, system = determinize_if_nfa(model), determinize_if_nfa(system)
    if not isinstance(model, Machine) and (is_factory(model) or hasattr(model, "reset")):
        return ReferenceSystemUnderTest(model, system, actions, step)
    if actions is None:
        return SystemUnderTest(model, system, step)
    if isinstance(model, Machine):
        raise AutomataError("actions applies to a reference object; a model has its own actions")
    raise AutomataError(
        f"the reference must be a class, a function that makes a new object, or an object with "
        f"reset(), not {truncate_repr(model)}"
    )


def _are_equal(expected: Any, actual: Any) -> bool:
    if isinstance(expected, Raised):
        return isinstance(actual, Raised) and any(
            error_type.__name__ == type(expected.error).__name__
            for error_type in type(actual.error).__mro__
        )
    expected, actual = unwrap_array(expected), unwrap_array(actual)
    # The second term makes NaN equal to NaN.
    return bool(expected == actual or (expected != expected and actual != actual))

"""A Hypothesis state machine that runs an object in lockstep with its model."""

import re
from collections.abc import Callable
from typing import Any

from automata.active.object_adapter import Step
from automata.data import Symbol
from automata.machines import System
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.optional import make_import_error
from automata.testing.sut import SystemUnderTest

try:
    from hypothesis.stateful import RuleBasedStateMachine, rule
except ImportError as error:
    raise make_import_error("hypothesis", "strategies", error) from None


def state_machine(
    model: System, system: Any, *, step: Step | None = None
) -> type[RuleBasedStateMachine]:
    """Return a `RuleBasedStateMachine` with one rule per action, which checks its output.

    Assign its ``TestCase`` to a name that pytest collects, or subclass it to add invariants:
    ``self.system`` is the object under test.

    Parameters
    ----------
    model, system, step
        As for `assert_conforms`.

    Returns
    -------
    type
        A subclass of `RuleBasedStateMachine`.

    Raises
    ------
    AutomataError
        If `model` is not a `System`.
    """
    if not isinstance(model, System):
        raise AutomataError(
            f"a state machine needs a model of a system, not {truncate_repr(model)}"
        )
    sut = SystemUnderTest(model, system, step)

    class Conforms(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.system = sut.reset_target()
            self.simulation = model.start()
            self.word: list[Symbol] = []

    def create_rule_function(action: Symbol) -> Callable[[Conforms], None]:
        def execute_action(self: Conforms) -> None:
            __tracebackhide__ = True
            try:
                expected = self.simulation.step(action)
            except AutomataError:
                # The partial model is undefined for this action in the current state.
                return
            self.word.append(action)
            if (actual := sut.execute_action(self.system, action)) != expected:
                raise sut.make_mismatch(self.word, model.run(self.word), actual, "")

        return execute_action

    for action in model.actions:
        name = "do_" + re.sub(r"\W+", "_", str(action), flags=re.ASCII).strip("_")
        while hasattr(Conforms, name):
            name += "_"
        function = create_rule_function(action)
        function.__name__ = function.__qualname__ = name
        setattr(Conforms, name, rule()(function))
    return Conforms

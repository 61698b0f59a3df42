"""The setup that `learn` and `check` share: the SUL, its budgets and progress reporting."""

from collections.abc import Callable
from contextlib import ExitStack

from automata._core.active.sul import SUL
from automata.active.instance_pool import InstancePool
from automata.active.line_protocol import LineSystem
from automata.active.membership_oracle import MembershipOracle
from automata.active.sul import (
    GrowingAlphabet,
    SystemLike,
    connect_system,
    get_step_function,
    is_function,
)
from automata.active.trace_recorder import TraceRecorder
from automata.data import Alphabet
from automata.machines import System
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError
from automata.runtime.validation import check_int

_MAX_BUDGET = 2**62
_MAX_RETRIES = 10_000


class ProgressCallback:
    """A cancellation check that also reports the text of `format_status` as progress."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.format_status: Callable[[], str] = str

    def __call__(self) -> None:
        self._budget.check_cancelled()
        if self._budget.should_report:
            self._budget.report_progress(self.format_status())


class Experiment:
    """A system and its `SUL` adapter. Every acquired resource is registered with `cleanup`."""

    def __init__(
        self,
        system: SystemLike,
        actions: Alphabet,
        observations: GrowingAlphabet,
        is_labelled: bool,
        budget: Budget,
        cleanup: ExitStack,
    ) -> None:
        self._system = system
        self._actions = actions
        self._observations = observations
        self._cleanup = cleanup
        self.progress = ProgressCallback(budget)
        self.sul = SUL(tuple(actions), observations.intern, is_labelled)
        self.sul.check_cancelled = self.progress if budget.needs_polling else None
        # `format_status` references the learner, which would keep its cache in a reference cycle.
        cleanup.callback(setattr, self.progress, "format_status", str)
        if isinstance(system, LineSystem):
            system.prepare(actions, is_labelled)
            system.check_cancelled = self.sul.check_cancelled
            cleanup.callback(setattr, system, "check_cancelled", None)
            cleanup.callback(system.close)

    def set_budgets(self, max_queries: int | None, max_steps: int | None) -> None:
        """Validate and set `max_queries` and `max_steps`; None is unlimited."""
        if max_queries is not None:
            self.sul.max_queries = min(check_int("max_queries", max_queries, 1), _MAX_BUDGET)
        if max_steps is not None:
            self.sul.max_steps = min(check_int("max_steps", max_steps, 1), _MAX_BUDGET)

    def create_membership_oracle(
        self, retries: int, seed: int, *, allow_native: bool, enumerate_states: bool
    ) -> MembershipOracle:
        """Connect a resettable system. A model becomes a table only if `enumerate_states`."""
        retries = check_int("retries", retries, 0, _MAX_RETRIES)
        system = self._system
        if isinstance(system, System) and not enumerate_states:
            system = system.run
        connect_system(
            self.sul, system, self._actions, self._observations, allow_native=allow_native
        )
        oracle = MembershipOracle(
            self.sul, self._actions, self._observations, retries, seed, self.progress
        )
        self._cleanup.callback(oracle.close)
        return oracle

    def attach_pool(self, pool: InstancePool) -> None:
        """Validate the instances of `pool`, and let the budget cancel a wait for them."""
        pool.check_cancelled = self.sul.check_cancelled
        for instance in pool.instances:
            if isinstance(instance, LineSystem):
                instance.prepare(self._actions, self.sul.is_labelled)

    def connect_stepwise(self, representation: str) -> None:
        """Connect a resettable system whose next action may depend on its outputs."""
        if is_function(self._system):
            raise AutomataError(
                f"representation={representation!r} chooses each action after the previous "
                f"output, so it needs reset() and step(action) instead of a function of words"
            )
        connect_system(
            self.sul, self._system, self._actions, self._observations, allow_native=False
        )

    def create_trace_recorder(self, max_states: int) -> TraceRecorder:
        """Connect a system that has no reset."""
        step = get_step_function(self._system, self._actions, self._observations)
        return TraceRecorder(self.sul, step, self._actions, self._observations, max_states)

"""Deterministic work limits, and the state of a round-based scheduling loop."""

from dataclasses import dataclass
from typing import Literal

from automata.runtime.budget import UNLIMITED

type StopReason = Literal["proof", "budget", "timeout", "interrupt"]


@dataclass(frozen=True)
class WorkLimit:
    """A limit on the total work, which grows with the work that the incumbent required."""

    min_work: float
    max_work: float
    #: The limit is this multiple of the work at the last improvement, within the two bounds.
    incumbent_factor: float = 2

    def get_limit(self, work_at_incumbent: int | None) -> float:
        """Return the total work at which to stop; it is `max_work` while there is no incumbent."""
        if work_at_incumbent is None:
            return self.max_work
        return min(self.max_work, max(self.min_work, self.incumbent_factor * work_at_incumbent))


@dataclass
class Schedule:
    """The slice length and the last improvement of a loop that runs solvers in rounds."""

    work_limit: WorkLimit
    #: The work per round of a solver with weight 1. It starts low, so that easy data returns early.
    slice_work: int
    best_cost: int = UNLIMITED
    #: The total work when `best_cost` was recorded, or None if there is no incumbent.
    work_at_incumbent: int | None = None

    @property
    def limit(self) -> float:
        """The total work at which to stop, unless the incumbent improves first."""
        return self.work_limit.get_limit(self.work_at_incumbent)

    def record_cost(self, cost: int | None, work_done: int) -> None:
        """Record an improvement at `work_done` if `cost` is below `best_cost`."""
        if cost is not None and cost < self.best_cost:
            self.best_cost = cost
            self.work_at_incumbent = work_done

    def grow_slice(self, max_slice_work: int) -> None:
        """Multiply `slice_work` by 1.5, up to `max_slice_work`."""
        self.slice_work = min(max_slice_work, self.slice_work + self.slice_work // 2)

"""The interface of the resumable solvers in a portfolio."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from automata.search.search_spaces import Tables
from automata.search.size_bounds import ModelSize

#: The work charged per Python call, so that many trivial sizes also consume the budget.
CALL_WORK = 1_000


class Incumbent(NamedTuple):
    """The best consistent tables that a solver has found, with their size."""

    model_size: ModelSize
    tables: Tables


class Solver(ABC):
    """A resumable solver. Its results depend only on the sequence of `run_until` calls."""

    #: The smallest consistent tables found so far.
    incumbent: Incumbent | None = None
    #: Whether the search is exhausted or has reached its memory limit.
    is_finished = False
    #: The maximum number of parallel jobs; it never affects the results.
    n_jobs = 1

    @property
    @abstractmethod
    def work_done(self) -> int:
        """The work done so far, in units of about ten nanoseconds."""

    @abstractmethod
    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        """Search for a model below `best_bits` until `work_done` reaches about `work_limit`."""

"""Errors of a system under learning, and the run that they report."""

from typing import NamedTuple

from automata.active.change import format_word as format_word
from automata.active.result import Learned
from automata.data import Symbol
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import pickle_as_error, pickle_as_record


@pickle_as_record("active.run", "actions observations")
class Run(NamedTuple):
    """A word and its observed outputs; the last observation belongs to the whole word."""

    actions: tuple[Symbol, ...]
    observations: tuple[Symbol, ...]


@pickle_as_error("active.nondeterminism_error")
class NondeterminismError(AutomataError):
    """The system has two outputs for one word. `runs` holds both, up to the first difference."""

    def __init__(self, message: str, runs: tuple[Run, ...] = ()) -> None:
        super().__init__(message)
        self.runs = runs


@pickle_as_error("active.not_connected_error")
class NotConnectedError(AutomataError):
    """A system without a reset cannot return to some states. `result` models the others."""

    def __init__(self, message: str, result: Learned | None = None) -> None:
        super().__init__(message)
        self.result = result


@pickle_as_error("active.program_error")
class ProgramError(AutomataError):
    """A program under test failed to start, timed out, exited or violated the protocol."""


class CacheInvalidated(Exception):
    """Raised to restart a learner whose cache was replaced because of a conflicting output."""

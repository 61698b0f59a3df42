"""Systems whose state is a vector, which can be exponentially smaller than their state space."""

from abc import abstractmethod

from automata._core.machines.vector_updates import Update
from automata.machines.base import System
from automata.runtime.arrays import Int32Array, Int64Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_TABLE_ENTRIES
from automata.runtime.pickling import pickle_as_error
from automata.runtime.validation import check_int

#: The first limit tried by constructions that retry with growing limits.
INITIAL_SIZE_LIMIT = 512


class VectorSystem(System):
    """A system whose state is an integer vector, advanced by an `Update`."""

    @property
    @abstractmethod
    def _update(self) -> Update: ...

    def mealy_table(self, max_size: int) -> tuple[Int32Array, Int32Array]:
        return enumerate_states(self._update, self._initial_state, max_size, "states")[:2]

    def _enumerate_first_states(self, max_states: int) -> tuple[Int32Array, Int32Array]:
        limit = compute_max_vectors(self._update, max_states)
        return self._update.enumerate_vectors(self._initial_state, limit)[:2]

    def _run_from_state(
        self, state: Int32Array, action_codes: Int32Array, offsets: Int64Array
    ) -> tuple[Int32Array, Int32Array]:
        return self._update.run(state, action_codes, offsets)


def enumerate_states(
    update: Update, start: Int32Array, max_size: int, unit: str, with_vectors: bool = False
) -> tuple[Int32Array, Int32Array, Int32Array]:
    """Return the targets, outputs and optionally the vectors of the states that `start` reaches.

    Raise `StateLimitError`, whose message counts in `unit`, above `max_size` states.
    """
    limit = compute_max_vectors(update, max_size)
    targets, outputs, vectors = update.enumerate_vectors(start, limit, with_vectors)
    if targets.max() >= len(targets):
        raise make_state_limit_error(limit, max_size, unit)
    return targets, outputs, vectors


def check_max_size(max_size: int) -> int:
    """Validate `max_size`, and clamp it to the kernels' int32 range."""
    return min(check_int("max_size", max_size, min_value=1), 2**30)


def compute_max_vectors(update: Update, max_size: int) -> int:
    """Return the number of vectors allowed by both `max_size` and `MAX_TABLE_ENTRIES`."""
    return max(1, min(max_size, MAX_TABLE_ENTRIES // max(update.width, update.n_actions)))


@pickle_as_error("machines.size_limit_error")
class StateLimitError(LimitError):
    """A construction exceeded `limit` nodes."""

    limit: int


def make_state_limit_error(limit: int, max_size: int, unit: str) -> StateLimitError:
    """Return the error for a construction that exceeded `limit`, which is at most `max_size`."""
    hint = "raise max_size to allow more" if limit == max_size else "that is the limit"
    error = StateLimitError(f"this model needs more than {limit:,} {unit}; {hint}")
    error.limit = limit
    return error

"""Timeouts, cancellation and progress reporting for long calls."""

import sys
import threading
import time
from numbers import Real
from types import TracebackType
from typing import Literal, Self

lazy from tqdm import tqdm

from automata.runtime.errors import AutomataError, truncate_repr

#: A work, iteration or bit count that no call reaches.
UNLIMITED = 2**62
_PROGRESS_DELAY_SECONDS = 1.0


class Cancelled(Exception):
    """Raised to unwind a kernel on timeout or interrupt. The owner of the `Budget` catches it."""

    def __init__(self, reason: Literal["timeout", "interrupt"]) -> None:
        super().__init__(reason)
        self.reason = reason


class Budget:
    """The deadline, stop event and progress line of one long call.

    Kernels call `check_cancelled` every few milliseconds, from any thread. Use it as a context
    manager: exiting the block, also by Ctrl-C, cancels every kernel that still runs under it.

    Parameters
    ----------
    timeout
        The time limit in seconds, or None for no limit.
    stop
        An event that cancels the call when it is set.
    progress
        Whether to show progress. None shows it only in a terminal or a notebook.
    """

    def __init__(
        self,
        timeout: float | None = None,
        stop: threading.Event | None = None,
        progress: bool | None = False,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
            raise AutomataError(f"timeout must be 0 or more seconds, not {truncate_repr(timeout)}")
        if stop is not None and not callable(getattr(stop, "is_set", None)):
            raise AutomataError(f"stop must be a threading.Event, not {truncate_repr(stop)}")
        self._start_time = time.monotonic()
        self._deadline = None if timeout is None else self._start_time + timeout
        self._stop_event = stop
        self._is_closed = False
        self._shows_progress = _is_interactive() if progress is None else progress
        self._progress_line: _ProgressLine | None = None

    @property
    def elapsed(self) -> float:
        """Seconds since the budget was created."""
        return time.monotonic() - self._start_time

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the budget is closed, `stop` is set or the deadline has passed."""
        if self._is_closed or (self._stop_event is not None and self._stop_event.is_set()):
            raise Cancelled("interrupt")
        if self._deadline is not None and time.monotonic() >= self._deadline:
            raise Cancelled("timeout")

    @property
    def needs_polling(self) -> bool:
        """Whether `check_cancelled` or `report_progress` has any effect in a single thread."""
        return self._stop_event is not None or self._deadline is not None or self._shows_progress

    @property
    def should_report(self) -> bool:
        """Whether `report_progress` would print, so that callers can skip formatting a status."""
        return self._shows_progress and self.elapsed >= _PROGRESS_DELAY_SECONDS

    def report_progress(self, status: str) -> None:
        """Show `status` on standard error, if the call has run for at least a second."""
        if self.should_report:
            self._progress_line = self._progress_line or _ProgressLine()
            self._progress_line.set_text(f"[{self.elapsed:.0f} s] {status}")

    def __reduce__(self) -> tuple[type[Self], tuple[float | None]]:
        """Pickle only the remaining time, since the stop event cannot cross processes."""
        remaining_seconds = (
            None if self._deadline is None else max(0.0, self._deadline - time.monotonic())
        )
        return type(self), (remaining_seconds,)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def close(self) -> None:
        """Cancel every kernel that runs under this budget, and remove the progress line."""
        self._is_closed = True
        if self._progress_line is not None:
            self._progress_line.close()


class _ProgressLine:
    def __init__(self) -> None:
        self._bar = tqdm(bar_format="{desc}", leave=False, miniters=0, mininterval=0.2)

    def set_text(self, text: str) -> None:
        self._bar.set_description_str(text, refresh=False)
        self._bar.update()

    def close(self) -> None:
        self._bar.close()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

"""The journal: a query log with one JSON line for each run, from which learning resumes."""

import json
import os
import time
from collections.abc import Iterator
from typing import IO, Any

from automata.active.errors import Run
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.runtime.errors import AutomataError
from automata.runtime.files import FilePath, make_line_error, require_writable, to_path
from automata.runtime.limits import MAX_LINE_LENGTH
from automata.runtime.versions import require_readable

_VERSION = 1
#: Each run before this marker counts as one vote; later runs are majority results.
FLAKY = "flaky"
#: The system has contradicted the runs before this marker, so they are ignored.
STALE = "stale"
_SYNC_INTERVAL_SECONDS = 1.0


class Journal:
    """An append-only query log. A last line that was truncated by a crash is dropped.

    Attributes
    ----------
    output_mode
        The observable outputs of each run: ``"steps"``, ``"labels"`` or ``"last label"``. None if
        the file is new.
    """

    def __init__(self, path: FilePath) -> None:
        require_writable(path)
        self.path = to_path(path)
        self.output_mode: str | None = None
        self._file: IO[bytes] | None = None
        self._valid_byte_count = 0
        self._last_sync_time = time.monotonic()
        if self.path.exists() and not self.path.is_file():
            raise AutomataError(f"cannot write {path}: it is not a regular file")
        if self.path.exists() and self.path.stat().st_size:
            with self.path.open("rb") as file:
                header = file.readline(1000)
                match _parse_line(header):
                    case None if _is_truncated_header(header):
                        return
                    case {"automata_journal": 1, "shows": str(output_mode)}:
                        self.output_mode = output_mode
                    case {"automata_journal": int(version)}:
                        require_readable(str(path), version, _VERSION)
            if self.output_mode is None:
                raise AutomataError(f"{path} is not a journal; name a new file")

    def read_entries(self, output_mode: str) -> Iterator[tuple[int, Run | str]]:
        """Yield each run, or the marker `FLAKY` or `STALE`, with its line number."""
        if self.output_mode is None:
            return
        if self.output_mode != output_mode:
            raise AutomataError(
                f"the runs in {self.path} show {self.output_mode}, but this system shows "
                f"{output_mode}; name a new journal"
            )
        with self.path.open("rb") as file:
            self._valid_byte_count = len(file.readline())
            for line_number, line in enumerate(
                iter(lambda: file.readline(MAX_LINE_LENGTH), b""), 2
            ):
                entry = _parse_line(line)
                if entry is None and not line.endswith(b"\n") and not file.peek(1):
                    return
                self._valid_byte_count += len(line)
                if entry in ({FLAKY: True}, {STALE: True}):
                    yield line_number, next(iter(entry))
                elif line.strip():
                    yield line_number, self._parse_run(entry, line_number)

    def _parse_run(self, entry: Any, line_number: int) -> Run:
        try:
            run = Run(
                actions=tuple(map(symbol_from_json, entry["actions"])),
                observations=tuple(map(symbol_from_json, entry["observations"])),
            )
        except TypeError, KeyError, ValueError, RecursionError, AutomataError:
            raise make_line_error(self.path, line_number, "this is not a run") from None
        expected_count = (
            1
            if self.output_mode == "last label"
            else len(run.actions) + (self.output_mode == "labels")
        )
        if len(run.observations) != expected_count:
            raise make_line_error(
                self.path, line_number, f"this run should have {expected_count} observations"
            )
        return run

    def open_for_append(self, output_mode: str) -> None:
        """Open the file for appending; `read_entries` must have been exhausted."""
        self._file = self.path.open("a+b")
        if self.output_mode is None:
            self._file.truncate(0)
            self._append_entry({"automata_journal": _VERSION, "shows": output_mode})
            return
        self._file.truncate(self._valid_byte_count)
        self._file.seek(-1, os.SEEK_END)
        if self._file.read(1) != b"\n":
            self._file.write(b"\n")

    def write_run(self, run: Run) -> None:
        """Append `run` as one line."""
        self._append_entry(
            {
                "actions": list(map(symbol_to_json, run.actions)),
                "observations": list(map(symbol_to_json, run.observations)),
            }
        )

    def write_marker(self, marker: str) -> None:
        """Append `FLAKY` or `STALE`."""
        self._append_entry({marker: True})

    def _append_entry(self, entry: dict[str, Any]) -> None:
        assert self._file is not None
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
        if time.monotonic() - self._last_sync_time > _SYNC_INTERVAL_SECONDS:
            os.fsync(self._file.fileno())
            self._last_sync_time = time.monotonic()

    def close(self) -> None:
        """Close the file, if it is open."""
        if self._file is not None:
            self._file.close()


def _is_truncated_header(line: bytes) -> bool:
    """Return whether `line` is the whole of a file whose header a crash cut short."""
    prefix = b'{"automata_journal"'
    return line.startswith(prefix) and len(line) < 1000 and not line.endswith(b"\n")


def _parse_line(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError, RecursionError:
        return None

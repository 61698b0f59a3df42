"""Prevents a command from writing to a file that it reads, or twice to one file.

`runtime.files` reports each file that it reads or is about to write, so a command needs no check
of its own. Files are compared by device and inode, which covers links and redirected streams.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from automata.runtime.errors import AutomataError

type _FileId = tuple[int, int]


@dataclass
class _FileAccesses:
    input_names: dict[_FileId, str] = field(default_factory=dict)
    output_names: dict[_FileId, str] = field(default_factory=dict)
    #: Resolved paths, since an output may not exist yet.
    declared_outputs: set[str] = field(default_factory=set)


_ACCESSES: ContextVar[_FileAccesses | None] = ContextVar("file_accesses", default=None)


@contextmanager
def protect_inputs() -> Iterator[None]:
    """Raise `AutomataError` as soon as one file is both an input and an output of the block."""
    with _ACCESSES.set(_FileAccesses()):
        record_output(sys.stdout, "standard output")
        yield


def record_input(file: Path | IO[Any], name: str) -> None:
    """Record that `file` is read. Outside `protect_inputs`, this does nothing."""
    if (accesses := _ACCESSES.get()) and (file_id := _get_file_id(file)):
        accesses.input_names.setdefault(file_id, name)
        _validate_access(accesses, file_id)


def record_output(file: Path | IO[Any], name: str) -> None:
    """Record that `file` will be written. Outside `protect_inputs`, this does nothing."""
    if (accesses := _ACCESSES.get()) and (file_id := _get_file_id(file)):
        accesses.output_names[file_id] = name
        _validate_access(accesses, file_id)


def declare_output(path: Path, name: str) -> None:
    """Record an output before the work starts, and reject a second declaration of `path`."""
    if accesses := _ACCESSES.get():
        if (resolved_path := os.path.realpath(path)) in accesses.declared_outputs:
            raise AutomataError(f"{name} is named twice; each output needs a file of its own")
        accesses.declared_outputs.add(resolved_path)
        record_output(Path(resolved_path), name)


def _get_file_id(file: Path | IO[Any]) -> _FileId | None:
    """Return None for a missing file, a pipe, a terminal or an in-memory stream."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.stat(file if isinstance(file, Path) else file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _validate_access(accesses: _FileAccesses, file_id: _FileId) -> None:
    if file_id in accesses.input_names and file_id in accesses.output_names:
        input_name, output_name = accesses.input_names[file_id], accesses.output_names[file_id]
        alias = "" if input_name == output_name else f" ({input_name})"
        raise AutomataError(f"{output_name} is also the input{alias}; write to another file")

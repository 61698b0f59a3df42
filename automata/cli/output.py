"""Output functions, exit statuses and interrupt handling of the subcommands."""

import json
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any
lazy import shlex

import click

from automata.data import Symbol
from automata.draw.labels import escape_unprintable

GUESS_MARK = "(guess)"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
progress_option = click.option(
    "--progress/--no-progress", default=None, help="By default, shown in a terminal."
)


class ExitStatus(IntEnum):
    """Exit statuses. A command returns one, or None for success."""

    SUCCESS = 0
    DIFFERENT = 1
    INVALID_INPUT = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def print_result(text: str) -> None:
    """Print `text` on standard output, and escape characters that its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON; a non-serializable symbol becomes ``str(symbol)``."""
    print_result(json.dumps(value, default=str))


def print_warning(text: str) -> None:
    """Print `text` on standard error, with unprintable characters escaped."""
    click.echo("\n".join(map(escape_unprintable, filter(None, text.split("\n")))), err=True)


def print_error(text: str) -> None:
    """Print an error on standard error."""
    print_warning(f"Error: {text}")


def format_shell_word(word: Iterable[Symbol]) -> str:
    """Format `word` as shell-quoted arguments of ``automata run``."""
    return shlex.join(map(escape_unprintable, word)) or "(the empty word)"


@contextmanager
def stop_on_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT sets; a second one raises `KeyboardInterrupt`."""
    stop = threading.Event()

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop.set()

    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    previous_handler = signal.signal(signal.SIGINT, request_stop)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous_handler)

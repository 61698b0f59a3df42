"""Options that select the system under learning, the equivalence oracle and the budgets."""

import functools
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from automata import formats, worlds
from automata.active import Program, Server
from automata.active.line_protocol import LineSystem
from automata.cli.model_options import WORLD_HELP, Callback, parse_word
from automata.cli.output import ExitStatus, print_warning, progress_option, stop_on_interrupt
from automata.data import Symbol
from automata.machines import Machine
from automata.machines.base import require_machine
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.files import read_text, split_lines
from automata.runtime.limits import MAX_LINE_LENGTH
from automata.runtime.overwrite_guard import record_input

ORACLE_HELP = "random_wp[:TESTS], random_walk[:STEPS], w[:EXTRA] or wp[:EXTRA]; repeatable."

_PROGRAM_OPTIONS = (
    "reset", "banner", "reply_timeout", "on_silence", "on_exit", "prompt", "pause",
    "reply_pattern", "stderr", "crlf",
)  # fmt: skip
_BOOLEAN_REPLIES = {"1": True, "true": True, "0": False, "false": False}


class _BooleanReplies(LineSystem):
    """A system whose replies are 1 and 0, or true and false."""

    def reset(self) -> Any:
        return _parse_boolean_reply(super().reset())  # type: ignore[safe-super]

    def step(self, action: Symbol) -> Any:
        return _parse_boolean_reply(super().step(action))


class _AcceptorProgram(_BooleanReplies, Program):
    pass


class _AcceptorServer(_BooleanReplies, Server):
    pass


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5):
        raise click.UsageError(f"--connect needs HOST:PORT, not {truncate_repr(text)}")
    return host.removeprefix("[").removesuffix("]"), int(port)


def _parse_boolean_reply(reply: str | None) -> Symbol:
    return _BOOLEAN_REPLIES.get(str(reply).strip().lower(), reply)


@dataclass(frozen=True)
class SULSource:
    """The options that select a command's system under learning."""

    world: str | None
    model_path: str | None
    address: str | None
    program_options: dict[str, Any]

    def create_system(self, command: Sequence[str], *, is_acceptor: bool) -> LineSystem | Machine:
        """Return the model, or the program or server, with boolean replies if `is_acceptor`."""
        sources = command or None, self.address, self.world, self.model_path
        if sum(source is not None for source in sources) != 1:
            raise click.UsageError(
                "specify exactly one system: a command after --, --connect, --world or --simulate"
            )
        if command:
            for argument in command:
                record_input(Path(argument), argument)
            return (_AcceptorProgram if is_acceptor else Program)(command, **self.program_options)
        if self.address is not None:
            if "stderr" in self.program_options:
                raise click.UsageError("--stderr applies only to a command")
            server_type = _AcceptorServer if is_acceptor else Server
            return server_type(*_parse_address(self.address), **self.program_options)
        if self.program_options:
            name = next(iter(self.program_options))
            raise click.UsageError(f"--{name.replace('_', '-')} applies only to a command")
        if self.model_path is not None:
            return require_machine(formats.load(self.model_path))
        return worlds.by_name(self.world or "")


def add_sul_options(callback: Callback) -> Callback:
    """Add the options of a system under test; the command gets them as `source`."""

    @click.option("--reset", metavar="LINE", help="Reset with this line, instead of restarting.")
    @click.option("--banner", type=int, metavar="N", help="Lines that the program starts with.")
    @click.option("--reply-timeout", type=float, metavar="SECONDS", help="[default: 10]")
    @click.option("--on-silence", metavar="TEXT", help="Observe this when no reply comes.")
    @click.option("--on-exit", metavar="TEXT", help="Observe this once the program has ended.")
    @click.option("--prompt", metavar="TEXT", help="Each reply ends with this text.")
    @click.option("--pause", type=float, metavar="SECONDS", help="Each reply ends with a pause.")
    @click.option("--reply-pattern", metavar="REGEX", help="Observe this part of each reply.")
    @click.option("--stderr", is_flag=True, default=None, help="Read standard error as replies.")
    @click.option("--crlf", is_flag=True, default=None, help="End each input line with CR LF.")
    @click.option("--connect", metavar="HOST:PORT", help="A TCP server instead of a command.")
    @click.option("--world", metavar="NAME", help=WORLD_HELP.replace("a file", "a command"))
    @click.option("--simulate", metavar="MODEL", help="A model file instead of a command.")
    @functools.wraps(callback)
    def collect_options(
        world: str | None, simulate: str | None, connect: str | None, **kwargs: Any
    ) -> Any:
        values = {name: kwargs.pop(name) for name in _PROGRAM_OPTIONS}
        program_options = {name: value for name, value in values.items() if value is not None}
        return callback(source=SULSource(world, simulate, connect, program_options), **kwargs)

    return collect_options


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM and SIGHUP set, so that the program is closed.

    After SIGTERM or SIGHUP, leaving the block exits with 128 plus the signal number.
    """
    received_signals: list[int] = []

    def request_stop(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        stop.set()

    with stop_on_interrupt() as stop, ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal.valid_signals():
                is_termination = getattr(signal_number, "name", None) in ("SIGTERM", "SIGHUP")
                # An ignored signal, as under nohup, stays ignored.
                if is_termination and signal.getsignal(signal_number) == signal.SIG_DFL:
                    cleanup.callback(
                        signal.signal, signal_number, signal.signal(signal_number, request_stop)
                    )
        try:
            yield stop
        except AutomataError as error:
            if not stop.is_set():
                raise
            print_warning(f"Interrupted: {error}")
            raise click.exceptions.Exit(
                128 + received_signals[0] if received_signals else ExitStatus.INTERRUPTED
            ) from None
    if received_signals:
        raise click.exceptions.Exit(128 + received_signals[0])


def add_experiment_options(callback: Callback) -> Callback:
    """Add the oracle and budget options, named after the parameters of `learn` and `check`."""

    @click.option("--oracle", multiple=True, metavar="NAME", help=ORACLE_HELP)
    @click.option("--max-queries", type=int, metavar="N", help="Stop after this many runs.")
    @click.option("--max-steps", type=int, metavar="N", help="Stop after this many actions.")
    @click.option("--timeout", type=float, metavar="SECONDS", help="Stop after this long.")
    @click.option("--seed", type=int, default=0, help="For the random tests.")
    @progress_option
    @functools.wraps(callback)
    def collect_options(oracle: Sequence[str], **kwargs: Any) -> Any:
        return callback(oracle=oracle or None, **kwargs)

    return collect_options


def parse_actions(
    action_lists: Sequence[str], path: str | None, system: LineSystem | Machine
) -> list[Symbol] | None:
    """Parse the actions of ``-a`` and of the file `path`; None selects all of a model's actions."""
    texts = [part.strip() for text in action_lists for part in text.split(",")]
    if "" in texts:
        raise click.UsageError(
            f"there is an empty action in {truncate_repr(','.join(action_lists))}"
        )
    if path is not None:
        lines = split_lines(read_text(path, MAX_LINE_LENGTH), path)
        texts += [line.strip() for _, line in lines if line.strip()]
    if isinstance(system, Machine):
        return parse_word(system.actions, texts) if texts or path else None
    if not texts:
        raise click.UsageError("specify the program's actions, with -a or --actions-file")
    return list(texts)

"""The text protocol of a process or a TCP server: one line for each action, and a reply to it."""

import os
import re
import select
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Self

from automata.active.errors import ProgramError, format_word
from automata.data import Alphabet, Symbol
from automata.data.io.abbadingo import format_distinct_symbols
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_REPLY_BYTES
from automata.runtime.validation import check_int, check_positive

_BLOCK_BYTES = 1 << 16
_MAX_STDERR_BYTES = 600
_MAX_RECENT_ACTIONS = 13
_MAX_TIMEOUT_SECONDS = 86_400
_CANCELLATION_INTERVAL_SECONDS = 0.05


class LineSystem(ABC):
    """A system behind file descriptors. `Program` documents the parameters."""

    #: Called periodically while the system blocks; it raises to cancel the wait.
    check_cancelled: Callable[[], None] | None = None
    #: The name of the system in error messages.
    _name: str

    def __init__(
        self,
        *,
        reset: str | bytes | None,
        banner: int,
        reply_timeout: float,
        on_silence: str | None,
        on_exit: str | None,
        prompt: str | None,
        pause: float | None,
        reply_pattern: str | re.Pattern[str] | None,
        crlf: bool,
    ) -> None:
        if prompt is not None and not (isinstance(prompt, str) and prompt):
            raise AutomataError(f"prompt must be a non-empty string, not {truncate_repr(prompt)}")
        if prompt is not None and (pause is not None or banner):
            raise AutomataError(
                "prompt ends every reply and the startup output, so it excludes pause and banner"
            )
        self._line_ending = b"\r\n" if crlf else b"\n"
        self._reset_line = None if reset is None else self._encode_line(reset)
        self._banner = check_int("banner", banner)
        self._reply_timeout = check_positive("reply_timeout", reply_timeout, _MAX_TIMEOUT_SECONDS)
        self._on_silence = on_silence
        self._on_exit = on_exit
        self._prompt = None if prompt is None else _encode_text(prompt)
        self._pause = (
            None if pause is None else check_positive("pause", pause, _MAX_TIMEOUT_SECONDS)
        )
        self._reply_pattern = None if reply_pattern is None else _compile_pattern(reply_pattern)
        self._is_open = self._has_exited = False
        self._buffer = self._stderr_tail = b""
        self._recent_actions: deque[Symbol] = deque(maxlen=_MAX_RECENT_ACTIONS)

    @abstractmethod
    def _open_streams(self) -> tuple[int, ...]:
        """Return the descriptors for requests, for replies and optionally for diagnostics."""

    @abstractmethod
    def _close_streams(self) -> None:
        """Release what `_open_streams` acquired."""

    @abstractmethod
    def _describe_exit(self) -> str:
        """Return how the system ended, after `_close_streams`."""

    @abstractmethod
    def reset(self) -> str | None:
        """Put the system in its initial state, and return the label of the empty word."""

    def prepare(self, actions: Iterable[Symbol], labelled: bool) -> None:
        """Validate, before the system starts, that the line protocol can carry the queries.

        Parameters
        ----------
        actions
            The actions that will be sent.
        labelled
            Whether the system is a classifier.

        Raises
        ------
        AutomataError
            If an action contains a line break, or a classifier has neither a banner nor a prompt.
        """
        for text in format_distinct_symbols(Alphabet(actions, "action")):
            self._encode_line(text)
        if labelled and not self._banner and self._prompt is None:
            raise AutomataError(
                "a program that labels words must print the label of the empty word when it "
                "starts; set banner=1 (--banner 1)"
            )

    def step(self, action: Symbol) -> str | None:
        """Send one action and read the reply.

        Parameters
        ----------
        action
            The action, which is sent as the line ``str(action)``.

        Returns
        -------
        str or None
            The reply without its line ending, or `on_silence` or `on_exit`.

        Raises
        ------
        ProgramError
            If the system times out, exits or violates the line protocol.
        """
        if self._has_exited:
            return self._on_exit
        if not self._is_open:
            self.reset()
        return self._send_request(self._encode_line(action), is_action=True, action=action)

    def close(self) -> None:
        """Terminate the program and its process group, or close the connection."""
        was_open, self._is_open = self._is_open, False
        self._has_exited = False
        if was_open:
            self._close_streams()

    def _restart(self) -> str | None:
        """Reopen the streams, and return the observation of the startup output."""
        self.close()
        self._buffer = self._stderr_tail = b""
        self._recent_actions.clear()
        self._request_fd, self._reply_fd, *diagnostic_fds = self._open_streams()
        self._is_open = True
        os.set_blocking(self._request_fd, False)
        self._poll = select.poll()
        for descriptor in self._reply_fd, *diagnostic_fds:
            self._poll.register(descriptor, select.POLLIN)
        observation = None
        for _ in range(self._banner if self._prompt is None else 1):
            observation = self._read_reply(is_action=False, pause=None)
        return observation

    def _encode_line(self, action: Symbol) -> bytes:
        line = action if isinstance(action, bytes) else _encode_text(str(action))
        if b"\n" in line or b"\r" in line:
            raise AutomataError(
                f"{truncate_repr(action)} is more than one line, so it cannot be sent"
            )
        return line + self._line_ending

    def _send_request(self, line: bytes, is_action: bool, action: Symbol = None) -> str | None:
        if not self._buffer:
            self._read_output(0)
        if self._buffer:
            hint = (
                "It must print exactly one line for each action; to skip lines at its start, use "
                "banner (--banner), and for replies of several lines, prompt (--prompt) or pause "
                "(--pause)"
            )
            if self._prompt is not None:
                hint = "The prompt must occur only at the end of a reply"
            elif self._pause is not None:
                hint = "Increase pause (--pause), or skip lines at its start with banner (--banner)"
            raise self._make_error(
                f"printed {truncate_repr(_decode_text(self._buffer))} unasked", hint
            )
        if is_action:
            self._recent_actions.append(action)
        try:
            self._write_line(line)
        except ConnectionError:
            # The system may have replied before it closed its input.
            self._read_output(0)
            if not self._buffer:
                return self._handle_exit(may_exit=is_action or self._on_exit is not None)
        return self._read_reply(is_action, self._pause)

    def _write_line(self, line: bytes) -> None:
        """Write all of `line`, and meanwhile drain the output so that neither side deadlocks."""
        remaining, deadline = memoryview(line), time.monotonic() + self._reply_timeout
        while True:
            with suppress(BlockingIOError):
                remaining = remaining[os.write(self._request_fd, remaining) :]
            if not remaining:
                return
            if time.monotonic() >= deadline:
                raise self._make_error(f"does not read its input within {self._reply_timeout:g} s")
            self._poll.register(self._request_fd, select.POLLOUT)
            try:
                self._wait_for_streams(deadline - time.monotonic())
            finally:
                self._poll.unregister(self._request_fd)
            self._read_output(0)
            self._validate_reply_length()

    def _validate_reply_length(self) -> None:
        if len(self._buffer) > MAX_REPLY_BYTES:
            unit = "line" if self._prompt is None and self._pause is None else "reply"
            raise self._make_error(f"printed a {unit} over the limit of {MAX_REPLY_BYTES:,} bytes")

    def _wait_for_streams(self, seconds: float) -> dict[int, int]:
        """Return the ready streams, after at most `seconds` or one cancellation interval."""
        timeout = min(max(0.0, seconds), _CANCELLATION_INTERVAL_SECONDS)
        ready_streams = dict(self._poll.poll(timeout * 1000))
        # `close` clears `_is_open` first, so that it is never cancelled.
        is_blocked = seconds > 0 and self._reply_fd not in ready_streams and self._is_open
        if is_blocked and self.check_cancelled is not None:
            self.check_cancelled()
        return ready_streams

    def _has_reply(self, pause: float | None) -> bool:
        if self._prompt is not None:
            return self._buffer.endswith(self._prompt)
        return b"\n" in self._buffer if pause is None else bool(self._buffer)

    def _read_reply(self, is_action: bool, pause: float | None) -> str | None:
        deadline = time.monotonic() + self._reply_timeout
        is_running = is_action or bool(self._recent_actions)
        while not self._has_reply(pause):
            self._validate_reply_length()
            if self._read_output(deadline):
                continue
            if time.monotonic() < deadline:
                if self._buffer:
                    # The end of the output terminates the last reply.
                    break
                return self._handle_exit(may_exit=is_running)
            if self._on_silence is not None and not self._buffer and is_running:
                return self._on_silence
            raise self._make_timeout_error()
        while pause is not None and self._read_output(time.monotonic() + pause):
            self._validate_reply_length()
            if time.monotonic() > deadline:
                raise self._make_error(
                    f"did not pause for {pause:g} s within {self._reply_timeout:g} s"
                )
        if self._prompt is None and pause is None:
            reply, _, self._buffer = self._buffer.partition(b"\n")
        else:
            reply, self._buffer = self._buffer.removesuffix(self._prompt or b""), b""
            reply = reply.replace(b"\r\n", b"\n").removesuffix(b"\n")
        return self._extract_symbol(_decode_text(reply.removesuffix(b"\r")))

    def _extract_symbol(self, reply: str) -> str:
        if self._reply_pattern is None or (match := self._reply_pattern.search(reply)) is None:
            return reply
        groups = [group for group in match.groups() if group is not None]
        return " ".join(groups) if groups else match[0]

    def _read_output(self, deadline: float) -> bool:
        """Read more output; return False at `deadline`, or once the reply stream is closed."""
        while True:
            remaining_seconds = deadline - time.monotonic()
            ready_streams = self._wait_for_streams(remaining_seconds)
            for stream in ready_streams.keys() - {self._reply_fd}:
                if not (block := os.read(stream, _BLOCK_BYTES)):
                    self._poll.unregister(stream)
                self._stderr_tail = (self._stderr_tail + block)[-_MAX_STDERR_BYTES:]
            if self._reply_fd in ready_streams:
                try:
                    block = os.read(self._reply_fd, _BLOCK_BYTES)
                except ConnectionError:
                    return False
                self._buffer += block
                return bool(block) and (remaining_seconds > 0 or not deadline)
            if remaining_seconds <= 0:
                return False

    def _handle_exit(self, may_exit: bool) -> str:
        self.close()
        if may_exit and self._on_exit is not None:
            self._has_exited = True
            return self._on_exit
        raise self._make_error(
            self._describe_exit(), "If exiting is a valid output, set on_exit (--on-exit)"
        )

    def _make_timeout_error(self) -> ProgramError:
        timeout_text = f"within {self._reply_timeout:g} s"
        if self._prompt is not None:
            return self._make_error(
                f"printed no prompt {truncate_repr(_decode_text(self._prompt))} {timeout_text}",
                f"Its output ends with {_decode_text(self._buffer[-40:])!r}",
            )
        return self._make_error(
            f"gave no whole line {timeout_text}",
            "It must end each reply with a newline and flush its output; if silence is a "
            "valid output, set on_silence (--on-silence)",
        )

    def _make_error(self, description: str, hint: str = "") -> ProgramError:
        self.close()
        location = (
            f"after {format_word(list(self._recent_actions))}"
            if self._recent_actions
            else "at its start"
        )
        message = f"{self._name} {description} {location}" + (hint and f". {hint}")
        if stderr_text := _decode_text(self._stderr_tail).strip():
            message += f"\nIts standard error ends:\n{stderr_text}"
        return ProgramError(message)

    def __copy__(self) -> Self:
        """Return a system with the same options that has not been started."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _is_open=False, _has_exited=False)
        duplicate._recent_actions = self._recent_actions.copy()
        return duplicate

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _compile_pattern(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        return pattern
    if not isinstance(pattern, str):
        raise AutomataError(f"reply_pattern must be a string, not {truncate_repr(pattern)}")
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.PatternError, OverflowError, RecursionError) as error:
        raise AutomataError(
            f"reply_pattern={truncate_repr(pattern)} is not a regular expression: {error}"
        ) from None


def _encode_text(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise AutomataError(f"{truncate_repr(text)} cannot be encoded as UTF-8") from None


def _decode_text(content: bytes) -> str:
    return content.decode("utf-8", "backslashreplace")

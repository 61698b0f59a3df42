"""A subprocess as a system under learning."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from automata.active.errors import ProgramError
from automata.active.line_protocol import LineSystem
from automata.runtime.errors import AutomataError, truncate_repr

# The time that a program has to exit after its standard input is closed.
_GRACE_SECONDS = 0.2


class Program(LineSystem):
    """A command as a system under learning, on POSIX. It runs without a shell, in its own session.

    `learn` and `check` close it when they end; otherwise use it in a ``with`` block.

    Parameters
    ----------
    command
        The program and its arguments.
    reset
        An input line that resets the program, which must reply to it. By default the program is
        restarted for each query.
    banner
        The number of lines printed at startup. For a classifier, the last of these lines, and
        the reply to `reset`, is the label of the empty word.
    reply_timeout
        The timeout for each reply, in seconds.
    on_silence, on_exit
        The observation to record after `reply_timeout` expires, or after the program has exited.
        By default each raises `ProgramError`.
    prompt
        The text that ends the startup output and each reply. By default a reply is one line.
    pause
        End a reply once it has begun and no output follows for this many seconds.
    reply_pattern
        A regular expression that is searched for in each reply. The observation is its groups,
        joined by spaces, or else the match. A reply without a match is observed whole.
    stderr
        Whether standard error is part of the replies.
    crlf
        Whether to end each input line with CR LF instead of LF.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        reset: str | bytes | None = None,
        banner: int = 0,
        reply_timeout: float = 10,
        on_silence: str | None = None,
        on_exit: str | None = None,
        prompt: str | None = None,
        pause: float | None = None,
        reply_pattern: str | re.Pattern[str] | None = None,
        stderr: bool = False,
        crlf: bool = False,
    ) -> None:
        is_list = isinstance(command, list | tuple) and len(command) > 0
        if not is_list or not all(isinstance(part, str | os.PathLike) for part in command):
            raise AutomataError(
                f"a command is a list of the program and its arguments, not "
                f"{truncate_repr(command)}"
            )
        super().__init__(
            reset=reset,
            banner=banner,
            reply_timeout=reply_timeout,
            on_silence=on_silence,
            on_exit=on_exit,
            prompt=prompt,
            pause=pause,
            reply_pattern=reply_pattern,
            crlf=crlf,
        )
        self.command = tuple(os.fspath(part) for part in command)
        self._name = truncate_repr(self.command[0])
        self._stderr_target = subprocess.STDOUT if stderr else subprocess.PIPE

    def reset(self) -> str | None:
        """Reset or restart the program.

        Returns
        -------
        str or None
            The reply to the reset line, or the last banner line; None if there is neither.

        Raises
        ------
        ProgramError
            If the program fails to start, times out or exits.
        """
        if self._is_open and self._reset_line is not None:
            reply = self._send_request(self._reset_line, is_action=False)
            self._recent_actions.clear()
            if self._is_open:
                return reply
        return self._restart()

    def _open_streams(self) -> tuple[int, ...]:
        try:
            self._process = process = subprocess.Popen(
                self.command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr_target,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ProgramError(f"cannot start {self._name}: {cause}") from None
        streams = process.stdin, process.stdout, process.stderr
        return tuple(stream.fileno() for stream in streams if stream is not None)

    def _close_streams(self) -> None:
        process = self._process
        assert process.stdin is not None
        with process:
            try:
                process.stdin.close()
                deadline = time.monotonic() + _GRACE_SECONDS
                while self._read_output(deadline):
                    self._buffer = b""
            finally:
                # The group leader has not been reaped, so its process group id cannot have been
                # reused.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _describe_exit(self) -> str:
        code = self._process.returncode
        return f"ended with status {code}" if code >= 0 else f"ended by signal {-code}"

    def __repr__(self) -> str:
        return f"Program({list(self.command)!r})"

"""A TCP server as a system under learning."""

import os
import re
import socket

from automata.active.errors import ProgramError
from automata.active.line_protocol import LineSystem
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_int

_MAX_PORT = 65_535


class Server(LineSystem):
    """A running TCP server as a system under learning, on POSIX. Each query opens a connection.

    `learn` and `check` close the connection when they end; otherwise use a ``with`` block.

    Parameters
    ----------
    host, port
        The address of the server.
    reset
        A line that is sent on each new connection, to clear the state that outlives a connection.
        The server must reply to it.
    banner, reply_timeout, on_silence, prompt, pause, reply_pattern, crlf
        As in `Program`. `reply_timeout` also limits the time to connect.
    on_exit
        The observation to record after the server has closed the connection.
    """

    def __init__(
        self,
        host: str,
        port: int,
        *,
        reset: str | bytes | None = None,
        banner: int = 0,
        reply_timeout: float = 10,
        on_silence: str | None = None,
        on_exit: str | None = None,
        prompt: str | None = None,
        pause: float | None = None,
        reply_pattern: str | re.Pattern[str] | None = None,
        crlf: bool = False,
    ) -> None:
        if not (isinstance(host, str) and host):
            raise AutomataError(f"host must be a name or an IP address, not {truncate_repr(host)}")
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
        self.address = host, check_int("port", port, 1, _MAX_PORT)
        self._name = f"the server at {truncate_repr(host)}, port {port},"

    @property
    def has_shared_state(self) -> bool:
        """Whether a reset line is needed, so that concurrent connections would interfere."""
        return self._reset_line is not None

    def reset(self) -> str | None:
        """Open a new connection, and send the reset line.

        Returns
        -------
        str or None
            The reply to the reset line, or the last banner line; None if there is neither.

        Raises
        ------
        ProgramError
            If the server refuses or closes the connection, or times out.
        """
        observation = self._restart()
        if self._reset_line is None:
            return observation
        return self._send_request(self._reset_line, is_action=False)

    def _open_streams(self) -> tuple[int, ...]:
        try:
            self._socket = socket.create_connection(self.address, self._reply_timeout)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ProgramError(f"cannot connect to {self._name[:-1]}: {cause}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A duplicate lets reads and writes be polled separately, as those of two pipes are.
        return os.dup(self._socket.fileno()), self._socket.fileno()

    def _close_streams(self) -> None:
        with self._socket:
            os.close(self._request_fd)

    def _describe_exit(self) -> str:
        return "closed the connection"

    def __repr__(self) -> str:
        return f"Server{self.address!r}"

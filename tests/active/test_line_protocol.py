"""Prompts, pauses, reply patterns and standard error, and TCP servers on loopback."""

import socket
import socketserver
import struct
import sys
import threading
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

import automata as am
from automata.active import Program, ProgramError, Server, learn
from automata.cli import command_group

SHELL = """
import sys
print("Welcome\\nversion 1\\n> ", end="", flush=True)
for count, line in enumerate(sys.stdin):
    if line == "fail\\n":
        print(f"Error {count}: denied", file=sys.stderr, flush=True)
    elif line == "list\\n":
        print("one\\r\\ntwo", flush=True)
    print("> ", end="", flush=True)
"""


def create_program(source, **options):
    return Program([sys.executable, "-S", "-c", source], **options)


class LoginHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        is_logged_in = False
        for line in self.rfile:
            self.server.lines.append(line)
            if line.strip() == b"quit":
                return
            if line.strip() == b"abort":
                linger = struct.pack("ii", 1, 0)
                self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                self.request.close()
                return
            is_logged_in |= line.strip() == b"login"
            code = 250 if is_logged_in else 530
            self.wfile.write(b"%d request %d\r\n" % (code, len(self.server.lines)))


@contextmanager
def start_server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), LoginHandler) as server:
        server.lines = []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def test_prompt_ends_banner_and_replies():
    with create_program(SHELL, prompt="> ") as program:
        assert program.reset() == "Welcome\nversion 1"
        assert [program.step(action) for action in ("list", "fail", "x")] == ["one\ntwo", "", ""]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [(r"(Error) \d+: (.*)", "Error denied"), ("^Error", "Error"), ("(x)|denied", "denied")],
)
def test_reply_pattern_applies_to_standard_error(pattern, expected):
    with create_program(SHELL, prompt="> ", stderr=True, reply_pattern=pattern) as program:
        assert [program.step("fail"), program.step("list")] == [expected, "one\ntwo"]


def test_pause_ends_reply_of_several_lines():
    source = "import os\nwhile input():\n    os.write(1, b'one\\ntwo\\n')"
    with create_program(source, pause=0.01) as program:
        assert [program.step("a"), program.step("b")] == ["one\ntwo"] * 2


def test_endless_reply_is_refused():
    with (
        Program(["sh", "-c", "read line; yes"], pause=5) as program,
        pytest.raises(ProgramError, match="reply over the limit"),
    ):
        program.step("a")


def test_missing_prompt_is_reported():
    with (
        Program(["cat"], prompt="$ ", reply_timeout=0.05) as program,
        pytest.raises(ProgramError, match=r"no prompt '\$ '"),
    ):
        program.reset()


@pytest.mark.parametrize(
    "options",
    [{"prompt": ""}, {"prompt": ">", "pause": 1}, {"pause": 0}, {"reply_pattern": "("}],
)
def test_invalid_options_are_named(options):
    with pytest.raises(am.AutomataError, match=next(iter(options))):
        Program(["cat"], **options)


def test_server_is_learned():
    with start_server() as server:
        options = {"banner": 1, "reply_pattern": r"\d+", "on_exit": "closed", "crlf": True}
        system = Server(*server.server_address, reset="hello", **options)
        model = learn(system, ["read", "login", "quit", "abort"], oracle="wp:0").model
    assert model.size == 3
    assert model.run(["read", "login", "read", "abort", "read"]) == [
        *("530", "250", "250", "closed", "closed")
    ]
    assert server.lines[0] == b"hello\r\n"


def test_parallel_connections_need_independent_state():
    with start_server() as server:
        options = {"banner": 1, "reply_pattern": r"\d+"}
        system = Server(*server.server_address, **options)
        assert learn(system, ["read", "login"], oracle="wp:1", n_jobs=2).model.size == 2
        with pytest.raises(am.AutomataError, match="separate server"):
            learn(Server(*server.server_address, reset="hello", **options), ["read"], n_jobs=2)


def test_closed_connection_is_reported():
    with (
        start_server() as server,
        Server(*server.server_address, banner=1) as system,
        pytest.raises(ProgramError, match="closed the connection after"),
    ):
        system.step("quit")


def test_refused_connection_is_reported():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ProgramError, match="cannot connect"):
            Server(*bound_socket.getsockname()).reset()


def test_command_learns_server():
    with start_server() as server:
        arguments = ["--connect", "{}:{}".format(*server.server_address), "--banner", "1"]
        arguments += ["-a", "read,login", "--reply-pattern", r"\d+", "--oracle", "wp:1"]
        result = CliRunner().invoke(command_group, ["learn", *arguments])
    assert "mealy with 2 states" in result.output


@pytest.mark.parametrize("address", ["80", ":80", "localhost", "localhost:http"])
def test_command_requires_host_and_port(address):
    result = CliRunner().invoke(command_group, ["learn", "--connect", address, "-a", "a"])
    assert "HOST:PORT" in result.output


def test_bytes_actions_are_sent_unchanged():
    model = am.active.learn(
        Program(["cat"], reset=b"reset"), [b"PING", b"\xff"], oracle="wp:0"
    ).model
    assert model.run([b"PING", b"\xff"]) == ["PING", "\\xff"]


@pytest.mark.parametrize(("action", "message"), [("\ud800", "UTF-8"), (b"a\nb", "one line")])
def test_action_that_cannot_be_sent_raises(action, message):
    with pytest.raises(am.AutomataError, match=message):
        am.active.learn(Program(["cat"]), [action])

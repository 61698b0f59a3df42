"""Runs Graphviz in a subprocess, since it cannot be interrupted, prints, and may abort."""

import subprocess
import sys

_PROLOGUE = """
import sys
argument, sys.path[:] = sys.argv[1], sys.argv[2:]
import pygraphviz
"""


def run_graphviz(
    program: str, argument: str, source: str, timeout: float
) -> subprocess.CompletedProcess[bytes]:
    """Run the Python code `program` in an isolated interpreter.

    Parameters
    ----------
    program
        Code that may use the names `pygraphviz`, `sys` and `argument`.
    argument
        The value of ``argument`` in `program`.
    source
        DOT source, which is passed on standard input.
    timeout
        Seconds after which `subprocess.TimeoutExpired` is raised.
    """
    paths = filter(None, map(str, sys.path))
    command = [sys.executable, "-I", "-S", "-c", _PROLOGUE + program, argument, *paths]
    dot = source.encode(errors="backslashreplace")
    return subprocess.run(command, input=dot, capture_output=True, timeout=timeout)

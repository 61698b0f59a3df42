"""Files that hold one regular expression in Python's syntax."""

import re
from collections.abc import Iterator

from automata.machines import DFA, NFA
from automata.runtime.errors import AutomataError


def read_regex(text: str) -> DFA:
    """Compile the pattern in `text`. Only a ``(?x)`` pattern can have several lines."""
    pattern = text.replace("\r\n", "\n").rstrip("\n")
    if "\n" in pattern and not re.match(r"\(\?[aimsu]*x", pattern):
        raise AutomataError(
            "the file has several lines; join alternatives with |, or start with the flag (?x)"
        )
    return DFA.from_regex(pattern)


def generate_regex_lines(model: object) -> Iterator[str]:
    """Yield the regular expression of a DFA or an NFA."""
    if not isinstance(model, DFA | NFA):
        raise AutomataError(f"a .regex file holds a DFA or an NFA, not a {type(model).__name__}")
    pattern = model.to_regex()
    # A blank file is rejected as empty.
    yield pattern if pattern.strip() else f"({pattern})"

"""Labels for the DOT reader of AALpy, which does not decode escape sequences.

That reader takes the first ``label=`` on a line, even as the suffix of another attribute name. If
the Graphviz label has escapes, a preceding ``aalpy_label`` attribute holds the raw text.
"""

import re
from collections.abc import Mapping
from typing import Any

from automata.data import Alphabet, Symbol
from automata.machines import Machine
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import pickle_as_error

AALPY_REPRESENTATIONS = "mealy", "dfa", "moore", "pomdp"

_UNREADABLE_TEXT = re.compile(r'["\n\r\0\ud800-\udfff]|__start0')


@pickle_as_error("formats.aalpy_symbol_error")
class AalpySymbolError(AutomataError):
    """AALpy would read a symbol of a ``.dot`` file as a different symbol."""


class AalpyLabels:
    """Validates the symbols of `model`, and formats ``aalpy_label`` attributes."""

    def __init__(self, model: Machine) -> None:
        is_mealy = model.representation == "mealy"
        for alphabet in model.actions, model.observations:
            _validate_alphabet(alphabet)
        for action in model.actions:
            if is_mealy and "/" in str(action):
                raise _create_error(action, "it ends an action at the first slash")
            if not is_mealy and not str(action):
                raise _create_error(action, "it needs a non-empty label")
        for output in () if is_mealy else model.observations:
            if "->" in str(output) or str(output) != str(output).strip():
                raise _create_error(output, "a state's output cannot have '->' or outer whitespace")

    def format_transition(self, edge: Mapping[str, Any], label: str) -> str:
        """Return the attribute to put before the Graphviz `label` of `edge`, or ""."""
        text = str(edge["action"])
        if "observation" in edge:
            text += f"/{edge['observation']!s}"
        # AALpy strips one pair of outer braces.
        if text[0] == "{" and text[-1] == "}":
            text = f"{{{text}}}"
        return "" if text == label else _format_attribute(text)

    def format_output(self, title: str, output: Symbol, output_label: str) -> str:
        """Return the attribute to put before the Graphviz label of a state, or ""."""
        return "" if str(output) == output_label else _format_attribute(f"{title}|{output!s}")


def _validate_alphabet(alphabet: Alphabet) -> None:
    symbols_by_text: dict[str, Symbol] = {}
    for symbol in alphabet:
        text = str(symbol)
        if match := _UNREADABLE_TEXT.search(text):
            raise _create_error(symbol, f"a label cannot contain {match[0]!r}")
        if text.isdigit() and not re.fullmatch("0|[1-9][0-9]*", text):
            raise _create_error(symbol, "it converts digits to an int")
        if symbols_by_text.setdefault(text, symbol) is not symbol:
            raise _create_error(symbol, f"{truncate_repr(symbols_by_text[text])} has the same text")


def _format_attribute(text: str) -> str:
    if (len(text) - len(text.rstrip("\\"))) % 2:
        raise _create_error(text, "a label cannot end in a backslash")
    return f'aalpy_label="{text}", '


def _create_error(symbol: Symbol, reason: str) -> AalpySymbolError:
    return AalpySymbolError(
        f"AALpy would misread {truncate_repr(symbol)} in a .dot file: {reason}. Save as .gv, which "
        f"is the "
        f"same DOT with escapes, or as .json"
    )

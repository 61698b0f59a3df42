"""Regular expressions over steps, translated to regular expressions over characters."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from automata.properties.selectors import SymbolText
from automata.runtime.errors import AutomataError, truncate_repr

_NAME = r"""~?(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\w[\w-]*+)|\."""
_STEP = re.compile(rf"({_NAME})(?:\s*/\s*({_NAME}))?")
_REPETITION = r"\{(?:[0-9]++|[0-9]*+,[0-9]*+)\}"
_TOKEN = re.compile(
    rf"\s*+(?:(?P<step>{_STEP.pattern})|(?P<operator>\[\^?|[]()|*+?^$]|{_REPETITION})|\S)"
)


class StepSet(NamedTuple):
    """The steps that one of `selectors` selects, or with `is_negated` all other steps."""

    selectors: list[Any]
    is_negated: bool = False


def parse_expression(expression: str, names: Mapping[str, Any]) -> list[str | StepSet]:
    """Return the operators, in the syntax of `re`, and the operands of `expression`."""
    if not isinstance(expression, str) or not expression.strip():
        raise AutomataError(f"expression must be non-empty text, not {truncate_repr(expression)}")
    parts: list[str | StepSet] = []
    open_set: StepSet | None = None
    for token in _TOKEN.finditer(expression):
        operator = token["operator"]
        if token["step"]:
            selector = parse_step(token["step"], names)
            if open_set is None:
                parts.append(StepSet([selector]))
            else:
                open_set.selectors.append(selector)
        elif operator in ("[", "[^") and open_set is None:
            open_set = StepSet([], operator == "[^")
        elif operator == "]" and open_set is not None and open_set.selectors:
            parts.append(open_set)
            open_set = None
        elif operator and operator != "]" and open_set is None:
            parts.append("(?:" if operator == "(" else operator)
        else:
            raise AutomataError(
                f"unexpected {token[0].strip()!r} at position {token.end()} of "
                f"{truncate_repr(expression)}; quote a symbol that has punctuation"
            )
    if open_set is not None:
        raise AutomataError(f"{truncate_repr(expression)} has a [ without a ]")
    try:
        re.compile("".join(part if isinstance(part, str) else "x" for part in parts))
    except (re.error, OverflowError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise AutomataError(f"invalid expression {truncate_repr(expression)}: {reason}") from None
    return parts


def parse_step(text: str, names: Mapping[str, Any]) -> Any:
    """Return the selector ``name`` or ``action/observation``. Other text is one symbol."""
    if not (match := _STEP.fullmatch(text)):
        return SymbolText(text)
    selector = _parse_name(match[1], names)
    return selector if match[2] is None else (selector, _parse_name(match[2], names))


def _parse_name(name: str, names: Mapping[str, Any]) -> Any:
    if name == ".":
        return ...
    if name in names:
        return names[name]
    text = name.removeprefix("~")
    is_quoted = text[0] in "\"'"
    if not name.startswith("~"):
        return SymbolText(re.sub(r"""\\([\\"'])""", r"\1", text[1:-1]) if is_quoted else text)
    try:
        return re.compile(text[1:-1] if is_quoted else text)
    except (re.error, OverflowError, RecursionError) as error:
        raise AutomataError(f"invalid pattern {truncate_repr(name)}: {error}") from None

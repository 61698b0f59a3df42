"""JSON parsing with a nesting limit, and type-preserving conversion of symbols to JSON values."""

import json
import math
import re
from typing import Any, cast

import numpy as np

from automata.data.alphabet import Alphabet, Symbol
from automata.data.character_class import CharacterClass
from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, truncate_repr, wrap_field_errors
from automata.runtime.pickling import is_pickling

_NON_BRACKET_TEXT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_DEFAULT_DECODER = json.JSONDecoder()


def parse_json(
    text: str, name: str, line: int = 1, decoder: json.JSONDecoder = _DEFAULT_DECODER
) -> Any:
    """Decode `text`, which starts on `line` of the file `name`. Nesting is limited."""
    if len(text) > limits.MAX_NESTING < text.count("[") + text.count("{"):
        brackets = np.frombuffer(_NON_BRACKET_TEXT.sub("", text).encode(), np.uint8)
        depths = np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1))
        if depths.max(initial=0) > limits.MAX_NESTING:
            raise LimitError(f"{name} is over the limit of {limits.MAX_NESTING} levels of nesting")
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        location = f"{name}, line {line + error.lineno - 1}, column {error.colno}"
        raise AutomataError(f"{location}: this is not JSON ({error.msg})") from None
    except ValueError:
        raise AutomataError(f"{name} holds a number with too many digits") from None


def symbol_to_json(symbol: Symbol) -> Any:
    """Convert `symbol` to JSON: scalars unchanged, tuples as lists, others as tagged objects."""
    if is_pickling():
        return symbol
    if type(symbol) is float and math.isinf(symbol):
        return {"float": repr(symbol)}
    if symbol is None or type(symbol) in (str, bool, int, float):
        return symbol
    if type(symbol) is tuple:
        return [symbol_to_json(part) for part in symbol]
    if type(symbol) is frozenset:
        return {"frozenset": [symbol_to_json(part) for part in Alphabet(symbol)]}
    if type(symbol) is bytes:
        return {"bytes": symbol.hex()}
    if type(symbol) is CharacterClass:
        return {"characters": [[ord(first), ord(last)] for first, last in symbol.ranges]}
    raise AutomataError(
        f"{truncate_repr(symbol)} cannot be saved, because a file could not restore its type "
        f"{type(symbol).__name__}; use model.map_symbols to make it text, a number or a tuple, "
        f"or pickle the model"
    )


def symbol_from_json(value: Any) -> Symbol:
    """Return the symbol that `symbol_to_json` converted to `value`."""
    if is_pickling():
        return cast(Symbol, value)
    match value:
        case None | str() | bool() | int() | float():
            return value
        case list():
            return tuple(symbol_from_json(part) for part in value)
        case {"frozenset": list(parts)}:
            return frozenset(symbol_from_json(part) for part in parts)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"characters": list(ranges)}:
            with wrap_field_errors("character class"):
                return CharacterClass([(chr(first), chr(last)) for first, last in ranges])
        case {"float": "inf" | "-inf" as text}:
            return float(text)
    raise AutomataError(f"{truncate_repr(value)} is not a symbol")

"""JSON encoding of the arrays and alphabets of stochastic models."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import is_pickling
from automata.runtime.validation import require_table_fits

_MAX_DENSE_SIZE = 1_000


def array_to_json(array: np.ndarray) -> Any:
    """Return `array` as nested lists or, if it is large and mostly 0, as its nonzero entries."""
    if is_pickling():
        return array
    if array.size <= _MAX_DENSE_SIZE or 4 * np.count_nonzero(array) > array.size:
        return array.tolist()
    indices = np.flatnonzero(array)
    return {
        "shape": list(array.shape),
        "at": indices.tolist(),
        "values": array.flat[indices].tolist(),
    }


def array_from_json(value: Any) -> Any:
    """Invert `array_to_json`. The caller validates the result."""
    if not isinstance(value, dict):
        return value
    require_table_fits(math.prod(map(int, value["shape"])), 1)
    array = np.zeros(value["shape"])
    array.reshape(-1)[value["at"]] = value["values"]
    return array


def symbols_to_json(symbols: Iterable[Symbol]) -> list[Any]:
    """Return `symbols` as JSON values that preserve their types."""
    return list(map(symbol_to_json, symbols))


def symbols_from_json(values: Any) -> list[Symbol]:
    """Invert `symbols_to_json`."""
    if not isinstance(values, list):
        raise AutomataError(f"expected a list of symbols, not {truncate_repr(values)}")
    return list(map(symbol_from_json, values))


def alphabets_from_json(fields: dict[str, Any]) -> tuple[Alphabet, Alphabet]:
    """Return the symbol alphabet and the action alphabet in the saved `fields`."""
    actions = Alphabet(symbols_from_json(fields["actions"]), "action")
    role = "observation" if actions else "symbol"
    return Alphabet(symbols_from_json(fields["symbols"]), role), actions

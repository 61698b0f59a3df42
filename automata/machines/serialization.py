"""Serialization shared by all model types: saved alphabets, and constructor calls as text."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pprint import pformat
from textwrap import indent
from typing import Any

from automata.data import Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.machines.validation import require_mapping
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors


def serialize_alphabets(model: Any) -> dict[str, Any]:
    """Return the representation, alphabets and names of `model` as JSON values."""
    return {
        "representation": model.representation,
        "actions": [symbol_to_json(action) for action in model.actions],
        "observations": [symbol_to_json(symbol) for symbol in model.observations],
        "names": None if model.names is None else [symbol_to_json(name) for name in model.names],
    }


@contextmanager
def deserialize_alphabets(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the alphabets and names in `fields`, and wrap the block's errors about fields."""

    def decode_symbols(key: str) -> list[Symbol]:
        if not isinstance(fields[key], list):
            raise AutomataError(f"{key} must be a list, not {truncate_repr(fields[key])}")
        return [symbol_from_json(value) for value in fields[key]]

    with wrap_field_errors():
        keys = ["actions", "observations"]
        if require_mapping(fields, "the model").get("names") is not None:
            keys.append("names")
        yield {key: decode_symbols(key) for key in keys}


def format_constructor(model: Any) -> str:
    """Return the constructor call for `model`, omitting alphabets that the arguments imply."""
    model_type = type(model)
    arguments = model._get_arguments()
    declared = {"actions": list(model.actions), "observations": list(model.observations)}
    if model.representation == "dfa":
        del declared["observations"]
    for role in list(declared):
        other_alphabets = {key: symbols for key, symbols in declared.items() if key != role}
        with suppress(AutomataError):
            if model_type(*arguments, **other_alphabets) == model:
                del declared[role]
    parts = [pformat(argument, width=88, sort_dicts=False) for argument in arguments]
    parts += [f"{role}={symbols!r}" for role, symbols in declared.items()]
    if sum(map(len, parts)) <= 72:
        return f"{model_type.__name__}({', '.join(parts)})"
    lines = "".join(indent(f"{part},\n", "    ") for part in parts)
    return f"{model_type.__name__}(\n{lines})"

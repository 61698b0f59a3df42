"""Inert stand-ins for the objects in a pickle of format version 1."""

from itertools import takewhile
from typing import Any, ClassVar, Self

from automata.runtime.pickling import State, get_registered_class, select_custom_attributes


class Record:
    """An inert stand-in that stores an object's constructor arguments and pickled state."""

    type_name: ClassVar[str]
    package: ClassVar[str]
    args: tuple[Any, ...]
    state: Any

    def __new__(cls, *args: Any) -> Self:
        record = super().__new__(cls)
        record.args, record.state = args, {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


def select_fields(record: Record, fields: str) -> State:
    """Return the fields, each written as ``key`` or as ``key=old_attribute``."""
    pairs = [field.partition("=") for field in fields.split()]
    if isinstance(record.state, dict) and record.state:
        return {key: record.state[attribute or key] for key, _, attribute in pairs}
    # A named tuple has only arguments, and the state of a dataclass with slots is a list.
    return dict(zip([key for key, *_ in pairs], record.args or record.state, strict=True))


def get_custom_attributes(record: Record) -> State:
    """Return the attributes that the user added to the object."""
    if not isinstance(record.state, dict) or not record.state:
        return {}
    return select_custom_attributes(get_registered_class(record.type_name), record.state)


def get_parameters(record: Record, first_other: str = "") -> State:
    """Return the constructor's arguments, which precede every other attribute."""

    def is_parameter(name: str) -> bool:
        return name != first_other and name == name.strip("_")

    custom = get_custom_attributes(record)
    names = takewhile(is_parameter, record.state)
    return {name: record.state[name] for name in names if name not in custom}


def convert_alphabets(record: Record, fields: str) -> State:
    alphabets = select_fields(record, fields)
    return {key: list(alphabet.args[0]) for key, alphabet in alphabets.items()}

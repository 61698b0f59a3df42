"""The format and version header of the library's JSON files."""

from typing import Any

from automata.runtime.errors import AutomataError, truncate_repr

FORMAT_VERSION = 1


def add_format_header(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` preceded by the ``format`` and ``version`` keys."""
    return {"format": "automata", "version": FORMAT_VERSION, **fields}


def validate_format_header(fields: object) -> dict[str, Any]:
    """Return `fields`, or raise `AutomataError` if its header is missing or unsupported."""
    if not isinstance(fields, dict) or fields.get("format") != "automata":
        raise AutomataError('this is not a saved model: it lacks "format": "automata"')
    version = fields.get("version")
    if type(version) is not int or version < 1:
        raise AutomataError(
            f"the format version must be an integer of at least 1, not {truncate_repr(version)}"
        )
    require_readable("the file", version, FORMAT_VERSION)
    return fields


def require_readable(name: str, version: int, max_version: int) -> None:
    """Raise `AutomataError` if `version` exceeds `max_version`."""
    if version > max_version:
        raise AutomataError(
            f"{name} has format version {version}, but this release reads only up to version "
            f"{max_version}; upgrade automata-inference"
        )

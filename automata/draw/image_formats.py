"""Diagram file formats, and the embedding of a model's JSON in its DOT diagram."""

import json
import re
import zlib
from typing import Any

from automata.runtime.errors import AutomataError, format_values
from automata.runtime.files import FilePath, get_extension
from automata.runtime.versions import add_format_header

IMAGE_FORMATS = ".svg", ".png", ".pdf"
DOT_FORMATS = ".dot", ".gv"
MERMAID_FORMATS = ".mmd", ".mermaid"
DIAGRAM_FORMATS = *IMAGE_FORMATS, *DOT_FORMATS, *MERMAID_FORMATS
GRAPH_NAME = "automata_picture"

_ATTACHMENT_PREFIX = "// automata model "


def get_diagram_format(path: FilePath) -> str:
    """Return the extension of `path`; raise `AutomataError` unless it is in `DIAGRAM_FORMATS`."""
    if get_extension(path) not in DIAGRAM_FORMATS:
        raise AutomataError(
            f"cannot draw to {path}: the name must end in one of {format_values(DIAGRAM_FORMATS)}"
        )
    return get_extension(path)


def attach_json(source: str, fields: dict[str, Any]) -> str:
    """Return the DOT `source` with a final comment that holds its checksum and `fields` as JSON."""
    payload = json.dumps(add_format_header(fields))
    return f"{source}{_ATTACHMENT_PREFIX}{_compute_checksum(source)} {payload}\n"


def extract_attached_json(text: str) -> str | None:
    """Return the JSON attached to the DOT `text`, or None if `text` is not a rendered diagram.

    Raises
    ------
    AutomataError
        If the diagram has no attachment, or its checksum does not match.
    """
    if not re.match(rf"\s*digraph {GRAPH_NAME}\b", text):
        return None
    source, _, line = text.rpartition(f"\n{_ATTACHMENT_PREFIX}")
    checksum, _, fields = line.partition(" ")
    if not source or checksum != _compute_checksum(source):
        raise AutomataError(
            "this is a picture that was edited or does not carry its model; write a model's DOT "
            "with save, or with automata convert"
        )
    return fields


def _compute_checksum(source: str) -> str:
    return f"{zlib.crc32(''.join(source.split()).encode(errors='replace')):08x}"

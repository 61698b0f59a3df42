"""`save` and `load`, which select a writer or reader by the file extension."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from automata.data.annotations import AnnotatedModel
from automata.data.serialization import parse_json
from automata.draw.drawable import require_drawable, serialize_model
from automata.draw.image_formats import DIAGRAM_FORMATS, IMAGE_FORMATS, extract_attached_json
from automata.formats import att
from automata.formats.dot import native
from automata.formats.dot.dialects import read_third_party_dot
from automata.formats.edge_labels import EDGE_LABEL_MODES
from automata.formats.flexfringe import is_flexfringe_model, read_flexfringe
from automata.formats.registry import (
    DIAGRAM_READERS,
    READERS,
    WRITERS,
    Savable,
    get_model_type,
    require_model,
)
from automata.machines import NFA, Machine, TabularMachine
from automata.runtime import limits, versions
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.files import (
    STANDARD_STREAM,
    FilePath,
    atomic_write,
    get_display_name,
    get_extension,
    read_text,
    require_writable,
)
from automata.runtime.validation import check_choice, require_model_file_fits


def generate_json_lines(model: Savable) -> Iterator[str]:
    """Yield the text of the JSON file of `model`, which has one line per field."""
    fields = versions.add_format_header(serialize_model(model))
    yield "{"
    yield ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    yield "}"


def save(model: Savable, path: FilePath) -> None:
    """Write a model in the format that the extension of `path` selects.

    The write is atomic: if it fails or is interrupted, an existing file is unchanged.

    Parameters
    ----------
    model
        A model of any type that `load` can read.
    path
        ``.json``, ``.gv`` and ``.dot`` are lossless, and `load` reads them. AALpy reads ``.dot``
        too, so a symbol that AALpy would change raises an error there. ``.graphml``, ``.mmd``
        (Mermaid), ``.att``, ``.prism``, ``.pddl`` and ``.pomdp`` are for other tools; ``.svg``,
        ``.png`` and ``.pdf`` are images. An additional ``.gz`` compresses the file.

    Raises
    ------
    AutomataError
        If the extension is unknown, `path` is not writable, or the format cannot represent `model`.
    """
    require_model(model)
    require_savable(path)
    extension = get_extension(path)
    writer = WRITERS.get(extension)
    # A model without a transition table is saved as its diagram, if the format can hold one.
    is_diagram = extension in DIAGRAM_FORMATS and not (writer and isinstance(model, TabularMachine))
    if is_diagram:
        require_drawable(model).render(path)
        return
    lines: Iterable[str]
    if writer is None:
        lines = generate_json_lines(model)
    elif (
        isinstance(model, Machine)
        or not writer.requires_machine
        or (isinstance(model, NFA) and extension in (".att", ".regex"))
    ):
        lines = resolve_name(writer.function)(model)
    else:
        raise AutomataError(
            f"cannot save to {path}: {extension} files hold only deterministic machines; use .json"
        )
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def require_savable(path: FilePath) -> None:
    """Raise `AutomataError` if `path` has an unknown extension or is not writable."""
    extensions = [".json", *WRITERS, *IMAGE_FORMATS]
    if get_extension(path) not in extensions:
        raise AutomataError(
            f"cannot save to {path}: the name must end in one of {format_values(extensions, 20)}"
        )
    require_writable(path)


def load(
    path: FilePath,
    *,
    representation: str | None = None,
    start: str | None = None,
    edge_labels: str | None = None,
    encoding: str | None = None,
) -> Savable:
    """Read a model of any type, in the format that the extension of `path` selects.

    Parameters
    ----------
    path
        The file, which may be gzipped; ``"-"`` is standard input. Besides the formats of `save`,
        it may be a Mermaid state diagram (``.mmd``, ``.md``), JFLAP (``.jff``), Aldebaran
        (``.aut``) or FlexFringe's JSON, which take the options of DOT from another tool.
    representation, start
        The machine type and the start state of a DOT file from another tool, if the file does not
        determine them. `representation` also applies to AT&T text. An acceptor with
        nondeterminism or epsilon transitions is an `NFA`, unless `representation` is ``"dfa"``.
    edge_labels
        For DOT from another tool and AT&T text. By default, a label that is ambiguous or belongs to
        another type of automaton raises an error. ``"literal"`` reads each label as plain text, and
        ``"lists"`` splits each label of a DOT file at its commas. ``"openfst"`` reads the label 0
        of AT&T text as epsilon.
    encoding
        The text encoding; by default UTF-8.

    Returns
    -------
    Savable
        The model, whose class corresponds to its ``representation`` attribute.

    Raises
    ------
    AutomataError
        If the file is unreadable, malformed or ambiguous, or contradicts an argument.
    LimitError
        If the file or the model exceeds a size limit.
    """
    name = get_display_name(path)
    if edge_labels is not None:
        check_choice("edge_labels", edge_labels, EDGE_LABEL_MODES)
    extensions = ".json", ".dot", ".gv", ".att", *READERS, *DIAGRAM_READERS
    if path != STANDARD_STREAM and get_extension(path) not in ("", *extensions):
        raise AutomataError(
            f"cannot load {name}: a model's file name ends in one of {format_values(extensions)}"
        )
    text = "".join(read_text(path, limits.MAX_MODEL_BYTES, encoding))
    if not text.strip():
        raise AutomataError(f"{name} is empty")
    model: Savable
    if get_extension(path) == ".att":
        with _prefix_errors(name):
            model = att.read_att(text, representation, edge_labels)
    elif get_extension(path) in DIAGRAM_READERS:
        with _prefix_errors(name):
            if edge_labels == "openfst":
                raise AutomataError("edge_labels='openfst' applies only to AT&T text")
            read_diagram = resolve_name(DIAGRAM_READERS[get_extension(path)])
            diagram_model: Savable = read_diagram(text, representation, start, edge_labels)
        return diagram_model
    elif get_extension(path) in READERS:
        with _prefix_errors(name):
            model = resolve_name(READERS[get_extension(path)])(text)
    elif get_extension(path) == ".json" or text.lstrip().startswith("{"):
        fields = parse_json(text, name)
        with _prefix_errors(name):
            if is_flexfringe_model(fields):
                return read_flexfringe(fields, representation, start)
            model = _create_model(versions.validate_format_header(fields))
    else:
        with _prefix_errors(name):
            if (attached_json := extract_attached_json(text)) is not None:
                model = _create_model(
                    versions.validate_format_header(parse_json(attached_json, "the last line"))
                )
            elif native.has_header(text):
                model = native.read_native_dot(text, is_literal=edge_labels == "literal")
            else:
                return read_third_party_dot(text, representation, start, edge_labels)
    if start is not None or representation not in (None, model.representation):
        raise AutomataError(
            f"{name} states its own start and its representation, {model.representation}; "
            f"use convert for another representation"
        )
    return model


def _create_model(fields: dict[str, Any]) -> Savable:
    if isinstance(targets := fields.get("targets"), list):
        require_model_file_fits(len(targets), "states")
    for role in ("actions", "observations"):
        if isinstance(symbols := fields.get(role), list):
            require_model_file_fits(len(symbols), role)
    model = get_model_type(fields.get("representation", "")).from_dict(fields)
    if isinstance(model, AnnotatedModel):
        model._restore_annotations(fields)
    return model


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except AutomataError as error:
        raise type(error)(f"{name}: {error}") from None

"""Reader of Mermaid state diagrams without composite states."""

import html
import re
from collections.abc import Iterator

from automata.formats.edge_labels import is_epsilon
from automata.formats.labelled_graphs import LabelledEdge, build_labelled_model
from automata.machines import NFA, TabularMachine
from automata.runtime.errors import AutomataError, truncate_repr

_MARKER = "[*]"
# The states that a labelled transition from or to the marker needs. No state id has a space.
_INITIAL_STATE, _FINAL_STATE = "[*] start", "[*] end"

_HEADER = re.compile(r"stateDiagram(?:-v2)?;?")
_STATE = r"((?:(?!-->)[^\s:;{}\"<>])++)(?::::[\w-]*\w)?"
_TRANSITION = re.compile(rf"{_STATE}\s*+-->\s*+{_STATE}\s*+(?::(.*)|;)?")
_SECOND_TRANSITION = re.compile(r";\s*+(?:(?!-->)[^\s;])++\s*+-->")
_DECLARATION = re.compile(rf"(?:state\s++(?:\"[^\"]*+\"\s++as\s++)?)?{_STATE}\s*+(?::.*|;)?")
_PRESENTATION = re.compile(
    r"(?:direction|classDef|class|style|click|scale|title)\s.*|hide empty description"
    r"|acc(?:Title|Descr)\s*+:.*|accDescr\s*+\{.*\}|note\s++(?:(?:left|right) of [^:]++:.*|\".*)"
)
_BLOCKS = (
    (re.compile(r"note\s++(?:left|right) of .*"), "end note"),
    (re.compile(r"accDescr\s*+\{.*"), "}"),
)
_PSEUDOSTATE = re.compile(r"(?:<<|\[\[)(choice|fork|join)(?:>>|\]\])$")
_LINE_BREAK = re.compile(r"\s*+(?:<br\s*+/?>|\\n)\s*+", re.IGNORECASE)
_ENTITY_OR_TERMINATOR = re.compile(r"#([0-9]{1,7}|[a-z]{2,8});|;$")


def read_mermaid(
    text: str, representation: str | None, start: str | None, edge_labels: str | None
) -> TabularMachine | NFA:
    """Read the one state diagram of a Mermaid or Markdown file."""
    states: dict[str, None] = {}
    starts: dict[str, None] = {}
    finals: set[str] = set()
    edges: list[LabelledEdge] = []
    for line_number, line in _iter_statements(text):
        if match := _TRANSITION.fullmatch(line):
            source, target, label = match[1], match[2], _decode_label(match[3] or "")
            if _SECOND_TRANSITION.search(match[3] or ""):
                raise AutomataError(f"line {line_number}: write each transition on its own line")
            if source == _MARKER and (label or target == _MARKER):
                starts[source := _INITIAL_STATE] = None
            if target == _MARKER and label:
                finals.add(target := _FINAL_STATE)
            states |= {state: None for state in (source, target) if state != _MARKER}
            if source == _MARKER:
                starts[target] = None
            elif target == _MARKER:
                finals.add(source)
            else:
                edges.append((source, target, label or None))
        elif not _PRESENTATION.fullmatch(line):
            if not (match := _DECLARATION.fullmatch(line)) or line == "--":
                raise AutomataError(f"line {line_number}: {_describe_unsupported(line)}")
            states[match[1]] = None
    if not edges:
        raise AutomataError("the diagram has no transitions between states")
    if start is None and not starts:
        raise AutomataError(f"no start is marked; add [*] --> {edges[0][0]}, or give the start")
    if all(label is None for _, _, label in edges):
        edges = [(source, target, target) for source, target, _ in edges]
    elif edge_labels != "literal":
        edges = [
            (
                source,
                target,
                None if label and is_epsilon(label, representation == "nfa") else label,
            )
            for source, target, label in edges
        ]
    accepting = {state: not finals or state in finals for state in states}
    start_states = list(starts) if start is None else [start]
    return build_labelled_model(
        accepting, edges, start_states, representation, edge_labels, has_lists=True
    )


def _iter_statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines from the header to a closing fence, without comments and notes."""
    lines = [line.partition("%%")[0].strip() for line in text.split("\n")]
    headers = [index for index, line in enumerate(lines) if _HEADER.fullmatch(line)]
    if len(headers) != 1:
        raise AutomataError(
            f"expected one Mermaid stateDiagram, but there are {len(headers)}; a flowchart is not "
            f"read, so save a model that you will load as .json"
        )
    terminator = None
    for line_number, line in enumerate(lines[headers[0] + 1 :], headers[0] + 2):
        if terminator is not None:
            terminator = None if line.endswith(terminator) else terminator
        elif line.startswith(("```", "~~~")):
            break
        elif not _PRESENTATION.fullmatch(line) and (
            ends := [end for pattern, end in _BLOCKS if pattern.fullmatch(line)]
        ):
            terminator = ends[0]
        elif line:
            yield line_number, line
    if terminator is not None:
        raise AutomataError(f"a block is not closed by {terminator!r}")


def _decode_label(label: str) -> str:
    def decode_entity(match: re.Match[str]) -> str:
        if match[1] is None:
            return ""
        return html.unescape(f"&{match[0] if match[1].isdigit() else match[0][1:]}")

    text = _ENTITY_OR_TERMINATOR.sub(decode_entity, " ".join(label.split()))
    return _LINE_BREAK.sub(" ", text).strip()


def _describe_unsupported(line: str) -> str:
    if match := _PSEUDOSTATE.search(line):
        return f"a {match[1]} pseudostate cannot be represented; replace it by transitions"
    if line.endswith("{") or line == "--":
        return "a composite or concurrent state cannot be represented; flatten it"
    return f"{truncate_repr(line)} is not a statement of a state diagram"

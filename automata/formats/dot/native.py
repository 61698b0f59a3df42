"""The native DOT dialect, which is lossless, editable and readable by AALpy.

Each transition is one line. A header comment holds the representation and the typed symbols.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from automata.data import Symbol
from automata.data.serialization import parse_json, symbol_from_json, symbol_to_json
from automata.draw.labels import escape_unprintable
from automata.formats.dot.aalpy_labels import AALPY_REPRESENTATIONS, AalpyLabels
from automata.formats.dot.parser import (
    ENTITY,
    DotEdge,
    get_unique_start,
    is_accepting,
    parse_dot,
    unescape_label,
)
from automata.formats.edge_labels import create_label_error, split_list, validate_action
from automata.formats.edge_table import Attributes, EdgeTable
from automata.formats.graph_import import ModelBuilder
from automata.machines import Machine
from automata.runtime import versions
from automata.runtime.errors import AutomataError, truncate_repr

_HEADER = re.compile(r"// automata (\{.*)")
_SIMPLE_ID = re.compile(
    r"(?!(?i:node|edge|graph|digraph|subgraph|strict)$|.*(__start|doublecircle|label))"
    r"([A-Za-z_][A-Za-z0-9_]*|[0-9]+)"
)
_AALPY_KEYWORD = re.compile(r"_(?=_start0)|d(?=oublecircle)")
_COUNT = re.compile("[0-9]{1,19}")
_END_LABEL = "(end)"
_RECORD_CHARACTERS = "{}|<>"


def generate_dot_lines(model: Machine, for_aalpy: bool = False) -> Iterator[str]:
    """Yield the lines of a model's DOT file; with `for_aalpy`, AALpy reads the same symbols."""
    graph = model.to_networkx()
    representation = model.representation
    names = getattr(model, "names", None)
    is_named = graph.graph["named"]
    actions, observations = _create_label_maps(representation, model.actions, model.observations)
    for_aalpy = for_aalpy and representation in AALPY_REPRESENTATIONS
    # AALpy has no character classes, so it cannot run such a model with any labels.
    for_aalpy &= not model.actions.has_character_classes
    aalpy_labels = AalpyLabels(model) if for_aalpy else None
    has_simple_names = is_named and all(
        isinstance(node, str) and _SIMPLE_ID.fullmatch(node) for node in graph
    )
    ids = {node: node if has_simple_names else f"s{index}" for index, node in enumerate(graph)}
    header = {
        "representation": representation,
        "actions": [symbol_to_json(action) for action in model.actions],
        "observations": [symbol_to_json(symbol) for symbol in model.observations],
        "names": {}
        if has_simple_names
        else names and dict(zip(ids.values(), map(symbol_to_json, names), strict=True)),
    }
    # AALpy parses any line that contains one of these substrings as a state or an edge.
    comment = re.sub(
        r"(?<=la)b(?=el)|(?<=-)>|(?<=__)s(?=tart)",
        lambda match: f"\\u{ord(match[0]):04x}",
        json.dumps(versions.add_format_header(header)),
    )
    yield "digraph model {"
    yield f"// automata {comment}"
    for node, attributes in graph.nodes(data=True):
        title = _escape_label(
            escape_unprintable(node) if is_named else ids[node], _RECORD_CHARACTERS
        )
        title = _AALPY_KEYWORD.sub(lambda match: f"&#{ord(match[0])};", title)
        if "predictions" in attributes:
            pairs = attributes["predictions"].items()
            fields = "|".join(
                f"{actions[action]}/{observations[observation]}" for action, observation in pairs
            )
            style = f'label="{fields}", shape=record'
            if "prediction_support" in attributes:
                style += (
                    f', support="{" ".join(map(str, attributes["prediction_support"].values()))}"'
                )
        elif "observation" in attributes and representation != "dfa":
            observation = observations[attributes["observation"]]
            style = f'label="{title}|{observation}", shape=record, style=rounded'
            if aalpy_labels:
                style = (
                    aalpy_labels.format_output(title, attributes["observation"], observation)
                    + style
                )
        else:
            style = f'label="{title}"'
            if attributes.get("accepting"):
                style += ", shape=doublecircle"
        if "support" in attributes:
            style += f", support={attributes['support']}"
        yield f"{ids[node]} [{style}];"
    for source, target, edge in graph.edges(data=True):
        label = _END_LABEL if "end" in edge else actions[edge["action"]]
        if "observation" in edge:
            label += f"/{observations[edge['observation']]}"
        style = f'label="{label}"'
        if aalpy_labels:
            style = aalpy_labels.format_transition(edge, label) + style
        if "support" in edge:
            style += f", support={edge['support']}"
            if edge["guess"]:
                style += ", style=dashed"
        if "open_target" in edge:
            style += f", open_target={edge['open_target']}"
        yield f"{ids[source]} -> {ids[target]} [{style}];"
    yield '__start0 [label="", shape=none];'
    yield f'__start0 -> {ids[graph.graph["start"]]} [label=""];'
    yield "}"


def generate_aalpy_dot_lines(model: Machine) -> Iterator[str]:
    """Yield the lines of a DOT file from which AALpy reads the same symbols."""
    return generate_dot_lines(model, for_aalpy=True)


def has_header(text: str) -> bool:
    """Return whether `text` has the header comment that `generate_dot_lines` writes."""
    return _find_header(text) is not None


def _find_header(text: str) -> re.Match[str] | None:
    for match in _HEADER.finditer(text):
        if not text[text.rfind("\n", 0, match.start()) + 1 : match.start()].strip(" \t"):
            return match
    return None


def read_native_dot(text: str, is_literal: bool = False) -> Machine:
    """Parse the output of `generate_dot_lines`. Symbols absent from the header are strings."""
    header = _find_header(text)
    assert header is not None
    comment = header[1]
    match versions.validate_format_header(parse_json(comment, "the header comment")):
        case {
            "representation": str(representation),
            "actions": list(actions),
            "observations": list(observations),
            "names": dict() | None as names,
        }:
            pass
        case _:
            raise AutomataError(
                "the header comment lacks a valid representation, actions, observations or names"
            )
    declared = [list(map(symbol_from_json, symbols)) for symbols in (actions, observations)]
    reader = _LabelReader(representation, *declared)
    graph, starts = parse_dot(text[: header.start()] + text[header.end() :]).remove_start_markers()
    state_names: dict[str, Symbol] = {
        node: symbol_from_json(names.get(node, node)) if names else node for node in graph.nodes
    }
    nodes = {
        state_names[node]: reader.parse_node(node, fields) for node, fields in graph.nodes.items()
    }
    if len(nodes) < len(state_names):
        raise AutomataError("the header comment gives two states the same name")
    edges = replace(graph.edges, names=list(nodes), attributes=reader.parse_edges(graph.edges))
    start = state_names[get_unique_start(starts)]
    builder = ModelBuilder(representation, nodes, edges, start, *declared)
    model = builder.build_model(is_named=names is not None)
    if is_literal:
        return model
    for action in map(str, model.actions[len(declared[0]) :]):
        validate_action(action)
        if len(split_list(action)) > 1 or "\\n" in action:
            raise create_label_error(action, "may be a list, but this file has one action per edge")
    for observation in map(str, model.observations[len(declared[1]) :]):
        if "/" in observation and re.search(r"[,;]|\\n", observation):
            raise create_label_error(observation, "may hold several transitions; use one edge each")
    return model


class _LabelReader:
    def __init__(
        self, representation: str, actions: list[Symbol], observations: list[Symbol]
    ) -> None:
        self.representation = representation
        self.actions, self.observations = (
            {text: symbol for symbol, text in label_map.items()}
            for label_map in _create_label_maps(representation, actions, observations)
        )

    def parse_node(self, node: str, fields: dict[str, str]) -> dict[str, Any]:
        label = fields.get("label", "")
        counts = _parse_support(fields, f"the node {node}") if "support" in fields else []
        if self.representation == "suffix_tree":
            if fields.get("shape") != "record":
                return {}
            predictions = dict(
                self._parse_step(part, f"the leaf {node}") for part in label.split("|")
            )
            support = dict(zip(predictions, counts, strict=False))
            return {"predictions": predictions, "prediction_support": support}
        attributes: dict[str, Any] = {"support": counts[0]} if counts else {}
        if self.representation == "dfa":
            attributes["accepting"] = is_accepting(fields)
        elif "|" in label:
            attributes["observation"] = _parse_symbol(self.observations, label.partition("|")[2])
        return attributes

    def parse_edges(self, edges: EdgeTable) -> list[dict[str, Any]]:
        """Return the transition that each item of ``edges.attributes`` describes."""
        transitions: list[dict[str, Any]] = []
        try:
            for fields in edges.attributes:
                transitions.append(self._parse_edge(fields, "an edge"))
        except AutomataError:
            # Finding the edge takes linear time, so it is done only for the error message.
            edge = DotEdge(*edges.get_first_edge(len(transitions)))
            self._parse_edge(edge.attributes, str(edge))
            raise
        return transitions

    def _parse_edge(self, fields: Attributes, location: str) -> dict[str, Any]:
        label = fields.get("label", "")
        counts = _parse_support(fields, location) if "support" in fields else []
        attributes: dict[str, Any] = {"support": counts[0]} if counts else {}
        if (level := fields.get("open_target")) is not None:
            attributes["open_target"] = int(level) if re.fullmatch("[0-9]", level) else level
        if self.representation == "suffix_tree" and label == _END_LABEL:
            attributes["end"] = True
        elif self.representation in ("mealy", "suffix_tree"):
            attributes["action"], attributes["observation"] = self._parse_step(label, location)
        elif label:
            attributes["action"] = _parse_symbol(self.actions, label)
        return attributes

    def _parse_step(self, label: str, location: str) -> tuple[Symbol, Symbol]:
        action, slash, observation = label.partition("/")
        if not slash:
            raise AutomataError(
                f"{location} needs an action/observation label, not {truncate_repr(label)}"
            )
        return _parse_symbol(self.actions, action), _parse_symbol(self.observations, observation)


def _parse_symbol(symbols_by_label: dict[str, Symbol], text: str) -> Symbol:
    return (
        symbols_by_label[text.strip()]
        if text.strip() in symbols_by_label
        else unescape_label(text.strip())
    )


def _parse_support(fields: Attributes, location: str) -> list[int]:
    tokens = fields.get("support", "").split()
    if not all(map(_COUNT.fullmatch, tokens)):
        raise AutomataError(
            f"{location} has the support {truncate_repr(fields['support'])}, not a count"
        )
    return list(map(int, tokens))


def _create_label_maps(
    representation: str, actions: Iterable[Symbol], observations: Iterable[Symbol]
) -> tuple[dict[Symbol, str], dict[Symbol, str]]:
    """Map actions and observations to distinct labels, with the delimiters escaped."""
    reserved_in_observations = "" if representation in ("mealy", "dfa") else _RECORD_CHARACTERS
    reserved_in_actions = {"mealy": "/", "suffix_tree": "/" + _RECORD_CHARACTERS}.get(
        representation, ""
    )
    return _create_distinct_labels(actions, reserved_in_actions), _create_distinct_labels(
        observations, reserved_in_observations
    )


def _create_distinct_labels(symbols: Iterable[Symbol], reserved: str) -> dict[Symbol, str]:
    symbols_by_label: dict[str, Symbol] = {}
    for symbol in symbols:
        text = _escape_label(escape_unprintable(symbol), reserved)
        while text in symbols_by_label:
            text += "'"
        symbols_by_label[text] = symbol
    return {symbol: text for text, symbol in symbols_by_label.items()}


def _escape_label(text: str, reserved: str) -> str:
    if text.isidentifier():
        return text
    text = ENTITY.sub(lambda entity: "&amp;" + entity[0][1:], text).replace("\\", "\\\\")
    if text.isalnum():
        return text
    pattern = f'[{re.escape(reserved)}"]|^ | $'
    return re.sub(pattern, lambda match: f"&#{ord(match[0])};", text)

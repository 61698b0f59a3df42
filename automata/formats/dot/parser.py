"""The DOT parser, which yields the same nodes, edges and attributes as Graphviz."""

import html
import json
import re
import subprocess
from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

import numpy as np

from automata._core.data.dot_tokenizer import parse_flat_dot
from automata.draw.graphviz_process import run_graphviz
from automata.formats.edge_table import Attributes, EdgeTable
from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr

ENTITY = re.compile(r"&(?:#[0-9]{1,7}|#x[0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]*);")

# The timeout of Graphviz in seconds: several times the parse time of a typical file of that size.
_BASE_TIMEOUT = 20.0
_TIMEOUT_PER_BYTE = 5e-6

# The accessors of AGraph take ten times as long as the underlying functions.
_PARSER_PROGRAM = """
import json, tempfile
from pygraphviz import graphviz as gv
# The wrapper in gv returns None for the names "" and "%...".
from pygraphviz._graphviz import agnameof

def iter_items(get_first, get_next, *owners):
    item = get_first(graph, *owners)
    try:
        while item is not None:
            yield item
            item = get_next(graph, item)
    except StopIteration:
        pass

def decode_text(value):
    return value.decode() if isinstance(value, bytes) else value

def get_attributes(item, keys):
    return {key: decode_text(value) for key in keys if (value := gv.agget(item, key.encode()))}

with tempfile.TemporaryFile() as file:
    file.write(sys.stdin.buffer.read())
    file.seek(0)
    graph = gv.agread(file, None)
if not gv.agisdirected(graph):
    sys.exit("Error: the graph is undirected, but a machine is a digraph")
node_keys, edge_keys = map(str.split, argument.split(";"))
nodes, edges = {}, []
for node in iter_items(gv.agfstnode, gv.agnxtnode):
    name = decode_text(agnameof(node))
    nodes[name] = get_attributes(node, node_keys)
    for edge in iter_items(gv.agfstout, gv.agnxtout, node):
        target = decode_text(agnameof(gv.aghead(edge)))
        edges.append([name, target, get_attributes(edge, edge_keys)])
sys.stdout.write(json.dumps([nodes, edges]))
"""

_NODE_ATTRIBUTES = frozenset({"label", "support", "shape", "style", "peripheries", "initial"})
_BASIC_EDGE_ATTRIBUTES = frozenset({"label", "support", "style", "open_target"})
_UNSUPPORTED_EDGE_ATTRIBUTES = {
    **dict.fromkeys(("xlabel", "headlabel", "taillabel"), "text outside its label"),
    **dict.fromkeys(("lhead", "ltail"), "a cluster as an endpoint"),
    **dict.fromkeys(("prob", "probability"), "a probability"),
}
_EDGE_ATTRIBUTES = _BASIC_EDGE_ATTRIBUTES.union(
    ("dir", "arrowhead", "arrowtail", "headport", "tailport"), _UNSUPPORTED_EDGE_ATTRIBUTES
)
_COMPASS_POINT = re.compile(r"(?:^|:)(?:[ns][ew]?|[ewc_])$")
_ARROW_SHAPE = re.compile(r"o?[lr]?(?:normal|vee)|open|empty")
_START_LABELS = "", "start", "init", "initial", "begin"
# A strict graph would silently keep only one of two parallel edges.
_STRICT = re.compile(r"^(\s*)strict(?=\s+digraph\b)", re.IGNORECASE | re.MULTILINE)
_TOKEN = re.compile(
    r"""(?P<comment> //[^\n]*+ | ^\#[^\n]*+ | /\*.*?(?:\*/|\Z) )
    | "(?:[^"\\]++|\\.)*+"? | <(?:[^<>]++|<[^<>]*+>)*+>? | [^{}"</\n]++ | \S""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


class DotEdge(NamedTuple):
    source: str
    target: str
    attributes: Attributes

    @property
    def label(self) -> str:
        return str(self.attributes.get("label", ""))

    def __str__(self) -> str:
        return f"the edge {self.source} -> {self.target}"


class DotGraph(NamedTuple):
    """The nodes in order of first occurrence, and the edges. Empty attributes are omitted."""

    nodes: dict[str, dict[str, str]]
    edges: EdgeTable

    def iter_edges(self) -> Iterator[DotEdge]:
        """Yield each edge as an object, which is much slower than using the table."""
        return starmap(DotEdge, self.edges)

    def list_labels(self) -> list[str]:
        """Return the label of each item of ``edges.attributes``."""
        return [attributes.get("label", "") for attributes in self.edges.attributes]

    def remove_start_markers(self) -> tuple[DotGraph, list[str]]:
        """Return the graph without its start marker nodes, and the start states."""
        table = self.edges
        is_entry = np.ones(len(self.nodes), bool)
        is_entry[table.targets] = False
        entry_edges: dict[int, list[DotEdge]] = {
            index: [] for index in is_entry.nonzero()[0].tolist()
        }
        for index in is_entry[table.sources].nonzero()[0].tolist():
            entry_edges[int(table.sources[index])].append(DotEdge(*table[index]))
        nodes, is_marker = dict(self.nodes), np.zeros_like(is_entry)
        start_edges = []
        for index, edges in entry_edges.items():
            if self._is_marker(table.names[index], edges):
                del nodes[table.names[index]]
                is_marker[index] = True
                start_edges += edges
        starts = dict.fromkeys(edge.target for edge in start_edges)
        starts |= {
            node: None
            for node, fields in nodes.items()
            if "initial" in fields and fields["initial"].lower() == "true"
        }
        graph = DotGraph(nodes, table.remove_sources(is_marker))
        labelled_edges = [
            edge
            for edge in start_edges
            if not edge.source.startswith("__start")
            and edge.label.strip().lower() not in _START_LABELS
        ]
        transition_labels = set(graph.list_labels()) if labelled_edges else set()
        for edge in labelled_edges:
            if "/" in edge.label or edge.label in transition_labels:
                raise AutomataError(
                    f"{edge} is drawn as a start arrow, but has the transition label "
                    f"{truncate_repr(edge.label)}; remove the label, or draw its source as a state"
                )
        return graph, list(starts)

    def _is_marker(self, node: str, edges: list[DotEdge]) -> bool:
        """Return whether `node`, which has only the outgoing `edges`, is not a state."""
        if node.startswith("__start"):
            return True
        if is_accepting(self.nodes[node]):
            return False
        if edges and not any(edge.label.strip() for edge in edges):
            return True
        # A graph may draw all of its states without an outline.
        return _is_invisible(self.nodes[node]) and not any(
            _is_invisible(self.nodes[edge.target]) for edge in edges
        )


def parse_dot(text: str) -> DotGraph:
    """Parse one directed graph. Graphviz warnings are treated as errors.

    Each edge of the result points in the direction of its drawn arrow.
    """
    graph = parse_simple_dot(text) or parse_with_graphviz(text)
    attributes = graph.edges.attributes
    keys = set[str]().union(*attributes)
    if keys <= _BASIC_EDGE_ATTRIBUTES and not (
        "style" in keys and any("invis" in fields.get("style", "") for fields in attributes)
    ):
        return graph
    edges = []
    ports: dict[str, str] = {}
    for edge in graph.iter_edges():
        if "invis" in edge.attributes.get("style", "") and not _is_start_arrow(graph, edge):
            # An invisible edge without a label only constrains the layout.
            if edge.label.strip():
                raise AutomataError(f"{edge} has a label, but is invisible; remove one of the two")
        elif edge.attributes.keys() <= _BASIC_EDGE_ATTRIBUTES:
            edges.append(edge)
        else:
            _validate_edge(edge, ports)
            edges += _orient_edge(edge)
    return DotGraph(graph.nodes, EdgeTable.from_edges(graph.nodes, edges))


def _is_start_arrow(graph: DotGraph, edge: DotEdge) -> bool:
    return edge.source.startswith("__start") or (
        _is_invisible(graph.nodes[edge.source]) and not _is_invisible(graph.nodes[edge.target])
    )


def _validate_edge(edge: DotEdge, ports: dict[str, str]) -> None:
    """Reject unsupported attributes. `ports` collects the named port that each node uses."""
    for key, description in _UNSUPPORTED_EDGE_ATTRIBUTES.items():
        if key in edge.attributes:
            raise AutomataError(f"{edge} has {description} ({key}), which cannot be represented")
    for node, key in (edge.source, "tailport"), (edge.target, "headport"):
        port = _COMPASS_POINT.sub("", edge.attributes.get(key, ""))
        if port and ports.setdefault(node, port) != port:
            raise AutomataError(
                f"edges attach to the record ports {truncate_repr(ports[node])} and "
                f"{truncate_repr(port)} of the "
                f"node {node}, but a node is one state; remove the ports"
            )


def _orient_edge(edge: DotEdge) -> list[DotEdge]:
    """Return one edge for each arrowhead of `edge`."""
    direction = edge.attributes.get("dir", "forward")
    reversed_edge = DotEdge(edge.target, edge.source, edge.attributes)
    orientations = [
        (oriented_edge, shape)
        for oriented_edge, key, edge_direction in (
            (edge, "arrowhead", "forward"),
            (reversed_edge, "arrowtail", "back"),
        )
        if direction in (edge_direction, "both")
        and (shape := edge.attributes.get(key, "normal")) != "none"
    ]
    if len(orientations) == 2:
        # A dot or a bar at one end is decoration.
        orientations = [pair for pair in orientations if _ARROW_SHAPE.fullmatch(pair[1])]
    if not orientations and edge.source != edge.target:
        raise AutomataError(f"{edge} has no direction (dir={direction}, and no arrowhead)")
    return [oriented_edge for oriented_edge, _ in orientations] or [edge]


def parse_simple_dot(text: str) -> DotGraph | None:
    """Parse DOT without starting Graphviz; return None if `text` is beyond `parse_flat_dot`."""
    result = parse_flat_dot(text.encode(errors="replace"), _NODE_ATTRIBUTES, _EDGE_ATTRIBUTES)
    if result is None:
        return None
    return DotGraph(result[0], EdgeTable(list(result[0]), *result[1:]))


def parse_with_graphviz(text: str) -> DotGraph:
    """Parse arbitrary DOT in a Graphviz subprocess."""
    _validate_braces(text)
    timeout = _BASE_TIMEOUT + _TIMEOUT_PER_BYTE * len(text)
    # Each key costs one call for each edge. The syntax node:port sets a port without naming it.
    edge_keys = [
        key for key in _EDGE_ATTRIBUTES if key in text or (key.endswith("port") and ":" in text)
    ]
    keys = f"{' '.join(sorted(_NODE_ATTRIBUTES))};{' '.join(sorted(edge_keys))}"
    try:
        process = run_graphviz(_PARSER_PROGRAM, keys, _STRICT.sub(r"\1", text, 1), timeout)
    except subprocess.TimeoutExpired:
        raise LimitError(f"Graphviz did not parse the file in {timeout:.0f} seconds") from None
    diagnostic = re.search(
        r"^(?:Error|Warning): (.*)", process.stderr.decode(errors="replace"), re.M
    )
    if diagnostic or process.returncode:
        reason = diagnostic[1][:200] if diagnostic else "Graphviz found no graph in it"
        raise AutomataError(f"this is not a DOT machine: {reason}")
    nodes, edges = json.loads(process.stdout)
    return DotGraph(nodes, EdgeTable.from_edges(nodes, edges))


def _validate_braces(text: str) -> None:
    # Graphviz stops at the first graph's closing brace, and ignores the rest.
    depth = 0
    is_closed = False
    for token in _TOKEN.finditer(text):
        if is_closed and token.lastgroup is None and token[0].strip("; \t"):
            line = text.count("\n", 0, token.start()) + 1
            raise AutomataError(f"line {line} has text after the graph's closing brace")
        if (first_character := text[token.start()]) in "{}":
            depth += 1 if first_character == "{" else -1
            is_closed = depth == 0
            if depth > limits.MAX_NESTING:
                raise LimitError(
                    f"the graph is over the limit of {limits.MAX_NESTING} levels of nesting"
                )


def get_unique_start(starts: list[str]) -> str:
    """Return the only item of `starts`, or raise if the file marks none or several."""
    if len(starts) != 1:
        raise AutomataError(f"a machine has one start, but the file marks {format_values(starts)}")
    return starts[0]


def unescape_label(text: str) -> str:
    """Return the text that Graphviz displays for one line or field of a quoted label."""
    if "\\" in text:
        text = re.sub(r"\\([\\{}|<> ])", r"\1", text)
    return ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def is_accepting(attributes: dict[str, str]) -> bool:
    """Return whether a node is drawn with a double outline."""
    is_double = attributes.get("shape", "").startswith("double")
    return attributes.get("peripheries", "2" if is_double else "1") in ("2", "3")


def _is_invisible(attributes: dict[str, str]) -> bool:
    has_no_outline = attributes.get("shape") in ("none", "point", "plain", "plaintext")
    return has_no_outline or "invis" in attributes.get("style", "")

"""Models from networkx graphs, whose attributes may have become text in GraphML, GML or CSV."""

from collections.abc import Iterable, Mapping
from typing import Any

lazy import networkx as nx

from automata.data import Symbol
from automata.data.serialization import parse_json
from automata.formats.edge_table import Attributes, Edge
from automata.formats.graph_import import ModelBuilder
from automata.machines import NFA, TabularMachine
from automata.machines.conversion import get_tabular_type
from automata.machines.validation import require_mapping
from automata.runtime.errors import AutomataError, format_values, truncate_repr

type DirectedGraph = nx.DiGraph[Any]

_FLAG_VALUES = {
    **dict.fromkeys(("true", "yes", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "0", "0.0", "", "none", "nan", "<na>"), False),
}


def from_networkx(
    graph: DirectedGraph, representation: str | None = None, *, start: Symbol | None = None
) -> TabularMachine | NFA:
    """Build a model from a directed networkx graph; the inverse of `Machine.to_networkx`.

    Parameters
    ----------
    graph
        A ``DiGraph`` or ``MultiDiGraph`` with an ``action`` on each edge. Boolean and count
        attributes may be text, such as ``"False"`` and ``"12"``.
    representation
        The machine type; by default the graph attribute of that name. Without either, an
        ``observation`` on each edge means a Mealy machine, ``accepting`` on some nodes a DFA, and
        an ``observation`` on each node a Moore machine.
    start
        The start node. By default the graph's ``start`` attribute and the node whose ``start`` is
        true, which must agree.

    Returns
    -------
    TabularMachine or NFA
        The model.

    Raises
    ------
    AutomataError
        If an attribute is missing or invalid, the start is ambiguous, or the graph is not
        deterministic.

    Examples
    --------
    >>> import networkx as nx
    >>> graph = nx.MultiDiGraph([("idle", "idle", {"action": "ping", "observation": "pong"})])
    >>> from_networkx(graph, start="idle").run(["ping"])
    ['pong']
    """
    if not isinstance(graph, nx.DiGraph):
        raise AutomataError(
            f"expected a networkx DiGraph or MultiDiGraph, not {truncate_repr(graph)}"
        )
    # read_graphml leaves the default values of attributes in the graph's own attributes.
    node_defaults, edge_defaults = (
        require_mapping(graph.graph.get(key, {}), key) for key in ("node_default", "edge_default")
    )
    nodes = {
        node: _parse_attributes({**node_defaults, **attributes})
        for node, attributes in graph.nodes(data=True)
    }
    edges: list[Edge] = [
        (source, target, _parse_attributes({**edge_defaults, **attributes}))
        for source, target, attributes in graph.edges(data=True)
    ]
    representation = (
        representation or graph.graph.get("representation") or _detect_representation(nodes, edges)
    )
    if representation != "nfa":
        get_tabular_type(representation)
    for source, target, attributes in edges:
        if "probability" in attributes:
            raise AutomataError(
                f"the edge {truncate_repr(source)} -> {truncate_repr(target)} has a probability, "
                f"which a "
                f"deterministic machine cannot represent"
            )
    if representation == "dfa" and not any("accepting" in node for node in nodes.values()):
        for node in nodes.values():
            node["accepting"] = _parse_flag("observation", node.get("observation"))
    if representation == "nfa":
        starts = [node for node, attributes in nodes.items() if attributes.get("start")]
        actions = _get_alphabet(graph.graph, "action", nodes, edges)
        builder = ModelBuilder(representation, nodes, edges, start, actions)
        return builder.build_nfa(
            starts or [_find_start(graph.graph, nodes)] if start is None else [start]
        )
    if start is None:
        start = _find_start(graph.graph, nodes)
    alphabets = (
        _get_alphabet(graph.graph, role, nodes, edges) for role in ("action", "observation")
    )
    # relabel_nodes copies named=False, although the new nodes are names.
    is_named = _parse_flag("named", graph.graph.get("named", True)) or (
        set(map(str, nodes)) != set(map(str, range(len(nodes))))
    )
    return ModelBuilder(representation, nodes, edges, start, *alphabets).build_model(is_named)


def _parse_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert the flags, counts and mappings of a node or an edge in place."""
    for key in attributes.keys() & {"start", "accepting", "end", "epsilon"}:
        attributes[key] = _parse_flag(key, attributes[key])
    for key in attributes.keys() & {"support", "open_target"}:
        attributes[key] = _parse_count(attributes[key])
    for key in attributes.keys() & {"predictions", "prediction_support"}:
        if isinstance(attributes[key], str):
            attributes[key] = parse_json(attributes[key], f"the attribute {key}")
    if "prediction_support" in attributes:
        counts = require_mapping(attributes["prediction_support"], "prediction_support")
        attributes["prediction_support"] = {key: _parse_count(counts[key]) for key in counts}
    return attributes


def _parse_flag(name: str, value: object) -> bool:
    if (flag := _FLAG_VALUES.get(str(value).strip('" ').lower())) is None:
        raise AutomataError(
            f"the attribute {name} must be true or false, not {truncate_repr(value)}"
        )
    return flag


def _parse_count(value: Any) -> Any:
    """Convert text or a float that holds an integer; `ModelBuilder` rejects any other value."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 20 else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _find_start(graph_attributes: Attributes, nodes: Mapping[Symbol, Attributes]) -> Symbol:
    start_nodes = [node for node, attributes in nodes.items() if attributes.get("start")]
    if "start" in graph_attributes:
        declared: Symbol = graph_attributes["start"]
        if not start_nodes or start_nodes == [declared]:
            return declared
        # relabel_nodes copies the graph's start unchanged, so it may be no node, or another node.
        if any(node == declared for node in nodes):
            raise AutomataError(
                f"the graph's start attribute is {truncate_repr(declared)}, but the nodes with "
                f"start=True "
                f"are {format_values(start_nodes)}; pass start="
            )
    if len(start_nodes) != 1:
        raise AutomataError(f"name one node as start; the graph marks {format_values(start_nodes)}")
    return start_nodes[0]


def _get_alphabet(
    graph_attributes: Attributes, role: str, nodes: Mapping[Symbol, Attributes], edges: list[Edge]
) -> Iterable[Symbol] | None:
    """Return the declared alphabet. Text is accepted only if each character is a used symbol."""
    declared: Iterable[Symbol] | None = graph_attributes.get(f"{role}s")
    if isinstance(declared, str):
        items = [*nodes.values(), *(attributes for *_, attributes in edges)]
        if not set(declared) <= {item[role] for item in items if isinstance(item.get(role), str)}:
            raise AutomataError(
                f"the graph's {role}s attribute is the text {truncate_repr(declared)}; replace it "
                f"with a "
                f"list of symbols, or delete it"
            )
    return declared


def _detect_representation(nodes: Mapping[Symbol, Attributes], edges: list[Edge]) -> str:
    has_accepting = any("accepting" in attributes for attributes in nodes.values())
    if any("observation" in attributes for *_, attributes in edges):
        if has_accepting and not all(node.get("accepting") for node in nodes.values()):
            raise AutomataError(
                "edges have an 'observation' as in a Mealy machine, and nodes have 'accepting' as "
                "in a DFA; pass representation="
            )
        return "mealy"
    if has_accepting:
        return "dfa"
    if any("observation" in attributes for attributes in nodes.values()):
        return "moore"
    raise AutomataError("no edge has an 'observation', and no node has one or 'accepting'")

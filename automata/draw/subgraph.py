"""Selection of the visible part of a graph, and merging of its parallel edges."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from automata.draw import simplification
from automata.draw.simplification import Attributes as Attributes
from automata.draw.simplification import Criteria, Edge, has_ends, has_support
from automata.draw.simplification import Graph as Graph
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float, check_int

_MAX_SHOWN_GUESSES = 8
#: Representations whose nodes are not states, so that their edges do not partition the steps.
NON_STATE_REPRESENTATIONS = "diversity", "suffix_tree"

# The defaults of max_arrows: for any graph, for a learned model with actions, and for one without.
_MAX_EDGES, _MAX_PROTOCOL_EDGES, _MAX_EVENT_EDGES = 300, 60, 40
# A rare transition of a deterministic machine is as informative as a common one, so it is drawn
# whole up to this many merged edges.
_MAX_COMPLETE_MACHINE_EDGES = 150
_TARGET_COVERAGE = 0.8


@pickle_as_record(
    "draw.view",
    "focus radius hide_loops hide_sink hide_guesses counts widths label_width min_support "
    "min_probability max_states max_arrows durations",
)
@dataclass(frozen=True, kw_only=True)
class View:
    """The options of a diagram.

    Parameters
    ----------
    focus, radius
        Show only the nodes within `radius` edges, in either direction, of the node `focus`.
    hide_loops
        Leave out the edges from a node to itself.
    hide_sink
        Leave out the states that no edge leaves, and the edges into them.
    hide_guesses
        Leave out the edges that no data used. By default they are dashed, unless they are a large
        part of a Diversity model or a suffix tree.
    counts, widths
        In a learned model, show each edge's support, and scale its width with the support.
    durations
        If the training data has timestamps, show the median time that each transition takes.
    label_width
        Shorten longer symbols; an SVG keeps the full text in a tooltip. 0 never shortens.
    min_support, min_probability
        Leave out the edges that fewer training steps used, or that are less probable, unless a
        visible state needs them to be reached or to reach an end.
    max_states, max_arrows
        Of a larger learned model, show the paths that carry most data; of any other, the part
        nearest to the start or the focus. With no limit or threshold given, a large learned model
        is reduced to a readable size. The caption says how much is shown.
    """

    focus: Hashable | None = None
    radius: int = 1
    hide_loops: bool = False
    hide_sink: bool = False
    hide_guesses: bool | None = None
    counts: bool = True
    widths: bool = True
    label_width: int = 60
    min_support: int | None = None
    min_probability: float | None = None
    max_states: int | None = None
    max_arrows: int | None = None
    durations: bool = True

    def __post_init__(self) -> None:
        check_int("radius", self.radius)
        check_int("label_width", self.label_width)
        for name, minimum in ("min_support", 0), ("max_states", 1), ("max_arrows", 1):
            if (value := getattr(self, name)) is not None:
                check_int(name, value, minimum)
        if self.min_probability is not None:
            check_float("min_probability", self.min_probability, 0, 1)

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        """Create a view from `options`; raise `AutomataError` for a key that is not an option."""
        option_names = [option.name for option in fields(cls)]
        for name in options:
            if name not in option_names:
                raise AutomataError(
                    f"a diagram has no option {name!r}; it has {format_values(option_names)}"
                )
        return cls(**options)


@dataclass
class MergedEdge:
    """Parallel edges that are drawn as one."""

    source: Hashable
    target: Hashable
    guess: bool
    highlight: bool
    parallel_edges: list[Attributes] = field(default_factory=list)

    @property
    def support(self) -> int:
        return sum(edge.get("support", 0) for edge in self.parallel_edges)

    def compute_width(self, max_support: int) -> float:
        """Return the line width in points, which grows with the square root of the support."""
        return max(0.6 + 4.4 * math.sqrt(self.support / max_support), 2 if self.highlight else 0)


@dataclass
class VisibleGraph:
    """The nodes and merged edges that remain after a `View` is applied."""

    #: The graph, or its simplified copy.
    graph: Graph
    #: The outgoing merged edges of each node.
    edges: dict[Hashable, list[MergedEdge]]
    #: The nodes with an edge to a hidden node.
    truncated_nodes: set[Hashable]
    #: Caption notes on the omitted nodes and edges.
    notes: list[str]


def select_visible_graph(graph: Graph, view: View) -> VisibleGraph:
    """Return the part of `graph` that `view` shows."""
    if view.hide_guesses is None:
        view = replace(view, hide_guesses=_has_too_many_guesses(graph))
    centre = graph.graph.get("start") if view.focus is None else find_node(graph, view.focus)
    hidden = {node for node in graph if view.hide_sink and node != centre and is_sink(graph, node)}
    criteria = _choose_criteria(graph, view)
    complete_graph = graph
    max_states = view.max_states or math.inf
    max_arrows = view.max_arrows or _MAX_EDGES
    if criteria is not None:

        def is_excluded(edge: Edge) -> bool:
            return edge.target is not None and _is_hidden(
                edge.source, edge.target, edge.attributes, hidden, view
            )

        focus = None if view.focus is None else centre
        graph = simplification.simplify_graph(graph, criteria, is_excluded, focus)
        if focus is None:
            # Only a highlighted path can exceed the limits here.
            max_states = math.inf
            max_arrows = max(max_arrows, _MAX_EDGES)
    order = _sort_by_distance(graph, centre, hidden, view)
    outgoing = {node: _merge_parallel_edges(graph, node, hidden, view) for node in order}
    shown = _select_prefix_within_limits(outgoing, max_arrows, max_states)
    edges = {
        node: [merged_edge for merged_edge in outgoing[node] if merged_edge.target in shown]
        for node in shown
    }
    truncated_nodes = {
        node
        for node in shown
        if len(edges[node]) < len(outgoing[node]) or graph.nodes[node].get("continues")
    }
    notes = []
    total = complete_graph.graph.get("n_nodes", len(complete_graph))
    if criteria is not None and view.focus is None:
        notes += _describe_coverage(complete_graph, graph, edges)
        if notes and truncated_nodes:
            notes.append("… marks a state whose outgoing edges are hidden.")
    elif len(shown) + len(hidden) < total:
        centre_name = "the start" if view.focus is None else str(centre)
        notes.append(
            f"Only the {len(shown):,} of {total:,} nodes nearest to {centre_name} are shown; "
            f"… marks those with edges to the rest."
        )
    if criteria is not None and view.focus is not None:
        notes += _describe_coverage(complete_graph, graph, edges)
    if hidden:
        sinks = ", ".join(str(node) for node in complete_graph if node in hidden)
        notes.append(f"Hidden, with the edges into it, because no edge leaves it: {sinks}.")
    if view.hide_loops:
        notes.append("Self-loops are hidden.")
    if view.hide_guesses:
        notes.append("Edges that no data used are hidden.")
    return VisibleGraph(graph, edges, truncated_nodes, notes)


def is_learned_state_graph(graph: Graph) -> bool:
    """Return whether the nodes are states, and the edges' supports sum to the training steps."""
    has_states = graph.graph.get("representation") not in NON_STATE_REPRESENTATIONS
    return has_states and bool(simplification.find_start_nodes(graph)) and has_support(graph)


def _choose_criteria(graph: Graph, view: View) -> Criteria | None:
    """Return the simplification criteria, or None to draw `graph` whole or cut by distance."""
    is_learned = is_learned_state_graph(graph)
    is_stochastic = "start" in graph.graph and any(
        "probability" in edge for *_, edge in graph.edges(data=True)
    )
    if view.min_support is not None and not is_learned and graph.size():
        raise AutomataError(
            "min_support needs a learned model with states, whose edges have training counts"
        )
    if view.min_probability is not None and not is_stochastic and graph.size():
        raise AutomataError("min_probability needs a stochastic model")
    has_threshold = bool(view.min_support or view.min_probability)
    if not (is_learned or is_stochastic) or (view.focus is not None and not has_threshold):
        return None
    edge_count = len(set(graph.edges()))
    max_states: float = view.max_states or math.inf
    max_arrows: float = view.max_arrows or _MAX_EDGES
    target_coverage = None
    options = view.min_support, view.min_probability, view.max_states, view.max_arrows
    if view.focus is not None:
        max_states = max_arrows = math.inf
    elif is_learned and all(option is None for option in options):
        if not is_stochastic and edge_count <= _MAX_COMPLETE_MACHINE_EDGES:
            max_arrows = _MAX_COMPLETE_MACHINE_EDGES
        elif any("action" in edge for *_, edge in graph.edges(data=True)):
            max_arrows = _MAX_PROTOCOL_EDGES
        else:
            max_arrows = _MAX_EVENT_EDGES
            target_coverage = _TARGET_COVERAGE
    is_complete = "n_nodes" not in graph.graph
    if is_complete and not has_threshold and len(graph) <= max_states and edge_count <= max_arrows:
        return None
    return Criteria(
        max_states=max_states,
        max_arrows=max_arrows,
        max_main_path_edges=max_arrows if view.max_arrows else max(max_arrows, _MAX_EDGES),
        min_support=view.min_support or 0,
        min_probability=view.min_probability or 0,
        target_coverage=target_coverage,
    )


def _describe_coverage(
    complete_graph: Graph, simplified: Graph, edges: dict[Hashable, list[MergedEdge]]
) -> list[str]:
    """Return a note on how much of the model and its data `edges` show, if not all of it."""
    transitions = [
        Edge(edge.source, edge.target, attributes.get("support", 0), attributes)
        for outgoing in edges.values()
        for edge in outgoing
        for attributes in edge.parallel_edges
        if not attributes.get("smoothed")
    ]
    ends = [end for end in simplification.list_ends(simplified) if end.source in edges]
    node_count = complete_graph.graph.get("n_nodes", len(complete_graph))
    edge_count = complete_graph.graph.get("n_edges") or sum(
        "smoothed" not in attributes for *_, attributes in complete_graph.edges(data=True)
    )
    end_count = len(list(simplification.list_ends(complete_graph)))
    if (len(edges), len(transitions), len(ends)) == (node_count, edge_count, end_count):
        return []
    note = (
        f"Showing {len(edges):,} of {node_count:,} states and {len(transitions):,} of "
        f"{edge_count:,} transitions"
    )
    step_count = complete_graph.graph.get("total_support") or sum(
        support for *_, support in complete_graph.edges(data="support", default=0)
    )
    if step_count:
        fraction = sum(attributes.weight for attributes in transitions) / step_count
        note += f", which carry {_format_coverage(fraction)} of the {step_count:,} training steps"
    note += "."
    if has_ends(complete_graph):
        fraction = simplification.compute_episode_coverage(complete_graph, transitions + ends)
        note += (
            f" An estimated {_format_coverage(fraction)} of the episodes use only these, from "
            f"start to end."
        )
    return [note]


def _format_coverage(fraction: float) -> str:
    """Round down, so that the figure never overstates."""
    return f"{math.floor(100 * fraction + 1e-9)}%" if fraction >= 0.01 else "<1%"


def find_node(nodes: Iterable[Hashable], name: Hashable) -> Hashable:
    """Return the node that equals `name`, or else the first whose `str` equals ``str(name)``."""
    candidates = list(nodes)
    for node in candidates:
        if node == name:
            return node
    for node in candidates:
        if str(node) == str(name):
            return node
    raise AutomataError(
        f"there is no state {truncate_repr(name)}; the states are {format_values(candidates)}"
    )


def is_sink(graph: Graph, node: Hashable) -> bool:
    """Return whether `node` is non-accepting and all its edges are self-loops."""
    attributes = graph.nodes[node]
    has_only_self_loops = list(graph.successors(node)) == [node]
    return has_only_self_loops and not (attributes.get("accepting") or attributes.get("continues"))


def _has_too_many_guesses(graph: Graph) -> bool:
    if graph.graph.get("representation") not in NON_STATE_REPRESENTATIONS:
        return False
    edges = {(*ends, attributes.get("guess")) for *ends, attributes in graph.edges(data=True)}
    guess_count = sum(bool(guess) for *_, guess in edges)
    return guess_count > max(_MAX_SHOWN_GUESSES, len(edges) // 4)


def _sort_by_distance(
    graph: Graph, centre: Hashable | None, hidden: set[Hashable], view: View
) -> list[Hashable]:
    roots = [centre] if centre in graph else simplification.find_start_nodes(graph)
    distances = dict.fromkeys(roots, 0)
    queue = list(distances)
    for node in queue:
        neighbours = list(graph.successors(node))
        if view.focus is not None:
            neighbours = (
                [*neighbours, *graph.predecessors(node)] if distances[node] < view.radius else []
            )
        for neighbour in neighbours:
            if neighbour not in distances and neighbour not in hidden:
                distances[neighbour] = distances[node] + 1
                queue.append(neighbour)
    if view.focus is None:
        queue += [node for node in graph if node not in distances and node not in hidden]
    return queue


def _merge_parallel_edges(
    graph: Graph, node: Hashable, hidden: set[Hashable], view: View
) -> list[MergedEdge]:
    edges: dict[tuple[Hashable, bool, bool], MergedEdge] = {}
    for _, target, attributes in graph.out_edges(node, data=True):
        if not _is_hidden(node, target, attributes, hidden, view):
            key = target, bool(attributes.get("guess")), bool(attributes.get("highlight"))
            edges.setdefault(key, MergedEdge(node, *key)).parallel_edges.append(attributes)
    return list(edges.values())


def _is_hidden(
    source: Hashable, target: Hashable, edge: Attributes, hidden: set[Hashable], view: View
) -> bool:
    is_filtered = (view.hide_loops and target == source) or (
        view.hide_guesses and edge.get("guess") and not edge.get("support")
    )
    return target in hidden or bool(is_filtered and not edge.get("highlight"))


def _select_prefix_within_limits(
    outgoing: dict[Hashable, list[MergedEdge]], max_arrows: float, max_states: float
) -> dict[Hashable, None]:
    """Return the longest prefix of the nodes that is within `max_arrows` and `max_states`."""
    shown: dict[Hashable, None] = {}
    pending_in_degrees: dict[Hashable, int] = {}
    total = 0
    for node, edges in outgoing.items():
        total += pending_in_degrees.get(node, 0) + sum(edge.target in shown for edge in edges)
        if total > max_arrows or len(shown) > min(max_arrows, max_states - 1):
            break
        shown[node] = None
        for edge in edges:
            pending_in_degrees[edge.target] = pending_in_degrees.get(edge.target, 0) + 1
    return shown

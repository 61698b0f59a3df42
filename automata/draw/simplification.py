"""Reduce a weighted state graph to the paths that carry most of its data."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any, NamedTuple

import numpy as np
lazy import networkx as nx

type Graph = nx.MultiDiGraph[Any]
type Attributes = dict[str, Any]

# Replaces a weight of 0, so that an unused edge has the highest cost but still connects nodes.
_MIN_WEIGHT = 1e-9
_MAX_ITERATIONS = 2_000
# After a path exceeds the size limits, the search goes on only to edges with at least a third of
# the weight of its lightest edge, since showing rarer ones instead would mislead.
_MAX_WEIGHT_RATIO = 3
_MAX_REJECTIONS, _MAX_PATH_LENGTH = 500, 2_000


class Edge(NamedTuple):
    """A transition or, with `target` None, the end of an episode in `source`."""

    source: Hashable
    target: Hashable | None
    weight: float
    attributes: Attributes

    @property
    def endpoints(self) -> tuple[Hashable, Hashable | None]:
        return self.source, self.target


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """Which edges `simplify_graph` selects. Parallel edges count once towards `max_arrows`."""

    max_states: float
    max_arrows: float
    #: The edge limit of the first complete path, which may be larger than `max_arrows`.
    max_main_path_edges: float
    min_support: int
    min_probability: float
    #: Stop when this fraction of the steps, and of the episodes if they end, is covered.
    target_coverage: float | None


def find_start_nodes(graph: Graph) -> list[Hashable]:
    """Return the nodes that are marked as initial."""
    start = graph.graph.get("start")
    return [node for node in graph if graph.nodes[node].get("start") or node == start]


def has_support(graph: Graph) -> bool:
    """Return whether the graph has edges, and each has a training count."""
    supports = [edge.get("support") for *_, edge in graph.edges(data=True)]
    return bool(supports) and None not in supports


def has_ends(graph: Graph) -> bool:
    """Return whether the graph says how likely an episode is to end in a state."""
    return any("end_probability" in attributes for _, attributes in graph.nodes(data=True))


def simplify_graph(
    graph: Graph, criteria: Criteria, is_excluded: Callable[[Edge], bool], focus: Hashable | None
) -> Graph:
    """Return the subgraph of the heaviest edges, with highlighted edges and the node `focus`.

    Each edge is added with a heaviest path from the selected states and one back to them or
    to an end, so every state of the result is reachable and keeps a path to an end if it had one.
    """
    edges = [edge for edge in _list_edges(graph) if not is_excluded(edge)]
    selection = _Selection(graph, edges)
    selection.add_main_path(criteria)
    required = [edge for edge in edges if edge.attributes.get("highlight") and not _is_end(edge)]
    selection.add_required(required, focus)
    eligible = [
        edge
        for edge in edges
        if edge.source in selection.distances and _meets_thresholds(edge, criteria)
    ]
    is_counted = has_support(graph)

    def get_priority(edge: Edge) -> float:
        # Without counts, the log probability of the best path through the edge replaces them.
        return math.log(edge.weight) - (0 if is_counted else selection.distances[edge.source])

    limits = criteria.max_states, criteria.max_arrows
    rejection_count = 0
    min_priority = -math.inf
    for edge in sorted(eligible, key=get_priority, reverse=True):
        if _get_key(edge) in selection.edges:
            continue
        if get_priority(edge) < min_priority or rejection_count > _MAX_REJECTIONS:
            break
        is_parallel = edge.endpoints in selection.node_pairs
        if (
            criteria.target_coverage
            and not is_parallel
            and selection.has_coverage(criteria.target_coverage)
        ):
            break
        path = list(islice(selection.connect_edge(edge), _MAX_PATH_LENGTH))
        if len(path) == _MAX_PATH_LENGTH or not selection.try_add_path(path, *limits):
            rejection_count += 1
            bottleneck = min(map(get_priority, path))
            min_priority = max(min_priority, bottleneck - math.log(_MAX_WEIGHT_RATIO))
    return selection.to_graph()


def compute_episode_coverage(graph: Graph, edges: Iterable[Edge]) -> float:
    """Return the probability that an episode of the model uses only `edges`, to its end.

    The iteration sums over episodes by length, so stopping it early gives a lower bound.
    """
    edge_list = list(edges)
    nodes = dict.fromkeys(chain([None], *(edge.endpoints for edge in edge_list)))
    indices = dict(zip(nodes, count()))
    sources = np.array([indices[edge.source] for edge in edge_list], np.int64)
    targets = np.array([indices[edge.target] for edge in edge_list], np.int64)
    probabilities = np.array(list(map(_get_probability, edge_list)))
    masses = np.zeros(len(indices))
    coverage = 0.0
    if (start := graph.graph.get("start")) in indices:
        masses[indices[start]] = 1
    for _ in range(_MAX_ITERATIONS):
        masses = np.bincount(targets, masses[sources] * probabilities, len(indices))
        coverage += masses[0]
        if masses[1:].sum() < 1e-5:
            break
    return float(coverage)


def list_ends(graph: Graph) -> Iterator[Edge]:
    """Yield an edge with no target for each accepting state."""
    for node, attributes in graph.nodes(data=True):
        if attributes.get("accepting"):
            weight = attributes.get("end_support", attributes.get("end_probability"))
            yield Edge(node, None, max(weight or 0, _MIN_WEIGHT), attributes)


def _list_edges(graph: Graph) -> Iterator[Edge]:
    for source, target, attributes in graph.edges(data=True):
        weight = attributes.get("support", attributes.get("probability"))
        yield Edge(source, target, max(weight or 0, _MIN_WEIGHT), attributes)
    yield from list_ends(graph)


def _is_end(edge: Edge) -> bool:
    return edge.target is None


def _get_key(edge: Edge) -> int:
    return id(edge.attributes)


def _get_probability(edge: Edge) -> float:
    """Return the relative frequency if there is one, since smoothed probabilities sum below 1."""
    prefix = "end_" if _is_end(edge) else ""
    for key in f"{prefix}frequency", f"{prefix}probability":
        if key in edge.attributes:
            return float(edge.attributes[key])
    return 1.0


def _meets_thresholds(edge: Edge, criteria: Criteria) -> bool:
    is_frequent = edge.weight >= criteria.min_support
    return is_frequent and (_is_end(edge) or _get_probability(edge) >= criteria.min_probability)


def _find_shortest_paths(
    roots: Iterable[Hashable], edges: list[Edge], costs: Iterable[float], *, reverse: bool
) -> tuple[dict[Hashable, float], dict[Hashable, Edge]]:
    """Run Dijkstra's algorithm; return each node's distance and its edge towards a root."""
    adjacent: dict[Hashable, list[tuple[Edge, float]]] = {}
    for edge, cost in zip(edges, costs, strict=True):
        adjacent.setdefault(edge.target if reverse else edge.source, []).append((edge, cost))
    counter = count()
    heap: list[tuple[float, int, Hashable, Edge | None]] = [
        (0.0, next(counter), root, None) for root in roots
    ]
    distances: dict[Hashable, float] = {}
    parents: dict[Hashable, Edge] = {}
    while heap:
        distance, _, node, parent = heapq.heappop(heap)
        if node in distances:
            continue
        distances[node] = distance
        if parent is not None:
            parents[node] = parent
        for edge, cost in adjacent.get(node, ()):
            if (neighbor := edge.source if reverse else edge.target) not in distances:
                heapq.heappush(heap, (distance + cost, next(counter), neighbor, edge))
    return distances, parents


def _compute_cost(edge: Edge) -> float:
    """Return a cost whose sum is dominated by a path's least used edge, or else is -log p.

    The most probable path would prefer a short, rarely used path to a long, frequent one.
    """
    if edge.attributes.keys() & {"support", "end_support"}:
        is_final_state = _is_end(edge) and "end_support" not in edge.attributes
        return 0.0 if is_final_state else edge.weight**-2
    return -math.log(min(1, _get_probability(edge)) or _MIN_WEIGHT)


class _Selection:
    """A growing subgraph in which every state is on a path from a start to an end."""

    def __init__(self, graph: Graph, edges: list[Edge]) -> None:
        self.graph = graph
        self.starts = find_start_nodes(graph)
        self.nodes = dict.fromkeys(self.starts)
        self.edges: dict[int, Edge] = {}
        self.node_pairs: set[tuple[Hashable, Hashable]] = set()
        self.support = 0.0
        #: The episode coverage, by the number of selected edges.
        self.coverages: dict[int, float] = {}
        self.total_support = sum(edge.weight for edge in edges if not _is_end(edge))
        self.has_ends = has_ends(graph)
        self.routable = [edge for edge in edges if edge.source != edge.target]
        costs = list(map(_compute_cost, self.routable))
        self.distances, self.incoming = _find_shortest_paths(
            self.starts, self.routable, costs, reverse=False
        )
        _, self.outgoing = _find_shortest_paths([None], self.routable, costs, reverse=True)
        #: The selected nodes that have a selected path to an end.
        self.terminating: set[Hashable] = set()

    def connect_edge(self, edge: Edge) -> Iterator[Edge]:
        """Yield `edge`, a path to its source from a selected node, and one on to an end."""
        yield edge
        node = edge.source
        while node not in self.nodes and node in self.incoming:
            yield self.incoming[node]
            node = self.incoming[node].source
        if edge.target is None or edge.target in self.outgoing:
            yield from self._follow_to_end(edge.target, self.outgoing)
            return
        # The target has no path to an end, so each new node before it needs its own.
        node = edge.source
        while node not in self.nodes and node in self.incoming:
            yield from self._follow_to_end(node, self.outgoing)
            node = self.incoming[node].source

    def _follow_to_end(self, node: Hashable, outgoing: dict[Hashable, Edge]) -> Iterator[Edge]:
        while node in outgoing and node not in self.terminating:
            yield outgoing[node]
            node = outgoing[node].target

    def try_add_path(self, path: Iterable[Edge], max_states: float, max_arrows: float) -> bool:
        """Select all of `path` if the result is within the limits, and otherwise none of it."""
        edges: dict[int, Edge] = {}
        nodes: dict[Hashable, None] = {}
        node_pairs: set[tuple[Hashable, Hashable]] = set()
        for edge in path:
            if _get_key(edge) not in self.edges:
                edges[_get_key(edge)] = edge
            nodes |= {
                node: None for node in edge.endpoints if not (node is None or node in self.nodes)
            }
            if not (_is_end(edge) or edge.endpoints in self.node_pairs):
                node_pairs.add(edge.endpoints)
            if nodes and len(self.nodes) + len(nodes) > max_states:
                return False
            if node_pairs and len(self.node_pairs) + len(node_pairs) > max_arrows:
                return False
        self.nodes |= nodes
        self.edges |= edges
        self.node_pairs |= node_pairs
        self.terminating.update(edge.source for edge in edges.values())
        self.support += sum(edge.weight for edge in edges.values() if not _is_end(edge))
        return True

    def add_main_path(self, criteria: Criteria) -> None:
        """Select the heaviest path to an end, else the shortest, else a prefix of that."""
        limits = criteria.max_states, criteria.max_main_path_edges
        for start in self.starts:
            if self.try_add_path(self._follow_to_end(start, self.outgoing), *limits):
                continue
            unit_costs = [1.0] * len(self.routable)
            _, outgoing = _find_shortest_paths([None], self.routable, unit_costs, reverse=True)
            path = list(self._follow_to_end(start, outgoing))
            if not self.try_add_path(path, *limits):
                for edge in path:
                    if not self.try_add_path([edge], criteria.max_states, criteria.max_arrows):
                        break

    def add_required(self, edges: list[Edge], focus: Hashable | None) -> None:
        """Select `edges` and the node `focus` with their connecting paths, whatever the limits."""
        self.try_add_path(edges, math.inf, math.inf)
        # A highlighted path starts in a start state but may stop before an end.
        self.terminating = self._find_terminating()
        for edge in edges:
            self.try_add_path(
                list(self._follow_to_end(edge.target, self.outgoing)), math.inf, math.inf
            )
            self.try_add_path(
                list(self._follow_to_end(edge.source, self.outgoing)), math.inf, math.inf
            )
        if focus is not None and focus not in self.nodes:
            path = self.connect_edge(self.incoming[focus]) if focus in self.incoming else ()
            self.try_add_path(path, math.inf, math.inf)
            self.nodes[focus] = None

    def _find_terminating(self) -> set[Hashable]:
        predecessors: dict[Hashable, list[Hashable]] = {}
        for edge in self.edges.values():
            predecessors.setdefault(edge.target, []).append(edge.source)
        visited: set[Hashable] = set()
        queue: deque[Hashable] = deque([None])
        while queue:
            new_nodes = set(predecessors.get(queue.popleft(), ())) - visited
            visited |= new_nodes
            queue += new_nodes
        return visited

    def has_coverage(self, fraction: float) -> bool:
        """Return whether the selection has `fraction` of the steps and of the episodes."""
        if self.support < fraction * self.total_support:
            return False
        if self.has_ends and len(self.edges) not in self.coverages:
            self.coverages = {
                len(self.edges): compute_episode_coverage(self.graph, self.edges.values())
            }
        return not self.has_ends or self.coverages[len(self.edges)] >= fraction

    def to_graph(self) -> Graph:
        """Return a copy of the selected part. ``continues`` marks a state with hidden exits."""
        subgraph = type(self.graph)(**self.graph.graph)
        exits = {edge.source for edge in self.edges.values() if edge.source != edge.target}
        for node in self.nodes:
            attributes = dict(self.graph.nodes[node])
            if "end_probability" in attributes and id(self.graph.nodes[node]) not in self.edges:
                del attributes["accepting"], attributes["observation"]
            has_hidden_exit = any(target != node for target in self.graph.successors(node))
            attributes["continues"] = node not in exits and (
                has_hidden_exit or attributes.get("continues", False)
            )
            subgraph.add_nodes_from([(node, attributes)])
        edges = sorted(self.edges.values(), key=lambda edge: -edge.weight)
        subgraph.add_edges_from(
            (*edge.endpoints, edge.attributes) for edge in edges if not _is_end(edge)
        )
        return subgraph

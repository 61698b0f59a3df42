"""Node orders and edge lengths, which determine Graphviz's layout and its running time."""

from collections.abc import Container, Hashable, Iterable
from itertools import chain

lazy import networkx as nx

from automata.draw.subgraph import MergedEdge

# Graphviz adds a virtual node for each rank that an edge crosses, and its time grows faster than
# the square of an edge's length: 22 s for a chain of 98 states with an edge from each to a sink.
_LONG_SPAN = 16
_MAX_TOTAL_LONG_SPAN = 400

type EdgesBySource = dict[Hashable, list[MergedEdge]]


def sort_by_flow(edges: EdgesBySource, starts: Iterable[Hashable]) -> list[Hashable]:
    """Return a topological order that remains after dropping the weakest edge of each cycle."""
    dag: nx.DiGraph[Hashable] = nx.DiGraph()
    dag.add_nodes_from(edges)
    # A maximum spanning tree comes first, so that every state is ranked after a predecessor.
    reached = set(starts)
    remaining = sorted(chain(*edges.values()), key=_get_support, reverse=True)
    while tree_edge := next(
        (edge for edge in remaining if edge.source in reached and edge.target not in reached),
        None,
    ):
        dag.add_edge(tree_edge.source, tree_edge.target)
        reached.add(tree_edge.target)
    for edge in remaining:
        if not nx.has_path(dag, edge.target, edge.source):
            dag.add_edge(edge.source, edge.target)
    return list(nx.topological_sort(dag))


def find_main_path(
    edges: EdgesBySource, start: Hashable, ends: Container[Hashable]
) -> dict[Hashable, MergedEdge | None]:
    """Return each node's edge on the simple path that takes the most support at each step.

    If there are `ends`, the path avoids nodes from which only a visited node leads to one.
    """
    path: dict[Hashable, MergedEdge | None] = {}

    def reaches_end(source: Hashable) -> bool:
        queue = [source]
        for node in queue:
            queue += {edge.target for edge in edges[node]} - {*queue, *path}
        return any(node in ends for node in queue)

    needs_end = reaches_end(start)
    node: Hashable | None = start
    while node is not None:
        path[node] = None
        candidates = [
            edge
            for edge in edges[node]
            if edge.target not in path and edge.support
            if not needs_end or reaches_end(edge.target)
        ]
        edge = path[node] = max(candidates, key=_get_support, default=None)
        node = edge and edge.target
    return path


def find_long_edges(nodes: Iterable[Hashable], edges: list[MergedEdge]) -> list[MergedEdge]:
    """Return the edges that cross many ranks, if together they would make the layout slow.

    `nodes` is in breadth-first order, and each edge ranks its later node below its earlier one.
    """
    indices = {node: index for index, node in enumerate(nodes)}
    pairs = [sorted((indices[edge.source], indices[edge.target])) for edge in edges]
    ranks = [0] * len(indices)
    for earlier, later in sorted(pairs):
        ranks[later] = max(ranks[later], ranks[earlier] + (earlier != later))
    spans = [ranks[later] - ranks[earlier] for earlier, later in pairs]
    if sum(span for span in spans if span > _LONG_SPAN) <= _MAX_TOTAL_LONG_SPAN:
        return []
    return [edge for edge, span in zip(edges, spans, strict=True) if span > _LONG_SPAN]


def _get_support(edge: MergedEdge) -> int:
    return edge.support

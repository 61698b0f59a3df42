"""A diagram of several graphs side by side, each in its own cluster."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from automata.draw.dot_builder import DotBuilder, format_caption
from automata.draw.image_formats import GRAPH_NAME
from automata.draw.labels import MUTED_COLOUR
from automata.draw.render import Diagram
from automata.draw.subgraph import Graph, View, VisibleGraph


def build_cluster_diagram(
    graphs: Sequence[Graph],
    titles: Sequence[str],
    caption: str,
    union: Graph,
    options: dict[str, Any],
) -> Diagram:
    """Draw each of `graphs` under its title, with the `View` of `options`.

    `union` is their disjoint union, whose nodes are pairs of a graph's index and a node.
    """
    view = View.from_options(options)
    diagram = Diagram(GRAPH_NAME)
    visible_graph = VisibleGraph(union, {}, set(), [])
    legend = {caption: None}
    # Graphviz has one rank direction for all clusters.
    is_vertical = any(DotBuilder(graph, view).is_vertical for graph in graphs)
    clusters = []
    for index, (graph, title) in enumerate(zip(graphs, titles, strict=True)):
        builder = DotBuilder(graph, view, f"c{index}_", force_vertical=is_vertical)
        cluster = builder.build_diagram(has_caption=False)
        legend |= dict.fromkeys(builder.list_explanations())
        diagram.graph_attr.update(cluster.graph_attr)
        cluster.name = f"cluster_{index}"
        cluster.graph_attr = {"label": title, "labelloc": "t", "fontsize": "12"}
        cluster.graph_attr |= {"style": "rounded", "color": MUTED_COLOUR, "margin": "16"}
        clusters.append(cluster)
        _add_visible_graph(visible_graph, builder.visible_graph, index)
    # A horizontal layout stacks the clusters from bottom to top.
    for cluster in clusters if is_vertical else reversed(clusters):
        diagram.subgraph(cluster)
    diagram.attr(label=format_caption(visible_graph.notes, legend), labelloc="b")
    diagram.notes = visible_graph.notes
    diagram.visible_graph = visible_graph
    diagram.options = view
    return diagram


def _add_visible_graph(union: VisibleGraph, component: VisibleGraph, index: int) -> None:
    for node, edges in component.edges.items():
        union.edges[index, node] = [
            replace(edge, source=(index, edge.source), target=(index, edge.target))
            for edge in edges
        ]
    union.truncated_nodes.update((index, node) for node in component.truncated_nodes)
    union.notes += [f"Component {index}: {note}" for note in component.notes]

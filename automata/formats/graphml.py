"""Writers of the export-only formats GraphML and Mermaid."""

import json
from collections.abc import Iterator
from typing import Any

lazy import networkx as nx

from automata.data.io.abbadingo import format_distinct_symbols
from automata.draw.labels import build_rows, escape_unprintable
from automata.draw.mermaid import format_mermaid
from automata.draw.subgraph import View, select_visible_graph
from automata.machines import Machine
from automata.runtime.errors import AutomataError, truncate_repr


def generate_graphml_lines(model: Machine) -> Iterator[str]:
    """Yield the GraphML of `model`, with symbols as text and a ``label`` on each node and edge."""
    for text in (
        *format_distinct_symbols(model.actions),
        *format_distinct_symbols(model.observations),
    ):
        if not text.isprintable():
            raise AutomataError(
                f"GraphML cannot hold the non-printable symbol {truncate_repr(text)}"
            )
    graph = model.to_networkx()
    ids = {node: f"n{index}" for index, node in enumerate(graph)}
    flat_graph: nx.MultiDiGraph[str] = nx.MultiDiGraph(representation=model.representation)
    for node, attributes in graph.nodes(data=True):
        flat_graph.add_node(ids[node], **_flatten_attributes({"label": node} | attributes))
    for index, (source, target, edge) in enumerate(graph.edges(data=True)):
        label = str(build_rows([edge])[0])
        flat_graph.add_edge(
            ids[source], ids[target], f"e{index}", **_flatten_attributes(edge | {"label": label})
        )
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield from nx.generate_graphml(flat_graph)


def _flatten_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    flattened = dict(attributes)
    for key in flattened.keys() & {"action", "observation"}:
        flattened[key] = str(flattened[key])
    for key in flattened.keys() & {"label", "weight"}:
        flattened[key] = escape_unprintable(flattened[key])
    for key in flattened.keys() & {"predictions", "prediction_support"}:
        flattened[key] = json.dumps(
            {str(action): str(value) for action, value in flattened[key].items()}
        )
    return flattened


def generate_mermaid_lines(model: Machine) -> Iterator[str]:
    """Yield a Mermaid flowchart of the whole model, or raise `LimitError` if it is too large."""
    graph = model.to_networkx()
    view = View(hide_guesses=False, max_arrows=len(graph) + graph.size())
    yield format_mermaid(select_visible_graph(graph, view), view).removesuffix("\n")

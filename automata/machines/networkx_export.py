"""Export of tabular models to networkx graphs, from which all diagrams are drawn."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Protocol

lazy import networkx as nx

from automata._core.machines import transition_table
from automata.data import Alphabet, Symbol
from automata.data.annotations import Annotations
from automata.draw.subgraph import Graph, find_node
from automata.machines.base import Support
from automata.machines.open_targets import OpenLevels
from automata.runtime.arrays import NONE, Int32Array

# A diagram shows far fewer edges than this, so a larger model is truncated before the export.
MAX_DRAWN_EDGES = 100_000


class _Tables(Protocol):
    """The attributes of `TabularMachine` that the export reads."""

    representation: ClassVar[str]
    actions: Alphabet
    observations: Alphabet
    names: tuple[Symbol, ...] | None
    targets: Int32Array
    outputs: Int32Array
    support: Support | None
    _annotations: Annotations

    @property
    def open_targets(self) -> OpenLevels | None: ...


def build_graph(model: _Tables, nodes: Iterable[int] | None = None) -> Graph:
    """Return the graph that `Machine.to_networkx` describes, or its subgraph on `nodes`."""
    keys = _get_node_keys(model)
    graph: Graph = nx.MultiDiGraph(
        representation=model.representation,
        actions=tuple(model.actions),
        observations=tuple(model.observations),
        start=keys[0],
        named=keys is model.names,
    )
    selected_nodes = dict.fromkeys(range(len(keys)) if nodes is None else nodes)
    graph.add_nodes_from((keys[node], _get_node_attributes(model, node)) for node in selected_nodes)
    for node in selected_nodes:
        for target, attributes in _iter_edges(model, node):
            if target in selected_nodes:
                graph.add_edge(keys[node], keys[target], **attributes)
            else:
                graph.nodes[keys[node]]["continues"] = True
    if len(selected_nodes) < len(keys):
        graph.graph |= {"n_nodes": len(keys), "n_edges": int((model.targets != NONE).sum())}
        if model.support is not None:
            graph.graph["total_support"] = int(model.support.edges.sum())
    return graph


def build_drawn_graph(model: _Tables, focus: Symbol | None) -> Graph:
    """Return the full graph or, above `MAX_DRAWN_EDGES`, the subgraph nearest to `focus`."""
    max_nodes = max(1, MAX_DRAWN_EDGES // model.targets.shape[1])
    if len(model.targets) <= max_nodes:
        return build_graph(model)
    keys = _get_node_keys(model)
    center = 0 if focus is None else keys.index(find_node(keys, focus))
    return build_graph(
        model, transition_table.compute_bfs_order(model.targets, center)[:max_nodes].tolist()
    )


def highlight_path(graph: Graph, model: Any, word: Iterable[Symbol]) -> None:
    """Set ``highlight`` on the nodes and edges that determine the last output for `word`."""
    actions = model.actions.decode(model.actions.encode(word))
    steps: list[dict[str, Any]] = [{"action": action} for action in actions]
    observations = model.run(actions) if hasattr(model, "run") else [model.classify(actions)]
    if model.representation == "diversity":
        steps.reverse()
    elif model.representation == "suffix_tree":
        history = [
            step | {"observation": observation}
            for step, observation in zip(steps, observations, strict=True)
        ]
        steps = [*reversed(history[:-1]), {"end": True}]
    node = graph.graph["start"]
    if node in graph:
        graph.nodes[node]["highlight"] = True
        for step in steps:
            edges = graph.out_edges(node, data=True)
            matches = (
                (target, attributes)
                for _, target, attributes in edges
                if step.items() <= attributes.items()
            )
            if (edge := next(matches, None)) is None:
                break
            node, attributes = edge
            attributes["highlight"] = graph.nodes[node]["highlight"] = True


def _get_node_keys(model: _Tables) -> tuple[Symbol, ...]:
    # networkx does not allow None as a node.
    if model.names is None or None in model.names:
        return tuple(range(len(model.targets)))
    return model.names


def _get_node_attributes(model: _Tables, node: int) -> dict[str, Any]:
    attributes: dict[str, Any] = {"start": node == 0}
    outputs = model.outputs[node].tolist()
    counts = None if model.support is None else model.support.outputs[node].tolist()
    if model.outputs.ndim == 1:
        attributes["observation"] = model.observations[outputs]
        if model.representation == "dfa":
            attributes["accepting"] = model.observations[outputs]
        if counts is not None:
            attributes |= {"support": counts, "guess": counts == 0}
    elif model.representation == "suffix_tree" and outputs[0] != NONE:
        observations = map(model.observations.__getitem__, outputs)
        attributes["predictions"] = _index_by_action(model.actions, observations)
        if counts is not None:
            attributes["prediction_support"] = _index_by_action(model.actions, counts)
    return attributes


def _index_by_action(actions: Alphabet, values: Iterable[Any]) -> dict[Symbol, Any]:
    return dict(zip(actions, values, strict=True))


def _iter_edges(model: _Tables, node: int) -> Iterator[tuple[int, dict[str, Any]]]:
    targets = model.targets[node].tolist()
    counts = None if model.support is None else model.support.edges[node].tolist()
    for column, target in enumerate(targets):
        if target == NONE:
            continue
        attributes: dict[str, Any]
        if model.representation != "suffix_tree":
            attributes = {"action": model.actions[column]}
            if model.representation == "mealy":
                attributes["observation"] = model.observations[model.outputs[node, column]]
        elif column == len(targets) - 1:
            attributes = {"end": True}
        else:
            action, observation = divmod(column, len(model.observations))
            attributes = {
                "action": model.actions[action],
                "observation": model.observations[observation],
            }
        if counts is not None:
            attributes |= {"support": counts[column], "guess": counts[column] == 0}
            if model.open_targets is not None and (level := int(model.open_targets[node, column])):
                attributes |= {"guess": True, "open_target": level}
        yield (
            target,
            attributes | model._annotations.get_edge_attributes(node * len(targets) + column),
        )

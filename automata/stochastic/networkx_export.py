"""Export of stochastic models as networkx graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import networkx as nx

from automata.data import Alphabet, Symbol
from automata.data.annotations import Annotations
from automata.draw.labels import format_symbol
from automata.draw.subgraph import Graph
from automata.runtime.arrays import BoolArray, Float64Array
from automata.stochastic.backoff_transitions import BackoffTransitions
from automata.stochastic.paths import Step

_MAX_SHOWN_SYMBOLS, _MIN_SHOWN_PROBABILITY = 4, 0.05
_MAX_SHOWN_LINES = 8
_MIN_START_PROBABILITY = 0.2
# The one node for all states that exist only for smoothing.
_BACKOFF_NODE = object()


def create_graph(representation: str, caption: str, min_probability: float = 0.0) -> Graph:
    """Return an empty graph whose caption states the `min_probability` threshold."""
    threshold_note = f" Edges below {min_probability:g} are hidden." if min_probability else ""
    return nx.MultiDiGraph(representation=representation, caption=caption + threshold_note)


def format_probability(probability: float) -> str:
    """Format `probability` to two decimals, or to one significant digit if it is below 0.01."""
    return (
        f"{probability:.2f}".rstrip("0").rstrip(".")
        if probability >= 0.01
        else f"{probability:.1g}"
    )


def format_top_symbols(symbols: Sequence[Symbol], probabilities: Float64Array) -> str:
    """Format the most probable few of `symbols` with their probabilities."""
    order = np.argsort(-probabilities, kind="stable")[:_MAX_SHOWN_SYMBOLS]
    shown = [
        index for index in order.tolist() if probabilities[index] >= _MIN_SHOWN_PROBABILITY
    ] or [int(order[0])]
    texts = [
        f"{format_symbol(symbols[index])}: {format_probability(probabilities[index])}"
        for index in shown
    ]
    if probabilities[shown].sum() < 1 - _MIN_SHOWN_PROBABILITY:
        texts.append("…")
    return ", ".join(texts)


def group_by_action(actions: Alphabet, texts: list[str]) -> list[str]:
    """Return one line per distinct entry of `texts`, prefixed with its actions if they differ."""
    groups: dict[str, list[str]] = {}
    for action, text in zip(actions, texts, strict=False):
        groups.setdefault(text, []).append(format_symbol(action))
    if len(groups) <= 1:
        return texts[:1]
    lines = [f"{', '.join(names)} / {text}" for text, names in groups.items()]
    return lines if len(lines) <= _MAX_SHOWN_LINES else [*lines[:_MAX_SHOWN_LINES], "…"]


def add_hidden_states(
    graph: Graph,
    states: Sequence[Symbol],
    nodes: list[dict[str, Any]],
    start: Float64Array,
    transitions: Float64Array,
    actions: Sequence[Symbol],
    min_probability: float,
) -> None:
    """Add `states` with the attributes in `nodes`, and `transitions` `[action][source][target]`."""
    # networkx has no node None.
    keys = range(len(states)) if None in states else states
    for key, attributes, probability in zip(keys, nodes, start.tolist(), strict=True):
        graph.add_node(
            key,
            start=probability >= _MIN_START_PROBABILITY,
            start_probability=probability,
            **attributes,
        )
    is_shown = transitions >= max(min_probability, 5e-324)
    if min_probability and _add_connecting_edges(
        is_shown, transitions, start >= min(_MIN_START_PROBABILITY, start.max())
    ):
        graph.graph["caption"] += " One that a state needs to be reached is still shown."
    for matrix, source, target in np.argwhere(is_shown).tolist():
        probability = float(transitions[matrix, source, target])
        edge: dict[str, Any] = {
            "probability": probability,
            "label": format_probability(probability),
        }
        if actions:
            edge |= {
                "action": actions[matrix],
                "label": f"{format_symbol(actions[matrix])}: {edge['label']}",
            }
        graph.add_edge(keys[source], keys[target], **edge)


def _add_connecting_edges(
    is_shown: BoolArray, transitions: Float64Array, is_start: BoolArray
) -> bool:
    """Flag the most probable edges that keep each state reachable; return whether any was hidden.

    This is Prim's algorithm, in which an edge that is already shown has the highest priority.
    """
    priorities = np.where(is_shown.any(axis=0), 2.0, transitions.max(axis=0))
    is_reached = is_start.copy()
    has_changed = False
    sources = np.flatnonzero(is_start)[priorities[is_start].argmax(axis=0)]
    best_priorities = priorities[is_start].max(axis=0)
    while (candidates := np.where(is_reached, 0, best_priorities)).any():
        target = int(candidates.argmax())
        source = sources[target]
        is_reached[target] = True
        if best_priorities[target] < 2:
            is_shown[transitions[:, source, target].argmax(), source, target] = True
            has_changed = True
        sources[priorities[target] > best_priorities] = target
        best_priorities = np.maximum(best_priorities, priorities[target])
    return has_changed


def add_transitions(
    graph: Graph, transitions: BackoffTransitions, keys: dict[int, Symbol], annotations: Annotations
) -> None:
    """Add the nonzero transitions and ends of the states in `keys`, with their training counts."""
    sources = transitions.sources
    probabilities, _ = transitions.follow_labels(
        transitions.labels, np.arange(len(sources) + 1), sources
    )
    indices = np.flatnonzero(np.isin(sources, list(keys)) & (probabilities > 0))
    statistics: dict[str, Any] = {"probability": probabilities}
    if transitions.counts is not None:
        groups = (
            sources * transitions.backoff_weights.shape[1] + transitions.labels // transitions.width
        )
        totals = np.bincount(groups, transitions.counts)[groups]
        statistics |= {
            "support": transitions.counts,
            "frequency": transitions.counts / np.maximum(totals, 1),
        }
    columns: list[Any] = [sources, transitions.labels, transitions.targets, *statistics.values()]
    rows = zip(*(column[indices].tolist() for column in columns), strict=True)
    for source, label, target, *values in rows:
        attributes = dict(zip(statistics, values, strict=True))
        if label != transitions.end_label:
            attributes |= _describe_label(transitions, label, attributes["probability"])
            attributes |= annotations.get_edge_attributes((source << 32) + label)
            graph.add_edges_from([(keys[source], keys[target], attributes)])
            continue
        graph.nodes[keys[source]].update(
            {f"end_{name}": value for name, value in attributes.items()},
            accepting=True,
            observation=f"end: {format_probability(attributes['probability'])}",
        )


def _describe_label(
    transitions: BackoffTransitions, label: int, probability: float
) -> dict[str, Any]:
    action_code, symbol_code = divmod(label, transitions.width)
    symbol = transitions.symbols[symbol_code]
    text = f"{format_symbol(symbol)}: {format_probability(probability)}"
    if not transitions.actions:
        return {"symbol": symbol, "label": text}
    action = transitions.actions[action_code]
    text = f"{format_symbol(action)} / {text}"
    return {"symbol": symbol, "action": action, "observation": symbol, "label": text}


def highlight_steps(
    graph: Graph, transitions: BackoffTransitions, keys: dict[int, Symbol], steps: list[Step]
) -> None:
    """Set ``highlight`` along `steps`. A step that only backoff allows is added as a guess."""
    source = keys[transitions.start]
    graph.nodes[source]["highlight"] = True
    for step in steps:
        target = keys.get(step.target, _BACKOFF_NODE)
        if target not in graph:
            graph.add_node(target, label="(unseen)", continues=True)
        attributes = _describe_label(transitions, step.label, step.probability)
        identity = {key: attributes[key] for key in attributes.keys() & {"action", "symbol"}}
        parallel = [edge for _, head, edge in graph.out_edges(source, data=True) if head == target]
        edge = next((edge for edge in parallel if identity.items() <= edge.items()), None)
        if edge is None:
            attributes |= dict.fromkeys(["smoothed", "guess", "highlight"], True)
            if transitions.counts is not None:
                attributes |= {"support": 0, "frequency": 0.0}
            graph.add_edges_from([(source, target, attributes)])
        else:
            edge["highlight"] = True
        graph.nodes[target]["highlight"] = True
        source = target

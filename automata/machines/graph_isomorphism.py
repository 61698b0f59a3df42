"""Isomorphism of models: equality up to the names and order of their nodes and symbols."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from networkx.algorithms.isomorphism import MultiDiGraphMatcher

from automata.data import Symbol
from automata.machines.base import Machine, require_machine
from automata.machines.linear import LinearMachine
from automata.machines.psr import PSR
from automata.machines.suffix_tree import LoopingSuffixTree
from automata.machines.tabular import TabularMachine
from automata.runtime.arrays import NONE
from automata.runtime.errors import LimitError

# Nodes that are not reachable from a start are matched by VF2, which can take exponential time.
_MAX_SEARCHED_NODES = 200


def isomorphic(left: Machine, right: Machine) -> bool:
    """Return whether renaming the nodes of `left` gives `right`. See `isomorphism`."""
    return isomorphism(left, right) is not None


def isomorphism(left: Machine, right: Machine) -> dict[Symbol, Symbol] | None:
    """Return an isomorphism between two models, or None if there is none.

    Isomorphic models are equivalent, but equivalent models need not be isomorphic.

    Parameters
    ----------
    left, right
        The models. To be isomorphic they need the same type, and the same actions in any order.

    Returns
    -------
    dict or None
        The node of `right` for each node of `left`. Nodes are names, or else indices.

    Raises
    ------
    LimitError
        If the models have more than 200 nodes, and a traversal from the start is inconclusive.

    Examples
    --------
    >>> from automata import DFA
    >>> odd = DFA({"even": {"a": "odd"}, "odd": {"a": "even"}}, ["odd"])
    >>> isomorphism(odd, DFA({1: {"a": 0}, 0: {"a": 1}}, [1], start=0))
    {'even': 0, 'odd': 1}
    """
    if (
        type(require_machine(left)) is not type(require_machine(right))
        or (left.size, set(left.actions)) != (right.size, set(right.actions))
        or (isinstance(left, LinearMachine) and left.observations != right.observations)
        or (isinstance(left, LoopingSuffixTree) and {*left.observations} != {*right.observations})
    ):
        return None
    if isinstance(left, TabularMachine) and isinstance(right, TabularMachine):
        aligned = _align_alphabets(left, right)
        if _have_equal_tables(left, aligned):
            return dict(zip(left._node_names, aligned._node_names, strict=True))
        if not _have_equal_tables(left._trim_unreachable(), aligned._trim_unreachable()):
            return None
    return _search_isomorphism(left, right)


def _align_alphabets(left: TabularMachine, right: TabularMachine) -> TabularMachine:
    """Renumber `right` with its alphabets in the order of those of `left`."""
    columns = actions = right.actions.encode(left.actions)
    if isinstance(right, LoopingSuffixTree):
        steps = actions[:, None] * len(right.observations)
        columns = np.append(steps + right.observations.encode(left.observations), [-1])
    symbols = right.observations
    if isinstance(right, LoopingSuffixTree) or {*left.observations} == {*symbols}:
        symbols = left.observations
    outputs = np.append(symbols.encode(right.observations), [NONE])[right.outputs]
    return right.from_arrays(
        left.actions,
        symbols,
        right.targets[:, columns],
        outputs if outputs.ndim == 1 else outputs[:, actions],
        names=right._node_names,
    )


def _have_equal_tables(left: TabularMachine, right: TabularMachine) -> bool:
    codes = np.array([*left.observations.lookup(right.observations), 0])
    codes[codes == NONE] = len(left.observations)
    codes[NONE] = NONE
    tables = (left.targets, right.targets), (left.outputs, codes[right.outputs])
    return all(np.array_equal(*pair) for pair in tables)


def _search_isomorphism(left: Machine, right: Machine) -> dict[Symbol, Symbol] | None:
    if left.size > _MAX_SEARCHED_NODES and left != right:
        raise LimitError(
            f"models with more than {_MAX_SEARCHED_NODES} nodes are matched only by a "
            f"traversal from "
            f"their starts, which is inconclusive here; compare their minimize() instead"
        )
    graphs = [
        (model._replace(names=None) if model.names else model).to_networkx()
        for model in (left, right)
    ]
    for graph, model in zip(graphs, (left, right), strict=True):
        if isinstance(model, PSR):
            graph.nodes[0]["start"] = True

    def get_node_key(attributes: Mapping[str, Any]) -> list[Any]:
        keys = ["start", "observation", "predictions"]
        if "output" in attributes:
            keys.append("label")
        return [attributes.get(key) for key in keys]

    def count_edge_keys(parallel_edges: Mapping[Any, Mapping[str, Any]]) -> Counter[Any]:
        keys = "action", "observation", "end", "weight"
        return Counter(tuple(map(edge.get, keys)) for edge in parallel_edges.values())

    if left == right:
        mapping = {node: node for node in graphs[0]}
    else:
        matcher = MultiDiGraphMatcher(
            graphs[0],
            graphs[1],
            node_match=lambda first, second: get_node_key(first) == get_node_key(second),
            edge_match=lambda first, second: count_edge_keys(first) == count_edge_keys(second),
        )
        if not matcher.is_isomorphic():
            return None
        mapping = matcher.mapping
    return {
        _get_node_name(left, node): _get_node_name(right, mapping[node])
        for node, attributes in graphs[0].nodes(data=True)
        if "output" not in attributes
    }


def _get_node_name(model: Machine, node: int) -> Symbol:
    return node if model.names is None else model.names[node]

"""Differentiable weighted finite-state transducers: composition, Viterbi and forward scores.

The score of a path is the sum of its arc weights. Higher is better, so a penalty is negative.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata._core.tagging import wfst
from automata.draw import Drawable
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_GRAPH_ARCS
from automata.runtime.pickling import pickle_as_record
from automata.stochastic.validation import check_real_array
lazy from automata.draw import subgraph

__all__ = ["Graph", "Score", "compose", "forward_score", "viterbi", "viterbi_score"]

#: The empty label, for an arc without an input or without an output.
EPSILON = -1


@pickle_as_record("tagging.graph", "sources targets inputs outputs weights starts accepts origins")
@dataclass(frozen=True, eq=False, repr=False)
class Graph(Drawable):
    """A weighted transducer. Build one with `of`, `linear` or `path`.

    Examples
    --------
    >>> readings = Graph.linear(np.log([[0.6, 0.4], [0.7, 0.3]]))
    >>> alternating = Graph.of([(0, 1, 0), (1, 0, 1)], starts=[0, 1], accepts=[0, 1])
    >>> legal = compose(readings, alternating)
    >>> viterbi(legal).labels()
    [1, 0]
    >>> forward_score(legal).gradient(readings).round(2).tolist()
    [0.39, 0.61, 0.61, 0.39]
    """

    #: Per arc.
    sources: Int32Array
    targets: Int32Array
    inputs: Int32Array
    outputs: Int32Array
    weights: Float64Array
    #: Per node.
    starts: BoolArray
    accepts: BoolArray
    #: The graphs whose weights sum to `weights`, each with a map from arcs to its arcs or NONE.
    origins: tuple[tuple[Graph, Int32Array], ...] = ()

    def __post_init__(self) -> None:
        n_arcs = len(self.weights)
        n_nodes = len(self.starts)
        expected_types: list[tuple[Any, type, int]] = [
            (self.sources, np.int32, n_arcs),
            (self.targets, np.int32, n_arcs),
            (self.inputs, np.int32, n_arcs),
            (self.outputs, np.int32, n_arcs),
            (self.weights, np.float64, n_arcs),
            (self.starts, bool, n_nodes),
            (self.accepts, bool, n_nodes),
        ]
        for array, dtype, size in expected_types:
            if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (dtype, (size,)):
                raise AutomataError("build a graph with Graph.of, Graph.linear or Graph.path")
            array.flags.writeable = False
        # As uint32, a negative index is out of range too.
        for nodes in self.sources, self.targets:
            if n_arcs and nodes.view(np.uint32).max() >= n_nodes:
                raise AutomataError(f"an arc has a node index outside the range [0, {n_nodes})")
        if not self.weights.max(initial=0) < 1e290:
            raise AutomataError("the weights of arcs must be finite or -inf")

    @classmethod
    def of(
        cls,
        arcs: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        starts: Iterable[int] = (0,),
        accepts: Iterable[int],
    ) -> Graph:
        """Build a graph from a table of arcs.

        Parameters
        ----------
        arcs
            Rows (source, target, label) or (source, target, input, output). Nodes and labels are
            non-negative integers, and a label may be `EPSILON`.
        weights
            The weight of each arc; by default 0.
        starts, accepts
            The start nodes and the accepting nodes.

        Returns
        -------
        Graph
            The graph, with its arcs in the order of `arcs`.

        Raises
        ------
        AutomataError
            If an argument has the wrong shape, or a value is out of range.
        """
        table = _check_integers("arcs", arcs)
        table = table if table.size else table.reshape(0, 3)
        if table.ndim != 2 or table.shape[1] not in (3, 4):
            raise AutomataError("arcs must be rows (source, target, label) or of four integers")
        terminals = [_check_integers("nodes", list(nodes)).ravel() for nodes in (starts, accepts)]
        nodes = np.concatenate([table[:, :2].ravel(), *terminals])
        if nodes.min(initial=0) < 0 or nodes.max(initial=0) > MAX_GRAPH_ARCS:
            raise AutomataError(f"nodes must be numbered from 0 to {MAX_GRAPH_ARCS:,}")
        masks = np.zeros((2, nodes.max(initial=0) + 1), bool)
        masks[0, terminals[0]] = masks[1, terminals[1]] = True
        scores = (
            np.zeros(len(table)) if weights is None else check_real_array("weights", weights).copy()
        )
        if scores.shape != (len(table),):
            raise AutomataError(f"there must be a weight for each of the {len(table):,} arcs")
        sources, targets, inputs, outputs = table[:, [0, 1, 2, -1]].T.copy()
        return cls(sources, targets, inputs, outputs, scores, masks[0], masks[1])

    @classmethod
    def linear(cls, scores: ArrayLike) -> Graph:
        """Build a linear graph with an arc per entry of ``scores[step][label]``, in that order."""
        table = check_real_array("scores", scores)
        if table.ndim != 2:
            raise AutomataError(f"scores must be [step][label], not of the shape {table.shape}")
        steps, labels = np.indices(table.shape, np.int32).reshape(2, -1)
        nodes = np.arange(len(table) + 1)
        return cls(
            steps, steps + 1, labels, labels, table.flatten(), nodes == 0, nodes == nodes[-1]
        )

    @classmethod
    def path(cls, labels: Sequence[int] | Int32Array) -> Graph:
        """Build the graph that accepts only the sequence `labels`, with a score of 0."""
        codes = _check_integers("labels", labels).ravel()
        nodes = np.arange(len(codes) + 1, dtype=np.int32)
        terminals = nodes == 0, nodes == len(codes)
        return cls(nodes[:-1], nodes[1:], codes, codes, np.zeros(len(codes)), *terminals)

    def labels(self) -> list[int]:
        """Return the output labels in arc order, without `EPSILON`; for a path, its output."""
        labels: list[int] = self.outputs[self.outputs != EPSILON].tolist()
        return labels

    def to_networkx(self) -> subgraph.Graph:
        """Return a networkx graph whose edges have ``input``, ``output`` and ``weight``."""
        graph: subgraph.Graph = nx.MultiDiGraph()
        masks = zip(self.starts.tolist(), self.accepts.tolist(), strict=True)
        for node, (is_start, is_accepting) in enumerate(masks):
            graph.add_node(node, start=is_start, accepting=is_accepting)
        columns = self.sources, self.targets, self.inputs, self.outputs, self.weights
        for source, target, input_label, output_label, weight in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            names = (
                "ε" if code == EPSILON else str(code)
                for code in dict.fromkeys((input_label, output_label))
            )
            label = f"{':'.join(names)} ({weight:.3g})"
            graph.add_edge(
                source, target, label=label, input=input_label, output=output_label, weight=weight
            )
        return graph

    def __repr__(self) -> str:
        return f"<Graph: {len(self.starts):,} nodes, {len(self.weights):,} arcs>"

    @cached_property
    def _by_input(self) -> tuple[Int64Array, Int32Array, Int32Array, Int32Array]:
        return self._sort_arcs(self.inputs)

    @cached_property
    def _by_output(self) -> tuple[Int64Array, Int32Array, Int32Array, Int32Array]:
        return self._sort_arcs(self.outputs)

    def _sort_arcs(
        self, labels: Int32Array
    ) -> tuple[Int64Array, Int32Array, Int32Array, Int32Array]:
        keys = (self.sources.astype(np.int64) << 32) + labels
        arcs = np.argsort(keys, kind="stable").astype(np.int32)
        offsets = np.searchsorted(self.sources[arcs], np.arange(len(self.starts) + 1))
        return offsets.astype(np.int64), arcs, labels[arcs], self.targets[arcs]


@pickle_as_record("tagging.score", "value slopes")
@dataclass(frozen=True)
class Score:
    """A differentiable scalar function of graph weights, closed under +, - and scaling."""

    value: float
    #: Pairs of a graph and the gradient of `value` with respect to its weights.
    slopes: tuple[tuple[Graph, Float64Array], ...] = field(default=(), repr=False, compare=False)

    def gradient(self, graph: Graph) -> Float64Array:
        """Return the gradient with respect to the weights of `graph`, by backpropagation."""
        total = np.zeros(len(graph.weights))
        pending = list(self.slopes)
        while pending:
            current_graph, gradient = pending.pop()
            if current_graph is graph:
                total += gradient
                continue
            for origin, arcs in current_graph.origins:
                if origin is graph or origin.origins:
                    sums = np.bincount(arcs - NONE, gradient, len(origin.weights) + 1)
                    pending.append((origin, sums[1:].astype(np.float64, copy=False)))
        return total

    def __float__(self) -> float:
        return self.value

    def __add__(self, other: Score | float) -> Score:
        slopes = other.slopes if isinstance(other, Score) else ()
        return Score(self.value + float(other), self.slopes + slopes)

    def __mul__(self, factor: float) -> Score:
        if isinstance(factor, Score):
            return NotImplemented
        slopes = tuple((graph, gradient * factor) for graph, gradient in self.slopes)
        return Score(self.value * factor, slopes)

    def __neg__(self) -> Score:
        return self * -1

    def __sub__(self, other: Score | float) -> Score:
        return self + -other

    __radd__ = __add__
    __rmul__ = __mul__


def compose(left: Graph, right: Graph) -> Graph:
    """Compose two transducers.

    Parameters
    ----------
    left, right
        The output labels of `left` are matched with the input labels of `right`.

    Returns
    -------
    Graph
        A graph with one path for each matching pair of paths, whose scores are added.

    Raises
    ------
    LimitError
        If the composition has more than `MAX_GRAPH_ARCS` arcs.
    """
    left_starts = np.flatnonzero(left.starts)
    right_starts = np.flatnonzero(right.starts)
    result = None
    if (n_starts := len(left_starts) * len(right_starts)) <= MAX_GRAPH_ARCS:
        pairs = np.empty((len(left_starts), len(right_starts), 2), np.int32)
        pairs[..., 0], pairs[..., 1] = left_starts[:, None], right_starts
        sorted_arcs = left._by_output, right._by_input
        result = wfst.compose_graphs(*sorted_arcs, pairs.reshape(-1, 2), MAX_GRAPH_ARCS)
    if result is None:
        raise LimitError(f"the composition is over the limit of {MAX_GRAPH_ARCS:,} arcs")
    nodes = result[0]
    (sources, targets, left_arcs, right_arcs) = result[1].T.copy()
    starts = np.arange(len(nodes)) < n_starts
    accepts = left.accepts[nodes[:, 0]] & right.accepts[nodes[:, 1]]
    is_coaccessible = wfst.find_coaccessible_nodes(sources, targets, accepts)
    if not is_coaccessible.all():
        is_retained = is_coaccessible[targets]
        node_indices = np.cumsum(is_coaccessible, dtype=np.int32) - 1
        sources, targets = node_indices[sources[is_retained]], node_indices[targets[is_retained]]
        left_arcs, right_arcs, starts, accepts = (
            left_arcs[is_retained],
            right_arcs[is_retained],
            starts[is_coaccessible],
            accepts[is_coaccessible],
        )
    # The index NONE (-1) selects the appended entry.
    inputs = np.append(left.inputs, np.int32(EPSILON)).take(left_arcs)
    outputs = np.append(right.outputs, np.int32(EPSILON)).take(right_arcs)
    weights = np.append(left.weights, 0).take(left_arcs) + np.append(right.weights, 0).take(
        right_arcs
    )
    origins = (left, left_arcs), (right, right_arcs)
    return Graph(sources, targets, inputs, outputs, weights, starts, accepts, origins)


def forward_score(graph: Graph) -> Score:
    """Return the log-sum-exp of the path scores of the acyclic `graph`; -inf if it has no path."""
    value, gradient, _ = _score_paths(graph, use_max=False)
    return Score(value, ((graph, gradient),))


def viterbi_score(graph: Graph) -> Score:
    """Return the maximum path score of the acyclic `graph`; -inf if it has no path."""
    value, gradient, _ = _score_paths(graph, use_max=True)
    return Score(value, ((graph, gradient),))


def viterbi(graph: Graph) -> Graph:
    """Find the path with the maximum score.

    Parameters
    ----------
    graph
        An acyclic graph.

    Returns
    -------
    Graph
        The path, through which gradients propagate to `graph`.

    Raises
    ------
    AutomataError
        If `graph` has a cycle, or no path from a start node to an accepting node.
    """
    value, gradient, order = _score_paths(graph, use_max=True)
    if value == -np.inf:
        raise AutomataError("the graph has no path from a start node to an accepting node")
    arcs = np.flatnonzero(gradient).astype(np.int32)
    arcs = arcs[np.argsort(np.argsort(order)[graph.sources[arcs]])]
    path = Graph.path(graph.inputs[arcs])
    parts = path.inputs, graph.outputs[arcs], graph.weights[arcs], path.starts, path.accepts
    return Graph(path.sources, path.targets, *parts, ((graph, arcs),))


def _score_paths(graph: Graph, use_max: bool) -> tuple[float, Float64Array, Int32Array]:
    terminals = graph.starts.view(np.uint8), graph.accepts.view(np.uint8)
    result = wfst.score_paths(graph.sources, graph.targets, graph.weights, *terminals, use_max)
    if result is None:
        raise AutomataError("the graph has a cycle; compose it with a graph that has none")
    return result


def _check_integers(name: str, values: ArrayLike) -> Int32Array:
    array = check_real_array(name, values)
    if not ((array == array.round()) & (array >= EPSILON) & (array < 2**31)).all():
        raise AutomataError(
            f"{name} must be integers from 0, or EPSILON, not {truncate_repr(values)}"
        )
    return array.astype(np.int32)

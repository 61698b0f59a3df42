"""The base of linear machines and PSRs, whose next state is a linear function of the state."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

lazy import networkx as nx

from automata.data import Symbol
from automata.machines.base import make_single_offsets
from automata.machines.networkx_export import MAX_DRAWN_EDGES
from automata.machines.vector_system import VectorSystem
from automata.runtime.arrays import Int32Array
lazy from automata.draw.subgraph import Graph


class Term(NamedTuple):
    """One matrix entry: on `step`, `weight` times the entry `source` is added to `target`."""

    source: int
    #: The index of a state entry, or the state size plus the index of an output.
    target: int
    step: dict[str, Symbol]
    weight: Fraction | int = 1


class MatrixSystem(VectorSystem):
    """A system whose state is a vector of bits, which each step multiplies by a matrix."""

    #: The initial state vector.
    initial: Int32Array

    _caption: ClassVar[str]

    @property
    def size(self) -> int:
        return len(self.initial)

    @property
    def _initial_state(self) -> Int32Array:
        return self.initial

    @abstractmethod
    def _get_titles(self) -> tuple[list[str], list[str]]:
        """Return the diagram labels of the unnamed state entries, and those of the outputs."""

    @abstractmethod
    def _iter_terms(self, n_sources: int) -> Iterator[Term]:
        """Yield at least the terms whose source is below `n_sources`."""

    def to_networkx(self) -> Graph:
        """Return a `networkx.MultiDiGraph` with an edge from each summand to its sum.

        The nodes are the entries of the state, by name or number, with their first value as
        ``observation``; and the outputs, marked ``output``. An edge has its ``action``, its
        ``weight``, and in a PSR its ``observation``. All have a ``label``.
        """
        return self._build_graph(self.size)

    def _build_graph(self, n_entries: int) -> Graph:
        entry_titles, outputs = self._get_titles()
        has_names = self.names is not None and None not in self.names
        keys: list[Symbol] = list(self.names if self.names and has_names else range(self.size))
        graph: Graph = nx.MultiDiGraph(
            representation=self.representation,
            actions=tuple(self.actions),
            observations=tuple(self.observations),
            named=has_names,
            caption=self._caption,
        )
        for key, title, value in zip(keys, entry_titles, self.initial.tolist(), strict=True):
            if len(graph) < n_entries:
                graph.add_node(key, label=str(key) if has_names else title, observation=value)
        if n_entries < self.size:
            graph.graph["n_nodes"] = self.size + len(outputs)
        for title in outputs:
            key = title
            while key in keys:
                key = f"{key}'"
            keys.append(key)
            graph.add_node(key, label=title, output=True)
        for source, target, step, weight in self._iter_terms(n_entries):
            if source >= n_entries:
                continue
            if n_entries <= target < self.size:
                graph.nodes[keys[source]]["continues"] = True
                continue
            label = " / ".join(map(str, step.values()))
            attributes: dict[str, Any] = step | {
                "weight": weight,
                "label": label if weight == 1 else f"{label} \N{MULTIPLICATION SIGN} {weight}",
            }
            graph.add_edges_from([(keys[source], keys[target], attributes)])
        return graph

    def _build_drawn_graph(self, focus: Symbol | None, highlight: Iterable[Symbol] | None) -> Graph:
        # Matrices can be dense, and a diagram shows only a few of their entries.
        max_entries = max(1, math.isqrt(MAX_DRAWN_EDGES // len(self.actions)))
        n_entries = min(self.size, max_entries) if focus is None else self.size
        graph = self._build_graph(n_entries)
        for *_, edge in graph.edges(data=True):
            edge.pop("observation", None)
        if highlight is not None:
            codes = self.actions.encode(highlight)
            self.run_codes(codes, make_single_offsets(codes))
            _, state = self._run_from_state(self.initial, codes, make_single_offsets(codes))
            for node, bit in zip(graph, state[:n_entries].tolist(), strict=False):
                graph.nodes[node]["highlight"] = bool(bit)
            graph.graph["caption"] += " Coloured: what is 1 after the word."
        return graph

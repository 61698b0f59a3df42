"""The base class of models that are stored as a target table and an output table."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.machines import hopcroft, retargeting, transition_table
from automata._core.machines.simulator import Simulator
from automata.data import Alphabet, Data, Sample, Symbol, Traces
from automata.machines import networkx_export, validation
from automata.machines.base import Machine, Support
from automata.machines.open_targets import OPEN_OUTPUT, OpenLevels, find_open_targets, merge_levels
from automata.machines.serialization import deserialize_alphabets, serialize_alphabets
from automata.machines.validation import check_int_table, copy_readonly, require_mapping
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.validation import require_table_fits
lazy from automata.draw.subgraph import Graph


class TabularMachine(Machine):
    """A model whose nodes are numbered breadth first from node 0, the start.

    Attributes
    ----------
    targets
        ``targets[node, column]`` is a node, or -1 where there is no edge.
    outputs
        Codes of observations, one or one row for each node; -1 where there is none.
    names
        The user's name for each node, or None.
    support
        The usage counts of a learned model, or None.
    """

    targets: Int32Array
    outputs: Int32Array
    support: Support | None

    _observation_role: ClassVar[str] = "observation"
    # The data of `with_support`, until `open_targets` has been computed from it.
    _support_data: Data | None = None

    @classmethod
    def from_arrays(
        cls,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        targets: ArrayLike,
        outputs: ArrayLike,
        *,
        start: int = 0,
        names: Sequence[Symbol] | None = None,
        support: tuple[ArrayLike, ArrayLike] | None = None,
        open_targets: ArrayLike | None = None,
    ) -> Self:
        """Construct a model from integer tables.

        Nodes are renumbered in breadth-first order from `start`. Unreachable nodes come last.

        Parameters
        ----------
        actions, observations
            The alphabets, in the order of their codes.
        targets, outputs
            The tables, as described for the attributes of the same names.
        start
            The index of the initial node.
        names
            One distinct name per node.
        support
            The usage counts of the entries of `targets` and of `outputs`.
        open_targets
            The value of `open_targets`. It is ignored without `support`.

        Returns
        -------
        TabularMachine
            The validated model.

        Raises
        ------
        AutomataError
            If a table has the wrong shape or an entry that is out of range.
        """
        model = cls.__new__(cls)
        model._init_tables(
            actions, observations, targets, outputs, start, names, support, open_targets
        )
        return model

    def _init_tables(
        self,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        targets: ArrayLike,
        outputs: ArrayLike,
        start: int,
        names: Sequence[Symbol] | None,
        support: tuple[ArrayLike, ArrayLike] | None = None,
        open_targets: ArrayLike | None = None,
    ) -> None:
        attributes = vars(self)
        alphabets = validation.check_alphabets(actions, observations, self._observation_role)
        attributes["actions"], attributes["observations"] = alphabets
        target_array = validation.check_int_array(targets, "targets")
        if not (target_array.ndim and target_array.size):
            raise AutomataError("targets must be a non-empty table of integers")
        n_nodes = len(target_array)
        target_shape, output_shape = self._get_row_shapes()
        require_table_fits(n_nodes, target_shape[0])
        edges = check_int_table(target_array, (n_nodes, *target_shape), NONE, n_nodes, "targets")
        edges = np.ascontiguousarray(edges, np.int32)
        n_observations = len(self.observations)
        values = check_int_table(outputs, (n_nodes, *output_shape), NONE, n_observations, "outputs")
        if not (isinstance(start, int | np.integer) and 0 <= start < n_nodes):
            raise AutomataError(
                f"the start {truncate_repr(start)} is not one of the {n_nodes} nodes"
            )
        names = validation.check_names(names, n_nodes)

        order = transition_table.compute_bfs_order(edges, start)
        if len(order) < n_nodes:
            order = np.append(order, np.setdiff1d(np.arange(n_nodes, dtype=np.int32), order))

        def check_counts(counts: ArrayLike, shape: tuple[int, ...]) -> Any:
            return copy_readonly(
                check_int_table(counts, shape, 0, 2**62, "support")[order], np.int64
            )

        attributes["targets"] = copy_readonly(
            _invert_permutation(order, n_nodes)[edges[order]], np.int32
        )
        attributes["outputs"] = copy_readonly(values[order], np.int32)
        attributes["names"] = (
            None if names is None else tuple(names[node] for node in order.tolist())
        )
        attributes["support"] = support and Support(
            check_counts(support[0], edges.shape), check_counts(support[1], values.shape)
        )
        if self.support is not None and open_targets is not None:
            levels = check_int_table(open_targets, edges.shape, 0, OPEN_OUTPUT + 1, "open_targets")
            attributes["open_targets"] = copy_readonly(
                levels[order] * (self.support.edges > 0), np.int8
            )
        self._validate_tables()

    def _get_row_shapes(self) -> tuple[tuple[int], tuple[int, ...]]:
        """Return the shapes of one node's targets and outputs."""
        return (len(self.actions),), ()

    @abstractmethod
    def _validate_tables(self) -> None:
        """Raise `AutomataError` if the tables violate an invariant of this model type."""

    @abstractmethod
    def _count_support(self, data: Data) -> Support: ...

    @cached_property
    def open_targets(self) -> OpenLevels | None:
        """Per entry of `targets`, whether the data uses it but does not determine its target.

        1 if the data takes the transition only as a last step, or fits equally well with that one
        transition redirected to an inequivalent state; 2 if that state can have another label;
        otherwise 0. An open edge of a Diversity model has 2. None for a suffix tree, and for a
        model that was not learned from data.
        """
        if (data := self._support_data) is None:
            levels: OpenLevels | None = vars(self).get("open_targets")
            return levels
        levels = self._find_open_targets(data)
        # Stored first, so that another thread finds either the data or the result.
        vars(self)["open_targets"] = levels = (
            None if levels is None else copy_readonly(levels, np.int8)
        )
        vars(self).pop("_support_data", None)
        return levels

    def _find_open_targets(self, data: Data) -> OpenLevels | None:
        is_sample = isinstance(data, Sample)
        action_codes, expected = self._encode_data(data, Sample if is_sample else Traces)
        if is_sample:
            is_nonempty = np.diff(data.offsets) > 0
            word_labels, expected = expected, np.full_like(action_codes, retargeting.UNOBSERVED)
            expected[data.offsets[1:][is_nonempty] - 1] = word_labels[is_nonempty]
        labels = self.outputs if self.outputs.ndim == 1 else None
        classes = compute_equivalence_classes(self.targets, self.outputs)
        tables = self.mealy_table(self.size)
        return find_open_targets(*tables, labels, classes, action_codes, expected, data.offsets)

    @property
    def size(self) -> int:
        return len(self.targets)

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(
            self.actions.get_direct_codes(), self.observations, *self.mealy_table(self.size)
        )

    @property
    def is_total(self) -> bool:
        """Whether the model is defined on every word."""
        return bool((self.targets != NONE).all())

    @property
    def coverage(self) -> float | None:
        if self.support is None:
            return None
        is_determined = self.support.edges > 0
        if self.open_targets is not None:
            is_determined &= self.open_targets == 0
        is_determined = is_determined[self.targets != NONE]
        return float(np.mean(is_determined if is_determined.size else self.support.outputs > 0))

    def name_of(self, node: int) -> Symbol:
        """Return the name of `node`, or its index if the model has no names."""
        return node if self.names is None else self.names[node]

    def with_support(self, data: Data) -> Self:
        model = self.from_arrays(
            self.actions,
            self.observations,
            self.targets,
            self.outputs,
            names=self.names,
            support=self._count_support(data),
        )
        # Finding open targets is quadratic in the states, so it is deferred until first use.
        vars(model)["_support_data"] = data
        return model

    def _trace_transitions(self, data: Data) -> Int64Array | None:
        if self.unit != "state":
            return None
        codes, _ = self._encode_data(data, Sample if isinstance(data, Sample) else Traces)
        path = transition_table.trace_transitions(self.targets, codes, data.offsets, 0)
        return path.astype(np.int64)

    def to_networkx(self) -> Graph:
        return networkx_export.build_graph(self)

    def _build_drawn_graph(self, focus: Symbol | None, highlight: Iterable[Symbol] | None) -> Graph:
        graph = networkx_export.build_drawn_graph(self, focus)
        if highlight is not None:
            networkx_export.highlight_path(graph, self, highlight)
        return graph

    def to_dict(self) -> dict[str, Any]:
        saved = serialize_alphabets(self) | {
            "targets": self.targets.tolist(),
            "outputs": self.outputs.tolist(),
            "support": self.support
            and {"edges": self.support.edges.tolist(), "outputs": self.support.outputs.tolist()},
        }
        if self.open_targets is not None and self.open_targets.any():
            saved["open_targets"] = self.open_targets.tolist()
        return saved

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        with deserialize_alphabets(saved) as symbols:
            support = saved.get("support")
            return cls.from_arrays(
                **symbols,
                targets=saved["targets"],
                outputs=saved["outputs"],
                support=None if support is None else (support["edges"], support["outputs"]),
                open_targets=saved.get("open_targets"),
            )

    def _get_arguments(self) -> list[Any]:
        labels = self.observations.decode(self.outputs)
        return [
            self._get_named_edges(self.actions),
            dict(zip(self._node_names, labels, strict=True)),
        ]

    @property
    def _node_names(self) -> Sequence[Symbol]:
        return self.names or range(len(self.targets))

    def _get_named_edges(self, columns: Sequence[Any]) -> dict[Symbol, dict[Any, Symbol]]:
        """Return ``{node: {column: target}}`` for the first columns of `targets`."""
        names = self._node_names
        return {
            name: {
                key: names[target]
                for key, target in zip(columns, row, strict=False)
                if target != NONE
            }
            for name, row in zip(names, self.targets.tolist(), strict=True)
        }

    def _get_fields(self) -> dict[str, Any]:
        return {
            "actions": self.actions,
            "observations": self.observations,
            "targets": self.targets,
            "outputs": self.outputs,
            "names": self.names,
            "support": self.support,
            "open_targets": self.open_targets,
        }

    def _trim_unreachable(self) -> Self:
        n_nodes = len(transition_table.compute_bfs_order(self.targets, 0))
        if n_nodes == len(self.targets):
            return self
        return self._replace(
            targets=self.targets[:n_nodes],
            outputs=self.outputs[:n_nodes],
            names=self.names and self.names[:n_nodes],
            support=self.support and tuple(counts[:n_nodes] for counts in self.support),
            open_targets=None if self.open_targets is None else self.open_targets[:n_nodes],
        )

    def _build_quotient(
        self, blocks: Int32Array, preference: Int32Array | None = None, start: int = 0
    ) -> Self:
        """Merge each block into its first node, in index order or in the order of `preference`."""
        nodes = np.arange(len(blocks), dtype=np.int32) if preference is None else preference
        _, first_indices, block_indices = np.unique(
            blocks[nodes], return_index=True, return_inverse=True
        )
        representatives = nodes[first_indices]
        node_map = np.full(len(blocks) + 1, NONE, np.int32)
        node_map[nodes] = block_indices

        def sum_counts(counts: Int64Array, entries: Int32Array) -> Int64Array:
            totals = np.zeros_like(counts[representatives])
            np.add.at(totals, node_map[:-1], counts)
            return np.where(entries[representatives] == NONE, 0, totals)

        levels = self.open_targets
        if levels is not None and self.support is not None:
            levels = merge_levels(levels, self.support.edges, node_map[:-1], len(representatives))
        return self._replace(
            open_targets=levels,
            targets=node_map[self.targets[representatives]],
            outputs=self.outputs[representatives],
            start=int(node_map[start]),
            names=self.names and [self.names[node] for node in representatives.tolist()],
            support=self.support
            and (
                sum_counts(self.support.edges, self.targets),
                sum_counts(self.support.outputs, self.outputs),
            ),
        )

    def _get_key(self) -> tuple[object, ...]:
        return self.targets.tobytes(), self.outputs.tobytes()


def require_total(model: TabularMachine, representation: str) -> None:
    """Raise `AutomataError` if a reachable transition, needed by `representation`, is undefined."""
    if (model._trim_unreachable().targets == NONE).any():
        raise AutomataError(
            f"the model has undefined edges, which {representation} models cannot express"
        )


def compute_equivalence_classes(targets: Int32Array, signatures: Int32Array) -> Int32Array:
    """Return a class per node. Nodes share one if every word leads them to equal `signatures`."""
    rows = np.ascontiguousarray(signatures.reshape(len(targets), -1))
    return hopcroft.refine_partition(targets, transition_table.factorize_rows(rows))


def compute_transition_outputs(targets: Int32Array, labels: Int32Array) -> Int32Array:
    """Return the label of each transition's target, or NONE for an undefined transition."""
    return np.append(labels, np.int32(NONE))[targets]


def build_target_table(
    edges: Mapping[Any, Mapping[Any, Symbol]],
    start: Symbol | None,
    extra_nodes: Iterable[Symbol],
    columns: Alphabet,
) -> tuple[Alphabet, Int32Array, int]:
    """Convert ``{node: {column: target}}`` to node names, a target table and the start index."""
    targets = [target for row in edges.values() for target in row.values()]
    names = Alphabet([*edges, *extra_nodes, *targets], "name")
    if not names:
        raise AutomataError("a model needs at least one node")
    require_table_fits(len(names), len(columns))
    rows = np.full((len(names), len(columns)), NONE, np.int32)
    for node, row in edges.items():
        rows[names.code(node), columns.encode(row)] = names.encode(row.values())
    if start is not None and start not in names:
        raise AutomataError(f"the start {truncate_repr(start)} is not among {format_values(names)}")
    return names, rows, 0 if start is None else names.code(start)


def collect_actions(
    edges: Mapping[Any, Mapping[Any, Any]], declared: Iterable[Symbol] | None
) -> Alphabet:
    """Validate that `edges` is a dict of dicts, and return the alphabet of its inner keys."""
    rows = require_mapping(edges, "the edges").items()
    keys = [
        key
        for node, row in rows
        for key in require_mapping(row, f"the row of {truncate_repr(node)}")
    ]
    return Alphabet.from_used_symbols(keys, "action", declared)


def _invert_permutation(order: Int32Array, n_nodes: int) -> Int32Array:
    """Return the inverse of the permutation `order`, with an extra entry mapping NONE to NONE."""
    positions = np.full(n_nodes + 1, NONE, np.int32)
    positions[order] = np.arange(len(order))
    return positions

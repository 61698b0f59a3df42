"""Looping suffix trees (Holmes and Isbell, 2006), which predict from suffixes of the history."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from automata._core.machines.vector_updates import GatherUpdate, Update
from automata.data import Alphabet, Data, Symbol
from automata.machines import code_length
from automata.machines.history_system import HistorySystem
from automata.machines.tabular import (
    build_target_table,
    collect_actions,
    compute_equivalence_classes,
)
from automata.machines.validation import require_mapping
from automata.runtime.arrays import NONE, BoolArray, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_CONVERTED_SIZE
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_int, require_table_fits

_END = object()


@pickle_as_state("machines.looping_suffix_tree")
class LoopingSuffixTree(HistorySystem):
    """A graph whose internal nodes read the history, newest first, and whose leaves predict.

    A prediction starts at the root and follows the edge of each (action, observation) step until
    it reaches a leaf. If the history is exhausted first, it goes to the node's end leaf. The leaf
    holds one observation for each action. Edges may lead anywhere; see `is_tree` and `unroll`.

    In `targets`, column ``action * len(observations) + observation`` is that step's edge and the
    last column is the end leaf. Leaves have -1 throughout; internal nodes have it in `outputs`.

    Parameters
    ----------
    edges
        ``{node: {(action, observation): node or leaf}}``.
    ends
        ``{node: leaf}``.
    leaves
        ``{leaf: {action: observation}}``, with every action.
    root
        By default the first node or, if there is none, the first leaf.
    default
        The target of every omitted edge, such as those that no history can take.
    actions, observations
        Symbols to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> leaves = {"on": {"tick": 1}, "off": {"tick": 0}}
    >>> edges = {"last": {("tick", 0): "on", ("tick", 1): "off"}}
    >>> LoopingSuffixTree(edges, {"last": "on"}, leaves).run(["tick"] * 3)
    [1, 0, 1]
    """

    representation = "suffix_tree"
    unit = "node"

    def __init__(
        self,
        edges: Mapping[Any, Mapping[tuple[Any, Any], Symbol]],
        ends: Mapping[Any, Symbol],
        leaves: Mapping[Any, Mapping[Any, Symbol]],
        root: Symbol | None = None,
        *,
        default: Symbol | None = None,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        action_alphabet = collect_actions(leaves, actions)
        steps = collect_actions(edges, None)
        pairs = [step for step in steps if isinstance(step, tuple) and len(step) == 2]
        if len(pairs) < len(steps):
            raise AutomataError("each edge must be keyed by an (action, observation) pair")
        used_observations = [observation for row in leaves.values() for observation in row.values()]
        observation_alphabet = Alphabet.from_used_symbols(
            used_observations + [pair[1] for pair in pairs], "observation", observations
        )
        require_table_fits(len(action_alphabet), len(observation_alphabet))
        columns = Alphabet([*product(action_alphabet, observation_alphabet), _END], "step")
        rows: dict[Any, dict[Any, Symbol]] = {node: dict(row) for node, row in edges.items()}
        for node, leaf in require_mapping(ends, "the ends").items():
            rows.setdefault(node, {})[_END] = leaf
        if default is not None:
            rows = {node: dict.fromkeys(columns, default) | row for node, row in rows.items()}
        names, targets, root_index = build_target_table(rows, root, leaves, columns)
        outputs = np.full((len(names), len(action_alphabet)), NONE, np.int32)
        for leaf, row in leaves.items():
            outputs[names.code(leaf), action_alphabet.encode(row)] = observation_alphabet.encode(
                row.values()
            )
        self._init_tables(
            action_alphabet, observation_alphabet, targets, outputs, root_index, names
        )

    @cached_property
    def is_leaf(self) -> BoolArray:
        """For each row of the tables, whether it is a leaf."""
        flags: BoolArray = (self.outputs != NONE).any(axis=1)
        flags.flags.writeable = False
        return flags

    @property
    def n_leaves(self) -> int:
        """The number of leaves, which `size` does not count."""
        return int(np.count_nonzero(self.is_leaf))

    @property
    def size(self) -> int:
        return len(self.targets) - self.n_leaves

    @property
    def is_total(self) -> bool:
        return True

    @cached_property
    def bits(self) -> int:
        alphabets = len(self.actions), len(self.observations)
        return code_length.compute_suffix_tree_bits(self.size, self.n_leaves, *alphabets)

    @property
    def is_tree(self) -> bool:
        """Whether each internal node has one parent, and all other edges to it are back edges."""
        return self._try_unroll(self._trim_unreachable().size) is not None

    def unroll(self, max_size: int = MAX_CONVERTED_SIZE) -> Self:
        """Return an equivalent model in tree form, by copying shared nodes.

        Parameters
        ----------
        max_size
            The maximum number of internal nodes.

        Returns
        -------
        LoopingSuffixTree
            A model for which `is_tree` is true.

        Raises
        ------
        LimitError
            If the tree form exceeds `max_size` nodes.
        """
        if self.is_tree:
            return self
        tree = self._try_unroll(check_int("max_size", max_size))
        if tree is None:
            raise LimitError(
                f"the tree form needs more than {max_size:,} nodes; raise max_size to allow more"
            )
        return tree

    def minimize(self) -> Self:
        """Merge the nodes that have equal predictions on every history, possible or not.

        A smaller tree may exist that differs only on histories that the system never produces.
        """
        model = self._trim_unreachable()
        blocks = compute_equivalence_classes(
            np.ascontiguousarray(model._sources[:-1].T), model.outputs[model._initial_state]
        )
        leaves_first = np.argsort(~model.is_leaf, kind="stable").astype(np.int32)
        return model._build_quotient(blocks, leaves_first)

    def _try_unroll(self, max_nodes: int) -> Self | None:
        if self.is_leaf[0]:
            return self
        old_rows = self.targets.tolist()
        is_leaf = self.is_leaf.tolist()
        # Leaves keep their indices. The copies of internal nodes follow all the original nodes.
        first_copy = len(old_rows)
        rows: list[list[int]] = [[]]
        path = [0]
        copy_on_path = {0: first_copy}
        while path and len(rows) <= max_nodes:
            row = rows[copy_on_path[path[-1]] - first_copy]
            if len(row) == len(old_rows[0]):
                del copy_on_path[path.pop()]
                continue
            target = old_rows[path[-1]][len(row)]
            if not is_leaf[target] and target not in copy_on_path:
                copy_on_path[target] = first_copy + len(rows)
                path.append(target)
                rows.append([])
                require_table_fits(len(rows), len(old_rows[0]))
            row.append(copy_on_path.get(target, target))
        if path:
            return None
        targets = np.vstack([self.targets, rows])
        outputs = np.pad(self.outputs, ((0, len(rows)), (0, 0)), constant_values=NONE)
        tables = self.actions, self.observations, targets, outputs
        return self.from_arrays(*tables, start=first_copy)._trim_unreachable()

    @property
    def _initial_state(self) -> Int32Array:
        ends: Int32Array = self._sources[-1]
        return ends

    @cached_property
    def _update(self) -> Update:
        return GatherUpdate(self._sources[:-1], self.outputs)

    def _get_arguments(self) -> list[Any]:
        steps = [
            (action, observation) for action in self.actions for observation in self.observations
        ]
        edges = {node: row for node, row in self._get_named_edges([*steps, _END]).items() if row}
        leaves = {
            self.name_of(leaf): dict(
                zip(self.actions, self.observations.decode(self.outputs[leaf]), strict=True)
            )
            for leaf in np.flatnonzero(self.is_leaf).tolist()
        }
        ends = {node: row.pop(_END) for node, row in edges.items()}
        arguments: list[Any] = [edges, ends, leaves]
        if edges and self.is_leaf[0]:
            arguments.append(self.name_of(0))
        return arguments

    def _get_columns(
        self, action_codes: Int32Array, observed: Int32Array, offsets: Int64Array
    ) -> Int32Array:
        columns = np.roll(action_codes * np.int32(len(self.observations)) + observed, 1)
        columns[offsets[offsets < len(columns)]] = self.targets.shape[1] - 1
        return columns

    def _get_output_indices(self, nodes: Int32Array, action_codes: Int32Array) -> Int32Array:
        return nodes * np.int32(len(self.actions)) + action_codes

    def _find_open_targets(self, data: Data) -> None:
        # Many targets differ only on impossible histories, so another fit implies no open output.
        return None

    def _get_row_shapes(self) -> tuple[tuple[int], tuple[int, ...]]:
        return (len(self.actions) * len(self.observations) + 1,), (len(self.actions),)

    def _validate_tables(self) -> None:
        has_edge = self.targets != NONE
        violations = {
            "is both a leaf and an internal node": self.is_leaf & has_edge.any(axis=1),
            "lacks a prediction for some action": self.is_leaf & (self.outputs == NONE).any(axis=1),
            "lacks an edge or an end leaf; add it, or pass default": ~self.is_leaf
            & ~has_edge.all(axis=1),
            "has an end that is not a leaf": ~self.is_leaf & ~self.is_leaf[self.targets[:, -1]],
        }
        for message, nodes in violations.items():
            if nodes.any():
                raise AutomataError(
                    f"the node {truncate_repr(self.name_of(int(nodes.argmax())))} {message}"
                )

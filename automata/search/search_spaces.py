"""The search space of each representation: its partial model, and the model built from tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from automata._core.search.bitset_dfa import BitsetDFA
from automata._core.search.history_model import HistoryModel
from automata._core.search.lns import EAGER_ROUND
from automata._core.search.partial_model import PartialModel
from automata.data import PrefixTree
from automata.machines import Diversity, LoopingSuffixTree, Machine
from automata.machines.conversion import get_tabular_type
from automata.merging.completion import add_self_loops, complete_transitions
from automata.merging.partial_models import (
    build_pta_tables,
    compute_max_nodes,
    compute_max_states,
    create_red_blue_model,
    supports_bitset_dfa,
)
from automata.runtime.arrays import NONE, Int32Array
from automata.search.size_bounds import ModelSize, compute_model_size

#: Targets and outputs, with one row per node and NONE in the entries that the data leaves free.
type Tables = tuple[Int32Array, Int32Array]

# Cells are numbered by 32-bit integers; memory is allocated only for those in use.
_MAX_CELLS = 1 << 30
#: The maximum number of table entries of a searched Diversity model or suffix tree.
MAX_SEARCHED_ENTRIES = 1 << 22
# A prefix tree of over 4 times this many nodes is relaxed to this many.
_RELAXED_TREE_SIZE = 1 << 17


class SearchSpace(ABC):
    """The models of one representation over the alphabets of one prefix tree."""

    def __init__(self, representation: str, tree: PrefixTree) -> None:
        self.representation = representation
        self.tree = tree

    def compute_size(self, size: int, n_leaves: int) -> ModelSize:
        """Return the `ModelSize` of a model with `size` nodes and `n_leaves` leaves."""
        alphabet_sizes = len(self.tree.actions), len(self.tree.observations)
        return compute_model_size(self.representation, size, n_leaves, *alphabet_sizes)

    @abstractmethod
    def build_model(self, tables: Tables) -> Machine:
        """Return a total model that agrees with the tables."""

    def build_trivial_solution(self) -> Tables | None:
        """Return consistent tables of any size that require no search, or None."""
        return None


class GraphSpace(SearchSpace):
    """A representation whose models are built one transition at a time in a `PartialModel`."""

    #: The minimum evidence for a merge, in bits; LNS rounds cycle through these values.
    evidence_thresholds: tuple[int, ...]
    #: The node limit of the first rounds, where one incorrect merge causes unbounded growth.
    initial_max_nodes: int | None = None

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The maximum number of nodes of a partial model; it may be 0."""

    @abstractmethod
    def create_partial_model(
        self, capacity: int, check_cancelled: Callable[[], None], *, exact: bool = False
    ) -> PartialModel:
        """Return a partial model with one node, for a greedy or an `exact` search."""

    @property
    def can_store_node(self) -> bool:
        """Whether the table row of one node is within the size limit."""
        return True

    def build_single_leaf(self) -> Tables | None:
        """Return consistent tables with no internal node, which no partial model can represent."""
        return None

    def create_relaxation(self) -> GraphSpace:
        """Return this space, or the same over less data. A size infeasible there is so here too."""
        return self


class HistorySpace(GraphSpace):
    """A representation whose partial model stores values for every node of the prefix tree."""

    evidence_thresholds = (4, 1, 8)
    initial_max_nodes = 96

    def create_relaxation(self) -> GraphSpace:
        tree = self.tree
        if len(tree) <= 4 * _RELAXED_TREE_SIZE:
            return self
        # A parent precedes its children, so the first nodes form a tree.
        nodes = slice(_RELAXED_TREE_SIZE)
        relaxation = copy(self)
        relaxation.tree = replace(
            tree,
            parents=tree.parents[nodes],
            incoming=tree.incoming[nodes],
            outputs=tree.outputs[nodes],
        )
        return relaxation


class StateSpace(GraphSpace):
    """The search space of deterministic POMDPs, Mealy and Moore machines, and DFAs."""

    def __init__(self, representation: str, tree: PrefixTree) -> None:
        super().__init__(representation, tree)
        # Eager promotion helps on sparse labels, and hurts on traces of real systems.
        self.evidence_thresholds = (EAGER_ROUND, 0) if representation in ("dfa", "moore") else (0,)

    @property
    def capacity(self) -> int:
        return compute_max_states(self.tree)

    def create_partial_model(
        self, capacity: int, check_cancelled: Callable[[], None], *, exact: bool = False
    ) -> PartialModel:
        tree = self.tree
        has_transition_outputs = self.representation == "mealy"
        if exact and not has_transition_outputs and self._supports_bitset_dfa:
            return BitsetDFA(tree.parents, tree.incoming, tree.outputs, capacity, check_cancelled)
        return create_red_blue_model(tree, has_transition_outputs, capacity, check_cancelled)

    @cached_property
    def _supports_bitset_dfa(self) -> bool:
        # Cached, because every subproblem of a parallel search creates a partial model.
        return supports_bitset_dfa(self.tree)

    def build_model(self, tables: Tables) -> Machine:
        return complete_transitions(get_tabular_type(self.representation), self.tree, *tables)

    def build_trivial_solution(self) -> Tables:
        return build_pta_tables(self.tree, self.representation == "mealy")


class DiversitySpace(HistorySpace):
    """The search space of Diversity models."""

    @property
    def capacity(self) -> int:
        width = len(self.tree.actions)
        max_rows = MAX_SEARCHED_ENTRIES // width
        return min(compute_max_nodes(width), _MAX_CELLS // len(self.tree), max_rows)

    def create_partial_model(
        self, capacity: int, check_cancelled: Callable[[], None], *, exact: bool = False
    ) -> PartialModel:
        return _create_history_model(
            self.tree, capacity, check_cancelled, is_suffix_tree=False, tree_form=False
        )

    def build_model(self, tables: Tables) -> Machine:
        targets, outputs = tables
        sources = add_self_loops(targets)
        initial = np.maximum(outputs[:, 0], 0)
        return Diversity.from_arrays(self.tree.actions, self.tree.observations, sources, initial)


class SuffixTreeSpace(HistorySpace):
    """The search space of looping suffix trees, as general graphs or in tree form."""

    def __init__(self, representation: str, tree: PrefixTree, tree_form: bool) -> None:
        super().__init__(representation, tree)
        self._tree_form = tree_form
        self._width = len(tree.actions) * len(tree.observations) + 1

    @property
    def capacity(self) -> int:
        cells_per_node = len(self.tree) * len(self.tree.actions)
        max_rows = MAX_SEARCHED_ENTRIES // self._width
        return min(compute_max_nodes(self._width), _MAX_CELLS // cells_per_node, max_rows)

    @property
    def can_store_node(self) -> bool:
        return self._width <= MAX_SEARCHED_ENTRIES

    def create_partial_model(
        self, capacity: int, check_cancelled: Callable[[], None], *, exact: bool = False
    ) -> PartialModel:
        return _create_history_model(
            self.tree, capacity, check_cancelled, is_suffix_tree=True, tree_form=self._tree_form
        )

    def build_model(self, tables: Tables) -> Machine:
        targets, outputs = tables
        is_leaf = (targets == NONE).all(axis=1, keepdims=True)
        targets = np.where(is_leaf | (targets != NONE), targets, is_leaf.argmax())
        # An undefined prediction is copied from another leaf's prediction for that action.
        default_outputs = np.maximum(outputs.max(axis=0), 0)
        outputs = np.where(is_leaf & (outputs == NONE), default_outputs, outputs)
        alphabets = self.tree.actions, self.tree.observations
        return LoopingSuffixTree.from_arrays(*alphabets, targets, outputs)

    def build_single_leaf(self) -> Tables | None:
        actions, observed = self.tree.incoming[1:], self.tree.outputs[1:]
        predictions = np.full(len(self.tree.actions), NONE, np.int32)
        predictions[actions] = observed
        if (predictions[actions] != observed).any():
            return None
        return np.full((1, self._width), NONE, np.int32), predictions[None, :]


def create_space(representation: str, tree: PrefixTree, tree_form: bool) -> GraphSpace:
    """Return the search space of the representation with this name."""
    if representation == "suffix_tree":
        return SuffixTreeSpace(representation, tree, tree_form)
    if representation == "diversity":
        return DiversitySpace(representation, tree)
    return StateSpace(representation, tree)


def _create_history_model(
    tree: PrefixTree,
    capacity: int,
    check_cancelled: Callable[[], None],
    *,
    is_suffix_tree: bool,
    tree_form: bool,
) -> PartialModel:
    arrays = tree.parents, tree.incoming, tree.outputs
    alphabet_sizes = len(tree.actions), len(tree.observations)
    return HistoryModel(
        *arrays, *alphabet_sizes, is_suffix_tree, tree_form, capacity, check_cancelled
    )

"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi, 1983) of a probabilistic automaton."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from automata._core.machines import transition_table as table_kernel
from automata._core.search.annealing import anneal_transitions
from automata.merging.alergia_learner import merge_prefixes
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.budget import Budget, Cancelled
from automata.search.description_length import (
    FittedCode,
    count_pairs,
    fit_count_code,
    fit_target_code,
)
from automata.search.schedule import StopReason
from automata.search.step_tree import StepTree

_MAX_STATES = 4_096
_MAX_TABLE_ENTRIES = 1 << 20
# ALERGIA's time grows with the square of its states.
_MAX_ALERGIA_STATES = 400
_ALERGIA_ALPHA = 0.05
# The work budget, in units of about ten nanoseconds.
_BASE_WORK = 100_000_000
_WORK_PER_NODE = 400
_MAX_WORK_PER_NODE = 50_000
# Each temperature gets an equal part of the work. The first is run once per initial table.
_TEMPERATURES = 1.0, 1.5, 1.0, 1.0, 1.0, 0.7, 0.5, 0.3, 0.1
# The search ends after this many temperatures in a row that save less than a bit.
_MAX_FAILURES = 4


@dataclass(frozen=True, eq=False)
class CountedTable:
    """A transition table with its counts, and the three codes of its description."""

    #: Rows of (state, label, target, count); states are numbered breadth first.
    rows: Int32Array
    target_code: FittedCode
    observation_code: FittedCode
    #: Of the actions given the states. It guides the search, and is no part of `total_bits`.
    action_code: FittedCode

    @property
    def cost(self) -> float:
        """The bits that the annealer minimizes."""
        return self.target_code.bits + self.observation_code.bits + self.action_code.bits


class Annealer:
    """Stores the best table found for one tree, and improves it by simulated annealing."""

    def __init__(self, tree: StepTree, seed: int, budget: Budget) -> None:
        self._tree = tree
        self._seed = seed
        self._budget = budget
        n_labels = len(tree.edge_labels)
        self._max_states = max(1, min(_MAX_STATES, len(tree), _MAX_TABLE_ENTRIES // n_labels))
        self._n_runs = 0
        self.best = count_table(tree, np.zeros((0, 4), np.int32))
        self._starts: list[CountedTable] = []

    def add_start(self, rows: Int32Array) -> None:
        """Add a table to start from, unless it is too large; its counts are ignored."""
        if rows[:, ::2].max(initial=0) < self._max_states:
            self._starts.append(count_table(self._tree, rows))
            self._update_best(self._starts[-1])

    def add_default_starts(self) -> None:
        """Add the first-order Markov chain and ALERGIA's automaton."""
        tree = self._tree
        with suppress(Cancelled):
            self._budget.check_cancelled()
            sources, labels, _ = count_pairs(tree.labels[tree.parents[1:]] + 1, tree.labels[1:])
            self.add_start(np.column_stack([sources, labels, labels + 1, labels]))
            max_states = min(_MAX_ALERGIA_STATES, self._max_states)
            transitions = merge_prefixes(
                tree.batch, tree.has_ends, self._budget, _ALERGIA_ALPHA, 0.0, max_states
            )
            if transitions is not None:
                labels = np.searchsorted(tree.edge_labels, transitions.labels)
                rows = np.column_stack([transitions.sources, labels, transitions.targets, labels])
                self.add_start(rows[transitions.backoff_states[transitions.sources] != NONE])

    def run(self, effort: float) -> StopReason:
        """Anneal each start briefly and the best one in full; return why the search stopped."""
        n_nodes = len(self._tree)
        total_work = min(_BASE_WORK + _WORK_PER_NODE * n_nodes, _MAX_WORK_PER_NODE * n_nodes)
        work = int(min(effort * total_work / len(_TEMPERATURES), 2**60))
        n_failures = 0
        try:
            starts, self._starts = self._starts, []
            for start in starts or [self.best]:
                self._update_best(self._anneal_table(start, _TEMPERATURES[0], work))
            for temperature in _TEMPERATURES[1:]:
                previous_cost = self.best.cost
                self._update_best(self._anneal_table(self.best, temperature, work))
                n_failures = n_failures + 1 if self.best.cost > previous_cost - 1 else 0
                if n_failures == _MAX_FAILURES:
                    self._update_best(self._anneal_table(self.best, _TEMPERATURES[-1], work))
                    break
        except Cancelled as cancelled:
            return cancelled.reason
        return "budget"

    def _anneal_table(self, start: CountedTable, temperature: float, work: int) -> CountedTable:
        self._budget.check_cancelled()
        self._budget.report_progress(f"annealing: {self.best.cost:,.0f} bits")
        self._n_runs += 1
        # A start with no structure fits extreme concentrations, under which no move can gain.
        concentrations = (
            min(start.action_code.concentration, 512.0),
            min(start.observation_code.concentration, 2.0),
            min(max(start.target_code.concentration, 0.5), 64.0),
        )
        seed = (self._seed + (self._n_runs << 32)) % 2**64
        rows = _run_kernel(
            self._tree,
            start.rows,
            concentrations,
            self._max_states,
            temperature,
            work,
            seed,
            self._budget,
        )
        return _fit_codes(self._tree, rows)

    def _update_best(self, candidate: CountedTable) -> None:
        if candidate.cost < self.best.cost:
            self.best = candidate


def count_table(tree: StepTree, rows: Int32Array) -> CountedTable:
    """Count the steps of `tree` on a table; a transition that `rows` lacks leads to state 0."""
    return _fit_codes(tree, _run_kernel(tree, rows, (1.0, 1.0, 1.0), 1, 0.0, 0, 0, Budget()))


def _run_kernel(
    tree: StepTree,
    rows: Int32Array,
    concentrations: tuple[float, float, float],
    max_states: int,
    temperature: float,
    work: int,
    seed: int,
    budget: Budget,
) -> Int32Array:
    priors = np.concatenate(
        [
            concentrations,
            concentrations[0] * tree.action_probabilities,
            concentrations[1] * tree.label_probabilities,
        ]
    )
    tree_arrays = tree.parents, tree.labels, tree.weights, tree.label_actions, tree.end_label
    max_states = max(max_states, int(rows[:, ::2].max(initial=0)) + 1)
    initial_rows = np.ascontiguousarray(rows, np.int32)
    return anneal_transitions(
        *tree_arrays,
        priors,
        initial_rows,
        max_states,
        temperature,
        work,
        seed,
        budget.check_cancelled,
    )[0]


def _fit_codes(tree: StepTree, rows: Int32Array) -> CountedTable:
    rows = _renumber_states(rows, tree)
    states, labels, _, counts = rows.astype(np.int64).T
    actions = tree.label_actions[labels]
    action_states, used_actions, action_counts = count_pairs(states, actions, counts)
    groups = np.unique(states * len(tree.action_counts) + actions, return_inverse=True)[1]
    return CountedTable(
        rows,
        fit_target_code(*rows[labels != tree.end_label, :3].T),
        fit_count_code(groups, counts, tree.label_probabilities[labels]),
        fit_count_code(action_states, action_counts, tree.action_probabilities[used_actions]),
    )


def _renumber_states(rows: Int32Array, tree: StepTree) -> Int32Array:
    """Number the states breadth first, with one terminal state that no transition leaves.

    A label that only ever ends an episode leads there, since the data supports no other target.
    """
    rows = rows.copy()
    is_terminal = ~np.isin(rows[:, 2], rows[:, 0]) | tree.is_final_label[rows[:, 1]]
    rows[is_terminal & (rows[:, 1] != tree.end_label), 2] = rows[:, ::2].max() + 1
    targets = np.full((rows[:, ::2].max() + 1, len(tree.edge_labels)), NONE, np.int32)
    targets[rows[:, 0], rows[:, 1]] = rows[:, 2]
    order = table_kernel.compute_bfs_order(targets, 0)
    new_indices = np.zeros(len(targets), np.int32)
    new_indices[order] = np.arange(len(order))
    rows[:, ::2] = new_indices[rows[:, ::2]]
    return rows[np.lexsort((rows[:, 1], rows[:, 0]))]

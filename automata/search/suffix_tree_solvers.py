"""Two solvers for looping suffix trees in tree form, whose loops lead only to ancestors."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from automata._core.machines import transition_table
from automata._core.search.holmes_isbell import HolmesIsbellLearner
from automata.machines import LoopingSuffixTree
from automata.runtime.arrays import NONE, Int32Array
from automata.search.search_spaces import SearchSpace, Tables
from automata.search.size_bounds import LowerBound
from automata.search.solver import CALL_WORK, Incumbent, Solver

_MAX_ENTRIES = 1 << 24


class HolmesIsbellSolver(Solver):
    """Holmes and Isbell (2006): a consistent but non-minimal tree, in polynomial time."""

    def __init__(
        self, space: SearchSpace, check_cancelled: Callable[[], None], tree_form: bool
    ) -> None:
        self._space = space
        self._check_cancelled = check_cancelled
        self._tree_form = tree_form
        n_actions, n_observations = len(space.tree.actions), len(space.tree.observations)
        self._capacity = _MAX_ENTRIES // ((n_actions * n_observations + 1) * (n_actions + 3))
        self.is_finished = self._capacity < 2 or len(space.tree) == 1
        self._learner: HolmesIsbellLearner | None = None
        self._work_done = 0

    @property
    def work_done(self) -> int:
        return self._work_done

    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        if self._learner is None:
            tree = self._space.tree
            alphabet_sizes = len(tree.actions), len(tree.observations)
            arrays = tree.parents, tree.incoming, tree.outputs
            self._learner = HolmesIsbellLearner(*arrays, *alphabet_sizes, self._check_cancelled)
        previous_work = self._learner.work_done
        work = max(work_limit - self._work_done, CALL_WORK)
        has_tree = self._learner.run_slice(work, self._compute_max_nodes(best_bits))
        self._work_done += CALL_WORK + self._learner.work_done - previous_work
        if has_tree:
            self._set_incumbent(self._add_leaves(*self._learner.get_tables()))
        if has_tree is not None:
            self._learner = None
            self.is_finished = True

    def _compute_max_nodes(self, best_bits: int | None) -> int:
        """Return the node limit: 4 times the break-even size, as minimization shrinks a tree."""
        max_nodes = 16
        while max_nodes < self._capacity and (
            best_bits is None or self._space.compute_size(max_nodes // 4, 2).bits < best_bits
        ):
            max_nodes *= 2
        return min(max_nodes, self._capacity)

    def _add_leaves(self, targets: Int32Array, predictions: Int32Array) -> Tables:
        """Merge compatible predictions into shared leaves, first-fit, most defined rows first."""
        is_leaf = (targets == NONE) & (predictions != NONE).any(axis=2)
        row_indices = transition_table.factorize_rows(np.ascontiguousarray(predictions[is_leaf]))
        rows = predictions[is_leaf][np.unique(row_indices, return_index=True)[1]]
        leaves = np.full_like(rows, NONE)
        row_leaves = np.zeros(len(rows), np.int32)
        n_leaves = 0
        for index in np.argsort((rows == NONE).sum(axis=1), kind="stable").tolist():
            self._check_cancelled()
            candidate_leaves = leaves[: n_leaves + 1]
            is_compatible = (candidate_leaves == rows[index]) | (
                np.minimum(candidate_leaves, rows[index]) == NONE
            )
            leaf = int(is_compatible.all(axis=1).argmax())
            leaves[leaf] = np.maximum(leaves[leaf], rows[index])
            row_leaves[index] = leaf
            n_leaves = max(n_leaves, leaf + 1)
            self._work_done += CALL_WORK + candidate_leaves.size // 4
        targets = targets.copy()
        targets[is_leaf] = len(targets) + row_leaves[row_indices]
        return (
            np.pad(targets, ((0, n_leaves), (0, 0)), constant_values=NONE),
            np.pad(leaves[:n_leaves], ((len(targets), 0), (0, 0)), constant_values=NONE),
        )

    def _set_incumbent(self, tables: Tables) -> None:
        model = self._space.build_model(tables)
        assert isinstance(model, LoopingSuffixTree)
        if not self._tree_form:
            model = model.minimize()
        self._work_done += 20 * CALL_WORK + 20 * model.targets.size
        model_size = self._space.compute_size(model.size, model.n_leaves)
        self.incumbent = Incumbent(model_size, (model.targets, model.outputs))


class TreeFormSolver(Solver):
    """An exact solver of the tree form, used as a heuristic solver of the general form.

    It has far fewer targets per transition, so it reaches larger sizes than the general search. Its
    infeasibility proofs do not hold for general graphs, so it uses a copy of the lower bound.
    """

    def __init__(
        self, create_solver: Callable[[LowerBound], Solver], lower_bound: LowerBound
    ) -> None:
        self._lower_bound = deepcopy(lower_bound)
        self._exact_solver = create_solver(self._lower_bound)

    @property
    def work_done(self) -> int:
        return self._exact_solver.work_done

    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        self._exact_solver.run_until(work_limit, best_bits)
        self.incumbent = self._exact_solver.incumbent
        is_dominated = best_bits is not None and self._lower_bound.current.bits >= best_bits
        self.is_finished = (
            self._exact_solver.is_finished or is_dominated or self.incumbent is not None
        )

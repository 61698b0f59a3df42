"""Iterative deepening on model size, which raises the lower bound of a representation."""

from bisect import bisect_left
from collections.abc import Callable

from automata._core.search.branch_and_bound import BranchAndBound
from automata._core.search.partial_model import PartialModel
from automata.runtime.budget import UNLIMITED
from automata.search.parallel_search import (
    Subproblem,
    compute_subproblem_work,
    is_worth_splitting,
    solve_subproblems,
)
from automata.search.search_spaces import GraphSpace, Tables
from automata.search.size_bounds import LowerBound, ModelSize
from automata.search.solver import CALL_WORK, Incumbent, Solver


class ExactSolver(Solver):
    """Proves sizes infeasible in order of bits, until one has a consistent model.

    If a size is infeasible, so are all smaller ones. Where a size is a single number, the solver
    therefore skips ahead by a stride, aligned so that a step falls just below the upper bound.

    It searches a relaxation of the space, which takes less memory, until that has a model.
    """

    def __init__(
        self, space: GraphSpace, check_cancelled: Callable[[], None], lower_bound: LowerBound
    ) -> None:
        self._space = space
        self._searched_space = space.create_relaxation()
        self._check_cancelled = check_cancelled
        self._lower_bound = lower_bound
        self._work_done = 0
        self._partial_model: PartialModel | None = None
        self._search: BranchAndBound | None = None
        # The size being searched, the work done before it, and its subproblems once it is split.
        self._model_size: ModelSize | None = None
        self._start_work = 0
        self._subproblems: list[Subproblem] = []
        self._stride = 1
        self._previous_cost = 0
        self.is_finished = not space.can_store_node

    @property
    def work_done(self) -> int:
        return self._work_done

    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        while self._work_done < work_limit and not self.is_finished:
            upper_bound_bits = best_bits or UNLIMITED
            if self.incumbent is not None:
                upper_bound_bits = min(upper_bound_bits, self.incumbent.model_size.bits)
            min_size = self._lower_bound.current
            if min_size.bits >= upper_bound_bits:
                return
            self._work_done += CALL_WORK
            if min_size.size == 0:
                self._record_result(min_size, self._space.build_single_leaf())
            elif min_size.n_leaves == 1:
                # With one leaf, internal nodes have no effect, and size 0 is already infeasible.
                self._record_result(min_size, None)
            elif min_size.size + min_size.n_leaves > self._space.capacity:
                self.is_finished = True
            else:
                if self._model_size is None or self._model_size.bits >= upper_bound_bits:
                    self._start_search(
                        min_size
                        if min_size.n_leaves
                        else self._select_next_size(min_size, upper_bound_bits)
                    )
                self._run_slice(max(work_limit - self._work_done, CALL_WORK))
                if self._model_size and self._subproblems:
                    # The work left in this slice is too little to split among several jobs.
                    return

    def _select_next_size(self, min_size: ModelSize, upper_bound_bits: int) -> ModelSize:
        sizes = range(min_size.size, self._space.capacity + 1)
        n_candidates = bisect_left(
            sizes, upper_bound_bits, key=lambda size: self._space.compute_size(size, 0).bits
        )
        return self._space.compute_size(sizes[(n_candidates - 1) % self._stride], 0)

    def _start_search(self, model_size: ModelSize) -> None:
        n_nodes = model_size.size + model_size.n_leaves
        if (
            self._search is None
            or self._partial_model is None
            or n_nodes > self._partial_model.capacity
        ):
            self._search = self._partial_model = None
            capacity = min(self._space.capacity, max(64, 8 * n_nodes))
            self._partial_model = self._searched_space.create_partial_model(
                capacity, self._check_cancelled, exact=True
            )
            self._search = BranchAndBound(self._partial_model)
            self._work_done += self._partial_model.work_done
        self._search.start_search(model_size.size, model_size.n_leaves)
        self._model_size = model_size
        self._start_work = self._work_done
        self._subproblems = []

    def _run_slice(self, work: int) -> None:
        assert self._model_size is not None
        assert self._partial_model is not None
        assert self._search is not None
        space = self._searched_space
        is_long = self._work_done - self._start_work >= compute_subproblem_work(space)
        if self._subproblems or (is_long and is_worth_splitting(space, work)):
            subproblems = self._subproblems or [self._search.get_subproblem()]
            work_done, tables, self._subproblems = solve_subproblems(
                space, self._model_size, subproblems, work, self._check_cancelled, self.n_jobs
            )
            is_decided = tables is not None or not self._subproblems
        else:
            previous_work = self._partial_model.work_done
            is_feasible = self._search.run_slice(min(work, compute_subproblem_work(space)))
            work_done = self._partial_model.work_done - previous_work
            is_decided = is_feasible is not None
            tables = self._partial_model.get_tables() if is_feasible else None
        self._work_done += work_done
        if tables is not None and space is not self._space:
            self._searched_space, self._search = self._space, None
            self._start_search(self._model_size)
        elif is_decided:
            stride = self._model_size.size - self._lower_bound.current.size + 1
            self._update_stride(stride, was_infeasible=tables is None)
            self._record_result(self._model_size, tables)

    def _update_stride(self, stride: int, was_infeasible: bool) -> None:
        """Increase the stride while a full one multiplies the cost by under 6; cut it above 16."""
        cost = self._work_done - self._start_work + CALL_WORK
        if not was_infeasible:
            self._stride = max(1, self._stride // 2)
        elif cost > 16 * self._previous_cost:
            self._stride = max(1, stride - 1 - stride // 4)
        elif cost < 6 * self._previous_cost and stride == self._stride:
            self._stride += 1 + self._stride // 8
        self._previous_cost = cost

    def _record_result(self, model_size: ModelSize, tables: Tables | None) -> None:
        self._model_size = None
        if tables is not None:
            size = model_size.size if model_size.n_leaves else len(tables[0])
            self.incumbent = Incumbent(self._space.compute_size(size, model_size.n_leaves), tables)
            return
        while self._lower_bound.current <= model_size:
            self._lower_bound.increment()

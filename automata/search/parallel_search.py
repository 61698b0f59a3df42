"""Parallel branch and bound: a long search of one size is split into independent subproblems."""

from collections.abc import Callable
from typing import NamedTuple

lazy from joblib import Parallel, delayed

from automata._core.search.branch_and_bound import BranchAndBound
from automata.search.search_spaces import GraphSpace, Tables
from automata.search.size_bounds import ModelSize

#: A paused search: per decision, its transition and remaining targets, with the current one last.
type Subproblem = list[tuple[int, list[int]]]

# A subproblem must first rebuild its partial model, so its work must far exceed that cost.
_MIN_SUBPROBLEM_WORK = 2_000_000
_SUBPROBLEM_WORK_PER_NODE = 200
_MIN_SUBPROBLEMS = 16
_MAX_SUBPROBLEMS = 512


class SliceResult(NamedTuple):
    """The result of one slice of a search."""

    work: int
    #: A consistent model, if one was found.
    tables: Tables | None
    #: The unfinished subproblems.
    remaining: list[Subproblem]


def compute_subproblem_work(space: GraphSpace) -> int:
    """Return the minimum work to assign to one subproblem."""
    return max(_MIN_SUBPROBLEM_WORK, _SUBPROBLEM_WORK_PER_NODE * len(space.tree))


def is_worth_splitting(space: GraphSpace, work: int) -> bool:
    """Return whether `work` suffices for at least `_MIN_SUBPROBLEMS` subproblems."""
    return work >= _MIN_SUBPROBLEMS * compute_subproblem_work(space)


def solve_subproblems(
    space: GraphSpace,
    model_size: ModelSize,
    subproblems: list[Subproblem],
    work: int,
    check_cancelled: Callable[[], None],
    n_jobs: int,
) -> SliceResult:
    """Divide `work` among the subproblems, and run them through joblib.

    The split depends on `work` and never on `n_jobs`, and each subproblem starts from a new partial
    model. So the result is the same for any thread count, and on a cluster that retries a task.
    """
    n_subproblems = max(1, min(_MAX_SUBPROBLEMS, work // compute_subproblem_work(space)))
    subproblems = _split_subproblems(subproblems, n_subproblems)
    jobs = (
        delayed(_solve_subproblem)(
            space, model_size, subproblem, work // n_subproblems, check_cancelled
        )
        for subproblem in subproblems[:n_subproblems]
    )
    results: list[SliceResult] = Parallel(n_jobs=n_jobs, prefer="threads", batch_size=1)(jobs)
    return SliceResult(
        sum(result.work for result in results),
        next((result.tables for result in results if result.tables is not None), None),
        [subproblem for result in results for subproblem in result.remaining]
        + subproblems[n_subproblems:],
    )


def _solve_subproblem(
    space: GraphSpace,
    model_size: ModelSize,
    subproblem: Subproblem,
    work: int,
    check_cancelled: Callable[[], None],
) -> SliceResult:
    partial_model = space.create_partial_model(
        model_size.size + model_size.n_leaves, check_cancelled, exact=True
    )
    exact_search = BranchAndBound(partial_model)
    exact_search.start_search(model_size.size, model_size.n_leaves)
    exact_search.load_subproblem(subproblem)
    is_feasible = exact_search.run_slice(work)
    remaining = [exact_search.get_subproblem()] if is_feasible is None else []
    return SliceResult(
        partial_model.work_done, partial_model.get_tables() if is_feasible else None, remaining
    )


def _split_subproblems(subproblems: list[Subproblem], count: int) -> list[Subproblem]:
    """Split off the shallowest untried targets, which have the largest subtrees, up to `count`."""
    subproblems = [
        [(transition, list(targets)) for transition, targets in subproblem]
        for subproblem in subproblems
    ]
    untried = sorted(
        (depth, index, target_index)
        for index, subproblem in enumerate(subproblems)
        for depth, (_, targets) in enumerate(subproblem)
        for target_index in range(len(targets) - 1)
    )
    for depth, index, _ in untried[: max(0, count - len(subproblems))]:
        prefix = [(transition, targets[-1:]) for transition, targets in subproblems[index][:depth]]
        transition, targets = subproblems[index][depth]
        subproblems.append([*prefix, (transition, [targets.pop(0)])])
    return subproblems

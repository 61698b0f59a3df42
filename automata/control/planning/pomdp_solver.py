"""Solves a POMDP by heuristic search value iteration (Smith and Simmons, 2004)."""

import threading

import numpy as np

from automata._core.control.hsvi import HSVISearch
from automata.control.planning.alpha_policy import Solution
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_REWARD, MAX_SOLVER_BYTES
from automata.runtime.validation import check_float, check_random_state
from automata.stochastic import POMDP
from automata.worlds.tasks import draw_kernel_seed, to_sparse_rows

_WORK_PER_SLICE = 1 << 24
# Both are relative to the largest possible value. Smaller gaps are rounding error.
_MIN_RELATIVE_GAP = 1e-11
_INITIAL_BOUND_TOLERANCE = 1e-5


def solve(
    model: POMDP,
    *,
    precision: float = 1e-3,
    timeout: float | None = 10.0,
    discount: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Solution:
    """Search for the policy with the maximum expected discounted return from the start belief.

    The bounds on that return are sound whenever the search stops. A search that reaches `precision`
    is deterministic.

    Parameters
    ----------
    model
        A `stochastic.POMDP`, such as `load` returns for a ``.pomdp`` file.
    precision, timeout
        Stop when the gap between the bounds is at most `precision`, or after `timeout` seconds. Few
        large problems reach `precision`.
    discount
        Overrides the model's discount.
    seed
        Seeds the sampled trials.
    progress
        Whether to report progress.
    stop
        Set this event from another thread to end the search early.

    Returns
    -------
    Solution
        The policy and the bounds.

    Raises
    ------
    AutomataError
        If `model` is not a POMDP, the discount is 1, or the returns could exceed the reward limit.

    Examples
    --------
    >>> guess = POMDP([np.eye(2)] * 2, np.eye(2), [[1, 0], [0, 1]], discount=0.5)
    >>> found = solve(guess)
    >>> round(found.lower_bound, 2), round(found.upper_bound, 2), found.action([0.2, 0.8])
    (1.5, 1.5, 1)
    """
    if not isinstance(model, POMDP):
        raise AutomataError(
            f"expected a POMDP, such as load returns for a .pomdp file, not "
            f"{truncate_repr(model)}; policy_iteration solves an MDP"
        )
    discount = check_float(
        "discount", model.discount if discount is None else discount, max_value=1
    )
    if discount == 1:
        raise AutomataError(
            "with discount=1 the infinite-horizon return does not converge; pass a discount below 1"
        )
    scale = float(abs(model.rewards).max()) / (1 - discount)
    if scale > MAX_REWARD:
        raise AutomataError(
            f"returns could reach {scale:g}, above MAX_REWARD={MAX_REWARD:g}; rescale the rewards"
        )
    precision = max(check_float("precision", precision), _MIN_RELATIVE_GAP * scale)
    with Budget(timeout, stop, progress) as budget:
        search = HSVISearch(
            to_sparse_rows(model.transitions),
            to_sparse_rows(model.emissions),
            np.ascontiguousarray(model.rewards),
            model.start,
            len(model.observations),
            discount,
            draw_kernel_seed(check_random_state(seed)),
        )
        stopped_by = _run_search(
            search, precision, _INITIAL_BOUND_TOLERANCE * scale * (1 - discount), budget
        )
        vectors, actions = search.export_vectors()
    # When the bounds converge, rounding can leave upper < lower.
    upper = max(search.upper, float((vectors @ model.start).max()))
    return Solution(model, discount, vectors, actions, upper, stopped_by)


def _run_search(search: HSVISearch, precision: float, tolerance: float, budget: Budget) -> str:
    try:
        search.initialize_bounds(tolerance, budget.check_cancelled)
        while search.n_bytes < MAX_SOLVER_BYTES:
            budget.check_cancelled()
            search.run_trials(precision, _WORK_PER_SLICE, budget.check_cancelled)
            if search.upper - search.lower <= precision:
                return "precision"
            budget.report_progress(
                f"the value is between {search.lower:.6g} and {search.upper:.6g}"
            )
    except Cancelled as cancellation:
        return cancellation.reason
    return "memory"

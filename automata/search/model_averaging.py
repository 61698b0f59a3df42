"""The average of the models that independent searches find for one event log."""

import threading
from dataclasses import replace

lazy from joblib import Parallel, delayed

from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError
from automata.search.model_selection import select_log_model
from automata.search.request import Request
lazy from automata.stochastic.mixture import Member, Mixture


def average_log_models(
    model: Member,
    request: Request,
    timeout: float | None,
    stop: threading.Event | None,
    n_models: int,
) -> Mixture:
    """Return the mixture of `model` and of the results of `request` with other seeds."""
    with Budget(timeout, stop) as budget:
        requests = (
            replace(request, seed=(request.seed + (index << 48)) % 2**64, n_jobs=1, budget=budget)
            for index in range(1, n_models)
        )
        results = Parallel(n_jobs=request.n_jobs, prefer="threads")(
            map(delayed(select_log_model), requests)
        )
    if any(result.stopped_by == "interrupt" for result in results):
        raise AutomataError("the search for more models was interrupted, because stop is set")
    return Mixture([model, *(result.model for result in results)])

"""Mealy machines with outliers, refitted to episodes that are truncated after their first error.

A model that enters a wrong state makes a burst of errors, which a search for independent outliers
explains with spurious states. Truncation leaves one outlier per burst, and still shows every defect
of the model. As the model improves, the episodes become longer.
"""

from collections.abc import Iterator

import numpy as np

from automata.data import PrefixTree, Traces
from automata.machines import Machine, Mealy
from automata.search.mdl import MDLObjective, find_errors
from automata.search.noisy_solver import search_noisy_models
from automata.search.request import Request
from automata.search.schedule import WorkLimit

# The work of one refit, as a fraction of that of a complete search with outliers.
_REFIT_WORK_FRACTION = 0.15
_MAX_REFITS = 10
# Refitting ends if truncation retains less than this fraction of the steps.
_MIN_RETAINED_FRACTION = 0.1


def truncate_after_first_error(data: Traces, model: Machine) -> Traces:
    """Return each episode up to and including the first observation that `model` mispredicts."""
    error_counts = np.append(0, np.cumsum(find_errors(model, data)))
    initial_counts = np.repeat(error_counts[data.offsets[:-1]], np.diff(data.offsets))
    is_retained = error_counts[:-1] == initial_counts
    codes = data.action_codes[is_retained], data.observation_codes[is_retained]
    offsets = np.append(0, np.cumsum(is_retained))[data.offsets]
    return Traces.from_codes(data.actions, data.observations, *codes, offsets)


def can_refit(data: Traces, model: Machine) -> bool:
    """Return whether truncation at the errors of `model` retains enough of `data` for a refit."""
    return truncate_after_first_error(data, model).n_steps >= _MIN_RETAINED_FRACTION * data.n_steps


def generate_refits(request: Request, model: Machine | None) -> Iterator[Mealy]:
    """Yield machines, each fitted to the traces truncated at the errors of the previous one.

    The first truncation uses `model`, or retains all steps if that is None. Raise `Cancelled` when
    the request's budget ends.
    """
    data = request.data
    assert isinstance(data, Traces)
    for index in range(_MAX_REFITS):
        if model is not None and not can_refit(data, model):
            return
        truncated = data if model is None else truncate_after_first_error(data, model)
        tree, observation_counts = PrefixTree.from_majority_vote(truncated)
        objective = MDLObjective(
            truncated.n_steps,
            len(data.observations),
            minimizes_total_bits=True,
            max_errors=None,
            max_size=None,
        )
        work = _REFIT_WORK_FRACTION * request.compute_work_limit(tree, is_noisy=True).min_work
        models, _ = search_noisy_models(
            tree,
            observation_counts,
            ["mealy"],
            objective,
            WorkLimit(work, work),
            (request.seed + index) % 2**64,
            request.budget,
        )
        request.budget.check_cancelled()
        if not models:
            return
        model = models[0]
        assert isinstance(model, Mealy)
        yield model

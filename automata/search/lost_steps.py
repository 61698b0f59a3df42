"""Mealy machines for traces from which steps are missing.

After a lost step a correct model is in the wrong state, so it makes a burst of errors. The machines
come from refits to truncated episodes, and compete on a code that sums over the possible losses.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from automata._core.search import lost_steps
from automata.data import Traces
from automata.machines import Machine, Mealy
from automata.merging.completion import add_self_loops
from automata.runtime.arrays import NONE
from automata.runtime.budget import Cancelled
from automata.search.candidate import Candidate
from automata.search.description_length import compute_machine_bits
from automata.search.mdl import count_errors
from automata.search.request import Request
from automata.search.schedule import StopReason
from automata.search.truncation import can_refit, generate_refits

_LOSS_RATES = 0.001, 0.003, 0.01, 0.03, 0.1
_ERROR_RATES = 1e-5, 1e-4, 0.001, 0.005, 0.02, 0.08
# The indices of both rates, and one bit that selects this code instead of a list of outliers.
_PARAMETER_BITS = 1 + math.log2(len(_LOSS_RATES) * len(_ERROR_RATES))
# The search runs if lost steps shorten the data given an initial model to this fraction.
_MAX_INITIAL_BITS_RATIO = 0.9
# The search ends after this many consecutive refits that do not save _MIN_GAIN of the total bits.
_MAX_STALLED_REFITS = 2
_MIN_GAIN = 0.02


def search_with_lost_steps(
    request: Request, initial: Iterable[Candidate], stop_reason: StopReason
) -> tuple[Candidate | None, StopReason]:
    """Return a Mealy machine whose `data_bits` allow for lost steps, or None; and the stop reason.

    The search starts from the first Mealy machine in `initial`, a list of machines with outliers.
    """
    data = request.data
    start = next((candidate for candidate in initial if isinstance(candidate.model, Mealy)), None)
    if stop_reason != "budget" or "mealy" not in request.names or not start:
        return None, stop_reason
    assert isinstance(data, Traces)
    assert isinstance(start.model, Mealy)
    model = start.model
    if not start.n_exceptions or not can_refit(data, model):
        return None, stop_reason
    best = None
    try:
        candidate = _measure_machine(model, data, request)
        if candidate.data_bits > _MAX_INITIAL_BITS_RATIO * start.data_bits:
            return None, stop_reason
        best, n_stalled = candidate, 0
        for refit in generate_refits(request, model):
            candidate = _measure_machine(refit, data, request)
            ratio = (candidate.model_bits + candidate.data_bits) / (
                best.model_bits + best.data_bits
            )
            n_stalled = 0 if ratio < 1 - _MIN_GAIN else n_stalled + 1
            if ratio < 1:
                best = candidate
            if n_stalled == _MAX_STALLED_REFITS:
                break
    except Cancelled as cancelled:
        stop_reason = cancelled.reason
    return best, stop_reason


def compute_lost_step_bits(
    model: Mealy, data: Traces, check_cancelled: Callable[[], None] | None
) -> float:
    """Return the bits of `data` given the supported part of `model`, with fitted noise rates."""
    assert model.support is not None
    targets = add_self_loops(np.where(model.support.edges > 0, model.targets, NONE))
    outputs = np.where(model.support.outputs > 0, model.outputs, NONE)
    frequencies = np.bincount(data.action_codes, minlength=len(data.actions)) / data.n_steps
    arrays = targets, outputs, data.action_codes, data.observation_codes, data.offsets, frequencies

    @cache
    def compute_bits(loss_rate: float, error_rate: float) -> float:
        n_symbols = len(data.observations)
        bits = lost_steps.compute_bits(*arrays, loss_rate, error_rate, n_symbols, check_cancelled)
        # Rounded, so that floating-point noise cannot break a tie differently on another machine.
        return round(bits, 3)

    error_rate = min(_ERROR_RATES, key=lambda rate: compute_bits(_LOSS_RATES[2], rate))
    return _PARAMETER_BITS + min(compute_bits(rate, error_rate) for rate in _LOSS_RATES)


def _measure_machine(model: Machine, data: Traces, request: Request) -> Candidate:
    model = model.with_support(data)
    assert isinstance(model, Mealy)
    return Candidate(
        model,
        0,
        count_errors(model, data),
        model_bits=compute_machine_bits(model),
        data_bits=compute_lost_step_bits(model, data, request.budget.check_cancelled),
    )

"""Accuracy on held-out data, estimated by running the search again without it."""

import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from automata.data import Data, Sample, Traces
from automata.data.prefix_tree import build_nodes
from automata.machines import Machine
from automata.runtime.arrays import BoolArray
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError
from automata.search.candidate import Accuracy
from automata.search.mdl import find_errors
from automata.search.request import Request
from automata.search.result import Result

_HELD_OUT_FRACTION = 0.2
# With fewer episodes than this, the end of each one is held out.
_MIN_EPISODES = 10


def estimate_held_out_accuracy(
    search: Callable[[Request], Result],
    request: Request,
    timeout: float | None,
    stop: threading.Event | None,
) -> Accuracy:
    """Hold out a fifth of the data, search the rest, and test the model on that fifth."""
    data = request.data
    is_log = isinstance(data, Sample) and np.ptp(data.observation_codes) == 0
    rng = np.random.default_rng(request.seed)
    is_tested: BoolArray | slice = slice(None)
    if isinstance(data, Sample) and not is_log:
        # Copies of a word stay together, so that the accuracy is that on unseen words.
        training, test = _split_groups(data, build_nodes(data)[2], rng)
    elif len(data) >= _MIN_EPISODES:
        training, test = _split_groups(data, np.arange(len(data)), rng)
    else:
        (training, is_tested), test = _truncate_episodes(data), data
    if not training.n_steps or not len(test.observation_codes) or (is_log and not test.n_steps):
        raise AutomataError("the data is too small to hold out a fifth of it")

    with Budget(timeout, stop) as budget:
        result = search(replace(request, data=training, budget=budget))
    if result.stopped_by == "interrupt":
        raise AutomataError("the search for held-out accuracy was interrupted, because stop is set")
    model = result.model
    if isinstance(model, Machine):
        is_correct = ~find_errors(model, test)[is_tested]
    else:
        is_correct = model._match_predictions(test)[is_tested]
    if not len(is_correct):
        raise AutomataError("the data is too small to hold out a fifth of it")
    training_codes, test_codes = (
        subset.action_codes if is_log else subset.observation_codes for subset in (training, test)
    )
    is_majority = test_codes[is_tested] == np.bincount(training_codes).argmax()
    unit = "events" if is_log else "steps" if isinstance(data, Traces) else "words"
    return Accuracy(float(is_correct.mean()), float(is_majority.mean()), len(is_correct), unit)


def _split_groups(data: Data, groups: np.ndarray, rng: np.random.Generator) -> tuple[Data, Data]:
    distinct, inverse = np.unique(groups, return_inverse=True)
    is_held_out = (rng.permutation(len(distinct)) < _HELD_OUT_FRACTION * len(distinct))[inverse]
    return data.take(~is_held_out), data.take(is_held_out)


def _truncate_episodes(data: Data) -> tuple[Data, BoolArray]:
    """Return the episodes without their last steps, and flag the steps that were removed."""
    lengths = np.diff(data.offsets)
    retained = lengths - np.rint(_HELD_OUT_FRACTION * lengths).astype(np.int64)
    is_held_out = np.arange(data.n_steps) >= np.repeat(data.offsets[:-1] + retained, lengths)
    observed = data.observation_codes
    training = data.from_codes(
        data.actions,
        data.observations,
        data.action_codes[~is_held_out],
        observed[~is_held_out] if isinstance(data, Traces) else observed,
        np.append(0, np.cumsum(retained)),
    )
    return training, is_held_out

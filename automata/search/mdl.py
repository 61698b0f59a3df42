"""The two-part minimum description length objective (Rissanen, 1978) for noisy data.

The data is encoded as a model and a list of its errors: their number, their positions, and the
observed symbols.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from automata.data import Data, Symbol, Traces
from automata.machines import Machine, Moore, System
from automata.runtime.arrays import BoolArray, Int32Array
from automata.runtime.pickling import pickle_as_record

# Costs are integers in units of 1 / COST_PER_BIT bits, so that rounding cannot reorder them.
COST_PER_BIT = 16
# A model that violates a bound costs more than every model within the bounds.
_OUT_OF_BOUNDS = 2**50


@pickle_as_record("search.disbelieved", "episode step observed expected line")
class Outlier(NamedTuple):
    """An observation that differs from the model's output."""

    #: The index of the episode, or of the sample's word.
    episode: int
    #: The index of the step in the episode; None for a word.
    step: int | None
    observed: Symbol
    expected: Symbol
    #: The line of the file that the data was read from, or None.
    line: int | None


def compute_error_bits(n_errors: float, n_observed: float, n_symbols: int) -> float:
    """Return the code length of `n_errors` errors among `n_observed` observations."""
    log_choices = (
        math.lgamma(n_observed + 1)
        - math.lgamma(n_errors + 1)
        - math.lgamma(n_observed - n_errors + 1)
    )
    replacement_bits = n_errors * math.log2(max(1, n_symbols - 1))
    return 2 * math.log2(n_errors + 1) + log_choices / math.log(2) + replacement_bits


@dataclass(frozen=True)
class MDLObjective:
    """The cost function and the bounds of a search that allows errors."""

    n_observed: int
    n_symbols: int
    #: If True, minimize model bits plus error bits. Otherwise minimize the model bits if
    #: `max_errors` is set, and else the number of errors.
    minimizes_total_bits: bool
    max_errors: int | None
    max_size: int | None

    def compute_cost(self, size: int, bits: int, n_errors: int) -> int:
        """Return the integer cost of a model; lower is better."""
        if self.max_size is not None and size > self.max_size:
            return 2 * _OUT_OF_BOUNDS + size
        if self.max_errors is not None and n_errors > self.max_errors:
            return _OUT_OF_BOUNDS + n_errors
        if self.minimizes_total_bits:
            error_bits = compute_error_bits(n_errors, self.n_observed, self.n_symbols)
            return round(COST_PER_BIT * (bits + error_bits))
        if self.max_errors is None:
            return n_errors << 20 | min(size, 2**20 - 1)
        return (bits << 20) + min(n_errors, 2**20 - 1)

    def is_within_bounds(self, size: int, n_errors: int) -> bool:
        """Return whether `size` and `n_errors` satisfy `max_size` and `max_errors`."""
        return self.compute_cost(size, 0, n_errors) < _OUT_OF_BOUNDS


def find_errors(model: Machine, data: Data) -> BoolArray:
    """Flag the observations that differ from the outputs of a model over the data's alphabets."""
    return np.asarray(_predict_codes(model, data) != _get_observed_codes(model, data))


def count_errors(model: Machine, data: Data) -> int:
    """Return the number of observations in `data` that differ from the outputs of `model`."""
    return int(np.count_nonzero(find_errors(model, data)))


def list_outliers(model: Machine, data: Data) -> tuple[Outlier, ...]:
    """Return the observations in `data` that differ from the outputs of `model`."""
    predictions = _predict_codes(model, data)
    error_indices = np.flatnonzero(predictions != _get_observed_codes(model, data))
    missing = [None] * len(error_indices)
    episodes, steps = error_indices, missing
    if isinstance(data, Traces):
        episodes = np.searchsorted(data.offsets, error_indices, side="right") - 1
        steps = (error_indices - data.offsets[episodes]).tolist()
    lines = data.origin.lines if data.origin else None
    columns = (
        episodes.tolist(),
        steps,
        data.observations.decode(data.observation_codes[error_indices]),
        model.observations.decode(predictions[error_indices]),
        missing if lines is None else np.asarray(lines)[error_indices].tolist(),
    )
    return tuple(map(Outlier, *columns, strict=True))


def _predict_codes(model: Machine, data: Data) -> Int32Array:
    if isinstance(model, Moore):
        return model.classify_codes(data.action_codes, data.offsets)
    assert isinstance(model, System)
    return model.run_codes(data.action_codes, data.offsets)


def _get_observed_codes(model: Machine, data: Data) -> Int32Array:
    # A DFA numbers its labels in its own order.
    return model.observations.encode(data.observations)[data.observation_codes]

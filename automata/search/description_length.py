"""Code lengths for minimum description length (Rissanen, 1978): ``model + data given model``.

Counts are coded with Dirichlet-multinomial distributions, so no probability is transmitted.
Transition targets are coded with a Chinese restaurant process for each symbol, so a regular table
is cheap and an unused transition is free. `Machine.bits` is the flat code that proofs refer to.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from automata._core.search.annealing import NATS_PER_STATE, sum_log_rising
from automata._core.search.classifier_annealing import (
    MAX_STATES,
    MAX_SYMBOLS,
    compute_class_code_nats,
)
from automata.machines import DeterministicPOMDP, Machine, Mealy, Moore, Product
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.search.mdl import compute_error_bits

type Integers = NDArray[np.integer]

# A concentration near 0 is a deterministic system, and a large one is the base distribution.
_CONCENTRATIONS = tuple(2.0**exponent for exponent in (*range(-8, 5), 6, 9, 20))
_CONCENTRATION_BITS = math.log2(len(_CONCENTRATIONS))


class FittedCode(NamedTuple):
    """A code with its best concentration, whose own cost is included in `bits`."""

    bits: float
    concentration: float


def count_pairs(
    first: Integers, second: Integers, weights: Integers | None = None
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return the distinct pairs of two arrays of codes, in order, and each one's total weight."""
    width = int(np.max(second, initial=0)) + 1
    keys, inverse = np.unique(np.asarray(first, np.int64) * width + second, return_inverse=True)
    return keys // width, keys % width, sum_by_group(inverse, weights)


def sum_by_group(groups: Integers, weights: Integers | None) -> Int64Array:
    """Return the total of the integer `weights` in each group, or the size of each group."""
    return np.bincount(groups, weights).astype(np.int64)


def compute_baseline_bits(counts: Int64Array) -> float:
    """Return the bits of independent symbols with these counts (Krichevsky and Trofimov, 1981)."""
    nats = _sum_log_rising(len(counts) / 2, [counts.sum()]) - _sum_log_rising(0.5, counts)
    return nats / math.log(2)


def fit_count_code(
    groups: Int64Array, counts: Int64Array, base_probabilities: Float64Array
) -> FittedCode:
    """Code the symbols of each group with a Dirichlet prior around a base distribution.

    Each entry is one distinct pair of a group and a symbol: the group, its count, and the symbol's
    base probability.
    """
    totals = sum_by_group(groups, counts)
    return _fit_concentration(
        lambda concentration: (
            _sum_log_rising(concentration, totals)
            - _sum_log_rising(concentration * base_probabilities, counts)
        )
    )


def fit_target_code(sources: Integers, symbols: Integers, targets: Integers) -> FittedCode:
    """Code the targets of the used transitions of an automaton whose start is state 0."""
    keys = np.where(sources == targets, 0, targets + 1)
    target_symbols, _, multiplicities = count_pairs(symbols, keys)
    n_states = 1 + len(np.unique(keys[keys > 1]))
    # The first use of a target by a symbol either creates a state or names an existing one.
    n_targets = len(multiplicities)
    n_existing = n_targets - (n_states - 1)
    fixed_nats = (
        math.lgamma(n_targets + 2)
        - math.lgamma(n_states)
        - math.lgamma(n_existing + 1)
        + n_existing * math.log(n_states + 1)
        + (n_states - 1) * NATS_PER_STATE
        - _sum_log_rising(1, multiplicities - 1)
    )
    totals = sum_by_group(target_symbols, multiplicities)
    return _fit_concentration(
        lambda concentration: (
            fixed_nats
            + _sum_log_rising(concentration, totals)
            - n_targets * math.log(concentration)
        )
    )


def compute_machine_bits(model: Machine) -> float:
    """Return the bits of the part of a learned model that its data used, at most `model.bits`."""
    if isinstance(model, Product):
        return model._header_bits + sum(map(compute_machine_bits, model.components))
    if not isinstance(model, Mealy | Moore | DeterministicPOMDP) or model.support is None:
        return float(model.bits)
    sources, actions = np.nonzero((model.support.edges > 0) & (model.targets != NONE))
    bits = fit_target_code(sources, actions, model.targets[sources, actions]).bits
    # One column of outputs for each action of a Mealy machine, and otherwise a single one.
    outputs = model.outputs.reshape(model.size, -1)
    states, columns = np.nonzero(model.support.outputs.reshape(outputs.shape))
    groups, _, counts = count_pairs(columns, outputs[states, columns])
    uniform = np.full(len(counts), 1 / len(model.observations))
    bits += fit_count_code(groups, counts, uniform).bits
    return float(min(model.bits, bits, _compute_class_code_bits(model)))


def _compute_class_code_bits(model: Mealy | Moore | DeterministicPOMDP) -> float:
    """Return the bits of a small classifier in the code for symbols that share columns."""
    n_states, n_symbols = model.targets.shape
    is_small = n_states <= MAX_STATES and 0 < n_symbols <= MAX_SYMBOLS
    if not (isinstance(model, Moore) and is_small and model.is_total):
        return math.inf
    label_bits = n_states * math.log2(len(model.observations))
    return float(label_bits + compute_class_code_nats(model.targets) / math.log(2))


def compute_outlier_bits(outliers: Int32Array, n_observed: int, n_symbols: int) -> float:
    """Return the bits that list the positions of a model's errors, and what was observed there."""
    bits = compute_error_bits(len(outliers), n_observed, n_symbols)
    # Errors that are mostly one symbol, such as a timeout, are cheaper than uniform ones.
    uniform_bits = len(outliers) * math.log2(max(1, n_symbols - 1))
    adaptive_bits = compute_baseline_bits(np.bincount(outliers, minlength=n_symbols))
    return bits - max(0.0, uniform_bits - adaptive_bits - 1)


def _fit_concentration(compute_nats: Callable[[float], float]) -> FittedCode:
    # Rounded, so that floating-point noise cannot break a tie differently on another machine.
    nats, concentration = min((round(compute_nats(value), 6), value) for value in _CONCENTRATIONS)
    return FittedCode(nats / math.log(2) + _CONCENTRATION_BITS, concentration)


def _sum_log_rising(priors: ArrayLike, counts: ArrayLike) -> float:
    count_array = np.ascontiguousarray(counts, np.int64)
    return sum_log_rising(np.full(len(count_array), priors, float), count_array)

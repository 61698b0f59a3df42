"""Identification of affine systems with input over GF(2), by Gaussian elimination.

Each binary digit of the observation is regressed on the earlier digits, on the current and earlier
actions, and on the step index, which accounts for the initial state. The regressors are indexed by
``[lag, channel]``. Channel 0 is the constant 1 at lag 0, and otherwise indicates step ``lag - 1``
of an episode. The observation's digits follow, and then the action's features.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from automata.data import Traces
from automata.machines import LinearMachine
from automata.machines.base import find_first_steps
from automata.machines.linear_algebra import Bits, build_digit_table, compute_basis
from automata.runtime.arrays import Int64Array
from automata.search.description_length import compute_baseline_bits
from automata.search.mdl import find_errors

_MAX_ORDER = 64
_MAX_REGRESSORS = 400
_MAX_SYMBOLS = 256
# Up to this many actions have one feature each; more are represented by their binary digits.
_MAX_ONE_HOT_ACTIONS = 8
# Equations beyond the number of regressors. Each halves the probability of a spurious solution.
_EXTRA_EQUATIONS = 64
_MAX_REFINEMENTS = 8
# The type tag, the order, and a flag for tied coefficients.
_HEADER_BITS = 3 + math.log2(_MAX_ORDER + 1) + 1


class AffineFit(NamedTuple):
    """A machine that makes no error on the data, and the code length of its recurrence."""

    model: LinearMachine
    bits: float


class _Recurrence(NamedTuple):
    #: Indexed by ``[digit, lag, channel]``.
    coefficients: Bits
    bits: float


def fit_affine_system(
    traces: Traces, max_bits: float, check_cancelled: Callable[[], None]
) -> AffineFit | None:
    """Return a consistent affine system with a code of at most `max_bits`, or None.

    The equations of a sample of steps are solved, and the steps at which the solution fails are
    added to the sample. So the cost of rejecting most data does not depend on its length.
    """
    if not (1 < len(traces.observations) <= _MAX_SYMBOLS and len(traces.actions) <= _MAX_SYMBOLS):
        return None
    regression = _Regression(traces)
    steps = regression.sample_steps()
    for _ in range(_MAX_REFINEMENTS):
        check_cancelled()
        equations = regression.build_equations(steps)
        recurrence = _solve_recurrence(*equations)
        if recurrence is None or recurrence.bits > max_bits:
            return None
        model = regression.build_machine(recurrence)
        is_error = find_errors(model, traces)
        if not is_error.any():
            break
        episodes, indices = find_first_steps(is_error, traces.offsets)
        steps = np.append(steps, (traces.offsets[episodes] + indices)[:_EXTRA_EQUATIONS])
    else:
        return None
    if regression.is_underdetermined(recurrence):
        tied = _solve_tied_recurrence(*equations, check_cancelled)
        if tied is not None and tied.bits < recurrence.bits:
            tied_model = regression.build_machine(tied)
            if not find_errors(tied_model, traces).any():
                model, recurrence = tied_model, tied
    return AffineFit(model.minimize(), recurrence.bits)


class _Regression:
    """The regressors of a data set, and the machine of a solution."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        n_actions = len(traces.actions)
        self._digits = build_digit_table(len(traces.observations))
        self._features = (
            np.eye(n_actions, dtype=np.uint8)[:, 1:]
            if n_actions <= _MAX_ONE_HOT_ACTIONS
            else build_digit_table(n_actions)
        )
        self._n_channels = 1 + self._digits.shape[1] + self._features.shape[1]
        lengths = np.diff(traces.offsets)
        self._max_length = int(lengths.max())
        self._longest_offset = int(traces.offsets[lengths.argmax()])
        self._n_lags = min(_MAX_ORDER + 1, _MAX_REGRESSORS // self._n_channels, self._max_length)

    def sample_steps(self) -> Int64Array:
        """Return the initial steps of the longest episode, and a fixed sample of all steps."""
        n_steps = self._traces.n_steps
        n_equations = self._n_lags * self._n_channels + _EXTRA_EQUATIONS
        if n_steps <= n_equations:
            return np.arange(n_steps)
        sampled = np.random.default_rng(0).choice(n_steps, n_equations, replace=False)
        return np.append(self._longest_offset + np.arange(self._n_lags), sampled)

    def build_equations(self, steps: Int64Array) -> tuple[Bits, Bits]:
        """Return regressors by ``[lag, channel, step]`` and targets by ``[digit, step]``."""
        traces, n_digits = self._traces, self._digits.shape[1]
        indices = steps - traces.offsets[np.searchsorted(traces.offsets, steps, "right") - 1]
        lags = np.arange(self._n_lags)[:, None]
        lagged_steps = np.maximum(steps - lags, 0)
        signals = np.concatenate(
            [
                self._digits.T.take(traces.observation_codes[lagged_steps], axis=1),
                self._features.T.take(traces.action_codes[lagged_steps], axis=1),
            ]
        )
        signals *= lags <= indices
        targets = signals[:n_digits, 0].copy()
        signals[:n_digits, 0] = 0
        indicators = (lags == 0) | (lags == indices + 1)
        return np.concatenate([indicators[None], signals]).transpose(1, 0, 2), targets

    def is_underdetermined(self, recurrence: _Recurrence) -> bool:
        """Return whether bit-serial episodes are too short to rule out a higher order."""
        is_bit_serial = len(self._traces.actions) == len(self._traces.observations) == 2
        return is_bit_serial and self._max_length < 3 * recurrence.coefficients.shape[1]

    def build_machine(self, recurrence: _Recurrence) -> LinearMachine:
        """Return the observer canonical form of `recurrence`, whose last bit is the constant 1."""
        n_digits, n_lags, _ = recurrence.coefficients.shape
        n_actions, size = len(self._features), (n_lags - 1) * n_digits + 1
        # Row ``lag * n_digits + digit``; uint8 overflow preserves parity.
        rows = recurrence.coefficients.transpose(1, 0, 2).reshape(n_lags * n_digits, -1)
        sums = np.zeros((n_actions, len(rows), size), np.uint8)
        sums[:, : size - 1, :-1] = np.eye(size - 1, dtype=np.uint8)
        sums[:, :, -1] = self._features @ rows[:, 1 + n_digits :].T % 2
        readouts = sums[:, :n_digits]
        readouts[:, :, -1] ^= rows[:n_digits, 0]
        updates = np.zeros((n_actions, size, size), np.uint8)
        updates[:, :-1] = (sums[:, n_digits:] + rows[n_digits:, 1 : 1 + n_digits] @ readouts) % 2
        updates[:, -1, -1] = 1
        initial = np.append(rows[n_digits:, 0], np.uint8(1))
        alphabets = self._traces.actions, self._traces.observations
        return LinearMachine.from_arrays(*alphabets, initial, updates, readouts)


def _solve_recurrence(regressors: Bits, targets: Bits) -> _Recurrence | None:
    """Return the solution of the lowest order, or None if there is no solution."""
    n_lags, n_channels, n_steps = regressors.shape
    if (solution := _solve_equations(regressors.reshape(-1, n_steps), targets)) is None:
        return None
    coefficients = solution.reshape(len(targets), n_lags, n_channels)
    order = np.flatnonzero(coefficients.any(axis=(0, 2))).max(initial=0)
    coefficients = coefficients[:, : order + 1]
    return _Recurrence(coefficients, _compute_coefficient_bits(coefficients))


def _solve_tied_recurrence(
    regressors: Bits, targets: Bits, check_cancelled: Callable[[], None]
) -> _Recurrence | None:
    """Return the shortest bit-serial solution whose input taps are its shifted output taps.

    Every bit of a Galois shift register with input obeys such a recurrence. It has half as many
    taps to determine, so episodes of less than twice its order suffice.
    """
    n_lags = len(regressors)
    recurrences = []
    for shift in range(n_lags):
        check_cancelled()
        tied = regressors[:, :2].copy()
        tied[shift:, 1] ^= regressors[: n_lags - shift, 2]
        tied[0, 1] = regressors[0, 2]
        if (solution := _solve_recurrence(tied, targets)) is None:
            continue
        coefficients = np.pad(solution.coefficients, ((0, 0), (0, 0), (0, 1)))
        _, output_taps, input_taps = coefficients[0].T
        direct_tap, output_taps[0] = output_taps[0], 0
        input_taps[: len(output_taps[shift:])] = output_taps[shift:]
        input_taps[0] ^= direct_tap
        recurrences.append(_Recurrence(coefficients, solution.bits + math.log2(_MAX_ORDER + 1)))
    return min(recurrences, key=lambda recurrence: recurrence.bits, default=None)


def _solve_equations(regressors: Bits, targets: Bits) -> Bits | None:
    """Express each target as a sum over the shortest possible prefix of `regressors`."""
    coordinates = compute_basis(None, np.vstack([regressors, targets])).coordinates
    # A basis vector is the first row with a nonzero coordinate for it.
    pivots = coordinates.argmax(axis=0)
    if (pivots >= len(regressors)).any():
        return None
    solution = np.zeros((len(targets), len(regressors)), np.uint8)
    solution[:, pivots] = coordinates[len(regressors) :]
    return solution


def _compute_coefficient_bits(coefficients: Bits) -> float:
    """Code each channel adaptively, so that sparse taps and a zero initial state are cheap."""
    channels = coefficients.reshape(-1, coefficients.shape[2]).T
    return _HEADER_BITS + sum(
        compute_baseline_bits(np.bincount(channel, minlength=2)) for channel in channels
    )

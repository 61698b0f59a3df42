"""Statistical tests of whether a state's outcomes depend on its incoming transition.

The utile test compares returns (McCallum, 1993), and the perceptual test compares next observations
(Chrisman, 1992). An incoming transition has the index ``action * n_states + previous_state``, and
the start of an episode has the last index.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import chdtrc

from automata.control.episodes import Episodes
from automata.control.udm.model import UDMModel
from automata.runtime.arrays import NONE, Float64Array, Int32Array

_MIN_VISITS = 10
_MIN_EVIDENCE_VISITS = 3
# For a two-sided 99% confidence interval.
_CRITICAL_Z_SCORE = 2.576
_ASSIGNED_FRACTION = 0.99
_CHI_SQUARE_LEVEL = 1e-3
# The minimum difference in an observation's probability that justifies a split.
_MIN_PROBABILITY_GAP = 0.1


@dataclass(frozen=True)
class Distinction:
    """Two incoming transitions of a state after which one action has different outcomes."""

    state: int
    action: int
    #: The codes of the (action, observation) steps between the state and `action`.
    future: tuple[tuple[int, int], ...]
    #: The observation whose probability is the outcome, or NONE if the outcome is the return.
    observation: int
    gap: float
    low: int
    high: int
    #: Per incoming transition.
    counts: Float64Array
    means: Float64Array
    margins: Float64Array

    def compute_split_fractions(
        self, n_states: int, *, is_cautious: bool
    ) -> tuple[Float64Array, Float64Array]:
        """Return the fractions for `UDMModel.split_state`: the clone takes the high means.

        A transition with too few visits stays with the original state if `is_cautious`, and is
        divided equally otherwise, as published.
        """
        midpoint = (self.means[self.low] + self.means[self.high]) / 2
        fractions = np.where(self.means > midpoint, _ASSIGNED_FRACTION, 1 - _ASSIGNED_FRACTION)
        fractions[self.counts < _MIN_EVIDENCE_VISITS] = (
            1 - _ASSIGNED_FRACTION if is_cautious else 0.5
        )
        loops = np.arange(self.state, len(fractions) - 1, n_states)
        self_loop_fractions = fractions[loops]
        if is_cautious:
            # A self-loop that mixes both outcomes must preserve the distinction.
            undecided = (loops != self.low) & (loops != self.high)
            fractions[loops[undecided]], self_loop_fractions[undecided] = (
                1 - _ASSIGNED_FRACTION,
                _ASSIGNED_FRACTION,
            )
        return fractions, self_loop_fractions


def find_utile_distinctions(
    model: UDMModel,
    log: Episodes,
    beliefs: Float64Array,
    targets: Float64Array,
    min_gap: float,
) -> Iterator[Distinction]:
    """Yield each state and action with disjoint return intervals on two incoming transitions."""
    arrivals = log.arrivals
    powers = targets[arrivals, None] ** np.arange(3)
    sums = _accumulate_counts(
        model, log, beliefs, log.action_codes[arrivals], len(log.actions), powers
    )
    counts, means, margins = _compute_intervals(*sums)
    lower_bounds = np.where(counts >= _MIN_VISITS, means - margins, -np.inf)
    upper_bounds = np.where(counts >= _MIN_VISITS, means + margins, np.inf)
    gaps = lower_bounds.max(axis=2) - upper_bounds.min(axis=2) - min_gap
    for action, state in np.argwhere(gaps > 0).tolist():
        cell = action, state
        incoming = int(upper_bounds[cell].argmin()), int(lower_bounds[cell].argmax())
        yield Distinction(
            state, action, (), NONE, gaps[cell], *incoming, counts[cell], means[cell], margins[cell]
        )


def find_look_ahead_distinctions(
    log: Episodes,
    beliefs: Float64Array,
    targets: Float64Array,
    min_gap: float,
    discount: float,
    depth: int,
) -> Iterator[Distinction]:
    """Yield distinctions in the return up to `depth` steps later, among visits with one future."""
    n_states, n_actions = beliefs.shape[1], len(log.actions)
    n_incoming = n_actions * n_states + 1
    states, observation_codes = beliefs.argmax(axis=1), log.observation_codes
    action_codes = np.append(log.action_codes, [NONE]).astype(np.int64)
    incoming = np.where(
        action_codes[:-1] == NONE, n_incoming - 1, action_codes[:-1] * n_states + np.roll(states, 1)
    )
    times = np.cumsum(log.durations)
    points = log.arrivals - 1
    # Group the visits by state, subsequent steps and next action.
    groups = states[points] * n_actions + action_codes[points + 1]
    for lag in range(1, depth + 1):
        continues = action_codes[points + lag + 1] != NONE
        points, groups = points[continues], groups[continues]
        futures = (groups * len(log.observations) + observation_codes[points + lag]) * n_actions
        _, groups, sizes = np.unique(
            futures + action_codes[points + lag + 1], return_inverse=True, return_counts=True
        )
        is_frequent = sizes[groups] >= 2 * _MIN_VISITS
        points, groups = points[is_frequent], groups[is_frequent]
        if not len(points):
            return
        cells, first_indices, members = np.unique(
            groups * n_incoming + incoming[points], return_index=True, return_inverse=True
        )
        outcomes = targets[points + lag + 1]
        counts, means, margins = _compute_intervals(
            *(np.bincount(members, outcomes**power).astype(float) for power in range(3))
        )
        lower_bounds = np.where(counts >= _MIN_VISITS, means - margins, -np.inf)
        upper_bounds = np.where(counts >= _MIN_VISITS, means + margins, np.inf)
        offsets = np.flatnonzero(np.diff(cells // n_incoming, prepend=-1))
        gaps = (
            np.maximum.reduceat(lower_bounds, offsets)
            - np.minimum.reduceat(upper_bounds, offsets)
            - min_gap
        )
        ends = np.append(offsets[1:], len(cells))
        for group in np.flatnonzero(gaps > 0):
            span = slice(offsets[group], ends[group])
            point, incoming_indices = points[first_indices[span][0]], cells[span] % n_incoming
            incoming_statistics = np.zeros((3, n_incoming))
            incoming_statistics[:, incoming_indices] = counts[span], means[span], margins[span]
            future_span = slice(point + 1, point + lag + 1)
            yield Distinction(
                int(states[point]),
                int(action_codes[point + lag + 1]),
                tuple(
                    zip(
                        action_codes[future_span].tolist(),
                        observation_codes[future_span].tolist(),
                        strict=True,
                    )
                ),
                NONE,
                gaps[group] * discount ** (times[point + lag] - times[point]),
                int(incoming_indices[upper_bounds[span].argmin()]),
                int(incoming_indices[lower_bounds[span].argmax()]),
                *incoming_statistics,
            )


def find_perceptual_distinctions(
    model: UDMModel, log: Episodes, beliefs: Float64Array
) -> Iterator[Distinction]:
    """Yield each state and action whose next observation fails a chi-square independence test."""
    arrivals, n_observations = log.arrivals, len(log.observations)
    for action in range(len(log.actions)):
        keys = np.where(log.action_codes[arrivals] == action, log.observation_codes[arrivals], NONE)
        tables = _accumulate_counts(
            model, log, beliefs, keys, n_observations, np.ones((len(arrivals), 1))
        )[0]
        for state, table in enumerate(tables.transpose(1, 2, 0)):
            counts = table.sum(axis=1)
            frequent = np.flatnonzero(counts >= _MIN_VISITS)
            observed = table[frequent][:, table[frequent].sum(axis=0) >= 1]
            if min(observed.shape) < 2:
                continue
            expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
            statistic = ((observed - expected) ** 2 / expected).sum()
            degrees_of_freedom = (observed.shape[0] - 1) * (observed.shape[1] - 1)
            if (
                chdtrc(degrees_of_freedom, statistic) * tables.shape[1] * len(log.actions)
                > _CHI_SQUARE_LEVEL
            ):
                continue
            _, means, margins = _compute_intervals(counts[:, None], table, table)
            lower_bounds, upper_bounds = (means - margins)[frequent], (means + margins)[frequent]
            gaps = lower_bounds.max(axis=0) - upper_bounds.min(axis=0)
            observation = int(gaps.argmax())
            if gaps[observation] > _MIN_PROBABILITY_GAP:
                incoming = (
                    int(frequent[upper_bounds[:, observation].argmin()]),
                    int(frequent[lower_bounds[:, observation].argmax()]),
                )
                outcomes = counts, means[:, observation], margins[:, observation]
                yield Distinction(
                    state, action, (), observation, gaps[observation], *incoming, *outcomes
                )


def _accumulate_counts(
    model: UDMModel,
    log: Episodes,
    beliefs: Float64Array,
    keys: Int32Array,
    n_keys: int,
    weights: Float64Array,
) -> Float64Array:
    """Sum the columns of `weights` as [column][key][state][incoming], weighted by probability.

    `keys` and `weights` have a row per step, and a key of NONE omits the step. The probabilities
    are filtered, because smoothed ones would leak the outcome under test.
    """
    n_actions, n_states, _ = model.transitions.shape
    sums = np.zeros((weights.shape[1], n_keys, n_states, n_actions * n_states + 1))
    points = log.arrivals - 1
    cells = keys.astype(np.int64) * (n_actions + 1) + log.action_codes[points] + 1
    order = np.argsort(cells, kind="stable")
    order = order[keys[order] != NONE]
    if not len(order):
        return sums
    for steps in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        group_points, key = points[steps], keys[steps[0]]
        action = log.action_codes[group_points[0]]
        if action == NONE:
            sums[:, key, :, -1] = weights[steps].T @ beliefs[group_points]
            continue
        source_beliefs, transitions = beliefs[group_points - 1], model.transitions[action]
        likelihood_ratios = beliefs[group_points] / (source_beliefs @ transitions + 1e-300)
        for column, total in zip(weights[steps].T, sums, strict=True):
            total[key, :, action * n_states : (action + 1) * n_states] = (
                (likelihood_ratios.T * column) @ source_beliefs * transitions.T
            )
    return sums


def _compute_intervals(
    counts: Float64Array, sums: Float64Array, squares: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the counts, the means, and the half-widths of their confidence intervals."""
    safe_counts = np.maximum(counts, 1e-300)
    means = sums / safe_counts
    variances = np.maximum(squares / safe_counts - means**2, 0)
    return counts, means, _CRITICAL_Z_SCORE * np.sqrt(variances / np.maximum(counts - 1, 1))

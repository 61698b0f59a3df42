"""Fitting the checks of the anomaly detector, and their threshold on held-out episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from automata.monitoring.checks.base import COUNT_WEIGHT, Check, Events
from automata.monitoring.checks.counts import CountCheck
from automata.monitoring.checks.durations import DurationCheck
from automata.monitoring.checks.linear_invariants import InvariantCheck
from automata.monitoring.checks.order import OrderCheck, select_markov_order
from automata.monitoring.checks.precedence import PrecedenceCheck
from automata.monitoring.outliers import (
    AUTO_CONTAMINATION,
    find_extreme_episodes,
    find_isolated_outliers,
    flag_unbalanced_episodes,
    flag_unknown_symbols,
    is_automaton_complete,
)
from automata.runtime.arrays import Float64Array, Int64Array

#: In the order of the rows of every array of surprises.
CHECK_TYPES: tuple[type[Check], ...] = (
    CountCheck,
    OrderCheck,
    PrecedenceCheck,
    InvariantCheck,
    DurationCheck,
)
_MIN_FOLDS, _MAX_FOLDS = 3, 10
# Larger data gets fewer folds, so that all of them together have about this many labels.
_MAX_FITTED_LABELS = 3_000_000
_CHUNK_LENGTH = 1 << 16
# A check's baseline is exceeded by at least this fraction of held-out episodes.
_MIN_TAIL_FRACTION = 0.02
# An outcome with at most this training count is rare at any false-positive rate.
_RARE_COUNT = 2
_MAX_TRIMMING_ROUNDS = 3
_ISOLATION_RATIO = 1.3
# A surprise grows by at most COUNT_WEIGHT times the logarithm of the training size.
_SIZE_MARGIN = 1.1 * COUNT_WEIGHT


@dataclass(frozen=True)
class CalibratedChecks:
    """The checks, the usual surprise of each, and the highest normal anomaly score."""

    checks: tuple[Check, ...]
    baselines: Float64Array
    threshold: float

    def combine_surprises(self, surprises: Float64Array) -> Float64Array:
        """Return the anomaly scores for the surprises [check][episode]."""
        return _combine_excess(surprises - self.baselines[:, None])

    def score_episodes(self, events: Events) -> Float64Array:
        """Return the anomaly score of each episode."""
        surprises = np.empty((len(self.checks), len(events)))
        scans = [check.create_scan() for check in self.checks]
        breakpoints = np.searchsorted(
            events.offsets, np.arange(0, len(events.labels), _CHUNK_LENGTH)
        )
        for start, stop in pairwise(np.union1d(breakpoints, [len(events)]).tolist()):
            chunk = events.slice(start, stop)
            for row, scan in zip(surprises, scans, strict=True):
                step_surprises = scan(chunk.labels, chunk.gaps)[0]
                row[start:stop] = np.maximum.reduceat(step_surprises, chunk.offsets[:-1])
        return self.combine_surprises(surprises)


def fit_checks(
    events: Events,
    false_positive_rate: float,
    contamination: float | None,
    rng: np.random.Generator,
) -> tuple[CalibratedChecks, Int64Array]:
    """Return the calibrated checks, and the indices of the episodes excluded as outliers.

    If `contamination` is None, only outliers that are isolated from the others are excluded.
    """
    retained = rng.permutation(len(events))
    n_validation = math.ceil(len(events) / 5)
    markov_order = select_markov_order(
        events.take(retained[n_validation:]), events.take(retained[:n_validation])
    )
    max_fraction = AUTO_CONTAMINATION if contamination is None else contamination
    min_retained = len(events) - int(max_fraction * len(events))
    n_folds = min(
        max(_MAX_FITTED_LABELS // len(events.labels), _MIN_FOLDS), _MAX_FOLDS, min_retained
    )

    def fit_episodes(episodes: Int64Array) -> tuple[Check, ...]:
        return _fit_each_check(events.take(episodes), markov_order, max_fraction)

    allowed_count = false_positive_rate * len(events)
    if contamination is None:
        retained = retained[~flag_unbalanced_episodes(events)[retained]]
    is_complete = False
    for round_index in range(_MAX_TRIMMING_ROUNDS + 1):
        surprises, counts = _cross_validate(events, retained, n_folds, fit_episodes)
        if contamination is None:
            is_complete = is_complete or is_automaton_complete(surprises)
            outliers = find_isolated_outliers(surprises, allowed_count, is_complete)
        else:
            outliers = find_extreme_episodes(surprises, counts, contamination)
        outliers = outliers[: max(0, len(retained) - min_retained)]
        if round_index == _MAX_TRIMMING_ROUNDS or not len(outliers):
            break
        retained = np.delete(retained, outliers)
    # An unknown symbol is always reported, so its score must not become the threshold.
    is_included = ~flag_unknown_symbols(surprises)
    surprises, counts = surprises[:, is_included], counts[:, is_included]
    tail_fraction = max(_MIN_TAIL_FRACTION, 2 * false_positive_rate)
    baselines = np.quantile(surprises, 1 - tail_fraction, axis=1, method="lower")
    excess = surprises - baselines[:, None]
    scores = _combine_excess(excess)
    # Behaviour that the training data shows repeatedly is normal, even if it is the least frequent.
    is_rare = ((counts <= max(_RARE_COUNT, allowed_count)) & (excess > 0)).any(axis=0)
    quantile = _estimate_threshold(scores, false_positive_rate, len(events))
    threshold = max(quantile, scores[~is_rare].max(initial=0))
    # The final checks have more training episodes than those of a fold, so higher surprises.
    size_ratio = len(retained) / (len(retained) - math.ceil(len(retained) / n_folds))
    baselines += _SIZE_MARGIN * math.log(size_ratio)
    model = CalibratedChecks(fit_episodes(np.sort(retained)), baselines, float(threshold))
    return model, np.setdiff1d(np.arange(len(events)), retained)


def _combine_excess(excess: Float64Array) -> Float64Array:
    """Return the Euclidean norm of the positive entries of each column, or else its maximum."""
    norms = np.sqrt(np.square(np.maximum(excess, 0)).sum(axis=0))
    return np.asarray(norms + np.minimum(excess.max(axis=0), 0))


def _fit_each_check(
    events: Events, markov_order: int | None, contamination: float
) -> tuple[Check, ...]:
    checks = (
        CountCheck.fit(events),
        OrderCheck.fit(events, markov_order),
        PrecedenceCheck.fit(events),
        InvariantCheck.fit(events, contamination),
    )
    return checks if events.gaps is None else (*checks, DurationCheck.fit(events))


def _cross_validate(
    events: Events,
    episodes: Int64Array,
    n_folds: int,
    fit_episodes: Callable[[Int64Array], tuple[Check, ...]],
) -> tuple[Float64Array, Float64Array]:
    """Return [check][episode] the highest held-out surprise, and the count of that outcome."""
    results = []
    for fold in np.array_split(np.arange(len(episodes)), n_folds):
        held_out = events.take(episodes[fold])
        rows = []
        for check in fit_episodes(np.delete(episodes, fold)):
            surprises, rules = check.create_scan()(held_out.labels, held_out.gaps)
            maxima = np.maximum.reduceat(surprises, held_out.offsets[:-1])
            steps = np.flatnonzero(surprises == maxima.repeat(np.diff(held_out.offsets)))
            first_steps = steps[np.searchsorted(steps, held_out.offsets[:-1])]
            rows.append((maxima, check.get_counts(rules[first_steps])))
        results.append(np.array(rows))
    surprises, counts = np.concatenate(results, axis=2).swapaxes(0, 1)
    return surprises, counts


def _estimate_threshold(scores: Float64Array, target_rate: float, n_episodes: int) -> float:
    """Return the quantile of `scores`, which omit the excluded ones of `n_episodes` episodes."""
    descending = np.sort(scores)[::-1]
    # One extreme episode must not set the threshold, if `target_rate` allows for one.
    if 1 <= target_rate * n_episodes < 2 and descending[0] > _ISOLATION_RATIO * descending[1]:
        descending = descending[1:]
    # Excluded episodes may be normal, so many of them lower the rate that is left for the others.
    excluded_rate = 1 - len(descending) / n_episodes
    rate = min(max(1.5 * target_rate - excluded_rate, target_rate / 2), target_rate)
    rank = rate * (len(descending) + 1)
    if rank >= 1:
        return float(descending[int(rank) - 1])
    # The quantile lies beyond the data, so it is extrapolated along an exponential tail.
    tail = descending[: math.isqrt(len(descending)) + 1]
    return float(tail[0] - (tail[:-1] - tail[-1]).mean() * math.log(rank))

"""Finding the anomalies among the training episodes of the detector.

`surprises` is [check][episode], from cross-validation, with the rows of `CHECK_TYPES`. A strong
violation is an outcome that hardly any other episode has; a weak one occurs in a few others. By the
Good-Turing estimate, a system that still has unseen normal behaviour shows many weak violations, so
strong violations are anomalies only if weak ones are scarce.
"""

import numpy as np

from automata.monitoring.checks.base import Events, compute_discount, compute_surprise
from automata.monitoring.checks.counts import UNKNOWN_SURPRISE
from automata.monitoring.checks.linear_invariants import InvariantCheck
from automata.runtime.arrays import BoolArray, Float64Array, Int64Array

#: The highest fraction of the training episodes that is excluded if `contamination` is "auto".
AUTO_CONTAMINATION = 0.05
_COUNT_ROW, _ORDER_ROW = 0, 1
# For each check, the lowest surprises of a weak and of a strong violation, as fractions of the
# surprise of an outcome that no episode has. Durations are continuous, so their tail is longer.
_VIOLATION_LEVELS = np.array([(0.1, 0.5)] * 4 + [(0.3, 0.75)])
# Strong violations of a check are isolated if they outnumber the weak ones by more than this.
_MIN_SURPLUS = 4
# In a complete automaton, weak violations outnumber strong ones by less than this per episode.
_MAX_WEAK_FRACTION = 0.003
# With a given contamination, an outlier exceeds the usual surprise by this many nats.
_MIN_EXCESS = 1.0


def is_automaton_complete(surprises: Float64Array) -> bool:
    """Return whether the order check has strong violations that rare behaviour cannot explain."""
    is_strong, surplus = _classify_violations(surprises)
    max_deficit = _MAX_WEAK_FRACTION * surprises.shape[1]
    return bool(is_strong[_ORDER_ROW].any() and surplus[_ORDER_ROW] > -max_deficit)


def find_isolated_outliers(
    surprises: Float64Array, allowed_count: float, is_complete: bool
) -> Int64Array:
    """Return the episodes with isolated strong violations, the most extreme first.

    The threshold can absorb `allowed_count` of them. If `is_complete`, all count as isolated.
    """
    is_strong, surplus = _classify_violations(surprises)
    is_isolated = is_complete | (surplus > max(_MIN_SURPLUS, allowed_count))
    is_outlier = is_strong[is_isolated].any(axis=0)
    return _rank_outliers(is_outlier, surprises.sum(axis=0))


def flag_unknown_symbols(surprises: Float64Array) -> BoolArray:
    """Flag the episodes with a symbol that no other fold has, unless such episodes are common."""
    has_unknown_symbol = surprises[_COUNT_ROW] >= UNKNOWN_SURPRISE
    return np.asarray(has_unknown_symbol & (has_unknown_symbol.mean() <= AUTO_CONTAMINATION))


def find_extreme_episodes(
    surprises: Float64Array, counts: Float64Array, contamination: float
) -> Int64Array:
    """Return the episodes beyond the usual surprises, the most extreme first.

    An anomaly may repeat, so the discount for the training `counts` of the outcomes is removed.
    """
    surprises = surprises / compute_discount(counts)
    excess = surprises - np.quantile(surprises, 1 - 2 * contamination, axis=1, keepdims=True)
    return _rank_outliers(excess.max(axis=0) > _MIN_EXCESS, excess.clip(0).sum(axis=0))


def flag_unbalanced_episodes(events: Events) -> BoolArray:
    """Flag the few episodes that violate a conservation law, such as ``open = close``.

    Lost events violate one equation repeatedly, so cross-validation takes them for a rare branch.
    An episode with a rare symbol is such a branch, and is not flagged.
    """
    check = InvariantCheck.fit(events, AUTO_CONTAMINATION)
    is_unbalanced = np.zeros(len(events), bool)
    # If the equations of minor branches have exceptions too, the system itself is irregular.
    if (2 * check.supports[check.violations > 0] < len(events)).any():
        return is_unbalanced
    matrix = events.count_matrix
    is_candidate = (check.violations > 0) & (check.violations <= AUTO_CONTAMINATION * len(events))
    for rule in np.flatnonzero(is_candidate & (check.coefficients[:, 1] != 0)):
        totals = matrix[:, check.symbols[rule]] @ check.coefficients[rule]
        is_unbalanced |= totals != check.constants[rule]
    is_rare_symbol = events.episode_counts <= AUTO_CONTAMINATION * len(events)
    is_unbalanced &= matrix @ is_rare_symbol.astype(np.int64) == 0
    return is_unbalanced & (is_unbalanced.mean() <= AUTO_CONTAMINATION)


def _classify_violations(surprises: Float64Array) -> tuple[BoolArray, Int64Array]:
    """Flag the strong violations, and count by how many they outnumber the weak ones per check."""
    n_checks, n_episodes = surprises.shape
    weak_levels, strong_levels = _VIOLATION_LEVELS[:n_checks].T * compute_surprise(n_episodes, 0)
    is_strong = surprises > strong_levels[:, None]
    n_strong = is_strong.sum(axis=1)
    n_weak = (surprises > weak_levels[:, None]).sum(axis=1) - n_strong
    # A check that many episodes fail does not describe the system.
    is_strong[n_strong > AUTO_CONTAMINATION * n_episodes] = False
    return is_strong, n_strong - n_weak


def _rank_outliers(is_outlier: BoolArray, scores: Float64Array) -> Int64Array:
    outliers = np.flatnonzero(is_outlier)
    return outliers[np.argsort(-scores[outliers], kind="stable")]

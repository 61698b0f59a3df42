"""Two-sample tests of a proportion, for steps that are correlated within episodes."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, log_ndtr

from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array


def compute_fisher_log_p(counts: ArrayLike, totals: ArrayLike) -> Float64Array:
    """Return the logarithm of an upper bound on the two-sided p-value of Fisher's exact test.

    The first axis of `counts` and `totals` is the sample. They need not be integers.
    """
    counts, totals = np.asarray(counts, float), np.asarray(totals, float)
    is_first_higher = counts[0] * totals[1] >= counts[1] * totals[0]
    high, low = np.where(is_first_higher, counts, counts[::-1])
    high_total, low_total = np.where(is_first_higher, totals, totals[::-1])
    log_probability = (
        _compute_log_binomial(high_total, high)
        + _compute_log_binomial(low_total, low)
        - _compute_log_binomial(high_total + low_total, high + low)
    )
    # The distribution is log-concave, so a geometric series bounds its tail.
    ratio = (high_total - high) * low / ((high + 1) * (low_total - low + 1))
    return np.asarray(np.minimum(math.log(2) + log_probability - np.log1p(-ratio), 0))


def count_testable(counts: Int64Array, totals: Int64Array, alpha: float) -> int:
    """Return Tarone's factor: the least k such that at most k tests can reach `alpha` / k."""
    margins = counts.sum(axis=0)
    extremes = np.minimum(margins, totals)
    min_log_p = np.minimum(
        compute_fisher_log_p([extremes[0], margins - extremes[0]], totals),
        compute_fisher_log_p([margins - extremes[1], extremes[1]], totals),
    )
    # At most k tests reach alpha / k if the (k + 1)-th lowest attainable p-value does not.
    next_log_p = np.append(np.sort(min_log_p)[1:], np.inf)
    return int(np.argmax(next_log_p > np.log(alpha / np.arange(1, len(next_log_p) + 1)))) + 1


def compute_design_effect(is_success: BoolArray, clusters: Int32Array | Int64Array) -> float:
    """Return the cluster-robust variance of a proportion over its binomial variance, at least 1.

    Dividing the counts by it gives the effective sample size (Rao and Scott, 1992). The steps of
    one cluster must be adjacent.
    """
    starts = np.flatnonzero(np.diff(clusters, prepend=-1))
    if len(starts) < 2 or not 0 < (proportion := is_success.mean()) < 1:
        return 1.0
    residuals = np.add.reduceat(is_success - proportion, starts)
    variance = (residuals**2).sum() * len(starts) / (len(starts) - 1)
    return max(1.0, float(variance / (len(is_success) * proportion * (1 - proportion))))


def compare_within_strata(
    is_success: BoolArray, n_first: int, strata: Int32Array, design_effect: float
) -> tuple[float, float, float]:
    """Run the Cochran-Mantel-Haenszel test of the first `n_first` steps against the others.

    Returns
    -------
    overlap : float
        The weight of the comparison within strata, as a fraction of its weight without them.
    difference : float
        The weighted mean of the second sample's proportion minus the first's.
    log_p : float
        The logarithm of the one-sided p-value.
    """
    indices = np.unique_inverse(strata).inverse_indices
    sizes, successes = np.bincount(indices), np.bincount(indices, is_success)
    second_sizes = np.bincount(indices[n_first:], minlength=len(sizes))
    weights = second_sizes * (1 - second_sizes / sizes)
    overlap = float(weights.sum() / (n_first * (1 - n_first / len(strata))))
    variance = (weights * successes * (1 - successes / sizes) / np.maximum(sizes - 1, 1)).sum()
    if not variance:
        return overlap, 0.0, 0.0
    excess = is_success[n_first:].sum() - (second_sizes * successes / sizes).sum()
    log_p = log_ndtr(-abs(excess) / math.sqrt(variance * design_effect))
    return overlap, float(excess / weights.sum()), float(log_p)


def _compute_log_binomial(total: Float64Array, count: Float64Array) -> Float64Array:
    return np.asarray(gammaln(total + 1) - gammaln(count + 1) - gammaln(total - count + 1))

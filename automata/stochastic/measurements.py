"""Decide whether integer observations are measurements or identifiers."""

import numpy as np

from automata.data import Alphabet
from automata.runtime.arrays import Int32Array, Int64Array

_MAX_CATEGORY_COUNT = 10
_MAX_SAMPLE_STEPS = 200_000
_MIN_SERIAL_CORRELATION = 0.5
_MIN_NEIGHBOUR_RATIO = 0.7
# In standard errors of the correlation between the counts of consecutive values.
_MIN_HISTOGRAM_Z_SCORE = 2.5
_MIN_SPARSE_STEPS, _MIN_SINGLETON_FRACTION, _MAX_MODE_TO_MEDIAN = 50, 0.05, 5


def are_measurements(symbols: Alphabet, codes: Int32Array) -> bool:
    """Return whether `symbols` are integers whose numeric neighbours have similar statistics."""
    if len(symbols) <= _MAX_CATEGORY_COUNT or set(map(type, symbols)) != {int}:
        return False
    values = np.array(symbols)
    histogram = np.bincount(codes, minlength=len(values))
    # Consecutive integers from 0 or 1 are the usual encoding of categories.
    is_encoding = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    if is_encoding or not len(codes) or values.dtype == object:
        return False
    order = np.argsort(values)
    ranks = np.argsort(order)[codes[:_MAX_SAMPLE_STEPS]]
    histogram = histogram[order]
    value_count = len(values)
    # Measurements have tails. Without rare values, categorical emissions generalize too.
    if int(histogram.min()) > max(1, int(histogram.max()) // 4):
        return False
    if _changes_gradually(ranks):
        return True
    # A frequent mode at the lowest value indicates a vocabulary that is sorted by frequency.
    if histogram[:2].max() == histogram.max() > _MAX_MODE_TO_MEDIAN * np.median(histogram):
        return False
    is_sparse = (
        len(codes) >= _MIN_SPARSE_STEPS
        and np.count_nonzero(histogram == 1) > _MIN_SINGLETON_FRACTION * len(codes)
        and bool(histogram.max() <= 2 * _MAX_MODE_TO_MEDIAN * np.median(histogram))
    )
    z_score = _compute_correlation(histogram[:-1], histogram[1:]) * value_count**0.5
    return (is_sparse or z_score > _MIN_HISTOGRAM_Z_SCORE) and (
        _compute_neighbour_ratio(ranks, value_count) > _MIN_NEIGHBOUR_RATIO
    )


def _changes_gradually(ranks: Int64Array) -> bool:
    """Return whether changes go to nearby values in both directions, unlike numbered stages."""
    is_change = ranks[:-1] != ranks[1:]
    sources = ranks[:-1][is_change]
    targets = ranks[1:][is_change]
    return (
        _compute_correlation(sources, targets) > _MIN_SERIAL_CORRELATION
        and 0.25 < float(np.mean(targets > sources)) < 0.75
    )


def _compute_neighbour_ratio(ranks: Int64Array, value_count: int) -> float:
    """Return how often a bigram (a, b) recurs as (a, b + 1), relative to recurring exactly."""
    bigrams, counts = np.unique(ranks[:-1] * (value_count + 1) + ranks[1:], return_counts=True)
    neighbours = (counts[:-1] * counts[1:])[np.diff(bigrams) == 1].sum()
    # The pseudo-count keeps a few random repeats from determining the ratio.
    return float((neighbours + 20) / (counts @ (counts - 1) + 20))


def _compute_correlation(left: Int64Array, right: Int64Array) -> float:
    if len(left) < 2 or not (np.ptp(left) and np.ptp(right)):
        return 0.0
    return float(np.corrcoef(left, right)[0, 1])

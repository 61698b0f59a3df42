"""The time between consecutive events, for each pair of their symbols."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from automata.machines.validation import check_int_table
from automata.monitoring.checks.base import (
    COUNT_BOUND,
    Description,
    Events,
    Scan,
    StepScan,
    compute_surprise,
)
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.pickling import export_array
from automata.runtime.validation import check_positive

# Durations are binned by log(1 + seconds / resolution), which covers a ratio of 1e14.
_BIN_WIDTH = 0.125
_N_BINS = 256
_MIN_OBSERVATIONS = 5
_TOLERATED_TICKS = 4
_MAX_PAIRS = 4_096
# The scale of the exponential tail beyond an observed duration, in bins: a constant plus a
# fraction of the interquartile range.
_MIN_BANDWIDTH = 0.8
_BANDWIDTH_FRACTION = 0.25


class DurationCheck:
    """The key of a rule is ``pair index * _N_BINS + bin``.

    `pairs` holds ``previous * n_symbols + symbol`` in increasing order, and `histograms` the bins
    of each.
    """

    name: ClassVar[str] = "duration"

    def __init__(
        self, n_symbols: int, resolution: float, pairs: Int64Array, histograms: Int64Array
    ) -> None:
        self.n_symbols = n_symbols
        self.resolution = resolution
        self.pairs = pairs
        self.histograms = histograms
        self._pair_indices = {key: index for index, key in enumerate(pairs.tolist())}
        lower, upper = self._get_quantile_bins(0.25), self._get_quantile_bins(0.75)
        decay = np.exp(-1 / (_MIN_BANDWIDTH + _BANDWIDTH_FRACTION * (upper - lower)))
        self._counts = np.minimum(
            _smooth_tail(histograms, decay), _smooth_tail(histograms[:, ::-1], decay)[:, ::-1]
        )
        totals = histograms.sum(axis=1, keepdims=True)
        # Far outside all observed durations, the surprise keeps growing with the distance.
        excess = np.log1p(-np.log(self._counts.clip(1e-300, 1)))
        self._table = (compute_surprise(totals / 2, self._counts) + excess).ravel()

    @classmethod
    def fit(cls, events: Events) -> Self:
        gaps = np.full(len(events.labels), np.nan) if events.gaps is None else events.gaps
        steps = np.flatnonzero(~np.isnan(gaps))
        gaps = gaps[steps]
        keys = events.labels[steps - 1].astype(np.int64) * events.end_label + events.labels[steps]
        pairs, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        selected = np.sort(np.argsort(-counts, kind="stable")[:_MAX_PAIRS])
        selected = selected[counts[selected] >= _MIN_OBSERVATIONS]
        rows = np.full(len(pairs), len(selected))
        rows[selected] = np.arange(len(selected))
        resolution = _estimate_resolution(gaps)
        cells = rows[inverse] * _N_BINS + _find_bins(gaps, resolution)
        histograms = np.bincount(cells, minlength=(len(selected) + 1) * _N_BINS)
        return cls(
            events.end_label, resolution, pairs[selected], histograms.reshape(-1, _N_BINS)[:-1]
        )

    def _get_quantile_bins(self, fraction: float) -> Int64Array:
        cumulative = self.histograms.cumsum(axis=1)
        return np.asarray((cumulative < fraction * cumulative[:, -1:]).sum(axis=1))

    def create_scan(self) -> Scan:
        last_label = NONE

        def scan(labels: Int32Array, gaps: Float64Array | None) -> tuple[Float64Array, Int64Array]:
            nonlocal last_label
            surprises, rules = np.zeros(len(labels)), np.full(len(labels), NONE)
            previous_label, last_label = last_label, labels[-1]
            if gaps is None or not len(self.pairs):
                return surprises, rules
            previous = np.concatenate([[previous_label], labels[:-1]], dtype=np.int64)
            keys = previous * self.n_symbols + labels
            rows = np.minimum(self.pairs.searchsorted(keys), len(self.pairs) - 1)
            steps = ((self.pairs[rows] == keys) & (labels != NONE) & ~np.isnan(gaps)).nonzero()[0]
            rules[steps] = rows[steps] * _N_BINS + _find_bins(gaps[steps], self.resolution)
            surprises[steps] = self._table[rules[steps]]
            return surprises, rules

        return scan

    def create_step_scan(self) -> StepScan:
        last_label = NONE

        def scan(label: int, gap: float) -> float:
            nonlocal last_label
            key, last_label = last_label * self.n_symbols + label, label
            if math.isnan(gap) or label == NONE or (row := self._pair_indices.get(key)) is None:
                return 0.0
            bin_index = float(np.log1p(max(gap, 0) / self.resolution)) / _BIN_WIDTH
            return float(self._table[row * _N_BINS + int(min(bin_index, _N_BINS - 1))])

        return scan

    def get_counts(self, rules: Int64Array) -> Float64Array:
        return np.asarray(np.append(self._counts, 0)[rules])

    def describe(self, rule: int, episode: Events, step: int, names: Sequence[Any]) -> Description:
        assert episode.gaps is not None
        row = rule // _N_BINS
        previous, symbol = divmod(int(self.pairs[row]), self.n_symbols)
        bins = self._get_quantile_bins(0.01)[row], self._get_quantile_bins(0.99)[row] + 1
        lower, upper = self.resolution * np.expm1(np.multiply(bins, _BIN_WIDTH))
        return Description(
            f"{names[symbol]!r} occurs {_format_seconds(episode.gaps[step])} after "
            f"{names[previous]!r}; expected {_format_seconds(lower)} to {_format_seconds(upper)} "
            f"(98% of {self.histograms[row].sum():,} normal steps)"
        )

    def to_dict(self) -> dict[str, Any]:
        cells = np.flatnonzero(self.histograms)
        return {
            "resolution": self.resolution,
            "pairs": export_array(self.pairs),
            "cells": export_array(cells),
            "counts": export_array(self.histograms.ravel()[cells]),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], n_symbols: int, /) -> Self:
        n_pairs, shape = min(len(fields["pairs"]), _MAX_PAIRS), (len(fields["cells"]),)
        pairs = check_int_table(fields["pairs"], (n_pairs,), 0, n_symbols**2, "pairs")
        histograms = np.zeros((n_pairs, _N_BINS), np.int64)
        cells = check_int_table(fields["cells"], shape, 0, histograms.size, "cells")
        histograms.flat[cells] = check_int_table(fields["counts"], shape, 0, COUNT_BOUND, "counts")
        resolution = check_positive("resolution", fields["resolution"])
        return cls(n_symbols, resolution, pairs.astype(np.int64), histograms)


def _estimate_resolution(gaps: Float64Array) -> float:
    """Return the seconds below which durations differ by jitter or by the clock's rounding."""
    positive = gaps[gaps > 0]
    if not len(positive):
        return float(_TOLERATED_TICKS)
    tick = positive.min()
    is_rounded = len(positive) < len(gaps) or np.count_nonzero(positive < 1.001 * tick) > 2
    return float(max(tick * (_TOLERATED_TICKS if is_rounded else 1), np.median(positive) / 1000))


def _find_bins(gaps: Float64Array, resolution: float) -> Int64Array:
    bins = np.log1p(np.maximum(gaps, 0) / resolution) / _BIN_WIDTH
    return np.minimum(bins, _N_BINS - 1).astype(np.int64)


def _smooth_tail(histograms: Int64Array, decay: Float64Array) -> Float64Array:
    """Return the count in or above each bin, plus the lower counts decayed by their distance."""
    tails = histograms[:, ::-1].cumsum(axis=1)[:, ::-1].astype(float)
    carried = np.zeros(len(histograms))
    for index in range(1, _N_BINS):
        carried = (carried + histograms[:, index - 1]) * decay
        tails[:, index] += carried
    return tails


def _format_seconds(seconds: float) -> str:
    for unit, length in ("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1):
        if abs(seconds) >= (2 * length if length > 1 else 1):
            return f"{float(f'{seconds / length:.3g}'):g} {unit}"
    return f"{seconds * 1000:.3g} ms" if seconds else "0 s"

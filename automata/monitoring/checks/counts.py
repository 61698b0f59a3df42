"""The count of each symbol in an episode: unknown, missing and surplus events."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from automata._core.monitoring.rule_scanners import CountScanner
from automata.machines.validation import check_int_table
from automata.monitoring.checks.base import (
    COUNT_BOUND,
    COUNT_WEIGHT,
    MAX_RELATED_SYMBOLS,
    Description,
    Events,
    Scan,
    StepScan,
    compute_surprise,
    count_symbols,
    format_frequency,
)
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_count
from automata.runtime.pickling import export_array
from automata.runtime.validation import check_int, check_positive

# Outside the range of counts in training, the tail is a power law with this exponent.
_TAIL_EXPONENT = 4.0
#: The surprise of an unknown symbol, which exceeds that of all other violations together.
UNKNOWN_SURPRISE = 100.0


class CountCheck:
    """The key of a rule is as in `CountScanner`, or NONE for an unknown symbol.

    ``histogram[offsets[symbol] + count]`` is the number of episodes with that count. The last
    entry of each symbol is 0.
    """

    name: ClassVar[str] = "count"

    def __init__(self, offsets: Int64Array, histogram: Int64Array, weight: float) -> None:
        self.weight = weight
        self.offsets = offsets
        self.histogram = histogram
        self.n_episodes = int(histogram[: offsets[1]].sum())
        rows = np.arange(len(histogram))
        symbols = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        cumulative = np.append(0, np.cumsum(histogram))
        at_least = cumulative[offsets[symbols + 1]] - cumulative[rows]
        # High counts are sparse, so counts up to a third lower support an outcome too.
        nearby = cumulative[rows + 1] - cumulative[rows - (rows - offsets[symbols]) // 3]
        self._counts = np.column_stack([at_least, nearby])
        self._totals = np.column_stack([np.roll(at_least, 1), at_least])
        self._table = weight * compute_surprise(self._totals, self._counts)
        # Below a third of the lowest count in training, the surprise grows with the ratio.
        is_below = cumulative[rows + 1] == cumulative[offsets[symbols]]
        min_counts = np.bincount(symbols, is_below)
        ratios = (min_counts[symbols] + 1) / (3 * (rows - offsets[symbols] + 1))
        self._table[:, 1] += _TAIL_EXPONENT * np.log(np.maximum(ratios, 1))
        self._table[offsets[:-1][np.diff(offsets) == 2] + 1, 0] = UNKNOWN_SURPRISE

    @classmethod
    def fit(cls, events: Events) -> Self:
        matrix = events.count_matrix
        max_counts = np.zeros(events.end_label, np.int64)
        np.maximum.at(max_counts, matrix.indices, matrix.data)
        offsets = np.append(0, np.cumsum(max_counts + 2))
        histogram = np.bincount(offsets[matrix.indices] + matrix.data, minlength=offsets[-1])
        histogram[offsets[:-1]] = len(events) - events.episode_counts
        return cls(offsets, histogram, COUNT_WEIGHT)

    def _create_scanner(self) -> CountScanner:
        return CountScanner(self.offsets, self._table, MAX_RELATED_SYMBOLS, _TAIL_EXPONENT)

    def create_step_scan(self) -> StepScan:
        scan_label = self._create_scanner().scan_label
        return lambda label, _: UNKNOWN_SURPRISE if label == NONE else scan_label(label)

    def create_scan(self) -> Scan:
        scanner = self._create_scanner()

        def scan(labels: Int32Array, _: object) -> tuple[Float64Array, Int64Array]:
            surprises, rules = scanner.scan(labels)
            surprises[labels == NONE] = UNKNOWN_SURPRISE
            return surprises, rules

        return scan

    def get_counts(self, rules: Int64Array) -> Int64Array:
        return np.where(rules == NONE, 0, self._counts.ravel()[rules])

    def describe(self, rule: int, episode: Events, step: int, names: Sequence[Any]) -> Description:
        row, is_end = divmod(rule, 2)
        symbol = int(np.searchsorted(self.offsets, row, "right")) - 1
        histogram = self.histogram[self.offsets[symbol] : self.offsets[symbol + 1]]
        if rule == NONE or len(histogram) == 2:
            name = names[episode.labels[step]]
            return Description(f"{name!r} occurs in none of {self.n_episodes:,} normal episodes")
        count = int(count_symbols(episode)[symbol])
        message = f"{names[symbol]!r} occurs {format_count(count, 'time')}"
        if is_end:
            frequency = format_frequency(histogram[count], self.n_episodes, "episodes")
            usual_count = count + 1 + histogram[count + 1 :].argmax()
            return Description(
                f"{message} ({frequency}); expected {usual_count:,}", (names[symbol],)
            )
        limit = row - self.offsets[symbol] - 1
        frequency = format_frequency(self._counts[row, 0], self.n_episodes, "episodes")
        return Description(f"{message}; expected at most {limit:,} (exceeded in {frequency})")

    def to_dict(self) -> dict[str, Any]:
        return {
            "offsets": export_array(self.offsets),
            "histogram": export_array(self.histogram),
            "weight": self.weight,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], n_symbols: int, /) -> Self:
        size = check_int("the length of histogram", len(fields["histogram"]))
        offsets = check_int_table(fields["offsets"], (n_symbols + 1,), 0, size + 1, "offsets")
        histogram = check_int_table(fields["histogram"], (size,), 0, COUNT_BOUND, "histogram")
        offsets = offsets.astype(np.int64)
        if offsets[0] or offsets[-1] != size or np.diff(offsets).min() < 2:
            raise AutomataError(f"offsets must rise from 0 to {size}, in steps of at least 2")
        return cls(
            offsets,
            histogram.astype(np.int64),
            check_positive("weight", fields.get("weight", 1), 100),
        )

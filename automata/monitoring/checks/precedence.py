"""The order of each pair of symbols, whatever lies between them. It holds under concurrency."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from automata._core.monitoring.rule_scanners import PairScanner
from automata.machines.validation import check_int_table
from automata.monitoring.checks.base import (
    COUNT_BOUND,
    MAX_RELATED_SYMBOLS,
    Description,
    Events,
    Scan,
    StepScan,
    compute_surprise,
    format_frequency,
)
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.pickling import export_array
from automata.runtime.validation import check_int
from automata.stochastic.validation import check_finite_array

# Indexed by the context type and by whether the other symbol occurs.
_MESSAGES = (
    (
        "{symbol!r} occurs with no {other!r} before it",
        "the first {symbol!r} occurs after {other!r}",
    ),
    ("{symbol!r} repeats with no {other!r} in between", "{symbol!r} repeats after {other!r}"),
    ("the last {symbol!r} is not followed by {other!r}", "the last {symbol!r} precedes {other!r}"),
)


@dataclass(frozen=True)
class PrecedenceCheck:
    """The key of a rule is a flat index into `totals`."""

    name: ClassVar[str] = "precedence"
    end_label: int
    #: [context][other symbol][whether it occurs], as in `PairScanner`.
    totals: Int64Array
    #: For each symbol, the fraction of episodes that contain it.
    fractions: Float64Array

    @classmethod
    def fit(cls, events: Events) -> Self:
        n_tracked = min(events.end_label, MAX_RELATED_SYMBOLS)
        totals = np.zeros((3 * n_tracked, n_tracked, 2), np.int64)
        PairScanner(events.end_label, np.zeros(totals.shape), totals).scan(events.labels)
        return cls(events.end_label, totals, events.episode_counts[:n_tracked] / len(events))

    @cached_property
    def _table(self) -> Float64Array:
        expected_counts = self.totals.sum(axis=2, keepdims=True).repeat(2, axis=2).astype(float)
        # That two symbols never meet is weak evidence if the other one is rare.
        expected_counts[:, :, 1] *= self.fractions
        return compute_surprise(expected_counts, self.totals)

    def create_scan(self) -> Scan:
        scanner = PairScanner(self.end_label, self._table)
        return lambda labels, _: scanner.scan(labels)

    def create_step_scan(self) -> StepScan:
        scan_label = PairScanner(self.end_label, self._table).scan_label
        return lambda label, _: scan_label(label)

    def get_counts(self, rules: Int64Array) -> Int64Array:
        return self.totals.ravel()[rules]

    def describe(self, rule: int, episode: Events, step: int, names: Sequence[Any]) -> Description:
        context, other, occurs = map(int, np.unravel_index(rule, self.totals.shape))
        symbol, context_type = divmod(context, 3)
        counts = self.totals[context, other]
        message = _MESSAGES[context_type][occurs].format(symbol=names[symbol], other=names[other])
        noun = "repetitions" if context_type == 1 else f"episodes with {names[symbol]!r}"
        frequency = format_frequency(counts[occurs], counts.sum(), noun)
        return Description(f"{message} ({frequency})", () if occurs else (names[other],))

    def to_dict(self) -> dict[str, Any]:
        return {
            "context_counts": export_array(self.totals[:, 0].sum(axis=1)),
            "occurrence_counts": export_array(self.totals[:, :, 1].copy()),
            "fractions": export_array(self.fractions),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], n_symbols: int, /) -> Self:
        size = check_int("the number of fractions", len(fields["fractions"]), 1, n_symbols)
        contexts, occurrences = (
            check_int_table(fields[key], shape, 0, COUNT_BOUND, key).astype(np.int64)
            for key, shape in (
                ("context_counts", (3 * size,)),
                ("occurrence_counts", (3 * size, size)),
            )
        )
        totals = np.stack([(contexts[:, None] - occurrences).clip(0), occurrences], axis=2)
        return cls(n_symbols, totals, check_finite_array("fractions", fields["fractions"], (size,)))

"""Linear equations between the counts of symbols, such as ``open = close + abort``."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from automata._core.monitoring.rule_scanners import InvariantScanner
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
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.pickling import export_array

# An equation with more terms or larger coefficients is usually a coincidence.
_MAX_TERMS = 8
_MAX_COEFFICIENT = 64
# Equations are searched in at most this many counts, and then tested on every episode.
_MAX_SEARCHED_COUNTS = 1_000_000
_TRIMMING_ROUNDS = 3
_TOLERANCE = 1e-7

#: The constant, and (symbol, coefficient) pairs.
type _Equation = tuple[int, tuple[tuple[int, int], ...]]


@dataclass(frozen=True)
class InvariantCheck:
    """The key of a rule is the index of its equation."""

    name: ClassVar[str] = "invariant"
    end_label: int
    #: [equation][term], padded with the coefficient 0.
    symbols: Int64Array
    coefficients: Int64Array
    constants: Int64Array
    #: For each equation, the episodes in which it is not trivial, and those that violate it.
    supports: Int64Array
    violations: Int64Array

    @classmethod
    def fit(cls, events: Events, contamination: float) -> Self:
        """Find equations that hold in all episodes, or in all but the fraction `contamination`."""
        matrix = events.count_matrix[:, :MAX_RELATED_SYMBOLS]
        sample = matrix[:: math.ceil(math.prod(matrix.shape) / _MAX_SEARCHED_COUNTS)].toarray()
        design = np.column_stack([np.ones(len(sample)), sample])
        equations = dict.fromkeys(_find_equations(design))
        for _ in range(_TRIMMING_ROUNDS):
            # An episode that violates an equation has a high leverage in the least-squares fit.
            inverse = np.linalg.pinv(design.T @ design, hermitian=True)
            leverages = ((design @ inverse) * design).sum(axis=1).round(9)
            n_trimmed = math.ceil(len(sample) * contamination / 2)
            design = design[np.argsort(-leverages, kind="stable")[n_trimmed:]]
            equations |= dict.fromkeys(_find_equations(design))
        terms = np.zeros((2, len(equations), _MAX_TERMS), np.int64)
        statistics = np.zeros((3, len(equations)), np.int64)
        columns = matrix.tocsc()
        for index, (constant, pairs) in enumerate(equations):
            symbols, coefficients = terms[:, index, : len(pairs)] = np.transpose(pairs)
            totals, sizes = np.zeros((2, len(events)), np.int64)
            for symbol, coefficient in zip(symbols, coefficients, strict=True):
                entries = slice(*columns.indptr[symbol : symbol + 2])
                totals[columns.indices[entries]] += coefficient * columns.data[entries]
                sizes[columns.indices[entries]] = 1
            support = len(events) if constant else sizes.sum()
            statistics[:, index] = constant, support, np.count_nonzero(totals != constant)
        is_useful = 2 * statistics[2] < statistics[1]
        arrays = *terms[:, is_useful], *statistics[:, is_useful]
        return cls(events.end_label, *map(np.ascontiguousarray, arrays))

    @cached_property
    def _surprises(self) -> Float64Array:
        return COUNT_WEIGHT * compute_surprise(self.supports, self.violations)

    def _create_scanner(self) -> InvariantScanner:
        n_tracked = min(self.end_label, MAX_RELATED_SYMBOLS)
        arrays = self.symbols, self.coefficients, self.constants, self._surprises
        return InvariantScanner(self.end_label, n_tracked, *arrays)

    def create_scan(self) -> Scan:
        scanner = self._create_scanner()
        return lambda labels, _: scanner.scan(labels)

    def create_step_scan(self) -> StepScan:
        scan_label = self._create_scanner().scan_label
        return lambda label, _: scan_label(label)

    def get_counts(self, rules: Int64Array) -> Int64Array:
        return np.asarray(np.append(self.violations, 0)[rules])

    def describe(self, rule: int, episode: Events, step: int, names: Sequence[Any]) -> Description:
        counts = count_symbols(episode)
        terms = list(zip(self.symbols[rule], self.coefficients[rule], strict=True))
        sides = []
        for sign in 1, -1:
            texts = [
                f"{f'{abs(factor)} * ' * int(abs(factor) > 1)}count({names[symbol]!r})"
                for symbol, factor in terms
                if sign * factor > 0
            ]
            constant = max(0, -sign * int(self.constants[rule]))
            value = sum(max(0, sign * factor) * counts[symbol] for symbol, factor in terms)
            if constant or not texts:
                texts.append(str(constant))
            sides.append((" + ".join(texts), value + constant))
        (left, left_value), (right, right_value) = sides
        frequency = format_frequency(self.violations[rule], self.supports[rule], "episodes")
        return Description(
            f"expected {left} = {right}, but {left_value:,} != {right_value:,} "
            f"(violated in {frequency})"
        )

    def to_dict(self) -> dict[str, Any]:
        keys = "symbols", "coefficients", "constants", "supports", "violations"
        return {key: export_array(getattr(self, key)) for key in keys}

    @classmethod
    def from_dict(cls, fields: dict[str, Any], n_symbols: int, /) -> Self:
        size = len(fields["constants"])
        bounds = {
            "symbols": ((size, _MAX_TERMS), 0, min(n_symbols, MAX_RELATED_SYMBOLS)),
            "coefficients": ((size, _MAX_TERMS), -_MAX_COEFFICIENT, _MAX_COEFFICIENT + 1),
            "constants": ((size,), -(2**62), 2**62),
            "supports": ((size,), 0, COUNT_BOUND),
            "violations": ((size,), 0, COUNT_BOUND),
        }
        arrays = (check_int_table(fields[key], *bound, key) for key, bound in bounds.items())
        return cls(n_symbols, *(np.ascontiguousarray(array, np.int64) for array in arrays))


def _find_equations(design: Float64Array) -> Iterator[_Equation]:
    """Yield a basis of the null space of `design`, whose first column is the constant 1.

    Gauss-Jordan elimination of the Gram matrix writes each dependent column in the pivot columns
    before it.
    """
    reduced = design.T @ design
    norms = reduced.diagonal().copy()
    pivots: list[int] = []
    for column in np.flatnonzero(norms).tolist():
        if reduced[column, column] > min(_TOLERANCE * norms[column], 0.01):
            row = reduced[column] / reduced[column, column]
            reduced -= np.outer(reduced[:, column], row)
            reduced[column] = row
            pivots.append(column)
            continue
        weights = reduced[pivots, column]
        used = np.flatnonzero(abs(weights) > 1e-5)
        if len(used) >= _MAX_TERMS:
            continue
        ratios = {column: Fraction(1)} | {
            pivots[index]: -Fraction(weights[index]).limit_denominator(_MAX_COEFFICIENT)
            for index in used
        }
        scale = math.lcm(*(ratio.denominator for ratio in ratios.values()))
        constant = -int(ratios.pop(0, 0) * scale)
        pairs = tuple((index - 1, int(ratio * scale)) for index, ratio in ratios.items())
        if max(abs(coefficient) for _, coefficient in pairs) <= _MAX_COEFFICIENT:
            yield constant, pairs

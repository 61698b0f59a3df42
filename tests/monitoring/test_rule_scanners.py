"""The scanner kernels against plain references."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from automata._core.monitoring.rule_scanners import CountScanner, InvariantScanner, PairScanner

END_LABEL, N_TRACKED = 4, 3
LABELS = st.lists(st.integers(-1, END_LABEL), max_size=30)
SEEDS = st.integers(0, 1_000)


def iterate_prefixes(labels):
    """Yield each label with the labels before it in its episode."""
    prefix = []
    for label in labels:
        yield label, prefix
        prefix = [] if label == END_LABEL else [*prefix, label]


def assert_scan_matches(scanner, labels, list_outcomes):
    parts = [scanner.scan(part) for part in np.array_split(np.array(labels, np.int32), 3)]
    surprises, rules = map(np.concatenate, zip(*parts, strict=True))
    expected = [max(list_outcomes(*item), default=(0, -1)) for item in iterate_prefixes(labels)]
    assert surprises.tolist() == pytest.approx([surprise for surprise, _ in expected])
    assert rules.tolist() == [rule for _, rule in expected]


def list_pair_cells(label, prefix):
    for symbol in range(N_TRACKED):
        if symbol == label or (label == END_LABEL and symbol in prefix):
            context = 3 * symbol + (2 if label == END_LABEL else symbol in prefix)
            window = prefix[::-1][: prefix[::-1].index(symbol)] if symbol in prefix else prefix
            yield from ((context, other, int(other in window)) for other in range(N_TRACKED))


@given(LABELS, SEEDS)
def test_pair_scanner_matches_reference(labels, seed):
    table = np.random.default_rng(seed).random((3 * N_TRACKED, N_TRACKED, 2))
    assert_scan_matches(
        PairScanner(END_LABEL, table),
        labels,
        lambda *item: [
            (table[cell], np.ravel_multi_index(cell, table.shape))
            for cell in list_pair_cells(*item)
        ],
    )
    totals, expected = np.zeros((2, *table.shape), np.int64)
    PairScanner(END_LABEL, table, totals).scan(np.array(labels, np.int32))
    for item in iterate_prefixes(labels):
        for cell in list_pair_cells(*item):
            expected[cell] += 1
    assert (totals == expected).all()


@given(LABELS, SEEDS)
def test_count_scanner_matches_reference(labels, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, END_LABEL)
    offsets = np.append(0, sizes.cumsum())
    table = rng.random((offsets[-1], 2))

    def list_outcomes(label, prefix):
        if label == END_LABEL:
            for symbol in range(N_TRACKED):
                row = offsets[symbol] + min(prefix.count(symbol), sizes[symbol] - 1)
                yield table[row, 1], 2 * row + 1
        elif label >= 0:
            count = prefix.count(label) + 1
            clipped = min(count, sizes[label] - 1)
            row = offsets[label] + clipped
            yield table[row, 0] + 2 * math.log(count / clipped), 2 * row

    assert_scan_matches(CountScanner(offsets, table, N_TRACKED, 2), labels, list_outcomes)


@given(LABELS, SEEDS)
def test_invariant_scanner_matches_reference(labels, seed):
    rng = np.random.default_rng(seed)
    symbols, coefficients = rng.integers(N_TRACKED, size=(3, 2)), rng.integers(-1, 2, (3, 2))
    constants, surprises = rng.integers(2, size=3), rng.random(3)

    def list_outcomes(label, prefix):
        counts = np.array([prefix.count(symbol) for symbol in range(N_TRACKED)])
        violated = np.flatnonzero((coefficients * counts[symbols]).sum(axis=1) != constants)
        return [(surprises[index], index) for index in violated if label == END_LABEL]

    scanner = InvariantScanner(END_LABEL, N_TRACKED, symbols, coefficients, constants, surprises)
    assert_scan_matches(scanner, labels, list_outcomes)

"""The classifier annealer against a plain simulation, and on languages that defeat merging."""

import itertools
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata._core.search import classifier_annealing as kernel
from automata.search.classifier_annealing import WordBlocks

CONCENTRATION = 0.15


def run_kernel(sample, table_weight, seed):
    blocks = WordBlocks.from_sample(sample, seed)
    start = np.zeros((1, blocks.n_symbols), np.int32)
    arrays = blocks.symbols, blocks.offsets, blocks.labels
    settings = CONCENTRATION, table_weight, 2.0, 10_000, 100_000
    return kernel.anneal_classifier(*arrays, blocks.n_labels, start, *settings, seed, None)


def generate_sample(label_word, alphabet, n_words, seed):
    random = np.random.default_rng(seed)
    words = [
        "".join(random.choice(list(alphabet), random.integers(20, 30))) for _ in range(n_words)
    ]
    return am.Sample([(word, label_word(word)) for word in words])


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 4), max_size=9), st.integers(0, 2)), min_size=1),
    st.sampled_from([0.0, 0.7]),
    st.integers(0, 99),
)
def test_counts_and_cost_equal_plain_simulation(words, table_weight, seed):
    # A table weight of 0 lets tables grow past the size that the vector code handles.
    sample = am.Sample(words * 12, range(5), range(3))
    targets, counts, cost, _ = run_kernel(sample, table_weight, seed)
    expected_counts, expected_cost = np.zeros_like(counts), 0.0
    for word, label in sample:
        state = 0
        for symbol in word:
            state = targets[state, symbol]
        total = expected_counts[state].sum() + 3 * CONCENTRATION
        expected_cost -= math.log((expected_counts[state, label] + CONCENTRATION) / total)
        expected_counts[state, label] += 1
    assert counts.tolist() == expected_counts.tolist()
    expected_cost += table_weight * kernel.compute_class_code_nats(targets)
    assert cost == pytest.approx(expected_cost, abs=0.01)


def test_instruction_set_changes_nothing(monkeypatch):
    sample = generate_sample(lambda word: "abc" in word, "abcd", 500, 0)
    expected = run_kernel(sample, 0.7, 0)
    monkeypatch.setenv("AUTOMATA_PORTABLE", "1")
    assert all(map(np.array_equal, run_kernel(sample, 0.7, 0), expected, strict=True))


@pytest.mark.parametrize(("n_states", "n_symbols"), [(1, 3), (2, 3), (3, 2)])
def test_class_code_satisfies_kraft_inequality(n_states, n_symbols):
    lengths = {}
    for entries in itertools.product(range(n_states), repeat=n_states * n_symbols):
        table = np.reshape(entries, (n_states, n_symbols)).astype(np.int32)
        machine = am.Moore.from_arrays(range(n_symbols), range(n_states), table, range(n_states))
        if machine.minimize().size == n_states:
            lengths[machine.targets.tobytes()] = kernel.compute_class_code_nats(machine.targets)
    # The number of states takes one nat each, so the sum over all sizes stays below 1.
    assert 0 < sum(math.exp(n_states - nats) for nats in lengths.values()) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("alphabet", "label_word", "n_states"),
    [
        ("abcdefghijklmnop", lambda word: word.count("a") % 3 == 0, 3),
        ("abcdefgh", lambda word: bool(re.search("a[^b]*c[^b]*a", word)), 4),
    ],
)
def test_infer_learns_long_words(alphabet, label_word, n_states):
    sample = generate_sample(label_word, alphabet, 600, 0)
    result = am.infer(sample, effort=0.1)
    assert (result.model.size, result.generalizes) == (n_states, True)
    assert result.model.score(generate_sample(label_word, alphabet, 500, 1)) == 1
    assert am.infer(sample, effort=0.1, n_jobs=2).model == result.model


def test_consistent_search_starts_from_the_annealed_table():
    def label_word(word):
        return "abc" in word

    sample = generate_sample(label_word, "abcd", 400, 0)
    model = am.infer(sample, noise=False, effort=0.2).model
    assert model.size == 4
    assert model.score(generate_sample(label_word, "abcd", 400, 1)) == 1

"""Probabilistic automata: ALERGIA and Markov chains."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.data import prefix_tree
from automata._core.search import alergia as kernel
from automata.merging import alergia
from automata.stochastic import END, MarkovChain, ProbabilisticAutomaton

REBER = ProbabilisticAutomaton(
    {
        0: {"B": (1, 1)},
        1: {"T": (2, 0.5), "P": (3, 0.5)},
        2: {"S": (2, 0.6), "X": (4, 0.4)},
        3: {"T": (3, 0.7), "V": (5, 0.3)},
        4: {"X": (3, 0.5), "S": (6, 0.5)},
        5: {"P": (4, 0.5), "V": (6, 0.5)},
        6: {"E": (7, 1)},
        7: {END: 1},
    }
)
# The even process: runs of 1 have even length, which no finite-order Markov chain can represent.
EVEN = ProbabilisticAutomaton(
    {"even": {0: ("even", 0.5), 1: ("odd", 0.5)}, "odd": {1: ("even", 1)}}
)
words = st.lists(st.text("abc", max_size=7), min_size=1, max_size=12).filter(any)


def test_score_multiplies_transition_probabilities():
    assert REBER.score(["BTSXSE"]) == pytest.approx(np.log(0.5 * 0.6 * 0.4 * 0.5))
    assert REBER.score_samples(["BTXS", "BB"]).tolist() == [-np.inf] * 2
    assert REBER.least_likely(["BTXS"], 1) == [(0, 4, -np.inf)]
    assert EVEN.decode([1, 1, 0]) == ["odd", "even", "even"]
    with pytest.raises(am.AutomataError, match=r"the state 'x' sums to 0\.5"):
        ProbabilisticAutomaton({"x": {"a": ("x", 0.5)}})
    with pytest.raises(am.AutomataError, match="unknown state 'y'"):
        ProbabilisticAutomaton({"x": {"a": ("y", 1)}})


@pytest.mark.parametrize("seed", range(5))
def test_alergia_recovers_reber_grammar(seed):
    model = alergia(REBER.sample(1000, 200, seed=seed), smoothing=0)
    held_out = REBER.sample(500, 200, seed=99)
    assert model.size == 8
    assert model.score(held_out) == pytest.approx(REBER.score(held_out), rel=0.01)
    assert np.isfinite(REBER.score(model.sample(500, 200)))


def test_alergia_learns_from_single_long_sequence():
    model, held_out = alergia(EVEN.sample(1, 1_000_000)), EVEN.sample(1, 10_000, seed=1)
    assert model.size <= 4
    assert model.score(held_out) == pytest.approx(EVEN.score(held_out), abs=20)
    assert alergia(["ab" * 750]).predict_next("abab")["a"] > 0.99


def test_traces_give_stochastic_mealy_machine():
    source = ProbabilisticAutomaton(
        {
            "off": {
                ("push", "on"): ("on", 0.7),
                ("push", "-"): ("off", 0.3),
                ("look", 0): ("off", 1),
            },
            "on": {("push", "-"): ("off", 1), ("look", 1): ("on", 0.9), ("look", 0): ("on", 0.1)},
        },
        has_actions=True,
    )
    model = alergia(source.sample(2000, 10))
    assert model.size == 2
    assert model.predict_next([("push", "on")], actions=["look"])[1] == pytest.approx(0.9, abs=0.02)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(words, st.sampled_from([0.001, 1]), st.booleans())
def test_probabilities_equal_transition_frequencies(data, alpha, ends):
    data = data * 9
    model = alergia(data, alpha=alpha, ends=ends, smoothing=0)
    transition_counts = Counter(
        step
        for word in data
        for step in zip([0, *model.decode(word)], [*word, END] if ends else word, strict=False)
    )
    visits = Counter(state for state, _ in transition_counts.elements())
    expected = sum(
        count * np.log(count / visits[state]) for (state, _), count in transition_counts.items()
    )
    assert model.score(data) == pytest.approx(expected)


def test_alergia_supports_large_alphabet_and_max_states():
    data = [[index, index + 1] for index in range(300)] * 40
    assert alergia(data).predict_next([7])[8] > 0.9
    assert alergia(data, max_states=5).size == 5


@pytest.mark.parametrize("n_actions", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_state_table_and_sibling_lists_give_equal_transitions(n_actions, seed):
    rng = np.random.default_rng(seed)
    n_labels = 6 * n_actions
    targets = rng.integers(12, size=(12, n_labels))
    cumulative = rng.dirichlet([0.3] * n_labels, 12).cumsum(axis=1)
    states, labels = np.zeros(600, int), np.zeros((600, 10), np.int32)
    for step in range(10):
        labels[:, step] = (cumulative[states] < rng.random((600, 1))).sum(axis=1)
        states = targets[states, labels[:, step]]
    tree = prefix_tree.build_tree(labels.ravel(), np.arange(601) * 10, n_labels)
    fractions = np.full(n_actions, 1 / n_actions)
    # Unused labels widen the table's rows, so that it holds all states, two, or none.
    results = [
        kernel.merge_states(*tree, np.full(size, 1 / 6), fractions, 6, -1, 0.5, 100, None).tolist()
        for size in (n_labels, 500_000, 1_200_000)
    ]
    assert results[0][-1][0] > 2
    assert results[0] == results[1] == results[2]


def compute_markov_probability(data, order, word, symbol, smoothing):
    padded = [f"^{sequence}$" for sequence in data]
    history = f"^{word}"
    probability = None
    for length in range(min(order, len(history)) + 1):
        context = history[len(history) - length :]
        counts = Counter(
            sequence[index]
            for sequence in padded
            for index in range(1, len(sequence))
            if sequence[:index].endswith(context)
        )
        if probability is None:
            probability = (counts[symbol] + smoothing) / (counts.total() + 4 * smoothing)
        else:
            backoff_weight = smoothing * (1 + list(counts.values()).count(1))
            probability = (counts[symbol] + backoff_weight * probability) / (
                counts.total() + backoff_weight
            )
    return probability


@settings(max_examples=100, deadline=None, derandomize=True)
@given(words, st.integers(0, 4), st.text("abc", max_size=6))
def test_markov_chain_matches_reference(data, order, word):
    model = MarkovChain(order, ends=True, smoothing=0.3, alphabet="abc").fit(data)
    expected = [
        compute_markov_probability(data, order, word[:index], symbol, 0.3)
        for index, symbol in enumerate(word + "$")
    ]
    assert np.exp(model.score_steps([word])[0]) == pytest.approx(expected)


def test_auto_order_is_selected_on_held_out_data():
    source = ProbabilisticAutomaton(
        {
            (first_bit, second_bit): {
                first_bit ^ second_bit: ((second_bit, first_bit ^ second_bit), 0.9),
                1 - (first_bit ^ second_bit): ((second_bit, 1 - (first_bit ^ second_bit)), 0.1),
            }
            for first_bit, second_bit in itertools.product([0, 1], repeat=2)
        }
    )
    model = MarkovChain("auto").fit(source.sample(1, 5000))
    assert model.order_ == 2
    assert model.decode([0, 1, 1]) == [(0,), (0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "empty"),
        (["ab"], {"alpha": 0}, "alpha"),
        (am.Sample({"a": True, "b": False}), {}, "each label"),
        (am.Traces([[("a", 0)]]), {"ends": True}, "has no ends"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(data, options, message):
    with pytest.raises(am.AutomataError, match=message):
        alergia(data, **options)

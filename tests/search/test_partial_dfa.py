"""Partial DFAs: both kernels against plain references, and their selection by `infer`."""

import itertools
import math
import threading
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.search.annealing import anneal_transitions
from automata._core.search.gibbs_sampling import N_STATES, resample_states
from automata.runtime.budget import Budget
from automata.search import partial_dfa_search
from automata.search.partial_dfa_fit import PartialDFA, TrainingSet, compute_degree_code
from automata.search.partial_dfa_search import resembles_random_walks, search_partial_dfa
from automata.search.request import Request
from tests.search.test_description_length import compute_target_nats, get_targets

N_SYMBOLS = 10


def create_walk_sample(n_states, n_words, seed=0):
    """Return random walks on a partial DFA, and rejected words that differ in one symbol."""
    rng = np.random.default_rng(seed)
    transitions = {}
    for state in range(n_states):
        targets = (state + 1) % n_states, *rng.integers(n_states, size=2).tolist()
        transitions[state] = dict(zip(rng.permutation(N_SYMBOLS).tolist(), targets, strict=False))
    model = am.DFA(transitions, range(0, n_states, 2), actions=range(N_SYMBOLS))
    labels = {}
    while len(labels) < n_words:
        state, word = 0, []
        while not word or state % 2 or rng.random() > 0.25:
            word.append(list(transitions[state])[rng.integers(3)])
            state = transitions[state][word[-1]]
        if rng.random() < 0.5:
            word[rng.integers(len(word))] = int(rng.integers(N_SYMBOLS))
        labels[tuple(word)] = model.classify(word)
    return am.Sample(labels, actions=range(N_SYMBOLS))


def create_request(sample, stop=None):
    return Request(sample, ("dfa",), False, 0.05, 0, 1, Budget(None, stop))


def trace_word(targets, word):
    """Return the (state, label) steps of `word`, or None if it takes a missing transition."""
    state, steps = 0, []
    for label in word:
        if (state, label) not in targets:
            return None
        steps.append((state, label))
        state = targets[state, label]
    return steps


@settings(max_examples=100)
@given(
    st.dictionaries(st.lists(st.integers(0, 2), max_size=7).map(tuple), st.booleans(), max_size=30),
    st.sampled_from([0.5, 3.0]),
    st.integers(0, 99),
)
def test_incremental_cost_equals_recount(labels, temperature, seed):
    labels[0,] = True
    words = TrainingSet(am.Sample(labels, actions=range(3)), np.array(list(labels.values())))
    parents, node_labels, weights = words.positive_tree
    pseudocounts, n_copies, false_positive_nats = [2.0, 2.0, 2.0, 1.0], 10, 5.0
    rows, nats = anneal_transitions(
        *(parents, node_labels, n_copies * weights, np.zeros(4, np.int32), 3),
        np.array([1, 1, 4, 1, *pseudocounts]),
        *(np.zeros((0, 4), np.int32), 20, temperature, 60_000, seed, None),
        *(compute_degree_code(3), words.negative_tree, false_positive_nats),
    )

    targets = get_targets(rows)
    expected = compute_target_nats({step: targets[step] for step in targets if step[1] != 3}, 4)
    totals, counts = Counter(), Counter()
    for state, label in targets:
        totals[state] += pseudocounts[label]
    for state in totals:
        degree = sum((state, label) in targets for label in range(3))
        expected += math.log(2 * (degree + 1) * (degree + 2) * math.comb(3, degree))
    for word, is_positive in labels.items():
        steps = trace_word(targets, (*word, 3))
        if not is_positive:
            expected += false_positive_nats * (steps is not None)
            continue
        for state, label in steps * n_copies:
            expected -= math.log((counts[state, label] + pseudocounts[label]) / totals[state])
            counts[state, label] += 1
            totals[state] += 1
    assert nats == pytest.approx(expected, abs=1e-2)


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 3)), min_size=1, max_size=8))
def test_gibbs_step_draws_from_conditional_distribution(other_words):
    # Each word has one symbol and the end label. The first word's state is resampled first.
    labels = np.array([(0, 2)] + [(symbol, 2) for symbol, _ in other_words], np.int32).ravel()
    initial_states = [0, 0, *itertools.chain(*((0, state) for _, state in other_words)), 0]
    concentration, pseudocount, n_draws = 2.0, 0.5, 2_000
    counts = np.zeros(N_STATES)
    for seed in range(n_draws):
        states = np.array(initial_states, np.int32)
        resample_states(labels, states, 3, concentration, pseudocount, 1, seed, None)
        assert not states[::2].any()
        counts[states[1]] += 1

    weights = np.zeros(N_STATES)
    for state in range(N_STATES):
        n_ends = sum(other == state for _, other in other_words)
        n_visits = n_ends + (state == 0) * (len(other_words) + 1)
        n_incoming = other_words.count((0, state))
        end_probability = (n_ends + pseudocount) / (n_visits + 3 * pseudocount)
        weights[state] = (n_incoming + concentration / N_STATES) * end_probability
    assert counts / n_draws == pytest.approx(weights / weights.sum(), abs=0.05)


def test_infer_learns_partial_dfa_from_sparse_walks():
    sample = create_walk_sample(20, 1_000)
    training, test = sample[:500], sample[500:]
    result = am.infer(training, effort=0.2)
    assert result.generalizes
    assert result.model.score(test) > 0.97
    assert am.infer(training, effort=0.2, noise=False).model.score(test) < 0.9


def test_result_is_independent_of_word_order_and_copies():
    sample = create_walk_sample(8, 300)
    first, second = (
        search_partial_dfa(create_request(data), []).candidate
        for data in (sample, am.Sample(list(sample)[::-1] * 2, actions=sample.actions))
    )
    assert first.model.targets.tolist() == second.model.targets.tolist()
    assert first.total_bits == second.total_bits


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_on_walks_give_no_candidate(seed):
    rng = np.random.default_rng(seed)
    walks = [word for word, label in create_walk_sample(8, 400, seed) if label]
    sample = am.Sample([(word, bool(rng.integers(2))) for word in walks])
    assert resembles_random_walks(sample)
    assert search_partial_dfa(create_request(sample), []).candidate is None


def test_uniform_words_do_not_resemble_walks():
    rng = np.random.default_rng(0)
    words = [rng.integers(4, size=length).tolist() for length in rng.geometric(0.1, 500)]
    assert not resembles_random_walks(am.Sample([(word, True) for word in words]))


def test_union_excludes_model_with_false_positives():
    sample = am.Sample({"a": True, "c": False, "cc": False}, actions="abc")
    words = TrainingSet(sample, np.array([True, False, False]))
    rows = {"a": 1}, {"a": 1, "b": 1}, {"a": 1, "c": 1}
    models = [
        am.DFA({0: row, 1: {"c": 1} if "c" in row else {}}, [1], actions="abc") for row in rows
    ]
    union = partial_dfa_search._build_union([PartialDFA(model, None, 0) for model in models], words)
    assert [union.classify(word) for word in "abc"] == [True, True, False]


def test_stop_event_is_reported():
    stop = threading.Event()
    stop.set()
    outcome = search_partial_dfa(create_request(create_walk_sample(8, 300), stop), [])
    assert (outcome.candidate, outcome.stop_reason) == (None, "interrupt")

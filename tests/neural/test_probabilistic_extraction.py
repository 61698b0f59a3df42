import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.neural import extract_probabilistic
from automata.stochastic import END, HiddenAutomaton, ProbabilisticAutomaton, compute_distance

HIDDEN = HiddenAutomaton(
    "ab", [1, 0], [[[0.7, 0.05], [0.02, 0.15]], [[0.15, 0.05], [0.03, 0.75]]], [0.05, 0.05]
)


def create_automaton(n_states, seed):
    """Return an automaton whose states all differ, and each lack one of three symbols."""
    rng = np.random.default_rng(seed)
    transitions = {}
    for state, probability in enumerate(np.linspace(0.1, 0.8, n_states)):
        first, second, _ = rng.permutation(3).tolist()
        transitions[state] = {
            first: ((state + 1) % n_states, probability),
            second: (int(rng.integers(n_states)), 0.9 - probability),
            END: 0.1,
        }
    return ProbabilisticAutomaton(transitions)


@settings(max_examples=5)
@given(st.integers(1, 20), st.integers(0, 1000))
def test_automaton_is_recovered_exactly(n_states, seed):
    target = create_automaton(n_states, seed)
    result = extract_probabilistic(target, tolerance=0.001, max_queries=4000)
    assert (result.model.size, result.stopped_by) == (n_states, None)
    assert compute_distance(target, result.model, episodes=200) < 1e-9
    assert ProbabilisticAutomaton.from_dict(result.model.to_dict()) == result.model


def test_queries_are_batched_distinct_and_possible():
    target, batches = create_automaton(6, 0), []

    def predict_next(prefixes):
        batches.append(prefixes)
        # This raises for a prefix of probability 0.
        return target.predict_batch(prefixes)

    result = extract_probabilistic(predict_next, target.signature.symbols, batch_size=50)
    prefixes = [prefix for batch in batches for prefix in batch]
    assert len(set(prefixes)) == len(prefixes) == result.n_queries > 10 * len(batches)
    assert max(map(len, batches)) == 50


def test_states_with_equal_predictions_are_distinguished_by_suffixes():
    def predict_next(prefixes):
        return [[0.9, 0.1, 0] if p.count("a") % 30 == 29 else [0.5, 0.5, 0] for p in prefixes]

    model = extract_probabilistic(predict_next, "ab", max_queries=8000).model
    assert (model.size, model.has_ends) == (30, False)
    chain = extract_probabilistic(lambda ps: [[len(p) < 40, len(p) == 40] for p in ps], "a").model
    assert (chain.size, chain.sample(1)) == (41, [["a"] * 40])


def test_rare_states_of_an_automaton_are_retained():
    target = ProbabilisticAutomaton(
        {0: {"a": (0, 0.9 - 1e-7), "b": (1, 1e-7), END: 0.1}, 1: {"a": (2, 1)}, 2: {END: 1}}
    )
    assert extract_probabilistic(target).model.predict_next("ba")[END] == 1


def test_noise_and_rare_errors_add_no_states():
    target, rng = create_automaton(7, 1), np.random.default_rng(0)

    def predict_next(prefixes):
        rows = target.predict_batch(prefixes) * rng.lognormal(0, 0.1, (len(prefixes), 4))
        rows[rng.random(len(rows)) < 0.005] **= 3
        return rows / rows.sum(axis=1, keepdims=True)

    result = extract_probabilistic(predict_next, target.signature.symbols, max_queries=20_000)
    assert result.model.size == 7
    assert result.within_tolerance
    assert result.max_error > result.tolerance


def test_gru_gives_the_automaton_that_it_was_trained_on():
    target = create_automaton(4, 2)
    assert list(target.signature.symbols) == [0, 1, 2]
    torch.manual_seed(0)
    layers = torch.nn.Embedding(4, 8), torch.nn.GRU(8, 16, batch_first=True), torch.nn.Linear(16, 4)
    embedding, gru, head = modules = torch.nn.ModuleList(layers)
    words = [word for word in target.sample(200, 8) if len(word) == 8]
    tokens = torch.tensor([[3, *word] for word in words])
    expected = torch.tensor(target.predict_batch([w[:i] for w in words for i in range(9)]))
    # Sign descent, since importing torch.optim takes seconds.
    for rate in np.linspace(0.05, 0, 120):
        modules.zero_grad()
        scores = head(gru(embedding(tokens))[0]).flatten(0, 1)
        torch.nn.functional.cross_entropy(scores, expected.float()).backward()
        for weights in modules.parameters():
            weights.data -= rate * weights.grad.sign()

    def predict_next(prefixes):
        rows = [torch.tensor([3, *prefix]) for prefix in prefixes]
        outputs = gru(embedding(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)))[0]
        return head(outputs[range(len(rows)), list(map(len, prefixes))]).softmax(-1)

    result = extract_probabilistic(predict_next, range(3), max_queries=3000, max_length=12)
    assert result.model.size == 4
    assert compute_distance(target, result.model, "kl", episodes=500) < 0.01


def test_lower_tolerance_gives_more_states():
    results = [
        extract_probabilistic(HIDDEN, tolerance=t, max_queries=3000) for t in (0.4, 0.1, 0.02)
    ]
    assert 1 == results[0].model.size < results[1].model.size < results[2].model.size
    assert all(result.within_tolerance for result in results)
    result = results[1]
    rows = [model.predict_batch([result.worst_prefix]) for model in (HIDDEN, result.model)]
    assert np.abs(rows[0] - rows[1]).sum() / 2 == pytest.approx(result.max_error)


@pytest.mark.parametrize("limit", [{"max_states": 3}, {"max_queries": 100}])
def test_limits_are_respected_and_reported(limit):
    result = extract_probabilistic(create_automaton(40, 0), **limit)
    assert [result.stopped_by] == list(limit)
    assert result.model.size <= limit.get("max_states", 40)
    assert result.n_queries <= limit.get("max_queries", 50_000)
    assert not result.within_tolerance
    assert "ABOVE the tolerance" in str(result)


def test_interrupt_returns_the_best_automaton():
    stop = threading.Event()

    def predict_next(prefixes):
        if ("b",) in prefixes:
            stop.set()
        return [[0.5, 1e-9, 0.5]] * len(prefixes)

    result = extract_probabilistic(predict_next, "ab", stop=stop)
    assert (result.stopped_by, result.model.size) == ("interrupt", 1)
    with pytest.raises(am.LimitError, match="while sampling"):
        extract_probabilistic(predict_next, "ab", stop=stop)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda prefixes: [[0.5, 0.5]], "ab"), "last column for the end"),
        ((lambda prefixes: [[2.0, -1.0, 0]], "ab"), "apply a softmax"),
        ((lambda prefixes: [[0.1, 0.1, 0.1]], "ab"), "renormalize"),
        ((lambda prefixes: [[np.nan, 1, 0]], "ab"), "sum to 1"),
        ((lambda prefixes: None, "ab"), "array of probabilities"),
        ((len,), "alphabet must list"),
        ((len, {"a", "b"}), "alphabet must list"),
        ((len, "aa"), "repeated symbols"),
        ((len, 3), "alphabet must list"),
        ((len, ""), "at least one symbol"),
        ((len, range(50_000)), "MAX_QUERIED_SYMBOLS"),
        ((len, "ab", 2), "tolerance must be"),
        ((am.worlds.tomita(1),), "use extract"),
        ((HIDDEN, "xy"), "omit it"),
        ((ProbabilisticAutomaton({0: {(0, 0): (0, 1)}}, has_actions=True),), "has actions"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(am.AutomataError, match=message):
        extract_probabilistic(*arguments)

"""Automata with hidden states: the kernels, the model, and their search in `infer`."""

import itertools
import math
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata._core.stochastic.expected_counts import compute_expected_counts, sum_log_rising
from automata.cli import main
from automata.stochastic import END, HiddenAutomaton

WORDS = st.lists(st.integers(0, 1), max_size=3)


def create_random_model(seed, size=3):
    rng = np.random.default_rng(seed)
    outcomes = rng.dirichlet(np.ones(2 * size + 1), size)
    transitions = outcomes[:, :-1].reshape(size, 2, size).transpose(1, 0, 2)
    return HiddenAutomaton((0, 1), rng.dirichlet(np.ones(size)), transitions, outcomes[:, -1])


def create_sticky_model():
    emissions = np.array([[0.6, 0.25, 0.1], [0.1, 0.25, 0.6]])
    transitions = emissions.T[:, :, None] * np.array([[0.95, 0.05], [0.05, 0.95]])
    return HiddenAutomaton("abc", [0.5, 0.5], transitions, [0.05, 0.05])


def enumerate_paths(model, word):
    for path in itertools.product(range(model.size), repeat=len(word) + 1):
        steps = list(zip(word, path, path[1:], strict=False))
        probability = math.prod(model.transitions[step] for step in steps)
        yield steps, model.start[path[0]] * probability * model.ends[path[-1]]


@given(st.integers(0, 100), WORDS)
def test_kernels_match_path_enumeration(seed, word):
    model = create_random_model(seed)
    total = sum(probability for _, probability in enumerate_paths(model, word))
    assert model.score([word]) == pytest.approx(math.log(total))

    expected = np.zeros((2, 3, 3))
    for steps, probability in enumerate_paths(model, word):
        for step in steps:
            expected[step] += 2 * probability / total
    weights = np.zeros((4, 8, 8), np.float32)
    weights[:2, :3, :3], weights[2, :3, 0] = model.transitions, model.ends
    weights[3, 0, :3] = model.start
    labels = np.array([3, *word, 2], np.int32)
    arguments = weights, labels, np.array([0, len(labels)]), np.array([0]), np.array([2.0])
    counts, log_likelihood, _ = compute_expected_counts(*arguments, 0, None)
    assert counts[:2, :3, :3] == pytest.approx(expected, abs=1e-4)
    assert log_likelihood == pytest.approx(2 * math.log(total), abs=1e-4)
    assert compute_expected_counts(*arguments, 0.1, None)[1] <= log_likelihood + 1e-4


def test_beam_preserves_total_count_of_long_sequence():
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(8, 0.5), (1, 8)).astype(np.float32)
    arguments = np.zeros(2_000, np.int32), np.array([0, 2_000]), np.array([0]), np.ones(1)
    assert compute_expected_counts(weights, *arguments, 0.02, None)[0].sum() > 1_800


def test_sum_log_rising_matches_product():
    assert sum_log_rising(0.5, np.array([2.0, 1.0])) == pytest.approx(math.log(0.5 * 1.5 * 0.5))


def test_predictions_scores_and_samples_agree():
    model = create_random_model(1)
    steps = model.score_steps([[0, 1]])[0]
    assert model.predict_next([0])[1] == pytest.approx(math.exp(steps[1]))
    assert model.predict_next([0, 1])[END] == pytest.approx(math.exp(steps[2]))
    assert sum(model.predict_next([0], steps=3).values()) == pytest.approx(1)
    frequency = list(map(list, model.sample(20_000))).count([0, 1]) / 20_000
    assert frequency == pytest.approx(math.exp(steps.sum()), abs=0.005)
    assert max(map(len, model.sample(100, 2))) == 2
    assert model.score([[0, "unknown"]]) == -np.inf


@pytest.mark.parametrize("ends", [[0.5], [-0.5], [0.25, 0.25], [np.nan]])
def test_invalid_probabilities_are_rejected(ends):
    with pytest.raises(am.AutomataError, match="ends"):
        HiddenAutomaton("a", [1], [[[0.75]]], ends)


def test_infer_selects_hidden_states_for_hmm(tmp_path, capsys):
    source = create_sticky_model()
    result = am.infer(source.sample(600))
    model, test = result.model, source.sample(500, seed=1)
    assert (result.representation, model.size) == ("hidden_automaton", 2)
    assert result.candidates["probabilistic_automaton"].model.score(test) < model.score(test)
    assert result.generalizes == (result.total_bits < 0.9 * result.baseline_bits)
    assert 0.4 < result.estimate_accuracy() < 0.6
    assert all(edge["support"] for *_, edge in model.to_networkx().edges(data=True))
    assert pickle.loads(pickle.dumps(model)) == model

    path = str(tmp_path / "model.json")
    am.save(model, path)
    assert am.load(path) == model
    with pytest.raises(SystemExit, match="0"):
        main(["run", path, "a", "a"])
    assert "Next: a" in capsys.readouterr().out


def test_hidden_states_do_not_compress_independent_events():
    rng = np.random.default_rng(0)
    log = [rng.integers(3, size=rng.geometric(0.1) - 1).tolist() for _ in range(200)]
    result = am.infer(log, "hidden_automaton", effort=0.1)
    assert result.total_bits > result.baseline_bits
    assert not result.generalizes


def test_deterministic_log_keeps_its_automaton():
    log = [["order", "pay", "ship", "pay"]] * 70 + [["order", "remind", "pay", "ship"]] * 30
    assert "hidden_automaton" not in am.infer(log).candidates
    assert am.infer(log, effort=2).representation != "hidden_automaton"


def test_stop_skips_hidden_states():
    stop = threading.Event()
    stop.set()
    log = create_sticky_model().sample(50)
    assert am.infer(log, stop=stop).stopped_by == "interrupt"
    with pytest.raises(am.LimitError, match="no hidden_automaton"):
        am.infer(log, "hidden_automaton", stop=stop)

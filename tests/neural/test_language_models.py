import threading
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import neural
from automata._core.data.prefix_tree import build_tree
from automata.neural import language_model
from automata.neural.training_forest import LabelledTree, TrainingForest
from automata.stochastic import END, ProbabilisticAutomaton, compute_distance

SOURCE = ProbabilisticAutomaton(
    {
        0: {"a": (1, 0.7), "b": (0, 0.2), END: 0.1},
        1: {"a": (2, 0.2), "b": (0, 0.7), END: 0.1},
        2: {"a": (0, 0.9), END: 0.1},
    }
)


@pytest.fixture(scope="module")
def model():
    return neural.train(SOURCE.sample(2000), restarts=0)


def predict_reference(network, prefix):
    weights = np.exp(network.scores(prefix))
    return weights / weights.sum()


def score_reference(network, sequence):
    codes = [*network.actions.encode(sequence), -1]
    return [np.log(predict_reference(network, sequence[:i])[code]) for i, code in enumerate(codes)]


@settings(max_examples=15)
@given(
    st.lists(st.lists(st.text("abc", max_size=5), min_size=1, max_size=9), min_size=1, max_size=3)
)
def test_batch_loss_and_gradient_count_every_sequence(batches):
    trees = []
    for words in batches:
        data = am.Sample([(word, True) for word in words], "abc")
        parents, incoming, nodes = build_tree(data.action_codes, data.offsets, 3)
        ends = np.pad(nodes, (1, 0))[np.where(np.diff(data.offsets), data.offsets[1:], 0)]
        labels = np.r_[data.action_codes, [3] * len(words)]
        trees.append(LabelledTree(parents, incoming, np.r_[parents[nodes], ends], labels))
    forest = TrainingForest(trees, 3, 4, second_order=True)
    rng = np.random.default_rng(0)
    trainer = forest.create_trainer(5, rng, None)
    trainer.weights[3][:] *= 10
    directions = [rng.normal(size=array.shape) for array in trainer.weights]

    def compute_loss(step):
        weights = [a + step * b for a, b in zip(trainer.weights, directions, strict=True)]
        network = neural.Network("abc", forest.build_layers(weights, 1))
        return -sum(sum(score_reference(network, word)) for word in batches[-1])

    mean_loss = trainer.run_epoch(1, 0, 0, 0, len(batches) - 1)
    assert mean_loss * len(trees[-1].target_labels) == pytest.approx(compute_loss(0), rel=1e-4)
    slope = sum((a * b).sum() for a, b in zip(trainer.gradients, directions, strict=True))
    assert slope == pytest.approx((compute_loss(1e-6) - compute_loss(-1e-6)) / 2e-6, abs=1e-2)


def test_trained_model_approximates_its_source(model):
    assert compute_distance(SOURCE, model, "kl", episodes=1000) < 0.01
    assert model.predict_next("aa")["a"] == pytest.approx(0.9, abs=0.05)
    assert neural.extract_probabilistic(model, max_queries=20_000).model.size == 3


def test_samples_follow_scores(model):
    sequences = list(map("".join, model.sample(4000)))
    for word in ("", "a", "ab", "ba"):
        assert sequences.count(word) / 4000 == pytest.approx(np.exp(model.score([word])), abs=0.015)
    assert max(map(len, model.sample(100, 3))) == 3
    assert model.sample(5, seed=1) == model.sample(5, seed=1) != model.sample(5, seed=2)
    assert model.sample(0) == []


@pytest.mark.parametrize("chunk_size", [1, 4, 1000])
def test_scores_match_reference_for_any_chunk_size(model, chunk_size, monkeypatch):
    monkeypatch.setattr(language_model, "_MAX_CHUNK_VALUES", chunk_size * (model.size + 2))
    words = ["", "ab", "", "abaabbbaba", "a", "b", "ab", "bbbbb", ""]
    for word, scores in zip(words, model.score_steps(words), strict=True):
        assert scores == pytest.approx(score_reference(model.network, word))
    expected = [predict_reference(model.network, word) for word in words]
    assert model.predict_batch(words) == pytest.approx(np.array(expected))


def test_unknown_symbol_scores_minus_infinity(model):
    steps = model.score_steps(["azb"])[0]
    assert steps[1] == -np.inf
    assert steps[[0, 2, 3]] == pytest.approx(score_reference(model.network, "ab"))
    with pytest.raises(am.AutomataError, match="unknown symbol 'z'"):
        model.predict_batch(["az"])


def test_forecast_sums_over_continuations(model):
    forecast = model.predict_next("b", steps=3)
    words = ["b" + "".join(word) + "a" for word in product("ab", repeat=2)]
    expected = sum(np.exp(scores[1:-1].sum()) for scores in model.score_steps(words))
    assert (forecast["a"], sum(forecast.values())) == pytest.approx((expected, 1))
    with pytest.raises(am.LimitError, match="steps must be at most"):
        model.predict_next(steps=50)


def test_single_long_sequence_is_split_into_windows():
    model = neural.train(["abc" * 2000], restarts=0, epochs=60)
    assert len(model.validation_losses) == len(model.losses) > 0
    assert model.predict_next("abc" * 500 + "a")["b"] > 0.95


def test_few_sequences_of_one_symbol():
    model = neural.train(["aa", "aa", "aa", "aaa"], restarts=0, schedule="constant")
    assert not len(model.validation_losses)
    assert model.predict_next("aa")[END] == pytest.approx(0.75, abs=0.05)


def test_training_is_deterministic_and_can_be_stopped():
    sequences = SOURCE.sample(30)
    models = [neural.train(sequences, epochs=5, seed=seed) for seed in (0, 0, 1)]
    assert models[0] == models[1] != models[2]
    (stop := threading.Event()).set()
    assert not len(neural.train(sequences, stop=stop).losses)


def test_invalid_use_raises(model):
    for call, message in [
        (lambda: neural.train(["ab"], schedule="adaptive"), "needs labelled data"),
        (lambda: neural.train(["ab", "b"], rate=1e30), "diverged"),
        (lambda: neural.train([[0.5, 1.5, 2.5]]), "real numbers"),
        (lambda: neural.extract(model), "extract_probabilistic"),
        (lambda: neural.LanguageModel(neural.from_machine(am.worlds.tomita(1))), "one score per"),
    ]:
        with pytest.raises(am.AutomataError, match=message):
            call()


def test_plot_shows_both_losses(model):
    training, held_out = neural.plot_training(model).axes[0].lines
    assert training.get_ydata() == pytest.approx(model.losses)
    assert held_out.get_ydata() == pytest.approx(model.validation_losses)

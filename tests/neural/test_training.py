import json
import pickle
import threading
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import neural, worlds
from automata.neural.schedules import SCHEDULES
from automata.neural.training import TrainingData
from automata.runtime import limits

TOMITA_RULES = [
    lambda word: "0" not in word,
    lambda word: word == "10" * (len(word) // 2),
    lambda word: (
        not any(
            len(ones) % 2 and any(len(zeros) % 2 for zeros in word[position:].split("1"))
            for ones, position in iterate_runs_of_ones(word)
        )
    ),
    lambda word: "000" not in word,
    lambda word: word.count("0") % 2 == word.count("1") % 2 == 0,
    lambda word: (word.count("0") - word.count("1")) % 3 == 0,
    lambda word: word.count("10") <= 1,
]


def iterate_runs_of_ones(word):
    position = 0
    for ones in word.split("0"):
        position += len(ones) + 1
        yield ones, position - 1


def create_tomita_sample(number):
    return worlds.balanced_sample(worlds.tomita(number), seed=number)


@pytest.fixture(scope="module")
def trained_network():
    return neural.train(create_tomita_sample(3))


@pytest.mark.parametrize("number", range(1, 8))
def test_tomita_automata_match_their_definitions(number):
    model = worlds.tomita(number)
    assert model.minimize().size == model.size
    for length in range(9):
        for word in map("".join, product("01", repeat=length)):
            assert model.classify(word) == TOMITA_RULES[number - 1](word), word


def test_balanced_sample_is_uniform_and_includes_rare_words():
    sparse_sample = worlds.balanced_sample(worlds.tomita(2), 1, 400)
    assert sum(label for _, label in sparse_sample) == 201
    assert worlds.tomita(2).score(sparse_sample) == 1
    model = worlds.tomita(4)
    draws = [worlds.balanced_sample(model, 1, 4, seed=seed)[-1][0] for seed in range(390)]
    counts = np.unique(draws, axis=0, return_counts=True)[1]
    assert len(counts) == 13
    assert 15 <= counts.min() <= counts.max() <= 48


def compute_reference_loss(data, weights, gain):
    matrices, biases, start, head, head_biases = weights
    total = 0
    for word, label in dict(data).items():
        state = 1 / (1 + np.exp(-gain * start))
        for code in data.actions.encode(word):
            state = 1 / (
                1 + np.exp(-gain * (matrices[code % len(matrices)] @ state + biases[code]))
            )
        scores = head @ state + head_biases
        if len(data.labels) == 2:
            scores = np.append(0, scores)
        total += np.logaddexp.reduce(scores) - scores[data.labels.code(label)]
    return total


@pytest.mark.parametrize("portable", "01")
@settings(max_examples=25)
@given(
    st.dictionaries(st.text("abc", max_size=6), st.integers(0, 3), min_size=2, max_size=30).filter(
        lambda words: len(set(words.values())) > 1
    ),
    st.sampled_from([1, 5, 16, 19, 35]),
    st.booleans(),
    st.floats(0.5, 2),
)
def test_loss_and_gradient_match_reference(portable, words, units, second_order, gain):
    data = am.Sample(words, "abc")
    rng = np.random.default_rng(units)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOMATA_PORTABLE", portable)
        training_data = TrainingData(data, second_order)
        trainer = training_data.create_trainer(units, rng, None)
    trainer.weights[3][:] *= 10
    weights = [array.astype(float) for array in trainer.weights]
    loss, n_errors = trainer.compute_loss(gain)
    assert loss * len(words) == pytest.approx(compute_reference_loss(data, weights, gain), rel=1e-4)
    network = training_data.build_network(weights, gain)
    assert n_errors == sum(network.classify(word) != label for word, label in words.items())
    trainer.run_epoch(gain, learning_rate=0, noise=0, l1_penalty=0)
    for index, gradients in enumerate(trainer.gradients):
        direction = rng.normal(size=gradients.shape)
        losses = [
            compute_reference_loss(
                data,
                [*weights[:index], weights[index] + step * direction, *weights[index + 1 :]],
                gain,
            )
            for step in (1e-6, -1e-6)
        ]
        assert (gradients * direction).sum() == pytest.approx(
            (losses[0] - losses[1]) / 2e-6, rel=2e-3, abs=2e-3
        )


@pytest.mark.parametrize("number", range(1, 8))
def test_trained_network_is_certified_equal_to_language(number):
    result = neural.extract(neural.train(create_tomita_sample(number)))
    assert result.verdict == "certified"
    assert result.model == worlds.tomita(number)
    assert result.network.training.n_states == result.model.size


def test_elman_network_has_single_recurrent_matrix():
    network = neural.train(create_tomita_sample(4), architecture="elman")
    assert network.layers[0].recurrent.ndim == 2
    assert neural.verify(network, worlds.tomita(4)).verdict == "certified"


def test_training_accepts_arbitrary_symbols_and_labels():
    actions = [("up", 1), None, 2.5]
    transitions = {
        state: {action: (state + offset) % 3 for offset, action in enumerate(actions)}
        for state in range(3)
    }
    target = am.Moore(transitions, {0: "zero", 1: (1,), 2: None})
    result = neural.extract(neural.train(worlds.balanced_sample(target, 10, 8)))
    assert result.verdict == "certified"
    assert am.equivalent(result.model, target)


def test_training_on_traces_gives_mealy_machine():
    world = worlds.register(2)
    network = neural.train(worlds.sample(world, 60, 12))
    result = neural.extract(network)
    assert (result.verdict, result.model.representation) == ("certified", "mealy")
    assert am.equivalent(result.model, world)
    assert network.run(world.actions * 50) == world.run(world.actions * 50)
    with pytest.raises(am.AutomataError, match="empty word"):
        network.classify([])


def test_restarts_reduce_regularization_for_long_dependency():
    traces = worlds.sample(worlds.latch(2), 200, 20)
    options = {"units": 16, "epochs": 600}
    assert not neural.train(traces, restarts=0, **options).training.fitted
    assert neural.train(traces, **options).training.fitted


@pytest.mark.parametrize("architecture", ["second_order", "elman"])
@pytest.mark.parametrize("representation", ["dfa", "moore", "mealy"])
def test_inserted_rules_give_certified_network(representation, architecture):
    target = worlds.random_machine(representation, 12, "ab", "xyz", seed=1)
    if representation == "mealy":
        data = worlds.sample(target, 100, 15)
    else:
        data = worlds.balanced_sample(target, 40, 12)
    network = neural.train(data, architecture=architecture, epochs=2, gain=2, insert_rules=True)
    assert (network.training.has_inserted_rules, network.training.n_runs) == (True, 3)
    assert "rules inserted from infer" in repr(network)
    assert neural.verify(network, target).verdict == "certified"
    assert neural.Network.from_dict(network.to_dict()).training.has_inserted_rules


def test_rules_are_inserted_only_if_they_fit_and_generalize():
    data = create_tomita_sample(3)
    assert neural.train(data, epochs=2, units=20, insert_rules=True).training.has_inserted_rules
    assert not neural.train(data, epochs=2, units=3, insert_rules=True).training.has_inserted_rules
    assert not neural.train(data, epochs=2).training.has_inserted_rules
    labels = np.random.default_rng(0).random(20) < 0.5
    random_data = am.Sample(zip([word for word, _ in data][::7], labels.tolist(), strict=False))
    assert not neural.train(random_data, epochs=2, insert_rules=True).training.has_inserted_rules


def test_long_trace_does_not_overflow():
    data = worlds.sample(worlds.parity(), 1, 5000)
    network = neural.train(data, gain=8, epochs=5, restarts=0)
    assert np.isfinite(network.training.losses).all()


def test_gain_follows_each_schedule():
    networks = {
        name: neural.train(
            create_tomita_sample(4), schedule=name, epochs=300, restarts=0, certify=False
        )
        for name in SCHEDULES
    }
    runs = {name: network.training for name, network in networks.items()}
    assert set(runs["constant"].gains) == set(runs["noisy"].gains) == {1}
    assert np.diff(runs["fixed_step"].gains) == pytest.approx(0.005)
    adaptive = runs["adaptive"]
    has_increased = np.diff(adaptive.gains) > 0
    assert adaptive.gains[-1] > 5
    assert (adaptive.losses[:-1][has_increased] < 0.02).all()


def test_training_is_deterministic_for_seed(trained_network):
    assert neural.train(create_tomita_sample(3)).to_dict() == trained_network.to_dict()
    assert neural.train(create_tomita_sample(3), seed=1).to_dict() != trained_network.to_dict()


def test_unfitted_network_reports_error_count():
    data = create_tomita_sample(5)
    network = neural.train(data, epochs=3, restarts=1)
    n_errors = sum(network.classify(word) != label for word, label in data)
    assert (network.training.fitted, network.training.n_errors) == (False, n_errors)
    assert f"did not fit its data: {n_errors} of {len(data)}" in repr(network)
    assert "did not fit" in str(neural.extract(network, effort=0.1))


def test_cancellation_returns_best_network():
    stop = threading.Event()
    stop.set()
    for network in (
        neural.train(create_tomita_sample(5), stop=stop),
        neural.train(create_tomita_sample(5), timeout=0),
    ):
        n_errors = sum(network.classify(word) != label for word, label in create_tomita_sample(5))
        assert network.training.epochs <= 1
        assert network.training.n_errors == n_errors > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 1e30}, "diverged in epoch 1"),
        ({"rate": float("nan")}, "rate must be a number above 0"),
        ({"noise": -1}, "noise must be"),
        ({"gain": "high"}, "gain must be"),
        ({"units": 0}, "units must be at least 1"),
        ({"units": 10**6}, "exceeds the limit"),
        ({"schedule": "fast"}, "unknown schedule"),
        ({"architecture": []}, "unknown architecture"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(am.AutomataError, match=message):
        neural.train(create_tomita_sample(1), **options)


def test_invalid_data_raises(monkeypatch, trained_network):
    for data, message in [
        (am.Sample([("a", 1)], labels=[0, 1]), "two distinct labels"),
        (am.Sample([]), "two distinct labels"),
        (am.Sample([("a", 1), ("a", 0)]), "is labelled"),
        ([("a", 1)], "holds pairs"),
        ("ab", "expected Traces or a Sample"),
        ([], "or unlabelled sequences"),
    ]:
        with pytest.raises(am.AutomataError, match=message):
            neural.train(data)
    with pytest.raises(am.AutomataError, match="unknown action '2'"):
        trained_network.classify("012")
    monkeypatch.setattr(limits, "MAX_TRAINED_VALUES", 1000)
    with pytest.raises(am.LimitError, match="distinct prefixes"):
        neural.train(create_tomita_sample(1))


def test_save_round_trip_omits_training_data(trained_network, tmp_path):
    am.save(trained_network, tmp_path / "net.json.gz")
    loaded = am.load(tmp_path / "net.json.gz")
    assert loaded.data is None
    for copy in (loaded, pickle.loads(pickle.dumps(trained_network))):
        assert copy.to_dict() == trained_network.to_dict()
        assert copy.scores("0110") == trained_network.scores("0110")
        assert neural.extract(copy).model == worlds.tomita(3)


INVALID_VALUES = st.sampled_from(
    [None, -1, 1e400, 10**400, "x", [], [[]], [1, [2]], {}, [[[[1.0]]]], True]
)


@given(st.data())
def test_corrupted_fields_load_or_raise(trained_network, data):
    fields = container = json.loads(json.dumps(trained_network.to_dict()))
    while True:
        key = data.draw(
            st.sampled_from(
                list(container if isinstance(container, dict) else range(len(container)))
            )
        )
        if not (
            isinstance(container[key], dict | list)
            and container[key]
            and data.draw(st.integers(0, 3))
        ):
            break
        container = container[key]
    if data.draw(st.booleans()):
        del container[key]
    else:
        container[key] = data.draw(INVALID_VALUES)
    try:
        network = neural.Network.from_dict(fields)
    except am.AutomataError:
        return
    assert network.classify(network.actions * 3) in network.labels


def test_plots_show_every_state_and_epoch(trained_network):
    axes = neural.plot_states(neural.extract(trained_network)).axes[0]
    assert len(axes.collections) == 5 + 1
    assert sum(len(artist.get_offsets()) for artist in axes.collections[:5]) == len(
        am.data.PrefixTree.from_data(trained_network.data)
    )
    losses, gains = (
        artist.lines[0].get_ydata() for artist in neural.plot_training(trained_network).axes
    )
    assert losses == pytest.approx(trained_network.training.losses, abs=1e-9)
    assert gains == pytest.approx(trained_network.training.gains)

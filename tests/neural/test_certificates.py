import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import neural, worlds
from automata._core.neural.interval_bounds import IntervalPropagator
from automata._core.neural.rnn_forward import CELLS
from automata.neural import Layer, Network, certificate_checker
from automata.neural.certificates import find_certificate
from automata.neural.clustering import build_grid_tables, build_merged_tables
from automata.neural.extraction import METHODS
from automata.neural.layers import N_GATES

SEEDS = st.integers(0, 2**32)


def compute_sigmoid(values):
    return (1 + np.tanh(values / 2)) / 2


def run_reference_step(network, states, actions, dtype=np.float64):
    """Return the next hidden states and the scores of a batch, computed in `dtype`."""
    functions = {"sigmoid": compute_sigmoid, "tanh": np.tanh, "relu": lambda values: values.clip(0)}
    vectors = np.eye(len(network.actions)) if network.embedding is None else network.embedding
    inputs = vectors[actions].astype(dtype)
    remaining_state = states.astype(dtype)
    layer_states = []
    for layer in network.layers:
        n_units = layer.n_units
        previous_state, remaining_state = np.split(remaining_state, [len(layer.initial)], axis=1)
        sums = inputs @ layer.weights.T.astype(dtype) + layer.biases.astype(dtype)

        def compute_hidden_sums(units, layer=layer):
            if layer.recurrent is None:
                return 0
            recurrent_weights = (
                layer.recurrent[actions] if layer.recurrent.ndim == 3 else layer.recurrent
            )
            products = (recurrent_weights.astype(dtype) @ units[..., None])[..., 0]
            return products + layer.recurrent_biases.astype(dtype)

        hidden_sums = compute_hidden_sums(previous_state[:, :n_units])
        if layer.cell == "lstm":
            input_gate, forget_gate, candidate, output_gate = np.split(
                sums + hidden_sums, 4, axis=1
            )
            retained_state = compute_sigmoid(forget_gate) * previous_state[:, n_units:]
            cell_state = retained_state + compute_sigmoid(input_gate) * np.tanh(candidate)
            current = np.hstack([compute_sigmoid(output_gate) * np.tanh(cell_state), cell_state])
        elif layer.cell.startswith("gru"):
            reset_gate, update_gate, _ = np.split(compute_sigmoid(sums + hidden_sums), 3, axis=1)
            reset_sums = (
                reset_gate * hidden_sums[:, 2 * n_units :]
                if layer.cell == "gru"
                else compute_hidden_sums(reset_gate * previous_state)[:, 2 * n_units :]
            )
            current = (1 - update_gate) * np.tanh(
                sums[:, 2 * n_units :] + reset_sums
            ) + update_gate * previous_state
        else:
            current = functions.get(layer.cell, lambda values: values)(
                (layer.gain or 1) * (sums + hidden_sums)
            )
        layer_states.append(current[:, : len(layer.initial)])
        inputs = current[:, :n_units]
    return np.hstack(layer_states), inputs


def compute_reference_labels(scores):
    return scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)


def create_random_network(rng, cell, max_units=3, recurrent_scale=0.5):
    n_actions, width = rng.integers(1, 4, 2)
    embedding = 2 * rng.normal(size=(n_actions, width))
    layers = []
    for _ in range(rng.integers(1, 3)):
        n_units = rng.integers(1, max_units + 1)
        n_rows = n_units * N_GATES.get(cell, 1)
        action_axis = [n_actions] if rng.integers(2) else []
        shapes = (
            (n_rows, width),
            n_rows,
            (*action_axis, n_rows, n_units),
            n_rows,
            2 * n_units if cell == "lstm" else n_units,
        )
        arrays = [rng.normal(size=shape) for shape in shapes]
        arrays[2] *= recurrent_scale / np.sqrt(n_units)
        if cell in N_GATES:
            # In every gated cell, the second gate retains the previous value.
            arrays[1][n_units : 2 * n_units] -= 2 / recurrent_scale
        layers.append(Layer(cell, *arrays, gain=3 if cell == "sigmoid" else None))
        width = n_units
    for head_cell in [*rng.choice(["relu", "tanh", "sigmoid"], rng.integers(2)), "identity"]:
        n_units = rng.integers(1, 4)
        layers.append(
            Layer(str(head_cell), rng.normal(size=(n_units, width)), rng.normal(size=n_units) / 4)
        )
        width = n_units
    # Centered scores make it likely that more than one label occurs.
    network = Network(range(n_actions), layers, embedding=embedding)
    mean_scores = np.mean([network.scores([action] * 3) for action in range(n_actions)], axis=0)
    layers[-1] = replace(layers[-1], biases=rng.normal(layers[-1].biases - mean_scores, 1e-3))
    return Network(range(n_actions), layers, embedding=embedding)


def create_perturbed_network(rng):
    representation = rng.choice(["dfa", "moore", "mealy"])
    model = worlds.random_machine(
        representation, rng.integers(2, 6), "ab", "xyz", seed=rng.integers(999)
    )
    network = neural.from_machine(model, rng.uniform(3, 10))
    noise_scale = rng.uniform(0, 0.15)
    recurrent_layer, head = network.layers
    recurrent_layer = replace(
        recurrent_layer, recurrent=rng.normal(recurrent_layer.recurrent, noise_scale)
    )
    head = replace(head, weights=rng.normal(head.weights, noise_scale))
    return Network(
        "ab", [recurrent_layer, head], network.labels, is_system=network.is_system
    ), model


def assert_outputs_agree(network, model, rng, dtype):
    """Compare all short words, each extended by repetition and by random symbols."""
    targets, outputs, initial_label = network.encode_model(model)
    assert initial_label == network.initial_label
    n_actions = len(network.actions)
    short_words = np.array(list(product(range(n_actions), repeat=6 if n_actions < 3 else 4)))
    for words in (
        np.tile(short_words, 12),
        np.hstack([short_words, rng.integers(n_actions, size=(len(short_words), 40))]),
    ):
        hidden_states, states = network.start.repeat(len(words), 0), np.zeros(len(words), int)
        for actions in words.T:
            hidden_states, scores = run_reference_step(network, hidden_states, actions, dtype)
            assert (compute_reference_labels(scores) == outputs[states, actions]).all()
            states = targets[states, actions]


@pytest.mark.parametrize("portable", "01")
@settings(max_examples=40)
@given(SEEDS, st.sampled_from(CELLS))
def test_forward_kernel_matches_reference(portable, seed, cell):
    rng = np.random.default_rng(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOMATA_PORTABLE", portable)
        network = create_random_network(rng, cell, 20)
    word = rng.integers(len(network.actions), size=6)
    state = network.start
    labels = []
    for action in word:
        state, scores = run_reference_step(network, state, [action])
        labels.append(compute_reference_labels(scores)[0])
    assert network.state(word) == pytest.approx(state[0], abs=1e-11)
    assert network.scores(word) == pytest.approx(scores[0], abs=1e-11)
    assert network.run(word) == labels


@given(SEEDS, st.sampled_from(CELLS), st.integers(0, 60))
def test_batching_does_not_change_results(seed, cell, n_words):
    rng = np.random.default_rng(seed)
    network = create_random_network(rng, cell, 20)
    words = rng.integers(len(network.actions), size=(n_words, 5), dtype=np.int32)
    final_states, labels = network.run_batch(network.start.repeat(n_words, axis=0), words)
    assert labels.shape == words.shape
    for row, word in enumerate(words):
        final_state, single_labels = network.run_batch(network.start, word[None])
        assert (final_state[0].tolist(), single_labels[0].tolist()) == (
            final_states[row].tolist(),
            labels[row].tolist(),
        )


@given(SEEDS, st.sampled_from(CELLS), st.sampled_from([0, 1e-3, 1]))
def test_checker_bounds_are_sound_in_float32_and_float64(seed, cell, radius):
    rng = np.random.default_rng(seed)
    network = create_random_network(rng, cell, 8, recurrent_scale=3)
    center = rng.normal(size=network.state_size)
    points = (center + radius * rng.normal(size=(50, len(center))).clip(-1, 1)).astype("f")
    box = np.stack([points.min(axis=0), points.max(axis=0)], axis=1)[None].astype(float)
    bounds = certificate_checker._bound_step(network, box, 0, all_higher_gains=False)
    for dtype in (np.float32, np.float64):
        for values, interval in zip(
            run_reference_step(network, points, [0] * 50, dtype), bounds, strict=True
        ):
            assert ((interval[..., 0] <= values) & (values <= interval[..., 1])).all()


def certify_random_network(seed, cell):
    """Check any certificate found; return whether one exists for a model of several states."""
    rng = np.random.default_rng(seed)
    if cell is None:
        network, model = create_perturbed_network(rng)
    else:
        network = create_random_network(rng, cell, recurrent_scale=rng.choice([0.3, 1, 4]))
        if (tables := build_grid_tables(network, 4, 500, None)) is None:
            return False
        model = network.build_machine(*tables)
    if (certificate := find_certificate(network, model, effort=0.1)) is None:
        return False
    assert certificate.check(network)
    assert_outputs_agree(network, model, rng, rng.choice([np.float32, np.float64]))
    return model.size > 1


@given(SEEDS, st.sampled_from([None] * 4 + list(CELLS)))
def test_certified_network_agrees_with_automaton(seed, cell):
    certify_random_network(seed, cell)


@pytest.mark.parametrize("cell", [None, *CELLS])
def test_random_networks_cover_both_certification_outcomes(cell):
    assert {certify_random_network(seed, cell) for seed in range(24)} == {True, False}


@given(SEEDS, st.sampled_from(CELLS))
def test_checker_accepts_propagator_boxes(seed, cell):
    network = create_random_network(np.random.default_rng(seed), cell)
    if tables := build_grid_tables(network, 4, 500, None):
        model = network.build_machine(*tables)
        state_size = network.state_size
        targets, outputs, initial_label = network.encode_model(model)
        propagator = IntervalPropagator(
            network.compiled_rnn,
            2 * certificate_checker.compute_roundoff(network),
            2 * certificate_checker.SLACK,
            all_higher_gains=False,
        )
        start = certificate_checker.compute_initial_box(
            network, all_higher_gains=False, slack=2 * certificate_checker.SLACK
        )
        search_options = np.ones(state_size), np.zeros(state_size, np.uint8), 2, 300
        if arrays := propagator.find_boxes(
            start, initial_label, targets, outputs, *search_options, None
        ):
            assert neural.Certificate(model, *arrays).flaw(network) is None


@settings(max_examples=40)
@given(st.sampled_from(["dfa", "moore", "mealy", "pomdp"]), st.integers(1, 30), SEEDS)
def test_compile_and_extract_round_trip_is_certified(representation, size, seed):
    model = worlds.random_machine(representation, size, "abc", "xyz", seed=seed)
    result = neural.extract(neural.from_machine(model))
    assert result.verdict == "certified"
    assert am.equivalent(result.model, model)
    assert result.model == result.model.minimize()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", [worlds.tomita(3), worlds.tomita(5), worlds.register(2)])
def test_each_method_recovers_compiled_machine(method, model):
    result = neural.extract(neural.from_machine(model), method=method)
    assert (result.method, result.verdict) == (method, "certified")
    assert am.equivalent(result.model, model)


def test_merging_refines_with_counterexamples():
    # The data has no three consecutive zeros, so the first automaton accepts every word.
    network = neural.from_machine(worlds.tomita(4))
    words = ["0101", "1001"]
    result = neural.extract(network, words, method="merging")
    assert result.verdict == "certified"
    assert am.equivalent(result.model, worlds.tomita(4))


@given(st.integers(1, 12), SEEDS)
def test_merged_tables_are_consistent_with_traces(size, seed):
    traces = worlds.sample(worlds.random_machine("mealy", size, seed=seed), 20, 10, seed=seed)
    tables = build_merged_tables(traces, 500, None)
    merged = am.Mealy.from_arrays(traces.actions, traces.observations, *tables)
    for episode in traces:
        actions, observations = zip(*episode, strict=True)
        assert merged.run(actions) == list(observations)


def test_merging_returns_none_above_max_states():
    assert build_merged_tables(worlds.sample(worlds.register(3), 50, 20), 3, None) is None


@pytest.fixture(scope="module")
def certified_result():
    return neural.extract(neural.train(worlds.balanced_sample(worlds.tomita(3))))


def test_checker_rejects_each_corrupted_entry(certified_result):
    network = certified_result.network
    certificate = certified_result.certificate
    assert certificate.check(network)
    for box in range(len(certificate.boxes)):
        changes = [("states", box, (certificate.states[box] + 1) % 5), ("states", box, -1)]
        other_box = np.flatnonzero(
            certificate.states != certificate.states[certificate.successors[box, 1]]
        )[0]
        changes += [
            ("successors", (box, 1), invalid_value) for invalid_value in (other_box, -1, 10**6)
        ]
        bounds = certificate.boxes[box]
        changes += [
            ("boxes", box, invalid_value)
            for invalid_value in (bounds[:, ::-1], bounds + 0.5, [0, 1], [-np.inf, np.inf], np.nan)
        ]
        for field, index, value in changes:
            array = getattr(certificate, field).copy()
            array[index] = value
            assert not replace(certificate, **{field: array}).check(network), (field, index, value)
    assert "shapes" in replace(certificate, boxes=certificate.boxes[:-1]).flaw(network)


def test_certificate_is_invalid_for_other_model_or_network(certified_result):
    network = certified_result.network
    certificate = certified_result.certificate
    model = certified_result.model
    for state in range(model.size):
        outputs = model.outputs ^ (np.arange(model.size) == state)
        other_model = am.DFA.from_arrays(model.actions, model.labels, model.targets, outputs)
        assert "label" in replace(certificate, model=other_model).flaw(network)
    assert not certificate.check(network.with_gain(0.2))
    assert not certificate.check(neural.from_machine(model))
    assert not certificate.check(neural.from_machine(worlds.register(2)))


def test_certificate_covers_empty_word():
    network = Network("a", [Layer("identity", [[1]], None, [[0]], initial=[-1])])
    certificate = neural.extract(network).certificate
    wrong_model = am.DFA.from_arrays("a", (False, True), certificate.model.targets, [1, 1])
    assert "empty word" in replace(certificate, model=wrong_model).flaw(network)
    assert neural.verify(network, wrong_model).counterexample == ()


def test_margin_below_float32_precision_is_not_certified():
    def build_network(margin):
        return Network("a", [Layer("identity", [[1e4 + margin]], [-1e4], [[0]], initial=[1])])

    universal_dfa = am.DFA({0: {"a": 0}}, {0})
    assert run_reference_step(build_network(1e-4), build_network(0).start, [0], np.float32)[1] == 0
    assert neural.verify(build_network(1e-4), universal_dfa, effort=0.01).verdict == "unknown"
    assert neural.verify(build_network(1), universal_dfa).verdict == "certified"


def test_unbounded_cell_state_is_certified_and_saved(tmp_path):
    counter = Layer("lstm", np.full((4, 1), 50), None, np.zeros((4, 1)))
    result = neural.extract(Network("a", [counter, Layer("identity", [[1]], [-0.3])]))
    assert np.isinf(result.certificate.boxes).any()
    am.save(result.certificate, tmp_path / "proof.json")
    json.loads((tmp_path / "proof.json").read_text(), parse_constant=pytest.fail)
    assert am.load(tmp_path / "proof.json").check(result.network)


# A unit with a self-loop is bistable above gain 4. In Tomita 5, the active unit must also outweigh
# three inactive units, and so must stay above 3/4.
@pytest.mark.parametrize(("number", "expected"), [(1, 4), (5, 4 * np.log(3))])
def test_critical_gain_matches_analytic_value(number, expected):
    model = worlds.tomita(number)
    network = neural.from_machine(model)
    certificate = neural.critical_gain(network, model)
    assert certificate.least_gain == pytest.approx(expected, rel=0.02)
    for factor in (1, 1.5, 100):
        assert_outputs_agree(
            network.with_gain(factor * certificate.least_gain), model, np.random.default_rng(0), "d"
        )
    assert "only for gains" in certificate.flaw(network.with_gain(2))
    assert neural.verify(network.with_gain(2), model, effort=0.1).verdict != "certified"


def test_single_gain_certificate_is_invalid_for_higher_gains():
    # The unit is about 0.6 at gain 1, and approaches 1 as the gain increases.
    unit = Layer("sigmoid", [[0.4]], None, [[0]], initial=[0.4], gain=1)
    result = neural.extract(Network("a", [unit, Layer("identity", [[-1]], [0.8])]))
    assert (result.verdict, result.critical_gain) == ("certified", None)
    assert not replace(result.certificate, least_gain=1).check(result.network)


def test_slow_drift_gives_short_counterexample():
    # Rejects once the count of b exceeds that of a by 300.
    network = Network("ab", [Layer("identity", [[1, -1]], None, [[1]], initial=[300])])
    result = neural.verify(network, am.DFA({0: {"a": 0, "b": 0}}, {0}))
    assert result.counterexample.count("b") - result.counterexample.count("a") == 300
    assert len(result.counterexample) < 320
    assert "the network gives False and the model True" in str(result)


def test_non_regular_network_is_refuted():
    network = Network("()", [Layer("identity", [[1, -1]], None, [[1]])])
    result = neural.extract(network, effort=0.2)
    word = result.counterexample
    assert result.verdict == "refuted"
    assert result.model.classify(word) != network.classify(word)


def test_data_beyond_stored_steps_is_compared(monkeypatch):
    monkeypatch.setattr("automata.neural.hidden_traces._MAX_STORED_STEPS", 10)
    transitions = {
        index: {bit: index + 1 if bit == str(index * index % 7 % 2) else 0 for bit in "01"}
        for index in range(60)
    }
    network = neural.from_machine(am.DFA(transitions, {60}))
    password = "".join(str(index * index % 7 % 2) for index in range(60))
    empty_dfa = am.DFA({0: {"0": 0, "1": 0}}, set())
    result = neural.verify(network, empty_dfa, ["0101", "", "1" * 9, password, "0"], effort=0.001)
    assert result.counterexample == tuple(password)


def test_overflow_raises_and_is_not_a_counterexample():
    network = Network("a", [Layer("relu", [[1]], None, [[2]], initial=[1])])
    with pytest.raises(am.AutomataError, match="diverges"):
        network.classify("a" * 2000)
    assert neural.verify(network, am.DFA({0: {"a": 0}}, {0}), effort=0.3).verdict == "unknown"


def test_timeout_gives_unknown_verdict_or_raises():
    network = neural.from_step(lambda index, _: index + 1, alphabet="a", initial=0, decide=bool)
    assert neural.verify(network, am.DFA({0: {"a": 0}}, {0}), timeout=0).verdict == "unknown"
    with pytest.raises(am.AutomataError, match="timeout occurred before"):
        neural.extract(network, timeout=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda network: neural.extract(worlds.tomita(1)), "expected a network"),
        (lambda network: neural.extract(network, method="best"), "unknown method"),
        (lambda network: neural.extract(network, "words.txt"), "read_data"),
        (lambda network: neural.extract(network, ["012"]), "unknown action '2'"),
        (lambda network: neural.extract(network, [""]), "no symbols"),
        (lambda network: neural.extract(network, effort=0), "effort must be"),
        (lambda network: neural.verify(network, worlds.register(2)), "actions are"),
        (
            lambda network: neural.from_machine(am.Moore({0: {"a": 1}}, {0: 1, 1: 2})),
            "undefined transitions",
        ),
        (lambda network: Layer("lstm", np.ones((6, 2)), None, np.ones((6, 1))), "4 x units"),
        (lambda network: Layer("tanh", [[1]], [1, 2]), r"biases must have the shape \(1,\)"),
        (lambda network: Layer("tanh", [[np.nan]]), "NaN"),
        (lambda network: Network("abc", network.layers), "expects 2 inputs, but receives 3"),
        (lambda network: Network("ab", network.layers[::-1]), "recurrent layers first"),
        (lambda network: Network("ab", network.layers, "xyz"), "labels must have 2 entries"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call(neural.from_machine(worlds.tomita(3)))

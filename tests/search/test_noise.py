"""`infer` with `noise`, `max_errors` and `max_size`, and the noisy solver."""

import json
import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.data import PrefixTree
from automata.search.mdl import MDLObjective, compute_error_bits
from automata.search.noisy_solver import NoisySolver
from automata.search.search_spaces import StateSpace
from tests.helpers import reference


def corrupt_observations(data, rate, seed=0):
    """Return `data` with a fraction `rate` of its observations changed, and their indices."""
    rng = np.random.default_rng(seed)
    observed = data.observation_codes.copy()
    n_symbols = len(data.observations)
    corrupted_indices = np.flatnonzero(rng.random(len(observed)) < rate)
    observed[corrupted_indices] = (
        observed[corrupted_indices] + rng.integers(1, max(2, n_symbols), len(corrupted_indices))
    ) % n_symbols
    alphabets = data.actions, data.observations
    return type(data).from_codes(
        *alphabets, data.action_codes, observed, data.offsets
    ), corrupted_indices


def count_errors_reference(model, data):
    if isinstance(data, am.Sample):
        return sum(model.classify(word) != label for word, label in data)
    predictions = (model.run([action for action, _ in episode]) for episode in data)
    return sum(
        prediction != observation
        for episode, row in zip(data, predictions, strict=True)
        for (_, observation), prediction in zip(episode, row, strict=True)
    )


@given(reference.generate_models(("pomdp", "mealy", "moore"), max_size=5), st.integers(0, 99))
def test_kernel_error_count_matches_reference(source, seed):
    data, _ = corrupt_observations(worlds.sample(source, 30, 5, seed=seed), 0.15, seed)
    tree, observation_counts = PrefixTree.from_majority_vote(data)
    objective = MDLObjective(
        len(data.observation_codes),
        len(data.observations),
        minimizes_total_bits=False,
        max_errors=None,
        max_size=4,
    )
    solver = NoisySolver(
        StateSpace(source.representation, tree), observation_counts, objective, lambda: None, seed
    )
    costs = []
    for _ in range(3):
        solver.run_until(solver.work_done + 30_000)
        costs.append(solver.cost)
        assert solver.cost >> 20 == count_errors_reference(solver.build_best_model(), data)
    assert costs == sorted(costs, reverse=True)


@pytest.mark.parametrize(
    ("n_errors", "n_observed", "n_symbols"), [(0, 9, 2), (3, 20, 2), (5, 5, 4), (7, 100, 9)]
)
def test_error_bits_encode_count_positions_and_values(n_errors, n_observed, n_symbols):
    n_encodings = (
        (n_errors + 1) ** 2 * math.comb(n_observed, n_errors) * (n_symbols - 1) ** n_errors
    )
    assert compute_error_bits(n_errors, n_observed, n_symbols) == pytest.approx(
        math.log2(n_encodings)
    )


def test_outliers_equal_corrupted_steps():
    source = worlds.random_machine("mealy", 12, "abc", "xyz", seed=2)
    clean = worlds.sample(source, 400, 15)
    data, corrupted_indices = corrupt_observations(clean, 0.03)
    result = am.infer(data, noise=True, effort=0.1)
    assert am.equivalent(result.model, source)
    assert [
        15 * outlier.episode + outlier.step for outlier in result.disbelieved
    ] == corrupted_indices.tolist()
    assert len(corrupted_indices)
    for outlier in result.disbelieved:
        assert data[outlier.episode][outlier.step][1] == outlier.observed
        assert clean[outlier.episode][outlier.step][1] == outlier.expected
    assert result.noise_rate == len(corrupted_indices) / 6000
    assert not result.proved_minimal
    assert f"Disbelieved {len(corrupted_indices)} of" in str(result)
    assert len(json.loads(json.dumps(result.to_dict()))["disbelieved"]) == len(corrupted_indices)


@pytest.mark.parametrize("representations", [None, "diversity"])
def test_noisy_register_is_recovered_as_diversity_model(representations):
    data, _ = corrupt_observations(worlds.sample(worlds.register(3), 200, 20), 0.02)
    result = am.infer(data, representations, noise=True, effort=0.1)
    assert result.representation == "diversity"
    assert am.equivalent(result.model, worlds.register(3))


def test_noise_free_data_is_still_proved_minimal():
    traces = worlds.sample(worlds.register(4), 20, 20)
    result = am.infer(traces, noise=True, effort=0.2)
    assert (result.model, result.proved_minimal) == (am.infer(traces).model, True)
    assert (result.disbelieved, result.noise_rate) == ((), 0)


@pytest.fixture(scope="module")
def parity_sample():
    words = ["".join(word) for length in range(7) for word in product("ab", repeat=length)]
    return am.Sample([(word, (word.count("a") % 2 == 0) != (word == "abba")) for word in words])


@pytest.mark.parametrize("options", [{"noise": True}, {"max_errors": 1}, {"max_size": 3}])
def test_flipped_label_is_reported_as_outlier(parity_sample, options):
    result = am.infer(parity_sample, **options)
    assert result.model.size == 2
    assert [parity_sample[outlier.episode] for outlier in result.disbelieved] == [
        (tuple("abba"), False)
    ]


def test_max_errors_and_max_size_are_enforced(parity_sample):
    assert am.infer(parity_sample, max_errors=0).model.score(parity_sample) == 1
    assert am.infer(parity_sample, noise=True, max_size=1).model.size == 1
    assert am.infer(parity_sample, max_errors=70).model.size == 1
    with pytest.raises(am.LimitError, match="within the bounds"):
        am.infer(parity_sample, max_errors=0, max_size=2)


def test_zero_timeout_returns_majority_model():
    data = am.Traces([[("a", 0)], [("a", 1)], [("a", 1)]])
    result = am.infer(data, noise=True, timeout=0)
    assert (result.stopped_by, result.model.run("a")) == ("timeout", [1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": False}, "contradict each other"),
        ({"prove": True}, "contradict each other"),
        ({"max_errors": 0}, "at least 1 errors"),
        ({"noise": True, "prove": True}, "cannot be combined"),
        ({"noise": 0.01}, "rate is estimated"),
        ({"max_size": 0}, "max_size"),
        ({"max_errors": -1}, "max_errors"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    with pytest.raises(am.AutomataError, match=message):
        am.infer(am.Traces([[("a", 0)], [("a", 1)]]), **options)

"""Exact and learned PSRs of stochastic systems."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.stochastic import HMM, POMDP, LinearPSR


def create_float_reset(n_states):
    """Return the float-reset POMDP. Its last state is position 0 right after a reset from there."""
    floats, resets = np.zeros((2, n_states + 1, n_states + 1))
    for state, position in enumerate([*range(n_states), 0]):
        floats[state, max(position - 1, 0)] += 0.5
        floats[state, min(position + 1, n_states - 1)] += 0.5
        resets[state, 0 if position else n_states] = 1
    emissions = [[1, 0]] * n_states + [[0, 1]]
    return POMDP(
        [floats, resets], emissions, start=np.eye(n_states + 1)[0], actions=["float", "reset"]
    )


def compute_prediction_errors(model, true_model, data):
    return abs(
        np.subtract(
            *(
                np.exp(np.concatenate(candidate.score_steps(data)))
                for candidate in (model, true_model)
            )
        )
    )


@pytest.mark.parametrize("n_states", [2, 3, 5, 8, 40])
def test_float_reset_rank_equals_position_count(n_states):
    true_model = create_float_reset(n_states)
    model = LinearPSR.from_pomdp(true_model)
    assert model.rank_ == n_states
    assert compute_prediction_errors(model, true_model, true_model.sample(20, 100)).max() < 1e-9


def test_float_reset_predicts_known_probabilities():
    model = LinearPSR.from_pomdp(create_float_reset(5))
    probabilities = [model.test_probability([("reset", 1)], [("float", 0)] * j) for j in range(9)]
    assert np.array(probabilities) * 128 == pytest.approx([128, 64, 64, 48, 48, 40, 40, 35, 35])
    assert model.core_tests_[:3] == [[], [("reset", 0)], [("float", 0), ("reset", 0)]]
    assert model.score([[("reset", 0)]]) == -np.inf


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(0, 10_000))
def test_rank_equals_hankel_matrix_rank(n_states, seed):
    rng = np.random.default_rng(seed)

    def sample_thirds(*shape):
        return rng.multinomial(3, rng.dirichlet([0.3] * shape[-1], shape[:-1])) / 3

    true_model = POMDP(
        sample_thirds(2, n_states, n_states),
        sample_thirds(2, n_states, 2),
        start=sample_thirds(n_states),
    )
    operators = [
        true_model.transitions[action] * true_model.emissions[action, :, observation]
        for action in (0, 1)
        for observation in (0, 1)
    ]
    products = [
        np.linalg.multi_dot([np.eye(n_states), np.eye(n_states), *word])
        for length in range(n_states)
        for word in itertools.product(operators, repeat=length)
    ]
    hankel = true_model.start @ np.array(products) @ np.sum(products, axis=2).T
    model = LinearPSR.from_pomdp(true_model)
    assert model.rank_ == np.linalg.matrix_rank(hankel, tol=1e-11)
    assert compute_prediction_errors(model, true_model, true_model.sample(5, 20)).max() < 1e-9


def test_float_reset_is_learned_from_episodes():
    true_model = create_float_reset(5)
    model = LinearPSR().fit(true_model.sample(100_000, 10))
    assert (
        np.sqrt(
            np.mean(
                compute_prediction_errors(model, true_model, true_model.sample(200, 50, seed=1))
                ** 2
            )
        )
        < 0.01
    )


def test_fit_supports_observation_dependent_policy():
    true_model, rng = create_float_reset(3), np.random.default_rng(0)
    # Rejection-sample the episodes of a policy that mostly chooses "float" after observing 1.
    pool = true_model.sample(200_000, 5)
    actions, observations = (
        codes.reshape(-1, 5) for codes in (pool.action_codes, pool.observation_codes)
    )
    acceptance = np.where(
        observations[:, :-1] == 1, np.where(actions[:, 1:] == 0, 1, 0.25), 0.625
    ).prod(axis=1)
    is_accepted = rng.random(len(acceptance)) < acceptance
    offsets = np.arange(is_accepted.sum() + 1) * 5
    traces = am.Traces.from_codes(
        pool.actions,
        [0, 1],
        actions[is_accepted].ravel(),
        observations[is_accepted].ravel(),
        offsets,
    )
    assert (
        compute_prediction_errors(
            LinearPSR(3).fit(traces), true_model, true_model.sample(200, 10, seed=1)
        ).mean()
        < 0.01
    )


def test_fit_on_single_sequence_without_actions():
    true_model = HMM.from_parameters(
        [1, 0], [[0.9, 0.1], [0.2, 0.8]], [[0.8, 0.1, 0.1], [0.1, 0.3, 0.6]]
    )
    model = LinearPSR().fit(true_model.sample(1, 50_000))
    assert model.rank_ == 2
    assert (
        compute_prediction_errors(model, true_model, true_model.sample(1, 2000, seed=1)).mean()
        < 0.01
    )


@pytest.mark.parametrize("data", [["ab"], ["aaaa"], ["abc", "", "c"], ["abcdefgh" * 3]])
def test_small_data_gives_valid_distributions(data):
    model = LinearPSR(5, alphabet="abz").fit(data)
    assert np.isfinite(model.score(["abzzab" * 50]))
    assert sum(model.predict_next("az", 50).values()) == pytest.approx(1)

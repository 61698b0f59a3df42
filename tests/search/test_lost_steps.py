"""Traces with lost steps: their code length, and the search for a machine."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata._core.search import lost_steps
from automata.search.truncation import truncate_after_first_error


def drop_steps(traces, rate):
    rng = np.random.default_rng(0)
    return am.Traces([[step for step in episode if rng.random() >= rate] for episode in traces])


def compute_reference_probability(targets, outputs, state, steps, rates):
    """Sum over all choices of lost actions, for two actions and three observations."""
    if not steps:
        return 1
    (action, observation), (loss_rate, error_rate) = steps[0], rates
    sources = [state, *targets[state]]
    weights = [1 - loss_rate, 0.25 * loss_rate, 0.75 * loss_rate]
    return sum(
        weight
        * (1 - error_rate if outputs[source, action] == observation else error_rate / 2)
        * compute_reference_probability(targets, outputs, targets[source, action], steps[1:], rates)
        for source, weight in zip(sources, weights, strict=True)
    )


def compute_kernel_bits(targets, outputs, episodes, rates):
    steps = np.array([step for episode in episodes for step in episode], np.int32).reshape(-1, 2)
    offsets = np.cumsum([0, *map(len, episodes)])
    probabilities = np.array([0.25, 0.75])
    return lost_steps.compute_bits(
        targets, outputs, *steps.T.copy(), offsets, probabilities, *rates, 3, None
    )


def create_tables(seed):
    rng = np.random.default_rng(seed)
    return rng.integers(4, size=(4, 2), dtype=np.int32), rng.integers(
        3, size=(4, 2), dtype=np.int32
    )


@given(
    st.integers(0, 1000),
    st.lists(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), max_size=4), max_size=3),
    st.tuples(st.sampled_from([0, 0.05, 0.3]), st.sampled_from([0.1, 0.3])),
)
def test_code_length_matches_reference(seed, episodes, rates):
    tables = create_tables(seed)
    expected = -sum(
        math.log2(compute_reference_probability(*tables, 0, steps, rates)) for steps in episodes
    )
    assert compute_kernel_bits(*tables, episodes, rates) == pytest.approx(expected, abs=1e-3)


def test_pruned_code_satisfies_kraft_inequality():
    tables = create_tables(0)
    episodes = (
        list(zip([0, 1, 1, 0, 1], codes, strict=True)) for codes in product(range(3), repeat=5)
    )
    total = sum(2 ** -compute_kernel_bits(*tables, [steps], (0.001, 1e-5)) for steps in episodes)
    assert 0.999 < total <= 1 + 1e-12


def test_truncation_retains_first_error():
    model = am.Mealy({0: {"a": ("x", 0), "b": ("y", 0)}})
    correct, wrong = ("a", "x"), ("a", "y")
    episodes = [[correct, wrong, correct, wrong], [], [correct, correct], [wrong, wrong]]
    data = am.Traces(episodes, actions=model.actions)
    truncated = truncate_after_first_error(data, model)
    assert [list(episode) for episode in truncated] == [
        [correct, wrong],
        [],
        [correct, correct],
        [wrong],
    ]


@pytest.mark.parametrize("noise", [None, True])
def test_machine_is_recovered_despite_lost_steps(noise):
    source = worlds.random_machine("mealy", 10, "abc", "wxyz", seed=1)
    data = drop_steps(worlds.sample(source, 300, 30), 0.02)
    result = am.infer(data, noise=noise, effort=0.2)
    assert am.equivalent(result.model, source)
    assert result.generalizes
    assert not result.is_consistent
    assert result.total_bits < result.exception_bits / 2

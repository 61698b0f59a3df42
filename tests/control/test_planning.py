"""Tests of the MDP solvers, state merging, routes and plans against brute force."""

from fractions import Fraction
from itertools import combinations, product

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import automata as am
from automata.control import (
    MDP,
    QLearning,
    explore,
    extract_plan,
    merge_states,
    policy_iteration,
    route_along,
    route_to,
    value_iteration,
)

seeds = st.integers(0, 10**6)
quick_settings = settings(max_examples=60, deadline=None)


def create_random_counts(seed, n_states, n_actions):
    """Return transition counts out of 10 and rewards, for an MDP with nearly bisimilar states.

    Tenths are inexact in binary, so their sums depend on the order of summation.
    """
    rng = np.random.default_rng(seed)
    classes = rng.integers(max(n_states // 2, 1), size=n_states)
    target_classes = rng.choice(classes, (n_actions, n_states, 10))
    counts = np.zeros((n_actions, n_states, n_states), int)
    for action, state, sample_index in np.ndindex(target_classes.shape):
        class_members = np.flatnonzero(
            classes == target_classes[action, classes[state], sample_index]
        )
        counts[action, state, rng.choice(class_members if rng.random() < 0.98 else n_states)] += 1
    return counts, rng.integers(2, size=(n_actions, n_states))[:, classes]


def evaluate_policy(model, choices):
    rows = np.array(choices) * model.size + np.arange(model.size)
    system = np.eye(model.size) - model.discount * model.moves[rows].toarray()
    return np.linalg.solve(system, model.rewards.ravel()[rows])


@quick_settings
@given(seeds, st.integers(1, 4), st.integers(1, 3), st.sampled_from([0, 0.5, 0.99]))
def test_solvers_match_exhaustive_policy_search(seed, n_states, n_actions, discount):
    rewards = np.random.default_rng(seed).normal(size=(n_actions, n_states, n_states))
    model = MDP(
        create_random_counts(seed, n_states, n_actions)[0] / 10,
        rewards,
        None,
        discount,
        endings=range(seed % 2),
    )
    optimal = np.max(
        [evaluate_policy(model, choices) for choices in product(range(n_actions), repeat=n_states)],
        axis=0,
    )
    for policy in value_iteration(model), policy_iteration(model):
        assert np.allclose(policy.values, optimal, atol=2e-6)
        assert np.allclose(evaluate_policy(model, policy.choices), optimal, atol=1e-3)
    for interrupted in value_iteration(model, timeout=0), policy_iteration(model, timeout=0):
        assert abs(interrupted.values - optimal).max() <= interrupted.error + 1e-9


def test_policy_iteration_solves_long_undiscounted_chain():
    n_states = 3_000
    forward = sparse.eye_array(n_states, k=1) / 2 + sparse.eye_array(n_states) / 2
    model = MDP(
        [sparse.eye_array(n_states), forward],
        -np.ones((2, n_states)),
        discount=1,
        endings=[n_states - 1],
    )
    assert policy_iteration(model).values == pytest.approx(-2.0 * np.arange(n_states)[::-1])
    assert (
        merge_states(MDP(model.transitions, model.rewards, endings=[n_states - 1])).model.size
        == n_states
    )


def test_mdp_of_gymnasium_table_has_known_values():
    lake = gymnasium.make("FrozenLake-v1", max_episode_steps=10_000)
    optimal = policy_iteration(MDP.of(lake, discount=1))
    assert optimal.value() == pytest.approx(14 / 17)
    assert optimal.evaluate(lake, 500).returns().mean() == pytest.approx(14 / 17, abs=0.06)
    assert policy_iteration(MDP.of(gymnasium.make("CliffWalking-v1"), 1)).value() == -13


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MDP([[[0.5, 0.4], [0, 1]]], [[0, 0]], states="ab"), "'a' sum to 0.9, not"),
        (lambda: MDP([[[1.5, -0.5], [0, 1]]], [[0, 0]]), "not a probability"),
        (lambda: MDP([[[np.nan]]], [[0]]), "not a probability"),
        (lambda: MDP([[[1]]], [[0]], discount=1.1), "from 0 to 1"),
        (lambda: value_iteration(MDP([[[1]]], [[1]], discount=1)), "need not converge"),
        (
            lambda: policy_iteration(MDP([[[1]]], [[1]], discount=1)),
            "no terminal state is reachable",
        ),
        (
            lambda: policy_iteration(
                MDP([np.eye(2), [[0, 1], [0, 1]]], [[1, 0], [0, 0]], discount=1, endings=[1])
            ),
            "cycle of positive reward",
        ),
    ],
)
def test_invalid_model_raises(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call()


def test_estimate_distinguishes_termination_from_truncation():
    model = MDP.estimate([("a", [("go", "a", 1)], True), ("a", [("go", "a", 1)], False)], 0.5)
    assert model.states == ("a", ("end", "a"))
    assert value_iteration(model).value("a") == pytest.approx(4 / 3, abs=1e-5)


def compute_bisimulation(counts, rewards):
    n_states = counts.shape[1]
    blocks = [tuple(column) for column in rewards.T]
    for _ in range(n_states):
        signatures = [
            (
                blocks[state],
                *(
                    sum(
                        Fraction(int(row[target]), 10)
                        for target in range(n_states)
                        if blocks[target] == block
                    )
                    for row in counts[:, state]
                    for block in dict.fromkeys(blocks)
                ),
            )
            for state in range(n_states)
        ]
        blocks = [list(dict.fromkeys(signatures)).index(signature) for signature in signatures]
    return blocks


@quick_settings
@given(seeds, st.integers(1, 10), st.integers(1, 3))
def test_zero_tolerance_is_exact_bisimulation(seed, n_states, n_actions):
    counts, rewards = create_random_counts(seed, n_states, n_actions)
    model = MDP(counts / 10, rewards)
    merged, optimal = merge_states(model), policy_iteration(model).values
    assert merged.blocks.tolist() == compute_bisimulation(counts, rewards)
    assert np.allclose([merged.lower_bounds, merged.upper_bounds], optimal, atol=1e-6)
    assert np.allclose(policy_iteration(merged.model).values[merged.blocks], optimal)


@quick_settings
@given(seeds, st.integers(2, 14), st.sampled_from([0.1, 0.25, 1]), st.sampled_from([0, None]))
def test_blocks_are_within_tolerance_and_bounds_hold(seed, n_states, tolerance, timeout):
    counts, rewards = create_random_counts(seed, n_states, 2)
    model = MDP(counts / 10, rewards + np.random.default_rng(seed).random((2, n_states)) / 5)
    merged = merge_states(model, tolerance, timeout=timeout)
    block_probabilities = counts / 10 @ np.eye(merged.model.size)[merged.blocks]
    for i, j in combinations(range(n_states), 2):
        if merged.blocks[i] == merged.blocks[j]:
            assert (
                abs(block_probabilities[:, i] - block_probabilities[:, j]).max() <= tolerance + 1e-9
            )
            assert np.ptp(model.rewards[:, [i, j]], axis=1).max() <= tolerance + 1e-9
    assert (merged.lower_bounds <= evaluate_policy(model, merged.policy.choices) + 1e-9).all()
    assert (policy_iteration(model).values <= merged.upper_bounds + 1e-9).all()


def test_states_with_different_labels_are_not_merged():
    model = MDP([np.eye(3)], np.zeros((1, 3)))
    assert merge_states(model, 0.5, labels="aba").blocks.tolist() == [0, 1, 0]


def matches_trajectory(observations, expected, gaps):
    remaining = iter(observations)
    return all(symbol in remaining for symbol in expected) if gaps else observations == expected


@quick_settings
@given(seeds, st.sampled_from(["mealy", "pomdp", "diversity", "suffix_tree", "linear"]), st.data())
def test_routes_are_shortest(seed, representation, data):
    world = [am.worlds.delay(2), am.worlds.delay(3), am.worlds.latch(2)][seed % 3]
    model = am.convert(world, representation if seed % 3 < 2 else "diversity")
    expected = data.draw(st.lists(st.sampled_from(model.observations), min_size=1, max_size=2))
    after, gaps = data.draw(st.lists(st.sampled_from(model.actions), max_size=2)), seed % 2 == 0

    def is_valid_route(word):
        return matches_trajectory(model.run([*after, *word])[len(after) :], expected, gaps)

    route = route_along(model, expected, gaps=gaps, after=after)
    shorter_lengths = range(3 if route is None else len(route))
    assert route is None or is_valid_route(route)
    assert not any(
        is_valid_route(word)
        for length in shorter_lengths
        for word in product(model.actions, repeat=length)
    )
    if gaps and len(expected) == 1:
        direct = route_to(model, expected[0], after=after)
        assert len(direct or []) == len(route or [])
        assert direct is None or is_valid_route(direct)


def test_routes_support_large_and_partial_models_and_classifiers():
    delay = am.convert(am.worlds.delay(40), "diversity")
    route = route_to(delay, 1)
    assert delay.run(route)[-2:] == [0, 1]
    with pytest.raises(am.LimitError, match="max_size"):
        route_along(am.worlds.register(32), [1, 0] * 20, max_size=50)
    assert route_to(am.Mealy({0: {"a": ("x", 1)}, 1: {}}, observations="xy"), "y") is None
    ones = am.worlds.tomita(1)
    assert (route_to(ones, True), len(route_to(ones, False))) == ([], 1)


@pytest.mark.parametrize("conditional", [False, True])
def test_plan_success_probability_matches_simulation(conditional):
    lake = gymnasium.make("FrozenLake-v1")
    plan = extract_plan(MDP.of(lake), [15], conditional=conditional, width=8, max_steps=30)
    assert any(plan.branches) == conditional
    assert plan.chance > (0.2 if conditional else 0.02)
    standard_error = np.sqrt(plan.chance * (1 - plan.chance) / 3_000)
    assert plan.simulate(lake, 3_000) == pytest.approx(plan.chance, abs=4 * standard_error)


def test_refinement_improves_open_loop_plan():
    lake = MDP.of(gymnasium.make("FrozenLake-v1"))
    assert extract_plan(lake, [15], refine=False).chance == 0
    assert extract_plan(lake, [15]).chance > 0.05


def test_plan_is_extracted_from_learned_values_and_estimated_mdp():
    maze = am.worlds.cheese_maze(visible=True)
    log = explore(maze, 5_000)
    plan = extract_plan(MDP.estimate(log), [10], QLearning().fit(log), start=8)
    assert ("".join(plan.steps), plan.chance) == ("NNEESS", 1)

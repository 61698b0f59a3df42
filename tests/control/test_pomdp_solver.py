"""Tests of the POMDP solver's bounds against exhaustive search, at several precisions."""

import json
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.cli import main
from automata.control import solve
from automata.stochastic import POMDP


def create_tiger(discount=0.95):
    reset, uninformative = np.full((2, 2), 0.5), np.full((2, 2), 0.5)
    return POMDP(
        [np.eye(2), reset, reset],
        [[[0.85, 0.15], [0.15, 0.85]], uninformative, uninformative],
        [[-1, -1], [-100, 10], [10, -100]],
        discount=discount,
        actions=["listen", "left", "right"],
        observations=["growl left", "growl right"],
    )


def create_random_pomdp(seed, n_states, n_actions, n_observations, discount):
    rng = np.random.default_rng(seed)

    def draw_distributions(*shape):
        weights = rng.random(shape)
        weights *= (weights > 0.5) | (weights == weights.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    return POMDP(
        draw_distributions(n_actions, n_states, n_states),
        draw_distributions(n_actions, n_states, n_observations),
        rng.normal(size=(n_actions, n_states)),
        draw_distributions(n_states),
        discount,
    )


def compute_exhaustive_values(model, weights, depth):
    """Return the optimal `depth`-step return from each row of unnormalized beliefs."""
    if not depth:
        return np.zeros(len(weights))
    next_weights = np.einsum("bi,aij,ajo->baoj", weights, model.transitions, model.emissions)
    next_values = compute_exhaustive_values(
        model, next_weights.reshape(-1, model.size), depth - 1
    ).reshape(next_weights.shape[:3])
    return (weights @ model.rewards.T + model.discount * next_values.sum(axis=2)).max(axis=1)


@settings(max_examples=60, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 2), st.integers(1, 2), st.data())
def test_bounds_enclose_exhaustive_search(seed, n_states, n_actions, n_observations, data):
    model = create_random_pomdp(
        seed, n_states, n_actions, n_observations, data.draw(st.sampled_from([0, 0.1, 0.3]))
    )
    precision = data.draw(st.sampled_from([10, 1e-2, 1e-7]))
    solution = solve(model, precision=precision, timeout=None)
    tail = abs(model.rewards).max() * model.discount**8 / (1 - model.discount) + 1e-9
    beliefs = np.vstack([model.start, np.eye(n_states)])
    optimal = compute_exhaustive_values(model, beliefs, 8)
    assert solution.lower_bound - tail <= optimal[0] <= solution.upper_bound + tail
    assert solution.upper_bound - solution.lower_bound <= precision
    assert (np.array(list(map(solution.value, beliefs))) <= optimal + tail).all()


@pytest.mark.parametrize("use_generic_kernels", ["0", "1"])
def test_coarse_bounds_are_consistent_with_precise_bounds(use_generic_kernels, monkeypatch):
    monkeypatch.setenv("AUTOMATA_PORTABLE", use_generic_kernels)
    for seed in range(5):
        model = create_random_pomdp(seed, 6, 3, 3, 0.8)
        precise = solve(model, precision=0.01, timeout=None)
        for coarse in solve(model, timeout=0), solve(model, precision=0.3):
            assert coarse.lower_bound <= precise.upper_bound
            assert precise.lower_bound <= coarse.upper_bound
        returns = precise.simulate(4_000)
        assert abs(returns.mean() - precise.lower_bound) < 4 * returns.std() / 4_000**0.5 + 0.01


def test_tiger_policy_listens_twice_before_opening():
    solution = solve(create_tiger())
    assert 19.370 < solution.lower_bound <= solution.upper_bound < 19.373
    controller = solution.controller()
    observations = [None, "growl left", "growl right", "growl left", "growl left"]
    assert list(map(controller.act, observations)) == ["listen"] * 4 + ["right"]


def test_policy_graph_value_equals_lower_bound():
    model = create_tiger()
    solution = solve(model)
    graph = solution.to_networkx()
    n_nodes = len(graph)
    transitions, rewards = np.zeros((n_nodes, 2, n_nodes, 2)), np.zeros((n_nodes, 2))
    for node, successor, observation in graph.edges(data="seen"):
        action = model.actions.code(graph.nodes[node]["action"])
        likelihoods = model.emissions[action, :, model.observations.code(observation)]
        transitions[node, :, successor] += model.transitions[action] * likelihoods
        rewards[node] = model.rewards[action]
    values = np.linalg.solve(
        np.eye(2 * n_nodes) - 0.95 * transitions.reshape(2 * n_nodes, -1), rewards.ravel()
    )
    assert n_nodes == 5
    assert values[:2] @ model.start == pytest.approx(solution.lower_bound, abs=1e-3)
    assert "Only the 2 of 4 nodes" in am.draw.picture(solution.to_networkx(max_nodes=2)).source


def test_stop_event_ends_search_with_sound_bounds():
    stop = threading.Event()
    stop.set()
    solution = solve(create_tiger(), stop=stop)
    assert solution.stopped_by == "interrupt"
    assert solution.lower_bound < 19.37 < solution.upper_bound


def test_impossible_observation_raises_and_preserves_belief():
    controller = solve(POMDP([np.eye(2)], np.eye(2), observations="ab")).controller()
    controller.act()
    controller.act("a")
    for observation in "b", "never heard of":
        with pytest.raises(am.AutomataError, match=f"'{observation}' is impossible"):
            controller.act(observation)
    assert controller.act("a") == 0


def test_discount_of_one_raises():
    with pytest.raises(am.AutomataError, match="does not converge"):
        solve(create_tiger(1))
    assert solve(create_tiger(1), discount=0.95).stopped_by == "precision"


def test_solve_command_reports_saves_and_validates(tmp_path, monkeypatch, capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["solve", *arguments])
        return exit_info.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    am.save(create_tiger(), "tiger.json")
    status, output, _ = run_command(
        "tiger.json", "-o", "p.json", "-o", "p.svg", "--json", "--episodes", "9"
    )
    report, loaded = json.loads(output), am.load("p.json")
    assert (status, report["first_action"]) == (0, "listen")
    assert (loaded.lower_bound, loaded.upper_bound) == (
        report["lower_bound"],
        report["upper_bound"],
    )
    assert "growl left" in (tmp_path / "p.svg").read_text()
    assert "between 19.37" in run_command("tiger.json")[1]
    for arguments, message in [
        (["tiger.json", "--discount", "1"], "does not converge"),
        (["tiger.json", "-o", "tiger.json"], "also the input"),
        (["p.json"], "needs a POMDP"),
    ]:
        status, _, error = run_command(*arguments)
        assert (status, message in error) == (2, True)

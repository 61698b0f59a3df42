"""Tests of options and semi-Markov Q-learning."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import control
from automata.control import Option, QLearning, SMDPQLearning, create_subgoal_options
from automata.worlds import FOUR_ROOMS_HALLWAYS, Task, four_rooms, t_maze


def compute_reference_values(targets, rewards, sequence, policy, termination):
    """Return the optimal `[state][choice]` values at discount 0.5, by value iteration."""
    states, values = np.arange(3), np.zeros((3, 4))
    for _ in range(60):
        best, current, total = values.max(axis=1), states, np.zeros(3)
        for step, action in enumerate(sequence):
            total += 0.5**step * rewards[action, current]
            current = targets[action, current]
        arrival_values = np.where(termination, best, values[:, 3])
        values = np.column_stack(
            [
                *(rewards + 0.5 * best[targets]),
                total + 0.5 ** len(sequence) * best[current],
                rewards[policy, states] + 0.5 * arrival_values[targets[policy, states]],
            ]
        )
    return values


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 1), min_size=1, max_size=3))
def test_values_converge_to_the_smdp_optimum(seed, sequence):
    rng = np.random.default_rng(seed)
    targets, rewards = np.array([[1, 2, 0], rng.integers(3, size=3)]), rng.normal(size=(2, 3))
    policy, termination = rng.integers(2, size=3), rng.random(3) < 0.7
    task = Task(range(2), range(3), np.ones(3) / 3, np.eye(3)[targets], np.eye(3), rewards)
    options = [sequence, Option(dict(enumerate(policy)), termination=np.flatnonzero(termination))]
    agent = SMDPQLearning(options, discount=0.5, exploration=1, rate=0.02, settling=0)
    expected = compute_reference_values(targets, rewards, sequence, policy, termination)
    assert agent.train(task, 150_000, max_steps=100).values == pytest.approx(expected, abs=0.1)


def test_hallway_options_halve_the_steps_of_the_first_episodes():
    rooms = four_rooms()
    options = create_subgoal_options(rooms, FOUR_ROOMS_HALLWAYS)
    assert (len(rooms.states), len(options)) == (104, 8)
    agents = SMDPQLearning(options), QLearning()
    for agent in agents * 20:
        agent.train(rooms, 1)
    assert 2 * agents[0].n_steps < agents[1].n_steps
    assert agents[0].evaluate(rooms, 100).lengths.mean() < 32


def test_subgoal_option_reaches_its_subgoal():
    rooms = four_rooms(slip=0)
    options = create_subgoal_options(rooms, FOUR_ROOMS_HALLWAYS)
    option, cell, step_count = options[0], rooms.reset()[0], 0
    while option.describe_observation(cell)[2] < 1:
        cell, step_count = rooms.step(option.policy[cell])[0], step_count + 1
    assert (cell, step_count) == ((3, 6), 7)


def test_iterables_of_actions_carry_the_cue_through_the_corridor():
    plans = [iter("EEEEEN"), Option(np.array([*"EEEEES"]), initiation=["cue S"])]
    agent = SMDPQLearning(plans).train(t_maze(5), 5_000)
    assert agent.evaluate(t_maze(5), 50).returns().min() == 4
    assert np.isnan(agent.values[agent.observations.code("cue N"), 5])


def test_planner_results_serve_as_options():
    rooms = four_rooms(goal=(2, 2), slip=0)
    model = control.MDP.of(rooms)
    assert sorted(Option(control.extract_plan(model, [(2, 2)])).sequence) == ["E", "S"]
    assert Option(control.policy_iteration(model)).policy[2, 1] == "E"


def test_functions_are_saved_as_tables(tmp_path):
    rooms = four_rooms()
    east = Option(lambda cell: "E", lambda cell: cell[0] < 4, lambda cell: cell[1] / 11)
    agent = SMDPQLearning([east, "SS"]).train(rooms, 2_000)
    am.save(agent, tmp_path / "agent.json")
    loaded = am.load(tmp_path / "agent.json")
    assert list(loaded.evaluate(rooms, 3)) == list(agent.evaluate(rooms, 3))
    assert loaded.train(rooms, 500) == agent.train(rooms, 500)
    assert agent.controller().act((1, 1)) in rooms.actions


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Option([]), "at least one action"),
        (lambda: Option({"N", "S"}), "ordered iterable"),
        (lambda: Option("N", initiation="cue N"), "collection of observations"),
        (lambda: Option("N", termination={0: 2}), "termination probability"),
        (lambda: SMDPQLearning(Option("N")), "must be a list"),
        (lambda: SMDPQLearning(["X"]).train(t_maze()), "'X'"),
        (lambda: SMDPQLearning([lambda _: "X"]).train(t_maze()), "'X'"),
        (lambda: create_subgoal_options(four_rooms(), [(6, 6)]), r"\(6, 6\)"),
        (lambda: four_rooms(goal=(6, 6)), r"\(6, 6\)"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call()

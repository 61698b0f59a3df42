"""Tests that UDM splits the states that a task requires, and no others."""

import numpy as np
import pytest

import automata as am
from automata.control import UDM, Episodes, explore
from automata.control.udm import split_tests
from automata.worlds import Task, cheese_maze, t_maze


def compute_success_rate(log):
    return (log.rewards > 3).sum() / len(log)


@pytest.mark.parametrize("look_ahead", [0, 6])
def test_udm_solves_cheese_maze(look_ahead):
    agent = UDM(look_ahead=look_ahead).train(cheese_maze(), 20_000)
    log = agent.evaluate(cheese_maze())
    assert log.ended.all()
    assert log.lengths.mean() <= 4.8
    assert agent.size == 7 + len(agent.splits) <= 20


def test_cheese_maze_is_unsolved_without_splits():
    agent = UDM(max_states=7).train(cheese_maze(), 20_000)
    assert agent.evaluate(cheese_maze()).lengths.mean() > 4.8


def test_t_maze_requires_look_ahead():
    maze = t_maze(5)
    assert compute_success_rate(UDM().train(maze).evaluate(maze)) == 1
    assert compute_success_rate(UDM(look_ahead=0).train(maze).evaluate(maze)) < 0.6


def test_fully_observable_task_causes_no_split():
    assert not UDM().train(cheese_maze(visible=True), 20_000).splits


def test_split_records_incoming_transitions():
    agent = UDM().fit(explore(t_maze(1), 4_000))
    split = agent.splits[0]
    assert split.observation == "junction"
    assert {split.low.observation, split.high.observation} == {"cue N", "cue S"}
    assert split.high.observation == f"cue {split.action}"
    assert split.high.mean == pytest.approx(4, abs=0.2)
    assert "after E from state" in agent.explain()


def test_splits_are_invariant_to_reward_scale():
    log = explore(cheese_maze(), 6_000)
    scaled_episodes = [
        (
            episode.first,
            [(action, observation, reward / 1024) for action, observation, reward in episode.steps],
            episode.ended,
        )
        for episode in log
    ]
    splits = [
        [split[:5] for split in UDM().fit(episodes).splits]
        for episodes in (list(log), scaled_episodes)
    ]
    assert splits[0] == splits[1] != []


def test_perceptual_rule_splits_without_rewards():
    ring = Task(
        ["go"],
        "abc",
        np.full(4, 0.25),
        [np.roll(np.eye(4), 1, axis=1)],
        np.eye(3)[[0, 2, 1, 2]],
        np.zeros((1, 4)),
        max_steps=20,
    )
    log = explore(ring, 2_000)
    assert UDM().fit(log).size == 3
    agent = UDM(rule="perceptual").fit(log)
    assert {(split.observation, len(split.predicted)) for split in agent.splits} == {("c", 1)}
    model = agent.model
    predicted = (agent.beliefs(log) @ model.transitions[0] @ model.emissions).argmax(axis=1)
    assert (predicted[log.arrivals - 1] == log.observation_codes[log.arrivals]).mean() > 0.97


def test_accumulated_counts_match_reference_sum():
    log = explore(cheese_maze(0.1), 300)
    model = UDM().fit(log, rounds=1).model
    beliefs, n_states = model.compute_beliefs(log), len(model.start)
    expected = np.zeros((4, n_states, 4 * n_states + 1))
    for point in log.arrivals:
        previous_action, observation = log.action_codes[point - 1], log.observation_codes[point - 1]
        sums = expected[log.action_codes[point]]
        if previous_action < 0:
            sums[:, -1] += beliefs[point - 1] * log.rewards[point]
        else:
            joint = (
                beliefs[point - 2, :, None]
                * model.transitions[previous_action]
                * model.emissions[:, observation]
            )
            sums[:, previous_action * n_states : previous_action * n_states + n_states] += (
                joint.T / joint.sum() * log.rewards[point]
            )
    keys, weights = log.action_codes[log.arrivals], log.rewards[log.arrivals, None]
    assert np.allclose(
        split_tests._accumulate_counts(model, log, beliefs, keys, 4, weights)[0], expected
    )


def test_values_account_for_truncation_and_duration():
    def estimate_value(terminated, *duration):
        log = Episodes([("x", [("stay", "x", 1, *duration)], terminated)] * 50)
        return UDM(discount=0.5).fit(log).model.values[0, 0]

    assert estimate_value(True) == pytest.approx(1, abs=0.01)
    assert estimate_value(False) == pytest.approx(2, abs=0.01)
    assert estimate_value(False, 2) == pytest.approx(4 / 3, abs=0.01)


def test_merge_removes_duplicate_states():
    log = explore(cheese_maze(visible=True), 6_000)
    duplicated_posteriors = np.tile(np.eye(11)[log.observation_codes], 2) / 2
    agent = UDM().fit(log, posteriors=duplicated_posteriors)
    assert agent.size == 22
    assert agent.merge(0.05).tolist() == [*range(11)] * 2
    assert agent.evaluate(cheese_maze(visible=True)).lengths.mean() < 4.1


def test_update_adds_states_for_new_observations():
    agent = UDM().fit([("a", [("go", "b", 1)], True)])
    new_episodes = [("c", [("go", "b", 0)], True)]
    assert agent.beliefs(new_episodes).shape == (2, 2)
    agent.update(new_episodes)
    assert (agent.size, agent.observations) == (3, ("a", "b", "c"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: UDM(discount=1), "below 1"),
        (lambda: UDM(rule="other"), "choose from 'utile', 'perceptual'"),
        (lambda: UDM().fit([]), "no steps"),
        (lambda: UDM().explain() and UDM().to_networkx(), "has not learned"),
        (
            lambda: UDM().fit([(0, [(0, i, 0) for i in range(2000)], False)]),
            "exceed MAX_BELIEF_STATES",
        ),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call()

"""Tests of tile coding in the temporal-difference agents."""

import math
import pickle
from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.control import SARSA, TD, ActorCritic, QLearning, explore


class ThresholdTask:
    """One step, which earns 1 if the action says whether the observation exceeds 50."""

    actions = ("low", "high")

    def reset(self, *, seed=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.value = self.rng.uniform(0, 100)
        return self.value, {}

    def step(self, action):
        return self.value, float((action == "high") == (self.value > 50)), True, False, {}


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 5), st.sampled_from([0, 0.9]))
def test_prediction_matches_reference(seed, n_tilings, trace):
    rng = np.random.default_rng(seed)
    points, rewards = rng.normal(size=(13, 2)), rng.normal(size=12)
    widths, weights, traces = np.ptp(points, axis=0) / 2, defaultdict(float), {}

    def list_tiles(point):
        return [
            (tiling, *map(math.floor, point / widths + np.array([1, 3]) * tiling / n_tilings % 1))
            for tiling in range(n_tilings)
        ]

    def compute_value(point):
        return sum(weights[tile] for tile in list_tiles(point)) / n_tilings

    for step, reward in enumerate(rewards):
        next_value = 0 if step == 11 else compute_value(points[step + 1])
        error = reward + 0.9 * next_value - compute_value(points[step])
        traces = {tile: 0.9 * trace * value for tile, value in traces.items()}
        traces |= dict.fromkeys(list_tiles(points[step]), 1)
        for tile, eligibility in traces.items():
            weights[tile] += 0.3 * error * eligibility
    log = [(points[0], list(zip("a" * 12, points[1:], rewards, strict=True)), True)]
    agent = TD(n_tilings=n_tilings, n_tiles=2, discount=0.9, trace=trace, settling=0)
    agent.fit(log, rounds=1)
    queries = [*points, *rng.normal(size=(5, 2))]
    assert list(map(agent.value, queries)) == pytest.approx(list(map(compute_value, queries)))


@pytest.mark.parametrize("agent_type", [QLearning, SARSA, ActorCritic])
def test_agent_generalizes_online_and_from_a_log(agent_type):
    task = ThresholdTask()
    for agent in (
        agent_type(n_tilings=4).train(task, 1_000),
        agent_type(n_tilings=4).fit(explore(task, 300)),
    ):
        assert agent.evaluate(task, 200, seed=1).returns().mean() > 0.9
        assert (agent.action(20.5), agent.action(80.5)) == task.actions


def test_mountain_car_is_solved_and_survives_saving(tmp_path):
    car = gymnasium.make("MountainCar-v0")
    agent = SARSA(n_tilings=8, discount=0.99, trace=0.9, exploration=0).train(car, 20_000)
    log = agent.evaluate(car, 5)
    assert log.ended.all()
    am.save(agent, tmp_path / "agent.json")
    copies = am.load(tmp_path / "agent.json"), pickle.loads(pickle.dumps(agent))
    assert list(copies[0].evaluate(car, 5)) == list(log)
    assert copies[1].train(car, 300) == agent.train(car, 300)
    assert 10 < len(agent.to_networkx()) < 100


@pytest.mark.parametrize("observation", [np.nan, np.inf, "1", (1.0, 2.0), None, 10**400])
def test_invalid_observation_raises(observation):
    agent = SARSA(n_tilings=2).train(ThresholdTask(), 10)
    for call in agent.value, agent.controller().act:
        with pytest.raises(am.AutomataError, match="finite numbers with length 1"):
            call(observation)

"""Tests of the tabular and tree agents, and of the interface that all agents share."""

import json
import pickle

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.control.ks_test import find_best_split
from automata.control import (
    MDP,
    SARSA,
    TD,
    UDM,
    USM,
    ActorCritic,
    Episodes,
    QLearning,
    SelfSegmentation,
    UTree,
    explore,
    extract_plan,
    plot_curves,
    policy_iteration,
)
from automata.worlds import NoiseSensors, Task, cheese_maze, simulator, t_maze

CONTROL_AGENTS = [QLearning, SARSA, ActorCritic, UDM, USM, UTree, SelfSegmentation]


def compute_success_rate(log):
    return (log.rewards > 3).sum() / len(log)


class ConstantEnvironment:
    actions = ("stay",)

    def __init__(self, step_output):
        self.step_output = step_output

    def reset(self, seed=None):
        return "x", {}

    def step(self, action):
        return self.step_output


def compute_reference_values(log, agent_type, trace, discount=0.9, rate=0.5):
    values = np.zeros((len(log.observations), len(log.actions)))
    for first, steps, _ in log:
        eligibilities = np.zeros_like(values)
        states = log.observations.encode([first, *(step[1] for step in steps)])
        actions = log.actions.encode([step[0] for step in steps])
        if agent_type is TD:
            actions = np.zeros_like(actions)
        for step_index, (_, _, reward) in enumerate(steps):
            next_value, is_exploratory = 0, False
            if step_index + 1 < len(steps):
                row = values[states[step_index + 1]]
                next_value = row.max() if agent_type is QLearning else row[actions[step_index + 1]]
                is_exploratory = row[actions[step_index + 1]] < next_value
            eligibilities[states[step_index], actions[step_index]] = 1
            values += (
                rate
                * (reward + discount * next_value - values[states[step_index], actions[step_index]])
                * eligibilities
            )
            eligibilities *= 0 if is_exploratory else discount * trace
    return values[:, 0] if agent_type is TD else values


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([QLearning, SARSA, TD]), st.sampled_from([0, 0.7, 1]))
def test_td_updates_match_reference_implementation(seed, agent_type, trace):
    rng = np.random.default_rng(seed)
    coverage_episodes = [
        (observation, [(action, 0, 0.0)], True) for observation in range(3) for action in range(2)
    ]
    random_episodes = [
        (0, [(*rng.integers([2, 3]).tolist(), rng.normal()) for _ in range(8)], True)
        for _ in range(4)
    ]
    log = Episodes(random_episodes + coverage_episodes)
    agent = agent_type(discount=0.9, trace=trace, rate=0.5, settling=0).fit(log, rounds=1)
    assert np.allclose(agent.values, compute_reference_values(log, agent_type, trace))


@pytest.mark.parametrize("agent_type", [QLearning, SARSA, ActorCritic])
@pytest.mark.parametrize("trace", [0, 0.8])
def test_table_agents_find_shortest_paths(agent_type, trace):
    maze = cheese_maze(visible=True)
    lengths = agent_type(trace=trace).train(maze).evaluate(maze, 50_000).lengths
    assert lengths.mean() == pytest.approx(3.9, abs=0.03)


@pytest.mark.parametrize("agent_type", [QLearning, SARSA, ActorCritic])
def test_average_reward_prefers_delayed_higher_gain(agent_type):
    # From state 0, one cycle of two steps gives reward 1 immediately; the other gives 3 after three
    # steps.
    transitions = np.eye(4)[[[1, 0, 3, 0], [2, 0, 3, 0]]]
    loops = Task("ab", range(4), np.eye(4)[0], transitions, np.eye(4), [[1, 0, 0, 3], [0, 0, 0, 3]])
    assert agent_type(discount=0.4).train(loops).action(0) == "a"
    average_agent = agent_type(average=True).train(loops)
    assert average_agent.action(0) == "b"
    assert average_agent.gain == pytest.approx(1, abs=0.06)


def test_average_reward_continues_across_terminal_states():
    agent = QLearning(average=True).train(cheese_maze(visible=True), 400_000)
    assert agent.gain == pytest.approx(0.71 / 3.9, abs=0.02)


def test_q_learning_on_a_log_reaches_the_optimal_values():
    maze = cheese_maze(visible=True)
    agent, optimal = QLearning().fit(explore(maze, 5_000)), policy_iteration(MDP.of(maze))
    assert [agent.value(cell) for cell in range(10)] == pytest.approx(optimal.values[:10], abs=1e-3)


@pytest.mark.parametrize("agent_type", [QLearning, SARSA, UDM, UTree])
def test_action_absent_from_log_is_not_selected(agent_type):
    log = Episodes([("a", [("pay", "a", -1)] * 5, False)] * 9, actions=["guess", "pay"])
    assert agent_type().fit(log).controller().act("a") == "pay"


@pytest.mark.parametrize("agent_type", [QLearning, SARSA, TD, ActorCritic, UDM, USM, UTree])
def test_truncation_bootstraps_and_termination_does_not(agent_type):
    def estimate_value(step_output, **options):
        agent = agent_type(discount=0.5).train(ConstantEnvironment(step_output), 2_000, **options)
        if hasattr(agent, "value"):
            return agent.value("x")
        return agent.action_values([("x", [("stay", "x", 1)], False)])[0, 0]

    assert estimate_value(("x", 1, True, False, {})) == pytest.approx(1, abs=0.01)
    assert estimate_value(("x", 1, False, True, {})) == pytest.approx(2, abs=0.01)
    assert estimate_value(("x", 1, False, False, {}), max_steps=3) == pytest.approx(2, abs=0.01)
    assert estimate_value(("x", 1, False, True, {"duration": 2})) == pytest.approx(4 / 3, abs=0.01)


def test_self_segmentation_solves_t_maze_unlike_q_learning():
    maze = t_maze(5)
    assert compute_success_rate(QLearning().train(maze).evaluate(maze)) == pytest.approx(
        0.5, abs=0.06
    )
    agent = SelfSegmentation().train(maze)
    log = agent.evaluate(maze)
    assert compute_success_rate(log) == 1
    last_modules = {episode.first: agent.segments(episode)[-1].module for episode in log}
    assert sorted(last_modules.values()) == [0, 1]
    assert compute_success_rate(agent.train(maze, 100).evaluate(maze)) == 1


@pytest.mark.parametrize("agent_type", [USM, UTree])
def test_trees_solve_the_cheese_maze(agent_type):
    agent = agent_type().train(cheese_maze(), 20_000)
    assert agent.evaluate(cheese_maze()).lengths.mean() <= 4.8
    assert "otherwise" in agent.explain()


def test_u_tree_ignores_noise():
    noisy = NoiseSensors(cheese_maze(), 10)
    agent = UTree().train(noisy, 16_000)
    assert agent.features_used == {0}
    assert agent.evaluate(noisy, 300).lengths.mean() <= 4.8


def test_u_tree_finds_thresholds_and_pairs():
    sensors = np.random.default_rng(0).random((2_000, 3))
    real_episodes = [(row, [("go", row, float(row[1] > 0.5))], True) for row in sensors]
    test = UTree(history=0).fit(real_episodes).tree.nodes[0].test
    assert (test.column, test.threshold) == (2, pytest.approx(0.5, abs=0.04))
    pairs = [(row, [("go", row, float(row[0] ^ row[2]))], True) for row in sensors > 0.5]
    assert UTree(history=0).fit(pairs).size == 1
    assert UTree(history=0, fringe=2).fit(pairs).features_used == {0, 2}


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=2, max_size=30))
def test_split_statistic_matches_kolmogorov_smirnov(steps):
    scores, groups = np.array(sorted(steps), float).T.copy()
    sample_pairs = [(scores[groups == group], scores[groups != group]) for group in set(groups)]
    expected = [
        max(abs((inside <= score).mean() - (outside <= score).mean()) for score in scores) ** 2
        * len(inside)
        * len(outside)
        / len(steps)
        for inside, outside in sample_pairs
        if len(outside)
    ]
    result = find_best_split(
        groups.astype(np.int32)[None], 3, scores, np.array([0, len(steps)]), 1, -1
    )
    assert result[:2] == (len(expected), pytest.approx(max(expected, default=0), abs=1e-9))


@pytest.mark.parametrize("agent_type", CONTROL_AGENTS)
def test_agents_are_reproducible_serializable_and_renderable(agent_type, tmp_path):
    maze = t_maze(1)
    agent = agent_type().train(maze, 6_000)
    am.save(agent, tmp_path / "agent.json")
    copies = am.load(tmp_path / "agent.json"), pickle.loads(pickle.dumps(agent))
    for restored in (*copies, agent_type().train(maze, 6_000)):
        assert restored.to_dict() == agent.to_dict()
        assert list(restored.evaluate(maze, 20)) == list(agent.evaluate(maze, 20))
        assert restored.train(maze, 500).n_steps >= 6_500
    assert "junction" in agent.to_graphviz().source
    assert len(agent.plot_curve().axes[0].lines[0].get_xdata()) == len(agent.curve) > 1


@pytest.mark.parametrize("agent_type", CONTROL_AGENTS)
def test_corrupted_fields_raise_or_load_a_usable_agent(agent_type):
    maze = t_maze(1)
    text = json.dumps(agent_type().train(maze, 4_000).to_dict())
    for key in json.loads(text):
        value = json.loads(text)[key]
        for invalid_value in (
            None,
            7,
            [],
            [[-1]],
            {"x": 1},
            value[:1] if type(value) is list else "",
        ):
            try:
                agent = agent_type.from_dict(json.loads(text) | {key: invalid_value})
                agent.to_networkx()
                assert len(agent.evaluate(maze, 2)) == 2
            except am.AutomataError:
                continue


def test_models_policies_and_plans_round_trip(tmp_path):
    model = MDP.of(cheese_maze(visible=True))
    for original in model, policy_iteration(model), extract_plan(model, [10], conditional=True):
        for name in "m.json", "m.dot":
            am.save(original, tmp_path / name)
            assert am.load(tmp_path / name).to_dict() == original.to_dict()
        assert repr(pickle.loads(pickle.dumps(original))) == repr(original)


def test_agents_train_in_gymnasium_environments():
    cliff = gymnasium.make("CliffWalking-v1")
    assert QLearning().train(cliff, 20_000).evaluate(cliff, 1).returns().tolist() == [-13]
    blackjack = gymnasium.make("Blackjack-v1")
    assert QLearning().train(blackjack, 5_000).action((20, 10, 0)) == 0
    pole = gymnasium.make("CartPole-v1")
    with pytest.raises(am.AutomataError, match="needs discrete observations"):
        QLearning().train(pole)
    assert UTree(history=0).train(pole, 4_000).size > 1
    with pytest.raises(am.AutomataError, match="Discrete action_space"):
        UTree().train(gymnasium.make("Pendulum-v1"))


def test_controller_acts_one_step_at_a_time():
    maze = t_maze(2)
    controller = UDM().train(maze, 20_000).controller()
    for seed in range(6):
        (observation, _), terminated = maze.reset(seed=seed), False
        controller.reset()
        while not terminated:
            observation, reward, terminated, _, _ = maze.step(controller.act(observation))
        assert reward == 4
    with pytest.raises(am.AutomataError, match="call reset"):
        maze.step("N")


def test_simulator_matches_pomdp_probabilities():
    rewards = np.arange(8.0).reshape(1, 2, 2, 2)
    model = am.stochastic.POMDP(
        [[[0.2, 0.8], [0.6, 0.4]]], [[0.9, 0.1], [0.3, 0.7]], rewards, [1, 0]
    )
    log = explore(simulator(model, max_steps=1), 50_000)
    frequencies = np.bincount(log.rewards[log.arrivals].astype(int)) / len(log)
    assert frequencies == pytest.approx([0.18, 0.02, 0.24, 0.56], abs=0.01)
    assert (log[0].first, log.ended.any()) == (None, False)


def test_from_transitions_groups_rows_into_episodes():
    log = Episodes.from_transitions("aba", "xyx", [1, 2, 3], "bcb", [0, 1, 0])
    assert list(log) == [("a", [("x", "b", 1), ("y", "c", 2)], True), ("a", [("x", "b", 3)], False)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Episodes([("a", [("go", "b")], True)]), "step 1 of episode 1 must be"),
        (lambda: Episodes([("a", [("go", "b", 1)])]), "terminated flag"),
        (lambda: Episodes([("a", [("go", "b", np.nan)], True)]), "finite reward"),
        (lambda: Episodes.from_transitions("aa", "xx", [1, 1], "bb", [0, 0]), "row 2 begins"),
        (lambda: Episodes.from_transitions("a", "x", [1], "b", ["False"]), "True or False"),
        (lambda: QLearning().train(ConstantEnvironment(("x", 1, False, {}))), "step must return"),
        (lambda: QLearning().train(ConstantEnvironment(("x", np.inf, 0, 0, {}))), "finite reward"),
        (
            lambda: QLearning(discount=1).train(ConstantEnvironment(("x", 1, 0, 0, {})), 9),
            "not converge",
        ),
        (
            lambda: QLearning().train(t_maze(), 9).evaluate(ConstantEnvironment(())),
            "environment's are",
        ),
        (lambda: QLearning().train([]), "fit takes logged episodes"),
        (lambda: QLearning().controller(), "has not learned"),
        (lambda: plot_curves({"idle": UDM()}), "idle has no learning curve"),
        (lambda: UTree().fit([((1, 2), [(0, (1,), 0)], True)]), "must have . features"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call()


@pytest.mark.parametrize("agent_type", [UDM, USM, UTree])
@pytest.mark.parametrize("max_states", [8, 500])
def test_agent_reports_its_state_limit(agent_type, max_states):
    agent = agent_type(max_states=max_states).train(cheese_maze(), 6_000)
    expected = max_states == 8
    assert agent.reached_state_limit is expected
    assert ("max_states reached" in repr(agent)) is expected
    assert ("stopped at max_states=8" in agent.explain()) is expected

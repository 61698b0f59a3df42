"""Tests of SensorUDM, its quantizer and the corridor robot."""

import json
import pickle

import numpy as np
import pytest

import automata as am
from automata.control import SensorUDM
from automata.control.udm import quantizer_edits
from automata.control.udm.quantizer import SCALES, OnlineQuantizer, SensorEpisodes, TokenRule
from automata.series.prototypes import COMPARISONS
from automata.worlds import CorridorRobot


def collect_random_episodes(robot, count, seed=0):
    rng, episodes = np.random.default_rng(seed), []
    for episode_index in range(count):
        first, steps, terminated, truncated = (
            robot.reset(seed=1000 * seed + episode_index)[0],
            [],
            False,
            False,
        )
        while not (terminated or truncated):
            action = robot.actions[rng.integers(4)]
            frames, reward, terminated, truncated, info = robot.step(action)
            steps.append((action, frames, reward, info["duration"]))
        episodes.append((first, steps, terminated))
    return episodes


def create_cue_episodes(draw_readings, count=300):
    """Return episodes in which the readings after "look" determine the rewarded response."""
    rng, episodes = np.random.default_rng(0), []
    for cue, response in rng.integers(0, 2, (count, 2)):
        idle_readings = rng.normal(-9, 0.05, (4, 1))
        steps = [
            ("look", draw_readings(cue, rng), 0),
            (int(response), idle_readings, int(cue == response)),
        ]
        episodes.append((idle_readings, steps, True))
    return episodes


def compute_mean_return(agent, robot):
    return agent.evaluate(robot, 100, seed=9).returns().mean()


@pytest.fixture(scope="module")
def trained_agent():
    return SensorUDM(n_tokens=5).train(CorridorRobot(), 4_000)


def test_robot_readings_match_maze_geometry():
    robot = CorridorRobot(jitter=0, noise=0)
    rewards = {}
    for seed in range(8):
        assert robot.reset(seed=seed)[0].tolist() == [[0.5, 0.5, 1.5, 0.5]] * 5
        assert robot.step("N")[1:4] == (-0.1, False, False)
        north = robot.step("E")[0][:, 0]
        assert robot.step("W")[0][[6, 16], 0].tolist() == north[[16, 6]].tolist()
        robot.step("E")
        assert robot.step("E")[0][-1].tolist() == [1.5, 1.5, 0.5, 1.5]
        rewards.setdefault(tuple(north[[6, 16]].round(6)), set()).add(robot.step("N")[1:3])
    assert rewards == {(0.8, 1.1): {(4.0, True)}, (1.1, 0.8): {(-0.1, True)}}
    with pytest.raises(am.AutomataError, match="call reset"):
        robot.step("E")


def test_cheese_robot_matches_discrete_maze():
    robot, maze = CorridorRobot("cheese", "walls", noise=0), am.worlds.cheese_maze()
    for first, steps, terminated in collect_random_episodes(robot, 10):
        frames = [first, *(step[1] for step in steps)][: len(steps) + 1 - terminated]
        walls = {"".join(np.array(robot.channels)[readings[-1] == 0.5]) for readings in frames}
        assert walls <= set(maze.observations)
        assert (steps[-1][2] == 1) == terminated
        assert terminated or len(steps) == 50


def test_dtw_detects_cue_that_moments_miss():
    robot = CorridorRobot()
    agents = [
        SensorUDM(compare=compare, feedback=()).train(robot, 3_000)
        for compare in ("warp", "moments")
    ]
    assert compute_mean_return(agents[0], robot) > 3.7 > 2.8 > compute_mean_return(agents[1], robot)


def test_feedback_recovers_from_too_few_tokens(trained_agent):
    robot = CorridorRobot()
    assert compute_mean_return(SensorUDM(n_tokens=5, feedback=()).train(robot, 4_000), robot) < 2.8
    assert compute_mean_return(trained_agent, robot) > 3.7
    assert "Kept: refine" in trained_agent.explain()
    for edit in trained_agent.edits:
        is_smaller_tie = edit.change <= edit.margin and edit.states < 0
        assert edit.accepted == (edit.change < -edit.margin or is_smaller_tie)


def test_finer_scale_is_selected_when_last_segment_is_informative():
    def draw_readings(cue, rng):
        levels = [*rng.normal(0, 3, 3), 8 + 0.4 * cue]
        return np.repeat(levels, 8)[:, None] + rng.normal(0, 0.05, (32, 1))

    agent = SensorUDM(n_tokens=2).fit(episodes := create_cue_episodes(draw_readings))
    assert next(edit for edit in agent.edits if edit.accepted).kind == "recut"
    values = agent.action_values(episodes)[1::3]
    predicted = [
        values[index, agent.actions.code(episode[1][1][0])]
        for index, episode in enumerate(episodes)
    ]
    assert np.abs(np.array(predicted) - [episode[1][1][2] for episode in episodes]).mean() < 0.1


def test_uninformative_tokens_are_merged_and_not_refined():
    episodes = create_cue_episodes(lambda _, rng: rng.normal(size=(10, 1)), 1500)
    agent = SensorUDM(n_tokens=6).fit(episodes)
    assert {edit.kind for edit in agent.edits if edit.accepted} == {"merge"}
    assert len(agent.observations) < 6


def test_state_split_proposes_two_action_token():
    episodes = collect_random_episodes(CorridorRobot(), 400)
    agent = SensorUDM(n_tokens=14, feedback=()).fit(episodes, rounds=3)
    sensor_episodes = agent._apply_quantizer(
        SensorEpisodes.from_episodes(episodes), agent.perception
    )
    statistics = quantizer_edits.EditStatistics(agent.perception, sensor_episodes, None, None)
    rule = next(quantizer_edits.propose_joins(statistics, agent.splits, "warp")).rule
    old_tokens = sensor_episodes.tokens
    new_tokens = agent.perception.apply_rule(rule, old_tokens, sensor_episodes)
    joined = np.flatnonzero(old_tokens != new_tokens)
    assert len(joined) > 20
    by_predecessor = [rule.results[rule.after.index(token)] for token in old_tokens[joined - 1]]
    assert np.mean(new_tokens[joined] == by_predecessor) > 0.95


def test_online_tokens_match_batch_tokens(trained_agent):
    episodes = collect_random_episodes(CorridorRobot(), 25)
    sensor_episodes, quantizer = SensorEpisodes.from_episodes(episodes), trained_agent.perception
    statistics = quantizer_edits.EditStatistics(quantizer, sensor_episodes, None, None)
    for scale, compare in zip(SCALES, COMPARISONS, strict=True):
        tokens = tuple(quantizer.alphabet)
        results = tuple(range(quantizer.next_token, quantizer.next_token + 3))
        prototypes = statistics.extract_features(np.array([3, 20, 41]), scale, compare)
        quantizer = quantizer.with_rule(
            TokenRule(tokens[::2], results, prototypes, scale, tokens[1:], "E")
        )
    online_quantizer, online = OnlineQuantizer(quantizer), []
    for first, steps, _ in episodes:
        online_quantizer.reset()
        online += [
            online_quantizer.compute_token(observation, action)
            for action, observation, *_ in [(None, first), *steps]
        ]
    assert online == quantizer.compute_tokens(sensor_episodes).tolist()


def test_agent_round_trips_renders_and_controls(trained_agent, tmp_path):
    am.save(trained_agent, tmp_path / "agent.json")
    robot = CorridorRobot()
    for restored in (am.load(tmp_path / "agent.json"), pickle.loads(pickle.dumps(trained_agent))):
        assert restored.explain() == trained_agent.explain()
        assert list(restored.evaluate(robot, 20)) == list(trained_agent.evaluate(robot, 20))
        controller, frames = restored.controller(), robot.reset(seed=3)[0]
        for _ in range(3):
            frames, reward, *_ = robot.step(controller.act(frames))
        assert reward == 4
        assert restored.train(robot, 300).n_ticks > trained_agent.n_ticks
    assert "<svg" in trained_agent._repr_svg_()


def test_corrupted_fields_raise(trained_agent):
    text = json.dumps(trained_agent.to_dict())
    for valid_text, invalid_text in [
        ('"results": [', '"results": [7, '),
        ('"scale": "action"', '"scale": "week"'),
        ('"noise": [', '"noise": [1, '),
        ('"rules"', '"laws"'),
        ('"edits": [', '"edits": [[1], '),
    ]:
        assert valid_text in text
        with pytest.raises(am.AutomataError):
            SensorUDM.from_dict(json.loads(text.replace(valid_text, invalid_text, 1)))


def test_invalid_input_raises(trained_agent):
    for call, message in [
        (lambda: SensorUDM(compare="smell"), "unknown comparison"),
        (lambda: SensorUDM().controller(), "not learned yet"),
        (lambda: SensorUDM().train(am.worlds.t_maze(2), 10), "real numbers"),
        (lambda: SensorUDM().fit([1]), "expected episodes"),
        (lambda: SensorUDM().fit([([1], [("a", [np.nan], 0)], True)]), "nan"),
        (lambda: SensorUDM().fit([([1], [("a", [1, 2], 0)], True)]), "channels"),
        (lambda: trained_agent.controller().act(np.zeros((5, 3))), "3 channels"),
        (lambda: trained_agent.controller().act([]), "empty"),
        (lambda: CorridorRobot("cheese", "duration"), "no cue"),
    ]:
        with pytest.raises(am.AutomataError, match=message):
            call()

"""Tests of `evolve`, and of its kernel against the library's machines and networks."""

import json
import threading

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.control import fitness
from automata.control import Evolution, evolve
from automata.control.evolution.genomes import MachineEncoding, NetworkEncoding
from automata.control.real_observations import BinCodebook, compute_thresholds
from automata.control.rollout import Codebook, EnvironmentAdapter
from automata.worlds import cheese_maze, t_maze


class SignTask:
    """The second action earns 1 if it matches the sign of the first, real observation."""

    actions = (-1, 1)

    def reset(self, *, seed=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.cue, self.is_last_step = self.rng.choice([-1, 1]), False
        return np.array([self.cue * self.rng.uniform(1, 2)]), {}

    def step(self, action):
        terminated, self.is_last_step = self.is_last_step, True
        return np.zeros(1), float(terminated and action == self.cue), terminated, False, {}


def compute_reference_return(task, model, seed, discount):
    environment = task.world(
        np.arange(4, dtype=np.int32), np.arange(len(task.observations), dtype=np.int32), seed
    )
    word, total = [task.observations[environment.reset()]], 0.0
    for step in range(8):
        code, reward, terminated = environment.step(task.actions.code(model.run(word)[-1]))
        total += discount**step * reward
        word.append(task.observations[code])
        if terminated:
            break
    return total


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 4), st.booleans(), st.floats(0, 1))
def test_kernel_returns_match_reference(seed, size, is_network, discount):
    task, rng = cheese_maze(0.3), np.random.default_rng(seed)
    alphabets = task.observations, task.actions
    if is_network:
        encoding = NetworkEncoding(size, 4, None)
        genomes = 0.5 * rng.normal(size=encoding.create_population(3, 7, rng).shape)
        models = [encoding.build_network(genome, *alphabets) for genome in genomes]
    else:
        encoding = MachineEncoding(size, 4)
        genomes = rng.integers((4, size), size=(3, size, 7, 2), dtype=np.int32)
        models = [am.Mealy.from_arrays(*alphabets, row[..., 1], row[..., 0]) for row in genomes]
    adapter = EnvironmentAdapter(task, task.actions, Codebook(), rng, 8)
    seeds, members = rng.integers(2**32, size=3), np.array([2, 0])
    returns, _ = fitness.compute_returns(
        adapter.get_kernel_environment(),
        encoding.create_policy(genomes),
        members,
        seeds,
        8,
        discount,
        None,
    )
    expected = [
        [
            compute_reference_return(task, models[member], episode_seed, discount)
            for episode_seed in seeds
        ]
        for member in members
    ]
    assert returns == pytest.approx(np.array(expected))


@pytest.mark.parametrize("n_units", [None, 3])
def test_t_maze_controller_retains_the_cue(n_units, tmp_path):
    result = evolve(t_maze(5), n_units=n_units, target_return=4)
    for cue in "NS":
        word = [f"cue {cue}", *["corridor"] * 4, "junction"]
        assert result.model.run(word) == [*"EEEEE", cue]
        assert n_units is None or result.network.run(word) == [*"EEEEE", cue]
    assert (result.mean_return, result.stopped_by) == (4, "target_return")
    am.save(result, tmp_path / "result.json")
    assert am.load(tmp_path / "result.json") == result


def test_cheese_maze_is_solved_and_the_stated_return_holds():
    result = evolve(cheese_maze(), 8, steps=2_000_000)
    log = result.evaluate(cheese_maze(), 5_000)
    assert log.lengths.mean() < 4.5
    assert result.model.size <= 8
    assert abs(log.returns().mean() - result.mean_return) < 4 * result.standard_error


def test_extraction_respects_n_states_and_reports_the_loss():
    result = evolve(t_maze(1), 1, n_units=2, target_return=4)
    assert (result.model.size, result.network_return) == (1, 4)
    assert result.mean_return < 3


def test_one_state_cannot_solve_the_t_maze():
    result = evolve(t_maze(2), 1, steps=100_000)
    assert (result.model.size, result.stopped_by) == (1, "steps")
    assert 1 < result.mean_return < 3


@pytest.mark.parametrize("n_units", [None, 2])
def test_real_observations_are_quantized(n_units):
    result = evolve(SignTask(), n_units=n_units, n_bins=8, target_return=1, episodes=50)
    restored = Evolution.from_dict(json.loads(json.dumps(result.to_dict())))
    assert restored.evaluate(SignTask(), 200).returns().mean() > 0.95
    with pytest.raises(am.AutomataError, match="finite numbers with length 1"):
        restored.controller().act([np.nan])


def test_thresholds_separate_skewed_columns_and_skip_constant_ones():
    vectors = np.array([[0, 1, 5], [0, 1, 5], [0, 1, 5], [1, 0, 5]], float)
    assert compute_thresholds(vectors, 2) == [[0], [0], []]
    with pytest.raises(am.LimitError, match="lower n_bins"):
        BinCodebook([[0]] * 100)


def test_gymnasium_reward_threshold_ends_the_search():
    lake = gymnasium.make(
        "FrozenLake-v1", is_slippery=False, desc=["SF", "HG"], max_episode_steps=4
    )
    result = evolve(lake, episodes=2)
    assert (result.mean_return, result.stopped_by) == (1, "target_return")
    assert list(result.model.actions) == [0, 1, 2, 3]


def test_stop_returns_the_incumbent():
    stop = threading.Event()

    class StoppingTask(SignTask):
        n_episodes = 0

        def reset(self, *, seed=None):
            self.n_episodes += 1
            if self.n_episodes > 1_500:
                stop.set()
            return super().reset(seed=seed)

    assert evolve(StoppingTask(), episodes=5, stop=stop).stopped_by == "interrupt"
    with pytest.raises(am.LimitError, match="increase timeout"):
        evolve(t_maze(), timeout=0)


@pytest.mark.parametrize(
    "arguments",
    [{"n_states": 0}, {"n_units": 10**6}, {"n_bins": 1}, {"episodes": 1}, {"target_return": "4"}],
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(am.AutomataError, match=next(iter(arguments))):
        evolve(t_maze(), **arguments)

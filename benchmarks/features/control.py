"""Planners and agents."""

from functools import partial

import gymnasium
import numpy as np
from bettermdptools.algorithms.planner import Planner
from bettermdptools.algorithms.rl import RL
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from mdptoolbox import mdp

import automata as am
from automata import control, worlds
from features.timing import FeatureRegistry, Job

FEATURES = FeatureRegistry()


class StepCounter(gymnasium.Wrapper):
    n_steps = 0

    def step(self, action):
        self.n_steps += 1
        return self.env.step(action)


def create_frozen_lake(n_states, seed):
    return gymnasium.make(
        "FrozenLake-v1", desc=generate_random_map(round(n_states**0.5), 0.9, seed)
    )


def create_planning_job(world, method):
    """Return a job whose planners read Gymnasium's table; pymdptoolbox receives arrays."""
    model = control.MDP.of(world, 0.99)
    planner = Planner(world.unwrapped.P)
    tables = np.array([matrix.toarray() for matrix in model.transitions]), model.rewards.T, 0.99
    if method is control.value_iteration:
        create_toolbox_solver = partial(mdp.ValueIteration, *tables, 1e-6)
        run_bettermdptools = planner.value_iteration_vectorized
    else:
        create_toolbox_solver = partial(mdp.PolicyIteration, *tables)
        run_bettermdptools = planner.policy_iteration
    baselines = {
        "pymdptoolbox": lambda: create_toolbox_solver().run(),
        "bettermdptools": partial(run_bettermdptools, 0.99, theta=1e-8),
    }
    return Job(lambda: method(control.MDP.of(world, 0.99)), baselines)


@FEATURES.add("`value_iteration`, a lake", 64, "{} states", control.value_iteration)
@FEATURES.add("`policy_iteration`, a lake", 25, "{} states", control.policy_iteration)
def bench_planning(input_size, seed, method):
    return create_planning_job(create_frozen_lake(input_size, seed), method)


@FEATURES.add("`value_iteration`, Taxi", 1, "{} call")
def bench_taxi(input_size, seed):
    def repeat_call(call):
        return lambda: [call() for _ in range(input_size)]

    job = create_planning_job(gymnasium.make("Taxi-v4"), control.value_iteration)
    return Job(
        repeat_call(job.call), {name: repeat_call(call) for name, call in job.baselines.items()}
    )


@FEATURES.add("`solve`, to a gap of 0.1", 3, "{} states")
def bench_solve(input_size, seed):
    rng = np.random.default_rng(seed)
    tables = (rng.dirichlet(np.full(width, 0.1), (3, input_size)) for width in (input_size, 4))
    model = am.stochastic.POMDP(*tables, rng.random((3, input_size)), discount=0.8)
    am.save(model, "model.json")
    return Job(
        partial(control.solve, model, precision=0.1), command="solve model.json --precision 0.1"
    )


@FEATURES.add("`merge_states`", 400, "{} states")
def bench_merge_states(input_size, seed):
    return Job(partial(control.merge_states, control.MDP.of(create_frozen_lake(input_size, seed))))


@FEATURES.add("`extract_plan`", 64, "{} states")
def bench_extract_plan(input_size, seed):
    model = control.MDP.of(create_frozen_lake(input_size, seed))
    return Job(partial(control.extract_plan, model, [model.size - 1], conditional=True))


@FEATURES.add("`route_to`", 30, "{} bits")
def bench_route_to(input_size, seed):
    return Job(partial(control.route_to, worlds.delay(input_size), 1))


@FEATURES.add("`explore`, then `MDP.estimate`", 50_000, "{} steps")
def bench_estimate(input_size, seed):
    maze = worlds.cheese_maze(visible=True)
    return Job(lambda: control.MDP.estimate(control.explore(maze, input_size, seed=seed)))


@FEATURES.add("`QLearning`", 10_000, "{} steps")
def bench_q_learning(input_size, seed):
    maze = worlds.cheese_maze(visible=True)
    baselines = {
        "pymdptoolbox": lambda: mdp.QLearning(
            maze.transitions, maze.rewards.T, 0.95, input_size
        ).run()
    }
    return Job(lambda: control.QLearning(seed=seed).train(maze, input_size), baselines)


@FEATURES.add("`QLearning`, in Gymnasium", 100, "{} episodes")
def bench_q_learning_gymnasium(input_size, seed):
    """Train for as many steps as the baseline's episodes contain."""
    world = gymnasium.make("FrozenLake-v1")
    RL(counter := StepCounter(world)).q_learning(n_episodes=input_size, seed=seed)
    baselines = {"bettermdptools": lambda: RL(world).q_learning(n_episodes=input_size, seed=seed)}
    return Job(lambda: control.QLearning(seed=seed).train(world, counter.n_steps), baselines)


@FEATURES.add("`SARSA`", 10_000, "{} steps", control.SARSA)
@FEATURES.add("`ActorCritic`", 10_000, "{} steps", control.ActorCritic)
@FEATURES.add("`TD`", 10_000, "{} steps", control.TD)
@FEATURES.add("`UDM`", 10_000, "{} steps", control.UDM)
@FEATURES.add("`USM`", 10_000, "{} steps", control.USM)
@FEATURES.add("`UTree`", 10_000, "{} steps", control.UTree)
@FEATURES.add("`SelfSegmentation`", 100_000, "{} steps", control.SelfSegmentation)
def bench_training(input_size, seed, agent_type):
    maze = worlds.cheese_maze()
    return Job(lambda: agent_type(seed=seed).train(maze, input_size))


@FEATURES.add("`SensorUDM`", 300, "{} steps")
def bench_sensor_udm(input_size, seed):
    return Job(
        lambda: control.SensorUDM(n_tokens=5, seed=seed).train(worlds.CorridorRobot(), input_size)
    )

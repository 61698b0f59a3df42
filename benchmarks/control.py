"""Measure the planners and the agents.

Usage: python benchmarks/control.py JOB [DIRECTORY]

bounds DIRECTORY   value bounds and simulated returns for each .pomdp file
perseus DIRECTORY  the time to match the lower bound of Perseus, implemented in NumPy
agents             the mazes, over 20 seeds
plans              predicted and simulated success probabilities
evolution [ROW...] evolved controllers in the mazes and in Gymnasium
options            options against Q-learning in the four rooms
tiles              tile coding in MountainCar
"""

import sys
import threading
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
from features.timing import Stopwatch, time_call

import automata as am
from automata import control, worlds

LARGE_MODELS = "hallway", "hallway2", "tag"


class CpuDeadline(threading.Event):
    """A stop event that is set after `seconds` of CPU time, independent of machine load."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds
        self.stopwatch = Stopwatch()

    def is_set(self):
        return self.stopwatch.elapsed >= self.seconds


def solve_with_timeout(model, seconds):
    return control.solve(model, timeout=None, stop=CpuDeadline(seconds))


def load_models(directory):
    models = {
        path.name.split(".")[0]: am.load(path) for path in sorted(Path(directory).glob("*.pomdp*"))
    }
    return {name: model for name, model in models.items() if model.discount < 1}


def report_bounds(directory):
    for name, model in load_models(directory).items():
        for limit in (1, 10) if name in (*LARGE_MODELS, "network") else (1,):
            solution, seconds = time_call(partial(solve_with_timeout, model, limit))
            line = (
                f"{name:11}{seconds:7.3f} s {solution.lower_bound:9.4f} {solution.upper_bound:9.4f}"
            )
            if limit == 1:
                returns = solution.simulate(4_000 if name in LARGE_MODELS else 40_000)
                line += (
                    f"  simulated {returns.mean():.3f} ± {returns.std() / len(returns) ** 0.5:.3f}"
                )
            print(line, flush=True)


def run_perseus(model, seconds, n_beliefs=1_000):
    """Return the lower bound of Perseus (Spaan and Vlassis, 2005) after `seconds` of CPU time."""
    rng = np.random.default_rng(0)
    stopwatch = Stopwatch()
    transitions = model.transitions
    emissions = model.emissions
    rewards = model.rewards
    beliefs = [model.start]
    while len(beliefs) < n_beliefs:
        action = rng.integers(len(transitions))
        joint = beliefs[-1] @ transitions[action] * emissions[action].T
        observation = rng.choice(len(joint), p=joint.sum(axis=1))
        beliefs.append(
            joint[observation] / joint[observation].sum() if len(beliefs) % 40 else model.start
        )
    beliefs = np.array(beliefs)
    vectors = np.full((1, model.size), rewards.min() / (1 - model.discount))
    while stopwatch.elapsed < seconds:
        scores = beliefs @ vectors.T
        previous_values = scores.max(axis=1)
        new_vectors = []
        pending = np.arange(n_beliefs)
        while len(pending):
            index = rng.choice(pending)
            joint = (beliefs[index] @ transitions)[:, None] * emissions.swapaxes(1, 2)
            next_values = (
                vectors[(joint @ vectors.T).argmax(axis=2)] * emissions.swapaxes(1, 2)
            ).sum(1)
            backups = rewards + model.discount * (transitions @ next_values[..., None])[..., 0]
            candidates = np.vstack([backups, vectors[scores[index].argmax()]])
            new_vectors.append(candidates[(candidates @ beliefs[index]).argmax()])
            pending = pending[
                (beliefs[pending] @ new_vectors[-1] < previous_values[pending]) & (pending != index)
            ]
        vectors = np.array(new_vectors)
    return (vectors @ model.start).max()


def compare_with_perseus(directory):
    models = load_models(directory)
    for name, limit in product(("hallway", "hallway2"), (1, 6)):
        value, baseline_seconds = time_call(partial(run_perseus, models[name], limit))
        for timeout in 0.01 * 1.3 ** np.arange(25):
            solution, seconds = time_call(partial(solve_with_timeout, models[name], timeout))
            if solution.lower_bound >= value:
                break
        print(
            f"{name:9} Perseus {value:.3f} in {baseline_seconds:.2f} s; "
            f"solve {solution.lower_bound:.3f} in {seconds:.3f} s: "
            f"{baseline_seconds / seconds:.0f} times",
            flush=True,
        )


def solves_cheese_maze(log):
    return log.ended.mean() > 0.95 and log.lengths.mean() <= 4.8


def solves_t_maze(log):
    return (log.rewards > 3).sum() > 0.95 * len(log)


def compute_best_memoryless_return(task):
    """Return the maximum return over all deterministic memoryless policies."""
    observations = task.emissions.argmax(axis=1)
    best_return = -np.inf
    states = np.arange(len(observations))
    for policy in product(range(len(task.actions)), repeat=len(task.observations)):
        actions = np.array(policy)[observations]
        distribution = task.start
        total = 0.0
        for _ in range(task.max_steps):
            total += distribution @ task.rewards[actions, states]
            distribution = distribution @ task.transitions[actions, states] * ~task.endings
        best_return = max(best_return, total)
    return best_return


def report_agents():
    cheese = worlds.cheese_maze()
    t_maze = worlds.t_maze(5)
    published_udm = partial(control.UDM, look_ahead=0)
    rows = [
        ("cheese, UDM", cheese, control.UDM),
        ("cheese, published UDM", cheese, published_udm),
        ("cheese, perceptual", cheese, partial(control.UDM, rule="perceptual")),
        ("cheese, USM", cheese, control.USM),
        ("cheese, U-Tree", cheese, control.UTree),
        ("cheese, 10 noise sensors, U-Tree", worlds.NoiseSensors(cheese, 10), control.UTree),
        ("cheese, self-segmentation", cheese, control.SelfSegmentation),
        ("cheese, Q-learning", cheese, control.QLearning),
        ("visible cheese, UDM", worlds.cheese_maze(visible=True), control.UDM),
        ("T-maze 5, UDM", t_maze, control.UDM),
        ("T-maze 5, published UDM", t_maze, published_udm),
        ("T-maze 5, USM, fringe 11", t_maze, partial(control.USM, fringe=11)),
        ("T-maze 5, U-Tree", t_maze, control.UTree),
        ("T-maze 5, self-segmentation", t_maze, control.SelfSegmentation),
        ("T-maze 5, Q-learning", t_maze, control.QLearning),
        ("T-maze 10, UDM, look-ahead 10", worlds.t_maze(10), partial(control.UDM, look_ahead=10)),
    ]
    for name, task, create_agent in rows:
        results = []
        for seed in range(20):
            agent, seconds = time_call(partial(create_agent(seed=seed).train, task))
            log = agent.evaluate(task, 2_000, seed=seed)
            solved = (solves_t_maze if "T-maze" in name else solves_cheese_maze)(log)
            noise = len(getattr(agent, "features_used", set()) - {0})
            splits = len(getattr(agent, "splits", ()))
            means = log.lengths.mean(), log.returns().mean()
            results.append((solved, *means, agent.size, splits, seconds, noise))
        solved, length, mean_return, size, splits, seconds, noise = np.mean(results, axis=0)
        print(
            f"{name:34}{20 * solved:3.0f}/20 {length:6.2f} steps, return {mean_return:6.2f}, "
            f"{size:5.1f} states, {splits:4.1f} splits, {seconds:.3f} s, "
            f"{20 * noise:.0f} noise sensors used",
            flush=True,
        )
    print(f"best memoryless return in the T-maze: {compute_best_memoryless_return(t_maze):.2f}")


def report_plans():
    for name in "FrozenLake-v1", "FrozenLake8x8-v1":
        lake = gymnasium.make(name)
        true_model = control.MDP.of(lake)
        for conditional in False, True:
            plan = control.extract_plan(true_model, [true_model.size - 1], conditional=conditional)
            print(f"{name}, known model: {plan}; simulated {plan.simulate(lake, 10_000):.3f}")
    lake = gymnasium.make("FrozenLake-v1")
    agent = control.QLearning(discount=0.99).train(lake, 200_000)
    estimated_model = control.MDP.estimate(control.explore(lake, 1_000_000))
    plan = control.extract_plan(estimated_model, [15], agent, conditional=True)
    print(f"FrozenLake-v1, all learned: {plan}; simulated {plan.simulate(lake, 10_000):.3f}")


def report_evolution(*names):
    cheese, t_maze = worlds.cheese_maze(), worlds.t_maze(5)
    rows = [
        ("cheese", cheese, {"n_states": 8}, 20, solves_cheese_maze),
        ("T-maze 5", t_maze, {"n_states": 8}, 20, solves_t_maze),
        ("T-maze 20", worlds.t_maze(20), {}, 5, solves_t_maze),
        ("cheese network", cheese, {"n_units": 4}, 5, solves_cheese_maze),
        ("T-maze network", t_maze, {"n_units": 4}, 5, solves_t_maze),
        ("MountainCar", gymnasium.make("MountainCar-v0"), {}, 3, None),
        ("CartPole", gymnasium.make("CartPole-v1"), {}, 3, None),
    ]
    for name, task, options, n_seeds, is_solved in rows:
        if names and name not in names:
            continue
        results = []
        for seed in range(100, 100 + n_seeds):
            result, seconds = time_call(partial(control.evolve, task, seed=seed, **options))
            log = result.evaluate(task, 2_000 if is_solved else 100, seed=seed)
            mean_return = log.returns().mean()
            solved = is_solved(log) if is_solved else mean_return >= task.spec.reward_threshold
            results.append((solved, mean_return, result.model.size, result.n_steps, seconds))
        solved, mean_return, size, steps, seconds = np.mean(results, axis=0)
        print(
            f"{name} {options}: {n_seeds * solved:.0f}/{n_seeds}, return {mean_return:.2f}, "
            f"{size:.1f} states, {steps:,.0f} steps, {seconds:.2f} s",
            flush=True,
        )


def count_training_steps(agent, task, n_episodes):
    for _ in range(n_episodes):
        agent.train(task, 1)
    return agent.n_steps


def report_options():
    for goal in (7, 9), (9, 9):
        task = worlds.four_rooms(goal)
        options = control.create_subgoal_options(task, worlds.FOUR_ROOMS_HALLWAYS)
        counts = np.array(
            [
                [
                    count_training_steps(agent, task, 30)
                    for agent in (
                        control.SMDPQLearning(options, seed=seed),
                        control.QLearning(seed=seed),
                    )
                ]
                for seed in range(100, 120)
            ]
        )
        print(
            f"goal {goal}: steps with options and without {counts.mean(axis=0).round()}, "
            f"at most half in {(2 * counts[:, 0] <= counts[:, 1]).sum()}/20"
        )


def report_tiles():
    car = gymnasium.make("MountainCar-v0")
    for options, steps in (
        ({}, 40_000),
        ({"discount": 0.99, "trace": 0.9, "exploration": 0}, 100_000),
    ):
        results = []
        for seed in range(100, 110):
            agent = control.SARSA(n_tilings=8, seed=seed, **options)
            _, seconds = time_call(partial(agent.train, car, steps))
            log = agent.evaluate(car, 100, seed=seed)
            mean_return = log.returns().mean()
            results.append((mean_return >= -110, log.ended.mean(), mean_return, seconds))
        solved, ended, mean_return, seconds = np.mean(results, axis=0)
        print(
            f"{options}, {steps:,} steps: {10 * solved:.0f}/10, {ended:.1%} reach the goal, "
            f"return {mean_return:.0f}, {seconds:.2f} s"
        )


if __name__ == "__main__":
    jobs = {
        "bounds": report_bounds,
        "perseus": compare_with_perseus,
        "agents": report_agents,
        "plans": report_plans,
        "evolution": report_evolution,
        "options": report_options,
        "tiles": report_tiles,
    }
    if sys.argv[1:2] not in [[name] for name in jobs]:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])

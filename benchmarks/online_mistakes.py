"""Mistakes of the online learner with all representations, against each representation.

Usage: python benchmarks/online_mistakes.py [--seed 0] [--count 20] [--jobs 1] [WORLD...]
       python benchmarks/online_mistakes.py --lights-out STEPS [--seed 0]
"""

import argparse
import random
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import mean

import automata as am

# (world, number of episodes, episode length)
WORLDS = [
    ("register:4", 50, 20),
    ("latch:4", 100, 12),
    ("latch:6", 200, 20),
    ("stutter:7", 1, 1000),
    ("delay:4", 50, 20),
    ("flip", 1, 1000),
]
LEARNERS = ["pomdp", "mealy", "diversity", "suffix_tree", "all"]


def count_mistakes(name: str, n_episodes: int, length: int, representations: str, seed: int) -> int:
    world = am.worlds.by_name(name)
    learner = am.OnlineLearner(world.actions, world.observations, representations, seed=seed)
    for episode in am.worlds.sample(world, n_episodes, length, seed=seed):
        learner.new_episode()
        for action, observation in episode:
            learner.observe(action, observation)
    return learner.mistakes


def measure_lights_out(n_steps: int, seed: int) -> None:
    """Press random cells of a 3 x 3 Lights Out, and observe the pressed cell."""
    rng, board = random.Random(seed), [0] * 9
    learner = am.OnlineLearner(range(9), range(2), seed=seed)
    start = time.process_time()
    for _ in range(n_steps):
        action = rng.randrange(9)
        for cell in range(9):
            board[cell] ^= abs(cell // 3 - action // 3) + abs(cell % 3 - action % 3) <= 1
        learner.observe(action, board[action])
    print(f"{learner.mistakes} mistakes, {n_steps / (time.process_time() - start):.0f} steps/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=[name for name, *_ in WORLDS])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=20, help="seeds per mean")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--lights-out", type=int, metavar="STEPS", help="measure speed instead")
    options = parser.parse_args()
    if options.lights_out:
        measure_lights_out(options.lights_out, options.seed)
        return
    seeds = range(options.seed, options.seed + options.count)
    print(f"| world (episodes x steps) | {' | '.join(LEARNERS)} | all / best alone |")
    print("|---" * (len(LEARNERS) + 2) + "|")
    with ProcessPoolExecutor(options.jobs) as pool:
        for world in (entry for entry in WORLDS if entry[0] in options.worlds):
            means = [
                mean(pool.map(partial(count_mistakes, *world, name), seeds)) for name in LEARNERS
            ]
            cells = [f"{value:.1f}" for value in means] + [f"{means[-1] / min(means[:-1]):.2f}"]
            print("| {} ({} x {}) | ".format(*world) + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()

"""Accuracy and CPU time of `infer` and of state merging, on seeded instances.

Usage: python benchmarks/passive.py PART [--seed 0] [--count 5] [--aalpy] [FILE...]

worlds     built-in systems that suit one representation each
walks      one random walk over a random machine
growth     time and memory at ten times the data
protocols  random episodes of each FILE, a Mealy machine; --episodes, --length, --noise, --lost
abbadingo  random DFAs at the sizes of the Abbadingo problems, or FILEs with a matching .test file
held-out   each FILE, a labelled sample, with a fifth of its distinct words held out
"""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from statistics import median

import numpy as np
from features.timing import time_call
from instances import (
    add_noise,
    create_abbadingo_target,
    create_minimal_machine,
    drop_steps,
    print_header,
    print_row,
    sample_labelled_words,
)
lazy from aalpy.learning_algs import run_EDSM

import automata as am

# (world, number of episodes, episode length)
WORLDS = [
    ("flip", 1, 100),
    ("register:4", 20, 20),
    ("register:10", 1, 3000),
    ("register:32", 1, 20_000),
    ("latch:8", 3000, 20),
    ("stutter:7", 1, 200),
    ("stutter:15", 1, 1500),
    ("grid", 1, 10_000),
    ("cube", 1, 10_000),
]
WALKS = [(50, 50_000), (200, 1_000_000)]
ABBADINGO = [(64, 4456), (128, 13_894), (256, 36_992), (512, 115_000)]
N_TEST_WORDS = 2000

infer = partial(am.infer, progress=False)


def format_range(values: Sequence[float], format_spec: str) -> str:
    low, middle, high = (format(statistic(values), format_spec) for statistic in (min, median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def measure_worlds(options: argparse.Namespace) -> None:
    print_header("world", "data", "winner", "size", "equivalent", "proved", "seconds")
    for name, n_episodes, length in WORLDS:
        world = am.worlds.by_name(name)
        samples = (am.worlds.sample(world, n_episodes, length, seed=seed) for seed in options.seeds)
        results, seconds = zip(*(time_call(partial(infer, data)) for data in samples), strict=True)
        correct_results = [result for result in results if is_equivalent(result.model, world)]
        typical_result = (correct_results or results)[0]
        counts = len(correct_results), sum(result.proved_minimal for result in results)
        count_cells = (f"{count} of {len(results)}" for count in counts)
        cells = (
            typical_result.representation,
            typical_result.model.size_text,
            *count_cells,
            format_range(seconds, ".2f"),
        )
        print_row(name, f"{n_episodes:,} x {length:,}", *cells)


def is_equivalent(model: am.Machine, world: am.System) -> bool:
    return model.score(am.worlds.sample(world, 5, 1000)) == 1 and am.equivalent(model, world)


def measure_walks(options: argparse.Namespace) -> None:
    print_header("states", "steps", "states found", "next 10,000 steps right", "seconds")
    for size, length in [options.walk] if options.walk else WALKS:
        rows = [measure_walk(size, length, seed) for seed in options.seeds]
        columns = map(format_range, zip(*rows, strict=True), (".0f", ".2%", ".2f"), strict=True)
        print_row(size, f"{length:,}", *columns)


def measure_walk(size: int, length: int, seed: int) -> tuple[int, float, float]:
    target = create_minimal_machine("mealy", size, seed)
    full_trace = am.worlds.sample(target, 1, length + 10_000, seed=seed)
    codes = full_trace.action_codes[:length], full_trace.observation_codes[:length]
    training_trace = am.Traces.from_codes(
        full_trace.actions, full_trace.observations, *codes, [0, length]
    )
    result, seconds = time_call(partial(infer, training_trace))
    predicted = result.model.run_codes(full_trace.action_codes, full_trace.offsets)
    return result.model.size, np.mean((predicted == full_trace.observation_codes)[length:]), seconds


def measure_growth(options: argparse.Namespace) -> None:
    print_header("data", "seconds", "MB", "seconds at ten times", "MB at ten times")
    for name, n_episodes, length in [("episodes", 10_000, 20), ("one walk", 1, 200_000)]:
        cells = []
        for episode_scale, length_scale in ((1, 1), (10, 1) if n_episodes > 1 else (1, 10)):
            with ProcessPoolExecutor(1) as pool:
                sizes = n_episodes * episode_scale, length * length_scale
                seconds, megabytes = pool.submit(measure_cost, *sizes, options.seed).result()
            cells += [f"{seconds:.2f}", f"{megabytes:.0f}"]
        print_row(f"50 states, {name}, {n_episodes * length:,} steps", *cells)


def measure_cost(n_episodes: int, length: int, seed: int) -> tuple[float, float]:
    data = am.worlds.sample(
        create_minimal_machine("mealy", 50, seed), n_episodes, length, seed=seed
    )
    return time_call(partial(infer, data)).seconds, getrusage(RUSAGE_SELF).ru_maxrss / 1024


def run_aalpy_edsm(data: am.Traces | am.Sample) -> am.Machine:
    if isinstance(data, am.Sample):
        pairs = [(tuple(word), label) for word, label in data]
        return am.from_aalpy(run_EDSM(pairs, "dfa", "sink_state", print_info=False))
    steps = {
        (tuple(action for action, _ in episode[: index + 1]), episode[index][1]): None
        for episode in data
        for index in range(len(episode))
    }
    return am.from_aalpy(run_EDSM(list(steps), "mealy", "self_loop", print_info=False))


def select_learners(options: argparse.Namespace) -> dict[str, Callable[..., am.Machine]]:
    if options.consistent:
        return {"infer": lambda data: infer(data, effort=options.effort, noise=False).model}
    if options.lost or options.effort != 1:
        return {"infer": lambda data: infer(data, effort=options.effort).model}
    if options.noise is not None:
        return {"infer with noise": lambda data: infer(data, noise=True).model}
    learners = {
        "infer": lambda data: infer(data).model,
        "edsm": partial(am.merging.edsm, progress=False),
    }
    return learners | ({"AALpy EDSM": run_aalpy_edsm} if options.aalpy else {})


def compare_learners(name: str, splits: Sequence[tuple], options: argparse.Namespace) -> None:
    """Print one row per learner, over `splits` of training and test data."""
    for learner_name, learner in select_learners(options).items():
        rows = []
        for train, test in splits:
            model, seconds = time_call(partial(learner, train))
            rows.append((model.size, model.score(test), seconds))
        columns = map(format_range, zip(*rows, strict=True), (".0f", ".1%", ".3f"), strict=True)
        n_passed = (sum(score >= mark for _, score, _ in rows) for mark in (0.98, 0.99))
        print_row(name, learner_name, *columns, *(f"{count} of {len(rows)}" for count in n_passed))


def print_comparison_header() -> None:
    print_header("data", "learner", "size", "unseen data right", "seconds", "at least 98%", "99%")


def measure_protocols(options: argparse.Namespace) -> None:
    print_comparison_header()
    for path in options.files:
        source = am.load(path)
        splits = []
        for seed in options.seeds:
            train = am.worlds.sample(source, options.episodes, options.length, seed=2 * seed)
            test = am.worlds.sample(source, N_TEST_WORDS, options.length, seed=2 * seed + 1)
            train = drop_steps(train, options.lost, seed)
            splits.append((add_noise(train, options.noise or 0, seed), test))
        compare_learners(f"{path.stem} ({source.size})", splits, options)


def measure_abbadingo(options: argparse.Namespace) -> None:
    print_comparison_header()
    for path in options.files:
        test_path = path.with_name(path.name.replace(".train", ".test"))
        compare_learners(path.name, [(am.read_data(path), am.read_data(test_path))], options)
    shapes = [options.words] if options.words else ABBADINGO
    for size, count in [] if options.files else shapes:
        targets = {seed: create_abbadingo_target(size, seed) for seed in options.seeds}
        samples = (
            sample_labelled_words(target, count + N_TEST_WORDS, seed, size)
            for seed, target in targets.items()
        )
        splits = [(words[:count], words[count:]) for words in samples]
        compare_learners(f"{size} states, {count:,} words", splits, options)


def measure_held_out(options: argparse.Namespace) -> None:
    print_comparison_header()
    for path in options.files:
        sample = am.read_data(path)
        splits = []
        unique_words = list({tuple(word): label for word, label in sample}.items())
        for seed in options.seeds:
            order = np.random.default_rng(seed).permutation(len(unique_words))
            words = am.Sample([unique_words[index] for index in order], actions=sample.actions)
            splits.append((words[len(words) // 5 :], words[: len(words) // 5]))
        compare_learners(path.stem, splits, options)


def main() -> None:
    parts = {
        "worlds": measure_worlds,
        "walks": measure_walks,
        "growth": measure_growth,
        "protocols": measure_protocols,
        "abbadingo": measure_abbadingo,
        "held-out": measure_held_out,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=5, help="seeds per row")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--length", type=int, default=30)
    parser.add_argument("--noise", type=float, help="the fraction of observations to replace")
    parser.add_argument("--lost", type=float, default=0, help="the fraction of steps to remove")
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--words", type=int, nargs=2, metavar=("STATES", "WORDS"))
    parser.add_argument("--walk", type=int, nargs=2, metavar=("STATES", "STEPS"))
    parser.add_argument("--consistent", action="store_true", help="pass noise=False")
    parser.add_argument("--aalpy", action="store_true")
    options = parser.parse_intermixed_args()
    options.seeds = range(options.seed, options.seed + options.count)
    infer(am.worlds.sample(am.worlds.flip()))
    parts[options.part](options)


if __name__ == "__main__":
    main()

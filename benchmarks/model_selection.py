"""How well `infer` chooses a model by description length, with its default options.

Usage: python benchmarks/model_selection.py PART [--seed 0] [--count 5] [FILE...]

logs            held-out loss on each FILE, an event log, against ALERGIA and a Markov chain
growth          time and memory at 100,000 and 1,000,000 events sampled from each FILE's model
generalization  `generalizes` against test accuracy, over 20 x COUNT generated problems
products        accuracy on interleaved machines, on fresh episodes of twice the length
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from resource import RUSAGE_SELF, getrusage

import numpy as np
from features.timing import time_call
from instances import add_noise, create_product, print_header, print_row

import automata as am

# A model within this margin of the majority-class accuracy is at chance level.
CHANCE_MARGIN = 0.1
# Components, states of each, whether they share a reset, episodes, and steps per episode.
PRODUCT_INSTANCES = (
    (5, 7, False, 500, 60),
    (2, 8, False, 200, 50),
    (4, 5, False, 300, 50),
    (4, 8, False, 400, 50),
    (5, 7, True, 500, 60),
)


def read_log(path: Path) -> am.Sample:
    return am.read_data(path, format="lines" if ".txt" in path.suffixes else None)


def measure_logs(options: argparse.Namespace) -> None:
    print_header("log", "states", "nats a step", "baseline", "ratio", "worst ratio", "seconds")
    ratios = []
    for path in options.files:
        log = read_log(path)
        rows = np.array([measure_split(log, seed, options.average) for seed in options.seeds])
        size, loss, baseline_loss, seconds = rows.mean(axis=0)
        ratios.append(rows[:, 1] / rows[:, 2])
        cells = (
            f"{value:.3f}" for value in (loss, baseline_loss, ratios[-1].mean(), ratios[-1].max())
        )
        print_row(path.name, f"{size:.0f}", *cells, f"{seconds:.2f}")
    print("\nMean ratio for each seed:", np.mean(ratios, axis=0).round(3).tolist())


def measure_split(log: am.Sample, seed: int, n_models: int) -> tuple[float, float, float, float]:
    """Return the state count, the held-out loss, the best baseline loss, and the seconds."""
    is_held_out = np.random.default_rng(seed).permutation(len(log)) < len(log) // 5
    training, test = log.take(~is_held_out), log.take(is_held_out)
    result, seconds = time_call(partial(am.infer, training))
    chain = am.stochastic.MarkovChain("auto", ends=True).fit(training)
    model = result.average_models(n_models) if n_models > 1 else result.model
    models = model, am.merging.alergia(training, ends=True), chain
    losses = [-model.score(test) / (test.n_steps + len(test)) for model in models]
    return result.model.size, losses[0], min(losses[1:]), seconds


def measure_growth(options: argparse.Namespace) -> None:
    print_header("source", "events", "states", "seconds", "peak MB")
    for path in options.files:
        log = read_log(path)
        model = am.infer(log).model
        for n_events in (100_000, 1_000_000):
            episodes = model.sample(n_events * len(log) // log.n_steps, 500, seed=options.seed)
            data = am.Sample([(episode, True) for episode in episodes])
            with ProcessPoolExecutor(1) as pool:
                size, seconds, megabytes = pool.submit(measure_cost, data).result()
            print_row(path.name, f"{data.n_steps:,}", size, f"{seconds:.2f}", f"{megabytes:.0f}")


def measure_cost(data: am.Sample) -> tuple[int, float, float]:
    result, seconds = time_call(partial(am.infer, data))
    return result.model.size, seconds, getrusage(RUSAGE_SELF).ru_maxrss / 1024


def measure_generalization(options: argparse.Namespace) -> None:
    seeds = range(20 * options.seed, 20 * (options.seed + options.count))
    generalizes, accuracy, majority_rate = np.array([measure_problem(seed) for seed in seeds]).T
    is_at_chance, is_accurate = accuracy < majority_rate + CHANCE_MARGIN, accuracy >= 0.95
    print_header("fresh accuracy", "problems", "generalizes")
    groups = {
        "at chance": is_at_chance & ~is_accurate,
        "between": ~is_at_chance & ~is_accurate,
        "95% or more": is_accurate,
    }
    for name, is_member in groups.items():
        print_row(name, is_member.sum(), int(generalizes[is_member].sum()))


def measure_problem(seed: int) -> tuple[bool, float, float]:
    """Sample a machine and data; return `generalizes`, the accuracy and the majority rate."""
    rng = np.random.default_rng(seed)
    representation = str(rng.choice(["mealy", "mealy", "pomdp", "dfa"]))
    n_states = int(2 ** rng.uniform(1.5, 7.7))
    actions, observations = range(rng.integers(2, 5)), range(rng.integers(2, 5))
    machine = am.worlds.random_machine(representation, n_states, actions, observations, seed=seed)
    n_steps = min(int(n_states * len(actions) * 2 ** rng.uniform(1, 7)), 20_000)
    length = int(rng.choice([10, 20, 50]))
    test_data = am.worlds.sample(machine, 500, length, seed=seed + 1)
    if representation == "dfa":
        data = am.worlds.sample(machine, max(n_steps, 30), length, seed=seed)
        training_words = {word for word, _ in data}
        test_data = test_data.take([word not in training_words for word, _ in test_data])
    else:
        data = am.worlds.sample(machine, n_steps // length + 1, length, seed=seed)
        if rng.random() < 0.2:
            data = add_noise(data, 0.01, seed)
    if not len(test_data) or np.ptp(data.observation_codes) == 0:
        return measure_problem(seed + 2**32)
    result = am.infer(data)
    if representation == "dfa":
        accuracy = result.model.score(test_data)
    else:
        predictions = [result.model.run(test_data.word(index)) for index in range(len(test_data))]
        accuracy = np.mean(
            np.concatenate(predictions)
            == test_data.observations.decode(test_data.observation_codes)
        )
    majority_rate = np.bincount(test_data.observation_codes).max() / len(
        test_data.observation_codes
    )
    return result.generalizes, float(accuracy), float(majority_rate)


def measure_products(options: argparse.Namespace) -> None:
    print_header("system", "data", "all correct", "min accuracy", "median seconds", "max seconds")
    for n_components, n_states, has_reset, n_episodes, length in PRODUCT_INSTANCES:
        rows = []
        for seed in options.seeds:
            system = create_product(n_components, n_states, has_reset, seed)
            traces = am.worlds.sample(system, n_episodes, length, seed=seed)
            result, seconds = time_call(partial(am.infer, traces))
            test_traces = am.worlds.sample(system, 1_000, 2 * length, seed=seed + 1)
            rows.append((result.model.score(test_traces), seconds))
        accuracies, times = np.array(rows).T
        print_row(
            f"{n_components} x {n_states}" + (", reset" if has_reset else ""),
            f"{n_episodes} x {length}",
            f"{(accuracies == 1).sum()} of {len(rows)}",
            f"{accuracies.min():.1%}",
            f"{np.median(times):.2f}",
            f"{times.max():.2f}",
        )


def main() -> None:
    parts = {
        "logs": measure_logs,
        "products": measure_products,
        "growth": measure_growth,
        "generalization": measure_generalization,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=5)
    parser.add_argument("--average", type=int, default=1, help="the number of models to average")
    options = parser.parse_intermixed_args()
    options.seeds = range(options.seed, options.seed + options.count)
    parts[options.part](options)


if __name__ == "__main__":
    main()

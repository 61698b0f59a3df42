"""Active learning of random systems against AALpy, and on parallel instances.

python benchmarks/active_systems.py examples|generated [--seeds 20] [--baseline-seeds 3]
python benchmarks/active_systems.py parallel MODEL.dot... [--exact] [--step-seconds 0.001]
"""

import argparse
import random
import time
from bisect import bisect
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median

import aalpy
from aalpy import utils
from aalpy.utils import BenchmarkSULs

import automata as am

EXAMPLES = (
    "benchmark_ONFSM",
    "ONFSM",
    "faulty_coffee_machine_MDP",
    "weird_coffee_machine_MDP",
    "faulty_coffee_machine_SMM",
    "faulty_mqtt_SMM",
    "small_gridworld",
)
GENERATORS = {
    "random ONFSM, 10 x 4": partial(utils.generate_random_ONFSM, 10, 4, 8, 0.2),
    "random SMM, 10 x 3": partial(utils.generate_random_smm, 10, 3, 4),
    "random SMM, 30 x 4": partial(utils.generate_random_smm, 30, 4, 6),
}


def read_baseline_model(machine):
    """Return {state: {action: {output: (target, probability)}}}, whose first state is initial."""
    table = {}
    for state in dict.fromkeys([machine.initial_state, *machine.states]):
        table[state] = rows = {}
        for action, entries in state.transitions.items():
            if isinstance(machine, aalpy.Onfsm):
                entries = [(target, output, 1) for output, target in entries]
            elif isinstance(machine, aalpy.Mdp):
                entries = [(target, target.output, weight) for target, weight in entries]
            row = {output: (target, weight) for target, output, weight in entries}
            total = sum(weight for _, weight in row.values())
            rows[action] = {key: (target, weight / total) for key, (target, weight) in row.items()}
    return table


def read_model(model):
    transitions = model._backoff_transitions
    table = {state: {} for state in range(model.size)}
    columns = transitions.sources, transitions.labels, transitions.targets
    for state, label, target, probability in zip(*columns, transitions.probabilities, strict=True):
        action, output = divmod(int(label), transitions.width)
        row = table[state].setdefault(transitions.actions[action], {})
        row[transitions.symbols[output]] = target, probability
    return table


def compare_tables(expected, actual):
    """Return whether both have the same runs, and the largest error of a probability."""
    pairs = [(next(iter(expected)), next(iter(actual)))]
    seen, has_same_runs, max_error = set(pairs), True, 0.0
    for left, right in pairs:
        for action, left_row in expected[left].items():
            right_row = actual.get(right, {}).get(action, {})
            has_same_runs &= left_row.keys() == right_row.keys()
            for output, (target, probability) in left_row.items():
                right_target, estimate = right_row.get(output, (None, 0))
                max_error = max(max_error, abs(probability - estimate))
                if output in right_row and (pair := (target, right_target)) not in seen:
                    seen.add(pair)
                    pairs.append(pair)
    return has_same_runs, max_error


class RandomSystem:
    def __init__(self, table, seed):
        self.rows = {
            state: {
                action: (
                    list(accumulate(probability for _, probability in row.values()))[:-1],
                    [(output, target) for output, (target, _) in row.items()],
                )
                for action, row in rows.items()
            }
            for state, rows in table.items()
        }
        self.initial_state = self.state = next(iter(table))
        self.actions = list(table[self.state])
        self.random = random.Random(seed).random
        self.step_count = 0

    def reset(self):
        self.state = self.initial_state

    def step(self, action):
        self.step_count += 1
        bounds, outcomes = self.rows[self.state][action]
        output, self.state = outcomes[bisect(bounds, self.random())]
        return output


class BaselineSystem(aalpy.SUL):
    def __init__(self, system):
        super().__init__()
        self.reset_system, self.step_system = system.reset, system.step

    def pre(self):
        self.reset_system()

    def post(self):
        pass

    def step(self, action):
        return self.step_system(action)


def learn_automata(system, representation, seed, tolerance=None):
    result = am.active.learn(system, representation=representation, tolerance=tolerance, seed=seed)
    return read_model(result.model)


def learn_baseline(system, representation, seed):
    random.seed(seed)
    sul = BaselineSystem(system)
    oracle = aalpy.RandomWordEqOracle(system.actions, sul)
    if representation == "nondeterministic":
        machine = aalpy.run_non_det_Lstar(system.actions, sul, oracle, n_sampling=20, print_level=0)
    else:
        machine = aalpy.run_stochastic_Lstar(
            system.actions, sul, oracle, automaton_type="smm", print_level=0
        )
    return read_baseline_model(machine)


def measure_learner(learn, table, representation, seeds):
    """Return a summary, and the median CPU time without that of the system's steps."""
    rows = []
    for seed in seeds:
        system = RandomSystem(table, seed)
        start_time = time.process_time()
        learned = learn(system, representation, seed)
        seconds, step_count = time.process_time() - start_time, system.step_count
        actions = random.choices(system.actions, k=20_000)
        start_time = time.process_time()
        list(map(system.step, actions))
        seconds -= (time.process_time() - start_time) * step_count / len(actions)
        rows.append((*compare_tables(table, learned), step_count, seconds, len(learned)))
    matches, errors, step_counts, times, sizes = zip(*rows, strict=True)
    text = f"same runs {sum(matches)}/{len(rows)}, {min(sizes)}-{max(sizes)} states, "
    if representation == "stochastic":
        text += f"error {median(errors):.4f} ({sum(error > 0.02 for error in errors)} over 0.02), "
    return f"{text}{median(step_counts):,.0f} steps, {1000 * median(times):.1f} ms", median(times)


def compare_learners(name, machine, options):
    table = read_baseline_model(machine)
    representation = "nondeterministic" if isinstance(machine, aalpy.Onfsm) else "stochastic"
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    learn = partial(learn_automata, tolerance=options.tolerance)
    text, seconds = measure_learner(learn, table, representation, seeds)
    print(f"{name}\n  automata: {text}", flush=True)
    if seeds := seeds[: options.baseline_seeds]:
        text, baseline_seconds = measure_learner(learn_baseline, table, representation, seeds)
        print(f"  AALpy:    {text} ({baseline_seconds / seconds:.0f} times)", flush=True)


class SlowSystem:
    def __init__(self, model, step_seconds):
        self.simulation, self.step_seconds = model.start(), step_seconds

    def reset(self):
        time.sleep(0.005)
        self.simulation.reset()

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        return self.simulation.step(action)


def run_parallel(path, options):
    model = am.load(path)
    factory = partial(SlowSystem, model, options.step_seconds)
    results, times = [], []
    for n_jobs in 1, 8:
        start_time = time.perf_counter()
        oracle = model if options.exact else None
        results.append(am.active.learn(factory, model.actions, oracle=oracle, n_jobs=n_jobs))
        times.append(time.perf_counter() - start_time)
    print(
        f"{path.stem}: {times[0]:.2f} s and {times[1]:.2f} s ({times[0] / times[1]:.1f} times), "
        f"{results[0].queries:,} and {results[1].queries:,} queries, "
        f"same model: {results[0].model.to_dict() == results[1].model.to_dict()}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=["examples", "generated", "parallel"])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--baseline-seeds", type=int, default=3, help="the seeds that AALpy runs")
    parser.add_argument("--tolerance", type=float)
    parser.add_argument("--exact", action="store_true", help="use the model as the oracle")
    parser.add_argument("--step-seconds", type=float, default=0)
    options = parser.parse_args()
    if options.mode == "examples":
        for name in EXAMPLES:
            compare_learners(name, getattr(BenchmarkSULs, f"get_{name}")(), options)
    elif options.mode == "generated":
        for name, generate in GENERATORS.items():
            random.seed(options.first_seed)
            compare_learners(name, generate(), options)
    else:
        for path in options.models:
            run_parallel(path, options)


if __name__ == "__main__":
    main()

"""Active learning against AALpy.

Usage: python benchmarks/active_learning.py MODE MODEL.dot...

exact     queries and time, with an exact equivalence oracle
testing   random conformance tests only, over ten seeds
no-reset  learning from a single trace

Times are CPU times; a short run is repeated, and the minimum is reported. `--alone` omits AALpy.
"""

import argparse
import random
import signal
from functools import partial
from pathlib import Path
from statistics import mean, median

import aalpy
from aalpy.learning_algs.deterministic.LSharp import run_Lsharp
from aalpy.learning_algs.resetless.hW import run_hW
from aalpy.learning_algs.resetless.resetless_oracles import RandomhWOracle
from aalpy.oracles.WpMethodEqOracle import RandomWpMethodEqOracle
from features.timing import THREAD_CLOCK, Stopwatch, time_call, time_fastest

import automata as am

BASELINES = {"lsharp": run_Lsharp, "ttt": aalpy.run_KV, "lstar": aalpy.run_Lstar}
AALPY_OPTIONS = {"automaton_type": "mealy", "print_level": 0, "return_data": True}


class PythonSystem:
    """A system in pure Python, so that a step costs the same in both libraries."""

    def __init__(self, model):
        self.machine = am.to_aalpy(model)
        self.reset = self.machine.reset_to_initial
        self.step = self.machine.step


class TimedOracle(aalpy.PerfectKnowledgeEqOracle):
    seconds = 0.0

    def find_cex(self, hypothesis):
        word, seconds = time_call(partial(super().find_cex, hypothesis), THREAD_CLOCK)
        self.seconds += seconds
        return word


def time_repeatedly(run):
    """Return the result of `run` and its minimum CPU time over up to 20 runs."""
    return time_fastest(run, max_runs=20, max_seconds=0.3, clock=THREAD_CLOCK)


def run_with_timeout(run, seconds):
    """Return the result of `run`, or None if it exceeds `seconds` of CPU time."""

    def raise_timeout(*_):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        return run()
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def measure_baseline_exact(model, algorithm):
    """Return AALpy's query count, and its time without and with the oracle."""
    actions = list(model.actions)
    machine = am.to_aalpy(model)
    reference = am.to_aalpy(model)
    learning_times = []

    def run_learner():
        system = aalpy.AutomatonSUL(machine)
        stopwatch = Stopwatch(THREAD_CLOCK)
        oracle = TimedOracle(actions, system, reference)
        _, info = BASELINES[algorithm](actions, system, oracle, **AALPY_OPTIONS)
        learning_times.append(stopwatch.elapsed - oracle.seconds)
        return info["queries_learning"]

    queries, total_seconds = time_repeatedly(run_learner)
    return queries, min(learning_times), total_seconds


def measure_automata_exact(model, algorithm):
    """Return the result, and the times without the oracle, with it, and with a Python system."""
    options = {"algorithm": algorithm, "oracle": model}
    learning_times = []

    def run_learner():
        learning_times.append((result := am.active.learn(model, **options)).learning_seconds)
        return result

    result, total_seconds = time_repeatedly(run_learner)
    system = PythonSystem(model)
    _, python_seconds = time_repeatedly(lambda: am.active.learn(system, model.actions, **options))
    return result, min(*learning_times, total_seconds), total_seconds, python_seconds


def run_exact(model, options):
    for algorithm in options.algorithm or BASELINES:
        result, learning_seconds, total_seconds, python_seconds = measure_automata_exact(
            model, algorithm
        )
        line = (
            f"  {algorithm:6} exact={am.equivalent(result.model, model)} "
            f"{result.queries:,} queries, own {learning_seconds * 1e3:.2f} ms, "
            f"call {total_seconds * 1e3:.2f} ms, driven {python_seconds * 1e3:.1f} ms"
        )
        if algorithm == "lsharp" and options.seeds > 1:
            runs = [
                am.active.learn(model, oracle=model, seed=seed) for seed in range(options.seeds)
            ]
            line += f", mean over seeds {mean(run.queries for run in runs):,.0f} queries"
        if options.alone:
            print(line)
        elif baseline := run_with_timeout(
            lambda name=algorithm: measure_baseline_exact(model, name), options.limit
        ):
            n_queries, baseline_learning, baseline_total = baseline
            print(
                f"{line} | AALpy {n_queries:,} queries, own {baseline_learning * 1e3:,.1f} ms | "
                f"ratios: own {baseline_learning / learning_seconds:.0f}, "
                f"call {baseline_total / total_seconds:.0f}, "
                f"driven {baseline_total / python_seconds:.1f}"
            )
        else:
            print(f"{line} | AALpy over {options.limit} s")


def run_baseline_testing(model, seed, n_tests):
    random.seed(seed)
    actions = list(model.actions)
    system = aalpy.AutomatonSUL(am.to_aalpy(model))
    oracle = RandomWpMethodEqOracle(actions, system, num_tests=n_tests)
    learned, info = aalpy.run_KV(actions, system, oracle, **AALPY_OPTIONS)
    return am.from_aalpy(learned), info["steps_learning"] + info["steps_eq_oracle"]


def report_runs(name, model, runs):
    n_exact = sum(am.equivalent(learned, model) for learned, _ in runs)
    median_steps = median(n_steps for _, n_steps in runs)
    print(f"  {name}: {n_exact} of {len(runs)} exact, median {median_steps:,.0f} steps")


def run_testing(model, options):
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    oracle = am.active.RandomWp(options.tests)
    results = [am.active.learn(model, oracle=oracle, seed=seed) for seed in seeds]
    report_runs("automata", model, [(result.model, result.steps) for result in results])
    median_steps = median(result.history[-1].steps for result in results)
    print(f"    the last hypothesis came after a median of {median_steps:,.0f}")
    if not options.alone:
        n_tests = options.tests or max(result.evidence.tests for result in results)
        runs = [run_baseline_testing(model, seed, n_tests) for seed in seeds]
        report_runs(f"AALpy KV, {n_tests:,} random Wp tests", model, runs)


def describe_match(learned, model):
    if am.equivalent(learned, model):
        return "exact"
    if not isinstance(learned, am.Mealy):
        return "wrong"
    tables = learned.actions, learned.observations, learned.targets, learned.outputs
    candidates = (am.Mealy.from_arrays(*tables, start=state) for state in range(learned.size))
    return (
        "exact but for the start"
        if any(am.equivalent(candidate, model) for candidate in candidates)
        else "wrong"
    )


def run_resetless(model, options):
    actions = list(model.actions)
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        stopwatch = Stopwatch(THREAD_CLOCK)
        system = model if isinstance(model, am.Diversity) else PythonSystem(model)
        result = am.active.learn(system, actions, reset=False, seed=seed)
        line = (
            f"  {result.model.size_text}, {result.steps:,} steps ({result.test_steps:,} testing)"
            f", {stopwatch.elapsed:.2f} s, {describe_match(result.model, model)}"
        )
        if not options.alone:
            random.seed(seed)
            system = aalpy.AutomatonSUL(am.to_aalpy(model))
            stopwatch = Stopwatch(THREAD_CLOCK)
            oracle = RandomhWOracle(options.peer_walk)
            outcome = run_with_timeout(
                partial(run_hW, actions, system, oracle, **AALPY_OPTIONS), options.limit
            )
            if outcome is None:
                line += f" | AALpy hW: over {options.limit} s"
            else:
                learned, info = outcome
                line += (
                    f" | AALpy hW: {learned.size} states, {info['steps_learning']:,} learning and "
                    f"{info['steps_eq_oracle']:,} testing steps, {stopwatch.elapsed:.2f} s"
                )
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes = {"exact": run_exact, "testing": run_testing, "no-reset": run_resetless}
    parser.add_argument("mode", choices=modes)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--algorithm", action="append", choices=BASELINES)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--tests", type=int, help="tests for both libraries; by default automata's count"
    )
    parser.add_argument("--limit", type=float, default=20, help="CPU seconds for one AALpy run")
    parser.add_argument("--peer-walk", type=int, default=5000, help="hW test steps per round")
    options = parser.parse_args()
    for path in options.models:
        model = am.load(path)
        print(f"{path.stem}: {model.size_text}, {len(model.actions)} actions", flush=True)
        if model.is_total:
            modes[options.mode](model, options)


if __name__ == "__main__":
    main()

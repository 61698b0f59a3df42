"""Active learning of products, from a reference, and of sparse languages.

Usage: python benchmarks/adaptive_learning.py MODE [MODEL.dot...]

product     interleaved random machines, against their parts
monolithic  the cost of representation="product" on models and random machines that have no parts
reference   relearning after one changed output or target, against AALpy's adaptive L#
unrelated   the cost of a random reference, of the same size or ten times as large
sparse      the default oracle on regular expressions over 26 letters
"""

import argparse
import random
import re
import string
import time
from pathlib import Path
from statistics import mean, median

import aalpy
import numpy as np
from aalpy.learning_algs.adaptive.AdaptiveLSharp import run_adaptive_Lsharp
from aalpy.oracles.WpMethodEqOracle import RandomWpMethodEqOracle

import automata as am

PATTERNS = (
    "[xy]{3}", "[xy]{6}", "[a-c]{4}", "abc", "abc|xyz", "(abc)+", ".*abc.*", "[xy]{3}|q{5}",
    "x[ab]{2}(cd)?", "a[b-k]{2}z", "ab(cd|ef)g",
)  # fmt: skip


def create_parts(count, state_count, action_count, seed):
    return [
        am.worlds.random_machine(
            "mealy",
            state_count,
            [f"{index}.{i}" for i in range(action_count)],
            seed=seed * 99 + index,
        )
        for index in range(count)
    ]


def mutate_model(model, field, rng):
    """Return an inequivalent copy of `model` with one changed entry of `field`."""
    while True:
        tables = {"target": model.targets.copy(), "output": model.outputs.copy()}
        bound = model.size if field == "target" else len(model.observations)
        tables[field].flat[rng.integers(model.targets.size)] = rng.integers(bound)
        mutant = am.Mealy.from_arrays(model.actions, model.observations, *tables.values())
        if not am.equivalent(mutant, model):
            return mutant


def run_product(_, seeds, options):
    for shape in (4, 5, 2), (6, 6, 2), (6, 6, 3), (20, 10, 3):
        for oracle_name in "exact", "default":
            rows = []
            for seed in seeds:
                parts = create_parts(*shape, seed)
                system = am.Product(parts)
                oracle = system if oracle_name == "exact" else None
                start_time = time.process_time()
                result = am.active.learn(system, representation="product", oracle=oracle, seed=seed)
                seconds = time.process_time() - start_time
                part_queries = sum(
                    am.active.learn(part, oracle=oracle and part, seed=seed).queries
                    for part in parts
                )
                is_exact = am.equivalent(result.model, system)
                rows.append((is_exact, result.queries, result.queries / part_queries, seconds))
            exact, queries, ratios, times = zip(*rows, strict=True)
            print(
                f"{shape} {oracle_name}: {sum(exact)} of {len(rows)} exact, median "
                f"{median(queries):,.0f} queries, ratio to the parts {median(ratios):.2f} "
                f"(worst {max(ratios):.2f}), {median(times):.2f} s",
                flush=True,
            )


def report_ratios(name, runs):
    """Print the query ratios of (system, options, seed) runs to the same runs without options."""
    ratios, exact_count = [], 0
    for system, options, seed in runs:
        result = am.active.learn(system, oracle=system, seed=seed, **options)
        ratios.append(result.queries / am.active.learn(system, oracle=system, seed=seed).queries)
        exact_count += am.equivalent(result.model, system)
    print(
        f"{name}: {exact_count} of {len(ratios)} exact, query ratio {mean(ratios):.2f} "
        f"(worst {max(ratios):.2f})",
        flush=True,
    )


def run_monolithic(models, seeds, options):
    product = {"representation": "product"}
    for state_count, action_count in (4, 2), (6, 3), (10, 4), (30, 6), (100, 12):
        systems = [create_parts(1, state_count, action_count, seed)[0] for seed in seeds]
        runs = [(system, product, seed) for system, seed in zip(systems, seeds, strict=True)]
        report_ratios(f"random, {state_count} x {action_count}", runs)
    for name, model in models.items():
        report_ratios(name, [(model, product, seed) for seed in seeds])


def run_unrelated(models, seeds, options):
    for name, model in models.items():
        runs = []
        for seed in seeds:
            size = (model.size, 10 * model.size)[seed % 2]
            reference = am.worlds.random_machine(
                "mealy", size, model.actions, model.observations, seed=seed
            )
            runs.append((model, {"reference": reference}, seed))
        report_ratios(name, runs)


def run_baseline(system, reference, test_count, seed):
    """Return whether AALpy's adaptive L# is exact, its steps, and its CPU time."""
    random.seed(seed)
    actions = list(system.actions)
    sul = aalpy.AutomatonSUL(am.to_aalpy(system))
    oracle = aalpy.PerfectKnowledgeEqOracle(actions, sul, am.to_aalpy(system))
    if test_count:
        oracle = RandomWpMethodEqOracle(actions, sul, num_tests=test_count)
    start_time = time.process_time()
    learned, info = run_adaptive_Lsharp(
        actions, sul, [am.to_aalpy(reference)], oracle, "mealy", print_level=0, return_data=True
    )
    seconds = time.process_time() - start_time
    steps = info["steps_learning"], info["steps_learning"] + info["steps_eq_oracle"]
    return am.equivalent(am.from_aalpy(learned), system), *steps, seconds


def run_reference(models, seeds, options):
    for name, model in models.items():
        rows, baseline_rows = [], []
        for seed in seeds:
            system = mutate_model(
                model, ("output", "target")[seed % 2], np.random.default_rng(seed)
            )
            start_time = time.process_time()
            exact = am.active.learn(system, reference=model, oracle=system, seed=seed)
            seconds = time.process_time() - start_time
            oracle = am.active.RandomWp(options.tests)
            tested = am.active.learn(system, reference=model, oracle=oracle, seed=seed)
            is_exact = am.equivalent(exact.model, system) and am.equivalent(tested.model, system)
            is_single = sum(change.kind in ("output", "target") for change in exact.changes) == 1
            steps = exact.steps, tested.history[-1].steps, tested.steps
            rows.append((is_exact, is_single, *steps, seconds))
            if len(baseline_rows) < options.baseline_seeds:
                baseline_rows.append(run_baseline(system, model, options.tests, seed))
        is_exact, is_single, exact_steps, last_steps, total_steps, times = zip(*rows, strict=True)
        print(
            f"{name}: {sum(is_exact)} of {len(rows)} exact, {sum(is_single)} with one edit listed; "
            f"exact oracle {mean(exact_steps):,.0f} steps (worst {max(exact_steps):,}), "
            f"{mean(times):.3f} s; with tests {mean(last_steps):,.0f} to the last hypothesis "
            f"(worst {max(last_steps):,}), {mean(total_steps):,.0f} in all",
            flush=True,
        )
        if baseline_rows:
            is_exact, learning_steps, total_steps, times = zip(*baseline_rows, strict=True)
            print(
                f"  AALpy: {sum(is_exact)} of {len(is_exact)} exact, {mean(learning_steps):,.0f} "
                f"learning steps, {mean(total_steps):,.0f} in all, {mean(times):.2f} s"
            )


def run_sparse(_, seeds, options):
    letters = string.ascii_lowercase
    for pattern in PATTERNS:
        matches = re.compile(pattern).fullmatch
        expected = am.DFA.from_regex(pattern, alphabet=letters)
        results = [
            am.active.learn(
                lambda word, matches=matches: bool(matches("".join(word))), letters, seed=seed
            )
            for seed in seeds
        ]
        median_queries = median(result.queries for result in results)
        print(
            f"{pattern}: {sum(am.equivalent(result.model, expected) for result in results)} of "
            f"{len(results)} exact, median {median_queries:,.0f} queries",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes = {
        "product": run_product,
        "monolithic": run_monolithic,
        "reference": run_reference,
        "unrelated": run_unrelated,
        "sparse": run_sparse,
    }
    parser.add_argument("mode", choices=modes)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--baseline-seeds", type=int, default=2, help="the seeds that AALpy runs")
    parser.add_argument(
        "--tests", type=int, help="random Wp tests for both; by default AALpy has an exact oracle"
    )
    options = parser.parse_args()
    models = {
        path.stem: model
        for path in options.models
        if (model := am.load(path)).representation == "mealy" and model.is_total
    }
    modes[options.mode](
        models, range(options.first_seed, options.first_seed + options.seeds), options
    )


if __name__ == "__main__":
    main()

"""Measure `ActionRules` against pyperplan, and the recall rate of `SequenceMemory`.

Usage: python benchmarks/rules_and_memory.py {rules,speed,scale,memory} [--seed 1000]
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import median

import networkx as nx
import numpy as np
from instances import print_header, print_row
from pyperplan import planner as pyperplan

import automata as am

sys.path.append(str(Path(__file__).parents[1]))
from tests.helpers.planning_domains import DOMAINS, is_valid_plan, sample_transitions

LOG_TYPES = {"legal": (0, 0), "50% arbitrary": (0.5, 0), "10% random failures": (0, 0.1)}


def report_rules(first_seed):
    print_header("Domain", "Log", "Valid", "No plan", "Invalid", "Error", "Fit, ms")
    for (domain, (expand_state, create_problem, _)), name in product(DOMAINS.items(), LOG_TYPES):
        outcomes, times = Counter(), []
        for seed in range(first_seed, first_seed + 40):
            rng, log = random.Random(seed), sample_transitions(domain, seed, *LOG_TYPES[name])
            state, goal = create_problem(7, rng)
            try:
                start = time.process_time()
                rules = am.control.ActionRules().fit(log)
                times.append(time.process_time() - start)
                plan = rules.plan(state, goal)
            except am.AutomataError:
                outcomes["error"] += 1
                continue
            if plan is None:
                outcomes["none"] += 1
                continue
            graph, orders = plan.partial_order, [range(len(plan))]
            for _ in range(20):
                get_priority = [rng.random() for _ in plan].__getitem__
                orders.append(nx.lexicographical_topological_sort(graph, get_priority))
            plans = ([plan[index] for index in order] for order in orders)
            outcomes[all(is_valid_plan(expand_state, state, goal, p) for p in plans)] += 1
        counts = (outcomes[key] for key in (True, "none", False, "error"))
        print_row(domain, name, *counts, f"{median(times) * 1e3:.0f}")


def report_speed(first_seed):
    print_header("Domain", "Size", "ms", "pyperplan, ms", "Ratio", "Least", "Length", "pyperplan's")
    searches = [pyperplan.SEARCHES[name] for name in ("gbf", "ehs")]
    for domain, size in product(("blocks", "moves", "gripper", "logistics"), (4, 7)):
        rules = am.control.ActionRules().fit(sample_transitions(domain, first_seed))
        rows = []
        for seed in range(first_seed, first_seed + 10):
            state, goal = DOMAINS[domain][1](size, random.Random(seed))
            start = time.process_time()
            plan = rules.plan(state, goal)
            elapsed = time.process_time() - start
            with tempfile.TemporaryDirectory() as directory:
                paths = Path(directory, "domain.pddl"), Path(directory, "problem.pddl")
                am.save(rules, paths[0])
                paths[1].write_text(rules.to_pddl_problem(state, goal))
                runs = []
                # Enforced hill climbing does not finish in practical time on some towers of seven.
                for search in searches[: 1 if size > 4 and domain in ("blocks", "moves") else 2]:
                    start = time.process_time()
                    steps = pyperplan.search_plan(*paths, search, pyperplan.HEURISTICS["hff"])
                    if steps is not None:
                        runs.append((time.process_time() - start, len(steps)))
            rows.append((elapsed, min(runs)[0], min(runs)[0] / elapsed, len(plan), min(runs)[1]))
        elapsed, baseline, ratio, *lengths = np.median(rows, axis=0)
        values = elapsed * 1e3, baseline * 1e3, ratio, min(row[2] for row in rows), *lengths
        print_row(domain, size, *(f"{value:.1f}" for value in values))


def report_scale(first_seed):
    print_header("Domain", "Size", "Solved of 5", "Median, s")
    for domain, size in ("blocks", 30), ("moves", 12), ("gripper", 100), ("logistics", 40):
        expand_state, create_problem, _ = DOMAINS[domain]
        rules, times = am.control.ActionRules().fit(sample_transitions(domain, first_seed)), []
        for seed in range(first_seed, first_seed + 5):
            state, goal = create_problem(size, random.Random(seed))
            start = time.process_time()
            with suppress(am.LimitError):
                plan = rules.plan(state, goal, max_states=50_000)
                if plan and is_valid_plan(expand_state, state, goal, plan):
                    times.append(time.process_time() - start)
        print_row(domain, size, len(times), f"{median(times or [np.nan]):.2f}")


def report_memory(first_seed):
    print_header("Patterns", "Flipped", "Exact", "Error raised", "Wrong", "Fit and recall, ms")
    for n_patterns, n_flips in (30, 20), (30, 60), (100, 20), (150, 20):
        outcomes, times = Counter(), []
        for seed in range(first_seed, first_seed + 500):
            rng = np.random.default_rng(seed)
            patterns = rng.choice([-1, 1], (n_patterns, 200))
            cue = patterns[0] * np.where(rng.permutation(200) < n_flips, -1, 1)
            start = time.process_time()
            try:
                recalled = am.neural.SequenceMemory().fit([patterns]).recall(cue, n_patterns - 1)
                outcomes[np.array_equal(recalled, patterns[1:])] += 1
            except am.AutomataError:
                outcomes["error"] += 1
            times.append(time.process_time() - start)
        counts = (outcomes[key] for key in (True, "error", False))
        print_row(n_patterns, f"{n_flips / 200:.0%}", *counts, f"{median(times) * 1e3:.1f}")


if __name__ == "__main__":
    jobs = {
        "rules": report_rules,
        "speed": report_speed,
        "scale": report_scale,
        "memory": report_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    jobs[arguments.job](arguments.seed)

"""Plant violations in public SSH and TLS models, and compare `check_property` with Storm.

Usage: python benchmarks/properties.py DIRECTORY, which has ssh_*.dot and tls_*server*.dot.
"""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import stormpy

import automata as am

MUTANT_COUNT = 50


def find_violation_length(model, first_codes, second_codes):
    """Return the length of a shortest violation of a precedence, by a plain search, or None."""
    frontier, seen, length = {0}, {0}, 1
    while frontier:
        rows = sorted(frontier)
        if np.isin(model.outputs[rows], second_codes).any():
            return length
        frontier = set(model.targets[rows][~np.isin(model.outputs[rows], first_codes)]) - seen
        seen |= frontier
        length += 1
    return None


def create_mutant(model, second_codes, rng):
    """Give one random transition the guarded output, or another target."""
    targets, outputs = model.targets.copy(), model.outputs.copy()
    index = rng.integers(targets.size)
    if rng.random() < 0.5:
        outputs.flat[index] = second_codes[0]
    else:
        targets.flat[index] = rng.integers(model.size)
    return am.Mealy.from_arrays(model.actions, model.observations, targets, outputs)


def run_storm(model, first_codes, second_codes):
    """Return Storm's verdict on the PRISM export, and its seconds to build and to check."""
    with tempfile.TemporaryDirectory() as directory:
        am.save(model, path := Path(directory, "model.prism"))
        program = stormpy.parse_prism_program(str(path))
    first, second = (
        "|".join(f"o={code + 1}" for code in codes) for codes in (first_codes, second_codes)
    )
    (formula,) = stormpy.parse_properties(f"Pmax>0 [!({first}) U ({second})]", program)
    start_time = time.process_time()
    storm_model = stormpy.build_model(program, [formula])
    build_time = time.process_time()
    result = stormpy.model_checking(storm_model, formula)
    end_time = time.process_time()
    return not result[storm_model.initial_states[0]], build_time - start_time, end_time - build_time


def measure_model(name, model, first, second, mutant_count):
    rule = am.properties.precedes((..., re.compile(first)), (..., re.compile(second)))
    codes = [
        [code for code, symbol in enumerate(model.observations) if re.search(pattern, str(symbol))]
        for pattern in (first, second)
    ]
    rng = np.random.default_rng(0)
    violation_count = error_count = 0
    timings = []
    for variant in [model, *(create_mutant(model, codes[1], rng) for _ in range(mutant_count))]:
        start_time = time.process_time()
        result = am.check_property(variant, rule)
        seconds = time.process_time() - start_time
        holds, *storm_seconds = run_storm(variant, *codes)
        timings.append([seconds, *storm_seconds])
        length = None if result else len(result.counterexample)
        violation_count += not result
        error_count += holds != bool(result) or length != find_violation_length(variant, *codes)
    milliseconds = (
        f"{1000 * statistics.median(column):.2f}" for column in zip(*timings, strict=True)
    )
    verdict = "holds" if am.check_property(model, rule) else "violated"
    print(name, model.size, verdict, violation_count, error_count, *milliseconds, sep=" | ")


def main(directory):
    print("Model | States | Verdict | Violations | Errors | ms | Storm build ms | Storm check ms")
    for pattern, first, second in [
        ("ssh_*.dot", "UA_SUCCESS", "CH_OPEN_SUCCESS"),
        ("tls_*server*.dot", "Finished", "ApplicationData"),
    ]:
        for path in sorted(Path(directory).glob(pattern)):
            measure_model(path.stem, am.load(path), first, second, MUTANT_COUNT)
    rng = np.random.default_rng(0)
    targets, outputs = rng.integers(5_000, size=(5_000, 4)), rng.integers(2, size=(5_000, 4))
    model = am.Mealy.from_arrays("abcd", ["idle", "login", "write"], targets, outputs)
    measure_model("random", model, "login", "write", 0)


if __name__ == "__main__":
    main(sys.argv[1])

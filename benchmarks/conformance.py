"""Fault detection in a bounded queue: assert_conforms against a Hypothesis state machine.

Usage: python benchmarks/conformance.py [--seeds 3]
"""

import argparse
from collections.abc import Callable
from itertools import product
from statistics import mean

import hypothesis
from features.timing import Stopwatch
from hypothesis.stateful import run_state_machine_as_test

import automata as am
from automata import testing

FAULTS = "overfills", "never wraps", "stuck at the end"
SETTINGS = hypothesis.settings(database=None, deadline=None, report_multiple_bugs=False)


def build_queue_model(capacity: int) -> am.Mealy:
    def build_transitions(items: tuple) -> dict:
        is_full = len(items) == capacity
        pushes = {
            ("push", value): (False, items) if is_full else (True, (*items, value))
            for value in "ab"
        }
        return pushes | {"pop": (items[0], items[1:]) if items else (None, items)}

    contents = (items for length in range(capacity + 1) for items in product("ab", repeat=length))
    return am.Mealy({items: build_transitions(items) for items in contents})


def create_faulty_queue(capacity: int, fault: str) -> type:
    class Queue:
        def __init__(self) -> None:
            self.slots = [None] * capacity
            self.head = 0
            self.length = 0

        def push(self, value: str) -> bool:
            if self.length == capacity + (fault == "overfills"):
                return False
            index = self.head + self.length
            self.slots[min(index, capacity - 1) if fault == "never wraps" else index % capacity] = (
                value
            )
            self.length += 1
            return True

        def pop(self) -> str | None:
            if not self.length:
                return None
            value = self.slots[self.head]
            self.length -= 1
            if not (fault == "stuck at the end" and self.head == capacity - 1):
                self.head = (self.head + 1) % capacity
            return value

    return Queue


def check_with_assertion(model: am.Mealy, system: type, seed: int) -> None:
    testing.assert_conforms(model, system, seed=seed)


def check_with_state_machine(model: am.Mealy, system: type, seed: int) -> None:
    machine = hypothesis.seed(seed)(testing.state_machine(model, system))
    run_state_machine_as_test(machine, settings=SETTINGS)


def measure_detection(
    check: Callable[[am.Mealy, type, int], None], capacity: int, n_seeds: int
) -> str:
    model = build_queue_model(capacity)
    lengths = []
    stopwatch = Stopwatch()
    for fault, seed in product(FAULTS, range(n_seeds)):
        try:
            check(model, create_faulty_queue(capacity, fault), seed)
        except testing.Mismatch as error:
            lengths.append(len(error.word))
    n_runs = len(FAULTS) * n_seeds
    mean_calls = f"{mean(lengths):.1f}" if lengths else "-"
    return f"{len(lengths)} of {n_runs} | {mean_calls} | {stopwatch.elapsed / n_runs:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    n_seeds = parser.parse_args().seeds
    print("| Capacity | Method | Found | Calls in the report | Time |\n|---|---|---|---|---|")
    checks = {"`assert_conforms`": check_with_assertion, "state machine": check_with_state_machine}
    for capacity, (title, check) in product((3, 6, 12), checks.items()):
        print(
            f"| {capacity} | {title} | {measure_detection(check, capacity, n_seeds)} |", flush=True
        )


if __name__ == "__main__":
    main()

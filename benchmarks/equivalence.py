"""CPU time of equivalence checks on models with too many states to enumerate.

Usage: python benchmarks/equivalence.py
"""

from functools import partial

from features.timing import CallWithSetup, time_fastest

import automata as am
from automata import worlds


def create_registers(left_type: str, right_type: str) -> tuple[am.Machine, am.Machine]:
    return am.convert(worlds.register(63), left_type), am.convert(worlds.register(64), right_type)


def main() -> None:
    print("| Models | Shortest difference | Time |\n|---|---|---|")
    for types in (("diversity", "diversity"), ("diversity", "linear"), ("linear", "linear")):
        call = CallWithSetup(
            lambda models: am.counterexample(*models), partial(create_registers, *types)
        )
        word, seconds = time_fastest(call, max_runs=5, max_seconds=2)
        print(f"| {', '.join(types)} | {len(word)} actions | {seconds * 1e3:.2f} ms |")


if __name__ == "__main__":
    main()

"""Time every feature at two input sizes, through Python and the command, against baselines.

Usage: python benchmarks/run_all.py [--seed 0] [--only NAME]

NAME is a group, or a substring of a feature's name. Requires Linux and the `bench` extra.
"""

import argparse
import compileall
import io
import logging
import os
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib import import_module
from multiprocessing import get_context

from features.timing import COMMAND, Feature, measure_job, measure_program
from instances import print_header, print_row

import automata

GROUPS = (
    "data",
    "models",
    "learning",
    "monitoring",
    "stochastic",
    "tagging",
    "networks",
    "control",
    "series",
)
COLUMNS = "Small input", "ms", "ms at 10x", "Growth", "MB", "Peer", "Ratio", "Ratio at 10x"
STARTUP_PROGRAMS = {
    "import numpy": ["import numpy"],
    "import automata": ["import automata"],
    "import aalpy": ["import aalpy"],
    "automata --help": [COMMAND, "--help"],
    "automata infer --help": [COMMAND, "infer", "--help"],
    "automata run --world flip left": [COMMAND, "run", "--world", "flip", "left"],
}


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def report_startup() -> None:
    print("\n### Start-up")
    print_header("Program", "ms", "MB")
    runs = [[measure_program(*program) for program in STARTUP_PROGRAMS.values()] for _ in range(5)]
    for name, costs in zip(STARTUP_PROGRAMS, zip(*runs, strict=True), strict=True):
        print_row(
            f"`{name}`",
            format_number(min(costs).seconds * 1e3),
            format_number(min(costs).megabytes),
        )


def measure_row(feature: Feature, seed: int) -> list[str]:
    small, large = (
        measure_job(feature.create_job(feature.size * scale, seed)) for scale in (1, 10)
    )
    row = [feature.name, feature.unit.format(f"{feature.size:,}")]
    row += map(
        format_number, (small.seconds * 1e3, large.seconds * 1e3, large.seconds / small.seconds)
    )
    row.append(f"{large.megabytes:,.0f}")
    if large.baselines:
        fastest_names = [
            min(measurement.baselines, key=measurement.baselines.get)
            for measurement in (small, large)
        ]
        row.append(", ".join(dict.fromkeys(fastest_names)))
        for measurement, name in zip((small, large), fastest_names, strict=True):
            seconds, has_timed_out = measurement.baselines[name]
            ratio = format_number(seconds / measurement.seconds)
            if has_timed_out:
                ratio = f"over {ratio}"
            row.append(f"**{ratio}**" if seconds < 2 * measurement.seconds else ratio)
    else:
        row += [""] * 3
    if not large.command:
        return [*row, "", ""]
    times = ", ".join(
        format_number(measurement.command.seconds * 1e3) for measurement in (small, large)
    )
    return [*row, times, format_number(large.command.megabytes)]


def run_group(group: str, name_filter: str, seed: int) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    features = import_module(f"features.{group}").FEATURES
    selected = [
        feature
        for feature in features
        if name_filter == group or name_filter in feature.name.lower()
    ]
    if selected:
        print(f"\n### {group.capitalize()}")
        print_header("Feature", *COLUMNS, "Command, ms", "Its MB")
    for feature in selected:
        # Suppress the output and progress bars of the baselines.
        with (
            tempfile.TemporaryDirectory() as directory,
            chdir(directory),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            row = measure_row(feature, seed)
        print_row(*row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", type=str.lower, metavar="NAME")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("peak memory is read from Linux's /proc")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
    # Compile bytecode as an installer does, regardless of PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(automata.__path__[0], quiet=1)
    if options.only in ("", "start-up"):
        report_startup()
    # One process per group keeps its baselines out of the heap of other groups.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for group in [options.only] if options.only in GROUPS else GROUPS:
            if options.only != "start-up":
                pool.submit(run_group, group, options.only, options.seed).result()


if __name__ == "__main__":
    main()

"""Time minimality proofs for DFAs, against a baseline program and dfainductor.

Usage: python benchmarks/proofs.py [--seed 0] [--baseline PROGRAM] [--dfainductor] [FILE...]

Without files, the instances are random. PROGRAM reads an Abbadingo file from standard input and
first prints the minimum number of states. Times are CPU seconds, including reading the file.
"""

import argparse
import re
import resource
import signal
import subprocess
import tempfile
import threading
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from features.timing import WALL_CLOCK, time_call
from instances import create_minimal_machine, print_header, print_row, sample_labelled_words

import automata as am

# (number of states, labelled words per state)
INSTANCE_SIZES = [(12, 10), (20, 30), (25, 40), (30, 50), (35, 50)]
MIN_BASELINE_SECONDS = 0.1


def prove_minimal(path: Path, limit: float, n_jobs: int = 1) -> am.Result:
    """Run `infer` with `prove=True` for at most `limit` CPU seconds."""
    stop = threading.Event()
    signal.signal(signal.SIGPROF, lambda *_: stop.set())
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        return am.infer(am.read_data(path), prove=True, n_jobs=n_jobs, progress=False, stop=stop)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run_program(command: list[str], path: Path, limit: int) -> tuple[str | None, float]:
    """Return the output of `command`, or None if it exceeds `limit`, and its CPU seconds."""
    usage_before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with path.open() as sample:
        process = subprocess.run(
            command,
            stdin=sample,
            capture_output=True,
            text=True,
            preexec_fn=partial(resource.setrlimit, resource.RLIMIT_CPU, (limit, limit)),
        )
    usage_after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = (
        usage_after.ru_utime + usage_after.ru_stime - usage_before.ru_utime - usage_before.ru_stime
    )
    if process.returncode > 0:
        raise RuntimeError(process.stderr)
    return None if process.returncode else process.stdout, seconds


def write_instance(directory: Path, size: int, words_per_state: int, seed: int) -> Path:
    path = directory / f"{size}x{words_per_state}-{seed}.txt"
    am.write_data(
        sample_labelled_words(
            create_minimal_machine("dfa", size, seed), size * words_per_state, seed
        ),
        path,
    )
    return path


def compare_solvers(paths: list[Path], options: argparse.Namespace) -> None:
    baselines = {"baseline": lambda path: [options.baseline]} if options.baseline else {}
    if options.dfainductor:
        flags = ["-s", "cadical153", "-b", "TIGHTBFS"]
        baselines["dfainductor"] = lambda path: ["dfainductor", "-i", str(path), *flags]
    print_header("instance", "states", "automata", *baselines)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in baselines}
    for path in paths:
        result, automata_seconds = time_call(partial(prove_minimal, path, options.limit))
        cells = [f"{'' if result.proved_minimal else 'over '}{automata_seconds:.3f}"]
        for name, command in baselines.items():
            output, baseline_seconds = run_program(command(path), path, options.limit)
            if name == "baseline" and output and result.proved_minimal:
                assert int(re.findall(r"\d+", output)[0]) == result.model.size, output
            cells.append(f"{'over ' if output is None else ''}{baseline_seconds:.3f}")
            if output is not None or result.proved_minimal:
                times[name].append((automata_seconds, baseline_seconds))
        print_row(path.stem, result.model.size, *cells)
    for name, pairs in times.items():
        automata_seconds, baseline_seconds = map(sum, zip(*pairs, strict=True))
        print(
            f"\nIn all: automata {automata_seconds:.2f} s, {name} {baseline_seconds:.2f} s, "
            f"{baseline_seconds / automata_seconds:.1f} times."
        )
        if ratios := [
            baseline_seconds / automata_seconds
            for automata_seconds, baseline_seconds in pairs
            if baseline_seconds > MIN_BASELINE_SECONDS
        ]:
            mean = geometric_mean(ratios)
            print(
                f"Geometric mean of the {len(ratios)} over {MIN_BASELINE_SECONDS} s: "
                f"{mean:.1f} times."
            )


def compare_threads(path: Path, limit: float) -> None:
    seconds = []
    for n_jobs in (1, 2):
        result, elapsed = time_call(partial(prove_minimal, path, limit, n_jobs), WALL_CLOCK)
        assert result.proved_minimal, f"no proof within --limit={limit} for {path}"
        seconds.append(elapsed)
    print("Wall time: one thread {:.2f} s, two {:.2f} s,".format(*seconds), end=" ")
    print(f"{seconds[0] / seconds[1]:.2f} times.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=3, help="instances of each shape")
    parser.add_argument("--shape", type=int, nargs=2, metavar=("STATES", "WORDS_PER_STATE"))
    parser.add_argument("--limit", type=int, default=20, help="seconds for each run")
    parser.add_argument("--baseline")
    parser.add_argument("--dfainductor", action="store_true")
    parser.add_argument("--threads", action="store_true", help="compare one thread with two")
    options = parser.parse_args()
    am.infer(am.Sample([("a", True), ("b", False)]))
    with tempfile.TemporaryDirectory() as directory:
        paths = options.files or [
            write_instance(Path(directory), *shape, seed)
            for shape in ([options.shape] if options.shape else INSTANCE_SIZES)
            for seed in range(options.seed, options.seed + options.count)
        ]
        if options.threads:
            for path in paths:
                compare_threads(path, options.limit)
        else:
            compare_solvers(paths, options)


if __name__ == "__main__":
    main()

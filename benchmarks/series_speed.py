"""CPU time on one core of DTW, Sequitur and segmentation, against baselines.

python benchmarks/series_speed.py UCR_DIRECTORY BOOK1 [--only pairs]
"""

import argparse
import gzip
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from features.timing import THREAD_CLOCK, Stopwatch
lazy import sksequitur
lazy from aeon.classification.distance_based import KNeighborsTimeSeriesClassifier
lazy from aeon.distances import dtw_alignment_path, dtw_distance, dtw_pairwise_distance
lazy from dtaidistance import dtw, dtw_ndim

from automata import series

CLASSIFICATION_DATASETS = "GunPoint", "SonyAIBORobotSurface1", "JapaneseVowels", "SyntheticControl"


def time_batches(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the minimum time per call and the result, over 0.5 s of batches of about 1 ms."""
    min_seconds = np.inf
    total_seconds = 0.0
    repeats = 1
    while total_seconds < 0.5:
        stopwatch = Stopwatch(THREAD_CLOCK)
        for _ in range(repeats):
            result = call()
        seconds = stopwatch.elapsed
        min_seconds = min(min_seconds, seconds / repeats)
        total_seconds += seconds
        repeats = 1 + int(1e-3 / min_seconds)
    return min_seconds, result


def compare_calls(name: str, call: Callable[[], Any], *baselines: Callable[[], Any]) -> None:
    """Check each baseline's result against that of `call`, and print a row of times."""
    automata_seconds, expected = time_batches(call)
    times = []
    for baseline in baselines:
        seconds, result = time_batches(baseline)
        np.testing.assert_allclose(result, expected, rtol=1e-9)
        times.append(seconds)
    cells = " | ".join(f"{seconds * 1e3:.4g}" for seconds in (automata_seconds, *times))
    print(f"| {name} | {cells} | {min(times) / automata_seconds:.1f} |", flush=True)


def read_dataset(directory: Path, name: str, split: str) -> Any:
    return series.read_series(next(directory.glob(f"{name}_{split}.ts*")))


def to_aeon_layout(collection: list[Any]) -> Any:
    transposed = [np.ascontiguousarray(values.T) for values in collection]
    return np.stack(transposed) if len({values.shape for values in transposed}) == 1 else transposed


def measure_all_pairs(directory: Path) -> None:

    rng = np.random.default_rng(0)

    def generate_walks(n_series: int, min_length: int, max_length: int) -> list[Any]:
        lengths = rng.integers(min_length, max_length + 1, n_series)
        return [rng.normal(size=(length, 1)).cumsum(axis=0) for length in lengths]

    def run_dtaidistance(data: list[Any], window: int | None) -> Any:
        options = {"window": window, "parallel": False, "use_c": True}
        if data[0].shape[1] > 1:
            return dtw_ndim.distance_matrix(data, **options)
        return dtw.distance_matrix([values.ravel() for values in data], **options)

    cases = {
        "GunPoint, 150 of 150 steps": (read_dataset(directory, "GunPoint", "TEST").series, None),
        "ItalyPowerDemand, 1,029 of 24": (
            read_dataset(directory, "ItalyPowerDemand", "TEST").series,
            None,
        ),
        "BasicMotions, 40 of 100, 6 channels": (
            read_dataset(directory, "BasicMotions", "TEST").series,
            None,
        ),
        "JapaneseVowels, 370 of 7-29, 12 channels": (
            read_dataset(directory, "JapaneseVowels", "TEST").series,
            None,
        ),
        "Walks, 200 of 20-200": (generate_walks(200, 20, 200), None),
        "Walks, 40 of 50-500": (generate_walks(40, 50, 500), None),
        "Walks, 32 of 1,000": (generate_walks(32, 1000, 1000), None),
        "Walks, 4 of 5,000": (generate_walks(4, 5000, 5000), None),
        "Walks, 200 of 200, window 20": (generate_walks(200, 200, 200), 20),
        "Walks, 200 of 150-200, window 20": (generate_walks(200, 150, 200), 20),
    }
    print("| All pairs, ms | automata | dtaidistance | aeon | Ratio |")
    for name, (data, window) in cases.items():
        baselines = [partial(run_dtaidistance, data, window)]
        if window is None:
            dtw_pairwise_distance(to_aeon_layout([data[0], data[-1]]))
            baselines.append(
                partial(lambda x: np.sqrt(dtw_pairwise_distance(x)), to_aeon_layout(data))
            )
        compare_calls(name, partial(series.dtw_matrix, data, window), *baselines)


def measure_single_pairs() -> None:

    print("| One pair, ms | automata | dtaidistance | aeon | Ratio |")
    for length in (30, 150, 2000):
        left, right = np.random.default_rng(0).normal(size=(2, length)).cumsum(axis=1)
        dtw_distance(left, right), dtw_alignment_path(left, right)
        compare_calls(
            f"Distance, {length:,} steps",
            partial(series.dtw, left, right),
            partial(dtw.distance_fast, left, right, use_pruning=False),
            lambda left=left, right=right: np.sqrt(dtw_distance(left, right)),
        )
        compare_calls(
            f"Path, {length:,} steps",
            lambda left=left, right=right: series.dtw_path(left, right).path,
            partial(dtw.warping_path_fast, left, right),
            lambda left=left, right=right: dtw_alignment_path(left, right)[0],
        )


def measure_nearest(directory: Path) -> None:

    print("| Nearest neighbour | Error | ms | Whole table, ms | aeon, ms | Window 10, ms |")
    for name in CLASSIFICATION_DATASETS:
        train, test = read_dataset(directory, name, "TRAIN"), read_dataset(directory, name, "TEST")
        seconds, result = time_batches(partial(series.nearest, test.series, train.series))
        predictions = np.array(train.labels)[result.indices]
        matrix_seconds, _ = time_batches(
            partial(series.dtw_matrix, test.series, others=train.series)
        )
        window_seconds, _ = time_batches(partial(series.nearest, test.series, train.series, 10))
        baseline = KNeighborsTimeSeriesClassifier(distance="dtw")
        baseline.fit(to_aeon_layout(train.series), np.array(train.labels)).predict(
            to_aeon_layout(test.series[:2])
        )
        baseline_seconds, baseline_predictions = time_batches(
            partial(baseline.predict, to_aeon_layout(test.series))
        )
        np.testing.assert_array_equal(baseline_predictions, predictions)
        cells = " | ".join(
            f"{duration * 1e3:.4g}"
            for duration in (seconds, matrix_seconds, baseline_seconds, window_seconds)
        )
        print(f"| {name} | {np.mean(predictions != test.labels):.4f} | {cells} |", flush=True)


def measure_sequitur(book: Path) -> None:

    content = book.read_bytes()
    text = (gzip.decompress(content) if book.suffix == ".gz" else content).decode("latin-1")
    baseline_seconds, baseline_grammar = time_batches(partial(sksequitur.parse, text))
    print(f"scikit-sequitur: {baseline_seconds:.2f} s, {len(baseline_grammar):,} rules")
    for name, call in {
        "text": lambda: series.sequitur(text).n_rules,
        "text, with .rules": lambda: len(series.sequitur(text).rules),
        "list, with .rules": lambda: len(series.sequitur(list(text)).rules),
    }.items():
        seconds, n_rules = time_batches(call)
        print(
            f"{name}: {seconds * 1e3:.0f} ms, {n_rules:,} rules, "
            f"ratio {baseline_seconds / seconds:.0f}"
        )


def measure_segmentation() -> None:
    rng = np.random.default_rng(0)
    n_steps = 1_000_000
    print("| A million steps | Exact, s | Segments | Causal, s | Segments |")
    for length, channels in ((100, 1), (10_000, 1), (n_steps, 1), (100, 8), (n_steps, 8)):
        levels, slopes = np.repeat(
            rng.normal(0, 5, (2, n_steps // length, channels)), length, axis=1
        )
        lines = levels + slopes * (np.arange(n_steps) % length)[:, None] / length
        report_segmentation(f"Lines of {length:,}, {channels} channels", lines, rng)
    report_segmentation(
        "A sine of period 100,000", 10 * np.sin(np.arange(n_steps) * 2 * np.pi / 1e5), rng
    )


def report_segmentation(name: str, signal: Any, rng: np.random.Generator) -> None:
    stream = signal + rng.normal(size=signal.shape)
    runs = [
        time_batches(partial(series.segment, stream, causal=causal)) for causal in (False, True)
    ]
    cells = " | ".join(f"{seconds:.2f} | {len(segments):,}" for seconds, segments in runs)
    print(f"| {name} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("book", type=Path)
    parts = {
        "pairs": lambda: measure_all_pairs(arguments.directory),
        "pair": measure_single_pairs,
        "nearest": lambda: measure_nearest(arguments.directory),
        "sequitur": lambda: measure_sequitur(arguments.book),
        "segment": measure_segmentation,
    }
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name]()


if __name__ == "__main__":
    main()

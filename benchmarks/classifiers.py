"""Accuracy of `infer` on MLRegTest, by van der Poel, Lambert, Heinz and others.

Usage: python benchmarks/classifiers.py [--seed 0] TRAIN_FILE...

Each file has lines of a word, a tab, and TRUE or FALSE. Its four test files lie beside it, with
TestSR, TestSA, TestLR and TestLA in place of Train in their names.
"""

import argparse
import gzip
from functools import partial
from pathlib import Path

import numpy as np
from features.timing import time_call
from instances import print_header, print_row

import automata as am

TEST_NAMES = "TestSR", "TestSA", "TestLR", "TestLA"


def read_words(path: Path) -> am.Sample:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        rows = [line.split() for line in file]
    return am.Sample([(word, label == "TRUE") for word, label in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_header("language", "states", "errors", *TEST_NAMES, "seconds")
    rows = []
    for path in options.files:
        result, seconds = time_call(partial(am.infer, read_words(path), seed=options.seed))
        tests = (path.with_name(path.name.replace("Train", name)) for name in TEST_NAMES)
        rows.append([*(result.model.score(read_words(test)) for test in tests), seconds])
        cells = (f"{value:.3f}" for value in rows[-1])
        print_row(path.name.partition("_")[0], result.model.size, len(result.disbelieved), *cells)
    accuracies, times = np.array(rows)[:, :-1], np.array(rows)[:, -1]
    means = (f"{value:.3f}" for value in accuracies.mean(axis=0))
    print_row(f"mean {accuracies.mean():.3f}", "", "", *means, f"median {np.median(times):.1f}")


if __name__ == "__main__":
    main()

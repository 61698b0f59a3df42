"""Held-out accuracy of `infer` on words from random walks, such as StaMinA's training sets.

Usage: python benchmarks/partial_dfas.py [--seed 0] FILE...

A tenth of the distinct words of each FILE is held out, with all their copies. The score is the
harmonic mean of the accuracies on positive and on negative words.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import harmonic_mean

import numpy as np
from features.timing import time_call
from instances import print_header, print_row

import automata as am


def measure_file(path: Path, seed: int) -> float:
    sample = am.read_data(path)
    pairs = list(dict.fromkeys(sample))
    order = np.random.default_rng(seed).permutation(len(pairs))
    held_out = {pairs[index] for index in order[: len(pairs) // 10]}
    training = sample.take([pair not in held_out for pair in sample])
    result, seconds = time_call(partial(am.infer, training))
    accuracies = [
        result.model.score(am.Sample([pair for pair in held_out if pair[1] is label]))
        for label in (True, False)
    ]
    score = harmonic_mean(accuracies)
    cells = (f"{value:.3f}" for value in (*accuracies, score))
    print_row(path.stem, result.model.size, result.generalizes, *cells, f"{seconds:.1f}")
    return score


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_header("file", "states", "generalizes", "positive", "negative", "score", "seconds")
    scores = [measure_file(path, options.seed) for path in options.files]
    print(f"\nMean score: {np.mean(scores):.3f}")


if __name__ == "__main__":
    main()

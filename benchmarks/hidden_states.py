"""The perplexity gap of `infer` on generated problems in the style of PAutomaC, against ALERGIA's.

Usage: python benchmarks/hidden_states.py [--seed 0] [--count 4] [--effort 5] [--fanout 4]

Even seeds draw an HMM, and odd ones a nondeterministic automaton, with 6 to 73 states, 4 to 23
symbols, and on average between 1 and FANOUT targets for each transition. The gap is the excess over
the target's own perplexity on 1,000 distinct test words (Verwer, Eyraud and de la Higuera, 2014).
"""

import argparse
import time

import numpy as np
from instances import print_header, print_row

import automata as am
from automata.stochastic import HiddenAutomaton, SequenceModel

TRAINING_SIZE = 20_000


def draw_sparse_rows(
    shape: tuple[int, ...], density: float, rng: np.random.Generator
) -> np.ndarray:
    is_nonzero = rng.random(shape) < density
    np.put_along_axis(is_nonzero, rng.integers(shape[-1], size=(*shape[:-1], 1)), True, -1)
    weights = rng.exponential(size=shape) * is_nonzero
    return weights / weights.sum(axis=-1, keepdims=True)


def create_target(is_hmm: bool, max_fanout: float, rng: np.random.Generator) -> HiddenAutomaton:
    """Return a random target whose words have a mean length between 5 and 20."""
    while True:
        size, n_symbols = int(rng.integers(6, 74)), int(rng.integers(4, 24))
        density = min(0.2, rng.uniform(0, max_fanout - 1) / size)
        emissions = draw_sparse_rows((size, n_symbols + 1), rng.uniform(0.2, 0.8), rng)
        targets = draw_sparse_rows((1 if is_hmm else n_symbols, size, size), density, rng)
        start = draw_sparse_rows((size,), density, rng)
        transitions = emissions.T[:-1, :, None] * targets
        target = HiddenAutomaton(range(n_symbols), start, transitions, emissions[:, -1])
        lengths = list(map(len, target.sample(300, 500)))
        if 5 < np.mean(lengths) < 20 and max(lengths) < 500:
            return target


def compute_gap(target: SequenceModel, model: SequenceModel, words: list[tuple[int, ...]]) -> float:
    expected, actual = (source.score_samples(words) for source in (target, model))
    expected, actual = (scores - np.logaddexp.reduce(scores) for scores in (expected, actual))
    return float(np.exp(-np.exp(expected) @ actual) - np.exp(-np.exp(expected) @ expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=4)
    parser.add_argument("--effort", type=float, default=5)
    parser.add_argument("--fanout", type=float, default=4)
    options = parser.parse_args()
    print_header("seed", "target", "winner", "gap", "alergia's gap", "ratio", "seconds")
    gaps = []
    for seed in range(options.seed, options.seed + options.count):
        target = create_target(seed % 2 == 0, options.fanout, np.random.default_rng(seed))
        log = target.sample(TRAINING_SIZE, seed=1)
        words = list(dict.fromkeys(map(tuple, target.sample(TRAINING_SIZE, seed=2))))[:1_000]
        start_time = time.process_time()
        model = am.infer(log, effort=options.effort).model
        seconds = time.process_time() - start_time
        gap, baseline = (
            compute_gap(target, fit, words) for fit in (model, am.merging.alergia(log))
        )
        gaps.append((gap, baseline))
        figures = (f"{value:.3f}" for value in (gap, baseline, gap / baseline))
        print_row(seed, repr(target), repr(model), *figures, f"{seconds:.0f}")
    mean_gap, mean_baseline = np.mean(gaps, axis=0)
    print(f"\nRatio of the mean gaps: {mean_gap / mean_baseline:.3f}")


if __name__ == "__main__":
    main()

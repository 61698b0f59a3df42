"""Exact and learned PSRs of some POMDPs, with a Markov chain as the baseline.

python benchmarks/stochastic_psr.py FILE.pomdp...
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from features.timing import time_call

import automata as am
from automata.stochastic import LinearPSR, MarkovChain


def compute_errors(model, true_model, traces):
    """Return the absolute error of each step's probability under `model`."""
    probabilities = [
        np.exp(np.concatenate(source.score_steps(traces))) for source in (model, true_model)
    ]
    return abs(probabilities[0] - probabilities[1])


def main(paths):
    print("| Model | Rank | Largest error | Learned rank | Seconds | Mean error | RMS | Markov |")
    print("|---" * 8 + "|")
    for path in paths:
        true_model = am.load(path)
        training, test = true_model.sample(100_000, 10), true_model.sample(1_000, 20, seed=1)
        exact = LinearPSR.from_pomdp(true_model)
        learned, seconds = time_call(partial(LinearPSR().fit, training))
        learned_errors = compute_errors(learned, true_model, test)
        baseline_errors = compute_errors(MarkovChain("auto").fit(training), true_model, test)
        print(
            f"| {Path(path).stem} | {exact.rank_} | "
            f"{compute_errors(exact, true_model, test).max():.0e} | {learned.rank_} | "
            f"{seconds:.1f} | {learned_errors.mean():.4f} | "
            f"{np.sqrt(np.mean(learned_errors**2)):.4f} | {baseline_errors.mean():.4f} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])

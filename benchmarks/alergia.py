"""ALERGIA against AALpy's implementation, and on single long traces.

Usage: python benchmarks/alergia.py
"""

from functools import partial

import numpy as np
from aalpy import run_Alergia
from features.timing import time_call, time_fastest

from automata.merging import alergia
from automata.stochastic import MarkovChain, ProbabilisticAutomaton


def create_random_source(n_states, n_symbols, seed, has_labelled_states=False):
    """With `has_labelled_states`, each symbol identifies its target's label, as AALpy assumes."""
    rng = np.random.default_rng(seed)
    transitions = {}
    for state in range(n_states):
        probabilities = rng.dirichlet([0.7] * n_symbols)
        targets = rng.integers(n_states, size=n_symbols)
        if has_labelled_states:
            targets = targets // n_symbols * n_symbols + np.arange(n_symbols)
        edges = zip(targets.tolist(), probabilities.tolist(), strict=True)
        transitions[state] = {f"s{index}": edge for index, edge in enumerate(edges)}
    return ProbabilisticAutomaton(transitions)


def score_with_baseline(chain, sequences):
    scores = []
    for sequence in sequences:
        state = chain.initial_state
        score = 0.0
        for symbol in sequence:
            edges = (edge for edge in state.transitions if edge[0].output == symbol)
            state, probability = next(edges, (state, 0))
            score += np.log(probability) if probability else -np.inf
        scores.append(score)
    return np.array(scores)


def compare_with_aalpy():
    print("| Source | Data | Seconds | AALpy | Ratio | States | Loss | AALpy's | True | Lost |")
    print("|---" * 10 + "|")
    for n_states, n_symbols, has_labelled_states, n_sequences in [
        (4, 4, True, 20_000),
        (12, 4, True, 1_000),
        (12, 4, True, 20_000),
        (8, 3, False, 20_000),
        (50, 5, False, 20_000),
        (40, 20, True, 20_000),
    ]:
        source = create_random_source(n_states, n_symbols, n_states, has_labelled_states)
        training, test = source.sample(n_sequences, 20, seed=1), source.sample(2_000, 20, seed=2)
        prefixed = [["start", *sequence] for sequence in training]
        model, seconds = time_fastest(partial(alergia, training), max_runs=3)
        chain, baseline_seconds = time_fastest(partial(run_Alergia, prefixed, "mc"), max_runs=2)
        # Sequences with probability 0 under AALpy's model are excluded from all three losses.
        scores = (
            model.score_samples(test),
            score_with_baseline(chain, test),
            source.score_samples(test),
        )
        is_possible = np.isfinite(scores[1])
        losses = " | ".join(f"{-values[is_possible].mean() / 20:.4f}" for values in scores)
        print(
            f"| {source.size} states, {n_symbols} symbols | {n_sequences:,} x 20 | {seconds:.4f} | "
            f"{baseline_seconds:.2f} | {baseline_seconds / seconds:.0f} | "
            f"{model.size}, {len(chain.states)} | {losses} | "
            f"{sum(~is_possible)} |"
        )


def measure_long_traces():
    print("\n| Source | Seconds | States | Loss | Markov chain | True |\n" + "|---" * 6 + "|")
    for n_states, n_symbols in (5, 2), (8, 3), (20, 4), (50, 5), (100, 3), (200, 4):
        source = create_random_source(n_states, n_symbols, n_states)
        name = f"{source.size} states, {n_symbols} symbols"
        (trace,) = source.sample(1, 1_100_000)
        training, test = [trace[:1_000_000]], [trace]
        model, seconds = time_call(partial(alergia, training))
        models = model, MarkovChain("auto").fit(training), source
        losses = " | ".join(
            f"{-candidate.score_steps(test)[0][1_000_000:].mean():.4f}" for candidate in models
        )
        print(f"| {name} | {seconds:.2f} | {model.size} | {losses} |")


if __name__ == "__main__":
    compare_with_aalpy()
    measure_long_traces()

"""Language models: extraction from trained GRUs, and training on unlabelled sequences.

Usage: python benchmarks/language_models.py {extraction,training} [--seed 0] [--trials 10]
"""

import argparse
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from features.timing import time_call

import automata as am
from automata import neural
from automata.stochastic import END, ProbabilisticAutomaton, compute_distance


def create_random_automaton(n_states: int, n_symbols: int, is_sparse: bool, seed: int) -> Any:
    """Draw uniform targets and Dirichlet probabilities until every state is reachable.

    In a sparse automaton, one symbol of each state has probability 0.
    """
    rng = np.random.default_rng([n_states, n_symbols, seed])
    while True:
        transitions: dict[int, dict[Any, Any]] = {}
        for state in range(n_states):
            symbols = rng.permutation(n_symbols)[is_sparse:].tolist()
            end_probability = rng.uniform(0.02, 0.15)
            weights = (1 - end_probability) * rng.dirichlet(np.ones(len(symbols)))
            targets = rng.integers(n_states, size=len(symbols)).tolist()
            pairs = zip(targets, weights.tolist(), strict=True)
            transitions[state] = dict(zip(symbols, pairs, strict=True)) | {END: end_probability}
        if (model := ProbabilisticAutomaton(transitions)).size == n_states:
            return model


class GRULanguageModel(torch.nn.Module):
    """Token `n_symbols` is the start of a sequence as an input, and its end as an output."""

    def __init__(self, n_symbols: int) -> None:
        super().__init__()
        self.n_symbols = n_symbols
        self.embedding = torch.nn.Embedding(n_symbols + 1, 16)
        self.gru = torch.nn.GRU(16, 32, batch_first=True)
        self.head = torch.nn.Linear(32, n_symbols + 1)

    def forward(self, tokens: Any) -> Any:
        return self.head(self.gru(self.embedding(tokens))[0])

    def create_labels(self, sequences: Any) -> Any:
        """Return the first 24 steps of each sequence with its end; -100 is padding."""
        return torch.tensor([([*word, self.n_symbols] + [-100] * 24)[:24] for word in sequences])

    def compute_loss(self, labels: Any) -> Any:
        tokens = torch.nn.functional.pad(labels[:, :-1].clamp(min=0), (1, 0), value=self.n_symbols)
        return torch.nn.functional.cross_entropy(self(tokens).flatten(0, 1), labels.ravel())

    @torch.inference_mode()
    def predict_next(self, prefixes: Any) -> Any:
        lengths = list(map(len, prefixes))
        width = max(lengths)
        tokens = [[self.n_symbols, *prefix] + [0] * (width - len(prefix)) for prefix in prefixes]
        return self(torch.from_numpy(np.array(tokens)))[range(len(prefixes)), lengths].softmax(-1)


def train_gru(sequences: Any, n_symbols: int, seed: int, n_steps: int = 1000) -> GRULanguageModel:
    """Train with Adam and a cosine schedule, on the first 24 steps of batches of 64 sequences."""
    torch.manual_seed(seed)
    network = GRULanguageModel(n_symbols)
    labels = network.create_labels(sequences)
    optimizer = torch.optim.Adam(network.parameters(), 0.02, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_steps)
    for batch in torch.randint(len(labels), (n_steps, 64)):
        optimizer.zero_grad()
        network.compute_loss(labels[batch]).backward()
        optimizer.step()
        scheduler.step()
    return network


def compute_min_frequency(model: Any) -> float:
    """Estimate the fraction of all prefixes that end in the rarest state."""
    states = [state for word in model.sample(500) for state in [0, *model.decode(word)]]
    return float(np.bincount(states, minlength=model.size).min() / len(states))


def measure_extraction(seed: int, n_trials: int, min_frequency: float) -> None:
    print("| states | symbols | from the target | from the GRU | error | queries | s | distance |")
    print("|---" * 8 + "|")
    n_correct = 0
    for trial in range(n_trials):
        n_states, n_symbols, is_sparse = 4 + trial * 5 % 9, 2 + trial % 4, trial % 8 in (2, 7)
        targets = (
            create_random_automaton(n_states, n_symbols, is_sparse, target_seed)
            for target_seed in count(seed + trial, 1000)
        )
        target = next(model for model in targets if compute_min_frequency(model) >= min_frequency)
        network = train_gru(target.sample(20_000, seed=seed), n_symbols, seed + trial)
        result, seconds = time_call(
            partial(neural.extract_probabilistic, network.predict_next, range(n_symbols))
        )
        n_correct += result.model.size == n_states
        print(
            f"| {n_states} | {n_symbols} | {neural.extract_probabilistic(target).model.size} | "
            f"{result.model.size} | {result.mean_error:.3f} | {result.n_queries:,} | "
            f"{seconds:.2f} | {compute_distance(target, result.model, episodes=2000):.3f} |",
            flush=True,
        )
    print(f"{n_correct} of {n_trials} have the target's number of states")


def measure_training(seed: int, directory: Path | None) -> None:
    """Compare the loss on a fifth of each data set, without its sequences of unseen symbols."""
    data_sets = {
        f"{n_states} states, {n_symbols} symbols": create_random_automaton(
            n_states, n_symbols, False, seed
        ).sample(5000, seed=seed)
        for n_states, n_symbols in [(6, 3), (12, 4), (10, 20)]
    }
    for path in [] if directory is None else sorted(directory.glob("*.xes.gz")):
        data_sets[path.name] = [word for word, _ in am.read_data(path)]
    print("| data | steps | train | s | PyTorch GRU | s | infer | s |")
    print("|---" * 8 + "|")
    for name, words in data_sets.items():
        order = np.random.default_rng(seed).permutation(len(words)).tolist()
        n_held_out = len(words) // 5
        symbols = dict.fromkeys(symbol for index in order[n_held_out:] for symbol in words[index])
        codes = dict(zip(symbols, range(len(symbols)), strict=True))
        encoded = [[codes.get(symbol) for symbol in words[index]] for index in order]
        training = encoded[n_held_out:]
        # The GRU is trained on the first 24 steps, so all models are scored on those.
        held_out = [word for word in encoded[:n_held_out] if None not in word]
        model, seconds = time_call(partial(neural.train, training, seed=seed))
        gru, gru_seconds = time_call(partial(train_gru, training, len(codes), seed))
        result, infer_seconds = time_call(partial(am.infer, training, seed=seed))
        loss, infer_loss = (
            -np.concatenate([steps[:24] for steps in candidate.score_steps(held_out)]).mean()
            for candidate in (model, result.model)
        )
        with torch.inference_mode():
            gru_loss = float(gru.compute_loss(gru.create_labels(held_out)))
        print(
            f"| {name} | {sum(map(len, training)):,} | {loss:.3f} | {seconds:.1f} | "
            f"{gru_loss:.3f} | {gru_seconds:.1f} | {infer_loss:.3f} | {infer_seconds:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["extraction", "training"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=10, help="For extraction.")
    parser.add_argument(
        "--min-frequency", type=float, default=0, help="For extraction: of the rarest state."
    )
    parser.add_argument("--files", type=Path, help="For training: a directory of *.xes.gz logs.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.part == "extraction":
        measure_extraction(options.seed, options.trials, options.min_frequency)
    else:
        measure_training(options.seed, options.files)


if __name__ == "__main__":
    main()

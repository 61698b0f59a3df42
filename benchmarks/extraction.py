"""Extraction from networks that were trained in PyTorch, and from those of TAYSIR.

Usage: python benchmarks/extraction.py {targets,transformer,taysir} DIRECTORY [--seed 0]

For taysir, DIRECTORY holds the files that docs/benchmarks/networks.md describes. For the other
parts it caches the trained weights.
"""

import argparse
import random
from functools import partial
from pathlib import Path
from statistics import median

import torch
from features.timing import time_call
from taysir import load_task
from torch_classifiers import list_networks, load_classifier

import automata as am
from automata import neural


def measure_targets(directory: Path, seed: int) -> None:
    print("| network | states | training errors | with the words | without | s | s |")
    print("|---" * 7 + "|")
    outcomes, timings = [], []
    for name, cell, has_edits in list_networks(seed):
        module, target, data, n_errors = load_classifier(name, cell, has_edits, seed, directory)
        row = [f"{name}, {cell}", target.size, n_errors]
        if not n_errors:
            network = neural.from_torch(module.rnn, target.actions, module.embedding, module.head)
            runs = [time_call(partial(neural.extract, network, words)) for words in (data, None)]
            outcomes.append([am.equivalent(result.model, target) for result, _ in runs])
            timings += [seconds for _, seconds in runs]
            for (result, _), is_target in zip(runs, outcomes[-1], strict=True):
                row.append("target" if is_target else f"{result.size} states")
            row += [f"{seconds:.1f}" for _, seconds in runs]
        print("|", " | ".join(map(str, row)), "|", flush=True)
    with_words, without_words = map(sum, zip(*outcomes, strict=True))
    print(
        f"Of {len(outcomes)} that fit: {with_words} with the words, {without_words} without; "
        f"median {median(timings):.1f} s, maximum {max(timings):.1f} s"
    )


def measure_transformer(directory: Path, seed: int) -> None:
    module, target, data, n_errors = load_classifier(
        "tomita4", "transformer", True, seed, directory
    )
    network = neural.from_module(module, target.actions, max_length=63)
    print(f"{n_errors} training errors")
    for description, words in [("with the words", data), ("without", None)]:
        result, seconds = time_call(partial(neural.extract, network, words))
        is_target = am.equivalent(result.model, target)
        print(f"{description}: {result!r}, target: {is_target}, {seconds:.1f} s")


def measure_taysir(directory: Path, seed: int) -> None:
    for task in ("1.2", "1.9"):
        module, framed_words = load_task(directory, task)
        n_symbols = module.n_tokens - 2
        network = neural.from_module(
            module, range(n_symbols), start_token=n_symbols, end_token=n_symbols + 1
        )
        words = [word[1:-1] for word in framed_words]
        random.Random(seed).shuffle(words)
        given_words, held_out = words[::2], words[1::2]
        result, seconds = time_call(partial(neural.extract, network, given_words, seed=seed))
        n_errors = sum(result.model.classify(word) != network.classify(word) for word in held_out)
        print(
            f"task {task}: {result.size} states, {n_errors} errors in {len(held_out):,} held-out "
            f"words ({n_errors / len(held_out):.4f}), {seconds:.1f} s",
            flush=True,
        )


def main() -> None:
    parts = {
        "targets": measure_targets,
        "transformer": measure_transformer,
        "taysir": measure_taysir,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    parts[options.part](options.directory, options.seed)


if __name__ == "__main__":
    main()

"""Recurrent networks: speed against PyTorch, recovery of automata, and published networks.

Usage: python benchmarks/networks.py {epoch,forward,large,recovery,published} [--seed 0]

`--files` is a directory of the public files that docs/benchmarks/networks.md describes: target
automata (*.att) for recovery, and networks (tomita1_gru.npz and so on) for published.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import count, product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from features.timing import time_call
lazy import torch

import automata as am
from automata import neural, worlds
from automata.data import PrefixTree
from automata.neural.training import TrainingData


def measure_milliseconds(call: Callable[[], object]) -> float:
    """Return the median CPU milliseconds of at least five runs that total at least 0.3 s."""
    call()
    timings: list[float] = []
    while len(timings) < 5 or sum(timings) < 0.3:
        timings.append(time_call(call).seconds)
    return 1000 * median(timings)


def create_random_dfa(size: int, seed: int, actions: str = "01") -> am.DFA:
    """Sample uniform transitions and labels until the DFA is minimal."""
    rng = np.random.default_rng([size, seed])
    while True:
        tables = rng.integers(size, size=(size, len(actions))), rng.integers(2, size=size)
        if (model := am.DFA.from_arrays(actions, (False, True), *tables).minimize()).size == size:
            return model


def create_word_scorer(data: am.Sample, weights: list[Any]) -> Callable[[], Any]:
    """Return a forward pass over time steps, on words sorted by length to avoid padding."""
    matrices, biases, start, head, head_bias = weights
    words = [data.actions.encode(word) for word, _ in data][::-1]
    columns = [
        torch.tensor([int(word[index]) for word in words if len(word) > index])
        for index in range(len(words[0]))
    ]

    def compute_scores() -> Any:
        states = torch.sigmoid(start).expand(len(words), -1)
        final_states = []
        for actions in columns:
            final_states.append(states[len(actions) :])
            states = run_torch_step(matrices, biases, states[: len(actions)], actions)
        return torch.cat([*final_states, states][::-1]).flip(0) @ head[0] + head_bias

    return compute_scores


def create_tree_scorer(data: am.Sample, weights: list[Any]) -> Callable[[], Any]:
    """Return a forward pass over the levels of the prefix tree, as in the kernel."""
    matrices, biases, start, head, head_bias = weights
    words = [tuple(data.actions.encode(word).tolist()) for word, _ in data]
    levels = []
    order = [()]
    parent_indices = {(): 0}
    for length in range(1, len(words[-1]) + 1):
        level = sorted({word[:length] for word in words if len(word) >= length})
        levels.append(
            torch.tensor([(parent_indices[word[:-1]], word[-1]) for word in level]).T.contiguous()
        )
        parent_indices = dict(zip(level, count()))
        order += level
    word_nodes = torch.tensor(list(map(dict(zip(order, count())).get, words)))

    def compute_scores() -> Any:
        states = [torch.sigmoid(start)[None]]
        for parents, actions in levels:
            parent_states = states[-1].index_select(0, parents)
            states.append(run_torch_step(matrices, biases, parent_states, actions))
        return torch.cat(states).index_select(0, word_nodes) @ head[0] + head_bias

    return compute_scores


def run_torch_step(matrices: Any, biases: Any, states: Any, actions: Any) -> Any:
    sums = states @ matrices.flatten(0, 1).T
    if len(matrices) > 1:
        rows = torch.arange(len(states)) * len(matrices) + actions
        sums = sums.view(-1, states.shape[1]).index_select(0, rows)
    return torch.sigmoid(sums + biases.index_select(0, actions))


def create_torch_epoch(data: am.Sample, initial_weights: Any, layout: Any) -> tuple[Any, list[Any]]:
    """Return a function that runs one epoch, and the weights that it updates."""
    weights = [torch.tensor(part, requires_grad=True) for part in initial_weights]
    compute_scores = layout(data, weights)
    labels = torch.tensor(data.observation_codes).float()
    optimizer = torch.optim.Adam(weights, 0.01, (0.9, 0.99), fused=True)

    def run_epoch() -> None:
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(compute_scores(), labels).backward()
        optimizer.step()

    return run_epoch, weights


def time_torch(data: am.Sample, initial_weights: Any, layout: Any) -> tuple[float, list[Any]]:
    """Return the milliseconds per epoch, and the summed loss's gradient at the initial weights."""
    run_epoch, weights = create_torch_epoch(data, initial_weights, layout)
    run_epoch()
    gradients = [len(data) * part.grad.numpy() for part in weights]
    return measure_milliseconds(run_epoch), gradients


def measure_epoch(seed: int) -> None:
    torch.set_num_threads(1)
    print("| network | words | prefixes | ours, ms | PyTorch by word | by tree | ratio | slopes |")
    print("|---" * 8 + "|")
    for architecture, units, actions, per_label, length in [
        ("second_order", 16, "01", 20, 15),
        ("elman", 16, "01", 20, 15),
        ("second_order", 16, "abcd", 200, 30),
        ("second_order", 32, "01", 20, 15),
        ("second_order", 64, "01", 20, 15),
        ("elman", 64, "abcd", 50, 30),
    ]:
        data = worlds.balanced_sample(
            create_random_dfa(10, seed, actions), per_label, length, seed=seed
        )
        training_data = TrainingData(data, second_order=architecture == "second_order")
        trainer = training_data.create_trainer(units, np.random.default_rng(seed), None)
        initial_weights = [part.copy() for part in trainer.weights]
        trainer.run_epoch(gain=1, learning_rate=0, noise=0, l1_penalty=0)
        gradients = np.concatenate([part.ravel() for part in trainer.gradients])
        kernel_ms = measure_milliseconds(
            partial(trainer.run_epoch, gain=1, learning_rate=0.01, noise=0, l1_penalty=0)
        )
        by_word_ms, torch_gradients = time_torch(data, initial_weights, create_word_scorer)
        by_tree_ms, _ = time_torch(data, initial_weights, create_tree_scorer)
        max_difference = np.abs(
            np.concatenate([part.ravel() for part in torch_gradients]) - gradients
        ).max()
        print(
            f"| {architecture}, {units} units | {len(data):,} | "
            f"{len(PrefixTree.from_data(data)):,} | {kernel_ms:.3f} | {by_word_ms:.2f} | "
            f"{by_tree_ms:.2f} | {min(by_word_ms, by_tree_ms) / kernel_ms:.1f} | "
            f"{max_difference / np.abs(gradients).max():.0e} |",
            flush=True,
        )


def measure_forward(seed: int) -> None:
    """Compare the labels of every prefix of random words, by the least time of alternating runs."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    print("| network | 1 word of 200 | 12 words of 50 | 120 words of 50 | ours, us per step |")
    print("|---" * 5 + "|")
    shapes = [(1, 16), (2, 50), (1, 64), (2, 64), (1, 256)]
    for cell, (n_layers, n_units) in product(["GRU", "LSTM"], shapes):
        rnn, head = getattr(torch.nn, cell)(2, n_units, n_layers), torch.nn.Linear(n_units, 1)
        network = neural.from_torch(rnn, [0, 1], head=head)
        ratios = []
        for shape in [(1, 200), (12, 50), (120, 50)]:
            words = np.random.default_rng(seed).integers(2, size=shape, dtype=np.int32)
            calls = (
                partial(network.run_batch, network.start.repeat(len(words), 0), words),
                partial(classify_prefixes, rnn, head, torch.eye(2)[words.T.astype(int)]),
            )
            timings = [[time_call(call).seconds for call in calls] for _ in range(10)]
            seconds, torch_seconds = np.min(timings, axis=0)
            ratios.append(f"{torch_seconds / seconds:.1f}")
        print(
            f"| {cell}, {n_layers} x {n_units} | {' | '.join(ratios)} | "
            f"{1e6 * seconds / words.size:.2f} |",
            flush=True,
        )


def classify_prefixes(rnn: Any, head: Any, inputs: Any) -> Any:
    with torch.inference_mode():
        return head(rnn(inputs)[0]) > 0


def measure_large_targets(seed: int) -> None:
    print("| draws | length | certified | right | rules inserted | median s | infer is right |")
    print("|---" * 7 + "|")
    for per_label, length in [(20, 15), (100, 20)]:
        outcomes = []
        for trial in range(seed, seed + 10):
            target = create_random_dfa(30, trial)
            data = worlds.balanced_sample(target, per_label, length, seed=trial)
            network, seconds = time_call(partial(neural.train, data, seed=trial, progress=False))
            is_certified = network.training.n_states is not None
            is_correct = is_certified and neural.verify(network, target).verdict == "certified"
            is_inferred = am.equivalent(am.infer(data, progress=False).model, target)
            is_inserted = network.training.has_inserted_rules
            outcomes.append((is_certified, is_correct, is_inserted, is_inferred, seconds))
        counts = [f"{count:.0f} of 10" for count in np.sum(outcomes, axis=0)[:4]]
        print(
            f"| {per_label} | {length} | {' | '.join(counts[:3])} | "
            f"{np.median(outcomes, axis=0)[4]:.1f} | {counts[3]} |",
            flush=True,
        )


def measure_recovery(seed: int, name_filter: str, directory: Path | None) -> None:
    tomita = [worlds.tomita(number) for number in range(1, 8) for _ in range(10)]
    random_dfas = [create_random_dfa(10, seed + number) for number in range(20)]
    paths = [] if directory is None else sorted(directory.glob("*.att"))
    public_dfas = [am.load(path) for path in paths for _ in range(5)]
    single_run = {"restarts": 0}
    elman = {"architecture": "elman"}
    print("| targets | draws | training | right | under 0.2 s | wrong | median s | most | EDSM |")
    print("|---" * 9 + "|")
    for name, targets, per_label, training, options in [
        ("Tomita", tomita, 20, "one run", single_run),
        ("Tomita", tomita, 20, "default", {}),
        ("Tomita", tomita, 20, "Elman, default", elman),
        ("MLRegTest", public_dfas, 20, "one run", single_run),
        ("MLRegTest", public_dfas, 100, "one run", single_run),
        ("MLRegTest", public_dfas, 100, "default", {}),
        ("10 states", random_dfas, 20, "one run", single_run),
        ("10 states", random_dfas, 20, "default", {}),
    ]:
        if not targets or name_filter not in f"{name}, {training}":
            continue
        outcomes = [
            run_recovery_trial(target, per_label, 1000 * seed + number, options)
            for number, target in enumerate(targets)
        ]
        seconds, is_correct, is_wrong, is_edsm_correct = np.array(outcomes).T
        print(
            f"| {name} | {per_label} | {training} | {is_correct.sum():.0f} of {len(targets)} | "
            f"{is_correct[seconds < 0.2].sum():.0f} | {is_wrong.sum():.0f} | "
            f"{np.median(seconds):.3f} | {seconds.max():.2f} | {is_edsm_correct.sum():.0f} |",
            flush=True,
        )


def run_recovery_trial(
    target: Any, per_label: int, seed: int, options: Any
) -> tuple[float, bool, bool, bool]:
    """Return the seconds, and whether the result is correct, is wrong, and is found by EDSM.

    Only a certified automaton counts as correct or wrong.
    """
    data = worlds.balanced_sample(target, per_label, seed=seed)
    result, seconds = time_call(
        lambda: neural.extract(neural.train(data, seed=seed, insert_rules=False, **options))
    )
    is_certified = result.verdict == "certified"
    is_target = am.equivalent(result.model, target)
    is_edsm_correct = am.equivalent(am.merging.edsm(data, progress=False), target)
    return seconds, is_certified and is_target, is_certified and not is_target, is_edsm_correct


def load_published_network(path: Path) -> tuple[Any, Callable[[Any], bool]]:
    """Return an imported published network, and a function that classifies in PyTorch."""
    is_lstm = "lstm" in path.name
    with np.load(path) as file:
        arrays = {name: torch.tensor(file[name]) for name in file}
    rnn = (torch.nn.LSTM if is_lstm else torch.nn.GRU)(3, 50, 2)
    head = torch.nn.Linear(50, 1)
    rnn.load_state_dict({name: arrays[name] for name in rnn.state_dict()})
    head.load_state_dict(
        {"weight": arrays["out_weight"].view(1, 50), "bias": arrays["out_bias"].view(1)}
    )
    initial_tensors = [
        torch.stack([arrays[f"{state_name}0_l{index}"] for index in (0, 1)])
        for state_name in ("hc" if is_lstm else "h")
    ]
    initial = tuple(initial_tensors) if is_lstm else initial_tensors[0]

    def is_accepted(word: Any) -> bool:
        inputs = arrays["embedding"][list(map(int, word))]
        return bool(head(rnn(inputs, initial)[0][-1] if word else initial_tensors[0][-1]) > 0)

    return neural.from_torch(rnn, "01", arrays["embedding"], head, initial), is_accepted


def measure_published(seed: int, directory: Path) -> None:
    print(
        "| network | differs on | PyTorch confirms | verify s | extract | agreement | extract s |"
    )
    print("|---" * 7 + "|")
    for path in sorted(directory.glob("tomita*.npz")):
        network, is_accepted = load_published_network(path)
        language = worlds.tomita(int(path.name[6]))
        options = {"seed": seed, "progress": False}
        verification, verify_seconds = time_call(
            partial(neural.verify, network, language, **options)
        )
        result, extract_seconds = time_call(partial(neural.extract, network, **options))
        word = verification.counterexample
        is_confirmed = word is not None and is_accepted(word) != language.classify(word)
        word_text = "none found" if word is None else "".join(word) or "the empty word"
        print(
            f"| {path.stem} | {word_text} | {'yes' if is_confirmed else 'no'} | "
            f"{verify_seconds:.2f} | {result.model.size_text} by {result.method}, "
            f"{result.verdict}, {'target' if am.equivalent(result.model, language) else 'other'} | "
            f"{result.agreement:.4f} | {extract_seconds:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["epoch", "forward", "large", "recovery", "published"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--only", default="", help="For recovery: a substring of 'targets, training'."
    )
    parser.add_argument("--files", type=Path, help="The directory of public files.")
    options = parser.parse_args()
    if options.part == "published" and options.files is None:
        parser.error("published needs --files")
    parts = {
        "epoch": measure_epoch,
        "forward": measure_forward,
        "large": measure_large_targets,
        "recovery": partial(measure_recovery, name_filter=options.only, directory=options.files),
        "published": partial(measure_published, directory=options.files),
    }
    parts[options.part](options.seed)


if __name__ == "__main__":
    main()

"""Seeded instances for the passive learning benchmarks, and Markdown table output."""

import math

import networkx as nx
import numpy as np

import automata as am


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def create_minimal_machine(representation: str, size: int, seed: int) -> am.Machine:
    """Return a random binary machine whose minimized size is exactly `size`."""
    rng = np.random.default_rng([size, seed])
    while True:
        machine = am.worlds.random_machine(representation, size, seed=int(rng.integers(2**62)))
        if machine.minimize().size == size:
            return machine


def create_abbadingo_target(size: int, seed: int) -> am.DFA:
    """Return a DFA of about `size` states, drawn as by Lang, Pearlmutter and Price (1998)."""
    rng = np.random.default_rng([size, seed])
    n_nodes = 5 * size // 4
    while True:
        tables = rng.integers(n_nodes, size=(n_nodes, 2)), rng.integers(2, size=n_nodes)
        dfa = am.DFA.from_arrays([0, 1], [False, True], *tables).minimize()
        depths = nx.shortest_path_length(nx.DiGraph(dict(enumerate(dfa.targets.tolist()))), 0)
        if max(depths.values()) == 2 * math.log2(size) - 2:
            return dfa


def create_product(n_components: int, n_states: int, has_reset: bool, seed: int) -> am.Product:
    """Return a product of random Mealy machines with two actions each, and a shared reset."""
    components = []
    for index in range(n_components):
        actions = [f"a{index}", f"b{index}"]
        model = am.worlds.random_machine("mealy", n_states, actions, seed=seed * 100 + index)
        if has_reset:
            tables = (np.pad(table, ((0, 0), (0, 1))) for table in (model.targets, model.outputs))
            model = am.Mealy.from_arrays([*actions, "reset"], model.observations, *tables)
        components.append(model)
    return am.Product(components)


def sample_labelled_words(
    target: am.Machine, n_words: int, seed: int, nominal_size: int | None = None
) -> am.Sample:
    """Label distinct binary words, uniform up to length 2 log2(n) + 3 as in Abbadingo."""
    max_length = round(2 * math.log2(nominal_size or target.size) + 3)
    numbers = 1 + np.random.default_rng(seed).choice(
        2 ** (max_length + 1) - 1, n_words, replace=False
    )
    words = [[int(digit) for digit in f"{number:b}"[1:]] for number in numbers]
    return am.Sample([(word, target.classify(word)) for word in words])


def add_noise(traces: am.Traces, rate: float, seed: int) -> am.Traces:
    """Replace the fraction `rate` of the observations by uniformly sampled other ones."""
    rng = np.random.default_rng(seed)
    codes = np.array(traces.observation_codes)
    n_symbols = len(traces.observations)
    is_corrupted = rng.random(len(codes)) < rate
    codes[is_corrupted] = (
        codes[is_corrupted] + rng.integers(1, n_symbols, is_corrupted.sum())
    ) % n_symbols
    alphabets = traces.actions, traces.observations
    return am.Traces.from_codes(*alphabets, traces.action_codes, codes, traces.offsets)


def drop_steps(traces: am.Traces, rate: float, seed: int) -> am.Traces:
    """Remove each step with the probability `rate`, as a lossy recorder does."""
    is_retained = np.random.default_rng([seed, 1]).random(traces.n_steps) >= rate
    codes = traces.action_codes[is_retained], traces.observation_codes[is_retained]
    offsets = np.append(0, np.cumsum(is_retained))[traces.offsets]
    return am.Traces.from_codes(traces.actions, traces.observations, *codes, offsets)

"""The extraction methods that abstract hidden states, each from coarse to fine."""

import math
from collections.abc import Iterator

from automata.machines import Machine
from automata.neural.clustering import build_grid_tables, build_kmeans_tables, build_merged_tables
from automata.neural.verification import Verifier

_MAX_CELLS = 3000
# Limits for one grid: estimated nanoseconds of network steps, and stored hidden values.
_MAX_GRID_NANOSECONDS = 300_000_000
_MAX_GRID_VALUES = 1 << 25
_MAX_CLUSTERED_STATES = 2000
_MAX_MERGED_STATES = 500
_MAX_REFINEMENTS = 8


def extract_by_grid(verifier: Verifier) -> Iterator[Machine]:
    """Yield the automata of finer and finer grids."""
    network = verifier.network
    cell_budget = min(
        _MAX_CELLS, _MAX_GRID_NANOSECONDS / (network.step_cost * len(network.actions))
    )
    max_cells = min(
        verifier.effort * cell_budget, _MAX_GRID_VALUES / network.state_size / len(network.actions)
    )
    for n_bins in (2, 4, 8, 16, 64, 4096):
        if (
            tables := build_grid_tables(
                network, n_bins, int(max_cells), verifier.budget.check_cancelled
            )
        ) is None:
            return
        yield network.build_machine(*tables)


def extract_by_merging(verifier: Verifier) -> Iterator[Machine]:
    """Yield the result of state merging after each new counterexample."""
    network = verifier.network
    max_states = math.ceil(verifier.effort * _MAX_MERGED_STATES)
    for _ in range(1 + math.ceil(verifier.effort * _MAX_REFINEMENTS)):
        # Verification of each automaton adds a counterexample, with which the next is consistent.
        traces = verifier.hidden_traces.to_traces(verifier.counterexamples)
        if (
            tables := build_merged_tables(traces, max_states, verifier.budget.check_cancelled)
        ) is None:
            return
        yield network.build_machine(*tables)


def extract_by_kmeans(verifier: Verifier) -> Iterator[Machine]:
    """Yield the automata of more and more clusters."""
    network = verifier.network
    rng = verifier.rng
    states = verifier.hidden_traces.states
    states = states[
        rng.permutation(len(states))[: int(_MAX_CLUSTERED_STATES * verifier.effort) + 1]
    ]
    for n_clusters in (10, 30, 90):
        yield network.build_machine(
            *build_kmeans_tables(network, states, n_clusters, rng, verifier.budget.check_cancelled)
        )

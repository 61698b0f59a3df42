"""Extraction by abstraction: grid quantization, k-means clustering and state merging.

Grid quantization follows Giles et al. (1992). State merging is EDSM (Lang, Pearlmutter and Price,
1998) on the network's outputs.
"""

import numpy as np
lazy from scipy.cluster.vq import kmeans, vq

from automata._core.search.lns import EAGER_ROUND, LNS
from automata.data import PrefixTree, Traces
from automata.merging.completion import add_self_loops
from automata.merging.partial_models import compute_max_states, create_red_blue_model
from automata.merging.validation import require_few_symbols
from automata.neural.base import CancelCheck, HiddenStates, RecurrentModel, Tables
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.kmeans import select_initial_centers

# The number of members of a cluster that vote on its transitions.
_N_VOTERS = 16
# The work units of state merging between two checks for the end of its round.
_SLICE_WORK = 10_000_000


def compute_successors(
    network: RecurrentModel, states: HiddenStates, check_cancelled: CancelCheck
) -> tuple[HiddenStates, Int32Array]:
    """Apply every action to every state; return the successors and labels, grouped by state."""
    n_actions = len(network.actions)
    actions = np.arange(len(states) * n_actions, dtype=np.int32) % n_actions
    successors, labels = network.run_batch(
        states.repeat(n_actions, axis=0), actions[:, None], check_cancelled
    )
    return successors, labels[:, 0]


def compute_cell_keys(points: Float64Array, n_bins: int) -> list[bytes]:
    """Return the cell of each point in a grid with `n_bins` per coordinate."""
    # A coordinate of exactly 1 belongs to the last bin.
    rows = np.floor(points * (n_bins - 1e-9)).astype(np.float32, "C")
    keys: list[bytes] = rows.view(f"V{4 * rows.shape[1]}").ravel().tolist()
    return keys


def build_grid_tables(
    network: RecurrentModel, n_bins: int, max_cells: int, check_cancelled: CancelCheck
) -> Tables | None:
    """Search a grid of `n_bins` per coordinate breadth-first, with one state per cell.

    The first hidden state to reach a cell represents it. Return None if more than `max_cells` cells
    are reached, or if a hidden state overflows.
    """
    frontier = network.start
    cell_indices = {compute_cell_keys(network.compute_coordinates(frontier), n_bins)[0]: 0}
    targets, outputs = [], []
    while len(frontier):
        n_visited = len(cell_indices)
        successors, labels = compute_successors(network, frontier, check_cancelled)
        if (labels == NONE).any():
            return None
        target_indices = np.array(
            [
                cell_indices.setdefault(cell, len(cell_indices))
                for cell in compute_cell_keys(network.compute_coordinates(successors), n_bins)
            ]
        )
        if len(cell_indices) > max_cells:
            return None
        targets.append(target_indices)
        outputs.append(labels)
        unique_targets, first_indices = np.unique(target_indices, return_index=True)
        frontier = successors[first_indices[unique_targets >= n_visited]]
    shape = -1, len(network.actions)
    target_table = np.concatenate(targets, dtype=np.int32).reshape(shape)
    return target_table, np.concatenate(outputs).reshape(shape)


def build_merged_tables(
    traces: Traces, max_states: int, check_cancelled: CancelCheck
) -> Tables | None:
    """Run EDSM on `traces`, which hold the network's outputs.

    A transition that no trace uses becomes a self-loop. Return None if the result would exceed
    `max_states`.
    """
    require_few_symbols(traces.actions, traces.observations)
    tree = PrefixTree.from_data(traces)
    partial_model = create_red_blue_model(
        tree, True, min(max_states, compute_max_states(tree)), check_cancelled
    )
    solver = LNS(partial_model, np.array([EAGER_ROUND], np.int32), 0)
    while not solver.n_rounds:
        solver.run_slice(_SLICE_WORK, partial_model.capacity, 1)
    if solver.best_size is None:
        return None
    targets, outputs = solver.get_best_tables()
    return add_self_loops(targets), np.maximum(outputs, 0)


def build_kmeans_tables(
    network: RecurrentModel,
    states: HiddenStates,
    n_clusters: int,
    rng: np.random.Generator,
    check_cancelled: CancelCheck,
) -> Tables:
    """Cluster `states`, and choose each transition's target and label by majority vote.

    The initial hidden state forms its own cluster.
    """

    points = network.compute_coordinates(states)
    centers = points[select_initial_centers(points, n_clusters, 0, rng)]
    # SciPy interprets an array with one element as the number of clusters.
    if len(centers) > 1:
        centers, _ = kmeans(points, centers, thresh=1e-3)
    nonempty_clusters, clusters = np.unique(vq(points, centers)[0], return_inverse=True)
    members = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)
    voter_indices = (sizes.cumsum() - sizes)[:, None] + np.arange(_N_VOTERS) * sizes[
        :, None
    ] // _N_VOTERS
    voters = np.concatenate(
        [network.start.repeat(_N_VOTERS, axis=0), states[members[voter_indices.ravel()]]]
    )
    successors, labels = compute_successors(network, voters, check_cancelled)
    targets = (
        1
        + vq(
            network.compute_coordinates(successors), centers[nonempty_clusters], check_finite=False
        )[0]
    )
    shape = -1, _N_VOTERS, len(network.actions)
    return _compute_majority(targets.reshape(shape)), _compute_majority(
        np.maximum(labels, 0).reshape(shape)
    )


def _compute_majority(votes: Int32Array | Int64Array) -> Int32Array:
    """Return the most frequent value along axis 1."""
    vote_counts = (votes[:, :, None] == votes[:, None]).sum(axis=2)
    winners = np.take_along_axis(votes, vote_counts.argmax(axis=1, keepdims=True), axis=1)
    return winners[:, 0].astype(np.int32)

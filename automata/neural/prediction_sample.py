"""Sequences drawn from a language model, on which automata are fitted and measured."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csc_array

from automata._core.machines.transition_table import trace_transitions
from automata._core.stochastic.sampling import sample_columns
from automata.neural.prediction_cache import PredictionCache, compute_total_variation
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array

# The sequences that are drawn first, to estimate the mean length.
_N_PILOT_SEQUENCES = 16


class Fit(NamedTuple):
    """The best next-symbol distributions for a table of transitions, on a `PredictionSample`."""

    #: The state of each prefix of the sample.
    states: Int32Array
    #: ``[state][symbol]``, the mean prediction. The row of a state without prefixes is zero.
    distributions: Float64Array
    #: ``[state][symbol]``, the expected number of uses of each transition per prefix.
    frequencies: Float64Array
    #: The mean squared distance of a prediction from that of its state.
    squared_error: float


class PredictionSample:
    """Random sequences with at most `max_prefixes` prefixes, and the prediction after each.

    Attributes
    ----------
    nodes, predictions, weights
        For each distinct prefix, in the order of `cache`: its node, its prediction, and its
        fraction of all prefixes.
    """

    def __init__(
        self, cache: PredictionCache, max_prefixes: int, max_length: int, rng: np.random.Generator
    ) -> None:
        n_pilots = min(_N_PILOT_SEQUENCES, max(1, max_prefixes // (2 * max_length + 2)))
        paths = _sample_paths(cache, n_pilots, max_length, max_prefixes, rng)
        n_remaining = max_prefixes - paths.shape[1]
        n_sequences = int(0.9 * n_remaining * n_pilots / paths.shape[1])
        other_paths = _sample_paths(cache, n_sequences, max_length, n_remaining, rng)
        nodes, codes = np.hstack([paths, other_paths])
        is_step = codes != NONE
        self._codes = codes[is_step].astype(np.int32)
        self._offsets = np.append(np.cumsum(is_step)[~is_step], is_step.sum())
        self.nodes, first_indices, counts = np.unique(nodes, return_index=True, return_counts=True)
        # The step that ends each distinct prefix other than the empty one.
        self._last_steps = np.cumsum(is_step)[first_indices[1:]] - 1
        self.predictions = cache.predictions[self.nodes]
        self.weights = counts / len(nodes)
        self._mean_square = float(self.weights @ np.square(self.predictions).sum(axis=1))

    def trace_states(self, targets: Int32Array) -> Int32Array:
        """Return the state of each prefix under the total table `targets`."""
        transitions = trace_transitions(targets, self._codes, self._offsets, 0)
        return np.append(np.int32(0), targets.ravel()[transitions[self._last_steps]])

    def fit_distributions(self, targets: Int32Array) -> Fit:
        """Return the mean prediction of each state, which minimizes the KL divergence."""
        states = self.trace_states(targets)
        columns = np.arange(len(states) + 1, dtype=np.int32)
        membership = csc_array((self.weights, states, columns), (len(targets), len(states)))
        frequencies = membership @ self.predictions
        means = frequencies / np.maximum(frequencies.sum(axis=1, keepdims=True), 1e-300)
        squared_error = max(0.0, self._mean_square - float((means * frequencies).sum()))
        return Fit(states, means, frequencies[:, :-1], squared_error)

    def compute_errors(self, states: Int32Array, distributions: Float64Array) -> Float64Array:
        """Return the total variation distance of each prediction from that of its state."""
        return compute_total_variation(self.predictions, distributions[states])


def _sample_paths(
    cache: PredictionCache,
    n_sequences: int,
    max_length: int,
    max_prefixes: int,
    rng: np.random.Generator,
) -> Int64Array:
    """Return the node and the last symbol code of each prefix, one sequence after another."""
    indices = np.arange(n_sequences)
    nodes = np.zeros(n_sequences, np.int64)
    levels = [np.stack([indices, nodes, np.full(n_sequences, NONE)])]
    n_prefixes = n_sequences
    while len(nodes) and len(levels) <= max_length:
        cumulative = cache.predictions[nodes].cumsum(axis=1)
        codes = sample_columns(cumulative, np.arange(len(nodes)), rng.random(len(nodes)))
        continuing = np.flatnonzero(codes < len(cache.symbols))[: max_prefixes - n_prefixes]
        indices, codes = indices[continuing], codes[continuing]
        nodes = cache.get_children(nodes[continuing], codes.astype(np.int64))
        levels.append(np.stack([indices, nodes, codes]))
        n_prefixes += len(nodes)
    paths = np.hstack(levels)
    return paths[1:, np.argsort(paths[0], kind="stable")]

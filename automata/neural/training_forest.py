"""Prefix trees in the layout of the training kernel, and the weights that are trained on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from automata._core.neural.rnn_training import NOISE_POOL_SIZE, Trainer
from automata.neural.base import CancelCheck
from automata.neural.layers import Layer
from automata.neural.network import require_weights_fit
from automata.runtime import limits
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import LimitError

# The kernel pads each row of units to a multiple of this width.
_MIN_WIDTH = 16

#: The arrays of `Trainer.weights`: matrices, biases, start, head and head biases.
type Weights = Sequence[NDArray[np.floating]]


class LabelledTree(NamedTuple):
    """A prefix tree, and its targets: each is a node with a label. They may repeat."""

    parents: Int32Array
    incoming: Int32Array
    target_nodes: NDArray[np.integer]
    target_labels: NDArray[np.integer]


class TrainingForest:
    """The nodes of `trees`, sorted by tree, then by depth, then by action."""

    def __init__(
        self, trees: Sequence[LabelledTree], n_actions: int, n_labels: int, second_order: bool
    ) -> None:
        self._n_actions = n_actions
        self._n_labels = n_labels
        self.second_order = second_order
        parts = []
        self._n_nodes = 0
        for tree in trees:
            depths = _compute_depths(tree.parents)
            order = np.lexsort((tree.incoming, depths))
            positions = self._n_nodes + np.argsort(order)
            incoming = tree.incoming[order]
            is_boundary = (np.diff(depths[order]) != 0) | (np.diff(incoming) != 0)
            parts.append(
                (
                    positions[np.maximum(tree.parents, 0)[order]],
                    incoming,
                    np.r_[True, is_boundary],
                    positions[tree.target_nodes] * n_labels + tree.target_labels,
                )
            )
            self._n_nodes += len(order)
        parents, incoming, is_first, keys = map(np.concatenate, zip(*parts, strict=True))
        keys, counts = np.unique(keys, return_counts=True)
        target_offsets = np.searchsorted(keys, np.arange(self._n_nodes + 1) * n_labels)
        self._parents, self._incoming, self._target_offsets, self._labels = (
            array.astype(np.int32) for array in (parents, incoming, target_offsets, keys % n_labels)
        )
        self._counts = counts.astype(np.float32)
        self._group_offsets = np.flatnonzero(np.append(is_first, True)).astype(np.int32)

    def is_within_limits(self, n_units: int) -> bool:
        """Return whether a network of `n_units` units is within the size limits."""
        try:
            self._require_within_limits(n_units)
        except LimitError:
            return False
        return True

    def _require_within_limits(self, n_units: int) -> None:
        width = max(n_units, _MIN_WIDTH)
        n_matrices = self._n_actions if self.second_order else 1
        require_weights_fit((n_matrices * width + self._n_actions + self._n_labels) * width)
        if self._n_nodes * width > limits.MAX_TRAINED_VALUES:
            raise LimitError(
                f"{self._n_nodes:,} distinct prefixes times {width:,} units exceed the "
                f"limit MAX_TRAINED_VALUES={limits.MAX_TRAINED_VALUES:,}"
            )

    def create_trainer(
        self, n_units: int, rng: np.random.Generator, check_cancelled: CancelCheck
    ) -> Trainer:
        """Return a `Trainer` with random initial weights."""
        self._require_within_limits(n_units)
        trainer = Trainer(
            self._parents,
            self._incoming,
            self._target_offsets,
            self._labels,
            self._counts,
            self._group_offsets,
            self._n_actions,
            self._n_labels,
            n_units,
            self.second_order,
            rng.standard_normal(NOISE_POOL_SIZE + n_units + _MIN_WIDTH, np.float32),
            int(rng.integers(2**63)),
            check_cancelled,
        )
        matrices, biases, start, head, head_biases = trainer.weights
        for array in (matrices, biases, start):
            array[:] = rng.normal(0, 0.5, array.shape)
        for array in (head, head_biases):
            array[:] = rng.normal(0, 0.05, array.shape)
        # Center each unit's pre-activation for inputs of 0.5.
        biases -= matrices.sum(axis=2) / 2
        return trainer

    def build_layers(self, weights: Weights, gain: float) -> list[Layer]:
        """Return the recurrent layer and the head."""
        matrices, biases, start, head, head_biases = weights
        recurrent_weights = matrices if self.second_order else matrices[0]
        return [
            Layer("sigmoid", biases.T, recurrent=recurrent_weights, initial=start, gain=gain),
            Layer("identity", head, head_biases),
        ]


def _compute_depths(parents: Int32Array) -> Int32Array:
    """Return each node's distance from the root, by pointer jumping."""
    depths: Int32Array = (parents != NONE).astype(np.int32)
    ancestors = np.maximum(parents, 0)
    while ancestors.any():
        depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
    return depths

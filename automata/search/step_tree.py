"""The weighted prefix tree that stochastic models are fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from automata._core.data import prefix_tree
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.search.description_length import sum_by_group
from automata.stochastic.backoff_transitions import create_labelled_batch
from automata.stochastic.batches import SequenceBatch, Sequences


@dataclass(frozen=True, eq=False)
class StepTree:
    """A prefix tree over labels, in depth-first order; node 0 is the root.

    A label is an event, the end of a sequence, or a pair of an action and an observation. Labels
    and actions are numbered over those that occur. An event log has a single action.
    """

    batch: SequenceBatch
    has_ends: bool
    parents: Int32Array
    labels: Int32Array
    #: The number of sequences through each node; 0 for the root.
    weights: Int32Array
    #: Per label, its number in `Edges`.
    edge_labels: Int64Array

    @classmethod
    def from_sequences(cls, sequences: Sequences, *, has_ends: bool) -> Self:
        """Build the tree of an event log or of `Traces`."""
        batch, _, labels, offsets = create_labelled_batch(sequences, None, has_ends)
        is_used = np.bincount(labels) > 0
        labels = (np.cumsum(is_used, dtype=np.int32) - np.int32(1))[labels]
        parents, node_labels, nodes = prefix_tree.build_tree(labels, offsets, int(is_used.sum()))
        weights = np.bincount(nodes).astype(np.int32)
        return cls(batch, has_ends, parents, node_labels, weights, np.flatnonzero(is_used))

    def __len__(self) -> int:
        return len(self.parents)

    def drop_repeats(self) -> Self:
        """Return the tree with each node counted once."""
        return replace(self, weights=np.minimum(self.weights, 1))

    @property
    def width(self) -> int:
        """The number of `Edges` labels for each action."""
        return len(self.batch.symbols) + self.has_ends

    @property
    def end_label(self) -> int:
        """The label of the end of a sequence, or NONE."""
        return len(self.edge_labels) - 1 if self.has_ends else NONE

    @cached_property
    def label_actions(self) -> Int32Array:
        """The action of each label."""
        return np.unique(self.edge_labels // self.width, return_inverse=True)[1].astype(np.int32)

    @cached_property
    def is_final_label(self) -> BoolArray:
        """Per label, whether no step ever follows it."""
        continued = self.labels[self.parents[1:]]
        return np.bincount(continued[continued != NONE], minlength=len(self.edge_labels)) == 0

    @cached_property
    def label_counts(self) -> Int64Array:
        """The total weight of each label."""
        return sum_by_group(self.labels[1:], self.weights[1:])

    @cached_property
    def action_counts(self) -> Int64Array:
        """The total weight of each action."""
        return sum_by_group(self.label_actions, self.label_counts)

    @cached_property
    def observation_counts(self) -> Int64Array:
        """The total weight of each observation or event, and of the end."""
        return np.bincount(self.edge_labels % self.width, self.label_counts, self.width).astype(
            np.int64
        )

    @cached_property
    def label_probabilities(self) -> Float64Array:
        """The frequency of each label given its action."""
        return self.label_counts / self.action_counts[self.label_actions]

    @cached_property
    def action_probabilities(self) -> Float64Array:
        """The frequency of each action."""
        return np.asarray(self.action_counts / self.action_counts.sum())

"""The prefix tree of a data set, which is the input of every passive learner."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from automata._core.data import prefix_tree
from automata.data.alphabet import Alphabet
from automata.data.datasets import Data, Traces
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import InconsistentDataError, truncate_repr
from automata.runtime.pickling import pickle_as_record

_CONFLICT_HINT = (
    "No deterministic model explains both. With its default options, infer decides whether "
    "they are noise or a random reply"
)


@pickle_as_record("data.prefix_tree", "actions observations parents incoming outputs")
@dataclass(frozen=True, eq=False)
class PrefixTree:
    """One node per distinct word of actions, in flat arrays, depth first; node 0 is the root.

    Examples
    --------
    >>> tree = PrefixTree.from_data(Traces([[("a", 0), ("b", 1)], [("a", 0), ("a", 0)]]))
    >>> tree.parents.tolist(), tree.outputs.tolist()
    ([-1, 0, 1, 1], [-1, 0, 0, 1])
    """

    actions: Alphabet
    observations: Alphabet
    parents: Int32Array
    #: The action that leads to each node.
    incoming: Int32Array
    #: The observation code of each node, or NONE.
    outputs: Int32Array

    @classmethod
    def from_data(cls, data: Data) -> Self:
        """Build the prefix tree of `data`.

        Raises
        ------
        InconsistentDataError
            If one word of actions has two observations or labels.
        """
        parents, incoming, nodes = build_nodes(data)
        outputs = np.full(len(parents), NONE, np.int32)
        outputs[nodes] = data.observation_codes
        if (outputs[nodes] != data.observation_codes).any():
            raise InconsistentDataError(_describe_contradiction(data, nodes))
        return cls(data.actions, data.observations, parents, incoming, outputs)

    @classmethod
    def from_majority_vote(cls, data: Data) -> tuple[Self, Int32Array]:
        """Build the tree of possibly inconsistent `data`, with each node's majority output.

        Also return the observation counts: one row of (node, output, count) per distinct pair.
        """
        parents, incoming, nodes = build_nodes(data)
        n_observations = len(data.observations)
        pairs, counts = np.unique(
            nodes * np.int64(n_observations) + data.observation_codes, return_counts=True
        )
        observation_counts = np.column_stack(
            [pairs // n_observations, pairs % n_observations, counts]
        ).astype(np.int32)
        ranks = np.full(len(parents), NONE, np.int64)
        np.maximum.at(
            ranks, observation_counts[:, 0], counts * n_observations + observation_counts[:, 1]
        )
        outputs = np.where(ranks == NONE, NONE, ranks % n_observations).astype(np.int32)
        return cls(data.actions, data.observations, parents, incoming, outputs), observation_counts

    def __len__(self) -> int:
        return len(self.parents)


def build_nodes(data: Data) -> tuple[Int32Array, Int32Array, Int32Array]:
    """Return each node's parent and action, and the node at which each observation was made."""
    parents, incoming, nodes = prefix_tree.build_tree(
        data.action_codes, data.offsets, len(data.actions)
    )
    if not isinstance(data, Traces):
        ends = data.offsets[1:]
        nodes = np.append(np.int32(0), nodes)[np.where(ends > data.offsets[:-1], ends, 0)]
    return parents, incoming, nodes


def _describe_contradiction(data: Data, nodes: Int32Array) -> str:
    """Describe the first observation that conflicts with an earlier one at the same node."""
    _, first_indices, groups = np.unique(nodes, return_index=True, return_inverse=True)
    conflict_index = int(
        np.argmax(data.observation_codes[first_indices[groups]] != data.observation_codes)
    )
    pair = int(first_indices[groups[conflict_index]]), conflict_index
    observations = [
        truncate_repr(data.observations[data.observation_codes[index]]) for index in pair
    ]
    origin = data.origin
    prefix = f"{origin.path}: " if origin else ""
    lines = [
        "" if origin is None or origin.lines is None else f" (line {origin.lines[index]})"
        for index in pair
    ]
    if not isinstance(data, Traces):
        return (
            f"{prefix}the word {truncate_repr(data.word(conflict_index), 120)} is labelled "
            f"{observations[0]} as word {pair[0] + 1}{lines[0]} but {observations[1]} as word "
            f"{conflict_index + 1}{lines[1]}. {_CONFLICT_HINT}"
        )
    episodes = (np.searchsorted(data.offsets, pair, side="right") - 1).tolist()
    names = [
        index + 1 if origin is None or not origin.names else origin.names[index]
        for index in episodes
    ]
    step = conflict_index - int(data.offsets[episodes[1]]) + 1
    actions = data.word(episodes[1])[:step]
    action_text = ", ".join(truncate_repr(action) for action in actions[-6:])
    if step > 6:
        action_text = f"..., {action_text}"
    return (
        f"{prefix}episodes {names[0]} and {names[1]} contradict each other at step {step}: after "
        f"the same actions ({action_text}), episode {names[0]} observes "
        f"{observations[0]}{lines[0]} but episode {names[1]} observes {observations[1]}{lines[1]}. "
        f"{_CONFLICT_HINT}"
    )

"""A decision tree over the recent history, and the numeric encoding of its features.

A time point is a row of floats: the preceding action, and then each feature of the observation, as
its value if it is real and as a code otherwise.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from automata.control.episodes import Episodes
from automata.control.rollout import Codebook
from automata.data import Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_int

#: The value of a feature before the start of an episode, or of an observation of None.
MISSING = -math.inf


class SplitTest(NamedTuple):
    """Tests `column` of the row `lag` steps ago; a real column is compared with `threshold`."""

    column: int
    lag: int
    threshold: float | None = None

    def compute_outcome(self, values: Any) -> Any:
        """Return the branch key of a value, or of each element of an array of `values`."""
        return values if self.threshold is None else (values > self.threshold) * 1.0


@dataclass
class Node:
    """A tree node, which is a leaf if `test` is None. Children have higher indices than parents."""

    test: SplitTest | None = None
    children: dict[float, int] = field(default_factory=dict)
    #: The child for every outcome that is not in `children`.
    default_child: int = NONE
    depth: int = 0


class FeatureEncoder:
    """Encodes observations as floats. The first log fixes the feature count and types."""

    def __init__(self, is_atomic: bool) -> None:
        self.is_atomic = is_atomic
        #: Per feature: its codebook, or None if it is real.
        self.codebooks: list[Codebook | None] = []

    def initialize_features(self, observations: Sequence[Symbol]) -> None:
        """On the first call, fix the features: one is real if any of its values is a float."""
        if not self.codebooks:
            features = [
                self._flatten_observation(observation)
                for observation in observations
                if observation is not None
            ]
            columns = zip(*features, strict=False) if features else [[None]]
            is_real = [float in map(type, column) and not self.is_atomic for column in columns]
            self.codebooks = [None if is_float else Codebook() for is_float in is_real]

    def encode_observation(self, observation: Symbol) -> list[float]:
        """Return the encoded features of `observation`."""
        if observation is None:
            return [MISSING] * len(self.codebooks)
        features = self._flatten_observation(observation)
        if len(features) != len(self.codebooks):
            raise AutomataError(
                f"every observation must have {len(self.codebooks):,} features, but "
                f"{truncate_repr(observation)} has {len(features):,}"
            )
        return [
            _check_real_feature(feature)
            if codebook is None
            else codebook.encode_observation(feature)
            for feature, codebook in zip(features, self.codebooks, strict=True)
        ]

    def encode_log(self, log: Episodes) -> Float64Array:
        """Return the encoded action and features of `log`, as `[column][point]`."""
        self.initialize_features(log.observations)
        table = np.array(list(map(self.encode_observation, log.observations)), float).T
        actions = np.where(log.action_codes == NONE, MISSING, log.action_codes)
        return np.vstack([actions, table[:, log.observation_codes]])

    def to_json(self) -> list[Any]:
        """Return the symbols of each feature as JSON values."""
        return [codebook and symbol_to_json(tuple(codebook.symbols)) for codebook in self.codebooks]

    def load_json(self, saved_fields: list[Any]) -> None:
        """Restore the codebooks from the result of `to_json`."""
        symbol_lists: list[Any] = list(map(symbol_from_json, saved_fields))
        self.codebooks = [
            None if symbols is None else Codebook(symbols) for symbols in symbol_lists
        ]

    def _flatten_observation(self, observation: Symbol) -> Sequence[Any]:
        if self.is_atomic or type(observation) is not tuple:
            return [observation]
        if tuple in map(type, observation):
            return [feature for item in observation for feature in self._flatten_observation(item)]
        return observation


class HistoryBuffer:
    """The encoded time points of a log, with lagged access within each episode."""

    def __init__(self, columns: Float64Array, action_codes: Int32Array) -> None:
        self.columns = columns
        is_start = action_codes == NONE
        points = np.arange(len(is_start))
        self.step_indices = points - np.maximum.accumulate(points * is_start)

    def read_column(self, column: int | slice, lag: int, points: Int64Array) -> Float64Array:
        """Return `column`, an index or a slice, at `lag` steps before each of `points`."""
        values = self.columns[column][..., np.maximum(points - lag, 0)]
        return np.asarray(np.where(self.step_indices[points] >= lag, values, MISSING))

    def compute_outcomes(self, test: SplitTest, points: Int64Array) -> Float64Array:
        """Return the branch key of `test` for each of `points`."""
        outcomes: Float64Array = test.compute_outcome(
            self.read_column(test.column, test.lag, points)
        )
        return outcomes


class DecisionTree:
    """A decision tree as a list of nodes, whose root has index 0."""

    def __init__(self) -> None:
        self.nodes = [Node()]

    @property
    def n_leaves(self) -> int:
        return sum(node.test is None for node in self.nodes)

    def find_leaf(self, rows: Sequence[Sequence[float]]) -> int:
        """Return the index of the leaf for `rows`, the encoded history of an episode."""
        node_index = 0
        while (test := (node := self.nodes[node_index]).test) is not None:
            value = rows[-1 - test.lag][test.column] if test.lag < len(rows) else MISSING
            node_index = node.children.get(test.compute_outcome(value), node.default_child)
        return node_index

    def partition_points(self, history: HistoryBuffer) -> Iterator[tuple[int, Int64Array]]:
        """Yield each leaf index with the points of `history` that reach it."""
        queue = [(0, np.arange(len(history.step_indices)))]
        for node_index, points in queue:
            node = self.nodes[node_index]
            if node.test is None:
                yield node_index, points
                continue
            outcomes = history.compute_outcomes(node.test, points)
            queue += [(child, points[outcomes == key]) for key, child in node.children.items()]
            queue.append((node.default_child, points[~np.isin(outcomes, list(node.children))]))

    def split_leaf(self, leaf: int, test: SplitTest, outcomes: list[float]) -> Node:
        """Assign `test` to `leaf`, and add a child for each of `outcomes` and a default child."""
        node, first_child = self.nodes[leaf], len(self.nodes)
        self.nodes += [Node(depth=node.depth + 1) for _ in range(len(outcomes) + 1)]
        node.children = {key: child for child, key in enumerate(outcomes, first_child)}
        node.test = test
        node.default_child = len(self.nodes) - 1
        return node

    def to_json(self) -> list[Any]:
        """Return the arguments of the `split_leaf` calls that build the tree; None is `MISSING`."""
        inner_nodes = sorted(
            (node.default_child, node_index)
            for node_index, node in enumerate(self.nodes)
            if node.test
        )
        return [
            [
                node_index,
                list(node.test or ()),
                [None if key == MISSING else key for key in node.children],
            ]
            for _, node_index in inner_nodes
            for node in [self.nodes[node_index]]
        ]

    @classmethod
    def from_json(cls, saved_fields: list[Any], sizes: list[int | None]) -> Self:
        """Validate and rebuild a tree. `sizes` has each column's code count, or None if real."""
        tree = cls()
        for leaf, (column, lag, threshold), keys in saved_fields:
            size = sizes[check_int("column", column, max_value=len(sizes) - 1)]
            test = SplitTest(
                column, check_int("lag", lag), float(threshold) if size is None else None
            )
            outcomes = [MISSING if key is None else float(key) for key in keys]
            is_valid = all(
                key == MISSING or 0 <= key < (2 if size is None else size) for key in outcomes
            )
            if tree.nodes[check_int("node", leaf)].test or not is_valid:
                raise AutomataError(f"node {leaf} is split twice, or has a branch key out of range")
            tree.split_leaf(leaf, test, outcomes)
        return tree


def _check_real_feature(feature: Any) -> float:
    if not (isinstance(feature, int | float) and math.isfinite(feature)):
        raise AutomataError(f"a real feature must be a finite number, not {truncate_repr(feature)}")
    return feature

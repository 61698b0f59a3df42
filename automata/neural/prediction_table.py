"""An observation table whose entries are next-symbol distributions."""

import numpy as np

from automata.neural.prediction_cache import PredictionCache, compute_total_variation
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.validation import require_table_fits

# A symbol with this fraction of the highest probability, or more, has full reliability.
_RELIABLE_FRACTION = 1 / 3


class PredictionTable:
    """Rows are prefixes, and columns are a prefix-closed set of suffixes.

    Each state has one row, and so has each transition of positive probability. A transition leads
    to the state with the nearest row. The distance is the sum over the suffixes of the squared
    total variation distance; a suffix with improbable symbols has a low weight, since a trained
    model is least accurate there. If a query raises, the table remains valid.

    Attributes
    ----------
    state_rows
        The row of each state.
    transition_rows
        ``[state][symbol]``, or NONE for a transition without a row.
    nearest_states, nearest_distances, max_differences
        For each row: its nearest state, the distance to it, and the largest total variation
        distance between their entries.
    """

    def __init__(self, cache: PredictionCache) -> None:
        self._cache = cache
        self._n_symbols = len(cache.symbols)
        # The column of each (column, symbol code), in the order of creation.
        self._columns: dict[tuple[int, int], int] = {}
        self._depths = [0]
        # [row][column]: the cache's node, or NONE if the suffix has probability 0; and its weight.
        self._nodes: Int64Array = np.zeros((1, 1), np.int64)
        self._weights: Float64Array = np.ones((1, 1))
        self.state_rows: Int64Array = np.zeros(1, np.int64)
        self.transition_rows: Int64Array = np.full((1, self._n_symbols), NONE, np.int64)
        # [row][state], with unused capacity on both axes.
        self._distances: Float64Array = np.zeros((1, 1))
        self.nearest_states: Int64Array = np.zeros(1, np.int64)
        self.nearest_distances: Float64Array = np.zeros(1)
        self.max_differences: Float64Array = np.zeros(1)

    @property
    def n_states(self) -> int:
        return len(self.state_rows)

    @property
    def state_nodes(self) -> Int64Array:
        """The cache's node for the access sequence of each state."""
        return np.asarray(self._nodes[self.state_rows, 0])

    def get_distances(self, rows: Int64Array, states: Int64Array) -> Float64Array:
        """Return the distance of each of `rows` from each of `states`."""
        return self._distances[np.ix_(rows, states)]

    def build_targets(self) -> Int32Array:
        """Return the transition table, with a self-loop where a transition has no row."""
        rows = self.transition_rows
        targets = np.where(rows == NONE, np.arange(len(rows))[:, None], self.nearest_states[rows])
        return targets.astype(np.int32)

    def add_state(self, row: int) -> None:
        """Make `row` a state, and add the rows of its transitions."""
        rows = np.arange(len(self._nodes))
        distances = self._compute_distances(rows, np.array([row]))[:, 0]
        self._reserve_distances(len(rows), self.n_states + 1)
        self._distances[rows, self.n_states] = distances
        self.state_rows = np.append(self.state_rows, row)
        self.transition_rows = np.vstack([self.transition_rows, np.full(self._n_symbols, NONE)])
        self._update_nearest(np.flatnonzero(distances < self.nearest_distances))
        self.expand_state(self.n_states - 1)

    def expand_state(self, state: int) -> None:
        """Add a row for each possible symbol after the access sequence of `state`."""
        node = self.state_nodes[state]
        codes = np.flatnonzero(self._cache.predictions[node, :-1])
        self.add_transitions(np.full(len(codes), state), codes, np.full(len(codes), node))

    def add_transitions(self, states: Int64Array, codes: Int64Array, nodes: Int64Array) -> None:
        """Add a row for each transition: a prefix in `nodes` of its state, and then its symbol."""
        new_nodes = np.zeros((len(codes), len(self._depths)), np.int64)
        new_weights = np.ones(new_nodes.shape)
        new_nodes[:, 0] = self._cache.get_children(nodes, codes)
        parents, column_codes = np.array([(0, 0), *self._columns]).T
        depths = np.array(self._depths)
        for depth in range(1, depths.max() + 1):
            columns = np.flatnonzero(depths == depth)
            new_nodes[:, columns], new_weights[:, columns] = self._extend_entries(
                new_nodes[:, parents[columns]],
                new_weights[:, parents[columns]],
                column_codes[columns],
            )
        rows = len(self._nodes) + np.arange(len(codes))
        self._nodes = np.vstack([self._nodes, new_nodes])
        self._weights = np.vstack([self._weights, new_weights])
        self._reserve_distances(len(self._nodes), self.n_states)
        self._distances[rows, : self.n_states] = self._compute_distances(rows, self.state_rows)
        self.nearest_states = np.pad(self.nearest_states, (0, len(rows)))
        self.nearest_distances = np.pad(self.nearest_distances, (0, len(rows)))
        self.max_differences = np.pad(self.max_differences, (0, len(rows)))
        self._update_nearest(rows)
        self.transition_rows[states, codes] = rows

    def add_suffix(self, codes: list[int]) -> bool:
        """Add a column for each prefix of `codes`; return whether any of them is new."""
        n_columns, column, rows = len(self._depths), 0, np.arange(len(self._nodes))
        for depth, code in enumerate(codes, 1):
            if (column, code) not in self._columns:
                nodes, weights = self._extend_entries(
                    self._nodes[:, [column]], self._weights[:, [column]], np.array([code])
                )
                self._columns[column, code] = len(self._depths)
                self._depths.append(depth)
                self._nodes = np.hstack([self._nodes, nodes])
                self._weights = np.hstack([self._weights, weights])
                self._distances[rows, : self.n_states] += self._compute_distances(
                    rows, self.state_rows, first_column=-1
                )
            column = self._columns[column, code]
        if has_grown := len(self._depths) > n_columns:
            self._update_nearest(rows)
        return has_grown

    def _extend_entries(
        self, nodes: Int64Array, weights: Float64Array, codes: Int64Array
    ) -> tuple[Int64Array, Float64Array]:
        children = self._cache.get_children(nodes, codes)
        predictions = self._cache.predictions
        thresholds = _RELIABLE_FRACTION * predictions[np.maximum(nodes, 0)].max(axis=-1)
        return children, weights * np.minimum(1, predictions[nodes, codes] / thresholds)

    def _reserve_distances(self, n_rows: int, n_states: int) -> None:
        padding = [
            (0, 0 if size <= capacity else size * 3 // 2 - capacity)
            for size, capacity in zip((n_rows, n_states), self._distances.shape, strict=True)
        ]
        if np.any(padding):
            require_table_fits(n_rows, n_states)
            self._distances = np.pad(self._distances, padding)

    def _update_nearest(self, rows: Int64Array) -> None:
        distances = self._distances[rows, : self.n_states]
        self.nearest_states[rows] = distances.argmin(axis=1)
        self.nearest_states[self.state_rows] = np.arange(self.n_states)
        self.nearest_distances[rows] = distances.min(axis=1)
        state_nodes = self._nodes[self.state_rows[self.nearest_states[rows]]]
        self.max_differences[rows] = self._compare_nodes(self._nodes[rows], state_nodes).max(axis=1)

    def _compare_nodes(self, left: Int64Array, right: Int64Array) -> Float64Array:
        """Return the total variation distances, or 0 where either node is NONE."""
        predictions = self._cache.predictions
        differences = compute_total_variation(predictions[left], predictions[right])
        return differences * ((left != NONE) & (right != NONE))

    def _compute_distances(
        self, rows: Int64Array, state_rows: Int64Array, first_column: int = 0
    ) -> Float64Array:
        """Return ``[row][state]`` over the columns from `first_column` on."""
        nodes, state_nodes = (self._nodes[part, first_column:] for part in (rows, state_rows))
        weights = self._weights[rows, first_column:]
        distances = np.zeros((len(rows), len(state_rows)))
        # Chunks of states bound the size of the temporary arrays.
        chunk_size = max(1, 2**18 // max(1, nodes.size * self._n_symbols))
        for start in range(0, len(state_rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            differences = self._compare_nodes(nodes[:, None], state_nodes[chunk])
            distances[:, chunk] = np.einsum("rsc,rsc,rc->rs", differences, differences, weights)
        return distances

"""The sparse feature matrix, with a row per token and a column per feature."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from automata.runtime.arrays import Int32Array, Int64Array

type Float32Array = NDArray[np.float32]

#: The names of the features that occupy the first columns of every feature matrix.
FIXED_FEATURE_NAMES = "(bias)", "(first)", "(last)"


class FeatureMatrix(NamedTuple):
    """CSR matrix in which row r has the entries in the range [offsets[r], offsets[r + 1])."""

    offsets: Int64Array
    features: Int32Array
    #: None if every value is 1.
    values: Float32Array | None

    @classmethod
    def from_indices(cls, features: NDArray[np.integer]) -> Self:
        """Build a binary matrix whose row r has the feature indices ``features[r]``."""
        offsets = np.arange(len(features) + 1, dtype=np.int64) * features.shape[1]
        return cls(offsets, features.astype(np.int32).ravel(), None)

    @property
    def rows(self) -> Int64Array:
        """The indices of all rows."""
        return np.arange(len(self.offsets) - 1, dtype=np.int64)

    @property
    def entry_rows(self) -> Int64Array:
        """The row index of each entry."""
        return np.repeat(self.rows, np.diff(self.offsets))

    def compute_frequency_scale(self, n_features: int) -> Float32Array:
        """Return, for each feature, the square root of the fraction of rows that contain it."""
        counts = np.bincount(self.features, minlength=n_features)
        return np.sqrt(counts / (len(self.offsets) - 1), dtype=np.float32)

    def take_rows(self, rows: Int64Array) -> FeatureMatrix:
        """Return the submatrix of `rows`, in that order."""
        offsets, entries = concatenate_ranges(
            self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows]
        )
        return self._gather_entries(offsets, entries)

    def select_entries(self, entries: Int64Array) -> FeatureMatrix:
        """Return a matrix with the same rows but only `entries`, which must be sorted."""
        offsets = np.searchsorted(entries, self.offsets).astype(np.int64)
        return self._gather_entries(offsets, entries)

    def _gather_entries(self, offsets: Int64Array, entries: Int64Array) -> FeatureMatrix:
        values = None if self.values is None else self.values[entries]
        return FeatureMatrix(offsets, self.features[entries], values)

    def append_features(self, features: NDArray[np.integer]) -> FeatureMatrix:
        """Return a matrix whose row r also has the binary features ``features[r]``."""
        width = features.shape[1]
        insertion_indices = np.repeat(self.offsets[1:], width)
        values = None if self.values is None else np.insert(self.values, insertion_indices, 1)
        offsets = self.offsets + width * np.arange(len(self.offsets))
        return FeatureMatrix(
            offsets, np.insert(self.features, insertion_indices, features.ravel()), values
        )

    def expand_by_state(self, rows: Int64Array, n_states: int, base_index: int) -> FeatureMatrix:
        """Return a matrix with a row for each pair of one of `rows` and a state.

        Feature f in state s becomes ``base_index + f * n_states + s``.
        """
        copies = self.take_rows(np.repeat(rows, n_states))
        features = base_index + copies.features * n_states + copies.entry_rows % n_states
        return copies._replace(features=features.astype(np.int32))

    def to_csr_array(self, n_features: int) -> csr_array:
        """Return a float64 `scipy.sparse.csr_array` with `n_features` columns."""
        values = np.ones(len(self.features)) if self.values is None else self.values
        offsets = self.offsets.astype(np.int32) if len(values) < 2**31 else self.offsets
        shape = len(offsets) - 1, n_features
        csr = csr_array((values.astype(np.float64), self.features.copy(), offsets), shape)
        csr.sum_duplicates()
        return csr


def concatenate_ranges(starts: Int64Array, sizes: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Concatenate the ranges given by `starts` and `sizes`; return their offsets and values."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets, np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])

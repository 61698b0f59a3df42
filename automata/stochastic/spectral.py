"""Spectral learning of a PSR from the singular value decomposition of a Hankel matrix."""

from dataclasses import dataclass

import numpy as np

from automata.runtime.arrays import NONE, Float64Array, Int64Array
from automata.runtime.errors import AutomataError, LimitError
from automata.runtime.limits import MAX_PSR_WEIGHTS, MAX_TABLE_ENTRIES
from automata.stochastic.backoff_transitions import encode_labels
from automata.stochastic.batches import SequenceBatch


@dataclass
class _WordTrie:
    """A trie of the most frequent label words, sorted by length. Word 0 is the empty word."""

    parents: Int64Array
    labels: Int64Array
    lengths: Int64Array
    counts: Int64Array
    n_labels: int

    @classmethod
    def from_most_frequent(
        cls, columns: list[Int64Array], n_labels: int, max_words: int
    ) -> _WordTrie:
        """Select `max_words` words. ``columns[i]`` has the label at depth i of each position."""
        levels = [np.array([[0, 0, 0, len(columns[0])]])]
        words = np.zeros(len(columns[0]), int)
        size = 1
        for length, column in enumerate(columns, 1):
            is_active = (words != NONE) & (column != NONE)
            keys = np.where(is_active, words * n_labels + column + 1, 0)
            counts = np.bincount(keys, minlength=2)[1:]
            retained = np.argsort(-counts, kind="stable")[
                : min(max_words, np.count_nonzero(counts))
            ]
            word_indices = np.full(len(counts) + 1, NONE)
            word_indices[retained + 1] = size + np.arange(len(retained))
            words = word_indices[keys]
            size = size + len(retained)
            levels.append(
                np.column_stack(
                    [*divmod(retained, n_labels), np.full_like(retained, length), counts[retained]]
                )
            )
        table = np.concatenate(levels)
        # No word is more frequent than its parent, so the most frequent words are prefix-closed.
        retained = np.sort(np.argsort(-table[:, 3], kind="stable")[:max_words])
        parents, labels, lengths, counts = table[retained].T
        return cls(retained.searchsorted(np.asarray(parents)), labels, lengths, counts, n_labels)

    def __len__(self) -> int:
        return len(self.parents)

    def match_words(self, columns: list[Int64Array]) -> list[Int64Array]:
        """Return the word index at each position, for each length from 0; `len(self)` if absent."""
        children = np.full((len(self) + 1, self.n_labels + 1), len(self))
        children[self.parents[1:], self.labels[1:]] = np.arange(1, len(self))
        words = [np.zeros(len(columns[0]), int)]
        for column in columns:
            words.append(children[words[-1], column])
        return words


class HankelMatrix:
    """The probability of each frequent test after each frequent history, and after one more step.

    A history consists of the last few steps, and may include the start of the sequence. A test's
    probability is a product of frequencies conditional on the action and all preceding steps, so it
    does not depend on the policy. All entries are estimated from the same positions: those that are
    followed by a complete test.
    """

    def __init__(self, batch: SequenceBatch, length: int, max_words: int) -> None:
        self._width = len(batch.symbols)
        self._shape = max(1, len(batch.actions)), self._width
        n_labels = self._n_labels = self._shape[0] * self._width
        if (max_words + 2) ** 2 * n_labels > MAX_PSR_WEIGHTS:
            raise LimitError(
                f"{n_labels:,} (action, observation) pairs with max_words={max_words} exceed the "
                f"limit of {MAX_PSR_WEIGHTS:,} weights; lower max_words"
            )
        if batch.lengths.max() < 2:
            raise AutomataError("spectral learning needs sequences of at least two steps")
        typical_length = int(np.sum(batch.lengths.astype(float) ** 2) / batch.n_steps)
        length = min(length, max(1, (typical_length - 1) // 2))
        if batch.n_steps * length > MAX_TABLE_ENTRIES // 4:
            raise LimitError(
                f"the step count times length={length} exceeds the limit of "
                f"{MAX_TABLE_ENTRIES // 4:,}"
            )
        labels = encode_labels(batch, has_ends=False).astype(int)
        steps = np.arange(batch.n_steps)
        positions = np.flatnonzero(batch.offsets[batch.sequence_indices + 1] - steps > length)
        depths = positions - batch.offsets[batch.sequence_indices[positions]]
        # The label `n_labels` marks the start.
        past = [
            np.where(
                depths >= lag, labels[positions - lag], np.where(depths == lag - 1, n_labels, NONE)
            )
            for lag in range(1, length + 1)
        ]
        future = [labels[positions + offset] for offset in range(length + 1)]
        histories = _WordTrie.from_most_frequent(past, n_labels + 1, max_words)
        self._tests = _WordTrie.from_most_frequent(future[:-1], n_labels, max_words)
        # The start of a sequence has its own row, whatever its frequency.
        start_row = len(histories) + 1
        size = len(histories) + 2
        rows = [*histories.match_words(past), np.where(depths == 0, start_row, len(histories))]
        self._hankel = self._estimate_probabilities(rows, size, future[:-1])
        pairs = [row * n_labels + future[0] for row in rows]
        counts = sum(np.bincount(pair_keys, minlength=size * n_labels) for pair_keys in pairs)
        by_action = np.reshape(counts, (size, *self._shape)).astype(float)
        pooled = by_action[0] / np.maximum(by_action[0].sum(axis=1, keepdims=True), 1)
        step_probabilities = (by_action + 1e-6 * pooled) / (
            by_action.sum(axis=2, keepdims=True) + 1e-6
        )
        after_step = self._estimate_probabilities(pairs, size * n_labels, future[1:]).reshape(
            size, n_labels, -1
        )
        self._probabilities_after_step = after_step[0]
        self._shifted_hankel = after_step * step_probabilities.reshape(size, n_labels, 1)
        # These weights approximately equalize the variance of the entries.
        self._row_weights = np.sqrt(np.append(histories.counts, [0, 0]))
        scales = np.sqrt(self._tests.counts / len(positions)) / np.maximum(self._hankel[0], 1e-300)
        left, values, right = np.linalg.svd(
            self._row_weights[:, None] * self._hankel * scales, full_matrices=False
        )
        self.singular_values: Float64Array = values
        self.rank = int(np.count_nonzero(values > 1e-9 * values[0]))
        self._left_vectors = left
        self._right_vectors = right.T * scales[:, None]

    def _estimate_probabilities(
        self, rows: list[Int64Array], size: int, future: list[Int64Array]
    ) -> Float64Array:
        """Return probabilities [row][test]. An unobserved action gets the pooled estimate."""
        tests = self._tests
        n_actions, width = self._shape
        words = tests.match_words(future)
        n_columns = len(tests) + 1
        # Tests that differ only in their last observation share one trial count.
        trial_indices = np.full((n_columns, n_actions), len(tests))
        trial_indices[tests.parents[1:], tests.labels[1:] // width] = np.arange(1, len(tests))
        trials = [
            trial_indices[word, label // width] for word, label in zip(words, future, strict=False)
        ]

        def count_occurrences(columns: list[Int64Array]) -> Float64Array:
            counts = np.zeros(size * n_columns)
            for row in rows:
                keys = np.concatenate([row * n_columns + column for column in columns])
                counts += np.bincount(keys, minlength=size * n_columns)
            return counts.reshape(size, n_columns)

        success_counts = count_occurrences(words[1:])[:, :-1]
        trial_counts = count_occurrences(trials)[
            :, trial_indices[tests.parents, tests.labels // width]
        ]
        pooled = success_counts.sum(axis=0) / np.maximum(trial_counts.sum(axis=0), 1)
        probabilities: Float64Array = (success_counts + 1e-6 * pooled) / (trial_counts + 1e-6)
        probabilities[:, 0] = 1
        for length in range(1, len(future) + 1):
            level = np.flatnonzero(tests.lengths == length)
            probabilities[:, level] *= probabilities[:, tests.parents[level]]
        return probabilities

    def estimate_weights(
        self, rank: int
    ) -> tuple[Float64Array, Float64Array, Float64Array, Float64Array]:
        """Return the initial vector, operators, final vector and resets, of at most `rank`."""
        rank = min(rank, self.rank)
        basis = self._right_vectors[:, :rank]
        inverse = (self._left_vectors[:, :rank] / self.singular_values[:rank]).T * self._row_weights
        operators = inverse @ (self._shifted_hankel @ basis).swapaxes(0, 1)
        final = inverse.sum(axis=1)

        def project_states(probabilities: Float64Array) -> Float64Array:
            vectors: Float64Array = probabilities @ basis
            vectors /= np.maximum(vectors @ final, 1e-3)[..., None]
            return vectors

        resets = project_states(self._probabilities_after_step).reshape(*self._shape, rank)
        operators = np.ascontiguousarray(operators).reshape(*self._shape, rank, rank)
        return project_states(self._hankel[-1]), operators, final, resets

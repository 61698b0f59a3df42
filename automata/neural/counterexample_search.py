"""Search for a word on which a network and an automaton differ."""

import numpy as np

from automata._core.machines import transition_table
from automata.machines import Machine
from automata.neural.base import CancelCheck, HiddenStates, RecurrentModel
from automata.neural.clustering import compute_successors
from automata.neural.labelled_words import MAX_BATCH_VALUES
from automata.runtime.arrays import NONE, Int32Array, Int64Array

# Limits for each search at effort=1: estimated nanoseconds, and network steps.
_MAX_NANOSECONDS = 150_000_000
_MAX_STEPS = 300_000
_BEAM_WIDTH = 64
_SUFFIX_LENGTH = 12


def compute_max_steps(network: RecurrentModel, effort: float) -> int:
    """Return the limit on the network steps of one search."""
    return int(effort * min(_MAX_STEPS, _MAX_NANOSECONDS / network.step_cost)) + len(
        network.actions
    )


class CounterexampleSearch:
    """Runs a network and a model in lockstep, and compares their labels after every action.

    Each search returns the action codes of a counterexample, or None.
    """

    def __init__(
        self,
        network: RecurrentModel,
        model: Machine,
        rng: np.random.Generator,
        check_cancelled: CancelCheck,
        effort: float = 1,
    ) -> None:
        self._network = network
        self._rng = rng
        self._check_cancelled = check_cancelled
        self._targets, self._outputs, _ = network.encode_model(model)
        self._n_actions = len(network.actions)
        self._max_steps = compute_max_steps(network, effort)
        self._max_batch_size = max(MAX_BATCH_VALUES // network.state_size, self._n_actions)
        self._is_sink = (self._targets == np.arange(len(self._targets))[:, None]).all(axis=1)

    def search_long_words(self) -> Int32Array | None:
        """Search for hidden-state drift with beam search, periodic words and random walks."""
        word = self._search_beam(self._max_steps)
        steps_done = 0
        length = 16
        while word is None and steps_done < 2 * self._max_steps:
            n_words = max(1, min(self._max_steps // (16 * length), self._max_batch_size))
            for words in (
                self._sample_periodic_words(n_words, length),
                self._sample_walks(n_words, length),
            ):
                suffixes = self._rng.integers(
                    self._n_actions, size=(n_words, _SUFFIX_LENGTH), dtype=np.int32
                )
                steps_done += words.size + suffixes.size
                if word is None:
                    word = self._find_mismatch(np.hstack([words, suffixes]))
            length = 16 if length > min(4096, self._max_steps // 64) else 2 * length
        return None if word is None else self.shrink_counterexample(word)

    def shrink_counterexample(self, word: Int32Array) -> Int32Array:
        """Delete substrings from the counterexample `word` while it remains a counterexample."""
        deletion_length = len(word) // 2
        steps_done = 0
        while deletion_length and steps_done < self._max_steps:
            positions = np.arange(len(word) - deletion_length)
            n_words = max(1, min(len(positions) + 1, self._max_steps // (16 * len(word)), 64))
            deletion_starts = np.linspace(0, len(positions), n_words).astype(int)[:, None]
            shorter_word = self._find_mismatch(
                word[positions + deletion_length * (positions >= deletion_starts)]
            )
            steps_done += n_words * len(positions)
            if shorter_word is None:
                deletion_length = (
                    deletion_length - 1 if deletion_length <= 6 else deletion_length // 2
                )
            else:
                word = shorter_word
                deletion_length = min(deletion_length, len(shorter_word) // 2)
        return word

    def _find_mismatch(self, words: Int32Array) -> Int32Array | None:
        """Return the shortest prefix of any row of `words` that is a counterexample, or None."""
        starts = self._network.start.repeat(len(words), axis=0)
        _, labels = self._network.run_batch(starts, words, self._check_cancelled)
        transitions = transition_table.trace_transitions(
            self._targets, words.ravel(), _create_offsets(*words.shape), 0
        )
        is_mismatch = (labels != self._outputs.ravel()[transitions].reshape(words.shape)) & (
            labels != NONE
        )
        if not is_mismatch.any():
            return None
        step, row = divmod(int(is_mismatch.T.argmax()), len(words))
        return words[row, : step + 1]

    def _search_beam(self, remaining_steps: int) -> Int32Array | None:
        """Search breadth-first, and keep only the most novel states of each level."""
        hidden_states = self._network.start
        states = np.zeros(1, np.int32)
        max_width = max(1, min(remaining_steps // 64, self._max_batch_size) // self._n_actions)
        selector = _NoveltySelector(len(self._targets))
        # For each level, ``parent_index * n_actions + action`` of each retained word.
        backpointers: list[Int64Array] = []
        while 0 < len(states) * self._n_actions <= min(remaining_steps, self._max_batch_size):
            # A level with few words is charged a minimum, for its fixed overhead.
            remaining_steps -= max(len(states) * self._n_actions, 2 * _BEAM_WIDTH)
            hidden_states, labels = compute_successors(
                self._network, hidden_states, self._check_cancelled
            )
            retained = np.flatnonzero(labels != NONE)
            mismatches = retained[labels[retained] != self._outputs[states].ravel()[retained]]
            if len(mismatches):
                index = mismatches[0]
                word = [index % self._n_actions]
                for level in reversed(backpointers):
                    index = level[index // self._n_actions]
                    word.append(index % self._n_actions)
                return np.array(word[::-1], np.int32)
            states = self._targets[states].ravel()
            if len(retained):
                points = self._network.compute_coordinates(hidden_states[retained])
                retained = retained[
                    selector.select_points(
                        points, states[retained], min(_BEAM_WIDTH, max_width), self._rng
                    )
                ]
            backpointers.append(retained)
            hidden_states, states = hidden_states[retained], states[retained]
        return None

    def _sample_periodic_words(self, n_words: int, length: int) -> Int32Array:
        """Return `n_words` words of the form u v v v ..., with short u and v."""
        symbols = self._rng.integers(self._n_actions, size=(n_words, 12), dtype=np.int32)
        prefix_lengths = self._rng.integers(0, 7, (n_words, 1))
        periods = np.minimum(self._rng.geometric(0.4, (n_words, 1)), 6)
        steps = np.arange(length)
        positions = np.where(
            steps < prefix_lengths, steps, prefix_lengths + (steps - prefix_lengths) % periods
        )
        return np.take_along_axis(symbols, positions, axis=1)

    def _sample_walks(self, n_words: int, length: int) -> Int32Array:
        """Return random walks that avoid sinks; each group uses a random subset of transitions."""
        groups = []
        for group_size in map(len, np.array_split(np.arange(n_words), min(n_words, 8))):
            priorities = self._rng.random(self._targets.shape) - self._is_sink[self._targets]
            threshold = np.minimum(priorities.max(axis=1, keepdims=True), self._rng.random() ** 2)
            allowed_targets = np.where(priorities >= threshold, self._targets, np.int32(NONE))
            random_values = self._rng.integers(2**31, size=group_size * length, dtype=np.int32)
            groups.append(
                transition_table.choose_defined_symbols(
                    allowed_targets, random_values, _create_offsets(group_size, length)
                )
            )
        return np.concatenate(groups).reshape(n_words, length)


class _NoveltySelector:
    """Selects hidden states that are far from the centroid of their automaton state."""

    def __init__(self, n_states: int) -> None:
        self._counts = np.zeros(n_states)
        self._sums: HiddenStates | None = None

    def select_points(
        self, points: HiddenStates, states: Int32Array, n_selected: int, rng: np.random.Generator
    ) -> Int64Array:
        """Return the indices of `n_selected` points, spread evenly over the automaton states."""
        if self._sums is None:
            self._sums = np.zeros((len(self._counts), points.shape[1]))
        order = np.argsort(states, kind="stable")
        unique_states, first_indices, sizes = np.unique(
            states[order], return_index=True, return_counts=True
        )
        self._sums[unique_states] += np.add.reduceat(points[order], first_indices)
        self._counts[unique_states] += sizes
        deviations = points - self._sums[states] / self._counts[states, None]
        novelty_scores = np.einsum("ij,ij->i", deviations, deviations) * rng.uniform(
            0.7, 1, len(points)
        )
        order = np.lexsort((-novelty_scores, states))
        ranks = np.arange(len(points)) - first_indices.repeat(sizes) + rng.random(len(points))
        return order[np.argsort(ranks)[:n_selected]]


def _create_offsets(n_words: int, length: int) -> Int64Array:
    return np.arange(n_words + 1, dtype=np.int64) * length

"""A conformance test that checks every transition of an assumed table in few steps.

Pass 0 checks each output. Pass p follows each transition by the p-th word of its target's
identification set. A test starts where the previous one ended if that is shorter than a reset.
"""

from collections.abc import Callable, Iterator

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata.active.hypotheses import Hypothesis, map_access_sequences
from automata.active.learners import find_mismatch
from automata.runtime.arrays import Int32Array

# A run is not continued beyond this length, so that few steps are wasted after a mismatch.
_MAX_RUN_LENGTH = 48
# The number of states that a search for the nearest untested transition expands.
_MAX_EXPANDED_STATES = 32

type _Word = list[int]


class TransitionTour:
    """Tests a table whose states keep their indices between calls, and never repeats a test."""

    def __init__(
        self, cache: QueryCache, table: Hypothesis, check_cancelled: Callable[[], None]
    ) -> None:
        self._cache = cache
        self._check_cancelled = check_cancelled
        # Per transition: the number of passes that have tested it.
        self._pass_counts = np.zeros(table.targets.size, np.int64)

    def find_counterexample(self, table: Hypothesis) -> Int32Array | None:
        """Run the remaining tests of `table`; return a counterexample or None."""
        added_count = table.targets.size - len(self._pass_counts)
        self._pass_counts = np.pad(self._pass_counts, (0, added_count))
        planner = _Planner(table, not self._cache.sul.last_output_only, self._check_cancelled)
        pass_index = 0
        while pass_index <= planner.max_pass_index:
            is_pending = (self._pass_counts <= pass_index).reshape(table.targets.shape)
            for word, transitions in planner.iter_runs(is_pending, pass_index):
                prefix = find_mismatch(self._cache, table, np.array(word, np.int32))
                if prefix is not None:
                    return prefix
                self._pass_counts[transitions] = pass_index + 1
            if not pass_index:
                planner.compute_identification_sets()
            pass_index += 1
        return None

    def invalidate_transition(self, transition: int) -> None:
        """Test `transition` again, because its target has changed."""
        self._pass_counts[transition : transition + 1] = 0


class _Planner:
    """Plans the runs for one table. Unless `is_chained`, each run has a single test."""

    def __init__(
        self, table: Hypothesis, is_chained: bool, check_cancelled: Callable[[], None]
    ) -> None:
        self._table = table
        self._is_chained = is_chained
        self._check_cancelled = check_cancelled
        self._targets: list[list[int]] = table.targets.tolist()
        self._access = map_access_sequences(table.targets)
        self._successors = [
            {target: action for action, target in enumerate(row)} for row in self._targets
        ]
        self._suffixes: dict[int, list[_Word]] = {state: [[]] for state in self._access}
        self.max_pass_index = 0

    def compute_identification_sets(self) -> None:
        """Give each state the words that separate it from every inequivalent state."""
        table = self._table
        classes = table.compute_classes()
        states = np.array(list(self._access), np.int32)
        for state, suffixes in self._suffixes.items():
            is_rival = classes[states] != classes[state]
            if table.labels is not None:
                is_rival &= table.labels[states] == table.labels[state]
            rivals = states[is_rival]
            while len(rivals):
                self._check_cancelled()
                word, rivals = self._build_separating_word(state, rivals, classes)
                suffixes.append(word)
            self.max_pass_index = max(self.max_pass_index, len(suffixes) - 1)

    def _build_separating_word(
        self, state: int, rivals: Int32Array, classes: Int32Array
    ) -> tuple[_Word, Int32Array]:
        """Return a word that separates `state` from some `rivals`, and the remaining ones."""
        targets, outputs, _ = self._table
        word: _Word = []
        images = rivals
        while len(separable := images[classes[images] != classes[state]]):
            segment = self._table.find_difference(self._table, state, int(separable[0]))
            assert segment is not None
            for index, action in enumerate(segment.tolist(), 1):
                if self._is_chained or index == len(segment):
                    is_equal = outputs[images, action] == outputs[state, action]
                    rivals, images = rivals[is_equal], images[is_equal]
                state, images = self._targets[state][action], targets[images, action]
                word.append(action)
            if not self._is_chained:
                break
        return word, rivals

    def iter_runs(self, is_pending: np.ndarray, pass_index: int) -> Iterator[tuple[_Word, _Word]]:
        """Yield the runs of one pass, each with the transitions that it tests."""
        action_count = self._table.targets.shape[1]
        pending: dict[int, list[int]] = {}
        for state in self._access:
            row = self._targets[state]
            actions = [
                action
                for action in np.flatnonzero(is_pending[state]).tolist()
                if pass_index < len(self._suffixes[row[action]])
            ]
            if actions:
                # Actions are popped from the end: self-loops first, and those into a sink last.
                pending[state] = sorted(
                    actions,
                    key=lambda action: (row[action] == state, len(self._successors[row[action]])),
                )
        while pending:
            state = next(iter(pending))
            word, transitions = self._access[state].tolist(), []
            max_length = len(word) + _MAX_RUN_LENGTH
            while True:
                action = pending[state].pop()
                if not pending[state]:
                    del pending[state]
                transitions.append(state * action_count + action)
                for step in (action, *self._suffixes[self._targets[state][action]][pass_index]):
                    word.append(step)
                    state = self._targets[state][step]
                if not self._is_chained or len(word) >= max_length:
                    break
                if (transfer := self._find_transfer(state, pending)) is None:
                    break
                state, path = transfer
                word += path
            yield word, transitions

    def _find_transfer(self, start: int, pending: dict[int, list[int]]) -> tuple[int, _Word] | None:
        """Return a near state in `pending`, and a word to it that is no longer than a reset."""
        paths: dict[int, _Word] = {start: []}
        queue = [start]
        for index, state in enumerate(queue):
            if state in pending and len(paths[state]) <= len(self._access[state]) + 1:
                return state, paths[state]
            if index < _MAX_EXPANDED_STATES:
                for target, action in self._successors[state].items():
                    if target not in paths:
                        paths[target] = [*paths[state], action]
                        queue.append(target)
        return None

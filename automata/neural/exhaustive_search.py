"""Comparison of a network and an automaton on every word up to a length."""

from itertools import count
from typing import NamedTuple

import numpy as np

from automata.machines import Machine
from automata.neural.base import CancelCheck, HiddenStates, RecurrentModel
from automata.neural.clustering import compute_successors
from automata.runtime.arrays import NONE, Int32Array, Int64Array

# The maximum number of hidden values in one batch. A search holds one batch for each level.
_MAX_BATCH_VALUES = 1 << 18
# The words that a level is charged at least, for its fixed overhead.
_MIN_LEVEL_COST = 32


class _Level(NamedTuple):
    """Words of one length. `origins` holds ``parent_row * n_actions + action`` for each."""

    hidden_states: HiddenStates
    states: Int32Array
    origins: Int64Array
    parent: _Level | None
    length: int


class ExhaustiveSearch:
    """Runs all words in order of length. Its attributes remain valid if it is cancelled."""

    def __init__(
        self, network: RecurrentModel, model: Machine, check_cancelled: CancelCheck
    ) -> None:
        self._network = network
        self._check_cancelled = check_cancelled
        self._targets, self._outputs, self._initial_label = network.encode_model(model)
        self._n_actions = len(network.actions)
        self._batch_size = max(
            1, _MAX_BATCH_VALUES // (max(8, network.state_size) * self._n_actions)
        )
        #: The two agree on every word up to this length.
        self.agreed_length: int | None = None
        #: A shortest word on which they differ, in action codes.
        self.counterexample: Int32Array | None = None
        self._max_length = 0

    def run(
        self, max_steps: int, max_length: int | None = None, skips_duplicates: bool = False
    ) -> None:
        """Search the lengths that fit completely into `max_steps`.

        With `skips_duplicates`, words that reach identical pairs of states are extended only once.
        """
        network = self._network
        if NONE not in (label := network.initial_label, self._initial_label) and (
            label != self._initial_label
        ):
            self.counterexample = np.zeros(0, np.int32)
            return
        self.agreed_length = self.agreed_length or 0
        limits = (max_length, network.max_length, max_steps)
        self._max_length = min(limit for limit in limits if limit is not None)
        level = _Level(network.start, np.zeros(1, np.int32), np.zeros(1, np.int64), None, 0)
        while level.length < self._max_length and len(level.states) <= self._batch_size:
            if (
                max_steps := max_steps - max(len(level.states) * self._n_actions, _MIN_LEVEL_COST)
            ) < 0:
                return
            level = self._expand_level(level, 0)
            self._record_length(level.length)
            # Only `origins` is needed to trace a word back.
            assert level.parent is not None
            level = level._replace(parent=level.parent._replace(hidden_states=network.start))
            if skips_duplicates:
                level = self._remove_duplicates(level)
        # Wider levels are searched depth-first, to a greater length in each pass.
        lengths = []
        n_words = len(level.states)
        for length in range(level.length + 1, self._max_length + 1):
            n_words *= self._n_actions
            if (max_steps := max_steps - n_words) < 0:
                break
            lengths.append(length)
        for length in lengths[::-3][::-1]:
            self._search_depth_first(level, length)
            self._record_length(length)
            if self._max_length < length:
                return

    def _record_length(self, length: int) -> None:
        self.agreed_length = max(self.agreed_length or 0, min(length, self._max_length))

    def _remove_duplicates(self, level: _Level) -> _Level:
        keys = zip(
            level.states.tolist(),
            self._network.compute_state_keys(level.hidden_states),
            strict=True,
        )
        rows = list(dict(zip(keys, count())).values())
        return level._replace(
            hidden_states=level.hidden_states[rows],
            states=level.states[rows],
            origins=level.origins[rows],
        )

    def _search_depth_first(self, level: _Level, length: int) -> None:
        for start in range(0, len(level.states), self._batch_size):
            if level.length < min(length, self._max_length):
                self._search_depth_first(self._expand_level(level, start), length)

    def _expand_level(self, level: _Level, start: int) -> _Level:
        """Extend a batch by each action. A mismatch or an overflow lowers `_max_length`."""
        if self._check_cancelled is not None:
            self._check_cancelled()
        rows = slice(start, start + self._batch_size)
        hidden_states, labels = compute_successors(
            self._network, level.hidden_states[rows], self._check_cancelled
        )
        states = level.states[rows]
        origins = np.arange(len(labels)) + start * self._n_actions
        child = _Level(
            hidden_states, self._targets[states].ravel(), origins, level, level.length + 1
        )
        if (is_mismatch := labels != self._outputs[states].ravel()).any():
            self._max_length = level.length
            if len(mismatches := np.flatnonzero(is_mismatch & (labels != NONE))):
                self.counterexample = self._trace_word(child, int(mismatches[0]))
        return child

    def _trace_word(self, level: _Level, row: int) -> Int32Array:
        actions = []
        while level.parent is not None:
            row, action = divmod(int(level.origins[row]), self._n_actions)
            actions.append(action)
            level = level.parent
        return np.array(actions[::-1], np.int32)

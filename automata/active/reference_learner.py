"""Adaptive learning: an older model of the system is repaired instead of learned again.

The first hypothesis is the reference. Each counterexample is explained by one edit of its table,
or else by a copy of a state, and competing edits are distinguished by queries. If edits fail to
explain the outputs, an ordinary learner takes over, with the access and separating sequences of
the reference as its first tests, as in adaptive L# (Kruger, Junges and Rot, 2024).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata.active.hypotheses import Hypothesis, map_access_sequences
from automata.active.learners import ActiveLearner, LearnerFactory, find_mismatch, query_outputs
from automata.active.transition_tour import TransitionTour
from automata.runtime.arrays import NONE, Int32Array

# Repair ends if there are more than _FREE_EDITS edits, plus one per _TRANSITIONS_PER_EDIT
# transitions on counterexamples; or if the best edit leaves more than _FREE_ERRORS wrong outputs,
# plus one per _WORDS_PER_ERROR cached words.
_FREE_EDITS, _TRANSITIONS_PER_EDIT = 2, 2
_FREE_ERRORS, _WORDS_PER_ERROR = 2, 8
# Before many edits are distinguished, a few random words (count, length) are queried once. They
# refute an unrelated reference at a fraction of the cost.
_MAX_UNSAMPLED_EDITS, _SAMPLE_SHAPE = 24, (3, 24)
# Undefined transitions are guessed if they are at most this fraction of the table.
_MAX_UNDEFINED_FRACTION = 1 / 3
# Only the last transitions of a counterexample are suspected of having another target.
_MAX_SUSPECTS = 64
# The sequences of the reference are no longer tested once the tests that found nothing exceed
# _FREE_TESTS, plus the number of states of the hypothesis.
_FREE_TESTS = 4


class _Edit(NamedTuple):
    """A new value of one entry of ``"targets"``, ``"outputs"`` or ``"labels"``."""

    field: str
    position: int
    value: int


class ReferenceLearner(ActiveLearner):
    """Learns from `reference`, a minimal table in which undefined transitions are NONE."""

    def __init__(
        self,
        reference: Hypothesis,
        create_fallback: LearnerFactory,
        max_states: int,
        check_cancelled: Callable[[], None],
        cache: QueryCache,
        seed: int,
    ) -> None:
        self._cache = cache
        self._check_cancelled = check_cancelled
        self._create_fallback = partial(create_fallback, cache, seed)
        self._fallback: ActiveLearner | None = None
        self._reference = reference
        self._table = reference.select_rows(np.arange(len(reference.targets)))
        self._tour = TransitionTour(cache, reference, check_cancelled)
        self._max_states = max_states
        self._rng = np.random.default_rng(seed)
        self._is_sampled = False
        self._edit_count = 0
        # The transitions on the oracles' counterexamples, which are long if the reference is good.
        self._used_transitions: set[int] = set()
        # The transitions whose targets are guesses; their first edit is not counted.
        self._guessed_transitions = set(np.flatnonzero(reference.targets == NONE).tolist())
        self._tested_pairs: set[tuple[int, int]] = set()
        self._unproductive_count = 0

    @property
    def n_states(self) -> int:
        return len(self._table.targets) if self._fallback is None else self._fallback.n_states

    def build_hypothesis(self) -> None:
        if len(self._guessed_transitions) > _MAX_UNDEFINED_FRACTION * self._table.targets.size:
            self._start_fallback()
            return
        if self._table.labels is not None:
            self._table.labels[0] = self._cache.query_output(np.zeros(0, np.int32))
        if self._guessed_transitions:
            self._guess_transitions()
        if self._table.labels is not None:
            self._table.outputs[:] = self._table.labels[self._table.targets]

    def refine_hypothesis(self, word: Int32Array) -> bool:
        if self._fallback is not None:
            return self._fallback.refine_hypothesis(word)
        if (prefix := find_mismatch(self._cache, self._table, word)) is None:
            return False
        self._used_transitions.update(self._table.trace_transitions(prefix).tolist())
        while self._table.check_consistency(self._cache).error_count:
            if not self._repair_table():
                self._start_fallback().refine_hypothesis(word)
                break
        return True

    def get_hypothesis(self) -> Hypothesis:
        return self._table.minimize() if self._fallback is None else self._fallback.get_hypothesis()

    def get_partial_hypothesis(self) -> Hypothesis | None:
        if self._fallback is not None:
            return self._fallback.get_partial_hypothesis()
        return None if self._table.targets.min() == NONE else self._table.minimize()

    def test_assumptions(self) -> Int32Array | None:
        if self._fallback is None:
            return self._tour.find_counterexample(self._table)
        return self._test_merged_states(self._fallback.get_hypothesis())

    def _start_fallback(self) -> ActiveLearner:
        self._fallback = self._create_fallback()
        self._fallback.build_hypothesis()
        return self._fallback

    def _guess_transitions(self) -> None:
        """Query each undefined transition, and give it the most frequent target of its output."""
        targets, outputs, _ = self._table
        access = map_access_sequences(targets)
        for state, action in np.argwhere(targets == NONE).tolist():
            output = self._cache.query_output(np.append(access[state], np.int32(action)))
            sources, columns = np.nonzero(outputs == output)
            # The last entry counts self-loops.
            similar_targets = targets[sources, columns]
            counts = np.bincount(similar_targets, minlength=len(targets) + 1)
            counts[-1] = np.count_nonzero(similar_targets == sources)
            target = state if counts[-1] == counts.max() else counts.argmax()
            targets[state, action], outputs[state, action] = target, output

    def _apply_edit(self, edit: _Edit) -> _Edit:
        """Change the table, and return the inverse edit."""
        targets, outputs, labels = self._table
        entries = getattr(self._table, edit.field).reshape(-1)
        inverse = edit._replace(value=int(entries[edit.position]))
        entries[edit.position] = edit.value
        if labels is not None:
            changed = edit.position if edit.field == "targets" else slice(None)
            outputs.reshape(-1)[changed] = labels[targets.reshape(-1)[changed]]
        return inverse

    @contextmanager
    def _try_edit(self, edit: _Edit) -> Iterator[Hypothesis]:
        inverse = self._apply_edit(edit)
        try:
            yield self._table
        finally:
            self._apply_edit(inverse)

    def _count_errors(self, edit: _Edit) -> int:
        self._check_cancelled()
        with self._try_edit(edit) as table:
            return table.check_consistency(self._cache).error_count

    def _repair_table(self) -> bool:
        """Apply the edit that best explains the cache; return False if none is plausible."""
        word = self._table.check_consistency(self._cache).counterexample
        assert word is not None
        if self._edit_count >= _FREE_EDITS + len(self._used_transitions) // _TRANSITIONS_PER_EDIT:
            return False
        word, transition = self._locate_fault(word)
        edits = self._list_edits(word)
        if len(edits) > _MAX_UNSAMPLED_EDITS and not self._is_sampled:
            self._is_sampled = True
            for walk in self._rng.integers(self._cache.sul.n_actions, size=_SAMPLE_SHAPE):
                self._cache.query_output(walk.astype(np.int32))
        edit = self._select_edit(edits)
        if edit is None:
            return self._add_state(transition)
        self._apply_edit(edit)
        if edit.field == "targets":
            self._tour.invalidate_transition(edit.position)
        if edit.field == "targets" and edit.position in self._guessed_transitions:
            self._guessed_transitions.remove(edit.position)
        else:
            self._edit_count += 1
        return True

    def _is_plausible(self, error_count: int) -> bool:
        return error_count <= _FREE_ERRORS + self._cache.size // _WORDS_PER_ERROR

    def _add_state(self, transition: int) -> bool:
        """Redirect `transition` to a copy of its target; return False if that is implausible."""
        error_count = self._table.check_consistency(self._cache).error_count
        if not self._is_plausible(error_count) or self.n_states >= self._max_states:
            return False
        source = int(self._table.targets.flat[transition])
        # An earlier edit of this target was a wrong explanation of the same fault.
        if transition < self._reference.targets.size:
            original = int(self._reference.targets.flat[transition])
            source = source if original == NONE else original
        self._table = self._table.select_rows(np.array([*range(self.n_states), source]))
        self._apply_edit(_Edit("targets", transition, self.n_states - 1))
        self._tour.invalidate_transition(transition)
        self._edit_count += 1
        return True

    def _locate_fault(self, word: Int32Array) -> tuple[Int32Array, int]:
        """Return a counterexample with a short prefix, and the wrong transition after that."""
        access = map_access_sequences(self._table.targets)
        path = self._table.trace_transitions(word).tolist()
        # The search of Rivest and Schapire, from the end: most faults show within a few steps.
        counterexample, low, high, stride = word, 0, len(word), 1
        while low + 1 < high:
            middle = max(high - stride, (low + high) // 2)
            prefix = access[path[middle] // self._table.targets.shape[1]]
            mismatch = find_mismatch(self._cache, self._table, np.append(prefix, word[middle:]))
            if mismatch is None:
                high, stride = middle, 2 * stride
            else:
                counterexample, low = mismatch, middle
        return counterexample, path[low]

    def _list_edits(self, word: Int32Array) -> list[_Edit]:
        """Return the edits after which the table agrees with the system on `word`."""
        targets, outputs, labels = self._table
        observed = query_outputs(self._cache, word).tolist()
        path = self._table.trace_transitions(word).tolist()
        edits = [_Edit("outputs", path[-1], observed[-1])]
        if labels is not None:
            # The label of the initial state has been queried.
            state = int(targets.flat[path[-1]])
            edits = [_Edit("labels", state, observed[-1])] if state else []
        for suspect in list(dict.fromkeys(reversed(path)))[:_MAX_SUSPECTS]:
            self._check_cancelled()
            start = path.index(suspect)
            candidates = np.arange(len(targets), dtype=np.int32)
            states = np.full_like(candidates, suspect // targets.shape[1])
            for action, output in zip(word[start:].tolist(), observed[start:], strict=True):
                transitions = states * targets.shape[1] + action
                states = np.where(transitions == suspect, candidates, targets.ravel()[transitions])
                if output != NONE:
                    predicted = outputs.ravel()[transitions] if labels is None else labels[states]
                    is_retained = predicted == output
                    candidates, states = candidates[is_retained], states[is_retained]
            edits += [_Edit("targets", suspect, target) for target in candidates.tolist()]
        return edits

    def _select_edit(self, edits: list[_Edit]) -> _Edit | None:
        """Query words on which the best `edits` differ, until only equivalent ones remain."""
        while edits:
            error_counts = [self._count_errors(edit) for edit in edits]
            min_count = min(error_counts)
            if not self._is_plausible(min_count):
                break
            if min_count >= self._table.check_consistency(self._cache).error_count:
                break
            edits = [edits[index] for index, count in enumerate(error_counts) if count == min_count]
            with self._try_edit(edits[0]) as table:
                leader = Hypothesis(table.targets.copy(), table.outputs.copy(), None)
            word = None
            while word is None:
                if len(edits) == 1:
                    return edits[0]
                with self._try_edit(edits[1]) as table:
                    word = leader.find_difference(table)
                # The rival is dropped if it is equivalent, or if its refutation is already cached.
                if word is None or self._cache.get_cached_outputs(word.tolist())[-1] != NONE:
                    word = None
                    del edits[1]
            self._cache.query_output(word)
        return None

    def _test_merged_states(self, hypothesis: Hypothesis) -> Int32Array | None:
        """Test the pairs of reference states whose access sequences reach one hypothesis state."""
        access = map_access_sequences(self._reference.targets)
        first_states: dict[int, int] = {}
        for state, prefix in access.items():
            path = hypothesis.trace_transitions(prefix)
            image = int(hypothesis.targets.flat[path[-1]]) if len(path) else 0
            first_state = first_states.setdefault(image, state)
            if first_state == state or (first_state, state) in self._tested_pairs:
                continue
            if self._unproductive_count > _FREE_TESTS + len(hypothesis.targets):
                break
            self._tested_pairs.add((first_state, state))
            suffix = self._reference.find_difference(self._reference, first_state, state)
            if suffix is None:
                continue
            for source in (state, first_state):
                word = np.concatenate([access[source], suffix])
                if (mismatch := find_mismatch(self._cache, hypothesis, word)) is not None:
                    return mismatch
            self._unproductive_count += 1
        return None

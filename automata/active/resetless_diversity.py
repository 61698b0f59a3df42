"""Learning a Diversity model without a reset (Rivest and Schapire, 1993).

The system may never visit a state twice. But there is a diversity-based homing sequence h whose
outputs determine the value of every test: for each word w, the last output of h w always equals the
output at some index of h. That index depends only on w, so it serves as the label of w, and the
classifier of reversed words with these labels has the tests as its states. A word that matches no
index is appended to h, which happens at most once for each test.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from automata._core.machines import transition_table
from automata._core.machines.vector_updates import GatherUpdate
from automata.active.equivalence_oracles import EquivalenceOracle, RandomWalk
from automata.active.errors import CacheInvalidated
from automata.active.hypotheses import Hypothesis, canonicalize_outputs, compute_access_sequences
from automata.active.result import Evidence
from automata.active.teachers import Teacher, build_reverse_machine, create_function_cache
from automata.active.trace_recorder import TraceRecorder
from automata.machines import Diversity, Machine
from automata.machines.base import make_single_offsets
from automata.runtime.arrays import NONE, BoolArray, Int32Array

# The number of runs that must confirm a word's only candidate index: during learning, and for the
# access sequence of a test in the final check.
_MIN_CONFIRMATIONS, _FINAL_CONFIRMATIONS = 2, 10
# Indices that this many runs of one word do not separate differ only in unreachable states.
_INITIAL_MAX_RUNS = 300
_MIN_RANDOM_STEPS = 8


class _CandidateIndices:
    """The indices of the homing sequence whose outputs have always matched one word's output."""

    def __init__(self, length: int) -> None:
        self.is_candidate: BoolArray = np.ones(length, bool)
        self.n_confirmed = 0
        #: The index that was returned to the current learner.
        self.reported_index: int | None = None


class ResetlessDiversityTeacher(Teacher):
    """Teacher of a Diversity model, for a system without a reset."""

    def __init__(
        self, recorder: TraceRecorder, seed: int, check_cancelled: Callable[[], None]
    ) -> None:
        self.actions = recorder.actions
        self.observations = recorder.observations
        self._recorder = recorder
        self._random = np.random.default_rng(seed)
        self._check_cancelled = check_cancelled
        self._max_runs = _INITIAL_MAX_RUNS
        self._n_extensions = 0
        self._reference: Hypothesis | None = None
        self._set_homing_sequence([0])

    def _set_homing_sequence(self, homing_sequence: list[int]) -> None:
        self._homing_sequence = homing_sequence
        # Per index of the homing sequence: the first index that has always had the same output.
        self._first_indices = np.zeros(len(homing_sequence), np.int32)
        self._candidates_by_word: dict[tuple[int, ...], _CandidateIndices] = {}
        #: The trace positions at which the homing sequence ended.
        self._visits: list[int] = []
        self._create_cache()

    def _create_cache(self) -> None:
        for candidates in self._candidates_by_word.values():
            candidates.reported_index = None
        self.cache = create_function_cache(
            len(self.actions), self._query_reversed_word, self._check_cancelled, is_labelled=True
        )

    def _extend_homing_sequence(self, word: list[int]) -> NoReturn:
        self._n_extensions += bool(word)
        self._recorder.require_homing_fits(
            len(self._homing_sequence) + len(word), self._n_extensions
        )
        self._set_homing_sequence(self._homing_sequence + word)
        raise CacheInvalidated

    def _sample_word(self, length: int) -> list[int]:
        # Non-uniform action weights produce the long runs of one action that propagate a change.
        cumulative_weights = self._random.random(len(self.actions)).cumsum()
        word: list[int] = cumulative_weights.searchsorted(
            self._random.random(length) * cumulative_weights[-1]
        ).tolist()
        return word

    def _run_homing_sequence(self) -> Int32Array:
        """Execute a random word and the homing sequence, and return the latter's outputs."""
        length = int(self._random.integers(_MIN_RANDOM_STEPS + len(self._homing_sequence) // 4))
        self._recorder.execute_word(self._sample_word(length))
        homing_outputs = np.array(self._recorder.execute_word(self._homing_sequence), np.int32)
        self._visits.append(len(self._recorder))
        if (homing_outputs != homing_outputs[self._first_indices]).any():
            groups = transition_table.factorize_rows(
                np.column_stack([self._first_indices, homing_outputs])
            )
            self._first_indices = np.unique(groups, return_index=True)[1][groups].astype(np.int32)
            for candidates in self._candidates_by_word.values():
                if candidates.reported_index is not None and not self._is_unique(candidates):
                    self._create_cache()
                    raise CacheInvalidated
        return homing_outputs

    def _is_unique(self, candidates: _CandidateIndices) -> bool:
        first_indices = self._first_indices[candidates.is_candidate]
        return bool((first_indices == first_indices[0]).all())

    def _record_output(
        self, word: tuple[int, ...], homing_outputs: Int32Array, output: int
    ) -> _CandidateIndices:
        """Record that `word` produced `output` after a run with the given `homing_outputs`."""
        if (candidates := self._candidates_by_word.get(word)) is None:
            candidates = self._candidates_by_word[word] = _CandidateIndices(len(homing_outputs))
        candidates.n_confirmed = candidates.n_confirmed + 1 if self._is_unique(candidates) else 0
        candidates.is_candidate &= homing_outputs == output
        if not candidates.is_candidate.any():
            self._extend_homing_sequence(list(word))
        return candidates

    def _identify_index(self, word: tuple[int, ...], min_confirmations: int) -> int:
        candidates = self._candidates_by_word.get(word)
        n_runs = 0
        while (
            not candidates
            or candidates.n_confirmed < min_confirmations
            or not self._is_unique(candidates)
        ):
            if (n_runs := n_runs + 1) > self._max_runs:
                self._max_runs *= 2
                self._extend_homing_sequence([])
            homing_outputs = self._run_homing_sequence()
            outputs = self._recorder.execute_word(list(word))
            last_output = outputs[-1] if outputs else int(homing_outputs[-1])
            candidates = self._record_output(word, homing_outputs, last_output)
        candidates.reported_index = int(self._first_indices[candidates.is_candidate.argmax()])
        return candidates.reported_index

    def _query_reversed_word(self, reversed_word: tuple[int, ...]) -> int:
        return self._identify_index(reversed_word[::-1], _MIN_CONFIRMATIONS)

    def translate_word(self, word: Int32Array) -> Int32Array:
        return word[::-1].copy()

    def _get_homing_outputs(self, visit: int) -> Int32Array:
        return self._recorder.get_outputs(visit - len(self._homing_sequence), visit)

    def _find_mismatch(
        self, hypothesis: Hypothesis, visit: int, end: int | None = None
    ) -> int | None:
        """Return the position of the first output after `visit` that differs from `hypothesis`."""
        word = self._recorder.get_actions(visit, end)
        outputs = self._recorder.get_outputs(visit, end)
        values = self._get_homing_outputs(visit)[hypothesis.labels]
        mismatches = np.flatnonzero(
            _run_diversity_table(hypothesis.targets, values, word)[0] != outputs
        )
        return visit + int(mismatches[0]) if len(mismatches) else None

    def _extract_counterexample(self, visit: int, mismatch: int) -> Int32Array:
        word = self._recorder.get_actions(visit, mismatch + 1)
        self._record_output(
            tuple(word.tolist()),
            self._get_homing_outputs(visit),
            self._recorder.output_codes[mismatch],
        )
        return self.translate_word(word)

    def check_recorded_traces(self, hypothesis: Hypothesis) -> Int32Array | None:
        if (
            not self._visits
            or (mismatch := self._find_mismatch(hypothesis, self._visits[0])) is None
        ):
            return None
        visits = [visit for visit in self._visits if visit <= mismatch]
        offset = 1
        while (
            local_mismatch := self._find_mismatch(hypothesis, visits[-offset], mismatch + 1)
        ) is None:
            offset = min(2 * offset, len(visits))
        return self._extract_counterexample(visits[-offset], local_mismatch)

    def run_tests(
        self, hypothesis: Hypothesis, oracle: EquivalenceOracle, seed: int, evidence: Evidence
    ) -> Int32Array | None:
        assert isinstance(oracle, RandomWalk)
        end = len(self._recorder) + oracle.steps_for(hypothesis.targets.shape)
        while len(self._recorder) < end:
            self._run_homing_sequence()
            self._recorder.execute_word(
                self._sample_word(self._random.geometric(1 / oracle.length))
            )
            if (mismatch := self._find_mismatch(hypothesis, self._visits[-1])) is not None:
                return self._extract_counterexample(self._visits[-1], mismatch)
            evidence.tests += 1
        return None

    def run_final_check(self, hypothesis: Hypothesis) -> Int32Array | None:
        # An index that matched by coincidence would duplicate a test in the model.
        for reversed_word in compute_access_sequences(hypothesis.targets):
            self._identify_index(tuple(reversed_word[::-1].tolist()), _FINAL_CONFIRMATIONS)
        return self.check_recorded_traces(hypothesis)

    def compare_with_reference(
        self, hypothesis: Hypothesis, reference: Machine
    ) -> Int32Array | None:
        self._reference = reference_tables = build_reverse_machine(
            reference, self.actions, self.observations
        )
        assert reference_tables.labels is not None
        values = self._run_homing_sequence()[hypothesis.labels]
        expected, current_values = _run_diversity_table(
            reference_tables.targets, reference_tables.labels, self._recorder.get_actions()
        )
        self._recorder.require_outputs(expected)
        reversed_word = transition_table.find_shortest_difference(
            hypothesis.targets,
            values[hypothesis.targets],
            reference_tables.targets,
            current_values[reference_tables.targets],
        )
        if reversed_word is None:
            return None
        self._recorder.execute_word(reversed_word[::-1].tolist())
        return self._extract_counterexample(self._visits[-1], len(self._recorder) - 1)

    def build_model(self, hypothesis: Hypothesis) -> Machine:
        sources = hypothesis.targets
        word, outputs = self._recorder.get_actions(), self._recorder.get_outputs()
        # Each output is the initial value of some test.
        observed_tests, _ = _run_diversity_table(
            sources, np.arange(len(sources), dtype=np.int32), word
        )
        values = np.full(len(sources), NONE, np.int32)
        values[observed_tests[::-1]] = outputs[::-1]
        self.is_start_unreachable = bool((values[observed_tests] != outputs).any())
        self.is_start_known = not self.is_start_unreachable and NONE not in values[sources]
        reference_tables = self._reference
        if reference_tables is not None and reference_tables.labels is not None:
            reference_states = [
                _compute_final_state(reference_tables.targets, access_sequence)
                for access_sequence in compute_access_sequences(sources)
            ]
            reference_values = reference_tables.labels[reference_states]
            relabelled = Hypothesis(sources, reference_values[sources], reference_values)
            if relabelled.find_difference(reference_tables) is None:
                values = reference_values
                self.is_start_known = True
            else:
                self.is_start_unreachable = True
        if self.is_start_unreachable or NONE in values:
            values = self._estimate_initial_values(hypothesis, values)
        alphabet, values = canonicalize_outputs(self.observations, values)
        return Diversity.from_arrays(self.actions, alphabet, sources, values).minimize()

    def _estimate_initial_values(self, hypothesis: Hypothesis, values: Int32Array) -> Int32Array:
        """Complete the unobserved initial `values` from a state that the system visited."""
        assert hypothesis.labels is not None
        if not self._visits:
            return np.maximum(values, 0)
        states = np.array(
            [self._get_homing_outputs(visit)[hypothesis.labels] for visit in self._visits]
        )
        is_consistent = ((states == values) | (values == NONE)).all(axis=1)
        initial_values: Int32Array = states[is_consistent.argmax() if is_consistent.any() else -1]
        return (
            initial_values
            if self.is_start_unreachable
            else np.where(values == NONE, initial_values, values)
        )


def _run_diversity_table(
    sources: Int32Array, values: Int32Array, word: Int32Array
) -> tuple[Int32Array, Int32Array]:
    """Return the outputs of `word`, and the values of the tests after it."""
    return GatherUpdate(np.ascontiguousarray(sources.T)).run(
        values, word, make_single_offsets(word)
    )


def _compute_final_state(targets: Int32Array, word: Int32Array) -> int:
    if not len(word):
        return 0
    transitions = transition_table.trace_transitions(targets, word, make_single_offsets(word), 0)
    return int(targets.flat[transitions[-1]])

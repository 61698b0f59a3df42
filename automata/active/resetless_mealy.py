"""Learning a Mealy machine without a reset, by homing sequences (Rivest and Schapire, 1993).

A reset is simulated by an adaptive homing sequence, which is a tree, and by transfer sequences
between its leaves. Each leaf is assumed to identify one state, and every query starts at the home
leaf. A word with two different outputs after a leaf proves that the leaf covers several states, and
is appended to it. Different leaves are reached from disjoint sets of states, so a system with n
states needs fewer than n such splits.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple, NoReturn

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata._core.active.sul import SUL
from automata._core.machines import transition_table
from automata.active.equivalence_oracles import EquivalenceOracle, RandomWp
from automata.active.errors import CacheInvalidated
from automata.active.hypotheses import Hypothesis, compute_access_sequences
from automata.active.result import Evidence
from automata.active.teachers import OUTPUT_MODE_MISMATCH, Teacher
from automata.active.trace_recorder import TraceRecorder
from automata.machines import Machine, Moore
from automata.machines.base import make_single_offsets
from automata.runtime.arrays import BoolArray, Int32Array
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_CACHED_WORDS

# The number of random words that estimate the frequency of each leaf.
_LEAF_SAMPLE_SIZE = 16
# The probability of trying a new word from a leaf that is several transfer steps from home.
_EXPLORATION_RATE = 0.3
# The home leaf is replaced after this many transfer steps, plus this many per leaf and action.
_MAX_TRANSFERS, _MAX_TRANSFERS_PER_TRANSITION = 500, 10
_FRAGMENT_LENGTH = 24


class _TransferStep(NamedTuple):
    """A word, and the leaf that the homing sequence reaches after it."""

    word: tuple[int, ...]
    target: _HomingNode


class _HomingNode:
    """A node of the homing tree, which is a leaf while it has no action."""

    def __init__(self, trace: tuple[tuple[int, int], ...]) -> None:
        #: The (action, output) pairs from the root.
        self.trace = trace
        self.action: int | None = None
        self.children: dict[int, _HomingNode] = {}
        #: The traces observed after this leaf, as nested ``{action: (output, subtree)}``.
        self.suffix_tree: dict[int, Any] = {}
        #: The length of each transfer step that ends here, keyed by its source leaf and its word.
        self.incoming_steps: dict[tuple[_HomingNode, tuple[int, ...]], int] = {}
        self.n_attempts = 0
        #: The length of the shortest known path to the home leaf, and its first word and next leaf.
        self.distance = math.inf
        self.next_step: _TransferStep | None = None

    def get_child(self, output: int) -> _HomingNode:
        if output not in self.children:
            assert self.action is not None
            self.children[output] = _HomingNode((*self.trace, (self.action, output)))
        return self.children[output]

    def iter_leaves(self) -> Iterator[_HomingNode]:
        pending = [self]
        while pending:
            if (node := pending.pop()).action is None:
                yield node
            pending += node.children.values()


class ResetlessMealyTeacher(Teacher):
    """Teacher of a Mealy machine, for a system without a reset."""

    def __init__(
        self, recorder: TraceRecorder, seed: int, check_cancelled: Callable[[], None]
    ) -> None:
        self.actions = recorder.actions
        self.observations = recorder.observations
        self._recorder = recorder
        self._random = Random(seed)
        self._check_cancelled = check_cancelled
        self._root = _HomingNode(())
        self._n_splits = 0
        self._transfer_limit_factor = 1
        self._sul = SUL(tuple(range(len(self.actions))), int, is_labelled=False)
        self._sul.use_steps(self._move_to_home, lambda action: recorder.execute_word([action])[0])
        self._reference: Hypothesis | None = None
        self._set_home(self._root)

    def _set_home(self, home: _HomingNode) -> None:
        self._home = home
        #: The trace positions at which the system was at the home leaf.
        self._visits: list[int] = []
        self._planner: _TransferPlanner | None = None
        self.cache = QueryCache(self._sul, MAX_CACHED_WORDS, self._check_cancelled)
        self.cache.on_conflict = self._split_home
        self._plan_transfers()

    def _plan_transfers(self) -> None:
        self._n_splits_at_plan = self._n_splits
        for leaf in self._root.iter_leaves():
            leaf.distance = math.inf
            leaf.next_step = None
        self._home.distance = 0
        self._propagate_distance(self._home)

    def _propagate_distance(self, improved_leaf: _HomingNode) -> None:
        pending = [improved_leaf]
        for leaf in pending:
            for (source, word), step_count in leaf.incoming_steps.items():
                if source.action is None and leaf.distance + step_count < source.distance:
                    source.distance = leaf.distance + step_count
                    source.next_step = _TransferStep(word, leaf)
                    pending.append(source)

    def _run_homing_sequence(self) -> _HomingNode:
        node = self._root
        while node.action is not None:
            node = node.get_child(self._recorder.execute_word([node.action])[0])
        return node

    def _move_to_home(self) -> None:
        recorder, visits = self._recorder, self._visits
        if visits and visits[-1] == len(recorder):
            return
        if self._planner is not None and visits:
            recorder.execute_word(
                self._planner.plan_transfer(
                    recorder.action_codes[visits[-1] :], recorder.output_codes[visits[-1] :]
                )
            )
        leaf = self._run_homing_sequence()
        n_transfers = 0
        while leaf is not self._home:
            n_transfers += 1
            transition_count = (self._n_splits + 1) * len(self.actions)
            if n_transfers > self._transfer_limit_factor * (
                _MAX_TRANSFERS + _MAX_TRANSFERS_PER_TRANSITION * transition_count
            ):
                self._transfer_limit_factor *= 2
                self._select_new_home(self._root, leaf)
            leaf = self._run_transfer_step(leaf)
        visits.append(len(recorder))

    def _run_transfer_step(self, leaf: _HomingNode) -> _HomingNode:
        """Execute a word and then the homing sequence from `leaf`; return the leaf reached."""
        is_direct = leaf.next_step is not None and leaf.next_step.target is self._home
        if leaf.next_step is not None and (is_direct or self._random.random() > _EXPLORATION_RATE):
            word = leaf.next_step.word
        else:
            # Try the empty word first, and longer words as the short ones are exhausted.
            max_length = 2 * int(math.log(1 + leaf.n_attempts, max(2, len(self.actions))) + 0.999)
            word = tuple(self._sample_word(self._random.randint(min(1, max_length), max_length)))
            leaf.n_attempts += 1
        recorder = self._recorder
        start = len(recorder)
        recorder.execute_word(list(word))
        target_leaf = self._run_homing_sequence()
        suffix_tree = leaf.suffix_tree
        for index in range(start, len(recorder)):
            output, suffix_tree = suffix_tree.setdefault(
                recorder.action_codes[index], (recorder.output_codes[index], {})
            )
            if output != recorder.output_codes[index]:
                self._split_leaf(
                    leaf,
                    recorder.action_codes[start : index + 1],
                    recorder.output_codes[start : index + 1],
                )
                # A path through the split leaf only wastes steps, so replanning can be deferred.
                if self._n_splits > self._n_splits_at_plan * 17 // 16:
                    self._plan_transfers()
                return self._run_homing_sequence() if target_leaf is leaf else target_leaf
        if (leaf, word) not in target_leaf.incoming_steps:
            target_leaf.incoming_steps[leaf, word] = len(recorder) - start
            self._propagate_distance(target_leaf)
        return target_leaf

    def _sample_word(self, length: int) -> list[int]:
        return self._random.choices(range(len(self.actions)), k=length)

    def _split_leaf(
        self, leaf: _HomingNode, word: Sequence[int], outputs: Sequence[int]
    ) -> _HomingNode:
        self._n_splits += 1
        self._recorder.require_homing_fits(len(leaf.trace) + len(word), self._n_splits + 1)
        leaf.suffix_tree = {}
        leaf.incoming_steps = {}
        for action, output in zip(word, outputs, strict=True):
            leaf.action = action
            leaf = leaf.get_child(output)
        return leaf

    def _split_home(self, word: list[int], outputs: list[int] | None) -> NoReturn:
        assert outputs is not None
        cached = self.cache.get_cached_outputs(word)[1:]
        end = 1 + next(index for index, output in enumerate(outputs) if output != cached[index])
        self._select_new_home(self._home, self._split_leaf(self._home, word[:end], outputs[:end]))

    def _select_new_home(self, subtree: _HomingNode, fallback: _HomingNode) -> NoReturn:
        """Restart learning with the most frequent leaf below `subtree` as the home leaf."""
        counts: Counter[_HomingNode] = Counter()
        for _ in range(_LEAF_SAMPLE_SIZE):
            self._recorder.execute_word(self._sample_word(self._random.randrange(8)))
            if (leaf := self._run_homing_sequence()).trace[: len(subtree.trace)] == subtree.trace:
                counts[leaf] += 1
        self._set_home(counts.most_common(1)[0][0] if counts else fallback)
        raise CacheInvalidated

    def _cache_trace(self, start: int, end: int) -> Int32Array:
        """Cache the steps from `start`, a visit to the home leaf, to `end`; return their word."""
        word = self._recorder.get_actions(start, end)
        outputs = self._recorder.get_outputs(start, end)
        if not self.cache.add_run(word.tolist(), outputs.tolist()):
            self._split_home(word.tolist(), outputs.tolist())
        return word

    def check_recorded_traces(self, hypothesis: Hypothesis) -> Int32Array | None:
        self._planner = _TransferPlanner(hypothesis, self._home.trace)
        first_visit = self._visits[0]
        word = self._recorder.get_actions(first_visit)
        outputs = self._recorder.get_outputs(first_visit)
        transitions = transition_table.trace_transitions(
            hypothesis.targets, word, make_single_offsets(word), 0
        )
        mismatches = np.flatnonzero(hypothesis.outputs.ravel()[transitions] != outputs)
        if not len(mismatches):
            return None
        mismatch = first_visit + int(mismatches[0])
        # The mismatch also occurs from the last visit at which the hypothesis was in state 0.
        states = np.append([0], hypothesis.targets.ravel()[transitions])
        visits = (visit for visit in reversed(self._visits) if visit <= mismatch)
        start = next(visit for visit in visits if states[visit - first_visit] == 0)
        return self._cache_trace(start, mismatch + 1)

    def run_final_check(self, hypothesis: Hypothesis) -> Int32Array | None:
        if (word := self.check_recorded_traces(hypothesis)) is not None:
            return word
        starts, n_explained = self._find_initial_states(hypothesis)
        if starts:
            return None
        # No state explains the steps before the first visit; try to reproduce them from each state.
        fragment = self._recorder.get_actions(
            max(0, n_explained - _FRAGMENT_LENGTH), n_explained + 1
        )
        for access_sequence in compute_access_sequences(hypothesis.targets):
            for start in range(len(fragment)):
                self.cache.query_output(np.append(access_sequence, fragment[start:]))
            if (word := hypothesis.check_consistency(self.cache).counterexample) is not None:
                return word
        return None

    def run_tests(
        self, hypothesis: Hypothesis, oracle: EquivalenceOracle, seed: int, evidence: Evidence
    ) -> Int32Array | None:
        if isinstance(oracle, RandomWp) and oracle.tests is None:
            oracle = replace(oracle, tests=oracle.least(hypothesis.targets.shape))
        # No test suite is complete here, since the home leaf is not proved to be a single state.
        try:
            return super().run_tests(hypothesis, oracle, seed, evidence)
        finally:
            evidence.extra_states = None

    def compare_with_reference(
        self, hypothesis: Hypothesis, reference: Machine
    ) -> Int32Array | None:
        if isinstance(reference, Moore):
            raise AutomataError(OUTPUT_MODE_MISMATCH)
        self._reference = reference_tables = self.observations.encode_model(
            reference, self.actions, "the oracle"
        )
        self._move_to_home()
        executed_actions = self._recorder.get_actions()
        transitions = transition_table.trace_transitions(
            reference_tables.targets, executed_actions, make_single_offsets(executed_actions), 0
        )
        self._recorder.require_outputs(reference_tables.outputs.ravel()[transitions])
        current_tables = _swap_initial_state(
            reference_tables, reference_tables.targets.flat[transitions[-1]]
        )
        if (word := hypothesis.find_difference(current_tables)) is None:
            return None
        self._recorder.execute_word(word.tolist())
        return self._cache_trace(self._visits[-1], len(self._recorder))

    def _find_initial_states(self, hypothesis: Hypothesis) -> tuple[list[int], int]:
        """Return the initial states that explain the trace, and the longest explained length."""
        starts = list(range(len(hypothesis.targets)))
        n_explained = 0
        length = 64
        while starts and n_explained < len(self._recorder):
            word = self._recorder.get_actions(0, length)
            outputs = self._recorder.get_outputs(0, length)
            explained_lengths = {}
            for start in starts:
                transitions = transition_table.trace_transitions(
                    hypothesis.targets, word, make_single_offsets(word), start
                )
                explained_lengths[start] = np.append(
                    hypothesis.outputs.ravel()[transitions] != outputs, 1
                ).argmax()
            starts = [start for start in starts if explained_lengths[start] == len(word)]
            n_explained = int(max(explained_lengths.values()))
            length *= 32
        return starts, n_explained

    def build_model(self, hypothesis: Hypothesis) -> Machine:
        starts, _ = self._find_initial_states(hypothesis)
        if (reference_tables := self._reference) is not None:
            starts = [
                start
                for start in starts
                if _swap_initial_state(hypothesis, start).find_difference(reference_tables) is None
            ]
        self.is_start_known = len(starts) == 1
        self.is_start_unreachable = not starts
        # Prefer the state with the smallest total distance from all states as the initial state.
        targets = hypothesis.targets
        states = np.arange(len(targets))
        start = min(
            starts, key=lambda state: _compute_distances(targets, states == state).sum(), default=0
        )
        transition_counts = hypothesis.check_consistency(self.cache).transition_counts
        transition_counts[[0, start]] = transition_counts[[start, 0]]
        return _swap_initial_state(hypothesis, start).to_machine(
            self.actions, self.observations, None, transition_counts
        )


class _TransferPlanner:
    """Plans shortest transfer sequences to states from which homing ends at the home leaf."""

    def __init__(self, hypothesis: Hypothesis, trace: tuple[tuple[int, int], ...]) -> None:
        targets, outputs = hypothesis.targets, hypothesis.outputs
        states = np.arange(len(targets), dtype=np.int32)
        is_goal = np.ones(len(targets), bool)
        for action, output in trace:
            is_goal &= outputs[states, action] == output
            states = targets[states, action]
        distances = _compute_distances(targets, is_goal)
        next_actions = np.where(distances % len(targets), distances[targets].argmin(axis=1), -1)
        self._targets, self._outputs = targets.tolist(), outputs.tolist()
        self._next_actions = next_actions.tolist()

    def plan_transfer(self, word: Sequence[int], outputs: Sequence[int]) -> list[int]:
        """Return the transfer sequence after a run from home; empty if its outputs mismatch."""
        state = 0
        transfer_sequence = []
        for action, output in zip(word, outputs, strict=True):
            if self._outputs[state][action] != output:
                return []
            state = self._targets[state][action]
        while (action := self._next_actions[state]) >= 0:
            transfer_sequence.append(action)
            state = self._targets[state][action]
        return transfer_sequence


def _swap_initial_state(tables: Hypothesis, start: int) -> Hypothesis:
    """Return `tables` with the states `start` and 0 swapped."""
    order = np.arange(len(tables.targets), dtype=np.int32)
    order[[0, start]] = start, 0
    return Hypothesis(order[tables.targets[order]], tables.outputs[order], None)


def _compute_distances(targets: Int32Array, is_goal: BoolArray) -> Int32Array:
    """Return each state's distance to the nearest goal, or n_states if none is reachable."""
    distances: Int32Array = np.where(is_goal, 0, len(targets)).astype(np.int32)
    while (
        (new_distances := np.minimum(distances, distances[targets].min(axis=1) + 1)) < distances
    ).any():
        distances = new_distances
    return distances

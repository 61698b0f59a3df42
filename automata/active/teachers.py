"""Minimally adequate teachers (Angluin, 1987) of resettable systems.

A teacher supplies the query cache that a learner uses, and converts its hypotheses to models.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from automata._core.active.conformance import TestRunner
from automata._core.active.query_cache import QueryCache
from automata._core.active.sul import SUL
from automata.active.equivalence_oracles import EquivalenceOracle, Runner, TableShape
from automata.active.errors import CacheInvalidated, format_word
from automata.active.hypotheses import Hypothesis, canonicalize_outputs
from automata.active.membership_oracle import MembershipOracle
from automata.active.pipeline import TestPipeline
from automata.active.result import Evidence
from automata.active.sul import GrowingAlphabet
from automata.data import Alphabet
from automata.machines import Diversity, Machine, Moore, convert
from automata.machines.state_outputs import convert_mealy_to_moore
from automata.runtime.arrays import Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_CACHED_WORDS

OUTPUT_MODE_MISMATCH = "the system and the oracle must both be classifiers, or both transducers"


class Teacher(ABC):
    """Answers a learner's membership and equivalence queries.

    Any method that queries the system may replace `cache` and raise `CacheInvalidated`.
    """

    actions: Alphabet
    observations: GrowingAlphabet
    cache: QueryCache
    #: Without a reset: whether exactly one initial state of the last model explains the trace.
    is_start_known = True
    #: Without a reset: whether no initial state of the last model explains the trace.
    is_start_unreachable = False

    @abstractmethod
    def build_model(self, hypothesis: Hypothesis) -> Machine:
        """Return the model of the system that `hypothesis` represents."""

    @abstractmethod
    def compare_with_reference(
        self, hypothesis: Hypothesis, reference: Machine
    ) -> Int32Array | None:
        """Return a word on which `hypothesis` differs from the model `reference`, or None."""

    def check_recorded_traces(self, hypothesis: Hypothesis) -> Int32Array | None:
        """Return a counterexample among the outputs recorded outside `cache`, or None."""
        return None

    def run_final_check(self, hypothesis: Hypothesis) -> Int32Array | None:
        """Like `check_recorded_traces`, after `hypothesis` has passed every oracle.

        The journal is checked only here, so that a resumed run makes the original run's queries.
        """
        return self.check_recorded_traces(hypothesis)

    def create_runner(
        self, cache: QueryCache, hypothesis: Hypothesis, seed: int
    ) -> tuple[Runner, TableShape]:
        """Return a runner of tests on `cache`, and the shape that sets the default test counts."""
        return TestRunner(cache, *hypothesis, seed), hypothesis.targets.shape

    def run_tests(
        self, hypothesis: Hypothesis, oracle: EquivalenceOracle, seed: int, evidence: Evidence
    ) -> Int32Array | None:
        """Return a failed test of `oracle` or None, and add the passed tests to `evidence`."""
        runner, shape = self.create_runner(self.cache, hypothesis, seed)
        try:
            return oracle.find_counterexample(runner, shape, evidence)
        finally:
            evidence.tests += runner.n_passed

    def reset_cache(self) -> None:  # noqa: B027
        """Drop the outputs derived from the membership oracle, after `CacheInvalidated`."""

    def translate_word(self, word: Int32Array) -> Int32Array:
        """Convert a word of the system to a word of the learner, or the reverse."""
        return word

    def reject_counterexample(self, word: Int32Array) -> None:
        """Raise for a spurious counterexample, on which the hypothesis agrees with the system."""
        observation = self.observations[self.cache.query_output(word)]
        raise AutomataError(
            f"the oracle is wrong about the system: it rejects the output "
            f"{truncate_repr(observation)} after "
            f"{format_word(self.actions.decode(self.translate_word(word)))}, which the system "
            f"produces"
        )


class MealyTeacher(Teacher):
    """Teacher of a Mealy machine or a classifier, for a resettable system."""

    def __init__(self, membership_oracle: MembershipOracle, representation: str | None) -> None:
        self.actions = membership_oracle.actions
        self.observations = membership_oracle.observations
        self._membership_oracle = membership_oracle
        self._representation = representation
        self._references: dict[int, Hypothesis] = {}

    @property
    def cache(self) -> QueryCache:  # type: ignore[override]
        return self._membership_oracle.cache

    def build_model(self, hypothesis: Hypothesis) -> Machine:
        counts = hypothesis.check_consistency(self.cache).transition_counts
        return hypothesis.to_machine(self.actions, self.observations, self._representation, counts)

    def create_runner(
        self, cache: QueryCache, hypothesis: Hypothesis, seed: int
    ) -> tuple[Runner, TableShape]:
        runner = TestRunner(cache, *hypothesis, seed)
        runner.pipeline = self._create_pipeline(cache)
        return runner, hypothesis.targets.shape

    def _create_pipeline(self, cache: QueryCache) -> TestPipeline | None:
        if (pool := self._membership_oracle.pool) is None or cache is not self.cache:
            return None
        return TestPipeline(pool, cache, self.actions)

    def compare_with_reference(
        self, hypothesis: Hypothesis, reference: Machine
    ) -> Int32Array | None:
        if (tables := self._references.get(id(reference))) is None:
            if isinstance(reference, Moore) != self._membership_oracle.sul.is_labelled:
                raise AutomataError(OUTPUT_MODE_MISMATCH)
            tables = self.observations.encode_model(reference, self.actions, "the oracle")
            self._references[id(reference)] = tables
        if (
            hypothesis.labels is not None
            and tables.labels is not None
            and hypothesis.labels[0] != tables.labels[0]
        ):
            return np.zeros(0, np.int32)
        return hypothesis.find_difference(tables)

    def run_final_check(self, hypothesis: Hypothesis) -> Int32Array | None:
        if (journal_cache := self.cache.journal_cache) is None:
            return None
        return hypothesis.check_consistency(journal_cache).counterexample

    def reject_counterexample(self, word: Int32Array) -> None:
        self._membership_oracle.confirm_word(word.tolist())
        super().reject_counterexample(word)


class DiversityTeacher(Teacher):
    """Teacher of a Diversity model, whose tests are the states of the reverse machine."""

    def __init__(
        self, membership_oracle: MembershipOracle, check_cancelled: Callable[[], None]
    ) -> None:
        self.actions = membership_oracle.actions
        self.observations = membership_oracle.observations
        self._membership_oracle = membership_oracle
        self._check_cancelled = check_cancelled
        self._references: dict[int, Hypothesis] = {}
        self.reset_cache()

    def reset_cache(self) -> None:
        self.cache = create_function_cache(
            len(self.actions), self._query_reversed_word, self._check_cancelled, is_labelled=False
        )

    def _query_reversed_word(self, word: tuple[int, ...]) -> int:
        try:
            return self._membership_oracle.cache.query_output(np.array(word[::-1], np.int32))
        except CacheInvalidated:
            self.reset_cache()
            raise

    def translate_word(self, word: Int32Array) -> Int32Array:
        return word[::-1].copy()

    def build_model(self, hypothesis: Hypothesis) -> Machine:
        sources, values = convert_mealy_to_moore(hypothesis.targets, hypothesis.outputs)
        values[0] = values[1]
        alphabet, values = canonicalize_outputs(self.observations, values)
        return Diversity.from_arrays(self.actions, alphabet, sources, values).minimize()

    def compare_with_reference(
        self, hypothesis: Hypothesis, reference: Machine
    ) -> Int32Array | None:
        if (tables := self._references.get(id(reference))) is None:
            tables = build_reverse_machine(reference, self.actions, self.observations)
            self._references[id(reference)] = tables
        return hypothesis.find_difference(tables)

    def check_recorded_traces(self, hypothesis: Hypothesis) -> Int32Array | None:
        return self._find_cached_counterexample(hypothesis, [self._membership_oracle.cache])

    def run_final_check(self, hypothesis: Hypothesis) -> Int32Array | None:
        cache = self._membership_oracle.cache
        return self._find_cached_counterexample(hypothesis, [cache, cache.journal_cache])

    def _find_cached_counterexample(
        self, hypothesis: Hypothesis, caches: list[QueryCache | None]
    ) -> Int32Array | None:
        model = self.build_model(hypothesis)
        assert isinstance(model, Diversity)
        codes = np.array(list(map(self.observations.intern, model.observations)), np.int32)
        for cache in filter(None, caches):
            actions, outputs, offsets = cache.export_runs(all_words=False)
            mismatches = np.flatnonzero(codes[model.run_codes(actions, offsets)] != outputs)
            if len(mismatches):
                starts = offsets[np.searchsorted(offsets, mismatches, side="right") - 1]
                shortest = np.argmin(mismatches - starts)
                return self.translate_word(actions[starts[shortest] : mismatches[shortest] + 1])
        return None

    def run_tests(
        self, hypothesis: Hypothesis, oracle: EquivalenceOracle, seed: int, evidence: Evidence
    ) -> Int32Array | None:
        # A model with n tests has a reverse machine with at most n states, but the hypothesis may
        # have fewer states than its model has tests.
        reverse_evidence = Evidence()
        try:
            return super().run_tests(hypothesis, oracle, seed, reverse_evidence)
        finally:
            evidence.tests += reverse_evidence.tests
            if reverse_evidence.extra_states is not None:
                max_size = len(hypothesis.targets) + reverse_evidence.extra_states
                extra_tests = max_size - self.build_model(hypothesis).size
                if extra_tests >= (evidence.extra_states or 0):
                    evidence.extra_states = extra_tests

    def reject_counterexample(self, word: Int32Array) -> None:
        try:
            self._membership_oracle.confirm_word(self.translate_word(word).tolist())
        except CacheInvalidated:
            self.reset_cache()
            raise
        super().reject_counterexample(word)


def create_function_cache(
    n_actions: int,
    query_output: Callable[[tuple[int, ...]], int],
    check_cancelled: Callable[[], None],
    *,
    is_labelled: bool,
) -> QueryCache:
    """Return a cache of `query_output`, which maps action codes to the last output code."""
    sul = SUL(tuple(range(n_actions)), int, is_labelled)
    sul.use_function(query_output, last_output_only=True)
    return QueryCache(sul, MAX_CACHED_WORDS, check_cancelled)


def build_reverse_machine(
    reference: Machine, actions: Alphabet, observations: GrowingAlphabet
) -> Hypothesis:
    """Return the classifier of reversed words whose states are the tests of `reference`."""
    diversity = convert(reference, "diversity")
    assert isinstance(diversity, Diversity)
    reverse_machine = Moore.from_arrays(
        diversity.actions, diversity.observations, diversity.targets, diversity.outputs
    )
    return observations.encode_model(reverse_machine, actions, "the oracle")

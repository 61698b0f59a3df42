"""The learning loop (Angluin, 1987): build a hypothesis, find a counterexample, refine."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from automata._core.active.sul import SUL, BudgetExhausted
from automata.active.equivalence_oracles import EquivalenceOracle, Oracle
from automata.active.errors import CacheInvalidated
from automata.active.hypotheses import Hypothesis
from automata.active.learners import ActiveLearner, LearnerFactory
from automata.active.result import STOP_MESSAGES, Evidence, Round
from automata.active.teachers import Teacher
from automata.machines import Machine
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import Cancelled
from automata.runtime.errors import AutomataError

_SEED_MASK = 2**64 - 1
_SEED_MULTIPLIER = 0xD1342543DE82EF95


class LearningLoop:
    """One run of a learning algorithm. `sul` counts the queries and steps of the real system."""

    def __init__(
        self,
        teacher: Teacher,
        sul: SUL,
        create_learner: LearnerFactory,
        oracles: Sequence[Oracle],
        seed: int,
    ) -> None:
        self._teacher = teacher
        self._sul = sul
        self._oracles = oracles
        self._create_learner = create_learner
        self._seed = seed
        self._learner: ActiveLearner | None = None
        self._latest_hypothesis: Hypothesis | None = None
        # Whether the learner is unchanged since it built `_latest_hypothesis`.
        self._is_current = False
        #: Returns a counterexample to a hypothesis that has passed every oracle, or None.
        self.validate_hypothesis: Callable[[Hypothesis], Int32Array | None] = lambda _: None
        self.evidence = Evidence()
        self.history: list[Round] = []
        self.test_queries = self.test_steps = 0
        self.learning_seconds = 0.0

    @property
    def n_states(self) -> int:
        """The current number of states of the learner."""
        return 0 if self._learner is None else self._learner.n_states

    def run(self) -> tuple[Hypothesis, str]:
        """Return the best hypothesis and the stop reason."""
        while True:
            try:
                return self._run_learner(), "oracle"
            except CacheInvalidated:
                self._invalidate_hypothesis()
            except (BudgetExhausted, Cancelled) as error:
                stop_reason = error.args[0]
                return self._select_best_hypothesis(stop_reason), stop_reason

    def _invalidate_hypothesis(self) -> None:
        self._is_current = False
        self.evidence = Evidence()

    def _run_learner(self) -> Hypothesis:
        self._learner = learner = self._create_learner(self._teacher.cache, self._advance_seed())
        counterexample: Int32Array | None = None
        while True:
            self._invalidate_hypothesis()
            start_time = time.perf_counter()
            if counterexample is None:
                learner.build_hypothesis()
            elif not learner.refine_hypothesis(counterexample):
                self._teacher.reject_counterexample(counterexample)
            self.learning_seconds += time.perf_counter() - start_time
            hypothesis = learner.get_hypothesis()
            self._latest_hypothesis = hypothesis
            self._is_current = True
            self.history.append(
                Round(learner.n_states, self._sul.query_count, self._sul.step_count)
            )
            counterexample = self._find_counterexample(learner, hypothesis)
            if counterexample is None:
                counterexample = self.validate_hypothesis(hypothesis)
            if counterexample is None:
                return hypothesis

    def _find_counterexample(
        self, learner: ActiveLearner, hypothesis: Hypothesis
    ) -> Int32Array | None:
        # A complete suite needs a minimal hypothesis; one consistent with the cache is minimal.
        if (word := hypothesis.check_consistency(self._teacher.cache).counterexample) is not None:
            return word
        if (word := self._teacher.check_recorded_traces(hypothesis)) is not None:
            return word
        previous_queries, previous_steps = self._sul.query_count, self._sul.step_count
        try:
            # An oracle's model is compared with every transition, assumed or not.
            is_exact = any(isinstance(oracle, Machine) for oracle in self._oracles)
            if not is_exact and (word := learner.test_assumptions()) is not None:
                return word
            for oracle in self._oracles:
                if (word := self._query_oracle(oracle, hypothesis)) is not None:
                    return word
            return None if self.evidence.exact else self._teacher.run_final_check(hypothesis)
        finally:
            self.test_queries += self._sul.query_count - previous_queries
            self.test_steps += self._sul.step_count - previous_steps

    def _query_oracle(self, oracle: Oracle, hypothesis: Hypothesis) -> Int32Array | None:
        teacher = self._teacher
        if isinstance(oracle, EquivalenceOracle):
            return teacher.run_tests(hypothesis, oracle, self._advance_seed(), self.evidence)
        if isinstance(oracle, Machine):
            word = teacher.compare_with_reference(hypothesis, oracle)
            self.evidence.exact = word is None
            return word
        symbols = oracle(teacher.build_model(hypothesis))
        return None if symbols is None else teacher.translate_word(teacher.actions.encode(symbols))

    def _advance_seed(self) -> int:
        # Kernels advance their seed by a constant, so consecutive seeds must be far apart.
        self._seed = (self._seed * _SEED_MULTIPLIER + 1) & _SEED_MASK
        return self._seed

    def _select_best_hypothesis(self, stop_reason: str) -> Hypothesis:
        if self._is_current and self._latest_hypothesis is not None:
            return self._latest_hypothesis
        cache = self._teacher.cache
        is_labelled = cache.sul.is_labelled
        partial_hypothesis = None
        if self._learner is not None:
            partial_hypothesis = self._learner.get_partial_hypothesis()
        candidates = [
            candidate
            for candidate in (partial_hypothesis, self._latest_hypothesis)
            if candidate is not None
        ]
        if candidates:
            return min(
                candidates, key=lambda candidate: candidate.check_consistency(cache).error_count
            )
        if not (self._sul.step_count and self._teacher.observations):
            raise AutomataError(
                f"{STOP_MESSAGES[stop_reason]} before the system produced any output"
            )
        self_loops = np.zeros((1, len(self._teacher.actions)), np.int32)
        return Hypothesis(self_loops, self_loops, self_loops[0, :1] if is_labelled else None)

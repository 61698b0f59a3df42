"""Active learning of a system whose state is determined by its actions and its random outputs.

Each round merges the states of all runs so far, and then samples where that hypothesis is least
certain: random tests, transitions whose target has a rival, rare outputs, and imprecise rows.
"""

import math
import time
from collections.abc import Callable

import numpy as np

from automata._core.active.frequency_merging import StateMerger, find_rivals
from automata._core.active.frequency_sampling import Sampler
from automata._core.active.sul import SUL, BudgetExhausted
from automata.active.equivalence_oracles import Oracle, RandomWp
from automata.active.result import STOP_MESSAGES, Evidence, Learned, Round
from automata.active.stochastic_hypothesis import StochasticHypothesis
from automata.active.sul import GrowingAlphabet
from automata.data import Alphabet
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.budget import Cancelled
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.limits import MAX_RANDOM_OUTPUTS, MAX_SAMPLED_STATES, MAX_SAMPLED_WORDS
from automata.runtime.validation import check_positive

#: The default `tolerance` of each representation.
TOLERANCES = {"nondeterministic": 0.05, "stochastic": 0.02}

# The samples for a stochastic model's probabilities test its states too, so it needs fewer tests.
_TESTS_PER_ROW = {"nondeterministic": 50, "stochastic": 30}
_MIN_TESTS = 500
_FIRST_TESTS_PER_ROW, _MIN_FIRST_TESTS = 3, 40
# While the hypothesis changes, a round has one test for this many earlier steps. The steps then
# grow geometrically, so all merges together take a constant multiple of the time of the last.
_STEPS_PER_TEST = 100
# A round that fills rows multiplies the steps by at most _MAX_GROWTH.
_MAX_GROWTH, _MAX_ROUND_STEPS = 16, 4_000_000
# Up to this number over tolerance**2 of short runs start with each row: 500 at a tolerance of 0.02.
_SHORT_RUN_FACTOR = 0.2
# An output is replayed if it has fewer samples, or a lower probability, than these.
_RARE_COUNT, _RARE_PROBABILITY = 5, 0.03
# The rounds of one hypothesis with replays, and the number of replays in each.
_REPLAY_ROUNDS = 3
_STEPS_PER_REPLAY, _MIN_REPLAYS, _MAX_REPLAYS_PER_OUTPUT = 30, 20, 100
# The first number of attempts to rule out the rival target of a transition.
_SEPARATIONS = 12
# A rival target is accepted once its row has this multiple of the samples that find every output.
_MAX_ROW_FACTOR = 20
# A stable hypothesis is given up after this multiple of the samples that its rows need.
_MAX_STEP_FACTOR = 200


class StochasticLearner:
    """One run of `learn` with a representation in `TOLERANCES`."""

    def __init__(
        self,
        sul: SUL,
        representation: str,
        oracles: list[Oracle],
        confidence: float | None,
        tolerance: float | None,
        max_states: int,
        seed: int,
        check_cancelled: Callable[[], None],
    ) -> None:
        if len(oracles) > 1 or not isinstance(oracle := oracles[0], RandomWp):
            raise AutomataError(
                f"representation={representation!r} tests with one RandomWp oracle, not "
                f"{truncate_repr(oracles)}"
            )
        self._oracle = oracle
        self._confidence = _check_probability("confidence", confidence, 0.95)
        self._tolerance = _check_probability("tolerance", tolerance, TOLERANCES[representation])
        self._needs_probabilities = representation == "stochastic"
        self._tests_per_row = _TESTS_PER_ROW[representation]
        self._sul = sul
        self._max_states = min(max_states, MAX_SAMPLED_STATES)
        self._check_cancelled = check_cancelled
        self._rng = np.random.default_rng(seed)
        self._sampler = Sampler(
            sul, MAX_SAMPLED_WORDS, int(self._rng.integers(2**63)), check_cancelled
        )
        self.hypothesis = StochasticHypothesis([], sul.n_actions)
        self._history: list[Round] = []
        self._evidence = Evidence()
        self._stable_round_count = self._test_queries = self._test_steps = 0

    def run(self, actions: Alphabet, observations: GrowingAlphabet) -> Learned:
        """Sample until the hypothesis meets the confidence, or until a budget is exhausted."""
        start_time = time.perf_counter()
        rivals = np.zeros(0, np.int32)
        try:
            while (stopped_by := self._sample_round(rivals)) is None:
                tree = self._sampler.get_tree()
                if not self._update_hypothesis(tree, len(observations), self._check_cancelled):
                    stopped_by = "states"
                    break
                self._validate_output_counts(actions, observations)
                rivals = self._find_rivals(tree)
        except (BudgetExhausted, Cancelled) as error:
            stopped_by = error.args[0]
            if len(tree := self._sampler.get_tree()) == 1:
                raise AutomataError(
                    f"{STOP_MESSAGES[stopped_by]} before the system produced any output"
                ) from None
            # A cancelled call has no time to merge again, unless it has no hypothesis yet.
            if isinstance(error, BudgetExhausted) or not self._history:
                self._update_hypothesis(tree, len(observations), None)
        if stopped_by == "oracle":
            self._evidence.confidence = self._confidence
            self._evidence.tolerance = self._tolerance
            self._evidence.bounds_probabilities = self._needs_probabilities
            self._evidence.uncertain_targets = int(np.count_nonzero(rivals != NONE))
        return Learned(
            model=self.hypothesis.to_model(actions, observations),
            algorithm="state merging",
            evidence=self._evidence,
            stopped_by=stopped_by,
            queries=self._sul.query_count,
            steps=self._sul.step_count,
            test_queries=self._test_queries,
            test_steps=self._test_steps,
            history=tuple(self._history),
            learning_seconds=time.perf_counter() - start_time,
        )

    def _update_hypothesis(
        self, tree: Int32Array, n_outputs: int, check_cancelled: Callable[[], None] | None
    ) -> bool:
        """Merge the states of `tree`; return False if that needs more than `max_states`."""
        merger = StateMerger(tree, n_outputs, -math.log(1 - self._confidence), check_cancelled)
        hypothesis = StochasticHypothesis(
            merger.merge_states(self._max_states), self._sul.n_actions
        )
        if not self._needs_probabilities:
            hypothesis = hypothesis.merge_equal_supports()
        self._stable_round_count += 1
        if hypothesis.structure != self.hypothesis.structure:
            self._stable_round_count = self._evidence.tests = 0
            self._history.append(
                Round(hypothesis.n_states, self._sul.query_count, self._sul.step_count)
            )
        self.hypothesis = hypothesis
        return not merger.is_truncated

    def _validate_output_counts(self, actions: Alphabet, observations: GrowingAlphabet) -> None:
        hypothesis = self.hypothesis
        if len(observations) <= MAX_RANDOM_OUTPUTS:
            return
        row = int(np.diff(hypothesis.offsets).argmax())
        codes = hypothesis.outputs[hypothesis.offsets[row] : hypothesis.offsets[row + 1]].tolist()
        if len(codes) > MAX_RANDOM_OUTPUTS:
            raise LimitError(
                f"the action {truncate_repr(actions[row % len(actions)])} has more than the limit "
                f"of {MAX_RANDOM_OUTPUTS:,} outputs in one state, such as "
                f"{format_values([observations[code] for code in codes[:3]])}; remove counters, "
                f"timestamps and payloads"
            )

    def _find_rivals(self, tree: Int32Array) -> Int32Array:
        hypothesis = self.hypothesis
        return find_rivals(
            tree,
            hypothesis.offsets,
            hypothesis.outputs,
            hypothesis.targets,
            hypothesis.probabilities,
            hypothesis.row_counts,
            hypothesis.n_actions,
            math.log(len(hypothesis.targets) / (1 - self._confidence)),
            self._check_cancelled,
        )

    def _sample_round(self, rivals: Int32Array) -> str | None:
        """Sample for the current hypothesis, or return the reason to stop."""
        hypothesis, step_count = self.hypothesis, self._sul.step_count
        significance = 1 - self._confidence
        max_row_count = _MAX_ROW_FACTOR * math.log(hypothesis.n_rows / significance)
        is_open = hypothesis.row_counts[hypothesis.rows] < max_row_count / self._tolerance
        ambiguous = np.flatnonzero((rivals != NONE) & is_open)
        required_tests = self._oracle.tests or max(
            _MIN_TESTS, self._tests_per_row * hypothesis.n_rows
        )
        missing_tests = required_tests - self._evidence.tests
        test_count = max(
            _MIN_FIRST_TESTS,
            _FIRST_TESTS_PER_ROW * hypothesis.n_rows,
            step_count // _STEPS_PER_TEST,
        )
        deficits = None
        if self._stable_round_count:
            test_count = min(missing_tests, 4 * max(test_count, self._evidence.tests))
            required = hypothesis.count_required_samples(
                significance, self._tolerance, self._needs_probabilities
            )
            deficits = required - hypothesis.row_counts
            is_complete = missing_tests <= 0 and not len(ambiguous) and deficits.max() <= 0
            if is_complete:
                return "oracle"
            max_steps = _MAX_STEP_FACTOR * (int(required.sum()) + required_tests)
            if step_count - self._history[-1].steps > max_steps:
                return "coverage"
        self._sampler.set_hypothesis(
            hypothesis.offsets, hypothesis.outputs, hypothesis.targets, hypothesis.probabilities
        )
        self._run_tests(max(0, test_count))
        if len(ambiguous):
            self._separate_targets(ambiguous, rivals)
        if self._stable_round_count < _REPLAY_ROUNDS:
            self._replay_rare_outputs(step_count // _STEPS_PER_REPLAY)
        if deficits is not None and test_count >= missing_tests:
            # A surplus of 3% keeps a small change in an estimate from costing another round.
            deficits = np.where(deficits > 0, deficits + required // 32, 0)
            max_steps = min(_MAX_GROWTH * self._sul.step_count, _MAX_ROUND_STEPS)
            self._sampler.fill_rows(deficits, self._draw_first_rows(max_steps), max_steps)
        return None

    def _draw_rows(self, count: int) -> Int64Array:
        """Return `count` rows in random order, each about equally often."""
        row_count = self.hypothesis.n_rows
        return (self._rng.permutation(count) + self._rng.integers(row_count)) % row_count

    def _draw_first_rows(self, max_count: int) -> Int64Array:
        has_probabilities = self._needs_probabilities and self.hypothesis.probabilities.min() < 1
        count = int(_SHORT_RUN_FACTOR * self.hypothesis.n_rows / self._tolerance**2)
        return self._draw_rows(min(count, max_count) if has_probabilities else 0)

    def _run_tests(self, test_count: int) -> None:
        query_count, step_count = self._sul.query_count, self._sul.step_count
        try:
            self._sampler.explore_rows(self._draw_rows(test_count), self._oracle.length)
        finally:
            self._test_queries += self._sul.query_count - query_count
            self._test_steps += self._sul.step_count - step_count
        self._evidence.tests += test_count

    def _replay_rare_outputs(self, replay_count: int) -> None:
        hypothesis = self.hypothesis
        is_rare = (hypothesis.counts < _RARE_COUNT) & (hypothesis.probabilities < 1)
        is_rare |= hypothesis.probabilities < _RARE_PROBABILITY
        if len(nodes := hypothesis.witnesses[is_rare]):
            replay_count = min(_MIN_REPLAYS + replay_count, _MAX_REPLAYS_PER_OUTPUT * len(nodes))
            self._sampler.replay_nodes(np.resize(self._rng.permutation(nodes), replay_count))

    def _separate_targets(self, transitions: Int64Array, rivals: Int32Array) -> None:
        hypothesis = self.hypothesis
        # The attempts double in each stable round, but at most double the samples of their row.
        attempt_counts = np.minimum(
            _SEPARATIONS * 2.0**self._stable_round_count / hypothesis.probabilities[transitions],
            hypothesis.row_counts[hypothesis.rows[transitions]] + _SEPARATIONS,
        )
        attempts = self._rng.permutation(transitions.repeat(attempt_counts.astype(np.int64)))
        self._sampler.separate_targets(
            hypothesis.rows[attempts], hypothesis.outputs[attempts], rivals[attempts]
        )


def _check_probability(name: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if not 1e-6 <= (value := check_positive(name, value, 1)) <= 1 - 1e-9:
        raise AutomataError(f"{name} must be at least 1e-6 and below 1, not {value}")
    return value

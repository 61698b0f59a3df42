"""Conformance testing of a system against a model, and test suite generation."""

import threading
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from automata._core.active.sul import BudgetExhausted
from automata.active.equivalence_oracles import (
    EquivalenceOracle,
    Oracles,
    RandomWp,
    Wp,
    parse_oracles,
)
from automata.active.errors import CacheInvalidated, NondeterminismError, format_word
from automata.active.experiment import Experiment
from automata.active.hypotheses import Hypothesis
from automata.active.label_agreement import LabelAgreement, describe_agreement, find_label_words
from automata.active.object_adapter import Step
from automata.active.result import STOP_MESSAGES, Evidence
from automata.active.sul import GrowingAlphabet, SystemLike, resolve_system
from automata.active.teachers import DiversityTeacher, MealyTeacher, Teacher, build_reverse_machine
from automata.data import Data, Sample, Symbol, Traces
from automata.data.alphabet import get_example
from automata.machines import Diversity, Machine, Mealy, Moore, Product, System, convert
from automata.machines.base import require_machine
from automata.machines.vector_system import VectorSystem
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, LimitError, format_count, truncate_repr
from automata.runtime.limits import MAX_CACHED_WORDS
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int


@pickle_as_record(
    "active.conformance",
    "model evidence stopped_by queries steps outvoted counterexample expected observed "
    "is_intermittent",
)
@dataclass(frozen=True, repr=False)
class Conformance:
    """The outcome of `check`; it is true if the system passed every test.

    Attributes
    ----------
    model
        The minimized model from which the tests were generated: Diversity, Mealy, Moore or DFA.
    counterexample
        A word after which the system gives `observed` and the model `expected`, or None.
    stopped_by
        ``"oracle"`` if all tests ran or one of them failed, and otherwise as in `Learned`.
    is_intermittent
        Whether another run of `counterexample` gave a different observation.
    """

    model: Machine
    evidence: Evidence
    stopped_by: str
    queries: int
    steps: int
    outvoted: int
    counterexample: tuple[Symbol, ...] | None = None
    expected: Symbol = None
    observed: Symbol = None
    is_intermittent: bool = False

    @property
    def label_agreement(self) -> LabelAgreement:
        """For a classifier, the `Agreement` with the system for each label."""
        return self.evidence.label_agreement

    @property
    def guarantee(self) -> str:
        """The verdict as text: the guarantee, or the counterexample."""
        if self.counterexample is None:
            suffix = (
                f"; {format_count(self.outvoted, 'output')} lost a vote" if self.outvoted else ""
            )
            return self.evidence.describe(self.model) + suffix
        return (
            f"differs: after {format_word(self.counterexample)} the system gives "
            f"{truncate_repr(self.observed)} and the model {truncate_repr(self.expected)}"
            f"{'; the fault is intermittent' if self.is_intermittent else ''}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return a summary, without the model."""
        return {
            "passed": bool(self),
            "guarantee": self.guarantee,
            "stopped_by": self.stopped_by,
            "queries": self.queries,
            "steps": self.steps,
            "outvoted": self.outvoted,
            "counterexample": self.counterexample,
            "expected": self.expected,
            "observed": self.observed,
            "is_intermittent": self.is_intermittent,
            **self.evidence.to_dict(),
        }

    def __bool__(self) -> bool:
        return self.counterexample is None and self.stopped_by == "oracle"

    def __str__(self) -> str:
        lines = [self.guarantee, f"{self.queries:,} queries and {self.steps:,} steps"]
        if self.label_agreement:
            lines.append(describe_agreement(self.label_agreement))
        if self.stopped_by != "oracle":
            lines.append(f"unfinished: {STOP_MESSAGES[self.stopped_by]}")
        if self.outvoted:
            lines.append(f"the system is flaky: {self.outvoted:,} of its outputs were outvoted")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Conformance: {self.guarantee}>"


def check(
    model: Machine,
    system: SystemLike,
    oracle: Oracles = None,
    *,
    step: Step | None = None,
    retries: int = 0,
    max_queries: int | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Conformance:
    """Test whether a system conforms to a model. Any output that differs fails the check.

    Parameters
    ----------
    model
        The specification.
    system
        The system under test, as in `learn`.
    oracle
        `RandomWp` (the default), `RandomWalk`, `W`, `Wp`, a name such as ``"wp:2"``, or a list.
    retries
        If above 0, a failed test is repeated and the majority output counts, which hides
        intermittent faults.
    step, max_queries, max_steps, timeout, seed, progress, stop
        As in `learn`.

    Returns
    -------
    Conformance
        True if every test passed; otherwise it has the counterexample or the stop reason.

    Raises
    ------
    AutomataError
        If `model` is not total, or `oracle` is not a test method.

    Examples
    --------
    >>> from automata import worlds
    >>> check(worlds.delay(2), worlds.delay(3), "wp:1")
    <Conformance: differs: after [1, 0] the system gives 0 and the model 1>
    """
    model = _minimize_model(model)
    if model.actions.has_character_classes:
        raise AutomataError(
            "check needs concrete actions, but model has character classes; pass alphabet to "
            "from_regex, or use testing.assert_conforms"
        )
    oracles = _parse_test_oracles(oracle, RandomWp())
    seed = check_int("seed", seed)
    system, _ = resolve_system(system, model.actions, seed, step)
    counterexample: tuple[Symbol, ...] | None = None
    observations: list[Symbol] = []
    stopped_by = "oracle"
    with Budget(timeout, stop, progress) as budget, ExitStack() as cleanup:
        test = _ConformanceTest(system, model, retries, seed, budget, cleanup)
        test.experiment.set_budgets(max_queries, max_steps)
        membership_oracle = test.membership_oracle
        try:
            word, stopped_by = test.run(oracles, check_all_outputs=True)
        except NondeterminismError as error:
            if not error.runs:
                raise
            counterexample = error.runs[0].actions
            observations = [run.observations[-1] for run in error.runs]
        else:
            if word is not None:
                counterexample = tuple(model.actions.decode(word))
                output = membership_oracle.cache.get_cached_outputs(word.tolist())[-1]
                observations = [membership_oracle.observations[output]]
    evidence = test.evidence
    is_intermittent = len(observations) > 1
    if not is_intermittent:
        evidence.label_agreement = membership_oracle.compute_agreement(
            test.hypothesis, model.observations
        )
    expected: Symbol = None
    observed: Symbol = None
    if counterexample is not None:
        if isinstance(model, Moore):
            expected = model.classify(counterexample)
        else:
            assert isinstance(model, System)
            expected = model.run(counterexample)[-1]
        observed = next((symbol for symbol in observations if symbol != expected), observations[0])
        evidence.extra_states = None
    return Conformance(
        model=model,
        evidence=evidence,
        stopped_by=stopped_by,
        queries=membership_oracle.sul.query_count,
        steps=membership_oracle.sul.step_count,
        outvoted=membership_oracle.voter.outvoted_count,
        counterexample=counterexample,
        expected=expected,
        observed=observed,
        is_intermittent=is_intermittent,
    )


def suite(model: Machine, oracle: Oracles = None, *, seed: int = 0) -> Data:
    """Generate a test suite with its expected outputs, for `write_data` or another harness.

    Parameters
    ----------
    model
        The specification.
    oracle
        The test method, as in `check`. The default is ``Wp(1)``.
    seed
        The seed of the random test methods.

    Returns
    -------
    Traces or Sample
        For a system, `Traces` of which none is a prefix of another. For a classifier, a
        prefix-closed `Sample`.

    Raises
    ------
    LimitError
        If the suite has more distinct prefixes than the query cache can hold.

    Examples
    --------
    >>> from automata import worlds
    >>> suite(worlds.parity(), "wp:0")[0]
    [('look', 0), ('look', 0)]
    """
    model = _minimize_model(model)
    if model.actions.has_character_classes:
        model = model.map_symbols(get_example)
    oracles = _parse_test_oracles(oracle, Wp(1))
    size_error = LimitError(
        f"the suite exceeds the limit of {MAX_CACHED_WORDS:,} distinct prefixes"
    )
    for method in oracles:
        middle_count = len(model.actions) ** (getattr(method, "extra_states", 0) + 1)
        random_count = getattr(method, "tests", None) or getattr(method, "steps", None) or 0
        if max(model.size * middle_count, random_count) > MAX_CACHED_WORDS:
            raise size_error
    with Budget() as budget, ExitStack() as cleanup:
        test = _ConformanceTest(model, model, 0, check_int("seed", seed), budget, cleanup)
        _, stopped_by = test.run(oracles)
        if stopped_by != "oracle":
            raise size_error
        cache = test.membership_oracle.cache
        action_codes, outputs, offsets = cache.export_runs(all_words=isinstance(model, Moore))
    observations = test.membership_oracle.observations
    if not isinstance(model, Moore):
        return Traces.from_codes(model.actions, observations, action_codes, outputs, offsets)
    labels = np.append(cache.get_cached_outputs([]), outputs)[offsets[1:]]
    return Sample.from_codes(model.actions, observations, action_codes, labels, offsets)


def _minimize_model(model: Machine) -> Machine:
    is_testable = isinstance(require_machine(model), Moore | Diversity)
    return (model if is_testable else convert(model, "mealy")).minimize()


def _parse_test_oracles(argument: Oracles, default: EquivalenceOracle) -> list[EquivalenceOracle]:
    oracles = parse_oracles(argument, default)
    test_oracles = [oracle for oracle in oracles if isinstance(oracle, EquivalenceOracle)]
    if len(test_oracles) < len(oracles):
        raise AutomataError("oracle must be RandomWp, RandomWalk, W or Wp, or a list of them")
    return test_oracles


class _ConformanceTest:
    """Tests `system` against the minimal specification `model`."""

    def __init__(
        self,
        system: SystemLike,
        model: Machine,
        retries: int,
        seed: int,
        budget: Budget,
        cleanup: ExitStack,
    ) -> None:
        actions = model.actions
        observations = GrowingAlphabet(boolean_only=model.representation == "dfa")
        if isinstance(model, Diversity):
            reverse_machine = build_reverse_machine(model, actions, observations)
            mealy = Mealy.from_arrays(
                actions, observations, reverse_machine.targets, reverse_machine.outputs
            )
            mealy = mealy.minimize()
            self.hypothesis = Hypothesis(mealy.targets, mealy.outputs, None)
        else:
            self.hypothesis = observations.encode_model(model, actions, "the model")
        is_labelled = isinstance(model, Moore)
        self.experiment = Experiment(system, actions, observations, is_labelled, budget, cleanup)
        sul = self.experiment.sul
        self.experiment.progress.format_status = lambda: (
            f"{sul.query_count:,} queries, {sul.step_count:,} steps"
        )
        self.membership_oracle = self.experiment.create_membership_oracle(
            retries,
            seed,
            allow_native=True,
            enumerate_states=not isinstance(system, VectorSystem | Product),
        )
        self.evidence = Evidence()
        self._model = model
        self._seed = seed
        self._should_confirm = retries > 0 and not sul.is_native

    def run(
        self, oracles: list[EquivalenceOracle], *, check_all_outputs: bool = False
    ) -> tuple[Int32Array | None, str]:
        """Return the word of the first failed test or None, and the stop reason."""
        while True:
            try:
                self.evidence = Evidence()
                word = self._find_counterexample(oracles, check_all_outputs)
                if word is not None and self._should_confirm:
                    self.membership_oracle.confirm_word(word.tolist())
            except CacheInvalidated:
                continue
            except (BudgetExhausted, Cancelled) as error:
                return None, error.args[0]
            return word, "oracle"

    def _find_counterexample(
        self, oracles: list[EquivalenceOracle], check_all_outputs: bool
    ) -> Int32Array | None:
        labels = self.hypothesis.labels
        empty_word = np.zeros(0, np.int32)
        if (
            labels is not None
            and self.membership_oracle.cache.query_output(empty_word) != labels[0]
        ):
            return empty_word
        teacher: Teacher
        if isinstance(self._model, Diversity):
            teacher = DiversityTeacher(self.membership_oracle, self.experiment.progress)
        else:
            teacher = MealyTeacher(self.membership_oracle, None)
        seeds = Random(self._seed)
        for oracle in oracles:
            word = teacher.run_tests(self.hypothesis, oracle, seeds.getrandbits(64), self.evidence)
            if word is not None:
                return teacher.translate_word(word)
        if labels is not None:
            return self._test_missing_labels(labels)
        # A test of a Diversity model compares only its last output.
        word = teacher.check_recorded_traces(self.hypothesis) if check_all_outputs else None
        return None if word is None else teacher.translate_word(word)

    def _test_missing_labels(self, labels: Int32Array) -> Int32Array | None:
        """Test one word for each label of the model that no test has produced."""
        cache = self.membership_oracle.cache
        targets, outputs = self.hypothesis.targets, self.hypothesis.outputs
        _, totals = cache.count_labels(targets, labels, len(self.membership_oracle.observations))
        words = find_label_words(targets, outputs, np.flatnonzero(totals == 0).tolist())
        for word in words:
            cache.query_output(word)
        return self.hypothesis.check_consistency(cache).counterexample if words else None

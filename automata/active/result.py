"""The result of `learn`, and the evidence that its model equals the system."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from automata.active.change import Change, describe_changes
from automata.active.label_agreement import (
    LabelAgreement,
    describe_agreement,
    describe_single_label,
    serialize_agreement,
)
from automata.machines import Machine, Product
from automata.runtime.errors import format_count
from automata.runtime.pickling import pickle_as_record
lazy from automata.stochastic.pdfa import ProbabilisticAutomaton

STOP_MESSAGES = {
    "queries": "the budget of queries ran out",
    "steps": "the budget of steps ran out",
    "states": "the system has more states than max_states allows",
    "memory": "the cache is full",
    "coverage": "some states are too rarely reached to be sampled enough",
    "timeout": "time ran out",
    "interrupt": "the run was interrupted",
}


@pickle_as_record(
    "active.evidence",
    "exact extra_states tests label_agreement recorded_runs confidence tolerance "
    "bounds_probabilities uncertain_targets",
)
@dataclass
class Evidence:
    """The evidence that a model is equivalent to the system.

    Attributes
    ----------
    exact
        Whether the model is equivalent to a reference model passed as the oracle.
    extra_states
        The bound of the largest complete test suite that passed, or None. The model is correct
        unless the system has more than this many extra states (tests, for a Diversity model).
    tests
        The number of tests that the model passed.
    label_agreement
        For a classifier, the `Agreement` on the distinct words to which the system gave each label.
    recorded_runs
        The number of runs from a journal or from data on which the tests may have relied.
    confidence, tolerance
        For a finished nondeterministic or stochastic model, and otherwise None. If its states are
        right, then with probability `confidence` it lacks no output of probability `tolerance`.
    bounds_probabilities
        Whether that claim includes that each probability is within `tolerance`.
    uncertain_targets
        The number of transitions for which the samples do not rule out a second target.
    """

    exact: bool = False
    extra_states: int | None = None
    tests: int = 0
    label_agreement: LabelAgreement = frozendict()
    recorded_runs: int = 0
    confidence: float | None = None
    tolerance: float | None = None
    bounds_probabilities: bool = False
    uncertain_targets: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {
            "exact": self.exact,
            "extra_states": self.extra_states,
            "tests": self.tests,
            "label_agreement": serialize_agreement(self.label_agreement),
            "recorded_runs": self.recorded_runs,
            "confidence": self.confidence,
            "tolerance": self.tolerance,
            "bounds_probabilities": self.bounds_probabilities,
            "uncertain_targets": self.uncertain_targets,
        }

    def describe(self, model: Machine | ProbabilisticAutomaton, is_brief: bool = False) -> str:
        """Return the guarantee that the evidence gives for `model`.

        Parameters
        ----------
        model
            The model that was tested.
        is_brief
            Whether to omit the bound on the system's size.

        Returns
        -------
        str
            One line of text.
        """
        if not isinstance(model, Machine):
            return self._describe_samples(is_brief)
        if self.exact:
            return "equivalent to the oracle's model"
        if isinstance(model, Product):
            if len(model.components) > 1 and self.extra_states is not None:
                return (
                    f"each component is complete up to "
                    f"{format_count(self.extra_states, 'extra state')}; their independence is "
                    f"tested, not proved"
                )
            model = model.components[0]
        text = "not tested"
        if (extra_states := self.extra_states) is not None:
            text = f"complete up to {format_count(extra_states, 'extra ' + model.unit)}"
            if not is_brief:
                text += f": right unless the system needs more than {model.size + extra_states:,} "
                text += f"{model.unit}s"
                text += " or differs from a recorded run" if self.recorded_runs else ""
        elif self.tests:
            text = f"passed {format_count(self.tests, 'test')}, which is no proof"
        caveat = describe_single_label(self.label_agreement)
        return text if caveat is None else f"{text}; {caveat}"

    def _describe_samples(self, is_brief: bool) -> str:
        if self.confidence is None or self.tolerance is None:
            return "too few samples for a confidence statement"
        claim = f"no output of probability {self.tolerance:g} or more is missing"
        if self.bounds_probabilities:
            claim = f"each probability is within {self.tolerance:g}"
        text = f"with {100 * self.confidence:.9g}% confidence, {claim}"
        if not is_brief:
            text += f", if the states are right; they passed {format_count(self.tests, 'test')}, "
            text += "which is no proof"
        if self.uncertain_targets:
            text += (
                f"; {format_count(self.uncertain_targets, 'transition')} may have another target"
            )
        return text


@pickle_as_record("active.round", "size queries steps")
class Round(NamedTuple):
    """The size of one hypothesis, and the cumulative query and step counts when it was built."""

    size: int
    queries: int
    steps: int


@pickle_as_record(
    "active.learned",
    "model algorithm evidence stopped_by queries steps test_queries test_steps history "
    "outvoted recalled reset start_known learning_seconds replayed discarded changes",
)
@dataclass(frozen=True, repr=False)
class Learned:
    """A learned model with its query counts and its evidence. `str` returns a summary.

    Attributes
    ----------
    queries, steps
        The numbers of runs and actions executed on the system, for learning and testing together.
    test_queries, test_steps
        The parts of `queries` and `steps` that the equivalence oracle used.
    stopped_by
        ``"oracle"`` if the oracle found no counterexample. Otherwise the exhausted budget:
        ``"queries"``, ``"steps"``, ``"states"``, ``"memory"``, ``"coverage"``, ``"timeout"``
        or ``"interrupt"``.
    outvoted
        The number of outputs that were in the minority of a vote.
    recalled
        The number of runs loaded from the journal; they are not counted in `queries`.
    start_known
        False if, with ``reset=False``, the trace does not determine the initial state.
    learning_seconds
        The time spent in the learner and its membership queries, excluding equivalence queries.
    replayed
        The number of `queries` that validated the journal or the data against the system.
    discarded
        The number of journal runs that were discarded because the system contradicted the journal.
    changes
        Each `Change` from the reference to the model. None without a reference, or if a budget
        ended the call.
    """

    #: A `Machine`, or the `ProbabilisticAutomaton` of a nondeterministic or stochastic system.
    model: Any
    algorithm: str
    evidence: Evidence
    stopped_by: str
    queries: int
    steps: int
    test_queries: int
    test_steps: int
    history: tuple[Round, ...]
    outvoted: int = 0
    recalled: int = 0
    reset: bool = True
    start_known: bool = True
    learning_seconds: float = field(default=0.0, compare=False)
    replayed: int = 0
    discarded: int = 0
    changes: tuple[Change, ...] | None = None

    @property
    def guarantee(self) -> str:
        """The guarantee as text, such as ``"complete up to 2 extra states: ..."``."""
        return self.evidence.describe(self.model)

    @property
    def label_agreement(self) -> LabelAgreement:
        """For a classifier, the `Agreement` with the system for each label."""
        return self.evidence.label_agreement

    @property
    def rounds(self) -> int:
        """The number of hypotheses."""
        return len(self.history)

    def to_dict(self) -> dict[str, Any]:
        """Return a summary, without the model."""
        return {
            "representation": self.model.representation,
            "size": self.model.size,
            "algorithm": self.algorithm,
            "stopped_by": self.stopped_by,
            "guarantee": self.guarantee,
            "rounds": self.rounds,
            "queries": self.queries,
            "steps": self.steps,
            "test_queries": self.test_queries,
            "test_steps": self.test_steps,
            "outvoted": self.outvoted,
            "recalled": self.recalled,
            "reset": self.reset,
            "start_known": self.start_known,
            "replayed": self.replayed,
            "discarded": self.discarded,
            "changes": None if self.changes is None else [item._asdict() for item in self.changes],
            **self.evidence.to_dict(),
        }

    def _format_size(self) -> str:
        return format_count(self.model.size, getattr(self.model, "unit", "state"))

    def __str__(self) -> str:
        cost_text = f"one run of {self.steps:,} steps, of which testing took {self.test_steps:,}"
        if self.reset:
            cost_text = f"{self.queries:,} quer{'y' if self.queries == 1 else 'ies'} and "
            cost_text += f"{self.steps:,} steps"
            if self.test_queries:
                cost_text += (
                    f", of which testing took {self.test_queries:,} and {self.test_steps:,}"
                )
        lines = [
            f"{self.model.representation} with {self._format_size()}, by {self.algorithm} in "
            f"{format_count(self.rounds, 'round')}",
            cost_text,
            self.guarantee,
        ]
        if self.label_agreement:
            lines.append(describe_agreement(self.label_agreement))
        if self.stopped_by != "oracle":
            lines.append(f"unfinished: {STOP_MESSAGES[self.stopped_by]}")
        if self.recalled:
            lines.append(f"{self.recalled:,} earlier runs were taken from the journal")
        if self.discarded:
            lines.append(
                f"the system contradicts the journal, so "
                f"{format_count(self.discarded, 'earlier run')} had to be discarded"
            )
        elif self.replayed:
            lines.append(
                f"recorded runs were validated by {format_count(self.replayed, 'new run')}"
            )
        if self.outvoted:
            lines.append(f"the system is flaky: {self.outvoted:,} of its outputs were outvoted")
        if not self.reset and not self.evidence.exact:
            lines.append("with no reset, it has only the states that the system can return to")
        if not self.start_known:
            lines.append("the run does not show where it began, so the model's start is a guess")
        if self.changes is not None:
            lines += describe_changes(self.changes)
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"<Learned: {self.model.representation}, {self._format_size()}, "
            f"{self.queries:,} quer{'y' if self.queries == 1 else 'ies'}, "
            f"{format_count(self.steps, 'step')}, "
            f"{self.evidence.describe(self.model, is_brief=True)}>"
        )

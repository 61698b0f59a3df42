"""The order of events: the probability of each step in a probabilistic automaton."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from automata._core.stochastic.backoff import BackoffAutomaton
from automata.data import Alphabet
from automata.merging.alergia_learner import merge_prefixes
from automata.monitoring.checks.base import (
    Description,
    Events,
    Scan,
    StepScan,
    compute_discount,
    compute_surprise,
    format_frequency,
)
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError
from automata.stochastic import MarkovChain
from automata.stochastic.backoff_transitions import BackoffTransitions
from automata.stochastic.batches import SequenceBatch

_MARKOV_ORDERS = 1, 2, 3
_MAX_LISTED_SYMBOLS = 4
_FALLBACK_ORDER = 2
_MAX_STATES = 2_000
# ALERGIA's work is limited to this many polls, plus one per `_LABELS_PER_POLL` labels.
_MIN_POLLS = 20
_LABELS_PER_POLL = 5_000


class _WorkBudget(Budget):
    """Cancels after `max_polls` polls. A kernel polls by its work count, so this is repeatable."""

    def __init__(self, max_polls: int) -> None:
        super().__init__()
        self._remaining_polls = max_polls

    def check_cancelled(self) -> None:
        self._remaining_polls -= 1
        if self._remaining_polls < 0:
            raise Cancelled("timeout")


@dataclass(frozen=True)
class OrderCheck:
    """The key of a rule is ``state * width + label``."""

    name: ClassVar[str] = "order"
    transitions: BackoffTransitions

    @classmethod
    def fit(cls, events: Events, markov_order: int | None) -> Self:
        codes = events.labels[events.labels != events.end_label]
        offsets = events.offsets - np.arange(len(events.offsets))
        batch = SequenceBatch(offsets, Alphabet(range(events.end_label)), codes)
        if markov_order is None:
            budget = _WorkBudget(_MIN_POLLS + len(codes) // _LABELS_PER_POLL)
            transitions = merge_prefixes(
                batch, True, budget, alpha=0.05, smoothing=0.5, max_states=_MAX_STATES
            )
            if transitions is not None:
                return cls(transitions)
        chain = MarkovChain(markov_order or _FALLBACK_ORDER, ends=True, smoothing=0.5).fit(batch)
        return cls(chain._backoff_transitions)

    @cached_property
    def _automaton(self) -> BackoffAutomaton:
        return BackoffAutomaton(self.transitions)

    @cached_property
    def _keys(self) -> Int64Array:
        return self.transitions.sources * self.transitions.width + self.transitions.labels

    @cached_property
    def _max_surprise(self) -> float:
        # Backoff multiplies small probabilities, but the evidence is limited by the episodes.
        # The last key is the end label in the last backoff state, which counts every episode.
        n_episodes = self.get_counts(self._keys[-1:])
        return float(compute_surprise(n_episodes, 0)[0])

    def create_scan(self) -> Scan:
        start, end_label = self.transitions.start, self.transitions.end_label
        state = start

        def scan(labels: Int32Array, _: object) -> tuple[Float64Array, Int64Array]:
            nonlocal state
            offsets = np.concatenate([[0], (labels == end_label).nonzero()[0] + 1, [len(labels)]])
            starts = np.full(len(offsets) - 1, start, np.int32)
            starts[0] = state
            probabilities, targets = self._automaton.follow_labels(labels, offsets, starts)
            states = np.concatenate([[state], targets], dtype=np.int64)
            states[offsets[1:-1]] = start
            state = int(states[-1])
            # An unknown symbol has probability 0, and is left to the count check.
            is_unknown = probabilities == 0
            probabilities[is_unknown] = 1
            rules = states[:-1] * (end_label + 1) + labels
            rules[is_unknown] = NONE
            surprises = np.minimum(-np.log(probabilities), self._max_surprise)
            return surprises * compute_discount(self.get_counts(rules)), rules

        return scan

    @cached_property
    def _discounts(self) -> dict[int, float]:
        discounts = compute_discount(self.get_counts(self._keys))
        return dict(zip(self._keys.tolist(), discounts.tolist(), strict=True))

    def create_step_scan(self) -> StepScan:
        state, width = int(self.transitions.start), self.transitions.width
        follow_label, discounts = self._automaton.follow_label, self._discounts

        def scan(label: int, _: float) -> float:
            nonlocal state
            discount = discounts.get(state * width + label, 1.0)
            probability, state = follow_label(state, label)
            if not probability:
                return 0.0
            # math.log can differ from np.log in the last bit.
            return min(-float(np.log(probability)), self._max_surprise) * discount

        return scan

    def get_counts(self, rules: Int64Array) -> Int64Array:
        assert self.transitions.counts is not None
        indices = self._keys[:-1].searchsorted(rules)
        return np.asarray(self.transitions.counts[indices] * (self._keys[indices] == rules))

    def describe(self, rule: int, episode: Events, step: int, names: Sequence[Any]) -> Description:
        transitions = self.transitions
        assert transitions.counts is not None
        state, label = divmod(rule, transitions.width)
        rows = slice(*transitions.offsets[state : state + 2])
        labels, counts = transitions.labels[rows], transitions.counts[rows]
        count = int(counts[labels == label].sum())
        ranking = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > count)]
        expected = tuple(names[label] for label in labels[ranking])
        choices = [repr(symbol) for symbol in expected[:_MAX_LISTED_SYMBOLS]]
        if len(expected) > len(choices):
            choices.append(f"{len(expected) - len(choices)} more")
        message = f"unexpected {names[label]!r}"
        if not step:
            message += " at the start"
        elif episode.labels[step - 1] != NONE:
            message += f" after {names[episode.labels[step - 1]]!r}"
        message += f" ({format_frequency(count, int(counts.sum()), 'steps from this state')})"
        if choices:
            message += f"; expected {' or '.join(choices)}"
        return Description(message, expected)

    def to_dict(self) -> dict[str, Any]:
        return self.transitions.to_dict()

    @classmethod
    def from_dict(cls, fields: dict[str, Any], n_symbols: int, /) -> Self:
        transitions = BackoffTransitions.from_dict(fields)
        if transitions.end_label != n_symbols or transitions.counts is None:
            raise AutomataError(f"the automaton must have {n_symbols} symbols, ends and counts")
        return cls(transitions)


def select_markov_order(training: Events, validation: Events) -> int | None:
    """Return the order of the chain that best predicts `validation`, or None for ALERGIA."""

    def compute_loss(markov_order: int | None) -> float:
        transitions = OrderCheck.fit(training, markov_order).transitions
        probabilities = transitions.follow_labels(validation.labels, validation.offsets)[0]
        return float(-np.log(probabilities).sum())

    return min((*_MARKOV_ORDERS, None), key=compute_loss)

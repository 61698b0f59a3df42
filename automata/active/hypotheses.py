"""Hypotheses as transition tables, and their conversion to models."""

from typing import NamedTuple, Self

import numpy as np

from automata._core.active.learner import Learner
from automata._core.active.query_cache import QueryCache
from automata._core.machines import transition_table
from automata.data import Alphabet, Symbol
from automata.machines import DFA, Mealy, Moore, TabularMachine
from automata.machines.base import make_single_offsets
from automata.machines.moore import has_boolean_labels
from automata.machines.tabular import compute_equivalence_classes
from automata.runtime.arrays import NONE, Int32Array, Int64Array

_BOOLEAN_LABELS = Alphabet((False, True), "label")


class ConsistencyReport(NamedTuple):
    """The result of comparing a hypothesis with a query cache."""

    #: A shortest cached word whose last output differs from the hypothesis, or None.
    counterexample: Int32Array | None
    error_count: int
    #: The number of cached words that end with each transition.
    transition_counts: Int64Array


class Hypothesis(NamedTuple):
    """A total Mealy table with initial state 0. `labels` holds a classifier's state labels."""

    targets: Int32Array
    outputs: Int32Array
    labels: Int32Array | None

    @classmethod
    def from_learner(cls, learner: Learner, is_labelled: bool) -> Self:
        """Return the hypothesis of a learner that has finished a round."""
        targets, outputs = learner.get_tables()
        return cls(targets, outputs, learner.get_labels() if is_labelled else None)

    @classmethod
    def from_partial_learner(cls, learner: Learner, is_labelled: bool) -> Self | None:
        """Complete the tables of an interrupted learner; return None if it has no output yet."""
        targets, outputs, labels = cls.from_learner(learner, is_labelled)
        observed = outputs[outputs != NONE] if labels is None else labels[labels != NONE]
        if not len(observed):
            return None
        is_missing = targets == NONE
        targets[is_missing] = np.nonzero(is_missing)[0]
        if labels is not None:
            state_by_label = np.full(max(outputs.max(), labels.max()) + 2, NONE, np.int32)
            state_by_label[labels] = np.arange(len(labels))
            has_state = state_by_label[outputs] != NONE
            is_mislabelled = is_missing & has_state & (labels[targets] != outputs)
            targets[is_mislabelled] = state_by_label[outputs[is_mislabelled]]
            return cls(targets, labels[targets], labels)
        for column in outputs.T:
            assigned = column[column != NONE]
            column[column == NONE] = np.bincount(assigned if len(assigned) else observed).argmax()
        return cls(targets, outputs, None)

    def check_consistency(self, cache: QueryCache) -> ConsistencyReport:
        """Compare the hypothesis with every word in `cache`."""
        return ConsistencyReport(*cache.check_consistency(self.targets, self.outputs))

    def trace_transitions(self, word: Int32Array, offsets: Int64Array | None = None) -> Int32Array:
        """Return the flat table index of each step. `offsets` divides `word` into several runs."""
        offsets = make_single_offsets(word) if offsets is None else offsets
        return transition_table.trace_transitions(self.targets, word, offsets, 0)

    def predict_outputs(self, word: Int32Array) -> Int32Array:
        """Return the output after each action of `word`."""
        return self.outputs.ravel()[self.trace_transitions(word)]

    def find_difference(
        self, reference: Hypothesis, start: int = 0, reference_start: int = 0
    ) -> Int32Array | None:
        """Return a shortest non-empty word whose last output differs in `reference`, or None."""
        return transition_table.find_shortest_difference(
            self.targets, self.outputs, reference.targets, reference.outputs, start, reference_start
        )

    def compute_classes(self) -> Int32Array:
        """Return a class per state, which exactly the equivalent states share."""
        signatures = self.outputs if self.labels is None else self.labels
        return compute_equivalence_classes(self.targets, signatures)

    def select_rows(self, states: Int32Array | Int64Array) -> Hypothesis:
        """Return a copy of the rows of `states`, whose targets are not renumbered."""
        labels = None if self.labels is None else self.labels[states]
        return Hypothesis(self.targets[states], self.outputs[states], labels)

    def minimize(self) -> Hypothesis:
        """Return a copy with one reachable state per class."""
        classes = self.compute_classes()
        order = transition_table.compute_bfs_order(self.targets, 0)
        states = order[np.sort(np.unique(classes[order], return_index=True)[1])]
        indices = np.full(classes.max() + 1, NONE, np.int32)
        indices[classes[states]] = np.arange(len(states))
        targets = np.append(indices[classes], np.int32(NONE))[self.targets[states]]
        return self.select_rows(states)._replace(targets=targets)

    def to_machine(
        self,
        actions: Alphabet,
        observations: list[Symbol],
        representation: str | None = None,
        transition_counts: Int64Array | None = None,
    ) -> TabularMachine:
        """Return a Mealy machine or a classifier, with `transition_counts` as its support."""
        support = None
        if self.labels is None:
            alphabet, outputs = canonicalize_outputs(observations, self.outputs)
            if transition_counts is not None:
                support = transition_counts, transition_counts
            return Mealy.from_arrays(actions, alphabet, self.targets, outputs, support=support)
        alphabet, labels = canonicalize_outputs(observations, self.labels)
        model_type: type[Moore] = Moore
        if representation != "moore" and has_boolean_labels(alphabet):
            model_type = DFA
            labels = np.array(alphabet, np.int32)[labels]
            alphabet = _BOOLEAN_LABELS
        if transition_counts is not None:
            state_counts = np.bincount(
                self.targets.ravel(), transition_counts.ravel(), len(labels)
            ).astype(np.int64)
            state_counts[0] += 1
            support = transition_counts, state_counts
        return model_type.from_arrays(actions, alphabet, self.targets, labels, support=support)


def canonicalize_outputs(
    observations: list[Symbol], codes: Int32Array
) -> tuple[Alphabet, Int32Array]:
    """Recode `codes` over the sorted observations in use, independently of the query order."""
    used_codes = np.flatnonzero(np.bincount(codes.ravel())).tolist()
    alphabet = Alphabet.from_used_symbols(
        [observations[code] for code in used_codes], "observation"
    )
    return alphabet, alphabet.lookup(observations)[codes]


def map_access_sequences(targets: Int32Array) -> dict[int, Int32Array]:
    """Return a shortest access sequence of each reachable state, in breadth-first order."""
    words: dict[int, list[int]] = {0: []}
    queue = [0]
    for state in queue:
        for action, target in enumerate(targets[state].tolist()):
            if target not in words and target != NONE:
                words[target] = [*words[state], action]
                queue.append(target)
    return {state: np.array(word, np.int32) for state, word in words.items()}


def compute_access_sequences(targets: Int32Array) -> list[Int32Array]:
    """Return a shortest access sequence of each state; every state must be reachable."""
    words = map_access_sequences(targets)
    return [words[state] for state in range(len(targets))]

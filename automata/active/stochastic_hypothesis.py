"""The hypothesis of an observably nondeterministic or stochastic system: counted transitions."""

import math
from collections.abc import Hashable, Sequence
from statistics import NormalDist
from typing import Self

import numpy as np

from automata.active.hypotheses import canonicalize_outputs
from automata.active.sul import GrowingAlphabet
from automata.data import Alphabet
from automata.runtime.arrays import NONE, Int64Array
lazy from automata.stochastic.backoff_transitions import BackoffTransitions
lazy from automata.stochastic.pdfa import ProbabilisticAutomaton


class StochasticHypothesis:
    """Transitions in CSR arrays, with one row for each state and action.

    `transitions` has the sorted tuples of `StateMerger.merge_states`. A row without samples is
    empty.
    """

    def __init__(self, transitions: Sequence[tuple[int, ...]], n_actions: int) -> None:
        self._transitions = transitions
        self.n_actions = n_actions
        columns = np.array(transitions, np.int32).reshape(-1, 6).T.copy()
        states, actions, self.outputs, self.targets, self.counts, self.witnesses = columns
        self.n_states = int(self.targets.max(initial=0)) + 1
        self.n_rows = self.n_states * n_actions
        self.rows = states * np.int64(n_actions) + actions
        self.offsets = self.rows.searchsorted(np.arange(self.n_rows + 1)).astype(np.int32)
        self.row_counts = np.bincount(self.rows, self.counts, self.n_rows).astype(np.int64)
        self.probabilities = self.counts / self.row_counts[self.rows]
        #: Equal for two hypotheses that differ only in their counts.
        self.structure = columns[:4].tobytes()

    def merge_equal_supports(self) -> Self:
        """Return the quotient in which states with the same possible runs are one state."""
        blocks = [0] * self.n_states
        block_count = 0
        while block_count < (block_count := max(blocks) + 1) < self.n_states:
            signatures: list[list[Hashable]] = [[block] for block in blocks]
            for state, action, output, target, *_ in self._transitions:
                signatures[state].append((action, output, blocks[target]))
            indices: dict[Hashable, int] = {}
            blocks = [indices.setdefault(tuple(items), len(indices)) for items in signatures]
        if block_count == self.n_states:
            return self
        # Blocks are numbered by their first state, which keeps the breadth-first order.
        merged: dict[tuple[int, ...], tuple[int, int]] = {}
        for state, action, output, target, count, witness in self._transitions:
            key = blocks[state], action, output, blocks[target]
            merged[key] = count + merged.get(key, (0,))[0], witness
        return type(self)([key + merged[key] for key in sorted(merged)], self.n_actions)

    def count_required_samples(
        self, significance: float, tolerance: float, needs_probabilities: bool
    ) -> Int64Array:
        """Return the samples that each row needs, with a union bound over all transitions.

        Every output of probability `tolerance` has then occurred. If `needs_probabilities`, the
        Wilson interval of each probability is also within `tolerance` of its estimate.
        """
        # Half of `significance` goes to each claim. A row has at most 1 / tolerance such outputs.
        miss_probability = significance / 2 * tolerance / self.n_rows
        sample_count = math.ceil(math.log(miss_probability) / math.log1p(-tolerance))
        required = np.full(self.n_rows, sample_count)
        is_random = self.probabilities < 1
        if needs_probabilities and (random_count := np.count_nonzero(is_random)):
            quantile = NormalDist().inv_cdf(significance / 4 / random_count)
            distances = np.maximum(abs(self.probabilities[is_random] - 0.5) - tolerance, 0)
            counts = np.ceil((quantile / tolerance) ** 2 * (0.25 - distances**2))
            np.maximum.at(required, self.rows[is_random], counts.astype(np.int64))
        return required

    def to_model(self, actions: Alphabet, observations: GrowingAlphabet) -> ProbabilisticAutomaton:
        """Return the model whose probabilities are the observed frequencies."""
        symbols, outputs = canonicalize_outputs(observations, self.outputs)
        states = self.rows // self.n_actions
        labels = self.rows % self.n_actions * len(symbols) + outputs
        order = np.lexsort((labels, states))
        return ProbabilisticAutomaton.from_transitions(
            BackoffTransitions(
                symbols,
                actions,
                False,
                0,
                self.offsets[:: self.n_actions].astype(np.int64),
                labels[order].astype(np.int32),
                self.targets[order],
                self.probabilities[order],
                np.zeros((self.n_states, self.n_actions)),
                np.full(self.n_states, NONE, np.int32),
                self.counts[order].astype(np.int64),
            )
        )

"""The hidden states and outputs of a network on a set of words."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, product
from typing import NamedTuple, Self

import numpy as np

from automata._core.data import prefix_tree
from automata._core.machines import transition_table
from automata.data import Data, Sample, Traces
from automata.neural.base import CancelCheck, HiddenStates, RecurrentModel, require_finite
from automata.neural.labelled_words import Words, encode_words
from automata.runtime.arrays import Int32Array, Int64Array

# Hidden states are stored only for the first words, up to these numbers of values and steps.
_MAX_STORED_VALUES = 1 << 24
_MAX_STORED_STEPS = 200_000
# The default words are all words of the greatest length that has at most `_MAX_SHORT_WORDS`, and
# some random words.
_MAX_SHORT_WORDS = 1024
_N_RANDOM_WORDS = 100
_RANDOM_WORD_LENGTH = 30


class _UnrolledTree(NamedTuple):
    """The hidden state of each prefix tree node, and the node and label of each step."""

    states: HiddenStates
    step_nodes: Int32Array
    step_labels: Int32Array


class HiddenTraces:
    """A network's runs on words that are stored as `codes` and `offsets`, as in a `Sample`."""

    def __init__(
        self,
        network: RecurrentModel,
        codes: Int32Array,
        offsets: Int64Array,
        check_cancelled: CancelCheck,
    ) -> None:
        self.network = network
        self.codes = codes
        self.offsets = offsets
        self._check_cancelled = check_cancelled
        self._n_stored_steps = min(
            len(codes), _MAX_STORED_STEPS, _MAX_STORED_VALUES // network.state_size
        )
        self._stored_offsets = np.append(
            offsets[offsets < self._n_stored_steps], self._n_stored_steps
        )

    @classmethod
    def from_words(
        cls,
        network: RecurrentModel,
        words: Words | None,
        rng: np.random.Generator,
        check_cancelled: CancelCheck,
    ) -> Self:
        """Use `words` if given, otherwise the network's training data or generated words."""
        if words is None and (words := getattr(network, "data", None)) is None:
            n_actions = len(network.actions)
            length = max(1, int(np.log(_MAX_SHORT_WORDS + 0.5) / np.log(max(n_actions, 2))))
            short_words = np.array(list(product(range(n_actions), repeat=length)), np.int32)
            random_words = rng.integers(
                n_actions, size=(_N_RANDOM_WORDS, _RANDOM_WORD_LENGTH), dtype=np.int32
            )
            return cls.from_codes(network, [*short_words, *random_words], check_cancelled)
        return cls(network, *encode_words(network, words), check_cancelled)

    @classmethod
    def from_codes(
        cls, network: RecurrentModel, words: Sequence[Int32Array], check_cancelled: CancelCheck
    ) -> Self:
        """Use `words` that are already in the network's action codes."""
        return cls(
            network, np.concatenate(words), np.cumsum([0, *map(len, words)]), check_cancelled
        )

    @cached_property
    def _unrolled_tree(self) -> _UnrolledTree:
        stored_codes = self.codes[: self._n_stored_steps]
        parents, incoming, nodes = prefix_tree.build_tree(
            stored_codes, self._stored_offsets, len(self.network.actions)
        )
        states, labels = self.network.unroll_tree(parents, incoming, self._check_cancelled)
        return _UnrolledTree(states, nodes, require_finite(labels[nodes]))

    @property
    def states(self) -> HiddenStates:
        """The hidden state after each distinct prefix of the stored words; the root is first."""
        return self._unrolled_tree.states

    @cached_property
    def labels(self) -> Int32Array:
        """The network's label at each step of all words."""
        labels = np.resize(self._unrolled_tree.step_labels, len(self.codes))
        for start, end in pairwise(self.offsets[len(self._stored_offsets) - 2 :].tolist()):
            if end > self._n_stored_steps:
                word = self.codes[None, start:end]
                labels[start:end] = self.network.run_batch(
                    self.network.start, word, self._check_cancelled
                )[1]
        return require_finite(labels)

    def compute_model_states(self, targets: Int32Array) -> Int32Array:
        """Return the automaton state that corresponds to each row of `states`."""
        transitions = transition_table.trace_transitions(
            targets, self.codes[: self._n_stored_steps], self._stored_offsets, 0
        )
        states = np.zeros(len(self.states), np.int32)
        states[self._unrolled_tree.step_nodes] = targets.ravel()[transitions]
        return states

    def compare_outputs(
        self, targets: Int32Array, outputs: Int32Array
    ) -> tuple[int, Int32Array | None]:
        """Return an automaton's number of mismatched steps, and its shortest counterexample."""
        transitions = transition_table.trace_transitions(targets, self.codes, self.offsets, 0)
        mismatches = np.flatnonzero(outputs.ravel()[transitions] != self.labels)
        if not len(mismatches):
            return 0, None
        word_starts = self.offsets[np.searchsorted(self.offsets, mismatches, side="right") - 1]
        shortest_index = np.argmin(mismatches - word_starts)
        return len(mismatches), self.codes[
            word_starts[shortest_index] : mismatches[shortest_index] + 1
        ]

    def to_data(self) -> Data:
        """Return the non-empty words as `label_words` would, without running the network again."""
        network = self.network
        offsets = np.unique(self.offsets)
        data_type: type[Data] = Traces if network.is_system else Sample
        labels = self.labels if network.is_system else self.labels[offsets[1:] - 1]
        return data_type.from_codes(network.actions, network.labels, self.codes, labels, offsets)

    def to_traces(self, extra_words: Sequence[Int32Array] = ()) -> Traces:
        """Return the stored words and `extra_words`, with the network's label at every step."""
        codes = self.codes[: self._n_stored_steps]
        labels = self._unrolled_tree.step_labels
        offsets = self._stored_offsets
        if extra_words:
            extra_traces = self.from_codes(self.network, extra_words, self._check_cancelled)
            codes = np.append(codes, extra_traces.codes)
            labels = np.append(labels, extra_traces.labels)
            offsets = np.append(offsets, offsets[-1] + extra_traces.offsets[1:])
        return Traces.from_codes(self.network.actions, self.network.labels, codes, labels, offsets)

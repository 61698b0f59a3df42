"""Words with the labels that a network gives them, as a `Sample` or as `Traces`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from automata._core.machines import transition_table
from automata.data import Data, Sample, Symbol, Traces
from automata.machines import Machine
from automata.neural.base import CancelCheck, RecurrentModel, require_finite
from automata.neural.network import Network
from automata.neural.word_classifiers import BlackBox, Word
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr

type Words = Data | Iterable[Iterable[Symbol]]
#: The concatenated action codes of some words, and their offsets, as in a `Sample`.
type FlatWords = tuple[Int32Array, Int64Array]

#: The maximum number of hidden values in one batch.
MAX_BATCH_VALUES = 1 << 23


def encode_words(network: RecurrentModel, words: Words) -> FlatWords:
    """Validate a user's `words`, and return them in the network's action codes."""
    if not isinstance(words, Sample | Traces):
        if isinstance(words, str | bytes) or not isinstance(words, Iterable):
            raise AutomataError(
                f"data must be a Sample, Traces or a list of words, not "
                f"{truncate_repr(words)}; use read_data(path) for a file"
            )
        words = Sample([(word, None) for word in words])
    if not words.n_steps:
        raise AutomataError("data has no symbols: it must contain a non-empty word")
    network.actions.encode(words.actions.decode(np.unique(words.action_codes)))
    return network.actions.lookup(words.actions)[words.action_codes], words.offsets


def flatten_words(words: Sequence[Sequence[int]]) -> FlatWords:
    """Concatenate words of action codes."""
    offsets = np.cumsum([0, *map(len, words)])
    return np.fromiter(chain.from_iterable(words), np.int32, offsets[-1]), offsets


def list_words(data: Data) -> list[Word]:
    """Return the words of `data` as tuples of action codes."""
    codes = data.action_codes.tolist()
    return [tuple(codes[start:end]) for start, end in pairwise(data.offsets.tolist())]


def iterate_batches(
    network: RecurrentModel, offsets: Int64Array
) -> Iterator[tuple[Int64Array, Int64Array]]:
    """Yield the indices of words with equal lengths, and the indices of their steps as rows."""
    lengths = np.diff(offsets)
    order = np.argsort(lengths, kind="stable")
    unique_lengths, starts = np.unique(lengths[order], return_index=True)
    for length, group in zip(unique_lengths, np.split(order, starts[1:]), strict=False):
        batch_size = max(1, MAX_BATCH_VALUES // max(network.state_size, int(length)))
        for start in range(0, len(group), batch_size):
            indices = group[start : start + batch_size]
            yield indices, offsets[indices, None] + np.arange(length)


def classify_words(
    network: RecurrentModel, words: FlatWords, check_cancelled: CancelCheck
) -> Int32Array:
    """Return the last label of each word, or NONE if it has none."""
    codes, offsets = words
    labels = np.empty(len(offsets) - 1, np.int32)
    for indices, steps in iterate_batches(network, offsets):
        labels[indices] = network.classify_batch(codes[steps], check_cancelled)
    return labels


def compute_scores(
    network: RecurrentModel, words: FlatWords, check_cancelled: CancelCheck
) -> Float64Array | None:
    """Return ``[word, label]``, highest for each non-empty word's label, or None without scores."""
    codes, offsets = words
    scores = np.zeros((len(offsets) - 1, len(network.labels)))
    for indices, steps in iterate_batches(network, offsets):
        if isinstance(network, Network):
            starts = network.start.repeat(len(steps), axis=0)
            states, _ = network.run_batch(starts, codes[steps], check_cancelled)
            batch_scores = network.compiled_rnn.compute_scores(states)[0]
            # A single score is that of the second label, against 0 for the first.
            scores[indices, -batch_scores.shape[1] :] = batch_scores
        elif not isinstance(network, BlackBox):
            return None
        elif steps.size:
            if (module_scores := network.compute_scores(codes[steps], check_cancelled)) is None:
                return None
            scores[indices] = module_scores
    return scores


def compute_confidence(
    network: RecurrentModel, data: Data, check_cancelled: CancelCheck
) -> Float64Array:
    """Return each label's margin over the next score, relative to the label's typical margin.

    The values are from 0 to 1, and all 1 for traces or a network without scores.
    """
    confidence = np.ones(len(data.observation_codes))
    words = data.action_codes, data.offsets
    if network.is_system or (scores := compute_scores(network, words, check_cancelled)) is None:
        return confidence
    top_scores = np.sort(np.nan_to_num(scores).clip(-1e100, 1e100))[:, -2:]
    margins = top_scores[:, 1] - top_scores[:, 0]
    for label in np.unique(data.observation_codes):
        has_label = data.observation_codes == label
        if (typical_margin := np.median(margins[has_label])) > 0:
            confidence[has_label] = margins[has_label].clip(max=typical_margin) / typical_margin
    return confidence


def label_words(
    network: RecurrentModel, words: FlatWords, check_cancelled: CancelCheck, is_strict: bool = False
) -> Data:
    """Return the words that have labels; with `is_strict`, raise if a hidden state overflows."""
    codes, offsets = words
    is_empty = np.diff(offsets) == 0
    data_type: type[Data] = Traces if network.is_system else Sample
    if network.is_system:
        labels = np.empty(len(codes), np.int32)
        last_labels = np.full(len(is_empty), NONE, np.int32)
        for indices, steps in iterate_batches(network, offsets):
            if steps.size:
                starts = network.start.repeat(len(steps), axis=0)
                labels[steps] = network.run_batch(starts, codes[steps], check_cancelled)[1]
                last_labels[indices] = labels[steps].min(axis=1)
    else:
        labels = last_labels = classify_words(network, words, check_cancelled)
    if is_strict:
        require_finite(last_labels[~is_empty])
    data = data_type.from_codes(network.actions, network.labels, codes, labels.clip(0), offsets)
    return data.take(last_labels != NONE) if (last_labels == NONE).any() else data


def concatenate_data(network: RecurrentModel, parts: Sequence[Data]) -> Data:
    """Join results of `label_words`."""
    return type(parts[0]).from_codes(
        network.actions,
        network.labels,
        np.concatenate([part.action_codes for part in parts]),
        np.concatenate([part.observation_codes for part in parts]),
        np.append(0, np.concatenate([np.diff(part.offsets) for part in parts]).cumsum()),
    )


def compute_label_depths(data: Data) -> Int64Array:
    """Return the number of actions that precede each label of `data`."""
    lengths = np.diff(data.offsets)
    if isinstance(data, Sample):
        return lengths
    return np.arange(1, data.n_steps + 1) - data.offsets[:-1].repeat(lengths)


def limit_steps(data: Data, max_steps: int, rng: np.random.Generator) -> Data:
    """Return `data`, or a random subset of its words with about `max_steps` steps."""
    if data.n_steps <= max_steps:
        return data
    order = rng.permutation(len(data))
    return data.take(order[: np.searchsorted(np.diff(data.offsets)[order].cumsum(), max_steps) + 1])


class Comparison:
    """The outputs of a model on a result of `label_words`: one per word, or per step of traces."""

    def __init__(self, network: RecurrentModel, model: Machine, data: Data) -> None:
        self.data = data
        targets, outputs, initial_label = network.encode_model(model)
        self._n_labels = len(network.labels)
        transitions = transition_table.trace_transitions(
            targets, data.action_codes, data.offsets, 0
        )
        if isinstance(data, Sample):
            is_nonempty = np.diff(data.offsets) > 0
            predictions = np.full(len(data), initial_label, np.int32)
            predictions[is_nonempty] = outputs.ravel()[
                transitions[data.offsets[1:][is_nonempty] - 1]
            ]
        else:
            predictions = outputs.ravel()[transitions]
        self.is_error: BoolArray = predictions != data.observation_codes
        self.n_errors = int(np.count_nonzero(self.is_error))

    def count_labels(self) -> Int64Array:
        """Return the numbers of matched outputs and of all outputs for each network label."""
        labels = self.data.observation_codes
        subsets = labels[~self.is_error], labels
        return np.array([np.bincount(subset, minlength=self._n_labels) for subset in subsets])

    def find_counterexample(self) -> Int32Array | None:
        """Return the shortest word with an error, or None."""
        if not self.n_errors:
            return None
        offsets = self.data.offsets
        indices = np.flatnonzero(self.is_error)
        if isinstance(self.data, Sample):
            starts, ends = offsets[indices], offsets[indices + 1]
        else:
            starts, ends = offsets[np.searchsorted(offsets, indices, side="right") - 1], indices + 1
        shortest = np.argmin(ends - starts)
        return self.data.action_codes[starts[shortest] : ends[shortest]]

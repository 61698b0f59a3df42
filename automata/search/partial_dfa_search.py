"""The search for a partial DFA, and the held-out test that compares it with other classifiers.

A partial DFA is fitted to the positive words, so it can be longer than the labels that it
predicts. Its code of the labels is therefore prequential (Dawid, 1984): the words are split into
blocks, and each block's labels are coded with the model that was fitted to the blocks before it.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from automata.data import Sample
from automata.data.prefix_tree import build_nodes
from automata.machines import DFA, Machine
from automata.machines.moore import has_boolean_labels
from automata.runtime.arrays import BoolArray, Int64Array
from automata.runtime.budget import Cancelled
from automata.runtime.errors import LimitError
from automata.search.candidate import Candidate
from automata.search.description_length import (
    compute_baseline_bits,
    compute_machine_bits,
    count_pairs,
    fit_count_code,
)
from automata.search.mdl import count_errors
from automata.search.partial_dfa_fit import PartialDFA, TrainingSet, fit_partial_dfas
from automata.search.request import Request
from automata.search.schedule import StopReason

_MAX_SYMBOLS = 256
_MIN_WORDS_PER_LABEL = 20
# A ratio is the length of some labels with a model, divided by their length with no model.
# A consistent model with a lower ratio than this is kept with no search.
_MIN_CONSISTENT_RATIO = 0.2
_MAX_HELD_OUT_RATIO = 0.9
# A partial DFA wins outright below this fraction of the consistent model's ratio, or of 1.
_CLEAR_WIN_FACTOR = 0.6
# Below this held-out ratio, one round suffices for the next fit.
_SINGLE_ROUND_RATIO = 0.2
# Random labels save this many bits with a probability of at most 2 ** -8.
_MIN_SAVED_BITS = 8
# Random walks have lengths with at least this coefficient of variation, and a second-order Markov
# chain codes their symbols in at most this fraction of the bits of independent symbols.
_MIN_LENGTH_VARIATION = 0.25
_MAX_MARKOV_RATIO = 0.99
_N_BLOCKS = 3
_N_ROUNDS = 3
# The union of the rounds' models is larger than the best one, so it must save these held-out bits.
_MIN_UNION_SAVED_BITS = 4
_MAX_UNION_STATES = 2_000


class PartialDFAOutcome(NamedTuple):
    """The outcome of `search_partial_dfa`."""

    #: None unless a partial DFA predicts held-out labels.
    candidate: Candidate | None = None
    #: Whether it predicts so well that no further search is needed.
    is_clear_winner: bool = False
    #: None unless the search was cancelled.
    stop_reason: StopReason | None = None


def search_partial_dfa(
    request: Request, consistent_candidates: Iterable[Candidate]
) -> PartialDFAOutcome:
    """Return a partial DFA of consistent data, if it predicts better than the other candidates."""
    consistent_candidates = list(consistent_candidates)
    if any(candidate.proved_minimal for candidate in consistent_candidates):
        return PartialDFAOutcome()
    if (words := _shuffle_distinct_words(request)) is None:
        return PartialDFAOutcome()
    baseline_bits = compute_baseline_bits(np.bincount(words.is_positive))
    models = (candidate.model for candidate in consistent_candidates)
    lengths = [compute_machine_bits(model) for model in models if isinstance(model, Machine)]
    consistent_ratio = min([baseline_bits, *lengths]) / baseline_bits
    if consistent_ratio < _MIN_CONSISTENT_RATIO:
        return PartialDFAOutcome()
    if not resembles_random_walks(words.sample.take(words.is_positive)):
        return PartialDFAOutcome()
    try:
        return _search_blocks(request, words, baseline_bits, consistent_ratio)
    except Cancelled as cancelled:
        return PartialDFAOutcome(stop_reason=cancelled.reason)


def resembles_random_walks(words: Sample) -> bool:
    """Test whether `words` have dispersed lengths, and symbols that depend on their context."""
    lengths, n_symbols = np.diff(words.offsets), len(words.actions)
    if lengths.std() <= _MIN_LENGTH_VARIATION * lengths.mean():
        return False
    symbols = words.action_codes
    positions = np.arange(len(symbols)) - np.repeat(words.offsets[:-1], lengths)
    symbol_counts = np.bincount(symbols, minlength=n_symbols)
    max_bits = _MAX_MARKOV_RATIO * compute_baseline_bits(symbol_counts[symbol_counts > 0])
    contexts = np.zeros(len(symbols), np.int64)
    for lag in (1, 2):
        previous = np.where(positions >= lag, np.roll(symbols, lag), n_symbols)
        contexts = contexts * (n_symbols + 1) + previous
        groups, successors, counts = count_pairs(contexts, symbols)
        if fit_count_code(groups, counts, symbol_counts[successors] / len(symbols)).bits < max_bits:
            return True
    return False


def _shuffle_distinct_words(request: Request) -> TrainingSet | None:
    """Return the distinct words in random order, or None if a partial DFA does not apply."""
    data = request.data
    if not isinstance(data, Sample) or "dfa" not in request.names:
        return None
    if not has_boolean_labels(data.labels) or len(data.actions) > _MAX_SYMBOLS:
        return None
    indices = np.unique(build_nodes(data)[2], return_index=True)[1]
    sample = data.take(np.random.default_rng(request.seed).permutation(indices))
    is_positive = np.array(list(sample.labels), bool)[sample.observation_codes]
    if np.bincount(is_positive, minlength=2).min() < _MIN_WORDS_PER_LABEL:
        return None
    return TrainingSet(sample, is_positive)


def _search_blocks(
    request: Request, words: TrainingSet, baseline_bits: float, consistent_ratio: float
) -> PartialDFAOutcome:
    rng = np.random.default_rng(request.seed)
    fit_models = partial(fit_partial_dfas, effort=request.effort, rng=rng, budget=request.budget)
    start, n_rounds = None, _N_ROUNDS
    blocks = np.arange(len(words.sample)) * _N_BLOCKS // len(words.sample)
    if not words.is_positive[blocks == 0].any():
        return PartialDFAOutcome()
    # Held-out words by prediction and label.
    confusion = np.zeros((2, 2), np.int64)
    for block in range(1, _N_BLOCKS):
        is_training, is_held_out = blocks < block, blocks == block
        training = TrainingSet(words.sample.take(is_training), words.is_positive[is_training])
        fits = fit_models(training, start, n_rounds)
        start = model = fits[0].model
        union = _build_union(fits, training)
        block_confusion = _count_confusion(model, words, is_held_out)
        union_confusion = _count_confusion(union, words, is_held_out)
        saved_bits = _compute_label_bits(block_confusion) - _compute_label_bits(union_confusion)
        if use_union := saved_bits >= _MIN_UNION_SAVED_BITS:
            model, block_confusion = union, union_confusion
        confusion += block_confusion
        ratio = _compute_label_bits(block_confusion) / compute_baseline_bits(block_confusion.sum(0))
        n_rounds = 1 if ratio < _SINGLE_ROUND_RATIO else _N_ROUNDS

    # The labels of the first block, and one bit for each choice between a model and a union.
    first_counts = np.bincount(words.is_positive[blocks == 0], minlength=2)
    model_bits = compute_baseline_bits(first_counts) + _N_BLOCKS - 1
    data_bits = _compute_label_bits(confusion)
    is_significant = model_bits + data_bits + _MIN_SAVED_BITS <= baseline_bits
    if not is_significant or ratio >= min(_MAX_HELD_OUT_RATIO, consistent_ratio):
        return PartialDFAOutcome()
    stop_reason: StopReason | None = None
    try:
        fits = fit_models(words, start, n_rounds)
        model = _build_union(fits, words) if use_union else fits[0].model
    except Cancelled as cancelled:
        stop_reason = cancelled.reason
    model = model.with_support(request.data)
    candidate = Candidate(model, 0, count_errors(model, request.data), model_bits, data_bits)
    return PartialDFAOutcome(candidate, ratio < _CLEAR_WIN_FACTOR * consistent_ratio, stop_reason)


def _build_union(fits: list[PartialDFA], words: TrainingSet) -> DFA:
    """Return the union of the first model and the others that have about as few errors.

    Most held-out errors of a partial DFA are rejections, so one vote suffices to accept a word.
    """
    union = fits[0].model
    max_errors = count_errors(union, words.sample) + 1
    for model in (fit.model for fit in fits[1:]):
        if count_errors(model, words.sample) <= max_errors:
            with suppress(LimitError):
                union = union.union(model, max_size=_MAX_UNION_STATES)
    return union


def _count_confusion(model: DFA, words: TrainingSet, is_tested: BoolArray) -> Int64Array:
    predictions = model.classify_codes(words.sample.action_codes, words.sample.offsets)
    return np.bincount((2 * predictions + words.is_positive)[is_tested], minlength=4).reshape(2, 2)


def _compute_label_bits(confusion: Int64Array) -> float:
    return sum(map(compute_baseline_bits, confusion))

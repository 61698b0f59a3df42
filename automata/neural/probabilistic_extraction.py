"""Extraction of a probabilistic automaton from a language model."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_to_json
from automata.neural.prediction_cache import PredictionCache, Predictor, QueryLimitReached
from automata.neural.prediction_learner import Hypothesis, PredictionLearner
from automata.neural.prediction_sample import PredictionSample
from automata.runtime import limits
from automata.runtime.arrays import NONE, Float64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, LimitError, format_count, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float, check_int, check_random_state
from automata.stochastic import END, ProbabilisticAutomaton, SequenceModel
from automata.stochastic.backoff_transitions import BackoffTransitions

_DEFAULT_MAX_QUERIES = 500_000
_DEFAULT_MAX_CACHED_VALUES = 50_000_000
_MIN_QUERIES = 100
_MAX_SAMPLE_PREFIXES = 20_000


@pickle_as_record(
    "neural.probabilistic_extraction",
    "model tolerance mean_error max_error worst_prefix n_queries stopped_by",
)
@dataclass(frozen=True, eq=False)
class ProbabilisticExtraction:
    """The result of `extract_probabilistic`.

    An error is the total variation distance between the two next-symbol distributions after a
    prefix. Errors are measured on a held-out sample from the language model, and are no proof.

    Attributes
    ----------
    model
        The automaton.
    tolerance
        The requested tolerance.
    mean_error, max_error
        The mean and the maximum of the errors.
    worst_prefix
        The prefix with the error `max_error`.
    n_queries
        The number of distinct prefixes that were queried.
    stopped_by
        ``"max_states"``, ``"max_queries"``, ``"timeout"`` or ``"interrupt"``; None if the search
        ended by itself.
    """

    model: ProbabilisticAutomaton
    tolerance: float
    mean_error: float
    max_error: float
    worst_prefix: tuple[Symbol, ...]
    n_queries: int
    stopped_by: str | None

    @property
    def within_tolerance(self) -> bool:
        """Whether `mean_error` is at most `tolerance`, up to rounding."""
        return self.mean_error <= self.tolerance + 1e-6

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON values, without the automaton."""
        return {
            "size": self.model.size,
            "tolerance": self.tolerance,
            "within_tolerance": self.within_tolerance,
            "mean_error": self.mean_error,
            "max_error": self.max_error,
            "worst_prefix": list(map(symbol_to_json, self.worst_prefix)),
            "n_queries": self.n_queries,
            "stopped_by": self.stopped_by,
        }

    def __str__(self) -> str:
        relation = "within" if self.within_tolerance else "ABOVE"
        stop_text = "" if self.stopped_by is None else f"; stopped by {self.stopped_by}"
        return (
            f"probabilistic automaton with {format_count(self.model.size, 'state')}, from "
            f"{self.n_queries:,} queries{stop_text}\n"
            f"mean error {self.mean_error:.4f} on held-out prefixes, {relation} the tolerance "
            f"{self.tolerance:g}\n"
            f"largest error {self.max_error:.4f}, after {truncate_repr(self.worst_prefix)}"
        )

    def __repr__(self) -> str:
        note = "" if self.within_tolerance else ", above the tolerance"
        return (
            f"<ProbabilisticExtraction: {format_count(self.model.size, 'state')}, mean error "
            f"{self.mean_error:.4f}{note}>"
        )


def extract_probabilistic(
    predict_next: Predictor | SequenceModel,
    alphabet: Iterable[Symbol] | None = None,
    tolerance: float = 0.05,
    *,
    max_states: int = 500,
    max_queries: int | None = None,
    max_length: int = 100,
    batch_size: int = 256,
    timeout: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> ProbabilisticExtraction:
    """Learn a probabilistic automaton by querying a language model.

    Parameters
    ----------
    predict_next
        A function from a list of prefixes, which are tuples of symbols, to an array with one row
        per prefix: the probability of each symbol of `alphabet`, and then of the end. No prefix is
        queried twice, or if it has probability 0. Alternatively, a `LanguageModel` or any other
        stochastic model of symbols.
    alphabet
        The symbols, in the order of the columns. Omit it for a model.
    tolerance
        A total variation distance between next-symbol distributions. States are added until the
        mean error is within it. Beyond that, a state must differ from the others by more than
        `tolerance`, and remove a substantial part of the remaining error.
    max_states
        The maximum number of states.
    max_queries
        The maximum number of prefixes to query. By default 500,000, or fewer for over 100 symbols.
    max_length
        The length at which sampled sequences are truncated.
    batch_size
        The maximum number of prefixes in one call of `predict_next`.
    seed
        The seed of the sampled sequences.
    timeout, stop, progress
        As for `infer`. After `timeout` or `stop`, the best automaton so far is returned.

    Returns
    -------
    ProbabilisticExtraction
        The automaton as `model`, with its error on held-out prefixes.

    Raises
    ------
    AutomataError
        If an argument is invalid, or `predict_next` does not return distributions.
    LimitError
        If `timeout` or `stop` ends the call before the sequences are sampled.

    Examples
    --------
    >>> def predict_next(prefixes):
    ...     rows = [0.8, 0.1, 0.1], [0.2, 0.7, 0.1]
    ...     return [rows[prefix.count("a") % 2] for prefix in prefixes]
    >>> extract_probabilistic(predict_next, "ab")
    <ProbabilisticExtraction: 2 states, mean error 0.0000>
    """
    predictor, symbols = _resolve_predictor(predict_next, alphabet)
    tolerance = check_float("tolerance", tolerance, 0, 1)
    max_states = check_int("max_states", max_states, 1)
    max_length = check_int("max_length", max_length, 1)
    batch_size = check_int("batch_size", batch_size, 1)
    width = len(symbols) + 1
    if max_queries is None:
        max_queries = min(_DEFAULT_MAX_QUERIES, _DEFAULT_MAX_CACHED_VALUES // width)
    max_queries = check_int(
        "max_queries", max_queries, _MIN_QUERIES, limits.MAX_TABLE_ENTRIES // width
    )
    rng = check_random_state(seed)
    n_prefixes = min(_MAX_SAMPLE_PREFIXES, max_queries // 2)
    with Budget(timeout, stop, progress) as budget:
        try:
            cache = PredictionCache(
                predictor, symbols, batch_size, max_queries, budget.check_cancelled
            )
            held_out = PredictionSample(cache, n_prefixes // 4, max_length, rng)
            sample = PredictionSample(cache, n_prefixes, max_length, rng)
        except Cancelled as error:
            raise LimitError(
                f"stopped by {error.reason} while sampling sequences, before any automaton was "
                f"built; a lower max_queries gives a smaller sample"
            ) from None
        learner = PredictionLearner(cache, sample, tolerance, budget)
        stopped_by: str | None = "max_queries"
        try:
            with suppress(QueryLimitReached):
                stopped_by = None if learner.grow_table(max_states) else "max_states"
            learner.simplify_best()
        except Cancelled as error:
            stopped_by = error.reason
    distributions = learner.build_distributions()
    errors = held_out.compute_errors(held_out.trace_states(learner.best.targets), distributions)
    return ProbabilisticExtraction(
        _build_automaton(symbols, learner.best, distributions),
        tolerance,
        float(held_out.weights @ errors),
        float(errors.max()),
        cache.prefixes[held_out.nodes[errors.argmax()]],
        len(cache),
        stopped_by,
    )


def _resolve_predictor(
    source: Predictor | SequenceModel, alphabet: Iterable[Symbol] | None
) -> tuple[Predictor, Alphabet]:
    predictor: Predictor
    if isinstance(source, SequenceModel):
        symbols, predictor = source.signature.symbols, source.predict_batch
        if alphabet is not None and set(Alphabet(alphabet, "symbol")) != set(symbols):
            raise AutomataError("alphabet differs from the symbols of the model; omit it")
    elif not callable(source):
        raise AutomataError(
            f"predict_next must be a function of a list of prefixes, or a stochastic model, not "
            f"{truncate_repr(source)}; for a network that classifies, use extract"
        )
    elif not isinstance(alphabet, Iterable) or isinstance(alphabet, set | frozenset):
        raise AutomataError("alphabet must list the symbols in the order of predict_next's columns")
    else:
        columns = list(alphabet)
        predictor, symbols = source, Alphabet(columns, "symbol")
        if len(symbols) < len(columns):
            raise AutomataError(f"alphabet has repeated symbols: {truncate_repr(columns)}")
        if not symbols or END in symbols:
            raise AutomataError("alphabet must have at least one symbol, and must not include END")
    if len(symbols) > limits.MAX_QUERIED_SYMBOLS:
        raise LimitError(
            f"{len(symbols):,} symbols exceed the limit MAX_QUERIED_SYMBOLS="
            f"{limits.MAX_QUERIED_SYMBOLS:,}; restrict the model to a subset of its vocabulary"
        )
    return predictor, symbols


def _build_automaton(
    symbols: Alphabet, hypothesis: Hypothesis, distributions: Float64Array
) -> ProbabilisticAutomaton:
    states = hypothesis.states
    indices = np.zeros(len(hypothesis.targets), np.int32)
    indices[states] = np.arange(len(states))
    probabilities = distributions[states]
    targets = np.column_stack([indices[hypothesis.targets[states]], indices[states]])
    sources, labels = np.nonzero(probabilities)
    transitions = BackoffTransitions(
        symbols,
        Alphabet((), "action"),
        bool(probabilities[:, -1].any()),
        0,
        np.searchsorted(sources, np.arange(len(states) + 1)),
        labels.astype(np.int32),
        targets[sources, labels],
        probabilities[sources, labels],
        np.zeros((len(states), 1)),
        np.full(len(states), NONE, np.int32),
    )
    return ProbabilisticAutomaton.from_transitions(transitions)

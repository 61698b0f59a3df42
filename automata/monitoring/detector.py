"""`AnomalyDetector`: an outlier detector for episodes, which is fitted on normal ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from automata.data import Alphabet, ReadOptions, Sample, Traces
from automata.draw import Drawable
from automata.draw.subgraph import Graph
from automata.machines.validation import check_int_table
from automata.monitoring.calibration import CHECK_TYPES, CalibratedChecks, fit_checks
from automata.monitoring.checks.base import COUNT_BOUND, Events
from automata.monitoring.checks.order import OrderCheck
from automata.monitoring.detector_input import EventLog
from automata.monitoring.explanation import Explanation, explain_episode
from automata.monitoring.stream import EventStream
from automata.runtime import limits
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.errors import (
    AutomataError,
    LimitError,
    format_count,
    format_values,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import export_array, pickle_as_state
from automata.runtime.sklearn_tags import create_sklearn_tags
from automata.runtime.validation import check_float, check_int, check_positive, check_random_state
from automata.stochastic import ProbabilisticAutomaton, serialization
from automata.stochastic.batches import Sequences
from automata.stochastic.estimator import Estimator
from automata.stochastic.validation import check_finite_array

_MIN_EPISODES = 3


@dataclass(frozen=True)
class _FittedDetector:
    symbols: Alphabet
    model: CalibratedChecks
    n_episodes: int
    outliers: Int64Array
    read_options: ReadOptions | None


@pickle_as_state("monitoring.anomaly_detector")
class AnomalyDetector(DictEqualityMixin, Estimator, Drawable):
    """An outlier detector for episodes, with scikit-learn's conventions.

    It checks the order of events with an automaton and with rules on pairs of events, their counts
    with bounds and linear invariants, and their durations if the data has timestamps. The threshold
    is set by cross-validation on the training episodes.

    Parameters
    ----------
    false_positive_rate
        The target for the fraction of normal episodes that are reported. A rate below 1 / n cannot
        be verified on n training episodes, and its threshold is extrapolated.
    contamination
        The highest fraction of the training episodes that may be excluded as anomalies. ``"auto"``
        excludes up to 5%, but only outliers that rare normal behaviour does not explain.
    durations
        Whether to check the time between events, if the training data has timestamps.
    seed
        The random seed of the cross-validation.

    Examples
    --------
    >>> detector = AnomalyDetector().fit(["abc", "abbc"] * 50)
    >>> detector.predict(["abbc", "acb", "ab"]).tolist()
    [1, -1, -1]
    """

    representation: ClassVar[str] = "anomaly_detector"

    def __init__(
        self,
        false_positive_rate: float = 0.001,
        *,
        contamination: float | str = "auto",
        durations: bool = True,
        seed: int = 0,
    ) -> None:
        self.false_positive_rate = false_positive_rate
        self.contamination = contamination
        self.durations = durations
        self.seed = seed

    def fit(self, sequences: Sequences, y: object = None) -> Self:
        """Learn the rules of normal episodes, and the threshold.

        Parameters
        ----------
        sequences
            A list of sequences of symbols, `Traces`, or a `Sample` with one label.
        y
            Ignored; scikit-learn passes it.

        Returns
        -------
        self
            The fitted detector.

        Raises
        ------
        AutomataError
            If a parameter is invalid, or there are fewer than 3 episodes with events.
        """
        rate = check_positive("false_positive_rate", self.false_positive_rate, 0.25)
        contamination = None
        if not (isinstance(self.contamination, str) and self.contamination == "auto"):
            contamination = check_float(
                'contamination, unless "auto",', self.contamination, 0, 0.25
            )
        rng = check_random_state(self.seed)
        if isinstance(sequences, Sample) and len(np.unique(sequences.observation_codes)) > 1:
            raise AutomataError(
                f"the episodes have the labels {format_values(sequences.labels)}, but a detector "
                f"is fitted on normal episodes only; select them with take"
            )
        log = EventLog.from_sequences(sequences)
        if (n_episodes := np.count_nonzero(np.diff(log.offsets))) < _MIN_EPISODES:
            raise AutomataError(
                f"a detector needs at least {_MIN_EPISODES} non-empty episodes to set its "
                f"threshold, not {n_episodes}; split a long log into episodes, by id or by time"
            )
        symbols = log.rank_symbols()
        if any(isinstance(symbol, float) and not symbol.is_integer() for symbol in symbols):
            raise AutomataError(
                "sequences holds real numbers, not symbols; convert them with series.Tokenizer"
            )
        if len(symbols) > limits.MAX_LEARNED_SYMBOLS:
            raise LimitError(
                f"{len(symbols):,} distinct events are over the limit of "
                f"{limits.MAX_LEARNED_SYMBOLS:,}; templates=True removes ids from messages"
            )
        events = log.encode(symbols)
        if not self.durations or (events.gaps is not None and np.isnan(events.gaps).all()):
            events = Events(events.labels, events.offsets, events.end_label)
        model, outliers = fit_checks(events, rate, contamination, rng)
        read_options = sequences.read_options if isinstance(sequences, Traces | Sample) else None
        self._fitted = _FittedDetector(symbols, model, len(events), outliers, read_options)
        return self

    def score_samples(self, sequences: Sequences) -> Float64Array:
        """Return the negative anomaly score of each episode: the lower, the more abnormal."""
        events = self._read_log(sequences).encode(self.symbols_)
        return -self._detector.model.score_episodes(events)

    def decision_function(self, sequences: Sequences) -> Float64Array:
        """Return ``score_samples(sequences) - offset_``, which is negative for an anomaly."""
        return self.score_samples(sequences) - self.offset_

    def predict(self, sequences: Sequences) -> Int64Array:
        """Return -1 for each anomalous episode, and 1 for each normal one."""
        return np.where(self.decision_function(sequences) < 0, -1, 1)

    def fit_predict(self, sequences: Sequences, y: object = None) -> Int64Array:
        """Fit the detector, and return its predictions for the training episodes."""
        if isinstance(sequences, Iterator):
            sequences = list(sequences)
        return self.fit(sequences).predict(sequences)

    def explain(self, sequence: Iterable[Any], timestamps: Any = None) -> Explanation:
        """Return the verdict on one episode, with the rules that it violates.

        Parameters
        ----------
        sequence
            A sequence of symbols, or a data set with one episode, such as ``data.take([index])``,
            which keeps its timestamps.
        timestamps
            The time of each symbol, as seconds or datetimes.

        Returns
        -------
        Explanation
            The score and the violations.
        """
        if not isinstance(sequence, Traces | Sample):
            word = self._remove_label(sequence)
            if isinstance(word, str) and len(word) > 1 and word in self.symbols_:
                word = [word]
            sequence = Sample([(word, True)], timestamps=timestamps)
        elif len(sequence) != 1 or timestamps is not None:
            raise AutomataError(
                "explain takes one episode, with its own timestamps; use data.take([index]), or "
                "explain_all(data)"
            )
        return self.explain_all(sequence)[0]

    def explain_all(self, sequences: Sequences) -> list[Explanation]:
        """Return the result of `explain` for each episode."""
        fitted = self._detector
        log = self._read_log(sequences)
        events = log.encode(fitted.symbols)
        threshold = fitted.model.threshold
        has_durations = events.gaps is not None and "duration" in self.checks_
        cache: dict[object, Explanation] = {}
        explanations = []
        for index, score in enumerate(fitted.model.score_episodes(events).tolist()):
            if score <= threshold:
                explanations.append(Explanation(score, threshold, ()))
                continue
            word = log.get_word(index)
            if (key := index if has_durations else tuple(word)) not in cache:
                episode = events.slice(index, index + 1)
                cache[key] = explain_episode(fitted.model, fitted.symbols, episode, word)
            explanations.append(cache[key])
        return explanations

    def to_networkx(self) -> Graph:
        """Return the graph of `automaton_`, which is also the detector's diagram."""
        return self.automaton_.to_networkx()

    def create_stream(self) -> EventStream:
        """Return a stream, which checks the interleaved events of a live log as they arrive."""
        return EventStream(self._detector.model, self.symbols_, self.read_options_)

    @property
    def offset_(self) -> float:
        """The lowest value of `score_samples` for a normal episode."""
        return -self._detector.model.threshold

    @property
    def automaton_(self) -> ProbabilisticAutomaton:
        """The model of the order of normal events."""
        for check in self._detector.model.checks:
            if isinstance(check, OrderCheck):
                transitions = replace(check.transitions, symbols=self.symbols_)
                return ProbabilisticAutomaton.from_transitions(transitions)
        raise AutomataError("this detector has no order check")

    @property
    def symbols_(self) -> Alphabet:
        """The events of the training data, the most frequent first."""
        return self._detector.symbols

    @property
    def checks_(self) -> tuple[str, ...]:
        """The names of the checks in use."""
        return tuple(check.name for check in self._detector.model.checks)

    @property
    def n_episodes_(self) -> int:
        """The number of training episodes, including `outliers_`."""
        return self._detector.n_episodes

    @property
    def outliers_(self) -> Int64Array:
        """The indices of the training episodes that were excluded as anomalies."""
        return self._detector.outliers.copy()

    @property
    def read_options_(self) -> ReadOptions | None:
        """The options that read the training data; pass them to `read_data` for a new log."""
        return self._detector.read_options

    @property
    def _detector(self) -> _FittedDetector:
        fitted: _FittedDetector = self._get_fitted()
        return fitted

    def _read_log(self, sequences: Sequences) -> EventLog:
        symbols = self.symbols_
        if isinstance(sequences, Iterator):
            sequences = list(sequences)
        if isinstance(sequences, list | tuple) and sequences:
            if isinstance(first := sequences[0], str) and len(first) > 1 and first in symbols:
                raise AutomataError(
                    f"{truncate_repr(first)} is an event, not a sequence; give a list of "
                    f"sequences, even when there is only one"
                )
            if self._remove_label(first) is not first:
                sequences = Sample(sequences)
        return EventLog.from_sequences(sequences)

    def _remove_label(self, sequence: Any) -> Any:
        """Return the word of a (word, label) item of a `Sample`, and any other sequence as is."""
        match sequence:
            case tuple((tuple() as word, label)) if not isinstance(label, tuple):
                return sequence if word in self.symbols_ else word
        return sequence

    def _format_summary(self) -> str:
        return (
            f"{format_count(self.n_episodes_, 'episode')}, "
            f"{format_count(len(self.symbols_), 'symbol')}, threshold {-self.offset_:.1f}"
        )

    def __sklearn_tags__(self) -> Any:
        return create_sklearn_tags("outlier_detector")

    def to_dict(self) -> dict[str, Any]:
        fitted = self._detector
        options = fitted.read_options
        return {
            "parameters": self._serialize_params(),
            "symbols": serialization.symbols_to_json(fitted.symbols),
            "n_episodes": fitted.n_episodes,
            "outliers": export_array(fitted.outliers),
            "read_options": options.to_dict() if options and options.is_serializable else None,
            "threshold": fitted.model.threshold,
            "baselines": export_array(fitted.model.baselines),
            "checks": {check.name: check.to_dict() for check in fitted.model.checks},
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        with wrap_field_errors():
            detector = cls._from_saved_params(fields["parameters"])
            symbols = Alphabet(serialization.symbols_from_json(fields["symbols"]))
            types = {check_type.name: check_type for check_type in CHECK_TYPES}
            names = list(fields["checks"])
            if not (symbols and names and set(names) <= types.keys()):
                raise AutomataError(
                    f"a detector needs symbols, and checks among {format_values(types)}; this one "
                    f"has the checks {format_values(names)}"
                )
            model = CalibratedChecks(
                tuple(
                    types[name].from_dict(fields["checks"][name], len(symbols)) for name in names
                ),
                check_finite_array("baselines", fields["baselines"], (len(names),)),
                check_float("threshold", fields["threshold"]),
            )
            shape = (len(fields["outliers"]),)
            outliers = check_int_table(fields["outliers"], shape, 0, COUNT_BOUND, "outliers")
            options = fields["read_options"]
            detector._fitted = _FittedDetector(
                symbols,
                model,
                check_int("n_episodes", fields["n_episodes"]),
                outliers.astype(np.int64),
                None if options is None else ReadOptions.from_dict(options),
            )
        return detector

"""The interface of all stochastic sequence models."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.data.annotations import AnnotatedModel
from automata.draw import Drawable, picture
from automata.draw.subgraph import Graph
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_count, format_values, truncate_repr
from automata.runtime.limits import MAX_STEPS
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.validation import (
    check_float,
    check_int,
    check_random_state,
    require_steps_fit,
)
from automata.stochastic.batches import SequenceBatch, Sequences, create_batch, try_read_codes
lazy from automata.draw.render import Diagram

_MAX_STEPS_AHEAD = 1_000_000
DEFAULT_SAMPLE_LENGTH = 20
DEFAULT_MIN_PROBABILITY = 0.02


@pickle_as_record("stochastic.signature", "symbols actions n_values")
class Signature(NamedTuple):
    """The alphabets of a model's steps, which are empty if unused, and its vector dimension."""

    symbols: Alphabet
    actions: Alphabet
    n_values: int = 0


@pickle_as_record("stochastic.surprise", "sequence step log_probability")
class Surprise(NamedTuple):
    """The location and log probability of an unlikely step.

    Indices start at 0. A `step` equal to the sequence length denotes the end of the sequence.
    """

    sequence: int
    step: int
    log_probability: float


class SequenceModel(DictEqualityMixin, AnnotatedModel, Drawable):
    """A distribution over sequences, or over an episode's observations given its actions.

    Logarithms are natural. A step with an unknown symbol or action has a score of -inf.
    """

    representation: ClassVar[str]
    _allows_missing: ClassVar[bool] = False

    @property
    @abstractmethod
    def signature(self) -> Signature:
        """The symbol alphabet, the action alphabet, and the dimension of emitted vectors."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of states, or of dimensions."""

    def score(self, sequences: Sequences, y: object = None) -> float:
        """Return the total log-likelihood of the data.

        Parameters
        ----------
        sequences
            The data to score.
        y
            Ignored; scikit-learn passes it.
        """
        return float(self.score_samples(sequences).sum())

    def score_samples(self, sequences: Sequences) -> Float64Array:
        """Return the log-likelihood of each sequence in `sequences`."""
        batch, unknown_steps = self._read_for_scoring(sequences)
        totals = self._score_batch(batch)
        if len(unknown_steps):
            totals[np.searchsorted(batch.offsets, unknown_steps, side="right") - 1] = -np.inf
        return totals

    def score_steps(self, sequences: Sequences) -> list[Float64Array]:
        """Score each step of `sequences`, conditional on the preceding steps.

        Returns
        -------
        log_probabilities
            One array per sequence. If the model predicts sequence ends, each array has one more
            entry, for the end.
        """
        log_probabilities, offsets = self._score_flat(sequences)
        return [log_probabilities[start:end] for start, end in pairwise(offsets.tolist())]

    def least_likely(self, sequences: Sequences, n: int = 10) -> list[Surprise]:
        """Return the least likely steps, in increasing order of probability.

        Parameters
        ----------
        sequences
            The data to score.
        n
            The maximum number of steps. Consecutive steps of probability 0 count as one.
        """
        log_probabilities, offsets = self._score_flat(sequences)
        is_repeat = np.isneginf(log_probabilities) & np.isneginf(np.roll(log_probabilities, 1))
        is_repeat[offsets[offsets < len(log_probabilities)]] = False
        indices = np.flatnonzero(~is_repeat)
        indices = indices[
            np.argsort(log_probabilities[indices], kind="stable")[: check_int("n", n)]
        ]
        sequence_indices = np.searchsorted(offsets, indices, side="right") - 1
        columns = sequence_indices, indices - offsets[sequence_indices], log_probabilities[indices]
        return list(map(Surprise, *(column.tolist() for column in columns), strict=True))

    def sample(self, episodes: int = 100, length: int | None = None, *, seed: int = 0) -> Any:
        """Sample random sequences from the model.

        Parameters
        ----------
        episodes
            The number of sequences.
        length
            The maximum step count. By default a sequence runs to its end, or for 20 steps if the
            model has no ends.
        seed
            The random seed.

        Returns
        -------
        sequences
            A list of sequences. With actions, which are uniformly random, `Traces` if the steps are
            pairs of symbols.
        """
        return self._sample_batch(episodes, length, seed).to_data()

    def predict_next(
        self, history: Iterable[Any] = (), steps: int = 1, *, actions: Iterable[Symbol] = ()
    ) -> Any:
        """Predict a future observation.

        Parameters
        ----------
        history
            The steps observed so far.
        steps
            How many steps ahead to predict.
        actions
            For a model with actions, the next actions. The prediction is for the last one.

        Returns
        -------
        prediction
            A dict from symbols to probabilities, or a `Forecast` for vectors.

        Raises
        ------
        AutomataError
            If `history` has an unknown symbol or probability 0, or `actions` does not match the
            model.
        """
        tracker = self.tracker()
        tracker.extend(history)
        return tracker.predict_next(steps, actions=actions)

    def predict_batch(self, prefixes: Sequences) -> Float64Array:
        """Predict the next symbol after each of `prefixes`.

        Returns
        -------
        probabilities
            ``[prefix][symbol]`` in the order of ``signature.symbols``, with a last column for the
            end of the sequence. That column is 0 if the model has no ends.

        Raises
        ------
        AutomataError
            If the model has actions or emits vectors, or a prefix has probability 0.
        """
        symbols, actions, _ = self.signature
        if actions or not symbols:
            raise AutomataError(
                f"{self!r} has actions or emits vectors, but a model of symbols is required"
            )
        batch = self._read_batch(prefixes)
        require_known_symbols(batch)
        return self._predict_batch(batch)

    def _predict_batch(self, batch: SequenceBatch) -> Float64Array:
        steps, ends = self._score_batch_steps(batch)
        require_possible_steps(batch, steps)
        columns = []
        offsets = batch.offsets + np.arange(len(batch) + 1)
        for code in range(len(batch.symbols)):
            codes = np.insert(batch.codes, batch.offsets[1:], code)
            steps, _ = self._score_batch_steps(SequenceBatch(offsets, batch.symbols, codes))
            columns.append(steps[offsets[1:] - 1])
        columns.append(np.full(len(batch), -np.inf) if ends is None else ends)
        return np.exp(np.column_stack(columns))

    def tracker(self) -> Tracker:
        """Return an online filter that takes one step at a time."""
        return Tracker(self)

    def to_networkx(self) -> Graph:
        """Return a `networkx.MultiDiGraph` with a ``probability`` on each nonzero transition."""
        return self._build_graph(0.0)

    def to_graphviz(self, min_probability: float = DEFAULT_MIN_PROBABILITY, **view: Any) -> Diagram:
        """Return a diagram of the model as a `graphviz.Digraph`.

        Parameters
        ----------
        min_probability
            Hide less probable edges.
        **view
            The options of `draw.View`.
        """
        return picture(
            self._build_graph(check_float("min_probability", min_probability, 0, 1)), **view
        )

    def _format_counts(self, unit: str = "state") -> str:
        symbols, actions, n_values = self.signature
        counts = {unit: self.size, "action": len(actions)}
        counts["observation" if actions else "symbol"] = len(symbols)
        if not symbols:
            counts["dimension"] = n_values
        return ", ".join(format_count(count, noun) for noun, count in counts.items() if count)

    def _read_batch(self, sequences: Sequences) -> SequenceBatch:
        symbols, actions, n_values = self.signature
        # Integer symbols from 0 need neither an alphabet of their own nor recoding.
        if symbols and not actions and (batch := try_read_codes(sequences, symbols)) is not None:
            return batch
        batch = create_batch(sequences, bool(actions), not symbols, self._allows_missing)
        data_dimension = n_values if batch.values is None else batch.values.shape[1]
        if not symbols and batch.n_steps and data_dimension != n_values:
            if batch.n_observed_steps:
                raise AutomataError(
                    f"the model has {n_values} values per step, but the data has {data_dimension}"
                )
            batch = replace(batch, values=np.full((batch.n_steps, n_values), np.nan))
        batch = batch.recode_alphabets(symbols, actions)
        if batch.unknown and isinstance(sequences, list | tuple):
            _validate_string_sequences(sequences, symbols)
        return batch

    def _read_for_scoring(self, sequences: Sequences) -> tuple[SequenceBatch, Int64Array]:
        """Return the batch, and the steps at which a known action replaces an unknown one."""
        symbols, actions, _ = self.signature
        unknown_steps = np.zeros(0, np.int64)
        if not actions:
            return self._read_batch(sequences), unknown_steps
        batch = create_batch(sequences, True, not symbols, self._allows_missing)
        # An action that differs from a known one only in type stays an error.
        texts = set(map(str, actions))
        is_unknown = np.array(
            [action not in actions and str(action) not in texts for action in batch.actions], bool
        )
        if batch.action_codes is not None and is_unknown.any():
            unknown_steps = np.flatnonzero(is_unknown[batch.action_codes])
            retained = Alphabet([actions[0], *compress(batch.actions, ~is_unknown)], "action")
            codes = np.maximum(retained.lookup(batch.actions), 0)[batch.action_codes]
            batch = replace(batch, actions=retained, action_codes=codes)
            if symbols:
                # Mark the symbol as unknown too, so that the model recovers as after any unknown
                # symbol.
                codes = batch.codes.copy()
                codes[unknown_steps] = len(batch.symbols)
                extended = Alphabet([*batch.symbols, object()], batch.symbols.role)
                batch = replace(batch, symbols=extended, codes=codes)
        return self._read_batch(batch), unknown_steps

    def _score_flat(self, sequences: Sequences) -> tuple[Float64Array, Int64Array]:
        """Return the concatenated log probabilities of `score_steps`, and their offsets."""
        batch, unknown_steps = self._read_for_scoring(sequences)
        log_probabilities, ends = self._score_batch_steps(batch)
        offsets = batch.offsets
        log_probabilities[unknown_steps] = -np.inf
        if ends is None:
            return log_probabilities, offsets
        return np.insert(log_probabilities, offsets[1:], ends), offsets + np.arange(len(offsets))

    def _flag_unseen_steps(self, sequences: Sequences) -> BoolArray | None:
        """Flag the steps of `_score_flat` that have no transition, if the states are visible."""
        return None

    def _sample_batch(self, episodes: int, length: int | None, seed: int) -> SequenceBatch:
        length = DEFAULT_SAMPLE_LENGTH if length is None else length
        return self._generate_batch(*self._prepare_sampling(episodes, length, seed))

    def _prepare_sampling(
        self, episodes: int, length: int, seed: int
    ) -> tuple[Int64Array, Int32Array | None, np.random.Generator]:
        episodes = check_int("episodes", episodes, 0, MAX_STEPS)
        length = check_int("length", length, 0, MAX_STEPS)
        require_steps_fit(episodes * length)
        rng = check_random_state(seed)
        n_actions = len(self.signature.actions)
        actions = (
            rng.integers(n_actions, size=episodes * length, dtype=np.int32) if n_actions else None
        )
        return np.arange(episodes + 1) * length, actions, rng

    def _score_batch(self, batch: SequenceBatch) -> Float64Array:
        steps, ends = self._score_batch_steps(batch)
        totals = np.bincount(batch.sequence_indices, steps, len(batch)).astype(float)
        return totals if ends is None else totals + ends

    @abstractmethod
    def _score_batch_steps(self, batch: SequenceBatch) -> tuple[Float64Array, Float64Array | None]:
        """Return the log probability of each step and, if the model has ends, of each end."""

    @abstractmethod
    def _generate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> SequenceBatch:
        """Return sampled sequences with the given `offsets` and `actions`."""

    @abstractmethod
    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        """Filter one sequence; return the new filter state and the log probability of each step.

        `filter_state` is None at the start of a sequence.
        """

    def _advance_symbol(
        self, filter_state: Any, action_code: int, symbol_code: int
    ) -> tuple[Any, float] | None:
        """Like `_advance_filter`, for one step without a batch; None if that is not supported.

        `action_code` is 0 if the model has no actions.
        """
        return None

    @abstractmethod
    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        """Return the result of `predict_next`. Without actions, `actions` has a 0 for each step."""

    @abstractmethod
    def _export_filter_state(self, filter_state: Any) -> Any:
        """Return the value of `Tracker.state` for `filter_state`."""

    @abstractmethod
    def _build_graph(self, min_probability: float) -> Graph:
        """Return the graph of the nonzero transitions with at least `min_probability`."""


@pickle_as_state("stochastic.tracker")
class Tracker:
    """An online filter for one sequence, which uses constant memory.

    Attributes
    ----------
    log_likelihood
        The log-likelihood of the steps observed so far.
    """

    def __init__(self, model: SequenceModel) -> None:
        self.model = model
        self._has_actions = bool(model.signature.actions)
        self.reset()

    def reset(self) -> None:
        """Return to the start of a sequence."""
        self._filter_state: Any = None
        self.log_likelihood = 0.0

    @property
    def state(self) -> Any:
        """The belief over hidden states, an automaton's state, or a PSR's vector."""
        return self.model._export_filter_state(self._filter_state)

    def observe(self, *step: Any) -> float:
        """Update the filter with one step.

        Parameters
        ----------
        *step
            An observation, or an action and its observation.

        Returns
        -------
        log_probability
            The log probability of the step, given the preceding ones.

        Raises
        ------
        AutomataError
            If the step is unknown or has probability 0. The tracker is then unchanged.
        """
        if not self._has_actions and len(step) != 1:
            raise AutomataError(f"this model has no actions; give one observation, not {len(step)}")
        result = self._advance_known_step(step)
        if result is None or result[1] == -np.inf:
            # `extend` reads every other form of a step, and raises the errors.
            return self.extend([step] if self._has_actions else step)
        self._filter_state, log_probability = result
        self.log_likelihood += log_probability
        return log_probability

    def _advance_known_step(self, step: tuple[Any, ...]) -> tuple[Any, float] | None:
        symbols, actions, n_values = self.model.signature
        if n_values or len(step) != 1 + self._has_actions:
            return None
        try:
            action_code = actions.codes[step[0]] if self._has_actions else 0
            symbol_code = symbols.codes[step[-1]]
        except KeyError, TypeError:
            return None
        return self.model._advance_symbol(self._filter_state, action_code, symbol_code)

    def extend(self, steps: Iterable[Any]) -> float:
        """Update the filter with all of `steps`, and return their total log probability.

        Raises
        ------
        AutomataError
            If any step is unknown or has probability 0. The tracker is then unchanged.
        """
        batch = self.model._read_batch([steps])
        if not batch.n_steps:
            return 0.0
        require_known_symbols(batch)
        filter_state, log_probabilities = self.model._advance_filter(self._filter_state, batch)
        require_possible_steps(batch, log_probabilities)
        self._filter_state = filter_state
        total = float(log_probabilities.sum())
        self.log_likelihood += total
        return total

    def predict_next(self, steps: int = 1, *, actions: Iterable[Symbol] = ()) -> Any:
        """Predict the observation `steps` steps ahead, or that of the last of `actions`.

        The parameters and the result are those of `SequenceModel.predict_next`.
        """
        model_actions = self.model.signature.actions
        if isinstance(actions, str) and actions in model_actions:
            actions = [actions]
        if not model_actions and Alphabet(actions, "action"):
            raise AutomataError("this model has no actions; give steps=")
        codes = model_actions.encode(actions)
        steps = check_int("steps", steps, 1, _MAX_STEPS_AHEAD)
        if model_actions and (not len(codes) or steps not in (1, len(codes))):
            raise AutomataError("this model has actions; give actions=, with one for each step")
        return self.model._compute_forecast(
            self._filter_state, codes if model_actions else np.zeros(steps, np.int32)
        )

    def __repr__(self) -> str:
        return f"<Tracker of {self.model!r}: log-likelihood {self.log_likelihood:.6g}>"

    def _get_state(self) -> State:
        return {
            "model": self.model,
            "log_likelihood": self.log_likelihood,
            "memory": self._filter_state,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        tracker = cls(state["model"])
        tracker.log_likelihood = state["log_likelihood"]
        tracker._filter_state = state["memory"]
        return tracker


def require_known_symbols(batch: SequenceBatch) -> None:
    """Raise `AutomataError` at the first symbol of `batch` that is not in the model's alphabet."""
    if batch.unknown:
        step = int(batch.is_unknown.argmax())
        try:
            batch.symbols.code(batch.unknown[batch.codes[step] - len(batch.symbols)])
        except AutomataError as error:
            raise AutomataError(f"{batch.format_location(step)}: {error}") from None


def require_possible_steps(batch: SequenceBatch, log_steps: Float64Array) -> None:
    """Raise `AutomataError` at the first step of `batch` whose entry in `log_steps` is -inf."""
    if log_steps.min(initial=0) == -np.inf:
        step = int(log_steps.argmin())
        observation = (
            truncate_repr(batch.symbols[batch.codes[step]]) if batch.symbols else "this value"
        )
        raise AutomataError(
            f"{batch.format_location(step)}: {observation} is impossible here under this model"
        )


def _validate_string_sequences(sequences: Iterable[Any], symbols: Alphabet) -> None:
    """Reject a string as a sequence if no symbol is a character, since it would score -inf."""
    if any(isinstance(symbol, str) and len(symbol) == 1 for symbol in symbols):
        return
    for text in sequences:
        if isinstance(text, str) and text:
            raise AutomataError(
                f"{truncate_repr(text)} would be a sequence of characters, but the symbols are "
                f"{format_values(symbols)}; give a list of sequences, even when there is only one"
            )

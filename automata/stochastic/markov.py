"""Markov chains of any order with backoff smoothing, the baseline for other sequence models."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.draw.labels import format_symbol
from automata.machines.validation import check_int_table
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import wrap_field_errors
from automata.runtime.limits import MAX_MARKOV_ORDER
from automata.runtime.pickling import export_array, pickle_as_state
from automata.runtime.validation import check_float, check_random_state, require_table_fits
from automata.stochastic.backoff_transitions import BackoffTransitions, create_labelled_batch
from automata.stochastic.batches import SequenceBatch, Sequences
from automata.stochastic.estimator import Estimator
from automata.stochastic.model_selection import (
    list_candidate_sizes,
    select_size,
    split_train_validation,
)
from automata.stochastic.pdfa import ObservableStateModel, ProbabilisticAutomaton

_MAX_ORDER_FAILURES = 3


@dataclass(frozen=True)
class _ContextTree:
    transitions: BackoffTransitions
    #: For each state, the oldest label of its context, which its backoff state omits. NONE denotes
    #: the start of the sequence.
    oldest_labels: Int32Array
    order: int


@pickle_as_state("stochastic.markov_chain")
class MarkovChain(Estimator, ObservableStateModel):
    """An n-gram model, which backs off from a rare context to shorter ones.

    A state is the tuple of the last symbols. It is shorter at the start of a sequence, and after a
    context that does not occur in the data. Fitted to `Traces`, the model predicts observations
    from the last steps and the action.

    Parameters
    ----------
    order
        The context length; or an iterable of lengths, or ``"auto"``, to select from on held-out
        data.
    ends
        Whether to predict sequence ends too.
    smoothing
        The strength of the interpolation with the next shorter context; 0 gives relative
        frequencies.
    alphabet
        Symbols to declare, in this order, whether or not the data contains them.
    seed
        The random seed of the validation split.

    Examples
    --------
    >>> MarkovChain(2, smoothing=0).fit(["aabaab"]).predict_next("aa")
    {'a': 0.0, 'b': 1.0}
    """

    representation: ClassVar[str] = "markov_chain"

    def __init__(
        self,
        order: int | Iterable[int] | str = 1,
        *,
        ends: bool = False,
        smoothing: float = 1.0,
        alphabet: Iterable[Symbol] | None = None,
        seed: int = 0,
    ) -> None:
        self.order = order
        self.ends = ends
        self.smoothing = smoothing
        self.alphabet = alphabet
        self.seed = seed

    def fit(self, sequences: Sequences, y: object = None) -> Self:
        """Estimate the model from context counts.

        Parameters
        ----------
        sequences
            The training data.
        y
            Ignored; scikit-learn passes it.

        Returns
        -------
        self
            The fitted estimator.
        """
        orders = list_candidate_sizes("order", self.order, MAX_MARKOV_ORDER, min_size=0)
        batch = create_labelled_batch(sequences, self.alphabet, self.ends)[0]
        order = orders[0]
        scores = dict[int, float]()
        if len(orders) > 1:
            training, validation = split_train_validation(batch, check_random_state(self.seed))

            def score_order(order: int) -> Float64Array:
                transitions = self._fit_order(training, order).transitions
                return ProbabilisticAutomaton.from_transitions(transitions).score_samples(
                    validation
                )

            max_failures = _MAX_ORDER_FAILURES if isinstance(self.order, str) else np.inf
            order, scores = select_size(orders, score_order, max_failures)
        self._fitted = self._fit_order(batch, order)
        self.held_out_scores_ = scores
        return self

    @property
    def order_(self) -> int:
        return self._contexts.order

    @property
    def symbols_(self) -> Alphabet:
        return self.signature.symbols

    @property
    def _contexts(self) -> _ContextTree:
        contexts: _ContextTree = self._get_fitted()
        return contexts

    @property
    def _backoff_transitions(self) -> BackoffTransitions:
        return self._contexts.transitions

    def _fit_order(self, batch: SequenceBatch, order: int) -> _ContextTree:
        _, has_ends, labels, offsets = create_labelled_batch(batch, None, self.ends)
        n_labels = max(1, len(batch.actions)) * (len(batch.symbols) + has_ends)
        require_table_fits(len(labels), order + 1)
        rows, backoff_states, oldest_labels, start = _count_contexts(
            labels, offsets, n_labels, order
        )
        if has_ends:
            is_end = rows[:, 1] == len(batch.symbols)
            rows[is_end, 2] = rows[is_end, 0]
        smoothing = check_float("smoothing", self.smoothing, 0, 1e100)
        transitions = BackoffTransitions.from_counts(
            batch, has_ends, rows, backoff_states, start, smoothing
        )
        return _ContextTree(transitions, oldest_labels, order)

    def _get_state_name(self, state: int) -> tuple[Symbol, ...]:
        transitions = self._backoff_transitions
        oldest_labels = self._contexts.oldest_labels
        steps: list[Symbol] = []
        while transitions.backoff_states[state] != NONE:
            action, code = divmod(int(oldest_labels[state]), transitions.width)
            if oldest_labels[state] != NONE and code < len(transitions.symbols):
                symbol = transitions.symbols[code]
                steps.append(
                    (transitions.actions[action], symbol) if transitions.actions else symbol
                )
            state = transitions.backoff_states[state]
        return tuple(steps)

    def _format_state_label(self, state: int) -> str:
        steps: Any = self._get_state_name(state)
        if self._backoff_transitions.actions:
            texts = ["/".join(map(format_symbol, step)) for step in steps]
        else:
            texts = list(map(format_symbol, steps))
        return (" → " if any(" " in text for text in texts) else " ").join(texts) or "start"

    def _format_summary(self) -> str:
        return f"order {self.order_}, {self._format_counts()}"

    def to_dict(self) -> dict[str, Any]:
        contexts = self._contexts
        fields = {"parameters": self._serialize_params(), "order": contexts.order}
        return (
            fields
            | contexts.transitions.to_dict()
            | {"oldest": export_array(contexts.oldest_labels)}
        )

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        with wrap_field_errors():
            model = cls._from_saved_params(fields["parameters"])
            transitions = BackoffTransitions.from_dict(fields)
            shape = transitions.backoff_states.shape
            n_labels = transitions.backoff_weights.shape[1] * transitions.width
            oldest_labels = check_int_table(fields["oldest"], shape, NONE, n_labels, "oldest")
            model._fitted = _ContextTree(transitions, oldest_labels, int(fields["order"]))
        return model


def _count_contexts(
    labels: Int32Array, offsets: Int64Array, n_labels: int, order: int
) -> tuple[Int64Array, Int32Array, Int32Array, int]:
    """Return rows of (state, label, target, count), backoff states, oldest labels and the start.

    States are numbered in order of context length, and that numbering is reversed in the result.
    """
    # A position is before a step or at the end of a sequence. `previous_labels` is NONE at a start.
    previous_labels = np.insert(labels, offsets[:-1], NONE)
    lengths = np.diff(offsets) + 1
    depths = np.arange(len(previous_labels)) - np.repeat(
        offsets[:-1] + np.arange(len(lengths)), lengths
    )
    steps = np.flatnonzero(previous_labels != NONE) - 1
    states = np.zeros(len(previous_labels), np.int64)
    backoff_states = [np.array([NONE])]
    oldest_labels = [np.array([NONE])]
    row_blocks = []
    n_states = 1
    for length in range(order + 1):
        steps = steps[depths[steps] >= length - 1]
        keys, inverse = _factorize_keys(states[steps] * n_labels + previous_labels[steps + 1])
        positions = np.flatnonzero(depths >= length)
        if length < order and len(positions):
            older_labels = np.where(
                depths[positions] > length, previous_labels[positions - length], NONE
            )
            longer_contexts, context_indices = _factorize_keys(
                states[positions] * (n_labels + 1) + older_labels + 1
            )
            states[positions] = n_states + context_indices
            n_states += len(longer_contexts)
            backoff_states.append(longer_contexts // (n_labels + 1))
            oldest_labels.append(longer_contexts % (n_labels + 1) - 1)
        targets = np.zeros(len(keys), np.int64)
        targets[inverse] = states[steps + 1]
        counts = np.bincount(inverse, minlength=len(keys))
        row_blocks.append(np.column_stack([keys // n_labels, keys % n_labels, targets, counts]))
    unigram_rows = np.zeros((n_labels, 4), np.int64)
    unigram_rows[:, 1] = np.arange(n_labels)
    unigram_rows[row_blocks[0][:, 1]] = row_blocks[0]
    rows = np.concatenate([unigram_rows, *row_blocks[1:]])
    rows[:, ::2] = n_states - 1 - rows[:, ::2]
    reversed_backoff = np.concatenate(backoff_states)[::-1]
    return (
        rows[np.argsort(rows[:, 0], kind="stable")],
        np.where(reversed_backoff == NONE, NONE, n_states - 1 - reversed_backoff).astype(np.int32),
        np.concatenate(oldest_labels)[::-1].astype(np.int32),
        n_states - 1 - int(states[0]),
    )


def _factorize_keys(keys: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the sorted distinct `keys` and the inverse indices, without a sort for small keys."""
    if keys.max(initial=0) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.bincount(keys) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[keys]

"""The transitions of a probabilistic automaton with backoff smoothing, in CSR arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from automata._core.stochastic.backoff import BackoffAutomaton
from automata.data import Alphabet, Symbol, Traces
from automata.machines.validation import check_int_table
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import export_array
from automata.runtime.validation import check_int, require_table_fits
from automata.stochastic import serialization
from automata.stochastic.batches import SequenceBatch, Sequences, create_training_batch
from automata.stochastic.validation import SUM_TOLERANCE, check_finite_array


@dataclass(frozen=True, eq=False)
class BackoffTransitions:
    """Sparse transitions, interpolated with those of a backoff state.

    A label is ``action * width + symbol``. With `has_ends`, one extra symbol denotes the end. The
    probability of a label is that of the state's own transition, plus the state's backoff weight
    times the label's probability in its backoff state. The target is that of the first transition
    for the label along the backoff chain.
    """

    symbols: Alphabet
    actions: Alphabet
    has_ends: bool
    start: int
    #: State s has the transitions from ``offsets[s]`` to ``offsets[s + 1]``, sorted by label.
    offsets: Int64Array
    labels: Int32Array
    targets: Int32Array
    probabilities: Float64Array
    #: [state][action]
    backoff_weights: Float64Array
    #: For each state, a state with a higher index, or NONE.
    backoff_states: Int32Array
    #: For each transition, its training count; None if the model was not learned.
    counts: Int64Array | None = None

    @classmethod
    def from_counts(
        cls,
        batch: SequenceBatch,
        has_ends: bool,
        rows: NDArray[np.integer],
        backoff_states: Int32Array,
        start: int,
        smoothing: float,
    ) -> Self:
        """Estimate the probabilities from sorted `rows` of (state, label, target, count).

        The last state must have a transition for every label. The backoff weight of another state
        grows with its number of labels of count 1, as in the Good-Turing estimate (Good, 1953).
        """
        width = len(batch.symbols) + has_ends
        n_actions = max(1, len(batch.actions))
        states, labels, targets, counts = rows.T
        n_states = len(backoff_states)
        require_table_fits(n_states, n_actions)
        groups = states * np.int64(n_actions) + labels // width
        is_last = states == n_states - 1
        weights = counts + smoothing * is_last
        totals = np.bincount(groups, weights, n_states * n_actions)
        backoff_mass = smoothing * (1 + np.bincount(groups, counts == 1, n_states * n_actions))
        backoff_mass[totals == 0] = 1
        backoff_mass[-n_actions:] = 0
        totals = np.maximum(totals + backoff_mass, 1e-300)
        return cls(
            batch.symbols,
            batch.actions,
            has_ends,
            start,
            np.searchsorted(states, np.arange(n_states + 1)),
            labels.astype(np.int32),
            targets.astype(np.int32),
            weights / totals[groups],
            (backoff_mass / totals).reshape(n_states, n_actions),
            backoff_states.astype(np.int32),
            counts.astype(np.int64),
        )

    @property
    def width(self) -> int:
        return len(self.symbols) + self.has_ends

    @property
    def end_label(self) -> int:
        return len(self.symbols) if self.has_ends else NONE

    @property
    def sources(self) -> Int64Array:
        return np.repeat(np.arange(len(self.backoff_states)), np.diff(self.offsets))

    def follow_labels(
        self, labels: Int32Array, offsets: Int64Array, starts: ArrayLike | None = None
    ) -> tuple[Float64Array, Int32Array]:
        """Return the probability of each step, and the state after it."""
        states = np.full(len(offsets) - 1, self.start if starts is None else starts, np.int32)
        return BackoffAutomaton(self).follow_labels(labels, offsets, states)

    def follow_label(self, state: int, label: int) -> tuple[float, int]:
        """Return the probability of `label` in `state`, and the state after it."""
        return BackoffAutomaton(self).follow_label(state, label)

    def has_transitions(self, states: Int32Array, labels: Int32Array) -> BoolArray:
        """Flag the (state, label) pairs that have their own transition, without backoff."""
        keys = self._transition_keys
        queries = (states.astype(np.int64) << 32) + labels
        return np.asarray(keys[np.searchsorted(keys, queries)] == queries)

    @cached_property
    def _transition_keys(self) -> Int64Array:
        keys = (self.sources << 32) + self.labels
        # The sentinel keeps every search within the array.
        used_keys: Int64Array = np.append(
            keys if self.counts is None else keys[self.counts > 0], 2**63 - 1
        )
        return used_keys

    def to_dict(self) -> dict[str, Any]:
        return {
            "symbols": serialization.symbols_to_json(self.symbols),
            "actions": serialization.symbols_to_json(self.actions),
            "has_ends": self.has_ends,
            "start": self.start,
            "begins": export_array(self.offsets),
            "labels": export_array(self.labels),
            "targets": export_array(self.targets),
            "chances": export_array(self.probabilities),
            "escapes": export_array(self.backoff_weights),
            "fallbacks": export_array(self.backoff_states),
            "counts": None if self.counts is None else export_array(self.counts),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Load `saved`, and validate every invariant that the kernel relies on."""
        symbols, actions = serialization.alphabets_from_json(saved)
        has_ends = _check_ends(bool(saved["has_ends"]), actions)
        n_actions = max(1, len(actions))
        n_states = len(saved["fallbacks"])
        n_transitions = len(saved["labels"])
        require_table_fits(n_actions, len(symbols) + 1)
        if not (symbols and n_states):
            raise AutomataError("the automaton needs at least one state and one symbol")

        def load_array(name: str, length: int, min_value: int, bound: int) -> Any:
            return check_int_table(saved[name], (length,), min_value, bound, name).astype(np.int32)

        transitions = cls(
            symbols,
            actions,
            has_ends,
            check_int("start", saved["start"], 0, n_states - 1),
            load_array("begins", n_states + 1, 0, n_transitions + 1).astype(np.int64),
            load_array("labels", n_transitions, 0, n_actions * (len(symbols) + has_ends)),
            load_array("targets", n_transitions, 0, n_states),
            check_finite_array("chances", saved["chances"], (n_transitions,)),
            check_finite_array("escapes", saved["escapes"], (n_states, n_actions)),
            load_array("fallbacks", n_states, NONE, n_states),
            None if saved.get("counts") is None else _parse_counts(saved["counts"], n_transitions),
        )
        transitions._validate_invariants()
        return transitions

    def _validate_invariants(self) -> None:
        n_states, n_actions = self.backoff_weights.shape
        if np.diff(self.offsets).min() < 0 or self.offsets[[0, -1]].tolist() != [
            0,
            len(self.labels),
        ]:
            raise AutomataError(
                "the field begins must be non-decreasing, from 0 to the number of transitions"
            )
        keys = self.sources * (n_actions * self.width) + self.labels
        if (np.diff(keys) <= 0).any():
            raise AutomataError("the labels of each state must be strictly increasing")
        is_last = self.backoff_states == NONE
        if (self.backoff_states <= np.arange(n_states))[~is_last].any() or self.backoff_weights[
            is_last
        ].any():
            raise AutomataError("a state may back off only to a state with a higher index")
        direct_mass = np.bincount(keys // self.width, self.probabilities, n_states * n_actions)
        totals = direct_mass + self.backoff_weights.ravel()
        is_invalid = (abs(totals - 1) > SUM_TOLERANCE) & (totals != 0)
        if (
            is_invalid.any()
            or min(self.probabilities.min(initial=0), self.backoff_weights.min()) < 0
        ):
            raise AutomataError("each state's probabilities must be positive and sum to 1")


def _parse_counts(values: Any, n_transitions: int) -> Int64Array:
    return np.asarray(check_int_table(values, (n_transitions,), 0, 2**31 - 1, "counts"), np.int64)


def encode_labels(batch: SequenceBatch, has_ends: bool) -> Int32Array:
    """Return the label of each step of `batch`, or NONE for an unknown symbol."""
    labels = batch.codes
    if batch.action_codes is not None:
        labels = batch.action_codes * np.int32(len(batch.symbols) + has_ends) + labels
    return np.where(batch.is_unknown, np.int32(NONE), labels) if batch.unknown else labels


def create_labelled_batch(
    sequences: Sequences, alphabet: Iterable[Symbol] | None, ends: bool | None
) -> tuple[SequenceBatch, bool, Int32Array, Int64Array]:
    """Return the batch, `has_ends`, and the labels and offsets including any end labels.

    Only `Traces` have actions. If `ends` is None, other sequences have ends if their lengths vary.
    """
    batch = create_training_batch(
        sequences, has_action_type(sequences), is_numeric=False
    ).declare_symbols(alphabet)
    require_table_fits(len(batch.actions), len(batch.symbols) + 1)
    if ends is None:
        ends = not batch.actions and bool(np.ptp(batch.lengths))
    has_ends = _check_ends(ends, batch.actions)
    labels = encode_labels(batch, has_ends)
    offsets = batch.offsets
    if has_ends:
        labels = np.insert(labels, offsets[1:], len(batch.symbols))
        offsets = offsets + np.arange(len(offsets))
    return batch, has_ends, labels, offsets


def has_action_type(sequences: Sequences) -> bool:
    """Return whether `sequences` has a type with actions. Pairs in a list may be plain symbols."""
    return isinstance(sequences, Traces) or bool(
        isinstance(sequences, SequenceBatch) and sequences.actions
    )


def _check_ends(ends: object, actions: Alphabet) -> bool:
    if not isinstance(ends, bool | np.bool_):
        raise AutomataError(f"ends must be True or False, not {truncate_repr(ends)}")
    if ends and actions:
        raise AutomataError(
            "ends=True is invalid: a model with actions has no ends, since the agent stops episodes"
        )
    return bool(ends)

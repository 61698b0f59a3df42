"""ALERGIA (Carrasco and Oncina, 1994): a probabilistic automaton from positive examples."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from automata._core.data import prefix_tree
from automata._core.search import alergia as kernel
from automata.data import Symbol
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError
from automata.runtime.validation import check_float, check_int
from automata.stochastic import ProbabilisticAutomaton
from automata.stochastic.backoff_transitions import BackoffTransitions, create_labelled_batch
from automata.stochastic.batches import SequenceBatch, Sequences

# A long sequence is split at most once per segment of this many steps.
_SEGMENT_LENGTH = 32
_MAX_ROUNDS = 12
# Splitting stops after this many consecutive rounds without a significant gain.
_MAX_FAILURES = 3
# The number of steps after a state over which its log-likelihood is averaged.
_HORIZON = 8


def alergia(
    sequences: Sequences,
    *,
    alpha: float = 0.05,
    ends: bool | None = None,
    smoothing: float = 0.5,
    alphabet: Iterable[Symbol] | None = None,
    max_states: int = 10_000,
    timeout: float | None = None,
    progress: bool | None = None,
) -> ProbabilisticAutomaton:
    """Learn a probabilistic automaton by merging prefixes that pass a compatibility test.

    The blue node with the highest count is merged into the compatible state that gives its subtree
    the highest likelihood, or else becomes a state. If the data is a few long sequences, they are
    also split at the visits to one state, which acts as a reset, and the automaton with the
    shortest description is returned.

    Parameters
    ----------
    sequences
        Sequences of symbols, or a `Sample` with one label. `Traces` give a stochastic Mealy
        machine, in which states also differ by the actions that follow them.
    alpha
        The significance level of each test; a larger value gives more states.
    ends
        Whether to also model the end of a sequence. By default, True if the lengths vary.
    smoothing
        The weight that a state reserves for symbols not observed in it; 0 reserves none.
    alphabet
        Symbols to declare, in this order, whether or not the data uses them.
    max_states
        Once the automaton has this many states, every remaining prefix is merged.
    timeout
        Seconds after which to return the best automaton so far.
    progress
        Whether to report progress on standard error; by default, in a terminal or notebook.

    Returns
    -------
    ProbabilisticAutomaton
        The learned automaton.

    Raises
    ------
    AutomataError
        If an argument is invalid, or `timeout` expires before the first automaton is complete.

    Examples
    --------
    >>> model = alergia(["ab"] * 80 + ["abab"] * 40 + ["ababab"] * 20 + ["abababab"] * 10)
    >>> model.size, round(model.predict_next("a")["b"], 2)
    (3, 1.0)
    """
    alpha = check_float("alpha", alpha, 1e-100, 1)
    smoothing = check_float("smoothing", smoothing, 0, 1e100)
    max_states = check_int("max_states", max_states, 1, 2**31 - 1)
    batch, has_ends, _, _ = create_labelled_batch(sequences, alphabet, ends)
    with Budget(timeout, progress=progress) as budget:
        transitions = merge_prefixes(batch, has_ends, budget, alpha, smoothing, max_states)
    if transitions is None:
        raise AutomataError(f"timeout={timeout} s expired before alergia completed an automaton")
    return ProbabilisticAutomaton.from_transitions(transitions)


def merge_prefixes(
    batch: SequenceBatch,
    has_ends: bool,
    budget: Budget,
    alpha: float,
    smoothing: float,
    max_states: int,
) -> BackoffTransitions | None:
    """Run `alergia` on validated arguments; return None if `budget` ends before any result."""
    _, _, labels, offsets = create_labelled_batch(batch, None, has_ends)
    width, n_actions = len(batch.symbols) + has_ends, max(1, len(batch.actions))
    totals = np.bincount(labels, minlength=n_actions * width)
    counts_by_action = totals.reshape(n_actions, width) + 0.5
    label_probabilities = (counts_by_action / counts_by_action.sum(axis=1, keepdims=True)).ravel()
    action_fractions = counts_by_action.sum(axis=1) / counts_by_action.sum()
    end_label = width - 1 if has_ends else NONE

    def run_kernel(breakpoints: Int64Array, check_cancelled: Callable[[], None]) -> Int32Array:
        tree = prefix_tree.build_tree(labels, breakpoints, len(label_probabilities))
        return kernel.merge_states(
            *tree,
            label_probabilities,
            action_fractions,
            width,
            end_label,
            alpha,
            max_states,
            check_cancelled,
        )

    def build_transitions(rows: Int32Array, smoothing: float) -> BackoffTransitions:
        # A back-off state handles unobserved labels; its target for each label is the target of
        # that label's most frequent transition.
        n_states = int(rows[:, ::2].max()) + 1
        backoff_rows = np.column_stack([np.full_like(totals, n_states), np.arange(len(totals))] * 2)
        backoff_rows[:, 3] = totals
        sorted_rows = rows[np.argsort(rows[:, 3], kind="stable")]
        backoff_rows[sorted_rows[:, 1], 2] = sorted_rows[:, 2]
        backoff_states = np.append(np.full(n_states, n_states, np.int32), np.int32(NONE))
        return BackoffTransitions.from_counts(
            batch, has_ends, np.vstack([rows, backoff_rows]), backoff_states, 0, smoothing
        )

    best_rows = None
    best_score = -np.inf
    with suppress(Cancelled):

        def check_cancelled() -> None:
            budget.check_cancelled()
            budget.report_progress("merging prefixes")

        best_rows = run_kernel(offsets, check_cancelled)
        has_long_sequences = len(labels) > max(len(batch), 2 * _SEGMENT_LENGTH) * len(batch)
        rows = best_rows
        reset_positions = np.arange(len(labels))
        n_failures = 0
        for round_index in range(_MAX_ROUNDS if has_long_sequences else 0):
            if round_index:
                breakpoints = (
                    reset_positions[np.diff(reset_positions // _SEGMENT_LENGTH, prepend=-1) > 0] + 1
                )
                rows = run_kernel(np.union1d(offsets, breakpoints), check_cancelled)
            probabilities, states = build_transitions(rows, 0.5).follow_labels(labels, offsets)
            log_probabilities = np.log(probabilities)
            # A transition costs half the logarithm of its count, plus the code of its target.
            cost = np.log(rows[:, 3] + 1).sum() / 2 + len(rows) * np.log(rows[-1, 0] + 1)
            score = log_probabilities.sum() - cost
            n_failures = 0 if score > best_score + 1e-3 * len(labels) else n_failures + 1
            if score > best_score:
                best_rows, best_score = rows, score
            if n_failures == _MAX_FAILURES:
                break
            if round_index:
                most_visited_state = np.bincount(states).argmax()
                reset_state = (
                    most_visited_state
                    if n_failures % 2
                    else _select_reset_state(states, log_probabilities)
                )
                reset_positions = np.flatnonzero(states == reset_state)
    return None if best_rows is None else build_transitions(best_rows, smoothing)


def _select_reset_state(states: Int32Array, log_probabilities: Float64Array) -> int:
    """Return the frequent state with the highest mean log-likelihood of the following steps.

    A state that conflates several states of the source is not a valid reset, and scores lower.
    """
    cumulative_sums = np.cumsum(log_probabilities)
    future_log_likelihoods = np.bincount(
        states[:-_HORIZON], cumulative_sums[_HORIZON:] - cumulative_sums[:-_HORIZON]
    )
    visits = np.bincount(states[:-_HORIZON])
    is_frequent = visits >= visits.max() / 4
    return int(np.where(is_frequent, future_log_likelihoods / (visits + 1e-9), -np.inf).argmax())

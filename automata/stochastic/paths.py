"""Single paths through a probabilistic automaton: specified, most probable, or sampled."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from automata._core.stochastic.backoff import BackoffAutomaton
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_STEPS
from automata.runtime.validation import check_int, check_random_state, require_steps_fit
from automata.stochastic.backoff_transitions import BackoffTransitions
from automata.stochastic.batches import SequenceBatch

_INITIAL_LENGTH = 32
# The maximum count of random numbers per kernel call, and so the maximum sampled length.
MAX_SAMPLED_LENGTH = 1 << 22


class Step(NamedTuple):
    """One transition of a path."""

    label: int
    target: int
    probability: float
    #: Whether the source state has no transition for `label`, so that only backoff allows it.
    is_guess: bool
    #: In the source state, the probability of each symbol (given the action), then of the end.
    distribution: Float64Array


def trace_path(transitions: BackoffTransitions, word: Iterable[Any]) -> list[Step]:
    """Return the path of `word` from the start state.

    Parameters
    ----------
    transitions
        The automaton.
    word
        Symbols, (action, observation) pairs, or actions, which take their most probable
        observations.

    Raises
    ------
    AutomataError
        If a step is unknown or has probability 0.
    """

    @cache
    def compute_outcomes(state: int, action: int) -> tuple[Float64Array, Int32Array]:
        labels = np.arange(transitions.width, dtype=np.int32) + np.int32(action * transitions.width)
        return transitions.follow_labels(labels, np.arange(transitions.width + 1), state)

    @cache
    def take_step(state: int, action: int, symbol: int | None) -> Step:
        probabilities, targets = compute_outcomes(state, action)
        if symbol is None:
            symbol = int(probabilities.argmax())
        label = action * transitions.width + symbol
        is_guess = not transitions.has_transitions(*np.array([[state], [label]], np.int32))[0]
        return Step(
            label, int(targets[symbol]), float(probabilities[symbol]), is_guess, probabilities
        )

    steps: list[Step] = []
    for index, item in enumerate(word):
        step = take_step(
            steps[-1].target if steps else transitions.start, *_encode_step(transitions, item)
        )
        if not step.probability:
            raise AutomataError(
                f"step {index + 1}: {truncate_repr(item)} is impossible under this model"
            )
        steps.append(step)
    return steps


def _encode_step(transitions: BackoffTransitions, item: Any) -> tuple[int, int | None]:
    if not transitions.actions:
        return 0, transitions.symbols.code(item)
    if isinstance(item, tuple) and len(item) == 2 and item not in transitions.actions:
        return transitions.actions.code(item[0]), transitions.symbols.code(item[1])
    return transitions.actions.code(item), None


def sample_until_end(
    transitions: BackoffTransitions, episode_count: int, seed: int
) -> SequenceBatch:
    """Return `episode_count` sampled sequences of a model with ends, without truncation."""
    episode_count = check_int("episodes", episode_count, 0, MAX_STEPS)
    rng = check_random_state(seed)
    automaton = BackoffAutomaton(transitions)

    def sample_chunks(
        indices: Int64Array, uniforms: Float64Array
    ) -> Iterator[tuple[Int64Array, Int64Array, Int32Array]]:
        # An unfinished sequence is redrawn from the same random numbers, followed by new ones.
        # Drawing it from new numbers alone would favour short sequences.
        length = max(_INITIAL_LENGTH, 2 * uniforms.shape[1])
        if length > MAX_SAMPLED_LENGTH:
            raise LimitError(
                f"a sampled sequence did not end within {MAX_SAMPLED_LENGTH:,} steps; give "
                f"length= (--length) to truncate it"
            )
        chunk_size = MAX_SAMPLED_LENGTH // length
        for start in range(0, len(indices), chunk_size):
            chunk = indices[start : start + chunk_size]
            prefix = uniforms[start : start + chunk_size]
            extended_uniforms = np.hstack(
                [prefix, rng.random((len(chunk), length - prefix.shape[1]))]
            )
            actions = np.zeros(extended_uniforms.size, np.int32)
            offsets = np.arange(len(chunk) + 1) * length
            labels = automaton.sample_labels(
                actions,
                offsets,
                extended_uniforms.ravel(),
                transitions.start,
                transitions.end_label,
            )
            labels = labels.reshape(extended_uniforms.shape)
            has_ended = labels[:, -1] == NONE
            is_step = labels[has_ended] != NONE
            yield chunk[has_ended], is_step.sum(axis=1), labels[has_ended][is_step]
            if not has_ended.all():
                yield from sample_chunks(chunk[~has_ended], extended_uniforms[~has_ended])

    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.int32))]
    step_count = 0
    for part in sample_chunks(np.arange(episode_count), np.zeros((episode_count, 0))):
        step_count += len(part[2])
        require_steps_fit(step_count)
        parts.append(part)
    indices, lengths, codes = map(np.concatenate, zip(*parts, strict=True))
    return SequenceBatch(np.append(0, np.cumsum(lengths)), transitions.symbols, codes).take(
        np.argsort(indices)
    )

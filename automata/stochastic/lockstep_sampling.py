"""Sampling of sequences that end, with one vectorized step for all of them at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from automata.data import Alphabet
from automata.runtime.arrays import Int32Array
from automata.runtime.errors import AutomataError
from automata.runtime.validation import require_steps_fit
from automata.stochastic.batches import SequenceBatch

# The length at which sampling without `length` concludes that a sequence does not end.
_MAX_SAMPLED_LENGTH = 100_000


def sample_in_lockstep(
    symbols: Alphabet,
    states: Any,
    draw_steps: Callable[[Any], tuple[Int32Array, Any]],
    length: int | None,
) -> SequenceBatch:
    """Sample one sequence of at most `length` steps from each of the initial `states`.

    `draw_steps` returns a code for each state, with ``len(symbols)`` for the end, and the next
    states of the sequences that continue.
    """
    n_sequences, n_steps = len(states), 0
    active = np.arange(n_sequences)
    sequence_indices, codes = [active[:0]], [np.zeros(0, np.int32)]
    while len(active) and (length is None or len(codes) <= length):
        if length is None and len(codes) > _MAX_SAMPLED_LENGTH:
            raise AutomataError(
                f"a sampled sequence did not end within {_MAX_SAMPLED_LENGTH:,} steps; give "
                f"length= (--length) to truncate it"
            )
        outcomes, states = draw_steps(states)
        is_step = outcomes < len(symbols)
        active = active[is_step]
        sequence_indices.append(active)
        codes.append(outcomes[is_step])
        require_steps_fit(n_steps := n_steps + len(active))
    indices = np.concatenate(sequence_indices)
    offsets = np.append(0, np.bincount(indices, minlength=n_sequences).cumsum())
    order = np.argsort(indices, kind="stable")
    return SequenceBatch(offsets, symbols, np.concatenate(codes)[order])

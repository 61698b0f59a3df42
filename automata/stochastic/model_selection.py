"""Selection of a model size by the likelihood of held-out data."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_int
from automata.stochastic.batches import SequenceBatch

_VALIDATION_FRACTION = 0.2


def split_sequences(batch: SequenceBatch, max_length: int) -> SequenceBatch:
    """Split the sequences into segments of at most `max_length` steps, and drop empty sequences."""
    positions = np.arange(batch.n_steps) - batch.offsets[batch.sequence_indices]
    segment_starts = np.flatnonzero(positions % max_length == 0)
    return batch.take_segments(segment_starts, np.diff(segment_starts, append=batch.n_steps))


def split_train_validation(
    batch: SequenceBatch, rng: np.random.Generator, can_segment: bool = True
) -> tuple[SequenceBatch, SequenceBatch]:
    """Return a training batch, and a validation batch with 20% of the sequences.

    With `can_segment`, the sequences are first split if one has more than 10% of the steps.
    """
    if can_segment and batch.lengths.max() > batch.n_steps / 10:
        batch = split_sequences(batch, max(10, batch.n_steps // 40))
    order = rng.permutation(np.flatnonzero(batch.lengths))
    if len(order) < 5:
        raise AutomataError(
            "too little data for a validation set, which needs 5 sequences; specify a single size"
        )
    validation_count = round(_VALIDATION_FRACTION * len(order))
    return batch.take(order[validation_count:]), batch.take(order[:validation_count])


def list_candidate_sizes(name: str, value: Any, max_size: int, min_size: int = 1) -> list[int]:
    """Return the candidate sizes for the parameter `name`: an integer, several, or ``"auto"``."""
    if isinstance(value, str):
        if value != "auto":
            raise AutomataError(
                f"{name} must be an integer, an iterable of integers or 'auto', not "
                f"{truncate_repr(value)}"
            )
        return [*range(min_size, 13), 14, 16, 20, 24, 32, 40, 48, 64]
    candidates = value if np.iterable(value) else [value]
    sizes = sorted({check_int(name, size, min_size, max_size) for size in candidates})
    if not sizes:
        raise AutomataError(f"{name} must contain at least one size")
    return sizes


def select_size(
    sizes: Iterable[int], score_size: Callable[[int], Float64Array], max_failures: float = np.inf
) -> tuple[int, dict[int, float]]:
    """Select the smallest of `sizes` whose score is within one standard error of the best.

    Parameters
    ----------
    sizes
        The candidates, in increasing order.
    score_size
        Returns the log-likelihood of each held-out sequence for a size.
    max_failures
        Stop after this many sizes above the selected one.

    Returns
    -------
    size
        The selected size.
    scores
        The total held-out log-likelihood of each evaluated size.
    """
    scores: dict[int, Float64Array] = {}
    selected_size = 0
    for size in sizes:
        scores[size] = np.maximum(score_size(size), -1e100)
        best_scores = max(scores.values(), key=np.sum)
        losses = ((size, best_scores - size_scores) for size, size_scores in scores.items())
        selected_size = next(
            size for size, loss in losses if loss.sum() <= loss.std() * len(loss) ** 0.5
        )
        if sum(evaluated_size > selected_size for evaluated_size in scores) >= max_failures:
            break
    return selected_size, {size: float(size_scores.sum()) for size, size_scores in scores.items()}

"""Missing observations: NaN, `pandas.NA` and masked entries."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.stochastic.containers import convert_to_list, is_missing_value
from automata.stochastic.validation import find_maximum


class IncompleteSteps(NamedTuple):
    """The steps that contain NaN, in groups with the same context and missing dimensions."""

    #: The values of all steps, with 0 for NaN.
    filled_values: Float64Array
    steps: Int64Array
    offsets: Int64Array
    #: The context of each group.
    contexts: Int32Array

    @classmethod
    def from_values(cls, values: Float64Array, contexts: Int32Array | None) -> Self | None:
        """Group the incomplete rows of `values`, or return None if there are none."""
        if not math.isnan(find_maximum(values)):
            return None
        is_missing = np.isnan(values)
        steps = np.flatnonzero(is_missing.any(axis=1))
        step_contexts = np.zeros(len(steps), np.int32) if contexts is None else contexts[steps]
        keys = np.column_stack([np.packbits(is_missing[steps], axis=1), step_contexts])
        order = np.lexsort(keys.T)
        starts = np.flatnonzero(np.diff(keys[order], axis=0, prepend=-1).any(axis=1))
        return cls(
            np.where(is_missing, 0.0, values),
            steps[order],
            np.append(starts, len(steps)),
            step_contexts[order[starts]],
        )


def drop_missing_steps(sequences: Any) -> tuple[list[Any], BoolArray]:
    """Return the sequences without their missing scalars, and a mask of those over all steps."""
    retained, masks = [], [np.zeros(0, bool)]
    for sequence in sequences:
        is_array = isinstance(sequence, np.ndarray)
        if is_array and sequence.ndim > 1 and sequence.shape[1:] != (1,):
            if sequence.dtype == object:
                flags = np.fromiter(map(is_missing_value, sequence.flat), bool, sequence.size)
                sequence = np.where(flags.reshape(sequence.shape), np.nan, sequence)
            mask = np.zeros(len(sequence), bool)
            retained.append(sequence)
        elif is_array and sequence.dtype.kind == "f":
            mask = np.isnan(sequence).ravel()
            retained.append(sequence[~mask])
        else:
            steps = convert_to_list(sequence) if is_array else sequence
            mask = np.fromiter(map(is_missing_value, steps), bool, len(steps))
            retained.append([steps[index] for index in np.flatnonzero(~mask).tolist()])
        masks.append(mask)
    return retained, np.concatenate(masks)


def sample_complete_rows(
    values: Float64Array, count: int, rng: np.random.Generator
) -> Float64Array:
    """Sample `count` rows of `values`, with a random observed value of the column for each NaN."""
    points: Float64Array = values[rng.integers(len(values), size=count)]
    for column in np.flatnonzero(np.isnan(points).any(axis=0)):
        observed = values[~np.isnan(values[:, column]), column]
        is_missing = np.isnan(points[:, column])
        points[is_missing, column] = rng.choice(observed, is_missing.sum()) if len(observed) else 0
    return points

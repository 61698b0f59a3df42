"""Transitions that the data takes, but whose target it does not determine."""

import numpy as np
from numpy.typing import NDArray

from automata._core.machines import retargeting, transition_table
from automata.runtime.arrays import BoolArray, Int32Array, Int64Array

#: Per transition: 0, `OPEN_TARGET` or `OPEN_OUTPUT`.
type OpenLevels = NDArray[np.int8]

#: Another target fits the data, so every later output is a guess.
OPEN_TARGET = 1
#: A target with another label fits the data, so the transition's own output is a guess too.
OPEN_OUTPUT = 2

# The limit on replayed steps, of a few nanoseconds each: a constant plus a term per data step.
_BASE_WORK = 200_000_000
_WORK_PER_STEP = 200
# Above this many (transition, target) pairs per work unit, too few would be decided: skip it.
_MAX_PAIRS_PER_WORK = 10


def compute_work_limit(n_steps: int) -> int:
    """Return the work that the search for open targets may do on data of `n_steps` steps."""
    return _BASE_WORK + _WORK_PER_STEP * n_steps


def find_open_targets(
    targets: Int32Array,
    outputs: Int32Array,
    labels: Int32Array | None,
    classes: Int32Array,
    action_codes: Int32Array,
    expected: Int32Array,
    offsets: Int64Array,
) -> OpenLevels:
    """Test every alternative target of each used transition, in descending order of use.

    See `retargeting.find_open_targets` for the parameters.
    """
    path = transition_table.trace_transitions(targets, action_codes, offsets, 0)
    counts = np.bincount(path)
    transitions = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].astype(np.int64)
    max_work = compute_work_limit(len(path))
    if len(transitions) * len(targets) > _MAX_PAIRS_PER_WORK * max_work:
        max_work = 0
    steps = action_codes, expected, path, offsets
    return retargeting.find_open_targets(
        targets, outputs, labels, classes, *steps, transitions, max_work
    )


def flag_guessed_steps(
    support: Int64Array, levels: OpenLevels | None, path: Int32Array
) -> BoolArray:
    """Return whether the output after each transition of `path` depends on a guess."""
    is_guess: BoolArray = support.ravel()[path] == 0
    if levels is not None:
        path_levels = levels.ravel()[path]
        is_guess |= path_levels == OPEN_OUTPUT
        is_guess[1:] |= path_levels[:-1] == OPEN_TARGET
    return np.logical_or.accumulate(is_guess)


def merge_levels(
    levels: OpenLevels, support: Int64Array, new_nodes: Int32Array, n_nodes: int
) -> OpenLevels:
    """Merge the rows of equivalent states: a target is open if every used copy of it is."""
    unused = np.int8(OPEN_OUTPUT + 1)
    merged = np.full((n_nodes, levels.shape[1]), unused)
    np.minimum.at(merged, new_nodes, np.where(support > 0, levels, unused))
    merged[merged == unused] = 0
    return merged

"""Value iteration (Bellman, 1957) over a sparse MDP."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

import numpy as np


def run_sweeps(
    const int64_t[::1] offsets,
    const int32_t[::1] targets,
    const double[::1] probabilities,
    const double[:, ::1] rewards,
    double discount,
    double[::1] values,
    int32_t[::1] choices,
    double max_span,
    int64_t max_sweeps,
):
    """Apply Bellman backups to `values` until the span of their changes is at most `max_span`.

    Row ``action * n_states + state`` of the CSR matrix has the transition probabilities. Stop after
    `max_sweeps`. Return the minimum and the maximum change of the last sweep.
    """
    cdef int64_t n_states = rewards.shape[1], action, state, row, index, _
    cdef double[::1] best_values = np.empty(n_states)
    cdef double total, min_change = 0, max_change = 0
    with nogil:
        for _ in range(max_sweeps):
            best_values[:] = -INFINITY
            for action in range(rewards.shape[0]):
                for state in range(n_states):
                    row, total = action * n_states + state, 0
                    for index in range(offsets[row], offsets[row + 1]):
                        total += probabilities[index] * values[targets[index]]
                    total = rewards[action, state] + discount * total
                    if total > best_values[state]:
                        best_values[state], choices[state] = total, action
            min_change, max_change = INFINITY, -INFINITY
            for state in range(n_states):
                total, values[state] = best_values[state] - values[state], best_values[state]
                min_change, max_change = min(min_change, total), max(max_change, total)
            if max_change - min_change <= max_span:
                break
    return min_change, max_change

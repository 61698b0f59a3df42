"""Filtering and sampling with a linear PSR."""

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from common.memory cimport NONE
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef inline double compute_dot_product(
    const double* left, const double* right, int length
) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(length):
        total += left[i] * right[i]
    return total


def run_filter(
    const double[:, :, :, ::1] operators,
    const double[:, :, ::1] readouts,
    const double[:, :, ::1] resets,
    double floor,
    const double[::1] initial,
    const int32_t[::1] actions,
    int32_t[::1] observations,
    const int64_t[::1] offsets,
    const double[::1] uniforms,
):
    """Return the probability of each step, and the final state vector.

    If `uniforms` is not None, sample the observations into `observations`. The leading axes of
    `operators`, `readouts` and `resets` are [action][observation]. Predictions are clamped below at
    `floor`. The state is taken from `resets` after a step whose prediction was clamped, or after
    predictions whose absolute sum is outside (0.5, 2). An observation of NONE has probability 0 and
    leaves the state unchanged.
    """
    cdef int n_observations = operators.shape[1], rank = operators.shape[2]
    cdef int32_t action, observation, i, j
    probabilities_array = np.zeros(len(actions))
    buffer_array = np.empty(2 * rank + n_observations)
    cdef double[::1] probabilities = probabilities_array, buffer = buffer_array
    cdef double* state = &buffer[0]
    cdef double* next_state = state + rank
    cdef double* predictions = next_state + rank
    cdef const double* row
    cdef double total, absolute_sum, remaining, weight
    # A prediction below this threshold is rounding error.
    cdef double threshold = max(floor, 1e-13)
    cdef bint is_sampling = uniforms is not None
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t sequence, t
    with nogil:
        for sequence in range(offsets.shape[0] - 1):
            memcpy(state, &initial[0], rank * sizeof(double))
            for t in range(offsets[sequence], offsets[sequence + 1]):
                add_work(&work_counter, rank * (rank + n_observations))
                action = actions[t]
                total = 0
                absolute_sum = 0
                for j in range(n_observations):
                    predictions[j] = compute_dot_product(state, &readouts[action, j, 0], rank)
                    absolute_sum += fabs(predictions[j])
                    predictions[j] = predictions[j] if predictions[j] > threshold else floor
                    total += predictions[j]
                if not 0 < total < 1e100:
                    for j in range(n_observations):
                        predictions[j] = 1
                    total = n_observations
                    absolute_sum = 0
                if is_sampling:
                    remaining = uniforms[t] * total
                    for j in range(n_observations):
                        if predictions[j] > 0 and remaining >= 0:
                            observations[t] = j
                            remaining = remaining - predictions[j]
                observation = observations[t]
                if observation == NONE:
                    continue
                probabilities[t] = predictions[observation] / total
                if predictions[observation] <= threshold or not 0.5 < absolute_sum < 2:
                    memcpy(state, &resets[action, observation, 0], rank * sizeof(double))
                    continue
                for j in range(rank):
                    next_state[j] = 0
                for i in range(rank):
                    weight = state[i] / predictions[observation]
                    row = &operators[action, observation, i, 0]
                    for j in range(rank):
                        next_state[j] += weight * row[j]
                memcpy(state, next_state, rank * sizeof(double))
    return probabilities_array, buffer_array[:rank]

"""Inverse-transform sampling from cumulative weights and uniform numbers in [0, 1)."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef inline int32_t sample_index(
    const double* cumulative, int32_t count, double uniform
) noexcept nogil:
    # Return the first index whose cumulative weight exceeds `threshold`, so never one of weight 0.
    cdef double threshold = uniform * cumulative[count - 1]
    cdef int32_t half, first = 0
    while count > 1:
        half = count // 2
        first += half * (cumulative[first + half - 1] <= threshold)
        count -= half
    return first


def sample_columns(
    const double[:, ::1] cumulative, const int64_t[::1] rows, const double[::1] uniforms
):
    """Return a sampled column of `cumulative` for each index in `rows`."""
    columns_array = np.empty(rows.shape[0], np.int32)
    cdef int32_t[::1] columns = columns_array
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t t
    with nogil:
        for t in range(rows.shape[0]):
            columns[t] = sample_index(&cumulative[rows[t], 0], cumulative.shape[1], uniforms[t])
            add_work(&work_counter, 8)
    return columns_array


def sample_paths(
    const double[:, ::1] starts,
    const double[:, :, ::1] transitions,
    const int32_t[::1] matrix_indices,
    const int64_t[::1] offsets,
    const double[::1] uniforms,
):
    """Return a sampled state for each step.

    `starts` [matrix][state] and `transitions` [matrix][source][target] hold cumulative weights.
    """
    states_array = np.empty(matrix_indices.shape[0], np.int32)
    cdef int32_t[::1] states = states_array
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef const double* cumulative
    cdef int64_t sequence, t
    with nogil:
        for sequence in range(offsets.shape[0] - 1):
            for t in range(offsets[sequence], offsets[sequence + 1]):
                if t == offsets[sequence]:
                    cumulative = &starts[matrix_indices[t], 0]
                else:
                    cumulative = &transitions[matrix_indices[t], states[t - 1], 0]
                states[t] = sample_index(cumulative, starts.shape[1], uniforms[t])
                add_work(&work_counter, 8)
    return states_array

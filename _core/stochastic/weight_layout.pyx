"""Scaling and padding of trellis weights, which EM repeats in every iteration."""

import numpy as np

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t

from stochastic.trellis_buffers cimport get_double_pointer


cdef object empty = np.empty, ndarray = np.ndarray, FLOAT64 = np.dtype(np.float64)


cdef struct Weights:
    # [start row][state], [matrix][state][state] and [state], without padding.
    const double* starts
    const double* transitions
    const double* end
    int64_t n_starts
    int64_t n_matrices
    int64_t n_states


cdef struct MinRatios:
    double overall
    double nonzero


cdef Weights load_weights(starts, transitions, end) except *:
    # The result points into the arguments, which must outlive it.
    cdef int64_t n_starts = len(starts), n_matrices = len(transitions), n_states = end.size
    if starts.size != n_starts * n_states or transitions.size != n_matrices * n_states * n_states:
        raise ValueError(f"starts and transitions must have the {n_states} states of end")
    return Weights(
        get_double_pointer(starts),
        get_double_pointer(transitions),
        get_double_pointer(end),
        n_starts,
        n_matrices,
        n_states,
    )


cdef inline int64_t round_up(int64_t size, int64_t multiple) noexcept nogil:
    return (size + multiple - 1) // multiple * multiple


cdef tuple create_padded_arrays(Weights weights, double zero_weight):
    cdef int64_t i, j, matrix, n_states = weights.n_states, width = round_up(n_states, 4)
    cdef int64_t stack_size = weights.n_matrices * width * width
    cdef int64_t size = 2 * stack_size + round_up(weights.n_starts * width, 8) + width
    storage = empty(size + 8)
    cdef double* base = get_double_pointer(storage)
    # Each array starts at a multiple of 64 bytes.
    cdef double* matrices = base + (64 - <size_t> base % 64) % 64 // 8
    cdef double* transposed = matrices + stack_size
    cdef double* starts = transposed + stack_size
    cdef double* end = matrices + size - width
    cdef double weight
    with nogil:
        for i in range(size):
            matrices[i] = zero_weight
        for matrix in range(weights.n_matrices):
            for i in range(n_states):
                for j in range(n_states):
                    weight = weights.transitions[(matrix * n_states + i) * n_states + j]
                    matrices[(matrix * width + i) * width + j] = weight
                    transposed[(matrix * width + j) * width + i] = weight
        for i in range(weights.n_starts):
            for j in range(n_states):
                starts[i * width + j] = weights.starts[i * n_states + j]
        for j in range(n_states):
            end[j] = weights.end[j]
    stack_shape = weights.n_matrices, width, width
    return (
        ndarray((weights.n_starts, width), FLOAT64, storage, 8 * (starts - base)),
        ndarray(stack_shape, FLOAT64, storage, 8 * (matrices - base)),
        ndarray(stack_shape, FLOAT64, storage, 8 * (transposed - base)),
        ndarray((width,), FLOAT64, storage, 8 * (end - base)),
    )


def pad_weights(starts, transitions, end, double zero_weight):
    """Return aligned copies of `starts`, `transitions`, its transposed matrices, and `end`.

    The arguments are C-contiguous. The copies are padded with `zero_weight` to a multiple of 4
    states.
    """
    return create_padded_arrays(load_weights(starts, transitions, end), zero_weight)


cdef MinRatios scale_by_maximum(
    const double* weights,
    int64_t n_items,
    int64_t item_size,
    bint is_log,
    double* ratios,
    double* shifts,
) noexcept nogil:
    cdef int64_t item, i
    cdef double maximum, zero_weight = -INFINITY if is_log else 0.0
    cdef MinRatios minima = MinRatios(1, 1)
    for item in range(n_items):
        maximum = zero_weight
        for i in range(item * item_size, (item + 1) * item_size):
            maximum = max(maximum, weights[i])
        if maximum == zero_weight:
            maximum = 1
        shifts[item] = maximum if is_log else log(maximum)
        for i in range(item * item_size, (item + 1) * item_size):
            if weights[i] == zero_weight:
                ratios[i] = minima.overall = 0
            else:
                ratios[i] = exp(weights[i] - maximum) if is_log else weights[i] / maximum
                minima.nonzero = min(minima.nonzero, ratios[i])
    return MinRatios(min(minima.overall, minima.nonzero), minima.nonzero)


def scale_weights(starts, transitions, end, bint is_log):
    """Divide each row of `starts`, each matrix of `transitions`, and `end` by its maximum.

    Return the ratios as from `pad_weights`; the log maxima of the three arguments; the minimum
    ratio in `transitions` and `end`; and the minimum ratio of any nonzero weight.
    """
    cdef Weights weights = load_weights(starts, transitions, end)
    cdef int64_t n_states = weights.n_states, matrix_size = n_states * n_states
    ratio_array = empty((weights.n_starts + 1) * n_states + weights.n_matrices * matrix_size)
    start_shift_array, matrix_shift_array = empty(weights.n_starts), empty(weights.n_matrices)
    cdef double* end_ratios = get_double_pointer(ratio_array)
    cdef double* start_ratios = end_ratios + n_states
    cdef double* matrix_ratios = start_ratios + weights.n_starts * n_states
    cdef double* start_shifts = get_double_pointer(start_shift_array)
    cdef double* matrix_shifts = get_double_pointer(matrix_shift_array)
    cdef double end_shift
    cdef MinRatios start_minima, matrix_minima, end_minima
    with nogil:
        start_minima = scale_by_maximum(
            weights.starts, weights.n_starts, n_states, is_log, start_ratios, start_shifts
        )
        matrix_minima = scale_by_maximum(
            weights.transitions,
            weights.n_matrices,
            matrix_size,
            is_log,
            matrix_ratios,
            matrix_shifts,
        )
        end_minima = scale_by_maximum(weights.end, 1, n_states, is_log, end_ratios, &end_shift)
    weights.starts, weights.transitions, weights.end = start_ratios, matrix_ratios, end_ratios
    return (
        create_padded_arrays(weights, 0.0),
        (start_shift_array, matrix_shift_array, end_shift),
        min(matrix_minima.overall, end_minima.overall),
        min(start_minima.nonzero, matrix_minima.nonzero, end_minima.nonzero),
    )

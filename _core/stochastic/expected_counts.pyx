"""The E-step, with beam pruning, and the filter of a nondeterministic probabilistic automaton."""

import numpy as np

from libc.math cimport lgamma, log
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from common.simd cimport Floats, N_FLOATS
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef inline void add_scaled(
    float* target, const float* source, float factor, int32_t width
) noexcept nogil:
    cdef Floats* target_lanes = <Floats*> target
    cdef const Floats* source_lanes = <const Floats*> source
    cdef int32_t i
    for i in range(width // N_FLOATS):
        target_lanes[i] = target_lanes[i] + source_lanes[i] * factor


def compute_expected_counts(
    const float[:, :, ::1] weights,
    const int32_t[::1] labels,
    const int64_t[::1] offsets,
    const int64_t[::1] indices,
    const double[::1] multiplicities,
    float beam,
    check_cancelled,
):
    """Return the expected transition counts, the log-likelihood and the work of some sequences.

    `weights` is indexed by [label][source][target], with a multiple of 8 states. Sequence
    ``indices[k]`` counts ``multiplicities[k]`` times, and its paths lead from state 0 to state 0.
    A state whose share of a step is below `beam` is dropped, so the log-likelihood is a lower
    bound. It is -inf if a sequence has no path.
    """
    cdef int32_t width = weights.shape[1]
    dense = np.asarray(weights)
    cdef const float[:, :, ::1] transposed = np.ascontiguousarray(dense.transpose(0, 2, 1))
    cdef const float[:, ::1] emissions = dense.sum(axis=2, dtype=float).astype(np.float32)
    gradient_array = np.zeros_like(dense)
    cdef float[:, :, ::1] gradient = gradient_array
    cdef int64_t max_length = np.diff(offsets)[indices].max(initial=0)
    # Row t holds the states before step t, divided by the probability of the steps up to t.
    cdef float[:, ::1] forward = np.zeros((max_length + 1, width), np.float32)
    cdef float[::1] scales = np.zeros(max_length + 1, np.float32)
    cdef float[:, ::1] backward = np.zeros((2, width), np.float32)
    cdef int32_t[::1] active = np.zeros(width + 1, np.int32)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef int64_t k, t, first, length
    cdef int32_t i, label, state, n_active
    cdef float total, share, multiplicity
    cdef float* alpha
    cdef float* beta
    cdef float* previous_beta
    cdef double log_likelihood = 0
    with nogil:
        for k in range(indices.shape[0]):
            first = offsets[indices[k]]
            length = offsets[indices[k] + 1] - first
            multiplicity = <float> multiplicities[k]
            memset(&forward[0, 0], 0, width * sizeof(float))
            forward[0, 0] = 1
            total = 1
            for t in range(length):
                label, alpha = labels[first + t], &forward[t, 0]
                total = 0
                for i in range(width):
                    total += alpha[i] * emissions[label, i]
                log_likelihood += multiplicity * log(total)
                if total == 0:
                    break
                scales[t] = 1 / total
                n_active = 0
                for i in range(width):
                    share = alpha[i] * scales[t]
                    alpha[i] = share * (share * emissions[label, i] > beam)
                    active[n_active] = i
                    n_active += alpha[i] > 0
                memset(&forward[t + 1, 0], 0, width * sizeof(float))
                for i in range(n_active):
                    add_scaled(
                        &forward[t + 1, 0], &weights[label, active[i], 0], alpha[active[i]], width
                    )
                add_work(&work_counter, (n_active + 8) * (width + 16) // 16)
            if total == 0:
                continue
            beta, previous_beta = &backward[0, 0], &backward[1, 0]
            memset(beta, 0, width * sizeof(float))
            beta[0] = 1
            active[0], n_active = 0, 1
            for t in range(length - 1, -1, -1):
                label, alpha = labels[first + t], &forward[t, 0]
                memset(previous_beta, 0, width * sizeof(float))
                for i in range(n_active):
                    add_scaled(
                        previous_beta, &transposed[label, active[i], 0], beta[active[i]], width
                    )
                n_active, total = 0, 0
                for i in range(width):
                    share = alpha[i] * previous_beta[i]
                    previous_beta[i] *= scales[t] * (share > beam)
                    active[n_active] = i
                    n_active += share > beam
                # The posterior is renormalized, or pruning would compound along the sequence.
                for i in range(n_active):
                    total += alpha[active[i]] * previous_beta[active[i]]
                for i in range(n_active):
                    state = active[i]
                    previous_beta[state] *= scales[t] / total
                    share = multiplicity * alpha[state] * scales[t] / total
                    add_scaled(&gradient[label, state, 0], beta, share, width)
                beta, previous_beta = previous_beta, beta
                add_work(&work_counter, (2 * n_active + 8) * (width + 16) // 16)
    return gradient_array * dense.astype(float), log_likelihood, work_counter.work_done


def filter_steps(
    const double[:, :, ::1] transitions,
    const double[::1] ends,
    const double[::1] start,
    const int32_t[::1] symbols,
    const int64_t[::1] offsets,
):
    """Return the probability of each step and of each end, and the last state distribution.

    A step of probability 0, such as the symbol NONE, leaves the distribution unchanged.
    """
    cdef int32_t size = start.shape[0]
    steps_array, ends_array = np.zeros(symbols.shape[0]), np.zeros(offsets.shape[0] - 1)
    belief_array = np.array(start)
    cdef double[::1] step_probabilities = steps_array, end_probabilities = ends_array
    cdef double[::1] belief = belief_array, successor = np.zeros(size)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t k, t
    cdef int32_t i, j
    cdef const double* row
    cdef double mass
    with nogil:
        for k in range(offsets.shape[0] - 1):
            belief[:] = start
            for t in range(offsets[k], offsets[k + 1]):
                if symbols[t] < 0:
                    continue
                successor[:] = 0
                for i in range(size):
                    row, mass = &transitions[symbols[t], i, 0], belief[i]
                    for j in range(size):
                        successor[j] += mass * row[j]
                for j in range(size):
                    step_probabilities[t] += successor[j]
                if step_probabilities[t] > 0:
                    for j in range(size):
                        belief[j] = successor[j] / step_probabilities[t]
                add_work(&work_counter, <int64_t> size * size // 4 + 1)
            for i in range(size):
                end_probabilities[k] += belief[i] * ends[i]
    return steps_array, ends_array, belief_array


def sum_log_rising(double prior, const double[::1] counts):
    """Return the sum of the log rising factorials of `prior`, for fractional `counts`."""
    cdef double total = 0, offset = lgamma(prior)
    cdef int64_t i
    with nogil:
        for i in range(counts.shape[0]):
            total += lgamma(prior + counts[i]) - offset
    return total

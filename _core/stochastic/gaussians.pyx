"""Log densities and weighted moments of many Gaussians, vectorized across the Gaussians.

Parameters are [context][entry][Gaussian], padded to whole SIMD vectors. A diagonal matrix has one
entry per dimension, and a full one stores its lower triangle by rows. Both computations use
differences from the means, so that a large offset in the data loses no precision.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from common.simd_math cimport get_lane, select_max, splat_double
from common.simd cimport N_DOUBLES, Doubles, generic_void, should_use_avx2, avx2_void
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from stochastic.trellis_buffers cimport get_int32_pointer, get_double_pointer


cdef struct GaussianTask:
    const double* values
    const int32_t* contexts
    const Doubles* means
    int n_dimensions
    int n_entries
    int n_gaussians
    int n_blocks
    # For densities: the whitening matrices, and the log densities at the means.
    const Doubles* whiteners
    const Doubles* log_peaks
    double* densities
    # For moments: [context][1 + dimensions + entries][Gaussian].
    const double* weights
    Doubles* sums
    # [dimension]
    Doubles* differences


cdef inline void compute_step_densities(
    const GaussianTask* task, int64_t t, int64_t context
) noexcept nogil:
    cdef int block, i, j, n_dimensions = task.n_dimensions, n_blocks = task.n_blocks
    cdef const double* point = task.values + t * n_dimensions
    cdef const Doubles* means = task.means + context * n_dimensions * n_blocks
    cdef const Doubles* entry
    cdef double* out = task.densities + t * task.n_gaussians
    cdef Doubles total, whitened
    for block in range(n_blocks):
        entry = task.whiteners + context * task.n_entries * n_blocks + block
        total = splat_double(0.0)
        if task.n_entries == n_dimensions:
            for i in range(n_dimensions):
                whitened = (
                    (splat_double(point[i]) - means[i * n_blocks + block]) * entry[i * n_blocks]
                )
                total = total + whitened * whitened
        else:
            for i in range(n_dimensions):
                task.differences[i] = splat_double(point[i]) - means[i * n_blocks + block]
                whitened = splat_double(0.0)
                for j in range(i + 1):
                    whitened = whitened + task.differences[j] * entry[0]
                    entry += n_blocks
                total = total + whitened * whitened
        # Clamp, so that the log density is finite even after an overflow.
        total = select_max(
            task.log_peaks[context * n_blocks + block] - total * 0.5, splat_double(-1e280)
        )
        if (block + 1) * N_DOUBLES <= task.n_gaussians:
            (<Doubles*> out)[block] = total
        else:
            for j in range(task.n_gaussians - block * N_DOUBLES):
                out[block * N_DOUBLES + j] = get_lane(total, j)


cdef inline void add_step_moments(
    const GaussianTask* task, int64_t t, int64_t context
) noexcept nogil:
    cdef int block, i, j, n_dimensions = task.n_dimensions, n_blocks = task.n_blocks
    cdef const double* point = task.values + t * n_dimensions
    cdef const double* weights = task.weights + t * task.n_gaussians
    cdef const Doubles* means = task.means + context * n_dimensions * n_blocks
    cdef Doubles* sums
    cdef Doubles* entry
    cdef Doubles weight, difference, weighted
    cdef double tail_weights[4]
    for block in range(n_blocks):
        if (block + 1) * N_DOUBLES <= task.n_gaussians:
            weight = (<const Doubles*> weights)[block]
        else:
            for j in range(N_DOUBLES):
                i = block * N_DOUBLES + j
                tail_weights[j] = weights[i] if i < task.n_gaussians else 0.0
            weight = (<Doubles*> tail_weights)[0]
        sums = task.sums + context * (1 + n_dimensions + task.n_entries) * n_blocks + block
        sums[0] = sums[0] + weight
        entry = sums + (1 + n_dimensions) * n_blocks
        for i in range(n_dimensions):
            difference = splat_double(point[i]) - means[i * n_blocks + block]
            weighted = weight * difference
            sums[(1 + i) * n_blocks] = sums[(1 + i) * n_blocks] + weighted
            if task.n_entries > n_dimensions:
                task.differences[i] = difference
                for j in range(i):
                    entry[0] = entry[0] + weighted * task.differences[j]
                    entry += n_blocks
            entry[0] = entry[0] + weighted * difference
            entry += n_blocks


cdef inline void run_span(GaussianTask task, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t t
    for t in range(start, end):
        if task.weights == NULL:
            compute_step_densities(&task, t, 0 if task.contexts == NULL else task.contexts[t])
        else:
            add_step_moments(&task, t, 0 if task.contexts == NULL else task.contexts[t])


cdef generic_void run_span_generic(GaussianTask* task, int64_t start, int64_t end) noexcept nogil:
    run_span(task[0], start, end)


cdef avx2_void run_span_avx2(GaussianTask* task, int64_t start, int64_t end) noexcept nogil:
    run_span(task[0], start, end)


cdef int run_task(GaussianTask* task, values, contexts, means, check_cancelled) except -1:
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef bint use_avx2 = should_use_avx2()
    cdef int64_t start = 0, end, n_steps = len(values)
    differences = np.empty((values.shape[1], 4))
    task.values = get_double_pointer(values)
    task.contexts = get_int32_pointer(contexts)
    task.means = <Doubles*> get_double_pointer(means)
    task.differences = <Doubles*> get_double_pointer(differences)
    task.n_dimensions = values.shape[1]
    task.n_blocks = (task.n_gaussians + N_DOUBLES - 1) // N_DOUBLES
    with nogil:
        while start < n_steps:
            end = min(start + 64, n_steps)
            if use_avx2:
                run_span_avx2(task, start, end)
            else:
                run_span_generic(task, start, end)
            add_work(&work_counter, (end - start) * task.n_blocks * task.n_entries)
            start = end
    return 0


def compute_log_densities(
    values, contexts, means, whiteners, log_peaks, int n_gaussians, check_cancelled
):
    """Return the log densities [step][Gaussian] of the first `n_gaussians` Gaussians."""
    cdef GaussianTask task
    densities = np.empty((len(values), n_gaussians))
    task.n_gaussians = n_gaussians
    task.n_entries = whiteners.shape[1]
    task.weights = NULL
    task.whiteners = <Doubles*> get_double_pointer(whiteners)
    task.log_peaks = <Doubles*> get_double_pointer(log_peaks)
    task.densities = get_double_pointer(densities)
    run_task(&task, values, contexts, means, check_cancelled)
    return densities


def compute_moments(values, contexts, means, weights, int n_entries, check_cancelled):
    """Return the moments of order 0, 1 and 2 about `means`, under `weights` [step][Gaussian]."""
    cdef GaussianTask task
    sums = np.zeros((means.shape[0], 1 + means.shape[1] + n_entries, means.shape[2]))
    task.n_gaussians = weights.shape[1]
    task.n_entries = n_entries
    task.weights = get_double_pointer(weights)
    task.sums = <Doubles*> get_double_pointer(sums)
    run_task(&task, values, contexts, means, check_cancelled)
    return sums

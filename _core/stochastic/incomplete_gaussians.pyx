"""Marginal log densities and expected moments of Gaussians, at steps with missing values (NaN).

The steps come in groups that share a context and a set of missing dimensions. For each group, a
full covariance is factorized with the observed dimensions o before the missing ones m. With
``w = inverse(L[o, o]) @ (x[o] - mean[o])``, the missing values then have the conditional mean
``mean[m] + L[m, o] @ w`` and the conditional covariance ``L[m, m] @ L[m, m].T``.
"""

import numpy as np

from libc.math cimport M_PI, isnan, log, sqrt
from libc.stdint cimport int32_t, int64_t

from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef double factorize_permuted(
    const double* covariance, const int32_t* order, int size, int n_observed, double* factor
) noexcept nogil:
    """Write the Cholesky factor in `order`; return the log determinant of its observed block."""
    cdef int i, j, k
    cdef double total, entry, log_determinant = 0
    for i in range(size):
        for j in range(i + 1):
            entry = total = covariance[order[i] * size + order[j]]
            for k in range(j):
                total -= factor[i * size + k] * factor[j * size + k]
            if j < i:
                factor[i * size + j] = total / factor[j * size + j]
            else:
                # Rounding can make the pivot of a nearly singular matrix negative.
                factor[i * size + i] = sqrt(max(total, 1e-16 * entry))
        if i < n_observed:
            log_determinant += log(factor[i * size + i])
    return log_determinant


cdef inline int64_t get_triangle_index(int64_t i, int64_t j) noexcept nogil:
    return i * (i + 1) // 2 + j if i >= j else j * (j + 1) // 2 + i


def process_steps(
    const double[:, ::1] values,
    const int64_t[::1] steps,
    const int64_t[::1] offsets,
    const int32_t[::1] contexts,
    const double[:, :, ::1] means,
    const double[:, :, ::1] covariances,
    bint is_full,
    double[:, ::1] table,
    double[:, :, ::1] sums,
    check_cancelled,
):
    """Process the groups ``steps[offsets[i]:offsets[i + 1]]``, whose contexts are `contexts`.

    `means`, `covariances` and `sums` are [context][Gaussian][entry], and `table` is
    [step][Gaussian]. If `sums` is None, write the log densities to `table`. Otherwise `table` has
    weights, and each entry of `sums` gets the weight, the first and the second moments about the
    mean, and the weight of each observed dimension. The moments of a full Gaussian include the
    expectations of the missing values, and those of a diagonal one omit them.
    """
    cdef int i, j, k, gaussian, context, n_observed, size = values.shape[1]
    cdef int64_t group, position, step
    cdef int64_t n_entries = size * (size + 1) // 2 if is_full else size
    cdef bint has_sums = sums is not None
    cdef double total, distance, weight, mass, log_peak
    cdef int32_t[::1] order = np.empty(size, np.int32)
    cdef double[:, ::1] factor = np.empty((size if is_full else 1, size))
    cdef double[::1] scales = np.empty(size), whitened = np.empty(size)
    cdef double[::1] differences = np.empty(size)
    cdef double[:, ::1] log_variances
    cdef double* first = NULL
    cdef double* second = NULL
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    if not is_full:
        log_variances = np.log(covariances).reshape(-1, size)
    with nogil:
        for group in range(contexts.shape[0]):
            context, n_observed, j = contexts[group], 0, size
            for i in range(size):
                if isnan(values[steps[offsets[group]], i]):
                    j -= 1
                    order[j] = i
                else:
                    order[n_observed] = i
                    n_observed += 1
            if has_sums and n_observed == 0:
                continue
            for gaussian in range(means.shape[1]):
                log_peak = -0.5 * n_observed * log(2 * M_PI)
                if is_full:
                    log_peak -= factorize_permuted(
                        &covariances[context, gaussian, 0],
                        &order[0],
                        size,
                        n_observed,
                        &factor[0, 0],
                    )
                    add_work(&work_counter, n_entries * size)
                for i in range(n_observed):
                    if is_full:
                        scales[i] = 1 / factor[i, i]
                    elif not has_sums:
                        scales[i] = 1 / covariances[context, gaussian, order[i]]
                        log_peak -= 0.5 * log_variances[
                            context * means.shape[1] + gaussian, order[i]
                        ]
                if has_sums:
                    first = &sums[context, gaussian, 1]
                    second = first + size
                mass = 0
                for position in range(offsets[group], offsets[group + 1]):
                    step, distance = steps[position], 0
                    add_work(&work_counter, n_entries)
                    for i in range(n_observed):
                        total = values[step, order[i]] - means[context, gaussian, order[i]]
                        differences[order[i]] = total
                        if is_full:
                            for k in range(i):
                                total -= factor[i, k] * whitened[k]
                            whitened[i] = total * scales[i]
                            distance += whitened[i] * whitened[i]
                        elif not has_sums:
                            distance += total * total * scales[i]
                    if not has_sums:
                        # The comparison is also false for the NaN of an overflow.
                        table[step, gaussian] = (
                            log_peak - 0.5 * distance if distance < 1e280 else -1e280
                        )
                        continue
                    weight = table[step, gaussian]
                    mass += weight
                    if not is_full:
                        for i in range(n_observed):
                            j = order[i]
                            first[j] += weight * differences[j]
                            second[j] += weight * differences[j] * differences[j]
                    elif weight > 0:
                        for i in range(n_observed, size):
                            total = 0
                            for k in range(n_observed):
                                total += factor[i, k] * whitened[k]
                            differences[order[i]] = total
                        for i in range(size):
                            total = weight * differences[i]
                            first[i] += total
                            for j in range(i + 1):
                                second[get_triangle_index(i, j)] += total * differences[j]
                if not has_sums:
                    continue
                sums[context, gaussian, 0] += mass
                for i in range(n_observed):
                    second[n_entries + order[i]] += mass
                for i in range(n_observed if is_full else size, size):
                    for j in range(n_observed, i + 1):
                        total = 0
                        for k in range(n_observed, j + 1):
                            total += factor[i, k] * factor[j, k]
                        second[get_triangle_index(order[i], order[j])] += mass * total

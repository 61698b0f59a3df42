"""The M-step of HMM parameters, and their conversion to the layout of the E-step kernels.

Each function is a few passes over its arguments. As NumPy calls, these would take longer than
forward-backward on a short sequence.
"""

import numpy as np

from libc.math cimport M_PI, exp, log, sqrt
from libc.stdint cimport int64_t

from common.simd cimport N_DOUBLES
from stochastic.trellis_buffers cimport get_double_pointer


# Keeps a nonzero probability from underflowing to 0, and the trellis on its scaled kernel.
cdef double MIN_PROBABILITY = 1e-40
# A Gaussian with a smaller total responsibility keeps its previous parameters.
cdef double MIN_WEIGHT = 1e-10

cdef object empty = np.empty, zeros = np.zeros, as_contiguous = np.ascontiguousarray


def compute_symbol_table(probabilities):
    """Return the logarithms of `probabilities` [context][state][symbol] as [row][state].

    There is a row for each context and symbol, and a last row of zeros.
    """
    cdef int64_t context, state, symbol, n_contexts, n_states, n_symbols
    n_contexts, n_states, n_symbols = probabilities.shape
    probabilities = as_contiguous(probabilities)
    table_array = zeros((n_contexts * n_symbols + 1, n_states))
    cdef const double* row = get_double_pointer(probabilities)
    cdef double* table = get_double_pointer(table_array)
    with nogil:
        for context in range(n_contexts):
            for state in range(n_states):
                for symbol in range(n_symbols):
                    table[(context * n_symbols + symbol) * n_states + state] = log(row[symbol])
                row += n_symbols
    return table_array


def estimate_distributions(counts, previous, double smoothing):
    """Return distributions from `counts`, keeping the zeros and uncounted rows of `previous`."""
    cdef tuple shape = previous.shape
    if counts.shape != shape or not shape:
        raise ValueError(f"counts has the shape {counts.shape}, but previous has {shape}")
    counts, previous, result = as_contiguous(counts), as_contiguous(previous), empty(shape)
    cdef const double* row_counts = get_double_pointer(counts)
    cdef const double* row_previous = get_double_pointer(previous)
    cdef double* row = get_double_pointer(result)
    cdef int64_t _, i, row_size = shape[len(shape) - 1], n_rows = result.size // max(row_size, 1)
    cdef double total, prior
    with nogil:
        for _ in range(n_rows):
            total = 0
            for i in range(row_size):
                prior = smoothing + MIN_PROBABILITY * (row_previous[i] + MIN_PROBABILITY)
                row[i] = row_counts[i] + prior if row_previous[i] > 0 else 0.0
                total += row[i]
            for i in range(row_size):
                row[i] /= total
            row += row_size
            row_counts += row_size
            row_previous += row_size
    return result


def pack_gaussians(weights, means, spreads):
    """Return the means, whitening matrices and peak log densities in the layout of `gaussians`.

    The leading axes of each argument are [context][state][component]. `spreads` holds the inverse
    Cholesky factors of full covariances, or the variances of diagonal ones.
    """
    cdef int64_t n_contexts, n_states, n_components, n_dimensions
    n_contexts, n_states, n_components, n_dimensions = means.shape
    cdef bint is_full = spreads.ndim == 5
    cdef int64_t n_gaussians = n_contexts * n_states * n_components
    if weights.size != n_gaussians or (
        spreads.size != n_gaussians * n_dimensions * (n_dimensions if is_full else 1)
    ):
        raise ValueError("weights and spreads must match the shape of means")
    cdef int64_t n_entries = n_dimensions * (n_dimensions + 1) // 2 if is_full else n_dimensions
    cdef int64_t width = (n_states * n_components + N_DOUBLES - 1) // N_DOUBLES * N_DOUBLES
    weights, means = as_contiguous(weights), as_contiguous(means)
    spreads = as_contiguous(spreads)
    packed = (
        zeros((n_contexts, n_dimensions, width)),
        zeros((n_contexts, n_entries, width)),
        zeros((n_contexts, 1, width)),
    )
    cdef const double* weight = get_double_pointer(weights)
    cdef const double* mean = get_double_pointer(means)
    cdef const double* row = get_double_pointer(spreads)
    cdef double* packed_means = get_double_pointer(packed[0])
    cdef double* packed_whiteners = get_double_pointer(packed[1])
    cdef double* log_peaks = get_double_pointer(packed[2])
    cdef int64_t context, index, column, entry, i, j
    cdef double log_peak, whitener = 0
    with nogil:
        for context in range(n_contexts):
            for index in range(n_states * n_components):
                column = index % n_components * n_states + index // n_components
                log_peak = log(weight[0])
                entry = context * n_entries
                for i in range(n_dimensions):
                    packed_means[(context * n_dimensions + i) * width + column] = mean[i]
                    for j in range(i + 1 if is_full else 1):
                        whitener = row[j] if is_full else 1 / sqrt(row[0])
                        packed_whiteners[entry * width + column] = whitener
                        entry += 1
                    # The last entry of a row is on the diagonal.
                    log_peak += log(whitener / sqrt(2 * M_PI))
                    row += n_dimensions if is_full else 1
                log_peaks[context * width + column] = log_peak
                weight += 1
                mean += n_dimensions
    return packed


cdef struct Estimate:
    # One covariance entry, its second moment about the previous mean, and its total responsibility.
    double covariance
    double square
    double mass


cdef void pool_estimates(
    Estimate* estimates, int64_t size, int64_t group_size, int64_t stride
) noexcept nogil:
    # Replace each group of entries, `stride` apart, by its weighted mean and its total mass.
    cdef int64_t group, i
    cdef Estimate* members
    cdef Estimate pooled
    cdef double fraction
    for group in range(size // group_size):
        members = estimates + group // stride * group_size * stride + group % stride
        pooled = Estimate(0, 0, 0)
        for i in range(group_size):
            pooled.mass += members[i * stride].mass
        for i in range(group_size):
            fraction = members[i * stride].mass / max(pooled.mass, MIN_WEIGHT)
            pooled.covariance += members[i * stride].covariance * fraction
            pooled.square += members[i * stride].square * fraction
        for i in range(group_size):
            members[i * stride] = pooled


def estimate_gaussians(sums, masses, means, covariances, floors, double smoothing, int pooled_axis):
    """Return the means and the covariances of the M-step.

    The leading axes of the first four arrays are [context][state][component]. `sums` holds the
    moments of order 0, 1 and 2 about `means`, in the order of `gaussians.compute_moments`.
    `masses` holds one total responsibility or, for diagonal `covariances`, one per dimension.
    `floors` is the minimum variance per dimension. Covariances are pooled along `pooled_axis`,
    which is 1, 2 or 3, or 0 for none.
    """
    cdef int64_t n_contexts, n_states, n_components, n_dimensions
    n_contexts, n_states, n_components, n_dimensions = means.shape
    cdef bint is_full = covariances.ndim == 5
    cdef int64_t n_entries = n_dimensions * (n_dimensions + 1) // 2 if is_full else n_dimensions
    cdef int64_t n_gaussians = n_contexts * n_states * n_components, n_masses = masses.shape[3]
    if (
        not means.size
        or sums.size != n_gaussians * (1 + n_dimensions + n_entries)
        or masses.size != n_gaussians * n_masses
        or (n_masses != 1 and (is_full or n_masses != n_dimensions))
        or covariances.size != means.size * (n_dimensions if is_full else 1)
        or floors.size != n_dimensions
    ):
        raise ValueError("sums, masses, covariances and floors must match the shape of means")
    sums, masses = as_contiguous(sums), as_contiguous(masses)
    means, covariances = means.copy(), covariances.copy()
    shift_array, estimate_array = empty(n_dimensions), empty(3 * n_gaussians * n_entries)
    cdef const double* moments = get_double_pointer(sums)
    cdef const double* all_masses = get_double_pointer(masses)
    cdef const double* min_variances = get_double_pointer(floors)
    cdef double* new_means = get_double_pointer(means)
    cdef double* new_covariances = get_double_pointer(covariances)
    cdef double* shifts = get_double_pointer(shift_array)
    cdef Estimate* estimates = <Estimate*> get_double_pointer(estimate_array)
    cdef Estimate* estimate = estimates
    cdef double* matrix
    cdef int64_t gaussian, i, j, diagonal, size = n_gaussians * n_entries
    cdef double mass, divisor, log_sum, typical_variance, variance, prior_fraction
    with nogil:
        for gaussian in range(n_gaussians):
            for i in range(n_dimensions):
                mass = all_masses[gaussian * n_masses + i % n_masses]
                divisor = max(mass, MIN_WEIGHT)
                shifts[i] = moments[1 + i] / divisor if mass > MIN_WEIGHT else 0.0
                new_means[gaussian * n_dimensions + i] += shifts[i]
                for j in range(0 if is_full else i, i + 1):
                    estimate.mass = mass
                    estimate.square = (
                        moments[1 + n_dimensions + (estimate - estimates) % n_entries] / divisor
                    )
                    estimate.covariance = estimate.square - shifts[i] * shifts[j]
                    estimate += 1
            moments += 1 + n_dimensions + n_entries
        if pooled_axis == 1:
            pool_estimates(estimates, size, n_states, n_components * n_entries)
        elif pooled_axis == 2:
            pool_estimates(estimates, size, n_components, n_entries)
        elif pooled_axis == 3:
            pool_estimates(estimates, size, n_entries, 1)
        for i in range(n_dimensions):
            diagonal = i * (i + 3) // 2 if is_full else i
            log_sum = mass = 0
            for gaussian in range(n_gaussians):
                estimate = estimates + gaussian * n_entries + diagonal
                log_sum += estimate.mass * log(max(estimate.covariance, min_variances[i]))
                mass += estimate.mass
            # Pseudo-counts at the typical variance keep a Gaussian from collapsing onto one point.
            typical_variance = exp(log_sum / (mass + 1e-99))
            for gaussian in range(n_gaussians):
                estimate = estimates + gaussian * n_entries + diagonal
                if not estimate.mass > MIN_WEIGHT:
                    continue
                prior_fraction = smoothing / (estimate.mass + smoothing + MIN_WEIGHT)
                variance = max(estimate.covariance, min_variances[i])
                variance += prior_fraction * (typical_variance - variance)
                if not is_full:
                    new_covariances[gaussian * n_dimensions + i] = variance
                    continue
                matrix = new_covariances + gaussian * n_dimensions * n_dimensions
                # The rounding error is proportional to the second moment about the previous mean.
                matrix[i * n_dimensions + i] = variance + (
                    1e-11 * estimate.square + min_variances[i]
                )
                for j in range(i):
                    matrix[i * n_dimensions + j] = matrix[j * n_dimensions + i] = (
                        (estimate - i + j).covariance * (1 - prior_fraction)
                    )
    return means, covariances

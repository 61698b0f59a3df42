"""Float64 kernels on the rows of a feature matrix: products, softmax and greedy decoding."""

import numpy as np

from libc.math cimport log
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from tagging.csr cimport CSRMatrix, view_csr_matrix, get_entry_value
from common.simd_math cimport compute_exp, splat_double
from common.simd cimport N_DOUBLES, Doubles, generic_void, should_use_avx2, avx2_void
from common.memory cimport NONE
from common.rng cimport splitmix64
from common.work_counter cimport WorkCounter, create_work_counter, add_work

cdef bint use_avx2 = should_use_avx2()


def compute_scores(matrix, const int64_t[::1] rows, const double[:, ::1] weights):
    """Return ``matrix[rows] @ weights`` in double precision."""
    result = np.zeros((rows.shape[0], weights.shape[1]))
    cdef double[:, ::1] result_view = result
    if rows.shape[0]:
        multiply_rows(
            matrix, rows, <double*> &weights[0, 0], &result_view[0, 0], weights.shape[1], False
        )
    return result


def add_gradient(
    matrix, const int64_t[::1] rows, const double[:, ::1] residuals, double[:, ::1] gradient
):
    """Add ``matrix[rows].T @ residuals`` to `gradient`."""
    if rows.shape[0]:
        multiply_rows(
            matrix, rows, &gradient[0, 0], <double*> &residuals[0, 0], gradient.shape[1], True
        )


cdef struct Product:
    CSRMatrix matrix
    double* table
    int width
    bint is_transposed


cdef inline void multiply_row(const Product* product, int64_t row, double* dense) noexcept nogil:
    cdef int64_t entry
    cdef int j, width = product.width, n_vectors = product.width // N_DOUBLES
    cdef double value
    cdef double* source
    cdef double* target
    for entry in range(product.matrix.offsets[row], product.matrix.offsets[row + 1]):
        value = get_entry_value(&product.matrix, entry)
        source, target = product.table + <int64_t> product.matrix.features[entry] * width, dense
        if product.is_transposed:
            source, target = target, source
        for j in range(n_vectors):
            (<Doubles*> target)[j] = (<Doubles*> target)[j] + value * (<Doubles*> source)[j]
        for j in range(width % N_DOUBLES):
            target[n_vectors * N_DOUBLES + j] += value * source[n_vectors * N_DOUBLES + j]


cdef generic_void multiply_row_generic(
    const Product* product, int64_t row, double* dense
) noexcept nogil:
    multiply_row(product, row, dense)


cdef avx2_void multiply_row_avx2(const Product* product, int64_t row, double* dense) noexcept nogil:
    multiply_row(product, row, dense)


cdef int multiply_rows(
    matrix, const int64_t[::1] rows, double* table, double* dense, int width, bint is_transposed
) except -1:
    cdef Product product = Product(view_csr_matrix(matrix), table, width, is_transposed)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t i
    with nogil:
        for i in range(rows.shape[0]):
            if use_avx2:
                multiply_row_avx2(&product, rows[i], dense + i * width)
            else:
                multiply_row_generic(&product, rows[i], dense + i * width)
            add_work(&work_counter, 8 * width)
    return 0


cdef inline void normalize_row(double* row, int size, double* log_total) noexcept nogil:
    cdef double max_score = row[0], total = 0
    cdef Doubles tail
    cdef int j, lane, tail_start = size - size % N_DOUBLES
    for j in range(1, size):
        max_score = row[j] if row[j] > max_score else max_score
    for j in range(tail_start // N_DOUBLES):
        (<Doubles*> row)[j] = (<Doubles*> row)[j] - splat_double(max_score)
        compute_exp(<Doubles*> row + j)
    if tail_start < size:
        tail = splat_double(0.0)
        for lane in range(size - tail_start):
            (<double*> &tail)[lane] = row[tail_start + lane] - max_score
        compute_exp(&tail)
        for lane in range(size - tail_start):
            row[tail_start + lane] = (<double*> &tail)[lane]
    for j in range(size):
        total += row[j]
    log_total[0] = max_score + log(total)
    total = 1 / total
    for j in range(size):
        row[j] *= total


cdef generic_void normalize_row_generic(double* row, int size, double* log_total) noexcept nogil:
    normalize_row(row, size, log_total)


cdef avx2_void normalize_row_avx2(double* row, int size, double* log_total) noexcept nogil:
    normalize_row(row, size, log_total)


def apply_softmax(double[:, ::1] scores):
    """Replace each row of `scores` by its softmax, and return the log-sum-exp of each row."""
    result = np.empty(scores.shape[0])
    cdef double[::1] log_totals = result
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t i
    with nogil:
        for i in range(scores.shape[0]):
            if use_avx2:
                normalize_row_avx2(&scores[i, 0], scores.shape[1], &log_totals[i])
            else:
                normalize_row_generic(&scores[i, 0], scores.shape[1], &log_totals[i])
            add_work(&work_counter, scores.shape[1])
    return result


cdef inline bint are_rows_equal(const CSRMatrix* csr, int64_t left, int64_t right) noexcept nogil:
    cdef int64_t left_start = csr.offsets[left], right_start = csr.offsets[right]
    cdef int64_t size = csr.offsets[left + 1] - left_start
    if size != csr.offsets[right + 1] - right_start:
        return False
    if size == 0:
        return True
    if memcmp(csr.features + left_start, csr.features + right_start, 4 * size) != 0:
        return False
    if csr.values == NULL:
        return True
    return memcmp(csr.values + left_start, csr.values + right_start, 4 * size) == 0


def factorize_rows(matrix, const int64_t[::1] rows):
    """Return a code for each of `rows`, shared by equal rows, and the first row of each code."""
    cdef CSRMatrix csr = view_csr_matrix(matrix)
    cdef int64_t i, entry, slot, count = 0, mask = (2 << int(rows.shape[0]).bit_length()) - 1
    row_codes_array = np.empty(len(rows), np.int32)
    first_rows_array = np.empty(len(rows), np.int64)
    cdef int32_t[::1] row_codes = row_codes_array, slots = np.full(mask + 1, NONE, np.int32)
    cdef int64_t[::1] first_rows = first_rows_array
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef uint64_t key
    cdef uint32_t bits
    cdef float value
    with nogil:
        for i in range(rows.shape[0]):
            key = 0
            for entry in range(csr.offsets[rows[i]], csr.offsets[rows[i] + 1]):
                value = get_entry_value(&csr, entry)
                memcpy(&bits, &value, 4)
                key = splitmix64(key + (<uint64_t> bits << 32) + <uint64_t> csr.features[entry])
            slot = key & mask
            while slots[slot] != NONE:
                if are_rows_equal(&csr, first_rows[slots[slot]], rows[i]):
                    break
                slot = (slot + 1) & mask
            if slots[slot] == NONE:
                slots[slot] = <int32_t> count
                first_rows[count] = rows[i]
                count += 1
            row_codes[i] = slots[slot]
            add_work(&work_counter, 16)
    return row_codes_array, first_rows_array[:count]


def add_history_scores(
    double[:, ::1] scores, const int64_t[::1] offsets, const double[:, :, ::1] history, bint reverse
):
    """Decode greedily, adding ``history[lag, label at lag + 1 steps back]`` to each score row.

    The last label index of `history` represents the positions before the start of a sequence.
    """
    cdef int32_t[::1] predicted = np.empty(scores.shape[0], np.int32)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t sequence, step, position, direction = -1 if reverse else 1
    cdef int lag, j, past_label, best_label, n_labels = scores.shape[1]
    with nogil:
        for sequence in range(offsets.shape[0] - 1):
            for step in range(offsets[sequence + 1] - offsets[sequence]):
                position = offsets[sequence + 1] - 1 - step if reverse else offsets[sequence] + step
                for lag in range(history.shape[0]):
                    past_label = n_labels
                    if lag < step:
                        past_label = predicted[position - direction * (lag + 1)]
                    for j in range(n_labels):
                        scores[position, j] += history[lag, past_label, j]
                best_label = 0
                for j in range(1, n_labels):
                    if scores[position, j] > scores[position, best_label]:
                        best_label = j
                predicted[position] = best_label
                add_work(&work_counter, n_labels * (1 + history.shape[0]))


def count_violations(
    const int32_t[::1] codes, const int64_t[::1] offsets, const unsigned char[:, ::1] is_legal
):
    """Return a dict from each sentence index to its number of illegal label pairs, if it has any.

    `is_legal` is [from][to], and its last row and column are the sentence boundary.
    """
    cdef int64_t sentence, position, count, previous, boundary = is_legal.shape[0] - 1
    counts = {}
    with nogil:
        for sentence in range(offsets.shape[0] - 1):
            count, previous = 0, boundary
            for position in range(offsets[sentence], offsets[sentence + 1]):
                count += not is_legal[previous, codes[position]]
                previous = codes[position]
            count += not is_legal[previous, boundary]
            if count:
                with gil:
                    counts[sentence] = count
    return counts

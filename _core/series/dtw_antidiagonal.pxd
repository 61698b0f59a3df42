# Dynamic time warping of one pair, along the antidiagonals, whose cells are independent.

from libc.stdint cimport int64_t, uint8_t

from common.simd_math cimport INFINITY
from common.simd cimport N_DOUBLES, Doubles
from common.work_counter cimport WorkCounter, add_work
from series.dtw_batch cimport DTWOptions, Series, compute_reach, min_vectors


cdef enum:
    # Padding for the border cell, and for a vector that extends past the end.
    MARGIN = 8
    # Traceback flags: the step was not diagonal; and, if so, it advanced the second series.
    STRAIGHT = 1
    SECOND = 2


cdef struct Diagonal:
    # The cells (i, k - i) of antidiagonal k that lie in the window: start <= i < end.
    int64_t start, end


cdef inline Diagonal get_diagonal(
    int64_t k, int64_t n_rows, int64_t n_columns, int64_t window
) noexcept nogil:
    return Diagonal(
        max(0, k - n_columns + 1, (k - compute_reach(window, n_rows, n_columns) + 2) >> 1),
        min(n_rows, k + 1, (k + compute_reach(window, n_columns, n_rows) + 1) >> 1),
    )


cdef inline int64_t compute_workspace_size(int64_t max_length, int64_t n_channels) noexcept nogil:
    return (2 * n_channels + 3) * (max_length + MARGIN)


cdef inline void fill_diagonal(
    double* cells, const double* previous, const double* second_previous, const double* first,
    const double* second, int64_t count, int64_t stride, int64_t n_channels, bint normalize
) noexcept nogil:
    cdef int64_t channel, i = 0
    cdef Doubles difference, cost, corner, straight
    while i < count:
        difference = (<Doubles*> (first + i))[0] - (<Doubles*> (second + i))[0]
        cost = difference * difference
        for channel in range(1, n_channels):
            difference = (<Doubles*> (first + channel * stride + i))[0]
            difference = difference - (<Doubles*> (second + channel * stride + i))[0]
            cost = cost + difference * difference
        corner = (<Doubles*> (second_previous + i - 1))[0]
        if normalize:
            corner = corner + cost
        straight = min_vectors((<Doubles*> (previous + i - 1))[0], (<Doubles*> (previous + i))[0])
        (<Doubles*> (cells + i))[0] = min_vectors(corner, straight) + cost
        i += N_DOUBLES


cdef inline void record_traceback(
    uint8_t* traceback, const double* cells, const double* previous, const double* second_previous,
    int64_t count,
    bint normalize
) noexcept nogil:
    # With the doubled cell, the corner plus one cost is halfway from the corner to the result.
    cdef int64_t i
    cdef double corner, weight = 0.5 * normalize
    for i in range(count):
        corner = second_previous[i - 1] * (1 - weight) + cells[i] * weight
        traceback[i] = (corner > previous[i - 1]) | (corner > previous[i]) | SECOND * (
            previous[i] < previous[i - 1]
        )


cdef inline int warp_pair(
    Series query, Series reference, DTWOptions options, double* workspace, uint8_t* traceback,
    double* cost, WorkCounter* work_counter
) except -1 nogil:
    # `workspace` has `compute_workspace_size` entries. `traceback`, unless NULL, receives the flags
    # of each antidiagonal in order.
    cdef int64_t n_rows = query.length, n_columns = reference.length
    cdef int64_t n_channels = options.n_channels
    cdef int64_t i, k, count, stride = max(n_rows, n_columns) + MARGIN
    cdef double* first = workspace + 3 * stride
    cdef double* second = first + n_channels * stride
    cdef double* cells = workspace + 1
    cdef double* previous = cells + stride
    cdef double* second_previous = previous + stride
    cdef Diagonal cell_range
    for k in range(n_channels):
        for i in range(n_rows):
            first[k * stride + i] = query.values[i * n_channels + k]
        for i in range(n_columns):
            second[k * stride + n_columns - 1 - i] = reference.values[i * n_channels + k]
    for i in range(3 * stride):
        workspace[i] = INFINITY
    (second_previous - 1)[0] = 0
    for k in range(n_rows + n_columns - 1):
        cell_range = get_diagonal(k, n_rows, n_columns, options.window)
        i, count = cell_range.start, cell_range.end - cell_range.start
        if n_channels == 1 and not options.normalize:
            fill_diagonal(
                cells + i, previous + i, second_previous + i, first + i, second + n_columns - 1 - k
                + i, count, stride,
                1, False,
            )
        else:
            fill_diagonal(
                cells + i, previous + i, second_previous + i, first + i, second + n_columns - 1 - k
                + i, count, stride,
                n_channels, options.normalize,
            )
        cells[cell_range.start - 1] = cells[cell_range.end] = INFINITY
        if traceback != NULL:
            record_traceback(
                traceback, cells + i, previous + i, second_previous + i, count, options.normalize
            )
            traceback += count
        cells, previous, second_previous = second_previous, cells, previous
        add_work(work_counter, 1 + count * n_channels // 8)
    cost[0] = previous[n_rows - 1]
    return 0

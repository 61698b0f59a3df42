# Dynamic time warping of one query against a block of series, with one series per SIMD lane.

from libc.stdint cimport int64_t

from common.simd_math cimport INFINITY, get_lane, splat_double
from common.simd cimport N_DOUBLES, Doubles
from common.work_counter cimport WorkCounter, add_work


cdef extern from *:
    """
    #ifdef __GNUC__
    #define min_vectors(a, b) ({ Doubles a_ = (a), b_ = (b), c_ = b_; \\
        _Pragma("GCC unroll 1") \\
        for (int i_ = 0; i_ < 4; i_++) { c_[i_] = a_[i_] < b_[i_] ? a_[i_] : b_[i_]; } c_; })
    #else
    #define min_vectors(a, b) ((a) < (b) ? (a) : (b))
    #endif
    enum { N_LANES = 4 * N_DOUBLES };
    """
    Doubles min_vectors(Doubles a, Doubles b) noexcept nogil
    enum:
        N_LANES


cdef enum:
    # Four vectors at a time hide the latency of the chain along a row.
    N_VECTORS = 4
    MAX_LANES = 16
    # Steps of one channel, in every lane, that fill most of a first-level cache.
    CACHED_STEPS = 200


cdef struct Series:
    # values[step * n_channels + channel]
    const double* values
    int64_t length


cdef struct DTWOptions:
    int64_t n_channels
    # Steps i and j may be matched if -window < j - i < window, widened on one side by the
    # difference of the lengths.
    int64_t window
    # If set, a diagonal step counts its cell twice, so that all paths have the same total weight.
    bint normalize


cdef struct Block:
    # values[(step * n_channels + channel) * N_LANES + lane]; infinite past a series' end.
    double* values
    int64_t[MAX_LANES] lengths
    int64_t n_series, min_length, max_length
    # The number of leading lanes whose costs are not needed.
    int64_t n_skipped
    # row[(1 + step) * N_LANES + lane] is the minimum path cost to that step of the current row.
    double* row
    # band_mask[(j - i + query.length) * N_LANES + lane] is infinite outside that lane's window.
    double* band_mask


cdef inline int64_t compute_reach(
    int64_t window, int64_t length, int64_t other_length
) noexcept nogil:
    # The exclusive bound on how far ahead of a step its match in the other series can be.
    return window + max(0, other_length - length)


cdef inline double compute_path_weight(
    DTWOptions options, int64_t length, int64_t other_length
) noexcept nogil:
    return length + other_length if options.normalize else 1


cdef inline void pack_block(
    Block* block, const Series* members, int64_t count, int64_t n_channels
) noexcept nogil:
    cdef int64_t lane, index, filled
    block.n_series, block.min_length, block.max_length = count, members[0].length, 0
    for lane in range(count):
        block.lengths[lane] = members[lane].length
        block.min_length = min(block.min_length, members[lane].length)
        block.max_length = max(block.max_length, members[lane].length)
    for lane in range(N_LANES):
        filled = members[lane].length * n_channels if lane < count else 0
        for index in range(filled):
            block.values[index * N_LANES + lane] = members[lane].values[index]
        for index in range(filled, block.max_length * n_channels):
            block.values[index * N_LANES + lane] = INFINITY


cdef inline void compute_squared_distances(
    const double* frame, const Doubles* references, Doubles* costs, int64_t n_channels, int
    n_vectors,
    int n_steps
) noexcept nogil:
    # Two steps per call give enough independent sums to saturate the multipliers.
    cdef Doubles[2 * N_VECTORS] sums
    cdef Doubles difference, value = splat_double(frame[0])
    cdef int64_t channel
    cdef int step, vector
    for step in range(n_steps):
        for vector in range(n_vectors):
            difference = value - references[step * n_channels * N_VECTORS + vector]
            sums[step * N_VECTORS + vector] = difference * difference
    for channel in range(1, n_channels):
        value = splat_double(frame[channel])
        for step in range(n_steps):
            for vector in range(n_vectors):
                difference = value - references[(step * n_channels + channel) * N_VECTORS + vector]
                sums[step * N_VECTORS + vector] = (
                    sums[step * N_VECTORS + vector] + difference * difference
                )
    for step in range(n_steps):
        for vector in range(n_vectors):
            costs[step * N_VECTORS + vector] = sums[step * N_VECTORS + vector]


cdef inline void relax_cells(
    Doubles* row, const Doubles* costs, const Doubles* band_mask, Doubles* left, Doubles* corner,
    bint normalize, bint is_masked, int n_vectors
) noexcept nogil:
    cdef Doubles cost, above
    cdef int vector
    for vector in range(n_vectors):
        cost, above = costs[vector], row[vector]
        if is_masked:
            cost = cost + band_mask[vector]
        if normalize:
            corner[vector] = corner[vector] + cost
        left[vector] = min_vectors(min_vectors(corner[vector], above), left[vector]) + cost
        row[vector], corner[vector] = left[vector], above


cdef inline void sweep_cells(
    const double* frame, const Doubles* references, Doubles* row, const Doubles* band_mask, int64_t
    count,
    Doubles* corners, int64_t n_channels, bint normalize, bint is_masked, int n_vectors
) noexcept nogil:
    # Update `count` cells of a row. On entry and on exit, `corners` holds the cell that was
    # overwritten last.
    cdef Doubles[N_VECTORS] left, corner
    cdef Doubles[2 * N_VECTORS] costs
    cdef int vector, step
    for vector in range(n_vectors):
        left[vector], corner[vector] = row[vector - N_VECTORS], corners[vector]
    while n_channels > 1 and count > 1:
        compute_squared_distances(frame, references, costs, n_channels, n_vectors, 2)
        for step in range(2):
            relax_cells(
                row, costs + step * N_VECTORS, band_mask, left, corner, normalize, is_masked,
                n_vectors
            )
            row, band_mask = row + N_VECTORS, band_mask + N_VECTORS * is_masked
        references, count = references + 2 * n_channels * N_VECTORS, count - 2
    while count > 0:
        compute_squared_distances(frame, references, costs, n_channels, n_vectors, 1)
        relax_cells(row, costs, band_mask, left, corner, normalize, is_masked, n_vectors)
        row, band_mask = row + N_VECTORS, band_mask + N_VECTORS * is_masked
        references, count = references + n_channels * N_VECTORS, count - 1
    for vector in range(n_vectors):
        corners[vector] = corner[vector]


cdef inline void advance_row(
    const Block* block, DTWOptions options, Series query, int64_t i, int64_t start, int64_t end,
    Doubles* corners, bint is_masked
) noexcept nogil:
    # Constant arguments let the compiler specialize the loop for each common case.
    cdef int64_t n_channels = options.n_channels, count = end - start
    cdef const double* frame = query.values + i * n_channels
    cdef const Doubles* references = <Doubles*> (block.values + start * n_channels * N_LANES)
    cdef Doubles* row = <Doubles*> (block.row + (1 + start) * N_LANES)
    cdef const Doubles* band_mask = NULL
    cdef bint normalize = options.normalize
    cdef int half
    if is_masked:
        band_mask = <Doubles*> (block.band_mask + (start - i + query.length) * N_LANES)
        if n_channels == 1 and not normalize:
            sweep_cells(
                frame, references, row, band_mask, count, corners, 1, False, True, N_VECTORS
            )
        else:
            sweep_cells(
                frame, references, row, band_mask, count, corners, n_channels, normalize, True,
                N_VECTORS
            )
    elif n_channels > 1 and (block.n_series <= N_LANES // 2 or block.n_skipped >= N_LANES // 2):
        half = 0 if block.n_series <= N_LANES // 2 else N_VECTORS // 2
        references, row, corners = references + half, row + half, corners + half
        sweep_cells(
            frame, references, row, band_mask, count, corners, n_channels, normalize, False,
            N_VECTORS // 2
        )
    elif normalize:
        sweep_cells(
            frame, references, row, band_mask, count, corners, n_channels, True, False, N_VECTORS
        )
    elif n_channels == 1:
        sweep_cells(frame, references, row, band_mask, count, corners, 1, False, False, N_VECTORS)
    else:
        sweep_cells(
            frame, references, row, band_mask, count, corners, n_channels, False, False, N_VECTORS
        )


cdef inline void build_band_mask(Block* block, int64_t window, int64_t length) noexcept nogil:
    cdef int64_t lane, offset, max_lag, max_lead
    cdef int64_t first = max(-length, -compute_reach(window, block.min_length, length))
    cdef int64_t last = min(block.max_length, compute_reach(window, length, block.max_length))
    for lane in range(block.n_series):
        max_lag = compute_reach(window, block.lengths[lane], length)
        max_lead = compute_reach(window, length, block.lengths[lane])
        for offset in range(first, last):
            block.band_mask[(offset + length) * N_LANES + lane] = (
                0 if -max_lag < offset < max_lead else INFINITY
            )


cdef inline bint can_abandon(const Block* block, int64_t step, double limit) noexcept nogil:
    cdef const Doubles* cell = <Doubles*> (block.row + (1 + step) * N_LANES)
    cdef Doubles first = min_vectors(cell[0], cell[1]), second = min_vectors(cell[2], cell[3])
    cdef Doubles lane_minima = min_vectors(first, second)
    cdef double min_cost = get_lane(lane_minima, 0)
    cdef int lane
    for lane in range(1, N_DOUBLES):
        min_cost = min(min_cost, get_lane(lane_minima, lane))
    return min_cost > limit


cdef inline int sweep_strips(
    Block* block, DTWOptions options, Series query, int64_t width, WorkCounter* work_counter
) except -1 nogil:
    # Fill the cost matrix in strips of `width` columns, which stay in the L1 cache. Without a
    # window `band_mask` is unused, so it stores each row's last cell for the next strip.
    cdef Doubles* row = <Doubles*> block.row
    cdef Doubles* edge = <Doubles*> block.band_mask
    cdef Doubles[N_VECTORS] corners
    cdef int64_t i, vector, end, start = 0
    for vector in range(query.length * N_VECTORS):
        edge[vector] = splat_double(INFINITY)
    while start < block.max_length:
        end = min(start + width, block.max_length)
        for i in range(query.length):
            for vector in range(N_VECTORS):
                corners[vector] = (
                    splat_double(INFINITY) if start and not i else row[start * N_VECTORS + vector]
                )
                row[start * N_VECTORS + vector] = edge[i * N_VECTORS + vector]
            advance_row(block, options, query, i, start, end, corners, False)
            for vector in range(N_VECTORS):
                edge[i * N_VECTORS + vector] = row[end * N_VECTORS + vector]
            add_work(work_counter, width * options.n_channels)
        start = end
    return 0


cdef inline int sweep_rows(
    Block* block, DTWOptions options, Series query, double limit, WorkCounter* work_counter
) except -1 nogil:
    # Fill the window row by row; return 0 if no lane can finish within `limit`. Cells above `limit`
    # in every lane are left stale, which cannot bring a path's cost below it.
    cdef int64_t i, k, stop, start = 0, end = 0
    cdef int64_t max_lag = compute_reach(options.window, block.min_length, query.length)
    cdef int64_t max_lead = compute_reach(options.window, query.length, block.max_length)
    cdef bint prunes = limit < INFINITY
    cdef bint is_masked = block.min_length < block.max_length and is_banded(block, options, query)
    cdef Doubles[N_VECTORS] corners
    cdef Doubles* row = <Doubles*> block.row
    if is_masked:
        build_band_mask(block, options.window, query.length)
    for i in range(query.length):
        start, stop = max(start, i - max_lag + 1), min(block.max_length, i + max_lead)
        end = min(end + 2, stop) if prunes else stop
        for k in range(N_VECTORS):
            corners[k] = row[start * N_VECTORS + k]
            row[start * N_VECTORS + k] = splat_double(INFINITY)
        advance_row(block, options, query, i, start, end, corners, is_masked)
        while end < stop and not can_abandon(block, end - 1, limit):
            advance_row(block, options, query, i, end, min(end + 4, stop), corners, is_masked)
            end = min(end + 4, stop)
        add_work(work_counter, (end - start) * options.n_channels)
        if prunes:
            while start < end and can_abandon(block, start, limit):
                start += 1
            if start == end:
                return 0
            while can_abandon(block, end - 1, limit):
                end -= 1
    return 1


cdef inline bint is_banded(const Block* block, DTWOptions options, Series query) noexcept nogil:
    return options.window < min(query.length, block.max_length)


cdef inline int warp_block(
    Block* block, DTWOptions options, Series query, double limit, double* costs, WorkCounter*
    work_counter
) except -1 nogil:
    # Write each lane's minimum path cost to `costs`. A cost above `limit` is not exact.
    cdef int64_t k, strip = 2 * max(4, CACHED_STEPS // (2 + 2 * options.n_channels))
    cdef bint finished = True
    cdef Doubles* row = <Doubles*> block.row
    for k in range((1 + block.max_length) * N_VECTORS):
        row[k] = splat_double(INFINITY)
    for k in range(N_VECTORS):
        row[k] = splat_double(0.0)
    if limit == INFINITY and strip < block.max_length and not is_banded(block, options, query):
        sweep_strips(block, options, query, strip, work_counter)
    else:
        finished = sweep_rows(block, options, query, limit, work_counter)
    for k in range(block.n_series):
        costs[k] = block.row[block.lengths[k] * N_LANES + k] if finished else INFINITY
    return 0

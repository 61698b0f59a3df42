"""Dynamic time warping (Sakoe and Chiba, 1978): pairs, distance matrices and nearest neighbours.

The nearest-neighbour search prunes with LB_Keogh (Keogh and Ratanamahatana, 2005). Series must be
finite, non-empty and of equal channel count. `window` is from 1 to 2 ** 31.
"""

import numpy as np

from cpython.buffer cimport (
    PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
)
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from common.simd_math cimport INFINITY, select_max, get_lane, splat_double
from common.simd cimport N_DOUBLES, Doubles, generic_void, should_use_avx2, avx2_void
from common.memory cimport Arena, allocate_array, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from series.dtw_batch cimport (
    MAX_LANES, N_LANES, N_VECTORS, Block, DTWOptions, Series, pack_block, compute_reach,
    compute_path_weight, warp_block
)
from series.dtw_antidiagonal cimport (
    SECOND, STRAIGHT, Diagonal, get_diagonal, compute_workspace_size, warp_pair
)


cdef bint HAS_AVX2 = should_use_avx2()
#: The number of series that are compared with a query at once.
LANES = N_LANES
# Above this, sums of squares could overflow.
cdef double MAX_MAGNITUDE = 1e100
MAX_VALUE = MAX_MAGNITUDE
cdef object NDARRAY_TYPE = np.ndarray, FLOAT64_DTYPE = np.dtype(np.float64)
# Bounds are loosened by this factor, so that rounding never discards a tie.
cdef double BOUND_MARGIN = 1 + 1e-9


cdef enum Task:
    PAIR
    BLOCK
    BOUND


cdef struct Job:
    DTWOptions options
    WorkCounter work_counter
    Block block
    double* workspace
    Series query, reference
    uint8_t* traceback
    double limit
    # The envelope: the minimum and maximum query values that each step of a block can match.
    double* lows
    double* highs
    double[MAX_LANES] costs


cdef inline void compute_block_bounds(Job* job) noexcept nogil:
    # Every step of a series is matched at least once, to a value inside the envelope.
    cdef int64_t index, vector, lane
    cdef Doubles[N_VECTORS] total
    cdef Doubles difference, value
    cdef const Doubles* values = <Doubles*> job.block.values
    for vector in range(N_VECTORS):
        total[vector] = splat_double(0.0)
    for index in range(job.block.min_length * job.options.n_channels):
        for vector in range(N_VECTORS):
            value = values[index * N_VECTORS + vector]
            difference = select_max(
                value - splat_double(job.highs[index]), splat_double(job.lows[index]) - value
            )
            difference = select_max(difference, splat_double(0.0))
            total[vector] = total[vector] + difference * difference
    for vector in range(N_VECTORS):
        for lane in range(N_DOUBLES):
            job.costs[vector * N_DOUBLES + lane] = get_lane(total[vector], lane)


cdef inline int execute_task(Job* job, Task task) except -1 nogil:
    if task == PAIR:
        warp_pair(
            job.query, job.reference, job.options, job.workspace, job.traceback, job.costs,
            &job.work_counter
        )
    elif task == BLOCK:
        warp_block(&job.block, job.options, job.query, job.limit, job.costs, &job.work_counter)
    else:
        compute_block_bounds(job)
    return 0


# A call through this type leaves an exception pending. Cython would otherwise take the GIL after
# every call of the two void functions below, to look for one.
ctypedef int (*UncheckedTask)(Job* job, Task task) noexcept nogil


cdef avx2_void execute_avx2(Job* job, Task task, int* status) noexcept nogil:
    status[0] = (<UncheckedTask> execute_task)(job, task)


cdef generic_void execute_generic(Job* job, Task task, int* status) noexcept nogil:
    status[0] = (<UncheckedTask> execute_task)(job, task)


cdef inline int dispatch_task(Job* job, Task task) except -1 nogil:
    cdef int status = 0
    if HAS_AVX2:
        execute_avx2(job, task, &status)
    else:
        execute_generic(job, task, &status)
    return status


cdef inline double convert_to_distance(const Job* job, double cost, int64_t length) noexcept nogil:
    return sqrt(cost / compute_path_weight(job.options, job.query.length, length))


cdef double* allocate_aligned(Arena* arena, int64_t count) except NULL nogil:
    cdef size_t address = <size_t> allocate_array(arena, count + 8, sizeof(double))
    return <double*> (address + (64 - address % 64))


cdef bint are_in_range(const double* values, int64_t count) noexcept nogil:
    cdef int64_t index, n_valid = 0
    for index in range(count):
        n_valid += fabs(values[index]) <= MAX_MAGNITUDE
    return n_valid == count


def is_in_range(const double[:, ::1] values not None):
    """Return whether no value is NaN or exceeds `MAX_VALUE` in magnitude."""
    return are_in_range(&values[0, 0], values.shape[0] * values.shape[1])


cdef int64_t borrow_series(object array, Py_buffer* view, Series* series) except -1:
    # Return the number of channels, or 0 unless this is a valid series of contiguous doubles.
    if type(array) is not NDARRAY_TYPE or array.dtype is not FLOAT64_DTYPE:
        return 0
    PyObject_GetBuffer(array, view, PyBUF_STRIDES)
    if not (1 <= view.ndim <= 2 and view.len and PyBuffer_IsContiguous(view, b"C")):
        return 0
    series[0] = Series(<double*> view.buf, view.shape[0])
    return are_in_range(series.values, view.len // 8) * (view.len // 8 // series.length)


def align_pair(
    query_array, reference_array, int64_t window, bint normalize, int64_t max_path_cells=0
):
    """Return the distance and an optimal path, or None unless both are valid float64 arrays.

    The kernel validates the arrays, because checks in Python would take longer than a short pair.
    If `max_path_cells` is 0, the path is None. If the path needs more cells than that, the result
    is (inf, None).
    """
    cdef int64_t n_rows, n_columns, excess, n_cells, n_channels
    cdef Arena arena = Arena(NULL)
    cdef Py_buffer first, second
    cdef Job job
    memset(&first, 0, sizeof(Py_buffer))
    memset(&second, 0, sizeof(Py_buffer))
    try:
        n_channels = borrow_series(query_array, &first, &job.query)
        if not n_channels or n_channels != borrow_series(reference_array, &second, &job.reference):
            return None
        n_rows, n_columns = job.query.length, job.reference.length
        window = min(window, n_rows, n_columns)
        excess = min(n_rows, n_columns) - window
        n_cells = n_rows * n_columns - excess * (excess + 1)
        if 0 < max_path_cells < n_cells:
            return INFINITY, None
        job.options = DTWOptions(n_channels, window, normalize)
        job.work_counter = create_work_counter(None)
        with nogil:
            job.workspace = allocate_aligned(
                &arena, compute_workspace_size(max(n_rows, n_columns), n_channels)
            )
            job.traceback = NULL
            if max_path_cells:
                job.traceback = <uint8_t*> allocate_array(&arena, n_cells, 1)
            dispatch_task(&job, PAIR)
        path = None
        if max_path_cells:
            path = trace_path(job.traceback + n_cells, n_rows, n_columns, window)
        return convert_to_distance(&job, job.costs[0], n_columns), path
    finally:
        free_arena(&arena)
        PyBuffer_Release(&first)
        PyBuffer_Release(&second)


cdef trace_path(const uint8_t* traceback, int64_t n_rows, int64_t n_columns, int64_t window):
    # `traceback` points past the flags of the last antidiagonal.
    path = np.zeros((n_rows + n_columns - 1, 2), np.int64)
    cdef int64_t[:, ::1] steps = path
    cdef int64_t diagonal_index, i = n_rows - 1, j = n_columns - 1
    cdef int64_t index = n_rows + n_columns - 2
    cdef Diagonal cell_range
    cdef uint8_t flags
    for diagonal_index in range(n_rows + n_columns - 2, 0, -1):
        cell_range = get_diagonal(diagonal_index, n_rows, n_columns, window)
        traceback -= cell_range.end - cell_range.start
        if i + j == diagonal_index:
            steps[index, 0], steps[index, 1] = i, j
            flags = traceback[i - cell_range.start]
            i -= flags != STRAIGHT | SECOND
            j -= flags != STRAIGHT
            index -= 1
    return path[index:]


cdef class Collection:
    """Concatenated series: series i is values[offsets[i]:offsets[i + 1]].

    `order` sorts them by ascending length, so that a block needs little padding.
    """

    cdef Arena arena
    cdef const double[:, ::1] values
    cdef const int64_t[::1] order
    cdef Series* sorted
    cdef int64_t count, max_length, n_channels

    def __cinit__(self, const double[:, ::1] values not None, const int64_t[::1] offsets not None):
        cdef int64_t rank, i
        self.values = values
        self.count = offsets.shape[0] - 1
        self.n_channels = values.shape[1]
        self.order = np.argsort(np.diff(offsets), kind="stable").astype(np.int64)
        self.sorted = <Series*> allocate_array(&self.arena, self.count, sizeof(Series))
        for rank in range(self.count):
            i = self.order[rank]
            self.sorted[rank] = Series(&values[offsets[i], 0], offsets[i + 1] - offsets[i])
        self.max_length = self.sorted[self.count - 1].length

    def __dealloc__(self):
        free_arena(&self.arena)

    def compute_distances(
        self, const double[:, ::1] query not None, int64_t window, bint normalize
    ):
        """Return the distance from `query` to each series, with minimal setup cost."""
        cdef int64_t lane, first = 0
        cdef Arena arena = Arena(NULL)
        cdef Job job
        distances = [0.0] * self.count
        try:
            prepare_job(
                &job, &arena, DTWOptions(self.n_channels, window, normalize), len(query), self
            )
            job.query = Series(&query[0, 0], query.shape[0])
            job.work_counter = create_work_counter(None)
            while first < self.count:
                with nogil:
                    lane = min(<int64_t> N_LANES, self.count - first)
                    pack_block(&job.block, self.sorted + first, lane, self.n_channels)
                    compute_member_costs(&job, self.sorted + first, 0)
                for lane in range(job.block.n_series):
                    distances[self.order[first + lane]] = convert_to_distance(
                        &job, job.costs[lane], job.block.lengths[lane]
                    )
                first += N_LANES
            return distances
        finally:
            free_arena(&arena)


cdef int prepare_job(
    Job* job, Arena* arena, DTWOptions options, int64_t max_query_length, Collection references
) except -1:
    cdef int64_t max_length = references.max_length, n_channels = options.n_channels
    job.options = options
    job.limit = INFINITY
    job.traceback = NULL
    job.workspace = allocate_aligned(
        arena, compute_workspace_size(max(max_query_length, max_length), n_channels)
    )
    job.block.values = allocate_aligned(arena, max_length * n_channels * N_LANES)
    job.block.row = allocate_aligned(arena, (max_length + 1) * N_LANES)
    job.block.band_mask = allocate_aligned(arena, (max_length + max_query_length) * N_LANES)
    return 0


cdef int compute_member_costs(Job* job, const Series* members, int64_t skipped) except -1 nogil:
    # Compute the costs of the packed `members` after the first `skipped`: as one block, unless most
    # lanes would be idle.
    cdef int64_t lane, steps = 0
    for lane in range(skipped, job.block.n_series):
        steps += members[lane].length
    cdef int64_t width = min(job.query.length, job.block.max_length, job.options.window)
    if steps * (2 + 96 // width) >= job.block.max_length * N_LANES:
        job.block.n_skipped = skipped
        return dispatch_task(job, BLOCK)
    for lane in range(job.block.n_series - 1, skipped - 1, -1):
        job.reference = members[lane]
        dispatch_task(job, PAIR)
        job.costs[lane] = job.costs[0]
    return 0


cdef class DTWWorkspace:
    """The working memory of one thread, which compares `queries` with `references`."""

    cdef Arena arena
    cdef Job job
    cdef Collection queries, references
    cdef object check_cancelled

    def __cinit__(
        self, Collection queries not None, Collection references not None, int64_t window,
        bint normalize, check_cancelled,
    ):
        cdef DTWOptions options = DTWOptions(queries.n_channels, window, normalize)
        self.queries = queries
        self.references = references
        self.check_cancelled = check_cancelled
        prepare_job(&self.job, &self.arena, options, queries.max_length, references)
        self.job.work_counter = create_work_counter(check_cancelled)

    def __dealloc__(self):
        free_arena(&self.arena)

    def fill_matrix(self, double[:, :] matrix not None, int64_t chunk, int64_t n_chunks):
        """Write chunk `chunk` of `n_chunks` of the distance matrix, indexed by query and reference.

        If `queries` is `references`, each pair is computed once and the diagonal is not written.
        """
        cdef Job* job = &self.job
        cdef bint is_symmetric = self.queries is self.references
        cdef const Series* members
        cdef int64_t rank, i, j, lane, first, skipped, end = self.references.count
        with nogil:
            while end > 0:
                first = max(0, end - N_LANES)
                members = self.references.sorted + first
                pack_block(&job.block, members, end - first, job.options.n_channels)
                rank = chunk
                while rank < (end - 1 if is_symmetric else self.queries.count):
                    job.query, i = self.queries.sorted[rank], self.queries.order[rank]
                    skipped = max(0, rank + 1 - first) if is_symmetric else 0
                    compute_member_costs(job, members, skipped)
                    for lane in range(skipped, end - first):
                        j = self.references.order[first + lane]
                        matrix[i, j] = convert_to_distance(
                            job, job.costs[lane], members[lane].length
                        )
                        if is_symmetric:
                            matrix[j, i] = matrix[i, j]
                    rank += n_chunks
                end = first

    def find_nearest(
        self, int64_t[::1] nearest not None, double[::1] distances not None, int64_t chunk,
        int64_t n_chunks,
    ):
        """Write the nearest reference of each query in `chunk`. Ties go to the lowest index."""
        cdef Collection references = self.references
        cdef int64_t block_index, i, rank = chunk, n_channels = references.n_channels
        cdef int64_t n_blocks = (references.count + N_LANES - 1) // N_LANES
        cdef Block* blocks = <Block*> allocate_array(&self.arena, n_blocks, sizeof(Block))
        cdef Candidate* heap = <Candidate*> allocate_array(
            &self.arena, references.count, sizeof(Candidate)
        )
        cdef int64_t* queue = <int64_t*> allocate_array(&self.arena, self.queries.max_length, 8)
        self.job.lows = allocate_aligned(&self.arena, references.max_length * n_channels)
        self.job.highs = allocate_aligned(&self.arena, references.max_length * n_channels)
        with nogil:
            for block_index in range(n_blocks):
                i = min(references.count, (block_index + 1) * N_LANES)
                blocks[block_index] = self.job.block
                blocks[block_index].values = allocate_aligned(
                    &self.arena, references.sorted[i - 1].length * n_channels * N_LANES
                )
                pack_block(
                    &blocks[block_index], references.sorted + block_index * N_LANES, i - block_index
                    * N_LANES, n_channels
                )
            while rank < self.queries.count:
                self.job.query, i = self.queries.sorted[rank], self.queries.order[rank]
                self.build_candidate_heap(blocks, heap, queue)
                nearest[i] = self.search_heap(heap, &distances[i])
                rank += n_chunks

    cdef int build_candidate_heap(
        self, const Block* blocks, Candidate* heap, int64_t* queue
    ) except -1 nogil:
        # Build a min-heap of all references, keyed by a lower bound on the distance.
        cdef Job* job = &self.job
        cdef Block saved_block = job.block
        cdef const Series* members = self.references.sorted
        cdef int64_t rank, count = self.references.count
        cdef double cost
        compute_envelope(job, members[0].length, self.references.max_length, queue)
        for rank in range(count):
            if rank % N_LANES == 0:
                job.block = blocks[rank // N_LANES]
                dispatch_task(job, BOUND)
                add_work(&job.work_counter, job.block.min_length * job.options.n_channels)
            cost = max(job.costs[rank % N_LANES], compute_endpoint_cost(job, members[rank]))
            cost /= compute_path_weight(job.options, job.query.length, members[rank].length)
            heap[rank] = Candidate(cost, rank)
        job.block = saved_block
        for rank in range(count // 2 - 1, -1, -1):
            sift_down(heap, rank, count)
        return 0

    cdef int64_t search_heap(self, Candidate* heap, double* distance) except -1 nogil:
        cdef Job* job = &self.job
        cdef Series[MAX_LANES] members
        cdef int64_t[MAX_LANES] indices
        cdef int64_t lane, count, nearest = 0, n_remaining = self.references.count
        cdef double candidate_distance, best = INFINITY
        while n_remaining and heap[0].bound <= best * best * BOUND_MARGIN:
            count = 0
            while count < N_LANES and n_remaining and heap[0].bound <= best * best * BOUND_MARGIN:
                members[count] = self.references.sorted[heap[0].rank]
                indices[count] = self.references.order[heap[0].rank]
                count, n_remaining = count + 1, n_remaining - 1
                heap[0] = heap[n_remaining]
                sift_down(heap, 0, n_remaining)
            pack_block(&job.block, members, count, job.options.n_channels)
            job.limit = best * best * BOUND_MARGIN
            job.limit *= compute_path_weight(job.options, job.query.length, job.block.max_length)
            compute_member_costs(job, members, 0)
            for lane in range(count):
                candidate_distance = convert_to_distance(job, job.costs[lane], members[lane].length)
                if candidate_distance < best or (
                    candidate_distance == best and indices[lane] < nearest
                ):
                    best, nearest = candidate_distance, indices[lane]
        distance[0] = best
        return nearest


cdef struct Candidate:
    # A lower bound on the squared distance to the reference with this rank.
    double bound
    int64_t rank


cdef inline void sift_down(Candidate* heap, int64_t index, int64_t count) noexcept nogil:
    cdef Candidate moved = heap[index]
    cdef int64_t child = 2 * index + 1
    while child < count:
        child += child + 1 < count and heap[child + 1].bound < heap[child].bound
        if heap[child].bound >= moved.bound:
            break
        heap[index] = heap[child]
        index, child = child, 2 * child + 1
    heap[index] = moved


cdef inline double compute_endpoint_cost(const Job* job, Series reference) noexcept nogil:
    # Every path matches the first steps and the last steps.
    cdef int64_t channel, n_channels = job.options.n_channels
    cdef const double* query_end = job.query.values + (job.query.length - 1) * n_channels
    cdef const double* reference_end = reference.values + (reference.length - 1) * n_channels
    cdef double difference, first = 0, last = 0
    for channel in range(n_channels):
        difference = job.query.values[channel] - reference.values[channel]
        first += difference * difference
        difference = query_end[channel] - reference_end[channel]
        last += difference * difference
    return first + last if job.query.length + reference.length > 2 else first


cdef void compute_envelope(
    Job* job, int64_t min_length, int64_t max_length, int64_t* queue
) noexcept nogil:
    # Sliding minima and maxima of the query, over a window that is wide enough for every reference.
    cdef int64_t n_rows = job.query.length, n_channels = job.options.n_channels
    cdef int64_t max_lag = compute_reach(job.options.window, n_rows, max_length)
    cdef int64_t max_lead = compute_reach(job.options.window, min_length, n_rows)
    cdef int64_t side, i, j, head, tail
    cdef const double* values
    cdef double* extremes
    cdef double sign
    for side in range(2 * n_channels):
        values, sign = job.query.values + side // 2, 1 if side % 2 else -1
        extremes = (job.highs if side % 2 else job.lows) + side // 2
        i = head = tail = 0
        for j in range(max_length):
            while i < min(n_rows, j + max_lead):
                while head < tail and (
                    sign * values[queue[tail - 1] * n_channels] <= sign * values[i * n_channels]
                ):
                    tail -= 1
                queue[tail] = i
                tail, i = tail + 1, i + 1
            head += queue[head] <= j - max_lag
            extremes[j * n_channels] = values[queue[head] * n_channels]

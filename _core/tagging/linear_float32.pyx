"""Sparse-dense products, Viterbi decoding and AdaGrad (Duchi, Hazan and Singer, 2011).

Weights are float32 in the layout [feature][column], with rows padded to a multiple of `PADDING`
columns.
"""

import numpy as np

from libc.math cimport INFINITY, fabsf, sqrtf
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from tagging.csr cimport CSRMatrix, prefetch, update_maximum, view_csr_matrix, get_entry_value
from common.simd cimport N_FLOATS, Floats, generic_void, should_use_avx2, avx2_void
from common.memory cimport NONE, Arena, allocate_array, free_arena
from common.rng cimport draw_index
from common.work_counter cimport WorkCounter, create_work_counter, add_work

PADDING = 8

cdef enum:
    # Number of rows between two updates of the work counter.
    BLOCK_SIZE = 256
    # A row of small residuals is sampled with probability 1 / SAMPLING_INTERVAL, and scaled up.
    SAMPLING_INTERVAL = 8

cdef bint use_avx2 = should_use_avx2()


cdef struct Workspace:
    CSRMatrix matrix
    const int64_t* rows
    float* weights
    int width
    # [index in rows][column]: the output scores, or the input residuals.
    double* dense
    int n_columns
    # One padded row.
    float* row_buffer
    # Per feature: its index in `touched` and `sums`, or NONE. All are NONE between steps.
    int32_t* slots
    int32_t* touched
    int64_t n_touched
    float* sums
    float* squared_gradients
    float rate
    float sampling_threshold
    uint64_t rng_state
    # For decoding: the weights [from][to], and the Viterbi scores [token][label] of one sentence.
    const float* transitions
    float* path_scores
    int64_t sequence_start


cdef inline void add_rows(
    Workspace* workspace, int64_t row, int vector_offset, int n_vectors
) noexcept nogil:
    # The `n_vectors` partial sums stay in registers.
    cdef Floats sums[4]
    cdef const Floats* weights
    cdef int64_t entry, feature
    cdef int vector
    cdef float value
    memset(sums, 0, sizeof(sums))
    for entry in range(workspace.matrix.offsets[row], workspace.matrix.offsets[row + 1]):
        feature = workspace.matrix.features[entry]
        weights = <const Floats*> (workspace.weights + feature * workspace.width) + vector_offset
        value = get_entry_value(&workspace.matrix, entry)
        for vector in range(n_vectors):
            sums[vector] = sums[vector] + value * weights[vector]
    for vector in range(n_vectors):
        (<Floats*> workspace.row_buffer)[vector_offset + vector] = sums[vector]


cdef inline void score_row(Workspace* workspace, int64_t row, int64_t prefetch_row) noexcept nogil:
    cdef int64_t entry
    cdef int vector_offset, n_vectors = workspace.width // N_FLOATS
    cdef const float* next_weights
    cdef const CSRMatrix* matrix = &workspace.matrix
    for entry in range(matrix.offsets[prefetch_row], matrix.offsets[prefetch_row + 1]):
        next_weights = workspace.weights + <int64_t> matrix.features[entry] * workspace.width
        prefetch(next_weights)
        prefetch(next_weights + workspace.width - 1)
    for vector_offset in range(0, n_vectors, 4):
        if n_vectors - vector_offset == 1:
            add_rows(workspace, row, vector_offset, 1)
        elif n_vectors - vector_offset == 2:
            add_rows(workspace, row, vector_offset, 2)
        elif n_vectors - vector_offset == 3:
            add_rows(workspace, row, vector_offset, 3)
        else:
            add_rows(workspace, row, vector_offset, 4)


cdef inline void score_rows(Workspace* workspace, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t i
    cdef int j
    for i in range(start, end):
        score_row(workspace, workspace.rows[i], workspace.rows[min(i + 2, end - 1)])
        for j in range(workspace.n_columns):
            workspace.dense[i * workspace.n_columns + j] = workspace.row_buffer[j]


cdef inline void extend_paths(
    Workspace* workspace, const float* previous_scores, int vector_offset, int n_vectors
) noexcept nogil:
    cdef Floats maxima[4]
    cdef Floats* scores = <Floats*> workspace.row_buffer + vector_offset
    cdef const Floats* row = <const Floats*> workspace.transitions + vector_offset
    cdef int i, vector
    for vector in range(n_vectors):
        maxima[vector] = previous_scores[0] + row[vector]
    for i in range(1, workspace.n_columns):
        row += workspace.width // N_FLOATS
        for vector in range(n_vectors):
            update_maximum(maxima[vector], previous_scores[i] + row[vector])
    # Subtracting the score of label 0 keeps the path scores small enough for float32.
    for vector in range(n_vectors):
        scores[vector] = scores[vector] + (maxima[vector] - previous_scores[0])


cdef inline void decode_rows(Workspace* workspace, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t i
    cdef int vector_offset, n_vectors = workspace.width // N_FLOATS
    for i in range(start, end):
        workspace.row_buffer = workspace.path_scores + i * workspace.width
        score_row(
            workspace, workspace.sequence_start + i, workspace.sequence_start + min(i + 2, end - 1)
        )
        for vector_offset in range(0, n_vectors if i else 0, 4):
            if n_vectors - vector_offset == 1:
                extend_paths(workspace, workspace.row_buffer - workspace.width, vector_offset, 1)
            elif n_vectors - vector_offset == 2:
                extend_paths(workspace, workspace.row_buffer - workspace.width, vector_offset, 2)
            elif n_vectors - vector_offset == 3:
                extend_paths(workspace, workspace.row_buffer - workspace.width, vector_offset, 3)
            else:
                extend_paths(workspace, workspace.row_buffer - workspace.width, vector_offset, 4)


cdef inline void sum_gradients(Workspace* workspace, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t i, entry, row
    cdef int j, is_significant, n_vectors = workspace.width // N_FLOATS
    cdef int32_t feature
    cdef float value, sampling_threshold = workspace.sampling_threshold
    cdef float* row_buffer = workspace.row_buffer
    cdef Floats* total
    for i in range(start, end):
        is_significant = 0
        for j in range(workspace.n_columns):
            row_buffer[j] = <float> workspace.dense[i * workspace.n_columns + j]
            is_significant |= fabsf(row_buffer[j]) > sampling_threshold
        if not is_significant:
            if draw_index(&workspace.rng_state, SAMPLING_INTERVAL):
                continue
            for j in range(workspace.n_columns):
                row_buffer[j] *= SAMPLING_INTERVAL
        row = workspace.rows[i]
        for entry in range(workspace.matrix.offsets[row], workspace.matrix.offsets[row + 1]):
            prefetch(workspace.slots + workspace.matrix.features[entry])
        for entry in range(workspace.matrix.offsets[row], workspace.matrix.offsets[row + 1]):
            feature = workspace.matrix.features[entry]
            value = get_entry_value(&workspace.matrix, entry)
            if workspace.slots[feature] == NONE:
                workspace.slots[feature] = <int32_t> workspace.n_touched
                workspace.touched[workspace.n_touched] = feature
                total = <Floats*> (workspace.sums + workspace.n_touched * workspace.width)
                workspace.n_touched += 1
                for j in range(n_vectors):
                    total[j] = value * (<Floats*> row_buffer)[j]
            else:
                total = <Floats*> (
                    workspace.sums + <int64_t> workspace.slots[feature] * workspace.width
                )
                for j in range(n_vectors):
                    total[j] = total[j] + value * (<Floats*> row_buffer)[j]


cdef inline void update_weights(Workspace* workspace, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t i, feature
    cdef int j, n_vectors = workspace.width // N_FLOATS
    cdef const Floats* total
    cdef Floats* weights
    cdef Floats square
    cdef float step
    for i in range(start, end):
        feature = workspace.touched[min(i + 8, end - 1)]
        prefetch(workspace.weights + feature * workspace.width)
        prefetch(workspace.weights + (feature + 1) * workspace.width - 1)
        prefetch(workspace.squared_gradients + feature)
        feature = workspace.touched[i]
        workspace.slots[feature] = NONE
        total = <const Floats*> (workspace.sums + i * workspace.width)
        weights = <Floats*> (workspace.weights + feature * workspace.width)
        square = total[0] * total[0]
        for j in range(1, n_vectors):
            square = square + total[j] * total[j]
        step = workspace.squared_gradients[feature]
        for j in range(N_FLOATS):
            step += (<float*> &square)[j]
        workspace.squared_gradients[feature] = step
        step = workspace.rate / sqrtf(step)
        for j in range(n_vectors):
            weights[j] = weights[j] - step * total[j]


cdef enum Operation:
    SCORE
    SUM
    UPDATE
    DECODE


cdef inline void process_block(
    Workspace* workspace, Operation operation, int64_t start, int64_t end
) noexcept nogil:
    if operation == SCORE:
        score_rows(workspace, start, end)
    elif operation == SUM:
        sum_gradients(workspace, start, end)
    elif operation == UPDATE:
        update_weights(workspace, start, end)
    else:
        decode_rows(workspace, start, end)


cdef generic_void process_block_generic(
    Workspace* workspace, Operation operation, int64_t start, int64_t end
) noexcept nogil:
    process_block(workspace, operation, start, end)


cdef avx2_void process_block_avx2(
    Workspace* workspace, Operation operation, int64_t start, int64_t end
) noexcept nogil:
    process_block(workspace, operation, start, end)


cdef int run_operation(
    Workspace* workspace, Operation operation, int64_t count, WorkCounter* work_counter
) except -1 nogil:
    cdef int64_t block, start, end
    cdef int64_t cost = workspace.width * (
        1 + workspace.n_columns // 16 if operation == DECODE else 1
    )
    for block in range((count + BLOCK_SIZE - 1) // BLOCK_SIZE):
        start = block * BLOCK_SIZE
        end = min(count, start + BLOCK_SIZE)
        if use_avx2:
            process_block_avx2(workspace, operation, start, end)
        else:
            process_block_generic(workspace, operation, start, end)
        add_work(work_counter, min(count, BLOCK_SIZE) * cost)
    return 0


def compute_scores(matrix, const int64_t[::1] rows, const float[:, ::1] weights, int n_columns):
    """Return the first `n_columns` columns of ``matrix[rows] @ weights``."""
    result = np.empty((rows.shape[0], n_columns))
    cdef double[:, ::1] result_view = result
    cdef float[::1] row_buffer = np.empty(weights.shape[1], np.float32)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef Workspace workspace
    if rows.shape[0]:
        workspace.matrix = view_csr_matrix(matrix)
        workspace.rows = &rows[0]
        workspace.row_buffer = &row_buffer[0]
        workspace.weights = <float*> &weights[0, 0]
        workspace.width = weights.shape[1]
        workspace.dense = &result_view[0, 0]
        workspace.n_columns = n_columns
        with nogil:
            run_operation(&workspace, SCORE, rows.shape[0], &work_counter)
    return result


def decode_viterbi(matrix, const int64_t[::1] offsets, const float[:, ::1] weights, int n_labels):
    """Return the Viterbi labels; the last `n_labels` rows of `weights` are the transitions.

    Scoring and decoding are fused, because setting up a trellis costs more than decoding a
    sentence.
    """
    cdef int64_t sequence, position, length, max_length = 1
    for sequence in range(offsets.shape[0] - 1):
        max_length = max(max_length, offsets[sequence + 1] - offsets[sequence])
    result = np.empty(offsets[offsets.shape[0] - 1], np.int32)
    cdef int32_t[::1] labels = result
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef Arena arena = Arena(NULL)
    cdef Workspace workspace
    cdef int i, label
    cdef float score, max_score
    cdef const float* position_scores
    workspace.matrix = view_csr_matrix(matrix)
    workspace.weights = <float*> &weights[0, 0]
    workspace.width = weights.shape[1]
    workspace.transitions = &weights[weights.shape[0] - n_labels, 0]
    workspace.n_columns = n_labels
    workspace.path_scores = <float*> allocate_array(
        &arena, max_length * workspace.width, sizeof(float)
    )
    try:
        with nogil:
            for sequence in range(offsets.shape[0] - 1):
                workspace.sequence_start = offsets[sequence]
                label = NONE
                length = offsets[sequence + 1] - workspace.sequence_start
                run_operation(&workspace, DECODE, length, &work_counter)
                for position in range(offsets[sequence + 1] - 1, workspace.sequence_start - 1, -1):
                    position_scores = (
                        workspace.path_scores
                        + (position - workspace.sequence_start) * workspace.width
                    )
                    labels[position], max_score = 0, -INFINITY
                    for i in range(n_labels):
                        score = position_scores[i]
                        if label != NONE:
                            score += workspace.transitions[i * workspace.width + label]
                        if score > max_score:
                            labels[position], max_score = i, score
                    label = labels[position]
    finally:
        free_arena(&arena)
    return result


def apply_momentum(
    float[:, ::1] weights,
    const int64_t[::1] rows,
    const float[:, ::1] previous,
    float[:, ::1] velocity,
    float momentum,
):
    """Replace the step from `previous` to ``weights[rows]`` by its Nesterov moving average."""
    cdef int64_t i
    cdef int j, width = weights.shape[1]
    cdef float step, fraction = 1 - momentum
    cdef float* row
    cdef float* average
    cdef const float* previous_row
    with nogil:
        for i in range(rows.shape[0]):
            row, previous_row, average = &weights[rows[i], 0], &previous[i, 0], &velocity[i, 0]
            for j in range(width):
                step = fraction * (row[j] - previous_row[j])
                average[j] = momentum * average[j] + step
                # Flushing avoids denormals in the rows that no recent batch has touched.
                average[j] = average[j] if fabsf(average[j]) > <float> 1e-20 else 0
                row[j] = previous_row[j] + step + momentum * average[j]


cdef class AdaGrad:
    """AdaGrad with one step size per feature, which updates `weights` in place.

    The step size is ``rate / sqrt(damping + sum of the feature's squared gradients)``. Residual
    rows with no magnitude above `sampling_threshold` are subsampled without bias.
    """

    cdef float[:, ::1] weights
    cdef float[:, ::1] sums
    cdef readonly float[::1] squared_gradients
    cdef int32_t[::1] slots
    cdef int32_t[::1] touched
    cdef float sampling_threshold
    cdef uint64_t rng_state

    def __init__(self, float[:, ::1] weights, float damping, float sampling_threshold):
        cdef Py_ssize_t n_features = weights.shape[0]
        self.weights = weights
        self.sampling_threshold = sampling_threshold
        self.squared_gradients = np.full(n_features, damping, np.float32)
        self.slots = np.full(n_features, NONE, np.int32)
        # Left uninitialized, so only the pages that one batch needs become resident.
        self.touched = np.empty(n_features, np.int32)
        self.sums = np.empty((n_features, weights.shape[1]), np.float32)

    def step(self, matrix, const int64_t[::1] rows, const double[:, ::1] residuals, float rate):
        """Apply one descent step for the gradient ``matrix[rows].T @ residuals``."""
        cdef float[::1] row_buffer = np.zeros(self.weights.shape[1], np.float32)
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef Workspace workspace
        if not rows.shape[0]:
            return
        workspace.matrix = view_csr_matrix(matrix)
        workspace.rows = &rows[0]
        workspace.row_buffer = &row_buffer[0]
        workspace.weights = &self.weights[0, 0]
        workspace.width = self.weights.shape[1]
        workspace.dense = <double*> &residuals[0, 0]
        workspace.n_columns = residuals.shape[1]
        workspace.slots = &self.slots[0]
        workspace.touched = &self.touched[0]
        workspace.n_touched = 0
        workspace.sums = &self.sums[0, 0]
        workspace.squared_gradients = &self.squared_gradients[0]
        workspace.rate = rate
        workspace.sampling_threshold = self.sampling_threshold
        workspace.rng_state = self.rng_state
        with nogil:
            run_operation(&workspace, SUM, rows.shape[0], &work_counter)
            run_operation(&workspace, UPDATE, workspace.n_touched, &work_counter)
        self.rng_state = workspace.rng_state

    def apply_penalty(self, float rate, float l1, float l2):
        """Apply the proximal operator of the penalty ``l1 * |w| + l2 * w ** 2``."""
        cdef int64_t feature
        cdef int j, width = self.weights.shape[1]
        cdef float step, threshold, decay, clipped
        cdef float* row
        with nogil:
            for feature in range(self.weights.shape[0]):
                step = rate / sqrtf(self.squared_gradients[feature])
                threshold = step * l1
                decay = 1 / (1 + 2 * step * l2)
                row = &self.weights[feature, 0]
                for j in range(width):
                    clipped = row[j] if row[j] < threshold else threshold
                    clipped = clipped if clipped > -threshold else -threshold
                    row[j] = decay * (row[j] - clipped)

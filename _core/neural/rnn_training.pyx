"""Backpropagation through time over a prefix tree, with Adam (Kingma and Ba, 2015)."""

import numpy as np

cimport cython
from libc.math cimport expf, fabsf, log, sqrtf
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from neural.activations cimport apply_sigmoid_float32
from common.simd cimport (
    N_FLOATS, ROW_BLOCK, Floats, clamp_floats, generic_void, should_use_avx2, avx2_void
)
from common.memory cimport NONE, Arena, allocate_array, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work

cdef enum:
    NOISE_BITS = 12

NOISE_POOL_SIZE = 1 << NOISE_BITS


cdef struct Weights:
    # [matrix][from unit][to unit], [action][unit], [unit], [score][unit] and [score].
    float* matrices
    float* biases
    float* start
    float* head
    float* head_biases


cdef struct PassContext:
    const int32_t* parents
    # Node i has the targets ``target_offsets[i]:target_offsets[i + 1]``, each a label and a count.
    const int32_t* target_offsets
    const int32_t* labels
    const float* counts
    int64_t n_units
    # The padded length of a row of units. Padding units have zero weights and gradients.
    int64_t width
    int32_t n_labels
    # 1 if there are two labels, and the score of label 0 is then fixed at zero; otherwise 0.
    int32_t first_scored_label
    Weights weights
    Weights gradients
    float* transposed
    # Per node: the hidden state, and the gradient of the summed loss with respect to it.
    float* states
    float* deltas
    float* scores
    const float* normals
    uint64_t rng_state
    float gain
    float noise
    bint is_training
    # The summed loss is `loss + log(normalizer)`, which avoids one logarithm per node.
    double loss
    double normalizer
    int64_t n_errors
    double total_count


cdef struct NodeGroup:
    # Nodes with the same depth and action, so none is the parent of another.
    int32_t start
    int32_t end
    bint is_root
    int64_t bias_offset
    int64_t matrix_offset


cdef struct Tile:
    # Accumulators for four rows of two vectors, held in registers.
    Floats left0, right0, left1, right1, left2, right2, left3, right3


cdef inline Floats* as_vectors(const float* pointer) noexcept nogil:
    return <Floats*> pointer


cdef inline void clear_tile(Tile* tile) noexcept nogil:
    memset(&tile.left0, 0, sizeof(Floats))
    tile.right0 = tile.left1 = tile.right1 = tile.left0
    tile.left2 = tile.right2 = tile.left3 = tile.right3 = tile.left0


cdef inline void add_outer(
    Tile* tile, float factor0, float factor1, float factor2, float factor3, const float* row
) noexcept nogil:
    cdef Floats left = as_vectors(row)[0], right = as_vectors(row)[1]
    tile.left0, tile.right0 = tile.left0 + factor0 * left, tile.right0 + factor0 * right
    tile.left1, tile.right1 = tile.left1 + factor1 * left, tile.right1 + factor1 * right
    tile.left2, tile.right2 = tile.left2 + factor2 * left, tile.right2 + factor2 * right
    tile.left3, tile.right3 = tile.left3 + factor3 * left, tile.right3 + factor3 * right


cdef inline void add_pair(float* row, const Floats* left, const Floats* right) noexcept nogil:
    as_vectors(row)[0] += left[0]
    as_vectors(row)[1] += right[0]


cdef inline void add_tile(Tile* tile, float** rows, int64_t column, int64_t n_rows) noexcept nogil:
    add_pair(rows[0] + column, &tile.left0, &tile.right0)
    if n_rows > 1:
        add_pair(rows[1] + column, &tile.left1, &tile.right1)
    if n_rows > 2:
        add_pair(rows[2] + column, &tile.left2, &tile.right2)
    if n_rows > 3:
        add_pair(rows[3] + column, &tile.left3, &tile.right3)


cdef inline void multiply_rows(
    PassContext* context, NodeGroup* group, float* table, const float* matrix, bint is_forward
) noexcept nogil:
    """Add each parent's row times `matrix` to its child's row; the reverse unless `is_forward`."""
    cdef float* child_rows[4]
    cdef float* parent_rows[4]
    cdef float** source = &parent_rows[0] if is_forward else &child_rows[0]
    cdef float** target = &child_rows[0] if is_forward else &parent_rows[0]
    cdef int64_t block, node, column, unit, lane, width = context.width
    cdef Tile tile
    for block in range(group.start, group.end, 4):
        for lane in range(4):
            node = min(block + lane, group.end - 1)
            child_rows[lane] = table + node * width
            parent_rows[lane] = table + context.parents[node] * width
        column = 0
        while column < width:
            clear_tile(&tile)
            for unit in range(context.n_units):
                add_outer(
                    &tile, source[0][unit], source[1][unit], source[2][unit], source[3][unit],
                    matrix + unit * width + column,
                )
            add_tile(&tile, target, column, group.end - block)
            column += 2 * N_FLOATS


cdef inline void add_loss(PassContext* context, int64_t node) noexcept nogil:
    """Add a labelled node's cross-entropy loss and, if `is_training`, its gradients."""
    cdef Floats* state = as_vectors(context.states + node * context.width)
    cdef float* scores = context.scores
    cdef int64_t index, i, row, n_vectors = context.width // N_FLOATS
    cdef int64_t argmax = 0, first = context.target_offsets[node]
    cdef int64_t end = context.target_offsets[node + 1]
    cdef float score, gradient, total = 0, count = 0
    cdef Floats products
    scores[0] = 0
    for index in range(context.first_scored_label, context.n_labels):
        row = index - context.first_scored_label
        products = state[0] * as_vectors(context.weights.head + row * context.width)[0]
        for i in range(1, n_vectors):
            products += state[i] * as_vectors(context.weights.head + row * context.width)[i]
        score = context.weights.head_biases[row]
        for i in range(N_FLOATS):
            score += (<float*> &products)[i]
        scores[index] = score
        if score > scores[argmax]:
            argmax = index
    score = scores[argmax]
    for i in range(first, end):
        count += context.counts[i]
        context.n_errors += argmax != context.labels[i]
        context.loss += context.counts[i] * (score - scores[context.labels[i]])
    context.total_count += count
    for index in range(context.n_labels):
        scores[index] = 1 if index == argmax else expf(max(scores[index] - score, <float> -30))
        total += scores[index]
    if count == 1:
        context.normalizer *= total
    else:
        context.loss += count * log(total)
    if context.normalizer > 1e200:
        context.loss += log(context.normalizer)
        context.normalizer = 1
    if context.is_training:
        for index in range(context.n_labels):
            scores[index] = count * (scores[index] / total)
        for i in range(first, end):
            scores[context.labels[i]] -= context.counts[i]
        for index in range(context.first_scored_label, context.n_labels):
            row = index - context.first_scored_label
            gradient = scores[index]
            context.gradients.head_biases[row] += gradient
            for i in range(n_vectors):
                as_vectors(context.gradients.head + row * context.width)[i] += gradient * state[i]
                as_vectors(context.deltas + node * context.width)[i] += (
                    gradient * as_vectors(context.weights.head + row * context.width)[i]
                )


cdef inline void propagate_forward(PassContext* context, NodeGroup* group) noexcept nogil:
    cdef int64_t node, i, width = context.width, n_vectors = width // N_FLOATS
    cdef size_t size = (group.end - group.start) * width * sizeof(float)
    cdef float gain = context.gain, noise = context.noise
    cdef Floats* bias = as_vectors(
        context.weights.start if group.is_root else context.weights.biases + group.bias_offset
    )
    cdef Floats* state
    cdef Floats* normals
    cdef uint64_t rng_state = context.rng_state
    memset(context.states + group.start * width, 0, size)
    if context.is_training:
        memset(context.deltas + group.start * width, 0, size)
    if not group.is_root:
        multiply_rows(
            context, group, context.states, context.weights.matrices + group.matrix_offset, True
        )
    for node in range(group.start, group.end):
        state = as_vectors(context.states + node * width)
        rng_state = rng_state * 6364136223846793005ULL + 1442695040888963407ULL
        normals = as_vectors(context.normals + (rng_state >> (64 - NOISE_BITS)))
        for i in range(n_vectors):
            state[i] = gain * (state[i] + bias[i]) + noise * normals[i]
            apply_sigmoid_float32(&state[i])
    context.rng_state = rng_state
    for node in range(group.start, group.end):
        if context.target_offsets[node] < context.target_offsets[node + 1]:
            add_loss(context, node)


cdef inline void propagate_backward(PassContext* context, NodeGroup* group) noexcept nogil:
    cdef int64_t node, i, unit, column, width = context.width
    cdef float one = 1, epsilon = 1e-12, gain = context.gain
    cdef Floats* bias = as_vectors(
        context.gradients.start if group.is_root else context.gradients.biases + group.bias_offset
    )
    cdef Floats state, gradient, total
    cdef float* rows[4]
    cdef float* parent_state
    cdef Tile tile
    for i in range(width // N_FLOATS):
        total = bias[i]
        for node in range(group.start, group.end):
            state = as_vectors(context.states + node * width)[i]
            # Adding and subtracting `epsilon` flushes vanishing gradients, as subnormals are slow.
            gradient = as_vectors(context.deltas + node * width)[i]
            gradient = (gain * gradient * state * (one - state) + epsilon) - epsilon
            # Clip exploding gradients, which could overflow on a long word.
            clamp_floats(gradient, 1e9)
            as_vectors(context.deltas + node * width)[i] = gradient
            total += gradient
        bias[i] = total
    if group.is_root:
        return
    multiply_rows(context, group, context.deltas, context.transposed + group.matrix_offset, False)
    for unit in range(0, context.n_units, 4):
        for i in range(4):
            rows[i] = context.gradients.matrices + group.matrix_offset + (unit + i) * width
        column = 0
        while column < width:
            clear_tile(&tile)
            for node in range(group.start, group.end):
                parent_state = context.states + context.parents[node] * width + unit
                add_outer(
                    &tile, parent_state[0], parent_state[1], parent_state[2], parent_state[3],
                    context.deltas + node * width + column
                )
            add_tile(&tile, rows, column, context.n_units - unit)
            column += 2 * N_FLOATS


cdef inline void process_group(
    PassContext* context, NodeGroup* group, bint is_forward
) noexcept nogil:
    if is_forward:
        propagate_forward(context, group)
    else:
        propagate_backward(context, group)


cdef generic_void process_group_generic(
    PassContext* context, NodeGroup* group, bint is_forward
) noexcept nogil:
    process_group(context, group, is_forward)


cdef avx2_void process_group_avx2(
    PassContext* context, NodeGroup* group, bint is_forward
) noexcept nogil:
    process_group(context, group, is_forward)


@cython.final
cdef class Trainer:
    """Minimizes the mean cross-entropy of the labelled nodes of prefix trees with Adam.

    Each tree is one batch. Nodes are sorted by tree, then by depth. Group i is the nodes
    ``group_offsets[i]:group_offsets[i + 1]``, which share a depth and an action; a root has the
    action NONE and its own group. Node i has the `labels` and `counts` from ``target_offsets[i]``
    to ``target_offsets[i + 1]``, and each tree has at least one. `normals` has ``NOISE_POOL_SIZE +
    n_units + 16`` entries.
    """

    cdef Arena arena
    cdef WorkCounter work_counter
    cdef PassContext context
    cdef NodeGroup* groups
    # The first group of each tree, and then the number of groups.
    cdef int64_t* tree_offsets
    cdef int64_t n_matrices, n_actions, n_scores, size
    cdef bint use_avx2
    # Adam's moment estimates, and the powers of beta1 and beta2 for bias correction.
    cdef float* first_moments
    cdef float* second_moments
    cdef double beta1_power, beta2_power
    cdef object inputs, weight_array, gradient_array

    def __init__(
        self,
        const int32_t[::1] parents,
        const int32_t[::1] incoming,
        const int32_t[::1] target_offsets,
        const int32_t[::1] labels,
        const float[::1] counts,
        const int32_t[::1] group_offsets,
        int32_t n_actions,
        int32_t n_labels,
        int32_t n_units,
        bint second_order,
        const float[::1] normals,
        uint64_t seed,
        check_cancelled,
    ):
        cdef PassContext* context = &self.context
        cdef int64_t i, action, width = (n_units + ROW_BLOCK - 1) // ROW_BLOCK * ROW_BLOCK
        cdef int64_t n_trees = 0, n_groups = group_offsets.shape[0] - 1
        self.inputs = parents, target_offsets, labels, counts, normals, check_cancelled
        self.work_counter = create_work_counter(check_cancelled)
        self.use_avx2 = should_use_avx2()
        context.parents = &parents[0]
        context.target_offsets = &target_offsets[0]
        context.labels = &labels[0]
        context.counts = &counts[0]
        context.normals = &normals[0]
        context.rng_state = seed
        context.n_units = n_units
        context.width = width
        context.n_labels = n_labels
        context.first_scored_label = n_labels == 2
        self.n_actions = n_actions
        self.n_scores = n_labels - context.first_scored_label
        self.n_matrices = n_actions if second_order else 1
        self.size = (self.n_matrices * width + n_actions + 1) * width + self.n_scores * (width + 1)
        self.weight_array, self.gradient_array = np.zeros((2, self.size), np.float32)
        context.weights = self.split_weights(self.weight_array)
        context.gradients = self.split_weights(self.gradient_array)
        context.transposed = self.allocate_floats(self.n_matrices * width * width)
        context.states = self.allocate_floats(parents.shape[0] * width)
        context.deltas = self.allocate_floats(parents.shape[0] * width)
        context.scores = self.allocate_floats(n_labels)
        self.first_moments = self.allocate_floats(self.size)
        self.second_moments = self.allocate_floats(self.size)
        self.beta1_power = self.beta2_power = 1
        self.groups = <NodeGroup*> allocate_array(&self.arena, n_groups, sizeof(NodeGroup))
        self.tree_offsets = <int64_t*> allocate_array(&self.arena, n_groups + 1, sizeof(int64_t))
        for i in range(n_groups):
            action = max(0, incoming[group_offsets[i]])
            self.groups[i] = NodeGroup(
                group_offsets[i], group_offsets[i + 1], incoming[group_offsets[i]] == NONE,
                action * width, second_order * action * width * width
            )
            if self.groups[i].is_root:
                self.tree_offsets[n_trees] = i
                n_trees += 1
        self.tree_offsets[n_trees] = n_groups

    def __dealloc__(self):
        free_arena(&self.arena)

    @property
    def weights(self):
        """Writable views: matrices [to unit, from unit], biases, start, head and head biases."""
        return self.create_views(self.weight_array)

    @property
    def gradients(self):
        """The last gradient of the summed loss, in the layout of `weights`."""
        return self.create_views(self.gradient_array)

    def compute_loss(self, float gain, int64_t tree=0):
        """Return a tree's mean loss and its number of misclassified targets, without noise."""
        with nogil:
            self.run_forward(tree, gain, noise=0, is_training=False)
        return self.get_mean_loss(), self.context.n_errors

    def run_epoch(
        self, float gain, float learning_rate, float noise, float l1_penalty, int64_t tree=0
    ):
        """Take one Adam step on `tree`, and return its mean loss before the step.

        `noise` is added to each pre-activation, and the L1 penalty applies to the matrices.
        """
        with nogil:
            memset(self.context.gradients.matrices, 0, self.size * sizeof(float))
            self.run_forward(tree, gain, noise, is_training=True)
            self.run_backward(tree)
            self.apply_adam(learning_rate, l1_penalty)
        return self.get_mean_loss()

    cdef double get_mean_loss(self) noexcept:
        return (self.context.loss + log(self.context.normalizer)) / self.context.total_count

    cdef float* allocate_floats(self, int64_t count) except NULL:
        # 64-byte aligned, so that no vector spans two cache lines.
        cdef size_t address = <size_t> allocate_array(&self.arena, count + 16, sizeof(float))
        return <float*> ((address + 63) // 64 * 64)

    cdef Weights split_weights(self, float[::1] flat):
        cdef int64_t width = self.context.width
        cdef float* biases = &flat[0] + self.n_matrices * width * width
        cdef float* start = biases + self.n_actions * width
        return Weights(&flat[0], biases, start, start + width, start + (1 + self.n_scores) * width)

    cdef create_views(self, flat):
        width = self.context.width
        n_units = self.context.n_units
        rows = flat[:self.size - self.n_scores].reshape(-1, width)[:, :n_units]
        breakpoints = np.cumsum([self.n_matrices * width, self.n_actions, 1])
        stacked, biases, start, head = np.split(rows, breakpoints)
        matrices = stacked.reshape(-1, width, n_units)[:, :n_units].transpose(0, 2, 1)
        return matrices, biases, start[0], head, flat[self.size - self.n_scores:]

    cdef int process_group(self, NodeGroup* group, bint is_forward) except -1 nogil:
        cdef PassContext* context = &self.context
        if self.use_avx2:
            process_group_avx2(context, group, is_forward)
        else:
            process_group_generic(context, group, is_forward)
        return add_work(
            &self.work_counter,
            (group.end - group.start) * context.width * (context.width + context.n_labels) // 64
        )

    cdef int run_forward(
        self, int64_t tree, float gain, float noise, bint is_training
    ) except -1 nogil:
        cdef PassContext* context = &self.context
        cdef int64_t i
        context.gain = gain
        context.noise = noise
        context.is_training = is_training
        context.loss = 0
        context.normalizer = 1
        context.n_errors = 0
        context.total_count = 0
        for i in range(self.tree_offsets[tree], self.tree_offsets[tree + 1]):
            self.process_group(&self.groups[i], is_forward=True)
        return 0

    cdef int run_backward(self, int64_t tree) except -1 nogil:
        cdef PassContext* context = &self.context
        cdef int64_t matrix, i, j, base, width = context.width
        for matrix in range(self.n_matrices):
            base = matrix * width * width
            for i in range(context.n_units):
                for j in range(context.n_units):
                    context.transposed[base + j * width + i] = (
                        context.weights.matrices[base + i * width + j]
                    )
        for i in range(self.tree_offsets[tree + 1] - 1, self.tree_offsets[tree] - 1, -1):
            self.process_group(&self.groups[i], is_forward=False)
        for i in range(self.n_scores):
            for j in range(context.n_units, width):
                context.gradients.head[i * width + j] = 0
        return 0

    cdef void apply_adam(self, float learning_rate, float l1_penalty) noexcept nogil:
        cdef float* weights = self.context.weights.matrices
        cdef float* gradients = self.context.gradients.matrices
        cdef int64_t i, n_penalized = self.context.weights.biases - weights
        cdef float gradient, scale = 1.0 / self.context.total_count, epsilon = 1e-20
        self.beta1_power *= 0.9
        self.beta2_power *= 0.99
        cdef float step_size = learning_rate / (1 - self.beta1_power)
        cdef float correction = 1 / (1 - self.beta2_power)
        for i in range(self.size):
            gradient = scale * gradients[i]
            if i < n_penalized:
                gradient += l1_penalty * ((weights[i] > 0) - (weights[i] < 0))
            self.first_moments[i] = (
                self.first_moments[i] + <float> 0.1 * (gradient - self.first_moments[i]) + epsilon
            ) - epsilon
            self.second_moments[i] += (
                <float> 0.01 * (gradient * gradient + epsilon - self.second_moments[i])
            )
            weights[i] -= step_size * self.first_moments[i] / (
                sqrtf(fabsf(correction * self.second_moments[i])) + <float> 1e-8
            )

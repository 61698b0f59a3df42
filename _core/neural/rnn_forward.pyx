"""Forward pass of stacked recurrent layers and a feed-forward head, in double precision."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from neural.activations cimport apply_activation
from common.simd cimport N_DOUBLES, ROW_BLOCK, Doubles, generic_void, should_use_avx2, avx2_void
from common.memory cimport allocate_array, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work

CELLS = "identity", "sigmoid", "tanh", "relu", "gru", "gru_reset_first", "lstm"


cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    typedef double Doubles8 __attribute__((vector_size(64), aligned(8), may_alias));
    #else
    typedef double Doubles8;
    #endif
    """
    # A vector of eight doubles; requires `has_avx512`.
    ctypedef double Doubles8


cdef enum:
    # The number of words per batch. Each weight panel is loaded once per batch.
    MAX_BATCH_SIZE = 24


cdef struct Accumulators:
    # Four accumulator vectors for one word's rows, held in registers.
    Doubles sum0, sum1, sum2, sum3


cdef inline void load_sums(Accumulators* sums, const double* rows) noexcept nogil:
    cdef Doubles* vectors = <Doubles*> rows
    sums.sum0, sums.sum1 = vectors[0], vectors[1]
    sums.sum2, sums.sum3 = vectors[2], vectors[3]


cdef inline void store_sums(Accumulators* sums, double* rows) noexcept nogil:
    cdef Doubles* vectors = <Doubles*> rows
    vectors[0], vectors[1] = sums.sum0, sums.sum1
    vectors[2], vectors[3] = sums.sum2, sums.sum3


cdef inline void add_scaled(
    Accumulators* sums, double factor, const double* weights
) noexcept nogil:
    cdef Doubles* vectors = <Doubles*> weights
    sums.sum0, sums.sum1 = sums.sum0 + factor * vectors[0], sums.sum1 + factor * vectors[1]
    sums.sum2, sums.sum3 = sums.sum2 + factor * vectors[2], sums.sum3 + factor * vectors[3]


cdef inline void add_tile(
    const double* weights, const double* inputs, int64_t n_inputs, double* rows, int64_t stride,
    int n_words, int n_vectors,
) noexcept nogil:
    # `n_words` and `n_vectors` are constants with a product of at most 12, so `sums` fits in
    # registers.
    cdef Doubles8 sums[12]
    cdef const Doubles8* panels = <const Doubles8*> weights
    cdef int word, column
    cdef int64_t i
    for word in range(n_words):
        for column in range(n_vectors):
            sums[word * n_vectors + column] = (<Doubles8*> (rows + word * stride))[column]
    for i in range(n_inputs):
        for word in range(n_words):
            for column in range(n_vectors):
                sums[word * n_vectors + column] += (
                    inputs[word * stride + i]
                    * panels[2 * (column // 2 * n_inputs + i) + column % 2]
                )
    for word in range(n_words):
        for column in range(n_vectors):
            (<Doubles8*> (rows + word * stride))[column] = sums[word * n_vectors + column]


cdef avx512_void add_products_avx512(
    const double* weights, const double* inputs, Affine* affine, double* rows,
    int64_t batch_size, int64_t stride,
) noexcept nogil:
    cdef int64_t word, offset, block, row, n_inputs = affine.n_inputs
    cdef int64_t n_grouped = batch_size - batch_size % 6
    for block in range(affine.n_rows // ROW_BLOCK):
        row = block * ROW_BLOCK
        for word in range(n_grouped // 6):
            offset = 6 * word * stride
            add_tile(
                weights + row * n_inputs, inputs + offset, n_inputs, rows + offset + row, stride,
                6, 2
            )
    for word in range(n_grouped, batch_size):
        offset = word * stride
        row = 0
        while row + 4 * ROW_BLOCK <= affine.n_rows:
            add_tile(
                weights + row * n_inputs, inputs + offset, n_inputs, rows + offset + row, 0, 1, 8
            )
            row += 4 * ROW_BLOCK
        while row < affine.n_rows:
            add_tile(
                weights + row * n_inputs, inputs + offset, n_inputs, rows + offset + row, 0, 1, 2
            )
            row += ROW_BLOCK


cdef inline void add_products(
    const double* weights, const double* inputs, Affine* affine, double* rows,
    int64_t batch_size, int64_t stride,
) noexcept nogil:
    """Add ``weights @ inputs`` to `rows` for `batch_size` words that are `stride` values apart.

    The summation order is independent of `batch_size`, so batching never changes a result.
    """
    cdef int64_t i, offset, row = 0, end = batch_size * stride
    cdef const double* panel
    cdef Accumulators first_sums, second_sums, third_sums
    if affine.use_avx512:
        add_products_avx512(weights, inputs, affine, rows, batch_size, stride)
        return
    while row < affine.n_rows:
        panel = weights + (row - row % ROW_BLOCK) * affine.n_inputs + row % ROW_BLOCK
        offset = 0
        while offset + 2 * stride < end:
            load_sums(&first_sums, rows + offset + row)
            load_sums(&second_sums, rows + offset + stride + row)
            load_sums(&third_sums, rows + offset + 2 * stride + row)
            for i in range(affine.n_inputs):
                add_scaled(&first_sums, inputs[offset + i], panel + i * ROW_BLOCK)
                add_scaled(&second_sums, inputs[offset + stride + i], panel + i * ROW_BLOCK)
                add_scaled(&third_sums, inputs[offset + 2 * stride + i], panel + i * ROW_BLOCK)
            store_sums(&first_sums, rows + offset + row)
            store_sums(&second_sums, rows + offset + stride + row)
            store_sums(&third_sums, rows + offset + 2 * stride + row)
            offset += 3 * stride
        while offset < end:
            load_sums(&first_sums, rows + offset + row)
            for i in range(affine.n_inputs):
                add_scaled(&first_sums, inputs[offset + i], panel + i * ROW_BLOCK)
            store_sums(&first_sums, rows + offset + row)
            offset += stride
        row += 4 * N_DOUBLES


cdef inline void apply_affine(
    Affine* affine, const int32_t* actions, const double* inputs, double* rows,
    int64_t batch_size, int64_t stride,
) noexcept nogil:
    cdef int64_t word, offset
    cdef const double* biases
    for word in range(batch_size):
        offset = word * stride
        biases = affine.biases + actions[word] * affine.bias_stride
        memcpy(rows + offset, biases, affine.n_rows * sizeof(double))
        if affine.weight_stride:
            add_products(
                affine.weights + actions[word] * affine.weight_stride,
                inputs + offset, affine, rows + offset, 1, 1,
            )
    if affine.n_inputs and not affine.weight_stride:
        add_products(affine.weights, inputs, affine, rows, batch_size, stride)


cdef inline void step_layer(
    CompiledLayer* layer, const int32_t* actions, double* frames, FrameLayout layout,
    int64_t batch_size
) noexcept nogil:
    """Advance one layer by one step in each of `batch_size` frames."""
    cdef double* input_sums = frames + layout.scratch_offset
    cdef double* hidden_sums = input_sums + layout.row_size
    cdef int64_t word, offset
    apply_affine(
        &layer.input_map, actions, frames + layer.input_offset, input_sums, batch_size,
        layout.stride
    )
    apply_affine(
        &layer.recurrent_map, actions, frames + layer.offset, hidden_sums, batch_size, layout.stride
    )
    for word in range(batch_size):
        offset = word * layout.stride
        update_units(
            layer, actions[word], frames + offset, input_sums + offset, hidden_sums + offset,
            hidden_sums + offset + layout.row_size
        )


cdef inline void update_units(
    CompiledLayer* layer, int32_t action, double* frame, double* input_sums, double* hidden_sums,
    double* scratch
) noexcept nogil:
    """Compute a layer's next units from its pre-activations; overwrites all three rows."""
    cdef double* units = frame + layer.offset
    cdef int64_t i, size = layer.n_units
    if layer.cell <= RELU:
        for i in range(size):
            input_sums[i] = layer.gain * (input_sums[i] + hidden_sums[i])
        apply_activation(layer.cell, input_sums, size)
        memcpy(units, input_sums, size * sizeof(double))
    elif layer.cell == LSTM:
        for i in range(4 * size):
            input_sums[i] += hidden_sums[i]
        memcpy(scratch, input_sums + 2 * size, size * sizeof(double))
        memcpy(hidden_sums, input_sums + 3 * size, size * sizeof(double))
        apply_activation(SIGMOID, input_sums, 2 * size)
        apply_activation(TANH, scratch, size)
        for i in range(size):
            scratch[i] = input_sums[size + i] * units[size + i] + input_sums[i] * scratch[i]
            units[size + i] = scratch[i]
        apply_activation(SIGMOID, hidden_sums, size)
        apply_activation(TANH, scratch, size)
        for i in range(size):
            units[i] = hidden_sums[i] * scratch[i]
    else:
        for i in range(2 * size):
            scratch[i] = input_sums[i] + hidden_sums[i]
        apply_activation(SIGMOID, scratch, 2 * size)
        if layer.cell == GRU:
            for i in range(size):
                hidden_sums[2 * size + i] *= scratch[i]
        else:
            for i in range(size):
                scratch[i] *= units[i]
            apply_affine(&layer.recurrent_map, &action, scratch, hidden_sums, 1, 1)
        for i in range(size):
            scratch[2 * size + i] = input_sums[2 * size + i] + hidden_sums[2 * size + i]
        apply_activation(TANH, scratch + 2 * size, size)
        for i in range(size):
            units[i] = (
                scratch[2 * size + i] + scratch[size + i] * (units[i] - scratch[2 * size + i])
            )


cdef generic_void add_product_generic(
    const double* weights, const double* inputs, Affine* affine, double* rows
) noexcept nogil:
    add_products(weights, inputs, affine, rows, 1, 1)


cdef avx2_void add_product_avx2(
    const double* weights, const double* inputs, Affine* affine, double* rows
) noexcept nogil:
    add_products(weights, inputs, affine, rows, 1, 1)


cdef generic_void step_layer_generic(
    CompiledLayer* layer, const int32_t* actions, double* frames, FrameLayout layout,
    int64_t batch_size
) noexcept nogil:
    step_layer(layer, actions, frames, layout, batch_size)


cdef avx2_void step_layer_avx2(
    CompiledLayer* layer, const int32_t* actions, double* frames, FrameLayout layout,
    int64_t batch_size
) noexcept nogil:
    step_layer(layer, actions, frames, layout, batch_size)


cdef create_aligned_zeros(int64_t size):
    # 64-byte aligned, so that no vector spans two cache lines, and never empty.
    buffer = np.zeros(size + 16)
    return buffer[-buffer.ctypes.data % 64 // 8:]


cdef pad_rows(array, int64_t n_rows):
    padded = np.zeros((len(array), n_rows, *array.shape[2:]))
    padded[:, :array.shape[1]] = array
    return padded


cdef class CompiledRNN:
    """A stack of layers, each summing affine maps of its input and of its previous units.

    A layer is (cell, n_units, gain, input map, recurrent map). A map is (weights[action, row,
    input], biases[action, row], bias magnitudes); a first axis of length 1 is shared by all
    actions. Gates are in PyTorch's order. With one score, the label is 1 if the score is positive;
    with several, it is the argmax. Instances are immutable and thread-safe.
    """

    def __init__(self, layers, int32_t n_recurrent):
        cdef CompiledLayer* layer
        self.arrays = []
        self.use_avx2 = should_use_avx2()
        self.n_recurrent = n_recurrent
        self.n_layers = len(layers)
        self.layers = (
            <CompiledLayer*> allocate_array(&self.arena, self.n_layers, sizeof(CompiledLayer))
        )
        for index, (cell, n_units, gain, input_map, recurrent_map) in enumerate(layers):
            layer = &self.layers[<int32_t> index]
            layer.cell = CELLS.index(cell)
            layer.n_units = n_units
            layer.gain = gain
            layer.offset = self.frame_size
            layer.input_offset = self.score_offset
            layer.input_map = self.create_affine(input_map[0], input_map[1], input_map[2])
            layer.recurrent_map = self.create_affine(
                recurrent_map[0], recurrent_map[1], recurrent_map[2]
            )
            self.score_offset = layer.offset
            self.n_scores = n_units
            self.frame_size += 2 * n_units if layer.cell == LSTM else n_units
            if index < n_recurrent:
                self.state_size = self.frame_size
        self.layout.scratch_offset = pad_to_block(self.frame_size)
        self.layout.row_size = self.max_rows + ROW_BLOCK
        self.layout.stride = self.layout.scratch_offset + 3 * self.layout.row_size

    def __dealloc__(self):
        free_arena(&self.arena)

    def run_batch(
        self, const double[:, ::1] states, const int32_t[:, ::1] actions, check_cancelled
    ):
        """Run ``actions[i]`` from ``states[i]``; return the final states and per-step labels."""
        cdef int64_t word, step, n_words = actions.shape[0], length = actions.shape[1]
        final_states_array = np.empty((n_words, self.state_size))
        labels_array = np.empty((n_words, length), np.int32)
        cdef double[:, ::1] final_states = final_states_array
        cdef int32_t[:, ::1] labels = labels_array
        cdef double[::1] buffer = create_aligned_zeros(
            min(n_words, MAX_BATCH_SIZE) * self.layout.stride
        )
        cdef double* frames = &buffer[0]
        cdef int64_t batch, first_word, batch_size, stride = self.layout.stride
        cdef size_t n_bytes = self.state_size * sizeof(double)
        cdef int32_t step_actions[MAX_BATCH_SIZE]
        cdef WorkCounter work_counter = create_work_counter(check_cancelled)
        with nogil:
            for batch in range((n_words + MAX_BATCH_SIZE - 1) // MAX_BATCH_SIZE):
                first_word = batch * MAX_BATCH_SIZE
                batch_size = min(n_words - first_word, MAX_BATCH_SIZE)
                for word in range(batch_size):
                    memcpy(frames + word * stride, &states[first_word + word, 0], n_bytes)
                for step in range(length):
                    for word in range(batch_size):
                        step_actions[word] = actions[first_word + word, step]
                    self.step_batch(0, step_actions, frames, batch_size)
                    for word in range(batch_size):
                        labels[first_word + word, step] = self.get_label(frames + word * stride)
                    add_work(&work_counter, batch_size * self.step_cost)
                for word in range(batch_size):
                    memcpy(&final_states[first_word + word, 0], frames + word * stride, n_bytes)
        return final_states_array, labels_array

    def unroll_tree(
        self, const double[::1] start, const int32_t[::1] parents, const int32_t[::1] actions,
        check_cancelled
    ):
        """Return the state and label at each node of a tree in which parents precede children."""
        cdef int64_t node
        cdef size_t n_bytes = self.state_size * sizeof(double)
        states_array = np.empty((parents.shape[0], self.state_size))
        labels_array = np.empty(parents.shape[0], np.int32)
        cdef double[:, ::1] states = states_array
        cdef int32_t[::1] labels = labels_array
        cdef double[::1] buffer = create_aligned_zeros(self.layout.stride)
        cdef double* frame = &buffer[0]
        cdef WorkCounter work_counter = create_work_counter(check_cancelled)
        with nogil:
            memcpy(frame, &start[0], n_bytes)
            memcpy(&states[0, 0], frame, n_bytes)
            labels[0] = self.step_frame(self.n_recurrent, 0, frame)
            for node in range(1, parents.shape[0]):
                memcpy(frame, &states[parents[node], 0], n_bytes)
                labels[node] = self.step_frame(0, actions[node], frame)
                memcpy(&states[node, 0], frame, n_bytes)
                add_work(&work_counter, self.step_cost)
        return states_array, labels_array

    def compute_scores(self, const double[:, ::1] states):
        """Return the head's scores and the label for each row of `states`."""
        cdef int64_t row
        scores_array = np.empty((states.shape[0], self.n_scores))
        labels_array = np.empty(states.shape[0], np.int32)
        cdef double[:, ::1] scores = scores_array
        cdef int32_t[::1] labels = labels_array
        cdef double[::1] buffer = create_aligned_zeros(self.layout.stride)
        cdef double* frame = &buffer[0]
        with nogil:
            for row in range(states.shape[0]):
                memcpy(frame, &states[row, 0], self.state_size * sizeof(double))
                labels[row] = self.step_frame(self.n_recurrent, 0, frame)
                memcpy(&scores[row, 0], frame + self.score_offset, self.n_scores * sizeof(double))
        return scores_array, labels_array

    cdef Affine create_affine(self, weights, biases, bias_magnitudes) except *:
        cdef int64_t n_inputs = weights.shape[2], n_rows = pad_to_block(weights.shape[1])
        cdef const double* pointers[4]
        cdef double[::1] flat
        shape = len(weights), n_rows // ROW_BLOCK, ROW_BLOCK, n_inputs
        panels = pad_rows(weights, n_rows).reshape(shape).swapaxes(2, 3)
        components = (
            panels, np.abs(panels), pad_rows(biases, n_rows), pad_rows(bias_magnitudes, n_rows)
        )
        for index, component in enumerate(components):
            buffer = create_aligned_zeros(component.size)
            buffer[:component.size] = component.ravel()
            self.arrays.append(buffer)
            flat = buffer
            pointers[<int> index] = &flat[0]
        self.max_rows = max(self.max_rows, n_rows)
        self.step_cost += n_rows * (16 + n_inputs) // 16
        return Affine(
            pointers[0], pointers[1], pointers[2], pointers[3], n_inputs, n_rows,
            n_inputs * n_rows if len(weights) > 1 else 0,
            n_rows if len(biases) > 1 else 0,
            self.use_avx2 and has_avx512(),
        )

    cdef void add_product(
        self, const double* weights, const double* inputs, Affine* affine, double* rows
    ) noexcept nogil:
        """Add ``weights @ inputs`` to `rows`."""
        if self.use_avx2:
            add_product_avx2(weights, inputs, affine, rows)
        else:
            add_product_generic(weights, inputs, affine, rows)

    cdef int32_t step_frame(
        self, int32_t first_layer, int32_t action, double* frame
    ) noexcept nogil:
        """Step the layers from `first_layer` on; return the label, or NONE after an overflow."""
        self.step_batch(first_layer, &action, frame, 1)
        return self.get_label(frame)

    cdef void step_batch(
        self, int32_t first_layer, const int32_t* actions, double* frames, int64_t batch_size
    ) noexcept nogil:
        cdef int32_t i
        for i in range(first_layer, self.n_layers):
            if self.use_avx2:
                step_layer_avx2(&self.layers[i], actions, frames, self.layout, batch_size)
            else:
                step_layer_generic(&self.layers[i], actions, frames, self.layout, batch_size)

    cdef int32_t get_label(self, const double* frame) noexcept nogil:
        return select_label(frame + self.score_offset, self.n_scores)

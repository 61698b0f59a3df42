"""Forward pass of a `CompiledRNN` in single precision, within the error that certificates allow."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t

from automata._core.neural.rnn_forward cimport (
    GRU_RESET_FIRST, LSTM, RELU, SIGMOID, TANH, Affine, CompiledLayer, CompiledRNN, avx512_void,
    has_avx512, pad_to_block, select_label
)
from common.memory cimport Arena, allocate_array, free_arena
from common.simd cimport ROW_BLOCK, Floats, avx2_void, generic_void
from common.work_counter cimport WorkCounter, add_work, create_work_counter
from neural.rnn_float32_lanes cimport (
    Product, Vector, WideFloats, apply_activations, multiply_words, rectify_lanes
)


cdef enum:
    # Small batches keep their frames in the L1 cache. Large ones load each weight less often,
    # which matters once the weights exceed the L2 cache.
    MIN_BATCH_SIZE = 12
    MAX_BATCH_SIZE = 48
    MAX_CACHED_WEIGHTS = 1 << 16


cdef struct Map:
    # The rounded weights and biases of `source`, in the same layout.
    const float* weights
    const float* biases
    const Affine* source


cdef struct Layer:
    const CompiledLayer* source
    # Frame offsets. The units are padded to `width`, and an LSTM's cell state follows them.
    int64_t offset
    int64_t input_offset
    int64_t width
    Map input_map
    Map recurrent_map


cdef struct Batch:
    # Each frame has the units of all layers, then three scratch rows of `row_size` values.
    float* frames
    const int32_t* actions
    int64_t size
    int64_t stride
    int64_t scratch_offset
    int64_t row_size


cdef inline void apply_map(
    Vector* tag, Map* affine, Batch* batch, int64_t input_offset, int64_t sums_offset
) noexcept nogil:
    """Compute the sums of each word, unless `affine` has only biases."""
    cdef const Affine* source = affine.source
    cdef bint is_shared = not (source.weight_stride or source.bias_stride)
    cdef int64_t word
    cdef float* frame
    if not source.n_inputs:
        return
    for word in range(1 if is_shared else batch.size):
        frame = batch.frames + word * batch.stride
        multiply_words(
            tag,
            Product(
                affine.weights + batch.actions[word] * source.weight_stride,
                affine.biases + batch.actions[word] * source.bias_stride,
                frame + input_offset, frame + sums_offset, source.n_inputs, source.n_rows,
                batch.stride,
            ),
            batch.size if is_shared else 1,
        )


cdef inline const float* get_sums(
    Map* affine, Batch* batch, int64_t word, int64_t sums_offset
) noexcept nogil:
    if affine.source.n_inputs:
        return batch.frames + word * batch.stride + sums_offset
    return affine.biases + batch.actions[word] * affine.source.bias_stride


cdef inline void load_sum(
    Vector* total, const float* left, const float* right, int64_t row
) noexcept nogil:
    total[0] = (<const Vector*> (left + row))[0] + (<const Vector*> (right + row))[0]


cdef inline void update_gates(
    Vector* units, Vector* gates, const Layer* layer, const float* inputs, const float* hidden
) noexcept nogil:
    """Do the first half of a unit's update, and leave in `gates` what `update_outputs` needs.

    Two short dependency chains overlap better than a long one. Lanes beyond the last unit read
    the next gate's rows, and no product reads their results.
    """
    cdef int64_t n_lanes = sizeof(Vector) // sizeof(float), size = layer.source.n_units
    cdef int64_t i, n_vectors = (size + n_lanes - 1) // n_lanes
    cdef Vector* memory = units + layer.width // n_lanes
    cdef Vector values[4]
    if layer.source.cell == LSTM:
        for i in range(n_vectors):
            # The input, forget and output gates, and the candidate.
            load_sum(&values[0], inputs, hidden, i * n_lanes)
            load_sum(&values[1], inputs, hidden, size + i * n_lanes)
            load_sum(&values[2], inputs, hidden, 3 * size + i * n_lanes)
            load_sum(&values[3], inputs, hidden, 2 * size + i * n_lanes)
            apply_activations(&values[0], 3, 4)
            memory[i] = values[1] * memory[i] + values[0] * values[3]
            gates[i] = values[2]
    else:
        for i in range(n_vectors):
            # The reset and update gates.
            load_sum(&values[0], inputs, hidden, i * n_lanes)
            load_sum(&values[1], inputs, hidden, size + i * n_lanes)
            apply_activations(&values[0], 2, 2)
            gates[i] = values[0] * units[i] if layer.source.cell == GRU_RESET_FIRST else values[0]
            gates[layer.width // n_lanes + i] = values[1]


cdef inline void update_outputs(
    Vector* units, Vector* gates, const Layer* layer, const float* inputs, const float* hidden
) noexcept nogil:
    cdef int64_t n_lanes = sizeof(Vector) // sizeof(float), size = layer.source.n_units
    cdef int64_t i, n_vectors = (size + n_lanes - 1) // n_lanes, width = layer.width // n_lanes
    cdef int32_t cell = layer.source.cell
    cdef float gain = <float> layer.source.gain
    cdef Vector value
    if cell == LSTM:
        for i in range(n_vectors):
            value = units[width + i]
            apply_activations(&value, 0, 1)
            units[i] = gates[i] * value
    elif cell > RELU:
        for i in range(n_vectors):
            value = (<const Vector*> (hidden + 2 * size))[i]
            if cell != GRU_RESET_FIRST:
                value = gates[i] * value
            value = value + (<const Vector*> (inputs + 2 * size))[i]
            apply_activations(&value, 0, 1)
            units[i] = value + gates[width + i] * (units[i] - value)
    else:
        for i in range(n_vectors):
            load_sum(&value, inputs, hidden, i * n_lanes)
            if cell == SIGMOID:
                value = gain * value
                apply_activations(&value, 1, 1)
            elif cell == TANH:
                apply_activations(&value, 0, 1)
            elif cell == RELU:
                rectify_lanes(value)
            units[i] = value


cdef inline void step_layer(Vector* tag, Layer* layer, Batch* batch) noexcept nogil:
    cdef int64_t input_sums = batch.scratch_offset, hidden_sums = input_sums + batch.row_size
    cdef int64_t word, gates = hidden_sums + batch.row_size
    cdef float* frame
    apply_map(tag, &layer.input_map, batch, layer.input_offset, input_sums)
    apply_map(tag, &layer.recurrent_map, batch, layer.offset, hidden_sums)
    if layer.source.cell > RELU:
        for word in range(batch.size):
            frame = batch.frames + word * batch.stride
            update_gates(
                <Vector*> (frame + layer.offset), <Vector*> (frame + gates), layer,
                get_sums(&layer.input_map, batch, word, input_sums), frame + hidden_sums,
            )
    if layer.source.cell == GRU_RESET_FIRST:
        apply_map(tag, &layer.recurrent_map, batch, gates, hidden_sums)
    for word in range(batch.size):
        frame = batch.frames + word * batch.stride
        update_outputs(
            <Vector*> (frame + layer.offset), <Vector*> (frame + gates), layer,
            get_sums(&layer.input_map, batch, word, input_sums),
            get_sums(&layer.recurrent_map, batch, word, hidden_sums),
        )


cdef generic_void step_layer_generic(Layer* layer, Batch batch) noexcept nogil:
    step_layer[Floats](<Floats*> NULL, layer, &batch)


cdef avx2_void step_layer_avx2(Layer* layer, Batch batch) noexcept nogil:
    step_layer[Floats](<Floats*> NULL, layer, &batch)


cdef avx512_void step_layer_avx512(Layer* layer, Batch batch) noexcept nogil:
    step_layer[WideFloats](<WideFloats*> NULL, layer, &batch)


cdef float[::1] create_aligned_zeros(int64_t size):
    # 64-byte aligned, and padded for a partial last vector.
    buffer = np.zeros(size + 2 * ROW_BLOCK, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4:]


@cython.final
cdef class Float32RNN:
    """A single-precision copy of `rnn`, with its `run_batch` and `unroll_tree`.

    Hidden states are passed as float64, which represents them exactly. Instances are immutable
    and thread-safe.
    """

    cdef CompiledRNN rnn
    cdef Arena arena
    cdef list arrays
    cdef Layer* layers
    # The frame offset of each value of a hidden state.
    cdef int64_t* state_offsets
    cdef Batch layout
    cdef int64_t batch_size
    cdef bint use_avx512

    def __init__(self, CompiledRNN rnn not None, int64_t n_actions):
        cdef Layer* layer
        cdef int64_t index, part, unit, size, offset = 0, n_weights = 0
        self.rnn = rnn
        self.arrays = []
        self.use_avx512 = rnn.use_avx2 and has_avx512()
        self.layers = <Layer*> allocate_array(&self.arena, rnn.n_layers, sizeof(Layer))
        self.state_offsets = <int64_t*> allocate_array(&self.arena, rnn.frame_size, sizeof(int64_t))
        for index in range(rnn.n_layers):
            layer = &self.layers[index]
            layer.source = &rnn.layers[index]
            size = layer.source.n_units
            layer.offset = offset
            layer.input_offset = self.layers[index - 1].offset if index else 0
            layer.width = pad_to_block(size)
            layer.input_map = self.round_map(&layer.source.input_map, n_actions)
            layer.recurrent_map = self.round_map(&layer.source.recurrent_map, n_actions)
            for part in range(2 if layer.source.cell == LSTM else 1):
                for unit in range(size):
                    self.state_offsets[layer.source.offset + part * size + unit] = offset + unit
                offset += layer.width
            n_weights += layer.source.input_map.n_rows * (
                layer.source.input_map.n_inputs + layer.source.recurrent_map.n_inputs
            )
        self.layout.scratch_offset = offset
        self.layout.row_size = rnn.max_rows + ROW_BLOCK
        # An odd number of cache lines maps the frames of a batch to different cache sets.
        self.layout.stride = (offset + 3 * self.layout.row_size) | ROW_BLOCK
        self.batch_size = MIN_BATCH_SIZE if n_weights <= MAX_CACHED_WEIGHTS else MAX_BATCH_SIZE

    def __dealloc__(self):
        free_arena(&self.arena)

    def run_batch(
        self, const double[:, ::1] states, const int32_t[:, ::1] actions, check_cancelled
    ):
        """Run ``actions[i]`` from ``states[i]``; return the final states and per-step labels."""
        cdef int64_t word, step, first_word = 0
        cdef int64_t n_words = actions.shape[0], length = actions.shape[1]
        final_states_array = np.empty((n_words, self.rnn.state_size))
        labels_array = np.empty((n_words, length), np.int32)
        cdef double[:, ::1] final_states = final_states_array
        cdef int32_t[:, ::1] labels = labels_array
        cdef int32_t step_actions[MAX_BATCH_SIZE]
        cdef Batch batch = self.layout
        cdef float[::1] frames = create_aligned_zeros(min(n_words, self.batch_size) * batch.stride)
        batch.frames, batch.actions = &frames[0], &step_actions[0]
        cdef WorkCounter work_counter = create_work_counter(check_cancelled)
        with nogil:
            while first_word < n_words:
                batch.size = min(n_words - first_word, self.batch_size)
                for word in range(batch.size):
                    self.load_state(&batch, word, &states[first_word + word, 0])
                for step in range(length):
                    for word in range(batch.size):
                        step_actions[word] = actions[first_word + word, step]
                    self.step_batch(&batch, 0, &work_counter)
                    for word in range(batch.size):
                        labels[first_word + word, step] = self.get_label(&batch, word)
                for word in range(batch.size):
                    self.store_state(&batch, word, &final_states[first_word + word, 0])
                first_word += batch.size
        return final_states_array, labels_array

    def unroll_tree(
        self, const double[::1] start, const int32_t[::1] parents, const int32_t[::1] actions,
        check_cancelled
    ):
        """Return the state and label at each node of a tree in which parents precede children."""
        cdef int64_t node, word, first = 0, n_nodes = parents.shape[0]
        states_array = np.empty((n_nodes, self.rnn.state_size))
        states_array[0] = start
        labels_array = np.empty(n_nodes, np.int32)
        cdef double[:, ::1] states = states_array
        cdef int32_t[::1] labels = labels_array
        cdef int32_t[::1] depths = np.zeros(n_nodes, np.int32)
        with nogil:
            for node in range(1, n_nodes):
                depths[node] = depths[parents[node]] + 1
        cdef int64_t[::1] order = np.argsort(depths, kind="stable").astype(np.int64, copy=False)
        cdef int32_t step_actions[MAX_BATCH_SIZE]
        cdef Batch batch = self.layout
        cdef float[::1] frames = create_aligned_zeros(min(n_nodes, self.batch_size) * batch.stride)
        batch.frames, batch.actions = &frames[0], &step_actions[0]
        cdef WorkCounter work_counter = create_work_counter(check_cancelled)
        with nogil:
            # A batch has nodes of one depth. The first is the root, which only needs the head.
            while first < n_nodes:
                batch.size = 0
                while batch.size < min(n_nodes - first, self.batch_size):
                    node = order[first + batch.size]
                    if depths[node] != depths[order[first]]:
                        break
                    self.load_state(&batch, batch.size, &states[parents[node] if node else 0, 0])
                    step_actions[batch.size] = actions[node] if node else 0
                    batch.size += 1
                self.step_batch(&batch, 0 if first else self.rnn.n_recurrent, &work_counter)
                for word in range(batch.size):
                    node = order[first + word]
                    labels[node] = self.get_label(&batch, word)
                    self.store_state(&batch, word, &states[node, 0])
                first += batch.size
        return states_array, labels_array

    cdef const float* round_values(self, const double* values, int64_t size) except NULL:
        cdef float[::1] rounded = create_aligned_zeros(size)
        cdef int64_t i
        self.arrays.append(rounded)
        for i in range(size):
            rounded[i] = <float> values[i]
        return &rounded[0]

    cdef Map round_map(self, const Affine* source, int64_t n_actions) except *:
        cdef int64_t matrix_size = source.n_rows * source.n_inputs
        return Map(
            self.round_values(source.weights, max(source.weight_stride * n_actions, matrix_size)),
            self.round_values(source.biases, max(source.bias_stride * n_actions, source.n_rows)),
            source,
        )

    cdef inline void load_state(
        self, Batch* batch, int64_t word, const double* state
    ) noexcept nogil:
        cdef int64_t i
        for i in range(self.rnn.state_size):
            batch.frames[word * batch.stride + self.state_offsets[i]] = <float> state[i]

    cdef inline void store_state(self, Batch* batch, int64_t word, double* state) noexcept nogil:
        cdef int64_t i
        for i in range(self.rnn.state_size):
            state[i] = batch.frames[word * batch.stride + self.state_offsets[i]]

    cdef int step_batch(
        self, Batch* batch, int32_t first_layer, WorkCounter* work_counter
    ) except -1 nogil:
        cdef int32_t i
        for i in range(first_layer, self.rnn.n_layers):
            if self.use_avx512:
                step_layer_avx512(&self.layers[i], batch[0])
            elif self.rnn.use_avx2:
                step_layer_avx2(&self.layers[i], batch[0])
            else:
                step_layer_generic(&self.layers[i], batch[0])
        return add_work(work_counter, batch.size * self.rnn.step_cost)

    cdef inline int32_t get_label(self, Batch* batch, int64_t word) noexcept nogil:
        return select_label(
            batch.frames + word * batch.stride + self.layers[self.rnn.n_layers - 1].offset,
            self.rnn.n_scores,
        )

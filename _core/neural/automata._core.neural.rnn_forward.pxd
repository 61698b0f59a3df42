from cython cimport floating
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE, Arena
from common.simd cimport ROW_BLOCK


cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #define TARGET_AVX512 __attribute__((noinline, flatten, target("avx512f,fma")))
    #define has_avx512() __builtin_cpu_supports("avx512f")
    #else
    #define TARGET_AVX512
    #define has_avx512() 0
    #endif
    """
    ctypedef void avx512_void "TARGET_AVX512 void"
    bint has_avx512() noexcept nogil


# In the order of `CELLS`. Cell types up to RELU are ungated: one row of weights per unit.
cdef enum:
    IDENTITY
    SIGMOID
    TANH
    RELU
    GRU
    GRU_RESET_FIRST
    LSTM


cdef struct Affine:
    # [row block][input][row in the block] with padded rows, and their absolute values.
    const double* weights
    const double* magnitudes
    # [row], and the summed absolute values of the terms of each bias.
    const double* biases
    const double* bias_magnitudes
    int64_t n_inputs
    int64_t n_rows
    # Strides between the weights, and between the biases, of two actions; 0 if they are shared.
    int64_t weight_stride
    int64_t bias_stride
    # Whether the matrix products use AVX-512.
    bint use_avx512


cdef struct CompiledLayer:
    int32_t cell
    int64_t n_units
    # Frame offsets of the layer's units and of its inputs. An LSTM's cell state follows its units.
    int64_t offset
    int64_t input_offset
    double gain
    Affine input_map
    Affine recurrent_map


cdef struct FrameLayout:
    # Three scratch rows follow a frame, each padded for a partial last vector.
    int64_t scratch_offset
    int64_t row_size
    # The distance between the frames of consecutive words in a batch.
    int64_t stride


cdef inline int64_t pad_to_block(int64_t n_rows) noexcept nogil:
    return (n_rows + ROW_BLOCK - 1) // ROW_BLOCK * ROW_BLOCK


cdef inline int32_t select_label(const floating* scores, int64_t n_scores) noexcept nogil:
    """Return the argmax, or whether a single score is positive; NONE after an overflow."""
    cdef int32_t i, argmax = 0
    for i in range(n_scores):
        if not isfinite(scores[i]):
            return NONE
        if scores[i] > scores[argmax]:
            argmax = i
    return scores[0] > 0 if n_scores == 1 else argmax


cdef class CompiledRNN:
    cdef Arena arena
    cdef list arrays
    cdef bint use_avx2
    # The recurrent layers, then the head. A frame holds the units of all layers in that order, so
    # it starts with the hidden state and ends with the scores.
    cdef CompiledLayer* layers
    cdef int32_t n_recurrent
    cdef int32_t n_layers
    cdef int64_t state_size
    cdef int64_t frame_size
    cdef int64_t score_offset
    cdef int64_t n_scores
    # The maximum padded row count, and the work units of one step.
    cdef int64_t max_rows
    cdef readonly int64_t step_cost
    cdef FrameLayout layout

    cdef Affine create_affine(self, weights, biases, bias_magnitudes) except *
    cdef void add_product(
        self, const double* weights, const double* inputs, Affine* affine, double* rows
    ) noexcept nogil
    cdef int32_t step_frame(self, int32_t first_layer, int32_t action, double* frame) noexcept nogil
    cdef void step_batch(
        self, int32_t first_layer, const int32_t* actions, double* frames, int64_t batch_size
    ) noexcept nogil
    cdef int32_t get_label(self, const double* frame) noexcept nogil

# Single-precision matrix products and activations, for SIMD vectors of either width.

from libc.stdint cimport int64_t

from common.simd cimport ROW_BLOCK, Floats, invert_lanes


cdef extern from *:
    """
    #ifdef __GNUC__
    #define LANE_BITS(x) __typeof__((x) > (x))
    #define clamp_lanes(x, limit) CLAMP_LANES(LANE_BITS(x), x, ((__typeof__(x)) {0} + limit))
    #define rectify_lanes(x) x = (__typeof__(x)) (~(x < 0) & (LANE_BITS(x)) x)
    #define set_power_of_two(x) x = (__typeof__(x)) (((LANE_BITS(x)) x + 127) << 23)
    #else
    #define clamp_lanes clamp_floats
    #define rectify_lanes(x) x = x < 0 ? 0 : x
    #define set_power_of_two(x) x = ldexpf(1, (int) (x - 12582912.f))
    #endif
    #if defined(__GNUC__) && defined(__x86_64__)
    typedef float WideFloats __attribute__((vector_size(64), aligned(4), may_alias));
    #else
    typedef float WideFloats;
    #endif
    """
    # 16 floats, for AVX-512. Cython needs a scalar type that differs from that of `Floats`.
    ctypedef double WideFloats
    # These macros modify the variable x in place, and preserve NaN.
    void clamp_lanes(...) noexcept nogil
    void rectify_lanes(...) noexcept nogil
    # Replace n + 1.5 * 2 ** 23 by 2 ** n.
    void set_power_of_two(...) noexcept nogil


ctypedef fused Vector:
    Floats
    WideFloats


cdef struct Product:
    # Sets ``sums = biases + weights @ inputs`` for words whose frames are `stride` values apart.
    # `weights` is [row block][input][row in the block].
    const float* weights
    const float* biases
    const float* inputs
    float* sums
    int64_t n_inputs
    int64_t n_rows
    int64_t stride


cdef inline void apply_activations(Vector* values, int n_sigmoids, int n_values) noexcept nogil:
    """Apply the sigmoid to the first `n_sigmoids` of at most 4 `values`, and tanh to the others.

    Both come from ``2 ** x - 1``, which keeps the relative error of tanh below 2e-6 near zero.
    Each operation loops over the values, so that their dependency chains overlap.
    """
    cdef float one = 1, two = 2, limit = 30, rounding_bias = 12582912
    cdef float sigmoid_scale = -1.4426950408889634, tanh_scale = 2.8853900817779268
    cdef float c1 = 0.69314697, c2 = 0.24022120, c3 = 0.05550713, c4 = 0.00967554, c5 = 0.00132765
    cdef Vector powers[4]
    cdef Vector series[4]
    cdef Vector x
    cdef int i
    for i in range(n_values):
        values[i] = (sigmoid_scale if i < n_sigmoids else tanh_scale) * values[i]
    for i in range(n_values):
        clamp_lanes(values[i], limit)
    for i in range(n_values):
        powers[i] = values[i] + rounding_bias
    for i in range(n_values):
        values[i] = values[i] - (powers[i] - rounding_bias)
    for i in range(n_values):
        series[i] = c3 + values[i] * (c4 + values[i] * c5)
    for i in range(n_values):
        set_power_of_two(powers[i])
    for i in range(n_values):
        series[i] = c1 + values[i] * (c2 + values[i] * series[i])
    for i in range(n_values):
        values[i] = powers[i] * values[i]
    for i in range(n_sigmoids):
        x = values[i] * series[i] + (powers[i] + one)
        invert_lanes(x)
        values[i] = x
    for i in range(n_sigmoids, n_values):
        x = values[i] * series[i] + (powers[i] - one)
        values[i] = x / (x + two)


cdef inline void multiply_tile(
    Vector* sums, Product* product, int64_t first_word, int64_t first_row, int n_words,
    int n_vectors,
) noexcept nogil:
    # `n_words` and `n_vectors` are constants with a product of at most 12, so `sums` fits in
    # registers.
    cdef const float* panel = (
        product.weights + (first_row & -ROW_BLOCK) * product.n_inputs + first_row % ROW_BLOCK
    )
    cdef int64_t i, row, stride = product.stride, n_lanes = sizeof(Vector) // sizeof(float)
    cdef const float* inputs = product.inputs + first_word * stride
    cdef float* rows = product.sums + first_word * stride + first_row
    cdef int word, column
    for column in range(n_vectors):
        row = first_row + column * n_lanes
        for word in range(n_words):
            sums[word * n_vectors + column] = (<const Vector*> (product.biases + row))[0]
    for i in range(product.n_inputs):
        for word in range(n_words):
            for column in range(n_vectors):
                row = column * n_lanes
                row = (row & -ROW_BLOCK) * product.n_inputs + row % ROW_BLOCK
                sums[word * n_vectors + column] += (
                    inputs[word * stride + i] * (<const Vector*> (panel + row))[0]
                )
        panel += ROW_BLOCK
    for word in range(n_words):
        for column in range(n_vectors):
            (<Vector*> (rows + word * stride))[column] = sums[word * n_vectors + column]


cdef inline int64_t multiply_tiles(
    Vector* sums, Product* product, int64_t first_word, int64_t end_word, int n_words, int n_vectors
) noexcept nogil:
    """Multiply as many groups of `n_words` words as fit; return the first word that remains."""
    cdef int64_t group, row = 0, n_groups = (end_word - first_word) // n_words
    cdef int64_t n_lanes = sizeof(Vector) // sizeof(float)
    cdef int n_remainder_vectors = 1 if n_lanes == ROW_BLOCK else 2
    if not n_groups:
        return first_word
    while row + n_vectors * n_lanes <= product.n_rows:
        for group in range(n_groups):
            multiply_tile(sums, product, first_word + group * n_words, row, n_words, n_vectors)
        row += n_vectors * n_lanes
    while row < product.n_rows:
        for group in range(n_groups):
            multiply_tile(
                sums, product, first_word + group * n_words, row, n_words, n_remainder_vectors
            )
        row += n_remainder_vectors * n_lanes
    return first_word + n_groups * n_words


cdef inline void multiply_words(Vector* tag, Product product, int64_t n_words) noexcept nogil:
    """Compute `product`; the type of `tag` selects the vector width.

    The summation order is independent of `n_words`, so batching never changes a result.
    """
    cdef Vector sums[12]
    cdef int64_t word = multiply_tiles(&sums[0], &product, 0, n_words, 6, 2)
    word = multiply_tiles(&sums[0], &product, word, n_words, 2, 4)
    multiply_tiles(&sums[0], &product, word, n_words, 1, 8)

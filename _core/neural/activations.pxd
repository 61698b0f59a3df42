# SIMD activation functions. Each factors exp(-x) into a power of two and a polynomial.

from libc.stdint cimport int64_t

from automata._core.neural.rnn_forward cimport RELU, SIGMOID, TANH
from common.simd cimport (
    N_DOUBLES, Doubles, Floats, clamp_doubles, clamp_floats, invert_lanes, shift_doubles,
    shift_floats
)


cdef inline void apply_sigmoid_float32(Floats* vector) noexcept nogil:
    """Apply the sigmoid in place, with an error of about 2e-7."""
    cdef float one = 1, rounding_bias = 12582912, scale = -1.4426950408889634
    cdef float c1 = 0.69314697, c2 = 0.24022120, c3 = 0.05550713, c4 = 0.00967554, c5 = 0.00132765
    cdef Floats x = scale * vector[0], biased_exponent, square
    clamp_floats(x, 30)
    biased_exponent = x + rounding_bias
    x = x - (biased_exponent - rounding_bias)
    square = x * x
    x = (one + x * c1) + square * ((c2 + x * c3) + square * (c4 + x * c5))
    shift_floats(x, biased_exponent)
    x = x + one
    invert_lanes(x)
    vector[0] = x


cdef inline void apply_sigmoid_float64(Doubles* vector) noexcept nogil:
    """Apply the sigmoid in place, with an error of about 3e-15.

    NaN is preserved, because `biased_exponent` then has no low bits to shift by.
    """
    cdef double rounding_bias = 6755399441055744
    cdef Doubles x = -vector[0], biased_exponent, square, even, odd
    clamp_doubles(x, 100)
    biased_exponent = x * 1.4426950408889634 + rounding_bias
    x = x - (biased_exponent - rounding_bias) * 0.6931471805599453
    square = x * x
    even = 1. / 720 + square * (1. / 40320 + square * (1. / 3628800))
    odd = 1. / 5040 + square * (1. / 362880 + square * (1. / 39916800))
    even = 1. + square * (1. / 2 + square * (1. / 24 + square * even))
    odd = 1. + square * (1. / 6 + square * (1. / 120 + square * odd))
    x = even + x * odd
    shift_doubles(x, biased_exponent)
    x = x + 1.
    invert_lanes(x)
    vector[0] = x


cdef inline void apply_activation(int cell, double* values, int64_t n_values) noexcept nogil:
    """Apply an ungated cell's activation in place; padding in the last vector may change."""
    cdef Doubles* vectors = <Doubles*> values
    cdef int64_t i, n_vectors = (n_values + N_DOUBLES - 1) // N_DOUBLES
    if cell == SIGMOID:
        for i in range(n_vectors):
            apply_sigmoid_float64(&vectors[i])
    elif cell == TANH:
        for i in range(n_vectors):
            vectors[i] = 2. * vectors[i]
            apply_sigmoid_float64(&vectors[i])
            vectors[i] = 2. * vectors[i] - 1.
    elif cell == RELU:
        for i in range(n_values):
            values[i] = 0 if values[i] < 0 else values[i]

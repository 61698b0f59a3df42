# Element-wise operations and reductions on SIMD vectors of doubles.

from common.simd cimport N_DOUBLES, Doubles


cdef extern from *:
    """
    #ifdef __GNUC__
    typedef long long Mask __attribute__((vector_size(32)));
    #define splat_double(x) ((x) - (Doubles) {0})
    #define get_lane(v, i) ((v)[i])
    #define blend_doubles(mask, a, b) ((Doubles) (((mask) & (Mask) (a)) | (~(mask) & (Mask) (b))))
    #define select_if_greater(x, y, a, b) blend_doubles((x) > (y), a, b)
    #define select_max(a, b) ({ Doubles a_ = (a), b_ = (b), c_ = b_; \\
        _Pragma("GCC unroll 1") \\
        for (int i_ = 0; i_ < 4; i_++) { c_[i_] = a_[i_] > b_[i_] ? a_[i_] : b_[i_]; } c_; })
    #define ldexp_doubles(x, biased) ((Doubles) ((Mask) (x) + ((Mask) (biased) << 52)))
    #else
    #define splat_double(x) (x)
    #define get_lane(v, i) (v)
    #define select_if_greater(x, y, a, b) ((x) > (y) ? (a) : (b))
    #define select_max(a, b) ((a) > (b) ? (a) : (b))
    #define ldexp_doubles(x, biased) ldexp(x, (int) ((biased) - 6755399441055744.))
    #endif
    """
    Doubles splat_double(double x) noexcept nogil
    double get_lane(Doubles vector, int index) noexcept nogil
    # Return a in the lanes where x > y, and b in the others.
    Doubles select_if_greater(Doubles x, Doubles y, Doubles a, Doubles b) noexcept nogil
    # Return max(a, b) in each lane, or b where either is NaN.
    Doubles select_max(Doubles a, Doubles b) noexcept nogil
    # Return x * 2 ** k, where `biased` is k + 1.5 * 2 ** 52.
    Doubles ldexp_doubles(Doubles x, Doubles biased) noexcept nogil
    const double INFINITY


cdef inline double sum_lanes(const Doubles* vector) noexcept nogil:
    if N_DOUBLES == 1:
        return get_lane(vector[0], 0)
    return (
        (get_lane(vector[0], 0) + get_lane(vector[0], 2))
        + (get_lane(vector[0], 1) + get_lane(vector[0], 3))
    )


cdef inline double reduce_max(const Doubles* vectors, int n_vectors) noexcept nogil:
    cdef Doubles maxima = vectors[0]
    cdef int i
    for i in range(1, n_vectors):
        maxima = select_max(maxima, vectors[i])
    if N_DOUBLES == 1:
        return get_lane(maxima, 0)
    return max(
        max(get_lane(maxima, 0), get_lane(maxima, 2)),
        max(get_lane(maxima, 1), get_lane(maxima, 3)),
    )


cdef inline void compute_exp(Doubles* values) noexcept nogil:
    # Replace each x < 700 by exp(x), with an error of about 3e-16. Only -inf and NaN give 0. Other
    # inputs give at least 1e-200, so nonzero probabilities stay nonzero and denormals are avoided.
    cdef Doubles x = select_max(values[0], splat_double(-460.0))
    cdef Doubles biased = x * 1.4426950408889634 + 6755399441055744.0
    cdef Doubles k = biased - 6755399441055744.0
    cdef Doubles r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef Doubles r2 = r * r
    cdef Doubles r4 = r2 * r2
    cdef Doubles low = (1.0 + r) + r2 * (1.0 / 2 + r * (1.0 / 6))
    cdef Doubles middle = (1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040))
    cdef Doubles high = (1.0 / 40320 + r * (1.0 / 362880)) + r2 * (
        1.0 / 3628800 + r * (1.0 / 39916800) + r2 * (1.0 / 479001600)
    )
    x = low + r4 * (middle + r4 * high)
    x = ldexp_doubles(x, biased)
    values[0] = select_if_greater(values[0], splat_double(-INFINITY), x, splat_double(0.0))

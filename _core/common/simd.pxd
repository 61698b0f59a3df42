# SIMD vector types with element-wise + - *, and run-time selection of the instruction set.

cdef extern from *:
    """
    #ifdef __GNUC__
    #pragma GCC diagnostic ignored "-Wpsabi"
    typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));
    typedef double Doubles __attribute__((vector_size(32), aligned(8), may_alias));
    typedef int Ints __attribute__((vector_size(32)));
    typedef long long Longs __attribute__((vector_size(32)));
    #define TARGET_GENERIC __attribute__((flatten))
    #define BLEND_LANES(Bits, mask, x, y) \\
        x = (__typeof__(x)) (((mask) & (Bits) (y)) | (~(mask) & (Bits) x))
    #define CLAMP_LANES(Bits, x, limit) \\
        BLEND_LANES(Bits, x > limit, x, limit), BLEND_LANES(Bits, x < -limit, x, -limit)
    #define clamp_floats(x, limit) CLAMP_LANES(Ints, x, ((Floats) {0} + (float) limit))
    #define clamp_doubles(x, limit) CLAMP_LANES(Longs, x, ((Doubles) {0} + limit))
    #define shift_floats(x, biased) x = (Floats) ((Ints) x + ((Ints) biased << 23))
    #define shift_doubles(x, biased) x = (Doubles) ((Longs) x + ((Longs) biased << 52))
    #else
    typedef float Floats;
    typedef double Doubles;
    #define TARGET_GENERIC
    #define clamp_floats(x, limit) x = x > limit ? limit : x < -limit ? -limit : x
    #define clamp_doubles clamp_floats
    #define shift_floats(x, biased) x = ldexpf(x, (int) (biased - 12582912.f))
    #define shift_doubles(x, biased) x = ldexp(x, (int) (biased - 6755399441055744.))
    #endif
    #define invert_lanes(x) x = 1 / x
    #if defined(__GNUC__) && defined(__x86_64__)
    #define TARGET_AVX2 __attribute__((flatten, target("avx2,fma")))
    #define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #else
    #define TARGET_AVX2 TARGET_GENERIC
    #define has_avx2() 0
    #endif
    enum { N_FLOATS = sizeof(Floats) / 4, N_DOUBLES = sizeof(Doubles) / 8 };
    """
    ctypedef float Floats
    ctypedef double Doubles
    enum:
        N_FLOATS
        N_DOUBLES
    # A function with one of these return types has all its callees inlined. It is compiled for
    # any processor (generic_void), or for one on which `has_avx2` is true (avx2_void).
    ctypedef void generic_void "TARGET_GENERIC void"
    ctypedef void avx2_void "TARGET_AVX2 void"
    bint has_avx2() noexcept nogil
    # These macros modify the variable x in place. Clamp it to [-limit, limit]; NaN is preserved.
    void clamp_floats(Floats x, double limit) noexcept nogil
    void clamp_doubles(Doubles x, double limit) noexcept nogil
    # Multiply x by 2 ** n, where `biased` is n + 1.5 * 2 ** (the number of mantissa bits).
    void shift_floats(Floats x, Floats biased) noexcept nogil
    void shift_doubles(Doubles x, Doubles biased) noexcept nogil
    void invert_lanes(...) noexcept nogil


cdef enum:
    # Rows of weights are padded with zeros to a multiple of this many entries.
    ROW_BLOCK = 16


cdef inline bint should_use_avx2() except -1:
    import os
    return has_avx2() and os.environ.get("AUTOMATA_PORTABLE") != "1"

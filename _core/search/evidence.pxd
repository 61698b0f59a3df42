# The fixed-point unit of merge evidence: BIT units are one bit.

from libc.stdint cimport int32_t, int64_t


cdef enum:
    BIT = 64


cdef inline int32_t compute_log2(int64_t count) noexcept nogil:
    # Return BIT * log2(count), interpolated linearly between powers of two so that the result is
    # platform-independent.
    cdef int32_t exponent = 0
    while count >> (exponent + 1):
        exponent += 1
    return BIT * exponent + <int32_t> ((count * BIT) >> exponent) - BIT

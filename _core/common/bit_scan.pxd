# A portable count of trailing zero bits.

cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    static inline int count_trailing_zeros(unsigned bits) {
        unsigned long index;
        _BitScanForward(&index, bits);
        return (int) index;
    }
    #else
    #define count_trailing_zeros __builtin_ctz
    #endif
    """
    # Return the index of the lowest set bit. `bits` must not be 0.
    int count_trailing_zeros(unsigned bits) noexcept nogil

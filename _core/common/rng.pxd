# The SplitMix64 generator (Steele, Lea and Flood, 2014).

from libc.stdint cimport int32_t, uint64_t


cdef inline uint64_t splitmix64(uint64_t bits) noexcept nogil:
    # The SplitMix64 output function, which also serves as an integer hash.
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline int32_t draw_index(uint64_t* state, int32_t bound) noexcept nogil:
    # Return an integer in [0, bound). Integer arithmetic makes it the same on every platform.
    state[0] += 0x9E3779B97F4A7C15ULL
    return <int32_t> (((splitmix64(state[0]) >> 32) * <uint64_t> bound) >> 32)

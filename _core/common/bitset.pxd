# Bitsets stored as arrays of 64-bit words, least significant bit first.

from libc.stdint cimport int32_t, int64_t, uint64_t


cdef inline int32_t compute_parity(uint64_t bits) noexcept nogil:
    # After two XOR shifts, each nibble's low bit is its parity. The multiplication sums those.
    bits ^= bits >> 1
    bits ^= bits >> 2
    return ((bits & 0x1111111111111111ULL) * 0x1111111111111111ULL >> 60) & 1


cdef inline int32_t get_bit(const uint64_t* row, int64_t index) noexcept nogil:
    return (row[index >> 6] >> (index & 63)) & 1


cdef inline void xor_bit(uint64_t* row, int64_t index, uint64_t bit) noexcept nogil:
    row[index >> 6] ^= bit << (index & 63)

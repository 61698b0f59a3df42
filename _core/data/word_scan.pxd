# Scans of text that test eight bytes at a time. A flag is the high bit of a byte in a word.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from common.bit_scan cimport count_trailing_zeros


cdef extern from *:
    """
    #if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    #define to_little_endian __builtin_bswap64
    #else
    #define to_little_endian(word) (word)
    #endif
    static inline uint64_t load_word(const void* text) {
        uint64_t word;
        memcpy(&word, text, 8);
        return to_little_endian(word);
    }
    #ifdef _MSC_VER
    #define find_first_flag(flags) ((unsigned) (flags) ? count_trailing_zeros((unsigned) (flags)) \\
        >> 3 : 4 + (count_trailing_zeros((unsigned) ((flags) >> 32)) >> 3))
    #else
    #define find_first_flag(flags) (__builtin_ctzll(flags) >> 3)
    #endif
    """
    # Return eight bytes, with the first as the lowest.
    uint64_t load_word(const void* text) noexcept nogil
    # Return the index of the first flagged byte. `flags` must not be 0.
    int find_first_flag(uint64_t flags) noexcept nogil


cdef inline uint64_t repeat_byte(uint8_t byte) noexcept nogil:
    return 0x0101010101010101ULL * byte


cdef inline uint64_t flag_below(uint64_t word, uint8_t limit) noexcept nogil:
    # `limit` is at most 128. Flags after the first may be false positives.
    return (word - repeat_byte(limit)) & ~word & repeat_byte(0x80)


cdef inline uint64_t flag_equal(uint64_t word, uint8_t byte) noexcept nogil:
    return flag_below(word ^ repeat_byte(byte), 1)


cdef inline int64_t skip_above_space(
    const uint8_t* text, int64_t position, int64_t end
) noexcept nogil:
    # May stop early, within eight bytes of `end`.
    cdef uint64_t flags
    while position + 8 <= end:
        flags = flag_below(load_word(text + position), 33)
        if flags:
            return position + find_first_flag(flags)
        position += 8
    return position


cdef inline int64_t count_byte(const uint8_t* text, int64_t size, uint8_t byte) noexcept nogil:
    # The 8-bit counter lets the compiler vectorize the inner loop.
    cdef int64_t index, position = 0, total = 0
    cdef uint8_t count
    while position + 128 <= size:
        count = 0
        for index in range(128):
            count += text[position + index] == byte
        total += count
        position += 128
    for index in range(position, size):
        total += text[index] == byte
    return total

# Correctly rounded parsing of decimal numbers. Other text, more than 19 significant digits and an
# exponent out of range give NaN.

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod
from libc.string cimport memcpy

from data.word_scan cimport find_first_flag, load_word, repeat_byte


cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    #define multiply_high __umulh
    static inline int count_leading_zeros(uint64_t bits) {
        unsigned long index;
        _BitScanReverse64(&index, bits);
        return 63 - (int) index;
    }
    #else
    #define multiply_high(left, right) ((uint64_t) ((unsigned __int128) (left) * (right) >> 64))
    #define count_leading_zeros __builtin_clzll
    #endif
    """
    uint64_t multiply_high(uint64_t left, uint64_t right) noexcept nogil
    int count_leading_zeros(uint64_t bits) noexcept nogil


cdef enum:
    # The range of the power of ten that multiplies the digits.
    MIN_EXPONENT = -60
    MAX_EXPONENT = 10
    POWER_COUNT = 71
    # 1e22 is the largest power of ten that is exact as a double.
    EXACT_POWER_COUNT = 23


cdef struct FloatParser:
    double[EXACT_POWER_COUNT] exact_powers
    # 10 ** (MIN_EXPONENT + i) is mantissas[i] * 2 ** shifts[i], truncated to 64 bits.
    uint64_t[POWER_COUNT] mantissas
    int[POWER_COUNT] shifts
    uint8_t decimal_mark
    # Whether a parsed number had the decimal mark.
    bint has_seen_mark


cdef inline int initialize_powers(FloatParser* parser) except -1:
    cdef int index
    ten, scale_bits = 10, 512
    for index in range(EXACT_POWER_COUNT):
        parser.exact_powers[index] = (<object> ten) ** <object> index
    for index in range(POWER_COUNT):
        scaled = ((<object> ten) ** <object> index << <object> scale_bits) // (
            (<object> ten) ** <object> -MIN_EXPONENT
        )
        parser.mantissas[index] = scaled >> (scaled.bit_length() - 64)
        parser.shifts[index] = scaled.bit_length() - 64 - scale_bits
    return 0


cdef inline uint64_t flag_non_digits(uint64_t word) noexcept nogil:
    # `word` has been XORed with "0" in each byte.
    return ((word + repeat_byte(0x76)) | word) & repeat_byte(0x80)


cdef inline uint64_t convert_digits(uint64_t word) noexcept nogil:
    # Each byte is a digit from 0 to 9, and the lowest byte is the most significant.
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFULL
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFULL
    return (word * 10000 + (word >> 32)) & 0xFFFFFFFFULL


cdef inline double scale_digits(
    const FloatParser* parser, uint64_t digits, int64_t exponent
) noexcept nogil:
    # Returns digits * 10 ** exponent, by the method of Eisel and Lemire where that decides it.
    cdef char[32] text
    cdef double number
    if not MIN_EXPONENT <= exponent <= MAX_EXPONENT:
        return NAN
    if digits == 0:
        return 0
    cdef int shift = count_leading_zeros(digits)
    cdef uint64_t bits = multiply_high(digits << shift, parser.mantissas[exponent - MIN_EXPONENT])
    cdef int dropped_bits = 10 + <int> (bits >> 63)
    # The exact product is below `bits` + 2, so only these low bits can tie or carry.
    if (bits + 1) & 0x1FF > 1:
        # The leading bit of the mantissa adds 1 to the biased exponent.
        bits = (((bits >> (dropped_bits - 1)) + 1) >> 1) + (
            <uint64_t> (parser.shifts[exponent - MIN_EXPONENT] + dropped_bits - shift + 1138) << 52
        )
        memcpy(&number, &bits, 8)
        return number
    if digits <= 1ULL << 53 and -exponent < EXACT_POWER_COUNT:
        if exponent < 0:
            return <double> <int64_t> digits / parser.exact_powers[-exponent]
        return <double> <int64_t> digits * parser.exact_powers[exponent]
    # Without a decimal mark, the text does not depend on the locale.
    snprintf(text, 32, b"%llue%d", <unsigned long long> digits, <int> exponent)
    return strtod(text, NULL)


cdef inline int64_t read_digits(
    const FloatParser* parser, const uint8_t* text, int64_t position, int64_t length,
    uint64_t* digits
) noexcept nogil:
    cdef uint64_t word
    cdef int64_t count
    while length >= 8 and position < length:
        count = min(length - position, 8)
        word = (load_word(text + position + count - 8) ^ repeat_byte(c"0")) & (
            ~(<uint64_t> 0) << (64 - 8 * count)
        )
        if flag_non_digits(word):
            break
        digits[0] = digits[0] * <int64_t> parser.exact_powers[count] + convert_digits(word)
        position += count
    while position < length and c"0" <= text[position] <= c"9":
        digits[0] = digits[0] * 10 + (text[position] - c"0")
        position += 1
    return position


cdef inline double parse_unsigned(
    FloatParser* parser, const uint8_t* text, int64_t length
) noexcept nogil:
    cdef uint64_t digits = 0, written_exponent = 0
    cdef int64_t start, exponent = 0, position = read_digits(parser, text, 0, length, &digits)
    cdef int64_t digit_count = position
    cdef bint is_negative
    if position < length and text[position] == parser.decimal_mark:
        parser.has_seen_mark = True
        start = position + 1
        position = read_digits(parser, text, start, length, &digits)
        exponent, digit_count = start - position, position - 1
    if digit_count == 0:
        return NAN
    # Leading zeros do not count towards the 19 digits that fit in 64 bits.
    start = 0
    while digit_count > 19 and (text[start] == c"0" or text[start] == parser.decimal_mark):
        digit_count -= text[start] == c"0"
        start += 1
    if position + 1 < length and text[position] | 32 == c"e":
        is_negative = text[position + 1] == c"-"
        start = position + 1 + (is_negative or text[position + 1] == c"+")
        position = read_digits(parser, text, start, length, &written_exponent)
        if not 0 < position - start < 4:
            return NAN
        exponent += -<int64_t> written_exponent if is_negative else <int64_t> written_exponent
    if position < length or digit_count > 19:
        return NAN
    return scale_digits(parser, digits, exponent)


cdef inline double parse_float(
    FloatParser* parser, const uint8_t* text, int64_t length, int64_t readable_bytes
) noexcept nogil:
    # Parses the first `length` of the `readable_bytes` bytes of `text`, which is at least 1.
    cdef int is_negative = text[0] == c"-", index
    cdef double sign = 1 - 2 * is_negative
    cdef uint64_t word, flags, low_mask
    text += is_negative
    length -= is_negative
    if 0 < length <= 8 < readable_bytes:
        word = (load_word(text) ^ repeat_byte(c"0")) << (64 - 8 * length)
        flags = flag_non_digits(word)
        if not flags:
            return sign * <double> <int64_t> convert_digits(word)
        index = find_first_flag(flags)
        if not flags & (flags - 1) and length > 1 and (
            text[index + length - 8] == parser.decimal_mark
        ):
            parser.has_seen_mark = True
            low_mask = (flags >> 7) - 1
            word = (word & low_mask) << 8 | word & (~low_mask << 8)
            return sign * <double> <int64_t> convert_digits(word) / parser.exact_powers[7 - index]
    return sign * parse_unsigned(parser, text, length)

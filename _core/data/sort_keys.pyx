"""Parsers of the decimals and ISO 8601 timestamps in an array of bytes."""

import numpy as np

from libc.math cimport NAN
from libc.stdint cimport INT64_MIN as INVALID_TIME, int64_t, uint64_t
from libc.string cimport memcpy, memset

from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum:
    TIMESTAMP_BUFFER = 64


cdef inline double parse_decimal(const unsigned char* text, int64_t width) noexcept nogil:
    # The digits and the power of ten are both exact, so their quotient is correctly rounded.
    cdef uint64_t digits = 0, scale = 1
    cdef int64_t position, n_digits = 0
    cdef bint is_negative = text[0] == c"-", has_point = False
    for position in range(is_negative, width):
        if c"0" <= text[position] <= c"9":
            digits = 10 * digits + (text[position] - c"0")
            n_digits += 1
            if has_point:
                scale *= 10
        elif text[position] == c"." and not has_point:
            has_point = True
        elif text[position]:
            return NAN
        else:
            break
    if not 0 < n_digits < 20 or digits > 1ULL << 53:
        return NAN
    return (-1.0 if is_negative else 1.0) * (<double> digits / <double> scale)


def parse_decimal_rows(const unsigned char[:, ::1] cells):
    """Parse zero-padded rows such as -12.5. Any other format, or too many digits, gives NaN."""
    numbers_array = np.full(cells.shape[0], np.nan)
    cdef double[::1] numbers = numbers_array
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t row
    with nogil:
        for row in range(cells.shape[0] if cells.shape[1] else 0):
            numbers[row] = parse_decimal(&cells[row, 0], cells.shape[1])
            add_work(&work_counter, cells.shape[1])
    return numbers_array


cdef inline int64_t parse_digits(const unsigned char* text, int count) noexcept nogil:
    # Returns -1 at the first other byte, so it never reads past a terminating zero.
    cdef int64_t value = 0
    cdef int index
    for index in range(count):
        if not c"0" <= text[index] <= c"9":
            return -1
        value = 10 * value + (text[index] - c"0")
    return value


cdef inline int64_t parse_date(const unsigned char* text) noexcept nogil:
    # Days since 1970, or INVALID_TIME. The years are those that fit int64 nanoseconds.
    cdef int64_t year = parse_digits(text, 4), month = parse_digits(text + 5, 2)
    cdef int64_t day = parse_digits(text + 8, 2), day_count
    if not (1700 <= year < 2200 and 1 <= month <= 12 and text[4] == text[7] == c"-"):
        return INVALID_TIME
    day_count = 30 + (month + month // 8) % 2
    if month == 2:
        day_count = 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    if not 1 <= day <= day_count:
        return INVALID_TIME
    # Years begin in March here, so a leap day is the last of its year.
    year -= month <= 2
    day += (153 * ((month + 9) % 12) + 2) // 5
    return 365 * year + year // 4 - year // 100 + year // 400 + day - 719469


cdef inline int64_t parse_timestamp(const unsigned char* text) noexcept nogil:
    # `text` is zero-padded to TIMESTAMP_BUFFER bytes. Returns UTC nanoseconds or INVALID_TIME.
    cdef int64_t days = parse_date(text), hours, minutes, seconds = 0, fraction = 0
    cdef int64_t scale = 1000000000, index = 10, sign
    if days == INVALID_TIME:
        return INVALID_TIME
    if text[10] == c"T" or text[10] == c" ":
        hours, minutes, index = parse_digits(text + 11, 2), parse_digits(text + 14, 2), 16
        if text[16] == c":":
            seconds, index = parse_digits(text + 17, 2), 19
        if not (0 <= hours < 24 and 0 <= minutes < 60 and 0 <= seconds < 60 and text[13] == c":"):
            return INVALID_TIME
        seconds += 3600 * hours + 60 * minutes
        if index == 19 and text[19] == c"." and c"0" <= text[20] <= c"9":
            index = 20
            while scale > 1 and c"0" <= text[index] <= c"9":
                scale //= 10
                fraction += scale * (text[index] - c"0")
                index += 1
        if text[index] == c"Z":
            index += 1
        elif text[index] == c"+" or text[index] == c"-":
            sign, hours = 1 if text[index] == c"+" else -1, parse_digits(text + index + 1, 2)
            index += 3 + (text[index + 3] == c":")
            minutes = parse_digits(text + index, 2)
            if not (0 <= hours < 24 and 0 <= minutes < 60):
                return INVALID_TIME
            seconds -= sign * (3600 * hours + 60 * minutes)
            index += 2
    if text[index]:
        return INVALID_TIME
    return (86400 * days + seconds) * 1000000000 + fraction


def parse_iso_timestamps(const unsigned char[:, ::1] cells):
    """Return zero-padded ISO 8601 rows as UTC nanoseconds, or None if any has another format."""
    if not 0 < cells.shape[1] < TIMESTAMP_BUFFER:
        return None
    result = np.empty(cells.shape[0], np.int64)
    cdef int64_t[::1] nanoseconds = result
    cdef unsigned char text[TIMESTAMP_BUFFER]
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t row = 0
    memset(text, 0, TIMESTAMP_BUFFER)
    with nogil:
        while row < cells.shape[0]:
            memcpy(text, &cells[row, 0], cells.shape[1])
            nanoseconds[row] = parse_timestamp(text)
            if nanoseconds[row] == INVALID_TIME:
                break
            add_work(&work_counter, cells.shape[1])
            row += 1
    return result if row == cells.shape[0] else None

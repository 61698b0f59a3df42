"""Operations on the int32 codes of a column, without NumPy's conversion of indices to int64."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t

from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef inline int32_t check_code(int32_t code, int64_t code_count) except -1 nogil:
    if <uint32_t> code >= code_count:
        raise IndexError("a code is negative, or not below the number of values")
    return code


def list_used_codes(const int32_t[:] codes not None, int32_t code_count):
    """Return the distinct `codes`, which are below `code_count`, in order of first occurrence."""
    result = np.empty(code_count, np.int32)
    cdef int32_t[::1] used_codes = result
    cdef unsigned char[::1] is_used = np.zeros(code_count, np.uint8)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t row = 0, used_count = 0
    cdef int32_t code
    with nogil:
        while row < codes.shape[0] and used_count < code_count:
            code = check_code(codes[row], code_count)
            if not is_used[code]:
                is_used[code], used_codes[used_count] = True, code
                used_count += 1
            row += 1
            add_work(&work_counter, 1)
    return result[:used_count]


def take_codes(const int32_t[:] values not None, const int32_t[:] indices not None):
    """Return ``values[indices]``. No index may be negative."""
    result = np.empty(indices.shape[0], np.int32)
    cdef int32_t[::1] output = result
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t row
    with nogil:
        for row in range(indices.shape[0]):
            output[row] = values[check_code(indices[row], values.shape[0])]
            add_work(&work_counter, 1)
    return result


def sort_rows(const int32_t[:] codes not None, int32_t code_count):
    """Return the rows in the stable order of their `codes`, which are below `code_count`."""
    result = np.empty(codes.shape[0], np.int32)
    cdef int32_t[::1] rows = result
    cdef int64_t[::1] offsets = np.zeros(max(code_count, 0) + <int64_t> 1, np.int64)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t row, code
    with nogil:
        for row in range(codes.shape[0]):
            offsets[check_code(codes[row], code_count) + 1] += 1
        for code in range(code_count):
            offsets[code + 1] += offsets[code]
        for row in range(codes.shape[0]):
            rows[offsets[codes[row]]] = <int32_t> row
            offsets[codes[row]] += 1
            add_work(&work_counter, 2)
    return result

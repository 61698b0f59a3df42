"""Single-pass factorization of sequences of Python objects into integer codes."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy


cdef enum:
    IDENTITY_CACHE_SIZE = 1021
    VALUE_LIMIT = 1 << 16


def factorize(list sequences):
    """Return the distinct symbols, the code of each step, and the offsets of the `sequences`.

    Equal symbols of different types get different codes. Each sequence must be a list, a tuple or a
    string.
    """
    cdef Py_ssize_t i, slot, position = 0
    offsets_array = np.zeros(len(sequences) + 1, np.int64)
    cdef int64_t[::1] offsets = offsets_array
    for i in range(len(sequences)):
        offsets[i + 1] = offsets[i] + len(sequences[i])
    codes_array = np.zeros(offsets[len(sequences)], np.int32)
    cdef int32_t[::1] codes = codes_array
    # Most symbols are identical to an earlier object, so an identity cache avoids hashing.
    cdef list identity_cache = [object()] * IDENTITY_CACHE_SIZE
    cdef int32_t cached_codes[IDENTITY_CACHE_SIZE]
    cdef dict codes_by_type = {}, type_codes = None
    cdef list distinct = []
    symbol_type = None
    for sequence in sequences:
        for symbol in sequence:
            slot = ((<size_t> <void*> symbol) >> 4) % IDENTITY_CACHE_SIZE
            if identity_cache[slot] is not symbol:
                if type(symbol) is not symbol_type:
                    symbol_type = type(symbol)
                    type_codes = codes_by_type.setdefault(symbol_type, {})
                code = type_codes.get(symbol)
                if code is None:
                    code = type_codes[symbol] = len(distinct)
                    distinct.append(symbol)
                identity_cache[slot], cached_codes[slot] = symbol, code
            if position == codes.shape[0]:
                raise TypeError("a sequence grew while it was read")
            codes[position] = cached_codes[slot]
            position += 1
            if not position & 0xFFFFF:
                PyErr_CheckSignals()
    return distinct, codes_array, offsets_array


def concatenate_small_integers(list arrays):
    """Concatenate 1-D int64 `arrays` as int32; return the result, the offsets and the used values.

    Return None if an item is not such an array, or a value is outside [0, VALUE_LIMIT).
    """
    cdef Py_ssize_t i, step
    cdef Py_buffer view
    cdef const int64_t* values
    cdef uint64_t value, value_bits = 0
    cdef int32_t* output
    offsets_array = np.zeros(len(arrays) + 1, np.int64)
    cdef int64_t[::1] offsets = offsets_array
    ndarray, int64 = np.ndarray, np.dtype(np.int64)
    for i, array in enumerate(arrays):
        if type(array) is not ndarray or array.dtype is not int64 or array.ndim != 1:
            return None
        offsets[i + 1] = offsets[i] + len(array)
    if not offsets[len(arrays)]:
        return None
    codes_array, seen_array = np.empty(
        offsets[len(arrays)], np.int32
    ), np.zeros(VALUE_LIMIT, np.uint8)
    cdef int32_t[::1] codes = codes_array
    cdef uint8_t[::1] flags = seen_array
    cdef uint8_t* seen = &flags[0]
    cdef Py_ssize_t stride, count
    for i, array in enumerate(arrays):
        PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
        values, stride, output = <const int64_t*> view.buf, view.strides[0], &codes[0] + offsets[i]
        count = min(view.shape[0], offsets[i + 1] - offsets[i])
        for step in range(count):
            memcpy(&value, <const char*> values + step * stride, 8)
            value_bits |= value
            output[step] = value
            seen[value % VALUE_LIMIT] = 1
        PyBuffer_Release(&view)
        if value_bits >= VALUE_LIMIT:
            return None
    return codes_array, offsets_array, np.flatnonzero(seen_array[: value_bits + 1])

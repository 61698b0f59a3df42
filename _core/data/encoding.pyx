"""Conversion between symbols and integer codes.

These loops hold the GIL, because every iteration accesses a Python object.
"""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, int64_t

from common.work_counter cimport POLL_INTERVAL


cdef enum:
    IDENTITY_CACHE_SIZE = 251


cdef inline int check_signals(Py_ssize_t step) except -1:
    return PyErr_CheckSignals() if step % POLL_INTERVAL == POLL_INTERVAL - 1 else 0


def deduplicate_symbols(symbols):
    """Remove duplicate strings and integers, and most repeated references to other objects."""
    cdef list result = []
    # `result` is the sentinel of an empty cache slot, because it cannot be a symbol.
    cdef list identity_cache = [result] * IDENTITY_CACHE_SIZE
    cdef set seen = set()
    cdef Py_ssize_t step, slot
    for step, symbol in enumerate(symbols):
        check_signals(step)
        slot = ((<size_t> <void*> symbol) >> 4) % IDENTITY_CACHE_SIZE
        if identity_cache[slot] is symbol:
            continue
        identity_cache[slot] = symbol
        if type(symbol) is str or type(symbol) is int:
            if symbol in seen:
                continue
            seen.add(symbol)
        result.append(symbol)
    return result


@cython.boundscheck(True)
def encode_symbols(dict codes not None, symbols):
    """Return `codes[symbol]` for each item of the sequence `symbols`, as an int32 array."""
    array = np.empty(len(symbols), np.int32)
    cdef int32_t[::1] result = array
    cdef Py_ssize_t step
    for step in range(result.shape[0]):
        check_signals(step)
        result[step] = codes[symbols[step]]
    return array


def decode_symbols(symbols, const int32_t[::1] codes not None):
    """Return `symbols[code]` for each of `codes`. A negative code indexes from the end."""
    if not isinstance(symbols, tuple):
        raise TypeError("symbols must be a tuple")
    cdef int64_t code, size = len(<tuple> symbols)
    cdef list result = [None] * codes.shape[0]
    cdef Py_ssize_t step
    for step in range(codes.shape[0]):
        check_signals(step)
        code = codes[step] + size * (codes[step] < 0)
        if not 0 <= code < size:
            raise IndexError(codes[step])
        result[step] = (<tuple> symbols)[code]
    return result

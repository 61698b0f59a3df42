"""Counts of the sequences in which one symbol occurs before another."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE
from common.work_counter cimport WorkCounter, add_work, create_work_counter


def count_precedences(const int32_t[::1] codes, const int64_t[::1] offsets, int32_t n_symbols):
    """Return three numbers of sequences for each pair of symbols (a, b).

    They count the sequences in which the last a precedes some b, the first a follows some b, and
    some a precedes some b. A code of NONE is skipped.
    """
    counts_array = np.zeros((n_symbols, n_symbols, 3), np.int32)
    cdef int32_t[::1] seen = np.empty(n_symbols, np.int32)
    cdef int32_t[:, :, ::1] counts = counts_array
    cdef int64_t[::1] first = np.full(n_symbols, NONE, np.int64)
    cdef int64_t[::1] last = np.empty(n_symbols, np.int64)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t sequence, step
    cdef int32_t i, j, a, b, n_seen
    with nogil:
        for sequence in range(offsets.shape[0] - 1):
            n_seen = 0
            for step in range(offsets[sequence], offsets[sequence + 1]):
                a = codes[step]
                if a == NONE:
                    continue
                if first[a] < offsets[sequence]:
                    first[a] = step
                    seen[n_seen] = a
                    n_seen += 1
                last[a] = step
            add_work(&work_counter, offsets[sequence + 1] - offsets[sequence] + n_seen * n_seen)
            for i in range(n_seen):
                a = seen[i]
                for j in range(n_seen):
                    b = seen[j]
                    counts[a, b, 0] += last[a] < last[b]
                    counts[a, b, 1] += j < i
                    counts[a, b, 2] += first[a] < last[b]
    return counts_array

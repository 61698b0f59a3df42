"""Viterbi decoding for an automaton that emits its symbols on its transitions."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE
from common.work_counter cimport WorkCounter, create_work_counter, add_work


def decode_transitions(
    const double[:, :, ::1] log_transitions,
    const double[::1] log_ends,
    const double[::1] log_start,
    const int32_t[::1] symbols,
    const int64_t[::1] offsets,
):
    """Return each step's flat index in `log_transitions` on the most probable path.

    All steps of a sequence of probability 0, such as one with the symbol NONE, get NONE.
    """
    cdef int64_t size = log_start.shape[0], k, t, i, j, state, source
    path_array = np.full(symbols.shape[0], NONE, np.int64)
    cdef int64_t[::1] path = path_array
    cdef int32_t[:, ::1] sources = np.zeros((np.diff(offsets).max(initial=0), size), np.int32)
    cdef double[::1] scores = np.zeros(size), successors = np.zeros(size)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef double score
    with nogil:
        for k in range(offsets.shape[0] - 1):
            scores[:] = log_start
            for t in range(offsets[k], offsets[k + 1]):
                successors[:] = -INFINITY
                for i in range(size if symbols[t] >= 0 else 0):
                    for j in range(size):
                        score = scores[i] + log_transitions[symbols[t], i, j]
                        if score > successors[j]:
                            successors[j] = score
                            sources[t - offsets[k], j] = <int32_t> i
                scores[:] = successors
                add_work(&work_counter, size * size + 1)
            state, score = NONE, -INFINITY
            for i in range(size):
                if scores[i] + log_ends[i] > score:
                    state, score = i, scores[i] + log_ends[i]
            if state == NONE:
                continue
            for t in range(offsets[k + 1] - 1, offsets[k] - 1, -1):
                source = sources[t - offsets[k], state]
                path[t] = (symbols[t] * size + source) * size + state
                state = source
    return path_array

from libc.stdint cimport int32_t

from common.row_set cimport RowSet
from common.memory cimport Stack

from automata._core.active.query_cache cimport QueryCache


cdef class Learner:
    cdef QueryCache cache
    cdef int32_t n_actions, max_states
    cdef bint is_labelled, last_output_only, is_started
    cdef readonly int32_t n_states
    # Per state: the cache node of its access sequence. The access sequences are prefix-closed and
    # pairwise distinguishable.
    cdef Stack access
    # Per transition, indexed by state * n_actions + action; NONE until assigned.
    cdef Stack targets, outputs
    # Interned output sequences, stored as (previous response, next output) pairs.
    cdef RowSet responses
    # The current counterexample, and the states and outputs of the hypothesis along it.
    cdef Stack word, path, expected
    cdef Stack scratch

    cdef int32_t add_state(self, int32_t node) except -1 nogil
    cdef int32_t query_transition(self, int32_t transition) except -1 nogil
    cdef int32_t query_with_suffix(
        self, int32_t transition, const int32_t* word, int32_t length
    ) except -1 nogil
    cdef int32_t query_response(
        self, int32_t prefix, int32_t node, const int32_t* word, int32_t length
    ) except -1 nogil
    cdef bint analyze_counterexample(
        self, const int32_t* word, int32_t length, int32_t state
    ) except -1 nogil
    cdef bint process_counterexample(self, const int32_t* word, int32_t length) except -1 nogil

    # Abstract methods, implemented by each algorithm.
    cdef int close_hypothesis(self) except -1 nogil
    cdef int split_state(
        self, int32_t transition, const int32_t* suffix, int32_t length
    ) except -1 nogil
    cdef int resolve_transition(self, int32_t transition) except -1 nogil

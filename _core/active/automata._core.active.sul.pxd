from libc.stdint cimport int32_t, int64_t


cdef class SUL:
    cdef readonly int32_t n_actions
    # Whether the empty word has an output too, so that outputs belong to states.
    cdef readonly bint is_labelled
    # Whether only the last output of a run is observable.
    cdef readonly bint last_output_only
    # Whether a run can be continued after its outputs have been observed.
    cdef readonly bint is_stepwise
    # Whether the SUL is a transition table, which runs without the GIL.
    cdef readonly bint is_native
    cdef public int64_t query_count, step_count, max_queries, max_steps
    cdef public object check_cancelled

    cdef const int32_t[:, ::1] targets
    cdef const int32_t[:, ::1] outputs
    cdef int32_t initial_label

    cdef object reset, step, function, intern
    cdef tuple actions
    # Observation -> (its code, its type).
    cdef dict code_cache

    cdef int consume_budget(self, bint needs_reset, int64_t n_steps) except -1 nogil
    cdef int32_t encode_observation(self, object observation) except -1
    cdef int execute_word(
        self, const int32_t* word, int32_t start, int32_t end, bint needs_reset, int32_t* outputs
    ) except -1
    cdef int call_function(self, const int32_t* word, int32_t length, int32_t* outputs) except -1

from libc.stdint cimport int32_t, int64_t


cdef class Update:
    # The length of a state vector, and the number of actions.
    cdef readonly int64_t width
    cdef readonly int32_t n_actions
    # Work units per step.
    cdef readonly int64_t cost

    cdef int32_t step(
        self, const int32_t* vector, int32_t* next_vector, int32_t action
    ) noexcept nogil

# The growing value table that the temporal-difference and option learners share.

from libc.stdint cimport int32_t, int64_t

from automata._core.control.rollout cimport Policy


cdef class TablePolicy(Policy):
    cdef readonly object table
    cdef double* cells
    cdef int64_t n_rows, width
    cdef double[::1] probabilities
    cdef int32_t observation

    cdef int set_table(self, table) except -1
    cdef int ensure_row(self, int32_t observation) except -1 nogil
    cdef double* get_row(self, int32_t observation) noexcept nogil
    cdef void compute_softmax(
        self, const double* values, int32_t count, double temperature
    ) noexcept nogil
    cdef int32_t sample_softmax(
        self, const double* values, int32_t count, double temperature
    ) noexcept nogil


cdef inline double find_max(const double* values, int32_t count) noexcept nogil:
    cdef double maximum = values[0]
    cdef int32_t i
    for i in range(1, count):
        maximum = max(maximum, values[i])
    return maximum

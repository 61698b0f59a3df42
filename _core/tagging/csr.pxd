# Compressed sparse row (CSR) matrix with a row for each token and a column for each feature.

from libc.stdint cimport int32_t, int64_t

from common.simd cimport Floats


cdef extern from *:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address)
    #define update_maximum(x, y) do { Floats a_ = (x), b_ = (y); _Pragma("GCC unroll 1") \\
        for (int i_ = 0; i_ < 8; i_++) { b_[i_] = a_[i_] > b_[i_] ? a_[i_] : b_[i_]; } \\
        (x) = b_; } while (0)
    #else
    #define update_maximum(x, y) ((x) = (x) > (y) ? (x) : (y))
    #define prefetch(address) ((void) 0)
    #endif
    """
    void prefetch(const void* address) noexcept nogil
    # Assign the lane-wise maximum of `x` and `y` to the variable `x`.
    void update_maximum(Floats x, Floats y) noexcept nogil


cdef struct CSRMatrix:
    # Row r has the entries in the range [offsets[r], offsets[r + 1]).
    const int64_t* offsets
    const int32_t* features
    # NULL if every value is 1.
    const float* values


cdef inline CSRMatrix view_csr_matrix(object matrix) except *:
    # The pointers borrow the arrays of `matrix`, and are valid only while it is alive.
    cdef const int64_t[::1] offsets = matrix.offsets
    cdef const int32_t[::1] features = matrix.features
    cdef const float[::1] values = matrix.values
    cdef CSRMatrix csr = CSRMatrix(&offsets[0], NULL, NULL)
    if features.shape[0]:
        csr.features = &features[0]
        if values is not None:
            csr.values = &values[0]
    return csr


cdef inline float get_entry_value(const CSRMatrix* csr, int64_t entry) noexcept nogil:
    return 1 if csr.values == NULL else csr.values[entry]

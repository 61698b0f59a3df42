# Pointer views of the weights, sequences and outputs of one call, shared by the trellis kernels.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t
from libc.string cimport strchr

from stochastic.transition_matrices cimport Matrices, load_matrices
from common.memory cimport Arena, allocate_array


cdef enum:
    # The number of steps between updates of the work counter.
    SPAN = 64


cdef struct Lattice:
    int32_t n_states
    int32_t width
    # `starts` is [matrix][state], or one row for all matrices if `start_stride` is 0. `end` is
    # [state]. Both are padded to `width`.
    const double* starts
    int32_t start_stride
    const double* end
    # [matrix][source][target] and [matrix][target][source].
    Matrices matrices
    Matrices transposed
    # [row][state], not padded.
    const double* emissions
    const int64_t* offsets
    # Indexed by step. If `rows` is NULL, step t uses row t; if `matrix_indices` is NULL, matrix 0.
    const int32_t* rows
    const int32_t* matrix_indices
    # Whether most emission weights are zero.
    bint is_pruned


cdef struct Outputs:
    # Each pointer may be NULL. No array is padded.
    double* log_totals
    # Indexed by step.
    double* beliefs
    double* log_steps
    double* posteriors
    # Expected counts, with the shapes of the corresponding weights.
    double* emissions
    double* starts
    double* transitions
    double* end
    # An input, indexed by sequence: the multiplier of its posteriors and counts.
    const double* weights


cdef inline void* get_pointer(array, const char* type_codes, Py_ssize_t item_size) except? NULL:
    # Return NULL for None or an empty array. This is several times faster than a typed memoryview.
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef char type_code = view.format[view.format[0] in b"@=<"]
    cdef bint has_type = view.itemsize == item_size and strchr(type_codes, type_code) != NULL
    cdef void* pointer = view.buf if view.len else NULL
    PyBuffer_Release(&view)
    if not has_type:
        raise ValueError(f"array has the unexpected dtype {array.dtype}")
    return pointer


cdef inline double* get_double_pointer(array) except? NULL:
    return <double*> get_pointer(array, b"d", 8)


cdef inline const int32_t* get_int32_pointer(codes) except? NULL:
    return <const int32_t*> get_pointer(codes, b"il", 4)


cdef inline Lattice create_lattice(weights, emissions, steps, bint is_pruned) except *:
    # The result points into the arguments, which must outlive it.
    cdef Lattice lattice
    lattice.matrices = load_matrices(weights.matrices)
    lattice.transposed = load_matrices(weights.transposed)
    lattice.n_states = emissions.shape[1]
    lattice.width = lattice.matrices.width
    lattice.starts = get_double_pointer(weights.starts)
    lattice.end = get_double_pointer(weights.end)
    lattice.start_stride = len(weights.starts) > 1
    lattice.emissions = get_double_pointer(emissions)
    lattice.offsets = <const int64_t*> get_pointer(steps.offsets, b"lq", 8)
    lattice.is_pruned = is_pruned
    lattice.rows = get_int32_pointer(steps.rows)
    lattice.matrix_indices = get_int32_pointer(steps.moves)
    return lattice


cdef inline Outputs create_outputs(dict arrays) except *:
    return Outputs(
        get_double_pointer(arrays.get("log_totals")),
        get_double_pointer(arrays.get("beliefs")),
        get_double_pointer(arrays.get("log_steps")),
        get_double_pointer(arrays.get("posteriors")),
        get_double_pointer(arrays.get("emissions")),
        get_double_pointer(arrays.get("starts")),
        get_double_pointer(arrays.get("transitions")),
        get_double_pointer(arrays.get("end")),
        get_double_pointer(arrays.get("weights")),
    )


cdef inline int64_t get_emission_row(const Lattice* lattice, int64_t step) noexcept nogil:
    return step if lattice.rows == NULL else lattice.rows[step]


cdef inline int32_t get_matrix_index(const Lattice* lattice, int64_t step) noexcept nogil:
    return 0 if lattice.matrix_indices == NULL else lattice.matrix_indices[step]


cdef inline int64_t get_start_row(const Lattice* lattice, int64_t step) noexcept nogil:
    return get_matrix_index(lattice, step) * lattice.start_stride


cdef inline int get_unrolled_width(const Lattice* lattice) noexcept nogil:
    # Return the width if it has an unrolled specialization, and otherwise 0.
    return lattice.width if lattice.width <= 16 else 0


cdef inline int64_t get_max_length(
    const Lattice* lattice, int64_t first, int64_t last
) noexcept nogil:
    cdef int64_t sequence, max_length = 0
    for sequence in range(first, last):
        max_length = max(max_length, lattice.offsets[sequence + 1] - lattice.offsets[sequence])
    return max_length


cdef inline double* allocate_rows(Arena* arena, int64_t n_rows, int32_t width) except NULL nogil:
    # The result is aligned to 64 bytes, so that no SIMD vector crosses a cache line.
    cdef size_t address = <size_t> allocate_array(arena, n_rows * width + 8, sizeof(double))
    return <double*> ((address + 63) & ~(<size_t> 63))

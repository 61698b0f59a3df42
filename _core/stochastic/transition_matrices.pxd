# Vector-matrix products with a stack of transition matrices, in two semirings: sum-product on
# weights, and max-sum on log weights.

from libc.stdint cimport int32_t, int64_t

from common.simd_math cimport INFINITY, select_max, splat_double
from common.simd cimport N_DOUBLES, Doubles


cdef struct Matrices:
    # [matrix][source][target]. Both state axes are padded to `width`, a multiple of 4, with zero
    # weights.
    const double* dense
    int32_t width
    # A sparse copy without the all-zero SIMD vectors, or NULL. With row = matrix * width /
    # N_DOUBLES + block, the targets from block * N_DOUBLES have the entries from entry_offsets[row]
    # to entry_offsets[row + 1].
    const int64_t* entry_offsets
    const int32_t* sources
    const Doubles* packed


cdef inline Matrices load_matrices(tuple arrays) except *:
    # The result points into `arrays`, which must outlive it.
    cdef const double[:, :, ::1] dense = arrays[0]
    cdef const int64_t[::1] entry_offsets
    cdef const int32_t[::1] sources
    cdef const double[:, ::1] packed
    cdef Matrices result = Matrices(&dense[0, 0, 0], dense.shape[1], NULL, NULL, NULL)
    if len(arrays) > 1:
        entry_offsets, sources, packed = arrays[1:]
        result.entry_offsets = &entry_offsets[0]
        result.sources = &sources[0]
        result.packed = <const Doubles*> &packed[0, 0]
    return result


cdef inline int64_t estimate_step_cost(const Matrices* matrices) noexcept nogil:
    # The approximate cost of one product, in the units of WorkCounter.
    return 4 + <int64_t> matrices.width * (
        2 if matrices.entry_offsets != NULL else 1 + matrices.width // 32
    )


cdef inline void accumulate(
    Doubles* total, double weight, const Doubles* entry, bint is_max_sum
) noexcept nogil:
    if is_max_sum:
        total[0] = select_max(total[0], splat_double(weight) + entry[0])
    else:
        total[0] = total[0] + splat_double(weight) * entry[0]


cdef inline void multiply_block_group(
    const Doubles* rows,
    int n_blocks,
    const double* vector,
    const int32_t* active_states,
    int n_sources,
    Doubles* out,
    int group_size,
    bint is_max_sum,
) noexcept nogil:
    # `group_size` is a compile-time constant, so the accumulators stay in registers. A small group
    # takes two sources per iteration, for enough independent dependency chains. `n_sources` is
    # even.
    cdef Doubles even_totals[8]
    cdef Doubles odd_totals[8]
    cdef Doubles zero_weight = splat_double(-INFINITY if is_max_sum else -0.0)
    cdef int block, i, position = 0
    for block in range(8):
        even_totals[block] = zero_weight
        odd_totals[block] = zero_weight
    while position < n_sources:
        i = position if active_states == NULL else active_states[position]
        for block in range(group_size):
            accumulate(
                &even_totals[block], vector[i], rows + <int64_t> i * n_blocks + block, is_max_sum
            )
        position += 1
        if group_size <= 4:
            i = position if active_states == NULL else active_states[position]
            for block in range(group_size):
                accumulate(
                    &odd_totals[block], vector[i], rows + <int64_t> i * n_blocks + block, is_max_sum
                )
            position += 1
    for block in range(group_size):
        if group_size > 4:
            out[block] = even_totals[block]
        elif is_max_sum:
            out[block] = select_max(even_totals[block], odd_totals[block])
        else:
            out[block] = even_totals[block] + odd_totals[block]


cdef inline void multiply_dense(
    const Doubles* rows,
    int n_blocks,
    const double* vector,
    const int32_t* active_states,
    int n_sources,
    Doubles* out,
    bint is_max_sum,
) noexcept nogil:
    cdef int block = 0
    while block + 8 <= n_blocks:
        multiply_block_group(
            rows + block, n_blocks, vector, active_states, n_sources, out + block, 8, is_max_sum
        )
        block += 8
    if n_blocks & 4:
        multiply_block_group(
            rows + block, n_blocks, vector, active_states, n_sources, out + block, 4, is_max_sum
        )
        block += 4
    if n_blocks & 3 == 3:
        multiply_block_group(
            rows + block, n_blocks, vector, active_states, n_sources, out + block, 3, is_max_sum
        )
    elif n_blocks & 2:
        multiply_block_group(
            rows + block, n_blocks, vector, active_states, n_sources, out + block, 2, is_max_sum
        )
    elif n_blocks & 1:
        multiply_block_group(
            rows + block, n_blocks, vector, active_states, n_sources, out + block, 1, is_max_sum
        )


cdef inline int list_active_states(
    const double* vector, int width, double zero_weight, int32_t* active_states
) noexcept nogil:
    # Write the indices of the entries above `zero_weight` to `active_states` and return their
    # count. An odd count is padded with the index of one zero entry.
    cdef int i, count = 0, zero_index = 0
    for i in range(width):
        active_states[count] = i
        count += vector[i] > zero_weight
    if count & 1:
        while vector[zero_index] > zero_weight:
            zero_index += 1
        active_states[count] = zero_index
    return count + (count & 1)


cdef inline void multiply_vector(
    const Matrices* matrices,
    int32_t matrix,
    const double* vector,
    Doubles* out,
    int fixed_width,
    int32_t* active_states,
    bint is_max_sum,
) noexcept nogil:
    # out = vector @ matrices[matrix]. `fixed_width` is a compile-time constant: the width for which
    # the dense code is unrolled, or 0. `active_states` is a buffer for the nonzero sources of a
    # mostly zero `vector`, or NULL.
    cdef int width = fixed_width or matrices.width
    cdef int block, n_active, n_blocks = width // N_DOUBLES
    cdef const Doubles* rows = <const Doubles*> (matrices.dense + <int64_t> matrix * width * width)
    cdef const int64_t* entry_offsets
    cdef int64_t entry
    cdef Doubles total = splat_double(0.0)
    if fixed_width or (matrices.entry_offsets == NULL and active_states == NULL):
        multiply_dense(rows, n_blocks, vector, NULL, width, out, is_max_sum)
    elif matrices.entry_offsets == NULL:
        n_active = list_active_states(
            vector, width, -INFINITY if is_max_sum else 0.0, active_states
        )
        multiply_dense(rows, n_blocks, vector, active_states, n_active, out, is_max_sum)
    else:
        entry_offsets = matrices.entry_offsets + <int64_t> matrix * n_blocks
        for block in range(n_blocks):
            total = splat_double(-INFINITY if is_max_sum else 0.0)
            for entry in range(entry_offsets[block], entry_offsets[block + 1]):
                accumulate(
                    &total, vector[matrices.sources[entry]], matrices.packed + entry, is_max_sum
                )
            out[block] = total

"""The forward-backward algorithm on scaled weights (Rabiner, 1989).

Every weight is at most 1. The forward weights are renormalized only when their sum leaves [1e-30,
1e10], which keeps the division out of the loop-carried dependency. A sequence whose result could be
changed by underflow gets a log total of NaN and no counts; `log_trellis` recomputes it.
"""

from libc.math cimport NAN, log
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from common.simd_math cimport (
    INFINITY,
    compute_exp,
    select_if_greater,
    select_max,
    reduce_max,
    splat_double,
    sum_lanes,
)
from common.simd cimport N_DOUBLES, Doubles, generic_void, should_use_avx2, avx2_void
from stochastic.transition_matrices cimport multiply_vector, list_active_states, estimate_step_cost
from common.memory cimport Arena, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from stochastic.trellis_buffers cimport (
    SPAN,
    Lattice,
    Outputs,
    allocate_rows,
    get_double_pointer,
    create_lattice,
    get_max_length,
    get_matrix_index,
    create_outputs,
    get_emission_row,
    get_start_row,
    get_unrolled_width,
)

SIMD_WIDTH = N_DOUBLES


cdef struct SweepState:
    Lattice lattice
    Outputs out
    # The logarithms of the scale factors of the start weights and of the transition matrices.
    const double* start_shifts
    const double* matrix_shifts
    bint is_log
    # Whether the transition weights span so wide a range that an underflowed state could affect the
    # result. Otherwise the state of largest weight contributes to every state at every step.
    bint may_underflow
    # Scaled emissions and their log scale factors: by row if `is_indexed_by_row`, otherwise by
    # slot.
    bint is_indexed_by_row
    double* scaled_emissions
    double* shifts
    # Step t uses slot (t - first) & mask. A forward-only pass needs only a ring buffer.
    int64_t first
    int64_t mask
    double* alphas
    double* factors
    double total
    double log_scale
    bint has_underflowed
    # At every step, the sum of alpha * beta is the sequence's weight in the counts.
    double* beta
    # emission * beta for each step of a span: the factor of a transition count after the
    # transition.
    double* arrivals
    # [matrix][source][target], padded: the transition counts, not yet multiplied by their weights.
    double* transition_sums
    # Buffers short runs of matrix 0, as SPAN alphas and then SPAN arrivals, so that a large
    # `transition_sums` is not loaded once per short sequence.
    double* pending
    int n_pending
    int32_t* active_states


cdef inline double scale_row(
    const double* row, int n_states, int width, bint is_log, double* scaled
) noexcept nogil:
    cdef Doubles* vectors = <Doubles*> scaled
    cdef int block
    if n_states == width:
        for block in range(width // N_DOUBLES):
            vectors[block] = (<const Doubles*> row)[block]
    else:
        for block in range(width):
            scaled[block] = row[block] if block < n_states else -INFINITY if is_log else 0.0
    cdef double row_max = reduce_max(vectors, width // N_DOUBLES)
    if is_log:
        for block in range(width // N_DOUBLES):
            vectors[block] = vectors[block] - splat_double(row_max)
            compute_exp(&vectors[block])
        return row_max
    for block in range(width):
        if scaled[block] > 0:
            scaled[block] = max(scaled[block] / row_max, 1e-200)
    return log(row_max)


cdef inline bint has_tiny_value(
    const Doubles* values, int n_blocks, double threshold
) noexcept nogil:
    cdef Doubles tiny_values = splat_double(0.0)
    cdef int block
    for block in range(n_blocks):
        tiny_values = select_max(
            tiny_values,
            select_if_greater(
                splat_double(threshold), values[block], values[block], splat_double(0.0)
            ),
        )
    return sum_lanes(&tiny_values) > 0


cdef inline void run_forward(
    SweepState* sweep, int64_t start, int64_t end, int fixed_width
) noexcept nogil:
    cdef Lattice lattice = sweep.lattice
    cdef int width = fixed_width or lattice.width
    cdef int block, n_blocks = width // N_DOUBLES, n_states = lattice.n_states
    cdef int64_t t, slot, row, first = sweep.first, mask = sweep.mask
    cdef double shift, total = sweep.total, previous_total, log_scale = 0
    cdef double* alphas = sweep.alphas
    cdef Doubles* alpha
    cdef const Doubles* scaled_emissions
    cdef Doubles sums
    if not sweep.is_indexed_by_row:
        for t in range(start, end):
            slot = (t - first) & mask
            sweep.shifts[slot] = scale_row(
                lattice.emissions + get_emission_row(&lattice, t) * n_states,
                n_states,
                width,
                sweep.is_log,
                sweep.scaled_emissions + slot * width,
            )
    for t in range(start, end):
        slot = (t - first) & mask
        row = get_emission_row(&lattice, t) if sweep.is_indexed_by_row else slot
        alpha = <Doubles*> (alphas + slot * width)
        scaled_emissions = <const Doubles*> (sweep.scaled_emissions + row * width)
        if t == first:
            memcpy(
                alpha, lattice.starts + get_start_row(&lattice, t) * width, width * sizeof(double)
            )
            shift = sweep.shifts[row] + sweep.start_shifts[get_start_row(&lattice, t)]
        else:
            multiply_vector(
                &lattice.matrices,
                get_matrix_index(&lattice, t),
                alphas + ((slot - 1) & mask) * width,
                alpha,
                fixed_width,
                sweep.active_states,
                False,
            )
            shift = sweep.shifts[row] + sweep.matrix_shifts[get_matrix_index(&lattice, t)]
        sums = splat_double(-0.0)
        for block in range(n_blocks):
            alpha[block] = alpha[block] * scaled_emissions[block]
            sums = sums + alpha[block]
        previous_total = total
        total = sum_lanes(&sums)
        log_scale += shift
        sweep.factors[slot] = 1
        # If all weights are at least 1e-90, no product of values that pass this test underflows.
        if sweep.may_underflow and (
            has_tiny_value(alpha, n_blocks, 1e-110) or has_tiny_value(
                scaled_emissions, n_blocks, 1e-90
            )
        ):
            total = 0
        if sweep.out.beliefs != NULL:
            sweep.out.log_steps[t] = shift + log(total / previous_total)
            for block in range(n_states):
                sweep.out.beliefs[t * n_states + block] = alphas[slot * width + block] / total
        if not 1e-30 <= total <= 1e10:
            if not total >= 1e-70:
                sweep.has_underflowed = True
                return
            sweep.factors[slot] = 1 / total
            for block in range(n_blocks):
                alpha[block] = alpha[block] * splat_double(1 / total)
            log_scale += log(total)
            total = 1
    sweep.total = total
    sweep.log_scale += log_scale


cdef inline void accumulate_tile(
    const double* alphas,
    const Doubles* arrivals,
    int n_steps,
    int width,
    Doubles* transition_sums,
    int tile_size,
) noexcept nogil:
    # Accumulate 4 sources by `tile_size` target vectors in registers, over a run of steps.
    cdef int n_blocks = width // N_DOUBLES
    cdef Doubles sums[4][2]
    cdef int t, i, block
    for i in range(4):
        for block in range(tile_size):
            sums[i][block] = transition_sums[i * n_blocks + block]
    for t in range(n_steps):
        for i in range(4):
            for block in range(tile_size):
                sums[i][block] = (
                    sums[i][block]
                    + splat_double(alphas[t * width + i]) * arrivals[t * n_blocks + block]
                )
    for i in range(4):
        for block in range(tile_size):
            transition_sums[i * n_blocks + block] = sums[i][block]


cdef inline void accumulate_transitions(
    SweepState* sweep,
    int32_t matrix,
    const double* alphas,
    const Doubles* arrivals,
    int n_steps,
    int fixed_width,
) noexcept nogil:
    # Add the outer products of alphas and arrivals for a run of steps that use one matrix.
    cdef int width = fixed_width or sweep.lattice.width
    cdef int t, i, block, position, n_blocks = width // N_DOUBLES
    cdef Doubles* transition_sums = (
        <Doubles*> (sweep.transition_sums + <int64_t> matrix * width * width)
    )
    cdef Doubles* cell
    cdef Doubles total
    cdef const int64_t* entry_offsets = sweep.lattice.matrices.entry_offsets
    cdef int64_t entry
    if not fixed_width and entry_offsets != NULL:
        entry_offsets += <int64_t> matrix * n_blocks
        for block in range(n_blocks):
            for entry in range(entry_offsets[block], entry_offsets[block + 1]):
                i = sweep.lattice.matrices.sources[entry]
                total = transition_sums[i * n_blocks + block]
                for t in range(n_steps):
                    total = (
                        total + splat_double(alphas[t * width + i]) * arrivals[t * n_blocks + block]
                    )
                transition_sums[i * n_blocks + block] = total
    elif not fixed_width and sweep.active_states != NULL:
        for t in range(n_steps):
            for position in range(
                list_active_states(alphas + t * width, width, 0, sweep.active_states)
            ):
                cell = transition_sums + sweep.active_states[position] * n_blocks
                total = splat_double(alphas[t * width + sweep.active_states[position]])
                for block in range(n_blocks):
                    cell[block] = cell[block] + total * arrivals[t * n_blocks + block]
    else:
        for i in range(0, width, 4):
            cell = transition_sums + i * n_blocks
            for block in range(0, n_blocks - 1, 2):
                accumulate_tile(alphas + i, arrivals + block, n_steps, width, cell + block, 2)
            if n_blocks & 1:
                block = n_blocks - 1
                accumulate_tile(alphas + i, arrivals + block, n_steps, width, cell + block, 1)


cdef inline void flush_pending(SweepState* sweep) noexcept nogil:
    accumulate_transitions(
        sweep,
        0,
        sweep.pending,
        <Doubles*> (sweep.pending + SPAN * sweep.lattice.width),
        sweep.n_pending,
        0,
    )
    sweep.n_pending = 0


cdef inline void add_pending(
    SweepState* sweep, const double* alphas, const void* arrivals, int n_steps
) noexcept nogil:
    cdef int64_t width = sweep.lattice.width
    if sweep.n_pending + n_steps > SPAN:
        flush_pending(sweep)
    memcpy(sweep.pending + sweep.n_pending * width, alphas, n_steps * width * sizeof(double))
    memcpy(
        sweep.pending + (SPAN + sweep.n_pending) * width, arrivals, n_steps * width * sizeof(double)
    )
    sweep.n_pending += n_steps


cdef inline void store_products(
    double* out, const double* alpha, const double* beta, int n_states, int width, bint accumulates
) noexcept nogil:
    cdef int j
    cdef Doubles product
    if n_states == width:
        for j in range(width // N_DOUBLES):
            product = (<const Doubles*> alpha)[j] * (<const Doubles*> beta)[j]
            if accumulates:
                product = product + (<Doubles*> out)[j]
            (<Doubles*> out)[j] = product
    else:
        for j in range(min(n_states, width)):
            out[j] = alpha[j] * beta[j] + (out[j] if accumulates else 0.0)


cdef inline void run_backward(
    SweepState* sweep, int64_t start, int64_t end, int fixed_width
) noexcept nogil:
    cdef Lattice lattice = sweep.lattice
    cdef Outputs out = sweep.out
    cdef int width = fixed_width or lattice.width
    cdef int block, n_blocks = width // N_DOUBLES, n_states = lattice.n_states
    cdef int64_t t, slot, row, run_end, first = sweep.first
    cdef double* beta = sweep.beta
    cdef const double* alpha
    cdef const Doubles* scaled_emissions
    cdef Doubles* arrival
    cdef Doubles masked_emission
    for t in range(end - 1, start - 1, -1):
        slot = t - first
        alpha = sweep.alphas + slot * width
        if out.posteriors != NULL:
            store_products(out.posteriors + t * n_states, alpha, beta, n_states, width, False)
        if out.emissions != NULL:
            store_products(
                out.emissions + get_emission_row(&lattice, t) * n_states,
                alpha,
                beta,
                n_states,
                width,
                True,
            )
        if t == first:
            if out.starts != NULL:
                store_products(
                    out.starts + get_start_row(&lattice, t) * n_states,
                    alpha,
                    beta,
                    n_states,
                    width,
                    True,
                )
            break
        row = get_emission_row(&lattice, t) if sweep.is_indexed_by_row else slot
        scaled_emissions = <const Doubles*> (sweep.scaled_emissions + row * width)
        arrival = <Doubles*> (sweep.arrivals + (t - start) * width)
        for block in range(n_blocks):
            # The beta of an unreachable state is unbounded, so it is masked to 0.
            masked_emission = scaled_emissions[block] * splat_double(sweep.factors[slot])
            masked_emission = select_if_greater(
                (<const Doubles*> alpha)[block],
                splat_double(0.0),
                masked_emission,
                splat_double(0.0),
            )
            arrival[block] = masked_emission * (<Doubles*> beta)[block]
        multiply_vector(
            &lattice.transposed,
            get_matrix_index(&lattice, t),
            <double*> arrival,
            <Doubles*> beta,
            fixed_width,
            sweep.active_states,
            False,
        )
    t = max(start, first + 1)
    while sweep.transition_sums != NULL and t < end:
        run_end = end if lattice.matrix_indices == NULL else t + 1
        while run_end < end and lattice.matrix_indices[run_end] == lattice.matrix_indices[t]:
            run_end += 1
        arrival = <Doubles*> (sweep.arrivals + (t - start) * width)
        alpha = sweep.alphas + (t - 1 - first) * width
        if not fixed_width and sweep.pending != NULL and run_end - t < SPAN // 2:
            add_pending(sweep, alpha, arrival, run_end - t)
        else:
            accumulate_transitions(
                sweep, get_matrix_index(&lattice, t), alpha, arrival, run_end - t, fixed_width
            )
        t = run_end


cdef inline void run_span(
    SweepState* sweep, int64_t start, int64_t end, bint is_backward, int width
) noexcept nogil:
    if is_backward:
        run_backward(sweep, start, end, width)
    else:
        run_forward(sweep, start, end, width)


cdef generic_void run_span_generic(
    SweepState* sweep, int64_t start, int64_t end, bint is_backward
) noexcept nogil:
    run_span(sweep, start, end, is_backward, 0)


cdef avx2_void run_span_avx2(
    SweepState* sweep, int64_t start, int64_t end, bint is_backward
) noexcept nogil:
    cdef int width = get_unrolled_width(&sweep.lattice)
    if width == 4:
        run_span(sweep, start, end, is_backward, 4)
    elif width == 8:
        run_span(sweep, start, end, is_backward, 8)
    elif width == 12:
        run_span(sweep, start, end, is_backward, 12)
    elif width == 16:
        run_span(sweep, start, end, is_backward, 16)
    else:
        run_span(sweep, start, end, is_backward, 0)


cdef int process_sequence(
    SweepState* sweep, int64_t sequence, bint use_avx2, WorkCounter* work_counter
) except -1 nogil:
    cdef int64_t first = sweep.lattice.offsets[sequence], last = sweep.lattice.offsets[sequence + 1]
    cdef int64_t start = first, end = last, cost = estimate_step_cost(&sweep.lattice.matrices)
    cdef int j, n_states = sweep.lattice.n_states
    cdef double total = 0
    sweep.first = first
    sweep.total = 1
    sweep.log_scale = 0
    sweep.has_underflowed = False
    sweep.out.log_totals[sequence] = NAN if last > first else 0
    while start < last and not sweep.has_underflowed:
        end = min(start + SPAN, last)
        if use_avx2:
            run_span_avx2(sweep, start, end, False)
        else:
            run_span_generic(sweep, start, end, False)
        add_work(work_counter, (end - start) * cost)
        start = end
    if sweep.has_underflowed or last == first:
        return 0
    cdef const double* alpha = (
        sweep.alphas + ((last - 1 - first) & sweep.mask) * sweep.lattice.width
    )
    for j in range(n_states):
        total += alpha[j] * sweep.lattice.end[j]
    if not total >= 1e-70:
        return 0
    sweep.out.log_totals[sequence] = sweep.log_scale + log(total)
    if sweep.beta == NULL:
        return 0
    for j in range(sweep.lattice.width):
        sweep.beta[j] = sweep.lattice.end[j] * (1 / total)
    if sweep.out.weights != NULL:
        for j in range(n_states):
            sweep.beta[j] *= sweep.out.weights[sequence]
    if sweep.out.end != NULL:
        store_products(sweep.out.end, alpha, sweep.beta, n_states, sweep.lattice.width, True)
    while end > first:
        start = max(end - SPAN, first)
        if use_avx2:
            run_span_avx2(sweep, start, end, True)
        else:
            run_span_generic(sweep, start, end, True)
        add_work(work_counter, 2 * (end - start) * cost)
        end = start
    return 0


cdef void add_transition_counts(SweepState* sweep, int64_t n_matrices) noexcept nogil:
    cdef int64_t matrix, i, j, row_offset
    cdef int64_t n_states = sweep.lattice.n_states, width = sweep.lattice.width
    for matrix in range(n_matrices):
        for i in range(n_states):
            row_offset = (matrix * width + i) * width
            for j in range(n_states):
                sweep.out.transitions[(matrix * n_states + i) * n_states + j] += (
                    sweep.transition_sums[row_offset + j]
                    * sweep.lattice.matrices.dense[row_offset + j]
                )


def run_forward_backward(
    weights,
    emissions,
    bint is_log,
    steps,
    bint is_pruned,
    int64_t first,
    int64_t last,
    out,
    check_cancelled,
):
    """Fill the arrays of the dict `out` for the sequences in ``range(first, last)``.

    The log totals exclude ``weights.end_shift``.
    """
    cdef SweepState sweep
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef bint use_avx2 = should_use_avx2()
    cdef int64_t i, n_slots, n_rows = len(emissions), n_matrices = len(weights.matrix_shifts)
    sweep.lattice = create_lattice(weights, emissions, steps, is_pruned)
    sweep.out = create_outputs(out)
    sweep.start_shifts = get_double_pointer(weights.start_shifts)
    sweep.matrix_shifts = get_double_pointer(weights.matrix_shifts)
    sweep.is_log = is_log
    sweep.may_underflow = weights.may_underflow
    sweep.beta = NULL
    sweep.transition_sums = NULL
    sweep.active_states = NULL
    sweep.pending = NULL
    sweep.n_pending = 0
    cdef int n_states = sweep.lattice.n_states, width = sweep.lattice.width
    try:
        with nogil:
            n_slots = 2 * SPAN
            sweep.mask = 2 * SPAN - 1
            if sweep.out.posteriors != NULL or sweep.out.starts != NULL:
                n_slots = get_max_length(&sweep.lattice, first, last)
                sweep.mask = -1
                sweep.beta = allocate_rows(&arena, 1, width)
                sweep.arrivals = allocate_rows(&arena, SPAN, width)
            if sweep.out.transitions != NULL:
                sweep.transition_sums = allocate_rows(&arena, n_matrices * width, width)
                if width > 16 and sweep.lattice.matrix_indices == NULL:
                    sweep.pending = allocate_rows(&arena, 2 * SPAN, width)
            if is_pruned:
                sweep.active_states = allocate_ints(&arena, width)
            sweep.alphas = allocate_rows(&arena, n_slots, width)
            sweep.factors = allocate_rows(&arena, n_slots, 1)
            sweep.is_indexed_by_row = sweep.lattice.rows != NULL and (
                n_rows <= sweep.lattice.offsets[last] - sweep.lattice.offsets[first]
            )
            sweep.scaled_emissions = allocate_rows(
                &arena, n_rows if sweep.is_indexed_by_row else n_slots, width
            )
            sweep.shifts = allocate_rows(&arena, n_rows if sweep.is_indexed_by_row else n_slots, 1)
            for i in range(n_rows if sweep.is_indexed_by_row else 0):
                sweep.shifts[i] = scale_row(
                    sweep.lattice.emissions + i * n_states,
                    n_states,
                    width,
                    is_log,
                    sweep.scaled_emissions + i * width,
                )
            for i in range(first, last):
                process_sequence(&sweep, i, use_avx2, &work_counter)
            if sweep.n_pending:
                flush_pending(&sweep)
            if sweep.transition_sums != NULL:
                add_transition_counts(&sweep, n_matrices)
    finally:
        free_arena(&arena)

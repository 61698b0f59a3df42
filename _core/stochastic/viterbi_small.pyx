"""The Viterbi (1967) algorithm for at most 16 states.

At this size each step is bound by the latency of the previous one, so computing all backpointers
costs no extra time. The backpointers of a step fit in 64 bits: state j has the 4 bits from 16 * (j
% 4) + 4 * (j // 4).
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from common.simd_math cimport INFINITY, select_if_greater, get_lane, select_max, splat_double
from common.simd cimport N_DOUBLES, Doubles, generic_void, should_use_avx2, avx2_void
from common.memory cimport Arena, allocate_array, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from stochastic.trellis_buffers cimport (
    Lattice,
    create_lattice,
    get_max_length,
    get_matrix_index,
    get_emission_row,
    get_start_row,
)


cdef extern from *:
    """
    #ifdef __GNUC__
    typedef int FourInts __attribute__((vector_size(16)));
    typedef unsigned short FourShorts __attribute__((vector_size(8)));
    #define pack_four_shorts(x) ((uint64_t) __builtin_convertvector( \\
        __builtin_convertvector((x)[0], FourInts), FourShorts))
    #else
    #define pack_four_shorts(x) ((uint64_t) (x)[0] | (uint64_t) (x)[1] << 16 | \\
        (uint64_t) (x)[2] << 32 | (uint64_t) (x)[3] << 48)
    #endif
    """
    # Pack four integers into 16 bits each, with the first in the lowest bits.
    uint64_t pack_four_shorts(const Doubles* numbers) noexcept nogil


cdef enum:
    SPAN = 1024


cdef struct Decoder:
    # The step range of one sequence, its next step, and the best score that ends in each state.
    int64_t first
    int64_t last
    int64_t next_step
    double scores[16]
    # Packed backpointers for each step after the first.
    uint64_t* backpointers


cdef struct DecoderPair:
    Lattice lattice
    bint last_wins
    bint use_avx2
    # Two sequences are interleaved, to hide each other's latency.
    Decoder decoders[2]


cdef inline uint64_t decode_step(
    const Lattice* lattice, int64_t t, Doubles* scores, int width, bint last_wins
) noexcept nogil:
    # `width` and `last_wins` are compile-time constants, so the scores stay in registers.
    cdef int i, j, block, n_blocks = width // N_DOUBLES
    cdef Doubles maxima[16]
    cdef Doubles argmax[16]
    cdef Doubles totals[4]
    cdef Doubles source_score, total, source_index
    cdef const Doubles* rows = <const Doubles*> (
        lattice.matrices.dense + <int64_t> get_matrix_index(lattice, t) * width * width
    )
    if n_blocks == 1:
        for i in range(4):
            totals[i] = splat_double(get_lane(scores[0], i)) + rows[i]
        maxima[0] = select_max(select_max(totals[0], totals[1]), select_max(totals[2], totals[3]))
        argmax[0] = splat_double(0.0) if last_wins else splat_double(3.0)
        for j in range(1, 4):
            i = j if last_wins else 3 - j
            argmax[0] = select_if_greater(maxima[0], totals[i], argmax[0], splat_double(i))
    else:
        for block in range(n_blocks):
            maxima[block] = splat_double(get_lane(scores[0], 0)) + rows[block]
            argmax[block] = splat_double(0.0)
        source_index = splat_double(0.0)
        for i in range(1, width):
            source_score = splat_double(get_lane(scores[i // N_DOUBLES], i % N_DOUBLES))
            source_index = source_index + splat_double(1.0)
            for block in range(n_blocks):
                total = source_score + rows[i * n_blocks + block]
                if last_wins:
                    argmax[block] = select_if_greater(
                        maxima[block], total, argmax[block], source_index
                    )
                else:
                    argmax[block] = select_if_greater(
                        total, maxima[block], source_index, argmax[block]
                    )
                maxima[block] = select_max(total, maxima[block])
    # The load may overrun into the next row; those lanes are added to -inf.
    rows = <const Doubles*> (lattice.emissions + get_emission_row(lattice, t) * lattice.n_states)
    for block in range(n_blocks):
        scores[block] = maxima[block] + rows[block]
    for block in range(n_blocks - 1, 4 // N_DOUBLES - 1, -1):
        argmax[block - 4 // N_DOUBLES] = argmax[block - 4 // N_DOUBLES] + argmax[block] * 16.0
    return pack_four_shorts(argmax)


cdef inline void advance_decoders(
    DecoderPair* pair, int n_steps, int n_decoders, int width, bint last_wins
) noexcept nogil:
    cdef Lattice lattice = pair.lattice
    cdef Doubles scores[2][16]
    cdef uint64_t* backpointers[2]
    cdef int64_t first_steps[2]
    cdef int index, block, t
    for index in range(n_decoders):
        first_steps[index] = pair.decoders[index].next_step
        backpointers[index] = (
            pair.decoders[index].backpointers + first_steps[index] - pair.decoders[index].first
        )
        for block in range(width // N_DOUBLES):
            scores[index][block] = (<Doubles*> pair.decoders[index].scores)[block]
    for t in range(n_steps):
        backpointers[0][t] = decode_step(&lattice, first_steps[0] + t, scores[0], width, last_wins)
        if n_decoders == 2:
            backpointers[1][t] = decode_step(
                &lattice, first_steps[1] + t, scores[1], width, last_wins
            )
    for index in range(n_decoders):
        pair.decoders[index].next_step += n_steps
        for block in range(width // N_DOUBLES):
            (<Doubles*> pair.decoders[index].scores)[block] = scores[index][block]


cdef inline void run_span(DecoderPair* pair, int n_steps, int n_decoders, int width) noexcept nogil:
    if pair.last_wins:
        advance_decoders(pair, n_steps, n_decoders, width, True)
    else:
        advance_decoders(pair, n_steps, n_decoders, width, False)


cdef generic_void run_span_generic(DecoderPair* pair, int n_steps, int n_decoders) noexcept nogil:
    advance_decoders(pair, n_steps, n_decoders, pair.lattice.width, pair.last_wins)


cdef avx2_void run_span_avx2(DecoderPair* pair, int n_steps, int n_decoders) noexcept nogil:
    if n_decoders == 2:
        run_span(pair, n_steps, 2, 4)
    elif pair.lattice.width == 4:
        run_span(pair, n_steps, 1, 4)
    elif pair.lattice.width == 8:
        run_span(pair, n_steps, 1, 8)
    elif pair.lattice.width == 12:
        run_span(pair, n_steps, 1, 12)
    else:
        run_span(pair, n_steps, 1, 16)


cdef void start_sequence(const Lattice* lattice, Decoder* decoder, int64_t sequence) noexcept nogil:
    cdef int64_t j, first = lattice.offsets[sequence]
    decoder.first = first
    decoder.next_step = first + 1
    decoder.last = lattice.offsets[sequence + 1]
    for j in range(lattice.width if decoder.last > first else 0):
        decoder.scores[j] = (
            lattice.starts[get_start_row(lattice, first) * lattice.width + j]
            + lattice.emissions[get_emission_row(lattice, first) * lattice.n_states + j]
        )


cdef int run_decoders(DecoderPair* pair, int n_decoders, WorkCounter* work_counter) except -1 nogil:
    # Advance the first `n_decoders` decoders until one reaches the end of its sequence.
    cdef int64_t n_steps
    while True:
        n_steps = min(SPAN, pair.decoders[0].last - pair.decoders[0].next_step)
        n_steps = min(
            n_steps, pair.decoders[n_decoders - 1].last - pair.decoders[n_decoders - 1].next_step
        )
        if n_steps <= 0:
            return 0
        if pair.use_avx2:
            run_span_avx2(pair, n_steps, n_decoders)
        else:
            run_span_generic(pair, n_steps, n_decoders)
        add_work(work_counter, n_steps * pair.lattice.width)


cdef double backtrack_path(
    const Lattice* lattice, const Decoder* decoder, int32_t* path
) noexcept nogil:
    cdef uint64_t j, state = 0
    cdef int64_t t, first = decoder.first
    cdef const uint64_t* backpointers = decoder.backpointers
    cdef double best_score = -INFINITY
    if first == decoder.last:
        return 0
    for j in range(<uint64_t> lattice.n_states):
        if decoder.scores[j] + lattice.end[j] > best_score:
            best_score = decoder.scores[j] + lattice.end[j]
            state = j
    if best_score == -INFINITY:
        return best_score
    if lattice.width == 4:
        # `state` stays shifted left by 4 bits in this loop, which saves one cycle per step.
        state <<= 4
        for t in range(decoder.last - 1, first, -1):
            path[t] = state >> 4
            state = backpointers[t - first] << 4 >> state & 48
        state >>= 4
    else:
        for t in range(decoder.last - 1, first, -1):
            path[t] = state
            state = backpointers[t - first] >> ((state << 4 | state & 12) & 63) & 15
    path[first] = state
    return best_score


def find_best_paths(
    weights,
    emissions,
    steps,
    bint last_wins,
    int64_t first,
    int64_t last,
    int32_t[::1] path,
    double[::1] scores,
    check_cancelled,
):
    """Fill `path` and `scores` for the sequences in ``range(first, last)``.

    `path` must be initialized to NONE. Unless the number of states is a multiple of 4, three more
    readable values must follow `emissions` in memory.
    """
    cdef DecoderPair pair
    memset(&pair, 0, sizeof(DecoderPair))
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef int32_t* states = NULL
    cdef int64_t n_slots, sequence = first
    cdef int index, n_decoders
    if path.shape[0]:
        states = &path[0]
    pair.lattice = create_lattice(weights, emissions, steps, False)
    pair.last_wins = last_wins
    pair.use_avx2 = should_use_avx2()
    try:
        with nogil:
            n_slots = get_max_length(&pair.lattice, first, last)
            for index in range(2):
                pair.decoders[index].backpointers = <uint64_t*> allocate_array(
                    &arena, n_slots, sizeof(uint64_t)
                )
            while sequence < last:
                n_decoders = 2 if pair.lattice.width == 4 and sequence + 1 < last else 1
                for index in range(n_decoders):
                    start_sequence(&pair.lattice, &pair.decoders[index], sequence + index)
                run_decoders(&pair, n_decoders, &work_counter)
                for index in range(n_decoders):
                    run_decoders(&pair, 1, &work_counter)
                    scores[sequence + index] = backtrack_path(
                        &pair.lattice, &pair.decoders[0], states
                    )
                    pair.decoders[0], pair.decoders[1] = pair.decoders[1], pair.decoders[0]
                sequence += n_decoders
    finally:
        free_arena(&arena)

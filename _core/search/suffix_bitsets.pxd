# Signatures: bitsets of the labelled suffixes of a state or transition, for 2 symbols and 2 labels.
#
# A labelled word's code is a 1, then its symbols, then its label, in binary; the bit with that
# index is set. So two signatures conflict if their union has both bits of a word, and a state's
# bits for one length are the concatenation of its two successors' bits for the previous length.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from common.bit_scan cimport count_trailing_zeros
from common.memory cimport NONE, Arena, allocate_array


cdef enum:
    # Signatures are compared one cache line at a time. A line has LINE_LIMBS 64-bit limbs and
    # covers words of up to LINE_LENGTH symbols.
    LINE_LIMBS = 8
    LINE_LENGTH = 7


cdef struct Signatures:
    # The size of one signature, in 64-bit limbs.
    int64_t size
    int32_t capacity
    # The signatures of the blue transitions, stored after those of `capacity` states.
    uint64_t* transition_bits
    # The signatures of the states. They are derived lazily from the transitions' after every
    # change, one word length at a time; `valid_length` is the maximum length computed, or NONE.
    uint64_t* state_bits
    int32_t valid_length
    const uint64_t** successors
    const int32_t* targets
    const int32_t* labels


cdef struct CandidateFilter:
    # A transition's signature, to compare with up to 32 states: bit i is state first_state + i.
    const uint64_t* pending
    int32_t length
    int32_t first_state
    uint32_t candidates
    # `filter_candidates` increments `n_passed`, and stops once it reaches `max_passed`.
    int32_t max_passed
    int32_t n_passed
    uint32_t conflict_mask
    int64_t work


cdef inline int32_t count_limbs(int32_t length) noexcept nogil:
    return 1 << (length - 4)


cdef inline int allocate_signatures(
    Signatures* signatures, Arena* arena, int32_t n_states, int32_t max_length
) except -1 nogil:
    # One cache line of padding maps the signatures to different cache sets.
    signatures.size = count_limbs(max(max_length, LINE_LENGTH)) + LINE_LIMBS
    cdef size_t block = <size_t> allocate_array(
        arena, 3 * n_states * signatures.size + LINE_LIMBS, sizeof(uint64_t)
    )
    signatures.state_bits = <uint64_t*> (block + (-block & 63))
    signatures.capacity = n_states
    signatures.transition_bits = signatures.state_bits + n_states * signatures.size
    signatures.successors = <const uint64_t**> allocate_array(
        arena, 2 * n_states, sizeof(uint64_t*)
    )
    signatures.valid_length = NONE
    return 0


cdef inline void join_fields(Signatures* signatures, int32_t n_states, int32_t size) noexcept nogil:
    # Words of up to 4 symbols share the first limb, and those of 5 fill the second.
    cdef uint64_t joined, field = (<uint64_t> 1 << size) - 1
    cdef uint64_t* state = signatures.state_bits
    cdef const uint64_t** successors = signatures.successors
    cdef int32_t _
    for _ in range(n_states):
        joined = (successors[0][0] >> size & field) | (successors[1][0] >> size & field) << size
        if size < 32:
            state[0] |= joined << (2 * size)
        else:
            state[1] = joined
        state += signatures.size
        successors += 2


cdef inline void join_limbs(Signatures* signatures, int32_t n_states, int32_t count) noexcept nogil:
    cdef uint64_t* joined = signatures.state_bits + 2 * count
    cdef const uint64_t** successors = signatures.successors
    cdef int64_t size = signatures.size
    cdef int32_t _, limb, step = min(count, LINE_LIMBS)
    for _ in range(n_states):
        limb = 0
        while limb < count:
            memcpy(joined + limb, successors[0] + count + limb, 8 * step)
            memcpy(joined + count + limb, successors[1] + count + limb, 8 * step)
            limb += step
        joined += size
        successors += 2


cdef inline void update_state_signatures(
    Signatures* signatures, int32_t n_states, int32_t length
) noexcept nogil:
    """Compute the state signatures up to the word length max(`length`, LINE_LENGTH)."""
    cdef int32_t transition, state
    if signatures.valid_length == NONE:
        for transition in range(2 * n_states):
            state = signatures.targets[transition]
            if state == NONE:
                state = signatures.capacity + transition
            signatures.successors[transition] = signatures.state_bits + state * signatures.size
        for state in range(n_states):
            signatures.state_bits[state * signatures.size] = (
                (2 << (signatures.labels[state] + 1)) & 12
            )
        # Constant sizes let the compiler turn each short copy into a single move.
        join_fields(signatures, n_states, 2)
        join_fields(signatures, n_states, 4)
        join_fields(signatures, n_states, 8)
        join_fields(signatures, n_states, 16)
        join_fields(signatures, n_states, 32)
        join_limbs(signatures, n_states, 1)
        join_limbs(signatures, n_states, 2)
        signatures.valid_length = LINE_LENGTH
    if signatures.valid_length == LINE_LENGTH < length:
        join_limbs(signatures, n_states, 4)
        signatures.valid_length += 1
    while signatures.valid_length < length:
        join_limbs(signatures, n_states, max(LINE_LIMBS, count_limbs(signatures.valid_length) // 2))
        signatures.valid_length += 1


cdef inline bint signatures_conflict(
    const uint64_t* left, const uint64_t* right, int32_t length
) noexcept nogil:
    cdef uint64_t union_bits, conflicts = 0
    cdef int32_t _, limb
    for _ in range(count_limbs(length) // LINE_LIMBS):
        for limb in range(LINE_LIMBS):
            union_bits = left[limb] | right[limb]
            conflicts |= union_bits & (union_bits >> 1)
        left += LINE_LIMBS
        right += LINE_LIMBS
    return (conflicts & 0x5555555555555555ULL) != 0


cdef inline void filter_candidates(
    Signatures* signatures, int32_t n_states, CandidateFilter* query
) noexcept nogil:
    cdef uint32_t has_conflict, conflict_mask = 0, remaining = query.candidates
    cdef int32_t bit, n_passed = query.n_passed, length = query.length
    cdef const uint64_t* states = signatures.state_bits + query.first_state * signatures.size
    cdef int64_t n_scans = 0
    if signatures.valid_length < length:
        update_state_signatures(signatures, n_states, length)
        n_scans += 2 * n_states
    while remaining and n_passed < query.max_passed:
        bit = count_trailing_zeros(remaining)
        remaining &= remaining - 1
        has_conflict = signatures_conflict(query.pending, states + bit * signatures.size, length)
        conflict_mask |= has_conflict << bit
        n_passed += 1 - has_conflict
        n_scans += 1
    query.conflict_mask, query.n_passed = conflict_mask, n_passed
    query.work = 1 + n_scans * (count_limbs(length) + 32) // 160


cdef inline int32_t count_shared_words(
    const uint64_t* left, const uint64_t* right, int32_t length
) noexcept nogil:
    # Signatures without a conflict share at most one bit of each pair.
    cdef uint64_t bits, total = 0
    cdef int32_t limb
    for limb in range(count_limbs(length)):
        bits = left[limb] & right[limb]
        bits = (bits | bits >> 1) & 0x5555555555555555ULL
        bits = (bits + (bits >> 2)) & 0x3333333333333333ULL
        bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0FULL
        bits += bits >> 8
        bits += bits >> 16
        total += (bits + (bits >> 32)) & 0xFF
    return total

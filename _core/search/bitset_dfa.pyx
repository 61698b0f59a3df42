"""A partial DFA for short binary words that detects conflicts with bitsets."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from automata._core.search.partial_model cimport CONFLICT, PartialModel
from common.simd cimport generic_void, should_use_avx2, avx2_void
from search.suffix_bitsets cimport (
    LINE_LENGTH, CandidateFilter, Signatures, allocate_signatures, count_shared_words,
    filter_candidates
)
from common.memory cimport NONE, Arena, Stack, free_arena, reserve_items
from common.work_counter cimport add_work
from common.trail cimport assign_cell, backtrack

MAX_WORD_LENGTH = 18


cdef struct Suffix:
    # The unread suffix of a labelled word: its bit index in a signature, and its length.
    int32_t code
    int32_t length
    # The blue transition at which it is pending, and the offset of the previous one there, or 0.
    int32_t transition
    int32_t previous


cdef enum:
    SUFFIX_INTS = 4


def compute_tree_depth(const int32_t[::1] parents):
    """Return the depth of a prefix tree."""
    cdef int32_t[::1] depths = np.zeros(parents.shape[0], np.int32)
    cdef int32_t node
    for node in range(1, parents.shape[0]):
        depths[node] = depths[parents[node]] + 1
    return int(np.max(depths))


@cython.final
cdef class BitsetDFA(PartialModel):
    """A partial DFA that stores the unread suffix of each word at a blue transition.

    In a sparse sample, a fold visits many nodes before it compares two labels. Bitset signatures
    compare all the suffixes of a transition with all those of a state at once. They miss only
    conflicts among the suffixes of one transition, which `assign_transition` detects.
    """

    cdef Signatures signatures
    cdef int32_t max_word_length
    cdef bint use_avx2
    # Suffixes in insertion order, after one unused entry. `n_pending` is logged in the trail.
    cdef Stack pending
    cdef int32_t n_pending
    # Per transition: the offset of its newest suffix, and its maximum suffix length.
    cdef int32_t* heads
    cdef int32_t* max_lengths

    def __init__(
        self,
        const int32_t[::1] parents,
        const int32_t[::1] incoming,
        const int32_t[::1] outputs,
        int32_t capacity,
        check_cancelled,
    ):
        """The prefix tree must have two actions, two labels and depth <= `MAX_WORD_LENGTH`."""
        cdef int32_t node, length, n_nodes = parents.shape[0]
        self.max_word_length = compute_tree_depth(parents)
        self.initialize_tables(2, 1, capacity, check_cancelled)
        self.prefers_high_weight = True
        self.use_avx2 = should_use_avx2()
        cdef int32_t[::1] word_codes = np.ones(n_nodes, np.int32)
        reserve_items(&self.pending, SUFFIX_INTS * (n_nodes + 1))
        self.pending.size = SUFFIX_INTS
        for node in range(n_nodes):
            if node:
                word_codes[node] = 2 * word_codes[parents[node]] + incoming[node]
            if outputs[node] != NONE:
                length = 0
                while word_codes[node] >> (length + 1):
                    length += 1
                self.propagate_word(0, 2 * word_codes[node] + outputs[node], length)
        self.n_pending = self.pending.size
        add_work(&self.work_counter, n_nodes)

    def __dealloc__(self):
        free(self.pending.items)
        free(self.heads)
        free(self.max_lengths)

    cdef int reserve_nodes(self, int32_t count) except -1 nogil:
        # The arena holds only the signatures. Those of states are rebuilt on demand.
        cdef Arena old_arena = self.arena
        cdef Signatures old = self.signatures
        self.arena = Arena(NULL)
        try:
            allocate_signatures(&self.signatures, &self.arena, count, self.max_word_length)
            if self.n_allocated:
                memcpy(
                    self.signatures.transition_bits, old.transition_bits,
                    16 * self.n_allocated * old.size
                )
        finally:
            free_arena(&old_arena)
        self.heads = <int32_t*> self.resize_array(self.heads, 2 * sizeof(int32_t), count)
        self.max_lengths = <int32_t*> self.resize_array(
            self.max_lengths, 2 * sizeof(int32_t), count
        )
        PartialModel.reserve_nodes(self, count)
        self.signatures.targets, self.signatures.labels = self.targets, self.outputs
        return 0

    cdef bint propagate_target(self, int32_t transition, int32_t target) except -1 nogil:
        cdef int32_t offset = self.heads[transition]
        cdef bint is_consistent = True
        self.signatures.valid_length = NONE
        assign_cell(&self.trail, &self.targets[transition], target)
        reserve_items(&self.pending, SUFFIX_INTS * (self.weights[transition] + 1))
        cdef Suffix* word
        while offset and is_consistent:
            word = <Suffix*> (self.pending.items + offset)
            is_consistent = self.propagate_word(target, word.code, word.length)
            offset = word.previous
        assign_cell(&self.trail, &self.n_pending, self.pending.size)
        add_work(&self.work_counter, 2 + self.weights[transition])
        return is_consistent

    cdef inline bint propagate_word(
        self, int32_t state, int32_t code, int32_t length
    ) except -1 nogil:
        """Run a suffix from `state` to its end or a blue transition; return False on conflict."""
        cdef const int32_t* targets = self.targets
        cdef int32_t transition = 0
        while length:
            transition = 2 * state + (code >> length & 1)
            length -= 1
            state = targets[transition]
            if state == NONE:
                break
        else:
            if self.outputs[state] == NONE:
                assign_cell(&self.trail, &self.outputs[state], code & 1)
            return self.outputs[state] == code & 1
        code = code & ((2 << length) - 1) | 2 << length
        cdef uint64_t* limb = (
            self.signatures.transition_bits + transition * self.signatures.size + (code >> 6)
        )
        cdef uint64_t limb_bits = limb[0]
        if limb_bits >> (code & 62) & 3:
            return limb_bits >> (code & 63) & 1
        limb[0] = limb_bits | <uint64_t> 1 << (code & 63)
        cdef Suffix* word = <Suffix*> (self.pending.items + self.pending.size)
        word[0] = Suffix(code, length, transition, self.heads[transition])
        self.heads[transition] = self.pending.size
        self.pending.size += SUFFIX_INTS
        self.weights[transition] += 1
        if length > self.max_lengths[transition]:
            assign_cell(&self.trail, &self.max_lengths[transition], length)
        return True

    cdef void undo_to(self, int64_t mark) noexcept nogil:
        if mark == self.trail.size:
            return
        self.signatures.valid_length = NONE
        backtrack(&self.trail, mark)
        cdef Suffix* word = <Suffix*> (self.pending.items + self.pending.size)
        cdef Suffix* retained_end = <Suffix*> (self.pending.items + self.n_pending)
        cdef uint64_t* transition_bits = self.signatures.transition_bits
        cdef int64_t size = self.signatures.size
        while word != retained_end:
            word -= 1
            transition_bits[word.transition * size + (word.code >> 6)] ^= (
                <uint64_t> 1 << (word.code & 63)
            )
            self.heads[word.transition] = word.previous
            self.weights[word.transition] -= 1
        self.pending.size = self.n_pending

    cdef int64_t test_merge(
        self, int32_t transition, int32_t target, int64_t max_steps
    ) except -2 nogil:
        cdef CandidateFilter query = self.create_filter(transition)
        query.candidates, query.first_state, query.max_passed = 1, target, 1
        self.apply_filter(&query)
        if query.conflict_mask:
            return CONFLICT
        if not max_steps:
            return 0
        cdef const uint64_t* state_signature = (
            self.signatures.state_bits + target * self.signatures.size
        )
        return count_shared_words(query.pending, state_signature, query.length)

    cdef int32_t count_targets(self, int32_t transition, int32_t max_count) except -1 nogil:
        cdef int32_t* row = self.get_conflict_row(transition)
        cdef CandidateFilter query = self.create_filter(transition)
        cdef int32_t word
        query.max_passed = max_count
        for word in range((self.n_nodes + 31) // 32):
            query.candidates, query.first_state = self.get_untested_mask(row, word), 32 * word
            if query.candidates and query.n_passed < max_count:
                self.apply_filter(&query)
                if query.conflict_mask:
                    assign_cell(&self.trail, &row[word], row[word] | query.conflict_mask)
        return query.n_passed

    cdef inline CandidateFilter create_filter(self, int32_t transition) noexcept nogil:
        cdef const uint64_t* pending = (
            self.signatures.transition_bits + transition * self.signatures.size
        )
        return CandidateFilter(
            pending, max(LINE_LENGTH, self.max_lengths[transition]), 0, 0, 0, 0, 0, 0
        )

    cdef inline int apply_filter(self, CandidateFilter* query) except -1 nogil:
        if self.use_avx2:
            filter_avx2(&self.signatures, self.n_nodes, query)
        else:
            filter_generic(&self.signatures, self.n_nodes, query)
        return add_work(&self.work_counter, query.work)


cdef avx2_void filter_avx2(
    Signatures* signatures, int32_t n_states, CandidateFilter* query
) noexcept nogil:
    filter_candidates(signatures, n_states, query)


cdef generic_void filter_generic(
    Signatures* signatures, int32_t n_states, CandidateFilter* query
) noexcept nogil:
    filter_candidates(signatures, n_states, query)

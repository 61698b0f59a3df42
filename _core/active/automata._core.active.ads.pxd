cimport cython
from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE, Stack

from automata._core.active.query_cache cimport QueryCache


cdef struct Group:
    # The tracked candidates whose outputs for a word match those of the most likely state. `gain`
    # is the expected number of candidates that the word eliminates, times the total weight. `bound`
    # is an upper bound on the gain of any extension of the word.
    int64_t gain
    int64_t bound
    # The node of the word below the most likely state, and `count` (state, node) pairs from
    # pool[start].
    int32_t node
    int32_t start
    int32_t count


cdef inline bint outputs_differ(int32_t left, int32_t right) noexcept nogil:
    return left != right and left != NONE and right != NONE


@cython.final
cdef class ADSPlanner:
    cdef QueryCache cache
    # The weight of each state; set to 0 when the state is eliminated.
    cdef int32_t* weights
    # (state, node) pairs of the candidates whose outputs for the current run are cached.
    cdef Stack tracked
    # Per state: the end node of its cached initial plan, and the candidate count at that time.
    cdef Stack initial_plans, initial_plan_sizes
    # Per output: the count and total weight of the tracked candidates that produce it; zero between
    # calls of `split_group`.
    cdef Stack output_counts, seen_outputs
    cdef Stack groups, pool, plan

    cdef int plan_initial_word(
        self, Stack* candidates, int32_t* weights, const int32_t* access, Stack* word
    ) except -1 nogil
    cdef int eliminate_candidates(
        self, int32_t node, Stack* candidates, int32_t* weights, const int32_t* access
    ) except -1 nogil
    cdef int track_candidates(
        self, Stack* candidates, int32_t* weights, const int32_t* access
    ) except -1 nogil
    cdef int32_t find_most_likely(self) noexcept nogil
    cdef void advance_candidates(self, int32_t node) noexcept nogil
    cdef bint make_plan(self, int32_t best, bint is_initial, Stack* word) except -1 nogil
    cdef int add_group(self, Group group) except -1 nogil
    cdef int32_t find_best_word(self, int32_t root) except -1 nogil
    cdef int split_group(self, Group* parent, int32_t node, Group* group) except -1 nogil

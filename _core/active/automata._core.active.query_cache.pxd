cimport cython
from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE, Stack
from common.work_counter cimport WorkCounter

from automata._core.active.sul cimport SUL


cdef struct Node:
    int32_t parent
    int32_t action
    # NONE if the output has not been observed.
    int32_t output
    int32_t first_child
    int32_t sibling
    # With many children: their offset in `rows`, indexed by action. Otherwise -1 - child count.
    int32_t row
    int32_t depth
    # The state that the word reaches in a native SUL.
    int32_t state


@cython.final
cdef class QueryCache:
    cdef readonly SUL sul
    cdef int32_t n_actions
    # Node 0 is the empty word, and parents precede children. Any query may reallocate the array.
    cdef Node* nodes
    cdef readonly int32_t size
    cdef int32_t capacity, max_nodes
    cdef Stack rows
    cdef WorkCounter work_counter
    cdef object check_cancelled
    # The node that the SUL has reached since its last reset, or NONE if the run cannot continue.
    cdef int32_t live_node
    # The last node of a run that has not been passed to `on_run`, or NONE.
    cdef int32_t unrecorded_node
    # The word of the current run, and its outputs.
    cdef Stack word, run_outputs
    cdef public object on_conflict, on_run
    cdef public QueryCache journal_cache
    cdef public bint requires_vote

    cdef inline int32_t get_child(self, int32_t node, int32_t action) noexcept nogil:
        cdef int32_t index = self.nodes[node].row
        if index >= 0:
            return self.rows.items[index + action]
        index = self.nodes[node].first_child
        while index != NONE and self.nodes[index].action != action:
            index = self.nodes[index].sibling
        return index

    cdef inline bint supports_adaptive_queries(self) noexcept nogil:
        # Whether querying one action at a time costs no more than querying the whole word.
        return self.sul.is_stepwise and not self.requires_vote

    cdef int32_t query_word(self, int32_t node, const int32_t* word, int32_t length) except -1 nogil
    cdef int32_t find_mismatch(
        self, int32_t node, const int32_t* word, const int32_t* expected, int32_t length
    ) except -2 nogil
    cdef int extract_word(self, int32_t root, int32_t node, Stack* word) except -1 nogil
    cdef int32_t add_child(self, int32_t node, int32_t action) except -1 nogil
    cdef int32_t simulate_table(
        self, int32_t node, const int32_t* word, int32_t length
    ) except -1 nogil
    cdef int32_t query_sul(self, int32_t node, const int32_t* word, int32_t length) except -1
    cdef bint load_from_journal(self) noexcept
    cdef bint has_conflict(self, QueryCache cache, int32_t node) noexcept
    cdef int32_t store_run(self, int32_t node) except -1
    cdef int set_run(self, list word, list outputs) except -1

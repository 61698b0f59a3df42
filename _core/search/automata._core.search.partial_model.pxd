from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from common.memory cimport Arena
from common.work_counter cimport WorkCounter
from common.trail cimport Trail


cdef enum:
    # The result of `test_merge` for a target that is inconsistent with the data.
    CONFLICT = -1
    # Special targets for which `assign_transition` creates a node.
    NEW_NODE = -2
    NEW_LEAF = -3
    # The step limit of a merge test that only needs to reject most inconsistent targets.
    MAX_PROBE_STEPS = 2000


cdef struct MergeCandidate:
    int32_t target
    int64_t evidence


cdef class PartialModel:
    cdef Arena arena
    cdef WorkCounter work_counter
    cdef object check_cancelled
    # Every change to the fields below, and to a subclass's, is logged here.
    cdef Trail trail

    # Transitions and outputs per node. A transition's index is node * width + column.
    cdef int32_t width
    cdef int32_t n_slots
    # The node limit, and the nodes for which memory is allocated. `add_node` may reallocate every
    # per-node array, so no pointer into one is valid after `add_node` or `assign_transition`.
    cdef readonly int32_t capacity
    cdef readonly int32_t n_allocated
    # Leaves, which only suffix trees have, count among the nodes.
    cdef int32_t n_nodes
    cdef int32_t n_leaves
    cdef bint has_leaves
    # Whether two nodes of a complete model may be merged whenever their table rows are compatible.
    cdef bint can_merge_nodes
    # Whether outputs belong to transitions, as in a Mealy machine.
    cdef bint has_transition_outputs
    # Whether an exact search should prefer a transition of high weight to one with fewer targets.
    cdef bint prefers_high_weight
    # A noise-tolerant model allows errors. `assign_transition` accepts any target, and `test_merge`
    # returns CONFLICT only if the conflict score exceeds `tolerance`. Its evidence may be less than
    # CONFLICT.
    cdef bint is_noise_tolerant
    cdef int64_t tolerance
    cdef int32_t* is_leaf
    cdef int32_t* targets
    cdef int32_t* outputs
    # Per transition: the amount of data that reaches it. A transition is blue if its weight is
    # positive and it has no target.
    cdef int32_t* weights
    # Bit t of a transition's row is set once target t has caused a conflict. Further assignments
    # never remove a conflict.
    cdef int32_t* conflicts
    cdef int32_t n_words
    # Rows are allocated on first use. Per transition: its row index, or 0, a read-only zero row.
    cdef int32_t* conflict_rows
    cdef int32_t n_conflict_rows
    cdef int64_t max_conflict_rows

    # Output buffers of `list_blue_transitions` and `list_candidates`.
    cdef int32_t* blue_transitions
    cdef MergeCandidate* merge_candidates

    # Only if width >= MIN_POOLED_WIDTH: a pool that includes every blue transition of weight above
    # `pool_floor`, as of the trail size `pool_mark`. `pool_version` is logged in the trail, so it
    # differs from `n_pool_updates` after an undo of the last update.
    cdef int32_t* pool
    cdef uint8_t* is_pooled
    cdef int32_t pool_size
    cdef int32_t pool_floor
    cdef int64_t pool_mark
    cdef int32_t pool_version
    cdef int32_t n_pool_updates

    cdef int initialize_tables(
        self, int32_t width, int32_t n_slots, int32_t capacity, check_cancelled
    ) except -1
    cdef int reserve_nodes(self, int32_t count) except -1 nogil
    cdef void* resize_array(
        self, void* items, int64_t node_bytes, int32_t count
    ) except NULL nogil
    cdef int resize_conflicts(self, int64_t n_rows, size_t new_words) except -1 nogil
    cdef int32_t add_node(self, bint is_leaf) except -1 nogil
    cdef int32_t list_blue_transitions(self, int32_t max_count) except -1 nogil
    cdef int32_t select_from_pool(self, int32_t max_count) except -1 nogil
    cdef int rebuild_pool(self, int32_t max_count) except -1 nogil
    cdef int32_t list_candidates(
        self, int32_t transition, int32_t max_count, int64_t max_steps
    ) except -1 nogil
    cdef int32_t count_targets(self, int32_t transition, int32_t max_count) except -1 nogil
    cdef bint assign_transition(self, int32_t transition, int32_t target) except -1 nogil

    cdef int32_t get_pending_output(self, int32_t transition) noexcept nogil
    cdef int64_t count_errors(self) except -1 nogil
    cdef bint allows_internal_target(self, int32_t transition) noexcept nogil
    cdef int64_t test_merge(
        self, int32_t transition, int32_t target, int64_t max_steps
    ) except -2 nogil
    cdef bint propagate_target(self, int32_t transition, int32_t target) except -1 nogil
    cdef void undo_to(self, int64_t mark) noexcept nogil

    cdef inline int32_t* get_conflict_row(self, int32_t transition) except NULL nogil:
        # The pointer is valid until the next call, or until a node is added.
        if not self.conflict_rows[transition]:
            self.n_conflict_rows += 1
            if self.n_conflict_rows == self.max_conflict_rows:
                self.resize_conflicts(2 * self.max_conflict_rows, self.n_words)
            self.conflict_rows[transition] = self.n_conflict_rows
        return self.conflicts + <int64_t> self.conflict_rows[transition] * self.n_words

    cdef inline uint32_t get_untested_mask(self, const int32_t* row, int32_t word) noexcept nogil:
        # Return the bit mask of the existing nodes with no recorded conflict, for one 32-bit word
        # of a transition's conflict row.
        cdef int32_t n_existing = self.n_nodes - 32 * word
        return ~row[word] & (~0U if n_existing >= 32 else (1U << n_existing) - 1)

"""The partial model with an undo trail that branch and bound and greedy search share."""

import numpy as np

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from common.bit_scan cimport count_trailing_zeros
from common.memory cimport NONE, fill_ints, raise_memory_error, free_arena
from common.work_counter cimport create_work_counter, add_work
from common.trail cimport assign_cell, backtrack


cdef enum:
    # The first allocation holds up to INITIAL_NODES nodes and about INITIAL_TRANSITIONS
    # transitions.
    INITIAL_NODES = 8
    INITIAL_TRANSITIONS = 4096
    # From this width and this number of transitions, `list_blue_transitions` maintains a pool
    # instead of scanning the table.
    MIN_POOLED_WIDTH = 256
    MIN_POOLED_TRANSITIONS = 2048
    POOL_SLACK = 256


cdef class PartialModel:
    """An automaton whose transitions are assigned one at a time and checked against the data.

    A subclass holds the data. Once no transition is blue, every completion of the tables is
    consistent with the data. After an exception, only `work_done` is valid.
    """

    def __dealloc__(self):
        free_arena(&self.arena)
        free(self.trail.changes)
        free(self.is_leaf)
        free(self.targets)
        free(self.outputs)
        free(self.weights)
        free(self.conflicts)
        free(self.conflict_rows)
        free(self.blue_transitions)
        free(self.merge_candidates)
        free(self.pool)
        free(self.is_pooled)

    @property
    def work_done(self):
        """The work units counted by this model and by the search that uses it."""
        return self.work_counter.work_done

    def get_tables(self):
        """Return the current targets and outputs, with NONE in the unconstrained entries."""
        shape = self.n_nodes, -1
        # With its shared support module, Cython 3.3 needs a declared view for these casts.
        cdef int32_t[::1] flat_targets = <int32_t[:self.n_nodes * self.width]> self.targets
        cdef int32_t[::1] flat_outputs = <int32_t[:self.n_nodes * self.n_slots]> self.outputs
        targets, outputs = np.array(flat_targets), np.array(flat_outputs)
        return targets.reshape(shape), outputs.reshape(shape)

    def get_blue_transitions(self, int32_t max_count):
        """Return up to `max_count` blue transitions as (index, weight), by descending weight."""
        count = self.list_blue_transitions(max_count)
        return (
            [(transition, self.weights[transition]) for transition in self.blue_transitions[:count]]
        )

    def get_first_blue_transition(self):
        """Return the blue transition with the lowest index as (index, weight), or None."""
        cdef int32_t transition
        for transition in range(self.n_nodes * self.width):
            if self.targets[transition] == NONE and self.weights[transition]:
                return transition, self.weights[transition]
        return None

    def find_consistent_targets(self, int32_t transition, int32_t max_count):
        """Return the first `max_count` consistent targets of `transition` as (node, evidence)."""
        cdef int32_t count
        with nogil:
            count = self.list_candidates(transition, max_count, INT32_MAX)
        return (
            [(candidate.target, candidate.evidence) for candidate in self.merge_candidates[:count]]
        )

    def set_target(self, int32_t transition, target):
        """Assign a consistent `target` to `transition`; None adds a node, within `capacity`."""
        cdef int32_t target_code = NEW_NODE if target is None else target
        with nogil:
            self.assign_transition(transition, target_code)

    cdef int initialize_tables(
        self, int32_t width, int32_t n_slots, int32_t capacity, check_cancelled
    ) except -1:
        self.check_cancelled = check_cancelled
        self.work_counter = create_work_counter(check_cancelled)
        self.width = width
        self.n_slots = n_slots
        self.capacity = capacity
        self.can_merge_nodes = True
        self.reserve_nodes(
            max(1, min(capacity, INITIAL_NODES, INITIAL_TRANSITIONS // max(1, width)))
        )
        self.add_node(False)
        return 0

    cdef int reserve_nodes(self, int32_t count) except -1 nogil:
        """Grow the per-node arrays to `count` nodes. An override resizes its own arrays first."""
        cdef int64_t row_bytes = self.width * sizeof(int32_t)
        cdef int64_t output_bytes = self.n_slots * sizeof(int32_t)
        self.is_leaf = <int32_t*> self.resize_array(self.is_leaf, sizeof(int32_t), count)
        self.targets = <int32_t*> self.resize_array(self.targets, row_bytes, count)
        self.outputs = <int32_t*> self.resize_array(self.outputs, output_bytes, count)
        self.weights = <int32_t*> self.resize_array(self.weights, row_bytes, count)
        self.blue_transitions = <int32_t*> self.resize_array(
            self.blue_transitions, row_bytes, count
        )
        self.merge_candidates = <MergeCandidate*> self.resize_array(
            self.merge_candidates, sizeof(MergeCandidate), count
        )
        if self.width >= MIN_POOLED_WIDTH:
            self.pool = <int32_t*> self.resize_array(self.pool, row_bytes, count)
            self.is_pooled = <uint8_t*> self.resize_array(self.is_pooled, self.width, count)
        self.conflict_rows = <int32_t*> self.resize_array(self.conflict_rows, row_bytes, count)
        self.resize_conflicts(max(64, self.max_conflict_rows), (count + 31) // 32)
        self.n_allocated = count
        return 0

    cdef void* resize_array(
        self, void* items, int64_t node_bytes, int32_t count
    ) except NULL nogil:
        """Return a zero-extended copy of a per-node array, rebase the trail, and free `items`."""
        cdef size_t offset, old_bytes = node_bytes * self.n_allocated
        cdef char* resized = <char*> calloc(count, max(1, node_bytes))
        cdef int64_t index
        if resized == NULL:
            raise_memory_error()
        if items == NULL:
            return resized
        memcpy(resized, items, old_bytes)
        for index in range(self.trail.size):
            offset = <size_t> self.trail.changes[index].cell - <size_t> items
            if offset < old_bytes:
                self.trail.changes[index].cell = <int32_t*> (resized + offset)
        free(items)
        return resized

    cdef int resize_conflicts(self, int64_t n_rows, size_t n_new_words) except -1 nogil:
        """Like `resize_array`, for the bit matrix, whose rows may also get longer."""
        cdef size_t offset, row, n_old_words = self.n_words, n_old_rows = self.max_conflict_rows
        cdef int64_t index
        cdef int32_t* resized = <int32_t*> calloc(n_rows * n_new_words, 4)
        if resized == NULL:
            raise_memory_error()
        for row in range(n_old_rows):
            memcpy(resized + row * n_new_words, self.conflicts + row * n_old_words, 4 * n_old_words)
        for index in range(self.trail.size):
            offset = (<size_t> self.trail.changes[index].cell - <size_t> self.conflicts) // 4
            if offset < n_old_rows * n_old_words:
                self.trail.changes[index].cell = (
                    resized + offset // n_old_words * n_new_words + offset % n_old_words
                )
        free(self.conflicts)
        self.conflicts = resized
        self.max_conflict_rows = n_rows
        self.n_words = n_new_words
        return 0

    cdef int32_t add_node(self, bint is_leaf) except -1 nogil:
        # Beyond n_nodes, weights and conflict bits are zero: every change to them has been undone.
        cdef int32_t node = self.n_nodes
        if node == self.n_allocated:
            self.reserve_nodes(max(node + 1, min(self.capacity, 2 * node)))
        assign_cell(&self.trail, &self.n_nodes, node + 1)
        assign_cell(&self.trail, &self.n_leaves, self.n_leaves + is_leaf)
        self.is_leaf[node] = is_leaf
        fill_ints(self.targets + node * self.width, self.width, NONE)
        fill_ints(self.outputs + node * self.n_slots, self.n_slots, NONE)
        return node

    cdef int32_t list_blue_transitions(self, int32_t max_count) except -1 nogil:
        """Write up to `max_count` blue transitions to `blue_transitions`; return their number.

        They are sorted by descending weight.
        """
        cdef int32_t count = 0, n_transitions = self.n_nodes * self.width
        if self.pool == NULL or n_transitions < MIN_POOLED_TRANSITIONS:
            return select_by_weight(self, NULL, n_transitions, max_count, self.blue_transitions)
        cdef bint is_stale = not self.pool_version or self.pool_version != self.n_pool_updates
        if not is_stale:
            count = self.select_from_pool(max_count)
            is_stale = (
                self.pool_floor
                and (count < max_count or self.pool_size > 4 * max_count + POOL_SLACK)
            )
        if is_stale:
            self.rebuild_pool(max_count + POOL_SLACK // 2)
            count = select_by_weight(
                self, self.pool, self.pool_size, max_count, self.blue_transitions
            )
        self.n_pool_updates = self.n_pool_updates % INT32_MAX + 1
        assign_cell(&self.trail, &self.pool_version, self.n_pool_updates)
        self.pool_mark = self.trail.size
        return count

    cdef int32_t select_from_pool(self, int32_t max_count) except -1 nogil:
        """Remove assigned transitions from the pool, add those with a new weight, and select."""
        cdef size_t transition, n_transitions = self.n_nodes * self.width
        cdef int32_t n_retained = 0
        cdef int64_t index
        for index in range(self.pool_mark, self.trail.size):
            transition = (<size_t> self.trail.changes[index].cell - <size_t> self.weights) // 4
            if (
                transition < n_transitions
                and not self.is_pooled[transition]
                and self.weights[transition] > self.pool_floor
            ):
                self.is_pooled[transition] = True
                self.pool[self.pool_size] = transition
                self.pool_size += 1
        for index in range(self.pool_size):
            transition = self.pool[index]
            self.is_pooled[transition] = self.targets[transition] == NONE
            self.pool[n_retained] = transition
            n_retained += self.is_pooled[transition]
        self.pool_size = n_retained
        add_work(&self.work_counter, (self.trail.size - self.pool_mark + n_retained) // 4)
        return select_by_weight(self, self.pool, self.pool_size, max_count, self.blue_transitions)

    cdef int rebuild_pool(self, int32_t max_count) except -1 nogil:
        cdef int32_t index
        for index in range(self.pool_size):
            self.is_pooled[self.pool[index]] = False
        self.pool_size = select_by_weight(
            self, NULL, self.n_nodes * self.width, max_count, self.pool
        )
        for index in range(self.pool_size):
            self.is_pooled[self.pool[index]] = True
        cdef bint is_full = self.pool_size == max_count
        self.pool_floor = self.weights[self.pool[max_count - 1]] if is_full else 0
        return 0

    cdef int32_t list_candidates(
        self, int32_t transition, int32_t max_count, int64_t max_steps
    ) except -1 nogil:
        """Write up to `max_count` targets that pass `test_merge` to `merge_candidates`.

        Return their number. Only existing nodes are tested.
        """
        cdef int32_t* row = self.get_conflict_row(transition)
        cdef int32_t word, target, count = 0
        cdef uint32_t remaining, conflict_mask
        cdef int64_t evidence
        for word in range((self.n_nodes + 31) // 32):
            conflict_mask = row[word]
            remaining = self.get_untested_mask(row, word)
            while remaining and count < max_count:
                target = 32 * word + count_trailing_zeros(remaining)
                remaining &= remaining - 1
                evidence = self.test_merge(transition, target, max_steps)
                if evidence == CONFLICT:
                    conflict_mask |= <uint32_t> 1 << (target & 31)
                else:
                    self.merge_candidates[count] = MergeCandidate(target, evidence)
                    count += 1
            if conflict_mask != <uint32_t> row[word]:
                assign_cell(&self.trail, &row[word], conflict_mask)
        add_work(&self.work_counter, 1 + self.n_nodes // 64)
        return count

    cdef int32_t count_targets(self, int32_t transition, int32_t max_count) except -1 nogil:
        """Count, up to `max_count`, the existing targets that pass a step-limited merge test."""
        return self.list_candidates(transition, max_count, MAX_PROBE_STEPS)

    cdef bint assign_transition(self, int32_t transition, int32_t target) except -1 nogil:
        """Assign `target` to `transition`; on a conflict, undo the assignment and return False."""
        cdef int64_t mark = self.trail.size
        cdef int32_t* word
        cdef int32_t node = target if target >= 0 else self.add_node(target == NEW_LEAF)
        if self.propagate_target(transition, node):
            return True
        self.undo_to(mark)
        if target >= 0:
            word = self.get_conflict_row(transition) + target // 32
            assign_cell(&self.trail, word, word[0] | <uint32_t> 1 << (target & 31))
        return False

    cdef int32_t get_pending_output(self, int32_t transition) noexcept nogil:
        """Return the observed output of a blue `transition`, if `has_transition_outputs`."""
        return NONE

    cdef int64_t count_errors(self) except -1 nogil:
        """Count the observations that differ from the outputs of the complete model."""
        return 0

    cdef bint allows_internal_target(self, int32_t transition) noexcept nogil:
        """Return whether the target of `transition` may be an internal node."""
        return True

    cdef int64_t test_merge(
        self, int32_t transition, int32_t target, int64_t max_steps
    ) except -2 nogil:
        """Test the merge of a blue `transition` into the node `target`, and undo it.

        Return the evidence score, or CONFLICT. The test may stop after `max_steps` steps, so
        CONFLICT is definite but a score does not prove the merge consistent.
        """
        return CONFLICT

    cdef bint propagate_target(self, int32_t transition, int32_t target) except -1 nogil:
        """Set `target` and propagate the pending data. On False, the caller must call `undo_to`."""
        return False

    cdef void undo_to(self, int64_t mark) noexcept nogil:
        """Restore the state in which the trail had the size `mark`."""
        backtrack(&self.trail, mark)


cdef inline int32_t select_by_weight(
    PartialModel partial_model, const int32_t* transitions, int32_t n_transitions,
    int32_t max_count, int32_t* selected
) except -1 nogil:
    """Write the blue transitions of highest weight to `selected`, and return their number.

    The candidates are `transitions`, or the first `n_transitions` indices if it is NULL.
    """
    cdef int32_t* weights = partial_model.weights
    cdef int32_t index, transition, position, count = 0, min_weight = 0
    cdef int64_t n_shifts = 0
    for index in range(n_transitions):
        transition = index if transitions == NULL else transitions[index]
        if partial_model.targets[transition] != NONE or weights[transition] <= min_weight:
            continue
        count += count < max_count
        position = count - 1
        while position > 0 and weights[selected[position - 1]] < weights[transition]:
            selected[position] = selected[position - 1]
            position -= 1
        selected[position] = transition
        n_shifts += count - position
        if count == max_count:
            min_weight = weights[selected[count - 1]]
    add_work(&partial_model.work_counter, 4 + (n_transitions + n_shifts) // 4)
    return count

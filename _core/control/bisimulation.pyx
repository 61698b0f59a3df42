"""Partition refinement for the approximate bisimulation of an MDP (Dean, Givan and Leach, 1997)."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport qsort

from common.memory cimport Arena, allocate_array, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work

import numpy as np


cdef struct Mark:
    double weight
    int32_t block
    int32_t state


cdef int compare_marks(const void* left, const void* right) noexcept nogil:
    cdef const Mark* left_mark = <const Mark*> left
    cdef const Mark* right_mark = <const Mark*> right
    if left_mark.block != right_mark.block:
        return left_mark.block - right_mark.block
    if left_mark.weight != right_mark.weight:
        return -1 if left_mark.weight < right_mark.weight else 1
    return left_mark.state - right_mark.state


@cython.final
cdef class Partition:
    # Block b is order[start[b]:end[b]], and order[position[state]] == state.
    cdef Arena arena
    cdef int32_t n_blocks, n_pending, n_marks
    cdef int32_t* order
    cdef int32_t* position
    cdef int32_t* start
    cdef int32_t* end
    cdef int32_t* pending
    cdef uint8_t* is_pending
    cdef int32_t[::1] block
    # The states with a positive weight; mark_index[state] is the index in `marks` plus 1, or 0.
    cdef Mark* marks
    cdef int32_t* mark_index
    cdef double tolerance
    cdef bint is_exact

    def __init__(self, int32_t n_states, double tolerance, double rounding):
        cdef int32_t state
        self.order = allocate_ints(&self.arena, n_states)
        self.position = allocate_ints(&self.arena, n_states)
        self.start = allocate_ints(&self.arena, n_states)
        self.end = allocate_ints(&self.arena, n_states)
        self.pending = allocate_ints(&self.arena, n_states)
        self.mark_index = allocate_ints(&self.arena, n_states)
        self.is_pending = <uint8_t*> allocate_array(&self.arena, n_states, 1)
        self.marks = <Mark*> allocate_array(&self.arena, n_states, sizeof(Mark))
        self.block = np.zeros(n_states, np.int32)
        self.tolerance = tolerance + rounding
        self.is_exact = tolerance == 0
        for state in range(n_states):
            self.order[state] = self.position[state] = state
        self.n_blocks = 1
        self.end[0] = n_states
        self.schedule_block(0)

    def __dealloc__(self):
        free_arena(&self.arena)

    cdef void schedule_block(self, int32_t block) noexcept nogil:
        if not self.is_pending[block]:
            self.is_pending[block] = True
            self.pending[self.n_pending] = block
            self.n_pending += 1

    cdef void add_weight(self, int32_t state, double weight) noexcept nogil:
        if not self.mark_index[state]:
            self.marks[self.n_marks] = Mark(0, self.block[state], state)
            self.n_marks += 1
            self.mark_index[state] = self.n_marks
        self.marks[self.mark_index[state] - 1].weight += weight

    cdef void split_marked_blocks(self) noexcept nogil:
        cdef int32_t last, first = 0
        qsort(self.marks, self.n_marks, sizeof(Mark), compare_marks)
        for last in range(self.n_marks):
            self.mark_index[self.marks[last].state] = 0
            if last + 1 == self.n_marks or self.marks[last + 1].block != self.marks[last].block:
                self.split_block(self.marks + first, last + 1 - first)
                first = last + 1
        self.n_marks = 0

    cdef void split_block(self, const Mark* marks, int32_t count) noexcept nogil:
        # The sub-block with the lowest weights, and every unmarked state, keeps the block's index.
        cdef int32_t i, sub_block, old_block = marks[0].block
        cdef int32_t first_new = self.n_blocks, largest = old_block
        cdef double min_weight = marks[0].weight if count == self.get_size(old_block) else 0
        sub_block = old_block
        for i in range(count):
            if marks[i].weight > min_weight + self.tolerance:
                min_weight, sub_block = marks[i].weight, self.n_blocks
                self.n_blocks += 1
                self.start[sub_block] = self.end[sub_block] = self.end[old_block]
            if sub_block != old_block:
                self.move_state(marks[i].state, old_block, sub_block)
        if first_new == self.n_blocks:
            return
        for sub_block in range(first_new, self.n_blocks):
            if self.get_size(sub_block) > self.get_size(largest):
                largest = sub_block
        # With tolerance 0, the probabilities into the largest sub-block follow from those into the
        # others, so it need not be a splitter. That does not hold for a positive tolerance.
        if self.is_pending[old_block] or not self.is_exact:
            self.schedule_block(largest)
        if old_block != largest:
            self.schedule_block(old_block)
        for sub_block in range(first_new, self.n_blocks):
            if sub_block != largest:
                self.schedule_block(sub_block)

    cdef void move_state(self, int32_t state, int32_t old_block, int32_t sub_block) noexcept nogil:
        self.end[old_block] -= 1
        self.start[sub_block] -= 1
        cdef int32_t last = self.end[old_block], swapped_state = self.order[last]
        self.order[self.position[state]] = swapped_state
        self.position[swapped_state] = self.position[state]
        self.order[last] = state
        self.position[state] = last
        self.block[state] = sub_block

    cdef int32_t get_size(self, int32_t block) noexcept nogil:
        return self.end[block] - self.start[block]


def refine_partition(
    const double[:, ::1] features,
    const int64_t[::1] offsets,
    const int32_t[::1] sources,
    const double[::1] probabilities,
    double tolerance,
    double rounding,
    check_cancelled,
):
    """Return the block index of each state.

    `features` is [feature][state], and non-negative. Row ``action * n_states + target`` of the CSR
    matrix lists the source states of the action's transitions into `target`.
    """
    cdef int32_t n_states = features.shape[1], state, block, first, last, i
    cdef int64_t index, row, action, feature
    cdef Partition partition = Partition(n_states, tolerance, rounding)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    with nogil:
        for feature in range(features.shape[0]):
            for state in range(n_states):
                if features[feature, state] > 0:
                    partition.add_weight(state, features[feature, state])
            partition.split_marked_blocks()
            add_work(&work_counter, 16 * <int64_t> n_states)
        while partition.n_pending:
            partition.n_pending -= 1
            block = partition.pending[partition.n_pending]
            partition.is_pending[block] = False
            # Splits permute this range of `order`, but do not change its set of states.
            first, last = partition.start[block], partition.end[block]
            for action in range((offsets.shape[0] - 1) // n_states):
                for i in range(first, last):
                    row = action * n_states + partition.order[i]
                    for index in range(offsets[row], offsets[row + 1]):
                        partition.add_weight(sources[index], probabilities[index])
                add_work(&work_counter, 16 * <int64_t> partition.n_marks + last - first)
                partition.split_marked_blocks()
    return np.asarray(partition.block)

"""The expansion step of a beam search over the decisions of red-blue state merging."""

import numpy as np

cimport cython
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t
from libc.stdlib cimport free

from automata._core.search.partial_model cimport NEW_NODE, MergeCandidate, PartialModel
from common.memory cimport Stack, push_item
from common.work_counter cimport add_work

cdef enum:
    # The columns of a row of `decisions`.
    PARENT = 0
    TRANSITION = 1
    TARGET = 2

NEW_STATE = NEW_NODE


@cython.final
cdef class BeamExpander:
    """Moves one partial model between the nodes of a tree of decisions, and lists their children.

    A decision is a row (parent, transition, target), in which a parent is an earlier row. Row 0 is
    the empty model. A move undoes and repeats only the decisions below the common ancestor.
    """

    cdef PartialModel model
    # The rows from the root to the current one, and the trail size after each.
    cdef Stack path
    cdef Stack marks
    cdef Stack pending
    cdef Stack children

    def __init__(self, PartialModel model not None):
        self.model = model
        push_item(&self.path, 0)
        push_item(&self.marks, model.trail.size)

    def __dealloc__(self):
        free(self.path.items)
        free(self.marks.items)
        free(self.pending.items)
        free(self.children.items)

    def expand(self, const int32_t[:, ::1] decisions, int32_t first_row):
        """Return the children of the rows from `first_row` on, with evidence in a fourth column.

        The children assign the blue transition of highest weight; a complete model has none.
        """
        cdef int32_t row, index, count, transition
        cdef MergeCandidate candidate
        self.children.size = 0
        with nogil:
            for row in range(first_row, decisions.shape[0]):
                self.move_to_row(decisions, row)
                if not self.model.list_blue_transitions(1):
                    continue
                transition = self.model.blue_transitions[0]
                count = self.model.list_candidates(transition, INT32_MAX, INT64_MAX)
                for index in range(count):
                    candidate = self.model.merge_candidates[index]
                    self.add_child(row, transition, candidate.target, candidate.evidence)
                if self.model.n_nodes < self.model.capacity:
                    self.add_child(row, transition, NEW_NODE, 0)
        if not self.children.size:
            return np.empty((0, 4), np.int32)
        cdef int32_t[::1] items = <int32_t[:self.children.size]> self.children.items
        return np.array(items).reshape(-1, 4)

    cdef int add_child(
        self, int32_t parent, int32_t transition, int32_t target, int64_t evidence
    ) except -1 nogil:
        push_item(&self.children, parent)
        push_item(&self.children, transition)
        push_item(&self.children, target)
        push_item(&self.children, min(evidence, INT32_MAX))
        return add_work(&self.model.work_counter, 2)

    cdef int move_to_row(self, const int32_t[:, ::1] decisions, int32_t row) except -1 nogil:
        # An ancestor has a lower index, so the greater of the two rows is not the common ancestor.
        self.pending.size = 0
        while row != self.path.items[self.path.size - 1]:
            if row > self.path.items[self.path.size - 1]:
                push_item(&self.pending, row)
                row = decisions[row, PARENT]
            else:
                self.path.size -= 1
        self.marks.size = self.path.size
        cdef int64_t mark = self.marks.items[self.marks.size - 1]
        add_work(&self.model.work_counter, 1 + (self.model.trail.size - mark) // 4)
        self.model.undo_to(mark)
        while self.pending.size:
            self.pending.size -= 1
            row = self.pending.items[self.pending.size]
            self.model.assign_transition(decisions[row, TRANSITION], decisions[row, TARGET])
            push_item(&self.path, row)
            push_item(&self.marks, self.model.trail.size)
        return 0

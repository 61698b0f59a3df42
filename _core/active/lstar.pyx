"""The L* algorithm (Angluin, 1987), with one new column for each counterexample suffix."""

cimport cython
from libc.stdint cimport int32_t
from libc.stdlib cimport free

from common.memory cimport NONE, Stack, push_item

from automata._core.active.learner cimport Learner


@cython.final
cdef class LStar(Learner):
    # Column c of the observation table is suffixes[offsets[c]:offsets[c + 1]].
    cdef Stack suffixes, offsets
    # A row is stored as one response id. Per transition: its row, and the row's column count.
    cdef Stack rows, column_counts
    # Per response: the state that has it as its row, or NONE.
    cdef Stack state_by_row
    # Per state: its row. Each of these rows has `n_filled` columns.
    cdef Stack state_rows
    cdef int32_t n_filled

    def __init__(self, cache, max_states, seed):
        super().__init__(cache, max_states, seed)
        push_item(&self.offsets, 0)
        push_item(&self.state_rows, 0)
        if self.is_labelled:
            push_item(&self.offsets, 0)

    def __dealloc__(self):
        free(self.suffixes.items)
        free(self.offsets.items)
        free(self.rows.items)
        free(self.column_counts.items)
        free(self.state_by_row.items)
        free(self.state_rows.items)

    cdef int32_t fill_row(self, int32_t row, int32_t node, int32_t first_column) except -1 nogil:
        cdef int32_t column
        cdef int32_t* offsets = self.offsets.items
        for column in range(first_column, self.offsets.size - 1):
            row = self.query_response(
                row, node, self.suffixes.items + offsets[column],
                offsets[column + 1] - offsets[column],
            )
        while self.state_by_row.size < self.responses.count:
            push_item(&self.state_by_row, NONE)
        return row

    cdef int close_hypothesis(self) except -1 nogil:
        cdef int32_t state, node, row, transition = 0, n_columns = self.offsets.size - 1
        for state in range(self.n_states):
            node = self.access.items[state]
            row = self.fill_row(self.state_rows.items[state], node, self.n_filled)
            self.state_rows.items[state] = row
            self.state_by_row.items[row] = state
        self.n_filled = n_columns
        while transition < self.targets.size:
            if transition == self.rows.size:
                push_item(&self.rows, 0)
                push_item(&self.column_counts, 0)
            node = self.query_with_suffix(
                transition, self.suffixes.items, self.offsets.items[min(1, n_columns)]
            )
            row = self.fill_row(
                self.rows.items[transition], node, self.column_counts.items[transition]
            )
            self.rows.items[transition], self.column_counts.items[transition] = row, n_columns
            if self.state_by_row.items[row] == NONE:
                self.state_by_row.items[row] = self.add_state(node)
                push_item(&self.state_rows, row)
            self.targets.items[transition] = self.state_by_row.items[row]
            transition += 1
        return 0

    cdef int split_state(
        self, int32_t transition, const int32_t* suffix, int32_t length
    ) except -1 nogil:
        cdef int32_t i
        for i in range(length):
            push_item(&self.suffixes, suffix[i])
        push_item(&self.offsets, self.suffixes.size)
        return 0

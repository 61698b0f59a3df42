"""Scanners that return, for each label, the highest surprise of a rule and that rule's key.

Labels are symbol codes below `end_label`, NONE for an unknown symbol, or `end_label`, which ends
an episode. A scanner keeps its state between calls, so an episode may arrive in parts.
"""

import numpy as np

from libc.math cimport log
from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef class Scanner:
    """The occurrences of each symbol in the open episode, and the loop over labels."""

    cdef int32_t end_label, n_tracked
    # Positions count from 1. A symbol is in the episode if its last position is above `start`.
    cdef int64_t position, start, rule
    cdef int64_t[::1] last_positions, counts
    cdef double surprise

    def __init__(self, int32_t end_label, int32_t n_tracked):
        self.end_label = end_label
        self.n_tracked = n_tracked
        self.last_positions = np.zeros(n_tracked, np.int64)
        self.counts = np.zeros(n_tracked, np.int64)

    cdef inline int64_t get_count(self, int32_t symbol) noexcept nogil:
        return self.counts[symbol] if self.last_positions[symbol] > self.start else 0

    cdef inline void update_maximum(self, double surprise, int64_t rule) noexcept nogil:
        if surprise > self.surprise:
            self.surprise = surprise
            self.rule = rule

    cdef void visit_symbol(self, int32_t symbol) noexcept nogil:
        pass

    cdef void visit_end(self) noexcept nogil:
        pass

    cdef inline void visit_label(self, int32_t label) noexcept nogil:
        self.surprise = 0
        self.rule = NONE
        self.position += 1
        if label == self.end_label:
            self.visit_end()
            self.start = self.position
        elif 0 <= label < self.n_tracked:
            self.visit_symbol(label)
            self.counts[label] = self.get_count(label) + 1
            self.last_positions[label] = self.position

    def scan_label(self, int32_t label):
        """Return the surprise at one label."""
        self.visit_label(label)
        return self.surprise

    def scan(self, const int32_t[::1] labels):
        """Return the surprise at each of `labels`, and the key of its rule or NONE."""
        surprises_array = np.empty(len(labels))
        rules_array = np.empty(len(labels), np.int64)
        cdef double[::1] surprises = surprises_array
        cdef int64_t[::1] rules = rules_array
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef int64_t index
        with nogil:
            for index in range(labels.shape[0]):
                self.visit_label(labels[index])
                surprises[index] = self.surprise
                rules[index] = self.rule
                add_work(&work_counter, 64)
        return surprises_array, rules_array


cdef class PairScanner(Scanner):
    """Rules on whether a symbol occurs since the last occurrence of another, or the start.

    The context is 3 * symbol at its first occurrence, plus 1 at a later one, plus 2 at the end.
    The key is the flat index into `table`, which is [context][other symbol][whether it occurs].
    """

    cdef const double[:, :, ::1] table
    cdef int64_t[:, :, ::1] totals
    cdef bint is_counting

    def __init__(self, int32_t end_label, table, totals=None):
        """With `totals`, which has the shape of `table`, count each outcome instead."""
        Scanner.__init__(self, end_label, table.shape[1])
        self.table = table
        self.is_counting = totals is not None
        if self.is_counting:
            self.totals = totals

    cdef inline void visit_context(self, int64_t context, int64_t since) noexcept nogil:
        cdef int64_t other, index, n_tracked = self.n_tracked
        cdef const int64_t* last_positions = &self.last_positions[0]
        cdef const double* row = &self.table[context, 0, 0]
        if self.is_counting:
            for other in range(n_tracked):
                self.totals[context, other, <int> (last_positions[other] > since)] += 1
            return
        for other in range(n_tracked):
            index = 2 * other + (last_positions[other] > since)
            self.update_maximum(row[index], 2 * context * n_tracked + index)

    cdef void visit_symbol(self, int32_t symbol) noexcept nogil:
        cdef int64_t since = max(self.last_positions[symbol], self.start)
        self.visit_context(3 * symbol + (since > self.start), since)

    cdef void visit_end(self) noexcept nogil:
        cdef int32_t symbol
        for symbol in range(self.n_tracked):
            if self.last_positions[symbol] > self.start:
                self.visit_context(3 * symbol + 2, self.last_positions[symbol])


cdef class CountScanner(Scanner):
    """Rules on the count of each symbol.

    Row ``offsets[symbol] + count`` of `table` has the surprise of reaching that count, and of
    ending with it. The last row of a symbol serves all higher counts, whose surprise grows by
    `growth` times the logarithm of their ratio. The key is the flat index into `table`.
    """

    cdef const int64_t[::1] offsets
    cdef const double[:, ::1] table
    cdef int32_t n_checked_at_end
    cdef double growth

    def __init__(self, offsets, table, int32_t n_checked_at_end, double growth):
        Scanner.__init__(self, len(offsets) - 1, len(offsets) - 1)
        self.offsets = offsets
        self.table = table
        self.n_checked_at_end = min(n_checked_at_end, self.n_tracked)
        self.growth = growth

    cdef void visit_symbol(self, int32_t symbol) noexcept nogil:
        cdef int64_t count = self.get_count(symbol) + 1
        cdef int64_t row = min(self.offsets[symbol] + count, self.offsets[symbol + 1] - 1)
        cdef int64_t row_count = row - self.offsets[symbol]
        cdef double surprise = self.table[row, 0]
        if count > row_count:
            surprise += self.growth * log(<double> count / row_count)
        self.update_maximum(surprise, 2 * row)

    cdef void visit_end(self) noexcept nogil:
        cdef int32_t symbol
        cdef int64_t row
        for symbol in range(self.n_checked_at_end):
            row = min(self.offsets[symbol] + self.get_count(symbol), self.offsets[symbol + 1] - 1)
            self.update_maximum(self.table[row, 1], 2 * row + 1)


cdef class InvariantScanner(Scanner):
    """Linear equations on the counts at the end of an episode. The key is an equation's index."""

    cdef const int64_t[:, ::1] symbols, coefficients
    cdef const int64_t[::1] constants
    cdef const double[::1] surprises

    def __init__(self, end_label, n_tracked, symbols, coefficients, constants, surprises):
        Scanner.__init__(self, end_label, n_tracked)
        self.symbols = symbols
        self.coefficients = coefficients
        self.constants = constants
        self.surprises = surprises

    cdef void visit_end(self) noexcept nogil:
        cdef int64_t equation, term, total
        for equation in range(self.constants.shape[0]):
            total = 0
            for term in range(self.symbols.shape[1]):
                total += (
                    self.coefficients[equation, term] * self.get_count(self.symbols[equation, term])
                )
            if total != self.constants[equation]:
                self.update_maximum(self.surprises[equation], equation)

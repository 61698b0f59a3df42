"""Partial Diversity models and looping suffix trees, by backward constraint propagation."""

cimport cython
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint16_t
from libc.stdlib cimport free

from automata._core.search.partial_model cimport CONFLICT, PartialModel
from search.cell_store cimport (
    CellStore, free_cells, get_cell, insert_cell, resize_cells, truncate_cells
)
from search.evidence cimport BIT, compute_log2
from common.memory cimport NONE, Stack, allocate_array, allocate_ints, push_item
from common.work_counter cimport add_work
from common.trail cimport assign_cell, backtrack


cdef enum:
    # By default the cells are a dense array up to a constant size, or this many per tree node.
    DENSE_CELLS = 1 << 24
    DENSE_CELLS_PER_NODE = 128


cdef struct HistoryNode:
    # A node of the prefix tree: its parent, and the table column that its step selects.
    int32_t parent
    int32_t column


# `propagate_backward` is compiled once for the dense array, and once for a store in either layout.
ctypedef fused Cells:
    uint16_t
    CellStore


@cython.final
cdef class HistoryModel(PartialModel):
    """An automaton that reads the history backwards, with the values that the data implies.

    The cell (node, position, slot) is the output of a backward run from that model node at that
    prefix tree node; a suffix tree has one slot per next action. Every observation fills a cell of
    the root and creates a constraint, which follows the transitions backwards in time and fills
    each cell on its path. It ends at a filled cell, with a match or a conflict, and it stays
    pending at a blue transition. So each cell is filled once, however many constraints share it.
    """

    cdef HistoryNode* history
    cdef int32_t n_positions
    # 0 for an empty cell, or else 1 + an observation.
    cdef CellStore cells
    # Scratch arrays of a merge test: the match count of each cell value, and the matched values.
    cdef int32_t* match_counts
    cdef int32_t* matched_values
    # The number of filled cells, logged in the trail; `undo_to` clears the cells inserted later.
    cdef int32_t n_filled
    # Pending constraints, as (position, slot, next on the same transition), after one unused entry.
    # `heads` has each transition's newest, or 0. The stack size `n_pending` is logged in the trail.
    cdef Stack pending
    cdef int32_t n_pending
    cdef int32_t* heads
    # A transition's weight and head are logged once per `propagate_target` call; `stamp` counts the
    # calls.
    cdef int64_t* log_stamps
    cdef int64_t stamp
    # In tree form, the parent of each internal node; otherwise NULL.
    cdef int32_t* tree_parents
    cdef bint is_tree_form

    def __init__(
        self,
        const int32_t[::1] parents,
        const int32_t[::1] incoming,
        const int32_t[::1] outputs,
        int32_t n_actions,
        int32_t n_observations,
        bint is_suffix_tree,
        bint tree_form,
        int32_t capacity,
        check_cancelled,
        max_sparse_array=None,
    ):
        """Take a prefix tree of traces.

        Beyond `max_sparse_array` cells, a sparsely filled array is replaced by a hash table.
        """
        cdef int32_t index, position, slot, column
        cdef int32_t width = n_actions * n_observations + 1 if is_suffix_tree else n_actions
        cdef int64_t n_steps = 0
        self.n_positions = parents.shape[0]
        self.is_tree_form = tree_form
        if max_sparse_array is None:
            max_sparse_array = max(DENSE_CELLS, DENSE_CELLS_PER_NODE * <int64_t> self.n_positions)
        self.cells.max_sparse_array = max_sparse_array
        self.cells.peak_size = self.n_positions
        self.cells.row_length = self.n_positions * (n_actions if is_suffix_tree else 1)
        self.initialize_tables(width, n_actions if is_suffix_tree else 1, capacity, check_cancelled)
        self.has_leaves = is_suffix_tree
        self.can_merge_nodes = not tree_form
        with nogil:
            self.history = <HistoryNode*> allocate_array(
                &self.arena, self.n_positions, sizeof(HistoryNode)
            )
            self.match_counts = allocate_ints(&self.arena, n_observations + 1)
            self.matched_values = allocate_ints(&self.arena, n_observations + 1)
            self.history[0] = HistoryNode(NONE, width - 1)
            for index in range(1, self.n_positions):
                column = incoming[index]
                if is_suffix_tree:
                    column = column * n_observations + outputs[index]
                self.history[index] = HistoryNode(parents[index], column)
            push_item(&self.pending, 0)
            self.stamp = 1
            for index in range(self.n_positions - 1, 0, -1):
                position = parents[index] if is_suffix_tree else index
                slot = incoming[index] if is_suffix_tree else 0
                insert_cell(&self.cells, position * self.n_slots + slot, 1 + outputs[index])
                self.propagate_backward(&self.cells, 0, position, slot, True, &n_steps)
            self.n_filled = self.cells.filled.size
            self.n_pending = self.pending.size
            add_work(&self.work_counter, n_steps // 2)

    def __dealloc__(self):
        free_cells(&self.cells)
        free(self.pending.items)
        free(self.heads)
        free(self.log_stamps)
        free(self.tree_parents)

    cdef int reserve_nodes(self, int32_t count) except -1 nogil:
        resize_cells(&self.cells, <int64_t> count * self.n_positions * self.n_slots)
        self.heads = <int32_t*> self.resize_array(self.heads, self.width * sizeof(int32_t), count)
        self.log_stamps = <int64_t*> self.resize_array(
            self.log_stamps, self.width * sizeof(int64_t), count
        )
        if self.is_tree_form:
            self.tree_parents = <int32_t*> self.resize_array(
                self.tree_parents, sizeof(int32_t), count
            )
        return PartialModel.reserve_nodes(self, count)

    cdef bint allows_internal_target(self, int32_t transition) noexcept nogil:
        return not self.has_leaves or transition % self.width != self.width - 1

    cdef inline bint is_allowed_target(self, int32_t transition, int32_t target) noexcept nogil:
        if self.is_leaf[target]:
            return True
        if not self.allows_internal_target(transition):
            return False
        # A node's index exceeds its parent's. `tree_parents` holds 1 + the parent, or 0 if unset.
        cdef int32_t node = transition // self.width
        if self.tree_parents == NULL or (target and not self.tree_parents[target]):
            return True
        while node > target:
            node = self.tree_parents[node] - 1
        return node == target

    cdef int64_t test_merge(
        self, int32_t transition, int32_t target, int64_t max_steps
    ) except -2 nogil:
        if not self.is_allowed_target(transition, target):
            return CONFLICT
        cdef int64_t evidence, mark = self.trail.size
        evidence = self.propagate_pending(transition, target, max_steps, False)
        self.undo_to(mark)
        return evidence

    cdef bint propagate_target(self, int32_t transition, int32_t target) except -1 nogil:
        if not self.is_allowed_target(transition, target):
            return False
        if self.tree_parents != NULL and target and not self.tree_parents[target]:
            assign_cell(&self.trail, &self.tree_parents[target], 1 + transition // self.width)
        self.stamp += 1
        cdef int64_t evidence = self.propagate_pending(transition, target, INT64_MAX, True)
        assign_cell(&self.trail, &self.n_filled, self.cells.filled.size)
        assign_cell(&self.trail, &self.n_pending, self.pending.size)
        return evidence != CONFLICT

    cdef void undo_to(self, int64_t mark) noexcept nogil:
        backtrack(&self.trail, mark)
        truncate_cells(&self.cells, self.n_filled)
        self.pending.size = self.n_pending

    cdef inline int64_t propagate_pending(
        self, int32_t transition, int32_t target, int64_t max_steps, bint commit
    ) except -2 nogil:
        cdef int32_t node = transition // self.width, constraint = self.heads[transition], position
        cdef int32_t slot
        cdef int32_t value = 0, n_values = 0
        cdef int64_t n_steps = 4
        assign_cell(&self.trail, &self.targets[transition], target)
        while constraint and n_steps <= max_steps and value != CONFLICT:
            position = self.pending.items[constraint]
            slot = self.pending.items[constraint + 1]
            constraint = self.pending.items[constraint + 2]
            if self.cells.values != NULL:
                value = self.propagate_backward(
                    self.cells.values, node, position, slot, commit, &n_steps
                )
            else:
                value = self.propagate_backward(&self.cells, node, position, slot, commit, &n_steps)
            if value > 0:
                self.matched_values[n_values] = value
                n_values += not self.match_counts[value]
                self.match_counts[value] += 1
        add_work(&self.work_counter, n_steps // 2)
        cdef int64_t evidence = self.collect_evidence(n_values)
        return CONFLICT if value == CONFLICT else evidence

    cdef inline int64_t collect_evidence(self, int32_t n_values) noexcept nogil:
        """Return the code length of the matched values, and reset `match_counts`.

        Matches of a single value score only one bit, regardless of their number: most of a system
        may have that value, for example if it starts from zeros, and then any target matches.
        """
        cdef int32_t index, count, total = 0
        cdef int64_t evidence = BIT * (n_values == 1)
        for index in range(n_values):
            total += self.match_counts[self.matched_values[index]]
        for index in range(n_values):
            count = self.match_counts[self.matched_values[index]]
            evidence += <int64_t> count * (compute_log2(total + 1) - compute_log2(count))
            self.match_counts[self.matched_values[index]] = 0
        return evidence

    cdef inline int32_t propagate_backward(
        self, Cells* cells, int32_t node, int32_t position, int32_t slot, bint commit,
        int64_t* n_steps
    ) except -2 nogil:
        """Propagate a cell's value backwards; return it on a match, or else 0 or CONFLICT."""
        cdef int32_t n_slots = self.n_slots, transition
        cdef int32_t cell = (node * self.n_positions + position) * n_slots + slot
        cdef int32_t stored_value, value = read_cell(cells, cell)
        while True:
            n_steps[0] += 1
            transition = node * self.width + self.history[position].column
            node = self.targets[transition]
            if commit:
                self.increment_weight(transition)
            if node == NONE:
                if commit:
                    push_item(&self.pending, position)
                    push_item(&self.pending, slot)
                    push_item(&self.pending, self.heads[transition])
                    self.heads[transition] = self.pending.size - 3
                return 0
            position = self.history[position].parent
            # A leaf has one value for all positions; a test's initial value is its output.
            if self.is_leaf[node] or (position == 0 and not self.has_leaves):
                stored_value = 1 + self.outputs[node * n_slots + slot]
                if not stored_value:
                    assign_cell(&self.trail, &self.outputs[node * n_slots + slot], value - 1)
                    return 0
                break
            cell = (node * self.n_positions + position) * n_slots + slot
            stored_value = read_cell(cells, cell)
            if stored_value:
                break
            if Cells is CellStore:
                insert_cell(cells, cell, value)
            else:
                push_item(&self.cells.filled, cell)
                cells[cell] = value
        return value if stored_value == value else CONFLICT

    cdef inline int increment_weight(self, int32_t transition) except -1 nogil:
        if self.log_stamps[transition] != self.stamp:
            self.log_stamps[transition] = self.stamp
            assign_cell(&self.trail, &self.weights[transition], self.weights[transition])
            assign_cell(&self.trail, &self.heads[transition], self.heads[transition])
        self.weights[transition] += 1
        return 0


cdef inline uint16_t read_cell(Cells* cells, int32_t cell) noexcept nogil:
    if Cells is CellStore:
        return get_cell(cells, cell)
    else:
        return cells[cell]

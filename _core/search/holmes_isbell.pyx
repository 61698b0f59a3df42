"""The looping suffix tree algorithm of Holmes and Isbell (2006), for a finite sample."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from common.memory cimport (
    NONE, Arena, Stack, allocate_ints, fill_ints, pop_item, push_item, free_arena, reserve_items
)
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum Phase:
    ROUTING
    SELECTING
    COMPARING
    FINISHED
    ABORTED


cdef enum:
    # The fields of an edge: its target if that is an internal node; the head of its list of steps;
    # whether those steps conflict; then the observation that they predict for each action.
    TARGET = 0
    FIRST_STEP = 1
    IS_SPLIT = 2
    PREDICTIONS = 3
    MAX_SAVED_STEPS = 1 << 26


cdef class HolmesIsbellLearner:
    """Extends a suffix tree wherever a suffix does not determine the next observation.

    The history of each step is read backwards from the root, and the step is stored at the first
    edge without a target. An edge whose steps agree is a leaf. Any other edge loops to an ancestor
    if, for every extension of the two suffixes, its steps agree with the ancestor's once those
    agree among themselves; otherwise it gets a new node. A finite sample can accept an incorrect
    loop, which is detected when steps conflict with no history left. The tree is then reset with
    `min_support` above that loop's step count, so the result is always consistent with the data.
    """

    cdef Arena arena
    cdef WorkCounter work_counter
    cdef object check_cancelled
    cdef const int32_t[::1] parents
    cdef const int32_t[::1] incoming
    cdef const int32_t[::1] outputs
    cdef int64_t n_actions, n_observations, width, edge_size
    cdef Phase phase
    cdef int32_t min_support
    # Per step: the prefix tree node up to which its history is read; the next step in its list; and
    # the minimum support of the loops on its path.
    cdef int32_t* position
    cdef int32_t* next_step
    cdef int32_t* min_loop_support
    cdef Stack edges
    # Per node: its parent, and the offset in `saved_steps` of the (position, step) pairs for which
    # it was created. While an edge is being resolved, one extra node holds that edge's steps.
    cdef Stack nodes, saved_steps
    cdef Stack split_edges
    cdef int64_t n_resolved
    cdef readonly int32_t n_nodes
    # ROUTING phase: the head of the unrouted steps, their entry node, and the head's current node.
    cdef int32_t unrouted_step, entry_node, current_node
    # COMPARING phase: the edge, the ancestor, and lists of (position, step, is_edge_side, next).
    cdef int32_t edge, ancestor
    cdef Stack links, groups
    cdef int32_t* heads
    cdef int32_t* side_masks
    cdef int32_t* used_columns
    cdef int32_t* expected

    def __init__(
        self,
        const int32_t[::1] parents,
        const int32_t[::1] incoming,
        const int32_t[::1] outputs,
        int64_t n_actions,
        int64_t n_observations,
        check_cancelled,
    ):
        self.parents = parents
        self.incoming = incoming
        self.outputs = outputs
        self.check_cancelled = check_cancelled
        self.n_actions = n_actions
        self.n_observations = n_observations
        self.width = n_actions * n_observations + 1
        self.edge_size = PREDICTIONS + n_actions
        self.work_counter = create_work_counter(check_cancelled)
        self.position = allocate_ints(&self.arena, parents.shape[0])
        self.next_step = allocate_ints(&self.arena, parents.shape[0])
        self.min_loop_support = allocate_ints(&self.arena, parents.shape[0])
        self.heads = allocate_ints(&self.arena, self.width)
        self.side_masks = allocate_ints(&self.arena, self.width)
        self.used_columns = allocate_ints(&self.arena, self.width)
        self.expected = allocate_ints(&self.arena, n_actions)
        with nogil:
            self.reset_tree()

    def __dealloc__(self):
        free_arena(&self.arena)
        free(self.edges.items)
        free(self.nodes.items)
        free(self.saved_steps.items)
        free(self.split_edges.items)
        free(self.links.items)
        free(self.groups.items)

    @property
    def work_done(self):
        return self.work_counter.work_done

    def run_slice(self, int64_t work, int32_t max_nodes):
        """Return whether a tree of at most `max_nodes` nodes was built, or None if unfinished."""
        cdef int64_t work_limit = self.work_counter.work_done + work
        with nogil:
            while self.phase < FINISHED and self.work_counter.work_done < work_limit:
                if self.n_nodes > max_nodes or self.saved_steps.size > MAX_SAVED_STEPS:
                    self.phase = ABORTED
                elif self.phase == ROUTING:
                    self.route_steps(work_limit)
                elif self.phase == SELECTING:
                    self.select_split_edge()
                else:
                    self.compare_extension()
        return None if self.phase < FINISHED else self.phase == FINISHED

    def get_tables(self):
        """Return each edge's target, and the predictions of edges without one; NONE is unknown."""
        table = np.array(<int32_t[:self.n_nodes, :self.width, :self.edge_size]> self.edges.items)
        return table[:, :, TARGET], table[:, :, PREDICTIONS:]

    cdef inline int64_t get_column(self, int32_t position) noexcept nogil:
        if position == 0:
            return self.width - 1
        return self.incoming[position] * self.n_observations + self.outputs[position]

    cdef int reset_tree(self) except -1 nogil:
        cdef int32_t step, n_steps = self.parents.shape[0] - 1
        self.edges.size = self.nodes.size = self.saved_steps.size = self.split_edges.size = 0
        self.n_resolved = self.n_nodes = 0
        for step in range(1, n_steps + 1):
            self.position[step] = self.parents[step]
            self.next_step[step] = step + 1 if step < n_steps else NONE
            self.min_loop_support[step] = n_steps + 1
        self.record_node(NONE, 1 if n_steps else NONE)
        return self.add_node()

    cdef int record_node(self, int32_t parent, int32_t head) except -1 nogil:
        push_item(&self.nodes, parent)
        push_item(&self.nodes, self.saved_steps.size)
        self.unrouted_step = head
        while head != NONE:
            push_item(&self.saved_steps, self.position[head])
            push_item(&self.saved_steps, head)
            head = self.next_step[head]
            add_work(&self.work_counter, 1)
        return 0

    cdef int add_node(self) except -1 nogil:
        cdef int64_t size = self.width * self.edge_size
        reserve_items(&self.edges, size)
        fill_ints(self.edges.items + self.edges.size, size, NONE)
        self.edges.size += size
        self.entry_node = self.current_node = self.n_nodes
        self.n_nodes += 1
        self.phase = ROUTING
        return add_work(&self.work_counter, size // 8)

    cdef int route_steps(self, int64_t work_limit) except -1 nogil:
        cdef int32_t* edge
        cdef int32_t* prediction
        cdef int32_t step, edge_index
        while self.unrouted_step != NONE and self.work_counter.work_done < work_limit:
            step = self.unrouted_step
            edge_index = self.current_node * self.width + self.get_column(self.position[step])
            edge = self.edges.items + edge_index * self.edge_size
            self.position[step] = self.parents[self.position[step]]
            add_work(&self.work_counter, 1)
            if edge[TARGET] != NONE:
                if edge[TARGET] <= self.current_node:
                    # A loop has no list of steps, so FIRST_STEP holds its support.
                    self.min_loop_support[step] = min(self.min_loop_support[step], edge[FIRST_STEP])
                self.current_node = edge[TARGET]
                continue
            self.unrouted_step = self.next_step[step]
            self.current_node = self.entry_node
            self.next_step[step], edge[FIRST_STEP] = edge[FIRST_STEP], step
            prediction = edge + PREDICTIONS + self.incoming[step]
            if prediction[0] == NONE:
                prediction[0] = self.outputs[step]
            elif prediction[0] != self.outputs[step] and edge[IS_SPLIT] == NONE:
                if edge_index % self.width == self.width - 1:
                    return self.raise_min_support(step)
                edge[IS_SPLIT] = True
                push_item(&self.split_edges, edge_index)
        if self.unrouted_step == NONE:
            self.phase = SELECTING
        return 0

    cdef int raise_min_support(self, int32_t step) except -1 nogil:
        # Steps with identical histories agree, so some step in this list passed a loop.
        cdef int32_t support = self.min_loop_support[step]
        while step != NONE:
            support = min(support, self.min_loop_support[step])
            step = self.next_step[step]
        self.min_support = max(support + 1, 2 * self.min_support)
        return self.reset_tree()

    cdef int select_split_edge(self) except -1 nogil:
        if self.n_resolved == self.split_edges.size:
            self.phase = FINISHED
            return 0
        self.edge = self.split_edges.items[self.n_resolved]
        self.n_resolved += 1
        cdef int32_t node = self.edge // self.width
        self.record_node(node, self.edges.items[self.edge * self.edge_size + FIRST_STEP])
        return self.start_comparison(node if self.get_support() >= self.min_support else NONE)

    cdef inline int32_t get_support(self) noexcept nogil:
        return (self.saved_steps.size - self.nodes.items[2 * self.n_nodes + 1]) // 2

    cdef int start_comparison(self, int32_t ancestor) except -1 nogil:
        """Start to compare the edge with `ancestor`; if that is NONE, give the edge a new node."""
        cdef int32_t* nodes = self.nodes.items
        if ancestor == NONE:
            self.edges.items[self.edge * self.edge_size + TARGET] = self.n_nodes
            return self.add_node()
        self.ancestor = ancestor
        self.phase = COMPARING
        self.links.size = self.groups.size = 0
        self.append_links(nodes[2 * self.n_nodes + 1], self.saved_steps.size, True)
        self.append_links(nodes[2 * ancestor + 1], nodes[2 * ancestor + 3], False)
        return push_item(&self.groups, self.links.size - 4)

    cdef int append_links(self, int64_t start, int64_t end, bint is_edge_side) except -1 nogil:
        cdef int64_t offset
        for offset in range(start, end, 2):
            push_item(&self.links, self.saved_steps.items[offset])
            push_item(&self.links, self.saved_steps.items[offset + 1])
            push_item(&self.links, is_edge_side)
            push_item(&self.links, max(NONE, self.links.size - 7))
        return add_work(&self.work_counter, (end - start) // 2)

    cdef int compare_extension(self) except -1 nogil:
        """Compare one extension that the ancestor's suffix and the edge's suffix both have."""
        cdef int32_t* link
        cdef int32_t offset, next_offset, index, head, n_used_columns = 0
        cdef int64_t column
        cdef bint is_consistent = True
        if self.groups.size == 0:
            return self.close_loop()
        head = pop_item(&self.groups)
        fill_ints(self.expected, self.n_actions, NONE)
        if self.check_predictions(head, False):
            return 0 if self.check_predictions(head, True) else self.reject_ancestor()
        offset = head
        while offset != NONE:
            link = self.links.items + offset
            next_offset, column = link[3], self.get_column(link[0])
            if not self.side_masks[column]:
                self.heads[column], self.used_columns[n_used_columns] = NONE, column
                n_used_columns += 1
            self.side_masks[column] |= 1 << link[2]
            link[0], link[3] = self.parents[link[0]], self.heads[column]
            self.heads[column], offset = offset, next_offset
            add_work(&self.work_counter, 1)
        for index in range(n_used_columns):
            column = self.used_columns[index]
            if self.side_masks[column] == 3:
                if column < self.width - 1:
                    push_item(&self.groups, self.heads[column])
                else:
                    fill_ints(self.expected, self.n_actions, NONE)
                    offset = self.heads[column]
                    is_consistent = (
                        self.check_predictions(offset, False)
                        and self.check_predictions(offset, True)
                    )
            self.side_masks[column] = 0
        return 0 if is_consistent else self.reject_ancestor()

    cdef inline int reject_ancestor(self) except -1 nogil:
        return self.start_comparison(self.nodes.items[2 * self.ancestor])

    cdef bint check_predictions(self, int32_t offset, bint is_edge_side) except -1 nogil:
        """Add one side's steps in a list to `expected`; return False at the first conflict."""
        cdef int32_t* link
        cdef int32_t* expected
        while offset != NONE:
            link = self.links.items + offset
            if link[2] == is_edge_side:
                expected = self.expected + self.incoming[link[1]]
                if expected[0] != NONE and expected[0] != self.outputs[link[1]]:
                    return False
                expected[0] = self.outputs[link[1]]
                add_work(&self.work_counter, 1)
            offset = link[3]
        return True

    cdef int close_loop(self) except -1 nogil:
        cdef int32_t* edge = self.edges.items + self.edge * self.edge_size
        cdef int32_t step = self.unrouted_step
        edge[TARGET], edge[FIRST_STEP] = self.ancestor, self.get_support()
        while step != NONE:
            self.min_loop_support[step] = min(self.min_loop_support[step], edge[FIRST_STEP])
            step = self.next_step[step]
        self.saved_steps.size = pop_item(&self.nodes)
        pop_item(&self.nodes)
        self.entry_node = self.current_node = self.ancestor
        self.phase = ROUTING
        return 0

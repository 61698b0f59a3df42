"""Lazy greedy best-first search on a ground STRIPS task, with the FF heuristic."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from common.memory cimport NONE, Stack, fill_ints, push_item
from common.row_set cimport RowSet, free_row_set, get_row, intern_row
from common.work_counter cimport WorkCounter, add_work, create_work_counter


cdef enum:
    # The rows of one action.
    REQUIRED = 0
    FORBIDDEN = 1
    ADDED = 2
    DELETED = 3
    # The extra turns of the preferred queue after each new minimum of the heuristic.
    PREFERRED_BOOST = 1000
    UNREACHED = -2
    # Heuristic values share rows of the novelty table modulo this number.
    NOVELTY_ROWS = 1024


cdef enum Status:
    SOLVED
    UNSOLVABLE
    STATE_LIMIT
    MEMORY_LIMIT


cdef inline bint has_fact(const int32_t* state, int32_t fact) noexcept nogil:
    return (<uint32_t> state[fact >> 5] >> (fact & 31)) & 1


cdef class Search:
    cdef const int32_t[::1] facts
    cdef const int64_t[::1] offsets
    # The actions that require each fact, in compressed rows.
    cdef int32_t[::1] consumers
    cdef int64_t[::1] consumer_offsets
    cdef int32_t[::1] state, supporters, fact_queue, unmet_counts, in_relaxed_plan
    cdef int32_t[::1] fact_costs, action_costs
    # Two bucket queues, of all and of preferred successors: a FIFO list per priority.
    cdef int32_t[:, ::1] heads, tails
    # The facts that have held in some state, per heuristic value.
    cdef int32_t[:, ::1] seen_facts
    cdef int32_t min_bucket[2]
    cdef int64_t queue_sizes[2]
    cdef int32_t n_actions, n_facts
    cdef RowSet states
    # `entries` has (parent state, action, next entry); `origins` has the entry of each state.
    cdef Stack entries, origins
    cdef WorkCounter work_counter

    def __init__(self, facts, offsets, int32_t n_facts):
        self.facts, self.offsets, self.n_facts = facts, offsets, n_facts
        self.n_actions = (len(offsets) - 2) // 4
        rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        is_required = (rows % 4 == REQUIRED) & (rows < 4 * self.n_actions)
        order = np.argsort(facts[is_required], kind="stable")
        self.consumers = (rows[is_required][order] // 4).astype(np.int32)
        self.consumer_offsets = np.searchsorted(
            facts[is_required][order], np.arange(n_facts + 1)
        ).astype(np.int64)
        self.states.width = n_facts // 32 + 1
        self.state = np.zeros(self.states.width, np.int32)
        self.supporters, self.fact_queue, self.fact_costs = np.zeros((3, n_facts + 1), np.int32)
        self.unmet_counts, self.in_relaxed_plan, self.action_costs = np.zeros(
            (3, self.n_actions + 1), np.int32
        )
        self.heads, self.tails = np.full((2, 2, 2 * self.n_actions + 2), NONE, np.int32)
        self.seen_facts = np.zeros((NOVELTY_ROWS, self.states.width), np.int32)

    def __dealloc__(self):
        free_row_set(&self.states)
        free(self.entries.items)
        free(self.origins.items)

    cdef bint test_row(self, int64_t row, bint expected) noexcept nogil:
        # Return whether each fact of `row` has the truth value `expected` in the current state.
        cdef int64_t i
        for i in range(self.offsets[row], self.offsets[row + 1]):
            if has_fact(&self.state[0], self.facts[i]) != expected:
                return False
        return True

    cdef void apply_action(self, int64_t action) noexcept nogil:
        cdef int64_t i
        cdef uint32_t* words = <uint32_t*> &self.state[0]
        for i in range(self.offsets[4 * action + DELETED], self.offsets[4 * action + DELETED + 1]):
            words[self.facts[i] >> 5] &= ~(1U << (self.facts[i] & 31))
        for i in range(self.offsets[4 * action + ADDED], self.offsets[4 * action + ADDED + 1]):
            words[self.facts[i] >> 5] |= 1U << (self.facts[i] & 31)

    cdef int32_t relax_action(self, int64_t action, int32_t queue_size) noexcept nogil:
        # Enqueue the new facts that `action` adds; retain the supporter of least additive cost.
        cdef int64_t i
        cdef int32_t fact, cost = self.action_costs[action] + 1
        for i in range(self.offsets[4 * action + ADDED], self.offsets[4 * action + ADDED + 1]):
            fact = self.facts[i]
            if self.supporters[fact] == UNREACHED:
                self.fact_queue[queue_size] = fact
                queue_size += 1
            elif cost >= self.fact_costs[fact]:
                continue
            self.supporters[fact] = action
            self.fact_costs[fact] = cost
        return queue_size

    cdef int32_t compute_heuristic(self) noexcept nogil:
        # Mark a plan that ignores deletes and negative preconditions. Return its length, or NONE.
        cdef int32_t fact, action, size = 0, index = 0, length = 0
        cdef int64_t i, row = 4 * <int64_t> self.n_actions
        for fact in range(self.n_facts):
            self.supporters[fact] = UNREACHED
            if has_fact(&self.state[0], fact):
                self.supporters[fact] = NONE
                self.fact_costs[fact] = 0
                self.fact_queue[size] = fact
                size += 1
        for action in range(self.n_actions):
            self.action_costs[action] = 0
            self.unmet_counts[action] = self.offsets[4 * action + 1] - self.offsets[4 * action]
            if self.unmet_counts[action] == 0:
                size = self.relax_action(action, size)
        while index < size:
            fact = self.fact_queue[index]
            index += 1
            for i in range(self.consumer_offsets[fact], self.consumer_offsets[fact + 1]):
                action = self.consumers[i]
                # Additive costs can grow exponentially, so they saturate.
                self.action_costs[action] = min(
                    self.action_costs[action] + self.fact_costs[fact], 1 << 29
                )
                self.unmet_counts[action] -= 1
                if self.unmet_counts[action] == 0:
                    size = self.relax_action(action, size)
        # `unmet_counts` is reused as the list of the relaxed plan's actions.
        fill_ints(&self.in_relaxed_plan[0], self.n_actions, False)
        index = 0
        while True:
            for i in range(self.offsets[row], self.offsets[row + 1]):
                action = self.supporters[self.facts[i]]
                if action == UNREACHED:
                    return NONE
                if action != NONE and not self.in_relaxed_plan[action]:
                    self.in_relaxed_plan[action] = True
                    self.unmet_counts[length] = action
                    length += 1
            if index == length:
                return length
            row = 4 * self.unmet_counts[index]
            index += 1

    cdef int32_t select_bucket(self, int32_t estimate) noexcept nogil:
        # A state with a fact that is new at its heuristic value precedes all others, so the
        # search leaves a local minimum without exhausting it.
        cdef int32_t* seen = &self.seen_facts[estimate % NOVELTY_ROWS, 0]
        cdef int32_t i, new_facts = 0
        for i in range(self.states.width):
            new_facts |= self.state[i] & ~seen[i]
            seen[i] |= self.state[i]
        return estimate if new_facts else estimate + self.n_actions + 1

    cdef int push_entry(
        self, int queue, int32_t bucket, int32_t parent, int32_t action
    ) except -1 nogil:
        cdef int32_t entry = self.entries.size
        push_item(&self.entries, parent)
        push_item(&self.entries, action)
        push_item(&self.entries, NONE)
        if self.heads[queue, bucket] == NONE:
            self.heads[queue, bucket] = entry
        else:
            self.entries.items[self.tails[queue, bucket] + 2] = entry
        self.tails[queue, bucket] = entry
        self.min_bucket[queue] = min(self.min_bucket[queue], bucket)
        self.queue_sizes[queue] += 1
        return 0

    cdef int32_t pop_entry(self, int queue) noexcept nogil:
        while self.heads[queue, self.min_bucket[queue]] == NONE:
            self.min_bucket[queue] += 1
        cdef int32_t entry = self.heads[queue, self.min_bucket[queue]]
        self.heads[queue, self.min_bucket[queue]] = self.entries.items[entry + 2]
        self.queue_sizes[queue] -= 1
        return entry

    cdef int run(self, bint shortest, int64_t max_states, int64_t max_bytes) except -1 nogil:
        # Return a Status. If it is SOLVED, the last stored state satisfies the goal.
        cdef int32_t action, index, estimate, bucket
        cdef int32_t entry = NONE, min_estimate = self.n_actions + 1
        cdef int64_t preferred_turns = 0
        cdef int queue
        while True:
            add_work(&self.work_counter, self.states.width + 16)
            index = intern_row(&self.states, &self.state[0])
            if index == self.origins.size:
                push_item(&self.origins, entry)
                if self.test_row(4 * self.n_actions, True):
                    return SOLVED
                if index >= max_states:
                    return STATE_LIMIT
                # A Stack's capacity is at most twice its size, in items of 4 bytes.
                if 8 * (self.entries.size + self.states.rows.size) > max_bytes:
                    return MEMORY_LIMIT
                add_work(&self.work_counter, self.facts.shape[0])
                estimate = 0 if shortest else self.compute_heuristic()
                if estimate != NONE:
                    if estimate < min_estimate:
                        min_estimate = estimate
                        preferred_turns += PREFERRED_BOOST
                    bucket = 0 if shortest else self.select_bucket(estimate)
                    for action in range(self.n_actions):
                        if self.test_row(4 * action + REQUIRED, True) and self.test_row(
                            4 * action + FORBIDDEN, False
                        ):
                            self.push_entry(0, bucket, index, action)
                            if self.in_relaxed_plan[action]:
                                self.push_entry(1, bucket, index, action)
            if self.queue_sizes[0] == 0:
                return UNSOLVABLE
            queue = self.queue_sizes[1] > 0 and preferred_turns > 0
            preferred_turns += -1 if queue else 1
            entry = self.pop_entry(queue)
            memcpy(
                &self.state[0],
                get_row(&self.states, self.entries.items[entry]),
                self.states.width * sizeof(int32_t),
            )
            self.apply_action(self.entries.items[entry + 1])


def search_plan(
    facts,
    offsets,
    int32_t n_facts,
    int32_t n_initial_facts,
    bint shortest,
    int64_t max_states,
    int64_t max_bytes,
    check_cancelled,
):
    """Return a status, and the indices of the plan's actions.

    `facts` and `offsets` are compressed rows: the required, forbidden, added and deleted facts of
    each action, then the goal. The first `n_initial_facts` facts hold initially.
    """
    cdef Search search = Search(facts, offsets, n_facts)
    cdef int32_t fact, entry
    cdef int status
    search.work_counter = create_work_counter(check_cancelled)
    with nogil:
        for fact in range(n_initial_facts):
            search.state[fact >> 5] |= <int32_t> (1U << (fact & 31))
        status = search.run(shortest, max_states, max_bytes)
    path = []
    entry = search.origins.items[search.origins.size - 1] if status == SOLVED else NONE
    while entry != NONE:
        path.append(search.entries.items[entry + 1])
        entry = search.origins.items[search.entries.items[entry]]
    return ("solved", "unsolvable", "max_states", "MAX_SOLVER_BYTES")[status], path[::-1]

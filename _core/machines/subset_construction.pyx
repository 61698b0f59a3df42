"""The subset construction (Rabin and Scott, 1959), and simulation of an NFA.

`edges` has one row (source, symbol, target) per transition, where the symbol NONE is epsilon.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from common.memory cimport (
    NONE, Arena, Stack, allocate_array, allocate_ints, fill_ints, free_arena, push_item,
    reserve_items,
)
from common.rng cimport splitmix64
from common.work_counter cimport WorkCounter, add_work, create_work_counter


cpdef enum:
    # A subset accepts if it has an ACCEPTING state and no REJECTING state.
    ACCEPTING = 1
    REJECTING = 2
    # A subset of only AUXILIARY states is replaced by the empty subset.
    AUXILIARY = 4


cdef struct Graph:
    # State s has the epsilon edges offsets[2s]:offsets[2s + 1], then others up to offsets[2s + 2].
    int32_t* offsets
    int32_t* symbols
    int32_t* targets
    const uint8_t* flags
    # The closure under construction: its states s have stamps[s] == stamp.
    int64_t* stamps
    int64_t stamp
    int32_t* closure
    int32_t closure_size
    WorkCounter work_counter


cdef struct Subsets:
    # Subset i is members[offsets[i]:offsets[i + 1]], in no particular order.
    Stack members
    Stack offsets
    Stack hashes
    # Open addressing: subset indices or NONE. The size is a power of two.
    Stack slots


cdef int init_graph(
    Graph* graph, Arena* arena, const int32_t[:, ::1] edges, const uint8_t[::1] flags
) except -1 nogil:
    cdef int64_t i, slot, n_states = flags.shape[0]
    graph.offsets = allocate_ints(arena, 2 * n_states + 1)
    graph.symbols = allocate_ints(arena, edges.shape[0])
    graph.targets = allocate_ints(arena, edges.shape[0])
    graph.flags = &flags[0]
    graph.stamps = <int64_t*> allocate_array(arena, n_states, sizeof(int64_t))
    graph.closure = allocate_ints(arena, n_states)
    graph.stamp = 0
    for i in range(edges.shape[0]):
        graph.offsets[2 * edges[i, 0] + (edges[i, 1] != NONE)] += 1
    for slot in range(2 * n_states):
        graph.offsets[slot + 1] += graph.offsets[slot]
    for i in range(edges.shape[0]):
        slot = 2 * edges[i, 0] + (edges[i, 1] != NONE)
        graph.offsets[slot] -= 1
        graph.symbols[graph.offsets[slot]] = edges[i, 1]
        graph.targets[graph.offsets[slot]] = edges[i, 2]
        add_work(&graph.work_counter, 2)
    return 0


cdef inline void clear_closure(Graph* graph) noexcept nogil:
    graph.stamp += 1
    graph.closure_size = 0


cdef inline void add_state(Graph* graph, int32_t state) noexcept nogil:
    if graph.stamps[state] != graph.stamp:
        graph.stamps[state] = graph.stamp
        graph.closure[graph.closure_size] = state
        graph.closure_size += 1


cdef int complete_closure(Graph* graph) except -1 nogil:
    # Follow epsilon edges, then retain only the states that read a symbol or decide acceptance.
    cdef int32_t edge, state, n_expanded = 0, n_retained = 0
    cdef int64_t work = 1
    cdef bint has_main_state = False
    while n_expanded < graph.closure_size:
        state = graph.closure[n_expanded]
        n_expanded += 1
        for edge in range(graph.offsets[2 * state], graph.offsets[2 * state + 1]):
            add_state(graph, graph.targets[edge])
        work += 1 + graph.offsets[2 * state + 2] - graph.offsets[2 * state]
        if (
            graph.offsets[2 * state + 1] < graph.offsets[2 * state + 2]
            or graph.flags[state] & (ACCEPTING | REJECTING)
        ):
            graph.closure[n_retained] = state
            n_retained += 1
            has_main_state |= not graph.flags[state] & AUXILIARY
    graph.closure_size = n_retained if has_main_state else 0
    return add_work(&graph.work_counter, work)


cdef bint is_accepting(const Graph* graph, const int32_t* states, int32_t count) noexcept nogil:
    cdef int32_t i, flags = 0
    for i in range(count):
        flags |= graph.flags[states[i]]
    return flags & (ACCEPTING | REJECTING) == ACCEPTING


cdef int grow_slots(Subsets* subsets) except -1 nogil:
    cdef int64_t subset, slot, size = max(64, 4 * subsets.slots.size)
    subsets.slots.size = 0
    reserve_items(&subsets.slots, size)
    subsets.slots.size = size
    fill_ints(subsets.slots.items, size, NONE)
    for subset in range(subsets.hashes.size):
        slot = <uint32_t> subsets.hashes.items[subset] & (size - 1)
        while subsets.slots.items[slot] != NONE:
            slot = (slot + 1) & (size - 1)
        subsets.slots.items[slot] = subset
    return 0


cdef inline bint equals_closure(
    const Subsets* subsets, int32_t subset, const Graph* graph
) noexcept nogil:
    cdef int32_t i, start = subsets.offsets.items[subset], end = subsets.offsets.items[subset + 1]
    if end - start != graph.closure_size:
        return False
    for i in range(start, end):
        if graph.stamps[subsets.members.items[i]] != graph.stamp:
            return False
    return True


cdef int32_t intern_closure(Subsets* subsets, const Graph* graph) except -1 nogil:
    # The hash is a sum and equality is tested on the stamps, so that no subset is sorted.
    cdef uint64_t total = 0
    cdef int32_t i, subset
    for i in range(graph.closure_size):
        total += splitmix64(graph.closure[i] + 1)
    cdef int32_t hash_value = <int32_t> (total >> 32)
    if 2 * subsets.hashes.size >= subsets.slots.size:
        grow_slots(subsets)
    cdef int64_t mask = subsets.slots.size - 1, slot = <uint32_t> hash_value & mask
    while subsets.slots.items[slot] != NONE:
        subset = subsets.slots.items[slot]
        if subsets.hashes.items[subset] == hash_value and equals_closure(subsets, subset, graph):
            return subset
        slot = (slot + 1) & mask
    subsets.slots.items[slot] = subsets.hashes.size
    push_item(&subsets.hashes, hash_value)
    reserve_items(&subsets.members, graph.closure_size + 1)
    memcpy(
        subsets.members.items + subsets.members.size,
        graph.closure,
        graph.closure_size * sizeof(int32_t),
    )
    subsets.members.size += graph.closure_size
    push_item(&subsets.offsets, subsets.members.size)
    return subsets.slots.items[slot]


def determinize_nfa(
    const int32_t[:, ::1] edges,
    const int32_t[::1] starts,
    const uint8_t[::1] flags,
    int32_t n_symbols,
    int64_t max_states,
    int64_t max_members,
):
    """Return the targets and the acceptance of the reachable subsets, in breadth-first order.

    Return None above `max_states` subsets, or `max_members` states in all subsets together.
    """
    cdef Arena arena = Arena(NULL)
    cdef Graph graph
    cdef Subsets subsets
    cdef Stack table = Stack(NULL, 0, 0)
    # The edges that leave the current subset, as one linked list per symbol.
    cdef int32_t* heads
    cdef int32_t* links
    cdef int32_t i, edge, state, symbol, subset = 0, empty_subset = NONE
    cdef int32_t[:, ::1] targets
    cdef int32_t[::1] accepting
    memset(&subsets, 0, sizeof(Subsets))
    graph.work_counter = create_work_counter(None)
    try:
        with nogil:
            init_graph(&graph, &arena, edges, flags)
            heads = allocate_ints(&arena, n_symbols)
            links = allocate_ints(&arena, edges.shape[0])
            push_item(&subsets.offsets, 0)
            clear_closure(&graph)
            for i in range(starts.shape[0]):
                add_state(&graph, starts[i])
            complete_closure(&graph)
            intern_closure(&subsets, &graph)
            while subset < subsets.hashes.size:
                fill_ints(heads, n_symbols, NONE)
                for i in range(subsets.offsets.items[subset], subsets.offsets.items[subset + 1]):
                    state = subsets.members.items[i]
                    for edge in range(graph.offsets[2 * state + 1], graph.offsets[2 * state + 2]):
                        links[edge] = heads[graph.symbols[edge]]
                        heads[graph.symbols[edge]] = edge
                add_work(&graph.work_counter, n_symbols)
                for symbol in range(n_symbols):
                    edge = heads[symbol]
                    if edge == NONE and empty_subset != NONE:
                        push_item(&table, empty_subset)
                        continue
                    clear_closure(&graph)
                    while edge != NONE:
                        add_state(&graph, graph.targets[edge])
                        edge = links[edge]
                    complete_closure(&graph)
                    push_item(&table, intern_closure(&subsets, &graph))
                    if graph.closure_size == 0:
                        empty_subset = table.items[table.size - 1]
                    if subsets.hashes.size > max_states or subsets.members.size > max_members:
                        with gil:
                            return None
                subset += 1
        targets = targets_array = np.empty((subset, n_symbols), np.int32)
        accepting = accepting_array = np.empty(subset, np.int32)
        with nogil:
            memcpy(&targets[0, 0], table.items, table.size * sizeof(int32_t))
            for i in range(subset):
                accepting[i] = is_accepting(
                    &graph,
                    subsets.members.items + subsets.offsets.items[i],
                    subsets.offsets.items[i + 1] - subsets.offsets.items[i],
                )
        return targets_array, accepting_array
    finally:
        free_arena(&arena)
        free(table.items)
        free(subsets.members.items)
        free(subsets.offsets.items)
        free(subsets.hashes.items)
        free(subsets.slots.items)


def simulate_nfa(
    const int32_t[:, ::1] edges,
    const int32_t[::1] starts,
    const uint8_t[::1] flags,
    const int32_t[::1] word,
):
    """Return whether the NFA accepts `word`, without constructing its DFA."""
    cdef Arena arena = Arena(NULL)
    cdef Graph graph
    cdef int32_t* active
    cdef int32_t i, edge, state, n_active
    cdef int64_t step
    graph.work_counter = create_work_counter(None)
    try:
        with nogil:
            init_graph(&graph, &arena, edges, flags)
            active = allocate_ints(&arena, flags.shape[0])
            clear_closure(&graph)
            for i in range(starts.shape[0]):
                add_state(&graph, starts[i])
            complete_closure(&graph)
            for step in range(word.shape[0]):
                active, graph.closure, n_active = graph.closure, active, graph.closure_size
                clear_closure(&graph)
                for i in range(n_active):
                    state = active[i]
                    for edge in range(graph.offsets[2 * state + 1], graph.offsets[2 * state + 2]):
                        if graph.symbols[edge] == word[step]:
                            add_state(&graph, graph.targets[edge])
                complete_closure(&graph)
        return is_accepting(&graph, graph.closure, graph.closure_size)
    finally:
        free_arena(&arena)

"""Transition tables: ``targets[node, symbol]`` is a node or NONE, and the start is node 0."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memset

from common.row_set cimport RowSet, intern_row, free_row_set
from common.memory cimport NONE, Arena, Stack, allocate_ints, fill_ints, push_item, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work


def trace_transitions(
    const int32_t[:, ::1] targets,
    const int32_t[::1] symbols,
    const int64_t[::1] offsets,
    int32_t start,
):
    """Return the flat index of the edge that each step of each word takes from `start`.

    The steps after an edge with no target get NONE.
    """
    transitions_array = np.full(symbols.shape[0], NONE, np.int32)
    cdef int32_t[::1] transitions = transitions_array
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t word, step
    cdef int32_t node, width = targets.shape[1]
    with nogil:
        for word in range(offsets.shape[0] - 1):
            node = start
            for step in range(offsets[word], offsets[word + 1]):
                transitions[step] = node * width + symbols[step]
                node = targets[node, symbols[step]]
                if node == NONE:
                    break
                add_work(&work_counter, 1)
    return transitions_array


def choose_defined_symbols(
    const int32_t[:, ::1] targets, const int32_t[::1] draws, const int64_t[::1] offsets
):
    """Generate random words from node 0: each of `draws` selects one of the defined edges.

    Return the selected symbols, with NONE after a word reaches a node with no edges.
    """
    symbols_array = np.full(draws.shape[0], NONE, np.int32)
    cdef int32_t[::1] symbols = symbols_array
    cdef int32_t[::1] defined_symbols = np.empty(targets.shape[1], np.int32)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t word, step
    cdef int32_t node, symbol, n_defined
    with nogil:
        for word in range(offsets.shape[0] - 1):
            node = 0
            for step in range(offsets[word], offsets[word + 1]):
                n_defined = 0
                for symbol in range(targets.shape[1]):
                    if targets[node, symbol] != NONE:
                        defined_symbols[n_defined] = symbol
                        n_defined += 1
                if n_defined == 0:
                    break
                symbols[step] = defined_symbols[draws[step] % n_defined]
                node = targets[node, symbols[step]]
                add_work(&work_counter, targets.shape[1])
    return symbols_array


def compute_bfs_order(const int32_t[:, ::1] targets, int32_t start):
    """Return the nodes that `start` reaches, in breadth-first order by symbol."""
    order_array = np.empty(targets.shape[0], np.int32)
    cdef int32_t[::1] order = order_array
    cdef unsigned char[::1] visited = np.zeros(targets.shape[0], np.uint8)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int32_t symbol, target, n_expanded = 0, n_visited = 1
    with nogil:
        order[0] = start
        visited[start] = True
        while n_expanded < n_visited:
            for symbol in range(targets.shape[1]):
                target = targets[order[n_expanded], symbol]
                if target != NONE and not visited[target]:
                    visited[target] = True
                    order[n_visited] = target
                    n_visited += 1
            n_expanded += 1
            add_work(&work_counter, targets.shape[1])
    return order_array[:n_visited]


def factorize_rows(const int32_t[:, ::1] rows):
    """Return a code for each row: equal for equal rows, in order of first occurrence."""
    codes_array = np.zeros(rows.shape[0], np.int32)
    cdef int32_t[::1] codes = codes_array
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef RowSet row_set
    cdef int64_t i
    if rows.shape[1] == 0:
        return codes_array
    memset(&row_set, 0, sizeof(RowSet))
    row_set.width = rows.shape[1]
    try:
        with nogil:
            for i in range(rows.shape[0]):
                codes[i] = intern_row(&row_set, &rows[i, 0])
                add_work(&work_counter, row_set.width)
    finally:
        free_row_set(&row_set)
    return codes_array


cdef inline int32_t find_root(int32_t* parents, int32_t node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def find_shortest_difference(
    const int32_t[:, ::1] left_targets,
    const int32_t[:, ::1] left_outputs,
    const int32_t[:, ::1] right_targets,
    const int32_t[:, ::1] right_outputs,
    int32_t left_start=0,
    int32_t right_start=0,
):
    """Return a shortest word whose last edge has different outputs in two tables, or None.

    An edge must have the output NONE exactly when it has no target. This is the union-find
    equivalence test of Hopcroft and Karp (1971), in BFS order. A pair is skipped only if a chain of
    pairs of no greater depth links its nodes, so a word that separates it separates one of those.
    """
    cdef int32_t n_left = left_targets.shape[0], n_nodes = n_left + right_targets.shape[0]
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    # Per pair: the left node, the right node, the parent pair, and the symbol from the parent.
    cdef Stack pairs = Stack(NULL, 0, 0)
    cdef int32_t* parents
    cdef int32_t i, left, right, symbol, left_root, right_root
    cdef int32_t pair_index = 0, last_symbol = NONE
    try:
        with nogil:
            parents = allocate_ints(&arena, n_nodes)
            for i in range(n_nodes):
                parents[i] = i
            parents[n_left + right_start] = left_start
            push_item(&pairs, left_start)
            push_item(&pairs, right_start)
            while pairs.size < 4:
                push_item(&pairs, 0)
            while 4 * <int64_t> pair_index < pairs.size and last_symbol == NONE:
                left = pairs.items[4 * <int64_t> pair_index]
                right = pairs.items[4 * <int64_t> pair_index + 1]
                for symbol in range(left_targets.shape[1]):
                    if left_outputs[left, symbol] != right_outputs[right, symbol]:
                        last_symbol = symbol
                        break
                    if left_targets[left, symbol] == NONE:
                        continue
                    left_root = find_root(parents, left_targets[left, symbol])
                    right_root = find_root(parents, n_left + right_targets[right, symbol])
                    if left_root != right_root:
                        parents[right_root] = left_root
                        push_item(&pairs, left_targets[left, symbol])
                        push_item(&pairs, right_targets[right, symbol])
                        push_item(&pairs, pair_index)
                        push_item(&pairs, symbol)
                else:
                    pair_index += 1
                add_work(&work_counter, left_targets.shape[1])
        if last_symbol == NONE:
            return None
        word = [last_symbol]
        while pair_index:
            word.append(pairs.items[4 * <int64_t> pair_index + 3])
            pair_index = pairs.items[4 * <int64_t> pair_index + 2]
        return np.array(word[::-1], np.int32)
    finally:
        free_arena(&arena)
        free(pairs.items)


def count_backward_reads(
    const int32_t[:, ::1] targets, const int32_t[::1] symbols, const int64_t[::1] offsets
):
    """Read every prefix of every word backwards from node 0, until an edge is missing.

    Return, per edge, the number of steps at which at least one backward path takes it.
    """
    cdef int32_t n_nodes = targets.shape[0]
    edge_array = np.zeros((n_nodes, targets.shape[1]), np.int64)
    cdef int64_t[:, ::1] edge_counts = edge_array
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    # The nodes of the backward paths before and after a step, and each node's latest step.
    cdef int32_t* active
    cdef int32_t* next_active
    cdef int32_t* last_steps
    cdef int32_t i, node, n_active, n_next_active
    cdef int64_t word, step
    try:
        with nogil:
            active = allocate_ints(&arena, n_nodes)
            next_active = allocate_ints(&arena, n_nodes)
            last_steps = allocate_ints(&arena, n_nodes)
            fill_ints(last_steps, n_nodes, NONE)
            for word in range(offsets.shape[0] - 1):
                n_active = 0
                for step in range(offsets[word + 1] - 1, offsets[word] - 1, -1):
                    if last_steps[0] != step + 1:
                        active[n_active] = 0
                        n_active += 1
                    n_next_active = 0
                    for i in range(n_active):
                        node = targets[active[i], symbols[step]]
                        if node == NONE:
                            continue
                        edge_counts[active[i], symbols[step]] += 1
                        if last_steps[node] != step:
                            last_steps[node] = step
                            next_active[n_next_active] = node
                            n_next_active += 1
                    add_work(&work_counter, n_active)
                    active, next_active, n_active = next_active, active, n_next_active
    finally:
        free_arena(&arena)
    return edge_array

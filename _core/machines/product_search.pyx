"""Breadth-first search in the product of a labelled graph and a deterministic monitor."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free

from common.memory cimport NONE, Stack, push_item
from common.row_set cimport RowSet, free_row_set, get_row, intern_row
from common.work_counter cimport WorkCounter, add_work, create_work_counter


def find_shortest_path(
    const int32_t[::1] offsets,
    const int32_t[::1] labels,
    const int32_t[::1] targets,
    const uint8_t[::1] state_flags,
    const int32_t[:, ::1] monitor,
    const uint8_t[::1] monitor_flags,
    int32_t start,
    int32_t max_pairs,
):
    """Search from (`start`, 0) for a pair of states whose flags have a common bit.

    State s has the edges from ``offsets[s]`` to ``offsets[s + 1]``. The monitor reads their labels,
    and its target NONE prunes an edge. Return the edges of a shortest path or None, the common
    bits, and the number of pairs visited. The search ends once that number exceeds `max_pairs`.
    """
    cdef RowSet pairs = RowSet(2, 0, Stack(NULL, 0, 0), Stack(NULL, 0, 0))
    # Per pair after the first: its parent pair, and the edge from the parent.
    cdef Stack parents = Stack(NULL, 0, 0)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int32_t pair[2]
    cdef int32_t state, monitor_state, edge, pair_count, pair_index = 0
    cdef uint8_t common_flags = state_flags[start] & monitor_flags[0]
    pair[0], pair[1] = start, 0
    try:
        with nogil:
            intern_row(&pairs, pair)
            while not common_flags and pair_index < pairs.count <= max_pairs:
                state = get_row(&pairs, pair_index)[0]
                monitor_state = get_row(&pairs, pair_index)[1]
                for edge in range(offsets[state], offsets[state + 1]):
                    pair[0], pair[1] = targets[edge], monitor[monitor_state, labels[edge]]
                    pair_count = pairs.count
                    if pair[1] == NONE or intern_row(&pairs, pair) < pair_count:
                        continue
                    push_item(&parents, pair_index)
                    push_item(&parents, edge)
                    common_flags = state_flags[pair[0]] & monitor_flags[pair[1]]
                    if common_flags:
                        break
                pair_index += 1
                add_work(&work_counter, 8 * <int64_t> (1 + offsets[state + 1] - offsets[state]))
        if not common_flags:
            return None, 0, pairs.count
        path = []
        pair_index = pairs.count - 1
        while pair_index:
            path.append(parents.items[2 * <int64_t> pair_index - 1])
            pair_index = parents.items[2 * <int64_t> pair_index - 2]
        return np.array(path[::-1], np.int32), common_flags, pairs.count
    finally:
        free_row_set(&pairs)
        free(parents.items)

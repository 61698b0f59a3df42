"""Synchronizing sequences in long traces: histories that determine the state of the system."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from common.memory cimport NONE, Arena, Stack, allocate_ints, pop_item, push_item, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum:
    MAX_SEQUENCE_LENGTH = 64
    # The number of steps after two occurrences that are compared.
    MAX_LOOKAHEAD = 64


cdef struct Sorter:
    # Per key; all zero between calls.
    int32_t* counts
    int32_t* distinct_keys
    int32_t* scratch
    # The pending ranges of items, as (depth, start, end).
    Stack ranges


cdef int group_by_key(
    Sorter* sorter, int32_t* items, const int32_t* keys, int32_t shift, int32_t depth,
    int32_t start, int32_t end, int32_t min_count,
) except -1 nogil:
    # Group `items` by keys[item + shift], and push the groups of at least `min_count` items.
    cdef int32_t index, key, count, n_distinct = 0, offset = start
    for index in range(start, end):
        key = keys[items[index] + shift]
        sorter.scratch[index] = items[index]
        if not sorter.counts[key]:
            sorter.distinct_keys[n_distinct] = key
            n_distinct += 1
        sorter.counts[key] += 1
    for index in range(n_distinct):
        count, sorter.counts[sorter.distinct_keys[index]] = (
            sorter.counts[sorter.distinct_keys[index]], offset
        )
        if count >= min_count and sorter.distinct_keys[index]:
            push_item(&sorter.ranges, depth)
            push_item(&sorter.ranges, offset)
            push_item(&sorter.ranges, offset + count)
        offset += count
    for index in range(start, end):
        key = keys[sorter.scratch[index] + shift]
        items[sorter.counts[key]] = sorter.scratch[index]
        sorter.counts[key] += 1
    for index in range(n_distinct):
        sorter.counts[sorter.distinct_keys[index]] = 0
    return 0


cdef int64_t count_matching_steps(
    Sorter* sorter, int32_t* items, int32_t count, const int32_t* actions, const int32_t* steps,
    WorkCounter* work_counter,
) except -2 nogil:
    # Count the matching steps of continuations with equal actions; return NONE on a conflict.
    cdef int64_t stack_base = sorter.ranges.size, n_matches = 0
    cdef int32_t index, depth, start, end
    group_by_key(sorter, items, actions, 1, 1, 0, count, 2)
    add_work(work_counter, count)
    while sorter.ranges.size > stack_base:
        end = pop_item(&sorter.ranges)
        start = pop_item(&sorter.ranges)
        depth = pop_item(&sorter.ranges)
        for index in range(start + 1, end):
            if steps[items[index] + depth] != steps[items[start] + depth]:
                sorter.ranges.size = stack_base
                return NONE
        n_matches += end - start - 1
        add_work(work_counter, end - start)
        if depth < MAX_LOOKAHEAD:
            group_by_key(sorter, items, actions, depth + 1, depth + 1, start, end, 2)
    return n_matches


def find_sequences(
    const int32_t[::1] actions, const int32_t[::1] steps, int32_t min_count, check_cancelled
):
    """Find the shortest histories whose occurrences have no conflicting continuations.

    `steps` numbers each step's (action, observation) from 1, and `actions` its action; in both, 0
    is the first element, the last, and the separator of non-contiguous segments. A history must
    occur at least `min_count` times. Return the positions of the last steps of all occurrences,
    grouped by history; a row of (matching steps, start, end) per group; and the work done.
    """
    cdef int32_t n_keys = max(np.max(actions), np.max(steps)) + 1, n_items = steps.shape[0] - 2
    items_array = np.arange(1, n_items + 1, dtype=np.int32)
    cdef int32_t[::1] items = items_array
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef Stack group_rows = Stack(NULL, 0, 0)
    cdef Sorter sorter
    cdef int32_t* subset
    cdef int32_t index, depth, start, end, count
    cdef int64_t n_matches
    sorter.ranges = Stack(NULL, 0, 0)
    try:
        with nogil:
            sorter.counts = allocate_ints(&arena, n_keys)
            sorter.distinct_keys = allocate_ints(&arena, n_keys)
            sorter.scratch = allocate_ints(&arena, n_items)
            subset = allocate_ints(&arena, n_items)
            group_by_key(&sorter, &items[0], &steps[0], 0, 1, 0, n_items, min_count)
            while sorter.ranges.size:
                end = pop_item(&sorter.ranges)
                start = pop_item(&sorter.ranges)
                depth = pop_item(&sorter.ranges)
                # Most histories have a conflict among their first few occurrences.
                count = 0
                n_matches = 0
                while count < end - start and n_matches != NONE:
                    count = min(end - start, max(32, 8 * <int64_t> count))
                    for index in range(count):
                        subset[index] = items[start + index]
                    n_matches = count_matching_steps(
                        &sorter, subset, count, &actions[0], &steps[0], &work_counter
                    )
                if n_matches != NONE:
                    push_item(&group_rows, min(n_matches, 1 << 30))
                    push_item(&group_rows, start)
                    push_item(&group_rows, end)
                elif depth < MAX_SEQUENCE_LENGTH:
                    group_by_key(
                        &sorter, &items[0], &steps[0], -depth, depth + 1, start, end, min_count
                    )
                    add_work(&work_counter, end - start)
        groups = np.array([group_rows.items[index] for index in range(group_rows.size)], np.int32)
        return items_array, groups.reshape(-1, 3), work_counter.work_done
    finally:
        free_arena(&arena)
        free(group_rows.items)
        free(sorter.ranges.items)

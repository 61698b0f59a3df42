"""The steps around the subset construction: character classes, edge labels and the quotient."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport qsort

from common.memory cimport NONE, Arena, allocate_ints, fill_ints, free_arena
from common.work_counter cimport WorkCounter, add_work, create_work_counter


cdef int compare_ints(const void* left, const void* right) noexcept nogil:
    return (<const int32_t*> left)[0] - (<const int32_t*> right)[0]


cdef inline int32_t find_point(const int32_t* points, int32_t size, int32_t point) noexcept nogil:
    cdef int32_t middle, low = 0
    while low < size:
        middle = (low + size) // 2
        if points[middle] < point:
            low = middle + 1
        else:
            size = middle
    return low


def partition_bounds(list sets not None):
    """Return the coarsest partition of the union of `sets` in which each set is a union of blocks.

    Sets and blocks are inversion lists of code points, as tuples. The blocks are ordered by their
    first code point. The second result lists each set's blocks, in order. The loops build Python
    objects, so they hold the GIL.
    """
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int32_t i, interval, block, set_index, n_sets = len(sets), n_points = 0, total = 0
    cdef int32_t n_classes = 1
    cdef int32_t* offsets
    cdef int32_t* indices
    cdef int32_t* points
    # Interval i is points[i]:points[i + 1]. Class 0 is outside all sets, and is never reused.
    cdef int32_t* classes
    cdef int32_t* successors
    cdef int32_t* stamps
    cdef int32_t* sizes
    cdef int32_t* unused
    cdef int32_t old_class, n_unused = 0
    cdef list blocks = [], members = [], items
    try:
        offsets = allocate_ints(&arena, n_sets + 1)
        for set_index in range(n_sets):
            offsets[set_index + 1] = offsets[set_index] + len(<tuple?> sets[set_index]) // 2 * 2
        total = offsets[n_sets]
        indices, points = allocate_ints(&arena, total), allocate_ints(&arena, total)
        for set_index in range(n_sets):
            for i in range(offsets[set_index], offsets[set_index + 1]):
                indices[i] = points[i] = (<tuple> sets[set_index])[i - offsets[set_index]]
        qsort(points, total, sizeof(int32_t), compare_ints)
        for i in range(total):
            if i == 0 or points[i] != points[n_points - 1]:
                points[n_points] = points[i]
                n_points += 1
        for i in range(total):
            indices[i] = find_point(points, n_points, indices[i])
        classes = allocate_ints(&arena, n_points)
        successors = allocate_ints(&arena, n_points + 2)
        stamps = allocate_ints(&arena, n_points + 2)
        sizes = allocate_ints(&arena, n_points + 2)
        unused = allocate_ints(&arena, n_points + 2)
        sizes[0] = n_points + 1
        # Each set moves its intervals from each class to one new class.
        for set_index in range(n_sets):
            for i in range(offsets[set_index], offsets[set_index + 1], 2):
                for interval in range(indices[i], indices[i + 1]):
                    old_class = classes[interval]
                    if stamps[old_class] != set_index + 1:
                        stamps[old_class] = set_index + 1
                        if n_unused:
                            n_unused -= 1
                            successors[old_class] = unused[n_unused]
                        else:
                            successors[old_class] = n_classes
                            n_classes += 1
                    classes[interval] = successors[old_class]
                    sizes[classes[interval]] += 1
                    sizes[old_class] -= 1
                    if sizes[old_class] == 0:
                        unused[n_unused] = old_class
                        n_unused += 1
                add_work(&work_counter, indices[i + 1] - indices[i])
        # From here, `successors` maps a class to its block.
        fill_ints(successors, n_classes, NONE)
        for interval in range(n_points - 1):
            if classes[interval]:
                if successors[classes[interval]] == NONE:
                    successors[classes[interval]] = len(blocks)
                    # The block's first interval.
                    stamps[len(blocks)] = interval
                    blocks.append([])
                items = blocks[successors[classes[interval]]]
                items.append(points[interval])
                items.append(points[interval + 1])
        for set_index in range(n_sets):
            items = []
            for i in range(offsets[set_index], offsets[set_index + 1], 2):
                for interval in range(indices[i], indices[i + 1]):
                    block = successors[classes[interval]]
                    if stamps[block] == interval:
                        items.append(block)
                add_work(&work_counter, indices[i + 1] - indices[i])
            members.append(items)
        return [tuple(items) for items in blocks], members
    finally:
        free_arena(&arena)


def expand_labels(const int32_t[:, ::1] edges, list label_codes not None, int64_t max_edges):
    """Replace each (source, label, target) by one edge per code in the list `label_codes[label]`.

    Edges with the label NONE are retained. Return None above `max_edges` edges.
    """
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t i, j, n_edges = 0, n_labels = len(label_codes)
    # The codes of label l are codes[offsets[l + 1]:offsets[l + 2]].
    cdef int32_t* offsets
    cdef int32_t* codes
    cdef int32_t[:, ::1] expanded
    try:
        offsets = allocate_ints(&arena, n_labels + 2)
        offsets[1] = 1
        for i in range(n_labels):
            offsets[i + 2] = offsets[i + 1] + len(<list?> label_codes[i])
        for i in range(edges.shape[0]):
            n_edges += offsets[edges[i, 1] + 2] - offsets[edges[i, 1] + 1]
        if n_edges > max_edges:
            return None
        codes = allocate_ints(&arena, offsets[n_labels + 1])
        codes[0] = NONE
        for i in range(n_labels):
            for j in range(offsets[i + 1], offsets[i + 2]):
                codes[j] = (<list> label_codes[i])[j - offsets[i + 1]]
        expanded = expanded_array = np.empty((n_edges, 3), np.int32)
        n_edges = 0
        with nogil:
            for i in range(edges.shape[0]):
                for j in range(offsets[edges[i, 1] + 1], offsets[edges[i, 1] + 2]):
                    expanded[n_edges, 0] = edges[i, 0]
                    expanded[n_edges, 1] = codes[j]
                    expanded[n_edges, 2] = edges[i, 2]
                    n_edges += 1
                    add_work(&work_counter, 1)
        return expanded_array
    finally:
        free_arena(&arena)


def build_quotient(
    const int32_t[:, ::1] targets, const int32_t[::1] labels, const int32_t[::1] blocks
):
    """Return the targets and labels of the blocks of a total table, in order of first state."""
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int32_t state, symbol, index, n_blocks = 0, n_states = targets.shape[0]
    cdef int32_t* block_indices
    cdef int32_t* first_states
    cdef int32_t[:, ::1] new_targets
    cdef int32_t[::1] new_labels
    try:
        block_indices = allocate_ints(&arena, n_states)
        first_states = allocate_ints(&arena, n_states)
        fill_ints(block_indices, n_states, NONE)
        for state in range(n_states):
            if block_indices[blocks[state]] == NONE:
                block_indices[blocks[state]] = n_blocks
                first_states[n_blocks] = state
                n_blocks += 1
        new_targets = targets_array = np.empty((n_blocks, targets.shape[1]), np.int32)
        new_labels = labels_array = np.empty(n_blocks, np.int32)
        with nogil:
            for index in range(n_blocks):
                state = first_states[index]
                new_labels[index] = labels[state]
                for symbol in range(targets.shape[1]):
                    new_targets[index, symbol] = block_indices[blocks[targets[state, symbol]]]
                add_work(&work_counter, targets.shape[1])
        return targets_array, labels_array
    finally:
        free_arena(&arena)

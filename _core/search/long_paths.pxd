# Conflicts between two nodes of a prefix tree, along the longest path below each.
#
# On a chain of n steps, each of the n^2 rejected merges takes a fold of up to n steps. Two pairs
# of nodes at the same distance share their first mismatch, so one scan per distance decides all.

from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE, Arena, allocate_array, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, add_work


cdef enum:
    # Trees that are shallower than this get no index.
    MIN_INDEXED_DEPTH = 64


cdef struct PathStep:
    # NONE at the first node of a path and after the last path, which ends every scan.
    int32_t action
    int32_t output


cdef struct Match:
    # The steps in [start, end) agree with those a fixed distance before; the step at `end` differs.
    int32_t start
    int32_t end


cdef struct PathIndex:
    # Starts as all zeros. `size` is the number of tree nodes once the index is built.
    int32_t size
    # Per tree node: its index in `steps`, where its deepest child follows it.
    int32_t* positions
    PathStep* steps
    # Per distance: the latest scan.
    Match* matches


cdef inline int build_path_index(
    PathIndex* index,
    Arena* arena,
    const int32_t[::1] parents,
    const int32_t[::1] incoming,
    const int32_t[::1] outputs,
) except -1 nogil:
    cdef int32_t first, node, position = 0, size = parents.shape[0]
    cdef Arena scratch = Arena(NULL)
    cdef int32_t* heights = allocate_ints(&scratch, 2 * <int64_t> size)
    cdef int32_t* deepest_children = heights + size
    try:
        for node in range(size - 1, 0, -1):
            if heights[node] >= heights[parents[node]]:
                heights[parents[node]] = heights[node] + 1
                deepest_children[parents[node]] = node
        if heights[0] < MIN_INDEXED_DEPTH:
            return 0
        index.positions = allocate_ints(arena, size)
        index.steps = <PathStep*> allocate_array(arena, size + 1, sizeof(PathStep))
        index.matches = <Match*> allocate_array(arena, size, sizeof(Match))
        for first in range(size):
            if first and deepest_children[parents[first]] == first:
                continue
            node = first
            while True:
                index.positions[node] = position
                index.steps[position].action = NONE if node == first else incoming[node]
                index.steps[position].output = outputs[node]
                position += 1
                node = deepest_children[node]
                if not node:
                    break
        index.steps[size].action = NONE
        index.size = size
    finally:
        free_arena(&scratch)
    return 0


cdef inline bint have_path_conflict(
    PathIndex* index, int32_t left_node, int32_t right_node, WorkCounter* work_counter
) except -1 nogil:
    # True proves that one word has different outputs below the two nodes; False proves nothing.
    if left_node <= 0 or right_node == NONE:
        return False
    cdef int32_t left = index.positions[left_node], right = index.positions[right_node]
    cdef int32_t start = max(left, right) + 1, distance = start - 1 - min(left, right), end = start
    cdef Match* match = &index.matches[distance]
    cdef PathStep* steps = index.steps
    while not match.start <= end <= match.end:
        if (
            not have_same_action(steps + end, distance)
            or have_different_outputs(steps + end, distance)
        ):
            match[0] = Match(end, end)
            break
        end += 1
    match.start = min(match.start, start)
    add_work(work_counter, 1 + (end - start) // 4)
    return have_same_action(steps + match.end, distance)


cdef inline bint have_same_action(const PathStep* step, int32_t distance) noexcept nogil:
    return step.action != NONE and step.action == step[-distance].action


cdef inline bint have_different_outputs(const PathStep* step, int32_t distance) noexcept nogil:
    return step.output != step[-distance].output and min(step.output, step[-distance].output) >= 0

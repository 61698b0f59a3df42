# A copy of the tables of a complete PartialModel, trimmed to the transitions that the data uses.

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from common.memory cimport (
    NONE, Arena, Stack, allocate_array, allocate_ints, fill_ints, pop_item, push_item, free_arena
)
from common.work_counter cimport WorkCounter, add_work
from common.trail cimport Trail, assign_cell, backtrack


cdef enum:
    # `merge_compatible_nodes` runs `mark_apart_pairs` whenever failed merges of more than this many
    # pairs each have together cost as much as that pass.
    LONG_MERGE = 32


cdef struct Snapshot:
    # The fields are those of PartialModel. Node 0 is the initial node, and reaches every node.
    int32_t width
    int32_t n_slots
    int32_t n_nodes
    int32_t n_leaves
    int32_t* is_leaf
    int32_t* targets
    int32_t* outputs
    int32_t* weights


cdef inline int allocate_snapshot(
    Snapshot* snapshot, Arena* arena, int32_t capacity
) except -1 nogil:
    snapshot.n_nodes = snapshot.n_leaves = 0
    snapshot.is_leaf = allocate_ints(arena, capacity)
    snapshot.targets = allocate_ints(arena, <int64_t> capacity * snapshot.width)
    snapshot.outputs = allocate_ints(arena, <int64_t> capacity * snapshot.n_slots)
    snapshot.weights = allocate_ints(arena, <int64_t> capacity * snapshot.width)
    return 0


cdef inline void copy_snapshot(const Snapshot* source, Snapshot* copy) noexcept nogil:
    cdef size_t column_bytes = source.n_nodes * sizeof(int32_t)
    copy.n_nodes, copy.n_leaves = source.n_nodes, source.n_leaves
    if source.n_nodes:
        memcpy(copy.is_leaf, source.is_leaf, column_bytes)
        memcpy(copy.targets, source.targets, column_bytes * source.width)
        memcpy(copy.outputs, source.outputs, column_bytes * source.n_slots)
        memcpy(copy.weights, source.weights, column_bytes * source.width)


cdef inline int32_t find_representative(
    const int32_t* representatives, int32_t node
) noexcept nogil:
    while representatives[node] != node:
        node = representatives[node]
    return node


cdef inline void copy_used_transitions(
    Snapshot* source, const int32_t* representatives, Snapshot* copy, int32_t* scratch
) noexcept nogil:
    # Copy the transitions of positive weight in breadth-first order, replacing each node by its
    # representative. `scratch` has two entries per node.
    cdef int32_t* order = scratch
    cdef int32_t* new_indices = scratch + source.n_nodes
    cdef int32_t old_node, transition, column, target, new_node = 0, width = source.width
    fill_ints(new_indices, source.n_nodes, NONE)
    order[0] = new_indices[0] = 0
    copy.n_nodes = 1
    copy.n_leaves = 0
    while new_node < copy.n_nodes:
        old_node = order[new_node]
        copy.is_leaf[new_node] = source.is_leaf[old_node]
        copy.n_leaves += source.is_leaf[old_node]
        for column in range(source.n_slots):
            copy.outputs[new_node * copy.n_slots + column] = (
                source.outputs[old_node * copy.n_slots + column]
            )
        for column in range(width):
            transition = old_node * width + column
            target = NONE
            if source.weights[transition]:
                target = find_representative(representatives, source.targets[transition])
                if new_indices[target] == NONE:
                    new_indices[target] = copy.n_nodes
                    order[copy.n_nodes] = target
                    copy.n_nodes += 1
                target = new_indices[target]
            copy.targets[new_node * width + column] = target
            copy.weights[new_node * width + column] = source.weights[transition]
        new_node += 1


cdef inline bint try_merge(
    Snapshot* snapshot, int32_t* representatives, Trail* trail, Stack* pairs,
    WorkCounter* work_counter
) except -1 nogil:
    # Merges each pair of nodes on the stack and then their targets, until two outputs differ.
    cdef int32_t left, right, retained, removed, column, output, retained_index, removed_index
    cdef int32_t* cell
    while pairs.size:
        left = find_representative(representatives, pop_item(pairs))
        right = find_representative(representatives, pop_item(pairs))
        if left == right:
            continue
        if snapshot.is_leaf[left] != snapshot.is_leaf[right]:
            return False
        retained, removed = min(left, right), max(left, right)
        add_work(work_counter, 1 + snapshot.n_slots // 4)
        for column in range(snapshot.n_slots):
            cell = &snapshot.outputs[retained * snapshot.n_slots + column]
            output = snapshot.outputs[removed * snapshot.n_slots + column]
            if output != NONE and output != cell[0]:
                if cell[0] != NONE:
                    return False
                assign_cell(trail, cell, output)
        assign_cell(trail, &representatives[removed], retained)
        add_work(work_counter, snapshot.width)
        for column in range(snapshot.width):
            retained_index = retained * snapshot.width + column
            removed_index = removed * snapshot.width + column
            if snapshot.targets[removed_index] == NONE:
                continue
            if snapshot.targets[retained_index] == NONE:
                assign_cell(
                    trail, &snapshot.targets[retained_index], snapshot.targets[removed_index]
                )
            else:
                push_item(pairs, snapshot.targets[retained_index])
                push_item(pairs, snapshot.targets[removed_index])
            cell = &snapshot.weights[retained_index]
            assign_cell(trail, cell, cell[0] + snapshot.weights[removed_index])
    return True


cdef inline int64_t get_pair_index(int64_t left, int64_t right) noexcept nogil:
    return max(left, right) * (max(left, right) + 1) // 2 + min(left, right)


cdef inline bint are_apart(const uint8_t* apart, int32_t left, int32_t right) noexcept nogil:
    cdef int64_t pair = get_pair_index(left, right)
    return apart[pair >> 3] >> (pair & 7) & 1


cdef inline int mark_apart_pairs(
    Snapshot* snapshot, uint8_t* apart, WorkCounter* work_counter
) except -1 nogil:
    # One table-filling pass: marks pairs whose outputs differ or whose targets are marked. Nodes
    # are in breadth-first order, so a pass from the last node decides a whole chain.
    cdef int32_t left, right, column, left_value, right_value
    cdef int64_t pair
    cdef bint is_apart
    for left in range(snapshot.n_nodes - 1, 0, -1):
        for right in range(left):
            is_apart = False
            for column in range(snapshot.n_slots):
                left_value = snapshot.outputs[left * snapshot.n_slots + column]
                right_value = snapshot.outputs[right * snapshot.n_slots + column]
                is_apart |= left_value != right_value and min(left_value, right_value) != NONE
            for column in range(0 if is_apart else snapshot.width):
                left_value = snapshot.targets[left * snapshot.width + column]
                right_value = snapshot.targets[right * snapshot.width + column]
                if min(left_value, right_value) != NONE:
                    is_apart |= are_apart(apart, left_value, right_value)
            pair = get_pair_index(left, right)
            apart[pair >> 3] |= is_apart << (pair & 7)
        add_work(work_counter, 1 + <int64_t> left * snapshot.width // 2)
    return 0


cdef inline int merge_compatible_nodes(
    Snapshot* snapshot, int32_t* representatives, WorkCounter* work_counter
) except -1 nogil:
    # Merge each node into the first compatible earlier node. Rows that agree in all entries that
    # both define give the same outputs on the data, so the result is still consistent.
    cdef Trail trail
    cdef Stack pairs = Stack(NULL, 0, 0)
    cdef int32_t node, earlier_node
    cdef Arena arena = Arena(NULL)
    cdef uint8_t* apart = NULL
    cdef int64_t n_pairs = get_pair_index(snapshot.n_nodes, 0)
    cdef int64_t initial_work, long_merge_work = 0
    memset(&trail, 0, sizeof(Trail))
    try:
        for node in range(1, snapshot.n_nodes):
            for earlier_node in range(node):
                if representatives[node] != node:
                    break
                if representatives[earlier_node] != earlier_node:
                    continue
                if long_merge_work > (n_pairs // 2 + 4096) * snapshot.width:
                    if apart == NULL:
                        apart = <uint8_t*> allocate_array(&arena, n_pairs // 8 + 1, 1)
                    mark_apart_pairs(snapshot, apart, work_counter)
                    long_merge_work = 0
                if apart != NULL and are_apart(apart, earlier_node, node):
                    continue
                trail.size = pairs.size = 0
                push_item(&pairs, earlier_node)
                push_item(&pairs, node)
                initial_work = work_counter.work_done
                if not try_merge(snapshot, representatives, &trail, &pairs, work_counter):
                    backtrack(&trail, 0)
                    if work_counter.work_done - initial_work > LONG_MERGE * (snapshot.width + 1):
                        long_merge_work += work_counter.work_done - initial_work
    finally:
        free(trail.changes)
        free(pairs.items)
        free_arena(&arena)
    return 0

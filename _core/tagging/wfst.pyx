"""Weighted transducers: composition, and forward and Viterbi scores with their gradients."""

import numpy as np

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free

from common.memory cimport NONE, Arena, Stack, allocate_ints, fill_ints, push_item, free_arena
from common.rng cimport splitmix64
from common.work_counter cimport WorkCounter, create_work_counter, add_work

cdef enum:
    EPSILON = -1


cdef struct Composition:
    # Per node: left node, right node, and whether the epsilon filter blocks the left graph. Between
    # two matches, all epsilon arcs of the left graph come first, so each pair of paths is generated
    # only once.
    Stack nodes
    # Per arc: source, target, left arc, right arc. NONE marks a graph that stays in its node.
    Stack arcs
    int32_t* slots
    uint64_t mask
    Arena arena


cdef inline int32_t* find_slot(
    Composition* product, int32_t left, int32_t right, int32_t is_blocked
) noexcept nogil:
    cdef uint64_t key = (<uint64_t> left << 32) + 2 * <uint64_t> right + is_blocked
    cdef uint64_t slot = splitmix64(key) & product.mask
    cdef int32_t* node
    while product.slots[slot] != NONE:
        node = product.nodes.items + 3 * <int64_t> product.slots[slot]
        if node[0] == left and node[1] == right and node[2] == is_blocked:
            break
        slot = (slot + 1) & product.mask
    return product.slots + slot


cdef int32_t intern_node(
    Composition* product, int32_t left, int32_t right, int32_t is_blocked
) except -1 nogil:
    cdef int64_t i, count = product.nodes.size // 3
    cdef int32_t* node
    if 2 * <uint64_t> count >= product.mask:
        product.mask = (4 * product.mask) | 255
        product.slots = allocate_ints(&product.arena, product.mask + 1)
        fill_ints(product.slots, product.mask + 1, NONE)
        for i in range(count):
            node = product.nodes.items + 3 * i
            find_slot(product, node[0], node[1], node[2])[0] = <int32_t> i
    node = find_slot(product, left, right, is_blocked)
    if node[0] == NONE:
        node[0] = <int32_t> count
        push_item(&product.nodes, left)
        push_item(&product.nodes, right)
        push_item(&product.nodes, is_blocked)
    return node[0]


cdef int add_arc(
    Composition* product, int32_t source, int32_t target, int32_t left_arc, int32_t right_arc
) except -1 nogil:
    push_item(&product.arcs, source)
    push_item(&product.arcs, target)
    push_item(&product.arcs, left_arc)
    return push_item(&product.arcs, right_arc)


cdef object to_array(const Stack* stack, int width):
    result = np.empty(stack.size, np.int32)
    cdef int32_t[::1] items = result
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t i
    with nogil:
        for i in range(stack.size):
            items[i] = stack.items[i]
            add_work(&work_counter, 1)
    return result.reshape(-1, width)


def compose_graphs(left, right, const int32_t[:, ::1] starts, int64_t max_arcs):
    """Return the nodes and arcs reachable from the pairs `starts`, or None above `max_arcs` arcs.

    `left` and `right` are (offsets, arcs, labels, targets). Node n has the entries in the range
    [offsets[n], offsets[n + 1]), sorted by the label that is matched.
    """
    cdef const int64_t[::1] offsets = left[0], right_offsets = right[0]
    cdef const int32_t[::1] arcs = left[1], labels = left[2], targets = left[3]
    cdef const int32_t[::1] right_arcs = right[1], right_labels = right[2], right_targets = right[3]
    cdef Composition product
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t i, j, low, high
    cdef bint has_epsilon
    cdef int32_t left_node, right_node, is_blocked, target, node = 0
    product.nodes = Stack(NULL, 0, 0)
    product.arcs = Stack(NULL, 0, 0)
    product.mask = 0
    product.arena = Arena(NULL)
    try:
        with nogil:
            for i in range(starts.shape[0]):
                intern_node(&product, starts[i, 0], starts[i, 1], False)
            while node < product.nodes.size // 3 and product.arcs.size // 4 <= max_arcs:
                left_node = product.nodes.items[3 * <int64_t> node]
                right_node = product.nodes.items[3 * <int64_t> node + 1]
                is_blocked = product.nodes.items[3 * <int64_t> node + 2]
                low, high = right_offsets[right_node], right_offsets[right_node + 1]
                while low < high and right_labels[low] == EPSILON:
                    has_epsilon = (
                        offsets[left_node] < offsets[left_node + 1]
                        and labels[offsets[left_node]] == EPSILON
                    )
                    target = intern_node(&product, left_node, right_targets[low], has_epsilon)
                    add_arc(&product, node, target, NONE, right_arcs[low])
                    low += 1
                for i in range(offsets[left_node], offsets[left_node + 1]):
                    if labels[i] == EPSILON:
                        if not is_blocked:
                            target = intern_node(&product, targets[i], right_node, False)
                            add_arc(&product, node, target, arcs[i], NONE)
                        continue
                    if low < high:
                        low = find_lower_bound(&right_labels[0], low, high, labels[i])
                    j = low
                    while j < high and right_labels[j] == labels[i]:
                        if product.arcs.size // 4 > max_arcs:
                            break
                        target = intern_node(&product, targets[i], right_targets[j], False)
                        add_arc(&product, node, target, arcs[i], right_arcs[j])
                        j += 1
                    add_work(&work_counter, 4 + 4 * (j - low))
                node += 1
                add_work(&work_counter, 4)
        if product.arcs.size // 4 > max_arcs:
            return None
        return to_array(&product.nodes, 3), to_array(&product.arcs, 4)
    finally:
        free(product.nodes.items)
        free(product.arcs.items)
        free_arena(&product.arena)


cdef inline int64_t find_lower_bound(
    const int32_t* labels, int64_t low, int64_t high, int32_t label
) noexcept nogil:
    cdef int64_t middle
    # Fast path: if both graphs have every label, the result is the next entry.
    if labels[low] < label:
        low += 1
    while low < high and labels[low] < label:
        middle = (low + high) // 2
        if labels[middle] < label:
            low = middle + 1
        else:
            high = middle
    return low


cdef tuple build_adjacency_lists(const int32_t[::1] arc_nodes, Py_ssize_t n_nodes):
    # Return linked lists: the first arc of each node, and the successor of each arc.
    cdef int32_t[::1] heads = np.full(n_nodes, NONE, np.int32)
    cdef int32_t[::1] next_arcs = np.empty(arc_nodes.shape[0], np.int32)
    cdef int32_t arc
    with nogil:
        for arc in range(arc_nodes.shape[0] - 1, -1, -1):
            next_arcs[arc], heads[arc_nodes[arc]] = heads[arc_nodes[arc]], arc
    return heads, next_arcs


def find_coaccessible_nodes(const int32_t[::1] sources, const int32_t[::1] targets, accepts):
    """Return a mask of the nodes that have a path to a node in the mask `accepts`."""
    result = accepts.copy()
    cdef uint8_t[::1] reached = result.view(np.uint8)
    cdef int32_t[::1] heads, next_arcs, queue = np.empty(len(accepts), np.int32)
    cdef int32_t node, arc, size = 0
    heads, next_arcs = build_adjacency_lists(targets, len(accepts))
    with nogil:
        for node in range(reached.shape[0]):
            queue[size] = node
            size += reached[node]
        while size:
            size -= 1
            arc = heads[queue[size]]
            while arc != NONE:
                if not reached[sources[arc]]:
                    reached[sources[arc]] = True
                    queue[size] = sources[arc]
                    size += 1
                arc = next_arcs[arc]
    return result


def score_paths(
    const int32_t[::1] sources,
    const int32_t[::1] targets,
    const double[::1] weights,
    const uint8_t[::1] starts,
    const uint8_t[::1] accepts,
    bint use_max,
):
    """Return the score over all paths, its gradient in `weights`, and a topological order.

    The score is the maximum if `use_max`, and otherwise the log-sum-exp. Return None if the graph
    has a cycle.
    """
    cdef Py_ssize_t n_nodes = starts.shape[0]
    gradient = np.zeros(weights.shape[0])
    order_array = np.empty(n_nodes, np.int32)
    cdef double[::1] posteriors = gradient, scores = np.empty(n_nodes), flows = np.zeros(n_nodes)
    cdef int32_t[::1] heads, next_arcs, order = order_array
    cdef int32_t[::1] out_degrees = np.zeros(n_nodes, np.int32)
    cdef int32_t node, arc, argmax, index = 0, size = 0
    cdef double max_score, mass
    cdef WorkCounter work_counter = create_work_counter(None)
    heads, next_arcs = build_adjacency_lists(targets, n_nodes)
    with nogil:
        # Kahn's algorithm on the reversed graph, so `order` is a reverse topological order.
        for arc in range(sources.shape[0]):
            out_degrees[sources[arc]] += 1
        for node in range(n_nodes):
            order[size] = node
            size += out_degrees[node] == 0
        while index < size:
            arc = heads[order[index]]
            index += 1
            while arc != NONE:
                out_degrees[sources[arc]] -= 1
                if out_degrees[sources[arc]] == 0:
                    order[size] = sources[arc]
                    size += 1
                arc = next_arcs[arc]
    if size < n_nodes:
        return None
    with nogil:
        # Forward pass: posteriors[arc] is the arc's fraction of its target's forward weight.
        for index in range(n_nodes - 1, -1, -1):
            node = order[index]
            max_score = 0 if starts[node] else -INFINITY
            argmax = NONE
            arc = heads[node]
            while arc != NONE:
                if scores[sources[arc]] + weights[arc] > max_score:
                    max_score, argmax = scores[sources[arc]] + weights[arc], arc
                arc = next_arcs[arc]
                add_work(&work_counter, 4)
            scores[node] = max_score
            if argmax != NONE and use_max:
                posteriors[argmax] = 1
            elif max_score > -INFINITY and not use_max:
                mass = exp(-max_score) if starts[node] else 0
                arc = heads[node]
                while arc != NONE:
                    posteriors[arc] = exp(scores[sources[arc]] + weights[arc] - max_score)
                    mass += posteriors[arc]
                    arc = next_arcs[arc]
                scores[node] = max_score + log(mass)
                arc = heads[node]
                while arc != NONE:
                    posteriors[arc] /= mass
                    arc = next_arcs[arc]
        max_score, argmax, mass = -INFINITY, NONE, 0
        for node in range(n_nodes):
            if accepts[node] and scores[node] > max_score:
                max_score, argmax = scores[node], node
        for node in range(n_nodes):
            if accepts[node] and argmax != NONE:
                flows[node] = node == argmax if use_max else exp(scores[node] - max_score)
                mass += flows[node]
        for index in range(n_nodes):
            arc = heads[order[index]]
            while arc != NONE:
                posteriors[arc] *= flows[order[index]]
                flows[sources[arc]] += posteriors[arc]
                posteriors[arc] /= max(mass, 1.0)
                arc = next_arcs[arc]
    return max_score + log(max(mass, 1.0)), gradient, order_array[::-1]

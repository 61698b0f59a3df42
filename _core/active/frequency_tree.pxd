"""A prefix tree of (action, output) pairs with counts, and the stochastic hypothesis of one.

A hypothesis has one row for each state and action, ``state * n_actions + action``. Its transitions
are ``offsets[row]`` to ``offsets[row + 1]``, sorted by output.
"""

from libc.stdint cimport int32_t

from common.memory cimport NONE


cdef enum:
    NODE_INTS = 6


cdef struct FrequencyNode:
    # Node 0 is the root, parents precede children, and siblings are sorted by (action, output).
    int32_t parent
    int32_t action
    int32_t output
    int32_t count
    int32_t first_child
    int32_t sibling


cdef inline int32_t* find_link(
    FrequencyNode* nodes, int32_t* link, int32_t action, int32_t output
) noexcept nogil:
    # Returns the link, from `link` on, to the first sibling that is not before (action, output).
    while link[0] != NONE and (
        nodes[link[0]].action < action
        or (nodes[link[0]].action == action and nodes[link[0]].output < output)
    ):
        link = &nodes[link[0]].sibling
    return link


cdef inline bint has_label(
    const FrequencyNode* nodes, int32_t node, int32_t action, int32_t output
) noexcept nogil:
    return node != NONE and nodes[node].action == action and nodes[node].output == output


cdef inline int32_t find_transition(
    const int32_t* offsets, const int32_t* outputs, int32_t row, int32_t output
) noexcept nogil:
    cdef int32_t transition
    for transition in range(offsets[row], offsets[row + 1]):
        if outputs[transition] == output:
            return transition
    return NONE

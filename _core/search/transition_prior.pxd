# A prior over the target of a Mealy transition, estimated from the other transitions.
#
# A rarely used transition has several consistent targets. Engineered systems are regular: an
# (action, output) pair tends to have one target or to be a self-loop, especially in similar states,
# and actions of one state with the same output tend to have the same target.

from libc.stdint cimport int32_t, int64_t

from search.evidence cimport BIT, compute_log2
from search.snapshot cimport Snapshot
from common.memory cimport NONE
from common.work_counter cimport WorkCounter, add_work


cdef enum:
    # Scoring one transition scans the whole table, so larger tables use no prior.
    MAX_PRIOR_TRANSITIONS = 4096
    # The weight of a transition with the same source and output, relative to any other transition.
    SIBLING_WEIGHT = 20
    # A transition with the same action and output has a weight from 1 to 2 ** SIMILARITY_RANGE, by
    # the similarity of its source state.
    SIMILARITY_RANGE = 6
    # The weight of the targets' in-degrees, relative to those transitions.
    IN_DEGREE_WEIGHT = 8


cdef inline int32_t compute_similarity(
    Snapshot* snapshot, int32_t left, int32_t right
) noexcept nogil:
    # Count 1 per action with equal outputs, and 1 more if its targets are equal or both self-loops.
    cdef int32_t column, left_index, right_index, left_target, right_target, similarity = 0
    cdef int32_t width = snapshot.width
    for column in range(width):
        left_index, right_index = left * width + column, right * width + column
        if snapshot.targets[left_index] == NONE or snapshot.targets[right_index] == NONE:
            continue
        if snapshot.outputs[left_index] == snapshot.outputs[right_index]:
            left_target, right_target = snapshot.targets[left_index], snapshot.targets[right_index]
            similarity += (
                1 + (left_target == right_target or (left_target == left and right_target == right))
            )
    return similarity


cdef inline int64_t score_targets(
    Snapshot* snapshot, int32_t transition, int32_t output, int64_t* target_weights,
    WorkCounter* work_counter
) except -1 nogil:
    # Set each state's weight as the target of `transition` with `output`, and return the sum.
    cdef int32_t node, index, target, similarity, width = snapshot.width, n_nodes = snapshot.n_nodes
    cdef int32_t source = transition // width, saved_target = snapshot.targets[transition]
    cdef int32_t n_compared = 0
    cdef int64_t weight, total = 0, base_weight = 0
    snapshot.targets[transition] = NONE
    for node in range(n_nodes):
        target_weights[node] = 1
    for node in range(n_nodes):
        for index in range(node * width, (node + 1) * width):
            target = snapshot.targets[index]
            if target != NONE:
                target_weights[source if target == node else target] += 1
    for index in range(source * width, (source + 1) * width):
        if snapshot.targets[index] != NONE and snapshot.outputs[index] == output:
            target_weights[snapshot.targets[index]] += SIBLING_WEIGHT
    for node in range(n_nodes):
        base_weight += target_weights[node]
        target_weights[node] *= 4 * IN_DEGREE_WEIGHT
    total = 4 * IN_DEGREE_WEIGHT * base_weight
    for node in range(n_nodes):
        index = node * width + transition % width
        target = snapshot.targets[index]
        if target == NONE or snapshot.outputs[index] != output:
            continue
        n_compared += 1
        similarity = compute_similarity(snapshot, source, node)
        weight = base_weight << (SIMILARITY_RANGE * similarity + width) // (2 * width)
        target_weights[target] += weight
        target_weights[source if target == node else target] += 3 * weight
        total += 4 * weight
    snapshot.targets[transition] = saved_target
    add_work(work_counter, (n_nodes + n_compared) * width // 6 + n_nodes // 2)
    return total


cdef inline int64_t compute_prior_cost(
    Snapshot* snapshot, int64_t* target_weights, WorkCounter* work_counter
) except -1 nogil:
    # Return the code length of every used transition's target given all the others, plus one bit
    # per transition.
    cdef int32_t transition
    cdef int64_t total, bits = 0
    for transition in range(snapshot.n_nodes * snapshot.width):
        if snapshot.targets[transition] != NONE:
            total = score_targets(
                snapshot, transition, snapshot.outputs[transition], target_weights, work_counter
            )
            bits += BIT + compute_log2(total) - compute_log2(
                target_weights[snapshot.targets[transition]]
            )
    return bits

# The upper bound of a POMDP's value function: the fast informed bound and the sawtooth
# approximation (Hauskrecht, 2000) through beliefs whose values have been backed up. The value
# function is convex, so an interpolation of upper bounds is an upper bound.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free

from control.beliefs cimport (
    Belief,
    Problem,
    allocate_doubles,
    compute_expectation,
    compute_row_expectation,
    resize_buffer,
)
from common.memory cimport Arena, allocate_ints
from common.work_counter cimport add_work


cdef struct Edge:
    # An upper bound at the belief after one action and observation, from the points up to
    # `version`.
    double upper
    int64_t version


cdef struct Node:
    Belief belief
    double* inverses
    double upper
    # The version of the node's latest point; earlier points of the node are stale.
    int64_t version
    # Per action: an upper bound on its value, and edges in the order of its SuccessorBeliefs, or
    # NULL if the action was never expanded.
    double* action_bounds
    Edge** edges


cdef struct SawtoothPoint:
    Node* node
    int64_t version
    # Bit (state % 64) of each state in the belief.
    uint64_t mask
    # The distance of the node's bound below the hyperplane through the corner values.
    double depth


cdef struct Sawtooth:
    # [action][state]
    double* informed
    # Per state: the corner values that depths refer to, and those that the next `update_corners`
    # installs.
    double* corners
    double* next_corners
    # Sorted by version.
    SawtoothPoint* points
    int64_t size
    int64_t capacity
    int64_t version
    # By state; all zero between calls.
    double* dense


cdef inline int init_sawtooth(
    Sawtooth* sawtooth, Arena* arena, const Problem* problem
) except -1 nogil:
    cdef int64_t i, n_states = problem.n_states
    cdef double maximum = -INFINITY
    sawtooth.informed = allocate_doubles(arena, problem.n_actions * n_states)
    sawtooth.corners = allocate_doubles(arena, n_states)
    sawtooth.next_corners = allocate_doubles(arena, n_states)
    sawtooth.dense = allocate_doubles(arena, n_states)
    for i in range(problem.n_actions * n_states):
        maximum = max(maximum, problem.rewards[i] / (1 - problem.discount))
    for i in range(problem.n_actions * n_states):
        sawtooth.informed[i] = maximum
        sawtooth.corners[i % n_states] = sawtooth.next_corners[i % n_states] = maximum
    return 0


cdef inline void free_sawtooth(Sawtooth* sawtooth) noexcept nogil:
    free(sawtooth.points)


cdef inline int compute_informed_bound(
    Sawtooth* sawtooth, Arena* arena, Problem* problem, double tolerance
) except -1 nogil:
    # Iterate to the QMDP bound, and from there to the fast informed bound.
    cdef int64_t n_states = problem.n_states, n_actions = problem.n_actions, state, row, action
    cdef double* sums = allocate_doubles(arena, problem.n_observations * n_actions)
    cdef int32_t* observations = allocate_ints(arena, 2 * problem.n_observations)
    cdef double value, maximum, change
    cdef int is_informed
    for is_informed in range(2):
        change = INFINITY
        while change > tolerance:
            change = 0
            for state in range(n_states):
                maximum = -INFINITY
                for action in range(n_actions):
                    row = action * n_states + state
                    if is_informed:
                        value = compute_informed_backup(sawtooth, problem, row, sums, observations)
                    else:
                        value = compute_row_expectation(&problem.transitions, row, sawtooth.corners)
                    value = min(
                        sawtooth.informed[row], problem.rewards[row] + problem.discount * value
                    )
                    change = max(change, sawtooth.informed[row] - value)
                    maximum = max(maximum, value)
                    sawtooth.informed[row] = value
                    add_work(
                        &problem.work_counter,
                        problem.transitions.offsets[row + 1] - problem.transitions.offsets[row],
                    )
                sawtooth.corners[state] = sawtooth.next_corners[state] = maximum
    return 0


cdef inline double compute_informed_backup(
    Sawtooth* sawtooth, Problem* problem, int64_t row, double* sums, int32_t* observations
) noexcept nogil:
    # On return, `sums` [observation][action] and the flags stored after `observations` are zero.
    cdef int64_t n_states = problem.n_states, n_actions = problem.n_actions
    cdef int64_t transition_index, emission_index, state, action, i
    cdef int64_t first = row - row % n_states, n_possible = 0, observation
    cdef int32_t* is_listed = observations + problem.n_observations
    cdef double probability, maximum, total = 0
    for transition_index in range(
        problem.transitions.offsets[row], problem.transitions.offsets[row + 1]
    ):
        state = problem.transitions.items[transition_index]
        for emission_index in range(
            problem.emissions.offsets[first + state], problem.emissions.offsets[first + state + 1]
        ):
            observation = problem.emissions.items[emission_index]
            probability = (
                problem.transitions.probabilities[transition_index]
                * problem.emissions.probabilities[emission_index]
            )
            if not is_listed[observation]:
                is_listed[observation], observations[n_possible] = True, observation
                n_possible += 1
            for action in range(n_actions):
                sums[observation * n_actions + action] += (
                    probability * sawtooth.informed[action * n_states + state]
                )
            problem.work_counter.work_done += n_actions
    for i in range(n_possible):
        maximum, is_listed[observations[i]] = -INFINITY, False
        for action in range(observations[i] * n_actions, observations[i] * n_actions + n_actions):
            maximum, sums[action] = max(maximum, sums[action]), 0
        total += maximum
    return total


cdef inline double evaluate_informed_bound(
    const Sawtooth* sawtooth, const Problem* problem, const Belief* belief, double* action_values
) noexcept nogil:
    cdef int64_t action
    cdef double value, maximum = -INFINITY
    for action in range(problem.n_actions):
        value = compute_expectation(belief, sawtooth.informed + action * problem.n_states)
        maximum = max(maximum, value)
        if action_values != NULL:
            action_values[action] = value
    return maximum


cdef inline uint64_t compute_support_mask(const Belief* belief) noexcept nogil:
    cdef uint64_t mask = 0
    cdef int32_t i
    for i in range(belief.size):
        mask |= (<uint64_t> 1) << (belief.states[i] & 63)
    return mask


cdef inline int tighten_edge_bound(
    Sawtooth* sawtooth, Problem* problem, const Belief* belief, Edge* edge
) except -1 nogil:
    # Lower the edge's bound with the points that are newer than `edge.version`.
    cdef double ratio, min_ratio, corner_value = compute_expectation(belief, sawtooth.corners)
    cdef double depth = max(corner_value - edge.upper, 0)
    cdef uint64_t complement_mask = ~compute_support_mask(belief)
    cdef int64_t index = sawtooth.size - 1, work = belief.size
    cdef int32_t i = 0
    cdef const SawtoothPoint* point
    cdef const Node* node
    for i in range(belief.size):
        sawtooth.dense[belief.states[i]] = belief.probabilities[i]
    while index >= 0 and sawtooth.points[index].version > edge.version:
        point = &sawtooth.points[index]
        index -= 1
        if point.depth <= depth or point.mask & complement_mask:
            continue
        # The belief is a mixture of the node's belief, with weight `ratio`, and corners.
        node = point.node
        ratio = 1
        min_ratio = depth / point.depth
        for i in range(node.belief.size):
            ratio = min(ratio, sawtooth.dense[node.belief.states[i]] * node.inverses[i])
            if ratio <= min_ratio:
                break
        else:
            depth = ratio * point.depth
        work += 4 + i // 2
    for i in range(belief.size):
        sawtooth.dense[belief.states[i]] = 0
    edge.upper = min(edge.upper, corner_value - depth)
    edge.version = sawtooth.version
    return add_work(&problem.work_counter, work + (sawtooth.size - index) // 2)


cdef inline int update_node_bound(Sawtooth* sawtooth, Node* node, double upper) except -1 nogil:
    cdef int32_t state = node.belief.states[0]
    if not upper < node.upper:
        return 0
    if sawtooth.size == sawtooth.capacity:
        sawtooth.points = <SawtoothPoint*> resize_buffer(
            sawtooth.points, 2 * sawtooth.capacity + 64, sizeof(SawtoothPoint)
        )
        sawtooth.capacity = 2 * sawtooth.capacity + 64
    sawtooth.version += 1
    node.upper, node.version = upper, sawtooth.version
    if node.belief.size == 1:
        sawtooth.next_corners[state] = min(sawtooth.next_corners[state], upper)
    cdef SawtoothPoint* point = &sawtooth.points[sawtooth.size]
    point.node = node
    point.version = sawtooth.version
    point.mask = compute_support_mask(&node.belief)
    point.depth = compute_expectation(&node.belief, sawtooth.corners) - upper
    sawtooth.size += 1
    return 0


cdef inline void update_corners(Sawtooth* sawtooth, Problem* problem) noexcept nogil:
    # Install `next_corners`, and remove the points that are stale or no longer below them.
    cdef int64_t index, size = 0
    cdef SawtoothPoint* point
    for index in range(problem.n_states):
        sawtooth.corners[index] = sawtooth.next_corners[index]
    for index in range(sawtooth.size):
        point = &sawtooth.points[index]
        if point.version == point.node.version:
            point.depth = (
                compute_expectation(&point.node.belief, sawtooth.corners) - point.node.upper
            )
            problem.work_counter.work_done += point.node.belief.size
            sawtooth.points[size] = point[0]
            size += point.depth > 0
    sawtooth.size = size

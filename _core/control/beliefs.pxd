# A sparse POMDP, sparse beliefs, and the belief update.

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport realloc

from common.memory cimport Arena, allocate_array, allocate_ints, raise_memory_error
from common.work_counter cimport WorkCounter


cdef struct SparseRows:
    const int64_t* offsets
    const int32_t* items
    const double* probabilities


cdef struct Problem:
    int32_t n_states
    int32_t n_actions
    int32_t n_observations
    double discount
    # Row action * n_states + state, where state is the source, or for `emissions` the target.
    SparseRows transitions
    SparseRows emissions
    const double* rewards
    WorkCounter work_counter


cdef struct Belief:
    # The states with a positive probability, in any order.
    int32_t size
    int32_t* states
    double* probabilities


cdef struct SuccessorBeliefs:
    # The beliefs after one action, by observation; `observations` lists the possible ones.
    int32_t n_possible
    int32_t* observations
    double* probabilities
    Belief* beliefs
    Belief predicted
    # By state; all zero between calls.
    double* scratch


cdef inline void* resize_buffer(void* items, int64_t count, size_t item_size) except NULL nogil:
    items = realloc(items, max(count, 1) * item_size)
    if items == NULL:
        raise_memory_error()
    return items


cdef inline double* allocate_doubles(Arena* arena, size_t count) except NULL nogil:
    return <double*> allocate_array(arena, count, sizeof(double))


cdef inline int init_belief(Belief* belief, Arena* arena, int32_t capacity) except -1 nogil:
    belief.states = allocate_ints(arena, capacity)
    belief.probabilities = allocate_doubles(arena, capacity)
    return 0


cdef inline void copy_belief(Belief* copy, const Belief* belief) noexcept nogil:
    cdef int32_t i
    copy.size = belief.size
    for i in range(belief.size):
        copy.states[i], copy.probabilities[i] = belief.states[i], belief.probabilities[i]


cdef inline int init_successors(
    SuccessorBeliefs* successors, Arena* arena, const Problem* problem
) except -1 nogil:
    cdef int32_t observation, n_observations = problem.n_observations
    successors.observations = allocate_ints(arena, n_observations)
    successors.probabilities = allocate_doubles(arena, n_observations)
    successors.beliefs = <Belief*> allocate_array(arena, n_observations, sizeof(Belief))
    successors.scratch = allocate_doubles(arena, problem.n_states)
    for observation in range(n_observations):
        init_belief(&successors.beliefs[observation], arena, problem.n_states)
    return init_belief(&successors.predicted, arena, problem.n_states)


cdef inline double compute_expectation(const Belief* belief, const double* values) noexcept nogil:
    cdef int32_t i
    cdef double total = 0
    for i in range(belief.size):
        total += belief.probabilities[i] * values[belief.states[i]]
    return total


cdef inline double compute_row_expectation(
    const SparseRows* rows, int64_t row, const double* values
) noexcept nogil:
    cdef int64_t index
    cdef double total = 0
    for index in range(rows.offsets[row], rows.offsets[row + 1]):
        total += rows.probabilities[index] * values[rows.items[index]]
    return total


cdef inline double compute_expected_reward(
    const Problem* problem, const Belief* belief, int64_t action
) noexcept nogil:
    return compute_expectation(belief, problem.rewards + action * problem.n_states)


cdef inline void compute_successors(
    SuccessorBeliefs* successors, Problem* problem, const Belief* belief, int64_t action
) noexcept nogil:
    # Probabilities below 1e-30, far under rounding error, are dropped so that every remaining one
    # has a finite inverse.
    cdef const SparseRows* rows = &problem.transitions
    cdef Belief* successor = &successors.predicted
    cdef int64_t row, index, work = 0
    cdef int32_t i, state, observation
    cdef double joint, scale
    for i in range(successors.n_possible):
        observation = successors.observations[i]
        successors.beliefs[observation].size = 0
        successors.probabilities[observation] = 0
    successors.n_possible = successor.size = 0
    for i in range(belief.size):
        row = action * problem.n_states + belief.states[i]
        work += rows.offsets[row + 1] - rows.offsets[row]
        for index in range(rows.offsets[row], rows.offsets[row + 1]):
            state = rows.items[index]
            joint = belief.probabilities[i] * rows.probabilities[index]
            if joint > 1e-30:
                if successors.scratch[state] == 0:
                    successor.states[successor.size] = state
                    successor.size += 1
                successors.scratch[state] += joint
    rows = &problem.emissions
    for i in range(successors.predicted.size):
        state = successors.predicted.states[i]
        successors.predicted.probabilities[i] = successors.scratch[state]
        successors.scratch[state] = 0
        row = action * problem.n_states + state
        work += 2 * (rows.offsets[row + 1] - rows.offsets[row])
        for index in range(rows.offsets[row], rows.offsets[row + 1]):
            observation = rows.items[index]
            joint = successors.predicted.probabilities[i] * rows.probabilities[index]
            if joint > 1e-30:
                successor = &successors.beliefs[observation]
                if successor.size == 0:
                    successors.observations[successors.n_possible] = observation
                    successors.n_possible += 1
                successor.states[successor.size] = state
                successor.probabilities[successor.size] = joint
                successor.size += 1
                successors.probabilities[observation] += joint
    for i in range(successors.n_possible):
        observation = successors.observations[i]
        successor = &successors.beliefs[observation]
        scale = 1 / successors.probabilities[observation]
        for index in range(successor.size):
            successor.probabilities[index] *= scale
    problem.work_counter.work_done += 16 + work // 2

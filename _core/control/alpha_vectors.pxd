# The lower bound of a POMDP's value function: a set of alpha vectors, each of which is, per state,
# at most the value of some policy.
#
# A one-step backup of such vectors has the same property, so the bound stays sound for any choice
# of successors and after any pruning.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from control.beliefs cimport (
    Belief,
    Problem,
    SuccessorBeliefs,
    allocate_doubles,
    compute_expectation,
    compute_expected_reward,
    compute_row_expectation,
    compute_successors,
    copy_belief,
    init_belief,
    resize_buffer,
)
from common.simd_math cimport get_lane, select_max, reduce_max, splat_double
from common.simd cimport N_DOUBLES, Doubles, generic_void, avx2_void
from common.memory cimport NONE, Arena, allocate_ints
from common.work_counter cimport add_work


cdef enum:
    # The number of vectors per scan iteration: eight SIMD registers of four doubles.
    BLOCK = 32


cdef struct AlphaVector:
    # One allocation, at `values`, holds all the arrays.
    double* values
    int32_t action
    # Per observation: the index of the successor vector.
    int32_t* successors
    # The belief at which the vector was backed up.
    Belief witness
    # During pruning: the vector's new index, or that of its replacement.
    int32_t new_index
    bint is_retained


cdef struct AlphaSet:
    # The first n_actions vectors are the blind policies, and are never pruned.
    AlphaVector* items
    int32_t size
    int32_t capacity
    # A copy of the values as [block][state][BLOCK]. Unused lanes repeat the block's first vector.
    double* blocks
    bint use_avx2
    # Probabilities below this are ignored when successor vectors are selected.
    double min_probability
    Belief truncated_belief
    int32_t* best_successors
    int32_t* trial_successors
    double* target_values
    double* new_values


cdef inline int init_alpha_set(
    AlphaSet* alphas, Arena* arena, const Problem* problem
) except -1 nogil:
    alphas.best_successors = allocate_ints(arena, problem.n_observations)
    alphas.trial_successors = allocate_ints(arena, problem.n_observations)
    alphas.target_values = allocate_doubles(arena, problem.n_states)
    alphas.new_values = allocate_doubles(arena, problem.n_states)
    return init_belief(&alphas.truncated_belief, arena, problem.n_states)


cdef inline void free_alpha_set(AlphaSet* alphas) noexcept nogil:
    cdef int32_t vector_index
    for vector_index in range(alphas.size):
        free(alphas.items[vector_index].values)
    free(alphas.items)
    free(alphas.blocks)


cdef inline void scan_vectors(
    const AlphaSet* alphas, int64_t n_states, const Belief* belief, int32_t* best
) noexcept nogil:
    cdef Doubles[BLOCK] sums
    cdef Doubles maximum
    cdef const Doubles* row
    cdef int32_t block, i, j
    cdef double probability, best_value = -INFINITY
    for block in range((alphas.size + BLOCK - 1) // BLOCK):
        for j in range(BLOCK // N_DOUBLES):
            sums[j] = splat_double(0.0)
        for i in range(belief.size):
            row = <const Doubles*> (alphas.blocks + (block * n_states + belief.states[i]) * BLOCK)
            probability = belief.probabilities[i]
            for j in range(BLOCK // N_DOUBLES):
                sums[j] += probability * row[j]
        maximum = sums[0]
        for j in range(1, BLOCK // N_DOUBLES):
            maximum = select_max(maximum, sums[j])
        if reduce_max(&maximum, 1) > best_value:
            for j in range(BLOCK // N_DOUBLES):
                maximum = sums[j]
                for i in range(N_DOUBLES):
                    if get_lane(maximum, i) > best_value:
                        best_value = get_lane(maximum, i)
                        best[0] = block * BLOCK + j * N_DOUBLES + i


cdef inline avx2_void scan_vectors_avx2(
    const AlphaSet* alphas, int64_t n_states, const Belief* belief, int32_t* best
) noexcept nogil:
    scan_vectors(alphas, n_states, belief, best)


cdef inline generic_void scan_vectors_generic(
    const AlphaSet* alphas, int64_t n_states, const Belief* belief, int32_t* best
) noexcept nogil:
    scan_vectors(alphas, n_states, belief, best)


cdef inline int32_t find_best_vector(
    AlphaSet* alphas, Problem* problem, const Belief* belief
) except -1 nogil:
    cdef int32_t best = 0
    if alphas.use_avx2:
        scan_vectors_avx2(alphas, problem.n_states, belief, &best)
    else:
        scan_vectors_generic(alphas, problem.n_states, belief, &best)
    add_work(&problem.work_counter, 16 + <int64_t> alphas.size * (belief.size + 2) // 16)
    return best if best < alphas.size else best - best % BLOCK


cdef inline int32_t find_approximate_vector(
    AlphaSet* alphas, Problem* problem, const Belief* belief, double weight
) except -1 nogil:
    # Return the best vector for `belief` without its negligible states. `weight` is the probability
    # of reaching the belief.
    cdef Belief* truncated_belief = &alphas.truncated_belief
    cdef int32_t i
    cdef double cutoff = min(alphas.min_probability / weight, 0.99 / belief.size)
    truncated_belief.size = 0
    for i in range(belief.size):
        truncated_belief.states[truncated_belief.size] = belief.states[i]
        truncated_belief.probabilities[truncated_belief.size] = belief.probabilities[i]
        truncated_belief.size += belief.probabilities[i] >= cutoff
    return find_best_vector(alphas, problem, truncated_belief)


cdef inline double compute_lower_bound(
    AlphaSet* alphas, Problem* problem, const Belief* belief
) except? -1 nogil:
    return compute_expectation(
        belief, alphas.items[find_best_vector(alphas, problem, belief)].values
    )


cdef inline void write_vector_lane(
    AlphaSet* alphas, int64_t n_states, int32_t vector_index
) noexcept nogil:
    # Copy a vector into its SIMD lane, and a block's first vector into every unused lane too.
    cdef double* block = alphas.blocks + (vector_index // BLOCK) * n_states * BLOCK
    cdef const double* values = alphas.items[vector_index].values
    cdef int64_t state, j
    for state in range(n_states):
        block[state * BLOCK + vector_index % BLOCK] = values[state]
    if vector_index % BLOCK == 0 and alphas.size - vector_index < BLOCK:
        for state in range(n_states):
            for j in range(alphas.size - vector_index, BLOCK):
                block[state * BLOCK + j] = values[state]


cdef inline void compute_backup_values(
    AlphaSet* alphas, Problem* problem, int64_t action, const int32_t* successors
) noexcept nogil:
    # Set `new_values` to the value of taking `action` and then following `successors`.
    cdef int64_t state, index
    cdef int64_t first = action * problem.n_states, last = first + problem.n_states
    cdef double total
    for state in range(problem.n_states):
        total = 0
        for index in range(
            problem.emissions.offsets[first + state], problem.emissions.offsets[first + state + 1]
        ):
            total += (
                problem.emissions.probabilities[index]
                * alphas.items[successors[problem.emissions.items[index]]].values[state]
            )
        alphas.target_values[state] = problem.discount * total
    for state in range(problem.n_states):
        total = compute_row_expectation(&problem.transitions, first + state, alphas.target_values)
        alphas.new_values[state] = problem.rewards[first + state] + total
    problem.work_counter.work_done += 2 * problem.n_states + (
        problem.emissions.offsets[last] - problem.emissions.offsets[first]
        + problem.transitions.offsets[last] - problem.transitions.offsets[first]
    ) // 2


cdef inline int add_vector(
    AlphaSet* alphas, const Problem* problem, int32_t action, const Belief* witness
) except -1 nogil:
    # Append the vector `new_values`, whose successors are `best_successors`.
    cdef int64_t n_states = problem.n_states, n_observations = problem.n_observations
    cdef int32_t capacity = 2 * alphas.capacity + BLOCK
    if alphas.size == alphas.capacity:
        alphas.items = <AlphaVector*> resize_buffer(alphas.items, capacity, sizeof(AlphaVector))
        alphas.blocks = <double*> resize_buffer(alphas.blocks, capacity * n_states, sizeof(double))
        alphas.capacity = capacity
    cdef AlphaVector* alpha = &alphas.items[alphas.size]
    alpha.values = <double*> resize_buffer(
        NULL, 8 * n_states + 12 * witness.size + 4 * n_observations, 1
    )
    alpha.witness.probabilities = alpha.values + n_states
    alpha.witness.states = <int32_t*> (alpha.witness.probabilities + witness.size)
    alpha.successors = alpha.witness.states + witness.size
    alpha.action = action
    copy_belief(&alpha.witness, witness)
    memcpy(alpha.values, alphas.new_values, n_states * sizeof(double))
    memcpy(alpha.successors, alphas.best_successors, n_observations * sizeof(int32_t))
    alphas.size += 1
    write_vector_lane(alphas, n_states, alphas.size - 1)
    return 0


cdef inline int back_up_belief(
    AlphaSet* alphas,
    Problem* problem,
    SuccessorBeliefs* successors,
    const Belief* belief,
    const double* action_bounds,
    double min_gain,
) except -1 nogil:
    # Point-based backup: add the best vector for `belief` if it gains more than `min_gain`.
    # `action_bounds` has an upper bound on each action's value.
    cdef int32_t current_vector = find_best_vector(alphas, problem, belief)
    cdef int32_t best_action = NONE, action, i, observation
    cdef double value
    cdef double best_value = (
        compute_expectation(belief, alphas.items[current_vector].values) + min_gain
    )
    for action in range(problem.n_actions):
        if action_bounds[action] <= best_value:
            continue
        compute_successors(successors, problem, belief, action)
        for observation in range(problem.n_observations):
            alphas.trial_successors[observation] = current_vector
        value = 0
        for i in range(successors.n_possible):
            observation = successors.observations[i]
            alphas.trial_successors[observation] = find_approximate_vector(
                alphas,
                problem,
                &successors.beliefs[observation],
                successors.probabilities[observation],
            )
            value += successors.probabilities[observation] * compute_expectation(
                &successors.beliefs[observation],
                alphas.items[alphas.trial_successors[observation]].values,
            )
        value = compute_expected_reward(problem, belief, action) + problem.discount * value
        if value > best_value:
            best_value, best_action = value, action
            alphas.best_successors, alphas.trial_successors = (
                alphas.trial_successors, alphas.best_successors
            )
    if best_action != NONE:
        compute_backup_values(alphas, problem, best_action, alphas.best_successors)
        add_vector(alphas, problem, best_action, belief)
    return 0


cdef inline int prune_vectors(
    AlphaSet* alphas, Problem* problem, const Belief* start
) except -1 nogil:
    # Retain the vectors that are best at some witness, and redirect all successors to them.
    cdef AlphaVector* items = alphas.items
    cdef int32_t vector_index, observation, size = 0
    for vector_index in range(alphas.size):
        items[vector_index].is_retained = vector_index < problem.n_actions
    items[find_best_vector(alphas, problem, start)].is_retained = True
    for vector_index in range(alphas.size):
        items[vector_index].new_index = find_best_vector(
            alphas, problem, &items[vector_index].witness
        )
        items[items[vector_index].new_index].is_retained = True
    for vector_index in range(alphas.size):
        if items[vector_index].is_retained:
            items[vector_index].new_index = size
            size += 1
    for vector_index in range(alphas.size):
        if not items[vector_index].is_retained:
            items[vector_index].new_index = items[items[vector_index].new_index].new_index
    for vector_index in range(alphas.size):
        for observation in range(problem.n_observations):
            items[vector_index].successors[observation] = (
                items[items[vector_index].successors[observation]].new_index
            )
    alphas.size, size = size, alphas.size
    for vector_index in range(size):
        if not items[vector_index].is_retained:
            free(items[vector_index].values)
        elif items[vector_index].new_index != vector_index:
            items[items[vector_index].new_index] = items[vector_index]
    for vector_index in range(alphas.size):
        write_vector_lane(alphas, problem.n_states, vector_index)
    problem.work_counter.work_done += <int64_t> alphas.size * problem.n_states
    return 0


cdef inline double back_up_vectors(AlphaSet* alphas, Problem* problem) except -1 nogil:
    # Back up each vector along its stored successors, which needs no scan. Return the maximum gain.
    cdef int32_t vector_index
    cdef double gain, max_gain = 0
    cdef AlphaVector* alpha
    for vector_index in range(alphas.size):
        alpha = &alphas.items[vector_index]
        compute_backup_values(alphas, problem, alpha.action, alpha.successors)
        gain = (
            compute_expectation(&alpha.witness, alphas.new_values)
            - compute_expectation(&alpha.witness, alpha.values)
        )
        if gain >= 0:
            max_gain = max(max_gain, gain)
            memcpy(alpha.values, alphas.new_values, problem.n_states * sizeof(double))
            write_vector_lane(alphas, problem.n_states, vector_index)
        add_work(&problem.work_counter, problem.n_states)
    return max_gain

"""Collapsed Gibbs sampling of the hidden states of a probabilistic automaton.

The model is that of Shibata and Yoshinaka (2012). Each state has a Dirichlet prior over its labels,
and each pair of a state and a label has one over its targets. As the concentration of the targets
decreases, the automaton becomes deterministic.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t

from common.memory cimport Arena, allocate_array, free_arena
from common.rng cimport draw_index
from common.work_counter cimport WorkCounter, add_work, create_work_counter


cpdef enum:
    N_STATES = 64
    # The work of resampling one state, in units of about ten nanoseconds.
    WORK_PER_STEP = 8


cdef enum:
    # Weights are summed in this many independent lanes, which the compiler vectorizes.
    N_LANES = 8


cdef struct Sampler:
    int32_t n_labels
    float target_concentration
    float label_pseudocount
    # Step counts by (label, source, target), (label, target, source), (label, source) and source.
    float* forward_counts
    float* backward_counts
    float* label_counts
    float* state_counts
    # The factors of a state's weight that depend on `label_counts` and on `state_counts`.
    float* label_factors
    float* state_factors
    uint64_t random_state


cdef inline void count_label(
    Sampler* sampler, int32_t state, int32_t label, float change
) noexcept nogil:
    cdef int32_t index = label * N_STATES + state
    cdef float count = sampler.label_counts[index] + change
    sampler.label_counts[index] = count
    sampler.state_counts[state] += change
    sampler.label_factors[index] = (
        (count + sampler.label_pseudocount) / (count + sampler.target_concentration)
    )
    sampler.state_factors[state] = 1 / (
        sampler.state_counts[state] + sampler.n_labels * sampler.label_pseudocount
    )


cdef inline void count_transition(
    Sampler* sampler, int32_t source, int32_t label, int32_t target, float change
) noexcept nogil:
    sampler.forward_counts[(label * N_STATES + source) * N_STATES + target] += change
    sampler.backward_counts[(label * N_STATES + target) * N_STATES + source] += change


cdef inline void count_step(
    Sampler* sampler, const int32_t* labels, const int32_t* states, float change
) noexcept nogil:
    # Update every count that depends on `states[0]`.
    count_label(sampler, states[0], labels[0], change)
    count_transition(sampler, states[-1], labels[-1], states[0], change)
    count_transition(sampler, states[0], labels[0], states[1], change)


cdef inline int32_t draw_state(
    Sampler* sampler, const int32_t* labels, const int32_t* states
) noexcept nogil:
    # Draw `states[0]` given its neighbours. The dependence between its two transitions is ignored.
    cdef const float* incoming = (
        sampler.forward_counts + (labels[-1] * N_STATES + states[-1]) * N_STATES
    )
    cdef const float* outgoing = (
        sampler.backward_counts + (labels[0] * N_STATES + states[1]) * N_STATES
    )
    cdef const float* label_factors = sampler.label_factors + labels[0] * N_STATES
    cdef const float* state_factors = sampler.state_factors
    cdef float[<int> N_STATES] weights
    cdef float[<int> N_LANES] lane_sums
    cdef float pseudocount = sampler.target_concentration / <int> N_STATES, remainder = 0
    cdef float outgoing_pseudocount = pseudocount
    cdef int32_t state, lane, block
    if labels[0] == sampler.n_labels - 1:
        # The end label has a single target.
        outgoing_pseudocount = sampler.target_concentration
    for state in range(<int> N_STATES):
        weights[state] = (
            (incoming[state] + pseudocount) * (outgoing[state] + outgoing_pseudocount)
            * (label_factors[state] * state_factors[state])
        )
    for lane in range(<int> N_LANES):
        lane_sums[lane] = 0
    for block in range(<int> N_STATES // <int> N_LANES):
        for lane in range(<int> N_LANES):
            lane_sums[lane] += weights[block * N_LANES + lane]
    for lane in range(<int> N_LANES):
        remainder += lane_sums[lane]
    remainder *= draw_index(&sampler.random_state, 1 << 24) / <float> (1 << 24)
    state = 0
    while state + 1 < N_LANES and remainder >= lane_sums[state]:
        remainder -= lane_sums[state]
        state += 1
    while state + N_LANES < N_STATES and remainder >= weights[state]:
        remainder -= weights[state]
        state += N_LANES
    return state


cdef float* allocate_floats(Arena* arena, int64_t length) except NULL nogil:
    return <float*> allocate_array(arena, length, sizeof(float))


def resample_states(
    const int32_t[::1] labels,
    int32_t[::1] states,
    int32_t n_labels,
    float target_concentration,
    float label_pseudocount,
    int64_t n_sweeps,
    uint64_t seed,
    check_cancelled,
):
    """Resample `states` in place, `n_sweeps` times.

    `labels` holds fewer than 2 ** 24 labels: words that each end with ``n_labels - 1``. `states`
    has the state before each label and a final 0; each is below `N_STATES`. The state at the start
    of a word is 0, and is not resampled.
    """
    cdef Sampler sampler
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef int32_t index, n_steps = labels.shape[0], n_rows = n_labels * N_STATES
    sampler.n_labels, sampler.random_state = n_labels, seed
    sampler.target_concentration = target_concentration
    sampler.label_pseudocount = label_pseudocount
    try:
        with nogil:
            sampler.forward_counts = allocate_floats(&arena, n_rows * N_STATES)
            sampler.backward_counts = allocate_floats(&arena, n_rows * N_STATES)
            sampler.label_counts = allocate_floats(&arena, n_rows)
            sampler.label_factors = allocate_floats(&arena, n_rows)
            sampler.state_counts = allocate_floats(&arena, N_STATES)
            sampler.state_factors = allocate_floats(&arena, N_STATES)
            for index in range(n_rows):
                count_label(&sampler, index % N_STATES, index // N_STATES, 0)
            for index in range(n_steps):
                count_label(&sampler, states[index], labels[index], 1)
                count_transition(&sampler, states[index], labels[index], states[index + 1], 1)
            for _ in range(n_sweeps):
                for index in range(1, n_steps):
                    if labels[index - 1] != n_labels - 1:
                        count_step(&sampler, &labels[index], &states[index], -1)
                        states[index] = draw_state(&sampler, &labels[index], &states[index])
                        count_step(&sampler, &labels[index], &states[index], 1)
                add_work(&work_counter, <int64_t> n_steps * WORK_PER_STEP)
    finally:
        free_arena(&arena)

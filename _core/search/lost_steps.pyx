"""The forward algorithm for traces of a Mealy machine with lost steps and wrong observations."""

from libc.math cimport log2
from libc.stdint cimport int32_t, int64_t

from common.memory cimport Arena, allocate_array, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work


# Pruning only lowers the probability of the data, so the code stays valid.
cdef double MIN_STATE_PROBABILITY = 1e-9
cdef double MIN_LOSS_PROBABILITY = 1e-7


cdef struct Belief:
    # Per state; zero for every state that is not among the first `size` entries of `states`.
    double* probabilities
    int32_t* states
    int32_t size


cdef inline void add_probability(Belief* belief, int32_t state, double value) noexcept nogil:
    if value > 0 and belief.probabilities[state] == 0:
        belief.states[belief.size] = state
        belief.size += 1
    belief.probabilities[state] += value


cdef inline double pop_state(Belief* belief, int32_t* state) noexcept nogil:
    # Remove the last state, store it in `state`, and return its probability.
    belief.size -= 1
    state[0] = belief.states[belief.size]
    cdef double probability = belief.probabilities[state[0]]
    belief.probabilities[state[0]] = 0
    return probability


cdef int allocate_belief(Belief* belief, Arena* arena, int32_t n_states) except -1 nogil:
    belief.probabilities = <double*> allocate_array(arena, n_states, sizeof(double))
    belief.states = allocate_ints(arena, n_states)
    belief.size = 0
    return 0


def compute_bits(
    const int32_t[:, ::1] targets,
    const int32_t[:, ::1] outputs,
    const int32_t[::1] actions,
    const int32_t[::1] observations,
    const int64_t[::1] offsets,
    const double[::1] action_probabilities,
    double loss_rate,
    double error_rate,
    int32_t n_symbols,
    check_cancelled,
):
    """Return the code length of `observations` given `actions`, in bits.

    Before each step, with probability `loss_rate`, the machine takes an unrecorded action from
    `action_probabilities`. With probability `error_rate`, which must be positive, an observation is
    another of the `n_symbols` symbols. `targets` must be total, and episodes start in state 0.
    """
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef Belief posterior, prior
    cdef int32_t action, state = 0, n_actions = targets.shape[1]
    cdef int64_t episode, step
    cdef double probability, total, bits = 0
    cdef double error_probability = error_rate / max(1, n_symbols - 1)
    try:
        with nogil:
            allocate_belief(&posterior, &arena, targets.shape[0])
            allocate_belief(&prior, &arena, targets.shape[0])
            for episode in range(offsets.shape[0] - 1):
                while posterior.size:
                    pop_state(&posterior, &state)
                add_probability(&posterior, 0, 1)
                total = 1
                for step in range(offsets[episode], offsets[episode + 1]):
                    add_work(&work_counter, posterior.size * <int64_t> n_actions)
                    while posterior.size:
                        probability = pop_state(&posterior, &state) / total
                        if probability < MIN_STATE_PROBABILITY:
                            continue
                        add_probability(&prior, state, probability * (1 - loss_rate))
                        probability *= loss_rate
                        if probability < MIN_LOSS_PROBABILITY:
                            continue
                        for action in range(n_actions):
                            add_probability(
                                &prior,
                                targets[state, action],
                                probability * action_probabilities[action],
                            )
                    total = 0
                    action = actions[step]
                    while prior.size:
                        probability = pop_state(&prior, &state)
                        if outputs[state, action] == observations[step]:
                            probability *= 1 - error_rate
                        else:
                            probability *= error_probability
                        add_probability(&posterior, targets[state, action], probability)
                        total += probability
                    bits -= log2(total)
        return bits
    finally:
        free_arena(&arena)

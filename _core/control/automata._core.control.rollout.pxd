# Environment and policy interfaces. Other kernels subclass Policy, and `collect_episodes` runs any
# pair.

from libc.stdint cimport int32_t, uint64_t

from common.rng cimport draw_index, splitmix64


cdef struct StepResult:
    # The result of an action. At the start of an episode only `observation` is defined.
    double reward
    double duration
    int32_t observation
    # The state is terminal, so its value is 0.
    bint terminated
    # A time limit was reached, so values still bootstrap from this state.
    bint truncated


cdef class BaseEnvironment:
    cdef StepResult result

    # The work of one step, in WorkCounter units.
    cdef long step_cost

    cdef int seed_episode(self, uint64_t seed) except -1 nogil
    cdef int start_episode(self) except -1 nogil
    cdef int apply_action(self, int32_t action) except -1 nogil


cdef class Policy:
    cdef uint64_t rng_state
    cdef int32_t n_actions
    # The work of one step, in WorkCounter units.
    cdef long step_cost
    # The probability of a uniformly random action (epsilon).
    cdef double exploration

    cdef int begin_episode(self, int32_t observation) except -1 nogil
    cdef int32_t select_preferred_action(self) except -1 nogil
    cdef int32_t select_action(self) except -1 nogil
    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil


cdef inline double draw_uniform(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return (splitmix64(state[0]) >> 11) * (1.0 / 9007199254740992.0)


cdef inline double compute_discount(double discount, double duration) noexcept nogil:
    return discount if duration == 1 else discount ** duration


cdef inline int32_t find_argmax(
    const double* values, int32_t count, uint64_t* rng_state
) noexcept nogil:
    # Break ties at random, so that an untrained table does not always select action 0.
    cdef int32_t i, best = 0, n_ties = 1
    for i in range(1, count):
        if values[i] > values[best]:
            best, n_ties = i, 1
        elif values[i] == values[best]:
            n_ties += 1
            if draw_index(rng_state, n_ties) == 0:
                best = i
    return best

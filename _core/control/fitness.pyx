"""Deterministic policies that are defined by genomes, and the evaluation of a population."""

from libc.math cimport exp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from automata._core.control.rollout cimport BaseEnvironment, Policy, StepResult, compute_discount
from common.work_counter cimport WorkCounter, add_work, create_work_counter

import numpy as np


cdef class PopulationPolicy(Policy):
    """Runs the genome with index `member`, which is 0 outside `compute_returns`."""

    cdef int64_t member
    cdef int32_t action

    cdef int32_t select_preferred_action(self) except -1 nogil:
        return self.action


cdef class MachinePolicy(PopulationPolicy):
    """Mealy machines: ``genomes[member, state, observation]`` is an action and a next state.

    State 0 is initial. An observation beyond the table gives action 0 and keeps the state.
    `is_used` has the first three axes of `genomes`, and flags the transitions that were taken.
    """

    cdef const int32_t[:, :, :, ::1] genomes
    cdef uint8_t[:, :, ::1] usage
    cdef readonly object is_used
    cdef int32_t state

    def __init__(self, genomes, n_actions):
        Policy.__init__(self, n_actions, 0, 0)
        self.genomes = genomes
        self.usage = self.is_used = np.zeros(genomes.shape[:3], np.bool_)

    cdef inline int advance_state(self, int32_t observation) noexcept nogil:
        self.action = 0
        if observation < self.genomes.shape[2]:
            self.usage[self.member, self.state, observation] = True
            self.action = self.genomes[self.member, self.state, observation, 0]
            self.state = self.genomes[self.member, self.state, observation, 1]
        return 0

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        self.state = 0
        return self.advance_state(observation)

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        if result.terminated or result.truncated:
            return 0
        return self.advance_state(result.observation)


cdef class NetworkPolicy(PopulationPolicy):
    """Elman networks of tanh units that start at 0. The first highest score selects the action.

    `inputs` is `[member][observation][unit]`, and includes the biases; its last row applies to all
    higher codes. `recurrent` is `[member][from][to]`, and `head` is `[member][unit][action]`.
    """

    cdef const double[:, :, ::1] inputs, recurrent, head
    cdef double[::1] hidden, sums

    def __init__(self, inputs, recurrent, head):
        Policy.__init__(self, head.shape[2], 0, 0)
        self.inputs = inputs
        self.recurrent = recurrent
        self.head = head
        self.hidden, self.sums = np.zeros((2, head.shape[1]))
        self.step_cost += head.shape[1] * (head.shape[1] + head.shape[2])

    cdef int advance_state(self, int32_t observation) noexcept nogil:
        cdef int32_t source, unit, action, n_units = self.hidden.shape[0]
        cdef double total, best_score = 0
        for unit in range(n_units):
            total = self.inputs[self.member, min(observation, self.inputs.shape[1] - 1), unit]
            for source in range(n_units):
                total += self.hidden[source] * self.recurrent[self.member, source, unit]
            self.sums[unit] = total
        for unit in range(n_units):
            self.hidden[unit] = 1 - 2 / (1 + exp(2 * self.sums[unit]))
        for action in range(self.n_actions):
            total = 0
            for unit in range(n_units):
                total += self.hidden[unit] * self.head[self.member, unit, action]
            if action == 0 or total > best_score:
                self.action, best_score = action, total
        return 0

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        self.hidden[:] = 0
        return self.advance_state(observation)

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        return self.advance_state(result.observation)


def compute_returns(
    BaseEnvironment environment not None,
    PopulationPolicy policy not None,
    const int64_t[::1] members,
    const int64_t[::1] seeds,
    int64_t max_steps,
    double discount,
    check_cancelled,
):
    """Run each of `members` for one episode per seed (common random numbers).

    Return the discounted returns, `[member][seed]`, and the total number of steps.
    """
    result = np.zeros((members.shape[0], seeds.shape[0]))
    cdef double[:, ::1] returns = result
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef int64_t index, episode, step, n_steps = 0
    cdef double weight
    with nogil:
        for index in range(members.shape[0]):
            policy.member = members[index]
            for episode in range(seeds.shape[0]):
                environment.seed_episode(<uint64_t> seeds[episode])
                environment.start_episode()
                policy.begin_episode(environment.result.observation)
                weight, step = 1, 0
                while not (environment.result.terminated or environment.result.truncated):
                    environment.apply_action(policy.action)
                    step += 1
                    environment.result.truncated |= step == max_steps
                    returns[index, episode] += weight * environment.result.reward
                    weight *= compute_discount(discount, environment.result.duration)
                    policy.observe_step(policy.action, &environment.result)
                    add_work(&work_counter, policy.step_cost + environment.step_cost)
                n_steps += step
        policy.member = 0
    return result, n_steps

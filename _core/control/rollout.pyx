"""Environments, policies, and the rollout loop that collects episodes from them."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, realloc

from common.memory cimport NONE, raise_memory_error
from common.rng cimport draw_index
from common.work_counter cimport WorkCounter, create_work_counter, add_work

import numpy as np

cdef enum:
    # The work of a step that calls Python, which may be slow: such loops poll for cancellation
    # every few steps.
    CALL_COST = 1 << 16


class ImpossibleObservationError(Exception):
    """The observation, whose code is the argument, has probability 0 under the belief."""


cdef class BaseEnvironment:
    cdef int seed_episode(self, uint64_t seed) except -1 nogil:
        return 0

    cdef int start_episode(self) except -1 nogil:
        return 0

    cdef int apply_action(self, int32_t action) except -1 nogil:
        return 0

    def set_seed(self, uint64_t seed):
        """Restart the random stream from `seed` at the next episode."""
        self.seed_episode(seed)

    def reset(self):
        """Start an episode and return its first observation code."""
        self.start_episode()
        return self.result.observation

    def step(self, int32_t action):
        """Apply `action`; return the observation code, the reward and the terminated flag."""
        self.apply_action(action)
        cdef StepResult* result = &self.result
        return result.observation, result.reward, result.terminated


@cython.final
cdef class CategoricalSampler:
    """Samples from the rows of a CSR matrix of probabilities. No row may be empty."""

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] columns
    # Cumulative probabilities within each row.
    cdef double[::1] cumulative

    def __init__(self, offsets, columns, const double[::1] probabilities):
        cdef int64_t row, index
        self.offsets = offsets
        self.columns = columns
        self.cumulative = np.array(probabilities)
        for row in range(self.offsets.shape[0] - 1):
            for index in range(self.offsets[row] + 1, self.offsets[row + 1]):
                self.cumulative[index] += self.cumulative[index - 1]

    cdef inline int64_t sample_index(self, int64_t row, uint64_t* rng_state) noexcept nogil:
        # Return an index into `columns`, by binary search of the cumulative probabilities.
        cdef int64_t middle, low = self.offsets[row], high = self.offsets[row + 1] - 1
        cdef double threshold = draw_uniform(rng_state) if low < high else 0
        while low < high:
            middle = (low + high) // 2
            if self.cumulative[middle] > threshold:
                high = middle
            else:
                low = middle + 1
        return low


cdef class TableEnvironment(BaseEnvironment):
    """An environment defined by transition, emission and reward tables.

    Row ``action * n_states + state`` of `transitions` is the next-state distribution, and its last
    row is the start distribution. The same row of `emissions` is the observation distribution on
    entering `state`, and its last `n_states` rows apply at the start. `rewards` has a row per entry
    of `transitions`, and either one column or one per observation. `actions` and `codes` translate
    from and to the policy's codes.
    """

    cdef CategoricalSampler transitions, emissions
    cdef const double[:, ::1] rewards
    cdef const uint8_t[::1] is_terminal
    cdef const int32_t[::1] actions, codes
    cdef int64_t n_states, start_row
    cdef uint64_t rng_state
    cdef readonly int32_t state

    def __init__(
        self,
        CategoricalSampler transitions,
        CategoricalSampler emissions,
        rewards,
        is_terminal,
        actions,
        codes,
        seed,
    ):
        self.transitions = transitions
        self.emissions = emissions
        self.rewards = rewards
        self.is_terminal = is_terminal
        self.actions = actions
        self.codes = codes
        self.rng_state = seed
        self.n_states = len(is_terminal)
        self.start_row = transitions.offsets.shape[0] - 2

    cdef int seed_episode(self, uint64_t seed) except -1 nogil:
        self.rng_state = seed
        return 0

    cdef int start_episode(self) except -1 nogil:
        self.state = (
            self.transitions.columns[self.transitions.sample_index(self.start_row, &self.rng_state)]
        )
        cdef int64_t emission_index = self.emissions.sample_index(
            self.start_row + self.state, &self.rng_state
        )
        self.result = StepResult(
            0, 0, self.codes[self.emissions.columns[emission_index]], False, False
        )
        return 0

    cdef int apply_action(self, int32_t action) except -1 nogil:
        cdef int64_t row_offset = self.actions[action] * self.n_states
        cdef int64_t transition_index = self.transitions.sample_index(
            row_offset + self.state, &self.rng_state
        )
        self.state = self.transitions.columns[transition_index]
        cdef int64_t emission_row = row_offset + self.state
        cdef int64_t emission_index = self.emissions.sample_index(emission_row, &self.rng_state)
        cdef int32_t observation = self.emissions.columns[emission_index]
        cdef double reward = (
            self.rewards[transition_index, observation if self.rewards.shape[1] > 1 else 0]
        )
        self.result = StepResult(
            reward, 1, self.codes[observation], self.is_terminal[self.state], False
        )
        return 0


cdef class PythonEnvironment(BaseEnvironment):
    """A Python environment with Gymnasium's ``reset`` and ``step``, behind an adapter."""

    cdef object adapter, step_function, codes
    cdef tuple actions
    cdef double max_reward

    def __init__(self, adapter, max_reward):
        self.max_reward = max_reward
        self.adapter = adapter
        self.step_function = adapter.environment.step
        self.actions = tuple(adapter.actions)
        self.codes = adapter.codes
        self.step_cost = CALL_COST

    cdef int seed_episode(self, uint64_t seed) except -1 nogil:
        with gil:
            self.adapter.next_seed = seed
        return 0

    cdef int start_episode(self) except -1 nogil:
        with gil:
            self.result = StepResult(0, 0, self.adapter.reset(), False, False)
        return 0

    cdef int apply_action(self, int32_t action) except -1 nogil:
        with gil:
            self.parse_step(self.step_function(self.actions[action]))
        return 0

    cdef int parse_step(self, step_output) except -1:
        cdef double reward = 0, duration = 1
        cdef bint terminated = False, truncated = False
        try:
            observation, reward, terminated, truncated, info = step_output
            duration = info.get("duration", 1)
        except (TypeError, ValueError, AttributeError):
            self.adapter.reject_step_output(step_output)
        if not (abs(reward) <= self.max_reward and isfinite(duration) and duration > 0):
            self.adapter.reject_step_output(step_output)
        is_builtin = type(observation) is int or type(observation) is str
        code = self.codes.get(observation) if is_builtin else None
        if code is None:
            code = self.adapter.encode_observation(observation)
        self.result = StepResult(reward, duration, code, terminated, truncated and not terminated)
        return 0


cdef class Policy:
    """The uniformly random policy. Subclasses override `select_preferred_action`."""

    def __init__(self, int32_t n_actions, double exploration, uint64_t seed):
        self.n_actions = n_actions
        self.exploration = exploration
        self.rng_state = seed
        self.step_cost = 16

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        return 0

    cdef int32_t select_preferred_action(self) except -1 nogil:
        return draw_index(&self.rng_state, self.n_actions)

    cdef int32_t select_action(self) except -1 nogil:
        if self.exploration > 0 and draw_uniform(&self.rng_state) < self.exploration:
            return draw_index(&self.rng_state, self.n_actions)
        return self.select_preferred_action()

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        return 0

    def act(self, int32_t action, int32_t observation, double reward):
        """Return the next action after `action`, which is NONE at the start of an episode."""
        cdef StepResult result = StepResult(reward, 1, observation, False, False)
        if action == NONE:
            self.begin_episode(observation)
        else:
            self.observe_step(action, &result)
        return self.select_action()


cdef class CallbackPolicy(Policy):
    """Calls ``find_row(action, observation)`` at every step, and maximizes that row of `values`."""

    cdef object find_row
    cdef const double[:, ::1] values
    cdef Py_ssize_t row

    def __init__(self, find_row, values, exploration, seed):
        Policy.__init__(self, values.shape[1], exploration, seed)
        self.find_row = find_row
        self.values = values
        self.step_cost = 1 << 10

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        with gil:
            self.row = self.find_row(NONE, observation)
        return 0

    cdef int32_t select_preferred_action(self) except -1 nogil:
        return find_argmax(&self.values[self.row, 0], self.n_actions, &self.rng_state)

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        with gil:
            self.row = self.find_row(action, result.observation)
        return 0


cdef class BeliefPolicy(Policy):
    """Tracks a belief, and selects the action of the column of `values` that maximizes its value.

    `emissions` is [table][observation][state], with a table per action and then one for the start,
    or a single shared table. The last row of a table applies to all higher observation codes.
    """

    cdef const double[::1] start
    cdef const double[:, :, ::1] transitions, emissions
    cdef const double[:, ::1] values
    cdef const int32_t[::1] actions
    cdef double[::1] belief, predicted, scores

    def __init__(self, start, transitions, emissions, values, actions, exploration, seed):
        Policy.__init__(self, len(transitions), exploration, seed)
        self.start = start
        self.transitions = transitions
        self.emissions = emissions
        self.values = values
        self.actions = actions
        self.scores = np.zeros(len(actions))
        self.belief = np.array(start)
        self.predicted = np.array(start)
        self.step_cost += len(start) * (len(start) + len(actions)) // 8

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        self.predicted[:] = self.start
        return self.condition_belief(self.n_actions, observation)

    cdef int32_t select_preferred_action(self) except -1 nogil:
        cdef int32_t count = self.scores.shape[0]
        sum_weighted_rows(
            &self.belief[0], self.belief.shape[0], &self.values[0, 0], count, &self.scores[0]
        )
        return self.actions[find_argmax(&self.scores[0], count, &self.rng_state)]

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        cdef int32_t n_states = self.belief.shape[0]
        sum_weighted_rows(
            &self.belief[0], n_states, &self.transitions[action, 0, 0], n_states, &self.predicted[0]
        )
        return self.condition_belief(action, result.observation)

    cdef int condition_belief(self, int32_t table, int32_t observation) except -1 nogil:
        cdef Py_ssize_t state, n_states = self.belief.shape[0]
        cdef double total = 0
        table = min(table, self.emissions.shape[0] - 1)
        cdef Py_ssize_t row = min(observation, self.emissions.shape[1] - 1)
        for state in range(n_states):
            self.predicted[state] *= self.emissions[table, row, state]
            total += self.predicted[state]
        if total == 0:
            with gil:
                raise ImpossibleObservationError(observation)
        for state in range(n_states):
            self.belief[state] = self.predicted[state] / total
        return 0


cdef void sum_weighted_rows(
    const double* weights, int64_t n_rows, const double* rows, int64_t width, double* out
) noexcept nogil:
    cdef int64_t row, i
    cdef double weight
    for i in range(width):
        out[i] = 0
    for row in range(n_rows):
        weight = weights[row]
        if weight > 0:
            for i in range(width):
                out[i] += weight * rows[row * width + i]


cdef struct TimeStep:
    StepResult result
    int32_t action


cdef struct StepLog:
    TimeStep* steps
    int64_t size
    int64_t capacity


cdef inline int append_step(StepLog* log, int32_t action, const StepResult* result) except -1 nogil:
    cdef void* steps
    if log.size == log.capacity:
        log.capacity = 2 * log.capacity + 4096
        steps = realloc(log.steps, log.capacity * sizeof(TimeStep))
        if steps == NULL:
            raise_memory_error()
        log.steps = <TimeStep*> steps
    log.steps[log.size].result = result[0]
    log.steps[log.size].action = action
    log.size += 1
    return 0


def collect_episodes(
    BaseEnvironment environment not None,
    Policy policy not None,
    int64_t n_steps,
    int64_t n_episodes,
    int64_t max_steps,
    check_cancelled,
):
    """Run complete episodes until `n_steps` or `n_episodes` is reached.

    Each episode is truncated at `max_steps`. Return the action, observation, reward, duration and
    terminated flag of every time step. The action is the one that led to the time step, and NONE at
    the start of an episode.
    """
    cdef StepLog log = StepLog(NULL, 0, 0)
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef int64_t step, episode = 0
    cdef int64_t step_cost = policy.step_cost + environment.step_cost
    cdef int32_t action
    try:
        with nogil:
            while log.size - episode < n_steps and episode < n_episodes:
                episode += 1
                environment.start_episode()
                policy.begin_episode(environment.result.observation)
                append_step(&log, NONE, &environment.result)
                step = 0
                while not (environment.result.terminated or environment.result.truncated):
                    action = policy.select_action()
                    environment.apply_action(action)
                    step += 1
                    if step == max_steps and not environment.result.terminated:
                        environment.result.truncated = True
                    policy.observe_step(action, &environment.result)
                    append_step(&log, action, &environment.result)
                    add_work(&work_counter, step_cost)
        return export_columns(&log)
    finally:
        free(log.steps)


cdef tuple export_columns(const StepLog* log):
    dtypes = np.int32, np.int32, np.float64, np.float64, np.bool_
    arrays = tuple([np.empty(log.size, dtype) for dtype in dtypes])
    cdef int32_t[::1] actions = arrays[0], observations = arrays[1]
    cdef double[::1] rewards = arrays[2], durations = arrays[3]
    cdef uint8_t[::1] is_terminal = arrays[4]
    cdef int64_t index
    cdef const StepResult* result
    for index in range(log.size):
        result = &log.steps[index].result
        actions[index] = log.steps[index].action
        observations[index] = result.observation
        rewards[index] = result.reward
        durations[index] = result.duration
        is_terminal[index] = result.terminated
    return arrays


def replay_episodes(Policy policy not None, episodes, check_cancelled):
    """Feed logged `episodes` to `policy`, as if it had selected their actions."""
    cdef const int32_t[::1] actions = episodes.action_codes
    cdef const int32_t[::1] observations = episodes.observation_codes
    cdef const double[::1] rewards = episodes.rewards, durations = episodes.durations
    cdef const uint8_t[::1] is_terminal = episodes.endings
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef int64_t index, size = actions.shape[0]
    cdef StepResult result
    cdef bint is_last
    with nogil:
        for index in range(size):
            if actions[index] == NONE:
                policy.begin_episode(observations[index])
                continue
            is_last = index + 1 == size or actions[index + 1] == NONE
            result = StepResult(
                rewards[index],
                durations[index],
                observations[index],
                is_terminal[index],
                is_last and not is_terminal[index],
            )
            policy.observe_step(actions[index], &result)
            add_work(&work_counter, policy.step_cost)

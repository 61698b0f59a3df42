"""Semi-Markov and intra-option Q-learning (Sutton, Precup and Singh, 1999)."""

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t

from automata._core.control.rollout cimport (
    Policy, StepResult, compute_discount, draw_uniform, find_argmax
)
from automata._core.control.td cimport TablePolicy
from common.memory cimport NONE

import numpy as np

cdef enum Section:
    VALUE
    VISIT_COUNT
    # 1 if the option may start at the observation. Column 0 is 0 until the row is described.
    CAN_START
    # The action of a Markov option, or NONE.
    ACTION
    TERMINATION_PROBABILITY
    N_SECTIONS

SECTION_COUNT = N_SECTIONS


@cython.final
cdef class OptionLearner(TablePolicy):
    """A policy over options, of which the first `n_actions` are the primitive actions.

    A row has one cell per option in each `Section`. ``describe_options(code)`` returns the last
    three sections of a row on its first use. An open-loop option has a non-empty slice of
    `sequences`, delimited by `offsets`; the other options are Markov.
    """

    cdef object describe_options
    cdef const int32_t[::1] sequences
    cdef const int64_t[::1] offsets
    cdef int32_t n_options
    cdef double discount, rate, settling, option_exploration
    # The running option or NONE, its first observation, and the index of its next action.
    cdef int32_t option, option_start
    cdef int64_t sequence_index
    cdef double option_return, option_discount

    def __init__(
        self, settings, table, describe_options, sequences, offsets, rate, exploration, seed
    ):
        Policy.__init__(self, len(settings.actions), 0, seed)
        self.set_table(table)
        self.describe_options = describe_options
        self.sequences = sequences
        self.offsets = offsets
        self.n_options = len(offsets) - 1
        self.discount = settings.discount
        self.settling = settings.settling
        self.rate = rate
        self.option_exploration = exploration
        self.probabilities = np.zeros(self.n_options)
        self.step_cost += 2 * self.width

    cdef inline double* get_section(self, int32_t observation, Section section) noexcept nogil:
        return self.cells + observation * self.width + <int64_t> section * self.n_options

    cdef inline bint is_open_loop(self, int32_t option) noexcept nogil:
        return self.offsets[option] < self.offsets[option + 1]

    cdef int set_observation(self, int32_t observation) except -1 nogil:
        self.ensure_row(observation)
        if not self.get_section(observation, CAN_START)[0]:
            with gil:
                self.table[observation, 2 * self.n_options :] = self.describe_options(observation)
        self.observation = observation
        return 0

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        self.option = NONE
        return self.set_observation(observation)

    cdef int32_t select_option(self, bint is_random) noexcept nogil:
        cdef const double* values = self.get_section(self.observation, VALUE)
        cdef const double* can_start = self.get_section(self.observation, CAN_START)
        cdef double* scores = &self.probabilities[0]
        cdef int32_t option
        for option in range(self.n_options):
            scores[option] = -INFINITY
            if can_start[option]:
                scores[option] = 0 if is_random else values[option]
        return find_argmax(scores, self.n_options, &self.rng_state)

    cdef int32_t select_preferred_action(self) except -1 nogil:
        if self.option == NONE:
            self.option = self.select_option(
                draw_uniform(&self.rng_state) < self.option_exploration
            )
            self.option_start = self.observation
            self.sequence_index = self.offsets[self.option]
            self.option_return, self.option_discount = 0, 1
        if self.is_open_loop(self.option):
            return self.sequences[self.sequence_index]
        return <int32_t> self.get_section(self.observation, ACTION)[self.option]

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        cdef int32_t option, previous = self.observation
        self.set_observation(result.observation)
        cdef const double* values = self.get_section(self.observation, VALUE)
        cdef const double* termination = self.get_section(self.observation, TERMINATION_PROBABILITY)
        cdef double next_value, best_value = values[self.select_option(False)]
        cdef double discount = 0 if result.terminated else compute_discount(
            self.discount, result.duration
        )
        # Intra-option update of each Markov option whose action this is, primitives included.
        for option in range(self.n_options):
            if self.get_section(previous, ACTION)[option] == action:
                next_value = values[option] + termination[option] * (best_value - values[option])
                self.update_value(previous, option, result.reward + discount * next_value)
        self.option_return += self.option_discount * result.reward
        self.option_discount *= discount
        self.sequence_index += 1
        if (
            result.terminated
            or result.truncated
            or self.sequence_index == self.offsets[self.option + 1]
            or draw_uniform(&self.rng_state) < termination[self.option]
        ):
            if self.option >= self.n_actions:
                next_value = self.option_return + self.option_discount * best_value
                self.update_value(self.option_start, self.option, next_value)
            self.option = NONE
        return 0

    cdef void update_value(self, int32_t observation, int32_t option, double target) noexcept nogil:
        cdef double* value = self.get_section(observation, VALUE) + option
        cdef double* visit_count = self.get_section(observation, VISIT_COUNT) + option
        visit_count[0] += 1
        value[0] += self.rate / sqrt(1 + visit_count[0] * self.settling) * (target - value[0])

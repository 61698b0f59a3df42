"""Temporal-difference policies, tabular or with tile coding.

TD(lambda) (Sutton, 1988), Q(lambda) (Watkins, 1989), SARSA (Rummery and Niranjan, 1994),
actor-critic (Barto, Sutton and Anderson, 1983) and self-segmentation (Sun and Sessions, 2000).
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, exp, floor, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from automata._core.control.rollout cimport (
    Policy, StepResult, compute_discount, draw_uniform, find_argmax
)
from common.memory cimport NONE, Stack, push_item

import numpy as np

# Eligibilities below this are dropped.
cdef double MIN_ELIGIBILITY = 1e-4
# Below this, a tile coordinate is exact in float64.
cdef double MAX_COORDINATE = 1e15

cdef enum Method:
    Q_LEARNING
    SARSA
    ACTOR_CRITIC
    PREDICTION

METHODS = {"q_learning": Q_LEARNING, "sarsa": SARSA, "actor_critic": ACTOR_CRITIC, "td": PREDICTION}


cdef class TablePolicy(Policy):
    """Owns `table`, which has a row for each observation and grows to hold new ones."""

    cdef int set_table(self, table) except -1:
        cdef double[:, ::1] cells = table
        self.table = table
        self.cells = &cells[0, 0]
        self.n_rows, self.width = table.shape
        return 0

    cdef int ensure_row(self, int32_t observation) except -1 nogil:
        # This may reallocate the table, which invalidates pointers into it.
        if observation >= self.n_rows:
            with gil:
                resized = np.zeros((2 * observation + 1, self.width))
                resized[: self.n_rows] = self.table
                self.set_table(resized)
        return 0

    cdef double* get_row(self, int32_t observation) noexcept nogil:
        return self.cells + observation * self.width

    cdef void compute_softmax(
        self, const double* values, int32_t count, double temperature
    ) noexcept nogil:
        # Set `probabilities` to the Boltzmann distribution of `values` at `temperature`.
        cdef double total = 0, maximum = find_max(values, count)
        cdef int32_t i
        for i in range(count):
            self.probabilities[i] = exp((values[i] - maximum) / temperature)
            total += self.probabilities[i]
        for i in range(count):
            self.probabilities[i] /= total

    cdef int32_t sample_softmax(
        self, const double* values, int32_t count, double temperature
    ) noexcept nogil:
        if temperature == 0:
            return find_argmax(values, count, &self.rng_state)
        self.compute_softmax(values, count, temperature)
        cdef double threshold = draw_uniform(&self.rng_state)
        cdef int32_t i
        for i in range(count - 1):
            threshold -= self.probabilities[i]
            if threshold < 0:
                return i
        return count - 1


cdef class TileCoder:
    """Maps a real vector to one tile of each tiling (Albus, 1975).

    `rows` numbers the tiles in order of first use, so there are no hash collisions. A tile is the
    tuple of its tiling and its coordinates. In dimension d, tiling t is displaced by
    ``t * (2d + 1) / n_tilings`` of a width (Miller and Glanz, 1996), modulo 1.
    """

    cdef readonly dict rows
    cdef readonly int32_t n_tilings
    cdef const double[::1] widths
    cdef object reject_observation

    def __init__(self, tiles, n_tilings, widths, reject_observation):
        self.rows = {tile: row for row, tile in enumerate(tiles)}
        self.n_tilings = n_tilings
        self.widths = widths
        self.reject_observation = reject_observation

    cdef int write_rows(self, observation, int32_t* rows) except -1:
        cdef tuple values = observation if type(observation) is tuple else (observation,)
        cdef int64_t tiling, dimension, displacement, n_dimensions = self.widths.shape[0]
        cdef double position = NAN
        if len(values) != n_dimensions:
            self.reject_observation(observation)
        for tiling in range(self.n_tilings):
            tile = [tiling]
            for dimension in range(n_dimensions):
                try:
                    position = <double> values[dimension] / self.widths[dimension]
                except (TypeError, OverflowError):
                    self.reject_observation(observation)
                if not abs(position) < MAX_COORDINATE:
                    self.reject_observation(observation)
                displacement = tiling * (2 * dimension + 1) % self.n_tilings
                tile.append(<int64_t> floor(position + <double> displacement / self.n_tilings))
            rows[tiling] = self.rows.setdefault(tuple(tile), len(self.rows))
        return 0

    def encode_observations(self, observations):
        """Return the row of each tile, `[observation][tiling]`."""
        result = np.empty((len(observations), self.n_tilings), np.int32)
        cdef int32_t[:, ::1] rows = result
        cdef Py_ssize_t index
        for index, observation in enumerate(observations):
            PyErr_CheckSignals()
            self.write_rows(observation, &rows[index, 0])
        return result


@cython.final
cdef class TDLearner(TablePolicy):
    """Q-learning, SARSA, actor-critic and TD(lambda), which differ in TD target and eligibility.

    A row has three sections of n_actions + 1 cells: estimates, visit counts and eligibilities. Each
    section has a cell per action, and then one for the state. The update for a step is delayed
    until the next action is known, as SARSA and Watkins's trace cutting require.

    An observation activates its own row or, after `set_tile_coder`, one row per tiling. Its
    estimates are the mean of the active rows, so the step size is independent of their number.
    """

    cdef Method method
    cdef int32_t section_width
    cdef double discount, trace, rate, settling, temperature
    cdef bint is_average
    # The average reward per unit of time, and the expected value of an episode's first state.
    cdef public double gain, restart_value
    # Each eligible cell, as its row and then its column.
    cdef Stack eligible
    # The step whose update is pending, unless `action` is NONE.
    cdef int32_t action
    cdef double reward, duration
    # The active rows of the current and the previous observation, and a buffer for their mean.
    cdef int32_t n_active
    cdef int32_t[::1] rows, previous_rows
    cdef double[::1] mean_values
    cdef TileCoder tile_coder
    cdef object symbols

    def __init__(self, settings, table, double rate, double exploration, double temperature, seed):
        self.section_width = table.shape[1] // 3
        Policy.__init__(self, self.section_width - 1, exploration, seed)
        self.set_table(table)
        self.method = METHODS[settings.representation]
        self.is_average = settings.average
        self.discount = 1 if self.is_average else settings.discount
        self.trace = settings.trace
        self.rate = rate
        self.settling = settings.settling
        self.temperature = temperature
        self.probabilities = np.zeros(self.section_width)
        self.step_cost += self.section_width + (1024 if self.trace else 0)
        self.n_active = 1
        self.rows, self.previous_rows = np.zeros((2, 1), np.int32)

    def set_tile_coder(self, TileCoder tile_coder not None, symbols):
        """Use the tiles of ``symbols[code]`` as the rows of each observation code."""
        self.tile_coder = tile_coder
        self.symbols = symbols
        self.n_active = tile_coder.n_tilings
        self.rows, self.previous_rows = np.zeros((2, self.n_active), np.int32)
        self.mean_values = np.zeros(self.section_width)
        self.step_cost = (self.step_cost + 64 * tile_coder.widths.shape[0]) * self.n_active

    cdef inline int activate_rows(self, int32_t observation) except -1 nogil:
        cdef int32_t i
        for i in range(self.n_active):
            self.previous_rows[i] = self.rows[i]
        if self.tile_coder is None:
            self.rows[0] = observation
        else:
            with gil:
                self.tile_coder.write_rows(self.symbols[observation], &self.rows[0])
        for i in range(self.n_active):
            if self.rows[i] >= self.n_rows:
                self.ensure_row(self.rows[i])
        return 0

    cdef inline const double* compute_values(self, const int32_t* rows) noexcept nogil:
        # The result is valid until the next call.
        if self.n_active == 1:
            return self.cells + rows[0] * self.width
        cdef int32_t i, column
        cdef double total
        for column in range(self.section_width):
            total = 0
            for i in range(self.n_active):
                total += self.cells[rows[i] * self.width + column]
            self.mean_values[column] = total / self.n_active
        return &self.mean_values[0]

    def __dealloc__(self):
        free(self.eligible.items)

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        cdef double error
        self.activate_rows(observation)
        self.decay_traces(0)
        self.action = NONE
        if self.is_average and self.rate:
            error = self.estimate_next_value(self.select_action()) - self.restart_value
            self.restart_value += 0.1 * self.rate * error
        return 0

    cdef int32_t select_preferred_action(self) except -1 nogil:
        cdef const double* values = self.compute_values(&self.rows[0])
        return self.sample_softmax(values, self.n_actions, self.temperature)

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        cdef const double* values
        cdef bint is_exploratory
        if self.rate and self.action != NONE:
            values = self.compute_values(&self.rows[0])
            is_exploratory = (
                self.method == Q_LEARNING and values[action] < find_max(values, self.n_actions)
            )
            self.apply_td_update(self.estimate_next_value(action))
            self.decay_traces(
                0 if is_exploratory else self.trace * compute_discount(self.discount, self.duration)
            )
        self.activate_rows(result.observation)
        self.action = action
        self.reward = result.reward
        self.duration = result.duration
        if self.rate and result.terminated:
            self.apply_td_update(self.restart_value)
        elif self.rate and result.truncated:
            self.apply_td_update(self.estimate_next_value(self.select_action()))
        return 0

    cdef double estimate_next_value(self, int32_t action) noexcept nogil:
        # Return the bootstrap value of the current observation, given the next `action`.
        cdef const double* values = self.compute_values(&self.rows[0])
        if self.method == Q_LEARNING:
            return find_max(values, self.n_actions)
        return values[action if self.method == SARSA else self.n_actions]

    cdef int apply_td_update(self, double next_value) except -1 nogil:
        cdef int32_t i, row, action
        cdef int32_t column = self.action if self.method <= SARSA else self.n_actions
        cdef const double* values = self.compute_values(&self.previous_rows[0])
        cdef double* cell
        cdef double error = self.reward - self.gain * self.duration - values[column]
        error += compute_discount(self.discount, self.duration) * next_value
        if self.method == ACTOR_CRITIC:
            self.compute_softmax(values, self.n_actions, 1)
        for i in range(self.n_active):
            row = self.previous_rows[i]
            cell = self.get_row(row) + column
            cell[self.section_width] += 1
            if self.is_average and i == 0:
                self.gain += 0.05 * self.compute_step_size(cell) * error / self.duration
            if self.trace == 0 and self.method != ACTOR_CRITIC:
                cell[0] += self.compute_step_size(cell) * error
                continue
            self.set_eligibility(row, column, 1)
            if self.method == ACTOR_CRITIC:
                cell = self.get_row(row) + 2 * self.section_width
                for action in range(self.n_actions):
                    self.set_eligibility(
                        row,
                        action,
                        cell[action] + (action == self.action) - self.probabilities[action],
                    )
        for i in range(0, self.eligible.size, 2):
            cell = self.get_row(self.eligible.items[i]) + self.eligible.items[i + 1]
            cell[0] += self.compute_step_size(cell) * error * cell[2 * self.section_width]
        return 0

    cdef double compute_step_size(self, const double* cell) noexcept nogil:
        # The actor's cells have no visit counts, so their step size is constant.
        return self.rate / sqrt(1 + cell[self.section_width] * self.settling)

    cdef int set_eligibility(self, int32_t row, int32_t column, double eligibility) except -1 nogil:
        # Invariant: a cell is in `eligible` if and only if its eligibility is nonzero.
        cdef double* cell = self.get_row(row) + 2 * self.section_width + column
        if cell[0] == 0:
            push_item(&self.eligible, row)
            push_item(&self.eligible, column)
        cell[0] = eligibility if eligibility else 1e-300
        return 0

    cdef void decay_traces(self, double factor) noexcept nogil:
        cdef int32_t* items = self.eligible.items
        cdef int64_t i, size = 0
        cdef double* cell
        for i in range(0, self.eligible.size, 2):
            cell = self.get_row(items[i]) + 2 * self.section_width + items[i + 1]
            cell[0] *= factor
            if abs(cell[0]) < MIN_ELIGIBILITY:
                cell[0] = 0
            else:
                items[size], items[size + 1] = items[i], items[i + 1]
                size += 2
        self.eligible.size = size


cdef class SegmentationLearner(TablePolicy):
    """Self-segmentation (Sun and Sessions, 2000): Q-learning modules under a module selector.

    A row has the selector's value of each module; then, per module, the values of continuing, of
    stopping, and of each action.
    """

    cdef int32_t n_modules, module, segment_start
    cdef double discount, rate, temperature, segment_return, segment_discount

    def __init__(self, settings, table, double rate, double temperature, seed):
        self.n_modules = settings.n_modules
        Policy.__init__(self, table.shape[1] // self.n_modules - 3, 0, seed)
        self.set_table(table)
        self.discount = settings.discount
        self.rate = rate
        self.temperature = temperature
        self.probabilities = np.zeros(self.width)
        self.step_cost += 8 * self.width

    cdef double* get_module_values(self) noexcept nogil:
        cdef double* row = self.get_row(self.observation)
        return row + self.n_modules + self.module * (self.n_actions + 2)

    cdef int begin_episode(self, int32_t observation) except -1 nogil:
        self.ensure_row(observation)
        self.observation = self.segment_start = observation
        self.module = self.sample_softmax(
            self.get_row(observation), self.n_modules, self.temperature
        )
        self.segment_return, self.segment_discount = 0, 1
        return 0

    cdef int32_t select_preferred_action(self) except -1 nogil:
        return self.sample_softmax(self.get_module_values() + 2, self.n_actions, self.temperature)

    cdef int observe_step(self, int32_t action, const StepResult* result) except -1 nogil:
        self.ensure_row(result.observation)
        cdef double* action_value = self.get_module_values() + 2 + action
        cdef double discount = 0 if result.terminated else compute_discount(
            self.discount, result.duration
        )
        self.observation = result.observation
        cdef double* module_values = self.get_module_values()
        cdef double continue_value = find_max(module_values + 2, self.n_actions)
        cdef double stop_value = find_max(self.get_row(self.observation), self.n_modules)
        cdef bint stops = self.sample_softmax(module_values, 2, self.temperature)
        cdef double next_value = stop_value if stops else continue_value
        self.segment_return += self.segment_discount * result.reward
        self.segment_discount *= discount
        self.update_value(action_value, result.reward + discount * next_value)
        if not result.terminated:
            self.update_value(module_values + stops, next_value)
        if stops or result.terminated or result.truncated:
            self.update_value(
                self.get_row(self.segment_start) + self.module,
                self.segment_return + self.segment_discount * next_value,
            )
            self.begin_episode(self.observation)
        return 0

    cdef void update_value(self, double* cell, double target) noexcept nogil:
        cell[0] += self.rate * (target - cell[0])

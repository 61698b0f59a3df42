"""Search for an inductive invariant of a recurrent network by interval bound propagation."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, fabs, floor
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from automata._core.neural.rnn_forward cimport (
    GRU, LSTM, RELU, SIGMOID, TANH, Affine, CompiledRNN, CompiledLayer
)
from common.row_set cimport RowSet, intern_row, free_row_set, get_row
from common.memory cimport Arena, allocate_array, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work

cdef enum:
    # After this many expansions, a box is widened by twice the excess. After four times as many,
    # the bounds of an LSTM's cell state become infinite.
    WIDENING_DELAY = 16
    # The search fails after `VISITS_PER_BOX * max_boxes` visits.
    VISITS_PER_BOX = 16


cdef struct Interval:
    double low
    double high


cdef inline double compute_sigmoid(double x) noexcept nogil:
    return 1 / (1 + exp(-x))


cdef inline double compute_tanh(double x) noexcept nogil:
    return 2 * compute_sigmoid(2 * x) - 1


cdef inline double compute_activation(int cell, double x) noexcept nogil:
    if cell == SIGMOID:
        return compute_sigmoid(x)
    if cell == TANH:
        return compute_tanh(x)
    return 0 if cell == RELU and x < 0 else x


cdef inline Interval add_intervals(Interval left, Interval right) noexcept nogil:
    return Interval(left.low + right.low, left.high + right.high)


cdef inline Interval multiply_gate(Interval gate, Interval value) noexcept nogil:
    """Multiply by a gate, whose bounds are positive, so that infinity gives no NaN."""
    return Interval(
        min(gate.low * value.low, gate.high * value.low),
        max(gate.low * value.high, gate.high * value.high),
    )


cdef inline double widen_bound(double bound, double slack) noexcept nogil:
    """Move a bound by `slack`, relative and absolute: upwards if `slack` is positive."""
    return bound if fabs(bound) == INFINITY else bound + slack * (1 + fabs(bound))


@cython.final
cdef class IntervalPropagator:
    """Bounds the image of a box of hidden states under a `CompiledRNN`, including rounding.

    The error of a sum is at most `roundoff` times the magnitudes of its terms, and that of any
    other value x at most ``slack * (1 + |x|)``. With `all_higher_gains`, the bounds of a sigmoid
    layer also hold at every higher gain.
    """

    cdef CompiledRNN rnn
    cdef Arena arena
    cdef double roundoff, slack
    cdef bint all_higher_gains
    cdef Interval* frame
    cdef Interval* input_sums
    cdef Interval* hidden_sums
    cdef Interval* reset_units
    cdef double* scratch

    def __init__(
        self, CompiledRNN rnn not None, double roundoff, double slack, bint all_higher_gains
    ):
        self.rnn = rnn
        self.roundoff = roundoff
        self.slack = slack
        self.all_higher_gains = all_higher_gains
        self.frame = <Interval*> allocate_array(&self.arena, rnn.frame_size, sizeof(Interval))
        self.input_sums = (
            <Interval*> allocate_array(&self.arena, 3 * rnn.max_rows, sizeof(Interval))
        )
        self.hidden_sums = self.input_sums + rnn.max_rows
        self.reset_units = self.input_sums + 2 * rnn.max_rows
        self.scratch = <double*> allocate_array(&self.arena, 4 * rnn.max_rows, sizeof(double))

    def __dealloc__(self):
        free_arena(&self.arena)

    cdef inline Interval add_slack(self, Interval interval) noexcept nogil:
        return Interval(
            widen_bound(interval.low, -self.slack), widen_bound(interval.high, self.slack)
        )

    cdef inline Interval bound_sigmoid(self, Interval interval) noexcept nogil:
        interval = self.add_slack(
            Interval(compute_sigmoid(interval.low), compute_sigmoid(interval.high))
        )
        return Interval(max(interval.low, 1e-300), min(interval.high, 1))

    cdef inline Interval bound_tanh(self, Interval interval) noexcept nogil:
        return self.add_slack(Interval(compute_tanh(interval.low), compute_tanh(interval.high)))

    cdef void bound_affine(
        self, Affine* affine, int32_t action, Interval* inputs, Interval* rows
    ) noexcept nogil:
        cdef int64_t i, max_rows = self.rnn.max_rows, weight_offset = action * affine.weight_stride
        cdef double* midpoints = self.scratch
        cdef double* radii = self.scratch + max_rows
        cdef double* row_midpoints = self.scratch + 2 * max_rows
        cdef double* row_radii = self.scratch + 3 * max_rows
        for i in range(affine.n_inputs):
            midpoints[i] = (inputs[i].low + inputs[i].high) / 2
            radii[i] = (inputs[i].high - inputs[i].low) / 2
            radii[i] += self.roundoff * (fabs(midpoints[i]) + radii[i])
        for i in range(affine.n_rows):
            row_midpoints[i] = affine.biases[action * affine.bias_stride + i]
            row_radii[i] = self.roundoff * affine.bias_magnitudes[action * affine.bias_stride + i]
        self.rnn.add_product(affine.weights + weight_offset, midpoints, affine, row_midpoints)
        self.rnn.add_product(affine.magnitudes + weight_offset, radii, affine, row_radii)
        for i in range(affine.n_rows):
            rows[i] = Interval(row_midpoints[i] - row_radii[i], row_midpoints[i] + row_radii[i])

    cdef void step_frame(self, int32_t first_layer, int32_t action) noexcept nogil:
        """Replace the frame's layers, from `first_layer` on, by bounds on their next values."""
        cdef CompiledLayer* layer
        cdef int32_t index
        for index in range(first_layer, self.rnn.n_layers):
            layer = &self.rnn.layers[index]
            self.bound_affine(
                &layer.input_map, action, self.frame + layer.input_offset, self.input_sums
            )
            self.bound_affine(
                &layer.recurrent_map, action, self.frame + layer.offset, self.hidden_sums
            )
            if layer.cell <= RELU:
                self.step_ungated(layer, self.all_higher_gains and index < self.rnn.n_recurrent)
            elif layer.cell == LSTM:
                self.step_lstm(self.frame + layer.offset, layer.n_units)
            else:
                self.step_gru(layer, action)

    cdef void step_ungated(self, CompiledLayer* layer, bint all_higher_gains) noexcept nogil:
        cdef Interval total, unit
        cdef int64_t i
        for i in range(layer.n_units):
            total = add_intervals(self.input_sums[i], self.hidden_sums[i])
            unit.low = compute_activation(layer.cell, layer.gain * total.low)
            unit.high = compute_activation(layer.cell, layer.gain * total.high)
            if all_higher_gains and layer.cell == SIGMOID:
                unit = Interval(
                    0 if total.low < 0 else unit.low, 1 if total.high > 0 else unit.high
                )
            self.frame[layer.offset + i] = self.add_slack(unit)

    cdef void step_lstm(self, Interval* units, int64_t size) noexcept nogil:
        cdef Interval* sums = self.input_sums
        cdef Interval candidate
        cdef int64_t i
        for i in range(4 * size):
            sums[i] = add_intervals(sums[i], self.hidden_sums[i])
        for i in range(size):
            candidate = multiply_gate(
                self.bound_sigmoid(sums[i]), self.bound_tanh(sums[2 * size + i])
            )
            units[size + i] = self.add_slack(
                add_intervals(
                    multiply_gate(self.bound_sigmoid(sums[size + i]), units[size + i]), candidate
                )
            )
            units[i] = self.add_slack(
                multiply_gate(
                    self.bound_sigmoid(sums[3 * size + i]), self.bound_tanh(units[size + i])
                )
            )

    cdef void step_gru(self, CompiledLayer* layer, int32_t action) noexcept nogil:
        cdef Interval* units = self.frame + layer.offset
        cdef Interval* input_sums = self.input_sums
        cdef Interval candidate, change
        cdef int64_t i, size = layer.n_units
        for i in range(2 * size):
            input_sums[i] = self.bound_sigmoid(add_intervals(input_sums[i], self.hidden_sums[i]))
        if layer.cell == GRU:
            for i in range(size):
                self.hidden_sums[2 * size + i] = multiply_gate(
                    input_sums[i], self.hidden_sums[2 * size + i]
                )
        else:
            for i in range(size):
                self.reset_units[i] = multiply_gate(input_sums[i], units[i])
            self.bound_affine(&layer.recurrent_map, action, self.reset_units, self.hidden_sums)
        # The update is monotone in both the old and the candidate value, so lower bounds combine
        # with lower bounds and upper with upper.
        for i in range(size):
            candidate = self.bound_tanh(
                add_intervals(input_sums[2 * size + i], self.hidden_sums[2 * size + i])
            )
            change = multiply_gate(
                input_sums[size + i],
                Interval(units[i].low - candidate.low, units[i].high - candidate.high)
            )
            units[i] = self.add_slack(add_intervals(candidate, change))

    cdef bint is_label_certain(self, int32_t label) noexcept nogil:
        """Return whether all scores within the frame's bounds give `label`; false for NaN."""
        cdef Interval* scores = self.frame + self.rnn.score_offset
        cdef int64_t other_label
        if self.rnn.n_scores == 1:
            return scores[0].low > 0 if label else scores[0].high < 0
        for other_label in range(self.rnn.n_scores):
            if other_label != label and not scores[label].low > scores[other_label].high:
                return False
        return True

    cdef bint expand_box(
        self, Interval* box, int32_t n_expansions, const unsigned char* is_cell_state
    ) noexcept nogil:
        """Expand `box` to contain the frame's hidden state; return whether it changed."""
        cdef bint has_changed = False, should_widen = n_expansions >= WIDENING_DELAY
        cdef double widening = 1 if should_widen else 0
        cdef Interval* image = self.frame
        cdef int64_t i
        # The margin ensures termination where the bounds would only converge to a limit.
        for i in range(self.rnn.state_size):
            if image[i].low < box[i].low:
                has_changed = True
                box[i].low = image[i].low - 1e-4 - widening * (box[i].low - image[i].low)
                if is_cell_state[i] and n_expansions >= 4 * WIDENING_DELAY:
                    box[i].low = -INFINITY
            if image[i].high > box[i].high:
                has_changed = True
                box[i].high = image[i].high + 1e-4 + widening * (image[i].high - box[i].high)
                if is_cell_state[i] and n_expansions >= 4 * WIDENING_DELAY:
                    box[i].high = INFINITY
        return has_changed

    def find_boxes(
        self,
        const double[:, ::1] start,
        int32_t initial_label,
        const int32_t[:, ::1] targets,
        const int32_t[:, ::1] outputs,
        const double[::1] cell_scales,
        const unsigned char[::1] is_cell_state,
        int32_t history_length,
        int32_t max_boxes,
        check_cancelled,
    ):
        """Return boxes[box, unit, bound], their automaton states and successors, or None.

        Box 0 contains `start`, whose label is `initial_label` unless that is negative. Images share
        a box if they have the same automaton state, the same last `history_length` actions, and the
        same floor of each unit's midpoint times its entry in `cell_scales`.
        """
        cdef int64_t i, state_size = self.rnn.state_size, n_actions = targets.shape[1]
        cdef int64_t n_visits = 0, n_queued = 1
        cdef int32_t box, action, successor, n_boxes = 1
        cdef double midpoint
        boxes_array = np.empty((max_boxes, state_size, 2))
        successors_array = np.empty((max_boxes, n_actions), np.int32)
        cdef double[:, :, ::1] bounds = boxes_array
        cdef int32_t[:, ::1] successors = successors_array
        cdef Interval* boxes = <Interval*> &bounds[0, 0, 0]
        cdef WorkCounter work_counter = create_work_counter(check_cancelled)
        cdef Arena arena = Arena(NULL)
        cdef RowSet keys = RowSet(1 + history_length + state_size, 0, [NULL, 0, 0], [NULL, 0, 0])
        cdef int32_t* key
        cdef int32_t* queue
        cdef int32_t* is_queued
        cdef int32_t* expansion_counts
        cdef bint is_valid = True
        try:
            with nogil:
                key = allocate_ints(&arena, keys.width)
                queue = allocate_ints(&arena, 3 * <int64_t> max_boxes)
                is_queued = queue + max_boxes
                expansion_counts = queue + 2 * max_boxes
                memcpy(boxes, &start[0, 0], state_size * sizeof(Interval))
                # No image has this key, so box 0 contains only the initial state.
                key[keys.width - 1] = -(1 << 30)
                intern_row(&keys, key)
                if initial_label >= 0:
                    memcpy(self.frame, boxes, state_size * sizeof(Interval))
                    self.step_frame(self.rnn.n_recurrent, 0)
                    is_valid = self.is_label_certain(initial_label)
                while is_valid and n_visits < n_queued:
                    box = queue[n_visits % max_boxes]
                    is_queued[box] = False
                    n_visits += 1
                    for action in range(n_actions):
                        add_work(&work_counter, 3 * self.rnn.step_cost)
                        memcpy(self.frame, boxes + box * state_size, state_size * sizeof(Interval))
                        self.step_frame(0, action)
                        is_valid = self.is_label_certain(outputs[get_row(&keys, box)[0], action])
                        key[0] = targets[get_row(&keys, box)[0], action]
                        for i in range(history_length):
                            key[1 + i] = get_row(&keys, box)[i] if i else action + 1
                        for i in range(state_size):
                            is_valid &= self.frame[i].low <= self.frame[i].high
                            midpoint = (self.frame[i].low + self.frame[i].high) / 2 * cell_scales[i]
                            key[1 + history_length + i] = (
                                <int> floor(midpoint) if fabs(midpoint) < 1e6 else 0
                            )
                        successor = intern_row(&keys, key)
                        is_valid &= successor < max_boxes and n_visits <= VISITS_PER_BOX * max_boxes
                        if not is_valid:
                            break
                        successors[box, action] = successor
                        if successor == n_boxes:
                            n_boxes += 1
                            memcpy(
                                boxes + successor * state_size, self.frame,
                                state_size * sizeof(Interval)
                            )
                        elif not self.expand_box(
                            boxes + successor * state_size, expansion_counts[successor],
                            &is_cell_state[0]
                        ):
                            continue
                        if not is_queued[successor]:
                            expansion_counts[successor] += 1
                            is_queued[successor] = True
                            queue[n_queued % max_boxes] = successor
                            n_queued += 1
            if not is_valid:
                return None
            states = np.array([get_row(&keys, box)[0] for box in range(n_boxes)], np.int32)
            return boxes_array[:n_boxes].copy(), states, successors_array[:n_boxes].copy()
        finally:
            free_arena(&arena)
            free_row_set(&keys)

"""Scoring and sampling in a probabilistic automaton with backoff transitions."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef class BackoffAutomaton:
    """A view of the arrays of a `BackoffTransitions`, which has validated them."""

    cdef const int64_t[::1] transition_offsets
    cdef const int32_t[::1] labels, targets, backoff_states
    cdef const double[::1] probabilities
    cdef const double[:, ::1] backoff_weights
    cdef int32_t width

    def __init__(self, transitions):
        self.transition_offsets = transitions.offsets
        self.labels = transitions.labels
        self.targets = transitions.targets
        self.probabilities = transitions.probabilities
        self.backoff_weights = transitions.backoff_weights
        self.backoff_states = transitions.backoff_states
        self.width = transitions.width

    cdef inline int64_t find_transition(self, int32_t state, int32_t label) noexcept nogil:
        # Return the index of the first transition of `state` whose label is at least `label`.
        cdef int64_t half, first = self.transition_offsets[state]
        cdef int64_t count = self.transition_offsets[state + 1] - first
        if not count:
            return first
        while count > 1:
            half = count // 2
            first += half * (self.labels[first + half - 1] < label)
            count -= half
        return first + (self.labels[first] < label)

    cdef inline double take_step(self, int32_t* state, int32_t label) noexcept nogil:
        # Return the probability of `label` and update state[0]. A label that no state has, such as
        # NONE, leads to the last state of the backoff chain.
        cdef int32_t current = state[0], previous = current, target = NONE
        cdef int32_t action = 0 if label < self.width else label // self.width
        cdef double probability = 0, backoff_weight = 1
        cdef int64_t index
        while current != NONE:
            index = self.find_transition(current, label)
            if index < self.transition_offsets[current + 1] and self.labels[index] == label:
                probability += backoff_weight * self.probabilities[index]
                if target == NONE:
                    target = self.targets[index]
            backoff_weight *= self.backoff_weights[current, action]
            previous = current
            current = self.backoff_states[current]
        state[0] = previous if target == NONE else target
        return probability

    def follow_label(self, int32_t state, int32_t label):
        """Return the probability of `label` in `state`, and the state after it."""
        cdef double probability = self.take_step(&state, label)
        return probability, state

    def follow_labels(
        self, const int32_t[::1] labels, const int64_t[::1] offsets, const int32_t[::1] starts
    ):
        """Return the probability of each step, and the state after it."""
        probabilities_array = np.empty(len(labels))
        states_array = np.empty(len(labels), np.int32)
        cdef double[::1] probabilities = probabilities_array
        cdef int32_t[::1] states = states_array
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef int32_t state
        cdef int64_t sequence, t
        with nogil:
            for sequence in range(starts.shape[0]):
                state = starts[sequence]
                for t in range(offsets[sequence], offsets[sequence + 1]):
                    probabilities[t] = self.take_step(&state, labels[t])
                    states[t] = state
                    add_work(&work_counter, 16)
        return probabilities_array, states_array

    cdef inline int32_t sample_label(
        self, int32_t state, int32_t action, double remaining
    ) noexcept nogil:
        cdef int32_t label = NONE
        cdef int64_t index
        while state != NONE:
            for index in range(
                self.find_transition(state, action * self.width), self.transition_offsets[state + 1]
            ):
                if self.labels[index] >= (action + 1) * self.width:
                    break
                if self.probabilities[index] > 0:
                    label = self.labels[index]
                    remaining = remaining - self.probabilities[index]
                    if remaining < 0:
                        return label
            if self.backoff_weights[state, action] == 0:
                break
            remaining = remaining / self.backoff_weights[state, action]
            state = self.backoff_states[state]
        return label

    def sample_labels(
        self,
        const int32_t[::1] actions,
        const int64_t[::1] offsets,
        const double[::1] uniforms,
        int32_t start,
        int32_t end_label,
    ):
        """Return a sampled label for each step; NONE from `end_label` or a dead end onwards."""
        labels_array = np.full(len(actions), NONE, np.int32)
        cdef int32_t[::1] labels = labels_array
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef int32_t state, label
        cdef int64_t sequence, t
        with nogil:
            for sequence in range(offsets.shape[0] - 1):
                state = start
                for t in range(offsets[sequence], offsets[sequence + 1]):
                    label = self.sample_label(state, actions[t], uniforms[t])
                    if label == NONE or label == end_label:
                        break
                    labels[t] = label
                    self.take_step(&state, label)
                    add_work(&work_counter, 16 + self.width)
        return labels_array

"""Simulation of a transition table on Python symbols.

These loops hold the GIL, because every iteration accesses a Python object.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t

from common.memory cimport NONE
from common.work_counter cimport POLL_INTERVAL


cdef inline int check_signals(Py_ssize_t step) except -1:
    return PyErr_CheckSignals() if step % POLL_INTERVAL == POLL_INTERVAL - 1 else 0


cdef class Simulator:
    """A Mealy transition table with a current state. The caller must validate the arrays.

    An unknown action or an undefined transition is delegated to the slow path, which raises a
    descriptive error: `_run_word` and `_find_end_state` return None, and `step` calls the
    subclass's `_step`.
    """

    cdef dict action_codes
    cdef tuple observations
    cdef const int32_t[:, ::1] targets, outputs
    cdef int32_t state

    def __init__(self, dict action_codes not None, observations, targets, outputs):
        self.action_codes = action_codes
        self.observations = tuple(observations)
        self.targets = targets
        self.outputs = outputs

    @property
    def _state(self):
        return self.state

    @_state.setter
    def _state(self, int32_t state):
        if not 0 <= state < self.targets.shape[0]:
            raise IndexError(state)
        self.state = state

    def step(self, action):
        """Execute `action` and return its observation."""
        cdef int32_t state = self.state
        cdef int32_t column = self.find_column(state, action)
        if column == NONE:
            return self._step(action)
        self.state = self.targets[state, column]
        return self.observations[self.outputs[state, column]]

    def _run_word(self, word):
        """Return the observations that `word` produces from state 0."""
        cdef list observations = []
        cdef int32_t column, state = 0
        cdef Py_ssize_t step
        for step, action in enumerate(word):
            check_signals(step)
            column = self.find_column(state, action)
            if column == NONE:
                return None
            observations.append(self.observations[self.outputs[state, column]])
            state = self.targets[state, column]
        return observations

    def _find_end_state(self, word):
        """Return the state that `word` reaches from state 0."""
        cdef int32_t column, state = 0
        cdef Py_ssize_t step
        for step, action in enumerate(word):
            check_signals(step)
            column = self.find_column(state, action)
            if column == NONE:
                return None
            state = self.targets[state, column]
        return state

    cdef inline int32_t find_column(self, int32_t state, action) except -2:
        """Return the code of `action`, or NONE if `state` has no transition for it."""
        cdef int32_t column
        try:
            column = self.action_codes[action]
        except (KeyError, TypeError):
            return NONE
        return NONE if self.targets[state, column] == NONE else column

"""Base class of the learners, with counterexample analysis (Rivest and Schapire, 1993)."""

import numpy as np

from libc.stdint cimport int32_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from common.row_set cimport intern_row, free_row_set
from common.memory cimport NONE, Stack, fill_ints, push_item, reserve_items

from automata._core.active.query_cache cimport QueryCache

from automata._core.active.sul import BudgetExhausted


cdef int raise_state_limit() except -1 with gil:
    raise BudgetExhausted("states")


cdef object to_table(Stack* entries, int32_t n_rows, int32_t n_columns):
    array = np.empty((n_rows, n_columns), np.int32)
    cdef int32_t[:, ::1] view = array
    memcpy(&view[0, 0], entries.items, <size_t> n_rows * n_columns * sizeof(int32_t))
    return array


cdef class Learner:
    """Builds a hypothesis with `build_hypothesis`, and refines it with `refine_hypothesis`.

    Deterministic algorithms ignore `seed`. After an exception, only `get_tables` and `get_labels`
    may be called.
    """

    def __init__(self, QueryCache cache not None, int32_t max_states, seed):
        cdef int32_t empty_response[2]
        self.cache = cache
        self.n_actions = cache.n_actions
        self.max_states = max_states
        self.is_labelled = cache.sul.is_labelled
        self.last_output_only = cache.sul.last_output_only
        # Response 0 is the empty output sequence.
        self.responses.width = 2
        empty_response[0] = empty_response[1] = NONE
        intern_row(&self.responses, empty_response)
        self.add_state(0)

    def __dealloc__(self):
        free(self.access.items)
        free(self.targets.items)
        free(self.outputs.items)
        free(self.word.items)
        free(self.path.items)
        free(self.expected.items)
        free(self.scratch.items)
        free_row_set(&self.responses)

    def build_hypothesis(self):
        """Build the first hypothesis."""
        self.refine_hypothesis(np.empty(0, np.int32))

    def refine_hypothesis(self, const int32_t[::1] word):
        """Refine until the hypothesis agrees on `word`. Return whether it was a counterexample."""
        cdef int32_t length = word.shape[0]
        cdef bint is_counterexample
        cdef const int32_t* actions = &word[0] if length else NULL
        # Keep the GIL for a Python SUL: reacquiring it at each step lets other threads starve it.
        if self.cache.sul.is_native:
            with nogil:
                is_counterexample = self.process_counterexample(actions, length)
        else:
            is_counterexample = self.process_counterexample(actions, length)
        return is_counterexample

    def get_tables(self):
        """Return the `targets` and `outputs` tables; after an exception, entries may be NONE."""
        return (
            to_table(&self.targets, self.n_states, self.n_actions),
            to_table(&self.outputs, self.n_states, self.n_actions),
        )

    def get_labels(self):
        """Return the last output of each state's access sequence."""
        nodes = self.access.items
        return np.array([self.cache.nodes[nodes[i]].output for i in range(self.n_states)], np.int32)

    cdef bint process_counterexample(self, const int32_t* word, int32_t length) except -1 nogil:
        cdef bint is_counterexample = False
        if not self.is_started:
            if self.is_labelled:
                self.cache.query_word(0, NULL, 0)
            self.close_hypothesis()
            self.is_started = True
        while length and self.analyze_counterexample(word, length, 0):
            is_counterexample = True
            self.close_hypothesis()
        return is_counterexample

    cdef int32_t add_state(self, int32_t node) except -1 nogil:
        if self.n_states >= self.max_states:
            raise_state_limit()
        push_item(&self.access, node)
        reserve_items(&self.targets, self.n_actions)
        reserve_items(&self.outputs, self.n_actions)
        fill_ints(self.targets.items + self.targets.size, self.n_actions, NONE)
        fill_ints(self.outputs.items + self.outputs.size, self.n_actions, NONE)
        self.targets.size = self.outputs.size = self.targets.size + self.n_actions
        self.n_states += 1
        return self.n_states - 1

    cdef int32_t query_transition(self, int32_t transition) except -1 nogil:
        # Returns the cache node of a transition, and stores its output.
        cdef int32_t action = transition % self.n_actions
        cdef int32_t node = self.cache.query_word(
            self.access.items[transition // self.n_actions], &action, 1
        )
        self.outputs.items[transition] = self.cache.nodes[node].output
        return node

    cdef int32_t query_with_suffix(
        self, int32_t transition, const int32_t* word, int32_t length
    ) except -1 nogil:
        # Like `query_transition`, but if runs cannot be continued, the same run covers `word` too.
        if self.outputs.items[transition] == NONE and not self.cache.supports_adaptive_queries():
            self.scratch.size = 0
            reserve_items(&self.scratch, length + 1)
            self.scratch.items[0] = transition % self.n_actions
            if length:
                memcpy(self.scratch.items + 1, word, length * sizeof(int32_t))
            self.cache.query_word(
                self.access.items[transition // self.n_actions], self.scratch.items, length + 1
            )
        return self.query_transition(transition)

    cdef int32_t query_response(
        self, int32_t prefix, int32_t node, const int32_t* word, int32_t length
    ) except -1 nogil:
        # Returns the id of the response `prefix` followed by the outputs of `word` from `node`.
        cdef int32_t last_node = self.cache.query_word(node, word, length)
        cdef int32_t link[2]
        for _ in range(1 if self.last_output_only else max(1, length)):
            link[0] = prefix
            link[1] = self.cache.nodes[last_node].output
            prefix = intern_row(&self.responses, link)
            last_node = self.cache.nodes[last_node].parent
        return prefix

    cdef bint analyze_counterexample(
        self, const int32_t* word, int32_t length, int32_t state
    ) except -1 nogil:
        # If `word` is a counterexample from `state`, splits a state and returns True.
        cdef int32_t i, transition, mismatch, low = 0, high, middle, node = self.access.items[state]
        self.word.size = self.path.size = self.expected.size = 0
        for i in range(length):
            transition = state * self.n_actions + word[i]
            if self.targets.items[transition] == NONE:
                self.resolve_transition(transition)
            push_item(&self.word, word[i])
            push_item(&self.path, state)
            push_item(&self.expected, self.outputs.items[transition])
            state = self.targets.items[transition]
        push_item(&self.path, state)
        word = self.word.items
        mismatch = self.cache.find_mismatch(node, word, self.expected.items, length)
        if mismatch == NONE:
            return False
        # Binary search. Invariant: the suffix is a counterexample from the state at `low`, but not
        # from the state at `high`.
        length = mismatch + 1
        high = length - 1
        while low + 1 < high and (
            self.cache.get_child(self.access.items[self.path.items[low]], word[low])
            == self.access.items[self.path.items[low + 1]]
        ):
            low += 1
        while low + 1 < high:
            middle = (low + high) // 2
            node = self.access.items[self.path.items[middle]]
            mismatch = self.cache.find_mismatch(
                node, word + middle, self.expected.items + middle, length - middle
            )
            if mismatch == NONE:
                high = middle
            else:
                low, length = middle, middle + mismatch + 1
                high = min(high, length - 1)
        transition = self.path.items[low] * self.n_actions + word[low]
        self.split_state(transition, word + low + 1, length - low - 1)
        return True

    cdef int close_hypothesis(self) except -1 nogil:
        # Assigns an output and a target to every transition.
        return 0

    cdef int split_state(
        self, int32_t transition, const int32_t* suffix, int32_t length
    ) except -1 nogil:
        # Records that `suffix` distinguishes the word of `transition` from that of its target.
        return 0

    cdef int resolve_transition(self, int32_t transition) except -1 nogil:
        # Assigns one transition, for an algorithm that splits before the hypothesis is closed.
        return 0

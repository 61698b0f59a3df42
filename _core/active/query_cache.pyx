"""The query cache: an observation tree that queries the SUL for missing outputs.

In Python, a run is a list of actions and a list of outputs, aligned at their ends.
"""

import numpy as np

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from common.memory cimport NONE, Stack, fill_ints, raise_memory_error, reserve_items
from common.work_counter cimport create_work_counter, add_work

from automata._core.active.sul cimport SUL

from automata._core.active.sul import BudgetExhausted
from automata.runtime.validation import require_steps_fit


cdef int raise_cache_full() except -1 with gil:
    raise BudgetExhausted("memory")


cdef inline int resize_stack(Stack* stack, int64_t size) except -1 nogil:
    reserve_items(stack, size + 1 - stack.size)
    stack.size = size
    return 0


@cython.final
cdef class QueryCache:
    """Observation tree of a `SUL`, with at most `max_nodes` nodes.

    Attributes
    ----------
    on_conflict
        Called with a word and its new outputs when they conflict with the cache; the outputs are
        None after a `TimeoutError`. Returns the outputs to store, which must agree with the cache,
        or raises.
    requires_vote
        Whether every run is passed to `on_conflict`.
    on_run
        Called with each finished run.
    journal_cache
        A second cache that is consulted before the SUL. A learner sees its outputs only when it
        queries them, so a resumed run makes the same queries as the original.
    """

    def __init__(self, SUL sul not None, int32_t max_nodes, check_cancelled=None):
        self.sul = sul
        self.n_actions = sul.n_actions
        self.max_nodes = max_nodes
        self.check_cancelled = check_cancelled
        self.work_counter = create_work_counter(check_cancelled)
        self.live_node = self.unrecorded_node = NONE
        self.capacity = 2048
        self.nodes = <Node*> realloc(self.nodes, self.capacity * sizeof(Node))
        if self.nodes == NULL:
            raise MemoryError
        self.nodes[0] = Node(NONE, NONE, NONE, NONE, NONE, -1, 0, 0)
        self.size = 1

    def __dealloc__(self):
        free(self.nodes)
        free(self.rows.items)
        free(self.word.items)
        free(self.run_outputs.items)

    cdef int32_t query_word(
        self, int32_t node, const int32_t* word, int32_t length
    ) except -1 nogil:
        # Returns the node that `word` reaches from `node`, and queries the SUL for missing outputs.
        cdef int32_t child_node, i = 0
        cdef bint last_output_only = self.sul.last_output_only
        add_work(&self.work_counter, 4 * length + 4)
        while i < length:
            child_node = self.get_child(node, word[i])
            if (
                child_node == NONE
                or (self.nodes[child_node].output == NONE and not last_output_only)
            ):
                break
            node = child_node
            i += 1
        if i == length and self.nodes[node].output != NONE:
            return node
        if self.sul.is_native:
            return self.simulate_table(node, word + i, length - i)
        with gil:
            return self.query_sul(node, word + i, length - i)

    cdef int32_t find_mismatch(
        self, int32_t node, const int32_t* word, const int32_t* expected, int32_t length
    ) except -2 nogil:
        # Returns the index of the first output that differs from `expected`, or NONE. With
        # `last_output_only`, only the last output is compared.
        cdef int32_t i
        cdef bint is_adaptive
        if self.sul.last_output_only:
            node = self.query_word(node, word, length)
            return NONE if self.nodes[node].output == expected[length - 1] else length - 1
        is_adaptive = self.supports_adaptive_queries()
        if not is_adaptive:
            self.query_word(node, word, length)
        for i in range(length):
            if is_adaptive:
                node = self.query_word(node, word + i, 1)
            else:
                node = self.get_child(node, word[i])
            if self.nodes[node].output != expected[i]:
                return i
        return NONE

    cdef int extract_word(self, int32_t root, int32_t node, Stack* word) except -1 nogil:
        # Sets `word` to the actions on the path from `root` to `node`.
        cdef int32_t i, length = self.nodes[node].depth - self.nodes[root].depth
        resize_stack(word, length)
        for i in range(length - 1, -1, -1):
            word.items[i] = self.nodes[node].action
            node = self.nodes[node].parent
        return 0

    cdef int32_t add_child(self, int32_t node, int32_t action) except -1 nogil:
        # Returns the child for `action`; a missing child is added with output NONE.
        cdef int32_t state = 0, child_node = self.get_child(node, action)
        cdef Node* parent
        if child_node != NONE:
            return child_node
        if self.size >= self.max_nodes or self.rows.size > INT32_MAX // 2:
            raise_cache_full()
        if self.size == self.capacity:
            parent = <Node*> realloc(self.nodes, 2 * <size_t> self.capacity * sizeof(Node))
            if parent == NULL:
                raise_memory_error()
            self.nodes = parent
            self.capacity *= 2
        parent = &self.nodes[node]
        if self.sul.is_native:
            state = self.sul.targets[parent.state, action]
        self.nodes[self.size] = Node(
            node, action, NONE, NONE, parent.first_child, -1, parent.depth + 1, state
        )
        child_node = parent.first_child = self.size
        self.size += 1
        if parent.row >= 0:
            self.rows.items[parent.row + action] = child_node
        elif -parent.row < 3 + self.n_actions // 16:
            parent.row -= 1
        else:
            reserve_items(&self.rows, self.n_actions)
            parent.row = self.rows.size
            self.rows.size += self.n_actions
            fill_ints(self.rows.items + parent.row, self.n_actions, NONE)
            while child_node != NONE:
                self.rows.items[parent.row + self.nodes[child_node].action] = child_node
                child_node = self.nodes[child_node].sibling
        return self.size - 1

    cdef int32_t simulate_table(
        self, int32_t node, const int32_t* word, int32_t length
    ) except -1 nogil:
        # Counts the steps that a real SUL would need to replay the prefix, but skips them.
        cdef int32_t i, output
        cdef bint needs_reset = node != self.live_node
        self.sul.consume_budget(needs_reset, length + needs_reset * self.nodes[node].depth)
        if node == 0:
            self.nodes[0].output = self.sul.initial_label
        for i in range(length):
            output = self.sul.outputs[self.nodes[node].state, word[i]]
            node = self.add_child(node, word[i])
            self.nodes[node].output = output
        self.live_node = node
        return node

    cdef int32_t query_sul(self, int32_t node, const int32_t* word, int32_t length) except -1:
        cdef int32_t start = self.nodes[node].depth, end = start + length
        cdef bint needs_reset = node != self.live_node or not self.supports_adaptive_queries()
        cdef int32_t root = 0 if needs_reset else node
        cdef bint needs_vote = self.requires_vote
        if needs_reset:
            self.finish_run()
            self.extract_word(0, node, &self.word)
        self.live_node = NONE
        resize_stack(&self.word, end)
        resize_stack(&self.run_outputs, end + 1)
        if length:
            memcpy(self.word.items + start, word, length * sizeof(int32_t))
        if needs_reset and self.load_from_journal():
            return self.store_run(0)
        try:
            self.sul.execute_word(
                self.word.items, 0 if needs_reset else start, end, needs_reset,
                self.run_outputs.items,
            )
        except TimeoutError:
            needs_vote, outputs = True, None
        else:
            needs_vote = needs_vote or self.has_conflict(self, root)
            if self.journal_cache is not None:
                needs_vote = needs_vote or self.has_conflict(self.journal_cache, 0)
            if needs_vote:
                outputs = [code for code in self.run_outputs.items[: end + 1] if code != NONE]
        if needs_vote:
            actions = [code for code in self.word.items[:end]]
            self.finish_run()
            self.set_run(actions, self.on_conflict(actions, outputs))
            root = 0
        node = self.unrecorded_node = self.store_run(root)
        if self.supports_adaptive_queries() and not needs_vote:
            self.live_node = node
        else:
            self.finish_run()
        return node

    cdef bint load_from_journal(self) noexcept:
        cdef int32_t i, node = 0
        if self.journal_cache is None:
            return False
        self.run_outputs.items[0] = self.journal_cache.nodes[0].output
        for i in range(self.word.size):
            node = self.journal_cache.get_child(node, self.word.items[i])
            if node == NONE:
                return False
            self.run_outputs.items[i + 1] = self.journal_cache.nodes[node].output
        if self.journal_cache.nodes[node].output == NONE:
            return False
        if self.sul.last_output_only:
            fill_ints(self.run_outputs.items, self.word.size, NONE)
        return not self.has_conflict(self, 0)

    cdef bint has_conflict(self, QueryCache cache, int32_t node) noexcept:
        # Whether the current run conflicts with `cache` at or below `node`, which is on its path.
        cdef int32_t observed, cached, depth = cache.nodes[node].depth
        while node != NONE:
            observed, cached = self.run_outputs.items[depth], cache.nodes[node].output
            if observed != cached and observed != NONE and cached != NONE:
                return True
            if depth == self.word.size:
                break
            node = cache.get_child(node, self.word.items[depth])
            depth += 1
        return False

    cdef int32_t store_run(self, int32_t node) except -1:
        # Stores the current run from `node`, which is on its path, and returns its last node.
        cdef int32_t depth = self.nodes[node].depth
        while True:
            if self.run_outputs.items[depth] != NONE:
                self.nodes[node].output = self.run_outputs.items[depth]
            if depth == self.word.size:
                return node
            node = self.add_child(node, self.word.items[depth])
            depth += 1

    cdef int set_run(self, list word, list outputs) except -1:
        # Sets the current run to `word` and `outputs`.
        cdef int32_t i, length = len(word), n_unobserved = length + 1 - len(outputs)
        resize_stack(&self.word, length)
        resize_stack(&self.run_outputs, length + 1)
        for i in range(length):
            self.word.items[i] = word[i]
        for i in range(length + 1):
            self.run_outputs.items[i] = NONE if i < n_unobserved else outputs[i - n_unobserved]
        return 0

    def finish_run(self):
        """Pass the latest run to `on_run`, unless it has been passed already."""
        cdef int32_t node = self.unrecorded_node
        self.unrecorded_node = NONE
        if node == NONE or self.on_run is None:
            return
        word, outputs = [], []
        while node != NONE:
            if self.nodes[node].output != NONE and not (self.sul.last_output_only and outputs):
                outputs.append(self.nodes[node].output)
            if node:
                word.append(self.nodes[node].action)
            node = self.nodes[node].parent
        self.on_run(word[::-1], outputs[::-1])

    def abandon_run(self):
        """Record the latest run and never extend it, because the caller will reset the system."""
        self.finish_run()
        self.live_node = NONE

    def query_output(self, const int32_t[::1] word):
        """Return the last output of `word`, and query the SUL if it is not cached."""
        cdef int32_t node = self.query_word(0, &word[0] if word.shape[0] else NULL, word.shape[0])
        return self.nodes[node].output

    def run_tests(
        self, const int32_t[::1] actions, const int32_t[::1] expected, const int64_t[::1] offsets
    ):
        """Run non-empty words in order until an output differs from `expected`.

        Return the number of words that passed, and the next one up to that output, or None.
        """
        cdef int64_t index, start
        cdef int32_t mismatch
        for index in range(offsets.shape[0] - 1):
            start = offsets[index]
            mismatch = self.find_mismatch(
                0, &actions[start], &expected[start], offsets[index + 1] - start
            )
            if mismatch != NONE:
                return index, np.array(actions[start : start + mismatch + 1])
        return offsets.shape[0] - 1, None

    def get_cached_outputs(self, list word):
        """Return the cached output, or NONE, of each prefix of `word`, from the empty word on."""
        cdef int32_t node = 0
        outputs = [self.nodes[0].output]
        for action in word:
            node = node if node == NONE else self.get_child(node, action)
            outputs.append(NONE if node == NONE else self.nodes[node].output)
        return outputs

    def add_run(self, list word, list outputs):
        """Store an externally executed run. Return False, and store nothing, on a conflict."""
        self.live_node = NONE
        self.set_run(word, outputs)
        if self.has_conflict(self, 0):
            return False
        self.store_run(0)
        return True

    def add_prefix_tree(
        self, const int32_t[::1] parents, const int32_t[::1] actions, const int32_t[::1] outputs
    ):
        """Store a prefix tree, whose outputs overwrite conflicting cached outputs."""
        cdef int32_t[::1] node_map = np.zeros(parents.shape[0], np.int32)
        cdef int32_t i
        for i in range(parents.shape[0]):
            if i:
                node_map[i] = self.add_child(node_map[parents[i]], actions[i])
            if outputs[i] != NONE:
                self.nodes[node_map[i]].output = outputs[i]
            add_work(&self.work_counter, 4)

    def copy_words(self, QueryCache source not None, const int32_t[::1] action_map):
        """Store the words of `source`, recoded by `action_map`, that have no action mapped to NONE.
        """
        cdef int32_t[::1] node_map = np.zeros(source.size, np.int32)
        cdef int32_t i, parent, action
        for i in range(1, source.size):
            parent, action = node_map[source.nodes[i].parent], action_map[source.nodes[i].action]
            node_map[i] = NONE
            if parent != NONE and action != NONE:
                node_map[i] = self.add_child(parent, action)
                self.nodes[node_map[i]].output = source.nodes[i].output
            add_work(&self.work_counter, 4)

    def export_runs(self, bint all_words):
        """Return the actions, outputs and offsets of the maximal words, or of all if `all_words`.
        """
        cdef int32_t i, node
        cdef int64_t position
        end_nodes = [i for i in range(self.size) if all_words or self.nodes[i].first_child == NONE]
        offsets = np.cumsum([0] + [self.nodes[i].depth for i in end_nodes], dtype=np.int64)
        require_steps_fit(offsets[len(end_nodes)])
        steps_array = np.empty((2, offsets[len(end_nodes)]), np.int32)
        cdef int32_t[:, ::1] steps = steps_array
        for node, position in zip(end_nodes, offsets[1:].tolist()):
            add_work(&self.work_counter, self.nodes[node].depth)
            while node:
                position -= 1
                steps[0, position], steps[1, position] = (
                    self.nodes[node].action, self.nodes[node].output
                )
                node = self.nodes[node].parent
        return steps_array[0], steps_array[1], offsets

    def count_labels(
        self, const int32_t[:, ::1] targets, const int32_t[::1] labels, int32_t n_labels
    ):
        """Count, for each label, the cached words on which a classifier agrees, and all words."""
        counts_array = np.zeros((2, n_labels), np.int64)
        cdef int64_t[:, ::1] counts = counts_array
        cdef int32_t[::1] states = np.zeros(self.size, np.int32)
        cdef int32_t i
        cdef Node* node
        with nogil:
            for i in range(self.size):
                node = &self.nodes[i]
                if i:
                    states[i] = targets[states[node.parent], node.action]
                if node.output != NONE:
                    counts[0, node.output] += node.output == labels[states[i]]
                    counts[1, node.output] += 1
        return counts_array[0], counts_array[1]

    def check_consistency(self, const int32_t[:, ::1] targets, const int32_t[:, ::1] outputs):
        """Compare the Mealy table (`targets`, `outputs`) with the cache.

        Return a shortest cached counterexample or None, the number of counterexamples, and the
        number of cached words that end with each transition.
        """
        counts_array = np.zeros((targets.shape[0], targets.shape[1]), np.int64)
        cdef int64_t[:, ::1] counts = counts_array
        cdef Stack states = Stack(NULL, 0, 0)
        cdef int32_t i, state, shortest = NONE, n_errors = 0
        cdef Node* node
        resize_stack(&states, self.size)
        with nogil:
            states.items[0] = 0
            for i in range(1, self.size):
                node = &self.nodes[i]
                state = states.items[node.parent]
                states.items[i] = targets[state, node.action]
                counts[state, node.action] += 1
                if node.output != outputs[state, node.action] and node.output != NONE:
                    n_errors += 1
                    if shortest == NONE or node.depth < self.nodes[shortest].depth:
                        shortest = i
        try:
            if shortest == NONE:
                return None, 0, counts_array
            self.extract_word(0, shortest, &states)
            return np.array(<int32_t[:states.size]> states.items), n_errors, counts_array
        finally:
            free(states.items)

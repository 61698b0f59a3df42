"""Adaptive sampling of a stochastic system into a frequency tree, guided by a hypothesis."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free

from active.frequency_tree cimport NODE_INTS, FrequencyNode, find_link, find_transition, has_label
from common.memory cimport NONE, Stack, push_item, reserve_items
from common.rng cimport draw_index
from common.work_counter cimport WorkCounter, add_work, create_work_counter

from automata._core.active.sul cimport SUL

from automata._core.active.sul import BudgetExhausted


cdef enum:
    # A run is restarted, and a transfer abandoned, after this many steps plus 2 for each state.
    MAX_RUN_LENGTH = 100
    # The cost of a reset, in steps.
    RESET_COST = 3
    MAX_SUFFIX_LENGTH = 12
    # The mean number of recorded steps that a replay repeats.
    REPLAY_LENGTH = 4
    # The mean number of samples in a short run of `fill_rows`, plus 1 for each transfer step.
    SHORT_RUN_LENGTH = 3

# The discount of a difference between two states, for each step before it shows.
cdef double DISCOUNT = 0.85


@cython.final
cdef class Sampler:
    """Runs a stepwise `SUL`. `set_hypothesis` must precede the methods that sample."""

    cdef SUL sul
    cdef Stack tree, path
    cdef uint64_t rng_state
    cdef int64_t max_nodes
    cdef int32_t n_actions, n_states
    cdef WorkCounter work_counter
    cdef object check_cancelled
    cdef const int32_t[::1] offsets
    cdef const int32_t[::1] outputs
    cdef const int32_t[::1] targets
    cdef const double[::1] probabilities
    # [target][state]: the cost of a transfer, negative until it is computed, and its first action.
    cdef double[:, ::1] transfer_costs
    cdef int32_t[:, ::1] transfer_actions
    # [state][state]: the first action of the best adaptive sequence that separates the two.
    cdef int32_t[:, ::1] separating_actions
    # Per row: the number of samples that `fill_rows` still needs.
    cdef int64_t[::1] deficits
    # The current run: its node, length and last output, and its hypothesis state or NONE.
    cdef int32_t node, depth, output, state

    def __init__(self, SUL sul not None, int64_t max_nodes, uint64_t seed, check_cancelled):
        self.sul, self.n_actions, self.max_nodes = sul, sul.n_actions, max_nodes
        self.rng_state, self.check_cancelled = seed, check_cancelled
        self.work_counter = create_work_counter(check_cancelled)
        self.add_node(FrequencyNode(NONE, NONE, NONE, 0, NONE, NONE))

    def __dealloc__(self):
        free(self.tree.items)
        free(self.path.items)

    def get_tree(self):
        """Return a copy of the frequency tree, with one row for each node."""
        return np.array(<int32_t[:self.tree.size]> self.tree.items).reshape(-1, NODE_INTS)

    def set_hypothesis(self, offsets, outputs, targets, probabilities):
        """Guide the following samples by a hypothesis, all of whose states are reachable."""
        self.offsets, self.outputs, self.targets = offsets, outputs, targets
        self.probabilities = probabilities
        self.n_states = (self.offsets.shape[0] - 1) // self.n_actions
        shape = self.n_states, self.n_states
        self.transfer_costs = np.full(shape, -1.0)
        self.transfer_actions = np.zeros(shape, np.int32)
        self.separating_actions = np.zeros(shape, np.int32)
        self.deficits = np.zeros(self.offsets.shape[0] - 1, np.int64)
        cdef double[:, ::1] distances = np.zeros(shape)
        with nogil:
            self.plan_separations(distances)
        self.restart_run()

    def explore_rows(self, const int64_t[::1] rows, int32_t length):
        """Test each of `rows`: a random middle part of about `length` steps, and a separation."""
        cdef int64_t i
        for i in range(rows.shape[0]):
            if draw_index(&self.rng_state, 2):
                self.restart_run()
            if self.transfer_to(rows[i] // self.n_actions):
                self.execute_action(rows[i] % self.n_actions)
                # Short tests pool their samples, and long ones reach deep states.
                self.extend_randomly((length + 3) // 4 if i % 2 else 7 * length // 4)

    def separate_targets(
        self, const int64_t[::1] rows, const int32_t[::1] outputs, const int32_t[::1] rivals
    ):
        """Run each of `rows`. If it gives its output, separate the target from its rival state."""
        cdef int64_t i
        for i in range(rows.shape[0]):
            if self.transfer_to(rows[i] // self.n_actions):
                self.execute_action(rows[i] % self.n_actions)
                if self.output == outputs[i]:
                    self.separate_from(rivals[i])
                    if draw_index(&self.rng_state, 2):
                        self.restart_run()

    def replay_nodes(self, const int32_t[::1] nodes):
        """Repeat the last actions before each of `nodes`, after a short transfer to their state.

        A rare output may belong to a missing state, which only these actions reach.
        """
        cdef int32_t node, state
        cdef int64_t i, index, cut
        for i in range(nodes.shape[0]):
            self.path.size, node, state, cut = 0, nodes[i], 0, 1
            while node:
                push_item(&self.path, node)
                node = self.get_nodes()[node].parent
            while cut < self.path.size and draw_index(&self.rng_state, REPLAY_LENGTH):
                cut += 1
            for index in range(self.path.size - 1, cut - 1, -1):
                node = self.path.items[index]
                state = self.get_successor(
                    state, self.get_nodes()[node].action, self.get_nodes()[node].output
                )
            self.restart_run()
            if self.transfer_to(state):
                for index in range(cut - 1, -1, -1):
                    self.execute_action(self.get_nodes()[self.path.items[index]].action)
                if self.output == self.get_nodes()[nodes[i]].output:
                    self.extend_randomly(2)

    def fill_rows(self, deficits, const int64_t[::1] first_rows, int64_t max_steps):
        """Sample each row as often as `deficits` says, in about `max_steps` steps at most.

        The first runs are short, and each starts with one of `first_rows`. Their samples meet in
        few nodes, which can show that a target's probabilities differ from those of its state.
        """
        cdef int64_t i, last_step = self.sul.step_count + max_steps
        cdef int32_t length
        self.deficits = np.array(deficits, np.int64)
        for i in range(first_rows.shape[0]):
            if self.sul.step_count >= last_step:
                return
            self.restart_run()
            if not self.transfer_to(first_rows[i] // self.n_actions):
                continue
            length = self.depth + SHORT_RUN_LENGTH
            self.execute_action(first_rows[i] % self.n_actions)
            while True:
                if not self.reduce_deficit():
                    return
                if not draw_index(&self.rng_state, length):
                    break
        while self.sul.step_count < last_step and self.reduce_deficit():
            pass

    cdef bint reduce_deficit(self) except -1:
        # Attempts to sample a row that has a deficit; returns False if there is none.
        cdef int32_t row = NONE
        if self.state != NONE and not self.is_run_full():
            row = self.sample_deficient_row(self.state * self.n_actions, self.n_actions)
        if row == NONE:
            row = self.sample_deficient_row(0, self.deficits.shape[0])
            if row == NONE:
                return False
            if not self.transfer_to(row // self.n_actions):
                return True
        self.execute_action(row % self.n_actions)
        return True

    cdef int32_t sample_deficient_row(self, int32_t start, int32_t count) noexcept:
        # Draws a row in proportion to its deficit, so that the order of actions varies.
        cdef int32_t row, selected = NONE
        cdef int64_t total = 0
        for row in range(start, start + count):
            if self.deficits[row] > 0:
                total += self.deficits[row]
                if draw_index(&self.rng_state, min(total, 1 << 30)) < self.deficits[row]:
                    selected = row
        return selected

    cdef inline FrequencyNode* get_nodes(self) noexcept nogil:
        return <FrequencyNode*> self.tree.items

    cdef int32_t add_node(self, FrequencyNode node) except -1:
        cdef int64_t index = self.tree.size // NODE_INTS
        if index >= self.max_nodes:
            raise BudgetExhausted("memory")
        reserve_items(&self.tree, NODE_INTS)
        self.tree.size += NODE_INTS
        self.get_nodes()[index] = node
        return index

    cdef inline void restart_run(self) noexcept:
        self.node = self.depth = self.state = 0

    cdef inline bint is_run_full(self) noexcept:
        return self.depth >= MAX_RUN_LENGTH + 2 * self.n_states

    cdef inline int32_t get_successor(self, int32_t state, int32_t action, int32_t output) noexcept:
        # The first hypothesis has no transitions.
        if state == NONE or not self.outputs.shape[0]:
            return NONE
        cdef int32_t transition = find_transition(
            &self.offsets[0], &self.outputs[0], state * self.n_actions + action, output
        )
        return NONE if transition == NONE else self.targets[transition]

    cdef int execute_action(self, int32_t action) except -1:
        cdef int32_t observed[2]
        cdef int32_t child
        cdef int32_t* link
        self.sul.execute_word(&action, 0, 1, self.node == 0, observed)
        self.output = observed[1]
        # `link` points into the tree, so the tree must not move while a node is added.
        reserve_items(&self.tree, NODE_INTS)
        link = find_link(
            self.get_nodes(), &self.get_nodes()[self.node].first_child, action, self.output
        )
        child = link[0]
        if not has_label(self.get_nodes(), child, action, self.output):
            child = self.add_node(FrequencyNode(self.node, action, self.output, 0, NONE, child))
            link[0] = child
        self.get_nodes()[child].count += 1
        self.node = child
        self.depth += 1
        if self.state != NONE:
            self.deficits[self.state * self.n_actions + action] -= 1
        self.state = self.get_successor(self.state, action, self.output)
        return add_work(&self.work_counter, 32)

    cdef bint transfer_to(self, int32_t target) except -1:
        # Returns whether the run has reached `target`.
        cdef int32_t _step
        if self.transfer_costs[target, target] < 0:
            self.plan_transfers(target)
        cdef double* costs = &self.transfer_costs[target, 0]
        if self.is_run_full():
            self.restart_run()
        for _step in range(MAX_RUN_LENGTH + 2 * self.n_states):
            if self.state == NONE or costs[self.state] > costs[0] + RESET_COST:
                self.restart_run()
            if self.state == target:
                return True
            self.execute_action(self.transfer_actions[target, self.state])
        return False

    cdef int extend_randomly(self, int32_t length) except -1:
        # Half of the words tend to repeat an action, which reaches the states of a counter.
        cdef bint has_repeats = draw_index(&self.rng_state, 2)
        cdef int32_t action = draw_index(&self.rng_state, self.n_actions)
        while draw_index(&self.rng_state, length):
            self.execute_action(action)
            if not has_repeats or not draw_index(&self.rng_state, 3):
                action = draw_index(&self.rng_state, self.n_actions)
        if self.n_states == 1 or self.state == NONE:
            return self.execute_action(draw_index(&self.rng_state, self.n_actions))
        cdef int32_t rival = draw_index(&self.rng_state, self.n_states - 1)
        return self.separate_from(rival + (rival >= self.state))

    cdef int separate_from(self, int32_t rival) except -1:
        cdef int32_t _step, action
        for _step in range(MAX_SUFFIX_LENGTH):
            if self.state == rival or self.state == NONE or rival == NONE:
                break
            action = self.separating_actions[self.state, rival]
            # The estimated difference may be noise, so other actions keep some probability.
            if not draw_index(&self.rng_state, 8):
                action = draw_index(&self.rng_state, self.n_actions)
            self.execute_action(action)
            rival = self.get_successor(rival, action, self.output)
        return 0

    cdef int plan_transfers(self, int32_t target) except -1:
        # Bellman-Ford, in which a transition costs its expected number of attempts.
        cdef double* costs = &self.transfer_costs[target, 0]
        cdef int32_t state, row, transition
        cdef double cost
        cdef bint has_changed = True
        for state in range(self.n_states):
            costs[state] = 0 if state == target else INFINITY
        while has_changed:
            has_changed = False
            for row in range(self.n_states * self.n_actions - 1, -1, -1):
                state = row // self.n_actions
                for transition in range(self.offsets[row], self.offsets[row + 1]):
                    cost = costs[self.targets[transition]] + 1 / self.probabilities[transition]
                    if cost < costs[state]:
                        costs[state], has_changed = cost, True
                        self.transfer_actions[target, state] = row % self.n_actions
            add_work(&self.work_counter, 2 * self.targets.shape[0])
        return 0

    cdef int plan_separations(self, double[:, ::1] distances) except -1 nogil:
        # Value iteration on pairs of states, whose reward is the squared Hellinger distance.
        cdef int32_t _iteration, left, right, action, left_row, right_row, transition, match
        cdef double distance
        for _iteration in range(min(self.n_states, MAX_SUFFIX_LENGTH)):
            for left in range(self.n_states):
                add_work(&self.work_counter, 4 * self.targets.shape[0])
                for right in range(left):
                    for action in range(self.n_actions):
                        left_row = left * self.n_actions + action
                        right_row = right * self.n_actions + action
                        if (
                            self.offsets[left_row] == self.offsets[left_row + 1]
                            or self.offsets[right_row] == self.offsets[right_row + 1]
                        ):
                            continue
                        distance = 1
                        for transition in range(self.offsets[left_row], self.offsets[left_row + 1]):
                            match = find_transition(
                                &self.offsets[0], &self.outputs[0], right_row,
                                self.outputs[transition],
                            )
                            if match != NONE:
                                distance -= sqrt(
                                    self.probabilities[transition] * self.probabilities[match]
                                ) * (
                                    1 - DISCOUNT
                                    * distances[self.targets[transition], self.targets[match]]
                                )
                        if distance > distances[left, right]:
                            distances[left, right] = distances[right, left] = distance
                            self.separating_actions[left, right] = action
                            self.separating_actions[right, left] = action
        return 0

"""The L# algorithm (Vaandrager, Garhewal, Rot and Wissmann, 2022) on the query cache.

Two words are apart if some suffix has different outputs after them. The candidates of a frontier
transition are the basis states that its word is not apart from. Adaptive distinguishing sequences
are queried until one candidate remains, or until none does and the word joins the basis.

Three extensions reduce the query count. The first run of each transition ends with a common suffix
(`tail`), so that later states are often already apart from it. A suffix that is cached for many
transitions is queried once on a new state, instead of one new suffix on each transition. An output
that has always led to one sink state is assumed to lead there, until there is a counterexample.
"""

cimport cython
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free

from common.row_set cimport RowSet, intern_row, free_row_set
from common.memory cimport NONE, Stack, fill_ints, pop_item, push_item
from common.rng cimport draw_index
from common.work_counter cimport add_work

from automata._core.active.ads cimport ADSPlanner, outputs_differ
from automata._core.active.learner cimport Learner
from automata._core.active.query_cache cimport Node


cdef enum:
    TAIL_LENGTH = 5
    # With at most this many candidates, each alternative candidate gets its own query.
    MAX_DIRECT_CANDIDATES = 3
    # The number of transitions with one output that must reach a sink before the others are assumed
    # to.
    MIN_SINK_SUPPORT = 32
    # Prior weights of a target, added to a base weight of 1. In order: the same action and output
    # lead there from the state that this state was split from, or from any other state; another
    # action with this output leads there; it is the source state; it is the previous target.
    ORIGIN_WEIGHT = 1000
    SAME_ACTION_WEIGHT = 16
    SAME_STATE_WEIGHT = 4
    SELF_LOOP_WEIGHT = 16
    OLD_TARGET_WEIGHT = 200


@cython.final
cdef class LSharp(Learner):
    cdef ADSPlanner planner
    # Per transition: every state below this index, except its target, is apart from it.
    cdef Stack n_checked
    # Transitions from `n_explored` on have no target yet. `cursor` cycles over the others.
    cdef int32_t n_explored, cursor
    # Per state: the state that it was split from, or NONE; and its number of self-loops.
    cdef Stack origins, loop_counts
    # The number of transitions with each (output, target). Target NONE holds the output's total.
    cdef RowSet output_targets
    cdef Stack output_target_counts
    # Per output: the target most recently assigned to a transition with that output.
    cdef Stack last_targets
    # The candidate targets of the current transition, and the weight of each state.
    cdef Stack candidates, weights
    cdef Stack state_stack, suffix
    cdef int32_t tail[TAIL_LENGTH]

    def __init__(self, cache, max_states, uint64_t seed):
        super().__init__(cache, max_states, seed)
        self.planner = ADSPlanner(cache)
        self.output_targets.width = 2
        # Distinct actions separate more states, so actions repeat only if n_actions < TAIL_LENGTH.
        unused_actions = []
        for i in range(TAIL_LENGTH):
            unused_actions = unused_actions or list(range(self.n_actions))
            self.tail[i] = unused_actions.pop(draw_index(&seed, len(unused_actions)))
        self.register_state(NONE)

    def __dealloc__(self):
        free(self.n_checked.items)
        free(self.origins.items)
        free(self.loop_counts.items)
        free_row_set(&self.output_targets)
        free(self.output_target_counts.items)
        free(self.last_targets.items)
        free(self.candidates.items)
        free(self.weights.items)
        free(self.state_stack.items)
        free(self.suffix.items)

    cdef int register_state(self, int32_t origin) except -1 nogil:
        push_item(&self.weights, 0)
        push_item(&self.origins, origin)
        push_item(&self.loop_counts, 0)
        while self.n_checked.size < self.targets.size:
            push_item(&self.n_checked, 0)
        return 0

    cdef int close_hypothesis(self) except -1 nogil:
        cdef int32_t target, n_unchanged = 0
        # Explore new states first: their outputs make them apart from many older transitions.
        while n_unchanged < self.targets.size:
            if self.n_explored < self.targets.size:
                self.identify_target(self.n_explored)
                self.n_explored += 1
                n_unchanged = 0
                continue
            self.cursor = self.cursor + 1 if self.cursor + 1 < self.targets.size else 0
            target = self.targets.items[self.cursor]
            if self.n_checked.items[self.cursor] < self.n_states:
                self.identify_target(self.cursor)
            n_unchanged = n_unchanged + 1 if self.targets.items[self.cursor] == target else 0
        return 0

    cdef int split_state(
        self, int32_t transition, const int32_t* suffix, int32_t length
    ) except -1 nogil:
        cdef int32_t i
        # Prepend `suffix` to the tail: a recent separating suffix is likely to separate again.
        for i in range(TAIL_LENGTH - 1, -1, -1):
            self.tail[i] = suffix[i] if i < length else self.tail[i - length]
        self.n_checked.items[transition] = 0
        return self.identify_target(transition)

    cdef int identify_target(self, int32_t transition) except -1 nogil:
        cdef int32_t state, node, target = self.targets.items[transition]
        cdef bint is_new = target == NONE
        if is_new and not self.last_output_only and not self.cache.supports_adaptive_queries():
            self.query_nonadaptively(transition)
        node = self.query_transition(transition)
        if self.assume_sink(transition, node):
            return 0
        self.candidates.size = 0
        for state in range(self.n_checked.items[transition], self.n_states):
            if state != target and not self.is_apart(node, self.access.items[state]):
                if is_new or not self.try_eliminate(node, state):
                    push_item(&self.candidates, state)
        # An old target with no alternative is not rechecked; a counterexample will refute it.
        if not is_new:
            if self.n_checked.items[transition] and not self.candidates.size:
                push_item(&self.candidates, target)
            elif not self.is_apart(node, self.access.items[target]):
                push_item(&self.candidates, target)
        if self.candidates.size > 1:
            self.compute_weights(transition)
        elif self.candidates.size and is_new:
            self.add_tail(node, self.candidates.items[0])
        while self.candidates.size > 1:
            self.planner.eliminate_candidates(
                node, &self.candidates, self.weights.items, self.access.items
            )
            if self.candidates.size:
                self.filter_candidates(node, is_new)
            is_new = False
        if self.candidates.size:
            self.assign_target(transition, self.candidates.items[0])
            self.n_checked.items[transition] = self.n_states
        else:
            state = self.add_state(node)
            self.register_state(target)
            self.assign_target(transition, state)
            self.n_checked.items[transition] = self.max_states
        return 0

    cdef int filter_candidates(self, int32_t node, bint is_first_run) except -1 nogil:
        # Removes further candidates by apartness after a run.
        cdef int32_t i, state, n_retained = 0, best_state = self.candidates.items[0]
        cdef bint has_few = self.candidates.size <= MAX_DIRECT_CANDIDATES
        for i in range(self.candidates.size):
            if self.weights.items[self.candidates.items[i]] > self.weights.items[best_state]:
                best_state = self.candidates.items[i]
        if is_first_run:
            self.add_tail(node, best_state)
        for i in range(self.candidates.size):
            state = self.candidates.items[i]
            if (is_first_run or has_few) and self.is_apart(node, self.access.items[state]):
                continue
            if state == best_state or not has_few or not self.try_eliminate(node, state):
                self.candidates.items[n_retained] = state
                n_retained += 1
        self.candidates.size = n_retained
        return 0

    cdef int add_tail(self, int32_t node, int32_t state) except -1 nogil:
        # Appends the tail to the only run below `node`, whose most likely state is `state`.
        cdef int32_t i, child = self.cache.nodes[node].first_child
        if not self.cache.supports_adaptive_queries():
            return 0
        while child != NONE:
            if self.cache.nodes[child].sibling != NONE:
                return 0
            node, state = child, self.get_successor(state, self.cache.nodes[child].action)
            child = self.cache.nodes[node].first_child
        # Only the newest node can be the end of the SUL's current run.
        if node != self.cache.size - 1:
            return 0
        for i in range(TAIL_LENGTH):
            if state != NONE and self.is_sink(state) and self.n_states > 1:
                break
            node = self.cache.query_word(node, self.tail + i, 1)
            state = self.get_successor(state, self.tail[i])
        return 0

    cdef int query_nonadaptively(self, int32_t transition) except -1 nogil:
        # Queries a transition non-adaptively: the suffix is planned before its output is known.
        cdef int32_t i, state = transition // self.n_actions
        if self.cache.get_child(self.access.items[state], transition % self.n_actions) != NONE:
            return 0
        self.candidates.size = 0
        for state in range(self.n_states):
            push_item(&self.candidates, state)
        self.compute_weights(transition)
        self.planner.plan_initial_word(
            &self.candidates, self.weights.items, self.access.items, &self.suffix
        )
        for i in range(TAIL_LENGTH):
            push_item(&self.suffix, self.tail[i])
        self.query_with_suffix(transition, self.suffix.items, self.suffix.size)
        return 0

    cdef inline int32_t get_successor(self, int32_t state, int32_t action) noexcept nogil:
        return NONE if state == NONE else self.targets.items[state * self.n_actions + action]

    cdef inline bint is_sink(self, int32_t state) noexcept nogil:
        return self.loop_counts.items[state] == self.n_actions

    cdef bint is_apart(self, int32_t left, int32_t right) except -1 nogil:
        # Traverses the subtree of `left`, which should be the smaller one, without a stack.
        cdef Node* nodes = self.cache.nodes
        cdef int32_t right_child, root = left, child = nodes[left].first_child, work = 1
        if self.is_labelled and nodes[left].output != nodes[right].output:
            return True
        while True:
            if child == NONE:
                if left == root:
                    break
                child, left, right = nodes[left].sibling, nodes[left].parent, nodes[right].parent
                continue
            work += 1
            right_child = self.cache.get_child(right, nodes[child].action)
            if right_child == NONE:
                child = nodes[child].sibling
            elif outputs_differ(nodes[child].output, nodes[right_child].output):
                break
            else:
                left, right, child = child, right_child, nodes[child].first_child
        add_work(&self.cache.work_counter, work)
        return child != NONE

    cdef bint try_eliminate(self, int32_t root, int32_t state) except -1 nogil:
        # If the hypothesis predicts that `state` conflicts with a run below `root`, queries that
        # run from `state`. Returns whether `root` and `state` are then apart.
        cdef Node* nodes = self.cache.nodes
        cdef int32_t transition, node = root, child = nodes[root].first_child, current_state = state
        self.state_stack.size = 0
        while True:
            if child == NONE:
                if node == root:
                    return False
                child, node, current_state = nodes[node].sibling, nodes[node].parent, pop_item(
                    &self.state_stack
                )
                continue
            transition = current_state * self.n_actions + nodes[child].action
            if self.targets.items[transition] == NONE:
                child = nodes[child].sibling
            elif outputs_differ(nodes[child].output, self.outputs.items[transition]):
                break
            else:
                push_item(&self.state_stack, current_state)
                node, current_state, child = (
                    child, self.targets.items[transition], nodes[child].first_child
                )
        while not self.last_output_only and nodes[child].first_child != NONE:
            child = nodes[child].first_child
        self.cache.extract_word(root, child, &self.suffix)
        self.cache.query_word(self.access.items[state], self.suffix.items, self.suffix.size)
        return self.is_apart(root, self.access.items[state])

    cdef int compute_weights(self, int32_t transition) except -1 nogil:
        cdef int32_t* weights = self.weights.items
        cdef int32_t* targets = self.targets.items
        cdef int32_t i, index, n_actions = self.n_actions, state = transition // n_actions
        cdef int32_t action = transition % n_actions
        cdef int32_t output = self.outputs.items[transition], origin = self.origins.items[state]
        fill_ints(weights, self.n_states, 1)
        add_work(&self.cache.work_counter, self.n_states + n_actions)
        for i in range(self.n_states):
            index = i * n_actions + action
            if targets[index] != NONE and not outputs_differ(self.outputs.items[index], output):
                # A self-loop at state i is evidence for a self-loop at the source state.
                index = state if targets[index] == i else targets[index]
                weights[index] += ORIGIN_WEIGHT if i == origin else SAME_ACTION_WEIGHT
        for index in range(state * n_actions, state * n_actions + n_actions):
            if targets[index] != NONE and not outputs_differ(self.outputs.items[index], output):
                weights[targets[index]] += SAME_STATE_WEIGHT
        weights[state] += SELF_LOOP_WEIGHT
        if targets[transition] != NONE:
            weights[targets[transition]] += OLD_TARGET_WEIGHT
        return 0

    cdef int32_t update_count(
        self, int32_t output, int32_t target, int32_t increment
    ) except -1 nogil:
        cdef int32_t key[2]
        key[0], key[1] = output, target
        cdef int32_t index = intern_row(&self.output_targets, key)
        if index == self.output_target_counts.size:
            push_item(&self.output_target_counts, 0)
        self.output_target_counts.items[index] += increment
        return self.output_target_counts.items[index]

    cdef int assign_target(self, int32_t transition, int32_t target) except -1 nogil:
        cdef int32_t old_target = self.targets.items[transition]
        cdef int32_t output = self.outputs.items[transition]
        cdef int32_t state = transition // self.n_actions
        if old_target == target:
            return 0
        self.update_count(output, target, 1)
        self.update_count(output, old_target, 1 if old_target == NONE else -1)
        self.loop_counts.items[state] += (target == state) - (old_target == state)
        self.targets.items[transition] = target
        while self.last_targets.size <= output:
            push_item(&self.last_targets, 0)
        self.last_targets.items[output] = target
        return 0

    cdef bint assume_sink(self, int32_t transition, int32_t node) except -1 nogil:
        # An assumed transition has `n_checked` 0, so every sweep retests the assumption.
        cdef int32_t sink, count, output = self.outputs.items[transition]
        if output >= self.last_targets.size:
            return False
        sink = self.last_targets.items[output]
        if not self.is_sink(sink) or transition // self.n_actions == sink:
            return False
        count = self.update_count(output, sink, 0)
        if count < MIN_SINK_SUPPORT or count < self.update_count(output, NONE, 0):
            return False
        if self.is_apart(node, self.access.items[sink]):
            return False
        self.assign_target(transition, sink)
        self.n_checked.items[transition] = 0
        return True

"""Adaptive distinguishing sequences (Lee and Yannakakis, 1994), derived from the query cache.

The full decision tree is never built. A plan is the path that the most likely candidate state would
take in it. When an output eliminates that state, the rest of the run is planned again.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from common.memory cimport NONE, Stack, push_item, reserve_items
from common.work_counter cimport add_work

from automata._core.active.query_cache cimport Node, QueryCache


cdef enum:
    GROUP_INTS = 8
    # A search that has a positive gain stops after this multiple of the work of its first level.
    WORK_FACTOR = 8
    # A cached initial plan is valid until the candidate count grows by 1 / PLAN_REFRESH_DIVISOR.
    PLAN_REFRESH_DIVISOR = 8


@cython.final
cdef class ADSPlanner:
    """Identifies which of several candidate states a word reaches.

    The methods take `weights`, which must be positive, and `access`, the cache node of each state.
    """

    def __init__(self, QueryCache cache not None):
        self.cache = cache

    def __dealloc__(self):
        free(self.tracked.items)
        free(self.initial_plans.items)
        free(self.initial_plan_sizes.items)
        free(self.output_counts.items)
        free(self.seen_outputs.items)
        free(self.groups.items)
        free(self.pool.items)
        free(self.plan.items)

    cdef int plan_initial_word(
        self, Stack* candidates, int32_t* weights, const int32_t* access, Stack* word
    ) except -1 nogil:
        # Sets `word` to the initial plan for a node that has no cached suffixes.
        self.track_candidates(candidates, weights, access)
        self.make_plan(self.find_most_likely(), True, word)
        return 0

    cdef int eliminate_candidates(
        self, int32_t node, Stack* candidates, int32_t* weights, const int32_t* access
    ) except -1 nogil:
        # Executes one run from `node`, and removes the eliminated states from `candidates`.
        cdef int32_t i, best, state, n_retained = 0
        cdef bint is_adaptive = self.cache.supports_adaptive_queries()
        cdef bint is_initial = self.cache.nodes[node].first_child == NONE
        self.track_candidates(candidates, weights, access)
        while self.tracked.size > 2:
            best = self.find_most_likely()
            state = self.tracked.items[best]
            if not self.make_plan(best, is_initial, &self.plan):
                break
            is_initial = False
            if not is_adaptive:
                self.cache.query_word(node, self.plan.items, self.plan.size)
            for i in range(self.plan.size):
                if is_adaptive:
                    node = self.cache.query_word(node, self.plan.items + i, 1)
                else:
                    node = self.cache.get_child(node, self.plan.items[i])
                self.advance_candidates(node)
                if is_adaptive and weights[state] == 0:
                    break
            if not is_adaptive:
                break
        for i in range(candidates.size):
            if weights[candidates.items[i]]:
                candidates.items[n_retained] = candidates.items[i]
                n_retained += 1
        candidates.size = n_retained
        return 0

    cdef int track_candidates(
        self, Stack* candidates, int32_t* weights, const int32_t* access
    ) except -1 nogil:
        cdef int32_t i
        self.weights = weights
        self.tracked.size = 0
        reserve_items(&self.tracked, 2 * candidates.size)
        self.tracked.size = 2 * candidates.size
        for i in range(candidates.size):
            self.tracked.items[2 * i] = candidates.items[i]
            self.tracked.items[2 * i + 1] = access[candidates.items[i]]
        return 0

    cdef int32_t find_most_likely(self) noexcept nogil:
        # Returns the index in `tracked` of the candidate with the largest weight.
        cdef int32_t* states = self.tracked.items
        cdef int32_t i, best = 0
        for i in range(0, self.tracked.size, 2):
            if self.weights[states[i]] > self.weights[states[best]]:
                best = i
        return best

    cdef void advance_candidates(self, int32_t node) noexcept nogil:
        # Advances the tracked candidates by the action of `node`, and eliminates those with a
        # different output.
        cdef int32_t* items = self.tracked.items
        cdef Node* nodes = self.cache.nodes
        cdef int32_t i, child, n_retained = 0
        for i in range(0, self.tracked.size, 2):
            child = self.cache.get_child(items[i + 1], nodes[node].action)
            if child == NONE:
                continue
            if outputs_differ(nodes[child].output, nodes[node].output):
                self.weights[items[i]] = 0
            else:
                items[n_retained], items[n_retained + 1] = items[i], child
                n_retained += 2
        self.tracked.size = n_retained

    cdef bint make_plan(self, int32_t best, bint is_initial, Stack* word) except -1 nogil:
        # Sets `word` to the plan for tracked[best]. Returns False if no word has a positive gain.
        cdef int32_t end, state = self.tracked.items[best], node = self.tracked.items[best + 1]
        cdef int32_t count = self.tracked.size // 2
        while self.initial_plans.size <= state:
            push_item(&self.initial_plans, NONE)
            push_item(&self.initial_plan_sizes, 0)
        if (
            is_initial
            and self.initial_plan_sizes.items[state] * (PLAN_REFRESH_DIVISOR + 1)
            >= count * PLAN_REFRESH_DIVISOR
        ):
            end = self.initial_plans.items[state]
        else:
            end = self.find_best_word(node)
            if is_initial:
                self.initial_plans.items[state], self.initial_plan_sizes.items[state] = end, count
        self.cache.extract_word(node, end, word)
        return end != node

    cdef int add_group(self, Group group) except -1 nogil:
        reserve_items(&self.groups, GROUP_INTS)
        (<Group*> (self.groups.items + self.groups.size))[0] = group
        self.groups.size += GROUP_INTS
        return 0

    cdef int32_t find_best_word(self, int32_t root) except -1 nogil:
        # Returns the descendant of `root` whose word maximizes the expected number of eliminated
        # candidates. The search is breadth-first branch and bound, so ties go to the shortest word.
        cdef Node* nodes = self.cache.nodes
        cdef int32_t i, child, best = root, n_expanded = 0
        cdef int64_t best_gain = 0, work = 0
        cdef int64_t max_work = 256 + WORK_FACTOR * self.tracked.size * self.cache.n_actions
        cdef Group parent, group
        self.groups.size = self.pool.size = 0
        for i in range(self.tracked.size):
            push_item(&self.pool, self.tracked.items[i])
        self.add_group(Group(0, 1LL << 62, root, 0, self.tracked.size // 2))
        while n_expanded * GROUP_INTS < self.groups.size and (work < max_work or best == root):
            parent = (<Group*> self.groups.items)[n_expanded]
            n_expanded += 1
            child = nodes[parent.node].first_child
            while child != NONE and parent.bound > best_gain:
                self.split_group(&parent, child, &group)
                work += parent.count
                if group.gain > best_gain:
                    best, best_gain = child, group.gain
                if group.bound > best_gain and group.count > 1 and nodes[child].first_child != NONE:
                    self.add_group(group)
                else:
                    self.pool.size = group.start
                child = nodes[child].sibling
        add_work(&self.cache.work_counter, work)
        return best

    cdef int split_group(self, Group* parent, int32_t node, Group* group) except -1 nogil:
        # Sets `group` to `parent` extended by the action of `node`. If the true state is a
        # candidate with some output, every candidate with another output is eliminated.
        cdef Node* nodes = self.cache.nodes
        cdef int32_t i, state, child, output, n_observed = 0
        cdef int64_t gain = 0, weight = 0
        cdef int32_t* entry
        cdef bint last_output_only = self.cache.sul.last_output_only
        reserve_items(&self.pool, 2 * parent.count)
        self.seen_outputs.size = 0
        reserve_items(&self.seen_outputs, parent.count)
        group.node, group.start = node, self.pool.size
        for i in range(parent.start, parent.start + 2 * parent.count, 2):
            state = self.pool.items[i]
            child = self.cache.get_child(self.pool.items[i + 1], nodes[node].action)
            if child == NONE:
                continue
            output = nodes[child].output
            if last_output_only or not outputs_differ(output, nodes[node].output):
                self.pool.items[self.pool.size] = state
                self.pool.items[self.pool.size + 1] = child
                self.pool.size += 2
                weight += self.weights[state]
            if output == NONE:
                continue
            while self.output_counts.size <= 2 * output + 1:
                push_item(&self.output_counts, 0)
            entry = self.output_counts.items + 2 * output
            if entry[0] == 0:
                self.seen_outputs.items[self.seen_outputs.size] = output
                self.seen_outputs.size += 1
            entry[0] += 1
            entry[1] += self.weights[state]
            n_observed += 1
        for i in range(self.seen_outputs.size):
            entry = self.output_counts.items + 2 * self.seen_outputs.items[i]
            gain += <int64_t> entry[1] * (n_observed - entry[0])
            entry[0] = entry[1] = 0
        group.count = (self.pool.size - group.start) // 2
        # With `last_output_only`, the prefixes of a word contribute no gain.
        group.gain = gain if last_output_only else parent.gain + gain
        group.bound = (0 if last_output_only else group.gain) + weight * (group.count - 1)
        return 0

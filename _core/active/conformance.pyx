"""Conformance tests: W (Chow, 1978), Wp (Fujiwara et al., 1991), random Wp and random walks."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from common.row_set cimport RowSet, intern_row, free_row_set
from active.splitting_tree cimport (
    SplittingTree, build_splitting_tree, find_common_ancestor, free_splitting_tree
)
from common.memory cimport (
    NONE, Arena, Stack, allocate_ints, fill_ints, pop_item, push_item, free_arena, reserve_items
)
from common.rng cimport draw_index
from common.work_counter cimport add_work

from automata._core.active.query_cache cimport QueryCache


cdef enum:
    EXHAUSTIVE
    RANDOM_WP
    RANDOM_WALK
    MUTATIONS
    SHORT_WORDS
    POWERS


cdef enum:
    # Sampling weights of transitions. A self-loop may hide a change of state, whereas few faults
    # are observable after a transition into a sink.
    SELF_LOOP_WEIGHT = 25
    TRANSITION_WEIGHT = 10
    SINK_WEIGHT = 1
    # Probabilities in percent: of resampling a sink as the start state, after the first action and
    # after a later action; of ending the test at each step in a sink; of appending a uniformly
    # random action; and of choosing a suffix that does not identify the current state.
    REJECT_START_PERCENT = 80
    REJECT_FIRST_PERCENT = 70
    REJECT_LATER_PERCENT = 90
    STOP_IN_SINK_PERCENT = 50
    EXTRA_ACTION_PERCENT = 50
    ANY_SUFFIX_PERCENT = 10
    # Each test draws its percentage of rare actions uniformly from [0, MAX_RARE_PERCENT).
    MAX_RARE_PERCENT = 110
    # The maximum size of the action subset from which the middle part of a mutation is drawn.
    MAX_SUBSET_SIZE = 4


@cython.final
cdef class TestRunner:
    """Runs the tests of one total hypothesis, whose states are all reachable, on a query cache.

    `labels` is None unless outputs belong to states. Each `run_` method returns the first word
    whose last output differs from the hypothesis, or None. `n_passed` counts the passed tests.
    """

    cdef QueryCache cache
    cdef const int32_t[:, ::1] targets
    cdef const int32_t[:, ::1] outputs
    cdef int32_t n_states, n_actions
    cdef Arena arena
    cdef SplittingTree tree
    # Per state: the last transition and the length of a shortest access sequence.
    cdef int32_t* last_transitions
    cdef int32_t* depths
    # Per state: whether it is not a sink. Per transition: the cumulative weight within its row.
    cdef int32_t* has_exit
    cdef int32_t* cumulative_weights
    # Per block: a block whose word is equal to its word, or else is the longest proper prefix of
    # it, or NONE. NULL until `link_prefixes` has run.
    cdef int32_t* prefix_links
    # Per block: whether a test with the current access and middle parts has covered its word.
    cdef int32_t* is_covered
    cdef Stack covered_blocks
    # The current test, its expected outputs, and the hypothesis state that it reaches.
    cdef Stack word, expected
    cdef int32_t state
    cdef uint64_t rng_state
    cdef int64_t passed_count
    # A sink state of a classifier, or NONE.
    cdef readonly int32_t sink
    # A `TestPipeline` that runs the tests in order but some tests later, or None.
    cdef public object pipeline

    def __init__(self, QueryCache cache not None, targets, outputs, labels, uint64_t seed):
        cdef int32_t[::1] state_labels = None if labels is None else np.array(labels, np.int32)
        self.cache, self.targets, self.outputs, self.rng_state = cache, targets, outputs, seed
        self.n_states, self.n_actions = self.targets.shape[0], self.targets.shape[1]
        self.compute_access_sequences()
        self.find_sinks()
        if labels is None:
            self.sink = NONE
        build_splitting_tree(
            &self.tree, self.targets, self.outputs, NULL if labels is None else &state_labels[0],
            &cache.work_counter,
        )

    def __dealloc__(self):
        free_arena(&self.arena)
        free_splitting_tree(&self.tree)
        free(self.covered_blocks.items)
        free(self.word.items)
        free(self.expected.items)

    @property
    def n_passed(self):
        return self.passed_count + (0 if self.pipeline is None else self.pipeline.n_passed)

    def run_exhaustive(self, int32_t middle_length, bint all_suffixes):
        """Test each access sequence, followed by each word of `middle_length` and each suffix.

        The suffixes are the characterizing set if `all_suffixes`, and otherwise the identification
        set of the state that is reached.
        """
        if self.prefix_links == NULL:
            self.link_prefixes()
        return self.find_counterexample(EXHAUSTIVE, middle_length, all_suffixes)

    def run_random_wp(self, int64_t count, int32_t length):
        """Run `count` random Wp tests whose middle parts have the mean length `length`."""
        self.compute_weights()
        return self.find_counterexample(RANDOM_WP, length, count)

    def run_random_walks(self, int64_t steps, int32_t length):
        """Run uniformly random words of mean length `length`, with `steps` actions in total."""
        return self.find_counterexample(RANDOM_WALK, length, steps)

    def run_mutations(self, int64_t count, int32_t length):
        """Run `count` edits of words that avoid `sink`, which must not be NONE."""
        self.compute_weights()
        return self.find_counterexample(MUTATIONS, length, count)

    def run_short_words(self, int32_t length):
        """Run every word of `length` actions, for a `length` of at most 64."""
        return self.find_counterexample(SHORT_WORDS, length, 0)

    def run_powers(self, int32_t max_length):
        """Run every word of up to `max_length` repetitions of one action."""
        return self.find_counterexample(POWERS, max_length, 0)

    def generate_tests(self, int64_t count, int32_t length, bint is_walk):
        """Return the actions, outputs and offsets of `count` random Wp tests or random walks."""
        cdef int64_t index
        cdef int64_t[::1] offsets = np.zeros(count + 1, np.int64)
        actions, outputs = [], []
        self.compute_weights()
        for index in range(count):
            if is_walk:
                self.generate_walk(length, 1LL << 30)
            else:
                self.generate_random_test(length)
            actions += [code for code in self.word.items[:self.word.size]]
            outputs += [code for code in self.expected.items[:self.word.size]]
            offsets[index + 1] = len(actions)
            add_work(&self.cache.work_counter, 16 * self.word.size)
        return np.array(actions, np.int32), np.array(outputs, np.int32), np.asarray(offsets)

    cdef object find_counterexample(self, int method, int32_t length, int64_t amount):
        cdef bint has_failed
        # As in `Learner.refine_hypothesis`, keep the GIL for a Python SUL.
        if self.pipeline is not None:
            with self.pipeline:
                self.run_tests(method, length, amount)
                return self.pipeline.finish_tests()
        if self.cache.sul.is_native:
            with nogil:
                has_failed = self.run_tests(method, length, amount)
        else:
            has_failed = self.run_tests(method, length, amount)
        return np.array(<int32_t[:self.word.size]> self.word.items) if has_failed else None

    cdef bint run_tests(self, int method, int32_t length, int64_t amount) except -1 nogil:
        cdef int32_t state
        cdef int64_t n_done = 0
        if method == EXHAUSTIVE:
            for state in range(self.n_states):
                if self.test_state(state, length, amount):
                    return True
            return False
        if method == SHORT_WORDS:
            return self.test_state(0, length, NONE)
        if method == POWERS:
            return self.test_powers(length)
        while n_done < amount:
            if method == RANDOM_WP:
                self.generate_random_test(length)
                n_done += 1
            elif method == MUTATIONS:
                self.generate_mutation(length)
                n_done += 1
            else:
                self.generate_walk(length, amount - n_done)
                n_done += self.word.size
            if self.run_current_test():
                return True
        return False

    cdef int compute_access_sequences(self) except -1:
        cdef int32_t* order = allocate_ints(&self.arena, self.n_states)
        cdef int32_t i, action, target, count = 1
        self.last_transitions = allocate_ints(&self.arena, self.n_states)
        self.depths = allocate_ints(&self.arena, self.n_states)
        for i in range(self.n_states):
            for action in range(self.n_actions):
                target = self.targets[order[i], action]
                if target and not self.depths[target]:
                    self.last_transitions[target] = order[i] * self.n_actions + action
                    self.depths[target] = self.depths[order[i]] + 1
                    order[count] = target
                    count += 1
        return 0

    cdef int find_sinks(self) except -1:
        cdef int32_t state, action
        self.has_exit = allocate_ints(&self.arena, self.n_states)
        self.sink = NONE
        for state in range(self.n_states):
            for action in range(self.n_actions):
                self.has_exit[state] |= self.targets[state, action] != state
            if not self.has_exit[state]:
                self.sink = state
        return 0

    cdef int link_prefixes(self) except -1:
        # `suffix_blocks` forms a trie of the reversed words; compute its Aho-Corasick failure
        # links.
        cdef int32_t block, suffix_block, action, link, count = self.tree.count
        cdef int32_t* links = allocate_ints(&self.arena, count)
        cdef dict dependents = {}, trie = {}, representatives = {NONE: NONE}
        self.is_covered = allocate_ints(&self.arena, count)
        fill_ints(links, count, NONE)
        for block in range(count):
            if self.tree.actions[block] != NONE:
                suffix_block = self.tree.suffix_blocks[block]
                if suffix_block != NONE and self.tree.actions[suffix_block] == NONE:
                    suffix_block = NONE
                dependents.setdefault(suffix_block, []).append((block, suffix_block))
        queue = dependents.get(NONE, [])
        for block, suffix_block in queue:
            queue.extend(dependents.get(block, ()))
            action, link = self.tree.actions[block], representatives[suffix_block]
            representatives[block] = trie.setdefault((link, action), block)
            if representatives[block] != block:
                links[block] = representatives[block]
                continue
            while link != NONE and links[block] == NONE:
                link = links[link]
                links[block] = trie.get((link, action), NONE)
                add_work(&self.cache.work_counter, 16)
        self.prefix_links = links
        return 0

    cdef int compute_weights(self) except -1:
        # In a protocol, most actions are ignored or lead to a sink, so uniform words reach few
        # states. A transition's weight is therefore inversely proportional to the number of
        # transitions with the same output and target.
        cdef int32_t state, action, target, transition, weight, total, n_actions = self.n_actions
        cdef int32_t key[2]
        if self.cumulative_weights != NULL:
            return 0
        cdef int32_t* counts = allocate_ints(&self.arena, <size_t> self.n_states * n_actions)
        cdef int32_t scale = (1 << 30) // (SELF_LOOP_WEIGHT * n_actions)
        cdef RowSet keys
        self.cumulative_weights = allocate_ints(&self.arena, <size_t> self.n_states * n_actions)
        memset(&keys, 0, sizeof(RowSet))
        keys.width = 2
        try:
            for transition in range(self.n_states * n_actions):
                state, action = transition // n_actions, transition % n_actions
                target = self.targets[state, action]
                key[0], key[1] = NONE if target == state else target, self.outputs[state, action]
                self.cumulative_weights[transition] = intern_row(&keys, key)
                counts[self.cumulative_weights[transition]] += 1
        finally:
            free_row_set(&keys)
        for state in range(self.n_states):
            total = 0
            for action in range(n_actions):
                transition, target = state * n_actions + action, self.targets[state, action]
                weight = TRANSITION_WEIGHT if self.has_exit[target] else SINK_WEIGHT
                if target == state:
                    weight = SELF_LOOP_WEIGHT
                total += 1 + scale * weight // counts[self.cumulative_weights[transition]]
                self.cumulative_weights[transition] = total
        return 0

    cdef int32_t sample_rare_action(self) noexcept nogil:
        cdef int32_t* cumulative_weights = self.cumulative_weights + self.state * self.n_actions
        cdef int32_t action = 0
        cdef int32_t draw = draw_index(&self.rng_state, cumulative_weights[self.n_actions - 1])
        while cumulative_weights[action] <= draw:
            action += 1
        return action

    cdef inline bint sample_bernoulli(self, int32_t percent) noexcept nogil:
        return draw_index(&self.rng_state, 100) < percent

    cdef int32_t sample_uniform_action(self, int32_t reject_percent) noexcept nogil:
        # Samples uniformly; an action into a sink is resampled with probability `reject_percent`.
        cdef int32_t action = draw_index(&self.rng_state, self.n_actions)
        while (
            not self.has_exit[self.targets[self.state, action]]
            and self.sample_bernoulli(reject_percent)
        ):
            action = draw_index(&self.rng_state, self.n_actions)
        return action

    cdef inline int append_action(self, int32_t action) except -1 nogil:
        push_item(&self.word, action)
        push_item(&self.expected, self.outputs[self.state, action])
        self.state = self.targets[self.state, action]
        return 0

    cdef int start_test(self, int32_t state) except -1 nogil:
        # Starts a test with a shortest access sequence of `state`.
        cdef int32_t i, action, length = self.depths[state]
        self.state = state
        self.word.size = self.expected.size = 0
        reserve_items(&self.word, length)
        reserve_items(&self.expected, length)
        self.word.size = self.expected.size = length
        for i in range(length - 1, -1, -1):
            action = self.last_transitions[state] % self.n_actions
            state = self.last_transitions[state] // self.n_actions
            self.word.items[i], self.expected.items[i] = action, self.outputs[state, action]
        return 0

    cdef int append_suffix(self, int32_t block) except -1 nogil:
        # Appends the separating word of `block`.
        while block != NONE and self.tree.actions[block] != NONE:
            self.append_action(self.tree.actions[block])
            block = self.tree.suffix_blocks[block]
        return 0

    cdef bint run_current_test(self) except -1 nogil:
        # Runs the current test and returns whether it fails, truncated after the first mismatch.
        cdef int32_t mismatch = NONE
        if self.word.size and self.pipeline is not None:
            with gil:
                return self.pipeline.submit_test(
                    [code for code in self.word.items[:self.word.size]],
                    [code for code in self.expected.items[:self.word.size]],
                )
        if self.word.size:
            mismatch = self.cache.find_mismatch(
                0, self.word.items, self.expected.items, self.word.size
            )
            self.passed_count += mismatch == NONE
        if mismatch != NONE:
            self.word.size = mismatch + 1
        return mismatch != NONE

    cdef bint test_state(
        self, int32_t state, int32_t middle_length, int all_suffixes
    ) except -1 nogil:
        # If `all_suffixes` is NONE, the tests have no suffix.
        cdef int32_t digits[64]
        cdef int32_t i
        # With one action, `middle_length` may exceed 64, but there is nothing to enumerate.
        cdef int32_t n_digits = middle_length if self.n_actions > 1 else 0
        fill_ints(digits, n_digits, 0)
        while True:
            self.start_test(state)
            for i in range(middle_length):
                self.append_action(digits[i] if i < n_digits else 0)
            if all_suffixes == NONE:
                if self.run_current_test():
                    return True
            elif self.test_suffixes(all_suffixes):
                return True
            i = n_digits - 1
            while i >= 0 and digits[i] == self.n_actions - 1:
                digits[i] = 0
                i -= 1
            if i < 0:
                return False
            digits[i] += 1

    cdef bint test_powers(self, int32_t max_length) except -1 nogil:
        cdef int32_t action
        for action in range(self.n_actions):
            self.start_test(0)
            while self.word.size < max_length:
                self.append_action(action)
                if self.run_current_test():
                    return True
        return False

    cdef bint test_suffixes(self, bint all_suffixes) except -1 nogil:
        # Later blocks have longer words; running those first caches their prefixes.
        cdef int32_t length = self.word.size, state = self.state
        cdef int32_t link, block = self.tree.leaves[state]
        if all_suffixes:
            block = self.tree.count - 1
        while self.covered_blocks.size:
            self.is_covered[pop_item(&self.covered_blocks)] = False
        while block != NONE:
            if self.is_covered[block]:
                self.passed_count += 1
            elif self.tree.actions[block] != NONE:
                self.append_suffix(block)
                if self.run_current_test():
                    return True
                self.word.size, self.expected.size, self.state = length, length, state
                # With `last_output_only`, a test does not cover its prefixes.
                link = NONE if self.cache.sul.last_output_only else block
                while link != NONE and not self.is_covered[link]:
                    self.is_covered[link] = True
                    push_item(&self.covered_blocks, link)
                    link = self.prefix_links[link]
            block = block - 1 if all_suffixes else self.tree.parents[block]
        return self.run_current_test()

    cdef int generate_walk(self, int32_t length, int64_t max_length) except -1 nogil:
        self.start_test(0)
        while (
            not self.word.size
            or (self.word.size < max_length and draw_index(&self.rng_state, length))
        ):
            self.append_action(draw_index(&self.rng_state, self.n_actions))
        return 0

    cdef int generate_random_test(self, int32_t length) except -1 nogil:
        cdef int32_t block, n_ancestors = 0, selected_block = NONE
        cdef int32_t rare_percent = draw_index(&self.rng_state, MAX_RARE_PERCENT)
        cdef int32_t state = draw_index(&self.rng_state, self.n_states)
        while not self.has_exit[state] and self.sample_bernoulli(REJECT_START_PERCENT):
            state = draw_index(&self.rng_state, self.n_states)
        self.start_test(state)
        self.append_action(self.sample_uniform_action(REJECT_FIRST_PERCENT))
        while draw_index(&self.rng_state, length):
            if (
                not self.has_exit[self.state]
                and self.n_states > 1
                and self.sample_bernoulli(STOP_IN_SINK_PERCENT)
            ):
                break
            if self.sample_bernoulli(rare_percent):
                self.append_action(self.sample_rare_action())
            else:
                self.append_action(self.sample_uniform_action(REJECT_LATER_PERCENT))
        if self.sample_bernoulli(EXTRA_ACTION_PERCENT):
            self.append_action(draw_index(&self.rng_state, self.n_actions))
        block = self.tree.leaves[self.state]
        if self.sample_bernoulli(ANY_SUFFIX_PERCENT):
            block = draw_index(&self.rng_state, self.tree.count)
            return self.append_suffix(self.tree.parents[block])
        while self.tree.parents[block] != NONE:
            block = self.tree.parents[block]
            n_ancestors += 1
            if not draw_index(&self.rng_state, n_ancestors):
                selected_block = block
        add_work(&self.cache.work_counter, n_ancestors)
        return self.append_suffix(selected_block)

    cdef int32_t sample_live_action(self, int32_t state) noexcept nogil:
        # Samples uniformly among the actions that do not lead to `sink`, if there are any.
        cdef int32_t action, count = 0, selected = draw_index(&self.rng_state, self.n_actions)
        if self.targets[state, selected] != self.sink:
            return selected
        for action in range(self.n_actions):
            if self.targets[state, action] != self.sink:
                count += 1
                if not draw_index(&self.rng_state, count):
                    selected = action
        return selected

    cdef int32_t sample_live_state(self) noexcept nogil:
        cdef int32_t state = draw_index(&self.rng_state, max(1, self.n_states - 1))
        return state + (state >= self.sink and self.n_states > 1)

    cdef int generate_mutation(self, int32_t length) except -1 nogil:
        # In a sparse language, the missing words are hidden behind transitions into the sink, and
        # uniform words do not reach them. A mutation is a prefix that avoids the sink, a middle
        # part, and a suffix that separates some state from the sink.
        cdef int32_t subset[MAX_SUBSET_SIZE]
        cdef int32_t i, index, action, max_length, resume_state, subset_size = 1
        cdef bint is_periodic = self.sample_bernoulli(50)
        self.start_test(0 if self.sample_bernoulli(15) else self.sample_live_state())
        while self.sample_bernoulli(40):
            action = self.sample_live_action(self.state)
            if self.targets[self.state, action] == self.sink:
                break
            self.append_action(action)
        resume_state = self.state
        if self.n_states > 1 and self.sample_bernoulli(60):
            self.append_action(draw_index(&self.rng_state, self.n_actions))
            while self.sample_bernoulli(35):
                self.append_action(self.sample_known_action())
        else:
            # Swarm testing (Groce et al., 2012): a word over a small subset of the actions.
            while subset_size < MAX_SUBSET_SIZE and self.sample_bernoulli(60):
                subset_size += 1
            for i in range(subset_size):
                subset[i] = self.sample_known_action()
            max_length = 1 + draw_index(&self.rng_state, 2 * length)
            for i in range(1 + draw_index(&self.rng_state, max_length)):
                index = i if is_periodic else draw_index(&self.rng_state, subset_size)
                self.append_action(subset[index % subset_size])
        # The word resumes where it was edited (an insertion), after a few actions (a substitution),
        # or at any state.
        if self.sample_bernoulli(20):
            return 0
        if self.sample_bernoulli(30):
            resume_state = self.sample_live_state()
        while self.sample_bernoulli(55):
            resume_state = self.targets[resume_state, self.sample_live_action(resume_state)]
        add_work(&self.cache.work_counter, 4 * self.n_actions)
        return self.append_suffix(
            find_common_ancestor(
                &self.tree, self.tree.leaves[resume_state], self.tree.leaves[self.sink]
            )
        )

    cdef int32_t sample_known_action(self) noexcept nogil:
        # Samples any action, or with equal probability one that avoids the sink in some state.
        if self.sample_bernoulli(50):
            return draw_index(&self.rng_state, self.n_actions)
        return self.sample_live_action(self.sample_live_state())

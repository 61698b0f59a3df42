"""The TTT algorithm (Isberner, Howar and Steffen, 2014), with a discrimination tree.

The tree holds only final discriminators, each of which extends another, and its leaves are blocks
of states. The suffix of a counterexample is a temporary discriminator: it separates the states of
one block until a final one does, and is queried only for the transitions that counterexample
analysis traverses.
"""

cimport cython
from libc.stdint cimport int32_t
from libc.stdlib cimport free

from common.memory cimport NONE, Stack, pop_item, push_item, reserve_items
from common.work_counter cimport add_work

from automata._core.active.learner cimport Learner


cdef struct Branch:
    int32_t parent
    int32_t depth
    # The discriminator is suffixes[start:start + length]; `start` is NONE in a block.
    int32_t start
    int32_t length
    # Heads of a block's lists of states (`next_state`) and incoming transitions
    # (`next_transition`).
    int32_t first_state
    int32_t first_transition


cdef enum:
    BRANCH_INTS = 6


@cython.final
cdef class TTT(Learner):
    # Branches in order of creation. Per response: the branch that it selects, or NONE.
    cdef Stack tree, branch_by_response
    # Per branch: the response that selects it.
    cdef Stack response_by_branch
    cdef Stack suffixes
    # Temporary discriminator i is temporaries[offsets[i]:offsets[i + 1]].
    cdef Stack temporaries, offsets
    # Per state: the next state in its block, or NONE.
    cdef Stack next_state
    # Per transition: the next in its list, and the branch that it has been sifted to.
    cdef Stack next_transition, positions
    # Transitions to sift, of which the first `n_sifted` are done.
    cdef Stack sift_queue
    cdef int32_t n_sifted
    # Blocks that have held more than one state.
    cdef Stack open_blocks
    cdef Stack members, counterexample

    def __dealloc__(self):
        free(self.tree.items)
        free(self.branch_by_response.items)
        free(self.response_by_branch.items)
        free(self.suffixes.items)
        free(self.temporaries.items)
        free(self.offsets.items)
        free(self.next_state.items)
        free(self.next_transition.items)
        free(self.positions.items)
        free(self.sift_queue.items)
        free(self.open_blocks.items)
        free(self.members.items)
        free(self.counterexample.items)

    cdef inline Branch* get_branch(self, int32_t index) noexcept nogil:
        return <Branch*> self.tree.items + index

    cdef int32_t add_block(self, int32_t parent, int32_t response) except -1 nogil:
        cdef int32_t index = self.response_by_branch.size
        cdef int32_t depth = 0 if parent == NONE else self.get_branch(parent).depth + 1
        reserve_items(&self.tree, BRANCH_INTS)
        self.tree.size += BRANCH_INTS
        self.get_branch(index)[0] = Branch(parent, depth, NONE, 0, NONE, NONE)
        push_item(&self.response_by_branch, response)
        return index

    cdef int32_t sift_node(self, int32_t branch, int32_t node) except -1 nogil:
        # Sifts `node` down from `branch`, and returns its block, which may be new and empty.
        cdef int32_t response
        while self.get_branch(branch).start != NONE:
            response = self.query_response(
                self.response_by_branch.items[branch],
                node,
                self.suffixes.items + self.get_branch(branch).start,
                self.get_branch(branch).length,
            )
            while self.branch_by_response.size <= response:
                push_item(&self.branch_by_response, NONE)
            if self.branch_by_response.items[response] == NONE:
                self.branch_by_response.items[response] = self.add_block(branch, response)
            branch = self.branch_by_response.items[response]
        return branch

    cdef int link_state(self, int32_t state, int32_t block) except -1 nogil:
        if self.get_branch(block).first_state != NONE:
            push_item(&self.open_blocks, block)
        self.next_state.items[state] = self.get_branch(block).first_state
        self.get_branch(block).first_state = state
        return 0

    cdef int register_state(self, int32_t state, int32_t block) except -1 nogil:
        # Adds the newest state to `block`, and clears the targets of the incoming transitions.
        cdef int32_t transition = self.get_branch(block).first_transition
        while transition != NONE:
            self.targets.items[transition] = NONE
            transition = self.next_transition.items[transition]
        push_item(&self.next_state, NONE)
        self.link_state(state, block)
        for transition in range(self.positions.size, self.targets.size):
            push_item(&self.positions, 0)
            push_item(&self.next_transition, NONE)
            push_item(&self.sift_queue, transition)
        return 0

    cdef int sift_transitions(self) except -1 nogil:
        cdef int32_t transition, node, block, state
        cdef Branch branch
        while self.n_sifted < self.sift_queue.size:
            transition = self.sift_queue.items[self.n_sifted]
            self.n_sifted += 1
            branch = self.get_branch(self.positions.items[transition])[0]
            node = self.query_with_suffix(
                transition, self.suffixes.items + max(0, branch.start), branch.length
            )
            block = self.sift_node(self.positions.items[transition], node)
            if self.get_branch(block).first_state == NONE:
                self.register_state(self.add_state(node), block)
            state = self.get_branch(block).first_state
            self.positions.items[transition] = block
            self.next_transition.items[transition] = self.get_branch(block).first_transition
            self.get_branch(block).first_transition = transition
            self.targets.items[transition] = state if self.next_state.items[state] == NONE else NONE
        self.sift_queue.size = self.n_sifted = 0
        return 0

    cdef int list_members(self, int32_t block) except -1 nogil:
        cdef int32_t state = self.get_branch(block).first_state
        self.members.size = 0
        while state != NONE:
            push_item(&self.members, state)
            state = self.next_state.items[state]
        return 0

    cdef int32_t query_temporary(self, int32_t index, int32_t node) except -1 nogil:
        # These responses start at NONE, so they are distinct from the responses in the tree.
        cdef int32_t start = self.offsets.items[index], end = self.offsets.items[index + 1]
        return self.query_response(NONE, node, self.temporaries.items + start, end - start)

    cdef int32_t find_temporary(self, int32_t left, int32_t right) except -1 nogil:
        # Returns the index of a temporary discriminator that separates two states of one block.
        cdef int32_t index = 0
        left, right = self.access.items[left], self.access.items[right]
        while self.query_temporary(index, left) == self.query_temporary(index, right):
            index += 1
        return index

    cdef int resolve_transition(self, int32_t transition) except -1 nogil:
        cdef int32_t i, index, response, n_retained, state, node = self.query_transition(transition)
        self.list_members(self.positions.items[transition])
        while self.members.size > 1:
            index = self.find_temporary(self.members.items[0], self.members.items[1])
            response = self.query_temporary(index, node)
            n_retained = 0
            for i in range(self.members.size):
                state = self.members.items[i]
                if self.query_temporary(index, self.access.items[state]) == response:
                    self.members.items[n_retained] = state
                    n_retained += 1
            self.members.size = n_retained
        if self.members.size:
            self.targets.items[transition] = self.members.items[0]
            return 0
        return self.promote_transition(transition)

    cdef int promote_transition(self, int32_t transition) except -1 nogil:
        cdef int32_t state = self.add_state(self.query_transition(transition))
        self.register_state(state, self.positions.items[transition])
        self.targets.items[transition] = state
        return self.sift_transitions()

    cdef int split_state(
        self, int32_t transition, const int32_t* suffix, int32_t length
    ) except -1 nogil:
        cdef int32_t i
        for i in range(length):
            push_item(&self.temporaries, suffix[i])
        push_item(&self.offsets, self.temporaries.size)
        # Counterexample analysis may already have promoted this transition to a state.
        self.list_members(self.positions.items[transition])
        for i in range(self.members.size):
            if self.access.items[self.members.items[i]] == self.query_transition(transition):
                return 0
        return self.promote_transition(transition)

    cdef int32_t find_common_ancestor(self, int32_t left, int32_t right) noexcept nogil:
        while left != right:
            if self.get_branch(left).depth < self.get_branch(right).depth:
                left, right = right, left
            left = self.get_branch(left).parent
        return left

    cdef bint finalize_discriminator(self, int32_t block) except -1 nogil:
        # Splits `block` by the shortest discriminator that is an action followed by a final
        # discriminator. Returns False if there is none.
        cdef int32_t i, action, left, right, transition, start = 0, length = 0, best_action = NONE
        cdef Branch ancestor
        self.list_members(block)
        add_work(&self.cache.work_counter, self.members.size * self.n_actions)
        for i in range(1, self.members.size):
            for action in range(self.n_actions):
                left = self.members.items[0] * self.n_actions + action
                right = self.members.items[i] * self.n_actions + action
                if self.outputs.items[left] != self.outputs.items[right]:
                    ancestor.start = ancestor.length = 0
                elif self.positions.items[left] != self.positions.items[right]:
                    ancestor = self.get_branch(
                        self.find_common_ancestor(
                            self.positions.items[left], self.positions.items[right]
                        )
                    )[0]
                else:
                    continue
                if best_action == NONE or ancestor.length < length:
                    best_action, start, length = action, ancestor.start, ancestor.length
        if best_action == NONE:
            return False
        transition = self.get_branch(block).first_transition
        self.get_branch(block).start, self.get_branch(block).length = self.suffixes.size, length + 1
        push_item(&self.suffixes, best_action)
        for i in range(length):
            push_item(&self.suffixes, self.suffixes.items[start + i])
        for i in range(self.members.size):
            left = self.members.items[i]
            self.link_state(left, self.sift_node(block, self.access.items[left]))
        while transition != NONE:
            push_item(&self.sift_queue, transition)
            transition = self.next_transition.items[transition]
        self.sift_transitions()
        return True

    cdef inline bint has_multiple_states(self, int32_t block) noexcept nogil:
        cdef Branch* branch = self.get_branch(block)
        return branch.start == NONE and self.next_state.items[branch.first_state] != NONE

    cdef int stabilize_hypothesis(self, int32_t block) except -1 nogil:
        # No block can be finalized, so the hypothesis does not separate two states of `block`. A
        # temporary discriminator does, and is therefore a counterexample from one of them.
        cdef int32_t i, left = self.get_branch(block).first_state
        cdef int32_t right = self.next_state.items[left]
        cdef int32_t index = self.find_temporary(left, right)
        self.counterexample.size = 0
        for i in range(self.offsets.items[index], self.offsets.items[index + 1]):
            push_item(&self.counterexample, self.temporaries.items[i])
        if not self.analyze_counterexample(
            self.counterexample.items, self.counterexample.size, left
        ):
            self.analyze_counterexample(self.counterexample.items, self.counterexample.size, right)
        return 0

    cdef int close_hypothesis(self) except -1 nogil:
        cdef int32_t i
        if not self.is_started:
            push_item(&self.offsets, 0)
            self.add_block(NONE, 0)
            if self.is_labelled:
                self.get_branch(0).start = 0
            self.register_state(0, self.sift_node(0, 0))
            self.sift_transitions()
        while self.open_blocks.size:
            if not self.has_multiple_states(self.open_blocks.items[self.open_blocks.size - 1]):
                pop_item(&self.open_blocks)
                continue
            for i in range(self.open_blocks.size - 1, -1, -1):
                if (
                    self.has_multiple_states(self.open_blocks.items[i])
                    and self.finalize_discriminator(self.open_blocks.items[i])
                ):
                    break
            else:
                self.stabilize_hypothesis(self.open_blocks.items[self.open_blocks.size - 1])
        self.temporaries.size = 0
        self.offsets.size = 1
        return 0

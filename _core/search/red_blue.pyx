"""Red-blue state merging (Lang, Pearlmutter and Price, 1998) on a prefix tree."""

import numpy as np

cimport cython
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint16_t
from libc.stdlib cimport free

from automata._core.search.partial_model cimport CONFLICT, PartialModel
from search.long_paths cimport PathIndex, build_path_index, have_path_conflict
from common.memory cimport NONE, allocate_array, allocate_ints
from common.work_counter cimport add_work
from common.trail cimport Trail, assign_cell, backtrack
from search.majority_vote cimport NoiseScore, Vote, add_vote


cdef enum:
    # A conflict that takes more fold steps than this counts towards building the path index.
    LONG_PROBE = 64
    # The index is built once such conflicts have cost this many steps per node of the tree.
    INDEX_COST_PER_NODE = 16


cdef struct Node:
    # Children form a linked list, terminated by 0 since the root is not a child.
    int32_t first_child
    int32_t sibling
    int32_t output
    uint16_t action
    # The evidence for a merge in which this node's output matches another.
    uint16_t surprisal


cdef struct Pair:
    # A location is a tree node, or ~state for a red state.
    int32_t location
    int32_t node


def pack_rows(const int32_t[::1] rows, const int32_t[::1] keys, int32_t n_rows, int32_t n_keys):
    """Return a level for each row, such that rows with a common key have different levels.

    Entry i gives the row `rows[i]` the key `keys[i]`; `rows` must be sorted.
    """
    levels_array = np.zeros(n_rows, np.int32)
    cdef int32_t[::1] levels = levels_array, next_levels = np.zeros(n_keys, np.int32)
    cdef Py_ssize_t index, end, start = 0, n_entries = rows.shape[0]
    with nogil:
        for end in range(n_entries):
            levels[rows[end]] = max(levels[rows[end]], next_levels[keys[end]])
            if end + 1 == n_entries or rows[end + 1] != rows[end]:
                for index in range(start, end + 1):
                    next_levels[keys[index]] = levels[rows[end]] + 1
                start = end + 1
    return levels_array


@cython.final
cdef class RedBlueModel(PartialModel):
    """Red states, with the unmerged subtrees of the prefix tree at their blue transitions.

    `assign_transition` folds a transition's subtree into the target. The graph below a blue
    transition is a tree and the fold consumes it, so every fold terminates.
    """

    cdef Node* nodes
    cdef int32_t* node_weights
    # Per transition: the location of its target, or 0 if no data has reached it.
    cdef int32_t* links
    cdef Pair* pending
    # Only if noise-tolerant: the votes of each tree node and of each slot of `outputs`, and the
    # arrays that `count_errors` uses to run the data through the complete tables.
    cdef Vote* node_votes
    cdef Vote* slot_votes
    cdef NoiseScore noise_score
    cdef const int32_t[:, ::1] observation_counts
    cdef int32_t* node_transitions
    # The prefix tree as given; folds modify only `nodes`.
    cdef const int32_t[::1] parents
    cdef const int32_t[::1] incoming
    cdef const int32_t[::1] tree_outputs
    # Per state: the tree node for which it was created, or NONE.
    cdef int32_t* representatives
    cdef PathIndex path_index
    cdef int64_t long_probe_work

    def __init__(
        self,
        const int32_t[::1] parents,
        const int32_t[::1] incoming,
        const int32_t[::1] outputs,
        const uint16_t[::1] surprisals,
        int32_t n_actions,
        bint has_transition_outputs,
        int32_t capacity,
        check_cancelled,
        const int32_t[:, ::1] observation_counts=None,
    ):
        """With `observation_counts`, rows of (node, output, count), the model is noise-tolerant.

        `outputs` must then hold the most frequent output of each node.
        """
        cdef int32_t node, n_nodes = parents.shape[0]
        cdef bint is_sample = False
        self.is_noise_tolerant = observation_counts is not None
        self.initialize_tables(
            n_actions, n_actions if has_transition_outputs else 1, capacity, check_cancelled
        )
        self.has_transition_outputs = has_transition_outputs
        self.parents = parents
        self.incoming = incoming
        self.tree_outputs = outputs
        self.representatives[0] = 0
        if observation_counts is not None:
            self.initialize_votes(parents, outputs, surprisals, observation_counts)
        with nogil:
            self.nodes = <Node*> allocate_array(&self.arena, n_nodes, sizeof(Node))
            self.node_weights = allocate_ints(&self.arena, n_nodes)
            self.pending = <Pair*> allocate_array(&self.arena, n_nodes, sizeof(Pair))
            for node in range(n_nodes - 1, 0, -1):
                is_sample |= outputs[node] == NONE
            # A node's weight counts the words below it, so no weight exceeds the data's steps.
            for node in range(n_nodes - 1, -1, -1):
                self.nodes[node].output = outputs[node]
                self.nodes[node].action = incoming[node]
                self.nodes[node].surprisal = surprisals[node]
                if not self.nodes[node].first_child or (is_sample and outputs[node] != NONE):
                    self.node_weights[node] += 1
                if node:
                    self.nodes[node].sibling = self.nodes[parents[node]].first_child
                    self.nodes[parents[node]].first_child = node
                    self.node_weights[parents[node]] += self.node_weights[node]
            add_work(&self.work_counter, n_nodes)
            self.fold_subtree(0, 0, INT64_MAX, True)

    def __dealloc__(self):
        free(self.links)
        free(self.slot_votes)
        free(self.representatives)

    def set_noise_model(self, int64_t penalty, int64_t noise_allowance):
        """Set the evidence `penalty` per error, and the `noise_allowance` per compared step."""
        self.noise_score.penalty, self.noise_score.noise_allowance = penalty, noise_allowance

    cdef int initialize_votes(
        self,
        const int32_t[::1] parents,
        const int32_t[::1] outputs,
        const uint16_t[::1] surprisals,
        const int32_t[:, ::1] observation_counts,
    ) except -1:
        cdef int32_t row, node, count, n_nodes = parents.shape[0]
        self.observation_counts = observation_counts
        self.node_transitions = allocate_ints(&self.arena, n_nodes)
        self.node_votes = <Vote*> allocate_array(&self.arena, n_nodes, sizeof(Vote))
        for row in range(observation_counts.shape[0]):
            node, count = observation_counts[row, 0], observation_counts[row, 2]
            self.node_votes[node].margin += (
                count if observation_counts[row, 1] == outputs[node] else -count
            )
        for node in range(n_nodes):
            self.node_votes[node] = Vote(max(0, self.node_votes[node].margin), surprisals[node])
        return 0

    cdef int reserve_nodes(self, int32_t count) except -1 nogil:
        self.links = <int32_t*> self.resize_array(self.links, self.width * sizeof(int32_t), count)
        self.representatives = <int32_t*> self.resize_array(
            self.representatives, sizeof(int32_t), count
        )
        if self.is_noise_tolerant:
            self.slot_votes = <Vote*> self.resize_array(
                self.slot_votes, self.n_slots * sizeof(Vote), count
            )
        return PartialModel.reserve_nodes(self, count)

    cdef int32_t add_node(self, bint is_leaf) except -1 nogil:
        cdef int32_t state = PartialModel.add_node(self, is_leaf)
        self.representatives[state] = NONE
        return state

    cdef bint assign_transition(self, int32_t transition, int32_t target) except -1 nogil:
        cdef int32_t subtree = self.links[transition]
        if not PartialModel.assign_transition(self, transition, target):
            return False
        if target < 0 < subtree:
            self.representatives[self.n_nodes - 1] = subtree
        return True

    cdef int64_t count_errors(self) except -1 nogil:
        if not self.is_noise_tolerant:
            return 0
        # Each node's entry is the transition by which the data reaches it; the root has none.
        cdef int32_t* node_transitions = self.node_transitions
        cdef int32_t node, row, slot, state
        cdef int64_t count = 0
        for node in range(1, self.parents.shape[0]):
            state = self.targets[node_transitions[self.parents[node]]] if self.parents[node] else 0
            node_transitions[node] = state * self.width + self.nodes[node].action
        for row in range(self.observation_counts.shape[0]):
            node = self.observation_counts[row, 0]
            slot = (
                node_transitions[node] if self.has_transition_outputs
                or not node else self.targets[node_transitions[node]]
            )
            if self.outputs[slot] != self.observation_counts[row, 1]:
                count += self.observation_counts[row, 2]
        add_work(&self.work_counter, self.parents.shape[0] // 3)
        return count

    cdef int64_t test_merge(
        self, int32_t transition, int32_t target, int64_t max_steps
    ) except -2 nogil:
        cdef int64_t evidence, mark = self.trail.size, initial_work = self.work_counter.work_done
        if self.path_index.size and have_path_conflict(
            &self.path_index, self.links[transition], self.representatives[target],
            &self.work_counter
        ):
            return CONFLICT
        evidence = self.fold_subtree(
            target, self.redirect_transition(transition, target), max_steps, False
        )
        backtrack(&self.trail, mark)
        if self.work_counter.work_done - initial_work > LONG_PROBE and evidence == CONFLICT:
            self.record_long_probe(self.work_counter.work_done - initial_work)
        return evidence

    cdef int record_long_probe(self, int64_t work) except -1 nogil:
        cdef int64_t threshold = INDEX_COST_PER_NODE * self.parents.shape[0]
        cdef bint crosses_threshold = 0 <= threshold - self.long_probe_work < work
        self.long_probe_work += work
        if crosses_threshold and not self.is_noise_tolerant:
            build_path_index(
                &self.path_index, &self.arena, self.parents, self.incoming, self.tree_outputs
            )
        return 0

    cdef bint propagate_target(self, int32_t transition, int32_t target) except -1 nogil:
        assign_cell(&self.trail, &self.targets[transition], target)
        cdef int32_t subtree = self.redirect_transition(transition, target)
        return not subtree or self.fold_subtree(target, subtree, INT64_MAX, True) != CONFLICT

    cdef int32_t get_pending_output(self, int32_t transition) noexcept nogil:
        return self.nodes[self.links[transition]].output

    cdef inline int32_t redirect_transition(
        self, int32_t transition, int32_t target
    ) except -1 nogil:
        """Link `transition` to the state `target`, and return its previous subtree, or 0."""
        cdef int32_t subtree = self.links[transition]
        assign_cell(&self.trail, &self.links[transition], ~target)
        if self.has_transition_outputs and subtree:
            assign_cell(&self.trail, &self.outputs[transition], self.nodes[subtree].output)
            if self.is_noise_tolerant:
                assign_cell(
                    &self.trail, &self.slot_votes[transition].margin,
                    self.node_votes[subtree].margin
                )
                assign_cell(
                    &self.trail, &self.slot_votes[transition].surprisal,
                    self.node_votes[subtree].surprisal
                )
        return subtree

    cdef inline int64_t fold_subtree(
        self, int32_t state, int32_t subtree, int64_t max_steps, bint update_weights
    ) except -2 nogil:
        if not self.is_noise_tolerant:
            return self.fold_specialized(state, subtree, max_steps, update_weights, False)
        self.noise_score.conflict_score = 0
        return self.fold_specialized(state, subtree, max_steps, update_weights, True)

    cdef inline int64_t fold_specialized(
        self, int32_t state, int32_t subtree, int64_t max_steps, bint update_weights, bint is_noisy
    ) except -2 nogil:
        # `is_noisy` is constant in each call, so the compiler emits a variant without votes.
        cdef Node* nodes = self.nodes
        cdef Trail* trail = &self.trail
        cdef Pair* pending = self.pending
        cdef int32_t* links = self.links
        cdef int32_t* expected
        cdef int32_t child, next_child, match, transition, location = ~state
        cdef int32_t width = self.width, n_pending = 0
        cdef bint has_transition_outputs = self.has_transition_outputs
        cdef int64_t evidence = 0, n_steps = 2
        cdef int64_t tolerance = INT64_MAX if update_weights else self.tolerance
        if not has_transition_outputs and not (
            self.merge_votes(~state, subtree, &evidence) <= tolerance
            if is_noisy
            else merge_output(trail, &self.outputs[state], &nodes[subtree], &evidence)
        ):
            add_work(&self.work_counter, n_steps)
            return CONFLICT
        next_child = nodes[subtree].first_child
        while True:
            if not next_child:
                if not n_pending or n_steps > max_steps:
                    break
                n_pending -= 1
                location, next_child = pending[n_pending].location, pending[n_pending].node
            child = next_child
            next_child = nodes[child].sibling
            n_steps += 1
            if location < 0:
                transition = ~location * width + nodes[child].action
                match = links[transition]
                if update_weights:
                    add_logged(trail, &self.weights[transition], self.node_weights[child])
                if not match:
                    assign_cell(trail, &links[transition], child)
                    continue
                if match > 0:
                    expected = &nodes[match].output
                else:
                    expected = &self.outputs[transition if has_transition_outputs else ~match]
            else:
                match = nodes[location].first_child
                while match and nodes[match].action != nodes[child].action:
                    match = nodes[match].sibling
                if not match:
                    assign_cell(trail, &nodes[child].sibling, nodes[location].first_child)
                    assign_cell(trail, &nodes[location].first_child, child)
                    continue
                expected = &nodes[match].output
            if not (
                self.merge_votes(
                    match if match > 0 else ~(expected - self.outputs), child, &evidence
                ) <= tolerance
                if is_noisy
                else merge_output(trail, expected, &nodes[child], &evidence)
            ):
                add_work(&self.work_counter, n_steps)
                return CONFLICT
            if update_weights and match > 0:
                add_logged(trail, &self.node_weights[match], self.node_weights[child])
            # `child` has left the graph, so nothing more can be added to its children.
            if nodes[child].first_child:
                pending[n_pending] = Pair(match, nodes[child].first_child)
                n_pending += 1
        add_work(&self.work_counter, n_steps)
        # Negative evidence is offset to differ from CONFLICT and from the exception value -2.
        return evidence - 2 * (evidence < 0)

    cdef inline int64_t merge_votes(
        self, int32_t location, int32_t node, int64_t* evidence
    ) except -1 nogil:
        """Add the vote of `node` to a tree node or ~slot; return the updated conflict score."""
        evidence[0] += add_vote(
            &self.trail,
            &self.nodes[location].output if location > 0 else &self.outputs[~location],
            &self.node_votes[location] if location > 0 else &self.slot_votes[~location],
            self.nodes[node].output,
            self.node_votes[node],
            &self.noise_score,
        )
        return self.noise_score.conflict_score


cdef inline int add_logged(Trail* trail, int32_t* cell, int32_t amount) except -1 nogil:
    return assign_cell(trail, cell, cell[0] + amount)


cdef inline bint merge_output(
    Trail* trail, int32_t* expected, Node* node, int64_t* evidence
) except -1 nogil:
    if node.output == NONE:
        return True
    if expected[0] == node.output:
        evidence[0] += node.surprisal
        return True
    if expected[0] == NONE:
        assign_cell(trail, expected, node.output)
        return True
    return False

"""Heuristic search value iteration (Smith and Simmons, 2004) from a POMDP's start belief.

Two types of trial get equal work. An HSVI trial follows the upper bound to the beliefs with the
largest weighted excess gap, which guarantees that the bounds converge. A sampled trial simulates a
trajectory and improves only the lower bound, which finds good policies in large problems.
"""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from control.alpha_vectors cimport (
    AlphaSet,
    add_vector,
    back_up_belief,
    back_up_vectors,
    compute_lower_bound,
    find_best_vector,
    free_alpha_set,
    init_alpha_set,
    prune_vectors,
)
from automata._core.control.rollout cimport draw_uniform
from control.beliefs cimport (
    Belief,
    Problem,
    SparseRows,
    SuccessorBeliefs,
    allocate_doubles,
    compute_expected_reward,
    compute_successors,
    copy_belief,
    init_belief,
    init_successors,
)
from common.simd cimport should_use_avx2
from control.sawtooth cimport (
    Edge,
    Node,
    Sawtooth,
    compute_informed_bound,
    evaluate_informed_bound,
    free_sawtooth,
    init_sawtooth,
    tighten_edge_bound,
    update_corners,
    update_node_bound,
)
from common.memory cimport NONE, Arena, allocate_array, allocate_ints, free_arena
from common.rng cimport draw_index, splitmix64
from common.work_counter cimport create_work_counter

import numpy as np

cdef enum:
    MAX_HSVI_DEPTH = 4096
    MAX_SAMPLED_DEPTH = 256

# In sampled trials: the probability of a random action, and the fraction of trials that select
# actions by the hidden state.
cdef double EXPLORATION_RATE = 0.1, MDP_GUIDED_RATE = 0.3


@cython.final
cdef class HSVISearch:
    """An anytime search: `lower` and `upper` are sound bounds whenever it stops."""

    cdef Arena arena
    cdef Problem problem
    cdef AlphaSet alphas
    cdef Sawtooth sawtooth
    cdef SuccessorBeliefs successors
    cdef object buffer_owners
    cdef Node* root
    # Hash table of nodes, keyed by rounded belief. A collision costs time, but the bounds stay
    # sound.
    cdef Node** slots
    cdef uint64_t* keys
    cdef int64_t n_slots, n_nodes, node_bytes
    cdef Node** path
    cdef Belief* trajectory
    cdef double* action_bounds
    cdef int32_t* is_backed_up
    cdef uint64_t rng_state
    cdef int64_t hsvi_work, sampled_work, size_after_pruning, size_after_corner_update
    cdef double min_gain
    cdef readonly double lower, upper

    def __init__(
        self, transitions, emissions, rewards, start, int32_t n_observations, discount, seed
    ):
        cdef Problem* problem = &self.problem
        cdef const double[:, ::1] reward_table = rewards
        cdef int32_t state
        self.buffer_owners = transitions, emissions, rewards
        self.rng_state = seed
        problem.n_actions, problem.n_states = rewards.shape
        problem.n_observations = n_observations
        problem.discount = discount
        problem.rewards = &reward_table[0, 0]
        problem.work_counter = create_work_counter(None)
        read_rows(&problem.transitions, transitions[0], transitions[1], transitions[2])
        read_rows(&problem.emissions, emissions[0], emissions[1], emissions[2])
        init_successors(&self.successors, &self.arena, problem)
        init_alpha_set(&self.alphas, &self.arena, problem)
        init_sawtooth(&self.sawtooth, &self.arena, problem)
        self.alphas.use_avx2 = should_use_avx2()
        self.action_bounds = allocate_doubles(&self.arena, problem.n_actions)
        self.is_backed_up = allocate_ints(&self.arena, problem.n_actions)
        self.path = <Node**> allocate_array(&self.arena, MAX_HSVI_DEPTH, sizeof(Node*))
        self.trajectory = <Belief*> allocate_array(&self.arena, MAX_SAMPLED_DEPTH, sizeof(Belief))
        for state in range(MAX_SAMPLED_DEPTH):
            init_belief(&self.trajectory[state], &self.arena, problem.n_states)
        for state in np.flatnonzero(start):
            self.trajectory.states[self.trajectory.size] = state
            self.trajectory.probabilities[self.trajectory.size] = start[state]
            self.trajectory.size += 1
        self.root = self.intern_node(self.trajectory)
        self.add_blind_policies(rewards.min(axis=1) / (1 - discount))

    def __dealloc__(self):
        free_alpha_set(&self.alphas)
        free_sawtooth(&self.sawtooth)
        free_arena(&self.arena)

    cdef int add_blind_policies(self, const double[::1] min_values) except -1:
        cdef int32_t action, i
        for action in range(self.problem.n_actions):
            for i in range(self.problem.n_states):
                self.alphas.new_values[i] = min_values[action]
            for i in range(self.problem.n_observations):
                self.alphas.best_successors[i] = action
            add_vector(&self.alphas, &self.problem, action, &self.root.belief)
        return 0

    def initialize_bounds(self, double tolerance, check_cancelled):
        """Iterate the blind policies and the fast informed bound to within `tolerance`."""
        self.problem.work_counter.check_cancelled = (
            create_work_counter(check_cancelled).check_cancelled
        )
        with nogil:
            while back_up_vectors(&self.alphas, &self.problem) > tolerance:
                pass
            compute_informed_bound(&self.sawtooth, &self.arena, &self.problem, tolerance)
            evaluate_informed_bound(
                &self.sawtooth, &self.problem, &self.root.belief, self.root.action_bounds
            )

    def run_trials(self, double precision, int64_t work, check_cancelled):
        """Run trials for about `work` units, or until the gap is at most `precision`."""
        cdef Problem* problem = &self.problem
        cdef int64_t start_work, work_limit = problem.work_counter.work_done + work
        cdef double gap
        problem.work_counter.check_cancelled = create_work_counter(check_cancelled).check_cancelled
        with nogil:
            while problem.work_counter.work_done < work_limit:
                self.update_root_bounds()
                gap = self.upper - self.lower
                if gap <= precision:
                    break
                self.set_tolerances(gap)
                start_work = problem.work_counter.work_done
                if self.hsvi_work <= self.sampled_work:
                    self.run_hsvi_trial(
                        max(0.9 * precision, (0.5 + 0.4 * draw_uniform(&self.rng_state)) * gap)
                    )
                    self.hsvi_work += problem.work_counter.work_done - start_work
                else:
                    self.run_sampled_trial()
                    self.sampled_work += problem.work_counter.work_done - start_work
                self.prune_bounds()

    def export_vectors(self):
        """Update `lower` and `upper`, and return the alpha vectors and their actions."""
        cdef int32_t vector_index, n_states = self.problem.n_states
        self.problem.work_counter.check_cancelled = create_work_counter(None).check_cancelled
        self.update_root_bounds()
        vectors = np.empty((self.alphas.size, n_states))
        actions = np.empty(self.alphas.size, np.int32)
        for vector_index in range(self.alphas.size):
            vectors[vector_index] = <double[:n_states]> self.alphas.items[vector_index].values
            actions[vector_index] = self.alphas.items[vector_index].action
        return vectors, actions

    @property
    def n_bytes(self):
        """The approximate memory use of the search, in bytes."""
        return self.node_bytes + 24 * <int64_t> self.alphas.capacity * self.problem.n_states

    cdef int update_root_bounds(self) except -1 nogil:
        cdef double informed = evaluate_informed_bound(
            &self.sawtooth, &self.problem, &self.root.belief, NULL
        )
        self.upper = self.root.upper = min(self.root.upper, informed)
        self.lower = compute_lower_bound(&self.alphas, &self.problem, &self.root.belief)
        return 0

    cdef void set_tolerances(self, double gap) noexcept nogil:
        # Both tolerances are proportional to the gap, so neither prevents convergence.
        cdef double scale = gap + fabs(self.upper) + fabs(self.lower)
        self.min_gain = 1e-3 * gap * (1 - self.problem.discount)
        self.alphas.min_probability = 1e-3 * gap / scale

    cdef int prune_bounds(self) except -1 nogil:
        cdef int _
        if self.sawtooth.size > self.size_after_corner_update + self.size_after_corner_update // 8:
            update_corners(&self.sawtooth, &self.problem)
            self.size_after_corner_update = self.sawtooth.size
        if self.alphas.size > 1.2 * self.size_after_pruning:
            prune_vectors(&self.alphas, &self.problem, &self.root.belief)
            self.size_after_pruning = self.alphas.size
            for _ in range(3):
                back_up_vectors(&self.alphas, &self.problem)
        return 0

    cdef int run_hsvi_trial(self, double target_gap) except -1 nogil:
        cdef Node* node = self.root
        cdef int32_t depth = 0
        while node != NULL and depth < MAX_HSVI_DEPTH:
            self.path[depth] = node
            depth += 1
            target_gap /= self.problem.discount
            node = self.select_successor(node, self.update_upper_bound(node), target_gap)
        while depth:
            depth -= 1
            node = self.path[depth]
            self.update_upper_bound(node)
            back_up_belief(
                &self.alphas,
                &self.problem,
                &self.successors,
                &node.belief,
                node.action_bounds,
                self.min_gain,
            )
        return 0

    cdef int32_t update_upper_bound(self, Node* node) except -1 nogil:
        # Back up the highest action bound until it remains the highest. Return that action, and
        # leave its successor beliefs in `self.successors`.
        cdef int32_t action, candidate, expanded_action = NONE
        for action in range(self.problem.n_actions):
            self.is_backed_up[action] = False
        while True:
            action = 0
            for candidate in range(self.problem.n_actions):
                if node.action_bounds[candidate] > node.action_bounds[action]:
                    action = candidate
            if action != expanded_action:
                compute_successors(&self.successors, &self.problem, &node.belief, action)
            if self.is_backed_up[action]:
                update_node_bound(&self.sawtooth, node, node.action_bounds[action])
                return action
            self.back_up_action_bound(node, action)
            self.is_backed_up[action] = True
            expanded_action = action

    cdef int back_up_action_bound(self, Node* node, int32_t action) except -1 nogil:
        cdef SuccessorBeliefs* successors = &self.successors
        cdef Edge* edges = node.edges[action]
        cdef double total = 0
        cdef int32_t i
        if edges == NULL:
            edges = node.edges[action] = <Edge*> allocate_array(
                &self.arena, successors.n_possible, sizeof(Edge)
            )
            self.node_bytes += 32 + successors.n_possible * sizeof(Edge)
            for i in range(successors.n_possible):
                edges[i].upper = evaluate_informed_bound(
                    &self.sawtooth,
                    &self.problem,
                    &successors.beliefs[successors.observations[i]],
                    NULL,
                )
        for i in range(successors.n_possible):
            tighten_edge_bound(
                &self.sawtooth,
                &self.problem,
                &successors.beliefs[successors.observations[i]],
                &edges[i],
            )
            total += successors.probabilities[successors.observations[i]] * edges[i].upper
        cdef double reward = compute_expected_reward(&self.problem, &node.belief, action)
        total = reward + self.problem.discount * total
        node.action_bounds[action] = min(node.action_bounds[action], total)
        return 0

    cdef Node* select_successor(
        self, Node* node, int32_t action, double target_gap
    ) except? NULL nogil:
        # Return the successor with the largest probability-weighted excess over `target_gap`.
        cdef SuccessorBeliefs* successors = &self.successors
        cdef Edge* edges = node.edges[action]
        cdef int32_t i, best_index = NONE
        cdef double lower, excess, max_excess = 0
        for i in range(successors.n_possible):
            lower = compute_lower_bound(
                &self.alphas, &self.problem, &successors.beliefs[successors.observations[i]]
            )
            excess = successors.probabilities[successors.observations[i]] * (
                edges[i].upper - lower - target_gap
            )
            if excess > max_excess:
                max_excess, best_index = excess, i
        if best_index == NONE:
            return NULL
        return self.intern_node(&successors.beliefs[successors.observations[best_index]])

    cdef Node* intern_node(self, const Belief* belief) except NULL nogil:
        cdef uint64_t bits = 0, key = 0
        cdef int32_t i, n_actions = self.problem.n_actions
        for i in range(belief.size):
            # Rounding is relative, because the sawtooth bound uses the minimum ratio of
            # probabilities.
            memcpy(&bits, &belief.probabilities[i], 8)
            key += splitmix64(splitmix64(belief.states[i] + 1) + ((bits + (1 << 15)) >> 16))
        if 2 * self.n_nodes >= self.n_slots:
            self.grow_slots()
        cdef int64_t slot = self.find_slot(key)
        if self.slots[slot] != NULL:
            return self.slots[slot]
        cdef int64_t n_bytes = sizeof(Node) + 16 * n_actions + 20 * belief.size
        cdef Node* node = <Node*> allocate_array(&self.arena, n_bytes, 1)
        node.action_bounds = <double*> (node + 1)
        node.edges = <Edge**> (node.action_bounds + n_actions)
        node.inverses = node.action_bounds + 2 * n_actions
        node.belief.probabilities = node.inverses + belief.size
        node.belief.states = <int32_t*> (node.belief.probabilities + belief.size)
        copy_belief(&node.belief, belief)
        for i in range(belief.size):
            node.inverses[i] = 1 / belief.probabilities[i]
        evaluate_informed_bound(&self.sawtooth, &self.problem, belief, node.action_bounds)
        node.upper = INFINITY
        self.slots[slot] = node
        self.keys[slot] = key
        self.n_nodes += 1
        self.node_bytes += n_bytes + 128
        return node

    cdef int64_t find_slot(self, uint64_t key) noexcept nogil:
        cdef int64_t slot = key & (self.n_slots - 1)
        while self.slots[slot] != NULL and self.keys[slot] != key:
            slot = (slot + 1) & (self.n_slots - 1)
        return slot

    cdef int grow_slots(self) except -1 nogil:
        cdef Node** slots = self.slots
        cdef uint64_t* keys = self.keys
        cdef int64_t index, slot, n_slots = self.n_slots
        cdef int64_t new_capacity = max(2 * self.n_slots, 64)
        self.slots = <Node**> allocate_array(&self.arena, new_capacity, sizeof(Node*))
        self.keys = <uint64_t*> allocate_array(&self.arena, new_capacity, sizeof(uint64_t))
        self.n_slots = new_capacity
        for index in range(n_slots):
            if slots[index] != NULL:
                slot = self.find_slot(keys[index])
                self.slots[slot], self.keys[slot] = slots[index], keys[index]
        return 0

    cdef int run_sampled_trial(self) except -1 nogil:
        cdef Problem* problem = &self.problem
        cdef Belief* belief = self.trajectory
        cdef int32_t action, observation, depth, _
        cdef int32_t length = <int32_t> min(1 + 2 / (1 - problem.discount), MAX_SAMPLED_DEPTH)
        cdef bint is_mdp_guided = draw_uniform(&self.rng_state) < MDP_GUIDED_RATE
        copy_belief(belief, &self.root.belief)
        cdef int64_t state = belief.states[self.sample_index(belief.probabilities, belief.size)]
        for _ in range(1, length):
            if draw_uniform(&self.rng_state) < EXPLORATION_RATE:
                action = draw_index(&self.rng_state, problem.n_actions)
            elif is_mdp_guided:
                action = self.select_informed_action(state)
            else:
                action = self.alphas.items[find_best_vector(&self.alphas, problem, belief)].action
            state = self.sample_column(&problem.transitions, action * problem.n_states + state)
            observation = self.sample_column(&problem.emissions, action * problem.n_states + state)
            compute_successors(&self.successors, problem, belief, action)
            if not self.successors.beliefs[observation].size:
                break
            belief += 1
            copy_belief(belief, &self.successors.beliefs[observation])
        for depth in range(belief - self.trajectory, -1, -1):
            belief = &self.trajectory[depth]
            evaluate_informed_bound(&self.sawtooth, problem, belief, self.action_bounds)
            back_up_belief(
                &self.alphas, problem, &self.successors, belief, self.action_bounds, self.min_gain
            )
        return 0

    cdef int32_t select_informed_action(self, int64_t state) noexcept nogil:
        cdef const double* values = self.sawtooth.informed + state
        cdef int64_t action, best = 0, n_states = self.problem.n_states
        for action in range(self.problem.n_actions):
            if values[action * n_states] > values[best * n_states]:
                best = action
        return best

    cdef int64_t sample_index(self, const double* probabilities, int64_t count) noexcept nogil:
        cdef double threshold = draw_uniform(&self.rng_state)
        cdef int64_t i
        for i in range(count - 1):
            threshold -= probabilities[i]
            if threshold < 0:
                return i
        return count - 1

    cdef int32_t sample_column(self, const SparseRows* rows, int64_t row) noexcept nogil:
        cdef int64_t first = rows.offsets[row]
        cdef int64_t count = rows.offsets[row + 1] - first
        return rows.items[first + self.sample_index(rows.probabilities + first, count)]


cdef int read_rows(
    SparseRows* rows,
    const int64_t[::1] offsets,
    const int32_t[::1] items,
    const double[::1] probabilities,
) except -1:
    rows.offsets = &offsets[0]
    rows.items = &items[0]
    rows.probabilities = &probabilities[0]
    return 0

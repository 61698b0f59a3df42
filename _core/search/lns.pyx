"""Large neighbourhood search (Shaw, 1998) over EDSM (Lang, Pearlmutter and Price, 1998)."""

import numpy as np

cimport cython
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint64_t

from automata._core.search.partial_model cimport (
    CONFLICT, NEW_LEAF, NEW_NODE, MAX_PROBE_STEPS, PartialModel, MergeCandidate
)
from search.evidence cimport BIT, compute_log2
from search.transition_prior cimport MAX_PRIOR_TRANSITIONS, compute_prior_cost, score_targets
from search.snapshot cimport (
    Snapshot, allocate_snapshot, copy_snapshot, copy_used_transitions, merge_compatible_nodes
)
from common.memory cimport NONE, Arena, allocate_array, allocate_ints, fill_ints, free_arena
from common.rng cimport draw_index, splitmix64
from common.work_counter cimport add_work

cdef enum:
    # The next transition is selected among this many blue transitions of highest weight.
    MAX_BLUE_CANDIDATES = 32
    # A noise-tolerant round draws its conflict tolerance, in bits, uniformly below this.
    MAX_TOLERANCE = 48
    # A target with this margin, in bits, is assigned without testing the other transitions.
    DECISIVE_MARGIN = 30
    # A round may exceed the best model's node count by this, since nodes merge at its end.
    EXTRA_NODES = 2
    # The denominator of the fixed-point fractions below.
    SCALE = 1024
    # A round drops a random fraction of the best model's transitions, of at most this.
    MAX_DROP_RATE = 700
    # Transitions with at least this fraction of the maximum margin are assigned in the same step.
    BATCH_MARGIN = 450
    # A special threshold: a transition with no consistent target gets a new node before any merge.
    EAGER = -1

EVIDENCE_PER_BIT = BIT
EAGER_ROUND = EAGER


@cython.final
cdef class LNS:
    """Builds models greedily in destroy-and-repair rounds, and retains the smallest.

    A greedy pass cannot recover from an early incorrect merge. So each later round restores a
    random subset of the best model, completes it greedily, and accepts the result if it is no
    larger.
    """

    cdef PartialModel model
    cdef Arena arena
    # Holds the snapshots, `scratch` and `representatives`, each for `n_allocated` nodes.
    cdef Arena snapshot_arena
    cdef int32_t n_allocated
    cdef Snapshot best
    cdef Snapshot latest
    cdef Snapshot merged
    cdef int32_t* scratch
    cdef int32_t* representatives
    cdef int64_t empty_mark
    cdef uint64_t random_state
    cdef readonly bint is_in_round
    # Cycled by round: with fewer bits of evidence, a transition of high weight gets a new node.
    cdef const int32_t[::1] evidence_thresholds
    cdef int32_t threshold
    cdef int32_t node_limit
    cdef bint is_randomized
    cdef int64_t* target_weights
    cdef object cost_function
    cdef int64_t best_cost
    cdef int64_t best_prior_cost
    cdef readonly int64_t n_errors
    cdef readonly int64_t n_rounds
    # Whether the latest round needed more nodes than its limit.
    cdef readonly bint hit_node_limit

    def __init__(
        self, PartialModel model not None, const int32_t[::1] evidence_thresholds, uint64_t seed,
        cost_function=None
    ):
        """Rounds cycle through `evidence_thresholds`, the minimum evidence for a merge in bits.

        A noise-tolerant `partial_model` requires `cost_function(n_nodes, n_errors)`.
        """
        self.cost_function = cost_function
        self.model = model
        self.empty_mark = model.trail.size
        self.evidence_thresholds = evidence_thresholds
        self.random_state = splitmix64(seed)
        self.best = self.latest = self.merged = self.get_model_view()
        self.best.n_nodes = 0
        self.target_weights = <int64_t*> allocate_array(
            &self.arena, min(model.capacity, MAX_PRIOR_TRANSITIONS), sizeof(int64_t)
        )

    def __dealloc__(self):
        free_arena(&self.arena)
        free_arena(&self.snapshot_arena)

    @property
    def best_size(self):
        """The best model's (internal nodes, leaves), or None before any round has finished."""
        if not self.best.n_nodes:
            return None
        return self.best.n_nodes - self.best.n_leaves, self.best.n_leaves

    def get_best_tables(self):
        """Return the best model's targets and outputs, with NONE in the unconstrained entries."""
        cdef Snapshot* best = &self.best
        targets = np.array(<int32_t[:best.n_nodes * best.width]> best.targets)
        outputs = np.array(<int32_t[:best.n_nodes * best.n_slots]> best.outputs)
        return targets.reshape(best.n_nodes, -1), outputs.reshape(best.n_nodes, -1)

    def run_slice(self, int64_t work, int32_t max_nodes, int64_t max_rounds):
        """Run for about `work` units, up to round `max_rounds`; abort rounds above `max_nodes`."""
        cdef int64_t work_limit = self.model.work_counter.work_done + work
        with nogil:
            while self.model.work_counter.work_done < work_limit and self.n_rounds < max_rounds:
                if not self.is_in_round:
                    self.start_round()
                self.is_in_round = self.assign_best_transition(min(max_nodes, self.node_limit))
                self.n_rounds += not self.is_in_round

    def randomize_order(self):
        """Randomize the merge order in the first round too, as in later rounds."""
        self.is_randomized = True

    def restart_round(self, int32_t max_nodes):
        """Start a round from the empty model, with at most `max_nodes` nodes."""
        with nogil:
            self.reset_round()
        self.node_limit = min(max_nodes, self.model.capacity)
        self.is_in_round = True

    def warm_start(self, const int32_t[:, ::1] targets, const int32_t[:, ::1] outputs):
        """Start a round with a copy of a state machine, not yet connected to the initial state.

        The partial model must be a `RedBlueModel` with capacity for that machine's states plus one.
        """
        cdef int32_t node, column
        cdef int32_t* cell
        self.restart_round(self.model.capacity)
        with nogil:
            for node in range(targets.shape[0]):
                self.model.add_node(False)
                for column in range(outputs.shape[1]):
                    cell = &self.model.outputs[(node + 1) * outputs.shape[1] + column]
                    cell[0] = outputs[node, column]
            for node in range(targets.shape[0]):
                for column in range(targets.shape[1]):
                    if targets[node, column] != NONE:
                        self.model.assign_transition(
                            (node + 1) * targets.shape[1] + column, targets[node, column] + 1
                        )

    def run_guided_round(self, const int32_t[:, ::1] targets, int32_t max_nodes):
        """Copy the total table `targets`, and clone a target wherever the data contradicts it.

        The partial model must be a `RedBlueModel`. The round is aborted above `max_nodes` nodes.
        """
        cdef int32_t transition, state, node, width = self.model.width
        self.restart_round(max_nodes)
        # Per node, its state in `targets`; per state, its first node.
        cdef int32_t[::1] states = np.zeros(self.node_limit + 1, np.int32)
        cdef int32_t[::1] nodes = np.full(targets.shape[0], NONE, np.int32)
        nodes[0] = 0
        with nogil:
            while self.model.list_blue_transitions(1):
                transition = self.model.blue_transitions[0]
                state = targets[states[transition // width], transition % width]
                node = nodes[state]
                if node == NONE:
                    nodes[state] = self.model.n_nodes
                elif self.model.test_merge(transition, node, INT64_MAX) != CONFLICT:
                    self.model.assign_transition(transition, node)
                    continue
                states[self.model.n_nodes] = state
                if not self.assign_new_node(transition, self.node_limit):
                    break
            else:
                self.update_best()
        self.is_in_round = False
        self.n_rounds += 1

    cdef int reset_round(self) except -1 nogil:
        add_work(&self.model.work_counter, 16 + (self.model.trail.size - self.empty_mark) // 4)
        self.model.undo_to(self.empty_mark)
        self.threshold = self.evidence_thresholds[self.n_rounds % self.evidence_thresholds.shape[0]]
        self.hit_node_limit = False
        if self.model.is_noise_tolerant:
            self.model.tolerance = draw_index(&self.random_state, MAX_TOLERANCE * BIT)
        return 0

    cdef int start_round(self) except -1 nogil:
        cdef int32_t n_nodes = self.best.n_nodes
        self.reset_round()
        if not n_nodes:
            self.node_limit = self.model.capacity
        elif self.model.is_noise_tolerant:
            self.node_limit = max(1, n_nodes - 1 + draw_index(&self.random_state, 6 + n_nodes // 4))
        else:
            # A round with a positive threshold creates duplicate nodes.
            self.node_limit = 2 * n_nodes + 8 if self.threshold > 0 else n_nodes + EXTRA_NODES
        self.node_limit = min(self.node_limit, self.model.capacity)
        if n_nodes and self.n_rounds >= self.evidence_thresholds.shape[0]:
            self.restore_random_subset()
        return 0

    cdef int restore_random_subset(self) except -1 nogil:
        """Restore a random subset of the best model's transitions to its most visited nodes."""
        cdef Snapshot* best = &self.best
        cdef int32_t* visits = self.representatives
        cdef int32_t* order = self.scratch
        cdef int32_t* new_indices = self.scratch + best.n_nodes
        cdef int32_t transition, column, target, node = 0
        fill_ints(visits, best.n_nodes, 0)
        for transition in range(best.n_nodes * best.width):
            if best.targets[transition] != NONE:
                visits[best.targets[transition]] += best.weights[transition]
        cdef int32_t min_visits = visits[draw_index(&self.random_state, best.n_nodes)]
        cdef int32_t drop_rate = draw_index(&self.random_state, MAX_DROP_RATE)
        fill_ints(new_indices, best.n_nodes, NONE)
        order[0] = new_indices[0] = 0
        # Every subset of a consistent model is consistent, so no assignment here can fail.
        while node < self.model.n_nodes:
            for column in range(best.width):
                target = best.targets[order[node] * best.width + column]
                if target == NONE or visits[target] < min_visits:
                    continue
                if draw_index(&self.random_state, SCALE) < drop_rate:
                    continue
                transition = node * best.width + column
                if new_indices[target] != NONE:
                    self.model.assign_transition(transition, new_indices[target])
                    continue
                if self.model.n_nodes == self.node_limit:
                    continue
                new_indices[target] = self.model.n_nodes
                order[self.model.n_nodes] = target
                self.model.assign_transition(
                    transition, NEW_LEAF if best.is_leaf[target] else NEW_NODE
                )
            node += 1
        return 0

    cdef bint assign_best_transition(self, int32_t max_nodes) except -1 nogil:
        """Assign the transition with the highest margin; return False once the round has ended."""
        cdef int32_t index, transition
        cdef int32_t n_blue = self.model.list_blue_transitions(MAX_BLUE_CANDIDATES)
        cdef int32_t target = NONE, heaviest_target = NONE
        cdef int32_t best_transition = NONE, best_target = NONE
        cdef int64_t evidence = 0, margin = 0, max_margin = -1
        cdef int64_t margins[MAX_BLUE_CANDIDATES]
        if not n_blue:
            self.update_best()
            return False
        for index in range(n_blue):
            transition = self.model.blue_transitions[index]
            margins[index] = -1
            target = self.select_target(transition, &evidence, &margin)
            if index == 0:
                heaviest_target = target
            if target == NONE:
                if self.threshold == EAGER:
                    return self.assign_new_node(transition, max_nodes)
                continue
            if evidence < max(0, self.threshold) * BIT:
                continue
            if self.n_rounds or self.is_randomized:
                margin = margin * (SCALE - draw_index(&self.random_state, SCALE // 2)) // SCALE
            margins[index] = margin
            if margin > max_margin:
                best_transition, best_target = transition, target
                max_margin = margin
                if margin >= DECISIVE_MARGIN * BIT:
                    break
        if best_transition == NONE:
            best_transition, best_target = self.model.blue_transitions[0], heaviest_target
            if best_target == NONE or 0 < self.threshold <= self.model.weights[best_transition]:
                return self.assign_new_node(best_transition, max_nodes)
        self.model.assign_transition(best_transition, best_target)
        if self.n_rounds and 0 < max_margin < DECISIVE_MARGIN * BIT:
            for index in range(n_blue):
                transition = self.model.blue_transitions[index]
                if (
                    transition != best_transition
                    and margins[index] * SCALE >= max_margin * BATCH_MARGIN
                ):
                    self.assign_if_confident(transition, max_margin * BATCH_MARGIN // SCALE)
        return True

    cdef int assign_if_confident(self, int32_t transition, int64_t min_margin) except -1 nogil:
        cdef int64_t evidence = 0, margin = 0
        cdef int32_t target = self.select_target(transition, &evidence, &margin)
        if target != NONE and margin >= min_margin and evidence >= max(0, self.threshold) * BIT:
            self.model.assign_transition(transition, target)
        return 0

    cdef int32_t select_target(
        self, int32_t transition, int64_t* evidence, int64_t* margin
    ) except -2 nogil:
        """Return the target with the highest evidence, or NONE; set `evidence` and `margin`."""
        cdef MergeCandidate* merge_candidates = self.model.merge_candidates
        cdef int32_t index, output, best_index = 0
        cdef int32_t count = self.model.list_candidates(transition, INT32_MAX, INT64_MAX)
        cdef int64_t second_evidence = 0
        if not count:
            return NONE
        cdef Snapshot current = self.get_model_view()
        if count > 1 and self.uses_prior(&current):
            output = self.model.get_pending_output(transition)
            score_targets(
                &current, transition, output, self.target_weights, &self.model.work_counter
            )
            for index in range(count):
                merge_candidates[index].evidence += compute_log2(
                    self.target_weights[merge_candidates[index].target]
                )
        for index in range(1, count):
            second_evidence = max(
                second_evidence,
                min(merge_candidates[best_index].evidence, merge_candidates[index].evidence)
            )
            if merge_candidates[index].evidence > merge_candidates[best_index].evidence:
                best_index = index
        evidence[0] = merge_candidates[best_index].evidence
        margin[0] = evidence[0] - second_evidence
        return merge_candidates[best_index].target

    cdef bint uses_prior(self, Snapshot* snapshot) noexcept nogil:
        return (
            self.model.has_transition_outputs
            and snapshot.n_nodes * snapshot.width <= MAX_PRIOR_TRANSITIONS
        )

    cdef bint assign_new_node(self, int32_t transition, int32_t max_nodes) except -1 nogil:
        if self.model.n_nodes >= max_nodes:
            self.hit_node_limit = True
            return self.model.is_noise_tolerant and self.model.assign_transition(
                transition, self.select_fallback_target(transition)
            )
        if self.model.has_leaves and self.model.assign_transition(transition, NEW_LEAF):
            return True
        return self.model.assign_transition(transition, NEW_NODE)

    cdef int32_t select_fallback_target(self, int32_t transition) except -1 nogil:
        cdef int64_t evidence, max_evidence = -INT64_MAX, tolerance = self.model.tolerance
        cdef int32_t target, best_target = 0
        self.model.tolerance = INT64_MAX
        for target in range(self.model.n_nodes):
            evidence = self.model.test_merge(transition, target, MAX_PROBE_STEPS)
            if evidence > max_evidence:
                best_target, max_evidence = target, evidence
        self.model.tolerance = tolerance
        return best_target

    cdef int update_best(self) except -1 nogil:
        """Accept the complete model unless its (cost, prior cost) exceeds that of `best`."""
        cdef Snapshot current = self.get_model_view()
        cdef Snapshot* merged = &self.merged
        cdef int32_t node
        if current.n_nodes > self.n_allocated:
            self.reserve_snapshots(self.model.n_allocated)
        for node in range(current.n_nodes):
            self.representatives[node] = node
        copy_used_transitions(&current, self.representatives, &self.latest, self.scratch)
        if self.model.can_merge_nodes:
            merge_compatible_nodes(&self.latest, self.representatives, &self.model.work_counter)
        copy_used_transitions(&self.latest, self.representatives, merged, self.scratch)
        cdef int64_t prior_cost = 0, n_errors = self.model.count_errors()
        cdef int64_t cost = count_table_entries(merged)
        if self.model.is_noise_tolerant:
            with gil:
                cost = self.cost_function(merged.n_nodes, n_errors)
        if self.best.n_nodes and cost > self.best_cost:
            return 0
        if self.uses_prior(merged):
            prior_cost = compute_prior_cost(merged, self.target_weights, &self.model.work_counter)
        if not self.best.n_nodes or cost < self.best_cost or prior_cost <= self.best_prior_cost:
            self.best, self.merged = self.merged, self.best
            self.best_cost = cost
            self.best_prior_cost = prior_cost
            self.n_errors = n_errors
        return 0

    cdef int reserve_snapshots(self, int32_t count) except -1 nogil:
        """Reallocate the snapshots for `count` nodes. `best` stays valid if an allocation fails."""
        cdef Arena arena = Arena(NULL)
        cdef Snapshot best = self.best
        self.n_allocated = 0
        try:
            allocate_snapshot(&best, &arena, count)
            allocate_snapshot(&self.latest, &arena, count)
            allocate_snapshot(&self.merged, &arena, count)
            self.scratch = allocate_ints(&arena, 2 * count)
            self.representatives = allocate_ints(&arena, count)
            copy_snapshot(&self.best, &best)
            self.best = best
            self.n_allocated = count
            arena.head, self.snapshot_arena.head = self.snapshot_arena.head, arena.head
        finally:
            free_arena(&arena)
        return 0

    cdef Snapshot get_model_view(self) noexcept nogil:
        return Snapshot(
            self.model.width,
            self.model.n_slots,
            self.model.n_nodes,
            self.model.n_leaves,
            self.model.is_leaf,
            self.model.targets,
            self.model.outputs,
            self.model.weights,
        )


cdef int64_t count_table_entries(Snapshot* snapshot) noexcept nogil:
    """Return the number of table entries, which orders models approximately as their bits do."""
    cdef int64_t n_internal = snapshot.n_nodes - snapshot.n_leaves
    return n_internal * snapshot.width + snapshot.n_leaves * snapshot.n_slots

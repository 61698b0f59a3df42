"""Branch and bound: find a consistent model of a given size, or prove that none exists."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport free, realloc

from automata._core.search.partial_model cimport (
    NEW_LEAF, NEW_NODE, MAX_PROBE_STEPS, PartialModel, MergeCandidate
)
from common.memory cimport NONE, Stack, raise_memory_error, pop_item, push_item


cdef enum:
    # The branch transition is selected among this many blue transitions of highest weight.
    MAX_BRANCH_CANDIDATES = 512


cdef struct Decision:
    int32_t transition
    int32_t target
    # The remaining targets are `untried_targets` from this offset on, by ascending evidence.
    int64_t start
    int64_t mark


@cython.final
cdef class BranchAndBound:
    """A resumable depth-first search over the targets of blue transitions.

    New nodes are symmetric, so each transition tries every existing node and one new node.
    """

    cdef PartialModel model
    cdef Decision* decisions
    cdef int64_t max_depth
    cdef int32_t depth
    cdef Stack untried_targets
    cdef int32_t max_internal
    cdef int32_t max_leaves
    # The first `n_forced` decisions are for transitions that conflict with every existing node, so
    # they hold for every size bound.
    cdef int32_t n_forced
    cdef int64_t forced_mark
    cdef bint is_feasible

    def __init__(self, PartialModel model not None):
        self.model = model
        self.forced_mark = model.trail.size

    def __dealloc__(self):
        free(self.decisions)
        free(self.untried_targets.items)

    def start_search(self, int32_t max_internal, int32_t max_leaves):
        """Start a search with these bounds, whose sum must not exceed the model's `capacity`."""
        self.model.undo_to(self.forced_mark)
        self.depth = self.n_forced
        self.untried_targets.size = 0
        self.max_internal = max_internal
        self.max_leaves = max_leaves
        self.is_feasible = self.model.n_nodes - self.model.n_leaves <= max_internal

    def get_subproblem(self):
        """Return the remaining search: per decision, its transition and targets, current last."""
        subproblem = []
        end = self.untried_targets.size
        for depth in reversed(range(self.depth)):
            start = self.decisions[depth].start
            targets = [self.untried_targets.items[index] for index in range(start, end)]
            subproblem.append(
                (self.decisions[depth].transition, [*targets, self.decisions[depth].target])
            )
            end = start
        return subproblem[::-1]

    def load_subproblem(self, subproblem):
        """Resume `subproblem` on a new instance, directly after `start_search`.

        Only the last target of its last decision may cause a conflict.
        """
        cdef int32_t transition, target
        for transition, targets in subproblem:
            self.push_decision(transition)
            for target in targets:
                push_item(&self.untried_targets, target)
            with nogil:
                self.is_feasible = self.try_next_target()

    def run_slice(self, int64_t work):
        """Search for about `work` units.

        Return True if the partial model is complete, False if the size is infeasible, else None.
        """
        cdef int64_t work_limit = self.model.work_counter.work_done + work
        cdef bint is_complete = False
        with nogil:
            while (
                self.is_feasible
                and self.model.work_counter.work_done < work_limit
                and not is_complete
            ):
                is_complete = not self.expand_node()
        return True if is_complete else None if self.is_feasible else False

    cdef bint expand_node(self) except -1 nogil:
        """Branch on a blue transition and go to the next search node; return False if complete."""
        cdef bint may_add_node = self.model.n_nodes - self.model.n_leaves < self.max_internal
        cdef bint may_add_leaf = self.model.n_leaves < self.max_leaves
        cdef int32_t i, count = 0
        cdef int32_t transition = self.select_branch_transition(may_add_node, may_add_leaf, &count)
        if transition == NONE:
            return False
        # Evidence only orders the targets, so it is not computed for a single target.
        count = self.model.list_candidates(
            transition, INT32_MAX, MAX_PROBE_STEPS if count > 1 else 0
        )
        self.push_decision(transition)
        if may_add_node and self.model.allows_internal_target(transition):
            push_item(&self.untried_targets, NEW_NODE)
        if may_add_leaf:
            push_item(&self.untried_targets, NEW_LEAF)
        sort_by_evidence(self.model.merge_candidates, count)
        for i in range(count):
            push_item(&self.untried_targets, self.model.merge_candidates[i].target)
        cdef bint is_forced = may_add_node and not (count or self.model.has_leaves)
        self.is_feasible = self.try_next_target()
        if is_forced and self.depth == self.n_forced + 1:
            self.n_forced += 1
            self.forced_mark = self.model.trail.size
        return True

    cdef int push_decision(self, int32_t transition) except -1 nogil:
        cdef void* resized
        if self.depth == self.max_depth:
            resized = realloc(self.decisions, (2 * self.max_depth + 64) * sizeof(Decision))
            if resized == NULL:
                raise_memory_error()
            self.decisions, self.max_depth = <Decision*> resized, 2 * self.max_depth + 64
        self.decisions[self.depth] = Decision(
            transition, NONE, self.untried_targets.size, self.model.trail.size
        )
        self.depth += 1
        return 0

    cdef bint try_next_target(self) except -1 nogil:
        """Backtrack to the deepest decision with a consistent target; return False if none has."""
        cdef Decision* decision
        while self.depth:
            decision = &self.decisions[self.depth - 1]
            if self.untried_targets.size == decision.start:
                self.depth -= 1
                continue
            self.model.undo_to(decision.mark)
            decision.target = pop_item(&self.untried_targets)
            if self.model.assign_transition(decision.transition, decision.target):
                return True
        return False

    cdef int32_t select_branch_transition(
        self, bint may_add_node, bint may_add_leaf, int32_t* n_existing
    ) except -2 nogil:
        """Return the blue transition with the fewest targets, or NONE; weight breaks ties.

        If the model `prefers_high_weight`, a count of 2 or more is divided by sqrt(weight).
        """
        cdef int32_t i, transition, count, n_new, count_bound = INT32_MAX, best_transition = NONE
        cdef double best_ratio = 0
        for i in range(self.model.list_blue_transitions(MAX_BRANCH_CANDIDATES)):
            transition = self.model.blue_transitions[i]
            while (
                best_ratio
                and count_bound > 2
                and (count_bound - 1.0) ** 2 >= best_ratio * self.model.weights[transition]
            ):
                count_bound -= 1
            n_new = may_add_leaf + (may_add_node and self.model.allows_internal_target(transition))
            count = self.model.count_targets(transition, count_bound - n_new)
            if count + n_new < count_bound:
                best_transition = transition
                count_bound = count + n_new
                n_existing[0] = count
                if self.model.prefers_high_weight:
                    best_ratio = <double> count_bound * count_bound / self.model.weights[transition]
                if count == 0 and (n_new == 0 or not self.model.has_leaves):
                    break
        return best_transition


cdef void sort_by_evidence(MergeCandidate* merge_candidates, int32_t count) noexcept nogil:
    cdef int32_t i, position
    cdef MergeCandidate candidate
    for i in range(1, count):
        candidate, position = merge_candidates[i], i
        while position > 0 and merge_candidates[position - 1].evidence >= candidate.evidence:
            merge_candidates[position] = merge_candidates[position - 1]
            position -= 1
        merge_candidates[position] = candidate

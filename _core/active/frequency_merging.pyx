"""Red-blue state merging on a frequency tree, and the evidence for each transition's target.

A blue node is compatible with a red one unless a G-test separates the outputs of some word and
action below them. The most frequent blue node joins the compatible red node that predicts its
subtree best, or else turns red.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from active.frequency_tree cimport FrequencyNode, find_link, find_transition, has_label
from common.memory cimport NONE, Stack, pop_item, push_item
from common.work_counter cimport WorkCounter, add_work, create_work_counter


cdef enum:
    LOG_TABLE_SIZE = 4096
    # Outputs that a red row lacks are counted over the whole subtree, in rows with at least this
    # many samples. A row of n samples is allowed a missing probability of MISSING_MASS / n, plus
    # 1 / n for each further output.
    MIN_ROW_COUNT = 12
    MISSING_MASS = 5
    # A merge has enough evidence for its score after this many pairs of nodes. Later pairs are
    # compared only if the blue node has several samples.
    MAX_SCORED_PAIRS = 256

cdef double[::1] log_table = np.log(np.arange(LOG_TABLE_SIZE).clip(1))


cdef inline double compute_log(int64_t count) noexcept nogil:
    return log_table[count] if count < LOG_TABLE_SIZE else log(count)


cdef inline double compute_split_cost(int64_t left, int64_t right) noexcept nogil:
    # The entropy, in nats, of splitting left + right samples into the two sides.
    return (
        (left + right) * compute_log(left + right)
        - left * compute_log(left)
        - right * compute_log(right)
    )


@cython.final
cdef class StateMerger:
    """Folds a copy of `tree`, with a significance level of ``exp(-log_threshold)``."""

    cdef int32_t[:, ::1] tree
    cdef FrequencyNode* nodes
    # Per child of a red node: the red node that it was merged into, itself if red, or NONE.
    cdef int32_t[::1] targets
    # Per output: the logarithm of its overall frequency.
    cdef double[::1] log_frequencies
    cdef Stack red_nodes, pairs
    cdef double log_threshold, log_total
    cdef WorkCounter work_counter
    cdef object check_cancelled
    #: Whether a blue node was merged only because there were already `max_states` red nodes.
    cdef readonly bint is_truncated

    def __init__(self, tree, int32_t n_outputs, double log_threshold, check_cancelled):
        cdef int64_t i, total = 1
        self.tree = np.array(tree, np.int32)
        self.nodes = <FrequencyNode*> &self.tree[0, 0]
        self.targets = np.full(len(tree), NONE, np.int32)
        self.log_frequencies = np.ones(n_outputs)
        for i in range(1, self.tree.shape[0]):
            self.log_frequencies[self.nodes[i].output] += self.nodes[i].count
            total += self.nodes[i].count
        self.log_threshold, self.log_total = log_threshold, log(total)
        for i in range(n_outputs):
            self.log_frequencies[i] = log(self.log_frequencies[i]) - self.log_total
        self.check_cancelled = check_cancelled
        self.work_counter = create_work_counter(check_cancelled)

    def __dealloc__(self):
        free(self.red_nodes.items)
        free(self.pairs.items)

    def merge_states(self, int32_t max_states):
        """Return (state, action, output, target, count, a node that takes it) per transition.

        States are numbered breadth first, and transitions are sorted.
        """
        cdef int32_t child, state = 0
        with nogil:
            push_item(&self.red_nodes, 0)
            while self.assign_blue_node(max_states):
                pass
        order, states, transitions = [0], {0: 0}, []
        while state < len(order):
            child = self.nodes[<int32_t> order[state]].first_child
            while child != NONE:
                target = states.setdefault(self.targets[child], len(order))
                if target == len(order):
                    order.append(self.targets[child])
                transitions.append((
                    state, self.nodes[child].action, self.nodes[child].output, target,
                    self.nodes[child].count, child,
                ))
                child = self.nodes[child].sibling
            state += 1
        return transitions

    cdef bint assign_blue_node(self, int32_t max_states) except -1 nogil:
        cdef int32_t i, child, blue = NONE, best = NONE
        cdef double score, best_score = -INFINITY
        for i in range(self.red_nodes.size):
            child = self.nodes[self.red_nodes.items[i]].first_child
            while child != NONE:
                if self.targets[child] == NONE and (
                    blue == NONE or self.nodes[child].count > self.nodes[blue].count
                ):
                    blue = child
                child = self.nodes[child].sibling
                add_work(&self.work_counter, 1)
        if blue == NONE:
            return False
        for i in range(self.red_nodes.size):
            score = self.score_merge(self.red_nodes.items[i], blue)
            if score > best_score:
                best, best_score = self.red_nodes.items[i], score
        if best == NONE and self.red_nodes.size < max_states:
            self.targets[blue] = blue
            push_item(&self.red_nodes, blue)
            return True
        if best == NONE:
            best, self.is_truncated = 0, True
        self.targets[blue] = best
        self.fold_subtree(best, blue)
        return True

    cdef inline int push_children(self, int32_t red_child, int32_t blue_child) except -1 nogil:
        if self.nodes[blue_child].first_child != NONE:
            if self.targets[red_child] != NONE:
                red_child = self.targets[red_child]
            push_item(&self.pairs, red_child)
            push_item(&self.pairs, blue_child)
        return 0

    cdef double score_merge(self, int32_t red, int32_t blue) except? -1 nogil:
        # Returns the log-likelihood gain over the overall frequencies, or -INFINITY on a conflict.
        cdef FrequencyNode* nodes = self.nodes
        cdef int32_t action, red_child, blue_child, n_outputs, n_novel = 0
        cdef int64_t red_total, blue_total, red_count, blue_count, n_shared, index = 0
        cdef double statistic, gain, score = 0, expected_novel = 0
        cdef bint has_novel
        self.pairs.size = 0
        push_item(&self.pairs, red)
        push_item(&self.pairs, blue)
        while index < self.pairs.size:
            red_child = nodes[self.pairs.items[index]].first_child
            blue_child = nodes[self.pairs.items[index + 1]].first_child
            index += 2
            while blue_child != NONE:
                action = nodes[blue_child].action
                while red_child != NONE and nodes[red_child].action < action:
                    red_child = nodes[red_child].sibling
                red_total = blue_total = n_shared = n_outputs = 0
                statistic = gain = 0
                has_novel = False
                while blue_child != NONE and nodes[blue_child].action == action:
                    while (
                        red_child != NONE
                        and nodes[red_child].action == action
                        and nodes[red_child].output < nodes[blue_child].output
                    ):
                        red_total += nodes[red_child].count
                        red_child = nodes[red_child].sibling
                        n_outputs += 1
                    blue_count = nodes[blue_child].count
                    blue_total += blue_count
                    n_outputs += 1
                    if has_label(nodes, red_child, action, nodes[blue_child].output):
                        red_count = nodes[red_child].count
                        red_total += red_count
                        statistic -= compute_split_cost(red_count, blue_count)
                        gain += blue_count * (
                            compute_log(red_count + 1)
                            - self.log_frequencies[nodes[blue_child].output]
                        )
                        if blue_count > 1 or index < 2 * MAX_SCORED_PAIRS:
                            self.push_children(red_child, blue_child)
                        red_child = nodes[red_child].sibling
                    else:
                        has_novel = True
                    blue_child = nodes[blue_child].sibling
                while red_child != NONE and nodes[red_child].action == action:
                    red_total += nodes[red_child].count
                    red_child = nodes[red_child].sibling
                    n_outputs += 1
                if not red_total:
                    continue
                score += gain - blue_total * compute_log(red_total + 1)
                if red_total >= MIN_ROW_COUNT:
                    n_novel += has_novel
                    expected_novel += min(
                        1.0, (MISSING_MASS + n_outputs - 1.0) * blue_total / red_total
                    )
                # A weighted Bonferroni correction: each test has its fraction of all samples.
                if n_outputs > 1 and statistic + compute_split_cost(red_total, blue_total) > (
                    self.log_threshold + self.log_total
                    - compute_log(min(red_total, blue_total)) + n_outputs - 2
                ):
                    add_work(&self.work_counter, 8 * index)
                    return -INFINITY
        add_work(&self.work_counter, 8 * index)
        if n_novel > expected_novel and (
            n_novel * (log(n_novel / expected_novel) - 1) + expected_novel > self.log_threshold
        ):
            return -INFINITY
        return score

    cdef int fold_subtree(self, int32_t red, int32_t blue) except -1 nogil:
        cdef FrequencyNode* nodes = self.nodes
        cdef int32_t child, next_child
        cdef int32_t* link
        self.pairs.size = 0
        push_item(&self.pairs, red)
        push_item(&self.pairs, blue)
        while self.pairs.size:
            child = nodes[pop_item(&self.pairs)].first_child
            link = &nodes[pop_item(&self.pairs)].first_child
            while child != NONE:
                next_child = nodes[child].sibling
                link = find_link(nodes, link, nodes[child].action, nodes[child].output)
                if has_label(nodes, link[0], nodes[child].action, nodes[child].output):
                    nodes[link[0]].count += nodes[child].count
                    self.push_children(link[0], child)
                else:
                    nodes[child].sibling, link[0] = link[0], child
                child = next_child
                add_work(&self.work_counter, 8)
        return 0


def find_rivals(
    const int32_t[:, ::1] tree,
    const int32_t[::1] offsets,
    const int32_t[::1] outputs,
    const int32_t[::1] targets,
    const double[::1] probabilities,
    const int64_t[::1] row_counts,
    int32_t n_actions,
    double min_log_ratio,
    check_cancelled,
):
    """Return, for each transition, a state that the tree does not rule out as its target, or NONE.

    A state is ruled out once the runs after the transition are ``exp(min_log_ratio)`` times as
    likely from its target. The hypothesis must be able to produce every run in `tree`.
    """
    cdef const FrequencyNode* nodes = <const FrequencyNode*> &tree[0, 0]
    cdef int32_t i, node, child, transition, rival, state, row, rival_transition
    cdef int32_t n_states = row_counts.shape[0] // n_actions
    cdef double log_ratio, smallest_ratio
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef Stack stack = Stack(NULL, 0, 0)
    cdef double[::1] log_probabilities = np.log(probabilities)
    # The transition into each node, and the nodes of each transition as a linked list.
    cdef int32_t[:, ::1] links = np.empty((tree.shape[0], 2), np.int32)
    cdef int32_t[::1] first_nodes = np.full(targets.shape[0], NONE, np.int32)
    result = np.full(targets.shape[0], NONE, np.int32)
    cdef int32_t[::1] rivals = result
    try:
        with nogil:
            for node in range(1, tree.shape[0]):
                state = targets[links[nodes[node].parent, 0]] if nodes[node].parent else 0
                row = state * n_actions + nodes[node].action
                links[node, 0] = find_transition(&offsets[0], &outputs[0], row, nodes[node].output)
            for node in range(tree.shape[0] - 1, 0, -1):
                links[node, 1], first_nodes[links[node, 0]] = first_nodes[links[node, 0]], node
            for transition in range(targets.shape[0]):
                smallest_ratio = min_log_ratio
                for rival in range(n_states):
                    if rival == targets[transition]:
                        continue
                    log_ratio, node, stack.size = 0, first_nodes[transition], 0
                    while log_ratio < 2 * min_log_ratio and (stack.size or node != NONE):
                        if stack.size:
                            state = pop_item(&stack)
                            child = nodes[pop_item(&stack)].first_child
                        else:
                            state, child, node = rival, nodes[node].first_child, links[node, 1]
                        while child != NONE:
                            i, row = links[child, 0], state * n_actions + nodes[child].action
                            rival_transition = find_transition(
                                &offsets[0], &outputs[0], row, nodes[child].output
                            )
                            if rival_transition != NONE:
                                log_ratio += nodes[child].count * (
                                    log_probabilities[i] - log_probabilities[rival_transition]
                                )
                                if targets[rival_transition] != targets[i]:
                                    push_item(&stack, child)
                                    push_item(&stack, targets[rival_transition])
                            elif row_counts[row]:
                                log_ratio += nodes[child].count * (
                                    log_probabilities[i] + compute_log(row_counts[row] + 1)
                                )
                            child = nodes[child].sibling
                        add_work(&work_counter, 8)
                    if log_ratio < smallest_ratio:
                        smallest_ratio, rivals[transition] = log_ratio, rival
    finally:
        free(stack.items)
    return result

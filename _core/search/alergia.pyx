"""ALERGIA (Carrasco and Oncina, 1994): red-blue state merging on a frequency prefix tree."""

import numpy as np

from libc.math cimport INFINITY, log
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport free

from common.memory cimport (
    NONE, Arena, Stack, allocate_array, allocate_ints, fill_ints, pop_item, push_item, free_arena
)
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum:
    # A compatibility test compares at most MAX_PAIRS pairs of nodes, and at most PAIRS_PER_VISIT
    # times the count of the blue node.
    MAX_PAIRS = 1000
    PAIRS_PER_VISIT = 20
    # The work of scoring one transition, which takes a logarithm and often a cache miss.
    LOG_WORK = 24
    # With fewer outcomes per action, the sibling lists are faster than the state table in a test.
    MIN_TABLE_WIDTH = 5
    # The state table has at most this many entries, plus TABLE_ENTRIES_PER_NODE per node.
    BASE_TABLE_ENTRIES = 1 << 20
    TABLE_ENTRIES_PER_NODE = 16


cdef struct Node:
    # A node also represents its incoming transition. Children form a linked list, sorted by label
    # and terminated by 0.
    int32_t first_child
    int32_t sibling
    int32_t label
    int32_t count
    # The target of the incoming transition: this node, or the red node that it was merged into.
    int32_t link
    # The state index of a red node, or NONE.
    int32_t state
    # The index of a blue node in `blue_nodes`, or NONE.
    int32_t blue_index


cdef struct Pair:
    int32_t red
    int32_t blue
    int32_t depth


cdef struct Merger:
    Node* nodes
    # A label is action * width + outcome. Frequencies are compared within an action.
    int32_t width
    int32_t end_label
    double alpha
    # A lower bound on the threshold of every test.
    double min_threshold
    # Per label: its overall probability given its action.
    const double* label_probabilities
    # Per action: its overall fraction of the steps.
    const double* action_fractions
    int32_t n_actions
    Pair* pairs
    # Stacks of node indices: the red nodes, the blue nodes, and the pairs that remain to be folded.
    Stack red_nodes
    Stack blue_nodes
    Stack pending
    # Per label, a linked list of (target state, previous entry) for the assigned transitions.
    # `entry_counts` is a scratch array with one element per state.
    int32_t* entry_heads
    Stack entries
    int32_t* entry_counts
    # A tournament tree over `blue_nodes`, with leaf i at `n_leaves + i`. An entry is the maximum
    # key below it, or 0; keys order by count, and then by lowest index.
    int64_t* blue_keys
    int64_t n_leaves
    # A row for each of the first `max_table_states` states: the child node or 0 for each label,
    # then the total and the maximum count for each action. Other nodes have only sibling lists.
    int32_t* table
    int64_t n_labels
    int64_t stride
    int32_t max_table_states
    WorkCounter work_counter


cdef inline double compute_divergence(
    double count, double total, double probability
) noexcept nogil:
    # total * KL(count / total, probability)
    cdef double divergence = 0
    if count:
        divergence += count * log(count / (total * probability))
    if count < total:
        divergence += (total - count) * log((total - count) / (total * (1 - probability)))
    return divergence


cdef inline bint is_within_chi_squared(
    double left_count, double left_total, double right_count, double right_total, double threshold
) noexcept nogil:
    # Chi-squared is a cheap upper bound on the statistic of `frequencies_differ`.
    cdef double difference = left_count * right_total - right_count * left_total
    cdef double count = left_count + right_count, total = left_total + right_total
    cdef double bound = threshold * left_total * right_total * count
    return difference * difference * total <= bound * (total - count)


cdef inline bint frequencies_differ(
    double left_count, double left_total, double right_count, double right_total, double threshold
) noexcept nogil:
    # Hoeffding's bound in its relative-entropy form.
    if is_within_chi_squared(left_count, left_total, right_count, right_total, threshold):
        return False
    cdef double pooled = (left_count + right_count) / (left_total + right_total)
    cdef double left_divergence = compute_divergence(left_count, left_total, pooled)
    return left_divergence + compute_divergence(right_count, right_total, pooled) > threshold


cdef inline int32_t* get_table_row(Merger* merger, int32_t node) noexcept nogil:
    # Return the row of `node` in the state table, or NULL.
    cdef int32_t state = merger.nodes[node].state
    return merger.table + state * merger.stride if 0 <= state < merger.max_table_states else NULL


cdef inline double compute_threshold(Merger* merger, Pair pair, double visits) noexcept nogil:
    # The significance level `alpha` is divided among the nodes by count and by depth.
    cdef double divisor = visits / merger.nodes[pair.blue].count * (pair.depth + 1)
    return log(divisor * (pair.depth + 2) * merger.width / merger.alpha)


cdef inline bint is_rejected(
    Merger* merger,
    Pair pair,
    double visits,
    double left_count,
    double left_total,
    double right_count,
    double right_total,
) noexcept nogil:
    # Most tests pass at `min_threshold`, which saves the logarithm in the exact threshold.
    return not is_within_chi_squared(
        left_count, left_total, right_count, right_total, merger.min_threshold
    ) and frequencies_differ(
        left_count, left_total, right_count, right_total, compute_threshold(merger, pair, visits)
    )


cdef inline double sum_sibling_counts(
    const Node* nodes, int32_t child, int32_t bound
) noexcept nogil:
    cdef int64_t total = 0
    while child and nodes[child].label < bound:
        total += nodes[child].count
        child = nodes[child].sibling
    return total


cdef double compare_actions(
    Merger* merger, int32_t left, int32_t right, double threshold
) noexcept nogil:
    # Like `score_compatibility`, for the action frequencies of two sibling lists.
    cdef const Node* nodes = merger.nodes
    cdef int32_t action, bound = merger.n_actions * merger.width
    cdef double left_total = sum_sibling_counts(nodes, left, bound), left_count, right_count
    cdef double right_total = sum_sibling_counts(nodes, right, bound), evidence = 0
    while left or right:
        action = min(
            nodes[left].label if left else bound, nodes[right].label if right else bound
        ) // merger.width
        left_count = right_count = 0
        while left and nodes[left].label < (action + 1) * merger.width:
            left_count += nodes[left].count
            left = nodes[left].sibling
        while right and nodes[right].label < (action + 1) * merger.width:
            right_count += nodes[right].count
            right = nodes[right].sibling
        merger.work_counter.work_done += 4
        if frequencies_differ(left_count, left_total, right_count, right_total, threshold):
            return -INFINITY
        if right_count:
            evidence += right_count * log(
                (left_count / merger.action_fractions[action] + merger.n_actions)
                / (left_total + merger.n_actions)
            )
    return evidence


cdef double score_compatibility(Merger* merger, int32_t red, int32_t blue) except? -1 nogil:
    # Return the log-likelihood ratio of the subtree of `blue` under `red` against
    # `label_probabilities`, or -inf if a test rejects the merge.
    cdef const Node* nodes = merger.nodes
    cdef double visits = nodes[blue].count, evidence = 0, left_total, right_total, left_count
    cdef double right_count, threshold
    cdef int32_t index = 0, n_pairs = 1
    cdef int32_t max_pairs = <int32_t> min(MAX_PAIRS, PAIRS_PER_VISIT * visits)
    cdef int32_t left, right, match, label, label_bound, action = 0
    cdef int64_t work = 0
    cdef const int32_t* row
    cdef const int32_t* summary
    cdef bint use_table
    cdef Pair pair
    merger.pairs[0] = Pair(red, blue, 0)
    while index < n_pairs and evidence > -INFINITY:
        pair = merger.pairs[index]
        index += 1
        left, right = nodes[pair.red].first_child, nodes[pair.blue].first_child
        row = get_table_row(merger, pair.red) if merger.width >= MIN_TABLE_WIDTH else NULL
        if merger.n_actions > 1 and left and right:
            threshold = compute_threshold(merger, pair, visits) + log(merger.n_actions)
            evidence += compare_actions(merger, left, right, threshold)
        while right and evidence > -INFINITY:
            if merger.n_actions > 1:
                action = nodes[right].label // merger.width
            label_bound = (action + 1) * merger.width
            right_total = sum_sibling_counts(nodes, right, label_bound)
            use_table = False
            if row != NULL:
                # The statistic of a label that `right` lacks increases with its count in `left`.
                # If the maximum count passes, only the labels of `right` need a test.
                summary = row + merger.n_labels + 2 * action
                left_total = summary[0]
                use_table = not is_rejected(
                    merger, pair, visits, summary[1], left_total, 0, right_total
                )
            if not use_table:
                while left and nodes[left].label < label_bound - merger.width:
                    left = nodes[left].sibling
                if row == NULL:
                    left_total = sum_sibling_counts(nodes, left, label_bound)
            while True:
                label = min(nodes[right].label if right else label_bound, label_bound)
                if not use_table and left:
                    label = min(nodes[left].label, label)
                if label == label_bound:
                    break
                match = 0
                if use_table:
                    match = row[label]
                elif left and nodes[left].label == label:
                    match, left = left, nodes[left].sibling
                left_count = nodes[match].count if match else 0
                right_count = nodes[right].count if right and nodes[right].label == label else 0
                work += 4
                if is_rejected(
                    merger, pair, visits, left_count, left_total, right_count, right_total
                ):
                    evidence = -INFINITY
                    break
                if right_count:
                    work += LOG_WORK
                    evidence += right_count * log(
                        (left_count / merger.label_probabilities[label] + 1) / (left_total + 1)
                    )
                    if (
                        match
                        and n_pairs < max_pairs
                        and right_count * MAX_PAIRS >= 4 * visits
                        and nodes[right].first_child
                    ):
                        merger.pairs[n_pairs] = Pair(nodes[match].link, right, pair.depth + 1)
                        n_pairs += 1
                    right = nodes[right].sibling
    add_work(&merger.work_counter, work + 8)
    return evidence


cdef inline void update_blue_key(Merger* merger, int64_t index) noexcept nogil:
    # Update the tournament tree after a change to entry `index` of `blue_nodes`, or to its count.
    cdef int64_t key = 0, position = merger.n_leaves + index
    if index < merger.blue_nodes.size:
        key = <int64_t> merger.nodes[merger.blue_nodes.items[index]].count << 32
        key += INT32_MAX - index
    while position and merger.blue_keys[position] != key:
        merger.blue_keys[position] = key
        key = max(key, merger.blue_keys[position ^ 1])
        position >>= 1


cdef inline void record_count(
    Merger* merger, int32_t* row, int32_t child, int32_t increment
) noexcept nogil:
    # Update the table row of the parent of `child`, whose count has grown by `increment`.
    cdef int32_t action = merger.nodes[child].label // merger.width if merger.n_actions > 1 else 0
    cdef int32_t* summary = row + merger.n_labels + 2 * action
    summary[0] += increment
    summary[1] = max(summary[1], merger.nodes[child].count)


cdef inline int register_child(Merger* merger, int32_t red, int32_t child) except -1 nogil:
    cdef int32_t* row = get_table_row(merger, red)
    if row != NULL:
        row[merger.nodes[child].label] = child
        record_count(merger, row, child, merger.nodes[child].count)
    if merger.nodes[child].label != merger.end_label:
        merger.nodes[child].blue_index = merger.blue_nodes.size
        push_item(&merger.blue_nodes, child)
        update_blue_key(merger, merger.nodes[child].blue_index)
    return 0


cdef int fold_subtree(Merger* merger, int32_t red, int32_t blue) except -1 nogil:
    # The graph below `blue` is a tree and the fold consumes it, so the loop terminates.
    cdef Node* nodes = merger.nodes
    cdef int32_t* slot
    cdef int32_t* row
    cdef int32_t child, next_child, match, label, next_red = 0
    while True:
        next_child, slot = nodes[blue].first_child, &nodes[red].first_child
        row = get_table_row(merger, red)
        blue = 0
        while next_child:
            child, next_child = next_child, nodes[next_child].sibling
            label = nodes[child].label
            match = 0 if row == NULL else row[label]
            if not match:
                while slot[0] and nodes[slot[0]].label < label:
                    slot = &nodes[slot[0]].sibling
                    merger.work_counter.work_done += 1
                match = slot[0]
            if not match or nodes[match].label != label:
                nodes[child].sibling, slot[0] = slot[0], child
                if nodes[red].state != NONE:
                    register_child(merger, red, child)
                continue
            nodes[match].count += nodes[child].count
            if row != NULL:
                record_count(merger, row, match, nodes[child].count)
            if nodes[match].blue_index != NONE:
                update_blue_key(merger, nodes[match].blue_index)
            if nodes[child].first_child:
                if blue:
                    push_item(&merger.pending, next_red)
                    push_item(&merger.pending, blue)
                next_red, blue = nodes[match].link, child
        add_work(&merger.work_counter, 4)
        if blue:
            red = next_red
        elif merger.pending.size:
            blue = pop_item(&merger.pending)
            red = pop_item(&merger.pending)
        else:
            return 0


cdef int promote_to_red(Merger* merger, int32_t node) except -1 nogil:
    cdef int32_t child = merger.nodes[node].first_child
    merger.nodes[node].state = merger.red_nodes.size
    push_item(&merger.red_nodes, node)
    while child:
        register_child(merger, node, child)
        child = merger.nodes[child].sibling
    return 0


cdef int32_t pop_heaviest_blue(Merger* merger) noexcept nogil:
    cdef int32_t index = INT32_MAX - (merger.blue_keys[1] & INT32_MAX)
    cdef int32_t blue = merger.blue_nodes.items[index], last = pop_item(&merger.blue_nodes)
    merger.blue_nodes.items[index] = last
    merger.nodes[last].blue_index = index
    merger.nodes[blue].blue_index = NONE
    update_blue_key(merger, merger.blue_nodes.size)
    update_blue_key(merger, index)
    return blue


cdef int merge_or_promote(Merger* merger, int32_t blue, int32_t max_states) except -1 nogil:
    # The prior favours existing targets of the same label, which decides when counts are low.
    cdef int32_t state, label = merger.nodes[blue].label, entry = merger.entry_heads[label]
    cdef int32_t best_state = NONE
    cdef double score, best_score = -INFINITY, min_log_prior = log(1.0 / merger.red_nodes.size)
    fill_ints(merger.entry_counts, merger.red_nodes.size, 0)
    while entry != NONE:
        merger.entry_counts[merger.entries.items[entry]] += 1
        entry = merger.entries.items[entry + 1]
    for state in range(merger.red_nodes.size):
        score = score_compatibility(merger, merger.red_nodes.items[state], blue)
        if score > -INFINITY and merger.entry_counts[state]:
            score += log(merger.entry_counts[state] + 1.0 / merger.red_nodes.size)
        else:
            score += min_log_prior
        if score > best_score:
            best_score, best_state = score, state
    if best_state == NONE and merger.red_nodes.size == max_states:
        entry = merger.entry_heads[label]
        best_state = 0 if entry == NONE else merger.entries.items[entry]
    if best_state == NONE:
        best_state = merger.red_nodes.size
        promote_to_red(merger, blue)
    else:
        merger.nodes[blue].link = merger.red_nodes.items[best_state]
        fold_subtree(merger, merger.red_nodes.items[best_state], blue)
    push_item(&merger.entries, best_state)
    push_item(&merger.entries, merger.entry_heads[label])
    merger.entry_heads[label] = merger.entries.size - 2
    return 0


def merge_states(
    const int32_t[::1] parents,
    const int32_t[::1] labels,
    const int32_t[::1] step_nodes,
    const double[::1] label_probabilities,
    const double[::1] action_fractions,
    int32_t width,
    int32_t end_label,
    double alpha,
    int32_t max_states,
    check_cancelled,
):
    """Return the transitions after merging, as sorted rows of (state, label, target, count)."""
    cdef Merger merger
    cdef Arena arena = Arena(NULL)
    cdef int32_t node, state, target, child, n_nodes = parents.shape[0]
    cdef int64_t step
    merger.red_nodes = merger.blue_nodes = merger.pending = Stack(NULL, 0, 0)
    merger.entries = Stack(NULL, 0, 0)
    merger.n_labels = label_probabilities.shape[0]
    merger.stride = merger.n_labels + 2 * action_fractions.shape[0]
    merger.max_table_states = min(
        max_states,
        n_nodes,
        (BASE_TABLE_ENTRIES + TABLE_ENTRIES_PER_NODE * <int64_t> n_nodes) // merger.stride,
    )
    merger.n_leaves = 1
    while merger.n_leaves < n_nodes:
        merger.n_leaves *= 2
    merger.width = width
    merger.end_label = end_label
    merger.alpha = alpha
    merger.min_threshold = log(2.0 * width / alpha)
    merger.label_probabilities = &label_probabilities[0]
    merger.action_fractions = &action_fractions[0]
    merger.n_actions = action_fractions.shape[0]
    merger.work_counter = create_work_counter(check_cancelled)
    try:
        with nogil:
            merger.nodes = <Node*> allocate_array(&arena, n_nodes, sizeof(Node))
            merger.pairs = <Pair*> allocate_array(&arena, MAX_PAIRS, sizeof(Pair))
            merger.table = allocate_ints(&arena, merger.max_table_states * merger.stride)
            merger.blue_keys = <int64_t*> allocate_array(
                &arena, 2 * merger.n_leaves, sizeof(int64_t)
            )
            merger.entry_counts = allocate_ints(&arena, n_nodes)
            merger.entry_heads = allocate_ints(&arena, label_probabilities.shape[0])
            fill_ints(merger.entry_heads, label_probabilities.shape[0], NONE)
            for node in range(n_nodes - 1, 0, -1):
                merger.nodes[node].label, merger.nodes[node].link = labels[node], node
                merger.nodes[node].state, merger.nodes[node].sibling = (
                    NONE, merger.nodes[parents[node]].first_child
                )
                merger.nodes[node].blue_index = NONE
                merger.nodes[parents[node]].first_child = node
            for step in range(step_nodes.shape[0]):
                merger.nodes[step_nodes[step]].count += 1
            merger.nodes[0].blue_index = NONE
            promote_to_red(&merger, 0)
            while merger.blue_nodes.size:
                merge_or_promote(&merger, pop_heaviest_blue(&merger), max_states)
        rows = []
        for state in range(merger.red_nodes.size):
            child = merger.nodes[merger.red_nodes.items[state]].first_child
            while child:
                node = merger.nodes[child].link
                target = state if labels[child] == end_label else merger.nodes[node].state
                rows.append((state, labels[child], target, merger.nodes[child].count))
                child = merger.nodes[child].sibling
        return np.array(rows, np.int32).reshape(-1, 4)
    finally:
        free_arena(&arena)
        free(merger.red_nodes.items)
        free(merger.blue_nodes.items)
        free(merger.pending.items)
        free(merger.entries.items)

"""Simulated annealing on the transition table of a probabilistic automaton.

The cost is the description length of `automata.search.description_length`. A move retargets some
transitions, and only the nodes of the prefix tree whose state changes are visited again.
In a partial DFA, each state codes only its own labels, and accepted negative words add a cost.
"""

import numpy as np

from libc.math cimport lgamma, log
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr

from common.bit_scan cimport count_trailing_zeros
from common.memory cimport NONE, Arena, allocate_array, allocate_ints, free_arena
from common.rng cimport draw_index
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cpdef enum:
    # Without this charge, a rare sequence would be cheapest as a chain of new states.
    NATS_PER_STATE = 1


cdef enum:
    # Costs are integers, so that sums of differences do not drift.
    UNITS_PER_NAT = 1 << 20
    TABLE_SIZE = 16
    MAX_CLONES = 8
    # A move on a transition with a higher count than this is proposed less often.
    SMALL_COUNT = 200
    # A move is evaluated on the negative words only if it would pay by rejecting this many false
    # positives, plus their number divided by the divisor.
    MAX_REJECTION_GAIN = 2
    REJECTION_GAIN_DIVISOR = 4

    # Indices of priors. One for each action and then one for each label follow.
    FACTORIAL_PRIOR = 0
    STATE_PRIOR = 1
    ACTION_TOTAL_PRIOR = 2
    TARGET_TOTAL_PRIOR = 3
    N_FIXED_PRIORS = 4


cdef enum CounterType:
    # Each type counts over a pair. A change to a TRANSITION changes the others.
    TRANSITION      # (state, label): steps
    ACTION          # (state, action): steps
    STATE           # state: steps
    TARGET          # (target, label): transitions; all self-loops share one target
    LABEL           # label: transitions
    INCOMING        # state: transitions from other states
    DEGREE          # state of a partial DFA: 2 for each transition, plus 1 if it accepts


cdef struct Counter:
    int32_t count
    # `change` and `new_target` hold only while `stamp` is that of the current move.
    uint32_t stamp
    int32_t change
    int32_t new_target
    # Of a TRANSITION whose count is positive: its target, and its index in `used`.
    int32_t target
    int32_t used_index


cdef struct Reference:
    Counter* counter
    CounterType counter_type
    int32_t state
    int32_t symbol


cdef struct Node:
    # Nodes are in depth-first order, so a subtree is the range from its root to `subtree_end`.
    int32_t parent
    int32_t subtree_end
    int32_t label
    int32_t weight
    # The index in `nodes_by_label` and `source_bytes`.
    int32_t label_index
    int32_t state
    int32_t new_state
    uint32_t stamp


cdef struct NegativeNode:
    int32_t parent
    int32_t subtree_end
    int32_t label
    int32_t state


cdef struct Prior:
    double value
    double log_gamma
    int64_t table[TABLE_SIZE]


cdef struct Annealer:
    Node* nodes
    int32_t n_nodes
    int32_t n_labels
    int32_t n_actions
    int32_t end_label
    int32_t max_states
    const int32_t* label_actions
    # The nodes of each label in ascending order, and the low byte of each one's source state.
    # `memchr` over those bytes finds the nodes of a transition, with no list to maintain.
    int32_t* label_offsets
    int32_t* nodes_by_label
    uint8_t* source_bytes
    Counter* counters[7]
    Prior* priors
    int64_t new_target_cost
    # The transitions with a positive count.
    Reference* used
    int32_t n_used
    # The number of states, and of positive TARGET counters.
    int32_t n_states
    int32_t n_targets
    int64_t cost

    # Of a partial DFA, and otherwise NULL: for each DEGREE, the cost of the state's set of labels
    # and the sum of their pseudocounts.
    int64_t* degree_costs
    Prior* degree_priors
    NegativeNode* negative_nodes
    int32_t n_negative_nodes
    int64_t false_positive_cost
    int32_t n_false_positives
    int32_t new_n_false_positives

    # The current move. Its retargeted transitions come first in `modified`.
    uint32_t stamp
    Reference* modified
    int64_t n_modified
    int32_t* visited
    int32_t n_visited
    int32_t* roots
    uint32_t* root_bits
    int32_t new_n_states
    int32_t new_n_targets
    # An unused transition inherits the previous state of the first node that takes it, after
    # these replacements. That folds a merged state into its target and fills the row of a clone.
    int32_t replaced[MAX_CLONES]
    int32_t replacements[MAX_CLONES]
    int32_t n_replaced

    uint64_t random_state
    WorkCounter work_counter


cdef inline int64_t compute_log_rising(const Prior* prior, int32_t count) noexcept nogil:
    # log(prior * (prior + 1) * ... * (prior + count - 1)); by Stirling's series past the table.
    cdef double value = count + prior.value
    if count < TABLE_SIZE:
        return prior.table[count]
    value = (
        (value - 0.5) * log(value) - value + 0.9189385332046727 + 1 / (12 * value) - prior.log_gamma
    )
    return <int64_t> (value * UNITS_PER_NAT)


cdef inline int64_t compute_size_cost(
    const Annealer* annealer, int32_t n_states, int32_t n_targets
) noexcept nogil:
    # Which of the distinct targets are new states, and the number of each other one.
    cdef const Prior* factorial = annealer.priors + <int> FACTORIAL_PRIOR
    cdef int32_t n_old = n_targets - (n_states - 1)
    return (
        compute_log_rising(factorial, n_targets + 1)
        - compute_log_rising(factorial, n_states - 1)
        - compute_log_rising(factorial, n_old)
        + <int64_t> ((n_old * log(n_states + 1) + (n_states - 1) * NATS_PER_STATE) * UNITS_PER_NAT)
    )


cdef inline Counter* modify_counter(
    Annealer* annealer, CounterType counter_type, int32_t state, int32_t symbol, int64_t width
) noexcept nogil:
    cdef Counter* counter = annealer.counters[<int> counter_type] + state * width + symbol
    if counter.stamp != annealer.stamp:
        counter.stamp, counter.change = annealer.stamp, 0
        counter.new_target = counter.target if counter.count else NONE
        annealer.modified[annealer.n_modified] = Reference(counter, counter_type, state, symbol)
        annealer.n_modified += 1
    return counter


cdef inline Counter* modify_transition(
    Annealer* annealer, int32_t state, int32_t label
) noexcept nogil:
    return modify_counter(annealer, TRANSITION, state, label, annealer.n_labels)


cdef inline void start_move(Annealer* annealer) noexcept nogil:
    annealer.stamp += 1
    annealer.n_modified = annealer.n_visited = annealer.n_replaced = 0


cdef inline int32_t replace_state(const Annealer* annealer, int32_t state) noexcept nogil:
    cdef int32_t index
    for index in range(annealer.n_replaced):
        if annealer.replaced[index] == state:
            return annealer.replacements[index]
    return state


cdef inline void add_replacement(Annealer* annealer, int32_t old, int32_t new) noexcept nogil:
    annealer.replaced[annealer.n_replaced], annealer.replacements[annealer.n_replaced] = old, new
    annealer.n_replaced += 1


cdef int32_t find_roots(Annealer* annealer, int32_t n_retargeted) noexcept nogil:
    # List the nodes of the retargeted transitions in `roots`, ancestors first.
    cdef const uint8_t* cursor
    cdef const uint8_t* end
    cdef int32_t index, node, state, label, n_roots = 0
    cdef uint32_t bits
    for index in range(n_retargeted):
        state, label = annealer.modified[index].state, annealer.modified[index].symbol
        cursor = annealer.source_bytes + annealer.label_offsets[label]
        end = annealer.source_bytes + annealer.label_offsets[label + 1]
        annealer.work_counter.work_done += 2 + (end - cursor) // 512
        while True:
            cursor = <const uint8_t*> memchr(cursor, state & 255, end - cursor)
            if cursor == NULL:
                break
            node = annealer.nodes_by_label[cursor - annealer.source_bytes]
            cursor += 1
            annealer.work_counter.work_done += 1
            if annealer.nodes[annealer.nodes[node].parent].state == state:
                annealer.roots[n_roots] = node
                n_roots += 1
    if n_retargeted == 1:
        return n_roots
    for index in range(n_roots):
        node = annealer.roots[index]
        annealer.root_bits[node >> 5] |= (<uint32_t> 1) << (node & 31)
    n_roots = 0
    for index in range(annealer.n_nodes // 32 + 1):
        bits, annealer.root_bits[index] = annealer.root_bits[index], 0
        while bits:
            annealer.roots[n_roots] = index * 32 + count_trailing_zeros(bits)
            n_roots += 1
            bits &= bits - 1
    annealer.work_counter.work_done += annealer.n_nodes // 512
    return n_roots


cdef int propagate_states(Annealer* annealer, int32_t n_roots) except -1 nogil:
    # Walk down from each root until the new state equals the old one.
    cdef Node* node
    cdef const Node* parent
    cdef Counter* transition
    cdef int32_t root, index, end, source, n_visited
    for root in range(n_roots):
        index = annealer.roots[root]
        if annealer.nodes[index].stamp == annealer.stamp:
            continue
        end, n_visited = annealer.nodes[index].subtree_end, annealer.n_visited
        while index < end:
            node = annealer.nodes + index
            parent = annealer.nodes + node.parent
            source = parent.new_state if parent.stamp == annealer.stamp else parent.state
            modify_transition(annealer, parent.state, node.label).change -= node.weight
            transition = modify_transition(annealer, source, node.label)
            transition.change += node.weight
            if transition.new_target == NONE:
                transition.new_target = replace_state(annealer, node.state)
            node.stamp, node.new_state = annealer.stamp, transition.new_target
            annealer.visited[annealer.n_visited] = index
            annealer.n_visited += 1
            index = node.subtree_end if node.new_state == node.state else index + 1
        add_work(&annealer.work_counter, annealer.n_visited - n_visited)
    return 0


cdef inline void count_target(
    Annealer* annealer, int32_t state, int32_t label, int32_t target, int32_t change
) noexcept nogil:
    cdef int32_t key = 0 if target == state else target + 1
    modify_counter(annealer, TARGET, key, label, annealer.n_labels).change += change
    modify_counter(annealer, LABEL, 0, label, 0).change += change
    if target != state:
        modify_counter(annealer, INCOMING, target, 0, 1).change += change


cdef inline int64_t compute_change(
    const Annealer* annealer, int32_t prior_index, const Counter* counter
) noexcept nogil:
    cdef const Prior* prior = annealer.priors + prior_index
    return (
        compute_log_rising(prior, counter.count + counter.change)
        - compute_log_rising(prior, counter.count)
    )


cdef inline int64_t compute_target_cost(const Annealer* annealer, int32_t count) noexcept nogil:
    cdef const Prior* factorial = annealer.priors + <int> FACTORIAL_PRIOR
    return annealer.new_target_cost - compute_log_rising(factorial, count - 1) if count else 0


cdef inline int64_t compute_state_change(Annealer* annealer, int32_t state) noexcept nogil:
    # The change in the cost of the labels of a partial DFA's state, and of their normalization.
    cdef const Counter* degree = annealer.counters[<int> DEGREE] + state
    cdef const Counter* steps = modify_counter(annealer, ACTION, state, 0, 1)
    cdef int32_t new_degree = degree.count + degree.change
    return (
        annealer.degree_costs[new_degree]
        - annealer.degree_costs[degree.count]
        + compute_log_rising(annealer.degree_priors + new_degree, steps.count + steps.change)
        - compute_log_rising(annealer.degree_priors + degree.count, steps.count)
    )


cdef int64_t evaluate_negatives(Annealer* annealer) noexcept nogil:
    # Return the change in the cost of the negative words that the table accepts after the move.
    cdef NegativeNode* nodes = annealer.negative_nodes
    cdef const Counter* transition
    cdef int32_t index = 1, count, n_accepted = 0
    cdef int64_t n_visited = 0, source
    while index < annealer.n_negative_nodes:
        source = nodes[nodes[index].parent].state
        transition = (
            annealer.counters[<int> TRANSITION] + source * annealer.n_labels + nodes[index].label
        )
        count, nodes[index].state = transition.count, transition.target
        if transition.stamp == annealer.stamp:
            count, nodes[index].state = count + transition.change, transition.new_target
        n_visited += 1
        if count:
            n_accepted += nodes[index].label == annealer.end_label
            index += 1
        else:
            index = nodes[index].subtree_end
    annealer.work_counter.work_done += n_visited // 2
    annealer.new_n_false_positives = n_accepted
    return (n_accepted - annealer.n_false_positives) * annealer.false_positive_cost


cdef int64_t evaluate_move(Annealer* annealer) noexcept nogil:
    # Return the change in cost. The transitions come first in `modified` and append the rest.
    cdef Reference reference
    cdef Counter* counter
    cdef int64_t index = 0, cost = 0
    cdef int32_t state, symbol, action, old_target, new_target, new_count
    cdef int32_t first_label_prior = N_FIXED_PRIORS + annealer.n_actions
    annealer.new_n_states, annealer.new_n_targets = annealer.n_states, annealer.n_targets
    while index < annealer.n_modified:
        reference = annealer.modified[index]
        counter, state, symbol = reference.counter, reference.state, reference.symbol
        new_count = counter.count + counter.change
        index += 1
        if reference.counter_type == TRANSITION:
            old_target = counter.target if counter.count else NONE
            new_target = counter.new_target if new_count else NONE
            if old_target != new_target and symbol != annealer.end_label:
                if old_target != NONE:
                    count_target(annealer, state, symbol, old_target, -1)
                if new_target != NONE:
                    count_target(annealer, state, symbol, new_target, 1)
            if counter.change:
                cost -= compute_change(annealer, first_label_prior + symbol, counter)
                action = annealer.label_actions[symbol]
                modify_counter(
                    annealer, ACTION, state, action, annealer.n_actions
                ).change += counter.change
                if annealer.degree_costs != NULL:
                    modify_counter(annealer, DEGREE, state, 0, 1).change += (
                        ((new_count > 0) - (counter.count > 0))
                        * (1 if symbol == annealer.end_label else 2)
                    )
        elif reference.counter_type == DEGREE:
            cost += compute_state_change(annealer, state)
        elif not counter.change:
            continue
        elif reference.counter_type == ACTION:
            if annealer.degree_costs != NULL:
                continue
            cost += compute_change(annealer, ACTION_TOTAL_PRIOR, counter)
            if annealer.n_actions > 1:
                cost -= compute_change(annealer, N_FIXED_PRIORS + symbol, counter)
                modify_counter(annealer, STATE, state, 0, 1).change += counter.change
        elif reference.counter_type == STATE:
            cost += compute_change(annealer, STATE_PRIOR, counter)
        elif reference.counter_type == LABEL:
            cost += compute_change(annealer, TARGET_TOTAL_PRIOR, counter)
        elif reference.counter_type == TARGET:
            cost += compute_target_cost(annealer, new_count)
            cost -= compute_target_cost(annealer, counter.count)
            annealer.new_n_targets += (new_count > 0) - (counter.count > 0)
        elif state:
            annealer.new_n_states += (new_count > 0) - (counter.count > 0)
    annealer.work_counter.work_done += 8 + 2 * annealer.n_modified
    cost += compute_size_cost(annealer, annealer.new_n_states, annealer.new_n_targets)
    return cost - compute_size_cost(annealer, annealer.n_states, annealer.n_targets)


cdef void commit_move(Annealer* annealer, int64_t cost_change) noexcept nogil:
    cdef Node* node
    cdef Counter* counter
    cdef int64_t index
    for index in range(annealer.n_modified):
        counter = annealer.modified[index].counter
        if annealer.modified[index].counter_type == TRANSITION:
            counter.target = counter.new_target
            if counter.change and not counter.count:
                counter.used_index = annealer.n_used
                annealer.used[annealer.n_used] = annealer.modified[index]
                annealer.n_used += 1
            elif counter.change and counter.change == -counter.count:
                annealer.n_used -= 1
                annealer.used[counter.used_index] = annealer.used[annealer.n_used]
                annealer.used[annealer.n_used].counter.used_index = counter.used_index
        counter.count += counter.change
    for index in range(annealer.n_visited):
        node = annealer.nodes + annealer.visited[index]
        node.state = node.new_state
        annealer.source_bytes[node.label_index] = annealer.nodes[node.parent].state & 255
    annealer.work_counter.work_done += annealer.n_visited // 2
    annealer.n_states, annealer.n_targets = annealer.new_n_states, annealer.new_n_targets
    annealer.n_false_positives = annealer.new_n_false_positives
    annealer.cost += cost_change


cdef inline int32_t draw_integer(Annealer* annealer, int32_t bound) noexcept nogil:
    return draw_index(&annealer.random_state, bound)


cdef int32_t draw_target(Annealer* annealer, int32_t state, int32_t label) noexcept nogil:
    # Mostly a state that the same label already leads to.
    cdef int32_t choice = draw_integer(annealer, 16), start = annealer.label_offsets[label], index
    cdef const Counter* transition
    if choice == 0:
        return state
    if choice < 7:
        index = start + draw_integer(annealer, annealer.label_offsets[label + 1] - start)
        return annealer.nodes[annealer.nodes_by_label[index]].state
    for _ in range(8 if choice < 13 else 1):
        state = annealer.used[draw_integer(annealer, annealer.n_used)].state
        transition = annealer.counters[<int> TRANSITION] + <int64_t> state * annealer.n_labels
        if choice < 13 and transition[label].count:
            return transition[label].target
    return state


cdef int32_t find_free_state(Annealer* annealer, int32_t state) noexcept nogil:
    # Return the first unreachable state after `state`, or NONE.
    cdef int32_t candidate
    for candidate in range(state + 1, annealer.max_states):
        if not annealer.counters[<int> INCOMING][candidate].count:
            annealer.work_counter.work_done += (candidate - state) // 16
            return candidate
    return NONE


cdef void clone_path(Annealer* annealer, int32_t index, int32_t clone) noexcept nogil:
    # Node `index` enters `clone`. Clone the states on a random path below it too.
    cdef const Node* nodes = annealer.nodes
    cdef int32_t descendant, child, state = clone, target, depth = 0
    cdef int32_t mode = draw_integer(annealer, 4)
    cdef Counter* transition
    if draw_integer(annealer, 2):
        depth = 1 + draw_integer(annealer, 3 if draw_integer(annealer, 2) else MAX_CLONES - 1)
    add_replacement(annealer, nodes[index].state, clone)
    descendant = index + draw_integer(annealer, nodes[index].subtree_end - index)
    for _ in range(depth):
        child = index + 1
        if child == nodes[index].subtree_end:
            break
        while nodes[child].subtree_end <= descendant:
            child = nodes[child].subtree_end
        if nodes[child].label == annealer.end_label:
            break
        index = child
        transition = modify_transition(annealer, state, nodes[index].label)
        if transition.new_target == NONE:
            target = replace_state(annealer, nodes[index].state)
            if target == nodes[index].state or mode == 0:
                target = clone = find_free_state(annealer, clone)
                if clone == NONE:
                    break
                add_replacement(annealer, nodes[index].state, clone)
            transition.new_target = target
        state = transition.new_target
    if mode < 2:
        # The transitions off the path lead to the original states, and not to their clones.
        annealer.n_replaced = 0


cdef int32_t propose_move(Annealer* annealer) noexcept nogil:
    # Retarget some transitions, and return the number of roots; 0 abandons the move.
    cdef Reference selected = annealer.used[draw_integer(annealer, annealer.n_used)], neighbour
    cdef int32_t choice = draw_integer(annealer, 100), old_target = selected.counter.target
    cdef int32_t index, target, n_roots
    cdef int64_t count = selected.counter.count, threshold
    cdef bint is_clone = choice < 30
    # Other transitions into the same target move along: all, or those of one label or source.
    cdef bint is_merge = choice >= 94, is_same_label = choice % 8 == 1
    cdef bint is_same_source = choice % 16 == 2
    if selected.symbol == annealer.end_label:
        return 0
    if is_clone:
        target = find_free_state(annealer, 0)
    else:
        target = draw_target(annealer, selected.state, selected.symbol)
    if target == NONE or target == old_target:
        return 0
    modify_transition(annealer, selected.state, selected.symbol).new_target = target
    if is_merge or is_same_label or is_same_source:
        annealer.work_counter.work_done += annealer.n_used // 8
        for index in range(annealer.n_used):
            neighbour = annealer.used[index]
            if neighbour.counter.target != old_target or neighbour.symbol == annealer.end_label:
                continue
            if is_merge or (neighbour.symbol == selected.symbol if is_same_label
                            else neighbour.state == selected.state):
                modify_transition(annealer, neighbour.state, neighbour.symbol).new_target = target
                count += neighbour.counter.count
    threshold = 1 + draw_integer(annealer, 1024)
    if threshold * threshold * count > SMALL_COUNT * (1 << 20):
        return 0
    n_roots = find_roots(annealer, <int32_t> annealer.n_modified)
    if is_clone:
        clone_path(annealer, annealer.roots[draw_integer(annealer, n_roots)], target)
    elif is_merge:
        add_replacement(annealer, old_target, target)
    return n_roots


cdef int index_tree(
    Annealer* annealer, Arena* arena, const int32_t* parents, const int32_t* labels,
    const int32_t* weights,
) except -1 nogil:
    cdef int32_t index, label, n_nodes = annealer.n_nodes
    cdef Node* nodes = <Node*> allocate_array(arena, n_nodes, sizeof(Node))
    cdef int32_t* offsets = allocate_ints(arena, annealer.n_labels + 1)
    annealer.nodes, annealer.label_offsets = nodes, offsets
    annealer.nodes_by_label = allocate_ints(arena, n_nodes)
    annealer.source_bytes = <uint8_t*> allocate_array(arena, n_nodes, 1)
    for index in range(1, n_nodes):
        offsets[labels[index]] += 1
    for label in range(annealer.n_labels):
        offsets[label + 1] += offsets[label]
    for index in range(n_nodes - 1, 0, -1):
        label = labels[index]
        offsets[label] -= 1
        annealer.nodes_by_label[offsets[label]] = index
        nodes[index].parent, nodes[index].label = parents[index], label
        nodes[index].weight, nodes[index].label_index = weights[index], offsets[label]
        nodes[index].subtree_end = max(nodes[index].subtree_end, index + 1)
        nodes[parents[index]].subtree_end = max(
            nodes[parents[index]].subtree_end, nodes[index].subtree_end
        )
    return add_work(&annealer.work_counter, n_nodes)


cdef int allocate_counters(Annealer* annealer, Arena* arena) except -1 nogil:
    cdef size_t n_states = annealer.max_states, n_labels = annealer.n_labels, total = 0
    cdef size_t[7] sizes = [
        n_states * n_labels, n_states * annealer.n_actions, n_states,
        (n_states + 1) * n_labels, n_labels, n_states, n_states,
    ]
    cdef int index
    for index in range(7):
        annealer.counters[index] = <Counter*> allocate_array(arena, sizes[index], sizeof(Counter))
        total += sizes[index]
    annealer.modified = <Reference*> allocate_array(arena, total, sizeof(Reference))
    annealer.used = <Reference*> allocate_array(arena, sizes[0], sizeof(Reference))
    annealer.visited = allocate_ints(arena, annealer.n_nodes)
    annealer.roots = allocate_ints(arena, annealer.n_nodes)
    annealer.root_bits = <uint32_t*> allocate_ints(arena, annealer.n_nodes // 32 + 1)
    return 0


cdef void initialize_prior(Prior* prior, double value) noexcept nogil:
    cdef int32_t count
    cdef double total = 0
    prior.value, prior.log_gamma = value, lgamma(value)
    for count in range(TABLE_SIZE):
        prior.table[count] = <int64_t> (total * UNITS_PER_NAT)
        total += log(value + count)


cdef int load_partial_code(
    Annealer* annealer, Arena* arena, const double[:, ::1] degree_code,
    const int32_t[:, ::1] negative_tree,
) except -1 nogil:
    cdef int32_t index, parent, n_degrees = degree_code.shape[0], n_nodes = negative_tree.shape[0]
    cdef NegativeNode* nodes = <NegativeNode*> allocate_array(arena, n_nodes, sizeof(NegativeNode))
    annealer.degree_costs = <int64_t*> allocate_array(arena, n_degrees, sizeof(int64_t))
    annealer.degree_priors = <Prior*> allocate_array(arena, n_degrees, sizeof(Prior))
    for index in range(1, n_degrees):
        annealer.degree_costs[index] = <int64_t> (degree_code[index, 0] * UNITS_PER_NAT)
        initialize_prior(annealer.degree_priors + index, degree_code[index, 1])
    annealer.negative_nodes, annealer.n_negative_nodes = nodes, n_nodes
    for index in range(n_nodes - 1, 0, -1):
        parent = negative_tree[index, 0]
        nodes[index].parent, nodes[index].label = parent, negative_tree[index, 1]
        nodes[index].subtree_end = max(nodes[index].subtree_end, index + 1)
        nodes[parent].subtree_end = max(nodes[parent].subtree_end, nodes[index].subtree_end)
    return add_work(&annealer.work_counter, n_nodes)


cdef void load_transitions(Annealer* annealer, const int32_t[:, ::1] rows) noexcept nogil:
    # One move from the empty table. A transition that `rows` lacks leads to state 0.
    cdef Node* node
    cdef Counter* transition
    cdef int32_t index
    annealer.n_states, annealer.n_targets, annealer.n_used = 1, 0, 0
    annealer.cost = annealer.stamp = annealer.n_false_positives = 0
    start_move(annealer)
    for index in range(rows.shape[0]):
        if rows[index, 1] != annealer.end_label:
            modify_transition(annealer, rows[index, 0], rows[index, 1]).new_target = rows[index, 2]
    for index in range(1, annealer.n_nodes):
        node = annealer.nodes + index
        transition = modify_transition(annealer, annealer.nodes[node.parent].new_state, node.label)
        transition.change += node.weight
        node.new_state = transition.new_target = max(transition.new_target, 0)
        annealer.visited[index - 1] = index
    annealer.n_visited = annealer.n_nodes - 1
    commit_move(annealer, evaluate_move(annealer) + evaluate_negatives(annealer))


cdef int32_t save_transitions(Annealer* annealer, int32_t* rows) noexcept nogil:
    cdef Reference reference
    cdef int32_t index
    for index in range(annealer.n_used):
        reference = annealer.used[index]
        rows[4 * index], rows[4 * index + 1] = reference.state, reference.symbol
        rows[4 * index + 2], rows[4 * index + 3] = reference.counter.target, reference.counter.count
        if reference.symbol == annealer.end_label:
            rows[4 * index + 2] = reference.state
    annealer.work_counter.work_done += annealer.n_used // 4
    return annealer.n_used


def sum_log_rising(const double[::1] priors, const int64_t[::1] counts):
    """Return the sum of ``lgamma(prior + count) - lgamma(prior)`` over two equally long arrays."""
    cdef double total = 0
    cdef int64_t index
    with nogil:
        for index in range(priors.shape[0]):
            if counts[index] == 1:
                total += log(priors[index])
            else:
                total += lgamma(priors[index] + counts[index]) - lgamma(priors[index])
    return total


def anneal_transitions(
    const int32_t[::1] parents,
    const int32_t[::1] labels,
    const int32_t[::1] weights,
    const int32_t[::1] label_actions,
    int32_t end_label,
    const double[::1] priors,
    const int32_t[:, ::1] initial_rows,
    int32_t max_states,
    double temperature,
    int64_t work,
    uint64_t seed,
    check_cancelled,
    const double[:, ::1] degree_code=None,
    const int32_t[:, ::1] negative_tree=None,
    double false_positive_nats=0,
):
    """Run Metropolis moves at one temperature, and return the best table and its cost in nats.

    A table is rows of (state, label, target, count); states are below `max_states`, with gaps.
    The tree is in depth-first order and uses every label. `priors` holds the concentrations of
    the actions, of the observations and of the targets, then a pseudocount for each action and
    for each label.

    A partial DFA has one action and an end label. Row ``2 * n_transitions + is_accepting`` of
    `degree_code` has the nats of such a state's set of labels and the sum of their pseudocounts.
    `negative_tree` has the (parent, label) rows of the negative words, in depth-first order.
    """
    cdef Annealer annealer
    cdef Arena arena = Arena(NULL)
    cdef int32_t index, n_roots, n_best
    cdef int64_t change, best_cost, max_gain
    cdef double uniform, threshold
    cdef bint is_partial = degree_code is not None
    cdef int32_t* best_rows
    annealer.n_nodes, annealer.n_labels = parents.shape[0], label_actions.shape[0]
    annealer.n_actions = priors.shape[0] + 1 - N_FIXED_PRIORS - annealer.n_labels
    annealer.label_actions, annealer.end_label = &label_actions[0], end_label
    annealer.max_states, annealer.random_state = max_states, seed
    annealer.new_target_cost = <int64_t> (-log(priors[TARGET_TOTAL_PRIOR - 1]) * UNITS_PER_NAT)
    annealer.degree_costs, annealer.n_negative_nodes = NULL, 0
    annealer.false_positive_cost = <int64_t> (false_positive_nats * UNITS_PER_NAT)
    annealer.work_counter = create_work_counter(check_cancelled)
    try:
        with nogil:
            annealer.priors = <Prior*> allocate_array(&arena, priors.shape[0] + 1, sizeof(Prior))
            initialize_prior(annealer.priors, 1)
            for index in range(priors.shape[0]):
                initialize_prior(annealer.priors + index + 1, priors[index])
            index_tree(&annealer, &arena, &parents[0], &labels[0], &weights[0])
            allocate_counters(&annealer, &arena)
            if is_partial:
                load_partial_code(&annealer, &arena, degree_code, negative_tree)
            best_rows = allocate_ints(
                &arena, 4 * min(<int64_t> max_states * annealer.n_labels, annealer.n_nodes)
            )
            load_transitions(&annealer, initial_rows)
            best_cost, n_best = annealer.cost, save_transitions(&annealer, best_rows)
            work += annealer.work_counter.work_done
            # The stamp must not wrap around.
            while annealer.work_counter.work_done < work and annealer.stamp < 0xFFFFFFFFU:
                add_work(&annealer.work_counter, 4)
                start_move(&annealer)
                n_roots = propose_move(&annealer)
                if not n_roots:
                    continue
                propagate_states(&annealer, n_roots)
                change = evaluate_move(&annealer)
                uniform = (draw_integer(&annealer, 1 << 30) + 0.5) / (1 << 30)
                threshold = -temperature * UNITS_PER_NAT * log(uniform)
                max_gain = annealer.n_false_positives
                max_gain = min(max_gain, MAX_REJECTION_GAIN + max_gain // REJECTION_GAIN_DIVISOR)
                if is_partial and change - max_gain * annealer.false_positive_cost <= threshold:
                    change += evaluate_negatives(&annealer)
                if change <= threshold:
                    commit_move(&annealer, change)
                    if annealer.cost < best_cost:
                        best_cost, n_best = annealer.cost, save_transitions(&annealer, best_rows)
        rows = np.array(<int32_t[:n_best, :4]> best_rows)
        return rows, best_cost / <double> UNITS_PER_NAT
    finally:
        free_arena(&arena)

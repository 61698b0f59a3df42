"""Sequitur (Nevill-Manning and Witten, 1997): digram uniqueness and rule utility.

No digram (pair of adjacent symbols) repeats, and every rule is used at least twice. A finished
grammar is two arrays: rule r is symbols[offsets[r]:offsets[r + 1]]. A symbol is a terminal's code,
or ~r for an earlier rule r. The last rule is the start rule.
"""

import numpy as np

from libc.stdint cimport INT32_MIN, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from common.memory cimport (
    Arena, Stack, allocate_array, allocate_ints, pop_item, push_item, free_arena
)
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum:
    # Node 0 is the null node, so that zeroed memory is empty.
    NULL_NODE = 0
    START = 1
    INITIAL_HASH_BITS = 8


cdef struct Node:
    # A rule is a circular list through its head. `symbol` is a terminal's code, or ~head for a
    # reference to a rule; heads and free nodes have INT32_MIN.
    int32_t symbol, next, previous
    # For the first node of an indexed digram, the next node in its bucket; for a head, the rule's
    # reference count.
    int32_t link


cdef struct Grammar:
    Arena arena
    Node* nodes
    int32_t n_nodes, first_free
    # Every digram is indexed in a bucket, overlaps an equal indexed digram, or is in `unchecked`.
    int32_t* buckets
    int n_bits
    Stack unchecked


cdef inline bint starts_digram(const Node* nodes, int32_t node) noexcept nogil:
    return nodes[node].symbol != INT32_MIN and nodes[nodes[node].next].symbol != INT32_MIN


cdef inline bint are_equal_digrams(const Node* nodes, int32_t left, int32_t right) noexcept nogil:
    return nodes[left].symbol == nodes[right].symbol and (
        nodes[nodes[left].next].symbol == nodes[nodes[right].next].symbol
    )


cdef inline int32_t* get_bucket(const Grammar* grammar, int32_t node) noexcept nogil:
    cdef const Node* nodes = grammar.nodes
    cdef uint64_t key = <uint64_t> <uint32_t> nodes[node].symbol * 0xD6E8FEB86659FD93ULL
    key = (key + <uint32_t> nodes[nodes[node].next].symbol) * 0x9E3779B97F4A7C15ULL
    return grammar.buckets + (key >> (64 - grammar.n_bits))


cdef inline void index_digram(Grammar* grammar, int32_t node) noexcept nogil:
    cdef int32_t* bucket = get_bucket(grammar, node)
    grammar.nodes[node].link = bucket[0]
    bucket[0] = node


cdef int grow_buckets(Grammar* grammar) except -1 nogil:
    cdef int32_t* old = grammar.buckets
    cdef int64_t i, count = 1LL << grammar.n_bits
    cdef int32_t node, next_node
    grammar.buckets = allocate_ints(&grammar.arena, 4 * count)
    grammar.n_bits += 2
    for i in range(count):
        node = old[i]
        while node != NULL_NODE:
            next_node = grammar.nodes[node].link
            index_digram(grammar, node)
            node = next_node
    return 0


cdef inline int unindex_digram(Grammar* grammar, int32_t node) except -1 nogil:
    # Must be called before the digram that starts at `node` changes.
    cdef Node* nodes = grammar.nodes
    if not starts_digram(nodes, node):
        return 0
    cdef int32_t* link = get_bucket(grammar, node)
    while link[0] != NULL_NODE and link[0] != node:
        link = &nodes[link[0]].link
    if link[0] == node:
        link[0] = nodes[node].link
        if nodes[node].symbol == nodes[nodes[node].next].symbol:
            push_item(&grammar.unchecked, nodes[node].next)
            push_item(&grammar.unchecked, nodes[node].previous)
    return 0


cdef inline void link_nodes(Node* nodes, int32_t left, int32_t right) noexcept nogil:
    nodes[left].next, nodes[right].previous = right, left


cdef inline void add_references(Node* nodes, int32_t symbol, int32_t change) noexcept nogil:
    if symbol < 0:
        nodes[~symbol].link += change


cdef inline int32_t create_node(Grammar* grammar, int32_t symbol) noexcept nogil:
    cdef int32_t node = grammar.first_free
    if node == NULL_NODE:
        node = grammar.n_nodes
        grammar.n_nodes += 1
    else:
        grammar.first_free = grammar.nodes[node].next
    grammar.nodes[node] = Node(symbol, node, node, 0)
    return node


cdef inline void free_node(Grammar* grammar, int32_t node) noexcept nogil:
    grammar.nodes[node].symbol, grammar.nodes[node].next = INT32_MIN, grammar.first_free
    grammar.first_free = node


cdef inline int32_t append_symbol(Grammar* grammar, int32_t head, int32_t symbol) noexcept nogil:
    # Return the predecessor of the new node.
    cdef int32_t last = grammar.nodes[head].previous, node = create_node(grammar, symbol)
    link_nodes(grammar.nodes, last, node)
    link_nodes(grammar.nodes, node, head)
    add_references(grammar.nodes, symbol, 1)
    return last


cdef inline int substitute_digram(Grammar* grammar, int32_t node, int32_t head) except -1 nogil:
    # Replace the digram that starts at `node` by a reference to the rule `head`.
    cdef Node* nodes = grammar.nodes
    cdef int32_t second = nodes[node].next
    unindex_digram(grammar, nodes[node].previous)
    unindex_digram(grammar, node)
    unindex_digram(grammar, second)
    add_references(nodes, nodes[node].symbol, -1)
    add_references(nodes, nodes[second].symbol, -1)
    link_nodes(nodes, node, nodes[second].next)
    free_node(grammar, second)
    nodes[node].symbol = ~head
    nodes[head].link += 1
    push_item(&grammar.unchecked, node)
    return push_item(&grammar.unchecked, nodes[node].previous)


cdef inline int inline_if_last_use(Grammar* grammar, int32_t node) except -1 nogil:
    cdef Node* nodes = grammar.nodes
    cdef int32_t head = ~nodes[node].symbol, left = nodes[node].previous
    if head < 0 or nodes[head].link > 1:
        return 0
    unindex_digram(grammar, left)
    unindex_digram(grammar, node)
    push_item(&grammar.unchecked, left)
    push_item(&grammar.unchecked, nodes[head].previous)
    link_nodes(nodes, nodes[head].previous, nodes[node].next)
    link_nodes(nodes, left, nodes[head].next)
    free_node(grammar, node)
    free_node(grammar, head)
    return 0


cdef inline bint is_complete_rule(const Node* nodes, int32_t node) noexcept nogil:
    return nodes[node].previous == nodes[nodes[node].next].next and nodes[node].previous != START


cdef inline int merge_digrams(Grammar* grammar, int32_t new, int32_t old) except -1 nogil:
    # Replace two equal, non-overlapping digrams by one rule.
    cdef Node* nodes = grammar.nodes
    cdef int32_t head
    if is_complete_rule(nodes, new) and not is_complete_rule(nodes, old):
        new, old = old, new
    if is_complete_rule(nodes, old):
        head = nodes[old].previous
        substitute_digram(grammar, new, head)
    else:
        head = create_node(grammar, INT32_MIN)
        append_symbol(grammar, head, nodes[old].symbol)
        append_symbol(grammar, head, nodes[nodes[old].next].symbol)
        substitute_digram(grammar, new, head)
        substitute_digram(grammar, old, head)
    # Only the digram's own symbols lost a reference, and each still has one in this rule.
    cdef int32_t first = nodes[head].next, second = nodes[first].next
    push_item(&grammar.unchecked, first)
    inline_if_last_use(grammar, first)
    return inline_if_last_use(grammar, second)


cdef inline int check_digram(Grammar* grammar, int32_t node) except -1 nogil:
    cdef Node* nodes = grammar.nodes
    if not starts_digram(nodes, node):
        return 0
    cdef int32_t duplicate = get_bucket(grammar, node)[0]
    while duplicate != NULL_NODE and not are_equal_digrams(nodes, node, duplicate):
        duplicate = nodes[duplicate].link
    if duplicate == NULL_NODE:
        index_digram(grammar, node)
        return 0
    # In a run of four equal symbols, the indexed digram may overlap this one while the next digram
    # does not.
    if duplicate == nodes[node].next:
        duplicate = nodes[duplicate].next
    elif duplicate == nodes[node].previous:
        duplicate = nodes[duplicate].previous
    if duplicate != node and are_equal_digrams(nodes, node, duplicate):
        merge_digrams(grammar, node, duplicate)
    return 0


def build_grammar(const int32_t[::1] codes not None, check_cancelled):
    """Return the symbols and offsets of the grammar of `codes`."""
    cdef Grammar grammar = Grammar(
        Arena(NULL), NULL, START, NULL_NODE, NULL, INITIAL_HASH_BITS, Stack(NULL, 0, 0)
    )
    cdef WorkCounter work_counter = create_work_counter(check_cancelled)
    cdef int64_t i, step_count = codes.shape[0]
    try:
        with nogil:
            # A grammar has no more symbols than its sequence, and fewer than half as many heads.
            grammar.nodes = <Node*> allocate_array(&grammar.arena, 2 * step_count + 8, sizeof(Node))
            grammar.buckets = allocate_ints(&grammar.arena, 1 << INITIAL_HASH_BITS)
            create_node(&grammar, INT32_MIN)
            for i in range(step_count):
                check_digram(&grammar, append_symbol(&grammar, START, codes[i]))
                while grammar.unchecked.size:
                    check_digram(&grammar, pop_item(&grammar.unchecked))
                if 2 * <int64_t> grammar.n_nodes > 1LL << grammar.n_bits:
                    grow_buckets(&grammar)
                add_work(&work_counter, 16)
        return flatten_grammar(&grammar, &work_counter)
    finally:
        free(grammar.unchecked.items)
        free_arena(&grammar.arena)


cdef flatten_grammar(Grammar* grammar, WorkCounter* work_counter):
    # Number the rules in the order in which their first uses end. A head's link becomes ~number.
    cdef int32_t[::1] symbols = np.empty(grammar.n_nodes, np.int32)
    cdef int64_t[::1] offsets = np.zeros(grammar.n_nodes, np.int64)
    cdef Node* nodes = grammar.nodes
    cdef int32_t symbol, head, node = nodes[START].next, n_rules = 0, size = 0
    with nogil:
        while True:
            symbol = nodes[node].symbol
            if symbol == INT32_MIN:
                head, node = node, nodes[node].next
                while node != head:
                    symbol = nodes[node].symbol
                    symbols[size] = symbol if symbol >= 0 else nodes[~symbol].link
                    size, node = size + 1, nodes[node].next
                nodes[head].link = ~n_rules
                n_rules += 1
                offsets[n_rules] = size
                if head == START:
                    break
                node = pop_item(&grammar.unchecked)
            elif symbol < 0 and nodes[~symbol].link > 0:
                push_item(&grammar.unchecked, node)
                node = ~symbol
            node = nodes[node].next
            add_work(work_counter, 8)
    return np.array(symbols[:size]), np.array(offsets[:n_rules + 1])


def compute_lengths(
    const int32_t[::1] symbols not None, const int64_t[::1] offsets not None, int64_t max_length
):
    """Return the expansion length of each rule, clamped to `max_length`."""
    cdef int64_t[::1] result = np.zeros(offsets.shape[0] - 1, np.int64)
    cdef int64_t rule, position
    with nogil:
        for rule in range(result.shape[0]):
            for position in range(offsets[rule], offsets[rule + 1]):
                result[rule] += result[~symbols[position]] if symbols[position] < 0 else 1
                result[rule] = min(max_length, result[rule])
    return np.asarray(result)


def expand_rule(
    const int32_t[::1] symbols not None, const int64_t[::1] offsets not None,
    const int64_t[::1] sizes not None, int64_t rule,
):
    """Return the expansion of `rule`. `sizes` is the result of `compute_lengths`."""
    cdef int32_t[::1] codes = np.empty(sizes[rule], np.int32)
    # The output position of each rule's first expansion, and the stack of positions to resume at.
    cdef int64_t[::1] first_positions = np.full(rule + 1, -1, np.int64)
    cdef int64_t[:, ::1] resume_stack = np.empty((rule + 1, 2), np.int64)
    cdef int64_t child_rule, depth = 0, size = 0, position = offsets[rule], end = offsets[rule + 1]
    with nogil:
        while position < end or depth:
            if position == end:
                depth -= 1
                position, end = resume_stack[depth, 0], resume_stack[depth, 1]
                continue
            child_rule, position = ~symbols[position], position + 1
            if child_rule < 0:
                codes[size] = <int32_t> ~child_rule
                size += 1
            elif first_positions[child_rule] >= 0:
                memcpy(
                    &codes[size], &codes[first_positions[child_rule]], sizes[child_rule] *
                    sizeof(int32_t)
                )
                size += sizes[child_rule]
            else:
                first_positions[child_rule] = size
                resume_stack[depth, 0], resume_stack[depth, 1] = position, end
                depth += 1
                position, end = offsets[child_rule], offsets[child_rule + 1]
    return np.asarray(codes)

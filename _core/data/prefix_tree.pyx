"""Construction of the prefix tree of a set of words, by most-significant-digit radix sort."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memcpy

from common.memory cimport NONE, Arena, Stack, allocate_ints, pop_item, push_item, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef struct Builder:
    const int32_t* symbols
    const int64_t* offsets
    # Word indices. The words through one node are a contiguous range, which `split_range` refines.
    int32_t* words
    int32_t* scratch
    # Per symbol; all zero between splits.
    int32_t* counts
    int32_t* seen
    # Unsplit ranges, as (parent, depth, start, end), with the lowest symbol on top.
    Stack pending


cdef int compare_ascending(const void* left, const void* right) noexcept nogil:
    return (<const int32_t*> left)[0] - (<const int32_t*> right)[0]


cdef int split_range(
    Builder* builder, int32_t node, int32_t depth, int32_t start, int32_t end
) except -1 nogil:
    # A counting sort by the symbol at `depth`, which drops the words that have ended.
    cdef int32_t i, word, symbol, n_retained = 0, n_seen = 0
    for i in range(start, end):
        word = builder.words[i]
        if builder.offsets[word] + depth < builder.offsets[word + 1]:
            symbol = builder.symbols[builder.offsets[word] + depth]
            if builder.counts[symbol] == 0:
                builder.seen[n_seen] = symbol
                n_seen += 1
            builder.counts[symbol] += 1
            builder.scratch[n_retained] = word
            n_retained += 1
    if n_seen > 1:
        qsort(builder.seen, n_seen, sizeof(int32_t), compare_ascending)
    end = start + n_retained
    for i in range(n_seen - 1, -1, -1):
        symbol = builder.seen[i]
        push_item(&builder.pending, node)
        push_item(&builder.pending, depth)
        push_item(&builder.pending, end - builder.counts[symbol])
        push_item(&builder.pending, end)
        end -= builder.counts[symbol]
        builder.counts[symbol] = end
    if n_seen == 1:
        memcpy(builder.words + start, builder.scratch, n_retained * sizeof(int32_t))
    else:
        for i in range(n_retained):
            word = builder.scratch[i]
            symbol = builder.symbols[builder.offsets[word] + depth]
            builder.words[builder.counts[symbol]] = word
            builder.counts[symbol] += 1
    for i in range(n_seen):
        builder.counts[builder.seen[i]] = 0
    return 0


def build_tree(const int32_t[::1] symbols, const int64_t[::1] offsets, int32_t n_symbols):
    """Return each node's parent and symbol, and the node that each step leads to.

    Word i is ``symbols[offsets[i]:offsets[i + 1]]``. Nodes are numbered depth first, by symbol,
    so the tree does not depend on the order of the words.
    """
    cdef int32_t n_steps = symbols.shape[0], n_words = offsets.shape[0] - 1
    parents_array = np.full(n_steps + 1, NONE, np.int32)
    incoming_array = np.full(n_steps + 1, NONE, np.int32)
    step_nodes_array = np.empty(n_steps, np.int32)
    cdef int32_t[::1] parents = parents_array, incoming = incoming_array
    cdef int32_t[::1] step_nodes = step_nodes_array
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef Builder builder
    cdef int32_t i, word, parent, depth, start, end, n_nodes = 1
    cdef int64_t step
    if n_steps == 0:
        return parents_array, incoming_array, step_nodes_array
    builder.pending = Stack(NULL, 0, 0)
    try:
        with nogil:
            builder.symbols = &symbols[0]
            builder.offsets = &offsets[0]
            builder.words = allocate_ints(&arena, n_words)
            builder.scratch = allocate_ints(&arena, n_words)
            builder.counts = allocate_ints(&arena, n_symbols)
            builder.seen = allocate_ints(&arena, n_symbols)
            for i in range(n_words):
                builder.words[i] = i
            split_range(&builder, 0, 0, 0, n_words)
            while builder.pending.size:
                end = pop_item(&builder.pending)
                start = pop_item(&builder.pending)
                depth = pop_item(&builder.pending)
                parent = pop_item(&builder.pending)
                add_work(&work_counter, end - start)
                if end - start == 1:
                    # The remainder of a single word is a chain of nodes.
                    word = builder.words[start]
                    for step in range(offsets[word] + depth, offsets[word + 1]):
                        parents[n_nodes] = parent
                        incoming[n_nodes] = symbols[step]
                        step_nodes[step] = parent = n_nodes
                        n_nodes += 1
                    continue
                parents[n_nodes] = parent
                incoming[n_nodes] = symbols[offsets[builder.words[start]] + depth]
                for i in range(start, end):
                    step_nodes[offsets[builder.words[i]] + depth] = n_nodes
                split_range(&builder, n_nodes, depth + 1, start, end)
                n_nodes += 1
    finally:
        free_arena(&arena)
        free(builder.pending.items)
    return parents_array[:n_nodes].copy(), incoming_array[:n_nodes].copy(), step_nodes_array

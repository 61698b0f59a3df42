"""Partition refinement for automaton minimization (Hopcroft, 1971)."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE, Arena, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef struct Partition:
    # Block b is members[starts[b]:ends[b]]. Its first n_marked[b] members are marked.
    int32_t* members
    int32_t* positions
    int32_t* blocks
    int32_t* starts
    int32_t* ends
    int32_t* n_marked
    int32_t n_blocks
    # The blocks that have a marked member.
    int32_t* touched_blocks
    int32_t n_touched


cdef int init_partition(
    Partition* partition, Arena* arena, int32_t* blocks, int32_t size
) except -1 nogil:
    # `blocks` holds each item's block index. The indices must be contiguous from 0.
    cdef int32_t item, block, total = 0
    partition.blocks = blocks
    partition.members = allocate_ints(arena, size)
    partition.positions = allocate_ints(arena, size)
    partition.starts = allocate_ints(arena, size)
    partition.ends = allocate_ints(arena, size)
    partition.n_marked = allocate_ints(arena, size)
    partition.touched_blocks = allocate_ints(arena, size)
    partition.n_blocks = partition.n_touched = 0
    for item in range(size):
        partition.ends[blocks[item]] += 1
        partition.n_blocks = max(partition.n_blocks, blocks[item] + 1)
    for block in range(partition.n_blocks):
        partition.starts[block] = total
        total += partition.ends[block]
        partition.ends[block] = partition.starts[block]
    for item in range(size):
        partition.positions[item] = partition.ends[blocks[item]]
        partition.members[partition.positions[item]] = item
        partition.ends[blocks[item]] += 1
    return 0


cdef inline void mark_item(Partition* partition, int32_t item) noexcept nogil:
    # No item is marked twice between splits, because a node has one edge per symbol.
    cdef int32_t block = partition.blocks[item]
    cdef int32_t boundary = partition.starts[block] + partition.n_marked[block]
    cdef int32_t displaced = partition.members[boundary]
    partition.members[partition.positions[item]] = displaced
    partition.positions[displaced] = partition.positions[item]
    partition.members[boundary] = item
    partition.positions[item] = boundary
    if partition.n_marked[block] == 0:
        partition.touched_blocks[partition.n_touched] = block
        partition.n_touched += 1
    partition.n_marked[block] += 1


cdef void split_marked_blocks(Partition* partition) noexcept nogil:
    # The smaller half becomes the new block, so each item is reassigned O(log n) times.
    cdef int32_t block, i, middle
    while partition.n_touched:
        partition.n_touched -= 1
        block = partition.touched_blocks[partition.n_touched]
        middle = partition.starts[block] + partition.n_marked[block]
        partition.n_marked[block] = 0
        if middle == partition.ends[block]:
            continue
        if middle - partition.starts[block] <= partition.ends[block] - middle:
            partition.starts[partition.n_blocks] = partition.starts[block]
            partition.ends[partition.n_blocks] = partition.starts[block] = middle
        else:
            partition.ends[partition.n_blocks] = partition.ends[block]
            partition.starts[partition.n_blocks] = partition.ends[block] = middle
        for i in range(partition.starts[partition.n_blocks], partition.ends[partition.n_blocks]):
            partition.blocks[partition.members[i]] = partition.n_blocks
        partition.n_blocks += 1


def refine_partition(const int32_t[:, ::1] targets, const int32_t[::1] initial):
    """Return the coarsest refinement of `initial` that is stable under `targets`.

    `initial` holds block indices, contiguous from 0. A missing edge differs from every target.
    """
    cdef int32_t n_nodes = targets.shape[0], width = targets.shape[1]
    blocks_array = np.array(initial, np.int32)
    cdef int32_t[::1] blocks = blocks_array
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef Partition partition
    # Inverse edges: with slot = target * width + symbol, sources[offsets[slot]:offsets[slot + 1]].
    cdef int32_t* offsets
    cdef int32_t* sources
    cdef int32_t* splitter
    cdef int64_t slot, n_slots = <int64_t> n_nodes * width
    cdef int32_t node, symbol, i, j, size, block = 0
    try:
        with nogil:
            init_partition(&partition, &arena, &blocks[0], n_nodes)
            offsets = allocate_ints(&arena, n_slots + 1)
            sources = allocate_ints(&arena, n_slots)
            splitter = allocate_ints(&arena, n_nodes)
            for node in range(n_nodes):
                for symbol in range(width):
                    if targets[node, symbol] != NONE:
                        offsets[targets[node, symbol] * width + symbol] += 1
                add_work(&work_counter, width)
            for slot in range(n_slots):
                offsets[slot + 1] += offsets[slot]
            for node in range(n_nodes):
                for symbol in range(width):
                    if targets[node, symbol] != NONE:
                        slot = targets[node, symbol] * width + symbol
                        offsets[slot] -= 1
                        sources[offsets[slot]] = node
                add_work(&work_counter, width)
            # Earlier blocks have served as splitters. A new block never gets an earlier index.
            while block < partition.n_blocks:
                size = partition.ends[block] - partition.starts[block]
                for i in range(size):
                    splitter[i] = partition.members[partition.starts[block] + i]
                for symbol in range(width):
                    for i in range(size):
                        slot = splitter[i] * width + symbol
                        for j in range(offsets[slot], offsets[slot + 1]):
                            mark_item(&partition, sources[j])
                    split_marked_blocks(&partition)
                    add_work(&work_counter, 4 * size)
                block += 1
    finally:
        free_arena(&arena)
    return blocks_array

# An open-addressing hash table that maps 64-bit feature hashes to dense feature indices.

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from common.memory cimport Stack, raise_memory_error
from common.rng cimport splitmix64


cdef extern from *:
    """
    #ifdef __GNUC__
    #define automata_prefetch_address(address) __builtin_prefetch(address)
    #else
    #define automata_prefetch_address(address) ((void) 0)
    #endif
    """
    void prefetch_address "automata_prefetch_address"(const void* address) noexcept nogil


cdef enum:
    # The first N_FIXED columns of every feature matrix.
    BIAS = 0
    FIRST = 1
    LAST = 2
    N_FIXED = 3


cdef struct Slot:
    # Keys are odd, so 0 marks a free slot.
    uint64_t key
    int32_t feature


cdef struct HashIndex:
    # Zero-initialize, then call `reserve_slots` before the first lookup. The owner frees `slots`.
    Slot* slots
    uint64_t mask
    int64_t count


cdef inline uint64_t combine_hash(uint64_t key, uint64_t code) noexcept nogil:
    return splitmix64(key + 0x9E3779B97F4A7C15ULL * (code + 2))


cdef inline void prefetch_slot(const HashIndex* table, uint64_t key) noexcept nogil:
    prefetch_address(table.slots + ((key >> 1) & table.mask))


cdef inline Slot* find_slot(const HashIndex* table, uint64_t key) noexcept nogil:
    # Return the slot that holds `key`, or else the free slot where it belongs.
    cdef uint64_t index = (key >> 1) & table.mask
    while table.slots[index].key != 0 and table.slots[index].key != key:
        index = (index + 1) & table.mask
    return &table.slots[index]


cdef inline int reserve_slots(HashIndex* table, uint64_t count) except -1 nogil:
    # Grow and rehash so that `count` keys give a load factor below 2/3.
    cdef Slot* old_slots = table.slots
    cdef Slot* new_slots
    cdef uint64_t i, old_size = 0 if old_slots == NULL else table.mask + 1, size = 64
    if 3 * count < 2 * old_size:
        return 0
    while 3 * count >= 2 * size:
        size *= 2
    new_slots = <Slot*> calloc(size, sizeof(Slot))
    if new_slots == NULL:
        raise_memory_error()
    table.slots, table.mask = new_slots, size - 1
    for i in range(old_size):
        if old_slots[i].key != 0:
            find_slot(table, old_slots[i].key)[0] = old_slots[i]
    free(old_slots)
    return 0


cdef inline int32_t insert_key(HashIndex* table, uint64_t key) except -1 nogil:
    # Return the next unused feature index. `key` must not be in the table.
    cdef int32_t feature = <int32_t> (N_FIXED + table.count)
    table.count += 1
    reserve_slots(table, table.count)
    find_slot(table, key)[0] = Slot(key, feature)
    return feature


cdef inline int write_fixed_features(
    int32_t* out, bint use_boundaries, bint is_first, bint is_last
) noexcept nogil:
    # Write the fixed features that are active index one position, and return their count.
    cdef int count = 1
    out[0] = BIAS
    if use_boundaries and is_first:
        out[count] = FIRST
        count += 1
    if use_boundaries and is_last:
        out[count] = LAST
        count += 1
    return count


cdef inline object copy_to_array(const Stack* stack):
    import numpy
    result = numpy.empty(stack.size, numpy.int32)
    cdef int32_t[::1] items = result
    if stack.size:
        memcpy(&items[0], stack.items, stack.size * sizeof(int32_t))
    return result

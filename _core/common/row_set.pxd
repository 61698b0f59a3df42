# A hash set of fixed-width int32 rows, indexed in insertion order.

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy

from common.memory cimport NONE, Stack, fill_ints, reserve_items
from common.rng cimport splitmix64


cdef struct RowSet:
    # Zero-initialize, then set `width`.
    int64_t width
    int32_t count
    Stack rows
    # Open addressing: row indices or NONE. The size is a power of two, above 2 * count.
    Stack slots


cdef inline int32_t* get_row(RowSet* row_set, int32_t row_index) noexcept nogil:
    # The pointer is valid until the next call of `intern_row`.
    return row_set.rows.items + row_index * row_set.width


cdef inline int32_t* find_row_slot(RowSet* row_set, const int32_t* row) noexcept nogil:
    cdef uint64_t bucket = 0, mask = row_set.slots.size - 1
    cdef int64_t i
    cdef const int32_t* stored_row
    for i in range(row_set.width):
        bucket = (bucket + <uint64_t> row[i] + 1) * 0x9E3779B97F4A7C15ULL
        bucket ^= bucket >> 29
    bucket = splitmix64(bucket) & mask
    while row_set.slots.items[bucket] != NONE:
        stored_row = get_row(row_set, row_set.slots.items[bucket])
        if memcmp(stored_row, row, row_set.width * sizeof(int32_t)) == 0:
            break
        bucket = (bucket + 1) & mask
    return &row_set.slots.items[bucket]


cdef inline int32_t intern_row(RowSet* row_set, const int32_t* row) except -1 nogil:
    # Return the index of `row`, and insert a copy if it is not in the set.
    cdef int32_t row_index
    cdef int32_t* slot
    cdef int64_t size
    if 2 * <int64_t> row_set.count >= row_set.slots.size:
        size = max(64, 4 * row_set.slots.size)
        row_set.slots.size = 0
        reserve_items(&row_set.slots, size)
        row_set.slots.size = size
        fill_ints(row_set.slots.items, size, NONE)
        for row_index in range(row_set.count):
            find_row_slot(row_set, get_row(row_set, row_index))[0] = row_index
    slot = find_row_slot(row_set, row)
    if slot[0] == NONE:
        reserve_items(&row_set.rows, row_set.width + 1)
        memcpy(get_row(row_set, row_set.count), row, row_set.width * sizeof(int32_t))
        row_set.rows.size += row_set.width
        slot[0] = row_set.count
        row_set.count += 1
    return slot[0]


cdef inline void free_row_set(RowSet* row_set) noexcept nogil:
    free(row_set.rows.items)
    free(row_set.slots.items)

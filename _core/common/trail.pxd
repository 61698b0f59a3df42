# A trail: an undo log of overwritten integers, for backtracking search.

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport realloc

from common.memory cimport raise_memory_error


cdef struct Change:
    int32_t* cell
    int32_t old_value


cdef struct Trail:
    # Zero-initialize it; the owner frees `changes`.
    Change* changes
    int64_t size
    int64_t capacity


cdef inline int grow_trail(Trail* trail) except -1 nogil:
    cdef int64_t capacity = 2 * trail.capacity + 1024
    cdef void* changes = realloc(trail.changes, capacity * sizeof(Change))
    if changes == NULL:
        raise_memory_error()
    trail.changes = <Change*> changes
    trail.capacity = capacity
    return 0


cdef inline int assign_cell(Trail* trail, int32_t* cell, int32_t value) except -1 nogil:
    if trail.size == trail.capacity:
        grow_trail(trail)
    trail.changes[trail.size].cell = cell
    trail.changes[trail.size].old_value = cell[0]
    trail.size += 1
    cell[0] = value
    return 0


cdef inline void backtrack(Trail* trail, int64_t mark) noexcept nogil:
    # Undo the assignments made since the trail's size was `mark`.
    cdef int64_t index
    for index in range(trail.size - 1, mark - 1, -1):
        trail.changes[index].cell[0] = trail.changes[index].old_value
    trail.size = mark

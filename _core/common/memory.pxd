# An arena allocator, whose blocks are freed together, and a dynamic array of int32.

from libc.stdint cimport SIZE_MAX, int32_t, int64_t
from libc.stdlib cimport calloc, free, realloc


cdef enum:
    # The sentinel for a missing element in an array of indices.
    NONE = -1


cdef inline int raise_memory_error() except -1 with gil:
    raise MemoryError


cdef struct Arena:
    # A linked list of blocks, each headed by a pointer to the previous one. Initialize to NULL.
    void** head


cdef inline void* allocate_array(Arena* arena, size_t count, size_t item_size) except NULL nogil:
    # Return zeroed memory. calloc maps pages lazily, so untouched pages cost nothing.
    cdef void** block = NULL
    if count <= (SIZE_MAX - 16) // item_size:
        block = <void**> calloc(16 + count * item_size, 1)
    if block == NULL:
        raise_memory_error()
    block[0] = arena.head
    arena.head = block
    return <char*> block + 16


cdef inline int32_t* allocate_ints(Arena* arena, size_t count) except NULL nogil:
    return <int32_t*> allocate_array(arena, count, sizeof(int32_t))


cdef inline void free_arena(Arena* arena) noexcept nogil:
    cdef void** block
    while arena.head != NULL:
        block = arena.head
        arena.head = <void**> block[0]
        free(block)


cdef inline void fill_ints(int32_t* items, int64_t count, int32_t value) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        items[i] = value


cdef struct Stack:
    # A dynamic array. Zero-initialize it; the owner frees `items`.
    int32_t* items
    int64_t size
    int64_t capacity


cdef inline int reserve_items(Stack* stack, int64_t n_items) except -1 nogil:
    cdef int64_t capacity
    cdef void* items
    if stack.size + n_items > stack.capacity:
        capacity = 2 * (stack.size + n_items)
        items = realloc(stack.items, capacity * sizeof(int32_t))
        if items == NULL:
            raise_memory_error()
        stack.items = <int32_t*> items
        stack.capacity = capacity
    return 0


cdef inline int push_item(Stack* stack, int32_t item) except -1 nogil:
    reserve_items(stack, 1)
    stack.items[stack.size] = item
    stack.size += 1
    return 0


cdef inline int32_t pop_item(Stack* stack) noexcept nogil:
    stack.size -= 1
    return stack.items[stack.size]

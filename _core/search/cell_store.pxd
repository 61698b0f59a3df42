# A map from cell indices to non-zero 16-bit values, with removal in reverse order of insertion.
#
# It is a dense array while that is small or well filled, and otherwise a hash table, so its memory
# is bounded by a constant plus a multiple of the peak number of filled cells.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from common.memory cimport Stack, raise_memory_error, push_item


cdef enum:
    # The buckets that a lookup tries near the cell's column, before it uses a uniform hash.
    LOCAL_PROBES = 6


cdef struct CellStore:
    # Starts as all zeros. A cell index is row * row_length + column, and is below `n_cells`.
    int64_t n_cells
    uint32_t row_length
    # An array of up to this many cells is used however few are filled.
    int64_t max_sparse_array
    # Exactly one of the two is allocated. A bucket is (cell << 16 | value), or 0 if it is empty.
    uint16_t* values
    uint64_t* buckets
    int32_t bucket_bits
    # Buckets per column, as a fixed-point number with 24 fractional bits.
    uint64_t column_scale
    # The filled cells, in order of insertion, and their peak number at any rebuild.
    Stack filled
    int64_t peak_size


cdef inline void free_cells(CellStore* store) noexcept nogil:
    free(store.values)
    free(store.buckets)
    free(store.filled.items)


cdef inline uint64_t* find_bucket(const CellStore* store, int32_t cell) noexcept nogil:
    # Callers visit columns in order, so buckets in column order avoid most cache misses.
    cdef uint64_t mask = (<uint64_t> 1 << store.bucket_bits) - 1
    cdef uint32_t row = <uint32_t> cell // store.row_length
    cdef uint32_t column = cell - row * store.row_length
    cdef uint64_t bucket, index = column * store.column_scale >> 24
    cdef int32_t _
    index += <uint32_t> (row * 0x9E3779B9U) >> 26
    for _ in range(LOCAL_PROBES):
        bucket = store.buckets[index & mask]
        if not bucket or bucket >> 16 == <uint64_t> cell:
            return store.buckets + (index & mask)
        index += 1
    index = (<uint64_t> cell * 0x9E3779B97F4A7C15ULL) >> (64 - store.bucket_bits)
    while store.buckets[index] and store.buckets[index] >> 16 != <uint64_t> cell:
        index = (index + 1) & mask
    return store.buckets + index


cdef inline uint16_t get_cell(const CellStore* store, int32_t cell) noexcept nogil:
    return store.values[cell] if store.values != NULL else <uint16_t> find_bucket(store, cell)[0]


cdef inline void write_cell(CellStore* store, int32_t cell, uint16_t value) noexcept nogil:
    if store.values != NULL:
        store.values[cell] = value
    else:
        find_bucket(store, cell)[0] = <uint64_t> cell << 16 | value


cdef inline int insert_cell(CellStore* store, int32_t cell, uint16_t value) except -1 nogil:
    # The cell must be empty.
    if store.values == NULL and is_overloaded(store.filled.size, store.bucket_bits):
        resize_cells(store, store.n_cells)
    push_item(&store.filled, cell)
    write_cell(store, cell, value)
    return 0


cdef inline void truncate_cells(CellStore* store, int64_t size) noexcept nogil:
    # In reverse order, no remaining cell's probe sequence crosses an emptied bucket.
    cdef int64_t index
    if store.values != NULL:
        for index in range(size, store.filled.size):
            store.values[store.filled.items[index]] = 0
    else:
        for index in range(store.filled.size - 1, size - 1, -1):
            find_bucket(store, store.filled.items[index])[0] = 0
    store.filled.size = size


cdef inline bint is_overloaded(int64_t size, int32_t bucket_bits) noexcept nogil:
    return 8 * size >= <int64_t> 5 << bucket_bits


cdef inline int resize_cells(CellStore* store, int64_t n_cells) except -1 nogil:
    # Rebuilds the store for `n_cells` cells, in whichever layout suits its peak size.
    cdef CellStore old_store = store[0]
    cdef int64_t index
    cdef int32_t bucket_bits = 4
    store.peak_size = max(store.peak_size, store.filled.size)
    while is_overloaded(store.peak_size, bucket_bits):
        bucket_bits += 1
    # The array is faster, so it may take up to twice the bytes of the hash table.
    cdef bint is_dense = n_cells <= max(store.max_sparse_array, <int64_t> 8 << bucket_bits)
    if not is_dense and store.buckets != NULL and bucket_bits == store.bucket_bits:
        store.n_cells = n_cells
        return 0
    cdef void* memory = calloc(n_cells + 1, 2) if is_dense else calloc(<size_t> 1 << bucket_bits, 8)
    if memory == NULL:
        raise_memory_error()
    store.values = <uint16_t*> memory if is_dense else NULL
    store.buckets = NULL if is_dense else <uint64_t*> memory
    store.n_cells, store.bucket_bits = n_cells, bucket_bits
    store.column_scale = (<uint64_t> 1 << (bucket_bits + 24)) // max(1, store.row_length)
    for index in range(store.filled.size):
        write_cell(
            store, store.filled.items[index], get_cell(&old_store, store.filled.items[index])
        )
    free(old_store.values)
    free(old_store.buckets)
    return 0

# String interning: maps each distinct byte string to a code, and records the code of every cell.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy

from common.memory cimport Stack, raise_memory_error, push_item


cdef enum:
    QUOTE = 34
    NEWLINE = 10
    SPACE = 32
    TAB = 9


cdef struct Cell:
    int64_t start
    int64_t length
    bint has_doubled_quotes


cdef struct Slot:
    # `entry` is the string's code plus 1, so that a zeroed slot is empty.
    int32_t entry
    int32_t hash_value


cdef struct Interner:
    # String i is bytes[offsets[i]:offsets[i + 1]].
    char* bytes
    int64_t capacity
    int64_t* offsets
    int32_t count
    # Open addressing. `n_slots` is a power of two and over twice `count`; `offsets` has the same
    # size.
    Slot* slots
    int64_t n_slots
    Stack codes
    # If set, every cell is stored as a new string, and `slots` is not allocated.
    bint skips_lookup


cdef inline int32_t hash_bytes(const char* text, int64_t length) noexcept nogil:
    # The last load overlaps the one before it, which avoids a loop over the remaining bytes.
    cdef uint64_t state = length * 0xD6E8FEB86659FD93ULL, word = 0
    cdef uint32_t first, last
    cdef int64_t position = 0
    if length >= 8:
        while position + 8 < length:
            memcpy(&word, text + position, 8)
            state = (state ^ word) * 0x9E3779B97F4A7C15ULL
            state ^= state >> 29
            position += 8
        memcpy(&word, text + length - 8, 8)
    elif length >= 4:
        memcpy(&first, text, 4)
        memcpy(&last, text + length - 4, 4)
        word = <uint64_t> first << 32 | last
    elif length:
        for position in range(length):
            word = word << 8 | <unsigned char> text[position]
    state = (state ^ word) * 0xBF58476D1CE4E5B9ULL
    return <int32_t> ((state ^ state >> 32) * 0x94D049BB133111EBULL >> 33)


cdef inline bint is_equal(const char* left, const char* right, int64_t length) noexcept nogil:
    # A memcmp of constant size is inlined, and most strings are short.
    if 8 <= length <= 16:
        return memcmp(left, right, 8) == 0 == memcmp(left + length - 8, right + length - 8, 8)
    if 4 <= length < 8:
        return memcmp(left, right, 4) == 0 == memcmp(left + length - 4, right + length - 4, 4)
    return memcmp(left, right, length) == 0


cdef inline int grow_slots(Interner* interner) except -1 nogil:
    cdef int64_t old_index, position, size = max(64, 2 * interner.n_slots)
    cdef int64_t* offsets = <int64_t*> realloc(interner.offsets, size * sizeof(int64_t))
    if offsets == NULL:
        raise_memory_error()
    interner.offsets = offsets
    offsets[0] = 0
    if interner.skips_lookup:
        interner.n_slots = size
        return 0
    cdef Slot* slots = <Slot*> calloc(size, sizeof(Slot))
    if slots == NULL:
        raise_memory_error()
    for old_index in range(interner.n_slots):
        if interner.slots[old_index].entry:
            position = interner.slots[old_index].hash_value & (size - 1)
            while slots[position].entry:
                position = (position + 1) & (size - 1)
            slots[position] = interner.slots[old_index]
    free(interner.slots)
    interner.slots, interner.n_slots = slots, size
    return 0


cdef inline int intern_cell(Interner* interner, const char* text, Cell cell) except -1 nogil:
    # The common case, a string in the first slot that is probed, is small enough to be inlined.
    cdef int32_t code
    if interner.slots != NULL and not cell.has_doubled_quotes:
        code = interner.slots[
            hash_bytes(text + cell.start, cell.length) & (interner.n_slots - 1)
        ].entry - 1
        if (
            code >= 0
            and interner.offsets[code + 1] - interner.offsets[code] == cell.length
            and is_equal(interner.bytes + interner.offsets[code], text + cell.start, cell.length)
        ):
            return push_item(&interner.codes, code)
    return insert_cell(interner, text, cell)


cdef inline int insert_cell(Interner* interner, const char* text, Cell cell) except -1 nogil:
    cdef int64_t position, used_bytes, length = cell.length
    cdef char* destination
    cdef int32_t code
    if 2 * <int64_t> interner.count >= interner.n_slots:
        grow_slots(interner)
    used_bytes = interner.offsets[interner.count]
    if used_bytes + length >= interner.capacity:
        destination = <char*> realloc(interner.bytes, 2 * (used_bytes + length + 1))
        if destination == NULL:
            raise_memory_error()
        interner.bytes, interner.capacity = destination, 2 * (used_bytes + length + 1)
    text += cell.start
    destination = interner.bytes + used_bytes
    if cell.has_doubled_quotes:
        position = length = 0
        while position < cell.length:
            destination[length] = text[position]
            length += 1
            position += 1 + (text[position] == QUOTE)
        text = destination
    cdef int32_t hash_value = 0 if interner.skips_lookup else hash_bytes(text, length)
    position = hash_value & (interner.n_slots - 1)
    while not interner.skips_lookup and interner.slots[position].entry:
        code = interner.slots[position].entry - 1
        if (
            interner.slots[position].hash_value == hash_value
            and interner.offsets[code + 1] - interner.offsets[code] == length
            and memcmp(interner.bytes + interner.offsets[code], text, length) == 0
        ):
            return push_item(&interner.codes, code)
        position = (position + 1) & (interner.n_slots - 1)
    if text != destination:
        memcpy(destination, text, length)
    interner.count += 1
    interner.offsets[interner.count] = used_bytes + length
    if not interner.skips_lookup:
        interner.slots[position] = Slot(interner.count, hash_value)
    return push_item(&interner.codes, interner.count - 1)


cdef inline str decode_string(const Interner* interner, int64_t code):
    return interner.bytes[interner.offsets[code]:interner.offsets[code + 1]].decode(
        "utf-8", "replace"
    )


cdef inline void free_interner(Interner* interner) noexcept nogil:
    free(interner.bytes)
    free(interner.offsets)
    free(interner.slots)
    free(interner.codes.items)

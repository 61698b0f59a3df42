"""PrefixSpan (Pei and others, 2001) with pseudo-projection, over weighted distinct sequences."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memcmp, memmove

from common.hash_index cimport HashIndex, Slot, copy_to_array, find_slot, reserve_slots
from common.memory cimport (
    NONE, Arena, Stack, allocate_array, allocate_ints, fill_ints, free_arena, pop_item, push_item,
    reserve_items
)
from common.rng cimport splitmix64
from common.work_counter cimport WorkCounter, add_work, create_work_counter


cdef extern from "Python.h":
    """
    #define automata_create_tuple(type, args) PyTuple_Type.tp_new((PyTypeObject*) type, args, NULL)
    """
    # tuple.__new__, without the overhead of a Python call.
    object create_tuple "automata_create_tuple"(type subtype, tuple args)
    bint PyObject_GC_IsTracked(object instance)
    void PyObject_GC_UnTrack(void* instance)


cdef struct Item:
    int32_t symbol
    # The position of the previous occurrence of the symbol, or NONE.
    int32_t previous


cdef struct Suffix:
    # The distinct symbols are last_symbols[first : first + n_distinct].
    int32_t first
    int32_t n_distinct
    # The multiplicity of the sequence.
    int32_t weight


cdef struct Tally:
    int32_t support
    int32_t n_suffixes


cdef struct Miner:
    # Per position. Each sequence is followed by one position for its empty suffix.
    Item* items
    Suffix* suffixes
    # Per sequence, its distinct symbols in the order of their last occurrences.
    int32_t* last_symbols
    # Per symbol; all zero between calls of `extend_pattern`.
    Tally* tallies
    int32_t* seen
    int64_t* cursors
    int32_t* increments
    # The projected databases of the pending patterns, as suffix positions. Slot 0 is scratch.
    Stack projections
    # Per pending pattern: parent, symbol, support, length, and the size of its projection.
    Stack pending


cdef int compare_descending(const void* left, const void* right) noexcept nogil:
    return (<const int32_t*> right)[0] - (<const int32_t*> left)[0]


cdef inline void sort_descending(int32_t* values, int32_t count) noexcept nogil:
    cdef int32_t i, j
    if count > 16:
        qsort(values, count, sizeof(int32_t), compare_descending)
        return
    # A sorting network, which is branch-free.
    for i in range(1, count):
        for j in range(i, 0, -1):
            values[j - 1], values[j] = max(values[j - 1], values[j]), min(values[j - 1], values[j])


cdef int load_sequences(
    Miner* miner, Arena* arena, const int32_t* codes, const int64_t* offsets, int64_t n_sequences,
    int32_t n_symbols, int32_t min_support, WorkCounter* work_counter
) except -1 nogil:
    # Drop the infrequent symbols, merge equal sequences, and push the root's projection.
    cdef int64_t sequence, step, capacity = offsets[n_sequences] + n_sequences
    cdef int32_t symbol, position, start, end = 0, n_last = 0, n_distinct, first
    cdef int32_t* supports = allocate_ints(arena, n_symbols)
    cdef int32_t* marks = allocate_ints(arena, n_symbols)
    cdef int32_t* symbols = allocate_ints(arena, capacity)
    cdef HashIndex table = HashIndex(NULL, 0, 0)
    cdef Slot* slot
    cdef uint64_t key
    miner.items = <Item*> allocate_array(arena, capacity, sizeof(Item))
    miner.suffixes = <Suffix*> allocate_array(arena, capacity, sizeof(Suffix))
    miner.last_symbols = allocate_ints(arena, capacity)
    fill_ints(marks, n_symbols, NONE)
    for sequence in range(n_sequences):
        for step in range(offsets[sequence], offsets[sequence + 1]):
            supports[codes[step]] += marks[codes[step]] != sequence
            marks[codes[step]] = <int32_t> sequence
    push_item(&miner.projections, 0)
    try:
        for sequence in range(n_sequences):
            add_work(work_counter, offsets[sequence + 1] - offsets[sequence] + 1)
            start, key = end, 0
            for step in range(offsets[sequence], offsets[sequence + 1]):
                if supports[codes[step]] >= min_support:
                    symbols[end] = codes[step]
                    key = key * 0x9E3779B97F4A7C15ULL + codes[step] + 1
                    end += 1
            symbols[end] = NONE
            end += 1
            key = splitmix64(key) | 1
            reserve_slots(&table, miner.projections.size)
            slot = find_slot(&table, key)
            if slot.key and not memcmp(
                symbols + slot.feature, symbols + start, (end - start) * sizeof(int32_t)
            ):
                miner.suffixes[slot.feature].weight += 1
                end = start
            else:
                slot[0] = Slot(key, start)
                miner.suffixes[start].weight = 1
                push_item(&miner.projections, start)
    finally:
        free(table.slots)
    fill_ints(marks, n_symbols, NONE)
    for sequence in range(1, miner.projections.size):
        start = position = miner.projections.items[sequence]
        n_distinct = 0
        while symbols[position] != NONE:
            symbol = symbols[position]
            miner.items[position] = Item(symbol, marks[symbol])
            n_distinct += marks[symbol] < start
            marks[symbol] = position
            position += 1
        add_work(work_counter, position - start)
        first, n_last = n_last, n_last + n_distinct
        for position in range(start, position + 1):
            miner.suffixes[position] = Suffix(first, n_last - first, miner.suffixes[start].weight)
            symbol = symbols[position]
            if symbol != NONE and marks[symbol] == position:
                miner.last_symbols[first] = symbol
                first += 1
    return 0


cdef int extend_pattern(
    Miner* miner, int32_t pattern, int32_t length, int32_t n_suffixes, int32_t min_support,
    bint needs_projection, WorkCounter* work_counter
) except -1 nogil:
    # Push the frequent extensions of `pattern`, whose projection is on top of the stack.
    cdef int64_t i, top = miner.projections.size, end = top, work = 0
    cdef int32_t j, symbol, start, position, is_first, n_seen = 0, n_frequent = 0
    cdef int32_t* projections = miner.projections.items
    cdef Tally* tallies = miner.tallies
    cdef int64_t* cursors = miner.cursors
    cdef int32_t* increments = miner.increments
    cdef int32_t* seen = miner.seen
    cdef const int32_t* last_symbols = miner.last_symbols
    cdef Suffix suffix
    cdef Item item
    for i in range(top - n_suffixes, top):
        suffix = miner.suffixes[projections[i]]
        work += suffix.n_distinct + 1
        for j in range(suffix.first, suffix.first + suffix.n_distinct):
            symbol = last_symbols[j]
            seen[n_seen] = symbol
            n_seen += tallies[symbol].support == 0
            tallies[symbol].support += suffix.weight
            tallies[symbol].n_suffixes += 1
    for j in range(n_seen):
        symbol = seen[j]
        cursors[symbol] = increments[symbol] = 0
        if tallies[symbol].support >= min_support:
            seen[n_frequent] = symbol
            n_frequent += 1
        else:
            tallies[symbol] = Tally(0, 0)
    # The lowest symbol ends on top, so patterns are visited in lexicographic order.
    sort_descending(seen, n_frequent)
    for j in range(n_frequent):
        symbol = seen[j]
        push_item(&miner.pending, pattern)
        push_item(&miner.pending, symbol)
        push_item(&miner.pending, tallies[symbol].support)
        push_item(&miner.pending, length + 1)
        push_item(&miner.pending, tallies[symbol].n_suffixes * needs_projection)
        if needs_projection:
            # The branch-free scan below may write one slot past the end of a projection.
            cursors[symbol], increments[symbol] = end, 1
            end += tallies[symbol].n_suffixes + 1
        tallies[symbol] = Tally(0, 0)
    if end > top:
        reserve_items(&miner.projections, end - top)
        projections = miner.projections.items
        for i in range(top - n_suffixes, top):
            start = position = projections[i]
            j = miner.suffixes[start].n_distinct
            while j:
                item = miner.items[position]
                position += 1
                is_first = item.previous < start
                projections[cursors[item.symbol]] = position
                cursors[item.symbol] += is_first & increments[item.symbol]
                j -= is_first
            work += position - start
        memmove(projections + top - n_suffixes, projections + top, (end - top) * sizeof(int32_t))
    miner.projections.size = end - n_suffixes
    return add_work(work_counter, work)


def find_patterns(
    const int32_t[::1] codes, const int64_t[::1] offsets, int32_t n_symbols, int32_t min_support,
    int32_t max_length, int64_t max_patterns, int64_t max_events
):
    """Return a (parent, last symbol, support, length) row per pattern, in depth-first order.

    Return None if there are more than `max_patterns`, or their lengths sum to over `max_events`.
    `codes` must not be empty, and `min_support` and `max_length` must be positive.
    """
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef Stack rows = Stack(NULL, 0, 0)
    cdef Miner miner
    cdef int32_t n_suffixes, length, support, symbol, parent, ancestor, pattern = 0
    cdef int64_t n_events = 0
    cdef int64_t* n_subsequences
    cdef bint exceeds_limit = False
    miner.projections = miner.pending = Stack(NULL, 0, 0)
    try:
        with nogil:
            miner.tallies = <Tally*> allocate_array(&arena, n_symbols, sizeof(Tally))
            miner.cursors = <int64_t*> allocate_array(&arena, n_symbols, sizeof(int64_t))
            miner.increments = allocate_ints(&arena, n_symbols)
            miner.seen = allocate_ints(&arena, n_symbols + 1)
            # Per prefix of the current pattern: its distinct subsequences, the empty one included.
            n_subsequences = <int64_t*> allocate_array(&arena, max_length + 1, sizeof(int64_t))
            n_subsequences[0] = 1
            load_sequences(
                &miner, &arena, &codes[0], &offsets[0], offsets.shape[0] - 1, n_symbols,
                min_support, &work_counter
            )
            n_suffixes = <int32_t> miner.projections.size - 1
            extend_pattern(&miner, NONE, 0, n_suffixes, min_support, max_length > 1, &work_counter)
            while miner.pending.size:
                n_suffixes = pop_item(&miner.pending)
                length = pop_item(&miner.pending)
                support = pop_item(&miner.pending)
                symbol = pop_item(&miner.pending)
                ancestor = parent = pop_item(&miner.pending)
                # Every subsequence of a pattern is frequent, which bounds the output from below.
                n_subsequences[length] = 2 * n_subsequences[length - 1]
                while ancestor != NONE and rows.items[4 * ancestor + 1] != symbol:
                    ancestor = rows.items[4 * ancestor]
                if ancestor != NONE:
                    n_subsequences[length] -= n_subsequences[rows.items[4 * ancestor + 3] - 1]
                n_events += length
                if max(pattern + 1, n_subsequences[length] - 1) > max_patterns or (
                    n_events > max_events
                ):
                    exceeds_limit = True
                    break
                push_item(&rows, parent)
                push_item(&rows, symbol)
                push_item(&rows, support)
                push_item(&rows, length)
                if n_suffixes:
                    # Discard the padding slot.
                    pop_item(&miner.projections)
                    extend_pattern(
                        &miner, pattern, length, n_suffixes, min_support, length + 1 < max_length,
                        &work_counter
                    )
                pattern += 1
        return None if exceeds_limit else copy_to_array(&rows).reshape(-1, 4)
    finally:
        free_arena(&arena)
        free(rows.items)
        free(miner.projections.items)
        free(miner.pending.items)


def build_patterns(const int32_t[:, ::1] rows, tuple symbols, type pattern_type):
    """Return ``pattern_type(events, support)`` per row, by descending support, then by length.

    Ties keep the order of the rows. `pattern_type` must be a named tuple.
    """
    cdef Py_ssize_t i, n_rows = rows.shape[0]
    cdef int32_t j, length, max_length = 0, max_support = 0
    for i in range(n_rows):
        max_support, max_length = max(max_support, rows[i, 2]), max(max_length, rows[i, 3])
    cdef Arena arena = Arena(NULL)
    cdef int32_t* starts
    cdef int32_t* order
    cdef list patterns = [None] * n_rows
    cdef tuple events, parent_events = ()
    cdef list path = [()] * (max_length + 1)
    # Tuples of atomic objects are in no cycle. Untracked, they cost the garbage collector nothing.
    cdef bint is_atomic = True
    for symbol in symbols:
        is_atomic &= not PyObject_GC_IsTracked(symbol)
    try:
        # A radix sort: by length, and then by support.
        starts = allocate_ints(&arena, max_length + 2)
        order = allocate_ints(&arena, n_rows)
        for i in range(n_rows):
            starts[rows[i, 3] + 1] += 1
        for i in range(max_length):
            starts[i + 1] += starts[i]
        for i in range(n_rows):
            order[starts[rows[i, 3]]] = <int32_t> i
            starts[rows[i, 3]] += 1
        starts = allocate_ints(&arena, max_support + 2)
        ranks = allocate_ints(&arena, n_rows)
        for i in range(n_rows):
            starts[max_support - rows[i, 2] + 1] += 1
        for i in range(max_support):
            starts[i + 1] += starts[i]
        for i in range(n_rows):
            j = max_support - rows[order[i], 2]
            ranks[order[i]] = starts[j]
            starts[j] += 1
        for i in range(n_rows):
            if not i & 0xFFFF:
                PyErr_CheckSignals()
            length = rows[i, 3]
            parent_events, events = path[length - 1], PyTuple_New(length)
            for j in range(length):
                symbol = parent_events[j] if j < length - 1 else symbols[rows[i, 1]]
                Py_INCREF(symbol)
                PyTuple_SET_ITEM(events, j, symbol)
            path[length] = events
            pattern = create_tuple(pattern_type, ((events, rows[i, 2]),))
            if is_atomic:
                PyObject_GC_UnTrack(<void*> events)
                PyObject_GC_UnTrack(<void*> pattern)
            patterns[ranks[i]] = pattern
    finally:
        free_arena(&arena)
    return patterns

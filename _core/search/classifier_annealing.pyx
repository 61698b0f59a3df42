"""Simulated annealing on the transition table of a classifier of whole words.

State merging has no evidence when long words carry one label at the end, but a partly correct
table already predicts better. The cost is the length of the labels given the final states, plus
a code for the table that is short when many symbols have the same column.
"""

import numpy as np

from libc.math cimport lgamma, log
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from common.memory cimport Arena, allocate_array, free_arena
from common.rng cimport draw_index
from common.simd cimport should_use_avx2
from common.work_counter cimport WorkCounter, add_work, create_work_counter


cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #include <immintrin.h>
    #define load_column(symbol) \\
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*) (columns + 32 * (symbol))))
    __attribute__((target("avx2"))) static void run_block_avx2(
        const uint8_t* columns, int common, const uint8_t* others, int n_others,
        const uint8_t* symbols, int length, uint8_t* states
    ) {
        __m256i state = _mm256_setzero_si256();
        for (int step = 0; step < length; step++) {
            __m256i symbol = _mm256_loadu_si256((const __m256i*) (symbols + 32 * step));
            __m256i next = _mm256_shuffle_epi8(load_column(common), state);
            for (int index = 0; index < n_others; index++) {
                __m256i mask = _mm256_cmpeq_epi8(symbol, _mm256_set1_epi8(others[index]));
                __m256i target = _mm256_shuffle_epi8(load_column(others[index]), state);
                next = _mm256_blendv_epi8(next, target, mask);
            }
            state = next;
        }
        _mm256_storeu_si256((__m256i*) states, state);
    }
    #else
    #define run_block_avx2(...)
    #endif
    """
    # Run 32 words on at most 16 states. Symbols that are not in `others` have the column `common`.
    void run_block_avx2(
        const uint8_t* columns, int common, const uint8_t* others, int n_others,
        const uint8_t* symbols, int length, uint8_t* states,
    ) noexcept nogil


cpdef enum:
    MAX_STATES = 32
    # One more symbol, which changes no state, pads the words of a block to one length.
    MAX_SYMBOLS = 255
    MAX_LABELS = 16
    BLOCK_SIZE = 32


cdef enum:
    MAX_SHUFFLED_STATES = 16
    MAX_SHUFFLED_COLUMNS = 20
    # Costs are integers, so that comparisons are the same on every machine.
    UNITS_PER_NAT = 1 << 16
    # A move is abandoned after these blocks if it is behind by more than the margin, in nats.
    FIRST_CHECKPOINT = 4
    SECOND_CHECKPOINT = 12
    CHECKPOINT_MARGIN = 3


cdef struct Table:
    int32_t n_states
    # The distinct columns, each as its first symbol; the most frequent one comes first.
    int32_t n_classes
    uint8_t representatives[MAX_SYMBOLS + 1]
    uint8_t classes[MAX_SYMBOLS + 1]
    int32_t class_sizes[MAX_SYMBOLS + 1]
    int64_t table_cost
    # The cost of the labels at the two checkpoints, and in all.
    int64_t data_costs[3]
    int32_t counts[MAX_STATES * MAX_LABELS]
    # [symbol][state], with zeros past `n_states`. It comes last, so that copies can stop early.
    uint8_t columns[(MAX_SYMBOLS + 1) * MAX_STATES]


cdef struct Annealer:
    # Blocks of words, each as [step][word]. A word whose label is `n_labels` is padding.
    const uint8_t* symbols
    const int32_t* block_offsets
    const uint8_t* labels
    int32_t n_blocks
    int32_t n_symbols
    int32_t n_labels
    # Per count: the cost of a label, and of a state's total.
    int64_t* label_costs
    int64_t* total_costs
    bint uses_avx2
    uint64_t random_state
    WorkCounter work_counter


cdef double[(MAX_SYMBOLS + 1) * MAX_STATES + 4] log_factorials
cdef int32_t count
for count in range((MAX_SYMBOLS + 1) * MAX_STATES + 4):
    log_factorials[count] = lgamma(count + 1)


cdef inline uint8_t* get_column(Table* table, int32_t symbol) noexcept nogil:
    return table.columns + symbol * MAX_STATES


cdef inline void copy_table(Table* target, const Table* source, int32_t n_symbols) noexcept nogil:
    memcpy(target, source, sizeof(Table) - (MAX_SYMBOLS - n_symbols) * MAX_STATES)


cdef void find_classes(Table* table, int32_t n_symbols) noexcept nogil:
    cdef int32_t symbol, index, largest = 0
    cdef uint8_t* first = table.representatives
    table.n_classes = 0
    for symbol in range(n_symbols):
        index = largest
        if index == table.n_classes or memcmp(
            get_column(table, symbol), get_column(table, first[index]), MAX_STATES
        ):
            index = 0
            while index < table.n_classes and memcmp(
                get_column(table, symbol), get_column(table, first[index]), MAX_STATES
            ):
                index += 1
        if index == table.n_classes:
            first[index], table.class_sizes[index] = symbol, 0
            table.n_classes += 1
        table.classes[symbol] = first[index]
        table.class_sizes[index] += 1
        if table.class_sizes[index] > table.class_sizes[largest]:
            largest = index
    first[0], first[largest] = first[largest], first[0]
    table.class_sizes[0], table.class_sizes[largest] = (
        table.class_sizes[largest], table.class_sizes[0]
    )


cdef void normalize_table(Table* table, int32_t n_symbols) noexcept nogil:
    # Remove the unreachable states, and find the classes of symbols.
    cdef uint8_t order[MAX_STATES]
    cdef uint8_t numbers[MAX_STATES]
    cdef uint8_t column[MAX_STATES]
    cdef int32_t index, symbol, target, head = 0, n_reached = 1
    find_classes(table, n_symbols)
    memset(numbers, 255, MAX_STATES)
    order[0] = numbers[0] = 0
    while head < n_reached < table.n_states:
        for index in range(table.n_classes):
            target = get_column(table, table.representatives[index])[order[head]]
            if numbers[target] == 255:
                numbers[target], order[n_reached] = n_reached, target
                n_reached += 1
        head += 1
    if n_reached < table.n_states:
        table.n_states = n_reached
        memset(column, 0, MAX_STATES)
        for symbol in range(n_symbols):
            for index in range(n_reached):
                column[index] = numbers[get_column(table, symbol)[order[index]]]
            memcpy(get_column(table, symbol), column, MAX_STATES)
        find_classes(table, n_symbols)
    for index in range(MAX_STATES):
        get_column(table, n_symbols)[index] = index


cdef double compute_table_nats(Table* table, int32_t n_symbols) noexcept nogil:
    # The classes follow a Chinese restaurant process. An entry of a class is a self-loop, the
    # entry of the first class, or a state's number. States are in no particular order.
    cdef const uint8_t* common = get_column(table, table.representatives[0])
    cdef const uint8_t* column
    cdef int32_t index, state, n_states = table.n_states
    cdef int32_t n_loops = 0, n_copies = 0, n_numbers = 0, n_common_loops = 0
    cdef double nats = log_factorials[n_symbols] + n_states - log_factorials[n_states - 1]
    for state in range(n_states):
        n_common_loops += common[state] == state
    for index in range(table.n_classes):
        nats -= log_factorials[table.class_sizes[index] - 1]
        column = get_column(table, table.representatives[index])
        for state in range(n_states if index else 0):
            if column[state] == common[state]:
                n_copies += 1
            elif column[state] == state:
                n_loops += 1
            else:
                n_numbers += 1
    nats += log_factorials[n_states + 1] - log_factorials[n_common_loops]
    nats -= log_factorials[n_states - n_common_loops]
    nats += log_factorials[n_loops + n_copies + n_numbers + 2] - log_factorials[2]
    nats -= log_factorials[n_loops] + log_factorials[n_copies] + log_factorials[n_numbers]
    n_numbers += n_states - n_common_loops
    return nats + n_numbers * (log_factorials[n_states] - log_factorials[n_states - 1])


cdef inline void run_block_generic(
    const uint8_t* columns, const uint8_t* symbols, int32_t length, uint8_t* final_states
) noexcept nogil:
    cdef int32_t lane, step, offset
    cdef uint64_t states[8]
    for offset in range(0, BLOCK_SIZE, 8):
        memset(states, 0, sizeof(states))
        for step in range(length):
            for lane in range(8):
                states[lane] = columns[
                    symbols[step * BLOCK_SIZE + offset + lane] * MAX_STATES + states[lane]
                ]
        for lane in range(8):
            final_states[offset + lane] = states[lane]


cdef int64_t compute_data_cost(const Annealer* annealer, const Table* table) noexcept nogil:
    cdef int32_t state, label, total
    cdef int64_t cost = 0
    for state in range(table.n_states):
        total = 0
        for label in range(annealer.n_labels):
            total += table.counts[label * MAX_STATES + state]
            cost -= annealer.label_costs[table.counts[label * MAX_STATES + state]]
        cost += annealer.total_costs[total]
    return cost


cdef bint evaluate_table(
    Annealer* annealer, Table* table, const Table* current, int64_t max_increase
) noexcept nogil:
    # Return whether `table` costs at most `max_increase` more than `current`, which may be NULL.
    cdef uint8_t others[MAX_SYMBOLS + 1]
    cdef uint8_t states[BLOCK_SIZE]
    cdef const uint8_t* labels
    cdef const uint8_t* symbols
    cdef int32_t symbol, block, lane, length, checkpoint, n_others = 0
    cdef int32_t common = table.representatives[0]
    cdef int64_t allowance = 0
    if current != NULL:
        allowance = max_increase + current.table_cost - table.table_cost
        if allowance + current.data_costs[2] < 0:
            return False
    for symbol in range(annealer.n_symbols + 1):
        if symbol == annealer.n_symbols or table.classes[symbol] != common:
            others[n_others] = symbol
            n_others += 1
    cdef bint can_shuffle = (
        table.n_states <= MAX_SHUFFLED_STATES and n_others <= MAX_SHUFFLED_COLUMNS
    )
    # Work does not depend on the instruction set.
    cdef int32_t step_work = 1 + n_others if can_shuffle else 2 * MAX_SHUFFLED_COLUMNS
    memset(table.counts, 0, annealer.n_labels * MAX_STATES * sizeof(int32_t))
    for block in range(annealer.n_blocks):
        symbols = annealer.symbols + <int64_t> annealer.block_offsets[block] * BLOCK_SIZE
        length = annealer.block_offsets[block + 1] - annealer.block_offsets[block]
        if can_shuffle and annealer.uses_avx2:
            run_block_avx2(table.columns, common, others, n_others, symbols, length, states)
        else:
            run_block_generic(table.columns, symbols, length, states)
        labels = annealer.labels + block * BLOCK_SIZE
        for lane in range(BLOCK_SIZE):
            if labels[lane] < annealer.n_labels:
                table.counts[labels[lane] * MAX_STATES + states[lane]] += 1
        annealer.work_counter.work_done += 4 + length * step_work // 24
        if block + 1 == FIRST_CHECKPOINT or block + 1 == SECOND_CHECKPOINT:
            checkpoint = block + 1 == SECOND_CHECKPOINT
            table.data_costs[checkpoint] = compute_data_cost(annealer, table)
            if current != NULL and 2 * block < annealer.n_blocks and (
                table.data_costs[checkpoint] - current.data_costs[checkpoint]
                > allowance * (block + 1) // annealer.n_blocks + CHECKPOINT_MARGIN * UNITS_PER_NAT
            ):
                return False
    table.data_costs[2] = compute_data_cost(annealer, table)
    return current == NULL or table.data_costs[2] - current.data_costs[2] <= allowance


cdef inline int32_t draw_integer(Annealer* annealer, int32_t bound) noexcept nogil:
    return draw_index(&annealer.random_state, bound)


cdef int32_t draw_symbol(Annealer* annealer, const Table* table) noexcept nogil:
    # Half of the time, every class is equally likely.
    if draw_integer(annealer, 2):
        return table.representatives[draw_integer(annealer, table.n_classes)]
    return draw_integer(annealer, annealer.n_symbols)


cdef int32_t draw_context(Annealer* annealer, Table* table, int32_t* symbols) noexcept nogil:
    # Return a state within a word, preferably a misclassified one, and the next four symbols.
    cdef const uint8_t* word = NULL
    cdef int32_t block, lane, label, step, length = 0, position = 0, state, selected = 0
    for _ in range(1 + draw_integer(annealer, 6)):
        block, lane = draw_integer(annealer, annealer.n_blocks), draw_integer(annealer, BLOCK_SIZE)
        word = annealer.symbols + <int64_t> annealer.block_offsets[block] * BLOCK_SIZE + lane
        length = annealer.block_offsets[block + 1] - annealer.block_offsets[block]
        position, state = draw_integer(annealer, length), 0
        for step in range(length):
            if step == position:
                selected = state
            state = get_column(table, word[step * BLOCK_SIZE])[state]
        annealer.work_counter.work_done += 1 + length // 5
        label = annealer.labels[block * BLOCK_SIZE + lane]
        if label < annealer.n_labels and (
            table.counts[label * MAX_STATES + state]
            < table.counts[(label + 1) % annealer.n_labels * MAX_STATES + state]
        ):
            break
    for step in range(4):
        symbols[step] = annealer.n_symbols
        if position + step < length and draw_integer(annealer, 4):
            symbols[step] = word[(position + step) * BLOCK_SIZE]
        if symbols[step] == annealer.n_symbols:
            symbols[step] = draw_symbol(annealer, table)
    return selected


cdef void retarget_entries(
    Annealer* annealer, Table* table, int32_t state, int32_t symbol, int32_t target
) noexcept nogil:
    # Retarget one entry, and often the entries of its class, row or column that resemble it.
    cdef int32_t scope = draw_integer(annealer, 12), old_target = get_column(table, symbol)[state]
    cdef int32_t other, source
    cdef bint spans_class = scope % 4 == 3, spans_row = scope == 10
    cdef uint8_t* column
    for other in range(annealer.n_symbols):
        column = get_column(table, other)
        if not (
            other == symbol
            or (spans_class and table.classes[other] == table.classes[symbol])
            or (spans_row and column[state] == old_target)
        ):
            continue
        for source in range(table.n_states if 5 <= scope <= 7 else 0):
            if column[source] == old_target:
                column[source] = target
        column[state] = target


cdef int32_t add_state(
    Table* table, int32_t n_symbols, int32_t original, bint loops_stay
) noexcept nogil:
    # Append a copy of a state's row, or a sink if `original` is negative.
    cdef int32_t symbol, state = table.n_states
    cdef uint8_t* column
    for symbol in range(n_symbols):
        column = get_column(table, symbol)
        if original < 0 or (loops_stay and column[original] == original):
            column[state] = state
        else:
            column[state] = column[original]
    table.n_states += 1
    return state


cdef void multiply_table(Annealer* annealer, Table* table, int32_t* symbols) noexcept nogil:
    # Form the product with a modular or saturating counter, or a detector of a factor or a
    # subsequence. Each reads single symbols, or the whole class of the first symbol.
    cdef int32_t size = 2 + draw_integer(annealer, 4), mode = draw_integer(annealer, 4)
    cdef int32_t n_states = table.n_states, symbol, value, state, next_value
    cdef bint spans_class = draw_integer(annealer, 4) == 0, is_match
    cdef uint8_t* column
    if n_states * size > MAX_STATES:
        return
    for symbol in range(annealer.n_symbols):
        column = get_column(table, symbol)
        for value in range(size - 1, -1, -1):
            if spans_class:
                is_match = table.classes[symbol] == table.classes[symbols[0]]
            else:
                is_match = symbol == symbols[0 if mode < 2 else min(value, 3)]
            if mode == 0:
                next_value = (value + is_match) % size
            elif mode == 3 and not is_match and value < size - 1:
                next_value = symbol == symbols[0]
            else:
                next_value = min(value + is_match, size - 1)
            for state in range(n_states):
                column[value * n_states + state] = next_value * n_states + column[state]
    table.n_states *= size


cdef void propose_move(Annealer* annealer, Table* table) noexcept nogil:
    cdef int32_t symbols[4]
    cdef int32_t state = draw_context(annealer, table, symbols), n_symbols = annealer.n_symbols
    cdef int32_t choice = draw_integer(annealer, 100), depth, index, symbol
    cdef int32_t target = draw_integer(annealer, table.n_states)
    cdef uint8_t* column
    if draw_integer(annealer, 4) == 0:
        state = draw_integer(annealer, table.n_states)
    if choice < 40:
        retarget_entries(annealer, table, state, symbols[0], target)
    elif choice < 58:
        symbol = draw_symbol(annealer, table) if choice < 56 else n_symbols
        if choice % 2:
            symbols[0] = draw_symbol(annealer, table)
        if symbol != symbols[0]:
            memcpy(get_column(table, symbols[0]), get_column(table, symbol), table.n_states)
    elif choice < 65:
        # Merge a state into the target. The start keeps its number, and takes the target's row.
        for symbol in range(n_symbols):
            column = get_column(table, symbol)
            if state == 0:
                column[0] = column[target]
            for index in range(table.n_states):
                if column[index] == (state if state else target):
                    column[index] = target if state else 0
    elif choice < 69:
        multiply_table(annealer, table, symbols)
    elif table.n_states + 4 <= MAX_STATES:
        # Clone the states along a few symbols, and usually branch off from the last clone.
        depth = 1 + draw_integer(annealer, 1 + draw_integer(annealer, 3))
        for index in range(depth):
            target = get_column(table, symbols[index])[state]
            target = add_state(table, n_symbols, target, draw_integer(annealer, 2))
            retarget_entries(annealer, table, state, symbols[index], target)
            state = target
        choice = draw_integer(annealer, 8)
        if choice < 2:
            target = add_state(table, n_symbols, -1, False)
        else:
            target = draw_integer(annealer, table.n_states)
        if choice < 6:
            retarget_entries(annealer, table, state, symbols[depth], target)


cdef inline int64_t get_cost(const Table* table) noexcept nogil:
    return table.table_cost + table.data_costs[2]


cdef void update_table_cost(Table* table, int32_t n_symbols, double weight) noexcept nogil:
    normalize_table(table, n_symbols)
    table.table_cost = <int64_t> (weight * compute_table_nats(table, n_symbols) * UNITS_PER_NAT)


cdef void load_table(Table* table, const int32_t[:, ::1] targets) noexcept nogil:
    cdef int32_t state, symbol
    memset(table, 0, sizeof(Table))
    table.n_states = targets.shape[0]
    for state in range(targets.shape[0]):
        for symbol in range(targets.shape[1]):
            get_column(table, symbol)[state] = targets[state, symbol]


def compute_class_code_nats(const int32_t[:, ::1] targets):
    """Return the length of a complete ``[state][symbol]`` table that is within the limits."""
    cdef Table table
    load_table(&table, targets)
    normalize_table(&table, targets.shape[1])
    return compute_table_nats(&table, targets.shape[1])


def anneal_classifier(
    const uint8_t[::1] symbols,
    const int32_t[::1] block_offsets,
    const uint8_t[::1] labels,
    int32_t n_labels,
    const int32_t[:, ::1] initial_targets,
    double label_concentration,
    double table_weight,
    double temperature,
    int64_t max_failures,
    int64_t work,
    uint64_t seed,
    check_cancelled,
):
    """Run Metropolis moves until `max_failures` in a row gain nothing, or `work` is done.

    Return the best table, its ``[state][label]`` counts, its cost in nats, and the work done.
    Block i has the steps from ``block_offsets[i]`` to the next offset, and at least one.
    """
    cdef Annealer annealer
    cdef Arena arena = Arena(NULL)
    cdef Table* current
    cdef Table* proposal
    cdef Table* best
    cdef int32_t index, n_symbols = initial_targets.shape[1], n_words = labels.shape[0]
    cdef int64_t n_failures = 0, max_increase
    cdef double label_nats = 0, total_nats = 0, uniform
    annealer.symbols, annealer.block_offsets = &symbols[0], &block_offsets[0]
    annealer.labels, annealer.n_blocks = &labels[0], block_offsets.shape[0] - 1
    annealer.n_symbols, annealer.n_labels, annealer.random_state = n_symbols, n_labels, seed
    annealer.uses_avx2 = should_use_avx2()
    annealer.work_counter = create_work_counter(check_cancelled)
    try:
        with nogil:
            annealer.label_costs = <int64_t*> allocate_array(&arena, n_words + 1, sizeof(int64_t))
            annealer.total_costs = <int64_t*> allocate_array(&arena, n_words + 1, sizeof(int64_t))
            for index in range(n_words + 1):
                annealer.label_costs[index] = <int64_t> (label_nats * UNITS_PER_NAT)
                annealer.total_costs[index] = <int64_t> (total_nats * UNITS_PER_NAT)
                label_nats += log(label_concentration + index)
                total_nats += log(n_labels * label_concentration + index)
            current = <Table*> allocate_array(&arena, 3, sizeof(Table))
            proposal, best = current + 1, current + 2
            load_table(current, initial_targets)
            update_table_cost(current, n_symbols, table_weight)
            evaluate_table(&annealer, current, NULL, 0)
            copy_table(best, current, n_symbols)
            while annealer.work_counter.work_done < work and n_failures < max_failures:
                add_work(&annealer.work_counter, 20 + n_symbols * (4 + current.n_states) // 16)
                n_failures += 1
                copy_table(proposal, current, n_symbols)
                propose_move(&annealer, proposal)
                update_table_cost(proposal, n_symbols, table_weight)
                if not memcmp(proposal.columns, current.columns, n_symbols * MAX_STATES):
                    continue
                uniform = (draw_integer(&annealer, 1 << 30) + 0.5) / (1 << 30)
                max_increase = <int64_t> (-temperature * UNITS_PER_NAT * log(uniform))
                if evaluate_table(&annealer, proposal, current, max_increase):
                    current, proposal = proposal, current
                    if get_cost(current) < get_cost(best):
                        copy_table(best, current, n_symbols)
                        n_failures = 0
        columns = np.asarray(<uint8_t[:n_symbols, :MAX_STATES]> &best.columns[0])
        counts = np.asarray(<int32_t[:n_labels, :MAX_STATES]> &best.counts[0])
        return (
            np.array(columns[:, :best.n_states].T, np.int32, order="C"),
            np.array(counts[:, :best.n_states].T),
            get_cost(best) / <double> UNITS_PER_NAT,
            annealer.work_counter.work_done,
        )
    finally:
        free_arena(&arena)

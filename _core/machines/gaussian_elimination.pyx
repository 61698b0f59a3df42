"""Incremental Gaussian elimination, modulo a prime, on the vectors that an `Update` reaches."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from automata._core.machines.vector_updates cimport Update
from common.bitset cimport xor_bit, get_bit
from common.memory cimport NONE, Arena, Stack, allocate_array, push_item, free_arena, reserve_items
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum:
    DEPENDENT = 0
    INDEPENDENT = 1


cdef struct Echelon:
    # Row j is zero before pivots[j], one there, and zero at the pivots of the rows before it.
    # Its first `feature_words` words are features. If `is_augmented`, the rest are its coefficients
    # over the basis vectors. A word holds 64 entries modulo 2, and one entry otherwise.
    uint64_t prime
    int64_t feature_words
    int64_t stride
    bint is_augmented
    int32_t rank
    int64_t* pivots
    uint64_t* rows
    # The vector being reduced.
    uint64_t* buffer


cdef int init_echelon(
    Echelon* echelon,
    Arena* arena,
    uint64_t prime,
    int64_t n_features,
    int64_t max_rank,
    bint is_augmented,
) except -1 nogil:
    # The capacity is max_rank + 1 rows, so that a caller can detect the excess and stop.
    cdef int64_t entries_per_word = 64 if prime == 2 else 1
    max_rank = min(max_rank, n_features) + 1
    echelon.prime = prime
    echelon.is_augmented = is_augmented
    echelon.rank = 0
    echelon.feature_words = n_features // entries_per_word + 1
    echelon.stride = echelon.feature_words
    if is_augmented:
        echelon.stride += max_rank // entries_per_word + 1
    echelon.pivots = <int64_t*> allocate_array(arena, max_rank, sizeof(int64_t))
    echelon.rows = <uint64_t*> allocate_array(arena, max_rank * echelon.stride, sizeof(uint64_t))
    echelon.buffer = <uint64_t*> allocate_array(arena, echelon.stride, sizeof(uint64_t))
    return 0


cdef inline void clear_buffer(Echelon* echelon) noexcept nogil:
    memset(echelon.buffer, 0, echelon.stride * sizeof(uint64_t))


cdef int reduce_bits(
    Echelon* echelon, WorkCounter* work_counter, bint should_insert
) except -1 nogil:
    # Reduce `buffer` over GF(2). If it is independent and `should_insert`, add it as a row.
    cdef uint64_t* buffer = echelon.buffer
    cdef uint64_t* row
    cdef int64_t j, i, pivot = 0, end = echelon.feature_words, work = echelon.rank
    if echelon.is_augmented:
        end += echelon.rank // 64 + 1
    for j in range(echelon.rank):
        if get_bit(buffer, echelon.pivots[j]):
            row = echelon.rows + j * echelon.stride
            for i in range(echelon.pivots[j] >> 6, end):
                buffer[i] ^= row[i]
            work += end // 4
    add_work(work_counter, work + echelon.feature_words)
    while pivot < echelon.feature_words and buffer[pivot] == 0:
        pivot += 1
    if pivot == echelon.feature_words:
        return DEPENDENT
    if should_insert:
        pivot *= 64
        while not get_bit(buffer, pivot):
            pivot += 1
        if echelon.is_augmented:
            xor_bit(buffer + echelon.feature_words, echelon.rank, 1)
        memcpy(echelon.rows + echelon.rank * echelon.stride, buffer, end * sizeof(uint64_t))
        echelon.pivots[echelon.rank] = pivot
        echelon.rank += 1
    return INDEPENDENT


cdef uint64_t compute_inverse(uint64_t value, uint64_t prime) noexcept nogil:
    cdef uint64_t result = 1, power = prime - 2
    while power:
        if power & 1:
            result = result * value % prime
        value = value * value % prime
        power >>= 1
    return result


cdef int reduce_residues(Echelon* echelon, WorkCounter* work_counter) except -1 nogil:
    # Reduce `buffer` modulo the prime, and add it as a row if it is independent. The prime is below
    # 2**25 and the rank below 2**13, so sums cannot overflow before the final modulo.
    cdef uint64_t* buffer = echelon.buffer
    cdef uint64_t* row
    cdef uint64_t factor
    cdef int64_t j, i, pivot = 0, end = echelon.feature_words + echelon.rank
    for j in range(echelon.rank):
        if buffer[echelon.pivots[j]] and buffer[echelon.pivots[j]] % echelon.prime:
            factor = echelon.prime - buffer[echelon.pivots[j]] % echelon.prime
            row = echelon.rows + j * echelon.stride
            for i in range(echelon.pivots[j], echelon.feature_words + j + 1):
                buffer[i] += factor * row[i]
            add_work(work_counter, (echelon.feature_words + j - echelon.pivots[j]) // 4)
    for i in range(end):
        if buffer[i]:
            buffer[i] %= echelon.prime
    add_work(work_counter, end)
    while pivot < echelon.feature_words and buffer[pivot] == 0:
        pivot += 1
    if pivot == echelon.feature_words:
        return DEPENDENT
    buffer[end] = 1
    factor = compute_inverse(buffer[pivot], echelon.prime)
    row = echelon.rows + echelon.rank * echelon.stride
    for i in range(pivot, end + 1):
        row[i] = buffer[i] * factor % echelon.prime
    echelon.pivots[echelon.rank] = pivot
    echelon.rank += 1
    return INDEPENDENT


cdef inline int append_items(
    Stack* stack, const int32_t* items, int64_t count
) except -1 nogil:
    reserve_items(stack, count + 1)
    memcpy(stack.items + stack.size, items, count * sizeof(int32_t))
    stack.size += count
    return 0


cdef object to_array(Stack* stack):
    return np.array(<int32_t[:stack.size]> stack.items) if stack.size else np.empty(0, np.int32)


def compute_basis(
    Update update,
    const int32_t[:, ::1] seeds,
    const uint8_t[:, ::1] features,
    int prime,
    int32_t max_rank,
):
    """Select each candidate whose features are independent of those of the vectors selected so far.

    The candidates are `seeds` and then, unless `update` is None, each basis vector's successors.
    An entry v of a vector has the bits ``features[v]``. Return None if the rank exceeds `max_rank`.
    Otherwise return the basis vectors, each candidate's coordinates, the output of the step to each
    successor, and the work done.
    """
    cdef int64_t width = seeds.shape[1], bits_per_entry = features.shape[1]
    cdef int64_t n_seeds = seeds.shape[0]
    cdef int32_t n_actions = 0 if update is None else update.n_actions
    cdef int32_t[::1] vector = np.zeros(width + 1, np.int32)
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef Stack basis = Stack(NULL, 0, 0), outputs = Stack(NULL, 0, 0)
    # Ragged rows: each candidate has as many coordinates as the rank after it was processed.
    cdef Stack coordinates = Stack(NULL, 0, 0), ranks = Stack(NULL, 0, 0)
    cdef Echelon echelon
    cdef int64_t i, j, candidate = 0
    cdef bint is_new
    try:
        with nogil:
            init_echelon(&echelon, &arena, prime, width * bits_per_entry, max_rank, True)
            while (
                candidate < n_seeds + <int64_t> echelon.rank * n_actions
                and echelon.rank <= max_rank
            ):
                if candidate < n_seeds:
                    for i in range(width):
                        vector[i] = seeds[candidate, i]
                else:
                    i, j = (candidate - n_seeds) // n_actions, (candidate - n_seeds) % n_actions
                    push_item(
                        &outputs, update.step(basis.items + i * width, &vector[0], j)
                    )
                    add_work(&work_counter, update.cost)
                clear_buffer(&echelon)
                for i in range(width):
                    for j in range(bits_per_entry):
                        if prime == 2:
                            xor_bit(echelon.buffer, i * bits_per_entry + j, features[vector[i], j])
                        else:
                            echelon.buffer[i * bits_per_entry + j] = features[vector[i], j]
                add_work(&work_counter, width * bits_per_entry // 2)
                if prime == 2:
                    is_new = reduce_bits(&echelon, &work_counter, True)
                else:
                    is_new = reduce_residues(&echelon, &work_counter)
                if is_new:
                    append_items(&basis, &vector[0], width)
                push_item(&ranks, echelon.rank)
                for i in range(echelon.rank):
                    if is_new:
                        push_item(&coordinates, i == echelon.rank - 1)
                    elif prime == 2:
                        push_item(&coordinates, get_bit(echelon.buffer + echelon.feature_words, i))
                    else:
                        push_item(
                            &coordinates,
                            <uint32_t> (prime - echelon.buffer[echelon.feature_words + i]) % prime,
                        )
                candidate += 1
        if echelon.rank > max_rank:
            return None
        dense = np.zeros((candidate, echelon.rank), np.int32)
        dense[np.arange(echelon.rank) < to_array(&ranks)[:, None]] = to_array(&coordinates)
        vectors = to_array(&basis).reshape(echelon.rank, width)
        return vectors, dense, to_array(&outputs), work_counter.work_done
    finally:
        free_arena(&arena)
        free(basis.items)
        free(outputs.items)
        free(coordinates.items)
        free(ranks.items)


def find_shortest_difference(
    Update left,
    Update right,
    const int32_t[::1] start,
    const int32_t[:, ::1] actions,
    const int32_t[:, ::1] outputs,
    const int64_t[:, ::1] products,
    int32_t n_states,
    int32_t max_pairs,
):
    """Return whether the search finished, and a shortest word on which two updates differ or None.

    The two vectors are concatenated, as in `start`. Symbol s is ``actions[side, s]`` for each side,
    and its output o has the common code ``outputs[side, o + 1]``. A feature is the product of the
    bits in one row of `products`, each given as ``32 * entry + bit``. Steps and the bits of common
    codes must be affine in the features, modulo 2. If `n_states` > 1, the first entry is instead a
    state, which is a separate dimension.

    A pair is skipped if it is a sum of pairs of no greater depth, because a word that separates it
    separates one of those. The search stops unfinished once it stores more than `max_pairs` pairs.
    """
    cdef int64_t width = start.shape[0], n_features = products.shape[0]
    cdef int32_t[::1] pair = np.append(start, np.int32(0))
    cdef uint8_t[::1] visited = np.zeros(n_states, np.uint8)
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    # Per stored pair: its entries, the parent pair, and the symbol from the parent.
    cdef Stack pairs = Stack(NULL, 0, 0)
    # The features of the first pair in each state. The echelon holds differences from those.
    cdef uint64_t* anchors
    cdef int32_t* parent
    cdef Echelon echelon
    cdef int64_t i, j, pair_index = NONE, n_pairs = 0, n_anchors = 0
    cdef int32_t[::1] anchor_indices = np.zeros(n_states, np.int32)
    cdef int32_t bit, state, left_output, right_output, symbol = actions.shape[1] - 1
    cdef bint is_new, differs = False
    try:
        with nogil:
            init_echelon(&echelon, &arena, 2, n_features, max_pairs, False)
            anchors = <uint64_t*> allocate_array(
                &arena, (min(n_states, max_pairs) + 1) * echelon.stride, 8
            )
            while n_pairs <= max_pairs:
                clear_buffer(&echelon)
                for i in range(n_features):
                    bit = 1
                    for j in range(products.shape[1]):
                        bit &= pair[products[i, j] >> 5] >> (products[i, j] & 31)
                    xor_bit(echelon.buffer, i, bit)
                add_work(&work_counter, left.cost + right.cost + n_features)
                state = pair[0] if n_states > 1 else 0
                if visited[state]:
                    for i in range(echelon.stride):
                        echelon.buffer[i] ^= anchors[anchor_indices[state] * echelon.stride + i]
                    is_new = reduce_bits(&echelon, &work_counter, True)
                else:
                    memcpy(
                        anchors + n_anchors * echelon.stride,
                        echelon.buffer,
                        echelon.stride * sizeof(uint64_t),
                    )
                    is_new = visited[state] = True
                    anchor_indices[state] = n_anchors
                    n_anchors += 1
                if is_new:
                    append_items(&pairs, &pair[0], width)
                    push_item(&pairs, pair_index)
                    push_item(&pairs, symbol)
                    n_pairs += 1
                symbol += 1
                if symbol == actions.shape[1]:
                    pair_index, symbol = pair_index + 1, 0
                if pair_index == n_pairs:
                    break
                parent = pairs.items + pair_index * (width + 2)
                left_output = left.step(parent, &pair[0], actions[0, symbol])
                right_output = right.step(
                    parent + left.width, &pair[left.width], actions[1, symbol]
                )
                differs = outputs[0, left_output + 1] != outputs[1, right_output + 1]
                if differs:
                    break
        if not differs:
            return pair_index == n_pairs, None
        word = [symbol]
        while pair_index:
            word.append(pairs.items[pair_index * (width + 2) + width + 1])
            pair_index = pairs.items[pair_index * (width + 2) + width]
        return True, np.array(word[::-1], np.int32)
    finally:
        free_arena(&arena)
        free(pairs.items)


def flag_independent_steps(
    Update update,
    const int32_t[::1] start,
    const int32_t[::1] actions,
    const int64_t[::1] offsets,
    uint8_t[:, :, ::1] support,
    bint extend_support,
):
    """Flag each step whose state is outside the GF(2) span of the rows ``support[action]``.

    If `extend_support`, such a state is stored as the next row; `support` must then start as zeros.
    """
    flags_array = np.zeros(actions.shape[0], np.uint8)
    cdef uint8_t[::1] flags = flags_array
    cdef int64_t width = update.width
    cdef int32_t[:, ::1] vectors = np.zeros((2, width + 1), np.int32)
    cdef Arena arena = Arena(NULL)
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef Echelon* echelons
    cdef Echelon* echelon
    cdef int64_t word, action, step, i, j, n_missing_rows = width * update.n_actions
    cdef int current = 0
    try:
        with nogil:
            echelons = <Echelon*> allocate_array(&arena, update.n_actions, sizeof(Echelon))
            for action in range(update.n_actions):
                echelon = echelons + action
                init_echelon(echelon, &arena, 2, width, width, False)
                for j in range(width):
                    clear_buffer(echelon)
                    for i in range(width):
                        xor_bit(echelon.buffer, i, support[action, j, i])
                    n_missing_rows -= reduce_bits(echelon, &work_counter, True)
            for word in range(offsets.shape[0] - 1):
                for i in range(width):
                    vectors[current, i] = start[i]
                for step in range(offsets[word], offsets[word + 1]):
                    if n_missing_rows == 0:
                        break
                    echelon = echelons + actions[step]
                    if echelon.rank < width:
                        clear_buffer(echelon)
                        for i in range(width):
                            xor_bit(echelon.buffer, i, vectors[current, i])
                        flags[step] = reduce_bits(
                            echelon, &work_counter, extend_support
                        )
                    if flags[step] and extend_support:
                        n_missing_rows -= 1
                        for i in range(width):
                            support[actions[step], echelon.rank - 1, i] = vectors[current, i]
                    update.step(&vectors[current, 0], &vectors[1 - current, 0], actions[step])
                    current = 1 - current
                    add_work(&work_counter, update.cost)
    finally:
        free_arena(&arena)
    return flags_array.view(np.bool_)

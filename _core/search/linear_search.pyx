"""Exact searches for the smallest linear machine over GF(2) that fits a prefix tree."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from common.bitset cimport xor_bit, get_bit, compute_parity
from common.memory cimport (
    Arena, Stack, allocate_array, allocate_ints, pop_item, push_item, free_arena
)
from common.rng cimport splitmix64
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from common.trail cimport Trail, assign_cell, backtrack


cdef enum:
    # A state is the bits of one integer.
    MAX_BITS = 30
    N_COUNTERS = 256
    # The result of `search_until` if the work limit is reached; the others are 0 and 1.
    UNDECIDED = 2

MAX_SEARCH_DIMENSIONS = MAX_BITS


cdef class BerlekampMassey:
    """The Berlekamp-Massey algorithm (Massey, 1969), with one recurrence for all binary digits.

    `length` never decreases, and no shorter recurrence is consistent with the codes read so far.
    """

    cdef Arena arena
    cdef WorkCounter work_counter
    cdef object check_cancelled
    cdef readonly int64_t length
    cdef const int32_t[::1] codes
    cdef int64_t n_digits, n_read, max_length, n_words, row_words
    # Per digit, its bit sequence in reverse order, so that it is aligned with `taps`.
    cdef uint64_t* reversed_digits
    cdef uint64_t* taps
    cdef uint64_t* saved_taps
    # Per digit, at its last increase of `length`: the previous taps and length, and the step.
    cdef uint64_t* old_taps
    cdef int64_t* old_length
    cdef int64_t* old_step

    def __init__(
        self, const int32_t[::1] codes, int64_t n_digits, int64_t max_length, check_cancelled
    ):
        self.codes = codes
        self.n_digits = n_digits
        self.max_length = max_length
        self.check_cancelled = check_cancelled
        self.work_counter = create_work_counter(check_cancelled)
        self.n_words = max_length // 64 + 2
        self.row_words = codes.shape[0] // 64 + 2 + self.n_words
        self.reversed_digits = <uint64_t*> allocate_array(&self.arena, n_digits * self.row_words, 8)
        self.taps = <uint64_t*> allocate_array(&self.arena, self.n_words, 8)
        self.saved_taps = <uint64_t*> allocate_array(&self.arena, self.n_words, 8)
        self.old_taps = <uint64_t*> allocate_array(&self.arena, n_digits * self.n_words, 8)
        self.old_length = <int64_t*> allocate_array(&self.arena, n_digits, 8)
        self.old_step = <int64_t*> allocate_array(&self.arena, n_digits, 8)
        self.taps[0] = 1

    def __dealloc__(self):
        free_arena(&self.arena)

    @property
    def work_done(self):
        return self.work_counter.work_done

    def run_slice(self, int64_t work):
        """Read for about `work` units, and return whether all codes are read.

        Reading stops if `length` exceeds `max_length`.
        """
        cdef int64_t digit, work_limit = self.work_counter.work_done + work
        with nogil:
            while self.n_read < self.codes.shape[0] and self.work_counter.work_done < work_limit:
                self.n_read += 1
                for digit in range(self.n_digits):
                    if self.length <= self.max_length:
                        self.process_digit(digit)
                if self.length > self.max_length:
                    break
                add_work(&self.work_counter, 1 + self.n_digits * (self.length // 256))
        return self.n_read == self.codes.shape[0] and self.length <= self.max_length

    def get_coefficients(self):
        """Return c such that each digit at step t is the sum of c[i] times that at t - 1 - i."""
        return np.array([get_bit(self.taps, i + 1) for i in range(self.length)], np.uint8)

    cdef void process_digit(self, int64_t digit) noexcept nogil:
        cdef uint64_t* row = self.reversed_digits + digit * self.row_words
        cdef uint64_t* old_taps = self.old_taps + digit * self.n_words
        cdef int64_t i, position = self.codes.shape[0] - self.n_read, previous_length = self.length
        cdef int64_t gap = self.n_read - self.old_step[digit]
        cdef uint64_t discrepancy = 0
        xor_bit(row, position, (self.codes[self.n_read - 1] >> digit) & 1)
        if self.n_read <= self.length:
            return
        row += position >> 6
        for i in range(self.length // 64 + 1):
            discrepancy ^= self.taps[i] & (
                row[i] >> (position & 63) | row[i + 1] << 1 << (63 - (position & 63))
            )
        if not compute_parity(discrepancy):
            return
        self.length = max(previous_length, self.old_length[digit] + gap)
        if self.length > self.max_length:
            return
        memcpy(self.saved_taps, self.taps, (previous_length // 64 + 1) * 8)
        for i in range(self.old_length[digit] // 64 + 1):
            self.taps[i + (gap >> 6)] ^= old_taps[i] << (gap & 63)
            self.taps[i + (gap >> 6) + 1] ^= old_taps[i] >> 1 >> (63 - (gap & 63))
        if self.length > previous_length:
            memcpy(old_taps, self.saved_taps, (previous_length // 64 + 1) * 8)
            self.old_length[digit], self.old_step[digit] = previous_length, self.n_read


cdef struct PartialMap:
    # A linear map, defined on the span of `keys`. A key lacks the lowest bit of each earlier key.
    int32_t rank
    int32_t[MAX_BITS] keys
    int32_t[MAX_BITS] values


cdef inline int32_t apply_map(
    const PartialMap* linear_map, int32_t rank, int32_t* state
) noexcept nogil:
    # Reduce `state` by the first `rank` keys, and return the image of the removed component.
    cdef int32_t i, mask, residual = state[0], value = 0
    for i in range(rank):
        mask = -<int32_t> (residual & linear_map.keys[i] & -linear_map.keys[i] != 0)
        residual ^= linear_map.keys[i] & mask
        value ^= linear_map.values[i] & mask
    state[0] = residual
    return value


cdef struct Decision:
    # The map and key to define; the next and the last value to try; the trail size before them.
    int32_t map_index
    int32_t key
    int32_t value
    int32_t min_value
    int64_t mark


cdef class MatrixSearch:
    """An exhaustive search of the machines of one dimension, up to a change of basis.

    Each action's update and readout are partial linear maps. States are propagated through the
    prefix tree wherever the maps are defined. Elsewhere the search branches on the next state: a
    new unit vector, or a sum of those in use.
    """

    cdef Arena arena
    cdef WorkCounter work_counter
    cdef Trail trail
    cdef object check_cancelled
    cdef const int32_t[::1] parents
    cdef const int32_t[::1] incoming
    cdef const int32_t[::1] outputs
    cdef int32_t n_actions, max_observation, max_code, dimension, n_used, n_pending, depth
    cdef int32_t* next_sibling
    # Map 2a is action a's update, and map 2a + 1 its readout.
    cdef PartialMap* maps
    # Steps (map, node, state) at which a map was undefined, even if it is defined by now.
    cdef Stack pending
    # Nodes whose state is known and whose children are not yet checked, each with that state.
    cdef Stack ready_nodes
    cdef Decision* decisions
    cdef bint is_at_root

    def __init__(
        self,
        const int32_t[::1] parents,
        const int32_t[::1] incoming,
        const int32_t[::1] outputs,
        int32_t n_actions,
        int32_t n_observations,
        check_cancelled,
    ):
        cdef int32_t node
        self.parents = parents
        self.incoming = incoming
        self.outputs = outputs
        self.check_cancelled = check_cancelled
        self.n_actions = n_actions
        self.max_observation = n_observations - 1
        self.max_code = (1 << int(self.max_observation).bit_length()) - 1
        self.work_counter = create_work_counter(check_cancelled)
        self.maps = <PartialMap*> allocate_array(&self.arena, 2 * n_actions, sizeof(PartialMap))
        self.decisions = <Decision*> allocate_array(
            &self.arena, 2 * n_actions * MAX_BITS, sizeof(Decision)
        )
        self.next_sibling = allocate_ints(&self.arena, parents.shape[0])
        cdef int32_t[::1] first_children = np.zeros(parents.shape[0], np.int32)
        with nogil:
            for node in range(parents.shape[0] - 1, 0, -1):
                self.next_sibling[node] = first_children[parents[node]]
                first_children[parents[node]] = node
            add_work(&self.work_counter, parents.shape[0] // 4)

    def __dealloc__(self):
        free_arena(&self.arena)
        free(self.trail.changes)
        free(self.pending.items)
        free(self.ready_nodes.items)

    @property
    def work_done(self):
        return self.work_counter.work_done

    def start_search(self, int32_t dimension):
        """Start the search of `dimension`. Lower ones must be infeasible, so the start is not 0."""
        backtrack(&self.trail, 0)
        self.dimension = dimension
        self.n_used = min(dimension, 1)
        self.depth = 0
        self.is_at_root = True

    def run_slice(self, int64_t work):
        """Return whether a consistent machine exists, or None if undecided after `work` units."""
        cdef int64_t work_limit = self.work_counter.work_done + work
        cdef int outcome
        with nogil:
            outcome = self.search_until(work_limit)
        return None if outcome == UNDECIDED else bool(outcome)

    def get_images(self):
        """Return, per action, the next state and the code that each unit vector gives."""
        cdef int32_t[:, ::1] table = np.zeros((2 * self.n_actions, self.dimension), np.int32)
        cdef int32_t map_index, unit, state
        for map_index in range(2 * self.n_actions):
            for unit in range(self.dimension):
                state = 1 << unit
                table[map_index, unit] = apply_map(
                    self.maps + map_index, self.maps[map_index].rank, &state
                )
        return np.asarray(table)[::2], np.asarray(table)[1::2]

    cdef int search_until(self, int64_t work_limit) except -1 nogil:
        cdef Decision* decision
        cdef bint is_consistent
        while self.work_counter.work_done < work_limit:
            self.ready_nodes.size = 0
            if self.is_at_root:
                self.is_at_root = False
                self.push_ready(0, self.n_used)
                is_consistent = self.propagate_states()
            elif self.depth == 0:
                return 0
            else:
                decision = self.decisions + self.depth - 1
                backtrack(&self.trail, decision.mark)
                if decision.value < decision.min_value:
                    self.depth -= 1
                    continue
                decision.value -= 1
                is_consistent = (
                    self.extend_map(decision.map_index, decision.key, decision.value + 1)
                    and self.propagate_states()
                )
            if is_consistent and not self.push_decision():
                return 1
        return UNDECIDED

    cdef inline int push_ready(self, int32_t node, int32_t state) except -1 nogil:
        push_item(&self.ready_nodes, node)
        return push_item(&self.ready_nodes, state)

    cdef inline bint has_child(self, int32_t node) noexcept nogil:
        return node + 1 < self.parents.shape[0] and self.parents[node + 1] == node

    cdef int push_pending(self, int32_t map_index, int32_t node, int32_t state) except -1 nogil:
        self.pending.size = 3 * <int64_t> self.n_pending
        push_item(&self.pending, map_index)
        push_item(&self.pending, node)
        push_item(&self.pending, state)
        assign_cell(&self.trail, &self.n_pending, self.n_pending + 1)
        return 0

    cdef bint extend_map(self, int32_t map_index, int32_t key, int32_t value) except -1 nogil:
        """Define a map on `key`, and resume the pending steps that this determines."""
        cdef PartialMap* linear_map = self.maps + map_index
        cdef int32_t* step
        cdef int32_t state, image, rank = linear_map.rank
        cdef int64_t i
        cdef bint is_readout = map_index & 1
        if is_readout:
            # The key of a readout is an unreduced state, so reduce it by the earlier keys.
            value ^= apply_map(linear_map, rank, &key)
        elif value >> self.n_used:
            assign_cell(&self.trail, &self.n_used, self.n_used + 1)
        linear_map.keys[rank], linear_map.values[rank] = key, value
        assign_cell(&self.trail, &linear_map.rank, rank + 1)
        add_work(&self.work_counter, 2)
        if is_readout and self.max_observation == self.max_code:
            return True
        add_work(&self.work_counter, self.n_pending // 2)
        for i in range(self.n_pending):
            step = self.pending.items + 3 * i
            if step[0] == map_index:
                state = step[2]
                image = apply_map(linear_map, rank, &state) ^ value
                if state == key:
                    if not is_readout:
                        self.push_ready(step[1], image)
                    elif image < self.max_observation:
                        return False
        return True

    cdef bint propagate_states(self) except -1 nogil:
        """Propagate states from `ready_nodes`; return False if an output conflicts."""
        cdef int32_t node, state, residual, image, map_index
        while self.ready_nodes.size:
            state = pop_item(&self.ready_nodes)
            node = pop_item(&self.ready_nodes)
            node = node + 1 if self.has_child(node) else 0
            while node:
                add_work(&self.work_counter, 2)
                map_index, residual = 2 * self.incoming[node] + 1, state
                image = apply_map(self.maps + map_index, self.maps[map_index].rank, &residual)
                if residual == 0:
                    if min(image, self.max_observation) != self.outputs[node]:
                        return False
                elif self.outputs[node] == self.max_observation < self.max_code:
                    # Several codes decode to the last observation.
                    self.push_pending(map_index, node, state)
                elif not self.extend_map(map_index, state, self.outputs[node]):
                    return False
                if self.has_child(node):
                    map_index, residual = map_index - 1, state
                    image = apply_map(self.maps + map_index, self.maps[map_index].rank, &residual)
                    if residual == 0:
                        self.push_ready(node, image)
                    else:
                        self.push_pending(map_index, node, state)
                node = self.next_sibling[node]
        return True

    cdef bint push_decision(self) except -1 nogil:
        """Branch on the (map, key) with the most pending steps; return False if there are none."""
        cdef int32_t[N_COUNTERS] counts
        cdef Decision* decision = self.decisions + self.depth
        cdef int32_t* step
        cdef int32_t residual, max_count = 0
        cdef uint8_t slot
        cdef int64_t i
        memset(counts, 0, sizeof(counts))
        add_work(&self.work_counter, 4 + self.n_pending)
        for i in range(self.n_pending):
            step = self.pending.items + 3 * i
            residual = step[2]
            apply_map(self.maps + step[0], self.maps[step[0]].rank, &residual)
            if residual:
                # A hash collision only degrades the branching heuristic.
                slot = <uint8_t> splitmix64(<uint64_t> step[0] << 32 | residual)
                counts[slot] += 1
                if counts[slot] > max_count:
                    max_count = counts[slot]
                    decision.map_index, decision.key = step[0], step[2] if step[0] & 1 else residual
        if max_count == 0:
            return False
        if decision.map_index & 1:
            decision.value, decision.min_value = self.max_code, self.max_observation
        else:
            decision.value, decision.min_value = (
                (1 << self.n_used) - (self.n_used == self.dimension), 0
            )
        decision.mark = self.trail.size
        self.depth += 1
        return True

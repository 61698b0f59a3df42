"""Update functions of machines whose state is an int32 vector, with simulation and search."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from common.bitset cimport compute_parity
from common.row_set cimport RowSet, intern_row, free_row_set, get_row
from common.memory cimport NONE, Stack, fill_ints, push_item
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum:
    MAX_GF2_WORDS = 256


cdef class Update:
    """Maps a state vector and an action to the next vector. Stateless, so thread-safe."""

    cdef int32_t step(
        self, const int32_t* vector, int32_t* next_vector, int32_t action
    ) noexcept nogil:
        """Write the next vector and return the output, or NONE if the step is undefined."""
        return NONE

    def run(self, const int32_t[::1] start, const int32_t[::1] actions, const int64_t[::1] offsets):
        """Run each word from `start`. Return the outputs (NONE if undefined) and last vector."""
        outputs_array = np.full(actions.shape[0], NONE, np.int32)
        vectors_array = np.empty((2, self.width + 1), np.int32)
        vectors_array[:, :self.width] = start
        cdef int32_t[::1] outputs = outputs_array, initial = vectors_array[0].copy()
        cdef int32_t[:, ::1] vectors = vectors_array
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef int64_t word, index
        cdef int current = 0
        with nogil:
            for word in range(offsets.shape[0] - 1):
                memcpy(&vectors[current, 0], &initial[0], self.width * sizeof(int32_t))
                for index in range(offsets[word], offsets[word + 1]):
                    outputs[index] = self.step(
                        &vectors[current, 0], &vectors[1 - current, 0], actions[index]
                    )
                    if outputs[index] == NONE:
                        break
                    current = 1 - current
                    add_work(&work_counter, self.cost)
        return outputs_array, vectors_array[current, :self.width]

    def enumerate_vectors(
        self, const int32_t[::1] start, int32_t max_vectors, bint with_vectors=False
    ):
        """Return the targets and outputs of up to `max_vectors` reachable vectors, in BFS order.

        A target past the last row is a vector that was not expanded. The third result holds the
        vectors if `with_vectors` is true, and is None otherwise.
        """
        cdef int32_t[::1] successor = np.append(start, np.int32(0))
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef Stack transitions = Stack(NULL, 0, 0)
        cdef RowSet states
        cdef int32_t action, output, target, state = 0
        memset(&states, 0, sizeof(RowSet))
        states.width = self.width
        try:
            with nogil:
                intern_row(&states, &successor[0])
                while state < states.count <= max_vectors:
                    for action in range(self.n_actions):
                        output = self.step(get_row(&states, state), &successor[0], action)
                        push_item(&transitions, output)
                        target = NONE if output == NONE else intern_row(&states, &successor[0])
                        push_item(&transitions, target)
                        add_work(&work_counter, 8 + self.cost)
                    state += 1
            table = np.asarray(<int32_t[:transitions.size]> transitions.items).reshape(state, -1, 2)
            vectors = None
            if with_vectors:
                vectors = np.array(<int32_t[:state, :self.width]> states.rows.items)
            return table[:, :, 1].copy(), table[:, :, 0].copy(), vectors
        finally:
            free_row_set(&states)
            free(transitions.items)


cdef class GatherUpdate(Update):
    """A gather: a step in column c sets ``next_vector[i] = vector[sources[c, i]]``.

    Without `predictions` (a Diversity model), c is the action and the output is ``next_vector[0]``.
    With them (a suffix tree), the output is ``predictions[vector[0], action]`` and c is
    ``action * n_observations + output``.
    """

    cdef const int32_t[:, ::1] sources
    cdef const int32_t[:, ::1] predictions
    cdef int64_t n_observations

    def __init__(self, const int32_t[:, ::1] sources, const int32_t[:, ::1] predictions=None):
        self.sources = sources
        self.predictions = predictions
        self.width = self.cost = sources.shape[1]
        self.n_actions = sources.shape[0] if predictions is None else predictions.shape[1]
        self.n_observations = 0 if predictions is None else sources.shape[0] // self.n_actions

    cdef int32_t step(
        self, const int32_t* vector, int32_t* next_vector, int32_t action
    ) noexcept nogil:
        cdef int32_t output = 0
        cdef int64_t i, column = action
        if self.n_observations:
            output = self.predictions[vector[0], action]
            column = action * self.n_observations + output
        cdef const int32_t* sources = &self.sources[column, 0]
        for i in range(self.width):
            next_vector[i] = vector[sources[i]]
        return output if self.n_observations else next_vector[0]


cdef class PartialMapUpdate(GatherUpdate):
    """A gather on partial maps, whose last entry is NONE. The output is always 0.

    A map with one distinct value is normalized to the constant map, and an empty map to all zeros.
    """

    cdef int32_t step(
        self, const int32_t* vector, int32_t* next_vector, int32_t action
    ) noexcept nogil:
        cdef int32_t value = NONE
        cdef int64_t i
        GatherUpdate.step(self, vector, next_vector, action)
        for i in range(self.width):
            if next_vector[i] != NONE and next_vector[i] != value:
                if value != NONE:
                    return 0
                value = next_vector[i]
        fill_ints(next_vector, self.width - 1, max(value, 0))
        return 0


cdef class ProductUpdate(Update):
    """The synchronous product: each entry is a state of `targets`, and all take the same action.

    The step is undefined if any entry has no transition. The output is that of the first entry, or
    0 if `outputs` is None.
    """

    cdef const int32_t[:, ::1] targets
    cdef const int32_t[:, ::1] outputs
    cdef bint has_outputs

    def __init__(
        self, const int32_t[:, ::1] targets, int64_t width, const int32_t[:, ::1] outputs=None
    ):
        self.targets = targets
        self.outputs = outputs
        self.has_outputs = outputs is not None
        self.width = self.cost = width
        self.n_actions = targets.shape[1]

    cdef int32_t step(
        self, const int32_t* vector, int32_t* next_vector, int32_t action
    ) noexcept nogil:
        cdef int64_t i
        for i in range(self.width):
            next_vector[i] = self.targets[vector[i], action]
            if next_vector[i] == NONE:
                return NONE
        return self.outputs[vector[0], action] if self.has_outputs else 0


cdef class GF2Update(Update):
    """Matrix-vector products over GF(2).

    The output has the binary digits ``readouts[action] @ vector``, least significant first, and is
    clamped to `max_output`. The next vector is ``updates[action] @ vector``.
    """

    # Per action: the rows of its update and then those of its readout, 64 bits to a word.
    cdef const uint64_t[:, :, ::1] rows
    cdef int32_t max_output

    def __init__(self, updates, readouts, int32_t max_output):
        self.n_actions, self.width = updates.shape[0], updates.shape[1]
        self.max_output = max_output
        n_words = self.width // 64 + 1
        if n_words > MAX_GF2_WORDS:
            raise ValueError(f"too many dimensions for GF2Update: width={self.width}")
        packed = np.packbits(np.concatenate([updates, readouts], 1), 2, bitorder="little")
        rows = np.zeros((packed.shape[0], packed.shape[1], 8 * n_words), np.uint8)
        rows[:, :, :packed.shape[2]] = packed
        self.rows = rows.view("<u8").astype(np.uint64, copy=False)
        self.cost = 1 + self.rows.shape[1] * n_words

    cdef int32_t step(
        self, const int32_t* vector, int32_t* next_vector, int32_t action
    ) noexcept nogil:
        cdef uint64_t[MAX_GF2_WORDS] state
        cdef uint64_t total
        cdef int64_t i, word, n_words = self.rows.shape[2]
        cdef int32_t output = 0
        for word in range(n_words):
            total = 0
            for i in range(64 * word, min(64 * word + 64, self.width)):
                total |= <uint64_t> vector[i] << (i & 63)
            state[word] = total
        for i in range(self.rows.shape[1]):
            total = 0
            for word in range(n_words):
                total ^= self.rows[action, i, word] & state[word]
            if i < self.width:
                next_vector[i] = compute_parity(total)
            else:
                output |= compute_parity(total) << (i - self.width)
        return min(output, self.max_output)


cdef class RationalUpdate(Update):
    """Exact products of rational matrices with a bit vector; undefined unless each sum is 0 or 1.

    Row r has the terms ``offsets[r]:offsets[r + 1]``: its denominator, then one numerator per entry
    of `columns`. These integers are signed digits in base 2**31, least significant first. Row
    ``action * n_observations + o`` is 1 for the output o. Those rows are followed by one square
    matrix per action or, if `by_output`, per (action, output) pair.
    """

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] columns
    cdef const int32_t[:, ::1] digits
    cdef int64_t n_observations
    cdef bint by_output

    def __init__(
        self,
        const int64_t[::1] offsets,
        const int32_t[::1] columns,
        const int32_t[:, ::1] digits,
        shape,
        bint by_output,
    ):
        self.offsets = offsets
        self.columns = columns
        self.digits = digits
        self.by_output = by_output
        self.n_actions, self.n_observations, self.width = shape
        self.cost = 1 + digits.size // (self.n_actions * (self.n_observations if by_output else 1))

    cdef int32_t evaluate_row(self, int64_t row, const int32_t* vector) noexcept nogil:
        # Compute the sum and (sum - denominator) digit by digit. One of them must be zero.
        cdef int64_t digit_index, term, total, zero_carry = 0, one_carry = 0
        cdef int64_t mask = (<int64_t> 1 << 31) - 1
        cdef uint8_t is_zero = True, is_one = True
        for digit_index in range(self.digits.shape[0]):
            total = 0
            for term in range(self.offsets[row] + 1, self.offsets[row + 1]):
                total += <int64_t> self.digits[digit_index, term] * vector[self.columns[term]]
            zero_carry += total
            one_carry += total - self.digits[digit_index, self.offsets[row]]
            is_zero &= zero_carry & mask == 0
            is_one &= one_carry & mask == 0
            zero_carry //= mask + 1
            one_carry //= mask + 1
        if is_zero and zero_carry == 0:
            return 0
        return 1 if is_one and one_carry == 0 else NONE

    cdef int32_t step(
        self, const int32_t* vector, int32_t* next_vector, int32_t action
    ) noexcept nogil:
        cdef int32_t observation, probability, output = NONE
        cdef int64_t i, matrix = action
        for observation in range(self.n_observations):
            probability = self.evaluate_row(action * self.n_observations + observation, vector)
            if probability == NONE or (probability and output != NONE):
                return NONE
            if probability:
                output = observation
        if output == NONE:
            return NONE
        if self.by_output:
            matrix = action * self.n_observations + output
        for i in range(self.width):
            next_vector[i] = self.evaluate_row(
                self.n_actions * self.n_observations + matrix * self.width + i, vector
            )
            if next_vector[i] == NONE:
                return NONE
        return output

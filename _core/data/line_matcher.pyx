"""Backtracking search of a compiled regular expression in each ASCII line of a text."""

import numpy as np

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memchr

from common.work_counter cimport WorkCounter, create_work_counter, add_work
from data.string_interner cimport NEWLINE
from data.word_scan cimport count_byte, skip_above_space


cpdef enum Opcode:
    # An instruction is (opcode, operand, min_count, max_count). The three repeats consume bytes of
    # the set `operand`.
    GREEDY
    LAZY
    POSSESSIVE
    # Continue at the next instruction and, on failure, at the instruction `operand`.
    SPLIT
    JUMP
    # Store the position in the slot `operand`.
    SAVE
    AT_START
    AT_END
    # Exactly one of the adjacent bytes is in the set `operand`.
    AT_BOUNDARY
    ACCEPT

cpdef enum LineStatus:
    BLANK
    UNMATCHED
    MATCHED
    # The line is not ASCII, or the search exceeded MAX_FRAMES or its work limit.
    UNDECIDED

cdef enum:
    MAX_FRAMES = 256
    MAX_WORK = 1 << 22
    SET_SIZE = 128

cdef enum SetType:
    GENERAL
    # Every byte but the newline, which no line contains.
    UNIVERSAL
    # Every byte above the space, and possibly others.
    ALL_PRINTABLE


cdef struct Instruction:
    int32_t opcode
    int32_t operand
    int32_t min_count
    int32_t max_count


cdef struct Frame:
    # The instruction to retry. `limit` is the last position that a repeat may end at. For SAVE,
    # `position` is the previous value of the slot.
    int32_t index
    int32_t position
    int32_t limit


cdef struct Program:
    const Instruction* instructions
    const uint8_t* sets
    const uint8_t* set_types
    # For each instruction, the byte that must come next for the rest to match, or -1.
    const int32_t* next_bytes


cdef inline bint is_ascii(const uint8_t* text, int64_t size) noexcept nogil:
    cdef uint8_t bits = 0
    cdef int64_t position
    for position in range(size):
        bits |= text[position]
    return bits < 128


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    # As `str.isspace`.
    return 9 <= byte <= 13 or 28 <= byte <= 32


cdef inline int32_t skip_set(
    const Program* program, int32_t set_index, const uint8_t* line, int32_t position, int32_t end
) noexcept nogil:
    cdef const uint8_t* members = program.sets + SET_SIZE * <int64_t> set_index
    if program.set_types[set_index] == UNIVERSAL:
        return end
    if program.set_types[set_index] == ALL_PRINTABLE:
        position = skip_above_space(line, position, end)
    while position < end and members[line[position]]:
        position += 1
    return position


cdef LineStatus match_at(
    const Program* program, const uint8_t* line, int32_t size, int32_t position, int32_t* slots,
    int64_t* work
) noexcept nogil:
    # `line[size]` is a newline. A failed match leaves `slots` unchanged.
    cdef Frame[MAX_FRAMES] frames
    cdef Frame* frame
    cdef const Instruction* instruction
    cdef const uint8_t* members
    cdef const uint8_t* occurrence
    cdef int32_t index = 0, depth = 0, start, end, next_byte
    cdef bint has_matched
    while depth < MAX_FRAMES and work[0] < MAX_WORK:
        instruction = &program.instructions[index]
        has_matched = True
        work[0] += 1
        if instruction.opcode <= POSSESSIVE:
            start = position
            end = position + min(size - position, instruction.max_count)
            if instruction.max_count == 1 == instruction.min_count:
                has_matched = position < size and program.sets[
                    SET_SIZE * <int64_t> instruction.operand + line[position]
                ]
                position += 1
            else:
                position = skip_set(program, instruction.operand, line, position, end)
                work[0] += (position - start) >> 3
                has_matched = position - start >= instruction.min_count
                if has_matched and instruction.opcode != POSSESSIVE:
                    start += instruction.min_count
                    if instruction.opcode == LAZY:
                        # Backtracking advances to the first position that can continue.
                        frames[depth], has_matched = Frame(index, start - 1, position), False
                    else:
                        frames[depth] = Frame(index, position, start)
                    depth += 1
        elif instruction.opcode == SAVE:
            frames[depth] = Frame(index, slots[instruction.operand], 0)
            slots[instruction.operand] = position
            depth += 1
        elif instruction.opcode == ACCEPT:
            return MATCHED
        elif instruction.opcode == SPLIT:
            frames[depth] = Frame(index, position, 0)
            depth += 1
        elif instruction.opcode == JUMP:
            index = instruction.operand - 1
        elif instruction.opcode == AT_BOUNDARY:
            members = program.sets + SET_SIZE * <int64_t> instruction.operand
            has_matched = (position > 0 and members[line[position - 1]] != 0) != (
                position < size and members[line[position]] != 0
            )
        else:
            has_matched = position == (0 if instruction.opcode == AT_START else size)
        while not has_matched:
            if not depth:
                return UNMATCHED
            frame = &frames[depth - 1]
            index, position = frame.index, frame.position
            instruction, next_byte = &program.instructions[index], program.next_bytes[index + 1]
            if instruction.opcode == SAVE:
                slots[instruction.operand] = position
            elif instruction.opcode == SPLIT:
                index, has_matched = instruction.operand - 1, True
                depth -= 1
                break
            elif instruction.opcode == GREEDY:
                position -= 1
                while position >= frame.limit and next_byte >= 0 and line[position] != next_byte:
                    position -= 1
                work[0] += frame.position - position
                has_matched = position >= frame.limit
            else:
                position += 1
                if next_byte >= 0:
                    occurrence = <const uint8_t*> memchr(
                        line + position, next_byte, frame.limit + 1 - position
                    )
                    position = frame.limit + 1 if occurrence == NULL else occurrence - line
                work[0] += (position - frame.position) >> 3
                has_matched = position <= frame.limit
            frame.position = position
            depth -= not has_matched
        index += 1
    return UNDECIDED


cdef inline LineStatus search_line(
    const Program* program, const uint8_t* line, int32_t size, int32_t* slots, int64_t* work
) noexcept nogil:
    cdef LineStatus status = UNMATCHED
    cdef const uint8_t* occurrence
    cdef int32_t start = 0, last_start = 0 if program.instructions[0].opcode == AT_START else size
    while status == UNMATCHED and start <= last_start:
        if program.next_bytes[0] >= 0:
            occurrence = <const uint8_t*> memchr(line + start, program.next_bytes[0], size - start)
            if occurrence == NULL:
                break
            start = occurrence - line
        status = match_at(program, line, size, start, slots, work)
        start += 1
    return status


cdef class LineMatcher:
    """A program of `instructions` over the boolean rows of `sets`, with two slots per group."""

    cdef const int32_t[:, ::1] instructions
    cdef const uint8_t[:, ::1] sets
    cdef const uint8_t[::1] set_types
    cdef const int32_t[::1] next_bytes
    cdef int32_t group_count

    def __cinit__(self, list instructions not None, sets, int32_t group_count):
        sets = np.array(sets, bool)
        operand_counts = dict.fromkeys((GREEDY, LAZY, POSSESSIVE, AT_BOUNDARY), len(sets))
        operand_counts |= {SPLIT: len(instructions), JUMP: len(instructions), SAVE: 2 * group_count}
        if group_count < 0 or sets.shape[1:] != (SET_SIZE,) or instructions[
            len(instructions) - 1:
        ] != [(ACCEPT, 0, 0, 0)] or not all(
            GREEDY <= opcode <= ACCEPT
            and 0 <= operand < operand_counts.get(opcode, 1)
            and 0 <= min_count <= max_count
            for opcode, operand, min_count, max_count in instructions
        ):
            raise ValueError("the program has an invalid instruction, or does not end in ACCEPT")
        next_bytes = np.full(len(instructions) + 1, -1, np.int32)
        for index in reversed(range(len(instructions))):
            opcode, operand, min_count, _ = instructions[index]
            if opcode == SAVE:
                next_bytes[index] = next_bytes[index + 1]
            elif opcode <= POSSESSIVE and min_count and sets[operand].sum() == 1:
                next_bytes[index] = sets[operand].argmax()
        sets[:, NEWLINE] = True
        self.set_types = np.where(
            sets.all(axis=1), UNIVERSAL, sets[:, 33:].all(axis=1) * ALL_PRINTABLE
        ).astype(np.uint8)
        self.instructions, self.sets = np.array(instructions, np.int32), sets.view(np.uint8)
        self.next_bytes, self.group_count = next_bytes, group_count

    def search_lines(self, const uint8_t[::1] text not None):
        """Search each line of `text` that ends in a newline.

        Return the offsets of the lines, their `LineStatus`, and the [line][group] start and end in
        `text` of the groups, without outer whitespace. A group that did not match is empty.
        """
        if text.shape[0] >= INT32_MAX:
            raise ValueError("text has 2**31 bytes or more")
        cdef const uint8_t* data = &text[0] if text.shape[0] else NULL
        cdef int64_t line, work, line_count = count_byte(data, text.shape[0], NEWLINE)
        offsets_array = np.zeros(line_count + 1, np.int32)
        statuses_array = np.empty(line_count, np.uint8)
        spans_array = np.zeros((line_count, max(self.group_count, 1), 2), np.int32)
        cdef int32_t[::1] offsets = offsets_array
        cdef uint8_t[::1] statuses = statuses_array
        cdef int32_t[:, :, ::1] spans = spans_array
        cdef Program program = Program(
            <const Instruction*> &self.instructions[0, 0], &self.sets[0, 0], &self.set_types[0],
            &self.next_bytes[0]
        )
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef int32_t group, start, end, size, offset = 0
        cdef LineStatus status
        with nogil:
            for line in range(line_count):
                size = <const uint8_t*> memchr(data + offset, NEWLINE, text.shape[0] - offset) - (
                    data + offset
                )
                work, status = 0, UNDECIDED
                if is_ascii(data + offset, size):
                    status = search_line(&program, data + offset, size, &spans[line, 0, 0], &work)
                if status == UNMATCHED:
                    start = 0
                    while start < size and is_space(data[offset + start]):
                        start += 1
                    status = BLANK if start == size else UNMATCHED
                for group in range(self.group_count):
                    start, end = offset + spans[line, group, 0], offset + spans[line, group, 1]
                    while start < end and is_space(data[start]):
                        start += 1
                    while start < end and is_space(data[end - 1]):
                        end -= 1
                    spans[line, group, 0], spans[line, group, 1] = start, end
                offset += size + 1
                statuses[line], offsets[line + 1] = status, offset
                add_work(&work_counter, work + size)
        return offsets_array, statuses_array, spans_array


def decode_spans(bytes text not None, const int32_t[:, :] spans not None):
    """Return the string between each start and end of `spans` in the UTF-8 `text`."""
    cdef const char* data = text
    cdef int64_t row
    cdef list strings = []
    for row in range(spans.shape[0]):
        if spans.shape[1] != 2 or not 0 <= spans[row, 0] <= spans[row, 1] <= len(text):
            raise ValueError("a span is not within text")
        strings.append(data[spans[row, 0]:spans[row, 1]].decode("utf-8", "replace"))
    return strings

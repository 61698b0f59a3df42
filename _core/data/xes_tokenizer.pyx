"""Extract the simple <event> elements of an XES log, so that the XML parser sees only the rest.

A simple event has no XML attributes, and only children of the form
``<type key="..." value="..."/>``. Each run of them is replaced by one placeholder, ``<event/>``,
with as many line breaks. The parser still decides whether a run is an event of a trace, a
comment or an error. All other bytes are copied, including an event that spans two blocks.
"""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memcpy, memset

from common.hash_index cimport copy_to_array
from common.memory cimport NONE, Stack, push_item
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from data.string_interner cimport (
    NEWLINE, QUOTE, SPACE, TAB, Cell, Interner, intern_cell, free_interner
)
from data.word_scan cimport find_first_flag, flag_below, flag_equal, load_word, repeat_byte


cdef enum:
    CARRIAGE_RETURN = 13


# The block ends in a zero byte, which stops every scan. A scan that fails returns NONE.

cdef inline int64_t skip_whitespace(
    const char* text, int64_t index, int32_t* line_count
) noexcept nogil:
    while True:
        if text[index] == NEWLINE:
            line_count[0] += 1
        elif text[index] == CARRIAGE_RETURN:
            line_count[0] += text[index + 1] != NEWLINE
        elif text[index] != SPACE and text[index] != TAB:
            return index
        index += 1


cdef inline int64_t skip_literal(
    const char* text, int64_t index, int64_t size, const char* literal, int64_t length
) noexcept nogil:
    if index == NONE or index + length > size or memcmp(text + index, literal, length):
        return NONE
    return index + length


cdef inline int64_t find_closing_quote(
    const char* text, int64_t index, int64_t size
) noexcept nogil:
    # ">" is excluded because it could end an enclosing comment or CDATA section.
    cdef uint64_t word, flags
    if index == NONE:
        return NONE
    while index + 8 <= size:
        word = load_word(text + index)
        # "<" and ">" differ in one bit.
        flags = flag_equal(word, QUOTE) | flag_below(word, SPACE) | flag_equal(
            word | repeat_byte(2), c">"
        )
        if flags:
            index += find_first_flag(flags)
            break
        index += 8
    while text[index] != QUOTE:
        if <unsigned char> text[index] < SPACE or text[index] == c"<" or text[index] == c">":
            return NONE
        index += 1
    return index


cdef int64_t scan_event(
    const char* text, int64_t index, int64_t size, Stack* spans, int32_t* line_count
) except -2 nogil:
    # Returns the index after </event>. `spans` gets the start and end of each key and value.
    cdef int64_t start
    spans.size = 0
    index = skip_literal(text, index, size, b"<event>", 7)
    while index != NONE:
        index = skip_whitespace(text, index, line_count)
        if text[index] != c"<":
            return NONE
        if not c"a" <= text[index + 1] <= c"z":
            return skip_literal(text, index, size, b"</event>", 8)
        index += 1
        while c"a" <= text[index] <= c"z":
            index += 1
        start = skip_literal(text, index, size, b' key="', 6)
        index = find_closing_quote(text, start, size)
        push_item(spans, <int32_t> start)
        push_item(spans, <int32_t> index)
        start = skip_literal(text, index, size, b'" value="', 9)
        index = find_closing_quote(text, start, size)
        if index == NONE:
            return NONE
        push_item(spans, <int32_t> start)
        push_item(spans, <int32_t> index)
        index = skip_literal(text, skip_whitespace(text, index + 1, line_count), size, b"/>", 2)
    return NONE


cdef list get_strings(const Interner* interner):
    cdef int32_t code
    return [
        interner.bytes[interner.offsets[code]:interner.offsets[code + 1]]
        for code in range(interner.count)
    ]


cdef class EventExtractor:
    """Collects the attributes of the simple events in consecutive blocks of one document."""

    cdef Interner keys, values
    cdef Stack attribute_events, line_offsets, spans, runs
    cdef int64_t output_size

    def __dealloc__(self):
        free_interner(&self.keys)
        free_interner(&self.values)
        free(self.attribute_events.items)
        free(self.line_offsets.items)
        free(self.spans.items)
        free(self.runs.items)

    def feed(self, bytes block not None):
        """Return the block with placeholders, and the runs that they replace.

        The runs are a dict from a placeholder's byte offset in the whole output to the index of
        its first event and its event count.
        """
        cdef const char* text = block
        cdef const char* tag
        cdef int64_t size = len(block), index = 0, used_bytes = 0, end, run
        cdef WorkCounter work_counter = create_work_counter(None)
        if size >= INT32_MAX:
            raise OverflowError("the block is too large")
        # A placeholder is shorter than the run that it replaces.
        buffer = bytearray(size)
        cdef char* output = buffer
        self.runs.size = 0
        with nogil:
            while index < size:
                end = self.extract_run(text, index, size, output, &used_bytes)
                if end == index:
                    tag = <const char*> memchr(text + index + 1, c"<", size - index - 1)
                    end = size if tag == NULL else tag - text
                    memcpy(output + used_bytes, text + index, end - index)
                    used_bytes += end - index
                add_work(&work_counter, end - index)
                index = end
        runs = {}
        cdef int32_t* items = self.runs.items
        for run in range(0, self.runs.size, 3):
            runs[self.output_size + items[run]] = items[run + 1], items[run + 2]
        self.output_size += used_bytes
        return output[:used_bytes], runs

    def get_line_offsets(self):
        """Return each event's line, relative to the line of its run's placeholder."""
        return copy_to_array(&self.line_offsets)

    def get_attributes(self):
        """Return the event index, key code and value code of each attribute."""
        return (
            copy_to_array(&self.attribute_events),
            copy_to_array(&self.keys.codes),
            copy_to_array(&self.values.codes),
        )

    def get_strings(self):
        """Return the distinct keys and values by code, as undecoded bytes."""
        return get_strings(&self.keys), get_strings(&self.values)

    cdef int64_t extract_run(
        self, const char* text, int64_t index, int64_t size, char* output, int64_t* used_bytes
    ) except -1 nogil:
        # Returns the index after the run, which is `index` if no simple event starts there.
        cdef int64_t span, start, end, first_event = self.line_offsets.size
        cdef int32_t line_count = 0, event_line, run_line_count = 0
        cdef int32_t* spans
        start = index
        while True:
            event_line = line_count
            end = scan_event(text, start, size, &self.spans, &line_count)
            if end == NONE:
                break
            spans = self.spans.items
            for span in range(0, self.spans.size, 4):
                intern_cell(
                    &self.keys, text, Cell(spans[span], spans[span + 1] - spans[span], False)
                )
                intern_cell(
                    &self.values,
                    text,
                    Cell(spans[span + 2], spans[span + 3] - spans[span + 2], False),
                )
                push_item(&self.attribute_events, <int32_t> self.line_offsets.size)
            push_item(&self.line_offsets, event_line)
            index, run_line_count = end, line_count
            start = skip_whitespace(text, end, &line_count)
        if self.line_offsets.size > first_event:
            push_item(&self.runs, <int32_t> used_bytes[0])
            push_item(&self.runs, <int32_t> first_event)
            push_item(&self.runs, <int32_t> (self.line_offsets.size - first_event))
            memcpy(output + used_bytes[0], b"<event", 6)
            memset(output + used_bytes[0] + 6, NEWLINE, run_line_count)
            memcpy(output + used_bytes[0] + 6 + run_line_count, b"/>", 2)
            used_bytes[0] += 8 + run_line_count
        return index

"""Split JSON Lines into record templates and values, so that each distinct one is parsed once."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memcpy

from common.hash_index cimport copy_to_array
from common.memory cimport NONE, Stack, push_item, reserve_items
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from data.string_interner cimport (
    NEWLINE, QUOTE, SPACE, TAB, Cell, Interner, intern_cell, free_interner, decode_string
)

#: Replaces each extracted value in a template. It cannot occur in valid JSON.
PLACEHOLDER = "\0"


cdef enum:
    BACKSLASH = 92
    MAX_DEPTH = 16


# Every scan stops at the newline that ends the line. A scan that fails returns NONE.

cdef inline int64_t skip_spaces(const char* text, int64_t position) noexcept nogil:
    while text[position] == SPACE or text[position] == TAB:
        position += 1
    return position


cdef inline int64_t skip_digits(const char* text, int64_t position) noexcept nogil:
    cdef int64_t start = position
    while c"0" <= text[position] <= c"9":
        position += 1
    return position if position > start else NONE


cdef inline int64_t skip_string(const char* text, int64_t position) noexcept nogil:
    cdef int _
    if text[position] != QUOTE:
        return NONE
    while True:
        position += 1
        if text[position] == QUOTE:
            return position + 1
        if <unsigned char> text[position] < SPACE:
            return NONE
        if text[position] == BACKSLASH:
            position += 1
            if text[position] == c"u":
                for _ in range(4):
                    position += 1
                    if memchr(b"0123456789abcdefABCDEF", text[position], 22) == NULL:
                        return NONE
            elif memchr(b'"\\/bfnrt', text[position], 8) == NULL:
                return NONE


cdef inline int64_t skip_scalar(const char* text, int64_t position, int64_t end) noexcept nogil:
    if text[position] == QUOTE:
        return skip_string(text, position)
    if text[position] >= c"a" and position + 5 <= end:
        if memcmp(text + position, b"true", 4) == 0 or memcmp(text + position, b"null", 4) == 0:
            return position + 4
        return position + 5 if memcmp(text + position, b"false", 5) == 0 else NONE
    position += text[position] == c"-"
    position = position + 1 if text[position] == c"0" else skip_digits(text, position)
    if position != NONE and text[position] == c".":
        position = skip_digits(text, position + 1)
    if position != NONE and (text[position] == c"e" or text[position] == c"E"):
        position = skip_digits(
            text, position + 1 + (text[position + 1] == c"+" or text[position + 1] == c"-")
        )
    return position


cdef int find_values(const char* text, int64_t end, Stack* spans) except -1 nogil:
    """Push each value's start and end to `spans`; return whether all values are scalars or objects.
    """
    cdef int64_t start, position = skip_spaces(text, 0)
    cdef int depth = 0
    if text[position] != c"{":
        return False
    while True:
        if text[position] == c"{":
            depth += 1
        else:
            start, position = position, skip_scalar(text, position, end)
            if position == NONE:
                return False
            push_item(spans, <int32_t> start)
            push_item(spans, <int32_t> position)
            position = skip_spaces(text, position)
            while text[position] == c"}":
                position = skip_spaces(text, position + 1)
                depth -= 1
                if depth == 0:
                    return position == end
            if text[position] != c",":
                return False
        position = skip_string(text, skip_spaces(text, position + 1))
        if position == NONE or depth > MAX_DEPTH:
            return False
        position = skip_spaces(text, position)
        if text[position] != c":":
            return False
        position = skip_spaces(text, position + 1)


cdef class JsonlTokenizer:
    """Extract the values of each line that is a valid JSON object without arrays.

    The remainder is the line's template. Any other non-blank line is its own template.
    """

    cdef Interner templates, values
    cdef Stack row_lines, spans, template_buffer
    #: The number of the next line.
    cdef readonly int64_t line

    def __cinit__(self):
        self.line = 1

    def __dealloc__(self):
        free_interner(&self.templates)
        free_interner(&self.values)
        free(self.row_lines.items)
        free(self.spans.items)
        free(self.template_buffer.items)

    @property
    def n_rows(self):
        return self.row_lines.size

    @property
    def n_values(self):
        """The number of distinct values."""
        return self.values.count

    def feed(self, bytes text not None):
        """Parse the complete lines at the start of the UTF-8 `text`.

        Return their byte count, and the first line number and the text of each new template.
        """
        cdef const char* data = text
        cdef int64_t row, end, position = 0, size = text.rfind(b"\n") + 1
        cdef int64_t first_row = self.row_lines.size, n_reported = self.templates.count
        cdef WorkCounter work_counter = create_work_counter(None)
        if self.line + size >= INT32_MAX and self.line + text.count(b"\n") >= INT32_MAX:
            raise OverflowError("the file has too many lines")
        with nogil:
            while position < size:
                end = <const char*> memchr(data + position, NEWLINE, size - position) - data
                if skip_spaces(data, position) < end:
                    self.add_row(data + position, end - position)
                self.line += 1
                add_work(&work_counter, end + 1 - position)
                position = end + 1
        new_templates = []
        for row in range(first_row, self.row_lines.size):
            if self.templates.codes.items[row] == n_reported:
                new_templates.append(
                    (self.row_lines.items[row], decode_string(&self.templates, n_reported))
                )
                n_reported += 1
        return size, new_templates

    def get_rows(self):
        """Return each row's line and template code, and the value codes of all rows."""
        return (
            copy_to_array(&self.row_lines),
            copy_to_array(&self.templates.codes),
            copy_to_array(&self.values.codes),
        )

    def get_value(self, int64_t code):
        """Return the JSON text of the value with this `code`."""
        if not 0 <= code < self.values.count:
            raise IndexError(code)
        return decode_string(&self.values, code)

    cdef int add_row(self, const char* text, int64_t end) except -1 nogil:
        cdef int64_t i, start, position = 0, used_bytes = 0
        self.spans.size = 0
        if end >= INT32_MAX or not find_values(text, end, &self.spans):
            self.spans.size = 0
        reserve_items(&self.template_buffer, end // sizeof(int32_t) + 1)
        cdef char* template = <char*> self.template_buffer.items
        for i in range(self.spans.size // 2):
            start = self.spans.items[2 * i]
            memcpy(template + used_bytes, text + position, start - position)
            used_bytes += start - position + 1
            template[used_bytes - 1] = 0
            position = self.spans.items[2 * i + 1]
            intern_cell(&self.values, text, Cell(start, position - start, False))
        memcpy(template + used_bytes, text + position, end - position)
        intern_cell(&self.templates, template, Cell(0, used_bytes + end - position, False))
        return push_item(&self.row_lines, <int32_t> self.line)

"""CSV tokenizer with dictionary encoding of selected columns, and parsing of numeric ones."""

import numpy as np

from cpython.bytearray cimport PyByteArray_AsString, PyByteArray_Resize
from libc.math cimport isnan
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from common.hash_index cimport copy_to_array
from common.memory cimport Arena, Stack, allocate_array, push_item, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from data.float_parser cimport FloatParser, initialize_powers, parse_float
from data.string_interner cimport (
    NEWLINE, QUOTE, SPACE, TAB, Cell, Interner, intern_cell, free_interner, decode_string
)
from data.word_scan cimport count_byte, find_first_flag, flag_equal, load_word


cdef enum:
    # Error codes of `read_row`, which otherwise returns the position after the row.
    UNFINISHED = -1
    TEXT_AFTER_QUOTE = -2


cdef FloatParser FLOAT_PARSER
initialize_powers(&FLOAT_PARSER)


class RowError(Exception):
    """A malformed row. The arguments are the line number, the error type and the cell count."""


cdef struct Row:
    # The first `width` cells. `n_filled` counts the cells up to the last non-empty one.
    Cell* cells
    int64_t n_cells
    int64_t n_filled
    int64_t n_newlines


cdef inline bint is_padding(char byte, char separator) noexcept nogil:
    return byte == SPACE or (byte == TAB and separator != TAB)


cdef inline bint is_cell_end(char byte, char separator, char separator_alias) noexcept nogil:
    return byte == separator or byte == NEWLINE or byte == separator_alias


cdef inline int64_t find_either(
    const char* text, int64_t position, int64_t size, char first, char second
) noexcept nogil:
    # Returns the position of the next `first`, `second` or newline.
    cdef uint64_t word, flags
    while position + 8 <= size:
        word = load_word(text + position)
        flags = flag_equal(word, first) | flag_equal(word, second) | flag_equal(word, NEWLINE)
        if flags:
            return position + find_first_flag(flags)
        position += 8
    while not is_cell_end(text[position], first, second):
        position += 1
    return position


cdef inline int64_t read_row(
    const char* text, int64_t position, int64_t size, char separator, bint quoting, int64_t width,
    Row* row
) noexcept nogil:
    # `text` ends in a newline, which stops every scan outside quotes. If `separator` is a space, it
    # matches any run of spaces and tabs.
    cdef Cell cell
    cdef int64_t end
    cdef char separator_alias = TAB if separator == SPACE else separator
    row.n_cells = row.n_filled = row.n_newlines = 0
    while True:
        while is_padding(text[position], separator):
            position += 1
        cell.has_doubled_quotes = False
        if text[position] == QUOTE and quoting:
            position += 1
            cell.start = position
            while True:
                if position == size:
                    return UNFINISHED
                position = find_either(text, position, size, QUOTE, QUOTE) + 1
                if text[position - 1] == NEWLINE:
                    row.n_newlines += 1
                    continue
                if text[position] != QUOTE:
                    break
                cell.has_doubled_quotes = True
                position += 1
            end = position - 1
            while separator != SPACE and is_padding(text[position], separator):
                position += 1
            if not is_cell_end(text[position], separator, separator_alias):
                return TEXT_AFTER_QUOTE
        else:
            cell.start = position
            end = position = find_either(text, position, size, separator, separator_alias)
        while end > cell.start and (text[end - 1] == SPACE or text[end - 1] == TAB):
            end -= 1
        cell.length = end - cell.start
        if row.n_cells < width:
            row.cells[row.n_cells] = cell
        row.n_cells += 1
        if cell.length:
            row.n_filled = row.n_cells
        while separator == SPACE and is_padding(text[position], separator):
            position += 1
        if text[position] == NEWLINE:
            return position + 1
        position += separator != SPACE


cdef inline int64_t read_simple_row(
    const char* text, int64_t position, int64_t size, char separator, bint quoting, int64_t width,
    Cell* cells
) noexcept nogil:
    # Like `read_row`, for exactly `width` non-empty cells without padding, inner quotes or line
    # breaks. Any other row gives UNFINISHED. `separator` is not a space.
    cdef int64_t column, start, end
    for column in range(width):
        start = position
        if text[position] == QUOTE and quoting:
            start += 1
            end = find_either(text, start, size, QUOTE, QUOTE)
            position = end + (text[end] == QUOTE)
            if position == end:
                return UNFINISHED
        else:
            end = position = find_either(text, position, size, separator, separator)
        if end == start or <uint8_t> text[start] <= SPACE or <uint8_t> text[end - 1] <= SPACE or (
            text[position] != (separator if column < width - 1 else NEWLINE)
        ):
            return UNFINISHED
        cells[column].start, cells[column].length = start, end - start
        cells[column].has_doubled_quotes = False
        position += 1
    return position


cdef inline int64_t read_numeric_row(
    const char* text, int64_t position, int64_t size, char separator, int64_t width,
    FloatParser* parser, double* numbers
) noexcept nogil:
    # Like `read_row`, for exactly `width` numbers without padding. Any other row gives UNFINISHED.
    cdef int64_t column, end
    for column in range(width):
        end = find_either(text, position, size, separator, separator)
        numbers[column] = parse_float(
            parser, <const uint8_t*> text + position, end - position, size - position
        )
        if isnan(numbers[column]) or (text[end] == NEWLINE) != (column == width - 1):
            return UNFINISHED
        position = end + 1
    return position


cdef class CsvTokenizer:
    """Collect the `selected` columns of rows that have `min_width` to `width` cells.

    Blank rows are skipped, and the missing cells of a short row are empty. The `high_cardinality`
    columns, such as timestamps, are not deduplicated. If `quoting` is false, a quote is an ordinary
    byte.

    The `numeric` columns are parsed as floats with `decimal_mark`. A cell that is not a plain
    number gives NaN, and only the texts of those cells are collected. Among the indices of
    `get_column`, the numeric columns follow the selected ones.
    """

    cdef Arena arena
    cdef Interner* columns
    cdef int64_t* selected
    cdef int64_t n_selected, n_numeric, min_width, width, skipped_row_count
    cdef FloatParser float_parser
    # Whether the numeric columns are all columns, in order, and none is also selected.
    cdef bint is_all_numeric
    cdef bytearray numbers
    cdef char separator
    cdef bint quoting
    cdef Row row
    cdef Stack row_lines
    #: The line on which the next row begins.
    cdef readonly int64_t line

    def __cinit__(
        self, char separator, selected, int64_t min_width, int64_t width, int64_t line,
        high_cardinality=(),
        bint quoting=True,
        numeric=(),
        char decimal_mark=c"."
    ):
        self.is_all_numeric = not len(selected) and list(numeric) == list(range(width)) and (
            0 < width >= min_width
        )
        self.n_numeric, self.numbers = len(numeric), bytearray()
        self.float_parser = FLOAT_PARSER
        self.float_parser.decimal_mark = decimal_mark
        selected = [*selected, *numeric]
        if separator in (QUOTE, NEWLINE) or not all(0 <= column < width for column in selected):
            raise ValueError("separator is a quote or a newline, or a column is not below width")
        self.columns = <Interner*> allocate_array(&self.arena, len(selected), sizeof(Interner))
        self.selected = <int64_t*> allocate_array(&self.arena, len(selected), sizeof(int64_t))
        self.row.cells = <Cell*> allocate_array(&self.arena, width, sizeof(Cell))
        for column in selected:
            self.selected[self.n_selected] = column
            self.columns[self.n_selected].skips_lookup = column in high_cardinality
            self.n_selected += 1
        self.separator, self.min_width, self.width, self.line = separator, min_width, width, line
        self.quoting = quoting

    def __dealloc__(self):
        cdef int64_t i
        for i in range(self.n_selected):
            free_interner(&self.columns[i])
        free(self.row_lines.items)
        free_arena(&self.arena)

    @property
    def n_rows(self):
        return self.row_lines.size

    @property
    def n_cells(self):
        """The number of cells in the row that was read last."""
        return self.row.n_cells

    @property
    def has_decimal_mark(self):
        """Whether a numeric cell had the decimal mark after its leading digits."""
        return self.float_parser.has_seen_mark

    cdef inline int64_t read_next_row(
        self, const char* text, int64_t position, int64_t size
    ) noexcept nogil:
        cdef int64_t end = UNFINISHED
        # After a row that is not simple, the next one is unlikely to be.
        if self.separator != SPACE and self.width and not self.skipped_row_count:
            end = read_simple_row(
                text, position, size, self.separator, self.quoting, self.width, self.row.cells
            )
            self.skipped_row_count = 16 * (end == UNFINISHED)
        if end != UNFINISHED:
            self.row.n_cells = self.row.n_filled = self.width
            self.row.n_newlines = 0
            return end
        self.skipped_row_count -= self.skipped_row_count > 0
        return read_row(text, position, size, self.separator, self.quoting, self.width, &self.row)

    cdef inline int store_row(
        self, const char* text, int64_t size, double* numbers
    ) except -1 nogil:
        cdef int64_t index, text_count = self.n_selected - self.n_numeric
        cdef Cell empty_cell = Cell(0, 0, False)
        cdef Cell* cell
        for index in range(self.n_selected):
            cell = &empty_cell
            if self.selected[index] < self.row.n_cells:
                cell = &self.row.cells[self.selected[index]]
            if index >= text_count:
                numbers[index - text_count] = parse_float(
                    &self.float_parser, <const uint8_t*> text + cell.start, cell.length,
                    size - cell.start
                )
                if not isnan(numbers[index - text_count]):
                    continue
            intern_cell(&self.columns[index], text, cell[0])
        return 0

    def feed(self, bytes text not None):
        """Parse the complete rows at the start of the UTF-8 `text`; return their byte count."""
        cdef const char* data = text
        cdef int64_t row_end = 0, position = 0, size = text.rfind(b"\n") + 1
        cdef Row* row = &self.row
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef int64_t max_rows
        cdef double* numbers = NULL
        if self.n_numeric:
            max_rows = self.row_lines.size + 1 + min(
                count_byte(<const uint8_t*> data, size, NEWLINE), size // max(self.min_width, 1)
            )
            PyByteArray_Resize(self.numbers, max_rows * self.n_numeric * sizeof(double))
            numbers = <double*> PyByteArray_AsString(self.numbers)
            numbers += self.row_lines.size * self.n_numeric
        with nogil:
            while position < size:
                if self.is_all_numeric and self.line < INT32_MAX:
                    row_end = read_numeric_row(
                        data, position, size, self.separator, self.width, &self.float_parser,
                        numbers
                    )
                    if row_end != UNFINISHED:
                        push_item(&self.row_lines, <int32_t> self.line)
                        add_work(&work_counter, row_end - position)
                        numbers += self.n_numeric
                        self.line, position = self.line + 1, row_end
                        continue
                row_end = self.read_next_row(data, position, size)
                if row_end < 0 or self.line >= INT32_MAX:
                    break
                if row.n_filled:
                    if row.n_filled > self.width or row.n_cells < self.min_width:
                        break
                    self.store_row(data, size, numbers)
                    numbers += self.n_numeric
                    push_item(&self.row_lines, <int32_t> self.line)
                self.line += 1 + row.n_newlines
                add_work(&work_counter, row_end - position)
                position = row_end
        if position == size or row_end == UNFINISHED:
            return position
        if self.line >= INT32_MAX:
            raise RowError(self.line, "lines", 0)
        error_type = "quote" if row_end == TEXT_AFTER_QUOTE else "cells"
        raise RowError(self.line, error_type, max(row.n_filled, min(row.n_cells, self.width)))

    def get_numbers(self):
        """Return the [row][numeric column] numbers. `feed` raises while this array exists."""
        shape = self.row_lines.size, self.n_numeric
        return np.frombuffer(self.numbers, np.float64, shape[0] * shape[1]).reshape(shape)

    def get_lines(self):
        """Return the line on which each row begins."""
        return copy_to_array(&self.row_lines)

    def get_column(self, int64_t index):
        """Return the distinct strings of the selected column `index`, and each row's code."""
        if not 0 <= index < self.n_selected:
            raise IndexError(index)
        cdef Interner* interner = &self.columns[index]
        cdef int32_t i
        return [decode_string(interner, i).strip() for i in range(interner.count)], copy_to_array(
            &interner.codes
        )

    def get_padded_column(self, int64_t index, int64_t max_length):
        """Like `get_column`, but with a bytes array. Return None if a string exceeds `max_length`.
        """
        if not 0 <= index < self.n_selected:
            raise IndexError(index)
        cdef Interner* interner = &self.columns[index]
        cdef int64_t i, width = 1
        for i in range(interner.count):
            width = max(width, interner.offsets[i + 1] - interner.offsets[i])
        if width > max_length:
            return None
        array = np.zeros((interner.count, width), np.uint8)
        cdef unsigned char[:, ::1] view = array
        for i in range(interner.count):
            memcpy(
                &view[i, 0], interner.bytes + interner.offsets[i], interner.offsets[i + 1] -
                interner.offsets[i]
            )
        return array.view(f"S{width}")[:, 0], copy_to_array(&interner.codes)

"""Replace the values in log messages by a wildcard, and intern the masked messages."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

from common.hash_index cimport copy_to_array
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from data.string_interner cimport (
    NEWLINE, SPACE, Cell, Interner, intern_cell, free_interner, decode_string
)

#: The characters that end a field, besides whitespace.
DELIMITERS = "\"'`()[]{}<>,;:=|"

cdef enum:
    # A masked message is truncated at the first field that ends beyond this many bytes.
    MAX_BYTES = 1000
    # A longer field is a value.
    MAX_FIELD_BYTES = 200
    # A message of one field, up to this long, is a code such as 250 or E12 and is not masked.
    MAX_CODE_BYTES = 4
    MIN_HEX_BYTES = 8
    # A message with more constant words than this is not identified by its HTTP route.
    MAX_ROUTE_WORDS = 2

cdef enum:
    IS_SPACE = 1
    IS_DELIMITER = 2
    IS_DIGIT = 4
    IS_LETTER = 8
    NOT_HEX = 16
    NOT_UPPER = 32
    IS_JOINER = 64
    IS_AT_SIGN = 128
    # The first byte of a character of a script without spaces, such as Chinese or Thai.
    IS_UNSPACED = 256
    LINKS_VALUES = 512

cdef enum Mode:
    # Which values are split at joiners, so that their constant parts remain.
    SPLIT_NONE
    SPLIT_ROUTES
    SPLIT_ALL

cdef unsigned short[256] CLASSES
for _code in range(256):
    _character = chr(_code)
    CLASSES[_code] = (
        IS_SPACE * (_code <= SPACE)
        | IS_DELIMITER * (_character in DELIMITERS)
        | IS_DIGIT * (_character in "0123456789")
        | IS_LETTER * (_code >= 128 or _character.isalpha())
        | NOT_HEX * (_character not in "0123456789abcdefABCDEF")
        | NOT_UPPER * (not "A" <= _character <= "Z")
        | IS_JOINER * (_character in "/_-.?&")
        | IS_AT_SIGN * (_character == "@")
        | IS_UNSPACED * (_code == 0xE0 or _code >= 0xE2)
        | LINKS_VALUES * (_character in " ,:-./_")
    )


cdef struct Output:
    # Splitting a field at most doubles its length.
    char[MAX_BYTES + 4 * MAX_FIELD_BYTES] text
    int64_t size
    # The end of the last wildcard, or 0.
    int64_t wildcard_end
    int64_t n_words
    bint has_route


cdef inline void append_text(Output* output, const char* text, int64_t length) noexcept nogil:
    memcpy(output.text + output.size, text, length)
    output.size += length


cdef inline void append_wildcard(Output* output) noexcept nogil:
    # Adjacent values, such as a list or an address with its port, share one wildcard.
    cdef int64_t position = output.size
    while position > output.wildcard_end and (
        CLASSES[<unsigned char> output.text[position - 1]] & LINKS_VALUES
    ):
        position -= 1
    if output.wildcard_end and position == output.wildcard_end:
        output.size = position
    else:
        append_text(output, b"<*>", 3)
        output.wildcard_end = output.size


cdef inline bint has_suffix(const char* text, int64_t length, const char* suffix) noexcept nogil:
    cdef int64_t size = strlen(suffix)
    return length > size and memcmp(text + length - size, suffix, size) == 0


cdef inline bint is_path(const char* text, int64_t length) noexcept nogil:
    if length > 2 and (text[0] == c"." or text[0] == c"~") and text[1] == c"/":
        return True
    return length > 1 and (text[0] == c"/" or text[0] == c"\\")


cdef inline bint is_value(const char* text, int64_t length, int classes) noexcept nogil:
    cdef const char* names = b"JanFebMarAprMayJunJulAugSepOctNovDecMonTueWedThuFriSatSun"
    cdef int index
    if classes & IS_DIGIT or length > MAX_FIELD_BYTES or is_path(text, length):
        return True
    if length == 3 and text[0] <= c"Z":
        for index in range(19):
            if memcmp(text, names + 3 * index, 3) == 0:
                return True
    if classes & IS_JOINER:
        return (
            classes & IS_AT_SIGN
            or has_suffix(text, length, b".com")
            or has_suffix(text, length, b".org")
            or has_suffix(text, length, b".net")
            or has_suffix(text, length, b".edu")
        )
    return length >= MIN_HEX_BYTES and not classes & NOT_HEX


cdef inline void append_parts(Output* output, const char* text, int64_t length) noexcept nogil:
    # The query of a URL is dropped.
    cdef int64_t start, position = 0
    cdef int classes
    while position < length and text[position] != c"?":
        start, classes = position, 0
        while position < length and not CLASSES[<unsigned char> text[position]] & IS_JOINER:
            classes |= CLASSES[<unsigned char> text[position]]
            position += 1
        # A group of a UUID may have no digit.
        if classes & IS_DIGIT or (position - start >= 4 and not classes & NOT_HEX):
            append_wildcard(output)
        else:
            append_text(output, text + start, position - start)
        if position < length and text[position] != c"?":
            append_text(output, text + position, 1)
            position += 1


cdef inline int64_t skip_ipv6_groups(
    const Output* output, const char* text, int64_t start, int64_t size
) noexcept nogil:
    # Return the end of the hexadecimal group after a value's colon or a leading "::", or else 0.
    cdef int64_t position = start + 1 + (start + 1 < size and text[start + 1] == c":")
    cdef int64_t group_start = position
    if not (
        output.size == output.wildcard_end > 0
        or position == start + 2 and (start == 0 or memchr(b" =[(", text[start - 1], 4))
    ):
        return 0
    while position < size and not CLASSES[<unsigned char> text[position]] & NOT_HEX:
        position += 1
    if position < size and not CLASSES[<unsigned char> text[position]] & (IS_SPACE | IS_DELIMITER):
        return 0
    return position if position > group_start else 0


cdef void mask_message(Output* output, const char* text, int64_t size, Mode mode) noexcept nogil:
    cdef int64_t start, end, position = 0
    cdef int classes
    cdef bint is_route, follows_method = False
    output.size = output.wildcard_end = output.n_words = output.has_route = 0
    while position < size:
        if output.size > MAX_BYTES:
            append_wildcard(output)
            break
        classes = CLASSES[<unsigned char> text[position]]
        if classes & IS_SPACE:
            if output.size and output.text[output.size - 1] != SPACE:
                append_text(output, b" ", 1)
            position += 1
            continue
        if text[position] == c":" and (end := skip_ipv6_groups(output, text, position, size)):
            append_wildcard(output)
            position = end
            continue
        if classes & IS_UNSPACED:
            start, position = position, position + 1
            while position < min(size, start + 4) and text[position] & 0xC0 == 0x80:
                position += 1
            append_text(output, text + start, position - start)
            output.n_words += 1
            continue
        if classes & IS_DELIMITER or text[position] == c"." and not is_path(
            text + position, size - position
        ):
            append_text(output, text + position, 1)
            position += 1
            follows_method = False
            continue
        start, classes = position, 0
        while position < size and not CLASSES[<unsigned char> text[position]] & (
            IS_SPACE | IS_DELIMITER | IS_UNSPACED
        ):
            classes |= CLASSES[<unsigned char> text[position]]
            position += 1
        if text[start] == c"/" and memchr(text + start, c"?", position - start):
            # The query of a URL is part of its path.
            while position < size and text[position] != c'"' and not (
                CLASSES[<unsigned char> text[position]] & IS_SPACE
            ):
                position += 1
        while text[position - 1] == c".":
            position -= 1
        end = position
        if end - start == size <= MAX_CODE_BYTES or not is_value(
            text + start, end - start, classes
        ):
            append_text(output, text + start, end - start)
            output.n_words += classes & IS_LETTER != 0 or end - start == size
        else:
            is_route = follows_method and text[start] == c"/"
            output.has_route |= is_route
            if mode == SPLIT_ALL or mode == SPLIT_ROUTES and is_route:
                append_parts(output, text + start, min(end - start, MAX_FIELD_BYTES))
            else:
                append_wildcard(output)
        follows_method = not classes & NOT_UPPER
    if output.size and output.text[output.size - 1] == SPACE:
        output.size -= 1


cdef class MessageMasker:
    """Mask messages, and number the distinct results in order of first occurrence."""

    cdef Interner messages

    def __dealloc__(self):
        free_interner(&self.messages)

    def __len__(self):
        return self.messages.count

    cdef int add_message(self, const char* text, int64_t length) except -1 nogil:
        cdef Output output
        mask_message(&output, text, length, SPLIT_NONE)
        if output.n_words == 0:
            mask_message(&output, text, length, SPLIT_ALL)
        elif output.has_route and output.n_words <= MAX_ROUTE_WORDS:
            mask_message(&output, text, length, SPLIT_ROUTES)
        return intern_cell(&self.messages, output.text, Cell(0, output.size, False))

    def feed_spans(self, bytes text not None, const int32_t[:, :] spans not None):
        """Return the code of the message between each start and end of `spans` in `text`."""
        cdef const char* data = text
        cdef int64_t row, size = len(text)
        cdef WorkCounter work_counter = create_work_counter(None)
        self.messages.codes.size = 0
        with nogil:
            for row in range(spans.shape[0]):
                if spans.shape[1] != 2 or not 0 <= spans[row, 0] <= spans[row, 1] <= size:
                    raise ValueError("a span is not within text")
                self.add_message(data + spans[row, 0], spans[row, 1] - spans[row, 0])
                add_work(&work_counter, spans[row, 1] - spans[row, 0] + 1)
        return copy_to_array(&self.messages.codes)

    def feed(self, bytes text not None):
        """Return the code of each message in the UTF-8 `text`. A newline ends each message."""
        cdef const char* data = text
        cdef int64_t length, position = 0, size = text.rfind(b"\n") + 1
        cdef WorkCounter work_counter = create_work_counter(None)
        self.messages.codes.size = 0
        with nogil:
            while position < size:
                length = <const char*> memchr(data + position, NEWLINE, size - position) - (
                    data + position
                )
                self.add_message(data + position, length)
                add_work(&work_counter, length + 1)
                position += length + 1
        return copy_to_array(&self.messages.codes)

    def get_messages(self):
        """Return the distinct masked messages, by code."""
        return [decode_string(&self.messages, code) for code in range(self.messages.count)]

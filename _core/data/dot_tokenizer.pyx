"""Parser of flat DOT: a digraph without subgraphs, ports, edge chains or edge keys."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memchr, strchr, strstr

from common.hash_index cimport copy_to_array
from common.memory cimport NONE, Stack, pop_item, push_item
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from data.string_interner cimport (
    NEWLINE, QUOTE, Cell, Interner, intern_cell, free_interner, decode_string
)


cdef enum TokenType:
    UNSUPPORTED
    WORD
    QUOTED
    HTML
    # The keywords, in the order of KEYWORDS.
    NODE
    EDGE
    GRAPH
    DIGRAPH
    SUBGRAPH
    STRICT

cdef enum:
    IS_SPACE = 1
    IS_DIGIT = 2
    IS_LETTER = 4
    BACKSLASH = 92

cdef enum:
    # In place of the source of a statement that sets defaults.
    NODE_DEFAULTS = -1
    EDGE_DEFAULTS = -2

cdef const char* KEYWORDS[6]
KEYWORDS[:] = [b"node", b"edge", b"graph", b"digraph", b"subgraph", b"strict"]

cdef unsigned char[256] CLASSES
for _code in range(256):
    CLASSES[_code] = (
        IS_SPACE * (chr(_code) in " \t\r\n")
        | IS_DIGIT * (chr(_code) in "0123456789")
        | IS_LETTER * (_code >= 128 or chr(_code).isalpha() or chr(_code) == "_")
    )


cdef struct Scanner:
    # `text` ends in a zero byte, which stops every scan. `token` is the last one, without quotes.
    const char* text
    int64_t position
    Cell token


cdef inline int get_class(const Scanner* scanner, int64_t position) noexcept nogil:
    return CLASSES[<unsigned char> scanner.text[position]]


cdef inline int64_t skip_class(const Scanner* scanner, int64_t position, int mask) noexcept nogil:
    while get_class(scanner, position) & mask:
        position += 1
    return position


cdef inline char peek_byte(Scanner* scanner) noexcept nogil:
    # Skips whitespace and complete comments.
    cdef const char* text = scanner.text
    cdef const char* end
    while True:
        scanner.position = skip_class(scanner, scanner.position, IS_SPACE)
        if text[scanner.position] != c"/":
            return text[scanner.position]
        if text[scanner.position + 1] == c"/":
            end = strchr(text + scanner.position, NEWLINE)
            if end != NULL:
                scanner.position = end - text
                continue
        elif text[scanner.position + 1] == c"*":
            end = strstr(text + scanner.position + 2, b"*/")
            if end != NULL:
                scanner.position = end + 2 - text
                continue
        return c"/"


cdef inline bint accept_byte(Scanner* scanner, char expected) noexcept nogil:
    if peek_byte(scanner) != expected:
        return False
    scanner.position += 1
    return True


cdef inline TokenType classify_word(const char* text, int64_t length) noexcept nogil:
    cdef int index, position
    if 4 <= length <= 8:
        for index in range(6):
            position = 0
            while position < length and text[position] | 32 == KEYWORDS[index][position]:
                position += 1
            if position == length and not KEYWORDS[index][position]:
                return <TokenType> (NODE + index)
    return WORD


cdef TokenType read_token(Scanner* scanner) noexcept nogil:
    cdef const char* text = scanner.text
    cdef char first = peek_byte(scanner)
    cdef int64_t start = scanner.position, position = start + 1, depth = 1, digits_start
    if first == QUOTE:
        while text[position] != QUOTE:
            position += text[position] == BACKSLASH
            if not text[position] or text[position] == NEWLINE:
                return UNSUPPORTED
            position += 1
        scanner.token, scanner.position = Cell(start + 1, position - start - 1, False), position + 1
        return QUOTED
    if first == c"<":
        while depth:
            if not text[position]:
                return UNSUPPORTED
            depth += (text[position] == c"<") - (text[position] == c">")
            position += 1
        scanner.token, scanner.position = Cell(start + 1, position - start - 2, False), position
        return HTML
    # Graphviz skips a byte-order mark, which starts with 0xEF.
    if get_class(scanner, start) & IS_LETTER and <unsigned char> first != 0xEF:
        position = skip_class(scanner, start, IS_LETTER | IS_DIGIT)
    else:
        digits_start = start + (first == c"-")
        position = skip_class(scanner, digits_start, IS_DIGIT)
        if text[position] == c"." and get_class(scanner, position + 1) & IS_DIGIT:
            position = skip_class(scanner, position + 1, IS_DIGIT)
        if position == digits_start or text[position] == c"." or get_class(
            scanner, position
        ) & IS_LETTER:
            return UNSUPPORTED
    scanner.token, scanner.position = Cell(start, position - start, False), position
    return classify_word(text + start, position - start)


cdef inline TokenType read_attribute(Scanner* scanner, Cell* key) noexcept nogil:
    # Returns the type of the value, which is left in `scanner.token`.
    if read_token(scanner) != WORD:
        return UNSUPPORTED
    key[0] = scanner.token
    cdef const char* name = scanner.text + key.start
    # Edges with the same key are one edge.
    if key.length == 3 and name[0] == c"k" and name[1] == c"e" and name[2] == c"y":
        return UNSUPPORTED
    cdef TokenType value_type = read_token(scanner) if accept_byte(scanner, c"=") else UNSUPPORTED
    if not accept_byte(scanner, c","):
        accept_byte(scanner, c";")
    return value_type if value_type <= HTML else UNSUPPORTED


cdef class _DotParser:
    cdef Scanner scanner
    cdef Interner names, attribute_lists
    # Three items each: the codes of the source, the target (or NONE) and the attribute list.
    cdef Stack statements
    cdef Stack sources, targets, attribute_codes

    def __dealloc__(self):
        free_interner(&self.names)
        free_interner(&self.attribute_lists)
        free(self.statements.items)
        free(self.sources.items)
        free(self.targets.items)
        free(self.attribute_codes.items)

    cdef int32_t intern_name(self, TokenType token_type, Cell name) except -2 nogil:
        # Returns NONE for a name that is not supported. Graphviz renames those that start with %.
        cdef const char* text = self.scanner.text + name.start
        if token_type != WORD and (
            token_type != QUOTED or text[0] == c"%" or memchr(text, BACKSLASH, name.length)
        ):
            return NONE
        intern_cell(&self.names, self.scanner.text, name)
        return pop_item(&self.names.codes)

    cdef int32_t intern_attribute_list(self) except -2 nogil:
        # The interned text includes the closing bracket. Returns NONE if it is not supported.
        cdef Cell key, span = Cell(0, 0, False)
        if accept_byte(&self.scanner, c"["):
            span.start = self.scanner.position
            while not accept_byte(&self.scanner, c"]"):
                if read_attribute(&self.scanner, &key) == UNSUPPORTED:
                    return NONE
            span.length = self.scanner.position - span.start
        intern_cell(&self.attribute_lists, self.scanner.text, span)
        return pop_item(&self.attribute_lists.codes)

    cdef int read_statement(self) except -1 nogil:
        # Returns whether the statement is supported.
        cdef Scanner* scanner = &self.scanner
        cdef TokenType token_type = read_token(scanner)
        cdef int32_t source, target = NONE, attribute_list
        if NODE <= token_type <= GRAPH:
            if peek_byte(scanner) != c"[":
                return False
            source = NODE_DEFAULTS if token_type == NODE else EDGE_DEFAULTS
        elif token_type == WORD and accept_byte(scanner, c"="):
            return WORD <= read_token(scanner) <= HTML
        else:
            source = self.intern_name(token_type, scanner.token)
            if source == NONE:
                return False
            if peek_byte(scanner) == c"-" and scanner.text[scanner.position + 1] == c">":
                scanner.position += 2
                token_type = read_token(scanner)
                target = self.intern_name(token_type, scanner.token)
                if target == NONE:
                    return False
        attribute_list = self.intern_attribute_list()
        if token_type != GRAPH:
            push_item(&self.statements, source)
            push_item(&self.statements, target)
            push_item(&self.statements, attribute_list)
        return attribute_list != NONE

    cdef int read_graph(self, int64_t size, WorkCounter* work_counter) except -1 nogil:
        cdef Scanner* scanner = &self.scanner
        cdef int64_t start
        if read_token(scanner) != DIGRAPH or not (
            (peek_byte(scanner) == c"{" or WORD <= read_token(scanner) <= QUOTED)
            and accept_byte(scanner, c"{")
        ):
            return False
        while not accept_byte(scanner, c"}"):
            start = scanner.position
            if not self.read_statement():
                return False
            accept_byte(scanner, c";")
            add_work(work_counter, scanner.position - start)
        return skip_class(scanner, scanner.position, IS_SPACE) == size

    cdef dict apply_attributes(self, dict defaults, int32_t code, frozenset keys):
        # Returns a copy of `defaults`, updated by the list `code`. An empty value unsets its key.
        cdef Interner* lists = &self.attribute_lists
        cdef bytes source = lists.bytes[lists.offsets[code]:lists.offsets[code + 1]]
        cdef Scanner scanner = Scanner(source, 0, Cell(0, 0, False))
        cdef TokenType value_type
        cdef Cell key
        cdef str name, value
        cdef dict attributes = defaults.copy()
        while (value_type := read_attribute(&scanner, &key)) != UNSUPPORTED:
            name = scanner.text[key.start:key.start + key.length].decode()
            if name not in keys:
                continue
            if not scanner.token.length:
                attributes.pop(name, None)
                continue
            value = (scanner.text + scanner.token.start)[:scanner.token.length].decode()
            attributes[name] = value.replace('\\"', '"') if value_type == QUOTED else value
        return attributes

    cdef tuple build_graph(self, frozenset node_keys, frozenset edge_keys):
        cdef list nodes = [], edge_attributes = []
        cdef dict node_defaults = {}, edge_defaults = {}
        # The index in `edge_attributes` of each list, which is stale if below `first_valid`.
        cdef Stack* indices = &self.attribute_lists.codes
        cdef int32_t source, target, code, first_valid = 0
        cdef int64_t position
        cdef WorkCounter work_counter = create_work_counter(None)
        for _ in range(self.attribute_lists.count):
            push_item(indices, NONE)
        for position in range(0, self.statements.size, 3):
            source, target = self.statements.items[position], self.statements.items[position + 1]
            code = self.statements.items[position + 2]
            while len(nodes) <= max(source, target):
                nodes.append(node_defaults)
            if source == NODE_DEFAULTS:
                node_defaults = self.apply_attributes(node_defaults, code, node_keys)
            elif source == EDGE_DEFAULTS:
                edge_defaults = self.apply_attributes(edge_defaults, code, edge_keys)
                first_valid = len(edge_attributes)
            elif target == NONE:
                nodes[source] = self.apply_attributes(nodes[source], code, node_keys)
            else:
                if indices.items[code] < first_valid:
                    indices.items[code] = len(edge_attributes)
                    edge_attributes.append(self.apply_attributes(edge_defaults, code, edge_keys))
                push_item(&self.sources, source)
                push_item(&self.targets, target)
                push_item(&self.attribute_codes, indices.items[code])
            add_work(&work_counter, 32)
        return (
            {decode_string(&self.names, code): nodes[code] for code in range(self.names.count)},
            copy_to_array(&self.sources),
            copy_to_array(&self.targets),
            edge_attributes,
            copy_to_array(&self.attribute_codes),
        )


def parse_flat_dot(bytes text not None, frozenset node_keys not None, frozenset edge_keys not None):
    """Parse the UTF-8 `text`, or return None if it is not flat DOT.

    Return the attributes of each node by name; the node indices of the edges' sources and targets;
    the attribute dicts of edges in order of first use; and each edge's index among those. Only
    non-empty attributes in `node_keys` and `edge_keys` are kept. Nodes may share a dict.
    """
    cdef _DotParser parser = _DotParser()
    cdef WorkCounter work_counter = create_work_counter(None)
    cdef int64_t size = len(text)
    cdef bint is_flat
    parser.scanner.text = text
    with nogil:
        is_flat = size < INT32_MAX and parser.read_graph(size, &work_counter)
    return parser.build_graph(node_keys, edge_keys) if is_flat else None

"""Expansion of window templates over encoded token columns into a CSR feature matrix."""

from unicodedata import normalize

import numpy as np

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from cpython.unicode cimport PyUnicode_4BYTE_KIND, PyUnicode_FromKindAndData
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from common.hash_index cimport (
    HashIndex, Slot, combine_hash, copy_to_array, find_slot, insert_key, prefetch_slot,
    reserve_slots, write_fixed_features,
)
from common.memory cimport NONE, Stack, reserve_items
from common.work_counter cimport WorkCounter, create_work_counter, add_work

cdef enum:
    # Reserved codes of a column transform. A value that is not in the vocabulary is NONE.
    BEFORE = 0
    AFTER = 1
    MISSING = 2
    NUMBER = 3
    N_SPECIAL = 4
    MAX_CACHED_VALUES = 200_000


cpdef enum TextFunction:
    LOWER
    SHAPE
    PREFIX
    SUFFIX


cpdef str compute_word_shape(str text):
    """Return `text` with each run of upper case as A, of lower case as a and of digits as 0."""
    cdef Py_UCS4* shape = <Py_UCS4*> malloc((len(text) + 1) * sizeof(Py_UCS4))
    cdef Py_UCS4 character
    cdef Py_ssize_t size = 0
    if shape == NULL:
        raise MemoryError
    for character in text:
        if character.isalpha():
            character = "A" if character.isupper() else "a"
        elif character.isdigit():
            character = "0"
        if size == 0 or shape[size - 1] != character:
            shape[size] = character
            size += 1
    try:
        return PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, shape, size)
    finally:
        free(shape)


@cython.final
cdef class TextColumnEncoder:
    """Encoder for the text transforms of one column, with a cache of the distinct values.

    Text 0 is the value itself, and each of `stages`, (function, size, source text index), appends
    one text. Each of `transforms` is (text index, vocabulary). If `column` is -1, each token is the
    value itself.
    """

    cdef int column
    cdef list stages
    cdef list transforms
    # The codes of recently encoded values, as bytes.
    cdef dict cache

    def __init__(self, int column, list stages, list transforms):
        self.column = column
        self.stages = stages
        self.transforms = transforms
        self.cache = {}

    cdef int encode_value(self, str value, bint can_grow, int32_t* codes) except -1:
        cdef list texts = [value if value.isascii() else normalize("NFC", value)]
        cdef Py_ssize_t function, size, source, transform = 0
        cdef str text
        cdef dict vocabulary
        cdef PyObject* entry
        for function, size, source in self.stages:
            text = texts[source]
            if function == LOWER:
                texts.append(text.lower())
            elif function == SHAPE:
                texts.append(compute_word_shape(text))
            else:
                texts.append(text[:size] if function == PREFIX else text[max(len(text) - size, 0):])
        for source, vocabulary in self.transforms:
            entry = PyDict_GetItemWithError(vocabulary, texts[source])
            if entry != NULL:
                codes[transform] = <object> entry
            elif can_grow:
                codes[transform] = N_SPECIAL + len(vocabulary)
                vocabulary[texts[source]] = codes[transform]
            else:
                codes[transform] = NONE
            transform += 1
        return 0

    def encode_tokens(self, list tokens, bint can_grow, int32_t[:, ::1] codes, int start):
        """Write the codes of each token into its row of `codes`, from the column `start`."""
        cdef Py_ssize_t position, size = len(self.transforms) * sizeof(int32_t)
        cdef PyObject* entry
        for position in range(codes.shape[0]):
            value = tokens[position] if self.column < 0 else tokens[position][self.column]
            if type(value) is not str:
                value = str.__str__(value) if isinstance(value, str) else str(value)
            entry = PyDict_GetItemWithError(self.cache, value)
            if entry != NULL:
                memcpy(&codes[position, start], PyBytes_AS_STRING(<object> entry), size)
            else:
                self.encode_value(value, can_grow, &codes[position, start])
                if len(self.cache) >= MAX_CACHED_VALUES:
                    self.cache = {}
                self.cache[value] = (<char*> &codes[position, start])[:size]
            if position & 0xFFFF == 0xFFFF:
                PyErr_CheckSignals()


cdef struct FeatureKey:
    uint64_t hash_value
    float value


cdef struct Window:
    # The token at `position`, in the sentence that covers the range [start, end).
    const int32_t* codes
    int64_t n_transforms
    int64_t position
    int64_t start
    int64_t end


cdef inline float clip_value(float value) noexcept nogil:
    return min(max(value, -1e8), 1e8)


@cython.final
cdef class TemplateIndex:
    """Hash index of the features that templates generate.

    `parts` has a row (transform, offset, is numeric) for each part of each template. Template i has
    the rows [part_offsets[i], part_offsets[i + 1]). A record is a template index, followed by the
    codes of its parts.
    """

    cdef const int32_t[:, ::1] parts
    cdef const int32_t[::1] part_offsets
    cdef int record_size
    cdef bint has_numbers
    cdef Stack record_stack
    cdef HashIndex table

    def __init__(
        self,
        const int32_t[:, ::1] parts,
        const int32_t[::1] part_offsets,
        const int32_t[:, ::1] records,
    ):
        cdef int64_t i
        cdef int j, template_index
        cdef uint64_t key
        self.parts = parts
        self.part_offsets = part_offsets
        self.record_size = records.shape[1]
        self.has_numbers = np.any(parts[:, 2])
        reserve_slots(&self.table, records.shape[0])
        for i in range(records.shape[0]):
            template_index = records[i, 0]
            key = combine_hash(0, template_index)
            for j in range(part_offsets[template_index + 1] - part_offsets[template_index]):
                key = combine_hash(key, records[i, 1 + j])
            self.add_record(key | 1, &records[i, 0])

    def __dealloc__(self):
        free(self.table.slots)
        free(self.record_stack.items)

    def get_records(self):
        """Return the record of each feature, excluding the fixed features."""
        return copy_to_array(&self.record_stack).reshape(-1, self.record_size)

    cdef int32_t add_record(self, uint64_t key, const int32_t* record) except -1 nogil:
        reserve_items(&self.record_stack, self.record_size)
        memcpy(
            self.record_stack.items + self.record_stack.size,
            record,
            self.record_size * sizeof(int32_t),
        )
        self.record_stack.size += self.record_size
        return insert_key(&self.table, key)

    def build_matrix(
        self,
        const int32_t[:, ::1] codes,
        const int64_t[::1] offsets,
        bint mark_boundaries,
        bint can_grow,
    ):
        """Return the CSR row offsets, feature indices and values (None if all are 1).

        ``codes[token, transform]`` is a code or the bit pattern of a float32. Unknown features are
        added if `can_grow`, and otherwise omitted. `mark_boundaries` marks first and last tokens.
        """
        cdef int template_index
        cdef int n_templates = self.part_offsets.shape[0] - 1, size = self.record_size
        cdef int64_t n_tokens = codes.shape[0]
        cdef int64_t max_entries = n_tokens * (n_templates + 1) + 2 * offsets.shape[0]
        cdef bint has_numbers = self.has_numbers
        row_offsets_array = np.zeros(n_tokens + 1, np.int64)
        features_array = np.empty(max_entries, np.int32)
        values_array = np.ones(max_entries, np.float32) if has_numbers else None
        cdef int64_t[::1] row_offsets = row_offsets_array
        cdef int32_t[::1] features = features_array
        cdef float[::1] values = values_array
        cdef int64_t sequence, position, start, end, n_entries = 0
        cdef Slot* slot
        cdef WorkCounter work_counter = create_work_counter(None)
        cdef FeatureKey* keys = <FeatureKey*> malloc((n_templates + 1) * sizeof(FeatureKey))
        cdef int32_t* record = <int32_t*> calloc(size, sizeof(int32_t))
        cdef const int32_t* table = &codes[0, 0] if n_tokens and codes.shape[1] else NULL
        cdef Window window = Window(table, codes.shape[1], 0, 0, 0)
        try:
            if keys == NULL or record == NULL:
                raise MemoryError
            with nogil:
                for sequence in range(offsets.shape[0] - 1):
                    start, end = offsets[sequence], offsets[sequence + 1]
                    for position in range(start, end):
                        window.position, window.start, window.end = position, start, end
                        n_entries += write_fixed_features(
                            &features[n_entries],
                            mark_boundaries,
                            position == start,
                            position == end - 1,
                        )
                        # Compute all keys before any lookup, so that the prefetches overlap.
                        for template_index in range(n_templates):
                            keys[template_index] = self.compute_key(template_index, &window, NULL)
                            prefetch_slot(&self.table, keys[template_index].hash_value)
                        for template_index in range(n_templates):
                            slot = find_slot(&self.table, keys[template_index].hash_value)
                            if slot.key != 0:
                                features[n_entries] = slot.feature
                            elif can_grow:
                                memset(record, 0, size * sizeof(int32_t))
                                self.compute_key(template_index, &window, record)
                                features[n_entries] = self.add_record(
                                    keys[template_index].hash_value, record
                                )
                            else:
                                continue
                            if has_numbers:
                                values[n_entries] = keys[template_index].value
                            n_entries += 1
                        row_offsets[position + 1] = n_entries
                        add_work(&work_counter, 4 + 4 * n_templates)
        finally:
            free(keys)
            free(record)
        if has_numbers:
            values_array = values_array[:n_entries]
        return row_offsets_array, features_array[:n_entries], values_array

    cdef inline FeatureKey compute_key(
        self, int template_index, const Window* window, int32_t* record
    ) noexcept nogil:
        cdef FeatureKey key = FeatureKey(combine_hash(0, template_index), 1)
        cdef const int32_t* part
        cdef int64_t source_position
        cdef int32_t j, code
        cdef float number
        for j in range(self.part_offsets[template_index], self.part_offsets[template_index + 1]):
            part = &self.parts[j, 0]
            source_position = window.position + part[1]
            if not window.start <= source_position < window.end:
                code = BEFORE if source_position < window.start else AFTER
            else:
                code = window.codes[source_position * window.n_transforms + part[0]]
                if part[2]:
                    memcpy(&number, &code, 4)
                    code = MISSING if isnan(number) else NUMBER
                    if not isnan(number):
                        key.value = clip_value(key.value * number)
            if record != NULL:
                record[0] = template_index
                record[1 + j - self.part_offsets[template_index]] = code
            key.hash_value = combine_hash(key.hash_value, code)
        key.hash_value |= 1
        return key

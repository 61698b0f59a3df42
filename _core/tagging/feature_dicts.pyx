"""Conversion of feature dicts to a CSR feature matrix."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from common.hash_index cimport (
    N_FIXED, HashIndex, Slot, combine_hash, copy_to_array, find_slot, insert_key, prefetch_slot,
    reserve_slots, write_fixed_features,
)
from common.memory cimport Stack, push_item, reserve_items

cdef enum:
    # Number of features whose hash slots are prefetched together.
    BATCH_SIZE = 64


class InvalidFeatureValue(Exception):
    """An unsupported feature value. The arguments are the token position, key and value."""


cdef inline uint64_t hash_text(uint64_t hash_value, str text):
    # Equal strings have the same kind and the same bytes (PEP 393).
    cdef const uint8_t* data = <const uint8_t*> PyUnicode_DATA(text)
    cdef Py_ssize_t index, size = len(text) * PyUnicode_KIND(text)
    cdef uint64_t word = 0
    hash_value = combine_hash(hash_value, 8 * size + PyUnicode_KIND(text))
    for index in range(size):
        word = word << 8 | data[index]
        if index & 7 == 7:
            hash_value, word = combine_hash(hash_value, word), 0
    return combine_hash(hash_value, word)


cdef inline uint64_t hash_feature(str key, str text):
    return (hash_text(0, key) if text is None else hash_text(hash_text(0, key), text)) | 1


@cython.final
cdef class DictIndex:
    """Hash index of the (key, text) pairs in `names`. A numeric feature has the text None."""

    cdef HashIndex table
    cdef readonly list names

    def __init__(self, list names):
        self.names = names
        reserve_slots(&self.table, len(names))
        for key, text in names:
            insert_key(&self.table, hash_feature(key, text))

    def __dealloc__(self):
        free(self.table.slots)

    def build_matrix(
        self,
        list tokens,
        const int64_t[::1] offsets,
        bint mark_boundaries,
        bint can_grow,
        selected_keys,
    ):
        """Return the CSR row offsets, feature indices and values (None if all are 1).

        With `can_grow`, unknown pairs are added to the index, unless `selected_keys` is a set
        that does not contain their key. `mark_boundaries` marks first and last tokens.
        """
        row_offsets_array = np.zeros(len(tokens) + 1, np.int64)
        cdef int64_t[::1] row_offsets = row_offsets_array
        cdef int64_t sequence, position, start, end
        cdef DictReader reader = DictReader()
        cdef Stack* features = &reader.features
        reader.index = self
        reader.can_grow = can_grow
        reader.selected_keys = selected_keys
        for sequence in range(offsets.shape[0] - 1):
            start, end = offsets[sequence], offsets[sequence + 1]
            for position in range(start, end):
                reader.position = position
                reserve_items(features, N_FIXED)
                features.size += write_fixed_features(
                    features.items + features.size,
                    mark_boundaries,
                    position == start,
                    position == end - 1,
                )
                token = tokens[position]
                for key, value in (<dict> (token if type(token) is dict else dict(token))).items():
                    reader.read_value(key if type(key) is str else to_builtin_str(key), value, 0)
                reader.flush_pending()
                row_offsets[position + 1] = features.size
                if position & 0xFFF == 0xFFF:
                    PyErr_CheckSignals()
        if not reader.values.size:
            return row_offsets_array, copy_to_array(features), None
        reader.fill_values()
        values = copy_to_array(&reader.values).view(np.float32)
        return row_offsets_array, copy_to_array(features), values


cdef str to_builtin_str(value):
    return str.__str__(value if isinstance(value, str) else str(value))


@cython.final
cdef class DictReader:
    cdef DictIndex index
    cdef bint can_grow
    cdef object selected_keys
    cdef int64_t position
    cdef Stack features
    # Bit patterns of float32 values, filled only up to the last value that is not 1.
    cdef Stack values
    cdef int n_pending
    cdef uint64_t pending_hashes[BATCH_SIZE]
    cdef float pending_values[BATCH_SIZE]
    # The key and text of each pending feature; written only if `can_grow`.
    cdef list pending_names

    def __cinit__(self):
        self.pending_names = [None] * (2 * BATCH_SIZE)

    def __dealloc__(self):
        free(self.features.items)
        free(self.values.items)

    cdef int push_value(self, float value) except -1:
        cdef int32_t bits
        memcpy(&bits, &value, 4)
        return push_item(&self.values, bits)

    cdef int fill_values(self) except -1:
        while self.values.size < self.features.size:
            self.push_value(1)
        return 0

    cdef int add_feature(self, str key, str text, double value) except -1:
        cdef int index = self.n_pending
        self.pending_hashes[index] = hash_feature(key, text)
        self.pending_values[index] = <float> value
        prefetch_slot(&self.index.table, self.pending_hashes[index])
        if self.can_grow:
            self.pending_names[2 * index], self.pending_names[2 * index + 1] = key, text
        self.n_pending += 1
        return self.flush_pending() if self.n_pending == BATCH_SIZE else 0

    cdef int flush_pending(self) except -1:
        cdef int index
        cdef int32_t feature
        cdef Slot* slot
        for index in range(self.n_pending):
            slot = find_slot(&self.index.table, self.pending_hashes[index])
            if slot.key != 0:
                feature = slot.feature
            elif self.can_grow and (
                self.selected_keys is None or self.pending_names[2 * index] in self.selected_keys
            ):
                feature = insert_key(&self.index.table, self.pending_hashes[index])
                self.index.names.append(
                    (self.pending_names[2 * index], self.pending_names[2 * index + 1])
                )
            else:
                continue
            if self.pending_values[index] != 1:
                self.fill_values()
                self.push_value(self.pending_values[index])
            push_item(&self.features, feature)
        self.n_pending = 0
        return 0

    cdef int read_value(self, str key, value, int depth) except -1:
        if type(value) is str:
            self.add_feature(key, value, 1)
        elif value is True:
            self.add_feature(key, None, 1)
        elif value is False or value is None:
            pass
        elif isinstance(value, str):
            self.add_feature(key, to_builtin_str(value), 1)
        elif isinstance(value, (float, int)) or isinstance(value, Real):
            if not abs(value if isinstance(value, int) else float(value)) < 1e30:
                raise InvalidFeatureValue(self.position, key, value)
            self.add_feature(key, None, value)
        elif isinstance(value, np.bool_):
            self.read_value(key, bool(value), depth)
        elif isinstance(value, bytes):
            self.add_feature(key, value.decode(errors="backslashreplace"), 1)
        elif isinstance(value, Mapping) and depth < 20:
            for inner_key, item in value.items():
                self.read_value(f"{key}:{inner_key}", item, depth + 1)
        elif isinstance(value, (set, frozenset)):
            for item in sorted([to_builtin_str(member) for member in value]):
                self.add_feature(key, item, 1)
        elif isinstance(value, np.ndarray) and depth < 20:
            self.read_value(key, value.tolist(), depth + 1)
        elif isinstance(value, (list, tuple)) and depth < 20:
            # Strings form a multiset under one key, and numbers a vector with a key per index.
            for index, item in enumerate(value):
                self.read_value(key if isinstance(item, str) else f"{key}:{index}", item, depth + 1)
        else:
            raise InvalidFeatureValue(self.position, key, value)
        return 0

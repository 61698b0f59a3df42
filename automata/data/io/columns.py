"""Dictionary-encoded columns, which are the output of every table reader."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Self
from unicodedata import normalize

import numpy as np

from automata._core.data.column_codes import list_used_codes, take_codes
from automata._core.data.sort_keys import parse_decimal_rows
from automata.data.alphabet import Alphabet
from automata.runtime import limits
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import LimitError

# Matches only between words, because on its own it is a symbol of character-level data.
_NO_BREAK_SPACE = re.compile(r"(?<=\S)[\xa0\u202f](?=\S)")
_WHITESPACE = re.compile(r"\s")


def normalize_nfc(value: Any) -> Any:
    """Normalize a string to NFC, and replace no-break spaces between words by spaces."""
    if not isinstance(value, str) or value.isascii():
        return value
    return _NO_BREAK_SPACE.sub(" ", normalize("NFC", value))


def fold_case(value: Any) -> Any:
    """Normalize a string to case-folded NFKC. Other values are returned unchanged."""
    return normalize("NFKC", value).casefold() if isinstance(value, str) else value


def parse_decimals(cells: Any) -> Float64Array:
    """Parse a bytes array of simple decimals such as ``b"-12.5"``; other formats give NaN."""
    return parse_decimal_rows(np.ascontiguousarray(cells)[:, None].view(np.uint8))


def take_rows(array: Any, rows: Any) -> Any:
    """Return ``array[rows]``, for a slice, a mask or non-negative indices."""
    if not isinstance(rows, np.ndarray) or rows.dtype != np.int32:
        return array[rows]
    return take_codes(array, rows) if array.dtype == np.int32 else array.take(rows, axis=0)


def _convert_lists(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    return tuple(map(_convert_lists, cell)) if isinstance(cell, list) else cell


@dataclass(frozen=True)
class LazyValues(Sequence[Any]):
    """Values that are decoded on access, for columns that may have a distinct value per row."""

    array: Any
    #: Converts an item of `array` to its value.
    decode_item: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, code: Any) -> Any:
        return self.decode_item(self.array[code])


@dataclass(frozen=True)
class CategoricalColumn:
    """Row i holds ``values[codes[i]]``. Values may repeat, and some may be unused."""

    values: Sequence[Any]
    codes: Int32Array

    @classmethod
    def from_strings(cls, cells: Iterable[Any]) -> Self:
        """Encode `cells` that are strings or None."""
        value_codes: dict[Any, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(value_codes.__getitem__, cells), np.int32)
        return cls(list(value_codes), codes)

    @classmethod
    def from_objects(cls, cells: list[Any]) -> Self:
        """Encode `cells` of any type. Raise if they mix equal values such as 1, 1.0 and True."""
        if any(issubclass(cell_type, list | np.ndarray) for cell_type in set(map(type, cells))):
            cells = list(map(_convert_lists, cells))
        values = Alphabet(cells, "value")
        return cls(list(values), values.encode(cells))

    def __len__(self) -> int:
        return len(self.codes)

    def get_value(self, row: int) -> Any:
        """Return the value of `row`."""
        return self.values[self.codes[row]]

    def take(self, rows: Any) -> Self:
        """Return the rows that an index or a mask selects."""
        return type(self)(self.values, take_rows(self.codes, rows))

    def compute_mask(self, predicate: Callable[[Any], object]) -> Any:
        """Return the mask of the rows whose value satisfies `predicate`."""
        return np.array([bool(predicate(value)) for value in self.values], bool)[self.codes]

    def find_rows(self, predicate: Callable[[Any], object]) -> Any:
        """Return the rows whose value satisfies `predicate`; skip the scan if no value does."""
        return np.flatnonzero(
            self.compute_mask(predicate) if any(map(predicate, self.values)) else []
        )

    def find_first_row(self, code: int) -> int:
        """Return the first row that holds ``values[code]``."""
        return int(np.argmax(self.codes == code))

    def strip_values(self) -> Self:
        """Remove whitespace around texts, as the CSV reader does; blank texts become None."""
        with suppress(TypeError):
            if all(self.values) and _WHITESPACE.search("".join(self.values)) is None:
                return self
        values = [
            value.strip() or None if isinstance(value, str) else value for value in self.values
        ]
        return type(self)(values, self.codes)

    def deduplicate_values(self) -> Self:
        """Merge the codes of equal values."""
        if len(set(self.values)) == len(self.values):
            return self
        distinct = self.from_strings(self.values)
        return type(self)(distinct.values, take_codes(distinct.codes, self.codes))

    def merge_equivalent_values(self, key: Callable[[Any], Any]) -> Self:
        """Replace the strings that have equal `key` by the most frequent of them."""
        texts = {value for value in self.values if isinstance(value, str)}
        if key is normalize_nfc and all(map(str.isascii, texts)):
            return self
        if len(set(map(key, texts))) == len(texts):
            return self
        column = self.deduplicate_values()
        counts = np.bincount(column.codes, minlength=len(column.values))
        rarest_first = (
            column.values[int(code)] for code in np.argsort(-counts, kind="stable")[::-1]
        )
        canonical_values = {key(value): value for value in rarest_first}
        return type(self)([canonical_values[key(value)] for value in column.values], column.codes)

    def normalize_values(self) -> Self:
        """Merge the codes of values that are equal after Unicode normalization."""
        try:
            is_ascii = "".join(self.values).isascii()
        except TypeError:
            is_ascii = all(value.isascii() for value in self.values if isinstance(value, str))
        return (
            self if is_ascii else self.merge_equivalent_values(normalize_nfc)
        ).deduplicate_values()

    def renumber_by_first_row(self) -> Self:
        """Renumber the used values in order of first occurrence."""
        used_codes = list_used_codes(self.codes, len(self.values))
        if len(used_codes) == len(self.values) and (used_codes[1:] > used_codes[:-1]).all():
            return type(self)(list(self.values), self.codes)
        return self._select_values(used_codes)

    def drop_unused_values(self) -> Self:
        """Drop the values that no row holds."""
        used_codes = list_used_codes(self.codes, len(self.values))
        if len(used_codes) == len(self.values):
            return self
        return self._select_values(np.sort(used_codes))

    def _select_values(self, used_codes: Int32Array) -> Self:
        new_codes = np.zeros(len(self.values), np.int32)
        new_codes[used_codes] = np.arange(len(used_codes))
        values = list(map(self.values.__getitem__, used_codes.tolist()))
        return type(self)(values, take_codes(new_codes, self.codes))

    def encode_values(self, role: str, source: str) -> tuple[Alphabet, Int32Array]:
        """Return the sorted alphabet of the values in use, and each row's code in it."""
        column = self.drop_unused_values()
        if len(column.values) > limits.MAX_FILE_SYMBOLS < len(set(column.values)):
            raise LimitError(
                f"{source} is over the limit of {limits.MAX_FILE_SYMBOLS:,} distinct {role}s"
            )
        alphabet = Alphabet.from_used_symbols(column.values, role)
        return alphabet, take_codes(alphabet.encode(column.values), column.codes)

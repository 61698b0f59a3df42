"""Validated sentences and labels, stored as a flat list with sentence offsets."""

from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from automata.data import Symbol
from automata.runtime.arrays import Int64Array
from automata.runtime.errors import AutomataError, format_count, truncate_repr
from automata.runtime.validation import require_steps_fit

type Sentences = Iterable[Iterable[Any]]
type Labellings = Iterable[Iterable[Symbol]]
#: The format of a token: a feature dict, a single value, or a row with this number of columns.
type TokenFormat = Literal["dict", "value"] | int


@dataclass
class Corpus:
    """A ragged list of tokens or labels; sentence i is ``items[offsets[i]:offsets[i + 1]]``."""

    items: list[Any]
    offsets: Int64Array
    #: The index of the first sentence in the full data set, for error messages about a chunk.
    first_index: int = 0
    #: Whether any sentence was passed as a non-empty string.
    has_strings: bool = False

    @classmethod
    def from_sentences(cls, sentences: Sentences, name: str = "sentences") -> Self:
        """Flatten `sentences`, called `name` in errors. A string is a sentence of characters."""
        if hasattr(sentences, "columns"):
            raise AutomataError(f"a data frame is one sentence; give {name} as a list of them")
        if type(sentences) is not list and (
            not _is_ordered(sentences) or isinstance(sentences, str)
        ):
            raise AutomataError(f"{name} must be a list of lists, not {truncate_repr(sentences)}")
        items: list[Any] = []
        offsets = [0]
        has_strings = False
        for row in sentences:
            if type(row) is not list:
                has_strings |= isinstance(row, str) and row != ""
                row = _to_list(row, f"{name}[{len(offsets) - 1}]")
            items += row
            offsets.append(len(items))
        require_steps_fit(len(items))
        return cls(items, np.array(offsets, np.int64), has_strings=has_strings)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Int64Array:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def token_format(self) -> TokenFormat:
        """The format that all tokens share. Requires at least one token."""
        token_types = set(map(type, self.items))
        token_format = _detect_token_format(self.items[0])
        if len(token_types) > 1 or (
            isinstance(token_format, int) and len(set(map(len, self.items))) > 1
        ):
            for position, token in enumerate(self.items):
                if _detect_token_format(token) != token_format:
                    raise AutomataError(
                        f"{self.format_location(position)} is "
                        f"{describe_token_format(_detect_token_format(token))}, "
                        f"{truncate_repr(token)}, "
                        f"but the first token is {describe_token_format(token_format)}; tokens "
                        f"whose features "
                        f"vary "
                        f"should all be dicts"
                    )
        return token_format

    def get_column(self, column: int) -> list[Any]:
        """Return the value in `column` of every token."""
        return (
            self.items if self.token_format == "value" else [token[column] for token in self.items]
        )

    def format_location(self, position: int) -> str:
        """Return the location of ``items[position]`` as ``sentences[i][j]``."""
        sentence = int(np.searchsorted(self.offsets, position, "right")) - 1
        return f"sentences[{self.first_index + sentence}][{position - self.offsets[sentence]}]"

    def split_items[T](self, values: list[T]) -> list[list[T]]:
        """Split `values`, which has one item per token, into sentences."""
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def iter_chunks(self, token_count: int) -> Iterator[Corpus]:
        """Yield chunks of consecutive complete sentences with about `token_count` tokens each."""
        if len(self.items) <= token_count:
            yield self
            return
        for start, end in pairwise(compute_chunk_boundaries(self.offsets, token_count)):
            offsets = self.offsets[start : end + 1]
            items = self.items[offsets[0] : offsets[-1]]
            yield Corpus(items, offsets - offsets[0], start, self.has_strings)

    def require_paired(self, labels: Corpus, aligned: bool = True) -> None:
        """Raise unless `labels` has a list per sentence and, if `aligned`, a label per token."""
        if len(self) != len(labels):
            raise AutomataError(
                f"there are {len(self):,} sentences but {len(labels):,} lists of labels"
            )
        if aligned and len(mismatches := np.flatnonzero(self.lengths != labels.lengths)):
            index = mismatches[0]
            raise AutomataError(
                f"sentences[{index}] has {self.lengths[index]:,} tokens, but "
                f"labels[{index}] has {labels.lengths[index]:,} labels"
            )


def compute_chunk_boundaries(offsets: Int64Array, token_count: int) -> list[int]:
    """Return the first sentence of each chunk of about `token_count` tokens, then the total."""
    boundaries = np.searchsorted(offsets, np.arange(token_count, offsets[-1], token_count))
    boundaries = boundaries[offsets[boundaries] < offsets[-1]]
    return [0, *np.unique(boundaries).tolist(), len(offsets) - 1]


def describe_token_format(token_format: TokenFormat) -> str:
    """Return a description of `token_format` for error messages."""
    if isinstance(token_format, int):
        return f"a row of {format_count(token_format, 'column')}"
    return "a feature dict" if token_format == "dict" else "a single value"


def _detect_token_format(token: Any) -> TokenFormat:
    if isinstance(token, str):
        return "value"
    if isinstance(token, (tuple, list)) or (isinstance(token, np.ndarray) and token.ndim):
        return len(token)
    return "dict" if isinstance(token, Mapping) else "value"


def _is_ordered(values: object) -> bool:
    if isinstance(values, np.ndarray):
        return values.ndim > 0
    return isinstance(values, Iterable) and not isinstance(values, Mapping | AbstractSet)


def _to_list(row: Any, name: str) -> list[Any]:
    # Iteration over a data frame yields its columns or their names, not its rows.
    if hasattr(row, "columns") and not hasattr(row, "iloc"):
        columns = (row[column] if isinstance(column, str) else column for column in row.columns)
        return list(zip(*(_to_list(column, name) for column in columns), strict=True))
    if not _is_ordered(row):
        raise AutomataError(
            f"{name} must be a list with an item for each token, not {truncate_repr(row)}"
        )
    array = row.to_numpy(object) if hasattr(row, "columns") else row
    # Convert to built-in types: Arrow and torch scalars compare and hash differently.
    for method in "to_pylist", "tolist":
        if hasattr(array, method):
            return list(getattr(array, method)())
    return list(array)

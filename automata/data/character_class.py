"""Sets of Unicode characters as symbols, stored as ranges of code points."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Self

from automata.runtime.code_points import (
    ALL_CHARACTERS,
    Bounds,
    format_bounds,
    intersect_bounds,
    iter_ranges,
    merge_ranges,
)
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import State, pickle_as_state

# Examples are taken from the first of these ranges that a class intersects.
_EXAMPLE_RANGES = (97, 123), (48, 58), (65, 91), (33, 127), (32, 33), (161, 0xD800), ALL_CHARACTERS


@pickle_as_state("data.character_class")
class CharacterClass:
    """An immutable set of characters. As an action, it stands for each of its members.

    Parameters
    ----------
    ranges
        Characters, and inclusive ``(first, last)`` pairs of characters.

    Examples
    --------
    >>> digits = CharacterClass([("0", "9"), ("a", "f"), "_"])
    >>> str(digits), len(digits), "c" in digits, digits.example
    ('[0-9_a-f]', 17, True, 'a')
    """

    _bounds: Bounds

    def __init__(self, ranges: Iterable[str | tuple[str, str]]) -> None:
        try:
            pairs = [(item, item) if isinstance(item, str) else item for item in ranges]
            intervals = [(ord(first), ord(last) + 1) for first, last in pairs]
        except TypeError, ValueError:
            intervals = []
        if not intervals or any(start >= end for start, end in intervals):
            raise AutomataError(
                f"ranges must hold one or more characters or increasing (first, last) pairs, not "
                f"{truncate_repr(ranges)}"
            )
        self._bounds = merge_ranges(intervals)

    @classmethod
    def _from_bounds(cls, bounds: Bounds) -> Self:
        character_class = cls.__new__(cls)
        character_class._bounds = bounds
        return character_class

    @property
    def ranges(self) -> list[tuple[str, str]]:
        """The maximal inclusive ranges, in order."""
        return [(chr(start), chr(end - 1)) for start, end in iter_ranges(self._bounds)]

    @cached_property
    def example(self) -> str:
        """The member that represents the class in a word; an ASCII letter or digit if possible."""
        common = (intersect_bounds(self._bounds, bounds) for bounds in _EXAMPLE_RANGES)
        return chr(next(filter(None, common))[0])

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(end - start for start, end in iter_ranges(self._bounds))]

    def __len__(self) -> int:
        return self._offsets[-1]

    def get_character(self, index: int) -> str:
        """Return the member at `index`, from 0 to ``len(self) - 1``, in code point order."""
        if not 0 <= index < len(self):
            raise IndexError(index)
        range_index = bisect_right(self._offsets, index) - 1
        return chr(self._bounds[2 * range_index] + index - self._offsets[range_index])

    def __contains__(self, character: object) -> bool:
        if not (isinstance(character, str) and len(character) == 1):
            return False
        return bisect_right(self._bounds, ord(character)) % 2 == 1

    def __eq__(self, other: object) -> bool:
        return self._bounds == other._bounds if type(other) is CharacterClass else NotImplemented

    def __lt__(self, other: Self) -> bool:
        return self._bounds < other._bounds

    def __hash__(self) -> int:
        return hash(self._bounds)

    @cached_property
    def _pattern(self) -> str:
        return format_bounds(self._bounds)

    def __str__(self) -> str:
        """Return a regular expression that matches exactly the members."""
        return self._pattern

    def __repr__(self) -> str:
        items = [first if first == last else (first, last) for first, last in self.ranges]
        return f"CharacterClass({items!r})"

    def _get_state(self) -> State:
        return {"ranges": self.ranges}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(state["ranges"])


def get_bounds(symbol: object) -> Bounds | None:
    """Return the code points of a character or a `CharacterClass`, and None for other symbols."""
    if isinstance(symbol, CharacterClass):
        return symbol._bounds
    if isinstance(symbol, str) and len(symbol) == 1:
        return ord(symbol), ord(symbol) + 1
    return None


def create_symbol(bounds: Bounds) -> str | CharacterClass:
    """Return the symbol for non-empty `bounds`: a string if there is one character."""
    if len(bounds) == 2 and bounds[1] - bounds[0] == 1:
        return chr(bounds[0])
    return CharacterClass._from_bounds(bounds)

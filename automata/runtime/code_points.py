"""Sets of Unicode code points as inversion lists, and their text as patterns."""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations

lazy import numpy as np

#: An inversion list: increasing code points, which alternately start and end a half-open range.
type Bounds = tuple[int, ...]

N_CODE_POINTS = sys.maxunicode + 1
ALL_CHARACTERS: Bounds = (0, N_CODE_POINTS)

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\f": r"\f", "\v": r"\v"}


def iter_ranges(bounds: Bounds) -> Iterator[tuple[int, int]]:
    """Yield the half-open ranges of `bounds`."""
    return zip(bounds[::2], bounds[1::2], strict=True)


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> Bounds:
    """Return the union of half-open `ranges`."""
    bounds: list[int] = []
    for start, end in sorted(ranges):
        if not bounds or start > bounds[-1]:
            bounds += start, end
        elif end > bounds[-1]:
            bounds[-1] = end
    return tuple(bounds)


def unite_bounds(sets: Iterable[Bounds]) -> Bounds:
    """Return the union of `sets`."""
    return merge_ranges(pair for bounds in sets for pair in iter_ranges(bounds))


def complement_bounds(bounds: Bounds) -> Bounds:
    """Return the code points that are not in `bounds`."""
    bounds = bounds[1:] if bounds and bounds[0] == 0 else (0, *bounds)
    return bounds[:-1] if bounds[-1] == N_CODE_POINTS else (*bounds, N_CODE_POINTS)


def intersect_bounds(left: Bounds, right: Bounds) -> Bounds:
    """Return the code points that are in both sets."""
    return complement_bounds(unite_bounds(map(complement_bounds, (left, right))))


def subtract_bounds(left: Bounds, right: Bounds) -> Bounds:
    """Return the code points of `left` that are not in `right`."""
    return intersect_bounds(left, complement_bounds(right))


def create_unicode_text() -> str:
    """Return the string of all code points, in order."""
    return np.arange(N_CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def get_category_bounds(letter: str, is_ascii: bool = False) -> Bounds:
    r"""Return the code points that `re` matches for ``\d``, ``\s``, ``\w`` or their negations."""
    if letter.isupper():
        return complement_bounds(get_category_bounds(letter.lower(), is_ascii))
    text = bytes(range(128)).decode() if is_ascii else create_unicode_text()
    runs = re.finditer(rf"\{letter}+", text, re.ASCII if is_ascii else re.UNICODE)
    return tuple(point for run in runs for point in run.span())


def escape_character(character: str, metacharacters: str = r"\.^$*+?{}[]|()") -> str:
    """Return a printable pattern for `character`."""
    if character in metacharacters:
        return "\\" + character
    if character.isprintable():
        return character
    return _ESCAPES.get(character) or ascii(character)[1:-1]


def format_bounds(bounds: Bounds) -> str:
    """Return a short pattern that matches one character of the non-empty set `bounds`."""
    if bounds[-1] - bounds[0] == 1:
        return escape_character(chr(bounds[0]))
    complement = complement_bounds(bounds)
    if complement in ((), (10, 11)):
        return "." if complement else r"[\s\S]"
    positive = _format_set_items(bounds)
    if re.fullmatch(r"\\[dswDSW]", positive):
        return positive
    return min(f"[{positive}]", f"[^{_format_set_items(complement)}]", key=len)


def _format_set_items(bounds: Bounds) -> str:
    """Return the shortest text between brackets for `bounds`, with up to two categories."""
    # Every category has at least 10 ranges.
    letters = [
        letter
        for letter in ("wdsWDS" if len(bounds) >= 12 else "")
        if not subtract_bounds(get_category_bounds(letter), bounds)
    ]
    texts = []
    for selected in [(), *combinations(letters, 1), *combinations(letters, 2)]:
        covered = unite_bounds(map(get_category_bounds, selected))
        ranges = iter_ranges(subtract_bounds(bounds, covered))
        categories = "".join(f"\\{letter}" for letter in selected)
        texts.append(categories + "".join(_format_range(*pair) for pair in ranges))
    return min(texts, key=len)


def _format_range(start: int, end: int) -> str:
    first, last = (escape_character(chr(point), r"\^-[]") for point in (start, end - 1))
    return first if end - start == 1 else first + last if end - start == 2 else f"{first}-{last}"

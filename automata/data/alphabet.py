"""Mapping between hashable symbols and the dense integer codes that the kernels use."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np

from automata._core.data import encoding as kernels
from automata.data.character_class import CharacterClass, get_bounds
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.code_points import N_CODE_POINTS, iter_ranges
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import State, pickle_as_state

type Symbol = Hashable

#: Sequence types that can be indexed without a copy.
SEQUENCE_TYPES = list, tuple, str


@pickle_as_state("data.alphabet")
class Alphabet(tuple[Symbol, ...]):
    """A tuple of distinct symbols, in which a symbol's code is its position.

    The members and subsets of a `CharacterClass` in the alphabet have the code of that class.

    Parameters
    ----------
    symbols
        The symbols, in code order; a set is sorted. NumPy and torch scalars become Python scalars.
    role
        The name of a symbol in error messages, such as ``"action"``.

    Examples
    --------
    >>> actions = Alphabet(["left", "right"], "action")
    >>> actions.decode(actions.encode(["right", "left"]))
    ['right', 'left']
    """

    role: str
    #: The code of each symbol. Must not be modified.
    codes: dict[Symbol, int]

    def __new__(cls, symbols: Iterable[Symbol], role: str = "symbol") -> Self:
        if isinstance(symbols, cls) and symbols.role == role:
            return symbols
        if type(symbols) is str:
            return cls._from_distinct(dict.fromkeys(symbols), role)
        distinct = _find_distinct(to_sequence(symbols, role), role)
        if isinstance(symbols, AbstractSet):
            distinct = _sort_symbols(distinct)
        return cls._from_distinct(distinct, role)

    @classmethod
    def _from_distinct(cls, symbols: Iterable[Symbol], role: str) -> Self:
        """Construct an alphabet from distinct built-in symbols, without validation."""
        alphabet = tuple.__new__(cls, symbols)
        alphabet.role = role
        alphabet.codes = {symbol: code for code, symbol in enumerate(alphabet)}
        return alphabet

    @classmethod
    def from_used_symbols(
        cls, used: Sequence[Symbol], role: str, declared: Iterable[Symbol] | None = None
    ) -> Self:
        """Return the `declared` symbols in order, followed by the other `used` symbols, sorted."""
        declared_symbols = () if declared is None else cls(declared, role)
        return cls([*declared_symbols, *_sort_symbols(_find_distinct(used, role))], role)

    def __contains__(self, symbol: object) -> bool:
        return isinstance(symbol, Hashable) and (
            symbol in self.codes or self._find_code(symbol) != NONE
        )

    def contains_all(self, word: Sequence[Symbol]) -> bool:
        """Return whether every symbol of `word` is known. Raise if one differs only in type."""
        for symbol in kernels.deduplicate_symbols(word):
            if symbol not in self:
                if not isinstance(symbol, Hashable) or str(symbol) in map(str, self):
                    raise self._make_unknown_error(symbol)
                return False
        return True

    @cached_property
    def has_character_classes(self) -> bool:
        """Whether any symbol is a `CharacterClass`."""
        return CharacterClass in map(type, self)

    @cached_property
    def _character_index(self) -> tuple[list[int], list[int]]:
        """The boundaries of ranges that cover all code points, and each range's code or NONE."""
        ranges = sorted(
            (start, end, code)
            for code, symbol in enumerate(self)
            for start, end in iter_ranges(get_bounds(symbol) or ())
        )
        for (_, end, left), (start, _, right) in pairwise(ranges):
            if start < end:
                raise AutomataError(
                    f"the {self.role}s {truncate_repr(self[left])} and "
                    f"{truncate_repr(self[right])} both contain {chr(start)!r}"
                )
        codes = {0: NONE}
        for start, end, code in ranges:
            codes[start], codes[end] = code, NONE
        codes[N_CODE_POINTS] = NONE
        return list(codes), list(codes.values())

    def get_direct_codes(self) -> dict[Symbol, int]:
        """Return `codes`, extended by the Latin-1 members of the character classes."""
        if not self.has_character_classes:
            return self.codes
        starts, codes = self._character_index
        members: dict[Symbol, int] = {
            chr(point): code
            for (start, end), code in zip(pairwise(starts), codes, strict=False)
            if code != NONE
            for point in range(start, min(end, 256))
        }
        return members | self.codes

    def require_disjoint(self) -> None:
        """Raise `AutomataError` if a character belongs to two symbols."""
        if self.has_character_classes:
            _ = self._character_index

    def _find_code(self, symbol: Symbol) -> int:
        """Return the code of a symbol that is not a key of `codes`, or NONE."""
        if not (self.has_character_classes and (bounds := get_bounds(symbol))):
            return self.codes.get(_unwrap_scalars(symbol), NONE)
        starts, codes = self._character_index
        range_codes = {
            codes[index] if end <= starts[index + 1] else NONE
            for start, end in iter_ranges(bounds)
            for index in [bisect_right(starts, start) - 1]
        }
        return range_codes.pop() if len(range_codes) == 1 else NONE

    def code(self, symbol: Symbol) -> int:
        """Return the code of `symbol`, or raise `AutomataError` if it is unknown."""
        try:
            return self.codes[symbol]
        except KeyError, TypeError:
            with suppress(TypeError):
                if (code := self._find_code(symbol)) != NONE:
                    return code
            raise self._make_unknown_error(symbol) from None

    def encode(self, word: Iterable[Symbol]) -> Int32Array:
        """Return the codes of `word`, or raise `AutomataError` if a symbol is unknown."""
        symbols = to_sequence(word, self.role)
        try:
            return kernels.encode_symbols(self.codes, symbols)
        except KeyError, TypeError:
            if isinstance(symbols, str) and self.has_character_classes:
                starts, range_codes = self._character_index
                points = np.frombuffer(symbols.encode("utf-32-le", "surrogatepass"), "<u4")
                codes = np.array(range_codes, np.int32)[
                    np.searchsorted(starts, points, "right") - 1
                ]
                if (codes != NONE).all():
                    return codes
            return np.array([self.code(symbol) for symbol in symbols], np.int32)

    def decode(self, codes: Int32Array) -> list[Symbol]:
        """Return the symbol for each of `codes`."""
        return kernels.decode_symbols(self, np.ascontiguousarray(codes, np.int32))

    def decode_word(self, codes: Int32Array) -> tuple[Symbol, ...]:
        """Return a word with these `codes`, in which a character class is its `example`."""
        symbols = self.decode(codes)
        return tuple(map(get_example, symbols) if self.has_character_classes else symbols)

    def lookup(self, symbols: Iterable[Symbol]) -> Int32Array:
        """Return the code of each of `symbols`, or -1 if it is not in this alphabet."""
        codes = self.codes
        return np.array(
            [codes[symbol] if symbol in codes else self._find_code(symbol) for symbol in symbols],
            np.int32,
        )

    def _make_unknown_error(self, symbol: object) -> AutomataError:
        message = (
            f"unknown {self.role} {truncate_repr(symbol)}; the {self.role}s are "
            f"{format_values(self)}"
        )
        for candidate in self:
            if str(candidate) == str(symbol):
                message += f". Only its type differs from {truncate_repr(candidate)}"
        return AutomataError(message)

    def _get_state(self) -> State:
        return {"symbols": tuple(self), "role": self.role}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(state["symbols"], state["role"])


def get_example(symbol: Symbol) -> Symbol:
    """Return a member of `symbol` if it is a character class, and otherwise `symbol`."""
    return symbol.example if isinstance(symbol, CharacterClass) else symbol


def unwrap_array(values: Any) -> Any:
    """Return a numpy, torch, pandas or Arrow array as Python values, and any other object as is."""
    return values.tolist() if hasattr(values, "tolist") else values


@cache
def _is_wrapper_type(symbol_type: type) -> bool:
    # Tensors hash by identity and Arrow scalars by their Arrow type, not as their Python values.
    return hasattr(symbol_type, "__dlpack__") or hasattr(symbol_type, "as_py")


def _unwrap_scalars(symbol: Any) -> Any:
    """Replace 0-dimensional arrays by their values, also inside a tuple."""
    if type(symbol) is tuple:
        return tuple(map(_unwrap_scalars, symbol))
    symbol_type: type = type(symbol)
    if not _is_wrapper_type(symbol_type) or isinstance(symbol, np.generic):
        return symbol
    if hasattr(symbol, "as_py"):
        return symbol.as_py()
    if getattr(symbol, "ndim", None) != 0:
        raise AutomataError(
            f"a symbol must be hashable by value, such as a tuple, not the array "
            f"{truncate_repr(symbol)}; convert it with tuple(array.tolist())"
        )
    return symbol.item()


def _contains_wrappers(symbols: Sequence[Any]) -> bool:
    types = set(map(type, symbols))
    if any(map(_is_wrapper_type, types)):
        return True
    return tuple in types and _contains_wrappers(
        [part for symbol in symbols if type(symbol) is tuple for part in symbol]
    )


def to_sequence(symbols: Iterable[Symbol], role: str) -> Sequence[Symbol]:
    """Return `symbols` as an indexable sequence, or raise `AutomataError` if it is not iterable."""
    if isinstance(symbols, SEQUENCE_TYPES):
        return symbols
    symbols = unwrap_array(symbols)
    if not isinstance(symbols, Iterable):
        raise AutomataError(f"expected a sequence of {role}s, not {truncate_repr(symbols)}")
    return list(symbols)


def _find_distinct(symbols: Sequence[Symbol], role: str) -> list[Symbol]:
    symbols = kernels.deduplicate_symbols(symbols)
    if _contains_wrappers(symbols):
        symbols = list(map(_unwrap_scalars, symbols))
    try:
        unique_symbols = dict.fromkeys(symbols)
    except TypeError as error:
        raise AutomataError(f"each {role} must be hashable, such as a tuple ({error})") from None
    types = set(map(type, symbols)) if len(unique_symbols) < len(symbols) else set()
    if any(issubclass(symbol_type, tuple | frozenset) for symbol_type in types):
        _validate_equal_symbols(dict(zip(map(id, symbols), symbols, strict=True)).values(), role)
    elif len(types - {str, type(None)}) > 1:
        typed_symbols = dict.fromkeys(zip(map(type, symbols), symbols, strict=True))
        _validate_equal_symbols((symbol for _, symbol in typed_symbols), role)
    for symbol in unique_symbols:
        if symbol != symbol:
            raise AutomataError(f"NaN is among the {role}s, but a symbol must equal itself")
    return [_to_builtin(symbol) for symbol in unique_symbols]


def _validate_equal_symbols(symbols: Iterable[Symbol], role: str) -> None:
    seen: dict[Symbol, tuple[Symbol, object]] = {}
    for symbol in symbols:
        number_types = _get_number_types(symbol)
        first, first_types = seen.setdefault(symbol, (symbol, number_types))
        if number_types != first_types:
            raise AutomataError(
                f"the {role}s {truncate_repr(first)} and {truncate_repr(symbol)} are equal in "
                f"Python, so they cannot be told apart; use one type for both"
            )


def _get_number_types(symbol: Symbol) -> object:
    if isinstance(symbol, tuple):
        return tuple(map(_get_number_types, symbol))
    if isinstance(symbol, frozenset):
        return frozenset((part, _get_number_types(part)) for part in symbol)
    symbol = _to_builtin(symbol)
    return next(
        (
            number_type
            for number_type in (bool, int, float, complex)
            if isinstance(symbol, number_type)
        ),
        None,
    )


def _to_builtin(symbol: Any) -> Any:
    if type(symbol) is str or type(symbol) is int:
        return symbol
    if type(symbol) is tuple:
        return tuple(map(_to_builtin, symbol))
    is_scalar = isinstance(symbol, np.number | np.bool_ | np.str_ | np.bytes_)
    return symbol.item() if is_scalar else symbol


def _sort_symbols(symbols: list[Symbol]) -> list[Symbol]:
    """Sort `symbols` identically in every process; keep their order if they are not comparable."""
    if set(map(type, symbols)) == {str}:
        return sorted(cast("list[Any]", symbols))
    try:
        return sorted(symbols, key=_get_sort_key)
    except TypeError:
        return symbols


def _get_sort_key(symbol: Any) -> tuple[str, Any]:
    if isinstance(symbol, tuple):
        return "tuple", tuple(map(_get_sort_key, symbol))
    if isinstance(symbol, frozenset):
        return "frozenset", sorted(map(_get_sort_key, symbol))
    return type(symbol).__name__, symbol

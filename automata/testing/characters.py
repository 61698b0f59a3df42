"""The members of character classes that tests use."""

from functools import lru_cache

import numpy as np

from automata.data import Alphabet, CharacterClass, Symbol
from automata.data.alphabet import get_example
from automata.data.character_class import get_bounds
from automata.runtime.arrays import Int32Array
from automata.runtime.code_points import intersect_bounds, subtract_bounds

_PRINTABLE_ASCII = 32, 127
_SURROGATES = 0xD800, 0xE000


@lru_cache(maxsize=1024)
def select_members(action: CharacterClass) -> tuple[CharacterClass, CharacterClass]:
    """Return the printable ASCII members of `action`, and those that UTF-8 can encode.

    An empty subset is replaced by the next larger one.
    """
    encodable = subtract_bounds(action._bounds, _SURROGATES) or action._bounds
    common = intersect_bounds(encodable, _PRINTABLE_ASCII) or encodable
    return CharacterClass._from_bounds(common), CharacterClass._from_bounds(encodable)


def has_printable_ascii(action: Symbol) -> bool:
    """Return False for a character or a class with no printable ASCII member."""
    bounds = get_bounds(action)
    return bounds is None or bool(intersect_bounds(bounds, _PRINTABLE_ASCII))


class InputCodec:
    """The integer codes of test inputs.

    An action's code stands for itself, or for the `example` of a class. The code
    ``len(actions) + ord(character)`` stands for any other member of a class.
    """

    def __init__(self, actions: Alphabet) -> None:
        self._actions = actions
        self._examples = list(map(get_example, actions))

    def encode_character(self, character: str) -> int:
        """Return the code of a character that the alphabet covers."""
        code = self._actions.code(character)
        return code if self._examples[code] == character else len(self._actions) + ord(character)

    def decode_word(self, word: list[int]) -> list[Symbol]:
        """Return the symbols that the system under test receives."""
        examples, n_actions = self._examples, len(self._actions)
        return [examples[code] if code < n_actions else chr(code - n_actions) for code in word]

    def get_action_codes(self, codes: list[int]) -> Int32Array:
        """Return the code of the action that covers each input."""
        if self._actions.has_character_classes:
            array = np.array(codes, np.int32)
            is_member = array >= len(self._actions)
            points = (array[is_member] - len(self._actions)).tolist()
            array[is_member] = self._actions.encode("".join(map(chr, points)))
            return array
        return np.array(codes, np.int32)

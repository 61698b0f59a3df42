"""Search of a regular expression in each line of a text, with the results of `re`.

The kernel searches the ASCII lines if the pattern has no lookaround, no backreference, and no
repeated group that is named or may be empty. `re` searches all other lines.
"""

import re
from functools import lru_cache
from importlib import import_module
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from automata._core.data.line_matcher import LineMatcher, LineStatus, Opcode, decode_spans
from automata.runtime.arrays import BoolArray, Int32Array

_parser: Any = import_module("re._parser")
_compiler: Any = import_module("re._compiler")

_ASCII = "".join(map(chr, range(128)))
_MAX_COUNT = 2**31 - 1
_MAX_INSTRUCTIONS = 2_000
_CHARACTER_NODES = "LITERAL", "NOT_LITERAL", "ANY", "IN", "CATEGORY"
_REPEATS = {
    "MAX_REPEAT": Opcode.GREEDY,
    "MIN_REPEAT": Opcode.LAZY,
    "POSSESSIVE_REPEAT": Opcode.POSSESSIVE,
}
_ANCHORS = {
    **dict.fromkeys(("AT_BEGINNING", "AT_BEGINNING_STRING"), Opcode.AT_START),
    **dict.fromkeys(("AT_END", "AT_END_STRING"), Opcode.AT_END),
    "AT_BOUNDARY": Opcode.AT_BOUNDARY,
}


class LineMatches(NamedTuple):
    """The results for a block of lines. Positions are byte offsets in the UTF-8 `content`."""

    content: bytes
    line_offsets: Int32Array
    is_blank: BoolArray
    is_matched: BoolArray
    #: The [line][named group] start and end, without outer whitespace; empty if it did not match.
    spans: Int32Array

    def get_line(self, index: int) -> str:
        """Return the line `index`, without its newline."""
        return self.content[self.line_offsets[index] : self.line_offsets[index + 1] - 1].decode()


def search_lines(pattern: re.Pattern[str], content: bytes) -> LineMatches:
    """Search `pattern` in each line of the UTF-8 `content` that ends in a newline."""
    matcher, is_supported = _compile_matcher(pattern)
    offsets, statuses, spans = matcher.search_lines(content)
    is_blank, is_matched = statuses == LineStatus.BLANK, statuses == LineStatus.MATCHED
    if not is_supported:
        statuses[:] = LineStatus.UNDECIDED
    if not len(indices := (statuses == LineStatus.UNDECIDED).nonzero()[0]):
        return LineMatches(content, offsets, is_blank, is_matched, spans)
    lines = decode_spans(content, np.column_stack((offsets[indices], offsets[indices + 1] - 1)))
    results = list(map(pattern.search, lines))
    is_matched[indices] = list(map(bool, results))
    is_blank[indices] = [not line or line.isspace() for line in lines]
    matches: list[Any] = list(compress(results, results))
    indices = indices[is_matched[indices]]
    # The texts of these groups are appended to the content, one to a line.
    for group, name in enumerate(pattern.groupindex if matches else ()):
        text = "\n".join([(match[name] or "").strip() for match in matches]) + "\n"
        encoded = text.encode()
        ends = (np.frombuffer(encoded, np.uint8) == ord("\n")).nonzero()[0] + len(content)
        spans[indices, group] = np.column_stack((np.append(len(content), ends[:-1] + 1), ends))
        content += encoded
    return LineMatches(content, offsets, is_blank, is_matched, spans)


@lru_cache(maxsize=32)
def _compile_matcher(pattern: re.Pattern[str]) -> tuple[LineMatcher, bool]:
    """Return the matcher of `pattern` and True, or else one that only splits lines and False."""
    program = _ProgramBuilder(pattern)
    try:
        program.add_sequence(_parser.parse(pattern.pattern, pattern.flags), pattern.flags, False)
        is_supported = True
    except _UnsupportedPatternError, RecursionError:
        program.instructions, is_supported = [], False
    program.add_instruction(Opcode.ACCEPT)
    return LineMatcher(program.instructions, program.sets, len(pattern.groupindex)), is_supported


class _UnsupportedPatternError(Exception):
    """The pattern has a construct that the kernel has no instruction for."""


class _ProgramBuilder:
    """Translates the syntax tree of `re` into the instructions of `LineMatcher`."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self.slots = {group: 2 * index for index, group in enumerate(pattern.groupindex.values())}
        self.instructions: list[tuple[int, int, int, int]] = []
        # Set 0 has the word characters, which define a boundary.
        self.sets = [[character.isalnum() or character == "_" for character in _ASCII]]
        self._set_indices: dict[tuple[str, int], int] = {}

    def add_instruction(
        self, opcode: Opcode, operand: int = 0, min_count: int = 0, max_count: int = 0
    ) -> int:
        """Append an instruction, and return its index."""
        if len(self.instructions) > _MAX_INSTRUCTIONS or min_count > _MAX_COUNT:
            raise _UnsupportedPatternError
        self.instructions.append((opcode, operand, min_count, min(max_count, _MAX_COUNT)))
        return len(self.instructions) - 1

    def add_sequence(self, nodes: Any, flags: int, is_repeated: bool) -> None:
        for node in nodes:
            match str(node[0]), node[1]:
                case name, _ if name in _CHARACTER_NODES:
                    self.add_instruction(Opcode.POSSESSIVE, self._add_set(node, flags), 1, 1)
                case name, (min_count, max_count, body) if name in _REPEATS:
                    if len(body) == 1 and str(body[0][0]) in _CHARACTER_NODES:
                        set_index = self._add_set(body[0], flags)
                        self.add_instruction(_REPEATS[name], set_index, min_count, int(max_count))
                    elif name == "MAX_REPEAT" and (max_count <= 1 or body.getwidth()[0]):
                        self._add_repeat(body, min_count, max_count, flags, is_repeated)
                    else:
                        raise _UnsupportedPatternError
                case "SUBPATTERN", (group, 0, 0, body) if group not in self.slots:
                    self.add_sequence(body, flags, is_repeated)
                case "SUBPATTERN", (group, 0, 0, body) if not is_repeated:
                    self.add_instruction(Opcode.SAVE, self.slots[group])
                    self.add_sequence(body, flags, is_repeated)
                    self.add_instruction(Opcode.SAVE, self.slots[group] + 1)
                case "BRANCH", (_, [*alternatives, last_alternative]):
                    jumps = []
                    for alternative in alternatives:
                        split = self.add_instruction(Opcode.SPLIT)
                        self.add_sequence(alternative, flags, is_repeated)
                        jumps.append(self.add_instruction(Opcode.JUMP))
                        self._resolve_jumps([split])
                    self.add_sequence(last_alternative, flags, is_repeated)
                    self._resolve_jumps(jumps)
                case "AT", anchor if str(anchor) in _ANCHORS:
                    self.add_instruction(_ANCHORS[str(anchor)])
                case _:
                    raise _UnsupportedPatternError

    def _add_repeat(
        self, body: Any, min_count: int, max_count: int, flags: int, is_repeated: bool
    ) -> None:
        is_repeated |= max_count > 1
        for _ in range(min_count):
            self.add_sequence(body, flags, is_repeated)
        is_unbounded = max_count == _parser.MAXREPEAT
        splits = []
        for _ in range(1 if is_unbounded else max_count - min_count):
            splits.append(self.add_instruction(Opcode.SPLIT))
            self.add_sequence(body, flags, is_repeated)
        if is_unbounded:
            self.add_instruction(Opcode.JUMP, splits[0])
        self._resolve_jumps(splits)

    def _resolve_jumps(self, indices: list[int]) -> None:
        """Point the instructions at `indices` to the next one that is added."""
        for index in indices:
            self.instructions[index] = self.instructions[index][0], len(self.instructions), 0, 0

    def _add_set(self, node: Any, flags: int) -> int:
        """Return the index of the set of the ASCII characters that `re` matches with `node`."""
        key = repr(node), flags
        if key not in self._set_indices:
            compiled = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags)
            members = set(compiled.findall(_ASCII))
            self._set_indices[key] = len(self.sets)
            self.sets.append(list(map(members.__contains__, _ASCII)))
        return self._set_indices[key]

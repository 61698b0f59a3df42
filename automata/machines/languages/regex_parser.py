"""Translation of a Python pattern into NFA fragments (Thompson, 1968).

The syntax tree is that of the standard library's parser, so the syntax is exactly that of `re`.
"""

import re
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from automata.machines.languages.nfa_table import EPSILON
from automata.runtime.code_points import (
    ALL_CHARACTERS,
    Bounds,
    complement_bounds,
    create_unicode_text,
    get_category_bounds,
    iter_ranges,
    merge_ranges,
    subtract_bounds,
    unite_bounds,
)
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_REGEX_TRANSITIONS
from automata.runtime.validation import check_int

# These modules have no type stubs.
sre: Any = import_module("re._parser")
sre_compiler: Any = import_module("re._compiler")

type Node = tuple[Any, Any]

_NOT_NEWLINE = complement_bounds((10, 11))
_CATEGORY_LETTERS = {
    value[0][1]: escape[1] for escape, (kind, value) in sre.CATEGORIES.items() if kind is sre.IN
}
_CHARACTER_OPERATORS = frozenset({sre.LITERAL, sre.NOT_LITERAL, sre.IN, sre.ANY})
_UNSUPPORTED = {
    sre.GROUPREF: "a backreference, which is not regular",
    sre.GROUPREF_EXISTS: "a conditional group, (?(id)yes|no), which is not supported",
    sre.ATOMIC_GROUP: "an atomic group, (?>...), which is not supported",
    sre.POSSESSIVE_REPEAT: "a possessive quantifier on a group, which is not supported",
}
# Each anchor as lookarounds, without and with MULTILINE.
_ANCHORS = {
    sre.AT_BEGINNING: (r"\A", r"(?<![^\n])"),
    sre.AT_BEGINNING_STRING: (r"(?<!(?s:.))",) * 2,
    sre.AT_END: (r"(?![^\n]|\n(?s:.))", r"(?![^\n])"),
    sre.AT_END_STRING: (r"(?!(?s:.))",) * 2,
    sre.AT_BOUNDARY: (r"(?=(?<=\w)(?!\w)|(?<!\w)(?=\w))",) * 2,
    sre.AT_NON_BOUNDARY: (r"(?!\b)",) * 2,
}


class Fragment(NamedTuple):
    """An NFA from state 0 to the state `end`. `edges` is flat: source, label, target, ..."""

    n_states: int
    edges: tuple[int, ...]
    end: int


class Lookaround(NamedTuple):
    """A zero-width assertion."""

    body: Fragment
    is_ahead: bool
    is_negated: bool


class ParsedRegex(NamedTuple):
    """A pattern whose edges are labelled by `EPSILON` or by an index into `labels`."""

    fragment: Fragment
    labels: list[Bounds | Lookaround]
    #: The code points that the pattern matches as case-sensitive literals, outside lookarounds.
    literals: set[int]


def parse_regex(pattern: str | re.Pattern[str], flags: int) -> ParsedRegex:
    """Parse `pattern`, or raise `AutomataError` with the name of an unsupported construct."""
    flags = check_int("flags", flags)
    if isinstance(pattern, re.Pattern):
        flags |= pattern.flags
        pattern = pattern.pattern
    if not isinstance(pattern, str):
        raise AutomataError(f"pattern must be a str, not {truncate_repr(pattern)}")
    builder = _FragmentBuilder({})
    try:
        tree = sre.parse(pattern, flags)
        end = builder.add_sequence(tree.data, 0, tree.state.flags, True, True)
    except (re.PatternError, ValueError, OverflowError) as error:
        raise AutomataError(f"the pattern {truncate_repr(pattern)} is invalid: {error}") from None
    except RecursionError:
        raise LimitError(f"the pattern {truncate_repr(pattern)} is nested too deeply") from None
    except AutomataError as error:
        raise type(error)(f"the pattern {truncate_repr(pattern)} has {error}") from None
    return ParsedRegex(builder.get_fragment(end), list(builder.labels), builder.literals)


class _FragmentBuilder:
    """Each `add_` method extends the NFA from `state`, and returns the state after the match.

    No method adds an edge into `state`, so alternatives can share it. `is_first` and `is_last`
    say that the node can match only at that end of the string, where its anchors always hold.
    """

    def __init__(self, labels: dict[Bounds | Lookaround, int]) -> None:
        self.labels = labels
        self.literals: set[int] = set()
        self._edges: list[int] = []
        self._n_states = 1

    def get_fragment(self, end: int) -> Fragment:
        return Fragment(self._n_states, tuple(self._edges), end)

    def add_sequence(
        self, nodes: list[Node], state: int, flags: int, is_first: bool, is_last: bool
    ) -> int:
        last_index = len(nodes) - 1 if is_last else -1
        for index, node in enumerate(nodes):
            if node[0] in _CHARACTER_OPERATORS:
                state = self._add_edge(state, self._get_characters(node, flags))
            else:
                state = self._add_node(node, state, flags, is_first, index == last_index)
            is_first = False
        return state

    def _add_state(self) -> int:
        self._n_states += 1
        return self._n_states - 1

    def _add_edge(self, state: int, label: Bounds | Lookaround) -> int:
        target = self._n_states
        self._n_states = target + 1
        self._edges += state, self.labels.setdefault(label, len(self.labels)), target
        return target

    def _add_node(self, node: Node, state: int, flags: int, is_first: bool, is_last: bool) -> int:
        operator, value = node
        if operator is sre.SUBPATTERN:
            _, added_flags, removed_flags, body = value
            if added_flags or removed_flags:
                flags = sre_compiler._combine_flags(flags, added_flags, removed_flags)
            return self.add_sequence(body.data, state, flags, is_first, is_last)
        if operator is sre.BRANCH:
            end = self._add_state()
            for body in value[1]:
                body_end = self.add_sequence(body.data, state, flags, is_first, is_last)
                self._edges += body_end, EPSILON, end
            return end
        if operator is sre.MAX_REPEAT or operator is sre.MIN_REPEAT:
            return self._add_repeat(value[2].data, value[0], value[1], state, flags)
        if operator is sre.AT:
            if (is_first and value in (sre.AT_BEGINNING, sre.AT_BEGINNING_STRING)) or (
                is_last and value in (sre.AT_END, sre.AT_END_STRING)
            ):
                return state
            nodes = sre.parse(_ANCHORS[value][bool(flags & sre.SRE_FLAG_MULTILINE)]).data
            return self.add_sequence(nodes, state, flags & sre.SRE_FLAG_ASCII, False, False)
        if operator is sre.ASSERT or operator is sre.ASSERT_NOT:
            direction, body = value
            if direction < 0 and len(set(body.getwidth())) > 1:
                raise re.PatternError("look-behind requires fixed-width pattern")
            return self._add_lookaround(
                body.data, direction > 0, operator is sre.ASSERT_NOT, state, flags
            )
        if operator is sre.FAILURE:
            return self._add_state()
        if operator is sre.POSSESSIVE_REPEAT:
            min_count, max_count, body = value
            if len(body) == 1 and body[0][0] in _CHARACTER_OPERATORS:
                return self._add_possessive_repeat(body.data, min_count, max_count, state, flags)
        raise AutomataError(_UNSUPPORTED.get(operator, f"the unsupported operator {operator}"))

    def _add_lookaround(
        self, nodes: list[Node], is_ahead: bool, is_negated: bool, state: int, flags: int
    ) -> int:
        builder = _FragmentBuilder(self.labels)
        body = builder.get_fragment(builder.add_sequence(nodes, 0, flags, False, False))
        return self._add_edge(state, Lookaround(body, is_ahead, is_negated))

    def _add_repeat(
        self, nodes: list[Node], min_count: int, max_count: int, state: int, flags: int
    ) -> int:
        is_unbounded = max_count == sre.MAXREPEAT
        n_copies = max(min_count, 1) if is_unbounded else max_count
        if len(nodes) == 1 and nodes[0][0] in _CHARACTER_OPERATORS:
            bounds = self._get_characters(nodes[0], flags)
            return self._add_character_repeat(bounds, min_count, max_count, state)
        end = self._add_state()
        for copy_index in range(n_copies):
            n_entries = len(self._edges)
            if copy_index >= min_count:
                self._edges += state, EPSILON, end
            start = state
            if is_loop := is_unbounded and copy_index == n_copies - 1:
                start = self._add_state()
                self._edges += state, EPSILON, start
            state = self.add_sequence(nodes, start, flags, False, False)
            if is_loop:
                self._edges += state, EPSILON, start
            copy_size = max(3, len(self._edges) - n_entries)
            _require_transitions_fit((n_entries + copy_size * (n_copies - copy_index)) // 3)
            if state == start:
                break
        self._edges += state, EPSILON, end
        return end

    def _add_character_repeat(
        self, bounds: Bounds, min_count: int, max_count: int, state: int
    ) -> int:
        """Add a chain of states, which needs epsilon edges only to end early or to loop."""
        is_unbounded = max_count == sre.MAXREPEAT
        n_copies = min_count if is_unbounded else max_count
        edges, label = self._edges, self.labels.setdefault(bounds, len(self.labels))
        _require_transitions_fit(len(edges) // 3 + 2 * n_copies)
        first_state = self._n_states
        end = first_state + n_copies
        self._n_states = end + 1
        for target in range(first_state, end):
            edges += state, label, target
            if target - first_state >= min_count:
                edges += state, EPSILON, end
            state = target
        edges += state, EPSILON, end
        if is_unbounded:
            # Callers may add edges into the returned state, which must not enter the loop.
            edges += end, label, end, end, EPSILON, self._add_state()
            return end + 1
        return end

    def _add_possessive_repeat(
        self, nodes: list[Node], min_count: int, max_count: int, state: int, flags: int
    ) -> int:
        """A possessive repeat of one character ends at `max_count`, or before a mismatch."""
        repeat_end = self._add_repeat(nodes, min_count, max_count, state, flags)
        end = self._add_lookaround(nodes, True, True, repeat_end, flags)
        if max_count != sre.MAXREPEAT:
            repeat_end = self._add_repeat(nodes, max_count, max_count, state, flags)
            self._edges += repeat_end, EPSILON, end
        return end

    def _get_characters(self, node: Node, flags: int) -> Bounds:
        operator, value = node
        if operator is sre.ANY:
            return ALL_CHARACTERS if flags & sre.SRE_FLAG_DOTALL else _NOT_NEWLINE
        if operator is sre.IN:
            value = tuple(value)
            bounds = _get_set_bounds(value, bool(flags & sre.SRE_FLAG_ASCII))
        elif operator is sre.NOT_LITERAL:
            bounds = complement_bounds((value, value + 1))
        else:
            bounds = value, value + 1
        if flags & sre.SRE_FLAG_IGNORECASE:
            return _fold_case((operator, value), bounds, flags)
        if operator is sre.LITERAL:
            self.literals.add(value)
        return bounds


def _require_transitions_fit(n_transitions: int) -> None:
    if n_transitions > MAX_REGEX_TRANSITIONS:
        raise LimitError(
            f"repetitions that expand to more than {MAX_REGEX_TRANSITIONS:,} transitions"
        )


@lru_cache(maxsize=1024)
def _get_set_bounds(items: tuple[Node, ...], is_ascii: bool) -> Bounds:
    ranges: list[tuple[int, int]] = []
    for operator, value in items:
        if operator is sre.LITERAL:
            ranges.append((value, value + 1))
        elif operator is sre.RANGE:
            ranges.append((value[0], value[1] + 1))
        elif operator is sre.CATEGORY:
            ranges += iter_ranges(get_category_bounds(_CATEGORY_LETTERS[value], is_ascii))
        elif operator is not sre.NEGATE:
            raise AutomataError(f"the unsupported set operator {operator}")
    bounds = merge_ranges(ranges)
    return complement_bounds(bounds) if items[0][0] is sre.NEGATE else bounds


@cache
def _get_cased_characters() -> tuple[str, Bounds]:
    text = create_unicode_text()
    blocks = (text[start : start + 256] for start in range(0, len(text), 256))
    cased = "".join(
        character
        for block in blocks
        if block.lower() != block.upper()
        for character in block
        if character.lower() != character.upper()
    )
    return cased, _collect_bounds(list(cased))


def _collect_bounds(characters: list[str]) -> Bounds:
    return merge_ranges((point, point + 1) for point in map(ord, characters))


@lru_cache(maxsize=1024)
def _fold_case(node: Node, bounds: Bounds, flags: int) -> Bounds:
    """Apply IGNORECASE to `bounds`, by matching `node` against each cased character with `re`."""
    cased, cased_bounds = _get_cased_characters()
    matches = sre_compiler.compile(sre.SubPattern(sre.State(), [node]), flags).findall(cased)
    return unite_bounds([subtract_bounds(bounds, cased_bounds), _collect_bounds(matches)])

"""Compilation of a parsed pattern into an NFA or a minimal DFA over a given alphabet."""

import re
from collections.abc import Iterable
from typing import cast

import numpy as np

from automata._core.machines.regex_tables import partition_bounds
from automata._core.machines.subset_construction import ACCEPTING, AUXILIARY, REJECTING
from automata.data import Alphabet, Symbol
from automata.data.character_class import create_symbol, get_bounds
from automata.machines.languages.nfa_table import (
    EPSILON,
    DFATable,
    NFATable,
    expand_labels,
    stack_edges,
)
from automata.machines.languages.regex_parser import Fragment, Lookaround, ParsedRegex, parse_regex
from automata.runtime.code_points import ALL_CHARACTERS, Bounds
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.validation import require_table_fits


def compile_regex(
    pattern: str | re.Pattern[str], alphabet: Iterable[Symbol] | None, flags: int, max_size: int
) -> DFATable:
    """Return the minimal DFA of `pattern`, numbered breadth first. See `DFA.from_regex`."""
    table = compile_regex_nfa(pattern, alphabet, flags, max_size).determinize(max_size).minimize()
    return table.merge_characters() if alphabet is None else table


def compile_regex_nfa(
    pattern: str | re.Pattern[str], alphabet: Iterable[Symbol] | None, flags: int, max_size: int
) -> NFATable:
    """Return an NFA of `pattern`. Only lookarounds and multi-character actions need a DFA."""
    regex = parse_regex(pattern, flags)
    if alphabet is None:
        return _Compiler(regex, None, max_size).build_nfa()
    actions = Alphabet(alphabet, "action")
    actions.require_disjoint()
    characters = actions
    if type(alphabet) is not str and not all(map(get_bounds, actions)):
        if actions.has_character_classes:
            raise AutomataError(
                "an alphabet with a CharacterClass can hold only classes and characters"
            )
        characters = Alphabet("".join(map(str, actions)), "action")
    if not characters:
        raise AutomataError("alphabet must have at least one action")
    if unknown := [chr(point) for point in sorted(regex.literals) if chr(point) not in characters]:
        raise AutomataError(
            f"the pattern has the characters {format_values(unknown)}, which are not in "
            f"alphabet: {format_values(actions)}"
        )
    table = _Compiler(regex, characters, max_size).build_nfa()
    if characters is actions:
        return table
    dfa = table.determinize(max_size).minimize()
    require_table_fits(len(dfa.targets), len(actions))
    targets = np.empty((len(dfa.targets), len(actions)), np.int32)
    for column, text in enumerate(map(str, actions)):
        targets[:, column] = np.arange(len(targets))
        for code in characters.encode(text):
            targets[:, column] = dfa.targets[targets[:, column], code]
    return NFATable.from_dfa(DFATable(actions, targets, dfa.accepting))


class _Compiler:
    """Maps labels to codes, and eliminates lookarounds.

    A lookaround is first read as a marker, an extra symbol at the position that it tests. The
    marked words in which an assertion fails are subtracted, and then the markers become epsilon.
    """

    def __init__(self, regex: ParsedRegex, characters: Alphabet | None, max_size: int) -> None:
        self._fragment = regex.fragment
        self._max_size = max_size
        sets = [() if isinstance(label, Lookaround) else label for label in regex.labels]
        self._actions, self._label_codes = _partition_characters(sets, characters)
        self._lookarounds: dict[int, Lookaround] = {}
        for index, label in enumerate(regex.labels):
            if type(label) is Lookaround:
                codes = self._label_codes[index]
                codes.append(len(self._actions) + len(self._lookarounds))
                self._lookarounds[codes[0]] = label
        self._marked_actions = self._actions
        if self._lookarounds:
            self._marked_actions = Alphabet(range(len(self._actions) + len(self._lookarounds)))
        self._violations: dict[int, NFATable] = {}

    def build_nfa(self) -> NFATable:
        table = self._expand_fragment(self._fragment)
        if not self._lookarounds:
            return table
        return self._eliminate_markers(table, None)._replace(actions=self._actions)

    def _expand_fragment(self, fragment: Fragment) -> NFATable:
        edges = expand_labels(np.array(fragment.edges, np.int32).reshape(-1, 3), self._label_codes)
        flags = np.zeros(fragment.n_states, np.uint8)
        flags[fragment.end] = ACCEPTING
        return NFATable(self._marked_actions, edges, np.zeros(1, np.int32), flags)

    def _eliminate_markers(self, table: NFATable, retained_marker: int | None) -> NFATable:
        """Enforce and erase every marker of `table` other than `retained_marker`."""
        for marker in np.unique(table.edges[:, 1]).tolist():
            if marker in self._lookarounds and marker != retained_marker:
                if marker not in self._violations:
                    self._violations[marker] = self._build_violations(marker)
                difference = table.unite(self._violations[marker]).determinize(self._max_size)
                table = NFATable.from_dfa(difference.minimize())
                table.edges[table.edges[:, 1] == marker, 1] = EPSILON
        return table

    def _build_violations(self, marker: int) -> NFATable:
        """Return a REJECTING NFA of the marked words whose assertion fails at some `marker`."""
        lookaround = self._lookarounds[marker]
        characters = np.arange(len(self._actions))
        start, accepting = np.zeros(1, np.int32), np.array([ACCEPTING], np.uint8)
        any_text = NFATable(self._marked_actions, stack_edges(0, characters, 0), start, accepting)
        position = any_text._replace(
            edges=stack_edges(0, marker, 1), flags=np.pad(accepting, (1, 0))
        )
        body = self._expand_fragment(lookaround.body)
        middle = position.concatenate(body) if lookaround.is_ahead else body.concatenate(position)
        # The words with exactly one marker, at a position where the body matches.
        table = self._eliminate_markers(any_text.concatenate(middle).concatenate(any_text), marker)
        if not lookaround.is_negated:
            all_positions = any_text.concatenate(position).concatenate(any_text)
            table = all_positions.unite(table._replace(flags=table.flags * np.uint8(REJECTING)))
        table = NFATable.from_dfa(table.determinize(self._max_size).minimize())
        # Every marker but one occurrence of `marker` is skipped.
        states = np.arange(len(table.flags))[:, None]
        loops = stack_edges(states, np.array(list(self._lookarounds)), states)
        return table._replace(
            edges=np.vstack([table.edges, loops]),
            flags=table.flags * np.uint8(REJECTING) | np.uint8(AUXILIARY),
        )


def _partition_characters(
    sets: list[Bounds], characters: Alphabet | None
) -> tuple[Alphabet, list[list[int]]]:
    """Return the actions, and the codes of the actions in each of `sets`."""
    if characters is None:
        blocks, members = partition_bounds([*sets, ALL_CHARACTERS])
        return Alphabet._from_distinct(map(create_symbol, blocks), "action"), members[:-1]
    blocks, members = partition_bounds(sets + cast(list[Bounds], list(map(get_bounds, characters))))
    used_blocks = [block for indices in members[len(sets) :] for block in indices]
    codes = {block: code for code, block in enumerate(used_blocks)}
    if characters.has_character_classes:
        characters = Alphabet([create_symbol(blocks[block]) for block in used_blocks], "action")
    return characters, [
        [codes[block] for block in indices if block in codes] for indices in members[: len(sets)]
    ]

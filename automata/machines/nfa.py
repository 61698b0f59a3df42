"""Nondeterministic finite automata with epsilon transitions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata._core.machines import subset_construction
from automata.data import Alphabet, Symbol
from automata.data.alphabet import to_sequence
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.draw import Drawable
from automata.machines import validation
from automata.machines.alphabet_checks import split_character_classes
from automata.machines.languages.language import RegularLanguage
from automata.machines.languages.nfa_table import EPSILON, DFATable, NFATable, expand_labels
from automata.machines.languages.regex_compiler import compile_regex_nfa
from automata.machines.moore import DFA
from automata.machines.validation import check_int_table, copy_readonly, require_mapping
from automata.machines.vector_system import check_max_size
from automata.runtime.arrays import Int32Array
from automata.runtime.errors import (
    AutomataError,
    format_count,
    format_values,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.limits import MAX_CONVERTED_SIZE, MAX_TABLE_ENTRIES
from automata.runtime.pickling import export_array, pickle_as_saved
from automata.runtime.validation import check_int
lazy from automata.draw.subgraph import Graph

_EPSILON_KEYS = None, ""


@pickle_as_saved("machines.nfa")
class NFA(Drawable, RegularLanguage):
    """An immutable nondeterministic finite automaton with epsilon transitions.

    Parameters
    ----------
    transitions
        ``{state: {action: targets}}``, where `targets` is a list or a set of states, or one state.
        The action None or ``""`` is epsilon.
    accepting
        The accepting states.
    start
        The start state, or a list or a set of them. By default the first state.
    actions
        Symbols to declare, in this order, whether or not they are used.

    Attributes
    ----------
    actions
        The alphabet.
    names
        The name of each state, or None.

    Examples
    --------
    >>> ends_in_ab = NFA({0: {"a": [0, 1], "b": 0}, 1: {"b": 2}}, accepting=[2])
    >>> "bab" in ends_in_ab, "ba" in ends_in_ab, ends_in_ab.determinize().size
    (True, False, 3)
    """

    representation: ClassVar[str] = "nfa"

    actions: Alphabet
    names: tuple[Symbol, ...] | None
    _table: NFATable

    def __init__(
        self,
        transitions: Mapping[Any, Mapping[Any, Any]],
        accepting: Iterable[Symbol],
        start: Any = None,
        *,
        actions: Iterable[Symbol] | None = None,
    ) -> None:
        if isinstance(accepting, Mapping):
            raise AutomataError("accepting must list the accepting states, not map them to labels")
        accepting = Alphabet(accepting, "state")
        declared = Alphabet([*require_mapping(transitions, "transitions"), *accepting], "state")
        edges = [
            (source, action, target)
            for source, row in transitions.items()
            for action, targets in require_mapping(row, f"row {truncate_repr(source)}").items()
            for target in _list_states(targets, declared)
        ]
        states = Alphabet([*transitions, *(target for _, _, target in edges)], "state")
        if not states:
            raise AutomataError("transitions must have at least one state")
        used = [key for row in transitions.values() for key in row if key not in _EPSILON_KEYS]
        labels = Alphabet.from_used_symbols(used, "action", actions)
        rows = [
            (
                states.code(source),
                EPSILON if action in _EPSILON_KEYS else labels.code(action),
                states.code(target),
            )
            for source, action, target in edges
        ]
        edge_array = np.array(rows, np.int32).reshape(-1, 3)
        alphabet = split_character_classes(labels)
        if alphabet != labels:
            label_codes = [
                np.flatnonzero(Alphabet([label]).lookup(alphabet) == 0).tolist() for label in labels
            ]
            edge_array = expand_labels(edge_array, label_codes)
        starts = [0] if start is None else states.encode(_list_states(start, states))
        self._init_table(
            alphabet, len(states), edge_array, starts, states.encode(accepting), states
        )

    @classmethod
    def from_arrays(
        cls,
        actions: Iterable[Symbol],
        size: int,
        edges: ArrayLike,
        starts: ArrayLike,
        accepting: ArrayLike,
        *,
        names: Sequence[Symbol] | None = None,
    ) -> Self:
        """Construct an NFA from integer tables.

        Parameters
        ----------
        actions
            The alphabet, in the order of its codes.
        size
            The number of states.
        edges
            One row (source, action code, target) per transition. The code -1 is epsilon.
        starts, accepting
            The indices of the start states and of the accepting states.
        names
            One distinct name per state.

        Returns
        -------
        NFA
            The validated NFA.

        Raises
        ------
        AutomataError
            If a table has the wrong shape or an entry that is out of range.
        """
        nfa = cls.__new__(cls)
        nfa._init_table(actions, size, edges, starts, accepting, names)
        return nfa

    def _init_table(
        self,
        actions: Iterable[Symbol],
        size: int,
        edges: ArrayLike,
        starts: ArrayLike,
        accepting: ArrayLike,
        names: Sequence[Symbol] | None,
    ) -> None:
        alphabet = Alphabet(actions, "action")
        if not alphabet or any(key in alphabet for key in _EPSILON_KEYS):
            raise AutomataError(
                f"an NFA needs at least one action, and None and '' denote epsilon; actions is "
                f"{format_values(alphabet)}"
            )
        alphabet.require_disjoint()
        size = check_int("size", size, 1, MAX_TABLE_ENTRIES)

        def check_states(values: ArrayLike, name: str) -> Any:
            array = validation.check_int_array(values, name)
            return np.unique(check_int_table(array, (array.size,), 0, size, name))

        rows = validation.check_int_array(edges, "edges")
        rows = check_int_table(rows, (rows.size // 3, 3), EPSILON, 2**31, "edges")
        check_states(rows[:, ::2].ravel(), "the states of edges")
        check_int_table(rows[:, 1], (len(rows),), EPSILON, len(alphabet), "the codes of edges")
        rows = rows[np.lexsort(rows.T[::-1])]
        is_distinct = np.diff(rows, axis=0, prepend=-2).any(axis=1)
        flags = np.zeros(size, np.uint8)
        flags[check_states(accepting, "accepting")] = subset_construction.ACCEPTING
        table = NFATable(
            alphabet,
            copy_readonly(rows[is_distinct], np.int32),
            copy_readonly(check_states(starts, "starts"), np.int32),
            flags,
        )
        vars(self).update(actions=alphabet, names=validation.check_names(names, size), _table=table)

    @classmethod
    def _from_table(cls, table: NFATable, names: Sequence[Symbol] | None = None) -> Self:
        accepting = np.flatnonzero(table.flags)
        return cls.from_arrays(
            table.actions, len(table.flags), table.edges, table.starts, accepting, names=names
        )

    @classmethod
    def from_dfa(cls, dfa: DFA) -> Self:
        """Return an NFA with the states of `dfa`, without its transitions to dead states."""
        if not isinstance(dfa, DFA):
            raise AutomataError(f"dfa must be a DFA, not {truncate_repr(dfa)}")
        return cls._from_table(dfa._get_nfa_table(), dfa.names)

    @classmethod
    def from_regex(
        cls,
        pattern: str | re.Pattern[str],
        alphabet: Iterable[Symbol] | None = None,
        *,
        flags: int = 0,
        max_size: int = MAX_CONVERTED_SIZE,
    ) -> Self:
        """Return an NFA of a regular expression. The parameters are those of `DFA.from_regex`.

        Its size is linear in the expanded pattern, unless that has assertions or `alphabet` has
        actions of several characters.
        """
        size_limit = check_max_size(max_size)
        return cls._from_table(compile_regex_nfa(pattern, alphabet, flags, size_limit))

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self._table.flags)

    @property
    def size_text(self) -> str:
        """The size with its unit, such as ``"8 states"``."""
        return format_count(self.size, "state")

    @property
    def edges(self) -> Int32Array:
        """The sorted rows (source, action code, target) of the transitions; -1 is epsilon."""
        return self._table.edges

    @property
    def starts(self) -> Int32Array:
        """The indices of the start states."""
        return self._table.starts

    @property
    def accepting(self) -> Int32Array:
        """The indices of the accepting states."""
        return np.flatnonzero(self._table.flags).astype(np.int32)

    def __contains__(self, word: Iterable[Symbol]) -> bool:
        """Return whether `word` is accepted. A word with an unknown action is not."""
        word = to_sequence(word, "action")
        return self.actions.contains_all(word) and subset_construction.simulate_nfa(
            self.edges, self.starts, self._table.flags, self.actions.encode(word)
        )

    def determinize(self, max_size: int = MAX_CONVERTED_SIZE) -> DFA:
        """Return the minimal DFA of the language, by the subset construction.

        Parameters
        ----------
        max_size
            The maximum number of subsets, which can be exponential in `size`.

        Returns
        -------
        DFA
            The minimal DFA over the same actions.

        Raises
        ------
        LimitError
            If the construction exceeds `max_size` subsets.
        """
        return DFA._from_table(self._table.determinize(check_max_size(max_size)).minimize())

    def union(self, other: NFA | DFA) -> Self:
        """Return an NFA of the union of both languages: ``a | b``."""
        return self._from_table(self._table.unite(_get_operand_table(other)))

    def concatenate(self, other: NFA | DFA) -> Self:
        """Return an NFA of a word of this language followed by one of `other`: ``a + b``."""
        return self._from_table(self._table.concatenate(_get_operand_table(other)))

    __or__ = union
    __add__ = concatenate

    def star(self) -> Self:
        """Return an NFA of the concatenations of zero or more words of this language."""
        return self._from_table(self._table.star())

    def reverse(self) -> Self:
        """Return an NFA of the reversed words, with the same states."""
        return self._from_table(self._table.reverse(), self.names)

    def _get_nfa_table(self) -> NFATable:
        return self._table

    def _get_dfa_table(self) -> DFATable:
        return self._table.determinize(MAX_CONVERTED_SIZE).minimize()

    def to_networkx(self) -> Graph:
        """Return a `networkx.MultiDiGraph` with one edge per transition.

        Nodes have ``start`` and ``accepting``. An edge has ``action``, or else ``epsilon``.
        """
        is_named = self.names is not None and None not in self.names
        keys = self.names if self.names and is_named else range(self.size)
        starts = set(self.starts.tolist())
        graph: Graph = nx.MultiDiGraph(
            representation=self.representation, actions=tuple(self.actions), named=is_named
        )
        if starts:
            graph.graph["start"] = keys[min(starts)]
        for state, flag in enumerate(self._table.flags.tolist()):
            graph.add_node(keys[state], start=state in starts, accepting=bool(flag))
        for source, code, target in self.edges.tolist():
            attributes: dict[str, Any] = (
                {"epsilon": True, "label": "ε"}
                if code == EPSILON
                else {"action": self.actions[code]}
            )
            graph.add_edges_from([(keys[source], keys[target], attributes)])
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Serialize the NFA as a dict of JSON values."""
        return {
            "representation": self.representation,
            "actions": [symbol_to_json(action) for action in self.actions],
            "names": self.names and [symbol_to_json(name) for name in self.names],
            "size": self.size,
            "edges": export_array(self.edges),
            "starts": self.starts.tolist(),
            "accepting": self.accepting.tolist(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Validate `saved`, a result of `to_dict`, and construct the NFA."""
        with wrap_field_errors():
            names = require_mapping(saved, "the model").get("names")
            return cls.from_arrays(
                [symbol_from_json(action) for action in saved["actions"]],
                *(saved[key] for key in ("size", "edges", "starts", "accepting")),
                names=None if names is None else [symbol_from_json(name) for name in names],
            )

    def _get_identity(self) -> tuple[object, ...]:
        return self.actions, *(array.tobytes() for array in self._table[1:])

    def __eq__(self, other: object) -> bool:
        """Compare alphabets and tables, but not names; see also `equivalent`."""
        if not isinstance(other, NFA):
            return NotImplemented
        return self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self._get_identity())

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} models are immutable")

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.size_text}, "
            f"{format_count(len(self.actions), 'action')}, "
            f"{format_count(len(self.edges), 'transition')}>"
        )


def determinize_if_nfa[T](model: T | NFA, max_size: int = MAX_CONVERTED_SIZE) -> T | DFA:
    """Return the minimal DFA of an NFA, and any other object unchanged."""
    return model.determinize(max_size) if isinstance(model, NFA) else model


def _list_states(value: Any, declared: Alphabet) -> Sequence[Symbol]:
    """Return the states in `value`. A tuple or a frozenset is one state if it is `declared`."""
    if isinstance(value, list | set | range) or (
        isinstance(value, tuple | frozenset) and value not in declared
    ):
        return Alphabet(value, "state")
    return [value]


def _get_operand_table(operand: object) -> NFATable:
    if not isinstance(operand, NFA | DFA):
        raise AutomataError(f"other must be an NFA or a DFA, not {truncate_repr(operand)}")
    return operand._get_nfa_table()

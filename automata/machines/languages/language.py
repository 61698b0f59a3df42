"""The operations that DFAs and NFAs share: regular expressions, and accepted words."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice
from random import Random

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components

from automata.data import Alphabet, CharacterClass, Symbol
from automata.machines.languages.nfa_table import DFATable, NFATable
from automata.machines.languages.word_index import WordIndex
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_STEPS
from automata.runtime.validation import check_int, check_random_state, require_steps_fit
lazy from automata.machines.languages.regex_writer import write_regex


class RegularLanguage(ABC):
    """The base class of `DFA` and `NFA`.

    Words are tuples of actions, in which each member of a `CharacterClass` is a distinct symbol.
    An NFA is determinized to count, enumerate or sample its words.
    """

    actions: Alphabet

    @abstractmethod
    def _get_nfa_table(self) -> NFATable: ...

    @abstractmethod
    def _get_dfa_table(self) -> DFATable: ...

    def to_regex(self, max_length: int = 100_000) -> str:
        """Return a short regular expression of the language, in Python's syntax.

        It matches the concatenated ``str`` of the actions of exactly the accepted words. If an
        action has several characters, it starts with ``(?x)`` and has spaces between actions.

        Parameters
        ----------
        max_length
            The maximum number of characters of the expression.

        Returns
        -------
        str
            A pattern for `re.fullmatch` and `DFA.from_regex`.

        Raises
        ------
        AutomataError
            If an accepted and a rejected word have the same text.
        LimitError
            If no expression within `max_length` is found.

        Examples
        --------
        >>> from automata import DFA
        >>> (DFA.from_regex("[a-z]+") & DFA.from_regex(".{2,4}")).to_regex()
        '[a-z]{2,4}'
        """
        return write_regex(self._get_nfa_table(), check_int("max_length", max_length))

    @property
    def is_finite(self) -> bool:
        """Whether the number of accepted words is finite."""
        table = self._get_dfa_table().trim_unreachable()
        sources, _, targets = NFATable.from_dfa(table).edges.T
        size = len(table.targets)
        graph = csr_array((np.ones(len(sources)), (sources, targets)), (size, size))
        n_components = connected_components(graph, connection="strong", return_labels=False)
        return bool(n_components == size and (sources != targets).all())

    def count_words(self, length: int | None = None) -> int | float:
        """Return the exact number of accepted words.

        Parameters
        ----------
        length
            Count only the words of this length.

        Returns
        -------
        int or float
            The count, which is ``math.inf`` for an infinite language without `length`.

        Raises
        ------
        LimitError
            If `length` times the size of the automaton exceeds ``limits.MAX_COUNTING_WORK``.

        Examples
        --------
        >>> from automata import DFA
        >>> DFA.from_regex("[0-9a-f]+").count_words(4), DFA.from_regex("a?b?").count_words()
        (65536, 4)
        """
        counts = self._create_word_index().iter_counts(retain_layers=False)
        if length is None:
            return sum(counts) if self.is_finite else math.inf
        return next(islice(counts, check_int("length", length, 0, MAX_STEPS), None), 0)

    def iter_words(
        self, *, min_length: int = 0, max_length: int | None = None
    ) -> Iterator[tuple[Symbol, ...]]:
        """Iterate over the accepted words, by length and then in the order of `actions`.

        Parameters
        ----------
        min_length, max_length
            Inclusive bounds on the length. Without `max_length`, the iterator may be infinite.

        Returns
        -------
        Iterator
            Each word once, as a tuple.

        Examples
        --------
        >>> from automata import DFA
        >>> ["".join(word) for word in DFA.from_regex("a*b").iter_words(max_length=3)]
        ['b', 'ab', 'aab']
        """
        min_length = check_int("min_length", min_length, 0, MAX_STEPS)
        end = None if max_length is None else check_int("max_length", max_length, 0, MAX_STEPS) + 1
        index = self._create_word_index()
        return (
            self._decode_word(index.get_word(length, rank))
            for length, count in islice(enumerate(index.iter_counts()), min_length, end)
            for rank in range(count)
        )

    def sample_words(
        self, n_words: int, length: int | None = None, *, seed: int | np.random.Generator = 0
    ) -> list[tuple[Symbol, ...]]:
        """Draw accepted words independently and exactly uniformly.

        Parameters
        ----------
        n_words
            The number of words.
        length
            The length of every word. By default any length, which requires a finite language.
        seed
            The seed, or a NumPy generator.

        Returns
        -------
        list of tuple
            The words, which may repeat.

        Raises
        ------
        AutomataError
            If no word qualifies, or if the language is infinite and `length` is None.
        """
        n_words = check_int("n_words", n_words, 0, MAX_STEPS)
        # NumPy cannot draw integers of arbitrary size.
        rng = Random(check_random_state(seed).bytes(16))
        index = self._create_word_index()
        if length is not None:
            length = check_int("length", length, 0, MAX_STEPS)
        elif not self.is_finite:
            raise AutomataError("an infinite language has no uniform distribution; pass length")
        counts = islice(
            enumerate(index.iter_counts()), length, None if length is None else length + 1
        )
        if not (count_by_length := {key: count for key, count in counts if count}):
            suffix = "" if length is None else f" of length={length}"
            raise AutomataError(f"the language has no word{suffix}")
        require_steps_fit(n_words * max(count_by_length))
        lengths, first_ranks = list(count_by_length), [0, *accumulate(count_by_length.values())]
        words = []
        for _ in range(n_words):
            rank = rng.randrange(first_ranks[-1])
            position = bisect_right(first_ranks, rank) - 1
            word = index.get_word(lengths[position], rank - first_ranks[position])
            words.append(self._decode_word(word))
        return words

    def _create_word_index(self) -> WordIndex:
        table = self._get_dfa_table()
        weights = [len(item) if isinstance(item, CharacterClass) else 1 for item in self.actions]
        return WordIndex(table.targets, table.accepting == 1, weights)

    def _decode_word(self, word: list[tuple[int, int]]) -> tuple[Symbol, ...]:
        actions = self.actions
        return tuple(
            action.get_character(member)
            if type(action := actions[code]) is CharacterClass
            else action
            for code, member in word
        )

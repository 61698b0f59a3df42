"""Distinct test words for each label of a classifier, and near misses of them."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate, islice
from random import Random

import numpy as np

from automata.data import CharacterClass
from automata.machines import DFA, Moore
from automata.machines.languages.word_index import WordIndex, compute_distances
from automata.testing.characters import InputCodec, has_printable_ascii, select_members

type Word = list[int]

# The counting work for all labels together, about one second.
_MAX_COUNTING_WORK = 25_000_000
_MAX_SAMPLED_LABELS = 64
# A generator is exhausted after this number of consecutive duplicates.
_MAX_DUPLICATES = 200
_MAX_PUMPED_LENGTH = 1_100
# Parsers often strip, skip or convert these.
_SPECIAL_CHARACTERS = "\n\n  \t\r\0+-_.,0aA\N{NO-BREAK SPACE}é\N{ARABIC-INDIC DIGIT THREE}²"


def count_word_steps(word: Word) -> int:
    """Return the steps that one call costs; sublinear, so that long formats get enough words."""
    return min(1 + len(word), 16) + len(word) // 16


class ClassifierCases:
    """A test generator that divides its words among the labels, and never repeats one."""

    def __init__(self, model: Moore, tested: Iterable[tuple[int, ...]], seed: int) -> None:
        self._seen = set(tested)
        self._model = model._trim_unreachable()
        self._rng = Random(seed)
        self._codec = InputCodec(model.actions)
        self._encode_character = cache(self._codec.encode_character)
        self._parents: dict[int, list[Word]] = {}
        depths = compute_distances(self._model.targets, np.arange(self._model.size) == 0, False)
        self._max_length = 2 * int(depths.max()) + 16

    def iter_words(self, other_words: Iterator[Word]) -> Iterator[Word]:
        """Interleave the generators of each label with `other_words`."""
        model = self._model
        labels = np.unique(model.outputs).tolist()
        labels = self._rng.sample(labels, min(len(labels), _MAX_SAMPLED_LABELS))
        subsets = (0, 1) if model.actions.has_character_classes else (0,)
        max_work = _MAX_COUNTING_WORK // (len(labels) * len(subsets))
        # Each generator with its relative number of steps.
        generators: list[tuple[Iterator[Word], float]] = []
        for label in labels:
            # Most random words are rejected at once, so near misses test rejection better.
            weight = (12 if label else 2) if isinstance(model, DFA) else 14 / len(labels)
            for subset in subsets:
                words = self._iter_uniform_words(label, subset, max_work)
                generators.append((words, weight * (0.6, 0.25)[subset]))
            for mutate, fraction in (self._edit_word, 0.3), (self._pump_word, 0.05):
                words = self._iter_mutations(label, mutate)
                generators.append((self._stop_at_duplicates(words), weight * fraction))
        generators.append((self._stop_at_duplicates(other_words), 2))
        heap = [(0.0, index) for index in range(len(generators))]
        while heap:
            steps, index = heapq.heappop(heap)
            words, weight = generators[index]
            if (word := next(filter(self._is_new, words), None)) is not None:
                self._seen.add(tuple(word))
                heapq.heappush(heap, (steps + count_word_steps(word) / weight, index))
                yield word

    def _is_new(self, word: Word) -> bool:
        return tuple(word) not in self._seen

    def _stop_at_duplicates(self, words: Iterator[Word]) -> Iterator[Word]:
        while (
            word := next(filter(self._is_new, islice(words, _MAX_DUPLICATES)), None)
        ) is not None:
            yield word

    def _list_members(self, subset: int) -> tuple[list[CharacterClass | None], list[int]]:
        """Return each class's ASCII members (`subset` 0) or all (1), and each action's weight."""
        actions = self._model.actions
        members = [
            select_members(action)[subset] if isinstance(action, CharacterClass) else None
            for action in actions
        ]
        # A large class without ASCII members would otherwise displace the ASCII words.
        weights = [
            len(selected) if selected and (subset or has_printable_ascii(action)) else 1
            for action, selected in zip(actions, members, strict=True)
        ]
        return members, weights

    def _iter_uniform_words(self, label: int, subset: int, max_work: int) -> Iterator[Word]:
        """Yield the words of `label` without replacement, uniformly within each length."""
        model, rng = self._model, self._rng
        members, weights = self._list_members(subset)
        index = WordIndex(model.targets, model.outputs == label, weights)
        # The number of unused ranks of each length.
        counts: dict[int, int] = {}
        is_finite = True
        for length, count in enumerate(index.iter_counts()):
            if count:
                counts[length] = count
            if length == self._max_length or index.work_done > max_work:
                is_finite = False
                break
        # A Fisher-Yates shuffle of each length's ranks, which stores only the moved entries.
        moved_ranks: dict[tuple[int, int], int] = {}
        lengths, all_lengths = list(counts), list(counts)
        cumulative = list(accumulate(counts.values()))
        while lengths:
            length = rng.choice(lengths)
            if is_finite and rng.random() < 0.5:
                # In proportion to the counts, so that the words of all lengths are equally likely.
                weighted = all_lengths[bisect_right(cumulative, rng.randrange(cumulative[-1]))]
                length = weighted if counts[weighted] else length
            position = rng.randrange(counts[length])
            counts[length] = last = counts[length] - 1
            rank = moved_ranks.get((length, position), position)
            moved_ranks[length, position] = moved_ranks.get((length, last), last)
            if not last:
                lengths.remove(length)
            word = [
                code
                if (selected := members[code]) is None
                else self._encode_character(
                    selected.get_character(
                        member if weights[code] > 1 else rng.randrange(len(selected))
                    )
                )
                for code, member in index.get_word(length, rank)
            ]
            if not subset:
                self._parents.setdefault(label, []).append(word)
            yield word

    def _iter_mutations(self, label: int, mutate: Callable[[Word], Word]) -> Iterator[Word]:
        while parents := self._parents.get(label):
            yield mutate(self._rng.choice(parents))

    def _edit_word(self, word: Word) -> Word:
        """Insert, replace, delete or transpose one input, most often at an end of `word`."""
        rng = self._rng
        edit = rng.choice(("insert", "insert", "replace", "replace", "replace", "delete", "swap"))
        if edit == "insert" or not word:
            index = rng.choice((0, len(word), rng.randrange(len(word) + 1)))
            return [*word[:index], self._draw_input(), *word[index:]]
        index = rng.randrange(len(word))
        if edit == "swap":
            return word[:index] + word[index : index + 2][::-1] + word[index + 2 :]
        inputs = [self._draw_input()] if edit == "replace" else []
        return word[:index] + inputs + word[index + 1 :]

    def _draw_input(self) -> int:
        """Return any action; of a class, an ASCII member, an end of a range, or any member."""
        rng, actions = self._rng, self._model.actions
        is_special = actions.has_character_classes and rng.random() < 0.4
        if is_special and (character := rng.choice(_SPECIAL_CHARACTERS)) in actions:
            return self._encode_character(character)
        code = rng.randrange(len(actions))
        if not isinstance(action := actions[code], CharacterClass):
            return code
        selected = select_members(action)[rng.random() < 0.3]
        if rng.random() < 0.4:
            index = rng.randrange(len(selected._bounds))
            return self._encode_character(chr(selected._bounds[index] - index % 2))
        return self._encode_character(selected.get_character(rng.randrange(len(selected))))

    def _pump_word(self, word: Word) -> Word:
        """Repeat a cycle on the path of `word`, to get a long word with the same label."""
        state = 0
        last_visits = {state: 0}
        cycles = []
        for end, action in enumerate(self._codec.get_action_codes(word).tolist(), 1):
            if (state := self._model.targets.item(state, action)) in last_visits:
                cycles.append((last_visits[state], end))
            last_visits[state] = end
        if not cycles:
            return word
        start, end = self._rng.choice(cycles)
        added_length = int(_MAX_PUMPED_LENGTH ** (self._rng.random() ** 0.5))
        return word[:end] + word[start:end] * (1 + added_length // (end - start)) + word[end:]

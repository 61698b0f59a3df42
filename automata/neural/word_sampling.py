"""Generation of the words on which automata are compared with a network."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from random import Random

import numpy as np

from automata.neural.base import CancelCheck, RecurrentModel
from automata.neural.clustering import compute_cell_keys, compute_successors
from automata.neural.labelled_words import (
    MAX_BATCH_VALUES,
    classify_words,
    compute_scores,
    flatten_words,
)
from automata.neural.word_classifiers import BlackBox, Word
from automata.runtime.arrays import NONE, Float64Array

# Limits at effort=1 for the sample, and for each search for a label: words, and nanoseconds.
_MAX_SAMPLE_WORDS = 3000
_MAX_SEARCH_WORDS = 30_000
_MAX_NANOSECONDS = 500_000_000
_MIN_WORDS = 30
# The longest word of a sample, if the user gives no word and every label has a shorter one.
_DEFAULT_MAX_LENGTH = 14
_DEFAULT_UNARY_LENGTH = 256
_MAX_SEARCH_LENGTH = 32
_MAX_NOVELTY_DEPTH = 128
_N_MUTATION_ROUNDS = 8
# If the user gives this many words of a label, no generated word of that label is edited.
_MIN_USER_PARENTS = 30
_N_SEARCH_ROUNDS = 40
_N_ELITES = 4
# The numbers of symbols that two words share before the point where they are spliced.
_CONTEXT_LENGTHS = 1, 2, 3, 5


class WordSampler:
    """Samples words of every label of a network, near the user's words if there are any."""

    def __init__(
        self,
        network: RecurrentModel,
        user_words: Sequence[Word],
        length_limit: int | None,
        effort: float,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> None:
        self._network = network
        self._user_words = user_words
        self._length_limit = length_limit
        self._effort = effort
        self._random = Random(seed)
        self._check_cancelled = check_cancelled
        self._n_actions = len(network.actions)
        #: The label code of each word so far.
        self._labels: dict[Word, int] = {}
        default_length = _DEFAULT_MAX_LENGTH if self._n_actions > 1 else _DEFAULT_UNARY_LENGTH
        #: The length of the longest word that is generated.
        self.max_length = self._clip_length(max([default_length, *map(len, user_words)]))

    @property
    def n_words(self) -> int:
        """The approximate size of the sample."""
        return self._scale_count(_MAX_SAMPLE_WORDS, self.max_length)

    def sample_words(self) -> list[Word]:
        """Return the shortest words, random words, and edits of the words of each label."""
        n_words = self.n_words
        self._add_words(self._user_words)
        self._add_words(self._list_short_words(n_words // 2))
        self._add_words(self._draw_word(self.max_length) for _ in range(n_words // 4))
        self._search_labels()
        user_words = set(self._user_words)
        user_counts = Counter(self._labels[word] for word in user_words)
        for _ in range(_N_MUTATION_ROUNDS):
            # Parents are uniform over labels and then over lengths, so a rare label multiplies.
            groups: dict[int, dict[int, list[Word]]] = defaultdict(lambda: defaultdict(list))
            for word, label in self._labels.items():
                if word in user_words or user_counts[label] < _MIN_USER_PARENTS:
                    groups[label][len(word)].append(word)
            strata = [list(group.values()) for label, group in groups.items() if label != NONE]
            if not strata:
                break
            choice = self._random.choice
            children = []
            for _ in range(n_words // (2 * _N_MUTATION_ROUNDS)):
                stratum = choice(strata)
                children.append(self._mutate_word(choice(choice(stratum)), choice(choice(stratum))))
            self._add_words(word for word in children if len(word) <= self.max_length)
        return [word for word in self._labels if word not in user_words]

    def splice_words(self) -> list[Word]:
        """Return words like the user's: a prefix and a suffix, joined where their symbols match.

        One of the two parents is uniform over the labels.
        """
        n_words = self._scale_count(_MAX_SEARCH_WORDS, self.max_length // 8)
        parents = defaultdict(list)
        for word in filter(None, self._user_words):
            parents[self._labels[word]].append(word)
        strata = list(parents.values())
        random = self._random
        words: dict[Word, None] = {}
        for context_length in _CONTEXT_LENGTHS:
            matches = defaultdict(list)
            for word in self._user_words:
                for end in range(1, len(word) + 1):
                    matches[word[max(0, end - context_length) : end]].append((word, end))
            for _ in range(n_words // len(_CONTEXT_LENGTHS)):
                word = random.choice(random.choice(strata))
                end = random.randint(1, len(word))
                other_word, other_end = random.choice(
                    matches[word[max(0, end - context_length) : end]]
                )
                children = word[:end] + other_word[other_end:], other_word[:other_end] + word[end:]
                words[random.choice(children)] = None
        return [word for word in words if len(word) <= self.max_length]

    def _scale_count(self, n_words: int, length: int) -> int:
        affordable_count = _MAX_NANOSECONDS / (self._network.step_cost * max(1, length / 2))
        return max(_MIN_WORDS, int(self._effort * min(n_words, affordable_count)))

    def _clip_length(self, length: int) -> int:
        return length if self._length_limit is None else min(length, max(1, self._length_limit))

    def _add_words(self, words: Iterable[Word]) -> None:
        new_words = [word for word in dict.fromkeys(words) if word not in self._labels]
        self._labels.update(zip(new_words, self._classify_words(new_words), strict=True))

    def _classify_words(self, words: Sequence[Word]) -> list[int]:
        labels = classify_words(self._network, flatten_words(words), self._check_cancelled)
        return list(labels.tolist())

    def _list_short_words(self, max_words: int) -> list[Word]:
        words: list[Word] = [()]
        for length in range(1, self.max_length + 1):
            if length > 1 and len(words) + self._n_actions**length > max_words:
                break
            words += product(range(self._n_actions), repeat=length)
        return words

    def _draw_word(self, max_length: int, is_skewed: bool = False) -> Word:
        """Return a random word; a skewed one has random symbol frequencies, and may be periodic."""
        random = self._random
        length = random.randint(1, max_length)
        symbols: Sequence[int] = range(self._n_actions)
        if not is_skewed:
            return tuple(random.choices(symbols, k=length))
        symbols = random.choices(symbols, k=random.randint(1, min(2 * self._n_actions, 12)))
        if random.random() < 0.2:
            return tuple(symbols * length)[:length]
        return tuple(random.choices(symbols, k=length))

    def _mutate_word(self, word: Word, other_word: Word) -> Word:
        random = self._random
        start = random.randint(0, len(word))
        end = min(len(word), start + random.randint(1, 4))
        symbol = random.randrange(self._n_actions)
        match random.randrange(9):
            case 0 | 1:
                return *word[:start], symbol, *word[start + 1 :]
            case 2 | 3:
                return *word[:start], symbol, *word[start:]
            case 4:
                return word[:start] + word[start + 1 :]
            case 5:
                return word[:start] + word[end:]
            case 6:
                return word[:end] + word[start:]
            case 7:
                return word[:start] + other_word + word[start:]
        return word[:start] + other_word[random.randint(0, len(other_word)) :]

    def _list_missing_labels(self) -> list[int]:
        """Return the codes without a non-empty word. A function has at least two labels."""
        seen = {label for word, label in self._labels.items() if word}
        return [code for code in range(max(2, len(self._network.labels))) if code not in seen]

    def _add_label_words(self, words: Sequence[Word], labels: Sequence[int]) -> None:
        """Keep the shortest word of each label that is not in the sample."""
        seen = {label for word, label in self._labels.items() if word} | {NONE}
        for word, label in sorted(zip(words, labels, strict=True), key=lambda pair: len(pair[0])):
            if word and label not in seen:
                seen.add(label)
                self._labels[word] = label
                self.max_length = max(self.max_length, self._clip_length(len(word) + 4))

    def _search_labels(self) -> None:
        if self._list_missing_labels() and not isinstance(self._network, BlackBox):
            self._search_novel_states()
        if self._list_missing_labels():
            self._search_by_evolution()

    def _search_novel_states(self) -> None:
        """Search breadth-first, and prefer hidden states in coarse cells that are unvisited."""
        network = self._network
        n_steps = self._scale_count(_MAX_SEARCH_WORDS, 1)
        width = max(
            1, min(n_steps // 32, MAX_BATCH_VALUES // network.state_size) // self._n_actions
        )
        visited_cells: dict[int, set[bytes]] = {n_bins: set() for n_bins in (2, 4, 16, 65536)}
        states, words = network.start, list[Word]([()])
        for _ in range(self._clip_length(_MAX_NOVELTY_DEPTH)):
            states, labels = compute_successors(network, states, self._check_cancelled)
            words = [(*word, action) for word in words for action in range(self._n_actions)]
            self._add_label_words(words, labels.tolist())
            indices = np.flatnonzero(labels != NONE).tolist()
            if (n_steps := n_steps - len(words)) < 0 or not (
                indices and self._list_missing_labels()
            ):
                return
            self._random.shuffle(indices)
            points = network.compute_coordinates(states[indices])
            selected: dict[int, None] = {}
            for n_bins, cells in visited_cells.items():
                for index, cell in zip(indices, compute_cell_keys(points, n_bins), strict=True):
                    if cell not in cells and (index in selected or len(selected) < width):
                        cells.add(cell)
                        selected[index] = None
            if not selected:
                return
            states, words = states[list(selected)], [words[index] for index in selected]

    def _search_by_evolution(self) -> None:
        """Mutate the words of each length whose scores are nearest to a missing label.

        Without scores, every word is random.
        """
        max_length = self._clip_length(max(_MAX_SEARCH_LENGTH, self.max_length))
        n_words = max(1, self._scale_count(_MAX_SEARCH_WORDS, max_length // 2) // _N_SEARCH_ROUNDS)
        choice = self._random.choice
        elites: list[Word] = []
        for _ in range(_N_SEARCH_ROUNDS):
            n_children = 3 * n_words // 4 if elites else 0
            words = [self._mutate_word(choice(elites), choice(elites)) for _ in range(n_children)]
            words += (
                self._draw_word(self.max_length if index % 3 else max_length, index % 2 == 0)
                for index in range(n_words - n_children)
            )
            words = [word for word in dict.fromkeys(elites + words) if 0 < len(word) <= max_length]
            margins = self._compute_margins(words)
            if margins is None:
                self._add_label_words(words, self._classify_words(words))
            else:
                promising = [words[index] for index in np.flatnonzero(margins >= 0)]
                self._add_label_words(promising, self._classify_words(promising))
                by_length = defaultdict(list)
                for index in np.argsort(-margins, kind="stable").tolist():
                    by_length[len(words[index])].append(words[index])
                elites = [word for group in by_length.values() for word in group[:_N_ELITES]]
            if not self._list_missing_labels():
                return

    def _compute_margins(self, words: Sequence[Word]) -> Float64Array | None:
        """Return each word's best score of a missing label, minus its best other score."""
        scores = compute_scores(self._network, flatten_words(words), self._check_cancelled)
        if scores is None:
            return None
        missing_labels = self._list_missing_labels()
        other_scores = np.delete(scores, missing_labels, 1).max(axis=1, initial=-1e300)
        with np.errstate(invalid="ignore", over="ignore"):
            margins: Float64Array = scores[:, missing_labels].max(axis=1) - other_scores
        return margins

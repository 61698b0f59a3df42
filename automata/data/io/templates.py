"""Mining of message templates, in two stages that do not depend on the order of the messages.

The kernel masks the values that their spelling identifies, as ``<*>``. Then a position at which
otherwise equal messages have many different words becomes ``<word>``.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from automata._core.data.message_masker import DELIMITERS, MessageMasker
from automata.data.io.columns import CategoricalColumn, normalize_nfc
from automata.runtime.arrays import BoolArray, Int32Array

VALUE, WORD = "<*>", "<word>"

_FIELD_CHARACTERS = rf"^ {re.escape(DELIMITERS)}"
_TOKEN = re.compile(rf"(<\*>|<word>|[{_FIELD_CHARACTERS}.][{_FIELD_CHARACTERS}]*(?<!\.))")
_NON_SEPARATOR_BYTES = bytes(set(range(256)) - (set(f" {DELIMITERS}".encode()) - set(b"<>")))

# Words that state an outcome. Merging them would hide the events that a model must tell apart.
_STATUS_WORDS = frozenset(
    """ok okay true false yes no not on off up down in out open opened close closed start started
    starting stop stopped stopping begin end ended done success successful succeeded fail failed
    failure error warning fatal timeout denied refused rejected accepted allowed granted invalid
    valid aborted killed crashed login logout created deleted added removed locked unlocked enabled
    disabled connected disconnected idle busy ready running pending active inactive online offline
    expired completed finished cancelled canceled""".split()  # noqa: SIM905
)
_KEYWORD = re.compile(r"[^a-z\x80-\U0010ffff]*|/.*|.{4,}ed|.{3,}ing|.*(Exception|Error)")
_NAME_CUES = frozenset(
    ("user", "username", "ruser", "logname", "account", "host", "hostname", "rhost", "name")
)
_WEAK_CUES = frozenset(("for", "from", "by"))
_CUES = _NAME_CUES | _WEAK_CUES
_QUOTES = "'", '"', "`"

# The distinct words that make a position variable: after a noun such as "user"; after a preposition
# or a quote; elsewhere; as the first word or with little context; and for keywords.
_MIN_AFTER_NOUN, _MIN_AFTER_CUE, _MIN_NAMES, _MIN_WITHOUT_CONTEXT, _MIN_KEYWORDS = 2, 3, 8, 16, 100


def mask_messages(masker: MessageMasker, messages: Sequence[str]) -> Int32Array:
    """Return the code that `masker` gives each of `messages`."""
    text = "\n".join([*messages, ""])
    if text.count("\n") != len(messages):
        text = "".join(message.replace("\n", " ") + "\n" for message in messages)
    if not text.isascii():
        text = normalize_nfc(text)
    return masker.feed(text.encode(errors="replace"))


def mask_column(column: CategoricalColumn) -> CategoricalColumn:
    """Return `column` with its values masked. An empty message becomes None."""
    masker = MessageMasker()
    codes = mask_messages(masker, ["" if value is None else str(value) for value in column.values])
    return CategoricalColumn([text or None for text in masker.get_messages()], codes[column.codes])


def assign_templates(
    messages: Iterable[str], saved: Sequence[str] = ()
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the template of each of the masked `messages`, and all templates, `saved` first.

    A message takes the first saved template that matches it. The others are mined among themselves.
    """
    distinct = sorted(set(messages))
    assigned = _match_templates(distinct, saved)
    unmatched = [message for message in distinct if message not in assigned]
    candidates = sorted(_mine_templates(unmatched), key=lambda text: (text.count(WORD), text))
    mined = _match_templates(unmatched, candidates)
    used = set(mined.values())
    return assigned | mined, (*saved, *filter(used.__contains__, candidates))


def _match_templates(messages: list[str], templates: Sequence[str]) -> dict[str, str]:
    """Return the first of `templates` that matches each message, for those that have one."""
    ranks = {template: rank for rank, template in reversed(list(enumerate(templates)))}
    # The positions of the word wildcards, by the separators of the template.
    layouts: dict[tuple[str, ...], set[tuple[int, ...]]] = defaultdict(set)
    for parts in (_TOKEN.split(template) for template in templates if WORD in template):
        layouts[*parts[::2]].add(tuple(index for index, part in enumerate(parts) if part == WORD))
    if not layouts:
        return {message: message for message in messages if message in ranks}
    assigned = {}
    for message in messages:
        candidates = [message]
        parts = _TOKEN.split(message)
        for positions in layouts.get(tuple(parts[::2]), ()):
            if not any(parts[index].lower() in _STATUS_WORDS for index in positions):
                generalized = parts.copy()
                for index in positions:
                    generalized[index] = WORD
                candidates.append("".join(generalized))
        if matches := [ranks[candidate] for candidate in candidates if candidate in ranks]:
            assigned[message] = templates[min(matches)]
    return assigned


def _mine_templates(messages: list[str]) -> set[str]:
    """Return templates that together match all of the distinct masked `messages`."""
    # Only messages with the same separators can share a template.
    similar_groups = _find_groups(messages, _get_separator_bytes)
    if not any(map(_may_merge, similar_groups)):
        return set(messages)
    rows = list(chain.from_iterable(_split_by_layout(chain.from_iterable(similar_groups))))
    if not rows:
        return set(messages)
    templates = set(messages).difference(map("".join, rows))
    tokens = _TokenTable(rows)
    is_variable = tokens.find_variables()
    for row, position in zip(
        tokens.rows[is_variable].tolist(), tokens.positions[is_variable].tolist(), strict=True
    ):
        rows[row][2 * position + 1] = WORD
    return templates | set(map("".join, rows))


def _find_groups[ItemT](items: Iterable[ItemT], key: Callable[[ItemT], Any]) -> list[list[ItemT]]:
    """Return the groups of two or more `items` that have an equal `key`."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if len(group) > 1]


def _get_separator_bytes(message: str) -> bytes:
    """Return a key that messages with the same separators share, faster than `_TOKEN` splits."""
    return message.encode(errors="replace").translate(None, _NON_SEPARATOR_BYTES)


def _split_by_layout(messages: Iterable[str]) -> list[list[list[str]]]:
    """Split `messages` into separators and tokens, and group those with the same separators."""
    return _find_groups(map(_TOKEN.split, messages), lambda parts: tuple(parts[::2]))


def _may_merge(messages: list[str]) -> bool:
    """Return whether a position in `messages` could become variable without other evidence.

    This necessary condition spares a small log the fixed cost of `_TokenTable`. A masked value
    counts as two names, so each threshold is lowered by 1.
    """
    if len(messages) >= _MIN_KEYWORDS:
        return True
    if len(messages) >= _MIN_WITHOUT_CONTEXT - 1:
        # The first token may vary if the second is shared, or is ignored because it is quoted.
        groups = _find_groups(messages, lambda text: tuple(_TOKEN.split(text, 2)[3:4]))
        if any(quote in messages[0] for quote in _QUOTES) or any(
            len(group) >= _MIN_WITHOUT_CONTEXT - 1 for group in groups
        ):
            return True
    groups = _find_groups(messages, lambda text: tuple(_TOKEN.split(text, 1)[1:2]))
    for group in chain.from_iterable(map(_split_by_layout, groups)):
        columns = list(zip(*group, strict=True))
        for index in range(1, len(columns), 2):
            if len(words := set(columns[index])) < 2:
                continue
            has_cue = columns[index - 1][0].endswith(_QUOTES) or (
                index > 1 and not _CUES.isdisjoint(map(str.lower, columns[index - 2]))
            )
            min_count = _MIN_AFTER_NOUN if has_cue else _MIN_NAMES - 1
            if len(words) >= min_count and sum(map(_is_name, words)) >= min_count:
                return True
    return False


def _is_name(word: str) -> bool:
    return word == VALUE or not (word.lower() in _STATUS_WORDS or _KEYWORD.fullmatch(word))


class _TokenTable:
    """The tokens of all messages in flat arrays. Contexts are compared by their 64-bit hashes."""

    def __init__(self, rows: list[list[str]]) -> None:
        lengths = np.array([len(parts) // 2 for parts in rows])
        self.starts = np.cumsum(lengths) - lengths
        self.rows = np.repeat(np.arange(len(rows)), lengths)
        self.positions = np.arange(len(self.rows)) - self.starts[self.rows]
        # Code 0 is the word wildcard.
        words = CategoricalColumn.from_strings(chain([WORD], *(parts[1::2] for parts in rows)))
        words = words.take(slice(1, None))
        self.codes = words.codes
        layouts = CategoricalColumn.from_strings(tuple(parts[::2]) for parts in rows)
        self.slots = _mix_bits((layouts.codes[self.rows].astype(np.int64) << 32) + self.positions)
        self.is_value = words.compute_mask(VALUE.__eq__)
        self.is_status = words.compute_mask(lambda word: word.lower() in _STATUS_WORDS)
        self.is_name = words.compute_mask(_is_name)
        self.is_constant = words.compute_mask(lambda word: any(map(str.isalpha, word)))

        separators = CategoricalColumn.from_strings(chain(*(parts[:-1:2] for parts in rows)))
        is_assigned = separators.compute_mask(lambda text: "=" in text or ":" in text)
        is_quoted = separators.compute_mask(lambda text: text.endswith(_QUOTES))
        lowercase = CategoricalColumn(list(map(str.lower, words.values)), words.codes)
        follows_noun, follows_preposition = (
            np.roll(lowercase.compute_mask(cues.__contains__), 1) & (self.positions > 0)
            for cues in (_NAME_CUES, _WEAK_CUES)
        )
        has_context = self._sum_rows(self.is_constant.astype(np.int64)) - self.is_constant > 1
        self.min_counts = np.select(
            [
                follows_noun & (is_assigned | has_context),
                ~has_context | (self.positions == 0),
                follows_noun | follows_preposition | is_quoted,
            ],
            [_MIN_AFTER_NOUN, _MIN_WITHOUT_CONTEXT, _MIN_AFTER_CUE],
            _MIN_NAMES,
        )

    def find_variables(self) -> BoolArray:
        """Return which tokens become word wildcards."""
        is_variable = np.zeros(len(self.codes), bool)
        # Two variables of a message may change together, so likely ones are not context.
        is_cued = self.is_name & (self.min_counts <= _MIN_AFTER_CUE)
        is_rare = _count_equal(self._hash_tokens(is_variable)) < _MIN_WITHOUT_CONTEXT
        has_frequent_words = self._sum_rows((~is_rare & self.is_constant).astype(np.int64)) > 1
        while True:
            is_new = self._test_contexts(is_variable, is_variable | is_cued, self.min_counts)
            if not is_new.any() and has_frequent_words.any():
                is_ignored = is_variable | (is_rare & has_frequent_words)
                is_new = self._test_contexts(is_variable, is_ignored, _MIN_KEYWORDS)
            if not is_new.any():
                return is_variable
            is_variable |= is_new

    def _test_contexts(self, is_variable: Any, is_ignored: Any, min_counts: Any) -> Any:
        """Return the tokens, not yet variable, whose context occurs with enough distinct words."""
        hashes = self._hash_tokens(is_ignored)
        contexts = self._sum_rows(hashes) - hashes + self.slots
        contexts = np.unique(contexts, return_inverse=True)[1]
        first_tokens = np.unique((contexts << 32) + self.codes, return_index=True)[1]

        def count_words(weights: Any) -> Any:
            return np.bincount(contexts[first_tokens], weights[first_tokens])[contexts]

        word_counts, name_counts = count_words(~self.is_status), count_words(self.is_name)
        # A masked value among the words is further evidence, and so is a word that is a variable
        # in another message.
        is_known = np.isin(self.codes, self.codes[is_variable & self.is_name & ~self.is_value])
        has_names = (name_counts + count_words(self.is_value) >= min_counts) | (
            (count_words(is_known) > 1) & (min_counts < _MIN_KEYWORDS)
        )
        is_mostly_names = 3 * name_counts >= 2 * count_words(np.ones(len(contexts)))
        is_varying = (has_names & is_mostly_names & (word_counts > 1)) | (
            word_counts >= _MIN_KEYWORDS
        )
        return is_varying & ~is_variable & ~self.is_status

    def _hash_tokens(self, is_ignored: Any) -> Any:
        return _mix_bits(self.slots + np.where(is_ignored, 0, self.codes).astype(np.uint64) + 1)

    def _sum_rows(self, values: Any) -> Any:
        """Return, for each token, the sum of `values` over its message."""
        return np.add.reduceat(values, self.starts)[self.rows]


def _count_equal(values: Any) -> Any:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes]


def _mix_bits(values: Any) -> Any:
    """Return a bijective 64-bit hash of each of `values`."""
    values = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        values = (values ^ (values >> 30)) * np.uint64(multiplier)
    return values ^ (values >> 31)

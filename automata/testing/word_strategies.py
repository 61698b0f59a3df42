"""Hypothesis strategies for words: any word, the words of one label, and near misses."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from automata.data import Alphabet, CharacterClass, Symbol
from automata.data.alphabet import get_example
from automata.machines import NFA, Machine, Moore, TabularMachine
from automata.machines.languages.word_index import compute_distances
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.optional import make_import_error
from automata.runtime.validation import check_int, require_table_fits
from automata.testing.characters import select_members

try:
    from hypothesis import reject
    from hypothesis import strategies as st
except ImportError as error:
    raise make_import_error("hypothesis", "strategies", error) from None

type Word = tuple[Symbol, ...]

_DEFAULT_MAX_SIZE = 20
_MAX_CLASS_WEIGHT = 16
# None can be a label, so it cannot be the default.
_ANY_LABEL: Any = ...


def words(
    source: Machine | NFA | Iterable[Symbol],
    *,
    label: Symbol = _ANY_LABEL,
    min_size: int = 0,
    max_size: int | None = None,
) -> st.SearchStrategy[Word]:
    """Return a strategy for words.

    Parameters
    ----------
    source
        An alphabet, or a model whose actions are used. A partial model yields only
        words on which it is defined. A `CharacterClass` yields its members.
    label
        Yield only the words to which the classifier `source` gives this label: True for those
        that a DFA or an NFA accepts, and False for those that it rejects. Shrinking retains it.
    min_size, max_size
        Bounds on the word length. The default `max_size` is 20; with `label`, it is 20 more than
        the length that is needed to pass through any state.

    Returns
    -------
    SearchStrategy
        A strategy for tuples of actions. ``.map("".join)`` makes strings of them.

    Raises
    ------
    AutomataError
        If there are no actions, or no word within the bounds has `label`.
    """
    if max_size is None and label is _ANY_LABEL:
        max_size = _DEFAULT_MAX_SIZE
    if max_size is not None:
        max_size = check_int("max_size", max_size)
    min_size = check_int("min_size", min_size, 0, max_size)
    if label is not _ANY_LABEL:
        return _create_labelled_words(_require_classifier(source), label, min_size, max_size)
    actions = source.actions if isinstance(source, Machine | NFA) else Alphabet(source, "action")
    if not actions:
        raise AutomataError("words need at least one action")
    unrestricted = st.lists(_create_symbols(actions), min_size=min_size, max_size=max_size).map(
        tuple
    )
    if not isinstance(source, TabularMachine) or source.is_total:
        return unrestricted

    def project_word(word: Word) -> Word:
        state = 0
        symbols = []
        for symbol, code in zip(word, actions.encode(word).tolist(), strict=True):
            defined = np.flatnonzero(source.targets[state] != NONE).tolist()
            if not defined:
                break
            if code not in defined:
                code = defined[code % len(defined)]
                symbol = get_example(actions[code])
            symbols.append(symbol)
            state = source.targets[state, code]
        return tuple(symbols)

    return unrestricted.map(project_word).filter(lambda word: len(word) >= min_size)


def near_miss_words(
    source: Moore | NFA, *, label: Symbol = True, max_size: int | None = None
) -> st.SearchStrategy[Word]:
    """Return a strategy for rejected words that are one edit from an accepted word.

    Parameters
    ----------
    source
        A DFA, an NFA or a Moore machine.
    label
        Each word has another label, and one insertion, deletion or substitution gives it this one.
    max_size
        The maximum length of the word before the edit, as for `words`.

    Returns
    -------
    SearchStrategy
        A strategy for tuples of actions.

    Raises
    ------
    AutomataError
        If no word has `label`, or every word has it.
    """
    model = _require_classifier(source)
    originals = words(model, label=label, max_size=max_size)
    if (model.outputs == model.labels.code(label)).all():
        raise AutomataError(f"every word has label={truncate_repr(label)}, so none is a near miss")
    actions = model.actions
    get_members = cache(lambda code: _create_members(actions[code]))

    def has_other_label(codes: list[int]) -> bool:
        state = model._trace_words(np.array(codes, np.int32), np.array([0, len(codes)]))[1].item()
        return bool(state != NONE and model.outputs[state] != model.labels.code(label))

    @st.composite
    def draw_near_miss(draw: st.DrawFn) -> Word:
        word = draw(originals)
        codes = actions.encode(word).tolist()
        first_index = draw(st.integers(0, len(word)))
        # An edit that retains the label is replaced by the next one, so that few draws are wasted.
        first_edit = draw(st.integers(0, 2)), draw(st.integers(0, len(actions) - 1))
        for start, end, inserted in _iter_edits(len(word), len(actions), first_index, *first_edit):
            if has_other_label(codes[:start] + inserted + codes[end:]):
                return (*word[:start], *(draw(get_members(code)) for code in inserted), *word[end:])
        return reject()

    return draw_near_miss()


def _iter_edits(
    length: int, n_actions: int, first_index: int, first_type: int, first_code: int
) -> Iterator[tuple[int, int, list[int]]]:
    """Yield every edit as a slice and its replacement, cyclically from the given one."""
    for start in _rotate_range(length + 1, first_index):
        for edit_type in _rotate_range(3, first_type):
            # The types are deletion, substitution and insertion.
            end = start + (edit_type < 2)
            if end <= length and edit_type == 0:
                yield start, end, []
            elif end <= length:
                yield from ((start, end, [code]) for code in _rotate_range(n_actions, first_code))


def _rotate_range(size: int, first: int) -> list[int]:
    return [*range(first, size), *range(first)]


def _require_classifier(source: object) -> Moore:
    if isinstance(source, NFA):
        return source.determinize()
    if not isinstance(source, Moore):
        raise AutomataError(
            f"label requires a DFA, an NFA or a Moore machine, not {truncate_repr(source)}; "
            f"compile a pattern with DFA.from_regex"
        )
    return source._trim_unreachable()


def _create_members(action: Symbol) -> st.SearchStrategy[Symbol]:
    """Return a strategy for the members of a class, which shrinks to its example."""
    if not isinstance(action, CharacterClass):
        return st.just(action)
    common, encodable = select_members(action)
    listed = [common.get_character(index) for index in range(min(len(common), 128))]
    listed = sorted(listed, key=lambda character: character < action.example)
    any_member = st.integers(0, len(encodable) - 1).map(encodable.get_character)
    if len(encodable) == len(listed):
        return st.sampled_from(listed)
    # One member in eight is from the whole class, so that many words are entirely ASCII.
    choices = st.sampled_from([st.sampled_from(listed)] * 7 + [any_member])
    return choices.flatmap(lambda strategy: strategy)


def _list_weighted_codes(actions: Alphabet) -> Int32Array:
    """Return the action codes, simplest first. A class is repeated for its common members."""
    codes = list(range(len(actions)))
    if actions.has_character_classes:
        texts = [str(get_example(action)) for action in actions]
        codes.sort(key=lambda code: (not texts[code].isalnum(), texts[code].swapcase()))
        for code, action in enumerate(actions):
            if isinstance(action, CharacterClass):
                codes += [code] * (min(len(select_members(action)[0]), _MAX_CLASS_WEIGHT) - 1)
    return np.array(codes, np.int32)


def _create_symbols(actions: Alphabet) -> st.SearchStrategy[Symbol]:
    if actions.has_character_classes:
        members = list(map(_create_members, actions))
        return st.sampled_from(_list_weighted_codes(actions).tolist()).flatmap(members.__getitem__)
    return st.sampled_from(actions)


def _create_labelled_words(
    model: Moore, label: Symbol, min_size: int, max_size: int | None
) -> st.SearchStrategy[Word]:
    """Return a strategy for a walk that can always reach `label` within `max_size` steps."""
    targets, actions = model.targets, model.actions
    distances = compute_distances(targets, model.outputs == model.labels.code(label), True)
    if max_size is None:
        lengths = distances + compute_distances(targets, np.arange(model.size) == 0, False)
        max_size = int(lengths[np.isfinite(lengths)].max(initial=0)) + min_size + _DEFAULT_MAX_SIZE
    require_table_fits(model.size, min_size)
    # min_lengths[n][state] is the length of the shortest completion of at least n actions. The
    # last entry of each row is that of NONE.
    min_lengths = [np.append(distances, np.inf)]
    for _ in range(min_size):
        min_lengths.append(np.append(1 + min_lengths[-1][targets].min(axis=1), np.inf))
    if min_lengths[min_size][0] > max_size:
        raise AutomataError(
            f"no word of length min_size={min_size} to max_size={max_size} has "
            f"label={truncate_repr(label)}"
        )
    get_members: Callable[[int], Any] = cache(lambda code: _create_members(actions[code]))
    slot_codes = _list_weighted_codes(actions)
    slots = st.sampled_from(range(len(slot_codes)))
    # The walk continues with probability 7/8, and shrinks to stopping.
    continuations = st.sampled_from([False] + [True] * 7)

    @st.composite
    def draw_word(draw: st.DrawFn) -> Word:
        word: list[Symbol] = []
        state = 0
        max_length: float = max_size
        while True:
            min_length = len(word) + min_lengths[max(0, min_size - len(word))][state]
            if min_length < max_length and not draw(continuations):
                max_length = min_length
            completions = min_lengths[max(0, min_size - len(word) - 1)][targets[state, slot_codes]]
            viable = np.flatnonzero(completions < max_length - len(word)).tolist()
            if not viable:
                return tuple(word)
            # A slot retains its action when the shrinker deletes an earlier step.
            slot = draw(slots)
            code = slot_codes.item(slot if slot in viable else viable[slot % len(viable)])
            word.append(draw(get_members(code)))
            state = targets[state, code]

    return draw_word()

"""Conformance testing of an object against a model, with a shortest failing call sequence."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from automata.active.label_agreement import (
    LabelAgreement,
    build_agreement,
    describe_single_label,
    find_label_words,
)
from automata.active.object_adapter import Step
from automata.data import Symbol
from automata.machines import DFA, Moore, System
from automata.runtime.arrays import NONE
from automata.runtime.budget import UNLIMITED
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int
from automata.testing.assertions import Mismatch
from automata.testing.case_generation import WordGenerator
from automata.testing.characters import InputCodec
from automata.testing.classifier_cases import ClassifierCases, count_word_steps
from automata.testing.reference_sut import ReferenceSystemUnderTest, create_sut
from automata.testing.sut import SystemUnderTest

_BATCH_SIZE = 64


class _Coverage(NamedTuple):
    steps: int
    depth: int
    is_complete: bool


@pickle_as_state("testing.checked")
class Checked(_Coverage):
    """The coverage of a check that passed. It unpacks to its first three attributes.

    Attributes
    ----------
    steps
        The calls made, counting each reset as one. A classifier's word of length n counts as
        ``min(n + 1, 16) + n // 16``.
    depth
        Every word up to this length was checked, with one member of each character class.
    is_complete
        Whether all words or, with `key`, all reachable pairs of states were checked.
    label_agreement
        For a classifier, the `Agreement` on the calls that returned each label.
    """

    label_agreement: LabelAgreement = frozendict()

    def __repr__(self) -> str:
        caveat = describe_single_label(self.label_agreement)
        return super().__repr__() + ("" if caveat is None else f": {caveat}")

    def _get_state(self) -> State:
        return {
            "steps": self.steps,
            "depth": self.depth,
            "is_complete": self.is_complete,
            "label_agreement": self.label_agreement,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        result = cls(state["steps"], state["depth"], state["is_complete"])
        result.label_agreement = state["label_agreement"]
        return result


def assert_conforms(
    model: Any,
    system: Any,
    actions: Iterable[Symbol] | None = None,
    *,
    step: Step | None = None,
    key: Callable[[Any], Hashable] | None = None,
    max_steps: int = 200_000,
    seed: int = 0,
) -> Checked:
    """Assert that an object conforms to a model, or to a reference implementation.

    All words up to some length are tested, followed by tests of each transition and random walks.
    A failing word is shrunk, and the message states whether every shorter word was ruled out.
    Words on which a partial model is undefined are never tested.
    A classifier also gets distinct, uniformly drawn words of each label, and near misses of them.
    Each label is tested at least once; a DFA that accepts no word gives a warning.

    Parameters
    ----------
    model
        The specification: a model, or a reference object in any form that `system` may have. A
        reference runs in lockstep with `system`, and need not have finitely many states.
    system
        A class or function that makes a new object, or one object with ``reset()``. For a DFA or
        a Moore machine, a function from a word to its label; the word is a string if each action
        is one character, and else a tuple.
    actions
        The actions, for a reference object only. By default its ``actions`` attribute.
    step
        ``step(object, action)`` returns the observation. By default it is the object's own
        ``step``, if it has one. Otherwise the action ``"pop"`` calls ``pop()`` or reads that
        attribute, and ``("push", 1)`` calls ``push(1)``. An exception counts as the observation
        that is the name of its class or of a base class, and is a mismatch if there is none.
    key
        ``key(object)`` returns its whole state as a hashable value. Words that repeat a state are
        then not extended, so that a small object is checked completely. It applies to a
        reference object too.
    max_steps
        The approximate number of calls in the search for a failure. Shrinking may take as many.
    seed
        The seed of the random tests.

    Returns
    -------
    Checked
        The coverage of the check.

    Raises
    ------
    Mismatch
        If `system` differs from `model`. It holds the shortest failing word that was found.

    Examples
    --------
    >>> from automata import Mealy
    >>> stack = Mealy({0: {("append", 7): (None, 1), "pop": ("IndexError", 0)}, 1: {"pop": (7, 0)}})
    >>> assert_conforms(stack, list, key=tuple).is_complete
    True
    """
    __tracebackhide__ = True
    max_steps = check_int("max_steps", max_steps, min_value=1)
    sut = create_sut(model, system, actions, step)
    model = sut.model
    checker = _ConformanceChecker(sut, key)
    generator = WordGenerator(model, check_int("seed", seed))
    # With `key`, the exhaustive search prunes repeated states, so it gets most of the budget.
    failure = checker.test_all_words(max_steps // 3 if key is None else max_steps * 4 // 5)
    # The exhaustive search uses one member of each character class, so it proves nothing on them.
    has_classes = model.actions.has_character_classes
    if failure is None and (has_classes or not checker.is_complete):
        words = iter(generator)
        if isinstance(model, Moore):
            words = ClassifierCases(model, checker.tested_words, seed).iter_words(words)
        failure = checker.find_first_failure(words, max_steps)
    if failure is None and isinstance(model, Moore):
        failure = checker.test_missing_labels(model)
    if failure is None:
        coverage = Checked(checker.steps, checker.depth, checker.is_complete and not has_classes)
        if isinstance(model, Moore):
            labels, counts = list(checker.label_counts), checker.label_counts.values()
            coverage.label_agreement = build_agreement(labels, counts, counts, model.observations)
        if isinstance(model, DFA) and not checker.label_counts[True]:
            message = "no accepted word was seen: model accepts none, so only rejection was checked"
            warnings.warn(message, stacklevel=2)
        if isinstance(sut, ReferenceSystemUnderTest) and sut.always_raising:
            message = (
                f"the reference never returned a value for {format_values(sut.always_raising)}"
            )
            warnings.warn(message, stacklevel=2)
        return coverage
    checker.require_reproducible(failure)
    limit = checker.steps + max_steps
    while (has_classes or len(failure.word) > checker.depth + 1) and (
        shorter_failure := checker.find_first_failure(
            generator.iter_shrunk_words(failure.word), limit
        )
    ):
        failure = shorter_failure
    failure = checker.test_all_words(limit, len(failure.word) - 1) or failure
    # With one action, the shorter words are the prefixes, which have just passed.
    has_only_prefixes = len(model.actions) == 1 and isinstance(model, System)
    is_shortest = has_only_prefixes or len(failure.word) <= checker.depth + 1
    is_shortest &= not has_classes or len(failure.word) <= 1
    note = "; nothing shorter fails" if is_shortest else "; the shortest case found"
    error = checker.make_mismatch(failure, note)
    error.is_shortest = is_shortest
    raise error


class _Failure(NamedTuple):
    word: list[int]
    expected: list[Symbol]
    actual: Any


class _ConformanceChecker:
    """Runs words on the system under test and on the model, and counts the calls."""

    def __init__(self, sut: SystemUnderTest, key: Callable[[Any], Hashable] | None) -> None:
        if key is not None and sut.is_classifier:
            raise AutomataError("a function of whole words has no state for key to return")
        self.sut = sut
        self._model = sut.model
        self._key = key
        self._codec = InputCodec(sut.model.actions)
        self.tested_words: set[tuple[int, ...]] = set()
        self.steps = 0
        self.label_counts: Counter[Symbol] = Counter()
        self.depth = -1 if sut.is_classifier else 0
        # The words of length `depth` to extend, and the passed words of length depth + 1.
        self._frontier: list[list[int]] = [[]]
        self._passed: list[list[int]] = []
        self._pending = self._iter_extensions()
        self._seen: set[Hashable] = set()

    @property
    def is_complete(self) -> bool:
        return not self._frontier

    def test_all_words(self, limit: int, max_length: int | None = None) -> _Failure | None:
        """Resume testing all words in order of length, until `steps` reaches `limit`."""
        while self._frontier and (max_length is None or self.depth < max_length):
            for word, expected in self._pending:
                if failure := self._run_word(word, expected):
                    return failure
                if self._is_new(word):
                    self._passed.append(word)
                if self.steps >= limit:
                    return None
            self._frontier = self._passed
            self._passed = []
            self._pending = self._iter_extensions()
            self.depth += 1
        return None

    def find_first_failure(self, words: Iterator[list[int]], limit: int) -> _Failure | None:
        """Run `words` until one fails or `steps` reaches `limit`."""
        for word, expected in self._iter_expected_outputs(words):
            if self.steps >= limit:
                break
            if expected is None:
                self.steps += 1
            elif failure := self._run_word(word, expected):
                return failure
        return None

    def test_missing_labels(self, model: Moore) -> _Failure | None:
        """Run a shortest word for each label that no call has returned, whatever the budget."""
        labels = enumerate(model.observations)
        codes = [code for code, label in labels if not self.label_counts[label]]
        words = find_label_words(model.targets, model.outputs[model.targets], codes)
        return self.find_first_failure((word.tolist() for word in words), UNLIMITED)

    def require_reproducible(self, failure: _Failure) -> None:
        """Raise `Mismatch` at once if `failure` is not reproducible, since it cannot be shrunk."""
        __tracebackhide__ = True
        repeated_failure = self._run_word(failure.word, failure.expected)
        if repeated_failure is None or repeated_failure.word != failure.word:
            raise self.make_mismatch(
                failure,
                ", but not when that was repeated. It is not deterministic, or some state survives "
                "a reset",
            )

    def make_mismatch(self, failure: _Failure, note: str) -> Mismatch:
        word = self._codec.decode_word(failure.word)
        return self.sut.make_mismatch(word, failure.expected, failure.actual, note)

    def _iter_extensions(self) -> Iterator[tuple[list[int], list[Symbol]]]:
        actions = range(len(self._model.actions))
        extensions = ([*word, action] for word in self._frontier for action in actions)
        test_cases = self._iter_expected_outputs(extensions if self.depth >= 0 else iter([[]]))
        yield from ((word, expected) for word, expected in test_cases if expected is not None)

    def _iter_expected_outputs(
        self, words: Iterator[list[int]]
    ) -> Iterator[tuple[list[int], list[Symbol] | None]]:
        """Pair each word with the model's outputs or label, or with None where it is undefined."""
        model = self._model
        while batch := list(islice(words, _BATCH_SIZE)):
            codes = self._codec.get_action_codes([code for word in batch for code in word])
            offsets = np.cumsum([0, *map(len, batch)], dtype=np.int64)
            if isinstance(model, Moore):
                final_states = model._trace_words(codes, offsets)[1]
                outputs = np.where(final_states == NONE, NONE, model.outputs[final_states])
                offsets = np.arange(len(batch) + 1)
            else:
                assert isinstance(model, System)
                outputs = model._run_from_state(model._initial_state, codes, offsets)[0]
            flat_outputs, offset_list = outputs.tolist(), offsets.tolist()
            for word, start, end in zip(batch, offset_list, offset_list[1:], strict=False):
                word_outputs = flat_outputs[start:end]
                yield (
                    word,
                    None
                    if NONE in word_outputs
                    else [model.observations[code] for code in word_outputs],
                )

    def _run_word(self, word: list[int], expected: Sequence[Symbol]) -> _Failure | None:
        sut, symbols = self.sut, self._codec.decode_word(word)
        if sut.is_classifier:
            self.steps += count_word_steps(word)
            self.tested_words.add(tuple(word))
            actual = sut.classify_word(symbols)
            self.label_counts[expected[0]] += 1
            return _Failure(word, list(expected), actual) if actual != expected[0] else None
        self.steps += 1 + len(word)
        difference = sut.find_difference(symbols, expected)
        return None if difference is None else _Failure(word[: len(difference[0])], *difference)

    def _is_new(self, word: list[int]) -> bool:
        """Return whether the last word reached an unvisited (model state, system key) pair."""
        if self._key is None:
            return True
        model, codes = self._model, np.array(word, np.int32)
        assert isinstance(model, System)
        state = model._run_from_state(
            model._initial_state, codes, np.array([0, len(word)], np.int64)
        )[1]
        pair = np.asarray(state).tobytes(), self.sut.compute_key(self._key)
        try:
            is_new = pair not in self._seen
        except TypeError as error:
            raise AutomataError(
                f"key must return a hashable value, such as a tuple ({error})"
            ) from None
        self._seen.add(pair)
        return is_new

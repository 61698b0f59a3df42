"""Strategies and conformance checks reach the accepted words of realistic languages."""

import datetime
import re
import zlib
from contextlib import suppress
from random import Random

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import automata as am
from automata.testing import Mismatch, assert_conforms, near_miss_words, words

DATE = "[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def is_iso_date(text):
    with suppress(ValueError):
        return bool(datetime.date.fromisoformat(text))
    return False


@pytest.mark.parametrize("pattern", [UUID, r"\w+@\w+\.(com|org)", ".*error.*"])
@settings(max_examples=15)
@given(data=st.data())
def test_words_have_the_requested_label(pattern, data):
    dfa = am.DFA.from_regex(pattern)
    accepted = "".join(data.draw(words(dfa, label=True)))
    assert re.fullmatch(pattern, accepted.encode().decode())
    assert not re.fullmatch(pattern, "".join(data.draw(words(dfa, label=False))))
    assert not re.fullmatch(pattern, "".join(data.draw(near_miss_words(dfa))))


@settings(max_examples=20)
@given(words(am.NFA.from_regex("(abc)*|d{8}"), label=True, min_size=4, max_size=8))
def test_words_respect_both_length_bounds(word):
    assert "".join(word) in ("abcabc", "dddddddd")


@settings(max_examples=20)
@given(near_miss_words(am.DFA.from_regex("abc", "abc")))
def test_near_miss_is_one_edit_from_an_accepted_word(word):
    assert re.fullmatch("(?!abc$)(.?bc|a.?c|ab.?|.abc|a.bc|ab.c|abc.)", "".join(word))


@pytest.mark.parametrize(
    ("pattern", "condition", "expected"),
    [
        ("(ab|c)*d", lambda text: text.count("c") > 1, "ccd"),
        (r"-?[0-9]+(\.[0-9]+)?", lambda text: float(text) > 100, "101"),
    ],
)
def test_accepted_words_shrink(pattern, condition, expected):
    strategy = words(am.DFA.from_regex(pattern), label=True).map("".join)
    assert find(strategy, condition, random=Random(0)) == expected


def test_unsatisfiable_strategies_raise():
    with pytest.raises(am.AutomataError, match="max_size=20 has label=True"):
        words(am.DFA.from_regex(UUID), label=True, max_size=20)
    with pytest.raises(am.AutomataError, match="every word has label"):
        near_miss_words(am.DFA.from_regex("(?s).*"))
    with pytest.raises(am.AutomataError, match="from_regex"):
        words("a+", label=True)


@pytest.mark.parametrize("alphabet", [None, "0123456789-"])
def test_impossible_date_is_found(alphabet):
    with pytest.raises(Mismatch) as error:
        assert_conforms(am.DFA.from_regex(DATE, alphabet), is_iso_date, max_steps=20_000)
    assert re.fullmatch(r"....-..-(29|3.)", "".join(error.value.word))


@pytest.mark.parametrize(
    ("pattern", "is_faulty"),
    [
        (UUID, lambda text: len(text) == 36 and zlib.crc32(text.encode()) % 333 == 0),
        (r"\d+", lambda text: text.isdecimal() and not text.isascii()),
        ("[a-z]+", lambda text: text.isalpha() and len(text) > 255),
        ("[a-z]{12}", lambda text: bool(re.fullmatch("[a-z]{12}\n", text))),
    ],
)
def test_rare_fault_is_found(pattern, is_faulty):
    def classify_text(text):
        return bool(re.fullmatch(pattern, text)) != is_faulty(text)

    with pytest.raises(Mismatch) as error:
        assert_conforms(am.DFA.from_regex(pattern), classify_text, max_steps=60_000)
    assert is_faulty("".join(error.value.word))


def test_calls_are_distinct_and_cover_a_small_language():
    pattern, calls = "id-[0-9]{2}(-x[a-c])?", []

    def classify_text(text):
        calls.append(text)
        return bool(re.fullmatch(pattern, text))

    checked = assert_conforms(am.DFA.from_regex(pattern), classify_text, max_steps=20_000)
    assert len(calls) == len(set(calls))
    assert sum(bool(re.fullmatch(pattern, text)) for text in calls) == 400
    assert not checked.is_complete


def test_active_check_rejects_character_classes():
    with pytest.raises(am.AutomataError, match="character classes"):
        am.active.check(am.DFA.from_regex(r"\d"), str.isdecimal)

"""The line matcher against `re`."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automata._core.data.line_matcher import LineMatcher, LineStatus, Opcode, decode_spans
from automata.data.io.line_patterns import _compile_matcher, search_lines

ATOMS = st.sampled_from([*"aab .", r"\S", r"\w", r"\d", r"\s", "[^a]", "[ab]", r"\[", "é", "K"])
QUANTIFIERS = st.sampled_from(["", "", "", "*", "+", "?", "*?", "+?", "*+", "{2}", "{1,2}", "??"])
PATTERNS = st.recursive(
    st.builds(str.__add__, ATOMS, QUANTIFIERS) | st.sampled_from(["^", "$", r"\b", "(?=a)", ""]),
    lambda children: st.one_of(
        st.lists(children, min_size=2, max_size=4).map("".join),
        st.builds("(?:{}|{}){}".format, children, children, QUANTIFIERS),
        st.builds("(?P<NAME>{}){}".format, children, st.sampled_from(["", "", "?", "+"])),
    ),
    max_leaves=8,
)
LINES = st.lists(
    st.text("aaab 1[\tk\x1c", max_size=14) | st.text("ab é\u212a\u2003", max_size=5), max_size=12
)


def assert_matches_re(pattern, lines):
    matches = search_lines(pattern, "".join(f"{line}\n" for line in lines).encode())
    assert len(matches.is_matched) == len(lines)
    for index, line in enumerate(lines):
        expected = pattern.search(line)
        assert matches.get_line(index) == line
        assert matches.is_matched[index] == bool(expected)
        if expected:
            texts = decode_spans(matches.content, matches.spans[index])
            assert texts == [(text or "").strip() for text in expected.groupdict().values()]
        else:
            assert matches.is_blank[index] == (not line.strip())


@given(PATTERNS, PATTERNS, st.sampled_from([0, re.IGNORECASE, re.ASCII | re.DOTALL]), LINES)
@settings(max_examples=100)
def test_search_matches_re(prefix, body, flags, lines):
    first, *parts = f"{prefix}(?P<NAME>{body})".split("NAME")
    text = first + "".join(f"g{index}{part}" for index, part in enumerate(parts))
    assert_matches_re(re.compile(text, flags), lines)


def test_kernel_decides_typical_lines():
    pattern = re.compile(r"^(?P<time>\S+ \S+) (?:INFO|WARN) (\d+\.){3}\d+ \[.*?\] (?P<symbol>.*)")
    lines = ["2024-01-31 09:30:00,123 WARN 10.0.0.1 [a [b]] disk full ", "  at Main.java", " ", "é"]
    matcher, is_supported = _compile_matcher(pattern)
    assert is_supported
    assert matcher.search_lines("\n".join([*lines, ""]).encode())[1].tolist() == [
        LineStatus.MATCHED,
        LineStatus.UNMATCHED,
        LineStatus.BLANK,
        LineStatus.UNDECIDED,
    ]
    assert_matches_re(pattern, lines)


def test_line_beyond_the_backtracking_stack_is_searched_by_re():
    assert_matches_re(re.compile(r"^(?:\w+ )+(?P<symbol>end)"), ["ab " * 500 + "end", "ab end"])


@pytest.mark.parametrize("opcode", [Opcode.JUMP, Opcode.SAVE, Opcode.GREEDY])
def test_operand_out_of_range_is_rejected(opcode):
    with pytest.raises(ValueError, match="invalid instruction"):
        LineMatcher([(opcode, 2, 0, 0), (Opcode.ACCEPT, 0, 0, 0)], [[True] * 128], 1)

"""`DFA.from_regex` agrees with `re.fullmatch`."""

import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.machines.regex_tables import partition_bounds
from automata.runtime.code_points import create_unicode_text, merge_ranges

CHARACTERS = "abA1 \né"
SHORT_STRINGS = ["".join(word) for size in range(4) for word in product(CHARACTERS, repeat=size)]
ATOMS = [*CHARACTERS, ".", "[ab]", "[^a]", "[A-a]", r"\d", r"\w", r"\W", r"\s", r"[^\W1]", ""]
ASSERTIONS = ["^", "$", r"\A", r"\Z", r"\b", r"\B", "(?<=a)", r"(?<!\w )", "a*+", ".{1,2}+"]
TEMPLATES = ["(?:{})*", "({})+", "({})?", "({})*?", "({}){{2}}", "({}){{1,3}}", "({}){{2,}}"]
FLAG_TEMPLATES = ["(?i:{})", "(?s:{})", "(?m:{})", "(?a:{})"]


def create_patterns(atoms, templates):
    return st.recursive(
        st.sampled_from(atoms),
        lambda parts: st.one_of(
            st.builds(str.format, st.sampled_from(templates), parts),
            st.builds("{}{}".format, parts, parts),
            st.builds("(?:{}|{})".format, parts, parts),
        ),
        max_leaves=6,
    )


PATTERNS = create_patterns(ATOMS, TEMPLATES + FLAG_TEMPLATES)
ASSERTION_PATTERNS = create_patterns(
    ATOMS + ASSERTIONS, [*TEMPLATES, *FLAG_TEMPLATES, "(?={})", "(?!{})"]
)


def assert_same_matches(language, pattern, strings=SHORT_STRINGS):
    expected = list(filter(re.compile(pattern).fullmatch, strings))
    assert [text for text in strings if text in language] == expected


@settings(max_examples=40)
@given(PATTERNS | ASSERTION_PATTERNS, st.sampled_from([None, CHARACTERS]))
def test_from_regex_matches_re(pattern, alphabet):
    dfa = am.DFA.from_regex(pattern, alphabet)
    assert_same_matches(dfa, pattern)
    assert dfa.minimize() == dfa
    assert am.equivalent(am.NFA.from_regex(pattern, alphabet).determinize(), dfa)


@settings(max_examples=40)
@given(PATTERNS | ASSERTION_PATTERNS, st.sampled_from([None, CHARACTERS]))
def test_to_regex_round_trip(pattern, alphabet):
    dfa = am.DFA.from_regex(pattern, alphabet)
    assert am.DFA.from_regex(dfa.to_regex(), alphabet) == dfa


@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 2, st.booleans()), min_size=5, max_size=5))
def test_to_regex_of_any_dfa_matches_its_words(rows):
    transitions = {state: {"*": row[0], "]": row[1]} for state, row in enumerate(rows)}
    dfa = am.DFA(transitions, [state for state, row in enumerate(rows) if row[2]])
    strings = ["".join(word) for size in range(7) for word in product("*]", repeat=size)]
    assert_same_matches(dfa, dfa.to_regex(), strings)


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "(ab|c)*d",
        "(ab)+",
        "a*b*c*",
        "a{0,300}",
        ".*error.*",
        "[ab]*a[ab]{10}",
        r"[^\d\W]\w*",
        "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
        "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    ],
)
def test_to_regex_recovers_short_pattern(pattern):
    assert am.DFA.from_regex(pattern).to_regex() == pattern


@pytest.mark.parametrize(
    "pattern", [r"(?i)[k-s]", r"(?i)[^İß]", r"(?ia)k", r"(?i)[\W\U00010400]", r"[^\w\s]", r"\d"]
)
def test_character_sets_match_re_on_all_of_unicode(pattern):
    (action,) = [
        item for item in am.DFA.from_regex(pattern).actions if re.match(pattern, item.example)
    ]
    runs = re.compile(f"{pattern}+").finditer(create_unicode_text())
    assert action.ranges == [(run[0][0], run[0][-1]) for run in runs]


def test_lookaheads_with_counted_repetition_stay_small():
    password = am.DFA.from_regex(r"^(?=.*[a-z])(?=.*[0-9])(?=.{8,40}$)(?!.*pass).*$", max_size=9999)
    assert [text in password for text in ("abcdefg1", "abcdefgh", "abc1", "1password")] == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        (r"(a)\1", {}, "backreference"),
        (r"(a)?(?(1)b|c)", {}, "conditional"),
        (r"(?>a|ab)c", {}, "atomic group"),
        (r"(ab)*+", {}, "possessive"),
        (r"(?<=a*)b", {}, "fixed-width"),
        ("(a", {}, "unterminated subpattern at position 0"),
        (b"a", {}, "must be a str"),
        ("a", {"flags": re.LOCALE}, "LOCALE"),
        ("abx", {"alphabet": "ab"}, "'x', which are not in alphabet"),
        ("", {"alphabet": ""}, "at least one action"),
    ],
)
def test_unsupported_pattern_is_named(pattern, options, message):
    with pytest.raises(am.AutomataError, match=message):
        am.DFA.from_regex(pattern, **options)


@pytest.mark.parametrize(
    "pattern", ["a{4000000000}", "((ab){9999}){9999}", "(" * 5000 + ")" * 5000, ".*a.{30}"]
)
def test_oversized_pattern_raises_limit_error(pattern):
    with pytest.raises(am.LimitError):
        am.DFA.from_regex(pattern, max_size=1000)


def test_to_regex_of_large_random_dfa_raises_limit_error():
    with pytest.raises(am.LimitError, match="max_length=2,000"):
        am.worlds.random_machine("dfa", 200).to_regex(max_length=2000)


def test_actions_match_by_their_concatenated_text():
    actions = ["open", "read #1", "close"]
    dfa = am.DFA.from_regex("(open(read #1)*close)*", actions)
    assert dfa.classify(actions)
    assert not dfa.classify(["open", "open"])
    assert dfa.to_regex() == "(?x) (open (read[ ][#]1)* close)*"
    assert am.DFA.from_regex("(10)*", [0, 1]).map_symbols(str) == am.worlds.tomita(2)
    with pytest.raises(am.AutomataError, match="same concatenated text"):
        am.DFA({0: {12: 1}}, [1], actions=[1, 2]).to_regex()


@settings(max_examples=15)
@given(PATTERNS, PATTERNS, st.sampled_from([None, CHARACTERS]))
def test_dfas_with_different_classes_combine_and_compare(left_pattern, right_pattern, alphabet):
    left, right = am.DFA.from_regex(left_pattern, alphabet), am.DFA.from_regex(right_pattern)
    assert_same_matches(left - right, rf"(?!(?:{right_pattern})\Z)(?:{left_pattern})")
    assert_same_matches(
        left + right.star(), f"(?:{left_pattern})(?:{right_pattern})*", SHORT_STRINGS
    )
    word = am.counterexample(left, right)
    assert (word is None) == (left ^ right).is_empty
    assert word is None or ("".join(word) in left) != ("".join(word) in right)


@given(st.lists(st.sets(st.integers(0, 12)), max_size=6))
def test_partition_groups_points_by_membership(point_sets):
    sets = [merge_ranges((point, point + 1) for point in points) for points in point_sets]
    groups = {}
    for point in sorted(set().union(*point_sets)):
        groups.setdefault(tuple(point in points for points in point_sets), []).append(point)
    assert partition_bounds(sets) == (
        [merge_ranges((point, point + 1) for point in group) for group in groups.values()],
        [[block for block, key in enumerate(groups) if key[index]] for index in range(len(sets))],
    )


@pytest.mark.parametrize("extension", ["json", "dot", "gv", "regex"])
def test_dfa_with_classes_is_saved_and_loaded(extension, tmp_path):
    dfa = am.DFA.from_regex(r'"(\\.|[^"\\])*"|[a-z,]+ ')
    am.save(dfa, path := tmp_path / f"model.{extension}")
    assert am.load(path) == dfa


def test_dfa_with_classes_scores_a_sample_of_strings():
    sample = am.Sample([("é1", True), ("1é", False), ("a b", True), ("", False)])
    dfa = am.DFA.from_regex(r"[^\W\d]\w*")
    assert [failure.episode for failure in dfa.find_failures(sample)] == [2]
    assert set(am.worlds.sample(dfa).actions) == {"a", "0", "!"}


def test_overlapping_classes_are_rejected_in_a_dfa_and_split_in_an_nfa():
    transitions = {0: {am.CharacterClass([("a", "z")]): 1, "q": 2}}
    with pytest.raises(am.AutomataError, match="both contain 'q'"):
        am.DFA(transitions, [1])
    assert am.NFA(transitions, [1]).to_regex() == "[a-z]"


@pytest.mark.parametrize("alphabet", [None, "0123456789x"])
def test_diagram_shows_character_ranges(alphabet):
    source = am.DFA.from_regex("[0-9]x[1-9]", alphabet).to_graphviz().source
    assert "[0-9&#93;" in source
    assert "[1-9&#93;" in source

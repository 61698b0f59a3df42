"""NFAs agree with a plain simulation, and their words are counted, listed and sampled exactly."""

import math
from collections import Counter
from itertools import islice, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.cli import main

WORDS = [word for size in range(5) for word in product("ab", repeat=size)]
STATES = st.lists(st.integers(0, 3), max_size=2)
ROWS = st.fixed_dictionaries({"a": STATES, "b": STATES, None: STATES.map(lambda row: row[:1])})
ARGUMENTS = st.tuples(st.fixed_dictionaries(dict.fromkeys(range(4), ROWS)), STATES, STATES)
NFAS = ARGUMENTS.map(lambda arguments: am.NFA(*arguments))


def simulate_nfa(transitions, accepting, starts, word):
    def follow_epsilons(states):
        for _ in transitions:
            states = states | {target for state in states for target in transitions[state][None]}
        return states

    states = follow_epsilons(set(starts))
    for action in word:
        states = follow_epsilons(
            {target for state in states for target in transitions[state][action]}
        )
    return not states.isdisjoint(accepting)


def select_words(language):
    return [word for word in WORDS if word in language]


@settings(max_examples=50)
@given(ARGUMENTS)
def test_nfa_matches_plain_simulation(arguments):
    nfa = am.NFA(*arguments)
    expected = [word for word in WORDS if simulate_nfa(*arguments, word)]
    assert select_words(nfa) == select_words(nfa.determinize()) == expected
    assert list(nfa.iter_words(max_length=4)) == expected
    assert nfa.count_words(3) == sum(len(word) == 3 for word in expected)
    assert nfa.is_finite == (next(nfa.iter_words(min_length=4), None) is None)
    assert am.equivalent(am.DFA.from_regex(nfa.to_regex(), "ab"), nfa)


@settings(max_examples=30)
@given(NFAS, NFAS)
def test_operations_match_their_definitions(left, right):
    left_words, right_words = set(select_words(left)), set(select_words(right))
    star = {()}
    for word in WORDS:
        if any(word[:end] in star and word[end:] in left_words for end in range(len(word))):
            star.add(word)
    concatenation = {first + second for first in left_words for second in right_words}
    assert set(select_words(left | right)) == left_words | right_words
    assert set(select_words(left + right)) == concatenation.intersection(WORDS)
    assert set(select_words(left.star())) == star
    assert set(select_words(left.reverse())) == {word[::-1] for word in left_words}
    assert left.determinize() + right.determinize() == (left + right).determinize()
    assert left.determinize().star() == left.star().determinize()


def test_membership_needs_no_determinization():
    nfa = am.NFA.from_regex("[ab]*a[ab]{100}", "ab")
    assert ["ab" * 100 + suffix in nfa for suffix in ("", "b", "c")] == [False, True, False]
    with pytest.raises(am.LimitError, match="more than 500 states"):
        nfa.determinize(max_size=500)


def test_membership_reports_a_symbol_of_another_type():
    assert [2] not in am.worlds.tomita(1)
    with pytest.raises(am.AutomataError, match="Only its type differs"):
        assert [1] in am.worlds.tomita(1)


@pytest.mark.parametrize(
    "changes",
    [
        {"edges": [[0, 1, 0]]},
        {"edges": [[0, 0, 2]]},
        {"edges": [[-1, 0, 0]]},
        {"edges": [0, 0]},
        {"starts": [2]},
        {"accepting": [-1]},
        {"size": 0},
        {"actions": [None]},
        {"names": [0, 0]},
    ],
)
def test_invalid_tables_are_rejected(changes):
    with pytest.raises(am.AutomataError):
        am.NFA.from_dict(am.NFA({0: {"a": 1}}, [1]).to_dict() | changes)


def test_counts_are_exact_beyond_64_bits():
    assert am.DFA.from_regex(".*").count_words(30) == (0x110000 - 1) ** 30
    assert am.DFA.from_regex("[0-9]{1,25}").count_words() == int("1" * 25 + "0")
    assert am.DFA.from_regex("a*").count_words() == math.inf
    assert list(islice(am.DFA.from_regex("[x-z]+").iter_words(), 2, 4)) == [("z",), ("x", "x")]


def test_samples_are_uniform_across_branches_and_lengths():
    dfa = am.DFA.from_regex("a|b[0-2][x-z]")
    counts = Counter(dfa.sample_words(5000, seed=1))
    assert set(counts) == set(dfa.iter_words())
    assert 420 < min(counts.values()) <= max(counts.values()) < 580
    assert dfa.sample_words(2, 1) == [("a",)] * 2
    with pytest.raises(am.AutomataError, match="no word of length=2"):
        dfa.sample_words(1, 2)
    with pytest.raises(am.AutomataError, match="infinite"):
        dfa.star().sample_words(1)


@pytest.mark.parametrize("extension", ["att", "dot"])
@pytest.mark.parametrize("actions", ["ab", "01"])
def test_saved_nfa_has_the_same_language(extension, actions, tmp_path):
    first, second = actions
    nfa = am.NFA({0: {first: [0, 1]}, 1: {second: 2, None: 3}, 2: {first: 3}}, [3], [1, 2, 0])
    am.save(nfa, path := tmp_path / f"model.{extension}")
    assert am.equivalent(am.load(path), nfa)
    assert am.from_networkx(nfa.to_networkx()) == nfa


DOT = "digraph {{ i [shape=point]; i -> p; q [shape=doublecircle]; {} }}"


@pytest.mark.parametrize(
    ("name", "text", "options", "pattern"),
    [
        ("m.dot", DOT.format('p -> p [label="0,1"]; p -> q [label=1]'), {}, "[01]*1"),
        ("m.dot", DOT.format('p -> p [label=a]; p -> q [label="b, ε"]'), {}, "a*b?"),
        ("m.dot", DOT.format("p -> q [label=a]; i -> q"), {}, "a?"),
        (
            "m.dot",
            DOT.format("p -> p [label=a]; p -> q [label=tau]"),
            {"representation": "nfa"},
            "a*",
        ),
        ("m.att", "0 0 a\n0 1 a\n1\n", {}, "a+"),
        ("m.att", "0 1 <eps> <eps>\n1 1 0 0\n1\n", {}, "0*"),
        ("m.att", "0 1 0\n1 1 7\n1\n", {"edge_labels": "openfst"}, "7*"),
    ],
)
def test_nfa_is_loaded_from_another_tool(name, text, options, pattern, tmp_path):
    (path := tmp_path / name).write_text(text, "utf-8")
    nfa = am.load(path, **options)
    assert isinstance(nfa, am.NFA)
    assert am.equivalent(nfa, am.DFA.from_regex(pattern))
    with pytest.raises(am.AutomataError):
        am.load(path, **options | {"representation": "dfa"})


@pytest.mark.parametrize(
    ("command", "status", "output"),
    [
        ("run digits.regex 7٣", 0, "True"),
        ("run ones.att 1 1", 0, "True"),
        ("compare digits.regex ascii.regex", 1, "\N{ARABIC-INDIC DIGIT ZERO}"),
        ("compare ones.att ascii.regex", 1, "differ after: 0"),
        ("compare ones.att ascii.regex --common-actions", 0, "equivalent"),
        ("convert ones.att --to dfa -o ones.regex", 0, "dfa: 2 states"),
    ],
)
def test_commands_accept_patterns_and_nfas(command, status, output, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"digits.regex": "\\d+\r\n", "ascii.regex": "[0-9]+", "ones.att": "0 0 1\n0 1 1\n1\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, newline="")
    with pytest.raises(SystemExit) as exit_info:
        main(command.split())
    assert exit_info.value.code == status
    assert output in capsys.readouterr().out

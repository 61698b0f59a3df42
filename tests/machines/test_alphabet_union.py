"""DFAs over different alphabets compare and combine over the union."""

import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.cli import main
from tests.helpers import reference

WORDS = reference.enumerate_words("abc", 5)
X_STAR = am.DFA({0: {"x": 0}}, [0])
X_STAR_Y = am.DFA({0: {"x": 0, "y": 1}}, [0, 1])


@st.composite
def generate_dfas(draw):
    model = draw(reference.generate_models(("dfa",), max_size=2))
    renaming = dict(zip("abc", draw(st.permutations("abc")), strict=True))
    return model.map_symbols(renaming.get)


def compute_language(dfa):
    return {word for word in WORDS if set(word) <= set(dfa.actions) and dfa.classify(word)}


@given(generate_dfas(), generate_dfas())
def test_operations_match_set_operations(left, right):
    left_words, right_words = compute_language(left), compute_language(right)
    for combine in (operator.or_, operator.and_, operator.sub, operator.xor):
        assert compute_language(combine(left, right)) == combine(left_words, right_words)
    assert (left <= right) == (left_words <= right_words)
    difference = am.Difference(left, right)
    assert am.equivalent(left, right) == (left_words == right_words) == (not difference)
    if difference:
        assert len(difference.word) == min(map(len, left_words ^ right_words))
        assert difference.answers == (difference.word in left_words, difference.word in right_words)
        assert any("answers" in node for node in difference.to_networkx().nodes.values())


def test_named_actions_must_belong_to_one_model():
    assert am.counterexample(X_STAR, X_STAR_Y, actions="xy") == ("y",)
    with pytest.raises(am.AutomataError, match="unknown action 'z'"):
        am.equivalent(X_STAR, X_STAR_Y, actions="z")


@pytest.mark.parametrize("combine", [am.equivalent, am.DFA.union])
@pytest.mark.parametrize("actions", [None, [0]])
def test_actions_that_differ_only_in_type_are_rejected(combine, actions):
    with pytest.raises(am.AutomataError, match="differ only in type"):
        combine(am.DFA({0: {0: 0}}, [0]), am.DFA({0: {"0": 0}}, [0]), actions=actions)


def test_only_a_dfa_may_lack_an_action():
    assert am.counterexample(X_STAR, am.convert(X_STAR_Y, "moore")) == ("y",)
    with pytest.raises(am.AutomataError, match="different actions"):
        am.equivalent(am.convert(X_STAR, "moore"), X_STAR_Y)


def test_added_transitions_of_a_learned_dfa_have_no_support():
    extended = X_STAR.with_support(am.Sample([("x", True)])).extend_actions("y")
    assert [extended.rests_on_guess(word) for word in "xy"] == [False, True]


def test_compare_command_uses_the_union(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    am.save(X_STAR, "left.json")
    am.save(X_STAR_Y, "right.json")
    for options, status in ([], 1), (["--actions", "y"], 1), (["--common-actions"], 0):
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main(["compare", "left.json", "right.json", *options])
        assert ("differ after: y" in capsys.readouterr().out) == bool(status)

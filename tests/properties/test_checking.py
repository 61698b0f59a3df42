"""`check_property` against brute force, and on each type of model."""

import json
import pickle
import re
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import check_property, testing
from automata.cli import main
from automata.properties import matches, never, never_matches, precedes, responds
from automata.runtime import limits
from automata.stochastic import END, ProbabilisticAutomaton

SERVER = am.Mealy(
    {
        "out": {"login": ("welcome", "in"), "write": ("denied", "out"), "logout": ("bye", "out")},
        "in": {"login": ("welcome", "in"), "write": ("stored", "in"), "logout": ("bye", "stale")},
        "stale": {"login": ("welcome", "in"), "write": ("stored", "out"), "logout": ("bye", "out")},
    }
)
LOG = [["login", "write", "logout"]] * 60 + [["login", "logout"]] * 40
MAX_LENGTH = 5

#: A property, and a pattern that finds its violations in a text of actions and observations.
SAFETY_CASES = [
    (never(("a", "y")), "ay"),
    (precedes("x", "b"), "^[^x]*b"),
    (precedes("a", "y"), "^[^a]*y"),
    (precedes("a", ("b", "y"), reset=("b", "x")), "(^|bx)[^a]*by"),
    (responds("a", "y", within=0), "ax"),
    (responds("y", "b", within=2), "y[^b]{4}"),
    (responds("a", "y", within=1), "ax.x"),
    (never_matches("a/x (b | y){2}"), "ax(b.|.y){2}"),
    (never_matches("^ [^a y]+ ./y"), "^(bx)+.y"),
    (matches("(a ./x)*"), "^(a..x)*(b|a..y)"),
]


@given(testing.mealy_machines(actions="ab", observations="xy"), st.sampled_from(SAFETY_CASES))
def test_counterexample_is_the_first_violating_word(model, case):
    rule, pattern = case

    def is_violation(word):
        return re.search(pattern, "".join(map("".join, zip(word, model.run(word), strict=True))))

    words = (word for n in range(MAX_LENGTH + 1) for word in product("ab", repeat=n))
    expected = next(filter(is_violation, words), None)
    result = check_property(model, rule)
    if expected is None:
        assert result or (len(result.counterexample) > MAX_LENGTH)
    else:
        assert result.counterexample == expected
    if not result:
        assert is_violation(result.counterexample)
        assert list(result.observations) == model.run(result.counterexample)


@given(testing.dfas(actions="ab"))
def test_dfa_runs_are_its_accepted_words(dfa):
    for rule, pattern in [
        (responds("a", "b"), ".*a"),
        (precedes("a", "b"), "b.*"),
        (never_matches("a a $"), ".*aa"),
    ]:
        violations = dfa & am.DFA.from_regex(pattern, "ab")
        expected = am.counterexample(violations, am.DFA({0: {"a": 0, "b": 0}}, []))
        assert check_property(dfa, rule).counterexample == expected


@given(testing.mealy_machines(actions="ab", observations="xy", max_size=4))
def test_unbounded_response_fails_exactly_if_a_long_deadline_does(model):
    result = check_property(model, responds("x", "y"))
    assert bool(result) == bool(check_property(model, responds("x", "y", within=model.size)))
    if not result:
        word = result.counterexample + result.counterexample[result.loop_start :] * 5
        assert re.search("x{6}$", "".join(model.run(word)))


def test_bytes_pattern_selects_bytes_symbols():
    model = am.active.learn(lambda word: [b"\xff" + action.encode() for action in word], "ab").model
    assert check_property(model, never(re.compile(rb"^\xffb"))).counterexample == ("b",)


def test_selectors():
    assert check_property(SERVER, precedes("login", "stored"))
    for selector in (
        "stored",
        ("write", "stored"),
        (..., ["stored"]),
        [("login", "bye"), "stored"],
        re.compile("^sto"),
        lambda action, observation: observation == "stored",
    ):
        result = check_property(SERVER, precedes("login", selector, reset="logout"))
        assert result.counterexample == ("login", "logout", "write")
    assert "'write' / 'stored'" in str(result)
    assert not check_property(SERVER, never_matches('"logout" bad', bad=(..., "stored")))
    assert not check_property(SERVER, never_matches("logout ~sto"))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (never("stord"), "no symbol 'stord' .similar: 'stored'"),
        (precedes("login", "Write"), "similar: 'write'"),
        (precedes("login", "write", reset="quit"), "no symbol 'quit'"),
        (responds(["login", "logn"], "bye"), "no symbol 'logn'"),
        (never(("stored", "write")), "no action 'stored'"),
        (never(re.compile("crash")), "that matches"),
        (never(re.compile(b"stored")), "that matches"),
        (never(lambda action, observation: action == "wrte"), "that matches"),
        (never_matches("login [^logut]"), "no symbol 'logut'"),
    ],
)
def test_unknown_symbol_is_an_error(rule, message):
    with pytest.raises(am.AutomataError, match=message):
        check_property(SERVER, rule)
    assert "the model has no" in str(check_property(SERVER, rule, allow_missing=True))


@pytest.mark.parametrize("expression", ["", "(a", "a)", "[a", "[]", "a ; b", "* a", "~'('", "a/"])
def test_invalid_expression_is_an_error(expression):
    with pytest.raises(am.AutomataError):
        matches(expression)


def test_invalid_arguments():
    echo = am.Mealy({0: {"a": ("a", 0)}})
    for model, rule, message in [
        (echo, never("a"), "both an action and an observation"),
        (echo, never([]), "empty list"),
        (echo, never_matches("a/a $"), "no ends"),
        (echo, "a*", "expected a property"),
        (3, never("a"), "expected a model"),
        (am.DFA.from_regex(r"\d"), never("1"), "character classes"),
        (am.DFA.from_regex("a", "a"), never(("a", ...)), "one symbol"),
    ]:
        with pytest.raises(am.AutomataError, match=message):
            check_property(model, rule)


def test_vacuous_result_is_reported():
    assert check_property(SERVER, precedes("login", ("login", "bye"))).is_vacuous
    assert not check_property(SERVER, precedes("login", "stored")).is_vacuous
    assert "vacuously" in str(check_property(am.DFA({0: {"a": 0}}, []), never("a")))


def test_dead_end_violates_only_a_response():
    model = am.Mealy({0: {"a": ("x", 1)}}, actions="ab")
    assert check_property(model, matches("a b"))
    assert check_property(model, responds("a", "b")).counterexample == ("a",)


def test_initial_label_of_moore_machine_is_checked():
    model = am.Moore({0: {"a": 1}, 1: {"a": 1}}, {0: "unsafe", 1: "safe"})
    assert check_property(model, never("unsafe")).counterexample == ()
    result = check_property(model, responds("safe", "unsafe"))
    assert (result.counterexample, result.loop_start) == (("a", "a"), 1)


def test_guess_is_reported():
    model = SERVER.with_support(am.Traces([[("login", "welcome"), ("write", "stored")]]))
    assert check_property(model, never("denied")).rests_on_guess
    assert not check_property(model, never("welcome")).rests_on_guess
    assert check_property(model, precedes("login", "stored")).rests_on_guess
    assert not check_property(SERVER, never("denied")).rests_on_guess


def test_large_implicit_model_is_searched_incrementally(monkeypatch):
    register = am.worlds.by_name("register:32")
    assert len(check_property(register, never((..., 1))).counterexample) == 1
    with pytest.raises(am.LimitError, match="max_size"):
        check_property(register, matches(".*"), max_size=1_000)
    monkeypatch.setattr(limits, "MAX_PRODUCT_STATES", 2)
    with pytest.raises(am.LimitError, match="product"):
        check_property(SERVER, matches(".*"))


@pytest.mark.parametrize("fit", [am.merging.alergia, am.stochastic.MarkovChain(2).fit])
def test_smoothing_is_not_a_transition(fit):
    def fit_model(log):
        return getattr(result := fit(log), "model", result)

    assert check_property(fit_model(LOG), precedes("login", "write"))
    assert check_property(fit_model(LOG), responds("login", "logout"))
    model = fit_model([*LOG, ["write", "logout"]])
    assert check_property(model, precedes("login", "write")).counterexample[0] == "write"
    assert check_property(model, precedes("login", "write"), min_probability=0.05)


def test_hidden_state_models_and_mdps():
    steps = [[[0, 1], [0, 0]], [[0, 0], [0, 0.5]]]
    hidden = am.stochastic.HiddenAutomaton("ab", [1, 0], steps, [0, 0.5])
    assert check_property(hidden, matches("a b*"))
    assert check_property(hidden, matches("a b?")).counterexample == ("a", "b", "b")
    only_b = ProbabilisticAutomaton({0: {"b": (1, 1)}, 1: {"a": (2, 1)}, 2: {END: 1}})
    mixture = am.stochastic.Mixture([hidden, only_b])
    assert check_property(mixture, matches("a b* | b a"))
    assert check_property(mixture, matches("a b*")).counterexample == ("b", "a")
    swap = np.array([[[0, 1], [1, 0]]])
    names = {"actions": ["go"], "start": [1, 0]}
    pomdp = am.stochastic.POMDP(swap, np.eye(2), observations="xy", **names)
    assert check_property(pomdp, matches("(y x)*"))
    assert check_property(pomdp, never("x")).observations == ("y", "x")
    mdp = am.control.MDP(swap, [[0, 0]], states="xy", **names)
    assert check_property(mdp, matches("(x y)*"))
    assert check_property(am.NFA({0: {"a": [0, 1]}, 1: {"b": 2}}, [2]), responds("a", "b"))


def test_result_can_be_pickled():
    result = check_property(SERVER, never(("write", ...)))
    assert pickle.loads(pickle.dumps(result)) == result


def test_verify_command(tmp_path, capsys):
    am.save(SERVER, path := str(tmp_path / "server.json"))

    def run_command(*arguments):
        with pytest.raises(SystemExit) as raised:
            main(["verify", path, *arguments])
        return raised.value.code, capsys.readouterr().out

    assert run_command("--precedes", "login", "write/stored", "--never", "login/bye")[0] == 0
    status, output = run_command("--precedes", "login", "~sto", "--reset", "logout", "--json")
    assert status == 1
    assert json.loads(output)["results"][0]["counterexample"] == ["login", "logout", "write"]
    assert run_command("--never", "stord")[0] == run_command()[0] == 2


def test_prism_export(tmp_path):
    path = tmp_path / "model.prism"
    am.save(ProbabilisticAutomaton({0: {'a"\n': (0, 0.25), "init": (0, 0.25), END: 0.5}}), path)
    lines = path.read_text().splitlines()
    assert lines[0] == "dtmc"
    assert "  [] s=0 -> 0.25:(s'=0)&(o'=1) + 0.25:(s'=0)&(o'=2) + 0.5:(s'=1)&(o'=0);" in lines
    assert lines[-3:] == [
        r"""label "a__" = o=1; // 'a"\n'""",
        """label "init_1" = o=2; // 'init'""",
        'label "ended" = s=1;',
    ]
    am.save(SERVER, path)
    assert "  [login] s=0 -> 1.0:(s'=1)&(o'=4);" in path.read_text()


def test_predicate_with_the_wrong_parameters_is_rejected():
    with pytest.raises(am.AutomataError, match=r"must take \(action, observation\)"):
        check_property(SERVER, never(lambda symbol: symbol == "stored"))
    with pytest.raises(am.AutomataError, match=r"must take \(symbol\)"):
        check_property(SERVER, never((..., lambda action, observation: True)))


def test_empty_repetition_is_a_syntax_error():
    with pytest.raises(am.AutomataError, match=r"unexpected '\{'"):
        matches("login{}")

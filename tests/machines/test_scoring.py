"""Failed episodes in score, and run, sample and fit on stochastic models."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.cli import main
from automata.stochastic import END, HMM, IOHMM, MarkovChain, ProbabilisticAutomaton

TOGGLE = am.Mealy({0: {"push": ("on", 1), "wait": ("off", 0)}, 1: {"push": ("off", 0)}})
LOGIN = ProbabilisticAutomaton(
    {
        "locked": {("pin", "ok"): ("open", 0.75), ("pin", "bad"): ("locked", 0.25)},
        "open": {("pin", "ignored"): ("open", 1)},
    },
    has_actions=True,
)
GEOMETRIC = ProbabilisticAutomaton({0: {"a": (0, 0.99), END: 0.01}})


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
        output = capsys.readouterr()
        assert exit_info.value.code == 0, output.err
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


def find_first_failure(episode):
    simulation = TOGGLE.start()
    for index, (action, observation) in enumerate(episode):
        if action not in TOGGLE.actions:
            return index, "unknown action", None
        try:
            predicted = simulation.step(action)
        except am.AutomataError:
            return index, "undefined transition", None
        if predicted != observation:
            return index, "mismatch", predicted
    return None


STEPS = st.tuples(st.sampled_from(["push", "wait", "kick"]), st.sampled_from(["on", "off", "?"]))


@given(st.lists(st.lists(STEPS, max_size=4), max_size=6))
def test_failures_match_a_step_by_step_simulation(episodes):
    episodes = [[("push", "on")], *episodes]
    failures = enumerate(map(find_first_failure, episodes))
    expected = [(index, *failure) for index, failure in failures if failure]
    assert TOGGLE.find_failures(am.Traces(episodes)) == expected
    assert TOGGLE.score(am.Traces(episodes)) == pytest.approx(1 - len(expected) / len(episodes))


def test_classifier_failures_name_the_step_or_the_label():
    model = am.Moore({0: {"a": 1, "b": 0}, 1: {"a": 0}}, {0: "even", 1: "odd"})
    words = [("aa", "even"), ("a", "even"), ("aba", "odd"), ("aaz", "even"), ("", "odd")]
    assert model.find_failures(am.Sample(words)) == [
        (1, 1, "mismatch", "odd"),
        (2, 1, "undefined transition", None),
        (3, 2, "unknown action", None),
        (4, 0, "mismatch", "even"),
    ]


def test_action_of_different_type_raises():
    traces = am.Traces([[(0, "x")] * 2])
    for model in am.Mealy({0: {0: ("x", 0)}}), MarkovChain().fit(traces):
        with pytest.raises(am.AutomataError, match="Only its type differs"):
            model.score(am.Traces([[("0", "x")]]))


@pytest.mark.parametrize("observation", ["x", 1.5])
def test_unknown_action_is_an_impossible_step(observation):
    model = IOHMM(1).fit([[("a", observation), ("b", observation)] * 3])
    episodes = [[("b", observation)], [("a", observation), ("c", observation)]]
    assert np.isneginf(model.score_samples(episodes)).tolist() == [False, True]
    assert np.isneginf(model.score_steps(episodes)[1]).tolist() == [False, True]
    assert model.least_likely(episodes, 1) == [(1, 1, -np.inf)]


def test_score_command_lists_ids_steps_and_lines(run_command):
    am.save(TOGGLE, "model.json")
    rows = ["A7,push,on", "B2,push,on", "C9,push,on", "B2,push,on", "C9,kick,on", "A7,push,off"]
    Path("log.csv").write_text("\n".join(["episode,action,observation", *rows]))
    failures = run_command("score", "model.json", "log.csv", "--json")["failures"]
    assert [tuple(failure.values()) for failure in failures] == [
        ("B2", 5, 2, "push", "on", "off", "mismatch"),
        ("C9", 6, 2, "kick", "on", None, "unknown action"),
    ]
    text = run_command("score", "model.json", "log.csv", "--max-failures", "1")
    assert text.startswith("33.33%")
    assert ("B2" in text, "C9" in text, "and 1 more" in text) == (True, False, True)


def test_score_command_lists_impossible_episodes(run_command):
    am.save(LOGIN, "model.json")
    rows = ["A,pin,ok", "B,pin,ok", "B,pin,bad", "C,eject,ok", "D,pin,what"]
    Path("log.csv").write_text("\n".join(["episode,action,observation", *rows]))
    failures = run_command("score", "model.json", "log.csv", "--json")["failures"]
    assert [tuple(failure.values()) for failure in failures] == [
        ("B", 4, 2, "pin / bad", "probability 0"),
        ("C", 5, 1, "eject / ok", "unknown action"),
        ("D", 6, 1, "pin / what", "unknown observation"),
    ]


def test_score_command_lists_transitions_that_only_smoothing_allows(run_command):
    am.save(MarkovChain(ends=True).fit([["open", "close"]] * 9), "model.json")
    rows = ["A,open", "A,close", "B,open", "B,open", "B,close", "C,open", "D,close", "D,drop"]
    Path("log.csv").write_text("\n".join(["case,activity", *rows]))
    failures = run_command("score", "model.json", "log.csv", "--json")["failures"]
    assert [tuple(failure.values()) for failure in failures] == [
        ("B", 5, 2, "open", "unseen transition"),
        ("C", 7, 2, "(end)", "unseen transition"),
        ("D", 9, 2, "drop", "unknown symbol"),
    ]


def test_run_follows_the_most_probable_observations(run_command):
    assert LOGIN.run(["pin", "pin"]) == ["ok", "ignored"]
    am.save(LOGIN, "model.json")
    assert run_command("run", "model.json", "pin/bad", "pin", "pin").splitlines() == [
        "pin\tbad\t0.25\tor ok: 0.75",
        "pin\tok\t0.75\tor bad: 0.25",
        "pin\tignored\t1",
    ]
    assert run_command("run", "model.json", "pin", "--json")["probabilities"] == [0.75]
    assert "#d9480f" in run_command("draw", "model.json", "--highlight", "pin/bad pin")


def test_run_marks_an_unseen_event_as_a_guess(run_command):
    am.save(MarkovChain(ends=True).fit(["ab"] * 20), "model.json")
    result = run_command("run", "model.json", "aab", "--json")
    assert result["guesses"] == [False, True, False]
    assert result["end_probability"] > 0.9
    with pytest.raises(am.AutomataError, match="needs a model with actions"):
        GEOMETRIC.run("a")


def test_sampled_lengths_are_not_truncated():
    lengths = np.array(list(map(len, GEOMETRIC.sample(5_000))))
    assert lengths.mean() == pytest.approx(99, rel=0.05)
    assert np.mean(lengths >= 256) == pytest.approx(0.99**256, rel=0.15)
    assert lengths[:2_500].mean() == pytest.approx(lengths[2_500:].mean(), rel=0.1)
    assert GEOMETRIC.sample(0) == []


def test_sampling_nonterminating_model_raises():
    model = ProbabilisticAutomaton({0: {"a": (1, 0.5), END: 0.5}, 1: {"a": (1, 1)}})
    with pytest.raises(am.LimitError, match="did not end"):
        model.sample()


def test_sample_command_reports_truncation(run_command):
    am.save(GEOMETRIC, "model.json")
    assert "truncated" not in run_command("sample", "model.json", "-o", "all.jsonl")
    assert np.diff(am.read_data("all.jsonl").offsets).max() > 100
    assert "truncated" in run_command("sample", "model.json", "--length", "5")


def test_sample_command_prints_events_with_spaces(run_command):
    am.save(MarkovChain(ends=True, smoothing=0).fit([["log in", "log out"]]), "model.json")
    Path("log.csv").write_text(run_command("sample", "model.json", "-n", "2"))
    assert am.read_data("log.csv").word(1) == ["log in", "log out"]


def test_effort_finds_the_size_and_is_reproducible():
    transitions = 0.9 * np.roll(np.eye(3), 1, axis=1) + 0.1 / 3
    source = HMM.from_parameters(np.ones(3) / 3, transitions, 0.85 * np.eye(3) + 0.05)
    data = source.sample(50, 30)
    model = HMM(effort=0.3).fit(data)
    assert model.size == 3
    assert model.score(data) >= source.score(data)
    assert model == HMM(effort=0.3).fit(data)
    assert max(HMM(effort=1e-3).fit(data).held_out_scores_) == 1
    with pytest.raises(am.AutomataError, match="effort needs n_states='auto'"):
        HMM(3, effort=1).fit(data)


def test_fit_command_limits_its_work_only_when_it_chooses_the_size(run_command):
    Path("log.txt").write_text("a b a b a b\n" * 20)
    for options, expected_effort in ([], 1), (["-k", "2"], None):
        run_command("fit", "log.txt", "--format", "lines", "-o", "model.json", *options)
        assert am.load("model.json").effort == expected_effort

"""Active learning of observably nondeterministic and stochastic systems."""

import pickle
import random
from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.active import NondeterminismError, learn
from automata.cli import command_group
from automata.stochastic import ProbabilisticAutomaton


class RandomSystem:
    """Simulates {state: {action: [(output, target, weight)]}}, and records its runs."""

    def __init__(self, table, seed=0):
        self.table, self.rng, self.runs = table, random.Random(seed), []
        self.actions = list(table[0])

    def reset(self):
        self.state = 0
        self.runs.append([])

    def step(self, action):
        row = self.table[self.state][action]
        ((output, self.state, _),) = self.rng.choices(row, [entry[2] for entry in row])
        self.runs[-1].append((action, output))
        return output


LOGIN = {
    0: {"login": [("ok", 1, 0.7), ("busy", 0, 0.3)], "read": [("denied", 0, 1)]},
    1: {"login": [("ok", 1, 1)], "read": [("data", 1, 0.9), ("expired", 0, 0.1)]},
}
# The two states differ only in their probabilities.
COINS = {
    0: {"toss": [("H", 0, 0.5), ("T", 0, 0.5)], "swap": [("ok", 1, 1)]},
    1: {"toss": [("H", 1, 0.7), ("T", 1, 0.3)], "swap": [("ok", 0, 1)]},
}


def test_probabilities_are_within_tolerance():
    result = learn(RandomSystem(LOGIN), representation="stochastic", tolerance=0.03)
    assert isinstance(result.model, ProbabilisticAutomaton)
    assert (result.model.size, result.stopped_by) == (2, "oracle")
    edges = result.model.to_networkx().edges(data=True)
    probabilities = {
        (source, data["action"], data["observation"]): data["probability"]
        for source, _, data in edges
    }
    expected = {
        (state, action, output): probability
        for state, rows in LOGIN.items()
        for action, row in rows.items()
        for output, _, probability in row
    }
    assert probabilities == pytest.approx(expected, abs=0.03)
    assert "95% confidence, each probability is within 0.03" in str(result)


@pytest.mark.parametrize(("representation", "size"), [("stochastic", 2), ("nondeterministic", 1)])
def test_only_stochastic_states_differ_by_probability(representation, size):
    assert learn(RandomSystem(COINS), representation=representation).model.size == size


def test_deterministic_system_gives_its_machine():
    system = am.worlds.register(2)
    model = learn(system, representation="nondeterministic").model
    word = random.Random(0).choices(list(system.actions), k=200)
    assert model.run(word) == list(system.run(word))


@st.composite
def draw_tables(draw):
    states = range(draw(st.integers(1, 4)))
    rows = st.dictionaries(st.sampled_from("xyz"), st.sampled_from(states), min_size=1)
    return {
        state: {action: [(*item, 1) for item in draw(rows).items()] for action in "ab"}
        for state in states
    }


@settings(max_examples=25, deadline=None)
@given(draw_tables(), st.integers(1, 2000), st.sampled_from(["stochastic", "nondeterministic"]))
def test_supports_equal_counts_of_replayed_runs(table, max_steps, representation):
    system = RandomSystem(table)
    result = learn(system, representation=representation, max_steps=max_steps)
    edges = {
        (source, data["action"], data["observation"]): (target, data["support"])
        for source, target, data in result.model.to_networkx().edges(data=True)
    }
    counts = Counter()
    for run in system.runs:
        state = 0
        for action, output in run:
            counts[state, action, output] += 1
            state = edges[state, action, output][0]
    assert counts == {key: support for key, (_, support) in edges.items()}
    assert counts.total() == result.steps <= max_steps


def test_unfinished_result_states_no_confidence(tmp_path):
    result = learn(RandomSystem(LOGIN), representation="stochastic", max_steps=3)
    assert (result.stopped_by, result.evidence.confidence) == ("steps", None)
    am.save(result.model, tmp_path / "model.json")
    assert am.load(tmp_path / "model.json") == result.model
    assert pickle.loads(pickle.dumps(result)) == result
    assert (
        learn(RandomSystem(LOGIN), representation="stochastic", max_states=1).stopped_by == "states"
    )


def test_unique_outputs_are_refused():
    system = RandomSystem({0: {"a": []}})
    system.step = lambda _: system.rng.random()
    with pytest.raises(am.LimitError, match="outputs in one state"):
        learn(system, representation="nondeterministic")


def test_nondeterminism_error_names_representations():
    with pytest.raises(NondeterminismError, match='"nondeterministic" or "stochastic"'):
        learn(RandomSystem(COINS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 1}, "confidence"),
        ({"tolerance": 0}, "tolerance"),
        ({"oracle": "wp:2"}, "RandomWp"),
        ({"reset": False}, "reset=False"),
        ({"algorithm": "ttt"}, "algorithm"),
        ({"representation": "mealy", "confidence": 0.9}, "confidence and tolerance require"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(am.AutomataError, match=message):
        learn(RandomSystem(LOGIN), **{"representation": "stochastic"} | options)


def test_command_saves_nondeterministic_model(tmp_path):
    arguments = ["-a", "a,b", "-r", "nondeterministic", "-j", "2", "--reset", "", "--oracle"]
    arguments += ["random_wp:20", "--tolerance", "0.3", "-o", str(tmp_path / "model.json")]
    result = CliRunner().invoke(command_group, ["learn", *arguments, "--", "cat"])
    assert "no output of probability 0.3 or more is missing" in result.output
    assert am.load(tmp_path / "model.json").run("ab") == ["a", "b"]

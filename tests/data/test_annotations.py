import json
import pickle
from itertools import product, starmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata._core.stochastic.edge_viterbi import decode_transitions
from automata.cli import main
from automata.draw.labels import format_duration
from automata.stochastic import HiddenAutomaton, MarkovChain

PATTERN = r"(?P<time>\S+) \[(?P<episode>\d+)\] (?P<symbol>.*)"
TIMES = [[0, 1, 61], [100, 103, 223], [0, 8, None]]
LOG = am.Sample([("abc", True)] * 3, timestamps=TIMES)
TRACES = am.Traces([[("a", 0), ("b", 1), ("c", 0)]] * 3, timestamps=TIMES)
CHAIN = np.eye(4, k=1)[None] * np.eye(3, 4)[:, :, None]


def get_durations(model):
    edges = [edge for *_, edge in model.to_networkx().edges(data=True) if "duration" in edge]
    return {edge.get("action", edge.get("symbol")): edge["duration"] for edge in edges}


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: am.infer(LOG, "probabilistic_automaton").model,
        lambda: am.infer(TRACES, "mealy").model,
        lambda: am.infer(TRACES, "probabilistic_automaton").model,
        lambda: am.DFA.from_regex("abc").with_durations(LOG),
        lambda: MarkovChain(order=2).fit(LOG).with_durations(LOG),
        lambda: HiddenAutomaton("abc", [1, 0, 0, 0], CHAIN, [0, 0, 0, 1]).with_durations(LOG),
    ],
)
def test_durations_are_drawn_saved_and_pickled(create_model, tmp_path):
    model = create_model()
    am.save(model, tmp_path / "model.json")
    for copy in (model, am.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert get_durations(copy) == {"b": 3, "c": 90}
    assert "1.5 min" in model.to_graphviz().source
    assert "1.5 min" not in model.to_graphviz(durations=False).source


def test_refit_drops_durations():
    assert not get_durations(MarkovChain(order=1).fit(LOG).with_durations(LOG).fit(["cab"]))


def test_invalid_durations_raise():
    with pytest.raises(am.AutomataError, match="timestamps is None"):
        MarkovChain().fit(LOG).with_durations(am.Sample([("a", True)]))
    with pytest.raises(am.AutomataError, match="have no durations"):
        am.infer(TRACES, "suffix_tree").model.with_durations(TRACES)


def test_duration_text():
    texts = list(map(format_duration, (0, 0.0123, 59, 5_400, 2e8)))
    assert texts == ["0 s", "12 ms", "59 s", "1.5 h", "2,315 d"]


@given(st.integers(0, 999), st.lists(st.integers(0, 1), min_size=1, max_size=4))
def test_decoded_path_equals_brute_force(seed, word):
    rng = np.random.default_rng(seed)
    weights, ends, start = rng.normal(size=(2, 3, 3)), rng.normal(size=3), rng.normal(size=3)
    states = max(
        product(range(3), repeat=len(word) + 1),
        key=lambda path: start[path[0]] + weights[word, path[:-1], path[1:]].sum() + ends[path[-1]],
    )
    symbols, offsets = np.array([0, -1, *word], np.int32), np.array([0, 2, 2, len(word) + 2])
    path = decode_transitions(weights, ends, start, symbols, offsets)
    assert path[:2].tolist() == [-1, -1]
    # Paths that use the same transitions in another order have the same score.
    expected = np.ravel_multi_index((word, states[:-1], states[1:]), weights.shape)
    assert sorted(path[2:]) == sorted(expected)


@pytest.mark.parametrize("learn_command", ["infer --no-held-out", "fit --model markov"])
def test_commands_read_new_log_with_saved_options(tmp_path, monkeypatch, capsys, learn_command):
    def run_command(command, *arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*command.split(), *arguments])
        return exit_info.value.code, *capsys.readouterr()

    def format_session(index, user):
        return f"1 [{index}] session for user {user} began\n3 [{index}] sent {index} bytes\n"

    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.log").write_text(
        "".join(starmap(format_session, enumerate(["ann", "bo"] * 15)))
    )
    (tmp_path / "new.log").write_text(format_session(99, "cy") + "banner\n")
    run_command(f"{learn_command} old.log -o model.json --templates --line-pattern", PATTERN)
    status, stdout, stderr = run_command("run model.json --words new.log")
    assert status == 0
    assert "session for user <word> began" in stdout
    assert "skipped 1 line that the line pattern does not match. The first is line 3" in stderr
    assert "unknown" not in run_command("score model.json new.log")[1].lower()

    fields = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(fields | {"durations": [[1, "slow"]]}))
    assert "each of the durations" in run_command("score model.json new.log")[2]

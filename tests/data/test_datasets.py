import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.data import PrefixTree

word_lists = st.lists(st.lists(st.integers(0, 3), max_size=6), max_size=12)


def test_traces_keep_any_hashable_symbols():
    episodes = [[("go", None), ((1, "x"), 2.5)], [], [(frozenset({1}), b"raw")]]
    traces = am.Traces(episodes)
    assert list(traces) == episodes
    assert traces[-1] == episodes[-1]
    assert list(traces[1:]) == episodes[1:]
    assert pickle.loads(pickle.dumps(traces)) == traces


def test_declared_symbols_precede_sorted_used_symbols():
    traces = am.Traces([[("c", 1), ("a", 0)]], actions=["z", "c"], observations={2, 1})
    assert traces.actions == ("z", "c", "a")
    assert traces.observations == (1, 2, 0)


def test_numpy_input_gives_python_symbols():
    traces = am.Traces(np.array([[[0, 1], [1, 0]]]))
    mixed = am.Traces([[(np.int64(0), 1), (0, np.int32(0))]])
    assert {type(symbol) for symbol in (*traces.actions, *mixed.actions, *mixed.observations)} == {
        int
    }


@pytest.mark.parametrize("equal_symbols", [(1, True), (1, 1.0), ((0, "a"), (False, "a"))])
def test_equal_symbols_of_different_types_raise(equal_symbols):
    with pytest.raises(am.AutomataError, match="equal in Python"):
        am.Traces([[("a", equal_symbols[0]), ("a", equal_symbols[1])]])
    with pytest.raises(am.AutomataError, match="equal in Python"):
        am.Traces([[("a", equal_symbols[0])]], observations=[equal_symbols[1]])


@pytest.mark.parametrize(
    ("build_data", "message"),
    [
        (lambda: am.Traces([("go", "ok"), ("up", "no")]), "list of episodes"),
        (lambda: am.Traces([[("a", 1), ("a", 1, 2)]]), "episode 1, step 2"),
        (lambda: am.Traces([[(["a"], 1)]]), "hashable"),
        (lambda: am.Traces([[("a", float("nan"))]]), "NaN"),
        (lambda: am.Traces(7), "must be a sequence"),
        (lambda: am.Sample(["ab", "cd"]), "word 1"),
        (lambda: am.Sample([(3, True)]), "must be a sequence"),
        (lambda: am.Traces.from_codes("a", "x", [1], [0], [0, 1]), "action codes"),
        (lambda: am.Traces.from_codes("a", "x", [0, 0], [0, 0], [0, 2, 1, 2]), "offsets"),
        (lambda: am.Sample.from_codes("a", "x", [0], [0, 0], [0, 1]), "expected 1 labels"),
    ],
)
def test_malformed_data_raises(build_data, message):
    with pytest.raises(am.AutomataError, match=message):
        build_data()


@given(word_lists)
def test_prefix_tree_holds_each_prefix_once_in_sorted_order(words):
    tree = PrefixTree.from_data(am.Sample([(word, sum(word) % 3) for word in words]))
    prefixes = [()]
    for node in range(1, len(tree)):
        prefixes.append((*prefixes[tree.parents[node]], tree.actions[tree.incoming[node]]))
    assert prefixes == sorted(
        {()} | {tuple(word[:length]) for word in words for length in range(len(word) + 1)}
    )
    labels = {
        prefix: tree.observations[code]
        for prefix, code in zip(prefixes, tree.outputs, strict=True)
        if code >= 0
    }
    assert labels == {tuple(word): sum(word) % 3 for word in words}


def test_trace_conflict_reports_episodes_and_step():
    episodes = [[("b", 0)], [("a", 0), ("b", "x")], [("a", 0)], [("a", 0), ("b", "y")]]
    with pytest.raises(am.InconsistentDataError, match=r"episodes 2 and 4 .* step 2.*'x'.*'y'"):
        am.infer(am.Traces(episodes), noise=False)


def test_label_conflict_reports_both_words():
    with pytest.raises(am.InconsistentDataError, match="True as word 1 but False as word 3"):
        am.infer(am.Sample([("", True), ("a", True), ("", False)]), noise=False)


def test_majority_vote_tree_counts_conflicting_labels():
    sample = am.Sample([("a", True), ("a", False), ("a", True)])
    tree, observation_counts = PrefixTree.from_majority_vote(sample)
    assert tree.observations[tree.outputs[1]] is True
    assert observation_counts.tolist() == [[1, 0, 1], [1, 1, 2]]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am

words = st.lists(st.text("abc", max_size=4), min_size=1, max_size=6)


@given(words, st.data())
def test_take_and_slices_match_list_indexing(words, strategy):
    indices = strategy.draw(st.lists(st.integers(-len(words), len(words) - 1), max_size=8))
    index_slice = strategy.draw(st.slices(len(words)))
    sample = am.Sample((word, len(word)) for word in words)
    traces = am.Traces([(symbol, symbol.upper()) for symbol in word] for word in words)
    for data in (sample, traces):
        subset = data.take(indices)
        assert list(subset) == [data[index] for index in indices]
        assert (subset.actions, subset.observations) == (data.actions, data.observations)
        assert list(data[index_slice]) == list(data)[index_slice]


def test_take_keeps_episode_ids_and_lines(tmp_path):
    (tmp_path / "t.csv").write_text("case,action,observation\nx,a,0\ny,b,1\nx,c,2\nz,a,0\n")
    traces = am.read_data(tmp_path / "t.csv")
    origin = traces.take([2, 0]).origin
    assert (origin.names, origin.lines.tolist()) == (["z", "x"], [5, 2, 4])
    assert traces.take(np.array([False, True, True])).origin.names == ["y", "z"]


def test_slice_of_word_file_keeps_word_numbers(tmp_path):
    (tmp_path / "w.txt").write_text("+ a\n\n- b\n+ c\n")
    origin = am.read_data(tmp_path / "w.txt")[1:].origin
    assert (origin.names, origin.lines.tolist()) == (["2", "3"], [3, 4])


@pytest.mark.parametrize("indices", [[2], [-3], [0.5], [[0]], [True], 0])
def test_take_rejects_invalid_indices(indices):
    with pytest.raises(am.AutomataError, match="indices"):
        am.Sample([("a", True), ("b", False)]).take(indices)

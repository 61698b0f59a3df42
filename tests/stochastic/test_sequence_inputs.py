"""The same sequences give the same result in every container and file dialect."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
lazy import torch

from automata import AutomataError, Traces, series, tagging
from automata.stochastic import HMM, IOHMM, MarkovChain
from automata.stochastic.batches import create_batch


def generate_readings(means, deviation, seed=0, run_length=50):
    rng = np.random.default_rng(seed)
    return rng.normal(np.repeat(means * 5, run_length), deviation).round().astype(int)


def generate_zipf_ids(rng, size):
    weights = 1 / np.arange(1, 5001)
    return rng.choice(5000, size, p=weights / weights.sum()) + 3


READINGS = {
    "two_levels": lambda seed: generate_readings([100, 900], 30, seed),
    "narrow": lambda seed: generate_readings([20, 26], 1.5, seed),
    "wide": lambda seed: generate_readings([0, 5000], 3000, seed),
    "overlapping": lambda seed: generate_readings([100, 110], 10, seed),
    "fast_switching": lambda seed: generate_readings([100, 900] * 50, 30, seed, 1),
    "quantized": lambda seed: 16 * generate_readings([30, 60], 4, seed),
    "random_walk": lambda seed: 500 + np.random.default_rng(seed).integers(-1, 2, 2000).cumsum(),
}
IDENTIFIERS = {
    "codes": lambda rng: np.repeat([0, 16] * 10, 100) + rng.integers(0, 16, 2000),
    "statuses": lambda rng: rng.choice([200, 301, 404, 500], 500),
    "event_ids": lambda rng: rng.choice(
        rng.choice(9000, 30, replace=False), 3000, p=rng.dirichlet(np.ones(30))
    ),
    "cycle": lambda rng: np.tile(np.arange(100, 150), 20),
    "stages": lambda rng: np.concatenate(
        [np.arange(100, end) for end in rng.integers(102, 140, 50)]
    ),
    "vocabulary": lambda rng: generate_zipf_ids(rng, 20_000),
    "short_text": lambda rng: generate_zipf_ids(rng, 200),
}


@pytest.mark.parametrize("name", READINGS)
def test_integer_measurements_are_numbers(name):
    for seed in range(5):
        assert (
            create_batch([READINGS[name](seed)], has_actions=False, is_numeric=None).values
            is not None
        )


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_integer_identifiers_are_symbols(name):
    for seed in range(5):
        assert (
            create_batch(
                [IDENTIFIERS[name](np.random.default_rng(seed))], has_actions=False, is_numeric=None
            ).values
            is None
        )


def test_integer_measurements_fit_like_floats():
    training, validation = (generate_readings([100, 900], 30, seed) for seed in (0, 1))
    expected = HMM(2).fit([training.astype(float)])
    for sequence in training, training.tolist(), training[:, None].tolist(), pd.Series(training):
        assert HMM(2).fit([sequence]) == expected
    assert sorted(expected.means_.ravel()) == pytest.approx([100, 900], abs=5)
    assert np.isfinite(expected.score([validation]))
    assert len(HMM(2, emissions="categorical").fit([training]).symbols_) == len(set(training))
    steps = [("wait", reading) for reading in training.tolist()]
    assert IOHMM(2).fit(Traces([steps])).means_ == pytest.approx(IOHMM(2).fit([steps]).means_)


@pytest.mark.parametrize("symbols", [[0, 1, 2], ["a", "b", "c"]])
def test_single_column_lists_fit_like_arrays(symbols):
    rows = [[symbol] for symbol in symbols * 5]
    model = HMM(2).fit([rows])
    assert model == HMM(2).fit([np.array(rows)]) == HMM(2).fit([symbols * 5])
    assert model.score([rows]) == model.score([symbols * 5])


@pytest.mark.parametrize(
    "sequence",
    [
        ["dry", np.nan, "wet"],
        pd.Series(["dry", None, "wet"], dtype="str"),
        pd.Series(["dry", None, "wet"], dtype="string"),
        np.ma.array([0, 1, 2], mask=[0, 1, 0]),
    ],
)
def test_missing_step_is_located_for_a_model_that_needs_it(sequence):
    with pytest.raises(AutomataError, match="step 2 holds"):
        MarkovChain().fit([sequence])


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "pyarrow"])
def create_frame(request):
    return request.param


def test_data_frames_are_read_by_row(create_frame):
    values = np.random.default_rng(0).normal(size=(6, 2))
    frame = create_frame({"left": values[:, 0], "right": values[:, 1]})
    assert series.dtw_matrix(frame) == pytest.approx(series.dtw_matrix(values))
    recording = series.Recording.of([frame, frame])
    assert (recording.channels, len(recording)) == (("left", "right"), 12)
    assert HMM(1).fit([frame]) == HMM(1).fit([values])
    with pytest.raises(AutomataError, match="is one sequence"):
        HMM(1).fit(frame)


def test_data_frame_is_a_sentence(create_frame):
    frame, labels = create_frame({"word": ["the", "cat"], "size": [3, 4]}), [["DET", "NOUN"]]
    expected = tagging.CRF().fit([[("the", 3), ("cat", 4)]], labels)
    assert tagging.CRF().fit([frame], labels) == expected
    with pytest.raises(AutomataError, match="is one sentence"):
        expected.predict(frame)


def test_tensors_are_tokens_and_labels():
    tokens, labels = [[1, 2, 3], [3, 2, 1]], [[0, 1, 0], [0, 1, 0]]
    expected = tagging.CRF().fit(tokens, labels)
    assert tagging.CRF().fit(torch.tensor(tokens), torch.tensor(labels)) == expected


def test_nested_list_episodes_read_like_arrays():
    episodes = [[[0.0, 1.0], [2.0, 3.0]], [[4.0, 5.0]]]
    assert series.Recording.of(episodes).episode_bounds.tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    "comment",
    [
        "# id f5458a3a\tdomain=en",
        "# sent_id = 1",
        "# text = doris",
        "# source: a b",
        "#begin document (a); part",
        "#id=5 a=1 b=2 c=3",
        "# two",
    ],
)
@pytest.mark.parametrize("separator", [" ", "\t"])
def test_conll_comments_are_skipped(tmp_path, comment, separator):
    tokens = "doris _ _ B-Artist\nday _ _ I-Artist\n".replace(" ", separator)
    (path := tmp_path / "data.conll").write_text(f"{comment}\n{tokens}\n" * 2)
    assert tagging.read_conll(path)[1] == [["B-Artist", "I-Artist"]] * 2


def test_conll_comment_with_as_many_tabs_as_a_token(tmp_path):
    (path := tmp_path / "data.conll").write_text("# id 7\tdomain=en\nday\tO\n")
    assert tagging.read_conll(path) == ([["day"]], [["O"]])


@pytest.mark.parametrize("line", ["# # B-NP", "#love NN X", "#end NN O", "#\tSYM\tX", "# SYM NOUN"])
def test_conll_tokens_may_begin_with_a_hash(tmp_path, line):
    separator = "\t" if "\t" in line else " "
    (path := tmp_path / "data.conll").write_text(f"{line}\n{separator.join(['a', 'NN', 'NOUN'])}\n")
    assert tagging.read_conll(path)[1] == [[line.split()[-1], "NOUN"]]


def test_ambiguous_conll_line_is_rejected(tmp_path):
    (path := tmp_path / "data.conll").write_text("# first part\na NN NOUN\n")
    with pytest.raises(AutomataError, match=r"line 1.*may be a comment"):
        tagging.read_conll(path)


@pytest.mark.parametrize("token", ["# note", "-DOCSTART-", " padded"])
def test_write_conll_rejects_tokens_that_would_not_round_trip(tmp_path, token):
    with pytest.raises(AutomataError, match="cannot"):
        tagging.write_conll(tmp_path / "data.conll", [[token, "a"]], [["O", "O"]])


@pytest.mark.parametrize("separator", [" ", "\u00a0", "\u202f", "'", "\u2019", "."])
@pytest.mark.parametrize("header", ["", "pressure\n"])
def test_sensor_digit_groups(tmp_path, separator, header):
    text = f"{header}1{separator}001,50\n998,25\n\u22122{separator}000{separator}000\n0,125\n7\n"
    (path := tmp_path / "sensor.csv").write_text(text, encoding="utf-8")
    recording = series.read_recording(path, decimal=",")
    assert recording.sensors.tolist() == [[1001.5], [998.25], [-2e6], [0.125], [7]]


def test_only_groups_of_thousands_are_joined(tmp_path):
    (path := tmp_path / "sensor.csv").write_text("a;b\n0.125;1234.567\n1,5;2\n")
    assert series.read_recording(path, decimal=",").sensors[0].tolist() == [0.125, 1234.567]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("@equalLength true\n@seriesLength 4", "1,2,?,?", "nan at step 2"),
        ("@equalLength true", "1,2,NaN,NaN", "nan at step 2"),
        ("@equalLength false", "1,2,?", "nan at step 2"),
        ("@missing true", "1,2,NaN", "nan at step 2"),
        ("@equalLength true\n@seriesLength 4", "1,2", "has 2 values"),
    ],
)
def test_ts_missing_values_are_not_padding(tmp_path, header, row, message):
    (path := tmp_path / "data.ts").write_text(f"{header}\n@data\n1,2,3,4\n{row}\n")
    with pytest.raises(AutomataError, match=message):
        series.read_series(path)


@pytest.mark.parametrize("text", ["v\n1\n2\n\n3\n", "a,b\n1,2\n3,4\n,\n5,6\n"])
def test_empty_sensor_row_is_rejected(tmp_path, text):
    (path := tmp_path / "sensor.csv").write_text(text)
    with pytest.raises(AutomataError, match="line 5: empty rows"):
        series.read_recording(path)

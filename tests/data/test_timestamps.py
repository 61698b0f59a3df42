import json
import pickle
import re
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import automata as am
from automata.data import ReadOptions

START = 1706693400  # 2024-01-31 09:30:00 UTC


def write_log(directory, header, cells):
    path = directory / "log.csv"
    rows = [
        f"{case},{event},{cell}\n" for case, event, cell in zip("121", "abc", cells, strict=True)
    ]
    path.write_text(f"case,activity,{header}\n{''.join(rows)}")
    return path


@pytest.mark.parametrize(
    ("header", "template", "start"),
    [
        ("time", "2024-01-31T09:30:0{}Z", START),
        ("time", "2024-01-31 10:30:0{}+01:00", START),
        ("started_at", "31/01/2024 09:30:0{}", START),
        ("time", "31 Jan 2024 09:30:0{}", START),
        ("time", "170669340{}", START),
        ("timestamp", "170669340{}000", START),
        ("timestamp", "170669340{}000000000", START),
        ("timestamp", "2024013109300{}", START),
        ("time_ms", "{}000", 0),
        ("time", "00:01:0{}", 60),
        ("date,time", "2024-01-31,09:30:0{}", START),
        ("date,time", "240131,09300{}", START),
        ("step,time", "{0},{0}.5", 0.5),
    ],
)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_time_columns_become_seconds(tmp_path, header, template, start, is_sorted):
    path = write_log(tmp_path, header, map(template.format, (0, 1, 5)))
    data = am.read_data(path, order_by=header.split(",") if is_sorted else None)
    assert (data.timestamps - start).tolist() == [0, 5, 1]


def test_step_numbers_are_not_timestamps(tmp_path):
    assert am.read_data(write_log(tmp_path, "step", "012")).timestamps is None
    assert am.read_data(write_log(tmp_path, "rank", "012"), order_by="rank").timestamps is None


def test_ambiguous_dates_take_the_shorter_time_span(tmp_path):
    for template in ("0{}/03/2024", "03/0{}/2024"):
        data = am.read_data(write_log(tmp_path, "date", map(template.format, (1, 2, 3))))
        assert np.diff(data.timestamps[:2]) == 2 * 86_400


def test_missing_time_is_nan(tmp_path):
    data = am.read_data(write_log(tmp_path, "end_time", ["2024-01-31 09:30", "", "2024-02-01"]))
    np.testing.assert_equal(data.timestamps, [START, START + 52_200, np.nan])


def test_frames_and_files_give_equal_timestamps(tmp_path):
    times = [datetime(2024, 1, 31, 9, 30, second) for second in (0, 1, 5)]
    columns = {"case": [1, 2, 1], "activity": list("abc"), "time": times}
    pl.DataFrame(columns).write_parquet(tmp_path / "log.parquet")
    pl.DataFrame(columns).write_ndjson(tmp_path / "log.jsonl")
    for source in (pd.DataFrame(columns), pl.DataFrame(columns), *tmp_path.iterdir()):
        assert (am.read_data(source).timestamps - START).tolist() == [0, 5, 1]


def test_take_and_pickle_keep_timestamps():
    sample = am.Sample([("ab", True), ("", True), ("c", True)], timestamps=[[1, None], [], [3]])
    np.testing.assert_equal(pickle.loads(pickle.dumps(sample[::-1])).timestamps, [3, 1, np.nan])
    traces = am.Traces([[("a", 0)]], timestamps=[datetime(2024, 1, 31, 9, 30)])
    assert traces.timestamps.tolist() == [START]


@pytest.mark.parametrize("timestamps", [[1], [[1], [2]], ["a", "b"], [1, np.inf], 5, np.array(5)])
def test_invalid_timestamps_raise(timestamps):
    with pytest.raises(am.AutomataError, match="timestamps"):
        am.Sample([("ab", True)], timestamps=timestamps)


def test_read_options_are_reused_and_overridden(tmp_path):
    path = write_log(tmp_path, "user", "xyx")
    data = am.read_data(path, episode=["user"], map_actions=re.compile("[A-C]", re.IGNORECASE))
    options = ReadOptions.from_dict(json.loads(json.dumps(data.read_options.to_dict())))
    assert options == data[:1].read_options == pickle.loads(pickle.dumps(data)).read_options
    assert am.read_data(path, read_options=options).origin.names == ["x", "y"]
    assert len(am.read_data(path, read_options=options, single_trace=True)) == 1


def test_function_option_is_not_saved(tmp_path):
    data = am.read_data(write_log(tmp_path, "step", "012"), map_actions=lambda text: text * 2)
    assert pickle.loads(pickle.dumps(data)) == data
    with pytest.raises(am.AutomataError, match="map_actions"):
        data.read_options.to_dict()

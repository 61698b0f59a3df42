"""Every container type gives equal data, and every format round-trips."""

import csv
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.cli.data_options import read_data_with_warnings
from automata.data.io.read import DATA_FORMATS

HEADER = ["episode", "action", "observation"]


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="d.csv", **options):
        (tmp_path / name).write_text(text)
        return am.read_data(tmp_path / name, **options)

    return read_text


@pytest.fixture
def read_sheet(tmp_path):
    def read_sheet(rows, merged=(), replacement=(b"", b""), **options):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for cell_range in merged:
            workbook.active.merge_cells(cell_range)
        workbook.save(tmp_path / "saved.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "saved.xlsx") as saved,
            zipfile.ZipFile(tmp_path / "d.xlsx", "w") as edited,
        ):
            for name in saved.namelist():
                edited.writestr(name, saved.read(name).replace(*replacement))
        return am.read_data(tmp_path / "d.xlsx", **options)

    return read_sheet


@pytest.mark.parametrize("header", [HEADER, ["run", "input", "output"]])
@pytest.mark.parametrize("keys", [["'a'", "'+'", "'='", "'"], ["'", "=", "'1.0"]])
def test_third_party_apostrophes_are_literal(tmp_path, header, keys):
    with open(tmp_path / "d.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *((1, key, "ok") for key in keys)])
    assert am.read_data(tmp_path / "d.csv").word(0) == keys


def test_write_data_escapes_are_removed(read_text):
    text = "episode,action,observation\n1,'=A1,'\n1,'+','007\n1,'tis,''\n"
    assert read_text(text)[0] == [("=A1", ""), ("+'", "007"), ("'tis", "'")]


@pytest.mark.parametrize(
    "actions", [['"', "a", '"'], ['"hi" there', "b"], ['5" disk', '"open'], ['"a"', "a"]]
)
@pytest.mark.parametrize("template", ["1\t{}\tx\n", "1\tx\t{}\n"])
def test_quotes_in_unquoted_tsv_are_text(read_text, actions, template):
    text = "\t".join(HEADER) + "\n" + "".join(map(template.format, actions))
    assert [step[template.index("{") > 2] for step in read_text(text, "d.tsv")[0]] == actions


def test_quoted_tsv_is_unquoted(read_text):
    steps = [('say "hi"', "a\tb"), ("x", "two\nlines")]
    frame = pd.DataFrame(steps, columns=HEADER[1:])
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        assert read_text(frame.to_csv(sep="\t", index=False, quoting=quoting), "d.tsv")[0] == steps


@pytest.mark.parametrize(
    "text",
    [
        'episode,action,observation,"latency\n(ms)"\n1,a,x,5\n',
        '"latency\n(ms)";"Case\nID";action;observation\n5;1;a;x\n',
    ],
)
def test_header_cells_may_span_lines(read_text, text):
    traces = read_text(text)
    assert (list(traces), list(traces.origin.lines)) == ([[("a", "x")]], [text.count("\n")])


def test_error_lists_header_with_unnamed_index_column(read_text):
    with pytest.raises(am.AutomataError, match="columns are 'ticket', 'verb', 'reply'"):
        read_text(",ticket,verb,reply\n0,1,open,ok\n")


def test_similar_json_keys_are_separate_columns(read_text):
    line = '{"_id": "5f", "id": 7, "episode": 1, "action": "a", "observation": "x"}'
    assert read_text(line, "d.jsonl")[0] == [("a", "x")]
    assert read_text(line, "d.jsonl", episode="_id").origin.names == ["5f"]
    with pytest.raises(am.AutomataError, match="could be the action column"):
        read_text(line.replace("_id", "Action"), "d.jsonl")


def test_whitespace_in_json_strings(tmp_path, capsys):
    line = '{{"episode": "{0}1", "action": "{0}coin", "observation": "x"}}\n'
    (tmp_path / "d.jsonl").write_text(line.format("") + line.format(" "))
    assert read_data_with_warnings(tmp_path / "d.jsonl", {}).origin.names == ["1"]
    assert "differ only in whitespace" in capsys.readouterr().err


def test_merged_cells_apply_to_each_row(read_sheet):
    rows = [["Title"], HEADER, [], [1, "a", "x"], [None, "b"], [2, "c", "y"]]
    merged = ["A1:C1", "A2:A3", "B2:B3", "C2:C3", "A4:A5", "C4:C5"]
    assert list(read_sheet(rows, merged, silence="-")) == [[("a", "x"), ("b", "x")], [("c", "y")]]
    with pytest.raises(am.AutomataError, match=r"row 3: .*'action' is merged"):
        read_sheet([HEADER, [1, "a", "x"], ["Second run"]], ["A3:C3"], silence="-")


def test_table_need_not_start_in_first_cell(read_sheet):
    traces = read_sheet([[], [], [None, *HEADER], [None, 1.0, 0, 2.5]])
    assert (list(traces), list(traces.origin.lines)) == ([[("0", "2.5")]], [4])


def test_formulas_need_stored_results(read_sheet):
    rows = [[*HEADER, "note"], [1, "a", "=1+1", "=2+2"]]
    assert read_sheet(rows, replacement=(b"1+1</f><v />", b"1+1</f><v>2</v>"))[0] == [("a", "2")]
    for result in (b"<v />", b"<v>0</v>"):
        with pytest.raises(am.AutomataError, match=r"row 2: the formula in .*'observation'"):
            read_sheet(rows, replacement=(b"<v />", result), silence="-")


@pytest.mark.parametrize(
    ("row", "message"), [([1, "a", "#DIV/0!"], "the error #DIV/0!"), ([2**60, "a", "x"], "digits")]
)
def test_lossy_cells_are_rejected(read_sheet, row, message):
    with pytest.raises(am.AutomataError, match=f"row 2: .*{message}"):
        read_sheet([HEADER, row])


def test_durations_beyond_one_day_are_ordered(read_sheet):
    rows = [[1, str(hours), "x", timedelta(hours=hours)] for hours in (100.5, 2, 25)]
    assert read_sheet([[*HEADER, "time"], *rows], order_by="time").word(0) == ["2", "25", "100.5"]


def test_tensors_are_converted_to_python_values():
    words = torch.tensor([[0, 1], [1, 1]])
    expected = am.Sample([((0, 1), 0), ((1, 1), 1)])
    for sample in (
        am.Sample(zip(words, words[:, 0], strict=True)),
        am.Sample((list(word), word[0]) for word in words),
    ):
        assert (sample, sample.actions, sample.labels) == (expected, (0, 1), (0, 1))
    assert am.Traces([list(words)]) == am.read_data(words) == am.Traces([[(0, 1), (1, 1)]])
    assert am.Traces([[((word[1], "a"), 0) for word in words]]).actions == ((1, "a"),)
    assert expected.actions.encode(list(words[0])).tolist() == [0, 1]
    with pytest.raises(am.AutomataError, match="hashable by value"):
        am.Sample([(list(words), True)])


@pytest.mark.parametrize("convert", [np.array, pd.Series, pl.Series, pa.array])
def test_arrays_are_converted_to_python_values(convert):
    for word in (convert([2, 1, 2]), list(convert([2, 1, 2]))):
        actions = am.Sample([(word, True)]).actions
        assert (actions, set(map(type, actions))) == ((1, 2), {int})


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_keep_symbol_types(convert):
    columns = {"run": [7, 7], "input": [[0, 1], [1, 0]], "output": [True, False]}
    assert am.read_data(convert(columns))[0] == [((0, 1), True), ((1, 0), False)]


def test_label_minus_one_is_never_dropped(tmp_path, read_text):
    with pytest.raises(am.AutomataError, match="label -1"):
        am.write_data(am.Sample([("a", -1), ("b", 1)]), tmp_path / "w.txt")
    with pytest.raises(am.AutomataError, match="line 3: the only labels are 1 and -1"):
        read_text("2 2\n1 1 a\n-1 1 b\n", "w.txt")


texts = (
    st.text(max_size=3)
    | st.text("=+-@'\"01.e,;\t\n /?", max_size=3)
    | st.sampled_from(["a", "1", "2", "a/b", "_x0041_", "#N/A", "action", "e\u0301", "é", "\ufeff"])
)
symbols = texts | st.sampled_from([-1, 2, 0.5, None, ("a", 1)])
words = st.lists(symbols, max_size=3)
datasets = st.one_of(
    st.lists(st.lists(st.tuples(symbols, symbols), max_size=3), max_size=3).map(am.Traces),
    st.lists(st.tuples(words, symbols | st.booleans()), max_size=3).map(am.Sample),
    st.lists(st.tuples(words, st.booleans() | st.none()), max_size=3).map(am.Sample),
    st.lists(st.tuples(words, st.just(True)), max_size=3).map(am.Sample),
)


def convert_to_text(data):
    """Files hold symbols as text, and the word formats spell the labels as 1, 0 and ?."""
    if isinstance(data, am.Traces):
        return [[tuple(map(str, step)) for step in episode] for episode in data]
    label_texts = {"1": "True", "0": "False"}
    return [
        (tuple(map(str, word)), label_texts.get(str(label), str(label))) for word, label in data
    ]


@pytest.mark.parametrize("extension", [*DATA_FORMATS, "txt"])
@given(data=datasets)
def test_round_trip_is_equal_or_save_is_rejected(tmp_path_factory, extension, data):
    path = tmp_path_factory.getbasetemp() / f"round_trip.{extension}"
    try:
        am.write_data(data, path)
    except am.AutomataError:
        return
    actual = am.read_data(path, keep_unlabelled=True)
    assert (type(actual), convert_to_text(actual)) == (type(data), convert_to_text(data))


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx", "parquet", "jsonl", "xes", "txt"])
def test_event_logs_and_traces_are_writable(tmp_path, extension):
    event_log = am.Sample([(["open", "=pay"], True), (["007"], True)])
    for data in (event_log, am.Traces([[("a", "x"), ("b", "-")], [("a", "1.0")]])):
        am.write_data(data, tmp_path / f"d.{extension}")
        assert am.read_data(tmp_path / f"d.{extension}") == data

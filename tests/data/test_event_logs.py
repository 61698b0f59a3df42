import json
import shlex
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import automata as am
from automata.cli import main

COLUMNS = {
    "Case ID": ["k7", "k2", "k7", "k7"],
    "Resource": ["ann", "bo", "ann", "cy"],
    "Activity": ["open", "open", "pay", "close"],
    "Complete Timestamp": [
        datetime(2024, 1, 31, 9) + timedelta(hours=8 * index) for index in range(4)
    ],
}
EXPECTED = [(("open", "pay", "close"), True), (("open",), True)]
CONTAINERS = ["csv", "jsonl", "xlsx", "parquet", "pandas", "polars", "lazy", "arrow", "batch"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_source(container, columns):
    frame, path = pd.DataFrame(columns), f"log.{container}"
    match container:
        case "csv":
            frame.to_csv(path, index=False)
        case "jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        case "xlsx":
            frame.to_excel(path, index=False)
        case "parquet":
            frame.to_parquet(path)
        case "pandas":
            return frame
        case "polars":
            return pl.DataFrame(columns)
        case "lazy":
            return pl.LazyFrame(columns)
        case "arrow":
            return pa.table(columns)
        case "batch":
            return pa.record_batch(columns)
    return path


def run_command(line):
    with pytest.raises(SystemExit) as exit_info:
        main(shlex.split(line))
    return exit_info.value.code


def read_csv(text, **options):
    Path("log.csv").write_text(text)
    return am.read_data("log.csv", **options)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_event_log(container):
    sample = am.read_data(create_source(container, COLUMNS))
    assert isinstance(sample, am.Sample)
    assert (list(sample), sample.origin.names) == (EXPECTED, ["k7", "k2"])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("header", ["Complete Timestamp", "TimeGenerated", "Zeitpunkt"])
def test_descending_times_are_rejected_or_sorted(container, header):
    columns = {name: values[::-1] for name, values in COLUMNS.items()}
    columns[header] = columns.pop("Complete Timestamp")
    source = create_source(container, columns)
    with pytest.raises(am.AutomataError, match=f"'{header}' runs backwards.*--order-by"):
        am.read_data(source)
    assert list(am.read_data(source, order_by=header)) == EXPECTED


@pytest.mark.parametrize("container", CONTAINERS)
def test_missing_event_is_rejected_in_every_container(container):
    source = create_source(container, COLUMNS | {"Activity": ["open", "open", None, "close"]})
    with pytest.raises(am.AutomataError, match="'Activity', the cell is empty"):
        am.read_data(source)
    assert am.read_data(source, silence="-").word(0) == ["open", "-", "close"]


def test_origin_has_the_line_of_each_event():
    sample = am.read_data(create_source("csv", COLUMNS))
    assert (list(sample.origin.lines), list(sample.origin.step_lines)) == ([2, 3], [2, 4, 5, 3])
    origin = sample.take([1, 0]).origin
    assert (origin.names, list(origin.step_lines)) == (["k2", "k7"], [3, 2, 4, 5])


@pytest.mark.parametrize("header", ["event", "concept:name", "EventId", "event_type", "action"])
def test_conventional_event_headers_are_recognised(header):
    assert list(read_csv(f"case,{header}\n1,a\n1,b\n")) == [(("a", "b"), True)]


def test_symbol_option_selects_joins_and_maps_columns():
    text = "case,action,observation\n1,GET /a,200\n1,PUT /b,404\n"
    assert isinstance(read_csv(text), am.Traces)
    assert read_csv(text, symbol="observation").word(0) == ["200", "404"]
    assert read_csv(text, symbol=["action", "observation"]).word(0)[0] == "GET /a 200"
    for option in ("map_actions", "map_observations"):
        assert read_csv(text, symbol="action", **{option: r"\w+"}).word(0) == ["GET", "PUT"]
    with pytest.raises(am.AutomataError, match=r"either symbol=.*action="):
        read_csv(text, symbol="action", action="action")


def test_lists_of_events_are_episodes():
    rows = [{"case": "x", "events": ["a", "b"]}, {"case": "y", "events": []}]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for source in ("log.jsonl", pl.DataFrame(rows), pl.DataFrame(rows).to_pandas()):
        assert list(am.read_data(source)) == [(("a", "b"), True), ((), True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,action,reply\n1,a,x\n", "no observation column.*--observation.*--symbol"),
        ("case,event,response\n1,a,x\n", "no action column.*--action.*--symbol"),
        ("case,action,\n1,a,x\n", "no observation column"),
        ("case,message\n1,a\n", "no action column.*--symbol"),
        ("id,level,event\n7,x,a\n7,x,b\n", "told apart by 'id', 'level'.*--episode"),
        ("case,event\n1,a\ncase,event\n1,b\n", "line 3: the header appears again"),
        (
            "case,EventId\n" + "".join(f"1,{index}\n" for index in range(40)),
            "'EventId' has 40 distinct.*--symbol",
        ),
        (
            "case,input,output\n" + "1,a,done\n1,b,done\n" * 20,
            "'output' is 'done' in all 40 steps.*--symbol",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_tables_name_the_column_and_option(text, message):
    with pytest.raises(am.AutomataError, match=message):
        read_csv(text)


def test_constant_observations_read_back_but_are_not_learned(capsys):
    traces = am.Traces([[("a", "ok"), ("b", "ok")] * 20])
    am.write_data(traces, "log.csv")
    assert am.read_data("log.csv") == traces
    assert run_command("infer log.csv") == 2
    assert "--symbol" in capsys.readouterr().err
    assert run_command("infer log.csv --observation-pattern .*") == 0


@pytest.mark.parametrize(
    ("headers", "first", "second"),
    [
        ("Date,Time", "2024-01-31,23:59", "2024-02-01,00:01"),
        ("Start Timestamp,Complete Timestamp", "5,6", "4,7"),
        ("response_time,due date", "9.5,2024-03-01", "1.5,2024-02-01"),
        ("timezone,update", "UTC,b", "CET,a"),
        ("time,last_login_time", "1,2024-03-01", "2,2024-02-01"),
    ],
)
def test_other_decreasing_columns_are_accepted(headers, first, second):
    assert read_csv(f"case,event,{headers}\n1,a,{first}\n1,b,{second}\n").word(0) == ["a", "b"]


@pytest.mark.parametrize(
    ("headers", "first", "second"),
    [
        ("Date,Time", "2024-01-31,10:00", "2024-01-31,09:00"),
        ("Start Timestamp,Complete Timestamp", "5,7", "4,6"),
        ("step,TimeCreated", "1,2/1/2024 9:00:00 PM", "2,2/1/2024 9:00:00 AM"),
        ("received_time,note", "1700000002,", "1700000001,"),
    ],
)
def test_decreasing_times_are_rejected(headers, first, second):
    with pytest.raises(am.AutomataError, match=r"line 3.*runs backwards"):
        read_csv(f"case,event,{headers}\n1,a,{first}\n1,b,{second}\n")


@pytest.mark.parametrize("header", ["Complete Timestamp", "received_time"])
def test_unparsable_time_does_not_disable_the_check(header):
    with pytest.raises(am.AutomataError, match=r"line 3: 'n/a'.*--keep-order"):
        read_csv(f"case,event,{header}\n1,a,2024-01-02\n1,b,n/a\n1,c,2024-01-01\n")


def test_unused_frame_columns_may_hold_any_object():
    columns = COLUMNS | {"runtime": [None, {"a": 1}, 1, True], "results": [{}, {}, {}, {}]}
    assert list(am.read_data(pd.DataFrame(columns))) == EXPECTED


def test_no_break_space_is_a_space():
    assert read_csv("case,event\n1,a b\n1,a\xa0b\n1,a b\n").word(0) == ["a b"] * 3


@pytest.mark.parametrize("container", CONTAINERS)
def test_empty_cells_do_not_hide_decreasing_times(container):
    times = [datetime(2024, 1, 2), None, datetime(2024, 1, 1)]
    with pytest.raises(am.AutomataError, match="runs backwards"):
        am.read_data(create_source(container, {"case": [1] * 3, "event": [*"abc"], "End": times}))


def test_message_log_error_lists_sufficient_options():
    rows = ["S,220 hello", "C,STOR a", "S,150 go", "S,226 a done", "C,STOR b", "S,226 b done"]
    Path("log.csv").write_text("session,dir,message\n" + "".join(f"1,{row}\n" for row in rows))
    with pytest.raises(am.AutomataError) as error:
        am.read_data("log.csv")
    options = str(error.value).partition("read the file with: ")[2]
    assert shlex.split(options)[:4] == ["--request", "C", "--silence", "none"]
    assert run_command(f"infer log.csv {options} -r mealy -o model.json") == 0
    assert am.load("model.json").run(["none", "STOR", "STOR"]) == ["220", "150+226", "226"]


def test_episode_number_in_full_width_digits_does_not_split_its_episode(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("case,event\n1,open\n\uff11,close\n", encoding="utf-8")
    with pytest.raises(am.AutomataError, match=r"line 3: .* the same number in different digits"):
        am.read_data(path)
    assert len(am.read_data(path, episode="case")) == 2

import csv
import json
from pathlib import Path

import pytest

from automata.cli import main

NORMAL = {f"n{index}": "ab" + "c" * (index % 3) + "d" for index in range(60)}
NEW = {"good": "abcd", "=short": "ab", "swapped": "bad"}


def write_log(path, episodes, encode=str):
    rows = [f"{name};{encode(symbol)}\n" for name, word in episodes.items() for symbol in word]
    Path(path).write_text("job;what\n" + "".join(rows))


@pytest.fixture
def run_detect(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("normal.csv", NORMAL)
    write_log("new.csv", NEW)

    def run_command(arguments):
        options = "--episode job --symbol what" if arguments.startswith("normal.csv") else ""
        with pytest.raises(SystemExit) as exit_info:
            main(f"detect {arguments} {options}".split())
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def test_verdicts_and_exit_status(run_detect):
    status, stdout, _ = run_detect("normal.csv new.csv -o verdicts.csv")
    assert status == 1
    assert stdout.startswith("Anomalous: 2 of 3 episodes")
    with Path("verdicts.csv").open(newline="") as file:
        rows = [(row["episode"], row["verdict"], row["line"]) for row in csv.DictReader(file)]
    assert rows[:2] == [("good", "normal", ""), ("'=short", "anomaly", "7")]
    assert len(rows) == 3
    assert run_detect("normal.csv normal.csv")[0] == 0


def test_saved_detector_keeps_the_read_options(run_detect):
    assert run_detect("normal.csv -o detector.json")[0] == 0
    expected = run_detect("normal.csv new.csv --json")[:2]
    assert run_detect("detector.json new.csv --json")[:2] == expected
    assert "already fitted" in run_detect("detector.json new.csv --seed 1")[2]


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("Id,Label\ngood,Anomaly\n=short,Anomaly\nswapped,Normal\nother,Normal\n", ""),
        ("good,1\n=short,1\nswapped,0\n", "--normal-label 0"),
    ],
)
def test_labels_give_precision_and_recall(run_detect, text, option):
    Path("labels.csv").write_text(text)
    report = json.loads(run_detect(f"normal.csv new.csv --labels labels.csv --json {option}")[1])
    assert (report["precision"], report["recall"], report["false_positive_rate"]) == (0.5, 0.5, 1)


def test_raw_logs_with_their_own_labels(run_detect):
    lines = [f"{key} ok {verb} port {key * 7}" for key in range(30) for verb in ("open", "shut")]
    Path("raw.log").write_text("\n".join([*lines, "98 bad shut port 1", "99 bad open port 2"]))
    pattern = r"(?P<episode>\d+)\s(?P<label>\w+)\s(?P<symbol>.*)"
    options = f"--line-pattern {pattern} --templates --normal-label ok"
    _, stdout, stderr = run_detect(f"raw.log raw.log {options}")
    assert "fitting on the 30 episodes" in stderr
    assert "Precision 1.0000, recall 1.0000" in stdout
    assert "step 1, line 61, order: unexpected 'shut port <*>' at the start" in stdout


def test_numeric_events_match_in_a_file_that_also_has_text(run_detect):
    write_log("normal.csv", NORMAL, ord)
    write_log("new.csv", {"good": map(ord, "abd"), "bad": ["panic"]})
    report = json.loads(run_detect("normal.csv new.csv --json")[1])
    assert [anomaly["episode"] for anomaly in report["anomalies"]] == ["bad"]


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        ("normal.csv", "", "specify the log NEW"),
        ("normal.csv new.csv -o new.csv", "", "also the input"),
        ("normal.csv new.csv -o out.svg", "", "use .csv"),
        ("normal.csv new.csv --labels labels.csv", "good,normal\n", "no label for 2 episodes"),
        ("normal.csv new.csv --labels labels.csv", "good,0\n=short,1\nswapped,1", "--normal-label"),
    ],
)
def test_invalid_use_has_status_2(run_detect, arguments, labels, message):
    Path("labels.csv").write_text(labels)
    status, _, stderr = run_detect(arguments)
    assert status == 2
    assert message in stderr


@pytest.mark.parametrize("arguments", ["input.json", "new.csv --labels input.json"])
def test_detector_does_not_overwrite_a_later_input(run_detect, arguments):
    Path("input.json").write_text(text := '[{"job": "good", "what": "a"}]')
    status, _, stderr = run_detect(f"normal.csv {arguments} -o input.json")
    assert Path("input.json").read_text() == text
    assert status == 2
    assert "is also the input" in stderr


def test_detector_of_traces_rejects_an_event_log(run_detect):
    rows = "".join(f"{index},a,x\n" for index in range(9))
    Path("traces.csv").write_text(f"episode,action,observation\n{rows}")
    Path("events.csv").write_text("case,activity\n1,a\n1,b\n")
    status, _, stderr = run_detect("traces.csv events.csv")
    assert status == 2
    assert "was fitted on traces" in stderr

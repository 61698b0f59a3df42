import gzip
import json
import pickle
import shlex
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import automata as am
from automata.data import ReadOptions
from automata.runtime import files

PATTERN = r"^(?P<time>\w+ +\d+ \S+) \S+ sshd\[(?P<episode>\d+)\]: (?P<symbol>.*)"
LOG = """Dec 31 23:59:58 gate sshd[7]: Connection from 10.0.0.1 port 4000
Dec 31 23:59:59 gate sshd[8]: Connection from 10.0.0.2 port 4001

java.lang.IllegalStateException: closed
\tat Server.run(Server.java:10)
Jan  1 00:00:01 gate sshd[7]: Disconnected after 3 s
Jan  1 00:10:00 gate sshd[8]: Timeout"""
WORDS = [
    ("Connection from <*> port <*>", "Disconnected after <*> s"),
    ("Connection from <*> port <*>", "Timeout"),
]


@pytest.fixture
def read_log(tmp_path):
    def read_text(text, line_pattern=PATTERN, **options):
        path = tmp_path / "server.log"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return am.read_data(path, line_pattern=line_pattern, **options)

    return read_text


def get_words(data):
    return [word for word, _ in data]


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        "\ufeff" + LOG.replace("\n", "\r\n"),
        gzip.compress(LOG.encode(), mtime=0),
        LOG.replace("sshd", "\x1b[32msshd\x1b[0m").replace(" gate ", "\xa0gate\xa0"),
    ],
    ids=["plain", "windows", "gzip", "colours"],
)
@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
def test_raw_log(read_log, monkeypatch, content, block_bytes):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block_bytes)
    data = pickle.loads(pickle.dumps(read_log(content, templates=True)))
    assert get_words(data) == WORDS
    assert (data.timestamps - data.timestamps[0]).tolist() == [0, 3, 1, 602]
    assert (data.origin.names, list(data.origin.step_lines)) == (["7", "8"], [1, 6, 2, 7])
    assert data.origin.unmatched_line == (4, "java.lang.IllegalStateException: closed")
    assert "2 unmatched lines" in repr(data)


@pytest.mark.parametrize(
    ("first", "second", "seconds"),
    [
        ("2024-01-31 09:30:00,250", "2024-01-31 09:30:01,000", 0.75),
        ("2024-01-31T09:30:00Z", "2024-01-31T10:30:02+01:00", 2),
        ("2024/01/31 23:59:59", "2024/02/01 00:00:01", 2),
        ("31/Jan/2024:09:30:00 -0700", "31/Jan/2024:10:30:02 -0600", 2),
        ("[Wed Jan 31 09:30:00.5 2024]", "[Thu Feb 01 09:30:00.5 2024]", 86_400),
        ("Sun Oct 27 02:59:59 CEST 2024", "Sun Oct 27 02:00:01 CET 2024", 2),
        ("31 Jan 2024 09:30:00.125", "31 Jan 2024 09:31:00.250", 60.125),
        ("Feb 28 23:59:59", "Mar  1 00:00:01", 2),
        ("Feb 29 23:59:59", "Mar  1 00:00:01", 2),
        ("081109 235959", "081110 000001", 2),
        ("17/06/30 23:59:59", "17/07/01 00:00:01", 2),
        ("1/2/2024 11:59:59 PM", "1/3/2024 12:00:01 AM", 2),
        ("01.02.2024 23:59", "02.02.2024 00:01", 120),
        ("03-17 16:13:38.500", "03-17 16:13:39.000", 0.5),
        ("0131 23:59:59.5", "0201 00:00:00.0", 0.5),
        ("20171223-22:15:29:500", "20171223-22:15:30:750", 1.25),
        ("2005-06-03-15.42.50.25", "2005-06-03-15.43.50.50", 60.25),
        ("23:59:59", "00:00:01", 2),
        ("1706693400000", "1706693400500", 0.5),
        ("[   12.25]", "[   13.5]", 1.25),
    ],
)
def test_time_formats(read_log, first, second, seconds):
    data = read_log(f"{first}|a\n{second}|b\n", r"(?P<time>.*)\|(?P<symbol>.*)")
    assert (data.word(0), np.diff(data.timestamps).tolist()) == (["a", "b"], [seconds])


def test_lines_are_sorted_by_time(read_log):
    pattern = r"(?P<time>\d+) (?P<symbol>.*)"
    assert read_log("1 a\n3 c\n2 b\n3 d\n", pattern).word(0) == list("abcd")
    assert read_log("3 d\n2 c\n2 b\n1 a\n", pattern).word(0) == list("abcd")
    assert read_log("1 a\n3 c\n2 b\n", pattern, keep_order=True).word(0) == list("acb")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"idle_gap": 4}, ["abc", "d"]),
        ({"idle_gap": "3500ms"}, ["a", "bc", "d"]),
        ({"time_window": timedelta(seconds=10)}, ["a", "bc", "d"]),
        ({"time_window": "1m", "where": "symbol!=b|c"}, ["a", "d"]),
        ({"single_trace": True, "where": {"symbol": ["a", "c"]}}, ["ac"]),
    ],
)
def test_logs_and_tables_are_split_and_filtered_alike(read_log, options, expected):
    frame = pd.DataFrame({"time": [7, 11, 12, 70], "level": list("iiww"), "symbol": list("abcd")})
    pattern = r"(?P<time>\d+),(?P<level>\w),(?P<symbol>.*)"
    for data in (
        am.read_data(frame, **options),
        read_log(frame.to_csv(index=False), pattern, **options),
    ):
        assert list(map("".join, get_words(data))) == expected
        assert data.origin.filtered_count == 4 - data.n_steps


def test_idle_gap_splits_reused_ids(read_log):
    assert read_log(LOG, idle_gap="5m").origin.names == ["7#1", "8#1", "8#2"]


def test_filter_applies_to_xes(tmp_path):
    am.write_data(am.Sample([("abc", True), ("cb", False)]), tmp_path / "log.xes")
    data = am.read_data(tmp_path / "log.xes", where="concept:name!=b")
    assert data == am.Sample([("ac", True), ("c", False)])


def test_actions_and_labels(read_log):
    pattern = r"(?P<action>[A-Z]+ ?\S*) -> (?P<observation>.*)"
    traces = read_log("USER u1 -> 331\nQUIT -> 221\n", pattern, templates=True)
    assert list(traces) == [[("USER <*>", "331"), ("QUIT", "221")]]
    pattern = r"(?P<episode>\d) (?P<symbol>\w) ?(?P<label>\w+)?"
    sample = read_log("1 a\n2 a\n1 b bad\n", pattern, silence="good")
    assert list(sample) == [(("a", "b"), "bad"), (("a",), "good")]
    with pytest.raises(am.AutomataError, match="line 2: the label in 'label' changes"):
        read_log("1 a good\n1 b bad\n", pattern)


def test_saved_options_read_new_log(read_log, tmp_path):
    options = read_log(LOG, templates=True, where="episode=7", idle_gap="1h").read_options
    options = ReadOptions.from_dict(json.loads(json.dumps(options.to_dict())))
    (tmp_path / "new.log").write_text(LOG.replace("10.0.0.1", "::1"))
    assert get_words(am.read_data(tmp_path / "new.log", read_options=options)) == WORDS[:1]


def test_error_without_pattern_suggests_working_pattern(read_log):
    with pytest.raises(am.AutomataError, match="looks like a raw log") as error:
        read_log(LOG, None)
    pattern = shlex.split(str(error.value).splitlines()[1])[1]
    assert get_words(read_log(LOG, pattern, templates=True)) == WORDS


@pytest.mark.parametrize("message", ["job done", "session event begins"])
def test_words_of_message_are_not_taken_for_header(read_log, message):
    with pytest.raises(am.AutomataError, match="--line-pattern"):
        read_log(f"[2024-01-31 09:30:00] {message}\n[2024-01-31 09:30:01] stop\n", None)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n", {}, "is empty"),
        ("other\n", {}, "matches no line. Line 1 is 'other'"),
        (LOG, {"line_pattern": "("}, "not a regular expression"),
        (LOG, {"line_pattern": b"a"}, "not a regular expression"),
        (LOG, {"line_pattern": "(.*)"}, "needs the named group"),
        (LOG.replace("Jan  1", "Jan 32"), {}, "line 6: 'Jan 32 00:00:01' is not a time"),
        (LOG, {"where": "level=INFO"}, "no column 'level'"),
        (LOG, {"where": "episode=9"}, "none satisfies"),
        (LOG, {"where": "INFO"}, "takes conditions"),
        (LOG, {"idle_gap": "soon"}, "takes seconds"),
        (LOG, {"time_window": 0}, "time_window"),
        (LOG, {"line_pattern": "(?P<symbol>.+)", "idle_gap": 1}, "needs the time"),
        (LOG, {"templates": "yes"}, "templates must be"),
    ],
)
def test_invalid_input_raises(read_log, text, options, message):
    with pytest.raises(am.AutomataError, match=message):
        read_log(text, **options)

import csv
import gzip
import io
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata._core.data.csv_tokenizer import CsvTokenizer, RowError
from automata.data import PrefixTree
from automata.runtime import files, limits

VALID_CSV = "episode,action,observation\n1,go,ok\n1,go on,é\n2,go,ok\n"
EPISODES = [[("go", "ok"), ("go on", "é")], [("go", "ok")]]


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="d.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(am.read_data(tmp_path / name, **options))

    return read_content


FILE_VARIANTS = {
    "semicolons": VALID_CSV.replace(",", ";"),
    "tabs": VALID_CSV.replace(",", "\t"),
    "pipes": VALID_CSV.replace(",", " | "),
    "aligned": 'episode  action\tobservation \n 1  go  ok\n1 "go on"  é \n2\tgo\tok',
    "markdown": "|episode|action|observation|\n|---|---|---|\n|1|go|ok|\n|1|go on|é|\n|2|go|ok|\n",
    "windows": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "carriage returns": VALID_CSV.replace("\n", "\r"),
    "no last newline": VALID_CSV.strip(),
    "other names": VALID_CSV.replace("episode,action,observation", "Case ID, INPUT ,Output"),
    "stray spaces": VALID_CSV.replace(",", "\xa0 , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', VALID_CSV),
    "empty rows": "\n" + VALID_CSV.replace("\n", "\n,,\n\n"),
    "title": 'Action log, 5" disk\n"open\nsep=,\n\n' + VALID_CSV,
    "trailing separators": VALID_CSV.replace("\n", ",,\n"),
    "interleaved": "id,observation,note,action\nb,ok,,go\na,ok,x,go\nb,é,,go on\n",
    "row ids": "id,run,action,observation\n1,1,go,ok\n2,1,go on,é\n3,2,go,ok\n",
    "gzip": gzip.compress(VALID_CSV.encode()),
    "json lines": "".join(
        json.dumps(row) + "\n\n" for row in csv.DictReader(io.StringIO(VALID_CSV))
    ),
    "json array": json.dumps(list(csv.DictReader(io.StringIO(VALID_CSV))), indent=1),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("block_size", [70, 1 << 20])
def test_file_variants_give_equal_traces(read_content, monkeypatch, variant, block_size):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block_size)
    assert read_content(FILE_VARIANTS[variant], "log") == EPISODES


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf8_file_requires_encoding_option(read_content, encoding):
    with pytest.raises(am.AutomataError, match=r"line \d: this is not utf-8 text.*encoding"):
        read_content(VALID_CSV.encode(encoding))
    assert read_content(VALID_CSV.encode(encoding), encoding=encoding) == EPISODES


def test_text_symbols_are_not_type_converted(read_content):
    texts = ["NA", "null", "007", "7", "1.0", "1", "a:b", "a b", "a/b", "'tis", "Ok", "OK"]
    assert read_content(
        "action,observation\n" + "".join(f"{symbol},{symbol}\n" for symbol in texts)
    ) == [[(symbol, symbol) for symbol in texts]]
    line = '{"action": 1.0, "observation": {"code": 1e3, "ok": true}}'
    assert read_content(line, "d.jsonl", observation=["observation.code", "observation.ok"]) == [
        [("1.0", "1e3 true")]
    ]


HEADER = "episode,action,observation\n"
TIMED_HEADER = "episode,time,action,observation\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "header but no rows"),
        ("user,action,observation\nu,a,b\n", "told apart by 'user'.*--episode.*--single-trace"),
        (",action,observation\n0,a,b\n", "line 2.*column 1, which has no name"),
        ("id,action,observation\n1,a,b\n2,a,b\n", "differs on every row"),
        ("run,episode,action,observation\n1,1,a,b\n", "each of 'run', 'episode'"),
        ("episode,verb,reply\n1,a,b\n", "no action column.*'episode', 'verb', 'reply'"),
        (HEADER + "1,a,b\n1,f(x,y),b\n", "line 3: the row has 4 cells.*needs quotes"),
        (HEADER + '1,"a\n\n",b\n1,a\n', "line 5: the row has 2 cells"),
        (HEADER + '1,"a,b\n1,a,b\n', "line 2: a quote is never closed"),
        (HEADER + '1,"a"x,b\n', "line 2: text follows a closing quote"),
        (HEADER + "1,a,b\n,a,b\n", "line 3: the episode is empty"),
        (HEADER + "1,a,b\n1,a,\n", "line 3.*cell is empty.*--silence"),
        (VALID_CSV + VALID_CSV, "line 5: the header appears again"),
        (HEADER + "1,a,b\n2,a,b\n3,a,b\n" * 3 + "#N/A,a,b\n", "line 11.*'#N/A' is a spreadsh"),
        (
            TIMED_HEADER + "1,10,a,b\n2,1,a,b\n1,9,a,b\n",
            "line 4.*backwards.*'10' to '9'.*--order-by",
        ),
        (TIMED_HEADER + "1,1,a,b\n1,soon,a,b\n", "line 3: 'soon'.*--keep-order"),
        (
            HEADER + "".join(f"1,a,id={index}\n" for index in range(40)),
            "column 'observation' has 40 distinct",
        ),
        (gzip.compress(VALID_CSV.encode())[:-9], "truncated"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_ambiguous_or_malformed_table_raises(read_content, text, message):
    with pytest.raises(am.AutomataError, match=message):
        read_content(text)


def test_options_define_episodes_and_columns(read_content):
    text = "host,port,verb,path,code\nh,1,GET,/,200\nh,2,GET,,\n"
    names = {"action": ["verb", "path"], "observation": "CODE", "silence": "-"}
    steps = [("GET /", "200"), ("GET", "-")]
    assert read_content(text, single_trace=True, **names) == [steps]
    assert read_content(text, episode=["host", "port"], **names) == [steps[:1], steps[1:]]
    assert read_content("a#x\nb#y\n", header="action,observation", separator="#") == [
        [("a", "x"), ("b", "y")]
    ]
    with pytest.raises(am.AutomataError, match="both be joined into 'a'"):
        read_content("p,q,output\na,,x\n,a,x\n", action=["p", "q"])


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("9", "10"),
        ("-1.5", "1e-3"),
        ("1700000000000000001", "1700000000000000002"),
        ("9,5", "10,25"),
        ("2024-01-31T23:00:00+02:00", "2024-01-31 22:00Z"),
        ("9:59:59.5", "10:00"),
        ("12:30 AM", "1:00 am"),
        ("31.01.2024 10:00", "01.02.2024 9:00"),
        ("1/31/24", "2/1/24"),
        ("31 Jan 2024 10:00:00", "01 Feb 2024 09:00:00"),
    ],
)
def test_times_are_checked_and_sorted(read_content, early, late):
    rows = [f'1,"{early}",a,x\n', f'1,"{late}",b,y\n']
    forwards, backwards = TIMED_HEADER + "".join(rows), TIMED_HEADER + "".join(reversed(rows))
    assert (
        read_content(forwards)
        == read_content(backwards, order_by="time")
        == [[("a", "x"), ("b", "y")]]
    )
    assert read_content(backwards, keep_order=True) == [[("b", "y"), ("a", "x")]]
    with pytest.raises(am.AutomataError, match="runs backwards"):
        read_content(backwards)


def test_sorting_by_ambiguous_date_raises(read_content):
    with pytest.raises(am.AutomataError, match="can be read in two ways"):
        read_content(TIMED_HEADER + "1,01/02/2024,a,x\n1,02/01/2024,b,y\n", order_by="time")


def test_requests_pair_with_the_responses_after_them(read_content):
    rows = ["A,rx,220", "B,tx,HELO", "A,TX,HELO", "B,rx,250", "A,rx,250", "A,rx,251", "B,tx,QUIT"]
    text = "session,dir,payload\n" + "\n".join(rows)
    assert read_content(text, request="tx", silence="-") == [
        [("-", "220"), ("HELO", "250+251")],
        [("HELO", "250"), ("QUIT", "-")],
    ]
    for options, message in [
        ({}, "which marks a request"),
        ({"request": "tx"}, "line 8.*no response"),
    ]:
        with pytest.raises(am.AutomataError, match=message):
            read_content(text, **options)
    assert read_content("direction,message\nRequest,a\nResponse,b\n") == [[("a", "b")]]


def test_payloads_are_mapped_to_symbols(read_content):
    text = "input,output\nGET /a?id=1,200 in 5 ms\nget /b,404 in 9 ms\nGET /c,200 in 1 ms\n"
    actual = read_content(
        text,
        map_actions=r"^\w+",
        ignore_case=True,
        map_observations=lambda payload: int(payload[:3]),
    )
    assert actual == [[("GET", 200), ("GET", 404), ("GET", 200)]]
    assert read_content(text, map_actions=r"(\w+) /(\w)")[0][0][0] == "GET a"
    for mapping, message in [
        ("GET", "line 3.*does not match"),
        ({}, "line 2.*KeyError"),
        ("(", "not a regular"),
    ]:
        with pytest.raises(am.AutomataError, match=message):
            read_content(text, map_actions=mapping)


def build_workbook(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def test_sheet_is_selected_by_header(read_content):
    rows = [
        ["Test 4"],
        [],
        [None, "Run", "Input", "Output"],
        [None, 1, "007", 200],
        [],
        [None, 1, " a", True],
    ]
    expected = [[("007", "200"), ("a", "TRUE")]]
    assert read_content(build_workbook(notes=[["x"]], log=rows), "d.xlsx") == expected
    assert read_content(build_workbook(a=rows[:4], b=rows), "d.xlsx", sheet="B") == expected
    with pytest.raises(am.AutomataError, match="sheets 'a', 'b'"):
        read_content(build_workbook(a=rows, b=rows), "d.xlsx")


def test_frames_preserve_symbol_types():
    frame = pd.DataFrame(
        {
            "case": [7, 8, 7],
            "time": pd.to_datetime([3, 2, 1]),
            "input": ["a", "b", "c"],
            "output": [1, 2, 3],
        }
    )
    expected = [[("c", 3), ("a", 1)], [("b", 2)]]
    for variant in (frame, frame.set_index("case"), frame.astype(object), frame.astype("category")):
        assert list(am.read_data(variant, order_by="time")) == expected
    with pytest.raises(am.AutomataError, match=r"position 1.*empty"):
        am.read_data(frame.assign(input=["a", None, "c"]), keep_order=True)
    with pytest.raises(am.AutomataError, match="equal in Python"):
        am.read_data(frame.assign(input=[1, True, "c"]), keep_order=True)


def test_supported_array_shapes_are_read():
    steps = np.array([[[0, 1], [2, 3]], [[4, 5], [6, 7]]])
    expected = [[(0, 1), (2, 3)], [(4, 5), (6, 7)]]
    assert list(am.read_data(steps)) == expected
    assert list(am.read_data(steps[0])) == expected[:1]
    assert list(am.read_data(np.rec.fromarrays(steps[0].T, names="input,output"))) == expected[:1]
    assert list(am.read_data(steps[0], action=1, observation=0)) == [[(1, 0), (3, 2)]]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("3 2\n1 0\n0 2 a b\n-1 1 b\n", {}, [((), True), (("a", "b"), False)]),
        ("2 2\n1 0\n-1 1 b\n", {"keep_unlabelled": True}, [((), True), (("b",), None)]),
        ("2 2\n2 1 a\n0 0\n", {}, [(("a",), "2"), ((), "0")]),
        ("+ a b\n\n-\n? a\n", {}, [(("a", "b"), True), ((), False)]),
        ("3 4\n2 1 3\n0\n1 0\n", {}, [(("1", "3"), True), ((), True), (("0",), True)]),
        ("a b\n\nc\n", {"format": "lines"}, [(("a", "b"), True), ((), True), (("c",), True)]),
        ("2 2\n1 2 a/x b/y/z\n1 0\n", {}, [[("a", "x"), ("b", "y/z")], []]),
        ("word,label\nab,yes\n,no\n", {}, [(("a", "b"), "yes"), ((), "no")]),
    ],
)
def test_word_formats_are_parsed(read_content, text, options, expected):
    assert read_content(text, "w.txt", **options) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 2\n1 1 a\n0 0\n", "promises 3 words, but the file has 2"),
        ("2 2\n1 1 a\n0 3 a b\n", "line 3: the length is given as '3', but 2"),
        ("1 2\n-1 1 a\n", "no word has a label"),
        ("2 2\n1 1 a/b\n0 1 c/d\n", "'abbadingo'.*'flexfringe'"),
        ("+ a\n+ b\n- c\nd\n", "line 4: a StaMinA line"),
        ("open read close\nopen close\n", "--format.*'lines'"),
    ],
)
def test_malformed_word_file_raises(read_content, text, message):
    with pytest.raises(am.AutomataError, match=message):
        read_content(text, "w.txt")


def test_label_conflict_reports_both_lines(tmp_path):
    (tmp_path / "w").write_text("+ a\n\n? b\n- a\n")
    with pytest.raises(am.InconsistentDataError, match=r"line 1.*line 4"):
        PrefixTree.from_data(am.read_data(tmp_path / "w"))


def format_event(name, time):
    return (
        f'<event><string key="concept:name" value="{name}">'
        f'<int key="concept:name" value="0"/></string>'
        f'<date key="time:timestamp" value="2024-01-0{time}T00:00:00.000+01:00"/></event>'
    )


def test_xes_log_is_read_as_sample(read_content):
    default = '<global scope="event"><string key="concept:name" value="?"/></global>'
    events = format_event("pay", 2) + format_event("order", 1)
    text = f"<log>{default}<trace>{events}</trace><trace/></log>"
    assert read_content(text, "d.xes", order_by="time:timestamp") == [
        (("order", "pay"), True),
        ((), True),
    ]
    with pytest.raises(am.AutomataError, match="runs backwards"):
        read_content(text, "d.xes")
    with pytest.raises(am.AutomataError, match="no DOCTYPE"):
        read_content('<!DOCTYPE log [<!ENTITY a "b">]>' + text, "d.xes")


texts = st.text(max_size=4) | st.text("=+-@'\"0179.eE,;\t\n /", max_size=4)


@pytest.mark.parametrize("name", ["d.csv", "d.tsv", "d.jsonl", "d.xes.gz", "d.txt"])
@given(
    episodes=st.lists(
        st.lists(st.tuples(texts, texts), min_size=1, max_size=3), min_size=1, max_size=3
    )
)
def test_traces_round_trip_or_write_raises(tmp_path_factory, name, episodes):
    path = tmp_path_factory.getbasetemp() / name
    try:
        am.write_data(am.Traces(episodes), path)
    except am.AutomataError:
        assert name != "d.jsonl"
    else:
        assert list(am.read_data(path)) == episodes


@pytest.mark.parametrize(
    "file_format", ["abbadingo", "stamina", "pautomac", "lines", "jsonl", "xes"]
)
def test_samples_round_trip(tmp_path, file_format):
    sample = am.Sample(
        [(["on", "a:b"], True), ([], file_format in ("pautomac", "lines")), (["0"], True)]
    )
    am.write_data(sample, tmp_path / f"w.{file_format}")
    assert am.read_data(tmp_path / f"w.{file_format}") == sample


def test_formula_like_symbols_are_escaped(tmp_path):
    escaped_symbols = ["=1+1", "+SYN", "-2+3", "@x", "007", "1.0", "6E00", "1/2", "1" * 20, "'=1"]
    literal_symbols = ["-1", "200", "0.5", "a;=1", "it's"]
    traces = am.Traces([[(symbol, "x") for symbol in escaped_symbols + literal_symbols]])
    for name in ("d.csv", "d.xlsx"):
        am.write_data(traces, tmp_path / name)
        assert am.read_data(tmp_path / name) == traces
    text = (tmp_path / "d.csv").read_text()
    assert [row["action"] for row in csv.DictReader(io.StringIO(text))] == [
        f"'{symbol}" for symbol in escaped_symbols
    ] + literal_symbols
    assert '"a;=1"' in text
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "d.xlsx").active["B"]} == {
        "s"
    }


@pytest.mark.parametrize(
    ("limit", "value", "name", "content"),
    [
        ("MAX_DATA_BYTES", 500, "d.csv", gzip.compress(VALID_CSV.encode() + b"\n" * 600)),
        ("MAX_DATA_BYTES", 10_000, "d.xlsx", build_workbook(log=[["a"]])),
        ("MAX_STEPS", 2, "d.csv", VALID_CSV),
        ("MAX_FILE_SYMBOLS", 1, "d.csv", VALID_CSV),
        ("MAX_LINE_LENGTH", 9, "d.csv", VALID_CSV + '1,"' + "a\n" * 9),
        ("MAX_LINE_LENGTH", 9, "w.txt", "+" + " a" * 9),
        ("MAX_NESTING", 100, "d.jsonl", '{"a":' * 5_000),
        ("MAX_NESTING", 100, "d.xes", "<log>" + "<list>" * 5_000),
    ],
    ids=lambda value: str(value)[:16],
)
def test_limits_are_enforced(read_content, monkeypatch, limit, value, name, content):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(am.LimitError, match="over the limit"):
        read_content(content, name)


def test_excessive_compression_ratio_raises(read_content, monkeypatch):
    monkeypatch.setattr(files, "_EXPANSION_CHECK_MIN_BYTES", 1 << 20)
    with pytest.raises(am.LimitError, match="500 times its size"):
        read_content(gzip.compress(VALID_CSV.encode() + b"\n" * (1 << 22)))


def split_reference_rows(text):
    """Split comma-separated `text` with a regular expression; None if a quote is misplaced."""
    cell = re.compile(r'[ \t]*+(?:"((?:[^"]|"")*+)"[ \t]*|(?!")([^,\n]*))([,\n])')
    rows, row, position, line = [], [], 0, 1
    while position < len(text):
        if (match := cell.match(text, position)) is None:
            return None
        row.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        position = match.end()
        if match[3] == "\n":
            if any(field_text.strip(" \t") for field_text in row):
                rows.append((line, [field_text.strip() for field_text in [*row, "", ""][:3]]))
            row, line = [], text.count("\n", 0, position) + 1
    return rows


@given(
    st.lists(
        st.sampled_from([*'ab ,,\n\n"é\t', '""', '"x,\n"', "longer than a word"]), max_size=30
    ),
    st.integers(1, 40),
)
def test_tokenizer_matches_reference_for_any_chunk_size(parts, size):
    text = "".join(parts) + "\n"
    content, pending = text.encode(), b""
    tokenizer = CsvTokenizer(ord(","), [0, 1, 2], 0, 99, 1)
    try:
        for position in range(0, len(content), size):
            pending += content[position : position + size]
            pending = pending[tokenizer.feed(pending) :]
    except RowError:
        pending = b"?"
    columns = [
        [values[code] for code in codes] for values, codes in map(tokenizer.get_column, range(3))
    ]
    rows = [(line, cells) for line, *cells in zip(tokenizer.get_lines(), *columns, strict=True)]
    assert (None if pending else rows) == split_reference_rows(text)


def test_tokenizer_interns_many_distinct_strings():
    cells = [str(number * 7919 % 5_000) for number in range(20_000)]
    tokenizer = CsvTokenizer(ord(","), [0], 1, 1, 1)
    tokenizer.feed("\n".join([*cells, ""]).encode())
    values, codes = tokenizer.get_column(0)
    assert (len(values), [values[code] for code in codes]) == (5_000, cells)


def test_large_generated_files_are_read(tmp_path):
    model = worlds.delay(2)
    am.write_data(worlds.sample(model, 200, 20), tmp_path / "traces.csv")
    traces = am.read_data(tmp_path / "traces.csv")
    assert traces.n_steps == 4_000
    assert model.map_symbols(str, str).score(traces) == 1
    words = [" ".join(f"{index:b}"[1:]) for index in range(1, 4_457)]
    lines = [f"{index % 2} {len(word.split())} {word}\n" for index, word in enumerate(words)]
    (tmp_path / "abbadingo.txt").write_text("4456 2\n" + "".join(lines))
    assert len(am.read_data(tmp_path / "abbadingo.txt")) == 4456
    (tmp_path / "stamina.txt").write_text("+\n- 0 1\n" * 107)
    stamina = am.read_data(tmp_path / "stamina.txt")
    assert np.count_nonzero(np.diff(stamina.offsets) == 0) == 107


@pytest.mark.parametrize("invalid_ids", [["n/a"], ["#REF!", "#REF!"]])
def test_non_numeric_episode_id_requires_episode_option(tmp_path, invalid_ids):
    rows = [f"{name},a,x\n" for name in [*"112233", *invalid_ids]]
    (tmp_path / "t.csv").write_text("episode,action,observation\n" + "".join(rows))
    with pytest.raises(am.AutomataError, match=f"line 8: .*{invalid_ids[0]}"):
        am.read_data(tmp_path / "t.csv")
    assert len(am.read_data(tmp_path / "t.csv", episode="episode")) == 4


def test_list_cells_under_plural_headers_are_expanded(read_content):
    rows = [{"actions": ["a", "b"], "observations": ["x", "y"]}]
    rows += [{"actions": [], "observations": []}, {"actions": ["b"], "observations": ["x"]}]
    expected = [[("a", "x"), ("b", "y")], [], [("b", "x")]]
    text = "\n".join(map(json.dumps, rows))
    assert read_content(text, "d.jsonl") == list(am.read_data(pd.DataFrame(rows))) == expected
    with pytest.raises(am.AutomataError, match=r"line 4: .* lists of one length"):
        read_content(text + '\n{"actions": ["a"], "observations": []}', "d.jsonl")


def test_blank_row_separators_require_single_trace_option(read_content):
    header, block = "action,observation\n", "a,x\nb,y\n\n"
    with pytest.raises(am.AutomataError, match=r"line 5: .*3 blocks.*--single-trace"):
        read_content(header + block * 3)
    assert read_content(header + block * 3, single_trace=True) == [[("a", "x"), ("b", "y")] * 3]
    with pytest.raises(am.AutomataError, match="2 blocks"):
        read_content(header + block * 2)
    assert (
        len(read_content(header + '"a\nb",x\n' + block))
        == len(read_content(header + "a,x\n\n" * 4))
        == 1
    )


@pytest.mark.parametrize("name", ["step_idx", "Timestamp (UTC)", "frame.time_epoch", "created_at"])
def test_time_header_variants_are_validated(read_content, name):
    with pytest.raises(am.AutomataError, match="runs backwards"):
        read_content(f"run,{name},input,output\n1,2,b,y\n1,1,a,x\n")


@pytest.mark.parametrize("zone", ["", "Z", "+02:00"])
@pytest.mark.parametrize(
    ("last", "message"),
    [("2023-12-31", "backwards"), ("2024-31-01", "not a number or a time"), ("2024-01-é", "not a")],
)
def test_invalid_last_timestamp_is_reported(read_content, zone, last, message):
    rows = "".join(f"1,2024-01-31T09:30:00.{count:04}{zone},a,x\n" for count in range(2_000))
    assert len(read_content(TIMED_HEADER + rows)[0]) == 2_000
    with pytest.raises(am.AutomataError, match=f"line 2002: .*{message}"):
        read_content(f"{TIMED_HEADER}{rows}1,{last},a,x\n")


def test_frame_timestamps_are_validated_and_sorted():
    times = pd.to_datetime(["2024-01-02", "2024-01-01"], utc=True)
    for column in (times, times - times[0], pd.array([2, 1], "Int64"), [0.2, 0.1]):
        frame = pd.DataFrame({"run": 1, "time": column, "input": ["b", "a"], "output": 0})
        assert am.read_data(frame, order_by="time").word(0) == ["a", "b"]
        with pytest.raises(am.AutomataError, match=r"position 1: .*runs backwards"):
            am.read_data(frame)


def test_nfc_and_nfd_forms_are_one_symbol(read_content, tmp_path):
    rows = "1,a,e\u0301\n1,a,\xe9\n1,a,\xe9\n"
    assert read_content(HEADER + rows) == [[("a", "\xe9")] * 3]
    with pytest.raises(am.AutomataError, match="would read back as one"):
        am.write_data(am.Traces([[("a", "e\u0301"), ("a", "\xe9")]]), tmp_path / "d.csv")

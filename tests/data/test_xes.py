from datetime import UTC, datetime, timedelta, timezone
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata._core.data.sort_keys import parse_iso_timestamps
from automata.data.io.xes_parser import XesLog

NAME, LIFECYCLE = "concept:name", "lifecycle:transition"


def format_event(attributes):
    children = (f'<string key="{key}" value="{value}"/>' for key, value in attributes.items())
    return f"<event>{''.join(children)}</event>"


@pytest.fixture
def read_log(tmp_path):
    def read_log(events, prolog="", **options):
        trace = "\n".join(['<string key="concept:name" value="k7"/>', *map(format_event, events)])
        (tmp_path / "log.xes").write_text(f"<log>{prolog}\n<trace>{trace}</trace></log>")
        return am.read_data(tmp_path / "log.xes", **options)

    return read_log


@pytest.mark.parametrize(
    ("classifiers", "expected"),
    [
        ([], "pay"),
        ([f"{NAME} {LIFECYCLE}", NAME], "pay start"),
        (["org:resource", f"{NAME} {LIFECYCLE}"], "pay start"),
        ([f"'Task code' {NAME}"], "P1 pay"),
        ([f"Task code {NAME}"], "P1 pay"),
        ([f"{NAME} absent"], "pay"),
    ],
)
def test_classifier_defines_the_symbol(read_log, classifiers, expected):
    event = {NAME: "pay", LIFECYCLE: "start", "Task code": "P1", "org:resource": "ann"}
    prolog = "".join(f'<classifier name="c" keys="{keys}"/>' for keys in classifiers)
    assert read_log([event], prolog).word(0) == [expected]
    for option in ("symbol", "action"):
        assert read_log([event], prolog, **{option: "org:resource"}).word(0) == ["ann"]


def test_business_attributes_have_no_role(read_log):
    events = [
        {NAME: "a", "Action": "Created", "date": "2024-03-01", "time:timestamp": "2024-01-01"},
        {NAME: "b", "Response": "yes", "date": "2024-02-01", "time:timestamp": "2024-01-02"},
    ]
    sample = read_log(events)
    assert list(sample) == [(("a", "b"), True)]
    origin = sample.origin
    assert (origin.names, list(origin.lines), list(origin.step_lines)) == (["k7"], [2], [3, 4])


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "UTF-16", "windows-1252"])
def test_declared_encoding_is_used(tmp_path, encoding):
    event = format_event({NAME: "prüfen &amp; zahlen"})
    text = f'<?xml version="1.0" encoding="{encoding}"?><log><trace>{event}</trace></log>'
    (tmp_path / "log.xes").write_bytes(text.encode(encoding))
    assert am.read_data(tmp_path / "log.xes").word(0) == ["prüfen & zahlen"]


@pytest.mark.parametrize("value", ["a & b", "&unknown;", "&#0;", "a < b"])
def test_malformed_attribute_is_rejected(read_log, value):
    with pytest.raises(am.AutomataError, match=r"not well-formed.*line 4"):
        read_log([{NAME: "a"}, {NAME: "b", "unused": value}])


values = st.lists(st.sampled_from(["a", "é", " ", "&lt;", "&#10;", ">", "\t"]), max_size=2).map(
    "".join
)
whitespace = st.sampled_from(["", " ", "\n\t", "\r\n", "\r"])
attributes = st.builds(
    str.format,
    st.sampled_from(
        [
            '{2}<string key="{0}" value="{1}"/>',
            '{2}<int key="{0}" value="{1}"{2}/>',
            "<string value='{1}' key='{0}'/>",
            '<string key="{0}" value="{1}"><int key="x" value="nested"/></string>',
        ]
    ),
    st.sampled_from(["x", "y", "&#120;"]),
    values,
    whitespace,
)
events = st.builds(
    "<event>{}</event>{}".format, st.lists(attributes, max_size=3).map("".join), whitespace
)
children = st.builds(
    str.format,
    st.sampled_from(
        ["{}", "{}", "{}", "<!--{}-->", "<![CDATA[{}]]>", "<?p {}?>", "<list>{}</list>"]
    ),
    events,
)


@given(st.lists(st.lists(children, max_size=5), max_size=3), st.integers(20, 2_000))
def test_parser_matches_element_tree_for_any_block_size(traces, block_size):
    body = "".join(f"<trace>{''.join(trace)}</trace>" for trace in [*traces, ["<event/>"]])
    content = f"<log>{body}</log>".encode()
    blocks = [content[start : start + block_size] for start in range(0, len(content), block_size)]
    log = XesLog(blocks, "log")
    expected = [
        (index, {child.get("key"): child.get("value") for child in event})
        for index, trace in enumerate(ElementTree.fromstring(content))
        for event in trace.findall("event")
    ]
    assert log.event_traces.tolist() == [index for index, _ in expected]
    for key in "xy":
        column = log.get_column(key)
        assert list(map(column.get_value, range(len(column)))) == [
            event.get(key) for _, event in expected
        ]
    # No event fits in a block of 8 bytes, so expat counts every line.
    reference = XesLog([content[start : start + 8] for start in range(0, len(content), 8)], "log")
    assert log.event_lines.tolist() == reference.event_lines.tolist()
    assert log.trace_lines == reference.trace_lines


def parse_timestamp(text):
    result = parse_iso_timestamps(np.array([text], "S")[:, None].view(np.uint8))
    return None if result is None else int(result[0])


@given(
    st.datetimes(datetime(1700, 1, 1), datetime(2199, 12, 31)),
    st.none() | st.integers(-1_439, 1_439),
    st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
    st.integers(0, 40),
    st.sampled_from("0139:-Tx"),
)
def test_timestamp_kernel_matches_datetime(timestamp, offset, precision, index, character):
    zone = None if offset is None else timezone(timedelta(minutes=offset))
    text = timestamp.replace(tzinfo=zone).isoformat(timespec=precision)
    assert parse_timestamp(text) is not None
    for candidate in (text, text[:index] + character + text[index + 1 :]):
        if (actual := parse_timestamp(candidate)) is not None:
            parsed = datetime.fromisoformat(candidate)
            elapsed = parsed.replace(tzinfo=parsed.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
            assert actual // 1_000 == elapsed // timedelta(microseconds=1)

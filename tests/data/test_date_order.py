"""Dates that may be day-first or month-first never silently decide the order or the episodes."""

import pytest

import automata as am

PATTERN = r"^(?P<time>.*),(?P<symbol>\w)$"
MIDNIGHT = "01/02/2024 23:59:50", "02/02/2024 00:00:05"


def read_times(tmp_path, file_type, times, **options):
    path = tmp_path / f"events.{file_type}"
    rows = [f"{time},{symbol}" for time, symbol in zip(times, "abc", strict=False)]
    if file_type == "csv":
        rows = ["case,time,event", *(f"1,{row}" for row in rows)]
    else:
        options["line_pattern"] = PATTERN
    path.write_text("\n".join(rows))
    data = am.read_data(path, **options)
    return ["".join(data.word(index)) for index in range(len(data))]


@pytest.mark.parametrize("year", ["/2024", "/24", ""])
def test_ambiguous_event_order_of_a_log_needs_date_order(tmp_path, year):
    times = [f"{day}{year} 09:00:00" for day in ("01/02", "02/01")]
    with pytest.raises(am.AutomataError, match=r"line [12]: .* order of the events .* date_order="):
        read_times(tmp_path, "log", times)
    assert read_times(tmp_path, "log", times, date_order="dmy") == ["ba"]
    assert read_times(tmp_path, "log", times, date_order="mdy") == ["ab"]
    assert read_times(tmp_path, "log", times, keep_order=True) == ["ab"]


def test_date_order_resolves_order_by(tmp_path):
    times = "01/02/2024", "02/01/2024"
    with pytest.raises(am.AutomataError, match="can be read in two ways"):
        read_times(tmp_path, "csv", times, order_by="time")
    assert read_times(tmp_path, "csv", times, order_by="time", date_order="dmy") == ["ba"]


@pytest.mark.parametrize("file_type", ["csv", "log"])
@pytest.mark.parametrize("options", [{"idle_gap": "1h"}, {"time_window": "10d"}])
@pytest.mark.parametrize("order_options", [{}, {"order_by": "time"}])
def test_ambiguous_episode_boundary_needs_date_order(tmp_path, file_type, options, order_options):
    options = options | order_options
    with pytest.raises(am.AutomataError, match=r"starts an episode .* date_order="):
        read_times(tmp_path, file_type, MIDNIGHT, **options)
    assert read_times(tmp_path, file_type, MIDNIGHT, date_order="dmy", **options) == ["ab"]
    assert read_times(tmp_path, file_type, MIDNIGHT, date_order="mdy", **options) == ["a", "b"]


@pytest.mark.parametrize("file_type", ["csv", "log"])
def test_ambiguity_without_consequence_is_accepted(tmp_path, file_type):
    assert read_times(tmp_path, file_type, MIDNIGHT) == ["ab"]
    assert read_times(tmp_path, file_type, MIDNIGHT, idle_gap=5) == ["a", "b"]


@pytest.mark.parametrize(
    "times", [("081109 235950", "081110 000005"), ("31/01/24 23:59:50", "01/02/24 00:00:05")]
)
def test_implausible_year_is_no_ambiguity(tmp_path, times):
    assert read_times(tmp_path, "log", times, idle_gap="1h") == ["ab"]


@pytest.mark.parametrize("file_type", ["csv", "log"])
def test_date_that_contradicts_date_order_is_rejected(tmp_path, file_type):
    with pytest.raises(am.AutomataError, match="13/02/2024"):
        read_times(tmp_path, file_type, ["13/02/2024 09:00:00"], date_order="mdy")
    with pytest.raises(am.AutomataError, match="'dmy'"):
        read_times(tmp_path, file_type, MIDNIGHT, date_order="day")


def test_spreadsheet_date_is_not_split_as_seconds(tmp_path):
    path, rows = tmp_path / "events.csv", "1,45323.25,a\n1,45325.5,b\n"
    path.write_text(f"case,time,event\n{rows}")
    with pytest.raises(am.AutomataError, match=r"line 3: the time 45325\.5 may be seconds or"):
        am.read_data(path, idle_gap="1h")
    for name, expected_count in ("time_s", 1), ("time_days", 2):
        path.write_text(f"case,{name},event\n{rows}")
        assert len(am.read_data(path, idle_gap="1h")) == expected_count

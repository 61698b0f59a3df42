import gzip

import numpy as np
import pytest

from automata import AutomataError
from automata.series import nearest, read_recording, read_series

VALID_CSV = "time,left,right,action,reward\n1,0.5,-2,go,0\n2,1.25,3,go,0\n3,1500.5,4,stop,1\n"
SENSORS = [[0.5, -2], [1.25, 3], [1500.5, 4]]


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="data.csv"):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", "  "),
        VALID_CSV.replace(",", ", "),
        VALID_CSV.replace(",", ";").replace(".", ","),
        VALID_CSV.replace("\n", ",\n"),
        "Robot log,,,,\n\n" + VALID_CSV.replace("\n", "\n,,,,\n"),
        "".join(f'"{line}"\n'.replace(",", '","') for line in VALID_CSV.splitlines()),
        "".join(f"{index or ''},{line}\n" for index, line in enumerate(VALID_CSV.splitlines())),
    ],
)
def test_file_variants_give_equal_recordings(write_file, text):
    recording = read_recording(write_file(text, "data.csv.gz"))
    assert recording.sensors.tolist() == SENSORS
    assert recording.channels == ("left", "right")
    assert recording.actions.decode(recording.action_codes) == ["go", "go", "stop"]
    assert recording.rewards.tolist() == [0, 0, 1]


def test_column_selection_and_episode_grouping(write_file):
    recording = read_recording(
        write_file("run,t,x,y\na,2,1,5\nb,1,2,6\na,1,3,7\n"), order_by="t", ignore="y"
    )
    assert recording.sensors.tolist() == [[3], [1], [2]]
    assert recording.episode_bounds.tolist() == [0, 2, 3]
    assert read_recording(write_file("1.5,2\n3,4\n"), sensors=2).sensors.tolist() == [[2], [4]]
    assert read_recording(write_file("0,1\n1.5,2\n3,4\n")).sensors.tolist() == [[1.5, 2], [3, 4]]
    assert read_recording(write_file("1\n2\n")).sensors.tolist() == [[1], [2]]
    for decimal, value in ((",", 1.234), (".", 1234)):
        assert read_recording(write_file("x;y\n1,234;2\n"), decimal=decimal).sensors[0, 0] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no row of numbers"),
        (VALID_CSV.replace("1.25", ""), "line 3: '' in the column 'left' is no reading"),
        (VALID_CSV.replace("0.5,-2", "NaN,-2"), "line 2: 'NaN'"),
        (VALID_CSV.replace("0.5,-2", "oops,-2"), "line 2: 'oops'"),
        ("oops,1.5\n2,3\n4,5\n", "line 1: the row is neither"),
        (VALID_CSV.replace("1.25", "1.25 m"), "line 3: '1.25 m' .* not a plain number"),
        (VALID_CSV.replace("1.25,", ""), "line 3: the row has 4 cells"),
        (VALID_CSV.replace("stop", ""), "line 4: the cell in the column 'action' is empty"),
        (VALID_CSV.replace("\n2,", "\n0,"), "line 3"),
        (VALID_CSV.replace("action", "mode"), "'mode' does not hold numbers"),
        ("x;y\n1,234;2\n", "decimal"),
    ],
)
def test_recording_errors_report_location(write_file, text, message):
    with pytest.raises(AutomataError, match=message):
        read_recording(write_file(text))


def test_ts_and_ucr_formats_are_parsed(write_file):
    text = "# note\n@problemName x\n@classLabel true A b\n@data\n1,2:3,4:A\n\n5:6:b\n"
    series, labels = read_series(write_file(text, "x.ts"))
    assert ([values.tolist() for values in series], labels) == (
        [[[1, 3], [2, 4]], [[5, 6]]],
        ["A", "b"],
    )
    assert read_series(write_file("@classLabel false\n@data\n1,2:3,4\n", "x.ts")).labels is None
    for separator in ("\t", ",", "  "):
        text = "1,0.5,2,NaN\n-1,3,4,5\n".replace(",", separator)
        series, labels = read_series(write_file(text, "x.tsv"))
        assert ([values.ravel().tolist() for values in series], labels) == (
            [[0.5, 2], [3, 4, 5]],
            ["1", "-1"],
        )
    assert read_series(write_file("0.5,1\n2,3\n"), labelled=False).series[0].tolist() == [
        [0.5],
        [1],
    ]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("@data\n1,?,2\n", "x.ts", "line 2: the series has nan at step 1"),
        ("@data\n1,2:3\n", "x.ts", "differ in length"),
        ("@data\n1:2\n3\n", "x.ts", "line 3: the series has 1 channel"),
        ("@classLabel true a\n@data\n1:2:a\n1:2\n", "x.ts", "line 4: the line ends in '2'"),
        ("@timeStamps true\n@data\n", "x.ts", "time stamps"),
        ("@data\n", "x.ts", "no series"),
        ("1,2\n", "x.ts", "before the @data"),
        ("0.5,1\n2,3\n", "x.csv", "labelled=False"),
        ("1,2,3\n2,x,3\n", "x.csv", "line 2: 'x' is not"),
    ],
)
def test_series_errors_report_location(write_file, text, name, message):
    with pytest.raises(AutomataError, match=message):
        read_series(write_file(text, name))


@pytest.mark.parametrize("extension", ["ts", "tsv"])
def test_series_files_support_nearest_neighbour_classification(write_file, extension):
    rng = np.random.default_rng(0)

    def read_split(name):
        lines = ["@classLabel true 1 -1", "@data"] if extension == "ts" else []
        for label in [1, -1] * 10:
            wave = label * np.sin(np.linspace(0, 6, 30)) + rng.normal(0, 0.1, 30)
            cells = list(map(str, wave.tolist()))
            if extension == "ts":
                lines.append(f"{','.join(cells)}:{label}")
            else:
                lines.append("\t".join([str(label), *cells]))
        return read_series(write_file("\n".join(lines), f"{name}.{extension}"))

    train, test = read_split("train"), read_split("test")
    predictions = np.array(train.labels)[nearest(test.series, train.series).indices]
    assert predictions.tolist() == test.labels == ["1", "-1"] * 10


def test_allow_missing_keeps_markers_as_nan_and_rejects_other_text(tmp_path):
    path = tmp_path / "sensors.csv"
    path.write_text("x,y\n1.5,2\n,NA\n3,+4\n")
    sensors = read_recording(path, allow_missing=True).sensors
    np.testing.assert_array_equal(sensors, [[1.5, 2], [np.nan, np.nan], [3, 4]])
    path.write_text("x,y\n1.5,2\n,1\n3,4\nlow,4\n")
    with pytest.raises(AutomataError, match="line 5: 'low' in the column 'x'"):
        read_recording(path, allow_missing=True)

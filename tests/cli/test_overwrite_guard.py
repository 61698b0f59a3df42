"""No command writes to a file that it reads."""

import os
import sys
from pathlib import Path

import pytest

import automata as am
from automata.cli import main
from automata.runtime.overwrite_guard import protect_inputs

TRACE_JSON = '[{"episode": 1, "action": "a", "observation": "x"}]'


@pytest.fixture
def assert_rejected(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    am.save(am.worlds.flip(), "model.json")
    Path("data.json").write_text(TRACE_JSON)
    Path("data.csv").write_text("level\n1\n2\n")

    def assert_rejected(command_line, message="is also the input"):
        contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(SystemExit, match=r"^2$"):
            main(command_line.split())
        assert message in capsys.readouterr().err
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents

    return assert_rejected


@pytest.mark.parametrize(
    "command_line",
    [
        "convert model.json --minimize -o other.json -o model.json",
        "infer data.json --output=~/data.json",
        "infer ~/data.json -o ./data.json",
        "fit data.json -o data.json",
        "train data.json -o data.json",
        "tag predict model.json data.json -o model.json",
        "tokenize data.csv -o data.csv",
        "extract model.json --certificate model.json",
        "learn --simulate model.json --journal model.json",
        "learn --world flip --data data.json -o data.json",
        "learn -a a -o data.json -- cat data.json",
    ],
)
def test_output_must_not_be_an_input(assert_rejected, command_line):
    assert_rejected(command_line)


@pytest.mark.skipif(os.name == "nt", reason="links are POSIX")
@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize(
    ("command", "link_name"),
    [
        ("convert", "link.json"),
        ("draw", "link.dot"),
        ("compare --world flip", "link.dot"),
        ("sample", "link.csv"),
        ("suite", "link.csv"),
        ("solve", "link.json"),
    ],
)
def test_output_must_not_link_to_an_input(assert_rejected, create_link, command, link_name):
    create_link("model.json", link_name)
    assert_rejected(f"{command} model.json -o {link_name}")


def test_redirected_standard_streams_are_compared(assert_rejected, monkeypatch):
    with open("data.json") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", stream)
        assert_rejected("infer - -o data.json", "data.json is also the input (standard input)")
    with open("model.json", "a") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        assert_rejected("convert model.json", "standard output is also the input (model.json)")


def test_outputs_must_be_distinct(assert_rejected):
    assert_rejected("convert model.json -o new.json --output=~/new.json", "is named twice")


def test_guard_covers_undeclared_outputs_and_ends_with_its_block(tmp_path):
    am.save(am.worlds.flip(), path := tmp_path / "model.json")
    with protect_inputs(), pytest.raises(am.AutomataError, match="is also the input"):
        am.save(am.load(path), path)
    am.save(am.convert(am.load(path), "diversity"), path)
    assert am.load(path).representation == "diversity"

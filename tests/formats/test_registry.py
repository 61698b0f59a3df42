"""A registry entry enables saving, loading, rendering and the commands for a new type."""

from dataclasses import dataclass

import networkx as nx
import pytest

import automata as am
from automata.cli import main
from automata.draw import Drawable
from automata.formats import registry


@dataclass
class Weights:
    representation = "weights"
    heads: float

    def to_dict(self):
        return {"heads": self.heads}

    @classmethod
    def from_dict(cls, fields):
        return cls(fields["heads"])


class Coin(Weights, Drawable):
    representation = "coin"

    def to_networkx(self):
        return nx.MultiDiGraph([("toss", "heads", {"label": self.heads})])


def read_coin(text):
    if not text.startswith("0."):
        raise am.AutomataError("expected a probability")
    return Coin(float(text))


def generate_coin_lines(model):
    yield str(model.heads)


@pytest.fixture(autouse=True)
def _register_test_types(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(registry.MODEL_TYPES, "weights", f"{__name__}:Weights")
    monkeypatch.setitem(registry.MODEL_TYPES, "coin", f"{__name__}:Coin")
    monkeypatch.setitem(registry.READERS, ".coin", f"{__name__}:read_coin")
    monkeypatch.setitem(
        registry.WRITERS, ".coin", registry.Writer(f"{__name__}:generate_coin_lines")
    )


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    return exit_info.value.code


@pytest.mark.parametrize("name", ["m.json", "m.json.gz", "m.dot", "m.coin"])
def test_registered_type_round_trips(name):
    am.save(Coin(0.25), name)
    assert am.load(name) == Coin(0.25)


def test_unsupported_format_or_invalid_file_raises(tmp_path):
    with pytest.raises(am.AutomataError, match="has no picture"):
        am.save(Weights(0.5), "m.svg")
    with pytest.raises(am.AutomataError, match="only deterministic machines"):
        am.save(Coin(0.5), "m.att")
    (tmp_path / "m.coin").write_text("7")
    with pytest.raises(am.AutomataError, match=r"m\.coin: expected a probability"):
        am.load("m.coin")


def test_commands_accept_registered_type(tmp_path, capsys):
    am.save(Coin(0.25), "m.json")
    assert run_command("convert", "m.json", "-o", "m.coin") == 0
    assert run_command("draw", "m.coin", "-o", "m.svg") == 0
    assert ">0.25<" in (tmp_path / "m.svg").read_text()
    assert run_command("convert", "m.json", "--minimize") == 2
    assert "needs a deterministic machine" in capsys.readouterr().err

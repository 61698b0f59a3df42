import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import neural, worlds
from automata.cli import main
from automata.formats.att import read_att


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    am.write_data(worlds.balanced_sample(worlds.tomita(4)), "words.txt")
    am.save(neural.from_machine(worlds.tomita(4)), "compiled.json")
    for number in (3, 4):
        am.save(worlds.tomita(number), f"tomita{number}.att")

    def run_command(command_line):
        with pytest.raises(SystemExit) as exit_info:
            main(command_line.split())
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def test_train_then_extract(run_cli, tmp_path):
    status, stdout, _ = run_cli("train words.txt -o net.json --plot loss.svg --json")
    assert (status, json.loads(stdout)["fitted"], json.loads(stdout)["n_states"]) == (0, True, 4)
    status, stdout, _ = run_cli(
        "extract net.json --data words.txt -o m.dot --certificate proof.json --plot states.svg"
    )
    assert (status, stdout.splitlines()[1][:9]) == (0, "certified")
    assert am.equivalent(am.load("m.dot"), worlds.tomita(4))
    assert am.load("proof.json").check(am.load("net.json"))
    assert all("<svg" in (tmp_path / name).read_text() for name in ("loss.svg", "states.svg"))


def test_train_reports_unfitted_data(run_cli):
    assert "did not fit its data" in run_cli("train words.txt --epochs 1")[1]


def test_against_option_verifies_automaton(run_cli, tmp_path):
    status, stdout, _ = run_cli("extract compiled.json --against tomita4.att")
    assert (status, stdout.splitlines()[0]) == (0, "dfa with 4 states")
    status, stdout, stderr = run_cli(
        "extract compiled.json --against tomita3.att --certificate p.json"
    )
    assert (status, "refuted: on '10'" in stdout, "no proof" in stderr) == (1, True, True)
    assert not (tmp_path / "p.json").exists()


def test_symbols_and_labels_are_matched_by_their_text(run_cli):
    integer_model = am.convert(worlds.tomita(4), "moore").map_symbols(
        int, lambda label: str(int(label))
    )
    am.save(neural.from_machine(integer_model), "net.json")
    assert "certified" in run_cli("extract net.json --against tomita4.att --data words.txt")[1]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train words.txt -o net.svg", "must end in .json"),
        ("train words.txt --plot loss.txt", "cannot plot"),
        ("train words.txt --rate 1e30", "diverged"),
        ("extract net.pt", "unpickling"),
        ("extract tomita4.att", "is not a network"),
        ("extract missing.json", "cannot read"),
        ("extract compiled.json -o compiled.json", "also the input"),
        ("extract compiled.json -o m.svg --plot m.svg", "file of its own"),
        ("extract compiled.json --alphabet a,b", "only to ONNX"),
        ("extract compiled.json --against compiled.json", "needs a deterministic machine"),
    ],
)
def test_invalid_input_exits_with_2(run_cli, command_line, message):
    status, _, stderr = run_cli(command_line)
    assert (status, message in stderr) == (2, True), stderr


@given(st.sampled_from(["dfa", "mealy"]), st.integers(1, 6), st.integers(0, 99))
def test_att_round_trip(tmp_path_factory, representation, size, seed):
    model = worlds.random_machine(representation, size, ["a", "b c", " ", "0"], "xy", seed=seed)
    am.save(model, path := tmp_path_factory.getbasetemp() / "m.att")
    assert am.equivalent(am.load(path), model)


@pytest.mark.parametrize(
    "text",
    [
        "7\t2\ta\ta\n2\t7\tb\tb\n7\n",
        "\ufeff7 2 a\r\n\r\n 2  7 b \r\n7",
        "7\t2\ta\ta\t0.000000\n2\t7\tb\tb\t0.000000\t\n7\t0.000000\n3\tInfinity\n",
    ],
)
def test_att_dialects(tmp_path, text):
    (tmp_path / "m.att").write_bytes(text.encode())
    assert am.equivalent(am.load(tmp_path / "m.att"), am.DFA({0: {"a": 1}, 1: {"b": 0}}, {0}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 a x\n0 2 a y\n", "line 2: state 0 has a second edge"),
        ("0 1 <eps> x\n", "epsilons"),
        ("0 1 a a 0.5\n", "weight"),
        ("0 1 a b\n0\n", "state 1 is not"),
        ("0 1 a a\n--\n", "line 2: expected the number of a state"),
        ("0\n", "at least one action"),
    ],
)
def test_nondeterministic_or_weighted_att_is_rejected(text, message):
    with pytest.raises(am.AutomataError, match=message):
        read_att(text)


@given(st.text("01a \t\n-", max_size=30))
def test_att_reader_raises_only_automata_error(text):
    with suppress(am.AutomataError):
        assert read_att(text).size


def test_att_acceptor_with_duplicate_label_columns_loads(tmp_path):
    rows = [
        f"{state}\t{(state + (symbol == 'a')) % 3}\t{symbol}\t{symbol}\n"
        for state in range(3)
        for symbol in "abcd"
    ]
    (tmp_path / "modulo3.att").write_text("".join(rows) + "0\n")
    model = am.load(tmp_path / "modulo3.att")
    assert model.actions == tuple("abcd")
    assert [model.classify("ac" * count) for count in range(4)] == [True, False, False, True]


def test_event_log_gives_language_model_and_probabilistic_automaton(run_cli, tmp_path):
    rows = [f"{case},{event}" for case in range(40) for event in ("open", "read", "close")]
    (tmp_path / "log.csv").write_text("\n".join(["case,activity", *rows]))
    report = json.loads(run_cli("train log.csv --restarts 0 -o net.json --json")[1])
    assert report["validation_loss"] < 0.01
    report = json.loads(run_cli("extract net.json -o automaton.json --json")[1])
    assert report["size"] == am.load("automaton.json").size == 4
    assert "a language model takes only" in run_cli("extract net.json --plot states.png")[2]

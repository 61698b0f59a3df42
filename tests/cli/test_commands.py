import gzip
import json
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest

import automata as am
from automata import worlds
from automata.cli import COMMANDS, main
from automata.cli.output import stop_on_interrupt

TOGGLE_MEALY = am.Mealy(
    {"off": {0: ("click", "on"), 1: ("-", "off")}, "on": {0: ("clack", "off"), 1: ("-", "on")}}
)
EVEN_DFA = am.DFA({0: {"a": 1, "b": 0}, 1: {"a": 0, "b": 1}}, {0})


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    am.save(TOGGLE_MEALY, "toggle.json")
    am.save(EVEN_DFA, "even.json")
    am.save(TOGGLE_MEALY.with_support(am.Traces([[(0, "click")]])), "learned.json")

    def run_command(command_line, *extra_arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*command_line.split(), *extra_arguments])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_prints_help(run_cli, name):
    assert name in run_cli("--help").stdout
    assert run_cli(f"{name} -h").stdout.startswith(f"Usage: automata {name}")


@pytest.mark.parametrize("world", ["register:4", "stutter:5", "flip", "latch:3"])
def test_infer_recovers_a_world_and_writes_every_output(run_cli, tmp_path, world):
    result = run_cli(f"infer --world {world} -o m.json -o m.svg -o m.dot --json")
    assert result.status == 0
    assert json.loads(result.stdout)["representation"] == am.load("m.dot").representation
    assert am.equivalent(am.load("m.json"), worlds.by_name(world))
    assert "<svg" in (tmp_path / "m.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["d.csv", "d.tsv.gz", "d.jsonl", "d.xlsx", "d.xes", "d.txt"])
def test_sample_infer_compare_and_score_match_symbols_by_text(run_cli, name):
    assert run_cli(f"sample toggle.json -n 20 -o {name}").status == 0
    assert run_cli(f"infer {name} -r mealy -o found.json").status == 0
    assert run_cli("compare found.json toggle.json") == (0, "The models are equivalent.\n", "")
    assert run_cli(f"score toggle.json {name}").stdout.startswith("100.00%: 20 of 20 episodes")


def test_commands_accept_classifier(run_cli, tmp_path):
    (tmp_path / "words").write_text(run_cli("sample even.json -n 60").stdout)
    assert run_cli("infer words -o found.dot").status == 0
    assert run_cli("compare even.json found.dot").status == 0
    assert json.loads(run_cli("score even.json words --json").stdout)["right"] == 60
    assert [run_cli(f"run even.json {word}").stdout for word in ("", "abb", "a b a")] == [
        "True\n",
        "False\n",
        "True\n",
    ]


def test_run_labels_a_file_of_unlabelled_words(run_cli, tmp_path):
    (tmp_path / "test.txt").write_text("2 2\n-1 1 a\n-1 0\n")
    assert run_cli("run even.json --words test.txt").stdout == "False\nTrue\n"


def test_score_matches_digit_labels_to_dfa(run_cli, tmp_path):
    (tmp_path / "w.csv").write_text("word,label\naa,1\nab,0\nb,0\n")
    assert run_cli("score even.json w.csv").stdout.startswith("66.66%")


def test_run_marks_guesses(run_cli):
    assert run_cli("run learned.json 0 0").stdout == "0\tclick\n0\tclack\t(guess)\n"
    assert json.loads(run_cli("run learned.json 0,0 --json").stdout) == {
        "actions": [0, 0],
        "observations": ["click", "clack"],
        "guesses": [False, True],
    }


def test_compare_prints_a_shortest_difference(run_cli):
    am.save(am.Mealy({0: {"0": ("click", 0), "1": ("-", 0)}}), "stuck.dot")
    assert run_cli("compare learned.json stuck.dot")[:2] == (
        1,
        "The models differ after: 0 0\n  learned.json: clack (guess)\n  stuck.dot: click\n",
    )
    assert run_cli("compare learned.json stuck.dot --actions 1").status == 0


def test_compare_handles_different_alphabets_and_undefined_transitions(run_cli):
    am.save(am.Mealy({0: {0: ("click", 1)}, 1: {}}), "part.json")
    assert "--common-actions" in run_cli("compare toggle.json part.json").stderr
    result = run_cli("compare toggle.json part.json --common-actions --json")
    assert [output["defined"] for output in json.loads(result.stdout)["answers"]] == [True, False]


def test_convert_and_draw(run_cli):
    assert run_cli("convert --world register:3 --to pomdp -o p.dot").stdout.startswith(
        "pomdp: 8 states"
    )
    assert (
        json.loads(run_cli("convert p.dot --to diversity").stdout)["representation"] == "diversity"
    )
    result = run_cli("draw toggle.json --focus on --radius 0 --highlight 0")
    assert result.stdout.startswith("digraph")
    assert "1 of 2 nodes" in result.stderr


def test_control_characters_in_symbols_are_escaped(run_cli):
    am.save(am.Mealy({0: {"a": ("\x1b[2J", 0)}}), "escape.json")
    assert run_cli("run escape.json a").stdout == "a\t\\x1b[2J\n"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("infer", "either a data file or --world"),
        ("infer absent.csv", "cannot read absent.csv"),
        ("infer absent.csv -o m.jpg", "cannot save to m.jpg"),
        ("infer absent.csv -o no/m.svg", "no directory"),
        ("infer toggle.json -o toggle.json", "also the input"),
        ("infer toggle.json", "not of data"),
        ("infer --world nowhere", "unknown world"),
        ("infer --world flip -r nfa", "nfa"),
        ("infer --world flip --episodes -1", "at least 0"),
        ("infer --world flip --action a", "do not apply"),
        ("run toggle.json 7", "unknown action '7'"),
        ("run toggle.json", "specify at least one action: 0, 1"),
        ("draw toggle.json -o m.json", "cannot draw to"),
        ("draw toggle.json even.json", "unexpected argument"),
        ("convert even.json --to mealy", "cannot become"),
        ("compare toggle.json", "specify 2 models"),
        ("compare toggle.json even.json", "cannot be compared"),
        ("sample even.json -o w.csv", "not as .csv"),
        ("sample toggle.json -o d.png", "cannot write data"),
        ("score toggle.json", "one data file"),
        ("dance", "No such command"),
    ],
)
def test_invalid_input_exits_with_2_and_message(run_cli, command_line, message):
    result = run_cli(command_line)
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr


def test_inconsistent_data_error_has_episodes_and_lines(run_cli, tmp_path):
    (tmp_path / "d.csv").write_text("run,input,output\nA,x,0\nB,x,0\nA,y,1\nB,y,2\n")
    result = run_cli("infer d.csv --no-noise")
    assert result.status == 2
    assert all(
        part in result.stderr
        for part in ("d.csv", "episodes A and B", "step 2", "line 4", "line 5")
    )


def test_case_variant_symbols_print_warning(run_cli, tmp_path):
    (tmp_path / "d.csv").write_text("input,output\nsyn,ack\nSYN,ack\n")
    assert "'SYN' and 'syn' are kept apart" in run_cli("infer d.csv").stderr
    assert run_cli("infer d.csv --ignore-case").stderr == ""


def test_failed_output_does_not_prevent_other_outputs(run_cli):
    am.save(am.Moore({0: {"a": 0}}, {0: "x"}), "moore.json")
    assert run_cli("convert moore.json -o m.att -o m.dot").status == 2
    assert am.load("m.dot").classify("a") == "x"


def test_sigint_writes_best_model(run_cli, monkeypatch):
    infer = am.infer

    def infer_and_interrupt(*arguments, stop, **options):
        result = infer(*arguments, **options)
        signal.raise_signal(signal.SIGINT)
        assert stop.is_set()
        return result

    monkeypatch.setattr(am, "infer", infer_and_interrupt)
    assert run_cli("infer --world flip -o m.json").status == 130
    assert am.equivalent(am.load("m.json"), worlds.flip())


def test_second_sigint_raises_keyboard_interrupt():
    with stop_on_interrupt():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_gzip_on_standard_input():
    text = b"input;output\r\na;x\r\na;y\r\n"
    command = [sys.executable, "-m", "automata", "infer", "-", "-r", "mealy", "--json"]
    result = subprocess.run(command, input=gzip.compress(text), capture_output=True, check=True)
    assert json.loads(result.stdout)["representation"] == "mealy"


def test_startup_imports_no_optional_dependency():
    optional_modules = (
        "{'networkx', 'graphviz', 'pygraphviz', 'openpyxl', 'pandas', 'tqdm', 'aalpy'}"
    )
    program = (
        f"import sys, automata.cli.commands.infer; print(*{optional_modules} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


def test_every_public_name_loads_on_first_use():
    program = (
        "import sys, automata as am; assert 'automata.search' not in sys.modules; "
        "from automata import *; assert am.cli.main and infer is am.search.infer; "
        "assert not hasattr(am, 'nothing')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("infer absent.csv -o m.pomdp", "cannot save"),
        ("learn -o m.pomdp", "cannot save"),
        ("fit absent.csv -o m.att", "cannot save"),
        ("solve absent.pomdp -o m.att", "cannot save"),
        ("tokenize absent.csv --save m.graphml", "cannot save"),
        ("tokenize absent.csv --save m.svg --plot ./m.svg", "a file of its own"),
    ],
)
def test_unsupported_output_format_is_rejected_before_reading(run_cli, command_line, message):
    result = run_cli(command_line)
    assert (result.status, message in result.stderr) == (2, True)

import json
import os
import pickle
import random
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import automata as am
from automata import worlds
from automata.active import NondeterminismError, Program, ProgramError, learn
from automata.cli import main
from tests.helpers.fake_systems import RecordingSystem, create_random_mealy

TARGET = create_random_mealy(10, 4)
FAST_OPTIONS = {"actions": "abc", "oracle": "random_wp:150"}
TOGGLE_MEALY = am.Mealy(
    {
        0: {"push": ("click", 1), "look": ("off", 0)},
        1: {"push": ("clack", 0), "look": ("on", 1)},
    }
)
TOGGLE_SCRIPT = """
state=off
while read -r line; do
    case $line-$state in
        push-off) state=on; echo click ;;
        push-on) state=off; echo clack ;;
        look-*) echo $state ;;
        reset-*) state=off; echo ok ;;
        quit-*) exit 3 ;;
    esac
done
"""


class CrashingSystem(RecordingSystem):
    def on_reset(self):
        if len(self.runs) == 49:
            raise ConnectionError


class FlakySystem(RecordingSystem):
    def __init__(self, model, is_faulty):
        super().__init__(model)
        self.is_faulty = is_faulty

    def step(self, action):
        return super().step(action) ^ self.is_faulty(self)


@pytest.mark.parametrize("algorithm", ["lsharp", "ttt", "lstar"])
@pytest.mark.parametrize("representation", ["mealy", "moore", "diversity"])
def test_resume_after_crash_repeats_only_replayed_runs(algorithm, representation, tmp_path):
    target = worlds.random_machine(representation, 8, "abc", seed=2)
    options = FAST_OPTIONS | {"algorithm": algorithm, "representation": representation}
    uninterrupted = learn(RecordingSystem(target), **options)
    options["journal"] = tmp_path / "runs.jsonl"
    crashing_system, resumed_system = CrashingSystem(target), RecordingSystem(target)
    with pytest.raises(ConnectionError):
        learn(crashing_system, **options)
    resumed = learn(resumed_system, **options)
    resumed_system.runs[:0] = crashing_system.runs
    assert 0 < len(resumed_system.find_redundant_runs()) <= resumed.replayed <= 3 + 49 // 3
    assert resumed.model == uninterrupted.model
    assert resumed.queries - resumed.replayed <= uninterrupted.queries - 45
    resumed_twice = learn(RecordingSystem(target), **options)
    assert resumed_twice.queries == resumed_twice.replayed < resumed_twice.recalled / 2
    assert resumed_twice.recalled == len(resumed_system.runs) - resumed.replayed


def test_function_sul_resumes_from_journal(tmp_path):
    target, options = worlds.tomita(4), {"journal": tmp_path / "j", "oracle": "wp:3"}
    first = learn(target.classify, target.actions, **options)
    resumed = learn(target.classify, target.actions, **options)
    assert (resumed.model, resumed.queries) == (first.model, resumed.replayed)


def test_truncated_last_journal_line_is_dropped(tmp_path):
    path = tmp_path / "runs.jsonl"
    original = learn(RecordingSystem(TARGET), journal=path, **FAST_OPTIONS)
    path.write_bytes(path.read_bytes()[:-9])
    resumed = learn(RecordingSystem(TARGET), journal=path, **FAST_OPTIONS)
    assert (resumed.model, resumed.queries - resumed.replayed) == (original.model, 1)
    assert all(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("my notes", "not a journal"),
        ('{"automata_journal": 1, "shows": "labels"}\n', "show labels"),
        ('{"automata_journal": 1, "shows": "steps"}\n[1]\n', "line 2: this is not a run"),
        (
            '{"automata_journal": 1, "shows": "steps"}\n{"actions": ["a"], "observations": []}\n',
            "line 2: this run should have 1",
        ),
    ],
)
def test_invalid_journal_is_rejected_and_unmodified(text, message, tmp_path):
    (path := tmp_path / "file").write_text(text)
    with pytest.raises(am.AutomataError, match=message):
        learn(RecordingSystem(TARGET), journal=path, **FAST_OPTIONS)
    assert path.read_text() == text


@pytest.mark.parametrize("algorithm", ["lsharp", "ttt", "lstar"])
@pytest.mark.parametrize("oracle", [TARGET, "random_wp:150"])
def test_periodic_faults_are_outvoted(algorithm, oracle):
    recorder = FlakySystem(TARGET, lambda recorder: recorder.n_steps % 20 == 0)
    result = learn(recorder, "abc", oracle=oracle, algorithm=algorithm)
    assert am.equivalent(result.model, TARGET)
    assert result.outvoted > 0
    assert result.steps == recorder.n_steps


@pytest.mark.parametrize("seed", range(10))
def test_rare_faults_do_not_change_the_model(seed, tmp_path):
    rng = random.Random(seed)
    recorder = FlakySystem(TARGET, lambda _: rng.random() < 0.003)
    options = FAST_OPTIONS | {"seed": seed, "journal": tmp_path / "j"}
    assert am.equivalent(learn(recorder, **options).model, TARGET)
    assert am.equivalent(learn(recorder, **options).model, TARGET)


def test_timeouts_are_retried_up_to_a_limit():
    def inject_timeout(recorder, period):
        if recorder.n_steps % period == 0:
            raise TimeoutError
        return False

    assert am.equivalent(
        learn(
            FlakySystem(TARGET, lambda recorder: inject_timeout(recorder, 97)), **FAST_OPTIONS
        ).model,
        TARGET,
    )
    with pytest.raises(am.AutomataError, match="timed out on 5 runs"):
        learn(FlakySystem(TARGET, lambda recorder: inject_timeout(recorder, 1)), **FAST_OPTIONS)


@pytest.mark.parametrize("retries", [0, 60])
@pytest.mark.parametrize("seed", range(5))
def test_nondeterminism_error_contains_both_runs(retries, seed):
    rng = random.Random(seed)
    recorder = FlakySystem(TARGET, lambda recorder: recorder.state == 3 and rng.random() < 0.5)
    with pytest.raises(NondeterminismError, match="not deterministic") as error_info:
        learn(recorder, retries=retries, seed=seed, **FAST_OPTIONS)
    left, right = pickle.loads(pickle.dumps(error_info.value)).runs
    assert left.actions == right.actions
    assert len(left.observations) == len(right.observations) == len(left.actions)
    assert left.observations[-1] != right.observations[-1]


def test_random_outputs_raise_at_max_states():
    recorder, rng = RecordingSystem(TARGET), random.Random(0)
    recorder.step = lambda action: rng.random()
    with pytest.raises(NondeterminismError):
        learn(recorder, "a", max_states=50)


def test_changed_system_overrides_journal(tmp_path):
    changed_model = create_random_mealy(6, 5)
    learn(RecordingSystem(TARGET), journal=tmp_path / "j", max_queries=10, **FAST_OPTIONS)
    for _ in range(2):
        assert am.equivalent(
            learn(RecordingSystem(changed_model), journal=tmp_path / "j", **FAST_OPTIONS).model,
            changed_model,
        )


def test_ineffective_reset_raises_nondeterminism_error():
    recorder = RecordingSystem(worlds.parity())
    recorder.reset = lambda: None
    with pytest.raises(NondeterminismError, match="reset clears everything"):
        learn(recorder, ["flip", "look"])


def create_shell_program(script, **options):
    return Program(["sh", "-c", script], **options)


@pytest.mark.parametrize("reset", [None, "reset"])
def test_subprocess_sul_is_learned(reset):
    result = learn(
        create_shell_program(TOGGLE_SCRIPT, reset=reset), TOGGLE_MEALY.actions, oracle="wp:1"
    )
    assert am.equivalent(result.model, TOGGLE_MEALY)


@pytest.mark.parametrize("reset", [None, "reset"])
def test_on_exit_maps_exit_to_observation(reset):
    program = create_shell_program(TOGGLE_SCRIPT, reset=reset, on_exit="gone")
    model = learn(program, ["push", "quit"], oracle="wp:1").model
    assert model.run(["push", "quit", "push"]) == ["click", "gone", "gone"]


def test_on_silence_maps_timeout_to_observation():
    with create_shell_program(
        "read a; read b; echo both", on_silence="quiet", reply_timeout=0.05
    ) as program:
        assert program.step("one") == "quiet"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("read a; echo broken >&2; exit 7", r"(?s)ended with status 7 after \['a'\].*broken"),
        ("read a; kill -KILL $$", "ended by signal 9"),
        ("while read a; do printf 'one\\ntwo\\n'; done", "printed 'two.*unasked"),
        ("read a; head -c 3000000 /dev/zero", "over the limit"),
    ],
)
def test_protocol_violation_raises_program_error(script, message):
    with pytest.raises(ProgramError, match=message):
        learn(create_shell_program(script), "a")


def test_reply_timeout_kills_process_group(tmp_path):
    os.mkfifo(fifo_path := tmp_path / "held")
    reader = os.open(fifo_path, os.O_RDONLY | os.O_NONBLOCK)
    script = f"exec 3> '{fifo_path}'; sleep 60 & echo ready; sleep 60"
    with pytest.raises(ProgramError, match=r"no whole line within 0\.5 s after \['a'\]"):
        learn(create_shell_program(script, banner=1, reply_timeout=0.5), "a")
    # The reader gets end-of-file only when no process has the FIFO open for writing.
    for _ in range(500):
        with suppress(BlockingIOError):
            assert os.read(reader, 1) == b""
            break
        time.sleep(0.01)
    else:
        pytest.fail("a process was left running")
    os.close(reader)


def test_invalid_command_or_action_is_rejected():
    with pytest.raises(ProgramError, match="cannot start"):
        learn(Program(["./no such program"]), "a")
    with pytest.raises(am.AutomataError, match="more than one line"):
        learn(Program(["cat"]), ["a\nb"])
    with pytest.raises(am.AutomataError, match="a command is a list"):
        Program("cat -u")


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, *extra_arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*command_line.split(), *extra_arguments])
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


def test_learn_check_and_suite_commands(run_cli):
    program = "--reset", "reset", "--", "sh", "-c", TOGGLE_SCRIPT
    status, text = run_cli("learn -a push,look --oracle wp:2 -o m.json --journal j", *program)
    assert (status, "complete up to 2 extra states" in text) == (0, True)
    assert am.equivalent(am.load("m.json"), TOGGLE_MEALY)
    _, text = run_cli("learn -a push,look --oracle wp:2 --journal j --json", *program)
    assert json.loads(text)["queries"] == json.loads(text)["replayed"] > 0
    assert run_cli("check m.json --oracle wp:1", *program)[0] == 0
    assert run_cli("check m.json --max-queries 2", *program)[0] == 2
    assert run_cli("check m.json -- cat")[0] == 1
    assert run_cli("suite m.json -o tests.csv")[0] == 0
    assert TOGGLE_MEALY.score(am.read_data("tests.csv")) == 1
    _, text = run_cli("learn --simulate m.json --data tests.csv --oracle wp:1 --json")
    assert json.loads(text)["test_queries"] == 0


def test_check_command_accepts_dot_load_options(run_cli, tmp_path):
    (tmp_path / "m.dot").write_text('digraph { p -> q [label="a/x"]; q -> p [label="a/y"] }')
    am.save(am.Mealy({0: {"a": ("y", 1)}, 1: {"a": ("x", 0)}}), "system.json")
    assert run_cli("check m.dot --simulate system.json --oracle w:0")[0] == 1
    assert run_cli("check m.dot --simulate system.json --oracle w:0 --start q")[0] == 0


def test_learn_command_learns_dfa(run_cli):
    script = "n=1; echo $n; while read a; do n=$((1 - n)); echo $n; done"
    command_line = "learn -a a -r dfa --banner 1 --oracle wp:1 -o m.json -- sh -c"
    assert run_cli(command_line, script)[0] == 0
    assert am.equivalent(am.load("m.json"), am.DFA({0: {"a": 1}, 1: {"a": 0}}, {0}))


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("learn", "specify exactly one system"),
        ("learn -- cat", "specify the program's actions"),
        ("learn -a a -- true", "ended with status 0"),
        ("learn --world flip --reset x", "applies only to a command"),
        ("learn --world flip --journal m.json -o m.json", "is named twice"),
        ("learn -a a -r dfa -- cat", "--banner 1"),
    ],
)
def test_learn_command_rejects_invalid_options(run_cli, command_line, message):
    status, text = run_cli(command_line)
    assert (status, message in text) == (2, True)


def test_journal_loses_at_most_one_run_on_process_exit(tmp_path):
    script = (
        "import os, sys, automata as am\n"
        "queries = []\n"
        "def system(word):\n"
        "    queries.append(word)\n"
        "    return os._exit(9) if len(queries) == 50 else word.count('a') % 7\n"
        "am.active.learn(system, 'ab', journal=sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "j"]).returncode == 9
    assert len((tmp_path / "j").read_text().splitlines()) == 1 + 49

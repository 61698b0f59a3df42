"""The contracts of programs and Gymnasium environments, and suites of large models."""

import os
import signal
import subprocess
import sys
import threading
import time

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.active import Environment, Program, ProgramError, W, Wp, check, learn, suite

# It replies 30 times, then writes its process id to the file "$0" and blocks.
BLOCKING_SCRIPT = 'for n in $(seq 30); do read a; echo ok; done; echo $$ > "$0"; exec sleep 60'


def wait_for_process_id(path):
    for _ in range(3_000):
        if path.exists() and path.read_text().endswith("\n"):
            return int(path.read_text())
        time.sleep(0.01)
    raise AssertionError("the program did not block")


@pytest.mark.parametrize("on_exit", [None, "exited"])
def test_last_reply_needs_no_newline(on_exit):
    with Program(["sh", "-c", "read a; printf bye"], on_exit=on_exit) as program:
        assert program.step("quit") == "bye"
        if on_exit is None:
            with pytest.raises(ProgramError, match="ended with status 0"):
                program.step("quit")
        else:
            assert program.step("quit") == on_exit


def test_action_longer_than_pipe_buffer_is_sent():
    with Program(["cat"]) as program:
        assert program.step("x" * 900_000) == "x" * 900_000
        assert program.step("y") == "y"
    with pytest.raises(ProgramError, match="does not read its input"):
        Program(["sleep", "60"], reply_timeout=0.1).step("x" * 900_000)


def test_stop_cancels_a_blocked_program(tmp_path):
    path, stop = tmp_path / "pid", threading.Event()
    thread = threading.Thread(target=lambda: (wait_for_process_id(path), stop.set()))
    thread.start()
    program = Program(["sh", "-c", BLOCKING_SCRIPT, path], reset="reset", reply_timeout=50)
    assert learn(program, "ab", stop=stop).stopped_by == "interrupt"
    thread.join()


@pytest.mark.parametrize(
    ("command", "signal_number"),
    [("learn", signal.SIGINT), ("learn", signal.SIGTERM), ("check", signal.SIGTERM)],
)
def test_signal_closes_program_and_saves_model(command, signal_number, tmp_path):
    path, model_path = tmp_path / "pid", tmp_path / "model.json"
    model = am.Mealy({0: {"a": ("ok", 0), "b": ("ok", 0)}})
    arguments = ["-a", "a,b", "-o", model_path]
    if command == "check":
        am.save(model, model_path)
        arguments = [model_path]
    arguments += ["--reset", "reset", "--reply-timeout", "50", "--", "sh", "-c", BLOCKING_SCRIPT]
    with subprocess.Popen([sys.executable, "-m", "automata", command, *arguments, path]) as process:
        process_id = wait_for_process_id(path)
        process.send_signal(signal_number)
    assert process.returncode == 128 + signal_number
    assert am.load(model_path) == model
    with pytest.raises(ProcessLookupError):
        os.kill(process_id, 0)


def test_time_limit_is_suspended_under_other_wrappers():
    def make_frozen_lake(max_steps):
        return gymnasium.make("FrozenLake-v1", is_slippery=False, max_episode_steps=max_steps)

    limited_environment = gymnasium.wrappers.Autoreset(make_frozen_lake(1))
    assert learn(limited_environment).model == learn(make_frozen_lake(10**6)).model
    limited_environment.reset()
    assert limited_environment.step(0)[3]


def test_no_step_follows_a_truncation():
    class TruncatingEnvironment(gymnasium.Env):
        action_space = observation_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.is_truncated = False
            return 0, {}

        def step(self, action):
            assert not self.is_truncated
            self.is_truncated = action == 1
            return action, 0.0, False, self.is_truncated, {}

    model = learn(Environment(TruncatingEnvironment()), oracle="wp:2").model
    assert model.run([0, 1, 0]) == [0, 1, "truncated"]


def test_suite_of_a_model_with_many_actions():
    model = worlds.random_machine("mealy", 50, range(30), range(4))
    assert model.score(suite(model)) == 1


@pytest.mark.parametrize("method", [W, Wp])
@given(st.lists(st.integers(0, 1), min_size=1, max_size=14), st.integers(0, 999), st.booleans())
def test_skipping_covered_suffixes_keeps_every_test(method, pattern, seed, is_chain):
    model = worlds.random_machine("moore", len(pattern), seed=seed)
    if is_chain:
        size = len(pattern)
        rows = [
            [(state + (action == symbol)) % size for action in (0, 1)]
            for state, symbol in enumerate(pattern)
        ]
        model = am.Moore.from_arrays("ab", [0, 1], rows, [1] + [0] * (size - 1))
    # Only the last label of a function is observable, so none of its tests is skipped.
    queried = set()
    assert check(model, lambda word: queried.add(word) or model.classify(word), method(1))
    expected = {word[:length] for word in queried for length in range(len(word) + 1)}
    assert {tuple(word) for word, _ in suite(model, method(1))} == expected

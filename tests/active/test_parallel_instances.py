"""Learning on several instances of a system."""

import itertools
import json
import random
import threading
import time

import pytest
from click.testing import CliRunner

import automata as am
from automata.active import Program, RandomWp, learn
from automata.cli import command_group

ORACLE = RandomWp(100)


class Counter:
    """Counts "a" modulo 5; "b" shows whether the count is 4."""

    actions = "ab"

    def __init__(self, log=None):
        self.log = [] if log is None else log

    def reset(self):
        self.count = 0
        self.is_new_run = True
        return False

    def step(self, action):
        self.log.append(self.is_new_run)
        self.is_new_run = False
        self.count = (self.count + (action == "a")) % 5
        return action == "b" and self.count == 4


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "lsharp"},
        {"algorithm": "ttt"},
        {"algorithm": "lstar", "oracle": "wp:4"},
        {"representation": "dfa"},
        {"representation": "diversity", "oracle": "wp:4"},
        {"max_queries": 30},
    ],
)
def test_model_does_not_depend_on_instance_count(options):
    serial, parallel = (
        learn(Counter, n_jobs=n_jobs, **{"oracle": ORACLE} | options) for n_jobs in (1, 3)
    )
    assert parallel.model.to_dict() == serial.model.to_dict()
    assert parallel.evidence == serial.evidence


def test_product_does_not_depend_on_instance_count():
    class Pair:
        actions = "abAB"

        def reset(self):
            self.counters = Counter(), Counter()
            for counter in self.counters:
                counter.reset()

        def step(self, action):
            return self.counters[action.isupper()].step(action.lower())

    serial, parallel = (
        learn(Pair, representation="product", oracle=ORACLE, n_jobs=n_jobs) for n_jobs in (1, 3)
    )
    assert len(serial.model.components) == 2
    assert (parallel.model.to_dict(), parallel.evidence) == (
        serial.model.to_dict(),
        serial.evidence,
    )


def test_counts_include_discarded_runs():
    log = []
    result = learn(lambda: Counter(log), oracle="wp:4", n_jobs=4)
    assert (result.queries, result.steps) == (sum(log), len(log))


def test_budget_is_not_exceeded():
    log = []
    assert learn(lambda: Counter(log), max_steps=200, n_jobs=4).stopped_by == "steps"
    assert len(log) <= 200


def test_factory_of_functions():
    result = learn(lambda: lambda word: len(word) % 3 == 0, "ab", oracle=ORACLE, n_jobs=3)
    assert (result.model.representation, result.model.size) == ("dfa", 3)


def test_tests_run_concurrently():
    active_threads, peak_counts = set(), []

    class SlowCounter(Counter):
        def step(self, action):
            active_threads.add(threading.current_thread())
            time.sleep(1e-5)
            peak_counts.append(len(active_threads))
            active_threads.remove(threading.current_thread())
            return super().step(action)

    learn(SlowCounter, oracle=ORACLE, n_jobs=4)
    assert max(peak_counts) > 1


def test_instance_stays_in_its_thread():
    class ThreadBoundCounter(Counter):
        def __init__(self):
            super().__init__()
            self.thread = threading.current_thread()

        def step(self, action):
            assert self.thread is threading.current_thread()
            return super().step(action)

    assert learn(ThreadBoundCounter, oracle=ORACLE, n_jobs=2).model.size == 5


def test_journal_is_whole_after_an_instance_dies(tmp_path):
    path, step_indices = tmp_path / "runs.jsonl", itertools.count()

    class DyingCounter(Counter):
        is_dead = False

        def step(self, action):
            self.is_dead |= next(step_indices) == 400
            if self.is_dead:
                raise ConnectionError("instance died")
            return super().step(action)

    thread_count = threading.active_count()
    with pytest.raises(ConnectionError, match="instance died"):
        learn(DyingCounter, journal=path, n_jobs=4)
    assert threading.active_count() == thread_count
    runs = list(map(json.loads, path.read_text().splitlines()))[1:]
    resumed = learn(Counter, journal=path, oracle=ORACLE, n_jobs=2)
    assert resumed.recalled == len(runs) > 0
    assert resumed.model.size == 5


def test_flaky_instances_are_outvoted():
    rng = random.Random(0)

    class FlakyCounter(Counter):
        def step(self, action):
            output = super().step(action)
            return "noise" if rng.random() < 0.003 else output

    result = learn(FlakyCounter, oracle=RandomWp(300), n_jobs=3)
    assert am.equivalent(result.model, learn(Counter).model)


def test_timeout_ends_blocked_programs():
    with pytest.raises(am.AutomataError, match="time ran out"):
        learn(Program(["sh", "-c", "while read line; do :; done"]), "a", n_jobs=2, timeout=0.1)


def test_factory_error_propagates():
    with pytest.raises(ZeroDivisionError):
        learn(lambda: 1 / 0, "a", n_jobs=2)


def test_shared_system_is_refused():
    system = Counter()
    with pytest.raises(am.AutomataError, match="needs a class or a function"):
        learn(system, n_jobs=2)
    with pytest.raises(am.AutomataError, match="one object twice"):
        learn(lambda: system, n_jobs=2)
    with pytest.raises(am.AutomataError, match="requires reset=True"):
        learn(Counter, n_jobs=2, reset=False)


def test_command_runs_several_programs():
    arguments = ["-a", "a,b", "-j", "3", "--oracle", "wp:1", "--", "sed", "-u", "-n", "x;p"]
    assert "mealy with 3 states" in CliRunner().invoke(command_group, ["learn", *arguments]).output

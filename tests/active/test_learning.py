import copy
import os
import pickle
import subprocess
import sys
import threading
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.active import Environment, NondeterminismError, RandomWalk, Wp, learn
from tests.helpers.fake_systems import RecordingSystem, create_random_mealy

ALGORITHMS = ["lsharp", "ttt", "lstar"]
parametrize_algorithms = pytest.mark.parametrize("algorithm", ALGORITHMS)


@st.composite
def draw_machine(draw, representations=("mealy", "moore", "dfa")):
    representation, size = draw(st.sampled_from(representations)), draw(st.integers(1, 25))
    actions, observations = "abcd"[: draw(st.integers(1, 4))], range(draw(st.integers(1, 3)))
    return worlds.random_machine(
        representation, size, actions, observations, seed=draw(st.integers(0, 999))
    )


@parametrize_algorithms
@given(draw_machine(), st.sampled_from(["table", "steps", "words"]), st.integers(0, 9))
def test_hypothesis_size_increases_to_minimal_machine(algorithm, target, interface, seed):
    word_function = target.run if isinstance(target, am.Mealy) else target.classify
    system = {"table": target, "steps": RecordingSystem(target), "words": word_function}[interface]
    options = {"algorithm": algorithm, "representation": target.representation, "seed": seed}
    result = learn(system, target.actions, oracle=target, **options)
    assert am.equivalent(result.model, target)
    assert type(result.model) is type(target)
    assert result.model.size == target.minimize().size
    assert all(earlier.size < later.size for earlier, later in pairwise(result.history))
    assert (result.evidence.exact, result.stopped_by) == (True, "oracle")
    if interface == "steps":
        assert (result.queries, result.steps) == (len(system.runs), system.n_steps)


@parametrize_algorithms
@given(draw_machine(["diversity"]))
def test_diversity_models_are_learned_exactly(algorithm, target):
    options = {"algorithm": algorithm, "representation": "diversity"}
    model = learn(RecordingSystem(target), target.actions, oracle=target, **options).model
    assert am.equivalent(model, target)
    assert model.size == target.minimize().size


def test_32_bit_register_is_learned_as_diversity_model():
    target = worlds.register(32)
    result = learn(target, oracle=Wp(1))
    assert am.equivalent(result.model, target)
    assert "unless the system needs more than 65 tests" in result.guarantee


@parametrize_algorithms
def test_cache_matches_native_sul_and_repeats_no_query(algorithm):
    for seed in range(1000):
        target = create_random_mealy(2 + seed % 7, seed)
        recorder = RecordingSystem(target)
        options = {"algorithm": algorithm, "oracle": target, "seed": seed, "retries": 0}
        stepped, simulated = learn(recorder, target.actions, **options), learn(target, **options)
        assert stepped == simulated
        assert am.equivalent(stepped.model, target)
        assert not recorder.find_redundant_runs()


@parametrize_algorithms
@pytest.mark.parametrize(("n_states", "n_actions"), [(15, 12), (60, 8)])
def test_models_with_many_actions_are_learned_exactly(algorithm, n_states, n_actions):
    target = worlds.random_machine("mealy", n_states, range(n_actions), range(6), seed=1)
    assert am.equivalent(learn(target, oracle=target, algorithm=algorithm).model, target)


def test_output_mode_of_function_sul_is_detected():
    calls = []

    def is_divisible(word):
        calls.append(word)
        return np.bool_(int("0" + "".join(word), 2) % 5 == 0)

    result = learn(is_divisible, "01")
    assert (result.model.representation, result.model.size) == ("dfa", 5)
    assert result.queries == len(calls) == len(set(calls))
    assert learn(lambda word: len(word) % 3, "a").model.representation == "moore"
    assert am.equivalent(learn(worlds.flip().run, worlds.flip().actions).model, worlds.flip())


def test_function_oracle_works_and_spurious_counterexample_raises():
    target = worlds.latch(4)
    result = learn(target, oracle=lambda hypothesis: am.counterexample(hypothesis, target))
    assert am.equivalent(result.model, target)
    assert result.guarantee == "not tested"
    for oracle in lambda _: ["read"], worlds.latch(3):
        with pytest.raises(am.AutomataError, match="the oracle is wrong"):
            learn(target, oracle=oracle)


def test_random_oracle_gives_no_completeness_guarantee():
    result = learn(worlds.latch(40), oracle=RandomWalk(50, 2))
    assert result.model.size == 1
    assert (result.evidence.exact, result.evidence.extra_states) == (False, None)
    assert "no proof" in str(result)


@parametrize_algorithms
def test_model_fits_recorded_traces_without_querying_them(algorithm):
    target = create_random_mealy(12, 3)
    data, recorder = worlds.sample(target, 200, 12), RecordingSystem(target)
    result = learn(recorder, target.actions, data=data, oracle=lambda _: None, algorithm=algorithm)
    assert result.model.score(data) == 1
    recorded = {
        tuple(data.word(index))[:count] for index in range(len(data)) for count in range(13)
    }
    assert recorder.runs
    assert not recorded & set(map(tuple, recorder.runs))


def test_sample_initializes_classifier_cache():
    data = am.Sample([("a" * 30, True), ("a" * 29, False)])
    model = learn(lambda word: len(word) == 30, "a", data=data, oracle=lambda _: None).model
    assert model.score(data) == 1


def test_contradicted_data_raises_inconsistent_data_error():
    with pytest.raises(am.InconsistentDataError, match="contradicts the data"):
        learn(worlds.parity(), data=am.Traces([[("look", 1)]]))


@parametrize_algorithms
@pytest.mark.parametrize("representation", ["mealy", "moore", "diversity"])
def test_exhausted_budget_returns_total_model(algorithm, representation):
    target = worlds.random_machine(representation, 20, "abc", seed=1)
    for name, limit in [("queries", count) for count in (3, 9, 40)] + [
        ("steps", count) for count in (20, 150)
    ]:
        recorder, options = (
            RecordingSystem(target),
            {"max_" + name: limit, "representation": representation},
        )
        result = learn(recorder, "abc", algorithm=algorithm, **options)
        assert result.stopped_by == name
        assert {"queries": len(recorder.runs), "steps": recorder.n_steps}[name] <= limit
        assert result.model.is_total
        assert "unfinished" in str(result)


def test_interrupted_suite_reports_completed_extra_states():
    result = learn(worlds.flip(), oracle=Wp(20), max_queries=500)
    assert result.stopped_by == "queries"
    assert 1 <= result.evidence.extra_states <= 4


def test_infinite_state_system_stops_at_max_states():
    result = learn(len, "a", max_states=50)
    assert (result.stopped_by, result.model.size) == ("states", 50)


def test_stop_event_and_timeout_cancel_learning():
    stop, recorder = threading.Event(), RecordingSystem(create_random_mealy(30, 0))
    recorder.on_reset = lambda: len(recorder.runs) == 40 and stop.set()
    assert learn(recorder, "abc", stop=stop).stopped_by == "interrupt"
    assert len(recorder.runs) <= 41
    assert learn(worlds.flip(), oracle=Wp(30), timeout=0.02).stopped_by == "timeout"


def test_queries_are_independent_of_hash_seed():
    script = (
        "import automata as am, hashlib\n"
        "target, queries = am.worlds.latch(3).map_symbols(observations=str), []\n"
        "for algorithm in 'lsharp', 'ttt', 'lstar':\n"
        "    am.active.learn(lambda word: queries.append(word) or target.run(word),\n"
        "        set(target.actions), algorithm=algorithm, oracle='random_wp:50', seed=7)\n"
        "print(len(queries), hashlib.sha256(repr(queries).encode()).hexdigest())"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | hash_seed)
        for hash_seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert first == second
    assert int(first.split()[0]) > 100


def test_result_round_trips_through_pickle():
    result = learn(worlds.flip())
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result
    assert result.model.coverage == 1


def test_gymnasium_environment_is_learned():
    model = learn(gymnasium.make("FrozenLake-v1", is_slippery=False)).model
    assert model.size == 12
    assert model.run([2, 2, 1, 1, 1, 2, 0]) == [1, 2, 6, 10, 14, 15, "ended"]
    environment = Environment(gymnasium.make("FrozenLake-v1", is_slippery=False), rewards=True)
    assert learn(environment).model.run([2, 2, 1, 1, 1, 2])[-1] == (15, 1.0)
    with pytest.raises(NondeterminismError):
        learn(gymnasium.make("FrozenLake-v1", is_slippery=True))


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (3, {"actions": "a"}, "expected a model, an object"),
        (len, {}, "pass actions"),
        (len, {"actions": []}, "at least 1"),
        (len, {"actions": "a", "algorithm": "kv"}, "unknown algorithm"),
        (len, {"actions": "a", "oracle": "wp:x"}, "write this oracle as"),
        (len, {"actions": "a", "oracle": 3}, "an oracle is"),
        (len, {"actions": "a", "representation": "dfa"}, "labels are False and True"),
        (len, {"actions": "a", "representation": "mealy"}, "one observation for each action"),
        (len, {"actions": "a", "max_queries": 0}, "at least 1"),
        (len, {"actions": "a", "timeout": 0}, "before the system produced any output"),
        (lambda word: [1], {"actions": "a"}, "hashable"),
        (lambda word: True if word else 1, {"actions": "a"}, "equal in Python"),
        (am.Mealy({0: {"a": (0, 1)}}), {}, "state 1 has no transition for 'a'"),
        (worlds.flip(), {"actions": ["up"]}, "lacks the actions 'up'"),
        (worlds.flip(), {"representation": "dfa"}, "is a transducer"),
        (worlds.flip(), {"data": am.Traces([[("up", 0)]])}, "uses the actions 'up'"),
        (worlds.flip(), {"data": am.Sample([("", 0)])}, "must be Traces"),
    ],
)
def test_invalid_argument_raises_descriptive_error(system, options, message):
    with pytest.raises(am.AutomataError, match=message):
        learn(system, **options)

"""`infer` on consistent data: results, determinism, cancellation and argument validation."""

import _thread
import json
import pickle
import threading
from itertools import product

import pytest

import automata as am
from automata import worlds


@pytest.fixture(scope="module")
def intractable_data():
    """Traces whose minimality proof takes longer than any test."""
    return worlds.sample(worlds.random_machine("mealy", 60, seed=1), 1, 1500)


@pytest.mark.parametrize(
    ("name", "n_episodes", "length", "representation", "is_proved"),
    [
        ("register:4", 20, 20, "diversity", True),
        ("register:10", 1, 3000, "diversity", False),
        ("stutter:7", 1, 200, "suffix_tree", True),
        ("latch:8", 3000, 20, "pomdp", True),
        ("flip", 1, 100, "mealy", True),
    ],
)
def test_infer_recovers_world_in_smallest_representation(
    name, n_episodes, length, representation, is_proved
):
    world = worlds.by_name(name)
    traces = worlds.sample(world, n_episodes, length)
    result = am.infer(traces)
    assert result.representation == representation
    assert am.equivalent(result.model, world)
    assert result.proved_minimal == is_proved == (result.stopped_by == "proof")
    for candidate in result.candidates.values():
        if candidate.model is not None:
            assert candidate.model.score(traces) == 1
            assert candidate.lower_bound <= candidate.bits >= result.bits


@pytest.mark.parametrize("seed", range(5))
def test_proved_dfa_size_equals_minimal_source_size(seed):
    source = worlds.random_machine("dfa", 6, seed=seed).minimize()
    # The words of up to 2 * n - 1 symbols determine a minimal DFA of n states.
    words = [word for length in range(12) for word in product((0, 1), repeat=length)]
    result = am.infer(am.Sample([(word, source.classify(word)) for word in words]), prove=True)
    assert source.size > 1
    assert (result.model.size, result.proved_minimal) == (source.size, True)


def test_label_type_selects_dfa_or_moore():
    words = ["a" * index for index in range(7)]
    dfa = am.infer(
        am.Sample([(word, len(word) % 2 == 0) for word in words], labels=[True, False])
    ).model
    moore = am.infer(am.Sample([(word, len(word) % 3) for word in words])).model
    assert (type(dfa), dfa.size, dfa.classify("a" * 9)) == (am.DFA, 2, False)
    assert (type(moore), moore.size, moore.classify("a" * 11)) == (am.Moore, 3, 2)


def test_infer_accepts_single_short_trace():
    traces = am.Traces([[("syn", "synack"), ("ack", None)]], actions=["syn", "ack", "fin"])
    result = am.infer(traces)
    assert result.model.run(["syn", "ack"]) == ["synack", None]
    assert result.model.guesses(["syn", "fin"]) == [False, True]


def test_result_is_independent_of_n_jobs_and_episode_order():
    traces = worlds.sample(worlds.random_machine("mealy", 25, seed=3), 30, 15)
    reordered = am.Traces(list(traces)[::-1])
    expected, *results = (
        am.infer(data, effort=0.05, n_jobs=n_jobs)
        for data, n_jobs in [(traces, 1), (traces, 3), (reordered, 1)]
    )
    assert expected.stopped_by == "budget"
    for result in results:
        assert (result.model, result.to_dict()) == (expected.model, expected.to_dict())


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_timeout_returns_consistent_model(intractable_data, timeout):
    result = am.infer(intractable_data, prove=True, timeout=timeout)
    assert (result.stopped_by, result.proved_minimal) == ("timeout", False)
    assert result.model.score(intractable_data) == 1


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_stop_event_interrupts_proof(intractable_data, n_jobs):
    stop = threading.Event()
    threading.Timer(0.05, stop.set).start()
    result = am.infer(intractable_data, prove=True, stop=stop, n_jobs=n_jobs)
    assert result.stopped_by == "interrupt"
    assert result.model.score(intractable_data) == 1


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_sigint_interrupts_proof(intractable_data, n_jobs):
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        am.infer(intractable_data, prove=True, n_jobs=n_jobs)


def test_tree_option_restricts_suffix_tree_to_tree_form():
    traces = worlds.sample(worlds.delay(3), 20, 20)
    graph, tree = (
        am.infer(traces, "suffix_tree", prove=True, tree=tree_form).model
        for tree_form in (False, True)
    )
    assert (graph.size, graph.is_tree) == (2, False)
    assert (tree.size, tree.is_tree) == (5, True)


def test_fallback_converts_to_requested_representation():
    traces = worlds.sample(worlds.latch(6), 500, 20)
    assert am.infer(traces, "suffix_tree", effort=0.001).model.score(traces) == 1


def test_result_supports_str_pickle_and_json(capsys):
    result = am.infer(worlds.sample(worlds.flip(), 1, 100))
    assert capsys.readouterr() == ("", "")
    assert "Proved smallest" in str(result)
    assert pickle.loads(pickle.dumps(result)) == result
    summary = json.loads(json.dumps(result.to_dict()))
    assert summary["proved_among"] == ["pomdp", "mealy", "diversity", "suffix_tree"]
    assert summary["candidates"]["mealy"]["bits"] == 18


TRACES = am.Traces([[("a", 0), ("a", 1)]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("runs.csv", {}, "expected Traces or a Sample"),
        ([[("a", 0)]], {}, "holds pairs"),
        ([("ab", True), ("b", False)], {}, "holds pairs"),
        ([[0.5, 1.5]], {}, "real numbers"),
        ([], {}, "empty"),
        (am.Sample([("a", False), ("b", False)]), {}, "alergia"),
        (am.Traces([[]]), {}, "empty"),
        (am.Sample([("a", True), ("b", True)]), {"noise": False}, "alergia"),
        (am.Sample([("a", 0), ("b", 1)]), {"representations": "dfa"}, "does not apply"),
        (TRACES, {"representations": ["moore"]}, "does not apply"),
        (TRACES, {"representations": ["mealey"]}, "unknown representation"),
        (TRACES, {"representations": []}, "at least one"),
        (TRACES, {"effort": 0}, "effort"),
        (TRACES, {"timeout": float("nan")}, "timeout"),
        (TRACES, {"seed": -1}, "seed"),
        (TRACES, {"n_jobs": 0}, "n_jobs"),
        (
            am.Traces([[("a", index) for index in range(70_000)]]),
            {},
            "70,000 distinct observations",
        ),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(data, options, message):
    with pytest.raises(am.AutomataError, match=message):
        am.infer(data, **options)


@pytest.mark.parametrize("seed", range(3))
def test_long_trace_is_split_at_synchronizing_sequence(seed):
    source = worlds.random_machine("mealy", 40, seed=seed)
    (trace,) = worlds.sample(source, 1, 42_000, seed=seed)
    model = am.infer(am.Traces([trace[:40_000]]), "mealy", effort=0.2).model
    assert model.size <= source.size
    assert model.score(am.Traces([trace])) == 1

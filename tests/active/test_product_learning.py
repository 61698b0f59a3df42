import json
import random

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import active, worlds
from automata._core.active import conformance
from automata._core.active.query_cache import QueryCache
from automata._core.active.sul import SUL
from automata.cli import command_group


def create_product(count, state_count, seed=0):
    return am.Product(
        worlds.random_machine("mealy", state_count, [f"a{index}", f"b{index}"], seed=seed + index)
        for index in range(count)
    )


def create_lock(name, code):
    """Return a machine whose only other output follows the actions of `code` in order."""
    return am.Mealy(
        {
            state: {
                f"{name}{digit}": (
                    "open" if digit == expected and state == len(code) - 1 else "shut",
                    (state + 1) % len(code) if digit == expected else 0,
                )
                for digit in "0123"
            }
            for state, expected in enumerate(code)
        }
    )


def get_partition(model):
    return sorted(sorted(component.actions) for component in model.components)


class CoupledCounters:
    """Four counters, of which `a` is cleared if `c` wraps while `b` is at its maximum."""

    def reset(self):
        self.counts = dict.fromkeys("abcd", 0)

    def step(self, action):
        self.counts[action] = (self.counts[action] + 1) % 4
        if action == "c" and self.counts["c"] == 0 and self.counts["b"] == 3:
            self.counts["a"] = 0
        return self.counts[action] == 0


@pytest.mark.parametrize("algorithm", ["lsharp", "ttt", "lstar"])
def test_product_costs_about_the_sum_of_its_parts(algorithm):
    system = create_product(6, 6)
    result = active.learn(system, representation="product", oracle=system, algorithm=algorithm)
    part_queries = sum(
        active.learn(part, oracle=part, algorithm=algorithm).queries for part in system.components
    )
    assert am.equivalent(result.model, system)
    assert len(result.model.components) >= 6
    assert result.queries <= 2 * part_queries


def test_machine_without_parts_has_one_component():
    system = worlds.random_machine("mealy", 20, "abcde")
    result = active.learn(system, representation="product", oracle=system)
    assert am.equivalent(result.model, system)
    assert get_partition(result.model) == [list("abcde")]
    assert result.queries <= 1.5 * active.learn(system, oracle=system).queries


@pytest.mark.parametrize("seed", range(3))
def test_components_that_look_stateless_are_not_merged(seed):
    system = am.Product(create_lock(name, "012302") for name in "abcde")
    result = active.learn(system, representation="product", oracle=system, seed=seed)
    assert am.equivalent(result.model, system)
    assert get_partition(result.model) == get_partition(system)
    assert result.queries < 5000


@pytest.mark.parametrize("oracle", [None, "wp:1", "random_walk"])
def test_tests_detect_rare_interaction(oracle):
    result = active.learn(CoupledCounters(), "abcd", representation="product", oracle=oracle)
    assert get_partition(result.model) == [list("abc"), ["d"]]
    assert result.model.size == 4**3 + 4
    assert result.guarantee.startswith("each component is complete") == (oracle == "wp:1")


def test_function_of_words_is_learned_as_product():
    system = am.convert(create_product(2, 4), "mealy")
    result = active.learn(system.run, system.actions, representation="product", oracle=system)
    assert am.equivalent(result.model, system)


@pytest.mark.parametrize("max_queries", [1, 3, 9, 20, 40])
def test_budget_returns_total_product(max_queries):
    system = create_product(4, 5)
    result = active.learn(system, representation="product", max_queries=max_queries)
    assert (result.stopped_by, result.queries) == ("queries", max_queries)
    assert len(result.model.run(list(system.actions))) == 8


def test_journal_resumes_product(tmp_path):
    system = create_product(3, 4)
    options = {"representation": "product", "journal": tmp_path / "runs.jsonl"}
    first = active.learn(system, oracle="random_wp:200", **options)
    second = active.learn(system, oracle="random_wp:200", **options)
    assert am.equivalent(second.model, system)
    assert second.recalled == first.queries
    assert second.queries < first.queries / 2


def test_flaky_product_is_learned_by_votes():
    system = create_product(3, 3)
    rng = random.Random(0)

    def run_flakily(word):
        return [output if rng.random() > 0.002 else "lost" for output in system.run(word)]

    result = active.learn(
        run_flakily, system.actions, representation="product", oracle="random_wp:50"
    )
    assert result.outvoted
    assert am.equivalent(result.model, system)


def test_product_rejects_classifiers_and_missing_reset():
    with pytest.raises(am.AutomataError, match="classifier"):
        active.learn(worlds.tomita(3), representation="product")
    with pytest.raises(am.AutomataError, match="requires reset=True"):
        active.learn(create_product(2, 2), representation="product", reset=False)


def test_command_learns_product(tmp_path):
    system = create_product(3, 4)
    am.save(system, source := tmp_path / "system.json")
    output = tmp_path / "model.json"
    arguments = ["--simulate", str(source), "-r", "product", "-o", str(output), "--json"]
    report = json.loads(CliRunner().invoke(command_group, ["learn", *arguments]).stdout)
    assert report["representation"] == "product"
    assert am.equivalent(am.load(output), system)


@settings(max_examples=30, deadline=None)
@given(st.integers(1, 6), st.booleans(), st.integers(0, 1000))
def test_kernel_generates_runs_and_copies_tests(state_count, is_walk, seed):
    model = worlds.random_machine("mealy", state_count, range(3), seed=seed)
    sul = SUL((0, 1, 2), int, False)
    sul.use_table(model.targets, model.outputs, -1)
    cache, copy = QueryCache(sul, 10**6), QueryCache(sul, 10**6)
    runner = conformance.TestRunner(cache, model.targets, model.outputs, None, seed)
    actions, outputs, offsets = runner.generate_tests(10, 3, is_walk)
    assert outputs.tolist() == model.run_codes(actions, offsets).tolist()
    assert cache.run_tests(actions, outputs, offsets) == (10, None)
    outputs[offsets[4]] += 1
    passed_count, word = cache.run_tests(actions, outputs, offsets)
    assert (passed_count, word.tolist()) == (4, [actions[offsets[4]]])
    copy.copy_words(cache, np.array([0, 1, -1], np.int32))
    for word in np.split(actions, offsets[1:-1]):
        expected = -1 if 2 in word else cache.query_output(word)
        assert copy.get_cached_outputs(word.tolist())[-1] == expected

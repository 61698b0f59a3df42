from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.active import RandomWp, W, Wp, check, learn, suite
from tests.helpers.fake_systems import RecordingSystem, create_random_mealy

parametrize_methods = pytest.mark.parametrize("method", [W, Wp])


def replace_tables(model, targets, outputs):
    return type(model).from_arrays(model.actions, model.observations, targets, outputs)


def generate_mutants(model):
    """Yield every mutant of `model` with one changed target or output."""
    for transition, target in product(range(model.targets.size), range(model.size)):
        targets = model.targets.copy()
        targets.flat[transition] = target
        yield replace_tables(model, targets, model.outputs)
    for entry in range(model.outputs.size):
        outputs = model.outputs.copy()
        outputs.flat[entry] ^= 1
        yield replace_tables(model, model.targets, outputs)


def generate_state_splits(model):
    """Yield every equivalent machine in which one transition leads to a copy of its target."""
    for transition, target in enumerate(model.targets.flat):
        rows = [*range(model.size), target]
        targets = model.targets[rows]
        targets.flat[transition] = model.size
        yield replace_tables(model, targets, model.outputs[rows])


@parametrize_methods
def test_suite_refutes_one_state_hypothesis_of_single_word_language(method):
    empty_language = am.DFA({0: {"a": 0, "b": 0}}, [])
    verdict = check(empty_language, lambda word: word == ("a",) * 3, method(4))
    assert (verdict.counterexample, verdict.expected, verdict.observed) == (("a",) * 3, False, True)
    assert not verdict
    assert learn(lambda word: word == ("a",) * 3, "ab", oracle=method(4)).model.size == 5


@pytest.mark.parametrize("representation", ["mealy", "moore"])
@pytest.mark.parametrize("extra_states", [0, 1, 2])
def test_suite_detects_every_mutant_within_extra_states(representation, extra_states):
    candidates = (
        worlds.random_machine(representation, 3, seed=seed).minimize() for seed in range(99)
    )
    model = next(candidate for candidate in candidates if candidate.size == 3)
    expanded = [model]
    for _ in range(extra_states):
        expanded = [split for variant in expanded for split in generate_state_splits(variant)]
    suites = suite(model, W(extra_states)), suite(model, Wp(extra_states))
    verdicts = set()
    for mutant in {mutant for variant in expanded for mutant in generate_mutants(variant)}:
        verdicts.add(is_equivalent := am.equivalent(mutant, model))
        assert [mutant.score(tests) == 1 for tests in suites] == [is_equivalent, is_equivalent]
    assert verdicts == {False, True}


@parametrize_methods
@given(st.sampled_from(["mealy", "moore"]), st.integers(1, 6), st.integers(0, 999), st.data())
def test_guarantee_holds_for_function_sul(method, representation, size, seed, data):
    model = worlds.random_machine(representation, size, seed=seed).minimize()
    mutant = data.draw(
        st.sampled_from(
            list(generate_mutants(data.draw(st.sampled_from(list(generate_state_splits(model))))))
        )
    )
    verdict = check(model, mutant.run if representation == "mealy" else mutant.classify, method(1))
    assert bool(verdict) == am.equivalent(mutant, model)
    assert verdict.evidence.extra_states == (1 if verdict else None)


@given(st.integers(1, 7), st.integers(0, 999), st.integers(0, 2), st.booleans())
def test_learned_extra_states_bound_is_sound(size, seed, extra_states, is_diversity):
    target = worlds.random_machine(
        "diversity" if is_diversity else "mealy", size, seed=seed
    ).minimize()
    result = learn(target, oracle=Wp(extra_states))
    if (bound := result.evidence.extra_states) is not None:
        assert am.equivalent(result.model, target) or target.size > result.model.size + bound
    assert is_diversity or bound == extra_states


@given(st.integers(1, 5), st.integers(0, 999), st.data())
def test_check_detects_diversity_mutants(size, seed, data):
    model = worlds.random_machine("diversity", size, seed=seed).minimize()
    expanded = data.draw(st.sampled_from(list(generate_state_splits(model))))
    mutant = data.draw(st.sampled_from(list(generate_mutants(expanded))))
    verdict = check(model, mutant, Wp(3))
    assert bool(verdict) == (mutant.score(suite(model, Wp(3))) == 1) == am.equivalent(mutant, model)
    if not verdict:
        assert mutant.run(verdict.counterexample)[-1] == verdict.observed != verdict.expected


def test_check_distinguishes_32_bit_and_31_bit_registers():
    assert not check(worlds.register(32), worlds.register(31), Wp(0))


def test_extra_states_bound_is_tight():
    delayed_output = am.Mealy.from_arrays("a", [0, 1], [[1], [2], [3], [3]], [[0], [0], [0], [1]])
    constant_output = am.Mealy.from_arrays("a", [0], [[0]], [[0]])
    assert check(constant_output, delayed_output, Wp(2)).guarantee.startswith(
        "complete up to 2 extra states"
    )
    assert check(constant_output, delayed_output, Wp(3)).counterexample == ("a",) * 4


def test_wp_needs_fewer_tests_than_w():
    model = create_random_mealy(20, 0)
    assert len(suite(model, Wp(1))) < 0.7 * len(suite(model, W(1)))


def test_suite_round_trips_through_csv(tmp_path):
    model = create_random_mealy(8, 0).map_symbols(observations=str)
    tests = suite(model, [Wp(0), RandomWp(30)])
    am.write_data(tests, tmp_path / "tests.csv")
    assert am.read_data(tmp_path / "tests.csv") == tests
    assert model.score(tests) == 1
    words = [tuple(tests.word(index)) for index in range(len(tests))]
    assert words
    assert not any(
        prefix != word and word[: len(prefix)] == prefix for prefix in words for word in words
    )


def test_oversized_suite_raises_limit_error():
    with pytest.raises(am.LimitError):
        suite(create_random_mealy(8, 0), Wp(40))


def test_check_fails_when_query_budget_is_exhausted():
    verdict = check(worlds.flip(), worlds.flip(), Wp(9), max_queries=50)
    assert (bool(verdict), verdict.counterexample, verdict.stopped_by) == (False, None, "queries")


def test_voting_with_retries_accepts_a_flaky_system():
    model = create_random_mealy(5, 1)
    rng = np.random.default_rng(0)
    recorder = RecordingSystem(model)
    step = recorder.step
    recorder.step = lambda action: step(action) ^ (rng.random() < 0.01)
    verdict = check(model, recorder, Wp(1), retries=60)
    assert verdict
    assert "lost a vote" in repr(verdict)
    assert verdict.outvoted

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.active import NotConnectedError, RandomWalk, Wp, learn
from tests.helpers.fake_systems import RecordingSystem, create_random_mealy


class ResetlessSystem(RecordingSystem):
    reset = None


def create_connected_mealy(size, seed):
    model = create_random_mealy(size, seed)
    targets = model.targets.copy()
    cycle = np.random.default_rng(seed).permutation(size)
    targets[cycle, cycle % 3] = np.roll(cycle, 1)
    return am.Mealy.from_arrays(model.actions, model.observations, targets, model.outputs)


def list_start_variants(model):
    tables = model.actions, model.observations, model.targets, model.outputs
    return [am.Mealy.from_arrays(*tables, start=state) for state in range(model.size)]


@pytest.mark.parametrize("algorithm", ["lsharp", "ttt", "lstar"])
@settings(max_examples=40)
@given(st.integers(1, 20), st.integers(0, 999))
def test_connected_machines_are_learned_exactly(algorithm, size, seed):
    target = create_connected_mealy(size, seed)
    recorder = ResetlessSystem(target)
    result = learn(recorder, "abc", reset=False, oracle=target, algorithm=algorithm, seed=seed)
    assert am.equivalent(result.model, target)
    assert (result.queries, result.steps) == (1, recorder.n_steps)


@pytest.mark.parametrize("seed", range(8))
def test_model_from_random_oracle_explains_whole_trace(seed):
    target = create_connected_mealy(12, seed)
    recorder = ResetlessSystem(target)
    result = learn(recorder, "abc", reset=False, seed=seed)
    assert any(am.equivalent(model, target) for model in list_start_variants(result.model))
    assert result.model.run(recorder.word) == target.run(recorder.word)
    assert am.equivalent(result.model, target) or not result.start_known


def test_resetless_suite_gives_no_completeness_guarantee():
    assert (
        learn(create_connected_mealy(5, 0), reset=False, oracle=Wp(1)).evidence.extra_states is None
    )


@pytest.mark.parametrize("representation", ["mealy", "diversity"])
def test_transient_start_raises_not_connected_error(representation):
    transient_model = am.Mealy.from_arrays(
        "ab", [0, 1], [[1, 1], [2, 2], [2, 2]], [[1, 1], [1, 1], [0, 0]]
    )
    with pytest.raises(NotConnectedError) as error_info:
        learn(transient_model, reset=False, representation=representation)
    assert error_info.value.result.model.size == 1


@pytest.mark.parametrize("name", ["register:5", "delay:6", "rotwrite:5", "oneshot:3", "cube:edge"])
@pytest.mark.parametrize("exact", [False, True])
def test_diversity_model_is_learned_from_one_trace(name, exact):
    target = worlds.by_name(name).minimize()
    recorder = ResetlessSystem(target)
    options = {"representation": "diversity", "oracle": target if exact else RandomWalk(3000)}
    result = learn(recorder, target.actions, reset=False, **options)
    assert result.model.size == target.size
    assert result.model.run(recorder.word) == target.run(recorder.word)
    assert am.equivalent(result.model, target) or not (result.start_known or exact)


def test_32_bit_register_is_learned_without_reset():
    target = worlds.register(32)
    assert am.equivalent(learn(target, reset=False, oracle=RandomWalk(5000)).model, target)


@pytest.mark.parametrize("representation", ["mealy", "diversity"])
@pytest.mark.parametrize("limit", [60, 300, 1000, 3000])
def test_max_steps_is_not_exceeded(representation, limit):
    recorder = ResetlessSystem(worlds.register(5))
    options = {"representation": representation, "max_steps": limit}
    result = learn(recorder, recorder.model.actions, reset=False, **options)
    assert (result.stopped_by, result.model.is_total) == ("steps", True)
    assert recorder.n_steps <= limit


@pytest.mark.parametrize("representation", ["mealy", "diversity"])
def test_nondeterministic_system_raises(representation):
    random_system = ResetlessSystem(worlds.flip())
    rng = random.Random(0)
    random_system.step = lambda action: rng.random() < 0.5
    with pytest.raises(am.AutomataError, match="not deterministic"):
        learn(random_system, "ab", reset=False, max_states=50, representation=representation)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"journal": "unused"}, "journal require reset=True"),
        ({"max_queries": 5}, "use max_steps"),
        ({"oracle": len}, "must be a test method"),
        ({"representation": "moore"}, "requires reset=True"),
        ({"reset": True}, "has no reset"),
    ],
)
def test_options_that_require_reset_are_rejected(options, message):
    with pytest.raises(am.AutomataError, match=message):
        learn(ResetlessSystem(worlds.flip()), "ab", **{"reset": False} | options)

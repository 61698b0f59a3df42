"""`infer` factorizes the traces of interleaved systems."""

import numpy as np
import pytest

import automata as am
from automata import worlds
from automata.runtime.budget import Budget
from automata.search.factorization import estimate_action_groups, has_independent_actions


def create_product(n_components, n_states, has_reset=False):
    components = []
    for index in range(n_components):
        model = worlds.random_machine("mealy", n_states, [f"a{index}", f"b{index}"], seed=index)
        if has_reset:
            tables = (np.pad(table, ((0, 0), (0, 1))) for table in (model.targets, model.outputs))
            model = am.Mealy.from_arrays([*model.actions, "reset"], model.observations, *tables)
        components.append(model)
    return am.Product(components)


@pytest.mark.parametrize("has_reset", [False, True])
def test_infer_recovers_the_components(has_reset):
    system = create_product(4, 5, has_reset)
    result = am.infer(worlds.sample(system, 300, 50))
    assert (result.representation, len(result.model.components)) == ("product", 4)
    assert am.equivalent(result.model, system)
    assert (result.generalizes, result.is_consistent, result.proved_minimal) == (True, True, False)


def test_each_component_has_its_own_representation():
    system = am.Product([worlds.register(6), *create_product(2, 6).components])
    model = am.infer(worlds.sample(system, 200, 100), noise=False).model
    assert [component.representation for component in model.components] == [
        "diversity",
        "mealy",
        "mealy",
    ]
    assert am.equivalent(model, system)


def test_unused_and_stateless_actions_are_kept():
    system = am.Product([*create_product(3, 5).components, am.Mealy({0: {"ping": ("pong", 0)}})])
    traces = am.Traces(list(worlds.sample(system, 200, 40)), actions=["unused", *system.actions])
    model = am.infer(traces).model
    assert (model.representation, model.score(traces)) == ("product", 1)
    assert model.guesses(["ping", "unused"]) == [False, True]


def test_connected_system_has_no_groups():
    system = worlds.random_machine("mealy", 20, "abcd")
    traces = worlds.sample(system, 200, 30)
    assert estimate_action_groups(traces, 1, Budget()) == []
    assert not has_independent_actions(system, traces)


def test_flat_model_of_a_product_has_independent_actions():
    system = am.convert(create_product(2, 5, has_reset=True), "mealy")
    assert has_independent_actions(system, worlds.sample(system, 200, 30))


def test_random_observations_do_not_generalize():
    rng = np.random.default_rng(0)
    actions, observations = rng.integers(6, size=1_000), rng.integers(2, size=1_000)
    traces = am.Traces.from_codes(range(6), range(2), actions, observations, [0, 1_000])
    assert not am.infer(traces, effort=0.1).generalizes


def test_representations_select_or_exclude_products():
    traces = worlds.sample(create_product(3, 5), 200, 40)
    assert am.infer(traces, "mealy", noise=False, effort=0.05).representation == "mealy"
    model = am.infer(traces, ["pomdp", "product"]).model
    assert {component.representation for component in model.components} == {"pomdp"}
    assert len(am.infer(worlds.sample(worlds.flip(), 9, 9), "product").model.components) == 1
    with pytest.raises(am.AutomataError, match="prove=True"):
        am.infer(traces, "product", prove=True)


def test_action_that_occurs_only_late_in_the_data_is_grouped():
    system = am.Product([*create_product(2, 5).components, worlds.stutter(3)])
    early = worlds.sample(create_product(2, 5), 200, 40)
    traces = am.Traces([*early, *worlds.sample(system, 20, 40)])
    assert [group.sum() for group in estimate_action_groups(traces, 1, Budget())] == [2, 2, 1]

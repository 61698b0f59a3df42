"""Products agree with a step-by-step simulation of their components, and with their expansion."""

import pickle
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import testing, worlds


@st.composite
def generate_products(draw, partial=False):
    alphabets = draw(st.sampled_from([("ab", "cd"), ("ad", "bd", "cd"), ("abc", "bcd"), ("abcd",)]))
    names = ("mealy", "pomdp") if partial else None
    components = [
        draw(testing.machines(names, actions=list(actions), max_size=3, partial=partial))
        for actions in alphabets
    ]
    return am.Product(components, actions=list("abcd"))


def create_large_product(seed=0):
    return am.Product(
        worlds.random_machine("mealy", 9, [f"a{index}", f"b{index}"], seed=seed + index)
        for index in range(12)
    )


def run_reference(product, word):
    """Return the observations before the first undefined step."""
    simulations = [component.start() for component in product.components]
    observations = []
    with suppress(am.AutomataError):
        for action in word:
            outputs = [each.step(action) for each in simulations if action in each.model.actions]
            observations.append(outputs[0])
    return observations


@settings(max_examples=60)
@given(generate_products() | generate_products(partial=True), st.text("abcd", max_size=12))
def test_run_matches_reference(product, word):
    expected = run_reference(product, word)
    simulation = product.start()
    assert [simulation.step(action) for action in word[: len(expected)]] == expected
    for model in (product, am.convert(product, "mealy")):
        assert model.run(word[: len(expected)]) == expected
        if len(expected) < len(word):
            with pytest.raises(am.AutomataError, match="undefined"):
                model.run(word)


@settings(max_examples=60)
@given(generate_products() | generate_products(partial=True), generate_products())
def test_counterexample_is_as_short_as_that_of_the_expansions(left, right):
    left_mealy, right_mealy = am.convert(left, "mealy"), am.convert(right, "mealy")
    expected = am.counterexample(left_mealy, right_mealy)
    for word in (am.counterexample(left, right), am.counterexample(left_mealy, right)):
        assert len(word or ()) == len(expected or ())
        assert word is None or run_reference(left, word) != run_reference(right, word)
    assert am.equivalent(left, left_mealy)


@settings(max_examples=40)
@given(generate_products())
def test_conversion_from_the_expansion_is_equivalent(product):
    mealy = am.convert(product, "mealy")
    assert am.convert(am.convert(mealy, "product"), "mealy") == mealy


def test_conversion_finds_components_and_shared_actions():
    def create_toggle(action):
        return am.Mealy({state: {action: (state, 1 - state), "reset": (0, 0)} for state in (0, 1)})

    mealy = am.convert(am.Product(map(create_toggle, "abc")), "mealy")
    components = am.convert(mealy, "product").components
    assert mealy.size == 8
    assert [set(model.actions) for model in components] == [{action, "reset"} for action in "abc"]


def test_large_products_are_compared_without_expansion():
    product = create_large_product()
    assert am.equivalent(product, am.Product(product.components[::-1]))
    last = product.components[-1]
    changed = worlds.random_machine("mealy", 9, last.actions, seed=99)
    word = am.counterexample(product, am.Product([*product.components[:-1], changed]))
    assert word == am.counterexample(last, changed)
    with pytest.raises(am.LimitError, match="max_size"):
        am.convert(product, "mealy")


@pytest.mark.parametrize("suffix", [".json", ".dot"])
def test_saved_product_keeps_its_support(suffix, tmp_path):
    product = create_large_product()
    product = product.with_support(worlds.sample(product, 10, 30))
    am.save(product, tmp_path / f"model{suffix}")
    for restored in (am.load(tmp_path / f"model{suffix}"), pickle.loads(pickle.dumps(product))):
        assert restored == product
        assert 0 < restored.coverage == product.coverage < 1


def test_guess_affects_only_its_component():
    toggles = [am.Mealy({0: {action: (0, 1)}, 1: {action: (1, 0)}}) for action in "ab"]
    traces = am.Traces([[("a", 0), ("a", 1), ("a", 0), ("a", 1), ("b", 0)]])
    product = am.Product(toggles).with_support(traces)
    assert product.guesses("bbaa") == [False, True, False, False]


def test_diagram_has_one_cluster_per_component():
    product = create_large_product()
    assert product.to_graphviz(highlight=["a0"]).source.count("subgraph cluster_") == 12
    assert "subgraph" not in product.to_graphviz(focus=(3, 0)).source
    assert len(product.to_networkx()) == product.size == 108


def test_to_python_and_map_symbols_preserve_the_model():
    product = am.Product([worlds.flip(), worlds.delay(2)])
    assert eval(product.to_python(), vars(am)) == product
    assert product.map_symbols(observations=str).run([1, "left"]) == list(
        map(str, product.run([1, "left"]))
    )


@pytest.mark.parametrize("components", [[], [worlds.tomita(1)], worlds.flip(), ["mealy"]])
def test_invalid_components_raise(components):
    with pytest.raises(am.AutomataError, match="components must be"):
        am.Product(components)


@pytest.mark.parametrize("components", [None, [], [3], [{"representation": "product"}]])
def test_invalid_saved_components_raise(components):
    with pytest.raises(am.AutomataError):
        am.Product.from_dict(am.Product([worlds.flip()]).to_dict() | {"components": components})

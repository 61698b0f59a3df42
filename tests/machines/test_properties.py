"""Properties of all models, tested with the public Hypothesis strategies.

Behaviour is checked against `reference`, as well as by the library's own equivalence test.
"""

import pickle
from fractions import Fraction
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import testing
from tests.helpers import reference

REPRESENTATIONS = tuple(reference.TYPES)
SYSTEM_STRATEGY = testing.machines(reference.ALL_SYSTEMS, max_size=4)


def scale_examples(fraction):
    """Return settings with `fraction` of the profile's examples, for a parametrized property."""
    return settings(max_examples=int(settings.default.max_examples * fraction))


def assert_same_behaviour(left, right, data):
    word = data.draw(testing.words(left.actions, min_size=10))
    assert reference.compute_behaviour(left, word) == reference.compute_behaviour(right, word)
    testing.assert_equivalent(left, right)


@pytest.mark.parametrize("target", reference.ALL_SYSTEMS)
@scale_examples(0.6)
@given(model=SYSTEM_STRATEGY, data=st.data())
def test_convert_preserves_behaviour(target, model, data):
    converted = am.convert(model, target)
    assert converted.representation == target
    assert_same_behaviour(model, converted, data)


@given(testing.machines(("pomdp", "mealy"), partial=True), st.data())
def test_convert_preserves_undefined_transitions(model, data):
    other = "mealy" if model.representation == "pomdp" else "pomdp"
    assert_same_behaviour(model, am.convert(model, other), data)


@scale_examples(0.4)
@given(testing.moore_machines(observations=(True, False)), st.data())
def test_dfa_moore_round_trip(model, data):
    dfa = am.convert(model, "dfa")
    assert_same_behaviour(model, dfa, data)
    assert_same_behaviour(model, am.convert(dfa, "moore"), data)


@given(testing.suffix_trees(min_size=2), st.data())
def test_unroll_preserves_behaviour(model, data):
    tree = am.convert(model, "suffix_tree", tree=True)
    assert tree.is_tree
    assert_same_behaviour(model, tree, data)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@scale_examples(0.4)
@given(data=st.data())
def test_minimize_is_equivalent_idempotent_and_canonical(representation, data):
    model = data.draw(testing.machines(representation, partial=data.draw(st.booleans())))
    minimal = model.minimize()
    assert minimal.size <= model.size
    assert_same_behaviour(model, minimal, data)
    assert minimal.minimize() == minimal
    assert data.draw(testing.variants(model)).minimize() == minimal


@pytest.mark.parametrize("representation", ["pomdp", "mealy", "diversity", "suffix_tree", "moore"])
@scale_examples(0.25)
@given(data=st.data())
def test_minimize_separates_nodes_that_differ_in_one_output(representation, data):
    model = data.draw(
        testing.machines(representation, actions="abc", max_size=3).flatmap(testing.variants)
    )
    for entry in (model.outputs.ravel() >= 0).nonzero()[0]:
        outputs = model.outputs.copy()
        outputs.flat[entry] = (outputs.flat[entry] + 1) % len(model.observations)
        changed = model.from_arrays(model.actions, model.observations, model.targets, outputs)
        testing.assert_equivalent(changed, changed.minimize())


@pytest.mark.parametrize("target", ["pomdp", "mealy", "diversity", "linear", "psr", "epsr"])
@scale_examples(0.3)
@given(data=st.data())
def test_equivalent_models_convert_to_equal_minimal_models(target, data):
    # With three observations, a linear machine has two digit patterns for the last one.
    observations = range(data.draw(st.sampled_from([2, 4] if target == "linear" else [2, 3])))
    pairs = testing.equivalent_pairs(reference.ALL_SYSTEMS, observations=observations, max_size=3)
    converted = [am.convert(model, target) for model in data.draw(pairs)]
    assert converted[0].minimize() == converted[1].minimize()


@scale_examples(0.3)
@given(testing.mealy_machines())
def test_a_converted_system_is_minimal(model):
    for chain in permutations(("pomdp", "diversity", "linear"), 2):
        converted = am.convert(am.convert(model, chain[0]), chain[1])
        assert converted == converted.minimize()


@given(testing.classifiers(), st.data())
def test_reverse_reverses_words_and_double_reverse_minimizes(model, data):
    dual, word = model.reverse(), data.draw(testing.words(model))
    assert (
        reference.compute_behaviour(dual, word[::-1])[-1]
        == reference.compute_behaviour(model, word)[-1]
    )
    assert dual.reverse() == model.minimize()


@given(testing.pomdps())
def test_diversity_tests_are_states_of_dual(model):
    def reinterpret_tables(source, model_type):
        return model_type.from_arrays(
            source.actions, source.observations, source.targets, source.outputs
        )

    diversity = am.convert(model, "diversity")
    assert am.convert(diversity, "pomdp") == model.minimize()
    dual = reinterpret_tables(diversity, am.DeterministicPOMDP)
    assert (
        reinterpret_tables(am.convert(dual, "diversity"), am.DeterministicPOMDP) == model.minimize()
    )


@given(testing.mealy_machines(max_size=6))
def test_representation_sizes_satisfy_bounds(model):
    states = model.minimize().size
    n_observations = len(model.observations)
    linear, epsr, psr, pomdp, tests = (
        am.convert(model, name).size for name in ("linear", "epsr", "psr", "pomdp", "diversity")
    )
    assert linear <= epsr <= psr <= states <= 2**linear
    assert epsr <= (n_observations - 1) * tests + 1
    assert states <= pomdp <= n_observations * states + 1
    assert tests <= n_observations**pomdp
    assert pomdp <= n_observations**tests


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@scale_examples(0.15)
@given(data=st.data())
def test_save_pickle_and_to_python_round_trips(representation, tmp_path_factory, data):
    symbols = {"actions": ["go", 1, ("x", None)], "observations": ["é", 2.5, "1"]}
    model = data.draw(testing.machines(representation, partial=True, **symbols))
    path = tmp_path_factory.getbasetemp() / f"round-trip-{representation}.json"
    am.save(model, path)
    assert am.load(path) == pickle.loads(pickle.dumps(model)) == model
    assert eval(model.to_python(), vars(am) | {"Fraction": Fraction}) == model


@given(
    testing.near_misses(reference.ALL_SYSTEMS, max_size=3) | testing.near_misses(("dfa", "moore"))
)
def test_counterexample_finds_near_miss_word(near_miss):
    assert am.counterexample(near_miss.left, near_miss.right) == near_miss.word
    assert am.counterexample(near_miss.right, near_miss.left) == near_miss.word


@given(st.sets(testing.words("ab", max_size=4), max_size=6))
def test_minimize_preserves_finite_language(language):
    prefixes = {(), *(word[:n] for word in language for n in range(len(word) + 1))}
    edges = {
        prefix: {action: (*prefix, action) for action in "ab" if (*prefix, action) in prefixes}
        for prefix in sorted(prefixes)
    }
    dfa = am.DFA(edges, language, actions="ab").minimize()
    assert set(filter(dfa.classify, reference.enumerate_words("ab", 6))) == language

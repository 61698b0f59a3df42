import copy
import json
import math
import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.machines import code_length
from tests.helpers import reference

ALL_REPRESENTATIONS = (*reference.ALL_SYSTEMS, "moore", "dfa")
STATE_REPRESENTATIONS = ("pomdp", "mealy", "moore")


@given(st.data())
def test_run_matches_reference(data):
    model = data.draw(reference.generate_models(reference.ALL_SYSTEMS))
    word = data.draw(reference.generate_words(model))
    assert model.run(word) == reference.compute_outputs(model, word)
    simulation = model.start()
    assert [simulation.step(action) for action in word] == reference.compute_outputs(model, word)


@given(st.data())
def test_partial_machines_raise_exactly_where_undefined(data):
    model = data.draw(reference.generate_models(STATE_REPRESENTATIONS, partial=True))
    word = data.draw(reference.generate_words(model))
    expected = reference.compute_behaviour(model, word)
    is_classifier = isinstance(model, am.Moore)
    evaluate = model.classify if is_classifier else model.run
    if None in expected:
        with pytest.raises(am.AutomataError, match=f"at step {len(expected) - is_classifier}$"):
            evaluate(word)
    else:
        assert evaluate(word) == (expected[-1] if is_classifier else expected)


@given(
    reference.generate_models(ALL_REPRESENTATIONS)
    | reference.generate_models(STATE_REPRESENTATIONS, partial=True)
)
def test_minimize_preserves_behaviour_and_is_idempotent(model):
    minimal = model.minimize()
    assert minimal.size <= model.size
    assert minimal.minimize() == minimal
    for word in product(model.actions, repeat=4):
        assert reference.compute_behaviour(minimal, word) == reference.compute_behaviour(
            model, word
        )


@pytest.mark.parametrize("representation", ["pomdp", "diversity"])
def test_minimize_ignores_unobserved_start_output(representation):
    """Every model of up to three nodes minimizes to the first enumerated equivalent model."""
    first_by_behaviour = {}
    for model in am.enumerate_models("ab", (0, 1), representation):
        if model.size > 3:
            break
        words = np.array(list(product((0, 1), repeat=6)), np.int32)
        key = model.run_codes(words.ravel(), np.arange(0, words.size + 1, 6)).tobytes()
        size, minimised = first_by_behaviour.setdefault(key, (model.size, model.minimize()))
        assert model.minimize() == minimised
        assert minimised.size == size
    sizes = [size for size, _ in first_by_behaviour.values()]
    assert [sizes.count(size) for size in (1, 2, 3)] == [2, 20, 934]


@given(reference.generate_models(("moore", "mealy"), max_size=7, n_actions=2, n_observations=2))
def test_minimal_size_equals_nerode_class_count(model):
    def compute_signature(state):
        restarted = model.from_arrays("ab", (0, 1), model.targets, model.outputs, start=state)
        return str(
            [reference.compute_behaviour(restarted, word) for word in product("ab", repeat=6)]
        )

    reached = {0}
    for _ in range(model.size):
        reached |= set(model.targets[sorted(reached)].ravel().tolist())
    assert model.minimize().size == len(set(map(compute_signature, reached)))


@given(
    reference.generate_models(reference.ALL_SYSTEMS, max_size=3),
    st.sampled_from(reference.ALL_SYSTEMS),
    st.data(),
)
def test_convert_preserves_behaviour(model, representation, data):
    converted = am.convert(model, representation)
    assert converted.representation == representation
    word = data.draw(reference.generate_words(model, 12))
    assert reference.compute_outputs(converted, word) == reference.compute_outputs(model, word)
    assert am.equivalent(model, converted)


@given(reference.generate_models(("suffix_tree",)))
def test_unroll_returns_equivalent_tree(model):
    tree = model.unroll()
    assert tree.is_tree
    assert am.equivalent(tree, model)


def test_a_shared_node_is_not_tree_form():
    graph = am.convert(am.worlds.delay(4), "suffix_tree")
    assert not graph.is_tree
    assert am.convert(graph, "suffix_tree", tree=True).size > graph.size
    with pytest.raises(am.LimitError, match="more than 4 nodes"):
        graph.unroll(4)


@given(
    st.lists(
        reference.generate_models(reference.ALL_SYSTEMS, max_size=3, n_actions=2),
        min_size=2,
        max_size=2,
    )
    | st.lists(
        reference.generate_models(("linear", "diversity"), n_actions=2), min_size=2, max_size=2
    )
    | st.lists(
        reference.generate_models(("diversity",), n_actions=2, n_observations=2),
        min_size=2,
        max_size=2,
    )
    | st.lists(
        reference.generate_models(("pomdp", "mealy"), n_actions=2, n_observations=1, partial=True),
        min_size=2,
        max_size=2,
    )
    | st.lists(
        reference.generate_models(("moore",), n_actions=2, n_observations=2, partial=True),
        min_size=2,
        max_size=2,
    )
)
def test_counterexample_is_a_shortest_difference(pair):
    def is_counterexample(word):
        return reference.compute_behaviour(pair[0], word) != reference.compute_behaviour(
            pair[1], word
        )

    counterexample = am.counterexample(*pair)
    assert counterexample is None or is_counterexample(counterexample)
    assert not any(
        map(
            is_counterexample,
            reference.enumerate_words(
                "ab", 7 if counterexample is None else len(counterexample) - 1
            ),
        )
    )


def test_diversity_comparison_avoids_state_enumeration():
    word = am.counterexample(am.worlds.register(63), am.worlds.register(64))
    assert len(word) == 64
    assert am.worlds.register(63).run(word) != am.worlds.register(64).run(word)


def test_comparison_rejects_incompatible_alphabets():
    delay = am.worlds.delay(2)
    with pytest.raises(am.AutomataError, match=r"actions differ only in type: 0 \(int\)"):
        am.equivalent(delay, delay.map_symbols(actions=str))
    with pytest.raises(am.AutomataError, match="observations differ only in type"):
        am.equivalent(delay, delay.map_symbols(observations=str))
    with pytest.raises(am.AutomataError, match=r"first has: 'flip'.*second has: 'stay'"):
        am.equivalent(am.worlds.register(2), am.worlds.flip())
    assert am.counterexample(am.worlds.register(2), am.worlds.flip(), actions=["left"]) is None


def test_convert_raises_above_max_size():
    for representation in ("pomdp", "mealy"):
        with pytest.raises(am.LimitError, match="more than 1,000 states"):
            am.convert(am.worlds.register(32), representation, max_size=1000)
    with pytest.raises(am.LimitError, match="tests"):
        am.convert(am.worlds.latch(12), "diversity", max_size=1000)
    with pytest.raises(am.LimitError, match="suffix tree"):
        am.convert(am.worlds.primes(5), "suffix_tree", max_size=600)


def test_classifiers_convert_only_to_classifiers():
    moore = am.Moore({0: {"a": 1}, 1: {"a": 0}}, {0: True, 1: False}, observations=[True, False])
    dfa = am.convert(moore, "dfa")
    assert [dfa.classify("a" * n) for n in range(3)] == [True, False, True]
    assert am.equivalent(am.convert(dfa, "moore"), moore)
    with pytest.raises(am.AutomataError, match="empty word"):
        am.convert(dfa, "mealy")
    with pytest.raises(am.AutomataError, match="cannot be compared"):
        am.equivalent(dfa, am.worlds.flip())


def test_minimize_preserves_finite_language():
    edges = {"": {"a": "a", "b": "b"}, "a": {"b": "ab"}, "b": {"b": "bb"}}
    dfa = am.DFA(edges, {"a", "ab", "bb"}).minimize()
    accepted = {"".join(word) for word in reference.enumerate_words("ab", 6) if dfa.classify(word)}
    assert accepted == {"a", "ab", "bb"}


def test_code_lengths():
    sizes = (1, 2, 3, 4, 8, 16, 64)
    assert [code_length.compute_labelled_graph_bits(n, 2, 2) for n in sizes] == [
        5,
        12,
        19,
        28,
        66,
        156,
        848,
    ]
    assert [code_length.compute_mealy_bits(n, 2, 2) for n in sizes] == [6, 14, 22, 32, 74, 172, 912]
    shapes = (0, 1), (1, 2), (2, 2), (4, 2), (8, 4)
    assert [code_length.compute_suffix_tree_bits(*shape, 2, 2) for shape in shapes] == [
        7,
        21,
        31,
        61,
        154,
    ]


@given(st.integers(1, 300), st.integers(1, 20), st.integers(1, 20))
def test_bits_equal_exact_integer_arithmetic(n_nodes, n_actions, n_observations):
    header = 3 + 2 * math.floor(math.log2(n_nodes)) + 1
    assert (
        code_length.compute_labelled_graph_bits(n_nodes, n_actions, n_observations)
        == header + (n_observations**n_nodes * n_nodes ** (n_nodes * n_actions) - 1).bit_length()
    )


@given(reference.generate_models(ALL_REPRESENTATIONS), st.integers(0, 9))
def test_dict_pickle_and_copy_round_trips(model, seed):
    if not isinstance(model, am.PSR | am.EPSR):
        model = model.with_support(am.worlds.sample(model, 3, 4, seed=seed))
    rebuilt = type(model).from_dict(json.loads(json.dumps(model.to_dict())))
    for duplicate in (rebuilt, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert duplicate == model
        assert hash(duplicate) == hash(model)
        assert duplicate.to_dict() == model.to_dict()
        arrays = [array for array in vars(duplicate).values() if isinstance(array, np.ndarray)]
        assert arrays
        assert not any(array.flags.writeable for array in arrays)


def test_to_dict_preserves_names_and_symbol_types():
    symbols = [1, "1", 2.5, None, (1, ("x", False)), frozenset({2, 3}), b"\xff", float("inf")]
    model = am.Mealy({("s", 0): {symbol: (symbol, ("s", 0)) for symbol in symbols}})
    rebuilt = am.Mealy.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    assert repr(rebuilt.run(symbols)) == repr(symbols)
    assert rebuilt.minimize().names == (("s", 0),)


def test_state_numbering_is_independent_of_dict_order():
    edges = {"x": {"a": "y", "b": "z"}, "y": {"a": "y", "b": "x"}, "z": {"b": "z", "a": "x"}}
    shuffled = dict(reversed(edges.items()))
    assert am.DFA(edges, {"y"}) == am.DFA(shuffled, {"y"}, start="x")


def test_models_are_immutable():
    model = am.worlds.flip()
    with pytest.raises(AttributeError):
        model.targets = None
    with pytest.raises(ValueError, match="read-only"):
        model.targets[0, 0] = 99


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: am.Mealy({}), "at least one"),
        (lambda: am.Mealy({0: {"a": 1}}), r"\(observation, next state\)"),
        (lambda: am.Mealy({0: {"a": (0, 0)}}, start=5), "start 5"),
        (lambda: am.Mealy([1]), "must be a dict"),
        (lambda: am.Moore({0: {"a": 1}}, {0: "x"}), "needs one label: 1"),
        (lambda: am.DFA({0: {"a": 0}}, {7}), "unknown state 7"),
        (lambda: am.DFA({0: {"a": 0}}, {0: False}), "list the accepting states"),
        (lambda: am.Diversity({0: {"a": 1}}, {0: 0, 1: 1}), "test 1 has no edge for 'a'"),
        (lambda: am.LoopingSuffixTree({0: {("a", 0): 0}}, {}, {"x": {"a": 0}}), "lacks an edge"),
        (lambda: am.LoopingSuffixTree({0: {("a", 0): 0}}, {0: 0}, {"x": {"a": 0}}), "not a leaf"),
        (lambda: am.Mealy.from_arrays("a", "x", [[1]], [[0]]), "targets must lie"),
        (lambda: am.Mealy.from_arrays("a", "x", [[0]], [[-1]]), "both a target"),
        (lambda: am.Mealy.from_dict({"actions": []}), "no field"),
        (lambda: am.worlds.flip().run(["jump"]), "unknown action 'jump'"),
        (lambda: am.worlds.delay(2).run("01"), "Only its type differs from 0"),
        (lambda: am.convert(am.worlds.flip(), "nfa"), "unknown representation"),
        (lambda: am.convert(am.Mealy({0: {"a": (0, 1)}}), "diversity"), "undefined edges"),
    ],
)
def test_invalid_model_error_messages(build, cause):
    with pytest.raises(am.AutomataError, match=cause):
        build()

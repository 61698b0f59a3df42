"""DFA operations, isomorphism, and difference diagrams."""

import operator
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.cli import main
from automata.machines.equivalence import get_last_output
from tests.helpers import reference

DFAS = reference.generate_models(("dfa",), max_size=3, n_actions=2)
WORDS = reference.enumerate_words("ab", 5)


def compute_language(dfa, words=WORDS):
    return {word for word in words if reference.compute_behaviour(dfa, word)[-1]}


@given(DFAS, DFAS, st.sampled_from([operator.or_, operator.and_, operator.sub, operator.xor]))
def test_dfa_operations_match_set_operations(left, right, combine):
    result = combine(left, right)
    assert compute_language(result) == combine(compute_language(left), compute_language(right))
    assert result == result.minimize()


@given(DFAS, DFAS)
def test_inclusion_emptiness_and_complement(left, right):
    words = reference.enumerate_words("ab", 8)
    assert (
        (left <= right)
        == (right >= left)
        == (compute_language(left, words) <= compute_language(right, words))
    )
    assert left.is_empty == (not compute_language(left))
    assert compute_language(~left) == set(WORDS) - compute_language(left)
    assert left.shortest_word() == min(
        compute_language(left), key=lambda word: (len(word), word), default=None
    )


@given(reference.generate_models(("dfa", "moore"), n_actions=2))
def test_reverse_classifies_reversed_words(model):
    reverse = model.reverse()
    assert all(reverse.classify(word[::-1]) == model.classify(word) for word in WORDS)


def test_operations_accept_named_actions_and_validate_arguments():
    a_star, b_star = am.DFA({0: {"a": 0}}, [0]), am.DFA({0: {"b": 0}}, [0])
    union = a_star.union(b_star, actions="ab")
    assert compute_language(union) == {word for word in WORDS if len(set(word)) < 2}
    with pytest.raises(am.AutomataError, match="only with another DFA"):
        a_star & worlds.flip()
    cycles = [am.DFA({i: {"a": (i + 1) % n} for i in range(n)}, [0]) for n in (7, 11)]
    with pytest.raises(am.LimitError, match="more than 50 states"):
        cycles[0].union(cycles[1], max_size=50)


def permute_nodes(model, order):
    """Return `model` with its nodes permuted by `order` and its actions reversed."""
    inverse_order = np.append(np.argsort(order), -1)
    targets, outputs = inverse_order[model.targets[list(order)]], model.outputs[list(order)]
    if model.representation == "suffix_tree":
        steps = targets[:, :-1].reshape(len(order), len(model.actions), -1)
        targets = np.column_stack([steps[:, ::-1].reshape(len(order), -1), targets[:, -1]])
    else:
        targets = targets[:, ::-1]
    outputs = outputs[:, ::-1] if outputs.ndim == 2 else outputs
    names = [f"was {node}" for node in order]
    tables = model.actions[::-1], model.observations, targets, outputs
    return model.from_arrays(*tables, start=inverse_order[0], names=names)


@given(reference.generate_models((*reference.SYSTEMS, "dfa", "moore")), st.data())
def test_permuted_model_is_isomorphic(model, data):
    permuted = permute_nodes(model, data.draw(st.permutations(range(len(model.targets)))))
    mapping = am.isomorphism(model, permuted)
    assert sorted(mapping.values()) == sorted(permuted.names)
    assert mapping[0] == "was 0"
    assert am.equivalent(model, permuted)


@given(
    st.lists(
        reference.generate_models(
            ("moore",), max_size=4, n_actions=1, n_observations=2, partial=True
        ),
        min_size=2,
        max_size=2,
    )
)
def test_isomorphism_matches_brute_force(pair):
    left, right = pair
    expected = left.size == right.size and any(
        np.array_equal(np.array([0, *rest, -1])[left.targets], right.targets[[0, *rest]])
        and np.array_equal(left.outputs, right.outputs[[0, *rest]])
        for rest in permutations(range(1, left.size))
    )
    assert am.isomorphic(left, right) == expected


def test_isomorphism_is_finer_than_equivalence():
    one_state = am.Mealy({0: {"a": ("x", 0)}})
    assert not am.isomorphic(one_state, am.Mealy({0: {"a": ("x", 1)}, 1: {"a": ("x", 0)}}))
    assert not am.isomorphic(one_state, am.Mealy({0: {"a": ("y", 0)}}))
    assert not am.isomorphic(one_state, am.convert(one_state, "pomdp"))
    assert am.isomorphic(one_state, am.Mealy({0: {"a": ("x", 0)}}, observations="yx"))
    shift = {"tick": {"old": ["new"], "new": ["old", "new"]}}, {"tick": [["old"]]}
    linear = am.LinearMachine(*shift, {"old": 0, "new": 1})
    same_names = {"old": "old", "new": "new"}
    assert am.isomorphism(linear, am.LinearMachine(*shift, {"new": 1, "old": 0})) == same_names
    assert not am.isomorphic(linear, am.LinearMachine(*shift, {"old": 1, "new": 0}))


@given(
    st.lists(
        reference.generate_models(reference.ALL_SYSTEMS, max_size=3, n_actions=2),
        min_size=2,
        max_size=2,
    )
    | st.lists(
        reference.generate_models(("mealy",), n_actions=2, partial=True), min_size=2, max_size=2
    )
    | st.lists(
        reference.generate_models(("moore",), n_actions=2, partial=True), min_size=2, max_size=2
    )
)
def test_difference_leaves_are_counterexamples(pair):
    difference = am.Difference(*pair)
    graph = difference.to_networkx()
    queue, lengths = [(graph.graph["start"], ())], []
    for node, word in queue:
        if answers := graph.nodes[node].get("answers"):
            word = word if difference.word else ()
            assert answers == tuple(get_last_output(model, word) for model in pair)
            assert answers[0] != answers[1]
            lengths.append(len(word))
        queue += [
            (target, (*word, action)) for _, target, action in graph.out_edges(node, data="action")
        ]
    assert bool(difference) == bool(lengths) == (not am.equivalent(*pair))
    assert not lengths or min(lengths) == len(am.counterexample(*pair))


def test_compare_command_writes_difference_diagram(tmp_path):
    path = tmp_path / "difference.dot"
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["compare", "--world", "latch:2", "--world", "latch:3", "-o", str(path)])
    assert "holds 1 | seen 2" in path.read_text()
    assert "latch:3" in path.read_text()


def test_long_counterexample_is_drawn_as_one_edge():
    source = am.Difference(worlds.register(63), worlds.register(64)).to_graphviz().source
    assert "after 63 steps" in source
    assert "\N{MULTIPLICATION SIGN}62" in source

"""The exact solvers and LNS, against exhaustive enumeration."""

from functools import cache
from itertools import takewhile

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import automata as am
from automata.data import PrefixTree
from automata.search.exact_solver import ExactSolver
from automata.search.lns_solver import LNSSolver
from automata.search.search_spaces import create_space
from automata.search.size_bounds import LowerBound
from tests.helpers import reference

# (representation, tree form, actions): the bits up to which every model is listed.
MAX_ENUMERATED_BITS = {
    ("pomdp", False, "ab"): 19,
    ("mealy", False, "ab"): 14,
    ("mealy", False, "a"): 20,
    ("diversity", False, "ab"): 19,
    ("suffix_tree", False, "ab"): 21,
    ("suffix_tree", False, "a"): 21,
    ("suffix_tree", True, "a"): 21,
    ("moore", False, "ab"): 19,
}


@cache
def list_models(name, tree, actions):
    models = am.enumerate_models(actions, (0, 1), name, tree=tree)
    max_bits = MAX_ENUMERATED_BITS[name, tree, actions]
    return list(dict.fromkeys(takewhile(lambda model: model.bits <= max_bits, models)))


@st.composite
def generate_small_data(draw, name, actions):
    """Draw random outputs for random words, with equal outputs for equal prefixes."""
    words = draw(st.lists(st.text(actions, min_size=1, max_size=6), min_size=1, max_size=4))
    outputs = {}

    def draw_output(word):
        return outputs.setdefault(word, draw(st.integers(0, 1)))

    if name == "moore":
        pairs = [(word[1:], draw_output(word[1:])) for word in words]
        return am.Sample([*pairs, ("b" * 7, 1 - pairs[0][1])], actions, (0, 1))
    episodes = [
        [(action, draw_output(word[: index + 1])) for index, action in enumerate(word)]
        for word in words
    ]
    return am.Traces(episodes, actions, (0, 1))


def run_exact_solver(name, tree, data, slice_work):
    """Run `ExactSolver` without heuristic solvers; return its model and lower bound."""
    space = create_space(name, PrefixTree.from_data(data), tree_form=tree)
    lower_bound = LowerBound(name, len(data.actions), len(data.observations))
    exact_solver = ExactSolver(space, lambda: None, lower_bound)
    while exact_solver.incumbent is None or lower_bound.current < exact_solver.incumbent.model_size:
        exact_solver.run_until(exact_solver.work_done + slice_work, None)
    return space.build_model(exact_solver.incumbent.tables), lower_bound.current.bits


@pytest.mark.parametrize(("name", "tree", "actions"), MAX_ENUMERATED_BITS)
@given(st.data())
def test_exact_solver_matches_enumeration(name, tree, actions, data_strategy):
    data = data_strategy.draw(generate_small_data(name, actions))
    first_consistent = next(
        (
            candidate
            for candidate in list_models(name, tree, actions)
            if reference.is_consistent(candidate, data)
        ),
        None,
    )
    model, bound = run_exact_solver(name, tree, data, 1)
    result = am.infer(data, name, prove=True, tree=tree)
    assert result.proved_minimal
    assert model.bits == bound == result.bits == result.candidates[name].lower_bound
    if first_consistent is None:
        assert bound > MAX_ENUMERATED_BITS[name, tree, actions]
    else:
        assert bound == first_consistent.bits
    for inferred in (model, result.model):
        assert reference.is_consistent(inferred, data)
        assert not tree or inferred.is_tree


@given(generate_small_data("pomdp", "ab"))
def test_portfolio_matches_enumeration(data):
    result = am.infer(data, prove=True)
    for name in reference.SYSTEMS:
        first_consistent = next(
            (
                candidate
                for candidate in list_models(name, False, "ab")
                if reference.is_consistent(candidate, data)
            ),
            None,
        )
        if first_consistent is not None:
            assert result.bits <= first_consistent.bits
            assert result.candidates[name].lower_bound <= first_consistent.bits
    assert reference.is_consistent(result.model, data)


@given(
    reference.generate_models((*reference.SYSTEMS, "moore"), max_size=6),
    st.integers(0, 99),
    st.booleans(),
)
def test_lower_bound_does_not_exceed_source_bits(source, seed, tree):
    """For sizes too large to enumerate, the source model is an upper bound on the minimum."""
    name = source.representation
    source = source.unroll() if tree and name == "suffix_tree" else source
    data = am.worlds.sample(source, 6, 7, seed=seed)
    model, bound = run_exact_solver(name, tree, data, 10**6)
    assert bound <= source.bits
    assert reference.is_consistent(model, data)


@given(
    reference.generate_models(max_size=6),
    st.sampled_from(reference.SYSTEMS),
    st.integers(0, 99),
    st.booleans(),
)
def test_lns_incumbent_is_consistent_and_monotone(source, name, seed, tree):
    data = am.worlds.sample(source, 5, 8, seed=seed)
    space = create_space(name, PrefixTree.from_data(data), tree_form=tree)
    heuristic_solver = LNSSolver(space, lambda: None, seed)
    incumbent_bits = []
    for _ in range(4):
        heuristic_solver.run_until(heuristic_solver.work_done + 20_000, None)
        if heuristic_solver.incumbent:
            model = space.build_model(heuristic_solver.incumbent.tables)
            assert reference.is_consistent(model, data)
            assert model.bits == heuristic_solver.incumbent.model_size.bits
            assert name != "suffix_tree" or not tree or model.is_tree
            incumbent_bits.append(model.bits)
    assume(incumbent_bits)
    assert incumbent_bits == sorted(incumbent_bits, reverse=True)


def test_enumeration_is_ordered_and_has_one_model_per_code_word():
    models = list(takewhile(lambda model: model.bits <= 14, am.enumerate_models("ab", (0, 1))))
    assert np.all(np.diff([model.bits for model in models]) >= 0)
    counts = {
        name: sum(candidate.representation == name for candidate in models)
        for name in reference.SYSTEMS
    }
    assert counts == {"pomdp": 2 + 64, "mealy": 4 + 256, "diversity": 2 + 64, "suffix_tree": 4 + 64}

"""The linear solvers, and the solvers for suffix trees in tree form."""

from functools import cache
from itertools import product, takewhile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.data import PrefixTree
from automata.search.linear_solvers import BerlekampMasseySolver, ExactLinearSolver, LinearSpace
from automata.search.representation_search import create_search
from automata.search.size_bounds import LowerBound
from automata.search.suffix_tree_solvers import HolmesIsbellSolver
from tests.helpers import reference


def run_to_completion(solver, slice_work):
    while not solver.is_finished:
        solver.run_until(solver.work_done + slice_work, None)
    return solver.incumbent


def solve_linear(solver_type, data, slice_work=1):
    space = LinearSpace(PrefixTree.from_data(data))
    lower_bound = LowerBound("linear", len(data.actions), len(data.observations))
    incumbent = run_to_completion(solver_type(space, lambda: None, lower_bound), slice_work)
    model = space.build_model(incumbent.tables)
    assert reference.is_consistent(model, data)
    assert model.bits == incumbent.model_size.bits == lower_bound.current.bits
    return model


def create_sequence(codes, n_observations):
    return am.Traces([[("a", code) for code in codes]], "a", range(n_observations))


@cache
def compute_all_outputs(n_actions, n_observations, dimension):
    """Return the outputs of every machine of `dimension` for each word of up to 4 actions."""
    n_digits = (n_observations - 1).bit_length()
    entries = np.array(
        list(product((0, 1), repeat=dimension + n_actions * dimension * (dimension + n_digits))),
        np.uint8,
    )
    rows = entries[:, dimension:].reshape(len(entries), n_actions, dimension + n_digits, dimension)
    states, outputs = {(): entries[:, :dimension]}, {}
    for word in reference.enumerate_words(range(n_actions), 4)[1:]:
        products = np.einsum("nij,nj->ni", rows[:, word[-1]], states[word[:-1]]) % 2
        states[word] = products[:, :dimension]
        outputs[word] = np.minimum(
            products[:, dimension:] @ 2 ** np.arange(n_digits), n_observations - 1
        )
    return outputs


@pytest.mark.parametrize(
    ("n_actions", "n_observations", "max_dimension"), [(2, 2, 2), (1, 3, 2), (2, 3, 1), (1, 2, 3)]
)
@settings(max_examples=40)
@given(data_strategy=st.data())
def test_matrix_search_agrees_with_brute_force(
    n_actions, n_observations, max_dimension, data_strategy
):
    word_strategy = st.lists(st.integers(0, n_actions - 1), min_size=1, max_size=4).map(tuple)
    words = data_strategy.draw(st.lists(word_strategy, min_size=1, max_size=3))
    prefixes = sorted({actions[: index + 1] for actions in words for index in range(len(actions))})
    outputs = {
        prefix: data_strategy.draw(st.integers(0, n_observations - 1)) for prefix in prefixes
    }
    episodes = [
        [(action, outputs[actions[: index + 1]]) for index, action in enumerate(actions)]
        for actions in words
    ]
    size = solve_linear(
        ExactLinearSolver, am.Traces(episodes, range(n_actions), range(n_observations))
    ).size
    for dimension in range(max_dimension + 1):
        is_consistent = np.all(
            [
                compute_all_outputs(n_actions, n_observations, dimension)[actions]
                == outputs[actions]
                for actions in outputs
            ],
            axis=0,
        )
        assert is_consistent.any() == (size <= dimension)


@given(reference.generate_models(("linear",)), st.integers(0, 99))
def test_linear_lower_bound_does_not_exceed_source_size(source, seed):
    data = worlds.sample(source, 6, 7, seed=seed)
    assert solve_linear(ExactLinearSolver, data, 10**6).size <= source.size


@given(st.sampled_from([1, 2, 4, 8]), st.lists(st.integers(0, 7), min_size=1, max_size=9))
def test_berlekamp_massey_agrees_with_the_matrix_search(n_observations, codes):
    data = create_sequence([code % n_observations for code in codes], n_observations)
    assert (
        solve_linear(BerlekampMasseySolver, data).size
        == solve_linear(ExactLinearSolver, data, 10**6).size
    )


@pytest.mark.parametrize("n_observations", [2, 4])
@pytest.mark.parametrize("dimension", [63, 64, 65, 200])
def test_berlekamp_massey_handles_more_than_64_dimensions(dimension, n_observations):
    bits = np.random.default_rng(dimension).integers(2, size=(dimension + 3, dimension))
    readouts = bits[None, dimension + 1 : dimension + n_observations.bit_length()]
    source = am.LinearMachine.from_arrays(
        "a", range(n_observations), bits[dimension], bits[None, :dimension], readouts
    )
    model = solve_linear(BerlekampMasseySolver, worlds.sample(source, 1, 2 * dimension + 5), 10**6)
    assert model.minimize() == source.minimize()


def test_infer_selects_linear_machine_for_lfsr():
    result = am.infer(worlds.sample(worlds.lfsr(7), 1, 300), "all")
    assert (result.representation, result.model.size, result.bits) == ("linear", 7, 73)
    assert result.proved_minimal
    assert am.equivalent(result.model, worlds.lfsr(7))


@pytest.mark.parametrize("degree", [15, 60])
def test_infer_recovers_long_lfsr(degree):
    result = am.infer(worlds.sample(worlds.lfsr(degree), 1, 3 * degree), ["linear"])
    assert (result.model.size, result.proved_minimal, result.model.coverage) == (degree, True, 1)
    assert am.equivalent(result.model, worlds.lfsr(degree))


def test_conversion_solver_recovers_register():
    result = am.infer(worlds.sample(worlds.register(8), 30, 100), "linear", effort=0.2)
    assert result.model.size == 9
    assert am.equivalent(result.model, worlds.register(8))


@settings(max_examples=30)
@given(reference.generate_models(max_size=3), st.integers(0, 99))
def test_linear_search_returns_consistent_model(source, seed):
    data = worlds.sample(source, 4, 5, seed=seed)
    result = am.infer(data, "linear", effort=0.01)
    assert reference.is_consistent(result.model, data)
    assert result.candidates["linear"].lower_bound <= am.convert(source, "linear").bits


def test_random_sequence_raises_bound_without_incumbent():
    codes = np.random.default_rng(0).integers(2, size=20_000).tolist()
    search = create_search(
        "linear",
        PrefixTree.from_data(create_sequence(codes, 2)),
        LowerBound("linear", 1, 2),
        tree_form=False,
        seed=0,
        check_cancelled=int,
    )
    assert run_to_completion(search.exact_solver, 10**6) is None
    assert search.lower_bound.current.size == am.runtime.limits.MAX_DIMENSIONS + 1


def test_online_learner_supports_linear_machines():
    learner = am.OnlineLearner(["tick"], [0, 1], ["linear"], exact=True)
    for observation in worlds.lfsr(15).run(["tick"] * 100):
        learner.observe("tick", observation)
    assert learner.mistakes <= 30
    assert am.equivalent(learner.model, worlds.lfsr(15))


def test_enumeration_lists_every_linear_code_word():
    models = list(
        takewhile(lambda model: model.bits <= 11, am.enumerate_models("ab", (0, 1), "all"))
    )
    linear = [model for model in models if model.representation == "linear"]
    assert [model.bits for model in models] == sorted(model.bits for model in models)
    assert len(set(linear)) == len(linear) == 1 + 2**5


def test_psr_enumeration_is_rejected():
    with pytest.raises(am.AutomataError, match="search linear, and convert"):
        next(am.enumerate_models("ab", (0, 1), "psr"))


def run_holmes_isbell(data, tree_form, slice_work):
    search = create_search(
        "suffix_tree",
        PrefixTree.from_data(data),
        LowerBound("suffix_tree", 1, 1),
        tree_form=True,
        seed=0,
        check_cancelled=int,
    )
    incumbent = run_to_completion(
        HolmesIsbellSolver(search.space, lambda: None, tree_form), slice_work
    )
    model = search.space.build_model(incumbent.tables)
    assert model.bits == incumbent.model_size.bits
    return model


@given(reference.generate_models(max_size=5), st.integers(1, 6), st.integers(0, 99), st.booleans())
def test_holmes_isbell_is_consistent_for_any_slice_length(source, n_episodes, seed, tree_form):
    data = worlds.sample(source, n_episodes, 30 // n_episodes, seed=seed)
    model = run_holmes_isbell(data, tree_form, 1)
    assert reference.is_consistent(model, data)
    assert model.is_tree or not tree_form
    assert model == run_holmes_isbell(data, tree_form, 10**9)


@pytest.mark.parametrize(
    ("name", "n_episodes", "length", "size"),
    [
        ("flip", 20, 50, 1),
        ("parity", 100, 20, 2),
        ("stutter:7", 1, 400, 10),
        ("delay:4", 100, 20, 3),
    ],
)
def test_holmes_isbell_recovers_world(name, n_episodes, length, size):
    world = worlds.by_name(name)
    model = run_holmes_isbell(
        worlds.sample(world, n_episodes, length), tree_form=False, slice_work=10**6
    )
    assert am.equivalent(model, world)
    assert model.size <= size


def test_suffix_tree_of_49150_states_is_recovered_from_1500_steps():
    result = am.infer(worlds.sample(worlds.stutter(15), 1, 1500), effort=0.5)
    assert (result.representation, result.model.size, result.bits) == ("suffix_tree", 17, 179)
    assert am.equivalent(result.model, worlds.stutter(15))

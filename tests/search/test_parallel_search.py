"""Branch and bound on bitsets and on subproblems, against the sequential red-blue search."""

import os
from itertools import product

import distributed
import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.search.bitset_dfa import BitsetDFA
from automata._core.search.branch_and_bound import BranchAndBound
from automata.data import PrefixTree
from automata.merging.partial_models import create_red_blue_model
from automata.search import parallel_search
from automata.search.search_spaces import create_space
from tests.helpers import reference


def create_sparse_sample(size, n_words, max_length, seed):
    target = am.worlds.random_machine("dfa", size, seed=seed)
    rng = np.random.default_rng(seed)
    words = [rng.integers(2, size=rng.integers(max_length + 1)).tolist() for _ in range(n_words)]
    return am.Sample([(word, target.classify(word)) for word in words], (0, 1), (False, True))


def find_min_size(partial_model):
    exact_search = BranchAndBound(partial_model)
    for size in range(1, partial_model.capacity + 1):
        exact_search.start_search(size, 0)
        if exact_search.run_slice(10**9):
            return size
    return None


@given(
    st.integers(2, 7), st.integers(2, 60), st.sampled_from([3, 6, 9, 13, 18]), st.integers(0, 999)
)
@pytest.mark.parametrize("portable", ["0", "1"])
def test_bitset_dfa_and_red_blue_model_prove_same_size(portable, size, n_words, max_length, seed):
    sample = create_sparse_sample(size, n_words, max_length, seed)
    tree = PrefixTree.from_data(sample)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOMATA_PORTABLE", portable)
        bitset_dfa = BitsetDFA(tree.parents, tree.incoming, tree.outputs, 8, None)
    assert find_min_size(bitset_dfa) == find_min_size(create_red_blue_model(tree, False, 8, None))
    assert reference.is_consistent(
        create_space("dfa", tree, tree_form=False).build_model(bitset_dfa.get_tables()), sample
    )


def test_bitset_dfa_supports_more_than_32_states():
    words = [word for length in range(1, 8) for word in product((0, 1), repeat=length)]
    words += [(0,) * 9, (1,) * 9]
    labels = np.random.default_rng(0).integers(2, size=len(words)).astype(bool).tolist()
    sample = am.Sample(list(zip(words, labels, strict=True)))
    tree = PrefixTree.from_data(sample)
    partial_model = BitsetDFA(tree.parents, tree.incoming, tree.outputs, 200, None)
    exact_search = BranchAndBound(partial_model)
    exact_search.start_search(200, 0)
    assert exact_search.run_slice(10**9)
    model = create_space("dfa", tree, tree_form=False).build_model(partial_model.get_tables())
    assert model.size > 32
    assert reference.is_consistent(model, sample)


def solve_in_slices(space, size, work, n_jobs=1):
    """Return the tables or None, the total work, and the peak number of open subproblems."""
    subproblems = [[]]
    work_done = max_subproblems = 0
    while subproblems:
        model_size = space.compute_size(size, 0)
        slice_work, tables, subproblems = parallel_search.solve_subproblems(
            space, model_size, subproblems, work, None, n_jobs
        )
        work_done += slice_work
        max_subproblems = max(max_subproblems, len(subproblems))
        if tables is not None:
            return tables, work_done, max_subproblems
    return None, work_done, max_subproblems


@pytest.fixture
def small_subproblems(monkeypatch):
    monkeypatch.setattr(parallel_search, "compute_subproblem_work", lambda space: 2000)


@settings(max_examples=25)
@given(reference.generate_models(("mealy", "diversity", "moore"), max_size=6), st.integers(0, 99))
def test_subproblems_cover_search_tree(source, seed):
    data = am.worlds.sample(source, 25 if source.representation == "moore" else 3, 9, seed=seed)
    space = create_space(source.representation, PrefixTree.from_data(data), tree_form=False)
    min_size = find_min_size(space.create_partial_model(source.size, None, exact=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel_search, "compute_subproblem_work", lambda space: 30)
        assert min_size == 1 or solve_in_slices(space, min_size - 1, 240)[0] is None
        assert reference.is_consistent(
            space.build_model(solve_in_slices(space, min_size, 240)[0]), data
        )


@pytest.fixture(scope="module")
def infeasible_problem():
    return create_space(
        "dfa", PrefixTree.from_data(create_sparse_sample(30, 200, 14, 1)), tree_form=False
    ), 16


@pytest.mark.usefixtures("small_subproblems")
def test_result_is_independent_of_thread_count(infeasible_problem):
    sequential_result = solve_in_slices(*infeasible_problem, 16_000)
    tables, _, max_open = sequential_result
    assert tables is None
    assert max_open > 2
    assert solve_in_slices(*infeasible_problem, 16_000, n_jobs=3) == sequential_result


@pytest.mark.usefixtures("small_subproblems")
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_dask_retries_subproblem_after_worker_crash(infeasible_problem, monkeypatch, tmp_path):
    sequential_result = solve_in_slices(*infeasible_problem, 64_000)
    solve_subproblem, crash_marker = parallel_search._solve_subproblem, tmp_path / "crashed"

    def solve_or_crash_once(space, model_size, subproblem, *arguments):
        if subproblem and not crash_marker.exists():
            crash_marker.touch()
            os._exit(1)
        return solve_subproblem(space, model_size, subproblem, *arguments)

    monkeypatch.setattr(parallel_search, "_solve_subproblem", solve_or_crash_once)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert solve_in_slices(*infeasible_problem, 64_000, n_jobs=-1) == sequential_result
    assert crash_marker.exists()

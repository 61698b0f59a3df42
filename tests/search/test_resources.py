"""Memory and work of the deterministic search on long, wide and chain-shaped data."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.search.branch_and_bound import BranchAndBound
from automata._core.search.history_model import HistoryModel
from automata._core.search.lns import EAGER_ROUND, LNS
from automata.data import PrefixTree
from automata.merging import partial_models
from automata.merging.partial_models import create_red_blue_model
from automata.runtime.budget import UNLIMITED
from automata.search.search_spaces import StateSpace, create_space


def sample_mealy(n_states, n_actions, n_episodes, length, seed=0):
    system = am.worlds.random_machine("mealy", n_states, range(n_actions), range(3), seed=seed)
    return am.worlds.sample(system, n_episodes, length, seed=seed)


def run_rounds(partial_model, n_rounds, evidence_thresholds=(EAGER_ROUND, 0)):
    lns = LNS(partial_model, np.array(evidence_thresholds, np.int32), 0)
    lns.run_slice(UNLIMITED, partial_model.capacity, n_rounds)
    return lns


def create_chain(length, representation):
    if representation == "dfa":
        return am.Sample([("a" * index, index == length) for index in range(length + 1)])
    branches = [[("a", 0)] * index + [("b", 0)] for index in range(0, length, 7)]
    return am.Traces([[("a", 0)] * length + [("a", 1)], *branches])


@pytest.mark.parametrize("representation", ["pomdp", "mealy", "diversity", "suffix_tree"])
def test_partial_model_allocation_is_proportional_to_nodes(representation):
    data = sample_mealy(40, 2, 40, 8)
    space = create_space(representation, PrefixTree.from_data(data), tree_form=False)
    partial_model = space.create_partial_model(space.capacity, None)
    assert partial_model.n_allocated <= 8
    lns = run_rounds(partial_model, 6, space.evidence_thresholds)
    assert 8 < partial_model.n_allocated < space.capacity
    assert space.build_model(lns.get_best_tables()).score(data) == 1


def test_branch_and_bound_backtracks_across_reallocation():
    data = create_chain(40, "mealy")
    exact_search = BranchAndBound(
        partial_model := create_red_blue_model(
            PrefixTree.from_data(data),
            has_transition_outputs=True,
            capacity=64,
            check_cancelled=None,
        )
    )
    outcomes = []
    for size in (5, 20, 40, 41):
        exact_search.start_search(size, 0)
        outcomes.append(exact_search.run_slice(UNLIMITED))
    assert outcomes == [False, False, False, True]
    assert (
        StateSpace("mealy", PrefixTree.from_data(data))
        .build_model(partial_model.get_tables())
        .score(data)
        == 1
    )


@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 3000]))
def test_hashed_cells_match_dense_cells(seed, is_suffix_tree, max_sparse_array):
    tree = PrefixTree.from_data(sample_mealy(12, 3, 10, 12, seed))
    arguments = tree.parents, tree.incoming, tree.outputs, len(tree.actions), len(tree.observations)
    results = []
    for limit in (max_sparse_array, 2**30):
        partial_model = HistoryModel(*arguments, is_suffix_tree, False, 300, None, limit)
        tables = run_rounds(partial_model, 5, (4, 1, 8)).get_best_tables()
        results.append(([table.tolist() for table in tables], partial_model.work_done))
    assert results[0] == results[1]


def test_wide_model_lists_blue_transitions_by_weight():
    data = sample_mealy(3, 700, 600, 6)
    tree = PrefixTree.from_data(data)
    partial_model = create_red_blue_model(
        tree, has_transition_outputs=True, capacity=200, check_cancelled=None
    )
    for step in range(len(tree)):
        # The reference runs the data on the assigned transitions and counts the pending leaves.
        if step % 50 == 0:
            weights = count_pending_leaves(tree, partial_model.get_tables()[0])
            expected = sorted(weights[weights > 0].tolist(), reverse=True)[:16]
            assert [weight for _, weight in partial_model.get_blue_transitions(16)] == expected
        if not (transitions := partial_model.get_blue_transitions(16)):
            break
        consistent_targets = (
            [] if step < 4 else partial_model.find_consistent_targets(transitions[0][0], 1)
        )
        partial_model.set_target(
            transitions[0][0], consistent_targets[0][0] if consistent_targets else None
        )
    assert StateSpace("mealy", tree).build_model(partial_model.get_tables()).score(data) == 1


def count_pending_leaves(tree, targets):
    locations = [(0, None)]
    for parent, action in zip(tree.parents[1:].tolist(), tree.incoming[1:].tolist(), strict=True):
        state, transition = locations[parent]
        if transition is None:
            target = targets[state, action]
            state, transition = target, state * targets.shape[1] + action if target < 0 else None
        locations.append((state, transition))
    leaves = set(range(len(tree))) - set(tree.parents.tolist())
    transitions = [locations[leaf][1] for leaf in leaves if locations[leaf][1] is not None]
    return np.bincount(np.array(transitions, int), minlength=1)


@pytest.mark.parametrize("representation", ["mealy", "pomdp", "dfa"])
def test_work_on_chains_is_quadratic(representation):
    work = []
    for length in (200, 400):
        tree = PrefixTree.from_data(create_chain(length, representation))
        partial_model = create_red_blue_model(tree, representation == "mealy", len(tree), None)
        assert run_rounds(partial_model, 8).best_size[0] in (length + 1, length + 2)
        work.append(partial_model.work_done)
    assert work[1] < 5 * work[0]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 249), min_size=1, max_size=4), st.integers(1, 90))
def test_rpni_finds_the_shortest_lasso_of_a_chain(marked_indices, period):
    outputs = [int(index in marked_indices or index % period == period - 1) for index in range(250)]
    expected = min(
        start + length
        for start in range(250)
        for length in range(1, 251 - start)
        if outputs[start + length :] == outputs[start : 250 - length]
    )
    assert am.merging.rpni(am.Traces([[("a", output) for output in outputs]])).size == expected


@pytest.mark.parametrize("learn", [am.merging.edsm, am.merging.rpni])
def test_merging_honours_timeout_and_stop(learn):
    data, stop = create_chain(30, "mealy"), threading.Event()
    assert learn(data, timeout=1000, stop=stop) == learn(data)
    with pytest.raises(am.LimitError, match="timeout=0"):
        learn(data, timeout=0)
    stop.set()
    with pytest.raises(am.LimitError, match="stop was set"):
        learn(data, stop=stop)


def test_stopped_edsm_returns_its_best_completed_round():
    class StopAfterPolls:
        n_polls = 0

        def is_set(self):
            self.n_polls += 1
            return self.n_polls > 2

    data = sample_mealy(5, 2, 50, 10)
    assert am.merging.edsm(data, rounds=10**12, stop=StopAfterPolls()).score(data) == 1


@given(st.integers(0, 999), st.sampled_from(["mealy", "pomdp", "moore"]))
def test_packed_prefix_tree_is_consistent(seed, representation):
    system = am.worlds.random_machine(representation, 6, range(7), range(3), seed=seed)
    data = am.worlds.sample(system, 30, 5, seed=seed)
    space = StateSpace(representation, PrefixTree.from_data(data))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partial_models, "_MAX_UNPACKED_ENTRIES", 0)
        model = space.build_model(space.build_trivial_solution())
    assert model.size < len(space.tree)
    assert model.score(data) == 1


@pytest.mark.parametrize("timeout", [0, None])
def test_infer_accepts_thousands_of_actions(timeout):
    data = sample_mealy(2, 5000, 500, 20)
    model = am.infer(data, ["pomdp", "mealy"], noise=False, timeout=timeout, effort=0.1).model
    assert model.score(data) == 1
    assert model.size < 100


def test_oversized_fallback_raises_limit_error():
    data = am.Traces([[(0, 0)] * 5000, *([(action, 0)] for action in range(5000))])
    with pytest.raises(am.LimitError, match="raise timeout"):
        am.infer(data, "mealy", noise=False, timeout=0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer retains freed memory")
def test_infer_reserves_little_address_space():
    script = """
import resource
import automata as am

system = am.worlds.random_machine("mealy", 20, range(4), range(4))
echoes = am.Traces([[(symbol, symbol)] * 2 for symbol in range(20_000)])
with open("/proc/self/statm") as statm:
    limit = int(statm.read().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for data in (am.worlds.sample(system, 4000, 20), echoes):
    assert am.infer(data, noise=False).model.score(data) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)

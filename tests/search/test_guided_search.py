"""The search for a consistent machine that is guided by machines with outliers."""

import threading

from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.data import PrefixTree
from automata.runtime.budget import Budget
from automata.search.guided_search import search_guided
from automata.search.lns_solver import LNSRun
from automata.search.request import Request
from automata.search.search_spaces import StateSpace


def create_source(size, seed):
    return worlds.random_machine("mealy", size, "abc", "xyz", seed=seed)


def run_search(data, incumbent, stop=None):
    with Budget(None, stop) as budget:
        request = Request(data, ("mealy",), False, 0.2, 0, 1, budget)
        return search_guided(request, PrefixTree.from_data(data), incumbent)


@given(st.integers(0, 5), st.integers(0, 5))
def test_guided_round_is_consistent_with_any_guide(source_seed, guide_seed):
    data = worlds.sample(create_source(5, source_seed), 10, 6)
    space = StateSpace("mealy", PrefixTree.from_data(data))
    run = LNSRun(space, None, 0)
    run.run_guided_round(create_source(5, guide_seed).targets, space.capacity)
    model = space.build_model(run.incumbent.tables)
    assert model.score(data) == 1
    assert source_seed != guide_seed or model.size <= 5


def test_guided_round_is_aborted_above_node_limit():
    source = create_source(5, 0)
    run = LNSRun(StateSpace("mealy", PrefixTree.from_data(worlds.sample(source, 50, 10))), None, 0)
    run.run_guided_round(source.targets, 2)
    assert run.incumbent is None


def test_oversized_incumbent_is_replaced_and_short_one_is_retained():
    source = create_source(10, 1)
    data = worlds.sample(source, 200, 15)
    space = StateSpace("mealy", PrefixTree.from_data(data))
    model, stop_reason = run_search(data, space.build_model(space.build_trivial_solution()))
    assert am.equivalent(model, source)
    assert stop_reason == "budget"
    assert run_search(data, model) == (None, "budget")


def test_stop_event_ends_search():
    stop = threading.Event()
    stop.set()
    data = worlds.sample(create_source(10, 1), 200, 15)
    assert run_search(data, None, stop) == (None, "interrupt")

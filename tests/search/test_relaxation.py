"""Exact search on the first nodes of a large prefix tree."""

import pytest

import automata as am
from automata import worlds
from automata.search import search_spaces


@pytest.mark.parametrize("n_nodes", [3, 12, 70])
@pytest.mark.parametrize(
    ("name", "representation"), [("register:3", "diversity"), ("stutter:4", "suffix_tree")]
)
def test_relaxation_preserves_minimal_size(name, representation, n_nodes, monkeypatch):
    data = worlds.sample(worlds.by_name(name), 1, 300)
    expected = am.infer(data, representations=representation, prove=True, noise=False)
    monkeypatch.setattr(search_spaces, "_RELAXED_TREE_SIZE", n_nodes)
    # Without heuristic solvers, the exact solver must find the model.
    monkeypatch.setattr("automata.search.lns_solver.LNSRun.incumbent", None)
    result = am.infer(data, representations=representation, prove=True, noise=False)
    assert result.proved_minimal
    assert result.model.bits == expected.model.bits
    assert result.model.score(data) == 1

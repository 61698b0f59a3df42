"""Learned stochastic automata keep the training count of each edge."""

import pickle
from collections import Counter

import pytest

import automata as am
from automata.stochastic import MarkovChain, ProbabilisticAutomaton

WORDS = ["ab"] * 80 + ["abab"] * 40 + ["ac"] * 20
LEARNERS = [am.merging.alergia, *(MarkovChain(order, ends=True).fit for order in range(4))]


@pytest.mark.parametrize("learn", LEARNERS)
def test_supports_sum_to_training_counts(learn):
    graph = learn(WORDS).to_networkx()
    totals = Counter()
    for *_, edge in graph.edges(data=True):
        totals[edge["symbol"]] += edge["support"]
    assert totals == Counter("".join(WORDS))
    assert sum(count for _, count in graph.nodes(data="end_support", default=0)) == len(WORDS)


def test_model_of_traces_has_action_and_observation():
    traces = am.Traces([[("get", "ok")]] * 3 + [[("get", "error")]])
    edges = am.merging.alergia(traces).to_networkx().edges(data=True)
    rows = {
        (edge["action"], edge["observation"], edge["symbol"], edge["support"]) for *_, edge in edges
    }
    assert rows == {("get", "ok", "ok", 3), ("get", "error", "error", 1)}


def test_counts_are_saved_and_optional():
    model = am.merging.alergia(WORDS)
    fields = model.to_dict()
    assert ProbabilisticAutomaton.from_dict(fields).to_dict()["counts"] == fields.pop("counts")
    del vars(model._backoff_transitions)["counts"]
    for old_model in ProbabilisticAutomaton.from_dict(fields), pickle.loads(pickle.dumps(model)):
        assert all("support" not in edge for *_, edge in old_model.to_networkx().edges(data=True))

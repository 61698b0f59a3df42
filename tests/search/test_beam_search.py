"""The beam kernel against a replay of its decisions, and `infer` on sparse labelled words."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata._core.search.beam import NEW_STATE, BeamExpander
from automata.data import PrefixTree
from automata.runtime.budget import Budget
from automata.search.beam_search import BeamSearch, has_merge_evidence
from automata.search.request import Request
from automata.search.search_spaces import StateSpace


def list_children(space, rows, row):
    path = []
    ancestor = row
    while ancestor:
        path.append(rows[ancestor])
        ancestor = rows[ancestor][0]
    model = space.create_partial_model(space.capacity, None)
    for _, transition, target in reversed(path):
        model.set_target(transition, None if target == NEW_STATE else target)
    children = []
    for transition, _ in model.get_blue_transitions(1):
        options = [*model.find_consistent_targets(transition, 99), (NEW_STATE, 0)]
        children += [[row, transition, target, evidence] for target, evidence in options]
    return children


def create_sparse_words(seed):
    random = np.random.default_rng(seed)
    tables = random.integers(40, size=(40, 2)), random.integers(2, size=40)
    target = am.DFA.from_arrays("01", [False, True], *tables)
    words = [f"{number + 1:b}"[1:] for number in random.choice(2**14 - 1, 1_500, replace=False)]
    return am.Sample([(word, target.classify(word)) for word in words])


@given(st.dictionaries(st.text("abc", max_size=5), st.booleans(), min_size=1), st.randoms())
def test_children_equal_those_of_a_replayed_model(words, random):
    space = StateSpace("dfa", PrefixTree.from_data(am.Sample(words, "abc")))
    expander = BeamExpander(space.create_partial_model(space.capacity, None))
    rows, first_row = [[0, 0, 0]], 0
    for _ in range(6):
        children = expander.expand(np.array(rows, np.int32), first_row).tolist()
        parents = range(first_row, len(rows))
        assert children == [child for row in parents for child in list_children(space, rows, row)]
        first_row = len(rows)
        rows += [child[:3] for child in random.sample(children, min(4, len(children)))]


def test_beam_identifies_a_dfa_that_greedy_merging_misses():
    words = create_sparse_words(1)
    training, held_out = words[:600], words[600:]
    assert am.merging.edsm(training).score(held_out) < 0.8
    result = am.infer(training, noise=False)
    assert result.model.score(training) == 1
    assert result.model.score(held_out) > 0.97
    assert result.generalizes


def test_random_labels_give_no_model():
    words = create_sparse_words(0)[:600]
    labels = np.random.default_rng(0).integers(2, size=len(words)).astype(bool).tolist()
    sample = am.Sample([(word, label) for (word, _), label in zip(words, labels, strict=True)])
    assert has_merge_evidence(sample)
    request = Request(sample, ("dfa",), False, 0.1, 0, 1, Budget())
    assert not BeamSearch(request, PrefixTree.from_data(sample)).finds_short_model()


def test_long_words_have_no_merge_evidence():
    words = np.random.default_rng(0).integers(4, size=(600, 20)).tolist()
    assert not has_merge_evidence(am.Sample([(word, True) for word in words]))

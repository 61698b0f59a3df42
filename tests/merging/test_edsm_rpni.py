"""RPNI and EDSM: consistency, a reference implementation, scorers and argument validation."""

from itertools import product

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.data import PrefixTree
from automata.merging import edsm, rpni
from tests.helpers import reference

REPRESENTATIONS = "pomdp", "mealy", "moore"


def is_learnable(data):
    return isinstance(data, am.Traces) or len({label for _, label in data}) > 1


@given(
    reference.generate_models(REPRESENTATIONS, max_size=6),
    st.integers(0, 99),
    st.sampled_from([rpni, edsm]),
    st.booleans(),
)
def test_model_is_consistent_with_data(source, seed, learn, is_scored):
    data = worlds.sample(source, 12, 6, seed=seed)
    assume(is_learnable(data))
    scorer = (lambda merge: merge.evidence - len(merge.state_word)) if is_scored else None
    model = learn(data, source.representation, scorer=scorer)
    assert model.representation == source.representation
    assert reference.is_consistent(model, data)


def run_reference_rpni(sample):
    """Return each state's access word; a merge is tested by the congruence closure of its pairs."""
    labels = {tuple(word): label for word, label in sample}
    prefixes = {word[:length] for word in labels for length in range(len(word) + 1)}

    def compute_partition(pairs):
        representatives = {word: word for word in prefixes}
        while pairs:
            retained, removed = sorted(
                (representatives[word] for word in pairs.pop()),
                key=lambda prefix: (len(prefix), prefix),
            )
            representatives = {
                word: retained if old == removed else old for word, old in representatives.items()
            }
            successors = {}
            for word in prefixes - {()}:
                existing = successors.setdefault((representatives[word[:-1]], word[-1]), word)
                if representatives[existing] != representatives[word] and not pairs:
                    pairs.append((existing, word))
        return representatives

    def is_consistent(pairs):
        representatives, class_labels = compute_partition(list(pairs)), {}
        return all(
            class_labels.setdefault(representatives[word], label) == label
            for word, label in labels.items()
        )

    states, pairs = [()], []
    while True:
        representatives = compute_partition(list(pairs))
        red = [representatives[state] for state in states]
        blue = [
            (red.index(representatives[word[:-1]]), word[-1], word)
            for word in prefixes - {()}
            if representatives[word[:-1]] in red and representatives[word] not in red
        ]
        if not blue:
            return states
        word = min(blue)[2]
        target = next((state for state in states if is_consistent([*pairs, (state, word)])), None)
        if target is None:
            states.append(word)
        else:
            pairs.append((target, word))


@given(st.dictionaries(st.text("ab", max_size=4), st.booleans(), min_size=2, max_size=10))
def test_rpni_size_matches_reference(labels):
    sample = am.Sample(labels.items(), "ab")
    assume(is_learnable(sample))
    assert rpni(sample).size == len(run_reference_rpni(sample))


@pytest.mark.parametrize("learn", [rpni, edsm])
def test_complete_sample_identifies_dfa(learn):
    source = worlds.random_machine("dfa", 6, seed=4).minimize()
    words = [word for length in range(11) for word in product((0, 1), repeat=length)]
    model = learn(am.Sample([(word, source.classify(word)) for word in words]))
    assert type(model) is am.DFA
    assert model.size == source.size > 3
    assert am.equivalent(model, source)


@pytest.mark.parametrize("learn", [rpni, edsm])
def test_scorer_rejecting_all_merges_returns_prefix_tree(learn):
    traces = worlds.sample(worlds.flip(), 5, 6)
    assert learn(traces, scorer=lambda merge: None).size == len(PrefixTree.from_data(traces))


def test_scorer_receives_access_words_and_evidence():
    merges = []
    rpni(am.Traces([[("a", 0), ("a", 0), ("a", 0)]]), scorer=merges.append)
    assert [(merge.word, merge.state_word, merge.weight) for merge in merges[:3]] == [
        (("a",), (), 1),
        (("a", "a"), (), 1),
        (("a", "a"), ("a",), 1),
    ]
    assert merges[0].evidence > merges[1].evidence > 0


def test_more_rounds_reduce_model_size():
    traces = worlds.sample(worlds.random_machine("mealy", 25, seed=3), 30, 15)
    assert edsm(traces, rounds=1).size > edsm(traces, rounds=100).size


TRACES = am.Traces([[("a", 0), ("a", 0), ("a", 1)]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TRACES, {"representation": "diversity"}, "cannot learn representation='diversity'"),
        (TRACES, {"scorer": 3}, "function"),
        (am.Traces([[("a", 0), ("a", 0)]]), {"scorer": lambda merge: False}, "number or None"),
        (am.Traces([[("a", 0)], [("a", 1)]]), {}, "infer decides"),
        (am.Sample([("a", True)]), {}, "alergia"),
    ],
)
@pytest.mark.parametrize("learn", [rpni, edsm])
def test_invalid_arguments_raise_descriptive_errors(learn, data, options, message):
    with pytest.raises(am.AutomataError, match=message):
        learn(data, **options)

"""`verify` up to a length."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import neural, worlds
from automata.neural import Layer, Network, exhaustive_search
from automata.neural.bounded_verification import _BoxSearch

UNIVERSAL_DFA = am.DFA({0: {"a": 0, "b": 0}}, {0})


def create_countdown_network(start):
    """Return a network that first rejects at length `start`, with no two equal hidden states."""
    weights, recurrent = [[0, -1], [0.1, 0.2]], [[1, 0], [0, 0.5]]
    layer = Layer("identity", weights, None, recurrent, initial=[start - 0.5, 0])
    return Network("ab", [layer, Layer("identity", [[1, 0]])])


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(0, 8), st.sampled_from([16, 1 << 18]))
def test_enumeration_equals_brute_force(seed, max_length, max_batch_values):
    target = worlds.random_machine("dfa", 12, "ab", seed=seed)
    targets = target.targets.copy()
    targets[-1, seed % 2] = seed % len(targets)
    model = am.DFA.from_arrays("ab", target.labels, targets, target.outputs)
    words = (word for length in range(max_length + 1) for word in product("ab", repeat=length))
    expected = next((word for word in words if model.classify(word) != target.classify(word)), None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exhaustive_search, "_MAX_BATCH_VALUES", max_batch_values)
        search = exhaustive_search.ExhaustiveSearch(neural.from_function(target, "ab"), model, None)
    search.run(10**6, max_length)
    if expected is None:
        assert (search.counterexample, search.agreed_length) == (None, max_length)
    else:
        word = model.actions.decode(search.counterexample)
        assert model.classify(word) != target.classify(word)
        assert len(word) == len(expected) == search.agreed_length + 1


def test_boxes_prove_more_words_than_can_be_enumerated():
    network = create_countdown_network(60)
    result = neural.verify(network, UNIVERSAL_DFA, max_length=59, effort=0.05)
    assert (result.verdict, result.agreed_length, result.counterexample) == ("bounded", 59, None)
    assert "bounded: equal to the network on every word up to length 59" in str(result)


def test_boxes_stop_before_the_first_difference():
    search = _BoxSearch(create_countdown_network(9), UNIVERSAL_DFA, 1, None)
    search.run(30)
    assert search.agreed_length == 8


def test_difference_at_max_length_is_found():
    result = neural.verify(create_countdown_network(12), UNIVERSAL_DFA, max_length=12, effort=0.05)
    assert (result.counterexample, result.agreed_length) == (("b",) * 12, 11)


def test_identical_states_are_extended_once():
    network = neural.from_step(
        lambda state, bit: (state[0] ^ (bit == "0"), state[1] ^ (bit == "1")),
        alphabet="01",
        initial=(False, False),
        decide=lambda state: not any(state),
    )
    result = neural.verify(network, worlds.tomita(5), max_length=100, effort=0.5)
    assert result.verdict == "bounded"


def test_work_limit_and_timeout_give_unknown():
    result = neural.verify(lambda _: True, UNIVERSAL_DFA, max_length=30, effort=0.001)
    assert result.verdict == "unknown"
    assert 5 < result.agreed_length < 30
    assert (
        neural.verify(lambda _: True, UNIVERSAL_DFA, max_length=3, timeout=0).verdict == "unknown"
    )


def test_overflow_is_not_agreement():
    network = Network("a", [Layer("relu", [[1]], None, [[1e18]], initial=[1])])
    result = neural.verify(network, am.DFA({0: {"a": 0}}, {0}), max_length=40, effort=0.01)
    assert (result.verdict, result.agreed_length) == ("unknown", 17)


def test_certificate_covers_any_max_length():
    result = neural.verify(
        neural.from_machine(worlds.tomita(3), 8), worlds.tomita(3), max_length=10**6, effort=0.05
    )
    assert result.verdict == "certified"

"""The choice among candidates, and the search for rare labels."""

import pickle
import threading

import numpy as np
import pytest

import automata as am
from automata import neural, worlds
from automata.neural import Layer, Network
from automata.neural.word_sampling import WordSampler


def has_no_three_zeros(word):
    return "000" not in "".join(word)


def create_drifting_network(failure_length):
    """Return a network for 1*, which rejects from `failure_length` on."""
    return neural.from_step(
        lambda count, bit: min(count + 1, failure_length) if bit == "1" else failure_length,
        alphabet="01",
        initial=0,
        decide=lambda count: count < failure_length,
    )


@pytest.fixture(scope="module")
def drifting_result():
    return neural.extract(create_drifting_network(40), effort=0.3)


def test_late_failure_does_not_buy_states(drifting_result):
    assert am.equivalent(drifting_result.model, worlds.tomita(1))
    assert drifting_result.counterexample == ("1",) * 40
    assert 6 <= drifting_result.agreed_length < 40
    assert f"up to length {drifting_result.agreed_length}" in str(drifting_result)


def test_candidates_hold_the_trade_off(drifting_result):
    candidates = drifting_result.candidates
    assert [candidate.size for candidate in candidates] == [1, 2, 41]
    assert [candidate.verdict for candidate in candidates] == ["refuted", "refuted", "unknown"]
    assert candidates[0].label_agreement[True].matched == 0
    assert min(candidates, key=lambda candidate: candidate.total_bits) is drifting_result
    assert [row["size"] for row in drifting_result.to_dict()["candidates"]] == [1, 2, 41]
    axes = neural.plot_candidates(drifting_result).axes[0]
    assert [list(line.get_xdata()) for line in axes.lines] == [[1, 2, 41]] * 2 + [[2, 2]]


@pytest.mark.parametrize(
    ("options", "expected_size"),
    [({"tolerance": 0}, 41), ({"tolerance": 1}, 1), ({"tolerance": 0, "max_states": 40}, 2)],
)
def test_tolerance_and_max_states_move_the_choice(options, expected_size):
    result = neural.extract(create_drifting_network(40), method="queries", effort=0.3, **options)
    assert result.size == expected_size


def test_max_states_overrides_a_certificate():
    result = neural.extract(neural.from_machine(worlds.tomita(7)), max_states=3, effort=0.05)
    assert result.size <= 3
    assert (result.verdict, result.candidates[-1].verdict) == ("refuted", "certified")
    assert len(pickle.loads(pickle.dumps(result)).candidates) == len(result.candidates)


@pytest.mark.parametrize("has_data", [False, True])
def test_isolated_errors_do_not_buy_states(has_data):
    data = worlds.balanced_sample(worlds.tomita(4))
    errors = {tuple(data.word(index)) for index in (60, 150, 240)}
    result = neural.extract(
        lambda word: has_no_three_zeros(word) != (word in errors),
        data if has_data else None,
        alphabet="01",
        effort=0.3,
    )
    assert am.equivalent(result.model, worlds.tomita(4))
    assert result.data_agreement == (pytest.approx(1 - 3 / len(data)) if has_data else None)


def test_unexplained_labels_give_the_closest_automaton():
    target = worlds.random_machine("dfa", 90, "ab", seed=1).minimize()
    result = neural.extract(target.classify, alphabet="ab", method="queries", effort=0.2)
    assert am.equivalent(result.model, target)


def test_winner_near_the_state_limit_is_refined():
    result = neural.extract(lambda word: word[-5:-4] == ("a",), alphabet="ab", effort=0.5)
    assert (result.size, result.verdict) == (32, "unknown")


def test_rare_label_is_found_among_hidden_states():
    target = am.DFA.from_regex("abcdeedcbaab", alphabet="abcde")
    result = neural.extract(neural.from_machine(target), method="queries")
    assert (result.verdict, result.size) == ("certified", 14)


def test_rare_label_is_found_by_scores():
    password = np.array([3, 1, 4, 1, 5, 9, 2, 6])

    def count_matches(tokens):
        width = min(tokens.shape[1], len(password))
        return (tokens[:, :width] == password[:width]).sum(axis=1)

    network = neural.from_module(count_matches, range(10), decide=7.5, max_length=10)
    words = WordSampler(network, [], 10, 1, 0, None).sample_words()
    assert any(word[:8] == tuple(password) for word in words)


def test_sparse_language_ignores_accepted_words_unlike_the_data():
    target = am.DFA.from_regex("[01]{4}-[01]{2}", alphabet="01-")
    lax = am.DFA.from_regex("[01]{4}-[01]{2}(-[01]{2})?", alphabet="01-")
    data = worlds.balanced_sample(target, 100, 8)
    result = neural.extract(lax.classify, data, alphabet="01-", effort=0.3)
    assert am.equivalent(result.model, target)
    assert (result.verdict, result.data_agreement) == ("refuted", 1)


def test_stop_returns_the_best_candidate_so_far():
    stop = threading.Event()
    calls = []

    def classify(word):
        calls.append(word)
        if len(word) > 14:
            stop.set()
        return has_no_three_zeros(word)

    result = neural.extract(classify, alphabet="01", effort=0.1, stop=stop)
    assert (result.size, result.verdict, result.agreed_length) == (4, "unknown", None)
    assert sum(len(word) > 14 for word in calls) == 1


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"tolerance": "0"}, {"max_states": 0}])
def test_invalid_options_raise(options):
    network = Network("a", [Layer("identity", [[1]], None, [[0]])])
    with pytest.raises(am.AutomataError, match=next(iter(options))):
        neural.extract(network, **options)

"""`Mixture` against the average of its members' probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.stochastic import END, HiddenAutomaton, MarkovChain, Mixture

LOG = ["ab", "abab", "aab", "b", ""]
ONLY_A = HiddenAutomaton("ab", [1], [[[0.7]], [[0]]], [0.3])
MIXTURE = Mixture(
    [am.merging.alergia(LOG), ONLY_A, HiddenAutomaton("ab", [1], [[[0.4]]] * 2, [0.2])]
)


@given(st.lists(st.text("abc", max_size=6), min_size=1, max_size=5))
def test_probability_is_the_mean_of_the_members(words):
    expected = np.mean([np.exp(member.score_samples(words)) for member in MIXTURE.members], axis=0)
    assert np.exp(MIXTURE.score_samples(words)) == pytest.approx(expected)


@given(st.text("ab", max_size=6))
def test_forecasts_and_tracker_agree_with_step_scores(word):
    tracker = MIXTURE.tracker()
    expected = MIXTURE.score_steps([word])[0]
    for symbol, log_probability in zip(word, expected, strict=False):
        assert np.log(tracker.predict_next()[symbol]) == pytest.approx(log_probability)
        assert tracker.observe(symbol) == pytest.approx(log_probability)
    assert np.log(tracker.predict_next()[END]) == pytest.approx(expected[-1])


def test_sampled_frequencies_match_probabilities():
    words = ["".join(word) for word in MIXTURE.sample(5_000)]
    for word in ("", "a", "ab"):
        expected = np.exp(MIXTURE.score([word]))
        assert words.count(word) / len(words) == pytest.approx(expected, abs=0.02)


def test_incompatible_members_are_rejected():
    with pytest.raises(am.AutomataError, match="differ in symbols"):
        Mixture([ONLY_A, MarkovChain(1).fit(["xy"])])
    with pytest.raises(am.AutomataError, match="one or more"):
        Mixture([])


def test_average_of_searches_is_independent_of_n_jobs():
    log = MIXTURE.sample(100)
    results = [am.infer(log, effort=0.02, n_jobs=n_jobs) for n_jobs in (1, 2)]
    first, second = (result.average_models(3) for result in results)
    assert first == second
    assert len(first.members) == 3
    assert first.members[0] is results[0].model


def test_average_needs_an_event_log():
    with pytest.raises(am.AutomataError, match="event log"):
        am.infer(am.worlds.sample(am.worlds.flip())).average_models()

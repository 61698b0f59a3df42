import math
from itertools import product

import numpy as np
import pytest

import automata as am
from automata.stochastic import (
    END,
    HMM,
    HiddenAutomaton,
    MarkovChain,
    ProbabilisticAutomaton,
    compute_distance,
)

AUTOMATON = ProbabilisticAutomaton(
    {0: {"b": (0, 0.3), "a": (1, 0.4), END: 0.3}, 1: {"a": (0, 0.1), "b": (1, 0.4), END: 0.5}}
)
HIDDEN = HiddenAutomaton("ab", [1, 0], [[[0.2, 0.1], [0, 0.3]], [[0, 0.2], [0.1, 0]]], [0.5, 0.6])


def create_coin(probability, symbols="ht"):
    return ProbabilisticAutomaton(
        {0: {symbols[0]: (0, probability), symbols[1]: (0, 1 - probability)}}
    )


@pytest.mark.parametrize("length", [None, 2])
def test_estimates_match_enumeration(length):
    words = [word for size in range((length or 13) + 1) for word in product("ab", repeat=size)]
    p, q = (
        np.exp([steps[:length].sum() for steps in model.score_steps(words)])
        for model in (AUTOMATON, HIDDEN)
    )
    n_steps = np.minimum([len(word) + 1 for word in words], length or 99)
    for metric, expected in {
        "total_variation": np.abs(p - q).sum() / 2,
        "hellinger": math.sqrt(np.square(p**0.5 - q**0.5).sum() / 2),
    }.items():
        assert compute_distance(AUTOMATON, HIDDEN, metric, length=length) == pytest.approx(
            expected, abs=0.012
        )
    is_possible = q > 0
    expected = q[is_possible] @ np.log(q[is_possible] / p[is_possible]) / (q @ n_steps)
    assert compute_distance(HIDDEN, AUTOMATON, "kl", length=length) == pytest.approx(
        expected, abs=0.012
    )


def test_extreme_distances():
    assert compute_distance(HIDDEN, HIDDEN) == compute_distance(HIDDEN, HIDDEN, "kl") == 0
    left, right = create_coin(0.5), create_coin(0.5, "xy")
    assert compute_distance(left, right) == compute_distance(left, right, "hellinger") == 1
    assert compute_distance(left, right, "kl") == math.inf


def test_models_with_actions():
    left, right = (
        ProbabilisticAutomaton(
            {0: {("wait", 0): (0, 1), ("toss", 0): (0, p), ("toss", 1): (0, 1 - p)}},
            has_actions=True,
        )
        for p in (0.5, 0.9)
    )
    assert compute_distance(left, right, length=1) == pytest.approx(0.2, abs=0.01)


def test_gaussian_models():
    values = np.random.default_rng(0).normal(size=(500, 1))
    left, right = (HMM(1).fit([values + shift]) for shift in (0, 1))
    assert compute_distance(left, right, "kl", episodes=500) == pytest.approx(
        0.5 / values.var(), abs=0.04
    )
    with pytest.raises(am.AutomataError, match="both emit symbols"):
        compute_distance(left, create_coin(0.5))


def test_predict_batch_matches_predict_next():
    words = ["", "a", "abba"]
    for model in (AUTOMATON, HIDDEN, MarkovChain(2).fit(["abbaab"]), HMM(2).fit(["abbaab"])):
        keys = [*model.signature.symbols, END]
        expected = [[model.predict_next(word).get(key, 0) for key in keys] for word in words]
        assert model.predict_batch(words) == pytest.approx(np.array(expected))
        assert model.predict_batch([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((AUTOMATON, create_coin(0.5, "ab")), "where a sequence ends"),
        ((AUTOMATON, am.worlds.tomita(1)), "right must be a stochastic model"),
        ((AUTOMATON, ProbabilisticAutomaton({0: {(0, 0): (0, 1)}}, has_actions=True)), "actions"),
        ((AUTOMATON, HIDDEN, "euclidean"), "unknown metric"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(am.AutomataError, match=message):
        compute_distance(*arguments)

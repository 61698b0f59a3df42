from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.monitoring import Invariant, mine_invariants, mine_patterns
from automata.runtime import limits

LOGS = st.lists(st.text("abcd", max_size=7), max_size=9)


def count_subsequences(log, max_length):
    return Counter(
        events
        for episode in log
        for length in range(1, max_length + 1)
        for events in set(combinations(episode, length))
    )


@given(LOGS, st.integers(1, 4), st.integers(1, 8), st.booleans())
def test_patterns_equal_brute_force(log, min_support, max_length, closed):
    log += log[:2]
    supports = count_subsequences(log, max_length)
    expected = [item for item in supports.items() if item[1] >= min_support]
    if closed:
        absorbed = {
            (part, support)
            for events, support in expected
            for length in range(len(events))
            for part in combinations(events, length)
        }
        expected = [item for item in expected if item not in absorbed]
    expected.sort(key=lambda item: (-item[1], len(item[0]), item[0]))
    assert mine_patterns(log, min_support, max_length=max_length, closed=closed) == expected


def list_violations(episode, event, relation, other_event):
    indices = [index for index, symbol in enumerate(episode) if symbol == event]
    if relation == "always followed by":
        return [index for index in indices if other_event not in episode[index + 1 :]]
    if relation == "always preceded by":
        return [index for index in indices if other_event not in episode[:index]]
    return [i for i, symbol in enumerate(episode) if symbol == other_event and event in episode[:i]]


@given(LOGS, st.integers(1, 3), st.sampled_from([1.0, 0.75, 0.5]))
def test_invariants_equal_brute_force(log, min_support, min_confidence):
    supports = Counter(event for episode in log for event in set(episode))
    events = [event for event in supports if supports[event] >= min_support]
    relations = "always followed by", "always preceded by", "never followed by"
    expected = []
    for rule in product(events, relations, events):
        violations = [list_violations(episode, *rule) for episode in log]
        invariant = Invariant(*rule, supports[rule[0]], sum(map(bool, violations)))
        assert list(map(invariant.find_violation, log)) == [
            min(indices, default=None) for indices in violations
        ]
        if invariant.n_violations <= (1 - min_confidence) * invariant.support:
            expected.append(invariant)
    actual = mine_invariants(log, min_support, min_confidence=min_confidence)
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("mine", [mine_patterns, mine_invariants])
def test_every_container_gives_the_same_result(mine):
    log = [[1, 2, 1], [2, 2, 3]]
    sample = am.Sample([(episode, True) for episode in log], actions=[0, 1, 2, 3])
    assert mine(log) == mine(np.array(log)) == mine(iter(log)) == mine(sample) != []
    episodes = [[("get", 200), ("get", 404)], [("put", 200), ("get", 200)]]
    assert mine(am.Traces(episodes)) == mine(episodes) != []
    assert mine([]) == mine([[]]) == mine(am.Traces([])) == []


def test_min_support_is_a_fraction_if_float_and_a_count_if_integer():
    log = ["ab"] * 7 + ["a"] * 93
    sizes = [len(mine_patterns(log, support)) for support in (0.07, 0.071, 7, 8, 1, 1.0, 10**30)]
    assert sizes == [3, 1, 3, 1, 3, 1, 0]


@pytest.mark.parametrize("mine", [mine_patterns, mine_invariants])
@pytest.mark.parametrize("min_support", [0, 0.0, -1, 1.5, float("nan"), "1", None])
def test_invalid_min_support_is_rejected(mine, min_support):
    with pytest.raises(am.AutomataError, match="min_support"):
        mine(["ab"], min_support)


def test_output_limits_are_exact(monkeypatch):
    with pytest.raises(am.LimitError, match="max_length"):
        mine_patterns([list(range(100))])
    n_patterns = len(mine_patterns(["abcabca"]))
    monkeypatch.setattr(limits, "MAX_PATTERNS", n_patterns)
    assert len(mine_patterns(["abcabca"])) == n_patterns
    with pytest.raises(am.LimitError):
        mine_patterns(["abcabca", "d"])
    monkeypatch.setattr(limits, "MAX_PATTERN_EVENTS", 9)
    with pytest.raises(am.LimitError):
        mine_patterns(["aaaa"])
    with pytest.raises(am.LimitError, match="min_support"):
        mine_invariants([range(limits.MAX_INVARIANT_EVENTS + 1)])

import itertools
import re
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automata import active, worlds
from automata._core.active import conformance
from automata._core.active.query_cache import QueryCache
from automata._core.active.sul import SUL


def create_acceptor(pattern):
    expression = re.compile(pattern)
    return lambda word: expression.fullmatch("".join(word)) is not None


@pytest.mark.parametrize(
    ("pattern", "state_count"), [("[xy]{3}", 5), ("abc|xyz", 7), ("[xy]{3}|q{5}", 9)]
)
def test_default_oracle_learns_sparse_language(pattern, state_count):
    result = active.learn(create_acceptor(pattern), string.ascii_lowercase)
    assert result.model.size == state_count


@pytest.mark.parametrize("seed", range(5))
def test_explicit_test_count_includes_mutations(seed):
    oracle = active.RandomWp(4001)
    result = active.learn(
        create_acceptor("[xy]{3}"), string.ascii_lowercase, oracle=oracle, seed=seed
    )
    assert (result.model.size, result.evidence.tests) == (5, 4001)


def test_check_finds_words_behind_sink():
    model = active.learn(create_acceptor("x{3}"), "wxyz").model
    verdict = active.check(model, create_acceptor("x{3}|xwzx"), active.RandomWp())
    assert verdict.counterexample == tuple("xwzx")


@settings(max_examples=30, deadline=None)
@given(st.integers(1, 5), st.integers(1, 3), st.integers(0, 1000))
def test_kernel_suites_match_enumeration(state_count, action_count, seed):
    actions = tuple(range(action_count))
    model = worlds.random_machine("moore", state_count, actions, seed=seed)
    words = []
    sul = SUL(actions, model.observations.code, True)
    sul.use_function(lambda word: words.append(word) or model.classify(word), True)
    runner = conformance.TestRunner(
        QueryCache(sul, 10**6), model.targets, model.outputs[model.targets], model.outputs, seed
    )
    assert runner.run_short_words(3) is None
    assert sorted(words) == list(itertools.product(actions, repeat=3))
    words.clear()
    assert runner.run_powers(4) is None
    assert words == [(action,) * length for action in actions for length in (1, 2, 4)]
    sinks = np.flatnonzero((np.arange(model.size) == model.targets.T).all(axis=0))
    assert runner.sink in (sinks if len(sinks) else [-1])
    if len(sinks):
        assert runner.run_mutations(50, 5) is None

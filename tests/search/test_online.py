"""`OnlineLearner`: convergence, exact refits and error handling."""

import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.search import online
from automata.search.step_history import StepHistory


def feed_traces(learner, traces):
    n_errors = 0
    for episode in traces:
        learner.new_episode()
        for action, observation in episode:
            n_errors += learner.predict(action) != observation
            learner.observe(action, observation)
    return n_errors


@pytest.mark.parametrize(
    ("name", "n_episodes", "length", "representation"),
    [("register:3", 40, 20, "diversity"), ("stutter:7", 1, 200, "suffix_tree")],
)
def test_learner_converges_to_world(name, n_episodes, length, representation):
    world = worlds.by_name(name)
    learner = am.OnlineLearner(world.actions, world.observations)
    n_errors = feed_traces(learner, worlds.sample(world, n_episodes, length))
    assert learner.mistakes == n_errors == len(learner.history) - 1
    assert am.equivalent(learner.model, world)
    assert learner.history[-1][1:] == (representation, learner.model.bits)
    assert learner.model.support.outputs.sum() == n_episodes * length


def test_exact_refit_is_minimal_for_each_prefix():
    world = worlds.delay(3)
    episode = worlds.sample(world, 1, 40)[0]
    learner = am.OnlineLearner(world.actions, world.observations, exact=True)
    feed_traces(learner, [episode])
    assert learner.mistakes > 2
    for step, _, bits in learner.history[1:]:
        prefix = am.Traces([episode[:step]], world.actions, world.observations)
        assert bits == am.infer(prefix, prove=True).bits


def test_rejected_step_leaves_state_unchanged():
    learner = am.OnlineLearner("a", (0, 1))
    feed_traces(learner, [[("a", 1), ("a", 0)], []])
    pickled = pickle.dumps(learner)
    with pytest.raises(am.InconsistentDataError, match="episodes 1 and 2"):
        learner.observe("a", 0)
    with pytest.raises(am.AutomataError, match="unknown observation 5"):
        learner.observe("a", 5)
    restored = pickle.loads(pickled)
    assert (learner.traces, learner.history) == (restored.traces, restored.history)
    assert (
        feed_traces(learner, [[("a", 1), ("a", 0)]])
        == feed_traces(restored, [[("a", 1), ("a", 0)]])
        == 0
    )


def test_initial_model_has_one_state():
    learner = am.OnlineLearner("ab", (0, 1))
    assert (learner.model.size, learner.model.coverage) == (1, 0)


@given(st.lists(st.lists(st.integers(0, 1), max_size=5), max_size=8))
def test_step_history_finds_observation_of_each_recorded_prefix(words):
    history, expected = StepHistory(), {}
    for word in words:
        history.start_episode()
        for length, action in enumerate(word, 1):
            prefix = tuple(word[:length])
            assert history.find_observation(action) == expected.get(prefix, -1)
            history.append_step(action, expected.setdefault(prefix, len(expected)))


def test_refits_are_deferred_on_unpredictable_data(monkeypatch):
    monkeypatch.setattr(online, "_MIN_MISTAKES", 20)
    monkeypatch.setattr(online, "_BASE_WORK", 10_000)
    rng = random.Random(0)
    steps = [(rng.randrange(4), rng.randrange(2)) for _ in range(400)]
    learner = am.OnlineLearner(range(4), range(2), "mealy")
    assert feed_traces(learner, [steps]) == learner.mistakes > 2 * len(learner.history)
    assert learner.history[-1].step < len(steps)
    assert learner.model.score(learner.traces) == 1
    restored = pickle.loads(pickle.dumps(learner))
    n_mistakes = learner.mistakes
    for candidate in learner, restored:
        feed_traces(candidate, [steps[:3]])
        with pytest.raises(am.InconsistentDataError):
            candidate.observe(steps[3][0], 1 - steps[3][1])
        assert (candidate.mistakes, candidate.traces.n_steps) == (n_mistakes, len(steps) + 3)
        feed_traces(candidate, [steps + steps[:60]])
    assert (restored.mistakes, restored.history) == (learner.mistakes, learner.history)

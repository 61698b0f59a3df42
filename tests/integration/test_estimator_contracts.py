"""Timeouts, scikit-learn's utilities and Gymnasium's wrappers, across the estimators."""

import pickle
from itertools import count

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.toy_text import TaxiEnv
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.validation import check_is_fitted

from automata import AutomataError, LimitError, control, series, stochastic, tagging, worlds
from automata.runtime.budget import Budget, Cancelled

SENTENCES = [["aa", "bb", "cc"], ["cc", "aa", "bb"], ["bb", "cc", "aa"]] * 10
TAGGED = SENTENCES, [[word[0] for word in sentence] for sentence in SENTENCES]
SEQUENCES = (["abababab", "aaaabbbb"] * 10,)
EPISODES = ([[("step", index % 3) for index in range(12)]] * 10,)
LOG = (control.explore(worlds.cheese_maze(), 500),)
STREAM = (np.tile(np.r_[np.zeros(20), np.linspace(5, 9, 10)], 3),)

# Each is a factory and the arguments of fit.
TIMEOUT_IN_CONSTRUCTOR = {
    "crf": (tagging.CRF, TAGGED),
    "adagrad": (lambda: tagging.CRF(algorithm="adagrad"), TAGGED),
    "memm": (tagging.MEMM, TAGGED),
    "iohmm_tagger": (tagging.IOHMM, TAGGED),
    "window": (tagging.SlidingWindow, TAGGED),
    "recurrent": (lambda: tagging.RecurrentWindow(rounds=1), TAGGED),
    "transformer": (lambda: tagging.GraphTransformer(max_iter=1), TAGGED),
    "hmm": (lambda: stochastic.HMM(2), SEQUENCES),
    "hmm_auto": (lambda: stochastic.HMM([1, 2]), SEQUENCES),
    "clusters": (lambda: stochastic.HMMClusters(2), SEQUENCES),
    "iohmm": (lambda: stochastic.IOHMM(2), EPISODES),
    "modes": (lambda: stochastic.HiddenModeMDP(2), EPISODES),
}
AGENTS = control.QLearning, control.UDM, control.USM, control.UTree
ESTIMATORS = TIMEOUT_IN_CONSTRUCTOR | {
    "hmm_tagger": (tagging.HMM, TAGGED),
    "cascade": (lambda: tagging.Cascade(tagging.HMM(), tagging.CRF()), TAGGED),
    "psr": (stochastic.LinearPSR, SEQUENCES),
    "markov": (stochastic.MarkovChain, SEQUENCES),
    "tokenizer": (series.Tokenizer, STREAM),
    **{agent.__name__: (agent, LOG) for agent in AGENTS},
}


def set_budget_expiry(monkeypatch, check_count):
    checks = count()

    def check_budget(self):
        if next(checks) >= check_count:
            raise Cancelled("timeout")

    monkeypatch.setattr(Budget, "check_cancelled", check_budget)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_check_is_fitted(name):
    create_estimator, data = ESTIMATORS[name]
    estimator = create_estimator()
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)
    check_is_fitted(estimator.fit(*data))


@pytest.mark.parametrize("name", TIMEOUT_IN_CONSTRUCTOR)
def test_timeout_before_training_raises(name):
    create_estimator, data = TIMEOUT_IN_CONSTRUCTOR[name]
    estimator = create_estimator().set_params(timeout=0)
    with pytest.raises(LimitError, match="timeout=0 expired"):
        estimator.fit(*data)
    assert not estimator.__sklearn_is_fitted__()


def test_timeout_during_training_keeps_the_tagger(monkeypatch):
    set_budget_expiry(monkeypatch, 6)
    tagger = tagging.CRF().fit(*TAGGED)
    assert tagger.timed_out_
    assert tagger.score(*TAGGED) == 1


def test_timeout_during_training_keeps_the_hmm(monkeypatch):
    set_budget_expiry(monkeypatch, 6)
    model = stochastic.HMM(2).fit(*SEQUENCES)
    assert model.n_iter_ > 0
    assert not model.converged_


def test_timeout_before_any_selection_raises():
    with pytest.raises(LimitError, match="timeout=0 expired"):
        tagging.forward_selection(tagging.CRF(), *TAGGED, timeout=0)


@pytest.mark.parametrize("agent_type", [*AGENTS, control.SelfSegmentation])
def test_timeout_before_an_agent_trains_raises(agent_type):
    agent = agent_type()
    with pytest.raises(LimitError, match="timeout=0 expired"):
        agent.train(worlds.cheese_maze(), timeout=0)
    assert agent.size == 0


@pytest.mark.parametrize("agent_type", AGENTS)
def test_timeout_preserves_previous_agent_fit(agent_type):
    agent = agent_type().fit(*LOG)
    expected = agent.to_dict()
    with pytest.raises(LimitError, match="timeout=0 expired"):
        agent.fit(*LOG, timeout=0)
    assert agent.train(worlds.cheese_maze(), timeout=0).to_dict() == expected


@pytest.mark.parametrize(
    "classifier",
    [
        SVC(decision_function_shape="ovo"),
        make_pipeline(SVC(decision_function_shape="ovo")),
        GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2),
    ],
    ids=["direct", "pipeline", "grid"],
)
@pytest.mark.parametrize("class_count", [2, 3, 4])
def test_one_versus_one_scores_are_not_read_as_class_scores(classifier, class_count):
    labels = [np.roll(range(class_count), shift).tolist() for shift in range(12)]
    sentences = [[f"word{label}" for label in row] for row in labels]
    tagger = tagging.SlidingWindow(classifier=classifier).fit(sentences, labels)
    assert tagger.predict(sentences) == labels


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gymnasium.wrappers.TransformAction(
            env, lambda action: 3 - action, env.action_space
        ),
        lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward - 1),
        lambda env: gymnasium.wrappers.FlattenObservation(env),
        lambda env: gymnasium.wrappers.StickyAction(env, 0.5),
    ],
)
def test_mdp_rejects_wrappers_that_change_the_dynamics(wrap):
    wrapped = wrap(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(AutomataError, match=f"wrapper {type(wrapped).__name__}"):
        control.MDP.of(gymnasium.wrappers.TimeLimit(wrapped, 10))


def test_mdp_accepts_passive_wrappers():
    lake = gymnasium.make("FrozenLake-v1")
    wrapped = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.Wrapper(lake))
    assert control.MDP.of(wrapped) == control.MDP.of(lake.unwrapped)


def test_mdp_rejects_an_option_that_the_table_omits():
    taxi = TaxiEnv(fickle_passenger=True)
    with pytest.raises(AutomataError, match="fickle_passenger"):
        control.MDP.of(taxi)


class TwoObservations:
    actions = ("go",)

    def __init__(self, first, second):
        self.first = first
        self.second = second

    def reset(self, seed=None):
        return self.first, {}

    def step(self, action):
        return self.second, 1.0, True, False, {}


@pytest.mark.parametrize(
    "pair", [(1, True), (True, 1), (0, 0.0), ((1, "a"), (True, "a")), (((1,),), ((True,),))]
)
def test_equal_observations_of_different_types_are_rejected(pair):
    with pytest.raises(AutomataError, match="cannot be told apart"):
        control.explore(TwoObservations(*pair), 5)
    with pytest.raises(AutomataError, match="cannot be told apart"):
        control.QLearning().train(TwoObservations(*pair), 5)


def test_tree_features_of_different_types_are_rejected():
    with pytest.raises(AutomataError, match="cannot be told apart"):
        control.UTree().train(TwoObservations((1, "a"), (True, "b")), 5)


def test_numpy_and_python_integers_are_one_observation():
    assert control.explore(TwoObservations(1, np.int64(1)), 5).observations == (1,)


def test_tensor_observations_are_compared_by_value():
    log = control.explore(TwoObservations(torch.tensor([1, 2]), torch.tensor([1, 2])), 5)
    assert log.observations == ((1, 2),)


def test_pickled_controller_keeps_its_belief():
    uniform = np.full((2, 2), 0.5)
    tiger = stochastic.POMDP(
        [np.eye(2), uniform, uniform],
        [[[0.85, 0.15], [0.15, 0.85]], uniform, uniform],
        [[-1, -1], [-100, 10], [10, -100]],
    )
    controller = control.solve(tiger).controller()
    assert [controller.act(), controller.act(0)] == [0, 0]
    restored = pickle.loads(pickle.dumps(controller))
    assert restored.act(0) == controller.act(0) == 2


@pytest.mark.parametrize("agent_type", AGENTS)
def test_pickled_agent_controller_ignores_later_training(agent_type):
    maze = worlds.cheese_maze(visible=True)
    agent = agent_type().train(maze, 4_000)
    controller = agent.controller()
    expected = agent.controller().act(6)
    agent.fit([(6, [(action, 6, float(action != expected))], True) for action in agent.actions])
    assert pickle.loads(pickle.dumps(controller)).act(6) == expected


def test_sensor_controller_can_be_pickled():
    robot = worlds.CorridorRobot("t", "walls")
    controller = control.SensorUDM(n_tokens=3).train(robot, 200).controller()
    readings = robot.reset(seed=0)[0]
    assert pickle.loads(pickle.dumps(controller)).act(readings) == controller.act(readings)

"""Latent-state models with actions, and HMM clustering."""

import itertools

import numpy as np
import pytest

import automata as am
from automata.stochastic import HMM, IOHMM, POMDP, HiddenModeMDP, HMMClusters


def create_random_pomdp(seed, concentration=1.0):
    rng = np.random.default_rng(seed)
    tables = rng.dirichlet([concentration] * 3, (2, 2, 3))
    return POMDP(*tables, rng.normal(size=(2, 3)), rng.dirichlet([1] * 3), actions="ab")


def compute_episode_probability(model, episode):
    weights = model.start
    for action, observation in episode:
        code = model.actions.code(action)
        weights = weights @ model.transitions[code] * model.emissions[code, :, observation]
    return weights.sum()


@pytest.mark.parametrize("seed", range(5))
def test_pomdp_inference_matches_reference(seed):
    model = create_random_pomdp(seed)
    traces = model.sample(4, 5, seed=seed)
    probabilities = [compute_episode_probability(model, episode) for episode in traces]
    assert model.score_samples(traces) == pytest.approx(np.log(probabilities))
    assert model.score(list(traces)) == model.score(traces)
    belief = model.start
    for step in traces[0]:
        belief = model.update(belief, *step)
    assert model.filter(traces[0])[-1] == pytest.approx(belief)
    joint_probability = sum(
        compute_episode_probability(model, [*traces[0], ("b", observation), ("a", 2)])
        for observation in range(3)
    )
    assert model.predict_next(traces[0], actions=["b", "a"])[2] == pytest.approx(
        joint_probability / probabilities[0]
    )


def test_em_step_counts_initial_transition():
    model = create_random_pomdp(0)
    episode = [("a", 0), ("b", 2), ("a", 1)]
    start_counts, transition_counts = np.zeros(3), np.zeros((2, 3, 3))
    for path in itertools.product(range(3), repeat=4):
        steps = [0, 1, 0], path[:-1], path[1:]
        probability = model.start[path[0]] * model.transitions[steps].prod()
        probability *= model.emissions[steps[0], steps[2], [0, 2, 1]].prod()
        start_counts[path[0]] += probability
        np.add.at(transition_counts, steps, probability)
    learner = IOHMM.from_parameters(model.start, model.transitions, model.emissions, actions="ab")
    learner.set_params(max_iter=1, smoothing=0).refine([episode])
    assert learner.start_ == pytest.approx(start_counts / start_counts.sum())
    assert learner.transitions_ == pytest.approx(
        transition_counts / transition_counts.sum(axis=2, keepdims=True)
    )


def test_a_pomdp_is_learned_with_its_rewards():
    switch = [[0.1, 0.9], [0.9, 0.1]]
    true_model = POMDP([np.eye(2), switch], [[0.9, 0.1], [0.2, 0.8]], [[0, 5], [-1, -1]], [1, 0])
    traces, states = true_model.simulate(400, 20)
    previous_states = np.pad(states[:, :-1], [(0, 0), (1, 0)])
    episodes = [
        [
            (action, observation, true_model.rewards[action, state])
            for (action, observation), state in zip(*pair, strict=True)
        ]
        for pair in zip(traces, previous_states, strict=True)
    ]
    model = POMDP.learn(episodes, 2, discount=0.9)
    order = np.argsort(-model.start)
    assert model.score(traces) >= true_model.score(traces)
    assert model.transitions[1] == pytest.approx(np.array(switch), abs=0.03)
    assert model.rewards[:, order] == pytest.approx(true_model.rewards, abs=0.2)


def test_iohmm_learns_gaussian_emissions():
    true_model = IOHMM.from_parameters(
        [1, 0], [np.eye(2), 1 - np.eye(2)], means=[[0, 4], [10, 14]], covariances=np.ones((2, 2))
    )
    episodes = true_model.sample(30, 30)
    assert 0 <= IOHMM(2).fit(episodes).score(episodes) - true_model.score(episodes) < 20


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([("a", 0), ("b", 1)], "episode 1, step 1 is 'a'"),
        ([[("a", 0), ("b", 1, 2.0)]], "episode 1, step 2"),
    ],
)
def test_invalid_episodes_raise(episodes, message):
    with pytest.raises(am.AutomataError, match=message):
        create_random_pomdp(0).score(episodes)


def generate_switching_episodes(with_rewards):
    """Return random walks on a ring, where mode 1 reverses the actions and has a higher reward."""
    rng, episodes, modes = np.random.default_rng(0), [], []
    for _ in range(10):
        position, mode, steps = 0, 0, []
        for action in rng.choice([-1, 1], 300).tolist():
            mode ^= rng.random() < 0.03
            position = (position + action * (1 - 2 * mode) * (rng.random() < 0.8)) % 4
            steps.append((action, position, rng.normal(2 * mode))[: 2 + with_rewards])
            modes.append(mode)
        episodes.append(steps)
    return episodes, np.array(modes)


@pytest.mark.parametrize("with_rewards", [False, True])
def test_hidden_modes_are_recovered(with_rewards):
    episodes, modes = generate_switching_episodes(with_rewards)
    model = HiddenModeMDP([1, 2, 3], n_init=4).fit(episodes)
    assert model.size == 2
    initial_mode = model.start_.argmax()
    assert np.mean(np.concatenate(model.decode_all(episodes)) ^ initial_mode == modes) > 0.97
    assert model.transitions_.diagonal() == pytest.approx([0.97] * 2, abs=0.015)
    assert model.dynamics_[initial_mode, 1, 0] == pytest.approx([0.2, 0.8, 0, 0], abs=0.08)
    if with_rewards:
        assert model.rewards_[1 - initial_mode, :, :4] == pytest.approx(np.full((2, 4), 2), abs=0.3)
    prefix, pomdp = [step[:2] for step in episodes[0][:30]], model.to_pomdp()
    assert pomdp.score([prefix]) == pytest.approx(model.score([prefix]))
    for history in ([], prefix):
        expected = pomdp.predict_next(history, actions=[1, 1, -1])
        assert model.predict_next(history, actions=[1, 1, -1]) == pytest.approx(expected)


def sample_three_sources(emission_type):
    """Sample from three HMMs with equal emission frequencies but different transitions."""
    emission_arguments = {"emissions": 0.85 * np.eye(3) + 0.05}
    if emission_type == "gaussian":
        emission_arguments = {"means": [0, 3, 6], "covariances": [1, 1, 1]}
    sources = [
        HMM.from_parameters(
            [1 / 3] * 3, 0.7 * np.roll(np.eye(3), shift, 1) + 0.1, **emission_arguments
        )
        for shift in range(3)
    ]
    return [
        sequence
        for index, source in enumerate(sources)
        for sequence in source.sample(15, 60, seed=index)
    ]


@pytest.mark.parametrize("emission_type", ["categorical", "gaussian"])
def test_clusters_are_separated_by_transitions(emission_type):
    sequences = sample_three_sources(emission_type)
    model = HMMClusters(3, 3, n_init=2).fit([*sequences, []])
    assert sorted(model.labels_[:45].reshape(3, 15).tolist()) == [
        [cluster] * 15 for cluster in range(3)
    ]
    by_cluster = np.exp([component.score(sequences[:1]) for component in model.models_])
    assert model.score(sequences[:1]) == pytest.approx(np.log(by_cluster @ model.weights_))


def test_cluster_initialization_and_count_selection():
    sequences, initial_labels = sample_three_sources("gaussian"), np.repeat([7, 8, 9], 15)
    initial_labels[::7] = 8
    labels = HMMClusters(3, init=initial_labels).fit_predict(sequences)
    assert labels.tolist() == np.repeat([0, 1, 2], 15).tolist()
    assert HMMClusters([2, 3, 4], n_init=2, n_moves=0).fit(sequences).n_clusters_ == 3
    with pytest.raises(am.AutomataError, match="3 clusters need as many sequences, not 2"):
        HMMClusters(3).fit(sequences[:2])
    assert np.isfinite(HMMClusters(3, 2, n_init=1).fit(["abab"] * 3).score(["ab"]))

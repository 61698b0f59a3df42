"""Open targets, compared with brute force and round-tripped through every format."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.machines import open_targets
from tests.helpers import reference

STATE_MACHINES = "mealy", "pomdp", "moore", "dfa"
TOGGLE = am.Mealy(
    {
        "off": {"push": ("click", "on"), "wait": ("dark", "off")},
        "on": {"push": ("clack", "off"), "wait": ("lit", "on")},
    }
)


def record_traces(model, *words):
    return am.Traces([list(zip(word, model.run(word), strict=True)) for word in words])


def replay_word(model, targets, outputs, word, state=0):
    """Return the transitions and outputs of a word of codes, or None if it is undefined."""
    steps = []
    for action in word:
        if (target := targets[state, action]) < 0:
            return None
        output = outputs[state, action] if outputs.ndim == 2 else outputs[target]
        steps.append(((state, action), model.observations[output]))
        state = target
    return steps


def compute_expected_levels(model, data):
    words = [model.actions.encode(data.word(index)).tolist() for index in range(len(data))]

    def count_errors(targets):
        total = 0
        for word, item in zip(words, data, strict=True):
            if (steps := replay_word(model, targets, model.outputs, word)) is None:
                return np.inf
            if isinstance(data, am.Traces):
                total += sum(
                    step[1] != observed_step[1]
                    for step, observed_step in zip(steps, item, strict=True)
                )
            elif steps:
                total += steps[-1][1] != item[1]
        return total

    def compute_signature(state):
        outputs = []
        for length in range(1, model.size + 1):
            for word in product(range(len(model.actions)), repeat=length):
                steps = replay_word(model, model.targets, model.outputs, word, state)
                outputs.append(steps and steps[-1][1:])
        return model.outputs[state].tolist(), outputs

    signatures = [compute_signature(state) for state in range(model.size)]
    paths = [
        [step[0] for step in replay_word(model, model.targets, model.outputs, word)]
        for word in words
    ]
    continued = {transition for path in paths for transition in path[:-1]}
    levels = np.zeros(model.targets.shape, int)
    for transition in {transition for path in paths for transition in path}:
        levels[transition] = transition not in continued
        target = model.targets[transition]
        for state in range(model.size):
            targets = model.targets.copy()
            targets[transition] = state
            if signatures[state] != signatures[target] and (
                count_errors(targets) <= count_errors(model.targets)
            ):
                is_relabelled = (
                    model.outputs.ndim == 1 and signatures[state][0] != signatures[target][0]
                )
                levels[transition] = max(levels[transition], 1 + is_relabelled)
    return levels


@st.composite
def draw_model_and_data(draw, partial=False):
    model = draw(reference.generate_models(STATE_MACHINES[: 3 if partial else 4], partial=partial))
    word_strategy = st.lists(st.sampled_from(list(model.actions)), max_size=6)
    words = draw(st.lists(word_strategy, min_size=1, max_size=4))
    words += draw(st.lists(st.sampled_from(words), max_size=1))
    tables = model.targets, model.outputs
    words = [word for word in words if replay_word(model, *tables, model.actions.encode(word))] or [
        []
    ]
    has_noise = draw(st.booleans())

    def add_noise(output):
        is_outlier = has_noise and draw(st.integers(0, 3)) == 0
        return draw(st.sampled_from([*model.observations, "unknown"])) if is_outlier else output

    if isinstance(model, am.Moore):
        return model, am.Sample([(word, add_noise(model.classify(word))) for word in words])
    episodes = [list(zip(word, map(add_noise, model.run(word)), strict=True)) for word in words]
    return model, am.Traces(episodes)


@settings(max_examples=300)
@given(draw_model_and_data() | draw_model_and_data(partial=True))
def test_open_targets_match_brute_force(case):
    model, data = case
    expected = compute_expected_levels(model, data)
    assert model.with_support(data).open_targets.tolist() == expected.tolist()


@given(draw_model_and_data(), st.sampled_from(["json", "dot", "pickle", "networkx", "rename"]))
def test_open_targets_survive_round_trips(tmp_path_factory, case, method):
    learned = case[0].with_support(case[1])
    if method == "pickle":
        restored = pickle.loads(pickle.dumps(learned))
    elif method == "networkx":
        restored = am.from_networkx(learned.to_networkx())
    elif method == "rename":
        restored = learned.map_symbols(str.upper)
    else:
        am.save(learned, path := tmp_path_factory.mktemp("model") / f"model.{method}")
        restored = am.load(path)
    assert restored.coverage == learned.coverage
    if learned.open_targets.any():
        assert restored.open_targets.tolist() == learned.open_targets.tolist()


@settings(max_examples=200)
@given(reference.generate_models(["diversity"]), st.integers(0, 99))
def test_open_sources_match_brute_force(model, seed):
    data = am.worlds.sample(model, 2, 5, seed=seed)
    learned = model.with_support(data)
    expected = np.zeros(model.targets.shape, int)
    alphabets = model.actions, model.observations
    for test, action in np.argwhere(learned.support.edges):
        for source in range(model.size):
            sources = model.targets.copy()
            sources[test, action] = source
            changed = am.Diversity.from_arrays(*alphabets, sources, model.outputs)
            if changed.score(data) == 1 and not am.equivalent(changed, model):
                expected[test, action] = 2
    assert learned.open_targets.tolist() == expected.tolist()


def test_last_step_has_a_known_output_and_an_open_target():
    learned = TOGGLE.with_support(record_traces(TOGGLE, ["wait", "push", "wait", "push"]))
    assert learned.support.edges.tolist() == [[1, 1], [1, 1]]
    assert learned.guesses(["push", "push", "wait"]) == [False, False, True]
    assert learned.coverage == 3 / 4
    (edge,) = learned.to_networkx()["on"]["off"].values()
    assert (edge["support"], edge["guess"], edge["open_target"]) == (1, True, 1)
    assert "clack" in learned.to_graphviz(hide_guesses=True).source


def test_label_of_a_last_transition_is_known():
    parity = am.Moore({0: {"a": 1}, 1: {"a": 0}}, {0: True, 1: False})
    learned = parity.with_support(am.Sample([("", True), ("a", False), ("aa", True)]))
    for model in (learned, am.convert(learned, "dfa").extend_actions("b"), learned.minimize()):
        assert [model.rests_on_guess("a" * n) for n in range(4)] == [False, False, False, True]


def test_merged_target_is_open_only_if_every_used_copy_is():
    doubled = am.Mealy({state: {"a": (state % 2, (state + 1) % 4)} for state in range(4)})
    assert doubled.with_support(record_traces(doubled, "aa")).minimize().coverage == 1 / 2
    assert doubled.with_support(record_traces(doubled, "aaaa")).minimize().coverage == 1


def test_outliers_open_no_well_supported_target():
    model = am.worlds.random_machine("mealy", 8, range(3), range(3), seed=1).minimize()
    data = am.worlds.sample(model, 500, 20)
    codes = data.observation_codes.copy()
    codes[::17] = (codes[::17] + 1) % len(data.observations)
    alphabets = data.actions, data.observations
    noisy = am.Traces.from_codes(*alphabets, data.action_codes, codes, data.offsets)
    assert model.with_support(noisy).coverage == 1


def test_undecided_transitions_count_as_guesses(monkeypatch):
    data = am.worlds.sample(TOGGLE, 20, 10)
    assert TOGGLE.with_support(data).coverage == 1
    monkeypatch.setattr(open_targets, "_BASE_WORK", 0)
    monkeypatch.setattr(open_targets, "_WORK_PER_STEP", 0)
    assert TOGGLE.with_support(data).coverage == 0


def test_saved_open_targets_are_optional_and_validated():
    saved = TOGGLE.with_support(record_traces(TOGGLE, ["push"])).to_dict()
    with pytest.raises(am.AutomataError, match="open_targets"):
        am.Mealy.from_dict(saved | {"open_targets": [[3, 0], [0, 0]]})
    del saved["open_targets"]
    assert am.Mealy.from_dict(saved).coverage == 1 / 4

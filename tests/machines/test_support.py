import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from tests.helpers import reference


def find_used_entries(model, word):
    """Return the edges, as (time, node, column), and the output entry that the last output uses."""
    codes = [model.actions.index(action) for action in word]
    observation_codes = [
        model.observations.index(output) for output in reference.compute_outputs(model, word)
    ]
    columns = list(enumerate(codes))
    if model.representation == "diversity":
        columns.reverse()
    elif model.representation == "suffix_tree":
        steps = [
            action * len(model.observations) + output
            for action, output in zip(codes, observation_codes, strict=True)
        ]
        columns = list(enumerate([-1, *steps[:-1]]))[::-1]
    node = 0
    edges = []
    for time, column in columns:
        if model.targets[node, column] >= 0:
            edges.append((time, node, column))
            node = model.targets[node, column]
    if model.representation == "mealy":
        return edges, edges[-1][1:]
    return edges, (node, codes[-1]) if model.representation == "suffix_tree" else (node,)


@given(reference.generate_models(), st.integers(0, 99), st.data())
def test_support_and_guesses_match_reference(model, seed, data):
    traces = am.worlds.sample(model, 2, 4, seed=seed)
    edges, outputs = np.zeros(model.targets.shape, int), np.zeros(model.outputs.shape, int)
    for episode in range(len(traces)):
        used_entries = [find_used_entries(model, traces.word(episode)[:n]) for n in range(1, 5)]
        for _, node, column in {edge for used_edges, _ in used_entries for edge in used_edges}:
            edges[node, column] += 1
        for _, entry in used_entries:
            outputs[entry] += 1
    learned = model.with_support(traces)
    assert learned.support.edges.tolist() == edges.tolist()
    assert learned.support.outputs.tolist() == outputs.tolist()

    word = data.draw(reference.generate_words(model))
    used_entries = [find_used_entries(model, word[:n]) for n in range(1, len(word) + 1)]
    levels = np.zeros_like(edges) if learned.open_targets is None else learned.open_targets
    expected = [
        not (outputs[entry] and all(edges[edge[1:]] for edge in used_edges))
        or any(levels[edge[1:]] for edge in used_edges[:-1])
        or any(levels[edge[1:]] == 2 for edge in used_edges)
        for used_edges, entry in used_entries
    ]
    assert learned.guesses(word) == expected
    assert not any(model.guesses(word))


@given(reference.generate_models(), st.integers(0, 99))
def test_minimize_preserves_support_total(model, seed):
    learned = model.with_support(am.worlds.sample(model, 3, 5, seed=seed))
    assert learned.minimize().support.outputs.sum() == 15


def test_label_without_support_is_a_guess():
    cycle = am.Moore({0: {"a": 1}, 1: {"a": 2}, 2: {"a": 0}}, {0: "x", 1: "y", 2: "z"})
    learned = cycle.with_support(am.Sample([("", "x"), ("aa", "z")]))
    assert [learned.rests_on_guess("a" * n) for n in range(4)] == [False, True, False, True]
    assert learned.coverage == 1 / 3


def test_score_is_fraction_of_error_free_episodes():
    episodes = [[("right", 1)], [("right", 1), ("right", 1)], [("stay", "other")], []]
    assert am.worlds.flip().score(am.Traces(episodes)) == 0.5
    dfa = am.DFA({0: {"a": 1}, 1: {"a": 0}}, {0})
    assert dfa.score(am.Sample([("", True), ("a", True), ("aa", True), ("aaa", False)])) == 0.75

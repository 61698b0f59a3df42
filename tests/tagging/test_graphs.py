"""Weighted transducers, their gradients, and the graph transformer network."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from automata import AutomataError, LimitError
from automata.tagging import GraphTransformer, graphs
from automata.tagging.graphs import EPSILON, Graph, compose, forward_score, viterbi, viterbi_score


@st.composite
def generate_acyclic_graphs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_arcs = draw(st.integers(0, 8))
    nodes = rng.permutation(4)
    endpoints = nodes[np.sort([rng.choice(4, 2, replace=False) for _ in range(n_arcs)]).astype(int)]
    arcs = np.hstack([endpoints.reshape(n_arcs, 2), rng.integers(EPSILON, 2, (n_arcs, 2))])
    starts = nodes[: draw(st.integers(1, 2))]
    accepts = nodes[draw(st.integers(1, 3)) :]
    return Graph.of(arcs, rng.normal(size=n_arcs), starts=starts, accepts=accepts)


def list_paths(graph):
    """Return the input labels, output labels and score of each accepting path."""
    paths = []
    pending = [(node, (), (), 0.0) for node in np.flatnonzero(graph.starts)]
    while pending:
        node, inputs, outputs, score = pending.pop()
        if graph.accepts[node]:
            paths.append((inputs, outputs, score))
        for arc in np.flatnonzero(graph.sources == node):
            arc_input, arc_output = (
                () if labels[arc] == EPSILON else (labels[arc],)
                for labels in (graph.inputs, graph.outputs)
            )
            new_score = score + graph.weights[arc]
            pending.append(
                (graph.targets[arc], inputs + arc_input, outputs + arc_output, new_score)
            )
    return sorted(paths)


@given(generate_acyclic_graphs(), generate_acyclic_graphs())
def test_composition_has_one_path_per_matching_pair(left, right):
    expected = sorted(
        (inputs, outputs, score + right_score)
        for inputs, left_outputs, score in list_paths(left)
        for right_inputs, outputs, right_score in list_paths(right)
        if left_outputs == right_inputs
    )
    actual = list_paths(compose(left, right))
    assert [path[:2] for path in actual] == [path[:2] for path in expected]
    assert [path[2] for path in actual] == pytest.approx([path[2] for path in expected])


@given(generate_acyclic_graphs())
def test_scores_match_path_enumeration(graph):
    if not (all_paths := list_paths(graph)):
        assert forward_score(graph).value == viterbi_score(graph).value == -np.inf
        assert not forward_score(graph).gradient(graph).any()
        with pytest.raises(AutomataError, match="no path"):
            viterbi(graph)
        return
    best_path = max(all_paths, key=lambda path: path[2])
    assert forward_score(graph).value == pytest.approx(logsumexp([path[2] for path in all_paths]))
    assert viterbi_score(graph).value == pytest.approx(best_path[2])
    assert list_paths(viterbi(graph)) == [best_path]


@given(generate_acyclic_graphs(), generate_acyclic_graphs())
def test_graph_gradients_match_finite_differences(left, right):
    def compute_score(left, right):
        composition = compose(compose(left, right), right)
        if not list_paths(composition):
            return forward_score(left) if list_paths(left) else graphs.Score(0)
        return (
            1
            + 2 * forward_score(composition)
            - viterbi_score(left)
            + forward_score(viterbi(composition))
        )

    result = compute_score(left, right)
    for index, graph in enumerate((left, right)):
        for arc, derivative in enumerate(result.gradient(graph)):
            perturbed = [left, right]
            perturbed[index] = replace(
                graph, weights=graph.weights + 1e-7 * np.eye(len(graph.weights))[arc]
            )
            assert (compute_score(*perturbed).value - result.value) / 1e-7 == pytest.approx(
                derivative, abs=1e-5
            )


def generate_handwriting(n_words, seed):
    """Yield the noisy frames, letters and frame labels of words with 3 to 5 frames per letter."""
    rng = np.random.default_rng(seed)
    prototypes = np.random.default_rng(0).normal(size=(3, 2, 5))
    for _ in range(n_words):
        letters = rng.integers(0, 3, rng.integers(2, 5))
        widths = rng.integers(3, 6, len(letters))
        strokes = [
            prototypes[letter, 2 * frame_index // width]
            for letter, width in zip(letters, widths, strict=True)
            for frame_index in range(width)
        ]
        yield (
            rng.normal(strokes, 0.3),
            ["abc"[letter] for letter in letters],
            np.repeat(letters, widths),
        )


def test_graph_transformer_learns_latent_segmentation():
    frames, words, _ = zip(*generate_handwriting(400, 1), strict=True)
    model = GraphTransformer(aligned=False, max_iter=5).fit(frames, words)
    frames, words, frame_labels = zip(*generate_handwriting(100, 2), strict=True)
    assert model.score(frames, words) > 0.95
    actual = [
        ["abc".index(letter) for letter, start, end in row for _ in range(start, end)]
        for row in model.segments(frames)
    ]
    assert np.mean(np.concatenate(actual) == np.concatenate(frame_labels)) > 0.9
    most_probable = np.concatenate(model.predict_proba(frames)).argmax(axis=1)
    assert np.mean(most_probable == np.concatenate(actual)) > 0.95
    with pytest.raises(AutomataError, match="at least one token"):
        model.fit(["xy"], ["abc"])


@pytest.mark.parametrize(
    ("create_graph", "message"),
    [
        (lambda: forward_score(Graph.of([(0, 0, 1)], accepts=[0])), "cycle"),
        (lambda: Graph.of([(0, -1, 1)], accepts=[0]), "numbered from 0"),
        (lambda: Graph.of([(0, 1, "a")], accepts=[1]), "numbers"),
        (lambda: Graph.of([(0, 1)], accepts=[1]), "rows"),
        (lambda: Graph.of([(0, 1, 0)], [1, 2], accepts=[1]), "a weight for each"),
        (lambda: Graph.linear([[np.nan]]), "finite"),
        (lambda: replace(Graph.path([1]), targets=np.array([7], np.int32)), "node index outside"),
    ],
)
def test_invalid_graph_raises(create_graph, message):
    with pytest.raises(AutomataError, match=message):
        create_graph()


def test_composition_arc_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPH_ARCS", 50)
    loops = Graph.of([(0, 0, 0)] * 10, accepts=[0])
    with pytest.raises(LimitError, match="50 arcs"):
        compose(loops, loops)

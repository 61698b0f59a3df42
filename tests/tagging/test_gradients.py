"""Losses compared with their definitions, and gradients with finite differences."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp

from automata._core.tagging import linear_float32, linear_float64
from automata.tagging import CRF, IOHMM, MEMM, GraphTransformer, RecurrentWindow, SlidingWindow
from automata.tagging.corpus import Corpus
from automata.tagging.feature_matrix import FeatureMatrix
from automata.tagging.optimizers import GradientAccumulator, Optimizer, allocate_weights

FEATURES = ["word[0]", "x1[-1..0].number"]
TRANSITION_FEATURES = ["word[0]", "x1[0].number"]


def generate_data(seed, n_sentences=5):
    rng = np.random.default_rng(seed)
    lengths = [0, *rng.integers(1, 5, n_sentences), 0, 3]
    sentences = [[(rng.choice([*"ab"]), rng.normal()) for _ in range(length)] for length in lengths]
    return sentences, [*(rng.integers(0, 3, length).tolist() for length in lengths[:-1]), [0, 1, 2]]


def fit_random_weights(model, sentences, labels, monkeypatch):
    """Fit `model` with an optimizer that draws random weights; return objective and weights."""
    problems = []

    def draw_weights(self, objective):
        shape = len(objective.weights), objective.n_columns
        objective.weights[:, : shape[1]] = np.random.default_rng(1).normal(size=shape)
        problems.append(objective)
        return objective.weights

    monkeypatch.setattr(Optimizer, "minimize", draw_weights)
    model.fit(sentences, labels)
    return problems[-1], problems[-1].weights[:, : problems[-1].n_columns].astype(float)


MODELS = [
    CRF(),
    CRF(transitions=TRANSITION_FEATURES),
    MEMM(),
    MEMM(transitions=TRANSITION_FEATURES),
    IOHMM(n_states=2, n_init=1),
    IOHMM(n_states=3, n_init=1, transitions=[]),
    IOHMM(n_states=2, n_init=1, bidirectional=True),
    IOHMM(n_states=3, n_init=1, transitions=[], bidirectional=True),
    SlidingWindow(),
    RecurrentWindow(direction="backward"),
    GraphTransformer(hidden=2),
    GraphTransformer(hidden=1, aligned=False),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_gradient_matches_finite_differences(model, monkeypatch):
    sentences, labels = generate_data(0, n_sentences=2)
    if not getattr(model, "aligned", True):
        labels = [row[:2] for row in labels]
    model = model.clone(features=FEATURES)
    objective, weights = fit_random_weights(model, sentences, labels, monkeypatch)
    table = GradientAccumulator(weights)
    loss = objective.compute_total_loss(table)
    numerical = np.zeros_like(weights)
    for index in np.ndindex(weights.shape):
        step = np.zeros_like(weights)
        step[index] = 1e-5
        numerical[index] = objective.compute_total_loss(
            GradientAccumulator(weights + step)
        ) - objective.compute_total_loss(GradientAccumulator(weights - step))
    assert abs(table.gradient).max() > 0.1
    assert table.gradient == pytest.approx(numerical / 2e-5, abs=1e-6)
    if not isinstance(model, RecurrentWindow):
        assert -model.log_likelihood(sentences, labels) == pytest.approx(loss, rel=1e-5)


def compute_dense_scores(model, sentence, n_pair_rows=0):
    """Return the scores [token][column] and [token][from][column] by dense products."""
    corpus = Corpus.from_sentences([sentence])
    _, width = model._get_weight_shape()
    n_features = len(model.features_)
    weights = model.weights_[:, :width].astype(float)
    edge_features = model.transition_features_
    by_state = weights[n_features : len(weights) - n_pair_rows].reshape(
        len(edge_features), -1, width
    )
    return (
        model.features_.transform_corpus(corpus).to_csr_array(n_features) @ weights[:n_features],
        np.einsum(
            "tf,fij->tij",
            edge_features.transform_corpus(corpus).to_csr_array(len(edge_features)).toarray(),
            by_state,
        ),
    )


def compute_crf_log_likelihood(emissions, transitions, labels):
    def score_path(path):
        return sum(
            emissions[position, label]
            + (position and transitions[position, path[position - 1], label])
            for position, label in enumerate(path)
        )

    return score_path(labels) - logsumexp(
        list(map(score_path, product(range(3), repeat=len(emissions))))
    )


def compute_memm_log_likelihood(emissions, transitions, labels):
    return sum(
        log_softmax(
            emissions[position] + (transitions[position, labels[position - 1]] if position else 0)
        )[label]
        for position, label in enumerate(labels)
    )


def compute_iohmm_log_likelihood(emissions, transitions, labels):
    def score_path(states):
        return sum(
            log_softmax(transitions[position, previous_state, 3:])[state]
            + log_softmax(emissions[position, :3] + transitions[position, state, :3])[
                labels[position]
            ]
            for position, (previous_state, state) in enumerate(
                zip((0, *states), states, strict=False)
            )
        )

    return logsumexp(
        list(map(score_path, product(range(transitions.shape[1]), repeat=len(emissions))))
    )


@pytest.mark.parametrize(
    ("model", "compute_reference"),
    [
        (CRF(), compute_crf_log_likelihood),
        (MEMM(), compute_memm_log_likelihood),
        (IOHMM(n_states=2), compute_iohmm_log_likelihood),
    ],
)
def test_log_likelihood_matches_definition(model, compute_reference, monkeypatch):
    sentences, labels = generate_data(2)
    model = model.clone(features=FEATURES, transitions=TRANSITION_FEATURES)
    fit_random_weights(model, sentences, labels, monkeypatch)
    pairs = [pair for pair in zip(sentences, labels, strict=True) if pair[0]]
    expected = sum(
        compute_reference(*compute_dense_scores(model, sentence), sentence_labels)
        for sentence, sentence_labels in pairs
    )
    assert model.log_likelihood(sentences, labels) == pytest.approx(expected, rel=1e-5)


def test_bidirectional_iohmm_matches_sum_over_both_chains(monkeypatch):
    sentences, labels = generate_data(2)
    model = IOHMM(
        n_states=2, bidirectional=True, features=FEATURES, transitions=TRANSITION_FEATURES
    )
    fit_random_weights(model, sentences, labels, monkeypatch)
    pair_scores = model.weights_[-4:, :3].reshape(2, 2, 3)
    for sentence, sentence_labels in zip(sentences, labels, strict=True):
        if not sentence:
            continue
        emissions, scores = compute_dense_scores(model, sentence, n_pair_rows=4)
        steps = log_softmax(scores[:, :, 3:], axis=2)
        path_scores = []
        for states in product(range(2), repeat=2 * len(sentence) - 1):
            forward, backward = (0, *states[: len(sentence)]), (*states[len(sentence) :], 0)
            total = 0
            for position, label in enumerate(sentence_labels):
                left, right = forward[position + 1], backward[position]
                total += steps[position, forward[position], left]
                total += position and steps[position, 2 + right, backward[position - 1]]
                logits = emissions[position] + scores[position, left] + scores[position, 2 + right]
                total += log_softmax(logits[:3] + pair_scores[left, right])[label]
            path_scores.append(total)
        actual = model.log_likelihood([sentence], [sentence_labels])
        assert actual == pytest.approx(logsumexp(path_scores), rel=1e-5)


def test_graph_transformer_without_hidden_units_equals_crf(monkeypatch):
    sentences, labels = generate_data(3, n_sentences=20)
    results = []
    for model in CRF(features=FEATURES), GraphTransformer(features=FEATURES, hidden=0):
        objective, weights = fit_random_weights(model, sentences, labels, monkeypatch)
        table = GradientAccumulator(weights)
        results.append(
            (objective.compute_total_loss(table), table.gradient, model.predict(sentences))
        )
    assert results[0][0] == pytest.approx(results[1][0], rel=1e-12)
    assert results[0][1] == pytest.approx(results[1][1], abs=1e-10)
    assert results[0][2] == results[1][2]


@pytest.mark.parametrize("l1", [0, 0.7])
def test_lbfgs_and_adagrad_reach_the_optimum(l1, monkeypatch):
    sentences, labels = generate_data(4, n_sentences=40)
    options = {"features": FEATURES, "l1": l1, "l2": 0.3}
    exact = CRF(algorithm="lbfgs", tol=1e-12, **options).fit(sentences, labels).weights_[:, :3]
    approximate = (
        CRF(algorithm="adagrad", max_iter=500, **options).fit(sentences, labels).weights_[:, :3]
    )
    objective, _ = fit_random_weights(CRF(**options), sentences, labels, monkeypatch)
    table = GradientAccumulator(exact.astype(float))
    objective.compute_total_loss(table)
    gradient = table.gradient + 0.6 * exact
    assert gradient[exact != 0] == pytest.approx(-l1 * np.sign(exact[exact != 0]), abs=1e-4)
    assert (abs(gradient[exact == 0]) <= l1 + 1e-4).all()
    assert (exact == 0).any() == bool(l1)
    assert approximate == pytest.approx(exact, abs=0.03)
    assert ((approximate == 0) == (exact == 0)).mean() > 0.9


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 70), st.booleans())
def test_sparse_kernels_match_dense_products(seed, width, has_values):
    rng = np.random.default_rng(seed)
    offsets = np.append(0, np.cumsum(rng.integers(0, 5, 300)))
    values = rng.normal(size=offsets[-1]).astype(np.float32) if has_values else None
    matrix = FeatureMatrix(offsets, rng.integers(0, 9, offsets[-1], np.int32), values)
    rows = rng.integers(0, 300, 400)
    weights = allocate_weights(9, width)
    weights[:, :width] = initial_weights = rng.normal(size=(9, width))
    dense = matrix.to_csr_array(9).toarray()[rows]
    residuals = rng.normal(size=(400, width))
    assert np.allclose(
        linear_float32.compute_scores(matrix, rows, weights, width),
        dense @ initial_weights,
        atol=1e-4,
    )
    linear_float32.AdaGrad(weights, 2, 0).step(matrix, rows, residuals, 0.5)
    gradient = dense.T @ residuals
    updated_weights = initial_weights - 0.5 * gradient / np.sqrt(
        2 + (gradient**2).sum(axis=1, keepdims=True)
    )
    assert np.allclose(weights[:, :width], updated_weights, atol=1e-4)
    row_codes, first_rows = linear_float64.factorize_rows(matrix, rows)
    assert (matrix.to_csr_array(9).toarray()[first_rows[row_codes]] == dense).all()
    expected = np.exp(log_softmax(residuals, axis=1)), logsumexp(residuals, axis=1)
    assert np.allclose(linear_float64.apply_softmax(residuals), expected[1])
    assert np.allclose(residuals, expected[0])

"""Convergence of the default optimizer on data with long runs of one label."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from automata._core.tagging.linear_float32 import apply_momentum
from automata.tagging import CRF, MEMM, SlidingWindow


def generate_lines(line_count, seed):
    """Return feature dicts of characters, and labels that only the transitions can propagate."""
    rng = np.random.default_rng(seed)
    sentences, labels = [], []
    for _ in range(line_count):
        text, line_labels = "", []
        for label in rng.choice(["code", "string", "comment"], 3, p=[0.6, 0.25, 0.15]).tolist():
            body = "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz "), rng.integers(5, 25)))
            segment = {"code": body, "string": f'"{body}"', "comment": f"#{body}"}[label]
            text = text + segment
            line_labels = line_labels + [label] * len(segment)
            if label == "comment":
                break
        padded = f"^{text}$"
        sentences.append(
            [
                {"c": padded[i], "before": padded[i - 1 : i + 1], "after": padded[i : i + 2]}
                for i in range(1, len(text) + 1)
            ]
        )
        labels.append(line_labels)
    return sentences, labels


def compute_objective(model, sentences, labels):
    weights = model.weights_.astype(float)
    penalty = model.l2 * (weights**2).sum() + model.l1 * abs(weights).sum()
    return penalty - model.log_likelihood(sentences, labels)


@pytest.mark.parametrize("model", [CRF(), MEMM(), SlidingWindow()], ids=repr)
def test_default_fit_is_within_two_percent_of_the_optimum(model):
    data = generate_lines(400, 0)
    default = model.clone().fit(*data)
    optimal = model.clone(algorithm="lbfgs").fit(*data)
    # Above 5,000 weights the default is not plain L-BFGS.
    assert len(default.features_) * len(default.labels_) > 5_000
    assert compute_objective(default, *data) < 1.02 * compute_objective(optimal, *data)


@pytest.mark.parametrize("max_iter", [1, 3, 14])
def test_max_iter_bounds_the_passes_of_both_stages(max_iter):
    assert len(CRF(max_iter=max_iter).fit(*generate_lines(400, 0)).losses_) == max_iter


@given(st.integers(0, 2**32), st.floats(0, 1))
def test_momentum_kernel_matches_the_reference(seed, momentum):
    rng = np.random.default_rng(seed)
    weights = rng.standard_normal((6, 8), np.float32)
    rows = rng.permutation(6)[:3]
    previous, velocity = rng.standard_normal((2, 3, 8), np.float32)
    step = (1 - momentum) * (weights[rows] - previous)
    expected_velocity = momentum * velocity + step
    expected = weights.copy()
    expected[rows] = previous + step + momentum * expected_velocity
    apply_momentum(weights, rows, previous, velocity, momentum)
    np.testing.assert_allclose(weights, expected, atol=1e-5)
    np.testing.assert_allclose(velocity, expected_velocity, atol=1e-5)

"""The kernels that pad, scale and estimate parameters, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from automata._core.stochastic import parameter_arrays, weight_layout
from automata.stochastic import HMM
from automata.stochastic.gaussian import compute_variance_floors
from automata.stochastic.padded_weights import compute_logs

generators = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.integers(1, 5)


def create_sparse_weights(shape, rng):
    return rng.random(shape) * (rng.random(shape) < 0.7)


def create_trellis_weights(n_matrices, n_states, rng):
    shapes = (n_matrices, n_states), (n_matrices, n_states, n_states), n_states
    return [create_sparse_weights(shape, rng) for shape in shapes]


@settings(max_examples=30)
@given(generators, sizes, sizes)
def test_padding_matches_numpy(rng, n_matrices, n_states):
    starts, matrices, end = create_trellis_weights(n_matrices, n_states, rng)
    padded_arrays = weight_layout.pad_weights(starts, matrices, end, -1.0)
    sources = starts, matrices, matrices.swapaxes(1, 2), end
    for padded, source in zip(padded_arrays, sources, strict=True):
        padding = [(0, -n_states % 4)] * source.ndim
        if source.ndim > 1:
            padding[0] = 0, 0
        assert_array_equal(padded, np.pad(source, padding, constant_values=-1), strict=True)
        assert padded.ctypes.data % 64 == 0


@settings(max_examples=30)
@given(generators, sizes, sizes, st.booleans())
def test_scaling_matches_numpy(rng, n_matrices, n_states, is_log):
    weights = create_trellis_weights(n_matrices, n_states, rng)
    arguments = map(compute_logs, weights) if is_log else weights
    padded, shifts, min_ratio, min_nonzero_ratio = weight_layout.scale_weights(*arguments, is_log)
    ratios = []
    for array, shift in zip(weights, shifts, strict=True):
        maxima = array.max(axis=(1, 2) if array.ndim == 3 else -1, keepdims=True)
        ratios.append(array / np.where(maxima > 0, maxima, 1))
        assert_allclose(np.exp(shift) * (maxima.ravel() > 0), maxima.ravel())
    for actual, expected in zip(padded, weight_layout.pad_weights(*ratios, 0.0), strict=True):
        assert_allclose(actual, expected)
    assert_allclose(min_ratio, min(ratios[1].min(), ratios[2].min()))
    assert_allclose(min_nonzero_ratio, min(array[array > 0].min(initial=1) for array in ratios))


@settings(max_examples=20)
@given(generators, st.tuples(sizes, sizes, sizes))
def test_symbol_table_matches_numpy(rng, shape):
    probabilities = create_sparse_weights(shape, rng)
    rows = np.vstack([*probabilities.swapaxes(1, 2), np.ones(shape[1])])
    assert_allclose(parameter_arrays.compute_symbol_table(probabilities), compute_logs(rows))


@pytest.mark.parametrize("symbols", [[0, 1, 2], [0, 2, 1], [1, 2, 3], [2, 1, 0]])
@pytest.mark.parametrize("sequence", [[0, 0], [1, 1], [2, 1, 0], [3, 1]])
def test_integer_arrays_score_as_lists(symbols, sequence):
    model = HMM.from_parameters([1], [[1]], [[0.1, 0.2, 0.7]], symbols=symbols)
    assert model.score([np.array(sequence)]) == model.score([sequence])


@settings(max_examples=30)
@given(generators, sizes, sizes, st.sampled_from([0, 0.5]))
def test_distributions_keep_zeros_and_uncounted_rows(rng, n_rows, n_columns, smoothing):
    previous = create_sparse_weights((n_rows, n_columns), rng) + np.eye(1, n_columns)
    counts = (rng.random((n_columns, n_rows)) * rng.integers(2, size=n_rows)).T
    weights = (counts + smoothing) * (previous > 0)
    weights = np.where(weights.any(axis=1, keepdims=True), weights, previous)
    assert_allclose(
        parameter_arrays.estimate_distributions(counts, previous, smoothing),
        weights / weights.sum(axis=1, keepdims=True),
    )


@settings(max_examples=40)
@given(generators, st.tuples(sizes, sizes, sizes, sizes), st.booleans(), st.integers(0, 3))
def test_gaussian_estimates_match_weighted_moments(rng, shape, is_full, pooled_axis):
    is_full &= pooled_axis != 3
    n_dimensions = shape[3]
    points, means = rng.normal(size=(20, n_dimensions)), rng.normal(size=shape)
    weights = rng.random((*shape[:3], 20, 1))
    masses = weights.sum(axis=3)
    differences = points - means[..., None, :]
    rows, columns = (np.tril_indices if is_full else np.diag_indices)(n_dimensions)
    products = differences[..., rows] * differences[..., columns]
    sums = np.concatenate([weights, weights * differences, weights * products], axis=4).sum(axis=3)
    expected_means = (weights * points).sum(axis=3) / masses
    residuals = points - expected_means[..., None, :]
    scatter = (weights * residuals[..., rows] * residuals[..., columns]).sum(axis=3)
    totals = np.broadcast_to(masses, scatter.shape)
    if pooled_axis:
        scatter, totals = (array.sum(pooled_axis, keepdims=True) for array in (scatter, totals))
    previous = np.ones(shape + (n_dimensions,) * is_full)
    new_means, covariances = parameter_arrays.estimate_gaussians(
        sums, masses, means, previous, np.full(n_dimensions, 1e-20), 0.0, pooled_axis
    )
    entries = covariances[..., rows, columns] if is_full else covariances
    assert_allclose(new_means, expected_means, atol=1e-12)
    assert_allclose(entries, np.broadcast_to(scatter / totals, entries.shape), atol=1e-8)


def test_mismatched_shapes_are_rejected():
    means = np.ones((1, 2, 1, 3))
    with pytest.raises(ValueError, match="states of end"):
        weight_layout.pad_weights(np.ones((1, 2)), np.ones((1, 2, 3)), np.ones(2), 0.0)
    with pytest.raises(ValueError, match="counts has the shape"):
        parameter_arrays.estimate_distributions(np.ones(2), np.ones(3), 0.0)
    with pytest.raises(ValueError, match="shape of means"):
        parameter_arrays.pack_gaussians(np.ones((1, 3, 1)), means, means)
    with pytest.raises(ValueError, match="shape of means"):
        parameter_arrays.estimate_gaussians(means, means, means, means, np.ones(3), 0.0, 0)


@settings(max_examples=20)
@given(generators, st.integers(20, 40))
def test_variance_floors_use_the_median_gap(rng, n_steps):
    values = rng.normal(size=(n_steps, 2)).round(1)
    gaps = [np.median(np.diff(np.unique(column))) for column in values.T]
    assert_allclose(compute_variance_floors(values), (0.1 * np.array(gaps)) ** 2)


def test_variance_floors_handle_constant_missing_and_offset_columns():
    values = np.array([[5, 0, 1e15, 1], [5, 0, 1e15 + 1, np.nan], [5, 0, 1e15 + 2, 3]])
    assert_allclose(np.sqrt(compute_variance_floors(values)), [0.005, 0.001, 1e3, 0.2])


@pytest.mark.parametrize("n_components", [1, 2])
@pytest.mark.parametrize("covariance", ["diagonal", "full", "tied", "spherical"])
def test_smoothed_covariances_scale_with_the_data(covariance, n_components):
    values = np.random.default_rng(0).normal(size=(150, 2)) + 5 * np.arange(3).repeat(50)[:, None]
    model = HMM(3, covariance=covariance, n_components=n_components, n_init=1, max_iter=5)
    expected = model.fit([values]).covariances_ * 1e6
    assert_allclose(model.fit([values * 1e3]).covariances_, expected, rtol=1e-6)

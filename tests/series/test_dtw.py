import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from automata import AutomataError, LimitError
from automata.series import average, dtw, dtw_matrix, dtw_path, nearest


def is_in_window(i, j, n_rows, n_columns, window):
    return window is None or -window - max(0, n_rows - n_columns) < j - i < window + max(
        0, n_columns - n_rows
    )


def compute_reference_dtw(query, reference, window, normalize):
    n_rows, n_columns = len(query), len(reference)
    costs = ((query[:, None] - reference[None]) ** 2).sum(axis=2).tolist()
    path_costs = {(-1, -1): 0.0}
    for i in range(n_rows):
        for j in range(n_columns):
            if is_in_window(i, j, n_rows, n_columns, window):
                path_costs[i, j] = costs[i][j] + min(
                    path_costs.get((i - 1, j), math.inf),
                    path_costs.get((i, j - 1), math.inf),
                    path_costs.get((i - 1, j - 1), math.inf) + costs[i][j] * normalize,
                )
    return math.sqrt(
        path_costs[n_rows - 1, n_columns - 1] / (n_rows + n_columns if normalize else 1)
    )


@st.composite
def generate_cases(draw, max_count, max_length):
    """Generate random walks with a window and a normalize flag. Rounding produces ties."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    channels, length_limit = draw(st.integers(1, 3)), draw(st.integers(1, max_length))
    lengths = rng.integers(
        draw(st.integers(1, length_limit)), length_limit + 1, draw(st.integers(2, max_count))
    )
    digits = draw(st.sampled_from([0, 9]))
    series = [
        rng.normal(size=(length, channels)).cumsum(axis=0).round(digits) for length in lengths
    ]
    return series, draw(st.none() | st.integers(1, length_limit + 1)), draw(st.booleans())


@given(generate_cases(2, 30))
def test_distance_and_path_match_reference(case):
    (query, reference), window, normalize = case
    expected = compute_reference_dtw(query, reference, window, normalize)
    assert dtw(query, reference, window, normalize=normalize) == pytest.approx(expected)
    distance, path = dtw_path(query, reference, window, normalize=normalize)
    increments = np.diff(path, axis=0, prepend=[[-1, -1]])
    assert {*map(tuple, increments.tolist())} <= {(0, 1), (1, 0), (1, 1)}
    assert path[[0, -1]].tolist() == [[0, 0], [len(query) - 1, len(reference) - 1]]
    assert all(is_in_window(i, j, len(query), len(reference), window) for i, j in path)
    weights = increments.sum(axis=1) / (len(query) + len(reference)) if normalize else 1
    path_distance = math.sqrt(
        np.sum(weights * ((query[path[:, 0]] - reference[path[:, 1]]) ** 2).sum(axis=1))
    )
    assert [distance, path_distance] == pytest.approx([expected, expected])


@given(generate_cases(36, 70))
def test_matrix_matches_pairwise_distances(case):
    series, window, normalize = case
    expected = np.array(
        [
            [dtw(query, reference, window, normalize=normalize) for reference in series]
            for query in series
        ]
    )
    matrix = dtw_matrix(series, window, normalize=normalize)
    np.testing.assert_allclose(matrix, expected, rtol=1e-12)
    assert (matrix == matrix.T).all()
    submatrix = dtw_matrix(series, window, others=series[:2], normalize=normalize)
    np.testing.assert_allclose(submatrix, expected[:, :2], rtol=1e-12)


@pytest.mark.parametrize("channels", [1, 7])
def test_strip_sweep_matches_pairwise_distances(channels):
    rng = np.random.default_rng(0)
    series = [
        rng.normal(size=(length, channels)) for length in [24, 48, 100, 200, *range(190, 330, 7)]
    ]
    expected = [[dtw(query, reference) for reference in series] for query in series]
    np.testing.assert_allclose(dtw_matrix(series), expected, rtol=1e-12)


@given(generate_cases(120, 40))
def test_pruned_search_matches_matrix_argmin(case):
    series, window, normalize = case
    queries, references = series[::8], series[1:]
    matrix = dtw_matrix(queries, window, others=references, normalize=normalize)
    actual = nearest(queries, references, window, normalize=normalize)
    np.testing.assert_allclose(actual.distances, matrix.min(axis=1), rtol=1e-12)
    assert actual.indices.tolist() == matrix.argmin(axis=1).tolist()


@pytest.mark.parametrize("window", [None, 1, 2, 7])
def test_matrix_of_unequal_lengths_matches_reference(window):
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(length, 2)) for length in rng.integers(1, 40, 20)]
    expected = [
        [compute_reference_dtw(query, reference, window, normalize=False) for reference in series]
        for query in series
    ]
    np.testing.assert_allclose(dtw_matrix(series, window), expected, rtol=1e-12)


def test_distance_is_independent_of_array_layout():
    query, reference = np.arange(24.0).reshape(2, 6, 2)
    layouts = (
        query.tolist(),
        np.asfortranarray(query),
        query.astype(">f8"),
        query.astype("i2"),
        copy_by_pickle(query),
    )
    assert {dtw(layout, reference) for layout in layouts} == {dtw(query, reference)}


def copy_by_pickle(array):
    return pickle.loads(pickle.dumps(array))


def test_results_are_independent_of_n_jobs():
    series = np.random.default_rng(0).normal(size=(70, 90))
    assert (dtw_matrix(series, n_jobs=3) == dtw_matrix(series)).all()
    assert np.array_equal(
        nearest(series[:40], series[40:], n_jobs=3), nearest(series[:40], series[40:])
    )


def test_generic_kernels_match_avx2():
    code = (
        "import numpy, automata.series as s; x = numpy.random.default_rng(0).normal(size=(40, 30));"
        "total = s.dtw_matrix(x).sum() + s.dtw(x, x[::-1]) + s.nearest(x[:5], x[5:], 4)[1].sum()"
    )
    namespace = {}
    exec(code, namespace)
    environment = os.environ | {"AUTOMATA_PORTABLE": "1"}
    text = subprocess.check_output([sys.executable, "-c", f"{code}; print(total)"], env=environment)
    assert float(text) == pytest.approx(namespace["total"], rel=1e-12)


@pytest.mark.parametrize("normalize", [False, True])
def test_each_averaging_round_reduces_error(normalize):
    rng = np.random.default_rng(0)
    waves = [
        np.sin(np.linspace(0, 6, length)) + rng.normal(0, 0.3, length) for length in range(20, 40)
    ]
    centres = [average(waves, normalize=normalize, rounds=rounds) for rounds in range(4)]
    errors = (dtw_matrix(centres, others=waves, normalize=normalize) ** 2).sum(axis=1)
    assert (np.diff(errors) < 0).all()


@pytest.mark.parametrize(
    "call", [dtw, dtw_path, lambda query, reference: dtw_matrix([query, reference])]
)
@pytest.mark.parametrize(
    ("invalid_series", "message"),
    [
        ([], "is empty"),
        ([0, math.nan], "nan at step 1; fill in"),
        (np.zeros(0), "is empty"),
        (np.array([math.nan, 5]), "nan at step 0"),
        (np.ma.array([1, 2], mask=[0, 1]), "nan at step 1"),
        ([-math.inf], "must be finite"),
        ([1e200], "at most 1e"),
        (np.zeros((10, 2)), "channel"),
        (np.zeros((2, 2, 2)), "must have the shape"),
        (["1", "2"], "real numbers"),
        ([1j], "real numbers"),
        ([[1, 2], [3]], "as many at each step"),
    ],
)
def test_invalid_series_raises_in_either_argument(call, invalid_series, message):
    for pair in ((invalid_series, np.zeros(1)), (np.zeros(1), invalid_series)):
        with pytest.raises(AutomataError, match=message):
            call(*pair)


def test_invalid_collections_and_options_raise():
    for call, message in [
        (lambda: dtw_matrix([]), "at least one"),
        (lambda: dtw_matrix(3), "list of series"),
        (lambda: dtw_matrix([1.0, 2.0]), "series 0 must have the shape"),
        (lambda: dtw_matrix(np.array([[1, 2], [3, math.nan]])), "series 1 has nan at step 1"),
        (lambda: dtw([1], [1], 0), "window must be at least 1"),
        (lambda: dtw([1], [1], 0.1), "an integer"),
        (lambda: nearest([[1]], [[[1, 2]]]), "channel"),
    ]:
        with pytest.raises(AutomataError, match=message):
            call()


def test_memory_limit_and_timeout_raise():
    with pytest.raises(LimitError, match="GiB"):
        dtw_matrix(np.zeros((100_000, 1)))
    with pytest.raises(LimitError, match="narrower window"):
        dtw_path(np.zeros(100_000), np.zeros(100_000))
    assert len(dtw_path(np.zeros(100_000), np.zeros(100_000), 5).path) == 100_000
    with pytest.raises(LimitError, match="timeout expired"):
        dtw_matrix(np.zeros((40, 50_000)), timeout=0.01, n_jobs=2)

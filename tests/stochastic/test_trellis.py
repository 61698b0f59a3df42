"""The trellis kernels against brute force and the textbook recursions."""

import itertools
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import automata as am
from automata.runtime.budget import Budget, Cancelled
from automata.stochastic import Steps, Trellis


@pytest.fixture(params=["0", "1"], ids=["native", "generic"], scope="module", autouse=True)
def _select_instruction_set(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOMATA_PORTABLE", request.param)
        yield


def create_problem(
    seed, n_states, lengths, *, scale=1.0, sparsity=0.0, pruned=0.0, n_moves=2, has_rows=True
):
    """Return random log weights (start, transitions, end, emissions) and `Steps`."""
    rng = np.random.default_rng(seed)
    step_count = sum(lengths)

    def sample_weights(zero_fraction, *shape):
        return np.where(rng.random(shape) < zero_fraction, -np.inf, scale * rng.normal(size=shape))

    rows = rng.integers(3, size=step_count) if has_rows else None
    steps = Steps.of_lengths(lengths, rows, rng.integers(n_moves, size=step_count))
    start = (
        sample_weights(sparsity / 2, n_moves, n_states)
        if seed % 2
        else sample_weights(sparsity / 2, n_states)
    )
    emissions = sample_weights(pruned, 3 if has_rows else step_count, n_states)
    return (
        start,
        sample_weights(sparsity, n_moves, n_states, n_states),
        sample_weights(sparsity / 4, n_states),
        emissions,
    ), steps


def iterate_weight_indices(weights, steps, first, path):
    """Yield (array index, entry index) for each weight that `path` uses."""
    moves = steps.moves[first:]
    yield 0, (moves[0], path[0]) if weights[0].ndim == 2 else (path[0],)
    for t, state in enumerate(path):
        if t:
            yield 1, (moves[t], path[t - 1], state)
        yield 3, (first + t if steps.rows is None else steps.rows[first + t], state)
    yield 2, (path[-1],)


def score_path(weights, steps, first, path):
    return sum(
        weights[part][index] for part, index in iterate_weight_indices(weights, steps, first, path)
    )


def enumerate_paths(weights, steps, sequence):
    first, length = steps.offsets[sequence], steps.lengths[sequence]
    paths = itertools.product(range(len(weights[2])), repeat=length)
    scores = {path: score_path(weights, steps, first, path) for path in paths}
    return {path: score for path, score in scores.items() if score > -np.inf}


def run_reference_recursions(weights, steps):
    """Return log totals, best scores and the four count arrays, by the textbook recursions."""
    start, transitions, end, emissions = weights
    counts = [np.zeros(part.shape) for part in weights]
    rows = np.arange(steps.n_steps) if steps.rows is None else steps.rows
    totals, best_scores = [], []
    for first, last in itertools.pairwise(steps.offsets):
        start_index = (steps.moves[first],) if start.ndim == 2 else ()
        alphas = [start[start_index] + emissions[rows[first]]]
        best = alphas[0]
        edges = [transitions[steps.moves[t]] + emissions[rows[t]] for t in range(first + 1, last)]
        for edge in edges:
            alphas.append(np.logaddexp.reduce(alphas[-1][:, None] + edge, axis=0))
            best = (best[:, None] + edge).max(axis=0)
        totals.append(np.logaddexp.reduce(alphas[-1] + end))
        best_scores.append((best + end).max())
        if totals[-1] == -np.inf:
            continue
        beta = end - totals[-1]
        counts[2] += np.exp(alphas[-1] + beta)
        for t in range(last - first - 1, -1, -1):
            counts[3][rows[first + t]] += np.exp(alphas[t] + beta)
            if t:
                pairs = alphas[t - 1][:, None] + edges[t - 1] + beta
                counts[1][steps.moves[first + t]] += np.exp(pairs)
                beta = np.logaddexp.reduce(edges[t - 1] + beta, axis=1)
        counts[0][start_index] += np.exp(alphas[0] + beta)
    return totals, best_scores, counts


def assert_counts(actual, expected):
    parts = actual.start, actual.transitions, actual.end, actual.emissions
    for part, expected_part in zip(parts, expected, strict=True):
        assert_allclose(part, expected_part, rtol=1e-7, atol=1e-9)


small_problems = st.builds(
    create_problem,
    st.integers(0, 10_000),
    st.integers(1, 5),
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    scale=st.sampled_from([1.0, 40.0, 1000.0]),
    sparsity=st.sampled_from([0.0, 0.5]),
    pruned=st.sampled_from([0.0, 0.4]),
    has_rows=st.booleans(),
)


@given(small_problems)
@settings(max_examples=60)
def test_sums_and_best_paths_equal_brute_force(case):
    weights, steps = case
    trellis = Trellis(*weights[:3], log=True)
    counts = [np.zeros(part.shape) for part in weights]
    posteriors = np.zeros((steps.n_steps, trellis.n_states))
    multiplicities = np.arange(len(steps)) * 1.5
    actual = trellis.expect(weights[3], steps, multiplicities)
    paths, scores = trellis.n_best(weights[3], steps, 12)
    for sequence, (first, last) in enumerate(itertools.pairwise(steps.offsets)):
        path_scores = enumerate_paths(weights, steps, sequence)
        total = logsumexp([-np.inf, *path_scores.values()])
        assert_allclose(actual.log_totals[sequence], total, rtol=1e-11, atol=1e-11)
        for path, score in path_scores.items():
            posteriors[np.arange(first, last), path] += np.exp(score - total)
            for part, index in iterate_weight_indices(weights, steps, first, path):
                counts[part][index] += multiplicities[sequence] * np.exp(score - total)
        ranked = sorted(path_scores.values(), reverse=True)[:12]
        assert_allclose(scores[sequence], ranked + [-np.inf] * (12 - len(ranked)), atol=1e-9)
        returned_paths = [tuple(path) for path in paths[: len(ranked), first:last].tolist()]
        assert len(set(returned_paths)) == len(returned_paths)
        assert_allclose([path_scores[path] for path in returned_paths], ranked, atol=1e-9)
        assert (paths[len(ranked) :, first:last] == -1).all()
    assert_counts(actual, counts)
    assert_allclose(trellis.posteriors(weights[3], steps)[0], posteriors, atol=1e-9)
    assert_array_equal(trellis.log_totals(weights[3], steps), actual.log_totals)


@given(small_problems)
@settings(max_examples=40)
def test_filtering_is_the_last_posterior_of_each_prefix(case):
    (start, transitions, end, emissions), steps = case
    beliefs, log_steps = Trellis(start, transitions, end, log=True).filter(emissions, steps)
    trellis = Trellis(start, transitions, log=True)
    for length in range(1, steps.lengths[0] + 1):
        rows = np.arange(length) if steps.rows is None else steps.rows[:length]
        posteriors, total = trellis.posteriors(
            emissions, Steps([0, length], rows, steps.moves[:length])
        )
        assert_allclose(beliefs[length - 1], posteriors[-1], atol=1e-9)
        assert_allclose(log_steps[:length].sum(), total[0], atol=1e-9)


@pytest.mark.parametrize("n_states", [3, 4, 8, 11, 16, 20, 27, 64])
@pytest.mark.parametrize(
    "options",
    [
        {"n_moves": 1},
        {"has_rows": False, "scale": 20},
        {"sparsity": 0.93},
        {"sparsity": 0.9, "scale": 300},
        {"pruned": 0.7, "has_rows": False},
    ],
    ids=["dense", "steep", "sparse", "sparse-steep", "pruned"],
)
def test_all_widths_and_modes_match_reference(n_states, options):
    weights, steps = create_problem(n_states, n_states, [140, 1, 65], **options)
    totals, best_scores, counts = run_reference_recursions(weights, steps)
    variants = [(weights, True)]
    if options.get("scale", 1) < 100:
        variants.append(([np.exp(part) for part in weights], False))
    for arrays, log in variants:
        trellis = Trellis(*arrays[:3], log=log)
        actual = trellis.expect(arrays[3], steps)
        assert_allclose(actual.log_totals, totals, rtol=1e-11)
        assert_allclose(trellis.log_totals(arrays[3], steps), totals, rtol=1e-11)
        assert_counts(actual, counts)
        path, scores = trellis.viterbi(arrays[3], steps)
        assert_allclose(scores, best_scores, rtol=1e-11)
        if best_scores[0] > -np.inf:
            assert_allclose(score_path(weights, steps, 0, path[:140]), best_scores[0], rtol=1e-11)


def test_underflowed_state_keeps_its_posterior():
    emissions = np.array([[0.5, 0.001], [0.0, 0.999]])
    steps = Steps([0, 501], [0] * 500 + [1])
    posteriors, total = Trellis([0.5, 0.5], np.eye(2)).posteriors(emissions, steps)
    assert_allclose(total, np.log(0.5) + 500 * np.log(0.001) + np.log(0.999))
    assert_allclose(posteriors[:, 1], 1)


def test_sampled_path_frequencies_match_weights():
    weights, steps = create_problem(1, 3, [3], sparsity=0.2)
    path_scores = enumerate_paths(weights, steps, 0)
    total = logsumexp(list(path_scores.values()))
    samples = Trellis(*weights[:3], log=True).sample(weights[3], steps, 20_000, seed=1)
    paths, counts = np.unique(samples, axis=0, return_counts=True)
    expected = [np.exp(path_scores[tuple(path)] - total) for path in paths.tolist()]
    assert_allclose(counts / 20_000, expected, atol=0.012)


def test_results_are_independent_of_thread_count():
    weights, steps = create_problem(0, 5, [50, 0, 350] * 600)
    serial, parallel = (Trellis(*weights[:3], log=True, n_jobs=n_jobs) for n_jobs in (1, 3))
    for method in "expect", "viterbi", "filter":
        results = (getattr(trellis, method)(weights[3], steps) for trellis in (serial, parallel))
        for left, right in zip(*results, strict=True):
            assert_array_equal(left, right)
    assert_allclose(serial.expect(weights[3], steps).emissions.sum(), steps.n_steps)


@pytest.mark.parametrize("lengths", [[], [0], [0, 0]])
def test_empty_sequences_have_log_total_zero(lengths):
    trellis, steps = Trellis([1, 2], np.ones((2, 2)), [3, 3]), Steps.of_lengths(lengths)
    no_emissions = np.zeros((0, 2))
    assert trellis.expect(no_emissions, steps).log_totals.tolist() == [0] * len(lengths)
    assert trellis.viterbi(no_emissions, steps)[1].tolist() == [0] * len(lengths)
    assert trellis.sample(no_emissions, steps).shape == (1, 0)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_cancellation_stops_kernel(n_jobs):
    stop = threading.Event()
    budget, calls = Budget(stop=stop), itertools.count()

    def check_cancelled():
        if next(calls) == 3:
            stop.set()
        budget.check_cancelled()

    trellis = Trellis(np.ones(64), np.ones((64, 64)), n_jobs=n_jobs, check=check_cancelled)
    with pytest.raises(Cancelled):
        trellis.log_totals(np.ones((1, 64)), Steps([0, 10**5, 2 * 10**5], np.zeros(2 * 10**5, int)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Steps([1, 2]), "start at 0"),
        (lambda: Steps([0, 2, 1]), "start at 0"),
        (lambda: Steps([0, 2], [0]), "2 steps but 1 rows"),
        (lambda: Steps([0, 1], [-1]), "between 0"),
        (lambda: Trellis([1], [[1, 1]]), "square"),
        (lambda: Trellis([1, 1], [[1]]), "each of the 1 states"),
        (lambda: Trellis([np.nan], [[1]], log=True), "finite"),
        (lambda: Trellis([1], [[-1]]), "not negative"),
        (lambda: Trellis([1], [[1]]).viterbi([[1]], Steps([0, 1], [1])), "shape"),
        (lambda: Trellis([1], [[1]]).filter([[np.inf]], Steps([0, 1])), "finite"),
        (lambda: Trellis([1], [[1]]).expect([[1]], Steps([0, 1], None, [1])), "move 1"),
        (lambda: Trellis([1], [[1]]).n_best([[1]], Steps([0, 1]), 0), "at least 1"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call()


@pytest.mark.parametrize("band", [3, 40])
def test_counts_are_additive_over_short_sequences(band):
    rng = np.random.default_rng(0)
    weights = np.triu(np.tril(rng.random((40, 40)), band))
    trellis, table = Trellis(rng.random(40), weights), rng.random((5, 40))
    words = [rng.integers(5, size=length) for length in rng.integers(45, size=30)]
    all_steps = Steps.of_lengths(list(map(len, words)), np.concatenate(words))
    expected_counts = sum(
        trellis.expect(table, Steps([0, len(word)], word, 0 * word)).transitions for word in words
    )
    assert trellis.expect(table, all_steps).transitions == pytest.approx(expected_counts)


@pytest.mark.parametrize("n_states", [3, 4, 7, 12, 16, 20])
@pytest.mark.parametrize("ranks", [1, 2])
def test_last_wins_controls_tie_breaking(n_states, ranks):
    trellis, table = (
        Trellis(np.ones(n_states), np.ones((n_states, n_states))),
        np.ones((7, n_states)),
    )
    steps = Steps.of_lengths([3, 4])
    assert trellis.n_best(table, steps, ranks)[0][0].tolist() == [0] * 7
    last = trellis.n_best(table, steps, ranks, last_wins=True)[0][0]
    assert last.tolist() == [n_states - 1] * 2 + [0] + [n_states - 1] * 3 + [0]

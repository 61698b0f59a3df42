"""HMMs against brute force and hmmlearn, and regressions of bugs known from other libraries."""

import copy
import itertools
import pickle
import threading
import time
import tracemalloc

import numpy as np
import pytest
from hmmlearn import hmm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import automata as am
from automata.stochastic import HMM, IOHMM, HiddenModeMDP, HMMClusters, NotFittedError

EMISSION_TYPES = "categorical", "diagonal", "full", "diagonal mixture", "full mixture"


def create_random_hmm(
    emission_type, n_states, seed, concentration=1.0, n_symbols=3, n_dimensions=2
):
    rng = np.random.default_rng(seed)
    chain_arrays = (
        rng.dirichlet([1] * n_states),
        rng.dirichlet([concentration] * n_states, n_states),
    )
    if emission_type == "categorical":
        return HMM.from_parameters(
            *chain_arrays, rng.dirichlet([concentration] * n_symbols, n_states)
        )
    leading_shape = (n_states, 2) if "mixture" in emission_type else (n_states,)
    factors = rng.normal(size=(*leading_shape, n_dimensions, n_dimensions))
    covariances = factors @ factors.swapaxes(-1, -2) + 0.3 * np.eye(n_dimensions)
    return HMM.from_parameters(
        *chain_arrays,
        means=rng.normal(0, 3, (*leading_shape, n_dimensions)),
        covariances=covariances if "full" in emission_type else covariances.diagonal(0, -2, -1),
        weights=rng.dirichlet([3, 3], n_states) if "mixture" in emission_type else None,
    )


def compute_emission_probability(model, state, step):
    if model.symbols_:
        return model.emissions_[state, step]
    parts = model.means_[state], model.covariances_[state]
    if model.n_components == 1:
        return multivariate_normal(*parts).pdf(step)
    parts = zip(model.weights_[state], *parts, strict=True)
    return sum(weight * multivariate_normal(*gaussian).pdf(step) for weight, *gaussian in parts)


def enumerate_paths(model, sequence):
    states = range(model.size)
    emitted = [
        [compute_emission_probability(model, state, step) for state in states] for step in sequence
    ]
    return {
        path: model.start_[path[0]]
        * np.prod([model.transitions_[pair] for pair in itertools.pairwise(path)])
        * np.prod([row[state] for row, state in zip(emitted, path, strict=True)])
        for path in itertools.product(states, repeat=len(sequence))
    }


def create_hmmlearn_model(model, emission_type, **options):
    options |= {"init_params": ""}
    covariance_type = "full" if "full" in emission_type else "diag"
    if emission_type == "categorical":
        baseline = hmm.CategoricalHMM(model.size, **options)
        baseline.emissionprob_ = model.emissions_.copy()
    else:
        if "mixture" in emission_type:
            baseline = hmm.GMMHMM(model.size, 2, covariance_type=covariance_type, **options)
            baseline.weights_ = model.weights_.copy()
        else:
            baseline = hmm.GaussianHMM(model.size, covariance_type, covars_prior=0, **options)
        baseline.means_, baseline.covars_ = model.means_.copy(), model.covariances_.copy()
    baseline.startprob_, baseline.transmat_ = model.start_.copy(), model.transitions_.copy()
    return baseline


def list_parameter_arrays(model):
    fields = model.to_dict()
    names = "start", "transitions", "emissions", "weights", "means", "covariances"
    return [np.array(fields[name]) for name in names if name in fields]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(EMISSION_TYPES), st.integers(1, 5), st.integers(1, 4), st.integers(0, 1000))
def test_inference_agrees_with_brute_force(emission_type, n_states, length, seed):
    model = create_random_hmm(emission_type, n_states, seed)
    (sequence,) = model.sample(1, length, seed=seed)
    paths = enumerate_paths(model, sequence)
    total = sum(paths.values())
    assert model.score([sequence]) == pytest.approx(np.log(total))
    assert paths[tuple(model.decode(sequence))] == pytest.approx(max(paths.values()))
    best = np.log(sorted(paths.values())[::-1][:3])
    assert [score for _, score in model.n_best(sequence, 3)] == pytest.approx(best)
    posteriors = np.zeros((length, n_states))
    for path, probability in paths.items():
        posteriors[range(length), path] += probability / total
    assert model.posteriors(sequence) == pytest.approx(posteriors)
    assert model.filter(sequence)[-1] == pytest.approx(posteriors[-1])
    tracker = model.tracker()
    assert sum(map(tracker.observe, sequence)) == pytest.approx(np.log(total))
    assert tracker.state == pytest.approx(posteriors[-1])


@pytest.mark.parametrize("use_generic", ["0", "1"])
@pytest.mark.parametrize("emission_type", EMISSION_TYPES)
def test_inference_agrees_with_hmmlearn(emission_type, use_generic, monkeypatch):
    monkeypatch.setenv("AUTOMATA_PORTABLE", use_generic)
    model = create_random_hmm(emission_type, 6, 1)
    sequences, baseline = model.sample(3, 200), create_hmmlearn_model(model, emission_type)
    flat = np.concatenate(sequences).reshape(600, -1), [200] * 3
    assert model.score(sequences) == pytest.approx(baseline.score(*flat), rel=1e-11)
    assert np.concatenate(model.predict(sequences)).tolist() == baseline.predict(*flat).tolist()
    posteriors = np.concatenate([model.posteriors(sequence) for sequence in sequences])
    assert posteriors == pytest.approx(baseline.predict_proba(*flat), abs=1e-9)


@pytest.mark.parametrize("emission_type", EMISSION_TYPES[:3])
def test_em_agrees_with_hmmlearn(emission_type):
    model = create_random_hmm(emission_type, 3, 2)
    sequences = model.sample(5, 100)
    baseline = create_hmmlearn_model(model, emission_type, n_iter=4, tol=0)
    baseline.fit(np.concatenate(sequences).reshape(500, -1), [100] * 5)
    model.set_params(max_iter=4, tol=0, smoothing=0, min_variance=1e-12)
    model.refine(sequences, accelerate=False)
    assert model.history_ == pytest.approx(list(baseline.monitor_.history))
    assert model.transitions_ == pytest.approx(baseline.transmat_, abs=1e-7)


@pytest.mark.parametrize("emission_type", EMISSION_TYPES)
def test_default_fit_matches_true_likelihood(emission_type):
    true_model = create_random_hmm(emission_type, 3, 3, 0.3, n_symbols=8)
    sequences = true_model.sample(10, 300)
    names = "covariance", "n_components"
    model = HMM(3, **{name: true_model.get_params()[name] for name in names}).fit(sequences)
    assert 0 <= model.score(sequences) - true_model.score(sequences) < 60
    assert np.diff(model.history_).min() > -0.01


def test_split_merge_escapes_local_optimum():
    means = np.array([0, 3, 6, 9, 100, 300.0])
    transitions = 0.9 * np.eye(6) + 0.1 / 6
    true_model = HMM.from_parameters([1 / 6] * 6, transitions, means=means, covariances=np.ones(6))
    sequences = true_model.sample(5, 600)
    local_optimum = HMM.from_parameters(
        true_model.start_, transitions, means=[1, 8, 99, 101, 299, 301], covariances=np.ones(6)
    )
    assert local_optimum.refine(sequences).score(sequences) < true_model.score(sequences) - 100
    for seed in range(3):
        model = HMM(6, n_init=1, n_moves=3, seed=seed).fit(sequences)
        assert np.sort(model.means_[:, 0]) == pytest.approx(means, abs=0.3)


def test_rare_states_are_recovered_with_dominant_state():
    rng = np.random.default_rng(6)
    tables = [rng.dirichlet([1] * 8), *(rng.dirichlet([0.1] * size, 8) for size in (8, 32))]
    true_model = HMM.from_parameters(*tables)
    sequences, states = true_model.simulate(20, 1000, seed=6)
    assert np.bincount(states.ravel()).max() > 17_000
    assert HMM(8).fit(sequences).score(sequences) > true_model.score(sequences)


def test_state_count_is_selected_on_held_out_data():
    true_model = HMM.from_parameters([1, 0, 0], 0.85 * np.eye(3) + 0.05, 0.7 * np.eye(3) + 0.1)
    model = HMM(n_init=2).fit(true_model.sample(1, 4000))
    assert model.n_states_ == 3
    assert model.held_out_scores_[3] > model.held_out_scores_[2]


def test_forecasts_and_samples_follow_the_model():
    model = create_random_hmm("categorical", 3, 5, 0.3)
    two_ahead = [
        sum(np.exp(model.score([[0, 1, third, fourth]])) for third in range(3))
        for fourth in range(3)
    ]
    assert list(model.predict_next([0, 1], 2).values()) == pytest.approx(
        np.array(two_ahead) / sum(two_ahead)
    )
    model = create_random_hmm("full mixture", 3, 5)
    third_steps = np.array(model.sample(40_000, 3))[:, 2]
    forecast = model.predict_next(steps=3)
    assert third_steps.mean(axis=0) == pytest.approx(forecast.mean, abs=0.07)
    assert np.cov(third_steps.T) == pytest.approx(forecast.covariance, abs=0.3)


def test_fit_preserves_topology():
    transitions = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
    true_model = HMM.from_parameters([1, 0, 0], transitions, means=[0, 5, 0], covariances=[1, 1, 1])
    sequences = true_model.sample(40, 40)
    model = HMM(3, topology="left-right").fit(sequences)
    assert not np.tril(model.transitions_, -1).any()
    assert model.means_[:, 0] == pytest.approx([0, 5, 0], abs=0.2)
    allowed = np.array([[0, 1], [1, 1]], bool)
    assert ((HMM(2, topology=allowed).fit(sequences).transitions_ > 0) == allowed).all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e9), (1e12, 0)])
def test_fit_is_invariant_to_scale_and_offset(scale, offset):
    sequences = create_random_hmm("full", 2, 4).sample(2, 300)
    rescaled = [sequence * scale + offset for sequence in sequences]
    original_score, rescaled_score = (
        HMM(2, covariance="full", n_init=2).fit(data).score(data) for data in (sequences, rescaled)
    )
    assert rescaled_score + 1200 * np.log(scale) == pytest.approx(original_score, abs=0.1)


def test_tracker_recovers_underflowed_state():
    model = HMM.from_parameters([0.5, 0.5], np.eye(2), [[0.99, 0.01, 0], [0.01, 0.01, 0.98]])
    tracker = model.tracker()
    tracker.extend([0] * 300)
    tracker.observe(2)
    assert tracker.state.tolist() == [0, 1]
    assert tracker.log_likelihood == pytest.approx(model.score([[0] * 300 + [2]]))


@pytest.mark.parametrize("smoothing", [0, 0.01])
@pytest.mark.parametrize(
    ("last", "options"),
    [(1, {}), (1.0, {}), (0.0, {}), (1.0, {"covariance": "full"}), (1.0, {"n_components": 2})],
)
def test_empty_states_keep_valid_parameters(last, options, smoothing):
    data = [[0 * last] * 50 + [last], []]
    if "covariance" in options:
        data = [np.column_stack([data[0]] * 2)]
    model = HMM(6, smoothing=smoothing, n_init=2, **options).fit(data)
    assert model.transitions_.sum(axis=1) == pytest.approx(np.ones(6))
    assert all(np.isfinite(array).all() for array in list_parameter_arrays(model))
    assert np.isfinite(model.score(data))


def test_unknown_symbol_scores_negative_infinity():
    model = HMM(2, n_init=1).fit([[0, 1, 1, 0]])
    assert model.score_samples([[2], [0]]).tolist()[0] == -np.inf
    assert np.isfinite(model.score_steps([[0, 2, 1]])[0]).tolist() == [True, False, True]
    for method in (model.decode, model.posteriors, model.filter, model.predict_next):
        with pytest.raises(am.AutomataError, match="step 2: unknown symbol 2"):
            method([0, 2])
    with pytest.raises(am.AutomataError, match="Only its type differs"):
        model.score(["01"])
    assert -20 < HMM(2, n_init=1, alphabet=range(3)).fit([[0, 1, 1, 0]]).score([[2]]) < -2


def test_zero_probability_sequence_raises():
    model = HMM.from_parameters([1, 0], np.eye(2), np.eye(2), symbols="ab")
    assert model.score(["aab"]) == -np.inf
    for method in (
        model.decode,
        model.posteriors,
        model.sample_paths,
        lambda sequence: model.refine([sequence]),
    ):
        with pytest.raises(am.AutomataError, match="step 3: 'b' is impossible"):
            method("aab")
    tracker = model.tracker()
    with pytest.raises(am.AutomataError, match="impossible"):
        tracker.observe("b")
    assert tracker.observe("a") == 0


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, [], "empty"),
        ({}, [[]], "empty"),
        ({}, [0, 1, 0], "list of sequences"),
        ({}, "abab", "list of sequences"),
        ({}, ["a", "b", "a"], "every sequence has one step"),
        ({}, np.zeros((9, 1), int), "9 sequences of one step"),
        ({}, np.zeros((9, 2)), "one sequence of vectors or several"),
        ({}, [[0.5, 1.0], [np.nan, np.inf]], "sequence 2, step 2 holds inf"),
        ({}, [[0.5, 1e200]], "must be finite and below"),
        ({}, [np.zeros((10, 1)), np.zeros((10, 2))], "have 2 values, but earlier ones have 1"),
        ({}, [[np.nan, np.nan]], "every observation is missing"),
        ({}, [["a", 0.5]], "must hold numbers"),
        ({}, [[1, True]], "cannot be told apart"),
        ({}, [[{}, {}]], "hashable"),
        ({}, am.Traces([[("a", 0)]]), "use IOHMM"),
        ({}, am.Sample({"ab": True, "ba": False}), "each label"),
        ({"n_states": 0}, ["ab"], "at least 1"),
        ({"n_states": 10**6}, ["ab"], "at most"),
        ({"n_states": "auto"}, ["ab"], "too little data"),
        ({"emissions": "gamma"}, ["ab"], "choose from"),
        ({"tol": -1}, ["ab"], "tol must be"),
        ({"topology": [[1, 1], [0, 0]]}, ["ab"], "no transition from state 1"),
    ],
)
def test_invalid_input_raises(options, data, message):
    with pytest.raises(am.AutomataError, match=message):
        HMM(2).set_params(**options).fit(data)


def test_invalid_parameters_raise():
    with pytest.raises(am.AutomataError, match=r"transitions\[0\] sums to 0\.5"):
        HMM.from_parameters([1], [[0.5]], [[1]])
    with pytest.raises(am.AutomataError, match="positive definite"):
        HMM.from_parameters([1], [[1]], means=[[0, 0]], covariances=[[[1, 2], [2, 1]]])
    with pytest.raises(am.AutomataError, match="2 values per step, but the data has 1"):
        create_random_hmm("full", 2, 0).score([[1.0]])


def test_score_is_independent_of_container():
    model, rows = create_random_hmm("categorical", 3, 0), np.array([[0, 2, 2], [2, 0, 0]])
    containers = rows, list(rows), rows[..., None], list(rows[..., None]), map(iter, rows.tolist())
    assert {model.score(container) for container in containers} == {model.score(rows.tolist())}


@pytest.mark.parametrize("sequence", [[1] * 200 + [0.5], [(0.5, 1), (2, 3)], [[1, 2], [3, 4]]])
def test_any_float_or_vector_makes_the_emissions_gaussian(sequence):
    assert HMM(1).fit([sequence]).means_[0] == pytest.approx(np.mean(sequence, axis=0))


@pytest.mark.parametrize("estimator_type", [HMM, IOHMM, HiddenModeMDP, HMMClusters])
def test_unfitted_estimators_follow_scikit_learn(estimator_type):
    model = estimator_type(3, seed=4)
    assert "seed=4" in repr(model)
    assert model._repr_svg_() is None
    assert not hasattr(model, "start_")
    with pytest.raises(NotFittedError, match="call fit first"):
        model.score([])
    for duplicate in (clone(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert duplicate.get_params() == model.get_params()


def test_grid_search_accepts_estimator():
    search = GridSearchCV(HMM(n_init=1), {"n_states": [1, 2]}, cv=2)
    assert search.fit(["ababab", "bababa", "abab", "bab"]).best_params_ == {"n_states": 2}


def test_fit_ignores_global_seed_and_thread_count():
    sequences = create_random_hmm("diagonal", 3, 0).sample(140, 1000)
    fits = []
    for n_jobs in (1, 2):
        np.random.seed(n_jobs)
        fits.append(
            list_parameter_arrays(HMM(3, n_init=2, max_iter=3, n_jobs=n_jobs).fit(sequences))
        )
    assert all(map(np.array_equal, *fits, strict=True))


def test_a_long_repetitive_sequence_is_decoded():
    model = HMM.from_parameters([0.5] * 2, [[0.5] * 2] * 2, [[0.9, 0.1], [0.1, 0.9]], symbols="ab")
    assert model.decode("ab" * 100_000).tolist() == [0, 1] * 100_000


def test_fit_releases_gil():
    sequences = np.random.default_rng(0).integers(9, size=(1, 50_000))
    fit = threading.Thread(target=HMM(100, n_init=1, max_iter=1).fit, args=[sequences])
    fit.start()
    tick_count = 0
    while fit.is_alive():
        tick_count += 1
        time.sleep(0.001)
    assert tick_count > 3


def test_repeated_fits_do_not_leak_memory():
    def measure_memory_after(n_fits):
        for _ in range(n_fits):
            HMM(2, n_init=1, max_iter=1).fit(["abba"])
        return tracemalloc.get_traced_memory()[0]

    measure_memory_after(200)
    tracemalloc.start()
    try:
        before = measure_memory_after(300)
        assert measure_memory_after(500) - before < 100_000
    finally:
        tracemalloc.stop()

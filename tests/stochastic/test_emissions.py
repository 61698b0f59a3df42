"""Poisson emissions, pooled covariances, missing values and information criteria."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hmmlearn import hmm as hmmlearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import automata as am
from automata import AutomataError
from automata.cli import main
from automata.stochastic import HMM, IOHMM, HMMClusters
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.emissions import FitOptions
from automata.stochastic.gaussian import Gaussian

CHAIN = [0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]]
RATES = [[1.0, 20.0], [6.0, 12.0]]
MEANS = [[0.0, 0.0], [3.0, -2.0]]
COVARIANCE = [[1.0, 0.6], [0.6, 2.0]]


def create_model_pair(family):
    """Return a model, and hmmlearn's with the same parameters and no priors."""
    options = {"n_iter": 5, "tol": -np.inf, "init_params": ""}
    if family == "poisson":
        model = HMM.from_parameters(*CHAIN, rates=RATES)
        peer = hmmlearn.PoissonHMM(2, **options)
        peer.lambdas_ = np.array(RATES)
    else:
        covariances = [COVARIANCE] * 2 if family == "tied" else [[1.0, 1.0], [2.0, 2.0]]
        model = HMM.from_parameters(*CHAIN, means=MEANS, covariances=covariances)
        model.set_params(covariance=family)
        peer = hmmlearn.GaussianHMM(2, family, covars_prior=0, covars_weight=0, **options)
        peer.means_ = np.array(MEANS)
        peer.covars_ = np.array(COVARIANCE if family == "tied" else [1.0, 2.0])
    peer.startprob_, peer.transmat_ = map(np.array, CHAIN)
    return model.set_params(smoothing=0, max_iter=5, tol=0, min_variance=1e-12), peer


def remove_values(sequences, fraction):
    rng = np.random.default_rng(0)
    return [np.where(rng.random(values.shape) < fraction, np.nan, values) for values in sequences]


@pytest.mark.parametrize("family", ["poisson", "tied", "spherical"])
def test_em_and_criteria_match_hmmlearn(family, tmp_path):
    model, peer = create_model_pair(family)
    sequences = model.sample(5, 60)
    data = np.concatenate(sequences), [60] * 5
    model.refine(sequences, accelerate=False)
    peer.fit(*data)
    assert model.history_ == pytest.approx(list(peer.monitor_.history), rel=1e-9)
    assert model.transitions_ == pytest.approx(peer.transmat_)
    assert np.concatenate(model.decode_all(sequences)).tolist() == peer.predict(*data).tolist()
    am.save(model, tmp_path / "model.json")
    for duplicate in am.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert duplicate == model
        assert duplicate.aic(sequences) == pytest.approx(peer.aic(*data))
        assert duplicate.bic(sequences) == pytest.approx(peer.bic(*data))


def test_parameter_counts():
    assert HMM.from_parameters(*CHAIN, [[0.2, 0.3, 0.5], [0.5, 0.5, 0]]).n_parameters_ == 3 + 3
    values = [np.random.default_rng(0).normal(size=(50, 2))]
    for covariance, expected in ("diagonal", 12), ("full", 18), ("tied", 6), ("spherical", 6):
        model = HMM(2, covariance=covariance, n_components=3, n_init=1, max_iter=2).fit(values)
        assert model.n_parameters_ == 3 + 4 + 12 + expected
        if covariance == "tied":
            assert (model.covariances_ == model.covariances_[:, :1]).all()
            assert (model.covariances_[0] != model.covariances_[1]).all()


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 2), st.booleans())
def test_incomplete_steps_match_conditional_gaussians(seed, size, n_components, is_full):
    rng = np.random.default_rng(seed)
    shape = 2, 2, n_components
    factors = rng.normal(size=(*shape, size, size))
    matrices = (factors @ factors.swapaxes(3, 4) + np.eye(size)) * (is_full or np.eye(size))
    means, weights = rng.normal(size=(*shape, size)), rng.dirichlet([5] * n_components, (2, 2))
    emissions = Gaussian(weights, means, matrices if is_full else matrices.diagonal(0, 3, 4))
    values = np.where(rng.random((10, size)) < 0.4, np.nan, rng.normal(size=(10, size)))
    contexts = rng.integers(2, size=10, dtype=np.int32)
    batch = SequenceBatch(np.array([0, 10]), values=values, contexts=contexts)
    counts = rng.random((10, n_components, 2))
    log_densities = np.zeros((10, 2, n_components))
    first, second = np.zeros(means.shape), np.zeros(matrices.shape)
    for step, state, component in np.ndindex(log_densities.shape):
        index, observed = (contexts[step], state, component), ~np.isnan(values[step])
        log_densities[step, state, component] = np.log(weights[index])
        if observed.any():
            matrix, difference = matrices[index], (values[step] - means[index])[observed]
            marginal = matrix[observed][:, observed]
            log_densities[step, state, component] += multivariate_normal.logpdf(
                difference, cov=marginal
            )
            gain = matrix[:, observed] @ np.linalg.inv(marginal)
            mean = gain @ difference
            first[index] += counts[step, component, state] * mean
            second[index] += counts[step, component, state] * (
                np.outer(mean, mean) + is_full * (matrix - gain @ matrix[observed])
            )
    table = emissions.compute_log_table(batch, FitOptions())
    assert table == pytest.approx(logsumexp(log_densities, axis=2))
    sums, _ = emissions._compute_moments(batch, counts.reshape(10, -1), FitOptions())
    entries = second[..., *np.tril_indices(size)] if is_full else second.diagonal(0, 3, 4)
    assert sums[..., 1:] == pytest.approx(np.concatenate([first, entries], axis=3))


@pytest.mark.parametrize("family", ["poisson", "tied", "spherical", "diagonal", "full"])
def test_fit_recovers_parameters_despite_missing_values(family):
    source, _ = create_model_pair({"full": "tied", "diagonal": "spherical"}.get(family, family))
    sequences = remove_values(source.sample(20, 200), 0.3)
    options = {"emissions": family} if family == "poisson" else {"covariance": family}
    model = HMM(2, n_init=2, n_moves=0, **options).fit(sequences)
    assert np.diff(model.history_).min() > -1e-3
    assert 0 < model.score(sequences) - source.score(sequences) < 20
    for name in ["rates_"] if family == "poisson" else ["means_", "covariances_"]:
        order = np.argsort(-model.transitions_.diagonal())
        assert getattr(model, name)[order] == pytest.approx(getattr(source, name), abs=0.3)
    tracker = model.tracker()
    assert tracker.observe(np.nan) == pytest.approx(0, abs=1e-12)
    assert tracker.predict_next().mean == pytest.approx(model.predict_next([], steps=2).mean)


def test_diagonal_estimate_uses_only_observed_values():
    (values,) = remove_values([np.random.default_rng(1).normal(5, 2, (300, 2))], [0, 0.95])
    model = HMM(1, smoothing=0).fit([values])
    assert model.means_[0] == pytest.approx(np.nanmean(values, axis=0))
    assert model.covariances_[0] == pytest.approx(np.nanvar(values, axis=0))


@pytest.mark.parametrize(
    "sequence",
    [
        [0, np.nan, 1, 1],
        [0, pd.NA, 1, 1],
        pd.Series([0, None, 1, 1], dtype="Int64"),
        pl.Series([0, None, 1, 1]),
        np.ma.array([0, 7, 1, 1], mask=[0, 1, 0, 0]),
    ],
)
def test_missing_symbol_is_summed_out(sequence):
    model = HMM.from_parameters(*CHAIN, [[0.7, 0.3], [0.1, 0.9]])
    expected = logsumexp(model.score_samples([[0, 0, 1, 1], [0, 1, 1, 1]]))
    assert model.score([sequence]) == pytest.approx(expected)
    assert model.bic([sequence]) == pytest.approx(5 * np.log(3) - 2 * expected)
    assert HMM(1, smoothing=0).fit([sequence]).emissions_[0] == pytest.approx([1 / 3, 2 / 3])


def test_nullable_frame_and_masked_table_fit_like_nan():
    values = np.array([[1, 2], [np.nan, 4], [5, 9]])
    masked = np.ma.array([[1, 2], [0, 4], [5, 9]], mask=np.isnan(values))
    frame = pd.DataFrame(values).astype("Int64")
    assert HMM(1).fit([values]) == HMM(1).fit([masked]) == HMM(1).fit([frame])


def test_actions_and_clusters_accept_counts_and_missing_values():
    episode = [("low", 1), ("high", 30), ("low", np.nan), ("low", 3), ("high", None)]
    model = IOHMM(1, emissions="poisson", smoothing=0).fit([episode])
    assert dict(zip(model.actions_, model.rates_.ravel(), strict=True)) == pytest.approx(
        {"low": 2, "high": 30}
    )
    episode = [("push", "on"), ("push", np.nan), ("wait", "off")]
    assert IOHMM(1).fit([episode]).score_steps([episode])[0][1] == pytest.approx(0)
    sequences = [[1, 2, np.nan, 0], [40, np.nan, 35, 38]] * 3
    clusters = HMMClusters(2, 1, emissions="poisson", n_init=1).fit(sequences)
    assert clusters.labels_.tolist() in ([0, 1] * 3, [1, 0] * 3)


def test_poisson_forecast_matches_samples():
    model = HMM.from_parameters(*CHAIN, rates=RATES)
    samples, forecast = np.concatenate(model.sample(20_000, 1)), model.predict_next()
    assert samples.dtype.kind == "i"
    assert forecast.mean == pytest.approx(samples.mean(axis=0), rel=0.03)
    assert forecast.covariance == pytest.approx(np.cov(samples.T), rel=0.06)


@pytest.mark.parametrize(
    ("options", "sequences", "message"),
    [
        ({"emissions": "poisson"}, [[1, 2], [3, -1]], "sequence 2, step 2 holds -1"),
        ({"emissions": "poisson"}, [[1, 2.5]], "step 2 holds 2.5"),
        ({"emissions": "poisson", "covariance": "tied"}, [[1, 2]], "require Gaussian"),
        ({}, [[[1.0, np.nan], [2.0, np.nan]]], "dimension 2 is missing at every step"),
    ],
)
def test_invalid_data_raises(options, sequences, message):
    with pytest.raises(AutomataError, match=message):
        HMM(2, **options).fit(sequences)


def test_fit_command_reads_counts_with_missing_cells(tmp_path, capsys):
    (path := tmp_path / "counts.csv").write_text("calls,errors\n4,\n6,1\nNA,3\n5,2\n")
    output = str(tmp_path / "model.json")
    options = "--numbers --emissions poisson -k 1 --json"
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(path), *options.split(), "-o", output])
    stdout, stderr = capsys.readouterr()
    report = json.loads(stdout)
    assert "2 of 8 values are missing" in stderr
    assert report["aic"] == pytest.approx(4 - 2 * report["log_likelihood"])
    assert am.load(output).rates_[0] == pytest.approx([5, 2], rel=0.01)

"""Hidden Markov models against hmmlearn on one core.

python benchmarks/hidden_markov.py speed     CPU time per step of EM and Viterbi
python benchmarks/hidden_markov.py emissions each emission family by data size; missing values
python benchmarks/hidden_markov.py optima    how often a fit reaches the true likelihood
python benchmarks/hidden_markov.py sparse    an E-step with dense and with banded transitions
"""

import copy
import logging
import sys
from functools import partial

import numpy as np
from features.timing import Stopwatch, time_call
from hmmlearn import hmm

from automata.stochastic import HMM, Steps, Trellis

N_STEPS = 100_000
N_SYMBOLS = 32
N_ITERATIONS = 10


def time_interleaved(*calls, repeats=3):
    """Return the minimum CPU time of each call, with the runs interleaved."""
    min_times = [np.inf] * len(calls)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            stopwatch = Stopwatch()
            call()
            min_times[index] = min(min_times[index], stopwatch.elapsed)
    return min_times


def create_random_model(
    n_states, rng, emission_type="categorical", concentration=0.3, self_loop_weight=0.0
):
    start = rng.dirichlet(np.ones(n_states))
    transitions = rng.dirichlet(np.full(n_states, concentration), n_states)
    transitions = self_loop_weight * np.eye(n_states) + (1 - self_loop_weight) * transitions
    if emission_type == "categorical":
        emissions = rng.dirichlet(np.full(N_SYMBOLS, concentration), n_states)
        return HMM.from_parameters(start, transitions, emissions)
    means, variances = rng.normal(0, 2, (n_states, 4)), rng.uniform(0.5, 1.5, (n_states, 4))
    return HMM.from_parameters(start, transitions, means=means, covariances=variances)


def create_hmmlearn_model(model, emission_type, implementation):
    """Return an hmmlearn model with the parameters of `model`, so it needs no initialization."""
    options = {"n_iter": N_ITERATIONS, "tol": -np.inf, "implementation": implementation}
    if emission_type == "categorical":
        baseline = hmm.CategoricalHMM(model.size, init_params="", **options)
        baseline.emissionprob_ = model.emissions_.copy()
    else:
        baseline = hmm.GaussianHMM(model.size, emission_type, init_params="", **options)
        baseline.means_ = model.means_.copy()
        variances = model.covariances_.copy()
        baseline.covars_ = (
            variances[..., None] * np.eye(4) if emission_type == "full" else variances
        )
    baseline.startprob_ = model.start_.copy()
    baseline.transmat_ = model.transitions_.copy()
    return baseline


def measure_speed():
    print("| Task | States | Length | automata, ns | hmmlearn, ns | Ratio |\n" + "|---" * 6 + "|")
    cases = [("categorical", n_states, length) for length in (1000, 10) for n_states in (4, 16, 64)]
    cases += [("diag", n_states, 1000) for n_states in (4, 16, 64)] + [
        ("full", n_states, 1000) for n_states in (4, 16)
    ]
    for emission_type, n_states, length in cases:
        model = create_random_model(n_states, np.random.default_rng(n_states), emission_type)
        n_steps = N_STEPS // (4 if n_states == 64 or length == 10 else 1)
        sequences = list(map(np.array, model.sample(n_steps // length, length)))
        hmmlearn_data = np.concatenate(sequences).reshape(n_steps, -1), [length] * len(sequences)
        estimator = HMM(n_states, n_init=1, max_iter=N_ITERATIONS, tol=0)
        if emission_type == "full":
            estimator.set_params(covariance="full")
        baseline_factories = [
            partial(create_hmmlearn_model, model, emission_type, name)
            for name in ("scaling", "log")
        ]
        calibration_data = hmmlearn_data[0][: 2 * length + 2000], [length] * (2 + 2000 // length)
        create_baseline = min(
            baseline_factories,
            key=lambda factory: time_call(partial(factory().fit, *calibration_data)).seconds,
        )
        rows = {
            f"EM, {emission_type}": time_interleaved(
                partial(estimator.fit, sequences),
                lambda create_baseline=create_baseline, hmmlearn_data=hmmlearn_data: (
                    create_baseline().fit(*hmmlearn_data)
                ),
            )
        }
        assert estimator.n_iter_ == N_ITERATIONS
        if emission_type == "categorical":
            calls = (
                partial(model.decode_all, sequences),
                partial(create_baseline().decode, *hmmlearn_data),
            )
            rows["Viterbi"] = time_interleaved(*calls, repeats=15)
        for task, seconds in rows.items():
            nanoseconds, baseline_nanoseconds = (
                np.array(seconds) * 1e9 / n_steps / (N_ITERATIONS if "EM" in task else 1)
            )
            print(
                f"| {task} | {n_states} | {length:,} | {nanoseconds:,.0f} | "
                f"{baseline_nanoseconds:,.0f} | {baseline_nanoseconds / nanoseconds:.1f} |"
            )


def create_model_pair(family, n_states, rng):
    """Return a model with 4 dimensions or 32 symbols, and a factory of the same in hmmlearn."""
    start, transitions = (
        rng.dirichlet(np.ones(n_states)),
        rng.dirichlet(np.ones(n_states), n_states),
    )
    means = rng.uniform(1, 12, (n_states, 4))
    if family == "categorical":
        emissions = rng.dirichlet(np.ones(N_SYMBOLS), n_states)
        model = HMM.from_parameters(start, transitions, emissions)
    elif family == "poisson":
        model = HMM.from_parameters(start, transitions, rates=means)
    else:
        if family in ("tied", "full"):
            by_state = np.tile(np.eye(4) + 0.3, (n_states, 1, 1))
        else:
            by_state = np.tile(rng.uniform(0.5, 1.5, n_states), (4, 1)).T
        covariances = {"tied": by_state[0], "spherical": by_state[:, 0]}.get(family, by_state)
        model = HMM.from_parameters(start, transitions, means=means, covariances=by_state)
        model.set_params(covariance=family)

    def create_baseline(implementation):
        options = {"n_iter": N_ITERATIONS, "tol": -np.inf, "implementation": implementation}
        if family == "categorical":
            baseline = hmm.CategoricalHMM(n_states, n_features=N_SYMBOLS, init_params="", **options)
            baseline.emissionprob_ = emissions.copy()
        elif family == "poisson":
            baseline = hmm.PoissonHMM(n_states, init_params="", **options)
            baseline.lambdas_ = means.copy()
        else:
            options |= {"covars_prior": 0, "covars_weight": 0}
            covariance_type = "diag" if family == "diagonal" else family
            baseline = hmm.GaussianHMM(n_states, covariance_type, init_params="", **options)
            baseline.means_, baseline.covars_ = means.copy(), covariances.copy()
        baseline.startprob_, baseline.transmat_ = start.copy(), transitions.copy()
        return baseline

    return model.set_params(smoothing=0, max_iter=N_ITERATIONS, tol=0), create_baseline


def compare_emissions(family, n_states, n_sequences, length):
    """Return the speed ratios of EM, scoring and Viterbi, and the log-likelihood difference."""
    model, create_baseline = create_model_pair(family, n_states, np.random.default_rng(n_states))
    sequences = list(map(np.array, model.sample(n_sequences, length)))
    data = np.concatenate(sequences).reshape(n_sequences * length, -1), [length] * n_sequences
    implementations = "scaling", "log"
    repeats = 30 if n_sequences * length <= 2000 else 3
    # EM updates a model in place, so each run gets its own, which is created before the timing.
    models = [copy.copy(model) for _ in range(2 * repeats + 1)]
    initial_baselines = {
        name: [create_baseline(name) for _ in range(repeats + 1)] for name in implementations
    }

    def run_em(data=sequences):
        return models.pop().refine(data, accelerate=False)

    def run_baseline_em(implementation):
        return initial_baselines[implementation].pop().fit(*data)

    baselines = list(map(create_baseline, implementations))
    groups = [
        [run_em, *(partial(run_baseline_em, name) for name in implementations)],
        [partial(model.score, sequences), *(partial(peer.score, *data) for peer in baselines)],
        [partial(model.decode_all, sequences), partial(baselines[0].decode, *data)],
    ]
    times = [time_interleaved(*calls, repeats=repeats) for calls in groups]
    rng = np.random.default_rng(0)
    incomplete = [np.where(rng.random(part.shape) < 0.1, np.nan, part) for part in sequences]
    (incomplete_time,) = time_interleaved(partial(run_em, incomplete), repeats=repeats)
    difference = abs(run_em().score(sequences) / run_baseline_em("scaling").score(*data) - 1)
    ratios = [min(baseline_times) / seconds for seconds, *baseline_times in times]
    return [*ratios, incomplete_time / times[0][0]], difference


def measure_emissions():
    print("| Emissions | States | Steps | EM | Score | Viterbi | 10% missing | Difference |")
    print("|---" * 8 + "|")
    for family in "categorical", "poisson", "diagonal", "full", "tied", "spherical":
        for n_states, n_sequences, length in (
            (2, 1, 200),
            (4, 2, 1000),
            (4, 20, 1000),
            (16, 10, 1000),
        ):
            ratios, difference = compare_emissions(family, n_states, n_sequences, length)
            cells = " | ".join(f"{ratio:.1f}" for ratio in ratios)
            print(
                f"| {family} | {n_states} | {n_sequences * length:,} | {cells} | {difference:.0e} |"
            )


def measure_sparse(n_states=256):
    rng = np.random.default_rng(0)
    emissions = rng.dirichlet(np.ones(N_SYMBOLS), n_states).T
    steps = Steps.of_lengths([1000] * 20, rng.integers(N_SYMBOLS, size=20_000))
    for band in n_states, 8:
        transitions = sum(np.roll(np.eye(n_states), shift, 1) for shift in range(band)) / band
        trellis = Trellis(np.full(n_states, 1 / n_states), transitions)
        (seconds,) = time_interleaved(partial(trellis.expect, emissions, steps))
        print(f"{band} transitions from each of {n_states} states: {seconds * 5e4:,.0f} ns a step")


def measure_optima(n_problems=10):
    print("| Source | Default fit | Seconds | One run of EM |\n" + "|---" * 4 + "|")
    for emission_type, concentration, self_loop_weight in [
        ("categorical", 0.05, 0.0),
        ("categorical", 0.1, 0.0),
        ("categorical", 0.3, 0.0),
        ("categorical", 1.0, 0.0),
        ("categorical", 0.5, 0.8),
        ("gaussian", 0.3, 0.0),
    ]:
        success_counts = np.zeros(2, int)
        seconds = 0.0
        for seed in range(100, 100 + n_problems):
            true_model = create_random_model(
                8, np.random.default_rng(seed), emission_type, concentration, self_loop_weight
            )
            sequences = true_model.sample(20, 1000, seed=seed)
            models = HMM(8), HMM(8, n_init=1)
            seconds += time_call(partial(models[0].fit, sequences)).seconds
            models[1].fit(sequences)
            success_counts += [
                model.score(sequences) >= true_model.score(sequences) for model in models
            ]
        source = f"{emission_type}, Dirichlet({concentration}), staying {self_loop_weight}"
        print(
            f"| {source} | {success_counts[0]} | {seconds / n_problems:.1f} | {success_counts[1]} |"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    {
        "speed": measure_speed,
        "optima": measure_optima,
        "sparse": measure_sparse,
        "emissions": measure_emissions,
    }[sys.argv[1]]()

"""Hidden Markov models and other stochastic sequence models."""

from functools import partial

import numpy as np
from aalpy import run_Alergia
from alergia import create_random_source
from hidden_markov import N_ITERATIONS, create_hmmlearn_model, create_random_model

import automata as am
from automata import stochastic
from automata.stochastic import HMM
from features.timing import FeatureRegistry, Job

FEATURES = FeatureRegistry()
LENGTH = 500


def create_hmm_data(n_steps, seed, emission_type="categorical", length=LENGTH):
    """Return an 8-state HMM, sampled sequences, and those sequences in hmmlearn's format."""
    model = create_random_model(8, np.random.default_rng(seed), emission_type)
    sequences = list(map(np.array, model.sample(n_steps // length, length, seed=seed)))
    hmmlearn_data = np.concatenate(sequences).reshape(n_steps, -1), [length] * len(sequences)
    return model, sequences, hmmlearn_data


def create_hmmlearn_baselines(model, emission_type, call):
    """Return a baseline for each of hmmlearn's two implementations."""
    return {
        f"hmmlearn ({name})": lambda name=name: call(
            create_hmmlearn_model(model, emission_type, name)
        )
        for name in ("scaling", "log")
    }


def create_random_pomdp(size, seed):
    rng = np.random.default_rng(seed)
    tables = (rng.dirichlet(np.full(width, 0.2), (3, size)) for width in (size, 4))
    return stochastic.POMDP(*tables, rng.normal(size=(3, size)), discount=0.8)


@FEATURES.add("`HMM.fit`, 10 rounds, symbols", 10_000, "{} steps", "categorical")
@FEATURES.add("`HMM.fit`, 10 rounds, Gaussian", 10_000, "{} steps", "diag")
def bench_em(input_size, seed, emission_type):
    model, sequences, hmmlearn_data = create_hmm_data(input_size, seed, emission_type)
    call = partial(HMM(8, n_init=1, max_iter=N_ITERATIONS, tol=0).fit, sequences)
    return Job(
        call,
        create_hmmlearn_baselines(
            model, emission_type, lambda baseline: baseline.fit(*hmmlearn_data)
        ),
    )


@FEATURES.add("`HMM.fit`, defaults", 3_000, "{} steps")
def bench_fit(input_size, seed):
    _, sequences, _ = create_hmm_data(input_size, seed)
    am.write_data(am.Sample([(sequence.tolist(), True) for sequence in sequences]), "words.txt")
    return Job(partial(HMM(8).fit, sequences), command="fit words.txt -k 8 -o model.json")


@FEATURES.add("`HMM.decode_all`", 50_000, "{} steps", "decode_all", "decode")
@FEATURES.add("`HMM.score`", 50_000, "{} steps", "score", "score")
def bench_inference(input_size, seed, method_name, baseline_method_name):
    model, sequences, hmmlearn_data = create_hmm_data(input_size, seed)
    am.save(model, "model.json")
    am.write_data(am.Sample([(sequence.tolist(), True) for sequence in sequences]), "words.txt")
    baselines = create_hmmlearn_baselines(
        model,
        "categorical",
        lambda baseline: getattr(baseline, baseline_method_name)(*hmmlearn_data),
    )
    command = "score model.json words.txt" if method_name == "score" else ""
    return Job(partial(getattr(model, method_name), sequences), baselines, command)


@FEATURES.add("`HMM.posteriors`", 20_000, "{} steps")
def bench_posteriors(input_size, seed):
    model, (sequence,), hmmlearn_data = create_hmm_data(input_size, seed, length=input_size)
    baselines = create_hmmlearn_baselines(
        model, "categorical", lambda baseline: baseline.predict_proba(*hmmlearn_data)
    )
    return Job(partial(model.posteriors, sequence), baselines)


@FEATURES.add("`HMM.n_best`, 5 paths", 5_000, "{} steps")
def bench_n_best(input_size, seed):
    model, (sequence,), _ = create_hmm_data(input_size, seed, length=input_size)
    return Job(partial(model.n_best, sequence, 5))


@FEATURES.add("`HMM.sample`", 5_000, "{} steps")
def bench_sample(input_size, seed):
    am.save(model := create_hmm_data(LENGTH, seed)[0], "model.json")
    baselines = {
        "hmmlearn": partial(create_hmmlearn_model(model, "categorical", "log").sample, input_size)
    }
    return Job(
        partial(model.sample, 1, input_size),
        baselines,
        f"sample model.json -n 1 --length {input_size}",
    )


@FEATURES.add("`Tracker.observe`", 300, "{} calls")
def bench_tracker(input_size, seed):
    model, (sequence,), _ = create_hmm_data(input_size, seed, length=input_size)
    return Job(lambda: list(map(model.tracker().observe, sequence.tolist())))


@FEATURES.add("`HMMClusters.fit`", 2_000, "{} steps")
def bench_clusters(input_size, seed):
    sequences = [
        sequence
        for offset in (0, 1)
        for sequence in create_hmm_data(input_size // 2, seed + offset, length=50)[1]
    ]
    return Job(partial(stochastic.HMMClusters(2).fit, sequences))


@FEATURES.add("`IOHMM.fit`", 3_000, "{} steps", partial(stochastic.IOHMM, 4))
@FEATURES.add("`HiddenModeMDP.fit`", 3_000, "{} steps", partial(stochastic.HiddenModeMDP, 2))
@FEATURES.add("`LinearPSR.fit`", 20_000, "{} steps", stochastic.LinearPSR)
def bench_fit_with_actions(input_size, seed, create_model):
    return Job(
        partial(
            create_model().fit, create_random_pomdp(4, seed).sample(input_size // 20, 20, seed=seed)
        )
    )


@FEATURES.add("`MarkovChain.fit`, order 3", 50_000, "{} steps")
def bench_markov_chain(input_size, seed):
    sequences = create_random_source(12, 4, seed).sample(input_size // 20, 20, seed=seed)
    return Job(partial(stochastic.MarkovChain(3).fit, sequences))


@FEATURES.add("`alergia`", 20_000, "{} steps")
def bench_alergia(input_size, seed):
    sequences = create_random_source(12, 4, seed, has_labelled_states=True).sample(
        input_size // 20, 20, seed=seed
    )
    am.write_data(am.Sample([(sequence, True) for sequence in sequences]), "words.txt")
    baselines = {
        "AALpy": partial(run_Alergia, [["start", *sequence] for sequence in sequences], "mc")
    }
    return Job(partial(am.merging.alergia, sequences), baselines, "fit words.txt -m alergia")


@FEATURES.add("Save and load an HMM", 30, "{} states by as many")
def bench_save_and_load(input_size, seed):
    model = create_random_model(input_size, np.random.default_rng(seed))
    return Job(lambda: (am.save(model, "model.json"), am.load("model.json")))

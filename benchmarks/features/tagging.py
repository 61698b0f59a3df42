"""Sequence labelling on a synthetic corpus."""

from functools import partial

import numpy as np
from tagging import TEMPLATES, extract_pos_features, train_baseline

import automata as am
from automata import tagging
from features.timing import FeatureRegistry, Job

FEATURES = FeatureRegistry()
N_LABELS = 12
N_WORDS = 2_000
LENGTH = 20
FEATURE_OPTIONS = " ".join(f"--feature {template}" for template in TEMPLATES["pos"])


def generate_corpus(n_sentences, seed):
    """Sample labels from a Markov chain, and Zipf-distributed words, some shared by labels."""
    rng = np.random.default_rng(seed)
    letters = rng.choice(list("aeioubdgklmnprst"), (N_LABELS * N_WORDS, 6))
    words = ["".join(row) for row in letters.tolist()]
    cumulative_transitions = rng.dirichlet(np.full(N_LABELS, 0.3), N_LABELS).cumsum(axis=1)[:, :-1]
    labels = np.zeros((n_sentences, LENGTH), int)
    for index in range(LENGTH):
        labels[:, index] = (
            cumulative_transitions[labels[:, index - 1]] < rng.random((n_sentences, 1))
        ).sum(axis=1)
    ranks = (N_WORDS ** rng.random(labels.shape)).astype(int)
    word_indices = np.where(ranks % 5, labels, labels // 2) * N_WORDS + ranks
    sentences = [[words[index] for index in row] for row in word_indices.tolist()]
    return sentences, [[f"L{label}" for label in row] for row in labels.tolist()]


def create_crf():
    return tagging.CRF(features=TEMPLATES["pos"], progress=False)


@FEATURES.add("`CRF.fit`", 500, "{} sentences")
def bench_fit(input_size, seed):
    tagging.write_conll("train.txt", *(data := generate_corpus(input_size, seed)))
    baselines = {
        "CRFsuite (passive-aggressive)": partial(train_baseline, extract_pos_features, "pa", *data)
    }
    command = f"tag train train.txt {FEATURE_OPTIONS} -o model.json"
    return Job(partial(create_crf().fit, *data), baselines, command)


@FEATURES.add("`CRF.predict`", 500, "{} sentences", False)
@FEATURES.add("`CRF.predict`, a call for each", 500, "{} sentences", True)
def bench_predict(input_size, seed, is_unbatched):
    sentences, labels = generate_corpus(500 + input_size, seed)
    training, test_sentences = (sentences[:500], labels[:500]), sentences[500:]
    model = create_crf().fit(*training)
    baselines = {
        "CRFsuite": partial(train_baseline(extract_pos_features, "pa", *training), test_sentences)
    }
    if is_unbatched:
        return Job(lambda: [model.predict([sentence]) for sentence in test_sentences], baselines)
    tagging.write_conll("train.txt", *training)
    tagging.write_conll("new.txt", test_sentences, labels[500:])
    am.save(model, "model.json")
    return Job(
        partial(model.predict, test_sentences),
        baselines,
        "tag predict model.json new.txt -o out.txt",
    )


@FEATURES.add("`CRF.predict_proba`", 500, "{} sentences")
def bench_predict_proba(input_size, seed):
    sentences, labels = generate_corpus(input_size, seed)
    return Job(partial(create_crf().fit(sentences[:500], labels[:500]).predict_proba, sentences))


@FEATURES.add("`MEMM.fit`", 200, "{} sentences", tagging.MEMM)
@FEATURES.add("`tagging.HMM.fit`", 200, "{} sentences", tagging.HMM)
@FEATURES.add("`tagging.IOHMM.fit`", 200, "{} sentences", tagging.IOHMM)
@FEATURES.add("`SlidingWindow.fit`", 200, "{} sentences", tagging.SlidingWindow)
@FEATURES.add("`RecurrentWindow.fit`", 200, "{} sentences", tagging.RecurrentWindow)
@FEATURES.add("`GraphTransformer.fit`", 10, "{} sentences", tagging.GraphTransformer)
@FEATURES.add(
    "`Cascade.fit`", 200, "{} sentences", lambda: tagging.Cascade(tagging.HMM(), create_crf())
)
def bench_other_taggers(input_size, seed, create_model):
    return Job(partial(create_model().fit, *generate_corpus(input_size, seed)))


@FEATURES.add("`select_by_information`", 200, "{} sentences", tagging.select_by_information)
@FEATURES.add("`forward_selection`", 20, "{} sentences", tagging.forward_selection)
def bench_selection(input_size, seed, strategy):
    return Job(
        partial(strategy, tagging.CRF(features=["word[-1..1]"]), *generate_corpus(input_size, seed))
    )


@FEATURES.add("`evaluate`", 1_000, "{} sentences")
def bench_evaluate(input_size, seed):
    return Job(
        partial(
            tagging.evaluate,
            generate_corpus(input_size, seed)[1],
            generate_corpus(input_size, seed + 1)[1],
        )
    )


@FEATURES.add("`read_conll`", 1_000, "{} sentences")
def bench_read_conll(input_size, seed):
    tagging.write_conll("train.txt", *generate_corpus(input_size, seed))
    return Job(partial(tagging.read_conll, "train.txt"))


@FEATURES.add("Save and load a CRF", 200, "{} sentences")
def bench_save_and_load(input_size, seed):
    model = create_crf().fit(*generate_corpus(input_size, seed))
    return Job(lambda: (am.save(model, "model.json"), am.load("model.json")))

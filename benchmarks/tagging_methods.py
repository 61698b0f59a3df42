"""Compare the taggers, the decoders, cascades and feature selection methods.

    python benchmarks/tagging_methods.py DIRECTORY [methods] [decoders] [cascades] [selection]
        [schemes] [bidirectional]

DIRECTORY is as for tagging.py. Times are CPU time.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from features.timing import time_call
lazy from sklearn.ensemble import RandomForestClassifier

from automata import tagging
from automata._core.tagging.linear_float64 import count_violations
from automata.tagging import CRF, HMM, Cascade, ChangePoint, CostMatrix, LabelLoss, SlidingWindow
from automata.tagging.chunk_schemes import create_constraints
from automata.tagging.corpus import Corpus


def load_treebank(directory, **columns):
    paths = (directory / f"en_ewt-ud-{split}.conllu.gz" for split in ("train", "test"))
    return [tagging.read_conll(path, **columns) for path in paths]


def load_chunking(directory):
    return [
        tagging.read_conll(directory / f"conll2000-{split}.txt.gz") for split in ("train", "test")
    ]


def format_report(name, model, test, scheme="auto"):
    predicted, seconds = time_call(partial(model.predict, test[0], scheme=scheme))
    result = tagging.evaluate(test[1], predicted)
    score = result.chunks.f1 if result.chunks else result.accuracy
    return f"{name:28} {score:7.2%}  tagging {seconds / result.n_tokens * 1e6:6.2f} us a token"


def compare_methods(directory):
    for train, test in load_treebank(directory), load_chunking(directory):
        for name, tagger_type in tagging.METHODS.items():
            model, seconds = time_call(partial(tagger_type().fit, *train))
            report = format_report(name, model, test, scheme=None)
            print(report, f" training {seconds:5.1f} s", flush=True)
    train, test = load_treebank(directory)
    for tagger_type in HMM, tagging.MEMM, CRF:
        print(
            format_report(
                f"{tagger_type.__name__}, only the word",
                tagger_type(features=["word[0]"]).fit(*train),
                test,
            )
        )


def compare_decoders(_directory):
    rng = np.random.default_rng(0)
    labels = np.arange(30) >= rng.integers(5, 35, (11_000, 1))
    observations = rng.normal(0.7 * labels)
    model = CRF(window=0).fit(observations[:1000], labels[:1000])
    observations = observations[1000:]
    labels = labels[1000:]
    viterbi_labels = model.predict(observations)
    losses = (
        LabelLoss(),
        CostMatrix({(False, True): 10}),
        ChangePoint(True, 1, 5),
        ChangePoint(True, 5, 1),
    )
    for loss in losses:
        decoded_cost = loss.mean_cost(labels, model.predict(observations, loss))
        print(
            f"{loss!r:50} Viterbi {loss.mean_cost(labels, viterbi_labels):6.2f}  "
            f"its own {decoded_cost:6.2f}"
        )


def measure_cascades(directory):

    train, test = (
        (words, [list(zip(*pair, strict=True)) for pair in zip(tags, features, strict=True)])
        for (words, tags), (_, features) in zip(
            load_treebank(directory), load_treebank(directory, label="feats"), strict=True
        )
    )
    compare_cascades(
        HMM().fit(*train), SlidingWindow(window=0).fit(*train), CRF(min_count=2).fit(*train), test
    )
    train, test = load_treebank(directory)
    train = train[0][:2000], train[1][:2000]
    forest = SlidingWindow(classifier=RandomForestClassifier(30, random_state=0), min_count=3)
    compare_cascades(CRF().fit(*train), forest.fit(*train), test)


def compare_cascades(*arguments):
    *cheap_models, expensive_model, test = arguments
    print(len(expensive_model.labels_), "labels")
    print(format_report("expensive alone", expensive_model, test))
    for model in cheap_models:
        print(format_report(f"{type(model).__name__} alone", model, test))
        for threshold in 0.001, 0.01, 0.1:
            cascade = Cascade.of_fitted(model, expensive_model, threshold)
            print(format_report(f"  cascade at {threshold}", cascade, test), flush=True)


def compare_selection(directory):
    train, test = load_treebank(directory)
    print(format_report("all templates", CRF().fit(*train), test))
    for select in (
        tagging.forward_selection,
        tagging.backward_elimination,
        tagging.select_by_penalty,
        tagging.select_by_information,
        tagging.select_by_importance,
    ):
        result, seconds = time_call(
            partial(select, CRF(), train[0][:1000], train[1][:1000], n_features=6)
        )
        model = CRF(features=result.features).fit(*train)
        print(
            format_report(select.__name__, model, test),
            f" {seconds:.1f} s",
            result.features,
            flush=True,
        )


def compare_schemes(directory):
    (sentences, labels), test = load_chunking(directory)
    for model, count in (CRF(), 200), (CRF(), len(labels)), (SlidingWindow(), len(labels)):
        model.fit(sentences[:count], labels[:count])
        constraints = create_constraints("IOB2", tuple(model.labels_))
        for scheme in None, "auto":
            predicted, seconds = time_call(partial(model.predict, test[0], scheme=scheme))
            corpus = Corpus.from_sentences(predicted)
            codes = model.labels_.encode(corpus.items)
            violation_count = sum(count_violations(codes, corpus.offsets, constraints).values())
            print(
                f"{type(model).__name__}, {count} sentences, scheme={scheme}: F1 "
                f"{tagging.chunk_f1(test[1], predicted):.2%}, {violation_count} illegal pairs, "
                f"{seconds / len(codes) * 1e6:.2f} us a token"
            )
        seconds = time_call(partial(model.n_best, test[0], 10)).seconds
        print(f"  10 best: {seconds / len(codes) * 1e6:.2f} us a token")


def measure_bidirectional(directory):
    train, test = load_chunking(directory)
    for model in tagging.IOHMM(), tagging.IOHMM(bidirectional=True):
        seconds = time_call(partial(model.fit, *train)).seconds
        name = f"bidirectional={model.bidirectional}"
        print(format_report(name, model, test), f" training {seconds:5.1f} s", flush=True)


def main():
    parts = {
        "methods": compare_methods,
        "decoders": compare_decoders,
        "cascades": measure_cascades,
        "selection": compare_selection,
        "schemes": compare_schemes,
        "bidirectional": measure_bidirectional,
    }
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))


if __name__ == "__main__":
    main()

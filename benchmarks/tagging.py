"""Train and tag with the CRF and with python-crfsuite, on the same features.

    python benchmarks/tagging.py DIRECTORY [--task chunk] [--sentences 500] [--side ours]

DIRECTORY has conll2000-{train,test}.txt.gz and en_ewt-ud-{train,test}.conllu.gz. For --task lex it
has python-lexing.json.gz: training feature dicts and labels, then test feature dicts and labels.
Each implementation runs in a separate process. Times are CPU time, starting from lists of tokens,
and memory is the peak of the process.
"""

import argparse
import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pycrfsuite
from features.timing import time_call

from automata import tagging
from automata._core.tagging.templates import compute_word_shape

FILES = {"chunk": "conll2000-{}.txt.gz", "pos": "en_ewt-ud-{}.conllu.gz"}
TEMPLATES = {
    "chunk": [
        "word[-2..2]",
        "word[-1..0] word[0..1]",
        "x1[-2..2]",
        "x1[-2..1] x1[-1..2]",
        "x1[-2..0] x1[-1..1] x1[0..2]",
    ],
    "pos": [
        "word[-2..2].lower",
        "word[0].shape",
        *(f"word[0].lower.{affix}{size}" for affix in ("prefix", "suffix") for size in (1, 2, 3)),
    ],
}
#: CRFsuite's default trainer, and its fastest ones with about the iterations that they require.
BASELINES = {
    "lbfgs": ("lbfgs", {"c2": 1, "max_iterations": 100}),
    "lbfgs-0.1": (
        "lbfgs",
        {"c2": 0.1, "max_iterations": 100, "feature.possible_transitions": True},
    ),
    "l2sgd": ("l2sgd", {"c2": 1, "max_iterations": 15}),
    "pa": ("pa", {"max_iterations": 5}),
    "ap": ("ap", {"max_iterations": 10}),
}


def extract_chunk_features(sentence):
    words, tags = (["<", "<", *column, ">", ">"] for column in zip(*sentence, strict=True))
    return [
        [
            *("bias", f"a{words[i - 2]}", f"b{words[i - 1]}", f"c{words[i]}"),
            *(f"d{words[i + 1]}", f"e{words[i + 2]}"),
            *(f"f{words[i - 1]} {words[i]}", f"g{words[i]} {words[i + 1]}"),
            *(f"h{tags[i - 2]}", f"i{tags[i - 1]}", f"j{tags[i]}"),
            *(f"k{tags[i + 1]}", f"l{tags[i + 2]}"),
            *(f"m{tags[i - 2]} {tags[i - 1]}", f"n{tags[i - 1]} {tags[i]}"),
            *(f"o{tags[i]} {tags[i + 1]}", f"p{tags[i + 1]} {tags[i + 2]}"),
            f"q{tags[i - 2]} {tags[i - 1]} {tags[i]}",
            f"r{tags[i - 1]} {tags[i]} {tags[i + 1]}",
            f"s{tags[i]} {tags[i + 1]} {tags[i + 2]}",
        ]
        for i in range(2, len(words) - 2)
    ]


def extract_pos_features(sentence):
    words = ["<", "<", *map(str.lower, sentence), ">", ">"]
    return [
        [
            *("bias", f"a{words[i - 2]}", f"b{words[i - 1]}", f"c{words[i]}"),
            *(f"d{words[i + 1]}", f"e{words[i + 2]}"),
            *(f"f{compute_word_shape(word)}", f"g{words[i][:1]}"),
            *(f"h{words[i][:2]}", f"i{words[i][:3]}"),
            *(f"j{words[i][-1:]}", f"k{words[i][-2:]}", f"l{words[i][-3:]}"),
        ]
        for i, word in enumerate(sentence, 2)
    ]


def train_baseline(extract_features, implementation, sentences, labels):
    trainer = pycrfsuite.Trainer(*BASELINES[implementation], verbose=False)
    tagger = pycrfsuite.Tagger()
    for sentence, sentence_labels in zip(sentences, labels, strict=True):
        trainer.append(extract_features(sentence), sentence_labels)
    with tempfile.TemporaryDirectory() as directory:
        trainer.train(f"{directory}/model")
        tagger.open(f"{directory}/model")
    return lambda test_sentences: [
        tagger.tag(extract_features(sentence)) for sentence in test_sentences
    ]


def load_task(directory, task, n_sentences, as_dicts):
    """Return the training data, the test data, CRFsuite's feature function and our templates."""
    if task == "lex":
        data = json.loads(gzip.decompress((directory / "python-lexing.json.gz").read_bytes()))
        return (data[0][:n_sentences], data[1][:n_sentences]), data[2:], list, None
    train, test = (
        tagging.read_conll(directory / FILES[task].format(split)) for split in ("train", "test")
    )
    train = train[0][:n_sentences], train[1][:n_sentences]
    extract_features = extract_chunk_features if task == "chunk" else extract_pos_features
    templates = TEMPLATES[task]
    if as_dicts:
        train, test = (
            (
                [
                    [
                        {feature[0]: feature[1:] for feature in token[1:]}
                        for token in extract_features(row)
                    ]
                    for row in rows
                ],
                labels,
            )
            for rows, labels in (train, test)
        )
        extract_features = list
        templates = None
    return train, test, extract_features, templates


def measure_implementation(directory, task, implementation, n_sentences, as_dicts):
    train, test, extract_features, templates = load_task(directory, task, n_sentences, as_dicts)
    if implementation in BASELINES:
        predict, training_seconds = time_call(
            lambda: train_baseline(extract_features, implementation, *train)
        )
    else:
        model = tagging.CRF(features=templates if implementation == "ours" else None)
        predict, training_seconds = time_call(lambda: model.fit(*train).predict)
    predicted, batch_seconds = time_call(lambda: predict(test[0]))
    _, unbatched_seconds = time_call(lambda: [predict([sentence]) for sentence in test[0]])
    result = tagging.evaluate(test[1], predicted)
    return {
        "score": 100 * (result.chunks.f1 if result.chunks else result.accuracy),
        "train s": training_seconds,
        "tag us": batch_seconds / result.n_tokens * 1e6,
        "singly us": unbatched_seconds / result.n_tokens * 1e6,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--task", choices=[*FILES, "lex"], action="append")
    parser.add_argument("--side", choices=["ours", "defaults", *BASELINES], action="append")
    parser.add_argument(
        "--sentences", type=int, default=10**9, help="the number of training sentences"
    )
    parser.add_argument("--dicts", action="store_true", help="start from feature dicts")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        print(
            json.dumps(
                measure_implementation(
                    arguments.directory,
                    *arguments.task,
                    *arguments.side,
                    arguments.sentences,
                    arguments.dicts,
                )
            )
        )
        return
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for task in arguments.task or FILES:
        for implementation in arguments.side or ["ours", "defaults", *BASELINES]:
            options = (
                f"--task={task}",
                f"--side={implementation}",
                f"--sentences={arguments.sentences}",
            )
            command = [sys.executable, __file__, arguments.directory, "--here", *options]
            if arguments.dicts:
                command.append("--dicts")
            metrics = json.loads(subprocess.check_output(command, env=environment))
            cells = (f"{name} {value:7.2f}" for name, value in metrics.items())
            print(f"{task:6}{implementation:10}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()

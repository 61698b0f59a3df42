"""Legal chunk labels and n-best labellings, compared with enumeration."""

import json
import pickle
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import AutomataError, tagging
from automata._core.tagging.linear_float64 import count_violations
from automata.tagging import CRF, HMM, IOHMM, MEMM, Cascade, RecurrentWindow, SlidingWindow

SCHEMES = ["IOB2", "IOBES", "IOB1", "IOE2", "IOE1"]


def encode_chunks(chunks, length, scheme):
    labels = ["O"] * length
    starts = {(name, start) for name, start, _ in chunks}
    ends = {(name, end) for name, _, end in chunks}
    for name, start, end in chunks:
        prefixes = ["I"] * (end - start)
        if scheme in ("IOB2", "IOBES") or (scheme == "IOB1" and (name, start) in ends):
            prefixes[0] = "B"
        if scheme in ("IOE2", "IOBES") or (scheme == "IOE1" and (name, end) in starts):
            prefixes[-1] = "S" if prefixes == ["B"] else "E"
        labels[start:end] = [f"{prefix}-{name}" for prefix in prefixes]
    return labels


def is_legal(labels, scheme):
    return encode_chunks(tagging.chunks(labels), len(labels), scheme) == list(labels)


def generate_data(scheme):
    rng = np.random.default_rng(0)
    rows = rng.choice(["O", "B-X", "I-X", "I-Y"], (40, 5)).tolist()
    labels = [encode_chunks(tagging.chunks(row), 5, scheme) for row in rows]
    return [[label.lower() for label in row] for row in labels], labels


def generate_queries(model):
    tokens = [label.lower() for label in model.labels_]
    return [[], *([token] for token in tokens), *map(list, product(tokens, repeat=2)), []]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_crf_decoders_match_enumeration_of_legal_labellings(scheme):
    model = CRF(window=0, max_iter=10).fit(*generate_data(scheme))
    assert model.scheme_ == scheme
    queries = generate_queries(model)
    assert not all(is_legal(row, scheme) for row in model.predict(queries, scheme=None))
    results = model.predict(queries), model.predict(queries, "label"), model.n_best(queries, 99)
    for sentence, best, by_label, ranking in list(zip(queries, *results, strict=True))[::5]:
        candidates = product(model.labels_, repeat=len(sentence))
        legal = [list(row) for row in candidates if is_legal(row, scheme)]
        scores = [model.log_likelihood([sentence], [row]) for row in legal]
        assert best == legal[np.argmax(scores)] == ranking[0][0]
        assert sorted(row for row, _ in ranking) == sorted(legal)
        assert [score for _, score in ranking] == pytest.approx(sorted(scores)[::-1], abs=1e-9)
        (marginals,) = model.predict_marginals([sentence])
        assert by_label == max(
            legal, key=lambda row: sum(map(dict.get, marginals, row, strict=True))
        )


@pytest.mark.parametrize(
    "model",
    [
        MEMM(window=0),
        HMM(),
        SlidingWindow(window=0),
        RecurrentWindow(window=0),
        IOHMM(window=0, n_states=2, n_init=1, max_iter=10, bidirectional=True),
        Cascade(HMM(), CRF(window=0), threshold=0.9),
    ],
    ids=lambda model: model.representation,
)
def test_every_tagger_predicts_legal_labels_after_loading(model, tmp_path):
    model = model.clone().fit(*generate_data("IOBES"))
    am.save(model, tmp_path / "tagger.json")
    queries = generate_queries(model)
    predicted = model.predict(queries)
    assert all(is_legal(row, "IOBES") for row in predicted)
    assert predicted != model.predict(queries, scheme=None)
    for duplicate in am.load(tmp_path / "tagger.json"), pickle.loads(pickle.dumps(model)):
        assert duplicate.predict(queries) == predicted
    if isinstance(model, IOHMM | RecurrentWindow):
        with pytest.raises(AutomataError, match="n_best needs"):
            model.n_best(queries, 2)
    else:
        for ranking in model.n_best(queries, 200, scheme=None):
            assert np.exp([score for _, score in ranking]).sum() == pytest.approx(1)


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 2), max_size=5), max_size=5), st.integers(0, 2**32))
def test_count_violations_matches_reference(rows, seed):
    table = np.random.default_rng(seed).random((4, 4)) < 0.7
    counts = [sum(not table[pair] for pair in pairwise([3, *row, 3])) for row in rows]
    codes = np.array([code for row in rows for code in row], np.int32)
    actual = count_violations(codes, np.cumsum([0, *map(len, rows)]), table)
    assert actual == {index: count for index, count in enumerate(counts) if count}


def test_file_without_scheme_decodes_without_constraints():
    model = CRF(window=0, max_iter=10).fit(*generate_data("IOB2"))
    fields = json.loads(json.dumps(model.to_dict()))
    del fields["scheme"]
    loaded, queries = CRF.from_dict(fields), generate_queries(model)
    assert loaded.predict(queries) == model.predict(queries, scheme=None) != model.predict(queries)
    assert loaded.predict(queries, scheme="BIO") == model.predict(queries)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([["B", "I", "O"]], "IOB2"),
        ([["B-X", "L-X", "U-X"]], "IOBES"),
        ([["B-X", "I-X"]] * 99 + [["I-X", "O"]], "IOB2"),
        ([["O", *["I-X"] * 200]], None),
        ([["I", "I", "E"]], None),
        ([["B-X", "I-X", "noun"]], None),
        ([[0, 1]], None),
    ],
)
def test_scheme_is_inferred_from_training_labels(labels, expected):
    assert HMM().fit([["a"] * len(row) for row in labels], labels).scheme_ == expected


def test_length_without_legal_labelling_keeps_best_path():
    model = CRF().fit([["a", "b"]], [["B-X", "E-X"]])
    assert model.predict([["a"], ["b", "a"]]) == [["B-X"], ["B-X", "E-X"]]
    assert model.n_best([["a"]], 2) == [[]]


def test_invalid_scheme_and_count_raise():
    model = CRF().fit([["a", "b"]], [["B-X", "E-X"]])
    with pytest.raises(AutomataError, match="does not have the label 'E-X'"):
        model.predict([["a"]], scheme="IOB2")
    with pytest.raises(AutomataError, match="scheme"):
        model.predict([["a"]], scheme="XYZ")
    with pytest.raises(AutomataError, match="at least 1"):
        model.n_best([["a"]], 0)

"""The interface common to all taggers, and the behaviour specific to each model."""

import json
import pickle

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import automata as am
from automata import AutomataError, LimitError, tagging
from automata.tagging import (
    CRF,
    HMM,
    IOHMM,
    MEMM,
    Cascade,
    GraphTransformer,
    RecurrentWindow,
    SlidingWindow,
)

LEXICON = {
    "DET": ["the", "a"],
    "NOUN": ["station", "nation", "motion", "walk"],
    "VERB": ["walked", "talked", "jumped", "walk"],
}
TOKEN_FORMATS = {
    "words": str,
    "columns": lambda word: (word, len(word), len(word) / 2),
    "dicts": lambda word: {"w": word, "end": word[-2:], "short": len(word) < 4, "n": len(word) / 3},
}
MODELS = [
    CRF(),
    CRF(algorithm="adagrad", max_iter=5),
    MEMM(max_iter=20),
    HMM(),
    IOHMM(n_states=2, n_init=2, max_iter=15),
    SlidingWindow(max_iter=20),
    RecurrentWindow(rounds=1, max_iter=20),
    GraphTransformer(hidden=3, max_iter=4),
    Cascade(HMM(), CRF(max_iter=20)),
]
parametrize_models = pytest.mark.parametrize("model", MODELS, ids=repr)


def generate_data(n_sentences, seed, token_format="words"):
    rng = np.random.default_rng(seed)
    labels = [
        ["DET", "NOUN", "VERB", "DET", "NOUN"][: rng.choice([2, 3, 5])] for _ in range(n_sentences)
    ]
    return [
        [TOKEN_FORMATS[token_format](str(rng.choice(LEXICON[label]))) for label in row]
        for row in labels
    ], labels


@pytest.mark.parametrize("token_format", TOKEN_FORMATS)
@parametrize_models
def test_tagger_fits_and_round_trips_through_json_and_pickle(model, token_format, tmp_path):
    model = model.clone().fit(*generate_data(40, 0, token_format))
    sentences, labels = generate_data(20, 1, token_format)
    assert model.score(sentences, labels) > 0.9
    sentences += [[], [TOKEN_FORMATS[token_format]("never-seen-\u4e16")]]
    assert list(map(len, model.predict(sentences))) == list(map(len, sentences))
    marginals = model.predict_marginals(sentences)
    assert list(marginals[-1][0]) == sorted(LEXICON)
    assert sum(marginals[-1][0].values()) == pytest.approx(1)
    am.save(model, tmp_path / "tagger.json")
    for copy in am.load(tmp_path / "tagger.json"), pickle.loads(pickle.dumps(model)):
        assert copy.predict_marginals(sentences) == marginals
        assert repr(copy) == repr(model)


@parametrize_models
def test_invalid_data_raises(model):
    model = model.clone()
    for call in model.predict, model.predict_marginals, lambda _: model.to_dict():
        with pytest.raises(AutomataError, match="not fitted"):
            call([["a"]])
    for sentences, labels, message in [
        ([], [], "nothing to learn"),
        ([[]], [[]], "nothing to learn"),
        ([["a"]], [], "1 sentences but 0 lists"),
        ([["a"], ["b", "c"]], [[1], [2]], r"sentences\[1\] has 2 tokens, but labels\[1\] has 1"),
        ([["a", ("b", "c")]], [[1, 2]], r"sentences\[0\]\[1\] is a row of 2 columns"),
        ([{"w": "a"}], [[1]], r"sentences\[0\] must be a list"),
        (None, None, "list of lists"),
        ([["a"]], [[["x"]]], "hashable"),
    ]:
        with pytest.raises(AutomataError, match=message):
            model.fit(sentences, labels)
    model.fit([["only"]], [["one"]])
    assert model.predict([["new", "words"], []]) == [["one", "one"], []]
    assert (model.predict([]), model.predict([[]])) == ([], [[]])
    with pytest.raises(AutomataError, match="trained on tokens that are each a single value"):
        model.predict([[{"w": "a"}]])


def test_word_tagger_rejects_string_sentences():
    sentences, labels = generate_data(5, 0)
    with pytest.raises(AutomataError, match="list of words"):
        CRF().fit(sentences, labels).predict(["the", "station"])
    with pytest.raises(AutomataError, match="list of words"):
        HMM().fit(sentences, labels).predict(["the station"])


@pytest.mark.parametrize(
    "model",
    [
        CRF(l2=-1),
        CRF(algorithm="newton"),
        CRF(max_iter=0),
        CRF(window=-1),
        CRF(min_count=0),
        CRF(seed="x"),
        CRF(columns=["a", "b"]),
        CRF(features=[3]),
        HMM(smoothing=0),
        IOHMM(n_states=0),
        IOHMM(n_init=0),
        RecurrentWindow(direction="up"),
        RecurrentWindow(history=0),
        SlidingWindow(classifier=LinearSVC),
        GraphTransformer(hidden=-1),
        Cascade(HMM(), "crf"),
        Cascade(HMM(), HMM(), 2),
    ],
    ids=repr,
)
def test_invalid_option_raises(model):
    with pytest.raises(AutomataError):
        model.fit(*generate_data(2, 0))


def test_label_limit_is_enforced():
    with pytest.raises(LimitError, match="6,000 different labels"):
        CRF().fit([["a"] * 6000], [range(6000)])


def test_set_params_and_failed_fit_preserve_fitted_model():
    sentences, labels = generate_data(10, 0)
    model = IOHMM(n_states=2, max_iter=5).fit(sentences, labels)
    expected = model.predict_marginals(sentences)
    with pytest.raises(AutomataError, match="l1"):
        model.set_params(n_states=9, l1=-1).fit(sentences, labels)
    assert model.predict_marginals(sentences) == expected


def test_fit_is_deterministic_given_seed():
    data = generate_data(200, 0)
    first, repeated, reseeded = (
        CRF(algorithm="adagrad", max_iter=2, seed=seed).fit(*data) for seed in (1, 1, 2)
    )
    assert first.to_dict() == repeated.to_dict()
    assert (first.weights_ != reseeded.weights_).any()


def test_rare_label_probability_is_calibrated():
    rng = np.random.default_rng(0)
    words = rng.integers(0, 9, (1000, 50))
    labels = rng.random((1000, 50)) < 0.004
    model = CRF(window=0, algorithm="adagrad").fit(words, labels)
    assert np.mean(model.predict_proba(words), (0, 1))[1] == pytest.approx(labels.mean(), rel=0.15)


def test_crf_handles_single_long_sentence():
    sentence, labels = ["a", "b"] * 100_000, [0, 1] * 100_000
    model = CRF(algorithm="adagrad", max_iter=1, window=0).fit([sentence], [labels])
    assert model.predict([sentence]) == [labels]
    assert model.predict([sentence], tagging.ChangePoint(1))[0][:3] == [0, 1, 1]


def test_taggers_support_grid_search():
    search = GridSearchCV(CRF(max_iter=10), {"l1": [1e4, 0.0]}, cv=2).fit(*generate_data(20, 0))
    assert search.best_params_ == {"l1": 0.0}
    assert search.score(*generate_data(10, 1)) == 1
    window = SlidingWindow(classifier=DecisionTreeClassifier())
    search = GridSearchCV(window, {"classifier__max_depth": [1, 9]}, cv=2).fit(
        *generate_data(20, 0)
    )
    assert search.best_params_ == {"classifier__max_depth": 9}


class NearestNeighborClassifier:
    def fit(self, rows, classes):
        self.rows, self.classes = rows, classes

    def predict(self, rows):
        return self.classes[(rows @ self.rows.T).argmax(axis=1)]


@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(),
        LinearSVC(),
        HistGradientBoostingClassifier(max_iter=5),
        NearestNeighborClassifier(),
    ],
)
@pytest.mark.parametrize("tagger_type", [SlidingWindow, RecurrentWindow])
def test_window_taggers_accept_external_classifiers(tagger_type, classifier, tmp_path):
    model = pickle.loads(
        pickle.dumps(tagger_type(classifier=classifier).fit(*generate_data(40, 0)))
    )
    assert model.score(*generate_data(20, 1)) > 0.95
    assert not hasattr(classifier, "classes_")
    with pytest.raises(AutomataError, match="pickle it"):
        am.save(model, tmp_path / "tagger.json")


@pytest.mark.parametrize("classifier", [None, DecisionTreeClassifier()])
def test_recurrent_window_propagates_labels_in_its_direction(classifier):
    sentences, labels = ["....x", "....y"] * 10, ["aaaaa", "bbbbb"] * 10
    model = RecurrentWindow(classifier=classifier, features=["word[0]"])
    assert model.fit(sentences, labels).score(sentences, labels) < 0.7
    assert model.clone(direction="backward").fit(sentences, labels).score(sentences, labels) == 1


def test_retraining_rounds_improve_recurrent_window_accuracy():
    rng = np.random.default_rng(0)
    labels = np.cumsum(rng.random((200, 50)) < 0.05, axis=1) % 2
    sentences = rng.normal(labels)
    model = RecurrentWindow(features=["word[0].number"])
    teacher_forced_score, retrained_score = (
        model.clone(rounds=rounds)
        .fit(sentences[:100], labels[:100])
        .score(sentences[100:], labels[100:])
        for rounds in (0, 3)
    )
    assert retrained_score > teacher_forced_score + 0.05


def test_label_bias_affects_memm_but_not_crf():
    sentences, labels = ["rob"] * 30 + ["rib"] * 20, ["111"] * 30 + ["222"] * 20
    memm, crf = (
        tagger_type(features=["word[0]"]).fit(sentences, labels) for tagger_type in (MEMM, CRF)
    )
    assert memm.predict(["rib", "rob"]) == [[*"111"], [*"111"]]
    assert crf.predict(["rib", "rob"]) == [[*"222"], [*"111"]]


def test_parity_requires_input_dependent_transitions():
    bits = np.random.default_rng(0).integers(0, 2, (60, 12))
    parity = np.cumsum(bits, axis=1) % 2
    for model, min_score, max_score in (CRF(), 0, 0.75), (CRF(transitions=["word[0]"]), 1, 1):
        assert (
            min_score
            <= model.fit(bits[:40], parity[:40]).score(bits[40:], parity[40:])
            <= max_score
        )


def test_iohmm_learns_long_range_dependency():
    rng = np.random.default_rng(0)

    def generate_cue_data(gaps):
        cues = rng.choice([*"xy"], len(gaps))
        pairs = list(zip(cues, gaps, strict=True))
        return [f"{cue}{'.' * gap}?" for cue, gap in pairs], [
            "-" * (gap + 1) + cue for cue, gap in pairs
        ]

    train = generate_cue_data(rng.integers(1, 6, 80))
    sentences, labels = generate_cue_data([12] * 40)
    for model, min_score, max_score in (IOHMM(n_states=3, window=0), 1, 1), (CRF(), 0, 0.7):
        predicted = model.fit(*train).predict(sentences)
        assert min_score <= tagging.evaluate(labels, predicted).sentence_accuracy <= max_score


def test_cascade_scores_only_ambiguous_tokens_in_second_stage():
    row_counts = []

    class CountingClassifier(LogisticRegression):
        def predict_proba(self, rows):
            row_counts.append(rows.shape[0])
            return super().predict_proba(rows)

    train = generate_data(60, 0)
    sentences, labels = generate_data(30, 1)
    cheap = SlidingWindow(features=["word[0]"]).fit(*train)
    model = Cascade.of_fitted(
        cheap, SlidingWindow(classifier=CountingClassifier()).fit(*train), 0.05
    )
    assert model.score(sentences, labels) == 1 > cheap.score(sentences, labels)
    ambiguous_count = sum(
        len(candidates) > 1 for row in model.candidates(sentences) for candidates in row
    )
    assert row_counts == [ambiguous_count]
    assert ambiguous_count < sum(map(len, sentences)) / 4
    assert model.candidates([["the", "walk", "a", "nation"]])[0][:2] == [["DET"], ["NOUN", "VERB"]]
    assert Cascade(model, CRF()).fit(*train).score(sentences, labels) == 1


def test_to_networkx_has_learned_transitions(tmp_path):
    for tagger_type in CRF, MEMM, HMM, RecurrentWindow:
        model = tagger_type(features=["word[0]"]).fit(*generate_data(40, 0))
        assert {("DET", "NOUN"), ("NOUN", "VERB")} <= set(model.to_networkx().edges())
        assert ("DET", "DET") not in model.to_networkx().edges()
    am.save(model, tmp_path / "tagger.dot")
    assert am.load(tmp_path / "tagger.dot").to_dict() == model.to_dict()
    assert "word[0] = the" in dict(model.top_features("DET", 3))
    assert CRF()._repr_svg_() is None


def iter_json_slots(value, path=()):
    if isinstance(value, dict | list):
        keys = value if isinstance(value, dict) else range(min(len(value), 2))
        for key in keys:
            yield value, key
            yield from iter_json_slots(value[key], (*path, key))


@pytest.mark.parametrize(
    ("model", "token_format"),
    [
        (
            CRF(features=["word[0]", "x2[0].number", "x2[0].bins2"], transitions=["x1[0]"]),
            "columns",
        ),
        (IOHMM(n_init=1, max_iter=3), "dicts"),
        (Cascade(HMM(), RecurrentWindow(window=0, max_iter=3)), "words"),
        (HMM(), "dicts"),
        (GraphTransformer(max_iter=1, window=0), "words"),
    ],
    ids=repr,
)
def test_corrupted_fields_raise_or_load_usable_model(model, token_format):
    sentences, labels = generate_data(4, 0, token_format)
    saved = json.loads(json.dumps(model.fit(sentences, labels).to_dict()))
    error_count = 0
    for parent, key in iter_json_slots(saved):
        original = parent[key]
        for parent[key] in None, -1, 10**12, "x", [], {}, [[1]], True:
            try:
                assert len(type(model).from_dict(saved).predict(sentences)) == 4
            except AutomataError:
                error_count += 1
        parent[key] = original
    assert error_count > 100


@pytest.mark.parametrize("token_format", ["columns", "dicts"])
@pytest.mark.parametrize(
    "select",
    [
        tagging.forward_selection,
        tagging.backward_elimination,
        tagging.select_by_penalty,
        tagging.select_by_information,
        tagging.select_by_importance,
    ],
)
def test_selection_finds_informative_features(select, token_format):
    rng = np.random.default_rng(0)
    symbols = rng.integers(0, [2, 2, 300], (150, 8, 3))
    numbers = rng.normal(size=(150, 8, 2))
    labels = 2 * symbols[..., 0] + (numbers[..., 0] > 0)
    names = ["word[0]", "x1[0]", "x2[0]", "x3[0].number", "x4[0].number"]
    create_token = (
        tuple if token_format == "columns" else lambda token: dict(zip(names, token, strict=True))
    )
    sentences = [
        [
            create_token([*map(str, token_symbols), *token_numbers])
            for token_symbols, token_numbers in zip(*rows, strict=True)
        ]
        for rows in zip(symbols, numbers, strict=True)
    ]
    is_greedy = select in (tagging.forward_selection, tagging.backward_elimination)
    options = {"tolerance": 0.02, "n_jobs": 2} if is_greedy else {}
    model = SlidingWindow(features=names, max_iter=30)
    assert set(select(model, sentences, labels, **options).features) == {names[0], names[3]}
    assert select(model, sentences, labels, n_features=1).features in ([names[0]], [names[3]])


def test_chunk_scores_match_conll_evaluation():
    truth = [["B-NP", "I-NP", "O", "B-VP"], ["I-NP", "B-NP"]]
    predicted = [["B-NP", "I-VP", "O", "I-VP"], ["B-NP", "B-NP"]]
    result = tagging.evaluate(truth, predicted)
    assert (result.chunks, result.by_type["VP"], result.accuracy) == ((3, 5, 4), (1, 2, 1), 0.5)
    assert tagging.chunk_f1(truth, predicted) == pytest.approx(2 / 3)
    assert tagging.chunks(["S-A", "B-A", "E-A", "I-A", "U-B", "B", "I"]) == [
        ("A", 0, 1), ("A", 1, 3), ("A", 3, 4), ("B", 4, 5), ("", 5, 7),
    ]  # fmt: skip
    assert tagging.evaluate([["NOUN"]], [["VERB"]]).chunks is None
    with pytest.raises(AutomataError, match="not O or a chunk label"):
        tagging.chunk_f1([["NOUN"]], [["NOUN"]])
    assert tagging.edit_accuracy(["kitten", "ab"], ["sitting", ""]) == 1 - 5 / 8


def test_bidirectional_iohmm_uses_distant_later_input():
    def generate_cue_data(gaps):
        pairs = [(gap, cue) for gap in gaps for cue in "ab"]
        return ["." * gap + cue for gap, cue in pairs], [cue * (gap + 1) for gap, cue in pairs]

    train, test = generate_cue_data(list(range(1, 7)) * 4), generate_cue_data([15])
    model = IOHMM(n_states=2, window=0, n_init=2)
    assert model.clone(bidirectional=True).fit(*train).score(*test) == 1
    assert model.fit(*train).score(*test) < 0.6

"""Feature extraction from templates and from feature dicts."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from automata import AutomataError, LimitError
from automata._core.tagging.templates import compute_word_shape
from automata.tagging import CRF
from automata.tagging.corpus import Corpus
from automata.tagging.features import create_features

WORDS = st.sampled_from(["a", "The", "the", "cats", "bats", "42", "", "Élan"])
SENTENCES = st.lists(st.lists(st.tuples(WORDS, st.sampled_from("xyz")), max_size=5), max_size=5)
TEMPLATES = {
    "word[0]": lambda get_value: get_value(0, 0),
    "word[-2].lower.suffix2": lambda get_value: get_value(-2, 0, lambda word: word.lower()[-2:]),
    "word[1].prefix1 x1[0]": lambda get_value: (
        f"{get_value(1, 0, lambda word: word[:1])} {get_value(0, 1)}"
    ),
    "x1[-1] x1[0] x1[1]": lambda get_value: (
        f"{get_value(-1, 1)} {get_value(0, 1)} {get_value(1, 1)}"
    ),
}


def generate_reference_features(sentences):
    for sentence in sentences:
        for position in range(len(sentence)):

            def get_value(offset, column, function=str, position=position, sentence=sentence):
                if not 0 <= position + offset < len(sentence):
                    return "(before)" if offset < 0 else "(after)"
                return function(sentence[position + offset][column])

            boundary_features = ["(first)"] if position == 0 else []
            if position == len(sentence) - 1:
                boundary_features.append("(last)")
            yield {
                "(bias)",
                *boundary_features,
                *(
                    f"{name} = {format_feature(get_value)}"
                    for name, format_feature in TEMPLATES.items()
                ),
            }


def to_named_rows(features, matrix):
    return [
        {features.format_name(feature): value for feature, value in enumerate(row) if value}
        for row in matrix.to_csr_array(len(features)).toarray()
    ]


@given(SENTENCES.filter(any), SENTENCES.filter(any), st.integers(1, 3))
def test_template_expansion_matches_reference(train, test, min_count):
    features = create_features(2, None, list(TEMPLATES))
    matrix = features.fit_transform(Corpus.from_sentences(train), min_count)
    rows = list(generate_reference_features(train))
    expected_names = {
        name
        for row in rows
        for name in row
        if sum(name in other_row for other_row in rows) >= min_count
    }
    expected_names |= {"(bias)", "(first)", "(last)"}
    assert len(features) == len(expected_names)
    assert list(map(set, to_named_rows(features, matrix))) == [row & expected_names for row in rows]
    for copy in (features, pickle.loads(pickle.dumps(features))):
        actual = to_named_rows(copy, copy.transform_corpus(Corpus.from_sentences(test)))
        assert list(map(set, actual)) == [
            row & expected_names for row in generate_reference_features(test)
        ]


def test_numeric_features_support_standardization_bins_and_missing_values():
    features = create_features(
        "value", ["v"], ["v[0].number", "v[0].bins2", "v[-1].number v[0].number"]
    )
    features.fit_transform(Corpus.from_sentences([[1000.0, 1004.0]]))
    first, second, third = to_named_rows(
        features, features.transform_corpus(Corpus.from_sentences([["1008", 1000, None]]))
    )
    assert (first["v[0].number"], first["v[0].bins2 = (1002, inf]"]) == (3, 1)
    assert second["v[-1].number v[0].number = (number) (number)"] == -3
    assert third == {"(bias)": 1, "(last)": 1}


def test_feature_dicts_follow_crfsuite_conventions():
    token = {"w": "a", "up": True, "low": False, "half": 0.5, "in": {"k": "v"}, "bag": ["p", "q"]}
    token |= {"set": {"s"}, "vector": np.array([0.25, 1]), "flag": np.True_, 7: np.str_("n")}
    features = create_features("dict", None, None, mark_boundaries=False)
    assert to_named_rows(features, features.fit_transform(Corpus.from_sentences([[token, {}]])))[
        0
    ] == {
        **dict.fromkeys(["(bias)", "w = a", "up", "in:k = v", "bag = p", "bag = q"], 1),
        **dict.fromkeys(["set = s", "vector:1", "flag", "7 = n"], 1),
        "half": 0.5,
        "vector:0": 0.25,
    }
    unseen = features.transform_corpus(Corpus.from_sentences([[{"w": "b", "new": 3.0, "up": 1}]]))
    assert to_named_rows(features, unseen) == [{"(bias)": 1, "up": 1}]


@pytest.mark.parametrize(
    "create_token", [float, lambda value: {"v": value}, lambda value: ("k", value)]
)
def test_numeric_features_are_shift_and_scale_invariant(create_token):
    values = np.random.default_rng(0).normal(size=(30, 10))
    sentences = [[create_token(2e6 + 300 * value) for value in row] for row in values]
    assert CRF().fit(sentences[:20], values[:20] > 0).score(sentences[20:], values[20:] > 0) > 0.93


@given(st.lists(st.dictionaries(st.text(max_size=2), st.text(max_size=10)), min_size=1, max_size=5))
def test_each_key_value_pair_is_a_distinct_feature(tokens):
    tokens.append({f"k{number}": "\0" * number for number in range(150)})
    features = create_features("dict", None, None, mark_boundaries=False)
    actual = to_named_rows(features, features.fit_transform(Corpus.from_sentences([tokens])))
    assert len(features) == 3 + len({pair for token in tokens for pair in token.items()})
    for row, token in zip(actual, tokens, strict=True):
        assert set(row) == {"(bias)", *(f"{key} = {text}" for key, text in token.items())}
    copy = pickle.loads(pickle.dumps(features))
    assert to_named_rows(copy, copy.transform_corpus(Corpus.from_sentences([tokens]))) == actual


def test_word_shape_collapses_character_classes():
    assert list(map(compute_word_shape, ["McDonald's-24", "Élan", ""])) == ["AaAa'a-0", "Aa", ""]


def test_words_are_normalized_to_nfc():
    model = CRF(features=["word[0]"]).fit([["caf\xe9"], ["tea"], ["milk"]], ["a", "b", "b"])
    composed, decomposed = model.predict_proba([["caf\xe9"], ["cafe\u0301"]])
    assert composed.tolist() == decomposed.tolist()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("word", "must look like"),
        ("", "must look like"),
        ("pos[0]", "no column 'pos'"),
        ("word[0].upper", "unknown function 'upper'"),
        ("word[0].lower.number", "unknown function 'number'"),
        ("word[1..0]", "lower offset"),
        ("word[0..1] word[0..2]", "same length"),
        ("word[0].number", r"holds numbers, but sentences\[0\]\[1\] has 'b'"),
    ],
)
def test_invalid_template_raises(template, message):
    with pytest.raises(AutomataError, match=message):
        CRF(features=[template]).fit([["1", "b"]], [[0, 1]])


def test_template_limit_is_enforced():
    with pytest.raises(LimitError, match="templates"):
        CRF(features=["word[-999999..999999]"]).fit([["a"]], [[0]])


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 10**400, object()])
def test_invalid_dict_value_error_has_location(value):
    with pytest.raises(AutomataError, match=r"'v' of sentences\[1\]\[0\]"):
        CRF().fit([[{"v": 1}], [{"v": value}]], [[0], [1]])

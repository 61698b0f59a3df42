"""Decoders compared with brute force, and their costs compared with Viterbi decoding."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automata import AutomataError
from automata.stochastic import Steps, Trellis
from automata.tagging import (
    CRF,
    HMM,
    IOHMM,
    MEMM,
    Cascade,
    ChangePoint,
    CostMatrix,
    GraphTransformer,
    LabelLoss,
    RecurrentWindow,
    SequenceLoss,
    SlidingWindow,
)
from automata.tagging.corpus import Corpus
from automata.tagging.lattice import Lattice

LOSSES = [
    SequenceLoss(),
    LabelLoss(),
    CostMatrix([[0, 1, 9], [2, 0.5, 1], [1, 4, 0]], labels="abc"),
    CostMatrix({("a", "b"): 6}),
    ChangePoint("b", early=1, late=4),
    ChangePoint("c", early=3, late=1),
]
MODELS = [
    CRF(),
    CRF(transitions=["word[0]"]),
    MEMM(),
    HMM(),
    IOHMM(n_states=2, n_init=1, max_iter=15),
    SlidingWindow(),
    GraphTransformer(max_iter=5),
    Cascade(SlidingWindow(), CRF(), threshold=0.2),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_decoders_minimize_expected_cost(model):
    rng = np.random.default_rng(0)
    sentences = rng.choice([*"xyz"], (12, 4)).tolist()
    model = model.clone().fit(sentences, rng.choice([*"abc"], (12, 4)).tolist())
    test_sentences = ["xyzx", "", "z", "yq", "zzy"]
    predictions = [model.predict(test_sentences, loss) for loss in LOSSES]
    for index, (sentence, marginals) in enumerate(
        zip(test_sentences, model.predict_proba(test_sentences), strict=True)
    ):
        paths = list(product("abc", repeat=len(sentence)))
        probabilities = np.exp([model.log_likelihood([sentence], [path]) for path in paths])
        assert probabilities.sum() == pytest.approx(1)
        indicators = np.array(paths, str)[..., None] == np.array([*"abc"])
        assert marginals == pytest.approx(np.einsum("p,ptl->tl", probabilities, indicators))
        for loss, predicted in zip(LOSSES, predictions, strict=True):
            if isinstance(model, IOHMM) and isinstance(loss, SequenceLoss):
                continue
            risks = {
                candidate: probabilities @ [loss.cost(path, candidate) for path in paths]
                for candidate in paths
            }
            assert risks[tuple(predicted[index])] == pytest.approx(min(risks.values()))


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 4))
def test_lattice_decodes_states_and_labels_jointly(seed, length):
    rng = np.random.default_rng(seed)
    start, transitions, emissions = (rng.normal(size=shape) for shape in (2, (2, 2), (length, 2)))
    outputs = rng.dirichlet(np.ones(3), (length, 2))
    lattice = Lattice(emissions, Steps([0, length]), Trellis(start, transitions, log=True), outputs)

    def score_path(path):
        return sum(
            (transitions[path[position - 1][0], state] if position else start[state])
            + emissions[position, state]
            + np.log(outputs[position, state, label])
            for position, (state, label) in enumerate(path)
        )

    best_path = max(product(product(range(2), range(3)), repeat=length), key=score_path)
    assert lattice.decode_best_path().tolist() == [label for _, label in best_path]


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 70))
def test_fused_crf_viterbi_matches_trellis(seed, n_labels):
    rng = np.random.default_rng(seed)
    model = CRF(features=["word[0]"], max_iter=1).fit([range(n_labels)], [range(n_labels)])
    # Sums of these weights are exact in float32, so both decoders resolve near ties equally.
    shape = len(model.weights_), n_labels
    model.weights_[:, :n_labels] = rng.integers(-(2**16), 2**16, shape) / 2**12
    sentences = [rng.integers(0, n_labels, size).tolist() for size in (0, 1, 2, 600, 0, 9)]
    corpus = Corpus.from_sentences(sentences)
    expected = corpus.split_items(model._build_lattice(corpus, None).decode_best_path().tolist())
    log_likelihoods = [
        model.log_likelihood(sentences, labels) for labels in (model.predict(sentences), expected)
    ]
    assert log_likelihoods[0] == pytest.approx(log_likelihoods[1], abs=1e-6)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_recurrent_window_conditions_on_previous_predictions(direction):
    rng = np.random.default_rng(1)
    sentences = rng.choice([*"xyz"], (20, 6)).tolist()
    model = RecurrentWindow(features=["word[0]"], history=2, direction=direction)
    model.fit(sentences, rng.integers(0, 3, (20, 6)))
    weights_by_name = {
        model.features_.format_name(index): model.weights_[index, :3]
        for index in range(len(model.features_))
    }
    history = model.weights_[len(weights_by_name) :, :3].reshape(2, 4, 3)
    for sentence, predicted in zip(sentences, model.predict(sentences), strict=True):
        expected = [3, 3]
        order = slice(None, None, 1 if direction == "forward" else -1)
        for position in range(6)[order]:
            names = ["(bias)", f"word[0] = {sentence[position]}"]
            names += {0: ["(first)"], 5: ["(last)"]}.get(position, [])
            scores = sum(weights_by_name[name] for name in names)
            expected.append(np.argmax(scores + history[0, expected[-1]] + history[1, expected[-2]]))
        assert predicted == expected[2:][order]


def test_hmm_parameters_are_relative_frequencies():
    model = HMM(smoothing=1e-9).fit(["xyy", "xx", "yx", "xy"], ["abb", "ab", "aa", "bb"])
    assert model.transitions_ == pytest.approx(
        np.array([[1 / 4, 2 / 4, 1 / 4], [0, 2 / 5, 3 / 5], [3 / 4, 1 / 4, 0]]), abs=1e-6
    )
    joint = np.array([3 / 4 * 3 / 4 * 1 / 4, 1 / 4 * 2 / 5 * 3 / 5])
    assert model.predict_proba(["x"])[0][0] == pytest.approx(joint / joint.sum())


def test_minimum_risk_decoders_have_lower_cost_than_viterbi():
    rng = np.random.default_rng(0)
    is_fraud = np.arange(30) >= rng.integers(5, 35, (1500, 1))
    calls = rng.normal(0.7 * is_fraud)
    model = CRF(window=0).fit(calls[:300], is_fraud[:300])
    viterbi_labels = model.predict(calls[300:])
    for loss in LabelLoss(), CostMatrix({(False, True): 5}), ChangePoint(True, early=1, late=5):
        cost = loss.mean_cost(is_fraud[300:], model.predict(calls[300:], loss))
        assert cost < 0.97 * loss.mean_cost(is_fraud[300:], viterbi_labels)


def test_change_point_cost_is_linear_in_delay():
    loss = ChangePoint("f", early=2, late=7)
    assert [loss.cost("..ff", candidate) for candidate in ("ffff", "..f.", "...f", "....")] == [
        4,
        0,
        7,
        14,
    ]


@pytest.mark.parametrize(
    ("create_loss", "message"),
    [
        (lambda: "hamming", "loss must be"),
        (lambda: ChangePoint("fraud"), "unknown label 'fraud'"),
        (lambda: ChangePoint("a", early=-1), "early must be"),
        (lambda: ChangePoint("a", 0, 0), "both be 0"),
        (lambda: CostMatrix({("a", "z"): 1}), "unknown label 'z'"),
        (lambda: CostMatrix({"a": 1}), "pair"),
        (lambda: CostMatrix([[0, 1], [1, 0]]), "needs labels="),
        (lambda: CostMatrix([[0, 1]], "ab"), "shape"),
    ],
)
def test_invalid_loss_raises(create_loss, message):
    model = HMM().fit(["xy"], ["ab"])
    with pytest.raises(AutomataError, match=message):
        model.predict(["x"], create_loss())

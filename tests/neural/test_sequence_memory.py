"""The projection-rule memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import automata as am
from automata.neural import SequenceMemory

PATTERNS = np.random.default_rng(0).choice([-1, 1], (30, 200))


def flip_bits(pattern, count, seed=0):
    noisy = pattern.copy()
    noisy[..., np.random.default_rng(seed).choice(pattern.shape[-1], count, replace=False)] *= -1
    return noisy


def test_recalls_from_every_noisy_pattern():
    memory = SequenceMemory().fit([PATTERNS])
    assert memory == SequenceMemory().fit(PATTERNS.astype(float))
    for step in range(30):
        cue = flip_bits(PATTERNS[step], 20, step)
        expected = PATTERNS[np.minimum(np.arange(step + 1, step + 31), 29)]
        assert_array_equal(memory.recall(cue, 30), expected)


def test_weights_equal_the_pseudoinverse_rule():
    expected = PATTERNS[1:].T @ np.linalg.pinv(PATTERNS[:-1].T)
    np.testing.assert_allclose(SequenceMemory().fit([PATTERNS]).weights_, expected, atol=1e-9)


def test_stores_correlated_patterns_and_completes_unknown_units():
    patterns = np.array([flip_bits(PATTERNS[0], 30, seed) for seed in range(20)])
    cue = patterns[0] * (np.arange(200) >= 20)
    assert_array_equal(SequenceMemory().fit([patterns]).recall(cue, 19), patterns[1:])


def test_cycle_repeats():
    memory = SequenceMemory().fit([PATTERNS[[0, 1, 2, 0]]])
    assert_array_equal(memory.recall(PATTERNS[2], 7), PATTERNS[np.arange(7) % 3])
    assert memory.recall(PATTERNS[2], 0).shape == (0, 200)


def test_crossing_sequences_raise_the_order():
    sequences = [PATTERNS[[0, 1, 2, 3]], PATTERNS[[4, 1, 5, 6]]]
    memory = SequenceMemory().fit(sequences)
    assert memory.order_ == 2
    for sequence in sequences:
        assert_array_equal(memory.recall(flip_bits(sequence[:2], 20), 2), sequence[2:])
        assert_array_equal(memory.recall(flip_bits(sequence[0], 20), 3), sequence[1:])
    with pytest.raises(am.AutomataError, match="matches 2 stored contexts"):
        memory.recall(PATTERNS[1], 1)
    with pytest.raises(am.InconsistentDataError, match=r"order=1, sequences\[1\]\[2\]"):
        SequenceMemory(order=1).fit(sequences)


def test_divergence_raises():
    patterns = np.random.default_rng(2).choice([-1, 1], (190, 200))
    with pytest.raises(am.AutomataError, match="did not converge"):
        SequenceMemory().fit([patterns]).recall(flip_bits(patterns[0], 40), 5)


@pytest.mark.parametrize(
    "sequences",
    [None, [], [PATTERNS > 0], [PATTERNS[:1]], [PATTERNS, PATTERNS[:, :9]], [[[1], [1, 1]]], "ab"],
)
def test_malformed_sequences_raise(sequences):
    with pytest.raises(am.AutomataError, match="sequence"):
        SequenceMemory().fit(sequences)


@pytest.mark.parametrize("cue", [PATTERNS[0, :9], PATTERNS[0] * 2, PATTERNS[0] * 0, PATTERNS[None]])
def test_malformed_cue_raises(cue):
    with pytest.raises(am.AutomataError, match="cue"):
        SequenceMemory().fit([PATTERNS]).recall(cue, 1)

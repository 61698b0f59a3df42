"""Affine systems found by regression, and PSRs and EPSRs as candidates of `infer`."""

import threading

import numpy as np
import pytest

import automata as am
from automata import worlds
from automata.search.affine_regression import fit_affine_system


def create_crc(width, polynomial, observed_bit):
    feedback = {0: [width - 1], 1: [width - 1, "one"]}
    updates = {
        value: {
            bit: ([bit - 1] if bit else []) + feedback[value] * (polynomial >> bit & 1)
            for bit in range(width)
        }
        for value in (0, 1)
    }
    readouts = {value: [updates[value][observed_bit]] for value in (0, 1)}
    initial = {bit: int(bit % 3 == 0) for bit in range(width)} | {"one": 1}
    return am.LinearMachine(updates, readouts, initial)


def create_affine_system(n_actions, n_digits, size, rng):
    updates = np.tile(rng.integers(2, size=(size + 1, size + 1)), (n_actions, 1, 1))
    readouts = np.tile(rng.integers(2, size=(n_digits, size + 1)), (n_actions, 1, 1))
    for matrices in updates, readouts:
        matrices[:, :, -1] = rng.integers(2, size=matrices.shape[:2])
    updates[:, -1] = np.arange(size + 1) == size
    initial = np.append(rng.integers(2, size=size), 1)
    alphabets = range(n_actions), range(2**n_digits)
    return am.LinearMachine.from_arrays(*alphabets, initial, updates, readouts)


@pytest.mark.parametrize("shape", [(1, 400), (200, 50)])
@pytest.mark.parametrize("observed_bit", [0, 20, 31])
def test_infer_identifies_crc32(shape, observed_bit):
    system = create_crc(32, 0x04C11DB7, observed_bit)
    result = am.infer(worlds.sample(system, *shape))
    assert result.representation == "linear"
    assert am.equivalent(result.model, system)
    assert result.generalizes
    assert not result.proved_minimal
    assert result.total_bits < 150 < result.bits


@pytest.mark.parametrize("seed", range(12))
def test_regression_recovers_random_affine_system(seed):
    system = create_affine_system(1 + seed % 4, 1 + seed % 3, 12, np.random.default_rng(seed))
    fit = fit_affine_system(worlds.sample(system, 20, 60, seed=seed), np.inf, lambda: None)
    assert am.equivalent(fit.model, system)


def test_regression_rejects_one_wrong_observation():
    episode = list(worlds.sample(create_crc(8, 0x07, 7), 1, 5_000)[0])
    episode[4_000] = episode[4_000][0], 1 - episode[4_000][1]
    assert fit_affine_system(am.Traces([episode]), np.inf, lambda: None) is None


@pytest.mark.parametrize("length", [10, 60, 150, 1_000])
def test_regression_does_not_compress_random_bits(length):
    steps = np.random.default_rng(length).integers(2, size=(length, 2)).tolist()
    assert fit_affine_system(am.Traces([steps]), length - 5, lambda: None) is None


def test_small_affine_system_keeps_its_table_and_proof():
    result = am.infer(worlds.sample(worlds.delay(4), 50, 20))
    assert list(result.candidates) == ["pomdp", "mealy", "diversity", "suffix_tree"]
    assert result.proved_minimal


def test_regression_respects_options():
    traces = worlds.sample(create_crc(16, 0x1021, 15), 1, 200)
    assert am.infer(traces, noise=False).representation == "linear"
    assert am.infer(traces).estimate_accuracy() == 1
    assert am.infer(traces, "mealy", effort=0.01).representation == "mealy"
    stop = threading.Event()
    stop.set()
    assert am.infer(traces, stop=stop).stopped_by == "interrupt"


def test_all_includes_psr_and_epsr():
    result = am.infer(worlds.sample(worlds.flip(), 1, 100), "all")
    assert result.proved_minimal
    for name in "psr", "epsr":
        candidate = result.candidates[name]
        assert am.equivalent(candidate.model, worlds.flip())
        assert candidate.total_bits == candidate.model.bits > result.candidates["linear"].bits


@pytest.mark.parametrize("name", ["psr", "epsr"])
def test_predictive_representation_can_be_requested_alone(name):
    traces = worlds.sample(worlds.flip(), 20, 20)
    result = am.infer(traces, name)
    assert list(result.candidates) == [name] == [result.representation]
    assert am.equivalent(result.model, worlds.flip())
    assert not result.proved_minimal
    assert "Held-out accuracy: 100%" in str(result)
    with pytest.raises(am.AutomataError, match="add 'linear'"):
        am.infer(traces, name, prove=True)

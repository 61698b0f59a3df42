import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import neural
from automata._core.neural.rnn_forward import CELLS
from automata.neural import Layer, Network, certificate_checker
from tests.neural.test_certificates import (
    SEEDS,
    compute_reference_labels,
    create_random_network,
    run_reference_step,
)


@pytest.mark.parametrize("portable", "01")
@settings(max_examples=40)
@given(SEEDS, st.sampled_from(CELLS), st.sampled_from([1e-3, 1, 30]))
def test_float32_step_matches_reference_within_certificate_bounds(portable, seed, cell, scale):
    rng = np.random.default_rng(seed)
    network = create_random_network(rng, cell, 40, recurrent_scale=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOMATA_PORTABLE", portable)
        network = network.with_precision("float32")
    states = (scale * rng.normal(size=(15, network.state_size))).astype("f").astype(float)
    successors, labels = network.run_batch(states, np.zeros((15, 1), np.int32))
    expected, scores = run_reference_step(network, states, [0] * 15)
    assert successors == pytest.approx(expected, abs=1e-3 * max(1, scale))
    assert labels[:, 0].tolist() == compute_reference_labels(scores).tolist()
    boxes = np.stack([states, states], axis=2)
    bounds, _ = certificate_checker._bound_step(network, boxes, 0, all_higher_gains=False)
    assert ((bounds[..., 0] <= successors) & (successors <= bounds[..., 1])).all()


@settings(max_examples=30)
@given(SEEDS, st.sampled_from(CELLS), st.integers(0, 60))
def test_float32_batches_and_trees_equal_single_words(seed, cell, n_nodes):
    rng = np.random.default_rng(seed)
    network = create_random_network(rng, cell, 40).with_precision("float32")
    parents = np.r_[-1, rng.integers(np.arange(n_nodes) // 3 + 1)].astype(np.int32)
    incoming = np.r_[-1, rng.integers(len(network.actions), size=n_nodes)].astype(np.int32)
    states, labels = network.unroll_tree(parents, incoming)
    successors, batch_labels = network.run_batch(states[parents[1:]], incoming[1:, None])
    assert np.array_equal(successors, states[1:])
    assert np.array_equal(batch_labels[:, 0], labels[1:])
    word, node = [], n_nodes
    while node:
        word, node = [incoming[node], *word], parents[node]
    final_states, _ = network.run_batch(network.start, np.array([word], np.int32))
    assert np.array_equal(final_states[0], states[-1])
    assert network.classify(word) == network.labels[labels[-1]]


def test_float32_tanh_keeps_the_sign_of_small_values():
    layer = Layer("tanh", [[1, -1, 0]], recurrent=[[0.5]])
    network = Network("+-0", [layer], precision="float32")
    assert network.classify("+" + "0" * 100)
    assert not network.classify("-" + "0" * 100)


def test_float32_overflow_raises():
    network = Network("a", [Layer("relu", [[1]], recurrent=[[2]])])
    assert network.classify("a" * 200)
    with pytest.raises(am.AutomataError, match="diverges"):
        network.with_precision("float32").classify("a" * 200)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_imported_network_keeps_the_precision_of_its_module(precision, tmp_path):
    dtype = getattr(torch, precision)
    rnn, head = torch.nn.LSTM(2, 130, dtype=dtype), torch.nn.Linear(130, 3, dtype=dtype)
    network = neural.from_torch(rnn, "01", head=head)
    words = np.random.default_rng(0).integers(2, size=(50, 4), dtype=np.int32)
    states, _ = network.run_batch(network.start.repeat(50, 0), words)
    expected = rnn(torch.eye(2, dtype=dtype)[words.T.astype(int)])[0][-1].detach().numpy()
    assert states[:, :130] == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(states, states.astype("f")) == (precision == "float32")
    assert pickle.loads(pickle.dumps(network)).precision == precision
    assert Network.from_dict(network.to_dict()).precision == precision


def test_unknown_precision_raises():
    with pytest.raises(am.AutomataError, match="unknown precision 'float16'"):
        neural.from_machine(am.worlds.tomita(1)).with_precision("float16")

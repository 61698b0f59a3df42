"""Training, running and extracting recurrent networks."""

from functools import partial

import numpy as np
import torch
from networks import create_random_dfa, create_torch_epoch, create_tree_scorer, create_word_scorer

import automata as am
from automata import neural, worlds
from automata.neural.training import TrainingData
from features.timing import FeatureRegistry, Job

FEATURES = FeatureRegistry()
torch.set_num_threads(1)


def sample_tomita_words(input_size, seed):
    return worlds.balanced_sample(worlds.tomita(4), input_size, seed=seed)


def import_network(cell, n_units, n_layers, seed):
    torch.manual_seed(seed)
    rnn = getattr(torch.nn, cell)(2, n_units, n_layers)
    head = torch.nn.Linear(n_units, 1)
    return neural.from_torch(rnn, [0, 1], head=head), rnn, head


@FEATURES.add("One epoch, 16 units", 20, "{} draws", True, 16)
@FEATURES.add("One epoch, Elman, 64 units", 20, "{} draws", False, 64)
def bench_epoch(input_size, seed, is_second_order, n_units):
    data = worlds.balanced_sample(create_random_dfa(10, seed), input_size, 20, seed=seed)
    trainer = TrainingData(data, is_second_order).create_trainer(
        n_units, np.random.default_rng(seed), None
    )
    layouts = {"by word": create_word_scorer, "by tree": create_tree_scorer}
    baselines = {
        f"PyTorch ({name})": create_torch_epoch(data, trainer.weights, layout)[0]
        for name, layout in layouts.items()
    }
    return Job(
        partial(trainer.run_epoch, gain=1, learning_rate=0.01, noise=0, l1_penalty=0), baselines
    )


@FEATURES.add("`train`", 20, "{} draws")
def bench_train(input_size, seed):
    am.write_data(data := sample_tomita_words(input_size, seed), "words.txt")
    return Job(partial(neural.train, data, progress=False), command="train words.txt -o net.json")


@FEATURES.add("`extract`, with a certificate", 20, "{} draws")
def bench_extract(input_size, seed):
    am.write_data(sample_tomita_words(input_size, seed), "words.txt")
    am.save(network := neural.train(am.read_data("words.txt"), progress=False), "net.json")
    call = partial(neural.extract, network, am.read_data("words.txt"), progress=False)
    return Job(call, command="extract net.json --data words.txt")


@FEATURES.add("`verify` a compiled network", 5, "{} states")
def bench_verify(input_size, seed):
    model = worlds.random_machine("dfa", input_size, seed=seed)
    return Job(partial(neural.verify, neural.from_machine(model), model, progress=False))


@FEATURES.add("`from_torch`, then `extract`", 5, "{} units")
def bench_extract_imported(input_size, seed):
    return Job(
        lambda: neural.extract(import_network("GRU", input_size, 1, seed)[0], progress=False)
    )


@FEATURES.add("Run a GRU of 1 x 16", 12, "{} words of 50", "GRU", 16, 1)
@FEATURES.add("Run a GRU of 2 x 50", 12, "{} words of 50", "GRU", 50, 2)
@FEATURES.add("Run an LSTM of 2 x 50", 12, "{} words of 50", "LSTM", 50, 2)
@FEATURES.add("Run an LSTM of 1 x 256", 12, "{} words of 50", "LSTM", 256, 1)
def bench_forward(input_size, seed, *shape):
    network, rnn, head = import_network(*shape, seed)
    words = np.random.default_rng(seed).integers(2, size=(input_size, 50), dtype=np.int32)
    inputs = torch.eye(2)[words.T.astype(int)]
    baseline = torch.inference_mode()(lambda: head(rnn(inputs)[0]) > 0)
    return Job(
        partial(network.run_batch, network.start.repeat(input_size, 0), words),
        {"PyTorch": baseline},
    )


@FEATURES.add("`classify` by an LSTM of 2 x 50", 20, "{} symbols")
def bench_classify(input_size, seed):
    network, rnn, head = import_network("LSTM", 50, 2, seed)
    word = np.random.default_rng(seed).integers(2, size=input_size).tolist()
    one_hot = torch.eye(2)
    baseline = torch.inference_mode()(lambda: bool(head(rnn(one_hot[word])[0][-1]) > 0))
    return Job(partial(network.classify, word), {"PyTorch": baseline})

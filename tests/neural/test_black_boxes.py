"""Whole modules, ONNX graphs and batched functions."""

import json
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import automata as am
from automata import neural, worlds
from automata.cli import main


class WindowClassifier(nn.Module):
    """Rejects three consecutive tokens 1. It needs the start token 0 and the end token 3."""

    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout(0.5)

    def forward(self, tokens):
        is_zero = self.dropout((tokens == 1).float())
        windows = nn.functional.conv1d(is_zero[:, None], torch.ones(1, 1, 3), padding=1)
        is_framed = (tokens[:, 0] == 0).float() * (tokens[:, -1] == 3).float()
        return is_framed * 2.5 - windows.amax(dim=(1, 2))


class Encoder(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.embedding, self.body, self.head = nn.Embedding(2, 4), body, nn.Linear(4, 3)

    def forward(self, tokens):
        outputs = self.body(self.embedding(tokens))
        return self.head((outputs[0] if isinstance(outputs, tuple) else outputs)[:, 0])


def test_module_with_start_and_end_tokens_runs_in_eval_mode():
    module = WindowClassifier()
    network = neural.from_module(module, {"0": 1, "1": 2}, start_token=0, end_token=3)
    assert am.equivalent(neural.extract(network, effort=0.1).model, worlds.tomita(4))
    assert neural.verify(network, worlds.tomita(4), max_length=9, effort=0.1).verdict == "bounded"
    assert neural.verify(network, worlds.tomita(3), effort=0.1).counterexample == ("1", "0")
    assert module.dropout.training


@pytest.mark.parametrize("is_transformer", [False, True])
def test_labels_equal_those_of_the_module(is_transformer):
    torch.manual_seed(0)
    module = Encoder(
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        if is_transformer
        else nn.GRU(4, 2, batch_first=True, bidirectional=True)
    ).eval()
    network = neural.from_module(module, "ab", labels="xyz")
    for word in ["a", "b", "abba", "bbbab"]:
        scores = module(torch.tensor([["ab".index(symbol) for symbol in word]]))
        assert network.classify(word) == "xyz"[scores.argmax()]
    with pytest.raises(am.AutomataError, match="empty word has no label"):
        network.classify("")


def test_empty_word_without_a_label_costs_no_state():
    network = neural.from_module(lambda tokens: tokens[:, -1] - 0.5, "ab")
    result = neural.extract(network, effort=0.05)
    assert (result.size, result.verdict) == (2, "unknown")


def test_function_is_queried_in_batches_within_max_length_and_once_per_word():
    batches = []

    def classify_words(words):
        batches.append(words)
        return np.array([word.count("a") % 3 == 0 for word in words])

    network = neural.from_function(classify_words, "ab", batch_size=64, max_length=10)
    assert neural.extract(network, effort=0.3).size == 3
    words = [word for batch in batches for word in batch]
    assert len(set(words)) == len(words) > 10 * len(batches)
    assert max(map(len, words)) == 10
    assert all(len(batch) <= 64 and len(set(map(len, batch))) == 1 for batch in batches)


def test_labels_are_not_cached_between_calls():
    accepted_symbols = ["a"]
    network = neural.from_function(lambda word: accepted_symbols[0] in word, "ab")
    model = neural.extract(network, effort=0.05).model
    accepted_symbols[0] = "b"
    assert neural.verify(network, model, effort=0.05).verdict == "refuted"


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (lambda tokens: tokens.mean(axis=1), {}, "logit or a probability"),
        (lambda tokens: tokens.sum(axis=1) - tokens.sum() / 8, {}, "other words of its batch"),
        (lambda tokens: tokens[:, :, None], {}, "must return scores of the shape"),
        (lambda tokens: (tokens, tokens), {}, "must return scores of the shape"),
        (lambda tokens: tokens[:, 9], {}, "pass max_length"),
        (lambda tokens: tokens[:, :2], {"decide": 0.5}, "decide must be"),
        (lambda tokens: tokens[:, :2], {"labels": "xyz"}, "labels must have 2"),
        (lambda tokens: tokens[:, :2], {"start_token": -1}, "start_token"),
        (None, {}, "expected a function"),
    ],
)
def test_invalid_module_raises(module, options, message):
    with pytest.raises(am.AutomataError, match=message):
        neural.from_module(module, "ab", **options)


def test_module_with_a_score_per_position_raises():
    with pytest.raises(am.AutomataError, match="must score whole words"):
        neural.extract(neural.from_module(lambda tokens: tokens * 2.0 - 1, "ab", max_length=4))


def test_module_that_returns_nan_raises():
    with pytest.raises(am.AutomataError, match="diverges"):
        neural.extract(neural.from_module(lambda tokens: tokens.sum(axis=1) * np.nan, "ab"))


def test_batch_function_must_return_a_label_for_each_word():
    with pytest.raises(am.AutomataError, match="one label for each"):
        neural.extract(neural.from_function(lambda _: True, "ab", batch_size=8))


def test_command_runs_an_onnx_graph_as_a_black_box(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            WindowClassifier().eval(),
            (torch.zeros(2, 5, dtype=torch.long),),
            "m.onnx",
            input_names=["x"],
            dynamic_axes={"x": {0: "words", 1: "length"}},
            dynamo=False,
        )
    options = "--black-box --alphabet 0,1 --tokens 1,2 --start-token 0 --end-token 3 --effort 0.05"

    def run_command(arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(f"extract m.onnx {options} {arguments}".split())
        return exit_info.value.code, *capsys.readouterr()

    status, stdout, _ = run_command("-o m.json --json --plot-candidates c.svg --max-states 9")
    assert (status, json.loads(stdout)["candidates"][-1]["size"]) == (0, 4)
    assert (tmp_path / "c.svg").exists()
    status, stdout, _ = run_command("--against m.json --max-length 6")
    assert (status, "bounded" in stdout) == (0, True)
    status, _, stderr = run_command("--against m.json --max-length 40 --effort 0.0001")
    assert (status, "raise --effort" in stderr) == (2, True)
    assert "only to --against" in run_command("--max-length 6")[2]
    assert "does not apply" in run_command("--against m.json --tolerance 0")[2]

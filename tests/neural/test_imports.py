import json
import warnings
from contextlib import suppress

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import automata as am
from automata import neural, worlds
from automata.cli import main
from automata.neural.training import TrainingData

RNN_TYPES = {
    "tanh": nn.RNN,
    "relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
    "gru": nn.GRU,
    "lstm": nn.LSTM,
}
WORDS = ["a", "cb", "abcab", "ccabbacabcbbbaac"]


class Classifier(nn.Module):
    def __init__(self, cell="gru", use_embedding=True, head=None, pooling="last", **options):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(3, 4) if use_embedding else None
        self.rnn = RNN_TYPES[cell](4 if use_embedding else 3, 5, **{"num_layers": 2} | options)
        self.head = head or nn.Sequential(nn.Linear(5, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 3))
        self.pooling = pooling

    def forward(self, inputs, initial=None):
        outputs, final_state = self.rnn(
            self.embedding(inputs) if self.embedding else inputs, initial
        )
        outputs = outputs.transpose(0, 1) if self.rnn.batch_first else outputs
        if self.pooling == "state":
            return self.head(
                (final_state[0] if isinstance(final_state, tuple) else final_state)[-1]
            )
        pooled_outputs = {
            "last": outputs[-1],
            "first": outputs[0],
            "mean": outputs.mean(0),
            "all": outputs,
        }
        return self.head(pooled_outputs[self.pooling])

    def encode_word(self, word):
        tokens = torch.tensor(["abc".index(symbol) for symbol in word])
        tokens = tokens[None] if self.rnn.batch_first else tokens[:, None]
        return tokens if self.embedding else nn.functional.one_hot(tokens, 3).float()

    def compute_scores(self, word, initial=None):
        with torch.no_grad():
            return self.eval()(self.encode_word(word), initial).numpy().reshape(-1, 1)[:, 0]

    def import_network(self, alphabet="abc", **options):
        arguments = {"embedding": self.embedding, "head": self.head} | options
        return neural.from_torch(self.rnn, alphabet=alphabet, **arguments)

    def export_onnx(self, path, dynamic=False):
        axes = {"x": {0: "axis0", 1: "axis1"}} if dynamic else None
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.eval(),
                (self.encode_word("abca"),),
                path,
                input_names=["x"],
                dynamic_axes=axes,
                dynamo=False,
            )
        return path


def test_training_gradients_equal_autograd():
    data = worlds.balanced_sample(worlds.tomita(3), 3, 8)
    trainer = TrainingData(data, second_order=True).create_trainer(
        16, np.random.default_rng(0), None
    )
    weights = [torch.tensor(array.astype(float), requires_grad=True) for array in trainer.weights]
    matrices, biases, start, head, head_bias = weights
    for word, label in data:
        state = torch.sigmoid(2 * start)
        for code in map(int, word):
            state = torch.sigmoid(2 * (matrices[code] @ state + biases[code]))
        nn.functional.softplus((1 - 2 * label) * (head @ state + head_bias)).backward()
    trainer.run_epoch(gain=2, learning_rate=0, noise=0, l1_penalty=0)
    for actual, expected in zip(trainer.gradients, weights, strict=True):
        assert actual == pytest.approx(expected.grad.numpy(), abs=1e-5)


@pytest.mark.parametrize("cell", RNN_TYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.5},
        {"use_embedding": False, "bias": False, "batch_first": True, "num_layers": 3},
    ],
)
def test_imported_scores_match_module_in_eval_mode(cell, options):
    model = Classifier(cell, **options)
    initial_tensors = [torch.randn(model.rnn.num_layers, 1, 5) for _ in range(2)]
    initial = tuple(initial_tensors) if cell == "lstm" else initial_tensors[0]
    random_state = torch.get_rng_state()
    network = model.import_network(initial=initial)
    assert model.rnn.training
    assert model.rnn.weight_hh_l0.dtype == torch.float32
    assert torch.equal(random_state, torch.get_rng_state())
    for word in WORDS:
        assert network.scores(word) == pytest.approx(model.compute_scores(word, initial), abs=1e-5)
        assert network.classify(word) == model.compute_scores(word, initial).argmax()


def test_decision_rules_give_expected_labels():
    torch.manual_seed(1)
    linear = nn.Linear(5, 1)
    model = Classifier(head=linear)
    words = [
        "".join(word)
        for word, _ in worlds.sample(worlds.random_machine("dfa", 2, "abc"), 40)
        if word
    ]
    with torch.no_grad():
        linear.bias -= float(np.mean([model.compute_scores(word) for word in words]))
    scores = np.hstack([model.compute_scores(word) for word in words])
    sigmoid_head = nn.Sequential(linear, nn.Sigmoid())
    for options, expected, has_weights in [
        ({}, scores > 0, True),
        ({"decide": 0.01}, scores > 0.01, True),
        ({"head": sigmoid_head}, scores > 0, True),
        ({"head": sigmoid_head, "decide": 0}, scores > -99, True),
        ({"labels": ["no", "yes"]}, np.where(scores > 0, "yes", "no"), True),
        ({"decide": lambda score: score < 0}, scores < 0, False),
        ({"head": nn.Sequential(linear, nn.GELU()), "decide": 0}, scores > 0, False),
        (
            {"head": lambda inputs: torch.cat([linear(inputs), -linear(inputs)], 1)},
            scores < 0,
            False,
        ),
    ]:
        network = model.import_network(**options)
        assert [network.classify(word) for word in words] == list(expected)
        assert isinstance(network, neural.Network) == has_weights


def test_decide_function_receives_softmax_output():
    model = Classifier(head=nn.Sequential(nn.Linear(5, 3), nn.Softmax(-1)))
    network = model.import_network(decide=lambda probabilities: round(float(probabilities[1]), 3))
    assert network.classify("abc") == round(float(model.compute_scores("abc")[1]), 3)


def test_alphabet_dict_maps_symbols_to_tokens():
    model = Classifier()
    assert model.import_network({"x": 2, "y": 0}).scores("xy") == pytest.approx(
        model.compute_scores("ca"), abs=1e-5
    )


def test_finite_state_module_is_certified():
    rnn = nn.RNN(2, 1, bias=False)
    head = nn.Linear(1, 1, bias=False)
    with torch.no_grad():
        rnn.weight_ih_l0[:] = torch.tensor([0.0, 12])
        rnn.weight_hh_l0[:] = head.weight[:] = 4
    options = {"alphabet": "01", "head": head, "initial": [-1.0]}
    contains_one = am.DFA({0: {"0": 0, "1": 1}, 1: {"0": 1, "1": 1}}, {1})
    result = neural.extract(neural.from_torch(rnn, **options))
    assert (result.verdict, result.model, result.critical_gain) == ("certified", contains_one, None)
    custom_head_network = neural.from_torch(rnn, **options, decide=lambda score: score > 0)
    result = neural.extract(custom_head_network, effort=0.02)
    assert (result.verdict, result.model) == ("unknown", contains_one)


class ReversingGRU(nn.GRU):
    def forward(self, inputs, initial):
        return super().forward(inputs.flip(0), initial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rnn": nn.GRU(3, 5, bidirectional=True)}, "bidirectional.*backwards"),
        ({"rnn": nn.LSTM(3, 5, proj_size=2)}, "proj_size"),
        ({"rnn": nn.Linear(3, 5)}, "expected an nn.RNN"),
        ({"rnn": ReversingGRU(3, 5)}, "computes something other"),
        ({"rnn": nn.LSTM(3, 5), "initial": torch.zeros(1, 5)}, "pair"),
        ({"initial": torch.zeros(2, 5)}, r"shape \(1, 5\)"),
        ({"alphabet": "ab"}, "has 3 tokens, but alphabet has 2"),
        ({"alphabet": set("abc")}, "cannot be a set"),
        ({"alphabet": {"a": 3}}, "token of 'a' must be at most 2"),
        ({"embedding": nn.Embedding(3, 7)}, r"shape \(tokens, 3\)"),
        ({"head": nn.Linear(4, 2)}, "expects 4 inputs, but receives 5"),
        ({"head": nn.LayerNorm(4)}, "head fails"),
        ({"head": nn.Sequential(nn.Linear(5, 1), nn.GELU())}, "logit or a probability"),
        ({"head": None}, "needs a head"),
        ({"decide": 0.5}, "head with one score"),
    ],
)
def test_from_torch_rejects_invalid_arguments(options, message):
    with pytest.raises(am.AutomataError, match=message):
        neural.from_torch(
            **{"rnn": nn.GRU(3, 5), "alphabet": "abc", "head": nn.Linear(5, 2)} | options
        )


def test_step_function_may_mutate_tensor_state():
    class Counter:
        def step(self, state, symbol):
            state["count"].add_(symbol == "a").remainder_(3)
            return state

    initial = {"count": torch.zeros(1)}
    network = neural.from_step(
        Counter(), alphabet="ab", initial=initial, decide=lambda state: state["count"].int()
    )
    result = neural.extract(network, ["aaba", "baaa"], method="grid", effort=0.02)
    assert (result.verdict, result.model.size, result.model.classify("aba")) == ("unknown", 3, 2)
    assert initial["count"] == 0


@pytest.mark.parametrize(
    ("step", "decide", "message"),
    [
        (lambda state, _: None, bool, "must return the next state"),
        (lambda state, _: [state, 1], bool, "as many values"),
        (lambda state, _: "text", bool, "consist of numbers"),
        (lambda state, _: state, lambda state: np.zeros(2), "one label"),
        (lambda state, bit: 2 * state + bit + 1.0, float, "not a score"),
    ],
)
def test_invalid_step_function_raises(step, decide, message):
    with pytest.raises(am.AutomataError, match=message):
        neural.extract(neural.from_step(step, alphabet=[0, 1], initial=0, decide=decide))


@pytest.mark.parametrize("cell", RNN_TYPES)
@pytest.mark.parametrize(
    ("options", "dynamic"),
    [
        ({}, False),
        ({"use_embedding": False, "batch_first": True, "pooling": "state", "bias": False}, True),
        ({"pooling": "all", "head": nn.Sequential(nn.Tanh(), nn.Linear(5, 3))}, True),
    ],
)
def test_onnx_scores_match_module(cell, options, dynamic, tmp_path):
    model = Classifier(cell, **options)
    network = neural.from_onnx(model.export_onnx(tmp_path / "m.onnx", dynamic), "abc")
    for word in WORDS:
        assert network.scores(word) == pytest.approx(model.compute_scores(word)[-3:], abs=1e-5)


@pytest.fixture(scope="module")
def onnx_path(tmp_path_factory):
    return Classifier().export_onnx(tmp_path_factory.mktemp("onnx") / "m.onnx")


def write_with_attributes(onnx_path, path, **attributes):
    model = onnx.load(onnx_path)
    for node in (node for node in model.graph.node if node.op_type == "GRU"):
        retained = [attribute for attribute in node.attribute if attribute.name not in attributes]
        del node.attribute[:]
        node.attribute.extend(
            [
                *retained,
                *map(onnx.helper.make_attribute, attributes, attributes.values(), strict=True),
            ]
        )
    onnx.save(model, path)
    return path


def test_onnx_reset_first_gru_and_external_data_are_imported(onnx_path, tmp_path):
    network = neural.from_onnx(
        write_with_attributes(onnx_path, tmp_path / "m.onnx", linear_before_reset=0)
    )
    assert (network.layers[0].cell, network.actions) == ("gru_reset_first", (0, 1, 2))
    options = {"save_as_external_data": True, "location": "m.data", "size_threshold": 100}
    onnx.save(onnx.load(onnx_path), str(tmp_path / "m.onnx"), **options)
    assert neural.from_onnx(tmp_path / "m.onnx").to_dict() == neural.from_onnx(onnx_path).to_dict()
    (tmp_path / "m.data").unlink()
    with pytest.raises(am.AutomataError, match="not a valid, complete ONNX model"):
        neural.from_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": "first"}, "computes something other"),
        ({"pooling": "mean"}, "ReduceMean node"),
        ({"bidirectional": True, "head": nn.Linear(10, 2)}, "bidirectional"),
        ({"head": nn.Identity()}, "needs a head"),
    ],
)
def test_unsupported_onnx_graph_is_rejected(options, message, tmp_path):
    with pytest.raises(am.AutomataError, match=message):
        neural.from_onnx(Classifier(**options).export_onnx(tmp_path / "m.onnx"), "abc")


def test_unsupported_onnx_attributes_and_size_limit_raise(onnx_path, tmp_path, monkeypatch):
    for attributes in ({"clip": 100.0}, {"activations": ["HardSigmoid", "Tanh"]}):
        with pytest.raises(am.AutomataError, match="does not support GRU with"):
            neural.from_onnx(write_with_attributes(onnx_path, tmp_path / "m.onnx", **attributes))
    monkeypatch.setattr("automata.runtime.limits.MAX_NETWORK_WEIGHTS", 100)
    with pytest.raises(am.LimitError, match="values for one word"):
        neural.from_onnx(onnx_path)


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_corrupted_onnx_file_imports_or_raises(onnx_path, fraction, byte, should_truncate):
    content = bytearray(onnx_path.read_bytes())
    index = int(fraction * len(content))
    content[index : None if should_truncate else index + 1] = [byte]
    (path := onnx_path.with_name("damaged.onnx")).write_bytes(content)
    with suppress(am.AutomataError):
        assert neural.from_onnx(path, "abc").classify("abc") in (0, 1, 2)


def test_extract_command_reads_onnx(onnx_path, capsys, tmp_path):
    arguments = ["--alphabet", "x, y", "--tokens", "2,0", "--effort", "0.1", "--json"]
    with pytest.raises(SystemExit, match="0"):
        main(["extract", str(onnx_path), *arguments, "-o", str(tmp_path / "m.json")])
    result = neural.extract(neural.from_onnx(onnx_path, {"x": 2, "y": 0}), effort=0.1)
    assert json.loads(capsys.readouterr().out)["verdict"] == result.verdict
    assert am.load(tmp_path / "m.json") == result.model


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("number", range(1, 8))
def test_torch_confirms_counterexample_to_stacked_network(number, cell):
    torch.manual_seed(number)
    rnn = RNN_TYPES[cell](3, 50, 2)
    head = nn.Linear(50, 1)
    embedding = torch.randn(2, 3)
    hidden = torch.randn(2, 50)
    initial = (hidden, torch.randn(2, 50)) if cell == "lstm" else hidden
    network = neural.from_torch(rnn, "01", embedding, head, initial)
    word = neural.verify(network, worlds.tomita(number)).counterexample
    assert word is not None
    output = rnn(embedding[list(map(int, word))], initial)[0][-1] if word else hidden[-1]
    assert bool(head(output) > 0) != worlds.tomita(number).classify(word)

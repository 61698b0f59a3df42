"""An imported network matches the outputs of its source, or the import raises."""

import warnings
from itertools import product

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import automata as am
from automata import neural

WORDS = [word for length in (1, 2, 4) for word in product(range(2), repeat=length)]


class StackedClassifier(nn.Module):
    """Two recurrent layers, with replaceable functions before, between and after them."""

    def __init__(self, **functions):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(2, 3)
        self.head = nn.Linear(4, 3)
        self.lower = nn.GRU(3, 4, batch_first=True)
        self.upper = nn.LSTM(4, 4, batch_first=True)
        self.functions = functions
        # Small weights keep every modification below the tolerance of a numeric comparison.
        with torch.no_grad():
            for parameter in self.parameters():
                parameter *= functions.get("scale", 1)

    def forward(self, tokens):
        def apply_function(name, value):
            return self.functions[name](self, value, tokens) if name in self.functions else value

        inputs = apply_function("inputs", self.embedding(tokens))
        outputs = self.upper(apply_function("between", self.lower(inputs)[0]))
        last_output = (
            apply_function("select", outputs) if "select" in self.functions else outputs[0][:, -1]
        )
        return apply_function("scores", self.head(apply_function("units", last_output)))

    def export_onnx(self, path):
        options = {"input_names": ["x"], "dynamic_axes": {"x": {1: "time"}}, "dynamo": False}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(self.eval(), (torch.tensor([[0, 1, 1, 0, 1]]),), path, **options)
        return path


@pytest.mark.parametrize(
    "functions",
    [
        {"scores": lambda model, value, tokens: value[:, [2, 0, 1]]},
        {"scores": lambda model, value, tokens: value.flip(1)},
        {"scores": lambda model, value, tokens: value[:, 1:]},
        {"scores": lambda model, value, tokens: value[0, 0]},
        {"scores": lambda model, value, tokens: value.sigmoid()[:, 1]},
        {"scores": lambda model, value, tokens: value.log_softmax(1)[:, [1, 2, 0]]},
        {"scores": lambda model, value, tokens: value[:, :2].softmax(1)[:, 0]},
        {"units": lambda model, value, tokens: value[:, [3, 2, 0, 1]]},
        {"select": lambda model, value, tokens: value[1][0][-1]},
        {"select": lambda model, value, tokens: value[0][:, tokens.shape[1] - 1]},
        {"select": lambda model, value, tokens: value[0][:, -1:].flatten(1)},
        {
            "select": lambda model, value, tokens: value[0],
            "scores": lambda model, value, tokens: value[:, -1, [1, 0]],
        },
    ],
)
def test_onnx_head_column_selections_are_imported(functions, tmp_path):
    module = StackedClassifier(**functions)
    network = neural.from_onnx(
        module.export_onnx(tmp_path / "m.onnx"), decide=lambda value: tuple(value)
    )
    for word in WORDS[::3]:
        expected = module(torch.tensor([word])).ravel().tolist()
        assert network.classify(word) == pytest.approx(expected, abs=1e-5)


def test_onnx_argmax_and_per_step_scores_are_imported(tmp_path):
    module = StackedClassifier(
        scale=4, scores=lambda model, value, tokens: value.flip(1).argmax(1).int()
    )
    network = neural.from_onnx(module.export_onnx(tmp_path / "m.onnx"))
    assert [network.classify(word) for word in WORDS] == [
        module(torch.tensor([word])) for word in WORDS
    ]
    module = StackedClassifier(
        select=lambda model, value, tokens: value[0],
        scores=lambda model, value, tokens: value[..., 1],
    )
    network = neural.from_onnx(module.export_onnx(tmp_path / "m.onnx"))
    expected = module(torch.tensor([[0, 1, 1]]))[0, -1].item()
    assert network.scores([0, 1, 1]) == pytest.approx([expected], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        (
            "scores",
            lambda model, value, tokens: torch.tensor([2, 0, 1])[value.argmax(1)],
            "depends on the word",
        ),
        ("scores", lambda model, value, tokens: value.argmax(0), "axis=0"),
        ("scores", lambda model, value, tokens: value.softmax(0), "axis=0"),
        ("scores", lambda model, value, tokens: value.softmax(1)[:, :2], "columns"),
        ("scores", lambda model, value, tokens: value.long(), "Cast node"),
        ("scores", lambda model, value, tokens: value.half().float(), "float16"),
        (
            "scores",
            lambda model, value, tokens: torch.cat([torch.zeros(1, 1), value], 1),
            "Concat node",
        ),
        ("scores", lambda model, value, tokens: value.T, "Transpose node"),
        (
            "scores",
            lambda model, value, tokens: value + model.embedding(tokens)[:, 0],
            "depends on the word",
        ),
        (
            "scores",
            lambda model, value, tokens: value + 1e-6 * tokens.shape[1],
            "depends on the length",
        ),
        ("select", lambda model, value, tokens: value[0][:, 0], "last step"),
        ("select", lambda model, value, tokens: value[1][1][0], "last step"),
        ("select", lambda model, value, tokens: value[0][:, :64][:, -1], "part of the word"),
        ("select", lambda model, value, tokens: value[0][:, -1:].squeeze(1), "If node"),
        ("inputs", lambda model, value, tokens: value[:, -5000:], "part of the word"),
        ("inputs", lambda model, value, tokens: value.flip(1), "part of the word"),
        (
            "inputs",
            lambda model, value, tokens: value + 1e-6 * torch.arange(tokens.shape[1])[:, None],
            "position",
        ),
        ("between", lambda model, value, tokens: value.flip(2), "layer below"),
    ],
)
def test_unsupported_onnx_node_is_rejected(name, function, message, tmp_path):
    path = StackedClassifier(scale=0.01, **{name: function}).export_onnx(tmp_path / "m.onnx")
    with pytest.raises(am.AutomataError, match=message):
        neural.from_onnx(path)


def classify_with_torch(rnn, head, word):
    inputs = nn.functional.one_hot(torch.tensor(word), rnn.input_size)
    return head(rnn(inputs.to(next(rnn.parameters()).dtype))[0][-1:])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_runs_in_torch_and_is_never_certified(dtype, tmp_path):
    rnn = nn.RNN(1, 1).to(dtype)
    head = nn.Linear(1, 1).to(dtype)
    with torch.no_grad():
        # 4096 + 1 rounds to 4096 in both types.
        values = 4096, 0, 1, -4096, 1, -0.5
        for parameter, value in zip([*rnn.parameters(), *head.parameters()], values, strict=True):
            parameter.fill_(value)
    extraction = neural.extract(neural.from_torch(rnn, [0], head=head), effort=0.05)
    assert extraction.verdict == "unknown"
    assert extraction.model.classify([0]) == (classify_with_torch(rnn, head, [0]) > 0)
    with pytest.raises(am.AutomataError, match="float16"):
        neural.from_onnx(StackedClassifier().to(dtype).export_onnx(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    "reparametrize",
    [
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
        nn.utils.parametrizations.orthogonal,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda module, name: prune.l1_unstructured(module, name, 0.5),
    ],
)
def test_reparametrized_weights_are_current_and_certifiable(reparametrize):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        rnn = reparametrize(nn.GRU(2, 4), "weight_hh_l0")
        head = reparametrize(nn.Linear(4, 2), "weight")
    optimizer = torch.optim.SGD([*rnn.parameters(), *head.parameters()], 0.5)
    classify_with_torch(rnn, head, [0, 1, 1]).square().sum().backward()
    optimizer.step()
    network = neural.from_torch(rnn, [0, 1], head=head)
    assert isinstance(network, neural.Network)
    assert rnn.training
    for word in WORDS:
        expected = classify_with_torch(rnn.eval(), head.eval(), word)[0].tolist()
        assert network.scores(word) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("target", ["rnn", "head", "override"])
def test_hooks_and_custom_forward_are_executed(target):
    def negate_large_values(values):
        return torch.where(values > 20.5, -values, values)

    class CustomForwardRNN(nn.RNN):
        def forward(self, *arguments):
            outputs, state = super().forward(*arguments)
            return negate_large_values(outputs), state

    rnn = (CustomForwardRNN if target == "override" else nn.RNN)(
        1, 1, nonlinearity="relu", bias=False
    )
    head = nn.Linear(1, 1, bias=False)
    with torch.no_grad():
        for parameter in [*rnn.parameters(), *head.parameters()]:
            parameter.fill_(1)
    if target == "rnn":
        rnn.register_forward_hook(lambda _, __, result: (negate_large_values(result[0]), result[1]))
    if target == "head":
        head.register_forward_hook(lambda _, __, result: negate_large_values(result))
    network = neural.from_torch(rnn, "a", head=head)
    assert network.run("a" * 22) == [True] * 20 + [False] * 2


def test_positional_embedding_is_rejected():
    embedding = nn.Embedding(2, 3)
    embedding.register_forward_hook(lambda _, __, value: value + torch.arange(len(value))[:, None])
    with pytest.raises(am.AutomataError, match="position"):
        neural.from_torch(nn.GRU(3, 4), "ab", embedding, nn.Linear(4, 1))


def test_kmeans_handles_constant_hidden_state():
    network = neural.from_step(lambda state, _: state, alphabet="ab", initial=0, decide=bool)
    assert neural.extract(network, method="kmeans", effort=0.02).model.size == 1

"""Import of recurrent networks from ONNX files.

Exporters surround the recurrent nodes with varied reshaping operators. The weights, embedding and
initial state are therefore read from an evaluation of the graph, against which the imported network
is then checked. Every node between the input and the output is either imported or rejected.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from automata.data import Symbol
from automata.neural import import_common
from automata.neural.black_box import CustomHeadNetwork
from automata.neural.import_common import DecisionRule, HeadBuilder, Tokens
from automata.neural.layers import Layer
from automata.neural.network import Network
from automata.neural.onnx_dataflow import Dataflow, create_node_error, find_dependents
from automata.neural.onnx_graph import (
    REARRANGING_OPS,
    RECURRENT_OPS,
    OnnxGraph,
    create_unsupported_error,
    require_values_fit,
)
from automata.runtime import limits
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.files import FilePath, get_display_name

# The ONNX index of each gate in PyTorch's order, and the activations that the kernel supports.
_GATE_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
_ACTIVATIONS = {
    "RNN": [[b"Tanh"], [b"Relu"], [b"Sigmoid"]],
    "GRU": [[b"Sigmoid", b"Tanh"]],
    "LSTM": [[b"Sigmoid", b"Tanh", b"Tanh"]],
}
_TOLERANCE = 1e-3
# The length of the word on which the embedding must not depend on position or context.
_EMBEDDING_PROBE_LENGTH = 300


class _OutputPath(NamedTuple):
    """The nodes that compute the tensor `output`, other than the rearranging ones."""

    output: str
    stack: list[Any]
    #: Each node after the stack, with the name of its input that depends on the stack.
    head: list[tuple[Any, str]]
    #: The tensors that depend on the values of a recurrent node.
    recurrent_dependents: set[str]


def from_onnx(
    path: FilePath,
    alphabet: Tokens | None = None,
    *,
    output: str | None = None,
    decide: DecisionRule = None,
    labels: Iterable[Symbol] | None = None,
) -> Network | CustomHeadNetwork:
    """Import a stack of RNN, GRU or LSTM nodes with a head, and check it against the graph.

    Parameters
    ----------
    path
        An ONNX file. Its first input takes tokens or one-hot vectors. Any further input is treated
        as an initial state and set to zeros.
    alphabet
        As for `from_torch`. By default the symbols are the token indices.
    output
        The name of the output that holds the scores, if there are several candidates.
    decide, labels
        As for `from_torch`, except that a function for `decide` receives a NumPy array.

    Returns
    -------
    Network
        The imported network, or an uncertifiable wrapper if `decide` is a function.

    Raises
    ------
    AutomataError
        If the file is invalid, or contains a node that cannot be imported.
    LimitError
        If the file or its tensors exceed a size limit.
    """
    name = get_display_name(path)
    try:
        graph = OnnxGraph(path)
        nodes = _select_output(graph, output)
        body, head = _import_graph(_InputBuilder(graph, nodes.stack[0]), nodes, alphabet)
    except AutomataError as error:
        raise type(error)(str(error) if name in str(error) else f"{name}: {error}") from None
    return import_common.attach_decision_rule(body, head, decide, labels)


def _select_output(graph: OnnxGraph, output: str | None) -> _OutputPath:
    # A subgraph reads outer tensors implicitly, so it could hide the output that holds the scores.
    for node in graph.nodes:
        if output is None and any(attribute.HasField("g") for attribute in node.attribute):
            raise create_unsupported_error(node)
    recurrent = (node for node in graph.nodes if node.op_type in RECURRENT_OPS)
    recurrent_dependents = find_dependents(
        graph, (name for node in recurrent for name in node.output if name)
    )
    if not recurrent_dependents:
        raise AutomataError(
            "the graph has no RNN, GRU or LSTM node. If PyTorch unrolled the network, export it "
            "again with dynamo=False"
        )

    def trace_back(name: str) -> tuple[Any, list[tuple[Any, str]]]:
        steps: list[tuple[Any, str]] = []
        while (node := graph.producers[name]).op_type not in RECURRENT_OPS:
            *other_inputs, name = (
                input_name for input_name in node.input if input_name in recurrent_dependents
            )
            if other_inputs and node.op_type != "Concat":
                raise create_unsupported_error(node)
            if node.op_type not in REARRANGING_OPS:
                steps.append((node, name))
        return node, steps[::-1]

    names = [
        name for name in graph.outputs if name in recurrent_dependents and output in (None, name)
    ]
    if len(names) > 1:
        names = [name for name in names if trace_back(name)[1]]
    if len(names) != 1:
        raise AutomataError(
            f"output must name the tensor that holds the scores: {format_values(graph.outputs)}"
        )
    top_node, head_steps = trace_back(names[0])
    if all(node.op_type == "ArgMax" for node, _ in head_steps):
        raise AutomataError(
            f"the output {truncate_repr(names[0])} is a hidden state; the graph needs a head"
        )
    stack = [top_node]
    while stack[0].input[0] in recurrent_dependents:
        lower_node, intermediate_steps = trace_back(stack[0].input[0])
        if intermediate_steps:
            raise create_unsupported_error(intermediate_steps[0][0])
        stack.insert(0, lower_node)
    return _OutputPath(names[0], stack, head_steps, recurrent_dependents)


class _InputBuilder:
    """Builds the graph's inputs from a word, which is repeated in each row of the batch."""

    def __init__(self, graph: OnnxGraph, first_node: Any) -> None:
        if not graph.inputs:
            raise AutomataError("the graph has no input")
        self.graph = graph
        self._first_node = first_node
        self._shape, self._dtype = graph.get_input_spec(graph.inputs[0])
        #: The length of a one-hot input, or None if the graph takes tokens.
        self.width = None if self._dtype.kind in "iu" or not self._shape else self._shape.pop()
        self._zeros = {}
        for state_input in graph.inputs[1:]:
            shape, dtype = graph.get_input_spec(state_input)
            if dtype.kind != "f":
                raise AutomataError(
                    f"the input {truncate_repr(state_input.name)} is not a hidden state; export "
                    f"the network with the word as its first input, and without lengths or masks"
                )
            self._zeros[state_input.name] = np.zeros([length or 1 for length in shape], dtype)
        if self.width == 0:
            raise AutomataError("the last axis of a one-hot input must have a fixed length")

    def find_time_axis(self, tokens: Int64Array) -> None:
        """Select the input axis that the first recurrent node treats as time."""
        errors = [
            AutomataError("no axis of the first input is the time axis of the recurrent nodes")
        ]
        # If two axes qualify, the longer one is the time axis.
        for axis in np.argsort([-(length or math.inf) for length in self._shape]).tolist():
            self._axis: int = axis
            word = np.resize(tokens, self.fixed_length or 3)
            try:
                inputs = self._compute_first_inputs(word)
            except AutomataError as error:
                errors.append(error)
                continue
            if len(inputs) == len(word) and (
                (inputs != inputs[0]).any() or (word == word[0]).all()
            ):
                return
        raise errors[-1]

    @property
    def fixed_length(self) -> int:
        """The word length that the graph requires, or 0 if the time axis is dynamic."""
        return int(self._shape[self._axis])

    def compute_embedding(self, tokens: Int64Array) -> Float64Array:
        """Return the input vector of the first recurrent node for each of `tokens`."""
        length = self.fixed_length or min(len(tokens), 1024)
        words = np.resize(tokens, (-(-len(tokens) // length), length))
        return np.concatenate(list(map(self._compute_first_inputs, words)))[: len(tokens)]

    def validate_embedding(self, tokens: Int64Array, embedding: Float64Array) -> None:
        """Require that the first recurrent node reads `embedding`, whatever the position."""
        max_length = limits.MAX_NETWORK_WEIGHTS // (16 * (self.width or 1))
        lengths = [1, 2, 7, max(8, min(_EMBEDDING_PROBE_LENGTH, max_length))]
        for word in import_common.generate_test_words(
            len(tokens), [self.fixed_length or length for length in lengths]
        ):
            inputs, expected = self._compute_first_inputs(tokens[word]), embedding[word]
            if inputs.shape != expected.shape or not np.allclose(inputs, expected, 1e-5, 1e-6):
                problem = "reads a vector that depends on the position or on other tokens"
                raise create_node_error(self._first_node, problem)

    def evaluate_tensors(self, word: Int64Array, output_names: list[str]) -> dict[str, Any]:
        """Evaluate the tensors `output_names` on `word`, an array of tokens."""
        shape = [length or 1 for length in self._shape]
        shape[self._axis] = len(word)
        require_values_fit(math.prod(shape) * (self.width or 1))
        word_shape = [-1 if axis == self._axis else 1 for axis in range(len(shape))]
        inputs: np.ndarray = np.broadcast_to(word.reshape(word_shape), shape)
        if self.width is not None:
            inputs = inputs[..., None] == np.arange(self.width)
        feeds = self._zeros | {self.graph.inputs[0].name: inputs.astype(self._dtype)}
        return self.graph.evaluate_tensors(feeds, output_names)

    def _compute_first_inputs(self, word: Int64Array) -> Any:
        name = self._first_node.input[0]
        inputs = self.evaluate_tensors(word, [name])[name]
        if inputs.ndim != 3 or not inputs.size:
            raise AutomataError(f"the first recurrent node reads the shape {inputs.shape}")
        return (
            inputs[0] if self.graph.get_attributes(self._first_node).get("layout") else inputs[:, 0]
        )


def _import_graph(
    input_builder: _InputBuilder, path: _OutputPath, alphabet: Tokens | None
) -> tuple[Network, HeadBuilder]:
    graph = input_builder.graph
    stack = path.stack
    for node in stack:
        _validate_attributes(node, graph.get_attributes(node))
    n_tokens = input_builder.width or _infer_vocabulary_size(graph)
    if alphabet is None:
        if n_tokens is None:
            raise AutomataError("cannot infer the number of tokens from the graph; pass alphabet")
        alphabet = range(n_tokens)
    actions, tokens = import_common.parse_tokens(alphabet, n_tokens)
    input_builder.find_time_axis(tokens)
    lengths = [input_builder.fixed_length] * 3 if input_builder.fixed_length else [1, 2, 5, 12]
    words = list(import_common.generate_test_words(len(actions), lengths))
    runs = [input_builder.evaluate_tensors(tokens[word], [path.output]) for word in words]
    dataflow = Dataflow(graph, path.recurrent_dependents, runs)
    dataflow.validate_nodes(stack[0].input[0])
    for lower, upper in pairwise(stack):
        dataflow.validate_stacking(lower, upper)
    layers = [_import_layer(node, graph.get_attributes(node), runs[0]) for node in stack]
    head, scores_name = _copy_head(graph, path, dataflow, layers[-1].n_units)
    embedding = input_builder.compute_embedding(tokens)
    input_builder.validate_embedding(tokens, embedding)
    precision = runs[0][next(filter(None, stack[-1].output))].dtype.name
    headless, body = (
        Network(actions, layers + head_layers, embedding=embedding, precision=precision)
        for head_layers in ([], head.layers)
    )
    # The top layer's output is checked too, as a saturated head could hide a difference.
    checked_names = [next(filter(None, stack[-1].output)), scores_name]
    for word, values in zip(map(actions.decode, words), runs, strict=True):
        imported_outputs = headless.scores(word), head.apply_softmax(body.scores(word))
        for imported, name in zip(imported_outputs, checked_names, strict=True):
            # The last step's values come last, whether the time or the batch axis is first.
            original = values[name].ravel()[-len(imported) :]
            import_common.require_same_scores(imported, original, _TOLERANCE, "the graph")
    return body, head


def _copy_head(
    graph: OnnxGraph, path: _OutputPath, dataflow: Dataflow, width: int
) -> tuple[HeadBuilder, str]:
    """Return the head, and the name of the tensor that holds its scores."""
    head = HeadBuilder(width)
    producer = path.stack[-1]
    for node, name in path.head:
        head.select_columns(dataflow.find_columns(producer, name, head.width))
        if node.op_type in ("Softmax", "LogSoftmax", "ArgMax"):
            dataflow.validate_axis(node, head.width)
        if node.op_type == "ArgMax" and node is path.head[-1][0]:
            if head.width == 1 or graph.get_attributes(node).get("select_last_index"):
                raise create_node_error(node, "does not return the first maximum of several scores")
            dataflow.validate_class_output(node, path.output, head.width)
            return head, name
        _add_head_node(head, node, name, graph.get_attributes(node), dataflow.runs[0])
        producer = node
    head.select_columns(dataflow.find_columns(producer, path.output, head.width))
    return head, path.output


def _infer_vocabulary_size(graph: OnnxGraph) -> int | None:
    """Return the row count of the constant table that the first input indexes, or None."""
    tokens = {graph.inputs[0].name}
    for node in graph.nodes:
        if (
            node.op_type == "Gather"
            and node.input[1] in tokens
            and node.input[0] in graph.constants
        ):
            return len(np.atleast_1d(graph.constants[node.input[0]]))
        if node.op_type in REARRANGING_OPS and node.input[0] in tokens:
            tokens.update(node.output)
    return None


def _validate_attributes(node: Any, attributes: dict[str, Any]) -> None:
    if attributes.get("direction", b"forward") != b"forward":
        raise AutomataError(import_common.BIDIRECTIONAL_MESSAGE)
    supported = _ACTIVATIONS[node.op_type]
    unsupported_features = [name for name in ("clip", "input_forget") if attributes.get(name)]
    if attributes.get("activations", supported[0])[: len(supported[0])] not in supported:
        unsupported_features.append("these activations")
    unsupported_features += [
        feature
        for index, feature in [(4, "sequence_lens"), (7, "peepholes")]
        if any(node.input[index:][:1])
    ]
    if unsupported_features:
        raise AutomataError(
            f"the kernel does not support {node.op_type} with {' or '.join(unsupported_features)}"
        )


def _import_layer(node: Any, attributes: dict[str, Any], values: dict[str, Any]) -> Layer:
    gate_order = _GATE_ORDER[node.op_type]
    _, weights, recurrent_weights, biases, _, *initial_inputs = (
        values.get(name) for name in [*node.input, *[""] * 4][:7]
    )
    assert weights is not None
    assert recurrent_weights is not None
    n_units = recurrent_weights.shape[-1]
    biases = np.zeros(2 * weights.shape[1]) if biases is None else biases[0]
    rows = (np.array(gate_order)[:, None] * n_units + np.arange(n_units)).ravel()
    if not len(weights[0]) == len(recurrent_weights[0]) == len(biases) / 2 == len(rows):
        raise AutomataError(
            f"the weights of the node {truncate_repr(node.name)} have incompatible shapes"
        )
    initial_states = [
        np.zeros(n_units) if state is None else state.ravel()[-n_units:] for state in initial_inputs
    ]
    cell = {
        "RNN": attributes.get("activations", [b"Tanh"])[0].decode().lower(),
        "GRU": "gru" if attributes.get("linear_before_reset") else "gru_reset_first",
        "LSTM": "lstm",
    }[node.op_type]
    initial = np.concatenate(initial_states if cell == "lstm" else initial_states[:1])
    return Layer(
        cell,
        weights[0, rows],
        biases[rows],
        recurrent_weights[0, rows],
        biases[len(rows) + rows],
        initial,
    )


def _add_head_node(
    head: HeadBuilder,
    node: Any,
    input_name: str,
    attributes: dict[str, Any],
    values: dict[str, Any],
) -> None:
    op_type = node.op_type
    operands = [values[name] for name in node.input if name not in ("", input_name)]
    if op_type in ("Relu", "Tanh", "Sigmoid"):
        head.add_activation(op_type.lower())
    elif op_type in ("Softmax", "LogSoftmax") and not head.softmax:
        head.softmax = "softmax" if op_type == "Softmax" else "log_softmax"
    elif op_type in ("Gemm", "MatMul") and node.input[0] == input_name and operands:
        if attributes.get("transA") or operands[0].ndim > 2:
            raise create_node_error(node, "does not multiply each row by the same matrix")
        matrix = operands[0] if attributes.get("transB") else np.atleast_2d(operands[0].T)
        head.add_linear(attributes.get("alpha", 1) * matrix.astype(np.float64))
        for biases in operands[1:]:
            head.add_biases(attributes.get("beta", 1) * _broadcast_biases(node, biases, head.width))
    elif op_type == "Add" and operands:
        head.add_biases(_broadcast_biases(node, operands[0], head.width))
    else:
        raise create_unsupported_error(node)


def _broadcast_biases(node: Any, biases: Any, width: int) -> Float64Array:
    if biases.size != 1 and not biases.size == biases.shape[-1] == width:
        raise create_node_error(node, f"adds the shape {biases.shape} to rows of {width} values")
    return np.resize(biases, width).astype(np.float64)

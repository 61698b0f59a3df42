"""An ONNX graph that is evaluated node by node, within size limits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.files import FilePath, read_blocks, to_path
from automata.runtime.optional import import_optional

type TensorValues = dict[str, Any]

RECURRENT_OPS = "RNN", "GRU", "LSTM"
#: Operators that only select and rearrange the values of their first input, or of all in Concat.
REARRANGING_OPS = (
    *("Cast", "Concat", "Dropout", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
)
_OTHER_OPS = (
    *("Add", "ArgMax", "CastLike", "Constant", "ConstantOfShape", "Div", "Equal", "Expand", "Gemm"),
    *("LogSoftmax", "MatMul", "Mul", "OneHot", "Range", "Relu", "Shape", "Sigmoid", "Softmax"),
    *("Sub", "Tanh", "Tile", "Where"),
)
# Further operators of Transformers, convolutions and pooling, which only a black box may use.
_BLACK_BOX_OPS = (
    *("Abs", "And", "Attention", "AveragePool", "BatchNormalization", "Clip", "Conv", "Cos"),
    *("CumSum", "Elu", "Erf", "Exp", "GatherElements", "GatherND", "Gelu", "GlobalAveragePool"),
    *("GlobalMaxPool", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "LayerNormalization"),
    *("LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "MaxPool", "Min", "Mod", "Neg", "Not"),
    *("Or", "Pad", "Pow", "RMSNormalization", "Reciprocal", "ReduceMax", "ReduceMean"),
    *("ReduceMin", "ReduceSum", "Sin", "Size", "Softplus", "Sqrt", "Sum", "Trilu"),
)


class OnnxGraph:
    """The nodes, constants, inputs and outputs of an ONNX file."""

    def __init__(self, path: FilePath, is_black_box: bool = False) -> None:
        self._is_black_box = is_black_box
        self._evaluators: dict[int, tuple[Any, Any]] = {}
        self._onnx = onnx = import_optional("onnx", "ONNX files")
        content = b"".join(read_blocks(path, limits.MAX_MODEL_BYTES))
        with _wrap_errors("the file is not a valid, complete ONNX model"):
            model = onnx.load_model_from_string(content)
            # onnx rejects external data that is outside the file's directory.
            onnx.load_external_data_for_model(model, str(to_path(path).parent))
            onnx.checker.check_model(model)
            self.opset = max(entry.version for entry in model.opset_import if not entry.domain)
            tensors = model.graph.initializer
            self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
        self.nodes = list(model.graph.node)
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.inputs = [value for value in model.graph.input if value.name not in self.constants]
        self.outputs = [value.name for value in model.graph.output]

    def get_attributes(self, node: Any) -> dict[str, Any]:
        """Return the attributes of `node` by name."""
        return {
            attribute.name: self._onnx.helper.get_attribute_value(attribute)
            for attribute in node.attribute
        }

    def get_input_spec(self, value: Any) -> tuple[list[int], Any]:
        """Return the shape of the input `value`, with 0 for a dynamic axis, and its dtype."""
        with _wrap_errors(f"the input {truncate_repr(value.name)} is not a tensor"):
            tensor_type = value.type.tensor_type
            shape = [max(0, axis.dim_value) for axis in tensor_type.shape.dim]
            dtype = self._onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        require_values_fit(math.prod(filter(None, shape)))
        return shape, dtype

    def evaluate_tensors(self, feeds: dict[str, Any], output_names: list[str]) -> dict[str, Any]:
        """Return the tensors `output_names` and all intermediate tensors, given `feeds`."""
        required_names = set(output_names)
        nodes = []
        for node in reversed(self.nodes):
            if any(
                name in required_names and name not in feeds for name in filter(None, node.output)
            ):
                required_names.update(node.input)
                nodes.append(node)
        values = self.constants | feeds
        n_values = 0
        for node in reversed(nodes):
            self._require_supported(node)
            with _wrap_errors(f"the {node.op_type} node {truncate_repr(node.name)} fails"):
                inputs = {name: values[name] for name in node.input if name}
                require_values_fit(n_values := n_values + self._infer_output_size(node, inputs))
                outputs = zip(node.output, self._run_node(node, inputs), strict=False)
                values |= {name: value for name, value in outputs if name}
        return values

    def _require_supported(self, node: Any) -> None:
        if not node.domain and node.op_type in (*RECURRENT_OPS, *REARRANGING_OPS, *_OTHER_OPS):
            return
        if not self._is_black_box:
            raise create_unsupported_error(node)
        if node.domain or node.op_type not in _BLACK_BOX_OPS:
            raise AutomataError(
                f"the {node.op_type} node {truncate_repr(node.name)} is not supported; pass the "
                f"module, or a function that runs the graph, to from_module"
            )

    def _infer_output_size(self, node: Any, inputs: dict[str, Any]) -> int:
        onnx = self._onnx
        helper = onnx.helper
        types = {
            name: helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in inputs.items()
        }
        small_inputs = {
            name: onnx.numpy_helper.from_array(array)
            for name, array in inputs.items()
            if array.size <= 64
        }
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        types[""] = onnx.TypeProto()
        output_types = onnx.shape_inference.infer_node_outputs(
            schema, node, types, small_inputs
        ).values()
        return sum(
            math.prod(axis.dim_value for axis in output_type.tensor_type.shape.dim)
            for output_type in output_types
        )

    def _create_evaluator(self, node: Any) -> Any:
        reference = import_optional("onnx.reference", "ONNX files")
        base_class = import_optional("onnx.reference.ops.op_rnn", "ONNX files").RNN_14

        class RNN(base_class):  # type: ignore[misc,valid-type]
            """Adds Relu and Sigmoid, which the reference evaluator lacks."""

            op_domain = ""

            def choose_act(self, name: str, alpha: Any, beta: Any) -> Any:
                activations = {
                    "Relu": lambda values: values.clip(0),
                    "Sigmoid": lambda values: (1 + np.tanh(values / 2)) / 2,
                }
                return activations.get(name, np.tanh)

        return reference.ReferenceEvaluator(node, opsets={"": self.opset}, new_ops=[RNN])

    def _run_node(self, node: Any, inputs: dict[str, Any]) -> list[Any]:
        if id(node) not in self._evaluators:
            self._evaluators[id(node)] = node, self._create_evaluator(node)
        evaluator = self._evaluators[id(node)][1]
        with np.errstate(all="ignore"):
            results: Any = evaluator.run([name for name in node.output if name], inputs)
        result_iterator = iter(results)
        return [np.asarray(next(result_iterator)) if name else None for name in node.output]


def create_unsupported_error(node: Any) -> AutomataError:
    """Return the error for a node that is not part of a supported recurrent classifier."""
    return AutomataError(
        f"the {node.op_type} node {truncate_repr(node.name)} is not part of an embedding, a stack "
        f"of RNN, GRU or LSTM nodes, or a head of linear layers; from_module runs any model "
        f"as a black box"
    )


def require_values_fit(n_values: int) -> None:
    """Raise `LimitError` if `n_values` exceeds `MAX_NETWORK_WEIGHTS`."""
    if n_values > limits.MAX_NETWORK_WEIGHTS:
        raise LimitError(
            f"the graph computes {n_values:,} values for one word, which exceeds the limit "
            f"MAX_NETWORK_WEIGHTS={limits.MAX_NETWORK_WEIGHTS:,}"
        )


@contextmanager
def _wrap_errors(message: str) -> Iterator[None]:
    # onnx and protobuf raise many unrelated exception types for an invalid file.
    try:
        yield
    except AutomataError:
        raise
    except Exception as error:
        raise AutomataError(f"{message} ({truncate_repr(str(error), 200)})") from None


class OnnxFunction:
    """A whole graph as a function from tokens ``[word, position]`` to one of its outputs."""

    def __init__(self, path: FilePath, output: str | None) -> None:
        self._graph = graph = OnnxGraph(path, is_black_box=True)
        if len(graph.inputs) != 1:
            raise AutomataError(
                f"the graph has the inputs {format_values([item.name for item in graph.inputs])}; "
                f"export it with the tokens as its only input"
            )
        shape, self._dtype = graph.get_input_spec(graph.inputs[0])
        if len(shape) != 2 or shape[0] > 1 or shape[1]:
            raise AutomataError(
                f"the graph's input has the shape {tuple(size or 'dynamic' for size in shape)}; "
                f"export it for tokens of the shape (words, length), with both axes dynamic"
            )
        self.has_fixed_batch = shape[0] == 1
        if output not in graph.outputs and (output is not None or len(graph.outputs) != 1):
            raise AutomataError(
                f"name the output that holds the scores, one of {format_values(graph.outputs)}"
            )
        self._output = output or graph.outputs[0]

    def __call__(self, tokens: Any) -> Any:
        feeds = {self._graph.inputs[0].name: tokens.astype(self._dtype)}
        return self._graph.evaluate_tensors(feeds, [self._output])[self._output]

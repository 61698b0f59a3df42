"""Dataflow analysis of an ONNX graph between its recurrent layers, its head and its output.

Each element of a producer's output is replaced by a unique tag. Evaluating the rearranging nodes
that follow then shows exactly which elements the next node reads.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from automata.neural.onnx_graph import REARRANGING_OPS, RECURRENT_OPS, OnnxGraph, TensorValues
from automata.runtime.arrays import Int64Array
from automata.runtime.errors import AutomataError, truncate_repr

# Above any constant that a graph is likely to hold, and exact in float32.
_FIRST_TAG = 2**20
# Exporters write the end of an axis as this value or a larger one.
_UNBOUNDED_INDEX = 2**31 - 1


def create_node_error(node: Any, problem: str) -> AutomataError:
    """Return the error for a node whose effect the imported network would not have."""
    return AutomataError(
        f"the graph computes something other than its recurrent layers and a head on their last "
        f"step: the {node.op_type} node {truncate_repr(node.name)} {problem}. from_step can wrap "
        f"any computation"
    )


def find_dependents(graph: OnnxGraph, sources: Iterable[str]) -> set[str]:
    """Return `sources` and the tensors that depend on their values, not only on shape or type."""
    names = set(sources)
    for node in graph.nodes:
        inputs = {"Shape": [], "CastLike": node.input[:1]}.get(node.op_type, node.input)
        if names.intersection(inputs):
            names.update(filter(None, node.output))
    return names


class Dataflow:
    """Validates a graph from `runs`, its evaluations on several words.

    `recurrent_dependents` names the tensors that depend on a recurrent node.
    """

    def __init__(
        self, graph: OnnxGraph, recurrent_dependents: set[str], runs: list[TensorValues]
    ) -> None:
        self._graph = graph
        self._recurrent_dependents = recurrent_dependents
        self.runs = runs
        self._nodes = [node for node in graph.nodes if any(name in runs[0] for name in node.output)]
        self._word_dependents = (
            find_dependents(graph, [graph.inputs[0].name]) | recurrent_dependents
        )
        self._state_dependents = find_dependents(graph, [value.name for value in graph.inputs[1:]])
        self._rearranged = {
            name
            for node in self._nodes
            if node.op_type in REARRANGING_OPS
            for name in recurrent_dependents.intersection(node.output)
        }

    def validate_nodes(self, first_input: str) -> None:
        """Reject low precision, and parameters that vary with the word or with its length."""
        for node in self._nodes:
            if self._word_dependents.isdisjoint(node.output):
                continue
            for name in filter(self.runs[0].__contains__, node.output):
                dtype = self.runs[0][name].dtype
                if dtype.kind not in "biu" and dtype not in (np.float32, np.float64):
                    raise AutomataError(
                        f"the {node.op_type} node {truncate_repr(node.name)} computes in {dtype}, "
                        f"which verification does not support; export the network in float32"
                    )
            if node.op_type == "Dropout" and any(self.runs[0].get(name) for name in node.input[2:]):
                raise create_node_error(node, "is in training mode")
            if node.op_type == "Slice":
                self._validate_slice(node)
            if not self._recurrent_dependents.isdisjoint(node.output):
                self._validate_parameters(node, first_input)

    def _validate_parameters(self, node: Any, first_input: str) -> None:
        for index, name in enumerate(node.input):
            is_data = index == 0 or node.op_type in ("Add", "Concat")
            if not name or (is_data and name in self._recurrent_dependents):
                continue
            is_initial_state = node.op_type in RECURRENT_OPS and index >= 5
            if name in self._state_dependents and not is_initial_state:
                raise create_node_error(
                    node, "reads an additional input that is not an initial state"
                )
            if name == first_input and node.op_type in RECURRENT_OPS and index == 0:
                continue
            if name in self._word_dependents:
                raise create_node_error(
                    node, f"takes {truncate_repr(name)}, which depends on the word"
                )
            is_constant = all(np.array_equal(run[name], self.runs[0][name]) for run in self.runs)
            if not is_constant and node.op_type not in REARRANGING_OPS:
                raise create_node_error(
                    node, f"takes {truncate_repr(name)}, which depends on the length"
                )

    def _validate_slice(self, node: Any) -> None:
        """Reject a bound on the time axis, which may lie beyond the lengths that were evaluated."""
        shortest, longest = self.runs[0], self.runs[-1]
        bounds = self._graph.get_attributes(node)
        for key, name in zip(("starts", "ends", "axes"), node.input[1:], strict=False):
            if name:
                bounds[key] = longest[name].tolist()
        axes = bounds.get("axes", range(len(bounds["starts"])))
        for axis, start, end in zip(axes, bounds["starts"], bounds["ends"], strict=True):
            length = longest[node.input[0]].shape[axis]
            if length == shortest[node.input[0]].shape[axis]:
                continue
            # After the recurrent layers, any suffix holds the last step.
            has_start = start != 0 and node.input[0] not in self._recurrent_dependents
            if has_start or (end != length and end < _UNBOUNDED_INDEX):
                raise create_node_error(node, "selects a part of the word")

    def validate_stacking(self, lower: Any, upper: Any) -> None:
        """Require that each step of the layer `upper` reads that step's output of `lower`."""
        for run in self.runs:
            tags, steps = self._propagate_tags(run, lower, upper.input[0])
            if self._graph.get_attributes(upper).get("layout"):
                tags = tags.swapaxes(0, 1)
            if tags.shape[::2] != steps.shape or (tags != steps[:, None]).any():
                raise create_node_error(upper, "does not read the outputs of the layer below")

    def find_columns(self, producer: Any, name: str, width: int) -> Int64Array:
        """Return the columns of `producer`'s last step that form the last row of tensor `name`."""
        results: list[Int64Array] = []
        for run in self.runs:
            tags, rows = self._propagate_tags(run, producer, name, width)
            tags = np.atleast_1d(tags)
            columns = tags.ravel()[-tags.shape[-1] :] - rows[-1, 0]
            # Indexing one column removes its axis, which leaves time or batch as the last axis.
            if len(set(columns % width)) == 1 and (columns < 0).any():
                columns = columns[-1:]
            is_valid = (
                tags.size
                and np.isin(columns, np.arange(width)).all()
                and np.isin(tags[tags >= rows[-1, 0]], rows[-1, 0] + columns).all()
                and (name not in self._graph.outputs or (tags >= _FIRST_TAG).all())
            )
            results.append(columns.astype(np.int64))
            if not is_valid or not np.array_equal(results[0], columns):
                problem = "does not return the values of the last step along its last axis"
                raise create_node_error(self._graph.producers[name], problem)
        return results[0]

    def validate_axis(self, node: Any, width: int) -> None:
        """Require that a Softmax, LogSoftmax or ArgMax node acts on the `width` scores."""
        is_argmax = node.op_type == "ArgMax"
        is_flattening = self._graph.opset < 13 and not is_argmax
        axis = self._graph.get_attributes(node).get(
            "axis", 0 if is_argmax else 1 if is_flattening else -1
        )
        for run in self.runs:
            shape = run[node.input[0]].shape[axis:]
            if math.prod(shape) != width or (shape[0] != width and not is_flattening):
                raise create_node_error(node, f"has axis={axis}, which is not that of the scores")

    def validate_class_output(self, argmax: Any, name: str, width: int) -> None:
        """Require that the tensor `name` ends with the last class index that `argmax` returns."""
        for run in self.runs:
            for label in {0, 1, width - 1}:
                indices = np.full_like(run[argmax.output[0]], (label + 1) % width)
                indices.flat[-1] = label
                if self._evaluate_tensor(run, {argmax.output[0]: indices}, name).flat[-1] != label:
                    raise create_node_error(self._graph.producers[name], "changes the class index")

    def _propagate_tags(
        self, run: TensorValues, producer: Any, name: str, width: int = 0
    ) -> tuple[Any, Any]:
        """Return the tags in the tensor `name`, and those of `producer` as ``[row, column]``."""
        if producer.op_type not in RECURRENT_OPS:
            output = run[producer.output[0]]
            rows = _FIRST_TAG + np.arange(output.size).reshape(-1, width)
            tags = {producer.output[0]: rows.reshape(output.shape)}
        else:
            is_batch_first = self._graph.get_attributes(producer).get("layout", 0)
            length = run[producer.input[0]].shape[is_batch_first]
            width = run[producer.input[2]].shape[-1]
            rows = _FIRST_TAG + np.arange(length * width).reshape(length, width)
            sequence = rows[None, :, None] if is_batch_first else rows[:, None, None]
            tags = dict(zip(producer.output, [sequence, rows[-1]], strict=False))
        # The fraction exposes a cast to an integer type.
        overrides = {
            key: np.broadcast_to(value + 0.5, run[key].shape).astype(run[key].dtype)
            for key, value in tags.items()
            if key
        }
        return self._evaluate_tensor(run, overrides, name) - 0.5, rows

    def _evaluate_tensor(self, run: TensorValues, overrides: TensorValues, name: str) -> Any:
        feeds = {key: value for key, value in run.items() if key not in self._rearranged}
        return self._graph.evaluate_tensors(feeds | overrides, [name])[name]

"""A recurrent network with explicit weights, which can be saved and certified."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata._core.neural.rnn_float32 import Float32RNN
from automata._core.neural.rnn_forward import CompiledRNN
from automata.data import Alphabet, Data, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.draw import Drawable
from automata.draw.subgraph import Graph
from automata.machines import Moore, convert
from automata.machines.base import require_machine
from automata.neural.base import CancelCheck, HiddenStates, RecurrentModel
from automata.neural.history import Training
from automata.neural.layers import Layer, copy_float_array
from automata.runtime import limits
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import (
    AutomataError,
    LimitError,
    format_values,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_choice

PRECISIONS = "float32", "float64"


@pickle_as_state("neural.network")
class Network(RecurrentModel, DictEqualityMixin, Drawable):
    """Recurrent layers, followed by a feed-forward head whose last units are the scores.

    With one score, the result is the second label if the score is positive, and otherwise the
    first. With several scores, it is the label of the highest. A network is immutable.

    Parameters
    ----------
    actions
        The input symbols.
    layers
        The layers, from input to output.
    labels
        By default False and True, or integers from 0 if there are more than two.
    embedding
        ``[action, input]``, the input vectors of the first layer. By default they are one-hot.
    is_system
        Whether the network gives an output per action instead of classifying words.
    precision
        ``"float64"`` or ``"float32"``, the precision in which labels are computed. `state` and
        `scores` always use float64, and a certificate holds for both.

    Attributes
    ----------
    training
        The `Training` record from `train`, or None.
    data
        The training data, or None. It is not included in a saved file.

    Raises
    ------
    AutomataError
        If the shapes of `layers`, `embedding` and `labels` are incompatible.

    Examples
    --------
    >>> counter = Layer("identity", [[1, -1]], recurrent=[[1]])
    >>> Network("()", [counter]).run("(()))")
    [True, True, True, False, False]
    """

    representation: ClassVar[str] = "network"

    def __init__(
        self,
        actions: Iterable[Symbol],
        layers: Sequence[Layer],
        labels: Iterable[Symbol] | None = None,
        *,
        embedding: ArrayLike | None = None,
        is_system: bool = False,
        precision: str = "float64",
        training: Training | None = None,
        data: Data | None = None,
    ) -> None:
        self.actions = Alphabet(actions, "action")
        self.layers = tuple(layers)
        self.embedding = None if embedding is None else copy_float_array(embedding, "embedding")
        self.is_system = bool(is_system)
        self.precision = check_choice("precision", precision, PRECISIONS)
        self.training = training
        self.data = data
        self._validate_layers()
        n_labels = max(2, self.layers[-1].n_units)
        default_labels = (False, True) if n_labels == 2 else range(n_labels)
        self.labels = Alphabet(default_labels if labels is None else labels, "label")
        if len(self.labels) != n_labels:
            raise AutomataError(
                f"labels must have {n_labels} entries for this head, not "
                f"{format_values(self.labels)}"
            )
        self.start = np.concatenate([layer.start for layer in self.layers])[None]
        self.compiled_rnn = CompiledRNN(
            self._build_kernel_layers(), sum(map(_is_recurrent, self.layers))
        )
        self.step_cost = self.compiled_rnn.step_cost
        self._kernel: CompiledRNN | Float32RNN = self.compiled_rnn
        if precision == "float32":
            self._kernel = Float32RNN(self.compiled_rnn, len(self.actions))

    def _validate_layers(self) -> None:
        if not all(isinstance(layer, Layer) for layer in self.layers):
            raise AutomataError(
                f"expected a list of Layer objects, not {truncate_repr(self.layers)}"
            )
        recurrence_flags = list(map(_is_recurrent, self.layers))
        if not any(recurrence_flags) or recurrence_flags != sorted(recurrence_flags, reverse=True):
            raise AutomataError(
                "layers must list one or more recurrent layers first, then the head"
            )
        width = n_actions = len(self.actions)
        if not n_actions:
            raise AutomataError("a network needs at least one action")
        if self.embedding is not None:
            if self.embedding.ndim != 2 or len(self.embedding) != n_actions:
                raise AutomataError(
                    f"embedding must have one row for each of the {n_actions} actions, not "
                    f"the shape {self.embedding.shape}"
                )
            width = self.embedding.shape[1]
        for layer_number, layer in enumerate(self.layers, 1):
            if layer.weights.shape[1] != width:
                raise AutomataError(
                    f"layer {layer_number} ({layer}) expects {layer.weights.shape[1]} inputs, but "
                    f"receives {width}"
                )
            if layer.recurrent is not None and layer.recurrent.shape[:-2] not in ((), (n_actions,)):
                raise AutomataError(
                    f"layer {layer_number} needs one recurrent matrix for each action"
                )
            width = layer.n_units
        require_weights_fit(n_actions * len(self.layers[0].weights))

    def _build_kernel_layers(self) -> list[Any]:
        kernel_layers = []
        for index, layer in enumerate(self.layers):
            empty_weights = np.zeros((1, len(layer.weights), 0))
            input_map = layer.weights[None], layer.biases[None], np.abs(layer.biases)[None]
            if index == 0:
                # The first layer's input depends only on the action, so it is folded into the bias.
                sums, magnitudes = layer.weights.T, np.abs(layer.weights.T)
                if self.embedding is not None:
                    sums, magnitudes = self.embedding @ sums, np.abs(self.embedding) @ magnitudes
                input_map = empty_weights, sums + input_map[1], magnitudes + input_map[2]
            recurrent_weights = (
                empty_weights if layer.recurrent is None else np.array(layer.recurrent, ndmin=3)
            )
            recurrent_map = (
                recurrent_weights,
                layer.recurrent_biases[None],
                np.abs(layer.recurrent_biases)[None],
            )
            kernel_layers.append(
                (layer.cell, layer.n_units, layer.gain or 1.0, input_map, recurrent_map)
            )
        return kernel_layers

    @property
    def gain(self) -> float | None:
        """The neuro gain, or None if no layer has one."""
        return next((layer.gain for layer in self.layers if layer.gain), None)

    def with_gain(self, gain: float) -> Self:
        """Return a network with the same weights at another neuro gain.

        Parameters
        ----------
        gain
            The new gain of every layer that has one.

        Returns
        -------
        Network
            A copy whose `training` is None.

        Raises
        ------
        AutomataError
            If no layer has a gain.
        """
        if self.gain is None:
            raise AutomataError("this network has no neuro gain")
        layers = [
            layer if layer.gain is None else replace(layer, gain=gain) for layer in self.layers
        ]
        changes: dict[str, Any] = {"layers": layers, "training": None}
        return type(self)(**self._get_arguments() | changes)

    def with_precision(self, precision: str) -> Self:
        """Return the same network with the `precision` ``"float32"`` or ``"float64"``."""
        changes: dict[str, Any] = {"precision": precision}
        return type(self)(**self._get_arguments() | changes)

    def state(self, word: Iterable[Symbol]) -> Float64Array:
        """Return the hidden state after `word`; an LSTM's cell state follows its units."""
        codes = np.ascontiguousarray(self.actions.encode(word)[None], np.int32)
        state: Float64Array = self.compiled_rnn.run_batch(self.start, codes, None)[0][0]
        return state

    def scores(self, word: Iterable[Symbol]) -> Float64Array:
        """Return the scores that determine the label of `word`."""
        scores: Float64Array = self.compiled_rnn.compute_scores(self.state(word)[None])[0][0]
        return scores

    def run_batch(
        self, states: HiddenStates, words: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        rows = np.ascontiguousarray(states), np.ascontiguousarray(words, np.int32)
        return self._kernel.run_batch(*rows, check_cancelled)

    def unroll_tree(
        self, parents: Int32Array, incoming: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        return self._kernel.unroll_tree(self.start[0], parents, incoming, check_cancelled)

    def compute_coordinates(self, states: HiddenStates) -> Float64Array:
        unit_ranges = self.unit_kinds
        if (unit_ranges == "sigmoid").all():
            return states
        # arcsinh compresses unbounded units slowly, so large values remain distinct.
        squashed = np.select(
            [unit_ranges == "memory", unit_ranges == "open"],
            [np.tanh(states), np.arcsinh(states) / 2],
            states,
        )
        return np.where(unit_ranges == "sigmoid", states, (squashed + 1) / 2)

    @cached_property
    def unit_kinds(self) -> np.ndarray[Any, np.dtype[np.str_]]:
        """Each hidden value's range: sigmoid, tanh, memory (LSTM cell) or open (unbounded)."""
        ranges_by_cell = {"sigmoid": ["sigmoid"], "relu": ["open"], "identity": ["open"]}
        ranges_by_cell["lstm"] = ["tanh", "memory"]
        recurrent_layers = filter(_is_recurrent, self.layers)
        return np.hstack(
            [
                np.repeat(ranges_by_cell.get(layer.cell, ["tanh"]), layer.n_units)
                for layer in recurrent_layers
            ]
        )

    def to_networkx(self) -> Graph:
        """Return the layers as a path graph, with a self-loop on each recurrent layer."""

        graph: Graph = nx.MultiDiGraph(caption="The layers; extract gives an automaton's states.")
        node_labels = [f"{len(self.actions):,} symbols"]
        if self.embedding is not None:
            node_labels.append(f"embedding of {self.embedding.shape[1]:,}")
        for layer in self.layers:
            node_labels.append(f"{layer.n_units:,} {layer.cell} units")
            if layer.recurrent is not None:
                graph.add_edge(len(node_labels) - 1, len(node_labels) - 1, label="recurrent")
        node_labels.append(f"{len(self.labels):,} labels")
        graph.add_nodes_from((node, {"label": name}) for node, name in enumerate(node_labels))
        graph.add_edges_from(
            (node, node + 1, {"label": ""}) for node in range(len(node_labels) - 1)
        )
        graph.graph["start"] = 0
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the network as JSON values, without the training data."""
        return {
            "actions": list(map(symbol_to_json, self.actions)),
            "labels": list(map(symbol_to_json, self.labels)),
            "is_system": self.is_system,
            "precision": self.precision,
            "embedding": None if self.embedding is None else self.embedding.tolist(),
            "layers": [layer.to_dict() for layer in self.layers],
            "training": self.training and self.training.to_dict(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Validate the output of `to_dict` and construct the network."""
        with wrap_field_errors("network"):
            return cls(
                list(map(symbol_from_json, fields["actions"])),
                [Layer(**layer) for layer in fields["layers"]],
                list(map(symbol_from_json, fields["labels"])),
                embedding=fields["embedding"],
                is_system=fields["is_system"],
                precision=fields.get("precision", "float64"),
                training=None
                if (record := fields["training"]) is None
                else Training.from_dict(record),
            )

    def _get_arguments(self) -> dict[str, Any]:
        return {
            "actions": self.actions,
            "layers": self.layers,
            "labels": self.labels,
            "embedding": self.embedding,
            "is_system": self.is_system,
            "precision": self.precision,
            "training": self.training,
            "data": self.data,
        }

    def __getstate__(self) -> dict[str, Any]:
        return self._get_arguments()

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Network.__init__(self, **arguments)

    def __repr__(self) -> str:
        layers = " + ".join(map(repr, filter(_is_recurrent, self.layers)))
        training_text = "" if self.training is None else f"; {self.training}"
        return (
            f"<Network: {layers}, {len(self.actions):,} actions, "
            f"{len(self.labels):,} labels{training_text}>"
        )

    def _get_state(self) -> State:
        return self._get_arguments()

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(**state)


def from_machine(model: object, gain: float | None = None) -> Network:
    """Compile `model` into a second-order network with one unit per state.

    The construction follows Omlin and Giles (1996).

    Parameters
    ----------
    model
        A total deterministic machine with at least two labels.
    gain
        The neuro gain. The default is high enough that the network equals `model` on every word.

    Returns
    -------
    Network
        The compiled network.

    Raises
    ------
    AutomataError
        If `model` has undefined transitions or fewer than two labels.
    LimitError
        If the network would exceed `MAX_NETWORK_WEIGHTS`.

    Examples
    --------
    >>> from automata import worlds
    >>> from_machine(worlds.tomita(5)).classify("0110" * 1000)
    True
    """
    machine = require_machine(model)
    table: Any = machine if isinstance(machine, Moore) else convert(machine, "pomdp")
    if not table.is_total:
        raise AutomataError("model must be total, as a network is, but has undefined transitions")
    n_states, n_actions = table.targets.shape
    require_weights_fit(n_actions * n_states * n_states)
    matrices = np.zeros((n_actions, n_states, n_states))
    matrices[np.arange(n_actions), table.targets, np.arange(n_states)[:, None]] = 1
    # Each inactive unit has a value of about exp(-gain / 2), and all may feed the same unit.
    gain = 2 * float(np.log(n_states)) + 8 if gain is None else gain
    start = (np.arange(n_states) == 0) - 0.5
    recurrent_layer = Layer(
        "sigmoid",
        np.full((n_states, n_actions), -0.5),
        recurrent=matrices,
        initial=start,
        gain=gain,
    )
    if len(table.observations) < 2:
        raise AutomataError(f"model must have at least 2 labels, not {len(table.observations)}")
    head = Layer("identity", np.arange(len(table.observations))[:, None] == table.outputs)
    is_system = not isinstance(table, Moore)
    return Network(table.actions, [recurrent_layer, head], table.observations, is_system=is_system)


def require_weights_fit(n_weights: int) -> None:
    """Raise `LimitError` if `n_weights` exceeds `MAX_NETWORK_WEIGHTS`."""
    if n_weights > limits.MAX_NETWORK_WEIGHTS:
        raise LimitError(
            f"a network of {n_weights:,} weights exceeds the limit "
            f"MAX_NETWORK_WEIGHTS={limits.MAX_NETWORK_WEIGHTS:,}"
        )


def _is_recurrent(layer: Layer) -> bool:
    return layer.recurrent is not None

"""Code shared by the PyTorch and ONNX importers: tokens, heads, decision rules and checks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from automata.data import Alphabet, Symbol
from automata.neural.black_box import CustomHeadNetwork
from automata.neural.layers import Layer, copy_float_array
from automata.neural.network import Network
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_int

#: The symbols in token order, or a mapping from symbols to tokens.
type Tokens = Iterable[Symbol] | Mapping[Any, int]
#: A threshold for a single score, or a function from a word's scores to its label.
type DecisionRule = float | Callable[[Any], Any] | None

BIDIRECTIONAL_MESSAGE = (
    "a bidirectional network also reads each word backwards, so its state after a prefix depends "
    "on later symbols, and is not the state of an automaton; from_module runs the whole "
    "model as a black box"
)


def parse_tokens(alphabet: Tokens, n_tokens: int | None) -> tuple[Alphabet, Int64Array]:
    """Return the actions and their tokens. `n_tokens` is the network's vocabulary size."""
    if isinstance(alphabet, set | frozenset):
        raise AutomataError("alphabet cannot be a set, because its order assigns the tokens")
    actions = Alphabet(alphabet, "action")
    if not actions:
        raise AutomataError("alphabet must not be empty")
    if isinstance(alphabet, Mapping):
        max_token = 2**31 if n_tokens is None else n_tokens - 1
        pairs = alphabet.items()
        tokens = [
            check_int(f"the token of {truncate_repr(key)}", token, 0, max_token)
            for key, token in pairs
        ]
        return actions, np.array(tokens)
    if n_tokens not in (None, len(actions)):
        raise AutomataError(
            f"the network has {n_tokens:,} tokens, but alphabet has {len(actions):,} symbols; "
            f"list all symbols, or pass a dict from symbols to tokens"
        )
    return actions, np.arange(len(actions))


class HeadBuilder:
    """Builds the feed-forward head, fusing consecutive operations into one layer where possible."""

    def __init__(self, width: int) -> None:
        self.layers: list[Layer] = []
        self.width = width
        #: "softmax" or "log_softmax" if one follows the layers; both preserve the argmax.
        self.softmax: str | None = None

    def add_linear(self, weights: Any, biases: Any = None) -> None:
        self._append_layer(Layer("identity", weights, biases))

    def add_biases(self, biases: Any) -> None:
        if self._has_linear_output and not self.layers[-1].biases.any():
            self._append_layer(replace(self.layers.pop(), biases=biases), is_fused=True)
        else:
            self.add_linear(np.eye(self.width), biases)

    def add_activation(self, cell: str) -> None:
        if not self._has_linear_output:
            self.add_linear(np.eye(self.width))
        self._append_layer(replace(self.layers.pop(), cell=cell), is_fused=True)

    def select_columns(self, columns: Int64Array) -> None:
        """Retain only the scores with the indices `columns`, in that order."""
        if np.array_equal(columns, np.arange(self.width)):
            return
        softmax, self.softmax = self.softmax, None
        if softmax == "softmax" and (self.width, len(columns)) == (2, 1):
            # Each output of a two-class softmax is the sigmoid of the difference of the scores.
            self.add_linear(2 * np.eye(2)[columns] - 1)
            self.add_activation("sigmoid")
            return
        if softmax and not np.array_equal(np.sort(columns), np.arange(self.width)):
            raise AutomataError(
                f"the head keeps the columns {truncate_repr(columns.tolist())} of a {softmax} of "
                f"{self.width} scores; export all of them, and pass a function as decide"
            )
        if not self.layers:
            self.add_linear(np.eye(self.width))
        last_layer = self.layers.pop()
        self._append_layer(
            Layer(last_layer.cell, last_layer.weights[columns], last_layer.biases[columns]),
            is_fused=True,
        )
        self.softmax = softmax

    @property
    def _has_linear_output(self) -> bool:
        return bool(self.layers) and self.layers[-1].cell == "identity"

    def _append_layer(self, layer: Layer, is_fused: bool = False) -> None:
        if self.softmax:
            raise AutomataError("a softmax must be the last operation of the head")
        if not is_fused and layer.weights.shape[1] != self.width:
            raise AutomataError(
                f"a layer of the head expects {layer.weights.shape[1]} inputs, but receives "
                f"{self.width}"
            )
        self.layers.append(layer)
        self.width = layer.n_units

    def apply_softmax(self, scores: Float64Array) -> Float64Array:
        """Apply the final softmax or log-softmax, if any, to each row of `scores`."""
        if self.softmax is None:
            return scores
        log_probabilities = scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)
        return np.array(
            log_probabilities if self.softmax == "log_softmax" else np.exp(log_probabilities)
        )


def generate_test_words(
    n_actions: int, lengths: Iterable[int] = (1, 2, 3, 5, 8, 12)
) -> Iterator[Int32Array]:
    """Yield one fixed random word per length, for comparing an import with its source."""
    rng = np.random.default_rng(0)
    return (rng.integers(n_actions, size=length, dtype=np.int32) for length in lengths)


def require_same_scores(
    imported: Float64Array, original: Any, tolerance: float, source: str
) -> None:
    """Raise if `imported` differs from `original` by more than `tolerance`."""
    expected = np.ravel(original)
    if expected.shape != imported.shape or not np.allclose(
        imported, expected, tolerance, tolerance
    ):
        raise AutomataError(
            f"{source} computes something other than its recurrent layers and a head on their "
            f"last step: it gives {truncate_repr(expected.round(5).tolist())} where those give "
            f"{truncate_repr(imported.round(5).tolist())}. from_step can wrap any computation"
        )


def attach_decision_rule(
    body: Network, head: HeadBuilder, decide: DecisionRule, labels: Iterable[Symbol] | None
) -> Network | CustomHeadNetwork:
    """Return `body`, whose last layers are those of `head`, with the decision rule `decide`."""
    if callable(decision_function := decide):
        require_no_labels(labels)
        return CustomHeadNetwork(
            body, lambda scores: list(map(decision_function, head.apply_softmax(scores)))
        )
    layers = list(body.layers)
    if decide is not None and (not isinstance(decide, Real) or head.width > 1):
        raise AutomataError(
            f"decide must be a function, or a threshold for a head with one score; this head has "
            f"{head.width}, and decide is {truncate_repr(decide)}"
        )
    if head.softmax and head.width == 1:
        raise AutomataError("the head ends in a softmax of one score, which is constant")
    if decide is None and head.width == 1 and layers[-1].cell == "sigmoid":
        decide = 0.5
    if decide:
        layers.append(Layer("identity", [[1]], -copy_float_array([decide], "decide")))
    return Network(body.actions, layers, labels, embedding=body.embedding, precision=body.precision)


def require_no_labels(labels: object) -> None:
    """Raise unless `labels` is None, as required when `decide` is a function."""
    if labels is not None:
        raise AutomataError("labels must be None if decide is a function, which returns the labels")

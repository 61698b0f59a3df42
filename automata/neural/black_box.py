"""Networks that run user code. They can be refuted, but not certified."""

import pickle
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, Protocol, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.neural.base import CancelCheck, HiddenStates, RecurrentModel
from automata.neural.network import Network
from automata.runtime.arrays import NONE, Float64Array, Int32Array
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.pickling import State, pickle_as_state

_MAX_LABELS = 1000
_DECISION_NANOSECONDS = 5000


class _SupportsStep(Protocol):
    def step(self, state: Any, symbol: Any, /) -> Any: ...


class OpaqueNetwork(RecurrentModel):
    """A network whose label alphabet grows as labels appear; existing codes never change."""

    is_system = False
    labels = Alphabet((), "label")

    def _encode_labels(self, labels: Sequence[Any]) -> Int32Array:
        scalar_labels = [to_label(label) for label in labels]
        try:
            has_new_label = not set(scalar_labels) <= set(self.labels)
        except TypeError:
            has_new_label = True
        if has_new_label:
            self.labels = Alphabet([*self.labels, *scalar_labels], "label")
        if len(self.labels) > _MAX_LABELS:
            raise LimitError(
                f"decide gives more than the limit of {_MAX_LABELS:,} labels, such as "
                f"{format_values(self.labels, 3)}; it must return a label, not a score"
            )
        return self.labels.encode(scalar_labels)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.actions):,} actions, no certificates>"


@pickle_as_state("neural.custom_head_network")
class CustomHeadNetwork(OpaqueNetwork):
    """A compiled network with a user function that maps rows of scores to labels."""

    def __init__(self, body: Network, decide: Callable[[Float64Array], Sequence[Any]]) -> None:
        self._body = body
        self._decide = decide
        self.actions = body.actions
        self.start = body.start
        self.step_cost = body.step_cost + _DECISION_NANOSECONDS

    def run_batch(
        self, states: HiddenStates, words: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        labels = np.empty(words.shape, np.int32)
        for step in range(words.shape[1]):
            states, _ = self._body.run_batch(states, words[:, step : step + 1], check_cancelled)
            labels[:, step] = self._compute_labels(states, check_cancelled)
        return states, labels

    def classify_batch(self, words: Int32Array, check_cancelled: CancelCheck = None) -> Int32Array:
        states, _ = self._body.run_batch(self.start.repeat(len(words), 0), words, check_cancelled)
        return self._compute_labels(states, check_cancelled)

    def unroll_tree(
        self, parents: Int32Array, incoming: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        states, _ = self._body.unroll_tree(parents, incoming, check_cancelled)
        return states, self._compute_labels(states, check_cancelled)

    def compute_coordinates(self, states: HiddenStates) -> Float64Array:
        return self._body.compute_coordinates(states)

    def _compute_labels(self, states: HiddenStates, check_cancelled: CancelCheck) -> Int32Array:
        if check_cancelled is not None:
            check_cancelled()
        scores, labels = self._body.compiled_rnn.compute_scores(states)
        if (is_finite := labels != NONE).any():
            labels[is_finite] = self._encode_labels(self._decide(scores[is_finite]))
        return labels

    def _get_state(self) -> State:
        return {"labels": self.labels, "body": self._body, "decide": self._decide}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        network = cls(state["body"], state["decide"])
        network.labels = state["labels"]
        return network


@pickle_as_state("neural.step_network")
class StepNetwork(OpaqueNetwork):
    """A user's step function and decision rule, on states of any numeric structure."""

    step_cost = 20_000

    def __init__(
        self,
        step: Callable[[Any, Any], Any],
        alphabet: Alphabet,
        initial: Any,
        decide: Callable[[Any], Any],
    ) -> None:
        self._step = step
        self._decide = decide
        self.actions = alphabet
        self.start = np.empty(1, object)
        with disable_gradients():
            self.start[0] = _copy_state(initial)
        self._n_values = len(_flatten_state(initial))

    @property
    def state_size(self) -> int:
        return max(1, self._n_values)

    def run_batch(
        self, states: HiddenStates, words: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        final_states = np.empty(len(words), object)
        labels = []
        with disable_gradients():
            for row, word in enumerate(words):
                # The step function may mutate its argument.
                state = _copy_state(states[row])
                for action in self.actions.decode(word):
                    if check_cancelled is not None:
                        check_cancelled()
                    if (state := self._step(state, action)) is None:
                        raise AutomataError("the step function must return the next state")
                    labels.append(to_label(self._decide(state)))
                final_states[row] = state
        return final_states, self._encode_labels(labels).reshape(words.shape)

    def unroll_tree(
        self, parents: Int32Array, incoming: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        states = self.start.repeat(len(parents))
        labels = np.empty(len(parents), np.int32)
        with disable_gradients():
            labels[:1] = self._encode_labels([self._decide(_copy_state(self.start[0]))])
        for node in range(1, len(parents)):
            node_slice = slice(node, node + 1)
            states[node_slice], labels[node_slice] = self.run_batch(
                states[parents[node_slice]], incoming[node_slice, None], check_cancelled
            )
        return states, labels

    def compute_state_keys(self, states: HiddenStates) -> Sequence[Hashable]:
        return list(map(_compute_state_key, states))

    def compute_coordinates(self, states: HiddenStates) -> Float64Array:
        rows = list(map(_flatten_state, states))
        for row in rows:
            if len(row) != self._n_values:
                raise AutomataError(
                    f"every hidden state must have as many values as initial ({self._n_values}), "
                    f"not {len(row)}"
                )
        points: Float64Array = np.arcsinh(np.nan_to_num(rows)) / 4 + 0.5
        return points

    def _get_state(self) -> State:
        return {
            "actions": self.actions,
            "labels": self.labels,
            "step": self._step,
            "initial": self.start[0],
            "decide": self._decide,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        network = cls(state["step"], state["actions"], state["initial"], state["decide"])
        network.labels = state["labels"]
        return network


def from_step(
    step: Callable[[Any, Any], Any] | _SupportsStep,
    *,
    alphabet: Iterable[Symbol],
    initial: Any,
    decide: Callable[[Any], Symbol],
) -> StepNetwork:
    """Wrap an arbitrary recurrent computation for `extract` and `verify`.

    Parameters
    ----------
    step
        A function ``step(state, symbol)`` that returns the next state, or an object with such a
        method.
    alphabet
        The input symbols.
    initial
        The initial state: a number, an array or a tensor, or a tuple, list or dict of them.
    decide
        A function ``decide(state)`` that returns the label.

    Returns
    -------
    StepNetwork
        A network that can be refuted, but not certified.

    Raises
    ------
    AutomataError
        If `step` or `decide` is not callable, or `alphabet` or `initial` is empty.

    Examples
    --------
    >>> from automata import neural
    >>> thirds = from_step(lambda n, bit: (2 * n + bit) % 3, alphabet=[0, 1], initial=0,
    ...                    decide=lambda n: n == 0)
    >>> neural.extract(thirds)
    <Extraction: dfa, 3 states, unknown>
    """
    function: Any = getattr(step, "step", step)
    actions = Alphabet(alphabet, "action")
    for name, argument in [("step", function), ("decide", decide)]:
        if not callable(argument):
            raise AutomataError(f"{name} must be a function, not {truncate_repr(argument)}")
    if not actions or not len(_flatten_state(initial)):
        raise AutomataError("alphabet and initial must not be empty")
    return StepNetwork(function, actions, initial, decide)


def disable_gradients() -> Any:
    """Return a context in which PyTorch, if it is loaded, records no gradients."""
    return sys.modules["torch"].no_grad() if "torch" in sys.modules else nullcontext()


def _copy_state(state: Any) -> Any:
    if type(state) in (tuple, list):
        return type(state)(map(_copy_state, state))
    # deepcopy is slow on tensors, and rejects those that are part of an autograd graph.
    return state.detach().clone() if hasattr(state, "detach") else deepcopy(state)


def _compute_state_key(state: Any) -> Hashable:
    if isinstance(state, tuple | list | Mapping):
        parts = state.items() if isinstance(state, Mapping) else state
        return type(state), *map(_compute_state_key, parts)
    if hasattr(state, "detach"):
        state = state.detach().cpu().tolist()
    # Unlike a conversion to float64, a pickle keeps large integers apart.
    return pickle.dumps(state)


def _flatten_state(state: Any) -> Float64Array:
    if isinstance(state, tuple | list | Mapping):
        parts = state.values() if isinstance(state, Mapping) else state
        return np.concatenate([np.zeros(0), *map(_flatten_state, parts)])
    values = np.asarray(state.detach().cpu().double() if hasattr(state, "detach") else state)
    if values.dtype.kind not in "biuf":
        raise AutomataError(f"a hidden state must consist of numbers, not {truncate_repr(state)}")
    return values.astype(np.float64).ravel()


def to_label(output: Any) -> Any:
    """Return `output`, or its only value if it is an array or a tensor."""
    if not hasattr(output, "shape"):
        return output
    if any(length != 1 for length in output.shape):
        raise AutomataError(f"decide must return one label, not the shape {tuple(output.shape)}")
    return output.item()

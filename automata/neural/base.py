"""The interface that extraction requires of a network, with or without access to its weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from automata.data import Alphabet, Symbol
from automata.machines import DFA, Mealy, Moore, TabularMachine
from automata.machines.base import require_machine
from automata.machines.moore import has_boolean_labels
from automata.machines.state_outputs import convert_mealy_to_moore
from automata.runtime.arrays import NONE, Float64Array, Int32Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.limits import MAX_CONVERTED_SIZE

#: Hidden states, one per entry of the first axis.
type HiddenStates = NDArray[Any]
type CancelCheck = Callable[[], None] | None
#: ``targets[state, action]`` and ``outputs[state, action]``, in the network's integer codes.
type Tables = tuple[Int32Array, Int32Array]


class RecurrentModel(ABC):
    """A hidden state that each action updates, and a label for each hidden state.

    Methods that take integer codes do not validate them, and return the label NONE for a hidden
    state that has overflowed.
    """

    actions: Alphabet
    labels: Alphabet
    #: Whether it gives an output per action, like a transducer; the empty word then has no label.
    is_system: bool
    #: The initial hidden state, as a batch of size 1.
    start: HiddenStates
    #: The approximate nanoseconds per step, which is the unit of the work limits.
    step_cost: int
    #: The length of the longest word that it can read, or None if there is no limit.
    max_length: int | None = None

    @abstractmethod
    def run_batch(
        self, states: HiddenStates, words: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        """Run ``words[i]`` from ``states[i]``; return the final states and per-step labels."""

    @abstractmethod
    def unroll_tree(
        self, parents: Int32Array, incoming: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        """Return the hidden state and the label at each node of a prefix tree."""

    @abstractmethod
    def compute_coordinates(self, states: HiddenStates) -> Float64Array:
        """Return `states` as points for clustering, with most coordinates in [0, 1]."""

    def compute_state_keys(self, states: HiddenStates) -> Sequence[Hashable]:
        """Return keys that are equal only for identical hidden states."""
        return [row.tobytes() for row in states]

    def classify_batch(self, words: Int32Array, check_cancelled: CancelCheck = None) -> Int32Array:
        """Return the last label of each row of `words`."""
        if not words.shape[1]:
            return np.full(len(words), self.initial_label, np.int32)
        return self.run_batch(self.start.repeat(len(words), axis=0), words, check_cancelled)[1][
            :, -1
        ]

    @property
    def state_size(self) -> int:
        """The number of values in a hidden state."""
        return self.start.size

    @property
    def initial_label(self) -> int:
        """The label code of the empty word, or NONE if `is_system`."""
        root = np.array([NONE], np.int32)
        return NONE if self.is_system else int(self.unroll_tree(root, root)[1][0])

    def run(self, word: Iterable[Symbol]) -> list[Symbol]:
        """Return the label after each symbol of `word`."""
        codes = self._run_codes(self.actions.encode(word))
        return self.labels.decode(codes)

    def classify(self, word: Iterable[Symbol]) -> Symbol:
        """Return the label of `word`."""
        codes = self.actions.encode(word)
        if not len(codes) and self.initial_label == NONE:
            reason = "with is_system=True" if self.is_system else "that needs at least one token"
            raise AutomataError(f"the empty word has no label in a network {reason}")
        code = int(require_finite(self.classify_batch(codes[None]))[0])
        return self.labels[code]

    def _run_codes(self, codes: Int32Array) -> Int32Array:
        return require_finite(self.run_batch(self.start, codes[None])[1][0])

    def build_machine(
        self, targets: ArrayLike, outputs: ArrayLike, ignores_empty_word: bool = False
    ) -> TabularMachine:
        """Return the minimal DFA, Moore or Mealy machine of tables with initial state 0."""
        initial_label = NONE if ignores_empty_word else self.initial_label
        mealy = Mealy.from_arrays(self.actions, self.labels, targets, outputs).minimize()
        if self.is_system:
            return mealy
        transitions, codes = convert_mealy_to_moore(mealy.targets, mealy.outputs)
        model_type: type[Moore] = Moore
        labels = self.labels
        if has_boolean_labels(labels):
            model_type = DFA
            labels = Alphabet((False, True), "label")
        label_codes = labels.encode(self.labels)
        # If the empty word has no label, it gets the one that needs the fewest states.
        models = [
            model_type.from_arrays(
                self.actions, labels, transitions, label_codes[np.insert(codes[1:], 0, code)]
            ).minimize()
            for code in (np.unique(codes[1:]) if initial_label == NONE else [initial_label])
        ]
        return min(models, key=lambda model: model.size)

    def encode_model(self, model: object) -> tuple[Int32Array, Int32Array, int]:
        """Return the `Tables` of `model` and its `initial_label`, in the network's codes."""
        machine = require_machine(model)
        if set(machine.actions) != set(self.actions):
            raise AutomataError(
                f"the model's actions are {format_values(machine.actions)}, but the network's are "
                f"{format_values(self.actions)}"
            )
        if self.is_system and isinstance(machine, Moore):
            raise AutomataError(
                "the network has is_system=True and gives an output per action, but the "
                "model classifies whole words"
            )
        columns = machine.actions.encode(self.actions)
        targets, outputs = (
            table.take(columns, 1) for table in machine.mealy_table(MAX_CONVERTED_SIZE)
        )
        if (targets == NONE).any():
            raise AutomataError(
                "model must be total, as a network is, but has undefined transitions"
            )
        codes = self._encode_labels(machine.observations)
        initial_label = int(codes[machine.outputs[0]]) if isinstance(machine, Moore) else NONE
        return targets, codes[outputs], initial_label

    def _encode_labels(self, labels: Sequence[Any]) -> Int32Array:
        return self.labels.encode(labels)


def require_finite(labels: Int32Array) -> Int32Array:
    """Return `labels`, or raise if one is NONE because the hidden state overflowed."""
    if (labels == NONE).any():
        raise AutomataError("the network diverges: its hidden state overflows on an input word")
    return labels


def require_network(network: object) -> RecurrentModel:
    """Return `network`, or raise if it is not a `RecurrentModel`."""
    if isinstance(network, RecurrentModel):
        return network
    if getattr(network, "representation", None) == "language_model":
        raise AutomataError("a language model has no labels; use extract_probabilistic")
    raise AutomataError(
        f"expected a network, not {truncate_repr(network)}; use train, from_torch, from_onnx, "
        f"from_module or from_step, or call extract with a function of words and its alphabet"
    )

"""The base classes of deterministic models: `Machine`, and `System` for transducers."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Self, cast

import numpy as np

from automata.data import Alphabet, Data, Symbol, Traces
from automata.data.annotations import AnnotatedModel
from automata.data.datasets import require_data
from automata.draw import Drawable, picture
from automata.machines import validation
from automata.machines.serialization import format_constructor
from automata.runtime.arrays import NONE, BoolArray, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_count, truncate_repr
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
lazy from automata.draw.render import Diagram
lazy from automata.draw.subgraph import Graph

_MAX_PRINTED_BITS = 1_000


@pickle_as_record("machines.failure", "episode step reason predicted")
class Failure(NamedTuple):
    """The first mispredicted step of an episode or word. Indices start at 0."""

    episode: int
    #: For a wrong label, the length of the word.
    step: int
    reason: Literal["mismatch", "unknown action", "undefined transition"]
    #: The predicted observation or label; None unless `reason` is ``"mismatch"``.
    predicted: Symbol


@pickle_as_record("machines.support", "edges outputs")
class Support(NamedTuple):
    """The number of data steps that used each entry of `targets` and `outputs`. 0 is a guess."""

    edges: Int64Array
    outputs: Int64Array


class Machine(AnnotatedModel, Drawable):
    """An immutable deterministic model: a `System`, or a classifier of whole words."""

    #: The name of this type in `convert`, `infer` and saved files.
    representation: ClassVar[str]
    #: The unit of `size`, as a singular noun.
    unit: ClassVar[str]

    actions: Alphabet
    observations: Alphabet
    #: The user's name for each state, test, node or dimension, or None.
    names: tuple[Symbol, ...] | None

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of states, tests, internal nodes or dimensions."""

    @property
    @abstractmethod
    def bits(self) -> int:
        """The exact length of the model's code word."""

    @abstractmethod
    def minimize(self) -> Self:
        """Return an equivalent model of the same type and of minimal size."""

    def map_symbols(
        self,
        actions: Callable[[Any], Symbol] | None = None,
        observations: Callable[[Any], Symbol] | None = None,
    ) -> Self:
        """Return the model with its symbols renamed.

        Parameters
        ----------
        actions, observations
            Injective functions from old to new symbols. None leaves an alphabet unchanged.

        Returns
        -------
        Machine
            A model of the same type with the same tables.

        Raises
        ------
        AutomataError
            If a function maps two symbols to the same symbol.
        """
        return self._replace(
            actions=validation.map_alphabet(self.actions, actions),
            observations=validation.map_alphabet(self.observations, observations),
        )

    @abstractmethod
    def with_support(self, data: Data) -> Self:
        """Return the model with counts of how often `data` uses each transition and output.

        Parameters
        ----------
        data
            `Traces` for a system, or a `Sample` for a classifier.

        Returns
        -------
        Machine
            An equal model whose `support` is set.

        Raises
        ------
        AutomataError
            If `data` is empty, or has an unknown action or an undefined transition.
        """

    @property
    @abstractmethod
    def coverage(self) -> float | None:
        """The fraction of transitions that are not guesses, or None if there is no support."""

    @abstractmethod
    def rests_on_guess(self, word: Iterable[Symbol]) -> bool:
        """Return whether the last output for `word` depends on a guessed transition or output."""

    def score(self, data: Data) -> float:
        """Return the fraction of episodes or words that are predicted without any error.

        An unknown action counts as an error of its episode. `find_failures` lists the errors.

        Parameters
        ----------
        data
            `Traces` for a system, or a `Sample` for a classifier.

        Returns
        -------
        float
            The accuracy, from 0 to 1.

        Raises
        ------
        AutomataError
            If `data` is empty or of the wrong type.
        """
        episodes, *_ = self._locate_failures(data)
        return (len(data) - len(episodes)) / len(data)

    def find_failures(self, data: Data) -> list[Failure]:
        """Return the first mispredicted step of each episode or word that has one.

        Parameters
        ----------
        data
            `Traces` for a system, or a `Sample` for a classifier.

        Returns
        -------
        list of Failure
            One entry per failed episode, in the order of `data`.

        Raises
        ------
        AutomataError
            If `data` is empty or of the wrong type.

        Examples
        --------
        >>> from automata import Mealy, Traces
        >>> model = Mealy({"idle": {"ping": ("pong", "idle")}})
        >>> model.find_failures(Traces([[("ping", "pong")], [("ping", "pong"), ("quit", "bye")]]))
        [Failure(episode=1, step=1, reason='unknown action', predicted=None)]
        """
        failures = []
        columns = (column.tolist() for column in self._locate_failures(data))
        for episode, step, code in zip(*columns, strict=True):
            if code != NONE:
                failures.append(Failure(episode, step, "mismatch", self.observations[code]))
            elif data.actions[data.action_codes[data.offsets[episode] + step]] in self.actions:
                failures.append(Failure(episode, step, "undefined transition", None))
            else:
                failures.append(Failure(episode, step, "unknown action", None))
        return failures

    @abstractmethod
    def _locate_failures(self, data: Data) -> tuple[Int64Array, Int64Array, Int32Array]:
        """Return the failed episodes, their first mispredicted steps, and the codes predicted.

        A prediction is NONE for an unknown action or an undefined transition.
        """

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Serialize the model as a dict of JSON values."""

    @classmethod
    @abstractmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Validate `saved`, a result of `to_dict`, and construct the model."""

    @abstractmethod
    def mealy_table(self, max_size: int) -> tuple[Int32Array, Int32Array]:
        """Return the tables of an equivalent Mealy machine, whose initial state is 0.

        Parameters
        ----------
        max_size
            The maximum number of states to enumerate, for a model without explicit states.

        Returns
        -------
        targets, outputs
            Arrays indexed by ``[state, action]``. Both are NONE where the model is undefined.

        Raises
        ------
        LimitError
            If the enumeration exceeds `max_size` states.
        """

    def _enumerate_first_states(self, max_states: int) -> tuple[Int32Array, Int32Array]:
        """Return the first rows of `mealy_table`. A target past the last row is not expanded."""
        return self.mealy_table(max_states)

    @property
    def size_text(self) -> str:
        """The size with its unit, such as ``"8 tests"``."""
        return format_count(self.size, self.unit)

    @abstractmethod
    def to_networkx(self) -> Graph:
        """Return a `networkx.MultiDiGraph` with one edge per entry of the model's table.

        Nodes are the user's names, or else numbers from 0, the start. The attributes are:

        - graph: ``representation``, ``actions``, ``observations``, ``start`` and ``named``.
        - node: ``start``; ``observation`` (a POMDP state's output, a classifier's label or a
          test's first value); ``accepting`` in a DFA; ``predictions``, a dict by action, on a leaf.
        - edge: ``action``; ``observation`` in a Mealy machine or a suffix tree; ``end`` alone on
          the edge to an end leaf. A Diversity edge leads from a test to its source.
        - in a learned model: ``support`` and ``guess`` on each edge and beside each node's
          ``observation``, and ``prediction_support`` beside ``predictions``.
          An edge that is a guess despite its support has ``open_target``; see `open_targets`.
        - if the data has timestamps: ``duration`` on each timed transition; see `with_durations`.

        Examples
        --------
        >>> from automata import Mealy
        >>> list(Mealy({"idle": {"ping": ("pong", "idle")}}).to_networkx().edges(data=True))
        [('idle', 'idle', {'action': 'ping', 'observation': 'pong'})]
        """

    def to_graphviz(self, *, highlight: Iterable[Symbol] | None = None, **view: Any) -> Diagram:
        """Return the model's diagram.

        Parameters
        ----------
        highlight
            A word whose path is coloured.
        **view
            The options of `draw.View`.

        Returns
        -------
        graphviz.Digraph
            The diagram.
        """
        # Most of Unicode leads to the sink, whose labels would dominate the diagram.
        if self.actions.has_character_classes and self.representation == "dfa":
            view.setdefault("hide_sink", highlight is None and view.get("focus") is None)
        return picture(self._build_drawn_graph(view.get("focus"), highlight), **view)

    def to_python(self) -> str:
        """Return the source code of a constructor call that rebuilds the model, without support.

        Examples
        --------
        >>> from automata import Mealy
        >>> print(Mealy.from_arrays(["ping"], ["pong"], [[0]], [[0]]).to_python())
        Mealy({0: {'ping': ('pong', 0)}})
        """
        return format_constructor(self)

    @abstractmethod
    def _build_drawn_graph(self, focus: Symbol | None, highlight: Iterable[Symbol] | None) -> Graph:
        """Return the graph to draw: truncated around `focus` if large, with `highlight` marked."""

    @abstractmethod
    def _get_arguments(self) -> list[Any]:
        """Return the positional arguments of a constructor call that rebuilds the model."""

    @abstractmethod
    def _get_fields(self) -> dict[str, Any]:
        """Return the keyword arguments of the class's ``from_arrays``."""

    @abstractmethod
    def _get_key(self) -> tuple[object, ...]:
        """Return the values that distinguish two models of the same type and alphabets."""

    def _replace(self, **changes: Any) -> Self:
        model: Self = cast(Any, self).from_arrays(**self._get_fields() | changes)
        return model

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """Print a small model as a constructor call in Hypothesis and IPython."""
        text = self.to_python() if self.bits <= _MAX_PRINTED_BITS else repr(self)
        for line_index, line in enumerate(text.splitlines()):
            if line_index:
                printer.break_()
            printer.text(line)

    def _encode_data(
        self, data: Data, data_type: type[Data], *, allow_unknown: bool = False
    ) -> tuple[Int32Array, Int32Array]:
        """Return the actions and observations of `data` in this model's codes.

        With `allow_unknown`, an unknown action is encoded as NONE. It still raises if it differs
        from a known action only in type.
        """
        if not isinstance(require_data(data), data_type):
            raise AutomataError(
                "a system needs traces of actions and observations, not labelled words"
                if data_type is Traces
                else "a classifier needs a sample of labelled words, not traces"
            )
        if not len(data):
            raise AutomataError("the data is empty")
        code_map = self.actions.lookup(data.actions)
        action_codes = code_map[data.action_codes]
        if (code_map == NONE).any():
            action_texts = set(map(str, self.actions))
            for code in np.unique(data.action_codes[action_codes == NONE]).tolist():
                if not (allow_unknown and self.actions) or str(data.actions[code]) in action_texts:
                    self.actions.code(data.actions[code])
        return action_codes, self.observations.lookup(data.observations)[data.observation_codes]

    def __eq__(self, other: object) -> bool:
        """Compare type, alphabets and tables, but not names or support; see also `equivalent`."""
        if not isinstance(other, Machine):
            return NotImplemented
        return self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self._get_identity())

    def _get_identity(self) -> tuple[object, ...]:
        return self.representation, self.actions, self.observations, *self._get_key()

    def __getstate__(self) -> dict[str, Any]:
        return self._get_fields()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(cast(Any, self).from_arrays(**state)))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} models are immutable")

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.size_text}, "
            f"{format_count(len(self.actions), 'action')}, "
            f"{format_count(len(self.observations), self.observations.role)}, {self.bits:,} bits>"
        )

    def _get_state(self) -> State:
        return self._get_fields()

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model: Self = cast(Any, cls).from_arrays(**state)
        return model


class System(Machine):
    """A transducer: one observation follows each action, and none precedes the first action."""

    def run(self, word: Iterable[Symbol]) -> list[Symbol]:
        """Run a word from the initial state.

        Parameters
        ----------
        word
            The actions.

        Returns
        -------
        list
            The observation after each action.

        Raises
        ------
        AutomataError
            If an action is unknown, or `word` takes an undefined transition.
        """
        codes = self.actions.encode(word)
        return self.observations.decode(self.run_codes(codes, make_single_offsets(codes)))

    def run_codes(self, action_codes: Int32Array, offsets: Int64Array) -> Int32Array:
        """Run a batch of encoded words, laid out as in `Traces`. The arrays are not validated."""
        outputs, _ = self._run_from_state(self._initial_state, action_codes, offsets)
        undefined_steps = np.flatnonzero(outputs == NONE)
        if undefined_steps.size:
            step = int(undefined_steps[0])
            episode_start = offsets[np.searchsorted(offsets, step, side="right") - 1]
            raise AutomataError(
                f"the model is undefined for {truncate_repr(self.actions[action_codes[step]])} "
                f"at step {step - episode_start + 1}"
            )
        return outputs

    def start(self) -> Simulation:
        """Return a `Simulation` in the initial state, which takes one action at a time."""
        return Simulation(self)

    def guesses(self, word: Iterable[Symbol]) -> list[bool]:
        """Return whether each observation of ``run(word)`` depends on a guessed table entry."""
        codes = self.actions.encode(word)
        flags: list[bool] = self._flag_guesses(
            codes, self.run_codes(codes, make_single_offsets(codes))
        ).tolist()
        return flags

    def rests_on_guess(self, word: Iterable[Symbol]) -> bool:
        return any(self.guesses(word)[-1:])

    def _locate_failures(self, data: Data) -> tuple[Int64Array, Int64Array, Int32Array]:
        action_codes, observed = self._encode_data(data, Traces, allow_unknown=True)
        # Action 0 substitutes for an unknown action, since the episode's later steps are ignored.
        outputs, _ = self._run_from_state(
            self._initial_state, np.maximum(action_codes, 0), data.offsets
        )
        outputs = np.where(action_codes == NONE, np.int32(NONE), outputs)
        episodes, steps = find_first_steps((outputs != observed) | (outputs == NONE), data.offsets)
        return episodes, steps, outputs[data.offsets[episodes] + steps]

    @property
    @abstractmethod
    def _initial_state(self) -> Any:
        """The initial state, in the format that `_run_from_state` takes."""

    @abstractmethod
    def _run_from_state(
        self, state: Any, action_codes: Int32Array, offsets: Int64Array
    ) -> tuple[Int32Array, Any]:
        """Run each word from `state`. Return the outputs (NONE if undefined) and the last state."""

    @abstractmethod
    def _flag_guesses(self, action_codes: Int32Array, outputs: Int32Array) -> BoolArray:
        """Return whether each output of one word depends on a guess."""


@pickle_as_state("machines.simulation")
class Simulation:
    """The mutable current state of a system, advanced by `step` and restored by `reset`."""

    def __init__(self, model: System) -> None:
        self.model = model
        self.reset()

    def reset(self) -> None:
        """Return to the initial state."""
        self._state = self.model._initial_state

    def step(self, action: Symbol) -> Symbol:
        """Execute `action` and return its observation."""
        observation, self._state = self._compute_successor([action])
        return observation

    def peek(self, action: Symbol) -> Symbol:
        """Return the observation for `action` without changing the state."""
        return self._compute_successor([action])[0]

    def skip(self, word: Iterable[Symbol]) -> None:
        """Execute the actions of `word` and discard their observations."""
        if actions := list(word):
            _, self._state = self._compute_successor(actions)

    def _compute_successor(self, word: list[Symbol]) -> tuple[Symbol, Any]:
        codes = self.model.actions.encode(word)
        outputs, state = self.model._run_from_state(self._state, codes, make_single_offsets(codes))
        if outputs[-1] == NONE:
            action = word[int(np.argmax(outputs == NONE))]
            raise AutomataError(
                f"the model is undefined for {truncate_repr(action)} in its current state"
            )
        return self.model.observations[outputs[-1]], state

    def _get_state(self) -> State:
        return {"model": self.model, "state": self._state}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        simulation = cls(state["model"])
        simulation._state = state["state"]
        return simulation


def find_first_steps(is_flagged: BoolArray, offsets: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the episodes that have a flagged step, and the index of the first within each."""
    indices = np.append(np.flatnonzero(is_flagged), offsets[-1])
    first_indices = indices[np.searchsorted(indices, offsets[:-1])]
    episodes = np.flatnonzero(first_indices < offsets[1:])
    return episodes, first_indices[episodes] - offsets[episodes]


def make_single_offsets(codes: Int32Array) -> Int64Array:
    """Return the offsets that represent `codes` as a batch of one word."""
    return np.array([0, len(codes)], np.int64)


def require_machine(model: object) -> Machine:
    """Return `model`, or raise `AutomataError` if it is not a `Machine`."""
    if isinstance(model, Machine):
        return model
    if isinstance(getattr(model, "model", None), Machine):
        raise AutomataError(f"expected a model, not this {type(model).__name__}; pass its .model")
    if isinstance(representation := getattr(model, "representation", None), str):
        raise AutomataError(
            f"this needs a deterministic machine, but the model's type is {representation}"
            + ("; call determinize()" if representation == "nfa" else "")
        )
    raise AutomataError(f"expected a model, not {truncate_repr(model)}")

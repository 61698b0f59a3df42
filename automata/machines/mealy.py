"""Systems with explicit states: Mealy machines and deterministic POMDPs."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from automata._core.machines import transition_table
from automata._core.machines.simulator import Simulator
from automata.data import Alphabet, Data, Symbol, Traces
from automata.data.alphabet import SEQUENCE_TYPES
from automata.machines import code_length
from automata.machines.base import Simulation, Support, System, make_single_offsets
from automata.machines.open_targets import flag_guessed_steps
from automata.machines.state_outputs import (
    init_labelled_model,
    minimize_labelled,
    require_all_labelled,
)
from automata.machines.tabular import (
    TabularMachine,
    build_target_table,
    collect_actions,
    compute_equivalence_classes,
    compute_transition_outputs,
    require_total,
)
from automata.runtime.arrays import NONE, BoolArray, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_int, require_table_fits


class _StateSystem(System, TabularMachine):
    unit = "state"

    @property
    def _transition_outputs(self) -> Int32Array:
        return self.outputs

    def mealy_table(self, max_size: int) -> tuple[Int32Array, Int32Array]:
        return self.targets, self._transition_outputs

    def run(self, word: Iterable[Symbol]) -> list[Symbol]:
        outputs = self._simulator._run_word(word) if isinstance(word, SEQUENCE_TYPES) else None
        return super().run(word) if outputs is None else outputs

    def start(self) -> Simulation:
        return _TableSimulation(self)

    @property
    def _initial_state(self) -> int:
        return 0

    def _run_from_state(
        self, state: int, action_codes: Int32Array, offsets: Int64Array
    ) -> tuple[Int32Array, int]:
        path = transition_table.trace_transitions(self.targets, action_codes, offsets, state)
        outputs = np.where(path == NONE, np.int32(NONE), self._transition_outputs.ravel()[path])
        return outputs, int(self.targets.flat[path[-1]]) if len(path) else state

    def _flag_guesses(self, action_codes: Int32Array, outputs: Int32Array) -> BoolArray:
        if self.support is None:
            return np.zeros(len(outputs), bool)
        path = transition_table.trace_transitions(
            self.targets, action_codes, make_single_offsets(action_codes), 0
        )
        return flag_guessed_steps(self.support.edges, self.open_targets, path)

    def _count_transitions(self, data: Data) -> Int64Array:
        action_codes, _ = self._encode_data(data, Traces)
        if not self.is_total:
            self.run_codes(action_codes, data.offsets)
        path = transition_table.trace_transitions(self.targets, action_codes, data.offsets, 0)
        return np.bincount(path, minlength=self.targets.size).reshape(self.targets.shape)


@pickle_as_state("machines.table_simulation")
class _TableSimulation(Simulator, Simulation):
    def __init__(self, model: _StateSystem) -> None:
        Simulator.__init__(
            self, model.actions.codes, model.observations, *model.mealy_table(model.size)
        )
        Simulation.__init__(self, model)

    _step = Simulation.step


@pickle_as_state("machines.mealy")
class Mealy(_StateSystem):
    """A Mealy machine: a finite-state transducer with an observation on each transition.

    Parameters
    ----------
    transitions
        ``{state: {action: (observation, next_state)}}``. Taking a missing transition raises.
    start
        By default the first state.
    actions, observations
        Symbols to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> toggle = Mealy({"off": {"push": ("click", "on")}, "on": {"push": ("clack", "off")}})
    >>> toggle.run(["push"] * 3)
    ['click', 'clack', 'click']
    """

    representation = "mealy"

    def __init__(
        self,
        transitions: Mapping[Any, Mapping[Any, tuple[Symbol, Symbol]]],
        start: Symbol | None = None,
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        action_alphabet = collect_actions(transitions, actions)
        for state, row in transitions.items():
            for action, edge in row.items():
                if not (isinstance(edge, tuple | list) and len(edge) == 2):
                    raise AutomataError(
                        f"the edge for {truncate_repr(action)} from {truncate_repr(state)} "
                        f"must be an "
                        f"(observation, next state) pair, not {truncate_repr(edge)}"
                    )
        edges = {
            state: {action: edge[1] for action, edge in row.items()}
            for state, row in transitions.items()
        }
        names, targets, start_index = build_target_table(edges, start, (), action_alphabet)
        used_observations = [edge[0] for row in transitions.values() for edge in row.values()]
        observation_alphabet = Alphabet.from_used_symbols(
            used_observations, "observation", observations
        )
        outputs = np.full_like(targets, NONE)
        for state, row in transitions.items():
            outputs[names.code(state), action_alphabet.encode(row)] = observation_alphabet.encode(
                edge[0] for edge in row.values()
            )
        self._init_tables(
            action_alphabet, observation_alphabet, targets, outputs, start_index, names
        )

    @classmethod
    def from_function(
        cls,
        function: Callable[[Any, Any], tuple[Symbol, Hashable] | None],
        start: Hashable,
        actions: Iterable[Symbol],
        *,
        max_states: int = 10_000,
    ) -> Self:
        """Construct the machine of the states that a transition function reaches from `start`.

        Parameters
        ----------
        function
            ``function(state, action)`` returns ``(observation, next_state)``, or None where the
            action is not allowed. States are hashable, and become the machine's `names`.
        start
            The initial state.
        actions
            The input alphabet.
        max_states
            The maximum number of states to enumerate.

        Returns
        -------
        Mealy
            The machine, not minimized.

        Raises
        ------
        LimitError
            If more than `max_states` states are reachable.

        Examples
        --------
        >>> Mealy.from_function(lambda n, _: (n == 2, (n + 1) % 3), 0, ["tick"]).run(["tick"] * 3)
        [False, False, True]
        """
        if not callable(function):
            raise AutomataError(f"function must be callable, not {truncate_repr(function)}")
        alphabet = Alphabet(actions, "action")
        max_states = check_int("max_states", max_states, 1)
        transitions: dict[Hashable, dict[Symbol, Any]] = {}
        queue = []

        def add_state(state: Hashable) -> None:
            try:
                if state in transitions:
                    return
                transitions[state] = {}
            except TypeError:
                raise AutomataError(
                    f"a state must be hashable, such as a tuple, not {truncate_repr(state)}"
                ) from None
            if len(transitions) > max_states:
                raise LimitError(
                    f"function reaches more than max_states={max_states:,} states, such as "
                    f"{truncate_repr(state)}; return None beyond a bound, or raise max_states"
                )
            queue.append(state)

        add_state(start)
        for state in queue:
            row = transitions[state]
            for action in alphabet:
                if (result := function(state, action)) is None:
                    continue
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise AutomataError(
                        f"function({truncate_repr(state)}, {truncate_repr(action)}) must return "
                        f"(observation, next_state) or None, not {truncate_repr(result)}"
                    )
                row[action] = result
                add_state(result[1])
        return cls(transitions, actions=alphabet)

    @cached_property
    def bits(self) -> int:
        counts = self.size, len(self.actions), len(self.observations)
        return code_length.compute_mealy_bits(*counts, partial=not self.is_total)

    def minimize(self) -> Self:
        model = self._trim_unreachable()
        return model._build_quotient(compute_equivalence_classes(model.targets, model.outputs))

    def moves_by_step(self, elsewhere: int) -> Int32Array:
        """Return the successor of each state for each (action, observation) pair.

        Parameters
        ----------
        elsewhere
            The successor of a state that does not emit that observation for that action.

        Returns
        -------
        numpy.ndarray
            One row per pair, ordered by action and then by observation, with one column per state.
        """
        require_table_fits(self.size, len(self.actions) * len(self.observations))
        emits = self.outputs.T[:, None] == np.arange(len(self.observations))[:, None]
        successors = np.where(emits, self.targets.T[:, None], np.int32(elsewhere))
        return np.ascontiguousarray(successors.reshape(-1, self.size))

    def _get_arguments(self) -> list[Any]:
        edges: dict[Symbol, dict[Any, Any]] = self._get_named_edges(self.actions)
        for row, outputs in zip(edges.values(), self.outputs, strict=True):
            for action, target in row.items():
                row[action] = self.observations[outputs[self.actions.code(action)]], target
        return [edges]

    def _get_row_shapes(self) -> tuple[tuple[int], tuple[int, ...]]:
        return (len(self.actions),), (len(self.actions),)

    def _validate_tables(self) -> None:
        if ((self.targets == NONE) != (self.outputs == NONE)).any():
            raise AutomataError(
                "a transition of a Mealy machine needs both a target and an observation"
            )

    def _count_support(self, data: Data) -> Support:
        edges = self._count_transitions(data)
        return Support(edges, edges)


@pickle_as_state("machines.deterministic_pomdp")
class DeterministicPOMDP(_StateSystem):
    """A deterministic POMDP: each state has an observation, which is emitted on entry.

    Parameters
    ----------
    transitions
        ``{state: {action: next_state}}``. Taking a missing transition raises.
    labels
        ``{state: observation}``. Optional for a start without incoming transitions.
    start
        By default the first state.
    actions, observations
        Symbols to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> moves = {"off": {"push": "on"}, "on": {"push": "off"}}
    >>> DeterministicPOMDP(moves, {"off": "dark", "on": "lit"}).run(["push"] * 3)
    ['lit', 'dark', 'lit']
    """

    representation = "pomdp"

    def __init__(
        self,
        transitions: Mapping[Any, Mapping[Any, Symbol]],
        labels: Mapping[Any, Symbol],
        start: Symbol | None = None,
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        init_labelled_model(self, transitions, labels, start, actions, observations)

    @cached_property
    def bits(self) -> int:
        counts = self.size, len(self.actions), len(self.observations)
        return code_length.compute_labelled_graph_bits(*counts, partial=not self.is_total)

    def minimize(self) -> Self:
        return minimize_labelled(self)

    @cached_property
    def _transition_outputs(self) -> Int32Array:
        return compute_transition_outputs(self.targets, self.outputs)

    def _validate_tables(self) -> None:
        require_all_labelled(self)

    def _count_support(self, data: Data) -> Support:
        edges = self._count_transitions(data)
        entry_counts = np.zeros(self.size, np.int64)
        np.add.at(entry_counts, self.targets, edges)
        return Support(edges, entry_counts)


def build_minimal_mealy(model: System, max_size: int) -> Mealy:
    """Return the minimal Mealy machine of `model`, enumerating at most `max_size` states."""
    tables = model.mealy_table(max_size)
    return Mealy.from_arrays(model.actions, model.observations, *tables).minimize()


def build_total_mealy(model: System, max_size: int, representation: str) -> Mealy:
    """Return `build_minimal_mealy`'s result, which must be total to become `representation`."""
    mealy = build_minimal_mealy(model, max_size)
    require_total(mealy, representation)
    return mealy

"""The parallel composition of systems, which is stored and run without expanding its states."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from textwrap import indent
from typing import Any, Self

import numpy as np
lazy import networkx as nx

from automata._core.machines import transition_table
from automata.data import Alphabet, Data, Symbol, Traces
from automata.machines import code_length, validation
from automata.machines.base import System, make_single_offsets
from automata.machines.diversity import Diversity
from automata.machines.linear import LinearMachine
from automata.machines.mealy import DeterministicPOMDP, Mealy
from automata.machines.psr import EPSR, PSR
from automata.machines.serialization import deserialize_alphabets, serialize_alphabets
from automata.machines.suffix_tree import LoopingSuffixTree
from automata.machines.vector_system import VectorSystem, make_state_limit_error
from automata.runtime.arrays import NONE, BoolArray, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_count, format_values, truncate_repr
from automata.runtime.limits import MAX_TABLE_ENTRIES
from automata.runtime.pickling import pickle_as_state
lazy from automata.draw.clusters import build_cluster_diagram
lazy from automata.draw.render import Diagram
lazy from automata.draw.subgraph import Graph, find_node

#: The type of a component by its representation, in the order that breaks ties between equal bits.
COMPONENT_TYPES: dict[str, type[System]] = {
    model_type.representation: model_type
    for model_type in (
        *(DeterministicPOMDP, Mealy, Diversity, LoopingSuffixTree),
        *(LinearMachine, PSR, EPSR),
    )
}
_MAX_LISTED_SIZES = 8
# The number of states whose successors are computed in one array operation.
_BATCH_SIZE = 1024


@pickle_as_state("machines.product")
class Product(System):
    """A parallel composition: each action advances the components that have it, and no others.

    The first component that has an action gives its observation. `size` is the sum of the
    components' sizes, whereas the number of states can be their product.

    Parameters
    ----------
    components
        Systems in any representations. A product among them is replaced by its components.
    actions, observations
        The order of the alphabets; by default, that of first occurrence in `components`.
        `observations` may declare further symbols.

    Attributes
    ----------
    components
        The components, as a tuple.

    Examples
    --------
    >>> lamp = Mealy({0: {"push": ("on", 1)}, 1: {"push": ("off", 0)}})
    >>> door = Mealy({0: {"pull": ("open", 1)}, 1: {"pull": ("shut", 0)}})
    >>> Product([lamp, door]).run(["push", "pull", "push"])
    ['on', 'open', 'off']
    """

    representation = "product"
    unit = "node"
    names = None

    components: tuple[System, ...]

    def __init__(
        self,
        components: Iterable[System],
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        systems = list(components) if isinstance(components, Iterable) else []
        if not systems or not all(isinstance(system, System) for system in systems):
            raise AutomataError(
                f"components must be one or more systems, such as Mealy machines, not "
                f"{truncate_repr(systems or components)}"
            )
        systems = [component for system in systems for component in get_components(system)]
        used_actions = Alphabet([action for system in systems for action in system.actions])
        used_observations = [symbol for system in systems for symbol in system.observations]
        action_alphabet = Alphabet.from_used_symbols(
            list(used_actions), "action", used_actions if actions is None else actions
        )
        if unused_actions := [action for action in action_alphabet if action not in used_actions]:
            raise AutomataError(f"no component has the actions {format_values(unused_actions)}")
        vars(self).update(
            components=tuple(systems),
            actions=action_alphabet,
            observations=Alphabet.from_used_symbols(
                used_observations,
                "observation",
                Alphabet(used_observations) if observations is None else observations,
            ),
        )

    @classmethod
    def from_arrays(
        cls,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        components: Iterable[System],
    ) -> Self:
        """Construct a product from its alphabets and components, as the constructor does."""
        return cls(components, actions=actions, observations=observations)

    @property
    def size(self) -> int:
        """The sum of the components' sizes."""
        return sum(component.size for component in self.components)

    @property
    def size_text(self) -> str:
        """The size of each component, such as ``"7 + 5 states"``."""
        units = {component.unit for component in self.components}
        if len(self.components) > _MAX_LISTED_SIZES:
            return f"{format_count(self.size, self.unit)} in {len(self.components):,} components"
        if len(units) > 1 or len(self.components) == 1:
            return " + ".join(component.size_text for component in self.components)
        return (
            " + ".join(f"{component.size:,}" for component in self.components) + f" {units.pop()}s"
        )

    @cached_property
    def bits(self) -> int:
        return self._header_bits + sum(component.bits for component in self.components)

    @property
    def _header_bits(self) -> int:
        return code_length.compute_product_header_bits(
            len(self.components), len(self.actions), len(self.observations)
        )

    @property
    def coverage(self) -> float | None:
        """The mean of the components' coverage, weighted by table size; None without support."""
        coverages = [component.coverage for component in self.components]
        if None in coverages:
            return None
        weights = [max(1, model.size) * len(model.actions) for model in self.components]
        return float(np.average(np.array(coverages, float), weights=weights))

    def minimize(self) -> Self:
        """Return the product of the minimized components."""
        return self._replace(components=[component.minimize() for component in self.components])

    def map_symbols(
        self,
        actions: Callable[[Any], Symbol] | None = None,
        observations: Callable[[Any], Symbol] | None = None,
    ) -> Self:
        return self.from_arrays(
            validation.map_alphabet(self.actions, actions),
            validation.map_alphabet(self.observations, observations),
            [component.map_symbols(actions, observations) for component in self.components],
        )

    def with_support(self, data: Data) -> Self:
        action_codes, _ = self._encode_data(data, Traces)
        components = []
        for index, (is_selected, codes, offsets) in enumerate(
            self._iter_projections(action_codes, data.offsets)
        ):
            component = self.components[index]
            # Only the owner of a shared action is responsible for its observation.
            is_owned = self._owners[action_codes[is_selected]] == index
            observations = Alphabet([*component.observations, *data.observations], "observation")
            observation_codes = np.where(
                is_owned,
                observations.encode(data.observations)[data.observation_codes[is_selected]],
                component.run_codes(codes, offsets),
            )
            projection = Traces.from_codes(
                component.actions, observations, codes, observation_codes, offsets
            )
            components.append(component.with_support(projection))
        return self._replace(components=components)

    def mealy_table(self, max_size: int) -> tuple[Int32Array, Int32Array]:
        if not self._shared_actions:
            # Every combination of the components' reachable states is reachable.
            tables = (component.mealy_table(max_size)[0] for component in self.components)
            n_states = math.prod(
                len(transition_table.compute_bfs_order(table, 0)) for table in tables
            )
            if n_states > max_size:
                raise make_state_limit_error(max_size, max_size, "states")
        targets, outputs = self._enumerate_first_states(max_size)
        if targets.max() >= len(targets):
            raise make_state_limit_error(len(targets), max_size, "states")
        return targets, outputs

    def to_networkx(self) -> Graph:
        """Return the disjoint union of the components' graphs.

        A node is a pair of a component's index and a node of that component, and has the
        attributes ``component`` and ``representation``. Each component has its own ``start`` node.
        """
        return self._join_graphs([component.to_networkx() for component in self.components])

    def to_graphviz(self, *, highlight: Iterable[Symbol] | None = None, **view: Any) -> Diagram:
        """Return a diagram with one cluster per component.

        Parameters
        ----------
        highlight
            A word whose path is coloured in each component.
        **view
            The options of `draw.View`, which apply to each component. ``focus`` is a node of
            `to_networkx`, and selects its component alone.

        Returns
        -------
        graphviz.Digraph
            The diagram.
        """
        word = None if highlight is None else self.actions.decode(self.actions.encode(highlight))
        if view.get("focus") is not None:
            focus: Any = find_node(self.to_networkx(), view["focus"])
            component = self.components[focus[0]]
            diagram: Diagram = component.to_graphviz(
                highlight=_project_word(word, component), **view | {"focus": focus[1]}
            )
            return diagram
        graphs = self._build_component_graphs(word)
        titles = [
            f"Component {index}: {component.representation}, {component.size_text}"
            for index, component in enumerate(self.components)
        ]
        caption = "The components run in parallel; each ignores the actions that it does not have."
        if self._shared_actions:
            caption += f" Shared actions: {format_values(self._shared_actions)}."
        return build_cluster_diagram(graphs, titles, caption, self._join_graphs(graphs), view)

    def to_python(self) -> str:
        calls = "".join(f"{component.to_python()},\n" for component in self.components)
        arguments = (
            f"[\n{indent(calls, '    ')}],\nactions={list(self.actions)!r},\n"
            f"observations={list(self.observations)!r},\n"
        )
        return f"Product(\n{indent(arguments, '    ')})"

    def to_dict(self) -> dict[str, Any]:
        components = [component.to_dict() for component in self.components]
        return serialize_alphabets(self) | {"components": components}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        with deserialize_alphabets(saved) as symbols:
            components = list(map(_load_component, saved["components"]))
            return cls.from_arrays(symbols["actions"], symbols["observations"], components)

    @cached_property
    def _action_maps(self) -> Int32Array:
        """Indexed by ``[component, action]``: the component's code of the action, or NONE."""
        return np.array([component.actions.lookup(self.actions) for component in self.components])

    @cached_property
    def _observation_maps(self) -> list[Int32Array]:
        """Per component, the product's code of each observation, and NONE at index NONE."""
        return [
            np.append(self.observations.encode(component.observations), np.int32(NONE))
            for component in self.components
        ]

    @cached_property
    def _owners(self) -> Int64Array:
        """Per action, the index of the component that gives its observation."""
        owners: Int64Array = (self._action_maps != NONE).argmax(axis=0)
        return owners

    @cached_property
    def _shared_actions(self) -> list[Symbol]:
        is_shared = (self._action_maps != NONE).sum(axis=0) > 1
        return list(compress(self.actions, is_shared))

    @cached_property
    def _state_offsets(self) -> Int64Array:
        """The index in the state vector at which each component's state starts, and its length."""
        return np.cumsum([0, *(np.size(component._initial_state) for component in self.components)])

    @property
    def _initial_state(self) -> Int32Array:
        return _join_states([component._initial_state for component in self.components])

    def _iter_projections(
        self, action_codes: Int32Array, offsets: Int64Array
    ) -> Iterator[tuple[BoolArray, Int32Array, Int64Array]]:
        """Yield for each component the mask of its steps, its action codes and their offsets."""
        for action_map in self._action_maps:
            codes = action_map[action_codes]
            is_selected = codes != NONE
            yield is_selected, codes[is_selected], project_offsets(is_selected, offsets)

    def _run_from_state(
        self, state: Int32Array, action_codes: Int32Array, offsets: Int64Array
    ) -> tuple[Int32Array, Int32Array]:
        outputs = np.empty(len(action_codes), np.int32)
        is_undefined = np.zeros(len(action_codes), bool)
        states: list[Any] = np.split(state, self._state_offsets[1:-1])
        for index, (is_selected, codes, component_offsets) in enumerate(
            self._iter_projections(action_codes, offsets)
        ):
            if not len(codes):
                continue
            component = self.components[index]
            start = states[index] if isinstance(component, VectorSystem) else int(states[index][0])
            emitted, states[index] = component._run_from_state(start, codes, component_offsets)
            steps = np.flatnonzero(is_selected)
            is_owned = self._owners[action_codes[steps]] == index
            outputs[steps[is_owned]] = self._observation_maps[index][emitted[is_owned]]
            is_undefined[steps[emitted == NONE]] = True
        outputs[is_undefined] = NONE
        if is_undefined.any():
            # An undefined step also leaves the other components' later steps undefined.
            counts = np.cumsum(np.append(0, is_undefined))
            outputs[counts[1:] > np.repeat(counts[offsets[:-1]], np.diff(offsets))] = NONE
        return outputs, _join_states(states)

    def _flag_guesses(self, action_codes: Int32Array, outputs: Int32Array) -> BoolArray:
        flags = np.zeros(len(action_codes), bool)
        projections = self._iter_projections(action_codes, make_single_offsets(action_codes))
        for index, (is_selected, codes, offsets) in enumerate(projections):
            if len(codes):
                component = self.components[index]
                is_guess = component._flag_guesses(codes, component.run_codes(codes, offsets))
                flags[is_selected] |= is_guess & (self._owners[action_codes[is_selected]] == index)
        return flags

    def _enumerate_first_states(self, max_states: int) -> tuple[Int32Array, Int32Array]:
        n_actions = len(self.actions)
        max_states = min(max_states, MAX_TABLE_ENTRIES // (n_actions * len(self.components)))
        tables = [self._lift_tables(index, max_states) for index in range(len(self.components))]
        row_counts = [len(targets) for targets, _ in tables]
        states = [(0,) * len(tables)]
        indices = {states[0]: 0}
        target_rows: list[int] = []
        output_blocks = []
        n_expanded = 0
        while batch := states[n_expanded : min(n_expanded + _BATCH_SIZE, max_states)]:
            vectors = np.array(batch)
            # The enumeration ends at the first state that a component has not expanded.
            vectors = vectors[np.logical_and.accumulate((vectors < row_counts).all(axis=1))]
            if not len(vectors):
                break
            successors, emitted = (
                np.stack(
                    [pair[side][column] for pair, column in zip(tables, vectors.T, strict=True)]
                )
                for side in (0, 1)
            )
            outputs = np.take_along_axis(emitted, self._owners[None, None], axis=0)[0]
            output_blocks.append(np.where((successors == NONE).any(axis=0), NONE, outputs))
            for successor in zip(*successors.reshape(len(tables), -1).tolist(), strict=True):
                target = NONE if NONE in successor else indices.setdefault(successor, len(states))
                if target == len(states):
                    states.append(successor)
                target_rows.append(target)
            n_expanded += len(vectors)
        targets = np.array(target_rows, np.int32).reshape(-1, n_actions)
        return targets, np.concatenate(output_blocks, dtype=np.int32)

    def _lift_tables(self, index: int, max_states: int) -> tuple[Int32Array, Int32Array]:
        """Return a component's first states in the product's codes; other actions self-loop."""
        targets, outputs = self.components[index]._enumerate_first_states(max_states)
        columns = self._action_maps[index]
        states = np.arange(len(targets), dtype=np.int32)[:, None]
        return (
            np.where(columns == NONE, states, targets[:, columns]),
            self._observation_maps[index][outputs[:, columns]],
        )

    def _build_component_graphs(self, word: Sequence[Symbol] | None) -> list[Graph]:
        return [
            component._build_drawn_graph(None, _project_word(word, component))
            for component in self.components
        ]

    def _join_graphs(self, graphs: Sequence[Graph]) -> Graph:
        union: Graph = nx.MultiDiGraph(
            representation=self.representation,
            actions=tuple(self.actions),
            observations=tuple(self.observations),
        )
        for index, graph in enumerate(graphs):
            origin = {"component": index, "representation": self.components[index].representation}
            union.add_nodes_from(
                ((index, node), attributes | origin) for node, attributes in graph.nodes(data=True)
            )
            union.add_edges_from(
                ((index, source), (index, target), attributes)
                for source, target, attributes in graph.edges(data=True)
            )
        return union

    def _build_drawn_graph(self, focus: Symbol | None, highlight: Iterable[Symbol] | None) -> Graph:
        word = None if highlight is None else list(highlight)
        return self._join_graphs(self._build_component_graphs(word))

    def _get_arguments(self) -> list[Any]:
        return [list(self.components)]

    def _get_fields(self) -> dict[str, Any]:
        return {
            "actions": self.actions,
            "observations": self.observations,
            "components": self.components,
        }

    def _get_key(self) -> tuple[object, ...]:
        return self.components


def get_components(model: System) -> tuple[System, ...]:
    """Return the components of a product, or any other system as its only component."""
    return model.components if isinstance(model, Product) else (model,)


def project_offsets(is_selected: BoolArray, offsets: Int64Array) -> Int64Array:
    """Return the episode offsets after the steps that are not selected have been removed."""
    return np.searchsorted(np.flatnonzero(is_selected), offsets).astype(np.int64)


def _project_word(word: Sequence[Symbol] | None, component: System) -> list[Symbol] | None:
    return None if word is None else [action for action in word if action in component.actions]


def _join_states(states: Sequence[Any]) -> Int32Array:
    return np.concatenate([np.atleast_1d(state) for state in states], dtype=np.int32)


def _load_component(saved: Any) -> System:
    representation = validation.require_mapping(saved, "a component").get("representation")
    if not isinstance(representation, str) or representation not in COMPONENT_TYPES:
        raise AutomataError(
            f"a component's representation must be one of {format_values(COMPONENT_TYPES)}, not "
            f"{truncate_repr(representation)}"
        )
    return COMPONENT_TYPES[representation].from_dict(saved)

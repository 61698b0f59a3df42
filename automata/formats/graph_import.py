"""Construction of a model from nodes and edges with the attributes of `Machine.to_networkx`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from automata.data import Alphabet, Symbol
from automata.formats.edge_table import Attributes, Edge, EdgeTable
from automata.machines import DFA, NFA, TabularMachine
from automata.machines.conversion import get_tabular_type
from automata.machines.open_targets import OPEN_OUTPUT
from automata.machines.validation import require_mapping
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_error
from automata.runtime.validation import check_int, require_model_file_fits, require_table_fits


@pickle_as_error("formats.nondeterminism_error")
class NondeterminismError(AutomataError):
    """A state has two different transitions for one action."""


@dataclass
class ModelBuilder:
    """The nodes, edges and alphabets that a reader extracted from a file or a graph."""

    representation: str
    nodes: Mapping[Symbol, Attributes]
    #: The `names` of a table must be the keys of `nodes`, in order.
    edges: list[Edge] | EdgeTable
    start: Symbol
    actions: Iterable[Symbol] | None = None
    observations: Iterable[Symbol] | None = None

    def build_model(self, is_named: bool = True) -> TabularMachine:
        """Validate and build the model. Missing DFA transitions lead to a new rejecting sink."""
        model_type = get_tabular_type(self.representation)
        is_tree = self.representation == "suffix_tree"
        require_model_file_fits(len(self.nodes), "states")
        names = Alphabet(list(self.nodes), "state")
        if self.start not in names:
            raise AutomataError(
                f"the start {truncate_repr(self.start)} is not among {format_values(names)}"
            )
        edges = self.edges
        actions, observations = self._build_alphabets()
        if not isinstance(edges, EdgeTable):
            edges = EdgeTable.from_edges(names, edges)
        width = len(actions) * len(observations) + 1 if is_tree else len(actions)
        require_table_fits(len(names), width)
        targets = np.full((len(names), width), NONE, np.int32)
        edge_counts = np.zeros(targets.shape, np.int64)
        has_action_outputs = is_tree or self.representation == "mealy"
        outputs = np.full(
            (len(names), len(actions)) if has_action_outputs else len(names), NONE, np.int32
        )
        output_counts: Int64Array = np.zeros(outputs.shape, np.int64)

        edge_attributes, codes = edges.attributes, edges.codes.astype(np.intp)
        if is_tree:
            transitions = [
                attributes for attributes in edge_attributes if not attributes.get("end")
            ]
            is_transition = np.array(
                [not attributes.get("end") for attributes in edge_attributes], bool
            )
            columns = np.full(len(edge_attributes), width - 1)
            columns[is_transition] = _encode_attribute(actions, "action", transitions) * len(
                observations
            ) + _encode_attribute(observations, "observation", transitions)
        else:
            columns = _encode_attribute(actions, "action", edge_attributes)
        flat_indices = edges.sources * np.int64(width) + columns[codes]
        targets.ravel()[flat_indices] = edges.targets
        target_count = np.count_nonzero(targets != NONE)
        if target_count < len(edges):
            first_edges: dict[int, Edge] = {}
            for index in np.flatnonzero(np.bincount(flat_indices)[flat_indices] > 1).tolist():
                edge = edges[index]
                _require_same_transition(first_edges.setdefault(flat_indices[index], edge), edge)
        keys = set[str]().union(*edge_attributes)
        if has_edge_support := "support" in keys:
            supports = [
                _check_support(attributes.get("support", 0)) for attributes in edge_attributes
            ]
            edge_counts.ravel()[flat_indices] = np.array(supports)[codes]
        open_targets = None
        if "open_target" in keys:
            open_targets = np.zeros(targets.shape, np.int8)
            levels = [
                check_int("open_target", attributes.get("open_target", 0), 0, OPEN_OUTPUT)
                for attributes in edge_attributes
            ]
            open_targets.ravel()[flat_indices] = np.array(levels)[codes]
        if self.representation == "mealy":
            output_codes = _encode_attribute(observations, "observation", edge_attributes)
            outputs.ravel()[flat_indices] = output_codes[codes]
            output_counts = edge_counts
        for row, node in enumerate(self.nodes.values()):
            if is_tree:
                for action, observation in node.get("predictions", {}).items():
                    count = require_mapping(node.get("prediction_support", {}), "support").get(
                        action, 0
                    )
                    outputs[row, actions.code(action)] = observations.code(observation)
                    output_counts[row, actions.code(action)] = _check_support(count)
            elif not has_action_outputs:
                output_counts[row] = _check_support(node.get("support", 0))
                if model_type is DFA:
                    outputs[row] = bool(node.get("accepting"))
                elif "observation" in node:
                    outputs[row] = observations.code(node["observation"])

        if model_type is DFA and target_count < targets.size:
            return self._complete_dfa(actions)
        has_support = has_edge_support or output_counts.any()
        return model_type.from_arrays(
            actions,
            observations,
            targets,
            outputs,
            start=names.code(self.start),
            names=names if is_named else None,
            support=(edge_counts, output_counts) if has_support else None,
            open_targets=open_targets,
        )

    def build_acceptor(
        self, starts: Sequence[Symbol], representation: str | None
    ) -> TabularMachine | NFA:
        """Build a DFA or an NFA. Without `representation`, an NFA only if a DFA is impossible."""
        if unknown_starts := [start for start in starts if start not in self.nodes]:
            raise AutomataError(f"the start {truncate_repr(unknown_starts[0])} is not a state")
        needs_nfa = len(starts) > 1 or any("epsilon" in step for _, _, step in self.edges)
        if needs_nfa and representation == "dfa":
            raise AutomataError("a DFA has one start and no epsilon transitions; read it as an nfa")
        if needs_nfa or representation == "nfa":
            return self.build_nfa(starts)
        try:
            return self.build_model()
        except NondeterminismError:
            if representation == "dfa":
                raise
            return self.build_nfa(starts)

    def build_nfa(self, starts: Iterable[Symbol]) -> NFA:
        """Validate and build an NFA, in which an edge has either ``action`` or ``epsilon``."""
        require_model_file_fits(len(self.nodes), "states")
        transitions: dict[Symbol, dict[Symbol, list[Symbol]]] = {node: {} for node in self.nodes}
        for source, target, attributes in self.edges:
            if "action" not in attributes and not attributes.get("epsilon"):
                raise AutomataError(
                    f"the edge {truncate_repr(source)} -> {truncate_repr(target)} has no action"
                )
            transitions[source].setdefault(attributes.get("action"), []).append(target)
        accepting = [node for node, attributes in self.nodes.items() if attributes.get("accepting")]
        nfa = NFA(transitions, accepting, list(starts), actions=self.actions)
        require_model_file_fits(len(nfa.actions), "actions")
        return nfa

    def _list_edge_attributes(self) -> Sequence[Attributes]:
        if isinstance(self.edges, EdgeTable):
            return self.edges.attributes
        return [attributes for _, _, attributes in self.edges]

    def _build_alphabets(self) -> tuple[Alphabet, Alphabet]:
        is_tree = self.representation == "suffix_tree"
        required_roles = ["action"]
        if is_tree or self.representation == "mealy":
            required_roles.append("observation")
        used_symbols: dict[str, list[Symbol]] = {"action": [], "observation": []}
        for attributes in self._list_edge_attributes():
            for role in [] if is_tree and attributes.get("end") else required_roles:
                if role not in attributes:
                    source, target, _ = next(edge for edge in self.edges if edge[2] is attributes)
                    raise AutomataError(
                        f"the edge {truncate_repr(source)} -> {truncate_repr(target)} has no {role}"
                    )
                used_symbols[role].append(attributes[role])
        for node in filter(None, self.nodes.values()):
            predictions = require_mapping(node.get("predictions", {}), "predictions")
            used_symbols["action"] += predictions
            used_symbols["observation"] += predictions.values()
            if "observation" in node and "observation" not in required_roles:
                used_symbols["observation"].append(node["observation"])
        actions = Alphabet.from_used_symbols(used_symbols["action"], "action", self.actions)
        if self.representation == "dfa":
            observations = Alphabet((False, True), "label")
        else:
            observations = Alphabet.from_used_symbols(
                used_symbols["observation"], "observation", self.observations
            )
        require_model_file_fits(len(actions), "actions")
        require_model_file_fits(len(observations), "observations")
        if not actions:
            raise AutomataError("there are no edges, so this is not a model")
        return actions, observations

    def _complete_dfa(self, actions: Alphabet) -> DFA:
        transitions: dict[Symbol, dict[Symbol, Symbol]] = {node: {} for node in self.nodes}
        for source, target, attributes in self.edges:
            transitions[source][attributes["action"]] = target
        accepting = [node for node, attributes in self.nodes.items() if attributes.get("accepting")]
        return DFA(transitions, accepting, self.start, actions=actions)


def _encode_attribute(
    alphabet: Alphabet, role: str, edge_attributes: Sequence[Attributes]
) -> Int32Array:
    return alphabet.encode([attributes[role] for attributes in edge_attributes])


def _require_same_transition(first: Edge, second: Edge) -> None:
    source, first_target, first_attributes = first
    _, second_target, second_attributes = second
    observation = first_attributes.get("observation")
    if first_target != second_target or observation != second_attributes.get("observation"):
        descriptions = " and ".join(
            f"to {truncate_repr(target)}"
            + (f" with {truncate_repr(edge['observation'])}" if "observation" in edge else "")
            for _, target, edge in (first, second)
        )
        action = first_attributes.get("action", "end")
        raise NondeterminismError(
            f"the state {truncate_repr(source)} has two edges for {truncate_repr(action)}, "
            f"{descriptions}, so the machine is not deterministic"
        )


def _check_support(support: Any) -> int:
    return check_int("support", support, 0, 2**62 - 1)

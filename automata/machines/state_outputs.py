"""Operations on graphs with one output per node, where the start's output is never observed.

A deterministic POMDP is such a graph over words; a Diversity model is one over reversed words.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from automata._core.machines import transition_table
from automata.data import Alphabet, Symbol
from automata.machines.tabular import (
    TabularMachine,
    build_target_table,
    collect_actions,
    compute_equivalence_classes,
    compute_transition_outputs,
)
from automata.machines.validation import require_mapping
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.validation import require_table_fits


def init_labelled_model(
    model: TabularMachine,
    edges: Mapping[Any, Mapping[Any, Symbol]],
    labels: Mapping[Any, Symbol],
    start: Symbol | None,
    declared_actions: Iterable[Symbol] | None,
    declared_observations: Iterable[Symbol] | None,
    *,
    is_start_observed: bool = False,
) -> None:
    """Initialize `model` from ``{node: {action: target}}`` and ``{node: output}``."""
    actions = collect_actions(edges, declared_actions)
    require_mapping(labels, f"the {model._observation_role}s of the nodes")
    names, targets, start_index = build_target_table(edges, start, labels, actions)
    observations = Alphabet.from_used_symbols(
        list(labels.values()), model._observation_role, declared_observations
    )
    outputs = np.full(len(names), NONE, np.int32)
    outputs[names.encode(labels)] = observations.encode(labels.values())
    if not is_start_observed and outputs[start_index] == NONE and start_index not in targets:
        outputs[start_index] = 0
    model._init_tables(actions, observations, targets, outputs, start_index, names)


def require_all_labelled(model: TabularMachine) -> None:
    """Raise `AutomataError` if a node has no output."""
    if unlabelled_nodes := np.flatnonzero(model.outputs == NONE).tolist():
        names = format_values(map(model.name_of, unlabelled_nodes))
        raise AutomataError(f"each {model.unit} needs one {model.observations.role}: {names}")


def require_all_edges(model: TabularMachine) -> None:
    """Raise `AutomataError` if an edge is missing."""
    missing = np.argwhere(model.targets == NONE)
    if len(missing):
        node, action = missing[0].tolist()
        raise AutomataError(
            f"the {model.unit} {truncate_repr(model.name_of(node))} has no edge for "
            f"{truncate_repr(model.actions[action])}, and {type(model).__name__} models "
            f"need them all"
        )


def minimize_labelled[ModelT: TabularMachine](model: ModelT) -> ModelT:
    """Minimize `model`, treating the output of the start as unconstrained.

    Nodes merge if they have the same future outputs and the same own output. Any node with the
    start's future outputs can be the start; choosing the lowest output makes the result canonical.
    """
    model = model._trim_unreachable()
    classes = compute_equivalence_classes(
        model.targets, compute_transition_outputs(model.targets, model.outputs)
    )
    has_incoming = np.isin(np.arange(len(classes)), model.targets)
    start_candidates = np.flatnonzero(has_incoming & (classes == classes[0]))
    start = (
        int(start_candidates[np.argmin(model.outputs[start_candidates])])
        if start_candidates.size
        else 0
    )
    if not has_incoming[0]:
        outputs = model.outputs.copy()
        outputs[0] = outputs[start] if start_candidates.size else 0
        model = model._replace(outputs=outputs)
    blocks = transition_table.factorize_rows(np.column_stack([classes, model.outputs]))
    return model._build_quotient(blocks, start=start)


def convert_mealy_to_moore(
    targets: Int32Array, outputs: Int32Array
) -> tuple[Int32Array, Int32Array]:
    """Move outputs onto nodes: one start node, and one node per distinct (target, output) pair."""
    is_defined = targets != NONE
    pairs = np.column_stack([targets[is_defined], outputs[is_defined]])
    pair_codes = transition_table.factorize_rows(pairs)
    n_nodes = 1 + len(np.unique(pair_codes))
    require_table_fits(n_nodes, targets.shape[1])
    node_pairs = np.zeros((n_nodes, 2), np.int32)
    node_pairs[pair_codes + 1] = pairs
    new_targets = np.full_like(targets, NONE)
    new_targets[is_defined] = pair_codes + 1
    return new_targets[node_pairs[:, 0]], node_pairs[:, 1].copy()

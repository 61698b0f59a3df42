"""Completion of the table entries that the data leaves undefined."""

import numpy as np

from automata.data import PrefixTree
from automata.machines import DFA, Mealy, Moore, TabularMachine, convert
from automata.machines.tabular import compute_transition_outputs
from automata.runtime.arrays import NONE, Int32Array

# Pairwise state comparison is quadratic; above this limit, undefined transitions are self-loops.
_MAX_COMPARISONS = 20_000_000


def complete_transitions(
    model_type: type[TabularMachine], tree: PrefixTree, targets: Int32Array, outputs: Int32Array
) -> TabularMachine:
    """Return a total machine that extends the partial tables, which have one row per state."""
    if model_type is Mealy:
        tables = _copy_from_similar_states(targets, outputs)
    else:
        labels = outputs[:, 0]
        total_targets, _ = _copy_from_similar_states(
            targets, compute_transition_outputs(targets, labels)
        )
        tables = total_targets, np.maximum(labels, 0)
    if model_type is DFA:
        dfa = convert(Moore.from_arrays(tree.actions, tree.observations, *tables), "dfa")
        assert isinstance(dfa, DFA)
        return dfa
    return model_type.from_arrays(tree.actions, tree.observations, *tables)


def add_self_loops(targets: Int32Array) -> Int32Array:
    """Return `targets` with each NONE replaced by a self-loop."""
    return np.where(targets == NONE, np.arange(len(targets), dtype=np.int32)[:, None], targets)


def _copy_from_similar_states(
    targets: Int32Array, outputs: Int32Array
) -> tuple[Int32Array, Int32Array]:
    """Copy each undefined transition's target and output from the most similar state.

    `outputs[state, action]` is the output of the transition, or NONE. A self-loop is copied as a
    self-loop. If no state defines the action, the transition is a self-loop with output 0.
    """
    is_defined = targets != NONE
    new_targets, new_outputs = add_self_loops(targets), np.maximum(outputs, 0)
    incomplete_states = np.flatnonzero(~is_defined.all(axis=1))
    if len(incomplete_states) * targets.size > _MAX_COMPARISONS:
        return new_targets, new_outputs
    has_donor = is_defined.any(axis=0)
    for state in incomplete_states.tolist():
        same_output = (outputs == outputs[state]) & (outputs[state] != NONE)
        same_target = (targets == targets[state]) & is_defined[state]
        similarity = 2 * same_output.sum(axis=1) + same_target.sum(axis=1)
        actions = np.flatnonzero(~is_defined[state] & has_donor)
        donors = np.where(is_defined[:, actions], similarity[:, None], -1).argmax(axis=0)
        donor_targets = targets[donors, actions]
        new_targets[state, actions] = np.where(donor_targets == donors, state, donor_targets)
        new_outputs[state, actions] = np.maximum(outputs[donors, actions], 0)
    return new_targets, new_outputs

"""Stochastic models as candidates of `infer`, and their conversions to and from Mealy machines."""

import numpy as np

from automata.data import PrefixTree, Sample
from automata.machines import Machine, Mealy
from automata.merging.completion import complete_transitions
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.limits import MAX_MARKOV_ORDER
from automata.search.annealing import CountedTable, count_table
from automata.search.candidate import Candidate
from automata.search.description_length import (
    compute_baseline_bits,
    fit_count_code,
)
from automata.search.smoothing import build_smoothed_transitions, select_max_weight
from automata.search.step_tree import StepTree
from automata.stochastic import MarkovChain, ProbabilisticAutomaton

# Orders past the best one that are still tried, since one order alone may gain nothing.
_MAX_ORDER_FAILURES = 2
# An end that costs more than this in a first-order chain is unrelated to the last event.
_MAX_END_BITS = 3.0


def build_automaton_candidate(
    searched_tree: StepTree, table: CountedTable, full_tree: StepTree
) -> Candidate:
    """Return the automaton of a table, with the counts of `full_tree`.

    The searched tree may lack the repeats or the ends of the full one.
    """
    counted = table if full_tree is searched_tree else count_table(full_tree, table.rows)
    concentration = (counted if full_tree.has_ends else table).observation_code.concentration
    transitions = build_smoothed_transitions(full_tree, counted.rows, concentration)
    return Candidate(
        ProbabilisticAutomaton.from_transitions(transitions),
        0,
        model_bits=table.target_code.bits + _compute_frequency_bits(searched_tree),
        data_bits=table.observation_code.bits,
    )


def build_markov_candidate(log: Sample, tree: StepTree) -> Candidate:
    """Return the Markov chain of the order with the shortest description."""
    labels, weights = tree.labels[1:], tree.weights[1:]
    contexts = np.zeros(len(tree), np.int64)
    bits_by_order: list[float] = []
    for order in range(MAX_MARKOV_ORDER + 1):
        keys = contexts[tree.parents[1:]] * len(tree.edge_labels) + labels
        pairs, inverse = np.unique(keys, return_inverse=True)
        groups, pair_labels = np.divmod(pairs, len(tree.edge_labels))
        counts = np.bincount(inverse, weights).astype(np.int64)
        code = fit_count_code(groups, counts, tree.label_probabilities[pair_labels])
        bits_by_order.append(code.bits + order + 1)
        if order - int(np.argmin(bits_by_order)) == _MAX_ORDER_FAILURES:
            break
        # A context of the next order is a context and the label after it; the root keeps its own.
        contexts[1:] = inverse + 1
    order = int(np.argmin(bits_by_order))
    return Candidate(
        MarkovChain(order, ends=True).fit(log),
        0,
        model_bits=order + 1 + _compute_frequency_bits(tree),
        data_bits=bits_by_order[order] - (order + 1),
    )


def has_truncated_sequences(tree: StepTree) -> bool:
    """Return whether a log's sequences are windows of one length, and not whole episodes.

    An automaton would spend its states on counting the steps to the end of a window.
    """
    if np.ptp(tree.batch.lengths) or len(tree.batch) == 1:
        return False
    is_end = tree.labels == tree.end_label
    last_labels = tree.labels[tree.parents[is_end]]
    end_counts = np.bincount(last_labels, tree.weights[is_end])
    end_bits = np.log2(tree.label_counts[last_labels] / end_counts[last_labels])
    return bool(np.average(end_bits, weights=tree.weights[is_end]) > _MAX_END_BITS)


def convert_machine_to_rows(model: Machine, tree: StepTree) -> Int32Array:
    """Return a state machine's table over the labels of `tree`: any output has the same target."""
    targets = model.mealy_table(model.size)[0][:, tree.edge_labels // tree.width]
    states, labels = np.indices(targets.shape, np.int32).reshape(2, -1)
    return np.column_stack([states, labels, targets.ravel(), labels])


def build_majority_machine(rows: Int32Array, tree: StepTree, prefix_tree: PrefixTree) -> Machine:
    """Return the Mealy machine that always gives the most frequent output of a table."""
    n_states, n_actions = int(rows[:, ::2].max()) + 1, len(prefix_tree.actions)
    actions, observations = np.divmod(tree.edge_labels[rows[:, 1]], tree.width)
    groups = rows[:, 0] * np.int64(n_actions) + actions
    counts = rows[:, 3].astype(np.int64)
    targets, outputs = (
        select_max_weight(groups, values, counts, n_states * n_actions, default=NONE)
        .reshape(n_states, n_actions)
        .astype(np.int32)
        for values in (rows[:, 2].astype(np.int64), observations)
    )
    return complete_transitions(Mealy, prefix_tree, targets, outputs).minimize()


def _compute_frequency_bits(tree: StepTree) -> float:
    """Return the cost of the label frequencies, which are the base of every state's code."""
    totals = tree.observation_counts
    overall = totals[tree.edge_labels % tree.width] / totals.sum()
    counts = tree.label_counts
    bits = compute_baseline_bits(totals) + float(counts @ np.log2(overall))
    if len(tree.action_counts) > 1:
        bits += fit_count_code(tree.label_actions.astype(np.int64), counts, overall).bits
        bits += float(counts @ np.log2(tree.label_probabilities))
    return bits

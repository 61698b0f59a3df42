"""Fit a partial DFA whose random walks give the positive words.

Gibbs sampling finds the structure, since it tolerates a nondeterministic automaton on the way.
Simulated annealing then minimizes the description length, with the negative words as constraints.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from automata._core.data.prefix_tree import build_tree
from automata._core.machines.transition_table import trace_transitions
from automata._core.search.annealing import anneal_transitions
from automata._core.search.gibbs_sampling import N_STATES, WORK_PER_STEP, resample_states
from automata.data import Sample
from automata.machines import DFA
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget
from automata.search.description_length import fit_target_code

# The work of one round, in units of about ten nanoseconds.
_GIBBS_WORK = 60_000_000
_MAX_SWEEPS = 6_000
_ANNEALING_WORK = 20_000_000
_ANNEALING_WORK_PER_NODE = 400
_MAX_ANNEALING_WORK_PER_NODE = 20_000
_MAX_ANNEALING_WORK = 100_000_000
_FINAL_EFFORT = 2
# Gibbs sampling reads at most this many labels; annealing reads all.
_MAX_GIBBS_STEPS = 30_000
_GIBBS_CONCENTRATIONS = 5.0, 4.0, 3.0, 3.0, 2.0, 1.0
_GIBBS_PSEUDOCOUNT_SUM = 6.0
# The other states of a start are left free for new structure.
_MAX_INITIAL_STATES = 56
# Pairs of a temperature and the nats of one accepted negative word.
_ANNEALING_SCHEDULE = (2.0, 4.0), (1.5, 4.0), (1.0, 4.0), (0.7, 8.0)
_TARGET_CONCENTRATION = 8.0
# Of each label that a state has. The end of a word has half of it.
_LABEL_PSEUDOCOUNT = 2.0
_MAX_STATES = 256


class PartialDFA(NamedTuple):
    """A DFA whose sink receives the transitions that no positive word takes."""

    model: DFA
    #: The annealer's table: rows of (state, label, target, count).
    rows: Int32Array
    #: The length of the model and the positive words, plus the cost of false positives.
    nats: float


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Distinct words with boolean labels, in the layouts of the kernels."""

    sample: Sample
    is_positive: BoolArray

    @cached_property
    def positive_words(self) -> tuple[Int32Array, Int64Array]:
        """The labels and offsets of the positive words, each followed by the end label."""
        return _append_end_labels(self.sample.take(self.is_positive))

    @cached_property
    def positive_tree(self) -> tuple[Int32Array, Int32Array, Int32Array]:
        """The parent, label and weight of each node."""
        parents, labels, nodes = build_tree(*self.positive_words, len(self.sample.actions) + 1)
        return parents, labels, np.bincount(nodes).astype(np.int32)

    @cached_property
    def negative_tree(self) -> Int32Array:
        """Rows of (parent, label)."""
        words = _append_end_labels(self.sample.take(~self.is_positive))
        return np.column_stack(build_tree(*words, len(self.sample.actions) + 1)[:2])


def fit_partial_dfas(
    words: TrainingSet,
    start: DFA | None,
    n_rounds: int,
    effort: float,
    rng: np.random.Generator,
    budget: Budget,
) -> list[PartialDFA]:
    """Return the model of each round and of a final annealing run, the shortest first.

    A round is Gibbs sampling followed by annealing, which merges states that the next round can
    reuse. Round 0 begins at `start`, round 1 at random states, and the rest at the best model.
    """
    fits: list[PartialDFA] = []
    for round_index in range(n_rounds):
        budget.check_cancelled()
        budget.report_progress(f"partial DFA: round {round_index + 1}, {len(words.sample):,} words")
        rows = _sample_table(words, None if round_index == 1 else start, effort, rng, budget)
        fits.append(_anneal_table(words, rows, effort, rng, budget))
        fits.sort(key=attrgetter("nats"))
        start = fits[0].model
    fits.append(_anneal_table(words, fits[0].rows, _FINAL_EFFORT * effort, rng, budget))
    return sorted(fits, key=attrgetter("nats"))


def _anneal_table(
    words: TrainingSet, rows: Int32Array, effort: float, rng: np.random.Generator, budget: Budget
) -> PartialDFA:
    n_symbols, n_nodes = len(words.sample.actions), len(words.positive_tree[0])
    work = effort * min(
        _ANNEALING_WORK + _ANNEALING_WORK_PER_NODE * n_nodes,
        _MAX_ANNEALING_WORK_PER_NODE * n_nodes,
        _MAX_ANNEALING_WORK,
    )
    # The first two concentrations and the action's pseudocount do not apply to a partial DFA.
    priors = np.array([1, 1, 1, 1] + [_LABEL_PSEUDOCOUNT] * n_symbols + [_LABEL_PSEUDOCOUNT / 2])
    priors[2] = _TARGET_CONCENTRATION
    degree_code = compute_degree_code(n_symbols)
    for temperature, false_positive_nats in _ANNEALING_SCHEDULE:
        rows, nats = anneal_transitions(
            *words.positive_tree,
            np.zeros(n_symbols + 1, np.int32),
            n_symbols,
            priors,
            rows,
            _MAX_STATES,
            temperature,
            int(min(work / len(_ANNEALING_SCHEDULE), 2**60)),
            int(rng.integers(2**63)),
            budget.check_cancelled,
            degree_code,
            words.negative_tree,
            false_positive_nats,
        )
        target_code = fit_target_code(*rows[rows[:, 1] != n_symbols, :3].T)
        priors[2] = min(max(target_code.concentration, 0.5), 64.0)
    return PartialDFA(_build_dfa(rows, words.sample), rows, nats)


def compute_degree_code(n_symbols: int) -> Float64Array:
    """Return the `degree_code` of `anneal_transitions`.

    A state has k transitions with probability 1 / ((k + 1) * (k + 2)). Each set of k symbols is
    equally likely, and acceptance takes one bit.
    """
    nats = [
        math.log(2 * (degree + 1) * (degree + 2) * math.comb(n_symbols, degree))
        for degree in range(n_symbols + 1)
    ]
    return np.column_stack([np.repeat(nats, 2), np.arange(2 * len(nats)) * _LABEL_PSEUDOCOUNT / 2])


def _sample_table(
    words: TrainingSet, start: DFA | None, effort: float, rng: np.random.Generator, budget: Budget
) -> Int32Array:
    """Return the rows of each transition's most frequent target after Gibbs sampling."""
    end_label = len(words.sample.actions)
    labels = words.positive_words[0][:_MAX_GIBBS_STEPS].copy()
    labels[-1] = end_label
    states = rng.integers(N_STATES, size=len(labels) + 1, dtype=np.int32)
    if start is not None:
        start_states = _trace_frequent_states(start, labels)
        np.copyto(states[:-1], start_states, where=start_states != NONE)
    states[np.append(True, labels == end_label)] = 0
    n_sweeps = effort * min(_GIBBS_WORK / (WORK_PER_STEP * len(labels)), _MAX_SWEEPS)
    for concentration in _GIBBS_CONCENTRATIONS:
        resample_states(
            labels,
            states,
            end_label + 1,
            concentration,
            _GIBBS_PSEUDOCOUNT_SUM / (end_label + 1),
            math.ceil(min(n_sweeps / len(_GIBBS_CONCENTRATIONS), 2**60)),
            int(rng.integers(2**63)),
            budget.check_cancelled,
        )
    counts = np.zeros((N_STATES, end_label + 1, N_STATES), np.int64)
    np.add.at(counts, (states[:-1], labels, states[1:]), 1)
    # Ties, as in a transition with no count, go to the label's most frequent target.
    targets = (counts * (len(labels) + 1) + counts.sum(axis=0)).argmax(axis=2)
    columns = *np.indices(targets.shape), targets, np.zeros_like(targets)
    return np.stack(columns, axis=2, dtype=np.int32).reshape(-1, 4)


def _trace_frequent_states(model: DFA, labels: Int32Array) -> Int32Array:
    """Return the state before each label, numbered by frequency; NONE for a rare one or a sink."""
    # The end label returns to the start.
    targets = np.pad(model.targets, ((0, 0), (0, 1)))
    states = trace_transitions(targets, labels, np.array([0, len(labels)]), 0) // targets.shape[1]
    counts = np.bincount(states, minlength=model.size)
    counts[(np.arange(model.size) == model.targets.T).all(axis=0) & (model.outputs == 0)] = 0
    counts[0] = len(labels) + 1
    ranks = np.argsort(np.argsort(-counts, kind="stable")).astype(np.int32)
    ranks[(ranks >= _MAX_INITIAL_STATES) | (counts == 0)] = NONE
    return np.asarray(ranks[states], np.int32)


def _append_end_labels(sample: Sample) -> tuple[Int32Array, Int64Array]:
    labels = np.insert(sample.action_codes, sample.offsets[1:], len(sample.actions))
    return labels, sample.offsets + np.arange(len(sample.offsets))


def _build_dfa(rows: Int32Array, sample: Sample) -> DFA:
    n_symbols, sink = len(sample.actions), _MAX_STATES
    targets = np.full((sink + 1, n_symbols + 1), sink, np.int32)
    targets[rows[:, 0], rows[:, 1]] = rows[:, 2]
    outputs = (targets[:, n_symbols] != sink).astype(np.int32)
    return DFA.from_arrays(sample.actions, (False, True), targets[:, :-1], outputs).minimize()

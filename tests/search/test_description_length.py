"""The annealing kernel and the code lengths, against sequential codes and brute force."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.search.annealing import NATS_PER_STATE, anneal_transitions
from automata.runtime.budget import Budget
from automata.search.annealing import Annealer, count_table
from automata.search.description_length import (
    compute_baseline_bits,
    fit_count_code,
    fit_target_code,
)
from automata.search.smoothing import build_smoothed_transitions
from automata.search.step_tree import StepTree
from automata.stochastic import ProbabilisticAutomaton

CONCENTRATION_BITS = 4


def create_sequences(steps):
    return st.lists(st.lists(steps, min_size=1, max_size=8), min_size=1, max_size=25)


trees = st.one_of(
    create_sequences(st.integers(0, 3)).map(
        lambda log: StepTree.from_sequences(log, has_ends=True)
    ),
    create_sequences(st.tuples(st.integers(0, 2), st.integers(0, 1))).map(
        lambda episodes: StepTree.from_sequences(am.Traces(episodes), has_ends=False)
    ),
)


def compute_urn_nats(draws, concentration, base):
    """Code (group, symbol) pairs one at a time, with a Polya urn for each group."""
    counts, totals, nats = Counter(), Counter(), 0.0
    for group, symbol in draws:
        weight = counts[group, symbol] + concentration * base[symbol]
        nats -= math.log(weight / (totals[group] + concentration))
        counts[group, symbol] += 1
        totals[group] += 1
    return nats


def compute_target_nats(targets, concentration):
    """Code ``{(state, label): target}`` one transition at a time."""
    counts, totals, nats = Counter(), Counter(), 0.0
    for (state, label), target in targets.items():
        key = label, "loop" if target == state else target
        nats -= math.log((counts[key] or concentration) / (totals[label] + concentration))
        counts[key] += 1
        totals[label] += 1
    n_new = len(set(targets.values()) - {0})
    nats += math.log((len(counts) + 1) * math.comb(len(counts), n_new))
    return nats + (len(counts) - n_new) * math.log(n_new + 2) + n_new * NATS_PER_STATE


def list_tree_steps(tree, targets):
    """Return the (state, label) of every step of the data."""
    states, steps = [0], []
    for node in range(1, len(tree)):
        step = states[tree.parents[node]], int(tree.labels[node])
        states.append(None if step[1] == tree.end_label else targets[step])
        steps += [step] * tree.weights[node]
    return steps


def compute_reference_nats(tree, targets, concentrations):
    steps, actions = list_tree_steps(tree, targets), tree.label_actions
    used = {step: targets[step] for step in steps if step[1] != tree.end_label}
    action_draws = [(state, actions[label]) for state, label in steps]
    label_draws = [((state, actions[label]), label) for state, label in steps]
    return (
        compute_urn_nats(action_draws, concentrations[0], tree.action_probabilities)
        + compute_urn_nats(label_draws, concentrations[1], tree.label_probabilities)
        + compute_target_nats(used, concentrations[2])
    )


def run_kernel(tree, concentrations, max_states, temperature, work, seed=0):
    priors = np.concatenate(
        [
            concentrations,
            concentrations[0] * tree.action_probabilities,
            concentrations[1] * tree.label_probabilities,
        ]
    )
    arrays = tree.parents, tree.labels, tree.weights, tree.label_actions, tree.end_label
    start = np.zeros((0, 4), np.int32)
    return anneal_transitions(*arrays, priors, start, max_states, temperature, work, seed, None)


def get_targets(rows):
    return {(state, label): target for state, label, target, _ in rows.tolist()}


@settings(max_examples=150)
@given(trees, st.sampled_from([1, 3, 300]), st.sampled_from([0.5, 3.0]), st.integers(0, 99))
def test_incremental_cost_and_counts_equal_recount(tree, max_states, temperature, seed):
    # Many copies make structure worth its cost, so that moves of every type are accepted.
    tree.weights[:] *= 20
    concentrations = 2.0, 0.25, 4.0
    rows, nats = run_kernel(tree, concentrations, max_states, temperature, 60_000, seed)
    targets = get_targets(rows)
    assert Counter(list_tree_steps(tree, targets)) == {
        (row[0], row[1]): row[3] for row in rows.tolist()
    }
    assert nats == pytest.approx(compute_reference_nats(tree, targets, concentrations), abs=1e-2)


@pytest.mark.parametrize("seed", range(5))
def test_annealing_finds_brute_force_optimum(seed):
    rng = np.random.default_rng(seed)
    log = [rng.integers(2, size=rng.integers(1, 5)).tolist() for _ in range(5)] * 15
    tree, concentrations = StepTree.from_sequences(log, has_ends=True), (1.0, 1.0, 1.0)
    transitions = list(itertools.product(range(3), range(2)))
    optimum = min(
        compute_reference_nats(tree, dict(zip(transitions, targets, strict=True)), concentrations)
        for targets in itertools.product(range(3), repeat=len(transitions))
    )
    assert run_kernel(tree, concentrations, 3, 10.0, 2_000_000)[1] == pytest.approx(
        optimum, abs=1e-2
    )


@given(trees)
def test_fitted_codes_equal_sequential_codes(tree):
    tree.weights[:] *= 20
    annealer = Annealer(tree, 0, Budget())
    annealer.run(0.02)
    table = annealer.best
    codes = table.action_code, table.observation_code, table.target_code
    concentrations = [code.concentration for code in codes]
    nats = compute_reference_nats(tree, get_targets(table.rows), concentrations)
    assert table.cost == pytest.approx(nats / math.log(2) + 3 * CONCENTRATION_BITS, abs=1e-3)


def test_codes_satisfy_kraft_inequality():
    words = [np.bincount(word, minlength=3) for word in itertools.product(range(3), repeat=5)]
    assert sum(2 ** -compute_baseline_bits(counts) for counts in words) == pytest.approx(1)
    groups, base = np.zeros(3, np.int64), np.array([0.5, 0.3, 0.2])
    assert 0.1 < sum(2 ** -fit_count_code(groups, counts, base).bits for counts in words) <= 1


def test_regular_table_is_cheaper_than_random_table():
    states, symbols = np.indices((20, 20)).reshape(2, -1)
    random_targets = np.random.default_rng(0).integers(20, size=400)
    regular_bits = fit_target_code(states, symbols, symbols).bits
    assert 5 * regular_bits < fit_target_code(states, symbols, random_targets).bits


@given(trees, st.sampled_from([2**-8, 1, 2**20]))
def test_smoothed_model_is_normalized_and_preserves_counts(tree, concentration):
    table = count_table(tree, run_kernel(tree, (1.0, 1.0, 1.0), 5, 3.0, 10_000)[0])
    transitions = build_smoothed_transitions(tree, table.rows, concentration)
    # Loading validates that every distribution sums to 1.
    model = ProbabilisticAutomaton.from_dict(
        ProbabilisticAutomaton.from_transitions(transitions).to_dict()
    )
    supports = [support for *_, support in model.to_networkx().edges(data="support")]
    assert sum(supports) == tree.batch.n_steps
    assert np.isfinite(model.score(tree.batch))

"""Pools of synchronizing sequences in one long trace."""

from itertools import accumulate

import numpy as np
import pytest

import automata as am
from automata import worlds
from automata.data import PrefixTree
from automata.merging.synchronization import SynchronizingSequences


@pytest.mark.parametrize("seed", range(3))
def test_pool_extends_sequence_within_one_state(seed):
    source = worlds.random_machine("mealy", 60, seed=seed).minimize()
    data = worlds.sample(source, 1, 100_000, seed=seed)
    sequences = SynchronizingSequences(PrefixTree.from_data(data), None)
    occurrences, pool = sequences.get_occurrences(0), sequences.pool_occurrences(0)
    assert set(occurrences) <= set(pool)
    assert len(pool) > 2 * len(occurrences)
    targets = source.targets.tolist()
    states = accumulate(data.action_codes, lambda state, action: targets[state][action], initial=0)
    # The position of a step is its index plus 1, for the root.
    assert len(np.unique(np.array(list(states))[pool - 1])) == 1


def test_short_walk_over_large_machine_is_solved():
    source = worlds.random_machine("mealy", 100, seed=0)
    data = worlds.sample(source, 1, 150_000, seed=0)
    assert am.infer(data, "mealy", noise=False, effort=0.1).model.size <= source.size

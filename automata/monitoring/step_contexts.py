"""Partitions of the steps of two logs by their histories.

Every partition is computed from the pooled episodes, without the log that each came from. A poor
partition therefore loses power, but cannot create a difference between exchangeable logs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from automata._core.data.prefix_tree import build_tree
from automata._core.machines.transition_table import trace_transitions
from automata.data import Alphabet, Traces
from automata.machines import Mealy, Moore
from automata.merging.alergia_learner import merge_prefixes
from automata.monitoring.log_pair import LogPair, factorize_columns
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.budget import Budget
from automata.runtime.errors import LimitError
from automata.stochastic.batches import SequenceBatch, create_batch
lazy from automata.search import infer

_MAX_SUFFIX_LENGTH = 8
# Models are learned from a random subset of the episodes, which bounds their cost.
_MAX_ALERGIA_STEPS = 200_000
_MAX_ALERGIA_LABELS = 10_000
_MAX_ALERGIA_STATES = 500
_MAX_INFER_STEPS = 30_000
_INFER_EFFORT = 0.1
_SYSTEM_REPRESENTATIONS = "mealy", "diversity", "product"
_STRATIFICATION_ROUNDS = 3
# The log-likelihood, in nats, that a context must gain per distinct output to become a stratum.
_SPLIT_PENALTY = 4.0


class Partition(NamedTuple):
    """A context code for each step."""

    contexts: Int32Array
    #: The number of preceding steps that determine the context; None if it is the whole history.
    suffix_length: int | None


def iterate_suffix_partitions(pair: LogPair) -> Iterator[Partition]:
    """Yield the partitions by the last 0, 1, 2, 3, 5 and 8 steps."""
    yield Partition(np.zeros_like(pair.inputs), 0)
    contexts = shorter_contexts = _shift_codes(pair, pair.step_codes, 1) + 1
    length = shorter_length = 1
    yield Partition(contexts, length)
    while length + shorter_length <= _MAX_SUFFIX_LENGTH:
        earlier_contexts = _shift_codes(pair, shorter_contexts, length)
        contexts, shorter_contexts = factorize_columns(contexts, earlier_contexts), contexts
        length, shorter_length = length + shorter_length, length
        yield Partition(contexts, length)


def iterate_history_partitions(pair: LogPair, rng: np.random.Generator) -> Iterator[Partition]:
    """Yield the partitions by ALERGIA's state, by the set of earlier steps, and by the prefix."""
    n_inputs, n_outputs = int(pair.inputs.max()) + 1, int(pair.outputs.max()) + 1
    if n_inputs * n_outputs <= _MAX_ALERGIA_LABELS:
        outputs, inputs = Alphabet(range(n_outputs)), Alphabet(range(n_inputs))
        batch = SequenceBatch(pair.offsets, outputs, pair.outputs, None, inputs, pair.inputs)
        episodes, lengths = _sample_prefixes(pair.offsets, _MAX_ALERGIA_STEPS, rng)
        training_batch = batch.take_segments(pair.offsets[episodes], lengths)
        model = merge_prefixes(training_batch, False, Budget(), 0.05, 0.5, _MAX_ALERGIA_STATES)
        assert model is not None
        labels = pair.inputs * np.int32(n_outputs) + pair.outputs
        yield Partition(
            _shift_states(pair, model.follow_labels(labels, pair.offsets)[1], model.start), None
        )
    yield Partition(_compute_set_contexts(pair, rng), None)
    nodes = build_tree(pair.step_codes, pair.offsets, int(pair.step_codes.max()) + 1)[2]
    yield Partition(_shift_states(pair, nodes, 0), None)


def infer_machine_states(pair: LogPair, rng: np.random.Generator) -> Int32Array | None:
    """Return each step's state in a deterministic model of both logs, if one generalizes.

    For a model without a state table, the predicted observation stands for the state.
    """
    data = pair.pooled
    episodes, lengths = _sample_prefixes(data.offsets, _MAX_INFER_STEPS, rng)
    if isinstance(data, Traces):
        batch = create_batch(data, has_actions=True, is_numeric=False)
        training_data = batch.take_segments(data.offsets[episodes], lengths).to_data()
        representations = _SYSTEM_REPRESENTATIONS
    else:
        training_data = data.take(episodes[np.diff(data.offsets)[episodes] == lengths])
        representations = None
    if not training_data.n_steps or not np.ptp(training_data.observation_codes):
        return None
    try:
        seed = int(rng.integers(2**31))
        result = infer(
            training_data, representations, effort=_INFER_EFFORT, seed=seed, progress=False
        )
    except LimitError:
        return None
    if not result.generalizes:
        return None
    if not isinstance(model := result.model, Mealy | Moore):
        predictions = [
            data.observations.encode(model.run(data.word(index))) for index in range(len(data))
        ]
        return np.insert(np.concatenate(predictions), data.offsets[1:], 0)
    # The last column, a self-loop, is for the end step.
    columns = model.targets[:, model.actions.encode(data.actions)]
    targets = np.column_stack([columns, np.arange(len(columns), dtype=np.int32)])
    transitions = trace_transitions(np.ascontiguousarray(targets), pair.inputs, pair.offsets, 0)
    return np.asarray(transitions // targets.shape[1] + 1, np.int32)


def refine_strata(
    strata: Int32Array, outputs: Int32Array, partitions: Sequence[Partition]
) -> Int32Array:
    """Split `strata` by the contexts that predict `outputs`, as a decision tree would.

    In each round, each stratum selects the partition with the highest penalized gain in
    likelihood, and each of its contexts with a positive gain becomes a stratum.
    """
    for _ in range(_STRATIFICATION_ROUNDS):
        strata_outputs = factorize_columns(strata, outputs)
        stratum_sizes = np.bincount(strata)
        log_frequencies = np.log(
            np.bincount(strata_outputs)[strata_outputs] / stratum_sizes[strata]
        )
        best_gains = np.zeros(len(stratum_sizes))
        best_children = np.full_like(strata, NONE)
        for partition in partitions:
            children = factorize_columns(strata, partition.contexts)
            pairs = factorize_columns(children, outputs)
            child_sizes, pair_counts = np.bincount(children), np.bincount(pairs)
            pair_children = get_group_values(pairs, children)
            terms = pair_counts * np.log(pair_counts / child_sizes[pair_children]) - _SPLIT_PENALTY
            gains = np.bincount(pair_children, terms) - np.bincount(children, log_frequencies)
            gains = np.maximum(gains - _SPLIT_PENALTY, 0)
            stratum_gains = np.bincount(get_group_values(children, strata), gains)
            is_better = (stratum_gains > best_gains)[strata]
            best_children[is_better] = np.where(gains[children] > 0, children, NONE)[is_better]
            best_gains = np.maximum(best_gains, stratum_gains)
        if not best_gains.any():
            break
        strata = factorize_columns(strata, best_children)
    return strata


def get_group_values(groups: Int32Array, values: Int32Array) -> Int32Array:
    """Return the value of each of the dense `groups`, within which `values` must be constant."""
    group_values = np.empty(groups.max() + 1, values.dtype)
    group_values[groups] = values
    return group_values


def _shift_codes(pair: LogPair, codes: Int32Array, distance: int) -> Int32Array:
    """Return the code `distance` steps earlier in the same episode, or NONE."""
    return np.where(pair.positions >= distance, np.roll(codes, distance), np.int32(NONE))


def _shift_states(pair: LogPair, states: Int32Array, start: int) -> Int32Array:
    """Convert the state after each step to the state before it."""
    return np.where(pair.positions > 0, np.roll(states, 1), np.int32(start))


def _compute_set_contexts(pair: LogPair, rng: np.random.Generator) -> Int32Array:
    """Return a code for the previous step together with the set of all earlier steps."""
    occurrences = factorize_columns(pair.episodes, pair.step_codes)
    is_first = np.diff(np.maximum.accumulate(occurrences), prepend=-1) > 0
    # Zobrist hashing: a set is the XOR of its members' random keys.
    keys = rng.integers(2**62, size=pair.step_codes.max() + 1)[pair.step_codes] * is_first
    hashes = np.bitwise_xor.accumulate(keys) ^ keys
    hashes ^= hashes[pair.offsets[pair.episodes]]
    return factorize_columns(hashes >> 31, hashes % 2**31, _shift_codes(pair, pair.step_codes, 1))


def _sample_prefixes(
    offsets: Int64Array, max_steps: int, rng: np.random.Generator
) -> tuple[Int64Array, Int64Array]:
    """Return random episodes and their truncated lengths, which sum to at most `max_steps`."""
    episodes = rng.permutation(len(offsets) - 1)
    lengths = np.minimum(np.diff(offsets)[episodes], max_steps // 2)
    count = np.searchsorted(np.cumsum(lengths), max_steps, side="right")
    return episodes[:count], lengths[:count]

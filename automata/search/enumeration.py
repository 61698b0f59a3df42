"""Exhaustive enumeration of models by code length, as proposed by Walsh and Littman."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import product, repeat

import numpy as np

from automata.data import Alphabet, Symbol
from automata.machines import LinearMachine, LoopingSuffixTree, Machine
from automata.machines.conversion import get_tabular_type
from automata.machines.moore import has_boolean_labels
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError
from automata.search.size_bounds import (
    ALL_SYSTEMS,
    CLASSIFIERS,
    SYSTEMS,
    LowerBound,
    ModelSize,
    resolve_representations,
)


def enumerate_models(
    actions: Iterable[Symbol],
    observations: Iterable[Symbol],
    representations: str | Iterable[str] | None = None,
    *,
    tree: bool = False,
) -> Iterator[Machine]:
    """Return an infinite iterator over all models, in order of bits.

    There is one model per code word, so equivalent models occur many times. Ties are ordered pomdp,
    mealy, diversity, suffix_tree, linear. `infer` finds the size of the first consistent model
    without enumerating them all.

    Parameters
    ----------
    actions, observations
        The input and output symbols.
    representations
        By default ``"pomdp"``, ``"mealy"``, ``"diversity"`` and ``"suffix_tree"``. ``"all"`` adds
        ``"linear"``; ``"moore"`` and ``"dfa"`` are also accepted.
    tree
        Exclude the suffix trees that are not in tree form.

    Returns
    -------
    Iterator[Machine]
        The models, constructed lazily.

    Raises
    ------
    AutomataError
        If an alphabet is empty, or `representations` is invalid for the alphabets.

    Examples
    --------
    >>> from itertools import islice
    >>> [(model.representation, model.bits) for model in islice(enumerate_models("ab", "01"), 5)]
    [('pomdp', 5), ('pomdp', 5), ('diversity', 5), ('diversity', 5), ('mealy', 6)]
    """
    action_alphabet, observation_alphabet = (
        Alphabet(actions, "action"),
        Alphabet(observations, "observation"),
    )
    if not action_alphabet or not observation_alphabet:
        raise AutomataError("enumerate_models requires at least one action and one observation")
    names = resolve_representations(representations, SYSTEMS, ALL_SYSTEMS + CLASSIFIERS)
    if "dfa" in names:
        if not (has_boolean_labels(observation_alphabet) and len(observation_alphabet) == 2):
            raise AutomataError("representation 'dfa' requires observations=(False, True)")
        observation_alphabet = Alphabet((False, True), "observation")
    streams = [
        zip(repeat(name), LowerBound(name, len(action_alphabet), len(observation_alphabet)))
        for name in names
    ]
    return (
        model
        for name, model_size in heapq.merge(*streams, key=lambda entry: entry[1].bits)
        for model in _enumerate_size(name, model_size, action_alphabet, observation_alphabet)
        if not (tree and isinstance(model, LoopingSuffixTree) and not model.is_tree)
    )


def _enumerate_size(
    name: str, model_size: ModelSize, actions: Alphabet, observations: Alphabet
) -> Iterator[Machine]:
    if name == "linear":
        return _enumerate_linear(model_size, actions, observations)
    return _enumerate_tabular(name, model_size, actions, observations)


def _enumerate_linear(
    model_size: ModelSize, actions: Alphabet, observations: Alphabet
) -> Iterator[Machine]:
    n_dimensions, n_actions = model_size.size, len(actions)
    n_digits = (len(observations) - 1).bit_length()
    for entries in product(
        (0, 1), repeat=n_dimensions + n_actions * n_dimensions * (n_dimensions + n_digits)
    ):
        rows = np.array(entries[n_dimensions:], np.uint8).reshape(
            n_actions, n_dimensions + n_digits, n_dimensions
        )
        yield LinearMachine.from_arrays(
            actions,
            observations,
            entries[:n_dimensions],
            rows[:, :n_dimensions],
            rows[:, n_dimensions:],
        )


def _enumerate_tabular(
    name: str, model_size: ModelSize, actions: Alphabet, observations: Alphabet
) -> Iterator[Machine]:
    n_internal, n_actions, n_observations = model_size.size, len(actions), len(observations)
    n_nodes = n_internal + model_size.n_leaves
    if name == "suffix_tree":
        target_ranges = [range(n_nodes)] * (n_actions * n_observations) + [
            range(n_internal, n_nodes)
        ]
        outputs, first_output = np.full((n_nodes, n_actions), NONE), n_internal * n_actions
    else:
        target_ranges = [range(n_internal)] * n_actions
        outputs, first_output = (
            np.full((n_internal, n_actions) if name == "mealy" else n_internal, NONE),
            0,
        )
    targets = np.full((n_nodes, len(target_ranges)), NONE)
    for target_values in product(*target_ranges * n_internal):
        targets.flat[: len(target_values)] = target_values
        for values in product(range(n_observations), repeat=outputs.size - first_output):
            outputs.flat[first_output:] = values
            yield get_tabular_type(name).from_arrays(actions, observations, targets, outputs)

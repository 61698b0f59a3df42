"""Hypothesis strategies for data and for pairs of models."""

from collections.abc import Iterable
from itertools import permutations
from typing import Any, NamedTuple, Unpack

import numpy as np

from automata.data import Sample, Traces
from automata.machines import (
    PSR,
    LinearMachine,
    Machine,
    Mealy,
    Moore,
    System,
    TabularMachine,
    convert,
)
from automata.machines.base import require_machine
from automata.machines.conversion import get_machine_type
from automata.machines.psr import PredictiveSystem
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.optional import make_import_error
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int
from automata.testing.strategies import MachineOptions, check_representations, classifiers, machines
from automata.testing.word_strategies import Word, words

try:
    from hypothesis import reject
    from hypothesis import strategies as st
except ImportError as error:
    raise make_import_error("hypothesis", "strategies", error) from None

#: One model, a strategy for models, or None for the default strategy.
type Source = Machine | st.SearchStrategy[Any] | None

# An example whose conversion exceeds this size is rejected, to keep tests fast.
_MAX_CONVERTED_SIZE = 1_000


@pickle_as_record("testing.near_miss", "left right word")
class NearMiss(NamedTuple):
    """Two models whose last outputs differ on `word`, and on no other word."""

    left: Machine
    right: Machine
    word: Word


def traces(
    source: Source = None, *, max_episodes: int = 8, max_length: int = 12
) -> st.SearchStrategy[Traces]:
    """Return a strategy for traces of a system.

    Parameters
    ----------
    source
        A system, or a strategy for systems. By default, `machines`.
    max_episodes, max_length
        Upper bounds on the number of episodes and on their length.

    Returns
    -------
    SearchStrategy
        A strategy for `Traces`.
    """

    def build_traces(model: System, episodes: list[Word]) -> Traces:
        steps = [list(zip(word, model.run(word), strict=True)) for word in episodes]
        return Traces(steps, model.actions, model.observations)

    models = _create_model_strategy(machines() if source is None else source, System)
    return _draw_data(
        models, build_traces, 1, max_length, check_int("max_episodes", max_episodes, 1)
    )


def samples(
    source: Source = None, *, max_words: int = 20, max_length: int = 8
) -> st.SearchStrategy[Sample]:
    """Return a strategy for words labelled by a classifier.

    Parameters
    ----------
    source
        A classifier, or a strategy for classifiers. By default, `classifiers`.
    max_words, max_length
        Upper bounds on the number of words and on their length.

    Returns
    -------
    SearchStrategy
        A strategy for `Sample` objects.
    """

    def build_sample(model: Moore, word_list: list[Word]) -> Sample:
        pairs = [(word, model.classify(word)) for word in word_list]
        actions = None if model.actions.has_character_classes else model.actions
        return Sample(pairs, actions, model.labels)

    models = _create_model_strategy(classifiers() if source is None else source, Moore)
    return _draw_data(models, build_sample, 0, max_length, check_int("max_words", max_words, 1))


def variants(model: Machine) -> st.SearchStrategy[Any]:
    """Return a strategy for equivalent models of the same type, most of them not minimal.

    Nodes are split, a linear machine gets an unused dimension and a change of basis, and the tests
    of a PSR are permuted.
    """
    if isinstance(require_machine(model), TabularMachine):
        return _draw_node_splits(model)
    return (
        _draw_basis_change(model)
        if isinstance(model, LinearMachine)
        else _draw_test_permutation(model)
    )


def equivalent_pairs(
    representations: str | Iterable[str] | None = None, **options: Unpack[MachineOptions]
) -> st.SearchStrategy[tuple[Any, Any]]:
    """Return a strategy for pairs of equivalent models.

    Parameters
    ----------
    representations
        Each pair uses two of these. With only one, the models are `variants` of each other.
    **options
        The options of `machines`. They bound only the first model's size.

    Returns
    -------
    SearchStrategy
        A strategy for tuples of two models.

    Raises
    ------
    AutomataError
        If `representations` mixes systems and classifiers.
    """
    names = _check_comparable(representations)
    if len(names) == 1:
        models = machines(names, **options)
        return models.flatmap(lambda model: st.tuples(st.just(model), variants(model)))
    # Every Moore machine with these labels is a DFA.
    if "dfa" in names:
        options["observations"] = False, True
    return _draw_converted_pair(
        st.sampled_from(list(permutations(names, 2))),
        {name: machines(name, **options) for name in names},
    )


def near_misses(
    representations: str | Iterable[str] | None = None,
    *,
    min_length: int = 8,
    max_length: int = 16,
    **options: Unpack[MachineOptions],
) -> st.SearchStrategy[NearMiss]:
    """Return a strategy for pairs of models that differ on exactly one word.

    They detect a comparison or a test suite that covers too few words.

    Parameters
    ----------
    representations
        The representations of both models.
    min_length, max_length
        Bounds on the length of the word.
    **options
        The options of `machines`. They bound only the first model's size.

    Returns
    -------
    SearchStrategy
        A strategy for `NearMiss` tuples.

    Raises
    ------
    AutomataError
        If `representations` mixes systems and classifiers.
    """
    names = _check_comparable(representations)
    max_length = check_int("max_length", max_length, 1)
    lengths = check_int("min_length", min_length, 1, max_length), max_length
    if "dfa" in names:
        options["observations"] = False, True
    models = machines(names, **options).filter(lambda model: len(model.observations) > 1)
    return _draw_near_miss(models, st.sampled_from(names), lengths)


def _check_comparable(representations: str | Iterable[str] | None) -> tuple[str, ...]:
    names = check_representations(representations)
    if len({issubclass(get_machine_type(name), Moore) for name in names}) > 1:
        raise AutomataError("a system cannot be paired with a classifier; name only one kind")
    return names


def _create_model_strategy(source: Source, model_type: type) -> st.SearchStrategy[Any]:
    def check_model(model: Any) -> Any:
        if not isinstance(model, model_type):
            expected = "a system" if model_type is System else "a DFA or a Moore machine"
            raise AutomataError(f"expected {expected}, not {truncate_repr(model)}")
        return model

    return (
        source.map(check_model)
        if isinstance(source, st.SearchStrategy)
        else st.just(check_model(source))
    )


@st.composite
def _draw_data(
    draw: st.DrawFn,
    models: st.SearchStrategy[Any],
    build: Any,
    min_length: int,
    max_length: int,
    max_count: int,
) -> Any:
    model = draw(models)
    word = words(model, min_size=min_length, max_size=max_length)
    return build(model, draw(st.lists(word, min_size=1, max_size=max_count)))


@st.composite
def _draw_node_splits(draw: st.DrawFn, model: Any) -> Any:
    targets, outputs = model.targets.copy(), model.outputs
    for _ in range(draw(st.integers(0, 4))):
        edges = np.flatnonzero(targets != NONE).tolist()
        if not edges:
            break
        node = targets.flat[draw(st.sampled_from(edges))]
        targets = np.concatenate([targets, targets[[node]]])
        outputs = np.concatenate([outputs, outputs[[node]]])
        incoming_edges = st.sampled_from(np.flatnonzero(targets == node).tolist())
        targets.flat[draw(st.lists(incoming_edges, min_size=1, max_size=3))] = len(targets) - 1
    return model.from_arrays(model.actions, model.observations, targets, outputs)


@st.composite
def _draw_basis_change(draw: st.DrawFn, model: Any) -> Any:
    n_extra_bits = draw(st.integers(0, 1))
    size = model.size + n_extra_bits
    initial = np.append(model.initial, np.ones(n_extra_bits, np.int32))
    updates = np.pad(model.updates, ((0, 0), (0, n_extra_bits), (0, n_extra_bits)))
    readouts = np.pad(model.readouts, ((0, 0), (0, 0), (0, n_extra_bits)))
    # The extra bit becomes the sum of all bits, and no other bit depends on it.
    updates[:, model.size :] = 1
    bit = st.integers(0, max(0, size - 1))
    for source, target in draw(st.lists(st.tuples(bit, bit), max_size=2 * size)):
        if source != target:
            initial[target] ^= initial[source]
            updates[:, target] ^= updates[:, source]
            updates[:, :, source] ^= updates[:, :, target]
            readouts[:, :, source] ^= readouts[:, :, target]
    return model.from_arrays(model.actions, model.observations, initial, updates, readouts)


@st.composite
def _draw_test_permutation(draw: st.DrawFn, model: Any) -> Any:
    assert isinstance(model, PredictiveSystem)
    *matrices, initial = model._get_arguments()
    tests = list(initial)
    n_fixed = int(isinstance(model, PSR))
    order = [*tests[:n_fixed], *draw(st.permutations(tests[n_fixed:]))]
    build: Any = type(model)
    values = {test: initial[test] for test in order}
    return build(*matrices, values, actions=model.actions, observations=model.observations)


@st.composite
def _draw_converted_pair(
    draw: st.DrawFn,
    names: st.SearchStrategy[tuple[str, str]],
    models: dict[str, st.SearchStrategy[Any]],
) -> tuple[Machine, Machine]:
    first, second = draw(names)
    model = draw(models[first])
    return model, draw(variants(_convert_or_reject(model, second)))


def _convert_or_reject(model: Machine, representation: str) -> Any:
    is_partial = isinstance(model, TabularMachine) and not model.is_total
    if is_partial and representation not in ("pomdp", "mealy", "moore"):
        reject()
    try:
        return convert(model, representation, max_size=_MAX_CONVERTED_SIZE)
    except LimitError:
        reject()


@st.composite
def _draw_near_miss(
    draw: st.DrawFn,
    models: st.SearchStrategy[Any],
    names: st.SearchStrategy[str],
    lengths: tuple[int, int],
) -> NearMiss:
    left = draw(models)
    word = draw(words(left, min_size=lengths[0], max_size=lengths[1]))
    base = left if isinstance(left, Moore) else _convert_or_reject(left, "mealy")
    # Duplicate the states along the word, so that only this word reaches the last duplicate.
    codes = base.actions.encode(word)
    path = [0]
    for code in codes:
        path.append(base.targets[path[-1], code])
    targets = np.concatenate([base.targets, base.targets[path]])
    outputs = np.concatenate([base.outputs, base.outputs[path]])
    copies = base.size + np.arange(len(path))
    targets[copies[:-1], codes] = copies[1:]
    last = (copies[-2], codes[-1]) if isinstance(base, Mealy) else copies[-1]
    n_observations = len(base.observations)
    outputs[last] = (outputs[last] + draw(st.integers(1, n_observations - 1))) % n_observations
    right = base.from_arrays(base.actions, base.observations, targets, outputs, start=base.size)
    return NearMiss(left, _convert_or_reject(right.minimize(), draw(names)), word)

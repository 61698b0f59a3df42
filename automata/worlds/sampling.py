"""Generation of random machines, and sampling of data from any model."""

from collections.abc import Iterable
from typing import overload

import numpy as np

from automata._core.machines import transition_table
from automata.data import Alphabet, Data, Sample, Symbol, Traces
from automata.data.alphabet import get_example
from automata.machines import Machine, Moore, System, TabularMachine
from automata.machines.base import require_machine
from automata.machines.conversion import get_tabular_type
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_STEPS
from automata.runtime.validation import check_int, require_steps_fit, require_table_fits


@overload
def sample(model: System, episodes: int = ..., length: int = ..., *, seed: int = ...) -> Traces: ...
@overload
def sample(model: Moore, episodes: int = ..., length: int = ..., *, seed: int = ...) -> Sample: ...
@overload
def sample(model: Machine, episodes: int = ..., length: int = ..., *, seed: int = ...) -> Data: ...
def sample(model: Machine, episodes: int = 100, length: int = 20, *, seed: int = 0) -> Data:
    """Sample the outputs of a model on uniformly random actions.

    A partial machine takes only defined actions, and stops early in a state that has none.
    A character class is represented by its `example`.

    Parameters
    ----------
    model
        A system or a classifier.
    episodes
        The number of episodes or words.
    length
        The length of each episode. For a classifier, word lengths are uniform from 0 to `length`.
    seed
        The random seed.

    Returns
    -------
    Traces or Sample
        `Traces` for a system, and a `Sample` for a classifier.

    Raises
    ------
    LimitError
        If ``episodes * length`` exceeds `MAX_STEPS`.

    Examples
    --------
    >>> from automata import worlds
    >>> sample(worlds.register(4), 20, 10)
    <Traces: 20 episodes, 200 steps, 3 actions, 2 observations>
    """
    require_machine(model)
    episodes = check_int("episodes", episodes, 0, MAX_STEPS)
    length = check_int("length", length, 0, MAX_STEPS)
    require_steps_fit(episodes * length)
    rng = np.random.default_rng(check_int("seed", seed))
    lengths = np.full(episodes, length)
    if isinstance(model, Moore):
        lengths = rng.integers(length + 1, size=episodes)
    offsets = np.append(0, np.cumsum(lengths))
    if isinstance(model, TabularMachine) and not model.is_total:
        actions, offsets = _sample_defined_words(model.targets, offsets, rng)
    else:
        actions = rng.integers(len(model.actions), size=offsets[-1], dtype=np.int32)
    alphabets = Alphabet(map(get_example, model.actions), "action"), model.observations
    if isinstance(model, Moore):
        labels = model.classify_codes(actions, offsets)
        return Sample.from_codes(*alphabets, actions, labels, offsets)
    assert isinstance(model, System)
    return Traces.from_codes(*alphabets, actions, model.run_codes(actions, offsets), offsets)


def random_machine(
    representation: str,
    size: int,
    actions: Iterable[Symbol] = (0, 1),
    observations: Iterable[Symbol] = (0, 1),
    *,
    seed: int = 0,
) -> TabularMachine:
    """Return a random model whose nodes are all reachable. It need not be minimal.

    Each node gets one edge from an earlier node, and all other edges are uniformly random.

    Parameters
    ----------
    representation
        ``"pomdp"``, ``"mealy"``, ``"diversity"``, ``"moore"`` or ``"dfa"``.
    size
        The number of states or tests.
    actions, observations
        The alphabets. A DFA's observations are always False and True.
    seed
        The random seed.

    Returns
    -------
    TabularMachine
        The model.

    Raises
    ------
    AutomataError
        If `representation` is unsupported, or an alphabet is empty.

    Examples
    --------
    >>> random_machine("mealy", 10, "abc").size
    10
    """
    model_type = get_tabular_type(representation)
    if representation == "suffix_tree":
        raise AutomataError("random suffix trees are not supported; convert another random model")
    size = check_int("size", size, min_value=1)
    action_alphabet = Alphabet(actions, "action")
    observation_alphabet = Alphabet(
        (False, True) if representation == "dfa" else observations, "observation"
    )
    if not action_alphabet or not observation_alphabet:
        raise AutomataError("a model needs at least one action and observation")
    require_table_fits(size, len(action_alphabet))
    rng = np.random.default_rng(check_int("seed", seed))
    targets = rng.integers(size, size=(size, len(action_alphabet)))
    free_edges = list(range(len(action_alphabet)))
    for node, draw in enumerate(rng.random(size - 1).tolist(), 1):
        index = int(draw * len(free_edges))
        free_edges[index], free_edges[-1] = free_edges[-1], free_edges[index]
        targets.flat[free_edges.pop()] = node
        free_edges += range(node * len(action_alphabet), (node + 1) * len(action_alphabet))
    outputs = rng.integers(
        len(observation_alphabet), size=targets.shape if representation == "mealy" else size
    )
    return model_type.from_arrays(action_alphabet, observation_alphabet, targets, outputs)


def _sample_defined_words(
    targets: Int32Array, offsets: Int64Array, rng: np.random.Generator
) -> tuple[Int32Array, Int64Array]:
    """Return random words that take only defined transitions, and their offsets."""
    draws = rng.integers(2**31, size=offsets[-1], dtype=np.int32)
    actions = transition_table.choose_defined_symbols(targets, draws, offsets)
    is_defined = actions != NONE
    return actions[is_defined], np.append(0, np.cumsum(is_defined))[offsets]

"""Hypothesis strategies for models. They shrink towards few nodes and few symbols."""

from collections.abc import Iterable
from typing import Any, TypedDict, Unpack, cast

import numpy as np

from automata.data import Alphabet, Symbol
from automata.machines import (
    DFA,
    EPSR,
    PSR,
    DeterministicPOMDP,
    Diversity,
    LinearMachine,
    LoopingSuffixTree,
    Machine,
    Mealy,
    Moore,
    convert,
    validation,
)
from automata.machines.conversion import get_machine_type, get_tabular_type
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.optional import make_import_error
from automata.runtime.validation import check_int
from automata.search.size_bounds import ALL_SYSTEMS, CLASSIFIERS

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise make_import_error("hypothesis", "strategies", error) from None

_ACTIONS = "a", "b", "c"
_OBSERVATIONS = 0, 1, 2
_STATE_REPRESENTATIONS = "pomdp", "mealy", "moore"
_MAX_NODES = 200
_MAX_LEAVES = 4
# There are few models with under three nodes, so those sizes get lower weights than this.
_SIZE_WEIGHT = 8


class MachineOptions(TypedDict, total=False):
    """The keyword arguments of `machines`."""

    actions: Iterable[Symbol] | None
    observations: Iterable[Symbol] | None
    min_size: int
    max_size: int
    partial: bool
    tree: bool


def machines(
    representations: str | Iterable[str] | None = None,
    *,
    actions: Iterable[Symbol] | None = None,
    observations: Iterable[Symbol] | None = None,
    min_size: int = 0,
    max_size: int = 5,
    partial: bool = False,
    tree: bool = False,
) -> st.SearchStrategy[Any]:
    """Return a strategy for models. Every node is reachable, but a model need not be minimal.

    Parameters
    ----------
    representations
        Any of `convert`'s names. By default ``"pomdp"``, ``"mealy"``, ``"diversity"``,
        ``"suffix_tree"`` and ``"linear"``.
    actions, observations
        By default the first few of ``"a"``, ``"b"``, ``"c"`` and of 0, 1, 2. A DFA's observations
        are always False and True.
    min_size, max_size
        Bounds on the model's `size`.
    partial
        Whether POMDPs, Mealy machines and Moore machines may have undefined transitions.
    tree
        Whether the loops of a suffix tree must lead to ancestors.

    Returns
    -------
    SearchStrategy
        A strategy for `Machine` objects.

    Raises
    ------
    AutomataError
        If a representation is unknown, an alphabet is empty, or a size bound is out of range.
    """
    names = check_representations(representations)
    max_size = check_int("max_size", max_size, 1, _MAX_NODES)
    min_size = check_int("min_size", min_size, 0, max_size)
    action_alphabets, observation_alphabets = create_alphabet_strategies(actions, observations)
    if min_size > 1 and {"psr", "epsr"} & set(names):
        observation_alphabets = observation_alphabets.filter(lambda symbols: len(symbols) > 1)
    return _draw_machine(
        names,
        action_alphabets,
        observation_alphabets,
        (min_size, max_size),
        partial=partial,
        tree=tree,
    )


def classifiers(**options: Unpack[MachineOptions]) -> st.SearchStrategy[Moore]:
    """Return a strategy for DFAs and Moore machines. The options are those of `machines`."""
    return machines(CLASSIFIERS, **options)


def dfas(**options: Unpack[MachineOptions]) -> st.SearchStrategy[DFA]:
    """Return `machines` for DFAs."""
    return machines("dfa", **options)


def moore_machines(**options: Unpack[MachineOptions]) -> st.SearchStrategy[Moore]:
    """Return `machines` for Moore machines."""
    return machines("moore", **options)


def mealy_machines(**options: Unpack[MachineOptions]) -> st.SearchStrategy[Mealy]:
    """Return `machines` for Mealy machines."""
    return machines("mealy", **options)


def pomdps(**options: Unpack[MachineOptions]) -> st.SearchStrategy[DeterministicPOMDP]:
    """Return `machines` for deterministic POMDPs."""
    return machines("pomdp", **options)


def diversity_models(**options: Unpack[MachineOptions]) -> st.SearchStrategy[Diversity]:
    """Return `machines` for Diversity models."""
    return machines("diversity", **options)


def suffix_trees(**options: Unpack[MachineOptions]) -> st.SearchStrategy[LoopingSuffixTree]:
    """Return `machines` for looping suffix trees."""
    return machines("suffix_tree", **options)


def linear_machines(**options: Unpack[MachineOptions]) -> st.SearchStrategy[LinearMachine]:
    """Return `machines` for linear machines."""
    return machines("linear", **options)


def psrs(**options: Unpack[MachineOptions]) -> st.SearchStrategy[PSR]:
    """Return `machines` for PSRs, which are made from Mealy machines and so are minimal."""
    return machines("psr", **options)


def epsrs(**options: Unpack[MachineOptions]) -> st.SearchStrategy[EPSR]:
    """Return `machines` for EPSRs, which are made from Mealy machines and so are minimal."""
    return machines("epsr", **options)


def check_representations(representations: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return the validated names in `representations`. None and ``"all"`` select the systems."""
    if representations is None or representations == "all":
        return ALL_SYSTEMS
    requested = [representations] if isinstance(representations, str) else representations
    names = tuple(
        get_machine_type(cast(str, name)).representation for name in Alphabet(requested, "name")
    )
    if not names:
        raise AutomataError(
            f"name at least one representation, such as {format_values(ALL_SYSTEMS)}"
        )
    return names


def create_alphabet_strategies(
    actions: Iterable[Symbol] | None, observations: Iterable[Symbol] | None
) -> tuple[st.SearchStrategy[tuple[Symbol, ...]], st.SearchStrategy[tuple[Symbol, ...]]]:
    """Return strategies for both alphabets. A single observation is trivial, so it is rare."""
    all_actions, all_observations = validation.check_alphabets(
        _ACTIONS if actions is None else actions,
        _OBSERVATIONS if observations is None else observations,
    )
    counts = [2] * 12 + [3] * 8 + [1]
    return (
        st.sampled_from(
            [all_actions[:count] for count in (1, 2, 2, 3, 3)] if actions is None else [all_actions]
        ),
        st.sampled_from(
            [all_observations[:count] for count in counts]
            if observations is None
            else [all_observations]
        ),
    )


@st.composite
def _draw_machine(
    draw: st.DrawFn,
    names: tuple[str, ...],
    action_alphabets: st.SearchStrategy[tuple[Symbol, ...]],
    observation_alphabets: st.SearchStrategy[tuple[Symbol, ...]],
    sizes: tuple[int, int],
    partial: bool,
    tree: bool,
) -> Machine:
    name, actions = draw(st.sampled_from(names)), draw(action_alphabets)
    observations = (False, True) if name == "dfa" else draw(observation_alphabets)
    if name in ("psr", "epsr"):
        mealy_models = _draw_machine(
            ("mealy",), st.just(actions), st.just(observations), sizes, partial=False, tree=False
        )
        converted = mealy_models.map(lambda mealy: convert(mealy, name))
        return draw(converted.filter(lambda model: model.size >= sizes[0]))
    n_actions, n_observations = len(actions), len(observations)
    smallest_size = 0 if name in ("suffix_tree", "linear") else 1
    allowed_sizes = range(max(sizes[0], smallest_size), sizes[1] + 1)
    size = draw(
        st.sampled_from(
            [
                candidate
                for candidate in allowed_sizes
                for _ in range(min(2**candidate, _SIZE_WEIGHT))
            ]
        )
    )
    # Hypothesis favours zeros. Each entry is offset so that zeros do not mean a constant system.
    if name == "linear":
        # The columns are drawn bit by bit, so the draws of a smaller model are a prefix.
        n_digits = (n_observations - 1).bit_length()
        columns = [_draw_integers(draw, 2, 1, n_actions, n_digits + size) for _ in range(size)]
        initial = [1 - draw(st.integers(0, 1)) for _ in range(size)]
        rows = np.array(columns, int).reshape(size, n_actions, n_digits + size).transpose(1, 2, 0)
        updates = rows[:, n_digits:] ^ np.eye(size, k=1, dtype=int)
        readouts = rows[:, :n_digits] ^ np.eye(n_digits, size, dtype=int)
        return LinearMachine.from_arrays(actions, observations, initial, updates, readouts)
    if name == "suffix_tree":
        return _draw_suffix_tree(draw, actions, observations, size, tree)
    targets = np.array(
        _draw_targets(draw, size, n_actions, partial and name in _STATE_REPRESENTATIONS)
    )
    outputs = _draw_offset_rows(draw, n_observations, size, n_actions if name == "mealy" else 1)
    outputs = np.where(targets == NONE, NONE, outputs) if name == "mealy" else outputs[:, 0]
    return get_tabular_type(name).from_arrays(actions, observations, targets, outputs)


def _draw_integers(draw: st.DrawFn, bound: int, *shape: int) -> Any:
    number = st.integers(0, bound - 1)
    return np.array([draw(number) for _ in range(int(np.prod(shape)))], int).reshape(shape)


def _draw_offset_rows(draw: st.DrawFn, bound: int, height: int, width: int) -> Any:
    return (_draw_integers(draw, bound, height, width) + np.arange(height)[:, None]) % bound


def _draw_targets(
    draw: st.DrawFn, size: int, width: int, allow_missing: bool, tree: bool = False
) -> list[list[int]]:
    """Draw a target table in which each node but the first has an edge from an earlier node."""
    rows = [[NONE] * width for _ in range(size)]
    ancestors = [[0]]
    free_edges = [(0, column) for column in range(width)] if size else []
    for node in range(1, size):
        parent, column = free_edges.pop(draw(st.integers(0, len(free_edges) - 1)))
        rows[parent][column] = node
        ancestors.append([node, *ancestors[parent]])
        free_edges += [(node, column) for column in range(width)]
    for node, column in free_edges:
        if not (allow_missing and draw(st.integers(0, 2)) == 0):
            rows[node][column] = draw(st.sampled_from(ancestors[node] if tree else range(size)))
    return rows


def _draw_suffix_tree(
    draw: st.DrawFn,
    actions: tuple[Symbol, ...],
    observations: tuple[Symbol, ...],
    size: int,
    tree: bool,
) -> LoopingSuffixTree:
    n_actions, n_observations = len(actions), len(observations)
    n_leaves = (
        draw(st.integers(min(2, n_observations), min(_MAX_LEAVES, n_observations**n_actions)))
        if size
        else 1
    )
    rows = [
        [*row, NONE]
        for row in _draw_targets(
            draw, size, n_actions * n_observations, allow_missing=True, tree=tree
        )
    ]
    targets = np.array(rows + [[NONE] * (n_actions * n_observations + 1)] * n_leaves)
    leaf_edges = np.flatnonzero(targets[:size] == NONE)
    targets.flat[leaf_edges] = size + _draw_offset_rows(draw, n_leaves, len(leaf_edges), 1)[:, 0]
    outputs = np.vstack(
        [
            np.full((size, n_actions), NONE),
            _draw_offset_rows(draw, n_observations, n_leaves, n_actions),
        ]
    )
    return LoopingSuffixTree.from_arrays(
        actions, observations, targets, outputs
    )._trim_unreachable()

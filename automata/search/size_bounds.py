"""The possible model sizes of a representation, in order of bits."""

import heapq
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from automata.machines import MACHINE_TYPES, code_length
from automata.machines.conversion import get_machine_type
from automata.runtime.errors import AutomataError, format_values, truncate_repr

SYSTEMS = ("pomdp", "mealy", "diversity", "suffix_tree")
#: The expansion of ``"all"``: the representations that apply to traces.
ALL_SYSTEMS = (*SYSTEMS, "linear")
#: The representations that `infer` obtains by conversion, since they cannot be searched.
PREDICTIVE_SYSTEMS = ("psr", "epsr")
CLASSIFIERS = ("dfa", "moore")
STOCHASTIC_MEALY = "probabilistic_automaton"
LOG_MODELS = ("probabilistic_automaton", "markov_chain", "hidden_automaton")


class ModelSize(NamedTuple):
    """A model's code length, and the node and leaf counts that determine it."""

    bits: int
    size: int
    n_leaves: int = 0


@lru_cache(4_096)
def compute_model_size(
    representation: str, size: int, n_leaves: int, n_actions: int, n_observations: int
) -> ModelSize:
    """Return the `ModelSize` with these counts, over alphabets of the given sizes."""
    if representation == "suffix_tree":
        return ModelSize(
            code_length.compute_suffix_tree_bits(size, n_leaves, n_actions, n_observations),
            size,
            n_leaves,
        )
    if representation == "linear":
        return ModelSize(code_length.compute_linear_bits(size, n_actions, n_observations), size)
    compute_bits = (
        code_length.compute_mealy_bits
        if representation == "mealy"
        else code_length.compute_labelled_graph_bits
    )
    return ModelSize(compute_bits(size, n_actions, n_observations), size)


class LowerBound:
    """The smallest size of a representation that is not yet proved infeasible.

    More data never makes an infeasible size feasible, so one instance can serve a growing data set.
    """

    def __init__(self, representation: str, n_actions: int, n_observations: int) -> None:
        self._compute_size = partial(
            compute_model_size, representation, n_actions=n_actions, n_observations=n_observations
        )
        has_leaves = representation == "suffix_tree"
        # A minimal tree has no two leaves with equal predictions.
        self._max_leaves = n_observations ** min(n_actions, 64) if has_leaves else 0
        min_size = 0 if representation in ("suffix_tree", "linear") else 1
        self._frontier = [self._compute_size(min_size, int(has_leaves))]

    @property
    def current(self) -> ModelSize:
        """The smallest size that is not yet proved infeasible."""
        return self._frontier[0]

    def increment(self) -> None:
        """Record that `current` is infeasible, and advance to the next size."""
        _, size, n_leaves = heapq.heappop(self._frontier)
        if n_leaves <= 1:
            heapq.heappush(self._frontier, self._compute_size(size + 1, n_leaves))
        if size and n_leaves < self._max_leaves:
            heapq.heappush(self._frontier, self._compute_size(size, n_leaves + 1))

    def __iter__(self) -> Iterator[ModelSize]:
        """Yield `current` and increment the bound, indefinitely."""
        while True:
            yield self.current
            self.increment()

    def get_frontier(self) -> list[tuple[int, ...]]:
        """Return the heap of candidate sizes, each as (bits, size, n_leaves)."""
        return list(map(tuple, self._frontier))

    def set_frontier(self, frontier: list[tuple[int, ...]]) -> None:
        """Resume from a result of `get_frontier`."""
        self._frontier = list(map(ModelSize._make, frontier))


def resolve_representations(
    requested: str | Iterable[str] | None, default: tuple[str, ...], allowed: tuple[str, ...]
) -> tuple[str, ...]:
    """Validate a ``representations=`` argument, and return the names in tie-breaking order."""
    if requested is None:
        return default
    if not isinstance(requested, Iterable):
        raise AutomataError(f"representations must be names, not {truncate_repr(requested)}")
    names = [requested] if isinstance(requested, str) else list(requested)
    if names == ["all"]:
        names = [*default, *(name for name in ("linear", *PREDICTIVE_SYSTEMS) if name in allowed)]
    for name in names:
        if name not in LOG_MODELS:
            get_machine_type(name)
        if name in PREDICTIVE_SYSTEMS and name not in allowed and "linear" in allowed:
            raise AutomataError(
                f"representation {name!r} cannot be searched, since most of its code words are "
                f"not valid systems; search linear, and convert the result"
            )
        if name not in allowed:
            raise AutomataError(
                f"representation {name!r} does not apply to this data; choose from "
                f"{format_values(allowed)}"
            )
    if not names:
        raise AutomataError(
            f"representations must include at least one of {format_values(allowed)}"
        )
    return tuple(name for name in (*MACHINE_TYPES, *LOG_MODELS) if name in names)

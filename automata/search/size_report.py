"""`sizes`: the minimal size of one system in every representation."""

import math
from contextlib import suppress
from itertools import pairwise

import numpy as np

from automata.data import Traces
from automata.machines import (
    MACHINE_TYPES,
    Diversity,
    LinearMachine,
    LoopingSuffixTree,
    Machine,
    Mealy,
    Moore,
    Product,
    System,
    code_length,
    convert,
    counterexample,
)
from automata.machines.base import make_single_offsets, require_machine
from automata.machines.moore import has_boolean_labels
from automata.machines.to_linear import try_linearize
from automata.machines.to_suffix_tree import compute_min_tree_size
from automata.machines.vector_system import StateLimitError, VectorSystem, compute_max_vectors
from automata.runtime.errors import LimitError
from automata.runtime.validation import check_float, check_int
from automata.search.inference import infer
from automata.search.size_bounds import compute_model_size
from automata.search.size_table import Size, Sizes
from automata.worlds import sample

DEFAULT_MAX_SIZE = 100_000

# The number of table entries that one conversion may fill, per unit of `max_size`.
_ENTRIES_PER_NODE = 300
_MAX_SAMPLED_STATES = 10_000
# Limits of the counterexample-guided search for a smaller suffix tree: its rounds, the rounds that
# may end without a proof, the effort per round, and the table entries of the tree.
_MAX_ROUNDS = 40
_MAX_UNPROVED_ROUNDS = 2
_ROUND_EFFORT = 0.15
_MAX_SEARCHED_ENTRIES = 2_000


def sizes(
    model: Machine, *, tree: bool = False, effort: float = 1, max_size: int = DEFAULT_MAX_SIZE
) -> Sizes:
    """Return the minimal size and bits of `model` in each representation, exact or as a bound.

    Parameters
    ----------
    model
        Any deterministic model.
    tree
        Restrict the loops of a suffix tree to those that lead to an ancestor.
    effort
        A factor on the work of the search for a minimal suffix tree; 0 skips that search.
    max_size
        The maximum number of nodes of a constructed model; its dimension is limited to
        ``2 * sqrt(max_size)``. A representation that exceeds these gets a lower bound.

    Returns
    -------
    Sizes
        A mapping from each representation that can express `model` to its `Size`.

    Raises
    ------
    AutomataError
        If `model` is not a `Machine`, `effort` is negative or `max_size` is below 1.

    Examples
    --------
    >>> from automata import worlds
    >>> table = sizes(worlds.latch(8), effort=0)
    >>> table["pomdp"].size, table["diversity"].size, table["diversity"].bound
    (11, 258, 'exact')
    """
    max_size = check_int("max_size", max_size, min_value=1)
    effort = check_float("effort", effort)
    if isinstance(require_machine(model), Moore):
        minimized = model.minimize()
        is_dfa = has_boolean_labels(model.observations) and getattr(minimized, "is_total", False)
        names = ("dfa", "moore") if is_dfa else ("moore",)
        return Sizes(
            {
                name: _create_exact_size(convert(minimized, name, max_size=model.size))
                for name in names
            }
        )
    if isinstance(model, Product):
        model = convert(model, "mealy", max_size=max_size)
    assert isinstance(model, System)
    bounds = _SizeBounds(model, max_size)
    if bounds.mealy is not None and not bounds.mealy.is_total:
        return Sizes({name: _create_exact_size(bounds.models[name]) for name in ("pomdp", "mealy")})
    return Sizes(
        bounds.compute_sizes() | {"suffix_tree": bounds.compute_suffix_tree_size(tree, effort)}
    )


def _create_exact_size(model: Machine) -> Size:
    return Size(model.representation, model, model.size, model.bits, exact=True)


class _SizeBounds:
    """The equivalent models of a system within `max_size`, and lower bounds on the others."""

    def __init__(self, model: System, max_size: int) -> None:
        self.model = model
        self.max_size = max_size
        self.n_actions = len(model.actions)
        self.n_observations = len(model.observations)
        self.max_dimensions = 2 * math.isqrt(max_size)
        self.models: dict[str, Machine] = {}
        self.min_sizes = dict.fromkeys(MACHINE_TYPES, 1) | {"linear": 0}
        self.mealy: Mealy | None = None
        #: An equivalent vector-based model, for systems with too many states to enumerate.
        self.compact_model = (
            model.minimize() if isinstance(model, Diversity | LinearMachine) else model
        )
        if isinstance(model, VectorSystem):
            self._expand_states()
        else:
            self._store_mealy(convert(model, "mealy", max_size=model.size).minimize())
        if self.mealy is not None:
            self._store_model(convert(self.mealy, "pomdp", max_size=self.mealy.targets.size + 1))

    def _store_model(self, model: Machine) -> None:
        self.models[model.representation] = model
        if model.representation != "linear" or self._has_unique_encoding(model):
            self.min_sizes[model.representation] = model.size

    def _store_mealy(self, model: Machine) -> None:
        assert isinstance(model, Mealy)
        self.mealy = model
        self._store_model(model)

    def _has_unique_encoding(self, model: Machine) -> bool:
        """Return False if the last observation has several codes; another choice may be smaller."""
        return self.n_observations.bit_count() == 1 or model.size == 0

    def _compute_size_limit(self, width: int) -> int:
        return max(1, min(self.max_size, _ENTRIES_PER_NODE * self.max_size // max(1, width)))

    def _expand_states(self) -> None:
        assert isinstance(self.compact_model, VectorSystem)
        size_limit = self._compute_size_limit(max(self.compact_model._update.width, self.n_actions))
        try:
            self._store_mealy(convert(self.compact_model, "mealy", max_size=size_limit))
        except StateLimitError as error:
            if (
                linearized := try_linearize(self.compact_model, self.max_dimensions)
            ) is not self.compact_model:
                self.compact_model = linearized
                self._expand_states()
            elif isinstance(self.compact_model, Diversity):
                # Two of its vectors are equivalent only if they differ in the root test alone.
                self.min_sizes["mealy"] = error.limit // self.n_observations + 1
            elif isinstance(linearized, LinearMachine) and self._has_unique_encoding(linearized):
                self.min_sizes["mealy"] = error.limit + 1
            else:
                self.min_sizes["mealy"] = _count_distinguishable_states(
                    self.compact_model, error.limit
                )

    def _convert_model(
        self, source: Machine, name: str, size_limit: int, *, is_direct: bool
    ) -> None:
        """Convert `source` to `name`. If `is_direct`, exceeding the limit gives a lower bound.

        A direct conversion builds no intermediate model that is larger than its result.
        """
        try:
            self._store_model(convert(source, name, max_size=size_limit).minimize())
        except LimitError as error:
            if is_direct and isinstance(error, StateLimitError):
                # A Diversity model's root test may be redundant.
                self.min_sizes[name] = error.limit + (name != "diversity")

    def compute_sizes(self) -> dict[str, Size]:
        """Return the `Size` of every representation except the suffix tree."""
        mealy = self.mealy
        compact_model = self.compact_model
        models = self.models
        min_sizes = self.min_sizes
        for model_type in (Diversity, LinearMachine):
            if isinstance(compact_model, model_type):
                self._store_model(compact_model)
        if "diversity" not in models and (mealy or "linear" in models):
            is_direct = mealy is not None or self._has_unique_encoding(compact_model)
            width = (mealy or compact_model).size if self.n_actions > 1 else 0
            self._convert_model(
                mealy or compact_model,
                "diversity",
                self._compute_size_limit(width),
                is_direct=is_direct,
            )
        # The linear algebra uses the states or the tests, whichever are fewer.
        sources = [model for model in (mealy, models.get("diversity")) if model is not None]
        source = min(sources, key=lambda model: model.size, default=None)
        for name, source_model in (("linear", source), ("epsr", source), ("psr", mealy)):
            if source_model is not None and name not in models:
                size_limit = min(
                    self.max_dimensions,
                    self._compute_size_limit(source_model.size * self.n_observations),
                )
                if min_sizes["linear"] <= size_limit and min_sizes["epsr"] <= size_limit:
                    is_direct = source_model is mealy and (
                        name != "linear" or self.n_observations.bit_count() == 1
                    )
                    self._convert_model(source_model, name, size_limit, is_direct=is_direct)
        models.setdefault(self.model.representation, self.model)
        self._propagate_bounds()
        names = "pomdp", "mealy", "diversity", "linear", "psr", "epsr"
        return {name: self._get_size(name) for name in names}

    def _propagate_bounds(self) -> None:
        """Apply linear <= epsr <= psr <= mealy <= pomdp, and linear >= log2(mealy)."""
        min_sizes = self.min_sizes
        chain = "linear", "epsr", "psr", "mealy", "pomdp"
        for smaller, larger in pairwise(chain):
            min_sizes[larger] = max(min_sizes[larger], min_sizes[smaller])
        min_sizes["linear"] = max(min_sizes["linear"], (min_sizes["mealy"] - 1).bit_length())
        min_sizes["epsr"] = max(min_sizes["epsr"], min_sizes["linear"])
        min_sizes["psr"] = max(min_sizes["psr"], min_sizes["epsr"])
        bound_from_rank = -((1 - min_sizes["epsr"]) // max(1, self.n_observations - 1))
        bound_from_pomdp = min_sizes["pomdp"] if self.n_actions == 1 else 0
        min_sizes["diversity"] = max(min_sizes["diversity"], bound_from_rank, bound_from_pomdp)

    def _get_size(self, name: str) -> Size:
        model, min_size = self.models.get(name), self.min_sizes[name]
        if name in ("psr", "epsr"):
            n_pairs = self.n_actions * self.n_observations
            n_sums = n_pairs * min_size if name == "psr" else n_pairs + self.n_actions * min_size
            min_bits = code_length.compute_psr_bits(min_size, n_sums, ())
        else:
            min_bits = compute_model_size(
                name, min_size, 0, self.n_actions, self.n_observations
            ).bits
        return Size(name, model, min_size, min_bits, model is not None and model.size == min_size)

    def compute_suffix_tree_size(self, tree: bool, effort: float) -> Size:
        """Construct a suffix tree and a lower bound, and try to close the gap with `infer`."""
        trees: list[Machine] = []
        size_limit = self._compute_size_limit(50 * self.n_actions * self.n_observations)
        sources = [self.models.get("diversity") or self.mealy or self.compact_model]
        if isinstance(self.model, LoopingSuffixTree):
            sources = [self.model.minimize(), self.model]
        for source in sources:
            with suppress(LimitError):
                trees.append(convert(source, "suffix_tree", tree=tree, max_size=size_limit))
        best_tree = min(trees, key=lambda model: model.bits, default=None)
        min_nodes, n_leaves = (0, 1) if self.mealy is None else compute_min_tree_size(self.mealy)
        # A tree's state is the leaf that each node leads to, and there are at most n_observations
        # ** n_actions leaves.
        bound_from_states = math.log2(self.min_sizes["mealy"]) / max(
            1, self.n_actions * math.log2(self.n_observations)
        )
        min_nodes = max(min_nodes, math.ceil(bound_from_states - 1e-9))
        min_bits = code_length.compute_suffix_tree_bits(
            min_nodes, n_leaves, self.n_actions, self.n_observations
        )
        if (
            effort
            and (min_nodes + 1) * self.n_actions * self.n_observations <= _MAX_SEARCHED_ENTRIES
        ):
            best_tree, min_bits = _search_suffix_tree(self, best_tree, min_bits, tree, effort)
        # A minimal tree has exactly the leaves that the states need, so bits bound its nodes too.
        while (
            self.mealy
            and code_length.compute_suffix_tree_bits(
                min_nodes, n_leaves, self.n_actions, self.n_observations
            )
            < min_bits
        ):
            min_nodes += 1
        is_exact = best_tree is not None and best_tree.bits <= min_bits
        return Size(
            "suffix_tree",
            best_tree,
            best_tree.size if best_tree and is_exact else min_nodes,
            min_bits,
            is_exact,
        )


def _search_suffix_tree(
    bounds: _SizeBounds, best_tree: Machine | None, min_bits: int, tree: bool, effort: float
) -> tuple[Machine | None, int]:
    """Infer a suffix tree from traces of the system, and refine it with counterexamples.

    The minimal tree is consistent with all those traces, so their lower bound holds for the system.
    """
    system = bounds.mealy or bounds.compact_model
    episodes = list(sample(system, *((1, 1_000) if bounds.n_actions == 1 else (30, 20))))
    n_unproved = 0
    with suppress(LimitError):
        for _ in range(_MAX_ROUNDS):
            if n_unproved == _MAX_UNPROVED_ROUNDS or (best_tree and best_tree.bits <= min_bits):
                break
            data = Traces(episodes, system.actions, system.observations)
            result = infer(
                data,
                "suffix_tree",
                tree=tree,
                noise=False,
                effort=effort * _ROUND_EFFORT,
                progress=False,
            )
            min_bits = max(min_bits, result.candidates["suffix_tree"].lower_bound)
            n_unproved += not result.proved_minimal
            if best_tree and result.bits >= best_tree.bits:
                break
            word = counterexample(system, result.model, max_size=bounds.max_size)
            if word is None:
                return result.model, min_bits
            episodes.append(list(zip(word, system.run(word), strict=True)))
    return best_tree, min_bits


def _count_distinguishable_states(model: System, max_states: int) -> int:
    """Return the number of distinct outputs for one random word among the first states."""
    assert isinstance(model, VectorSystem)
    update = model._update
    word = (
        np.random.default_rng(0).integers(update.n_actions, size=2 * update.width + 32).astype("i4")
    )
    max_by_work = _ENTRIES_PER_NODE * max_states // max(1, len(word) * update.cost // 10)
    n_vectors = compute_max_vectors(update, min(max_states, _MAX_SAMPLED_STATES, max_by_work))
    vectors = update.enumerate_vectors(model._initial_state, n_vectors, True)[2]
    return len(
        {update.run(vector, word, make_single_offsets(word))[0].tobytes() for vector in vectors}
    )

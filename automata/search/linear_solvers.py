"""Solvers for the smallest linear machine over GF(2).

Their tables are the updates and readouts of a machine whose start is the first unit vector.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from automata._core.search.linear_search import MAX_SEARCH_DIMENSIONS, BerlekampMassey, MatrixSearch
from automata.data import PrefixTree
from automata.machines import LinearMachine, Machine, convert
from automata.runtime.arrays import Int32Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_DIMENSIONS, MAX_TABLE_ENTRIES
from automata.search.search_spaces import SearchSpace, Tables
from automata.search.size_bounds import LowerBound
from automata.search.solver import CALL_WORK, Incumbent, Solver

# A model of another representation is converted only if it has at most this many transitions.
_MAX_CONVERTED_TRANSITIONS = 2_000


class LinearSpace(SearchSpace):
    """The search space of linear machines over GF(2)."""

    def __init__(self, tree: PrefixTree) -> None:
        super().__init__("linear", tree)
        self.n_digits = (len(tree.observations) - 1).bit_length()

    @property
    def has_one_action(self) -> bool:
        """Whether the data is a single sequence of observations."""
        return bool((self.tree.incoming[2:] == self.tree.incoming[1:-1]).all())

    @property
    def has_unique_encoding(self) -> bool:
        """Whether each observation in the data has exactly one binary encoding."""
        n_observations = len(self.tree.observations)
        return n_observations == 2**self.n_digits or bool(
            self.tree.outputs.max() < n_observations - 1
        )

    def build_model(self, tables: Tables) -> Machine:
        start = np.arange(tables[0].shape[1]) == 0
        alphabets = self.tree.actions, self.tree.observations
        return LinearMachine.from_arrays(*alphabets, start.astype(np.int32), *tables)

    def create_incumbent(self, updates: Int32Array, codes: Int32Array) -> Incumbent:
        """Return the incumbent whose readout for each action and unit vector is in `codes`."""
        readouts = codes[:, None, :] >> np.arange(self.n_digits, dtype=np.int32)[:, None] & 1
        return Incumbent(self.compute_size(updates.shape[1], 0), (updates, readouts))


class BerlekampMasseySolver(Solver):
    """The Berlekamp-Massey algorithm (Massey, 1969), for data with one action.

    If `lower_bound` is given, the solver raises it to the length of the recurrence.
    """

    def __init__(
        self,
        space: LinearSpace,
        check_cancelled: Callable[[], None],
        lower_bound: LowerBound | None = None,
    ) -> None:
        self._space = space
        self._lower_bound = lower_bound
        self._max_dimensions = min(
            MAX_DIMENSIONS, int((MAX_TABLE_ENTRIES / len(space.tree.actions)) ** 0.5)
        )
        self._recurrence = BerlekampMassey(
            space.tree.outputs[1:], space.n_digits, self._max_dimensions, check_cancelled
        )
        self._n_calls = 0

    @property
    def work_done(self) -> int:
        return self._recurrence.work_done + self._n_calls * CALL_WORK

    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        self._n_calls += 1
        is_complete = self._recurrence.run_slice(max(work_limit - self.work_done, CALL_WORK))
        length = self._recurrence.length
        while self._lower_bound and self._lower_bound.current.size < min(
            length, self._max_dimensions + 1
        ):
            self._lower_bound.increment()
        if is_complete:
            n_actions = len(self._space.tree.actions)
            # The first states are the unit vectors, so the update is a companion matrix.
            update = np.eye(length, k=-1, dtype=np.int32)
            update[:, length - 1 :] = self._recurrence.get_coefficients()[::-1, None]
            codes = np.tile(self._space.tree.outputs[1 : length + 1], (n_actions, 1))
            self.incumbent = self._space.create_incumbent(
                np.broadcast_to(update, (n_actions, length, length)), codes
            )
        is_dominated = (
            best_bits is not None and self._space.compute_size(length, 0).bits >= best_bits
        )
        self.is_finished = is_complete or is_dominated or length > self._max_dimensions


class ExactLinearSolver(Solver):
    """Searches each dimension exhaustively, in increasing order, until one is feasible."""

    def __init__(
        self, space: LinearSpace, check_cancelled: Callable[[], None], lower_bound: LowerBound
    ) -> None:
        self._space = space
        self._lower_bound = lower_bound
        tree = space.tree
        alphabet_sizes = len(tree.actions), len(tree.observations)
        self._search = MatrixSearch(
            tree.parents, tree.incoming, tree.outputs, *alphabet_sizes, check_cancelled
        )
        self._dimension: int | None = None
        self._n_calls = 0

    @property
    def work_done(self) -> int:
        return self._search.work_done + self._n_calls * CALL_WORK

    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        while self.work_done < work_limit and not self.is_finished:
            min_size = self._lower_bound.current
            if min_size.size > MAX_SEARCH_DIMENSIONS or (
                best_bits is not None and min_size.bits >= best_bits
            ):
                self.is_finished = True
                return
            if self._dimension != min_size.size:
                self._search.start_search(min_size.size)
                self._dimension = min_size.size
            self._n_calls += 1
            is_feasible = self._search.run_slice(max(work_limit - self.work_done, CALL_WORK))
            if is_feasible:
                states, codes = self._search.get_images()
                updates = (
                    states[:, None, :] >> np.arange(min_size.size, dtype=np.int32)[:, None] & 1
                )
                self.incumbent = self._space.create_incumbent(updates, codes)
                self.is_finished = True
            elif is_feasible is not None:
                self._lower_bound.increment()


class ConversionSolver(Solver):
    """Runs solvers of other representations in turn, and converts their models to linear ones."""

    def __init__(self, space: LinearSpace, sources: Sequence[tuple[SearchSpace, Solver]]) -> None:
        self._space = space
        self._sources = sources
        self._converted_bits: dict[Solver, int] = {}
        self._conversion_work = 0

    @property
    def work_done(self) -> int:
        return self._conversion_work + sum(solver.work_done for _, solver in self._sources)

    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        active_sources = [
            (space, solver) for space, solver in self._sources if not solver.is_finished
        ]
        self.is_finished = not active_sources
        work_per_solver = max(work_limit - self.work_done, CALL_WORK) // max(1, len(active_sources))
        for space, solver in active_sources:
            solver.run_until(solver.work_done + work_per_solver, best_bits)
            if (
                incumbent := solver.incumbent
            ) and incumbent.model_size.bits != self._converted_bits.get(solver):
                self._converted_bits[solver] = incumbent.model_size.bits
                if (
                    incumbent.model_size.size * len(space.tree.actions)
                    <= _MAX_CONVERTED_TRANSITIONS
                ):
                    self._convert_to_linear(space.build_model(incumbent.tables))

    def _convert_to_linear(self, model: Machine) -> None:
        max_dimensions = (
            MAX_DIMENSIONS if self.incumbent is None else self.incumbent.model_size.size
        )
        self._conversion_work += 50 * CALL_WORK + 10 * len(model.actions) * model.size**2
        with suppress(LimitError):
            linear = convert(model, "linear", max_size=max(1, max_dimensions, 2 * model.size))
            assert isinstance(linear, LinearMachine)
            if self.incumbent is None or linear.size < max_dimensions:
                tables = linear.updates.astype(np.int32), linear.readouts.astype(np.int32)
                self.incumbent = Incumbent(self._space.compute_size(linear.size, 0), tables)

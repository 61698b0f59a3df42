"""A time-sliced algorithm portfolio (Gomes and Selman, 2001) over several representations."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from automata.data import PrefixTree
from automata.merging.evidence import compute_first_order_bits
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.validation import get_thread_count
from automata.search.representation_search import RepresentationSearch, create_search
from automata.search.schedule import Schedule, StopReason, WorkLimit
from automata.search.size_bounds import LowerBound
from automata.search.solver import Solver


@dataclass(frozen=True)
class SchedulerConfig:
    """The tuning parameters of `Portfolio`.

    A work unit is about ten nanoseconds. A solver's work per round is its weight times the slice.
    The incumbent compresses the data if its bits are below the baseline bits.
    """

    #: Work units: the slice of the first round.
    initial_slice_work: int = 4_000
    #: Work units: the maximum slice within the work limit.
    max_slice_work: int = 1_000_000
    #: Work units: the maximum slice of a proof that continues beyond the work limit.
    max_proof_slice_work: int = 64_000_000

    #: Slices per round: the exact solver of the representation with the lowest bound.
    lowest_bound_weight: float = 2.0
    #: Slices per round: every other exact solver.
    exact_weight: float = 1.0
    #: Slices per round: a representation's heuristic solvers together, by default.
    heuristic_weight: float = 2.0
    #: Slices per round: those of a representation with the best bits, if they compress the data.
    incumbent_weight: float = 6.0
    #: Slices per round: those of a representation with no model within `trailing_bits_ratio`.
    trailing_weight: float = 0.5
    #: Ratio of a representation's best bits to the overall best bits.
    trailing_bits_ratio: float = 1.25
    #: Factor on heuristic weights: the minimum to which they decay during a proof.
    min_decay: float = 1 / 8
    #: Factor on heuristic weights: the same minimum if the incumbent compresses the data.
    min_decay_if_compressing: float = 1 / 64

    #: Work units after which an incumbent that compresses the data is assumed to be the system.
    #: Conversion gives its other representations, so those far from a proof get lower weights.
    focus_work: int = 8_000_000
    #: Ratio of lower bound to best bits below which a representation is far from a proof.
    focus_bound_ratio: float = 0.7
    #: Factor on the weight of such a representation's exact solver.
    unfocused_exact_factor: float = 1 / 8
    #: Factor on the weight of its heuristic solvers, if that weight is below 1.
    unfocused_heuristic_factor: float = 1 / 4

    #: Ratio of baseline bits to best bits above which an improvement is rare, and the run may
    #: stop early.
    early_stop_compression_ratio: float = 3
    #: Ratio of the lowest bound to the best bits; from this value on, there is no early stop.
    min_bound_ratio: float = 0.6
    #: Fraction of `WorkLimit.min_work` that must be done before an early stop.
    early_stop_work_fraction: float = 0.2
    #: Multiple of the work at the last improvement that must be done before an early stop.
    early_stop_incumbent_factor: float = 6
    #: Fraction of `WorkLimit.min_work` after which `try_alternative` is called.
    alternative_work_fraction: float = 0.3


_CONFIG = SchedulerConfig()


class Portfolio:
    """Divides work among the solvers in rounds, until no representation can beat the incumbent.

    Every decision is made between rounds, from work counts. So the result is the same on any
    machine and for any number of threads.

    `try_alternative` runs another search if no model compresses the data after a fraction of the
    work, and stops the run by returning True.
    """

    def __init__(
        self,
        tree: PrefixTree,
        lower_bounds: Mapping[str, LowerBound],
        tree_form: bool,
        seed: int,
        budget: Budget,
        try_alternative: Callable[[], bool] | None = None,
    ) -> None:
        self._try_alternative = try_alternative
        #: Whether `try_alternative` stopped the run.
        self.is_superseded = False
        self._budget = budget
        self._tree = tree
        self.searches = {
            name: create_search(name, tree, lower_bound, tree_form, seed, budget.check_cancelled)
            for name, lower_bound in lower_bounds.items()
        }

    @property
    def work_done(self) -> int:
        """The total work of all solvers."""
        return sum(
            solver.work_done for search in self.searches.values() for solver in search.solvers
        )

    @property
    def incumbent_search(self) -> RepresentationSearch | None:
        """The first search whose incumbent has the fewest bits, or None."""
        bits_by_search = {
            search: incumbent.model_size.bits
            for search in self.searches.values()
            if (incumbent := search.incumbent)
        }
        return min(bits_by_search, key=lambda search: bits_by_search[search], default=None)

    @property
    def best_bits(self) -> int | None:
        """The bits of the smallest incumbent, or None."""
        search = self.incumbent_search
        incumbent = search.incumbent if search else None
        return incumbent.model_size.bits if incumbent else None

    def run(
        self, work_limit: WorkLimit, *, prove: bool, n_jobs: int = 1, target_bits: int = 0
    ) -> StopReason:
        """Run until the incumbent is proved minimal or, unless `prove`, until `work_limit`.

        An incumbent of at most `target_bits` also stops the run.
        """
        n_threads = get_thread_count(n_jobs)
        for search in self.searches.values():
            search.exact_solver.n_jobs = n_jobs
        with ThreadPoolExecutor(n_threads) as pool:
            try:
                executor = pool if n_threads > 1 else None
                return self._run_rounds(work_limit, executor, target_bits, prove=prove)
            except Cancelled as cancelled:
                return cancelled.reason
            except BaseException:
                # Cancel the solvers before the pool's shutdown waits for them.
                self._budget.close()
                raise

    def _run_rounds(
        self, work_limit: WorkLimit, executor: Executor | None, target_bits: int, *, prove: bool
    ) -> StopReason:
        schedule = Schedule(work_limit, _CONFIG.initial_slice_work)
        best_bits = self.best_bits
        schedule.record_cost(best_bits, 0)
        work_quotas: dict[Solver, int] = {}
        exact_solvers = {search.exact_solver for search in self.searches.values()}
        while True:
            if best_bits is not None and not self._get_open_searches(best_bits):
                return "proof"
            if best_bits is not None and best_bits <= target_bits:
                return "budget"
            if (
                self._try_alternative
                and self.work_done >= _CONFIG.alternative_work_fraction * work_limit.min_work
                and not self._compresses_data(best_bits)
                and self._try_alternative()
            ):
                self.is_superseded = True
                return "budget"
            is_over_limit = self.work_done >= schedule.limit or (
                not prove and self._should_stop_early(schedule)
            )
            decay = self._get_heuristic_decay(schedule.work_at_incumbent) if prove else 1
            weights = self._compute_weights(best_bits, decay, is_over_limit=is_over_limit)
            if not weights or (is_over_limit and not (prove and exact_solvers & weights.keys())):
                return "budget"
            self._budget.check_cancelled()
            futures = []
            for solver, weight in weights.items():
                # Work beyond the previous quota is deducted; unused quota is not carried over.
                quota = min(work_quotas.get(solver, 0), solver.work_done)
                quota += int(weight * schedule.slice_work)
                work_quotas[solver] = quota
                if solver.work_done >= quota:
                    continue
                # A long proof dispatches its own subproblems through this thread's joblib backend.
                if executor is None or (is_over_limit and solver in exact_solvers):
                    solver.run_until(quota, best_bits)
                else:
                    futures.append(executor.submit(solver.run_until, quota, best_bits))
            for future in futures:
                future.result()
            best_bits = self.best_bits
            schedule.record_cost(best_bits, self.work_done)
            schedule.grow_slice(
                _CONFIG.max_proof_slice_work if is_over_limit else _CONFIG.max_slice_work
            )
            if self._budget.should_report:
                self._budget.report_progress(self._format_status())

    def _get_open_searches(self, best_bits: int | None) -> list[RepresentationSearch]:
        """Return the searches whose lower bound is below `best_bits`."""
        return [
            search
            for search in self.searches.values()
            if best_bits is None or search.lower_bound.current.bits < best_bits
        ]

    def _compute_weights(
        self, best_bits: int | None, decay: float, *, is_over_limit: bool
    ) -> dict[Solver, float]:
        """Return a positive weight per solver, highest for the lowest bound and the incumbent."""
        searches = self._get_open_searches(best_bits)
        lowest_search = min(searches, key=lambda search: search.lower_bound.current.bits)
        compresses_data = self._compresses_data(best_bits)
        is_focused = compresses_data and not is_over_limit and self.work_done > _CONFIG.focus_work
        min_decay = _CONFIG.min_decay_if_compressing if compresses_data else _CONFIG.min_decay
        heuristic_factor = min_decay if is_over_limit else max(decay, min_decay)
        weights: dict[Solver, float] = {}
        for search in searches:
            incumbent = search.incumbent
            if best_bits is None or not compresses_data:
                heuristic_weight = _CONFIG.heuristic_weight
            elif (
                incumbent is None
                or incumbent.model_size.bits > _CONFIG.trailing_bits_ratio * best_bits
            ):
                heuristic_weight = _CONFIG.trailing_weight
            elif incumbent.model_size.bits == best_bits:
                heuristic_weight = _CONFIG.incumbent_weight
            else:
                heuristic_weight = _CONFIG.heuristic_weight
            exact_weight = (
                _CONFIG.lowest_bound_weight if search is lowest_search else _CONFIG.exact_weight
            )
            heuristic_weight *= heuristic_factor
            bound_bits = search.lower_bound.current.bits
            if is_focused and best_bits and bound_bits < _CONFIG.focus_bound_ratio * best_bits:
                exact_weight *= _CONFIG.unfocused_exact_factor
                if heuristic_weight < 1:
                    heuristic_weight *= _CONFIG.unfocused_heuristic_factor
            active = [solver for solver in search.heuristic_solvers if not solver.is_finished]
            weights |= {solver: heuristic_weight / len(active) for solver in active}
            weights[search.exact_solver] = exact_weight
        return {solver: weight for solver, weight in weights.items() if not solver.is_finished}

    def _get_heuristic_decay(self, work_at_incumbent: int | None) -> float:
        """Return ``(work_at_incumbent / work_done) ** 2``, or 1 if there is no incumbent."""
        if work_at_incumbent is None:
            return 1
        return min(1, (work_at_incumbent + 1) / (self.work_done + 1)) ** 2

    def _should_stop_early(self, schedule: Schedule) -> bool:
        """Return whether the incumbent is unlikely to be either improved or proved minimal."""
        best_bits = schedule.best_cost
        if (
            not schedule.work_at_incumbent
            or _CONFIG.early_stop_compression_ratio * best_bits >= self._baseline_bits
            or self._min_bound_bits >= _CONFIG.min_bound_ratio * best_bits
        ):
            return False
        return self.work_done >= max(
            _CONFIG.early_stop_work_fraction * schedule.work_limit.min_work,
            _CONFIG.early_stop_incumbent_factor * schedule.work_at_incumbent,
        )

    def _compresses_data(self, bits: int | None) -> bool:
        """Return whether `bits` is below the baseline, so that a random fit is unlikely."""
        return bits is not None and bits < self._baseline_bits

    @cached_property
    def _baseline_bits(self) -> int:
        return compute_first_order_bits(self._tree)

    @property
    def _min_bound_bits(self) -> int:
        return min(search.lower_bound.current.bits for search in self.searches.values())

    def _format_status(self) -> str:
        search = self.incumbent_search
        best = f"{search.space.representation}, {self.best_bits:,} bits" if search else "none yet"
        return f"best: {best}; nothing below {self._min_bound_bits:,} bits"

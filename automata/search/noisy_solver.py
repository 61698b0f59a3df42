"""Large neighbourhood search for state machines on noisy data."""

import math
from collections.abc import Callable, Iterable
from itertools import cycle

import numpy as np

from automata._core.search.lns import EAGER_ROUND, EVIDENCE_PER_BIT, LNS
from automata.data import PrefixTree
from automata.machines import Machine
from automata.merging.partial_models import create_red_blue_model
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import UNLIMITED, Budget, Cancelled
from automata.search.mdl import COST_PER_BIT, MDLObjective
from automata.search.schedule import Schedule, StopReason, WorkLimit
from automata.search.search_spaces import StateSpace

_INITIAL_SLICE_WORK = 20_000
_MAX_SLICE_WORK = 2_000_000
# A solver that does not have the best cost gets a slice divided by this.
_TRAILING_SLICE_DIVISOR = 6
# The work charged per round for the overhead of its Python calls.
_ROUND_WORK = 1_500
_INITIAL_MAX_STATES = 8
# The error rates that restarts assume, in turn; a poor model's observed rate is far too high.
_RESTART_ERROR_RATES = 0.01, 0.05, 0.002, 0.12
# A merge is allowed this many times the errors that the error rate predicts.
_ERROR_TOLERANCE = 1.5
# Restarts get the total work divided by this.
_RESTART_WORK_DIVISOR = 4
# After this fraction of min_work, stop if best bits > _MAX_COMPETITOR_RATIO * competitor_bits.
_TRIAL_FRACTION = 0.1
_MAX_COMPETITOR_RATIO = 1.5


class NoisySolver:
    """Destroy-and-repair search for one representation, with outputs chosen by majority vote.

    A repair changes the size only slightly, so part of the work goes to restarts from the empty
    model, whose state limit doubles whenever a restart reaches it.
    """

    def __init__(
        self,
        space: StateSpace,
        observation_counts: Int32Array,
        objective: MDLObjective,
        check_cancelled: Callable[[], None],
        seed: int,
    ) -> None:
        self._space = space
        self._objective = objective
        capacity = min(space.capacity, objective.max_size or UNLIMITED)
        has_transition_outputs = space.representation == "mealy"
        self._partial_model = create_red_blue_model(
            space.tree,
            has_transition_outputs,
            capacity,
            check_cancelled,
            observation_counts=observation_counts,
        )
        evidence_thresholds = np.array([0, EAGER_ROUND], np.int32)
        self._lns = LNS(self._partial_model, evidence_thresholds, seed, self._compute_cost)
        self._restart_error_rates = cycle(_RESTART_ERROR_RATES)
        self._max_states = _INITIAL_MAX_STATES
        self._is_restarting = False
        self._restart_work = 0

    @property
    def work_done(self) -> int:
        """The work units used so far."""
        return self._partial_model.work_done + _ROUND_WORK * self._lns.n_rounds

    @property
    def cost(self) -> int:
        """The cost of the best model, or UNLIMITED if there is none yet."""
        if self._lns.best_size is None:
            return UNLIMITED
        n_states, _ = self._lns.best_size
        return self._compute_cost(n_states, self._lns.n_errors)

    def build_best_model(self) -> Machine | None:
        """Return the best model so far, minimized, or None."""
        if self._lns.best_size is None:
            return None
        return self._space.build_model(self._lns.get_best_tables()).minimize()

    def run_until(self, work_limit: int) -> None:
        """Search until `work_done` reaches about `work_limit`."""
        lns = self._lns
        while self.work_done < work_limit:
            if not lns.is_in_round:
                self._start_round()
            start_work = self.work_done
            n_rounds = lns.n_rounds
            lns.run_slice(work_limit - start_work, self._partial_model.capacity, n_rounds + 1)
            if not self._is_restarting:
                continue
            self._restart_work += self.work_done - start_work
            if lns.n_rounds > n_rounds:
                self._update_max_states()

    def _start_round(self) -> None:
        lns = self._lns
        self._is_restarting = (
            lns.best_size is None or _RESTART_WORK_DIVISOR * self._restart_work < self.work_done
        )
        if self._is_restarting:
            self._set_error_rate(next(self._restart_error_rates))
            lns.restart_round(self._max_states)
        else:
            observed_rate = (lns.n_errors + 0.5) / (self._objective.n_observed + 1)
            self._set_error_rate(min(observed_rate, _RESTART_ERROR_RATES[-1]))

    def _update_max_states(self) -> None:
        assert self._lns.best_size is not None
        n_states, _ = self._lns.best_size
        is_oversized = self._max_states > 16 * n_states + 512
        if is_oversized or self._max_states >= self._partial_model.capacity:
            self._max_states = max(_INITIAL_MAX_STATES, n_states * 3 // 2)
        elif self._lns.hit_node_limit:
            self._max_states *= 2

    def _set_error_rate(self, error_rate: float) -> None:
        penalty = EVIDENCE_PER_BIT * math.log2(
            max(1, self._objective.n_symbols - 1) * (1 - error_rate) / error_rate
        )
        self._partial_model.set_noise_model(
            max(1, round(penalty)), round(_ERROR_TOLERANCE * error_rate * penalty)
        )

    def _compute_cost(self, size: int, n_errors: int) -> int:
        return self._objective.compute_cost(size, self._space.compute_size(size, 0).bits, n_errors)


def search_noisy_models(
    tree: PrefixTree,
    observation_counts: Int32Array,
    representations: Iterable[str],
    objective: MDLObjective,
    work_limit: WorkLimit,
    seed: int,
    budget: Budget,
    competitor_bits: float = math.inf,
) -> tuple[list[Machine], StopReason]:
    """Return the best state machine found in each representation, and the stop reason.

    The search stops early if its description length stays far above `competitor_bits`.
    """
    solvers: list[NoisySolver] = []
    stop_reason: StopReason = "budget"
    try:
        for representation in representations:
            solvers.append(
                NoisySolver(
                    StateSpace(representation, tree),
                    observation_counts,
                    objective,
                    budget.check_cancelled,
                    seed,
                )
            )
        _run_rounds(solvers, work_limit, budget, competitor_bits)
    except Cancelled as cancelled:
        stop_reason = cancelled.reason
    return [model for solver in solvers if (model := solver.build_best_model())], stop_reason


def _run_rounds(
    solvers: list[NoisySolver], work_limit: WorkLimit, budget: Budget, competitor_bits: float
) -> None:
    schedule = Schedule(work_limit, _INITIAL_SLICE_WORK)
    while (work_done := sum(solver.work_done for solver in solvers)) < schedule.limit:
        budget.check_cancelled()
        best_cost = min(solver.cost for solver in solvers)
        schedule.record_cost(best_cost, work_done)
        if (
            work_done > _TRIAL_FRACTION * work_limit.min_work
            and best_cost > _MAX_COMPETITOR_RATIO * COST_PER_BIT * competitor_bits
        ):
            break
        for solver in solvers:
            divisor = 1 if solver.cost == best_cost else _TRAILING_SLICE_DIVISOR
            solver.run_until(solver.work_done + schedule.slice_work // divisor)
        schedule.grow_slice(_MAX_SLICE_WORK)
        budget.report_progress(f"allowing for noise: {work_done / schedule.limit:.0%}")

"""Baum-Welch training (Baum et al., 1970), with a search that escapes poor local optima.

EM steps are adaptively overrelaxed (Salakhutdinov and Roweis, 2003). Random initializations compete
by successive halving, and the best is improved by split-merge moves.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from automata.runtime.budget import Budget, Cancelled
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.emissions import FitOptions
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.model_selection import split_sequences

type Initializer = Callable[[SequenceBatch, np.random.Generator], HMMParameters]

_INITIAL_HALVING_ROUNDS = 15
_MAX_SPLIT_STATES = 8
_MAX_MERGE_CANDIDATES = 6
# The search uses at most this many steps, or this many per transition weight if that is more. The
# final EM run uses all the data.
_MAX_SEARCH_STEPS, _STEPS_PER_TRANSITION = 50_000, 100
_SEGMENT_LENGTH = 500


@dataclass
class EMRun:
    """The state of one resumable EM run."""

    parameters: HMMParameters
    #: The log-likelihood before each accepted M-step.
    history: list[float] = field(default_factory=list)
    n_iter: int = 0
    converged: bool = False
    step_size: float = 1.0
    #: An extrapolation of the last update, which the next iteration tries first.
    overrelaxed_parameters: HMMParameters | None = None
    #: False while `parameters` is still a random initialization.
    is_trained: bool = False

    @property
    def log_likelihood(self) -> float:
        return self.history[-1] if self.history else -np.inf


@dataclass
class EMRunner:
    """The settings and the iteration of EM from given parameters, which needs no randomness."""

    options: FitOptions
    budget: Budget
    max_iter: int
    tol: float
    accelerate: bool = True

    def run_em(
        self, run: EMRun, batch: SequenceBatch, max_rounds: int, tol: float | None = None
    ) -> EMRun:
        """Continue `run` for up to `max_rounds` iterations, and return it.

        The overrelaxation step size grows while the log-likelihood improves, and is otherwise
        reset.
        """
        min_gain = (self.tol if tol is None else max(tol, self.tol)) * batch.n_steps
        run.converged = False
        for _ in range(min(max_rounds, self.max_iter - run.n_iter)):
            self.budget.check_cancelled()
            candidate = run.overrelaxed_parameters or run.parameters
            statistics = candidate.compute_statistics(batch, self.options)
            run.n_iter += 1
            gain = statistics.log_likelihood - run.log_likelihood
            if run.overrelaxed_parameters is not None and not gain >= min_gain:
                run.overrelaxed_parameters = None
                run.step_size = 1.0
                if not gain >= 0:
                    continue
            elif abs(gain) < min_gain:
                run.converged = True
            run.history.append(statistics.log_likelihood)
            run.parameters = candidate.reestimate(batch, statistics, self.options)
            run.is_trained = True
            if self.budget.should_report:
                per_step = run.log_likelihood / batch.n_steps
                self.budget.report_progress(
                    f"{candidate.size} states: log-likelihood {per_step:.5f} per step"
                )
            if run.converged:
                break
            is_overrelaxed = self.accelerate and run.step_size > 1
            run.overrelaxed_parameters = (
                candidate.extrapolate(run.parameters, run.step_size) if is_overrelaxed else None
            )
            run.step_size = min(1.5 * run.step_size, 50.0)
        return run


@dataclass(kw_only=True)
class EMOptimizer(EMRunner):
    """The search over initializations and split-merge moves of one fit."""

    rng: np.random.Generator
    n_init: int
    n_moves: int
    #: Whether the search may split long sequences into segments.
    can_segment: bool = True

    def fit(self, batch: SequenceBatch, initialize: Initializer) -> EMRun:
        """Select an initialization, apply split-merge moves, and run EM on all of `batch`.

        If the budget expires, return the best run so far.
        """
        runs = [EMRun(initialize(batch, self.rng))]
        with suppress(Cancelled):
            size = runs[0].parameters.transitions.size
            max_steps = max(_MAX_SEARCH_STEPS, _STEPS_PER_TRANSITION * size)
            needs_search = (self.n_init > 1 or self.n_moves) and runs[0].parameters.size > 1
            subset = self._subsample_batch(batch, max_steps) if needs_search else batch
            if needs_search:
                runs += [EMRun(initialize(subset, self.rng)) for _ in range(self.n_init - 1)]
                self._run_successive_halving(runs, subset)
                self._run_split_merge(runs, subset)
            if subset is not batch:
                runs[0] = EMRun(runs[0].parameters, is_trained=runs[0].is_trained)
            self.run_em(runs[0], batch, self.max_iter)
        return max(runs, key=lambda run: run.log_likelihood)

    def _run_successive_halving(self, runs: list[EMRun], batch: SequenceBatch) -> None:
        """Train `runs` and drop the worse half repeatedly, in place, until one remains."""
        max_rounds = _INITIAL_HALVING_ROUNDS
        while len(runs) > 1:
            for run in runs:
                self.run_em(run, batch, max_rounds)
            runs.sort(key=lambda run: -run.log_likelihood)
            del runs[(len(runs) + 1) // 2 :]
            max_rounds = max_rounds * 3 // 2

    def _run_split_merge(self, runs: list[EMRun], batch: SequenceBatch) -> None:
        """Improve ``runs[0]`` by split-merge moves, until `n_moves` in a row gain little."""
        self.run_em(runs[0], batch, 100, 1e-5)
        size = runs[0].parameters.size
        failure_count = 0
        for _ in range(4 * self.n_moves):
            split_states = self.rng.permutation(size)[:_MAX_SPLIT_STATES]
            split_run = self.run_em(
                EMRun(runs[0].parameters.split(split_states, self.rng)), batch, 40, 1e-6
            )
            parameters = split_run.parameters
            while parameters.size > size:
                parameters = self._merge_best_pair(parameters, batch)
            run = self.run_em(EMRun(parameters), batch, 60, 1e-5)
            gain = run.log_likelihood - runs[0].log_likelihood
            if gain > 0:
                runs[0] = run
            failure_count = 0 if gain > max(1.0, 2e-4 * batch.n_steps) else failure_count + 1
            if failure_count == self.n_moves:
                break

    def _merge_best_pair(self, parameters: HMMParameters, batch: SequenceBatch) -> HMMParameters:
        statistics = parameters.compute_statistics(batch, self.options)
        pairs = parameters.rank_merge_candidates(batch, statistics, self.options)[
            :_MAX_MERGE_CANDIDATES
        ]
        runs = [
            EMRun(parameters.merge_states(batch, statistics, pair, self.options)) for pair in pairs
        ]
        return max(
            (self.run_em(run, batch, 1) for run in runs), key=lambda run: run.log_likelihood
        ).parameters

    def _subsample_batch(self, batch: SequenceBatch, max_steps: int) -> SequenceBatch:
        """Return a random subset of about `max_steps` steps, or `batch` if it is small enough."""
        if batch.n_steps <= 1.5 * max_steps:
            return batch
        segments = split_sequences(batch, _SEGMENT_LENGTH) if self.can_segment else batch
        order = self.rng.permutation(len(segments))
        return segments.take(
            order[: np.searchsorted(segments.lengths[order].cumsum(), max_steps) + 1]
        )

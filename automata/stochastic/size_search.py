"""Selection of the hidden state count within a work limit, by splitting and merging states."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields

import numpy as np

from automata.runtime.arrays import Float64Array
from automata.runtime.budget import Cancelled
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.baum_welch import EMOptimizer, EMRun
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.model_selection import select_size, split_train_validation

# One unit of work takes about a nanosecond. These are the limit at effort 1, and the cumulative
# fractions of it at which splitting and merging stop; the rest is for EM on all the data.
_WORK_LIMIT = 3e9
_SPLIT_FRACTION, _MERGE_FRACTION = 0.6, 0.8
_MAX_SEARCH_STEPS = 25_000
_MAX_SIZE, _MAX_MERGED_SIZE = 64, 16
_MIN_ITERATIONS, _MAX_ITERATIONS, _ITERATIONS_AFTER_MERGE = 25, 100, 20
# At each size, random starts that compete with the split model get this fraction of the limit.
_RANDOM_START_FRACTION = 0.05
_SEARCH_TOLERANCE = 1e-5
# Splitting stops after this many doublings that do not improve the held-out likelihood.
_MAX_FAILURES = 2

type ParameterFactory = Callable[[int, SequenceBatch, np.random.Generator], HMMParameters]


def estimate_iteration_work(size: int, batch: SequenceBatch, values_per_state: int) -> float:
    """Return the work of one EM iteration, where a state's density takes `values_per_state`."""
    action_count = max(1, len(batch.actions))
    pair_work = 0.2 if action_count == 1 else 0.5
    density_work = size * (10 + 3 * values_per_state) if values_per_state else 0
    step_work = 40 + pair_work * size**2 + density_work
    parameter_count = action_count * size * (size + len(batch.symbols))
    return 200_000 + batch.n_steps * step_work + 30 * parameter_count


@dataclass
class _WorkLimitedOptimizer(EMOptimizer):
    values_per_state: int = 0
    work_done: float = 0.0

    def run_em(
        self, run: EMRun, batch: SequenceBatch, max_rounds: int, tol: float | None = None
    ) -> EMRun:
        previous_count = run.n_iter
        super().run_em(run, batch, max_rounds, tol)
        self.work_done += (run.n_iter - previous_count) * self.estimate_work(
            run.parameters.size, batch
        )
        return run

    def estimate_work(self, size: int, batch: SequenceBatch) -> float:
        return estimate_iteration_work(size, batch, self.values_per_state)

    def count_iterations(self, work_limit: float, size: int, batch: SequenceBatch) -> int:
        """Return the number of further iterations that fit within `work_limit`."""
        return int((work_limit - self.work_done) / self.estimate_work(size, batch))

    def split_states(
        self, batch: SequenceBatch, create_parameters: ParameterFactory, work_limit: float
    ) -> Iterator[EMRun]:
        """Yield fits of 1, 2, 4, ... states, each initialized by splitting the previous one."""
        run = self.run_em(EMRun(create_parameters(1, batch, self.rng)), batch, _MIN_ITERATIONS)
        yield run
        while (size := 2 * run.parameters.size) <= min(_MAX_SIZE, batch.n_steps):
            if self.count_iterations(_SPLIT_FRACTION * work_limit, size, batch) < _MIN_ITERATIONS:
                return
            runs = [EMRun(run.parameters.split(np.arange(run.parameters.size), self.rng))]
            start_work = _MIN_ITERATIONS * self.estimate_work(size, batch)
            start_count = min(
                self.n_init - 1, int(_RANDOM_START_FRACTION * work_limit / start_work)
            )
            runs += [EMRun(create_parameters(size, batch, self.rng)) for _ in range(start_count)]
            self._run_successive_halving(runs, batch)
            iteration_count = self.count_iterations(_SPLIT_FRACTION * work_limit, size, batch)
            run = self.run_em(
                runs[0], batch, min(iteration_count, _MAX_ITERATIONS), _SEARCH_TOLERANCE
            )
            yield run

    def merge_states(
        self, run: EMRun, batch: SequenceBatch, min_size: int, work_limit: float
    ) -> Iterator[EMRun]:
        """Yield fits with one state fewer each time, down to `min_size`."""
        while (size := run.parameters.size) > min_size:
            if self.count_iterations(_MERGE_FRACTION * work_limit, size, batch) < _MIN_ITERATIONS:
                return
            run = EMRun(self._merge_best_pair(run.parameters, batch))
            yield self.run_em(run, batch, _ITERATIONS_AFTER_MERGE, _SEARCH_TOLERANCE)


def fit_with_effort(
    base_optimizer: EMOptimizer,
    batch: SequenceBatch,
    create_parameters: ParameterFactory,
    effort: float,
    values_per_state: int,
) -> tuple[EMRun, dict[int, float]]:
    """Return a fit of the size that held-out data favours, and each size's held-out score.

    The work is counted, so the result is the same on any machine unless a timeout ends it.
    """
    arguments = {
        field.name: getattr(base_optimizer, field.name) for field in fields(base_optimizer)
    }
    optimizer = _WorkLimitedOptimizer(**arguments, values_per_state=values_per_state)
    work_limit = effort * _WORK_LIMIT
    max_steps = int(_MAX_SEARCH_STEPS * max(1, effort) ** 0.5)
    training, validation = (
        optimizer._subsample_batch(subset, max_steps)
        for subset in split_train_validation(batch, optimizer.rng)
    )
    runs: dict[int, EMRun] = {}
    scores: dict[int, Float64Array] = {}

    def record_run(run: EMRun) -> int:
        size = run.parameters.size
        if size not in runs or run.log_likelihood > runs[size].log_likelihood:
            runs[size] = run
            scores[size] = run.parameters.compute_log_likelihoods(validation, optimizer.options)
        return size

    with suppress(Cancelled):
        sizes = map(record_run, optimizer.split_states(training, create_parameters, work_limit))
        size, _ = select_size(sizes, scores.__getitem__, _MAX_FAILURES)
        if size <= _MAX_MERGED_SIZE:
            largest_run = runs[min(max(runs), 4 * size, _MAX_MERGED_SIZE)]
            for run in optimizer.merge_states(largest_run, training, size // 2 + 1, work_limit):
                record_run(run)
    if not runs:
        return EMRun(create_parameters(1, batch, optimizer.rng)), {}
    size, totals = select_size(sorted(scores), scores.__getitem__)
    final_run = EMRun(runs[size].parameters)
    with suppress(Cancelled):
        optimizer.run_em(
            final_run, batch, max(2, optimizer.count_iterations(work_limit, size, batch))
        )
    return (final_run if final_run.is_trained else runs[size]), totals

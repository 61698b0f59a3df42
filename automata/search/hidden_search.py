"""Split-merge EM (Ueda and others, 2000) for automata with hidden states, by description length."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from automata._core.stochastic.expected_counts import compute_expected_counts
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget
from automata.search.hidden_counts import HiddenCounts
from automata.search.step_tree import StepTree

_MAX_STATES = 96
_MAX_START_STATES = 56
_MAX_PROBE_STATES = 16
_MAX_TABLE_ENTRIES = 1 << 18
# The kernel's vector width, to which the states are padded.
_LANE_COUNT = 8
# The work of the NumPy calls of one iteration: a constant, and a cost per table entry.
_ITERATION_WORK = 30_000
_ENTRY_WORK = 3
# A prior against hidden states, so that a deterministic automaton wins a near tie.
_HEADER_BITS = 32
_BEAM = 1e-3
_EVALUATION_BEAM = 1e-4
_EVALUATION_PSEUDOCOUNT = 1e-3
# The fraction of each count that is added to random targets before EM.
_NOISE_FRACTION = 0.12
_SPLIT_FRACTION = 0.4
_MERGE_BATCH_STEPS = 12_000
_MAX_MERGE_FAILURES = 12
# Parameters look too costly before EM has made them sparse, so merging discounts them.
_MERGE_PARAMETER_WEIGHT = 0.7


class _Phase(NamedTuple):
    """A run of stepwise EM (Liang and Klein, 2009)."""

    n_iterations: int
    batch_steps: int
    step_size: float
    pseudocount: float
    discount: float


# Pseudocounts let new transitions grow; discounts then remove those that only fit noise.
_GROWTH_PHASES = _Phase(120, 6_000, 0.7, 0.04, 0.0), _Phase(20, 20_000, 0.6, 0.02, 1.0)
_RECOVERY_PHASE = _Phase(8, 40_000, 0.6, 0.02, 1.0)
_ALL_STEPS = 2**62
_FINAL_PHASE = _Phase(3, _ALL_STEPS, 1.0, 0.01, 0.5)
_PROBE_PHASES = _Phase(50, 2_500, 0.7, 0.05, 0.0), _Phase(6, 15_000, 0.5, 0.02, 1.0)


class HiddenFit(NamedTuple):
    """Expected counts on all the data, and the two parts of their description length."""

    counts: HiddenCounts
    model_bits: float
    data_bits: float

    @property
    def total_bits(self) -> float:
        """The description length."""
        return self.model_bits + self.data_bits


class HiddenStateSearch:
    """The moves of the search on one event log. Each raises `Cancelled` once the budget ends."""

    def __init__(self, tree: StepTree, seed: int, budget: Budget) -> None:
        self._budget = budget
        self._rng = np.random.default_rng(seed)
        batch = tree.batch
        self._n_symbols = len(batch.symbols)
        self.max_states = min(_MAX_STATES, math.isqrt(_MAX_TABLE_ENTRIES // (self._n_symbols + 2)))
        self._offsets = batch.offsets + 2 * np.arange(len(batch) + 1)
        boundaries = np.tile(np.array([1, 0], np.int32) + np.int32(self._n_symbols), len(batch))
        self._labels = np.insert(batch.codes, batch.offsets.repeat(2)[1:-1], boundaries)
        self._edge_labels = tree.edge_labels
        # Copies of a sequence are represented by the first one.
        first_indices: dict[bytes, int] = {}
        self._representatives = np.array(
            [
                first_indices.setdefault(codes.tobytes(), index)
                for index, codes in enumerate(np.split(batch.codes, batch.offsets[1:-1]))
            ]
        )
        #: In units of about five nanoseconds.
        self.work_done = 0

    def create_start(
        self, rows: Int32Array, *, is_tied: bool, max_size: int = _MAX_START_STATES
    ) -> HiddenCounts:
        """Return noisy counts from a deterministic table of (state, label, target, count) rows.

        Each state beyond the most frequent ones is merged into the one with the nearest emissions.
        """
        sources, labels, targets, counts = rows.T
        labels = self._edge_labels[labels]
        emissions = np.zeros((int(rows[:, ::2].max()) + 1, self._n_symbols + 1))
        np.add.at(emissions, (sources, labels), counts)
        visits = emissions.sum(axis=1)
        retained = np.argsort(-visits, kind="stable")[: min(max_size, self.max_states)]
        roots = np.sqrt(emissions / np.maximum(visits, 1)[:, None])
        mapping = (roots @ roots[retained].T).argmax(axis=1)
        size = len(retained)
        mapping[retained] = np.arange(size)
        table = np.zeros((self._n_symbols + 2, size, size))
        np.add.at(table, (labels, mapping[sources], mapping[targets]), counts)
        table[-1, 0, mapping[0]] = len(self._representatives)
        table[-2, :, 0], table[-2, :, 1:] = table[-2].sum(axis=1), 0
        return HiddenCounts(table, is_tied).add_noise(_NOISE_FRACTION, self._rng)

    def split_states(self, counts: HiddenCounts) -> HiddenCounts:
        """Split a random part of the states, with a preference for frequent ones."""
        n_splits = min(math.ceil(_SPLIT_FRACTION * counts.size), self.max_states - counts.size)
        keys = self._rng.exponential(size=counts.size) / (counts.visits + 1)
        split = counts.split_states(np.argsort(keys, kind="stable")[:n_splits], self._rng)
        return split.add_noise(_NOISE_FRACTION, self._rng)

    def run_probe(self, rows: Int32Array, competitor_bits: float, *, is_tied: bool) -> HiddenFit:
        """Return the result of a short run of EM with few states, merged if it may then win."""
        start = self.create_start(rows, is_tied=is_tied, max_size=_MAX_PROBE_STATES)
        for phase in _PROBE_PHASES:
            start = self._run_phase(start, phase)
        fit = self._evaluate_counts(start)
        if not fit.data_bits < competitor_bits < fit.total_bits:
            return fit
        merged = self._merge_states(fit.counts)
        return self._evaluate_counts(self._run_phase(merged, _PROBE_PHASES[-1]))

    def optimize_counts(self, counts: HiddenCounts) -> HiddenFit:
        """Run EM, merge the redundant states, and evaluate the result."""
        for phase in _GROWTH_PHASES:
            counts = self._run_phase(counts, phase)
        counts = self._merge_states(counts.drop_unused_states())
        counts = self._run_phase(counts, _RECOVERY_PHASE)
        return self._evaluate_counts(self._run_phase(counts, _FINAL_PHASE))

    def _evaluate_counts(self, counts: HiddenCounts) -> HiddenFit:
        counts = counts.drop_unused_states()
        weights = counts.estimate_weights(_EVALUATION_PSEUDOCOUNT, _FINAL_PHASE.discount)
        batch = self._sample_batch(_ALL_STEPS)
        table, log_likelihood = self._run_e_step(weights, batch, _EVALUATION_BEAM)
        counts = replace(counts, table=table)
        parameter_nats = counts.compute_parameter_nats(weights)
        model_bits = _HEADER_BITS + parameter_nats / math.log(2)
        return HiddenFit(counts, model_bits, -log_likelihood / math.log(2))

    def _run_phase(self, counts: HiddenCounts, phase: _Phase) -> HiddenCounts:
        for _ in range(phase.n_iterations):
            weights = counts.estimate_weights(phase.pseudocount, phase.discount)
            table = self._run_e_step(weights, self._sample_batch(phase.batch_steps), _BEAM)[0]
            counts = replace(counts, table=counts.table + phase.step_size * (table - counts.table))
        return counts

    def _merge_states(self, counts: HiddenCounts) -> HiddenCounts:
        """Merge similar states while a batch shows less loss than the parameters that it saves."""
        batch = self._sample_batch(_MERGE_BATCH_STEPS)

        def compute_cost(candidate: HiddenCounts) -> float:
            self.work_done += 4 * _ENTRY_WORK * candidate.table.size
            weights = candidate.estimate_weights(0.02)
            parameter_nats = candidate.compute_parameter_nats(candidate.estimate_weights(1e-9))
            return (
                _MERGE_PARAMETER_WEIGHT * parameter_nats
                - self._run_e_step(weights, batch, _BEAM)[1]
            )

        cost, n_failures = compute_cost(counts), 0
        is_excluded = np.tri(counts.size, dtype=bool)
        while n_failures < _MAX_MERGE_FAILURES and not is_excluded.all():
            losses = counts.estimate_merge_losses(use_past=n_failures % 3 == 2)
            retained, removed = divmod(
                int(np.where(is_excluded, np.inf, losses).argmin()), counts.size
            )
            is_excluded[retained, removed] = True
            merged = counts.merge_states(retained, removed)
            if (merged_cost := compute_cost(merged)) < cost:
                counts, cost, n_failures = merged, merged_cost, max(0, n_failures - 3)
                is_excluded[removed] = is_excluded[:, removed] = True
            else:
                n_failures += 1
        return counts.drop_unused_states()

    def _sample_batch(self, n_steps: int) -> tuple[Int64Array, Float64Array]:
        """Return sequences of about `n_steps` steps, with weights that sum to the log's length."""
        sequences = self._representatives
        if n_steps < len(self._labels):
            n_sequences = math.ceil(len(sequences) * n_steps / len(self._labels))
            sequences = self._rng.choice(sequences, n_sequences, replace=False)
        indices, multiplicities = np.unique(sequences, return_counts=True)
        return indices, multiplicities * (len(self._representatives) / len(sequences))

    def _run_e_step(
        self, weights: Float64Array, batch: tuple[Int64Array, Float64Array], beam: float
    ) -> tuple[Float64Array, float]:
        self._budget.check_cancelled()
        self._budget.report_progress(f"EM: {weights.shape[1]} hidden states")
        size = weights.shape[1]
        width = size + -size % _LANE_COUNT
        padded = np.zeros((len(weights), width, width), np.float32)
        padded[:, :size, :size] = weights
        table, log_likelihood, work = compute_expected_counts(
            padded, self._labels, self._offsets, *batch, beam, self._budget.check_cancelled
        )
        self.work_done += work + _ITERATION_WORK + _ENTRY_WORK * padded.size
        return table[:, :size, :size], log_likelihood

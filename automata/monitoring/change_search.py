"""The search for a short list of significant changes between two logs.

A cell is the steps with one context and one input. Each (cell, output) pair is a hypothesis: that
the output is equally frequent in the cell's steps of both logs.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from automata.monitoring import proportion_tests
from automata.monitoring.log_pair import LogPair, factorize_columns
from automata.monitoring.step_contexts import Partition, get_group_values, refine_strata
from automata.runtime.arrays import Int32Array, Int64Array

# Below this overlap, the logs reach a cell in different strata, which cannot be compared.
_MIN_OVERLAP = 0.1
# A change is a side effect if less than this fraction of it remains within strata.
_MIN_DIRECT_EFFECT = 0.5
# A proportion changes this much only if one output replaced another, in a stratum that is a state.
_MIN_DETERMINISTIC_EFFECT = 0.8


@dataclass(eq=False)
class Cell:
    """The steps with one context and one input."""

    steps: Int64Array
    suffix_length: int | None
    #: The logarithm of the Bonferroni factor of the cell's partition.
    log_factor: float


class Change(NamedTuple):
    """An output whose frequency in a cell differs between the logs."""

    cell: Cell
    output: int
    #: The logarithm of the p-value, adjusted for multiple testing.
    log_p: float


class _TestResult(NamedTuple):
    log_p: float
    #: The proportion in the second log minus that in the first.
    difference: float
    is_exclusive: bool
    design_effect: float


class ChangeSearch:
    """Tests of `outputs` given `inputs` in every context, with a family-wise error rate `alpha`."""

    def __init__(
        self,
        pair: LogPair,
        inputs: Int32Array,
        outputs: Int32Array,
        partitions: Sequence[Partition],
        alpha: float,
    ) -> None:
        self._pair = pair
        self._inputs, self._outputs = inputs, outputs
        self._partitions = partitions
        self._alpha = alpha
        # The steps that a selected change accounts for.
        self._is_explained = np.zeros(len(outputs), bool)
        self._queue = [
            (rank, log_p, len(cell.steps), index, output, cell)
            for index, (rank, log_p, output, cell) in enumerate(
                candidate for partition in partitions for candidate in self._screen(partition)
            )
        ]
        self._n_candidates = len(self._queue)
        heapq.heapify(self._queue)

    def has_change(self) -> bool:
        """Return whether any hypothesis is rejected."""
        return any(self._test_output(cell, cell.steps, output) for *_, output, cell in self._queue)

    def select_changes(
        self, *, has_equal_inputs: bool, states: Int32Array | None = None
    ) -> list[Change]:
        """Select changes greedily, each significant on the steps that earlier ones do not explain.

        Parameters
        ----------
        has_equal_inputs
            Whether both logs have the same distribution of inputs. If not, a change counts only
            between steps with comparable histories.
        states
            Each step's state in a model of both logs. Only equal states are comparable.
        """
        changes: list[Change] = []
        side_effects: list[Change] = []
        strata = None
        # Lazy greedy selection: a candidate is retested when it reaches the head of the queue.
        while self._queue:
            rank, queued_log_p, size, index, output, cell = heapq.heappop(self._queue)
            steps = cell.steps[~self._is_explained[cell.steps]]
            result = self._test_output(cell, steps, output)
            if result is None:
                continue
            if result.log_p > queued_log_p + 1e-9:
                heapq.heappush(self._queue, (rank, result.log_p, size, index, output, cell))
                continue
            if strata is None:
                strata = factorize_columns(self._inputs, *([] if states is None else [states]))
                strata = refine_strata(strata, self._outputs, self._partitions)
            change = Change(cell, output, result.log_p)
            if not (has_equal_inputs and rank == 0) and not self._is_direct(
                change, steps, strata, result, has_equal_inputs
            ):
                side_effects.append(change)
                continue
            for selected in [change, *self._find_counterpart(cell, steps, result)]:
                changes.append(selected)
                self._is_explained[steps[self._outputs[steps] == selected.output]] = True
            # The cell's remaining steps are now unbalanced, so they must not bias other cells.
            strata[cell.steps] = factorize_columns(strata[cell.steps]) + strata.max() + 1
        # With equal inputs, any significant test shows a change, even if its cause was not found.
        return changes or (side_effects[:1] if has_equal_inputs else [])

    def _screen(self, partition: Partition) -> Iterator[tuple[int, float, int, Cell]]:
        """Yield (rank, log p, output, cell) for each hypothesis rejected if steps are independent.

        Rank 0, which is selected first, is for an output that one log lacks in every context.
        """
        boundary = self._pair.boundary
        cells = factorize_columns(partition.contexts, self._inputs)
        hypotheses = factorize_columns(cells, self._outputs)
        cell_sizes, counts = (
            np.array(
                [
                    np.bincount(part, minlength=codes.max() + 1)
                    for part in np.split(codes, [boundary])
                ]
            )
            for codes in (cells, hypotheses)
        )
        hypothesis_cells = get_group_values(hypotheses, cells)
        totals = cell_sizes[:, hypothesis_cells]
        tested = np.flatnonzero(totals.all(axis=0) & (counts != totals).any(axis=0))
        counts, totals = counts[:, tested], totals[:, tested]
        n_partitions = len(self._partitions)
        n_tests = proportion_tests.count_testable(counts, totals, self._alpha / n_partitions)
        log_factor = math.log(n_partitions * n_tests)
        log_p = proportion_tests.compute_fisher_log_p(counts, totals) + log_factor
        rejected = np.flatnonzero(log_p <= math.log(self._alpha))
        if not len(rejected):
            return
        hypothesis_outputs = get_group_values(hypotheses, self._outputs)
        steps = np.flatnonzero(np.isin(cells, hypothesis_cells[tested[rejected]]))
        steps = steps[np.argsort(cells[steps], kind="stable")]
        candidate_cells = {
            cells[cell_steps[0]]: Cell(cell_steps, partition.suffix_length, log_factor)
            for cell_steps in np.split(steps, np.flatnonzero(np.diff(cells[steps])) + 1)
        }
        for index in rejected.tolist():
            cell = candidate_cells[hypothesis_cells[tested[index]]]
            output = int(hypothesis_outputs[tested[index]])
            rank = int(partition.suffix_length != 0 or counts[:, index].all())
            yield rank, float(log_p[index]), output, cell

    def _test_output(self, cell: Cell, steps: Int64Array, output: int) -> _TestResult | None:
        """Test `output` on `steps` with the effective sample sizes; None unless significant."""
        is_success = self._outputs[steps] == output
        n_before = int(np.searchsorted(steps, self._pair.boundary))
        if not 0 < n_before < len(steps) or not is_success.any():
            return None
        parts = slice(n_before), slice(n_before, None)
        counts = np.array([np.count_nonzero(is_success[part]) for part in parts])
        totals = np.array([n_before, len(steps) - n_before])
        # Blocks estimate the variance under the null hypothesis. Whole episodes also reveal a
        # dependence that outlasts a block, but only by their variation within one log.
        effects = np.maximum(
            proportion_tests.compute_design_effect(is_success, self._pair.blocks[steps]),
            [
                proportion_tests.compute_design_effect(
                    is_success[part], self._pair.episodes[steps[part]]
                )
                for part in parts
            ],
        )
        log_p = float(proportion_tests.compute_fisher_log_p(counts / effects, totals / effects))
        if log_p + cell.log_factor > math.log(self._alpha):
            return None
        before, after = counts / totals
        return _TestResult(log_p + cell.log_factor, after - before, not counts.all(), effects.max())

    def _is_direct(
        self,
        change: Change,
        steps: Int64Array,
        strata: Int32Array,
        result: _TestResult,
        has_equal_inputs: bool,
    ) -> bool:
        """Return False if the change is due to the histories with which the logs reach its cell."""
        n_before = int(np.searchsorted(steps, self._pair.boundary))
        is_success = self._outputs[steps] == change.output
        log_factor = math.log(self._n_candidates)
        if not has_equal_inputs:
            # The unstratified test is then only a filter, so this test carries the full correction.
            log_factor = max(log_factor, change.cell.log_factor)

        def compare_steps(step_strata: Int32Array) -> tuple[float, float, bool]:
            overlap, difference, log_p = proportion_tests.compare_within_strata(
                is_success, n_before, step_strata, result.design_effect
            )
            is_significant = log_p + log_factor <= math.log(self._alpha)
            is_retained = difference / result.difference >= _MIN_DIRECT_EFFECT
            return overlap, difference, is_significant and is_retained

        overlap, difference, is_confirmed = compare_steps(strata[steps])
        if has_equal_inputs:
            return is_confirmed or overlap < _MIN_OVERLAP
        if not is_confirmed or abs(difference) >= _MIN_DETERMINISTIC_EFFECT:
            return is_confirmed
        # The distribution of the states within a stratum drifts with the position in the episode.
        position_bins = self._pair.position_bins
        if position_bins is None:
            return True
        return compare_steps(factorize_columns(strata[steps], position_bins[steps]))[2]

    def _find_counterpart(self, cell: Cell, steps: Int64Array, result: _TestResult) -> list[Change]:
        """Return the output of `cell`, if any, that accounts for most of the opposite change."""
        is_after = steps >= self._pair.boundary
        weights = np.where(is_after, 1 / is_after.sum(), -1 / (~is_after).sum())
        ratios = np.bincount(self._outputs[steps], weights) / -result.difference
        output = int(ratios.argmax())
        counterpart = self._test_output(cell, steps, output)
        if counterpart is None or ratios[output] <= _MIN_DIRECT_EFFECT:
            return []
        # A new output dilutes the others, which is not a change of its own.
        is_dilution = result.is_exclusive and not counterpart.is_exclusive
        return [] if is_dilution else [Change(cell, output, counterpart.log_p)]

"""Simulated annealing of a small classifier, with restarts, for samples without merge evidence."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy from joblib import Parallel, delayed

from automata._core.search import classifier_annealing as kernel
from automata.data import Sample
from automata.machines import Moore
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import Budget, Cancelled
from automata.search.request import Request

# A larger sample is subsampled, since a table of a few states needs no more evidence.
_MAX_WORDS = 4_096
_MAX_STEPS = 200_000
# In units of about ten nanoseconds.
_BASE_WORK = 160_000_000
_MAX_WORK_PER_STEP = 20_000
# The pseudocount of each label in a final state, and the weight of the table's code length.
_LABEL_CONCENTRATION = 0.15
_TABLE_WEIGHT = 0.7
# The search is rounds of independent chains. A chain restarts, at each of these temperatures in
# turn, after this many moves without a gain.
_N_ROUNDS = 4
_N_CHAINS = 4
_TEMPERATURES = 1.0, 2.0, 3.0, 1.5
_MAX_FAILURES = 10_000
_QUENCH_TEMPERATURE = 0.3


class _Solution(NamedTuple):
    targets: Int32Array
    #: [state][label]: the words that end there.
    counts: Int32Array
    cost: float


@dataclass(frozen=True)
class WordBlocks:
    """Words of similar length in blocks, each as ``[step][word]``, in random order."""

    symbols: NDArray[np.uint8]
    offsets: Int32Array
    labels: NDArray[np.uint8]
    n_symbols: int
    n_labels: int

    @classmethod
    def from_sample(cls, sample: Sample, seed: int) -> Self:
        """Pack a random subset of `sample`; the alphabets' sizes serve as padding codes."""
        random = np.random.default_rng(seed)
        lengths = np.diff(sample.offsets)
        words = random.permutation(len(sample))[:_MAX_WORDS]
        words = words[np.cumsum(lengths[words]) - lengths[words] < _MAX_STEPS]
        words = words[np.argsort(lengths[words], kind="stable")]
        starts = random.permutation(np.arange(0, len(words), kernel.BLOCK_SIZE))
        blocks = []
        labels = np.full((len(starts), kernel.BLOCK_SIZE), len(sample.labels), np.uint8)
        for index, start in enumerate(starts):
            members = words[start : start + kernel.BLOCK_SIZE]
            shape = max(1, int(lengths[members].max())), kernel.BLOCK_SIZE
            block = np.full(shape, len(sample.actions), np.uint8)
            steps, lanes = np.nonzero(np.arange(len(block))[:, None] < lengths[members])
            block[steps, lanes] = sample.action_codes[sample.offsets[members[lanes]] + steps]
            blocks.append(block)
            labels[index, : len(members)] = sample.observation_codes[members]
        offsets = np.cumsum([0, *map(len, blocks)], dtype=np.int32)
        symbols = np.concatenate(blocks).ravel()
        return cls(symbols, offsets, labels.ravel(), len(sample.actions), len(sample.labels))


def anneal_classifier(request: Request) -> Moore | None:
    """Return the best classifier found for the request's `Sample`, or None if it is unsuitable."""
    sample = request.data
    assert isinstance(sample, Sample)
    if not 0 < len(sample.actions) <= kernel.MAX_SYMBOLS or len(sample.labels) > kernel.MAX_LABELS:
        return None
    blocks = WordBlocks.from_sample(sample, request.seed)
    total_work = request.effort * min(_BASE_WORK, _MAX_WORK_PER_STEP * len(blocks.symbols))
    work = int(min(total_work / (_N_ROUNDS * _N_CHAINS), 2**60))
    empty_table = np.zeros((1, blocks.n_symbols), np.int32)
    best = None
    with suppress(Cancelled):
        for round_index in range(_N_ROUNDS):
            request.budget.check_cancelled()
            jobs = [
                delayed(_run_chain)(
                    blocks,
                    best.targets if best and chain % 2 else empty_table,
                    work,
                    [request.seed, round_index, chain],
                    request.budget,
                )
                for chain in range(_N_CHAINS)
            ]
            solutions = Parallel(n_jobs=request.n_jobs, prefer="threads")(jobs)
            best = min(filter(None, [best, *solutions]), key=lambda solution: solution.cost)
            if _is_confirmed(best, solutions[::2]):
                break
    if best is None:
        return None
    outputs = best.counts.argmax(axis=1)
    return Moore.from_arrays(sample.actions, sample.labels, best.targets, outputs).minimize()


def _is_confirmed(best: _Solution, independent_solutions: list[_Solution]) -> bool:
    """Return whether `best` makes no error, and every independent chain reached its cost."""
    has_errors = best.counts.sum() > best.counts.max(axis=1).sum()
    return not has_errors and all(solution.cost == best.cost for solution in independent_solutions)


def _run_chain(
    blocks: WordBlocks, start: Int32Array, work: int, seed: list[int], budget: Budget
) -> _Solution:
    """Anneal from `start` again and again until `work` is done, and return the best solution."""
    random = np.random.default_rng(seed)
    solutions = []
    for restart in count(seed[-1] + seed[-2]):
        targets = start
        for temperature, max_failures in (
            (_TEMPERATURES[restart % len(_TEMPERATURES)], _MAX_FAILURES),
            (_QUENCH_TEMPERATURE, _MAX_FAILURES // 4),
        ):
            targets, counts, cost, work_done = kernel.anneal_classifier(
                blocks.symbols,
                blocks.offsets,
                blocks.labels,
                blocks.n_labels,
                targets,
                _LABEL_CONCENTRATION,
                _TABLE_WEIGHT,
                temperature,
                max_failures,
                max(work, 100_000),
                int(random.integers(2**63)),
                budget.check_cancelled,
            )
            work -= work_done
        solutions.append(_Solution(targets, counts, cost))
        if work <= 0:
            break
    return min(solutions, key=lambda solution: solution.cost)

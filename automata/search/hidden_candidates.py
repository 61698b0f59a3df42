"""The automaton with hidden states as a candidate of `infer`: when and how long it is searched."""

import numpy as np

from automata.data import Alphabet
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import Cancelled
from automata.runtime.errors import LimitError
from automata.search.candidate import Candidate
from automata.search.hidden_search import HiddenFit, HiddenStateSearch
from automata.search.request import Request
from automata.search.schedule import StopReason
from automata.search.step_tree import StepTree
from automata.stochastic import HiddenAutomaton

_MAX_SYMBOLS = 256
# A batch consists of whole sequences, so this bounds the work of an iteration.
_MAX_SEQUENCE_LENGTH = 10_000
# The work limit at an effort of 1: a base, plus a cost per step up to _MAX_COUNTED_STEPS.
_BASE_WORK = 100_000_000
_WORK_PER_STEP = 2_500
_MAX_COUNTED_STEPS = 400_000
_MAX_WORK_PER_STEP = 20_000
# The fraction of the deterministic model's bits that the probe must save at default effort.
_MIN_PROBE_SAVING = 0.001
# A family is dropped after this many consecutive cycles that save less than _MIN_GAIN bits.
_MAX_FAILURES = 4
_MIN_GAIN = 10
# The cycles of each family before the one with the shorter description gets most of the work.
_MIN_CYCLES = 2
_LEADER_CYCLE_RATIO = 4
_PSEUDOCOUNT = 0.02


def search_hidden_automaton(
    request: Request, tree: StepTree, rows: Int32Array, competitor_bits: float
) -> tuple[Candidate | None, StopReason]:
    """Return the best automaton with hidden states, starting from the deterministic table `rows`.

    The candidate is None if the log is past a limit, or if at default effort a short probe with few
    states does not beat `competitor_bits`. With no competitor, that raises `LimitError`.
    """
    batch = tree.batch
    is_too_large = len(batch.symbols) > _MAX_SYMBOLS or batch.lengths.max() > _MAX_SEQUENCE_LENGTH
    best_fits: dict[bool, HiddenFit] = {}
    stop_reason: StopReason = "budget"
    try:
        request.budget.check_cancelled()
        if tree.has_ends and not is_too_large:
            search = HiddenStateSearch(tree, request.seed, request.budget)
            if request.effort <= 1 and np.isfinite(competitor_bits):
                probes = {
                    tied: search.run_probe(rows, competitor_bits, is_tied=tied)
                    for tied in (False, True)
                }
                min_bits = min(fit.total_bits for fit in probes.values())
                if min_bits > (1 - _MIN_PROBE_SAVING) * competitor_bits:
                    return None, stop_reason
                best_fits |= probes
            work = _BASE_WORK + _WORK_PER_STEP * min(batch.n_steps, _MAX_COUNTED_STEPS)
            work = min(work, _MAX_WORK_PER_STEP * batch.n_steps)
            _run_cycles(search, rows, best_fits, request.effort * work)
    except Cancelled as cancelled:
        stop_reason = cancelled.reason
    if best_fits:
        best_fit = min(best_fits.values(), key=lambda fit: fit.total_bits)
        return _build_candidate(best_fit, batch.symbols), stop_reason
    if np.isfinite(competitor_bits):
        return None, stop_reason
    raise LimitError(
        f"the search stopped ({stop_reason}) with no hidden_automaton, which needs whole sequences "
        f"of at most {_MAX_SEQUENCE_LENGTH:,} events and at most {_MAX_SYMBOLS} symbols; add "
        f"'probabilistic_automaton' to representations"
    )


def _build_candidate(fit: HiddenFit, symbols: Alphabet) -> Candidate:
    weights, counts = fit.counts.estimate_weights(_PSEUDOCOUNT), fit.counts.table[:-2]
    model = HiddenAutomaton(
        symbols, weights[-1, 0], weights[:-2], weights[-2, :, 0], support=counts.round(1)
    )
    return Candidate(model, 0, model_bits=fit.model_bits, data_bits=fit.data_bits)


def _run_cycles(
    search: HiddenStateSearch, rows: Int32Array, best_fits: dict[bool, HiddenFit], max_work: float
) -> None:
    """Update `best_fits`, which maps `is_tied` to the best fit of that family."""
    n_cycles, n_failures = {False: 0, True: 0}, {False: 0, True: 0}
    last_fits: dict[bool, HiddenFit] = {}
    while search.work_done < max_work or not best_fits:
        is_tied = min(n_cycles, key=n_cycles.__getitem__)
        if n_cycles[is_tied] >= _MIN_CYCLES:
            leader = min(best_fits, key=lambda family: best_fits[family].total_bits)
            is_leader_due = n_cycles[leader] < _LEADER_CYCLE_RATIO * n_cycles[not leader]
            is_tied = leader if is_leader_due and n_failures[leader] < _MAX_FAILURES else not leader
            if n_failures[is_tied] >= _MAX_FAILURES:
                is_tied = not is_tied
            if n_failures[is_tied] >= _MAX_FAILURES:
                return
        fit = last_fits[is_tied] = search.optimize_counts(
            search.split_states(last_fits[is_tied].counts)
            if is_tied in last_fits
            else search.create_start(rows, is_tied=is_tied)
        )
        gain = best_fits[is_tied].total_bits - fit.total_bits if is_tied in best_fits else np.inf
        n_cycles[is_tied] += 1
        n_failures[is_tied] = 0 if gain > _MIN_GAIN else n_failures[is_tied] + 1
        if gain > 0:
            best_fits[is_tied] = fit

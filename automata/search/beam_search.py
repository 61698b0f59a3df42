"""Beam search over red-blue merges, for labelled words too sparse for greedy state merging.

The first merges of a sparse sample have little evidence, so a greedy search commits to a wrong one.
Correct merges pool words and raise the evidence of later ones. The beam holds many partial models
until one shows that rise, and LNS then completes it.
"""

import math
from itertools import count

import numpy as np

from automata._core.search.beam import NEW_STATE, BeamExpander
from automata._core.search.lns import EVIDENCE_PER_BIT
from automata.data import Data, PrefixTree
from automata.merging.evidence import compute_first_order_bits
from automata.runtime.arrays import Int64Array
from automata.search.lns_solver import Decision, LNSRun
from automata.search.request import Request
from automata.search.search_spaces import StateSpace
from automata.search.solver import Incumbent

# The work limit, as a multiple of `WorkLimit.min_work`.
_WORK_FACTOR = 2
# With fewer identifiable states, exact search is more reliable.
_MIN_STATES = 24
# The work of one LNS run, as a fraction of the work limit, and at least.
_LNS_WORK_FRACTION = 0.015
_MIN_LNS_WORK_PER_NODE = 1_000
# LNS restarts until this many runs end with the smallest size.
_N_CONFIRMATIONS = 3
_MAX_LNS_RUNS = 24
_INITIAL_WIDTH = 8
_WIDTH_FACTOR = 8
_MAX_WIDTH = 50_000
# The labels that identify a random DFA have at least this multiple of the bits of its table.
_LABEL_BITS_RATIO = 2
# A merge costs the bits of its target plus this, since the labels of distinct states correlate.
_EXTRA_MERGE_BITS = 2
# A partial model this far below the best one leaves the beam.
_SCORE_WINDOW = 30 * EVIDENCE_PER_BIT
# A beam has failed unless it reaches _MIN_SCORE within this many decisions per state.
_LEVELS_PER_STATE = 1.1
_MIN_SCORE = 30 * EVIDENCE_PER_BIT


class BeamSearch:
    """Beams of growing width on one sample."""

    def __init__(self, request: Request, tree: PrefixTree) -> None:
        self.space = StateSpace(request.names[0], tree)
        self._request = request
        self._check_cancelled = request.budget.check_cancelled
        self._label_bits = compute_first_order_bits(tree)
        # The largest number of states that the labels can identify.
        self._max_states = next(
            size
            for size in count(2)
            if _LABEL_BITS_RATIO * max(2, len(tree.actions)) * size * math.log2(size)
            >= self._label_bits
        )
        #: The smallest consistent tables with fewer bits than the labels; valid after `Cancelled`.
        self.incumbent: Incumbent | None = None
        self._work_done = 0
        self._is_pending = self._max_states >= _MIN_STATES

    def finds_short_model(self) -> bool:
        """Search on the first call if the sample suits a beam; return whether a model was found."""
        is_pending, self._is_pending = self._is_pending, False
        if is_pending and has_merge_evidence(self._request.data):
            min_work = self._request.compute_work_limit(self.space.tree).min_work
            self._widen_beam(_WORK_FACTOR * min_work)
        return self.incumbent is not None

    def _widen_beam(self, work_limit: float) -> None:
        width = _INITIAL_WIDTH
        while True:
            initial_work = self._work_done
            decisions = self._run_beam(width, work_limit)
            beam_work = self._work_done - initial_work
            if decisions:
                self._complete_model(decisions, work_limit)
            max_factor = min(0.8 * (work_limit - self._work_done) / beam_work, _MAX_WIDTH / width)
            if self.incumbent or max_factor < 1.5:
                return
            width = int(width * (max_factor if max_factor < 2 * _WIDTH_FACTOR else _WIDTH_FACTOR))

    def _run_beam(self, width: int, work_limit: float) -> list[Decision]:
        """Return the decisions of the best partial model, or none if it is below _MIN_SCORE."""
        model = self.space.create_partial_model(self.space.capacity, self._check_cancelled)
        expander = BeamExpander(model)
        merge_cost = round(EVIDENCE_PER_BIT * (math.log2(self._max_states) + _EXTRA_MERGE_BITS))
        max_levels = math.ceil(_LEVELS_PER_STATE * self._max_states)
        rows = np.zeros((1, 3), np.int32)
        first_row, scores = 0, np.zeros(1, np.int64)
        for level in range(len(self.space.tree.actions) * max_levels):
            if level >= max_levels or self._work_done + model.work_done >= work_limit:
                if scores.max() < _MIN_SCORE:
                    break
                width = _INITIAL_WIDTH
            children = expander.expand(rows[: first_row + len(scores)], first_row)
            if not len(children):
                break
            parents, _, targets, evidence = children.T
            child_scores = scores[parents - first_row] + evidence
            child_scores -= merge_cost * (targets != NEW_STATE)
            retained = _select_best(child_scores, width)
            first_row += len(scores)
            scores = child_scores[retained]
            if first_row + len(scores) > len(rows):
                rows = np.resize(rows, (2 * (first_row + len(scores)), 3))
            rows[first_row : first_row + len(scores)] = children[retained, :3]
        self._work_done += model.work_done
        decisions: list[Decision] = []
        row = first_row + int(scores.argmax()) if scores.max() >= _MIN_SCORE else 0
        while row:
            row, transition, target = rows[row].tolist()
            decisions.append((transition, None if target == NEW_STATE else target))
        return decisions[::-1]

    def _complete_model(self, decisions: list[Decision], work_limit: float) -> None:
        """Run LNS from prefixes of `decisions`, since the late ones are the least certain."""
        work = max(_LNS_WORK_FRACTION * work_limit, _MIN_LNS_WORK_PER_NODE * len(self.space.tree))
        sizes: list[int] = []
        for index in range(_MAX_LNS_RUNS):
            run = LNSRun(
                self.space,
                self._check_cancelled,
                (self._request.seed + index) % 2**64,
            )
            run.start_round(decisions[: len(decisions) * (4 - index % 3) // 4])
            self._work_done += run.run_slice(int(min(work, 2**60)), 8 * self._max_states)
            if (candidate := run.incumbent) and candidate.model_size.bits < self._label_bits:
                sizes.append(candidate.model_size.size)
                if not self.incumbent or sizes[-1] < self.incumbent.model_size.size:
                    self.incumbent = candidate
            if not sizes or sizes.count(min(sizes)) == _N_CONFIRMATIONS:
                return
            if self._work_done >= work_limit and len(sizes) >= _N_CONFIRMATIONS:
                return


def has_merge_evidence(data: Data) -> bool:
    """Return whether two samples like `data` would share a word of the median length."""
    lengths, n_symbols = np.diff(data.offsets), len(data.actions)
    median = int(np.quantile(lengths, 0.5, method="higher"))
    n_words = np.count_nonzero(lengths == median)
    return n_symbols > 1 and 2 * math.log(n_words) >= median * math.log(n_symbols)


def _select_best(scores: Int64Array, width: int) -> Int64Array:
    """Return the indices of the best scores in ascending order, which keeps siblings adjacent."""
    indices = np.flatnonzero(scores > scores.max() - _SCORE_WINDOW)
    return np.sort(indices[np.argsort(-scores[indices], kind="stable")[:width]])

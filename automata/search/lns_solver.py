"""Large neighbourhood search, which lowers the upper bound on the size of a representation."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

import numpy as np

from automata._core.search.lns import LNS
from automata.data import PrefixTree, Traces
from automata.merging.synchronization import SynchronizingSequences, has_long_traces
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import UNLIMITED
from automata.runtime.errors import InconsistentDataError
from automata.search.search_spaces import GraphSpace, StateSpace, Tables
from automata.search.solver import CALL_WORK, Incumbent, Solver

#: A transition and its target; None is a new node.
type Decision = tuple[int, int | None]

# The minimum work per prefix tree node before a run counts as stalled.
_MIN_RUN_WORK_PER_NODE = 100
# The maximum number of states that a warm start adds to connect the initial state to its model.
_MAX_TRANSIENT_STATES = 64


class LNSRun:
    """One `LNS` instance with its own partial model."""

    def __init__(
        self,
        space: GraphSpace,
        check_cancelled: Callable[[], None],
        seed: int,
        *,
        is_first: bool = True,
    ) -> None:
        self._space = space
        self._partial_model = space.create_partial_model(space.capacity, check_cancelled)
        self._lns = LNS(self._partial_model, np.array(space.evidence_thresholds, np.int32), seed)
        if not is_first:
            self._lns.randomize_order()
        self._reported_work = 0
        self._work_at_incumbent = 0

    @property
    def incumbent(self) -> Incumbent | None:
        """The smallest tables that this run has found, or None."""
        size = self._lns.best_size
        if size is None:
            return None
        return Incumbent(self._space.compute_size(*size), self._lns.get_best_tables())

    @property
    def has_stalled(self) -> bool:
        """Whether the work since the last improvement exceeds the work before it."""
        min_work = _MIN_RUN_WORK_PER_NODE * len(self._space.tree)
        return self._partial_model.work_done > max(2 * self._work_at_incumbent, min_work)

    def run_slice(self, work: int, max_nodes: int, max_rounds: int = UNLIMITED) -> int:
        """Run for about `work` units, and return the work actually done."""
        previous_size = self._lns.best_size
        if previous_size is None and self._space.initial_max_nodes:
            n_doublings = min(self._lns.n_rounds // len(self._space.evidence_thresholds), 20)
            max_nodes = min(max_nodes, self._space.initial_max_nodes << n_doublings)
        self._lns.run_slice(work, max_nodes, max_rounds)
        if self._lns.best_size != previous_size:
            self._work_at_incumbent = self._partial_model.work_done
        work_delta = self._partial_model.work_done - self._reported_work
        self._reported_work = self._partial_model.work_done
        return work_delta

    def run_guided_round(self, targets: Int32Array, max_nodes: int) -> None:
        """Build a state machine that follows the table `targets` wherever the data allows."""
        self._lns.run_guided_round(targets, max_nodes)

    def start_round(self, decisions: Iterable[Decision]) -> None:
        """Start a round with these consistent decisions."""
        self._lns.restart_round(self._space.capacity)
        for transition, target in decisions:
            self._partial_model.set_target(transition, target)

    def run_warm_start(self, tables: Tables, max_nodes: int) -> int:
        """Connect the initial state to the machine `tables` in one round; return the work done."""
        self._lns.warm_start(*tables)
        return self.run_slice(UNLIMITED, max_nodes, 1)


class LNSSolver(Solver):
    """Runs LNS with restarts, and retains the smallest model.

    For a state machine of long traces, it also learns from the episodes after a synchronizing
    sequence, and switches to the next sequence whenever that run stalls.
    """

    def __init__(self, space: GraphSpace, check_cancelled: Callable[[], None], seed: int) -> None:
        self._space = space
        self._check_cancelled = check_cancelled
        self._seed = seed
        self.is_finished = space.capacity < 2 or len(space.tree) == 1
        self._work_done = 0
        self._main_run: LNSRun | None = None
        self._synchronized_run: LNSRun | None = None
        self._restart_run: LNSRun | None = None
        self._n_restarts = 0
        self._sequences: SynchronizingSequences | None = None
        self._n_sequences_tried = 0
        self._warm_start_size = UNLIMITED

    @property
    def work_done(self) -> int:
        return self._work_done

    def run_until(self, work_limit: int, best_bits: int | None) -> None:
        max_nodes = self._compute_max_nodes(best_bits)
        if self._main_run is None:
            self._main_run = LNSRun(self._space, self._check_cancelled, self._seed)
            if isinstance(self._space, StateSpace) and has_long_traces(self._space.tree):
                self._sequences = SynchronizingSequences(self._space.tree, self._check_cancelled)
                self._work_done += self._sequences.work_done
        work = max(work_limit - self._work_done, CALL_WORK)
        self._work_done += CALL_WORK
        if self._sequences:
            self._run_synchronized(self._sequences, work * 7 // 8, max_nodes)
            work //= 8
        elif self._main_run.has_stalled and self._main_run.incumbent:
            self._run_restart(self._main_run, work // 2, max_nodes)
            work //= 2
        try:
            self._work_done += self._main_run.run_slice(work, max_nodes)
        finally:
            self._update_incumbent(self._main_run)

    def _run_restart(self, main_run: LNSRun, work: int, max_nodes: int) -> None:
        """Advance an independent run, since LNS may never repair an early incorrect merge."""
        if self._restart_run is None or self._restart_run.has_stalled:
            self._n_restarts += 1
            self._restart_run = None
            seed = (self._seed + (self._n_restarts << 32)) % 2**64
            self._restart_run = LNSRun(self._space, self._check_cancelled, seed, is_first=False)
        self._work_done += self._restart_run.run_slice(work, max_nodes)
        candidate = self._restart_run.incumbent
        incumbent = main_run.incumbent
        if candidate and incumbent and candidate.model_size.bits < incumbent.model_size.bits:
            self._main_run, self._restart_run = self._restart_run, None

    def _run_synchronized(
        self, sequences: SynchronizingSequences, work: int, max_nodes: int
    ) -> None:
        if self._synchronized_run is None or self._synchronized_run.has_stalled:
            episodes = self._extract_next_episodes(sequences)
            try:
                space = StateSpace(self._space.representation, PrefixTree.from_data(episodes))
            except InconsistentDataError:
                # The continuations conflict beyond the lookahead of the synchronization kernel.
                return
            seed = (self._seed + self._n_sequences_tried) % 2**64
            self._synchronized_run = LNSRun(space, self._check_cancelled, seed)
            self._warm_start_size = UNLIMITED
            if self._n_sequences_tried == 1:
                # The setup has used this solver's quota for many rounds, so the first round of
                # LNS would otherwise wait for all other solvers to do as much work.
                self._work_done += self._synchronized_run.run_slice(
                    sequences.work_done, max_nodes, 1
                )
        self._work_done += self._synchronized_run.run_slice(work, max_nodes)
        candidate = self._synchronized_run.incumbent
        if candidate is None or candidate.model_size.size >= min(
            self._warm_start_size, self._space.capacity
        ):
            return
        self._warm_start_size = candidate.model_size.size
        if self.incumbent is None or candidate.model_size.bits < self.incumbent.model_size.bits:
            warm_start_run = LNSRun(self._space, self._check_cancelled, self._seed)
            self._work_done += warm_start_run.run_warm_start(
                candidate.tables, candidate.model_size.size + _MAX_TRANSIENT_STATES
            )
            self._update_incumbent(warm_start_run)

    def _extract_next_episodes(self, sequences: SynchronizingSequences) -> Traces:
        """Alternate pooled and single sequences, since pooling can confuse similar states."""
        attempt, is_single = divmod(self._n_sequences_tried, 2)
        start_work = sequences.work_done
        if is_single:
            starts = sequences.get_occurrences(attempt % len(sequences))
        else:
            starts = sequences.find_large_pool(max_work=start_work)
        episodes = sequences.extract_episodes(starts)
        self._n_sequences_tried += 1
        self._work_done += sequences.work_done - start_work + 4 * episodes.n_steps
        return episodes

    def _update_incumbent(self, run: LNSRun) -> None:
        candidate = run.incumbent
        if candidate and (
            self.incumbent is None or candidate.model_size.bits <= self.incumbent.model_size.bits
        ):
            self.incumbent = candidate

    def _compute_max_nodes(self, best_bits: int | None) -> int:
        """Return the node limit: 4 times the break-even size, since later rounds shrink a model."""
        capacity = self._space.capacity
        if best_bits is None:
            return capacity
        sizes = range(1, capacity)
        break_even_size = bisect_left(
            sizes, best_bits, key=lambda size: self._space.compute_size(size, 2).bits
        )
        return min(capacity, 4 * break_even_size + 16)

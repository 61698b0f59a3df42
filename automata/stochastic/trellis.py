"""Forward-backward (Rabiner, 1989), Viterbi (1967) and path sampling on a weighted linear chain.

A path has one state per step. Its weight is the product of::

    start[move[0], state[0]]
    transitions[move[t], state[t - 1], state[t]]     at every later step
    emissions[row[t], state[t]]                      at every step
    end[state[-1]]

The weights need not be normalized, so the same code serves HMMs, POMDPs and random fields.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.stochastic import forward_backward, log_trellis, viterbi_small
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_PATHS
from automata.runtime.parallel import map_in_threads
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.validation import (
    check_int,
    check_random_state,
    get_thread_count,
    require_table_fits,
)
from automata.stochastic.padded_weights import (
    UNROLLED_WIDTH,
    PaddedWeights,
    ScaledWeights,
    compute_logs,
)
from automata.stochastic.validation import (
    check_finite_array,
    check_real_array,
    find_maximum,
    find_minimum,
)

_CHUNK_STEPS = 1 << 16
_MAX_PRUNED_DENSITY = 0.35


@pickle_as_state("stochastic.steps")
class Steps:
    """Concatenated sequences, with the emission row and the transition matrix of each step.

    Parameters
    ----------
    offsets
        The start index of each sequence, then the total step count. Sequences may be empty.
    rows
        For each step, its row of the emission table, such as a symbol code. By default step t uses
        row t.
    moves
        For each step, the index of the transition matrix that leads into it, such as an action
        code. By default 0.

    Raises
    ------
    AutomataError
        If `offsets` does not start at 0 or decreases, or `rows` or `moves` does not have one
        non-negative integer per step.
    """

    def __init__(
        self, offsets: ArrayLike, rows: ArrayLike | None = None, moves: ArrayLike | None = None
    ) -> None:
        array = _check_integers("offsets", offsets, 2**62)[0].astype(np.int64)
        if array[:1].tolist() != [0] or find_minimum(array[1:] - array[:-1]) < 0:
            raise AutomataError("offsets must start at 0 and be non-decreasing")
        self._store_arguments(array, rows, moves)

    @classmethod
    def _from_valid_offsets(
        cls, offsets: Int64Array, rows: ArrayLike | None, moves: ArrayLike | None
    ) -> Self:
        """Create `Steps` from `offsets` that start at 0 and are non-decreasing by construction."""
        steps = cls.__new__(cls)
        steps._store_arguments(offsets.astype(np.int64), rows, moves)
        return steps

    def _store_arguments(
        self, offsets: Int64Array, rows: ArrayLike | None, moves: ArrayLike | None
    ) -> None:
        offsets.setflags(write=False)
        self.offsets = offsets
        self.n_steps: int = offsets.item(-1)
        self.rows, self.n_rows = self._check_indices("rows", rows, self.n_steps)
        self.moves, self.n_moves = self._check_indices("moves", moves, 1)

    @cached_property
    def lengths(self) -> Int64Array:
        """The step count of each sequence."""
        return self.offsets[1:] - self.offsets[:-1]

    @classmethod
    def of_lengths(
        cls, lengths: ArrayLike, rows: ArrayLike | None = None, moves: ArrayLike | None = None
    ) -> Self:
        """Create `Steps` from sequence lengths instead of offsets.

        Parameters
        ----------
        lengths
            The step count of each sequence.
        rows, moves
            As in `Steps`.
        """
        return cls(np.append(0, np.cumsum(lengths, dtype=np.int64)), rows, moves)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def _check_indices(
        self, name: str, indices: ArrayLike | None, default: int
    ) -> tuple[Int32Array | None, int]:
        if indices is None:
            return None, default
        array, bound = _check_integers(name, indices, 2**31)
        if len(array) != self.n_steps:
            raise AutomataError(
                f"offsets specifies {self.n_steps:,} steps but {len(array):,} {name} were given"
            )
        # A read-only array that owns its data cannot change after validation, so it is not copied.
        codes = array.astype(np.int32, copy=array.flags.writeable or not array.flags.owndata)
        codes.setflags(write=False)
        return codes, bound

    def _get_state(self) -> State:
        return {"offsets": self.offsets, "rows": self.rows, "moves": self.moves}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(state["offsets"], state["rows"], state["moves"])


@pickle_as_record("stochastic.expectations", "log_totals start transitions emissions end")
class Expectations(NamedTuple):
    """The expected count of each weight, in arrays with the shapes of the weights.

    These are the sufficient statistics of EM, and the gradient of the summed log totals with
    respect to the log weights.
    """

    #: Indexed by sequence.
    log_totals: Float64Array
    start: Float64Array
    transitions: Float64Array
    #: If each step has its own emission row, these are the posteriors.
    emissions: Float64Array
    end: Float64Array


@pickle_as_state("stochastic.trellis")
class Trellis:
    """The start, transition and end weights of a linear chain, for any emissions and `Steps`.

    A sequence with no path of nonzero weight has a log total of -inf, zero posteriors, zero counts
    and a path of -1. An empty sequence has a log total of 0. Sparse transitions and sparse
    emissions (pruned labels) are detected, and their zeros are skipped. In every method,
    `emissions` is a table `[row][state]` that ``steps.rows`` indexes.

    Parameters
    ----------
    start
        `[state]`; or `[move][state]`, indexed by the move of the first step.
    transitions
        `[from][to]`; or `[move][from][to]`, which may hold a matrix for every step.
    end
        `[state]`. By default every state has the end weight 1.
    log
        Whether these weights and the emissions are logarithms, with -inf for a weight of 0.
    n_jobs
        The number of threads over sequences, or -1 for one per core. Results do not depend on it.
    check
        A cancellation callback, called every few milliseconds from any thread. It raises an
        exception to stop the computation.

    Raises
    ------
    AutomataError
        If the shapes disagree, or a weight is NaN, +inf or (without `log`) negative.

    Examples
    --------
    >>> chain = Trellis([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]])
    >>> by_symbol = [[0.8, 0.2], [0.2, 0.8]]
    >>> steps = Steps.of_lengths([5, 1], rows=[0, 0, 1, 1, 1, 0])
    >>> chain.viterbi(by_symbol, steps)[0].tolist()
    [0, 0, 1, 1, 1, 0]
    >>> np.exp(chain.log_totals(by_symbol, steps)).round(3).tolist()
    [0.029, 0.5]
    """

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        end: ArrayLike | None = None,
        *,
        log: bool = False,
        n_jobs: int = 1,
        check: Callable[[], None] | None = None,
    ) -> None:
        self._is_log = self._stores_logs = log
        starts = self._check_weights("start", start)
        matrices = self._check_weights("transitions", transitions)
        n_states = matrices.shape[-1] if matrices.ndim else 0
        if not matrices.size or matrices.ndim > 3 or matrices.shape[-2:] != (n_states, n_states):
            raise AutomataError(f"transitions must be square, not of the shape {matrices.shape}")
        n_moves = matrices.size // n_states**2
        ends = (
            np.full(n_states, 0.0 if log else 1.0)
            if end is None
            else self._check_weights("end", end)
        )
        if starts.shape not in ((n_states,), (n_moves, n_states)) or ends.shape != (n_states,):
            raise AutomataError(
                f"start and end must each have a weight for each of the {n_states} states, but "
                f"their shapes are {starts.shape} and {ends.shape}"
            )
        self._store_arguments(starts.copy(), matrices.copy(), ends.copy(), n_jobs, check)

    @classmethod
    def _from_valid_probabilities(
        cls,
        start: Float64Array,
        transitions: Float64Array,
        n_jobs: int,
        check_cancelled: Callable[[], None] | None,
    ) -> Self:
        """Create a trellis for log emissions, without validating or copying the probabilities."""
        trellis = cls.__new__(cls)
        trellis._is_log, trellis._stores_logs = True, False
        end = _get_unit_weights(transitions.shape[-1])
        trellis._store_arguments(start, transitions, end, n_jobs, check_cancelled)
        return trellis

    def _store_arguments(
        self,
        start: Float64Array,
        transitions: Float64Array,
        end: Float64Array,
        n_jobs: int,
        check_cancelled: Callable[[], None] | None,
    ) -> None:
        self._check_cancelled = check_cancelled
        self._n_threads = get_thread_count(n_jobs)
        self._shapes = start.shape, transitions.shape
        n_states = self.n_states = len(end)
        matrices = np.ascontiguousarray(transitions).reshape(-1, n_states, n_states)
        self.n_moves = len(matrices)
        self._weight_arrays = np.ascontiguousarray(start).reshape(-1, n_states), matrices, end

    def log_totals(self, emissions: ArrayLike, steps: Steps) -> Float64Array:
        """Run the forward algorithm on `emissions` and `steps`.

        Returns
        -------
        log_totals
            For each sequence, the logarithm of its summed path weights: the log-likelihood, or log
            Z.
        """
        return self._run_forward_backward(self._check_emissions(emissions, steps), steps, {}, {})[
            "log_totals"
        ]

    def filter(self, emissions: ArrayLike, steps: Steps) -> tuple[Float64Array, Float64Array]:
        """Compute the filtering distributions of `steps`, ignoring the end weights.

        Returns
        -------
        beliefs
            `[step][state]`, given the steps up to that one. 0 from an impossible step onwards.
        log_steps
            The conditional log weight of each step. -inf from an impossible step onwards.
        """
        table = self._check_emissions(emissions, steps)
        beliefs = np.empty((steps.n_steps, self.n_states))
        log_steps = np.empty(steps.n_steps)
        self._run_forward_backward(table, steps, {"beliefs": beliefs, "log_steps": log_steps}, {})
        return beliefs, log_steps

    def posteriors(self, emissions: ArrayLike, steps: Steps) -> tuple[Float64Array, Float64Array]:
        """Run the forward-backward algorithm on `emissions` and `steps`.

        Returns
        -------
        posteriors
            The marginals `[step][state]`, given the whole sequence.
        log_totals
            As from `log_totals`.
        """
        table = self._check_emissions(emissions, steps)
        outputs = self._run_forward_backward(
            table, steps, {"posteriors": np.empty((steps.n_steps, self.n_states))}, {}
        )
        return outputs["posteriors"], outputs["log_totals"]

    def expect(
        self, emissions: ArrayLike, steps: Steps, weights: ArrayLike | None = None
    ) -> Expectations:
        """Return the expected count of each weight.

        Parameters
        ----------
        emissions, steps
            The emission table and the sequences.
        weights
            A non-negative multiplier for the counts of each sequence. By default 1.
        """
        table = self._check_emissions(emissions, steps)
        starts, matrices, end = self._weight_arrays
        sum_shapes = {"starts": starts.shape, "transitions": matrices.shape, "end": end.shape}
        shared_outputs = {}
        if steps.rows is None:
            shared_outputs["posteriors"] = np.empty(table.shape)
        else:
            sum_shapes["emissions"] = table.shape
        if weights is not None:
            shared_outputs["weights"] = check_finite_array("weights", weights, (len(steps),))
            if shared_outputs["weights"].min(initial=0) < 0:
                raise AutomataError("weights must not be negative")
        outputs = self._run_forward_backward(table, steps, shared_outputs, sum_shapes)
        return Expectations(
            outputs["log_totals"],
            outputs["starts"].reshape(self._shapes[0]),
            outputs["transitions"].reshape(self._shapes[1]),
            outputs["posteriors" if steps.rows is None else "emissions"],
            outputs["end"],
        )

    def viterbi(self, emissions: ArrayLike, steps: Steps) -> tuple[Int32Array, Float64Array]:
        """Find the path of maximum weight through each sequence of `steps`.

        Returns
        -------
        path
            The state at each step.
        scores
            The log weight of each sequence's path.
        """
        paths, scores = self.n_best(emissions, steps, 1)
        return paths[0], scores[:, 0]

    def n_best(
        self, emissions: ArrayLike, steps: Steps, n: int, *, last_wins: bool = False
    ) -> tuple[Int32Array, Float64Array]:
        """Find the `n` paths of largest weight through each sequence.

        Parameters
        ----------
        emissions, steps
            The emission table and the sequences.
        n
            The number of paths per sequence.
        last_wins
            Break ties between predecessors in favour of the last state instead of the first.

        Returns
        -------
        paths
            `[rank][step]`, with -1 at the ranks for which a sequence has no path.
        scores
            The log weights `[sequence][rank]`, with -inf at those ranks.
        """
        paths = self._allocate_paths(n, steps)
        scores = np.empty((len(steps), n))
        scores.fill(-np.inf)
        if n > 1 or self.n_states > UNROLLED_WIDTH:
            self._run_in_log_space(
                emissions,
                steps,
                lambda workspace: workspace.find_best_paths(paths, scores, last_wins),
            )
            return paths, scores
        table = self._check_emissions(emissions, steps)
        log_emissions = table if self._is_log else compute_logs(table)
        if self.n_states % 4:
            padded = np.concatenate([log_emissions.ravel(), np.zeros(3)])
            log_emissions = padded[:-3].reshape(log_emissions.shape)

        def process_chunk(
            first: int, last: int, check_cancelled: Callable[[], None] | None
        ) -> None:
            outputs = paths[0], scores.reshape(-1)
            viterbi_small.find_best_paths(
                self._log_weights,
                log_emissions,
                steps,
                last_wins,
                first,
                last,
                *outputs,
                check_cancelled,
            )

        list(
            self._map_chunks(
                process_chunk, steps, _CHUNK_STEPS if self._n_threads > 1 else steps.n_steps
            )
        )
        return paths, scores

    def sample(
        self, emissions: ArrayLike, steps: Steps, n: int = 1, seed: int | np.random.Generator = 0
    ) -> Int32Array:
        """Sample paths with probability proportional to their weights.

        Parameters
        ----------
        emissions, steps
            The emission table and the sequences.
        n
            The number of paths per sequence.
        seed
            An integer seed or a generator.

        Returns
        -------
        paths
            `[sample][step]`.
        """
        paths = self._allocate_paths(n, steps)
        uniforms = check_random_state(seed).random(paths.shape)
        self._run_in_log_space(
            emissions, steps, lambda workspace: workspace.sample_paths(paths, uniforms)
        )
        return paths

    def _restrict(self, start: BoolArray, transitions: BoolArray, end: BoolArray) -> Self:
        """Return a trellis with a weight of 0 wherever the mask of the same name is False."""
        zero = -np.inf if self._is_log else 0.0
        state = self._get_state()
        masks = {"start": start, "transitions": transitions, "end": end}
        return self._from_state(
            state | {name: np.where(mask, state[name], zero) for name, mask in masks.items()}
        )

    @cached_property
    def _scaled_weights(self) -> ScaledWeights | None:
        return ScaledWeights.from_weights(*self._weight_arrays, is_log=self._stores_logs)

    @cached_property
    def _log_weights(self) -> PaddedWeights:
        return PaddedWeights.from_logs(*self._get_weights(as_logs=True))

    def _get_weights(self, *, as_logs: bool) -> tuple[Float64Array, ...]:
        needs_logs = as_logs and not self._stores_logs
        return tuple(map(compute_logs, self._weight_arrays)) if needs_logs else self._weight_arrays

    def _check_weights(self, name: str, values: ArrayLike) -> Float64Array:
        array = check_real_array(name, values)
        if not find_maximum(array) < 1e290 or not (self._is_log or find_minimum(array) >= 0):
            allowed = "finite or -inf" if self._is_log else "finite and not negative"
            raise AutomataError(f"the weights in {name} must be {allowed}")
        return array

    def _check_emissions(self, emissions: ArrayLike, steps: Steps) -> Float64Array:
        table = self._check_weights("emissions", emissions)
        n_rows = len(table) if table.ndim else 0
        has_enough_rows = n_rows == steps.n_rows if steps.rows is None else n_rows >= steps.n_rows
        if table.shape[1:] != (self.n_states,) or not has_enough_rows:
            raise AutomataError(
                f"expected emissions of the shape {steps.n_rows, self.n_states}, not {table.shape}"
            )
        if steps.n_moves > self.n_moves:
            raise AutomataError(
                f"steps uses move {steps.n_moves - 1}, but transitions has only {self.n_moves} "
                f"matrices"
            )
        return table

    def _allocate_paths(self, n: int, steps: Steps) -> Int32Array:
        n = check_int("n", n, min_value=1, max_value=MAX_PATHS)
        require_table_fits(n, max(steps.n_steps, len(steps)))
        paths = np.empty((n, steps.n_steps), np.int32)
        paths.fill(NONE)
        return paths

    def _is_pruned(self, table: Float64Array) -> bool:
        if self.n_states <= UNROLLED_WIDTH or not len(table):
            return False
        sampled_rows = table[:: len(table) // 256 + 1]
        return bool(np.mean(sampled_rows > (-np.inf if self._is_log else 0)) < _MAX_PRUNED_DENSITY)

    def _run_forward_backward(
        self,
        table: Float64Array,
        steps: Steps,
        shared_outputs: dict[str, Float64Array],
        sum_shapes: dict[str, tuple[int, ...]],
    ) -> dict[str, Float64Array]:
        """Run forward-backward in chunks, and return all outputs by name.

        The kernels fill disjoint slices of `shared_outputs`. For each entry of `sum_shapes`, every
        chunk fills an array of its own, and these are summed.
        """
        scaled = self._scaled_weights
        # The scaled kernel sets every total. NaN marks a sequence that needs the log-space kernel.
        totals = np.where(steps.lengths, np.nan, 0.0) if scaled is None else np.empty(len(steps))
        shared_outputs = {**shared_outputs, "log_totals": totals}
        is_pruned = self._is_pruned(table)

        def process_chunk(
            first: int, last: int, check_cancelled: Callable[[], None] | None
        ) -> dict[str, Float64Array]:
            chunk_sums = {name: np.zeros(shape) for name, shape in sum_shapes.items()}
            outputs = shared_outputs | chunk_sums
            chunk_totals = totals[first:last]
            if scaled is not None:
                forward_backward.run_forward_backward(
                    scaled,
                    table,
                    self._is_log,
                    steps,
                    is_pruned,
                    first,
                    last,
                    outputs,
                    check_cancelled,
                )
                if scaled.end_shift:
                    chunk_totals[steps.lengths[first:last] > 0] += scaled.end_shift
            if math.isnan(find_maximum(chunk_totals)):
                log_emissions = table if self._is_log else compute_logs(table)
                log_trellis.TrellisWorkspace(
                    self._log_weights,
                    log_emissions,
                    steps,
                    is_pruned=False,
                    first=first,
                    last=last,
                    check_cancelled=check_cancelled,
                ).run_forward_backward(outputs)
            return chunk_sums

        # A chunk must be large enough to amortize the allocation of its count arrays.
        min_chunk_steps = 8 * (
            self.n_moves * self.n_states + (0 if steps.rows is None else len(table))
        )
        chunk_results = self._map_chunks(process_chunk, steps, max(min_chunk_steps, _CHUNK_STEPS))
        total_counts = next(chunk_results)
        for chunk_sums in chunk_results:
            for name, counts in chunk_sums.items():
                total_counts[name] += counts
        return shared_outputs | total_counts

    def _run_in_log_space(
        self,
        emissions: ArrayLike,
        steps: Steps,
        function: Callable[[log_trellis.TrellisWorkspace], None],
    ) -> None:
        table = self._check_emissions(emissions, steps)
        log_weights = self._log_weights
        is_pruned = self._is_pruned(table)
        log_emissions = table if self._is_log else compute_logs(table)

        def process_chunk(
            first: int, last: int, check_cancelled: Callable[[], None] | None
        ) -> None:
            function(
                log_trellis.TrellisWorkspace(
                    log_weights, log_emissions, steps, is_pruned, first, last, check_cancelled
                )
            )

        list(self._map_chunks(process_chunk, steps, _CHUNK_STEPS))

    def _map_chunks[ResultT](
        self,
        function: Callable[[int, int, Callable[[], None] | None], ResultT],
        steps: Steps,
        chunk_steps: int,
    ) -> Iterator[ResultT]:
        chunks = split_into_chunks(steps.offsets, chunk_steps)
        if len(chunks) == 1:
            if self._check_cancelled is not None:
                self._check_cancelled()
            return iter([function(*chunks[0], self._check_cancelled)])

        def run_chunk(chunk: tuple[int, int], check_cancelled: Callable[[], None]) -> ResultT:
            def check_both() -> None:
                check_cancelled()
                if self._check_cancelled is not None:
                    self._check_cancelled()

            check_both()
            return function(*chunk, check_both)

        return map_in_threads(run_chunk, chunks, self._n_threads)

    def _get_state(self) -> State:
        start, transitions, end = self._get_weights(as_logs=self._is_log)
        start_shape, transition_shape = self._shapes
        return {
            "start": start.reshape(start_shape),
            "transitions": transitions.reshape(transition_shape),
            "end": end,
            "log": self._is_log,
            "n_jobs": self._n_threads,
            "check": self._check_cancelled,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(
            state["start"],
            state["transitions"],
            state["end"],
            log=state["log"],
            n_jobs=state["n_jobs"],
            check=state["check"],
        )


def split_into_chunks(offsets: Int64Array, chunk_steps: int) -> list[tuple[int, int]]:
    """Split the sequences into index ranges of about `chunk_steps` steps."""
    if offsets.item(-1) <= chunk_steps:
        return [(0, len(offsets) - 1)]
    boundaries = np.searchsorted(offsets, np.arange(0, offsets[-1], chunk_steps))
    return list(pairwise(np.unique(np.append(boundaries, len(offsets) - 1)).tolist()))


@lru_cache(16)
def _get_unit_weights(n_states: int) -> Float64Array:
    weights = np.ones(n_states)
    weights.setflags(write=False)
    return weights


def _check_integers(name: str, values: ArrayLike, limit: int) -> tuple[np.ndarray, int]:
    """Return `values` as a 1-D integer array with entries in [0, limit), and its maximum plus 1."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise AutomataError(f"{name} must be a one-dimensional array of integers")
    bound = int(find_maximum(array)) + 1 if array.size else 0
    if find_minimum(array) < 0 or bound > limit:
        raise AutomataError(f"{name} must lie between 0 and {limit - 1}")
    return array, bound

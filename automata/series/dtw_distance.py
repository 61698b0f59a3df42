"""Dynamic time warping (Sakoe and Chiba, 1978), and barycentre averaging (Petitjean, 2011).

A series has the shape (steps,) or (steps, channels). Every call takes these options:

window
    Match only steps that are less than this far apart, so 1 allows no warping. For unequal lengths
    the band widens by their difference, as in dtaidistance.
normalize
    Count a diagonal move twice and divide by the two lengths' sum. The distance is then a root
    mean square per step, and comparable between short and long pairs.
"""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from automata._core.series import dtw as kernel
from automata.runtime import limits
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import LimitError
from automata.runtime.parallel import map_in_threads
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int, get_thread_count
from automata.series.validation import SeriesBatch, check_series, require_same_channels

# Below this cell count, starting threads takes longer than the computation.
_MIN_CELLS_PER_THREAD = 4_000_000
_CELLS_PER_CHUNK = 2_000_000_000
_MAX_WINDOW = 2**31


@pickle_as_record("series.alignment", "distance path")
class Alignment(NamedTuple):
    """A DTW distance, and the warping path as one row per pair of matched indices."""

    distance: float
    path: Int64Array


@pickle_as_record("series.neighbours", "indices distances")
class Neighbours(NamedTuple):
    """For each query, the index of the nearest reference and the distance to it."""

    indices: Int64Array
    distances: Float64Array


def dtw(a: ArrayLike, b: ArrayLike, window: int | None = None, *, normalize: bool = False) -> float:
    """Return the square root of the minimum sum of squared differences along a warping path.

    Parameters
    ----------
    a, b
        Series of shape (steps,) or (steps, channels).
    window
        Match only steps whose indices differ by less than this; widened by the length difference.
    normalize
        Return a root mean square per step, which is comparable between lengths.

    Returns
    -------
    float
        The distance.

    Raises
    ------
    AutomataError
        If a series is empty or not finite, or the channel counts differ.

    Examples
    --------
    >>> dtw([0, 0, 1, 2], [0, 1, 2, 2, 5])
    3.0
    """
    return _align_pair(a, b, window, normalize, 0)[0]


def dtw_path(
    a: ArrayLike, b: ArrayLike, window: int | None = None, *, normalize: bool = False
) -> Alignment:
    """Return the DTW distance and an optimal warping path.

    Parameters
    ----------
    a, b, window, normalize
        As in `dtw`.

    Returns
    -------
    Alignment
        The ``distance``, and the ``path`` with one row per pair of matched indices.

    Raises
    ------
    LimitError
        If the traceback needs more than ``limits.MAX_WARPING_BYTES``.

    Examples
    --------
    >>> dtw_path([0, 0, 1], [0, 1, 1]).path.tolist()
    [[0, 0], [1, 0], [2, 1], [2, 2]]
    """
    distance, path = _align_pair(a, b, window, normalize, limits.MAX_WARPING_BYTES)
    if path is None:
        raise LimitError(
            f"the path needs a byte for each pair of steps in the window, which is over the limit "
            f"of {limits.MAX_WARPING_BYTES / 2**30:g} GiB; give a narrower window"
        )
    return Alignment(distance, path)


def dtw_matrix(
    series: Any,
    window: int | None = None,
    *,
    others: Any = None,
    normalize: bool = False,
    n_jobs: int = 1,
    timeout: float | None = None,
    progress: bool | None = None,
) -> Float64Array:
    """Return the matrix of pairwise DTW distances.

    Parameters
    ----------
    series
        A list of series of any lengths, or an array with one series per first index.
    window, normalize
        As in `dtw`.
    others
        The series of the columns; by default `series`.
    n_jobs, timeout, progress
        The thread count, the time limit in seconds, and whether to show progress.

    Returns
    -------
    numpy.ndarray
        The distances, of shape (len(series), len(others)).

    Raises
    ------
    LimitError
        If the matrix exceeds ``limits.MAX_WARPING_BYTES``, or `timeout` expires.

    Examples
    --------
    >>> dtw_matrix([[0, 1], [0, 0, 1], [0, 3]]).tolist()
    [[0.0, 0.0, 2.0], [0.0, 0.0, 2.0], [2.0, 2.0, 0.0]]
    """
    rows = SeriesBatch.from_series(series)
    columns = rows if others is None else SeriesBatch.from_series(others, "other series")
    require_same_channels("each series", rows.n_channels, "each other", columns.n_channels)
    if (size := 8 * len(rows) * len(columns)) > limits.MAX_WARPING_BYTES:
        raise LimitError(
            f"a table of {len(rows):,} by {len(columns):,} distances takes {size / 2**30:,.1f} "
            f"GiB, over the limit of {limits.MAX_WARPING_BYTES / 2**30:g} GiB; nearest and cluster "
            f"need no such table"
        )
    matrix = np.zeros((len(rows), len(columns)))
    target = matrix
    if len(columns) < min(len(rows), kernel.LANES):
        rows, columns, target = columns, rows, matrix.T

    def fill_chunk(workspace: kernel.DTWWorkspace, chunk: int, n_chunks: int) -> None:
        workspace.fill_matrix(target, chunk, n_chunks)

    _run_in_chunks(
        fill_chunk, rows, columns, window, normalize, n_jobs, Budget(timeout, progress=progress)
    )
    return matrix


def nearest(
    queries: Any,
    references: Any,
    window: int | None = None,
    *,
    normalize: bool = False,
    n_jobs: int = 1,
    timeout: float | None = None,
    progress: bool | None = None,
) -> Neighbours:
    """Find the exact nearest reference of each query. Ties go to the lowest index.

    Lower bounds prune most references, and the others use early abandoning.

    Parameters
    ----------
    queries, references
        Lists of series, or arrays with one series per first index.
    window, normalize, n_jobs, timeout, progress
        As in `dtw_matrix`.

    Returns
    -------
    Neighbours
        The ``indices`` of the nearest references and their ``distances``.

    Raises
    ------
    LimitError
        If `timeout` expires.

    Examples
    --------
    >>> nearest([[0, 5, 5], [1, 1]], [[1], [0, 0, 5]]).indices.tolist()
    [1, 0]
    """
    query_batch = SeriesBatch.from_series(queries, "query")
    reference_batch = SeriesBatch.from_series(references, "reference")
    require_same_channels(
        "each query", query_batch.n_channels, "each reference", reference_batch.n_channels
    )
    neighbours = Neighbours(np.zeros(len(query_batch), np.int64), np.zeros(len(query_batch)))

    def search_chunk(workspace: kernel.DTWWorkspace, chunk: int, n_chunks: int) -> None:
        workspace.find_nearest(neighbours.indices, neighbours.distances, chunk, n_chunks)

    _run_in_chunks(
        search_chunk,
        query_batch,
        reference_batch,
        window,
        normalize,
        n_jobs,
        Budget(timeout, progress=progress),
    )
    return neighbours


def average(
    series: Any,
    window: int | None = None,
    *,
    initial: ArrayLike | None = None,
    normalize: bool = False,
    rounds: int = 5,
) -> Float64Array:
    """Return the DTW barycentre average of `series` (Petitjean, Ketterlin and Gançarski, 2011).

    Each round replaces every step by the mean of the steps that are aligned with it.

    Parameters
    ----------
    series, window, normalize
        As in `dtw_matrix`.
    initial
        The initial average; by default the series of median length.
    rounds
        The maximum number of iterations.

    Returns
    -------
    numpy.ndarray
        The average, of shape (len(initial), channels).
    """
    members = SeriesBatch.from_series(series)
    if initial is None:
        initial = members[np.argsort(members.lengths, kind="stable")[len(members) // 2]]
    centre = check_series(initial, "initial").copy()
    for _ in range(check_int("rounds", rounds)):
        paths = [dtw_path(centre, member, window, normalize=normalize).path for member in members]
        steps, matched = np.concatenate(paths).T
        matched = matched + np.repeat(members.offsets[:-1], [len(path) for path in paths])
        weights = np.ones(len(steps))
        if normalize:
            weights += np.append(True, (np.diff(steps) != 0) & (np.diff(matched) != 0))
            weights /= np.repeat(len(centre) + members.lengths, [len(path) for path in paths])
        totals = [np.bincount(steps, weights * channel) for channel in members.values[matched].T]
        updated_centre = np.column_stack(totals) / np.bincount(steps, weights)[:, None]
        if np.array_equal(updated_centre, centre):
            break
        centre = updated_centre
    return centre


def check_window(window: int | None) -> int:
    """Validate `window` and convert it for the kernels, which represent None as 2 ** 31."""
    return _MAX_WINDOW if window is None else min(check_int("window", window, 1), _MAX_WINDOW)


def _align_pair(
    a: ArrayLike, b: ArrayLike, window: int | None, normalize: bool, max_path_cells: int
) -> tuple[float, Int64Array | None]:
    width = check_window(window)
    if result := kernel.align_pair(a, b, width, normalize, max_path_cells):
        return result
    first = check_series(a, "the first series")
    second = check_series(b, "the second series")
    require_same_channels("the first series", first.shape[1], "the second", second.shape[1])
    result = kernel.align_pair(
        first.view(float), second.view(float), width, normalize, max_path_cells
    )
    assert result is not None
    return result


def _run_in_chunks(
    job: Callable[[kernel.DTWWorkspace, int, int], None],
    queries: SeriesBatch,
    references: SeriesBatch,
    window: int | None,
    normalize: bool,
    n_jobs: int,
    budget: Budget,
) -> None:
    """Run `job` on interleaved chunks of `queries`. No result depends on the chunk count."""
    width = check_window(window)
    cell_count = queries.values.size * min(len(references.values), 2 * width * len(references))
    n_threads = min(get_thread_count(n_jobs), 1 + cell_count // _MIN_CELLS_PER_THREAD)
    n_chunks = min(n_threads * (1 + cell_count // _CELLS_PER_CHUNK), 100 * n_threads, len(queries))
    query_collection = kernel.Collection(queries.values, queries.offsets)
    reference_collection = query_collection
    if references is not queries:
        reference_collection = kernel.Collection(references.values, references.offsets)

    def run_chunk(chunk: int, check_pool_cancelled: Callable[[], None]) -> None:
        def check_cancelled() -> None:
            check_pool_cancelled()
            budget.check_cancelled()

        job(
            kernel.DTWWorkspace(
                query_collection, reference_collection, width, bool(normalize), check_cancelled
            ),
            chunk,
            n_chunks,
        )

    try:
        with budget, closing(map_in_threads(run_chunk, range(n_chunks), n_threads)) as results:
            for finished_count, _ in enumerate(results, 1):
                budget.report_progress(f"warping: {finished_count / n_chunks:.0%}")
    except Cancelled:
        raise LimitError("the timeout expired before all the series were compared") from None

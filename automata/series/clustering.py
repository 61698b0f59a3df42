"""Agglomerative clustering of series under dynamic time warping."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy from scipy.cluster import hierarchy
lazy from scipy.spatial.distance import squareform

from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_choice, check_int
from automata.series.dtw_distance import average, dtw_matrix, nearest
from automata.series.validation import SeriesBatch

LINKAGES = "ward", "complete", "average", "single"
PROTOTYPES = "medoid", "average"

_MAX_AUTO_CLUSTERS = 16
_MAX_AVERAGED_SERIES = 40


@pickle_as_record(
    "series.clustering", "labels prototypes medoids sample tree silhouette window normalize"
)
@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """The result of `cluster`. Clusters are numbered by decreasing size."""

    #: The cluster of each series.
    labels: Int64Array
    #: The representative series of each cluster, of shape (steps, channels).
    prototypes: list[Float64Array]
    #: The index of each cluster's medoid.
    medoids: Int64Array
    #: The indices of the series that were agglomerated, and scipy's linkage matrix over them.
    sample: Int64Array
    tree: Float64Array
    #: The mean silhouette coefficient of the sampled series, from -1 to 1.
    silhouette: float
    window: int | None
    normalize: bool

    @property
    def n_clusters(self) -> int:
        return len(self.prototypes)

    def predict(self, series: Any) -> Int64Array:
        """Return the cluster of the nearest prototype to each series."""
        return nearest(series, self.prototypes, self.window, normalize=self.normalize).indices

    def renumbered(self, order: Int64Array) -> Self:
        """Return a copy in which cluster i is the former cluster ``order[i]``."""
        prototypes = [self.prototypes[old_index] for old_index in order]
        labels = np.argsort(order)[self.labels]
        return replace(self, labels=labels, prototypes=prototypes, medoids=self.medoids[order])

    def __repr__(self) -> str:
        return (
            f"<Clustering: {len(self.labels):,} series in clusters of "
            f"{np.bincount(self.labels).tolist()}, silhouette {self.silhouette:.2f}>"
        )


def cluster(
    series: Any,
    n_clusters: int | None = None,
    *,
    window: int | None = None,
    normalize: bool = True,
    linkage: str = "ward",
    prototype: str = "medoid",
    sample: int = 1000,
    seed: int = 0,
    n_jobs: int = 1,
    timeout: float | None = None,
    progress: bool | None = None,
) -> Clustering:
    """Cluster `series` agglomeratively by their DTW distances.

    Parameters
    ----------
    n_clusters
        By default the number, up to 16, with the best silhouette. Series at distance 0 are never
        separated, so there can be fewer clusters.
    window, normalize
        As in `dtw`. Distances are normalized by default, so that long series are not outliers.
    linkage
        One of `LINKAGES`, for scipy.
    prototype
        A cluster's ``"medoid"``, or its ``"average"`` under warping, which has less noise.
    sample
        The maximum number of series to agglomerate. Beyond it, a random sample is agglomerated,
        and each other series is assigned to the nearest prototype.

    Returns
    -------
    Clustering
        The labels, the prototypes and the linkage matrix.

    Raises
    ------
    AutomataError
        If `n_clusters` exceeds the number of sampled series.
    LimitError
        If `timeout` expires.

    Examples
    --------
    >>> cluster([[0, 1], [0, 0, 1], [0, 1, 1], [5, 0], [5, 5, 0]]).labels.tolist()
    [0, 0, 0, 1, 1]
    """
    batch = SeriesBatch.from_series(series)
    budget = Budget(timeout)
    check_choice("linkage", linkage, LINKAGES)
    check_choice("prototype", prototype, PROTOTYPES)
    sample_size = min(len(batch), check_int("sample", sample, 2))
    if n_clusters is not None and check_int("n_clusters", n_clusters, 1) > sample_size:
        raise AutomataError(f"{sample_size:,} series are too few for {n_clusters:,} clusters")
    rng = np.random.default_rng(check_int("seed", seed))
    sample_indices = np.sort(rng.choice(len(batch), sample_size, replace=False))
    options: dict[str, Any] = {"normalize": normalize, "n_jobs": n_jobs, "progress": progress}
    distances = dtw_matrix(batch.take(sample_indices), window, timeout=timeout, **options)
    tree, groups = build_hierarchy(distances, n_clusters, linkage)
    ranked = [
        members[np.argsort(distances[np.ix_(members, members)].sum(axis=1), kind="stable")]
        for members in (np.flatnonzero(groups == group) for group in range(groups.max() + 1))
    ]
    prototypes = [batch[sample_indices[members[0]]].copy() for members in ranked]
    if prototype == "average":
        for group, members in enumerate(ranked):
            averaged_series = batch.take(
                sample_indices[members[:: 1 + len(members) // _MAX_AVERAGED_SERIES]]
            )
            prototypes[group] = average(
                averaged_series, window, initial=prototypes[group], normalize=normalize
            )
    labels = np.zeros(len(batch), np.int64)
    labels[sample_indices] = groups
    if len(remaining_indices := np.setdiff1d(np.arange(len(batch)), sample_indices)):
        remaining_time = None if timeout is None else max(0.0, timeout - budget.elapsed)
        labels[remaining_indices] = nearest(
            batch.take(remaining_indices), prototypes, window, timeout=remaining_time, **options
        ).indices
    medoids = sample_indices[[members[0] for members in ranked]]
    score = compute_silhouette(distances, groups)
    clustering = Clustering(
        labels, prototypes, medoids, sample_indices, tree, score, window, bool(normalize)
    )
    return clustering.renumbered(np.argsort(-np.bincount(labels), kind="stable"))


def build_hierarchy(
    distances: Float64Array, n_clusters: int | None, linkage: str
) -> tuple[Float64Array, Int64Array]:
    """Return scipy's linkage matrix, and each item's cluster when the tree is cut."""
    if len(distances) == 1:
        return np.zeros((0, 4)), np.zeros(1, np.int64)
    tree = hierarchy.linkage(squareform(distances, checks=False), linkage)
    max_clusters = 1 + int(np.count_nonzero(tree[:, 2]))
    if n_clusters is not None or max_clusters <= 2:
        return tree, _cut_tree(tree, min(max_clusters, n_clusters or max_clusters))
    counts = range(2, min(max_clusters, _MAX_AUTO_CLUSTERS, len(distances) - 1) + 1)
    return tree, max(
        (_cut_tree(tree, count) for count in counts),
        key=lambda labels: compute_silhouette(distances, labels),
    )


def _cut_tree(tree: Float64Array, n_clusters: int) -> Int64Array:
    """Undo the last merges of `tree`. Unlike a cut at a height, this is exact if heights tie."""
    count = len(tree) + 1
    merge_count = count - n_clusters
    roots = np.arange(count + merge_count)
    roots[tree[:merge_count, :2].astype(np.int64)] = np.arange(count, count + merge_count)[:, None]
    for _ in range(count.bit_length()):
        roots = roots[roots]
    return np.unique(roots[:count], return_inverse=True)[1].astype(np.int64)


def compute_silhouette(distances: Float64Array, labels: Int64Array) -> float:
    """Return the mean silhouette (Rousseeuw, 1987). An item in a singleton cluster scores 0."""
    sizes = np.bincount(labels)
    items = np.arange(len(labels))
    if len(sizes) == 1:
        return 0.0
    totals = distances @ np.eye(len(sizes))[labels]
    intra_distances = totals[items, labels] / np.maximum(sizes[labels] - 1, 1)
    totals[items, labels] = np.inf
    inter_distances = (totals / sizes).min(axis=1)
    scores = (inter_distances - intra_distances) / np.maximum(
        np.maximum(intra_distances, inter_distances), np.finfo(float).tiny
    )
    return float(np.mean(scores * (sizes[labels] > 1)))

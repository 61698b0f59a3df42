"""k-means++ initialization (Arthur and Vassilvitskii, 2007)."""

import numpy as np

from automata.runtime.arrays import Float64Array


def select_initial_centers(
    points: Float64Array, n_centers: int, first_index: int, rng: np.random.Generator
) -> list[int]:
    """Return the indices of `n_centers` rows of `points`, starting with `first_index`.

    Each further row is sampled in proportion to its squared distance from the nearest selected
    row. The result is shorter than `n_centers` if `points` has fewer distinct rows.
    """
    indices = [first_index]
    squared_distances = np.full(len(points), np.inf)
    while len(indices) < n_centers:
        differences = points - points[indices[-1]]
        squared_distances = np.minimum(
            squared_distances, np.einsum("ij,ij->i", differences, differences)
        )
        if not squared_distances.any():
            break
        cumulative_sums = np.cumsum(squared_distances)
        indices.append(int(np.searchsorted(cumulative_sums, rng.random() * cumulative_sums[-1])))
    return indices

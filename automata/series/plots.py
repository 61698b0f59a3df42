"""Plots of cuts, warping paths, dendrograms and prototypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib import colormaps, colors
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from scipy.cluster.hierarchy import dendrogram

from automata.draw.plots import create_figure, format_plot_label, get_or_create_axes
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_int
from automata.series.clustering import Clustering
from automata.series.dtw_distance import dtw_path
from automata.series.prototypes import compute_channel_scale
from automata.series.segmentation import Segmentation
from automata.series.tokenizer import Tokenizer, Tokens
from automata.series.validation import check_series

_MAX_CHANNELS = 6
_MAX_LEAVES = 40
_MAX_LINKS = 80
_MAX_PANELS = 24
_MAX_SEGMENTS = 50


def plot_cuts(
    cuts: Segmentation | Tokens,
    begin: int = 0,
    end: int | None = None,
    *,
    axes: Axes | None = None,
) -> Figure:
    """Plot the first six channels with their fitted lines and breakpoints.

    Tokens are drawn as numbered bands.

    Parameters
    ----------
    cuts
        The segmentation, or the tokens of a recording.
    begin, end
        The range of ticks; by default 50 segments from `begin`.
    axes
        The target axes; by default those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that contains the plot.
    """
    tokens = cuts if isinstance(cuts, Tokens) else None
    segmentation = cuts if tokens is None else tokens.segmentation
    if not isinstance(segmentation, Segmentation):
        raise AutomataError(f"expected a Segmentation or Tokens, not {truncate_repr(cuts)}")
    recording = segmentation.recording
    bounds = segmentation.bounds
    begin = check_int("begin", begin, 0, len(recording) - 1)
    first_segment = int(np.searchsorted(bounds, begin, "right")) - 1
    if end is None:
        end = int(bounds[min(first_segment + _MAX_SEGMENTS, len(segmentation))])
    end = min(check_int("end", end, begin + 1), len(recording))
    breakpoints = bounds[(bounds > begin) & (bounds < end)]
    readings, lines = (
        values[begin:end, :_MAX_CHANNELS] for values in (recording.sensors, segmentation.fitted())
    )
    channel_count = readings.shape[1]
    ticks = np.arange(begin, end)
    axes, figure = get_or_create_axes(axes, 9, 2.2 + 0.45 * channel_count)
    if channel_count > 1:
        low = readings.min(axis=0)
        span = np.ptp(readings, axis=0)
        unit = 1.2 * np.where(span > 0, span, 1)
        readings, lines = (
            (values - low) / unit - np.arange(channel_count) for values in (readings, lines)
        )
        axes.set_yticks(
            0.4 - np.arange(channel_count), _format_channel_names(recording.channels, channel_count)
        )
    axes.plot(ticks, readings, color="0.6", linewidth=0.7)
    line_segments = (
        np.insert(values, breakpoints - begin, np.nan, axis=0) for values in (ticks + 0.0, lines)
    )
    axes.plot(*line_segments, color="#1f2933", linewidth=1.2)
    band = axes.get_xaxis_transform()
    axes.vlines(breakpoints - 0.5, 0, 1, transform=band, color="0.5", linewidth=0.5)
    if tokens is not None:
        edges = np.r_[begin, breakpoints, end] - 0.5
        for left, right, token in zip(
            edges, edges[1:], tokens.symbols[first_segment:], strict=False
        ):
            axes.axvspan(left, right, color=_get_colour(token), alpha=0.25, linewidth=0)
            if right - left > (end - begin) / 110:
                axes.text((left + right) / 2, 1.01, token, transform=band, ha="center", size=8)
    axes.set(xlabel="tick", xlim=(begin - 0.5, end - 0.5))
    title = f"{len(breakpoints) + 1:,} of {len(segmentation):,} segments"
    if channel_count < recording.n_channels:
        title += f", {channel_count} of {recording.n_channels} channels"
    axes.set_title(title, pad=16)
    return figure


def plot_warping(
    a: ArrayLike, b: ArrayLike, window: int | None = None, *, normalize: bool = False
) -> Figure:
    """Plot the alignment of the first channels of `a` and `b`, and the warping path.

    Parameters
    ----------
    a, b, window, normalize
        As in `dtw`.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure with two panels.
    """
    distance, path = dtw_path(a, b, window, normalize=normalize)
    upper = check_series(a)[:, 0]
    lower = check_series(b)[:, 0]
    lower = lower - (lower.max() - upper.min()) - 0.3 * (max(np.ptp(upper), np.ptp(lower)) or 1)
    figure = create_figure(9, 3.4)
    left, right = figure.subplots(1, 2, width_ratios=[2, 1])
    upper_indices, lower_indices = path[:: 1 + len(path) // _MAX_LINKS].T
    left.plot(
        [upper_indices, lower_indices],
        [upper[upper_indices], lower[lower_indices]],
        color="0.75",
        linewidth=0.6,
    )
    left.plot(upper, color="C0", label="first")
    left.plot(lower, color="C1", label="second")
    left.set(xlabel="step", yticks=[], title=f"Distance {distance:.4g}")
    left.legend(frameon=False)
    right.plot(path[[0, -1], 0], path[[0, -1], 1], color="0.75", linestyle=":")
    right.plot(*path.T, color="#1f2933")
    right.set(xlabel="step of the first", ylabel="step of the second", title="Warping path")
    return figure


def plot_dendrogram(clusters: Clustering | Tokenizer, *, axes: Axes | None = None) -> Figure:
    """Plot the last 40 merges, coloured by cluster. Each leaf is labelled with its series count.

    Parameters
    ----------
    clusters
        A clustering, or a tokenizer that was fitted and not loaded from a file.
    axes
        The target axes; by default those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that contains the plot.
    """
    clustering = clusters.clustering if isinstance(clusters, Tokenizer) else clusters
    if not isinstance(clustering, Clustering) or not len(clustering.tree):
        raise AutomataError(
            f"expected a Clustering of several series or a freshly fitted Tokenizer, not "
            f"{truncate_repr(clusters)}"
        )
    axes, figure = get_or_create_axes(axes, 8, 3.6)
    node_clusters = clustering.labels[clustering.sample].tolist()
    sizes = [1] * len(clustering.sample)
    for left, right, size in clustering.tree[:, [0, 1, 3]].astype(int).tolist():
        node_clusters.append(
            node_clusters[left] if node_clusters[left] == node_clusters[right] else -1
        )
        sizes.append(size)
    dendrogram(
        clustering.tree,
        _MAX_LEAVES,
        "lastp",
        ax=axes,
        link_color_func=lambda node: (
            "0.5" if node_clusters[node] < 0 else _get_colour(node_clusters[node])
        ),
        leaf_label_func=lambda node: str(sizes[node]),
        leaf_rotation=0,
        leaf_font_size=7,
    )
    for index in range(min(clustering.n_clusters, 20)):
        axes.plot([], [], color=_get_colour(index), label=str(index))
    axes.legend(title="cluster", loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + index // 10)
    axes.set(xlabel="series in each leaf", ylabel="distance of the merge")
    axes.set_title(f"{clustering.n_clusters} clusters, silhouette {clustering.silhouette:.2f}")
    return figure


def plot_prototypes(clusters: Clustering | Tokenizer) -> Figure:
    """Plot the first 24 prototypes on shared axes, as heat maps if there are over six channels.

    Parameters
    ----------
    clusters
        A clustering or a fitted tokenizer.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure with one panel per prototype.
    """
    if isinstance(clusters, Tokenizer) and clusters.size:
        series = clusters.examples
        counts = clusters.counts
        names = clusters.channels
    elif isinstance(clusters, Clustering):
        series = clusters.prototypes
        counts = np.bincount(clusters.labels)
        names = None
    else:
        raise AutomataError(
            f"expected a Clustering or a fitted Tokenizer, not {truncate_repr(clusters)}"
        )
    series, channel_count = series[:_MAX_PANELS], series[0].shape[1]
    columns = min(len(series), 4 if len(series) <= 12 else 6)
    rows = -(-len(series) // columns)
    figure = create_figure(1.4 + 1.9 * columns, 0.6 + 1.6 * rows)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    pooled = np.concatenate(series)
    for index, (panel, prototype) in enumerate(zip(panels, series, strict=False)):
        if channel_count > _MAX_CHANNELS:
            deviations = (prototype - pooled.mean(axis=0)) / compute_channel_scale(pooled)
            artist: Any = panel.imshow(deviations.T, "RdBu_r", aspect="auto", vmin=-2.5, vmax=2.5)
        else:
            artist = panel.plot(prototype, marker="." if len(prototype) == 1 else None)
        panel.set_title(f"{index}: {counts[index]:,} of {counts.sum():,}", size=9)
        panel.tick_params(labelsize=8)
        panel.locator_params("x", integer=True, nbins=4, min_n_ticks=1)
    for panel in panels[len(series) :]:
        panel.set_axis_off()
    if channel_count > _MAX_CHANNELS:
        figure.colorbar(artist, ax=panels.tolist(), label="standard deviations from the mean")
        figure.supylabel("channel", size=10)
    elif channel_count > 1:
        figure.legend(
            artist, _format_channel_names(names, channel_count), loc="outside right upper"
        )
    figure.supxlabel("step", size=10)
    return figure


def _format_channel_names(channels: Sequence[str] | None, count: int) -> list[str]:
    return [format_plot_label(name) for name in (channels or range(count))[:count]]


def _get_colour(index: int) -> str:
    return colors.to_hex(colormaps["tab20"]((2 * index + index // 10) % 20))

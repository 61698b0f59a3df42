"""Segment features, and nearest-prototype classification under dynamic time warping."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from automata._core.series.dtw import MAX_VALUE, Collection
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_choice, check_int
from automata.series.dtw_distance import check_window, nearest
from automata.series.validation import SeriesBatch, check_series, require_same_channels

COMPARISONS = "warp", "resample", "moments", "last", "duration"

_RESAMPLED_LENGTH = 16
_LAST_FRAMES = 3


def compute_channel_scale(sensors: Float64Array) -> Float64Array:
    """Return each channel's standard deviation, or 1 where it is constant."""
    deviation = sensors.std(axis=0)
    return np.where((np.ptp(sensors, axis=0) > 0) & (deviation > 0), deviation, 1.0)


@dataclass(frozen=True, eq=False)
class Metric:
    """A distance between segments: DTW between their feature series, most of which have one step.

    Channels are divided by `scale`, which is shared by all segments so that absolute levels matter.
    """

    compare: str
    scale: Float64Array
    window: int | None = None

    def __post_init__(self) -> None:
        check_choice("comparison", self.compare, COMPARISONS)
        if self.window is not None:
            object.__setattr__(self, "window", check_int("window", self.window, 1))

    def extract_features(self, segment: Float64Array) -> Float64Array:
        """Return the feature series of `segment`."""
        if self.compare == "duration":
            return np.log([[float(len(segment))]])
        values = segment / self.scale
        if self.compare == "warp":
            return values
        if self.compare == "last":
            last = values[-_LAST_FRAMES:]
            return np.atleast_2d(last.sum(axis=0) / len(last))
        if self.compare == "moments":
            mean = values.sum(axis=0) / len(values)
            deviation = np.sqrt(((values - mean) ** 2).sum(axis=0) / len(values))
            return np.concatenate([mean, deviation])[None]
        # Average over equal-width bins, so that every frame contributes.
        edges = np.arange(_RESAMPLED_LENGTH + 1) * (len(values) / _RESAMPLED_LENGTH)
        frame_indices = np.minimum(edges.astype(int), len(values) - 1)
        areas = (
            values.cumsum(axis=0)[frame_indices]
            - values[frame_indices] * (frame_indices + 1 - edges)[:, None]
        )
        means: Float64Array = (areas[1:] - areas[:-1]).reshape(1, -1) / edges[1]
        return means

    def extract_batch_features(self, segments: SeriesBatch) -> SeriesBatch:
        """Return the feature series of each of `segments`."""
        self.validate_readings(segments.values)
        if self.compare == "warp":
            return SeriesBatch(segments.values / self.scale, segments.offsets)
        return SeriesBatch.from_validated([self.extract_features(segment) for segment in segments])

    def validate_readings(self, sensors: Float64Array) -> None:
        """Raise if `sensors` has the wrong channel count, or would overflow after scaling."""
        require_same_channels("the stream", sensors.shape[1], "the model", len(self.scale))
        if (np.abs(sensors) > MAX_VALUE * self.scale).any():
            raise AutomataError(f"the readings are over {MAX_VALUE:g} times their usual spread")


@pickle_as_saved("series.prototypes")
@dataclass(frozen=True, eq=False)
class Prototypes:
    """One feature series per class of segments."""

    metric: Metric
    series: SeriesBatch

    def classify_segment(self, segment: Float64Array) -> int:
        """Return the index of the prototype nearest to the validated `segment`."""
        window = check_window(self.metric.window)
        distances = self._collection.compute_distances(
            self.metric.extract_features(segment), window, normalize=True
        )
        return distances.index(min(distances))

    def classify_batch(self, segments: SeriesBatch) -> Int64Array:
        """Return the index of the nearest prototype for each of `segments`."""
        return self.find_nearest(self.metric.extract_batch_features(segments))

    def find_nearest(self, features: SeriesBatch) -> Int64Array:
        """Return the index of the nearest prototype for each series of `features`."""
        window = self.metric.window
        return nearest(features, self.series, window, normalize=True, progress=False).indices

    def to_dict(self) -> dict[str, Any]:
        """Return the metric and the prototypes as JSON values."""
        return {
            "compare": self.metric.compare,
            "scale": self.metric.scale.tolist(),
            "window": self.metric.window,
            "series": [prototype.tolist() for prototype in self.series],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        scale = check_series(fields["scale"], "the scale").ravel()
        if scale.min() <= 0:
            raise AutomataError("each channel's scale must be above 0")
        metric = Metric(fields["compare"], scale, fields["window"])
        series = SeriesBatch.from_series(fields["series"], "prototype")
        width = metric.extract_features(scale[None]).shape[1]
        require_same_channels("each prototype", series.n_channels, "its comparison", width)
        return cls(metric, series)

    def __len__(self) -> int:
        return len(self.series)

    @cached_property
    def _collection(self) -> Collection:
        return Collection(self.series.values, self.series.offsets)

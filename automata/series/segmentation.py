"""Piecewise-linear segmentation: exact by PELT (Killick et al., 2012), or online."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.series.change_points import PELT, OnlineDetector
from automata._core.series.dtw import MAX_VALUE
from automata.runtime import limits
from automata.runtime.arrays import BoolArray, Float64Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, LimitError, format_count, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int, check_positive
from automata.series.recordings import EVENTS, Recording
from automata.series.validation import SeriesBatch, check_series

# Differences below this fraction of a channel's magnitude are rounding error, not noise.
_ROUNDING_TOLERANCE = 1e-12
_DEVIATION_PER_MEDIAN = 1.4826


def estimate_noise(data: Any) -> Float64Array:
    """Estimate the noise of each channel, as the standard deviation about its local linear trend.

    The estimate is the scaled median of the absolute second differences, which is robust to corners
    and jumps. If most of them are zero, as with a quantized or noise-free signal, it is their root
    mean square.

    Parameters
    ----------
    data
        A `Recording`, or sensors of shape (ticks,) or (ticks, channels).

    Returns
    -------
    numpy.ndarray
        One positive standard deviation per channel.
    """
    recording = Recording.of(data)
    sensors = recording.sensors
    episode_starts = recording.episode_bounds[1:-1]
    second_differences = np.abs(np.diff(sensors, 2, axis=0)) / math.sqrt(6)
    boundary_indices = np.r_[episode_starts - 2, episode_starts - 1]
    second_differences = np.delete(
        second_differences,
        boundary_indices[(boundary_indices >= 0) & (boundary_indices < len(second_differences))],
        axis=0,
    )
    if not len(second_differences):
        return np.ones(recording.n_channels)
    floor = _ROUNDING_TOLERANCE * np.abs(sensors).max(axis=0)
    noise = _DEVIATION_PER_MEDIAN * np.median(second_differences, axis=0)
    noise = np.where(noise > floor, noise, np.sqrt(np.mean(second_differences**2, axis=0)))
    return np.where(noise > floor, noise, np.where(floor > 0, floor / _ROUNDING_TOLERANCE, 1.0))


@pickle_as_record("series.criterion", "noise penalty min_length max_length")
@dataclass(frozen=True, eq=False)
class SegmentationCost:
    """The cost function of a segmentation. The fields are the options of `segment`."""

    noise: Float64Array
    penalty: float
    min_length: int
    max_length: int

    @classmethod
    def from_options(
        cls,
        n_channels: int,
        noise: ArrayLike,
        penalty: float,
        min_length: int,
        max_length: int | None,
    ) -> Self:
        """Validate the options of `segment`."""
        deviations = check_series(np.atleast_1d(noise), "noise").ravel()
        if len(deviations) not in (1, n_channels) or deviations.min() <= 0:
            raise AutomataError(
                f"noise must be a number above 0, or one for each of the {n_channels} channels, "
                f"not {truncate_repr(noise)}"
            )
        min_length = check_int("min_length", min_length, 1, limits.MAX_STEPS)
        length_limit = 2 * limits.MAX_STEPS
        if max_length is not None:
            # With a smaller max_length, some streams would have no valid segmentation.
            length_limit = min(
                length_limit, check_int("max_length", max_length, 2 * min_length - 1)
            )
        return cls(
            np.resize(deviations, n_channels),
            check_positive("penalty", penalty, np.inf),
            min_length,
            length_limit,
        )

    @classmethod
    def from_recording(
        cls,
        recording: Recording,
        noise: ArrayLike | None,
        penalty: float | None,
        min_length: int,
        max_length: int | None,
    ) -> Self:
        """Validate the options, and estimate `noise` and `penalty` from `recording` if None."""
        if penalty is None:
            penalty = (2 * recording.n_channels + 1) * math.log(max(len(recording), 2))
        noise = estimate_noise(recording) if noise is None else noise
        return cls.from_options(recording.n_channels, noise, penalty, min_length, max_length)

    def scale_readings(self, sensors: Float64Array) -> Float64Array:
        """Return `sensors` divided by `noise`."""
        if (np.abs(sensors).max(axis=0) / MAX_VALUE > self.noise).any():
            raise AutomataError(f"the readings are over {MAX_VALUE:g} times the noise")
        return sensors / self.noise

    def create_online_detector(self) -> OnlineDetector:
        """Return an online change-point detector for the output of `scale_readings`."""
        return OnlineDetector(len(self.noise), self.penalty, self.min_length, self.max_length)


@pickle_as_record("series.segmentation", "recording bounds known_at criterion")
@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """A recording with its breakpoints; also a sequence of (ticks, channels) segments."""

    recording: Recording
    #: Segment i has the ticks from ``bounds[i]`` up to ``bounds[i + 1]``.
    bounds: Int64Array
    #: The number of ticks read when each segment's end was detected; None unless causal.
    known_at: Int64Array | None
    criterion: SegmentationCost

    @property
    def cuts(self) -> Int64Array:
        """The first tick of every segment but the first."""
        return self.bounds[1:-1]

    @property
    def lengths(self) -> Int64Array:
        return np.diff(self.bounds)

    @property
    def cost(self) -> float:
        """The squared error in units of noise, plus the penalty for each cut."""
        error = np.sum(((self.recording.sensors - self.fitted()) / self.criterion.noise) ** 2)
        return float(error + (self.criterion.penalty * len(self.cuts) if len(self.cuts) else 0))

    def fitted(self) -> Float64Array:
        """Return the value of each segment's least-squares lines at each of its ticks."""
        sensors = self.recording.sensors
        starts = self.bounds[:-1]
        lengths = self.lengths
        times = (np.arange(len(sensors)) - np.repeat(starts + (lengths - 1) / 2, lengths))[:, None]
        means = np.repeat(np.add.reduceat(sensors, starts) / lengths[:, None], lengths, axis=0)
        time_variances = np.maximum(np.add.reduceat(times**2, starts), 0.5)
        slopes = np.add.reduceat(times * (sensors - means), starts) / time_variances
        lines: Float64Array = means + times * np.repeat(slopes, lengths, axis=0)
        return lines

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> Float64Array:
        return SeriesBatch(self.recording.sensors, self.bounds)[range(len(self))[index]]

    def __iter__(self) -> Iterator[Float64Array]:
        return iter(SeriesBatch(self.recording.sensors, self.bounds))

    def __repr__(self) -> str:
        return (
            f"<Segmentation: {len(self.recording):,} ticks in "
            f"{format_count(len(self), 'segment')}, of median length {np.median(self.lengths):g}>"
        )


def segment(
    data: Any,
    penalty: float | None = None,
    *,
    noise: ArrayLike | None = None,
    causal: bool = False,
    min_length: int = 3,
    max_length: int | None = None,
    cut_at: Iterable[str] = EVENTS,
    timeout: float | None = None,
) -> Segmentation:
    """Find the breakpoints that exactly minimize the squared error plus `penalty` per breakpoint.

    Parameters
    ----------
    data
        A `Recording`, or sensors of the shape (ticks,) or (ticks, channels).
    penalty
        In squared units of noise; by default (2 channels + 1) ln(ticks). With ``math.inf``, only
        events cut.
    noise
        The standard deviation of all channels or of each; by default `estimate_noise`.
    causal
        Detect breakpoints online: cut once two lines fit the open segment better than one, by
        `penalty`, for `min_length` consecutive ticks. The default `noise` and `penalty` are still
        estimated from the whole stream.
    min_length, max_length
        The bounds on a segment's length. Events can force a shorter segment.
    cut_at
        The events that force a cut, beside the end of an episode: a change of ``"actions"``, and
        ``"rewards"`` other than the most frequent one.
    timeout
        The time limit in seconds.

    Returns
    -------
    Segmentation
        The recording with its breakpoints.

    Raises
    ------
    AutomataError
        If `data` is not finite, or an option is out of range.
    LimitError
        If `timeout` expires.

    Examples
    --------
    >>> segment([0, 1, 2, 3, 9, 9, 9, 9, 5, 3, 1], noise=0.1).cuts.tolist()
    [4, 8]
    """
    recording = Recording.of(data)
    criterion = SegmentationCost.from_recording(recording, noise, penalty, min_length, max_length)
    ends = recording.forced_ends(cut_at)
    return find_breakpoints(recording, criterion, ends, Budget(timeout), causal=causal)


def segment_scales(
    data: Any, factors: Sequence[float] = (1, 4, 16), **options: Any
) -> list[Segmentation]:
    """Return nested segmentations, from fine to coarse.

    Each is optimal among those whose breakpoints are a subset of the previous one's.

    Parameters
    ----------
    data, **options
        As in `segment`, except that ``causal`` must be false.
    factors
        Strictly increasing multipliers of the penalty.

    Returns
    -------
    list of Segmentation
        One per factor.
    """
    factors = [
        check_positive("each factor", factor, np.inf) for factor in np.atleast_1d(factors).tolist()
    ]
    if not factors or any(smaller >= larger for smaller, larger in pairwise(factors)):
        raise AutomataError(f"the factors must rise, as 1, 4, 16 do, not {truncate_repr(factors)}")
    if options.get("causal"):
        raise AutomataError("nested cuts use the future, so they cannot be causal")
    scales = [segment(data, **options)]
    recording = scales[0].recording
    base_criterion = scales[0].criterion
    ends = recording.forced_ends(options.get("cut_at", EVENTS))
    budget = Budget(options.get("timeout"))
    if factors[0] != 1:
        scales.clear()
    for factor in factors[len(scales) :]:
        criterion = replace(base_criterion, penalty=base_criterion.penalty * factor)
        candidates = scales[-1].cuts if scales else None
        scales.append(find_breakpoints(recording, criterion, ends, budget, candidates=candidates))
    return scales


def find_breakpoints(
    recording: Recording,
    criterion: SegmentationCost,
    ends: BoolArray,
    budget: Budget,
    *,
    causal: bool = False,
    candidates: Int64Array | None = None,
) -> Segmentation:
    """Segment `recording`, with a forced breakpoint after each tick in the mask `ends`.

    Unless `causal`, other breakpoints are restricted to `candidates` if it is not None.
    """
    values = criterion.scale_readings(recording.sensors)
    interval_offsets = np.append(0, np.flatnonzero(ends) + 1).astype(np.int64)
    if math.isinf(criterion.penalty):
        if np.diff(interval_offsets).max() <= criterion.max_length:
            return Segmentation(
                recording, interval_offsets, interval_offsets[1:] if causal else None, criterion
            )
        if not causal:
            raise AutomataError("max_length needs a finite penalty, or causal cuts")
    try:
        if causal:
            segments = np.array(
                criterion.create_online_detector().feed(values, ends, budget.check_cancelled),
                np.int64,
            )
            return Segmentation(
                recording, np.append([0], segments[:, 0]), segments[:, 1], criterion
            )
        allowed = np.full(len(values), candidates is None)
        if candidates is not None:
            allowed[candidates] = True
        length_bounds = criterion.min_length, criterion.max_length
        solver = PELT(recording.n_channels, criterion.penalty, *length_bounds)
        descending_ends = solver.find_ends(
            values, allowed, interval_offsets, budget.check_cancelled
        )
    except Cancelled:
        raise LimitError("the timeout expired before the whole stream was segmented") from None
    return Segmentation(recording, np.append([0], descending_ends[::-1]), None, criterion)

"""Vector quantization of each action's sensor readings into a token: prototypes, then rules.

A token classifies the segment of the stream that ends with an action. Its scale determines where
the segment starts: at that action, at the previous action, or at the last breakpoint of a
piecewise-linear fit.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from automata.control.episodes import Episodes
from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_choice, check_int
from automata.series.clustering import cluster
from automata.series.prototypes import Metric, Prototypes, compute_channel_scale
from automata.series.recordings import Recording
from automata.series.segmentation import SegmentationCost, estimate_noise, segment_scales
from automata.series.validation import SeriesBatch, check_series, require_same_channels

#: The factor on the segmentation penalty for each piecewise-linear scale.
PENALTY_FACTORS = {"long piece": 16, "piece": 4, "short piece": 1}
SCALES = "action", "two actions", *PENALTY_FACTORS

_CLUSTERING_SAMPLE_SIZE = 500


def to_frames(observation: Any) -> Float64Array:
    """Return `observation` as an array (ticks, channels); a flat one is a single tick."""
    frames = check_series(
        observation if np.iterable(observation) else [observation], "the observation"
    )
    return (frames if np.ndim(observation) == 2 else frames.reshape(1, -1)).copy()


class SensorEpisodes(NamedTuple):
    """A log, with the sensor readings of each of its points."""

    log: Episodes
    frames: SeriesBatch

    @classmethod
    def from_episodes(cls, episodes: Any) -> Self:
        """Validate `episodes` in the format of `Episodes`, whose observations are readings."""
        readings: list[Float64Array] = []

        def store_readings(observation: Any) -> int:
            readings.append(to_frames(observation))
            return 0

        try:
            placeholder_episodes = [
                (
                    store_readings(first),
                    [
                        (action, store_readings(observation), *other_fields)
                        for action, observation, *other_fields in steps
                    ],
                    ended,
                )
                for first, steps, ended in episodes
            ]
        except TypeError, ValueError:
            raise AutomataError(
                f"expected episodes of (first readings, list of (action, readings, reward), "
                f"terminated flag), not {truncate_repr(episodes)}"
            ) from None
        return cls(Episodes(placeholder_episodes), SeriesBatch.from_series(readings, "observation"))

    @classmethod
    def concatenate(cls, parts: list[SensorEpisodes]) -> Self:
        """Return the episodes of all `parts`, in order."""
        lengths = np.concatenate([part.frames.lengths for part in parts])
        values = np.concatenate([part.frames.values for part in parts])
        frames = SeriesBatch(values, np.append(0, np.cumsum(lengths)))
        return cls(Episodes.joined([part.log for part in parts]), frames)

    def with_tokens(self, tokens: Int64Array, alphabet: Alphabet) -> Self:
        """Return a copy whose log has `tokens`, from `alphabet`, as its observations."""
        action_codes, _, *other_fields = self.log.columns
        codes = np.searchsorted(np.array(alphabet), tokens).astype(np.int32)
        return self._replace(
            log=Episodes.from_codes(self.log.actions, alphabet, action_codes, codes, *other_fields)
        )

    @property
    def tokens(self) -> Int64Array:
        tokens: Int64Array = np.array(self.log.observations)[self.log.observation_codes]
        return tokens


@dataclass(frozen=True, eq=False)
class TokenRule:
    """Maps `tokens` to the result of the nearest prototype, or to the single result."""

    tokens: tuple[int, ...]
    results: tuple[int, ...]
    prototypes: Prototypes | None = None
    scale: str = "action"
    #: If not empty, the rule applies only where `action` followed one of these tokens.
    after: tuple[int, ...] = ()
    action: Symbol = None

    def find_matches(self, tokens: Int64Array, log: Episodes) -> BoolArray:
        """Return a mask of the points of `log` that the rule applies to, given their `tokens`."""
        matches = np.isin(tokens, self.tokens)
        if self.after:
            matches &= np.isin(np.roll(tokens, 1), self.after)
            matches &= log.action_codes == log.actions.code(self.action)
        return matches

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as JSON values."""
        prototypes = None if self.prototypes is None else self.prototypes.to_dict()
        return {
            "tokens": self.tokens,
            "results": self.results,
            "prototypes": prototypes,
            "scale": self.scale,
            "after": self.after,
            "action": symbol_to_json(self.action),
        }

    @classmethod
    def from_dict(cls, saved_fields: dict[str, Any], n_channels: int) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        tokens, results, after = (
            tuple(check_int("a token", token, max_value=2**31) for token in saved_fields[key])
            for key in ("tokens", "results", "after")
        )
        prototypes = None
        if saved_fields["prototypes"] is not None:
            prototypes = Prototypes.from_dict(saved_fields["prototypes"])
            require_same_channels("a rule", len(prototypes.metric.scale), "the agent", n_channels)
        if len(results) != (1 if prototypes is None else len(prototypes)):
            raise AutomataError("a rule needs one result for each of its prototypes")
        scale = check_choice("scale", saved_fields["scale"], SCALES)
        return cls(
            tokens, results, prototypes, scale, after, symbol_from_json(saved_fields["action"])
        )


@pickle_as_saved("control.perception")
@dataclass(frozen=True, eq=False)
class Quantizer:
    """Maps an action's readings to the index of the nearest prototype, then applies `rules`."""

    prototypes: Prototypes
    #: The noise level of each channel, for the piecewise-linear fits.
    noise: Float64Array
    rules: tuple[TokenRule, ...] = ()

    @classmethod
    def fit(cls, frames: SeriesBatch, n_tokens: int | None, compare: str, seed: int) -> Self:
        """Create a quantizer by clustering `frames` into `n_tokens` prototypes."""
        metric = Metric(compare, compute_channel_scale(frames.values))
        count = n_tokens and min(n_tokens, len(frames))
        clustering = cluster(
            metric.extract_batch_features(frames),
            count,
            prototype="average",
            sample=max(_CLUSTERING_SAMPLE_SIZE, 2 * (count or 0)),
            seed=seed,
            progress=False,
        )
        prototypes = Prototypes(metric, SeriesBatch.from_validated(clustering.prototypes))
        return cls(prototypes, estimate_noise(_to_recording(frames)))

    @property
    def alphabet(self) -> Alphabet:
        """The tokens that the quantizer can emit, in order."""
        tokens = set(range(len(self.prototypes)))
        for rule in self.rules:
            tokens = tokens - set(() if rule.after else rule.tokens) | set(rule.results)
        return Alphabet(tokens, "observation")

    @property
    def next_token(self) -> int:
        """An unused token: one above every token of the prototypes and the rules."""
        return max([len(self.prototypes), *(max(rule.results) + 1 for rule in self.rules)])

    def with_rule(self, rule: TokenRule) -> Self:
        """Return a copy with `rule` appended."""
        return replace(self, rules=(*self.rules, rule))

    def extract_segments(
        self, scale: str, frames: SeriesBatch, points: Int64Array, is_start: BoolArray
    ) -> SeriesBatch:
        """Return the segments of `frames`, at `scale`, that end at each of `points`."""
        if scale == "two actions":
            starts = frames.offsets[points - ~is_start]
            return SeriesBatch.from_slices(frames.values, starts, frames.offsets[points + 1])
        action_frames = frames.take(points)
        if scale == "action":
            return action_frames
        # Each action is segmented separately, so that a token does not depend on later readings.
        segmentations = segment_scales(
            _to_recording(action_frames),
            sorted(
                factor for factor in PENALTY_FACTORS.values() if factor <= PENALTY_FACTORS[scale]
            ),
            noise=self.noise,
            penalty=(2 * action_frames.n_channels + 1) * np.log(_CLUSTERING_SAMPLE_SIZE),
        )
        breakpoints, ends = segmentations[-1].bounds, action_frames.offsets[1:]
        return SeriesBatch.from_slices(
            action_frames.values, breakpoints[np.searchsorted(breakpoints, ends) - 1], ends
        )

    def compute_tokens(self, sensor_episodes: SensorEpisodes) -> Int64Array:
        """Return the token of each point."""
        tokens = self.prototypes.classify_batch(sensor_episodes.frames)
        for rule in self.rules:
            tokens = self.apply_rule(rule, tokens, sensor_episodes)
        return tokens

    def apply_rule(
        self, rule: TokenRule, tokens: Int64Array, sensor_episodes: SensorEpisodes
    ) -> Int64Array:
        """Return a copy of `tokens` with `rule` applied."""
        log, frames = sensor_episodes
        points, new_tokens = np.flatnonzero(rule.find_matches(tokens, log)), tokens.copy()
        if rule.prototypes is None or not len(points):
            new_tokens[points] = rule.results[0]
        else:
            segments = self.extract_segments(
                rule.scale, frames, points, log.action_codes[points] == NONE
            )
            new_tokens[points] = np.array(rule.results)[rule.prototypes.classify_batch(segments)]
        return new_tokens

    def to_dict(self) -> dict[str, Any]:
        """Return the quantizer as JSON values."""
        return {
            "prototypes": self.prototypes.to_dict(),
            "noise": self.noise.tolist(),
            "rules": [rule.to_dict() for rule in self.rules],
        }

    @classmethod
    def from_dict(cls, saved_fields: dict[str, Any]) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        prototypes = Prototypes.from_dict(saved_fields["prototypes"])
        n_channels = len(prototypes.metric.scale)
        noise = SegmentationCost.from_options(n_channels, saved_fields["noise"], 1, 1, None).noise
        return cls(
            prototypes,
            noise,
            tuple(
                TokenRule.from_dict(rule_fields, n_channels)
                for rule_fields in saved_fields["rules"]
            ),
        )


class OnlineQuantizer:
    """Applies a `Quantizer` to the readings of one action at a time."""

    def __init__(self, quantizer: Quantizer) -> None:
        self._quantizer = quantizer
        self.reset()

    def reset(self) -> None:
        """Clear the history, to start a new episode."""
        self._frames: list[Float64Array] = []
        # Per rule: the previous point's token before that rule was applied.
        self._previous_tokens: list[int] = [NONE] * len(self._quantizer.rules)

    def compute_token(self, frames: Float64Array, action: Symbol) -> int:
        """Return the token of `frames`, which follow `action` or start the episode."""
        quantizer = self._quantizer
        recent = [*self._frames[-1:], frames]
        rule_inputs = []
        quantizer.prototypes.metric.validate_readings(frames)
        token = quantizer.prototypes.classify_segment(frames)
        for rule, previous_token in zip(quantizer.rules, self._previous_tokens, strict=True):
            rule_inputs.append(token)
            if token in rule.tokens and (
                not rule.after or (previous_token in rule.after and action == rule.action)
            ):
                token = rule.results[self._find_nearest_prototype(rule, recent)]
        self._frames = recent
        self._previous_tokens = rule_inputs
        return token

    def _find_nearest_prototype(self, rule: TokenRule, recent: list[Float64Array]) -> int:
        if rule.prototypes is None:
            return 0
        if rule.scale in PENALTY_FACTORS:
            single_segment = (
                SeriesBatch.from_validated(recent[-1:]),
                np.zeros(1, np.int64),
                np.ones(1, bool),
            )
            return rule.prototypes.classify_segment(
                self._quantizer.extract_segments(rule.scale, *single_segment).values
            )
        return rule.prototypes.classify_segment(
            recent[-1] if rule.scale == "action" else np.vstack(recent)
        )


def _to_recording(frames: SeriesBatch) -> Recording:
    recording = Recording(frames.values)
    recording.episode_bounds = frames.offsets
    return recording


def check_comparisons(names: Iterable[str], choices: Collection[str]) -> tuple[str, ...]:
    """Validate one comparison name or several against `choices`, and return a tuple."""
    name_list = [names] if isinstance(names, str) or not np.iterable(names) else names
    return tuple(check_choice("comparison", name, choices) for name in name_list)

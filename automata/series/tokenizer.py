"""Conversion of sensor streams to symbols, in batch or online."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata.data import Symbol, Traces
from automata.draw import Drawable
from automata.runtime import limits
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError, NotFittedError, format_count, wrap_field_errors
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.sklearn_tags import create_sklearn_tags
from automata.runtime.validation import check_choice, check_float, check_int
from automata.series.clustering import LINKAGES, Clustering, cluster
from automata.series.prototypes import COMPARISONS, Metric, Prototypes, compute_channel_scale
from automata.series.recordings import EVENTS, Recording, check_events
from automata.series.segmentation import (
    Segmentation,
    SegmentationCost,
    estimate_noise,
    find_breakpoints,
)
from automata.series.validation import SeriesBatch, check_series, require_same_channels
lazy from automata.draw.subgraph import Graph

#: The action of every step of a recording that has none.
NO_ACTION = "next"

# The default noise is at least this fraction of a channel's standard deviation.
_MIN_NOISE_FRACTION = 0.25
_MIN_DRAWN_FRACTION = 0.15


@pickle_as_record("series.token", "symbol begin end action reward")
class Token(NamedTuple):
    """A classified segment, which spans the ticks ``begin <= tick < end``."""

    symbol: int
    begin: int
    end: int
    #: The action at its first tick, or None; and the sum of its rewards.
    action: Symbol
    reward: float


@pickle_as_record("series.tokens", "segmentation symbols n_tokens")
@dataclass(frozen=True, eq=False, repr=False)
class Tokens:
    """The tokens of a recording; also a sequence of `Token`."""

    segmentation: Segmentation
    symbols: Int64Array
    n_tokens: int

    def sequences(self) -> list[list[int]]:
        """Return the symbols of each episode, for an HMM or `sequitur`."""
        return [self.symbols[span].tolist() for span in self._get_episode_slices()]

    def to_traces(self) -> Traces:
        """Return the episodes of (action, symbol), for `infer`."""
        steps = list(zip(self._get_actions(NO_ACTION), self.symbols.tolist(), strict=True))
        return Traces(
            [steps[span] for span in self._get_episode_slices()], observations=range(self.n_tokens)
        )

    def to_episodes(self, ended: bool | Iterable[bool], discount: float = 1.0) -> list[Any]:
        """Return episodes of (action, symbol, reward, ticks), for the `fit` of an agent.

        `ended` is one flag, or one per episode: True if it terminated, False if the log was
        truncated. Rewards are discounted to the start of their segment, by `discount` per tick.
        """
        spans = self._get_episode_slices()
        terminated_flags = (
            list(map(bool, ended)) if np.iterable(ended) else [bool(ended)] * len(spans)
        )
        if len(terminated_flags) != len(spans):
            raise AutomataError(
                f"{len(spans):,} episodes need as many endings, not {len(terminated_flags)}"
            )
        discount = check_float("discount", discount, max_value=1)
        columns = self.symbols, self._compute_rewards(discount), self.segmentation.lengths
        steps = list(
            zip(self._get_actions(NO_ACTION), *(column.tolist() for column in columns), strict=True)
        )
        return [
            (None, steps[span], is_terminated)
            for span, is_terminated in zip(spans, terminated_flags, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.symbols)

    def __getitem__(self, index: int) -> Token:
        return self._tokens[index]

    def __iter__(self) -> Iterator[Token]:
        return iter(self._tokens)

    def __repr__(self) -> str:
        preview = " ".join(map(str, self.symbols[:20]))
        if len(self) > 20:
            preview += " ..."
        return f"<Tokens: {len(self):,} for {len(self.segmentation.recording):,} ticks: {preview}>"

    @cached_property
    def _tokens(self) -> list[Token]:
        bounds = self.segmentation.bounds.tolist()
        rewards = self._compute_rewards(1.0).tolist()
        columns = self.symbols.tolist(), bounds[:-1], bounds[1:], self._get_actions(None), rewards
        return list(map(Token, *columns, strict=True))

    def _get_episode_slices(self) -> list[slice]:
        segmentation = self.segmentation
        first_tokens = np.searchsorted(
            segmentation.bounds, segmentation.recording.episode_bounds
        ).tolist()
        return [slice(*pair) for pair in pairwise(first_tokens)]

    def _get_actions(self, missing: Symbol) -> list[Symbol]:
        recording = self.segmentation.recording
        starts = self.segmentation.bounds[:-1]
        if not recording.actions:
            return [missing] * len(self)
        return recording.actions.decode(recording.action_codes[starts])

    def _compute_rewards(self, discount: float) -> Float64Array:
        rewards = self.segmentation.recording.rewards
        starts = self.segmentation.bounds[:-1]
        if rewards is None:
            return np.zeros(len(self))
        delays = np.arange(len(rewards)) - np.repeat(starts, self.segmentation.lengths)
        return np.add.reduceat(rewards * float(discount) ** delays, starts)


@pickle_as_state("series.tokenizer")
@dataclass(eq=False, repr=False)
class Tokenizer(DictEqualityMixin, Drawable):
    """Segment a stream, cluster the segments, and label each segment by its nearest prototype.

    Segmentation is causal, also in training, so `transform` and `online` give the same tokens.

    Parameters
    ----------
    n_tokens
        By default, the number up to 16 with the best silhouette. Token 0 is the most frequent.
    penalty, noise, min_length, max_length, cut_at
        As in `segment`, except that the default noise is at least a quarter of a channel's standard
        deviation, so that the small fluctuations of a precise sensor do not end a token.
    compare
        ``"warp"``; or with no warping, ``"resample"`` to one length, the ``"moments"`` mean and
        deviation, the ``"last"`` three frames, or the ``"duration"`` alone.
    window, linkage, seed, n_jobs
        As in `cluster`.

    Attributes
    ----------
    examples
        A typical segment for each token, in the sensors' units.
    successions
        The bigram counts of the training tokens, indexed by token and successor.
    clustering
        The `Clustering` of the training segments; None after loading.

    Examples
    --------
    >>> stream = np.tile(np.r_[np.zeros(20), np.linspace(5, 9, 10)], 3)
    >>> Tokenizer(2).fit_transform(stream).sequences()
    [[0, 1, 0, 1, 0, 1]]
    """

    representation: ClassVar[str] = "tokenizer"

    n_tokens: int | None = None
    _: KW_ONLY
    penalty: float | None = None
    noise: ArrayLike | None = None
    min_length: int = 3
    max_length: int | None = 1000
    cut_at: Iterable[str] = EVENTS
    compare: str = "warp"
    window: int | None = None
    linkage: str = "ward"
    seed: int = 0
    n_jobs: int = 1

    def __post_init__(self) -> None:
        self.cut_at = check_events(self.cut_at)
        check_choice("comparison", self.compare, COMPARISONS)
        check_choice("linkage", self.linkage, LINKAGES)
        if self.n_tokens is not None:
            self.n_tokens = check_int("n_tokens", self.n_tokens, 1, limits.MAX_TOKENS)
        self.examples: list[Float64Array] = []
        self.clustering: Clustering | None = None

    @property
    def size(self) -> int:
        """The number of tokens; 0 before `fit`."""
        return len(self.examples)

    def fit(self, data: Any, *, timeout: float | None = None, progress: bool | None = None) -> Self:
        """Learn the tokens of `data`.

        Parameters
        ----------
        data
            A `Recording`, or sensors of shape (ticks,) or (ticks, channels).
        timeout, progress
            The time limit in seconds, and whether to show progress.

        Returns
        -------
        Tokenizer
            This tokenizer, fitted.

        Raises
        ------
        AutomataError
            If `data` has fewer segments than `n_tokens`.
        LimitError
            If `timeout` expires.
        """
        self.fit_transform(data, timeout=timeout, progress=progress)
        return self

    def fit_transform(
        self, data: Any, *, timeout: float | None = None, progress: bool | None = None
    ) -> Tokens:
        """Fit as `fit` does, and return the tokens of `data`."""
        recording = Recording.of(data)
        budget = Budget(timeout)
        scale = compute_channel_scale(recording.sensors)
        noise = self.noise
        if noise is None:
            noise = np.maximum(estimate_noise(recording), _MIN_NOISE_FRACTION * scale)
        lengths = self.min_length, self.max_length
        criterion = SegmentationCost.from_recording(recording, noise, self.penalty, *lengths)
        ends = recording.forced_ends(self.cut_at)
        segmentation = find_breakpoints(recording, criterion, ends, budget, causal=True)
        if len(segmentation) < (self.n_tokens or 1):
            raise AutomataError(
                f"the stream has {format_count(len(segmentation), 'segment')}, too few for "
                f"{self.n_tokens:,} tokens; ask for fewer, or lower the penalty"
            )
        metric = Metric(self.compare, scale, self.window)
        features = metric.extract_batch_features(
            SeriesBatch(recording.sensors, segmentation.bounds)
        )
        clustering = cluster(
            features,
            self.n_tokens,
            window=self.window,
            linkage=self.linkage,
            prototype="average",
            seed=self.seed,
            n_jobs=self.n_jobs,
            timeout=None if timeout is None else max(0.0, timeout - budget.elapsed),
            progress=progress,
        )
        symbols = Prototypes(
            metric, SeriesBatch.from_validated(clustering.prototypes)
        ).find_nearest(features)
        order = np.argsort(-np.bincount(symbols, minlength=clustering.n_clusters), kind="stable")
        self.clustering = clustering = clustering.renumbered(order)
        self.channels = recording.channels
        self._usual_reward = recording.usual_reward
        self._criterion = criterion
        self._prototypes = Prototypes(metric, SeriesBatch.from_validated(clustering.prototypes))
        self.examples = [segmentation[index].copy() for index in clustering.medoids]
        if self.compare == "warp":
            self.examples = [prototype * scale for prototype in clustering.prototypes]
        tokens = Tokens(segmentation, self._prototypes.find_nearest(features), self.size)
        is_same_episode = ~np.isin(segmentation.cuts, recording.episode_bounds)
        self.counts: Int64Array = np.bincount(tokens.symbols, minlength=self.size)
        self.successions: Int64Array = np.zeros((self.size, self.size), np.int64)
        np.add.at(
            self.successions,
            (tokens.symbols[:-1][is_same_episode], tokens.symbols[1:][is_same_episode]),
            1,
        )
        return tokens

    def transform(self, data: Any) -> Tokens:
        """Return the tokens of a recording. Named channels are matched by name."""
        self._require_fitted()
        recording = Recording.of(data).with_channels(self.channels)
        self._prototypes.metric.validate_readings(recording.sensors)
        ends = recording.forced_ends(self.cut_at, self._usual_reward)
        segmentation = find_breakpoints(recording, self._criterion, ends, Budget(), causal=True)
        symbols = self._prototypes.classify_batch(
            SeriesBatch(recording.sensors, segmentation.bounds)
        )
        return Tokens(segmentation, symbols, self.size)

    def __sklearn_is_fitted__(self) -> bool:
        return self.size > 0

    def __sklearn_tags__(self) -> Any:
        return create_sklearn_tags()

    def online(self) -> TokenStream:
        """Return a `TokenStream` that tokenizes one tick at a time."""
        self._require_fitted()
        return TokenStream(self._criterion, self._prototypes, self.cut_at, self._usual_reward)

    def to_networkx(self) -> Graph:
        """Return the token graph, with an edge to each successor that has 15% of the changes."""
        self._require_fitted()
        caption = f"When the token changes: each successor with at least {_MIN_DRAWN_FRACTION:.0%}."
        graph: Graph = nx.MultiDiGraph(caption=caption)
        for token, count in enumerate(self.counts.tolist()):
            graph.add_node(token, label=str(token), count=count)
        changes = self.successions * (1 - np.eye(self.size))
        fractions = changes / np.maximum(changes.sum(axis=1, keepdims=True), 1)
        for pair in map(tuple, np.argwhere(fractions >= _MIN_DRAWN_FRACTION).tolist()):
            graph.add_edge(*pair, label=f"{fractions[pair]:.0%}", count=int(self.successions[pair]))
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the settings and what was learned, as JSON values."""
        self._require_fitted()
        settings = self._get_settings()
        criterion = {
            "noise": self._criterion.noise,
            "penalty": self._criterion.penalty,
            "min_length": self._criterion.min_length,
            "max_length": self._criterion.max_length,
        }
        return {
            "settings": {name: _to_json(value) for name, value in settings.items()},
            "criterion": {name: _to_json(value) for name, value in criterion.items()},
            "channels": _to_json(self.channels),
            "usual_reward": self._usual_reward,
            "prototypes": self._prototypes.to_dict(),
            "examples": [example.tolist() for example in self.examples],
            "counts": self.counts.tolist(),
            "successions": self.successions.tolist(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors("tokenizer"):
            self = cls(**_from_json(saved["settings"]))
            self._prototypes = Prototypes.from_dict(saved["prototypes"])
            size = len(self._prototypes)
            width = len(self._prototypes.metric.scale)
            criterion = _from_json(saved["criterion"])
            self._criterion = SegmentationCost.from_options(
                width,
                criterion["noise"],
                criterion["penalty"],
                criterion["min_length"],
                criterion["max_length"],
            )
            self.channels = Recording(np.zeros((1, width)), channels=saved["channels"]).channels
            self._usual_reward = float(saved["usual_reward"])
            self.examples = list(SeriesBatch.from_series(saved["examples"], "example"))
            require_same_channels("each example", self.examples[0].shape[1], "the model", width)
            if self.size != size:
                raise AutomataError(f"{size} prototypes need as many examples, not {self.size}")
            self.counts = np.array(saved["counts"], np.int64).reshape(size)
            self.successions = np.array(saved["successions"], np.int64).reshape(size, size)
        return self

    def __repr__(self) -> str:
        if not self.size:
            return "<Tokenizer: not fitted>"
        width = self.examples[0].shape[1]
        return (
            f"<Tokenizer: {format_count(self.size, 'token')} for {format_count(width, 'channel')}, "
            f"from {format_count(int(self.counts.sum()), 'segment')}>"
        )

    def _repr_svg_(self) -> Any:
        return super()._repr_svg_() if self.size else None

    def _require_fitted(self) -> None:
        if not self.size:
            raise NotFittedError("this Tokenizer is not fitted; call fit first")

    def _get_settings(self) -> State:
        return {
            "n_tokens": self.n_tokens,
            "penalty": self.penalty,
            "noise": self.noise,
            "min_length": self.min_length,
            "max_length": self.max_length,
            "cut_at": self.cut_at,
            "compare": self.compare,
            "window": self.window,
            "linkage": self.linkage,
            "seed": self.seed,
            "n_jobs": self.n_jobs,
        }

    def _get_state(self) -> State:
        fields = self.to_dict() if self.size else {}
        return fields | {"settings": self._get_settings(), "clustering": self.clustering}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        tokenizer = cls.from_dict(state | {"settings": {}}) if "prototypes" in state else cls()
        vars(tokenizer).update(state["settings"])
        tokenizer.clustering = state["clustering"]
        return tokenizer


@pickle_as_state("series.token_stream")
class TokenStream:
    """The online state of a `Tokenizer`. It stores only the ticks of the open segment."""

    def __init__(
        self,
        criterion: SegmentationCost,
        prototypes: Prototypes,
        cut_at: Iterable[str],
        usual_reward: float,
    ) -> None:
        self._criterion = criterion
        self._prototypes = prototypes
        self._cut_at = tuple(cut_at)
        self._usual_reward = usual_reward
        self._detector = criterion.create_online_detector()
        self._ticks: list[tuple[Float64Array, Symbol, float]] = []
        # The first tick of the open segment, and the first tick that the detector received.
        self._start = self._offset = 0

    def push(self, frame: ArrayLike, action: Symbol = None, reward: Any = None) -> list[Token]:
        """Add one tick, and return the tokens that it completes, usually none.

        If the tick is invalid, `AutomataError` is raised and the state is unchanged.
        """
        values = check_series(frame if np.iterable(frame) else [frame], "the frame")
        values = values.reshape(1, -1).copy()
        self._prototypes.metric.validate_readings(values)
        scaled_values = self._criterion.scale_readings(values)
        reward_value = 0.0 if reward is None else float(check_series([reward], "the reward")[0, 0])
        is_action_change = (
            "actions" in self._cut_at and bool(self._ticks) and action != self._ticks[-1][1]
        )
        is_reward_event = (
            "rewards" in self._cut_at and reward is not None and reward_value != self._usual_reward
        )
        tokens = self.flush() if is_action_change else []
        self._ticks.append((values[0], action, reward_value))
        return tokens + self._emit_tokens(
            self._detector.feed(scaled_values, np.array([is_reward_event]), None)
        )

    def flush(self) -> list[Token]:
        """End the open segment, as at the end of an episode, and return the last tokens."""
        return self._emit_tokens(self._detector.close())

    def _emit_tokens(self, ends: list[tuple[int, int]]) -> list[Token]:
        tokens = []
        for end in (self._offset + end for end, _ in ends):
            frames, actions, rewards = zip(*self._ticks[: end - self._start], strict=True)
            symbol = self._prototypes.classify_segment(np.array(frames))
            tokens.append(Token(symbol, self._start, end, actions[0], sum(rewards)))
            del self._ticks[: end - self._start]
            self._start = end
        return tokens

    def _get_state(self) -> State:
        return {
            "criterion": self._criterion,
            "prototypes": self._prototypes,
            "cut_at": self._cut_at,
            "usual_reward": self._usual_reward,
            "begin": self._start,
            "ticks": self._ticks,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        stream = cls(
            state["criterion"], state["prototypes"], state["cut_at"], state["usual_reward"]
        )
        stream._start = stream._offset = state["begin"]
        stream._ticks = list(state["ticks"])
        # The kernel's state is a function of the pending ticks.
        for frame, *_ in stream._ticks:
            stream._detector.feed(
                stream._criterion.scale_readings(frame[None]), np.array([False]), None
            )
        return stream


def _to_json(value: Any) -> Any:
    builtin_value = np.asarray(value).tolist()
    return "inf" if builtin_value == np.inf else builtin_value


def _from_json(values: dict[str, Any]) -> dict[str, Any]:
    return {name: np.inf if value == "inf" else value for name, value in values.items()}

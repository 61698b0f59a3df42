"""`Recording`: sensor readings with their actions, rewards and episodes."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_count, format_values, truncate_repr
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_choice, require_steps_fit
from automata.series.validation import check_series, require_same_channels

EVENTS = "actions", "rewards"

_MAX_UNCHECKED_CHANNELS = 32


@pickle_as_state("series.recording")
class Recording:
    """Sensor readings with one row per tick, for one or more consecutive episodes.

    Parameters
    ----------
    sensors
        Numbers, of the shape (ticks,) or (ticks, channels).
    actions, rewards
        The active action and the reward of each tick.
    episodes
        A label for each tick; an episode begins wherever it changes.
    channels
        The sensors' names; by default a data frame's columns.

    Examples
    --------
    >>> Recording([0.1, 0.2, 0.9, 0.8], actions="aabb", episodes=[1, 1, 1, 2])
    <Recording: 4 ticks of 1 channel in 2 episodes, with 2 actions>
    """

    def __init__(
        self,
        sensors: ArrayLike,
        actions: Iterable[Symbol] | None = None,
        rewards: ArrayLike | None = None,
        episodes: Iterable[Symbol] | None = None,
        channels: Sequence[str] | None = None,
    ) -> None:
        self.sensors: Float64Array = check_series(sensors, "the stream")
        require_steps_fit(len(self))
        # The `columns` of an Arrow table are its arrays.
        column_names = getattr(sensors, "column_names", getattr(sensors, "columns", None))
        names = column_names if channels is None else channels
        if names is not None and not np.iterable(names):
            raise AutomataError(f"channels must be a list of names, not {truncate_repr(names)}")
        self.channels = None if names is None else tuple(map(str, names))
        if self.channels is not None:
            require_same_channels("the stream", self.n_channels, "channels=", len(self.channels))
        #: The alphabet of actions, and the action code of each tick.
        self.actions, self.action_codes = self._encode_symbols(actions, "action")
        self.rewards: Float64Array | None = None
        if rewards is not None:
            self.rewards = check_series(rewards, "the series of rewards").ravel()
            self._require_one_per_tick("reward", len(self.rewards))
        #: Episode i has the ticks from ``episode_bounds[i]`` up to ``episode_bounds[i + 1]``.
        self.episode_bounds: Int64Array = np.array([0, len(self)], np.int64)
        if episodes is not None:
            codes = self._encode_symbols(episodes, "episode")[1]
            self.episode_bounds = compute_episode_bounds(codes)

    @classmethod
    def of(cls, data: Any) -> Self:
        """Return `data` if it is a recording; else convert an array or a list of episodes."""
        if isinstance(data, cls):
            return data
        if isinstance(data, list | tuple) and data and all(map(_is_episode, data)):
            return cls.concatenate(data)
        recording = cls(data)
        if recording.n_channels > max(len(recording), _MAX_UNCHECKED_CHANNELS):
            raise AutomataError(
                f"this reads as {len(recording):,} ticks of {recording.n_channels:,} channels. If "
                f"so, wrap it in Recording; if each row is a channel, transpose it; if each is an "
                f"episode, use Recording.concatenate"
            )
        return recording

    @classmethod
    def concatenate(cls, recordings: Iterable[Any]) -> Self:
        """Concatenate the episodes of `recordings`, which may also be arrays."""
        parts = [cls.of(recording) for recording in recordings]
        if not parts:
            raise AutomataError("there must be at least one recording")
        first = parts[0]
        for index, part in enumerate(parts):
            require_same_channels(
                f"recording {index}", part.n_channels, "the first", first.n_channels
            )
            if part._list_fields() != first._list_fields():
                raise AutomataError(
                    f"recording {index} has {format_values(part._list_fields())}, but the first "
                    f"has {format_values(first._list_fields())}"
                )
        lengths = np.concatenate([np.diff(part.episode_bounds) for part in parts])
        actions = [
            action
            for part in parts
            if part.actions
            for action in part.actions.decode(part.action_codes)
        ]
        rewards = [part.rewards for part in parts if part.rewards is not None]
        return cls(
            np.concatenate([part.with_channels(first.channels).sensors for part in parts]),
            actions or None,
            np.concatenate(rewards) if rewards else None,
            np.repeat(np.arange(len(lengths)), lengths),
            first.channels,
        )

    @property
    def n_channels(self) -> int:
        return int(self.sensors.shape[1])

    @property
    def usual_reward(self) -> float:
        """The most frequent reward, such as a cost per tick. Any other reward is an event."""
        if self.rewards is None:
            return 0.0
        values, counts = np.unique(self.rewards, return_counts=True)
        return float(values[counts.argmax()])

    def with_channels(self, channels: Sequence[str] | None) -> Self:
        """Select `channels` by name. Return `self` if either side has no channel names."""
        if channels is None or self.channels in (None, tuple(channels)):
            return self
        available = self.channels or ()
        for name in channels:
            if name not in available:
                raise AutomataError(
                    f"there is no channel {truncate_repr(name)}, only {format_values(available)}"
                )
        selection = copy(self)
        selection.sensors = np.ascontiguousarray(
            self.sensors[:, list(map(available.index, channels))]
        )
        selection.channels = tuple(channels)
        return selection

    def forced_ends(self, cut_at: Iterable[str], usual_reward: float | None = None) -> BoolArray:
        """Return the mask of ticks that must end a segment.

        These are the last tick of each episode and, as `cut_at` selects, the last tick of each run
        of one action and each tick whose reward differs from `usual_reward`.
        """
        events = check_events(cut_at)
        ends = np.zeros(len(self), bool)
        ends[self.episode_bounds[1:] - 1] = True
        if "actions" in events:
            ends[:-1] |= self.action_codes[1:] != self.action_codes[:-1]
        if "rewards" in events and self.rewards is not None:
            ends |= self.rewards != (self.usual_reward if usual_reward is None else usual_reward)
        return ends

    def __len__(self) -> int:
        return len(self.sensors)

    def __repr__(self) -> str:
        n_episodes = len(self.episode_bounds) - 1
        extras = []
        if self.actions:
            extras.append(format_count(len(self.actions), "action"))
        if self.rewards is not None:
            extras.append("rewards")
        suffix = f", with {' and '.join(extras)}" if extras else ""
        return (
            f"<Recording: {len(self):,} ticks of {format_count(self.n_channels, 'channel')} in "
            f"{format_count(n_episodes, 'episode')}{suffix}>"
        )

    def _list_fields(self) -> list[str]:
        names = ["sensors"]
        if self.actions:
            names.append("actions")
        if self.rewards is not None:
            names.append("rewards")
        return names

    def _encode_symbols(self, symbols: Any, role: str) -> tuple[Alphabet, Int32Array]:
        if symbols is None:
            return Alphabet((), role), np.zeros(len(self), np.int32)
        if not np.iterable(symbols):
            raise AutomataError(f"expected one {role} for each tick, not {truncate_repr(symbols)}")
        values = symbols.tolist() if hasattr(symbols, "tolist") else list(symbols)
        self._require_one_per_tick(role, len(values))
        alphabet = Alphabet.from_used_symbols(values, role)
        return alphabet, alphabet.encode(values)

    def _require_one_per_tick(self, role: str, count: int) -> None:
        if count != len(self):
            raise AutomataError(f"{len(self):,} ticks need one {role} each, not {count:,} in all")

    def _get_state(self) -> State:
        return {
            "sensors": self.sensors,
            "channels": self.channels,
            "actions": self.actions,
            "action_codes": self.action_codes,
            "rewards": self.rewards,
            "episode_bounds": self.episode_bounds,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        recording = cls.__new__(cls)
        recording.sensors = state["sensors"]
        recording.channels = state["channels"]
        recording.actions = state["actions"]
        recording.action_codes = state["action_codes"]
        recording.rewards = state["rewards"]
        recording.episode_bounds = state["episode_bounds"]
        return recording


def compute_episode_bounds(episode_codes: Int32Array) -> Int64Array:
    """Return the offsets of the runs of equal `episode_codes`."""
    changes = np.flatnonzero(episode_codes[1:] != episode_codes[:-1]) + 1
    return np.concatenate(([0], changes, [len(episode_codes)]), dtype=np.int64)


def _is_episode(part: object) -> bool:
    if isinstance(part, list | tuple):
        return len(part) > 0 and (isinstance(part[0], list | tuple) or np.ndim(part[0]) == 1)
    return isinstance(part, Recording) or len(getattr(part, "shape", ())) == 2


def check_events(cut_at: Iterable[str]) -> tuple[str, ...]:
    """Validate `cut_at`, and return the event types that force a breakpoint."""
    names = [cut_at] if isinstance(cut_at, str) or not np.iterable(cut_at) else cut_at
    return tuple(check_choice("event", name, EVENTS) for name in names)

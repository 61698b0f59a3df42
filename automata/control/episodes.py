"""Logged episodes of observations, actions and rewards."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_REWARD
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.validation import require_steps_fit
from automata.stochastic.validation import check_real_array

#: `Episodes`, or any iterable of (first observation, steps, terminated flag).
type EpisodesLike = Iterable[tuple[Any, Sequence[tuple[Any, ...]], bool]]


@pickle_as_record("control.episode", "first steps ended")
class Episode(NamedTuple):
    """One episode: the first observation, the steps, and whether it terminated."""

    #: The observation before the first action, or None.
    first: Symbol
    #: Each is (action, observation, reward), or (action, observation, reward, duration).
    steps: Sequence[tuple[Any, ...]]
    #: True if the episode reached a terminal state; False if it was truncated, as by a time limit.
    ended: bool


@pickle_as_state("control.episodes")
class Episodes:
    """A log of episodes in flat arrays, with a time point at each start and after each action.

    Parameters
    ----------
    episodes
        Each is an `Episode`, or a tuple with the same fields. A step's duration defaults to 1, and
        later rewards are discounted by ``discount ** duration``.
    actions, observations
        Declare the order of the symbols, and symbols that do not occur in the log.

    Attributes
    ----------
    action_codes, observation_codes, rewards, durations, endings
        Per point: the preceding action (-1 at a start), its observation, reward and duration, and
        whether the state is terminal.
    offsets
        The index of each episode's first point, followed by the number of points.

    Raises
    ------
    AutomataError
        If an episode or a step is malformed, a reward is not finite, or a duration is not positive.

    Examples
    --------
    >>> log = Episodes([("door", [("push", "door", -1), ("pull", "room", 5)], True)])
    >>> log.returns().tolist(), log.returns(0.5).tolist()
    ([4.0], [1.5])
    """

    actions: Alphabet
    observations: Alphabet
    action_codes: Int32Array
    observation_codes: Int32Array
    rewards: Float64Array
    durations: Float64Array
    endings: BoolArray

    def __init__(
        self,
        episodes: EpisodesLike,
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        if not isinstance(episodes, Iterable):
            raise AutomataError(f"expected a list of episodes, not {truncate_repr(episodes)}")
        points = [
            point
            for numbered_episode in enumerate(episodes, 1)
            for point in _parse_episode(*numbered_episode)
        ]
        require_steps_fit(len(points))
        point_actions, point_observations, rewards, durations, endings = list(
            zip(*points, strict=True)
        ) or [()] * len(_COLUMNS)
        step_actions = [action for action in point_actions if action is not _START]
        self.actions = Alphabet.from_used_symbols(step_actions, "action", actions)
        self.observations = Alphabet.from_used_symbols(
            point_observations, "observation", observations
        )
        is_step = np.array([action is not _START for action in point_actions], bool)
        self.action_codes = np.full(len(point_actions), NONE, np.int32)
        self.action_codes[is_step] = self.actions.encode(step_actions)
        self.observation_codes = self.observations.encode(point_observations)
        self.rewards = check_real_array("the rewards", rewards)
        self.durations = check_real_array("the durations", durations)
        self.endings = np.array(endings, bool)
        if self.rewards.ndim != 1 or self.durations.ndim != 1:
            raise AutomataError("each reward and each duration must be one number")
        has_valid_duration = np.isfinite(self.durations) & (self.durations > 0)
        is_valid = (abs(self.rewards) <= MAX_REWARD) & has_valid_duration
        if len(invalid_points := np.flatnonzero(is_step & ~is_valid)):
            point = invalid_points[0]
            episode = np.searchsorted(self.offsets, point, side="right")
            raise AutomataError(
                f"step {point - self.offsets[episode - 1]} of episode {episode} needs a finite "
                f"reward, up to {MAX_REWARD:g}, and a positive duration, not {rewards[point]} and "
                f"{durations[point]}"
            )

    @classmethod
    def from_transitions(
        cls,
        observations: Iterable[Any],
        actions: Iterable[Symbol],
        rewards: Iterable[float],
        next_observations: Iterable[Any],
        terminated: Iterable[Any],
        truncated: Iterable[Any] | None = None,
    ) -> Self:
        """Create a log from columns with one row per step, such as those of a data frame.

        Parameters
        ----------
        observations, actions, rewards, next_observations
            The transition of each row.
        terminated, truncated
            Flags; a row with either one set is the last of its episode.

        Returns
        -------
        Episodes
            The rows, grouped into episodes.

        Raises
        ------
        AutomataError
            If the columns differ in length, a flag is not boolean, or a row's observation differs
            from the next observation of the previous row in its episode.
        """
        required_columns = [observations, actions, rewards, next_observations, terminated]
        columns = [list(column) for column in required_columns]
        if truncated is not None:
            columns.append(list(truncated))
        if len(lengths := set(map(len, columns))) > 1:
            raise AutomataError(f"the columns must have equal lengths, not {sorted(lengths)}")
        episodes: list[Episode] = []
        steps: list[tuple[Any, ...]] = []
        for row, (observation, action, reward, next_observation, *flags) in enumerate(
            zip(*columns, strict=True), 1
        ):
            if any(flag not in (0, 1) for flag in flags):
                raise AutomataError(
                    f"row {row}: a flag must be True or False, not {truncate_repr(flags)}"
                )
            if not steps:
                episodes.append(Episode(observation, steps, ended=False))
            elif to_symbol(observation) != steps[-1][1]:
                raise AutomataError(
                    f"row {row} begins with {truncate_repr(observation)}, but the previous row's "
                    f"next observation is {truncate_repr(steps[-1][1])}; set terminated or "
                    f"truncated on the last row of each episode"
                )
            steps.append((action, to_symbol(next_observation), reward))
            if any(flags):
                episodes[-1] = episodes[-1]._replace(ended=bool(flags[0]))
                steps = []
        return cls(episodes)

    @classmethod
    def from_codes(cls, actions: Alphabet, observations: Alphabet, *columns: Any) -> Self:
        """Wrap the five per-point arrays, in the order of `columns`, without validation."""
        episodes = cls.__new__(cls)
        vars(episodes).update(zip(_COLUMNS, columns, strict=True))
        episodes.actions, episodes.observations = actions, observations
        return episodes

    @classmethod
    def joined(cls, parts: Sequence[Episodes]) -> Self:
        """Return the concatenation of the logs in `parts`, over the union of their alphabets."""
        actions = Alphabet([action for part in parts for action in part.actions], "action")
        observations = Alphabet(
            [symbol for part in parts for symbol in part.observations], "observation"
        )
        columns = zip(*(part.recoded(actions, observations).columns for part in parts), strict=True)
        return cls.from_codes(actions, observations, *map(np.concatenate, columns))

    def recoded(self, actions: Alphabet, observations: Alphabet) -> Self:
        """Return the log encoded in `actions` and `observations`, supersets of its alphabets."""
        action_codes = np.append(actions.encode(self.actions), np.int32(NONE))[self.action_codes]
        observation_codes = observations.encode(self.observations)[self.observation_codes]
        return self.from_codes(
            actions, observations, action_codes, observation_codes, *self.columns[2:]
        )

    @property
    def columns(self) -> list[Any]:
        """The arrays `action_codes`, `observation_codes`, `rewards`, `durations` and `endings`."""
        return [getattr(self, name) for name in _COLUMNS]

    @cached_property
    def offsets(self) -> Int64Array:
        return np.append(np.flatnonzero(self.action_codes == NONE), len(self.action_codes))

    @cached_property
    def arrivals(self) -> Int64Array:
        """The indices of the points that follow an action, which was taken at index - 1."""
        return np.flatnonzero(self.action_codes != NONE)

    @property
    def n_steps(self) -> int:
        """The number of actions taken."""
        return len(self.action_codes) - len(self)

    @property
    def lengths(self) -> Int64Array:
        """The number of actions in each episode."""
        return np.diff(self.offsets) - 1

    @property
    def ended(self) -> BoolArray:
        """Per episode, whether it reached a terminal state."""
        return self.endings[self.offsets[1:] - 1]

    def discounts(self, discount: float) -> Float64Array:
        """Return ``discount ** duration`` for each point, or 0 where the state is terminal."""
        return np.where(self.endings, 0.0, discount**self.durations)

    def returns(self, discount: float = 1.0) -> Float64Array:
        """Return each episode's sum of rewards, discounted to its start by `discount`."""
        rewards = self.rewards
        if discount != 1:
            start_times = np.cumsum(self.durations) - self.durations
            rewards = rewards * discount ** (
                start_times - start_times[self.offsets[:-1]].repeat(self.lengths + 1)
            )
        return np.add.reduceat(rewards, self.offsets[:-1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Episode:
        index = range(len(self))[index]
        span = slice(self.offsets[index], self.offsets[index + 1])
        first, *observations = self.observations.decode(self.observation_codes[span])
        columns = [self.actions.decode(self.action_codes[span][1:]), observations]
        columns.append(self.rewards[span][1:].tolist())
        if (self.durations[span][1:] != 1).any():
            columns.append(self.durations[span][1:].tolist())
        return Episode(first, list(zip(*columns, strict=True)), bool(self.endings[span][-1]))

    def __iter__(self) -> Iterator[Episode]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        if not len(self):
            return "<Episodes: none>"
        return (
            f"<Episodes: {len(self):,}, of which {self.ended.mean():.0%} ended; "
            f"mean length {self.lengths.mean():.3g}, mean return {self.returns().mean():.3g}>"
        )

    def _get_state(self) -> State:
        return {
            "actions": self.actions,
            "observations": self.observations,
            "action_codes": self.action_codes,
            "observation_codes": self.observation_codes,
            "rewards": self.rewards,
            "durations": self.durations,
            "endings": self.endings,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls.from_codes(
            state["actions"],
            state["observations"],
            state["action_codes"],
            state["observation_codes"],
            state["rewards"],
            state["durations"],
            state["endings"],
        )


def check_episodes(episodes: EpisodesLike) -> Episodes:
    """Convert `episodes` to `Episodes`, and raise `AutomataError` if they have no steps."""
    log = episodes if isinstance(episodes, Episodes) else Episodes(episodes)
    if not log.n_steps:
        raise AutomataError("the episodes have no steps to learn from")
    return log


def to_symbol(observation: Any) -> Symbol:
    """Return `observation` as a hashable symbol: arrays, lists and dicts become tuples."""
    if isinstance(observation, np.ndarray):
        return (
            tuple(observation.ravel().tolist())
            if observation.ndim
            else to_symbol(observation.item())
        )
    if isinstance(observation, dict):
        observation = [observation[key] for key in sorted(observation, key=str)]
    if isinstance(observation, list | tuple):
        if _SCALAR_TYPES.issuperset(map(type, observation)):
            return tuple(observation)
        return tuple(map(to_symbol, observation))
    if hasattr(observation, "__array__") and not isinstance(observation, np.generic):
        # A tensor hashes by identity, so equal observations would never match.
        return to_symbol(
            np.asarray(observation.tolist() if hasattr(observation, "tolist") else observation)
        )
    symbol: Symbol = observation.item() if isinstance(observation, np.generic) else observation
    return symbol


_COLUMNS = "action_codes", "observation_codes", "rewards", "durations", "endings"
_SCALAR_TYPES = frozenset([int, bool, float, str])
_START = object()


def _parse_episode(episode_number: int, episode: Any) -> Iterator[tuple[Any, ...]]:
    match episode:
        case (first, [*steps], bool() | np.bool_() as ended):
            yield _START, to_symbol(first), 0.0, 0.0, bool(ended) and not steps
        case _:
            raise AutomataError(
                f"episode {episode_number} must be (first observation, list of steps, terminated "
                f"flag), not {truncate_repr(episode)}"
            )
    for step_number, step in enumerate(steps, 1):
        match step:
            case (action, observation, reward, *duration_field) if len(duration_field) <= 1:
                is_terminal = ended and step_number == len(steps)
                yield (
                    action,
                    to_symbol(observation),
                    reward,
                    *(duration_field or [1.0]),
                    is_terminal,
                )
            case _:
                raise AutomataError(
                    f"step {step_number} of episode {episode_number} must be (action, observation, "
                    f"reward), with an optional duration, not {truncate_repr(step)}"
                )

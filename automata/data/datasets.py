"""The two data set types: `Traces` of a system, and a `Sample` of labelled words."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from automata.data.alphabet import SEQUENCE_TYPES, Alphabet, Symbol, unwrap_array
from automata.data.read_options import ReadOptions
from automata.data.seconds import check_timestamps
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_count, truncate_repr
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import require_steps_fit

type Episode = list[tuple[Symbol, Symbol]]
type LabelledWord = tuple[tuple[Symbol, ...], Symbol]

_ITERATION_BATCH_SIZE = 64


@pickle_as_state("data.origin")
@dataclass(frozen=True)
class SourceInfo:
    """The source file of a data set, with the ids and line numbers that error messages cite."""

    path: str
    #: The id of each episode in the file.
    names: Sequence[str] | None = None
    #: The line of each observation: one per step of traces, one per word of a sample.
    lines: Sequence[int] | Int32Array | Int64Array | None = None
    #: The line of each event of an event log, aligned with ``action_codes``; otherwise None.
    step_lines: Sequence[int] | Int32Array | Int64Array | None = None
    #: The lines of a raw log that the line pattern did not match; blank lines are not counted.
    unmatched_count: int = 0
    #: The number and the text of the first such line.
    unmatched_line: tuple[int, str] | None = None
    #: The rows or lines that the option ``where`` excluded.
    filtered_count: int = 0

    def _get_state(self) -> State:
        return {
            "path": self.path,
            "names": None if self.names is None else list(self.names),
            "lines": self.lines,
            "step_lines": self.step_lines,
            "unmatched_count": self.unmatched_count,
            "unmatched_line": self.unmatched_line,
            "filtered_count": self.filtered_count,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(**state)


class _SequenceData[ItemT](Sequence[ItemT]):
    """Concatenated words: word i is ``action_codes[offsets[i]:offsets[i + 1]]``."""

    actions: Alphabet
    observations: Alphabet
    action_codes: Int32Array
    observation_codes: Int32Array
    offsets: Int64Array
    origin: SourceInfo | None
    #: The time of each step in seconds, aligned with ``action_codes``; NaN where it is unknown.
    timestamps: Float64Array | None = None
    #: The options with which `read_data` read the data.
    read_options: ReadOptions | None = None

    _observation_role: str

    @classmethod
    def from_codes(
        cls,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        action_codes: ArrayLike,
        observation_codes: ArrayLike,
        offsets: ArrayLike,
        origin: SourceInfo | None = None,
        *,
        timestamps: ArrayLike | None = None,
        read_options: ReadOptions | None = None,
    ) -> Self:
        """Build a data set from two alphabets and flat arrays of codes.

        `offsets` holds the start of each word or episode, followed by the total step count.
        `timestamps` holds the time of each step, in seconds.

        Raises
        ------
        AutomataError
            If a code is out of range, `offsets` is not sorted, or the array lengths disagree.
        """
        data = cls.__new__(cls)
        data._store_arrays(actions, observations, action_codes, observation_codes, offsets, origin)
        data.timestamps = check_timestamps(timestamps, data.offsets)
        data.read_options = read_options
        return data

    def _encode_symbols(
        self,
        used: tuple[Sequence[Symbol], Sequence[Symbol]],
        declared: tuple[Iterable[Symbol] | None, Iterable[Symbol] | None],
        lengths: list[int],
    ) -> None:
        actions = Alphabet.from_used_symbols(used[0], "action", declared[0])
        observations = Alphabet.from_used_symbols(used[1], self._observation_role, declared[1])
        codes = actions.encode(used[0]), observations.encode(used[1])
        self._store_arrays(actions, observations, *codes, np.cumsum([0, *lengths]), None)

    def _store_arrays(
        self,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        action_codes: ArrayLike,
        observation_codes: ArrayLike,
        offsets: ArrayLike,
        origin: SourceInfo | None,
    ) -> None:
        self.actions = Alphabet(actions, "action")
        self.observations = Alphabet(observations, self._observation_role)
        self.action_codes = _check_integers(
            action_codes, len(self.actions), np.int32, "action codes"
        )
        self.observation_codes = _check_integers(
            observation_codes, len(self.observations), np.int32, "observation codes"
        )
        self.offsets = _check_integers(offsets, self.n_steps + 1, np.int64, "offsets")
        self.origin = origin
        require_steps_fit(self.n_steps)
        ends = self.offsets[:1].tolist() + self.offsets[-1:].tolist()
        if ends != [0, self.n_steps] or (np.diff(self.offsets) < 0).any():
            raise AutomataError(f"offsets must rise from 0 to the number of steps, {self.n_steps}")
        if len(self.observation_codes) != self._count_observations():
            raise AutomataError(
                f"expected {self._count_observations()} {self._observation_role}s, "
                f"not {len(self.observation_codes)}"
            )

    @abstractmethod
    def _count_observations(self) -> int: ...

    @abstractmethod
    def _get_item(self, index: int) -> ItemT: ...

    @property
    def n_steps(self) -> int:
        """The total number of actions in all words or episodes."""
        return len(self.action_codes)

    def word(self, index: int) -> list[Symbol]:
        """Return the actions of the word or episode at `index`."""
        return self.actions.decode(self.action_codes[self.offsets[index] : self.offsets[index + 1]])

    def take(self, indices: ArrayLike) -> Self:
        """Select episodes or words, keeping both alphabets and each one's id, lines and times.

        Parameters
        ----------
        indices
            Integer indices, which may repeat or be negative, or a boolean mask.

        Returns
        -------
        Traces or Sample
            The selected items, in the order of `indices`.

        Raises
        ------
        AutomataError
            If `indices` is out of range, or is neither 1-D integers nor a mask of the right length.

        Examples
        --------
        >>> Sample([("ab", True), ("", False), ("b", True)]).take([2, 0]).word(0)
        ['b']
        """
        selected = _normalize_indices(indices, len(self))
        starts = self.offsets[selected]
        lengths = self.offsets[selected + 1] - starts
        offsets = np.append(0, np.cumsum(lengths))
        require_steps_fit(int(offsets[-1]))
        steps = np.repeat(starts - offsets[:-1], lengths)
        steps += np.arange(len(steps))
        observed = steps if isinstance(self, Traces) else selected
        if (origin := self.origin) is not None:
            names = origin.names
            origin = replace(
                origin,
                # Without ids, messages use the 1-based index in the file.
                names=[names[index] if names else str(index + 1) for index in selected.tolist()],
                lines=_take_lines(origin.lines, observed),
                step_lines=_take_lines(origin.step_lines, steps),
            )
        codes = self.action_codes[steps], self.observation_codes[observed]
        return self.from_codes(
            self.actions,
            self.observations,
            *codes,
            offsets,
            origin,
            timestamps=None if self.timestamps is None else self.timestamps[steps],
            read_options=self.read_options,
        )

    def _format_unmatched(self) -> str:
        count = self.origin.unmatched_count if self.origin else 0
        return f"; {format_count(count, 'unmatched line')}" if count else ""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: int) -> ItemT: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> ItemT | Self:
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self))))
        return self._get_item(range(len(self))[index])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def _get_state(self) -> State:
        # A function among the options, such as a lambda, must not prevent pickling.
        options = self.read_options
        return {
            "timestamps": self.timestamps,
            "read_options": options if options and options.is_serializable else None,
            "actions": self.actions,
            "observations": self.observations,
            "action_codes": self.action_codes,
            "observation_codes": self.observation_codes,
            "offsets": self.offsets,
            "origin": self.origin,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls.from_codes(
            state["actions"],
            state["observations"],
            state["action_codes"],
            state["observation_codes"],
            state["offsets"],
            state["origin"],
            timestamps=state.get("timestamps"),
            read_options=state.get("read_options"),
        )


@pickle_as_state("data.traces")
class Traces(_SequenceData[Episode]):
    """Episodes of (action, observation) steps, each starting in the system's initial state.

    Parameters
    ----------
    episodes
        Each is a sequence of (action, observation) pairs; symbols may be anything hashable.
    actions, observations
        Symbols to declare, in this order, whether or not the episodes use them.
    timestamps
        The time of each step, in seconds or as datetimes: one sequence per episode, or one flat
        sequence. None or NaN is an unknown time.

    Examples
    --------
    >>> Traces([[("flip", 1), ("left", 0)], [("left", 0)]])
    <Traces: 2 episodes, 3 steps, 2 actions, 2 observations>
    """

    _observation_role = "observation"

    def __init__(
        self,
        episodes: Iterable[Iterable[tuple[Symbol, Symbol]]],
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
        *,
        timestamps: Iterable[Any] | None = None,
    ) -> None:
        sequences = [
            _to_sequence(episode, "an episode")
            for episode in _to_sequence(episodes, "the episodes")
        ]
        steps = list(chain.from_iterable(sequences))
        if not _are_pairs(steps):
            number, position, step = next(
                (number, position, step)
                for number, episode in enumerate(sequences, 1)
                for position, step in enumerate(episode, 1)
                if not _are_pairs([step])
            )
            raise AutomataError(
                f"episode {number}, step {position}: expected an (action, observation) pair, not "
                f"{truncate_repr(step)}. Traces takes a list of episodes, even when there is only "
                f"one"
            )
        used = list(map(itemgetter(0), steps)), list(map(itemgetter(1), steps))
        self._encode_symbols(used, (actions, observations), list(map(len, sequences)))
        self.timestamps = check_timestamps(timestamps, self.offsets)

    def _count_observations(self) -> int:
        return self.n_steps

    def _get_item(self, index: int) -> Episode:
        codes = self.observation_codes[self.offsets[index] : self.offsets[index + 1]]
        return list(zip(self.word(index), self.observations.decode(codes), strict=True))

    def __iter__(self) -> Iterator[Episode]:
        for start in range(0, len(self), _ITERATION_BATCH_SIZE):
            offsets = self.offsets[start : start + _ITERATION_BATCH_SIZE + 1]
            step_slice = slice(offsets[0], offsets[-1])
            actions = self.actions.decode(self.action_codes[step_slice])
            observations = self.observations.decode(self.observation_codes[step_slice])
            steps = zip(actions, observations, strict=True)
            yield from (list(islice(steps, length)) for length in np.diff(offsets).tolist())

    def __repr__(self) -> str:
        return (
            f"<Traces: {format_count(len(self), 'episode')}, {format_count(self.n_steps, 'step')}, "
            f"{format_count(len(self.actions), 'action')}, "
            f"{format_count(len(self.observations), 'observation')}{self._format_unmatched()}>"
        )


@pickle_as_state("data.sample")
class Sample(_SequenceData[LabelledWord]):
    """A set of labelled words.

    Parameters
    ----------
    words
        (word, label) pairs, or a mapping from words to labels. A word is any sequence of
        hashable symbols, such as a string of characters.
    actions, labels
        Symbols to declare, in this order, whether or not the words use them.
    timestamps
        The time of each symbol, in seconds or as datetimes: one sequence per word, or one flat
        sequence. None or NaN is an unknown time.

    Examples
    --------
    >>> Sample([("abba", True), ("", False)])[0]
    (('a', 'b', 'b', 'a'), True)
    """

    _observation_role = "label"

    def __init__(
        self,
        words: Iterable[tuple[Iterable[Symbol], Symbol]] | Mapping[Any, Symbol],
        actions: Iterable[Symbol] | None = None,
        labels: Iterable[Symbol] | None = None,
        *,
        timestamps: Iterable[Any] | None = None,
    ) -> None:
        pairs = _to_sequence(words.items() if isinstance(words, Mapping) else words, "the words")
        if not _are_pairs(pairs):
            number, pair = next(item for item in enumerate(pairs, 1) if not _are_pairs(item[1:]))
            raise AutomataError(
                f"word {number}: expected a (word, label) pair, not {truncate_repr(pair)}"
            )
        sequences = [_to_sequence(word, "a word") for word, _ in pairs]
        used = list(chain.from_iterable(sequences)), list(map(itemgetter(1), pairs))
        self._encode_symbols(used, (actions, labels), list(map(len, sequences)))
        self.timestamps = check_timestamps(timestamps, self.offsets)

    @property
    def labels(self) -> Alphabet:
        """The alphabet of labels; an alias of `observations`."""
        return self.observations

    def _count_observations(self) -> int:
        return len(self)

    def _get_item(self, index: int) -> LabelledWord:
        return tuple(self.word(index)), self.labels[self.observation_codes[index]]

    def __repr__(self) -> str:
        return (
            f"<Sample: {format_count(len(self), 'word')}, {format_count(self.n_steps, 'symbol')}, "
            f"{len(self.actions):,} distinct, {format_count(len(self.labels), 'label')}"
            f"{self._format_unmatched()}>"
        )


type Data = Traces | Sample


def require_data(data: object) -> Data:
    """Return `data` if it is `Traces` or a `Sample`; otherwise raise `AutomataError`."""
    if isinstance(data, Traces | Sample):
        return data
    raise AutomataError(
        f"expected Traces or a Sample, not {truncate_repr(data)}; use read_data(path) for a file, "
        f"Traces(episodes) for (action, observation) steps, or Sample(pairs) for labelled words"
    )


def _normalize_indices(indices: ArrayLike, length: int) -> Int64Array:
    array = np.asarray(indices)
    if array.dtype == bool and array.shape == (length,):
        return np.flatnonzero(array).astype(np.int64, copy=False)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise AutomataError(
            f"indices must be a 1-D array of integers or a boolean mask of length {length:,}, "
            f"not {truncate_repr(indices)}"
        )
    if array.size and not -length <= int(array.min()) <= int(array.max()) < length:
        raise AutomataError(
            f"indices {truncate_repr(indices)} are out of range for length {length:,}"
        )
    array = array.astype(np.int64)
    return np.where(array < 0, array + length, array)


def _take_lines(lines: ArrayLike | None, indices: Int64Array) -> Int64Array | None:
    return None if lines is None else np.asarray(lines)[indices]


def _to_sequence(values: Any, description: str) -> Sequence[Any]:
    if isinstance(values, SEQUENCE_TYPES):
        return values
    if hasattr(values, "columns"):
        raise AutomataError(
            f"{description} must be a sequence, not a data frame; pass it to read_data"
        )
    values = unwrap_array(values)
    if not isinstance(values, Iterable):
        raise AutomataError(f"{description} must be a sequence, not {truncate_repr(values)}")
    return list(values)


def _are_pairs(values: Sequence[Any]) -> bool:
    # A two-character string is not a pair: accepting it would misread a flat list of steps.
    types = set(map(type, values))
    if not all(
        issubclass(value_type, tuple | list) or hasattr(value_type, "__dlpack__")
        for value_type in types
    ):
        return False
    try:
        return set(map(len, values)) <= {2}
    except TypeError:  # A 0-dimensional array has no length.
        return False


def _check_integers(
    values: ArrayLike, upper_bound: int, dtype: type[np.integer], description: str
) -> Any:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise AutomataError(f"{description} must be a flat array of integers")
    if array.size and not 0 <= array.min() <= array.max() < upper_bound:
        raise AutomataError(f"{description} must lie between 0 and {upper_bound - 1}")
    copy = array.astype(dtype)
    copy.flags.writeable = False
    return copy

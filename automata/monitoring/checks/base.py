"""The encoded episodes that checks read, and the interface of a check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from automata.data import Symbol
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array

#: Added to the count of an outcome, so that one that never occurred has a finite surprise.
PSEUDOCOUNT = 0.05
# An outcome that occurred this often has half of its surprise.
_HALVING_COUNT = 4
#: The factor on the surprise of a rule on counts. There are far fewer of them than transitions or
#: pairs, and they do not depend on interleaving, so chance violates one less often.
COUNT_WEIGHT = 1.3
#: Rules that relate symbols cover this many, the most frequent first.
MAX_RELATED_SYMBOLS = 256
#: The exclusive upper bound of a count in a saved file.
COUNT_BOUND = 2**31

#: A stateful function from labels and their gaps to the surprise and the rule key of each.
type Scan = Callable[[Int32Array, Float64Array | None], tuple[Float64Array, Int64Array]]
#: Like `Scan`, for one label of one episode and its gap or NaN. It returns only the surprise.
type StepScan = Callable[[int, float], float]


@dataclass(frozen=True)
class Events:
    """Concatenated episodes, each followed by `end_label`. An unknown symbol is NONE."""

    labels: Int32Array
    offsets: Int64Array
    #: Also the number of symbols.
    end_label: int
    #: The seconds from the previous event to each label, or NaN; None without timestamps.
    gaps: Float64Array | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, episodes: Int64Array) -> Events:
        """Return the episodes with the indices `episodes`."""
        lengths = np.diff(self.offsets)[episodes]
        offsets = np.append(0, np.cumsum(lengths))
        steps = np.arange(offsets[-1]) + np.repeat(self.offsets[episodes] - offsets[:-1], lengths)
        gaps = None if self.gaps is None else self.gaps[steps]
        return Events(self.labels[steps], offsets, self.end_label, gaps)

    def slice(self, start: int, stop: int) -> Events:
        """Return a view of the episodes from `start` to `stop`."""
        offsets = self.offsets[start : stop + 1]
        gaps = None if self.gaps is None else self.gaps[offsets[0] : offsets[-1]]
        labels = self.labels[offsets[0] : offsets[-1]]
        return Events(labels, offsets - offsets[0], self.end_label, gaps)

    @cached_property
    def count_matrix(self) -> Any:
        """A sparse array [episode][symbol] of counts. There must be no unknown symbol."""
        arrays = np.ones(len(self.labels), np.int64), self.labels.copy(), self.offsets.copy()
        matrix = sparse.csr_array(arrays, shape=(len(self), self.end_label + 1))
        matrix.sum_duplicates()
        return matrix[:, :-1]

    @property
    def episode_counts(self) -> Int64Array:
        """For each symbol, the number of episodes that contain it."""
        return np.bincount(self.count_matrix.indices, minlength=self.end_label)


class Description(NamedTuple):
    """A rule's outcome in words, with the symbols that the rule requires."""

    message: str
    expected: tuple[Symbol, ...] = ()


class Check(Protocol):
    """A family of rules, with the training frequency of each outcome."""

    name: ClassVar[str]

    def create_scan(self) -> Scan:
        """Return a scan that starts at the beginning of an episode."""

    def create_step_scan(self) -> StepScan:
        """Return a scan with exactly the surprises of `create_scan`, and no array overhead."""

    def get_counts(self, rules: Int64Array) -> Float64Array | Int64Array:
        """Return how often each of the outcomes `rules` occurred in training."""

    def describe(self, rule: int, episode: Events, step: int, names: Sequence[Any]) -> Description:
        """Describe the outcome `rule` at `step` of `episode`. `names` has each label's symbol."""

    def to_dict(self) -> dict[str, Any]:
        """Return the training statistics as JSON values."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any], n_symbols: int, /) -> Self:
        """Validate a result of `to_dict`, and return the check."""


def compute_surprise(expected_count: ArrayLike, count: ArrayLike) -> Float64Array:
    """Return, in nats, how much less often than `expected_count` an outcome occurred."""
    ratio = np.divide(expected_count, np.add(count, PSEUDOCOUNT))
    return np.asarray(np.log(np.maximum(ratio, 1)) * compute_discount(count))


def compute_discount(count: ArrayLike) -> Float64Array:
    """Return the factor on the surprise of an outcome seen `count` times: rare, but normal."""
    return np.asarray(_HALVING_COUNT / np.add(count, _HALVING_COUNT))


def count_symbols(episode: Events) -> Int64Array:
    """Return the count of each label in `episode`, without unknown symbols."""
    return np.bincount(episode.labels[episode.labels != NONE], minlength=episode.end_label)


def format_frequency(count: int, total: int, noun: str) -> str:
    """Format how often an outcome occurred in the training data."""
    return f"{count:,} of {total:,} normal {noun}"

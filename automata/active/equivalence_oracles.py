"""Equivalence oracles, which search for a counterexample to a hypothesis by testing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from automata._core.active.conformance import TestRunner
from automata.active.result import Evidence
from automata.data import Symbol
from automata.machines import Machine
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int

_MAX_EXTRA_STATES = 60
_MAX_LENGTH = 1_000_000
_MAX_COUNT = 2**60
# Default budgets of the random oracles for each hypothesis: per transition, and the minimum.
_TESTS_PER_TRANSITION, _MIN_TESTS = 30, 2_000
_STEPS_PER_TRANSITION, _MIN_STEPS = 300, 20_000
# A missing state is often observable only after a specific pair of actions, so each (state, action
# pair) gets tests, up to a total of _MAX_PAIR_TESTS.
_TESTS_PER_PAIR, _MAX_PAIR_TESTS = 15, 30_000
# A classifier with a sink is also tested on all words of each length up to _MAX_SHORT_LENGTH that
# has at most _SHORT_WORD_FACTOR times as many words as the default test count, and on up to
# _MAX_POWER repetitions of each action.
_MAX_SHORT_LENGTH, _SHORT_WORD_FACTOR, _MAX_POWER = 4, 2, 32


#: The shape (n_states, n_actions) of a hypothesis's transition table.
type TableShape = tuple[int, ...]


class Runner(Protocol):
    """The methods of `TestRunner` that apply to every hypothesis, including a product."""

    @property
    def n_passed(self) -> int: ...
    def run_exhaustive(self, middle_length: int, all_suffixes: bool) -> Int32Array | None: ...
    def run_random_wp(self, count: int, length: int) -> Int32Array | None: ...
    def run_random_walks(self, steps: int, length: int) -> Int32Array | None: ...


class EquivalenceOracle(ABC):
    """An equivalence oracle that generates its tests from the hypothesis."""

    #: Whether the oracle is a complete test suite.
    is_complete: ClassVar[bool] = False

    @abstractmethod
    def find_counterexample(
        self, runner: Runner, shape: TableShape, evidence: Evidence
    ) -> Int32Array | None:
        """Return the first failed test or None, and record each passed suite in `evidence`."""


@dataclass(frozen=True)
class _CompleteSuite(EquivalenceOracle):
    extra_states: int = 2

    is_complete = True
    _all_suffixes_in_last_phase: ClassVar[bool]

    def __post_init__(self) -> None:
        check_int("extra_states", self.extra_states, 0, _MAX_EXTRA_STATES)

    def find_counterexample(
        self, runner: Runner, shape: TableShape, evidence: Evidence
    ) -> Int32Array | None:
        # Each suite contains the previous one, so an exhausted budget still leaves a guarantee.
        for extra_states in range(self.extra_states + 1):
            for middle_length, all_suffixes in (
                (extra_states, True),
                (extra_states + 1, self._all_suffixes_in_last_phase),
            ):
                if (word := runner.run_exhaustive(middle_length, all_suffixes)) is not None:
                    return word
            evidence.extra_states = max(extra_states, evidence.extra_states or 0)
        return None


@pickle_as_record("active.w", "extra_states")
class W(_CompleteSuite):
    """The W method (Vasilevskii, 1973; Chow, 1978), a complete test suite.

    Parameters
    ----------
    extra_states
        The suite detects every fault of a system with at most this many more states than the
        hypothesis. Each extra state multiplies its size by the number of actions.
    """

    _all_suffixes_in_last_phase = True


@pickle_as_record("active.wp", "extra_states")
class Wp(_CompleteSuite):
    """The Wp method (Fujiwara et al., 1991): the guarantee of `W` with fewer tests.

    The longest tests end with only the identification set of the state that they reach.

    Parameters
    ----------
    extra_states
        As in `W`.
    """

    _all_suffixes_in_last_phase = False


@pickle_as_record("active.random_wp", "tests length")
@dataclass(frozen=True)
class RandomWp(EquivalenceOracle):
    """Randomized Wp: a random access sequence, a random middle part and a separating suffix.

    A classifier with a sink state may hide a sparse language. By default it is also tested on as
    many mutations of words that avoid the sink, on all short words and on repetitions of each
    action. With `tests`, half of the tests are mutations.

    Parameters
    ----------
    tests
        The number of tests for each hypothesis. By default 15 for each state and pair of actions,
        up to 30,000; but at least 30 for each transition, and at least 2,000. Without a reset, only
        these two minima apply.
    length
        The mean length of the middle part.
    """

    tests: int | None = None
    length: int = 10

    def __post_init__(self) -> None:
        _validate_counts("tests", self.tests, self.length)

    def find_counterexample(
        self, runner: Runner, shape: TableShape, evidence: Evidence
    ) -> Int32Array | None:
        n_states, n_actions = shape
        pair_test_count = min(_TESTS_PER_PAIR * n_states * n_actions**2, _MAX_PAIR_TESTS)
        count = self.tests or max(pair_test_count, self.least(shape))
        if not isinstance(runner, TestRunner) or runner.sink == NONE:
            return runner.run_random_wp(count, self.length)
        mutation_count = count if self.tests is None else count // 2
        if (word := runner.run_mutations(mutation_count, self.length)) is not None:
            return word
        if self.tests is not None:
            return runner.run_random_wp(count - mutation_count, self.length)
        for length in range(1, _MAX_SHORT_LENGTH + 1):
            is_affordable = n_actions**length <= _SHORT_WORD_FACTOR * count
            if is_affordable and (word := runner.run_short_words(length)) is not None:
                return word
        if (word := runner.run_powers(_MAX_POWER)) is not None:
            return word
        return runner.run_random_wp(count, self.length)

    @staticmethod
    def least(shape: TableShape) -> int:
        """Return the minimum of the default test count for `shape` = (n_states, n_actions)."""
        return max(_MIN_TESTS, _TESTS_PER_TRANSITION * math.prod(shape))


@pickle_as_record("active.random_walk", "steps length")
@dataclass(frozen=True)
class RandomWalk(EquivalenceOracle):
    """Uniformly random words.

    Parameters
    ----------
    steps
        The number of steps for each hypothesis. By default 300 for each transition, and at least
        20,000.
    length
        The mean number of actions between resets.
    """

    steps: int | None = None
    length: int = 25

    def __post_init__(self) -> None:
        _validate_counts("steps", self.steps, self.length)

    def steps_for(self, shape: TableShape) -> int:
        """Return the step count for a hypothesis with `shape` = (n_states, n_actions)."""
        return self.steps or max(_MIN_STEPS, _STEPS_PER_TRANSITION * math.prod(shape))

    def find_counterexample(
        self, runner: Runner, shape: TableShape, evidence: Evidence
    ) -> Int32Array | None:
        return runner.run_random_walks(self.steps_for(shape), self.length)


type Oracle = EquivalenceOracle | Machine | Callable[[Any], Iterable[Symbol] | None]
type Oracles = Oracle | str | Sequence[Oracle | str] | None

_ORACLE_TYPES: dict[str, Callable[..., EquivalenceOracle]] = {
    "random_wp": RandomWp,
    "random_walk": RandomWalk,
    "w": W,
    "wp": Wp,
}


def parse_oracles(argument: Oracles, default: EquivalenceOracle) -> list[Oracle]:
    """Return the oracles that `argument` specifies, in order; `default` if it is None."""
    if argument is None:
        return [default]
    items = argument if isinstance(argument, list | tuple) else [argument]
    oracles = [_create_oracle(item) for item in items]
    is_valid = all(
        isinstance(oracle, EquivalenceOracle | Machine) or callable(oracle) for oracle in oracles
    )
    if not oracles or not is_valid:
        raise AutomataError(
            f"an oracle is a method such as Wp(2), a model, or a function from a hypothesis to a "
            f"counterexample, not {truncate_repr(argument)}"
        )
    return oracles


def _create_oracle(item: Any) -> Any:
    if isinstance(item, str):
        return _parse_oracle_name(item)
    return item() if isinstance(item, type) else item


def _parse_oracle_name(text: str) -> EquivalenceOracle:
    name, *numbers = (part.strip() for part in text.lower().replace("-", "_").split(":"))
    max_arguments = 1 if name in ("w", "wp") else 2
    if name not in _ORACLE_TYPES:
        raise AutomataError(
            f"unknown oracle {truncate_repr(text)}; choose from {format_values(_ORACLE_TYPES)}"
        )
    if len(numbers) > max_arguments or not all(
        number.isdecimal() and len(number) < 20 for number in numbers
    ):
        raise AutomataError(
            f"write this oracle as {name}{':NUMBER' * max_arguments}, not {truncate_repr(text)}"
        )
    return _ORACLE_TYPES[name](*map(int, numbers))


def _validate_counts(name: str, count: int | None, length: int) -> None:
    if count is not None:
        check_int(name, count, 1, _MAX_COUNT)
    check_int("length", length, 1, _MAX_LENGTH)

"""Predictive state representations (PSRs) of deterministic systems, in exact arithmetic."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from numbers import Rational
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.machines.vector_updates import (
    GatherUpdate,
    ProductUpdate,
    RationalUpdate,
    Update,
)
from automata.data import Alphabet, Data, Symbol
from automata.machines import code_length, validation
from automata.machines.diversity import Diversity
from automata.machines.linear_algebra import IDENTITY_FEATURES, compute_rational_basis
from automata.machines.matrix_system import MatrixSystem, Term
from automata.machines.mealy import Mealy, build_minimal_mealy, build_total_mealy
from automata.machines.serialization import deserialize_alphabets, serialize_alphabets
from automata.machines.state_outputs import convert_mealy_to_moore
from automata.machines.vector_system import INITIAL_SIZE_LIMIT
from automata.runtime.arrays import BoolArray, Int32Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_CONVERTED_SIZE, MAX_DIMENSIONS
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_int, require_table_fits

type Sum = Mapping[Any, Fraction | int]

_DIGIT_BITS = 31
# A sum of products of two residues, over all tests, stays within the exact integers of a float64.
_PRIME = 1_048_573
# `EPSR._to_diversity` needs a matrix product per test, and stops after this much work.
_MAX_PRODUCT_WORK = 2_000_000_000


class PredictiveSystem(MatrixSystem):
    """A system whose state holds the success probability, 0 or 1, of each core test.

    Unlike in a linear machine, not all weights are valid. A step is undefined unless exactly one
    observation has probability 1, the others have 0, and every test's new value is 0 or 1.

    Attributes
    ----------
    initial
        Whether each test succeeds at the start.
    sums
        Each is ``{test index: weight}``, with int or `fractions.Fraction` weights.
    """

    unit = "test"
    _updates_by_observation: ClassVar[bool]

    sums: tuple[Sum, ...]

    @classmethod
    def from_arrays(
        cls,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        initial: ArrayLike,
        sums: Sequence[Sum],
        *,
        names: Sequence[Symbol] | None = None,
    ) -> Self:
        """Construct a model from its initial vector and its weighted sums.

        Parameters
        ----------
        actions, observations
            The alphabets, in the order of their codes.
        initial
            The initial value, 0 or 1, of each test.
        sums
            ``{test index: weight}`` dicts, in the order that the class docstring gives.
        names
            One distinct name per test.

        Returns
        -------
        PredictiveSystem
            The validated model.

        Raises
        ------
        AutomataError
            If the number of sums, a test index or a weight is invalid.
        """
        model = cls.__new__(cls)
        model._init_tables(actions, observations, initial, sums, names)
        return model

    def _init_tables(
        self,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        initial: ArrayLike,
        sums: Sequence[Sum],
        names: Sequence[Symbol] | None,
    ) -> None:
        action_alphabet, observation_alphabet = validation.check_alphabets(actions, observations)
        size = validation.check_int_array(initial, "initial").size
        check_int("the number of tests", size, 1, MAX_DIMENSIONS)
        vars(self).update(
            actions=action_alphabet,
            observations=observation_alphabet,
            initial=validation.copy_readonly(
                validation.check_int_table(initial, (size,), 0, 2, "initial"), np.int32
            ),
            sums=tuple(_check_weights(weights, size) for weights in sums),
            names=validation.check_names(names, size),
        )
        expected = len(self._steps) * size
        if not self._updates_by_observation:
            expected += len(self._pairs)
        if len(self.sums) != expected:
            raise AutomataError(f"expected {expected:,} sums, not {len(self.sums):,}")

    @cached_property
    def _pairs(self) -> list[tuple[Symbol, Symbol]]:
        require_table_fits(len(self.actions), len(self.observations))
        return [
            (action, observation) for action in self.actions for observation in self.observations
        ]

    @property
    def _steps(self) -> Sequence[Any]:
        """The keys of each test's updates: (action, observation) pairs, or actions."""
        return self._pairs if self._updates_by_observation else self.actions

    @property
    def _updates(self) -> tuple[Sum, ...]:
        return self.sums[-self.size * len(self._steps) :]

    @property
    def _predictions(self) -> tuple[Sum, ...]:
        return self.sums[: len(self._pairs)]

    @property
    @abstractmethod
    def tests(self) -> tuple[Any, ...]:
        """The test that each state entry predicts, or None if the updates do not determine it."""

    def _derive_test_words(self, words: dict[int, tuple[Any, ...]]) -> list[tuple[Any, ...] | None]:
        """Derive the words of more tests by prepending a step whose update copies one test."""
        steps = self._steps
        updates = self._updates
        queue = list(words)
        for test in queue:
            for index, step in enumerate(steps):
                source = _get_copied_test(updates[test * len(steps) + index])
                if source is not None and source not in words:
                    words[source] = (step, *words[test])
                    queue.append(source)
        return [words.get(test) for test in range(self.size)]

    @cached_property
    def bits(self) -> int:
        weights = [weight for terms in self.sums for weight in terms.values()]
        return code_length.compute_psr_bits(self.size, len(self.sums), weights)

    @classmethod
    @abstractmethod
    def _from_mealy(cls, model: Mealy, max_size: int) -> Self:
        """Construct the minimal model of a total Mealy machine, with at most `max_size` tests."""

    def minimize(self) -> Self:
        """Return the canonical minimal model: its tests are the first in length order."""
        mealy = build_total_mealy(self, MAX_CONVERTED_SIZE, self.representation)
        return self._from_mealy(mealy, MAX_CONVERTED_SIZE)

    def with_support(self, data: Data) -> NoReturn:
        raise AutomataError(
            f"{self.representation} models are never learned, so keep no support; convert this one"
        )

    @property
    def coverage(self) -> None:
        return None

    def _flag_guesses(self, action_codes: Int32Array, outputs: Int32Array) -> BoolArray:
        return np.zeros(len(outputs), bool)

    def to_dict(self) -> dict[str, Any]:
        return serialize_alphabets(self) | {
            "initial": self.initial.tolist(),
            "sums": [
                [[test, str(weight)] for test, weight in weights.items()] for weights in self.sums
            ],
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        def parse_weight(text: Any) -> Fraction:
            return Fraction(*map(int, str(text).split("/")))

        with deserialize_alphabets(saved) as symbols:
            sums = [{test: parse_weight(text) for test, text in terms} for terms in saved["sums"]]
            return cls.from_arrays(**symbols, initial=saved["initial"], sums=sums)

    def _get_fields(self) -> dict[str, Any]:
        return {
            "actions": self.actions,
            "observations": self.observations,
            "initial": self.initial,
            "names": self.names,
            "sums": list(map(dict, self.sums)),
        }

    def _get_key(self) -> tuple[object, ...]:
        return self.initial.tobytes(), *(tuple(weights.items()) for weights in self.sums)

    @cached_property
    def _update(self) -> Update:
        n_steps = len(self._steps)
        by_step = [weights for index in range(n_steps) for weights in self._updates[index::n_steps]]
        columns, integers = [], []
        offsets = [0]
        for weights in (*self._predictions, *by_step):
            denominator = math.lcm(*(weight.denominator for weight in weights.values()))
            columns += [0, *weights]
            integers += [
                denominator,
                *(
                    weight.numerator * (denominator // weight.denominator)
                    for weight in weights.values()
                ),
            ]
            offsets.append(len(columns))
        signed = np.array(integers, object)
        magnitudes, signs = np.abs(signed), np.sign(signed).astype(np.int32)
        shifts = range(0, int(magnitudes.max()).bit_length(), _DIGIT_BITS)
        require_table_fits(len(shifts), len(integers))
        digits = np.array([magnitudes >> shift & 2**_DIGIT_BITS - 1 for shift in shifts], np.int32)
        shape = len(self.actions), len(self.observations), self.size
        arrays = np.array(offsets, np.int64), np.array(columns, np.int32), digits * signs
        return RationalUpdate(*arrays, shape, self._updates_by_observation)

    def _name_sums(self, sums: Sequence[Sum]) -> list[dict[Symbol, Fraction | int]]:
        names = self.names or range(self.size)
        return [{names[test]: weight for test, weight in weights.items()} for weights in sums]

    def _get_arguments(self) -> list[Any]:
        names = self.names or range(self.size)
        steps = self._steps
        updates = {
            step: dict(zip(names, self._name_sums(self._updates[index :: len(steps)]), strict=True))
            for index, step in enumerate(steps)
        }
        return [updates, dict(zip(names, self.initial.tolist(), strict=True))]

    def _init_from_dicts(
        self,
        updates: Mapping[Any, Mapping[Any, Sum]],
        predictions: Mapping[Any, Sum],
        initial: Mapping[Any, int],
        actions: Iterable[Symbol] | None,
        observations: Iterable[Symbol] | None,
    ) -> None:
        validation.require_mapping(updates, "updates")
        validation.require_mapping(predictions, "predictions")
        pairs = list(updates if self._updates_by_observation else predictions)
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            raise AutomataError(
                f"expected (action, observation) pairs as keys, not {truncate_repr(pairs)}"
            )
        used_actions = [pair[0] for pair in pairs] + (
            [] if self._updates_by_observation else list(updates)
        )
        vars(self).update(
            actions=Alphabet.from_used_symbols(used_actions, "action", actions),
            observations=Alphabet.from_used_symbols(
                [pair[1] for pair in pairs], "observation", observations
            ),
        )
        names = Alphabet(list(validation.require_mapping(initial, "initial")), "test")
        for matrix in updates.values():
            names.encode(validation.require_mapping(matrix, "each update"))
        named_sums = [
            predictions.get(pair, {}) for pair in self._pairs if not self._updates_by_observation
        ]
        named_sums += [
            updates.get(step, {}).get(test, {}) for test in names for step in self._steps
        ]
        sums = [
            {
                names.code(test): weight
                for test, weight in validation.require_mapping(weights, "a sum").items()
            }
            for weights in named_sums
        ]
        self._init_tables(self.actions, self.observations, list(initial.values()), sums, names)


@pickle_as_state("machines.psr")
class PSR(PredictiveSystem):
    """A linear PSR (Littman, Sutton and Singh, 2002): a test is an (action, observation) word.

    The first test is the empty one, which always succeeds; so its update is the probability of
    the observation. `sums` holds each test's update for each (action, observation) in turn.

    Parameters
    ----------
    updates
        ``{(action, observation): {test: {test: weight}}}``: each test's value after the step, as
        a sum of the values before it. Omitted weights are 0.
    initial
        ``{test: 0 or 1}``, for every test, the empty one first.
    actions, observations
        Symbols to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> dark = {"always": {"always": 1, "lit": -1}, "lit": {"always": 1, "lit": -1}}
    >>> updates = {("push", "lit"): {"always": {"lit": 1}}, ("push", "dark"): dark}
    >>> PSR(updates, {"always": 1, "lit": 1}).run(["push"] * 3)
    ['lit', 'dark', 'lit']
    """

    representation = "psr"
    _updates_by_observation = True
    _caption = (
        "Each test is 1 when its actions would give its observations, and starts with the value "
        "shown. On a step, each takes the weighted sum of the tests whose arrows enter it. The "
        "observation is the one that leaves the empty test at 1."
    )

    def __init__(
        self,
        updates: Mapping[tuple[Any, Any], Mapping[Any, Sum]],
        initial: Mapping[Any, int],
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        self._init_from_dicts(updates, {}, initial, actions, observations)

    @classmethod
    def _from_mealy(cls, model: Mealy, max_size: int) -> Self:
        # A test is the set of states in which it succeeds. An added last state fails every test.
        successors = np.pad(
            model.moves_by_step(model.size), ((0, 0), (0, 1)), constant_values=model.size
        )
        empty_test = (np.arange(model.size + 1) < model.size).astype(np.int32)
        tests, sums = compute_rational_basis(
            GatherUpdate(successors), empty_test[None], IDENTITY_FEATURES, max_size, "tests"
        )
        return cls.from_arrays(model.actions, model.observations, tests[:, 0], sums[1:])

    @property
    def tests(self) -> tuple[tuple[tuple[Symbol, Symbol], ...] | None, ...]:
        """Each entry's (action, observation) steps, or None if the updates leave them unknown."""
        return tuple(self._derive_test_words({0: ()}))

    def _get_titles(self) -> tuple[list[str], list[str]]:
        return [
            f"test {index}"
            if test is None
            else ", ".join(f"{action} / {observation}" for action, observation in test) or "(empty)"
            for index, test in enumerate(self.tests)
        ], []

    def _iter_terms(self, n_sources: int) -> Iterator[Term]:
        for index, weights in enumerate(self.sums):
            test, pair = divmod(index, len(self._pairs))
            step = dict(zip(("action", "observation"), self._pairs[pair], strict=True))
            yield from (Term(source, test, step, weight) for source, weight in weights.items())


@pickle_as_state("machines.epsr")
class EPSR(PredictiveSystem):
    """An e-test PSR (Rudary and Singh, 2004): a test is an action word and its last observation.

    Updates never read the observation. `sums` holds the prediction of each (action, observation),
    and then each test's update for each action in turn.

    Parameters
    ----------
    updates
        ``{action: {test: {test: weight}}}``: each test's value after the action, as a sum of the
        values before it. Omitted weights are 0.
    predictions
        ``{(action, observation): {test: weight}}``: a sum that is 1 when the action would give
        the observation, and else 0.
    initial
        ``{test: 0 or 1}``, for every test.
    actions, observations
        Symbols to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> updates = {"push": {"lit": {"dark": 1}, "dark": {"lit": 1}}}
    >>> predictions = {("push", "lit"): {"lit": 1}, ("push", "dark"): {"dark": 1}}
    >>> EPSR(updates, predictions, {"lit": 1, "dark": 0}).run(["push"] * 3)
    ['lit', 'dark', 'lit']
    """

    representation = "epsr"
    _updates_by_observation = False
    _caption = (
        "Each test is 1 when its actions would end on its observation, and starts with the value "
        "shown. On an action, each box takes the weighted sum of the tests whose arrows for that "
        "action enter it. The output that gets 1 is observed."
    )

    def __init__(
        self,
        updates: Mapping[Any, Mapping[Any, Sum]],
        predictions: Mapping[tuple[Any, Any], Sum],
        initial: Mapping[Any, int],
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        self._init_from_dicts(updates, predictions, initial, actions, observations)

    @classmethod
    def _from_mealy(cls, model: Mealy, max_size: int) -> Self:
        # An e-test is the set of states in which it succeeds.
        seeds = (model.moves_by_step(model.size) < model.size).astype(np.int32)
        update = GatherUpdate(np.ascontiguousarray(model.targets.T))
        tests, sums = compute_rational_basis(update, seeds, IDENTITY_FEATURES, max_size, "tests")
        return cls.from_arrays(model.actions, model.observations, tests[:, 0], sums)

    @classmethod
    def _from_diversity(cls, model: Diversity, max_size: int) -> Self:
        """Construct the minimal EPSR of `model` without enumerating its states.

        An e-test is a (Diversity test, value) pair, evaluated on a basis of the states.
        """
        n_observations = len(model.observations)
        require_table_fits(model.size, n_observations * max(n_observations, len(model.actions)))
        one_hot = np.eye(n_observations, dtype=np.uint8)
        # The root's initial value is never observed, and may add one dimension.
        states, _ = compute_rational_basis(
            model._update, model._initial_state[None], one_hot, max_size + 1, "tests"
        )
        successes = one_hot[states].reshape(len(states), -1).T
        pairs = (
            model.targets[:, None, :] * np.int32(n_observations)
            + np.arange(n_observations, dtype=np.int32)[:, None]
        )
        update = ProductUpdate(pairs.reshape(model.size * n_observations, -1), 1)
        seeds = pairs[0].T.reshape(-1, 1)
        tests, sums = compute_rational_basis(update, seeds, successes, max_size, "tests")
        return cls.from_arrays(model.actions, model.observations, successes[tests[:, 0], 0], sums)

    def _to_diversity(self, max_size: int) -> Diversity | None:
        """Return a Diversity model whose minimal EPSR is this model, or None if none is found.

        A Diversity test is one weighted sum per observation. The tests are computed modulo a prime,
        and the result is verified exactly by converting it back.
        """
        n_actions, n_observations, size = len(self.actions), len(self.observations), self.size
        require_table_fits(len(self.sums), size)
        matrix = np.zeros((len(self.sums), size))
        for row, weights in zip(matrix, self.sums, strict=True):
            for test, weight in weights.items():
                row[test] = weight.numerator * pow(weight.denominator, _PRIME - 2, _PRIME) % _PRIME
        updates = (
            matrix[n_actions * n_observations :].reshape(size, n_actions, size).transpose(1, 0, 2)
        )
        max_tests = min(
            max_size, _MAX_PRODUCT_WORK // (n_actions * n_observations * size * size + 50_000)
        )
        test_indices: dict[bytes, int] = {}
        queue = [matrix[: n_actions * n_observations].reshape(n_actions, n_observations, size)]
        targets, outputs = [], []
        for tests in queue:
            for test in tests:
                targets.append(test_indices.setdefault(test.tobytes(), len(queue)))
                if targets[-1] == len(queue):
                    queue.append(test @ updates % _PRIME)
            outputs.append((tests @ self.initial % _PRIME).argmax(axis=1))
            if len(queue) > max_tests:
                return None
        tables = convert_mealy_to_moore(
            np.array(targets, np.int32).reshape(-1, n_actions), np.array(outputs, np.int32)
        )
        candidate = Diversity.from_arrays(self.actions, self.observations, *tables).minimize()
        try:
            return candidate if self._from_diversity(candidate, size) == self else None
        except LimitError:
            return None

    def minimize(self) -> Self:
        """Return the canonical minimal model: its tests are the first in length order."""
        # If the states are many, a Diversity model avoids enumerating them.
        try:
            build_minimal_mealy(self, INITIAL_SIZE_LIMIT)
        except LimitError:
            diversity = None
            with suppress(LimitError):
                diversity = self._to_diversity(MAX_CONVERTED_SIZE)
            if diversity is not None:
                return self._from_diversity(diversity.minimize(), MAX_CONVERTED_SIZE)
        return super().minimize()

    @property
    def tests(self) -> tuple[tuple[tuple[Symbol, ...], Symbol] | None, ...]:
        """Each entry's (actions, last observation), or None if the updates do not determine it."""
        shortest: dict[int, tuple[Any, ...]] = {}
        for pair, weights in zip(self._pairs, self._predictions, strict=True):
            if (test := _get_copied_test(weights)) is not None:
                shortest.setdefault(test, pair)
        return tuple(
            (test and (test[:-1], test[-1])) or None for test in self._derive_test_words(shortest)
        )

    def _get_titles(self) -> tuple[list[str], list[str]]:
        return [
            f"test {index}" if test is None else f"{', '.join(map(str, test[0]))} / {test[1]}"
            for index, test in enumerate(self.tests)
        ], [f"output {observation}" for observation in self.observations]

    def _iter_terms(self, n_sources: int) -> Iterator[Term]:
        n_actions, n_observations = len(self.actions), len(self.observations)
        positions = [
            (index // n_observations, self.size + index % n_observations)
            for index in range(n_actions * n_observations)
        ]
        positions += [
            (index % n_actions, index // n_actions) for index in range(n_actions * self.size)
        ]
        for (action, target), weights in zip(positions, self.sums, strict=True):
            step = {"action": self.actions[action]}
            yield from (Term(source, target, step, weight) for source, weight in weights.items())

    def _get_arguments(self) -> list[Any]:
        updates, initial = super()._get_arguments()
        predictions = dict(zip(self._pairs, self._name_sums(self._predictions), strict=True))
        return [updates, predictions, initial]


def _get_copied_test(weights: Sum) -> int | None:
    return next(iter(weights)) if list(weights.values()) == [1] else None


def _check_weights(weights: Sum, size: int) -> Sum:
    terms: dict[int, Fraction | int] = {}
    for test, weight in validation.require_mapping(weights, "a sum").items():
        if not isinstance(weight, Rational):
            raise AutomataError(
                f"a weight must be an int or a Fraction, not {truncate_repr(weight)}"
            )
        if type(test) is not int or not 0 <= test < size:
            raise AutomataError(
                f"a sum names the test {truncate_repr(test)}, but there are only {size}"
            )
        if weight:
            numerator, denominator = int(weight.numerator), int(weight.denominator)
            terms[test] = numerator if denominator == 1 else Fraction(numerator, denominator)
    return MappingProxyType(dict(sorted(terms.items())))

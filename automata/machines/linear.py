"""Linear machines over GF(2), a representation in which every code word is a valid system."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.machines import gaussian_elimination
from automata._core.machines.vector_updates import GF2Update, Update
from automata.data import Alphabet, Data, Symbol, Traces
from automata.machines import code_length, validation
from automata.machines.base import make_single_offsets
from automata.machines.linear_algebra import Basis, Bits, compute_basis
from automata.machines.matrix_system import MatrixSystem, Term
from automata.machines.serialization import deserialize_alphabets, serialize_alphabets
from automata.runtime.arrays import BoolArray, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_DIMENSIONS
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_int, require_table_fits


@pickle_as_state("machines.linear_machine")
class LinearMachine(MatrixSystem):
    """A linear sequential machine over GF(2): an action sets each bit to an XOR of bits.

    An action first computes the observation's index in `observations`, each binary digit being an
    XOR of bits; an index past the end is clamped to the last one. Then all bits are updated.

    Parameters
    ----------
    updates
        ``{action: {bit: the bits whose sum it becomes}}``. An omitted bit keeps its value.
    readouts
        ``{action: [the bits whose sum is a digit, ...]}``, least significant first. An omitted
        digit or action reads 0.
    initial
        ``{bit: 0 or 1}``, for every bit.
    observations
        The observations, in index order.
    actions
        Symbols to declare, in this order, whether or not they are used.

    Attributes
    ----------
    initial, updates, readouts
        Arrays of 0 and 1. The digits are ``readouts[action] @ state % 2``, and the next state is
        ``updates[action] @ state % 2``.
    support
        In a learned model, rows that span the states in which the data took each action.

    Examples
    --------
    >>> shift = {"tick": {"old": ["new"], "new": ["old", "new"]}}
    >>> LinearMachine(shift, {"tick": [["old"]]}, {"old": 0, "new": 1}).run(["tick"] * 6)
    [0, 1, 1, 0, 1, 1]
    """

    representation = "linear"
    unit = "dimension"
    _caption = (
        "Each bit starts with the value shown. On an action, each box takes the exclusive or of "
        "the bits whose arrows for that action enter it, all at once."
    )

    updates: Bits
    readouts: Bits
    support: Bits | None

    def __init__(
        self,
        updates: Mapping[Any, Mapping[Any, Iterable[Symbol]]],
        readouts: Mapping[Any, Sequence[Iterable[Symbol]]],
        initial: Mapping[Any, int],
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] = (0, 1),
    ) -> None:
        used_actions = (
            *validation.require_mapping(updates, "updates"),
            *validation.require_mapping(readouts, "readouts"),
        )
        action_alphabet, observation_alphabet = validation.check_alphabets(
            Alphabet.from_used_symbols(used_actions, "action", actions), observations
        )
        names = Alphabet(list(validation.require_mapping(initial, "initial")), "bit")
        matrices, digits = _create_zero_matrices(
            len(action_alphabet), len(observation_alphabet), len(names)
        )
        matrices[:] = np.eye(len(names), dtype=np.uint8)

        def encode_sum(summands: Iterable[Symbol]) -> Any:
            return np.bincount(names.encode(summands), minlength=len(names)) % 2

        for action, sums in updates.items():
            for bit, summands in validation.require_mapping(sums, "each update").items():
                matrices[action_alphabet.code(action), names.code(bit)] = encode_sum(summands)
        for action, digit_sums in readouts.items():
            if not isinstance(digit_sums, list | tuple) or len(digit_sums) > digits.shape[1]:
                raise AutomataError(
                    f"the readout of {truncate_repr(action)} must list at most "
                    f"{digits.shape[1]} sums, one for each binary digit of "
                    f"{len(observation_alphabet)} observations, not {truncate_repr(digit_sums)}"
                )
            for digit_index, summands in enumerate(digit_sums):
                digits[action_alphabet.code(action), digit_index] = encode_sum(summands)
        self._init_tables(
            action_alphabet, observation_alphabet, list(initial.values()), matrices, digits, names
        )

    @classmethod
    def from_arrays(
        cls,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        initial: ArrayLike,
        updates: ArrayLike,
        readouts: ArrayLike,
        *,
        names: Sequence[Symbol] | None = None,
        support: ArrayLike | None = None,
    ) -> Self:
        """Construct a linear machine from arrays of 0 and 1.

        Parameters
        ----------
        actions, observations
            The alphabets, in the order of their codes.
        initial
            The initial state vector.
        updates
            Indexed by ``[action, new_bit, old_bit]``.
        readouts
            Indexed by ``[action, digit, old_bit]``.
        names
            One distinct name per bit.
        support
            The value of the `support` attribute, with the shape of `updates`.

        Returns
        -------
        LinearMachine
            The validated model.

        Raises
        ------
        AutomataError
            If an array has the wrong shape or an entry other than 0 and 1.
        """
        model = cls.__new__(cls)
        model._init_tables(actions, observations, initial, updates, readouts, names, support)
        return model

    def _init_tables(
        self,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        initial: ArrayLike,
        updates: ArrayLike,
        readouts: ArrayLike,
        names: Sequence[Symbol] | None,
        support: ArrayLike | None = None,
    ) -> None:
        action_alphabet, observation_alphabet = validation.check_alphabets(actions, observations)
        size = validation.check_int_array(initial, "initial").size
        update_shape, readout_shape = _get_matrix_shapes(
            len(action_alphabet), len(observation_alphabet), size
        )

        def check_bits(values: ArrayLike, shape: tuple[int, ...], name: str) -> Any:
            return validation.copy_readonly(
                validation.check_int_table(values, shape, 0, 2, name), np.uint8
            )

        vars(self).update(
            actions=action_alphabet,
            observations=observation_alphabet,
            initial=validation.copy_readonly(check_bits(initial, (size,), "initial"), np.int32),
            updates=check_bits(updates, update_shape, "updates"),
            readouts=check_bits(readouts, readout_shape, "readouts"),
            names=validation.check_names(names, size),
            support=None if support is None else check_bits(support, update_shape, "support"),
        )

    @cached_property
    def bits(self) -> int:
        return code_length.compute_linear_bits(self.size, len(self.actions), len(self.observations))

    def minimize(self) -> Self:
        """Return the canonical minimal machine with the same digits, in a basis of its states.

        Unless the number of observations is a power of two, several digit patterns map to the last
        observation, and a machine that uses other patterns for it may be smaller.
        """
        transposed_update = _create_update(self.updates.transpose(0, 2, 1))
        seeds = self.readouts.reshape(len(self.actions) * self.readouts.shape[1], self.size)
        tests = compute_basis(transposed_update, seeds)
        observable = self.of_tests(
            self.actions, self.observations, tests, tests.vectors @ self.initial
        )
        states = compute_basis(observable._unclamped_update, observable.initial[None])
        minimal = self.of_states(self.actions, self.observations, states)
        if self.support is None:
            return minimal
        support = np.zeros_like(minimal.updates)
        for action, rows in enumerate(self.support):
            # float32 is exact at these sizes, and its matrix product is much faster.
            projected = (rows.astype(np.float32) @ tests.vectors.T.astype(np.float32) % 2).astype(
                int
            )
            coordinates = compute_basis(None, np.vstack([states.vectors, projected])).coordinates
            support_basis = compute_basis(None, coordinates[minimal.size :, : minimal.size]).vectors
            support[action, : len(support_basis)] = support_basis
        return minimal._replace(support=support)

    @classmethod
    def of_tests(
        cls, actions: Alphabet, observations: Alphabet, tests: Basis, values: Int32Array
    ) -> Self:
        """Construct from a basis seeded with each action's readouts, and its initial `values`."""
        size = len(values)
        shape = len(actions), (len(observations) - 1).bit_length()
        readouts, updates = np.split(tests.coordinates, [shape[0] * shape[1]])
        updates = updates.reshape(size, len(actions), size).transpose(1, 0, 2)
        return cls.from_arrays(
            actions, observations, values % 2, updates, readouts.reshape(*shape, size)
        )

    @classmethod
    def of_states(cls, actions: Alphabet, observations: Alphabet, states: Basis) -> Self:
        """Construct from a basis seeded with the initial state."""
        size = len(states.vectors)
        shifts = np.arange((len(observations) - 1).bit_length())
        updates = states.coordinates[1:].reshape(size, len(actions), size).transpose(1, 2, 0)
        readouts = states.outputs.reshape(size, len(actions)).T[:, None] >> shifts[:, None] & 1
        return cls.from_arrays(actions, observations, states.coordinates[0], updates, readouts)

    def with_support(self, data: Data) -> Self:
        action_codes, _ = self._encode_data(data, Traces)
        support = np.zeros_like(self.updates)
        gaussian_elimination.flag_independent_steps(
            self._update, self.initial, action_codes, data.offsets, support, extend_support=True
        )
        return self._replace(support=support)

    @property
    def coverage(self) -> float | None:
        """The fraction of the matrices that the data determines, or None without support."""
        if self.support is None:
            return None
        return float(self.support.any(axis=2).mean()) if self.size else 1.0

    def _flag_guesses(self, action_codes: Int32Array, outputs: Int32Array) -> BoolArray:
        if self.support is None:
            return np.zeros(len(outputs), bool)
        word = action_codes, make_single_offsets(action_codes)
        is_independent = gaussian_elimination.flag_independent_steps(
            self._update, self.initial, *word, self.support.copy(), extend_support=False
        )
        return np.logical_or.accumulate(is_independent)

    def to_dict(self) -> dict[str, Any]:
        def to_index_lists(matrices: Bits) -> list[list[list[int]]]:
            return [[row.nonzero()[0].tolist() for row in matrix] for matrix in matrices]

        return serialize_alphabets(self) | {
            "initial": self.initial.tolist(),
            "updates": to_index_lists(self.updates),
            "readouts": to_index_lists(self.readouts),
            "support": None if self.support is None else to_index_lists(self.support),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        def fill_matrices(key: str, matrices: Bits) -> Bits:
            if [len(matrix) for matrix in saved[key]] != [matrices.shape[1]] * len(matrices):
                raise AutomataError(f"{key} must hold {matrices.shape[1]} rows for each action")
            for matrix, rows in zip(matrices, saved[key], strict=True):
                for row, indices in zip(matrix, rows, strict=True):
                    row[validation.check_int_table(indices, (len(indices),), 0, len(row), key)] = 1
            return matrices

        with deserialize_alphabets(saved) as symbols:
            counts = len(symbols["actions"]), len(symbols["observations"]), len(saved["initial"])
            updates, readouts = _create_zero_matrices(*counts)
            return cls.from_arrays(
                **symbols,
                initial=saved["initial"],
                updates=fill_matrices("updates", updates.copy()),
                readouts=fill_matrices("readouts", readouts),
                support=None if saved.get("support") is None else fill_matrices("support", updates),
            )

    def _get_fields(self) -> dict[str, Any]:
        return {
            "actions": self.actions,
            "observations": self.observations,
            "initial": self.initial,
            "updates": self.updates,
            "readouts": self.readouts,
            "names": self.names,
            "support": self.support,
        }

    def _get_key(self) -> tuple[object, ...]:
        return self.initial.tobytes(), self.updates.tobytes(), self.readouts.tobytes()

    @cached_property
    def _update(self) -> Update:
        return GF2Update(self.updates, self.readouts, len(self.observations) - 1)

    @cached_property
    def _unclamped_update(self) -> Update:
        """The update whose outputs are not clamped to the last observation."""
        return _create_update(self.updates, self.readouts)

    def _get_titles(self) -> tuple[list[str], list[str]]:
        n_digits = self.readouts.shape[1]
        outputs = (
            ["output"] if n_digits == 1 else [f"output digit {digit}" for digit in range(n_digits)]
        )
        return [f"x{bit}" for bit in range(self.size)], outputs

    def _iter_terms(self, n_sources: int) -> Iterator[Term]:
        rows = np.concatenate([self.updates, self.readouts], axis=1)
        for source, target, action in np.argwhere(rows.transpose(2, 1, 0)[:n_sources]).tolist():
            yield Term(source, target, {"action": self.actions[action]})

    def _get_arguments(self) -> list[Any]:
        names = self.names or range(self.size)

        def list_summands(matrix: Bits) -> list[list[Symbol]]:
            return [[names[bit] for bit in row.nonzero()[0]] for row in matrix]

        updates = [dict(zip(names, list_summands(matrix), strict=True)) for matrix in self.updates]
        return [
            dict(zip(self.actions, updates, strict=True)),
            dict(zip(self.actions, map(list_summands, self.readouts), strict=True)),
            dict(zip(names, self.initial.tolist(), strict=True)),
        ]


def _create_update(updates: Bits, readouts: Bits | None = None) -> Update:
    digits = updates[:, :0] if readouts is None else readouts
    return GF2Update(updates, digits, 2 ** digits.shape[1] - 1)


def _get_matrix_shapes(
    n_actions: int, n_observations: int, size: int
) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    check_int("the number of dimensions", size, max_value=MAX_DIMENSIONS)
    require_table_fits(size, n_actions * size)
    return (n_actions, size, size), (n_actions, (n_observations - 1).bit_length(), size)


def _create_zero_matrices(n_actions: int, n_observations: int, size: int) -> tuple[Bits, Bits]:
    update_shape, readout_shape = _get_matrix_shapes(n_actions, n_observations, size)
    return np.zeros(update_shape, np.uint8), np.zeros(readout_shape, np.uint8)

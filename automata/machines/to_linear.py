"""Conversions to and from linear machines that avoid enumerating states where possible."""

from contextlib import suppress

import numpy as np

from automata._core.machines.vector_updates import GatherUpdate, GF2Update
from automata.machines.base import Machine
from automata.machines.diversity import Diversity
from automata.machines.linear import LinearMachine
from automata.machines.linear_algebra import Bits, build_digit_table, compute_basis
from automata.machines.mealy import Mealy
from automata.machines.psr import EPSR
from automata.machines.suffix_tree import LoopingSuffixTree
from automata.machines.vector_system import enumerate_states
from automata.runtime.arrays import Int32Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_DIMENSIONS
from automata.runtime.validation import require_table_fits


def try_linearize[ModelT: Machine](
    model: ModelT, max_size: int
) -> ModelT | LinearMachine | Diversity:
    """Return an equivalent linear or Diversity model if one is found, and otherwise `model`."""
    with suppress(LimitError):
        if isinstance(model, LoopingSuffixTree):
            return _try_convert_tree(model, max_size) or model
        if isinstance(model, EPSR):
            return model._to_diversity(max_size) or model
    return model


def convert_mealy_to_linear(model: Mealy, max_size: int) -> LinearMachine:
    """Convert a Mealy machine. A dimension is one digit of a word's last output, in each state."""
    digits = build_digit_table(len(model.observations))[model.outputs]
    seeds = digits.reshape(model.size, len(model.actions) * digits.shape[2]).T
    tests = compute_basis(
        GatherUpdate(np.ascontiguousarray(model.targets.T)), seeds, max_size=max_size
    )
    values = tests.vectors[:, 0]
    return LinearMachine.of_tests(model.actions, model.observations, tests, values).minimize()


def convert_diversity_to_linear(model: Diversity, max_size: int) -> LinearMachine:
    """Convert a Diversity model, whose gather step is linear in the digits of the test values."""
    digits = build_digit_table(len(model.observations))
    # The root's initial value is never observed, and may add a dimension that `minimize` drops.
    states = compute_basis(model._update, model._initial_state[None], digits, max_size=max_size + 1)
    return LinearMachine.of_states(model.actions, model.observations, states).minimize()


def _try_convert_tree(model: LoopingSuffixTree, max_size: int) -> LinearMachine | None:
    """Return an equivalent machine if the tree's step is linear in the digits that nodes predict.

    The step gathers along the edges of its own output, so in general it is not linear. It is if,
    for every output, that gather equals the linear candidate on all sums of states with the output.
    """
    n_observations = len(model.observations)
    digits = build_digit_table(n_observations)
    features = digits[model.outputs].reshape(
        len(model.outputs), digits.shape[1] * len(model.actions)
    )
    # The leaves keep their values, which may add a dimension that `minimize` drops.
    states = compute_basis(
        model._update, model._initial_state[None], features, max_size=max_size + 1
    )
    size = len(states.vectors)
    for action, outputs in enumerate(states.outputs.reshape(size, len(model.actions)).T):
        sources = model._sources[action * n_observations : (action + 1) * n_observations]
        next_features = features[np.take_along_axis(states.vectors, sources[outputs], axis=1)]
        for output in range(n_observations):
            residuals = features[states.vectors[:, sources[output]]] ^ next_features
            if residuals.any():
                # A sum of states has this output if and only if these conditions sum to zero.
                conditions = (digits[outputs] ^ digits[output]).T
                is_impossible = _is_in_span(np.ones((1, size), np.uint8), conditions)
                if not (is_impossible or _is_in_span(residuals.reshape(size, -1).T, conditions)):
                    return None
    return LinearMachine.of_states(model.actions, model.observations, states).minimize()


def _is_in_span(rows: Bits, spanning_rows: Bits) -> bool:
    return len(compute_basis(None, np.vstack([spanning_rows, rows])).vectors) == len(
        compute_basis(None, spanning_rows).vectors
    )


def build_reversed_table(model: LinearMachine, max_size: int) -> tuple[Int32Array, Int32Array]:
    """Return the Mealy table of the reversed words, whose states are the tests of `model`.

    A test is a matrix with one row per digit. An extra bit marks the empty test.
    """
    n_actions, n_digits, size = model.readouts.shape
    width = n_digits * size + 1
    if width > 2 * MAX_DIMENSIONS:
        raise LimitError(f"a test of this model is over the limit of {2 * MAX_DIMENSIONS:,} bits")
    require_table_fits(width, n_actions * width)
    digit_identity = np.eye(n_digits, dtype=np.uint8)
    updates = np.zeros((n_actions, width, width), np.uint8)
    updates[:, :-1, :-1] = np.kron(digit_identity, model.updates.transpose(0, 2, 1))
    updates[:, :-1, -1] = model.readouts.reshape(n_actions, width - 1)
    readouts = np.kron(digit_identity, model.initial.astype(np.uint8)) @ updates[:, :-1] % 2
    empty_test = (np.arange(width) == width - 1).astype(np.int32)
    update = GF2Update(updates, readouts, len(model.observations) - 1)
    return enumerate_states(update, empty_test, max_size, "tests")[:2]

"""Search for a shortest counterexample, with one algorithm per combination of model types."""

import math
from contextlib import suppress
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from automata._core.machines import gaussian_elimination, transition_table
from automata._core.machines.vector_updates import ProductUpdate, Update
from automata.data import Alphabet
from automata.machines.base import Machine, System, make_single_offsets
from automata.machines.diversity import Diversity
from automata.machines.linear import LinearMachine
from automata.machines.product import Product
from automata.machines.suffix_tree import LoopingSuffixTree
from automata.machines.tabular import TabularMachine, compute_transition_outputs
from automata.machines.to_linear import try_linearize
from automata.machines.vector_system import VectorSystem
from automata.runtime.arrays import NONE, BoolArray, Int32Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_TABLE_ENTRIES

_INITIAL_STATE_LIMIT = 1024
_MAX_COMPONENT_STATES = 2**16
_MAX_PRODUCTS = 20_000
# The output of an unexpanded state: this value in the left model, and one less in the right.
_UNKNOWN = -2


class _Undecided(Exception):
    """An algorithm reached its limit or does not apply, so the next one is tried."""


def find_counterexample(
    left: Machine, right: Machine, action_alphabet: Alphabet, max_size: int
) -> Int32Array | None:
    """Return a shortest word over `action_alphabet` whose last outputs differ, or None."""
    if isinstance(left, Diversity) and isinstance(right, Diversity):
        # A Diversity model's own graph is a state machine for reversed words.
        tables = [
            (model.targets, compute_transition_outputs(model.targets, model.outputs))
            for model in (left, right)
        ]
        word = transition_table.find_shortest_difference(
            *align_alphabets((left, right), tables, action_alphabet)
        )
        return None if word is None else word[::-1]
    with suppress(_Undecided):
        if isinstance(left, Product) or isinstance(right, Product):
            return _search_components(left, right, action_alphabet, max_size)
        return _search_linear_span(left, right, action_alphabet)
    max_states = min(_INITIAL_STATE_LIMIT, max_size)
    with suppress(_Undecided):
        return _search_state_pairs(left, right, action_alphabet, max_states)
    if isinstance(left, LoopingSuffixTree) and isinstance(right, LoopingSuffixTree):  # noqa: SIM102
        if _has_equal_predictions(left, right, action_alphabet):
            return None
    linearized = try_linearize(left, max_size), try_linearize(right, max_size)
    if linearized[0] is not left or linearized[1] is not right:
        return find_counterexample(*linearized, action_alphabet, max_size)
    while max_states < max_size:
        max_states = min(16 * max_states, max_size)
        with suppress(_Undecided):
            return _search_state_pairs(left, right, action_alphabet, max_states)
    raise LimitError(
        f"these models can be compared only by enumerating states, and no difference was found; a "
        f"proof needs more than {max_size:,} states, or more than fit in memory. Raise max_size"
    )


def enumerate_first_states(model: Machine, max_states: int) -> tuple[Int32Array, Int32Array]:
    """Return the first rows of `mealy_table`. A target past the last row is an unexpanded state."""
    return model._enumerate_first_states(max_states)


def align_alphabets(
    models: tuple[Machine, Machine],
    tables: list[tuple[Int32Array, Int32Array]],
    action_alphabet: Alphabet,
) -> tuple[Int32Array, Int32Array, Int32Array, Int32Array]:
    """Return both models' targets and outputs, with common action columns and output codes."""
    observations = merge_observations(*models)
    tables_by_side = []
    for model, (targets, outputs) in zip(models, tables, strict=True):
        columns = model.actions.encode(action_alphabet)
        common_codes = np.append(observations.encode(model.observations), np.int32(NONE))
        tables_by_side += [
            targets.take(columns, axis=1),
            common_codes[outputs.take(columns, axis=1)],
        ]
    return tables_by_side[0], tables_by_side[1], tables_by_side[2], tables_by_side[3]


def merge_observations(left: Machine, right: Machine) -> Alphabet:
    """Return the union of both observation alphabets, starting with that of `right`."""
    return Alphabet(dict.fromkeys([*right.observations, *left.observations]))


def _search_state_pairs(
    left: Machine, right: Machine, action_alphabet: Alphabet, max_states: int
) -> Int32Array | None:
    """Compare the states nearest the start. All others merge into a sink with a unique output."""
    tables_by_side = list(
        align_alphabets(
            (left, right),
            [enumerate_first_states(model, max_states) for model in (left, right)],
            action_alphabet,
        )
    )
    for side in (0, 1):
        targets, outputs = tables_by_side[2 * side : 2 * side + 2]
        if targets.max() >= len(targets):
            padding = (0, 1), (0, 0)
            tables_by_side[2 * side] = np.pad(np.minimum(targets, len(targets)), padding)
            tables_by_side[2 * side + 1] = np.pad(outputs, padding, constant_values=_UNKNOWN - side)
    word = transition_table.find_shortest_difference(
        tables_by_side[0], tables_by_side[1], tables_by_side[2], tables_by_side[3]
    )
    if word is not None:
        for targets, outputs in (tables_by_side[:2], tables_by_side[2:]):
            if (
                outputs.flat[
                    transition_table.trace_transitions(targets, word, make_single_offsets(word), 0)[
                        -1
                    ]
                ]
                <= _UNKNOWN
            ):
                raise _Undecided
    return word


def _search_components(
    left: Machine, right: Machine, action_alphabet: Alphabet, max_size: int
) -> Int32Array | None:
    """Compare each pair of components that give the observation of a common action.

    Any other system is a product of one component.
    """
    assert isinstance(left, System)
    assert isinstance(right, System)
    products = Product([left], actions=left.actions), Product([right], actions=right.actions)
    for component in (*products[0].components, *products[1].components):
        # An undefined transition of one component also ends the runs of the others.
        is_partial = isinstance(component, TabularMachine) and not component.is_total
        if is_partial and not isinstance(component, VectorSystem):
            raise _Undecided
    owners = np.column_stack(
        [product._owners[product.actions.encode(action_alphabet)] for product in products]
    )
    words = (
        _search_component_pair(
            products, pair.tolist(), (owners == pair).all(axis=1), action_alphabet, max_size
        )
        for pair in np.unique(owners, axis=0)
    )
    return min((word for word in words if word is not None), key=len, default=None)


def _search_component_pair(
    products: tuple[Product, Product],
    indices: list[int],
    is_compared: BoolArray,
    action_alphabet: Alphabet,
    max_size: int,
) -> Int32Array | None:
    """Return a shortest word that ends in a compared action, on which two components differ."""
    left, right = products[0].components[indices[0]], products[1].components[indices[1]]
    left_actions, right_actions = (
        Alphabet([action for action in action_alphabet if action in model.actions], "action")
        for model in (left, right)
    )
    if left_actions == right_actions:
        word = find_counterexample(left, right, left_actions, max_size)
        if word is None:
            return None
        word = action_alphabet.encode(left_actions)[word]
        if is_compared[word[-1]]:
            return word
    max_states = min(max_size, _MAX_COMPONENT_STATES)
    tables = [
        product._lift_tables(index, max_states)
        for product, index in zip(products, indices, strict=True)
    ]
    if any(targets.max() >= len(targets) for targets, _ in tables):
        raise _Undecided
    aligned_tables = align_alphabets(products, tables, action_alphabet)
    for outputs in aligned_tables[1::2]:
        outputs[:, ~is_compared] = 0
    return transition_table.find_shortest_difference(*aligned_tables)


def _has_equal_predictions(
    left: LoopingSuffixTree, right: LoopingSuffixTree, action_alphabet: Alphabet
) -> bool:
    """Return whether two suffix trees have equal predictions on all histories, possible or not."""
    observations = merge_observations(left, right)
    shared_observations = [symbol for symbol in left.observations if symbol in right.observations]
    tables_by_side, root_predictions = [], []
    for tree in (left, right):
        actions, observation_codes = (
            tree.actions.encode(action_alphabet),
            tree.observations.encode(shared_observations),
        )
        columns = (actions[:, None] * len(tree.observations) + observation_codes).ravel()
        tables_by_side.append(np.ascontiguousarray(tree._sources[columns].T))
        root_predictions.append(
            observations.encode(tree.observations)[tree.outputs[tree._initial_state][:, actions]]
        )
    prediction_codes = np.split(
        transition_table.factorize_rows(np.ascontiguousarray(np.vstack(root_predictions))),
        [len(tables_by_side[0])],
    )
    tables = (
        tables_by_side[0],
        prediction_codes[0][tables_by_side[0]],
        tables_by_side[1],
        prediction_codes[1][tables_by_side[1]],
    )
    return (
        bool(shared_observations)
        and prediction_codes[0][0] == prediction_codes[1][0]
        and transition_table.find_shortest_difference(*tables) is None
    )


class _Side(NamedTuple):
    update: Update
    start: Int32Array
    #: The common code of each of the update's outputs.
    common_codes: Int32Array
    #: The bits, as ``32 * entry + bit``, whose products evolve linearly and determine the code.
    products: list[tuple[int, ...]]


def _search_linear_span(
    left: Machine, right: Machine, action_alphabet: Alphabet
) -> Int32Array | None:
    """Compare on a basis of state pairs. One model must be a linear or a Diversity model."""
    left, right = sorted((left, right), key=_get_span_rank)
    if _get_span_rank(right) not in (1, 2):
        raise _Undecided
    assert isinstance(left, System)
    assert isinstance(right, System)
    # Clamping codes to the last observation is not linear, so try without clamping first.
    for should_clamp in (False, True):
        word = _run_span_search(left, right, action_alphabet, should_clamp)
        if (
            word is None
            or should_clamp
            or _has_different_last_output(left, right, action_alphabet, word)
        ):
            break
    return word


def _get_span_rank(model: Machine) -> int:
    if not isinstance(model, VectorSystem):
        return 0
    if isinstance(model, Diversity):
        return 1
    return 2 if isinstance(model, LinearMachine) else 3


def _run_span_search(
    left: System, right: System, action_alphabet: Alphabet, should_clamp: bool
) -> Int32Array | None:
    # The common codes are those of the right model. Its unused digit patterns stay reserved.
    n_observations = len(right.observations)
    n_codes = 2 ** (n_observations - 1).bit_length()
    codes = merge_observations(left, right).encode(left.observations)
    codes[codes >= n_observations] += n_codes - n_observations
    has_equal_observations = left.observations == right.observations
    left_side = _create_side(left, codes, should_clamp or not has_equal_observations)
    right_side = _create_side(right, np.arange(n_observations, dtype=np.int32), should_clamp)
    offset = 32 * len(left_side.start)
    products = left_side.products + [
        tuple(bit + offset for bit in bits) for bits in right_side.products
    ]
    degree = max(map(len, products), default=1)
    padded = np.array([bits + bits[:1] * (degree - len(bits)) for bits in products], np.int64)
    common_codes = np.full(
        (2, 1 + max(len(left_side.common_codes), len(right_side.common_codes))), NONE, np.int32
    )
    for row, side in zip(common_codes, (left_side, right_side), strict=True):
        row[1 : 1 + len(side.common_codes)] = side.common_codes
    start = np.concatenate([left_side.start, right_side.start])
    is_finished, word = gaussian_elimination.find_shortest_difference(
        left_side.update,
        right_side.update,
        start,
        np.array([model.actions.encode(action_alphabet) for model in (left, right)]),
        common_codes,
        padded.reshape(len(products), degree),
        1 if isinstance(left, VectorSystem) else left.size,
        MAX_TABLE_ENTRIES // max(1, len(start), len(products) // 16),
    )
    if not is_finished:
        raise _Undecided
    return word


def _create_side(model: System, codes: Int32Array, should_clamp: bool) -> _Side:
    if isinstance(model, Diversity):
        bit_indices = range(int(codes.max()).bit_length())
        bits = [(32 * test + bit_index,) for test in range(model.size) for bit_index in bit_indices]
        identity = np.arange(codes.max() + 1, dtype=np.int32)
        return _Side(model._update, codes[model._initial_state], identity, list(bits))
    if isinstance(model, LinearMachine):
        common_codes = np.arange(2 ** model.readouts.shape[1], dtype=np.int32)
        if should_clamp:
            common_codes = codes[np.minimum(common_codes, len(codes) - 1)]
        degree = max(1, _compute_degree(common_codes))
        if degree > 1 and math.comb(model.size + degree - 1, degree) > _MAX_PRODUCTS:
            raise _Undecided
        products = combinations_with_replacement(range(0, 32 * model.size, 32), degree)
        return _Side(model._unclamped_update, model.initial, common_codes, list(products))
    targets, outputs = model.mealy_table(model.size)
    return _Side(ProductUpdate(targets, 1, outputs), np.zeros(1, np.int32), codes, [])


def _compute_degree(common_codes: Int32Array) -> int:
    """Return the degree of a table's bits as polynomials, modulo 2, in the digits of the index."""
    coefficients = common_codes.copy()
    for digit in range(len(common_codes).bit_length() - 1):
        halves = coefficients.reshape(-1, 2, 2**digit)
        halves[:, 1] ^= halves[:, 0]
    return int(np.bitwise_count(np.flatnonzero(coefficients)).max(initial=0))


def _has_different_last_output(
    left: System, right: System, action_alphabet: Alphabet, word: Int32Array
) -> bool:
    last_outputs = []
    for model in (left, right):
        codes, _ = model._run_from_state(
            model._initial_state,
            model.actions.encode(action_alphabet)[word],
            make_single_offsets(word),
        )
        if codes[-1] == NONE:
            return True
        last_outputs.append(model.observations[codes[-1]])
    return bool(last_outputs[0] != last_outputs[1])

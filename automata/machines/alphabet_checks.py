"""Compatibility checks on the alphabets of two models that are compared or combined."""

from collections.abc import Iterable
from itertools import chain

from automata._core.machines.regex_tables import partition_bounds
from automata.data import Alphabet, Symbol
from automata.data.character_class import create_symbol, get_bounds
from automata.machines.base import Machine, require_machine
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_error


@pickle_as_error("machines.action_mismatch_error")
class ActionMismatchError(AutomataError):
    """Two models have different action alphabets, and no common subset was given."""


def get_common_actions(
    left: Machine, right: Machine, requested_actions: Iterable[Symbol] | None
) -> Alphabet:
    """Return `requested_actions` or, if that is None, the union of both action alphabets.

    Only a DFA may lack an action of the union, since it rejects on a missing transition.
    """
    for model in (left, right):
        require_machine(model)
    if requested_actions is not None:
        actions = Alphabet(requested_actions, "action")
        for model in (left, right):
            validate_symbol_types(actions, model.actions)
        if actions.has_character_classes:
            parts = split_character_classes([*actions, *left.actions, *right.actions])
            return Alphabet([part for part in parts if part in actions], "action")
        return actions
    actions = unite_alphabets(left.actions, right.actions)
    only_left = [action for action in actions if action not in right.actions]
    only_right = [action for action in actions if action not in left.actions]
    if (only_left and right.representation != "dfa") or (
        only_right and left.representation != "dfa"
    ):
        raise ActionMismatchError(
            f"the models have different actions. Only the first has: "
            f"{format_values(only_left)}. Only the second has: {format_values(only_right)}. "
            f"Name the actions to compare them on"
        )
    return actions


def unite_alphabets(left: Alphabet, right: Alphabet) -> Alphabet:
    """Return the actions of `left`, then the others of `right`; overlapping classes are split."""
    if left == right:
        return left
    validate_symbol_types(left, right)
    return split_character_classes(
        [*left, *(symbol for symbol in right if symbol not in left.codes)]
    )


def split_character_classes(symbols: Iterable[Symbol]) -> Alphabet:
    """Return an alphabet of disjoint actions, such that each of `symbols` is a union of them."""
    actions = Alphabet(symbols, "action")
    if not actions.has_character_classes:
        return actions
    blocks, members = partition_bounds([get_bounds(action) or () for action in actions])
    parts: Iterable[list[Symbol]] = (
        [create_symbol(blocks[index]) for index in indices] or [action]
        for action, indices in zip(actions, members, strict=True)
    )
    return Alphabet(chain.from_iterable(parts), "action")


def validate_symbol_types(left: Alphabet, right: Alphabet) -> None:
    """Raise `AutomataError` if two symbols differ only in type, such as 0 and "0"."""
    only_left, only_right = _find_exclusive_symbols(left, right)
    symbols_by_text = {str(symbol): symbol for symbol in only_right}
    for symbol in only_left:
        if str(symbol) in symbols_by_text:
            right_symbol = symbols_by_text[str(symbol)]
            raise AutomataError(
                f"the models' {left.role}s differ only in type: {truncate_repr(symbol)} "
                f"({type(symbol).__name__}) against {truncate_repr(right_symbol)} "
                f"({type(right_symbol).__name__}); "
                f"convert them with map_symbols"
            )


def _find_exclusive_symbols(left: Alphabet, right: Alphabet) -> tuple[list[Symbol], list[Symbol]]:
    only_left = [symbol for symbol in left if symbol not in right.codes]
    only_right = [symbol for symbol in right if symbol not in left.codes]
    return only_left, only_right

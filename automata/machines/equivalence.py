"""Equivalence checking of two models, with shortest counterexamples."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import cast

from automata.data import Alphabet, Symbol
from automata.machines.alphabet_checks import get_common_actions, validate_symbol_types
from automata.machines.base import Machine, System, require_machine
from automata.machines.counterexample_search import find_counterexample
from automata.machines.moore import DFA, Moore
from automata.machines.nfa import NFA, determinize_if_nfa
from automata.machines.vector_system import check_max_size
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_CONVERTED_SIZE


class _Missing(Enum):
    UNDEFINED = "(undefined)"

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__


#: The output of a partial model on a word where it is undefined.
UNDEFINED = _Missing.UNDEFINED


def equivalent(
    left: Machine | NFA,
    right: Machine | NFA,
    *,
    actions: Iterable[Symbol] | None = None,
    max_size: int = MAX_CONVERTED_SIZE,
) -> bool:
    """Return whether two models are defined on the same words and have equal outputs on them.

    Parameters
    ----------
    left, right, actions, max_size
        As for `counterexample`.

    Returns
    -------
    bool
        True if there is no counterexample.
    """
    return counterexample(left, right, actions=actions, max_size=max_size) is None


def counterexample(
    left: Machine | NFA,
    right: Machine | NFA,
    *,
    actions: Iterable[Symbol] | None = None,
    max_size: int = MAX_CONVERTED_SIZE,
) -> tuple[Symbol, ...] | None:
    """Return a shortest word on which two models differ, or None if there is none.

    Parameters
    ----------
    left, right
        Two systems or two classifiers, in any representations. An NFA is determinized.
    actions
        Compare only words over these actions. By default, the union of both alphabets: a DFA
        rejects every word with an action that it lacks, and any other model must have them all.
    max_size
        The maximum number of states to enumerate for either model.

    Returns
    -------
    tuple or None
        The counterexample, or None if the models are equivalent.

    Raises
    ------
    AutomataError
        If the model types or their alphabets are incompatible.
    LimitError
        If the comparison exceeds `max_size` states.

    Examples
    --------
    >>> from automata import worlds
    >>> counterexample(worlds.delay(2), worlds.delay(3))
    (1, 0)
    """
    left, right = (require_machine(determinize_if_nfa(model, max_size)) for model in (left, right))
    max_size = check_max_size(max_size)
    if isinstance(left, Moore) != isinstance(right, Moore):
        raise AutomataError(
            f"{left.representation} models cannot be compared with {right.representation} "
            f"models: one labels whole words, and the other has an output per action"
        )
    left, right, action_alphabet = align_actions(left, right, actions)
    validate_symbol_types(left.observations, right.observations)
    if isinstance(left, Moore) and isinstance(right, Moore):  # noqa: SIM102
        if left.classify(()) != right.classify(()):
            return ()
    word = find_counterexample(left, right, action_alphabet, max_size)
    return None if word is None else action_alphabet.decode_word(word)


def align_actions(
    left: Machine, right: Machine, actions: Iterable[Symbol] | None = None
) -> tuple[Machine, Machine, Alphabet]:
    """Return both models and the actions to compare; a DFA is extended by those that it lacks."""
    action_alphabet = get_common_actions(left, right, actions)
    # An action of neither model is a typo, on which two DFAs would agree trivially.
    left.actions.encode([action for action in action_alphabet if action not in right.actions])
    left, right = (
        model.extend_actions(action_alphabet) if isinstance(model, DFA) else model
        for model in (left, right)
    )
    return left, right, action_alphabet


def get_last_output(model: Machine, word: Sequence[Symbol]) -> Symbol:
    """Return a word's label or last observation, or `UNDEFINED` where the model has none."""
    model.actions.encode(word)
    try:
        return (
            model.run(word)[-1] if isinstance(model, System) else cast(Moore, model).classify(word)
        )
    except AutomataError:
        return UNDEFINED

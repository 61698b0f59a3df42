"""Compilation of a property to a deterministic monitor over the steps of one model."""

from typing import Any, NamedTuple

import numpy as np

from automata.machines import DFA
from automata.properties.expressions import StepSet, parse_expression
from automata.properties.patterns import Property
from automata.properties.selectors import AT_ACTION, AT_OBSERVATION, Phases, StepMatcher
from automata.runtime.arrays import BoolArray, Int32Array
from automata.runtime.errors import AutomataError
from automata.runtime.validation import check_choice

#: The least class of steps that contains a response, in the monitor of `responds`.
RESPONSE_CLASS = 2

# The first code point above the surrogates and the characters that `re` treats specially.
_FIRST_CODE_POINT = 0x10000


class Monitor(NamedTuple):
    """A complete DFA with the start state 0, which reads classes of steps."""

    #: The class of each distinct step.
    classes: Int32Array
    #: [state][class]
    targets: Int32Array
    #: Per state, whether a run that ends there violates the property.
    is_rejecting: BoolArray
    #: Per state, whether every continuation violates the property.
    is_violated: BoolArray
    #: The steps without which the property holds vacuously, or None.
    triggers: BoolArray | None = None
    #: Whether a rejecting state awaits a response, so that a state without steps violates it.
    has_obligations: bool = False


def build_monitor(rule: Property, matcher: StepMatcher, has_ends: bool) -> Monitor:
    """Return the monitor of `rule` for the steps of `matcher`."""
    if rule.pattern in ("matches", "never_matches"):
        return _build_expression_monitor(rule, matcher, has_ends)
    check_choice("pattern", rule.pattern, ("never", "precedes", "responds"))
    phases = list(map(matcher.compute_phases, rule.arguments))
    if rule.pattern == "never":
        return build_occurrence_monitor(phases[0] > 0)
    if rule.pattern == "responds":
        return _build_response_monitor(phases[0], phases[1], rule.options.get("within"))._replace(
            has_obligations=True
        )
    is_reset = np.zeros(matcher.step_count, bool)
    if "reset" in rule.options:
        is_reset = matcher.compute_phases(rule.options["reset"]) > 0
    return _build_precedence_monitor(phases[0], phases[1], is_reset)


def build_occurrence_monitor(is_selected: BoolArray) -> Monitor:
    """Return the monitor that a selected step violates."""
    return _create_monitor(is_selected, [[0, 1], [1, 1]], [False, True])


def _create_monitor(
    classes: Any, targets: Any, is_rejecting: Any, triggers: BoolArray | None = None
) -> Monitor:
    """In a minimal monitor, the only violated state is a rejecting sink."""
    table = np.ascontiguousarray(targets, np.int32)
    flags = np.asarray(is_rejecting, bool)
    is_sink = (table == np.arange(len(table))[:, None]).all(axis=1)
    return Monitor(np.asarray(classes, np.int32), table, flags, flags & is_sink, triggers)


def _is_ordered(earlier: Phases, later: Phases) -> BoolArray:
    """Flag the steps whose action matches `earlier`, and whose observation completes `later`."""
    return np.asarray((earlier == AT_ACTION) & (later == AT_OBSERVATION))


def _build_precedence_monitor(first: Phases, second: Phases, is_reset: BoolArray) -> Monitor:
    needs_permission = (second > 0) & ~_is_ordered(first, second)
    # Classes: no effect, `first`, `reset`; and these three again if the step needs permission.
    classes = np.where(is_reset, 2, first > 0) + 3 * needs_permission
    # States: forbidden, permitted, violated.
    targets = [[0, 1, 0, 2, 2, 2], [1, 1, 0, 1, 1, 0], [2] * 6]
    return _create_monitor(classes, targets, [False, False, True], second > 0)


def _build_response_monitor(trigger: Phases, response: Phases, within: int | None) -> Monitor:
    is_unanswered = (trigger > 0) & ~_is_ordered(trigger, response)
    # Classes: no effect, a trigger, a response, a response that is itself a new trigger.
    classes = is_unanswered + RESPONSE_CLASS * (response > 0)
    if within is None:
        return _create_monitor(classes, [[0, 1, 0, 1], [1, 1, 0, 1]], [False, True], trigger > 0)
    # In state i, the oldest pending trigger was i - 1 steps ago. The last state is violated.
    waiting_rows = [[state + 1, state + 1, 0, 1] for state in range(1, within + 1)]
    targets = [[0, 1, 0, 1], *waiting_rows, [within + 1] * 4]
    return _create_monitor(classes, targets, np.arange(within + 2) > 0, trigger > 0)


def _build_expression_monitor(rule: Property, matcher: StepMatcher, has_ends: bool) -> Monitor:
    parts = parse_expression(rule.arguments[0], rule.options)
    masks = [
        (matcher.compute_phases(part.selectors) > 0) != part.is_negated
        for part in parts
        if isinstance(part, StepSet)
    ]
    signatures, classes = np.unique(
        np.array(masks, bool).reshape(len(masks), matcher.step_count), axis=1, return_inverse=True
    )
    # No step has the last character. It stands for the steps that the model never takes, so that
    # a prefix is not rejected merely because this model cannot continue it.
    characters = [chr(_FIRST_CODE_POINT + index) for index in range(signatures.shape[1] + 1)]
    operands = (
        "".join(characters[index] for index in np.flatnonzero(np.append(signature, [True])))
        for signature in signatures
    )
    pattern = "".join(part if isinstance(part, str) else f"[{next(operands)}]" for part in parts)
    is_forbidden = rule.pattern == "never_matches"
    if is_forbidden and "$" in parts and not has_ends:
        raise AutomataError("$ never matches in this model, because its runs have no ends")
    dfa = DFA.from_regex(f".*(?:{pattern}).*" if is_forbidden else pattern, characters)
    is_accepting = np.array(list(dfa.labels), bool)[dfa.outputs]
    columns = dfa.actions.encode(characters)
    return _create_monitor(classes.ravel(), dfa.targets[:, columns], is_accepting == is_forbidden)

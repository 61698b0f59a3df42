"""Validation of a reference model, and its encoding as a table over the system's actions."""

from collections.abc import Sequence

import numpy as np

from automata.active.hypotheses import Hypothesis
from automata.active.sul import GrowingAlphabet
from automata.data import Alphabet, Symbol
from automata.machines import DFA, Machine, Moore, Product
from automata.machines.alphabet_checks import validate_symbol_types
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_CONVERTED_SIZE

_REPRESENTATIONS = "mealy", "moore", "dfa", "product"


def resolve_representation(
    reference: object, actions: Alphabet, representation: str | None, reset: bool
) -> str:
    """Validate `reference`, and return `representation`, which defaults to that of `reference`."""
    if not isinstance(reference, Machine):
        raise AutomataError(
            f"reference must be a deterministic model, such as result.model or "
            f"automata.load(path), not {truncate_repr(reference)}"
        )
    if not reset:
        raise AutomataError("reference requires reset=True: its words start in the initial state")
    validate_symbol_types(actions, reference.actions)
    if representation is None:
        return reference.representation if isinstance(reference, Moore | Product) else "mealy"
    if representation not in _REPRESENTATIONS:
        raise AutomataError(f"reference does not apply to representation={representation!r}")
    if isinstance(reference, Moore) != (representation in ("moore", "dfa")) or (
        representation == "dfa" and not set(reference.observations) <= {False, True}
    ):
        raise AutomataError(
            f"a {reference.representation} model cannot be the reference for "
            f"representation={representation!r}"
        )
    return representation


def encode_reference(
    model: Machine, actions: Sequence[Symbol], observations: GrowingAlphabet
) -> Hypothesis:
    """Return the minimal table of `model` on words over `actions`; NONE where it is undefined."""
    if isinstance(model, Product):
        components = [
            part for part in model.components if not set(actions).isdisjoint(part.actions)
        ]
        model = Product(components or model.components[:1])
    try:
        targets, outputs = model.mealy_table(MAX_CONVERTED_SIZE)
    except LimitError:
        raise LimitError(
            f"the reference has too many states to enumerate (the limit is {MAX_CONVERTED_SIZE:,})"
        ) from None
    columns = model.actions.lookup(actions)
    targets, outputs = (
        np.ascontiguousarray(np.where(columns == NONE, np.int32(NONE), table[:, columns]))
        for table in (targets, outputs)
    )
    codes = np.array([*map(observations.intern, model.observations), NONE], np.int32)
    if not isinstance(model, Moore):
        return Hypothesis(targets, codes[outputs], None).minimize()
    labels = codes[model.outputs]
    if isinstance(model, DFA):
        # A DFA rejects on a missing transition.
        targets = np.pad(targets, ((0, 1), (0, 0)), constant_values=NONE)
        targets[targets == NONE] = len(labels)
        labels = np.append(labels, np.int32(observations.intern(False)))
    return Hypothesis(targets, np.append(labels, np.int32(NONE))[targets], labels).minimize()

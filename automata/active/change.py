"""One difference between a reference model and a learned model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from automata.data import Symbol
from automata.runtime.errors import format_count, truncate_repr
from automata.runtime.pickling import pickle_as_record

_MAX_FORMATTED_ACTIONS = 12
_MAX_DESCRIBED_CHANGES = 10


@pickle_as_record("active.change", "kind state action old new witness")
class Change(NamedTuple):
    """One edit of the reference. A state is named by a shortest word that reaches it.

    Attributes
    ----------
    kind
        ``"output"``, ``"target"``, ``"label"``, ``"added state"``, ``"removed state"``,
        ``"added action"``, ``"removed action"`` or ``"added transition"``.
    state
        The state in the learned model, or a removed state in the reference. None for an action.
    action
        The action of the transition, or None for a state.
    old, new
        The outputs, the labels or the target states, in the reference and in the learned model.
    witness
        A word through the change on whose last output the two models differ, or None.
    """

    kind: str
    state: tuple[Symbol, ...] | None
    action: Symbol | None = None
    old: Any = None
    new: Any = None
    witness: tuple[Symbol, ...] | None = None

    def __str__(self) -> str:
        if self.state is None:
            return f"{self.kind} {truncate_repr(self.action)}"
        location = format_word(self.state)
        if self.kind in ("added state", "removed state"):
            return f"{self.kind} {location}"
        if self.kind != "label":
            location = f"{truncate_repr(self.action)} in state {location}"
        if self.kind == "added transition":
            return f"{self.kind} for {location}"
        if self.old == self.new:
            return f"{self.kind} of {location}: now a different state"
        format_value = format_word if self.kind == "target" else truncate_repr
        return f"{self.kind} of {location}: {format_value(self.old)} -> {format_value(self.new)}"


def describe_changes(changes: Sequence[Change]) -> list[str]:
    """Return a heading, and one line for each of the first changes."""
    if not changes:
        return ["no change from the reference was found"]
    lines = [f"{format_count(len(changes), 'change')} from the reference:"]
    lines += [f"  {change}" for change in changes[:_MAX_DESCRIBED_CHANGES]]
    return lines + ["  ..."] * (len(changes) > _MAX_DESCRIBED_CHANGES)


def format_word(word: Sequence[Symbol]) -> str:
    """Format the last actions of `word` for a message."""
    parts = [truncate_repr(action) for action in word[-_MAX_FORMATTED_ACTIONS:]]
    if len(word) > _MAX_FORMATTED_ACTIONS:
        parts.insert(0, "...")
    return f"[{', '.join(parts)}]"

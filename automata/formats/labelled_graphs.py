"""Construction of a Mealy machine or an acceptor from a graph with one text label per edge."""

import re
from collections.abc import Mapping, Sequence

from automata.data import Symbol
from automata.formats.edge_labels import split_list, split_lists, validate_action
from automata.formats.edge_table import Edge
from automata.formats.graph_import import ModelBuilder
from automata.machines import NFA, TabularMachine
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_choice

#: The source, the target, and the label, which is None for an epsilon transition.
type LabelledEdge = tuple[str, str, str | None]

# The slash of ``a / x`` or ``a/x``, but not those of ``GET /a`` or ``a/b/c``.
_SPACED_SLASH = re.compile(r" /(?: |$)")
_SINGLE_SLASH = re.compile(r"[^/]*[^/ ]/[^/]*")


def build_labelled_model(
    accepting: Mapping[str, bool],
    edges: Sequence[LabelledEdge],
    starts: Sequence[str],
    representation: str | None,
    edge_labels: str | None,
    *,
    has_lists: bool,
) -> TabularMachine | NFA:
    """Return a Mealy machine if the labels are ``action / observation``, or else a DFA or an NFA.

    `accepting` has every state. If `has_lists`, commas may separate the actions of one edge.
    """
    labels = list(dict.fromkeys(label for _, _, label in edges if label is not None))
    if representation is not None:
        check_choice("representation", representation, ("mealy", "dfa", "nfa"))
    elif edge_labels != "literal":
        representation = _infer_representation(labels, all(accepting.values()))
    steps: dict[str, dict[str, str]] = {label: {"action": label} for label in labels}
    if representation == "mealy":
        for label in labels:
            slash = _SPACED_SLASH if _SPACED_SLASH.search(label) else re.compile("/")
            action, observation, *_ = map(str.strip, [*slash.split(label, maxsplit=1), ""])
            if not action:
                raise AutomataError(f"the label {truncate_repr(label)} has no action")
            steps[label] = {"action": action, "observation": observation}
    actions = {step["action"] for step in steps.values()}
    if edge_labels == "lists":
        items = {action: split_list(action) for action in actions}
    elif has_lists and edge_labels is None:
        items = split_lists(actions, is_complete=False)
    else:
        items = {action: [action] for action in actions}
    if edge_labels != "literal":
        for action in sorted({item for parts in items.values() for item in parts}):
            validate_action(action)
    transitions: list[Edge] = []
    for source, target, edge_label in edges:
        if edge_label is None:
            transitions.append((source, target, {"epsilon": True}))
        else:
            step = steps[edge_label]
            transitions += [
                (source, target, step | {"action": item}) for item in items[step["action"]]
            ]
    nodes: dict[Symbol, dict[str, bool]] = {
        state: {"accepting": flag} for state, flag in accepting.items()
    }
    model_type = "mealy" if representation == "mealy" else "dfa"
    builder = ModelBuilder(model_type, nodes, transitions, starts[0])
    if representation != "mealy":
        return builder.build_acceptor(starts, representation)
    if len(starts) > 1:
        raise AutomataError(
            f"a Mealy machine has one start, but there are {len(starts)}; give start"
        )
    return builder.build_model()


def _infer_representation(labels: list[str], is_prefix_closed: bool) -> str | None:
    """Return ``"mealy"``, or None for an acceptor."""
    with_outputs = [label for label in labels if _SPACED_SLASH.search(label)]
    is_mealy = bool(labels) and all(
        _SPACED_SLASH.search(label) or _SINGLE_SLASH.fullmatch(label) for label in labels
    )
    if is_mealy and is_prefix_closed:
        return "mealy"
    if is_mealy or with_outputs:
        conflict = "there are final states" if is_mealy else "other labels have none"
        raise AutomataError(
            f"the label {truncate_repr((with_outputs or labels)[0])} has an output, but "
            f"{conflict}; give the representation: mealy, or dfa to keep each label whole"
        )
    return None
